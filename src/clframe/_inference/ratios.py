"""Limits for the ratio and the difference of two independent estimates, from each one's own.

This is the method of variance estimates recovery, MOVER (Donner and Zou, 2012). On two Wilson
intervals, the difference is Newcombe's (1998).
"""

from typing import NamedTuple

import numpy as np

from clframe._spec.types import Array


class EstimateWithInterval(NamedTuple):
    value: Array
    low: Array
    high: Array


def difference(first: EstimateWithInterval, second: EstimateWithInterval) -> EstimateWithInterval:
    value = first.value - second.value
    below = np.hypot(first.value - first.low, second.high - second.value)
    return EstimateWithInterval(
        value, value - below, value + np.hypot(first.high - first.value, second.value - second.low)
    )


def ratio(first: EstimateWithInterval, second: EstimateWithInterval) -> EstimateWithInterval:
    """For estimates that are not negative. It is infinite, or has no upper limit, over a zero."""

    def lower(above: EstimateWithInterval, below: EstimateWithInterval) -> Array:
        # Where the difference of `above` and a multiple of `below` has zero as its lower limit.
        product, spare = above.value * below.value, above.low * (2 * above.value - above.low)
        root = np.sqrt(
            np.maximum(product**2 - spare * below.high * (2 * below.value - below.high), 0)
        )
        return np.where(above.low == 0, 0 * below.high, spare / (product + root))

    return EstimateWithInterval(
        first.value / second.value, lower(first, second), 1 / lower(second, first)
    )
