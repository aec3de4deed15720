"""False verdicts of `compare`, false finds of `weak_slices`, and broken bounds of policies."""

import numpy as np
import polars as pl
from scipy.special import logit, ndtr

from benchmarks.simulation.population import Population

COMPARED = ["recall", "precision", "mcc", "roc_auc", "average_precision", "ks", "brier"]
COMPARED += ["log_loss", "ece"]


def equal_models(design, positives, runs, seed=0):
    """How often two equally good models differ at p <= 0.05: one slice's chance of a verdict."""
    population = Population(2.5, 0.01 if "down-sampled" in design else 0.05)
    frame, roles = population.sample(design, positives, runs, seed)
    table = frame.clf(**roles).compare(
        "twin", by="run", threshold=float(population.probability(1.65)), metrics=COMPARED
    )
    rates = table.group_by("metric", maintain_order=True).agg(
        (pl.col("p_value") <= 0.05).fill_null(False).mean()
    )
    return {"design": design, "positives": positives, **dict(rates.rows())}


def slice_search(design, metric, runs, seed=0):
    """Search three columns (71 groups) with no weak slice, and then with one weak pair."""
    population = Population(2.5, 0.01 if "down-sampled" in design else 0.05)
    threshold, outcomes = float(population.probability(1.65)), []
    for run in range(runs):
        frame, roles = population.sample(design, 1000, 1, [seed, run])
        random = np.random.default_rng([seed, run, 1])
        sizes = {"a": 6, "b": 4, "c": 3}
        keys = {k: random.integers(n, size=len(frame))[frame["cluster"]] for k, n in sizes.items()}
        frame = frame.with_columns(**keys)
        # In the pair, positives score 1.5 deviations lower; for precision, negatives higher too.
        shift = pl.when("y_true").then(-1.5).otherwise(1.0 if metric == "precision" else 0.0)
        shift = shift * population.separation * ((pl.col("a") == 0) & (pl.col("b") == 0))
        planted = 1 / (1 + (1 / pl.col("y_score") - 1) * (-shift).exp())
        none, found = (
            frame.clf(**roles).weak_slices(
                list(sizes), y_score=score, threshold=threshold, metric=metric
            )
            for score in ("y_score", planted)
        )
        # A group that cannot contain rows of the pair is not weak at all.
        false = found.filter((pl.col("a") > 0) | (pl.col("b") > 0))
        names = found["slice"].to_list()
        outcomes.append(
            (
                len(none) > 0,
                len(false) / max(len(found), 1),
                "a=0, b=0" in names,
                names == ["a=0, b=0"],
            )
        )
    columns = (
        "any_find_when_none_is_weak",
        "false_discovery_rate",
        "finds_the_pair",
        "and_nothing_else",
    )
    return {
        "design": design,
        "metric": metric,
        **dict(zip(columns, np.mean(outcomes, axis=0), strict=True)),
    }


def policies(design, bounded, confidence, runs, seed=0):
    """400 positives in 2%, classes three deviations apart, and a floor of 0.8 on one metric."""
    population = Population(3.0, 0.02)
    objective = {"precision": "recall", "recall": "precision"}[bounded]
    thresholds = []
    for start in range(0, runs, 250):
        frame, roles = population.sample(design, 400, min(250, runs - start), [seed, start], 0.2)
        policy = frame.clf(**roles).pick_threshold(
            by="run", maximize=objective, at_least={bounded: 0.8}, confidence=confidence
        )
        thresholds.append(policy["threshold"].drop_nulls().to_numpy())
    signal = (logit(np.concatenate(thresholds)) - logit(0.02)) / 3 + 1.5
    recall, false_alarms = ndtr(3 - signal), ndtr(-signal)
    truth = {"recall": recall, "precision": recall / (recall + 49 * false_alarms)}
    return {
        "design": design,
        "floor_on": bounded,
        "confidence": str(confidence or "none"),
        "breaks_floor": (truth[bounded] < 0.8).sum() / runs,
        "returns_threshold": len(signal) / runs,
        "mean_recall": pl.Series(truth["recall"]).mean(),
        "mean_precision": pl.Series(truth["precision"]).mean(),
    }
