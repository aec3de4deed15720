"""Exact sums for ranking metrics, from one sort of the rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from clframe._spec.plan import Array
from clframe._stats.ordering import Order, group_of_each, sort_by_score, sum_runs, sums_onward

STEP_SUMS = ("pos", "neg", "tp", "fp", "positives", "negatives")


@dataclass(frozen=True)
class Curve:
    """Each slice's rows as steps of rising score.

    A step is a group of tied scores, or a stretch with no positive in it. `steps` has `slice`;
    `pos` and `neg`, the weight in the step; `tp` and `fp`, the weight in and above it; and
    `positives` and `negatives`, the weight in the slice.
    """

    steps: pl.DataFrame
    steps_per_slice: Array
    order: Order
    step_starts: Array

    def step_of_each_row(self) -> Array:
        sizes = np.diff(self.step_starts, append=len(self.order.rows))
        return self.order.in_row_order(group_of_each(sizes))


def curve(rows: pl.DataFrame, slices: int, j: int) -> Curve:
    at, scores, actual = (rows[name].to_numpy() for name in ("slice", f"score_{j}", "actual"))
    order = sort_by_score(at, slices, scores, actual)
    positive = order.tags.view(bool)
    starts = _step_starts(order, positive)
    if "weight" in rows:
        weights = order.in_this_order(rows["weight"].to_numpy())
        pos, neg = sum_runs(weights * positive, starts), sum_runs(weights * ~positive, starts)
    else:
        pos = sum_runs(positive, starts)
        neg = np.diff(starts, append=len(positive)) - pos
    bounds = np.searchsorted(starts, order.group_starts)
    sizes = np.diff(bounds)
    columns = {"pos": pos, "neg": neg}
    for in_step, above, whole in (("pos", "tp", "positives"), ("neg", "fp", "negatives")):
        columns[above] = sums_onward(columns[in_step], sizes)
        columns[whole] = np.repeat(columns[above][bounds[:-1][sizes > 0]], sizes[sizes > 0])
    return Curve(pl.DataFrame({"slice": group_of_each(sizes), **columns}), sizes, order, starts)


def _step_starts(order: Order, positive: Array) -> Array:
    if order.is_new.all():
        opens = positive.copy()
        opens[1:] |= positive[:-1]
    else:
        ties = np.flatnonzero(order.is_new)
        holds_positive = np.logical_or.reduceat(positive, ties)
        holds_positive[1:] |= holds_positive[:-1]
        opens = np.zeros(len(positive), bool)
        opens[ties[holds_positive]] = True
    opens[order.group_starts[order.group_starts < len(opens)]] = True
    return np.flatnonzero(opens)


def summarise(steps: Any, prevalence: float | None, ns: Any = pl) -> Any:
    """One row of sums per slice from a lazy table of steps, in any library's frame."""
    pos, neg, tp, fp, positives, negatives = (ns.col(name).cast(ns.Float64) for name in STEP_SUMS)
    # Each denominator is kept from zero by a `when`, as some engines raise on division by it.
    both = (positives > 0) & (negatives > 0)
    restated_fp, ranked = fp, pos
    if prevalence is not None:
        restated_fp = ns.when(both).then(fp / negatives * positives * (1 / prevalence - 1))
        ranked = ns.when(both).then(pos)
    terms = {
        "ranked_positives": ranked,
        "ordered_pairs": pos * (negatives - fp + neg / 2),
        "inverted_pairs": pos * (fp - neg / 2),
        "precision_sum": ns.when(pos > 0).then(pos * (tp / (tp + restated_fp))),
    }
    gap = ns.when(both).then((tp * negatives - fp * positives).abs() / (positives * negatives))
    return (
        steps.select("slice", widest_gap=gap, **terms)
        .group_by("slice")
        .agg(*(ns.col(name).sum() for name in terms), ns.col("widest_gap").max())
    )


def placements(of: Curve) -> tuple[Array, Array]:
    """Per step: the share of negatives that rank below it, and of positives that rank above."""
    shares = of.steps.select(
        below=1 - (pl.col("fp") - pl.col("neg") / 2) / pl.col("negatives"),
        above=(pl.col("tp") - pl.col("pos") / 2) / pl.col("positives"),
    )
    return shares["below"].to_numpy(), shares["above"].to_numpy()
