"""How often 95% intervals cover the truth and how wide they are, beside the textbook's."""

import json
from functools import cache
from itertools import product

import numpy as np
import polars as pl

from benchmarks.simulation import textbook
from benchmarks.simulation.population import (
    DESIGNS,
    FEW_CLUSTERS,
    HARD_DESIGNS,
    Population,
    lognormal,
)
from clframe._metrics.registry import METRICS, lookup
from clframe._stats.confusion import CONFUSION
from clframe._stats.populations import AMOUNTS

_WITHOUT_INTERVAL = ("ks", "ece", "baseline_cost", "total_scored")
COVERED = [
    m.name
    for m in METRICS
    if m.name not in _WITHOUT_INTERVAL and m.population != AMOUNTS and not m.multiclass_only
]
MONEY = [metric.name for metric in METRICS if metric.population == AMOUNTS]
GRID = list(
    product((*DESIGNS, "restated", *HARD_DESIGNS, *FEW_CLUSTERS), (30, 300), (1.0, 2.5, 4.0))
)
AUDITS = [(3000, 0.02), (8000, 0.02), (100_000, 0.02), (8000, 0.1), (30_000, 0.005)]
OF_AUDITS = ["recall", "precision", "npv", "mcc", "f1", "roc_auc", "average_precision", "brier"]
POINTS = [{"fpr": 0.01}, {"specificity": 0.9}, {"recall": 0.8}, {"total_alert_rate": 0.05}]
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


def _drawn(design, positives, separation, runs, seed):
    population = Population(separation, 0.01 if "down-sampled" in design else 0.05)
    frame, roles = population.sample(design, positives, runs, seed)
    return (
        population,
        frame,
        roles,
        {"threshold": float(population.probability(separation / 2 + 0.4))},
    )


def cell(design, positives, separation, runs, seed=0, metrics=COVERED):
    population, frame, roles, options = _drawn(design, positives, separation, runs, seed)
    if design == "restated":
        options["assume_prevalence"] = 0.005
        metrics = [name for name in metrics if lookup(name).needs_labels]
    results = _judged(population, frame, roles, metrics, options | {"costs": _COSTS})
    return results.with_columns(design=pl.lit(design), positives=positives, separation=separation)


def at_point(design, positives, point, runs, seed=0):
    population, frame, roles, _ = _drawn(design, positives, 2.5, runs, seed)
    held = next(iter(point)).replace("specificity", "fpr")
    metrics = [name for name in ("recall", "precision", "fpr", "f1", "mcc") if name != held]
    results = _judged(population, frame, roles, metrics, {"at": point})
    return results.with_columns(design=pl.lit(design), positives=positives, at=pl.lit(str(point)))


def money(design, positives, spread, runs, seed=0):
    population, frame, roles, options = _drawn(design, positives, 2.5, runs, seed)
    amount = lognormal(np.random.default_rng([seed, 1]), spread, len(frame))
    frame = frame.with_columns(amount=amount)
    results = _judged(population, frame, roles | {"amount": "amount"}, MONEY, options)
    return results.with_columns(design=pl.lit(design), positives=positives, spread=spread)


def audit(rows, rate, separation, runs, seed=0):
    """Thresholds that alert on 10%, 5% and 2% of the rows, of which the top 5% are reviewed."""
    population = Population(separation, 0.03)
    frame, roles, review = population.audit(rows, rate, runs, seed)
    below, above = population.everyone().sweep(at={"total_alert_rate": [0.02, 0.1]})["threshold"]
    return pl.concat(
        _judged(
            population, frame, roles, OF_AUDITS[: None if side == "at" else 5], {"threshold": t}, 0
        ).with_columns(rows=rows, rate=rate, separation=separation, threshold=pl.lit(side))
        for side, t in (("below", below), ("at", review), ("above", above))
    )


@cache
def _truth(population, metrics, options):
    return population.everyone().report(metrics=metrics, **json.loads(options)).row(0, named=True)


def _judged(population, frame, roles, metrics, options, least_rows=LEAST_ROWS):
    """One row for each metric that has enough rows in its denominator, on average."""
    truth = _truth(population, tuple(metrics), json.dumps(options))
    table = frame.clf(**roles).report(by="run", ci=0.95, metrics=metrics, **options)
    rows = frame.clf.report(threshold=truth.get("threshold", 0.5)).row(0, named=True)
    results = []
    for name in metrics:
        metric = lookup(name)
        needed = [metric.proportion.denominator] if metric.proportion else _BOTH_CLASSES
        needed = needed + _DENOMINATORS.get(name, [])
        if min(sum(rows[c] for c in cells) for cells in needed) / len(table) < least_rows:
            continue
        scale = 1
        if name in ("alerts", "total_alerts", "cost", *MONEY[:3]):
            total = table.select(pl.sum_horizontal("tp", "fp", "fn", "tn")).to_series().to_numpy()
            scale = total if metric.has_fixed_total else np.nanmean(total)
        value, low, high = (table[name + end].to_numpy() / scale for end in ("", "_low", "_high"))
        defined, true = ~np.isnan(value), truth[name]
        spread = value[defined].std()
        if spread < 1e-12:
            continue  # Reweighting fixes the prevalence.
        away_from_ends = metric.range[0] < true - 3 * spread and true + 3 * spread < metric.range[1]
        result = {"metric": name, "of_counts": metric.statistic == CONFUSION}
        usual = (
            None
            if "assume_prevalence" in options
            else textbook.confidence_interval(frame, roles, table, metric)
        )
        for prefix, interval in (("", (low, high)), ("textbook_", usual)):
            result |= {f"{prefix}coverage": None, f"{prefix}width": None}
            if interval is not None:
                # Without an interval nothing is claimed, which is no miss.
                result[f"{prefix}coverage"] = (
                    1 - ((interval[0] > true) | (true > interval[1]))[defined].mean()
                )
                if away_from_ends or not least_rows:
                    result[f"{prefix}width"] = np.nanmean(interval[1] - interval[0]) / (
                        3.92 * spread
                    )
        results.append(result)
    return pl.DataFrame(results).cast({pl.Null: pl.Float64})


def summarise(cells, by):
    return cells.group_by(by, maintain_order=True).agg(
        cells=pl.len(),
        mean_coverage=pl.col("coverage").mean(),
        lowest=pl.col("coverage").min(),
        mean_width=pl.col("width").mean(),
        greatest=pl.col("width").max(),
        textbook_lowest=pl.col("textbook_coverage").min(),
        textbook_width=pl.col("textbook_width").mean(),
    )


def misses(cells):
    too_wide = pl.col("of_counts") & (pl.col("width") > 1.4)
    return cells.filter((pl.col("coverage") < 0.9) | too_wide.fill_null(False))
