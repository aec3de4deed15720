"""Limits for ranking and probability metrics, from the variance of their rows' influences.

Each is a score-type interval: the variance is the one that would hold at the limit. The variance
at the estimate is too small exactly when a small sample happens to look good.
"""

import numpy as np

from clframe._metrics.uncertainty import proportions
from clframe._spec.types import Array
from clframe._stats.influence import RowSample


def delong(auc: Array, variance: Array, sample: RowSample, alpha: float) -> tuple[Array, Array]:
    margin = proportions.critical_value(alpha, sample.clusters) * np.sqrt(variance)
    return auc - margin, auc + margin


def newcombe(auc: Array, variance: Array, sample: RowSample, alpha: float) -> tuple[Array, Array]:
    """Newcombe's interval for ROC AUC, widened where the rows vary more than it assumes."""

    def assumed(theta: Array, sizes: Array) -> Array:
        shape = (1 - theta) / (2 - theta) + theta / (1 + theta)
        return np.asarray(theta * (1 - theta) * (1 + (sizes.mean(0) - 1) * shape) / sizes.prod(0))

    # With no pair out of order, the rows cannot show how alike a cluster's are.
    sizes = np.where((auc == 0) | (auc == 1), sample.class_units, sample.class_rows)
    excess = np.fmax(variance / assumed(auc, sizes), 1)
    scale = proportions.critical_value(alpha, sample.clusters) ** 2
    scale = scale * np.where(np.isfinite(excess), excess, 1)

    def limit(end: float) -> Array:
        inside, outside = auc, np.full_like(auc, end)
        for _ in range(50):
            middle = (inside + outside) / 2
            holds = (middle - auc) ** 2 <= scale * assumed(middle, sizes)
            inside, outside = np.where(holds, middle, inside), np.where(holds, outside, middle)
        return np.where(np.isnan(scale), np.nan, inside)

    return limit(0), limit(1)


def average_precision(
    value: Array, variance: Array, sample: RowSample, lost_to_unseen: Array, alpha: float
) -> tuple[Array, Array]:
    """Wilson's interval at the size that gives this variance, but no surer than the positives are.

    The lower limit also allows for negatives at the top that a down-sampled set does not show.
    """
    size = np.where(value < 1, value * (1 - value) / variance, sample.class_units[1])
    size = np.fmin(size, sample.class_rows[1] / value)
    student = proportions.critical_value(alpha, np.fmin(*sample.class_units))
    size *= (proportions.critical_value(alpha) / student) ** 2
    low, high = proportions.wilson(value, size, alpha)
    return value - np.hypot(value - low, lost_to_unseen), high


def mean_loss(
    value: Array, variance: Array, sample: RowSample, bad_miss: Array | float, alpha: float
) -> tuple[Array, Array]:
    """A sum of losses is made by a few large ones, so it varies like their count.

    `bad_miss` is the loss of one confident miss, seen or not.
    """
    z = proportions.critical_value(alpha, sample.clusters)

    def margin(jump: Array) -> Array:
        return np.asarray(z * np.sqrt(variance + (z * jump / 2) ** 2))

    typical = np.where(value > 0, variance / value, variance)
    cluster_size = np.fmax(*(sample.class_rows / sample.class_units))
    up = np.fmax(
        typical, bad_miss * sample.row_part * np.fmax(proportions.unseen_burst(cluster_size), 1)
    )
    return value + z**2 * typical / 2 - margin(typical), value + z**2 * up / 2 + margin(up)
