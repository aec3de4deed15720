"""Sums over clusters of the products of each cluster's own four counts.

These ten sums give the variance of any function of the counts when clusters, not rows, are what
was sampled.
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


class ClusterSums:
    """For each slice, sums over its clusters of what each cluster's own rows add up to."""

    def __init__(self, rows: Records, slices: int) -> None:
        self._rows, self._slices = rows, slices

    def products_along(self, index: ThresholdIndex, rows: int) -> dict[str, Array]:
        """The products at every entry of an index that was built on these rows."""
        found = {}
        for name, (start, change) in zip(
            CELL_PRODUCTS, self._changes(index.position[:rows]), strict=True
        ):
            found[name] = np.maximum(np.add(*index.split(start)) + index.split(change)[1], 0)
        return found

    @cached_property
    def _order(self) -> Order:
        return by_cluster(self._rows, self._slices)

    def squares(self, *values: Array) -> list[Array]:
        """Of each cluster's weighted sum of a value."""
        rows, starts = self._order.rows, np.flatnonzero(self._order.is_new)
        at, weight = self._rows.slice[rows[starts]], self._rows.weight.astype(float)
        sums = (sum_runs((weight * each).take(rows), starts) for each in values)
        return [np.bincount(at, each**2, self._slices) for each in sums]

    def products(self) -> dict[str, Array]:
        """The `PRODUCTS`, for a model that makes one decision per row."""
        return _products(self._rows, self._order, self._slices)

    def _changes(self, position: Array) -> Iterator[tuple[Array, Array]]:
        """For each of `PRODUCTS`: a part of it while all rows alert, and how it changes as the
        threshold rises past a row."""
        positive, weights, grouped = self._rows.positive, self._rows.weight, self._order
        clusters = grouped.in_row_order(np.cumsum(grouped.is_new, dtype=np.uint32) - 1)
        # As the threshold rises past a row, its cluster's counts change from `before` to `after`.
        order = sort_by_score(clusters, int(grouped.is_new.sum()), position)
        sizes, first_rows = np.diff(order.group_starts), order.group_starts[:-1]
        before, after = {}, {}
        for alert, silent, in_class in (("tp", "fn", positive), ("fp", "tn", ~positive)):
            moved = order.in_this_order(weights * in_class)
            before[alert], before[silent] = split_sums(moved, sizes)
            after[alert], after[silent] = before[alert] - moved, before[silent] + moved
        for a, b in CELL_PRODUCTS.values():
            was = before[a] * before[b]
            at_start = np.zeros(len(was))
            at_start[first_rows] = was[first_rows]
            yield order.in_row_order(at_start), order.in_row_order(after[a] * after[b] - was)


@dataclass(frozen=True)
class Clusters(Statistic[ClusterSums]):
    needs_rows = True

    def compute(self, summary: Summary) -> ClusterSums:
        return ClusterSums(summary.rows, len(summary))


@dataclass(frozen=True)
class ClusterProducts(Statistic[dict[str, Array]]):
    def compute(self, summary: Summary) -> dict[str, Array]:
        return summary.get(Clusters()).products()


def by_cluster(rows: Records, slices: int) -> Order:
    """The rows in an order that brings each cluster of each slice together."""
    ids = rows.frame.get_column("cluster")
    if ids.dtype == pl.String:
        ids = ids.cast(unstable.private_categorical())
    ids = ids.to_physical()
    floats = ids.cast(pl.Float64) if ids.dtype.is_integer() else None
    if floats is None or not floats.is_between(0.0, 2.0**52 - 1).all():
        floats = ids.rank("dense").cast(pl.Float64)
    # From 2**52 on, floats count in ones, so no bits of the sort key go unused.
    return sort_by_score(rows["slice"], slices, floats.to_numpy() + 2.0**52, rows.cell)


def _products(rows: Records, order: Order, slices: int) -> dict[str, Array]:
    weights = order.in_this_order(rows.weight) if rows.is_weighted else None
    at = group_ids_from_sizes(np.diff(order.group_starts))

    def per_cell(groups: Array, count: int, among: Array, values: Array | None) -> Array:
        places = groups * np.int64(4) + order.tags[among]
        chosen = None if values is None else values[among]
        return np.bincount(places, chosen, 4 * count).reshape(-1, 4)

    # A cluster of one row adds only to its own cell's square, and needs no sums of its own.
    alone = order.is_new.copy()
    alone[:-1] &= order.is_new[1:]
    squares = per_cell(at[alone], slices, alone, None if weights is None else weights**2)
    opens = order.is_new[~alone]
    own = per_cell(np.cumsum(opens) - 1, int(opens.sum()), ~alone, weights)
    own_slice = at[order.is_new & ~alone].astype(np.int64)
    found = {}
    for name, cells in CELL_PRODUCTS.items():
        a, b = map(CELLS.index, cells)
        shared = np.bincount(own_slice, own[:, a] * own[:, b], slices)
        found[name] = shared.astype(float) + squares[:, a] * (a == b)
    return found
