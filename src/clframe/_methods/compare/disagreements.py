"""The rows that only one of two models decides correctly."""

import numpy as np
import polars as pl

from clframe._spec.types import Array
from clframe._stats.classes import AveragedSummary
from clframe._stats.records import Records
from clframe._stats.summary import Summary


def count_fixed_and_broken(champion: Summary, challenger: Summary) -> tuple[pl.Series, pl.Series]:
    """Return for each slice how many rows only the challenger gets right, and only the champion.

    They are plain counts, whatever the weights. An average over classes has them only if each row
    has one predicted class, since otherwise a row can be right and wrong at once.
    """
    if isinstance(champion, AveragedSummary) and isinstance(challenger, AveragedSummary):
        if not challenger.plan.predicts_one_class:
            unknown = pl.Series(dtype=pl.Int64).clear(len(champion))
            return unknown, unknown
        champion, challenger = champion.right_or_wrong, challenger.right_or_wrong

    # Both summaries hold the same records in the same order. If a threshold was found from the
    # rows, only those have decisions.
    needs_rows = champion.thresholds is not None or challenger.thresholds is not None
    before = champion.rows if needs_rows else champion.sums
    after = challenger.rows if needs_rows else challenger.sums
    n_rows = 1 if needs_rows else after["n"]

    def count(is_counted: Array) -> pl.Series:
        counts = np.bincount(after.slice, is_counted * n_rows, len(challenger))
        return pl.Series(counts.round().astype(np.int64))

    was_right = _is_right(before)
    is_right = _is_right(after)
    return count(is_right & ~was_right), count(was_right & ~is_right)


def _is_right(records: Records) -> Array:
    return np.asarray(records.positive == (records["decision"] > 0))
