"""The method `pick_threshold`: each slice's best threshold, as a policy.

`pick_threshold` is attached to `Evaluation` as a method, so its `self` is the evaluation.

A slice is a group of rows that gets a threshold of its own. The rows are scanned into a *sweep*,
with an *entry* of counts for each slice and candidate threshold. The search picks one entry for
each slice. The result is a report at those thresholds, with a status that says whether to trust it.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, Unpack, cast

import numpy as np
import polars as pl

from clframe._backends.in_polars import LazyBackend, PolarsBackend
from clframe._call import metric_columns
from clframe._call.argument_types import (
    Average,
    By,
    Classes,
    Length,
    Level,
    Metrics,
    MetricTargets,
    OneMetric,
    Rate,
    Thresholds,
)
from clframe._call.assembly import first_matching_status
from clframe._call.call import Call, Provisional
from clframe._call.metric_spec import MetricSpec
from clframe._call.report_table import report_rows
from clframe._call.requirements import (
    Requirement,
    distinct_metrics,
    one_sided_alpha,
    read_requirements,
)
from clframe._call.start import FrameT, FrameWithRoles
from clframe._inference import chance, evidence, notes
from clframe._inference.allowances import Allowances
from clframe._inference.evidence import Evidence, WithholdReason
from clframe._methods.pick_threshold import cross_fitting, few_alerts, small_slices
from clframe._methods.pick_threshold.cross_fitting import CrossFitted, Selection
from clframe._methods.pick_threshold.search import Choice, Goal, choose_thresholds
from clframe._metrics import registry
from clframe._metrics.definitions.counts import ALERTS
from clframe._metrics.metric import Metric
from clframe._metrics.registry import RequestedMetric
from clframe._spec import options
from clframe._spec.plan import EveryScore, Model, Slicing
from clframe._spec.policy import COMPUTED_KEY, could_be_taken_for_column
from clframe._spec.roles import Roles
from clframe._spec.types import Array
from clframe._stats.confusion import CONFUSION
from clframe._stats.folds import Folds
from clframe._stats.request import Request, ScanRequirements
from clframe._stats.summary import Summary
from clframe.errors import SchemaError, listing

_ENTRIES_AT_ONCE = 1_000_000
"""A grid of thresholds is searched in parts of about this many entries, to bound the memory."""


def pick_threshold(
    self: FrameWithRoles[FrameT],
    *,
    by: By = None,
    every: Length = None,
    period: Length = None,
    totals: bool = False,
    at_least: MetricTargets = None,
    at_most: MetricTargets = None,
    confidence: Level | None = None,
    maximize: OneMetric | None = None,
    minimize: OneMetric | None = None,
    thresholds: Thresholds = "all",
    shared_alerts: float | None = None,
    metrics: Metrics = None,
    assume_prevalence: Rate = None,
    allow_unscored: bool | float = False,
    allow_unlabelled: bool | float = False,
    average: Average = "binary",
    classes: Classes = None,
    **roles: Unpack[Roles],
) -> FrameT:
    """Which threshold is best in each slice, among those that meet the requirements?

    The result is a policy: pass it as `threshold=`. Of thresholds that tie, the highest wins.
    The frame may also be a saved report or sweep.

    Without requirements or `shared_alerts`, a slice with under 10 rows of either class gets the
    threshold of all slices together, and the note `pooled`. A floor on precision must be met on at
    least 10 alerts. Each rule applies if the whole frame has that many rows.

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
    at_least : dict, optional
        The floors that metrics must reach, as in `{"precision": 0.8}`. With a row for each class, a
        floor may be a dict from class to number.
    at_most : dict, optional
        The ceilings that metrics must not exceed, as in `{"fpr": 0.01}`.
    confidence : float, optional
        How sure it must be that the requirements hold for other rows like these, such as 0.95.
        Without it, they need only hold on these rows.
    maximize : str or expression, optional
        The count metric to make as high as possible. The default is MCC.
    minimize : str or expression, optional
        A count metric to make as low as possible instead, such as "cost".
    thresholds : int, list of floats, "logit" or "all"
        The thresholds to try, as in `sweep`. By default, every distinct score is tried.
    shared_alerts : float, optional
        The greatest number of alerts in all slices together.
    metrics : str, expression or list of them, optional
        Names from `list_metrics`, or aliased polars expressions over `tp`, `fp`, `fn` and `tn`. By
        default, the first ten of that list.
    assume_prevalence : float, column or dict, optional
        The share of positives to which each slice is reweighted. With several classes, it is a dict
        from class to share.
    allow_unscored : bool or float
        Whether rows that the model did not answer are missing at random, and so may be left out. A
        number is the largest share of rows that may be. Otherwise a favourable verdict must hold
        whatever those answers would have been.
    allow_unlabelled : bool or float
        The same for rows without a label. Without it, a favourable verdict is also withheld if over
        10% of the labels are missing.
    average : {"binary", "per_class"}
        For more than two classes, "per_class" sets each class against the rest.
    classes : list, optional
        The classes to show or to average over, if not all.
    **roles
        What the columns mean, for this call alone: `y_true`, `y_score`, `time` and the others that
        `Evaluation` describes.

    Returns
    -------
    frame
        The columns of `report`, and `status`: "ok", "infeasible", "inconclusive", "unlabelled" or
        "no_evidence".

    Raises
    ------
    SchemaError
        At the call, for a wrong argument, column or type.
    DataError
        When the query runs, for a wrong value.

    Examples
    --------
    >>> df = pl.DataFrame({"y_true": [0, 1, 1, 0], "y_score": [0.9, 0.7, 0.6, 0.2]})
    >>> df.clf.pick_threshold(maximize="f1").select("threshold", "f1", "status")
    shape: (1, 3)
    ┌───────────┬─────┬────────┐
    │ threshold ┆ f1  ┆ status │
    │ ---       ┆ --- ┆ ---    │
    │ f64       ┆ f64 ┆ str    │
    ╞═══════════╪═════╪════════╡
    │ 0.6       ┆ 0.8 ┆ ok     │
    └───────────┴─────┴────────┘
    """
    allowances = Allowances.from_arguments(allow_unlabelled, allow_unscored)
    call = self._start_call(
        "pick_threshold",
        roles,
        average=average,
        classes=classes,
        assume_prevalence=assume_prevalence,
        allowances=allowances,
    )
    slicing = call.slicing(by, every, period, totals)
    requirements = read_requirements(at_least, at_most, by_class=call.is_by_class)
    objective, direction = _read_objective(maximize, minimize)
    budget = _read_budget(shared_alerts, objective.metric, direction, requirements, slicing)
    alpha = one_sided_alpha(confidence)
    _require_searchable(objective, requirements, alpha)
    spec = _result_metrics(call, metrics, objective, requirements)

    # A requirement on alerts also counts those without a label, unless weights stand for them.
    budgeted = [ALERTS, *(requirement.requested.metric for requirement in requirements)]
    requirements = [
        requirement.with_metric(call.budget_metric(requirement.requested.metric))
        for requirement in requirements
    ]
    alert_metric = call.budget_metric(ALERTS)
    goal = Goal(objective.metric, direction, requirements, alpha, budget, alert_metric, allowances)

    models = call.candidate_models(thresholds)
    if "fold" in call.roles:
        _require_cross_fittable(call, goal)
    elif _only_positives_matter(goal):
        models = [_at_positives_only(model) for model in models]
    statistics: list[ScanRequirements] = [
        metric.population for metric in goal.constrained_metrics if metric.population
    ]
    if call.has_rows and any(map(few_alerts.is_floor_on_precision, requirements)):
        statistics.append(few_alerts.RowsWithWeight())
    request = call.request(
        slicing,
        models,
        spec,
        extra_statistics=statistics,
        budgeted=budgeted,
        with_variance=alpha is not None,
    )
    if budget is not None or (goal.pools_small_slices and _may_need_pool(call, slicing, request)):
        # Slices that compete for one budget, or that are pooled, must all be in one batch.
        request = replace(request, batch_scope="all")
    tabulate = partial(_tabulate, goal=goal, spec=spec)
    if any(could_be_taken_for_column(key, call.backend) for key in slicing.keys):
        return cast(FrameT, call.run(request, lambda sweep: _with_computed_key(tabulate(sweep))))
    return cast(FrameT, call.run(request, tabulate))


def _with_computed_key(policy: pl.DataFrame) -> pl.DataFrame:
    """Return the policy with the note that keeps it from being applied to the plain column."""
    notes = pl.concat_str("notes", pl.lit(COMPUTED_KEY), separator=", ", ignore_nulls=True)
    return policy.with_columns(notes=notes)


# Reading the arguments


def _read_objective(maximize: object, minimize: object) -> tuple[RequestedMetric, int]:
    """Return the metric to optimise, with 1 if it is to be maximised and -1 if minimised."""
    if maximize is not None and minimize is not None:
        raise SchemaError(
            "Pass maximize= or minimize=, not both. Drop one, as in `minimize=None`, and put "
            "it in at_least= or at_most=."
        )
    if minimize is not None:
        return registry.resolve_metric(minimize), -1
    return registry.resolve_metric("mcc" if maximize is None else maximize), 1


def _read_budget(
    shared_alerts: object,
    objective: Metric,
    direction: int,
    requirements: list[Requirement],
    slicing: Slicing,
) -> float | None:
    """Return `shared_alerts` as a number or None, and refuse it beside what it cannot go with."""
    if shared_alerts is None:
        return None
    budget = options.number(shared_alerts, "shared_alerts", finite=True)
    # Only an objective whose gains add up over the slices can be traded between them.
    is_additive = objective.pooled_gain is not None and objective.direction == direction
    if budget < 0 or requirements or not is_additive or slicing.has_overlapping_slices:
        raise SchemaError(
            "shared_alerts= is a count, zero or more. It goes with maximize='recall' "
            "or minimize='cost', and without at_least=, at_most=, totals= and period=."
        )
    return budget


def _require_searchable(
    objective: RequestedMetric, requirements: list[Requirement], alpha: float | None
) -> None:
    """Refuse a metric that no threshold moves, and `confidence` on anything but proportions."""
    required_metrics = [requirement.requested for requirement in requirements]
    for requested in (objective, *required_metrics):
        if not requested.metric.at_threshold:
            raise SchemaError(
                f"{requested.column} is the same at every threshold, so it cannot choose one. "
                "Use a count metric such as recall or mcc. To show it, put it in metrics=."
            )
    if alpha is None:
        return
    if not requirements or not all(requested.metric.proportion for requested in required_metrics):
        proportions = [metric.name for metric in registry.METRICS if metric.proportion]
        raise SchemaError(
            "confidence= makes sure of bounds, which must all be on proportions, as in "
            "`at_least={'precision': 0.8}, at_most=None`. Those are: "
            f"{listing(proportions, limit=20)}."
        )


def _require_cross_fittable(call: Call, goal: Goal) -> None:
    """Refuse what does not go with `fold`: a limit on a count, and `confidence` with repeats."""
    limits_a_total = any(requirement.requested.metric.is_total for requirement in goal.requirements)
    if goal.budget is not None or limits_a_total:
        raise SchemaError(
            "With fold=, thresholds are also picked on part of the rows, where a limit on a count "
            "means another thing. Bound a rate, such as alert_rate, or pass `fold=None`."
        )
    if goal.alpha is not None and len(call.columns.key_fields("fold")) > 1:
        raise SchemaError(
            "With repeats each case has several rows, which would make confidence= too sure. "
            "Keep the rows of one repeat."
        )


def _result_metrics(
    call: Call, metrics: object, objective: RequestedMetric, requirements: list[Requirement]
) -> MetricSpec:
    """Return the metrics to show: those asked for, the objective, and those with a requirement."""
    spec = call.metric_spec(metrics)
    shown = [*spec.requested, objective]
    for requirement in requirements:
        # A metric such as `alerts` counts labelled rows. A frame without labels cannot show it,
        # though its requirement can be held to all rows.
        if call.columns.has_labels or not requirement.requested.metric.including_unlabelled:
            shown.append(requirement.requested)
    return replace(spec, requested=distinct_metrics(shown))


def _only_positives_matter(goal: Goal) -> bool:
    """Return whether the best threshold is sure to be the score of a positive, or infinite.

    That holds if fewer false alerts can harm neither the objective nor any requirement. Raising a
    threshold to the next positive's score then loses nothing, and ties go to the higher threshold.
    """
    if goal.alpha is not None or not goal.objective.favours_fewer_false_alerts(goal.direction):
        return False
    return all(
        requirement.requested.metric.favours_fewer_false_alerts(1 if requirement.is_floor else -1)
        for requirement in goal.requirements
    )


def _at_positives_only(model: Model) -> Model:
    """Return the model with only the positives' scores as candidates, if it had every score."""
    if not isinstance(model.rule, EveryScore):
        return model
    return replace(model, rule=EveryScore(and_infinity=True, only_positive_class_scores=True))


def _may_need_pool(call: Call, slicing: Slicing, request: Request) -> bool:
    """Return whether to hold all slices in one batch, in case some are too small to stand alone.

    That costs little where the records are in memory anyway. It costs much where they would have to
    be fetched from an engine, or repeated for overlapping slices, so there the rows are counted
    first. A lazy frame cannot be counted before it is collected.
    """
    if not (slicing.keys or slicing.windows):
        return False
    fetches_rows = request.needs_rows and not isinstance(call.backend, PolarsBackend)
    is_costly = fetches_rows or slicing.has_overlapping_slices
    can_count = call.has_rows and not isinstance(call.backend, LazyBackend)
    if request.batch_scope == "all" or not (is_costly and can_count):
        return True

    n_small_slices = 0

    def flag_small_slices(summary: Summary) -> Provisional:
        flags = pl.DataFrame({"is_small": small_slices.is_small(summary)})
        return Provisional(flags, flags)

    def count_flags(flags: Provisional) -> pl.DataFrame:
        nonlocal n_small_slices
        n_small_slices = int(flags.table["is_small"].sum())
        return flags.table.select("is_small").clear()

    # Any one threshold will do, since only the rows of each class are read.
    counting = call.request(slicing, call.candidate_models([0.5]), call.metric_spec("recall"))
    call.run_and_finalize(counting, flag_small_slices, count_flags)
    return n_small_slices > 0


# Building the table


class _Picks(NamedTuple):
    """What was picked for some slices. Each array has shape `(n_slices,)`."""

    thresholds: Array
    """The threshold, or NaN for a slice that gets none."""
    status: Array
    reasons: Array
    """The `WithholdReason` behind the status."""
    is_pooled: Array
    """Whether the pick is that of all slices together."""

    def take(self, positions: Array) -> "_Picks":
        """Return the picks of the slices at these positions."""
        return _Picks(*(values[positions] for values in self))


def _tabulate(sweep: Summary, goal: Goal, spec: MetricSpec) -> pl.DataFrame:
    """Return a row of the policy for each slice in a batch: threshold, metrics and status."""
    folds = sweep.keys.folds
    if folds:
        return _tabulate_cross_fitted(sweep, folds, goal, spec)

    pool_picks = _pick_on_pools(sweep, goal)
    slices_at_once = max(_ENTRIES_AT_ONCE // sweep.plan.model.n_thresholds, 1)
    part_of_slice = np.arange(len(sweep)) // slices_at_once
    # A budget is spread over all slices in one search.
    if len(sweep) <= slices_at_once or not goal.pools_small_slices:
        return _tabulate_part(sweep, pool_picks, goal, spec)
    tables = []
    for part in np.unique(part_of_slice):
        is_in_part = part_of_slice == part
        part_picks = pool_picks.take(is_in_part) if pool_picks else None
        tables.append(_tabulate_part(sweep.subset(is_in_part), part_picks, goal, spec))
    return pl.concat(tables)


def _tabulate_part(
    sweep: Summary, pool_picks: _Picks | None, goal: Goal, spec: MetricSpec
) -> pl.DataFrame:
    """Return the policy's rows for some slices without folds, given their pools' picks."""
    if pool_picks:
        sweep = small_slices.with_every_score_as_candidate(sweep, pool_picks.is_pooled)
    picks = _pick(sweep, goal, pool_picks)
    return _policy_rows(Selection.from_sweep(sweep, picks.thresholds), picks, spec)


def _tabulate_cross_fitted(
    by_fold: Summary, folds: Folds, goal: Goal, spec: MetricSpec
) -> pl.DataFrame:
    """Return the policy's rows, with each fold counted at the threshold that the others pick."""

    def choose(training: Summary) -> Array:
        thresholds = _thresholds_of(training, choose_thresholds(training, goal).entries)
        pool_picks = _pick_on_pools(training, goal)
        if pool_picks is None:
            return thresholds
        return np.where(pool_picks.is_pooled, pool_picks.thresholds, thresholds)

    held_out = cross_fitting.select_held_out(by_fold, folds, choose)
    sweep = cross_fitting.pool_folds(by_fold, folds)
    picks = _pick(sweep, goal, _pick_on_pools(sweep, goal))
    selection = CrossFitted.from_sweep(sweep, picks.thresholds, held_out=held_out, folds=folds)
    for requirement in goal.requirements:
        is_missed = cross_fitting.significantly_misses(selection, requirement)
        picks.status[(picks.status == "ok") & is_missed] = "inconclusive"
    return _policy_rows(selection, picks, spec)


def _policy_rows(selection: Selection, picks: _Picks, spec: MetricSpec) -> pl.DataFrame:
    """Return the report of the selected thresholds, with the status and notes of the picks."""
    # Gathering at a null position blanks a slice's metrics, also those that need no threshold.
    without_threshold = np.flatnonzero(np.isnan(picks.thresholds))
    positions = pl.int_range(len(selection), eager=True).scatter(without_threshold, None)
    measured = metric_columns.measure(selection, spec).select(pl.all().gather(positions))
    status = pl.Series(picks.status, dtype=pl.String)
    note_bits = evidence.reasons_as_note_bits(picks.reasons)
    note_bits = note_bits | notes.bits_where(pooled=picks.is_pooled & ~np.isnan(picks.thresholds))
    return report_rows(selection, measured, spec, status, note_bits)


def _pick_on_pools(sweep: Summary, goal: Goal) -> _Picks | None:
    """Return for each slice what all slices pick together, or None if no slice is to take that.

    The values mean something only where `is_pooled` is true.
    """
    pools = small_slices.find_pools(sweep) if goal.pools_small_slices else None
    if pools is None:
        return None
    picks = _pick(pools.sweep, goal).take(pools.pool_of_slice)
    return picks._replace(is_pooled=pools.pool_of_slice >= 0)


def _pick(sweep: Summary, goal: Goal, pool_picks: _Picks | None = None) -> _Picks:
    """Return each slice's threshold and status: its pool's if it is pooled, and else its own."""
    choice = choose_thresholds(sweep, goal)
    objective_evidence = Evidence(sweep, goal.objective, goal.allowances)
    all_evidence = [objective_evidence]
    all_evidence += [
        Evidence(sweep, metric, goal.allowances) for metric in goal.constrained_metrics
    ]
    status, reasons = _search_status(sweep, choice, objective_evidence, all_evidence)
    # Only the slices that are "ok" by now get a threshold. They keep it whatever is found below.
    thresholds = _thresholds_of(sweep, np.where(status == "ok", choice.entries, -1))

    is_pooled = np.zeros(len(sweep), bool)
    if pool_picks:
        # No threshold suits a slice that the model ranks backwards.
        is_pooled = pool_picks.is_pooled & (reasons != WithholdReason.WORSE_THAN_CHANCE)
        thresholds = np.where(is_pooled, pool_picks.thresholds, thresholds)
        status = np.where(is_pooled, pool_picks.status, status)
        reasons = np.where(is_pooled, pool_picks.reasons, reasons)
        choice = choice._replace(entries=cross_fitting.entries_at(sweep, thresholds))

    status, reasons = _flag_missing_rows(status, reasons, choice, objective_evidence, all_evidence)
    return _Picks(thresholds, status, reasons, is_pooled)


def _thresholds_of(sweep: Summary, entries: Array) -> Array:
    """Return the thresholds of the entries at these positions, with NaN for a position of -1."""
    return np.where(entries < 0, np.nan, sweep.get(CONFUSION).threshold.to_numpy()[entries])


def _search_status(
    sweep: Summary, choice: Choice, objective_evidence: Evidence, all_evidence: list[Evidence]
) -> tuple[Array, Array]:
    """Return each slice's status after the search, and the `WithholdReason` behind it.

    `all_evidence` is that for the objective and for each metric with a requirement or a budget.
    """
    reasons = choice.withhold_reasons
    if any(metric_evidence.measures_model_quality for metric_evidence in all_evidence):
        is_reversed = chance.is_reversed_over_sweep(sweep)
        reasons = np.where(is_reversed, WithholdReason.WORSE_THAN_CHANCE, reasons)
    if any(metric_evidence.needs_absent_class for metric_evidence in all_evidence):
        # Where labels are missing, that is the likelier reason for a missing class.
        reasons = np.where(reasons == WithholdReason.UNLABELLED, reasons, WithholdReason.ONE_CLASS)
    outcome = np.where(choice.entries < 0, "infeasible", "ok").astype(object)
    status = first_matching_status(
        evidence.status_unless_withheld(reasons, outcome),
        unlabelled=objective_evidence.has_only_pending_labels,
        no_evidence=~choice.has_evidence,
    )
    return status, reasons


def _flag_missing_rows(
    status: Array,
    reasons: Array,
    choice: Choice,
    objective_evidence: Evidence,
    all_evidence: list[Evidence],
) -> tuple[Array, Array]:
    """Return the statuses and reasons, with "ok" withdrawn where too many rows are missing.

    It becomes "unlabelled" if the objective has too few labels at the chosen threshold, and
    otherwise "inconclusive" if the model left too many rows unscored for any of the metrics.
    """
    has_too_few_labels = (status == "ok") & objective_evidence.has_too_few_labels[choice.entries]
    status = np.where(has_too_few_labels, "unlabelled", status)
    reasons = np.where(has_too_few_labels, WithholdReason.UNLABELLED, reasons)

    unscored_by_metric = [
        metric_evidence.has_too_few_answers[choice.entries] for metric_evidence in all_evidence
    ]
    has_too_few_answers = (status == "ok") & np.any(unscored_by_metric, axis=0)
    status = np.where(has_too_few_answers, "inconclusive", status)
    reasons = np.where(has_too_few_answers, WithholdReason.UNSCORED, reasons)
    return status, reasons
