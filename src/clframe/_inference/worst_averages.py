"""The least and the most that a metric of all classes can be, whatever its missing rows hold.

A row is *missing* if it has no label, or no answer from the model. `worst_case.py` bounds a metric
of two classes, and this file combines such bounds in the way that the metric combines the classes.
The bounds are safe, but not always tight.

The functions read an `AveragedSummary`, which has one value for each slice (group of rows). In its
`per_class` summary, each class of each slice is a binary problem of that class against the rest,
and `parent_slice` gives the slice that it belongs to. Throughout, `missing_per_class` has the
weights of the missing rows in each of those problems, and `missing_rows` has their weight in each
slice.
"""

from dataclasses import astuple, replace
from itertools import product
from typing import cast

import numpy as np
import polars as pl

from clframe._inference import worst_case
from clframe._metrics import averages, values
from clframe._metrics.definitions.counts import RECALL
from clframe._metrics.metric import AsBinary, Interval, Metric, OverClasses
from clframe._spec.types import Array
from clframe._stats.classes import AveragedSummary
from clframe._stats.confusion import CONFUSION
from clframe._stats.missing_rows import MISSING_ROWS, MissingWeights, NonRandomShare


@np.errstate(all="ignore")
def bounds(
    summary: AveragedSummary, metric: Metric, value: Array, non_random_share: NonRandomShare
) -> Interval:
    """Return the least and the most that each slice's value could be with its missing rows.

    Only the `non_random_share` of those rows is counted. Both bounds are NaN where nothing can be
    said, and equal the value where no row is missing.
    """
    population = cast(AveragedSummary, metric.population_summary(summary))
    share_per_class = NonRandomShare(
        unlabelled=non_random_share.unlabelled[summary.parent_slice],
        unscored=non_random_share.unscored[summary.parent_slice],
    )
    missing_per_class = population.per_class.get(MISSING_ROWS).not_at_random(share_per_class)
    # A missing row is counted again in each class, so a slice has the most that any class has.
    missing_rows = np.zeros(len(summary))
    np.maximum.at(missing_rows, summary.parent_slice, missing_per_class.total)

    # A form is a definition of the metric for all classes, in place of an average over them.
    form = averages.applicable_multiclass_form(metric, summary.plan)
    average = summary.plan.labelling.average
    if isinstance(form, AsBinary):
        low, high = _bounds_of_binary_form(summary, metric, form, value, missing_rows)
    elif metric.is_count and not metric.at_threshold:
        low = high = value
    elif isinstance(form, OverClasses) and form.growth_bounds:
        low, high = _bounds_of_formula_over_sums(population, metric, form, missing_rows)
    elif metric.name == "balanced_accuracy" and form:
        low, high = _bounds_of_mean(population, RECALL, missing_per_class, missing_rows, "macro")
    elif form is not None:
        low = high = np.full(len(summary), np.nan)
    elif average == "micro":
        low, high = _bounds_of_micro_average(
            population, metric, value, missing_per_class, missing_rows
        )
    else:
        low, high = _bounds_of_mean(population, metric, missing_per_class, missing_rows, average)

    is_certain = missing_rows == 0
    return np.where(is_certain, value, low), np.where(is_certain, value, high)


def _bounds_of_binary_form(
    summary: AveragedSummary, metric: Metric, form: AsBinary, value: Array, missing_rows: Array
) -> Interval:
    """Return the bounds for a metric that is defined on one binary problem, as top-k accuracy is.

    Each missing row enters that problem as a positive without an answer.
    """
    zeros = np.zeros(len(summary))
    missing = MissingWeights(
        alerts=zeros, non_alerts=zeros, positives=missing_rows, negatives=zeros, anywhere=zeros
    )
    return worst_case.bounds(form.problem(summary), form.metric or metric, value, missing)


def _bounds_of_formula_over_sums(
    summary: AveragedSummary, metric: Metric, form: OverClasses, missing_rows: Array
) -> Interval:
    """Return the bounds for a formula over sums across the classes, such as multiclass MCC.

    The form says by how little and how much the missing rows can raise each sum. The formula is
    monotone in each sum, so its extremes are among the combinations of those amounts.
    """
    assert form.growth_bounds is not None
    sums = averages.sums_over_classes(summary, metric, form)
    growth_bounds = form.growth_bounds(sums["rows"].to_numpy(), missing_rows)

    candidates = []
    for growths in product(*growth_bounds.values()):
        grown_sums = sums.with_columns(
            pl.col(name) + growth for name, growth in zip(growth_bounds, growths, strict=True)
        )
        candidates.append(grown_sums.select(form.formula).to_series())
    low, high = np.clip([np.min(candidates, axis=0), np.max(candidates, axis=0)], *metric.range)
    return low, high


def _bounds_of_micro_average(
    summary: AveragedSummary,
    metric: Metric,
    value: Array,
    missing_per_class: MissingWeights,
    missing_rows: Array,
) -> Interval:
    """Return the bounds for a micro average, which pools the classes into one binary problem."""
    class_selections = [summary.is_chosen]
    if metric.at_threshold:
        # A class that does not occur is left out until a missing row brings it in, so the bounds
        # must hold both with and without such classes.
        occurs = summary.per_class.get(CONFUSION).cells[:3].sum(0) > 0
        class_selections.append(summary.is_chosen & occurs)

    lows = []
    highs = []
    for is_pooled in class_selections:
        low, high = _bounds_of_pooled_classes(
            summary, metric, value, missing_per_class, missing_rows, is_pooled
        )
        lows.append(low)
        highs.append(high)
    return np.min(lows, axis=0), np.max(highs, axis=0)


def _bounds_of_pooled_classes(
    summary: AveragedSummary,
    metric: Metric,
    value: Array,
    missing_per_class: MissingWeights,
    missing_rows: Array,
    is_pooled: Array,
) -> Interval:
    """Return the bounds for the binary problem that is the sum of the classes in `is_pooled`."""

    def pool(per_class: Array) -> Array:
        return np.bincount(summary.parent_slice, per_class * is_pooled, len(summary))

    missing = MissingWeights(*(pool(weight) for weight in astuple(missing_per_class)))
    class_counts = worst_case.counts_if_sufficient(summary.per_class, metric)
    if class_counts is None:
        return worst_case.bounds(summary.pool_classes(), metric, value, missing)

    # A row can be a miss in only one class if it has one label, and a false alert in only one if it
    # has one prediction. That caps the weight that is in question.
    capped = missing
    if not summary.plan.labelling.indicators:
        capped = replace(capped, non_alerts=np.minimum(missing.non_alerts, missing_rows))
    if summary.plan.predicts_one_class:
        capped = replace(
            capped,
            negatives=np.minimum(missing.negatives, missing_rows),
            anywhere=np.minimum(missing.anywhere, 2 * missing_rows),
        )
    # In the other classes the row is certainly a true negative.
    tp, fp, fn, tn = (pool(cell) for cell in class_counts.cells)
    cells = np.array([tp, fp, fn, tn + (missing.total - capped.total)])

    # A slice's first class supplies what the metric reads besides the cells, such as the threshold.
    _, first_classes = np.unique(summary.parent_slice, return_index=True)
    counts = class_counts.take(first_classes).with_cells([cells])
    counts = counts.with_fixed_costs(class_counts.fixed_costs)
    low, high = worst_case.bounds_from_counts(counts, metric, capped)
    return np.minimum(low, value), np.maximum(high, value)


def _bounds_of_mean(
    summary: AveragedSummary,
    metric: Metric,
    missing_per_class: MissingWeights,
    missing_rows: Array,
    average: str,
) -> Interval:
    """Return the bounds for a "macro" or "weighted" mean of the metric over the classes.

    Each class that has a value is put at its own extreme. Any weight that the mean could still gain
    is put at the furthest value that a class of the slice could have.
    """
    parent = summary.parent_slice
    n_slices = len(summary)
    # The summary is that of the metric's population already.
    class_metric = replace(metric, population=None)
    class_value = values.as_floats(summary.per_class, class_metric)
    class_bounds = worst_case.bounds(
        summary.per_class, class_metric, class_value, missing_per_class
    )

    tp, _, fn, _ = summary.per_class.get(CONFUSION).cells
    support = tp + fn
    is_known = summary.is_chosen & ~np.isnan(class_value) & (support > 0)
    class_weight = is_known * (support if average == "weighted" else 1)
    known_weight = np.bincount(parent, class_weight, n_slices)
    unknown_weight = _weight_of_unknown_value(summary, is_known, support, missing_rows, average)

    mean_bounds = []
    for class_bound, side, range_end in zip(class_bounds, (-1, 1), metric.range, strict=True):
        # Multiplying by the side lets one maximum find either the lowest value or the highest.
        signed_bound = side * np.where(is_known, class_bound, range_end)
        signed_furthest = np.full(n_slices, -np.inf)
        np.maximum.at(signed_furthest, parent[summary.is_chosen], signed_bound[summary.is_chosen])

        known_sum = np.bincount(parent, np.where(is_known, class_weight * class_bound, 0), n_slices)
        unknown_sum = np.where(unknown_weight > 0, unknown_weight * side * signed_furthest, 0)
        mean_bounds.append((known_sum + unknown_sum) / (known_weight + unknown_weight))
    low, high = mean_bounds
    return low, high


def _weight_of_unknown_value(
    summary: AveragedSummary, is_known: Array, support: Array, missing_rows: Array, average: str
) -> Array:
    """Return the most weight that each slice's mean could gain beyond that of its known classes.

    A class without a value or without positives may or may not count, and may have any value. In a
    weighted mean, the missing rows add weight too.
    """
    is_unknown = summary.is_chosen & ~is_known
    if average != "weighted":
        return np.bincount(summary.parent_slice, is_unknown, len(summary)).astype(float)
    missing_labels = missing_rows
    if summary.plan.labelling.indicators:
        # A multilabel row can be a positive of every class.
        n_classes = np.bincount(summary.parent_slice, summary.is_chosen, len(summary))
        missing_labels = missing_rows * n_classes
    unknown_support = np.bincount(summary.parent_slice, is_unknown * support, len(summary))
    return np.asarray(missing_labels + unknown_support)
