"""Row-level work in another engine, said once in narwhals.

Inside the engine every date or time is a number of microseconds and `step` is a position among
`steps`, so that no setting of the engine can move one.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from types import ModuleType

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl

from clframe._backends.backend import BatchResult
from clframe._backends.engines.native import Native, Work
from clframe._scan import calendar
from clframe._scan.dialect import GroupingSet, TableTransform
from clframe._spec.plan import Field, Policy, Windows
from clframe._spec.slices import with_times_as_text
from clframe._spec.types import AnyExpr, AnyFrame, Array
from clframe.errors import DataError

_MOST_STEPS = 1_000_000


class Narwhals:
    ns: ModuleType = nw

    def __init__(self, native: Native, frame: AnyFrame, used: Mapping[str, pl.DataType]) -> None:
        self._native = native
        self.steps = pl.Series()
        for name, dtype in used.items():
            if dtype in (pl.Date, pl.Datetime):
                frame = self._native.with_microseconds(frame, name, dtype)
            elif dtype in (pl.String, pl.Enum):
                frame = self._native.with_exact_text(frame, name)
        # In one step, as an engine's planning grows with steps times columns. A decimal can be NaN
        # in Postgres.
        numbers = [name for name, dtype in used.items() if dtype.is_float() or dtype.is_decimal()]
        self.frame: AnyFrame = nw.from_native(frame).with_columns(map(nan_as_null, numbers))

    def read_column(self, column: Field, matched_as: pl.DataType | None = None) -> AnyExpr:
        return nw.col(column.expr.meta.output_name())

    def read_microseconds(self, time: Field) -> AnyExpr:
        return self.read_column(time)

    def read_step(self, windows: Windows) -> AnyExpr:
        return self.read_column(windows.time)

    def with_steps(self, rows: AnyFrame, windows: Windows) -> AnyFrame:
        span = self.fetch(rows.select(first=nw.col("step").min(), last=nw.col("step").max()))
        ends = from_microseconds(pl.concat(span.cast(pl.Int64)).drop_nulls(), windows.dtype)
        if len(ends) and calendar.estimate_step_count(ends, windows) > _MOST_STEPS:
            first, last = with_times_as_text(ends.to_frame()).to_series()
            raise DataError(
                f"Time column {windows.time.name!r} runs from {first} to {last}, which is "
                f"over {_MOST_STEPS:,} steps of every={windows.every!r}, the limit in this engine. "
                "Use a longer step, or filter out far-off times."
            )
        self.steps = calendar.steps_between(ends, windows)
        return self.with_edges_reached(rows, "step", "step", to_microseconds(self.steps).to_numpy())

    def with_edges_reached(self, rows: AnyFrame, name: str, column: str, edges: Array) -> AnyFrame:
        value = nw.col(column)
        even = np.arange(len(edges)) / max(len(edges) - 1, 1)
        for dtype, rounded in ((nw.Float64, even), (nw.Float32, even.astype(np.float32))):
            if len(edges) > 1 and np.array_equal(edges, rounded):
                return _with_even_edges_reached(rows, name, value, len(edges) - 1, dtype)
        finite = edges[np.isfinite(edges)]
        if len(finite):
            rows = self._natively(rows, self._native.with_edges_reached, name, column, finite)
        else:
            rows = rows.with_columns((value > np.inf).cast(nw.Int32).alias(name))
        for edge in edges[~np.isfinite(edges)]:
            rows = rows.with_columns(
                (nw.col(name) + (value >= float(edge)).cast(nw.Int32)).alias(name)
            )
        return rows

    def join_policy(
        self, rows: AnyFrame, policy: Policy, table: pl.LazyFrame, on: list[str]
    ) -> AnyFrame:
        found = table.collect()
        for name, key, shared in zip(on, policy.keys, policy.key_dtypes, strict=True):
            own = pl.col(name).cast(pl.String if shared == pl.String else key.dtype, strict=False)
            # A key that the engine's column cannot hold matches none of its rows.
            found = found.filter(own.cast(shared).eq_missing(pl.col(name))).with_columns(own)
        return self.join_small(rows, found, on)

    def join_derived_table(
        self, rows: AnyFrame, query: AnyFrame, make_table: TableTransform, on: list[str]
    ) -> AnyFrame:
        return self.join_small(rows, make_table(self.fetch(query)), on)

    def join(self, rows: AnyFrame, table: pl.LazyFrame, on: list[str]) -> AnyFrame:
        return self.join_small(rows, table.collect(), on)

    def fetch(self, frame: AnyFrame) -> pl.DataFrame:
        return self._native.fetch(frame.to_native())

    def map_batches(
        self, rows: AnyFrame, count: int, work: Work[BatchResult]
    ) -> Iterable[list[BatchResult]]:
        return self._native.map_batches(rows.to_native(), count, work)

    def one_row_per_class(
        self, rows: AnyFrame, names: list[str], n_classes: int, add_row_index: bool
    ) -> AnyFrame:
        wide = {name: [f"{name}_{k}" for k in range(n_classes)] for name in names}
        return self._natively(rows, self._native.stacked, wide).drop(*chain(*wide.values()))

    def round_to_dtype(self, threshold: AnyExpr, dtype: pl.DataType) -> AnyExpr:
        # DuckDB raises where polars rounds to infinity.
        fits = threshold.abs() < 2.0**128 - 2.0**103
        return (
            nw.when(fits)
            .then(threshold.cast(nw.Float32).cast(nw.Float64))
            .otherwise(threshold * np.inf)
        )

    def aggregate_grouping_sets(
        self, rows: AnyFrame, shared_keys: list[str], sets: Sequence[GroupingSet]
    ) -> AnyFrame:
        # Each row is repeated, as the parts of a union would each read the source.
        numbers = pl.DataFrame({"model": pl.int_range(len(sets), dtype=pl.Int32, eager=True)})
        masked = {
            key: nw.when(nw.col("model") == position).then(nw.col(key))
            for position, (keys, _) in enumerate(sets)
            for key in keys
        }
        repeated = self.join_small(rows, numbers, []).with_columns(**masked)
        sums = {name: each for _, own in sets for name, each in own.items()}
        return repeated.group_by(*shared_keys, "model", *masked).agg(**sums)

    def join_small(self, rows: AnyFrame, table: pl.DataFrame, on: list[str]) -> AnyFrame:
        def as_in_engine(column: pl.Series) -> pl.Series:
            if column.name == "step":
                places = self.steps.search_sorted(column).cast(pl.Int32) + 1
                return places.scatter(column.is_null().arg_true(), None).alias("step")
            if column.dtype in (pl.Date, pl.Datetime):
                return to_microseconds(column)
            if column.dtype in (pl.UInt8, pl.UInt16, pl.UInt32):
                return column.cast(pl.Int64)
            return column.cast(pl.String) if column.dtype in (pl.Enum, pl.Null) else column

        # A row of nulls adds nothing to a left join, and every engine can take it.
        table = table if len(table) else table.clear(1)
        table = pl.DataFrame(map(as_in_engine, table)).fill_nan(None)
        theirs = {key: f"{key}_here" for key in on}
        joined = self._natively(rows, self._native.join_small, table.rename(theirs), on)
        return joined.drop(*theirs.values())

    def _natively(
        self, rows: AnyFrame, change: Callable[..., AnyFrame], *arguments: object
    ) -> AnyFrame:
        return nw.from_native(change(rows.to_native(), *arguments))


def nan_as_null(column: str) -> AnyExpr:
    # Not is_nan, which SQLite lacks and DuckDB optimises to false from parquet statistics.
    value = nw.col(column)
    is_number = (value - value == 0) | (value.cast(nw.Float64).abs() == np.inf)
    return nw.when(is_number).then(value).alias(column)


def _with_even_edges_reached(
    rows: AnyFrame, name: str, value: AnyExpr, steps: int, dtype: type[nw.Float32 | nw.Float64]
) -> AnyFrame:
    """For a grid given as a count: find the nearest edge by arithmetic, and compare."""
    # Not `clip`, which is slower in DuckDB.
    clipped = nw.when(value > 1.0).then(1.0).when(value < 0.0).then(0.0).otherwise(value)
    nearest = (clipped * float(steps) + 0.5).floor().cast(nw.Float64)
    edge = (nw.col(name) / float(steps)).cast(dtype).cast(nw.Float64)
    reached = nw.col(name).cast(nw.Int32) + (value >= edge).cast(nw.Int32)
    return rows.with_columns(nearest.alias(name)).with_columns(reached.alias(name))


def as_in_polars(found: pl.DataFrame, schema: pl.Schema, steps: pl.Series) -> pl.DataFrame:
    def restored(column: pl.Series, dtype: pl.DataType) -> pl.Series:
        if column.name == "step":
            return steps.gather(column.cast(pl.Int64) - 1).alias("step")
        if dtype in (pl.Date, pl.Datetime):
            return from_microseconds(column, dtype)
        # An engine may number its rows with wider numbers.
        return column if column.name == "row" else column.cast(dtype)

    return pl.DataFrame([restored(found[name], dtype) for name, dtype in schema.items()])


def to_microseconds(times: pl.Series) -> pl.Series:
    return times.dt.epoch("us")


def from_microseconds(numbers: pl.Series, dtype: pl.DataType) -> pl.Series:
    zone = dtype.time_zone if isinstance(dtype, pl.Datetime) else None
    return numbers.cast(pl.Int64).cast(pl.Datetime("us", zone)).cast(dtype)
