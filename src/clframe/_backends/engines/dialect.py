"""The row-level steps of a scan for Spark, DuckDB and Ibis, written once in narwhals.

The code in `_scan` builds its queries against a `Dialect`, which supplies the steps that differ
between polars and other engines. This is the dialect of all those engines. It leaves what narwhals
cannot express to the engine's `Native`.

Inside the engine, every date or time is a number of microseconds since 1970. The column `step`,
which in polars holds the start of a row's period of `every=`, holds that start's position in a
list, counted from 1. So no setting of the engine, such as its time zone, can move a row.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from types import ModuleType

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl

from clframe._backends.backend import BatchResult
from clframe._backends.engines.native import Native, ProcessBatch, small_table_key
from clframe._scan import calendar
from clframe._scan.dialect import GroupingSet, TableTransform
from clframe._spec.plan import Field, Policy, Windows
from clframe._spec.slices import with_times_as_text
from clframe._spec.types import AnyExpr, AnyFrame, Array
from clframe.errors import DataError

_MAX_STEPS = 1_000_000
"""The limit on the periods between the first and the last time, as all are sent to the engine."""
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103
"""The least number that rounds to infinity as a Float32."""


class NarwhalsDialect:
    """The `Dialect` of a frame in another engine. Its methods take and return narwhals frames.

    Parameters
    ----------
    native : Native
        The engine's own operations.
    frame : native frame
        The user's rows.
    used_columns : mapping
        The polars type of each column of `frame` that the call reads.

    Attributes
    ----------
    frame : narwhals frame
        The rows, in whose used columns times are microseconds, text has no collation and NaN is
        null.
    step_starts : pl.Series
        The start of each period of `every=`, ascending. It is empty until `with_steps` has run.
    has_given_rows : bool
        Whether an earlier query of this call has shown that the source has rows.
    time_ranges : dict
        The first and the last time of each column for which a query has found them.
    """

    ns: ModuleType = nw

    def __init__(
        self, native: Native, frame: AnyFrame, used_columns: Mapping[str, pl.DataType]
    ) -> None:
        self._native = native
        self.step_starts = pl.Series()
        self.has_given_rows = False
        self.time_ranges: dict[str, pl.DataFrame] = {}
        may_hold_nan = []
        for name, dtype in used_columns.items():
            if dtype in (pl.Date, pl.Datetime):
                frame = native.with_microseconds(frame, name, dtype)
            elif dtype in (pl.String, pl.Enum):
                frame = native.with_exact_text(frame, name)
            elif dtype.is_float() or dtype.is_decimal():
                # In Postgres, even a decimal can be NaN.
                may_hold_nan.append(name)
        # All are changed in one step, as an engine's planning time grows with steps times columns.
        self.frame: AnyFrame = nw.from_native(frame).with_columns(map(nan_as_null, may_hold_nan))

    def read_column(self, column: Field, matched_as: pl.DataType | None = None) -> AnyExpr:
        """Return the column. `matched_as` is ignored, as `join_policy` casts the policy instead."""
        return nw.col(column.expr.meta.output_name())

    def read_microseconds(self, time: Field) -> AnyExpr:
        """Return the time column, which already holds microseconds since 1970."""
        return self.read_column(time)

    def read_step(self, windows: Windows) -> AnyExpr:
        """Return each row's time, from which `with_steps` then finds its period."""
        return self.read_column(windows.time)

    def with_steps(self, rows: AnyFrame, windows: Windows) -> AnyFrame:
        """Return the rows with the time in `step` replaced by the number of its period, from 1.

        This runs a query for the first and the last time. polars lists the starts of the periods
        between them, and the engine only counts how many of those each row has reached.
        """
        column = windows.time.expr.meta.output_name()
        if column not in self.time_ranges:
            step = nw.col("step")
            self.time_ranges[column] = self.fetch(rows.select(first=step.min(), last=step.max()))
        extremes = self.time_ranges[column]
        microseconds = pl.concat(extremes.cast(pl.Int64)).drop_nulls()
        first_and_last = _from_microseconds(microseconds, windows.dtype)
        has_times = len(first_and_last) > 0
        self.has_given_rows |= has_times
        if has_times and calendar.estimate_step_count(first_and_last, windows) > _MAX_STEPS:
            first, last = with_times_as_text(first_and_last.to_frame()).to_series()
            raise DataError(
                f"Time column {windows.time.name!r} runs from {first} to {last}, which is "
                f"over {_MAX_STEPS:,} steps of every={windows.every!r}, the limit in this engine. "
                "Use a longer step, or filter out far-off times."
            )
        self.step_starts = calendar.steps_between(first_and_last, windows)
        edges = _to_microseconds(self.step_starts).to_numpy()
        return self.with_edges_reached(rows, "step", "step", edges)

    def with_edges_reached(self, rows: AnyFrame, name: str, column: str, edges: Array) -> AnyFrame:
        """Return the rows with `name`: how many ascending edges are at or below `column`."""
        value = nw.col(column)
        grid_dtype = _even_grid_dtype(edges)
        if grid_dtype is not None:
            return _with_even_edges_reached(rows, name, value, len(edges) - 1, grid_dtype)

        # The engine's own search takes finite edges only, so the others are compared one by one.
        finite_edges = edges[np.isfinite(edges)]
        if len(finite_edges):
            searched = self._native.with_edges_reached(rows.to_native(), name, column, finite_edges)
            rows = nw.from_native(searched)
        else:
            zero_unless_null = (value > np.inf).cast(nw.Int32)
            rows = rows.with_columns(zero_unless_null.alias(name))
        for edge in edges[~np.isfinite(edges)]:
            reaches_edge = (value >= float(edge)).cast(nw.Int32)
            rows = rows.with_columns((nw.col(name) + reaches_edge).alias(name))
        return rows

    def join_policy(
        self, rows: AnyFrame, policy: Policy, table: pl.LazyFrame, on: list[str]
    ) -> AnyFrame:
        """Return the rows left-joined with a policy's table, which has a threshold for each slice.

        The table's keys are in the types in which the policy is matched. They are cast here to the
        types of the engine's columns, so that the engine need not cast its rows.
        """
        thresholds = table.collect()
        for name, key, matched_as in zip(on, policy.keys, policy.key_dtypes, strict=True):
            engine_dtype = pl.String if matched_as == pl.String else key.dtype
            engine_key = pl.col(name).cast(engine_dtype, strict=False)
            # A key that the engine's column cannot hold matches none of its rows.
            survives_cast = engine_key.cast(matched_as).eq_missing(pl.col(name))
            thresholds = thresholds.filter(survives_cast).with_columns(engine_key)
        return self.join_small(rows, thresholds, on)

    def join_derived_table(
        self, rows: AnyFrame, query: AnyFrame, make_table: TableTransform, on: list[str]
    ) -> AnyFrame:
        """Run `query`, and left-join the rows with the table that `make_table` makes of it."""
        # The query may itself read the source twice, so an empty result would prove nothing.
        self.has_given_rows = self.has_given_rows or has_rows(self._native, self.frame)
        return self.join_small(rows, make_table(self.fetch(query)), on)

    def join(self, rows: AnyFrame, table: pl.LazyFrame, on: list[str]) -> AnyFrame:
        """Return the rows left-joined with a small lazy polars table. Null keys match."""
        return self.join_small(rows, table.collect(), on)

    def fetch(self, frame: AnyFrame) -> pl.DataFrame:
        """Run a query in the engine, and return its rows."""
        return self._native.fetch(frame.to_native())

    def refuse_used_up_source(self) -> None:
        """Refuse a source that gave rows and now gives none, as a stream does once it is read."""
        if self.has_given_rows and not has_rows(self._native, self.frame):
            raise DataError(
                "The source gave no rows when it was read again, as a stream such as an Arrow "
                "reader does. Copy it to a table or a file first."
            )

    def map_batches(
        self, rows: AnyFrame, n_batches: int, process_batch: ProcessBatch[BatchResult]
    ) -> Iterable[list[BatchResult]]:
        """Return the result of `process_batch` for each value of the column `batch`, from 0 up."""
        return self._native.map_batches(rows.to_native(), n_batches, process_batch)

    def one_row_per_class(
        self, rows: AnyFrame, names: list[str], n_classes: int, add_row_index: bool
    ) -> AnyFrame:
        """Return each row once for every class k, with `class` k and `<name>_<k>` as `<name>`.

        An engine always adds the index `row`, whether or not `add_row_index` asks for it.
        """
        class_columns = {name: [f"{name}_{k}" for k in range(n_classes)] for name in names}
        repeated = nw.from_native(self._native.one_row_per_class(rows.to_native(), class_columns))
        return repeated.drop(*chain(*class_columns.values()))

    def round_to_dtype(self, threshold: AnyExpr, dtype: pl.DataType) -> AnyExpr:
        """Return the threshold rounded to Float32, as a Float64. `dtype` is taken to be Float32."""
        # On overflow DuckDB raises an error, where polars rounds to infinity.
        fits = threshold.abs() < _FLOAT32_OVERFLOW
        rounded = threshold.cast(nw.Float32).cast(nw.Float64)
        return nw.when(fits).then(rounded).otherwise(threshold * np.inf)

    def aggregate_grouping_sets(
        self, rows: AnyFrame, shared_keys: list[str], sets: Sequence[GroupingSet]
    ) -> AnyFrame:
        """Return the rows aggregated once for each grouping set, which `model` numbers from 0.

        Each set is a list of keys beyond `shared_keys`, and a dict of aggregations. Every row is
        repeated for each set, with the keys of the other sets made null, and one `group_by` does
        the rest. A union of one query for each set would read the source that many times.
        """
        set_numbers = pl.DataFrame({"model": pl.int_range(len(sets), dtype=pl.Int32, eager=True)})
        masked_keys = {}
        aggregations = {}
        for number, (keys, set_aggregations) in enumerate(sets):
            for key in keys:
                masked_keys[key] = nw.when(nw.col("model") == number).then(nw.col(key))
            aggregations.update(set_aggregations)
        repeated = self.join_small(rows, set_numbers, []).with_columns(**masked_keys)
        return repeated.group_by(*shared_keys, "model", *masked_keys).agg(**aggregations)

    def join_small(self, rows: AnyFrame, table: pl.DataFrame, on: list[str]) -> AnyFrame:
        """Return the rows left-joined with a small polars table, in which null keys match.

        Without keys, this is a cross join.
        """
        table = with_at_least_one_row(table)
        table = pl.DataFrame([self._to_engine_type(column) for column in table]).fill_nan(None)
        table_keys = {key: small_table_key(key) for key in on}
        joined = self._native.join_small(rows.to_native(), table.rename(table_keys), on)
        return nw.from_native(joined).drop(*table_keys.values())

    def _to_engine_type(self, column: pl.Series) -> pl.Series:
        """Return a column of a small table in the form that such values have in the engine."""
        if column.name == "step":
            step_numbers = self.step_starts.search_sorted(column).cast(pl.Int32) + 1
            return step_numbers.scatter(column.is_null().arg_true(), None).alias("step")
        if column.dtype in (pl.Date, pl.Datetime):
            return _to_microseconds(column)
        # Not every engine has the remaining types.
        if column.dtype in (pl.UInt8, pl.UInt16, pl.UInt32):
            return column.cast(pl.Int64)
        if column.dtype in (pl.Enum, pl.Null):
            return column.cast(pl.String)
        return column


def with_at_least_one_row(table: pl.DataFrame) -> pl.DataFrame:
    """Return the table, or one row of nulls if it is empty.

    That row adds nothing to a left join, and unlike an empty table every engine can take it.
    """
    return table.clear(1) if len(table) == 0 else table


def has_rows(native: Native, frame: AnyFrame) -> bool:
    """Return whether a narwhals frame has any row, by a query that reads no further."""
    n_rows = native.fetch(frame.head(1).select(nw.len()).to_native()).item()
    return bool(n_rows)


def nan_as_null(column: str) -> AnyExpr:
    """Return a narwhals expression for the column with NaN as null, under the same name."""
    value = nw.col(column)
    # This avoids is_nan, which SQLite lacks and DuckDB optimises to false from parquet statistics.
    is_finite = value - value == 0
    is_infinite = value.cast(nw.Float64).abs() == np.inf
    return nw.when(is_finite | is_infinite).then(value).alias(column)


def _even_grid_dtype(edges: Array) -> type[nw.Float32 | nw.Float64] | None:
    """Return the float type in which the edges are exactly 0, 1/n, ..., 1, or None if neither."""
    if len(edges) <= 1:
        return None
    even_grid = np.arange(len(edges)) / (len(edges) - 1)
    if np.array_equal(edges, even_grid):
        return nw.Float64
    if np.array_equal(edges, even_grid.astype(np.float32)):
        return nw.Float32
    return None


def _with_even_edges_reached(
    rows: AnyFrame,
    name: str,
    value: AnyExpr,
    n_intervals: int,
    dtype: type[nw.Float32 | nw.Float64],
) -> AnyFrame:
    """Return the rows with `name`: how many of the edges 0, 1/n, ..., 1 are at or below `value`.

    Here n is `n_intervals`, and the edges are rounded to `dtype`. A grid that was given as a count
    has this form, and needs no search. Arithmetic finds the nearest edge, all edges before that
    one are reached, and one comparison settles the nearest itself.
    """
    # This does what `clip` does, which is slower in DuckDB.
    clipped = nw.when(value > 1.0).then(1.0).when(value < 0.0).then(0.0).otherwise(value)
    nearest_position = (clipped * float(n_intervals) + 0.5).floor().cast(nw.Float64)
    rows = rows.with_columns(nearest_position.alias(name))

    nearest_edge = (nw.col(name) / float(n_intervals)).cast(dtype).cast(nw.Float64)
    n_reached = nw.col(name).cast(nw.Int32) + (value >= nearest_edge).cast(nw.Int32)
    return rows.with_columns(n_reached.alias(name))


def restore_polars_types(
    fetched: pl.DataFrame, schema: pl.Schema, step_starts: pl.Series
) -> pl.DataFrame:
    """Return a table from an engine with the columns and types that polars would have given it.

    Microseconds become times again, and the numbers in `step` become their `step_starts`.
    """
    columns = []
    for name, dtype in schema.items():
        column = fetched[name]
        if name == "step":
            column = step_starts.gather(column.cast(pl.Int64) - 1).alias("step")
        elif dtype in (pl.Date, pl.Datetime):
            column = _from_microseconds(column, dtype)
        elif name != "row":
            # `row` keeps its type, as an engine may number its rows with wider integers.
            column = column.cast(dtype)
        columns.append(column)
    return pl.DataFrame(columns)


def _to_microseconds(times: pl.Series) -> pl.Series:
    """Return dates or times as microseconds since 1970."""
    return times.dt.epoch("us")


def _from_microseconds(microseconds: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Return microseconds since 1970 as dates or times of this type."""
    zone = dtype.time_zone if isinstance(dtype, pl.Datetime) else None
    return microseconds.cast(pl.Int64).cast(pl.Datetime("us", zone)).cast(dtype)
