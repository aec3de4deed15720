"""Favourable verdicts that are wrong: with labels withheld, at a margin, and among many groups."""

import numpy as np
import polars as pl
from scipy.special import ndtr

from benchmarks.simulation.population import Population


def misses_last(positives, withheld, confidence, runs, recall=0.6, floor=0.7, seed=0):
    """How often a recall floor passes, when this share of the misses has no label yet."""
    random, rows = np.random.default_rng(seed), 20 * positives
    y_true = random.random(runs * rows) < 0.05
    y_pred = random.random(runs * rows) < np.where(y_true, recall, 0.02)
    is_late = y_true & ~y_pred & (random.random(runs * rows) < withheld)
    frame = pl.DataFrame({"run": np.arange(runs).repeat(rows), "y_true": y_true, "y_pred": y_pred})
    model = frame.with_columns(pl.when(~pl.Series(is_late)).then("y_true")).clf

    def passes(**allowed):
        table = model.check(by="run", at_least={"recall": floor}, confidence=confidence, **allowed)
        return (table["status"] == "pass").mean()

    return {
        "positives": positives,
        "recall": recall,
        "withheld": withheld,
        "false_pass": passes(),
        "by_the_tenth_alone": passes(allow_unlabelled=0.1),
    }


def at_the_margin(design, positives, runs, seed=0):
    """How often a challenger that loses exactly the margin is called no worse, or better."""
    population, loss = Population(2.5, 0.01 if "down-sampled" in design else 0.05), 0.2
    frame, roles = population.sample(design, positives, runs, seed, gain=-loss)
    true = {
        "recall": ndtr(2.5 - 1.65) - ndtr(2.5 - loss - 1.65),
        "roc_auc": ndtr(2.5 / 2**0.5) - ndtr((2.5 - loss) / 2**0.5),
    }
    threshold = float(population.probability(1.65))
    table = frame.clf(**roles).compare("twin", by="run", threshold=threshold, margin=true)
    passes = pl.col("verdict").is_in(["no_worse", "better"]).mean()
    rates = table.group_by("metric", maintain_order=True).agg(passes)
    return {"design": design, "positives": positives, **dict(rates.rows())}


def many_groups(runs, planted=False, recall=0.7, fpr=0.02, seed=0):
    """Among 40 groups of 300 rows with 10% positives, how often does any fail?

    If `planted`, the reference has 1,000 positives, and one group of 100 misses 60% of its own.
    """
    random, sizes = np.random.default_rng(seed), np.full(40, 300)
    sizes[:2] = (10_000, 1000) if planted else 300
    group = np.tile(np.arange(40).repeat(sizes), runs)
    y_true = random.random(len(group)) < 0.1
    rate = np.where(y_true, np.where(planted & (group == 1), 0.4, recall), fpr)
    columns = {"run": np.arange(runs).repeat(sizes.sum()), "group": group, "y_true": y_true}
    frame = pl.DataFrame(columns | {"y_pred": random.random(len(group)) < rate})
    failed = frame.clf.disparity("group", by="run", against=0).filter(status="fail")
    setting = {"recall": recall, "fpr": fpr, "planted": planted}
    return setting | {
        "some_fail": failed.filter((pl.col("group") != 1) | (not planted))["run"].n_unique() / runs,
        "found": len(failed.filter(group=1, metric="fnr")) / runs if planted else None,
    }
