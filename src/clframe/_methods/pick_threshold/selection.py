"""A summary at one chosen threshold in each slice."""

from dataclasses import dataclass, replace
from typing import Any, Self, cast

import polars as pl

from clframe._spec.schema import CELLS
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
        found = self.candidates.of(statistic)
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
            held_out = self.held_out.of(statistic)
            return self.of_entries(
                found.candidates, self.entries, held_out=held_out, folds=self.folds
            )
        if not isinstance(found, Counts):
            return found
        sums = pl.col(*CELLS, "^spent_.*$").sum()
        sums = sums / self.folds.repeats if self.held_out.plan.slicing.folds > 1 else sums
        table = cast(Counts, self.held_out.of(statistic)).table
        added = (
            table.group_by(owner=pl.Series(self.folds.owner)).agg(sums).sort("owner").drop("owner")
        )
        added = added.select(pl.when(self.entries.is_not_null()).then(pl.all()))
        return replace(found, table=found.table.with_columns(*added))
