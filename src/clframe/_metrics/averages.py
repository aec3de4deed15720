"""Metrics for all classes at once."""

from collections.abc import Sequence

import polars as pl

from clframe._metrics import intervals, values
from clframe._metrics.metric import Interval, Metric, defined
from clframe._metrics.of_counts import ACCURACY, RECALL
from clframe._spec.schema import CELLS
from clframe._stats import classes
from clframe._stats.classes import Averaged
from clframe._stats.confusion import CONFUSION
from clframe._stats.curve import for_every_slice
from clframe._stats.summary import Statistic


def of(
    summary: Averaged, metrics: Sequence[Metric], zero_division: float | None
) -> list[pl.Series]:
    """For each slice. Classes that it neither holds nor predicts are left out."""
    found: dict[Metric, pl.Series] = {}
    for (sample, statistic), alike in values.by_statistic(summary, metrics).items():
        assert isinstance(sample, Averaged)
        found |= _of_statistic(sample, statistic, alike, zero_division)
    return [found[metric] for metric in metrics]


def _of_statistic(
    summary: Averaged,
    statistic: Statistic[object],
    metrics: list[Metric],
    zero_division: float | None,
) -> dict[Metric, pl.Series]:
    per_class, average = summary.per_class, summary.plan.labelling.average
    rows = per_class.of(CONFUSION).table.select(pl.col(CELLS).cast(pl.Float64))
    if not statistic.at_threshold:
        rows = rows.hstack(values.offered(per_class, statistic))
    rows = rows.with_columns(slice=pl.int_range(pl.len(), dtype=pl.UInt32) // len(summary.classes))
    rows = rows.filter(pl.sum_horizontal("tp", "fp", "fn") > 0)
    found: dict[Metric, pl.Series] = {}
    plain = [metric for metric in metrics if metric.multiclass is None]
    if average == "micro" and plain:
        found |= zip(plain, _micro(summary, statistic, rows, plain), strict=True)
        plain = []
    names = {metric: str(i) for i, metric in enumerate(metrics) if metric not in found}
    rows = rows.with_columns(
        map(pl.Series.alias, values.evaluate(rows, plain), map(names.__getitem__, plain))
    )
    means = rows.group_by("slice").agg(
        _mean(pl.col(name), metric, average, zero_division).alias(name)
        for metric, name in names.items()
    )
    means = for_every_slice(means, len(summary))
    return found | {metric: means[name] for metric, name in names.items()}


def interval(summary: Averaged, metric: Metric, alpha: float, method: str) -> Interval:
    if metric is not ACCURACY:
        return intervals.none(len(summary))
    right_or_wrong = classes.as_right_or_wrong(summary.per_class.whole)
    value = values.as_floats(right_or_wrong, RECALL)
    return intervals.of(right_or_wrong, RECALL, value, alpha, method)


def _micro(
    summary: Averaged, statistic: Statistic[object], rows: pl.DataFrame, metrics: list[Metric]
) -> list[pl.Series]:
    if not statistic.at_threshold:
        return values.of(classes.as_one_column(summary.per_class.whole), metrics)
    pooled = rows.group_by("slice").agg(pl.col(CELLS).sum())
    return values.evaluate(for_every_slice(pooled, len(summary)), metrics)


def _mean(value: pl.Expr, metric: Metric, average: str, zero_division: float | None) -> pl.Expr:
    if metric.multiclass is not None:
        return defined(metric.multiclass)
    if metric.at_threshold:
        # Leaving out a class that is never predicted would reward the model for ignoring it.
        fill = metric.worst if zero_division is None else zero_division
        value = value.fill_null(pl.lit(fill, pl.Float64))
    weight = pl.col("tp") + pl.col("fn") if average == "weighted" else 1.0
    mean = defined((value * weight).sum() / (value.is_not_null() * weight).sum())
    return pl.when(~value.has_nulls()).then(mean) if metric.at_threshold else mean
