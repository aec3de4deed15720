"""Converting one pandas column to polars and back, with the order and types kept.

`pl.from_pandas` loses the order of categories, silently coerces some columns of mixed objects, and
fails on several Arrow types. So a column goes through `simplify_arrow_dtype` and then `to_polars`.
A result comes back through `to_pandas`, and its key columns through `to_pandas_like`.
"""

import json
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
"""A column is handed to polars in blocks of this many rows, which it converts on all cores."""
_MAX_DECIMAL_DIGITS = 38
"""The precision of a polars Decimal."""
_VIEW_REPLACEMENTS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
"""The Arrow type that stands in for each of its view types."""

_ZONED_TIME = "datetime with a zone"
_NAIVE_TIME = "datetime without a zone"


# Arrow-backed columns


def simplify_arrow_dtype(column: PandasColumn) -> PandasColumn:
    """Return an Arrow-backed column in a dtype that both pandas and polars can work with.

    Any other column, and one whose Arrow type is already fine, is returned as it is.
    """
    if not isinstance(column.dtype, pd.ArrowDtype):
        return column
    values = pa.table({"values": column.array})["values"]
    arrow_type = values.type
    # pandas stores its own types, such as periods and intervals, as extensions of Arrow.
    is_pandas_extension = getattr(arrow_type, "extension_name", "").startswith("pandas.")

    if pa.types.is_dictionary(arrow_type) and not arrow_type.value_type.num_fields:
        array = _dictionary_to_categorical(values)
    elif arrow_type in list(_VIEW_REPLACEMENTS):
        # A list is searched, since not every Arrow type can be hashed.
        array = pd.arrays.ArrowExtensionArray(values.cast(_VIEW_REPLACEMENTS[arrow_type]))
    elif is_pandas_extension or _has_fractional_hour_offset(arrow_type):
        array = values.to_pandas().array
    elif any(_needs_python_objects(part) for part in _nested_types(arrow_type)):
        return pd.Series(values.to_pylist(), index=column.index, dtype=object, name=column.name)
    else:
        return column
    return pd.Series(array, index=column.index, name=column.name)


def _dictionary_to_categorical(values: pa.ChunkedArray) -> Any:
    """Return a dictionary-encoded Arrow column as a `pd.Categorical`.

    Arrow's `to_pandas` will not do: each chunk has a dictionary of its own, and that may hold
    repeats and nulls, which pandas does not allow among categories.
    """
    dictionaries = [chunk.dictionary for chunk in values.chunks]
    entries = pa.chunked_array(dictionaries, values.type.value_type)
    entry_codes, categories = pd.factorize(entries.to_pandas(integer_object_nulls=True))

    # The empty array gives the codes a dtype even if there are no chunks.
    row_codes = [entry_codes[:0]]
    start = 0
    for chunk in values.chunks:
        stop = start + len(chunk.dictionary)
        # A null row gets the index -1, and so picks the appended -1, which is missing to pandas.
        code_by_index = np.append(entry_codes[start:stop], -1)
        row_codes.append(code_by_index[chunk.indices.cast(pa.int64()).fill_null(-1).to_numpy()])
        start = stop
    return pd.Categorical.from_codes(np.concatenate(row_codes), categories, values.type.ordered)


def _field_types(arrow_type: pa.DataType) -> list[pa.DataType]:
    """Return the types directly inside a nested type, such as that of a list's elements."""
    return [arrow_type.field(position).type for position in range(arrow_type.num_fields)]


def _nested_types(arrow_type: pa.DataType) -> Iterator[pa.DataType]:
    """Yield the type itself, and then every type inside it at any depth."""
    yield arrow_type
    for field_type in _field_types(arrow_type):
        yield from _nested_types(field_type)


def _has_fractional_hour_offset(arrow_type: pa.DataType) -> bool:
    """Return whether this is a timestamp at a fixed offset such as +05:30."""
    if not pa.types.is_timestamp(arrow_type):
        return False
    return fractional_hour_offset(arrow_type.to_pandas_dtype()) is not None


def _needs_python_objects(arrow_type: pa.DataType) -> bool:
    """Return whether polars cannot read this type, or pandas cannot stack columns of it.

    The same values may still work as Python objects.
    """
    rare_layouts = pa.ListViewType | pa.LargeListViewType | pa.RunEndEncodedType | pa.UnionType
    return (
        isinstance(arrow_type, rare_layouts | pa.DictionaryType | pa.BaseExtensionType)
        or arrow_type in [*_VIEW_REPLACEMENTS, pa.month_day_nano_interval()]
        or any(_makes_polars_panic(field_type) for field_type in _field_types(arrow_type))
    )


def _makes_polars_panic(arrow_type: pa.DataType) -> bool:
    """Return whether polars panics on this type, and does not raise an ordinary error."""
    return bool(
        pa.types.is_decimal256(arrow_type)
        or pa.types.is_interval(arrow_type)
        or _has_fractional_hour_offset(arrow_type)
    )


# From pandas to polars


def to_polars(column: PandasColumn, *, keep_order: bool = False) -> pl.Series:
    """Return a column that has been through `simplify_arrow_dtype` as a polars Series.

    An ordered categorical of text becomes an Enum. With `keep_order`, so does one of any other
    values, which are then written as text.
    """
    if _is_interval_or_period(column.dtype):
        column = column.astype("category")
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _categorical_to_polars(column, keep_order)
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.astype(column.dtype.subtype)
    if column.dtype == "float64":
        # This makes no copy. NaN is read as missing later, as it is in any polars column.
        return pl.Series(column.to_numpy())
    if column.dtype == object and pd.api.types.infer_dtype(column) in ("date", "datetime", "mixed"):
        column = _prepare_objects_for_arrow(column)
    try:
        return _convert_through_arrow(column)
    except (pa.ArrowException, pl.exceptions.PolarsError, TypeError, OverflowError) as error:
        if isinstance(column.dtype, pd.DatetimeTZDtype):
            raise SchemaError(
                f"Column {column.name!r} is in {column.dtype.tz}, an offset that a polars "
                "expression cannot hold. Pass the column by its name, or convert it to a zone."
            ) from error
        raise _mixed_types_error(column) from error


def _convert_through_arrow(column: PandasColumn) -> pl.Series:
    """Return the column as a polars Series. The errors of Arrow and polars are not caught."""
    table = pa.table({"values": _narrow_decimals(pa.array(column, from_pandas=True))})
    arrow_type = table["values"].type
    if any(_makes_polars_panic(part) for part in _nested_types(arrow_type)):
        raise TypeError(f"polars cannot hold {arrow_type}")
    blocks = pa.Table.from_batches(table.to_batches(_BLOCK_ROWS), table.schema)
    return pl.DataFrame(pl.from_arrow(blocks, rechunk=False)).to_series()


def _narrow_decimals(values: Any) -> Any:
    """Return an Arrow array with any decimals in the 38 digits that polars has.

    Only places after the point are given up. Numbers with more digits before it become text.
    """
    arrow_type = values.type
    if not pa.types.is_decimal(arrow_type):
        return values
    if arrow_type.bit_width <= 128 and arrow_type.scale >= 0:
        return values
    extremes = pc.min_max(values).as_py().values()
    # `adjusted` is the power of ten of a decimal's first digit.
    digits_before_point = max([0, *(extreme.adjusted() + 1 for extreme in extremes if extreme)])
    digits_left = _MAX_DECIMAL_DIGITS - digits_before_point
    if digits_left < 0:
        # Such numbers are mostly identifiers, which floats would merge.
        return values.cast(pa.string())
    scale = max(min(arrow_type.scale, digits_left), 0)
    return values.cast(pa.decimal128(_MAX_DECIMAL_DIGITS, scale), safe=False)


def _categorical_to_polars(column: PandasColumn, keep_order: bool) -> pl.Series:
    """Return a categorical as a polars Series, by converting its categories and then gathering.

    Text becomes an Enum if it is ordered, and a Categorical if not. Intervals and periods, and
    with `keep_order` any ordered categories, become an Enum of their text. Others keep their type.
    """
    categories = column.cat.categories
    is_ordered = bool(column.cat.ordered)
    if _is_interval_or_period(categories.dtype) or (is_ordered and keep_order):
        names = [str(category) for category in categories]
        values = pl.Series(names, dtype=pl.Enum(names))
    else:
        values = to_polars(pd.Series(categories, name=column.name))
        if values.dtype == pl.String:
            values = values.cast(pl.Enum(values) if is_ordered else unstable.private_categorical())
    codes = pl.Series(column.cat.codes.to_numpy())
    # pandas gives a missing value the code -1.
    return values.gather(codes.replace(-1, None))


def _is_interval_or_period(dtype: object) -> bool:
    """Return whether this is a dtype of intervals or periods, which are handled as their text.

    polars has no type for them, and parquet does not take them as categories.
    """
    return isinstance(dtype, pd.IntervalDtype | pd.PeriodDtype)


def extension_to_text(column: pl.Series) -> pl.Series:
    """Return intervals or periods that polars has read from pandas' parquet file, as text."""
    stored, metadata = unstable.extension_parts(column)
    settings = json.loads(metadata)
    values: Any
    if "freq" in settings:
        ordinals = stored.fill_null(pd.NaT.value).to_numpy()
        values = pd.arrays.PeriodArray(ordinals, pd.PeriodDtype(settings["freq"]))
    else:
        left, right = (edge.to_pandas() for edge in stored.struct.unnest())
        values = pd.arrays.IntervalArray.from_arrays(left, right, settings["closed"])
    return to_polars(pd.Series(values)).cast(pl.String)


def fractional_hour_offset(dtype: Dtype) -> timedelta | None:
    """Return the fixed UTC offset of a dtype of times, if it is not a whole number of hours.

    polars has no zone for an offset such as +05:30. Every other dtype gives None.
    """
    if not isinstance(dtype, pd.DatetimeTZDtype):
        return None
    offset = dtype.tz.utcoffset(None)
    if offset and offset % timedelta(hours=1):
        return offset
    return None


def _prepare_objects_for_arrow(column: PandasColumn) -> PandasColumn:
    """Return a column of Python objects that Arrow will not misread, or refuse mixed types.

    Left to itself, Arrow would cut a datetime among dates to its date, take a time without a zone
    among zoned ones for UTC, and turn a UUID into its bytes.
    """
    kinds = set(column.dropna().map(_value_kind))
    if len(kinds) > 1:
        raise _mixed_types_error(column)
    if kinds == {_ZONED_TIME} and column.dropna().map(_zone_name).nunique() > 1:
        # Arrow would give every row the first row's offset. As text, they need time_zone=.
        return column.map(lambda time: time.isoformat(), na_action="ignore")
    if kinds == {UUID}:
        return column.map(str, na_action="ignore")
    return column


def _value_kind(value: object) -> object:
    """Return the value's type, but tell datetimes apart by whether they have a zone."""
    if not isinstance(value, datetime):
        return type(value)
    return _NAIVE_TIME if value.tzinfo is None else _ZONED_TIME


def _zone_name(time: datetime) -> str:
    return str(time.tzinfo)


def _mixed_types_error(column: PandasColumn) -> SchemaError:
    """Return the error for a column that cannot be converted, with one value of each type."""
    values = column.dropna()
    examples = values[~values.map(_value_kind).duplicated()]
    code = f"df[{column.name!r}]"
    return SchemaError(
        f"Column {column.name!r} ({column.dtype}) does not hold one plain type: it has "
        f"{listing(examples)}. Convert it first, with "
        f"pd.to_numeric, pd.to_datetime or, to text, `{code} = {code}.astype('string')`."
    )


# From polars to pandas


def to_pandas(table: pl.DataFrame) -> pd.DataFrame:
    """Return the table in pandas, with each Enum as an ordered categorical, unlike polars 1."""
    ordered_dtypes = {
        column.name: pd.CategoricalDtype(column.dtype.categories.to_list(), ordered=True)
        for column in table
        if isinstance(column.dtype, pl.Enum)
    }
    result = table.to_pandas()
    return result.astype(ordered_dtypes) if ordered_dtypes else result


def to_pandas_like(column: pl.Series, original: PandasColumn) -> PandasColumn:
    """Return a key column of a result in the dtype of the `original` column that it came from.

    Integers or Booleans that have gained nulls, as in a row of totals, get the nullable version of
    that dtype. A categorical of intervals or periods becomes a plain column of them, which
    merges with it and, unlike it, can be written to parquet.
    """
    if original.dtype == object and pd.api.types.infer_dtype(original) in ("interval", "period"):
        # Stacking a frame on a reference with other bins gives such a column.
        original = original.infer_objects()
    dtype: Dtype = original.dtype
    value_dtype = dtype.categories.dtype if isinstance(dtype, pd.CategoricalDtype) else dtype
    if _is_interval_or_period(value_dtype):
        return _to_intervals_or_periods(column, original)
    if isinstance(dtype, pd.SparseDtype):
        dtype = dtype.subtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _to_categorical(column, dtype)
    if pd.api.types.is_object_dtype(dtype):
        objects = pd.Series(column.to_list(), dtype=object)
        return objects.map(UUID, na_action="ignore") if _holds_uuids(original) else objects
    if column.dtype.is_integer() or column.dtype == pl.Boolean:
        # pandas names its nullable dtypes as polars does, such as "Int64", but for "boolean".
        nullable = pd.Series(column.to_list(), dtype=str(column.dtype).replace("Bool", "bool"))
        can_hold_nulls = isinstance(dtype, pd.api.extensions.ExtensionDtype)
        if column.has_nulls() and not can_hold_nulls:
            return nullable
        return nullable.astype(dtype)
    return column.to_pandas().astype(dtype)


def _to_intervals_or_periods(texts: pl.Series, original: PandasColumn) -> PandasColumn:
    """Return the intervals or periods of the `original` column that have these texts."""
    categories = original.astype("category").cat.categories
    positions = pd.Index(categories.map(str), dtype=object).get_indexer(pd.Index(texts.to_list()))
    if (
        texts.has_nulls()
        and isinstance(categories, pd.IntervalIndex)
        and categories.left.dtype.kind in "iu"
    ):
        # Intervals between whole numbers cannot be missing. Those between floats equal them.
        categories = categories.astype(pd.IntervalDtype("float64", categories.closed))
    return pd.Series(categories.array.take(positions, allow_fill=texts.has_nulls()))


def _to_categorical(column: pl.Series, dtype: pd.CategoricalDtype) -> PandasColumn:
    """Return the column as this categorical. Its values may be the categories or their text."""
    values = column.to_list()
    if is_text(column.dtype):
        codes = pd.Index(dtype.categories.map(str)).get_indexer(pd.Index(values))
    else:
        codes = dtype.categories.get_indexer(pd.Index(values, dtype=object))
    return pd.Series(pd.Categorical.from_codes(codes, dtype=dtype))


def _holds_uuids(column: PandasColumn) -> bool:
    """Return whether the first value that is not missing is a UUID."""
    first_value = next((value for value in column if pd.notna(value)), None)
    return isinstance(first_value, UUID)
