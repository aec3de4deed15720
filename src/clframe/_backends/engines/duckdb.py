"""The operations that narwhals cannot express, in DuckDB. Every `frame` is a DuckDB relation."""

from collections.abc import Mapping, Sequence

import polars as pl
import pyarrow as pa
from duckdb import (
    CaseExpression,
    ColumnExpression,
    ConstantExpression,
    Expression,
    FunctionExpression,
    LambdaExpression,
    StarExpression,
    sqltype,
)

from clframe._backends.engines.native import OFFSET_AFTER_MINUTES, Native, small_table_key
from clframe._spec.types import AnyExpr, AnyFrame, Array

_FETCHED_AS = {"hugeint": "decimal(38, 0)", "boolean": "tinyint"}
"""The types to cast these two to before a fetch.

Under the setting arrow_lossless_conversion, they would come as types that only DuckDB reads.
"""


class DuckDB(Native):
    """The engine's own operations for a DuckDB relation."""

    def rename_columns(self, frame: AnyFrame, names: Sequence[str]) -> AnyFrame:
        """Rename all columns by position. In DuckDB's SQL, `#1` is the first column."""
        # This is one text, because DuckDB takes quadratic time over many expression objects.
        escaped_names = [name.replace('"', '""') for name in names]
        columns = [f'#{number} as "{name}"' for number, name in enumerate(escaped_names, start=1)]
        return frame.project(", ".join(columns))

    def with_expression(
        self, frame: AnyFrame, name: str, expression: AnyExpr
    ) -> tuple[AnyFrame, str]:
        """Return the frame with a DuckDB expression added as `name`, and DuckDB's name for it."""
        (display_name,) = frame.project(expression).columns
        return frame.project(StarExpression(), expression.alias(name)), display_name

    def with_readable_copy(self, frame: AnyFrame, name: str, column: str) -> AnyFrame:
        """Add a copy of `column` as `name`. No DuckDB type needs converting for narwhals."""
        return frame.project(f"*, {column} as {name}")

    def to_arrow(self, frame: AnyFrame) -> pa.Table:
        """Run the query and return its rows, in standard Arrow types under any setting."""
        type_names = {
            name: dtype.id for name, dtype in zip(frame.columns, frame.types, strict=True)
        }
        columns = []
        for name, type_name in type_names.items():
            if type_name in _FETCHED_AS:
                columns.append(f'cast("{name}" as {_FETCHED_AS[type_name]}) as "{name}"')
            else:
                columns.append(f'"{name}"')
        table = frame.project(", ".join(columns)).to_arrow_table()
        # The Booleans came as integers.
        fields = [
            field.with_type(pa.bool_()) if type_names[field.name] == "boolean" else field
            for field in table.schema
        ]
        return table.cast(pa.schema(fields))

    def with_exact_text(self, frame: AnyFrame, column: str) -> AnyFrame:
        """Replace the column by text that is compared byte for byte."""
        return frame.project(f'* replace (cast({column} as varchar) collate "binary" as {column})')

    def with_parsed_time(self, frame: AnyFrame, name: str, column: str, zoned: bool) -> AnyFrame:
        """Add the ISO 8601 text of `column` as a timestamp `name`, which is null if unreadable."""
        with_seconds = (
            rf"regexp_replace(cast({column} as varchar), '{OFFSET_AFTER_MINUTES}', '\1:00\2')"
        )
        time_type = "timestamptz" if zoned else "timestamp"
        return frame.project(f"*, try_cast({with_seconds} as {time_type}) as {name}")

    def with_microseconds(self, frame: AnyFrame, column: str, dtype: pl.DataType) -> AnyFrame:
        """Replace a date or time by its microseconds since 1970."""
        return frame.project(f"* replace (epoch_us({column}) as {column})")

    def with_edges_reached(self, frame: AnyFrame, name: str, column: str, edges: Array) -> AnyFrame:
        """Return the frame with `name`: how many ascending edges are at or below `column`.

        This is a binary search, with one projection for each bit of the answer, highest first.
        """
        kept_columns = [ColumnExpression(kept) for kept in frame.columns if kept != name]
        # The list is joined on once, as a constant would be parsed and checked in each projection.
        edge_list = _one_row(frame).project(_list_constant(pl.Series(edges)).alias("edges"))
        frame = frame.set_alias("large").cross(edge_list.set_alias("small"))
        frame = frame.project(f"*, case when {column} is not null then 0 end as n_reached")

        value = ColumnExpression(column)
        n_reached = ColumnExpression("n_reached")
        for bit in reversed(range(len(edges).bit_length())):
            with_bit = n_reached + 2**bit
            # Lists count from 1. Beyond the end the edge is null, so the bit is not set.
            edge = FunctionExpression("list_extract", ColumnExpression("edges"), with_bit)
            updated = CaseExpression(edge <= value, with_bit).otherwise(n_reached)
            frame = frame.project(StarExpression(exclude=["n_reached"]), updated.alias("n_reached"))
        return frame.project(*kept_columns, n_reached.alias(name))

    def join_small(self, frame: AnyFrame, table: pl.DataFrame, on: list[str]) -> AnyFrame:
        """Return a left join with a polars table in which null keys match, or a cross join.

        Each column of the table is sent as a list constant, and unnested in DuckDB.
        """
        columns = [
            FunctionExpression("unnest", _list_constant(column)).alias(column.name)
            for column in table
        ]
        large = frame.set_alias("large")
        small = _one_row(frame).project(*columns).set_alias("small")
        if not on:
            return large.cross(small)
        conditions = [f'"{key}" is not distinct from {small_table_key(key)}' for key in on]
        return large.join(small, " and ".join(conditions), how="left")

    def one_row_per_class(
        self, frame: AnyFrame, class_columns: Mapping[str, list[str]]
    ) -> AnyFrame:
        """Number the rows as `row`, and repeat each for every `class` with that class's values."""
        n_classes = len(next(iter(class_columns.values())))
        # DuckDB runs the unnests of one select side by side.
        unnested_values = ", ".join(
            f"unnest([{', '.join(columns)}]) as {name}" for name, columns in class_columns.items()
        )
        numbered = frame.project('*, row_number() over () as "row"')
        return numbered.project(
            f'*, {unnested_values}, cast(unnest(range({n_classes})) as integer) as "class"'
        )


def _one_row(frame: AnyFrame) -> AnyFrame:
    """Return a relation of one row on the frame's connection, from which a table can be built.

    A relation does not expose its connection, so a new table can only be derived from it.
    """
    return frame.limit(0).aggregate("count(*)")


def _list_constant(values: pl.Series) -> Expression:
    """Return an expression for these values as one DuckDB list.

    Text, numbers and Booleans are sent as one text constant that DuckDB parses, which is a hundred
    times faster than a constant list.
    """
    if values.dtype == pl.String:
        # In hexadecimal, no comma or quote within a value can disturb the parsing.
        hex_list = _parse_list('"' + values.str.encode("hex") + '"', "varchar")
        decoded = FunctionExpression("decode", FunctionExpression("unhex", ColumnExpression("x")))
        return FunctionExpression("list_transform", hex_list, LambdaExpression("x", decoded))
    if values.dtype.is_float():
        return _parse_list(values.cast(pl.Float64).cast(pl.String), "double")
    if values.dtype == pl.Boolean:
        return _parse_list(values.cast(pl.String), "boolean")
    if values.dtype.is_integer():
        integer_type = "hugeint" if values.dtype == pl.UInt64 else "bigint"
        return _parse_list(values.cast(pl.String), integer_type)
    return ConstantExpression(values.to_list())


def _parse_list(texts: pl.Series, element_type: str) -> Expression:
    """Return an expression that parses these texts as a list of this SQL type, nulls included."""
    elements = texts.fill_null("NULL").str.join(",").item()
    return ConstantExpression(f"[{elements}]").cast(sqltype(f"{element_type}[]"))
