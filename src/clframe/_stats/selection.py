"""A summary at one chosen threshold in each slice."""

from dataclasses import dataclass, replace

import polars as pl

from clframe._stats.counts import Counts
from clframe._stats.summary import Statistic, Summary


@dataclass(frozen=True, eq=False, kw_only=True)
class Selection(Summary):
    candidates: Summary
    entries: pl.Series
    """For each slice, a position among the entries of `candidates`, or null for none."""

    @classmethod
    def of_entries(cls, candidates: Summary, entries: pl.Series) -> "Selection":
        of = candidates
        records = (of.sums, of.unlabelled_sums, of.kept_rows, of.unlabelled_rows)
        return cls(of.request, of.slices, *records, candidates=of, entries=entries)

    def _compute(self, statistic: Statistic[object]) -> object:
        found = self.candidates.of(statistic)
        if isinstance(found, Summary):
            return Selection.of_entries(found, self.entries)
        if not isinstance(found, Counts):
            return found
        chosen = found.take(self.entries)
        return replace(chosen, table=chosen.table.drop("slice").with_row_index("slice"))
