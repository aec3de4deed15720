"""The bias that rare classes cause in an average over classes, and the wider interval it needs.

There are three sources. A class whose value is undefined is averaged as the worst value. A ratio
of a few rows is biased. A class that is absent from the sample is not averaged at all. These errors
do not cancel across classes as sampling errors do, so each is added to the interval in full.

The functions read an `AveragedSummary`, which has one value for each slice (group of rows). Its
`per_class` summary has one for each class of each slice.
"""

import numpy as np

from clframe._metrics import values
from clframe._metrics.metric import Interval, Metric
from clframe._metrics.uncertainty.counts import CountSample
from clframe._spec.schema import CELLS
from clframe._spec.types import Array
from clframe._stats.classes import AveragedSummary
from clframe._stats.confusion import CONFUSION

_MACRO_SMALL_CLASS_ROWS = 30
_MACRO_BIAS = 0.25
"""In a macro average, a ratio that rests on under `_MACRO_SMALL_CLASS_ROWS` rows is taken to be
biased by at most this share of the metric's range, divided by its rows. Set by simulation."""

_WEIGHTED_SMALL_CLASS_ROWS = 50
_WEIGHTED_BIAS = 0.25
"""In a weighted average, each class of under `_WEIGHTED_SMALL_CLASS_ROWS` rows is taken to add a
bias of at most this share of the range, divided by the rows of all classes. Set by simulation."""


def has_many_rare_classes(summary: AveragedSummary) -> Array:
    """Return whether each slice has five or more classes, and over a fifth have under five rows.

    This is never so for a micro average, which pools the rows and does not suffer from them.
    """
    class_rows = summary.per_class.slices["n_positive"].to_numpy()
    is_present = summary.is_chosen & (class_rows > 0)
    n_classes = np.bincount(summary.parent_slice, is_present, len(summary))
    n_rare = np.bincount(summary.parent_slice, is_present & (class_rows < 5), len(summary))
    is_mean_of_classes = summary.plan.labelling.average != "micro"
    return np.asarray((5 * n_rare > n_classes) & (n_classes >= 5) & is_mean_of_classes)


@np.errstate(all="ignore")
def widen_interval(
    summary: AveragedSummary, metric: Metric, value: Array, interval: Interval
) -> Interval:
    """Return each slice's interval for a macro or weighted average, widened for rare classes.

    The metric must be a function of the confusion counts, and have a finite range.
    """
    sample = CountSample.from_counts(summary.per_class.get(CONFUSION))
    # Kish's effective number of rows in tp, fp, fn and tn: shape (4, classes of all slices).
    cell_rows = np.rint(np.nan_to_num(sample.cells**2 / sample.squared_weights))
    # A class occurs in the rows that have it as their label or as their prediction.
    occurrences = cell_rows[:3].sum(0) * summary.is_chosen

    if summary.plan.labelling.average == "weighted":
        return _widen_weighted_average(summary, metric, interval, cell_rows, occurrences)
    return _widen_macro_average(summary, metric, value, interval, cell_rows, occurrences)


def _widen_weighted_average(
    summary: AveragedSummary,
    metric: Metric,
    interval: Interval,
    cell_rows: Array,
    occurrences: Array,
) -> Interval:
    """Return the interval widened on both sides for each small class.

    A class that happens to have more rows weighs more, and also has more hits among its alerts,
    which biases the average. A proportion within one actual class, such as recall, is not affected.
    """
    lowest, highest = metric.range
    is_unbiased = metric.proportion is not None and metric.proportion.within_class
    bias_range = 0 if is_unbiased else highest - lowest

    tp, _, fn, _ = cell_rows
    is_small = occurrences < _WEIGHTED_SMALL_CLASS_ROWS
    n_small_classes = _sum_over_classes(summary, occurrences, is_small)
    n_rows = _sum_over_classes(summary, occurrences, tp + fn)
    bias = _WEIGHTED_BIAS * n_small_classes / n_rows * bias_range

    low, high = interval
    return low - bias, high + bias


def _widen_macro_average(
    summary: AveragedSummary,
    metric: Metric,
    value: Array,
    interval: Interval,
    cell_rows: Array,
    occurrences: Array,
) -> Interval:
    """Return the interval widened for undefined, biased and absent classes."""
    n_classes = _sum_over_classes(summary, occurrences, occurrences > 0)
    is_undefined = np.isnan(values.as_floats(summary.per_class, metric))
    undefined_share = _sum_over_classes(summary, occurrences, is_undefined) / n_classes
    bias = _sum_over_classes(summary, occurrences, _bias_per_class(metric, cell_rows)) / n_classes
    absent_share = _share_of_absent_classes(summary, occurrences, n_classes)

    # An undefined value was averaged as the worst, so it can hide only a better one.
    share_below = bias if metric.better == "higher" else bias + undefined_share
    share_above = bias if metric.better == "lower" else bias + undefined_share

    lowest, highest = metric.range
    low, high = interval
    # An absent class could have any value in the metric's range.
    return (
        low - share_below * (highest - lowest) - absent_share * (value - lowest),
        high + share_above * (highest - lowest) + absent_share * (highest - value),
    )


def _bias_per_class(metric: Metric, cell_rows: Array) -> Array:
    """Return the greatest bias of each class's value, as a share of the metric's range."""
    # True negatives are plentiful, and say nothing about how well a rare class is known.
    cells_read = [CELLS.index(cell) for cell in sorted(metric.cells_read - {"tn"})]
    rows_read = cell_rows[cells_read].sum(0)
    is_small = (rows_read > 0) & (rows_read < _MACRO_SMALL_CLASS_ROWS)
    # A simple proportion, such as precision, is unbiased on any number of rows.
    is_biased = is_small & (metric.proportion is None)
    return np.where(is_biased, _MACRO_BIAS / rows_read, 0)


def _share_of_absent_classes(
    summary: AveragedSummary, occurrences: Array, n_classes: Array
) -> Array:
    """Return the share of each slice's classes that its sample lacks, by Chao's estimator.

    No class is absent if the user has listed those to average over.
    """
    n_absent: Array = np.zeros(len(summary))
    if summary.plan.labelling.chosen_classes is None:
        n_singletons = _sum_over_classes(summary, occurrences, occurrences == 1)
        n_doubletons = _sum_over_classes(summary, occurrences, occurrences == 2)
        n_absent = n_singletons * (n_singletons - 1) / (2 * n_doubletons + 2)
    return np.asarray(n_absent / (n_absent + n_classes))


def _sum_over_classes(summary: AveragedSummary, occurrences: Array, terms: Array) -> Array:
    """Return each slice's sum of `terms` over the classes that occur in it."""
    return np.bincount(summary.parent_slice, np.where(occurrences > 0, terms, 0), len(summary))
