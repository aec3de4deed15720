"""Each window's population stability index (PSI), and its F test against the reference windows'.

Sampling adds to the index a chi-squared variable with a degree of freedom for each bin but one.
Ordinary variation is taken to move all bins together, on one degree, which is its least favourable
form. A histogram has the shape `(n_slices, n_bins)`, and other arrays have a value for each slice.
"""

from dataclasses import dataclass

import numpy as np

from clframe._methods.monitor.drift import FREEDOM_OF_DEFAULT, LEAST_FREEDOM
from clframe._methods.monitor.scales import DEFAULT_DEVIATION
from clframe._metrics.metric import Interval, Metric
from clframe._metrics.uncertainty import proportions
from clframe._spec.types import Array
from clframe._stats.baseline import Baseline
from clframe._stats.score_shares import BinWeights

_NOISY_INDEX = 0.15
"""If reference windows differ by this much beyond sampling, an index of 2 would look ordinary."""


@dataclass(frozen=True)
class PsiPrediction:
    """Each window's index, and what the reference predicts. Its methods are as in `Prediction`.

    Only a rise is tested. An index must be both out of the ordinary, and further above the limit
    than sampling explains. Its root is a distance between histograms, so that test is of roots.
    """

    value: Array
    expected: Array
    is_outlier: Array
    freedom: tuple[Array, Array]
    """The degrees of freedom of the F test's numerator and denominator."""
    sampling_index: Array
    """The part of `expected` that sampling gives."""
    n_free_bins: Array
    n_windows: Array
    proven_between_index: Array
    """What the reference windows' indices have beyond twice what sampling gives."""

    def expected_range(self, alpha: float) -> Interval:
        return self.ordinary_range((0 * self.expected, 0 * self.expected), alpha)

    def ordinary_range(self, limits: Interval, alpha: float) -> Interval:
        from scipy.special import chdtri, fdtri

        _, limit = limits
        by_chance = self.expected * fdtri(*self.freedom, 1 - alpha)
        by_sampling = self.sampling_index * chdtri(self.n_free_bins, alpha) / self.n_free_bins
        beyond_limit = (np.sqrt(by_sampling) + np.sqrt(limit)) ** 2 * (limit > 0)
        return 0 * by_chance, np.maximum(by_chance, beyond_limit)

    def p_value(self, value: Array, limit: Array, side: int) -> Array:
        from scipy.special import chdtrc, fdtrc

        value = value * (side > 0)
        if_ordinary = fdtrc(*self.freedom, value / self.expected)
        excess = np.maximum(np.sqrt(value) - np.sqrt(limit), 0) ** 2
        if_within_limit = chdtrc(self.n_free_bins, self.n_free_bins * excess / self.sampling_index)
        return np.asarray(np.maximum(if_ordinary, if_within_limit * (limit > 0)))

    def z_score(self, value: Array, limit: Array, side: int) -> Array:
        z = proportions.critical_value(self.p_value(value, limit, side))
        return np.asarray(z - 1 / np.sqrt(self.n_windows))

    def is_too_noisy(self, metric: Metric) -> Array:
        return np.asarray(self.proven_between_index > _NOISY_INDEX)


@np.errstate(all="ignore")
def predict_psi(shares: BinWeights, baseline: Baseline, has_windows: bool) -> PsiPrediction:
    """Return each window's index against its reference, and the index that is to be expected.

    That is what sampling gives, plus what the reference windows show beyond it when each is set
    against the rest of the reference.
    """
    baseline = baseline.where(~np.isnan(_index(shares, shares.reference_weights)))
    like = baseline.at_finest_season()
    is_outlier = _find_outliers(shares, baseline, like)
    outlying_weights = np.zeros_like(shares.weights)
    np.add.at(outlying_weights, baseline.series[is_outlier], shares.weights[is_outlier])
    reference = _without(outlying_weights[baseline.series], shares.reference_weights)
    baseline = baseline.where(~is_outlier)
    like = like.where(~is_outlier)

    rest = _without(shares.weights, reference)
    by_sampling = _index_by_sampling(shares, rest)
    excess = _index(shares, rest) - by_sampling
    weights = 1 / (by_sampling + np.maximum(baseline.mean(excess), 0))
    n_windows = baseline.n_windows
    share_of_default = np.maximum(1 - (n_windows - 1) / LEAST_FREEDOM, 0)
    for_few_windows = DEFAULT_DEVIATION**2 * share_of_default * has_windows
    estimate = np.fmax(baseline.mean(excess, weights), like.mean(excess, weights))
    between_index = np.fmax(estimate, for_few_windows)

    sampling_index = _index_by_sampling(shares, reference)
    expected = np.where(n_windows > 0, sampling_index + between_index, np.nan)
    # This is Satterthwaite's approximation for the sum of the two parts.
    freedom = expected**2 / (sampling_index**2 / _n_free_bins(shares) + between_index**2)
    reference_freedom = np.fmax(n_windows - 1, FREEDOM_OF_DEFAULT) * np.sqrt(freedom)
    return PsiPrediction(
        _index(shares, reference),
        expected,
        is_outlier,
        (freedom, reference_freedom),
        sampling_index,
        _n_free_bins(shares),
        n_windows,
        baseline.mean(excess - by_sampling, weights),
    )


def _find_outliers(shares: BinWeights, baseline: Baseline, like: Baseline) -> Array:
    """Return whether each window is one of the reference that is unusually far from the rest."""
    rest = _without(shares.weights, shares.reference_weights)
    distance = np.sqrt(_index(shares, rest))
    variance = _index_by_sampling(shares, rest) / _n_free_bins(shares)
    default_variance = 0 * distance + DEFAULT_DEVIATION**2
    is_outlier = baseline.find_outliers(like, distance, variance, default_variance)
    return np.asarray(is_outlier & (distance > like.median(distance)))


def _index(shares: BinWeights, reference: Array) -> Array:
    """Return each slice's index against this histogram, with half a row added to each bin."""
    # Ties leave some bins empty for good, and these tell nothing.
    is_used = shares.weights + reference > 0

    def padded_shares(histogram: Array) -> Array:
        padded = (histogram + shares.row_weight[:, None] / 2) * is_used
        return np.asarray(padded / padded.sum(axis=1, keepdims=True))

    now = padded_shares(shares.weights)
    before = padded_shares(reference)
    index = np.where(is_used, (now - before) * np.log(now / before), 0).sum(axis=1)
    both_have_rows = (shares.weights.sum(axis=1) > 0) & (reference.sum(axis=1) > 0)
    return np.where(both_have_rows, index, np.nan)


def _index_by_sampling(shares: BinWeights, reference: Array) -> Array:
    """Return the mean index against this histogram, if both were drawn from one distribution."""
    inverse_sizes = 1 / shares.weights.sum(axis=1) + 1 / reference.sum(axis=1)
    return np.asarray(_n_free_bins(shares) * shares.unit_weight * inverse_sizes)


def _n_free_bins(shares: BinWeights) -> Array:
    """Return the number of the reference's occupied bins less one, but at least 1."""
    return np.asarray(np.maximum((shares.reference_weights > 0).sum(axis=1) - 1, 1))


def _without(part: Array, histogram: Array) -> Array:
    """Return the histogram less a part of it, with zero where only rounding error is left."""
    remainder = histogram - part
    return np.where(remainder > 1e-9 * histogram, remainder, 0)
