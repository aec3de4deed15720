"""The `notes` column, which says what a reader should know before believing a row of a result.

While a result is being built, the notes of a row are one unsigned integer with a bit for each name
in `NOTES`. They are combined with `|`, and `bits_to_text` turns them into words at the end.

The functions read a summary, which holds one model's statistics for some slices (groups of rows).
An *entry* is one slice at one threshold.
"""

import numpy as np
import polars as pl

from clframe._inference import chance, rare_classes
from clframe._spec.schema import CELLS
from clframe._spec.types import Array
from clframe._stats.classes import AveragedSummary
from clframe._stats.confusion import CONFUSION
from clframe._stats.folds import Folds
from clframe._stats.operating_points import is_cut_short_by_ties
from clframe._stats.populations import SCORED_ROWS
from clframe._stats.summary import Summary

NOTES = (
    # With cross-validation, a slice has one of these only if every fold has it.
    "no_data",
    "no_positives",
    "no_negatives",
    "few_positives",
    "few_negatives",
    "never_alerts",
    "always_alerts",
    "accuracy_trap",
    # It has one of these if any fold has it.
    "worse_than_chance",
    "one_class",
    "unlabelled",
    "unscored",
    "tied_scores",
    "partial_window",
    "similar_key",
    "few_reference_windows",
    "outlier",
    "rare_classes",
    "unlabelled_reference",
    "refuted_calibration",
    "refuted_error_rates",
    "refuted_random_labels",
    "surprising_labels",
    "coarse_grid",
    "pooled",
    "few_large_amounts",
    "few_alerts",
    "within_chance",
    "could_be_worse",
    "lasting",
    "noisy_reference",
    "no_reference",
)
"""Every note, in the order in which they are shown. A note's position is the number of its bit."""

MAX_MISSING_SHARE = 0.1
"""If a greater share of the rows has no label, or no answer, a metric has too few of them."""

SIGNIFICANT_Z = 3
"""By how many standard errors a share of missing rows must exceed a level to be significant."""

_FEW_ROWS = 10
"""A class with fewer rows than this gets the note `few_positives` or `few_negatives`."""

_BITS_THAT_NEED_EVERY_FOLD = np.uint32((1 << NOTES.index("worse_than_chance")) - 1)


def bits_where(**conditions: Array) -> Array:
    """Return note bits from Boolean arrays of one length, each passed under the name of a note."""
    bits = [holds.astype(np.uint32) << NOTES.index(note) for note, holds in conditions.items()]
    return np.asarray(np.bitwise_or.reduce(bits))


def bits_to_text(bits: Array | pl.Series) -> pl.Series:
    """Return the `notes` column: each row's notes joined by commas, or null if it has none."""
    row_bits = np.asarray(bits, np.uint32)
    # Few combinations occur, so each is written out only once.
    combinations = _distinct_in_order(row_bits)
    texts = pl.Series("notes", [_join_notes(bits) for bits in combinations.tolist()], pl.String)
    # Indexing, unlike `gather`, runs no query.
    return texts[np.searchsorted(combinations, row_bits).astype(np.uint32)]


def _distinct_in_order(bits: Array) -> Array:
    """Return what `np.unique` does. Where few values repeat often, a sort is faster than it."""
    in_order = np.sort(bits)
    is_new = np.ones(len(in_order), bool)
    is_new[1:] = in_order[1:] != in_order[:-1]
    return np.asarray(in_order[is_new])


def _join_notes(bits: int) -> str | None:
    names = [note for position, note in enumerate(NOTES) if bits & (1 << position)]
    return ", ".join(names) or None


def bits_per_slice(summary: Summary) -> Array:
    """Return each slice's bits for the notes that do not depend on the model's decisions."""
    n_rows, n_positive, _, n_unscored = (column.to_numpy() for column in summary.row_counts)
    n_negative = n_rows - n_positive
    negative_weight, positive_weight = summary.class_totals
    return bits_where(
        no_data=n_rows == 0,
        no_positives=(n_rows > 0) & (positive_weight == 0),
        no_negatives=(n_rows > 0) & (negative_weight == 0),
        few_positives=(positive_weight > 0) & (n_positive > 0) & (n_positive < _FEW_ROWS),
        few_negatives=(negative_weight > 0) & (n_negative > 0) & (n_negative < _FEW_ROWS),
        unlabelled=slices_with_too_few_labels(summary),
        unscored=n_unscored > 0,
        partial_window=summary.keys.is_partial,
        similar_key=summary.keys.has_similar_key,
        coarse_grid=summary.keys.is_coarse,
    )


def bits_per_slice_and_threshold(summary: Summary) -> Array:
    """Return the note bits of each entry, or of each slice if the summary has no confusion counts.

    They include the notes of `bits_per_slice`, and add those on the model's decisions.
    """
    bits = bits_per_slice(summary)
    if summary.has_threshold_statistic:
        slice_of_entry = summary.get(CONFUSION).slice.to_numpy()
        bits = bits[slice_of_entry] | _bits_from_counts(summary)
        if isinstance(summary, AveragedSummary):
            has_rare_classes = rare_classes.has_many_rare_classes(summary)
            bits |= bits_where(rare_classes=has_rare_classes[slice_of_entry])
    if summary.plan.model.operating_point:
        bits |= bits_where(tied_scores=_do_ties_miss_target(summary))
    bits = bits | bits_where(worse_than_chance=chance.is_worse_than_chance(summary))

    folds = summary.keys.folds
    if folds is None:
        return np.asarray(bits)
    return _combine_over_folds(bits, folds)


def _bits_from_counts(summary: Summary) -> Array:
    """Return each entry's bits for the notes that follow from its confusion counts.

    The counts are taken as sampled, before any reweighting. Null counts give no note.
    """
    counts = summary.get(CONFUSION)
    tp, fp, fn, tn = (counts[cell] for cell in CELLS)
    return bits_where(
        never_alerts=(tp + fp == 0) & (fn + tn > 0),
        always_alerts=(fn + tn == 0) & (tp + fp > 0),
        # Accuracy is at least 0.9 while recall is under 0.5.
        accuracy_trap=(tp + tn >= 9 * (fp + fn)) & (tp < fn),
        unlabelled=_alerts_have_too_few_labels(summary),
    )


def _do_ties_miss_target(summary: Summary) -> Array:
    """Return whether tied scores keep each entry far short of the alerts that `at` allows.

    For an average over classes, one class is enough.
    """
    if not isinstance(summary, AveragedSummary):
        return is_cut_short_by_ties(summary)
    return np.bincount(summary.parent_entry, is_cut_short_by_ties(summary.per_class)) > 0


def _combine_over_folds(bits: Array, folds: Folds) -> Array:
    """Return the notes of each whole slice, repeated for each of its cross-validation folds."""
    # One fold with few rows, or without alerts, says little about the whole slice.
    in_every_fold = folds.reduce(np.bitwise_and, bits)
    in_any_fold = folds.reduce(np.bitwise_or, bits & ~_BITS_THAT_NEED_EVERY_FOLD)
    return np.asarray(in_every_fold | in_any_fold)


def slices_with_too_few_labels(summary: Summary) -> Array:
    """Return whether over a tenth of each slice's rows, by weight, have no label."""
    labelled = summary.slices["labelled_weight"].to_numpy()
    unlabelled = summary.slices["unlabelled_weight"].to_numpy()
    return are_labels_scarce(unlabelled, labelled)


def _alerts_have_too_few_labels(summary: Summary) -> Array:
    """Return whether over a tenth of each entry's alerts are known to have no label."""
    labelled_counts = summary.get(CONFUSION)
    if not len(summary.unlabelled_sums):
        return np.zeros(len(labelled_counts), bool)
    scored_counts = summary.get(SCORED_ROWS).get(CONFUSION)
    labelled_alerts = labelled_counts["tp"] + labelled_counts["fp"]
    all_alerts = scored_counts["tp"] + scored_counts["fp"]
    return are_labels_scarce(all_alerts - labelled_alerts, labelled_alerts)


def are_labels_scarce(unlabelled: Array, labelled: Array) -> Array:
    """Return whether the unlabelled weight is over `MAX_MISSING_SHARE` of the two together."""
    # The last factor keeps rounding error from pushing a share of exactly a tenth over the line.
    return np.asarray(unlabelled > MAX_MISSING_SHARE * (unlabelled + labelled) * (1 + 1e-12))
