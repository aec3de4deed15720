"""A table with a row for each fold, whose figures are already those of all, as one row."""

import numpy as np
import polars as pl

from clframe._spec.schema import CELLS, ROW_COUNTS
from clframe._spec.types import Array
from clframe._stats.summary import Summary


def merge_folds(table: pl.DataFrame, summary: Summary, left_out: Array) -> pl.DataFrame:
    """`left_out` counts, for each row, the folds that are not in its mean."""
    if (folds := summary.keys.folds) is None:
        return table
    ours = set(table.columns) - {key.name for key in summary.keys.result_columns()}
    has_repeats = summary.plan.slicing.n_fold_keys > 1
    for name in ours & {*ROW_COUNTS, "n_unpaired", *CELLS}:
        summed = pl.Series(
            name, folds.sum_per_repeat(table[name].cast(pl.Float64).to_numpy()), nan_to_null=True
        )
        is_whole = table[name].dtype.is_integer() and not (has_repeats and name in CELLS)
        table = table.with_columns(summed.round().cast(table[name].dtype) if is_whole else summed)
    for name in ours & {"threshold", "challenger_threshold"}:
        least, most = (
            folds.reduce(how, table[name].to_numpy()) for how in (np.minimum, np.maximum)
        )
        table = table.with_columns(
            pl.Series(name, np.where(least == most, least, np.nan), nan_to_null=True)
        )
    count = pl.Series(left_out).cast(pl.Int64)
    remark = pl.when(count > 0).then(
        pl.format(f"{{}}_of_{folds.n_repeats * folds.folds_per_repeat}_folds_left_out", count)
    )
    table = table.with_columns(
        pl.concat_str(name, remark, separator=", ", ignore_nulls=True).replace("", None)
        for name in ours & {"notes"}
    )
    return table[np.unique(folds.result_positions(len(table)), return_index=True)[1]]
