"""The one type in which a column is read from a frame and from its reference."""

import polars as pl

from clframe._spec.types import is_text
from clframe.errors import SchemaError


def common_type(name: object, ours: pl.DataType, theirs: pl.DataType) -> pl.DataType:
    if ours == theirs or pl.Null in (ours, theirs):
        return theirs if ours == pl.Null else ours
    if isinstance(ours, pl.Enum) and isinstance(theirs, pl.Enum):
        own, other = (each.categories.to_list() for each in (ours, theirs))
        return pl.Enum(other if set(own) < set(other) else dict.fromkeys([*own, *other]))
    if is_text(ours) and is_text(theirs):
        return pl.String()
    if all(each.is_numeric() or each == pl.Boolean for each in (ours, theirs)):
        if ours.is_float() and theirs.is_float():
            # Widened, a Float32 of 0.7 falls short of the threshold that it meets as it is.
            return pl.Float16() if pl.Float16 in (ours, theirs) else pl.Float32()
        floats = [each for each in (ours, theirs) if each.is_float() or each.is_decimal()]
        return next((f for f in floats if f.is_float()), pl.Float64() if floats else pl.Int64())
    if all(each in (pl.Date, pl.Datetime) for each in (ours, theirs)):
        zone, other_zone = (getattr(each, "time_zone", None) for each in (ours, theirs))
        if (zone is None) == (other_zone is None):
            return pl.Datetime("us", zone)
    if isinstance(ours, pl.List | pl.Array) and isinstance(theirs, pl.List | pl.Array):
        inner = common_type(name, *(pl.Series(dtype=each.inner).dtype for each in (ours, theirs)))
        return pl.Array(inner, ours.size) if isinstance(ours, pl.Array) else pl.List(inner)
    raise SchemaError(
        f"Column {name!r} is {ours} here and {theirs} in the reference frame. Give both one type."
    )
