"""The confusion counts of a binary model, for each slice and threshold."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import cast

import numpy as np
import polars as pl

from clframe._spec.plan import EveryScore, Plan
from clframe._spec.schema import ALERT_CELLS, CELLS, POSITIVE_CELLS
from clframe._spec.types import AnyExpr, Array
from clframe._stats import clusters, unseen_rows
from clframe._stats.counts import Counts
from clframe._stats.cumulative import DistinctScores, GridIndex, ScoreIndex, ThresholdIndex
from clframe._stats.operating_points import RANKING
from clframe._stats.records import Records
from clframe._stats.request import ScanRequirements
from clframe._stats.summary import Statistic, Summary
from clframe.errors import SchemaError


@dataclass(frozen=True)
class Confusion(Statistic[Counts]):
    """Offers `tp`, `fp`, `fn` and `tn`."""

    at_threshold = True

    def dependencies(self, plan: Plan) -> Iterable[ScanRequirements]:
        if any(isinstance(model.rule, EveryScore) for model in plan.models):
            yield DistinctScores()
        if any(model.operating_point for model in plan.models):
            yield RANKING
        if plan.with_variance and plan.cluster:
            yield clusters.Clusters()

    def is_of_counts_alone(self, plan: Plan) -> bool:
        """Whether all that it offers follows from the four counts, as intervals assume."""
        return True

    def compute(self, summary: Summary) -> Counts:
        plan, (records, index) = summary.plan, _indexed(summary)

        columns = index.cells(records.positive, records.weight if records.is_weighted else None)
        if plan.with_variance:
            squares = (
                index.cells(records.positive, records.squared_weight) if plan.weight else columns
            )
            columns |= {f"squares_{cell}": squares[cell] for cell in CELLS}
        if plan.with_variance and plan.weight:
            columns |= _unseen_rows(records, index, columns)
        if plan.with_variance and plan.cluster:
            columns |= _cluster_products(summary, index)
        if (prevalence := summary.assumed_prevalence) is not None:
            columns["assumed_prevalence"] = prevalence[index.slice]
        threshold = pl.Series(index.threshold, nan_to_null=True)
        table = pl.DataFrame({"slice": index.slice, "threshold": threshold, **columns})
        if summary.thresholds is not None and threshold.has_nulls():
            table = table.with_columns(pl.when(threshold.is_not_null()).then(pl.col(CELLS)))
        return Counts(table.fill_nan(None) if plan.class_rates else table)


CONFUSION = Confusion()


@dataclass(frozen=True)
class ConfusionAndThreshold(Confusion):
    """Also offers `threshold`."""

    needs_score = needs_probabilities = True

    def shared_with(self, others: Iterable[ScanRequirements]) -> Statistic[Counts]:
        return CONFUSION

    def check_plan(self, plan: Plan, metric: str) -> None:
        if not all(model.has_uniform_threshold for model in (*plan.models, plan.champion) if model):
            raise SchemaError(
                f"{metric} needs scores and one number as threshold=, as in `threshold=0.1`."
            )


@dataclass(frozen=True)
class Costs(Confusion):
    """Also offers `spent` and `spent_if_all` for each cell."""

    def check_plan(self, plan: Plan, metric: str) -> None:
        if plan.cost_columns and plan.labelling.multiclass and not plan.is_long_form:
            raise SchemaError(f"With predicted classes, {metric} takes only numbers as costs=.")
        if not plan.costs:
            raise SchemaError(
                f"{metric} needs to know what each outcome costs. Add costs=, as in "
                "`costs={'fp': 5, 'fn': 100}`. A cost may also name a column."
            )

    def is_of_counts_alone(self, plan: Plan) -> bool:
        return not plan.cost_columns

    def row_terms(self, plan: Plan, col: Callable[[str], AnyExpr]) -> dict[str, AnyExpr]:
        return {f"cost_{cell}": col(f"cost_{cell}") for cell in plan.cost_columns}

    def compute(self, summary: Summary) -> Counts:
        columns = {}
        for cell in summary.plan.cost_columns:
            records, index = _indexed(summary)
            in_class = records.positive == (cell in POSITIVE_CELLS)
            above, below = index.split(records.weighted_total(f"cost_{cell}") * in_class)
            columns[f"spent_{cell}"] = above if cell in ALERT_CELLS else below
            columns[f"spent_if_all_{cell}"] = above + below
        table = summary.get(CONFUSION).table.with_columns(**columns)
        return Counts(table).with_fixed_costs(summary.plan.fixed_costs)


def cost_of_each_row(summary: Summary) -> Array:
    """What each row's outcome costs, given one decision for each."""
    costs = summary.plan.fixed_costs
    of_cells = (costs[c] if c in costs else summary.rows[f"cost_{c}"] for c in CELLS)
    return cast(Array, sum((summary.rows.cell == i) * cost for i, cost in enumerate(of_cells)))


def _indexed(summary: Summary) -> tuple[Records, ThresholdIndex]:
    model = summary.plan.model
    if isinstance(model.rule, EveryScore):
        return summary.rows, summary.get(DistinctScores())
    return summary.records_with_decisions, GridIndex(summary.records_with_decisions, summary)


def _unseen_rows(
    records: Records, index: ThresholdIndex, sums: dict[str, Array]
) -> dict[str, Array]:
    least, most = records.weight_range
    lightest = -index.greatest_in_cells(records.positive, -least)
    heaviest = index.greatest_in_cells(records.positive, most)
    cells, squares = (np.array([sums[kind + cell] for cell in CELLS]) for kind in ("", "squares_"))
    found = (lightest, heaviest, *unseen_rows.weights(cells, squares, lightest, heaviest))
    return {
        f"{kind}_{cell}": values
        for kind, of_cells in zip(("lightest", "heaviest", "next", "first"), found, strict=True)
        for cell, values in zip(CELLS, of_cells, strict=True)
    }


def _cluster_products(summary: Summary, index: ThresholdIndex) -> dict[str, Array]:
    if not isinstance(index, ScoreIndex):
        if len(index.slice) == len(summary):
            return summary.get(clusters.ClusterProducts())
        index = GridIndex(summary.rows, summary)
    return summary.get(clusters.Clusters()).products_along(index, len(summary.rows))
