"""The `notes` column: what a reader should know before believing a row."""

import numpy as np
import polars as pl

from clframe._inference import chance, rare_classes
from clframe._spec.schema import CELLS
from clframe._spec.types import Array
from clframe._stats.classes import AveragedSummary
from clframe._stats.confusion import CONFUSION
from clframe._stats.operating_points import is_cut_short_by_ties
from clframe._stats.populations import SCORED_ROWS
from clframe._stats.summary import Summary

NOTES = (
    *("no_data", "no_positives", "no_negatives", "few_positives", "few_negatives"),
    *("never_alerts", "always_alerts", "accuracy_trap", "worse_than_chance", "one_class"),
    *("unlabelled", "unscored", "tied_scores", "partial_window", "similar_key"),
    *("few_reference_windows", "outlier", "rare_classes", "unlabelled_reference"),
    *("refuted_calibration", "refuted_error_rates", "refuted_random_labels", "surprising_labels"),
    "coarse_grid",
)


def bits_per_slice(summary: Summary) -> Array:
    """A bit for each note that no decision bears on."""
    n, n_positive, _, unscored = (column.to_numpy() for column in summary.row_counts)
    (negatives, positives), n_negative = summary.class_totals, n - n_positive
    return bits_where(
        no_data=n == 0,
        no_positives=(n > 0) & (positives == 0),
        no_negatives=(n > 0) & (negatives == 0),
        few_positives=(positives > 0) & (n_positive > 0) & (n_positive < 10),
        few_negatives=(negatives > 0) & (n_negative > 0) & (n_negative < 10),
        unlabelled=slices_with_too_few_labels(summary),
        unscored=unscored > 0,
        partial_window=summary.keys.is_partial,
        similar_key=summary.keys.has_similar_key,
        coarse_grid=summary.keys.is_coarse,
    )


def bits_per_slice_and_threshold(summary: Summary) -> Array:
    """Those of each slice and threshold, from the counts as sampled. Null counts say nothing."""
    found = bits_per_slice(summary)
    if summary.has_counts:
        counts = summary.get(CONFUSION)
        tp, fp, fn, tn = (counts[cell] for cell in CELLS)
        found = found[counts.slice.to_numpy()] | bits_where(
            never_alerts=(tp + fp == 0) & (fn + tn > 0),
            always_alerts=(fn + tn == 0) & (tp + fp > 0),
            accuracy_trap=(tp + tn >= 9 * (fp + fn)) & (tp < fn),
            unlabelled=of_alerts(summary),
        )
    if isinstance(summary, AveragedSummary) and summary.has_counts:
        found |= bits_where(
            rare_classes=rare_classes.are_many(summary)[summary.get(CONFUSION).slice]
        )
    if summary.plan.model.operating_point:
        found |= bits_where(tied_scores=_has_ties(summary))
    found = found | bits_where(worse_than_chance=chance.is_worse_than_chance(summary))
    if (folds := summary.keys.folds) is None:
        return np.asarray(found)
    # Those on the rows' number or the decisions are of the whole slice only if of every fold.
    of_all = (1 << NOTES.index("worse_than_chance")) - 1
    every = folds.reduce(np.bitwise_and, found)
    return np.asarray(every | folds.reduce(np.bitwise_or, found & ~np.uint32(of_all)))


def _has_ties(summary: Summary) -> Array:
    if not isinstance(summary, AveragedSummary):
        return is_cut_short_by_ties(summary)
    return np.bincount(summary.parent_entry, is_cut_short_by_ties(summary.per_class)) > 0


def bits_where(**conditions: Array) -> Array:
    bits = [holds.astype(np.uint32) << NOTES.index(note) for note, holds in conditions.items()]
    return np.asarray(np.bitwise_or.reduce(bits))


def bits_to_text(bits: Array | pl.Series) -> pl.Series:
    found = pl.Series(bits, dtype=pl.UInt32)
    occurring = found.unique().sort()
    combinations = [
        ", ".join(note for i, note in enumerate(NOTES) if each >> i & 1) or None
        for each in occurring
    ]
    return pl.Series("notes", combinations, pl.String).gather(occurring.search_sorted(found))


MAX_MISSING_SHARE = 0.1
"""With a greater share of its labels missing, a metric is short of labels."""
SIGNIFICANT_Z = 3
"""In standard errors: how far over a bound a share of missing rows must be, to count."""


def slices_with_too_few_labels(summary: Summary) -> Array:
    """For each slice, whether over a tenth of its rows lack a label."""
    labelled, unlabelled = (
        summary.slices[f"{which}_weight"].to_numpy() for which in ("labelled", "unlabelled")
    )
    return are_labels_scarce(unlabelled, labelled)


def of_alerts(summary: Summary) -> Array:
    """The same, of the alerts at each slice and threshold, where those are known."""
    counts = summary.get(CONFUSION)
    if not len(summary.unlabelled_sums):
        return np.zeros(len(counts), bool)
    labelled, whole = (c["tp"] + c["fp"] for c in (counts, summary.get(SCORED_ROWS).get(CONFUSION)))
    return are_labels_scarce(whole - labelled, labelled)


def are_labels_scarce(lacking: Array, labelled: Array) -> Array:
    return np.asarray(lacking > MAX_MISSING_SHARE * (lacking + labelled) * (1 + 1e-12))
