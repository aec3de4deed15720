"""Metrics for all classes at once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import polars as pl

from clframe._metrics import values
from clframe._metrics.definitions.counts import ACCURACY, RECALL
from clframe._metrics.metric import AsBinary, LargerShare, Metric, OverClasses, null_if_undefined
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


def extra_statistics(metrics: Sequence[Metric], plan: Plan) -> list[ScanRequirements]:
    """What an average needs besides each metric's own."""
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
    needs_rows = plan.with_variance and any(
        has_interval(m, plan) and not follows_from_confusion_matrix(m, plan) for m in metrics
    )
    # Which classes occur is read from their counts, whatever the metric.
    return [*([WholeRows()] if needs_rows else []), *CONFUSION.dependencies(plan)]


def has_interval(metric: Metric, plan: Plan) -> bool:
    form = applicable_multiclass_form(metric, plan)
    if isinstance(form, AsBinary):
        return (form.metric or metric).has_interval(plan)
    if form and form.gradient:
        return True
    # Unlabelled rows have no place in the matrix, and so none among its influences.
    is_smooth = not isinstance(metric.interval_form, LargerShare)
    return metric.has_interval(plan) and is_smooth and metric.population is None


def is_one_proportion(metric: Metric, plan: Plan) -> bool:
    form = applicable_multiclass_form(metric, plan)
    return (
        metric.name == ACCURACY.name
        if isinstance(form, OverClasses)
        else bool(form and form.metric and form.metric.proportion)
    )


def binary_equivalent(summary: AveragedSummary, metric: Metric) -> tuple[Summary, Metric] | None:
    """A binary problem and a metric of it that equal this one, if there are any."""
    plan = summary.plan
    if isinstance(form := applicable_multiclass_form(metric, plan), AsBinary):
        return form.problem(summary), form.metric or metric
    is_accuracy = metric.name == ACCURACY.name and plan.predicts_one_class and plan.with_variance
    return (summary.right_or_wrong, RECALL) if is_accuracy else None


def average_column(
    summary: AveragedSummary, metric: Metric, zero_division: float | None = None
) -> pl.Series:
    if simpler := binary_equivalent(summary, metric):
        return values.as_columns(simpler[0], [simpler[1]])[0]
    sample = cast(AveragedSummary, metric.population_summary(summary))
    if pools_classes(metric, summary.plan) and not metric.at_threshold:
        return values.as_columns(sample.pool_classes(), [replace(metric, population=None)])[0]
    rows = per_class_table(sample, metric)
    form = averaging_form(rows, metric, summary.plan, zero_division)
    return (
        sum_terms(
            rows,
            form,
            len(sample) * (summary.plan.model.n_thresholds if metric.at_threshold else 1),
        )
        .select(null_if_undefined(form.formula))
        .to_series()
    )


def as_floats(summary: Summary, metric: Metric) -> Array:
    """Of a summary of any kind."""
    if isinstance(summary, AveragedSummary):
        return average_column(summary, metric).cast(pl.Float64).to_numpy()
    return fill_undefined_folds(summary, metric, values.as_floats(summary, metric))


def fill_undefined_folds(summary: Summary, metric: Metric, found: Array) -> Array:
    """Leaving out a fold in which the model never alerts would reward it, so that counts as 0."""
    if (
        not (summary.keys.folds and metric.at_threshold)
        or metric.worst_value is None
        or isinstance(summary, AveragedSummary)
    ):
        return found
    has_both = np.logical_and(*summary.class_totals)[summary.get(CONFUSION).slice]
    return np.where(np.isnan(found) & has_both, max(metric.worst_value, 0), found)


def as_one_proportion(summary: AveragedSummary, metric: Metric) -> Summary:
    """The classes' rows together for a search, with each class weighing as in the average."""
    plan, per_class = summary.plan, summary.per_class
    if plan.predicts_one_class and metric.multiclass_form:
        return summary.right_or_wrong
    assert metric.proportion is not None
    cells, number = per_class.get(CONFUSION).cells, per_class.keys.class_of_each_slice()[0]
    whole = np.bincount(number, (cells * sum(metric.proportion.numerator_and_rest_masks)).sum(0))
    wanted = {
        "macro": np.sign(whole),
        "weighted": np.bincount(number, cells[0] + cells[2]),
        "micro": whole,
    }[plan.labelling.average]
    scale = np.divide(
        wanted * whole.sum(),
        whole * wanted.sum(),
        out=np.zeros(len(whole)),
        where=whole * wanted > 0,
    )[number]

    def weighed(records: Records) -> Records:
        factor = pl.Series(scale[records.slice])
        if records.are_rows:
            # A row's labels are not independent of each other.
            clusters = {"cluster": pl.col("row")} if plan.is_long_form and not plan.cluster else {}
            return records.with_columns(weight=factor * records.weight, **clusters)
        ends = {f"{end}_row_weight": factor for end in ("lowest", "highest")}
        return records.with_columns(
            weight=factor * records.weight,
            squared_weight=factor**2 * records.squared_weight,
            **ends,
        )

    pooled = summary.pool_classes(weighed)
    if per_class.thresholds is not None:
        pooled = replace(pooled, sums=pooled.rows.as_sums())
    cluster = plan.cluster or (UNIT_WEIGHT if plan.is_long_form else None)
    return replace(
        pooled,
        request=pooled.request.with_plan(replace(pooled.plan, weight=UNIT_WEIGHT, cluster=cluster)),
    )


def applicable_multiclass_form(metric: Metric, plan: Plan) -> OverClasses | AsBinary | None:
    applies = plan.predicts_one_class if metric.at_threshold else not plan.labelling.indicators
    return metric.multiclass_form if applies or metric.multiclass_only else None


def follows_from_confusion_matrix(metric: Metric, plan: Plan) -> bool:
    is_binary = isinstance(applicable_multiclass_form(metric, plan), AsBinary)
    return is_binary or (plan.predicts_one_class and metric.at_threshold)


def pools_classes(metric: Metric, plan: Plan) -> bool:
    has_own_form = isinstance(applicable_multiclass_form(metric, plan), OverClasses)
    return plan.labelling.average == "micro" and not has_own_form


def per_class_table(summary: AveragedSummary, metric: Metric) -> pl.DataFrame:
    """What the statistic offers, beside the counts. `slice` numbers the rows of the result."""
    per_class = summary.per_class
    rows = per_class.get(CONFUSION).table.select("slice", pl.col(CELLS).cast(pl.Float64))
    if not metric.at_threshold:
        rows = rows.filter(pl.col("slice").is_first_distinct())
    offered = values.formula_inputs(per_class, metric.statistic)
    at = rows["slice"].to_numpy()
    rows = rows.with_columns(
        *offered.drop("slice", *CELLS, strict=False),
        slice=summary.parent_entry if metric.at_threshold else summary.parent_slice,
    )
    occurs = pl.sum_horizontal("tp", "fp", "fn") > 0
    if summary.plan.champion:
        # Two models are averaged over the same classes, whatever either predicts.
        is_given = (
            summary.plan.labelling.chosen_classes or summary.plan.labelling.average == "micro"
        )
        occurs = pl.col("tp").is_not_null() if is_given else pl.col("tp") + pl.col("fn") > 0
    return rows.with_columns(
        is_chosen=summary.is_chosen[at],
        occurs=occurs,
        own=null_if_undefined(metric.formula.cast(pl.Float64)),
    )


def averaging_form(
    rows: pl.DataFrame, metric: Metric, plan: Plan, zero_division: float | None
) -> OverClasses:
    """Which classes count, and which values are undefined, is read from the rows as seen."""
    if isinstance(form := applicable_multiclass_form(metric, plan), OverClasses):
        return form
    own = pl.col("own")
    has_labels_of_its_own = bool(plan.labelling.indicators) and not plan.champion
    if pools_classes(metric, plan):
        counts = pl.col("is_chosen") & (pl.col("occurs") | has_labels_of_its_own)
        shared = {
            name: (pl.col(name) / pl.len()).over("slice") for name in ("threshold",) if name in rows
        }
        added = [name for name in rows.columns if name in CELLS or name.startswith("spent_")]
        return OverClasses(metric.formula, {name: pl.col(name) * counts for name in added} | shared)
    counts = pl.col("is_chosen") & (pl.col("occurs") | (has_labels_of_its_own & own.is_not_null()))
    # Leaving out a class that is never predicted would reward the model for ignoring it.
    fill = metric.worst_value if zero_division is None else zero_division
    if not metric.at_threshold or (fill is not None and np.isnan(fill)):
        counts, fill = counts & own.is_not_null(), 0
    weight = counts * (pl.col("tp") + pl.col("fn") if plan.labelling.average == "weighted" else 1.0)
    filled = pl.when(own.is_null()).then(np.nan if fill is None else fill).otherwise(metric.formula)
    terms = {"sum": pl.when(counts).then(filled * weight).otherwise(0.0), "weight": weight}
    return OverClasses(pl.col("sum") / pl.col("weight"), terms)


def sums_over_classes(summary: AveragedSummary, metric: Metric, form: OverClasses) -> pl.DataFrame:
    return sum_terms(per_class_table(summary, metric), form, len(summary))


def sum_terms(rows: pl.DataFrame, form: OverClasses, slices: int) -> pl.DataFrame:
    sums = rows.select(pl.col("slice").cast(pl.UInt32), **form.terms).group_by("slice").sum()
    return one_row_per_slice(sums, slices)
