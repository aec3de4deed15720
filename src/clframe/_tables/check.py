"""`check` and `assert_passed`: acceptance criteria that cannot pass for lack of evidence."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from clframe._backends.frames import read_table
from clframe._spec import options
from clframe._spec.schema import Schema
from clframe._spec.slices import SlicingArguments, readable
from clframe._spec.thresholds import ThresholdArguments
from clframe._spec.types import Table
from clframe._stats.summary import Summary
from clframe._tables import metric_columns
from clframe._tables.assembly import (
    assemble,
    by_metric,
    first_that_holds,
)
from clframe._tables.bounds import Bound, BoundArguments
from clframe._tables.call import Call
from clframe._tables.metric_spec import MetricSpec
from clframe.errors import CheckFailed, SchemaError, listing

SCHEMA = Schema("check", ("metric", "bound", "value", "status"), ("metric", "bound", "status"))
_STATUSES = pl.Series("status", ["no_evidence", "fail", "inconclusive", "unlabelled", "pass"])
_ROWS_SHOWN = 20


@dataclass(frozen=True)
class Allowances:
    """The gaps in the rows that do not stop a pass."""

    unscored: bool
    unlabelled: bool


def check(
    call: Call,
    slices: SlicingArguments,
    threshold: ThresholdArguments,
    given: BoundArguments,
    allow: Allowances,
) -> Table:
    slicing, bounds = call.slicing(slices), given.resolve()
    for name, value in vars(allow).items():
        options.flag(value, f"allow_{name}")
    if not bounds:
        raise SchemaError("check needs a criterion. Add one, as in `at_least={'recall': 0.6}`.")
    bounds = [bound.held_to(call.as_budget(bound.asked.metric)) for bound in bounds]
    spec = MetricSpec([bound.asked for bound in bounds], given.alpha(), "exact")
    request = call.request(slicing, call.deciding(spec, slicing, threshold), spec)
    return call.run(request, lambda summary: _table(summary, bounds, spec, allow))


def _table(
    summary: Summary, bounds: list[Bound], spec: MetricSpec, allow: Allowances
) -> pl.DataFrame:
    measured = metric_columns.measure(summary, spec).cast(pl.Float64)
    has_gaps = (summary.row_counts["n_unscored"].to_numpy() > 0) & (not allow.unscored)
    found = []
    for i, bound in enumerate(bounds):
        metric = bound.asked.metric
        value, *limits = (column.to_numpy() for column in metric_columns.of_metric(measured, i))
        # No alerts among no rows is not a low count of alerts.
        value = np.where(metric.sample(summary).has_rows, value, np.nan)
        worst, best = (limits or [value, value])[:: 1 if bound.is_floor else -1]
        reasons = [
            np.isnan(value),
            ~bound.is_met(best) & ~np.isnan(best),
            ~bound.is_met(worst) | has_gaps,
            metric.is_short_of_labels(summary) & (not allow.unlabelled),
        ]
        found.append(
            {
                "bound": np.full(len(value), bound.limit),
                "value": value,
                "status": first_that_holds(reasons),
            }
        )
    at, stacked = by_metric(len(summary), spec.asked, found)
    stacked["status"] = _STATUSES.gather(stacked["status"])
    return assemble(SCHEMA, summary.keys.shown(), at, (), **stacked)


def assert_passed(table: Table) -> None:
    """Stop a test or a pipeline unless a table has rows, and all of them pass.

    Parameters
    ----------
    table : frame
        From `check` or `disparity`. One from `monitor` passes if any row could be judged, and
        none is "worse" or "changed".

    Returns
    -------
    None
        If it passes.

    Raises
    ------
    CheckFailed
        If not. It lists the rows at fault.
    SchemaError
        For any other table.

    Examples
    --------
    >>> import clframe, polars as pl
    >>> df = pl.DataFrame({"y_true": [1, 1, 0], "y_score": [0.9, 0.2, 0.1]})
    >>> clframe.assert_passed(df.clf.check(at_least={"precision": 0.9}))
    >>> clframe.assert_passed(df.clf.check(at_least={"recall": 0.9}))
    Traceback (most recent call last):
    clframe.errors.CheckFailed: 1 of 1 checks did not pass:
      metric=recall, bound=0.9, value=0.5, status=fail
    """
    __tracebackhide__ = True
    rows = read_table(table)
    if absent := [name for name in ("metric", "value", "status") if name not in rows]:
        raise SchemaError(
            "assert_passed takes a table from check, disparity or monitor; this one lacks "
            f"{listing(absent)}."
        )
    status, fine = pl.col("status").cast(pl.String), ["pass"]
    rows = rows.filter(status.ne_missing("reference"))
    if "expected" in rows and "bound" not in rows and "ratio" not in rows:
        rows, fine = (
            rows.filter(~status.is_in(["unlabelled", "no_evidence"]).fill_null(False)),
            ["steady", "better"],
        )
    if rows.is_empty():
        raise CheckFailed(
            "The table has no rows to judge, so nothing was checked. Was the frame empty, or "
            "without labels or reference windows?"
        )
    faults = rows.filter(~status.is_in(fine).fill_null(False))
    if len(faults):
        lines = [
            ", ".join(f"{name}={value}" for name, value in row.items())
            for row in readable(faults.head(_ROWS_SHOWN)).to_dicts()
        ]
        lines += [f"and {len(faults) - _ROWS_SHOWN:,} more"] if len(faults) > _ROWS_SHOWN else []
        raise CheckFailed(
            "\n  ".join([f"{len(faults):,} of {len(rows):,} checks did not pass:", *lines])
        )
