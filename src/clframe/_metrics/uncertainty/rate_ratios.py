"""Limits for the likelihood ratios and the diagnostic odds ratio."""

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
    """A cell's share of the positives over another's share of the negatives, or their odds."""

    above: Proportion
    below: Proportion
    of_odds: bool = False

    def terms(self, cells: Array) -> Iterator[tuple[Array, Array]]:
        """The numerator and the denominator of each of the two."""
        for each in (self.above, self.below):
            part, rest = ((cells * mask).sum(0) for mask in each.numerator_and_rest_masks)
            yield part, rest if self.of_odds else part + rest

    def log(self, cells: Array) -> Array:
        (a, b), (c, d) = self.terms(cells)
        return np.asarray(np.log(a / b) - np.log(c / d))


def ratio_interval(
    sample: CountSample, ratio: RateRatio, alpha: Array | float
) -> tuple[Array, Array]:
    """On plain rows, Woolf's (1955) for odds and the log method for rates (Simel et al., 1991)."""
    log, rows = ratio.log(sample.cells), sample.cells / sample.row_weight
    sign = 1 if ratio.of_odds else -1
    error = np.sqrt(sum(1 / part + sign / whole for part, whole in ratio.terms(rows)))
    margin = proportions.critical_value(alpha) * error
    found = np.array([log - margin, log + margin])

    def formula(variants: Iterable[Array]) -> Iterator[Array]:
        return map(ratio.log, variants)

    # Weights that are equal within each class cancel.
    weights = np.array(
        [sample.row_weight, sample.next_row_weight, sample.first_row_weight]
    ).reshape(6, 2, -1)
    is_plain = (
        np.isclose(weights, weights[0], atol=0).all((0, 1))
        & (sample.cluster_products is None)
        & (error > 0)
    )
    if not is_plain.all():
        found = np.where(is_plain, found, mover_interval(sample, formula, alpha, False, False))
    one_sided = _with_a_zero(sample, ratio, alpha)
    low, high = np.where(np.isfinite(log), np.exp(found), one_sided)
    return low, high


def _with_a_zero(sample: CountSample, ratio: RateRatio, alpha: Array | float) -> Array:
    """A ratio of zero or of infinity still has a limit on the other side."""
    above, below = (
        np.array(proportion_interval(sample, each, alpha, False))
        for each in (ratio.above, ratio.below)
    )
    if ratio.of_odds:
        above, below = above / (1 - above), below / (1 - below)
    found = above / below[::-1]
    return np.where(np.isnan(ratio.log(sample.cells)), np.nan, found)
