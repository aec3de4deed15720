"""Give a slice with few rows of a class the threshold that all slices pick together.

A threshold that is fitted to two or three positives is mostly chance, and a slice without any would
never alert. So a *small* slice takes the threshold of its *pool*, which is all rows of the frame
for the same model and class. A pool that is small itself has no better threshold to offer.

A sweep's summary has an *entry* for each slice and candidate threshold.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from clframe._spec.plan import EveryScore
from clframe._spec.schema import GROUPED_BY, ROW_COUNTS
from clframe._spec.types import Array
from clframe._stats.cumulative import DistinctScores
from clframe._stats.summary import Summary

MIN_ROWS = 10
"""A slice needs this many rows of each class for a threshold of its own."""


class Pools(NamedTuple):
    """The pools of a sweep, and the slices that take their thresholds."""

    sweep: Summary
    """A slice for each class, with all rows of the frame."""
    pool_of_slice: Array
    """For each slice of the original sweep, the position of its pool, or -1 if it needs none."""


def is_small(summary: Summary) -> Array:
    """Return whether each slice has labelled rows, but a class with too few rows or no weight."""
    n_rows = summary.slices["n"].to_numpy()
    n_positive = summary.slices["n_positive"].to_numpy()
    n_in_rarer_class = np.minimum(n_positive, n_rows - n_positive)
    has_weightless_class = (summary.class_totals == 0).any(axis=0)
    return np.asarray(summary.has_rows & ((n_in_rarer_class < MIN_ROWS) | has_weightless_class))


def find_pools(sweep: Summary) -> Pools | None:
    """Return the pools of a sweep without folds, or None if no slice takes a pool's threshold."""
    needs_pool = is_small(sweep)
    if not needs_pool.any() or _was_saved_at_unlike_thresholds(sweep):
        return None

    class_of_slice, first_slices = sweep.keys.class_of_each_slice()
    # Weights are NaN in a slice that could not be reweighted to the assumed rates of the classes.
    is_member = covers_each_row_once(sweep) & np.isfinite(sweep.class_totals).all(axis=0)
    totals = {}
    for name in (*ROW_COUNTS, "positives", "negatives", "labelled_weight", "unlabelled_weight"):
        column = sweep.slices[name]
        member_values = np.where(is_member, column.to_numpy(), 0)
        totals[name] = pl.Series(np.bincount(class_of_slice, member_values)).cast(column.dtype)
    pool_slices = sweep.slices[first_slices].with_columns(**totals)
    pooled = sweep.regroup(np.where(is_member, class_of_slice, -1), pool_slices)

    has_enough_rows = pooled.has_rows & ~is_small(pooled)
    takes_pool = needs_pool & has_enough_rows[class_of_slice]
    if not takes_pool.any():
        return None
    return Pools(pooled, np.where(takes_pool, class_of_slice, -1))


def covers_each_row_once(summary: Summary) -> Array:
    """Return a flag for each slice, such that each row is in one flagged slice for each class.

    All slices are flagged, unless totals or trailing windows repeat the rows.
    """
    slicing = summary.plan.slicing
    is_flagged = np.ones(len(summary), bool)
    if slicing.totals:
        *_, grand_total = slicing.groupings
        is_flagged &= (summary.slices[GROUPED_BY] == grand_total).to_numpy()
    if slicing.windows and slicing.windows.n_steps > 1:
        # Counting back from the last window, those that are a whole period apart do not overlap.
        steps_from_last = summary.slices["window_end"].rank("dense", descending=True) - 1
        is_flagged &= (steps_from_last % slicing.windows.n_steps == 0).fill_null(True).to_numpy()
    return is_flagged


def _was_saved_at_unlike_thresholds(sweep: Summary) -> bool:
    """Return whether the sweep is from a saved table whose slices cannot be pooled.

    That is so if the slices were saved at different thresholds, and some rows lie below all the
    thresholds of their slice. The table cannot say whether those rows would alert at the threshold
    of another slice. A report under a policy is such a table. A sweep over every score is not,
    because it has no such rows. `is_offered` marks the rows whose score is a saved threshold.
    """
    if sweep.kept_rows is None or "is_offered" not in sweep.rows.frame:
        return False
    rows = sweep.rows.frame
    if rows.filter(~pl.col("is_offered"), pl.col("weight") > 0).is_empty():
        return False
    offered = rows.filter("is_offered").select("slice", "score").unique()
    return len(offered) < offered["slice"].n_unique() * offered["score"].n_unique()


def with_every_score_as_candidate(sweep: Summary, is_pooled: Array) -> Summary:
    """Return the sweep with an entry at every score of the slices that are flagged.

    A search may try only the scores of a slice's positives. The pool's threshold can fall anywhere
    between those, so the counts there need the scores of the negatives too.
    """
    rule = sweep.plan.model.rule
    if not (isinstance(rule, EveryScore) and rule.only_positive_class_scores):
        return sweep
    # `DistinctScores` reads the labels only to find its candidates. So it is built on a copy in
    # which every row of a flagged slice is positive, and then cached beside the true labels.
    rows = sweep.rows
    is_candidate = pl.Series(rows.positive | is_pooled[rows["slice"]])
    relabelled = replace(sweep, kept_rows=rows.with_columns(actual=is_candidate))
    return replace(sweep).set_cached(DistinctScores(), relabelled.get(DistinctScores()))
