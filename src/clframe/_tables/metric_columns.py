"""The metrics of a table as columns, each followed by its limits if they are wanted."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from clframe._metrics import averages, intervals, values
from clframe._metrics.metric import Metric
from clframe._metrics.uncertainty.ratios import WithLimits
from clframe._stats.classes import Averaged
from clframe._stats.confusion import CONFUSION
from clframe._stats.summary import Summary
from clframe._tables.assembly import floats
from clframe._tables.metric_spec import MetricSpec


def measure(summary: Summary, spec: MetricSpec) -> pl.DataFrame:
    """A row for each slice and threshold, to be read with `of_metric` or `shown`."""
    metrics = {str(i): each.metric for i, each in enumerate(spec.asked)}

    def columns(at_threshold: bool) -> pl.DataFrame:
        own = {name: m for name, m in metrics.items() if m.at_threshold == at_threshold}
        if isinstance(summary, Averaged):
            found = [averages.value(summary, each, spec.zero_division) for each in own.values()]
        else:
            found = values.columns_of(summary, list(own.values()))
        return _with_limits(summary, own, found, spec)

    table = columns(True)
    if all(metric.at_threshold for metric in metrics.values()):
        return table
    per_slice = columns(False)
    at = slice_of_each_row(summary)
    if summary.thresholds is not None:
        at = at.clone().scatter(np.flatnonzero(np.isnan(summary.thresholds)), None)
    return pl.DataFrame([*table, *per_slice.select(pl.all().gather(at))])


def of_metric(measured: pl.DataFrame, position: int) -> list[pl.Series]:
    """A metric's values, and then its lower and upper limits if there are any."""
    names = (f"{position}{end}" for end in ("", "_low", "_high"))
    return [measured[name] for name in names if name in measured]


def with_limits(measured: pl.DataFrame, position: int) -> WithLimits:
    """The same as floats. Without limits, the value stands for both."""
    value, *limits = (each.cast(pl.Float64).to_numpy() for each in of_metric(measured, position))
    return WithLimits(value, *(limits or [value, value]))


def shown(measured: pl.DataFrame, spec: MetricSpec) -> list[pl.Series]:
    """In order, and under the names that they were asked for by."""
    columns = []
    for i, each in enumerate(spec.asked):
        value, *limits = of_metric(measured, i)
        if spec.zero_division is not None and not each.metric.is_count:
            value = value.fill_null(spec.zero_division).fill_nan(None)
        names = (f"{each.column}_low", f"{each.column}_high")
        columns += [value.alias(each.column), *map(pl.Series.alias, limits, names)]
    return columns


def slice_of_each_row(summary: Summary) -> pl.Series:
    if summary.has_counts:
        return summary.of(CONFUSION).slice
    return pl.int_range(len(summary), eager=True)


def _with_limits(
    summary: Summary, metrics: dict[str, Metric], found: Sequence[pl.Series], spec: MetricSpec
) -> pl.DataFrame:
    columns = dict(zip(metrics, found, strict=True))
    for name, metric in metrics.items() if spec.alpha is not None else ():
        assert spec.alpha is not None
        value = columns[name].cast(pl.Float64).to_numpy()
        low, high = intervals.limits_of(summary, metric, value, spec.alpha, spec.ci_method)
        columns |= {f"{name}_low": floats(low), f"{name}_high": floats(high)}
    return pl.DataFrame(columns)
