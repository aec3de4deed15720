"""Compute a metric for all classes at once: a macro, weighted or micro average, or its own form.

A slice is a group of rows that is evaluated by itself. With several classes, each class of a slice
is first counted against the rest, as a slice of its own in `summary.per_class`. An
`AveragedSummary` joins these again, and one value for the slice is then found in one of three ways:

1. The metric equals a binary metric of a problem made from the classes (`binary_equivalent`).
2. It is a micro average of a metric of the scores, so the classes' rows are pooled.
3. It is a function of sums over the classes. `per_class_table` gives a row for each class,
   `averaging_form` says what to add up and how to combine the sums, and `sum_terms` adds them up.
   A mean over the classes is the common case.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import polars as pl

from clframe._metrics import values
from clframe._metrics.definitions.counts import ACCURACY, RECALL
from clframe._metrics.metric import AsBinary, LargerShare, Metric, OverClasses, null_if_undefined
from clframe._metrics.uncertainty.counts import Proportion
from clframe._spec.plan import UNIT_WEIGHT, EveryScore, Plan
from clframe._spec.schema import CELLS
from clframe._spec.types import Array
from clframe._stats.between_classes import WholeRows
from clframe._stats.classes import AveragedSummary
from clframe._stats.confusion import CONFUSION
from clframe._stats.curve import one_row_per_slice
from clframe._stats.records import Records
from clframe._stats.request import ScanRequirements
from clframe._stats.summary import Summary
from clframe.errors import SchemaError

# What an average needs, and what it can give


def extra_statistics(metrics: Sequence[Metric], plan: Plan) -> list[ScanRequirements]:
    """Return what the scan must gather for an average, beyond each metric's own statistics.

    Thresholds at which no average or no interval of one exists are refused.
    """
    model = plan.models[0]
    if isinstance(model.rule, EveryScore):
        raise SchemaError(
            "Each class has its own distinct scores, so an average needs a grid, as in "
            "`thresholds=101`."
        )
    if plan.with_variance and model.n_thresholds > 1:
        raise SchemaError(
            "An average of classes has intervals and tests at one threshold for each class, and "
            "not over a sweep. Pass `average='per_class'`."
        )
    statistics: list[ScanRequirements] = []
    interval_needs_rows = plan.with_variance and any(
        has_interval(metric, plan) and not follows_from_confusion_matrix(metric, plan)
        for metric in metrics
    )
    if interval_needs_rows:
        statistics.append(WholeRows())
    # Whatever the metric is, the counts say which classes occur.
    statistics.extend(CONFUSION.dependencies(plan))
    return statistics


def applicable_multiclass_form(metric: Metric, plan: Plan) -> OverClasses | AsBinary | None:
    """Return the metric's own form for all classes, or None if it is to be averaged over them.

    Such a form needs one label on each row and, for a metric of decisions, one predicted class.
    """
    applies = plan.predicts_one_class if metric.at_threshold else not plan.labelling.indicators
    if applies or metric.multiclass_only:
        return metric.multiclass_form
    return None


def has_interval(metric: Metric, plan: Plan) -> bool:
    """Return whether the metric has a confidence interval for all classes at once."""
    form = applicable_multiclass_form(metric, plan)
    if isinstance(form, AsBinary):
        binary_metric = form.metric or metric
        return binary_metric.has_interval(plan)
    if form and (form.gradient or not metric.at_threshold):
        return form.gradient is not None
    # The delta method needs a smooth metric of the labelled rows. Others, such as unlabelled rows,
    # have no place in the confusion matrix, and so none among its influences.
    is_smooth = not isinstance(metric.interval_form, LargerShare)
    return metric.has_interval(plan) and is_smooth and metric.population is None


def is_one_proportion(metric: Metric, plan: Plan) -> bool:
    """Return whether the metric of all classes is one proportion of the rows, as accuracy is."""
    form = applicable_multiclass_form(metric, plan)
    if isinstance(form, OverClasses):
        return metric.name == ACCURACY.name
    return bool(form and form.metric and form.metric.proportion)


def follows_from_confusion_matrix(metric: Metric, plan: Plan) -> bool:
    """Return whether the metric's variance can be had without joining each row's classes.

    That is so if the matrix of actual and predicted classes gives it, or a binary problem does.
    """
    is_binary = isinstance(applicable_multiclass_form(metric, plan), AsBinary)
    return is_binary or (plan.predicts_one_class and metric.at_threshold)


def pools_classes(metric: Metric, plan: Plan) -> bool:
    """Return whether the metric is a micro average, taken of all classes' rows together."""
    has_formula_over_classes = isinstance(applicable_multiclass_form(metric, plan), OverClasses)
    return plan.labelling.average == "micro" and not has_formula_over_classes


# Values


def as_floats(summary: Summary, metric: Metric) -> Array:
    """Return a metric for each slice and threshold of any summary, averaged or not.

    It is NaN where it is undefined, except in the folds that `fill_undefined_folds` fills.
    """
    if isinstance(summary, AveragedSummary):
        return average_column(summary, metric).cast(pl.Float64).to_numpy()
    return fill_undefined_folds(summary, metric, values.as_floats(summary, metric))


def fill_undefined_folds(summary: Summary, metric: Metric, fold_values: Array) -> Array:
    """Return the values of cross-validation folds, with a bad value where the model made one NaN.

    If a model never alerts in a fold, its precision there is undefined, and to leave the fold out
    of the mean would reward it. So an undefined value in a fold that has both classes counts as the
    metric's worst value, but as no less than 0. Without folds, the values are returned as they are.
    """
    if not summary.keys.folds or isinstance(summary, AveragedSummary):
        return fold_values
    if not metric.at_threshold or metric.worst_value is None:
        return fold_values
    has_both_classes = np.logical_and(*summary.class_totals)[summary.get(CONFUSION).slice]
    fill = max(metric.worst_value, 0)
    return np.where(np.isnan(fold_values) & has_both_classes, fill, fold_values)


def average_column(
    summary: AveragedSummary, metric: Metric, zero_division: float | None = None
) -> pl.Series:
    """Return the metric for all classes at once, with null where it is undefined.

    The column has a row for each slice, and for each threshold if the metric depends on one.
    `zero_division` is what a class counts as where its own value is undefined.
    """
    plan = summary.plan
    equivalent = binary_equivalent(summary, metric)
    if equivalent:
        binary_problem, binary_metric = equivalent
        return values.as_columns(binary_problem, [binary_metric])[0]

    population = cast(AveragedSummary, metric.population_summary(summary))
    if pools_classes(metric, plan) and not metric.at_threshold:
        # The population has been chosen already, and must not be chosen a second time.
        pooled_metric = replace(metric, population=None)
        return values.as_columns(population.pool_classes(), [pooled_metric])[0]

    per_class = per_class_table(population, metric)
    form = averaging_form(per_class, metric, plan, zero_division)
    n_thresholds = plan.model.n_thresholds if metric.at_threshold else 1
    sums = sum_terms(per_class, form, len(population) * n_thresholds)
    return sums.select(null_if_undefined(form.formula)).to_series()


def binary_equivalent(summary: AveragedSummary, metric: Metric) -> tuple[Summary, Metric] | None:
    """Return a binary problem and a metric of it that equal this metric, or None if none do."""
    plan = summary.plan
    form = applicable_multiclass_form(metric, plan)
    if isinstance(form, AsBinary):
        return form.problem(summary), form.metric or metric
    if metric.name == ACCURACY.name and plan.predicts_one_class and plan.with_variance:
        # In that problem every row is a positive, which is caught if its class is predicted right.
        # As its recall, accuracy gets the intervals and tests of a proportion.
        return summary.right_or_wrong, RECALL
    return None


# Functions of sums over the classes


def per_class_table(summary: AveragedSummary, metric: Metric) -> pl.DataFrame:
    """Return a row for each class of each slice, and for each threshold if the metric has one.

    Its columns are the four counts, whatever else the metric's formula reads, and these:

    - `slice`: the row of the averaged result that the class belongs to.
    - `is_chosen`: whether the argument `classes` includes the class.
    - `occurs`: whether the class has a label or a prediction in the slice.
    - `class_value`: the metric for the class alone, or null if that is undefined.
    """
    per_class = summary.per_class
    table = per_class.get(CONFUSION).table.select("slice", pl.col(CELLS).cast(pl.Float64))
    if not metric.at_threshold:
        table = table.filter(pl.col("slice").is_first_distinct())
    class_slices = table["slice"].to_numpy()
    inputs = values.formula_inputs(per_class, metric.statistic)
    table = table.with_columns(
        *inputs.drop("slice", *CELLS, strict=False),
        slice=summary.parent_entry if metric.at_threshold else summary.parent_slice,
    )
    return table.with_columns(
        is_chosen=summary.is_chosen[class_slices],
        occurs=_class_occurs(summary.plan),
        class_value=null_if_undefined(metric.formula.cast(pl.Float64)),
    )


def _class_occurs(plan: Plan) -> pl.Expr:
    """Return an expression over a class's counts for whether it occurs in its slice."""
    if not plan.champion:
        return pl.sum_horizontal("tp", "fp", "fn") > 0
    # Two models that are compared are averaged over the same classes, whatever either predicts.
    takes_every_class = plan.labelling.chosen_classes or plan.labelling.average == "micro"
    if takes_every_class:
        return pl.col("tp").is_not_null()
    return pl.col("tp") + pl.col("fn") > 0


def averaging_form(
    per_class: pl.DataFrame, metric: Metric, plan: Plan, zero_division: float | None
) -> OverClasses:
    """Return the terms to add up over the rows of `per_class_table`, and the formula of the sums.

    The terms read `occurs` and `class_value` to know which classes count and which are undefined.
    Those stay as they were observed when a numeric derivative moves the counts.
    """
    form = applicable_multiclass_form(metric, plan)
    if isinstance(form, OverClasses):
        return form
    # A class with a label column of its own is known to exist, even where no row has it.
    has_label_columns = bool(plan.labelling.indicators) and not plan.champion
    if pools_classes(metric, plan):
        return _micro_average_form(per_class, metric, has_label_columns)
    return _mean_form(metric, plan, zero_division, has_label_columns)


def _micro_average_form(
    per_class: pl.DataFrame, metric: Metric, has_label_columns: bool
) -> OverClasses:
    """Return the form that applies the metric's formula to the counts and costs of all classes."""
    is_included = pl.col("is_chosen") & (pl.col("occurs") | has_label_columns)
    terms = {
        name: pl.col(name) * is_included
        for name in per_class.columns
        if name in CELLS or name.startswith("spent_")
    }
    if "threshold" in per_class:
        # These shares add up to the mean threshold of the classes.
        terms["threshold"] = (pl.col("threshold") / pl.len()).over("slice")
    return OverClasses(metric.formula, terms)


def _mean_form(
    metric: Metric, plan: Plan, zero_division: float | None, has_label_columns: bool
) -> OverClasses:
    """Return the form of a macro or weighted mean, whose terms are `sum` and `weight`."""
    class_value = pl.col("class_value")
    is_defined = class_value.is_not_null()
    is_included = pl.col("is_chosen") & (pl.col("occurs") | (has_label_columns & is_defined))

    # To leave out a class that is never predicted would reward the model for ignoring it, so an
    # undefined value counts as the worst one. If there is no worst, the mean is undefined too.
    fill = metric.worst_value if zero_division is None else zero_division
    skips_undefined = not metric.at_threshold or (fill is not None and np.isnan(fill))
    if skips_undefined:
        is_included = is_included & is_defined
        fill = 0
    elif fill is None:
        fill = np.nan
    filled_value = pl.when(class_value.is_null()).then(fill).otherwise(metric.formula)

    class_size = pl.col("tp") + pl.col("fn")
    weight = is_included * (class_size if plan.labelling.average == "weighted" else 1.0)
    terms = {
        "sum": pl.when(is_included).then(filled_value * weight).otherwise(0.0),
        "weight": weight,
    }
    return OverClasses(pl.col("sum") / pl.col("weight"), terms)


def sum_terms(per_class: pl.DataFrame, form: OverClasses, n_slices: int) -> pl.DataFrame:
    """Return each term's sum over the classes, with a row for each value of `slice`, in order."""
    terms = per_class.select(pl.col("slice").cast(pl.UInt32), **form.terms)
    return one_row_per_slice(terms.group_by("slice").sum(), n_slices)


def sums_over_classes(summary: AveragedSummary, metric: Metric, form: OverClasses) -> pl.DataFrame:
    """Return the sums of a form's terms for each slice of a summary at a single threshold."""
    return sum_terms(per_class_table(summary, metric), form, len(summary))


# An average as one proportion


def as_one_proportion(summary: AveragedSummary, metric: Metric) -> Summary:
    """Return a binary summary of all classes' rows, in which the average is a single proportion.

    The search for weak slices tests proportions. So the rows of the classes are pooled, and are
    reweighted so that each class has the share of the denominator that it has in the average.
    """
    plan = summary.plan
    if plan.predicts_one_class and metric.multiclass_form:
        return summary.right_or_wrong
    assert metric.proportion is not None
    factors = _class_weight_factors(summary.per_class, metric.proportion, plan.labelling.average)
    # In long form a row appears once for each class, and those copies are not independent.
    clusters_by_row = plan.is_long_form and not plan.cluster

    pooled = summary.pool_classes(lambda records: _reweight(records, factors, clusters_by_row))
    if summary.per_class.thresholds is not None:
        pooled = replace(pooled, sums=pooled.rows.as_sums())
    # The plan must say that there are weights and clusters, though no column of the frame has them.
    cluster = UNIT_WEIGHT if clusters_by_row else plan.cluster
    pooled_plan = replace(pooled.plan, weight=UNIT_WEIGHT, cluster=cluster)
    return replace(pooled, request=pooled.request.with_plan(pooled_plan))


def _class_weight_factors(per_class: Summary, proportion: Proportion, average: str) -> Array:
    """Return a factor for the weights in each slice of `per_class`. The total stays the same."""
    cells = per_class.get(CONFUSION).cells
    class_ids, _ = per_class.keys.class_of_each_slice()
    denominator_mask = sum(proportion.numerator_and_rest_masks)
    denominators = np.bincount(class_ids, (cells * denominator_mask).sum(0))
    tp, _, fn, _ = cells
    weights_in_average = {
        "macro": np.sign(denominators),
        "weighted": np.bincount(class_ids, tp + fn),
        "micro": denominators,
    }[average]
    factor_by_class = np.divide(
        weights_in_average * denominators.sum(),
        denominators * weights_in_average.sum(),
        out=np.zeros(len(denominators)),
        where=denominators * weights_in_average > 0,
    )
    return np.asarray(factor_by_class[class_ids])


def _reweight(records: Records, slice_factors: Array, clusters_by_row: bool) -> Records:
    """Return records, which are single rows or sums of like rows, with their weights scaled."""
    factor = pl.Series(slice_factors[records.slice])
    weight = factor * records.weight
    if not records.are_rows:
        return records.with_columns(
            weight=weight,
            squared_weight=factor**2 * records.squared_weight,
            lowest_row_weight=factor,
            highest_row_weight=factor,
        )
    if clusters_by_row:
        return records.with_columns(weight=weight, cluster=pl.col("row"))
    return records.with_columns(weight=weight)
