"""Columns that Python makes from others, and may refuse.

polars adds its plan to an error from inside an expression. So the error travels in a column, and
is raised once the columns have been selected.
"""

import pickle
from collections.abc import Callable, Mapping
from typing import TypeAlias

import polars as pl

from clframe._spec import unstable
from clframe.errors import ClframeError

Change: TypeAlias = Callable[[pl.Series], pl.Series]


def made(column: pl.Expr, change: Change, dtype: pl.DataType) -> pl.Expr:
    def attempt(values: pl.Series) -> pl.Series:
        errors = pl.Series(dtype=pl.Binary).clear(len(values))
        try:
            found = change(values)
        except ClframeError as error:
            found = pl.Series(dtype=dtype).clear(len(values))
            errors = pl.Series([pickle.dumps(error)]).append(errors[1:])
        return pl.DataFrame({"value": found, "error": errors}).to_struct()

    both = pl.Struct({"value": dtype, "error": pl.Binary})
    return column.map_batches(attempt, both, is_elementwise=True)


def selected(
    frame: pl.LazyFrame, derived: Mapping[str, pl.Expr], columns: Mapping[str, pl.Expr]
) -> pl.LazyFrame:
    """Each derived column that these read is made once, however often it is read."""
    needed = {name for each in columns.values() if derived for name in each.meta.root_names()}
    for name in reversed([*derived]):
        needed |= set(derived[name].meta.root_names() if name in needed else ())
    errors = {f"{name}_error": name for name in derived if name in needed}
    for error, name in errors.items():
        both = pl.col(name).struct
        frame = frame.with_columns(derived[name].alias(name))
        frame = frame.with_columns(
            both.field("value").alias(name), both.field("error").alias(error)
        )
    # Added before they are selected, so that constants are as long as the frame.
    rows = frame.with_columns(**columns).select(*columns, *errors)
    return unstable.raising(rows, list(errors)) if errors else rows
