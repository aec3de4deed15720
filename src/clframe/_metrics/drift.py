"""Whether a window is out of the ordinary, given how much its slice's reference windows varied.

Each window's true value is taken to scatter about the slice's mean. That scatter is estimated as in
DerSimonian and Laird's random-effects model, and a new window is held to the prediction interval of
Higgins, Thompson and Spiegelhalter (2009).
"""

from dataclasses import dataclass

import numpy as np

from clframe._metrics.metric import Metric
from clframe._metrics.uncertainty import proportions
from clframe._metrics.uncertainty.counts import Sample, effective_size
from clframe._metrics.uncertainty.ratios import WithLimits
from clframe._spec.types import Array
from clframe._stats.confusion import CONFUSION
from clframe._stats.score_shares import Shares
from clframe._stats.summary import Summary

ERROR_FROM = 0.025
"""Standard errors are read off intervals that leave this much beyond each limit."""


@dataclass(frozen=True)
class Outlook:
    value: Array
    expected: Array
    expected_low: Array
    expected_high: Array
    p_value: Array


@dataclass(frozen=True)
class Baseline:
    """Which windows say what is ordinary for each slice."""

    series: Array
    """For each slice and window, a number that the slice's windows share."""
    is_used: Array

    def where(self, holds: Array) -> "Baseline":
        return Baseline(self.series, self.is_used & holds)

    def total(self, values: Array | float) -> Array:
        """For each window, the sum over the baseline of its slice."""
        return np.bincount(self.series, np.where(self.is_used, values, 0), len(self.series))[
            self.series
        ]

    def mean(self, values: Array, weights: Array | float = 1.0) -> Array:
        return np.asarray(self.total(values * weights) / self.total(weights))

    @property
    def windows(self) -> Array:
        return self.total(1)

    def scatter(self, residuals: Array, variances: Array) -> Array:
        """The variance between windows that their own sampling errors do not explain."""
        precision = 1 / variances
        spread = self.total(precision * (residuals - self.mean(residuals, precision)) ** 2)
        scale = self.total(precision) - self.mean(precision, precision)
        return np.asarray(np.maximum((spread - (self.windows - 1)) / scale, 0))


@np.errstate(all="ignore")
def of_metric(
    summary: Summary, metric: Metric, measured: WithLimits, baseline: Baseline, alpha: float
) -> Outlook:
    """`measured` has limits at `ERROR_FROM`, and `alpha` is the chance of a false alarm."""
    value, plan = measured.value, summary.plan
    scale: _Linear | _Arcsine
    if metric.proportion and not plan.labelling.averaged:
        sample = Sample.from_counts(metric.sample(summary).of(CONFUSION))
        scale = _Arcsine(effective_size(sample, metric.proportion, ERROR_FROM))
    else:
        centre, z = baseline.mean(value), proportions.critical_value(ERROR_FROM)
        towards = np.where(value < centre, measured.high - value, value - measured.low) / z
        # A number of rows may have no limits of its own, and varies at least as a count does.
        least = np.sqrt(value) if metric.is_count else (measured.high - measured.low) / (4 * z)
        scale = _Linear(np.fmax(towards, least) ** 2)
    baseline = baseline.where((scale.variance > 0) & np.isfinite(scale.variance))
    seen = scale.forward(value)
    scatter = baseline.scatter(
        seen - scale.forward(baseline.mean(value, 1 / scale.variance)), scale.variance
    )
    weights = 1 / (scale.variance + scatter)
    expected = baseline.mean(value, weights)
    error = np.sqrt(scale.variance + scatter + 1 / baseline.total(weights))
    margin = proportions.critical_value(alpha / 2, baseline.windows) * error
    low, high = (
        np.clip(scale.back(scale.forward(expected) + side * margin), *metric.range)
        for side in (-1, 1)
    )
    p_value = 2 * proportions.tail_beyond(
        np.abs(seen - scale.forward(expected)) / error, baseline.windows
    )
    return Outlook(value, expected, low, high, p_value)


@dataclass(frozen=True)
class _Linear:
    variance: Array

    def forward(self, values: Array) -> Array:
        return values

    back = forward


@dataclass(frozen=True)
class _Arcsine:
    """Anscombe's transformation, on which a proportion's variance depends only on its rows."""

    size: Array

    @property
    def variance(self) -> Array:
        return np.asarray(1 / (4 * self.size + 2))

    def forward(self, values: Array) -> Array:
        return np.asarray(np.arcsin(np.sqrt((values * self.size + 3 / 8) / (self.size + 3 / 4))))

    def back(self, angles: Array) -> Array:
        return np.asarray(
            (np.sin(np.clip(angles, 0, np.pi / 2)) ** 2 * (self.size + 3 / 4) - 3 / 8) / self.size
        )


@np.errstate(all="ignore")
def psi(shares: Shares, rest: Array | None = None) -> Array:
    """The population stability index, with half a row added to each bin."""
    reference = shares.of_reference if rest is None else rest
    # Ties leave some bins empty for good, and these tell nothing.
    holds = shares.weights + reference > 0
    padded = [
        (each + shares.row_weight[:, None] / 2) * holds for each in (shares.weights, reference)
    ]
    now, before = (each / each.sum(1, keepdims=True) for each in padded)
    index = np.where(holds, (now - before) * np.log(now / before), 0).sum(1)
    return np.where((shares.weights.sum(1) > 0) & (reference.sum(1) > 0), index, np.nan)


@np.errstate(all="ignore")
def of_psi(shares: Shares, baseline: Baseline, alpha: float) -> Outlook:
    """An F test against the reference windows' own indices, each from the rest of the reference.

    Sampling adds a chi-squared variable with a degree of freedom for each bin but one. Ordinary
    scatter is taken to move all bins together, on one degree, which is its least favourable form.
    """
    from scipy.special import fdtrc, fdtri

    value, rest = psi(shares), np.maximum(shares.of_reference - shares.weights, 0)
    bins = np.maximum((shares.of_reference > 0).sum(1) - 1, 1)

    def luck(reference: Array) -> Array:
        return np.asarray(
            bins * shares.unit_weight * (1 / shares.weights.sum(1) + 1 / reference.sum(1))
        )

    excess = psi(shares, rest) - luck(rest)
    scatter = np.maximum(
        baseline.mean(excess, 1 / (luck(rest) + np.maximum(baseline.mean(excess), 0))), 0
    )
    expected = luck(shares.of_reference) + scatter
    freedom = expected**2 / (luck(shares.of_reference) ** 2 / bins + scatter**2)
    below = (baseline.windows - 1) * np.sqrt(freedom)
    high = expected * fdtri(freedom, below, 1 - alpha)
    return Outlook(value, expected, 0 * high, high, fdtrc(freedom, below, value / expected))
