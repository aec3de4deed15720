"""Giving a column one type in frames that were read from different files."""

from collections.abc import Sequence

import polars as pl

from clframe._backends.backend import common_dtype
from clframe._files.cell_types import typed_column
from clframe._files.wanted_columns import Kind
from clframe._spec.label_variants import normalise_text
from clframe._spec.plan import is_text
from clframe._spec.time_formats import TimeParser
from clframe.errors import DataError, SchemaError


def align_text(
    first: pl.LazyFrame, second: pl.LazyFrame, names: Sequence[str]
) -> tuple[pl.LazyFrame, pl.LazyFrame]:
    """Return both frames with one type for each of these columns that only one has as text.

    A key that is a number or a date in one file may be text in another. The second frame takes the
    type of the first where it can, so that the result has the keys that the first would give alone.
    """
    first_schema, second_schema = first.collect_schema(), second.collect_schema()
    for name in names:
        first_type, second_type = first_schema.get(name), second_schema.get(name)
        if first_type is None or second_type is None or pl.Null in (first_type, second_type):
            continue
        if is_text(second_type) and not is_text(first_type):
            second, first = _align_column(second, first, name)
        elif is_text(first_type) and second_type.is_temporal():
            first, second = _align_column(first, second, name)
        elif is_text(first_type) and not is_text(second_type):
            second = _as_text(second, name)
    return first, second


def _align_column(
    with_text: pl.LazyFrame, typed: pl.LazyFrame, name: str
) -> tuple[pl.LazyFrame, pl.LazyFrame]:
    """Return both frames with the text read in the other's type, or else with both as text."""
    text = pl.selectors.by_name(name).cast(pl.String)
    distinct = with_text.select(text.drop_nulls().unique()).collect().to_series().alias("text")
    dtype = typed.collect_schema()[name]
    values = _read_as(distinct, dtype)
    if values is None:
        return with_text, _as_text(typed, name)
    return with_text.with_columns(text.replace_strict(distinct, values, default=None)), typed


def _read_as(text: pl.Series, dtype: pl.DataType) -> pl.Series | None:
    """Return the text in this type or one of its family, or None if some of it is no such value."""
    if text.is_empty():
        return text.cast(dtype)
    if dtype in (pl.Date, pl.Datetime):
        zone = getattr(dtype, "time_zone", None)
        try:
            times = TimeParser(text.name, zoned=zone is not None).parse(text)
        except DataError:
            return None
        if dtype == pl.Date and (times == times.dt.truncate("1d")).all():
            return times.cast(pl.Date)
        return times.dt.convert_time_zone(zone) if zone else times
    values = typed_column(text, Kind.NUMBER if dtype.is_float() else Kind.LABEL)
    are_numbers = values.dtype.is_numeric() and dtype.is_numeric()
    return values if are_numbers or values.dtype == dtype else None


def _as_text(frame: pl.LazyFrame, name: str) -> pl.LazyFrame:
    """Return the frame with a column of numbers or Booleans as text. Any other stays as it is."""
    dtype = frame.collect_schema()[name]
    if not (dtype.is_numeric() or dtype == pl.Boolean):
        return frame
    return frame.with_columns(pl.selectors.by_name(name).cast(pl.String))


def loosely(key: pl.Expr) -> pl.Expr:
    """Return a key without what spreadsheets and typists alter: case, spaces and leading zeros."""
    text: pl.Expr = normalise_text(key.cast(pl.String))
    return text.str.strip_chars_start("0")


def refuse_near_misses(rows: pl.LazyFrame, policy: pl.LazyFrame, key: str) -> None:
    """Refuse a policy none of whose keys the rows have, though they have some written otherwise."""
    column = pl.selectors.by_name(key).cast(pl.String).alias("key")
    ours, theirs = (
        frame.select(column.drop_nulls().unique()).collect() for frame in (rows, policy)
    )
    alike = ours.join(theirs, on=loosely(pl.col("key")), coalesce=False)
    if len(alike) and not len(ours.join(theirs, on="key")):
        in_rows, in_policy = alike.sort("key").row(0)
        raise DataError(
            f"The policy has {key} = {in_policy!r} where the rows have {in_rows!r}, so none of "
            "its thresholds would apply. Write the keys alike."
        )


def stack(parts: Sequence[pl.LazyFrame], file_names: Sequence[str]) -> pl.LazyFrame:
    """Return the parts of one table below each other, each column in a type that holds them all."""
    if len(parts) == 1:
        return parts[0]
    schemas = [part.collect_schema() for part in parts]
    dtypes: dict[str, pl.DataType] = {}
    for schema, file_name in zip(schemas, file_names, strict=True):
        for name, dtype in schema.items():
            dtypes[name] = _wider_type(dtypes.get(name, dtype), dtype, name, file_name)
    aligned = [
        part.with_columns(
            _widen(name, dtype, dtypes[name])
            for name, dtype in schema.items()
            if dtype != dtypes[name]
        )
        for part, schema in zip(parts, schemas, strict=True)
    ]
    return pl.concat(aligned, how="diagonal")


def _wider_type(earlier: pl.DataType, dtype: pl.DataType, name: str, file_name: str) -> pl.DataType:
    """Return a type that holds a column of the earlier files and of this one."""
    if earlier == dtype:
        return dtype
    if pl.Float64 in (earlier, dtype) and earlier.is_numeric() and dtype.is_numeric():
        return pl.Float64()
    for text, other in ((earlier, dtype), (dtype, earlier)):
        if is_text(text) and (other.is_numeric() or other == pl.Boolean):
            return pl.String()
    try:
        return common_dtype(name, earlier, dtype)
    except SchemaError:
        raise DataError(
            f"Column {name!r} is {dtype} in {file_name}, and {earlier} in the files before it. "
            "Save them all with one type."
        ) from None


def _widen(name: str, dtype: pl.DataType, wider: pl.DataType) -> pl.Expr:
    """Return a column in the wider type."""
    column = pl.selectors.by_name(name).as_expr()
    if dtype == pl.Float32:
        # By way of its digits, as a Float32 of 0.7 would else fall short of a threshold of 0.7.
        column = column.cast(pl.String)
    return column.cast(wider)
