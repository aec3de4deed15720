"""A Spark DataFrame, a DuckDB relation or an Ibis table."""

from collections.abc import Callable, Iterable, Sequence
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
from clframe._backends.engines import dialect
from clframe._backends.engines.native import Native
from clframe._backends.engines.queries import Queries
from clframe._backends.in_polars import Eager
from clframe._spec import ranges
from clframe._spec.label_variants import WORDS_FOR_MISSING, normalise_text
from clframe._spec.options import is_engine_expression
from clframe._spec.plan import Field, is_text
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

_MOST_TIMES = 1_000_000
Change: TypeAlias = Callable[[AnyFrame], AnyFrame]


class Engine(Backend):
    """Its columns go by `c<position>`, and those that are read by `r<position>`."""

    def __init__(self, frame: AnyFrame, engine: str) -> None:
        self.library_name, self._given, self.names = engine, frame, list(frame.columns)
        self._native: Native = getattr(import_module(f"{__package__}.{engine.lower()}"), engine)()
        self._used: dict[str, pl.DataType] = {}
        self._expressions: dict[int, tuple[object, Field]] = {}
        self._changes: list[Change] = []
        """What adds our columns, once all of the user's expressions are there."""
        self._checks: list[Callable[[AnyFrame], None]] = []
        """Queries that look for values that cannot be read."""

    def field(self, column: object, role: str) -> Field:
        if not is_engine_expression(column):
            return super().field(column, role)
        if id(column) not in self._expressions:
            self._expressions[id(column)] = column, self._engine_expression(column, role)
        return self._expressions[id(column)][1]

    def in_memory(self) -> Backend:
        table = self._fetch(nw.from_native(self._plain()).head(MAX_RESULT_ROWS + 1))
        refuse_huge_result(or_more_saved_rows=len(table))
        # The engine's setting must not lend a zone.
        table = table.with_columns(cs.datetime(time_zone="*").dt.convert_time_zone("UTC"))
        return Eager(table.select(pl.nth(i).alias(str(n)) for i, n in enumerate(self.names)).lazy())

    def run(
        self, request: Request, tabulate: Tabulate[BatchResult], combine: Combine[BatchResult]
    ) -> Table:
        return combine(self._queries(request).parts(tabulate))

    def rows_with_decisions(self, request: Request, added: Sequence[str]) -> Table:
        own = [f"c{i}" for i in range(len(self.names))]
        if request.plan.labelling.indicators:
            raise SchemaError(
                f"decide gives tags as lists, which it cannot make in {self.library_name}. Decide "
                "on one "
                "class at a time, or fetch the rows into polars or pandas."
            )
        rows = self._queries(request).decided(**{name: nw.col(name) for name in own})
        names = [*map(str, self.names), *added]
        return cast(Table, self._native.renamed(rows.select(*own, *added).to_native(), names))

    def parse_times(self, column: Field, reading: TimeParser) -> Field:
        if reading.format is None and is_text(column.dtype):
            return self._from_iso(column, reading)
        name, rows = column.expr.meta.output_name(), nw.from_native(self._frame())
        given = dialect.nan_as_null(name) if column.dtype.is_float() else nw.col(name)
        if reading.format in MICROSECONDS_PER_UNIT and column.dtype.is_numeric():
            count = reading.count_to_microseconds(given, nw)
            reading.parse(
                self._fetch(rows.filter(count.abs() >= MAX_MICROSECONDS).select(name).head(3))[name]
            )
            (found,) = self._added(column, pl.Int64(), [count.cast(nw.Int64)])
            # Inside the engine, a time is this number.
            return Field(column.name, reading.dtype, found.expr.cast(reading.dtype))
        # Each engine has formats of its own, so polars reads the distinct values.
        values = self._fetch(rows.select(given).drop_nulls().unique().head(_MOST_TIMES + 1))[name]
        if len(values) > _MOST_TIMES:
            raise DataError(
                f"Time column {column.name!r} has over {_MOST_TIMES:,} distinct values, which is "
                f"the limit for time_format= in {self.library_name}. Make it a timestamp there."
            )
        reading, added = reading.chosen(values), f"added{len(self._used)}"
        table = pl.DataFrame({f"{name}_here": values, added: reading.parse(values).dt.epoch("us")})
        table = table if len(table) else table.clear(1)
        self._changes.append(lambda frame: self._joined(frame, table, name))
        self._used[added] = pl.Int64()
        return Field(column.name, reading.dtype, pl.col(added).cast(reading.dtype))

    def relative_to_last_time(self, time: Field, moved: Callable[[pl.Expr], pl.Expr]) -> int:
        own = dialect.Narwhals(self._native, self._frame(), self._used)
        last = self._fetch(own.frame.select(last=own.read_microseconds(time).max()))
        return last.select(moved(pl.col("last").cast(pl.Int64).cast(pl.Datetime("us")))).item() or 0

    def combine_fields(self, parts: Sequence[Field]) -> Field:
        def text(part: Field) -> AnyExpr:
            name = part.expr.meta.output_name()
            value = dialect.nan_as_null(name) if part.dtype.is_float() else nw.col(name)
            return value.cast(nw.String)

        joined = nw.concat_str(map(text, parts), separator=KEY_SEPARATOR)
        return self._added(super().combine_fields(parts), pl.String(), [joined])[0]

    def second_of_two_probabilities(self, column: Field, first: Field, second: Field) -> Field:
        one, other = (dialect.nan_as_null(each.expr.meta.output_name()) for each in (first, second))

        def check(rows: AnyFrame) -> None:
            off = rows.select(total=one + other).filter(
                (nw.col("total") - 1).abs() > SUM_TO_ONE_TOLERANCE
            )
            if len(found := self._fetch(off.head(1))):
                raise sum_not_one_error(column, found.item())

        self._checks.append(check)
        return second

    def _joined(self, frame: AnyFrame, table: pl.DataFrame, on: str) -> AnyFrame:
        table = table.with_columns((cs.enum() | cs.categorical()).cast(pl.String))
        joined = nw.from_native(self._native.join_small(frame, table, [on]))
        return joined.drop(f"{on}_here").to_native()

    def _from_iso(self, text: Field, iso: TimeParser) -> Field:
        column = text.expr.meta.output_name()
        name, given = f"{column}_time", nw.col(column).cast(nw.String)

        def check(rows: AnyFrame) -> None:
            is_unreadable = ~given.str.contains(iso.iso_pattern) | nw.col(name).is_null()
            found = (
                rows.filter(is_unreadable)
                .filter(~normalise_text(given).is_in(WORDS_FOR_MISSING))
                .select(given)
                .unique()
                .head(1000)
            )
            if len(examples := self._fetch(found).to_series()):
                raise iso.unreadable_error(
                    examples, self._fetch(rows.select(given).head(1000)).to_series()
                )

        if name not in self._used:
            self._changes.append(
                lambda f: self._native.with_parsed_time(f, name, column, iso.zoned)
            )
            self._used[name] = iso.dtype
            self._checks.append(check)
        return Field(text.name, iso.dtype, pl.col(name))

    def element_fields(self, column: Field, count: int, places: Iterable[int]) -> tuple[Field, ...]:
        assert isinstance(column.dtype, pl.Array | pl.List)
        is_narrow = column.dtype.inner == pl.Float32
        lists = nw.col(column.expr.meta.output_name())

        def check(rows: AnyFrame) -> None:
            others = rows.select(length=lists.list.len()).filter(nw.col("length") != count)
            if len(found := self._fetch(others.head(1))):
                raise wrong_length_error(column, found.item(), count)

        self._checks.append(check)
        dtype, there = (pl.Float32(), nw.Float32) if is_narrow else (pl.Float64(), nw.Float64)
        return self._added(column, dtype, [lists.list.get(i).cast(there) for i in places])

    def tag_indicators(self, column: Field, classes: Sequence[object]) -> tuple[Field, ...]:
        tags = nw.col(name := column.expr.meta.output_name())

        rows = nw.from_native(self._frame())
        lists = rows.select(name, repeats=tags.list.unique().list.len() < tags.list.len())
        found = self._fetch(lists.explode(name).unique().head(2 * MAX_CLASSES + 4))
        meant = read_tags(column, found[name].drop_nulls(), classes, found["repeats"].any())
        spellings = {label: {label} for label in classes}
        for tag, label in meant.items():
            spellings.get(label, set()).add(tag)
        holds = [
            reduce(or_, (tags.list.contains(cast(str, tag)) for tag in own))
            for own in spellings.values()
        ]
        return self._added(column, pl.Boolean(), holds)

    def ordinal_codes(self, column: object, role: str) -> Field | None:
        found = self.field(column, role)
        if not isinstance(found.dtype, pl.Enum):
            return None
        places = {grade: i for i, grade in enumerate(found.dtype.categories)}
        text = nw.col(found.expr.meta.output_name()).cast(nw.String)
        return self._added(
            found, pl.Int32(), [text.replace_strict(places, default=None, return_dtype=nw.Int32)]
        )[0]

    def quantile_ranges(self, column: Field) -> tuple[Field, Field]:
        name, n = column.expr.meta.output_name(), nw.col("n")
        if not column.dtype.is_float():
            return self._closed_ranges(column)
        value = dialect.nan_as_null(name)
        known = nw.from_native(self._frame()).select(value).drop_nulls()
        distinct = known.group_by(name).agg(n=nw.len())
        placed = distinct.with_columns(
            up_to=n.cum_sum().over(order_by=name), whole=n.sum(), values=nw.len()
        )
        # A value starts a range if one of the ranks at which ranges start is among its rows'.
        ranks = ((nw.col("whole") * k / ranges.N_RANGES).floor() for k in range(ranges.N_RANGES))
        starts = nw.any_horizontal(
            *((nw.col("up_to") - n <= r) & (r < nw.col("up_to")) for r in ranks), ignore_nulls=False
        )
        found = placed.filter(starts & (nw.col("values") > ranges.MAX_DISTINCT_VALUES)).select(name)
        low, high = value.cast(nw.Float64), nw.lit(None, nw.Float64)
        if edges := self._fetch(found).to_series().sort().to_list():
            low, high = (
                nw.coalesce(
                    *(
                        nw.when(value >= edge).then(nw.lit(end, nw.Float64))
                        for edge, end in zip(edges[::-1], ends[::-1], strict=True)
                    )
                )
                for ends in (edges, [*edges[1:], inf])
            )
        low_edge, high_edge = self._added(column, column.dtype, [low, high])
        return low_edge, high_edge

    def _closed_ranges(self, column: Field) -> tuple[Field, Field]:
        """By windows, as not every engine takes a date or a decimal as a constant."""
        value = nw.col(column.expr.meta.output_name())
        distinct = nw.from_native(self._frame()).select(value).drop_nulls().unique()
        if (
            len(self._fetch(distinct.head(ranges.MAX_DISTINCT_VALUES + 1)))
            <= ranges.MAX_DISTINCT_VALUES
        ):
            (null,) = self._added(column, column.dtype, [nw.when(nw.lit(False)).then(value)])
            return column, null
        rank = value.rank("max").cast(nw.Float64)
        (place,) = self._added(
            column, pl.Float64(), [(rank * ranges.N_RANGES / value.count()).ceil()]
        )
        within = place.expr.meta.output_name()
        low, high = self._added(
            column, column.dtype, [value.min().over(within), value.max().over(within)]
        )
        return low, high

    def lazy(self) -> pl.LazyFrame:
        return self.in_memory().lazy()

    def _stacked(self, other: Backend) -> Backend:
        assert isinstance(other, Engine)
        casts, unusable = self._common_types(other)
        shared = [str(name) for name in self.names if name in other.names and name not in unusable]
        ours, theirs = nw.from_native(self._given), nw.from_native(other._given).select(shared)

        def flagged(side: AnyFrame) -> AnyFrame:
            own = side.collect_schema()
            changes = {name: _cast(name, own[name], dtype) for name, dtype in casts.items()}
            return side.with_columns(**changes, **{REFERENCE_FLAG: nw.lit(side is theirs)})

        stacked = nw.concat([flagged(ours), flagged(theirs)], how="diagonal")
        both = Engine(stacked.to_native(), self.library_name)
        both.unusable_columns = unusable
        return both

    def _plain(self) -> AnyFrame:
        return self._native.renamed(self._given, [f"c{i}" for i in range(len(self._given.columns))])

    def _frame(self) -> AnyFrame:
        return reduce(lambda frame, change: change(frame), self._changes, self._plain())

    def _fetch(self, frame: AnyFrame) -> pl.DataFrame:
        return self._native.fetch(frame.to_native())

    def _queries(self, request: Request) -> Queries:
        frame = self._frame()
        for check in self._checks:
            check(nw.from_native(frame))
        self._checks.clear()
        return Queries(dialect.Narwhals(self._native, frame, self._used), self._used, request)

    def _added(
        self, origin: Field, dtype: pl.DataType, columns: Sequence[AnyExpr]
    ) -> tuple[Field, ...]:
        named = {f"added{len(self._used) + i}": column for i, column in enumerate(columns)}
        self._changes.append(lambda frame: nw.from_native(frame).with_columns(**named).to_native())
        self._used |= dict.fromkeys(named, dtype)
        return tuple(Field(origin.name, dtype, pl.col(name)) for name in named)

    def _field_at(self, position: int) -> Field:
        return self._read(position, str(self.names[position]))

    def _read(self, position: int, shown: str) -> Field:
        if (name := f"r{position}") not in self._used:
            readable = partial(self._native.with_readable, name=name, column=f"c{position}")
            found = nw.from_native(readable(self._plain()).select(name)).collect_schema()
            if (dtype := found[name]) == nw.Duration:
                raise SchemaError(
                    f"The interval column {shown!r} cannot be read in {self.library_name}. Cast "
                    "it to "
                    "text or to a number."
                )
            if isinstance(dtype, nw.Datetime):
                # A zoned column has no zone of its own there; the engine's setting must not lend
                # one.
                self._used[name] = pl.Datetime("us", dtype.time_zone and "UTC")
            else:
                # Such as a UUID, which is grouped by its text.
                self._used[name] = pl.String() if dtype == nw.Unknown else found.to_polars()[name]
            self._changes.append(readable)
        return Field(shown, self._used[name], pl.col(name))

    def _engine_expression(self, expression: AnyExpr, role: str) -> Field:
        name = f"clframe_{len(self._given.columns)}"
        try:
            if isinstance(expression, narwhals.Expr):
                frame = nw.from_native(self._given)
                (shown,) = frame.select(expression).columns
                self._given = frame.with_columns(expression.alias(name)).to_native()
            else:
                self._given, shown = self._native.with_expression(self._given, name, expression)
        except Exception as error:
            # Each engine has errors of its own.
            reason = str(error).splitlines()[0]
            raise SchemaError(
                f"The expression for {role}= does not give one column in {self.library_name}: "
                f"{reason}"
            ) from error
        return self._read(len(self._given.columns) - 1, shown)

    def _expression_field(self, expression: pl.Expr, role: str) -> Field:
        raise SchemaError(
            f"The expression for {role}= is for polars, and the frame is in {self.library_name}. "
            "Write "
            f"it with narwhals, which spells most things alike, or as {self.library_name} does."
        )


def _cast(name: str, own: object, dtype: pl.DataType) -> AnyExpr:
    # An engine's Enum cannot be made on the spot, and Postgres makes only an Int32 of a Boolean.
    wanted = nw.Schema.from_polars({name: pl.String() if dtype == pl.Enum else dtype})[name]
    return (nw.col(name).cast(nw.Int32) if own == nw.Boolean else nw.col(name)).cast(wanted)
