"""Sums over clusters, for the variance of an estimate when clusters, not rows, were sampled.

A cluster is the rows of one slice (a group that the result reports on) that have the same value of
`cluster=`. Each cluster has its own four confusion counts, tp, fp, fn and tn, which are called its
cells. The products of each pair of cells, summed over the clusters, are ten numbers that give the
variance of any function of the slice's counts. They are named as in `tp_by_fn`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from clframe._spec import unstable
from clframe._spec.schema import CELLS
from clframe._spec.types import Array
from clframe._stats.counts import CELL_PRODUCTS
from clframe._stats.cumulative import ThresholdIndex
from clframe._stats.ordering import Order, group_ids_from_sizes, sort_by_score, split_sums, sum_runs
from clframe._stats.records import Records
from clframe._stats.summary import Statistic, Summary

_FIRST_FLOAT_IN_ONES = 2.0**52
"""From here up to its double, consecutive floats are consecutive whole numbers."""


class ClusterSums:
    """Sums over the clusters of each slice, of what each cluster's own rows add up to."""

    def __init__(self, rows: Records, n_slices: int) -> None:
        self._rows = rows
        self._n_slices = n_slices

    @cached_property
    def _order(self) -> Order:
        """The rows by slice and cluster. `is_new` marks the first row of each cluster."""
        return _sort_by_cluster(self._rows, self._n_slices)

    def squares(self, *values: Array) -> list[Array]:
        """Return, for each slice, the sum over its clusters of their squared weighted totals.

        Each argument has a value for each row, and gives one array of shape `(n_slices,)`.
        """
        sorted_rows = self._order.rows
        cluster_starts = np.flatnonzero(self._order.is_new)
        slice_of_cluster = self._rows.slice[sorted_rows[cluster_starts]]
        weight = self._rows.weight.astype(float)
        squares = []
        for row_values in values:
            cluster_totals = sum_runs((weight * row_values).take(sorted_rows), cluster_starts)
            squares.append(np.bincount(slice_of_cluster, cluster_totals**2, self._n_slices))
        return squares

    def products(self) -> dict[str, Array]:
        """Return the ten sums of products for each slice, for a model with a single threshold."""
        order = self._order
        n_slices = self._n_slices
        weights = order.in_sorted_order(self._rows.weight) if self._rows.is_weighted else None
        slice_ids = group_ids_from_sizes(np.diff(order.group_starts))

        def sum_by_cell(
            is_selected: Array, groups: Array, n_groups: int, values: Array | None
        ) -> Array:
            """Return the selected rows' values, summed by group and cell, as `(n_groups, 4)`.

            `groups` is of the selected rows only. Without values, the rows are counted.
            """
            # The tag of a sorted row is its cell.
            bins = groups * np.int64(4) + order.tags[is_selected]
            selected_values = None if values is None else values[is_selected]
            return np.bincount(bins, selected_values, 4 * n_groups).reshape(-1, 4)

        # A cluster of one row adds only to its own cell's square, and needs no sums of its own.
        is_alone = order.is_new.copy()
        is_alone[:-1] &= order.is_new[1:]
        squares_of_lone_rows = sum_by_cell(
            is_alone, slice_ids[is_alone], n_slices, None if weights is None else weights**2
        )

        # The larger clusters are numbered across all slices.
        starts_cluster = order.is_new[~is_alone]
        n_clusters = int(starts_cluster.sum())
        cluster_cells = sum_by_cell(~is_alone, np.cumsum(starts_cluster) - 1, n_clusters, weights)
        slice_of_cluster = slice_ids[order.is_new & ~is_alone].astype(np.int64)

        products = {}
        for name, (cell_a, cell_b) in CELL_PRODUCTS.items():
            a = CELLS.index(cell_a)
            b = CELLS.index(cell_b)
            of_larger_clusters = np.bincount(
                slice_of_cluster, cluster_cells[:, a] * cluster_cells[:, b], n_slices
            )
            of_lone_rows = squares_of_lone_rows[:, a] * (a == b)
            products[name] = of_larger_clusters.astype(float) + of_lone_rows
        return products

    def products_at_thresholds(self, index: ThresholdIndex, n_rows: int) -> dict[str, Array]:
        """Return the ten sums of products for every slice and threshold of an index.

        The first `n_rows` records of the index must be this object's rows. Each sum starts at its
        value where all rows alert, and takes in the change from every row below the threshold.
        """
        products = {}
        changes = self._initial_products_and_changes(index.position[:n_rows])
        for name, (initial, change) in zip(CELL_PRODUCTS, changes, strict=True):
            # The sums on both sides of a threshold add up to that of the whole slice.
            product = np.add(*index.split(initial))
            product = product + index.split(change)[1]
            # Rounding error must not make a product negative.
            products[name] = np.maximum(product, 0)
        return products

    def _initial_products_and_changes(self, position: Array) -> Iterator[tuple[Array, Array]]:
        """Yield, for each of the ten products, two arrays with a value for each row.

        The first has each cluster's product while all its rows alert, on one of the cluster's rows,
        and zero elsewhere. The second is how the product of a row's cluster changes as the
        threshold rises past that row. `position` orders the rows as their scores do.
        """
        positive = self._rows.positive
        weights = self._rows.weight
        by_cluster = self._order
        cluster_ids = by_cluster.in_row_order(np.cumsum(by_cluster.is_new, dtype=np.uint32) - 1)
        order = sort_by_score(cluster_ids, int(by_cluster.is_new.sum()), position)
        cluster_sizes = np.diff(order.group_starts)
        first_rows = order.group_starts[:-1]

        # As the threshold rises past a row, its cluster's counts change from `before` to `after`:
        # the row's weight moves from tp to fn, or from fp to tn.
        before: dict[str, Array] = {}
        after: dict[str, Array] = {}
        for alert, no_alert, is_in_class in (("tp", "fn", positive), ("fp", "tn", ~positive)):
            moved = order.in_sorted_order(weights * is_in_class)
            before[alert], before[no_alert] = split_sums(moved, cluster_sizes)
            after[alert] = before[alert] - moved
            after[no_alert] = before[no_alert] + moved

        for a, b in CELL_PRODUCTS.values():
            product_before = before[a] * before[b]
            initial = np.zeros(len(product_before))
            initial[first_rows] = product_before[first_rows]
            yield (
                order.in_row_order(initial),
                order.in_row_order(after[a] * after[b] - product_before),
            )


@dataclass(frozen=True)
class Clusters(Statistic[ClusterSums]):
    """The clusters of the labelled rows, which are sorted once for all sums over them."""

    needs_rows = True

    def compute(self, summary: Summary) -> ClusterSums:
        return ClusterSums(summary.rows, len(summary))


@dataclass(frozen=True)
class ClusterProducts(Statistic[dict[str, Array]]):
    """The ten sums of products for each slice, for a model with a single threshold.

    It is a statistic of its own so that, for many classes, the scan can cache a cheaper result.
    """

    def compute(self, summary: Summary) -> dict[str, Array]:
        return summary.get(Clusters()).products()


def _sort_by_cluster(rows: Records, n_slices: int) -> Order:
    """Return an order that brings each cluster of each slice together, with the cells as tags.

    It uses the fast sort by score, with a whole number for the cluster in place of the score.
    """
    ids = rows.frame.get_column("cluster")
    if ids.dtype == pl.String:
        ids = ids.cast(unstable.private_categorical())
    ids = ids.to_physical()
    numbers = ids.cast(pl.Float64) if ids.dtype.is_integer() else None
    if numbers is None or not numbers.is_between(0.0, _FIRST_FLOAT_IN_ONES - 1).all():
        numbers = ids.rank("dense").cast(pl.Float64)
    # With this offset, the floats' bits count in ones, so no bits of the sort key go unused.
    return sort_by_score(
        rows["slice"], n_slices, numbers.to_numpy() + _FIRST_FLOAT_IN_ONES, rows.cell
    )
