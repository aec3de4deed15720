"""Tests of whether a model is clearly worse than chance, as it is when its scores are reversed.

Each test measures the model's *gain* over a model that ignores its input, and divides it by the
standard error that it would have for such a model. The functions read a summary, which holds one
model's statistics for some slices (groups of rows). An *entry* is one slice at one threshold.
"""

import numpy as np

from clframe._metrics import values
from clframe._metrics.definitions.ranking import ROC_AUC
from clframe._spec.schema import CELLS
from clframe._spec.types import Array
from clframe._stats.classes import AveragedSummary
from clframe._stats.confusion import CONFUSION
from clframe._stats.ordering import sum_runs
from clframe._stats.summary import Summary

_CRITICAL_Z = 3
"""How many standard errors under zero the gain must be. By chance, that is 1 slice in 740."""


def is_worse_than_chance(summary: Summary) -> Array:
    """Return whether the model is significantly worse than chance, for each entry.

    The confusion counts are tested, and so is ROC AUC if the call has ranked the rows anyway. If
    the summary has no counts, the result has one value for each slice.
    """
    if isinstance(summary, AveragedSummary):
        return _is_average_worse_than_chance(summary)
    return _is_binary_worse_than_chance(summary)


@np.errstate(all="ignore")
def is_reversed_over_sweep(summary: Summary) -> Array:
    """Return whether the model ranks significantly worse than chance, for each slice.

    This needs only the counts at several thresholds. The area under the ROC curve through them is
    taken by the trapezoidal rule.
    """
    counts = summary.get(CONFUSION)
    slice_numbers = np.arange(len(summary), dtype=np.uint32)
    first_entries = np.searchsorted(counts.slice.to_numpy(), slice_numbers)
    negatives, positives = summary.class_totals
    tp = counts["tp"].astype(float)
    fp = counts["fp"].astype(float)

    # Thresholds rise within a slice, so each trapezoid lies between an entry and the one before it.
    doubled_areas = np.empty(len(tp))
    doubled_areas[1:] = (fp[:-1] - fp[1:]) * (tp[:-1] + tp[1:])
    # Before a slice's first entry comes the corner of the curve at which every row alerts.
    doubled_areas[first_entries] = (negatives - fp[first_entries]) * (positives + tp[first_entries])
    auc = sum_runs(doubled_areas, first_entries) / 2 / positives / negatives

    gain, variance = _gain_from_auc(summary, auc)
    return _is_significantly_negative(gain, variance)


@np.errstate(all="ignore")
def _is_binary_worse_than_chance(summary: Summary) -> Array:
    """Return the result of `is_worse_than_chance` for a summary of two classes."""
    if summary.has_threshold_statistic:
        counts = summary.get(CONFUSION)
        slice_of_entry = counts.slice.to_numpy()
        tp, fp, fn, tn = (counts[cell] for cell in CELLS)
        # Only an entry whose odds ratio is under 1 can fail the test, and there are usually few.
        is_worse = tp / fn < fp / tn
        suspects = np.flatnonzero(is_worse)
        gain, variance = _gain_from_counts(summary, suspects)
        is_worse[suspects] = _is_significantly_negative(gain, variance)
    else:
        slice_of_entry = np.arange(len(summary))
        is_worse = np.zeros(len(summary), bool)

    if ROC_AUC.statistic in summary.request.statistics:
        gain, variance = _gain_from_auc(summary, values.as_floats(summary, ROC_AUC))
        is_worse |= _is_significantly_negative(gain, variance)[slice_of_entry]
    return is_worse


def _is_average_worse_than_chance(summary: AveragedSummary) -> Array:
    """Return the result of `is_worse_than_chance` for all classes of each slice together."""
    per_class = summary.per_class
    is_entry_chosen = summary.is_chosen[per_class.get(CONFUSION).slice.to_numpy()]
    gain, variance = _gain_from_counts(per_class)
    is_worse = _is_pooled_gain_negative(gain, variance, summary.parent_entry, is_entry_chosen)

    if ROC_AUC.statistic in summary.request.statistics:
        gain, variance = _gain_from_auc(per_class, values.as_floats(per_class, ROC_AUC))
        ranks_worse = _is_pooled_gain_negative(
            gain, variance, summary.parent_slice, summary.is_chosen
        )
        is_worse |= ranks_worse[summary.get(CONFUSION).slice]
    return is_worse


@np.errstate(all="ignore")
def _gain_from_counts(
    summary: Summary, entries: Array | slice = slice(None)
) -> tuple[Array, Array]:
    """Return recall minus the false positive rate at these entries, and its variance by chance.

    This is the pooled z-test of two proportions. On unweighted rows it equals the chi-squared test
    of the MCC.
    """
    counts = summary.get(CONFUSION)
    tp, fp, fn, tn = (counts[cell][entries] for cell in CELLS)
    slice_of_entry = counts.slice.to_numpy()[entries]
    n_rows = summary.slices["n"].to_numpy()[slice_of_entry]
    n_positive = summary.slices["n_positive"].to_numpy()[slice_of_entry]

    recall = tp / (tp + fn)
    fpr = fp / (fp + tn)
    gain = recall - fpr
    alert_rate = fpr + gain * n_positive / n_rows
    variance = alert_rate * (1 - alert_rate) * (1 / n_positive + 1 / (n_rows - n_positive))
    return gain, variance


@np.errstate(all="ignore")
def _gain_from_auc(summary: Summary, auc: Array) -> tuple[Array, Array]:
    """Return each slice's ROC AUC minus a half, and its variance by chance (Mann-Whitney test)."""
    n_rows = summary.slices["n"].to_numpy()
    n_positive = summary.slices["n_positive"].to_numpy()
    variance = (1 / n_positive + 1 / (n_rows - n_positive)) / 12
    return auc - 0.5, variance


@np.errstate(all="ignore")
def _is_pooled_gain_negative(
    gain: Array, variance: Array, parent: Array, is_chosen: Array
) -> Array:
    """Return whether the inverse-variance weighted gain of the classes is significantly negative.

    All arguments have a value for each class of each slice (or entry). `parent` gives the position
    in the result that the class belongs to, and `is_chosen` whether it is in the average.
    """
    weighted_gain = gain / variance
    is_used = is_chosen & np.isfinite(weighted_gain)
    total_gain = np.bincount(parent, np.where(is_used, weighted_gain, 0))
    total_weight = np.bincount(parent, np.where(is_used, 1 / variance, 0))
    n_classes = np.bincount(parent, is_used)
    # An error in one class is also an error in another, which raises the variance of the total.
    total_variance = total_weight * n_classes / np.maximum(n_classes - 1, 1)
    return _is_significantly_negative(total_gain, total_variance)


def _is_significantly_negative(gain: Array, variance: Array) -> Array:
    return np.asarray(gain < -_CRITICAL_Z * np.sqrt(variance))
