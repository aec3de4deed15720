"""A policy's counts without the flattery of having picked its threshold on the same rows."""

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


@dataclass(frozen=True, eq=False, kw_only=True)
class Selection(Summary):
    candidates: Summary
    entries: pl.Series
    """For each slice, a position among the entries of `candidates`, or null for none."""

    @classmethod
    def of_entries(cls, candidates: Summary, entries: pl.Series, **more: Any) -> Self:
        of = candidates
        records = (of.sums, of.unlabelled_sums, of.kept_rows, of.unlabelled_rows)
        return cls(of.request, of.slices, *records, candidates=of, entries=entries, **more)

    def _compute(self, statistic: Statistic[object]) -> object:
        found = self.candidates.get(statistic)
        if isinstance(found, Summary):
            return Selection.of_entries(found, self.entries)
        if not isinstance(found, Counts):
            return found
        chosen = found.take(self.entries)
        return replace(chosen, table=chosen.table.drop("slice").with_row_index("slice"))


@dataclass(frozen=True, eq=False, kw_only=True)
class CrossFitted(Selection):
    """Its counts are those of the folds, each at a threshold of its own."""

    held_out: Summary
    folds: Folds

    def _compute(self, statistic: Statistic[object]) -> object:
        found = super()._compute(statistic)
        if isinstance(found, Selection):
            held_out = self.held_out.get(statistic)
            return self.of_entries(
                found.candidates, self.entries, held_out=held_out, folds=self.folds
            )
        if not isinstance(found, Counts):
            return found
        sums = pl.col(*CELLS, "^spent_.*$").sum()
        sums = sums / self.folds.n_repeats if self.held_out.plan.slicing.n_fold_keys > 1 else sums
        table = cast(Counts, self.held_out.get(statistic)).table
        added = (
            table.group_by(owner=pl.Series(self.folds.result_slice))
            .agg(sums)
            .sort("owner")
            .drop("owner")
        )
        added = added.select(pl.when(self.entries.is_not_null()).then(pl.all()))
        return replace(found, table=found.table.with_columns(*added))


_BEYOND_LUCK = 0.005


def pooled(summary: Summary, folds: Folds, keep: Array | bool = True) -> Summary:
    """Each slice with the rows of these of its folds together."""
    firsts, slicing = np.unique(folds.result_slice, return_index=True)[1], summary.plan.slicing
    counts = {
        name: np.rint(folds.sum_per_repeat(summary.slices[name].to_numpy())).astype(np.int64)
        for name in ROW_COUNTS
    }
    weights = {
        n: folds.sum_over_folds(summary.slices[n].to_numpy())
        for n in ("labelled_weight", "unlabelled_weight")
    }
    slices = summary.slices.with_columns(**counts, **weights, design=summary.design)[firsts]
    plain = replace(slicing, keys=slicing.keys[: -slicing.n_fold_keys], n_fold_keys=0)
    found = summary.regroup(np.where(keep, folds.result_slice, -1), slices)
    request = summary.request.with_plan(replace(summary.plan, slicing=plain))
    return replace(found, request=request).with_class_totals()


def selection(
    summary: Summary, folds: Folds, choose: Callable[[Summary], Array]
) -> Callable[[Summary, pl.Series], Selection]:
    """`choose` gives each slice's entry, or -1. A fold for which it finds none gets no alerts."""
    wanted = np.full(len(summary), np.inf)
    for fold in np.unique(folds.fold):
        is_held_out = folds.fold == fold
        others = pooled(
            summary, folds, (folds.repeat == folds.repeat[is_held_out][0]) & ~is_held_out
        )
        chosen = choose(others)
        thresholds = np.where(
            chosen < 0, np.inf, others.get(CONFUSION).threshold.to_numpy()[chosen]
        )
        wanted[is_held_out] = thresholds[folds.result_slice[is_held_out]]
    counts = summary.get(CONFUSION)
    at = counts.slice.to_numpy()
    below = np.bincount(at, counts.threshold.to_numpy() < wanted[at], len(summary))
    entries = np.searchsorted(at, np.arange(len(summary))) + below.astype(np.int64)
    held_out = Selection.of_entries(summary, pl.Series(entries))

    def cross_fitted(whole: Summary, picked: pl.Series) -> Selection:
        return CrossFitted.of_entries(whole, picked, held_out=held_out, folds=folds)

    return cross_fitted


@np.errstate(all="ignore")
def clearly_misses(summary: Summary, bound: Requirement) -> Array:
    """Whether the held-out counts break a bound by more than luck. The rows are taken as plain."""
    metric = bound.requested.metric
    counts = worst_case.counts_if_sufficient(metric.population_summary(summary), metric)
    if counts is None:
        return np.zeros(len(summary), bool)
    rows = metric.population_summary(summary).row_counts["n"].to_numpy()
    value, low, high = intervals.estimate_at_sample_size(counts, metric, rows, _BEYOND_LUCK)
    best = high if bound.is_floor else low
    limit = bound.slice_targets(summary)
    return np.asarray(
        ~bound.is_met(np.where(np.isnan(best), value, best), limit) & ~np.isnan(limit)
    )
