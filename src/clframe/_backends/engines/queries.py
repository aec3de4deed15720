"""Running one request in Spark, DuckDB or Ibis.

The engine aggregates the rows into sums by slice, label and decision, and only those are fetched.
A statistic that needs single rows, as ROC AUC does, takes a second pass. The slices are divided
into batches, and the rows of each batch go through the same code that a polars frame uses: on this
machine for DuckDB and Ibis, and on the executors for Spark.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic

import narwhals.stable.v2 as nw
import polars as pl

from clframe._backends.backend import BatchResult, Tabulate
from clframe._backends.engines.dialect import NarwhalsDialect, restore_polars_types
from clframe._backends.in_polars import summarise_rows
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

_UNMEASURED_ROWS = 250_000
"""With more rows of sums than this, the size limits are checked in the engine before a fetch."""
_BATCH_ROWS = 10_000_000
"""The rows in a batch, which take about 2 GB. Each batch scans the source, so fewer are faster."""


class Queries:
    """The queries of one request.

    `used_columns` has the polars type of each column of the dialect's frame that the request reads.
    """

    def __init__(
        self, dialect: NarwhalsDialect, used_columns: Mapping[str, pl.DataType], request: Request
    ) -> None:
        self._request = request
        self._plan = request.plan
        self._dialect = dialect
        self._rows = rows.prepare_rows(rows.column_selector(dialect.frame), request, dialect)
        """The query for the rows, under our column names and with their decisions."""
        select_from_empty = rows.column_selector(pl.LazyFrame(schema=used_columns))
        self._empty_rows = rows.prepare_rows(select_from_empty, request, PolarsDialect()).collect()
        """The same in polars without any row, which tells the types that polars would give."""

    def tabulate_batches(self, tabulate: Tabulate[BatchResult]) -> list[BatchResult]:
        """Return what `tabulate` gives for each batch of slices, for one model after another."""
        # A dry run comes first, so that an error in an argument need not wait for the engine.
        results_without_rows = list(map(tabulate, summarise_rows(self._request, self._empty_rows)))

        batches = Batches(self._request, self._fetch_sums(), _BATCH_ROWS)
        if batches.models[0].sums.is_empty():
            self._dialect.refuse_used_up_source()
            return results_without_rows
        self._dialect.has_given_rows = True
        if not self._request.needs_rows:
            return list(map(tabulate, batches.summaries()))

        self._refuse_too_many_rows(batches)
        process_batch = _BatchProcessor(
            batches, tabulate, self._empty_rows.schema, self._dialect.step_starts
        )
        results_by_batch = self._dialect.map_batches(
            self._rows_with_batch(batches), len(batches.slice_ranges), process_batch
        )
        results_by_model = zip(*results_by_batch, strict=True)
        return [result for model_results in results_by_model for result in model_results]

    def decide_rows(self, **carried: AnyExpr) -> AnyFrame:
        """Return a query for each row's decision and outcome, beside the `carried` columns.

        This scans the rows at once for a lookup table of the labels' encoding and each slice's
        threshold. The query joins the rows with that table.
        """
        lookup_table = pl.concat(self.tabulate_batches(decisions.build_lookup_table)).lazy()
        # The result reads the source once more.
        self._dialect.refuse_used_up_source()
        select = rows.column_selector(self._dialect.frame)
        return decisions.decide_rows(select, lookup_table, self._request, self._dialect, **carried)

    def _fetch_sums(self) -> pl.DataFrame:
        """Aggregate the rows in the engine, and return the sums as polars would have made them."""
        query = sums.aggregate(self._rows, self._request, self._dialect)
        fetched = self._dialect.fetch(query.head(_UNMEASURED_ROWS + 1))
        if len(fetched) > _UNMEASURED_ROWS:
            self._refuse_too_many_labels()
            self._refuse_too_many_slices()
            self._dialect.has_given_rows = True
            fetched = self._dialect.fetch(query)
        polars_query = sums.aggregate(self._empty_rows.lazy(), self._request, PolarsDialect())
        return restore_polars_types(
            fetched, polars_query.collect_schema(), self._dialect.step_starts
        )

    def _rows_with_batch(self, batches: Batches) -> AnyFrame:
        """Return a query for the rows that statistics read, with their batch's number as `batch`.

        Where slices overlap, a row is repeated for each batch that needs it.
        """
        needed_rows = self._rows.select(*self._empty_rows.columns)
        if len(batches.slice_ranges) == 1:
            return needed_rows.with_columns(batch=nw.lit(0, nw.Int32))

        # A group is one combination of all keys and a period, and each slice pools whole groups.
        layout = batches.layout
        groups_by_batch = pl.concat(
            layout.group_slice_pairs(slice_range).select(
                pl.col("group").unique(), batch=pl.lit(number, pl.Int32)
            )
            for number, slice_range in enumerate(batches.slice_ranges)
        )
        keys_by_batch = groups_by_batch.join(layout.groups, "group").drop("group")
        group_columns = finest_group_columns(self._plan.slicing)
        return self._dialect.join_small(needed_rows, keys_by_batch, group_columns)

    def _count_distinct(self, columns: list[str]) -> int:
        """Return how many combinations of these columns the rows have, by a query of its own."""
        query = self._rows.select(*columns).unique().select(nw.len())
        return int(self._dialect.fetch(query).item())

    def _refuse_too_many_labels(self) -> None:
        """Refuse labels or predictions with more distinct values than there can be classes."""
        fields = {"label": self._plan.labelling.actual}
        for prefix, model in rows.models_by_prefix(self._plan).items():
            if model.prediction:
                fields[f"{prefix}prediction"] = model.prediction
        for name, field in fields.items():
            # One of the distinct values may be null.
            if self._count_distinct([name]) > MAX_CLASSES + 1:
                examples = self._dialect.fetch(self._rows.select(name).head(3))[name]
                raise too_many_labels_error(field, examples)

    def _refuse_too_many_slices(self) -> None:
        """Refuse a result whose slices, classes, thresholds and models make too many rows."""
        plan = self._plan
        n_classes = len(plan.labelling.declared_classes or ()) or self._count_distinct(["label"])
        group_columns = finest_group_columns(plan.slicing)
        n_groups = self._count_distinct(group_columns) if group_columns else 1
        # This is called only for the size check that it makes.
        plan.checked_rows_per_slice(
            n_groups, n_classes, or_more=plan.slicing.has_overlapping_slices
        )

    def _refuse_too_many_rows(self, batches: Batches) -> None:
        """Refuse a batch that one machine cannot hold, or a sweep of too many distinct scores."""
        rows_per_slice = batches.records_per_slice
        rows_per_batch = [
            int(rows_per_slice[slice_range.start : slice_range.stop].sum())
            for slice_range in batches.slice_ranges
        ]
        refuse_huge_batch(max(rows_per_batch))
        if self._plan.models[0].rule == EveryScore() and rows_per_slice.sum() > MAX_RESULT_ROWS:
            group_columns = finest_group_columns(self._plan.slicing)
            n_scores = self._count_distinct([*group_columns, f"{model_prefix(0)}score"])
            refuse_huge_result(or_more_distinct_scores_as_thresholds=n_scores)


@dataclass(frozen=True)
class _BatchProcessor(Generic[BatchResult]):
    """A function from the rows of one batch to each model's part of the table.

    It holds nothing of an engine, so that it can be pickled and sent to Spark's executors.
    """

    batches: Batches
    tabulate: Tabulate[BatchResult]
    schema: pl.Schema
    """The columns and types that the rows would have in polars."""
    step_starts: pl.Series
    """The start of each period of `every=`, for which the engine's rows have only a number."""

    def __call__(self, number: int, fetched: pl.DataFrame) -> list[BatchResult]:
        """Return each model's result for this batch, or refuse rows that differ from the sums."""
        slice_range = self.batches.slice_ranges[number]
        batch_rows = restore_polars_types(fetched, self.schema, self.step_starts)
        results = []
        for model_position in range(len(self.batches.models)):
            model_rows = self.batches.rows_if_unchanged(model_position, slice_range, batch_rows)
            if model_rows is None:
                raise DataError(
                    "The source gave other rows when it was read again, as a sample or a table "
                    "that is being written to does. Copy it to a table or a file first."
                )
            results.append(
                self.tabulate(self.batches.summarise_batch(model_position, slice_range, model_rows))
            )
        return results
