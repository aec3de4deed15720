"""Sums over clusters of the products of each cluster's own four counts.

These ten sums give the variance of any function of the counts when clusters, not rows, are what
was sampled.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from clframe._spec.schema import CELLS
from clframe._spec.types import Array
from clframe._stats.counts import PRODUCTS
from clframe._stats.cumulative import ThresholdIndex
from clframe._stats.ordering import Order, group_of_each, sort_by_score, split_sums
from clframe._stats.records import Records
from clframe._stats.summary import Statistic, Summary


@dataclass(frozen=True)
class Clusters(Statistic[Order]):
    needs_rows = True
    asked_by, alternative = "cluster=", "Drop it"

    def compute(self, summary: Summary) -> Order:
        return by_cluster(summary.rows, len(summary))


@dataclass(frozen=True)
class ClusterProducts(Statistic[dict[str, Array]]):
    def compute(self, summary: Summary) -> dict[str, Array]:
        return products(summary.rows, len(summary))


def by_cluster(rows: Records, slices: int, tags: Array | None = None) -> Order:
    """The rows in an order that brings each cluster of each slice together."""
    ids = rows.frame.get_column("cluster")
    if ids.dtype == pl.String:
        ids = ids.cast(pl.Categorical(pl.Categories.random()))
    ids = ids.to_physical()
    floats = ids.cast(pl.Float64) if ids.dtype.is_integer() else None
    if floats is None or not floats.is_between(0.0, 2.0**52 - 1).all():
        floats = ids.rank("dense").cast(pl.Float64)
    # From 2**52 on, floats count in ones, so no bits of the sort key go unused.
    return sort_by_score(rows["slice"], slices, floats.to_numpy() + 2.0**52, tags)


def products(rows: Records, slices: int) -> dict[str, Array]:
    """The products per slice, for a model that makes one decision per row."""
    order = by_cluster(rows, slices, rows.cell)
    weights = order.in_this_order(rows.weight) if rows.is_weighted else None
    at = group_of_each(np.diff(order.group_starts))

    def per_cell(groups: Array, count: int, among: Array, values: Array | None) -> Array:
        places = groups * np.int64(4) + order.tags[among]
        return np.bincount(places, None if values is None else values[among], 4 * count).reshape(
            -1, 4
        )

    # A cluster of one row adds only to its own cell's square, and needs no sums of its own.
    alone = order.is_new.copy()
    alone[:-1] &= order.is_new[1:]
    squares = per_cell(at[alone], slices, alone, None if weights is None else weights**2)
    opens = order.is_new[~alone]
    own = per_cell(np.cumsum(opens) - 1, int(opens.sum()), ~alone, weights)
    own_slice = at[order.is_new & ~alone].astype(np.int64)
    found = {}
    for name, cells in PRODUCTS.items():
        a, b = map(CELLS.index, cells)
        shared = np.bincount(own_slice, own[:, a] * own[:, b], slices)
        found[name] = shared.astype(float) + squares[:, a] * (a == b)
    return found


def products_along(index: ThresholdIndex, rows: Records, slices: int) -> dict[str, Array]:
    """The products at every entry of an index that was built on these rows."""
    positive, weights = rows.positive, rows.weight
    grouped = by_cluster(rows, slices)
    clusters = grouped.in_row_order(np.cumsum(grouped.is_new, dtype=np.uint32) - 1)
    count = int(grouped.is_new.sum())
    # As the threshold rises past a row, its cluster's counts change from `before` to `after`.
    order = sort_by_score(clusters, count, index.position[: len(rows)])
    sizes = np.diff(order.group_starts)
    before, after = {}, {}
    for alert, silent, in_class in (("tp", "fn", positive), ("fp", "tn", ~positive)):
        moved = order.in_this_order(weights * in_class)
        before[alert], before[silent] = split_sums(moved, sizes)
        after[alert], after[silent] = before[alert] - moved, before[silent] + moved
    first_rows = order.group_starts[:-1]
    found = {}
    for name, (a, b) in PRODUCTS.items():
        was = before[a] * before[b]
        at_start = np.zeros(len(was))
        at_start[first_rows] = was[first_rows]
        changes = index.split(order.in_row_order(after[a] * after[b] - was))[1]
        start = np.add(*index.split(order.in_row_order(at_start)))
        found[name] = np.maximum(start + changes, 0)
    return found
