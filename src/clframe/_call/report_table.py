"""Build the table that `report`, `sweep`, `rollup` and `pick_threshold` all return.

It has a row for each slice (a group of rows that is evaluated by itself) and threshold, with the
slice's keys, its numbers of rows, the four counts, the metrics and any notes.
"""

import numpy as np
import polars as pl

from clframe._call import metric_columns, over_folds
from clframe._call.assembly import assemble, nullable_floats
from clframe._call.call import Call
from clframe._call.metric_spec import MetricSpec
from clframe._inference import intervals, notes
from clframe._spec.plan import EveryScore, Plan
from clframe._spec.schema import CELLS, REPORT
from clframe._spec.types import Array, Table
from clframe._stats.confusion import CONFUSION
from clframe._stats.request import Request
from clframe._stats.summary import Summary
from clframe.errors import SchemaError


def run_report(call: Call, request: Request, spec: MetricSpec) -> Table:
    """Run the request, and return its report. Arguments that do not go together are refused."""
    _refuse_unfit_for_folds(request.plan, spec)
    _refuse_unused_ci_method(request.plan, spec)

    def tabulate(summary: Summary) -> pl.DataFrame:
        return report_rows(summary, metric_columns.measure(summary, spec), spec)

    return call.run(request, tabulate)


def _refuse_unfit_for_folds(plan: Plan, spec: MetricSpec) -> None:
    """Refuse what a mean over cross-validation folds cannot give."""
    if not plan.slicing.n_fold_keys:
        return
    if spec.ci_method != "auto":
        raise SchemaError("With fold=, intervals come from the folds. Pass `ci_method='auto'`.")
    if isinstance(plan.models[0].rule, EveryScore):
        raise SchemaError(
            "Each fold has its own distinct scores, so a mean over folds needs a grid, as in "
            "`thresholds=101`. To pool the rows, pass `fold=None`."
        )


def _refuse_unused_ci_method(plan: Plan, spec: MetricSpec) -> None:
    """Refuse a `ci_method` that applies to none of the metrics."""
    ci_method = spec.ci_method
    if ci_method == "auto":
        return
    if any(intervals.supports_ci_method(metric, plan, ci_method) for metric in spec.metrics):
        return
    suited = "proportions such as recall" if ci_method == "exact" else "roc_auc and gini"
    raise SchemaError(
        f"ci_method={ci_method!r} is for {suited}, and would change none of these metrics' "
        "intervals. "
        "Pass `ci_method='auto'`."
    )


def report_rows(
    summary: Summary,
    measured: pl.DataFrame,
    spec: MetricSpec,
    status: pl.Series | None = None,
    more_notes: Array | int = 0,
) -> pl.DataFrame:
    """Return the report's rows for the slices of one summary, with any folds merged.

    `measured` is the table of metrics from `metric_columns.measure`. `status` is a verdict for each
    of its rows, and `more_notes` has the bit flags of further notes for them.
    """
    row_slices = metric_columns.slice_of_each_row(summary)
    columns = _count_columns(summary, row_slices)
    point = summary.plan.model.operating_point
    if point and point.is_swept:
        columns["target"] = nullable_floats(np.tile(point.targets, len(summary)))
    design = summary.design
    if design is not None:
        columns["design"] = design.gather(row_slices)
    columns["notes"] = notes.bits_to_text(notes.bits_per_slice_and_threshold(summary) | more_notes)

    metrics = metric_columns.result_columns(measured, spec)
    keys = summary.keys.result_columns()
    table = assemble(REPORT, keys, row_slices, metrics, **columns, status=status)
    if not summary.keys.folds:
        return table
    most_left_out = metric_columns.folds_left_out(measured, len(row_slices)).max(0)
    return over_folds.merge_folds(table, summary, most_left_out)


def _count_columns(summary: Summary, row_slices: pl.Series) -> dict[str, pl.Series]:
    """Return the numbers of rows and, if the model makes decisions, the counts and threshold."""
    row_counts = summary.row_counts
    if len(row_slices) != len(summary):
        row_counts = row_counts[row_slices]
    columns = row_counts.to_dict()
    if not summary.has_threshold_statistic:
        return columns
    counts = summary.get(CONFUSION)
    for cell in CELLS:
        columns[cell] = counts.reweighted.table.get_column(cell)
    model = summary.plan.model
    if model.has_uniform_threshold:
        columns["threshold"] = model.negate_if_low_alerts(counts.threshold)
    return columns
