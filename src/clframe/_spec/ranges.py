"""A column of measurements as a few ranges that hold about equal numbers of rows."""

import numpy as np
import polars as pl

from clframe._spec.plan import Field

MOST_DISTINCT = 100
COUNT = 10


def as_ranges(column: Field) -> tuple[Field, Field]:
    dtype = pl.Struct({"low": column.dtype, "high": column.dtype})
    edges = column.values.map_batches(_edges, dtype).struct
    low, high = (Field(column.name, column.dtype, edges.field(end)) for end in ("low", "high"))
    return low, high


def _edges(values: pl.Series) -> pl.Series:
    ordered = values.drop_nulls().sort()
    low, high = values, values.clear(len(values))
    if ordered.n_unique() > MOST_DISTINCT:
        edges = ordered.gather(np.arange(COUNT) * len(ordered) // COUNT).unique().sort()
        place = pl.select(pl.when(values.is_not_null()).then(edges.search_sorted(values, "right")))
        above = edges.extend_constant(np.inf, 1).gather
        low, high = above(place.to_series() - 1), above(place.to_series())
    return pl.DataFrame({"low": low, "high": high}).to_struct()
