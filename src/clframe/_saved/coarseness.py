"""Where a saved sweep's thresholds are too far apart to stand in for the scores."""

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

_MOST_AUC_ERROR = 0.01
"""Half the share of pairs of a positive and a negative in one bin bounds it."""
_MOST_GAP = 0.05
"""Of any ranking metric, between the best order of the rows within each bin and the worst."""
_MOST_IN_ONE_BIN = 0.5
"""Of the reference of psi, or of the rows that `at` allows."""
_MANY_ROWS = 10
_WEIGHT, _ACTUAL = pl.col("weight").cast(pl.Float64), pl.col("actual")


def is_coarse(
    sums: pl.DataFrame, slices: pl.DataFrame, request: Request, measures: Sequence[Measure]
) -> Array:
    """For each slice: for any ranking metric among `measures`, for psi, or for `at`."""
    scored, found = sums.filter("scored", _WEIGHT > 0), np.zeros(len(slices), bool)
    if measures:
        found[_pairs_tie(scored)] = True
        best, worst = (_ordered(scored, slices, request, side) for side in (_ACTUAL, ~_ACTUAL))
        for measure in measures:
            found |= np.abs(measure(best) - measure(worst)) > _MOST_GAP
    if request.reference_bins is not None:
        series = SliceKeys(slices, request.plan.slicing).first_of_each_series()
        own = scored.filter("reference")
        found |= np.isin(series, _crowded(own.with_columns(slice=series[own["slice"].to_numpy()])))
    point = request.plan.model.operating_point
    # Bands say how many rows each holds.
    if point and not any(each.needs_score_range for each in request.statistics):
        found[_target_missed(scored, point)] = True
    return found


def _in_bins(sums: pl.DataFrame, **weights: pl.Expr) -> pl.LazyFrame:
    return sums.lazy().group_by("slice", "score").agg(**{k: w.sum() for k, w in weights.items()})


def _where(bins: pl.LazyFrame, holds: pl.Expr) -> Array:
    return bins.group_by("slice").agg(holds=holds).filter("holds").collect()["slice"].to_numpy()


def _pairs_tie(sums: pl.DataFrame) -> Array:
    positives, negatives = pl.col("positives"), pl.col("negatives")
    bins = _in_bins(sums, positives=_WEIGHT * _ACTUAL, negatives=_WEIGHT * ~_ACTUAL)
    pairs = positives.sum() * negatives.sum()
    return _where(bins, (positives * negatives).sum() / 2 > _MOST_AUC_ERROR * pairs)


def _ordered(sums: pl.DataFrame, slices: pl.DataFrame, request: Request, first: pl.Expr) -> Summary:
    rows = sums.drop_nulls("actual").with_columns(score=2.0 * pl.col("score").rank("dense") + first)
    return build_summary(request, slices, rows, rows)


def _crowded(sums: pl.DataFrame) -> Array:
    return _where(_in_bins(sums, weight=_WEIGHT), _WEIGHT.max() > _MOST_IN_ONE_BIN * _WEIGHT.sum())


def _target_missed(sums: pl.DataFrame, point: OperatingPoint) -> Array:
    """Where a target falls inside a bin that is large beside it."""
    constraint, whole = point.constraint, _WEIGHT.sum()
    among = {"positives": _ACTUAL, "negatives": ~_ACTUAL, "labelled": _ACTUAL.is_not_null()}
    bins = _in_bins(sums.filter(among.get(constraint.among, True)), weight=_WEIGHT)
    reached, missed = _WEIGHT.cum_sum(), []
    for target in point.targets:
        share = 1 - target if constraint.is_complement else target
        wanted = pl.lit(target) if constraint.is_count else share * whole
        room = pl.min_horizontal(wanted, whole - wanted)
        is_large = _WEIGHT.gt(_MOST_IN_ONE_BIN * room) & _WEIGHT.ge(_MANY_ROWS)
        missed.append((is_large & (reached > wanted) & (reached - _WEIGHT < wanted)).any())
    return _where(bins.sort("score", descending=True), pl.any_horizontal(missed))
