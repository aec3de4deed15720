"""The variance of an estimate, from the influence that each row has on it.

An estimate's error is close to the sum of its rows' influences. The sum of their squares, taken
after adding within each cluster, estimates its variance, and the difference of two models'
influences gives the paired variance. For ROC AUC this is DeLong's.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from clframe._spec.types import Array
from clframe._stats import unseen_rows
from clframe._stats.clusters import Clusters
from clframe._stats.records import Records
from clframe._stats.summary import Statistic, Summary

# Set by simulation, on rings and on clusters of very unequal size.
_LONGEST_RUN = 5


class RowSample:
    """The rows of a summary as a sample. Arrays of two rows hold negatives, then positives.

    A `gradient` has, for each row, the derivative of its slice's estimate in the row's weight.
    """

    def __init__(self, summary: Summary, records: Records) -> None:
        self.records, self._slices = records, len(summary)
        self._scales, self._is_reweighted = summary.class_scales, bool(summary.plan.prevalence)
        self._weights, self._squares = records.weight.astype(float), records.squared_weight
        self._is_weighted = summary.plan.weight is not None
        self._class = records.positive * self._slices + records.slice
        self._clusters = summary.get(Clusters()) if summary.plan.cluster else None
        self.class_totals = self._per_class(self._weights)

    @property
    def is_clustered(self) -> bool:
        return self._clusters is not None

    @cached_property
    def typical_weight(self) -> Array:
        """What a typical row of each class weighs."""
        return np.asarray(self._per_class(self._squares) / self.class_totals)

    @cached_property
    def effective_rows(self) -> Array:
        """The effective number of rows, which unequal weights lower."""
        return np.asarray(self.class_totals / self.typical_weight)

    @cached_property
    def effective_units(self) -> Array:
        """The effective number of clusters, or of rows if there are none."""
        if not self.is_clustered:
            return self.effective_rows
        squares = self.cluster_squares(~self.records.positive, self.records.positive)
        return np.asarray(self.class_totals**2 / np.array(squares))

    @property
    def effective_clusters(self) -> Array | None:
        """The effective number of clusters in the class that has fewer."""
        return np.fmin(*self.effective_units) if self.is_clustered else None

    @cached_property
    def share_per_row(self) -> Array:
        """The part of the slice that one sampled row stands for."""
        totals = self.class_totals * self._scales
        one_row = totals / totals.sum(axis=0) / self.effective_rows
        return np.asarray(np.sqrt(np.fmax(*one_row) * np.fmin(*one_row)))

    @property
    def share_per_positive(self) -> Array:
        """The part of the slice that a positive of weight 1 stands for."""
        return np.asarray(self._scales[1] / self.class_totals.sum(axis=0))

    @cached_property
    def run_length(self) -> Array:
        """For each class, how many like rows one cluster that was not sampled is taken to hold."""
        return np.asarray(
            np.clip(np.nan_to_num(self.effective_rows / self.effective_units), 1, _LONGEST_RUN)
        )

    @cached_property
    def unseen_positive_excess(self) -> Array:
        """By how much a low-scored positive, or a run of them, could outweigh one in the sample."""
        if not self._is_weighted:
            return np.asarray(self.run_length[1] - 1)
        ends = np.full((2, 2 * self._slices), np.nan)
        for merge, end, weights in zip(
            (np.fmin, np.fmax), ends, self.records.weight_range, strict=True
        ):
            merge.at(end, self._class, weights)
        lightest, heaviest = ends.reshape(2, 2, -1)
        borrowed = np.where(
            unseen_rows.weights_are_disjoint(lightest, heaviest), np.nan, self.typical_weight[0]
        )
        excess = np.fmax(borrowed, heaviest[1]) * self.run_length[1] - lightest[1]
        return np.where(excess > 1e-9 * lightest[1], excess, 0)

    def variance_if_calibrated(self, predicted: Array, leverage: Array | float) -> Array:
        """Of the sum of `leverage` times each row's label less its prediction, were that right.

        It is raised a little for clusters, where it stands in for runs of errors that were not
        seen.
        """
        at, weights = self.records.slice, self._weights * self._scales.ravel()[self._class]
        negative, positive = np.nan_to_num(self.typical_weight * self._scales)[:, at]
        spread = predicted * (1 - predicted) * (positive * (1 - predicted) + negative * predicted)
        variance = np.bincount(at, weights * spread * leverage**2, self._slices)
        return np.asarray(variance * np.sqrt(self.run_length[1]))

    def class_mean_gradient(self, values: Array) -> Array:
        """The gradient of an estimate that takes the mean of these values within each class."""
        return cast(Array, values / self.class_totals.ravel()[self._class])

    def mean_gradient(self, values: Array) -> Array:
        """The gradient of the mean of these values over the slice."""
        scales = self._scales / self.class_totals.sum(axis=0)
        return cast(Array, values * scales.ravel()[self._class])

    def variance(self, gradient: Array, *, within_class: bool) -> Array:
        """By row or by cluster, whichever is more."""
        return np.asarray(np.max(self.variances(gradient, within_class=within_class), axis=0))

    def variances(self, gradient: Array, *, within_class: bool) -> list[Array]:
        """If the rows were independent, and then by cluster if there are clusters.

        `within_class` is for an estimate that the proportion of positives cannot move.
        """
        totals, centred = (
            self.class_totals,
            self.centre_gradient(gradient, within_class=within_class),
        )
        squares = np.nan_to_num(totals * self.typical_weight)
        rows = (
            totals**2 / squares
            if within_class or self._is_reweighted
            else totals.sum(axis=0) ** 2 / squares.sum(axis=0)
        )
        by_row = self.sum_of_squares(centred, rows / (rows - 1))
        if (units := self.effective_clusters) is None:
            return [by_row]
        return [by_row, self.cluster_squares(centred)[0] * units / (units - 1)]

    def centre_gradient(self, gradient: Array, *, within_class: bool) -> Array:
        totals, sums = self.class_totals, self._per_class(self._weights * gradient)
        mean = sums / totals
        if not (within_class or self._is_reweighted):
            mean = np.tile(sums.sum(axis=0) / totals.sum(axis=0), (2, 1))
        return cast(Array, gradient - mean.ravel()[self._class])

    def sum_of_squares(self, gradient: Array, correction: Array | float = 1.0) -> Array:
        """Of the rows' influences."""
        by_class = self._per_class(self._squares * gradient**2) * correction
        return np.asarray(np.where(self.class_totals > 0, by_class, 0).sum(axis=0))

    def cluster_squares(self, *values: Array) -> list[Array]:
        assert self._clusters is not None
        return self._clusters.squares(*values)

    def _per_class(self, values: Array) -> Array:
        sums = np.bincount(self._class, values, 2 * self._slices)
        return sums.astype(float).reshape(2, self._slices)


@dataclass(frozen=True)
class Influence(Statistic[RowSample]):
    needs_rows = True

    def compute(self, summary: Summary) -> RowSample:
        return RowSample(summary, summary.rows)


@dataclass(frozen=True)
class InfluenceOfCells(Statistic[RowSample]):
    """For a gradient that follows from labels and decisions, so that sums can stand for rows."""

    def compute(self, summary: Summary) -> RowSample:
        return RowSample(
            summary, summary.rows if summary.plan.cluster else summary.records_with_decisions
        )


INFLUENCE, INFLUENCE_OF_CELLS = Influence(), InfluenceOfCells()
