"""Merge the rows of a result's cross-validation folds into one row.

Until this last step, each fold of a slice (a group of rows that is evaluated by itself) has its own
row. Its metrics and verdicts are by then those of all folds together, but its counts and its
threshold are still the fold's own.
"""

import numpy as np
import polars as pl

from clframe._spec.schema import CELLS, ROW_COUNTS
from clframe._spec.types import Array
from clframe._stats.folds import Folds
from clframe._stats.summary import Summary

_COUNT_COLUMNS = {*ROW_COUNTS, "n_unpaired", "n_fixed", "n_broken", *CELLS}
_THRESHOLD_COLUMNS = {"threshold", "challenger_threshold"}


def merge_folds(table: pl.DataFrame, summary: Summary, left_out: Array) -> pl.DataFrame:
    """Return the table with one row in place of each set of folds, or as it is without folds.

    Counts are added up, and a threshold is kept only if all folds share it. `left_out` says, for
    each row, how many folds are not in its mean, which is added to the row's notes.
    """
    folds = summary.keys.folds
    if folds is None:
        return table
    # A key of the user's may have the name of one of these columns, and must be left alone.
    key_names = {key.name for key in summary.keys.result_columns()}
    value_names = set(table.columns) - key_names
    has_repeats = summary.plan.slicing.n_fold_keys > 1

    for name in value_names & _COUNT_COLUMNS:
        table = table.with_columns(_summed_count(table[name], folds, has_repeats))
    for name in value_names & _THRESHOLD_COLUMNS:
        table = table.with_columns(_common_value(table[name], folds))
    if "notes" in value_names:
        table = table.with_columns(_notes_with_left_out(folds, left_out))

    # All folds of a slice now have the same values, so the first one stands for them.
    _, first_rows = np.unique(folds.result_positions(len(table)), return_index=True)
    return table[first_rows]


def _summed_count(counts: pl.Series, folds: Folds, has_repeats: bool) -> pl.Series:
    """Return each row's count summed over the folds, and averaged over any repeats."""
    sums = folds.sum_per_repeat(counts.cast(pl.Float64).to_numpy())
    summed = pl.Series(counts.name, sums, nan_to_null=True)
    # Every repeat has the same rows but other predictions, so a mean of tp can be a fraction.
    may_be_fraction = has_repeats and counts.name in CELLS
    if counts.dtype.is_integer() and not may_be_fraction:
        return summed.round().cast(counts.dtype)
    return summed


def _common_value(column: pl.Series, folds: Folds) -> pl.Series:
    """Return each row's value if all its folds have the same one, and else null."""
    lowest = folds.reduce(np.minimum, column.to_numpy())
    highest = folds.reduce(np.maximum, column.to_numpy())
    return pl.Series(column.name, np.where(lowest == highest, lowest, np.nan), nan_to_null=True)


def _notes_with_left_out(folds: Folds, left_out: Array) -> pl.Expr:
    """Return the column `notes`, with one such as "2_of_5_folds_left_out" added where it holds."""
    n_folds = folds.n_repeats * folds.folds_per_repeat
    n_left_out = pl.Series(left_out).cast(pl.Int64)
    note = pl.when(n_left_out > 0).then(pl.format(f"{{}}_of_{n_folds}_folds_left_out", n_left_out))
    return pl.concat_str("notes", note, separator=", ", ignore_nulls=True).replace("", None)
