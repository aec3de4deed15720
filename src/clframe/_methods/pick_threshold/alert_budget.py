"""Spread one budget of alerts over all slices, so that their total gain is as high as can be.

A slice is a group of rows that gets a threshold of its own. Lowering that threshold costs alerts
and buys a gain, such as more true positives. Choosing one threshold for each slice is a knapsack
problem, and it is solved greedily: each slice's gains are smoothed to their concave hull, and the
stretches of hull that gain most per alert are bought first.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from clframe._spec.types import Array
from clframe._stats.ordering import group_ids_from_sizes


class _Options(NamedTuple):
    """The thresholds worth considering, by slice and falling within each, so that gains rise."""

    slice: Array
    threshold: Array
    alerts: Array
    gain: Array


def share_alerts(candidates: pl.DataFrame, starts: Array, budget: float) -> Array:
    """Return for each slice the position in `candidates` of its chosen threshold.

    `candidates` has the columns `threshold`, `alerts` and `gain`. Each slice's rows begin at its
    position in `starts`, and rise to an infinite threshold, which raises no alerts.
    """
    n_slices = len(starts)
    if n_slices == 0:
        return starts
    slices = pl.Series(group_ids_from_sizes(np.diff(starts, append=len(candidates))))
    falling = candidates.with_columns(slice=slices).with_row_index("position").reverse()
    gain = pl.col("gain")
    beats_higher_thresholds = (gain > gain.cum_max().shift(1).over("slice")).fill_null(True)
    useful = falling.filter(pl.col("alerts") <= budget).filter(beats_higher_thresholds)
    options = _Options(
        # The slices now come last to first, so they are renumbered to ascend.
        slice=n_slices - 1 - useful["slice"].to_numpy().astype(np.int64),
        threshold=useful["threshold"].to_numpy(),
        alerts=useful["alerts"].to_numpy(),
        gain=useful["gain"].to_numpy(),
    )

    # The greedy answer is not always the best. A second start, from the best single threshold,
    # makes sure that it is never worse than that.
    allocations = []
    for first_threshold in (np.inf, _best_common_threshold(falling, budget)):
        chosen = _at_common_threshold(options, first_threshold, n_slices)
        allocations.append(_spend_remainder(options, chosen, budget))

    def gain_then_thrift(chosen: Array) -> tuple[float, float]:
        return options.gain[chosen].sum(), -options.alerts[chosen].sum()

    best = max(allocations, key=gain_then_thrift)
    # Flipping puts the slices back in their own order.
    return np.asarray(np.flip(useful["position"].to_numpy()[best]), np.int64)


def _best_common_threshold(falling: pl.DataFrame, budget: float) -> float:
    """Return the one threshold for all slices that gains most within the budget.

    `falling` has `slice`, `threshold`, `alerts` and `gain`, with each slice's thresholds falling.
    """
    increments = pl.col("alerts", "gain").diff().over("slice").fill_null(0)
    # From this threshold down, some slice alone exceeds the budget.
    too_low = pl.col("threshold").filter(pl.col("alerts") > budget).max()
    is_affordable = (pl.col("threshold") > too_low).fill_null(True)
    totals = (
        falling.select("threshold", increments, is_affordable=is_affordable)
        .filter("is_affordable")
        .group_by("threshold")
        .agg(pl.col("alerts", "gain").sum())
        .sort("threshold", descending=True)
        .with_columns(pl.col("alerts", "gain").cum_sum())
        .filter(pl.col("alerts") <= budget)
    )
    return float(totals["threshold"][totals["gain"].arg_max() or 0])


def _at_common_threshold(options: _Options, threshold: float, n_slices: int) -> Array:
    """Return for each slice the position of its lowest option that is not under this threshold."""
    chosen = np.zeros(n_slices, np.int64)
    allowed = np.flatnonzero(options.threshold >= threshold)
    np.maximum.at(chosen, options.slice[allowed], allowed)
    return chosen


def _spend_remainder(options: _Options, chosen: Array, budget: float) -> Array:
    """Return `chosen`, with thresholds lowered while what is left of the budget buys any gain.

    `chosen` has the position of each slice's option, and is changed in place.
    """
    from scipy.optimize import isotonic_regression

    slices, _, alerts, gain = options
    while True:
        remainder = budget - alerts[chosen].sum()
        # These are the lower thresholds to which a slice could move with the whole remainder.
        current = chosen[slices]
        reachable = np.flatnonzero(
            (np.arange(len(slices)) > current) & (alerts - alerts[current] <= remainder)
        )
        if len(reachable) == 0:
            return chosen
        # A step that raises no alerts gets a tiny price, so that its slope is finite.
        price = np.maximum(alerts[reachable] - alerts[reachable - 1], budget * 1e-15)
        slope = (gain[reachable] - gain[reachable - 1]) / price

        # The slopes of the concave hull are the falling isotonic fit to these slopes, and each
        # block of that fit is one straight stretch. All slices are fitted in one call: the scaled
        # slopes lie in 0..1, so adding 2 more to each slice keeps it from being pooled with others.
        offset = 2.0 * slices[reachable]
        hull = isotonic_regression(offset - slope / slope.max(), weights=price)
        steepest_first = np.argsort((hull.x - offset)[hull.blocks[:-1]], kind="stable")
        n_affordable = np.count_nonzero(np.cumsum(hull.weights[steepest_first]) <= remainder)
        # The first stretch always fits, though rounding may say otherwise.
        bought = steepest_first[: max(n_affordable, 1)]
        stretch_ends = reachable[hull.blocks[1:][bought] - 1]
        np.maximum.at(chosen, slices[stretch_ends], stretch_ends)
