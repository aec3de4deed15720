"""The table that `report`, `sweep`, `rollup` and `pick_threshold` all return."""

import numpy as np
import polars as pl

from clframe._call import metric_columns, over_folds
from clframe._call.assembly import assemble, nullable_floats
from clframe._call.call import Call
from clframe._call.metric_spec import MetricSpec
from clframe._inference import intervals, notes
from clframe._spec.plan import EveryScore
from clframe._spec.schema import CELLS, REPORT
from clframe._spec.types import Array, Table
from clframe._stats.confusion import CONFUSION
from clframe._stats.request import Request
from clframe._stats.summary import Summary
from clframe.errors import SchemaError


def run_report(call: Call, request: Request, spec: MetricSpec) -> Table:
    method = spec.ci_method
    if request.plan.slicing.n_fold_keys and method != "auto":
        raise SchemaError("With fold=, limits come from the folds. Pass `ci_method='auto'`.")
    if request.plan.slicing.n_fold_keys and isinstance(request.plan.models[0].rule, EveryScore):
        raise SchemaError(
            "Each fold has its own distinct scores, so a mean over folds needs a grid, as in "
            "`thresholds=101`. To pool the rows, pass `fold=None`."
        )
    if method != "auto" and not any(
        intervals.supports_ci_method(a.metric, request.plan, method) for a in spec.requested
    ):
        suits = "proportions such as recall" if method == "exact" else "roc_auc and gini"
        raise SchemaError(
            f"ci_method={method!r} is for {suits}, and would change none of these metrics' limits. "
            "Pass `ci_method='auto'`."
        )
    return call.run(
        request, lambda each: report_rows(each, metric_columns.measure(each, spec), spec)
    )


def report_rows(
    summary: Summary,
    measured: pl.DataFrame,
    spec: MetricSpec,
    status: pl.Series | None = None,
    more_notes: Array | int = 0,
) -> pl.DataFrame:
    at, design = metric_columns.slice_of_each_row(summary), summary.design
    columns = (summary.row_counts if len(at) == len(summary) else summary.row_counts[at]).to_dict()
    if summary.has_counts:
        counts = summary.get(CONFUSION)
        columns |= {cell: counts.reweighted.table.get_column(cell) for cell in CELLS}
        if (model := summary.plan.model).has_uniform_threshold:
            columns["threshold"] = model.negate_if_low_alerts(counts.threshold)
    if (point := summary.plan.model.operating_point) and point.is_swept:
        columns["target"] = nullable_floats(np.tile(point.targets, len(summary)))
    columns |= {} if design is None else {"design": design.gather(at)}
    columns["notes"] = notes.bits_to_text(notes.bits_per_slice_and_threshold(summary) | more_notes)
    metrics = metric_columns.result_columns(measured, spec)
    table = assemble(REPORT, summary.keys.result_columns(), at, metrics, **columns, status=status)
    if not summary.keys.folds:
        return table
    return over_folds.merge_folds(
        table, summary, metric_columns.folds_left_out(measured, len(at)).max(0)
    )
