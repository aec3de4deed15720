"""`check` and `assert_passed`: acceptance criteria that cannot pass for lack of evidence."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from clframe._backends import batches as query
from clframe._backends.batches import Batch
from clframe._backends.frames import Table, read_table
from clframe._spec import options
from clframe._spec.plan import Array
from clframe._spec.roles import Columns
from clframe._spec.slices import Slices
from clframe._spec.thresholds import Threshold
from clframe._tables import metric_columns
from clframe._tables.assembly import assemble, floats
from clframe._tables.bounds import Bound, Bounds, distinct
from clframe._tables.metric_spec import Measures, Values, model_for, request_for
from clframe._tables.report import counts_of
from clframe.errors import CheckFailed, SchemaError, listing

_STATUSES = pl.Series("status", ["no_evidence", "fail", "inconclusive", "pass"])
_ROWS_SHOWN = 20


def check(
    columns: Columns, slices: Slices, cut: Threshold, given: Bounds, allow_unscored: Any
) -> Any:
    slicing, bounds = slices.resolve(columns), given.resolve()
    allow_unscored = options.flag(allow_unscored, "allow_unscored")
    if not bounds:
        raise SchemaError("check needs a criterion. Add one, as in at_least={'recall': 0.6}.")
    measures = Values(ci_method="exact").resolve(columns)
    measures = replace(measures, asked=distinct([b.asked for b in bounds]), tail=given.tail())
    request = request_for(columns, slicing, [model_for(columns, slicing, cut, measures)], measures)
    for each in measures.asked:
        if measures.tail is not None and not measures.method.covers(each.metric):
            raise SchemaError(
                f"{each.column} has no confidence limits here. Check it in a call of its own, "
                "without confidence=."
            )
    return query.run(
        columns.source,
        request,
        lambda batches: pl.concat(_table(b, bounds, measures, allow_unscored) for b in batches),
    )


def _table(
    batch: Batch, bounds: list[Bound], measures: Measures, allow_unscored: bool
) -> pl.DataFrame:
    measured, slices = metric_columns.of_batch(batch, counts_of(batch), measures), batch.slices
    # No alerts among no rows is not a low count of alerts.
    has_rows = (slices["positives"] + slices["negatives"]).to_numpy() > 0
    complete = allow_unscored | (slices["n_unscored"].to_numpy() == 0)
    values, statuses = [], []
    for bound in bounds:
        value, *limits = (c.cast(pl.Float64).to_numpy() for c in measured[bound.asked.column])
        values.append(np.where(has_rows, value, np.nan))
        statuses.append(_status(bound, values[-1], limits or [value, value], complete))
    at, which = np.divmod(np.arange(len(slices) * len(bounds)), len(bounds))
    columns = [
        pl.Series("metric", [bound.asked.column for bound in bounds]).gather(which),
        pl.Series("bound", [bound.limit for bound in bounds]).gather(which),
        floats("value", np.ravel(values, order="F")),
        _STATUSES.gather(np.ravel(statuses, order="F")),
    ]
    return assemble(batch.request.slicing, slices, at, columns)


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
    if absent := [name for name in ("metric", "bound", "value", "status") if name not in rows]:
        raise SchemaError(
            f"assert_passed takes a table from .clf.check(...); this one lacks {listing(absent)}."
        )
    if rows.is_empty():
        raise CheckFailed("The table has no rows, so nothing was checked. Was the frame empty?")
    faults = rows.filter(pl.col("status").cast(pl.String).ne_missing("pass"))
    if len(faults):
        lines = [
            ", ".join(f"{name}={value}" for name, value in row.items())
            for row in faults.head(_ROWS_SHOWN).to_dicts()
        ]
        lines += [f"and {len(faults) - _ROWS_SHOWN:,} more"] if len(faults) > _ROWS_SHOWN else []
        raise CheckFailed(
            "\n  ".join([f"{len(faults):,} of {len(rows):,} checks did not pass:", *lines])
        )
