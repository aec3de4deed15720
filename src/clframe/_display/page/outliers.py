"""The segments or classes that `check` finds worse than the whole, allowing for their number."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from clframe._call.call import Call
from clframe._display.page.public_tables import run_method
from clframe._display.result import read_result
from clframe._methods.check import check
from clframe._metrics.registry import RequestedMetric
from clframe._spec.thresholds import Thresholding

_BY_LUCK = 0.025
"""The share of pages on which one of many like segments may be named."""
FLOOD = 2
"""How many times the usual rate of alerts or false alarms is called a flood."""
_COLUMNS = {
    **{"name": pl.String, "metric": pl.String, "value": pl.Float64, "whole": pl.Float64},
    **{"usual": pl.Float64, "notes": pl.String, "floods": pl.Boolean},
}


def is_testable(asked: RequestedMetric, overall: Mapping[str, Any]) -> bool:
    """A total is no yardstick for its parts."""
    metric = asked.metric
    is_mean = not metric.is_total and metric.needs_labels
    return bool(is_mean and metric.direction) and overall[f"{asked.column}_low"] is not None


def outliers(
    call: Call,
    by: object,
    rule: Thresholding,
    asked: Sequence[RequestedMetric],
    overall: Mapping[str, Any],
    count: int,
) -> pl.DataFrame:
    """Worst first. `usual` is the median of the others."""
    asked = [each for each in asked if is_testable(each, overall)]
    if count < 2 or not asked:
        return pl.DataFrame(schema=_COLUMNS)
    floors, ceilings = (
        {each: overall[each.column] for each in asked if each.metric.direction == side}
        for side in (1, -1)
    )
    confidence = 1 - _BY_LUCK / count / len(asked)
    result = read_result(
        run_method(
            check, call, rule, by=by, at_least=floors, at_most=ceilings, confidence=confidence
        )
    )
    sides = {each.column: each.metric.direction for each in asked}
    side = pl.col("metric").replace_strict(sides, return_dtype=pl.Int8)
    table = result.table.select("metric", "value", "status", "notes", whole="bound").with_columns(
        name=result.in_a_sentence(), low=result["value_low"], high=result["value_high"]
    )
    return _culprits(table, side)


def _culprits(checks: pl.DataFrame, side: pl.Expr) -> pl.DataFrame:
    """One that floods or is dead moves the whole, until the sound ones fail on the other error."""
    fails, value, metric = pl.col("status") == "fail", pl.col("value"), pl.col("metric")
    recall, fpr = (value.filter(metric == name).max() for name in ("recall", "fpr"))
    checks = checks.with_columns(gain=(recall - fpr).over("name"))
    is_weak = pl.col("gain") < pl.col("gain").quantile(0.9, "higher") / 2
    checks = checks.with_columns(is_broken=(is_weak & fails.any().over("name")).fill_null(False))
    of_sound = value.filter(~pl.col("is_broken")).median().over("metric")
    floods = fails & (metric == "fpr") & (pl.col("low") > FLOOD * of_sound)
    checks = checks.with_columns(floods=floods.fill_null(False))
    checks = checks.with_columns(
        is_broken=pl.col("is_broken") | pl.col("floods").any().over("name")
    )
    best = pl.when(side > 0).then("high").otherwise("low")
    is_behind = ((best - of_sound) * side < 0).fill_null(True) | ~pl.col("is_broken").any()
    usual = value.filter(~fails).median().over("metric").fill_null(pl.col("whole"))
    return (
        checks.with_columns(
            usual=pl.when(pl.col("is_broken").any())
            .then(of_sound)
            .otherwise(usual)
            .fill_null(usual)
        )
        .filter(fails, is_behind, pl.col("floods") | ~pl.col("floods").any().over("name"))
        .sort(best * side, maintain_order=True)
        .select(*_COLUMNS)
    )
