"""Limits for a proportion. `alpha` is the chance of the truth lying beyond either one limit."""

from dataclasses import dataclass

import numpy as np

from clframe._spec.types import Array

_BURST_SHARE = 1 / 4
"""The share of an unseen cluster's rows that are alike; set by simulation of "large clusters"."""
_LONGEST_BURST = 5
"""The most like rows to allow for in an unseen cluster; set by simulation of "large clusters"."""
_ENOUGH_ROWS = 4
"""From so many effective rows on, a count needs no caution; the simulated audits guard it."""
_MOST_CAUTION = 0.5
"""How far one heavy row raises the critical value, as a share; the simulated audits guard it."""


def critical_value(alpha: Array | float, units: Array | None = None) -> Array:
    """Normal, or Student's t when the variance rests on so many clusters. NaN for just one."""
    from scipy.special import ndtri, stdtrit

    if units is None:
        return np.asarray(-ndtri(alpha))
    return np.asarray(-stdtrit(_freedom(units), alpha))


def tail_probability(statistic: Array, units: Array | None = None) -> Array:
    """The inverse of `critical_value`."""
    from scipy.special import ndtr, stdtr

    if units is None:
        return np.asarray(ndtr(-statistic))
    return np.asarray(stdtr(_freedom(units), -statistic))


def _freedom(units: Array) -> Array:
    # Under one degree of freedom t overflows, and one already says very little.
    return np.where(units > 1 + 1e-9, np.maximum(units - 1, 1), np.nan)


def unseen_burst(cluster_size: Array) -> Array:
    """How many like rows to allow for in one cluster that was not sampled."""
    return np.fmin(cluster_size * _BURST_SHARE, _LONGEST_BURST)


def score_margin(variance: Array, jump: Array, z: Array) -> Array:
    """How far above a sum its mean may lie, if the excess comes in rows that each add `jump`."""
    return np.asarray(z**2 * jump / 2 + z * np.sqrt(variance + (z * jump / 2) ** 2))


def wilson(proportion: Array, size: Array, alpha: Array | float) -> tuple[Array, Array]:
    z = critical_value(alpha)

    def lower(p: Array) -> Array:
        # The usual root, rearranged so that a proportion of zero gives exactly zero.
        return np.asarray(
            2 * size * p**2 / (2 * size * p + z**2 + z * np.sqrt(z**2 + 4 * size * p * (1 - p)))
        )

    return lower(proportion), 1 - lower(1 - proportion)


def wilson_on_clusters(
    proportion: Array, size: Array, clusters: Array | None, alpha: float
) -> tuple[Array, Array]:
    """At a size made smaller by what Student's t asks for (Korn and Graubard, 1998)."""
    return wilson(
        proportion, size * (critical_value(alpha) / critical_value(alpha, clusters)) ** 2, alpha
    )


@dataclass(frozen=True)
class Count:
    """A sum of weights."""

    total: Array
    variance: Array
    one_more: Array
    """The weight to allow for in a row that it lacks."""
    first: Array
    """The same, had it no rows."""
    lightest: Array
    """The weight of the sample's lightest row."""

    @property
    def caution(self) -> Array:
        """A factor for the critical value, as the score limit is too high for one to three rows.

        Brown, Cai and DasGupta (2001) lower Wilson's there. Here that is done for heavy rows alone.
        """
        weight = self.variance / self.total
        few = np.fmax((weight / self.total) ** 2 - 1 / _ENOUGH_ROWS**2, 0)
        heavy = np.fmax(1 - self.lightest / weight, 0)
        return np.asarray(1 + _MOST_CAUTION * np.minimum(few, 1) * heavy)


def lower_limit(hits: Count, misses: Count, alpha: Array | float, exact: bool) -> Array:
    """Of the proportion of hits. With equal weights it is Wilson's, or Clopper and Pearson's.

    It inverts the score test of how many misses there truly are for these hits.
    """
    from scipy.special import betaincinv

    rows = hits.total**2 / hits.variance

    def most_misses(total: Array | float, variance: Array | float, jump: Array) -> Array:
        z = critical_value(alpha) * hits.caution
        if exact:
            # The critical value at which Wilson's limit is the exact one, for as many plain rows.
            others = variance / jump**2
            at_limit = rows * (1 / betaincinv(rows, others + 1, alpha) - 1)
            z = (at_limit - others) / np.sqrt(at_limit * (1 + others / rows))
        return np.asarray(total + score_margin(variance + total**2 / rows, jump + total / rows, z))

    most = most_misses(misses.total, misses.variance, misses.one_more)
    if (misses.first > misses.one_more).any():
        most = np.maximum(most, most_misses(0, 0, misses.first))
    return np.where(hits.total > 0, hits.total / (hits.total + most), 0 * misses.variance)
