"""The backend of a pandas frame, which computes in polars.

A column is converted to polars when a call first asks for it, and the rest are never touched. The
result is converted back, and its key columns (those of `by=`) get the pandas labels and dtypes
that they came with. Columns are tracked by position, since pandas allows any label, even twice.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from datetime import timezone
from typing import TypeAlias

import pandas as pd
import polars as pl

from clframe._backends import pandas_columns
from clframe._backends.backend import REFERENCE_FLAG, Backend, Finalize, Weigh, common_dtype
from clframe._backends.in_polars import PolarsBackend, max_rows_to_process
from clframe._spec import unstable
from clframe._spec.plan import Field
from clframe._spec.schema import WINDOW
from clframe._spec.source import AddedLabel
from clframe._spec.types import Table
from clframe._spec.unstable import collect_by_size
from clframe._stats.request import Request
from clframe.errors import SchemaError

ComputeColumn: TypeAlias = Callable[[pd.DataFrame], pandas_columns.PandasColumn]


class PandasBackend(PolarsBackend):
    """The backend of a pandas frame.

    `added` has further columns by label, such as the levels of the index, which are computed when
    they are first used. If the frame was made by stacking a frame and its reference,
    `stacked_from` has the backends of those two.
    """

    library_name = "pandas"

    def __init__(
        self,
        frame: pd.DataFrame,
        added: Mapping[Hashable, ComputeColumn] | None = None,
        stacked_from: Sequence["PandasBackend"] = (),
    ) -> None:
        self._frame = frame
        self._added = added or {}
        self._stacked_from = stacked_from
        self._pandas_columns: dict[int, pandas_columns.PandasColumn] = {}
        """The columns that have been read so far, by position, in dtypes that polars can take."""
        self._polars_columns: dict[str, pl.Series] = {}
        """The columns that have been converted so far, by their names in our queries."""
        self._key_positions: dict[str, int] = {}
        """The position in the frame of each key column, by its name in the result."""
        self.names = [*frame.columns, *self._added]
        self.index_names = [name for name in frame.index.names if name is not None]

    def key_field(self, column: object, role: str) -> Field:
        """Return a column whose values will stand in the result, and note where it came from."""
        if isinstance(column, pl.Expr):
            return self.field(column, role)
        position = self._column_position(column, role)
        self._key_positions[str(column)] = position
        return self._field_at(position, keep_order=True)

    def values_in_memory(self, column: Field) -> pl.Series:
        """Return all values of the column."""
        return self.lazy().select(column.expr).collect().to_series()

    def ordinal_codes(self, column: object, role: str) -> Field | None:
        """Return an ordered categorical as the positions of its values, or None for any other."""
        if isinstance(column, pl.Expr):
            return super().ordinal_codes(column, role)
        position = self._column_position(column, role)
        if not getattr(self._pandas_column(position).dtype, "ordered", False):
            return None
        as_enum = self._field_at(position, keep_order=True)
        return Field(as_enum.name, pl.UInt32(), as_enum.expr.to_physical())

    def time_column_names(self) -> list[Hashable]:
        """Return the labels of the datetime columns, whose dtypes are of numpy's kind "M"."""
        return [name for name, dtype in self._frame.dtypes.items() if dtype.kind == "M"]

    def lazy(self) -> pl.LazyFrame:
        """Return the columns that have been converted so far."""
        return unstable.frame_with_height(len(self._frame), self._polars_columns).lazy()

    def deliver(self, query: pl.LazyFrame, finalize: Finalize) -> Table:
        """Run the query, and return what `finalize` makes of its result as a pandas frame."""
        table = finalize(collect_by_size(query, max_rows_to_process(*self._frame.shape)))
        result = pandas_columns.to_pandas(table)

        original_labels = {}
        for name, position in self._key_positions.items():
            if name in table.columns:
                original = self._pandas_column(position)
                result[name] = pandas_columns.to_pandas_like(table.get_column(name), original)
                label = self.names[position]
                original_labels[name] = label.name if isinstance(label, AddedLabel) else label
        if self.window_offset:
            # polars has no zone for an offset such as +05:30, and held these times in UTC.
            for name in set(WINDOW) & set(table.columns):
                result[name] = result[name].dt.tz_convert(timezone(self.window_offset))
        return result.rename(columns=original_labels)

    def rows_with_decisions(self, request: Request, added: Sequence[str]) -> Table:
        """Return the user's frame with its index, followed by the columns named in `added`."""
        decided = collect_by_size(
            self._decide_rows(request).select(added), len(self._frame)
        ).to_pandas()
        # These may be missing, which numpy's bool cannot hold.
        boolean_names = {"alert", "correct"} & set(added)
        decided = decided.astype(dict.fromkeys(boolean_names, "boolean"))
        # As bare arrays, so that pandas does not align them on the index.
        return self._frame.assign(**{name: decided[name].array for name in added})

    def draw_weighted_rows(self, request: Request, weigh: Weigh) -> Table:
        """Return the user's rows to which `weigh` gives a weight, with that as the last column."""
        weights = weigh(collect_by_size(self._decide_rows(request), len(self._frame)))
        drawn_positions = weights.is_not_null().arg_true().to_numpy()
        drawn_rows = self._frame.iloc[drawn_positions]
        return drawn_rows.assign(**{weights.name: weights.drop_nulls().to_numpy()})

    def _stack(self, reference: Backend) -> Backend:
        """Return a backend of both frames' rows, under a new index."""
        assert isinstance(reference, PandasBackend)
        frames = [self._frame_to_stack(False), reference._frame_to_stack(True)]
        return PandasBackend(pd.concat(frames, ignore_index=True), stacked_from=(self, reference))

    def _frame_to_stack(self, is_reference: bool) -> pd.DataFrame:
        """Return the frame with `REFERENCE_FLAG`, and without Arrow types that cannot stack."""
        frame = self._frame.assign(**{REFERENCE_FLAG: is_reference})
        for position, dtype in enumerate(self._frame.dtypes):
            if isinstance(dtype, pd.ArrowDtype):
                frame.isetitem(position, self._pandas_column(position).array)
        for position, label in enumerate(self._added, start=self._frame.shape[1]):
            frame[label] = self._pandas_column(position).array
        return frame

    def _pandas_column(self, position: int) -> pandas_columns.PandasColumn:
        """Return the column at this position, with any unusual Arrow type replaced."""
        if position not in self._pandas_columns:
            if position < self._frame.shape[1]:
                column = self._frame.iloc[:, position]
            else:
                column = self._added[self.names[position]](self._frame)
            self._pandas_columns[position] = pandas_columns.simplify_arrow_dtype(column)
        return self._pandas_columns[position]

    def _field_at(self, position: int, keep_order: bool = False) -> Field:
        """Return the column at this position, which is converted to polars on first use.

        With `keep_order`, any ordered categorical becomes an Enum.
        """
        alias = f"__clframe_{position}_{keep_order}"
        utc_offset = pandas_columns.fractional_hour_offset(self._pandas_column(position).dtype)
        if alias not in self._polars_columns:
            self._polars_columns[alias] = self._convert(position, keep_order, allow_utc=True)
        dtype = self._polars_columns[alias].dtype
        label = self.names[position]
        # With an alias it is no plain column, which advice could refer to by name.
        values = pl.col(alias).alias(alias) if isinstance(label, AddedLabel) else pl.col(alias)
        return Field(str(label), dtype, values, utc_offset)

    def _convert(
        self, position: int, keep_order: bool = False, allow_utc: bool = False
    ) -> pl.Series:
        """Return the column at this position as a polars Series.

        With `keep_order`, any ordered categorical becomes an Enum. With `allow_utc`, times at an
        offset that polars has no zone for are converted to UTC, and without it they are refused.
        """
        name = self.names[position]
        column = self._pandas_column(position)
        if self._stacked_from and all(name in side.names for side in self._stacked_from):
            # Each side is converted alone, so that the common type is the one that two polars
            # frames would get, and not the one that `pd.concat` chose.
            backend, reference = self._stacked_from
            values = backend._convert(backend.names.index(name), keep_order, allow_utc)
            reference_values = reference._convert(
                reference.names.index(name), keep_order, allow_utc
            )
            dtype = common_dtype(name, values.dtype, reference_values.dtype)
            return pl.concat([values.cast(dtype), reference_values.cast(dtype)])
        if allow_utc and pandas_columns.fractional_hour_offset(column.dtype):
            column = column.dt.tz_convert("UTC")
        return pandas_columns.to_polars(column, keep_order=keep_order)

    def _expression_field(self, expression: pl.Expr, role: str) -> Field:
        """Return the user's polars expression as a field, once its inputs are converted."""
        if expression.meta.has_multiple_outputs():
            raise SchemaError(
                f"On a pandas frame the expression for {role}= must name its columns, "
                "as in pl.col('name')."
            )
        for name in expression.meta.root_names():
            values = self._convert(self._column_position(name, role))
            if values.dtype.is_float():
                # The user's expression must see what pandas calls missing as null.
                values = values.fill_nan(None)
            self._polars_columns[name] = values
        return super()._expression_field(expression, role)
