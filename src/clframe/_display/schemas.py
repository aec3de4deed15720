"""Telling from its columns which kind of table a user has handed back."""

import polars as pl

from clframe._methods import bands, calibration, check, confusion_matrix, disparity
from clframe._methods.audit import labels_needed
from clframe._methods.compare import compare, leaderboard
from clframe._methods.estimate import estimate
from clframe._methods.explain_change import explain_change
from clframe._methods.monitor import monitor
from clframe._methods.weak_slices import slice_search
from clframe._metrics.registry import is_metric
from clframe._spec.schema import REPORT, Schema

_SCHEMAS = (
    monitor.SCHEMA,
    estimate.SCHEMA,
    labels_needed.SCHEMA,
    explain_change.SCHEMA,
    calibration.SCHEMA,
    bands.SCHEMA,
    leaderboard.SCHEMA,
    compare.SCHEMA,
    disparity.SCHEMA,
    check.SCHEMA,
    slice_search.SCHEMA,
)


def schema_of(table: pl.DataFrame) -> Schema | None:
    names = table.columns
    if "tp" in names:
        return REPORT
    # A key may have the name of another table's column, so the most complete kind is meant.
    if possible := [schema for schema in _SCHEMAS if set(schema.known_by) <= set(names)]:
        return max(possible, key=lambda each: len({*each.columns} & {*names}) / len(each.columns))
    if "actual" in names and names[-1].startswith("predicted_"):
        return confusion_matrix.SCHEMA
    # A table cut down to keys and metrics is still a report.
    has_metric = any(is_metric(column.name) and column.dtype.is_float() for column in table)
    return REPORT if has_metric or "n" in names else None
