"""Limits for ranking and probability metrics, from the variance of their rows' influences.

Each is a score-type interval: the variance is the one that would hold at the limit. The variance
at the estimate is too small exactly when a small sample happens to look good.
"""

import numpy as np

from clframe._metrics.uncertainty import proportions
from clframe._spec.types import Array
from clframe._stats.influence import RowSample

_PRIOR_UNITS = 300
"""Units of belief in Newcombe's variance over a lower one; "heavy-tailed weights" guard it."""
_HALVINGS = 50
"""Of the search for a limit, which is then within 1e-15. Not tuned."""


def delong(auc: Array, variance: Array, sample: RowSample, alpha: float) -> tuple[Array, Array]:
    margin = proportions.critical_value(alpha, sample.effective_clusters) * np.sqrt(variance)
    return auc - margin, auc + margin


def newcombe(auc: Array, variance: Array, sample: RowSample, alpha: float) -> tuple[Array, Array]:
    """Newcombe's interval for ROC AUC, fitted to how much the rows really vary."""

    def assumed(theta: Array, sizes: Array) -> Array:
        shape = (1 - theta) / (2 - theta) + theta / (1 + theta)
        return np.asarray(theta * (1 - theta) * (1 + (sizes.mean(0) - 1) * shape) / sizes.prod(0))

    # With no pair out of order, the rows cannot show how alike a cluster's are.
    sizes = np.where((auc == 0) | (auc == 1), sample.effective_units, sample.effective_rows)
    ratio = variance / assumed(auc, sizes)
    # A variance under the assumed one is believed as far as many rows show it.
    units = np.fmin(*sample.effective_units)
    believed = (ratio * units + _PRIOR_UNITS) / (units + _PRIOR_UNITS)
    ratio = np.where(np.isfinite(ratio), np.maximum(ratio, believed), 1)
    spare, z = (
        (1 - ratio) * assumed(auc, sizes),
        proportions.critical_value(alpha, sample.effective_clusters),
    )

    def at(theta: Array) -> Array:
        """Rows that the sample lacks add to the variance as assumed, whatever the others do."""
        return np.asarray(
            np.maximum(
                assumed(theta, sizes) * ratio, np.where(ratio < 1, assumed(theta, sizes) - spare, 0)
            )
        )

    def limit(end: float) -> Array:
        inside, outside = auc, np.full_like(auc, end)
        for _ in range(_HALVINGS):
            middle = (inside + outside) / 2
            holds = (middle - auc) ** 2 <= z**2 * at(middle)
            inside, outside = np.where(holds, middle, inside), np.where(holds, outside, middle)
        return np.where(np.isnan(z), np.nan, inside)

    return limit(0), limit(1)


def average_precision(
    value: Array, variance: Array, sample: RowSample, lost_to_unseen: Array, alpha: float
) -> tuple[Array, Array]:
    """Wilson's interval at the size that gives this variance, but no surer than the positives are.

    The lower limit also allows for negatives at the top that a down-sampled set does not show.
    """
    size = np.where(value < 1, value * (1 - value) / variance, sample.effective_units[1])
    size = np.fmin(size, sample.effective_rows[1] / value)
    low, high = proportions.wilson_on_clusters(value, size, np.fmin(*sample.effective_units), alpha)
    return value - np.hypot(value - low, lost_to_unseen), high


def widen_for_missed_positives(
    limits: tuple[Array, Array],
    value: Array,
    variance: Array,
    sample: RowSample,
    of_missed: float,
    alpha: float,
) -> tuple[Array, Array]:
    """Make room in a mean over the positives for heavy ones, low-scored, that were not sampled."""
    positives, gap = sample.class_totals[1], of_missed - value
    z = proportions.critical_value(alpha, sample.effective_clusters)
    missed = proportions.score_margin(
        variance * (positives / gap) ** 2, sample.unseen_positive_excess, z
    )
    limit = np.where(
        sample.unseen_positive_excess > 0, value + gap * missed / (positives + missed), np.nan
    )
    low, high = limits
    return np.where(limit < low, limit, low), np.where(limit > high, limit, high)


def mean_loss(
    value: Array, variance: Array, sample: RowSample, bad_miss: Array | float, alpha: float
) -> tuple[Array, Array]:
    """A sum of losses is made by a few large ones, so it varies like their count.

    `bad_miss` is the loss of one confident miss, seen or not.
    """
    z = proportions.critical_value(alpha, sample.effective_clusters)
    typical = np.where(value > 0, variance / value, variance)
    cluster_size = np.fmax(*(sample.effective_rows / sample.effective_units))
    up = np.fmax(
        typical,
        bad_miss * sample.share_per_row * np.fmax(proportions.unseen_burst(cluster_size), 1),
    )
    up = np.fmax(up, bad_miss * sample.unseen_positive_excess * sample.share_per_positive)
    down, up = (proportions.score_margin(variance, jump, z) for jump in (-typical, up))
    return value - down, value + up
