"""A request's queries in another engine. Only sums come back."""

from collections.abc import Mapping
from dataclasses import fields

import narwhals.stable.v2 as nw
import polars as pl

from clframe._backends.backend import Build
from clframe._backends.engines.dialect import Narwhals
from clframe._backends.engines.engine_summary import EngineSummary
from clframe._backends.engines.remote_rows import RemoteRows, as_records
from clframe._scan import decisions, rows, sums
from clframe._scan.batches import summaries
from clframe._spec.labels import too_many_labels
from clframe._spec.size_limits import MAX_CLASSES, refuse_huge_result
from clframe._spec.types import AnyExpr, AnyFrame
from clframe._stats.cumulative import DistinctScores
from clframe._stats.records import finest_columns
from clframe._stats.statistic import Request
from clframe._stats.summary import Summary

# More rows of sums than this are measured in the engine before they are fetched.
_UNMEASURED_ROWS = 250_000


class Queries:
    def __init__(
        self,
        dialect: Narwhals,
        used: Mapping[str, pl.DataType],
        request: Request,
        **carried: AnyExpr,
    ) -> None:
        self._request, self._plan, self._dialect = request, request.plan, dialect
        self._rows = rows.prepare(dialect.frame, request, dialect, **carried)
        self._no_rows = rows.prepare(pl.LazyFrame(schema=used), request, rows.Polars())
        alike = rows.Polars(keeps_rows_away=True)
        self._schema = sums.aggregate(self._no_rows, request, alike).collect_schema()

    def run(self, build: Build) -> pl.DataFrame:
        request = self._request
        # A dry run, so that a wrong argument does not have to wait for the engine.
        no_rows = self._no_rows.collect() if request.needs_rows else None
        no_sums = sums.aggregate(self._no_rows, request, rows.Polars()).collect()
        of_nothing = build(summaries(request, no_sums, no_rows))
        if (found := self._sums()).is_empty():
            return of_nothing
        if not request.needs_rows:
            return build(summaries(request, found))

        def in_engine(position: int, summary: Summary) -> Summary:
            with_terms, (keys, aggregates) = sums.of_one_model(
                self._rows, request, self._dialect, position
            )
            weight = nw.col("weight") if self._plan.weight else nw.lit(1.0, nw.Float64)
            return EngineSummary(
                **{each.name: getattr(summary, each.name) for each in fields(summary) if each.init},
                remote=RemoteRows(self._dialect, with_terms, found.select(keys), weight),
                position=position,
                champion_model=self._plan.champion,
                aggregates=aggregates,
                schema=self._schema,
            )

        return build(
            summaries(request, found, as_records(found.with_row_index("record")), in_engine)
        )

    def decided(self) -> AnyFrame:
        found = self.run(decisions.lookup).lazy()
        return decisions.with_decisions(self._rows, found, self._plan, self._dialect)

    def _sums(self) -> pl.DataFrame:
        summed = sums.aggregate(self._rows, self._request, self._dialect)
        found = self._dialect.fetch(summed.head(_UNMEASURED_ROWS + 1))
        if len(found) > _UNMEASURED_ROWS:
            self._refuse_huge(summed)
            found = self._dialect.fetch(summed)
        return self._dialect.as_in_polars(found, self._schema)

    def _refuse_huge(self, summed: AnyFrame) -> None:
        def distinct(columns: list[str]) -> int:
            return int(
                self._dialect.fetch(self._rows.select(*columns).unique().select(nw.len())).item()
            )

        plan = self._plan
        predictions = {f"{p}prediction": m.prediction for p, m in rows.all_outputs(plan).items()}
        for name, column in {"label": plan.labelling.actual, **predictions}.items():
            if column and distinct([name]) > MAX_CLASSES + 1:
                raise too_many_labels(
                    column, self._dialect.fetch(self._rows.select(name).head(3))[name]
                )
        classes = len(plan.labelling.declared or ()) or distinct(["label"])
        finest = finest_columns(plan.slicing)
        groups = distinct(finest) if finest else 1
        plan.rows_per_slice(groups, classes, or_more=plan.slicing.overlaps)
        if DistinctScores() in self._request.statistics:
            count = self._dialect.fetch(summed.select(nw.len())).item()
            refuse_huge_result(or_more_distinct_scores_as_thresholds=int(count))
