"""`report` and `sweep`. A report is a sweep of one threshold."""

import numpy as np
import polars as pl

from clframe._spec import options
from clframe._spec.models import swept
from clframe._spec.plan import OperatingPoint
from clframe._spec.schema import CELLS, REPORT
from clframe._spec.slices import SlicingArguments
from clframe._spec.thresholds import ThresholdArguments
from clframe._spec.types import Table
from clframe._stats.confusion import CONFUSION
from clframe._stats.summary import Summary
from clframe._tables import metric_columns
from clframe._tables.assembly import assemble, floats
from clframe._tables.call import Call
from clframe._tables.metric_spec import MetricArguments, MetricSpec
from clframe._tables.notes import notes
from clframe.errors import SchemaError

DEFAULT_GRID = 101


def report(
    call: Call, slices: SlicingArguments, threshold: ThresholdArguments, values: MetricArguments
) -> Table:
    slicing, spec = slices.resolve(call), values.resolve(call.metrics)
    request = call.request(slicing, call.deciding(spec, slicing, threshold), spec)
    return call.run(request, lambda summary: measured_rows(summary, spec))


def sweep(
    call: Call,
    thresholds: object,
    slices: SlicingArguments,
    values: MetricArguments,
    at: OperatingPoint | None = None,
) -> Table:
    if at and not (options.is_count(thresholds) and thresholds == DEFAULT_GRID):
        raise SchemaError("at= finds the thresholds, so it cannot be given them too. Drop one.")
    if at:
        return report(call, slices, ThresholdArguments(at=at), values)
    slicing, spec = slices.resolve(call), values.resolve(call.metrics)
    request = call.request(slicing, call.models(lambda own: swept(own, thresholds)), spec)
    return call.run(request, lambda summary: measured_rows(summary, spec))


def measured_rows(summary: Summary, spec: MetricSpec) -> pl.DataFrame:
    return report_rows(summary, metric_columns.measure(summary, spec), spec)


def report_rows(
    summary: Summary, measured: pl.DataFrame, spec: MetricSpec, status: pl.Series | None = None
) -> pl.DataFrame:
    at, design = metric_columns.slice_of_each_row(summary), summary.design
    columns = (summary.row_counts if len(at) == len(summary) else summary.row_counts[at]).to_dict()
    if summary.has_counts:
        counts = summary.of(CONFUSION)
        columns |= {cell: counts.reweighted.table.get_column(cell) for cell in CELLS}
        columns |= {"threshold": counts.threshold} if summary.plan.model.has_one_number else {}
    if (point := summary.plan.model.operating_point) and point.is_swept:
        columns["target"] = floats(np.tile(point.targets, len(summary)))
    columns |= {} if design is None else {"design": design.gather(at)}
    columns["notes"] = notes(summary, at, metric_columns.roc_auc(measured, spec))
    metrics = metric_columns.shown(measured, spec)
    return assemble(REPORT, summary.keys.shown(), at, metrics, **columns, status=status)
