"""Wraps every polars feature that is marked as unstable, or whose default differs from 1 to 2.

No other module uses these features, so a change in polars needs a change in this file alone.
"""

import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import polars as pl
from polars.io.plugins import register_io_source

from clframe.errors import ClframeError

WIDEST_INTEGER = pl.Int128()
WIDE_INTEGERS = (pl.Int64, pl.UInt64, pl.Int128, pl.UInt128)
"""The integer types whose values Float64 cannot always hold exactly."""

_NO_PUSHDOWN: dict[str, Any] = dict.fromkeys(
    ("predicate_pushdown", "projection_pushdown", "slice_pushdown"), False
)
_MIN_ROWS_TO_STREAM = 100_000


def private_categorical() -> pl.Categorical:
    """Return a Categorical type that shares its categories with no other.

    Its codes then stay small, and the user's categories are left alone.
    """
    return pl.Categorical(pl.Categories.random())


def extension_name(dtype: pl.DataType) -> str | None:
    """Return the name of an Arrow extension type, such as "pandas.period", or else None."""
    return dtype.ext_name() if isinstance(dtype, pl.BaseExtension) else None


def extension_parts(column: pl.Series) -> tuple[pl.Series, str]:
    """Return the stored values of a column of an extension type, and that type's metadata."""
    assert isinstance(column.dtype, pl.BaseExtension)
    return column.ext.storage(), column.dtype.ext_metadata() or ""


def concat_to_array(columns: Sequence[str]) -> pl.Expr:
    """Return an expression that holds each row's values of these columns as one Array."""
    return pl.concat_arr(columns)


def frame_with_height(rows: int, columns: dict[str, pl.Series] | None = None) -> pl.DataFrame:
    """Return a frame of these columns, which has this many rows even if it has no column."""
    return pl.DataFrame(columns or None, height=rows)


def collect_by_size(query: pl.LazyFrame, rows: int) -> pl.DataFrame:
    """Return the query's result, from the polars engine that is faster for about this many rows.

    Streaming keeps a long table's intermediate columns in the CPU's cache, but takes time to start.
    """
    return query.collect(engine="in-memory" if rows < _MIN_ROWS_TO_STREAM else "streaming")


def map_whole_frame(
    query: pl.LazyFrame,
    finish: Callable[[pl.DataFrame], pl.DataFrame],
    schema: pl.Schema | None = None,
) -> pl.LazyFrame:
    """Return a query that applies `finish` to the whole result of this one.

    No filter or selection is pushed down past `finish`, so its checks see every row, whatever the
    user does next. `schema` is that of its result, if that differs from the query's.
    """
    return query.map_batches(finish, schema=schema, **_NO_PUSHDOWN)


def computed_once(query: pl.LazyFrame) -> pl.LazyFrame:
    """Return the query such that it runs once, however many parts of one plan read it."""
    # polars drops a cache if it can push different filters into it, so they are stopped before it.
    return map_whole_frame(query.cache(), lambda table: table)


def map_whole_frame_in_parts(
    query: pl.LazyFrame, parts: Callable[[pl.DataFrame], Iterator[pl.DataFrame]]
) -> pl.LazyFrame:
    """Return a query for the frames that `parts` yields from the whole result of this one.

    A sink can then write a long table one part at a time. `parts` is first called on an empty
    frame, to learn the table's schema.
    """
    empty_table = pl.concat(parts(pl.DataFrame(schema=query.collect_schema())))
    # polars 1 gives an error from a source a type of its own, so ours travels in a column. The
    # name of that column is longer than any other, so that it cannot clash.
    error_column = max(empty_table.columns, key=len) + "_error"

    def with_error_column(part: pl.DataFrame, pickled: bytes | None = None) -> pl.DataFrame:
        return part.with_columns(pl.lit(pickled, pl.Binary).alias(error_column))

    def generate_parts(*_: object) -> Iterator[pl.DataFrame]:
        try:
            yield from map(with_error_column, parts(query.collect(engine="streaming")))
        except ClframeError as error:
            yield with_error_column(empty_table.clear(1), pickle.dumps(error))

    schema = with_error_column(empty_table).schema
    scan = register_io_source(generate_parts, schema=schema, is_pure=True)
    return raise_pickled_errors(scan, [error_column])


def raise_pickled_errors(query: pl.LazyFrame, error_columns: list[str]) -> pl.LazyFrame:
    """Return the query without these columns. It raises any error that is pickled in them."""

    def check(part: pl.DataFrame) -> pl.DataFrame:
        for name in error_columns:
            errors = part[name].drop_nulls()
            if len(errors):
                raise pickle.loads(errors[0])
        return part.drop(error_columns)

    schema = pl.Schema(
        {name: dtype for name, dtype in query.collect_schema().items() if name not in error_columns}
    )
    return query.map_batches(check, schema=schema, streamable=True, **_NO_PUSHDOWN)
