"""Sums on either side of a threshold, for every slice and threshold at once.

A slice is a group of rows that the result reports on, and a record is a single row or a sum of
like rows. An entry is one slice at one threshold. A `ThresholdIndex` lists the entries in the order
of the result: by slice, and then by rising threshold. For each entry it can sum any value over the
records that alert (whose score reaches the threshold), and over those that do not.

`GridIndex` is for thresholds that the records have already been compared with, and needs no sort.
`ScoreIndex` sorts the rows, and takes every distinct score as a threshold.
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
    """The entries of some slices. Methods take a value per record, and return one per entry."""

    slice: Array
    """The slice of each entry."""
    threshold: Array
    """The threshold of each entry, or NaN where there is no single number to show."""
    position: Array
    """For each record, a number that is the higher the more thresholds it reaches."""

    def split(self, values: Array) -> tuple[Array, Array]:
        """Return the sum of the values over the records that alert, and over the others."""

    def maxima_on_each_side(self, values: Array) -> tuple[Array, Array]:
        """Return the maximum over the records that alert, and over the others.

        NaN values are ignored, and a maximum is NaN where there is no other value.
        """

    def cell_maxima(self, positive: Array, values: Array) -> Array:
        """Return the maximum among the tp, fp, fn and tn records, of shape `(4, n_entries)`."""
        tp, fn = self.maxima_on_each_side(np.where(positive, values, np.nan))
        fp, tn = self.maxima_on_each_side(np.where(~positive, values, np.nan))
        return np.array([tp, fp, fn, tn])

    def cells(self, positive: Array, weights: Array | None) -> dict[str, Array]:
        """Return the four confusion counts by name. Without weights, each record counts as 1."""
        if weights is None:
            tp, fn = self.split(positive)
            fp, tn = self.split(~positive)
        else:
            tp, fn = self.split(weights * positive)
            fp, tn = self.split(weights * ~positive)
        return {"tp": tp, "fp": fp, "fn": fn, "tn": tn}


class GridIndex(ThresholdIndex):
    """An index of equally many thresholds in each slice. A single decision is a grid of one.

    A record's `decision` is the number of thresholds that its score reaches. The records are summed
    into a histogram by slice and decision, and running sums along that give every entry.
    """

    def __init__(self, records: Records, summary: Summary) -> None:
        n_slices = len(summary)
        self.threshold, self._least_to_alert = _thresholds_and_least_decisions(records, summary)
        n_thresholds = len(self._least_to_alert)
        n_decisions = int(self._least_to_alert.max()) + 1
        self._histogram_shape = (n_slices, n_decisions)
        self.position = records["decision"]
        # Each record's place in the flattened histogram.
        self._bins = records["slice"] * np.int64(n_decisions)
        self._bins += self.position
        self.slice = np.repeat(np.arange(n_slices, dtype=np.uint32), n_thresholds)

    def split(self, values: Array) -> tuple[Array, Array]:
        dtype = np.float64 if values.dtype.kind == "f" else np.int64
        histogram = np.bincount(self._bins, values, prod(self._histogram_shape))
        histogram = histogram.astype(dtype, copy=False)
        return self._split_histogram(histogram)

    def cells(self, positive: Array, weights: Array | None) -> dict[str, Array]:
        if weights is not None:
            return super().cells(positive, weights)
        # Plain counting is faster than summing weights, and the negatives follow by subtraction.
        n_bins = prod(self._histogram_shape)
        all_records = np.bincount(self._bins, minlength=n_bins)
        positives = np.bincount(self._bins[positive], minlength=n_bins)
        tp, fn = self._split_histogram(positives)
        fp, tn = self._split_histogram(all_records - positives)
        return {"tp": tp, "fp": fp, "fn": fn, "tn": tn}

    def maxima_on_each_side(self, values: Array) -> tuple[Array, Array]:
        maxima = np.full(prod(self._histogram_shape), np.nan)
        np.fmax.at(maxima, self._bins, values)
        return self._split_histogram(maxima, np.fmax)

    def _split_histogram(self, flat: Array, merge: np.ufunc = np.add) -> tuple[Array, Array]:
        """Return, for each entry, the bins that alert merged into one value, and the other bins."""
        histogram = flat.reshape(self._histogram_shape)
        # Accumulating from the highest decision down merges each bin with all those above it.
        above = np.flip(merge.accumulate(np.flip(histogram, axis=1), axis=1), axis=1)
        above = above[:, self._least_to_alert]
        below = merge.accumulate(histogram, axis=1)[:, self._least_to_alert - 1]
        return above.ravel(), below.ravel()


def _thresholds_and_least_decisions(records: Records, summary: Summary) -> tuple[Array, Array]:
    """Return each entry's threshold, and the least `decision` that alerts at each threshold.

    The first has the shape `(n_slices * n_thresholds,)`, and the second `(n_thresholds,)`.
    """
    model = summary.plan.model
    if summary.thresholds is not None:
        # At an operating point, each slice has thresholds of its own.
        n_thresholds = summary.thresholds.shape[1]
        return summary.thresholds.ravel(), np.arange(n_thresholds) + 1
    if isinstance(model.rule, Grid):
        # Decisions count the grid's edges: its distinct finite thresholds, as rounded to the type
        # of the score. An infinite threshold asks for more than any record has.
        thresholds = np.array(model.rule.thresholds)
        edges = model.grid_edges
        edges_below = np.searchsorted(edges, model.round_to_score_dtype(thresholds))
        least_to_alert = np.where(thresholds < np.inf, edges_below, len(edges)) + 1
        return np.tile(thresholds, len(summary)), least_to_alert
    if isinstance(model.rule, SavedThreshold):
        return summary.slices["threshold"].to_numpy(), np.array([1])
    return _common_threshold(records, len(summary), model), np.array([1])


def _common_threshold(records: Records, n_slices: int, model: Model) -> Array:
    """Return the threshold, from a policy or a column, that all rows of each slice have in common.

    It is NaN where the rows differ, and where the scan did not keep the thresholds.
    """
    lowest, highest = np.full((2, n_slices), np.nan)
    if "lowest_threshold" in records.frame and len(records):
        if model.has_uniform_threshold:
            return np.full(n_slices, records["lowest_threshold"][0])
        has_weight = records.weight > 0
        slice_ids = records.slice[has_weight]
        np.fmin.at(lowest, slice_ids, records["lowest_threshold"][has_weight])
        np.fmax.at(highest, slice_ids, records["highest_threshold"][has_weight])
    return np.where(lowest == highest, lowest, np.nan)


class ScoreIndex(ThresholdIndex):
    """An index with an entry for every distinct score of each slice.

    The sorted rows are cut into runs, each of which starts at a threshold. A slice may also get a
    last entry that has no rows and so alerts on nothing. Its threshold is infinite if the rule
    asks for such an entry. Otherwise it is NaN, and only keeps a slice without scores in the table.

    The methods take values for all rows, or for only the first of them, and then ignore the rest.
    """

    def __init__(
        self, rows: Records, is_candidate: Array | None, n_slices: int, rule: EveryScore
    ) -> None:
        """Sort the rows. `is_candidate` says whose scores become thresholds, if not every row's."""
        # An infinite threshold alerts on nothing, so an infinite score offers the largest float.
        self.position = np.minimum(rows.score, np.finfo(float).max)
        if rule.only_positive_class_scores and is_candidate is None:
            # A row without a label may be a positive.
            positive = rows.frame["actual"].fill_null(True).to_numpy()
            order = sort_by_score(rows["slice"], n_slices, self.position, positive)
            self._run_starts = _starts_of_ties_with_positives(order)
        else:
            order = sort_by_score(rows["slice"], n_slices, self.position)
            self._run_starts = np.flatnonzero(order.is_new)
        self._order = order

        # The number of each slice's first run, and last the number of runs.
        first_runs = np.searchsorted(self._run_starts, order.group_starts)
        has_candidates = np.bincount(rows["slice"], is_candidate, n_slices) > 0
        gets_empty_entry = rule.and_infinity | ~has_candidates
        # The empty entries are inserted before these runs, which puts them last in their slices.
        self._empty_entries = first_runs[1:][gets_empty_entry]
        self._entries_per_slice = np.diff(first_runs) + gets_empty_entry

        # Running sums need every run, so those without a candidate are dropped only afterwards.
        self._kept_entries: Array | slice = slice(None)
        if is_candidate is not None:
            is_kept = np.logical_or.reduceat(order.in_sorted_order(is_candidate), self._run_starts)
            self._kept_entries = np.insert(is_kept, self._empty_entries, True)

        self.slice = group_ids_from_sizes(self._entries_per_slice)[self._kept_entries]
        lowest_scores = self.position.take(order.rows.take(self._run_starts))
        empty_threshold = np.inf if rule.and_infinity else np.nan
        thresholds = np.insert(lowest_scores, self._empty_entries, empty_threshold)
        self.threshold = thresholds[self._kept_entries]

    def split(self, values: Array) -> tuple[Array, Array]:
        n_ignored = len(self.position) - len(values)
        if n_ignored > 0:
            values = np.pad(values, (0, n_ignored))
        sums = sum_runs(self._order.in_sorted_order(values), self._run_starts)
        sums = np.insert(sums, self._empty_entries, 0)
        above, below = split_sums(sums, self._entries_per_slice)
        return above[self._kept_entries], below[self._kept_entries]

    def maxima_on_each_side(self, values: Array) -> tuple[Array, Array]:
        n_ignored = len(self.position) - len(values)
        values = np.pad(values, (0, n_ignored), constant_values=np.nan)
        maxima = np.fmax.reduceat(self._order.in_sorted_order(values), self._run_starts)
        maxima = np.insert(maxima, self._empty_entries, np.nan)
        above, below = split_maxima(maxima, self._entries_per_slice)
        return above[self._kept_entries], below[self._kept_entries]


def _starts_of_ties_with_positives(order: Order) -> Array:
    """Return where those ties start that hold a positive, or that are a slice's first or last.

    A tie is the rows of a slice that have one score. The order's tags must mark the positives.
    """
    is_marked = order.tags.view(bool).copy()
    slice_has_rows = np.diff(order.group_starts) > 0
    first_rows = order.group_starts[:-1][slice_has_rows]
    last_rows = order.group_starts[1:][slice_has_rows] - 1
    is_marked[first_rows] = True
    is_marked[last_rows] = True
    if order.is_new.all():
        # No two scores are tied.
        return np.flatnonzero(is_marked)
    tie_starts = np.flatnonzero(order.is_new)
    return tie_starts[np.logical_or.reduceat(is_marked, tie_starts)]


@dataclass(frozen=True)
class DistinctScores(Statistic[ScoreIndex]):
    """The index of every distinct score, built on the labelled rows and then the unlabelled."""

    needs_rows = True
    needs_score = True

    def compute(self, summary: Summary) -> ScoreIndex:
        rule = summary.plan.model.rule
        assert isinstance(rule, EveryScore)
        return ScoreIndex(summary.scored_rows, _threshold_candidates(summary), len(summary), rule)


def _threshold_candidates(summary: Summary) -> Array | None:
    """Return whether each scored row's score becomes a threshold, or None if all of them do."""
    rows = summary.scored_rows
    if "is_offered" in rows.frame:
        # The rows that are rebuilt from a saved sweep say which of them stand for its thresholds.
        return rows["is_offered"]
    n_labelled = len(summary.rows)
    if n_labelled < len(rows) and not summary.request.counts_unlabelled:
        # No metric counts the unlabelled rows, so none would change at their scores.
        return np.arange(len(rows)) < n_labelled
    return None
