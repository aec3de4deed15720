"""Runs a request: one pass over the rows, then checks, then the slices in batches."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from clframe._backends import guards, rows, sums
from clframe._backends.frames import EngineSource, Source
from clframe._backends.label_encoding import interpret_labels
from clframe._backends.layout import Layout, fewest_slices
from clframe._spec.plan import (
    MAX_RESULT_ROWS,
    EveryScore,
    Request,
    refuse_huge_result,
)

Ranker: TypeAlias = Callable[[pl.DataFrame, float | None], pl.DataFrame]

# Laying out the slices of more sums than this takes seconds, so their number is bounded first.
_MANY_SUMS = 1_000_000


@dataclass(frozen=True)
class Batch:
    """Consecutive slices of the result, with what was counted in them.

    `sums` and `rows` hold only rows with a label and a score. In both, `slice` is a position in
    `slices`, `actual` is True for a positive or else a position in `classes`, and `level_<j>` is
    model j's decision: the thresholds reached, 0 or 1, or a position in `classes`.
    """

    request: Request
    slices: pl.DataFrame
    sums: pl.DataFrame
    kept_rows: pl.DataFrame | None
    classes: list[Any]
    rank_in_engine: Callable[[float | None], pl.DataFrame] | None = None
    """Where the rows stay in another engine: their ranking sums, at an assumed prevalence."""

    @property
    def rows(self) -> pl.DataFrame:
        """The rows themselves, less those of zero weight."""
        assert self.kept_rows is not None, "the request did not keep its rows"
        return self.kept_rows


def run(source: Source, request: Request, build: Callable[[Iterable[Batch]], pl.DataFrame]) -> Any:
    """The table that `build` makes, as the kind of frame that the source is."""
    if isinstance(source, EngineSource):
        from clframe._backends.engines.backend import Counter

        counter = Counter(source, request)
        # A dry run, so that a wrong argument does not have to wait for the engine.
        build(_batches(request, pl.DataFrame(schema=counter.schema), ranker=counter.ranking_sums))
        return build(_batches(request, counter.sums(), ranker=counter.ranking_sums))
    prepared = rows.prepare(source.lazy(), request, rows.Polars())
    if not request.keeps_rows:
        summed = sums.aggregate(prepared, request)
        return source.deliver(summed, lambda found: build(_batches(request, found)))

    def finish(kept: pl.DataFrame) -> pl.DataFrame:
        # Kept rows are grouped and then placed in their slices: hash their text only once.
        codes = {key: pl.Categorical(pl.Categories.random()) for key in request.slicing.text_keys}
        coded = kept.lazy().cast(codes).collect()  # type: ignore[arg-type]
        return build(_batches(request, sums.aggregate(coded.lazy(), request).collect(), coded))

    return source.deliver(prepared, finish)


def _batches(
    request: Request,
    found: pl.DataFrame,
    kept: pl.DataFrame | None = None,
    ranker: Ranker | None = None,
) -> Iterator[Batch]:
    guards.check_scores(found, request)
    meanings, classes = interpret_labels(found, request)
    counts = pl.all_horizontal(pl.col("actual", r"^level_\d+$").is_not_null())
    if len(found) > _MANY_SUMS:
        fewest = fewest_slices(found, request.slicing)
        request.rows_per_slice(fewest, len(classes), or_more=request.slicing.overlaps)
    layout = Layout(found, request.slicing)
    rows_per_slice = request.rows_per_slice(len(layout.slices), len(classes))
    # Without weights, a sum of weights or of their squares is a count.
    as_counts = {} if request.weight else {"mass": pl.col("n"), "squares": pl.col("n")}
    tagged = layout.tag(found.lazy()).with_columns(**meanings, **as_counts)
    frames = [tagged.with_columns(counts=counts).collect(engine="in-memory")]
    if request.amounts or request.cluster or request.sums_to_one:
        guards.check_counted(frames[0].filter("counts"), request)
    if kept is not None:
        counted = layout.tag(kept.lazy()).with_columns(**meanings).drop("label")
        if not frames[0].get_column("counts").all():
            counted = counted.filter(counts)
        frames.append(
            (counted.filter(pl.col("weight") > 0) if request.weight else counted).collect()
        )
        _refuse_too_many_scores(request, layout, frames[1])
    for span, (summed, *pooled_rows) in layout.batches(frames, rows_per_slice):
        slices = layout.slices[span.start : span.stop]
        slices = slices.hstack(_tallies(summed, len(slices)))
        counted_sums, rank = summed.filter("counts"), None
        if ranker is not None and "ranking" in request.needs:
            members = layout.members(span.start, span.stop).join(layout.parts, on="part")
            actual = counted_sums.select("label", "actual").unique()
            rank = partial(ranker, members.drop("part").join(actual, how="cross"))
        yield Batch(request, slices, counted_sums, next(iter(pooled_rows), None), classes, rank)


def _refuse_too_many_scores(request: Request, layout: Layout, kept: pl.DataFrame) -> None:
    """A sweep of every score is as long as the distinct scores of all slices together."""
    if request.models[0].cut != EveryScore() or layout.load(kept).sum() <= MAX_RESULT_ROWS:
        return
    total = 0
    for _, (scores,) in layout.batches([kept.select("part", "score_0").unique()]):
        total += scores.n_unique() if request.slicing.overlaps else len(scores)
        refuse_huge_result(or_more_distinct_scores_as_thresholds=total)


def _tallies(summed: pl.DataFrame, slices: int) -> pl.DataFrame:
    """`n` and its kin, and the weight of each class."""
    at, n, counts = (summed.get_column(name).to_numpy() for name in ("slice", "n", "counts"))
    actual = summed.get_column("actual")
    labelled = actual.is_not_null().to_numpy()
    positive = counts & (
        actual.fill_null(False).to_numpy() if actual.dtype == pl.Boolean else False
    )
    mass = summed.get_column("mass").to_numpy()
    rows_where = {
        "n": counts,
        "n_positive": positive,
        "n_unlabelled": ~labelled,
        "n_unscored": labelled & ~counts,
    }
    mass_where = {"positives": positive, "negatives": counts & ~positive}
    return pl.DataFrame(
        {k: np.bincount(at[v], n[v], slices).astype(np.int64) for k, v in rows_where.items()}
        | {k: np.bincount(at[v], mass[v], slices).astype(float) for k, v in mass_where.items()}
    )
