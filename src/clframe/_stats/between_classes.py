"""Statistics that set the classes of a slice against each other."""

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
    """Asks for the rows, so that what each does for all its classes can be put together."""

    needs_rows = at_threshold = True

    def compute(self, summary: Summary) -> pl.DataFrame:
        return summary.rows.frame


@dataclass(frozen=True)
class TopRanks(Statistic[pl.DataFrame]):
    needs_score = True

    count: int

    @property
    def top_ranks(self) -> int:
        return self.count

    def compute(self, summary: Summary) -> pl.DataFrame:
        return summary.sums.frame


@dataclass(frozen=True)
class ClassPairs(Statistic[pl.DataFrame]):
    """Offers `pairs`, one for each other class that occurs, and the sum of their ROC AUCs."""

    needs_rows = needs_score = True

    @np.errstate(all="ignore")
    def compute(self, summary: Summary) -> pl.DataFrame:
        rows, weight = summary.rows, pl.col("weight")
        outranked = summary.get(CURVE).row_values(placement_values)
        others = rows.frame.select(
            "slice",
            "actual",
            "actual_class",
            weight=rows.weight.astype(float),
            outranked=pl.Series(outranked, nan_to_null=True),
        )
        pairs = (
            others.filter(~pl.col("actual"))
            .drop_nulls()
            .group_by("slice", "actual_class")
            .agg(auc=(weight * pl.col("outranked")).sum() / weight.sum())
        )
        return one_row_per_slice(
            pairs.group_by("slice").agg(pairs=pl.len(), auc_sum=pl.sum("auc")), len(summary)
        )


@dataclass(frozen=True)
class Disagreement(Statistic[pl.DataFrame]):
    """Offers a class's `disagreement`: its rows' distances to their predictions, to some power.

    Also `by_chance`, the same had predictions been shuffled, and a row's mean distance
    `to_predicted` classes and `to_actual` ones.
    """

    at_threshold = True

    power: int

    def dependencies(self, plan: Plan) -> Iterable[ScanRequirements]:
        return [CONFUSION]

    def check_plan(self, plan: Plan, metric: str) -> None:
        labelling, dtype = plan.labelling, plan.labelling.actual.dtype
        if labelling.unscored_are_wrong:
            raise SchemaError(f"{metric} has no distance for no answer. Pass `unscored=None`.")
        if labelling.declared_classes is None and is_text(dtype) and not isinstance(dtype, pl.Enum):
            raise SchemaError(
                f"{metric} needs to know the order of the classes. List them in labels=."
            )

    @np.errstate(all="ignore")
    def compute(self, summary: Summary) -> pl.DataFrame:
        sums, size = summary.sums.where(actual=True), len(summary.classes)
        grade = class_positions(summary)
        distance = np.abs(grade[sums.slice % size] - grade[sums["predicted_class"]]) ** self.power
        tp, fp, fn, _ = summary.get(CONFUSION).cells.reshape(4, -1, size)
        to_predicted, to_actual = (self._mean_distance(n, grade) for n in (tp + fp, tp + fn))
        return pl.DataFrame(
            {
                "disagreement": np.bincount(
                    sums.slice, sums.weight * distance, len(summary)
                ).astype(float),
                "by_chance": ((tp + fn) * to_predicted).ravel(),
                "to_predicted": to_predicted.ravel(),
                "to_actual": to_actual.ravel(),
            }
        )

    def _mean_distance(self, sizes: Array, k: Array) -> Array:
        """From each class to a row drawn by these sizes, by running sums and not by pairs."""
        share = sizes / sizes.sum(1, keepdims=True)
        mean = (share * k).sum(1, keepdims=True)
        if self.power == 2:
            return np.asarray((k - mean) ** 2 + (share * (k - mean) ** 2).sum(1, keepdims=True))
        return np.asarray(mean - k + 2 * (k * share.cumsum(1) - (share * k).cumsum(1)))


def class_positions(summary: Summary) -> Array:
    """Where each class stands, which must not depend on what other classes happen to occur."""
    labelling, classes = summary.plan.labelling, summary.classes
    dtype = labelling.actual.dtype
    if labelling.declared_classes is None and None not in classes:
        if isinstance(dtype, pl.Enum):
            return pl.Series(classes, dtype=dtype).to_physical().to_numpy().astype(float)
        if dtype.is_numeric():
            return np.array(classes, float)
    return np.arange(len(classes), dtype=float)
