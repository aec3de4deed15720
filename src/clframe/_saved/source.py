"""A saved report or sweep as the source of statistics, in place of the rows that it came from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf

import numpy as np
import polars as pl
import polars.selectors as cs

from clframe._backends.backend import BatchResult, Combine, Tabulate
from clframe._backends.in_polars import PolarsBackend
from clframe._saved import checks, coarseness, decoding
from clframe._saved.columns import SavedColumns
from clframe._saved.thresholds import CandidateThresholds, ThresholdChoice, ThresholdsAsScores
from clframe._scan import calendar, guards
from clframe._scan.batches import build_summary
from clframe._scan.dialect import PolarsDialect
from clframe._scan.layout import SliceLayout
from clframe._scan.rows import reference_membership, traffic_columns
from clframe._scan.traffic import with_traffic
from clframe._spec.plan import Field, Plan, Policy, Reference
from clframe._spec.policy import direction_mismatch_error
from clframe._spec.schema import (
    ADDITIVE_METRICS,
    AMOUNT_SUMS,
    CELLS,
    CLASS,
    DESIGNS,
    MODEL,
    ROW_COUNTS,
)
from clframe._spec.size_limits import refuse_huge_result, refuse_huge_window_overlap
from clframe._spec.types import Label, Table
from clframe._stats.records import key_columns
from clframe._stats.request import Request
from clframe._stats.summary import Summary
from clframe.errors import DataError, listing


@dataclass(frozen=True)
class SavedTableRequirements:
    """What a request reads from a saved table, and so what that table must have."""

    threshold_choice: ThresholdChoice | None
    """Which saved thresholds are meant. Without one, each is kept as a slice of its own."""
    summed_columns: frozenset[str]
    """The saved sums that the metrics are computed from, so that every row must have them."""
    ranking_measures: tuple[coarseness.Measure, ...]
    """A function for each ranking metric that is asked for, which gives its values."""
    reads_every_prediction: bool
    """Whether a metric needs to know how many rows were predicted as each class."""
    counts_every_alert: bool
    """Whether alerts without a label must be known too."""


@dataclass(frozen=True)
class SavedTable:
    """A saved table that answers one request, in place of a scan of the rows."""

    backend: PolarsBackend
    columns: SavedColumns
    is_lower: bool | None
    """The role `direction`, or None if the call does not name it."""
    requirements: SavedTableRequirements

    def run(
        self, request: Request, tabulate: Tabulate[BatchResult], combine: Combine[BatchResult]
    ) -> Table:
        slicing = request.plan.slicing
        selection = self.columns.selection()
        selection |= dict(zip(key_columns(slicing), (k.values for k in slicing.keys), strict=True))
        if slicing.windows:
            selection["step"] = calendar.step_start(slicing.windows.time.expr, slicing.windows)
        if isinstance(prevalence := request.plan.prevalence, Field):
            selection["prevalence"] = prevalence.values.cast(pl.Float64)
        if slicing.reference:
            selection |= _sides_of_reference(slicing.reference, self.columns)
        if slicing.tracks_traffic:
            selection |= traffic_columns(slicing, selection["reference"], PolarsDialect())
        rows = self.backend.select(selection)
        if self.requirements.threshold_choice:
            rows = self.requirements.threshold_choice.with_wanted(
                self.backend, self.columns, selection
            )
        return self.backend.deliver(
            rows, lambda found: combine(map(tabulate, self._each_model(found, request)))
        )

    def _each_model(self, rows: pl.DataFrame, request: Request) -> Iterator[Summary]:
        """In the order in which they first appear."""
        models = {"" if MODEL in rows else None: rows}
        if MODEL in rows and len(rows):
            named = rows.with_columns(pl.col(MODEL).fill_null("(missing)"))
            models = {name: own for (name,), own in named.partition_by(MODEL, as_dict=True).items()}
        for name, own in models.items():
            model = replace(request.plan.model, name=name, low_scores_alert=self._direction(own))
            checked = self._checked(own, request, model.negate_if_low_alerts(inf))
            signed = model.negate_if_low_alerts(pl.col("^(threshold|met|total_score)$"))
            checked = (
                checked.with_columns(signed.name.keep()) if model.low_scores_alert else checked
            )
            yield from self._summaries(
                checked,
                request.with_plan(request.plan.for_model(model.with_grid_on_internal_scale())),
            )

    def _direction(self, rows: pl.DataFrame) -> bool:
        """Whether low scores alert. The table knows, and a role or a policy must agree with it."""
        is_lower = "lower" in checks.one_design(rows)
        has_policy = self.requirements.threshold_choice is not None and isinstance(
            self.requirements.threshold_choice.rule, Policy
        )
        is_told = has_policy or self.is_lower is not None
        if len(rows) and is_told and is_lower != bool(self.is_lower):
            raise direction_mismatch_error("saved table", is_lower=is_lower)
        return is_lower

    def _checked(self, rows: pl.DataFrame, request: Request, never: float) -> pl.DataFrame:
        plan, saved = request.plan, self.columns
        if self.requirements.reads_every_prediction and "unscored_wrong" in checks.one_design(rows):
            raise DataError(
                "With unscored='wrong', a saved table does not tell how many rows had no answer, "
                "which counts of alerts, and mcc and kappa of all classes, need. Use the rows."
            )
        rows = checks.finest_rows(rows, saved, {key.name for key in plan.slicing.keys})
        alerts = (
            {"total_alerts"} & {*rows.columns} if self.requirements.counts_every_alert else set()
        )
        checks.check_counts(
            rows,
            sorted(self.requirements.summed_columns | alerts),
            for_intervals=plan.with_variance,
        )
        checks.check_no_unmarked_totals(rows, saved)
        checks.check_each_case_once(rows, saved)
        checks.check_windows_fit(rows, plan.slicing)
        if plan.slicing.reference:
            checks.check_reference_fits(rows)
            guards.check_reference(rows, request, rows["n"] > 0)
            rows = rows.drop_nulls("reference")
        if self.requirements.counts_every_alert and not alerts:
            checks.check_all_labelled(rows)
        if request.reference_bins is not None:
            checks.check_one_grid_for_all(rows, saved)
        return (
            self.requirements.threshold_choice.rows(rows, saved, never)
            if self.requirements.threshold_choice
            else rows
        )

    def _summaries(self, rows: pl.DataFrame, request: Request) -> Iterator[Summary]:
        plan = request.plan
        saved = self.columns
        is_swept = isinstance(
            self.requirements.threshold_choice, CandidateThresholds | ThresholdsAsScores
        )
        layout = SliceLayout(rows, plan.slicing)
        tagged = layout.assign_groups(rows)
        load = layout.count_records_per_slice(tagged)
        if plan.slicing.has_overlapping_slices:
            grid = rows.select(saved.never_summed).n_unique() if saved.never_summed else 1
            refuse_huge_result(slices=len(layout.slices), thresholds_or_classes=grid)
            refuse_huge_window_overlap(int(load.sum()), len(tagged), len(load))
        holds_one_class, laid_out = _holds_one_class(rows), layout.slices
        if plan.slicing.tracks_traffic:
            # Every threshold of a saved slice counts the same rows.
            once = tagged.filter(saved.slice.is_first_distinct()) if is_swept else tagged
            laid_out = with_traffic(laid_out, decoding.as_traffic(once), plan.slicing)
        # Each class is a slice of its own, and so is each threshold unless one is to be picked.
        apart = [name for name in saved.never_summed if name == CLASS or not is_swept]
        for span in layout.split_into_batches(load, 0, 1, request.batch_scope, are_sums=False):
            pooled = layout.assign_slices(tagged, span)
            checks.check_same_grid(pooled, saved)
            checks.check_units_not_added(pooled, saved)
            added = self._added_up(pooled, len(span), apart, plan.labelling.declared_classes)
            if is_swept:
                checks.check_one_sweep(added, apart)
            opens = pl.struct("slice", *apart).is_first_distinct()
            added = added.with_columns(place="slice", slice=opens.cum_sum().cast(pl.UInt32) - 1)
            own = self._slices(added, apart, plan)
            slices = laid_out[span.start : span.stop][own["place"]].hstack(own.drop("place"))
            sums = decoding.as_sums(added, is_swept=is_swept)
            if isinstance(self.requirements.threshold_choice, ThresholdsAsScores):
                sums = decoding.as_rows(sums, slices, request)
            if is_swept:
                is_coarse = pl.Series(
                    coarseness.is_coarse(sums, slices, request, self.requirements.ranking_measures)
                )
                # An average of the other classes alone would be another figure.
                place = own["place"] if plan.labelling.averaged else pl.int_range(pl.len())
                slices = slices.with_columns(coarse=is_coarse)
                slices = slices.with_columns(pl.col("coarse").any().over(place))
            # An empty bin still offers its threshold to pick, but is no step of a curve.
            holds = (pl.col("weight") > 0) | isinstance(
                self.requirements.threshold_choice, CandidateThresholds
            )
            kept = sums.filter("scored", holds) if is_swept else None
            yield build_summary(request, slices, sums, kept, holds_one_class=holds_one_class)

    def _added_up(
        self, pooled: pl.DataFrame, slices: int, apart: list[str], classes: tuple[Label, ...] | None
    ) -> pl.DataFrame:
        """One row for each slice, class, threshold and side of the reference, in order."""
        sides = ["reference"] * ("reference" in pooled)
        design = pl.col("design") if "design" in pooled else pl.lit(None, pl.String)
        words = {word: design.str.contains(word, literal=True).fill_null(False) for word in DESIGNS}
        # Files that were saved without one of these leave its sum unknown.
        optional = [
            n for n in (*ADDITIVE_METRICS, *AMOUNT_SUMS, "total_score", "cost") if n in pooled
        ]
        means = {}
        if "total_score" in pooled:
            means["mean_score"] = pl.sum("total_score") / pl.sum("total_scored")
        if "prevalence" in pooled:
            weight = pl.sum_horizontal(CELLS)
            means["mean_prevalence"] = (pl.col("prevalence") * weight).sum() / weight.sum()
        sums = (
            pooled.lazy()
            .with_columns(**words)
            .group_by("slice", *self.columns.never_summed, *sides)
            .agg(
                pl.col(*ROW_COUNTS, *CELLS).sum(),
                *(pl.when(~pl.col(name).has_nulls()).then(pl.sum(name)) for name in optional),
                pl.col(*DESIGNS, "noted").any(),
                *(mean.fill_nan(0).alias(name) for name, mean in means.items()),
                *([_if_one("met")] if "met" in pooled else []),
            )
            .collect()
        )
        if len(empty := np.setdiff1d(np.arange(slices, dtype=np.uint32), sums["slice"])):
            kinds = sums.select("slice", *apart).unique(apart or None).drop("slice")
            added = pl.DataFrame({"slice": empty})
            added = added.join(kinds, how="cross") if apart and len(kinds) else added
            zeros = (cs.numeric() | cs.boolean()) - cs.matches("^(class_label|threshold|met)$")
            added = pl.concat([sums.clear(), added], how="diagonal")
            sums = pl.concat([sums, added.with_columns(zeros.fill_null(strategy="zero"))])
        order = [pl.col(name) for name in self.columns.never_summed]
        if classes is not None and CLASS in sums:
            place, seen = {c: i for i, c in enumerate(classes)}, sums[CLASS].drop_nulls().unique()
            if strays := [label for label in seen if label not in place]:
                raise DataError(
                    f"class_label has {listing(strays)}. Add them to labels=, or drop it."
                )
            order[0] = order[0].replace_strict(
                seen, [place[c] for c in seen], return_dtype=pl.Int64
            )
        return sums.sort(
            "slice", *order[: len(apart)], *sides, *order[len(apart) :], nulls_last=True
        )

    def _slices(self, added: pl.DataFrame, apart: list[str], plan: Plan) -> pl.DataFrame:
        """What each slice has beside its keys and counts."""
        first = added.filter(pl.col("slice").is_first_distinct())
        if len(first) < len(added):
            anywhere = (pl.col(*DESIGNS).any().over("slice"), _if_one("^met$").over("slice"))
            first = added.with_columns(anywhere).filter(pl.col("slice").is_first_distinct())
        own = {"threshold": pl.col("met")} if "met" in added else {}
        if "design" in self.columns.fields or plan.prevalence is not None:
            first = first.with_columns(restated=plan.prevalence is not None)
            words = [pl.when(word).then(pl.lit(word)) for word in DESIGNS]
            design = pl.concat_str(words, separator=", ", ignore_nulls=True)
            own["design"] = design.replace("", None)
        own["knows_alerts"] = (
            pl.col("total_alerts").is_not_null() if "total_alerts" in added else pl.lit(False)
        )
        return first.with_columns(**own).select("place", *dict.fromkeys([*apart, *own]))


def _holds_one_class(rows: pl.DataFrame) -> bool:
    positives, negatives = ((rows[a] + rows[b]) > 0 for a, b in (CELLS[::2], CELLS[1::2]))
    if CLASS in rows and rows[CLASS].n_unique() > 1:
        return rows[CLASS].filter(positives).n_unique() == 1
    return positives.any() != negatives.any()


def _if_one(name: str) -> pl.Expr:
    return pl.when(pl.col(name).min() == pl.col(name).max()).then(pl.col(name).min())


def _sides_of_reference(reference: Reference, saved: SavedColumns) -> dict[str, pl.Expr]:
    """Whether each saved window starts in the reference, and whether it ends there."""
    found = {"reference": reference_membership(reference, PolarsDialect())}
    if reference.flag or "window_end" not in saved.fields:
        return found
    end = saved.fields["window_end"]
    last = replace(end, expr=end.expr.dt.epoch("us").sub(1).cast(pl.Datetime("us")))
    start, stop = (edge and replace(edge, time=last) for edge in (reference.start, reference.end))
    ends = Reference(None, start, stop, reference.until)
    return found | {"ends_in_reference": reference_membership(ends, PolarsDialect())}
