"""A request's queries in another engine.

Sums are made in the engine. A statistic that needs single rows is computed by the code that polars
uses, on one batch of slices at a time.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Generic

import narwhals.stable.v2 as nw
import polars as pl

from clframe._backends.backend import BatchResult, Tabulate
from clframe._backends.engines.dialect import Narwhals, as_in_polars
from clframe._backends.in_polars import summaries_of_rows
from clframe._scan import decisions, rows, sums
from clframe._scan.batches import Batches
from clframe._scan.dialect import PolarsDialect
from clframe._spec.labels import too_many_labels_error
from clframe._spec.plan import EveryScore
from clframe._spec.size_limits import (
    MAX_CLASSES,
    MAX_RESULT_ROWS,
    refuse_huge_batch,
    refuse_huge_result,
)
from clframe._spec.types import AnyExpr, AnyFrame
from clframe._stats.records import finest_group_columns, model_prefix
from clframe._stats.request import Request
from clframe.errors import DataError

# More rows of sums than this are measured in the engine before they are fetched.
_UNMEASURED_ROWS = 250_000
# Each batch is a scan of the source, so fewer are faster. This many take about 2 GB.
_BATCH_ROWS = 10_000_000


class Queries:
    def __init__(
        self, dialect: Narwhals, used: Mapping[str, pl.DataType], request: Request
    ) -> None:
        self._request, self._plan, self._dialect = request, request.plan, dialect
        self._rows = rows.prepare_rows(rows.column_selector(dialect.frame), request, dialect)
        self._no_rows = rows.prepare_rows(
            rows.column_selector(pl.LazyFrame(schema=used)), request, PolarsDialect()
        ).collect()

    def parts(self, tabulate: Tabulate[BatchResult]) -> list[BatchResult]:
        # A dry run, so that a wrong argument does not have to wait for the engine.
        of_nothing = list(map(tabulate, summaries_of_rows(self._request, self._no_rows)))
        batches = Batches(self._request, self._sums(), _BATCH_ROWS)
        if batches.models[0].sums.is_empty():
            return of_nothing
        if not self._request.needs_rows:
            return list(map(tabulate, batches.summaries()))
        work = _Work(batches, tabulate, self._no_rows.schema, self._dialect.steps)
        found = self._dialect.map_batches(self._batched(batches), len(batches.slice_ranges), work)
        return [each for of_model in zip(*found, strict=True) for each in of_model]

    def decided(self, **carried: AnyExpr) -> AnyFrame:
        found = pl.concat(self.parts(decisions.build_lookup_table)).lazy()
        select = rows.column_selector(self._dialect.frame)
        return decisions.decide_rows(select, found, self._request, self._dialect, **carried)

    def _batched(self, batches: Batches) -> AnyFrame:
        """The columns that statistics read, with each row once for each `batch` that needs it."""
        finest, layout = finest_group_columns(self._plan.slicing), batches.layout
        refuse_huge_batch(
            max(
                int(batches.records_per_slice[each.start : each.stop].sum())
                for each in batches.slice_ranges
            )
        )
        if (
            self._plan.models[0].rule == EveryScore()
            and batches.records_per_slice.sum() > MAX_RESULT_ROWS
        ):
            scores = self._distinct([*finest, f"{model_prefix(0)}score"])
            refuse_huge_result(or_more_distinct_scores_as_thresholds=scores)
        needed = self._rows.select(*self._no_rows.columns)
        if len(batches.slice_ranges) == 1:
            return needed.with_columns(batch=nw.lit(0, nw.Int32))
        groups = pl.concat(
            layout.group_slice_pairs(span).select(
                pl.col("group").unique(), batch=pl.lit(number, pl.Int32)
            )
            for number, span in enumerate(batches.slice_ranges)
        )
        return self._dialect.join_small(
            needed, groups.join(layout.groups, "group").drop("group"), finest
        )

    def _sums(self) -> pl.DataFrame:
        summed = sums.aggregate(self._rows, self._request, self._dialect)
        found = self._dialect.fetch(summed.head(_UNMEASURED_ROWS + 1))
        if len(found) > _UNMEASURED_ROWS:
            self._refuse_huge()
            found = self._dialect.fetch(summed)
        in_polars = sums.aggregate(self._no_rows.lazy(), self._request, PolarsDialect())
        return as_in_polars(found, in_polars.collect_schema(), self._dialect.steps)

    def _distinct(self, columns: list[str]) -> int:
        return int(
            self._dialect.fetch(self._rows.select(*columns).unique().select(nw.len())).item()
        )

    def _refuse_huge(self) -> None:
        plan = self._plan
        predictions = {
            f"{p}prediction": m.prediction for p, m in rows.models_by_prefix(plan).items()
        }
        for name, column in {"label": plan.labelling.actual, **predictions}.items():
            if column and self._distinct([name]) > MAX_CLASSES + 1:
                raise too_many_labels_error(
                    column, self._dialect.fetch(self._rows.select(name).head(3))[name]
                )
        classes = len(plan.labelling.declared_classes or ()) or self._distinct(["label"])
        finest = finest_group_columns(plan.slicing)
        groups = self._distinct(finest) if finest else 1
        plan.rows_per_slice(groups, classes, or_more=plan.slicing.has_overlapping_slices)


@dataclass(frozen=True)
class _Work(Generic[BatchResult]):
    """From the rows of a batch to each model's part of the table. It holds nothing of an engine."""

    batches: Batches
    tabulate: Tabulate[BatchResult]
    schema: pl.Schema
    steps: pl.Series

    def __call__(self, number: int, fetched: pl.DataFrame) -> list[BatchResult]:
        return list(
            self._parts(
                self.batches.slice_ranges[number], as_in_polars(fetched, self.schema, self.steps)
            )
        )

    def _parts(self, span: range, kept: pl.DataFrame) -> Iterator[BatchResult]:
        for position in range(len(self.batches.models)):
            if (own := self.batches.rows_if_unchanged(position, span, kept)) is None:
                raise DataError(
                    "The source gave other rows when it was read again, as a sample or a table "
                    "that is being written to does. Copy it to a table or a file first."
                )
            yield self.tabulate(self.batches.summarise_batch(position, span, own))
