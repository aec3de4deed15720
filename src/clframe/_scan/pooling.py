"""Sums that each count in a range of slices, added up without repeating each for every slice.

A range is cut into aligned blocks of 1, 2, 4... slices, as in a segment tree. Nothing is ever
subtracted, so no rounding dust stands where a window is empty.
"""

import numpy as np
import polars as pl

from clframe._spec.types import Array
from clframe._stats.records import SumColumns


def kinds(sums: pl.DataFrame, declared: SumColumns) -> int:
    """The most records that a slice can be left with."""
    return sums.drop("group", *declared).n_unique()


def pooled(sums: pl.DataFrame, declared: SumColumns, start: Array, stop: Array) -> pl.DataFrame:
    """Each record counts from the slice `start` up to `stop`. The result has `slice`."""
    blocks = []
    for _ in range(int((stop - start).max(initial=1)).bit_length()):
        first = np.flatnonzero((start < stop) & (start % 2 == 1))
        start = start + start % 2
        last = np.flatnonzero((start < stop) & (stop % 2 == 1))
        slices = np.r_[start[first] - 1, stop[last] - 1].astype(np.uint32)
        blocks.append(sums[np.r_[first, last]].with_columns(slice=slices))
        start, stop = start // 2, stop // 2
    found = sums.clear().with_columns(slice=pl.lit(0, pl.UInt32))
    for own in reversed(blocks):
        halves = (found.with_columns(pl.col("slice") * 2 + half) for half in (0, 1))
        found = (
            pl.concat([*halves, own], how="diagonal")
            .lazy()
            .group_by(pl.exclude(*declared))
            .agg(how.merge_expression(name) for name, how in declared.items())
            .collect()
        )
    return found
