"""Estimate a metric on the assumption that each class scores as it did in the reference.

The reference is the set of labelled rows to learn from. The base rate may have changed since, so
the new scores are a mixture of the two classes' old distributions, in an unknown proportion.

That proportion is found by Rogan and Gladen's (1978) correction. In place of the share of alerts,
it is applied to the mean *posterior*: the probability that a row in each score bin is positive.
This is black-box shift estimation, and for a bare prediction it is Rogan and Gladen's exactly.

An array by side has shape `(2, n_slices)`, with the predicted negatives before the alerts.
An array by bin has shape `(n_slices, n_bins)`, with the bins of those two sides in the same order.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clframe._methods.estimate.completion import (
    TOLERATED_ERROR,
    Completion,
    chi_square_refutes,
    is_out_of_reach,
)
from clframe._methods.estimate.expected_labels import POSITIVES, SQUARED_WEIGHT, WEIGHT, BinnedSums
from clframe._metrics.uncertainty import proportions
from clframe._spec.types import Array

_BINS_MERGED = 4
"""This many of the bins that calibration uses make one bin here."""
_FIRST_GUESS = 0.2
"""The base rate at which the posterior is first worked out."""
_MIN_GUESS = 1e-3
"""A guess of the base rate is kept this far from 0 and 1, where all bins would look alike."""
_PRIOR_ROWS = 0.1
"""The rows of each class that are added to every bin, so that no posterior is 0 or 1."""


@dataclass(frozen=True)
class _Histogram:
    """The distribution of some rows over the score bins, in each slice."""

    weights: Array
    """The weight of the rows, by bin."""
    row_weight: Array
    """For each slice, the weight that counts as one independent row."""

    @cached_property
    def total(self) -> Array:
        """The weight of all rows in each slice."""
        return np.asarray(self.weights.sum(axis=1))

    @cached_property
    def shares(self) -> Array:
        """Each bin's share of its slice's weight."""
        return np.asarray(self.weights / self.total[:, None])

    @cached_property
    def effective_rows(self) -> Array:
        """The number of independent, unweighted rows that would be as informative."""
        return np.asarray(self.total / self.row_weight)

    @cached_property
    def by_side(self) -> Array:
        """The weight of the predicted negatives, and that of the alerts."""
        n_slices, n_bins = self.weights.shape
        return np.asarray(self.weights.reshape(n_slices, 2, n_bins // 2).sum(axis=2).T)

    @cached_property
    def alert_rate(self) -> Array:
        """The share of each slice's weight that alerts."""
        return np.asarray(self.by_side[1] / self.total)

    def mean(self, bin_values: Array) -> Array:
        """Return the mean over each slice's rows of a value that is given by bin."""
        return np.asarray((self.shares * bin_values).sum(axis=1))

    def variance(self, bin_values: Array) -> Array:
        """Return the variance over each slice's rows of a value that is given by bin."""
        observed_variance = self.mean(bin_values**2) - self.mean(bin_values) ** 2
        # One more row at either end keeps a flawless record from being sure.
        return np.asarray(observed_variance + np.ptp(bin_values, axis=1) ** 2 / self.effective_rows)


class ErrorRates:
    """The estimate under the assumption "error_rates", and the tests of that assumption.

    `could_be_random` marks the slices whose labelled rows could be a random sample.

    Attributes
    ----------
    is_refuted : Boolean array of shape (n_slices,)
        Whether a random sample of labels shows other error rates than the reference, or the
        estimate is impossible, or no mixture of the two classes gives the scores.
    """

    def __init__(self, binned: BinnedSums, *, could_be_random: Array) -> None:
        # A slice without unlabelled rows has nothing to estimate, and so nothing to refute.
        self._slices = np.flatnonzero(binned.unlabelled[WEIGHT].any(axis=(0, 2)))
        self.is_refuted = np.zeros(len(could_be_random), bool)
        binned = binned.take(self._slices)

        design_effect = binned.design_effect
        reference = binned.series_reference[:, :, binned.series]
        self._positives, self._negatives = _class_histograms(reference, design_effect)
        labelled_positives, labelled_negatives = _class_histograms(binned.labelled, design_effect)
        unlabelled = _histogram(binned.unlabelled[WEIGHT], binned.unlabelled, design_effect)
        all_sums = binned.labelled[:POSITIVES] + binned.unlabelled
        all_rows = _histogram(all_sums[WEIGHT], all_sums, design_effect)

        recall_test = _alert_rate_chi_square(labelled_positives, self._positives)
        false_alert_test = _alert_rate_chi_square(labelled_negatives, self._negatives)
        labels_differ = chi_square_refutes(recall_test + false_alert_test, 2)

        # Labels that come by class leave the assumption true of the unlabelled rows alone. Labels
        # that come by score do not, and then the labelled positives are subtracted from an
        # estimate for all rows.
        direct_positives, direct_errors = self._fit(unlabelled)
        all_positives, all_errors = self._fit(all_rows)
        remaining_positives = all_positives - labelled_positives.by_side
        positives = np.where(labels_differ, remaining_positives, direct_positives)
        errors = np.where(labels_differ, all_errors, direct_errors)
        is_unusable = binned.is_reference_unusable.any(axis=0)
        self._unlabelled_positives = np.where(is_unusable, np.nan, positives)
        self._standard_errors = np.where(is_unusable, np.nan, errors)

        variance = (self._standard_errors**2).sum(axis=0) + (TOLERATED_ERROR * all_positives) ** 2
        unlabelled_weight = binned.unlabelled[WEIGHT].sum(axis=-1)
        is_impossible = is_out_of_reach(self._unlabelled_positives, variance, unlabelled_weight)
        base_rate = all_positives.sum(axis=0) / all_rows.total
        is_no_mixture = self._is_no_mixture(all_rows, base_rate)
        is_contradicted = labels_differ & could_be_random[self._slices]
        is_refuted = (is_contradicted | is_impossible | is_no_mixture) & ~is_unusable
        self.is_refuted[self._slices] = is_refuted

    def estimate(self, completion: Completion, alpha: float) -> Array:
        """Return the metric's value, lower bound and upper bound, with shape `(3, n_slices)`.

        `alpha` is the probability beyond each bound.
        """
        z = proportions.critical_value(alpha)
        unlabelled = completion.unlabelled
        positives = _fit_into_sides(self._for_all_slices(self._unlabelled_positives), unlabelled)
        error_ends = []
        for standard_error in self._for_all_slices(np.nan_to_num(self._standard_errors)):
            low_end = _fit_into_sides(positives - z * standard_error, unlabelled)
            high_end = _fit_into_sides(positives + z * standard_error, unlabelled)
            error_ends.append((low_end, high_end))
        return completion.value_and_interval(positives, error_ends)

    def _for_all_slices(self, figures: Array) -> Array:
        """Return figures that have slices on their last axis, with 0 for those not estimated."""
        padded = np.zeros((*figures.shape[:-1], len(self.is_refuted)))
        padded[..., self._slices] = figures
        return padded

    def _fit(self, rows: _Histogram) -> tuple[Array, Array]:
        """Return the positives among these rows by side, and three independent errors of that.

        The errors have shape `(3, 2, n_slices)`. Each is how far both sides move for one standard
        error: in the positives' mean posterior, in the negatives', and in how the positives divide
        between the sides.
        """
        positives = self._positives
        base_rate, posterior, separation = self._estimate_base_rate(rows)
        positives_error, negatives_error, positives_factor = self._base_rate_errors(
            rows, base_rate, posterior, separation
        )

        # Positives that happen to score high also happen to alert. So their alert rate is regressed
        # on their posterior: one part of its error moves with the first error, and the residual
        # part is the third.
        recall = positives.alert_rate
        n_bins = posterior.shape[1]
        is_alert_bin = np.arange(n_bins) >= n_bins // 2
        covariance = positives.mean(posterior * is_alert_bin) - positives.mean(posterior) * recall
        posterior_variance = positives.variance(posterior)
        slope = covariance / posterior_variance
        alert_variance = recall * (1 - recall) + 1 / positives.effective_rows
        residual_variance = np.maximum(alert_variance - slope**2 * posterior_variance, 0)
        split_error = np.sqrt(residual_variance * positives_factor)

        side_shares = np.array([1 - recall, recall])
        shifted_recall = recall - slope * separation
        shifted_side_shares = np.array([1 - shifted_recall, shifted_recall])
        errors = [
            positives_error * shifted_side_shares,
            negatives_error * side_shares,
            np.array([-split_error, split_error]),
        ]
        return rows.total * (base_rate * side_shares), rows.total * np.array(errors)

    def _estimate_base_rate(self, rows: _Histogram) -> tuple[Array, Array, Array]:
        """Return the rows' base rate, the posterior by bin, and how far that separates the classes.

        The separation is the positives' mean posterior less the negatives'. Where it is not above
        zero, the rate is NaN. Otherwise the rate may still lie outside 0..1.
        """
        positives = self._positives
        negatives = self._negatives
        # A reference row's own posterior is worked out without it, or the classes would look
        # further apart than they are. With just two bins in use, there is nothing to overfit.
        n_bins_in_use = ((positives.weights + negatives.weights) > 0).sum(axis=1, keepdims=True)
        n_left_out = np.where(n_bins_in_use > 2, 1, 0)

        # The posterior depends on the base rate, so a first estimate is refined once.
        base_rate = np.full(len(rows.total), _FIRST_GUESS)
        for _ in range(2):
            guess = np.clip(np.nan_to_num(base_rate), _MIN_GUESS, 1 - _MIN_GUESS)[:, None]
            posterior = self._posterior(guess)
            positives_mean = positives.mean(self._posterior(guess, positives_left_out=n_left_out))
            negatives_mean = negatives.mean(self._posterior(guess, negatives_left_out=n_left_out))
            separation = positives_mean - negatives_mean
            excess = rows.mean(posterior) - negatives_mean
            base_rate = excess / np.where(separation > 0, separation, np.nan)
        return base_rate, posterior, separation

    def _base_rate_errors(
        self, rows: _Histogram, base_rate: Array, posterior: Array, separation: Array
    ) -> tuple[Array, Array, Array]:
        """Return the base rate's standard error from the positives, and that from the negatives.

        The third array is the factor that turns a variance among single positives into the
        variance of their part of a mean over `rows`. It counts the sampling of both those rows and
        the reference.
        """
        positives = self._positives
        negatives = self._negatives
        n_rows = rows.effective_rows
        base_rate = np.clip(base_rate, 0, 1)
        # The variance depends on the rate. For caution, a second pass takes it at a rate that is
        # one standard error nearer to a half.
        standard_error = 0 * base_rate
        for _ in range(2):
            rate = np.clip(0.5, base_rate - standard_error, base_rate + standard_error)
            positives_factor = rate / n_rows + rate**2 / positives.effective_rows
            negatives_factor = (1 - rate) / n_rows + (1 - rate) ** 2 / negatives.effective_rows
            positives_error = np.sqrt(positives.variance(posterior) * positives_factor) / separation
            negatives_error = np.sqrt(negatives.variance(posterior) * negatives_factor) / separation
            standard_error = np.hypot(positives_error, negatives_error)
        return positives_error, negatives_error, positives_factor

    def _posterior(
        self,
        base_rate: Array,
        positives_left_out: Array | int = 0,
        negatives_left_out: Array | int = 0,
    ) -> Array:
        """Return by bin the probability that a row is positive, by Bayes' rule.

        The given numbers of reference rows are first taken out of every bin.
        """
        if_positive = base_rate * _smoothed_shares(self._positives, positives_left_out)
        if_negative = (1 - base_rate) * _smoothed_shares(self._negatives, negatives_left_out)
        return np.asarray(if_positive / (if_positive + if_negative))

    def _is_no_mixture(self, rows: _Histogram, base_rate: Array) -> Array:
        """Return whether a chi-square test rejects the classes, mixed at this rate, as a fit."""
        base_rate = np.clip(base_rate, 0, 1)
        components = [(self._positives, base_rate), (self._negatives, 1 - base_rate)]
        expected = np.sum(
            [histogram.shares * proportion[:, None] for histogram, proportion in components], axis=0
        )
        variance = np.maximum(expected, rows.shares) / rows.effective_rows[:, None]
        variance += (TOLERATED_ERROR * expected) ** 2
        # The reference's shares are estimates too. One more row in each bin keeps them unsure.
        for histogram, proportion in components:
            padded_shares = histogram.shares + 1 / histogram.effective_rows[:, None]
            variance += padded_shares * (proportion**2 / histogram.effective_rows)[:, None]
        chi_square = ((rows.shares - expected) ** 2 / variance).sum(axis=1)
        n_bins_in_use = (expected + rows.shares > 0).sum(axis=1)
        # The total and the fitted base rate each cost a degree of freedom.
        return chi_square_refutes(chi_square, n_bins_in_use - 2)


def _class_histograms(sums: Array, design_effect: Array) -> tuple[_Histogram, _Histogram]:
    """Return the histograms of the positives and of the negatives in an array of `BinnedSums`."""
    positives = _histogram(sums[POSITIVES], sums, design_effect)
    negatives = _histogram(sums[WEIGHT] - sums[POSITIVES], sums, design_effect)
    return positives, negatives


def _histogram(weights: Array, sums: Array, design_effect: Array) -> _Histogram:
    """Return weights of shape `(2, n_slices, n_fine_bins)` as a histogram with wider bins.

    `sums` is the array of `BinnedSums` that they came from, and tells what a typical row weighs.
    """
    _, n_slices, n_fine_bins = weights.shape
    # A model without scores has a single bin on each side, which stays as it is.
    bins_merged = min(n_fine_bins, _BINS_MERGED)
    merged = weights.reshape(2, n_slices, n_fine_bins // bins_merged, bins_merged)
    # Over so short an axis, einsum is several times as fast as `sum`.
    non_alerts, alerts = np.einsum("...b->...", merged)
    typical_weight = sums[SQUARED_WEIGHT].sum(axis=(0, 2)) / sums[WEIGHT].sum(axis=(0, 2))
    row_weight = np.nan_to_num(typical_weight, nan=1) * design_effect
    return _Histogram(np.hstack([non_alerts, alerts]), row_weight)


def _smoothed_shares(histogram: _Histogram, n_left_out: Array | int) -> Array:
    """Return each bin's share, with `n_left_out` rows taken out of it and `_PRIOR_ROWS` added."""
    n_rows = histogram.effective_rows[:, None]
    rows_in_bin = np.maximum(histogram.shares * n_rows - n_left_out, 0)
    return np.asarray((rows_in_bin + _PRIOR_ROWS) / n_rows)


def _fit_into_sides(positives: Array, unlabelled: Array) -> Array:
    """Return the positives by side, with those that one side has no room for on the other."""
    kept = np.clip(positives, 0, unlabelled)
    overflow = np.maximum(positives - unlabelled, 0)
    from_other_side = np.flip(overflow, axis=0)
    return np.where(unlabelled > 0, np.minimum(kept + from_other_side, unlabelled), 0)


def _alert_rate_chi_square(labelled: _Histogram, reference: _Histogram) -> Array:
    """Return the chi-square of one class alerting as often in the labelled rows as it did before.

    It has one degree of freedom and a correction for continuity, and is 0 where undefined.
    """
    n_labelled = labelled.effective_rows
    n_reference = reference.effective_rows
    n_alerts = labelled.alert_rate * n_labelled + reference.alert_rate * n_reference
    pooled_rate = n_alerts / (n_labelled + n_reference)
    sampling_variance = pooled_rate * (1 - pooled_rate) * (1 / n_labelled + 1 / n_reference)
    variance = sampling_variance + (TOLERATED_ERROR * pooled_rate * (1 - pooled_rate)) ** 2
    gap = np.abs(labelled.alert_rate - reference.alert_rate) - 0.5 / n_labelled
    return np.asarray(np.nan_to_num(np.maximum(gap, 0) ** 2 / variance))
