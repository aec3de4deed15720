"""`check`: acceptance criteria that cannot pass for lack of evidence."""

from dataclasses import replace
from typing import Unpack, cast

import numpy as np
import polars as pl

from clframe._call import metric_columns, over_folds
from clframe._call.argument_types import (
    At,
    Average,
    By,
    Classes,
    Decision,
    Length,
    MetricBounds,
)
from clframe._call.assembly import assemble, first_matching_status, interleave, stack_metrics
from clframe._call.metric_spec import MetricSpec
from clframe._call.requirements import (
    Requirement,
    distinct_metrics,
    one_sided_alpha,
    read_requirements,
)
from clframe._call.start import FrameT, FrameWithRoles
from clframe._inference import evidence, notes
from clframe._inference.allowances import Allowances
from clframe._inference.evidence import Evidence, WithholdReason
from clframe._inference.ratios import EstimateWithInterval
from clframe._metrics.definitions.counts import COVERAGE
from clframe._spec.roles import Roles
from clframe._spec.schema import Schema
from clframe._spec.types import Array
from clframe._stats.missing_rows import NonRandomShare
from clframe._stats.summary import Summary
from clframe.errors import SchemaError

SCHEMA = Schema(
    "check",
    ("metric", "bound", "value", "status", "n", "value_low", "value_high", "notes"),
    identifying_columns=("metric", "bound", "status"),
)


def check(
    self: FrameWithRoles[FrameT],
    *,
    by: By = None,
    every: Length = None,
    period: Length = None,
    totals: bool = False,
    threshold: Decision = None,
    default_threshold: float | None = None,
    at: At = None,
    at_least: MetricBounds = None,
    at_most: MetricBounds = None,
    confidence: float | None = None,
    allow_unscored: bool | float = False,
    allow_unlabelled: bool | float = False,
    average: Average = "binary",
    classes: Classes = None,
    **roles: Unpack[Roles],
) -> FrameT:
    """Does each slice meet each bound?

    Hand the table to `clframe.assert_passed` to stop a test or a pipeline. The frame may also
    be a saved report or sweep.

    Parameters
    ----------
    by : column or list of columns, optional
        The keys to slice by. Each combination that occurs is a slice.
    every : str or timedelta, optional
        Calendar windows, such as "1d", "1w" or "1mo". It needs the role `time`.
    period : str or timedelta, optional
        Makes each window a trailing one of this length, such as "28d": a whole number of `every`.
    totals : bool
        Add pooled rows for each key alone and for the whole, named in `grouped_by`.
    threshold : float, column, frame or dict, optional
        A row alerts when its score is at or above this. A frame is a policy, as `pick_threshold`
        gives, and a dict has one for each class. Without it `y_pred` decides, or else a threshold
        of 0.5.
    default_threshold : float, optional
        For the rows to which a policy or a column gives none.
    at : dict, optional
        An operating point in place of `threshold`, met in each slice: one of "fpr", "specificity",
        "recall", "fnr", "total_alerts" and "total_alert_rate", with its value, as in `{"fpr":
        0.01}`.
    at_least : dict, optional
        The least value that each of some metrics may have, as in `{"precision": 0.8}`. With a row
        for each class, a value may be a dict from class to number.
    at_most : dict, optional
        The greatest value that each of some metrics may have.
    confidence : float, optional
        How sure to be that the bounds hold in the population, and not just in these rows.
    allow_unscored : bool or float
        Take rows that the model gave no answer for as missing at random: all, or up to this share.
        Otherwise a favourable verdict must hold whatever those answers are.
    allow_unlabelled : bool or float
        The same for rows without a label. Otherwise no favourable verdict is given either where
        over a tenth of the labels are missing.
    average : {"binary", "per_class", "macro", "weighted", "micro"}
        For more than two classes: a row for each class against the rest, or one for all of them.
    classes : list, optional
        The classes to show or to average over, if not all.
    **roles
        What the columns mean, for this call alone: `y_true`, `y_score`, `time` and the others that
        `Evaluation` describes.

    Returns
    -------
    frame
        The slice's `grouped_by`, `model_column`, keys, `window_start`, `window_end` and
        `class_label`, as far as they apply. Then `metric`, `bound`, `value` and `status`: "pass",
        "fail", "inconclusive", "unlabelled" or "no_evidence". Then `n`; under `confidence` the
        one-sided limits `value_low` and `value_high`; and `notes`.

    Raises
    ------
    SchemaError
        At the call, for a wrong argument, column or type.
    DataError
        When the query runs, for a wrong value.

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
    allowed = Allowances.from_arguments(allow_unlabelled, allow_unscored)
    call = self._start_call("check", roles, average=average, classes=classes, allowances=allowed)
    thresholding = self._thresholding(roles, threshold, default_threshold, at)
    bounds = read_requirements(at_least, at_most, by_class=call.is_by_class)
    call = call.with_implied_average(distinct_metrics([bound.requested for bound in bounds]))
    slicing = call.slicing(by, every, period, totals)
    if not bounds:
        raise SchemaError("check needs a criterion. Add one, as in `at_least={'recall': 0.6}`.")
    budgeted = [bound.requested.metric for bound in bounds]
    bounds = [bound.with_metric(call.budget_metric(bound.requested.metric)) for bound in bounds]
    slicing = replace(slicing, includes_empty_windows=any(map(_is_floor_on_a_count, bounds)))
    spec = MetricSpec([bound.requested for bound in bounds], one_sided_alpha(confidence), "exact")
    if call.roles.get("abstain", False) is not False:
        # A floor on coverage answers for the abstentions, up to the share that it leaves.
        floors = [b.target for b in bounds if b.is_floor and b.requested.metric is COVERAGE]
        shares = [1 - floor for floor in floors if isinstance(floor, float)]
        allowed = replace(allowed, unscored=max([allowed.unscored, *shares]))
    request = call.request(
        slicing, call.deciding_models(spec, slicing, thresholding), spec, budgeted=budgeted
    )
    return cast(FrameT, call.run(request, lambda summary: _table(summary, bounds, spec, allowed)))


def _is_floor_on_a_count(bound: Requirement) -> bool:
    return bound.is_floor and bound.requested.metric.is_count


def _table(
    summary: Summary, bounds: list[Requirement], spec: MetricSpec, allowed: Allowances
) -> pl.DataFrame:
    measured, remarks = (
        metric_columns.measure(summary, spec),
        notes.bits_per_slice_and_threshold(summary),
    )
    found, is_asked = [], []
    for i, bound in enumerate(bounds):
        seen = metric_columns.estimate_with_interval(measured, i)
        found.append(_judged(Evidence(summary, bound.requested.metric, allowed), bound, seen, spec))
        found[-1]["notes"] |= remarks
        # A window without rows is there for the floors on counts alone.
        is_there = (summary.n_all_rows > 0) | (not summary.plan.slicing.includes_empty_windows)
        is_asked.append((is_there | _is_floor_on_a_count(bound)) & ~np.isnan(found[-1]["bound"]))
    at, stacked = stack_metrics(len(summary), spec.requested, found)
    table = assemble(SCHEMA, summary.keys.result_columns(), at, (), **stacked)
    if summary.keys.folds:
        left_out = interleave([*metric_columns.folds_left_out(measured, len(summary))])
        return over_folds.merge_folds(table, summary, left_out).drop_nulls("bound")
    return table.filter(interleave(is_asked))


def _judged(
    of: Evidence, bound: Requirement, seen: EstimateWithInterval, spec: MetricSpec
) -> dict[str, Array]:
    sample, limit = of.metric.population_summary(of.summary), bound.slice_targets(of.summary)
    # No alerts among no rows is not a low count of alerts, but it is under any floor.
    without_rows = 0 if _is_floor_on_a_count(bound) else np.nan
    has_rows, is_unripe = sample.has_rows, of.has_only_pending_labels
    if folds := of.summary.keys.folds:
        has_rows, is_unripe = (
            folds.sum_over_folds(has_rows) > 0,
            folds.sum_over_folds(~is_unripe) == 0,
        )
    seen = EstimateWithInterval(*(np.where(has_rows, each, without_rows) for each in seen))
    worst, best = (seen.low, seen.high)[:: -bound.failing_direction]

    def survives(doubted: NonRandomShare) -> Array:
        found = of.worst_case_estimate(
            seen, doubted, bound.failing_direction, spec.alpha, spec.ci_method
        )
        return bound.is_met(found.low if bound.is_floor else found.high, limit)

    is_met = bound.is_met(worst, limit)
    doubts = np.where(is_met, of.withhold_reasons(survives), WithholdReason.NONE)
    status = first_matching_status(
        evidence.status_unless_withheld(doubts, "pass"),
        unlabelled=is_unripe,
        no_evidence=np.isnan(seen.value),
        fail=~bound.is_met(best, limit) & ~np.isnan(best),
        inconclusive=~is_met,
    )
    columns = {"bound": limit, "value": seen.value, "status": status}
    columns |= {
        "n": sample.row_counts["n"].to_numpy(),
        "notes": evidence.reasons_as_note_bits(doubts),
    }
    return columns | (
        {} if spec.alpha is None else {"value_low": seen.low, "value_high": seen.high}
    )
