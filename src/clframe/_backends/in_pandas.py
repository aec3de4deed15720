"""pandas frames, by way of polars."""

from collections.abc import Hashable, Sequence
from datetime import timedelta, timezone

import pandas as pd
import polars as pl

from clframe._backends import pandas_columns
from clframe._backends.backend import REFERENCE_FLAG, Backend, Finalize, Weigh, common_type
from clframe._backends.in_polars import PolarsBackend, rows_of_work
from clframe._spec import unstable
from clframe._spec.plan import Field
from clframe._spec.schema import WINDOW
from clframe._spec.types import Table
from clframe._spec.unstable import collect_by_size
from clframe._stats.request import Request
from clframe.errors import SchemaError


class Pandas(PolarsBackend):
    """Converts only the columns that are asked for."""

    library_name = "pandas"

    def __init__(self, frame: pd.DataFrame, sides: Sequence["Pandas"] = ()) -> None:
        """`sides` are the frame and the reference that this one stacks."""
        self._frame, self._sides = frame, sides
        self._plain: dict[int, pandas_columns.PandasColumn] = {}
        self._converted: dict[str, pl.Series] = {}
        self._key_positions: dict[str, int] = {}
        self.names = list(frame.columns)
        self.index_names = [name for name in frame.index.names if name is not None]

    def key_field(self, column: object, role: str) -> Field:
        if isinstance(column, pl.Expr):
            return self.field(column, role)
        position = self._column_position(column, role)
        self._key_positions[str(column)] = position
        return self._field_at(position, keep_order=True)

    def values_in_memory(self, column: Field) -> pl.Series:
        return self.lazy().select(column.expr).collect().to_series()

    def ordinal_codes(self, column: object, role: str) -> Field | None:
        if isinstance(column, pl.Expr):
            return super().ordinal_codes(column, role)
        position = self._column_position(column, role)
        if not getattr(self._column(position).dtype, "ordered", False):
            return None
        found = self._field_at(position, keep_order=True)
        return Field(found.name, pl.UInt32(), found.expr.to_physical())

    def time_column_names(self) -> list[Hashable]:
        return [name for name, dtype in self._frame.dtypes.items() if dtype.kind == "M"]

    def lazy(self) -> pl.LazyFrame:
        return unstable.frame_with_height(len(self._frame), self._converted).lazy()

    def deliver(self, query: pl.LazyFrame, finish: Finalize) -> Table:
        table = finish(collect_by_size(query, rows_of_work(*self._frame.shape)))
        result = pandas_columns.to_pandas(table)
        keys = {name: at for name, at in self._key_positions.items() if name in table.columns}
        for name, position in keys.items():
            original = self._column(position)
            result[name] = pandas_columns.to_pandas_like(table.get_column(name), original)
        for name in set(WINDOW) & set(table.columns) if self.window_offset else ():
            result[name] = result[name].dt.tz_convert(timezone(self.window_offset or timedelta()))
        return result.rename(columns={name: self.names[at] for name, at in keys.items()})

    def rows_with_decisions(self, request: Request, added: Sequence[str]) -> Table:
        found = self._decided(request).select(added).collect().to_pandas()
        found = found.astype(dict.fromkeys({"alert", "correct"} & {*added}, "boolean"))
        return self._frame.assign(**{name: found[name].array for name in added})

    def _stacked(self, other: Backend) -> Backend:
        assert isinstance(other, Pandas)
        flagged = [each._frame.assign(**{REFERENCE_FLAG: each is other}) for each in (self, other)]
        for each, frame in zip((self, other), flagged, strict=True):
            for position, dtype in enumerate(each._frame.dtypes):
                if isinstance(dtype, pd.ArrowDtype):
                    frame.isetitem(position, each._column(position).array)
        return Pandas(pd.concat(flagged, ignore_index=True), (self, other))

    def _column(self, position: int) -> pandas_columns.PandasColumn:
        if position not in self._plain:
            self._plain[position] = pandas_columns.plain(self._frame.iloc[:, position])
        return self._plain[position]

    def _field_at(self, position: int, keep_order: bool = False) -> Field:
        alias = f"__clframe_{position}_{keep_order}"
        offset = pandas_columns.offset_without_zone(self._column(position).dtype)
        if alias not in self._converted:
            self._converted[alias] = self._in_polars(position, keep_order, in_utc=True)
        return Field(str(self.names[position]), self._converted[alias].dtype, pl.col(alias), offset)

    def _in_polars(
        self, position: int, keep_order: bool = False, in_utc: bool = False
    ) -> pl.Series:
        """`in_utc` is for an offset that polars has no zone for."""
        name, column = self.names[position], self._column(position)
        if self._sides and all(name in side.names for side in self._sides):
            ours, theirs = (
                side._in_polars(side.names.index(name), keep_order, in_utc) for side in self._sides
            )
            dtype = common_type(name, ours.dtype, theirs.dtype)
            return pl.concat([ours.cast(dtype), theirs.cast(dtype)])
        if in_utc and pandas_columns.offset_without_zone(column.dtype):
            column = column.dt.tz_convert("UTC")
        return pandas_columns.to_polars(column, keep_order=keep_order)

    def _expression_field(self, expression: pl.Expr, role: str) -> Field:
        if expression.meta.has_multiple_outputs():
            raise SchemaError(
                f"On a pandas frame the expression for {role}= must name its columns, "
                "as in pl.col('name')."
            )
        for name in expression.meta.root_names():
            converted = self._in_polars(self._column_position(name, role))
            # The user's expression must see what pandas calls missing as null.
            self._converted[name] = (
                converted.fill_nan(None) if converted.dtype.is_float() else converted
            )
        return super()._expression_field(expression, role)

    def draw_weighted_rows(self, request: Request, weigh: Weigh) -> Table:
        weights = weigh(self._decided(request).collect())
        drawn = self._frame.iloc[weights.is_not_null().arg_true().to_numpy()]
        return drawn.assign(**{weights.name: weights.drop_nulls().to_numpy()})
