"""The sums that a regression of the label on the score takes, on each side of the threshold."""

from dataclasses import dataclass

import numpy as np

from clframe._spec.types import AnyExpr, Array
from clframe._stats.records import Records
from clframe._stats.summary import Statistic, Summary

_HUGE = 1e15


@dataclass(frozen=True)
class Moments:
    """Each has the silent rows and then the alerts along its first axis, and then the slices."""

    weight: Array
    squared_weight: Array
    score: Array
    squared_score: Array

    @property
    def size(self) -> Array:
        """The effective number of rows."""
        return np.asarray(np.nan_to_num(self.weight**2 / self.squared_weight))

    @property
    def mean(self) -> Array:
        return np.asarray(self.score / self.weight)

    @property
    def variance(self) -> Array:
        """Zero where it is lost in rounding."""
        variance = self.squared_score / self.weight - self.mean**2
        return np.where(variance > 1e-10 * self.mean**2, variance, 0)


@dataclass(frozen=True)
class ScoreMoments(Statistic[tuple[Moments, Moments, Moments]]):
    """Of the labelled rows, of the positives among them, and of the unlabelled rows."""

    def score_terms(self, score: AnyExpr) -> dict[str, AnyExpr]:
        finite = score.clip(-_HUGE, _HUGE)
        return {"finite_score": finite, "squared_score": finite * finite}

    def compute(self, summary: Summary) -> tuple[Moments, Moments, Moments]:
        def moments(records: Records) -> Moments:
            terms = [0 * records.weight] * 2
            if summary.plan.model.score and records.are_rows:
                score = records.score.clip(-_HUGE, _HUGE)
                terms = [records.weight * score, records.weight * score**2]
            elif summary.plan.model.score:
                terms = [
                    records.weighted_total("finite_score"),
                    records.weighted_total("squared_score"),
                ]
            places = (records["decision"] > 0) * len(summary) + records.slice
            sums = (
                np.bincount(places, np.nan_to_num(each), 2 * len(summary)).reshape(2, len(summary))
                for each in (records.weight, records.squared_weight, *terms)
            )
            return Moments(*(each.astype(float) for each in sums))

        labelled = summary.records_with_decisions
        return (
            moments(labelled),
            moments(labelled.where(actual=True)),
            moments(summary.unlabelled_with_decisions),
        )
