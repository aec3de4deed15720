"""The metrics of a table as columns, each followed by its limits if they are wanted."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from clframe._call.assembly import nullable_floats
from clframe._call.metric_spec import MetricSpec
from clframe._inference import intervals
from clframe._inference.ratios import EstimateWithInterval
from clframe._metrics import averages, values
from clframe._metrics.metric import Metric
from clframe._metrics.uncertainty import proportions
from clframe._spec.types import Array
from clframe._stats.classes import AveragedSummary
from clframe._stats.confusion import CONFUSION
from clframe._stats.summary import Summary


def measure(summary: Summary, spec: MetricSpec) -> pl.DataFrame:
    """A row for each slice and threshold, to be read with `of_metric` or `shown`."""
    metrics = {str(i): each.metric for i, each in enumerate(spec.requested)}

    folds = summary.keys.folds

    def columns(at_threshold: bool) -> pl.DataFrame:
        own = {name: m for name, m in metrics.items() if m.at_threshold == at_threshold}
        if isinstance(summary, AveragedSummary):
            found = [
                averages.average_column(summary, each, spec.zero_division) for each in own.values()
            ]
        else:
            found = values.as_columns(summary, list(own.values()))
        return _with_limits(summary, own, found, replace(spec, alpha=None) if folds else spec)

    return _over_folds(summary, _measured(summary, metrics, columns), spec)


def _measured(
    summary: Summary, metrics: dict[str, Metric], columns: Callable[[bool], pl.DataFrame]
) -> pl.DataFrame:
    table = columns(True)
    if all(metric.at_threshold for metric in metrics.values()):
        return table
    per_slice = columns(False)
    at = slice_of_each_row(summary)
    if summary.thresholds is not None:
        at = at.clone().scatter(np.flatnonzero(np.isnan(summary.thresholds)), None)
    return pl.DataFrame([*table, *per_slice.select(pl.all().gather(at))])


@np.errstate(all="ignore")
def _over_folds(summary: Summary, measured: pl.DataFrame, spec: MetricSpec) -> pl.DataFrame:
    if (folds := summary.keys.folds) is None:
        return measured
    columns: dict[str, Array] = {}
    for i, each in enumerate(spec.requested):
        own, metric = measured[str(i)].cast(pl.Float64).to_numpy(), each.metric
        if spec.zero_division is not None:
            own = np.where(np.isnan(own), spec.zero_division, own)
        own = averages.fill_undefined_folds(summary, metric, own)
        mean, deviation, count = folds.mean_sd_and_count(own, is_total=metric.is_total)
        columns |= {str(i): mean, f"{i}_sd": deviation, f"{i}_left_out": folds.count_left_out(own)}
        if spec.alpha is not None:
            error = np.sqrt(folds.variance_of_mean(deviation, count))
            margin = proportions.critical_value(spec.alpha, count) * np.where(
                error > 1e-12 * abs(mean), error, np.nan
            )
            low, high = np.clip([mean - margin, mean + margin], *metric.range)
            columns |= {f"{i}_low": low, f"{i}_high": high}
    return pl.DataFrame({name: nullable_floats(each) for name, each in columns.items()})


def folds_left_out(measured: pl.DataFrame, rows: int) -> Array:
    """For each metric and row, the folds that are not in its mean."""
    found = [each.to_numpy() for each in measured if each.name.endswith("_left_out")]
    return np.array(found or [np.zeros(rows)])


def of_metric(measured: pl.DataFrame, position: int) -> list[pl.Series]:
    """A metric's values, and then its lower and upper limits if there are any."""
    names = (f"{position}{end}" for end in ("", "_low", "_high"))
    return [measured[name] for name in names if name in measured]


def estimate_with_interval(measured: pl.DataFrame, position: int) -> EstimateWithInterval:
    """The same as floats. Without limits, the value stands for both."""
    value, *limits = (each.cast(pl.Float64).to_numpy() for each in of_metric(measured, position))
    return EstimateWithInterval(value, *(limits or [value, value]))


def result_columns(measured: pl.DataFrame, spec: MetricSpec) -> list[pl.Series]:
    """In order, and under the names that they were asked for by."""
    columns = []
    for i, each in enumerate(spec.requested):
        value, *limits = of_metric(measured, i)
        if spec.zero_division is not None and not each.metric.is_count:
            value = value.fill_null(spec.zero_division).fill_nan(None)
        names = (f"{each.column}_low", f"{each.column}_high")
        spread = [measured[f"{i}_sd"].alias(f"{each.column}_sd")] if f"{i}_sd" in measured else []
        columns += [value.alias(each.column), *spread, *map(pl.Series.alias, limits, names)]
    return columns


def slice_of_each_row(summary: Summary) -> pl.Series:
    if summary.has_counts:
        return summary.get(CONFUSION).slice
    return pl.int_range(len(summary), eager=True)


def _with_limits(
    summary: Summary, metrics: dict[str, Metric], found: Sequence[pl.Series], spec: MetricSpec
) -> pl.DataFrame:
    columns = dict(zip(metrics, found, strict=True))
    for name, metric in metrics.items() if spec.alpha is not None else ():
        assert spec.alpha is not None
        value = columns[name].cast(pl.Float64).to_numpy()
        low, high = intervals.confidence_interval(
            summary, metric, value, spec.alpha, spec.ci_method
        )
        columns |= {f"{name}_low": nullable_floats(low), f"{name}_high": nullable_floats(high)}
    return pl.DataFrame(columns)
