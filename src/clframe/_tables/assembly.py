"""Putting a result together: the slice's own columns, then the table's."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from clframe._spec.plan import WINDOW, Array, Request, Slicing
from clframe.errors import DataError, SchemaError, listing


def assemble(
    slicing: Slicing, slices: pl.DataFrame, at: pl.Series | Array, columns: Sequence[pl.Series]
) -> pl.DataFrame:
    """A table whose rows belong to the slices at these positions."""
    grouping = ["grouped_by"] if slicing.totals else []
    window = list(WINDOW) if slicing.windows else []
    ours = [*grouping, *window, *(column.name for column in columns)]
    for key in slicing.keys:
        if key.name in (*ours, "grouped_by"):
            raise SchemaError(
                f"The key {key.name!r} is named like a column of the result. Rename it, as in "
                f"by=pl.col({key.name!r}).alias({key.name + '_'!r})."
            )
    if len(set(ours)) < len(ours):
        repeated = dict.fromkeys(name for name in ours if ours.count(name) > 1)
        raise SchemaError(
            f"The result would have two columns named {listing(repeated)}. Give your metric "
            "another name with .alias('...'), or your classes names that differ as text."
        )
    names = [*grouping, *(key.name for key in slicing.keys), *window]
    own = [*grouping, *slicing.key_columns, *window]
    leading = [
        slices[column].gather(at).alias(name) for column, name in zip(own, names, strict=True)
    ]
    return pl.DataFrame([*leading, *columns])


def floats(name: str, values: Array) -> pl.Series:
    return pl.Series(name, values, pl.Float64, nan_to_null=True)


def class_labels(name: str, classes: list[Any], request: Request) -> pl.Series:
    """The classes in the actual label's own type, which is known before any row is read."""
    label, declared = request.labelling.actual, request.labelling.declared
    prediction = request.models[0].prediction
    given = pl.Series(name, classes, strict=False)
    dtype = label.dtype
    if declared and (dtype in (pl.Null, pl.Enum) and not _holds(given, dtype)):
        dtype = given.dtype
    elif dtype == pl.Null and prediction:
        dtype = prediction.dtype
    if not _holds(given, dtype):
        raise (SchemaError if declared else DataError)(
            f"The classes {listing(classes)} do not fit {label.name!r}, which is {dtype}. Spell "
            "them as that column does, or cast it to a type that holds them all."
        )
    return given.cast(dtype)


def _holds(classes: pl.Series, dtype: pl.DataType) -> bool:
    try:
        return bool(classes.cast(dtype).to_list() == classes.to_list())
    except pl.exceptions.PolarsError:
        return False
