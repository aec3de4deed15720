"""Runs a request: one pass over the rows, then checks, then the slices in batches."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from clframe.counting import guards, rows, sums
from clframe.counting.pooling import Layout
from clframe.frames import Source
from clframe.inputs import labels
from clframe.schema import (
    MAX_CLASSES,
    MAX_RESULT_ROWS,
    EveryScore,
    Grid,
    Request,
    refuse_huge_result,
)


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

    @property
    def rows(self) -> pl.DataFrame:
        """The rows themselves, less those of zero weight."""
        assert self.kept_rows is not None, "the request did not keep its rows"
        return self.kept_rows


def run(source: Source, request: Request, build: Callable[[Iterable[Batch]], pl.DataFrame]) -> Any:
    """The table that `build` makes, as the kind of frame that the source is."""
    prepared = rows.prepare(source.lazy(), request)
    if not request.keeps_rows:
        summed = sums.aggregate(prepared, request)
        return source.deliver(summed, lambda found: build(_batches(request, found)))

    def finish(kept: pl.DataFrame) -> pl.DataFrame:
        return build(_batches(request, sums.aggregate(kept.lazy(), request).collect(), kept))

    return source.deliver(prepared, finish)


def _batches(
    request: Request, found: pl.DataFrame, kept: pl.DataFrame | None = None
) -> Iterator[Batch]:
    guards.check_scores(found, request)
    meanings, classes = _interpret_labels(found, request)
    counts = pl.all_horizontal(pl.col("actual", r"^level_\d+$").is_not_null())
    layout = Layout(found, request.slicing)
    rows_per_slice = _rows_per_slice(request, layout, classes)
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
        yield Batch(
            request, slices, summed.filter("counts"), next(iter(pooled_rows), None), classes
        )


def _interpret_labels(
    found: pl.DataFrame, request: Request
) -> tuple[dict[str, pl.Expr], list[Any]]:
    """Check the labels seen, and say how to get `actual` and each predicted level from them."""
    labelling = request.labelling
    spelt = {"label": labelling.actual}
    meanings = {}
    for j, model in enumerate(request.models):
        if (prediction := model.prediction) is None:
            continue
        says_alert = prediction.dtype == pl.Boolean and labelling.actual.dtype != pl.Boolean
        if says_alert and not labelling.multiclass:
            meanings[f"prediction_{j}"] = pl.col(f"prediction_{j}")
        else:
            spelt[f"prediction_{j}"] = prediction
    distinct = {name: found.get_column(name).drop_nulls().unique() for name in spelt}
    values = {name: series.head(MAX_CLASSES + 1).to_list() for name, series in distinct.items()}
    seen = labels.Seen([(column, values[name]) for name, column in spelt.items()])

    # With no label at all, one null class still gives each slice its row.
    classes = (labels.classes(labelling, seen) or [None]) if labelling.multiclass else []
    place = {label: i for i, label in enumerate(classes)}
    positives = set() if labelling.multiclass else labels.positive_labels(labelling, seen)
    for name, series in distinct.items():
        if series.is_empty():
            meanings[name] = pl.lit(None, pl.Int64 if labelling.multiclass else pl.Boolean)
        elif labelling.multiclass:
            places = [place[value] for value in values[name]]
            meanings[name] = pl.col(name).replace_strict(series, places, return_dtype=pl.Int64)
        else:
            meanings[name] = _is_one_of(name, series.filter([v in positives for v in values[name]]))

    columns = {"actual": meanings.pop("label")}
    for name, meaning in meanings.items():
        j = int(name.removeprefix("prediction_"))
        level = meaning.cast(pl.Int64 if labelling.multiclass else pl.Int8)
        # A row that lacks the score is unscored even if it has a prediction.
        scored = pl.col(f"level_{j}").is_not_null()
        columns[f"level_{j}"] = pl.when(scored).then(level) if request.models[j].score else level
    return columns, classes


def _is_one_of(name: str, values: pl.Series) -> pl.Expr:
    return (
        pl.col(name) == pl.lit(values) if len(values) == 1 else pl.col(name).is_in(values.implode())
    )


def _rows_per_slice(request: Request, layout: Layout, classes: list[Any]) -> int:
    cut = request.models[0].cut
    factors = {"classes": len(classes)} if request.labelling.multiclass else {}
    if isinstance(cut, Grid):
        factors = {"thresholds": len(cut.thresholds)}
    slices = "slices_and_windows" if request.slicing.windows else "slices"
    refuse_huge_result(**{slices: len(layout.slices)}, **factors)
    return max(factors.values(), default=1)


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
