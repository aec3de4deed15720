"""The backends that compute in polars.

`PolarsBackend` builds the query of a request. Usually that query aggregates the rows into sums by
slice, label and decision. If a statistic needs single rows, as ROC AUC does, it selects the rows
instead, and they are summed once they are in memory. Either way, Python code then makes a summary
of each batch of slices, from which the method makes its table.

The subclasses differ in when the query runs: `EagerBackend` runs it at once, and `LazyBackend`
returns a lazy frame that does all of this when it is collected.
"""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from hashlib import sha256
from typing import Any, TypeAlias, cast

import polars as pl
import polars.selectors as cs

from clframe._backends.backend import (
    REFERENCE_FLAG,
    Backend,
    BatchResult,
    Combine,
    Finalize,
    Tabulate,
    Weigh,
)
from clframe._scan import decisions, rows, sums
from clframe._scan.batches import Batches
from clframe._scan.dialect import PolarsDialect, finalize_lazily
from clframe._spec import unstable
from clframe._spec.plan import Field, is_text
from clframe._spec.size_limits import refuse_huge_scan
from clframe._spec.types import Table
from clframe._spec.unstable import collect_by_size
from clframe._stats.records import key_columns
from clframe._stats.request import Request
from clframe._stats.summary import Summary

TabulateBatches: TypeAlias = Callable[[pl.DataFrame], Iterator[BatchResult]]
"""A function from the collected result of a query to the method's result for each batch."""

_UNCOUNTED_ROWS = 50_000_000
"""A lazy frame of up to this many rows is read once. A longer one is counted before it loads."""


class PolarsBackend(Backend):
    """A backend whose queries run in polars. A pandas frame has one too."""

    @abstractmethod
    def deliver(self, query: pl.LazyFrame, finalize: Finalize) -> Table:
        """Return `finalize(query.collect())` as the kind of frame that the user passed."""

    def run(
        self, request: Request, tabulate: Tabulate[BatchResult], combine: Combine[BatchResult]
    ) -> Table:
        """Return the method's table, made from one polars query over the rows."""
        query, tabulate_batches = self._build_scan(request, tabulate)
        return self.deliver(query, lambda scanned: combine(tabulate_batches(scanned)))

    def presence_patterns(self, columns: Mapping[str, Field]) -> pl.DataFrame:
        """Read the rows now, and return each combination of these columns having a value or not."""
        query: pl.LazyFrame = rows.presence_patterns(self.select, columns, PolarsDialect())
        return query.collect(engine="streaming")

    def fingerprint(self, columns: Sequence[Field]) -> str:
        """Return 16 hex digits that depend on these columns' values, but not on order or types."""
        in_order = sorted(columns, key=lambda column: column.name)
        values = self.select(
            {str(position): _in_common_type(column) for position, column in enumerate(in_order)}
        )
        # Objects cannot be hashed. The constant keeps the struct from being empty without them.
        row_hashes = pl.struct(cs.all() - cs.object(), one=pl.lit(1)).hash(0)
        # A sum ignores the order of the rows. Each half is summed apart, so that none overflows.
        hash_sums = values.select(high=(row_hashes // 2**32).sum(), low=(row_hashes % 2**32).sum())
        return sha256(repr(hash_sums.collect().row(0)).encode()).hexdigest()[:16]

    def _decide_rows(self, request: Request, **carried: pl.Expr) -> pl.LazyFrame:
        """Return a query for each row's decision and outcome, beside the `carried` columns.

        A first scan makes a lookup table of what only the whole frame can tell: how the labels
        are encoded, and each slice's threshold. The rows are then joined with that table.
        """
        query, tabulate_batches = self._build_scan(request, decisions.build_lookup_table)
        lookup_table = finalize_lazily(query, lambda scanned: pl.concat(tabulate_batches(scanned)))
        decided = decisions.decide_rows(
            self.select, lookup_table, request, PolarsDialect(), **carried
        )
        return cast(pl.LazyFrame, decided)

    def _build_scan(
        self, request: Request, tabulate: Tabulate[BatchResult]
    ) -> tuple[pl.LazyFrame, TabulateBatches[BatchResult]]:
        """Return the query over the rows, and a function that tabulates its result by batch.

        The function may be kept in a lazy result and pickled, so it must not refer to `self`.
        """
        prepared_rows = rows.prepare_rows(self.select, request, PolarsDialect())
        if request.needs_rows:
            query, load_all_rows = self._plan_loading(prepared_rows)

            def tabulate_rows(scanned: pl.DataFrame) -> Iterator[BatchResult]:
                return map(tabulate, summarise_rows(request, load_all_rows(scanned)))

            return query, tabulate_rows

        def tabulate_sums(scanned: pl.DataFrame) -> Iterator[BatchResult]:
            return map(tabulate, Batches(request, scanned).summaries())

        return sums.aggregate(prepared_rows, request, PolarsDialect()), tabulate_sums

    def _plan_loading(self, prepared_rows: pl.LazyFrame) -> tuple[pl.LazyFrame, Finalize]:
        """Return a query for the rows, and a function from its result to all of the rows.

        Here the query gives them all. A lazy frame, whose length is unknown, needs more care.
        """
        return prepared_rows, lambda all_rows: all_rows


def _in_common_type(column: Field) -> pl.Expr:
    """Return a column in a type that does not depend on the format that it was saved in."""
    dtype = column.dtype
    if dtype in (pl.Date, pl.Datetime):
        return column.expr.dt.epoch("us")
    if dtype == pl.Float32:
        # Its shortest text is what a CSV file has.
        return column.values.cast(pl.String).cast(pl.Float64).hash(0)
    if dtype.is_numeric() or dtype == pl.Boolean:
        floats = column.values.cast(pl.Float64)
        if dtype in unstable.WIDE_INTEGERS:
            return (
                pl.when(floats.abs() >= 2**53).then(column.expr.hash(0)).otherwise(floats.hash(0))
            )
        return floats.hash(0)
    return column.expr.cast(pl.String) if is_text(dtype) else column.expr


def max_rows_to_process(height: int, width: int) -> int:
    """Return about how many rows a query over a frame of this shape may handle, at most.

    In a wide frame, each column may hold a class's score, and each class gets a row of its own.
    The figure serves only to choose between polars' in-memory and streaming engines.
    """
    return height * max(width // 10, 1)


def summarise_rows(request: Request, prepared_rows: pl.DataFrame) -> Iterator[Summary]:
    """Return a summary for each model and batch of slices, from rows that are all in memory."""
    slicing = request.plan.slicing
    n_rows = len(prepared_rows)
    # The rows are first grouped and then assigned to slices. As categories, their text keys are
    # hashed once and not twice.
    keys_as_categories = [
        pl.col(column).cast(unstable.private_categorical())
        for column, key in zip(key_columns(slicing), slicing.keys, strict=True)
        if key.dtype == pl.String
    ]
    coded_rows = prepared_rows
    if keys_as_categories:
        coded_rows = collect_by_size(prepared_rows.lazy().with_columns(keys_as_categories), n_rows)
    row_sums = collect_by_size(sums.aggregate(coded_rows.lazy(), request, PolarsDialect()), n_rows)
    return Batches(request, row_sums).summaries(coded_rows if request.needs_rows else None)


class PolarsFrameBackend(PolarsBackend):
    """What the backends of an eager and a lazy polars frame share. Both hold it as lazy."""

    library_name = "polars"

    def __init__(self, frame: pl.LazyFrame) -> None:
        self._frame = frame
        self._schema = frame.collect_schema()
        self.names = list(self._schema)

    def lazy(self) -> pl.LazyFrame:
        """Return the user's frame."""
        return self._frame

    def time_column_names(self) -> list[Hashable]:
        """Return the names of the Date and Datetime columns."""
        return [name for name, dtype in self._schema.items() if dtype in (pl.Date, pl.Datetime)]

    def with_null_column(self, name: str) -> Backend:
        return type(self)(self._frame.with_columns(pl.lit(None).alias(name)))

    def _stack(self, reference: Backend) -> Backend:
        """Return a backend of both frames' rows. Columns that the reference lacks are null."""
        casts, unusable_columns = self._reconcile_dtypes(reference)
        reference_rows = reference.lazy().select(
            pl.nth(position)
            for position, name in enumerate(reference.names)
            if name in self.names and name not in unusable_columns
        )

        def with_flag(frame: pl.LazyFrame, is_reference: bool) -> pl.LazyFrame:
            flag = pl.lit(is_reference).alias(REFERENCE_FLAG)
            return frame.cast(cast(Any, casts)).with_columns(flag)

        frames = [with_flag(self.lazy(), False), with_flag(reference_rows, True)]
        stacked = type(self)(pl.concat(frames, how="diagonal"))
        stacked.unusable_columns = unusable_columns
        return stacked

    def _field_at(self, position: int) -> Field:
        """Return the column at this position."""
        name = str(self.names[position])
        # It is read by position, because pl.col would take names such as "^s$" and "*" as patterns.
        column = Field(name, self._schema[name], pl.nth(position))
        return _as_text(column) if _is_pandas_extension(column.dtype) else column


def _is_pandas_extension(dtype: pl.DataType) -> bool:
    """Return whether this is how polars reads the intervals or periods that pandas has saved."""
    return unstable.extension_name(dtype) in ("pandas.interval", "pandas.period")


def _as_text(column: Field) -> Field:
    """Return a column of pandas' intervals or periods as their text, such as "2026-03"."""
    # This module imports pandas.
    from clframe._backends.pandas_columns import extension_to_text

    text = column.expr.map_batches(extension_to_text, pl.String, is_elementwise=True)
    return Field(column.name, pl.String(), text)


class LazyBackend(PolarsFrameBackend):
    """The backend of a polars LazyFrame, whose results are lazy too."""

    def deliver(self, query: pl.LazyFrame, finalize: Finalize) -> Table:
        """Return a lazy frame that, when collected, runs the query and then `finalize`."""
        return finalize_lazily(query, finalize)

    def run(
        self, request: Request, tabulate: Tabulate[BatchResult], combine: Combine[BatchResult]
    ) -> Table:
        """Return the method's table as a lazy frame, which streams by batch if it may be long.

        Only a table of slices times thresholds outgrows the sums that it is made from. Any other
        table is made in one piece, which keeps the scan of the rows within its query plan.
        """
        plan = request.plan
        may_be_long = bool(plan.slicing.keys) and plan.models[0].n_thresholds > 1
        batches_are_independent = combine is pl.concat
        if not (may_be_long and batches_are_independent):
            return super().run(request, tabulate, combine)
        query, tabulate_batches = self._build_scan(request, cast(Tabulate[pl.DataFrame], tabulate))
        return unstable.map_whole_frame_in_parts(query, tabulate_batches)

    def cache_columns(self, names: Sequence[Hashable], max_rows: int) -> Backend:
        """Return an eager backend of the named columns, or this one if it has too many rows."""
        # As nulls, the other columns keep their names and positions, and take no memory.
        unused_names = [str(name) for name in self.names if name not in names]
        query = self._frame.with_columns(pl.lit(None).alias(name) for name in unused_names)
        first_rows = query.head(max_rows + 1).collect(engine="streaming")
        if len(first_rows) > max_rows:
            return self
        cached = EagerBackend(first_rows.lazy())
        cached.origin = self.origin
        cached.unusable_columns = dict.fromkeys(
            unused_names, "{role}= reads a column that it does not name."
        )
        return cached

    def _plan_loading(self, prepared_rows: pl.LazyFrame) -> tuple[pl.LazyFrame, Finalize]:
        """Return a query for the first rows, and a function that loads all if there are more."""
        return prepared_rows.head(_UNCOUNTED_ROWS + 1), partial(_load_all_rows, prepared_rows)

    def rows_with_decisions(self, request: Request, added: Sequence[str]) -> Table:
        """Return a lazy frame of the user's columns, followed by those named in `added`."""
        query, user_columns = self._decide_with_user_columns(request)
        return query.select(*user_columns, *added)

    def draw_weighted_rows(self, request: Request, weigh: Weigh) -> Table:
        """Return the user's rows to which `weigh` gives a weight, with that as the last column."""
        query, user_columns = self._decide_with_user_columns(request)

        def keep_drawn_rows(decided_rows: pl.DataFrame) -> pl.DataFrame:
            weights = weigh(decided_rows)
            return decided_rows.select(*user_columns, weights).drop_nulls(weights.name)

        return self.deliver(query, keep_drawn_rows)

    def _decide_with_user_columns(self, request: Request) -> tuple[pl.LazyFrame, list[pl.Expr]]:
        """Return a query for the decided rows, and expressions for the user's columns in it.

        Those columns are carried through the query under names of ours. They cannot be put beside
        it afterwards, since a second scan of a lazy frame need not keep the order of the first.
        """
        carried = {f"input_{position}": pl.nth(position) for position in range(len(self._schema))}
        user_columns = [
            pl.col(alias).alias(name) for alias, name in zip(carried, self._schema, strict=True)
        ]
        return self._decide_rows(request, **carried), user_columns


def _load_all_rows(query: pl.LazyFrame, first_rows: pl.DataFrame) -> pl.DataFrame:
    """Return all rows of a query whose first rows are at hand, or refuse too many to hold."""
    if len(first_rows) <= _UNCOUNTED_ROWS:
        return first_rows
    n_rows = query.select(pl.len()).collect(engine="streaming").item()
    refuse_huge_scan(n_rows)
    return query.collect(engine="streaming")


class EagerBackend(PolarsFrameBackend):
    """The backend of a polars DataFrame, whose results are computed at once.

    `added` has further columns by label, with a value for each of the frame's rows.
    """

    def __init__(
        self, frame: pl.LazyFrame, added: Mapping[Hashable, pl.Series] | None = None
    ) -> None:
        super().__init__(frame)
        self._added = added or {}
        self.names += self._added

    def _field_at(self, position: int) -> Field:
        label = self.names[position]
        if label not in self._added:
            return super()._field_at(position)
        values = self._added[label]
        return Field(str(label), values.dtype, pl.lit(values.alias("values")))

    @cached_property
    def _max_rows_to_process(self) -> int:
        height = self.lazy().select(pl.len()).collect(engine="in-memory").item()
        return max_rows_to_process(height, len(self.names))

    def values_in_memory(self, column: Field) -> pl.Series:
        """Return all values of the column."""
        return self.lazy().select(column.expr).collect().to_series()

    def deliver(self, query: pl.LazyFrame, finalize: Finalize) -> Table:
        """Run the query, and return the DataFrame that `finalize` makes of its result."""
        return finalize(collect_by_size(query, self._max_rows_to_process))

    def rows_with_decisions(self, request: Request, added: Sequence[str]) -> Table:
        """Return the user's frame, followed by the columns named in `added`."""
        user_rows = self.lazy().collect()
        added_columns = collect_by_size(self._decide_rows(request).select(added), len(user_rows))
        return user_rows.hstack(added_columns)

    def draw_weighted_rows(self, request: Request, weigh: Weigh) -> Table:
        """Return the user's rows to which `weigh` gives a weight, with that as the last column."""
        user_rows = self.lazy().collect()
        weights = weigh(collect_by_size(self._decide_rows(request), len(user_rows)))
        return user_rows.filter(weights.is_not_null()).with_columns(weights.drop_nulls())
