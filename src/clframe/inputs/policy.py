"""A policy frame passed as `threshold=`."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from clframe.errors import DataError, SchemaError, listing
from clframe.frames import open_source
from clframe.inputs.roles import Columns
from clframe.schema import WINDOW, Field, Policy, Slicing

_TEXT = (pl.String, pl.Categorical, pl.Enum)


def read_policy(frame: Any, columns: Columns, slicing: Slicing, default: float | None) -> Policy:
    source = open_source(frame)
    if "threshold" not in source.names:
        raise SchemaError(
            "A policy needs a column 'threshold' with its keys before it, as pick_threshold gives. "
            f"This frame has: {listing(source.names)}."
        )
    names = source.names[: source.names.index("threshold")]
    if pooled := [name for name in names if name in ("grouped_by", *WINDOW)]:
        raise SchemaError(
            f"A policy has one threshold per segment, and this one has {listing(pooled)}. Pick it "
            "without totals= and every=, or keep one grouping and window and drop those columns."
        )
    theirs = [source.field(name, "policy key") for name in names]
    threshold = Columns(source, {}).numeric("threshold", "policy")
    # A key that `by` computes has no column of its own, or has one with other values.
    computed = {k.name: k for k in slicing.keys if not k.read.meta.is_column_selection()}
    ours = [computed.get(str(name)) or columns.label(name, "policy key") for name in names]
    dtypes = [_shared_dtype(mine, other) for mine, other in zip(ours, theirs, strict=True)]
    table = source.lazy().select(
        *(
            missing_as_null(key).cast(dtype).alias(f"key_{i}")
            for i, (key, dtype) in enumerate(zip(theirs, dtypes, strict=True))
        ),
        threshold=threshold.read.cast(pl.Float64).fill_nan(None),
    )
    checked = table.map_batches(lambda rows: _one_row_per_slice(rows, theirs))
    return Policy(checked, tuple(ours), tuple(dtypes), default)


def missing_as_null(column: Field) -> pl.Expr:
    return column.read.fill_nan(None) if column.dtype.is_float() else column.read


def name_slices(slices: pl.DataFrame, keys: Sequence[Field], most: int = 5) -> str:
    """The first rows of a table of key values, as `country='BR', channel='app'; ...`."""
    named = [
        ", ".join(f"{key.name}={listing([value])}" for key, value in zip(keys, row, strict=True))
        for row in slices.head(most).rows()
    ]
    return "; ".join(named) + ("; ..." if len(slices) > most else "")


def _shared_dtype(ours: Field, theirs: Field) -> pl.DataType:
    """Saving and loading may change a key's type, but not what kind of thing it holds."""
    mine, other = ours.dtype, theirs.dtype
    if mine in _TEXT and other in _TEXT:
        return pl.String()
    if mine == other or pl.Null in (mine, other):
        return other if mine == pl.Null else mine
    if mine.is_integer() and other.is_integer():
        return pl.Int128()
    if mine.is_numeric() and other.is_numeric():
        return pl.Float32() if pl.Float32 in (mine, other) else pl.Float64()
    if mine == pl.Date and other == pl.Datetime:
        return other
    if mine == pl.Datetime and other in (pl.Date, pl.Datetime):
        return mine
    raise SchemaError(
        f"Key {ours.name!r} is {other} in the policy and {mine} in the frame, so no row would "
        f"match. Cast one of them, as in pl.col({ours.name!r}).cast(pl.{mine.base_type()})."
    )


def _one_row_per_slice(policy: pl.DataFrame, keys: Sequence[Field]) -> pl.DataFrame:
    if not keys and len(policy) > 1:
        raise DataError(
            f"The policy has {len(policy)} rows and no key before 'threshold'. Keep one row, or "
            "move its keys in front of 'threshold'."
        )
    slices = policy.drop("threshold")
    if keys and len(repeated := slices.filter(slices.is_duplicated()).unique(maintain_order=True)):
        raise DataError(
            f"The policy repeats {name_slices(repeated, keys)}. Keep one threshold per slice, "
            "as pick_threshold gives."
        )
    return policy
