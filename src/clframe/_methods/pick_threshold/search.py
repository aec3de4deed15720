"""Choose each slice's best threshold among those that meet the user's requirements.

A slice is a group of rows that gets a threshold of its own. A sweep's summary has an *entry* for
each slice and candidate threshold, ordered by slice and then by rising threshold. A choice is the
position of an entry, or -1 for a slice that has none.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from clframe._call.requirements import RELATIVE_TOLERANCE, Requirement
from clframe._inference.allowances import Allowances
from clframe._inference.evidence import Evidence, WithholdReason
from clframe._methods.pick_threshold import few_alerts
from clframe._methods.pick_threshold.alert_budget import share_alerts
from clframe._methods.pick_threshold.certify import is_certified
from clframe._metrics import values
from clframe._metrics.metric import Metric
from clframe._spec.types import Array
from clframe._stats.confusion import CONFUSION
from clframe._stats.missing_rows import NonRandomShare
from clframe._stats.summary import Summary


@dataclass(frozen=True)
class Goal:
    """What the user asks of the thresholds."""

    objective: Metric
    direction: int
    """1 to maximise the objective, and -1 to minimise it."""
    requirements: list[Requirement]
    """The floors and ceilings from `at_least` and `at_most`."""
    alpha: float | None
    """The allowed probability that one fails in the population. With None, these rows decide."""
    budget: float | None
    """The alerts that all slices share, if `shared_alerts` was given in place of requirements."""
    alert_metric: Metric
    """The metric that counts alerts against that budget."""
    allowances: Allowances

    @property
    def constrained_metrics(self) -> list[Metric]:
        """The metrics on which there is a requirement or a budget."""
        metrics = [requirement.requested.metric for requirement in self.requirements]
        if self.budget is not None:
            metrics.append(self.alert_metric)
        return metrics

    @property
    def pools_small_slices(self) -> bool:
        """Whether a small slice may take the threshold of all slices together.

        That threshold could break a requirement in the slice, or overspend a budget.
        """
        return not self.constrained_metrics


class Choice(NamedTuple):
    """The outcome of a search. Each array has shape `(n_slices,)`."""

    entries: Array
    """The position of each slice's chosen entry, or -1."""
    withhold_reasons: Array
    """Where all entries that meet the requirements had to be passed over, why the best one was."""
    has_evidence: Array
    """Whether the slice has rows, and a threshold at which the objective is defined."""


@dataclass(frozen=True)
class _Candidates:
    """The entries of a sweep, with how good each is."""

    sweep: Summary
    starts: Array
    """The position of each slice's first entry."""
    merit: Array
    """Each entry's objective, negated if it is to be minimised. NaN where it is undefined."""


def choose_thresholds(sweep: Summary, goal: Goal) -> Choice:
    """Return each slice's best entry that meets the requirements, or fits the shared budget."""
    slices = sweep.get(CONFUSION).slice.to_numpy()
    starts = np.searchsorted(slices, np.arange(len(sweep), dtype=slices.dtype))
    merit = values.as_floats(sweep, goal.objective)
    is_defined = ~np.isnan(np.fmax.reduceat(merit, starts))
    has_evidence = goal.objective.population_summary(sweep).has_rows & is_defined
    if goal.direction < 0:
        merit = -merit
    candidates = _Candidates(sweep, starts, merit)

    if goal.budget is None:
        entries, reasons = _best_within_requirements(candidates, goal)
    else:
        entries = _best_within_budget(candidates, goal, goal.budget)
        reasons = np.zeros(len(sweep), int)
    return Choice(entries, reasons, has_evidence)


def _best_within_requirements(candidates: _Candidates, goal: Goal) -> tuple[Array, Array]:
    """Return each slice's `entries` and `withhold_reasons` for a `Choice`.

    An entry must meet each requirement as the rows are, and also whatever the missing rows hold.
    """
    is_met = np.ones(len(candidates.merit), bool)
    reasons = np.zeros(len(candidates.merit), np.int8)
    for requirement in goal.requirements:
        meets_this, reasons_against_this = _check_requirement(candidates.sweep, requirement, goal)
        is_met &= meets_this
        reasons = np.maximum(reasons, reasons_against_this)

    lacks_only_alerts = _lacks_alerts(candidates.sweep, goal) & (reasons == WithholdReason.NONE)
    reasons[lacks_only_alerts] = WithholdReason.FEW_ALERTS
    chosen = _best_entries(candidates, is_met & (reasons == WithholdReason.NONE))
    if not reasons.any():
        return chosen, np.zeros(len(chosen), int)
    best_as_observed = _best_entries(candidates, is_met)
    is_withheld = (chosen < 0) & (best_as_observed >= 0)
    return chosen, np.where(is_withheld, reasons[best_as_observed], WithholdReason.NONE)


def _lacks_alerts(sweep: Summary, goal: Goal) -> Array:
    """Return whether each entry is under a floor on precision, with too few alerts to show it."""
    has_floor = np.zeros(len(sweep), bool)
    for requirement in filter(few_alerts.is_floor_on_precision, goal.requirements):
        # A class that the requirement does not name has NaN as its target.
        has_floor |= ~np.isnan(requirement.slice_targets(sweep))
    is_under_floor = has_floor[sweep.get(CONFUSION).slice.to_numpy()]
    if not has_floor.any():
        return np.asarray(is_under_floor)
    return np.asarray(is_under_floor & few_alerts.has_too_few_alerts(sweep))


def _check_requirement(sweep: Summary, requirement: Requirement, goal: Goal) -> tuple[Array, Array]:
    """Return whether each entry meets the requirement as observed, and any `WithholdReason`."""
    metric = requirement.requested.metric
    metric_evidence = Evidence(sweep, metric, goal.allowances)
    slices = sweep.get(CONFUSION).slice.to_numpy()
    target = requirement.slice_targets(sweep)[slices]
    value = values.as_floats(sweep, metric)
    # The allowed error is split among the requirements (Bonferroni).
    alpha = None if goal.alpha is None else goal.alpha / len(goal.requirements)
    meets = partial(_meets_requirement, metric_evidence, requirement, target, value, alpha)

    # A class that the requirement does not name has NaN as its target.
    is_exempt = np.isnan(target)
    is_met = meets(None) | is_exempt
    # One of many thresholds may look worse than chance by accident, so that is not tested here.
    reasons = metric_evidence.withhold_reasons(meets, require_better_than_chance=False)
    reasons[is_exempt] = WithholdReason.NONE
    return is_met, reasons


def _meets_requirement(
    metric_evidence: Evidence,
    requirement: Requirement,
    target: Array,
    value: Array,
    alpha: float | None,
    non_random_share: NonRandomShare | None,
) -> Array:
    """Return whether each entry meets the requirement, and with an `alpha` surely meets it.

    Without `non_random_share`, the rows are taken as they are. With it, that share of the missing
    rows is put where it does most harm.
    """
    if non_random_share is not None:
        low, high = metric_evidence.worst_case_bounds(value, non_random_share)
        value = low if requirement.is_floor else high
    if alpha is None:
        return requirement.is_met(value, target)
    if non_random_share is None:
        counts = metric_evidence.counts
    else:
        counts = metric_evidence.worst_case_counts(non_random_share, requirement.failing_direction)
    assert counts is not None
    return is_certified(counts, requirement, target, value, alpha)


def _best_entries(candidates: _Candidates, is_allowed: Array) -> Array:
    """Return each slice's best allowed entry, or -1. Of those that tie, the highest one wins."""
    merit = candidates.merit
    if not is_allowed.all():
        merit = np.where(is_allowed, merit, np.nan)
    best_merit = np.fmax.reduceat(merit, candidates.starts)
    good_enough = best_merit - np.abs(best_merit) * RELATIVE_TOLERANCE
    n_entries = np.diff(candidates.starts, append=len(merit))
    tied = np.flatnonzero(merit >= np.repeat(good_enough, n_entries))

    slices = candidates.sweep.get(CONFUSION).slice.to_numpy()
    chosen = np.full(len(candidates.starts), -1)
    np.maximum.at(chosen, slices[tied], tied)
    return chosen


def _best_within_budget(candidates: _Candidates, goal: Goal, budget: float) -> Array:
    """Return each slice's entry, chosen so that all slices together gain most from the budget."""
    objective = goal.objective
    sweep = candidates.sweep
    counts = values.formula_inputs(objective.population_summary(sweep), objective.statistic)
    (alerts,) = values.as_columns(sweep, [goal.alert_metric])
    table = counts.select("threshold", alerts=alerts, gain=objective.pooled_gain)
    return share_alerts(table.cast(pl.Float64).fill_nan(0).fill_null(0), candidates.starts, budget)
