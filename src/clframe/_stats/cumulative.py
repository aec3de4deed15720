"""Cumulative counts: for each slice and threshold, a sum over the rows on either side of it.

An index has one entry per slice and threshold, in the order of the result.
"""

from dataclasses import dataclass
from math import prod
from typing import Protocol

import numpy as np

from clframe._spec.plan import EveryScore, Grid, Model, SavedThreshold
from clframe._spec.types import Array
from clframe._stats.ordering import (
    Order,
    group_ids_from_sizes,
    sort_by_score,
    split_maxima,
    split_sums,
    sum_runs,
)
from clframe._stats.records import Records
from clframe._stats.summary import Statistic, Summary


class ThresholdIndex(Protocol):
    slice: Array
    threshold: Array
    """NaN where there is no number to show."""
    position: Array
    """For each record, a number that orders it among the thresholds."""

    def split(self, values: Array) -> tuple[Array, Array]:
        """Per entry, the sum of a value over the records that alert, and over the others."""

    def greatest(self, values: Array) -> tuple[Array, Array]:
        """The same for the maximum, which is NaN where all values are."""

    def greatest_in_cells(self, positive: Array, values: Array) -> Array:
        (tp, fn), (fp, tn) = (
            self.greatest(np.where(c, values, np.nan)) for c in (positive, ~positive)
        )
        return np.array([tp, fp, fn, tn])

    def cells(self, positive: Array, weights: Array | None) -> dict[str, Array]:
        """`split` for each class, as the four counts."""
        (tp, fn), (fp, tn) = (
            self.split(c if weights is None else weights * c) for c in (positive, ~positive)
        )
        return {"tp": tp, "fp": fp, "fn": fn, "tn": tn}


class GridIndex(ThresholdIndex):
    """A grid of thresholds, or one decision of any kind, which is a grid of one."""

    def __init__(self, records: Records, summary: Summary) -> None:
        slices, model = len(summary), summary.plan.model
        if summary.thresholds is not None:
            self._first_bins = np.arange(summary.thresholds.shape[1]) + 1
            self.threshold = summary.thresholds.ravel()
        elif isinstance(model.rule, Grid):
            thresholds, edges = np.array(model.rule.thresholds), model.grid_edges
            reached = np.searchsorted(edges, model.round_to_score_dtype(thresholds))
            self._first_bins = np.where(thresholds < np.inf, reached, len(edges)) + 1
            self.threshold = np.tile(thresholds, slices)
        elif isinstance(model.rule, SavedThreshold):
            self._first_bins, self.threshold = np.array([1]), summary.slices["threshold"].to_numpy()
        else:
            self._first_bins, self.threshold = np.array([1]), _shared(records, slices, model)
        self._shape = (slices, int(self._first_bins.max()) + 1)
        self.position = records["decision"]
        self._bins = records["slice"] * np.int64(self._shape[1])
        self._bins += self.position
        self.slice = np.repeat(np.arange(slices, dtype=np.uint32), len(self._first_bins))

    def split(self, values: Array) -> tuple[Array, Array]:
        dtype = np.float64 if values.dtype.kind == "f" else np.int64
        return self._either_side(
            np.bincount(self._bins, values, prod(self._shape)).astype(dtype, copy=False)
        )

    def cells(self, positive: Array, weights: Array | None) -> dict[str, Array]:
        if weights is not None:
            return super().cells(positive, weights)
        whole, positives = (
            np.bincount(bins, minlength=prod(self._shape))
            for bins in (self._bins, self._bins[positive])
        )
        (tp, fn), (fp, tn) = map(self._either_side, (positives, whole - positives))
        return {"tp": tp, "fp": fp, "fn": fn, "tn": tn}

    def greatest(self, values: Array) -> tuple[Array, Array]:
        flat = np.full(prod(self._shape), np.nan)
        np.fmax.at(flat, self._bins, values)
        return self._either_side(flat, np.fmax)

    def _either_side(self, flat: Array, merge: np.ufunc = np.add) -> tuple[Array, Array]:
        per_bin = flat.reshape(self._shape)
        above = merge.accumulate(per_bin[:, ::-1], axis=1)[:, ::-1][:, self._first_bins]
        return above.ravel(), merge.accumulate(per_bin, axis=1)[:, self._first_bins - 1].ravel()


def _shared(records: Records, slices: int, model: Model) -> Array:
    """A policy's or a column's threshold, in the slices where all rows have the same one."""
    lowest, highest = np.full((2, slices), np.nan)
    if "lowest_threshold" in records.frame and len(records):
        if model.has_uniform_threshold:
            return np.full(slices, records["lowest_threshold"][0])
        at, weighs = records.slice, records.weight > 0
        np.fmin.at(lowest, at[weighs], records["lowest_threshold"][weighs])
        np.fmax.at(highest, at[weighs], records["highest_threshold"][weighs])
    return np.where(lowest == highest, lowest, np.nan)


class ScoreIndex(ThresholdIndex):
    """Every distinct score of each slice, among the rows that `offer` theirs if not all do.

    `split` takes values for all rows, or for as many of the first as count.
    """

    def __init__(self, rows: Records, offer: Array | None, slices: int, rule: EveryScore) -> None:
        # An infinite threshold alerts on nothing, so an infinite score offers the largest float.
        self.position = np.minimum(rows.score, np.finfo(float).max)
        and_infinity, is_thinned = (
            rule.and_infinity,
            rule.only_positive_class_scores and offer is None,
        )
        # A row without a label may be a positive.
        positive = rows.frame["actual"].fill_null(True).to_numpy() if is_thinned else None
        order = self._order = sort_by_score(rows["slice"], slices, self.position, positive)
        self._starts = _where_positives_start(order) if is_thinned else np.flatnonzero(order.is_new)
        ends = np.searchsorted(self._starts, order.group_starts)
        # A slice without scores still gets a row.
        offers = np.bincount(rows["slice"], offer, slices) > 0
        gets_empty_entry = and_infinity | ~offers
        self._empty_entries = ends[1:][gets_empty_entry]
        self._sizes = np.diff(ends) + gets_empty_entry
        self._offered: Array | slice = slice(None)
        if offer is not None:
            is_offered = np.logical_or.reduceat(order.in_this_order(offer), self._starts)
            self._offered = np.insert(is_offered, self._empty_entries, True)
        self.slice = group_ids_from_sizes(self._sizes)[self._offered]
        scores = self.position.take(order.rows.take(self._starts))
        thresholds = np.insert(scores, self._empty_entries, np.inf if and_infinity else np.nan)
        self.threshold = thresholds[self._offered]

    def split(self, values: Array) -> tuple[Array, Array]:
        if len(values) < len(self.position):
            values = np.pad(values, (0, len(self.position) - len(values)))
        per_score = sum_runs(self._order.in_this_order(values), self._starts)
        above, below = split_sums(np.insert(per_score, self._empty_entries, 0), self._sizes)
        return above[self._offered], below[self._offered]

    def greatest(self, values: Array) -> tuple[Array, Array]:
        values = np.pad(values, (0, len(self.position) - len(values)), constant_values=np.nan)
        per_score = np.fmax.reduceat(self._order.in_this_order(values), self._starts)
        above, below = split_maxima(np.insert(per_score, self._empty_entries, np.nan), self._sizes)
        return above[self._offered], below[self._offered]


def _where_positives_start(order: Order) -> Array:
    """The groups of ties that hold a positive, and each slice's first and last."""
    opens, holds = order.tags.view(bool).copy(), np.diff(order.group_starts) > 0
    opens[order.group_starts[:-1][holds]] = opens[order.group_starts[1:][holds] - 1] = True
    if order.is_new.all():
        return np.flatnonzero(opens)
    ties = np.flatnonzero(order.is_new)
    return ties[np.logical_or.reduceat(opens, ties)]


@dataclass(frozen=True)
class DistinctScores(Statistic[ScoreIndex]):
    needs_rows = needs_score = True

    def compute(self, summary: Summary) -> ScoreIndex:
        rule, rows = summary.plan.model.rule, summary.scored_rows
        assert isinstance(rule, EveryScore)
        offer = rows["is_offered"] if "is_offered" in rows.frame else None
        if (
            offer is None
            and len(summary.rows) < len(rows)
            and not summary.request.counts_unlabelled
        ):
            offer = np.arange(len(rows)) < len(summary.rows)
        return ScoreIndex(rows, offer, len(summary), rule)
