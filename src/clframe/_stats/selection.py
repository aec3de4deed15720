"""A summary at one chosen threshold in each slice."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from clframe._stats.confusion import CONFUSION
from clframe._stats.counts import Counts
from clframe._stats.summary import Statistic, Summary


@dataclass(frozen=True, eq=False, kw_only=True)
class Selection(Summary):
    candidates: Summary
    entries: pl.Series
    """For each slice, a position among the entries of `candidates`, or null for none."""

    has_decisions: bool = False

    @classmethod
    def of_entries(cls, candidates: Summary, entries: pl.Series) -> "Selection":
        of = candidates
        records = (of.sums, of.unlabelled_sums, of.kept_rows, of.unlabelled_rows)
        return cls(of.request, of.slices, *records, candidates=of, entries=entries)

    def _compute(self, statistic: Statistic[object]) -> object:
        found = self.candidates.of(statistic)
        if isinstance(found, Summary):
            chosen_there = Selection.of_entries(found, self.entries)
            return chosen_there.with_decisions() if self.has_decisions else chosen_there
        if not isinstance(found, Counts):
            return found
        chosen = found.take(self.entries)
        return replace(chosen, table=chosen.table.drop("slice").with_row_index("slice"))

    def with_decisions(self) -> "Selection":
        """With each row's decision at its slice's threshold, which pairing two models needs."""
        threshold = pl.lit(self.of(CONFUSION).threshold.gather(self.rows["slice"]))
        alerts = (pl.col("score") >= threshold) & threshold.lt(np.inf)
        rows = self.rows.with_columns(decision=alerts.cast(pl.Int8))
        return replace(self, kept_rows=rows, has_decisions=True)
