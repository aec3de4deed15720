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

Grouping: TypeAlias = tuple[list[str], dict[str, AnyExpr]]
"""Columns to group by, and what to aggregate."""


Derived: TypeAlias = Callable[[pl.DataFrame], pl.DataFrame]


class Dialect(Protocol):
    """What differs between polars and other engines. `ns` builds the expressions."""

    ns: ModuleType

    def value(self, column: Field, matched_as: pl.DataType | None = None) -> AnyExpr:
        """The column with NaN as null, in the type that a policy matches it in if that is given."""

    def microseconds(self, time: Field) -> AnyExpr: ...

    def step(self, windows: Windows) -> AnyExpr:
        """The column `step`, or what `with_steps` makes it from."""

    def with_steps(self, rows: AnyFrame, windows: Windows) -> AnyFrame: ...

    def with_edges_reached(self, rows: AnyFrame, name: str, column: str, edges: Array) -> AnyFrame:
        """Add how many of two or more ascending edges are at or below the column."""

    def join(self, rows: AnyFrame, table: pl.LazyFrame, on: list[str]) -> AnyFrame:
        """A left join with a small table, in which null keys match."""

    def with_policy(
        self, rows: AnyFrame, policy: Policy, table: pl.LazyFrame, on: list[str]
    ) -> AnyFrame:
        """The same, with keys of the types in which the policy is matched."""

    def with_own_table(
        self, rows: AnyFrame, few: AnyFrame, make: Derived, on: list[str]
    ) -> AnyFrame:
        """The same, with a small table that is made in polars from another query of these rows."""

    def one_row_per_class(
        self, rows: AnyFrame, names: list[str], classes: int, numbered: bool
    ) -> AnyFrame:
        """Stack each name's columns `<name>_<k>`, with k as `class`. `numbered` adds `row`."""

    def rounded_to(self, threshold: AnyExpr, dtype: pl.DataType) -> AnyExpr: ...

    def group_each(self, rows: AnyFrame, shared: list[str], sets: Sequence[Grouping]) -> AnyFrame:
        """SQL's grouping sets, from one scan. The column `model` numbers them."""


class Polars:
    ns: ModuleType = pl

    def value(self, column: Field, matched_as: pl.DataType | None = None) -> pl.Expr:
        return column.values if matched_as is None else column.values.cast(matched_as)

    def microseconds(self, time: Field) -> pl.Expr:
        return time.read.dt.epoch("us")

    def step(self, windows: Windows) -> pl.Expr:
        return calendar.step_start(windows.time.read, windows)

    def with_steps(self, rows: pl.LazyFrame, windows: Windows) -> pl.LazyFrame:
        return rows

    def with_edges_reached(
        self, rows: pl.LazyFrame, name: str, column: str, edges: Array
    ) -> pl.LazyFrame:
        reached = edges_reached(pl.col(column), edges)
        return rows.with_columns(reached.alias(name))

    def with_policy(
        self, rows: pl.LazyFrame, policy: Policy, table: pl.LazyFrame, on: list[str]
    ) -> pl.LazyFrame:
        return self.join(rows, table, on)

    def with_own_table(
        self, rows: pl.LazyFrame, few: pl.LazyFrame, make: Derived, on: list[str]
    ) -> pl.LazyFrame:
        # As a query of its own, since in one plan polars would read the rows once and hold them.
        # Not by collect_batches, which inside another query can wait forever for a thread.
        table = unstable.after_all_rows(
            pl.LazyFrame({"once": [0]}),
            lambda _: make(few.collect(engine="in-memory")),
            make(pl.DataFrame(schema=few.collect_schema())).schema,
        )
        return self.join(rows, table, on)

    def join(self, rows: pl.LazyFrame, table: pl.LazyFrame, on: list[str]) -> pl.LazyFrame:
        # Keeping the order also makes polars hash the small side, and stream the rows past it.
        how: Literal["left", "cross"] = "left" if on else "cross"
        return rows.join(table, on or None, how, nulls_equal=True, maintain_order="left")

    def one_row_per_class(
        self, rows: pl.LazyFrame, names: list[str], classes: int, numbered: bool
    ) -> pl.LazyFrame:
        wide = {name: [f"{name}_{k}" for k in range(classes)] for name in names}
        lists = {name: unstable.side_by_side(columns) for name, columns in wide.items()}
        lists["class"] = pl.lit(
            pl.Series([range(classes)], dtype=pl.Array(pl.Int32, classes))
        ).first()
        rows = rows.with_row_index("row") if numbered else rows
        return (
            rows.with_columns(**lists)
            .drop(*chain(*wide.values()))
            .explode(*lists, empty_as_null=False)
        )

    def rounded_to(self, threshold: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        return threshold.cast(dtype)

    def group_each(
        self, rows: pl.LazyFrame, shared: list[str], sets: Sequence[Grouping]
    ) -> pl.LazyFrame:
        once = rows.cache()
        grouped = [
            once.group_by(*shared, *keys).agg(**sums).with_columns(model=position)
            for position, (keys, sums) in enumerate(sets)
        ]
        return pl.concat(grouped, how="diagonal")


def lazily(query: pl.LazyFrame, finish: Derived) -> pl.LazyFrame:
    schema = finish(pl.DataFrame(schema=query.collect_schema())).schema
    return unstable.after_all_rows(query, finish, schema)


@np.errstate(all="ignore")
def edges_reached(score: pl.Expr, edges: Array) -> pl.Expr:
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
