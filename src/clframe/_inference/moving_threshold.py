"""The uncertainty that a metric gains when its threshold is found from the same rows.

At an operating point such as `at={"fpr": 0.01}`, each slice (group of rows) takes the threshold at
which the *constrained* metric, here the false positive rate, meets its target. The true threshold
lies between two order statistics, as a quantile does (Woodruff, 1952). A metric's error then has
two independent parts: how the metric changes between those two thresholds, and what is left of its
usual error once the constrained metric is held at its target.

A summary holds one model's statistics for some slices. An *entry* is one slice at one target.
Arrays of *cells* have the shape (4, n_entries), and hold tp, fp, fn and tn.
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

_CELLS_OF_CLASS = {"positives": POSITIVE_CELLS, "negatives": ("fp", "tn")}

_HEAVY_RATIO = 2
_FEWEST_HEAVY_ALERTS = 10
"""A row is heavy if it has `_HEAVY_RATIO` times the lightest weight. A target does not count as
held if it allows fewer heavy alerts than this. The simulation of operating points on down-sampled
rows guards both numbers."""

_WIDEST_TIE = 1 / 2
"""The share of the margin by which ties may miss a target that counts as held. Not tuned."""

_SLOPE_ALPHA = 0.025
"""The slope of a curve is best estimated over a stretch as long as the usual 95% interval."""


class ThresholdInterval:
    """The confidence interval of each threshold that was found at an operating point.

    Every constraint is treated as an alert rate among the *constrained rows*: the positives for
    recall, the negatives for the false positive rate, and so on. The two *ends* of the interval are
    the thresholds that give a margin of error fewer and more alerts than the target does.
    """

    @np.errstate(all="ignore")
    def __init__(self, summary: Summary, alpha: float) -> None:
        point = summary.plan.model.operating_point
        target_alerts = summary.target_alerts
        assert point is not None
        assert target_alerts is not None
        self._summary = summary
        self._counts_unlabelled_rows = not point.constraint.needs_labels

        constrained_cells = _CELLS_OF_CLASS.get(point.constraint.among, CELLS)
        alert_cells = tuple(cell for cell in constrained_cells if cell in ALERT_CELLS)
        alert_rate = Proportion(alert_cells, constrained_cells)
        # These masks have the shape (4, 1), and pick the cells of the constrained rows.
        self._alert_mask, self._non_alert_mask = alert_rate.numerator_and_rest_masks
        self._constrained_mask = self._alert_mask + self._non_alert_mask

        counts = self._constrained_counts(summary)
        sample = CountSample.from_counts(counts)
        total = (counts.cells * self._constrained_mask).sum(0)
        self._target_rate = np.minimum(target_alerts.ravel() / total, 1)

        # This is the binomial margin of error of the number of alerts.
        size = effective_size(sample, alert_rate, alpha)
        standard_error = total * np.sqrt(self._target_rate * (1 - self._target_rate) / size)
        margin = np.nan_to_num(proportions.critical_value(alpha) * standard_error)
        margin_by_slice = margin.reshape(target_alerts.shape)
        # Over the targets of a sweep, the thresholds must still rise, so the alerts must fall.
        fewer_alerts = np.minimum.accumulate(target_alerts - margin_by_slice, axis=1)
        more_alerts = np.minimum.accumulate(target_alerts + margin_by_slice, axis=1)
        self._fewer_alerts_end = at_operating_point(summary, fewer_alerts)
        self._more_alerts_end = at_operating_point(summary, more_alerts)

        # Large ties keep the constrained metric from being held at its target.
        misses = [
            self._distance_from_target(summary, target_alerts, total),
            self._distance_from_target(self._fewer_alerts_end, fewer_alerts, total),
            self._distance_from_target(self._more_alerts_end, more_alerts, total),
        ]
        self._is_target_held = np.max(misses, axis=0) <= margin * _WIDEST_TIE
        self._is_target_held &= self._do_weights_hold_target(sample, target_alerts.ravel())

    def adjust_interval(
        self, counts: Counts, metric: Metric, value: Array, interval: Interval
    ) -> Interval:
        """Return the metric's interval at a threshold that was found, from that at a given one.

        The two parts of the error are independent, so they are added in quadrature.
        """
        formula = values.as_formula(counts, metric)
        ends = (self._fewer_alerts_end, self._more_alerts_end)
        values_at_ends = formula(self._cells_if_end_were_true(end, metric) for end in ends)
        changes = np.array(list(values_at_ends)) - value
        largest_fall = np.fmin(np.fmin(*changes), 0)
        largest_rise = np.fmax(np.fmax(*changes), 0)

        # Holding the constrained metric removes the part of the error that is correlated with it.
        # That would be all of its own error, so it keeps the interval at the threshold found.
        variance_left = 1 - self._squared_correlation(counts, metric)
        is_reduced = self._is_target_held & (variance_left > 1e-6)
        error_left = np.where(is_reduced, np.sqrt(variance_left), 1)

        low, high = interval
        return (
            value - np.hypot(error_left * (value - low), largest_fall),
            value + np.hypot(error_left * (high - value), largest_rise),
        )

    def change_per_alert(self, metric: Metric, gradient: Array) -> Array:
        """Return how much the metric rises in each entry if the threshold allows one more alert.

        `gradient` is the metric's derivative in the cells. The slope is taken between the two ends,
        and is zero where they have the same alerts.
        """
        fewer, more = self._fewer_alerts_end, self._more_alerts_end
        cells_with_fewer = metric.population_summary(fewer).get(CONFUSION).cells
        cells_with_more = metric.population_summary(more).get(CONFUSION).cells
        change = (gradient * (cells_with_more - cells_with_fewer)).sum(0)
        added_alerts = self._alerts(more) - self._alerts(fewer)
        return np.asarray(np.where(added_alerts > 0, change / added_alerts, 0))

    def excess_alerts(self, summary: Summary) -> Array:
        """Return, for each scored row, its alert (1 or 0) minus the rate that the target allows.

        It is zero for a row that is not among the constrained ones.
        """
        rows = summary.get(SCORED_ROWS).rows
        excess_by_cell = self._alert_mask - self._target_rate * self._constrained_mask
        # Among the scored rows, those with a label come first.
        is_labelled = np.arange(len(rows)) < len(summary.rows)
        is_counted = is_labelled | self._counts_unlabelled_rows
        return np.asarray(excess_by_cell[rows.cell, rows.slice] * is_counted)

    def _constrained_counts(self, summary: Summary) -> Counts:
        """Return the counts that the constraint reads, with unlabelled rows if it counts them."""
        if self._counts_unlabelled_rows:
            return summary.get(SCORED_ROWS).get(CONFUSION)
        return summary.get(CONFUSION)

    def _alerts(self, summary: Summary) -> Array:
        """Return the weight of the alerts among each entry's constrained rows."""
        return np.asarray((self._constrained_counts(summary).cells * self._alert_mask).sum(0))

    def _distance_from_target(self, summary: Summary, target_alerts: Array, total: Array) -> Array:
        """Return how far each entry's alerts are from a target, which cannot exceed the total."""
        reachable_target = np.clip(target_alerts.ravel(), 0, total)
        return np.asarray(np.abs(self._alerts(summary) - reachable_target))

    def _do_weights_hold_target(self, sample: CountSample, target_alerts: Array) -> Array:
        """Return False for the entries in which a few heavy rows can make up most of the alerts.

        Such rows keep the constrained metric from being held at its target, as ties do.
        """
        heaviest = (sample.row_weight * self._alert_mask).max(0)
        has_no_heavy_rows = heaviest < _HEAVY_RATIO * sample.lightest_row_weight
        allows_many_heavy_rows = target_alerts >= _FEWEST_HEAVY_ALERTS * heaviest
        constrains_one_class = self._alert_mask.sum() == 1
        return np.asarray(has_no_heavy_rows | allows_many_heavy_rows | constrains_one_class)

    def _cells_if_end_were_true(self, end: Summary, metric: Metric) -> Array:
        """Return the metric's cells in a population whose true threshold is that of this end.

        In that population the end's threshold meets the target. So the constrained rows that alert
        there, and those that do not, are each rescaled to the share that the target gives them.
        Where the target is not held, the end's own cells are returned.
        """
        cells_as_found = metric.population_summary(self._summary).get(CONFUSION).cells
        cells_at_end = metric.population_summary(end).get(CONFUSION).cells
        constrained = self._constrained_counts(end)
        total = (constrained.cells * self._constrained_mask).sum(0)
        row_weight = np.nan_to_num(constrained.squared_weights / constrained.cells)

        cells = cells_at_end
        for mask, target_share in (
            (self._alert_mask, self._target_rate),
            (self._non_alert_mask, 1 - self._target_rate),
        ):
            shortfall = target_share * total - (constrained.cells * mask).sum(0)
            # A sample's error lies mostly in its heavy rows, so they take most of the correction.
            correction = shortfall / (constrained.squared_weights * mask).sum(0)
            rescaled = cells_at_end * np.maximum(1 + correction * row_weight, 0)
            # If the end has no such rows, there is nothing to rescale.
            rescaled = np.where(np.isfinite(rescaled), rescaled, cells_as_found)
            cells = np.where(mask > 0, rescaled, cells)
        return np.where(self._is_target_held, cells, cells_at_end)

    def _squared_correlation(self, counts: Counts, metric: Metric) -> Array:
        """Return the squared correlation of the metric's error with the constrained metric's.

        It is taken at a given threshold by the delta method, and is zero where it is undefined.
        """
        sample = CountSample.from_counts(counts)
        formula = values.as_formula(counts, metric)
        gradient = numeric_gradient(
            formula, sample.cells, sample.row_weight, metric.has_fixed_total
        )

        constrained = self._constrained_counts(self._summary)
        alerts = (constrained.cells * self._alert_mask).sum(0)
        non_alerts = (constrained.cells * self._non_alert_mask).sum(0)
        # This is the alert rate's gradient, up to a factor that cancels in a correlation.
        rate_gradient = self._alert_mask * non_alerts - self._non_alert_mask * alerts

        # The metric may weigh a row by its amount. These are the sums, in each cell, of a row's
        # weight in the metric times its weight in the constraint.
        row_counts = self._summary.get(CONFUSION) if metric.needs_labels else constrained
        weight_products = np.nan_to_num(
            row_counts.squared_weights * sample.cells / row_counts.cells
        )

        covariance = (gradient * rate_gradient * weight_products).sum(0)
        metric_variance = (gradient**2 * sample.squared_weights).sum(0)
        rate_variance = (rate_gradient**2 * constrained.squared_weights).sum(0)
        return np.asarray(np.nan_to_num(covariance**2 / (metric_variance * rate_variance)))


@dataclass(frozen=True)
class ThresholdIntervalStatistic(Statistic[ThresholdInterval]):
    """The key under which a summary caches its `ThresholdInterval`, so that metrics share one."""

    alpha: float
    """The probability that is allowed beyond each end."""

    def compute(self, summary: Summary) -> ThresholdInterval:
        return ThresholdInterval(summary, self.alpha)


def influence_through_threshold(
    summary: Summary, metric: Metric, gradient: Array, matched: Summary | None = None
) -> Array:
    """Return the effect that each scored row has on a metric by moving the threshold.

    A row that alerts uses up part of the target, so the threshold must give up other alerts. The
    effect is zero if the threshold was given.

    `gradient` is the metric's derivative in the cells. `matched` is the summary of another model,
    if the threshold was found to give as many alerts as that one. Then only the rows on which the
    two models decide differently move it.
    """
    rows = summary.get(SCORED_ROWS).rows
    if summary.thresholds is None:
        return np.zeros(len(rows))
    threshold_interval = summary.get(ThresholdIntervalStatistic(_SLOPE_ALPHA))
    excess_alerts = threshold_interval.excess_alerts(summary)
    if matched is not None:
        excess_alerts = excess_alerts - threshold_interval.excess_alerts(matched)
    change_per_alert = threshold_interval.change_per_alert(metric, gradient)
    return np.asarray(-change_per_alert[rows.slice] * excess_alerts)


def split_threshold_influence(
    summary: Summary, metric: Metric, influence: Array
) -> tuple[Array, Array]:
    """Split the result of `influence_through_threshold` between the metric's rows and the others.

    The others are the rows without a label, which can move the threshold although the metric does
    not count them.

    Returns
    -------
    gradient : array with a value for each of the metric's own rows
        What to add to the metric's gradient in the row's weight.
    variance : array of shape (n_slices,)
        The variance that the other rows add.
    """
    scored_rows = summary.get(SCORED_ROWS).rows
    metric_rows = metric.population_summary(summary).rows
    n_metric_rows = len(metric_rows)

    gradient = influence[:n_metric_rows]
    if not metric.has_fixed_total:
        # This metric weighs a row by its amount, and the threshold does not.
        has_weight = metric_rows.weight > 0
        gradient = np.where(has_weight, gradient * summary.rows.weight / metric_rows.weight, 0)

    squares = influence[n_metric_rows:] ** 2 * scored_rows.squared_weight[n_metric_rows:]
    variance = np.bincount(scored_rows.slice[n_metric_rows:], squares, len(summary))
    return gradient, variance
