"""Putting a result together: the slice's own columns, then those that its schema declares."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from clframe._inference import notes
from clframe._metrics.registry import RequestedMetric
from clframe._spec.schema import VARYING_COLUMNS, Schema
from clframe._spec.slices import reserved_key_name_error
from clframe._spec.types import Array
from clframe.errors import SchemaError, listing


def assemble(
    schema: Schema,
    keys: Sequence[pl.Series],
    at: pl.Series | Array,
    more: Sequence[pl.Series] = (),
    **own: pl.Series | None,
) -> pl.DataFrame:
    """A table whose rows belong to the slices at these positions. `more` has the metrics."""
    assert own.keys() <= set(schema.columns), "a column that the schema does not declare"
    columns: list[pl.Series] = []
    for name in schema.columns:
        given = own.get(name)
        columns += more if name == VARYING_COLUMNS else [] if given is None else [given.alias(name)]
    ours, names = [column.name for column in columns], [key.name for key in keys]
    for name in names:
        if name in ours or names.count(name) > 1:
            raise reserved_key_name_error(name)
    if repeated := [name for name in dict.fromkeys(ours) if ours.count(name) > 1]:
        raise SchemaError(
            f"The result would have two columns named {listing(repeated)}. Give your metric "
            "another name with .alias('...'), or your classes names that differ as text."
        )
    return pl.DataFrame([*(key.alias("key").gather(at).alias(key.name) for key in keys), *columns])


def expand_slices(slices: int, per_slice: int) -> tuple[Array, Array]:
    """For a table with so many rows for each slice: each row's slice, and its place there."""
    return np.divmod(np.arange(slices * per_slice), per_slice)


def interleave(columns: Sequence[Array | pl.Series]) -> Array:
    """One column of such a table, from one array over the slices for each place."""
    return np.ravel([np.asarray(column) for column in columns], order="F")


def nullable_floats(values: Array) -> pl.Series:
    return pl.Series("", values, pl.Float64, nan_to_null=True)


def first_matching_status(otherwise: Array | str, **conditions: Array) -> Array:
    """The name of the first condition that holds, as a status."""
    names = np.array([*conditions, ""], object)
    first = np.select(list(conditions.values()), list(range(len(conditions))), -1)
    return np.where(first < 0, otherwise, names[first])


def stack_metrics(
    slices: int,
    asked: Sequence[RequestedMetric],
    found: Sequence[Mapping[str, Array]],
    order: Array | None = None,
) -> tuple[Array, dict[str, pl.Series]]:
    """For a table with a row for each slice and metric: each row's slice, and the columns."""
    at, which = expand_slices(slices, len(asked))
    rows: Array | slice = slice(None) if order is None else order

    def column(name: str) -> pl.Series:
        values = interleave([each[name][rows] for each in found])
        if values.dtype.kind == "f":
            return nullable_floats(np.where(np.isfinite(values), values, np.nan))
        if values.dtype == object:
            return pl.Series(values, dtype=pl.String)
        return notes.bits_to_text(values) if name == "notes" else pl.Series(values)

    columns = {name: column(name) for name in found[0]}
    return at if order is None else order[at], columns | {
        "metric": pl.Series([each.column for each in asked]).gather(which)
    }
