"""The sums for a regression of the label on the score, on each side of the threshold."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clframe._spec.types import AnyExpr, Array
from clframe._stats.records import Records
from clframe._stats.summary import Statistic, Summary

_MAX_SCORE = 1e15
"""Scores are clipped to this size, so that infinite ones leave the sums finite."""


@dataclass(frozen=True)
class Moments:
    """Sums over some rows, with shape `(2, n_slices)`: the predicted negatives, then the alerts."""

    weight: Array
    squared_weight: Array
    score: Array
    """The weighted sum of the scores. It is zero for a model that has only predictions."""
    squared_score: Array
    """The weighted sum of their squares."""

    @property
    def effective_rows(self) -> Array:
        """The number of unweighted rows that would be as informative (Kish)."""
        return np.asarray(np.nan_to_num(self.weight**2 / self.squared_weight))

    @property
    def mean(self) -> Array:
        """The mean score, or NaN without rows."""
        return np.asarray(self.score / self.weight)

    @property
    def variance(self) -> Array:
        """The variance of the scores. It is zero without rows, or if it is lost in rounding."""
        variance = self.squared_score / self.weight - self.mean**2
        return np.where(variance > 1e-10 * self.mean**2, variance, 0)


class MomentsByLabel(NamedTuple):
    """The moments of the labelled rows, of the positives among them, and of the unlabelled rows."""

    labelled: Moments
    positives: Moments
    unlabelled: Moments


@dataclass(frozen=True)
class ScoreMoments(Statistic[MomentsByLabel]):
    """The statistic that gives the moments of the scores for each slice of a summary."""

    def score_terms(self, score: AnyExpr) -> dict[str, AnyExpr]:
        """Return the score and its square, for the scan to sum."""
        finite_score = score.clip(-_MAX_SCORE, _MAX_SCORE)
        return {"finite_score": finite_score, "squared_score": finite_score * finite_score}

    def compute(self, summary: Summary) -> MomentsByLabel:
        """Return the moments of the labelled, the positive and the unlabelled rows."""
        labelled = summary.records_with_decisions
        return MomentsByLabel(
            labelled=_sum_moments(labelled, summary),
            positives=_sum_moments(labelled.where(actual=True), summary),
            unlabelled=_sum_moments(summary.unlabelled_with_decisions, summary),
        )


def _sum_moments(records: Records, summary: Summary) -> Moments:
    """Return the moments of some of a summary's records, which are rows or sums of like rows."""
    if not summary.plan.model.score:
        score_total = squared_score_total = np.zeros(len(records))
    elif records.are_rows:
        score = records.score.clip(-_MAX_SCORE, _MAX_SCORE)
        score_total = records.weight * score
        squared_score_total = records.weight * score**2
    else:
        score_total = records.weighted_total("finite_score")
        squared_score_total = records.weighted_total("squared_score")

    n_slices = len(summary)
    is_alert = records["decision"] > 0
    positions = is_alert * n_slices + records.slice

    def sum_by_side(values: Array) -> Array:
        sums = np.bincount(positions, np.nan_to_num(values), 2 * n_slices)
        return sums.reshape(2, n_slices).astype(float)

    return Moments(
        weight=sum_by_side(records.weight),
        squared_weight=sum_by_side(records.squared_weight),
        score=sum_by_side(score_total),
        squared_score=sum_by_side(squared_score_total),
    )
