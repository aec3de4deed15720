"""One pandas column to polars and back, keeping the order and types that `from_pandas` loses."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any, TypeAlias
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from clframe._spec import unstable
from clframe._spec.plan import is_text
from clframe.errors import SchemaError, listing

PandasColumn: TypeAlias = "pd.Series[Any]"
Dtype: TypeAlias = "np.dtype[np.generic] | pd.api.extensions.ExtensionDtype"
_BLOCK_ROWS = 125_000
_MOST_DIGITS = 38
_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def plain(column: PandasColumn) -> PandasColumn:
    """An Arrow-backed column in a type that both pandas and polars work with. Others stay."""
    if not isinstance(column.dtype, pd.ArrowDtype):
        return column
    values = pa.table({"values": column.array})["values"]
    kind = values.type
    if pa.types.is_dictionary(kind) and not kind.value_type.num_fields:
        found = _categorical(values)
    elif kind in list(_VIEWS):
        found = pd.arrays.ArrowExtensionArray(values.cast(_VIEWS[kind]))
    elif getattr(kind, "extension_name", "").startswith("pandas.") or _has_minutes(kind):
        found = values.to_pandas().array
    elif any(map(_is_rare, _parts(kind))):
        return pd.Series(values.to_pylist(), column.index, object, column.name)
    else:
        return column
    return pd.Series(found, column.index, name=column.name)


def _categorical(values: pa.ChunkedArray) -> Any:
    """Not `to_pandas`: each chunk has its own dictionary, which may hold repeats and nulls."""
    entries = pa.chunked_array([c.dictionary for c in values.chunks], values.type.value_type)
    places, categories = pd.factorize(entries.to_pandas(integer_object_nulls=True))
    codes, start = [places[:0]], 0
    for chunk in values.chunks:
        own = np.append(places[start : (start := start + len(chunk.dictionary))], -1)
        codes.append(own[chunk.indices.cast(pa.int64()).fill_null(-1).to_numpy()])
    return pd.Categorical.from_codes(np.concatenate(codes), categories, values.type.ordered)


def _parts(kind: pa.DataType) -> Iterator[pa.DataType]:
    yield kind
    for i in range(kind.num_fields):
        yield from _parts(kind.field(i).type)


def _has_minutes(kind: pa.DataType) -> bool:
    return pa.types.is_timestamp(kind) and bool(offset_without_zone(kind.to_pandas_dtype()))


def _is_rare(kind: pa.DataType) -> bool:
    """polars cannot read these, or pandas cannot stack them. Their Python values may do."""
    layouts = pa.ListViewType | pa.LargeListViewType | pa.RunEndEncodedType | pa.UnionType
    return (
        isinstance(kind, layouts | pa.DictionaryType | pa.BaseExtensionType)
        or kind in [*_VIEWS, pa.month_day_nano_interval()]
        or any(_panics(kind.field(i).type) for i in range(kind.num_fields))
    )


def _panics(kind: pa.DataType) -> bool:
    return bool(pa.types.is_decimal256(kind) or pa.types.is_interval(kind) or _has_minutes(kind))


def _narrowed(values: Any) -> Any:
    """Decimals in the 38 digits that polars has, at the cost of places after the point alone."""
    kind = values.type
    if not pa.types.is_decimal(kind) or (kind.bit_width <= 128 and kind.scale >= 0):
        return values
    ends = pc.min_max(values).as_py().values()
    room = _MOST_DIGITS - max([0, *(end.adjusted() + 1 for end in ends if end)])
    if room < 0:
        # Such numbers are mostly identifiers, which floats would merge.
        return values.cast(pa.string())
    return values.cast(pa.decimal128(_MOST_DIGITS, max(min(kind.scale, room), 0)), safe=False)


def to_polars(column: PandasColumn, *, keep_order: bool = False) -> pl.Series:
    """Convert a `plain` column. With `keep_order`, any ordered categorical becomes an Enum."""
    if _spans(column.dtype):
        column = column.astype("category")
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _from_categorical(column, keep_order)
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.astype(column.dtype.subtype)
    if column.dtype == "float64":
        # No copy. NaN is read as missing later, as it is in any polars column.
        return pl.Series(column.to_numpy())
    if column.dtype == object and pd.api.types.infer_dtype(column) in ("date", "datetime", "mixed"):
        column = _of_one_kind(column)
    try:
        whole = pa.table({"values": _narrowed(pa.array(column, from_pandas=True))})
        if any(map(_panics, _parts(whole["values"].type))):
            raise TypeError(f"polars cannot hold {whole['values'].type}")
        # In blocks, which polars converts on all cores.
        blocks = pa.Table.from_batches(whole.to_batches(_BLOCK_ROWS), whole.schema)
        return pl.DataFrame(pl.from_arrow(blocks, rechunk=False)).to_series()
    except (pa.ArrowException, pl.exceptions.PolarsError, TypeError, OverflowError) as error:
        if isinstance(column.dtype, pd.DatetimeTZDtype):
            raise SchemaError(
                f"Column {column.name!r} is in {column.dtype.tz}, an offset that a polars "
                "expression cannot hold. Pass the column by its name, or convert it to a zone."
            ) from error
        raise _mixed(column) from error


def offset_without_zone(dtype: Dtype) -> timedelta | None:
    """The fixed offset of a column's times, unless it is whole hours, which polars can hold."""
    offset = dtype.tz.utcoffset(None) if isinstance(dtype, pd.DatetimeTZDtype) else None
    return offset if offset and offset % timedelta(hours=1) else None


def _kind(value: object) -> object:
    return ("time", value.tzinfo is None) if isinstance(value, datetime) else type(value)


def _of_one_kind(column: PandasColumn) -> PandasColumn:
    """Arrow would take a time for its date, a local time for UTC, and a UUID for its bytes."""
    kinds = set(column.dropna().map(_kind))
    if len(kinds) > 1:
        raise _mixed(column)
    if kinds == {("time", False)} and column.dropna().map(_zone).nunique() > 1:
        # Arrow would give all the first row's offset. As text, they need time_zone=.
        return column.map(lambda time: time.isoformat(), na_action="ignore")
    return column.map(str, na_action="ignore") if kinds == {UUID} else column


def _zone(time: datetime) -> str:
    return str(time.tzinfo)


def _mixed(column: PandasColumn) -> SchemaError:
    present, name = column.dropna(), f"df[{column.name!r}]"
    return SchemaError(
        f"Column {column.name!r} ({column.dtype}) does not hold one plain type: it has "
        f"{listing(present[~present.map(_kind).duplicated()])}. Convert it first, with "
        f"pd.to_numeric, pd.to_datetime or, to text, `{name} = {name}.astype('string')`."
    )


def to_pandas(table: pl.DataFrame) -> pd.DataFrame:
    """With each Enum as an ordered categorical, which polars 1 does not see to."""
    ordered = {
        c.name: pd.CategoricalDtype(c.dtype.categories.to_list(), True)
        for c in table
        if isinstance(c.dtype, pl.Enum)
    }
    return table.to_pandas().astype(ordered) if ordered else table.to_pandas()


def to_pandas_like(column: pl.Series, came_as: PandasColumn) -> PandasColumn:
    """A key of the result in the pandas type that it came in, or that type's nullable twin."""
    original: Dtype = came_as.dtype
    if _spans(original) or _spans(getattr(getattr(original, "categories", None), "dtype", None)):
        return to_pandas(column.to_frame())[column.name]
    if isinstance(original, pd.SparseDtype):
        original = original.subtype
    if isinstance(original, pd.CategoricalDtype):
        values = column.to_list()
        if is_text(column.dtype):
            codes = pd.Index(original.categories.map(str)).get_indexer(pd.Index(values))
        else:
            codes = original.categories.get_indexer(pd.Index(values, dtype=object))
        return pd.Series(pd.Categorical.from_codes(codes, dtype=original))
    if pd.api.types.is_object_dtype(original):
        objects = pd.Series(column.to_list(), dtype=object)
        are_ids = isinstance(next((v for v in came_as if pd.notna(v)), None), UUID)
        return objects.map(UUID, na_action="ignore") if are_ids else objects
    if column.dtype.is_integer() or column.dtype == pl.Boolean:
        nullable = pd.Series(column.to_list(), dtype=str(column.dtype).replace("Bool", "bool"))
        holds_nulls = isinstance(original, pd.api.extensions.ExtensionDtype)
        return nullable.astype(original) if holds_nulls or not column.has_nulls() else nullable
    return column.to_pandas().astype(original)


def _spans(dtype: object) -> bool:
    """Intervals and periods have no polars type, and parquet does not take them as categories."""
    return isinstance(dtype, pd.IntervalDtype | pd.PeriodDtype)


def _from_categorical(column: PandasColumn, keep_order: bool) -> pl.Series:
    categories, ordered = column.cat.categories, column.cat.ordered or False
    if _spans(categories.dtype) or (ordered and keep_order):
        names = [str(category) for category in categories]
        values = pl.Series(names, dtype=pl.Enum(names))
    else:
        values = to_polars(pd.Series(categories, name=column.name))
        if values.dtype == pl.String:
            values = values.cast(pl.Enum(values) if ordered else unstable.private_categorical())
    codes = pl.Series(column.cat.codes.to_numpy())
    return values.gather(codes.replace(-1, None))
