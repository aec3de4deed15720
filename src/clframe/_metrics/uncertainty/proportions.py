"""Confidence bounds for a proportion, and the critical values that all intervals share.

Every function works element by element, on arrays with one value per row of a result. `alpha` is
always one-sided: it is the probability that the truth lies beyond one bound, so a 95% interval has
`alpha=0.025`.

The constants were set by the simulations in `benchmarks/simulation`, which also guard them.
"""

from dataclasses import dataclass

import numpy as np

from clframe._spec.types import Array

_BURST_SHARE = 1 / 4
"""The share of an unseen cluster's rows that are alike. Set on the "large clusters" design."""
_LONGEST_BURST = 5
"""The most like rows to allow for in an unseen cluster. Set on the "large clusters" design."""
_ENOUGH_ROWS = 4
"""From this many effective rows on, a count needs no correction. Guarded by simulated audits."""
_MAX_CORRECTION = 0.5
"""The share by which one heavy row raises the critical value. Guarded by simulated audits."""


def critical_value(alpha: Array | float, units: Array | None = None) -> Array:
    """Return the quantile that has probability `alpha` above it.

    It is that of the normal distribution, or of Student's t if the variance was estimated from
    `units` independent units, such as clusters or folds. It is NaN for a single unit.
    """
    from scipy.special import ndtri, stdtrit

    if units is None:
        return np.asarray(-ndtri(alpha))
    return np.asarray(-stdtrit(_degrees_of_freedom(units), alpha))


def tail_probability(statistic: Array, units: Array | None = None) -> Array:
    """Return the one-sided p-value of a statistic. This is the inverse of `critical_value`."""
    from scipy.special import ndtr, stdtr

    if units is None:
        return np.asarray(ndtr(-statistic))
    return np.asarray(stdtr(_degrees_of_freedom(units), -statistic))


def _degrees_of_freedom(units: Array) -> Array:
    """Return the number of units less one but at least 1, or NaN for a single unit."""
    # An effective number of units can be a fraction. Student's t overflows under one degree of
    # freedom, and one already gives a very wide interval.
    has_several_units = units > 1 + 1e-9
    return np.where(has_several_units, np.maximum(units - 1, 1), np.nan)


def unseen_burst(cluster_size: Array) -> Array:
    """Return how many rows with one outcome to allow for in a cluster that was not sampled."""
    return np.fmin(cluster_size * _BURST_SHARE, _LONGEST_BURST)


def score_margin(variance: Array, jump: Array, z: Array) -> Array:
    """Return how far above an observed sum its expected value may lie, by a score test.

    The excess is taken to come from rows that each add `jump` to the sum, so the variance grows
    with it. The margin is the positive root of `margin**2 = z**2 * (variance + jump * margin)`.
    """
    return np.asarray(z**2 * jump / 2 + z * np.sqrt(variance + (z * jump / 2) ** 2))


def wilson(proportion: Array, size: Array, alpha: Array | float) -> tuple[Array, Array]:
    """Return the lower and upper bound of Wilson's interval for a proportion of `size` rows."""
    z = critical_value(alpha)
    low = _wilson_lower_bound(proportion, size, z)
    high = 1 - _wilson_lower_bound(1 - proportion, size, z)
    return low, high


def _wilson_lower_bound(p: Array, size: Array, z: Array) -> Array:
    # This is the usual root, rearranged so that a proportion of zero gives exactly zero.
    denominator = 2 * size * p + z**2 + z * np.sqrt(z**2 + 4 * size * p * (1 - p))
    return np.asarray(2 * size * p**2 / denominator)


def wilson_on_clusters(
    proportion: Array, size: Array, clusters: Array | None, alpha: float
) -> tuple[Array, Array]:
    """Return Wilson's interval, widened because the variance rests on only so many clusters.

    The size shrinks by the squared ratio of the normal quantile to Student's (Korn and Graubard,
    1998). With `clusters=None` it stays as it is.
    """
    shrinkage = (critical_value(alpha) / critical_value(alpha, clusters)) ** 2
    return wilson(proportion, size * shrinkage, alpha)


@dataclass(frozen=True)
class WeightedCount:
    """A count of rows that is a sum of their weights, with what its uncertainty depends on."""

    total: Array
    variance: Array
    next_row_weight: Array
    """The weight to allow for in one more row, which the sample happens to miss."""
    first_row_weight: Array
    """The same weight, if the count had no rows at all."""
    lightest_row_weight: Array
    """The weight of the lightest row in the whole sample."""

    @property
    def small_count_correction(self) -> Array:
        """Return a factor from 1 to 1.5 for the critical value of the count's lower bound.

        The score bound is too high for a count of one to three rows, so Brown, Cai and DasGupta
        (2001) lower Wilson's there. Here that is done only for rows that are heavier than the
        lightest, so that equal weights give Wilson's own bound.
        """
        typical_weight = self.variance / self.total
        # Both are between 0 and 1. The first falls to 0 as the effective rows reach enough.
        fewness = np.fmax((typical_weight / self.total) ** 2 - 1 / _ENOUGH_ROWS**2, 0)
        fewness = np.minimum(fewness, 1)
        heaviness = np.fmax(1 - self.lightest_row_weight / typical_weight, 0)
        return np.asarray(1 + _MAX_CORRECTION * fewness * heaviness)


def lower_bound(
    successes: WeightedCount, failures: WeightedCount, alpha: Array | float, exact: bool
) -> Array:
    """Return the lower confidence bound of `successes / (successes + failures)`.

    It inverts the score test of how many failures there truly are for these successes. With equal
    weights that gives Wilson's bound, or Clopper and Pearson's if `exact` is set. The bound is 0
    where there is no success.
    """
    from scipy.special import betaincinv

    n_successes = successes.total**2 / successes.variance  # The effective number of rows.

    def upper_bound_of_failures(
        total: Array | float, variance: Array | float, jump: Array
    ) -> Array:
        z = critical_value(alpha) * successes.small_count_correction
        if exact:
            # Take the critical value at which Wilson's bound equals Clopper and Pearson's, for
            # the same numbers of unweighted rows.
            n_failures = variance / jump**2
            exact_proportion = betaincinv(n_successes, n_failures + 1, alpha)
            n_at_bound = n_successes * (1 / exact_proportion - 1)
            z = (n_at_bound - n_failures) / np.sqrt(n_at_bound * (1 + n_failures / n_successes))
        # The terms with `n_successes` add the sampling variance of the successes.
        margin = score_margin(variance + total**2 / n_successes, jump + total / n_successes, z)
        return np.asarray(total + margin)

    most_failures = upper_bound_of_failures(
        failures.total, failures.variance, failures.next_row_weight
    )
    if (failures.first_row_weight > failures.next_row_weight).any():
        # To have seen some failures must not give a better bound than to have seen none.
        if_none_seen = upper_bound_of_failures(0, 0, failures.first_row_weight)
        most_failures = np.maximum(most_failures, if_none_seen)
    bound = successes.total / (successes.total + most_failures)
    # Multiplying by zero keeps the NaN of an unknown variance.
    return np.where(successes.total > 0, bound, 0 * failures.variance)
