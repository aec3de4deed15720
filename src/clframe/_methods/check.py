"""The method `check`, which tests acceptance criteria that cannot pass for lack of evidence.

A *requirement* is a floor or a ceiling on one metric. Each slice (group of rows) gets a status for
each requirement. It passes only if its value meets the target, under `confidence` with its whole
one-sided interval, and `Evidence` finds no reason to withhold that verdict, such as missing labels.

The public function's `self` is the evaluation: evaluation.py attaches it to that class as a method.
"""

from dataclasses import replace
from functools import partial
from typing import Unpack, cast

import numpy as np
import polars as pl

from clframe._call import absent_segments, metric_columns, over_folds
from clframe._call.argument_types import (
    At,
    Average,
    By,
    Classes,
    Decision,
    Length,
    Level,
    MetricTargets,
)
from clframe._call.assembly import assemble, first_matching_status, interleave, stack_metrics
from clframe._call.call import Provisional
from clframe._call.metric_spec import MetricSpec
from clframe._call.requirements import (
    Requirement,
    distinct_metrics,
    one_sided_alpha,
    read_requirements,
)
from clframe._call.start import FrameT, FrameWithRoles
from clframe._inference import notes
from clframe._inference.allowances import Allowances
from clframe._inference.evidence import (
    Evidence,
    WithholdReason,
    reasons_as_note_bits,
    status_unless_withheld,
)
from clframe._inference.ratios import EstimateWithInterval
from clframe._metrics.definitions.counts import COVERAGE
from clframe._metrics.definitions.probabilities import ceiling_by_chance
from clframe._metrics.definitions.ranking import with_untied_positives
from clframe._saved import order_in_bins
from clframe._spec.roles import Roles
from clframe._spec.schema import Schema
from clframe._spec.types import Array
from clframe._stats.confusion import CONFUSION
from clframe._stats.curve import CurveSums
from clframe._stats.missing_rows import NonRandomShare
from clframe._stats.summary import Summary
from clframe.errors import SchemaError

SCHEMA = Schema(
    "check",
    ("metric", "bound", "value", "status", "n", "value_low", "value_high", "notes", "threshold"),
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
    at_least: MetricTargets = None,
    at_most: MetricTargets = None,
    confidence: Level | None = None,
    allow_unscored: bool | float = False,
    allow_unlabelled: bool | float = False,
    average: Average = "binary",
    classes: Classes = None,
    **roles: Unpack[Roles],
) -> FrameT:
    """Does each slice meet each requirement?

    Hand the table to `clframe.assert_passed` to stop a test or a pipeline. The frame may also
    be a saved report or sweep.

    Parameters
    ----------
    by : column or list of columns, optional
        The keys to slice by. Each combination that occurs is a slice.
    every : str or timedelta, optional
        Calendar windows, such as "day", "week", "month" or "6h". It needs the role `time`.
    period : str or timedelta, optional
        The length of a trailing window that ends with each step of `every`, such as "28d". It must
        be a whole number of those steps.
    totals : bool
        Whether to add rows for each key alone and for the whole frame. The column `grouped_by` then
        says which is which.
    threshold : float, column, frame or dict, optional
        A row alerts when its score is at or above this. It may also be a policy, which is a table
        of thresholds such as `pick_threshold` returns. A dict gives a threshold for each class or,
        with two classes, for each value of the one key in `by`. By default `y_pred` decides if
        there is one, and otherwise the threshold is 0.5.
    default_threshold : float, optional
        The threshold for rows that a policy or a column of thresholds does not cover.
    at : dict, optional
        A target from which each slice's threshold is found, as in `{"fpr": 0.01}`. The metric may
        be "fpr", "specificity", "recall", "fnr", "total_alerts" or "total_alert_rate".
    at_least : dict, optional
        The floors that metrics must reach, as in `{"precision": 0.8}`. With a row for each class, a
        floor may be a dict from class to number.
    at_most : dict, optional
        The ceilings that metrics must not exceed, as in `{"fpr": 0.01}`.
    confidence : float, optional
        How sure it must be that the requirements hold for other rows like these, such as 0.95.
        Without it, they need only hold on these rows.
    allow_unscored : bool or float
        Whether rows that the model did not answer are missing at random, and so may be left out. A
        number is the largest share of rows that may be. Otherwise a favourable verdict must hold
        whatever those answers would have been.
    allow_unlabelled : bool or float
        The same for rows without a label. Without it, a favourable verdict is also withheld if over
        10% of the labels are missing.
    average : {"binary", "per_class", "macro", "weighted", "micro"}
        How to treat more than two classes. "per_class" gives a row for each class against the rest.
        "macro" is the mean over the classes, "weighted" weights that mean by their sizes, and
        "micro" adds up their counts first.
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
        one-sided confidence bounds `value_low` and `value_high`; `notes`; and under `at` the
        slice's `threshold`. If `by` has the keys of a policy, each segment that the policy names
        and the frame lacks follows at the end, as "no_evidence".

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
    allowances = Allowances.from_arguments(allow_unlabelled, allow_unscored)
    call = self._start_call("check", roles, average=average, classes=classes, allowances=allowances)
    thresholding = self._thresholding(roles, threshold, default_threshold, at)
    requirements = read_requirements(at_least, at_most, by_class=call.is_by_class)
    named_metrics = [requirement.requested for requirement in requirements]
    call = call.with_implied_average(distinct_metrics(named_metrics))
    slicing = call.slicing(by, every, period, totals)
    if not requirements:
        raise SchemaError("check needs a criterion. Add one, as in `at_least={'recall': 0.6}`.")

    # A requirement on alerts is a budget, which the alerts without a label use up too.
    requirements = [
        requirement.with_metric(call.budget_metric(requirement.requested.metric))
        for requirement in requirements
    ]
    # A window without rows breaks a floor on a count, so it must then have a row in the result.
    has_floor_on_a_count = any(_is_floor_on_a_count(requirement) for requirement in requirements)
    slicing = replace(slicing, includes_empty_windows=has_floor_on_a_count)
    checked_metrics = [requirement.requested for requirement in requirements]
    spec = MetricSpec(checked_metrics, one_sided_alpha(confidence), "exact")
    if call.roles.get("abstain", False) is not False:
        allowances = _allow_for_coverage_floors(allowances, requirements)

    models = call.deciding_models(spec, slicing, thresholding)
    budgeted = [requested.metric for requested in named_metrics]
    ceilings = [ceiling_by_chance(metric) for metric in spec.metrics]
    by_chance = [ceiling.statistic for ceiling in ceilings if ceiling]
    request = call.request(slicing, models, spec, extra_statistics=by_chance, budgeted=budgeted)
    tabulate = partial(_tabulate, requirements=requirements, spec=spec, allowances=allowances)
    expected = absent_segments.expected_segments(call, slicing, models, thresholding)
    finalize = partial(absent_segments.with_absent_segments, expected, requirements)
    return cast(FrameT, call.run_and_finalize(request, tabulate, finalize))


def _is_floor_on_a_count(requirement: Requirement) -> bool:
    return requirement.is_floor and requirement.requested.metric.is_count


def _allow_for_coverage_floors(
    allowances: Allowances, requirements: list[Requirement]
) -> Allowances:
    """Return the allowances for a model that may abstain.

    A floor on coverage says how many abstentions the user accepts, so the other requirements
    ignore them where that floor holds in each true class. Over all rows alone, it could hide the
    loss of most of a rare class. A floor that differs by class is not used.
    """
    accepted_share = 0.0
    for requirement in requirements:
        is_coverage_floor = requirement.is_floor and requirement.requested.metric is COVERAGE
        if is_coverage_floor and isinstance(requirement.target, float):
            accepted_share = max(accepted_share, 1 - requirement.target)
    return replace(allowances, unscored_per_class=accepted_share)


def _tabulate(
    summary: Summary, requirements: list[Requirement], spec: MetricSpec, allowances: Allowances
) -> Provisional:
    """Return the result for the slices of one summary, with a row for each slice and requirement.

    `spec` has one metric for each requirement, in the same order.
    """
    measured = metric_columns.measure(summary, spec)
    slice_notes = notes.bits_per_slice_and_threshold(summary)

    columns_per_requirement = []
    is_shown_per_requirement = []
    for position, requirement in enumerate(requirements):
        observed = metric_columns.estimate_with_interval(measured, position)
        evidence = Evidence(summary, requirement.requested.metric, allowances)
        columns = _judge(requirement, observed, evidence, spec)
        if _needs_unknown_order(summary, requirement):
            passes_in_any_order = _passes_in_any_order(summary, requirement, spec, allowances)
            rests_on_order = (columns["status"] == "pass") & ~passes_in_any_order
            columns["status"][rests_on_order] = "inconclusive"
            columns["notes"] |= notes.bits_where(coarse_grid=rests_on_order)
        columns["notes"] |= slice_notes
        columns_per_requirement.append(columns)

        # A requirement that is given by class has no target for the classes that it leaves out.
        is_shown = ~np.isnan(columns["bound"])
        if summary.plan.slicing.includes_empty_windows and not _is_floor_on_a_count(requirement):
            # A window without rows is there only for the floors on counts.
            is_shown &= summary.n_all_rows > 0
        is_shown_per_requirement.append(is_shown)

    slice_of_row, stacked = stack_metrics(len(summary), spec.requested, columns_per_requirement)
    model = summary.plan.model
    if model.operating_point:
        thresholds = model.negate_if_low_alerts(summary.get(CONFUSION).threshold)
        stacked["threshold"] = thresholds.gather(slice_of_row)
    table = assemble(SCHEMA, summary.keys.result_columns(), slice_of_row, (), **stacked)
    if summary.keys.folds:
        n_folds_left_out = interleave(list(metric_columns.folds_left_out(measured, len(summary))))
        table = over_folds.merge_folds(table, summary, n_folds_left_out).drop_nulls("bound")
    else:
        table = table.filter(interleave(is_shown_per_requirement))
    # No verdict waits for the other batches, so there are no alternatives.
    return Provisional(table, pl.DataFrame())


def _needs_unknown_order(summary: Summary, requirement: Requirement) -> bool:
    """Return whether the requirement is on a ranking metric of a saved sweep."""
    is_ranking_metric = isinstance(requirement.requested.metric.statistic, CurveSums)
    return is_ranking_metric and order_in_bins.has_unknown_order(summary)


def _passes_in_any_order(
    summary: Summary, requirement: Requirement, spec: MetricSpec, allowances: Allowances
) -> Array:
    """Return whether each slice of a saved sweep passes in both extreme orders within its bins."""
    if requirement.is_floor:
        requirement = requirement.with_metric(with_untied_positives(requirement.requested.metric))
    spec = replace(spec, requested=[requirement.requested])
    passes = np.ones(len(summary), bool)
    for positives_first in (False, True):
        reordered = order_in_bins.with_one_class_first(summary, positives_first=positives_first)
        observed = metric_columns.estimate_with_interval(metric_columns.measure(reordered, spec), 0)
        evidence = Evidence(reordered, requirement.requested.metric, allowances)
        passes &= _judge(requirement, observed, evidence, spec)["status"] == "pass"
    return passes


def _judge(
    requirement: Requirement, observed: EstimateWithInterval, evidence: Evidence, spec: MetricSpec
) -> dict[str, Array]:
    """Return the result's columns for one requirement, each with a value for every slice.

    The notes are bits, and say only why a verdict was withheld. Without `confidence`, both bounds
    of `observed` equal its value.
    """
    population = evidence.metric.population_summary(evidence.summary)
    target = requirement.slice_targets(evidence.summary)
    has_rows = population.has_rows
    is_pending = evidence.has_only_pending_labels
    folds = evidence.summary.keys.folds
    if folds:
        # A cross-validated slice has rows if any fold does, and is pending only if all folds are.
        has_rows = folds.sum_over_folds(has_rows) > 0
        is_pending = folds.sum_over_folds(~is_pending) == 0

    # Having no alerts among no rows does not meet a ceiling on alerts, but it does break a floor.
    value_without_rows = 0 if _is_floor_on_a_count(requirement) else np.nan
    observed = EstimateWithInterval(
        *(np.where(has_rows, figure, value_without_rows) for figure in observed)
    )
    worst_bound, best_bound = _worst_and_best_bound(requirement, observed)
    is_met = requirement.is_met(worst_bound, target)

    def is_met_in_worst_case(non_random_share: NonRandomShare) -> Array:
        worst_case = evidence.worst_case_estimate(
            observed, non_random_share, requirement.failing_direction, spec.alpha, spec.ci_method
        )
        bound, _ = _worst_and_best_bound(requirement, worst_case)
        return requirement.is_met(bound, target)

    reasons = np.where(is_met, evidence.withhold_reasons(is_met_in_worst_case), WithholdReason.NONE)
    is_broken = ~requirement.is_met(best_bound, target) & ~np.isnan(best_bound)
    is_within_chance = is_broken & _could_be_chance(requirement, observed.value, evidence.summary)
    status = first_matching_status(
        status_unless_withheld(reasons, "pass"),
        unlabelled=is_pending,
        no_evidence=np.isnan(observed.value),
        fail=is_broken & ~is_within_chance,
        inconclusive=~is_met,
    )
    columns = {
        "bound": target,
        "value": observed.value,
        "status": status,
        "n": population.row_counts["n"].to_numpy(),
        "notes": reasons_as_note_bits(reasons) | notes.bits_where(within_chance=is_within_chance),
    }
    if spec.alpha is not None:
        columns["value_low"] = observed.low
        columns["value_high"] = observed.high
    return columns


def _could_be_chance(requirement: Requirement, value: Array, summary: Summary) -> Array:
    """Return whether a calibrated model could show as high a calibration error in each slice."""
    ceiling = ceiling_by_chance(requirement.requested.metric)
    if ceiling is None or requirement.is_floor:
        return np.zeros(len(value), bool)
    measured = metric_columns.measure(
        summary, MetricSpec([requirement.with_metric(ceiling).requested])
    )
    return np.asarray(value <= metric_columns.estimate_with_interval(measured, 0).value)


def _worst_and_best_bound(
    requirement: Requirement, estimate: EstimateWithInterval
) -> tuple[Array, Array]:
    """Return the confidence bound on the requirement's failing side, and then the other one."""
    if requirement.is_floor:
        return estimate.low, estimate.high
    return estimate.high, estimate.low
