"""How often `check` is wrong about money with a long tail, and about a calibrated model's ECE."""

from itertools import product

import numpy as np
import polars as pl

import clframe  # noqa: F401
from benchmarks.markdown import show

AMOUNTS = {
    "lognormal 0.5": lambda random, size: random.lognormal(0, 0.5, size),
    "lognormal 1": lambda random, size: random.lognormal(0, 1, size),
    "lognormal 1.5": lambda random, size: random.lognormal(0, 1.5, size),
    "lognormal 2": lambda random, size: random.lognormal(0, 2, size),
    "Pareto 1.2": lambda random, size: 1 + random.pareto(1.2, size),
    "Pareto 1.5": lambda random, size: 1 + random.pareto(1.5, size),
    "Pareto 2.5": lambda random, size: 1 + random.pareto(2.5, size),
}


def large_amounts(amounts, positives, misses, runs=1000, seed=0):
    """How often a floor on `amount_recall` passes, just above the truth and 0.2 under it.

    The chance of catching a positive falls from 0.9 as its amount grows: gradually towards 0.3, or
    steeply to 0.1 for the largest one in 200.
    """
    random = np.random.default_rng(seed)
    population = AMOUNTS[amounts](random, 4_000_000)
    halfway, cliff = np.quantile(population, [0.99, 0.995])

    def chance_caught(amount):
        if misses == "steep":
            return np.where(amount > cliff, 0.1, 0.9)
        return 0.3 + 0.6 / (1 + amount / halfway)

    truth = np.average(chance_caught(population), weights=population)
    amount = random.choice(population, runs * positives)
    is_caught = random.random(len(amount)) < chance_caught(amount)
    run = np.arange(runs).repeat(positives)
    frame = pl.DataFrame({"run": run, "y_true": True, "y_pred": is_caught, "amount": amount})

    def check(floor):
        requirement = {"amount_recall": floor}
        return frame.clf.check(by="run", amount="amount", at_least=requirement, confidence=0.95)

    too_high, easy = check(truth + 0.001), check(truth - 0.2)
    return {
        "amounts": amounts,
        "positives": positives,
        "misses": misses,
        "false_pass": (too_high["status"] == "pass").mean(),
        "by_the_interval_alone": (too_high["value_low"] >= too_high["bound"]).mean(),
        "good_model_passes": (easy["status"] == "pass").mean(),
    }


def calibration_error(design, rows, runs=1000, seed=0):
    """How often a ceiling of 0 on ECE fails: if calibrated, and if the odds are twice too high."""
    random = np.random.default_rng(seed)
    repeats = 5 if design == "clusters of 5" else 1
    size = runs * rows // repeats
    chance = random.beta(0.2, 8, size) if design == "rare positives" else random.random(size)
    frame = pl.DataFrame({"case": np.arange(size), "y_true": random.random(size) < chance})
    frame = frame.with_columns(
        run=pl.col("case") % runs, calibrated=chance, too_high=2 * chance / (1 + chance)
    )
    frame = pl.concat([frame] * repeats)
    roles = {"cluster": "case"} if repeats > 1 else {}
    if design == "down-sampled":
        frame = frame.filter(pl.col("y_true") | pl.Series(random.random(size) < 0.2))
        roles = {"sample_weight": pl.when("y_true").then(1).otherwise(5)}

    def fails(score):
        table = frame.clf(y_score=score, **roles).check(by="run", at_most={"ece": 0})
        return (table["status"] == "fail").mean()

    return {
        "design": design,
        "rows": rows,
        "calibrated_fails": fails("calibrated"),
        "too_high_fails": fails("too_high"),
    }


def main():
    cells = product(AMOUNTS, (50, 300, 3000), ("gradual", "steep"))
    show(pl.DataFrame(large_amounts(*cell) for cell in cells))
    designs = ("uniform scores", "rare positives", "down-sampled", "clusters of 5")
    show(
        pl.DataFrame(calibration_error(name, size) for name in designs for size in (50, 500, 2000))
    )
