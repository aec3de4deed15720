"""Thresholds that each slice takes from its own rows, and the decisions that follow from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from clframe._spec.types import Array
from clframe._stats.ordering import score_bins, sort_by_score, sums_onward
from clframe._stats.records import Records
from clframe._stats.summary import Statistic, Summary

# An infinite threshold alerts on nothing, so an infinite score offers the largest float.
_LARGEST = np.finfo(float).max
_FEW_THRESHOLDS, _BLOCK = 32, 2**15
_TOLERANCE = 1e-12


class AlertCounts:
    """How many of the constrained rows would alert at any score of a slice.

    A histogram says in which bin a threshold lies, so that only a few rows have to be sorted.
    """

    whole: Array
    """The weight of each slice's constrained rows, as a column."""

    def __init__(self, summary: Summary) -> None:
        assert summary.plan.model.operating_point is not None
        constraint = summary.plan.model.operating_point.constraint
        shared = summary.keys.threshold_groups()
        summary = (
            summary.select_rows(in_reference=True) if summary.plan.slicing.reference else summary
        )
        rows, self._is_floor = summary.scored_rows, constraint.is_floor
        counted = np.ones(len(rows), bool)
        if constraint.needs_labels:
            counted[len(summary.rows) :] = False
        if constraint.among in ("positives", "negatives"):
            counted[: len(summary.rows)] = summary.rows.positive == constraint.is_floor
        self._group = (np.arange(len(summary)) if shared is None else shared)[:, None]
        self._found: dict[bytes, tuple[Array, Array]] = {}
        self._read(summary, counted, rows["slice"] if shared is None else shared[rows["slice"]])

    def thresholds(self, alerts: Array) -> Array:
        """For each slice and each of its numbers of alerts. Ties are never split.

        That is the highest score that reaches a floor, or the lowest that keeps within a ceiling.
        """
        found, _ = self._once(alerts)
        return np.where(np.isnan(found), np.inf, np.minimum(found, _LARGEST))

    def made(self, alerts: Array) -> Array:
        """How many alerts the thresholds give, under a ceiling."""
        return self._once(alerts)[1]

    def _once(self, alerts: Array) -> tuple[Array, Array]:
        if (key := alerts.tobytes()) not in self._found:
            slack = _TOLERANCE * self.whole
            self._found[key] = self._find(alerts - slack if self._is_floor else alerts + slack)
        return self._found[key]

    def _read(self, summary: Summary, counted: Array, groups: Array) -> None:
        """Of its `scored_rows`. The slices of a group share their thresholds."""
        rows = summary.scored_rows
        self._weights = counted * rows.weight if rows.is_weighted else counted
        self.heaviest = float(self._weights.max(initial=0) or 1) if rows.is_weighted else 1.0
        self._scores, self._bits = rows.score, (len(rows) // (64 * len(summary) + 1)).bit_length()
        self._bins = score_bins(groups, self._scores, self._bits)
        size = len(summary) << self._bits
        holds = np.bincount(self._bins, minlength=size)
        self._occupied = np.flatnonzero(holds)
        if rows.is_weighted:
            holds = np.bincount(self._bins, self._weights, size)
        elif self._is_floor:
            holds = np.bincount(self._bins[counted], minlength=size)
        else:
            holds = holds - np.bincount(self._bins[~counted], minlength=size)
        onward = holds.reshape(-1, 1 << self._bits)[:, ::-1].cumsum(axis=1)[:, ::-1]
        self._onward, self._above = onward.ravel(), np.pad(onward[:, 1:], ((0, 0), (0, 1))).ravel()
        self.whole = onward[self._group, 0]

    def _find(self, limits: Array) -> tuple[Array, Array]:
        """The thresholds, NaN where no score will do, and the alerts from their rows onward."""
        if len(self._scores) == 0:
            return np.full(limits.shape, np.nan), np.zeros(limits.shape)

        def first_within(onward: Array, bins: Array) -> tuple[Array, Array, Array]:
            """Where each slice's entries start, pass its number of alerts, and stop."""
            ends = (np.searchsorted(bins, (self._group + i) << self._bits) for i in (0, 1))
            start, stop = (np.broadcast_to(end, limits.shape) for end in ends)
            most = np.nextafter(limits, -np.inf) if self._is_floor else limits
            return start, _first(lambda at: onward.take(at, mode="clip") <= most, start, stop), stop

        _, within, _ = first_within(self._onward[self._occupied], self._occupied)
        is_near = np.zeros(len(self._onward), bool)
        is_near[self._occupied.take([within - 1, within], mode="clip")] = True
        near = np.flatnonzero(is_near[self._bins])
        order = sort_by_score(self._bins[near] >> self._bits, len(limits), self._scores[near])
        near = near[order.rows]
        bins, scores = self._bins[near], np.minimum(self._scores[near], _LARGEST)
        in_bin = sums_onward(self._weights[near], np.unique(bins, return_counts=True)[1])

        onward = in_bin + self._above[bins]
        start, within, stop = first_within(onward, bins)
        place = np.maximum(within - 1, start)
        if not self._is_floor:
            over = scores.take(place, mode="clip")
            place = _first(
                lambda at: (scores.take(at, mode="clip") > over) | (within == start), within, stop
            )
        return (
            np.where(place < stop, scores.take(place, mode="clip"), np.nan),
            np.where(place < stop, onward.take(place, mode="clip"), 0),
        )


@dataclass(frozen=True)
class Ranking(Statistic[AlertCounts]):
    needs_rows = needs_score = True

    def compute(self, summary: Summary) -> AlertCounts:
        return AlertCounts(summary)


RANKING = Ranking()


def at_operating_point(summary: Summary, alerts: Array | None = None) -> Summary:
    """The summary with its rows decided, if its model has an operating point.

    `alerts` replaces what the targets ask for, with a row for each slice.
    """
    if (point := summary.plan.model.operating_point) is None:
        return summary
    ranking, constraint = summary.get(RANKING), point.constraint
    if alerts is None:
        targets = np.array(point.targets)
        scale = np.ones_like(ranking.whole) if constraint.is_count else ranking.whole
        alerts = (1 - targets if constraint.is_complement else targets) * scale
    is_defined = (ranking.whole > 0) | (constraint.is_count and not summary.plan.slicing.reference)
    thresholds = np.where(is_defined, ranking.thresholds(alerts), np.nan)

    def decided(rows: Records | None) -> Records:
        assert rows is not None
        return rows.with_columns(decision=pl.Series(_reached(rows, thresholds)))

    found = replace(
        summary,
        kept_rows=decided(summary.kept_rows),
        unlabelled_rows=decided(summary.unlabelled_rows),
        thresholds=thresholds,
        target_alerts=alerts,
    )
    return found.set_cached(RANKING, ranking)


def is_cut_short_by_ties(summary: Summary, *, to_nothing: bool = False) -> Array:
    """For each slice and target: whether a tie keeps the alerts under half of those allowed."""
    point = summary.plan.model.operating_point
    sought = summary.target_alerts
    thresholds = summary.thresholds
    assert point is not None
    assert sought is not None
    assert thresholds is not None
    if point.constraint.is_floor:
        return np.zeros(sought.size, bool)
    ranking = summary.get(RANKING)
    # Only a tie can leave room for a whole row unused while rows remain.
    room = np.where(ranking.whole > sought, sought * (1 + _TOLERANCE) / ranking.heaviest, 0)
    found = np.isinf(thresholds) & (room >= 1)
    if not to_nothing:
        found |= (ranking.made(sought) <= sought / 2 * (1 + _TOLERANCE)) & (room >= 2)
    return np.asarray(found).ravel()


def _reached(rows: Records, thresholds: Array) -> Array:
    """How many of its slice's ascending thresholds each row's score reaches."""
    usable, count = np.where(thresholds < np.inf, thresholds, np.nan), thresholds.shape[1]
    score = rows.score
    if count == 1:
        return np.asarray(score >= usable[:, 0].take(rows["slice"])).view(np.int8)
    if count <= _FEW_THRESHOLDS:
        reached, at = np.zeros(len(score), np.int8), rows["slice"]
        # In blocks that stay in the cache.
        for block in (slice(i, i + _BLOCK) for i in range(0, len(score), _BLOCK)):
            own = at[block].astype(np.intp)
            for each in np.ascontiguousarray(usable.T) if len(usable) < _BLOCK else usable.T:
                reached[block] += score[block] >= each[own]
        return reached
    start, flat = rows.slice * count, np.append(usable, np.nan)
    return np.asarray(_first(lambda at: ~(score >= flat[at]), start, start + count) - start)


def _first(holds: Callable[[Array], Array], start: Array, stop: Array) -> Array:
    """By bisection of many ranges at once: the first place from which on it holds, or `stop`."""
    for _ in range(int((stop - start).max(initial=0)).bit_length()):
        middle = (start + stop) >> 1
        is_there = holds(middle) | (start == stop)
        start, stop = np.where(is_there, start, middle + 1), np.where(is_there, middle, stop)
    return stop
