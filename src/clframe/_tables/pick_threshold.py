"""`pick_threshold`: each slice's best threshold, as a policy."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from clframe._backends import batches as query
from clframe._backends.batches import Batch
from clframe._metrics import registry, values
from clframe._metrics.registry import Asked
from clframe._spec import options
from clframe._spec.plan import Array, Slicing
from clframe._spec.roles import Columns
from clframe._spec.slices import Slices
from clframe._spec.thresholds import swept_model
from clframe._stats import confusion as outcomes
from clframe._tables import metric_columns
from clframe._tables.alert_budget import share_alerts
from clframe._tables.bounds import RELATIVE_TOLERANCE, Bound, Bounds, distinct
from clframe._tables.certify import certified
from clframe._tables.metric_spec import Measures, Values, request_for
from clframe._tables.report import report_rows
from clframe.errors import SchemaError, listing

_STATUSES = pl.Series("status", ["ok", "infeasible", "no_evidence"])


@dataclass(frozen=True)
class Goal:
    """What makes a threshold best, as the user passed it."""

    maximize: Any = None
    minimize: Any = None
    shared_alerts: Any = None

    def objective(self) -> Asked:
        if self.maximize is not None and self.minimize is not None:
            raise SchemaError(
                "Pass maximize= or minimize=, not both. Put the other in at_least= or at_most=."
            )
        given = self.maximize if self.minimize is None else self.minimize
        return registry.find("mcc" if given is None else given)

    def budget(self, bounds: list[Bound], slicing: Slicing) -> float | None:
        if self.shared_alerts is None:
            return None
        budget = options.number(self.shared_alerts, "shared_alerts", finite=True)
        suits = self.objective().metric.name == ("recall" if self.minimize is None else "cost")
        if budget < 0 or bounds or not suits or slicing.overlaps:
            raise SchemaError(
                "shared_alerts= is a count, zero or more. It goes with maximize='recall' "
                "or minimize='cost', and without at_least=, at_most=, totals= and period=."
            )
        return budget


@dataclass(frozen=True)
class _Candidates:
    """Every threshold on offer in a batch, ascending within each slice."""

    batch: Batch
    counts: pl.DataFrame
    restated: pl.DataFrame
    starts: Array
    merit: Array
    """The objective, negated if it is to be minimised. NaN where it is undefined."""

    @property
    def has_evidence(self) -> Array:
        slices = self.batch.slices
        has_rows = (slices["positives"] + slices["negatives"]).to_numpy() > 0
        return np.asarray(has_rows & ~np.isnan(np.fmax.reduceat(self.merit, self.starts)))


def pick_threshold(
    columns: Columns, slices: Slices, given: Bounds, goal: Goal, thresholds: Any, wanted: Values
) -> Any:
    slicing, bounds, objective = slices.resolve(columns), given.resolve(), goal.objective()
    budget, tail = goal.budget(bounds, slicing), given.tail()
    _require_searchable(objective, bounds, tail)
    measures = wanted.resolve(columns)
    asked = distinct([*measures.asked, objective, *(bound.asked for bound in bounds)])
    measures = replace(measures, asked=asked)
    model = swept_model(columns, thresholds, and_infinity=True)
    request = request_for(columns, slicing, [model], replace(measures, tail=tail))

    def candidates(batch: Batch) -> _Candidates:
        counts = outcomes.count(batch)
        restated = values.restate(counts, measures.method.prevalence)
        merit = _as_floats(restated, objective)
        starts = np.searchsorted(
            counts["slice"].to_numpy(), np.arange(len(batch.slices), dtype="u4")
        )
        return _Candidates(
            batch, counts, restated, starts, merit if goal.minimize is None else -merit
        )

    def build(batches: Iterable[Batch]) -> pl.DataFrame:
        if budget is None:
            picks = ((c, _best(c, bounds, tail, measures)) for c in map(candidates, batches))
            return pl.concat(_policy(offer, chosen, measures) for offer, chosen in picks)
        offers = list(map(candidates, batches))
        shares = _share(offers, budget, by_cost=goal.minimize is not None)
        return pl.concat(
            _policy(o, chosen, measures) for o, chosen in zip(offers, shares, strict=True)
        )

    return query.run(columns.source, request, build)


def _require_searchable(objective: Asked, bounds: list[Bound], tail: float | None) -> None:
    for each in (objective, *(bound.asked for bound in bounds)):
        if not each.metric.at_threshold:
            raise SchemaError(
                f"{each.column} is the same at every threshold, so it cannot choose one. Use a "
                "count metric such as recall or mcc; to show it, put it in metrics=."
            )
    if tail is not None and not (bounds and all(bound.asked.metric.share for bound in bounds)):
        raise SchemaError(
            "confidence= makes sure of bounds, which must all be on proportions, as in "
            "at_least={'precision': 0.8}. Those are: "
            f"{listing((m.name for m in registry.METRICS if m.share), most=20)}."
        )


def _as_floats(counts: pl.DataFrame, asked: Asked) -> Array:
    return values.evaluate(counts, [asked.metric])[0].cast(pl.Float64).to_numpy()


def _best(offer: _Candidates, bounds: list[Bound], tail: float | None, measures: Measures) -> Array:
    """The position of each slice's best candidate, or -1."""
    merit = offer.merit
    for bound in bounds:
        value = _as_floats(offer.restated, bound.asked)
        allowed = bound.is_met(value)
        if tail is not None:
            allowed = certified(offer.restated, bound, value, tail / len(bounds), measures.method)
        merit = np.where(allowed, merit, np.nan)
    best = np.fmax.reduceat(merit, offer.starts)
    good_enough = best - np.abs(best) * RELATIVE_TOLERANCE
    tied = np.flatnonzero(merit >= np.repeat(good_enough, np.diff(offer.starts, append=len(merit))))
    chosen = np.full(len(offer.starts), -1)
    np.maximum.at(chosen, offer.counts["slice"].to_numpy()[tied], tied)
    return chosen


def _share(offers: list[_Candidates], budget: float, *, by_cost: bool) -> list[Array]:
    """Spend one budget over the slices of all batches."""
    offsets = np.cumsum([0, *(len(offer.counts) for offer in offers)])
    starts = np.concatenate([o.starts + at for o, at in zip(offers, offsets, strict=False)])
    table = pl.concat(
        offer.restated.select(
            "threshold",
            alerts=(pl.col("tp") + pl.col("fp")).cast(pl.Float64),
            # Recall over all slices together is what a shared budget can raise.
            gain=pl.Series(offer.merit) if by_cost else pl.col("tp").cast(pl.Float64),
        )
        for offer in offers
    )
    chosen = share_alerts(table.fill_nan(0).fill_null(0), starts, budget)
    parts = np.split(chosen, np.cumsum([len(offer.starts) for offer in offers])[:-1])
    return [part - at for part, at in zip(parts, offsets, strict=False)]


def _policy(offer: _Candidates, chosen: Array, measures: Measures) -> pl.DataFrame:
    status = np.select([~offer.has_evidence, chosen < 0], [2, 1], 0)
    every_slice = pl.int_range(len(chosen), eager=True)
    without_answer = np.flatnonzero(status)
    counts = offer.counts.select(pl.all().gather(pl.Series(chosen).scatter(without_answer, None)))
    counts = counts.with_columns(slice=every_slice)
    restated = values.restate(counts, measures.method.prevalence)
    measured = metric_columns.of_batch(offer.batch, restated, measures)
    measured = metric_columns.gathered(measured, every_slice.clone().scatter(without_answer, None))
    columns = [*metric_columns.in_order(measured, measures), _STATUSES.gather(status)]
    return report_rows(offer.batch, counts, measures, columns)
