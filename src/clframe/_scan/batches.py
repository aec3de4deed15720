"""The last step of the scan: from its table of sums to a `Summary` for each model and batch.

A slice is the set of rows behind one line of the result, such as one country in one week. A batch
is a range of consecutive slices that is small enough to handle at once, and a `Summary` holds what
the statistics need of it. Its records are rows of sums and, for statistics such as ROC AUC that
sums cannot give, also the single rows.

`Batches` checks the sums, encodes their labels, lays out the slices and cuts them into batches.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from clframe._scan import against_rest, confidence, guards, pooling
from clframe._scan.label_encoding import (
    DistinctValues,
    encode_labels,
    find_distinct_values,
    infer_encoding,
)
from clframe._scan.layout import SliceLayout, fewest_slices
from clframe._scan.sums import select_model, sum_columns
from clframe._scan.traffic import with_traffic
from clframe._spec import unstable
from clframe._spec.label_variants import LabelEncoding
from clframe._spec.plan import EveryScore
from clframe._spec.size_limits import (
    MAX_RESULT_ROWS,
    refuse_huge_result,
    refuse_huge_window_overlap,
)
from clframe._spec.types import Array, Label
from clframe._stats.clusters import ClusterProducts
from clframe._stats.records import REFERENCE_SIDE_PREFIXES, Records, SumColumns, replace_columns
from clframe._stats.request import Request
from clframe._stats.summary import Summary

# Laying out the slices of more sums than this takes seconds, so their number is checked first.
_MANY_SUMS = 1_000_000
# Up to this many copies of each record, repeating it for each of its slices is faster than merging.
_MOST_REPEATS = 32
_DECISIONS = "^.*decision$"
# A record is scored only if the model, and each model that it is paired with, made a decision.
_IS_SCORED = pl.all_horizontal(pl.col(_DECISIONS).is_not_null())
_TIME_EXTREMES = "^(low|high)est_time$"


@dataclass(frozen=True)
class _ModelSums:
    """One model's sums over all slices, with what it takes to summarise a batch of them."""

    request: Request
    """The request, narrowed to this model."""
    sums: pl.DataFrame
    sum_columns: SumColumns
    """The columns of `sums` that hold sums or extremes, and how each merges."""
    encoded_columns: dict[str, pl.Expr]
    """The expressions that give `actual` and each decision from the labels as they were written."""
    classes: tuple[Label, ...]
    """The classes in order, or () in a binary evaluation."""
    holds_one_class: bool = False
    """Whether all labels in the whole frame are the same."""
    slices_with_traffic: pl.DataFrame | None = None
    """For monitoring, the layout's slices with how many rows came in each, and when."""


class Batches:
    """A scan's sums, checked and laid out in slices, ready to be summarised one batch at a time.

    It holds no single rows and can be pickled, so it can be sent to wherever those are.

    Parameters
    ----------
    request : Request
        What the scan was asked for.
    found : DataFrame
        The table of sums that the scan gave, for all models.
    rows_held : int, optional
        About how many single rows to take at a time, if they are not all in memory.

    Attributes
    ----------
    layout : SliceLayout
        The slices, which all models share.
    models : list
        Each model's sums.
    records_per_slice : array of shape (n_slices,)
        How many single rows each slice takes or, if none are needed, how many rows of sums.
    slice_ranges : list of range
        The numbers of the slices in each batch.
    """

    def __init__(
        self, request: Request, all_sums: pl.DataFrame, rows_per_batch: int | None = None
    ) -> None:
        plan = request.plan
        models = _split_by_model(all_sums, request)
        # Every model's sums cover the same slices, so the first model's serve to lay them out.
        first_sums = models[0].sums
        n_classes = max(len(model.classes) for model in models)
        # `checked_rows_per_slice` refuses a result that would be too long.
        if len(first_sums) > _MANY_SUMS:
            min_slices = fewest_slices(first_sums, plan.slicing)
            plan.checked_rows_per_slice(
                min_slices, n_classes, or_more=plan.slicing.has_overlapping_slices
            )
        guards.check_minutes_are_meant(first_sums, plan.slicing.windows)
        self.layout = SliceLayout(first_sums, plan.slicing)
        result_rows_per_slice = plan.checked_rows_per_slice(len(self.layout.slices), n_classes)
        self.models = [self._with_groups_and_codes(model) for model in models]

        first = self.models[0]
        rows_per_sum = first.sums["n"].to_numpy() if request.needs_rows else None
        n_records = len(first.sums) if rows_per_sum is None else int(rows_per_sum.sum())
        self.records_per_slice = self.layout.count_records_per_slice(first.sums, rows_per_sum)
        # Trailing windows and totals repeat records. Sums can be merged instead, and rows cannot.
        n_repeats = int(self.records_per_slice.sum()) - n_records
        self._merges_sums = not request.needs_rows and n_repeats > _MOST_REPEATS * n_records
        if self._merges_sums:
            max_records = pooling.max_records_per_slice(first.sums, first.sum_columns)
            self.records_per_slice = np.minimum(self.records_per_slice, max_records)
        if plan.slicing.has_overlapping_slices:
            n_result_rows = len(self.records_per_slice) * result_rows_per_slice
            refuse_huge_window_overlap(int(self.records_per_slice.sum()), n_records, n_result_rows)

        memory_factor = max((stat.memory_per_slice for stat in request.statistics), default=1)
        self.slice_ranges = self.layout.split_into_batches(
            self.records_per_slice,
            rows_per_batch or n_records,
            result_rows_per_slice * memory_factor,
            request.batch_scope,
            are_sums=not request.needs_rows,
        )

    def summaries(self, all_rows: pl.DataFrame | None = None) -> Iterator[Summary]:
        """Yield the summary of every batch for the first model, then for the second, and so on.

        `all_rows` has all the prepared rows, if the request needs single rows.
        """
        for position, model in enumerate(self.models):
            rows = None
            if all_rows is not None:
                rows = _drop_unused_rows(self._encoded_rows(position, all_rows), model)
                self._refuse_too_many_scores(model.request, rows)
            for span in self.slice_ranges:
                yield self.summarise_batch(position, span, rows)

    def rows_if_unchanged(
        self, position: int, span: range, batch_rows: pl.DataFrame
    ) -> pl.DataFrame | None:
        """Return one model's rows of a batch, for `summarise_batch`, or None if the source changed.

        An engine reads its source for the sums and again for `batch_rows`, the prepared rows of the
        slices in `span`. Both reads must agree on how many rows each group has with each label,
        and on how many of those are scored.
        """
        model = self.models[position]
        groups = self.layout.group_slice_pairs(span)["group"].unique()
        rows = self._encoded_rows(position, batch_rows)
        batch_sums = model.sums.filter(pl.col("group").is_in(groups.implode()))
        # Equal sums of hashes all but prove equal counts, without grouping the rows again. Only 32
        # bits of each hash are used, so that the sums do not overflow.
        row_hash = pl.struct("group", "actual", is_scored=_IS_SCORED).hash() // 2**32
        checksum = rows.select(row_hash.sum()).item()
        expected = batch_sums.select((row_hash * pl.col("n").cast(pl.UInt64)).sum()).item()
        return _drop_unused_rows(rows, model) if checksum == expected else None

    def summarise_batch(self, position: int, span: range, rows: pl.DataFrame | None) -> Summary:
        """Return the summary of the model at `position`, for the slices whose numbers are `span`.

        `rows` are that model's encoded rows, if the request needs single rows. With several
        classes, each class of each slice becomes a binary slice of its own.
        """
        model = self.models[position]
        slices = self.layout.slices
        if model.slices_with_traffic is not None:
            slices = model.slices_with_traffic
        slices = slices[span.start : span.stop]

        if self._merges_sums:
            sums = self.layout.merge_into_slices(model.sums, model.sum_columns, span)
            rows = None
        else:
            sums = self.layout.assign_slices(model.sums, span)
            rows = None if rows is None else self.layout.assign_slices(rows, span)

        cluster_products = None
        if model.classes:
            slices, sums, rows, cluster_products = against_rest.split_by_class(
                model.request, model.sum_columns, slices, sums, rows, model.classes
            )
        summary = build_summary(
            model.request,
            slices,
            sums,
            rows,
            classes=model.classes,
            holds_one_class=model.holds_one_class,
        )
        guards.check_clusters_within_folds(summary)
        if cluster_products is not None:
            summary.set_cached(ClusterProducts(), cluster_products)
        return summary

    def _with_groups_and_codes(self, model: _ModelSums) -> _ModelSums:
        """Return the model with its sums ready for statistics, once their values pass the checks.

        The slice keys give way to the number of their `group`. The sums gain the coded labels and
        decisions, and the flags `scored`, `labelled` and, where both hold, `counts`.
        """
        plan = model.request.plan
        sums = _with_flags(_with_codes(self.layout.assign_groups(model.sums), model))
        if not plan.weight:
            # Without weights, a sum of weights or of their squares is a count.
            sums = sums.hstack([sums["n"].alias("weight"), sums["n"].alias("squared_weight")])
        guards.check_counted_rows(sums, model.request)
        if any(
            each and each.prediction_beside_score
            for each in (plan.model, plan.champion, *plan.rivals)
        ):
            confidence.check_score_is_not_confidence(sums, plan)

        slices_with_traffic = None
        if plan.slicing.tracks_traffic:
            traffic = _traffic_records(sums)
            slices_with_traffic = with_traffic(self.layout, traffic, plan.slicing)
            sums = sums.drop(_TIME_EXTREMES)
        return replace(
            model,
            sums=sums,
            sum_columns={name: how for name, how in model.sum_columns.items() if name in sums},
            holds_one_class=_holds_one_class(sums),
            slices_with_traffic=slices_with_traffic,
        )

    def _encoded_rows(self, position: int, prepared_rows: pl.DataFrame) -> pl.DataFrame:
        """Return one model's single rows with their `group`, and labels and decisions coded."""
        model = self.models[position]
        rows = select_model(prepared_rows, position)
        if model.request.plan.slicing.reference:
            rows = rows.drop_nulls("reference")
        return replace_columns(_with_codes(self.layout.assign_groups(rows), model), ["label"])

    def _refuse_too_many_scores(self, request: Request, rows: pl.DataFrame) -> None:
        """Refuse a sweep over every score if the slices have too many distinct scores in all."""
        if request.plan.model.rule != EveryScore():
            return
        if self.records_per_slice.sum() <= MAX_RESULT_ROWS:
            return
        if not request.counts_unlabelled:
            rows = rows.drop_nulls("actual")
        distinct_scores = rows.select("group", "score").unique()
        n_thresholds = 0
        for span in self.slice_ranges:
            scores_in_slices = self.layout.assign_slices(distinct_scores, span)
            if request.plan.slicing.has_overlapping_slices:
                # Several groups of one slice may have the same score.
                n_thresholds += scores_in_slices.n_unique()
            else:
                n_thresholds += len(scores_in_slices)
            refuse_huge_result(or_more_distinct_scores_as_thresholds=n_thresholds)


def _split_by_model(all_sums: pl.DataFrame, request: Request) -> list[_ModelSums]:
    """Return each model's part of the sums, once the reference, scores and labels pass checks."""
    plan = request.plan
    if plan.slicing.reference:
        guards.check_reference(all_sums, request, all_sums["label"].is_not_null())
        # A null marks rows that are neither in the reference nor judged against it.
        all_sums = all_sums.drop_nulls("reference")
    sums_by_model = [select_model(all_sums, position) for position in range(len(plan.models))]
    values_by_model = [find_distinct_values(sums) for sums in sums_by_model]
    encoding = infer_encoding(values_by_model, plan)
    guards.check_one_scale(sums_by_model, plan)
    return [
        _check_and_encode(sums, distinct, request.with_plan(plan.for_model(model)), encoding)
        for model, sums, distinct in zip(plan.models, sums_by_model, values_by_model, strict=True)
    ]


def _check_and_encode(
    sums: pl.DataFrame, distinct: DistinctValues, request: Request, encoding: LabelEncoding
) -> _ModelSums:
    """Check one model's scores and labels, and return its sums with the way to encode them."""
    guards.check_scores(sums, request)
    encoded_columns, classes = encode_labels(distinct, request.plan, encoding)
    return _ModelSums(request, sums, sum_columns(request), encoded_columns, classes)


def _with_codes(records: pl.DataFrame, model: _ModelSums) -> pl.DataFrame:
    """Return sums or rows with the model's coded labels and decisions."""
    names = list(model.encoded_columns)
    # Only the new columns go through the query, so that the others are not copied.
    query = records.lazy().with_columns(**model.encoded_columns).select(names)
    codes = unstable.collect_by_size(query, len(records))
    return replace_columns(records, names, *codes.get_columns())


def _with_flags(sums: pl.DataFrame) -> pl.DataFrame:
    """Return coded sums with the flags `scored`, `labelled` and, where both hold, `counts`."""
    is_scored = _have_values(sums, [name for name in sums.columns if re.match(_DECISIONS, name)])
    is_labelled = _have_values(sums, ["actual"])
    flags = {"scored": is_scored, "labelled": is_labelled, "counts": is_scored & is_labelled}
    return sums.hstack([flag.alias(name) for name, flag in flags.items()])


def _have_values(sums: pl.DataFrame, names: list[str]) -> pl.Series:
    """Return whether each row has a value in all the named columns."""
    have_values = pl.Series(np.ones(len(sums), bool))
    for name in names:
        # `is_not_null` runs a query, which most columns can do without.
        if sums[name].has_nulls():
            have_values &= sums[name].is_not_null()
    return have_values


def _holds_one_class(sums: pl.DataFrame) -> bool:
    """Return whether all the labelled rows that have any weight are of the same class."""
    is_used = sums["labelled"] & (sums["weight"] > 0)
    if "raw_label" in sums:
        # Each row has an entry for every class, so `actual` is always both True and False.
        return sums["class"].filter(is_used & sums["actual"]).n_unique() == 1
    return sums["actual"].filter(is_used).n_unique() == 1


def _traffic_records(sums: pl.DataFrame) -> pl.DataFrame:
    """Return the numbers of rows, and their first and last times, that `with_traffic` takes."""
    entries_per_row = pl.col("class").n_unique() if "class" in sums else 1
    n_rows = pl.col("n") / entries_per_row
    # With unscored="wrong", rows without an answer were given a decision and so count as scored.
    has_answer = pl.col("answered" if "answered" in sums else "scored")
    is_pending = pl.col("pending") if "pending" in sums else 0
    return sums.select(
        "group",
        "reference",
        _TIME_EXTREMES,
        rows=n_rows,
        scored_rows=n_rows * has_answer,
        pending_rows=n_rows * is_pending,
    )


def _drop_unused_rows(rows: pl.DataFrame, model: _ModelSums) -> pl.DataFrame:
    """Return the rows without those of zero weight, or unscored ones unless they are needed."""
    # The sums tell cheaply whether there is any unscored row to filter out.
    if not (model.sums["scored"].all() or model.request.counts_unscored):
        rows = rows.filter(_IS_SCORED)
    if model.request.plan.weight:
        rows = rows.filter(pl.col("weight") > 0)
    return rows


def build_summary(
    request: Request,
    slices: pl.DataFrame,
    summed: pl.DataFrame,
    rows: pl.DataFrame | None = None,
    *,
    classes: tuple[Label, ...] = (),
    holds_one_class: bool = False,
) -> Summary:
    """Return the `Summary` of sums and rows that come from a scan, or from a saved table.

    `summed` and `rows` have the column `slice`, which is a position in `slices`. The slices gain
    their row counts, and the records are divided by whether they have a score and a label.
    """
    n_slices = len(slices)
    slices = slices.hstack(_count_rows(summed, n_slices))
    if request.plan.slicing.reference:
        for in_reference, prefix in REFERENCE_SIDE_PREFIXES.items():
            side_counts = _count_rows(summed.filter(reference=in_reference), n_slices)
            slices = slices.hstack(side_counts.select(pl.all().name.prefix(prefix)))

    if summed["scored"].all():
        scored_sums = summed
        unscored_sums = summed.slice(0, 0)
    else:
        scored_sums = summed.filter("scored")
        unscored_sums = summed.filter(~pl.col("scored"))
    labelled_sums, unlabelled_sums = _split_by_label(scored_sums)

    labelled_rows = unlabelled_rows = unscored_rows = None
    if rows is not None:
        if request.counts_unscored:
            unscored_rows = Records(rows.filter(~_IS_SCORED))
            rows = rows.filter(_IS_SCORED)
        labelled_rows, unlabelled_rows = _split_by_label(rows)

    return Summary(
        request,
        slices,
        sums=labelled_sums,
        unlabelled_sums=unlabelled_sums,
        kept_rows=labelled_rows,
        unlabelled_rows=unlabelled_rows,
        classes=classes,
        unscored_sums=Records(unscored_sums),
        unscored_rows=unscored_rows,
        holds_one_class=holds_one_class,
    )


def _split_by_label(records: pl.DataFrame) -> tuple[Records, Records]:
    """Return the records with a label and those without. If all have one, nothing is copied."""
    if not records["actual"].has_nulls():
        return Records(records), Records(records.slice(0, 0))
    is_labelled = records["actual"].is_not_null()
    return Records(records.filter(is_labelled)), Records(records.filter(~is_labelled))


def _count_rows(sums: pl.DataFrame, n_slices: int) -> pl.DataFrame:
    """Return one row for each slice, with the number and the weight of each kind of row in it.

    `n`, `n_positive`, `positives` and `negatives` cover only rows with both a label and a score.
    """
    slice_of_sum = sums["slice"].to_numpy()
    n_rows = sums["n"].to_numpy()
    weight = sums["weight"].to_numpy()
    is_labelled = sums["labelled"].to_numpy()
    is_counted = sums["scored"].to_numpy() & is_labelled
    actual = sums["actual"]
    # `fill_null` runs a query even if there is nothing to fill.
    is_positive = (
        is_counted & (actual.fill_null(False) if actual.has_nulls() else actual).to_numpy()
    )

    def total_per_slice(values: Array, where: Array) -> Array:
        return np.bincount(slice_of_sum[where], values[where], n_slices)

    return pl.DataFrame(
        {
            "n": total_per_slice(n_rows, is_counted).astype(np.int64),
            "n_positive": total_per_slice(n_rows, is_positive).astype(np.int64),
            "n_unlabelled": total_per_slice(n_rows, ~is_labelled).astype(np.int64),
            "n_unscored": total_per_slice(n_rows, is_labelled & ~is_counted).astype(np.int64),
            "positives": total_per_slice(weight, is_positive).astype(float),
            "negatives": total_per_slice(weight, is_counted & ~is_positive).astype(float),
            "labelled_weight": total_per_slice(weight, is_labelled).astype(float),
            "unlabelled_weight": total_per_slice(weight, ~is_labelled).astype(float),
        }
    )
