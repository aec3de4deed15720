"""Limits for a proportion. `alpha` is the chance of the truth lying beyond either one limit."""

import numpy as np

from clframe._spec.types import Array


def critical_value(alpha: Array | float, units: Array | None = None) -> Array:
    """Normal, or Student's t when the variance rests on so many clusters. NaN for just one."""
    from scipy.special import ndtri, stdtrit

    if units is None:
        return np.asarray(-ndtri(alpha))
    return np.asarray(-stdtrit(_freedom(units), alpha))


def tail_beyond(statistic: Array, units: Array | None = None) -> Array:
    """The inverse of `critical_value`."""
    from scipy.special import ndtr, stdtr

    if units is None:
        return np.asarray(ndtr(-statistic))
    return np.asarray(stdtr(_freedom(units), -statistic))


def _freedom(units: Array) -> Array:
    # Under one degree of freedom t overflows, and one already says very little.
    return np.where(units > 1 + 1e-9, np.maximum(units - 1, 1), np.nan)


def unseen_burst(cluster_size: Array) -> Array:
    """How many like rows to allow for in one cluster that was not sampled; set by simulation."""
    return np.fmin(cluster_size / 4, 5)


def wilson(proportion: Array, size: Array, alpha: Array | float) -> tuple[Array, Array]:
    z = critical_value(alpha)

    def lower(p: Array) -> Array:
        # The usual root, rearranged so that a proportion of zero gives exactly zero.
        return np.asarray(
            2 * size * p**2 / (2 * size * p + z**2 + z * np.sqrt(z**2 + 4 * size * p * (1 - p)))
        )

    return lower(proportion), 1 - lower(1 - proportion)


def clopper_pearson(proportion: Array, size: Array, alpha: Array | float) -> tuple[Array, Array]:
    from scipy.special import betaincinv

    def lower(p: Array) -> Array:
        return np.where(p == 0, 0.0 * size, betaincinv(p * size, (1 - p) * size + 1, alpha))

    return lower(proportion), 1 - lower(1 - proportion)
