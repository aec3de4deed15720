"""A column of measurements as a few ranges that hold about equal numbers of rows."""

from collections.abc import Callable

import numpy as np
import polars as pl

from clframe._spec.plan import Field

MAX_DISTINCT_VALUES = 100
N_RANGES = 10


def may_have_ranges(column: Field, in_memory: Callable[[Field], pl.Series]) -> bool:
    """Upper edges double the keys to group by, so a column known to have few values gets none."""
    is_measured = column.dtype.is_numeric() or column.dtype.is_temporal()
    return is_measured and not 0 < in_memory(column).n_unique() <= MAX_DISTINCT_VALUES


def as_ranges(column: Field) -> tuple[Field, Field]:
    dtype = pl.Struct({"low": column.dtype, "high": column.dtype})
    edges = column.values.map_batches(_edges, dtype).struct
    low, high = (Field(column.name, column.dtype, edges.field(end)) for end in ("low", "high"))
    return low, high


def _edges(values: pl.Series) -> pl.Series:
    low, high = values, values.clear(len(values))
    if values.drop_nulls().n_unique() > MAX_DISTINCT_VALUES:
        ordered = values.drop_nulls().sort()
        edges = ordered.gather(np.arange(N_RANGES) * len(ordered) // N_RANGES).unique().sort()
        place = pl.select(pl.when(values.is_not_null()).then(edges.search_sorted(values, "right")))
        low = edges.gather(place.to_series() - 1)
        if values.dtype.is_float():
            high = edges.extend_constant(np.inf, 1).gather(place.to_series())
        else:
            # Other types have no infinity, so their ranges end at their last value.
            ends = np.r_[ordered.search_sorted(edges[1:], "left"), len(ordered)] - 1
            high = ordered.gather(ends.astype(np.int64)).gather(place.to_series() - 1)
    return pl.DataFrame({"low": low, "high": high}).to_struct()
