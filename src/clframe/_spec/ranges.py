"""Divides a column of numbers or times into ranges that hold about equal numbers of rows.

`weak_slices` uses these ranges as it would the values of a categorical column. A column with few
distinct values is not divided.
"""

from collections.abc import Callable

import numpy as np
import polars as pl

from clframe._spec.plan import Field

MAX_DISTINCT_VALUES = 100
"""A column is divided into ranges only if it has more distinct values than this."""
N_RANGES = 10
"""How many ranges a column is divided into. Tied values can make them fewer."""


def may_have_ranges(column: Field, in_memory: Callable[[Field], pl.Series]) -> bool:
    """Return whether the column holds numbers or times, and is not known to have few values.

    `in_memory` returns a column's values, or an empty series if the frame is not in memory. A
    column with ranges takes two keys to group by, one for each edge, so it pays to rule ranges out
    early.
    """
    if not (column.dtype.is_numeric() or column.dtype.is_temporal()):
        return False
    n_distinct = in_memory(column).n_unique()
    return n_distinct == 0 or n_distinct > MAX_DISTINCT_VALUES


def range_edge_fields(column: Field) -> tuple[Field, Field]:
    """Return two fields, with the lower and the upper edge of each row's range."""
    dtype = pl.Struct({"low": column.dtype, "high": column.dtype})
    edges = column.values.map_batches(_range_edges, dtype).struct
    low = Field(column.name, column.dtype, edges.field("low"))
    high = Field(column.name, column.dtype, edges.field("high"))
    return low, high


def _range_edges(values: pl.Series) -> pl.Series:
    """Return a struct of `low` and `high` for each value: the edges of the range that holds it.

    A range includes `low`. For floats, `high` is where the next range starts, or infinity. For
    other types, it is the last value in the range. If the column has few distinct values, `low` is
    the value itself and `high` is null. A null value has null edges.
    """
    if values.drop_nulls().n_unique() <= MAX_DISTINCT_VALUES:
        return pl.DataFrame({"low": values, "high": values.clear(len(values))}).to_struct()

    ordered = values.drop_nulls().sort()
    quantile_ranks = np.arange(N_RANGES) * len(ordered) // N_RANGES
    starts = ordered.gather(quantile_ranks).unique().sort()
    next_range = pl.select(
        pl.when(values.is_not_null()).then(starts.search_sorted(values, "right"))
    ).to_series()
    low = starts.gather(next_range - 1)
    if values.dtype.is_float():
        high = starts.extend_constant(np.inf, 1).gather(next_range)
    else:
        # Other types have no infinity, so their ranges end at their last value.
        last_ranks = np.r_[ordered.search_sorted(starts[1:], "left"), len(ordered)] - 1
        high = ordered.gather(last_ranks.astype(np.int64)).gather(next_range - 1)
    return pl.DataFrame({"low": low, "high": high}).to_struct()
