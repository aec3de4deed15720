"""One budget of alerts spread over all slices.

This is a knapsack problem, solved greedily: each slice's gains are smoothed to their concave
hull, and the stretches that gain most per alert are bought first.
"""

import numpy as np
import polars as pl

from clframe._spec.types import Array
from clframe._stats.ordering import group_ids_from_sizes


def share_alerts(candidates: pl.DataFrame, starts: Array, budget: float) -> Array:
    """The position of each slice's chosen candidate.

    `candidates` has `threshold`, `alerts` and `gain`. Each slice's begin at `starts` and rise to
    an infinite threshold, which raises no alerts.
    """
    if len(starts) == 0:
        return starts
    slices = pl.Series(group_ids_from_sizes(np.diff(starts, append=len(candidates))))
    falling = candidates.with_columns(slice=slices).with_row_index("position").reverse()
    gain = pl.col("gain")
    beats_higher_thresholds = (gain > gain.cum_max().shift(1).over("slice")).fill_null(True)
    useful = falling.filter(pl.col("alerts") <= budget).filter(beats_higher_thresholds)
    # Renumbered so that slices ascend, as they now come last to first.
    at = len(starts) - 1 - useful["slice"].to_numpy().astype(np.int64)
    alerts, gains, thresholds = (
        useful[name].to_numpy() for name in ("alerts", "gain", "threshold")
    )

    def from_common(threshold: float) -> Array:
        chosen = np.zeros(len(starts), np.int64)
        allowed = np.flatnonzero(thresholds >= threshold)
        np.maximum.at(chosen, at[allowed], allowed)
        return _spend(chosen, at, alerts, gains, budget)

    plans = [from_common(np.inf), from_common(_best_common_threshold(falling, budget))]
    best = max(plans, key=lambda plan: (gains[plan].sum(), -alerts[plan].sum()))
    return np.asarray(useful["position"].to_numpy()[best][::-1], np.int64)


def _best_common_threshold(falling: pl.DataFrame, budget: float) -> float:
    changes = pl.col("alerts", "gain").diff().over("slice").fill_null(0)
    too_low = pl.col("threshold").filter(pl.col("alerts") > budget).max()
    together = (
        falling.select(
            "threshold", changes, affordable=(pl.col("threshold") > too_low).fill_null(True)
        )
        .filter("affordable")
        .group_by("threshold")
        .agg(pl.col("alerts", "gain").sum())
        .sort("threshold", descending=True)
        .with_columns(pl.col("alerts", "gain").cum_sum())
        .filter(pl.col("alerts") <= budget)
    )
    return float(together["threshold"][together["gain"].arg_max() or 0])


def _spend(chosen: Array, at: Array, alerts: Array, gains: Array, budget: float) -> Array:
    """Move slices on from where they are, while anything that is left of the budget buys a gain."""
    from scipy.optimize import isotonic_regression

    while True:
        left = budget - alerts[chosen].sum()
        own = chosen[at]
        ahead = np.flatnonzero((np.arange(len(at)) > own) & (alerts - alerts[own] <= left))
        if len(ahead) == 0:
            return chosen
        price = np.maximum(alerts[ahead] - alerts[ahead - 1], budget * 1e-15)
        slope = (gains[ahead] - gains[ahead - 1]) / price
        # The hull's slopes are the falling fit to these. Offsets keep the slices apart in one call.
        offset = 2.0 * at[ahead]
        hull = isotonic_regression(offset - slope / slope.max(), weights=price)
        order = np.argsort((hull.x - offset)[hull.blocks[:-1]], kind="stable")
        # The first stretch always fits, though rounding may say otherwise.
        bought = order[: max(np.count_nonzero(np.cumsum(hull.weights[order]) <= left), 1)]
        ends = ahead[hull.blocks[1:][bought] - 1]
        np.maximum.at(chosen, at[ends], ends)
