"""If the labelled rows are a random sample.

On each side of the threshold it is the regression estimator on the score, which is
prediction-powered inference with its weight tuned. For a bare prediction it is post-stratification.
"""

import numpy as np

from clframe._methods.estimate.completion import Completion, refutes
from clframe._methods.estimate.score_moments import Moments
from clframe._spec.types import Array

_FEWEST_FOR_A_SLOPE = 5
"""Of each class, on one side."""


class RandomLabels:
    def __init__(self, moments: tuple[Moments, Moments, Moments], design_effect: Array) -> None:
        labelled, positives, others = moments
        size, rate = labelled.size / design_effect, positives.weight / labelled.weight
        covariance = np.nan_to_num(rate * (positives.mean - labelled.mean))
        has_slope = size * np.minimum(rate, 1 - rate) >= _FEWEST_FOR_A_SLOPE - 1e-9
        has_slope &= labelled.variance > 0
        slope = np.where(has_slope, covariance / labelled.variance, 0)
        gap = np.nan_to_num(others.mean - labelled.mean)
        self._rate = np.clip(rate + slope * gap, 0, 1)
        # A few errors hide how many a sample can have, so one more is allowed for.
        left = np.where(has_slope, 1 - slope * covariance / (rate * (1 - rate)), 1)
        left = np.minimum(left + np.where(has_slope, 1 / (size * rate * (1 - rate)), 0), 1)
        leverage = np.where(has_slope, gap**2 / labelled.variance, 0)
        self._size = 1 / (left * ((1 + leverage) / size + design_effect / others.size))
        self.labels = size.sum(0)
        self.has_negatives = (labelled.weight > positives.weight).any(0)

        def harmonic(first: Array, second: Array) -> Array:
            return np.asarray((1 / first + 1 / second) * design_effect)

        both = labelled.weight + others.weight
        alerts = [each.weight[1] / each.weight.sum(0) for each in (labelled, others)]
        share = both[1] / both.sum(0)
        of_sides = np.maximum(
            np.abs(alerts[0] - alerts[1])
            - 0.5 / np.minimum(labelled.size.sum(0), others.size.sum(0)),
            0,
        ) ** 2 / (share * (1 - share) * harmonic(labelled.size.sum(0), others.size.sum(0)))
        variance = (
            labelled.variance * labelled.weight
            + others.variance * others.weight
            + gap**2 * labelled.weight * others.weight / both
        ) / both
        of_scores = gap**2 / (variance * harmonic(labelled.size, others.size))
        tests = np.vstack(
            [of_sides, np.where(np.minimum(labelled.size, others.size) >= 5, of_scores, np.nan)]
        )
        self.is_refuted = refutes(np.nansum(tests, 0), np.isfinite(tests).sum(0))
        is_mixed = (labelled.weight > positives.weight) | (others.weight == 0)
        self.could_be_by_side = is_mixed.all(0) & ~refutes(
            np.nansum(tests[1:], 0), np.isfinite(tests[1:]).sum(0)
        )
        """Whether they could be a random sample of the alerts, and one of the silent rows."""

    def estimate(self, of: Completion, alpha: float) -> Array:
        """Null if the metric reads a side that has no labels. Each side has Jeffreys' limits."""
        from scipy.special import betaincinv

        hits, misses = self._rate * self._size, (1 - self._rate) * self._size
        low, high = (betaincinv(hits + 0.5, misses + 0.5, end) for end in (alpha, 1 - alpha))
        positives, *ends = (
            np.where(of.rows > 0, of.rows * rate, 0)
            for rate in (self._rate, np.minimum(low, self._rate), np.maximum(high, self._rate))
        )
        is_side = np.eye(2, dtype=bool)[:, :, None]
        moved = [
            (np.where(own, ends[0], positives), np.where(own, ends[1], positives))
            for own in is_side
        ]
        return of.with_limits(positives, moved)
