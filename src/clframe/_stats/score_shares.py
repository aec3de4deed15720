"""Histograms of the scores in each window and in its reference, for the population stability index.

Here a slice is one time window of one segment. The scan cuts a segment's scores at the deciles of
its reference rows, and gives each record (a sum of like rows) a `reference_bin`. A score above k of
those edges is in bin 2k, or in bin 2k + 1 if it equals the next edge. So the odd bins hold ties.
Where the score is a category, each has a bin of its own, and the rare and the new ones share bin 0.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from clframe._spec.plan import Plan, is_text
from clframe._spec.schema import ALL_KEYS_POOLED, GROUPED_BY
from clframe._spec.types import Array
from clframe._stats.clusters import Clusters
from clframe._stats.request import ReferenceBins, ScanRequirements
from clframe._stats.summary import Statistic, Summary

_DECILES = ReferenceBins(10, separates_ties=True)
# A tie keeps its own bin if it has at least this share of the reference, on at least so many rows.
_LEAST_TIED_SHARE = 0.05
_LEAST_TIED_ROWS = 5
_ROUNDING_ERROR = 1e-9
_MOST_IN_RARE_CATEGORIES = 0.5
"""If rare categories hold more of the reference than this, the column is of ids or free text."""


@dataclass(frozen=True)
class BinWeights:
    """The weight of the rows in each score bin, for each slice and for its reference."""

    weights: Array
    """The slice's own histogram, of shape `(n_slices, n_bins)`."""
    reference_weights: Array
    """The histogram of the whole reference of the slice's segment, of the same shape."""
    row_weight: Array
    """What a typical row weighs in each slice: the weighted mean of the weights."""
    unit_weight: Array
    """What a typical cluster weighs in each slice, or a typical row if there are no clusters."""


@dataclass(frozen=True)
class ScoreShares(Statistic[BinWeights]):
    """The histograms. They need no labels, so they are taken of the population `SCORED_ROWS`."""

    needs_score = True

    @property
    def reference_bins(self) -> ReferenceBins:
        return _DECILES

    def dependencies(self, plan: Plan) -> Iterable[ScanRequirements]:
        return [Clusters()] if plan.cluster else []

    @np.errstate(all="ignore")
    def compute(self, summary: Summary) -> BinWeights:
        """Return the histograms. That of the reference is all zero if its bins tell nothing."""
        sums = summary.sums
        n_slices = len(summary)
        bin_ids = sums["reference_bin"]
        if "whole_reference_bin" in sums.frame:
            is_whole = (summary.slices[GROUPED_BY] == ALL_KEYS_POOLED).to_numpy()
            bin_ids = np.where(is_whole[sums.slice], sums["whole_reference_bin"], bin_ids)
        # The number is even, so that each bin has one for ties after it.
        n_bins = int(bin_ids.max(initial=0)) // 2 * 2 + 2

        def histogram(slice_ids: Array, values: Array) -> Array:
            flat = np.bincount(slice_ids * np.int64(n_bins) + bin_ids, values, n_slices * n_bins)
            return flat.reshape(n_slices, n_bins).astype(float)

        weights = histogram(sums.slice, sums.weight)
        # The reference is summed in the first slice of each segment, and then copied to the others.
        first_slice = summary.keys.first_of_each_series()
        segment_ids = first_slice[sums.slice]
        reference_weights = histogram(segment_ids, sums.weight * sums["reference"])[first_slice]
        reference_rows = histogram(segment_ids, sums["n"] * sums["reference"])[first_slice]
        reference_shares = reference_weights / reference_weights.sum(axis=1, keepdims=True)

        score = summary.plan.model.score
        assert score is not None
        if is_text(score.dtype):
            # One bin would hold nearly all ids or free texts, and would never change.
            reference_weights[reference_shares[:, 0] > _MOST_IN_RARE_CATEGORIES] = 0
        else:
            has_share = reference_shares >= _LEAST_TIED_SHARE - _ROUNDING_ERROR
            is_large = has_share & (reference_rows >= _LEAST_TIED_ROWS)
            is_small_tie = ~is_large[:, 1::2]
            _merge_ties_into_bin_below(weights, is_small_tie)
            _merge_ties_into_bin_below(reference_weights, is_small_tie)

        total_weight = weights.sum(axis=1)
        row_weight = np.bincount(sums.slice, sums.squared_weight, n_slices) / total_weight
        unit_weight = row_weight
        if summary.plan.cluster:
            (cluster_squares,) = summary.get(Clusters()).squares(np.ones(len(summary.rows)))
            unit_weight = cluster_squares / total_weight
        return BinWeights(weights, reference_weights, row_weight, unit_weight)


def _merge_ties_into_bin_below(histogram: Array, is_merged: Array) -> None:
    """Move the weight of some odd bins into the even bin before each, in place.

    `is_merged` has the shape `(n_slices, n_bins // 2)`, with a column for each odd bin.
    """
    even_bins = histogram[:, 0::2]
    tie_bins = histogram[:, 1::2]
    even_bins += tie_bins * is_merged
    tie_bins *= ~is_merged
