"""The steps of the scan that differ between polars and other engines, and how polars does them.

The scan is written once, in expressions that polars and narwhals share. Whatever they do not share
goes through a `Dialect`. The dialect of DuckDB, Spark and Ibis is in `_backends/engines`.
"""

from collections.abc import Callable, Sequence
from itertools import chain
from types import ModuleType
from typing import Literal, Protocol, TypeAlias

import numpy as np
import polars as pl

from clframe._scan import calendar
from clframe._spec import unstable
from clframe._spec.plan import Field, Policy, Windows
from clframe._spec.types import AnyExpr, AnyFrame, Array

GroupingSet: TypeAlias = tuple[list[str], dict[str, AnyExpr]]
"""The columns to group by, and the aggregations by name."""

TableTransform: TypeAlias = Callable[[pl.DataFrame], pl.DataFrame]
"""An eager function from one table to another. It must also work on a table without rows."""

# Edges count as evenly spaced if each is within this share of the spacing from its even position.
_EVEN_EDGE_TOLERANCE = 0.25


class Dialect(Protocol):
    """The operations of the scan that each engine does in its own way."""

    ns: ModuleType
    """The namespace that builds expressions, which is either polars or narwhals."""

    def read_column(self, column: Field, matched_as: pl.DataType | None = None) -> AnyExpr:
        """Return one of the user's columns, with NaN as null.

        `matched_as` is the type in which the column will be matched with a table of thresholds.
        """

    def read_microseconds(self, time: Field) -> AnyExpr:
        """Return a time column as microseconds since the Unix epoch."""

    def read_step(self, windows: Windows) -> AnyExpr:
        """Return the column `step`, or what `with_steps` will make it from.

        A step is one calendar period of the length `every`, and the column says which a row is in.
        """

    def with_steps(self, rows: AnyFrame, windows: Windows) -> AnyFrame:
        """Return the rows with their column `step` finished, if `read_step` could not do that."""

    def with_edges_reached(self, rows: AnyFrame, name: str, column: str, edges: Array) -> AnyFrame:
        """Add the column `name`, which counts the edges that are at or below `column`.

        There are two or more edges, in ascending order. A null stays null.
        """

    def join(self, rows: AnyFrame, table: pl.LazyFrame, on: list[str]) -> AnyFrame:
        """Left-join a small table, with null keys matching. Without keys it is a cross join."""

    def join_policy(
        self, rows: AnyFrame, policy: Policy, table: pl.LazyFrame, on: list[str]
    ) -> AnyFrame:
        """Left-join a policy's table of thresholds, whose keys have `policy.key_dtypes`."""

    def join_derived_table(
        self, rows: AnyFrame, query: AnyFrame, make_table: TableTransform, on: list[str]
    ) -> AnyFrame:
        """Left-join the small table that `make_table` makes in polars from the result of `query`.

        `query` is a separate pass over the same source, and its result has few rows.
        """

    def one_row_per_class(
        self, rows: AnyFrame, names: list[str], n_classes: int, add_row_index: bool
    ) -> AnyFrame:
        """Repeat each row for each class k, with k in `class` and `<name>_<k>` in `<name>`.

        With `add_row_index`, the column `row` tells which of the original rows each came from.
        """

    def round_to_dtype(self, threshold: AnyExpr, dtype: pl.DataType) -> AnyExpr:
        """Return the threshold rounded to the narrow float type of the score that it meets."""

    def aggregate_grouping_sets(
        self, rows: AnyFrame, shared_keys: list[str], sets: Sequence[GroupingSet]
    ) -> AnyFrame:
        """Group by `shared_keys` and each set's keys in turn, from one scan of the rows.

        The results are stacked as with SQL's GROUPING SETS, and the column `model` numbers them.
        """


class PolarsDialect:
    """The `Dialect` of polars lazy frames. The protocol above documents each method."""

    ns: ModuleType = pl

    def read_column(self, column: Field, matched_as: pl.DataType | None = None) -> pl.Expr:
        return column.values if matched_as is None else column.values.cast(matched_as)

    def read_microseconds(self, time: Field) -> pl.Expr:
        return time.expr.dt.epoch("us")

    def read_step(self, windows: Windows) -> pl.Expr:
        return calendar.step_start(windows.time.expr, windows)

    def with_steps(self, rows: pl.LazyFrame, windows: Windows) -> pl.LazyFrame:
        # `read_step` has done all the work.
        return rows

    def with_edges_reached(
        self, rows: pl.LazyFrame, name: str, column: str, edges: Array
    ) -> pl.LazyFrame:
        return rows.with_columns(count_edges_reached(pl.col(column), edges).alias(name))

    def join(self, rows: pl.LazyFrame, table: pl.LazyFrame, on: list[str]) -> pl.LazyFrame:
        how: Literal["left", "cross"] = "left" if on else "cross"
        # Keeping the order also makes polars hash the small side, and stream the rows past it.
        return rows.join(table, on=on or None, how=how, nulls_equal=True, maintain_order="left")

    def join_policy(
        self, rows: pl.LazyFrame, policy: Policy, table: pl.LazyFrame, on: list[str]
    ) -> pl.LazyFrame:
        # `read_column` has already cast the rows' keys to the types of the table's.
        return self.join(rows, table, on)

    def join_derived_table(
        self, rows: pl.LazyFrame, query: pl.LazyFrame, make_table: TableTransform, on: list[str]
    ) -> pl.LazyFrame:
        """Return the joined rows. `query` runs only when they are collected."""
        schema = make_table(pl.DataFrame(schema=query.collect_schema())).schema
        # The query is hidden in a function over a dummy frame, so that it runs by itself. In one
        # plan with the rows, polars would read the source once and hold all of it in memory.
        # `collect_batches` will not do: inside another query it can wait forever for a thread.
        table = unstable.map_whole_frame(
            pl.LazyFrame({"once": [0]}),
            lambda _: make_table(query.collect(engine="in-memory")),
            schema,
        )
        return self.join(rows, table, on)

    def one_row_per_class(
        self, rows: pl.LazyFrame, names: list[str], n_classes: int, add_row_index: bool
    ) -> pl.LazyFrame:
        """Return the long rows, by packing each name's columns into arrays and exploding those."""
        wide_columns = {name: [f"{name}_{k}" for k in range(n_classes)] for name in names}
        arrays = {name: unstable.concat_to_array(columns) for name, columns in wide_columns.items()}
        class_positions = pl.Series([range(n_classes)], dtype=pl.Array(pl.Int32, n_classes))
        arrays["class"] = pl.lit(class_positions).first()
        if add_row_index:
            rows = rows.with_row_index("row")
        return (
            rows.with_columns(**arrays)
            .drop(*chain(*wide_columns.values()))
            .explode(*arrays, empty_as_null=False)
        )

    def round_to_dtype(self, threshold: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        return threshold.cast(dtype)

    def aggregate_grouping_sets(
        self, rows: pl.LazyFrame, shared_keys: list[str], sets: Sequence[GroupingSet]
    ) -> pl.LazyFrame:
        cached_rows = rows.cache()
        results = [
            cached_rows.group_by(*shared_keys, *keys).agg(**sums).with_columns(model=position)
            for position, (keys, sums) in enumerate(sets)
        ]
        return pl.concat(results, how="diagonal")


def finalize_lazily(query: pl.LazyFrame, finalize: TableTransform) -> pl.LazyFrame:
    """Return a lazy frame that gives `finish(query.collect())` when it is collected.

    Its schema is found now, by running `finalize` on a table without rows.
    """
    schema = finalize(pl.DataFrame(schema=query.collect_schema())).schema
    return unstable.map_whole_frame(query, finalize, schema)


@np.errstate(all="ignore")
def count_edges_reached(score: pl.Expr, edges: Array) -> pl.Expr:
    """Return how many of two or more ascending edges are at or below each score, or null for null.

    This takes a binary search in general. For evenly spaced edges, arithmetic is faster.
    """
    edge_series = pl.Series(edges)
    edges_per_unit = (len(edges) - 1) / (edges[-1] - edges[0])
    offsets_from_even = (edges - edges[0]) * edges_per_unit - np.arange(len(edges))
    are_even = (np.abs(offsets_from_even) < _EVEN_EDGE_TOLERANCE).all()

    def count_in_batch(scores: pl.Series) -> pl.Series:
        if are_even:
            counts = pl.Series(_count_even_edges_reached(scores.to_numpy(), edges, edges_per_unit))
        else:
            counts = edge_series.search_sorted(scores, "right")
        if not scores.has_nulls():
            return counts
        null = counts.clear(1)
        return counts.zip_with(scores.is_not_null(), null)

    return score.map_batches(count_in_batch, pl.UInt32, is_elementwise=True)


@np.errstate(all="ignore")
def _count_even_edges_reached(scores: Array, edges: Array, edges_per_unit: float) -> Array:
    """Return how many of the evenly spaced edges are at or below each score.

    Arithmetic finds the nearest edge, and the score has reached all those before it. An exact
    comparison with that one edge decides the rest, so rounding cannot change the result.
    """
    # Each step works in place, to avoid allocating more arrays as long as the scores.
    position = scores - edges[0]
    position *= edges_per_unit
    position += 0.5
    counts: Array = position.clip(0, len(edges) - 1, out=position).astype(np.uint32)
    # A NaN score has an arbitrary position, which `mode="clip"` keeps within the edges.
    counts += scores >= edges.take(counts, mode="clip")
    return counts
