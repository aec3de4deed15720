"""What polars' own group-by takes as a column besides a name: a Series, or a selector."""

from collections.abc import Hashable
from typing import Any

import polars as pl

from clframe._backends.in_polars import EagerBackend
from clframe._forms.column_values import (
    KEY_ARGUMENTS,
    as_polars_series,
    is_array,
    is_pandas_expression,
    new_label,
    refuse_values_beside,
    without_a_value_per_row,
)
from clframe._forms.keywords import Arguments
from clframe.errors import SchemaError


class PolarsColumns:
    """The columns that a call adds to a polars DataFrame. Any other frame can take none."""

    def __init__(self, frame: object, reference: object) -> None:
        self._frame = frame
        self._reference = reference
        self._added: dict[Hashable, pl.Series] = {}

    def label(self, column: Any, argument: str) -> object:
        frame = self._frame
        if isinstance(column, pl.Expr):
            return self._expanded(column) if argument in KEY_ARGUMENTS else column
        if is_pandas_expression(column) or type(column).__name__.endswith("Grouper"):
            raise SchemaError(
                f"{argument}= has a pd.col or a pd.Grouper, and the frame is not in pandas. Pass a "
                "name or an expression, and for time windows time= and every=, as in every='1mo'."
            )
        if not is_array(column):
            return column
        if not isinstance(frame, pl.DataFrame):
            raise SchemaError(
                f"{argument}= has a Series or an array, which only a frame in memory can match "
                "with its rows. Pass the name of a column, or an expression such as "
                "pl.col('amount') // 100."
            )
        if len(column) != len(frame):
            return without_a_value_per_row(column, argument, frame)
        refuse_values_beside(self._reference, argument)
        label = new_label(getattr(column, "name", None), argument, self._added)
        self._added[label] = as_polars_series(column, argument)
        return label

    def _expanded(self, expression: pl.Expr) -> object:
        """Return the names that a selector or `pl.col("a", "b")` picks, or else the expression."""
        picks_columns = expression.meta.is_column_selection() and not expression.meta.is_column()
        if not (picks_columns and isinstance(self._frame, pl.DataFrame | pl.LazyFrame)):
            return expression
        try:
            return self._frame.lazy().select(expression).collect_schema().names() or expression
        except pl.exceptions.PolarsError:
            # The method says what is wrong with it.
            return expression

    def frame_and_arguments(self, arguments: Arguments, has_time: bool) -> tuple[object, Arguments]:
        if not self._added:
            return self._frame, arguments
        assert isinstance(self._frame, pl.DataFrame)
        return EagerBackend(self._frame.lazy(), self._added), arguments
