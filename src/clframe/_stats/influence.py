"""The variance of an estimate, from the influence that each row has on it (the delta method).

A metric supplies a gradient: for each row, the derivative of its slice's estimate with respect to
the row's weight. (A slice is a group of rows that the result reports on.) A row's influence is its
weight times its centred gradient, and an estimate's error is close to the sum of those influences.

The sum of their squares estimates the variance. With clusters, the influences are first added
within each cluster. The difference of two models' influences gives the paired variance. For ROC AUC
this is DeLong's method.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clframe._spec.types import Array
from clframe._stats.clusters import Clusters
from clframe._stats.records import Records
from clframe._stats.summary import Statistic, Summary
from clframe._stats.unseen_rows import weights_are_disjoint

_LONGEST_RUN = 5
"""The most like rows that an unsampled cluster is taken to hold.

It was set by simulation, on fraud rings and on clusters of very unequal size.
"""
_NEGATIVE = 0
_POSITIVE = 1


class RowSample:
    """The labelled rows of a summary, seen as a random sample.

    An array that goes by class has the shape `(2, n_slices)`, with the negatives first. A gradient
    has a value for each record, which is a row or a sum of like rows. Other arrays go by slice.
    """

    class_totals: Array
    """By class, the total weight, before any reweighting to an assumed prevalence."""

    def __init__(self, summary: Summary, records: Records) -> None:
        self.records = records
        self._n_slices = len(summary)
        self._class_scales = summary.class_scales
        self._is_reweighted = bool(summary.plan.prevalence)
        self._is_weighted = summary.plan.weight is not None
        self._weights = records.weight.astype(float)
        self._squared_weights = records.squared_weight
        # Each record's position in a flattened array that goes by class.
        self._class_and_slice = records.positive * self._n_slices + records.slice
        self._clusters = summary.get(Clusters()) if summary.plan.cluster else None
        self.class_totals = self._sum_by_class(self._weights)

    # The size of the sample

    @property
    def is_clustered(self) -> bool:
        return self._clusters is not None

    @cached_property
    def typical_weight(self) -> Array:
        """By class, what a typical row weighs: the weighted mean of the weights."""
        return np.asarray(self._sum_by_class(self._squared_weights) / self.class_totals)

    @cached_property
    def effective_rows(self) -> Array:
        """By class, Kish's effective number of rows, which unequal weights lower."""
        return np.asarray(self.class_totals / self.typical_weight)

    @cached_property
    def effective_units(self) -> Array:
        """By class, the effective number of clusters, or of rows if there are no clusters."""
        if not self.is_clustered:
            return self.effective_rows
        positive = self.records.positive
        squared_cluster_weights = self._cluster_squares(~positive, positive)
        return np.asarray(self.class_totals**2 / np.array(squared_cluster_weights))

    @property
    def effective_clusters(self) -> Array | None:
        """The effective number of clusters in the class that has fewer, or None without any."""
        if not self.is_clustered:
            return None
        negative_clusters, positive_clusters = self.effective_units
        return np.asarray(np.fmin(negative_clusters, positive_clusters))

    @cached_property
    def share_per_row(self) -> Array:
        """The share of its slice that one sampled row stands for.

        It is the geometric mean over the two classes, or the share of the only class that occurs.
        """
        totals = self.class_totals * self._class_scales
        of_negative, of_positive = totals / totals.sum(axis=0) / self.effective_rows
        # Both functions ignore NaN, so an absent class is replaced by the other.
        larger = np.fmax(of_negative, of_positive)
        smaller = np.fmin(of_negative, of_positive)
        return np.asarray(np.sqrt(larger * smaller))

    @property
    def share_per_positive(self) -> Array:
        """The share of its slice that a positive of weight 1 stands for."""
        return np.asarray(self._class_scales[_POSITIVE] / self.class_totals.sum(axis=0))

    # What the sample may have missed

    @cached_property
    def run_length(self) -> Array:
        """By class, how many like rows a cluster that was not sampled is taken to hold."""
        rows_per_unit = np.nan_to_num(self.effective_rows / self.effective_units)
        return np.asarray(np.clip(rows_per_unit, 1, _LONGEST_RUN))

    @cached_property
    def unseen_positive_excess(self) -> Array:
        """Return by how much an unsampled positive could outweigh the lightest sampled one.

        With clusters, a whole run of positives takes its place. Where sampling went by score, a
        low-scored positive is as heavy as the negatives, and the sample may well have none. For
        independent rows of equal weight the excess is 0.
        """
        run_length = self.run_length[_POSITIVE]
        if not self._is_weighted:
            return np.asarray(run_length - 1)
        lightest, heaviest = self._weight_range_by_class()
        # If sampling went by class, the negatives' weight says nothing about a positive's.
        is_sampled_by_class = weights_are_disjoint(lightest, heaviest)
        borrowed = np.where(is_sampled_by_class, np.nan, self.typical_weight[_NEGATIVE])
        excess = np.fmax(borrowed, heaviest[_POSITIVE]) * run_length - lightest[_POSITIVE]
        rounding_error = 1e-9 * lightest[_POSITIVE]
        return np.where(excess > rounding_error, excess, 0)

    def _weight_range_by_class(self) -> tuple[Array, Array]:
        """Return by class the weights of the lightest row and the heaviest, or NaN without rows."""
        lightest, heaviest = np.full((2, 2 * self._n_slices), np.nan)
        lightest_of_record, heaviest_of_record = self.records.weight_range
        np.fmin.at(lightest, self._class_and_slice, lightest_of_record)
        np.fmax.at(heaviest, self._class_and_slice, heaviest_of_record)
        return lightest.reshape(2, self._n_slices), heaviest.reshape(2, self._n_slices)

    # Gradients

    def class_mean_gradient(self, values: Array) -> Array:
        """Return the gradient of an estimate that takes the mean of these values in each class."""
        return values / self._for_each_record(self.class_totals)

    def mean_gradient(self, values: Array) -> Array:
        """Return the gradient of the mean of these values over the slice, after any reweighting."""
        share_per_weight = self._class_scales / self.class_totals.sum(axis=0)
        return np.asarray(values * self._for_each_record(share_per_weight))

    def centre_gradient(self, gradient: Array, *, within_class: bool) -> Array:
        """Return the gradient less its weighted mean in the slice.

        With `within_class`, or under an assumed prevalence, each class has a mean of its own.
        """
        totals = self.class_totals
        sums = self._sum_by_class(self._weights * gradient)
        if within_class or self._is_reweighted:
            mean = sums / totals
        else:
            slice_mean = sums.sum(axis=0) / totals.sum(axis=0)
            mean = np.tile(slice_mean, (2, 1))
        return gradient - self._for_each_record(mean)

    # Variances

    def variance(self, gradient: Array, *, within_class: bool) -> Array:
        """Return the variance of each slice's estimate: by row or by cluster, whichever is more."""
        return np.asarray(np.max(self.variances(gradient, within_class=within_class), axis=0))

    def variances(self, gradient: Array, *, within_class: bool) -> list[Array]:
        """Return the variance if the rows are independent, and then that by cluster if any.

        `within_class` is for an estimate that the proportion of positives cannot move, as ROC AUC.
        """
        centred = self.centre_gradient(gradient, within_class=within_class)

        # Bessel's correction n / (n - 1) takes the effective number of rows behind each mean that
        # the gradient was centred on.
        totals = self.class_totals
        squares = np.nan_to_num(totals * self.typical_weight)
        if within_class or self._is_reweighted:
            n_rows = totals**2 / squares
        else:
            n_rows = totals.sum(axis=0) ** 2 / squares.sum(axis=0)
        by_row = self.sum_of_squares(centred, n_rows / (n_rows - 1))

        n_clusters = self.effective_clusters
        if n_clusters is None:
            return [by_row]
        (cluster_squares,) = self._cluster_squares(centred)
        return [by_row, cluster_squares * n_clusters / (n_clusters - 1)]

    def sum_of_squares(self, gradient: Array, correction: Array | float = 1.0) -> Array:
        """Return the sum of `(weight * gradient) ** 2` over the rows of each slice.

        Each class's part is multiplied by `correction`, which may go by class or by slice.
        """
        by_class = self._sum_by_class(self._squared_weights * gradient**2) * correction
        # An absent class adds nothing, though its correction may be NaN.
        return np.asarray(np.where(self.class_totals > 0, by_class, 0).sum(axis=0))

    def variance_if_calibrated(self, predicted: Array, leverage: Array | float) -> Array:
        """Return the variance of the weighted sum of `leverage * (label - predicted)` in a slice.

        It assumes that each row is positive with the probability `predicted`. For clusters it is
        raised a little, because there it stands in for runs of errors that were not seen.
        """
        slice_ids = self.records.slice
        weights = self._weights * self._for_each_record(self._class_scales)
        typical_weight = np.nan_to_num(self.typical_weight * self._class_scales)
        negative_weight, positive_weight = typical_weight[:, slice_ids]
        # With the chance p a row is a positive, and has the residual 1 - p. Otherwise it has the
        # residual p. Each squared residual counts by the typical weight of a row of that class.
        weighted_squared_residual = (
            predicted
            * (1 - predicted)
            * (positive_weight * (1 - predicted) + negative_weight * predicted)
        )
        variance = np.bincount(
            slice_ids, weights * weighted_squared_residual * leverage**2, self._n_slices
        )
        return np.asarray(variance * np.sqrt(self.run_length[_POSITIVE]))

    def _cluster_squares(self, *values: Array) -> list[Array]:
        """Return, for each array, the sum over clusters of their squared weighted totals."""
        assert self._clusters is not None
        return self._clusters.squares(*values)

    def _sum_by_class(self, values: Array) -> Array:
        """Return the sum of the records' values, of shape `(2, n_slices)`."""
        sums = np.bincount(self._class_and_slice, values, 2 * self._n_slices)
        return sums.astype(float).reshape(2, self._n_slices)

    def _for_each_record(self, by_class: Array) -> Array:
        """Return each record's value from an array of shape `(2, n_slices)`."""
        return np.asarray(by_class.ravel()[self._class_and_slice])


@dataclass(frozen=True)
class Influence(Statistic[RowSample]):
    """The sample of single rows, for a gradient that depends on each row's score."""

    needs_rows = True

    def compute(self, summary: Summary) -> RowSample:
        return RowSample(summary, summary.rows)


@dataclass(frozen=True)
class InfluenceOfCells(Statistic[RowSample]):
    """The sample for a gradient that follows from labels and decisions alone.

    Sums can then stand for the rows, unless there are clusters, which only single rows know.
    """

    def compute(self, summary: Summary) -> RowSample:
        records = summary.rows if summary.plan.cluster else summary.records_with_decisions
        return RowSample(summary, records)


INFLUENCE = Influence()
INFLUENCE_OF_CELLS = InfluenceOfCells()
