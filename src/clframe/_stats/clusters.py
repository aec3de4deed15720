"""Sums over clusters of the products of each cluster's own four counts.

These ten sums give the variance of any function of the counts when clusters, not rows, are what
was sampled.
"""

from itertools import combinations_with_replacement

import numpy as np
import polars as pl

from clframe._spec.plan import CELLS, Array
from clframe._stats.cumulative import Ladder
from clframe._stats.ordering import Order, group_of_each, sort_by_score, split_sums

PRODUCTS = {f"{a}_by_{b}": (a, b) for a, b in combinations_with_replacement(CELLS, 2)}


def row_weights(rows: pl.DataFrame) -> Array:
    return rows["weight"].to_numpy() if "weight" in rows else np.ones(len(rows), np.int8)


def by_cluster(rows: pl.DataFrame, slices: int, tags: Array | None = None) -> Order:
    """The rows in an order that brings each cluster of each slice together."""
    ids = rows.get_column("cluster")
    if ids.dtype == pl.String:
        ids = ids.cast(pl.Categorical(pl.Categories.random()))
    ids = ids.to_physical()
    floats = ids.cast(pl.Float64) if ids.dtype.is_integer() else None
    if floats is None or not floats.is_between(0.0, 2.0**52 - 1).all():
        floats = ids.rank("dense").cast(pl.Float64)
    # From 2**52 on, floats count in ones, so no bits of the sort key go unused.
    return sort_by_score(
        rows.get_column("slice").to_numpy(), slices, floats.to_numpy() + 2.0**52, tags
    )


def products(rows: pl.DataFrame, slices: int, j: int) -> dict[str, Array]:
    """The products per slice, for a model that makes one decision per row."""
    negative, silent = ~rows["actual"].to_numpy(), rows[f"level_{j}"].to_numpy() == 0
    order = by_cluster(rows, slices, negative.view(np.uint8) + 2 * silent.view(np.uint8))
    weights = order.in_this_order(rows["weight"].to_numpy()) if "weight" in rows else None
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


def products_along(ladder: Ladder, rows: pl.DataFrame, slices: int) -> dict[str, Array]:
    """The products at every entry of a ladder that was built on these rows."""
    positive, weights = rows.get_column("actual").to_numpy(), row_weights(rows)
    grouped = by_cluster(rows, slices)
    clusters = grouped.in_row_order(np.cumsum(grouped.is_new, dtype=np.uint32) - 1)
    count = int(grouped.is_new.sum())
    # As the threshold rises past a row, its cluster's counts change from `before` to `after`.
    order = sort_by_score(clusters, count, ladder.height)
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
        changes = ladder.split(order.in_row_order(after[a] * after[b] - was))[1]
        start = np.add(*ladder.split(order.in_row_order(at_start)))
        found[name] = np.maximum(start + changes, 0)
    return found
