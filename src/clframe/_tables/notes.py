"""The `notes` column: what a reader should know before believing a row."""

import numpy as np
import polars as pl

from clframe._spec.schema import CELLS
from clframe._spec.types import Array
from clframe._stats import missing_labels
from clframe._stats.confusion import CONFUSION
from clframe._stats.summary import Summary

NOTES = (
    *("no_data", "no_positives", "no_negatives", "few_positives", "few_negatives"),
    *("never_alerts", "always_alerts", "accuracy_trap", "worse_than_chance"),
    *("unlabelled", "unscored", "partial_window", "similar_key"),
)
_CLEARLY = 3
"""In standard errors. A model that knows nothing is this far under in 1 slice of 740."""


@np.errstate(all="ignore")
def notes(summary: Summary, at: pl.Series, roc_auc: Array | None = None) -> pl.Series:
    """For rows of these slices, from the counts as sampled. Null counts say nothing."""
    n, n_positive, _, unscored = (column.to_numpy() for column in summary.row_counts)
    (negatives, positives), n_negative = summary.class_totals, n - n_positive
    per_slice = {
        "no_data": n == 0,
        "no_positives": (n > 0) & (positives == 0),
        "no_negatives": (n > 0) & (negatives == 0),
        "few_positives": (positives > 0) & (n_positive > 0) & (n_positive < 10),
        "few_negatives": (negatives > 0) & (n_negative > 0) & (n_negative < 10),
        "unlabelled": missing_labels.of_rows(summary),
        "unscored": unscored > 0,
        "partial_window": summary.keys.is_partial,
        "similar_key": summary.keys.has_similar_key,
    }
    rows = at.to_numpy()
    found, sizes = _as_bits(per_slice)[rows], (1 / n_positive + 1 / n_negative)
    if summary.has_counts:
        tp, fp, fn, tn = (summary.of(CONFUSION)[cell] for cell in CELLS)
        per_row = {
            "never_alerts": (tp + fp == 0) & (fn + tn > 0),
            "always_alerts": (fn + tn == 0) & (tp + fp > 0),
            "accuracy_trap": (tp + tn >= 9 * (fp + fn)) & (tp < fn),
            "unlabelled": missing_labels.of_alerts(summary),
        }
        found |= _as_bits(per_row)
        # Recall against the false positive rate: on plain rows, the chi-squared test of the MCC.
        under = np.flatnonzero(tp / fn < fp / tn)
        recall, fpr = tp[under] / (tp + fn)[under], fp[under] / (fp + tn)[under]
        pooled = fpr + (recall - fpr) * (n_positive / n)[rows[under]]
        error = np.sqrt(pooled * (1 - pooled) * sizes[rows[under]])
        found[under] |= _as_bits({"worse_than_chance": fpr - recall > _CLEARLY * error})
    if roc_auc is not None:
        error = np.sqrt(sizes / 12)[rows]
        found |= _as_bits({"worse_than_chance": 0.5 - roc_auc > _CLEARLY * error})
    return _spelt(found)


def _as_bits(conditions: dict[str, Array]) -> Array:
    bits = [holds.astype(np.uint32) << NOTES.index(note) for note, holds in conditions.items()]
    return np.asarray(np.bitwise_or.reduce(bits))


def _spelt(found: Array) -> pl.Series:
    occurs = np.bincount(found) > 0
    combinations = [
        ", ".join(note for i, note in enumerate(NOTES) if bits >> i & 1) or None
        for bits in np.flatnonzero(occurs).tolist()
    ]
    places = (np.cumsum(occurs) - 1).astype(np.uint32)
    return pl.Series("notes", combinations, pl.String).gather(places[found])
