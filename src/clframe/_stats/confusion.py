"""The confusion counts of a binary model, for each slice and threshold."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from clframe._spec.plan import EveryScore, Plan
from clframe._spec.schema import ALERT_CELLS, CELLS, POSITIVE_CELLS
from clframe._spec.thresholds import for_two_classes
from clframe._spec.types import AnyExpr, Array
from clframe._stats import clusters
from clframe._stats.counts import Counts
from clframe._stats.cumulative import DistinctScores, GridIndex, ThresholdIndex
from clframe._stats.records import Records
from clframe._stats.summary import Statistic, Summary
from clframe.errors import SchemaError


@dataclass(frozen=True)
class Confusion(Statistic[Counts]):
    """Offers `tp`, `fp`, `fn` and `tn`."""

    at_threshold = True

    def builds_on(self, plan: Plan) -> Iterable[Statistic[object]]:
        if any(isinstance(model.rule, EveryScore) for model in plan.models):
            yield DistinctScores()
        if plan.with_variance and plan.cluster:
            yield clusters.Clusters()

    def is_of_counts_alone(self, plan: Plan) -> bool:
        """Whether all that it offers follows from the four counts, as intervals assume."""
        return True

    def compute(self, summary: Summary) -> Counts:
        plan, (records, index) = summary.plan, _indexed(summary)

        def four(values: Array | None) -> dict[str, Array]:
            in_classes = (records.positive, ~records.positive)
            (tp, fn), (fp, tn) = (
                index.split(c if values is None else values * c) for c in in_classes
            )
            return {"tp": tp, "fp": fp, "fn": fn, "tn": tn}

        columns = four(records.weight if records.is_weighted else None)
        if plan.with_variance:
            squares = four(records.squared_weight) if plan.weight else columns
            columns |= {f"squares_{cell}": squares[cell] for cell in CELLS}
        if plan.with_variance and plan.cluster:
            columns |= _cluster_products(summary, records, index)
        if (prevalence := summary.assumed_prevalence) is not None:
            columns["assumed_prevalence"] = prevalence[index.slice]
        threshold = pl.Series(index.threshold, nan_to_null=True)
        return Counts(pl.DataFrame({"slice": index.slice, "threshold": threshold, **columns}))


CONFUSION = Confusion()


@dataclass(frozen=True)
class ConfusionAndThreshold(Confusion):
    """Also offers `threshold`."""

    needs_score = needs_probabilities = True

    def shared_with(self, others: Iterable[Statistic[object]]) -> Statistic[Counts]:
        return CONFUSION

    def require(self, plan: Plan, metric: str) -> None:
        if plan.labelling.multiclass:
            raise for_two_classes(metric)
        if not all(model.has_one_number for model in (*plan.models, plan.champion) if model):
            raise SchemaError(
                f"{metric} needs scores and one number as threshold=, as in `threshold=0.1`."
            )


@dataclass(frozen=True)
class Costs(Confusion):
    """Also offers `spent` and `spent_if_all` for each cell."""

    def require(self, plan: Plan, metric: str) -> None:
        if plan.labelling.multiclass:
            raise for_two_classes(metric)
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
            above, below = index.split(records.total(f"cost_{cell}") * in_class)
            columns[f"spent_{cell}"] = above if cell in ALERT_CELLS else below
            columns[f"spent_if_all_{cell}"] = above + below
        table = summary.of(CONFUSION).table.with_columns(**columns)
        return Counts(table).priced(summary.plan.fixed_costs)


def cost_of_each_row(summary: Summary) -> Array:
    """What each row's outcome costs, given one decision for each."""
    plan, rows = summary.plan, summary.rows
    fixed = {cell: np.array(cost) for cell, cost in plan.fixed_costs.items()}
    by_cell = [fixed[cell] if cell in fixed else rows[f"cost_{cell}"] for cell in CELLS]
    return np.asarray(np.choose(rows.cell, by_cell), float)


def _indexed(summary: Summary) -> tuple[Records, ThresholdIndex]:
    model = summary.plan.model
    if isinstance(model.rule, EveryScore):
        return summary.rows, summary.of(DistinctScores())
    return summary.sums, GridIndex(summary.sums, len(summary), model)


def _cluster_products(
    summary: Summary, records: Records, index: ThresholdIndex
) -> dict[str, Array]:
    rows, slices = summary.rows, len(summary)
    if records.are_rows:
        return clusters.products_along(index, rows, slices)
    if len(index.slice) == slices:
        return clusters.products(rows, slices)
    return clusters.products_along(GridIndex(rows, slices, summary.plan.model), rows, slices)
