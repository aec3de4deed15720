"""What it adds to a metric's uncertainty that its threshold was found from the same rows.

The true threshold lies between two order statistics, as a quantile does (Woodruff, 1952). A
metric's error is then two parts that do not depend on each other: how it changes between those two
thresholds, and what is left of its usual error once the constrained metric is held where it is.
"""

from dataclasses import dataclass

import numpy as np

from clframe._metrics import values
from clframe._metrics.metric import Interval, Metric
from clframe._metrics.uncertainty import proportions
from clframe._metrics.uncertainty.counts import (
    CountSample,
    Proportion,
    effective_size,
    numeric_gradient,
)
from clframe._spec.schema import ALERT_CELLS, CELLS, POSITIVE_CELLS
from clframe._spec.types import Array
from clframe._stats.confusion import CONFUSION
from clframe._stats.counts import Counts
from clframe._stats.operating_points import at_operating_point
from clframe._stats.populations import SCORED_ROWS
from clframe._stats.summary import Statistic, Summary

_WHOLES = {"positives": POSITIVE_CELLS, "negatives": ("fp", "tn")}
_HEAVY_RATIO = 2
_FEWEST_HEAVY_ALERTS = 10
"""A row of so many times the lightest weight is heavy, and with fewer alerts than so many of them
the target is not held. The simulation of operating points on down-sampled rows guards both."""
_WIDEST_TIE = 1 / 2
"""The share of the margin by which ties may miss a target that counts as held. Not tuned."""


class Neighbours:
    """A summary at an operating point, and at the two ends of its threshold's interval."""

    @np.errstate(all="ignore")
    def __init__(self, summary: Summary, alpha: float) -> None:
        point, sought = summary.plan.model.operating_point, summary.target_alerts
        assert point is not None
        assert sought is not None
        self._summary, self.of_scored = summary, not point.constraint.needs_labels
        whole = _WHOLES.get(point.constraint.among, CELLS)
        constrained = Proportion(tuple(cell for cell in whole if cell in ALERT_CELLS), whole)
        self._part, self._rest = constrained.numerator_and_rest_masks
        counts = self._constrained(summary)
        sample = CountSample.from_counts(counts)
        total = (counts.cells * (self._part + self._rest)).sum(0)
        self._rate = np.minimum(sought.ravel() / total, 1)
        size = effective_size(sample, constrained, alpha)
        error = total * np.sqrt(self._rate * (1 - self._rate) / size)
        margin = np.nan_to_num(proportions.critical_value(alpha) * error).reshape(sought.shape)
        # Over the targets of a sweep, the thresholds must still rise.
        wanted = [np.minimum.accumulate(sought + side * margin, axis=1) for side in (-1, 1)]
        self._ends = [at_operating_point(summary, alerts) for alerts in wanted]
        gaps = [
            np.abs(self._alerts(each) - np.clip(alerts.ravel(), 0, total))
            for each, alerts in zip((summary, *self._ends), (sought, *wanted), strict=True)
        ]
        # Large ties keep the constrained metric from being held to its target.
        self._is_held = np.max(gaps, axis=0) <= margin.ravel() * _WIDEST_TIE
        # So do a few heavy rows, where they make up most of the alerts.
        heaviest = (sample.row_weight * self._part).max(0)
        self._is_held &= (
            (heaviest < _HEAVY_RATIO * sample.lightest_row_weight)
            | (sought.ravel() >= _FEWEST_HEAVY_ALERTS * heaviest)
            | (self._part.sum() == 1)
        )

    def widen(self, counts: Counts, metric: Metric, value: Array, limits: Interval) -> Interval:
        """The limits at a given threshold, as they are at one that was found."""
        formula = values.as_formula(counts, metric)
        changes = np.array([*formula(self._cells_at(end, metric) for end in self._ends)]) - value
        left = 1 - self._squared_correlation(counts, metric)
        # The constrained metric itself keeps the limits of the threshold that was found.
        kept = np.where(self._is_held & (left > 1e-6), np.sqrt(left), 1)
        fall, rise = np.fmin(np.fmin(*changes), 0), np.fmax(np.fmax(*changes), 0)
        return (
            value - np.hypot(kept * (value - limits[0]), fall),
            value + np.hypot(kept * (limits[1] - value), rise),
        )

    def price(self, metric: Metric, gradient: Array) -> Array:
        """What the metric loses for each unit of alerts that the threshold must give up."""
        fewer, more = (metric.population_summary(end).get(CONFUSION).cells for end in self._ends)
        alerts = self._alerts(self._ends[1]) - self._alerts(self._ends[0])
        return np.asarray(np.where(alerts > 0, (gradient * (more - fewer)).sum(0) / alerts, 0))

    def excess(self, summary: Summary) -> Array:
        """For each scored row: the alerts that it adds beyond what the target allows for it."""
        rows = summary.get(SCORED_ROWS).rows
        of_cells = self._part - self._rate * (self._part + self._rest)
        is_counted = self.of_scored | (np.arange(len(rows)) < len(summary.rows))
        return np.asarray(of_cells[rows.cell, rows.slice] * is_counted)

    def _constrained(self, summary: Summary) -> Counts:
        return (summary.get(SCORED_ROWS) if self.of_scored else summary).get(CONFUSION)

    def _alerts(self, summary: Summary) -> Array:
        return np.asarray((self._constrained(summary).cells * self._part).sum(0))

    def _cells_at(self, end: Summary, metric: Metric) -> Array:
        """The counts there, in a population where that threshold meets the target."""
        here, there = (
            metric.population_summary(each).get(CONFUSION).cells for each in (self._summary, end)
        )
        then = self._constrained(end)
        total = (then.cells * (self._part + self._rest)).sum(0)
        held, weight = there, np.nan_to_num(then.squared_weights / then.cells)
        for side, rate in ((self._part, self._rate), (self._rest, 1 - self._rate)):
            # A sample's error lies mostly in its heavy rows.
            gap = (rate * total - (then.cells * side).sum(0)) / (then.squared_weights * side).sum(0)
            scaled = there * np.maximum(1 + gap * weight, 0)
            held = np.where(side > 0, np.where(np.isfinite(scaled), scaled, here), held)
        return np.where(self._is_held, held, there)

    def _squared_correlation(self, counts: Counts, metric: Metric) -> Array:
        """Of the metric's error with the constrained one's, at a given threshold."""
        own = CountSample.from_counts(counts)
        formula = values.as_formula(counts, metric)
        gradient = numeric_gradient(formula, own.cells, own.row_weight, metric.has_fixed_total)
        constrained = self._constrained(self._summary)
        rows = self._summary.get(CONFUSION) if metric.needs_labels else constrained
        products = np.nan_to_num(rows.squared_weights * own.cells / rows.cells)
        part, rest = ((constrained.cells * side).sum(0) for side in (self._part, self._rest))
        excess = self._part * rest - self._rest * part
        variances = (gradient**2 * own.squared_weights).sum(0) * (
            excess**2 * constrained.squared_weights
        ).sum(0)
        return np.asarray(np.nan_to_num((gradient * excess * products).sum(0) ** 2 / variances))


@dataclass(frozen=True)
class Movement(Statistic[Neighbours]):
    alpha: float

    def compute(self, summary: Summary) -> Neighbours:
        return Neighbours(summary, self.alpha)


def influence_through_threshold(
    summary: Summary, metric: Metric, gradient: Array, matched: Summary | None = None
) -> Array:
    """What each scored row does to a metric by moving the threshold that was found.

    `gradient` is the metric's, in the four counts. Where the threshold is to raise the alerts of
    `matched`, this sets the rows swapped in against those swapped out.
    """
    rows = summary.get(SCORED_ROWS).rows
    if summary.thresholds is None:
        return np.zeros(len(rows))
    # The slope of a curve is best told from a stretch as long as the usual interval.
    found = summary.get(Movement(0.025))
    excess = found.excess(summary) - (0 if matched is None else found.excess(matched))
    return np.asarray(-found.price(metric, gradient)[rows.slice] * excess)


def split_threshold_influence(
    summary: Summary, metric: Metric, moved: Array
) -> tuple[Array, Array]:
    """That as a gradient for the metric's own rows, and the variance that any other rows add."""
    rows, sample = summary.get(SCORED_ROWS).rows, metric.population_summary(summary).rows
    own, others = np.split(moved, [count := len(sample)])
    if not metric.has_fixed_total:
        # A row weighs its money in this metric, and not so in the threshold.
        own = np.where(sample.weight > 0, own * summary.rows.weight / sample.weight, 0)
    squares = others**2 * rows.squared_weight[count:]
    return own, np.bincount(rows.slice[count:], squares, len(summary))
