"""`check` and `assert_passed`: acceptance criteria that cannot pass for lack of evidence."""

import numpy as np
import polars as pl

from clframe._backends.frames import read_table
from clframe._spec import options
from clframe._spec.schema import Schema
from clframe._spec.slices import Slices, readable
from clframe._spec.thresholds import Threshold
from clframe._spec.types import Array, Table
from clframe._stats.summary import Summary
from clframe._tables import metric_columns
from clframe._tables.assembly import assemble, floats, for_each, interleaved
from clframe._tables.bounds import Bound, Bounds
from clframe._tables.call import Call
from clframe._tables.metric_spec import MetricSpec
from clframe.errors import CheckFailed, SchemaError, listing

SCHEMA = Schema("check", ("metric", "bound", "value", "status"), ("metric", "bound", "status"))
_STATUSES = pl.Series("status", ["no_evidence", "fail", "inconclusive", "pass"])
_ROWS_SHOWN = 20


def check(
    call: Call, slices: Slices, threshold: Threshold, given: Bounds, allow_unscored: object
) -> Table:
    slicing, bounds = slices.resolve(call), given.resolve()
    unscored_pass = options.flag(allow_unscored, "allow_unscored")
    if not bounds:
        raise SchemaError("check needs a criterion. Add one, as in at_least={'recall': 0.6}.")
    spec = MetricSpec([bound.asked for bound in bounds], given.alpha(), "exact")
    request = call.request(
        slicing, call.models(lambda own: spec.model(own, slicing, threshold)), spec
    )
    for each in spec.asked:
        if spec.alpha is not None and not each.metric.has_interval(request.plan):
            raise SchemaError(
                f"{each.column} has no confidence limits here. Check it in a call of its own, "
                "without confidence=."
            )
    return call.run(request, lambda summary: _table(summary, bounds, spec, unscored_pass))


def _table(
    summary: Summary, bounds: list[Bound], spec: MetricSpec, allow_unscored: bool
) -> pl.DataFrame:
    measured = metric_columns.measure(summary, spec).cast(pl.Float64)
    complete = allow_unscored | (summary.row_counts["n_unscored"].to_numpy() == 0)
    values, statuses = [], []
    for i, bound in enumerate(bounds):
        value, *limits = (column.to_numpy() for column in metric_columns.of_metric(measured, i))
        # No alerts among no rows is not a low count of alerts.
        values.append(np.where(summary.has_rows, value, np.nan))
        statuses.append(_status(bound, values[-1], limits or [value, value], complete))
    at, which = for_each(len(summary), len(bounds))
    return assemble(
        SCHEMA,
        summary.keys(),
        at,
        metric=pl.Series([bound.asked.column for bound in bounds]).gather(which),
        bound=pl.Series([bound.limit for bound in bounds]).gather(which),
        value=floats(interleaved(values)),
        status=_STATUSES.gather(interleaved(statuses)),
    )


def _status(bound: Bound, value: Array, limits: list[Array], complete: Array) -> Array:
    """Positions in `_STATUSES`."""
    worst, best = limits if bound.is_floor else limits[::-1]
    fails = ~bound.is_met(best) & ~np.isnan(best)
    return np.select([np.isnan(value), fails, ~(bound.is_met(worst) & complete)], [0, 1, 2], 3)


def assert_passed(table: Table) -> None:
    """Raise `CheckFailed` unless a table from `check` has rows and every one passes.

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
    if absent := [name for name in SCHEMA.columns if name not in rows]:
        raise SchemaError(
            f"assert_passed takes a table from .clf.check(...); this one lacks {listing(absent)}."
        )
    if rows.is_empty():
        raise CheckFailed("The table has no rows, so nothing was checked. Was the frame empty?")
    faults = rows.filter(pl.col("status").cast(pl.String).ne_missing("pass"))
    if len(faults):
        lines = [
            ", ".join(f"{name}={value}" for name, value in row.items())
            for row in readable(faults.head(_ROWS_SHOWN)).to_dicts()
        ]
        lines += [f"and {len(faults) - _ROWS_SHOWN:,} more"] if len(faults) > _ROWS_SHOWN else []
        raise CheckFailed(
            "\n  ".join([f"{len(faults):,} of {len(rows):,} checks did not pass:", *lines])
        )
