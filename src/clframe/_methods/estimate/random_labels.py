"""Estimate a metric on the assumption that the labelled rows are a random sample.

On each *side* of the threshold, the rate of positives among the unlabelled rows is the regression
estimator on the score, which is prediction-powered inference (Angelopoulos, Duchi and Zrnic, 2023)
with its weight tuned. For a bare prediction it is post-stratification.

An array by side has shape `(2, n_slices)`, with the predicted negatives before the alerts.
"""

import numpy as np

from clframe._methods.estimate.completion import Completion, chi_square_refutes
from clframe._methods.estimate.score_moments import Moments, MomentsByLabel
from clframe._spec.types import Array

_MIN_ROWS_FOR_SLOPE = 5
"""A slope is fitted on a side that has at least this many labelled rows of each class."""
_MIN_ROWS_TO_COMPARE_SCORES = 5
"""Mean scores are compared on a side with at least this many labelled and unlabelled rows each."""


class RandomLabels:
    """The estimate under the assumption "random_labels", and the tests of that assumption.

    `design_effect` says for each slice by what factor clusters inflate a variance.

    Attributes
    ----------
    n_labels : array of shape (n_slices,)
        The effective number of labelled rows.
    has_negatives : Boolean array of shape (n_slices,)
        Whether any labelled row is negative.
    is_refuted : Boolean array of shape (n_slices,)
        Whether labelled and unlabelled rows differ in their share of alerts, or in their scores.
    could_be_random_by_side : Boolean array of shape (n_slices,)
        Whether the labels could be one random sample of the alerts and another of the predicted
        negatives, drawn at different rates.
    """

    def __init__(self, moments: MomentsByLabel, design_effect: Array) -> None:
        labelled, positives, unlabelled = moments
        self._rate, self._effective_rows = _regression_estimate(moments, design_effect)
        self.n_labels = (labelled.effective_rows / design_effect).sum(axis=0)
        side_has_negatives = labelled.weight > positives.weight
        self.has_negatives = side_has_negatives.any(axis=0)

        alert_share_test = _alert_share_chi_square(labelled, unlabelled, design_effect)
        score_tests = _mean_score_chi_squares(labelled, unlabelled, design_effect)
        self.is_refuted = _together_refute(np.vstack([alert_share_test, score_tests]))
        # Labels for positives alone are no sample, unless the side has nothing left to estimate.
        could_be_sample = side_has_negatives | (unlabelled.weight == 0)
        self.could_be_random_by_side = could_be_sample.all(axis=0) & ~_together_refute(score_tests)

    def estimate(self, completion: Completion, alpha: float) -> Array:
        """Return the metric's value, lower bound and upper bound, with shape `(3, n_slices)`.

        Each side's rate gets Jeffreys' interval, with `alpha` beyond each end. The result is NaN
        if the metric reads a side that has no labels.
        """
        from scipy.special import betaincinv

        n_positives = self._rate * self._effective_rows
        n_negatives = (1 - self._rate) * self._effective_rows
        low_rate = betaincinv(n_positives + 0.5, n_negatives + 0.5, alpha)
        high_rate = betaincinv(n_positives + 0.5, n_negatives + 0.5, 1 - alpha)

        def positives_at(rate: Array) -> Array:
            return np.where(completion.unlabelled > 0, completion.unlabelled * rate, 0)

        positives = positives_at(self._rate)
        fewest = positives_at(np.minimum(low_rate, self._rate))
        most = positives_at(np.maximum(high_rate, self._rate))
        # The two sides err independently, so each is moved while the other stays.
        error_ends = []
        for side in range(2):
            is_moved = (np.arange(2) == side)[:, None]
            low_end = np.where(is_moved, fewest, positives)
            high_end = np.where(is_moved, most, positives)
            error_ends.append((low_end, high_end))
        return completion.value_and_interval(positives, error_ends)


def _regression_estimate(moments: MomentsByLabel, design_effect: Array) -> tuple[Array, Array]:
    """Return by side the unlabelled rows' rate of positives, and its effective sample size.

    The size is that of a plain binomial sample whose rate would have the same variance.
    """
    labelled, positives, unlabelled = moments
    n_labelled = labelled.effective_rows / design_effect
    labelled_rate = positives.weight / labelled.weight
    covariance = np.nan_to_num(labelled_rate * (positives.mean - labelled.mean))
    n_in_rarer_class = n_labelled * np.minimum(labelled_rate, 1 - labelled_rate)
    has_slope = (n_in_rarer_class >= _MIN_ROWS_FOR_SLOPE - 1e-9) & (labelled.variance > 0)
    slope = np.where(has_slope, covariance / labelled.variance, 0)
    score_gap = np.nan_to_num(unlabelled.mean - labelled.mean)
    rate = np.clip(labelled_rate + slope * score_gap, 0, 1)

    # This is the share of the labels' variance that the score leaves unexplained.
    label_variance = labelled_rate * (1 - labelled_rate)
    unexplained = np.where(has_slope, 1 - slope * covariance / label_variance, 1)
    # A sample with few errors hides how many there can be, so one more is allowed for.
    one_more_error = np.where(has_slope, 1 / (n_labelled * labelled_rate * (1 - labelled_rate)), 0)
    unexplained = np.minimum(unexplained + one_more_error, 1)
    # Both the fitted line and the unlabelled rows' own labels vary by chance.
    leverage = np.where(has_slope, score_gap**2 / labelled.variance, 0)
    inverse_size = (1 + leverage) / n_labelled + design_effect / unlabelled.effective_rows
    return rate, 1 / (unexplained * inverse_size)


def _alert_share_chi_square(labelled: Moments, unlabelled: Moments, design_effect: Array) -> Array:
    """Return for each slice the chi-square of labelled and unlabelled rows alerting equally often.

    It has one degree of freedom, and a correction for continuity.
    """

    def alert_share(weight_by_side: Array) -> Array:
        return np.asarray(weight_by_side[1] / weight_by_side.sum(axis=0))

    n_labelled = labelled.effective_rows.sum(axis=0)
    n_unlabelled = unlabelled.effective_rows.sum(axis=0)
    gap = np.abs(alert_share(labelled.weight) - alert_share(unlabelled.weight))
    corrected_gap = np.maximum(gap - 0.5 / np.minimum(n_labelled, n_unlabelled), 0)
    pooled_share = alert_share(labelled.weight + unlabelled.weight)
    inverse_size = (1 / n_labelled + 1 / n_unlabelled) * design_effect
    return np.asarray(corrected_gap**2 / (pooled_share * (1 - pooled_share) * inverse_size))


def _mean_score_chi_squares(labelled: Moments, unlabelled: Moments, design_effect: Array) -> Array:
    """Return by side the chi-square of labelled and unlabelled rows having the same mean score.

    Each has one degree of freedom. It is NaN where either kind has too few rows.
    """
    gap = np.nan_to_num(unlabelled.mean - labelled.mean)
    total_weight = labelled.weight + unlabelled.weight
    # The variance of all scores together is that within the two kinds plus that between them.
    pooled_variance = (
        labelled.variance * labelled.weight
        + unlabelled.variance * unlabelled.weight
        + gap**2 * labelled.weight * unlabelled.weight / total_weight
    ) / total_weight
    inverse_size = (1 / labelled.effective_rows + 1 / unlabelled.effective_rows) * design_effect
    chi_square = gap**2 / (pooled_variance * inverse_size)
    n_in_smaller = np.minimum(labelled.effective_rows, unlabelled.effective_rows)
    return np.where(n_in_smaller >= _MIN_ROWS_TO_COMPARE_SCORES, chi_square, np.nan)


def _together_refute(chi_squares: Array) -> Array:
    """Return whether the sum of independent tests, of shape `(n_tests, n_slices)`, refutes."""
    return chi_square_refutes(np.nansum(chi_squares, axis=0), np.isfinite(chi_squares).sum(axis=0))
