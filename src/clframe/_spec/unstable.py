"""All that we use of what polars marks as unstable, or does differently by default from 1 to 2."""

from collections.abc import Callable, Sequence

import polars as pl

WIDEST_INTEGER = pl.Int128()
WIDE_INTEGERS = (pl.Int64, pl.UInt64, pl.Int128, pl.UInt128)
"""Those that Float64 cannot always hold."""


def own_categorical() -> pl.Categorical:
    """With codes of its own, so that they stay small and the user's categories are left alone."""
    return pl.Categorical(pl.Categories.random())


def side_by_side(columns: Sequence[str]) -> pl.Expr:
    return pl.concat_arr(columns)


def of_height(rows: int, columns: dict[str, pl.Series] | None = None) -> pl.DataFrame:
    """A frame that has its rows even without a column."""
    return pl.DataFrame(columns or None, height=rows)


def after_all_rows(
    query: pl.LazyFrame,
    finish: Callable[[pl.DataFrame], pl.DataFrame],
    schema: pl.Schema | None = None,
) -> pl.LazyFrame:
    """Nothing is pushed down past `finish`, so its checks run whatever the user does next."""
    return query.map_batches(
        finish,
        schema=schema,
        predicate_pushdown=False,
        projection_pushdown=False,
        slice_pushdown=False,
    )


def collected(query: pl.LazyFrame, rows: int) -> pl.DataFrame:
    """Streaming keeps a long table's intermediate columns in the cache, but takes time to start."""
    return query.collect(engine="in-memory" if rows < 100_000 else "streaming")
