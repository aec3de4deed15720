"""Confidence intervals for the difference and the ratio of two independent estimates.

Both are built from the two estimates' own intervals, by the method of variance estimates recovery,
MOVER (Donner and Zou, 2012). On two Wilson intervals, the difference is Newcombe's (1998).
"""

from typing import NamedTuple

import numpy as np

from clframe._spec.types import Array


class EstimateWithInterval(NamedTuple):
    """Estimates with their lower and upper confidence bounds, as three arrays of one shape."""

    value: Array
    low: Array
    high: Array


def difference(first: EstimateWithInterval, second: EstimateWithInterval) -> EstimateWithInterval:
    """Return `first` minus `second`, with its confidence interval."""
    value = first.value - second.value
    # The difference is lowest where `first` is low and `second` is high, and the other way round.
    margin_below = np.hypot(first.value - first.low, second.high - second.value)
    margin_above = np.hypot(first.high - first.value, second.value - second.low)
    return EstimateWithInterval(value, value - margin_below, value + margin_above)


def ratio(first: EstimateWithInterval, second: EstimateWithInterval) -> EstimateWithInterval:
    """Return `first` divided by `second`, with its confidence interval. Neither may be negative.

    The ratio is infinite where `second` is zero, and so is the upper bound where the interval of
    `second` reaches zero.
    """
    value = first.value / second.value
    low = _lower_bound_of_ratio(first, second)
    high = 1 / _lower_bound_of_ratio(second, first)
    return EstimateWithInterval(value, low, high)


def _lower_bound_of_ratio(
    numerator: EstimateWithInterval, denominator: EstimateWithInterval
) -> Array:
    """Return the `r` for which the MOVER interval of `numerator - r * denominator` starts at zero.

    It is the smaller root of a quadratic in `r`.
    """
    product = numerator.value * denominator.value
    # This equals the numerator's square minus the square of its lower margin.
    constant_term = numerator.low * (2 * numerator.value - numerator.low)
    discriminant = product**2 - constant_term * denominator.high * (
        2 * denominator.value - denominator.high
    )
    smaller_root = constant_term / (product + np.sqrt(np.maximum(discriminant, 0)))
    # Multiplying by zero keeps the NaN of a denominator that has no interval.
    return np.where(numerator.low == 0, 0 * denominator.high, smaller_root)
