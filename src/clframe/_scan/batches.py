"""From the sums of the one pass to summaries: checks, then the slices in batches."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

import numpy as np
import polars as pl

from clframe._classes import against_rest
from clframe._scan import guards
from clframe._scan.label_encoding import encode_labels
from clframe._scan.sums import of_model
from clframe._slicing.layout import Layout, fewest_slices
from clframe._spec import unstable
from clframe._spec.plan import EveryScore, Plan
from clframe._spec.size_limits import MAX_RESULT_ROWS, refuse_huge_result
from clframe._spec.types import Array
from clframe._stats.clusters import ClusterProducts, Clusters
from clframe._stats.confusion import Confusion
from clframe._stats.errors_by_group import ErrorsByGroup
from clframe._stats.records import SIDES, Records
from clframe._stats.statistic import Request
from clframe._stats.summary import Summary

InEngine: TypeAlias = Callable[[int, Summary], Summary]
"""From a model's position and a summary whose kept rows are sums, to one that can query them."""

# Laying out the slices of more sums than this takes seconds, so their number is bounded first.
_MANY_SUMS = 1_000_000


def summaries(
    request: Request,
    found: pl.DataFrame,
    kept: pl.DataFrame | None = None,
    in_engine: InEngine | None = None,
) -> Iterator[Iterator[Summary]]:
    """For each model, its summaries. `kept` has the rows, if the request needs them here."""
    if request.plan.slicing.reference:
        guards.check_reference(found, request, found["label"].is_not_null())
        found, kept = (
            found.drop_nulls("reference"),
            kept if kept is None else kept.drop_nulls("reference"),
        )
    sums = [of_model(found, position) for position in range(len(request.plan.models))]
    guards.check_one_scale(sums, request.plan)
    for position, model in enumerate(request.plan.models):
        alone = request.with_plan(request.plan.alone(model))
        rows = None if kept is None else of_model(kept, position)
        batches = _batches(alone, request.plan, sums[position], rows)
        yield batches if in_engine is None else map(partial(in_engine, position), batches)


def _batches(
    request: Request,
    whole_plan: Plan,
    found: pl.DataFrame,
    kept: pl.DataFrame | None,
) -> Iterator[Summary]:
    plan = request.plan
    guards.check_scores(found, request)
    encoded, classes = encode_labels(found, plan)
    if len(found) > _MANY_SUMS:
        fewest = fewest_slices(found, plan.slicing)
        whole_plan.rows_per_slice(fewest, len(classes), or_more=plan.slicing.overlaps)
    layout = Layout(found, plan.slicing)
    rows_per_slice = whole_plan.rows_per_slice(len(layout.slices), len(classes))
    scored = pl.all_horizontal(pl.col("^.*decision$").is_not_null())
    labelled = pl.col("actual").is_not_null()
    # Without weights, a sum of weights or of their squares is a count.
    as_counts = {} if plan.weight else {"weight": pl.col("n"), "squared_weight": pl.col("n")}
    tagged = layout.tag(found.lazy()).with_columns(**encoded, **as_counts)
    flags = {"scored": scored, "labelled": labelled, "counts": scored & labelled}
    frames = [tagged.with_columns(**flags).collect(engine="in-memory")]
    guards.check_counted(frames[0], request)
    if kept is not None:
        rows = (
            layout.tag(kept.lazy())
            .with_columns(**encoded, **(as_counts if "n" in kept else {}))
            .drop("label")
        )
        rows = rows if frames[0]["scored"].all() else rows.filter(scored)
        rows = rows.filter(pl.col("weight") > 0) if plan.weight else rows
        frames.append(unstable.collected(rows, len(kept)))
        _refuse_too_many_scores(request, layout, frames[1])
    for span, (summed, *pooled) in layout.batches(
        frames, rows_per_slice, whole=plan.slicing.are_linked, are_sums=kept is None
    ):
        slices, products = layout.slices[span.start : span.stop], None
        if plan.labelling.multiclass:
            summed, pooled, products = _by_class(request, summed, pooled, len(span), len(classes))
            slices = against_rest.slices_by_class(slices, classes, plan)
        slices = slices.hstack(_row_counts(summed, len(slices)))
        for side, prefix in SIDES.items() if plan.slicing.reference else ():
            own = _row_counts(summed.filter(reference=side), len(slices))
            slices = slices.hstack(own.select(pl.all().name.prefix(prefix)))
        sums, unlabelled_sums = _by_label(
            summed if summed["scored"].all() else summed.filter("scored")
        )
        kept_rows, unlabelled_rows = _by_label(pooled[0]) if pooled else (None, None)
        summary = Summary(
            request, slices, sums, unlabelled_sums, kept_rows, unlabelled_rows, classes
        )
        yield summary if products is None else summary.knowing(ClusterProducts(), products)


def _by_class(
    request: Request, sums: pl.DataFrame, kept: list[pl.DataFrame], slices: int, classes: int
) -> tuple[pl.DataFrame, list[pl.DataFrame], dict[str, Array] | None]:
    plan, products = request.plan, None
    if plan.class_rates:
        sums, *kept = against_rest.restated([sums, *kept], plan)
    if not plan.is_long:
        # Rows are kept only for their clusters, and counts alone need no more than the products.
        counts_alone = all(type(each) in (Confusion, Clusters) for each in request.statistics)
        if (
            kept
            and counts_alone
            and Records(kept[0]).are_rows
            and not (plan.labelling.averaged or plan.slicing.reference or plan.labelling.chosen)
        ):
            products = against_rest.cluster_products(kept[0], slices, classes)
        every_class = products is None and (
            not plan.labelling.averaged
            or any(isinstance(each, ErrorsByGroup) for each in request.statistics)
        )
        kept = [against_rest.of_rows(rows, classes, every_class=every_class) for rows in kept]
        sums = against_rest.of_sums(sums, classes)
    sums, *kept = (against_rest.renumbered(each, classes) for each in (sums, *kept))
    return sums, kept, products


def _by_label(frame: pl.DataFrame) -> tuple[Records, Records]:
    """The records with a label, and those without."""
    if not frame["actual"].has_nulls():
        return Records(frame), Records(frame.slice(0, 0))
    labelled = frame["actual"].is_not_null()
    return Records(frame.filter(labelled)), Records(frame.filter(~labelled))


def _refuse_too_many_scores(request: Request, layout: Layout, kept: pl.DataFrame) -> None:
    """A sweep of every score is as long as the distinct scores of all slices together."""
    plan = request.plan
    if plan.model.rule != EveryScore() or layout.load(kept).sum() <= MAX_RESULT_ROWS:
        return
    total = 0
    offering = kept if request.counts_unlabelled else kept.drop_nulls("actual")
    for _, (scores,) in layout.batches([offering.select("group", "score").unique()]):
        total += scores.n_unique() if plan.slicing.overlaps else len(scores)
        refuse_huge_result(or_more_distinct_scores_as_thresholds=total)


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
