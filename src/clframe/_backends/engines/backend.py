"""A request's sums, found in another engine. Only sums come back."""

import narwhals as nw
import polars as pl

from clframe._backends import rows, sums
from clframe._backends.engines import dialect
from clframe._backends.frames import EngineSource
from clframe._spec.labels import too_many_labels
from clframe._spec.plan import MAX_CLASSES, EveryScore, Request
from clframe._stats import curve as ranking

# More rows of sums than this are measured in the engine before they are fetched.
_UNMEASURED_ROWS = 250_000


class Counter:
    def __init__(self, source: EngineSource, request: Request) -> None:
        _refuse_what_needs_rows(source, request)
        self._request = request
        self._engine = dialect.Engine(source)
        self._rows = rows.prepare(self._engine.frame, request, self._engine)
        same_in_polars = rows.prepare(pl.LazyFrame(schema=source.used), request, rows.Polars())
        self.schema = sums.aggregate(same_in_polars, request).collect_schema()

    def sums(self) -> pl.DataFrame:
        summed = sums.aggregate(self._rows, self._request, nw)
        found = dialect.fetch(summed.head(_UNMEASURED_ROWS + 1))
        if len(found) > _UNMEASURED_ROWS:
            self._refuse_huge()
            found = dialect.fetch(summed)
        return self._engine.as_in_polars(found, self.schema)

    def ranking_sums(self, members: pl.DataFrame, prevalence: float | None) -> pl.DataFrame:
        """`members` gives the `slice` and `actual` of each combination of keys, step and label."""
        if members.is_empty():
            no_steps = pl.LazyFrame(
                schema={"slice": pl.UInt32} | dict.fromkeys(ranking.STEP_SUMS, pl.Float64)
            )
            return ranking.summarise(no_steps, prevalence).collect()  # type: ignore[no-any-return]
        request, weight = self._request, nw.col("weight") if self._request.weight else nw.lit(1.0)
        counted = self._rows.drop_nulls(
            [n for n in ("score_0", "prediction_0") if n in self._rows.columns]
        )
        if request.weight:
            counted = counted.filter(weight > 0)
        members = members.cast({"slice": pl.Int64})
        placed = self._engine.join_small(counted, members, [*request.slicing.finest, "label"])
        is_positive = nw.col("actual").cast(nw.Int32).cast(nw.Float64)
        steps = (
            placed.drop_nulls("slice")
            .select("slice", "score_0", pos=is_positive * weight, neg=(1 - is_positive) * weight)
            .group_by("slice", "score_0")
            .agg(nw.col("pos", "neg").sum())
            .with_columns(
                tp=nw.col("pos").cum_sum(reverse=True).over("slice", order_by="score_0"),
                fp=nw.col("neg").cum_sum(reverse=True).over("slice", order_by="score_0"),
                positives=nw.col("pos").sum().over("slice"),
                negatives=nw.col("neg").sum().over("slice"),
            )
        )
        found = dialect.fetch(ranking.summarise(steps, prevalence, nw))
        return found.cast(pl.Float64).cast({"slice": pl.UInt32})

    def _refuse_huge(self) -> None:
        def distinct(columns: list[str]) -> int:
            return int(dialect.fetch(self._rows.select(*columns).unique().select(nw.len())).item())

        request = self._request
        labelled = {"label": request.labelling.actual, "prediction_0": request.models[0].prediction}
        for name, column in labelled.items():
            if column and distinct([name]) > MAX_CLASSES + 1:
                raise too_many_labels(column, dialect.fetch(self._rows.select(name).head(3))[name])
        classes = len(request.labelling.declared or ()) or distinct(["label"])
        finest = request.slicing.finest
        parts = distinct(finest) if finest else 1
        request.rows_per_slice(parts, classes, or_more=request.slicing.overlaps)


def _refuse_what_needs_rows(source: EngineSource, request: Request) -> None:
    if request.cluster:
        raise source.refusal("cluster=", "Drop it")
    if isinstance(request.models[0].cut, EveryScore):
        raise source.refusal("thresholds='all'", "Pass a grid, as in thresholds=1001")
    if request.with_spread and request.keeps_rows:
        raise source.refusal(
            "ci= or confidence= beside a ranking or probability metric",
            "Ask for those metrics in a call of their own, without it",
        )
    if request.labelling.multiclass and request.keeps_rows:
        raise source.refusal(
            "A ranking metric for several classes", "Take one class at a time, with pos_label=[...]"
        )
