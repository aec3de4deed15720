"""How often 95% intervals cover the truth, and how wide they are."""

from itertools import product

import numpy as np
import polars as pl

from benchmarks.simulation.population import DESIGNS, Population
from clframe._metrics.registry import METRICS
from clframe._stats.confusion import CONFUSION

_WITHOUT_INTERVAL = ("ks", "ece", "roc_auc_ovo", "baseline_cost", "total_scored")
COVERED = [metric for metric in METRICS if metric.name not in _WITHOUT_INTERVAL]
GRID = list(product((*DESIGNS, "large clusters", "restated"), (30, 300), (1.0, 2.5, 4.0)))
LEAST_ROWS = 20
_COSTS = {"fp": 1, "fn": 10}
_BOTH_CLASSES = [("tp", "fn"), ("fp", "tn")]
_DENOMINATORS = {
    "lr_positive": [("fp",)],
    "lr_negative": [("tn",)],
    "diagnostic_odds_ratio": [("fp",), ("fn",)],
    "d_prime": [("fp",), ("fn",)],
    "lift": [("tp", "fp")],
    "markedness": [("tp", "fp")],
}


def cell(design, positives, separation, runs, seed=0):
    """One row for each metric that has enough rows in its denominator, on average."""
    sampled = Population(separation, 0.01 if "down-sampled" in design else 0.05)
    frame, roles = sampled.sample(design, positives, runs, seed)
    covered = [metric for metric in COVERED if metric.needs_labels or design != "restated"]
    options = {
        "threshold": float(sampled.probability(separation / 2 + 0.4)),
        "metrics": [metric.name for metric in covered],
        "costs": _COSTS,
        "assume_prevalence": 0.005 if design == "restated" else None,
    }
    truth = sampled.everyone().report(**options).row(0, named=True)
    table = frame.clf(**roles).report(by="run", ci=0.95, **options)
    rows = frame.clf.report(threshold=options["threshold"]).row(0, named=True)
    total = table.select(pl.sum_horizontal("tp", "fp", "fn", "tn")).to_series().to_numpy()
    results = []
    for metric in covered:
        needed = [metric.proportion.whole] if metric.proportion else _BOTH_CLASSES
        needed = needed + _DENOMINATORS.get(metric.name, [])
        if min(sum(rows[c] for c in cells) for cells in needed) / runs < LEAST_ROWS:
            continue
        scale = total if metric.name in ("alerts", "total_alerts", "cost") else 1
        value, low, high = (
            table[metric.name + end].to_numpy() / scale for end in ("", "_low", "_high")
        )
        defined, true = ~np.isnan(value), truth[metric.name]
        spread = value[defined].std()
        if spread < 1e-12:
            continue  # Restating fixes the prevalence.
        away_from_ends = metric.range[0] < true - 3 * spread and true + 3 * spread < metric.range[1]
        width = np.nanmean(high - low) / (3.92 * spread)
        results.append(
            {"metric": metric.name, "design": design, "positives": positives}
            | {"separation": separation, "of_counts": metric.statistic == CONFUSION}
            | {"coverage": ((low <= true) & (true <= high))[defined].mean()}
            | {"width": width if away_from_ends else None}
        )
    return pl.DataFrame(results, schema_overrides={"width": pl.Float64})


def summarise(cells, by):
    return cells.group_by(by, maintain_order=True).agg(
        cells=pl.len(),
        mean_coverage=pl.col("coverage").mean(),
        lowest_coverage=pl.col("coverage").min(),
        mean_width=pl.col("width").mean(),
        greatest_width=pl.col("width").max(),
    )


def misses(cells):
    too_wide = pl.col("of_counts") & (pl.col("width") > 1.4)
    return cells.filter((pl.col("coverage") < 0.9) | too_wide.fill_null(False))
