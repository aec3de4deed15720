"""All that we use of what polars marks as unstable, or does differently by default from 1 to 2."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import polars as pl
from polars.io.plugins import register_io_source

from clframe.errors import ClframeError

WIDEST_INTEGER = pl.Int128()
WIDE_INTEGERS = (pl.Int64, pl.UInt64, pl.Int128, pl.UInt128)
"""Those that Float64 cannot always hold."""
_NO_PUSHDOWN: dict[str, Any] = dict.fromkeys(
    ("predicate_pushdown", "projection_pushdown", "slice_pushdown"), False
)


def private_categorical() -> pl.Categorical:
    """With codes of its own, so that they stay small and the user's categories are left alone."""
    return pl.Categorical(pl.Categories.random())


def concat_to_array(columns: Sequence[str]) -> pl.Expr:
    return pl.concat_arr(columns)


def frame_with_height(rows: int, columns: dict[str, pl.Series] | None = None) -> pl.DataFrame:
    """A frame that has its rows even without a column."""
    return pl.DataFrame(columns or None, height=rows)


def map_whole_frame(
    query: pl.LazyFrame,
    finish: Callable[[pl.DataFrame], pl.DataFrame],
    schema: pl.Schema | None = None,
) -> pl.LazyFrame:
    """Nothing is pushed down past `finish`, so its checks run whatever the user does next."""
    return query.map_batches(finish, schema=schema, **_NO_PUSHDOWN)


def map_whole_frame_in_parts(
    query: pl.LazyFrame, parts: Callable[[pl.DataFrame], Iterator[pl.DataFrame]]
) -> pl.LazyFrame:
    """The same for a table that a sink can write one part at a time."""
    empty = pl.concat(parts(pl.DataFrame(schema=query.collect_schema())))
    # polars 1 gives an error from a source a type of its own, so ours travels in a column.
    error = max(empty.columns, key=len) + "_error"

    def with_error(part: pl.DataFrame, pickled: bytes | None = None) -> pl.DataFrame:
        return part.with_columns(pl.lit(pickled, pl.Binary).alias(error))

    def source(*_: object) -> Iterator[pl.DataFrame]:
        try:
            yield from map(with_error, parts(query.collect(engine="streaming")))
        except ClframeError as raised:
            yield with_error(empty.clear(1), pickle.dumps(raised))

    scan = register_io_source(source, schema=with_error(empty).schema, is_pure=True)
    return raising(scan, [error])


def raising(query: pl.LazyFrame, errors: list[str]) -> pl.LazyFrame:
    """Without these columns, once any error that is pickled in them has been raised."""

    def checked(part: pl.DataFrame) -> pl.DataFrame:
        for name in errors:
            if len(raised := part[name].drop_nulls()):
                raise pickle.loads(raised[0])
        return part.drop(errors)

    schema = pl.Schema({n: dtype for n, dtype in query.collect_schema().items() if n not in errors})
    return query.map_batches(checked, schema=schema, streamable=True, **_NO_PUSHDOWN)


def collect_by_size(query: pl.LazyFrame, rows: int) -> pl.DataFrame:
    """Streaming keeps a long table's intermediate columns in the cache, but takes time to start."""
    return query.collect(engine="in-memory" if rows < 100_000 else "streaming")
