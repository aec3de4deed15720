"""A request's queries in another engine. Only sums come back."""

from collections.abc import Mapping, Sequence

import narwhals as nw
import polars as pl

from clframe._backends import rows, sums
from clframe._backends.engines import dialect
from clframe._spec.iso_text import IsoText
from clframe._spec.labels import too_many_labels
from clframe._spec.plan import Field
from clframe._spec.size_limits import MAX_CLASSES
from clframe._spec.source import check_tags, wrong_length
from clframe._spec.types import AnyExpr, AnyFrame
from clframe._stats.curve import STEP_COLUMNS, CurveSums
from clframe._stats.records import finest_columns, model_prefix
from clframe._stats.summary import Request

# More rows of sums than this are measured in the engine before they are fetched.
_UNMEASURED_ROWS = 250_000


class Queries:
    def __init__(
        self, engine: str, frame: AnyFrame, used: Mapping[str, pl.DataType], request: Request
    ) -> None:
        self._request, self._plan = request, request.plan
        self._dialect = dialect.Narwhals(engine, frame, used)
        self._rows = rows.prepare(self._dialect.frame, request, self._dialect)
        same_in_polars = rows.prepare(pl.LazyFrame(schema=used), request, rows.Polars())
        self.schema = sums.aggregate(same_in_polars, request, rows.Polars()).collect_schema()

    def sums(self) -> pl.DataFrame:
        summed = sums.aggregate(self._rows, self._request, self._dialect)
        found = dialect.fetch(summed.head(_UNMEASURED_ROWS + 1))
        if len(found) > _UNMEASURED_ROWS:
            self._refuse_huge()
            found = dialect.fetch(summed)
        return self._dialect.as_in_polars(found, self.schema)

    def curve_sums(self, position: int, members: pl.DataFrame, wanted: CurveSums) -> pl.DataFrame:
        plan, prefix = self._plan, model_prefix(position)
        of_slice = ["slice", *(["assumed_prevalence"] if "assumed_prevalence" in members else [])]
        if members.is_empty():
            no_steps = members.select(*of_slice, **dict.fromkeys(STEP_COLUMNS, 0.0)).clear()
            return pl.DataFrame(wanted.summed(no_steps, plan, pl))
        weight = nw.col("weight") if plan.weight else nw.lit(1.0)
        used = [
            name for name in (f"{prefix}score", f"{prefix}prediction") if name in self._rows.columns
        ]
        counted = self._rows.drop_nulls(used)
        if plan.weight:
            counted = counted.filter(weight > 0)
        members = members.cast({"slice": pl.Int64})
        placed = self._dialect.join_small(
            counted, members, [*finest_columns(plan.slicing), "label"]
        )
        positive = nw.col("actual").cast(nw.Int32).cast(nw.Float64)
        here = {"positives_here": positive * weight, "negatives_here": (1 - positive) * weight}
        positives, negatives = map(nw.col, here)
        steps = (
            placed.drop_nulls("slice")
            .select(*of_slice, score=f"{prefix}score", **here)
            .group_by(*of_slice, "score")
            .agg(nw.col(*here).sum())
            .with_columns(
                tp=positives.cum_sum(reverse=True).over("slice", order_by="score"),
                fp=negatives.cum_sum(reverse=True).over("slice", order_by="score"),
                positives=positives.sum().over("slice"),
                negatives=negatives.sum().over("slice"),
            )
        )
        found = dialect.fetch(wanted.summed(steps, plan, nw))
        return found.cast(pl.Float64).cast({"slice": pl.UInt32})

    def _refuse_huge(self) -> None:
        def distinct(columns: list[str]) -> int:
            return int(dialect.fetch(self._rows.select(*columns).unique().select(nw.len())).item())

        plan = self._plan
        predictions = {f"{p}prediction": m.prediction for p, m in rows.all_outputs(plan).items()}
        for name, column in {"label": plan.labelling.actual, **predictions}.items():
            if column and distinct([name]) > MAX_CLASSES + 1:
                raise too_many_labels(column, dialect.fetch(self._rows.select(name).head(3))[name])
        classes = len(plan.labelling.declared or ()) or distinct(["label"])
        finest = finest_columns(plan.slicing)
        groups = distinct(finest) if finest else 1
        plan.rows_per_slice(groups, classes, or_more=plan.slicing.overlaps)


def refuse_unreadable_times(frame: AnyFrame, column: str, iso: IsoText) -> None:
    text = nw.col(column).cast(nw.String)
    is_unreadable = ~text.str.contains(iso.pattern) | nw.col(f"{column}_time").is_null()
    found = nw.from_native(frame).filter(is_unreadable & (text != "")).select(text).head(100)
    if len(examples := dialect.fetch(found).to_series()):
        raise iso.refusal(examples)


def refuse_other_lengths(frame: AnyFrame, lists: AnyExpr, column: Field, count: int) -> None:
    lengths = nw.from_native(frame).select(length=lists.list.len())
    if len(found := dialect.fetch(lengths.filter(nw.col("length") != count).head(1))):
        raise wrong_length(column, found.item(), count)


def refuse_stray_tags(frame: AnyFrame, column: Field, classes: Sequence[object]) -> None:
    name = column.read.meta.output_name()
    lists = nw.from_native(frame).select(
        name, repeats=nw.col(name).list.unique().list.len() < nw.col(name).list.len()
    )
    found = dialect.fetch(lists.explode(name).unique().head(2 * MAX_CLASSES + 4))
    check_tags(column, found[name].drop_nulls(), classes, found["repeats"].any())
