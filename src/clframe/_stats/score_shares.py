"""How the scores of each slice and window fall into bins of equal shares of its reference."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from clframe._spec.plan import Plan, is_text
from clframe._spec.types import Array
from clframe._stats.clusters import Clusters
from clframe._stats.request import ReferenceBins, ScanRequirements
from clframe._stats.summary import Statistic, Summary

_BINS = ReferenceBins(10, separates_ties=True)
_TIED_SHARE, _TIED_ROWS = 0.05, 5
"""An edge that so much of the reference equals has a bin of its own."""


@dataclass(frozen=True)
class BinWeights:
    weights: Array
    """A row for each slice and window, and a column for each bin."""
    reference_weights: Array
    """The same for the whole reference of that slice."""
    row_weight: Array
    """What a typical row weighs in the slice and window."""
    unit_weight: Array
    """The same, for a cluster if there are clusters."""


@dataclass(frozen=True)
class ScoreShares(Statistic[BinWeights]):
    """Is taken of `SCORED` rows."""

    needs_score = True

    @property
    def reference_bins(self) -> ReferenceBins:
        return _BINS

    def dependencies(self, plan: Plan) -> Iterable[ScanRequirements]:
        return [Clusters()] if plan.cluster else []

    @np.errstate(all="ignore")
    def compute(self, summary: Summary) -> BinWeights:
        sums, series, size = summary.sums, summary.keys.first_of_each_series(), len(summary)

        bins = sums["reference_bin"]
        width = int(bins.max(initial=0)) // 2 * 2 + 2

        def binned(at: Array, weights: Array) -> Array:
            found = np.bincount(at * np.int64(width) + bins, weights, size * width)
            return found.reshape(size, width).astype(float)

        weights = binned(sums.slice, sums.weight)
        of_reference, rows = (
            binned(series[sums.slice], each * sums["reference"])[series]
            for each in (sums.weight, sums["n"])
        )
        share = of_reference / of_reference.sum(1, keepdims=True)
        assert summary.plan.model.score is not None
        if is_text(summary.plan.model.score.dtype):
            # Ids or free text: one bin would hold them all, and never change.
            of_reference[share[:, 0] > 0.5] = 0
        else:
            is_untied = ~((share >= _TIED_SHARE - 1e-9) & (rows >= _TIED_ROWS))[:, 1::2]
            for each in (weights, of_reference):
                each[:, ::2] += each[:, 1::2] * is_untied
                each[:, 1::2] *= ~is_untied
        total = weights.sum(1)
        row_weight = unit_weight = np.bincount(sums.slice, sums.squared_weight, size) / total
        if summary.plan.cluster:
            unit_weight = summary.get(Clusters()).squares(np.ones(len(summary.rows)))[0] / total
        return BinWeights(weights, of_reference, row_weight, unit_weight)
