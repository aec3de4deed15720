"""The variance of an estimate, from the influence that each row has on it.

An estimate's error is close to the sum of its rows' influences. The sum of their squares, taken
after adding within each cluster, estimates its variance, and the difference of two models'
influences gives the paired variance. For ROC AUC this is DeLong's.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from clframe._spec.types import Array
from clframe._stats.clusters import Clusters
from clframe._stats.ordering import sum_runs
from clframe._stats.summary import Statistic, Summary


class RowSample:
    """The rows of a summary as a sample. Arrays of two rows hold negatives, then positives.

    A `gradient` has, for each row, the derivative of its slice's estimate in the row's weight.
    """

    def __init__(self, summary: Summary) -> None:
        self._rows, self._slices = summary.rows, len(summary)
        self._scales, self._is_reweighted = summary.class_scales, bool(summary.plan.prevalence)
        self._weights = self._rows.weight.astype(float)
        self._class = self._rows.positive * self._slices + self._rows.slice
        self._clusters = summary.of(Clusters()) if summary.plan.cluster else None
        self.class_totals = self._per_class(self._weights)

    @property
    def is_clustered(self) -> bool:
        return self._clusters is not None

    @cached_property
    def row_weight(self) -> Array:
        """What a typical row of each class weighs."""
        return np.asarray(self._per_class(self._weights**2) / self.class_totals)

    @cached_property
    def class_rows(self) -> Array:
        """The effective number of rows, which unequal weights lower."""
        return np.asarray(self.class_totals / self.row_weight)

    @cached_property
    def class_units(self) -> Array:
        """The effective number of clusters, or of rows if there are none."""
        if not self.is_clustered:
            return self.class_rows
        classes = (~self._rows.positive, self._rows.positive)
        squares = [self._cluster_squares(self._weights * in_class) for in_class in classes]
        return np.asarray(self.class_totals**2 / np.array(squares))

    @property
    def clusters(self) -> Array | None:
        """The effective number of clusters in the class that has fewer."""
        return np.fmin(*self.class_units) if self.is_clustered else None

    def of_class_mean(self, values: Array) -> Array:
        """The gradient of an estimate that takes the mean of these values within each class."""
        return np.asarray(values / self.class_totals.ravel()[self._class])

    def of_mean(self, values: Array) -> Array:
        """The gradient of the mean of these values over the slice."""
        scales = self._scales / self.class_totals.sum(axis=0)
        return np.asarray(values * scales.ravel()[self._class])

    def variance(self, gradient: Array, *, within_class: bool) -> Array:
        """`within_class` is for an estimate that the proportion of positives cannot move."""
        totals = self.class_totals
        squares = np.nan_to_num(totals * self.row_weight)
        sums = self._per_class(self._weights * gradient)
        if within_class or self._is_reweighted:
            mean, rows = sums / totals, totals**2 / squares
        else:
            mean = np.tile(sums.sum(axis=0) / totals.sum(axis=0), (2, 1))
            rows = totals.sum(axis=0) ** 2 / squares.sum(axis=0)
        return self.sum_of_squares(gradient - mean.ravel()[self._class], rows / (rows - 1))

    @cached_property
    def row_part(self) -> Array:
        """The part of the slice that one sampled row stands for, midway between the classes."""
        totals = self.class_totals * self._scales
        one_row = totals / totals.sum(axis=0) / self.class_rows
        return np.asarray(np.sqrt(np.fmax(*one_row) * np.fmin(*one_row)))

    def sum_of_squares(self, gradient: Array, correction: Array | float = 1.0) -> Array:
        """Of the influences, by row or by cluster, whichever gives more."""
        influence = self._weights * gradient
        by_class = self._per_class(influence**2) * correction
        by_row = np.where(self.class_totals > 0, by_class, 0).sum(axis=0)
        if (units := self.clusters) is None:
            return np.asarray(by_row)
        by_cluster = self._cluster_squares(influence) * units / (units - 1)
        return np.asarray(np.maximum(by_row, by_cluster))

    def _cluster_squares(self, values: Array) -> Array:
        assert self._clusters is not None
        rows, starts = self._clusters.rows, np.flatnonzero(self._clusters.is_new)
        sums = sum_runs(values.take(rows), starts)
        return np.bincount(self._rows.slice[rows[starts]], sums**2, self._slices)

    def _per_class(self, values: Array) -> Array:
        sums = np.bincount(self._class, values, 2 * self._slices)
        return sums.astype(float).reshape(2, self._slices)


@dataclass(frozen=True)
class Influence(Statistic[RowSample]):
    needs_rows = True
    asked_by = "ci= or confidence= beside a ranking or probability metric"
    alternative: ClassVar[str | None] = "Ask for those metrics in a call of their own, without it"

    def compute(self, summary: Summary) -> RowSample:
        return RowSample(summary)


@dataclass(frozen=True)
class PairedInfluence(Influence):
    asked_by, alternative = "compare", None

    def shared_with(self, others: Iterable[Statistic[object]]) -> Influence:
        return INFLUENCE


INFLUENCE = Influence()
