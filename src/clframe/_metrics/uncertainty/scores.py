"""Confidence intervals for the metrics that read scores: ranking metrics and mean losses.

Each function takes a metric's value and its variance, which was estimated from the influence of
each row, and returns the lower and upper bound. All of these have shape `(n_slices,)`, where a
slice is a group of rows that is evaluated by itself. `sample` describes those rows; its arrays of
shape `(2, n_slices)` hold the negatives and then the positives. `alpha` is the probability that the
truth lies beyond one bound.

Except for DeLong's, these are score intervals: they use the variance that would hold at the bound.
The variance at the estimate is too small exactly when a small sample happens to look good.
"""

from collections.abc import Callable

import numpy as np

from clframe._metrics.uncertainty import proportions
from clframe._spec.types import Array
from clframe._stats.influence import RowSample

_PRIOR_UNITS = 300
"""How many rows or clusters of evidence Newcombe's variance is worth against a lower observed one.

The "heavy-tailed weights" design of the simulation guards it.
"""
_BISECTION_STEPS = 50
"""The steps in the search for a bound, which is then within 1e-15. It is not tuned."""


def delong_interval(
    auc: Array, variance: Array, sample: RowSample, alpha: float
) -> tuple[Array, Array]:
    """Return DeLong's interval for ROC AUC, which is symmetric about the estimate."""
    margin = proportions.critical_value(alpha, sample.effective_clusters) * np.sqrt(variance)
    return auc - margin, auc + margin


def newcombe_interval(
    auc: Array, variance: Array, sample: RowSample, alpha: float
) -> tuple[Array, Array]:
    """Return Newcombe's (2006) score interval for ROC AUC, scaled towards the observed variance.

    Newcombe's formula says how the variance changes with the true AUC. Its level is fitted to how
    much these rows really vary. The bounds are NaN where there is a single cluster.
    """
    # With no pair out of order, or none in order, the rows cannot show how alike a cluster's are.
    is_at_an_end = (auc == 0) | (auc == 1)
    class_sizes = np.where(is_at_an_end, sample.effective_units, sample.effective_rows)
    assumed_variance = _newcombe_variance(auc, class_sizes)

    # A variance under the assumed one is believed only as far as many units show it.
    scale = variance / assumed_variance
    n_units = np.fmin(*sample.effective_units)
    shrunk_scale = (scale * n_units + _PRIOR_UNITS) / (n_units + _PRIOR_UNITS)
    scale = np.where(np.isfinite(scale), np.maximum(scale, shrunk_scale), 1)
    variance_saved = (1 - scale) * assumed_variance
    z = proportions.critical_value(alpha, sample.effective_clusters)

    def is_plausible(true_auc: Array) -> Array:
        assumed = _newcombe_variance(true_auc, class_sizes)
        # Rows that the sample misses add to the variance as assumed, whatever the others do.
        least_variance = np.where(scale < 1, assumed - variance_saved, 0)
        variance_there = np.maximum(assumed * scale, least_variance)
        return np.asarray((true_auc - auc) ** 2 <= z**2 * variance_there)

    low = _furthest_plausible(is_plausible, start=auc, end=0)
    high = _furthest_plausible(is_plausible, start=auc, end=1)
    return np.where(np.isnan(z), np.nan, low), np.where(np.isnan(z), np.nan, high)


def _newcombe_variance(auc: Array, class_sizes: Array) -> Array:
    """Return the variance that Newcombe assumes at a true AUC, for sizes `(2, n_slices)`."""
    shape = (1 - auc) / (2 - auc) + auc / (1 + auc)
    n_pairs = class_sizes.prod(0)
    return np.asarray(auc * (1 - auc) * (1 + (class_sizes.mean(0) - 1) * shape) / n_pairs)


def _furthest_plausible(is_plausible: Callable[[Array], Array], start: Array, end: float) -> Array:
    """Return the last plausible value on the way from `start` to `end`, by bisection."""
    inside = start
    outside = np.full_like(start, end)
    for _ in range(_BISECTION_STEPS):
        middle = (inside + outside) / 2
        is_inside = is_plausible(middle)
        inside = np.where(is_inside, middle, inside)
        outside = np.where(is_inside, outside, middle)
    return inside


def average_precision_interval(
    value: Array, variance: Array, sample: RowSample, lost_to_unseen: Array, alpha: float
) -> tuple[Array, Array]:
    """Return Wilson's interval at the size that gives this variance, for average precision.

    The size is capped by the number of positives over the value. The lower bound also allows for
    `lost_to_unseen`, the cost of high-scored negatives that a down-sampled set does not show.
    """
    positive_units = sample.effective_units[1]
    positive_rows = sample.effective_rows[1]
    size = np.where(value < 1, value * (1 - value) / variance, positive_units)
    size = np.fmin(size, positive_rows / value)
    n_units = np.fmin(*sample.effective_units)
    low, high = proportions.wilson_on_clusters(value, size, n_units, alpha)
    return value - np.hypot(value - low, lost_to_unseen), high


def widen_for_missed_positives(
    interval: tuple[Array, Array],
    value: Array,
    variance: Array,
    sample: RowSample,
    missed_positive_value: float,
    alpha: float,
) -> tuple[Array, Array]:
    """Return the interval of a mean over the positives, with room for some that were not sampled.

    Under unequal weights or clusters, the sample may miss heavy positives with low scores. Each
    would bring `missed_positive_value` into the mean, so the interval grows towards that value.
    """
    positives = sample.class_totals[1]
    gap = missed_positive_value - value
    z = proportions.critical_value(alpha, sample.effective_clusters)
    # The variance of the mean, expressed as the variance of a weight of missed positives.
    weight_variance = variance * (positives / gap) ** 2
    missed_weight = proportions.score_margin(weight_variance, sample.unseen_positive_excess, z)
    bound = value + gap * missed_weight / (positives + missed_weight)
    bound = np.where(sample.unseen_positive_excess > 0, bound, np.nan)
    low, high = interval
    return np.where(bound < low, bound, low), np.where(bound > high, bound, high)


def mean_loss_interval(
    value: Array, variance: Array, sample: RowSample, bad_miss_loss: Array | float, alpha: float
) -> tuple[Array, Array]:
    """Return a score interval for the mean of a skewed loss that is never negative.

    A sum of losses is made by a few large ones, so it varies like their count. The upper bound
    leaves room for one more confident miss, whose loss is `bad_miss_loss`, even if none was seen.
    """
    z = proportions.critical_value(alpha, sample.effective_clusters)
    # A jump is what one large loss adds to the mean.
    typical_jump = np.where(value > 0, variance / value, variance)
    cluster_size = np.fmax(*(sample.effective_rows / sample.effective_units))
    burst = np.fmax(proportions.unseen_burst(cluster_size), 1)
    jump_of_burst = bad_miss_loss * sample.share_per_row * burst
    jump_of_positive = bad_miss_loss * sample.unseen_positive_excess * sample.share_per_positive
    largest_jump = np.fmax(np.fmax(typical_jump, jump_of_burst), jump_of_positive)

    low = value - proportions.score_margin(variance, -typical_jump, z)
    high = value + proportions.score_margin(variance, largest_jump, z)
    return low, high
