"""Whether a window is out of the ordinary, given how much its slice's reference windows varied.

Each window's true value is taken to vary about the mean of those like it, with a between-window
variance. A new window meets a t test whose degrees of freedom are Satterthwaite's, as only that
part of its variance is estimated. A `Baseline` is the reference windows that each window is set
against, and every array has a value for each slice and window.
"""

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from clframe._inference.ratios import EstimateWithInterval
from clframe._methods.monitor.scales import DEFAULT_DEVIATION, Arcsine, Linear, Root
from clframe._methods.monitor.windows import Exposure
from clframe._metrics.metric import Metric
from clframe._metrics.uncertainty import proportions
from clframe._metrics.uncertainty.counts import CountSample, effective_size
from clframe._spec.types import Array
from clframe._stats.baseline import Baseline
from clframe._stats.confusion import CONFUSION
from clframe._stats.score_shares import BinWeights
from clframe._stats.summary import Summary

ERROR_FROM = 0.025
"""Standard errors are read off intervals that leave this much beyond each end."""
_LEAST_FREEDOM = 4
"""The default variance makes up for the degrees of freedom that a reference has under this."""
_FREEDOM_OF_DEFAULT = 10
"""The degrees of freedom that are assumed with one or two reference windows."""
_UNSURE = 0.25
"""The share of the sampling variance that may hide between-window variance; set by simulation."""

Scale: TypeAlias = Linear | Arcsine | Root


@dataclass(frozen=True)
class PredictionInterval:
    """Each window's value, the range that the reference predicts for it, and the test of that."""

    value: Array
    expected: Array
    expected_low: Array
    expected_high: Array
    p_value: Array
    is_outlier: Array
    irreducible_variance: Array
    """The variance, on the metric's scale, that more rows in the window would not take away."""


@np.errstate(all="ignore")
def predict_metric(
    summary: Summary,
    metric: Metric,
    measured: EstimateWithInterval,
    exposure: Exposure,
    baseline: Baseline,
    alpha: float,
) -> PredictionInterval:
    """Return the prediction for a metric in each window, on the scale that suits the metric.

    `measured` has intervals at `ERROR_FROM`, and `alpha` is the probability of a false alarm.
    """
    value, sample = measured.value, metric.population_summary(summary)
    if metric.proportion and not summary.plan.labelling.averaged:
        size = effective_size(
            CountSample.from_counts(sample.get(CONFUSION)), metric.proportion, ERROR_FROM
        )
        return _in_season(value, Arcsine(size), metric.range, baseline, alpha)
    centre, z = baseline.mean(value), proportions.critical_value(ERROR_FROM)
    towards = np.where(value < centre, measured.high - value, value - measured.low) / z
    variance = np.fmax(towards, (measured.high - measured.low) / (4 * z)) ** 2
    if metric.is_total and metric.range[0] == 0:
        # A number of rows may have no interval of its own, and varies at least as a count does.
        variance = np.fmax(variance, value * metric.is_count)
        usual = baseline.total(np.nan_to_num(variance)) / baseline.total(value)
        usual = np.where(np.isfinite(usual) & (usual > 0), usual, 1)
        step = np.fmax(np.where(value > 0, variance / value, 0), usual)
        return predict_total(value, step, exposure, baseline, alpha)
    length = exposure.length if metric.is_total else 1.0
    variance = variance + metric.is_total * np.nan_to_num(exposure.relative_variance * value**2)
    scale = Linear(variance / length**2, metric.range, sample.row_counts["n"].to_numpy())
    return _times(_in_season(value / length, scale, metric.range, baseline, alpha), length, value)


@np.errstate(all="ignore")
def predict_total(
    value: Array, step: Array | float, exposure: Exposure, baseline: Baseline, alpha: float
) -> PredictionInterval:
    """Return the prediction for a sum that grows with time, in steps of about this size."""
    rate = value / exposure.length
    usual = baseline.where(~np.isnan(rate)).mean(rate, exposure.length)
    scale = Root(step / exposure.length, exposure.relative_variance * usual / 4)
    return _times(_in_season(rate, scale, (0, np.inf), baseline, alpha), exposure.length, value)


def _times(rate: PredictionInterval, length: Array | float, value: Array) -> PredictionInterval:
    """Return the prediction for a total over this length of time, from that for its rate."""
    levels = ("expected", "expected_low", "expected_high")
    return replace(rate, value=value, **{name: getattr(rate, name) * length for name in levels})


def _in_season(
    value: Array, scale: Scale, span: tuple[float, float], baseline: Baseline, alpha: float
) -> PredictionInterval:
    """Return the prediction from the finest kind of like windows of which the reference has two."""
    baseline = baseline.where((scale.variance > 0) & np.isfinite(scale.variance + value))
    *finer, whole = baseline.by_season()
    fields = vars(_against(whole, value, scale, span, baseline, alpha))
    for like in reversed(finer):
        seasonal = vars(_against(like, value, scale, span, baseline, alpha))
        fields = {
            name: np.where(like.n_windows >= 2, seasonal[name], fields[name]) for name in seasonal
        }
    return PredictionInterval(**fields)


def _against(
    like: Baseline,
    value: Array,
    scale: Scale,
    span: tuple[float, float],
    baseline: Baseline,
    alpha: float,
) -> PredictionInterval:
    """Return each window's prediction and t test, on `scale` and clipped to `span`.

    The expected value comes from the `like` windows. The between-window variance is DerSimonian
    and Laird's (1986), pooled over the whole `baseline`. Outliers are left out of both.
    """
    transformed, variance = scale.forward(value), scale.variance
    centre = like.median(value)
    residual, default = (
        transformed - scale.forward(centre),
        baseline.mean(scale.default_variance(centre)),
    )
    is_outlier = baseline.find_outliers(like, residual, variance, default)
    baseline, like = baseline.where(~is_outlier), like.where(~is_outlier)

    residual = transformed - scale.forward(like.mean(value, 1 / variance))
    between_variance, freedom = baseline.between_window_variance(like, residual, variance)
    # Small reference windows hide a variation that matters to a larger window.
    usual = baseline.mean(variance, 1 / variance)
    hidden = np.fmin(default, usual * np.sqrt(2 / freedom)) * (1 - variance / usual)
    between_variance = np.fmax(
        between_variance, np.fmax(hidden, default * (1 - freedom / _LEAST_FREEDOM))
    )
    freedom = np.where(freedom < 2, _FREEDOM_OF_DEFAULT, np.fmax(freedom, _LEAST_FREEDOM))
    weights = 1 / (variance + between_variance)
    expected = like.mean(value, weights)
    error = np.sqrt(variance + between_variance + 1 / like.total(weights))
    estimated = (
        (between_variance + _UNSURE * np.fmin(variance, usual))
        * (1 + 1 / like.n_windows)
        / error**2
    )
    units = 1 + np.fmin(freedom / estimated**2, 1e6)

    margin = proportions.critical_value(alpha / 2, units) * error
    low, high = (
        np.clip(scale.back(scale.forward(expected) + side * margin), *span) for side in (-1, 1)
    )
    tail = proportions.tail_probability(
        np.abs(transformed - scale.forward(expected)) / error, units
    )
    tail = np.maximum(tail, np.nan_to_num(scale.least_tail(value, expected)))
    unknown = between_variance + 1 / like.total(weights)
    return PredictionInterval(
        value, expected, low, high, np.minimum(2 * tail, 1), is_outlier, unknown
    )


@np.errstate(all="ignore")
def psi(shares: BinWeights, reference: Array) -> Array:
    """Return the population stability index, with half a row added to each bin."""
    # Ties leave some bins empty for good, and these tell nothing.
    holds = shares.weights + reference > 0
    padded = [
        (weights + shares.row_weight[:, None] / 2) * holds
        for weights in (shares.weights, reference)
    ]
    now, before = (weights / weights.sum(1, keepdims=True) for weights in padded)
    index = np.where(holds, (now - before) * np.log(now / before), 0).sum(1)
    return np.where((shares.weights.sum(1) > 0) & (reference.sum(1) > 0), index, np.nan)


@np.errstate(all="ignore")
def predict_psi(shares: BinWeights, baseline: Baseline, alpha: float) -> PredictionInterval:
    """Return each window's population stability index, with its expected range and F test.

    It is set against the reference windows' own indices, each from the rest of the reference.
    Sampling adds a chi-squared variable with a degree of freedom for each bin but one. Ordinary
    variation is taken to move all bins together, on one degree, which is its least favourable form.
    """
    from scipy.special import fdtrc, fdtri

    bins, default = np.maximum((shares.reference_weights > 0).sum(1) - 1, 1), DEFAULT_DEVIATION**2

    def sampling_index(reference: Array) -> Array:
        return np.asarray(
            bins * shares.unit_weight * (1 / shares.weights.sum(1) + 1 / reference.sum(1))
        )

    def without(weights: Array, reference: Array) -> Array:
        return np.where(reference - weights > 1e-9 * reference, reference - weights, 0)

    rest = without(shares.weights, shares.reference_weights)
    baseline = baseline.where(~np.isnan(psi(shares, shares.reference_weights)))
    distance, like = np.sqrt(psi(shares, rest)), baseline.at_finest_season()
    is_outlier = baseline.find_outliers(
        like, distance, sampling_index(rest) / bins, 0 * distance + default
    )
    is_outlier &= distance > like.median(distance)
    left_out = np.zeros_like(rest)
    np.add.at(left_out, baseline.series[is_outlier], shares.weights[is_outlier])
    reference = without(left_out[baseline.series], shares.reference_weights)
    baseline, like = baseline.where(~is_outlier), like.where(~is_outlier)

    value, rest = psi(shares, reference), without(shares.weights, reference)
    excess, windows = psi(shares, rest) - sampling_index(rest), baseline.n_windows
    weights = 1 / (sampling_index(rest) + np.maximum(baseline.mean(excess), 0))
    least = default * np.maximum(1 - (windows - 1) / _LEAST_FREEDOM, 0)
    between_variance = np.fmax(
        np.fmax(baseline.mean(excess, weights), like.mean(excess, weights)), least
    )
    expected = np.where(windows > 0, sampling_index(reference) + between_variance, np.nan)
    freedom = expected**2 / (sampling_index(reference) ** 2 / bins + between_variance**2)
    below = np.fmax(windows - 1, _FREEDOM_OF_DEFAULT) * np.sqrt(freedom)
    high = expected * fdtri(freedom, below, 1 - alpha)
    p_value = fdtrc(freedom, below, value / expected)
    return PredictionInterval(
        value, expected, 0 * high, high, p_value, is_outlier, between_variance
    )
