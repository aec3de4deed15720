"""The statistics that give a binary model's confusion counts, and what its outcomes cost.

Their results have a row for each entry, which is one slice (a group of rows that the result reports
on) at one threshold. A cell is one of tp, fp, fn and tn. The counts come from records, which are
single rows or sums of like rows, through an index that sums them on either side of each threshold.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import cast

import numpy as np
import polars as pl

from clframe._spec.plan import EveryScore, Plan
from clframe._spec.schema import ALERT_CELLS, CELLS, POSITIVE_CELLS
from clframe._spec.types import AnyExpr, Array
from clframe._stats.clusters import ClusterProducts, Clusters
from clframe._stats.counts import Counts
from clframe._stats.cumulative import DistinctScores, GridIndex, ScoreIndex, ThresholdIndex
from clframe._stats.operating_points import THRESHOLD_SEARCH
from clframe._stats.records import Records
from clframe._stats.request import ScanRequirements
from clframe._stats.summary import Statistic, Summary
from clframe._stats.unseen_rows import unseen_row_weights
from clframe.errors import SchemaError


@dataclass(frozen=True)
class Confusion(Statistic[Counts]):
    """The counts `tp`, `fp`, `fn` and `tn` of each entry."""

    at_threshold = True

    def dependencies(self, plan: Plan) -> Iterable[ScanRequirements]:
        if any(isinstance(model.rule, EveryScore) for model in plan.models):
            yield DistinctScores()
        if any(model.operating_point for model in plan.models):
            yield THRESHOLD_SEARCH
        if plan.with_variance and plan.cluster:
            yield Clusters()

    def is_of_counts_alone(self, plan: Plan) -> bool:
        """Return whether the whole result follows from the four counts, as intervals assume."""
        return True

    def compute(self, summary: Summary) -> Counts:
        """Return the counts, with the sums that their variance needs if the plan asks for it.

        The counts are not yet reweighted to an assumed prevalence, but carry it as a column.
        """
        plan = summary.plan
        records, index = _records_and_index(summary)

        columns = index.cells(records.positive, records.weight if records.is_weighted else None)
        if plan.with_variance:
            columns |= _squared_weight_columns(records, index, columns, plan)
            if plan.weight:
                columns |= _row_weight_columns(records, index, columns)
            if plan.cluster:
                columns |= _cluster_product_columns(summary, index)
        if summary.assumed_prevalence is not None:
            columns["assumed_prevalence"] = summary.assumed_prevalence[index.slice]

        threshold = pl.Series(index.threshold, nan_to_null=True)
        table = pl.DataFrame({"slice": index.slice, "threshold": threshold, **columns})
        if summary.thresholds is not None and threshold.has_nulls():
            # Where an operating point is undefined, so are the counts.
            table = table.with_columns(pl.when(threshold.is_not_null()).then(pl.col(CELLS)))
        if plan.class_rates:
            # Weights are NaN in a slice whose classes could not be reweighted to these rates.
            table = table.fill_nan(None)
        return Counts(table)


CONFUSION = Confusion()


@dataclass(frozen=True)
class ConfusionAndThreshold(Confusion):
    """The same counts, for a metric whose formula also reads `threshold` as a probability."""

    needs_score = True
    needs_probabilities = True

    def shared_with(self, others: Iterable[ScanRequirements]) -> Statistic[Counts]:
        return CONFUSION

    def check_plan(self, plan: Plan, metric: str) -> None:
        """Refuse a model whose rows do not all meet the same threshold within a slice."""
        models = [model for model in (*plan.models, plan.champion) if model]
        if not all(model.has_uniform_threshold for model in models):
            raise SchemaError(
                f"{metric} needs scores and one number as threshold=, as in `threshold=0.1`."
            )


@dataclass(frozen=True)
class Costs(Confusion):
    """The counts, with two more columns for each cell that has a cost.

    `spent_<cell>` is what the cell's rows cost. `spent_if_all_<cell>` is what it would cost if all
    rows of the cell's class were in it. A cost is a fixed number, or a column of the user's frame.
    """

    def check_plan(self, plan: Plan, metric: str) -> None:
        """Refuse a plan without costs, and columns of costs beside predicted classes."""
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
            records, index = _records_and_index(summary)
            is_in_class = records.positive == (cell in POSITIVE_CELLS)
            above, below = index.split(records.weighted_total(f"cost_{cell}") * is_in_class)
            columns[f"spent_{cell}"] = above if cell in ALERT_CELLS else below
            columns[f"spent_if_all_{cell}"] = above + below
        table = summary.get(CONFUSION).table.with_columns(**columns)
        return Counts(table).with_fixed_costs(summary.plan.fixed_costs)


def cost_of_each_row(summary: Summary) -> Array:
    """Return what the outcome of each labelled row costs, for a model with a single threshold."""
    rows = summary.rows
    fixed_costs = summary.plan.fixed_costs
    total: Array | int = 0
    for position, cell in enumerate(CELLS):
        cost = fixed_costs[cell] if cell in fixed_costs else rows[f"cost_{cell}"]
        total = total + (rows.cell == position) * cost
    return cast(Array, total)


def _records_and_index(summary: Summary) -> tuple[Records, ThresholdIndex]:
    """Return the labelled records to count, and the index of the model's thresholds on them."""
    if isinstance(summary.plan.model.rule, EveryScore):
        return summary.rows, summary.get(DistinctScores())
    records = summary.records_with_decisions
    return records, GridIndex(records, summary)


def _squared_weight_columns(
    records: Records, index: ThresholdIndex, counts: dict[str, Array], plan: Plan
) -> dict[str, Array]:
    """Return the columns `squares_<cell>`. Without sample weights, they equal the counts."""
    squares = index.cells(records.positive, records.squared_weight) if plan.weight else counts
    return {f"squares_{cell}": squares[cell] for cell in CELLS}


def _row_weight_columns(
    records: Records, index: ThresholdIndex, columns: dict[str, Array]
) -> dict[str, Array]:
    """Return the weights of single rows in each cell, which the intervals of weighted counts need.

    `lightest_<cell>` and `heaviest_<cell>` are of the cell's own rows. `next_<cell>` and
    `first_<cell>` are of a row that the sample may have missed. `columns` must hold the counts and
    the sums of squares.
    """
    lightest_of_record, heaviest_of_record = records.weight_range
    # The index has only maxima, so a minimum is taken on the negated weights.
    lightest = -index.cell_maxima(records.positive, -lightest_of_record)
    heaviest = index.cell_maxima(records.positive, heaviest_of_record)
    counts = np.array([columns[cell] for cell in CELLS])
    squares = np.array([columns[f"squares_{cell}"] for cell in CELLS])
    one_more, first = unseen_row_weights(counts, squares, lightest, heaviest)
    kinds = {"lightest": lightest, "heaviest": heaviest, "next": one_more, "first": first}
    return {
        f"{kind}_{cell}": cell_weights
        for kind, weights in kinds.items()
        for cell, cell_weights in zip(CELLS, weights, strict=True)
    }


def _cluster_product_columns(summary: Summary, index: ThresholdIndex) -> dict[str, Array]:
    """Return the columns `<cell>_by_<cell>`: sums over clusters of products of their counts."""
    if not isinstance(index, ScoreIndex):
        has_one_threshold = len(index.slice) == len(summary)
        if has_one_threshold:
            return summary.get(ClusterProducts())
        # The index may be one of sums, and only single rows know their cluster.
        index = GridIndex(summary.rows, summary)
    return summary.get(Clusters()).products_at_thresholds(index, len(summary.rows))
