"""Helpers that put a method's result together as a table.

A slice is a group of rows that is evaluated by itself, and its keys are the columns that name it,
such as a country or a time window. Every result has the keys first, and then the columns that the
method's `Schema` declares, in the schema's order. A slice may have several rows in the result, such
as one for each metric, and these are always next to each other.
"""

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
    row_slices: pl.Series | Array,
    more: Sequence[pl.Series] = (),
    **declared: pl.Series | None,
) -> pl.DataFrame:
    """Return a result table: the keys of each row's slice, and then the schema's columns.

    Parameters
    ----------
    schema : Schema
        The names and the order of the result's columns.
    keys : sequence of Series
        The key columns, with one value for each slice.
    row_slices : Series or array of int
        For each row of the result, the position of its slice.
    more : sequence of Series
        The columns whose names vary from call to call, such as metrics. They go where the schema
        has `VARYING_COLUMNS`.
    **declared : Series or None
        The schema's columns, by name. One that is None or is not passed is left out.
    """
    assert declared.keys() <= set(schema.columns), "a column that the schema does not declare"
    columns: list[pl.Series] = []
    for name in schema.columns:
        column = declared.get(name)
        if name == VARYING_COLUMNS:
            columns.extend(more)
        elif column is not None:
            columns.append(column.alias(name))
    _refuse_repeated_names([key.name for key in keys], [column.name for column in columns])
    # polars would read a name such as "*" as a pattern, so each key is gathered under a plain one.
    key_columns = [key.alias("key").gather(row_slices).alias(key.name) for key in keys]
    return pl.DataFrame([*key_columns, *columns])


def _refuse_repeated_names(key_names: list[str], column_names: list[str]) -> None:
    """Refuse a result in which two columns would have the same name."""
    for name in key_names:
        if name in column_names or key_names.count(name) > 1:
            raise reserved_key_name_error(name)
    repeated = [name for name in dict.fromkeys(column_names) if column_names.count(name) > 1]
    if repeated:
        raise SchemaError(
            f"The result would have two columns named {listing(repeated)}. Give your metric "
            "another name with .alias('...'), or your classes names that differ as text."
        )


def expand_slices(slices: int, per_slice: int) -> tuple[Array, Array]:
    """Return each row's slice and its position in that slice, for `per_slice` rows in each.

    For two slices of three rows, these are `[0, 0, 0, 1, 1, 1]` and `[0, 1, 2, 0, 1, 2]`.
    """
    return np.divmod(np.arange(slices * per_slice), per_slice)


def interleave(columns: Sequence[Array | pl.Series]) -> Array:
    """Return the first value of every column, then the second of every column, and so on.

    From `k` columns with a value for each slice, this makes one column with `k` rows per slice.
    """
    return np.ravel([np.asarray(column) for column in columns], order="F")


def nullable_floats(values: Array) -> pl.Series:
    """Return an unnamed column of floats, with null in place of NaN."""
    return pl.Series("", values, pl.Float64, nan_to_null=True)


def first_matching_status(otherwise: Array | str, **conditions: Array) -> Array:
    """Return, for each row, the name of the first Boolean array that is true there.

    Where none is true, the result is `otherwise`.
    """
    no_match = -1
    first_match = np.select(list(conditions.values()), list(range(len(conditions))), no_match)
    # The last entry is only there for `no_match` to index.
    names = np.array([*conditions, ""], object)
    return np.where(first_match == no_match, otherwise, names[first_match])


def stack_metrics(
    slices: int,
    metrics: Sequence[RequestedMetric],
    arrays_by_metric: Sequence[Mapping[str, Array]],
    order: Array | None = None,
) -> tuple[Array, dict[str, pl.Series]]:
    """Return the parts of a long table, which has a row for each slice and metric.

    Parameters
    ----------
    slices : int
        The number of slices.
    metrics : sequence of RequestedMetric
        The metrics, in the order of each slice's rows.
    arrays_by_metric : sequence of dict
        For each metric, its columns by name, as arrays with one value for each slice.
    order : array of int, optional
        The positions of the slices, in the order in which to list them.

    Returns
    -------
    row_slices : array of int
        The position of each row's slice.
    columns : dict of Series
        The stacked columns, and the column "metric" with the metric's name.
    """
    row_slices, row_metrics = expand_slices(slices, len(metrics))
    selection: Array | slice = slice(None)
    if order is not None:
        selection = order
        row_slices = order[row_slices]
    columns = {}
    for name in arrays_by_metric[0]:
        stacked = interleave([arrays[name][selection] for arrays in arrays_by_metric])
        columns[name] = _to_series(name, stacked)
    metric_names = pl.Series([requested.column for requested in metrics])
    columns["metric"] = metric_names.gather(row_metrics)
    return row_slices, columns


def _to_series(name: str, values: Array) -> pl.Series:
    """Return an array as a result's column, with null for NaN or infinity, and notes as text."""
    if values.dtype.kind == "f":
        return nullable_floats(np.where(np.isfinite(values), values, np.nan))
    if values.dtype == object:
        return pl.Series(values, dtype=pl.String)
    if name == "notes":
        return notes.bits_to_text(values)
    return pl.Series(values)
