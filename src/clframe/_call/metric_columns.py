"""Compute the requested metrics with their confidence intervals, and read them back as columns.

`measure` returns a working table, called `measured` here, with a row for each slice (a group of
rows that is evaluated by itself) and threshold. Its columns are named by the metric's position in
the request, so that no name of the user's can clash with another. For the first metric they are:

- "0": the value, which is null where it is undefined.
- "0_low" and "0_high": the confidence bounds, if they were asked for.
- "0_sd" and "0_left_out": with cross-validation folds, the standard deviation over the folds, and
  how many folds are not in the mean.

Other files read that table only through the functions here.
"""

from collections.abc import Mapping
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
from clframe._stats.folds import Folds
from clframe._stats.summary import Summary

_ROUNDING_ERROR = 1e-12
"""A standard error under this share of the mean shows that all folds have the same value."""


def measure(summary: Summary, spec: MetricSpec) -> pl.DataFrame:
    """Return the working table of the requested metrics, with a row for each slice and threshold.

    With folds, each fold is still a slice of its own, and its row holds the mean over all folds.
    """
    folds = summary.keys.folds
    if folds is None:
        return _measure_slices(summary, spec)
    # The interval of the mean comes from the spread between folds, so a single fold needs none.
    per_fold = _measure_slices(summary, replace(spec, alpha=None))
    return _mean_over_folds(summary, folds, per_fold, spec)


def _measure_slices(summary: Summary, spec: MetricSpec) -> pl.DataFrame:
    """Return the working table, in which a metric without a threshold repeats at each threshold."""
    with_threshold: dict[str, Metric] = {}
    without_threshold: dict[str, Metric] = {}
    for position, requested in enumerate(spec.requested):
        group = with_threshold if requested.metric.at_threshold else without_threshold
        group[str(position)] = requested.metric

    table = _values_and_intervals(summary, with_threshold, spec)
    if not without_threshold:
        return table
    per_slice = _values_and_intervals(summary, without_threshold, spec)
    row_slices = slice_of_each_row(summary)
    if summary.thresholds is not None:
        # Where no threshold was found for an operating point, these metrics are null as well.
        has_no_threshold = np.isnan(summary.thresholds)
        row_slices = row_slices.clone().scatter(np.flatnonzero(has_no_threshold), None)
    repeated = per_slice.select(pl.all().gather(row_slices))
    return pl.DataFrame([*table, *repeated])


def _values_and_intervals(
    summary: Summary, metrics: Mapping[str, Metric], spec: MetricSpec
) -> pl.DataFrame:
    """Return a column for each metric under its key, and two more for its interval if wanted."""
    if isinstance(summary, AveragedSummary):
        value_columns = [
            averages.average_column(summary, metric, spec.zero_division)
            for metric in metrics.values()
        ]
    else:
        value_columns = values.as_columns(summary, list(metrics.values()))
    columns = dict(zip(metrics, value_columns, strict=True))
    if spec.alpha is None:
        return pl.DataFrame(columns)

    for name, metric in metrics.items():
        value = _to_floats(columns[name])
        low, high = intervals.confidence_interval(
            summary, metric, value, spec.alpha, spec.ci_method
        )
        columns[f"{name}_low"] = nullable_floats(low)
        columns[f"{name}_high"] = nullable_floats(high)
    return pl.DataFrame(columns)


@np.errstate(all="ignore")
def _mean_over_folds(
    summary: Summary, folds: Folds, per_fold: pl.DataFrame, spec: MetricSpec
) -> pl.DataFrame:
    """Return the working table with each fold's value replaced by the mean over its slice's folds.

    A total, such as a cost, is summed instead. The interval is Student's t on the folds, with
    Nadeau and Bengio's correction for training sets that overlap.
    """
    columns: dict[str, Array] = {}
    for position, requested in enumerate(spec.requested):
        metric = requested.metric
        fold_values = _to_floats(per_fold[str(position)])
        if spec.zero_division is not None:
            fold_values = np.where(np.isnan(fold_values), spec.zero_division, fold_values)
        fold_values = averages.fill_undefined_folds(summary, metric, fold_values)
        mean, sd, n_folds = folds.mean_sd_and_count(fold_values, is_total=metric.is_total)
        columns[str(position)] = mean
        columns[f"{position}_sd"] = sd
        columns[f"{position}_left_out"] = folds.count_left_out(fold_values)
        if spec.alpha is None:
            continue

        standard_error = np.sqrt(folds.variance_of_mean(sd, n_folds))
        # Folds that all agree give no interval, rather than one that is a single point.
        folds_differ = standard_error > _ROUNDING_ERROR * abs(mean)
        standard_error = np.where(folds_differ, standard_error, np.nan)
        margin = proportions.critical_value(spec.alpha, n_folds) * standard_error
        low, high = np.clip([mean - margin, mean + margin], *metric.range)
        columns[f"{position}_low"] = low
        columns[f"{position}_high"] = high
    return pl.DataFrame({name: nullable_floats(column) for name, column in columns.items()})


def slice_of_each_row(summary: Summary) -> pl.Series:
    """Return the position of the slice that each row of the working table belongs to."""
    if summary.has_threshold_statistic:
        return summary.get(CONFUSION).slice
    return pl.int_range(len(summary), eager=True)


def folds_left_out(measured: pl.DataFrame, rows: int) -> Array:
    """Return how many folds are not in each mean, with shape `(n_metrics, rows)`.

    Without folds or without metrics, it is one row of zeros.
    """
    counts = [column.to_numpy() for column in measured if column.name.endswith("_left_out")]
    return np.array(counts or [np.zeros(rows)])


def estimate_with_interval(measured: pl.DataFrame, position: int) -> EstimateWithInterval:
    """Return a metric's values and bounds as floats. With no interval, both equal the value."""
    value = _to_floats(measured[str(position)])
    if f"{position}_low" not in measured:
        return EstimateWithInterval(value, value, value)
    low = _to_floats(measured[f"{position}_low"])
    high = _to_floats(measured[f"{position}_high"])
    return EstimateWithInterval(value, low, high)


def result_columns(measured: pl.DataFrame, spec: MetricSpec) -> list[pl.Series]:
    """Return the columns that the user sees, under the names that the metrics were asked for by.

    Each metric is followed by its `_sd`, `_low` and `_high`, if it has them.
    """
    columns = []
    for position, requested in enumerate(spec.requested):
        value = measured[str(position)]
        if spec.zero_division is not None and not requested.metric.is_count:
            # `zero_division` may itself be NaN, which a result shows as null.
            value = value.fill_null(spec.zero_division).fill_nan(None)
        columns.append(value.alias(requested.column))
        for suffix in ("_sd", "_low", "_high"):
            if f"{position}{suffix}" in measured:
                columns.append(measured[f"{position}{suffix}"].alias(requested.column + suffix))
    return columns


def _to_floats(column: pl.Series) -> Array:
    """Return a column as an array of floats, with NaN in place of null."""
    return column.cast(pl.Float64).to_numpy()
