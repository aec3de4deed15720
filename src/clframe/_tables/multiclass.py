"""`report` for several classes: a row per class, or their average."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from clframe._backends import batches as query
from clframe._backends.batches import Batch
from clframe._metrics import registry, values
from clframe._metrics.metric import Metric, defined
from clframe._spec import options
from clframe._spec.plan import CELLS, Model
from clframe._spec.roles import Columns
from clframe._spec.slices import Slices
from clframe._spec.thresholds import Threshold
from clframe._stats import classes
from clframe._stats import confusion as outcomes
from clframe._stats.probabilities import score_sums
from clframe._tables import metric_columns
from clframe._tables.assembly import assemble, class_labels, floats
from clframe._tables.metric_columns import Measured
from clframe._tables.metric_spec import Measures, Values, request_for
from clframe._tables.report import count_columns, design_of
from clframe.errors import SchemaError

AVERAGES = ("binary", "per_class", "macro", "weighted", "micro")


def report(columns: Columns, slices: Slices, cut: Threshold, wanted: Values, average: str) -> Any:
    options.choice(average, "average", AVERAGES)
    slicing, measures = slices.resolve(columns), wanted.resolve(columns)
    if measures.method.prevalence is not None:
        raise _for_two_classes("assume_prevalence=")
    request = request_for(
        columns,
        slicing,
        class_models(columns, cut, measures.needs_score),
        measures,
        multiclass=True,
    )
    if average == "per_class" and "class_pairs" in request.needs:
        raise SchemaError("roc_auc_ovo is one figure for all classes. Use average='macro'.")
    request = replace(request, sums_to_one=average != "per_class" and "log_loss" in request.needs)

    def table(batch: Batch) -> pl.DataFrame:
        if average == "per_class":
            return _per_class(batch, measures)
        return _averaged(batch, measures, average)

    return query.run(columns.source, request, lambda batches: pl.concat(map(table, batches)))


def class_models(columns: Columns, cut: Threshold, scores_for: str | None = None) -> list[Model]:
    """What predicts the class, then each class's score if they are needed."""
    if cut.threshold is not None or cut.default is not None:
        raise _for_two_classes("threshold=")
    columns.require_output()
    prediction = columns.prediction()
    if prediction is not None and scores_for is None:
        return [Model(prediction=prediction)]
    if not columns.has_class_scores:
        raise SchemaError(
            f"With several classes, {scores_for or 'a prediction'} needs "
            f"{'' if scores_for else 'y_pred=, or '}y_score= as a dict from class to column, as in "
            "y_score={'cat': 'p_cat', 'dog': 'p_dog', 'bird': 'p_bird'}."
        )
    scores = columns.class_scores(columns.labelling(multiclass=True).declared or ())
    return [Model(prediction=prediction), *map(Model, scores)]


def _for_two_classes(argument: str) -> SchemaError:
    return SchemaError(
        f"{argument} is for two classes. Drop it, or set one class against the rest with "
        "pos_label=[...] in a binary evaluation."
    )


def _against_rest(batch: Batch, k: int) -> Batch:
    return classes.as_binary(batch, pl.col("actual") == k)


def _slice_major(batch: Batch) -> pl.Series:
    """The order that takes rows listed class by class to rows listed slice by slice."""
    shape = (len(batch.classes), len(batch.slices))
    return pl.Series(np.arange(shape[0] * shape[1]).reshape(shape).T.ravel())


def _per_class(batch: Batch, measures: Measures) -> pl.DataFrame:
    request, counts, size = batch.request, classes.count(batch), len(batch.classes)
    measured = metric_columns.of_counts(counts, measures)
    if measures.needs_score:
        each = [
            metric_columns.of_scores(_against_rest(batch, k), measures, k + 1) for k in range(size)
        ]
        stacked = {
            name: [pl.concat(parts) for parts in zip(*(one[name] for one in each), strict=True)]
            for name in each[0]
        }
        measured |= metric_columns.gathered(stacked, _slice_major(batch))
    # Each class of a slice is described as if it were a slice of its own.
    rows = batch.slices[counts["slice"]].with_columns(
        n_positive=pl.Series(classes.sizes(batch)),
        positives=counts["tp"] + counts["fn"],
        negatives=counts["fp"] + counts["tn"],
    )
    shown = counts.select(CELLS) if measures.needs_decision else pl.DataFrame(height=len(counts))
    columns = [
        class_labels("class_label", batch.classes, request).gather(counts["class"]),
        *count_columns(rows, shown.with_row_index("slice"), design_of(request), None),
        *metric_columns.in_order(measured, measures),
    ]
    return assemble(request.slicing, batch.slices, counts["slice"], columns)


def _averaged(batch: Batch, measures: Measures, average: str) -> pl.DataFrame:
    request, counts = batch.request, classes.count(batch)
    frame = pl.DataFrame(height=len(batch.slices)).with_row_index("slice")
    means = _means(batch, counts, measures, average)
    means = frame.join(means, on="slice", how="left", maintain_order="left")
    measured: Measured = {}
    for i, each in enumerate(measures.asked):
        measured[each.column] = [means[f"value_{i}"]]
        if measures.tail is not None:
            measured[each.column] += _limits(batch, each.metric, measures)
    if measures.needs_decision:
        frame = frame.with_columns(pl.lit(None, counts.schema["tp"]).alias(cell) for cell in CELLS)
    no_one_class = batch.slices.with_columns(
        n_positive=pl.lit(None, pl.Int64), positives=np.nan, negatives=np.nan
    )
    columns = count_columns(no_one_class, frame, design_of(request), None)
    columns += metric_columns.in_order(measured, measures)
    return assemble(request.slicing, batch.slices, frame["slice"], columns)


def _means(batch: Batch, counts: pl.DataFrame, measures: Measures, average: str) -> pl.DataFrame:
    """`slice` and `value_<i>` for each slice in which any class occurs."""
    rows = counts.select(pl.col("slice").cast(pl.UInt32), pl.col(CELLS).cast(pl.Float64))
    if measures.needs_score:
        sums = [score_sums(_against_rest(batch, k), k + 1) for k in range(len(batch.classes))]
        rows = rows.hstack(pl.concat(sums)[_slice_major(batch)].drop("slice"))
    if "class_pairs" in batch.request.needs:
        pairwise = floats("pairwise_auc", classes.pairwise_auc(batch))
        rows = rows.with_columns(pairwise.gather(rows["slice"]))
    rows = rows.filter(pl.sum_horizontal("tp", "fp", "fn") > 0)

    parts = rows
    if average == "micro":
        parts = rows.group_by("slice").agg(pl.col(CELLS).sum())
        if measures.needs_score:
            parts = parts.join(score_sums(classes.as_one_column(batch), 0), on="slice")
    plain = {i: a.metric for i, a in enumerate(measures.asked) if a.metric.multiclass is None}
    found = values.evaluate(parts, list(plain.values()))
    parts = parts.with_columns(v.alias(f"value_{i}") for i, v in zip(plain, found, strict=True))
    averaged = parts.group_by("slice").agg(
        _mean(pl.col(f"value_{i}"), metric, measures, average).alias(f"value_{i}")
        for i, metric in plain.items()
    )
    whole = rows.group_by("slice").agg(
        defined(each.metric.multiclass).alias(f"value_{i}")
        for i, each in enumerate(measures.asked)
        if each.metric.multiclass is not None
    )
    return whole.join(averaged, on="slice")


def _mean(value: pl.Expr, metric: Metric, measures: Measures, average: str) -> pl.Expr:
    if average == "micro":
        return value.first()
    if metric.at_threshold:
        # Leaving out a class that is never predicted would reward the model for ignoring it.
        fill = metric.worst if measures.zero_division is None else measures.zero_division
        value = value.fill_null(pl.lit(fill, pl.Float64))
    weight = pl.col("tp") + pl.col("fn") if average == "weighted" else 1.0
    mean = defined((value * weight).sum() / (value.is_not_null() * weight).sum())
    return pl.when(~value.has_nulls()).then(mean) if metric.at_threshold else mean


def _limits(batch: Batch, metric: Metric, measures: Measures) -> list[pl.Series]:
    if metric.name != "accuracy":
        return [floats("", np.full(len(batch.slices), np.nan))] * 2
    as_recall = replace(measures, asked=[registry.find("recall")])
    counts = outcomes.count(classes.as_right_or_wrong(batch))
    return metric_columns.of_counts(counts, as_recall)["recall"][1:]
