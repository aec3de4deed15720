"""`pick_threshold`: each slice's best threshold, as a policy."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias, Unpack, cast

import numpy as np
import polars as pl

from clframe._call import metric_columns
from clframe._call.argument_types import (
    Average,
    By,
    Classes,
    Length,
    MetricBounds,
    Metrics,
    OneMetric,
    Rate,
    Thresholds,
)
from clframe._call.assembly import first_matching_status
from clframe._call.call import Call
from clframe._call.metric_spec import MetricSpec
from clframe._call.report_table import report_rows
from clframe._call.requirements import (
    RELATIVE_TOLERANCE,
    Requirement,
    distinct_metrics,
    one_sided_alpha,
    read_requirements,
)
from clframe._call.start import FrameT, FrameWithRoles
from clframe._inference import chance, evidence
from clframe._inference.allowances import Allowances
from clframe._inference.evidence import Evidence, WithholdReason
from clframe._methods.pick_threshold import cross_fitting
from clframe._methods.pick_threshold.alert_budget import share_alerts
from clframe._methods.pick_threshold.certify import certified
from clframe._methods.pick_threshold.cross_fitting import Selection
from clframe._metrics import registry, values
from clframe._metrics.definitions.counts import ALERTS
from clframe._metrics.metric import Metric
from clframe._metrics.registry import RequestedMetric
from clframe._spec import options
from clframe._spec.plan import EveryScore, Slicing
from clframe._spec.roles import Roles
from clframe._spec.types import Array
from clframe._stats.confusion import CONFUSION
from clframe._stats.missing_rows import NonRandomShare
from clframe._stats.summary import Summary
from clframe.errors import SchemaError, listing

_Select: TypeAlias = Callable[[Summary, pl.Series], Selection]


@dataclass(frozen=True)
class _Candidates:
    """Every threshold on offer in a batch, ascending within each slice."""

    summary: Summary
    starts: Array
    merit: Array
    """The objective, negated if it is to be minimised. NaN where it is undefined."""
    has_evidence: Array


def pick_threshold(
    self: FrameWithRoles[FrameT],
    *,
    by: By = None,
    every: Length = None,
    period: Length = None,
    totals: bool = False,
    at_least: MetricBounds = None,
    at_most: MetricBounds = None,
    confidence: float | None = None,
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
    """Which threshold is best in each slice, among those within bounds?

    The result is a policy: pass it as `threshold=`. Of thresholds that tie, the highest wins.
    The frame may also be a saved report or sweep.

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
    at_least : dict, optional
        The least value that each of some metrics may have, as in `{"precision": 0.8}`. With a row
        for each class, a value may be a dict from class to number.
    at_most : dict, optional
        The greatest value that each of some metrics may have.
    confidence : float, optional
        How sure to be that the bounds hold in the population, and not just in these rows.
    maximize : str or expression, optional
        The count metric to make as high as can be. By default, MCC.
    minimize : str or expression, optional
        In its place, one to make as low as can be, such as "cost".
    thresholds : int, list of floats, "logit" or "all"
        How many to spread evenly over 0..1; the thresholds themselves; "logit" for 983 that are
        dense near 0 and 1, from which a saved sweep can rank; or "all" for each distinct score.
    shared_alerts : float, optional
        One budget of alerts, to be spread over all slices.
    metrics : str, expression or list of them, optional
        Names from `list_metrics`, or aliased polars expressions over `tp`, `fp`, `fn` and `tn`. By
        default, the first ten of that list.
    assume_prevalence : float, column or dict, optional
        Restate each slice for this base rate. A dict has one for each class.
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
    allowed = Allowances.from_arguments(allow_unlabelled, allow_unscored)
    call = self._start_call(
        "pick_threshold",
        roles,
        average=average,
        classes=classes,
        assume_prevalence=assume_prevalence,
        allowances=allowed,
    )
    slicing = call.slicing(by, every, period, totals)
    bounds = read_requirements(at_least, at_most, by_class=call.is_by_class)
    objective = _read_objective(maximize, minimize)
    direction = 1 if minimize is None else -1
    budget, alpha = (
        _read_budget(shared_alerts, objective.metric, direction, bounds, slicing),
        one_sided_alpha(confidence),
    )
    _require_searchable(objective, bounds, alpha)
    spec = call.metric_spec(metrics)
    bounded = [
        b.requested
        for b in bounds
        if call.columns.has_labels or not b.requested.metric.including_unlabelled
    ]
    spec = replace(spec, requested=distinct_metrics([*spec.requested, objective, *bounded]))
    budgeted = [ALERTS, *(bound.requested.metric for bound in bounds)]
    bounds = [bound.with_metric(call.budget_metric(bound.requested.metric)) for bound in bounds]
    alerts = call.budget_metric(ALERTS)
    held_to = [bound.requested.metric for bound in bounds] + ([] if budget is None else [alerts])
    models = call.candidate_models(thresholds)
    wishes = [
        (objective.metric, direction),
        *((b.requested.metric, 1 if b.is_floor else -1) for b in bounds),
    ]
    has_folds = "fold" in call.roles
    if has_folds:
        _require_cross_fittable(call, bounds, alpha, budget)
    elif alpha is None and all(metric.favours_fewer_false_alerts(way) for metric, way in wishes):
        # Raising a threshold to the next positive's score then loses nothing, and ties go up.
        fewer = EveryScore(and_infinity=True, only_positive_class_scores=True)
        models = [replace(m, rule=fewer) if isinstance(m.rule, EveryScore) else m for m in models]
    populations = [metric.population for metric in held_to if metric.population]
    request = call.request(
        slicing,
        models,
        spec,
        extra_statistics=populations,
        budgeted=budgeted,
        with_variance=alpha is not None,
    )

    def candidates(summary: Summary) -> _Candidates:
        at = summary.get(CONFUSION).slice.to_numpy()
        starts = np.searchsorted(at, np.arange(len(summary), dtype=at.dtype))
        merit = values.as_floats(summary, objective.metric)
        is_defined = ~np.isnan(np.fmax.reduceat(merit, starts))
        has_evidence = objective.metric.population_summary(summary).has_rows & is_defined
        return _Candidates(summary, starts, merit if direction > 0 else -merit, has_evidence)

    def choose(offer: _Candidates) -> tuple[Array, Array]:
        if budget is None:
            return _best_that_survives(offer, bounds, alpha, allowed)
        return _share(offer, budget, objective.metric, alerts), np.zeros(len(offer.starts), int)

    def table(summary: Summary) -> pl.DataFrame:
        select: _Select = Selection.of_entries
        if folds := summary.keys.folds:
            select = cross_fitting.selection(summary, folds, lambda own: choose(candidates(own))[0])
            summary = cross_fitting.pooled(summary, folds)
        offer = candidates(summary)
        judged = [Evidence(summary, each, allowed) for each in (objective.metric, *held_to)]
        return _policy(offer, *choose(offer), judged, spec, select, bounds if folds else [])

    return cast(
        FrameT, call.run(request if budget is None else replace(request, batch_scope="all"), table)
    )


def _read_objective(maximize: object, minimize: object) -> RequestedMetric:
    if maximize is not None and minimize is not None:
        raise SchemaError(
            "Pass maximize= or minimize=, not both. Drop one, as in `minimize=None`, and put "
            "it in at_least= or at_most=."
        )
    given = maximize if minimize is None else minimize
    return registry.resolve_metric("mcc" if given is None else given)


def _read_budget(
    shared_alerts: object,
    objective: Metric,
    direction: int,
    bounds: list[Requirement],
    slicing: Slicing,
) -> float | None:
    if shared_alerts is None:
        return None
    budget = options.number(shared_alerts, "shared_alerts", finite=True)
    suits = objective.pooled_gain is not None and objective.direction == direction
    if budget < 0 or bounds or not suits or slicing.has_overlapping_slices:
        raise SchemaError(
            "shared_alerts= is a count, zero or more. It goes with maximize='recall' "
            "or minimize='cost', and without at_least=, at_most=, totals= and period=."
        )
    return budget


def _require_searchable(
    objective: RequestedMetric, bounds: list[Requirement], alpha: float | None
) -> None:
    for each in (objective, *(bound.requested for bound in bounds)):
        if not each.metric.at_threshold:
            raise SchemaError(
                f"{each.column} is the same at every threshold, so it cannot choose one. Use a "
                "count metric such as recall or mcc. To show it, put it in metrics=."
            )
    if alpha is not None and not (
        bounds and all(bound.requested.metric.proportion for bound in bounds)
    ):
        raise SchemaError(
            "confidence= makes sure of bounds, which must all be on proportions, as in "
            "`at_least={'precision': 0.8}, at_most=None`. Those are: "
            f"{listing((m.name for m in registry.METRICS if m.proportion), limit=20)}."
        )


def _require_cross_fittable(
    call: Call, bounds: list[Requirement], alpha: float | None, budget: float | None
) -> None:
    if budget is not None or any(bound.requested.metric.is_total for bound in bounds):
        raise SchemaError(
            "With fold=, thresholds are also picked on part of the rows, where a limit on a count "
            "means another thing. Bound a rate, such as alert_rate, or pass `fold=None`."
        )
    if alpha is not None and len(call.columns.key_fields("fold")) > 1:
        raise SchemaError(
            "With repeats each case has several rows, which would make confidence= too sure. "
            "Keep the rows of one repeat."
        )


def _best_that_survives(
    offer: _Candidates, bounds: list[Requirement], alpha: float | None, allowed: Allowances
) -> tuple[Array, Array]:
    """Each slice's choice, and where it has none, what stands against those that would do."""
    summary, at = offer.summary, offer.summary.get(CONFUSION).slice.to_numpy()
    is_met, doubts = np.ones(len(at), bool), np.zeros(len(at), np.int8)
    for bound in bounds:
        of, limit = (
            Evidence(summary, bound.requested.metric, allowed),
            bound.slice_targets(summary)[at],
        )
        value, is_free = values.as_floats(summary, of.metric), np.isnan(limit)
        meets = partial(_meets, of, bound, limit, value, alpha and alpha / len(bounds))
        is_met &= meets(None) | is_free
        doubts = np.maximum(
            doubts, of.withhold_reasons(meets, require_better_than_chance=False) * ~is_free
        )
    chosen = _best(offer, is_met & (doubts == WithholdReason.NONE))
    if not doubts.any():
        return chosen, np.zeros(len(chosen), int)
    unless_doubted = _best(offer, is_met)
    return chosen, np.where(
        (chosen < 0) & (unless_doubted >= 0), doubts[unless_doubted], WithholdReason.NONE
    )


def _meets(
    of: Evidence,
    bound: Requirement,
    limit: Array,
    value: Array,
    alpha: float | None,
    doubted: NonRandomShare | None,
) -> Array:
    """As the rows are, or whatever these missing rows hold."""
    worst = (
        value
        if doubted is None
        else of.worst_case_bounds(value, doubted)[bound.failing_direction > 0]
    )
    if alpha is None:
        return bound.is_met(worst, limit)
    counts = (
        of.counts if doubted is None else of.worst_case_counts(doubted, bound.failing_direction)
    )
    assert counts is not None
    return certified(counts, bound, limit, worst, alpha)


def _best(offer: _Candidates, is_allowed: Array) -> Array:
    """The position of each slice's best candidate, or -1."""
    counts = offer.summary.get(CONFUSION)
    merit = offer.merit if is_allowed.all() else np.where(is_allowed, offer.merit, np.nan)
    best = np.fmax.reduceat(merit, offer.starts)
    good_enough = best - np.abs(best) * RELATIVE_TOLERANCE
    tied = np.flatnonzero(merit >= np.repeat(good_enough, np.diff(offer.starts, append=len(merit))))
    chosen = np.full(len(offer.starts), -1)
    np.maximum.at(chosen, counts.slice.to_numpy()[tied], tied)
    return chosen


def _share(offer: _Candidates, budget: float, objective: Metric, alerts: Metric) -> Array:
    """Spend one budget over all slices."""
    table = values.formula_inputs(
        objective.population_summary(offer.summary), objective.statistic
    ).select(
        "threshold",
        alerts=values.as_columns(offer.summary, [alerts])[0],
        gain=objective.pooled_gain,
    )
    return share_alerts(table.cast(pl.Float64).fill_nan(0).fill_null(0), offer.starts, budget)


def _policy(
    offer: _Candidates,
    chosen: Array,
    doubts: Array,
    judged: list[Evidence],
    spec: MetricSpec,
    select: _Select,
    held_out_to: list[Requirement],
) -> pl.DataFrame:
    """`judged` is the objective, and then each metric that is bounded."""
    objective = judged[0]
    if any(each.measures_model_quality for each in judged):
        doubts = np.where(
            chance.is_reversed_over_sweep(offer.summary), WithholdReason.WORSE_THAN_CHANCE, doubts
        )
    if any(each.needs_absent_class for each in judged):
        doubts = np.where(doubts == WithholdReason.UNLABELLED, doubts, WithholdReason.ONE_CLASS)
    status = first_matching_status(
        evidence.status_unless_withheld(
            doubts, np.where(chosen < 0, "infeasible", "ok").astype(object)
        ),
        unlabelled=objective.has_only_pending_labels,
        no_evidence=~offer.has_evidence,
    )
    without_answer = np.flatnonzero(status != "ok")
    is_short = (status == "ok") & objective.has_too_few_labels[chosen]
    status[is_short], doubts = "unlabelled", np.where(is_short, WithholdReason.UNLABELLED, doubts)
    lacks = (status == "ok") & np.any([each.has_too_few_answers[chosen] for each in judged], axis=0)
    status[lacks], doubts = "inconclusive", np.where(lacks, WithholdReason.UNSCORED, doubts)
    summary = select(offer.summary, pl.Series(chosen).scatter(without_answer, None))
    for bound in held_out_to:
        status[(status == "ok") & cross_fitting.clearly_misses(summary, bound)] = "inconclusive"
    answered = pl.int_range(len(chosen), eager=True).scatter(without_answer, None)
    measured = metric_columns.measure(summary, spec).select(pl.all().gather(answered))
    return report_rows(
        summary,
        measured,
        spec,
        pl.Series(status, dtype=pl.String),
        evidence.reasons_as_note_bits(doubts),
    )
