"""The backend of a Spark DataFrame, a DuckDB relation or an Ibis table.

Most of this file finds the user's columns. A column that has been found is a `Field`, whose polars
expression here only names a column of the engine's frame. Whatever polars would derive by an
expression, such as a parsed time or an element of a list, is added to that frame as a column.

The engine's columns go by names of ours, so that no name of the user's needs escaping:

- `c<position>` is the user's column at that position, unchanged.
- `r<position>` is a copy of it that the call reads, and may convert.
- `added<number>` and `r<position>_time` are derived from those.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from copy import copy
from functools import partial, reduce
from importlib import import_module
from math import inf
from operator import or_
from typing import TypeAlias, cast

import narwhals
import narwhals.stable.v2 as nw
import polars as pl
import polars.selectors as cs

from clframe._backends.backend import REFERENCE_FLAG, Backend, BatchResult, Combine, Tabulate
from clframe._backends.engines.dialect import (
    NarwhalsDialect,
    has_rows,
    nan_as_null,
    with_at_least_one_row,
)
from clframe._backends.engines.native import Native, small_table_key
from clframe._backends.engines.queries import Queries
from clframe._backends.in_polars import EagerBackend
from clframe._scan.rows import column_selector, presence_patterns
from clframe._spec.label_variants import WORDS_FOR_MISSING, normalise_text
from clframe._spec.options import is_engine_expression
from clframe._spec.plan import Field, is_text
from clframe._spec.ranges import MAX_DISTINCT_VALUES, N_RANGES
from clframe._spec.size_limits import MAX_CLASSES, MAX_RESULT_ROWS, refuse_huge_result
from clframe._spec.source import (
    KEY_SEPARATOR,
    SUM_TO_ONE_TOLERANCE,
    read_tags,
    sum_not_one_error,
    wrong_length_error,
)
from clframe._spec.time_formats import MAX_MICROSECONDS, MICROSECONDS_PER_UNIT, TimeParser
from clframe._spec.types import AnyExpr, AnyFrame, Table
from clframe._stats.request import Request
from clframe.errors import DataError, SchemaError

_MAX_DISTINCT_TIMES = 1_000_000
"""The limit on the distinct values of a time column that polars must parse."""
_N_EXAMPLE_TIMES = 1000
"""How many values are fetched to explain why a column of text cannot be read as times."""

AddColumns: TypeAlias = Callable[[AnyFrame], AnyFrame]
"""A function that returns a native frame with some of our columns added."""
ValueCheck: TypeAlias = Callable[[AnyFrame], None]
"""A function that queries a narwhals frame for values that cannot be read, and refuses any."""


class EngineBackend(Backend):
    """The backend of a frame in the engine that `engine` names: "Spark", "DuckDB" or "Ibis"."""

    def __init__(self, frame: AnyFrame, engine: str) -> None:
        self.library_name = engine
        self.names = list(frame.columns)
        engine_module = import_module(f"{__package__}.{engine.lower()}")
        self._native: Native = getattr(engine_module, engine)()
        self._user_frame = frame
        """The user's frame, followed by a column for each of the user's expressions."""
        self._used_columns: dict[str, pl.DataType] = {}
        """The polars type of each of our columns that the call reads."""
        self._expression_fields: dict[int, tuple[object, Field]] = {}
        """Each expression and its field by its `id`, which stays unique while it is held here."""
        self._column_adders: list[AddColumns] = []
        """What adds our columns. It is deferred, as the user's expressions must be added first."""
        self._pending_checks: list[ValueCheck] = []
        """The checks of values that are to run before the next request."""
        self._had_rows: bool | None = None
        """Whether the source had rows before a query ahead of the request, or None if none ran."""
        self._time_ranges: dict[str, pl.DataFrame] | None = None
        """The ranges of time columns that several calls share, or None if each finds its own."""

    # Running requests

    def run(
        self, request: Request, tabulate: Tabulate[BatchResult], combine: Combine[BatchResult]
    ) -> Table:
        """Scan the rows in the engine, and return the method's table as a polars DataFrame."""
        return combine(self._prepare_queries(request).tabulate_batches(tabulate))

    def rows_with_decisions(self, request: Request, added: Sequence[str]) -> Table:
        """Return a frame in the engine with the user's columns, and then those in `added`."""
        if request.plan.labelling.indicators:
            raise SchemaError(
                f"decide gives tags as lists, which it cannot make in {self.library_name}. Decide "
                "on one class at a time, or fetch the rows into polars or pandas."
            )
        user_columns = [f"c{position}" for position in range(len(self.names))]
        carried = {name: nw.col(name) for name in user_columns}
        decided = self._prepare_queries(request).decide_rows(**carried)
        result = decided.select(*user_columns, *added).to_native()
        return cast(Table, self._native.rename_columns(result, [*map(str, self.names), *added]))

    def presence_patterns(self, columns: Mapping[str, Field]) -> pl.DataFrame:
        """Query each combination of these columns having a value or not, and return them."""
        dialect = NarwhalsDialect(self._native, self._working_frame(), self._used_columns)
        query = presence_patterns(column_selector(dialect.frame), columns, dialect)
        # Some databases give Booleans as integers.
        return self._fetch(query).cast(dict.fromkeys(columns, pl.Boolean))

    def cache_columns(self, names: Sequence[Hashable], max_rows: int) -> Backend:
        """Return a backend that asks for a time column's range only once. The rows stay put."""
        shared = copy(self)
        shared._time_ranges = {}
        return shared

    def in_memory(self) -> Backend:
        """Fetch the whole frame, unless it is too long, and return a polars backend for it."""
        query = nw.from_native(self._renamed_frame()).head(MAX_RESULT_ROWS + 1)
        table = self._native.fetch(query.to_native())
        refuse_huge_result(or_more_saved_rows=len(table))
        # Zoned times come in the session's zone, which must not affect the result.
        table = table.with_columns(cs.datetime(time_zone="*").dt.convert_time_zone("UTC"))
        columns = [pl.nth(position).alias(str(name)) for position, name in enumerate(self.names)]
        return EagerBackend(table.select(columns).lazy())

    def lazy(self) -> pl.LazyFrame:
        """Fetch the whole frame, and return it in polars."""
        return self.in_memory().lazy()

    def _stack(self, reference: Backend) -> Backend:
        """Return a backend of both frames' rows. Columns that the reference lacks are null."""
        assert isinstance(reference, EngineBackend)
        casts, unusable_columns = self._reconcile_dtypes(reference)
        shared_names = [
            str(name)
            for name in self.names
            if name in reference.names and name not in unusable_columns
        ]
        rows = nw.from_native(self._user_frame)
        reference_rows = nw.from_native(reference._user_frame).select(shared_names)
        frames = [
            _cast_and_flag(rows, casts, is_reference=False),
            _cast_and_flag(reference_rows, casts, is_reference=True),
        ]
        stacked = EngineBackend(nw.concat(frames, how="diagonal").to_native(), self.library_name)
        stacked.unusable_columns = unusable_columns
        return stacked

    def _prepare_queries(self, request: Request) -> Queries:
        """Run the pending checks of values, and return the queries of the request."""
        frame = self._working_frame()
        for check in self._pending_checks:
            check(nw.from_native(frame))
        self._pending_checks.clear()
        dialect = NarwhalsDialect(self._native, frame, self._used_columns)
        dialect.has_given_rows = bool(self._had_rows)
        if self._time_ranges is not None:
            dialect.time_ranges = self._time_ranges
        return Queries(dialect, self._used_columns, request)

    def _renamed_frame(self) -> AnyFrame:
        """Return the user's native frame with its columns named `c0`, `c1` and so on."""
        names = [f"c{position}" for position in range(len(self._user_frame.columns))]
        return self._native.rename_columns(self._user_frame, names)

    def _working_frame(self) -> AnyFrame:
        """Return the renamed native frame with all columns that have been added so far."""
        frame = self._renamed_frame()
        for add_columns in self._column_adders:
            frame = add_columns(frame)
        return frame

    def _rows(self) -> AnyFrame:
        """Return the working frame as a narwhals frame."""
        return nw.from_native(self._working_frame())

    def _fetch(self, query: AnyFrame) -> pl.DataFrame:
        """Run a narwhals query in the engine, and return its rows."""
        if self._had_rows is None:
            # This query may use up a stream, which could then not be told from an empty table.
            self._had_rows = has_rows(self._native, nw.from_native(self._renamed_frame()))
        return self._native.fetch(query.to_native())

    # Finding columns

    def field(self, column: object, role: str) -> Field:
        """Return a column that is given by name, or as an expression of narwhals or the engine."""
        if not is_engine_expression(column):
            return super().field(column, role)
        if id(column) not in self._expression_fields:
            self._expression_fields[id(column)] = (column, self._add_user_expression(column, role))
        _, field = self._expression_fields[id(column)]
        return field

    def _field_at(self, position: int) -> Field:
        """Return the user's column at this position."""
        return self._readable_field(position, str(self.names[position]))

    def _readable_field(self, position: int, display_name: str) -> Field:
        """Return a field for the copy `r<position>` of a column, which is added on first use."""
        name = f"r{position}"
        if name not in self._used_columns:
            add_copy = partial(self._native.with_readable_copy, name=name, column=f"c{position}")
            schema = nw.from_native(add_copy(self._renamed_frame()).select(name)).collect_schema()
            self._used_columns[name] = self._polars_dtype(schema, name, display_name)
            self._column_adders.append(add_copy)
        return Field(display_name, self._used_columns[name], pl.col(name))

    def _polars_dtype(self, schema: nw.Schema, name: str, display_name: str) -> pl.DataType:
        """Return the polars type as which a column is read, or refuse a column of durations."""
        dtype = schema[name]
        if dtype == nw.Duration:
            raise SchemaError(
                f"The interval column {display_name!r} cannot be read in {self.library_name}. "
                "Cast it to text or to a number."
            )
        if isinstance(dtype, nw.Datetime):
            # In an engine, a zoned column has only the session's zone, which must play no part.
            return pl.Datetime("us", "UTC" if dtype.time_zone else None)
        if dtype == nw.Unknown:
            # A type such as UUID is grouped by its text.
            return pl.String()
        return schema.to_polars()[name]

    def _add_user_expression(self, expression: AnyExpr, role: str) -> Field:
        """Append the user's expression to the user's frame, and return it as a field."""
        position = len(self._user_frame.columns)
        name = f"clframe_{position}"
        try:
            if isinstance(expression, narwhals.Expr):
                rows = nw.from_native(self._user_frame)
                (display_name,) = rows.select(expression).columns
                self._user_frame = rows.with_columns(expression.alias(name)).to_native()
            else:
                self._user_frame, display_name = self._native.with_expression(
                    self._user_frame, name, expression
                )
        except Exception as error:
            # Each engine has error classes of its own, so all are caught.
            reason = str(error).splitlines()[0]
            raise SchemaError(
                f"The expression for {role}= does not give one column in {self.library_name}: "
                f"{reason}"
            ) from error
        return self._readable_field(len(self._user_frame.columns) - 1, display_name)

    def _expression_field(self, expression: pl.Expr, role: str) -> Field:
        """Refuse a polars expression, which the engine cannot run."""
        raise SchemaError(
            f"The expression for {role}= is for polars, and the frame is in {self.library_name}. "
            f"Write it with narwhals, which spells most things alike, or as {self.library_name} "
            "does."
        )

    def _add_columns(
        self, origin: Field, dtype: pl.DataType, expressions: Sequence[AnyExpr]
    ) -> tuple[Field, ...]:
        """Add narwhals expressions of one type, and return their fields, named as `origin` is."""
        first_number = len(self._used_columns)
        columns = {
            f"added{number}": expression
            for number, expression in enumerate(expressions, start=first_number)
        }
        self._column_adders.append(
            lambda frame: nw.from_native(frame).with_columns(**columns).to_native()
        )
        self._used_columns |= dict.fromkeys(columns, dtype)
        return tuple(Field(origin.name, dtype, pl.col(name)) for name in columns)

    def _add_column(self, origin: Field, dtype: pl.DataType, expression: AnyExpr) -> Field:
        """Add one narwhals expression, and return its field, named as `origin` is."""
        (field,) = self._add_columns(origin, dtype, [expression])
        return field

    # Times

    def parse_times(self, column: Field, parser: TimeParser) -> Field:
        """Return a column of text or numbers as times, in the format that `parser` has."""
        if parser.format is None and is_text(column.dtype):
            return self._parse_iso_text(column, parser)
        if parser.format in MICROSECONDS_PER_UNIT and column.dtype.is_numeric():
            return self._parse_counts_of_units(column, parser)
        return self._parse_distinct_values(column, parser)

    def _parse_iso_text(self, column: Field, parser: TimeParser) -> Field:
        """Return ISO 8601 text as times, which the engine parses. Bad values are refused later."""
        text_name = _column_name(column)
        time_name = f"{text_name}_time"
        if time_name not in self._used_columns:
            self._column_adders.append(
                lambda frame: self._native.with_parsed_time(
                    frame, time_name, text_name, parser.zoned
                )
            )
            self._used_columns[time_name] = parser.dtype
            self._pending_checks.append(partial(self._check_iso_text, text_name, time_name, parser))
        return Field(column.name, parser.dtype, pl.col(time_name))

    def _check_iso_text(
        self, text_name: str, time_name: str, parser: TimeParser, rows: AnyFrame
    ) -> None:
        """Refuse any text that is neither an ISO 8601 time nor a word for a missing value."""
        text = nw.col(text_name).cast(nw.String)
        is_unreadable = ~text.str.contains(parser.iso_pattern) | nw.col(time_name).is_null()
        means_missing = normalise_text(text).is_in(WORDS_FOR_MISSING)
        query = rows.filter(is_unreadable).filter(~means_missing).select(text).unique()
        unreadable = self._fetch(query.head(_N_EXAMPLE_TIMES)).to_series()
        if len(unreadable):
            # The error suggests a format only if that fits other values too.
            first_values = self._fetch(rows.select(text).head(_N_EXAMPLE_TIMES)).to_series()
            raise parser.unreadable_error(unreadable, first_values)

    def _parse_counts_of_units(self, column: Field, parser: TimeParser) -> Field:
        """Return numbers that count seconds, days or another unit as times."""
        name = _column_name(column)
        microseconds = parser.count_to_microseconds(_values(column), nw)
        out_of_range = self._rows().filter(microseconds.abs() >= MAX_MICROSECONDS).select(name)
        # If there are any such values, parsing them raises the error that polars would give.
        parser.parse(self._fetch(out_of_range.head(3))[name])
        added = self._add_column(column, pl.Int64(), microseconds.cast(nw.Int64))
        # Inside the engine a time is this number, so the cast matters to polars alone.
        return Field(column.name, parser.dtype, added.expr.cast(parser.dtype))

    def _parse_distinct_values(self, column: Field, parser: TimeParser) -> Field:
        """Return a column in any other format as times.

        Each engine has format strings of its own. So polars parses the distinct values, and the
        times are joined back onto the rows.
        """
        name = _column_name(column)
        query = self._rows().select(_values(column)).drop_nulls().unique()
        values = self._fetch(query.head(_MAX_DISTINCT_TIMES + 1))[name]
        if len(values) > _MAX_DISTINCT_TIMES:
            raise DataError(
                f"Time column {column.name!r} has over {_MAX_DISTINCT_TIMES:,} distinct values, "
                f"which is the limit for time_format= in {self.library_name}. Make it a timestamp "
                "there."
            )
        parser = parser.with_inferred_format(values)
        time_name = f"added{len(self._used_columns)}"
        microseconds = parser.parse(values).dt.epoch("us")
        table = pl.DataFrame({small_table_key(name): values, time_name: microseconds})
        self._column_adders.append(partial(self._join_times, with_at_least_one_row(table), name))
        self._used_columns[time_name] = pl.Int64()
        return Field(column.name, parser.dtype, pl.col(time_name).cast(parser.dtype))

    def _join_times(self, table: pl.DataFrame, key: str, frame: AnyFrame) -> AnyFrame:
        """Return the native frame with the time that `table` has for each value of `key`."""
        table = table.with_columns((cs.enum() | cs.categorical()).cast(pl.String))
        joined = nw.from_native(self._native.join_small(frame, table, [key]))
        return joined.drop(small_table_key(key)).to_native()

    def relative_to_last_time(self, time: Field, shift: Callable[[pl.Expr], pl.Expr]) -> int:
        """Query the last time, and return the microseconds that `shift` makes of it, or else 0."""
        dialect = NarwhalsDialect(self._native, self._working_frame(), self._used_columns)
        table = self._fetch(dialect.frame.select(last=dialect.read_microseconds(time).max()))
        last_time = pl.col("last").cast(pl.Int64).cast(pl.Datetime("us"))
        return table.select(shift(last_time)).item() or 0

    # Keys, scores and tags

    def combine_fields(self, parts: Sequence[Field]) -> Field:
        """Return the parts joined into one column of text, which is null if any part is."""
        texts = [_values(part).cast(nw.String) for part in parts]
        joined = nw.concat_str(texts, separator=KEY_SEPARATOR)
        # The base class supplies the name.
        return self._add_column(super().combine_fields(parts), pl.String(), joined)

    def second_of_two_probabilities(self, column: Field, first: Field, second: Field) -> Field:
        """Return `second`, and check before the next request that the two add up to 1."""
        total = nan_as_null(_column_name(first)) + nan_as_null(_column_name(second))

        def check_totals(rows: AnyFrame) -> None:
            is_not_one = (nw.col("total") - 1).abs() > SUM_TO_ONE_TOLERANCE
            wrong_total = self._fetch(rows.select(total=total).filter(is_not_one).head(1))
            if len(wrong_total):
                raise sum_not_one_error(column, wrong_total.item())

        self._pending_checks.append(check_totals)
        return second

    def element_fields(
        self, column: Field, count: int, positions: Iterable[int]
    ) -> tuple[Field, ...]:
        """Return the elements of a column of lists at the positions `positions`, as floats.

        Before the next request, every list is checked to have `count` elements.
        """
        assert isinstance(column.dtype, pl.Array | pl.List)
        lists = nw.col(_column_name(column))

        def check_lengths(rows: AnyFrame) -> None:
            lengths = rows.select(length=lists.list.len())
            wrong_length = self._fetch(lengths.filter(nw.col("length") != count).head(1))
            if len(wrong_length):
                raise wrong_length_error(column, wrong_length.item(), count)

        self._pending_checks.append(check_lengths)
        is_float32 = column.dtype.inner == pl.Float32
        dtype = pl.Float32() if is_float32 else pl.Float64()
        engine_dtype = nw.Float32 if is_float32 else nw.Float64
        elements = [lists.list.get(position).cast(engine_dtype) for position in positions]
        return self._add_columns(column, dtype, elements)

    def tag_indicators(self, column: Field, classes: Sequence[object]) -> tuple[Field, ...]:
        """Return for each class whether a row's list of tags holds it, in any variant.

        This runs a query for the distinct tags, to find the class that each of them means.
        """
        name = _column_name(column)
        tags = nw.col(name)
        has_repeats = tags.list.unique().list.len() < tags.list.len()
        query = self._rows().select(name, repeats=has_repeats).explode(name).unique()
        # Each tag, and null, may come twice: from a list with repeats and from one without.
        distinct = self._fetch(query.head(2 * MAX_CLASSES + 4))
        class_by_tag = read_tags(
            column, distinct[name].drop_nulls(), classes, distinct["repeats"].any()
        )

        variants_by_class = {label: {label} for label in classes}
        for tag, label in class_by_tag.items():
            if label in variants_by_class:
                variants_by_class[label].add(tag)
        indicators = [
            reduce(or_, (tags.list.contains(cast(str, variant)) for variant in variants))
            for variants in variants_by_class.values()
        ]
        return self._add_columns(column, pl.Boolean(), indicators)

    def ordinal_codes(self, column: object, role: str) -> Field | None:
        """Return an Enum column as the positions of its values, or None for any other column."""
        field = self.field(column, role)
        if not isinstance(field.dtype, pl.Enum):
            return None
        code_by_category = {category: code for code, category in enumerate(field.dtype.categories)}
        text = nw.col(_column_name(field)).cast(nw.String)
        codes = text.replace_strict(code_by_category, default=None, return_dtype=nw.Int32)
        return self._add_column(field, pl.Int32(), codes)

    # Ranges of a measurement

    def quantile_ranges(self, column: Field) -> tuple[Field, Field]:
        """Return the lower and upper edge of each row's range, of `N_RANGES` with equal rows.

        A range of floats ends where the next begins, and the last ends at infinity. A column with
        few distinct values is not divided: the edges are then the value itself, and null.
        """
        if not column.dtype.is_float():
            return self._closed_ranges(column)
        value = _values(column)
        starts = self._fetch_range_starts(column)
        if starts:
            low = _constant_of_range(value, starts, starts)
            high = _constant_of_range(value, starts, [*starts[1:], inf])
        else:
            low = value.cast(nw.Float64)
            high = nw.lit(None, nw.Float64)
        low_edge, high_edge = self._add_columns(column, column.dtype, [low, high])
        return low_edge, high_edge

    def _fetch_range_starts(self, column: Field) -> list[float]:
        """Return the ascending quantiles at which ranges start, or none if few values occur."""
        name = _column_name(column)
        value_counts = self._rows().select(_values(column)).drop_nulls().group_by(name)
        n = nw.col("n")
        value_counts = value_counts.agg(n=nw.len()).with_columns(
            rows_up_to=n.cum_sum().over(order_by=name), n_rows=n.sum(), n_distinct=nw.len()
        )
        # A value's rows have the ranks from `rows_up_to - n` up to but not including `rows_up_to`.
        # It starts a range if that range's first rank is among them.
        rows_up_to = nw.col("rows_up_to")
        first_ranks = [(nw.col("n_rows") * k / N_RANGES).floor() for k in range(N_RANGES)]
        holds_rank = [(rows_up_to - n <= rank) & (rank < rows_up_to) for rank in first_ranks]
        starts_a_range = nw.any_horizontal(*holds_rank, ignore_nulls=False)
        has_many_values = nw.col("n_distinct") > MAX_DISTINCT_VALUES
        query = value_counts.filter(starts_a_range & has_many_values).select(name)
        return self._fetch(query).to_series().sort().to_list()

    def _closed_ranges(self, column: Field) -> tuple[Field, Field]:
        """Return the least and the greatest value in each row's range, for a type without infinity.

        This uses window functions, as not every engine takes a date or a decimal as a constant.
        """
        value = nw.col(_column_name(column))
        query = self._rows().select(value).drop_nulls().unique()
        n_distinct = len(self._fetch(query.head(MAX_DISTINCT_VALUES + 1)))
        if n_distinct <= MAX_DISTINCT_VALUES:
            null_of_same_type = nw.when(nw.lit(False)).then(value)
            return column, self._add_column(column, column.dtype, null_of_same_type)

        rank = value.rank("max").cast(nw.Float64)
        range_number = (rank * N_RANGES / value.count()).ceil()
        range_column = _column_name(self._add_column(column, pl.Float64(), range_number))
        extremes = [value.min().over(range_column), value.max().over(range_column)]
        low_edge, high_edge = self._add_columns(column, column.dtype, extremes)
        return low_edge, high_edge


def _column_name(field: Field) -> str:
    """Return the name of the field's column in the engine, such as "r3"."""
    return field.expr.meta.output_name()


def _values(field: Field) -> AnyExpr:
    """Return a narwhals expression for the field's column, with NaN as null if it has floats."""
    name = _column_name(field)
    return nan_as_null(name) if field.dtype.is_float() else nw.col(name)


def _constant_of_range(
    value: AnyExpr, starts: Sequence[float], constants: Sequence[float]
) -> AnyExpr:
    """Return the one of `constants` that belongs to the last of the `starts` that is reached."""
    branches = [
        nw.when(value >= start).then(nw.lit(constant, nw.Float64))
        for start, constant in zip(starts, constants, strict=True)
    ]
    return nw.coalesce(*reversed(branches))


def _cast_and_flag(
    rows: AnyFrame, casts: Mapping[str, pl.DataType], *, is_reference: bool
) -> AnyFrame:
    """Return a narwhals frame with these columns cast and `REFERENCE_FLAG` added, to be stacked."""
    schema = rows.collect_schema()
    columns = {}
    for name, dtype in casts.items():
        column = nw.col(name)
        if schema[name] == nw.Boolean:
            # Postgres casts a Boolean to no number but an Int32.
            column = column.cast(nw.Int32)
        # An engine's Enum cannot be made within a query, so text takes its place.
        target = pl.String() if dtype == pl.Enum else dtype
        columns[name] = column.cast(nw.Schema.from_polars({name: target})[name])
    return rows.with_columns(**columns, **{REFERENCE_FLAG: nw.lit(is_reference)})
