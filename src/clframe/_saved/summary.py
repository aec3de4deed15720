"""The statistics that added-up saved rows can offer."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from clframe._spec.plan import Field
from clframe._spec.schema import AMOUNT_SUMS, CELLS, DESIGNS
from clframe._spec.types import Array
from clframe._stats.confusion import CONFUSION, Costs
from clframe._stats.counts import Counts
from clframe._stats.populations import Amounts, ScoredRows, Totals
from clframe._stats.records import SIDES, Records, without_prefix
from clframe._stats.statistic import Request, Statistic
from clframe._stats.summary import Summary

# A saved cost is a total, so one cell carries all of it.
SPENT = {f"spent_{cell}": pl.col("cost") * (cell == "tp") for cell in CELLS}
_CLASS_TOTALS = {"positives": pl.col("tp") + pl.col("fn"), "negatives": pl.col("fp") + pl.col("tn")}


@dataclass(frozen=True, eq=False, kw_only=True)
class SavedSummary(Summary):
    has_design: bool
    entries: pl.DataFrame
    """The added-up rows, each with the position of its slice."""

    @classmethod
    def of_sums(
        cls, request: Request, sums: pl.DataFrame, has_design: bool, *, is_swept: bool
    ) -> "SavedSummary":
        """Row counts come with every saved row, so unless `is_swept` each is a slice of its own."""
        labelled, unlabelled = pl.col("n") + pl.col("n_unscored"), pl.col("n_unlabelled")
        # The weight of the unlabelled rows is not saved, but each saved row's note tells of it.
        unlabelled = (
            pl.when("noted_in_all").then(labelled + 1).otherwise(unlabelled * pl.col("noted"))
        )
        if "total_scored" in sums and CONFUSION in request.statistics:
            exact, counted = (
                pl.col("weighted") & pl.col("total_scored").is_not_null(),
                pl.sum_horizontal(CELLS),
            )
            labelled = pl.when(exact).then(counted).otherwise(labelled)
            unlabelled = pl.when(exact).then(pl.col("total_scored") - counted).otherwise(unlabelled)
        opens = (
            pl.struct("slice", "^class_label$").is_first_distinct()
            if is_swept
            else pl.repeat(True, pl.len())
        )
        entries = sums.with_columns(
            labelled_weight=labelled, unlabelled_weight=unlabelled, slice=opens.cum_sum() - 1
        )
        no_records = Records(pl.DataFrame())
        found = cls(
            request, entries, no_records, no_records, has_design=has_design, entries=entries
        )
        return found._with(entries.with_columns(**_CLASS_TOTALS))

    def _with(self, entries: pl.DataFrame) -> "SavedSummary":
        return replace(
            self, entries=entries, slices=entries.filter(pl.col("slice").is_first_distinct())
        )

    def only(self, *, reference: bool) -> Summary:
        return self._with(
            without_prefix(self.entries, SIDES[reference]).with_columns(**_CLASS_TOTALS)
        )

    def subset(self, keep: Array) -> Summary:
        kept = self.entries.filter(keep[self.entries["slice"]])
        return self._with(kept.with_columns(pl.col("slice").rank("dense") - 1))

    def may_lack_labels(self, weight: Array) -> Array:
        """Each saved row's note tells whether it had many, though not on which side."""
        noted, rows, is_weighted = (
            self.entries[name].to_numpy() for name in ("noted", "n_unlabelled", "weighted")
        )
        return np.asarray(noted & (rows > 0) & (is_weighted | (9 * rows > weight)))

    def _compute(self, statistic: Statistic[object]) -> object:
        if isinstance(statistic, ScoredRows):
            return self._scored()
        if isinstance(statistic, Amounts):
            caught, missed, alerted = (pl.col(n) if n in self.slices else 0.0 for n in AMOUNT_SUMS)
            cells = self.entries.with_columns(tp=caught, fn=missed, fp=alerted - caught, tn=0.0)
            return self._with(cells.with_columns(**_CLASS_TOTALS))
        if isinstance(statistic, Totals):
            score = {"score": "total_score"} if "total_score" in self.slices else {}
            return self.slices.select(weight="total_scored", **score)
        table = self.entries.select(
            "slice",
            *(name for name in ("threshold", *CELLS) if name in self.slices),
            *(pl.col(cell).alias(f"squares_{cell}") for cell in CELLS),
        )
        if (prevalence := self.assumed_prevalence) is not None:
            table = table.with_columns(assumed_prevalence=prevalence[table["slice"]])
        if isinstance(statistic, Costs) and not self.plan.costs:
            table = table.hstack(self.entries.select(**SPENT))
        return Counts(table).priced(self.plan.fixed_costs)

    def _scored(self) -> "SavedSummary":
        unknown = pl.lit(None, self.slices.schema["tp"])
        scored, alerts = (
            pl.col(name) if name in self.slices else unknown
            for name in ("total_scored", "total_alerts")
        )
        none = pl.col("tp") * 0
        slices = self.entries.with_columns(tp=alerts, fn=scored - alerts, fp=none, tn=none)
        slices = slices.with_columns(
            n=pl.col("n") + pl.col("n_unlabelled"),
            positives=scored.fill_null(pl.col("n") + pl.col("n_unlabelled")),
            negatives=0,
        )
        request = self.request.with_plan(replace(self.plan, prevalence=None))
        return replace(self, request=request)._with(slices)

    @property
    def has_unlabelled(self) -> bool:
        return "total_alerts" in self.slices

    @cached_property
    def assumed_prevalence(self) -> Array | None:
        if not isinstance(self.plan.prevalence, Field):
            return super().assumed_prevalence
        mean = pl.col("total_prevalence") / pl.sum_horizontal(CELLS)
        return self.slices.select(mean).to_series().to_numpy()

    @property
    def shows_threshold(self) -> bool:
        return "threshold" in self.slices

    @property
    def design(self) -> pl.Series | None:
        restated = self.plan.prevalence is not None
        if not (self.has_design or restated):
            return None
        words = [pl.when(word).then(pl.lit(word)) for word in DESIGNS]
        joined = pl.concat_str(words, separator=", ", ignore_nulls=True).replace("", None)
        return self.slices.with_columns(restated=restated).select(joined).to_series()
