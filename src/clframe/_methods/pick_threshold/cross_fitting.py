"""The counts at each slice's chosen threshold, without the optimism of having chosen it there.

A sweep's summary has an *entry* for each slice and candidate threshold. A `Selection` is a view of
it with one entry for each slice.

A threshold looks better on the rows that picked it than on new ones. With cross-validation folds,
each fold is therefore counted at a threshold picked on the other folds, and those counts are added
up. That is cross-fitting. The threshold in the result is still the one picked on all folds. In a
summary with folds, each fold of a slice is a slice of its own until the folds are pooled.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
import polars as pl

from clframe._call.requirements import Requirement
from clframe._inference import intervals, worst_case
from clframe._spec.schema import CELLS, ROW_COUNTS
from clframe._spec.types import Array
from clframe._stats.confusion import CONFUSION
from clframe._stats.counts import Counts
from clframe._stats.folds import Folds
from clframe._stats.summary import Statistic, Summary

_MISS_ALPHA = 0.005
"""The one-sided error rate at which held-out counts are found to miss a requirement."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Selection(Summary):
    """A sweep's summary, whose counts are cut down to one threshold for each slice."""

    sweep: Summary
    entries: pl.Series
    """For each slice, a position among the entries of `sweep`, or null if it has no threshold."""
    applied_thresholds: Array
    """Each slice's threshold. Its entry has the first candidate at or above it."""

    @classmethod
    def from_sweep(cls, sweep: Summary, thresholds: Array, **fields: Any) -> Self:
        """Return each slice at its threshold, or at none where that is NaN.

        `fields` are those that a subclass adds.
        """
        without_threshold = np.flatnonzero(np.isnan(thresholds))
        entries = pl.Series(entries_at(sweep, thresholds)).scatter(without_threshold, None)
        return cls(
            sweep.request,
            sweep.slices,
            sweep.sums,
            sweep.unlabelled_sums,
            sweep.kept_rows,
            sweep.unlabelled_rows,
            sweep=sweep,
            entries=entries,
            applied_thresholds=thresholds,
            **fields,
        )

    def _compute(self, statistic: Statistic[object]) -> object:
        """Return the sweep's statistic, at the selected entries if it depends on the threshold."""
        result = self.sweep.get(statistic)
        if isinstance(result, Summary):
            # This is another population of the same slices, such as all scored rows.
            return Selection.from_sweep(result, self.applied_thresholds)
        if not isinstance(result, Counts):
            return result
        selected = result.take(self.entries)
        threshold = pl.Series(self.applied_thresholds, nan_to_null=True)
        table = selected.table.with_columns(threshold=threshold)
        # A null entry has a null slice too, so the slices are numbered afresh.
        return replace(selected, table=table.drop("slice").with_row_index("slice"))


@dataclass(frozen=True, eq=False, kw_only=True)
class CrossFitted(Selection):
    """A selection from the pooled folds, with the summed held-out counts in place of its own."""

    held_out: Summary
    """Each fold of each slice, at the threshold that the other folds picked."""
    folds: Folds

    def _compute(self, statistic: Statistic[object]) -> object:
        """Return the selection's statistic, with any counts and costs summed from the folds."""
        result = super()._compute(statistic)
        if isinstance(result, Selection):
            held_out = self.held_out.get(statistic)
            return self.from_sweep(
                result.sweep, self.applied_thresholds, held_out=held_out, folds=self.folds
            )
        if not isinstance(result, Counts):
            return result

        # The columns `spent_*` hold costs.
        sums = pl.col(*CELLS, "^spent_.*$").sum()
        has_repeats = self.held_out.plan.slicing.n_fold_keys > 1
        if has_repeats:
            sums = sums / self.folds.n_repeats
        by_fold = cast(Counts, self.held_out.get(statistic)).table
        by_slice = by_fold.group_by(result_slice=pl.Series(self.folds.result_slice)).agg(sums)
        by_slice = by_slice.sort("result_slice").drop("result_slice")
        # A slice without a threshold has no counts either.
        by_slice = by_slice.select(pl.when(self.entries.is_not_null()).then(pl.all()))
        return replace(result, table=result.table.with_columns(*by_slice))


def entries_at(sweep: Summary, thresholds: Array) -> Array:
    """Return the position of the entry that has each slice's counts at its threshold.

    A slice may not have that very threshold among its candidates. Its first candidate at or above
    it raises the same alerts.
    """
    counts = sweep.get(CONFUSION)
    slices = counts.slice.to_numpy()
    is_below = counts.threshold.to_numpy() < thresholds[slices]
    n_below = np.bincount(slices[is_below], minlength=len(sweep))
    first_entries = np.searchsorted(slices, np.arange(len(sweep), dtype=slices.dtype))
    return np.asarray(first_entries + n_below)


def pool_folds(summary: Summary, folds: Folds, is_included: Array | bool = True) -> Summary:
    """Return a summary without folds, in which each slice has the records of its included folds.

    `is_included` has a flag for each fold of each slice. It selects the records and so the class
    totals, while the row counts remain those of all folds.
    """
    _, first_folds = np.unique(folds.result_slice, return_index=True)
    row_counts = {
        name: np.rint(folds.sum_per_repeat(summary.slices[name].to_numpy())).astype(np.int64)
        for name in ROW_COUNTS
    }
    weights = {
        name: folds.sum_over_folds(summary.slices[name].to_numpy())
        for name in ("labelled_weight", "unlabelled_weight")
    }
    slices = summary.slices.with_columns(**row_counts, **weights, design=summary.design)
    # The records that are sent to slice -1 are dropped.
    pooled = summary.regroup(np.where(is_included, folds.result_slice, -1), slices[first_folds])

    slicing = summary.plan.slicing
    without_folds = replace(slicing, keys=slicing.keys[: -slicing.n_fold_keys], n_fold_keys=0)
    request = summary.request.with_plan(replace(summary.plan, slicing=without_folds))
    return replace(pooled, request=request).with_class_totals()


def select_held_out(sweep: Summary, folds: Folds, choose: Callable[[Summary], Array]) -> Selection:
    """Return each fold of each slice at the threshold that the other folds of its repeat pick.

    `choose` gives the threshold for each slice of a sweep, or NaN if there is none. A fold for
    which none is found gets an infinite threshold, and so no alerts.
    """
    fold_thresholds = np.full(len(sweep), np.inf)
    for fold in np.unique(folds.fold):
        is_held_out = folds.fold == fold
        is_same_repeat = folds.repeat == folds.repeat[is_held_out][0]
        training = pool_folds(sweep, folds, is_same_repeat & ~is_held_out)
        chosen_thresholds = choose(training)
        chosen_thresholds = np.where(np.isnan(chosen_thresholds), np.inf, chosen_thresholds)
        fold_thresholds[is_held_out] = chosen_thresholds[folds.result_slice[is_held_out]]
    return Selection.from_sweep(sweep, fold_thresholds)


@np.errstate(all="ignore")
def significantly_misses(selection: Summary, requirement: Requirement) -> Array:
    """Return for each slice whether its held-out counts miss a requirement by more than chance.

    The rows are taken to be independent and unweighted.
    """
    metric = requirement.requested.metric
    population = metric.population_summary(selection)
    counts = worst_case.counts_if_sufficient(population, metric)
    if counts is None:
        return np.zeros(len(selection), bool)
    n_rows = population.row_counts["n"].to_numpy()
    value, low, high = intervals.estimate_at_sample_size(counts, metric, n_rows, _MISS_ALPHA)
    best_case = high if requirement.is_floor else low
    best_case = np.where(np.isnan(best_case), value, best_case)
    # A class that the requirement does not name has NaN as its target.
    targets = requirement.slice_targets(selection)
    return np.asarray(~requirement.is_met(best_case, targets) & ~np.isnan(targets))
