"""Numbering the groups that some code columns make, so that numpy can add them up.

A search of 30 columns adds up the same rows in 465 ways. Each column is numbered once, and the
groups of any pair then follow by arithmetic, which is several times faster than hashing each pair.
"""

import numpy as np
import polars as pl

from clframe._spec.types import Array


class GroupNumbers:
    """The groups of a frame of code columns, in which null counts as one more code."""

    def __init__(self, codes: pl.DataFrame) -> None:
        self._numbers_by_column = {
            column.name: _without_gaps((column + 1).fill_null(0).to_numpy()) for column in codes
        }

    def of_each_row(self, grouping: list[str]) -> Array:
        """Return each row's group under these columns. Groups count from 0, and none is empty."""
        numbers = self._numbers_by_column[grouping[0]]
        for name in grouping[1:]:
            within = self._numbers_by_column[name]
            n_within = int(within.max(initial=0)) + 1
            numbers = _without_gaps(numbers.astype(np.int64) * n_within + within)
        return numbers


def _without_gaps(numbers: Array) -> Array:
    """Return the numbers, in the same order, with the unused ones left out of the count."""
    if numbers.max(initial=0) > len(numbers):
        # A table of all possible numbers could be huge, as for two columns of many values.
        return np.unique(numbers, return_inverse=True)[1].astype(np.uint32)
    is_used = np.bincount(numbers) > 0
    return np.asarray((np.cumsum(is_used, dtype=np.uint32) - 1)[numbers])
