"""`rollup`: coarser slices from saved counts, as the raw rows would have given them."""

from dataclasses import replace
from itertools import chain

from clframe._backends.saved import Saved
from clframe._metrics import registry
from clframe._spec.slices import Slices
from clframe._spec.types import Table
from clframe._stats.confusion import CONFUSION
from clframe._stats.summary import Request
from clframe._tables.call import Call
from clframe._tables.metric_spec import Values
from clframe._tables.report import measured_rows


def rollup(call: Call, slices: Slices, values: Values) -> Table:
    saved, spec = Saved(call.frame, call.roles, registry.is_metric), values.resolve()
    plan = saved.plan(call, slices, spec.prevalence, with_variance=spec.alpha is not None)
    wanted = [each.metric.statistics(replace(plan, with_variance=False)) for each in spec.asked]
    for each, statistics in zip(spec.asked, wanted, strict=True):
        saved.require(statistics, each.metric.formula, each.metric.saved_as, each.column, plan)
    counts = [CONFUSION] if "tp" in saved.columns.found else []
    request = Request.of(plan, chain(counts, *wanted))
    call.backend = saved
    return call.run(request, lambda summary: measured_rows(summary, spec))
