"""The weight of the right and the wrong rows in each finest group of a search.

A *finest group* is one combination of values of all the searched columns, and is a slice of the
summary. The sums of any coarser group, such as one value of one column, follow by adding.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from clframe._spec.plan import Plan
from clframe._spec.schema import CELLS
from clframe._spec.types import AnyExpr, Array
from clframe._stats.clusters import Clusters
from clframe._stats.probabilities import Losses
from clframe._stats.records import Records
from clframe._stats.request import ScanRequirements
from clframe._stats.summary import Statistic, Summary

SUMS = ("right", "wrong", "right_squares", "wrong_squares")
"""The total weight of the right rows and of the wrong rows, and their sums of squared weights."""


@dataclass(frozen=True)
class ErrorsByGroup(Statistic[pl.DataFrame]):
    """The errors of a proportion such as recall: a frame of `SUMS`, a row for each finest group."""

    needs_row_for_each_class = True

    right_cells: tuple[str, ...]
    """The cells of the confusion matrix whose rows are right. For recall that is tp."""
    wrong_cells: tuple[str, ...]
    """The cells whose rows are wrong. For recall that is fn. Rows in other cells do not count."""
    worst_loss: float = 1
    """What a wholly wrong row adds to the metric's numerator."""

    def dependencies(self, plan: Plan) -> Iterable[ScanRequirements]:
        """Return the need for each row's cluster, if the rows are clustered."""
        return [Clusters()] if plan.cluster else []

    def row_errors(self, summary: Summary) -> tuple[Array, Array]:
        """Return how far each row is wrong, and how far it is right, from 0 to 1."""
        is_wrong = _is_in_cells(summary.rows, self.wrong_cells)
        is_right = _is_in_cells(summary.rows, self.right_cells)
        return is_wrong.astype(float), is_right.astype(float)

    def compute(self, summary: Summary) -> pl.DataFrame:
        """Return `SUMS` for each slice of the summary."""
        records = summary.records_with_decisions
        # Without sample weights, a record's weight is a count of rows whose squares are all 1.
        squared_weight = records.squared_weight if summary.plan.weight else records.weight
        sums = {}
        for side, cells in (("right", self.right_cells), ("wrong", self.wrong_cells)):
            positions = np.flatnonzero(_is_in_cells(records, cells))
            for name, values in ((side, records.weight), (f"{side}_squares", squared_weight)):
                totals = np.bincount(records.slice[positions], values[positions], len(summary))
                sums[name] = totals.astype(float)
        return pl.DataFrame(sums).select(SUMS)


@dataclass(frozen=True, kw_only=True)
class LossByGroup(ErrorsByGroup):
    """The same for a mean loss, such as the Brier score.

    A row is wrong by its loss as a share of the worst loss, and right by the remainder. So a few
    large losses count as a few errors.
    """

    losses: Losses

    def score_terms(self, score: AnyExpr) -> dict[str, AnyExpr]:
        """Return the squared loss under either label, for the scan to sum."""
        if_positive, if_negative = self.losses.loss(score)
        return {
            "squared_if_positive": if_positive * if_positive,
            "squared_if_negative": if_negative * if_negative,
        }

    def row_errors(self, summary: Summary) -> tuple[Array, Array]:
        """Return how far each row is wrong, and how far it is right, from 0 to 1."""
        wrong = self.losses.row_losses(summary) / self.worst_loss
        return wrong, 1 - wrong

    @np.errstate(all="ignore")
    def compute(self, summary: Summary) -> pl.DataFrame:
        """Return `SUMS` for each slice of the summary, with each row split by its loss."""
        records = summary.sums
        wrong = _total_under_true_label(records, self.losses.name) / self.worst_loss
        wrong_squared = _total_under_true_label(records, "squared") / self.worst_loss**2
        # This is the weighted total of (1 - wrong) ** 2, multiplied out.
        right_squared = records.weight - 2 * wrong + wrong_squared
        # The totals hold each row's weight once. A typical weight stands in for the second factor.
        typical_weight = np.nan_to_num(records.squared_weight / records.weight)
        terms = {
            "right": records.weight - wrong,
            "wrong": wrong,
            "right_squares": typical_weight * right_squared,
            "wrong_squares": typical_weight * wrong_squared,
        }
        return pl.DataFrame(
            {
                name: np.bincount(records.slice, term, len(summary)).astype(float)
                for name, term in terms.items()
            }
        )


def _total_under_true_label(records: Records, term: str) -> Array:
    """Return each record's weighted total of a term that the scan summed under both labels."""
    return np.where(
        records.positive,
        records.weighted_total(f"{term}_if_positive"),
        records.weighted_total(f"{term}_if_negative"),
    )


def _is_in_cells(records: Records, cells: Sequence[str]) -> Array:
    """Return whether each record lies in one of these cells of the confusion matrix."""
    return np.asarray(np.isin(CELLS, cells)[records.cell])
