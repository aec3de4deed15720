"""Whether a model does clearly worse than one that ignores its input, as when it is reversed."""

import numpy as np

from clframe._metrics import values
from clframe._metrics.definitions.ranking import ROC_AUC
from clframe._spec.schema import CELLS
from clframe._spec.types import Array
from clframe._stats.classes import AveragedSummary
from clframe._stats.confusion import CONFUSION
from clframe._stats.ordering import sum_runs
from clframe._stats.summary import Summary

_CLEARLY = 3
"""In standard errors. A model that knows nothing is this far under in 1 slice of 740."""


def is_worse_than_chance(summary: Summary) -> Array:
    """For each slice and threshold: by the counts, or by ROC AUC if the rows were ranked."""
    if not isinstance(summary, AveragedSummary):
        return _is_worse(summary)
    per_class, is_chosen = summary.per_class, summary.is_chosen
    at = per_class.get(CONFUSION).slice.to_numpy()
    found = _of_classes(*_of_counts(per_class), summary.parent_entry, is_chosen[at])
    if ROC_AUC.statistic in summary.request.statistics:
        ranks = _of_ranks(per_class, values.as_floats(per_class, ROC_AUC))
        found |= _of_classes(*ranks, summary.parent_slice, is_chosen)[summary.get(CONFUSION).slice]
    return found


@np.errstate(all="ignore")
def is_reversed_over_sweep(summary: Summary) -> Array:
    """For each slice, by the area under the ROC curve through its thresholds."""
    counts = summary.get(CONFUSION)
    starts = np.searchsorted(counts.slice.to_numpy(), np.arange(len(summary), dtype=np.uint32))
    (negatives, positives), tp, fp = summary.class_totals, counts["tp"] * 1.0, counts["fp"] * 1.0
    strips = np.empty(len(tp))
    strips[1:] = (fp[:-1] - fp[1:]) * (tp[:-1] + tp[1:])
    strips[starts] = (negatives - fp[starts]) * (positives + tp[starts])
    gain, variance = _of_ranks(summary, sum_runs(strips, starts) / 2 / positives / negatives)
    return np.asarray(gain < -_CLEARLY * np.sqrt(variance))


@np.errstate(all="ignore")
def _is_worse(summary: Summary) -> Array:
    found, at = np.zeros(len(summary), bool), np.arange(len(summary))
    if summary.has_counts:
        counts = summary.get(CONFUSION)
        tp, fp, fn, tn = (counts[cell] for cell in CELLS)
        found, at = tp / fn < fp / tn, counts.slice.to_numpy()
        gain, variance = _of_counts(summary, under := np.flatnonzero(found))
        found[under] = gain < -_CLEARLY * np.sqrt(variance)
    if ROC_AUC.statistic in summary.request.statistics:
        gain, variance = _of_ranks(summary, values.as_floats(summary, ROC_AUC))
        found |= (gain < -_CLEARLY * np.sqrt(variance))[at]
    return found


@np.errstate(all="ignore")
def _of_counts(summary: Summary, among: Array | slice = slice(None)) -> tuple[Array, Array]:
    """Recall less the false positive rate: on plain rows, the chi-squared test of the MCC."""
    counts = summary.get(CONFUSION)
    tp, fp, fn, tn = (counts[cell][among] for cell in CELLS)
    n, positives = (
        summary.slices[n].to_numpy()[counts.slice.to_numpy()[among]] for n in ("n", "n_positive")
    )
    recall, fpr = tp / (tp + fn), fp / (fp + tn)
    pooled = fpr + (recall - fpr) * positives / n
    return recall - fpr, pooled * (1 - pooled) * (1 / positives + 1 / (n - positives))


@np.errstate(all="ignore")
def _of_ranks(summary: Summary, auc: Array) -> tuple[Array, Array]:
    n, positives = (summary.slices[name].to_numpy() for name in ("n", "n_positive"))
    return auc - 0.5, (1 / positives + 1 / (n - positives)) / 12


@np.errstate(all="ignore")
def _of_classes(gain: Array, variance: Array, owner: Array, is_chosen: Array) -> Array:
    """The classes' gains together. One's errors are another's, which raises the variance."""
    counts = is_chosen & np.isfinite(gain / variance)
    total, precision, classes = (
        np.bincount(owner, np.where(counts, each, 0)) for each in (gain / variance, 1 / variance, 1)
    )
    return np.asarray(total < -_CLEARLY * np.sqrt(precision * classes / np.maximum(classes - 1, 1)))
