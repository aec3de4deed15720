"""The `notes` column: what a reader should know before believing a row."""

from functools import cache

import numpy as np
import polars as pl

from clframe._spec.schema import CELLS
from clframe._spec.types import Array
from clframe._stats.confusion import CONFUSION
from clframe._stats.summary import Summary

NOTES = (
    *("no_data", "no_positives", "no_negatives", "few_positives"),
    *("never_alerts", "always_alerts", "accuracy_trap"),
    *("unlabelled", "unscored", "partial_window"),
)


def notes(summary: Summary, at: pl.Series) -> pl.Series:
    """For rows of these slices, from the counts as sampled. Null counts say nothing."""
    n, n_positive, unlabelled, unscored = (column.to_numpy() for column in summary.row_counts)
    negatives, positives = summary.class_totals
    per_slice = {
        "no_data": n == 0,
        "no_positives": (n > 0) & (positives == 0),
        "no_negatives": (n > 0) & (negatives == 0),
        "few_positives": (positives > 0) & (n_positive > 0) & (n_positive < 10),
        "unlabelled": 10 * unlabelled > n + unlabelled + unscored,
        "unscored": unscored > 0,
        "partial_window": summary.is_partial,
    }
    found = _as_bits(per_slice)[at.to_numpy()]
    if summary.has_counts:
        tp, fp, fn, tn = (summary.of(CONFUSION)[cell] for cell in CELLS)
        per_row = {
            "never_alerts": (tp + fp == 0) & (fn + tn > 0),
            "always_alerts": (fn + tn == 0) & (tp + fp > 0),
            "accuracy_trap": (tp + tn >= 9 * (fp + fn)) & (tp < fn),
        }
        found |= _as_bits(per_row)
    return _every_combination().gather(found)


def _as_bits(conditions: dict[str, Array]) -> Array:
    bits = [holds.astype(np.uint32) << NOTES.index(note) for note, holds in conditions.items()]
    return np.asarray(np.bitwise_or.reduce(bits))


@cache
def _every_combination() -> pl.Series:
    return pl.Series(
        "notes",
        [
            ", ".join(note for i, note in enumerate(NOTES) if bits >> i & 1) or None
            for bits in range(2 ** len(NOTES))
        ],
    )
