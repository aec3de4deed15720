"""From the sums of the one pass to summaries: checks, then the slices in batches."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from clframe._scan import against_rest, guards, pooling, sums
from clframe._scan.label_encoding import encode_labels, read_labels
from clframe._scan.layout import SliceLayout, fewest_slices
from clframe._scan.traffic import with_traffic
from clframe._spec import unstable
from clframe._spec.label_variants import LabelEncoding
from clframe._spec.plan import EveryScore
from clframe._spec.size_limits import (
    MAX_RESULT_ROWS,
    refuse_huge_result,
    refuse_huge_window_overlap,
)
from clframe._spec.types import Label
from clframe._stats.clusters import ClusterProducts
from clframe._stats.records import REFERENCE_SIDE_PREFIXES, Records, SumColumns
from clframe._stats.request import Request
from clframe._stats.summary import Summary

# Laying out the slices of more sums than this takes seconds, so their number is bounded first.
_MANY_SUMS = 1_000_000
# Up to here, repeating a record for each of its slices is faster than merging.
_MOST_REPEATS = 32
_IS_SCORED = pl.all_horizontal(pl.col("^.*decision$").is_not_null())


@dataclass(frozen=True)
class _Model:
    request: Request
    sums: pl.DataFrame
    declared: SumColumns
    encoded: dict[str, pl.Expr]
    """How to get `actual` and each decision from labels as they are spelt."""
    classes: tuple[Label, ...]
    holds_one_class: bool = False
    slices: pl.DataFrame | None = None
    """If they say more than the layout's."""


class Batches:
    """A scan's sums, checked and laid out. Each range in `spans` is summarised on its own.

    It holds no rows and can be pickled, so it can be sent to where they are.
    """

    def __init__(self, request: Request, found: pl.DataFrame, rows_held: int | None = None) -> None:
        """`rows_held` is about how many rows to take at a time, if not all are at hand."""
        plan = request.plan
        if plan.slicing.reference:
            guards.check_reference(found, request, found["label"].is_not_null())
            found = found.drop_nulls("reference")
        reading = read_labels(found, plan)
        each = [sums.of_model(found, position) for position in range(len(plan.models))]
        guards.check_one_scale(each, plan)
        models = [
            _checked(request.with_plan(plan.for_model(model)), own, reading)
            for model, own in zip(plan.models, each, strict=True)
        ]
        classes = max(len(model.classes) for model in models)
        if len(each[0]) > _MANY_SUMS:
            fewest = fewest_slices(each[0], plan.slicing)
            plan.rows_per_slice(fewest, classes, or_more=plan.slicing.has_overlapping_slices)
        guards.check_minutes(each[0], plan.slicing.windows)
        layout = self.layout = SliceLayout(each[0], plan.slicing)
        rows_per_slice = plan.rows_per_slice(len(layout.slices), classes)
        self.models = [self._tagged(model) for model in models]

        first = self.models[0]
        size = first.sums["n"].to_numpy() if request.needs_rows else None
        records = len(first.sums) if size is None else int(size.sum())
        self.records_per_slice = layout.count_records_per_slice(first.sums, size)
        repeats = int(self.records_per_slice.sum()) - records
        self._merges = size is None and repeats > _MOST_REPEATS * records
        if self._merges:
            self.records_per_slice = np.minimum(
                self.records_per_slice, pooling.kinds(first.sums, first.declared)
            )
        if plan.slicing.has_overlapping_slices:
            refuse_huge_window_overlap(
                int(self.records_per_slice.sum()),
                records,
                len(self.records_per_slice) * rows_per_slice,
            )
        width = rows_per_slice * max(
            (each.memory_per_slice for each in request.statistics), default=1
        )
        self.slice_ranges = layout.split_into_batches(
            self.records_per_slice,
            rows_held or records,
            width,
            request.batch_scope,
            are_sums=size is None,
        )

    def summaries(self, kept: pl.DataFrame | None = None) -> Iterator[Summary]:
        """Each model's in turn. `kept` has all the rows, if the request needs them."""
        for position, model in enumerate(self.models):
            rows = None if kept is None else _counting(self._tagged_rows(position, kept), model)
            if rows is not None:
                self._refuse_too_many_scores(model.request, rows)
            yield from (self.summarise_batch(position, span, rows) for span in self.slice_ranges)

    def rows_if_unchanged(
        self, position: int, span: range, kept: pl.DataFrame
    ) -> pl.DataFrame | None:
        """One batch's rows for `summary`, if this read gave the groups and labels of the sums."""
        model, groups = self.models[position], self.layout.group_slice_pairs(span)["group"].unique()
        rows = self._tagged_rows(position, kept)
        kinds = pl.struct("group", "actual", is_scored=_IS_SCORED).hash() // 2**32
        expected = model.sums.filter(pl.col("group").is_in(groups.implode()))
        # Equal sums of hashes all but prove equal counts, without grouping the rows again.
        is_same = (
            rows.select(kinds.sum()).item()
            == expected.select((kinds * pl.col("n").cast(pl.UInt64)).sum()).item()
        )
        return _counting(rows, model) if is_same else None

    def _tagged_rows(self, position: int, kept: pl.DataFrame) -> pl.DataFrame:
        model, rows = self.models[position], sums.of_model(kept, position)
        rows = rows.drop_nulls("reference") if model.request.plan.slicing.reference else rows
        rows = self.layout.assign_groups(rows)
        encoded = rows.lazy().with_columns(**model.encoded).select(*model.encoded)
        return rows.with_columns(unstable.collect_by_size(encoded, len(rows))).drop("label")

    def summarise_batch(self, position: int, span: range, rows: pl.DataFrame | None) -> Summary:
        model, layout = self.models[position], self.layout
        slices = (layout.slices if model.slices is None else model.slices)[span.start : span.stop]
        products = None
        if self._merges:
            frames = [layout.merged(model.sums, model.declared, span)]
        else:
            frames = [
                layout.assign_slices(each, span) for each in (model.sums, rows) if each is not None
            ]
        if model.classes:
            slices, frames, products = against_rest.as_slices(
                model.request, model.declared, slices, frames, model.classes
            )
        summary = build_summary(
            model.request,
            slices,
            *frames,
            classes=model.classes,
            holds_one_class=model.holds_one_class,
        )
        guards.check_clusters_within_folds(summary)
        return summary if products is None else summary.set_cached(ClusterProducts(), products)

    def _tagged(self, model: _Model) -> _Model:
        labelled = pl.col("actual").is_not_null()
        # Without weights, a sum of weights or of their squares is a count.
        as_counts = {} if model.request.plan.weight else {"weight": "n", "squared_weight": "n"}
        tagged = (
            self.layout.assign_groups(model.sums)
            .lazy()
            .with_columns(**model.encoded, **as_counts)
            .with_columns(scored=_IS_SCORED, labelled=labelled, counts=_IS_SCORED & labelled)
            .collect(engine="in-memory")
        )
        guards.check_counted(tagged, model.request)
        if (slicing := model.request.plan.slicing).tracks_traffic:
            model = replace(
                model, slices=with_traffic(self.layout.slices, _traffic(tagged), slicing)
            )
            tagged = tagged.drop("^(low|high)est_time$")
        declared = {name: how for name, how in model.declared.items() if name in tagged}
        seen = tagged.filter(labelled, pl.col("weight") > 0)
        # Where each row stands once for every class, both answers always occur.
        is_long = "spelt_label" in seen
        found = seen.filter("actual")["class"] if is_long else seen["actual"]
        return replace(model, sums=tagged, declared=declared, holds_one_class=found.n_unique() == 1)

    def _refuse_too_many_scores(self, request: Request, rows: pl.DataFrame) -> None:
        """A sweep of every score is as long as the distinct scores of all slices together."""
        if (
            request.plan.model.rule != EveryScore()
            or self.records_per_slice.sum() <= MAX_RESULT_ROWS
        ):
            return
        offering = rows if request.counts_unlabelled else rows.drop_nulls("actual")
        scores, total = offering.select("group", "score").unique(), 0
        for span in self.slice_ranges:
            placed = self.layout.assign_slices(scores, span)
            total += (
                placed.n_unique() if request.plan.slicing.has_overlapping_slices else len(placed)
            )
            refuse_huge_result(or_more_distinct_scores_as_thresholds=total)


def _traffic(tagged: pl.DataFrame) -> pl.DataFrame:
    rows = pl.col("n") / (pl.col("class").n_unique() if "class" in tagged else 1)
    return tagged.select(
        "group",
        "reference",
        "^(low|high)est_time$",
        rows=rows,
        scored_rows=rows * pl.col("answered" if "answered" in tagged else "scored"),
        pending_rows=rows * (pl.col("pending") if "pending" in tagged else 0),
    )


def _checked(request: Request, found: pl.DataFrame, reading: LabelEncoding) -> _Model:
    guards.check_scores(found, request)
    return _Model(
        request, found, sums.declared(request), *encode_labels(found, request.plan, reading)
    )


def _counting(rows: pl.DataFrame, model: _Model) -> pl.DataFrame:
    if not (model.sums["scored"].all() or model.request.counts_unscored):
        rows = rows.filter(_IS_SCORED)
    return rows.filter(pl.col("weight") > 0) if model.request.plan.weight else rows


def build_summary(
    request: Request,
    slices: pl.DataFrame,
    summed: pl.DataFrame,
    rows: pl.DataFrame | None = None,
    *,
    classes: tuple[Label, ...] = (),
    holds_one_class: bool = False,
) -> Summary:
    """From sums and rows that are placed in slices, wherever they came from."""
    slices = slices.hstack(_row_counts(summed, len(slices)))
    for side, prefix in REFERENCE_SIDE_PREFIXES.items() if request.plan.slicing.reference else ():
        own = _row_counts(summed.filter(reference=side), len(slices))
        slices = slices.hstack(own.select(pl.all().name.prefix(prefix)))
    scored, unscored = summed, summed.slice(0, 0)
    if not summed["scored"].all():
        scored, unscored = summed.filter("scored"), summed.filter(~pl.col("scored"))
    unscored_rows = None
    if rows is not None and request.counts_unscored:
        rows, unscored_rows = rows.filter(_IS_SCORED), Records(rows.filter(~_IS_SCORED))
    kept, unlabelled = (None, None) if rows is None else _by_label(rows)
    return Summary(
        request,
        slices,
        *_by_label(scored),
        kept,
        unlabelled,
        classes,
        unscored_sums=Records(unscored),
        unscored_rows=unscored_rows,
        holds_one_class=holds_one_class,
    )


def _by_label(frame: pl.DataFrame) -> tuple[Records, Records]:
    """The records with a label, and those without."""
    if not frame["actual"].has_nulls():
        return Records(frame), Records(frame.slice(0, 0))
    labelled = frame["actual"].is_not_null()
    return Records(frame.filter(labelled)), Records(frame.filter(~labelled))


def _row_counts(summed: pl.DataFrame, slices: int) -> pl.DataFrame:
    """`n` and its kin, and the weight of each class."""
    names = ("slice", "n", "weight", "scored", "labelled")
    at, n, weight, scored, labelled = (summed[name].to_numpy() for name in names)
    counts = scored & labelled
    positive = counts & summed["actual"].fill_null(False).to_numpy()
    rows_where = {
        "n": counts,
        "n_positive": positive,
        "n_unlabelled": ~labelled,
        "n_unscored": labelled & ~counts,
    }
    weight_where = {
        "positives": positive,
        "negatives": counts & ~positive,
        "labelled_weight": labelled,
        "unlabelled_weight": ~labelled,
    }
    return pl.DataFrame(
        {k: np.bincount(at[v], n[v], slices).astype(np.int64) for k, v in rows_where.items()}
        | {k: np.bincount(at[v], weight[v], slices).astype(float) for k, v in weight_where.items()}
    )
