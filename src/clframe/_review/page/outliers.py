"""The segments or classes that are significantly worse than all rows together.

`check` tests each against the overall value, with Bonferroni's correction for their number.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from clframe._call.call import Call
from clframe._display.result import read_result
from clframe._methods.check import check
from clframe._metrics.registry import RequestedMetric
from clframe._review.public_tables import run_method
from clframe._spec.thresholds import Thresholding

_FALSE_ALARM_RATE = 0.025
"""The share of pages on which one of many equally good segments may be named by chance."""
FLOOD_RATIO = 2
"""More than this many times the usual rate of alerts or false alarms is called a flood."""
_COLUMNS = {
    **{"name": pl.String, "metric": pl.String, "value": pl.Float64, "whole": pl.Float64},
    **{"usual": pl.Float64, "notes": pl.String, "floods": pl.Boolean},
}


def is_testable(requested: RequestedMetric, overall: Mapping[str, Any]) -> bool:
    """Return whether segments can be tested against the overall value of this metric.

    It needs labels, a direction and an interval. A total is no yardstick for its parts.
    """
    metric = requested.metric
    is_mean = not metric.is_total and metric.needs_labels
    return bool(is_mean and metric.direction) and overall[f"{requested.column}_low"] is not None


def find_outliers(
    call: Call,
    by: object,
    thresholding: Thresholding,
    metrics: Sequence[RequestedMetric],
    overall: Mapping[str, Any],
    n_slices: int,
) -> pl.DataFrame:
    """Return a row for each segment or class and metric that is significantly bad, worst first.

    `overall` is the report's row for all rows. In the result, `name` is the segment, `whole` is the
    overall value, `usual` is the median of the sound segments, and `floods` marks a flood of false
    alarms.
    """
    metrics = [requested for requested in metrics if is_testable(requested, overall)]
    if n_slices < 2 or not metrics:
        return pl.DataFrame(schema=_COLUMNS)
    floors, ceilings = (
        {
            requested: overall[requested.column]
            for requested in metrics
            if requested.metric.direction == direction
        }
        for direction in (1, -1)
    )
    confidence = 1 - _FALSE_ALARM_RATE / n_slices / len(metrics)
    result = read_result(
        run_method(
            check,
            call,
            thresholding,
            by=by,
            at_least=floors,
            at_most=ceilings,
            confidence=confidence,
        )
    )
    directions = {requested.column: requested.metric.direction for requested in metrics}
    direction = pl.col("metric").replace_strict(directions, return_dtype=pl.Int8)
    table = result.table.select("metric", "value", "status", "notes", whole="bound").with_columns(
        name=result.segment_phrases(), low=result["value_low"], high=result["value_high"]
    )
    return _select_outliers(table, direction)


def _select_outliers(checks: pl.DataFrame, direction: pl.Expr) -> pl.DataFrame:
    """Return the failed checks that are a segment's own fault, with the best case worst first.

    A segment that floods or never alerts moves the overall value, until sound segments fail on the
    other kind of error. So if any is broken in that way, a segment must also be behind the median
    of the sound ones. `direction` is 1 where higher is better, and -1 where lower is.
    """
    fails, value, metric = pl.col("status") == "fail", pl.col("value"), pl.col("metric")
    recall, fpr = (value.filter(metric == name).max() for name in ("recall", "fpr"))
    checks = checks.with_columns(gain=(recall - fpr).over("name"))
    is_weak = pl.col("gain") < pl.col("gain").quantile(0.9, "higher") / 2
    checks = checks.with_columns(is_broken=(is_weak & fails.any().over("name")).fill_null(False))
    sound_median = value.filter(~pl.col("is_broken")).median().over("metric")
    floods = fails & (metric == "fpr") & (pl.col("low") > FLOOD_RATIO * sound_median)
    checks = checks.with_columns(floods=floods.fill_null(False))
    checks = checks.with_columns(
        is_broken=pl.col("is_broken") | pl.col("floods").any().over("name")
    )
    best_case = pl.when(direction > 0).then("high").otherwise("low")
    is_behind = ((best_case - sound_median) * direction < 0).fill_null(True) | ~pl.col(
        "is_broken"
    ).any()
    usual = value.filter(~fails).median().over("metric").fill_null(pl.col("whole"))
    return (
        checks.with_columns(
            usual=pl.when(pl.col("is_broken").any())
            .then(sound_median)
            .otherwise(usual)
            .fill_null(usual)
        )
        .filter(fails, is_behind, pl.col("floods") | ~pl.col("floods").any().over("name"))
        .sort(best_case * direction, maintain_order=True)
        .select(*_COLUMNS)
    )
