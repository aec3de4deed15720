"""What a Series or an array in place of a column's name needs, whichever frame it is for."""

import sys
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import polars as pl

from clframe._backends.frames import is_frame
from clframe._spec import options
from clframe._spec.source import AddedLabel
from clframe.errors import SchemaError

KEY_ARGUMENTS = ("by", "groups", "columns", "search")
THRESHOLD_ARGUMENTS = ("threshold", "challenger_threshold")


def is_array(value: object) -> bool:
    """Return whether the value is a Series or an array of any library."""
    if isinstance(value, np.generic) or is_frame(value) or options.is_expression(value):
        return False
    return hasattr(type(value), "__array__")


def is_pandas_expression(value: object) -> bool:
    """Return whether the value was made with `pd.col`, which pandas has from version 3."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, getattr(pandas.api.typing, "Expression", ()))


def new_label(name: Hashable, argument: str, labels: Mapping[Hashable, object]) -> AddedLabel:
    """Return a label for values of this name. Those without one are named after their argument."""
    if name is not None and name != "":
        return AddedLabel(name)
    stem = "segment" if argument in KEY_ARGUMENTS else argument
    n_earlier = sum(str(label).startswith(stem) for label in labels if type(label) is AddedLabel)
    return AddedLabel(f"{stem}_{n_earlier + 1}" if n_earlier else stem)


def without_a_value_per_row(values: Any, argument: str, frame: Any) -> object:
    """Return what an array of another length than the frame stands for, or refuse it."""
    if argument in THRESHOLD_ARGUMENTS:
        # The method's own error for a list of thresholds points to `sweep`.
        return values
    entries = list(map(options.to_python_scalar, values[: len(frame.columns) + 1]))
    if entries and all(isinstance(name, str) and name in frame.columns for name in entries):
        return entries
    raise SchemaError(
        f"{argument}= has {len(values):,} values, and the frame has {len(frame):,} rows. Pass one "
        "value for each row, or the name of a column."
    )


def refuse_values_beside(reference: object, argument: str) -> None:
    """Refuse values for the frame's rows, if a reference frame needs the same column."""
    if is_frame(reference):
        raise SchemaError(
            f"The values in {argument}= are only for this frame's rows, and the reference needs "
            "them too. Add them to both frames as a column, and pass its name."
        )


def as_polars_series(values: Any, argument: str) -> pl.Series:
    """Return a Series or an array of any library in polars. A wide array has arrays as values."""
    if isinstance(values, pl.Series):
        return values
    # These modules import pandas.
    from clframe._backends import pandas_columns
    from clframe._spec.arrays import as_column

    try:
        if type(values).__module__.startswith("pandas"):
            column = pandas_columns.simplify_arrow_dtype(sys.modules["pandas"].Series(values))
            return pandas_columns.to_polars(column)
        return pl.Series(as_column(values))
    except (pl.exceptions.PolarsError, TypeError) as error:
        raise SchemaError(f"The values in {argument}= are not all of one plain type.") from error
