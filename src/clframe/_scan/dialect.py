"""What differs between polars and other engines when rows are prepared, and how polars does it."""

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
"""Columns to group by, and what to aggregate."""


TableTransform: TypeAlias = Callable[[pl.DataFrame], pl.DataFrame]


class Dialect(Protocol):
    """What differs between polars and other engines. `ns` builds the expressions."""

    ns: ModuleType

    def read_column(self, column: Field, matched_as: pl.DataType | None = None) -> AnyExpr:
        """The column with NaN as null, in the type that a policy matches it in if that is given."""

    def read_microseconds(self, time: Field) -> AnyExpr: ...

    def read_step(self, windows: Windows) -> AnyExpr:
        """The column `step`, or what `with_steps` makes it from."""

    def with_steps(self, rows: AnyFrame, windows: Windows) -> AnyFrame: ...

    def with_edges_reached(self, rows: AnyFrame, name: str, column: str, edges: Array) -> AnyFrame:
        """Add how many of two or more ascending edges are at or below the column."""

    def join(self, rows: AnyFrame, table: pl.LazyFrame, on: list[str]) -> AnyFrame:
        """A left join with a small table, in which null keys match."""

    def join_policy(
        self, rows: AnyFrame, policy: Policy, table: pl.LazyFrame, on: list[str]
    ) -> AnyFrame:
        """The same, with keys of the types in which the policy is matched."""

    def join_derived_table(
        self, rows: AnyFrame, query: AnyFrame, make_table: TableTransform, on: list[str]
    ) -> AnyFrame:
        """The same, with a small table that is made in polars from another query of these rows."""

    def one_row_per_class(
        self, rows: AnyFrame, names: list[str], n_classes: int, add_row_index: bool
    ) -> AnyFrame:
        """Stack each name's columns `<name>_<k>`, with k as `class`. `numbered` adds `row`."""

    def round_to_dtype(self, threshold: AnyExpr, dtype: pl.DataType) -> AnyExpr: ...

    def aggregate_grouping_sets(
        self, rows: AnyFrame, shared_keys: list[str], sets: Sequence[GroupingSet]
    ) -> AnyFrame:
        """SQL's grouping sets, from one scan. The column `model` numbers them."""


class PolarsDialect:
    ns: ModuleType = pl

    def read_column(self, column: Field, matched_as: pl.DataType | None = None) -> pl.Expr:
        return column.values if matched_as is None else column.values.cast(matched_as)

    def read_microseconds(self, time: Field) -> pl.Expr:
        return time.expr.dt.epoch("us")

    def read_step(self, windows: Windows) -> pl.Expr:
        return calendar.step_start(windows.time.expr, windows)

    def with_steps(self, rows: pl.LazyFrame, windows: Windows) -> pl.LazyFrame:
        return rows

    def with_edges_reached(
        self, rows: pl.LazyFrame, name: str, column: str, edges: Array
    ) -> pl.LazyFrame:
        reached = count_edges_reached(pl.col(column), edges)
        return rows.with_columns(reached.alias(name))

    def join_policy(
        self, rows: pl.LazyFrame, policy: Policy, table: pl.LazyFrame, on: list[str]
    ) -> pl.LazyFrame:
        return self.join(rows, table, on)

    def join_derived_table(
        self, rows: pl.LazyFrame, query: pl.LazyFrame, make_table: TableTransform, on: list[str]
    ) -> pl.LazyFrame:
        # As a query of its own, since in one plan polars would read the rows once and hold them.
        # Not by collect_batches, which inside another query can wait forever for a thread.
        table = unstable.map_whole_frame(
            pl.LazyFrame({"once": [0]}),
            lambda _: make_table(query.collect(engine="in-memory")),
            make_table(pl.DataFrame(schema=query.collect_schema())).schema,
        )
        return self.join(rows, table, on)

    def join(self, rows: pl.LazyFrame, table: pl.LazyFrame, on: list[str]) -> pl.LazyFrame:
        # Keeping the order also makes polars hash the small side, and stream the rows past it.
        how: Literal["left", "cross"] = "left" if on else "cross"
        return rows.join(table, on or None, how, nulls_equal=True, maintain_order="left")

    def one_row_per_class(
        self, rows: pl.LazyFrame, names: list[str], n_classes: int, add_row_index: bool
    ) -> pl.LazyFrame:
        wide = {name: [f"{name}_{k}" for k in range(n_classes)] for name in names}
        lists = {name: unstable.concat_to_array(columns) for name, columns in wide.items()}
        lists["class"] = pl.lit(
            pl.Series([range(n_classes)], dtype=pl.Array(pl.Int32, n_classes))
        ).first()
        rows = rows.with_row_index("row") if add_row_index else rows
        return (
            rows.with_columns(**lists)
            .drop(*chain(*wide.values()))
            .explode(*lists, empty_as_null=False)
        )

    def round_to_dtype(self, threshold: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        return threshold.cast(dtype)

    def aggregate_grouping_sets(
        self, rows: pl.LazyFrame, shared_keys: list[str], sets: Sequence[GroupingSet]
    ) -> pl.LazyFrame:
        once = rows.cache()
        grouped = [
            once.group_by(*shared_keys, *keys).agg(**sums).with_columns(model=position)
            for position, (keys, sums) in enumerate(sets)
        ]
        return pl.concat(grouped, how="diagonal")


def finalize_lazily(query: pl.LazyFrame, finish: TableTransform) -> pl.LazyFrame:
    schema = finish(pl.DataFrame(schema=query.collect_schema())).schema
    return unstable.map_whole_frame(query, finish, schema)


@np.errstate(all="ignore")
def count_edges_reached(score: pl.Expr, edges: Array) -> pl.Expr:
    listed, per_unit = pl.Series(edges), (len(edges) - 1) / (edges[-1] - edges[0])
    are_even = (np.abs((edges - edges[0]) * per_unit - np.arange(len(edges))) < 0.25).all()

    def counted(scores: pl.Series) -> pl.Series:
        found = (
            pl.Series(_of_even_edges(scores.to_numpy(), edges, per_unit))
            if are_even
            else listed.search_sorted(scores, "right")
        )
        return found.zip_with(scores.is_not_null(), found.clear(1)) if scores.has_nulls() else found

    return score.map_batches(counted, pl.UInt32, is_elementwise=True)


@np.errstate(all="ignore")
def _of_even_edges(scores: Array, edges: Array, per_unit: float) -> Array:
    """Rounding cannot mislead, as only the comparison with the nearest edge decides."""
    place = scores - edges[0]
    place *= per_unit
    place += 0.5
    nearest: Array = place.clip(0, len(edges) - 1, out=place).astype(np.uint32)
    nearest += scores >= edges.take(nearest, mode="clip")
    return nearest
