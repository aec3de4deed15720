"""Finding the slices in which a saved sweep's thresholds are too far apart to stand for scores.

A sweep tells how many rows lie in each bin, between one threshold and the next, but not their
order within it. Where that order could matter to a result, the slice gets the note `coarse_grid`.

The functions here take `sums`, a frame with a record for each slice, bin and label. Its columns
include `slice` (a position), `score` (the bin's lower threshold), `actual` (whether the rows are
positive, or null without a label) and `weight`.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import polars as pl

from clframe._scan.batches import build_summary
from clframe._spec.plan import OperatingPoint
from clframe._spec.types import Array
from clframe._stats.request import Request
from clframe._stats.slice_keys import SliceKeys
from clframe._stats.summary import Summary

Measure: TypeAlias = Callable[[Summary], Array]
"""A function that gives one metric's value for each slice of a summary."""

_MAX_AUC_ERROR = 0.01
"""How far ROC AUC may be off because of the unknown order within bins."""
_MAX_METRIC_RANGE = 0.05
"""How much a ranking metric may differ between the best order within bins and the worst."""
_MAX_SHARE_IN_ONE_BIN = 0.5
"""The share that one bin may hold of psi's reference, or of the rows that `at=` allows."""
_MIN_WEIGHT_OF_LARGE_BIN = 10
"""A bin with fewer rows than this is never too large for `at=`."""

_WEIGHT = pl.col("weight").cast(pl.Float64)
_IS_POSITIVE = pl.col("actual")


def is_coarse(
    sums: pl.DataFrame, slices: pl.DataFrame, request: Request, measures: Sequence[Measure]
) -> Array:
    """Return whether each slice's bins are too coarse for the request, with shape `(n_slices,)`.

    They may be too coarse for a ranking metric among `measures`, for psi, or for `at=`. `slices`
    has a row for each slice, with its keys.
    """
    scored_sums = sums.filter("scored", _WEIGHT > 0)
    too_coarse = np.zeros(len(slices), bool)

    if measures:
        too_coarse[_slices_with_uncertain_auc(scored_sums)] = True
        best_case = _summary_with_ties_broken(scored_sums, slices, request, _IS_POSITIVE)
        worst_case = _summary_with_ties_broken(scored_sums, slices, request, ~_IS_POSITIVE)
        for measure in measures:
            too_coarse |= np.abs(measure(best_case) - measure(worst_case)) > _MAX_METRIC_RANGE

    if request.reference_bins is not None:
        too_coarse |= _has_crowded_reference(scored_sums, slices, request)

    operating_point = request.plan.model.operating_point
    # Only `bands` needs the range of the scores. It is exempt, as it shows each band's true size.
    is_for_bands = any(statistic.needs_score_range for statistic in request.statistics)
    if operating_point and not is_for_bands:
        too_coarse[_slices_with_target_in_large_bin(scored_sums, operating_point)] = True
    return too_coarse


def _sum_by_bin(sums: pl.DataFrame, **terms: pl.Expr) -> pl.LazyFrame:
    """Return a row for each `slice` and `score`, with the sum of each term under its name."""
    totals = {name: term.sum() for name, term in terms.items()}
    return sums.lazy().group_by("slice", "score").agg(**totals)


def _slices_where(bins: pl.LazyFrame, condition: pl.Expr) -> Array:
    """Return the positions of the slices for which an aggregation of their bins is true."""
    matching = bins.group_by("slice").agg(condition=condition).filter("condition")
    return matching.collect()["slice"].to_numpy()


def _slices_with_uncertain_auc(sums: pl.DataFrame) -> Array:
    """Return the positions of the slices whose ROC AUC may be off by over `_MAX_AUC_ERROR`.

    A positive and a negative in one bin count as half a correctly ordered pair, where the truth is
    0 or 1. So the error is at most half the share of such pairs among all pairs.
    """
    bins = _sum_by_bin(sums, positives=_WEIGHT * _IS_POSITIVE, negatives=_WEIGHT * ~_IS_POSITIVE)
    positives = pl.col("positives")
    negatives = pl.col("negatives")
    tied_pairs = (positives * negatives).sum()
    all_pairs = positives.sum() * negatives.sum()
    return _slices_where(bins, tied_pairs / 2 > _MAX_AUC_ERROR * all_pairs)


def _summary_with_ties_broken(
    sums: pl.DataFrame, slices: pl.DataFrame, request: Request, ranks_higher: pl.Expr
) -> Summary:
    """Return a summary of the labelled rows, in which `ranks_higher` orders those of each bin."""
    # Doubling the ranks of the bins leaves room for one more score between each two.
    score = 2.0 * pl.col("score").rank("dense") + ranks_higher
    records = sums.drop_nulls("actual").with_columns(score=score)
    return build_summary(request, slices, records, records)


def _has_crowded_reference(sums: pl.DataFrame, slices: pl.DataFrame, request: Request) -> Array:
    """Return for each slice whether one bin holds too much of the reference of its series.

    A series is all windows of one segment. Its reference is pooled over those windows, and psi
    cannot see a shift within a bin.
    """
    series_of_slice = SliceKeys(slices, request.plan.slicing).first_of_each_series()
    reference_sums = sums.filter("reference")
    series_of_record = series_of_slice[reference_sums["slice"].to_numpy()]
    bins = _sum_by_bin(reference_sums.with_columns(slice=series_of_record), weight=_WEIGHT)
    crowded_series = _slices_where(bins, _WEIGHT.max() > _MAX_SHARE_IN_ONE_BIN * _WEIGHT.sum())
    return np.isin(series_of_slice, crowded_series)


def _slices_with_target_in_large_bin(sums: pl.DataFrame, point: OperatingPoint) -> Array:
    """Return the positions of the slices in which a target of `at=` falls inside a large bin.

    A target is a number or a share of alerts among some rows, such as the positives for recall.
    Thresholds lie only between bins, so a target deep inside a bin is missed by a wide margin.
    """
    constraint = point.constraint
    is_counted = {
        "positives": _IS_POSITIVE,
        "negatives": ~_IS_POSITIVE,
        "labelled": _IS_POSITIVE.is_not_null(),
        "scored": pl.lit(True),
    }[constraint.among]
    bins = _sum_by_bin(sums.filter(is_counted), weight=_WEIGHT).sort("score", descending=True)

    total_weight = _WEIGHT.sum()
    alerts_with_bin = _WEIGHT.cum_sum()
    alerts_without_bin = alerts_with_bin - _WEIGHT
    is_missed_by_target = []
    for target in point.targets:
        if constraint.is_count:
            target_alerts = pl.lit(target)
        else:
            alerting_share = 1 - target if constraint.is_complement else target
            target_alerts = alerting_share * total_weight
        # A bin is large relative to the rows that are to alert, or to the others if they are fewer.
        smaller_side = pl.min_horizontal(target_alerts, total_weight - target_alerts)
        is_large = _WEIGHT.gt(_MAX_SHARE_IN_ONE_BIN * smaller_side)
        has_many_rows = _WEIGHT.ge(_MIN_WEIGHT_OF_LARGE_BIN)
        holds_target = (alerts_with_bin > target_alerts) & (alerts_without_bin < target_alerts)
        is_missed_by_target.append((is_large & has_many_rows & holds_target).any())
    return _slices_where(bins, pl.any_horizontal(is_missed_by_target))
