"""Add up sums that each count in a range of slices, without repeating each one for every slice.

With trailing windows, one row of sums belongs to many consecutive slices. Its range is cut into
aligned blocks of 1, 2, 4... slices, as in a segment tree, so the work grows with the logarithm of
the range's length. Differences of running totals would be simpler, but would leave rounding error
where a window is empty. Here nothing is ever subtracted.

Throughout, `sum_columns` names the columns that hold sums or extremes, and says how each merges.
The other columns, such as the label and the decision, say which rows were summed.
"""

import numpy as np
import polars as pl

from clframe._spec.types import Array
from clframe._stats.records import SumColumns


def max_records_per_slice(sums: pl.DataFrame, sum_columns: SumColumns) -> int:
    """Return the most rows of sums that one slice can have once like rows are merged."""
    return sums.drop("group", *sum_columns).n_unique()


def pool_over_ranges(
    sums: pl.DataFrame, sum_columns: SumColumns, start: Array, stop: Array
) -> pl.DataFrame:
    """Return the merged sums of every slice, with the slice's number in the column `slice`.

    Row i of `sums` counts in the slices from `start[i]` up to, but not including, `stop[i]`.
    """
    pooled = sums.clear().with_columns(slice=pl.lit(0, pl.UInt32))
    # From the longest blocks down, each block hands its sums to both of its halves, where they are
    # merged with the blocks of that length. In the end the blocks are single slices.
    for blocks in reversed(_split_into_blocks(sums, start, stop)):
        halves = (pooled.with_columns(pl.col("slice") * 2 + half) for half in (0, 1))
        pooled = (
            pl.concat([*halves, blocks], how="diagonal")
            .lazy()
            .group_by(pl.exclude(*sum_columns))
            .agg(column.merge_expression(name) for name, column in sum_columns.items())
            .collect()
        )
    return pooled


def _split_into_blocks(sums: pl.DataFrame, start: Array, stop: Array) -> list[pl.DataFrame]:
    """Return, for each level k, the rows of `sums` whose range includes a block of 2**k slices.

    The column `slice` has the number of that block among those of its level. A range takes at most
    two blocks from each level, one at each end.
    """
    n_levels = int((stop - start).max(initial=1)).bit_length()
    levels = []
    for _ in range(n_levels):
        # An odd end leaves a block whose sibling is outside the range. It is split off here, and
        # the rest of the range is made of whole blocks of the next level.
        has_odd_start = np.flatnonzero((start < stop) & (start % 2 == 1))
        start = start + start % 2
        has_odd_stop = np.flatnonzero((start < stop) & (stop % 2 == 1))
        block_numbers = np.r_[start[has_odd_start] - 1, stop[has_odd_stop] - 1].astype(np.uint32)
        levels.append(sums[np.r_[has_odd_start, has_odd_stop]].with_columns(slice=block_numbers))
        start = start // 2
        stop = stop // 2
    return levels
