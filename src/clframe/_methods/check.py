"""`check`: acceptance criteria that cannot pass for lack of evidence."""

from dataclasses import replace

import numpy as np
import polars as pl

from clframe._call import metric_columns, over_folds
from clframe._call.assembly import assemble, by_metric, first_that_holds, interleaved
from clframe._call.call import Call
from clframe._call.metric_spec import MetricSpec
from clframe._call.requirements import Bound, BoundArguments, distinct
from clframe._inference import evidence, notes
from clframe._inference.allowances import Allowances
from clframe._inference.evidence import Doubt, Evidence
from clframe._inference.ratios import WithLimits
from clframe._metrics.definitions.counts import COVERAGE
from clframe._spec.schema import Schema
from clframe._spec.slices import SlicingArguments
from clframe._spec.thresholds import ThresholdArguments
from clframe._spec.types import Array, Table
from clframe._stats.missing_rows import Doubted
from clframe._stats.summary import Summary
from clframe.errors import SchemaError

SCHEMA = Schema(
    "check",
    ("metric", "bound", "value", "status", "n", "value_low", "value_high", "notes"),
    known_by=("metric", "bound", "status"),
)


def check(
    call: Call, slices: SlicingArguments, threshold: ThresholdArguments, given: BoundArguments
) -> Table:
    """`Evaluation.check`, whose help ends with these sections.

    Returns
    -------
    frame
        $keys
        Then `metric`, `bound`, `value` and `status`: "pass", "fail", "inconclusive",
        "unlabelled" or "no_evidence". Then `n`; under `confidence` the one-sided limits
        `value_low` and `value_high`; and `notes`.

    $raises

    Examples
    --------
    >>> df = pl.DataFrame({"y_true": [1, 1, 0, 0], "y_score": [0.9, 0.4, 0.2, 0.1]})
    >>> df.clf.check(at_least={"recall": 0.6, "precision": 0.6}).drop("n", "notes")
    shape: (2, 4)
    ┌───────────┬───────┬───────┬────────┐
    │ metric    ┆ bound ┆ value ┆ status │
    │ ---       ┆ ---   ┆ ---   ┆ ---    │
    │ str       ┆ f64   ┆ f64   ┆ str    │
    ╞═══════════╪═══════╪═══════╪════════╡
    │ recall    ┆ 0.6   ┆ 0.5   ┆ fail   │
    │ precision ┆ 0.6   ┆ 1.0   ┆ pass   │
    └───────────┴───────┴───────┴────────┘
    """
    bounds = given.resolve(call.is_by_class)
    call = call.suited_to(distinct([bound.asked for bound in bounds]))
    slicing = call.slicing(slices)
    if not bounds:
        raise SchemaError("check needs a criterion. Add one, as in `at_least={'recall': 0.6}`.")
    bounds = [bound.held_to(call.as_budget(bound.asked.metric)) for bound in bounds]
    slicing = replace(slicing, fills_gaps=any(map(_is_floor_on_a_count, bounds)))
    spec = MetricSpec([bound.asked for bound in bounds], given.alpha(), "exact")
    allowed = call.allowed
    if call.roles.get("abstain", False) is not False:
        # A floor on coverage answers for the abstentions, up to the share that it leaves.
        floors = [b.limit for b in bounds if b.is_floor and b.asked.metric is COVERAGE]
        shares = [1 - floor for floor in floors if isinstance(floor, float)]
        allowed = replace(allowed, unscored=max([allowed.unscored, *shares]))
    request = call.request(slicing, call.deciding(spec, slicing, threshold), spec)
    return call.run(request, lambda summary: _table(summary, bounds, spec, allowed))


def _is_floor_on_a_count(bound: Bound) -> bool:
    return bound.is_floor and bound.asked.metric.is_count


def _table(
    summary: Summary, bounds: list[Bound], spec: MetricSpec, allowed: Allowances
) -> pl.DataFrame:
    measured, remarks = metric_columns.measure(summary, spec), notes.of_entries(summary)
    found, is_asked = [], []
    for i, bound in enumerate(bounds):
        seen = metric_columns.with_limits(measured, i)
        found.append(_judged(Evidence(summary, bound.asked.metric, allowed), bound, seen, spec))
        found[-1]["notes"] |= remarks
        # A window without rows is there for the floors on counts alone.
        is_there = (summary.all_rows > 0) | (not summary.plan.slicing.fills_gaps)
        is_asked.append((is_there | _is_floor_on_a_count(bound)) & ~np.isnan(found[-1]["bound"]))
    at, stacked = by_metric(len(summary), spec.asked, found)
    table = assemble(SCHEMA, summary.keys.shown(), at, (), **stacked)
    if summary.keys.folds:
        left_out = interleaved([*metric_columns.left_out(measured, len(summary))])
        return over_folds.merged(table, summary, left_out).drop_nulls("bound")
    return table.filter(interleaved(is_asked))


def _judged(of: Evidence, bound: Bound, seen: WithLimits, spec: MetricSpec) -> dict[str, Array]:
    sample, limit = of.metric.sample(of.summary), bound.limits(of.summary)
    # No alerts among no rows is not a low count of alerts, but it is under any floor.
    without_rows = 0 if _is_floor_on_a_count(bound) else np.nan
    has_rows, is_unripe = sample.has_rows, of.is_unripe
    if folds := of.summary.keys.folds:
        has_rows, is_unripe = folds.total(has_rows) > 0, folds.total(~is_unripe) == 0
    seen = WithLimits(*(np.where(has_rows, each, without_rows) for each in seen))
    worst, best = (seen.low, seen.high)[:: -bound.side]

    def survives(doubted: Doubted) -> Array:
        found = of.at_worst(seen, doubted, bound.side, spec.alpha, spec.ci_method)
        return bound.is_met(found.low if bound.is_floor else found.high, limit)

    is_met = bound.is_met(worst, limit)
    doubts = np.where(is_met, of.doubts(survives), Doubt.NONE)
    status = first_that_holds(
        evidence.statuses(doubts, "pass"),
        unlabelled=is_unripe,
        no_evidence=np.isnan(seen.value),
        fail=~bound.is_met(best, limit) & ~np.isnan(best),
        inconclusive=~is_met,
    )
    columns = {"bound": limit, "value": seen.value, "status": status}
    columns |= {"n": sample.row_counts["n"].to_numpy(), "notes": evidence.as_notes(doubts)}
    return columns | (
        {} if spec.alpha is None else {"value_low": seen.low, "value_high": seen.high}
    )
