"""The segments or classes that `check` finds worse than the whole, allowing for their number."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from clframe._backends.frames import read_table
from clframe._display.result import read_result
from clframe._metrics.registry import Asked
from clframe._spec.slices import SlicingArguments
from clframe._spec.thresholds import ThresholdArguments
from clframe._tables.bounds import BoundArguments
from clframe._tables.call import Call
from clframe._tables.check import check

_BY_LUCK = 0.025
"""The share of pages on which one of many like segments may be named."""
FLOOD = 2
"""How many times the usual rate of alerts or false alarms is called a flood."""
_COLUMNS = {
    **{"name": pl.String, "metric": pl.String, "value": pl.Float64, "whole": pl.Float64},
    **{"usual": pl.Float64, "notes": pl.String, "floods": pl.Boolean},
}


def is_testable(asked: Asked, overall: Mapping[str, Any]) -> bool:
    """A total is no yardstick for its parts."""
    metric = asked.metric
    is_mean = not metric.is_total and metric.needs_labels
    return bool(is_mean and metric.direction) and overall[f"{asked.column}_low"] is not None


def outliers(
    call: Call,
    slices: SlicingArguments,
    rule: ThresholdArguments,
    asked: Sequence[Asked],
    overall: Mapping[str, Any],
    count: int,
) -> pl.DataFrame:
    """Worst first. `usual` is the median of those that do not flood."""
    asked = [each for each in asked if is_testable(each, overall)]
    if count < 2 or not asked:
        return pl.DataFrame(schema=_COLUMNS)
    floors, ceilings = (
        {each: overall[each.column] for each in asked if each.metric.direction == side}
        for side in (1, -1)
    )
    bounds = BoundArguments(floors, ceilings, 1 - _BY_LUCK / count / len(asked))
    result = read_result(read_table(check(call.changed(method="check"), slices, rule, bounds)))
    sides = {each.column: each.metric.direction for each in asked}
    side, value = pl.col("metric").replace_strict(sides, return_dtype=pl.Int8), pl.col("value")
    table = result.table.select("metric", "value", "status", "notes", whole="bound").with_columns(
        name=result.segments(longest=None), low=result["value_low"], high=result["value_high"]
    )
    fails = pl.col("status") == "fail"
    floods = fails & (pl.col("metric") == "fpr")
    floods &= pl.col("low") > FLOOD * value.quantile(0.5, "lower").over("metric")
    table = table.with_columns(floods=floods.fill_null(False))
    # One that alerts on everything lifts the whole's recall over that of every healthy one.
    table = table.filter(pl.col("floods") | ~pl.col("floods").any().over("name"))
    usual = (
        pl.when("floods").then(value.filter(~pl.col("floods")).median()).otherwise(value.median())
    )
    best = pl.when(side > 0).then("high").otherwise("low")
    return (
        table.with_columns(usual=usual.over("metric"))
        .filter(fails, (best - pl.col("usual")) * side < 0)
        .sort(best * side, maintain_order=True)
        .select(*_COLUMNS)
    )
