"""The methods that a reviewer would reach for, written out plainly to set ours against."""

import numpy as np
import polars as pl
from scipy.stats import t

CELLS = {"tp": (True, True), "fp": (False, True), "fn": (True, False), "tn": (False, False)}


def confidence_interval(frame, roles, table, metric):
    """For a proportion, or None for any other metric. Thresholds are taken as given.

    On plain rows that is Wilson's interval, and else the linearised one of survey software.
    """
    if metric.proportion is None or metric.name == "baseline_accuracy":
        return None
    alert = pl.col("y_score") >= table["threshold"].gather(frame["run"])
    weight = pl.col("weight") * (pl.col("amount") if metric.name.startswith("amount") else 1)

    def total(cells):
        holds = ((pl.col("y_true") == CELLS[c][0]) & (alert == CELLS[c][1]) for c in cells)
        return weight * pl.any_horizontal(holds)

    part, whole = pl.col("part"), pl.col("whole")
    units = frame.with_columns(
        part=total(metric.proportion.numerator), whole=total(metric.proportion.denominator)
    )
    if "cluster" in roles:
        units = units.group_by("run", "cluster").agg(part.sum(), whole.sum())
    share = part.sum() / whole.sum()
    sums = units.group_by("run").agg(
        share=share, whole=whole.sum(), units=pl.len(), squares=((part - share * whole) ** 2).sum()
    )
    p, n, units, squares = sums.sort("run").drop("run").to_numpy().T
    with np.errstate(all="ignore"):
        if not roles:
            centre, margin = p + 1.92 / n, 1.96 * np.sqrt(p * (1 - p) / n + 0.96 / n**2)
            return (centre - margin) / (1 + 3.84 / n), (centre + margin) / (1 + 3.84 / n)
        margin = t.ppf(0.975, units - 1) * np.sqrt(squares * units / (units - 1)) / n
    return p - margin, p + margin
