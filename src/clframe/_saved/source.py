"""Answering a request from a saved report or sweep, in place of a scan of the rows.

The saved table is collected, and then for each model in it:

1. its rows are checked, and those at the thresholds that the call means are kept;
2. the rows that go into one slice of the result (a segment, in a window) are added up;
3. the counts are decoded into records, the sums by label and decision that a scan would give;
4. each batch of slices becomes a `Summary`, from which the method makes its table as usual.
"""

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
from clframe._spec.types import Array, Label, Table
from clframe._stats.records import key_columns
from clframe._stats.request import Request
from clframe._stats.summary import Summary
from clframe.errors import DataError, listing

_LOAD_OF_SWEPT_ROW = 64
"""How many of a scan's records one row of a sweep counts as, when the slices are cut into batches.

It is decoded into several wide records, which are then ranked in three orders. With batches this
small, all that takes little memory beside the table itself.
"""


@dataclass(frozen=True)
class SavedTableRequirements:
    """What a request reads from a saved table, and so what that table must have."""

    threshold_choice: ThresholdChoice | None
    """Which saved thresholds are meant. Without a choice, each is kept as a slice of its own."""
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
    """A saved table that answers one request."""

    backend: PolarsBackend
    columns: SavedColumns
    is_lower: bool | None
    """Whether the role `direction` says that low scores alert, or None if it is not given."""
    requirements: SavedTableRequirements

    def run(
        self, request: Request, tabulate: Tabulate[BatchResult], combine: Combine[BatchResult]
    ) -> Table:
        """Return the method's table, as the same kind of frame as the saved one.

        `tabulate` makes a part of it from each summary, and `combine` puts the parts together.
        """
        selection = self.columns.selection() | _columns_for_plan(request.plan, self.columns)
        choice = self.requirements.threshold_choice
        if choice is None:
            query = self.backend.select(selection)
        else:
            query = choice.select(self.backend, self.columns, selection)
        return self.backend.deliver(
            query, lambda rows: combine(map(tabulate, self._summarise_models(rows, request)))
        )

    @property
    def _is_read_as_sweep(self) -> bool:
        """Whether the thresholds of a slice are taken together, to rank or to pick among them."""
        choice = self.requirements.threshold_choice
        return isinstance(choice, CandidateThresholds | ThresholdsAsScores)

    @property
    def _splitting_columns(self) -> list[str]:
        """The saved columns each of whose values gets a slice of its own in a summary.

        Those are any class, and any threshold unless the table is read as a sweep.
        """
        if self._is_read_as_sweep:
            return [name for name in self.columns.class_and_threshold if name == CLASS]
        return self.columns.class_and_threshold

    # Each model's rows

    def _summarise_models(self, rows: pl.DataFrame, request: Request) -> Iterator[Summary]:
        """Yield the summaries of each saved model, in the order in which the models appear."""
        choice = self.requirements.threshold_choice
        for name, model_rows in _split_by_model(rows).items():
            low_scores_alert = self._low_scores_alert(model_rows)
            model = replace(request.plan.model, name=name, low_scores_alert=low_scores_alert)
            model_rows = self._validate_rows(model_rows, request)
            if choice is not None:
                never_alerts = model.negate_if_low_alerts(inf)
                model_rows = choice.keep_rows(model_rows, self.columns, never_alerts)
            if low_scores_alert:
                # From here on high scores alert, as in a scan. The method's table negates again.
                on_score_scale = pl.col("^(threshold|applied_threshold|total_score)$")
                negated = model.negate_if_low_alerts(on_score_scale).name.keep()
                model_rows = model_rows.with_columns(negated)
            plan = request.plan.for_model(model.with_grid_on_internal_scale())
            yield from self._summarise_batches(model_rows, request.with_plan(plan))

    def _low_scores_alert(self, rows: pl.DataFrame) -> bool:
        """Return the direction that the rows were saved with, or refuse a call that states another.

        A call states one by the role `direction`. With a policy and no such role, it states that
        high scores alert.
        """
        is_saved_as_lower = "lower" in checks.shared_design(rows)
        choice = self.requirements.threshold_choice
        has_policy = choice is not None and isinstance(choice.rule, Policy)
        call_states_direction = has_policy or self.is_lower is not None
        if len(rows) and call_states_direction and is_saved_as_lower != bool(self.is_lower):
            raise direction_mismatch_error("saved table", table_is_lower=is_saved_as_lower)
        return is_saved_as_lower

    def _validate_rows(self, rows: pl.DataFrame, request: Request) -> pl.DataFrame:
        """Return one model's rows without totals and unused periods, or refuse them."""
        plan = request.plan
        saved = self.columns
        requirements = self.requirements
        if requirements.reads_every_prediction and "unscored_wrong" in checks.shared_design(rows):
            raise DataError(
                "With unscored='wrong', a saved table does not tell how many rows had no answer, "
                "which counts of alerts, and mcc and kappa of all classes, need. Use the rows."
            )
        rows = checks.drop_totals(rows, saved, {key.name for key in plan.slicing.keys})

        has_total_alerts = "total_alerts" in rows
        summed_columns = set(requirements.summed_columns)
        if requirements.counts_every_alert and has_total_alerts:
            summed_columns.add("total_alerts")
        checks.check_counts(rows, sorted(summed_columns), for_intervals=plan.with_variance)
        checks.check_no_unmarked_totals(rows, saved)
        checks.check_no_repeated_rows(rows, saved)
        checks.check_no_overlapping_windows(rows, saved)
        checks.check_windows_fit(rows, plan.slicing)
        if plan.slicing.reference:
            checks.check_reference_fits(rows)
            guards.check_reference(rows, request, rows["n"] > 0)
            # `reference` is null before the reference starts, and from the time `until` on.
            rows = rows.drop_nulls("reference")
        if requirements.counts_every_alert and not has_total_alerts:
            checks.check_all_labelled(rows)
        if request.reference_bins is not None:
            checks.check_one_grid_for_all(rows, saved)
        return rows

    # Each batch of slices

    def _summarise_batches(self, rows: pl.DataFrame, request: Request) -> Iterator[Summary]:
        """Yield a summary for each batch of the result's slices, from one model's checked rows."""
        slicing = request.plan.slicing
        layout = SliceLayout(rows, slicing)
        # A group is one combination of the result's keys and a period. A slice pools whole groups.
        grouped_rows = layout.assign_groups(rows)
        rows_per_slice = layout.count_records_per_slice(grouped_rows)
        if slicing.has_overlapping_slices:
            self._refuse_too_many_repeats(rows, len(layout.slices), rows_per_slice)
        holds_one_class = _holds_one_class(rows)

        slice_keys = layout.slices
        if slicing.tracks_traffic:
            slice_keys = with_traffic(layout, self._traffic(grouped_rows), slicing)

        load = rows_per_slice * (_LOAD_OF_SWEPT_ROW if self._is_read_as_sweep else 1)
        # With 0 records held and 1 result row for each slice, batches have the default size.
        batches = layout.split_into_batches(load, 0, 1, request.batch_scope, are_sums=False)
        for slice_range in batches:
            pooled = layout.assign_slices(grouped_rows, slice_range)
            batch_keys = slice_keys[slice_range.start : slice_range.stop]
            yield self._summarise_batch(pooled, batch_keys, request, holds_one_class)

    def _refuse_too_many_repeats(
        self, rows: pl.DataFrame, n_slices: int, rows_per_slice: Array
    ) -> None:
        """Refuse totals or trailing windows that would repeat the saved rows too often."""
        grid_columns = self.columns.class_and_threshold
        grid_size = rows.select(grid_columns).n_unique() if grid_columns else 1
        refuse_huge_result(slices=n_slices, thresholds_or_classes=grid_size)
        refuse_huge_window_overlap(int(rows_per_slice.sum()), len(rows), len(rows_per_slice))

    def _traffic(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return how many cases each saved slice has, and when they came."""
        if self._is_read_as_sweep:
            # Every threshold of a saved slice counts the same cases.
            rows = rows.filter(self.columns.slice_identity.is_first_distinct())
        return decoding.counts_to_traffic(rows)

    def _summarise_batch(
        self,
        pooled: pl.DataFrame,
        slice_keys: pl.DataFrame,
        request: Request,
        holds_one_class: bool,
    ) -> Summary:
        """Return the summary of one batch of slices.

        `slice_keys` has a row for each slice. `pooled` has each saved row once for every slice
        that it goes into, with that slice's position as `slice`.
        """
        plan = request.plan
        counts = _add_up(pooled, self.columns)
        checks.check_same_grid(pooled, counts, self.columns)
        checks.check_units_not_added(pooled, self.columns)
        counts = _with_empty_slices(counts, len(slice_keys), self._splitting_columns)
        counts = self._sort_counts(counts, plan.labelling.declared_classes)
        if self._is_read_as_sweep:
            checks.check_same_cases_at_each_threshold(counts, self._splitting_columns)

        # The slices are split by class and threshold and numbered anew, each under its parent.
        starts_slice = pl.struct("slice", *self._splitting_columns).is_first_distinct()
        counts = counts.with_columns(
            parent_slice="slice", slice=starts_slice.cum_sum().cast(pl.UInt32) - 1
        )
        attributes = self._slice_attributes(counts, plan)
        parents = attributes["parent_slice"]
        slices = slice_keys[parents].hstack(attributes.drop("parent_slice"))

        records = decoding.counts_to_records(counts, is_sweep=self._is_read_as_sweep)
        if not self._is_read_as_sweep:
            return build_summary(request, slices, records, None, holds_one_class=holds_one_class)

        is_ranked = isinstance(self.requirements.threshold_choice, ThresholdsAsScores)
        if is_ranked:
            records = decoding.treat_thresholds_as_scores(records, slices, request)
        slices = self._with_coarse_flag(slices, parents, records, request)
        # In a sweep, the records of the bins between thresholds also stand in for single rows.
        if is_ranked:
            # An empty bin is no step of a curve.
            bins = records.filter("scored", pl.col("weight") > 0)
        else:
            # An empty bin still offers its threshold to be picked.
            bins = records.filter("scored")
        return build_summary(request, slices, records, bins, holds_one_class=holds_one_class)

    def _sort_counts(
        self, counts: pl.DataFrame, declared_classes: tuple[Label, ...] | None
    ) -> pl.DataFrame:
        """Return the counts in the order of `slice`, the splitting columns and any `reference`.

        In a sweep, the threshold comes after all of those. Classes keep any order of `labels=`.
        """
        names = ["slice", *self._splitting_columns]
        if "reference" in counts:
            names.append("reference")
        if self._is_read_as_sweep:
            names.append("threshold")
        sort_keys = {name: pl.col(name) for name in names}
        if declared_classes is not None and CLASS in counts:
            sort_keys[CLASS] = _class_position(counts[CLASS], declared_classes)
        return counts.sort(list(sort_keys.values()), nulls_last=True)

    def _slice_attributes(self, counts: pl.DataFrame, plan: Plan) -> pl.DataFrame:
        """Return a row for each `slice` of the counts, with what it has beside keys and counts.

        The columns are `parent_slice`, any class, `threshold` and `design`, and `knows_alerts`,
        which is whether the table tells how many unlabelled rows alert.
        """
        has_applied_threshold = "applied_threshold" in counts
        is_first_of_slice = pl.col("slice").is_first_distinct()
        slices = counts.filter(is_first_of_slice)
        if len(slices) < len(counts):
            # A slice has several rows, by threshold or side of the reference, so these are merged.
            merged = [pl.col(*DESIGNS).any().over("slice")]
            if has_applied_threshold:
                merged.append(_value_if_constant("applied_threshold").over("slice"))
            slices = counts.with_columns(merged).filter(is_first_of_slice)

        attributes = {name: pl.col(name) for name in self._splitting_columns}
        if has_applied_threshold:
            attributes["threshold"] = pl.col("applied_threshold")
        is_reweighted = plan.prevalence is not None
        if "design" in self.columns.fields or is_reweighted:
            slices = slices.with_columns(restated=is_reweighted)
            words = [pl.when(word).then(pl.lit(word)) for word in DESIGNS]
            design = pl.concat_str(words, separator=", ", ignore_nulls=True)
            attributes["design"] = design.replace("", None)
        attributes["knows_alerts"] = (
            pl.col("total_alerts").is_not_null() if "total_alerts" in counts else pl.lit(False)
        )
        return slices.with_columns(**attributes).select("parent_slice", *attributes)

    def _with_coarse_flag(
        self, slices: pl.DataFrame, parents: pl.Series, records: pl.DataFrame, request: Request
    ) -> pl.DataFrame:
        """Return the slices with `coarse`: whether their thresholds are too far apart to rank by.

        `parents` has a number for each slice, which the classes of one segment and window share.
        """
        measures = self.requirements.ranking_measures
        is_coarse = coarseness.is_coarse(records, slices, request, measures)
        slices = slices.with_columns(coarse=pl.Series(is_coarse))
        if not request.plan.labelling.averaged:
            return slices
        # One coarse class spoils all, as an average of the others alone would be another figure.
        return slices.with_columns(pl.col("coarse").any().over(parents))


def _columns_for_plan(plan: Plan, saved: SavedColumns) -> dict[str, pl.Expr]:
    """Return the columns that put each saved row in its slice, and any base rate, by name.

    They have the names that a scan of raw rows would give them.
    """
    slicing = plan.slicing
    columns = {
        name: key.values for name, key in zip(key_columns(slicing), slicing.keys, strict=True)
    }
    if slicing.windows:
        columns["step"] = calendar.step_start(slicing.windows.time.expr, slicing.windows)
    if isinstance(plan.prevalence, Field):
        columns["prevalence"] = plan.prevalence.values.cast(pl.Float64)
    if slicing.reference:
        columns["reference"] = reference_membership(slicing.reference, PolarsDialect())
        if not slicing.reference.flag and "window_end" in saved.fields:
            window_end = saved.fields["window_end"]
            columns["ends_in_reference"] = _ends_in_reference(slicing.reference, window_end)
    if slicing.tracks_traffic:
        columns |= traffic_columns(slicing, columns["reference"], PolarsDialect())
    return columns


def _ends_in_reference(reference: Reference, window_end: Field) -> pl.Expr:
    """Return whether the last microsecond of each saved window lies in the reference period."""
    last_microsecond = window_end.expr.dt.epoch("us").sub(1).cast(pl.Datetime("us"))
    time = replace(window_end, expr=last_microsecond)
    start = replace(reference.start, time=time) if reference.start else None
    end = replace(reference.end, time=time) if reference.end else None
    is_inside: pl.Expr = reference_membership(
        Reference(start=start, end=end, until=reference.until), PolarsDialect()
    )
    return is_inside


def _split_by_model(rows: pl.DataFrame) -> dict[str | None, pl.DataFrame]:
    """Return each model's rows by its name, which is None in a table without `model_column`."""
    if MODEL not in rows:
        return {None: rows}
    if rows.is_empty():
        # One model with some name is needed, so that the empty result has `model_column` too.
        return {"": rows}
    named_rows = rows.with_columns(pl.col(MODEL).fill_null("(missing)"))
    partitions = named_rows.partition_by(MODEL, as_dict=True)
    return {name: model_rows for (name,), model_rows in partitions.items()}


def _holds_one_class(rows: pl.DataFrame) -> bool:
    """Return whether exactly one class occurs among the labels that the whole table counts."""
    has_positives = (rows["tp"] > 0) | (rows["fn"] > 0)
    if CLASS in rows and rows[CLASS].n_unique() > 1:
        return rows[CLASS].filter(has_positives).n_unique() == 1
    has_negatives = (rows["fp"] > 0) | (rows["tn"] > 0)
    return has_positives.any() != has_negatives.any()


def _add_up(pooled: pl.DataFrame, saved: SavedColumns) -> pl.DataFrame:
    """Return the sums of the saved rows by `slice`, class, threshold and side of the reference.

    Each word of `design` becomes a Boolean column, which is true if any added row has that word.
    `n_added` is the number of saved rows in each sum.
    """
    group_columns = ["slice", *saved.class_and_threshold]
    if "reference" in pooled:
        group_columns.append("reference")

    aggregations = [pl.col(*ROW_COUNTS, *CELLS).sum(), pl.len().alias("n_added")]
    for name in (*ADDITIVE_METRICS, *AMOUNT_SUMS, "total_score", "cost"):
        if name in pooled:
            # A file that was saved without this column leaves the sum unknown, and so null.
            aggregations.append(pl.when(~pl.col(name).has_nulls()).then(pl.sum(name)))
    aggregations.append(pl.col("has_unlabelled_note").any())
    if "total_score" in pooled:
        mean_score = pl.sum("total_score") / pl.sum("total_scored")
        aggregations.append(mean_score.fill_nan(0).alias("mean_score"))
    if "prevalence" in pooled:
        weight = pl.sum_horizontal(CELLS)
        mean_prevalence = (pl.col("prevalence") * weight).sum() / weight.sum()
        aggregations.append(mean_prevalence.fill_nan(0).alias("mean_prevalence"))
    if "applied_threshold" in pooled:
        aggregations.append(_value_if_constant("applied_threshold"))

    rows = pooled.lazy()
    if "design" not in pooled:
        # Constants are added afterwards, since each would take as long to aggregate as a count.
        counts = rows.group_by(group_columns).agg(aggregations)
        return counts.with_columns(**dict.fromkeys(DESIGNS, False)).collect()
    design = pl.col("design")
    has_word = {word: design.str.contains(word, literal=True).fill_null(False) for word in DESIGNS}
    aggregations.append(pl.col(*DESIGNS).any())
    return rows.with_columns(**has_word).group_by(group_columns).agg(aggregations).collect()


def _with_empty_slices(
    counts: pl.DataFrame, n_slices: int, splitting_columns: list[str]
) -> pl.DataFrame:
    """Return the counts with rows of zeros for each slice that no saved row goes into.

    Such a slice gets a row for each class and threshold in `splitting_columns` that others have.
    """
    rows_per_slice = np.bincount(counts["slice"].to_numpy(), minlength=n_slices)
    empty_slices = np.flatnonzero(rows_per_slice == 0).astype(np.uint32)
    if len(empty_slices) == 0:
        return counts
    new_rows = pl.DataFrame({"slice": empty_slices})
    if splitting_columns and len(counts):
        new_rows = new_rows.join(counts.select(splitting_columns).unique(), how="cross")
    # Stacking under an empty copy of the counts adds all other columns, as nulls.
    new_rows = pl.concat([counts.clear(), new_rows], how="diagonal")
    not_counts = cs.matches("^(class_label|threshold|applied_threshold)$")
    zeros = ((cs.numeric() | cs.boolean()) - not_counts).fill_null(strategy="zero")
    return pl.concat([counts, new_rows.with_columns(zeros)])


def _class_position(labels: pl.Series, declared_classes: tuple[Label, ...]) -> pl.Expr:
    """Return the position of `class_label` among the classes of `labels=`, or refuse another."""
    position_by_class = {label: position for position, label in enumerate(declared_classes)}
    saved_classes = labels.drop_nulls().unique()
    undeclared = [label for label in saved_classes if label not in position_by_class]
    if undeclared:
        raise DataError(f"class_label has {listing(undeclared)}. Add them to labels=, or drop it.")
    positions = [position_by_class[label] for label in saved_classes]
    return pl.col(CLASS).replace_strict(saved_classes, positions, return_dtype=pl.Int64)


def _value_if_constant(name: str) -> pl.Expr:
    """Return an aggregation that gives the column's value if it has only one, and else null."""
    column = pl.col(name)
    return pl.when(column.min() == column.max()).then(column.min())
