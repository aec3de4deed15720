"""Coverage of the intervals for averages over classes, and the level of their paired test."""

import numpy as np
import polars as pl

import clframe

METRICS = ["accuracy", "f1", "recall", "mcc", "kappa_quadratic"]
SHARES = {"5 even": [1] * 5, "5 uneven": [16, 8, 4, 2, 1], "20 even": [1] * 20}


def _rows(shares, right, design, rows, runs, random):
    """Two equally good models, each `right` so often and otherwise guessing by the shares."""
    count, size = rows * runs, 4 if design == "clustered" else 1
    shares = np.array(shares) / sum(shares)

    def draw(make):
        return np.where(random.random(count) < 0.6, make(count // size).repeat(size), make(count))

    def classes(n):
        return random.choice(len(shares), n, p=shares)

    def predicted():
        return np.where(draw(random.random) < right, y, draw(classes))

    y, weight = draw(classes), random.lognormal(0, 0.7, count)
    frame = {"run": np.arange(count) // rows, "cluster": np.arange(count) // size, "weight": weight}
    roles = {"clustered": {"cluster": "cluster"}, "uneven weights": {"sample_weight": "weight"}}
    return clframe.evaluate(
        frame | {"y_true": y, "y_pred": predicted(), "twin": predicted()}, **roles.get(design, {})
    )


def cell(classes, right, design, rows, runs, seed=0):
    shares = np.array(SHARES[classes]) / sum(SHARES[classes])
    matrix = right * np.diag(shares) + (1 - right) * np.outer(shares, shares)
    actual, predicted = np.indices(matrix.shape).reshape(2, -1)
    everyone = clframe.evaluate(
        {"y_true": actual, "y_pred": predicted, "w": matrix.ravel()}, sample_weight="w"
    )
    options = {"average": "macro", "metrics": METRICS}
    truth = everyone.report(**options).row(0, named=True)
    model = _rows(shares, right, design, rows, runs, np.random.default_rng(seed))
    table = model.report(by="run", ci=0.95, **options)
    comparisons = model.compare("twin", by="run", **options)
    return pl.DataFrame(
        {
            "metric": name,
            "classes": classes,
            "design": design,
            "coverage": (
                (table[f"{name}_low"] <= truth[name]) & (truth[name] <= table[f"{name}_high"])
            ).mean(),
            "width": (table[f"{name}_high"] - table[f"{name}_low"]).mean()
            / (3.92 * table[name].std()),
            "false_verdicts": (comparisons.filter(metric=name)["p_value"] <= 0.05).mean(),
        }
        for name in METRICS
    )


def at_point(at, rows, runs, seed=0):
    """Macro averages of three uneven classes, each at a threshold found from the rows."""
    random, names = np.random.default_rng(seed), ["f1", "recall", "precision"]

    def model(size, runs):
        y = random.choice(3, size * runs, p=[0.6, 0.3, 0.1])
        columns = {
            f"{m}{k}": 2.0 * (y == k) + random.normal(size=len(y)) for m in "pq" for k in range(3)
        }
        frame = pl.DataFrame(columns | {"y_true": y, "run": np.arange(runs).repeat(size)})
        return frame.clf(y_score={k: f"p{k}" for k in range(3)})

    options = {"average": "macro", "at": at, "metrics": names, "by": "run"}
    truth, sampled = model(1_000_000, 1).report(**options), model(rows, runs)
    table = sampled.report(ci=0.95, **options)
    comparisons = sampled.compare({k: f"q{k}" for k in range(3)}, **options)
    covers = {n: (table[f"{n}_low"] <= truth[n]) & (truth[n] <= table[f"{n}_high"]) for n in names}
    false = comparisons.group_by("metric").agg((pl.col("p_value") <= 0.05).mean())["p_value"].max()
    setting = {"at": next(iter(at)), "rows": rows}
    return (
        setting
        | {name: is_covered.mean() for name, is_covered in covers.items()}
        | {"most_false_verdicts": false}
    )
