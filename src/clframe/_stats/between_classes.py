"""Statistics of a multiclass model that set the classes against each other.

They are computed on a summary in which each class of each segment is a slice of its own, a binary
problem of that class against the rest. A segment's classes are consecutive slices, so the class of
slice `i` is `i % n_classes`. The positives of a slice are the rows that truly have its class.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from clframe._spec.plan import Plan, is_text
from clframe._spec.types import Array
from clframe._stats.confusion import CONFUSION
from clframe._stats.curve import CURVE, one_row_per_slice, placement_values
from clframe._stats.request import ScanRequirements
from clframe._stats.summary import Statistic, Summary
from clframe.errors import SchemaError


@dataclass(frozen=True)
class WholeRows(Statistic[pl.DataFrame]):
    """Makes the scan keep the rows, so that a row's outcomes in all classes can be put together."""

    needs_rows = True
    at_threshold = True

    def compute(self, summary: Summary) -> pl.DataFrame:
        return summary.rows.frame


@dataclass(frozen=True)
class TopRanks(Statistic[pl.DataFrame]):
    """Makes the scan keep its sums apart by `rank`, for top-k accuracy.

    The rank is how many classes come before a row's true class by score, capped at `count`.
    """

    needs_score = True

    count: int

    @property
    def top_ranks(self) -> int:
        return self.count

    def compute(self, summary: Summary) -> pl.DataFrame:
        return summary.sums.frame


@dataclass(frozen=True)
class ClassPairs(Statistic[pl.DataFrame]):
    """The ROC AUC of each class against each other class alone, for the one-vs-one average."""

    needs_rows = True
    needs_score = True

    @np.errstate(all="ignore")
    def compute(self, summary: Summary) -> pl.DataFrame:
        """Return a row for each slice, with `pairs` and `auc_sum`, which are null without a pair.

        `pairs` is how many other classes occur, and `auc_sum` is the sum of the AUCs against them.
        """
        rows = summary.rows
        # A negative's placement value is the share of the positives that outrank it. Its mean over
        # the negatives of one class is the AUC against that class.
        placements = summary.get(CURVE).row_values(placement_values)
        with_placements = rows.frame.select(
            "slice",
            "actual",
            "actual_class",
            weight=rows.weight.astype(float),
            placement=pl.Series(placements, nan_to_null=True),
        )
        negatives = with_placements.filter(~pl.col("actual")).drop_nulls()
        weight = pl.col("weight")
        pairs = negatives.group_by("slice", "actual_class").agg(
            auc=(weight * pl.col("placement")).sum() / weight.sum()
        )
        totals = pairs.group_by("slice").agg(pairs=pl.len(), auc_sum=pl.sum("auc"))
        return one_row_per_slice(totals, len(summary))


@dataclass(frozen=True)
class Disagreement(Statistic[pl.DataFrame]):
    """The observed and the expected disagreement of Cohen's weighted kappa, for each true class."""

    at_threshold = True

    power: int
    """The distance between two classes is their difference in position to this power, 1 or 2."""

    def dependencies(self, plan: Plan) -> Iterable[ScanRequirements]:
        return [CONFUSION]

    def check_plan(self, plan: Plan, metric: str) -> None:
        """Refuse classes that have no order, and rows without an answer that count as wrong."""
        labelling = plan.labelling
        if labelling.unscored_are_wrong:
            raise SchemaError(f"{metric} has no distance for no answer. Pass `unscored=None`.")
        dtype = labelling.actual.dtype
        is_unordered_text = is_text(dtype) and not isinstance(dtype, pl.Enum)
        if labelling.declared_classes is None and is_unordered_text:
            raise SchemaError(
                f"{metric} needs to know the order of the classes. List them in labels=."
            )

    @np.errstate(all="ignore")
    def compute(self, summary: Summary) -> pl.DataFrame:
        """Return a row for each slice, and so for each class, with these columns.

        - `disagreement`: the weighted sum of the distances from its rows to their predictions.
        - `by_chance`: the expected value of that sum, had the predictions been shuffled.
        - `to_predicted`: the mean distance from the class to the prediction of a random row.
        - `to_actual`: the mean distance from the class to the true class of a random row.
        """
        n_classes = len(summary.classes)
        positions = class_positions(summary)

        # Each row is a positive in just one slice, that of its true class.
        sums = summary.sums.where(actual=True)
        actual_position = positions[sums.slice % n_classes]
        predicted_position = positions[sums["predicted_class"]]
        distance = np.abs(actual_position - predicted_position) ** self.power
        disagreement = np.bincount(sums.slice, sums.weight * distance, len(summary))

        tp, fp, fn, _ = summary.get(CONFUSION).cells.reshape(4, -1, n_classes)
        actual_weights = tp + fn
        to_predicted = self._mean_distance(tp + fp, positions)
        to_actual = self._mean_distance(actual_weights, positions)
        return pl.DataFrame(
            {
                "disagreement": disagreement.astype(float),
                "by_chance": (actual_weights * to_predicted).ravel(),
                "to_predicted": to_predicted.ravel(),
                "to_actual": to_actual.ravel(),
            }
        )

    def _mean_distance(self, class_weights: Array, positions: Array) -> Array:
        """Return the mean distance from each class to a class that is drawn by these weights.

        The weights and the result have the shape `(n_segments, n_classes)`, and `positions` must
        rise. Moments and running sums avoid a table of all pairs of classes.
        """
        shares = class_weights / class_weights.sum(axis=1, keepdims=True)
        mean = (shares * positions).sum(axis=1, keepdims=True)
        if self.power == 2:
            # For a class at k and a random one at X: E(X - k)^2 = (k - E X)^2 + Var X.
            squared_deviations = (positions - mean) ** 2
            variance = (shares * squared_deviations).sum(axis=1, keepdims=True)
            return np.asarray(squared_deviations + variance)
        # For a class at k and a random one at X: E|X - k| = E X - k + 2 E max(k - X, 0).
        shortfall = positions * shares.cumsum(axis=1) - (shares * positions).cumsum(axis=1)
        return np.asarray(mean - positions + 2 * shortfall)


def class_positions(summary: Summary) -> Array:
    """Return where each class stands on the ordinal scale, of shape `(n_classes,)`.

    A position must not depend on which other classes happen to occur. So a number stands at its own
    value, and a member of an Enum at its place there. Declared classes stand in their listed order.
    """
    labelling = summary.plan.labelling
    classes = summary.classes
    dtype = labelling.actual.dtype
    if labelling.declared_classes is None and None not in classes:
        if isinstance(dtype, pl.Enum):
            return pl.Series(classes, dtype=dtype).to_physical().to_numpy().astype(float)
        if dtype.is_numeric():
            return np.array(classes, float)
    return np.arange(len(classes), dtype=float)
