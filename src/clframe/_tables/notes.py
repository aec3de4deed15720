"""The `notes` column: what a reader should know before believing a row."""

from functools import cache

import numpy as np
import polars as pl

from clframe._spec.plan import CELLS, Array

NOTES = (
    *("no_data", "no_positives", "no_negatives", "few_positives"),
    *("never_alerts", "always_alerts", "accuracy_trap"),
    *("unlabelled", "unscored", "partial_window"),
)


def notes(slices: pl.DataFrame, counts: pl.DataFrame) -> pl.Series:
    """For each row of `counts`, which names its `slice`. Null counts say nothing."""

    def of_slice(name: str) -> Array:
        return slices.get_column(name).to_numpy()

    n, positives, n_positive = of_slice("n"), of_slice("positives"), of_slice("n_positive")
    unlabelled, unscored, at = of_slice("n_unlabelled"), of_slice("n_unscored"), counts["slice"]
    per_slice = {
        "no_data": n == 0,
        "no_positives": (n > 0) & (positives == 0),
        "no_negatives": (n > 0) & (of_slice("negatives") == 0),
        "few_positives": (positives > 0) & (n_positive > 0) & (n_positive < 10),
        "unlabelled": 10 * unlabelled > n + unlabelled + unscored,
        "unscored": unscored > 0,
    }
    if "partial" in slices.columns:
        per_slice["partial_window"] = slices["partial"].fill_null(False).to_numpy()
    found = _as_bits(per_slice)[at.to_numpy()]
    if "tp" in counts.columns:
        tp, fp, fn, tn = (counts.get_column(cell).to_numpy() for cell in CELLS)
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
