"""What a slice's reference windows predict for a metric, and the tests of a window against that.

Each window's true value is taken to vary about the mean of those like it, with a between-window
variance. A new window meets a t test whose degrees of freedom are Satterthwaite's, as only that
part of its variance is estimated. A `Baseline` is the reference windows that each window is set
against, and every array has a value for each slice and window.

A *side* is -1 for a fall and 1 for a rise. A *limit* is the true value that a test takes as given.
"""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from clframe._inference.ratios import EstimateWithInterval
from clframe._methods.monitor.margins import with_odds_times
from clframe._methods.monitor.scales import Arcsine, Linear, Root
from clframe._methods.monitor.windows import Exposure
from clframe._metrics.metric import Interval, Metric
from clframe._metrics.uncertainty import proportions
from clframe._metrics.uncertainty.counts import CountSample, effective_size
from clframe._spec.types import Array
from clframe._stats.baseline import Baseline
from clframe._stats.confusion import CONFUSION
from clframe._stats.summary import Summary

ERROR_FROM = 0.025
"""Standard errors are read off intervals that leave this much beyond each end."""
LEAST_FREEDOM = 4
"""The default variance makes up for the degrees of freedom that a reference has under this."""
FREEDOM_OF_DEFAULT = 10
"""The degrees of freedom that are assumed with one or two reference windows."""
_HIDDEN_SHARE = 0.25
"""The share of the sampling variance that may hide between-window variance; set by simulation."""
_GRAVE_ODDS_FACTOR = 4
"""A reference is too noisy if it could not show the odds getting worse by this factor."""
_NOISE_DEVIATIONS = 2.58
"""It could not if that change is within so many deviations between windows, as 99% of them are."""

Scale: TypeAlias = Linear | Arcsine | Root


class Fit(NamedTuple):
    """What the reference shows about each window. The variances are on the transformed scale."""

    expected: Array
    between_variance: Array
    """How much the true value varies from window to window."""
    proven_between_variance: Array
    """The part of that which is over two standard errors of its estimate."""
    variance_of_expected: Array
    """The error in `expected`, which all later windows share."""
    units: Array
    """The degrees of freedom of a test, plus one."""
    is_outlier: Array
    """Whether the window is one of the reference that was left out."""


@dataclass(frozen=True)
class Prediction:
    """Each window's value of a metric, and what the reference predicts for it."""

    value: Array
    fit: Fit
    scale: Scale
    metric_range: tuple[float, float]
    length: Array | float = 1.0
    """For a total, the time that it covers. The fit is then of its rate in time."""

    @property
    def expected(self) -> Array:
        return np.asarray(self.fit.expected * self.length)

    @property
    def is_outlier(self) -> Array:
        return self.fit.is_outlier

    @property
    def irreducible_variance(self) -> Array:
        """The variance of a test that more rows in the window would not take away."""
        return np.asarray(self.fit.between_variance + self.fit.variance_of_expected)

    def expected_range(self, alpha: float) -> Interval:
        """Return the prediction interval, which a window leaves with probability `alpha`."""
        return self.ordinary_range((self.expected, self.expected), alpha)

    def ordinary_range(self, limits: Interval, alpha: float) -> Interval:
        """Return the values beyond which a window is significantly outside these limits."""
        error = np.sqrt(self.scale.variance + self.irreducible_variance)
        half_width = proportions.critical_value(alpha / 2, self.fit.units) * error
        low, high = (self._transformed(limit) for limit in limits)
        rates = (self.scale.back(low - half_width), self.scale.back(high + half_width))
        low, high = (np.clip(rate, *self.metric_range) * self.length for rate in rates)
        return low, high

    def p_value(self, value: Array, limit: Array, side: int) -> Array:
        """Return the p-value of a value beyond the limit, doubled as both sides are tested."""
        error = np.sqrt(self.scale.variance + self.irreducible_variance)
        statistic = self._distance(value, limit, side) / error
        return np.asarray(np.minimum(2 * self._tail(statistic, value, limit), 1))

    def z_score(self, value: Array, limit: Array, side: int) -> Array:
        """Return how far the value is beyond the limit, in normal deviations of one window.

        One standard error of the expected value is taken off, as that error must not add up over
        the windows.
        """
        distance = self._distance(value, limit, side) - np.sqrt(self.fit.variance_of_expected)
        statistic = distance / np.sqrt(self.scale.variance + self.fit.between_variance)
        return proportions.critical_value(self._tail(statistic, value, limit))

    def is_too_noisy(self, metric: Metric) -> Array:
        """Return whether the reference varies too much to show the odds getting four times worse.

        Only the variation between windows counts, so a slice is never noisy for being small.
        """
        if metric.range[0] == -np.inf:
            # Such a metric has no odds, and may well lie near zero.
            return np.zeros(len(self.value), bool)
        side = -(metric.direction or 1)
        grave_value = with_odds_times(self.expected, _GRAVE_ODDS_FACTOR**side, metric)
        noise = _NOISE_DEVIATIONS * np.sqrt(self.fit.proven_between_variance)
        return np.asarray(self._distance(grave_value, self.expected, side) < noise)

    def _transformed(self, value: Array) -> Array:
        return self.scale.forward(value / self.length)

    def _distance(self, value: Array, limit: Array, side: int) -> Array:
        """Return how far the value is beyond the limit on this side, on the transformed scale."""
        return np.asarray(side * (self._transformed(value) - self._transformed(limit)))

    def _tail(self, statistic: Array, value: Array, limit: Array) -> Array:
        """Return the one-sided p-value of a t statistic, but no less than the count's own."""
        tail = proportions.tail_probability(statistic, self.fit.units)
        tail_of_count = self.scale.least_tail(value / self.length, limit / self.length)
        return np.asarray(np.maximum(tail, np.nan_to_num(tail_of_count) * (statistic > 0)))


@np.errstate(all="ignore")
def predict_metric(
    summary: Summary,
    metric: Metric,
    measured: EstimateWithInterval,
    exposure: Exposure,
    baseline: Baseline,
) -> Prediction:
    """Return the prediction for a metric in each window, on the scale that suits the metric.

    `measured` has intervals at `ERROR_FROM`.
    """
    value = measured.value
    sample = metric.population_summary(summary)
    has_windows = summary.plan.slicing.windows is not None
    if metric.proportion and not summary.plan.labelling.averaged:
        counts = CountSample.from_counts(sample.get(CONFUSION))
        arcsine = Arcsine(effective_size(counts, metric.proportion, ERROR_FROM))
        fit = _fit_in_season(value, arcsine, baseline, has_windows)
        return Prediction(value, fit, arcsine, metric.range)

    variance = _variance_from_interval(measured, baseline.mean(value))
    if metric.is_total and metric.range[0] == 0:
        # A number of rows may have no interval of its own, and varies at least as a count does.
        variance = np.fmax(variance, value * metric.is_count)
        return predict_total(value, _step_size(value, variance, baseline), exposure, baseline)

    length: Array | float = 1.0
    if metric.is_total:
        length = exposure.length
        variance = variance + np.nan_to_num(exposure.relative_variance * value**2)
    linear = Linear(variance / length**2, metric.range, sample.row_counts["n"].to_numpy())
    fit = _fit_in_season(value / length, linear, baseline, has_windows)
    return Prediction(value, fit, linear, metric.range, length)


def _variance_from_interval(measured: EstimateWithInterval, centre: Array) -> Array:
    """Return the sampling variance, from the side of the interval that faces `centre`.

    That side counts as at least a quarter of the interval, as the metric's range may cut it short.
    """
    value, low, high = measured
    facing_side = np.where(value < centre, high - value, value - low)
    half_width = np.fmax(facing_side, (high - low) / 4)
    return np.asarray((half_width / proportions.critical_value(ERROR_FROM)) ** 2)


def _step_size(total: Array, variance: Array, baseline: Baseline) -> Array:
    """Return what one row adds to a total: its variance over its size, and no less than usual."""
    usual = baseline.total(np.nan_to_num(variance)) / baseline.total(total)
    usual = np.where(np.isfinite(usual) & (usual > 0), usual, 1)
    return np.fmax(np.where(total > 0, variance / total, 0), usual)


@np.errstate(all="ignore")
def predict_total(
    value: Array, step: Array | float, exposure: Exposure, baseline: Baseline
) -> Prediction:
    """Return the prediction for a sum that grows with time, in steps of about this size."""
    rate = value / exposure.length
    usual_rate = baseline.where(~np.isnan(rate)).mean(rate, exposure.length)
    root = Root(step / exposure.length, exposure.relative_variance * usual_rate / 4)
    fit = _fit_in_season(rate, root, baseline, has_windows=True)
    return Prediction(value, fit, root, (0, np.inf), exposure.length)


def _fit_in_season(value: Array, scale: Scale, baseline: Baseline, has_windows: bool) -> Fit:
    """Return the fit from the finest kind of like windows of which the reference has two."""
    baseline = baseline.where((scale.variance > 0) & np.isfinite(scale.variance + value))
    *seasons, whole_series = baseline.by_season()
    fit = _fit(value, scale, whole_series, baseline, has_windows)
    for like in reversed(seasons):
        seasonal_fit = _fit(value, scale, like, baseline, has_windows)
        has_two = like.n_windows >= 2
        fit = Fit(*(np.where(has_two, *pair) for pair in zip(seasonal_fit, fit, strict=True)))
    return fit


def _fit(value: Array, scale: Scale, like: Baseline, baseline: Baseline, has_windows: bool) -> Fit:
    """Return what the reference shows about each window, with its outliers left out.

    The expected value comes from the `like` windows. The between-window variance is DerSimonian
    and Laird's (1986), pooled over the whole `baseline`. Without windows there is none.
    """
    transformed = scale.forward(value)
    variance = scale.variance
    median = like.median(value)
    default_variance = baseline.mean(scale.default_variance(median)) * has_windows
    residuals = transformed - scale.forward(median)
    is_outlier = baseline.find_outliers(like, residuals, variance, default_variance)
    baseline = baseline.where(~is_outlier)
    like = like.where(~is_outlier)

    residuals = transformed - scale.forward(like.mean(value, 1 / variance))
    estimate, freedom = baseline.between_window_variance(like, residuals, variance)
    usual_variance = baseline.mean(variance, 1 / variance)
    error_of_estimate = usual_variance * np.sqrt(2 / freedom)
    # Small reference windows hide a variation that matters to a larger window.
    hidden = np.fmin(default_variance, error_of_estimate) * (1 - variance / usual_variance)
    for_few_windows = default_variance * (1 - freedom / LEAST_FREEDOM)
    between_variance = np.fmax(estimate, np.fmax(hidden, for_few_windows))

    weights = 1 / (variance + between_variance)
    variance_of_expected = 1 / like.total(weights)
    # Only a share of a test's variance is estimated, which raises its degrees of freedom.
    estimated_variance = between_variance + _HIDDEN_SHARE * np.fmin(variance, usual_variance)
    test_variance = variance + between_variance + variance_of_expected
    estimated_share = estimated_variance * (1 + 1 / like.n_windows) / test_variance
    freedom = np.where(freedom < 2, FREEDOM_OF_DEFAULT, np.fmax(freedom, LEAST_FREEDOM))
    return Fit(
        expected=like.mean(value, weights),
        between_variance=between_variance,
        proven_between_variance=np.fmax(estimate - 2 * error_of_estimate, 0),
        variance_of_expected=variance_of_expected,
        units=1 + np.fmin(freedom / estimated_share**2, 1e6),
        is_outlier=is_outlier,
    )
