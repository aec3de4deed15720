"""polars frames, and pandas frames by way of polars."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from datetime import timedelta, timezone
from functools import cached_property
from typing import TypeAlias, cast

import pandas as pd
import polars as pl

from clframe._backends import pandas_columns
from clframe._backends.backend import REFERENCE_FLAG, Finish, Frame, Part, finished
from clframe._scan import decisions, rows, sums
from clframe._scan.batches import Batches
from clframe._spec import unstable
from clframe._spec.plan import Field
from clframe._spec.schema import WINDOW
from clframe._spec.types import Table, is_text
from clframe._spec.unstable import collected
from clframe._stats.records import key_columns
from clframe._stats.statistic import Request
from clframe._stats.summary import Summary
from clframe.errors import SchemaError

Parts: TypeAlias = Callable[[pl.DataFrame], Iterator[pl.DataFrame]]


class PolarsBackend(Frame):
    @abstractmethod
    def deliver(self, query: pl.LazyFrame, finish: Finish) -> Table:
        """`finish(query.collect())`, as the kind of frame that came in."""

    def run(self, request: Request, part: Part, finish: Finish | None = None) -> Table:
        query, parts = self._query(request, part)
        return self.deliver(query, lambda found: finished(parts(found), finish))

    def _decided(self, request: Request, **carried: pl.Expr) -> pl.LazyFrame:
        query, parts = self._query(request, decisions.lookup)
        found, dialect = rows.lazily(query, lambda found: pl.concat(parts(found))), rows.Polars()
        prepared = rows.prepare(self.lazy(), request, dialect, **carried)
        return cast(pl.LazyFrame, decisions.with_decisions(prepared, found, request.plan, dialect))

    def _query(self, request: Request, part: Part) -> tuple[pl.LazyFrame, Parts]:
        """A query, and the way from its result to the parts of the table."""
        prepared = rows.prepare(self.lazy(), request, rows.Polars())
        if request.needs_rows:
            return prepared, lambda kept: map(part, summaries_of_rows(request, kept))
        summed = sums.aggregate(prepared, request, rows.Polars())
        return summed, lambda found: map(part, Batches(request, found).summaries())


def summaries_of_rows(request: Request, kept: pl.DataFrame) -> Iterator[Summary]:
    """From prepared rows that are all in memory."""
    slicing = request.plan.slicing
    keys = zip(key_columns(slicing), slicing.keys, strict=True)
    # The rows are grouped and then placed in their slices: hash their text only once.
    codes = (
        pl.col(n).cast(unstable.own_categorical()) for n, key in keys if key.dtype == pl.String
    )
    coded = collected(kept.lazy().with_columns(codes), len(kept))
    found = collected(sums.aggregate(coded.lazy(), request, rows.Polars()), len(kept))
    return Batches(request, found).summaries(coded if request.needs_rows else None)


class Lazy(PolarsBackend):
    family = "polars"

    def __init__(self, frame: pl.LazyFrame) -> None:
        self._frame = frame
        self._schema = frame.collect_schema()
        self.names = list(self._schema)

    def lazy(self) -> pl.LazyFrame:
        return self._frame

    def times(self) -> list[Hashable]:
        return [name for name, dtype in self._schema.items() if dtype in (pl.Date, pl.Datetime)]

    def deliver(self, query: pl.LazyFrame, finish: Finish) -> Table:
        return rows.lazily(query, finish)

    def run(self, request: Request, part: Part, finish: Finish | None = None) -> Table:
        # Only slices times thresholds outgrow their sums. Other tables keep the scan in their plan.
        is_long = request.plan.slicing.keys and request.plan.models[0].thresholds > 1
        if finish or not is_long or isinstance(self, Eager):
            return super().run(request, part, finish)
        return unstable.in_parts_after_all_rows(*self._query(request, part))

    def decide(self, request: Request, added: Sequence[str]) -> Table:
        # Carried along, as a second scan of the same query need not keep the order of the first.
        carried = {f"input_{i}": pl.nth(i) for i in range(len(self.names))}
        own = (
            pl.col(column).alias(str(name))
            for column, name in zip(carried, self.names, strict=True)
        )
        return self._decided(request, **carried).select(*own, *added)

    def _stacked(self, other: Frame) -> Frame:
        theirs = other.lazy().collect_schema()
        for name, dtype in self._schema.items():
            if (
                name in theirs
                and is_text(dtype) != is_text(theirs[name])
                and pl.Null not in (dtype, theirs[name])
            ):
                raise SchemaError(
                    f"Column {name!r} is {dtype} here and {theirs[name]} in the reference frame. "
                    "Give both one type."
                )
        flagged = (
            each.lazy().with_columns(pl.lit(each is other).alias(REFERENCE_FLAG))
            for each in (self, other)
        )
        return type(self)(pl.concat(flagged, how="diagonal_relaxed"))

    def _named(self, position: int) -> Field:
        # By position, because pl.col would read "^s$" and "*" as patterns.
        name = str(self.names[position])
        return Field(name, self._schema[name], pl.nth(position))


class Eager(Lazy):
    @cached_property
    def _height(self) -> int:
        return int(self.lazy().select(pl.len()).collect(engine="in-memory").item())

    def examples(self, column: Field) -> pl.Series:
        return self.lazy().select(column.read).collect().to_series()

    def deliver(self, query: pl.LazyFrame, finish: Finish) -> Table:
        return finish(collected(query, self._height))

    def decide(self, request: Request, added: Sequence[str]) -> Table:
        return self.lazy().collect().hstack(self._decided(request).select(added).collect())


class Pandas(PolarsBackend):
    """Converts only the columns that are asked for."""

    family = "pandas"

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame
        self._plain: dict[int, pandas_columns.PandasColumn] = {}
        self._converted: dict[str, pl.Series] = {}
        self._key_positions: dict[str, int] = {}
        self.names = list(frame.columns)
        self.index_names = [name for name in frame.index.names if name is not None]

    def key(self, column: object, role: str) -> Field:
        if isinstance(column, pl.Expr):
            return self.field(column, role)
        position = self._position(column, role)
        self._key_positions[str(column)] = position
        return self._named(position, keep_order=True)

    def examples(self, column: Field) -> pl.Series:
        return self.lazy().select(column.read).collect().to_series()

    def grades(self, column: object, role: str) -> Field | None:
        if isinstance(column, pl.Expr):
            return super().grades(column, role)
        position = self._position(column, role)
        if not getattr(self._column(position).dtype, "ordered", False):
            return None
        found = self._named(position, keep_order=True)
        return Field(found.name, pl.UInt32(), found.read.to_physical())

    def times(self) -> list[Hashable]:
        return [name for name, dtype in self._frame.dtypes.items() if dtype.kind == "M"]

    def lazy(self) -> pl.LazyFrame:
        return unstable.of_height(len(self._frame), self._converted).lazy()

    def deliver(self, query: pl.LazyFrame, finish: Finish) -> Table:
        table = finish(collected(query, len(self._frame)))
        result = pandas_columns.to_pandas(table)
        keys = {name: at for name, at in self._key_positions.items() if name in table.columns}
        for name, position in keys.items():
            original = self._column(position)
            result[name] = pandas_columns.to_pandas_like(table.get_column(name), original)
        for name in set(WINDOW) & set(table.columns) if self.window_offset else ():
            result[name] = result[name].dt.tz_convert(timezone(self.window_offset or timedelta()))
        return result.rename(columns={name: self.names[at] for name, at in keys.items()})

    def decide(self, request: Request, added: Sequence[str]) -> Table:
        found = self._decided(request).select(added).collect().to_pandas()
        found = found.astype({"alert": "boolean"})
        return self._frame.assign(**{name: found[name].array for name in added})

    def _stacked(self, other: Frame) -> Frame:
        assert isinstance(other, Pandas)
        flagged = [each._frame.assign(**{REFERENCE_FLAG: each is other}) for each in (self, other)]
        for each, frame in zip((self, other), flagged, strict=True):
            for position, dtype in enumerate(each._frame.dtypes):
                if isinstance(dtype, pd.ArrowDtype):
                    frame.isetitem(position, each._column(position).array)
        return Pandas(pd.concat(flagged, ignore_index=True))

    def _column(self, position: int) -> pandas_columns.PandasColumn:
        if position not in self._plain:
            self._plain[position] = pandas_columns.plain(self._frame.iloc[:, position])
        return self._plain[position]

    def _named(self, position: int, keep_order: bool = False) -> Field:
        alias = f"__clframe_{position}_{keep_order}"
        column = self._column(position)
        offset = pandas_columns.offset_without_zone(column.dtype)
        if alias not in self._converted:
            column = column.dt.tz_convert("UTC") if offset else column
            self._converted[alias] = pandas_columns.to_polars(column, keep_order=keep_order)
        return Field(str(self.names[position]), self._converted[alias].dtype, pl.col(alias), offset)

    def _expression(self, expression: pl.Expr, role: str) -> Field:
        if expression.meta.has_multiple_outputs():
            raise SchemaError(
                f"On a pandas frame the expression for {role}= must name its columns, "
                "as in pl.col('name')."
            )
        for name in expression.meta.root_names():
            column = self._column(self._position(name, role))
            converted = pandas_columns.to_polars(column)
            # The user's expression must see what pandas calls missing as null.
            self._converted[name] = (
                converted.fill_nan(None) if converted.dtype.is_float() else converted
            )
        return super()._expression(expression, role)
