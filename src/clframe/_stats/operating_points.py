"""Operating points: thresholds that each slice takes from its own rows, and the decisions there.

A slice is a group of rows that the result reports on. An operating point such as `at={"fpr": 0.01}`
comes down to a target weight of alerts among some of its rows, the constrained rows: here 1% of the
negatives. A target among the positives is a floor, to be reached. Any other is a ceiling, to be
kept within. A row alerts if its score is at least the threshold, so tied rows are never split.

Arrays of targets and thresholds have the shape `(n_slices, n_targets)`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from clframe._spec.plan import Constraint
from clframe._spec.types import Array
from clframe._stats.ordering import score_bins, sort_by_score, sums_onward
from clframe._stats.records import Records
from clframe._stats.summary import Statistic, Summary

_LARGEST_FLOAT = np.finfo(float).max
"""An infinite threshold alerts on nothing, so an infinite score offers this one in its place."""
_TOLERANCE = 1e-12
"""The relative rounding error in a sum of weights that must not decide whether a target is met."""
_ROWS_PER_BIN = 64
"""About the most rows that a bin of the histogram has on average."""
_FEW_THRESHOLDS = 32
"""Up to here, rows are compared with every threshold. With more, each does a binary search."""
_BLOCK_ROWS = 2**15
"""Few enough rows that a block's arrays stay in the processor's cache."""


class ThresholdFinder:
    """Finds the thresholds at which a target weight of the constrained rows alerts.

    To sort all rows would be slow. A histogram of the scores says in which bin a threshold lies,
    so that only the few rows in that bin and the next have to be sorted.

    Slices that share their thresholds form a group, which has the number of its first slice and
    one histogram. Otherwise each slice is its own group.
    """

    total_weight: Array
    """The weight of the constrained rows of each slice's group, of shape `(n_slices, 1)`."""
    heaviest_row: float
    """The weight of the heaviest constrained row of all slices, or 1 if there is none."""

    def __init__(self, summary: Summary) -> None:
        """Find the constrained rows of the summary, and build the histogram of their scores."""
        assert summary.plan.model.operating_point is not None
        constraint = summary.plan.model.operating_point.constraint
        self._is_floor = constraint.is_floor
        self._cache: dict[bytes, tuple[Array, Array]] = {}

        shared_groups = summary.keys.threshold_groups()
        if summary.plan.slicing.reference:
            # The operating point is met on the reference rows, and then serves all windows.
            summary = summary.select_rows(in_reference=True)
        rows = summary.scored_rows
        is_constrained = _is_constrained(summary, constraint)
        if shared_groups is None:
            self._group_of_slice = np.arange(len(summary))[:, None]
            group_of_row = rows["slice"]
        else:
            self._group_of_slice = shared_groups[:, None]
            group_of_row = shared_groups[rows["slice"]]

        # A row outside the constraint weighs nothing, but its score can still be a threshold.
        if rows.is_weighted:
            self._weights = is_constrained * rows.weight
            self.heaviest_row = float(self._weights.max(initial=0) or 1)
        else:
            self._weights = is_constrained
            self.heaviest_row = 1.0
        self._scores = rows.score
        self._build_histogram(group_of_row, len(summary), is_weighted=rows.is_weighted)

    def _build_histogram(self, group_of_row: Array, n_slices: int, *, is_weighted: bool) -> None:
        """Put each row in a bin, and sum the constrained weight from each bin upward."""
        # Each group has `2**bin_bits` consecutive bins, which rise with the score.
        self._bin_bits = (len(self._scores) // (_ROWS_PER_BIN * n_slices + 1)).bit_length()
        self._bin_of_row = score_bins(group_of_row, self._scores, self._bin_bits)
        n_bins = n_slices << self._bin_bits
        histogram = np.bincount(self._bin_of_row, minlength=n_bins)
        self._occupied_bins = np.flatnonzero(histogram)

        # Without weights, `_weights` is a mask, and it is fastest to count its smaller side. Under
        # a floor that is the positives, and under a ceiling the rows outside the constraint.
        if is_weighted:
            histogram = np.bincount(self._bin_of_row, self._weights, n_bins)
        elif self._is_floor:
            histogram = np.bincount(self._bin_of_row[self._weights], minlength=n_bins)
        else:
            histogram = histogram - np.bincount(self._bin_of_row[~self._weights], minlength=n_bins)

        by_group = histogram.reshape(-1, 1 << self._bin_bits)
        from_bin = np.flip(np.flip(by_group, axis=1).cumsum(axis=1), axis=1)
        self._weight_from_bin = from_bin.ravel()
        # The weight above a bin is that from the next bin on, and zero for a group's last bin.
        self._weight_above_bin = np.pad(from_bin[:, 1:], ((0, 0), (0, 1))).ravel()
        self.total_weight = from_bin[self._group_of_slice, 0]

    def thresholds(self, target_alerts: Array) -> Array:
        """Return the threshold for each slice and target, or infinity where no score will do.

        It is the highest score that reaches a floor, or the lowest that keeps within a ceiling.
        """
        thresholds, _ = self._cached_search(target_alerts)
        return np.where(np.isnan(thresholds), np.inf, np.minimum(thresholds, _LARGEST_FLOAT))

    def achieved_alerts(self, target_alerts: Array) -> Array:
        """Return the weight of the alerts that the thresholds really give, under a ceiling."""
        _, achieved = self._cached_search(target_alerts)
        return achieved

    def _cached_search(self, target_alerts: Array) -> tuple[Array, Array]:
        """Return the result of `_search`, with the targets eased by the rounding error."""
        key = target_alerts.tobytes()
        if key not in self._cache:
            slack = _TOLERANCE * self.total_weight
            eased = target_alerts - slack if self._is_floor else target_alerts + slack
            self._cache[key] = self._search(eased)
        return self._cache[key]

    def _search(self, targets: Array) -> tuple[Array, Array]:
        """Return the thresholds, and the constrained weight from each threshold's row upward.

        Where no score will do, the threshold is NaN and the weight is 0.
        """
        if len(self._scores) == 0:
            return np.full(targets.shape, np.nan), np.zeros(targets.shape)

        rows = self._sorted_rows_near(targets)
        bins = self._bin_of_row[rows]
        scores = np.minimum(self._scores[rows], _LARGEST_FLOAT)
        _, rows_per_bin = np.unique(bins, return_counts=True)
        weight_from_row = sums_onward(self._weights[rows], rows_per_bin)
        weight_from_row = weight_from_row + self._weight_above_bin[bins]

        start, first_within, stop = self._locate_targets(targets, weight_from_row, bins)
        # The row before is the highest that still reaches a floor, or that exceeds a ceiling.
        chosen = np.maximum(first_within - 1, start)
        if not self._is_floor:
            # The threshold is the next score above that row's, so that no row tied with it alerts.
            too_low = scores.take(chosen, mode="clip")

            def keeps_within_ceiling(positions: Array) -> Array:
                all_rows_may_alert = first_within == start
                is_higher = scores.take(positions, mode="clip") > too_low
                return np.asarray(is_higher | all_rows_may_alert)

            chosen = _bisect(keeps_within_ceiling, first_within, stop)
        exists = chosen < stop
        thresholds = np.where(exists, scores.take(chosen, mode="clip"), np.nan)
        achieved = np.where(exists, weight_from_row.take(chosen, mode="clip"), 0)
        return thresholds, achieved

    def _sorted_rows_near(self, targets: Array) -> Array:
        """Return the positions of the rows in any bin that may hold a threshold.

        They are sorted by group and score. The bins are the two occupied ones between which the
        weight of alerts passes a target.
        """
        occupied = self._occupied_bins
        weight_from_bin = self._weight_from_bin[occupied]
        _, first_within, _ = self._locate_targets(targets, weight_from_bin, occupied)
        bin_is_near = np.zeros(len(self._weight_from_bin), bool)
        bin_is_near[occupied.take([first_within - 1, first_within], mode="clip")] = True
        rows = np.flatnonzero(bin_is_near[self._bin_of_row])
        groups = self._bin_of_row[rows] >> self._bin_bits
        order = sort_by_score(groups, len(targets), self._scores[rows])
        return order.in_sorted_order(rows)

    def _locate_targets(
        self, targets: Array, weight_upward: Array, bins: Array
    ) -> tuple[Array, Array, Array]:
        """Return where each target lies in a list of bins, or of rows, sorted by group and score.

        For each item of the list, `bins` is its bin, and `weight_upward` is the constrained weight
        from it upward in its group. The three results are positions in the list, in the shape of
        `targets`: the group's first item, its first item whose weight is under a floor or within a
        ceiling, and the position after its last item.
        """
        start = np.searchsorted(bins, self._group_of_slice << self._bin_bits)
        stop = np.searchsorted(bins, (self._group_of_slice + 1) << self._bin_bits)
        start = np.broadcast_to(start, targets.shape)
        stop = np.broadcast_to(stop, targets.shape)
        # To be under a floor is to be at most the float just below it.
        most = np.nextafter(targets, -np.inf) if self._is_floor else targets

        def is_within(positions: Array) -> Array:
            return np.asarray(weight_upward.take(positions, mode="clip") <= most)

        return start, _bisect(is_within, start, stop), stop


def _is_constrained(summary: Summary, constraint: Constraint) -> Array:
    """Return whether each of the summary's scored rows is among those that the target counts."""
    # The scored rows are the labelled ones, followed by the unlabelled.
    n_labelled = len(summary.rows)
    is_constrained = np.ones(len(summary.scored_rows), bool)
    if constraint.needs_labels:
        is_constrained[n_labelled:] = False
    if constraint.among == "positives":
        is_constrained[:n_labelled] = summary.rows.positive
    elif constraint.among == "negatives":
        is_constrained[:n_labelled] = ~summary.rows.positive
    return is_constrained


@dataclass(frozen=True)
class ThresholdSearch(Statistic[ThresholdFinder]):
    """The histogram of a summary's scores, which is built once for any number of targets."""

    needs_rows = True
    needs_score = True

    def compute(self, summary: Summary) -> ThresholdFinder:
        return ThresholdFinder(summary)


THRESHOLD_SEARCH = ThresholdSearch()


def at_operating_point(summary: Summary, alerts: Array | None = None) -> Summary:
    """Return the summary with its thresholds found and a decision on each of its rows.

    If the model has no operating point, the summary is returned as it is. `alerts` is the weight of
    alerts to aim at, in place of what the operating point asks for. A threshold is NaN where it is
    undefined for want of constrained rows, and infinite where no row may alert.
    """
    point = summary.plan.model.operating_point
    if point is None:
        return summary
    constraint = point.constraint
    finder = summary.get(THRESHOLD_SEARCH)
    if alerts is None:
        targets = np.array(point.targets)
        if constraint.is_complement:
            # A target such as specificity is the share that does not alert.
            targets = 1 - targets
        scale = np.ones_like(finder.total_weight) if constraint.is_count else finder.total_weight
        alerts = targets * scale

    # A number of alerts, unlike a share, is defined without rows, unless a reference must meet it.
    is_defined_without_rows = constraint.is_count and not summary.plan.slicing.reference
    is_defined = (finder.total_weight > 0) | is_defined_without_rows
    thresholds = np.where(is_defined, finder.thresholds(alerts), np.nan)
    decided = replace(
        summary,
        kept_rows=_with_decisions(summary.kept_rows, thresholds),
        unlabelled_rows=_with_decisions(summary.unlabelled_rows, thresholds),
        thresholds=thresholds,
        target_alerts=alerts,
    )
    return decided.set_cached(THRESHOLD_SEARCH, finder)


def is_cut_short_by_ties(summary: Summary, *, to_nothing: bool = False) -> Array:
    """Return whether tied scores keep the alerts to at most half of what a ceiling allows.

    The summary must come from `at_operating_point`. With `to_nothing`, only a tie that leaves no
    alert at all counts. The result is flat, with a value for each slice and target.
    """
    point = summary.plan.model.operating_point
    allowed = summary.target_alerts
    thresholds = summary.thresholds
    assert point is not None
    assert allowed is not None
    assert thresholds is not None
    if point.constraint.is_floor:
        return np.zeros(allowed.size, bool)

    finder = summary.get(THRESHOLD_SEARCH)
    # Only a tie can leave room for a whole row unused while rows remain.
    rows_remain = finder.total_weight > allowed
    room_in_rows = np.where(rows_remain, allowed * (1 + _TOLERANCE) / finder.heaviest_row, 0)
    is_cut_short = np.isinf(thresholds) & (room_in_rows >= 1)
    if not to_nothing:
        is_at_most_half = finder.achieved_alerts(allowed) <= allowed / 2 * (1 + _TOLERANCE)
        is_cut_short |= is_at_most_half & (room_in_rows >= 2)
    return np.asarray(is_cut_short).ravel()


def _with_decisions(rows: Records | None, thresholds: Array) -> Records:
    """Return the rows with the number of thresholds that each reaches as its `decision`."""
    assert rows is not None
    return rows.with_columns(decision=pl.Series(_count_thresholds_reached(rows, thresholds)))


def _count_thresholds_reached(rows: Records, thresholds: Array) -> Array:
    """Return how many of its slice's ascending thresholds each row's score reaches."""
    n_thresholds = thresholds.shape[1]
    # Not even an infinite score reaches an infinite threshold, and every comparison with NaN fails.
    thresholds = np.where(thresholds < np.inf, thresholds, np.nan)
    scores = rows.score
    if n_thresholds == 1:
        return np.asarray(scores >= thresholds[:, 0].take(rows["slice"])).view(np.int8)
    if n_thresholds <= _FEW_THRESHOLDS:
        return _count_by_comparing(scores, rows["slice"], thresholds)

    # The search may look one place past the last slice's thresholds, so one more value is added.
    flat_thresholds = np.append(thresholds, np.nan)
    start = rows.slice * n_thresholds

    def is_not_reached(positions: Array) -> Array:
        return np.asarray(~(scores >= flat_thresholds[positions]))

    return np.asarray(_bisect(is_not_reached, start, start + n_thresholds) - start)


def _count_by_comparing(scores: Array, slice_ids: Array, thresholds: Array) -> Array:
    """Return how many thresholds each score reaches, by comparing it with all of its slice's."""
    by_target = thresholds.T
    if len(thresholds) < _BLOCK_ROWS:
        # Lookups are faster in a contiguous copy, while that is small enough for the cache.
        by_target = np.ascontiguousarray(by_target)
    n_reached = np.zeros(len(scores), np.int8)
    for start in range(0, len(scores), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        block_slice_ids = slice_ids[block].astype(np.intp)
        for threshold_of_slice in by_target:
            n_reached[block] += scores[block] >= threshold_of_slice[block_slice_ids]
    return n_reached


def _bisect(holds: Callable[[Array], Array], start: Array, stop: Array) -> Array:
    """Return the first position in each range at which a condition holds, or `stop` if at none.

    This is a binary search of many ranges at once. `holds` takes one position for each range, which
    may be `stop` itself. Within a range, it must stay true once it is true.
    """
    longest_range = int((stop - start).max(initial=0))
    for _ in range(longest_range.bit_length()):
        middle = (start + stop) >> 1
        # A range that is already empty must stay where it is.
        is_at_or_before_middle = holds(middle) | (start == stop)
        start = np.where(is_at_or_before_middle, start, middle + 1)
        stop = np.where(is_at_or_before_middle, middle, stop)
    return stop
