"""Confidence intervals for the likelihood ratios and the diagnostic odds ratio.

Each of these divides a rate among the positives by a rate among the negatives, and its interval is
found on the log scale. `cells` holds the counts tp, fp, fn and tn, with shape `(4, n)` for a result
of `n` rows. `alpha` is the probability that the truth lies beyond one bound.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from clframe._metrics.uncertainty import proportions
from clframe._metrics.uncertainty.counts import (
    CountSample,
    Proportion,
    mover_interval,
    proportion_interval,
)
from clframe._spec.types import Array


@dataclass(frozen=True)
class RateRatio:
    """A metric that is a proportion of the positives over a proportion of the negatives."""

    among_positives: Proportion
    among_negatives: Proportion
    of_odds: bool = False
    """Whether it divides the odds of the two proportions, and not the proportions themselves."""

    def fraction(self, proportion: Proportion, cells: Array) -> tuple[Array, Array]:
        """Return the numerator and the denominator of one of the two rates, or of its odds."""
        numerator_mask, rest_mask = proportion.numerator_and_rest_masks
        numerator = (cells * numerator_mask).sum(0)
        rest = (cells * rest_mask).sum(0)
        if self.of_odds:
            return numerator, rest
        return numerator, numerator + rest

    def log(self, cells: Array) -> Array:
        """Return the logarithm of the ratio, with shape `(n,)`."""
        among_positives = np.divide(*self.fraction(self.among_positives, cells))
        among_negatives = np.divide(*self.fraction(self.among_negatives, cells))
        return np.asarray(np.log(among_positives) - np.log(among_negatives))


def ratio_interval(
    sample: CountSample, ratio: RateRatio, alpha: Array | float
) -> tuple[Array, Array]:
    """Return the lower and upper confidence bound of the ratio, each with shape `(n,)`.

    Independent rows of equal weight get Woolf's (1955) interval for odds, and the log method (Simel
    et al., 1991) for rates. Other samples get the general MOVER interval of the log ratio.
    """
    log_ratio = ratio.log(sample.cells)
    standard_error = _log_standard_error(sample, ratio)
    margin = proportions.critical_value(alpha) * standard_error
    log_bounds = np.array([log_ratio - margin, log_ratio + margin])

    def formula(variants: Iterable[Array]) -> Iterator[Array]:
        return map(ratio.log, variants)

    is_unclustered = sample.cluster_products is None
    has_closed_form = _has_one_weight_per_class(sample) & is_unclustered & (standard_error > 0)
    if not has_closed_form.all():
        by_mover = mover_interval(sample, formula, alpha, of_all_rows=False, fixed_total=False)
        log_bounds = np.where(has_closed_form, log_bounds, by_mover)

    # A ratio of zero or infinity has no finite logarithm, but still has a bound on its other side.
    one_sided = _interval_from_both_proportions(sample, ratio, alpha)
    low, high = np.where(np.isfinite(log_ratio), np.exp(log_bounds), one_sided)
    return low, high


def _log_standard_error(sample: CountSample, ratio: RateRatio) -> Array:
    """Return the textbook standard error of the log ratio, from the effective numbers of rows."""
    n_rows = sample.cells / sample.row_weight
    sign = 1 if ratio.of_odds else -1
    variances = []
    for proportion in (ratio.among_positives, ratio.among_negatives):
        numerator, denominator = ratio.fraction(proportion, n_rows)
        variances.append(1 / numerator + sign / denominator)
    return np.asarray(np.sqrt(sum(variances)))


def _has_one_weight_per_class(sample: CountSample) -> Array:
    """Return whether all rows of a class weigh the same, so that the weights cancel, as `(n,)`."""
    weights = np.array([sample.row_weight, sample.next_row_weight, sample.first_row_weight])
    # The cells alternate between positives and negatives, so the middle axis becomes the class.
    by_class = weights.reshape(6, 2, -1)
    return np.asarray(np.isclose(by_class, by_class[0], atol=0).all((0, 1)))


def _interval_from_both_proportions(
    sample: CountSample, ratio: RateRatio, alpha: Array | float
) -> Array:
    """Return the bounds `(2, n)` that follow from each proportion's own. NaN is for 0 / 0."""
    above = np.array(proportion_interval(sample, ratio.among_positives, alpha, exact=False))
    below = np.array(proportion_interval(sample, ratio.among_negatives, alpha, exact=False))
    if ratio.of_odds:
        above = above / (1 - above)
        below = below / (1 - below)
    above_low, above_high = above
    below_low, below_high = below
    bounds = np.array([above_low / below_high, above_high / below_low])
    return np.where(np.isnan(ratio.log(sample.cells)), np.nan, bounds)
