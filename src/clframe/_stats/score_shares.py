"""How the scores of each slice and window fall into bins of equal shares of its reference."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from clframe._spec.plan import Plan
from clframe._spec.types import Array
from clframe._stats.clusters import Clusters
from clframe._stats.request import Needs, ReferenceBins
from clframe._stats.summary import Statistic, Summary

_BINS = ReferenceBins(10)


@dataclass(frozen=True)
class Shares:
    weights: Array
    """A row for each slice and window, and a column for each bin."""
    of_reference: Array
    """The same for the whole reference of that slice."""
    row_weight: Array
    """What a typical row weighs in the slice and window."""
    unit_weight: Array
    """The same, for a cluster if there are clusters."""


@dataclass(frozen=True)
class ScoreShares(Statistic[Shares]):
    """Is taken of `SCORED` rows."""

    needs_score = True

    @property
    def reference_bins(self) -> ReferenceBins:
        return _BINS

    def builds_on(self, plan: Plan) -> Iterable[Needs]:
        return [Clusters()] if plan.cluster else []

    @np.errstate(all="ignore")
    def compute(self, summary: Summary) -> Shares:
        sums, series, size = summary.sums, summary.keys.first_of_each_series(), len(summary)

        def binned(at: Array, weights: Array) -> Array:
            places = at * np.int64(_BINS.count) + sums["reference_bin"]
            return np.bincount(places, weights, size * _BINS.count).reshape(size, _BINS.count)

        weights = binned(sums.slice, sums.weight)
        of_reference = binned(series[sums.slice], sums.weight * sums["reference"])[series]
        row_weight = unit_weight = np.bincount(sums.slice, sums.squared_weight, size) / weights.sum(
            1
        )
        if summary.plan.cluster:
            unit_weight = summary.of(Clusters()).squares(np.ones(len(summary.rows)))[
                0
            ] / weights.sum(1)
        return Shares(weights, of_reference, row_weight, unit_weight)
