"""One pandas column to polars and back, keeping the order and types that `from_pandas` loses."""

from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from clframe.errors import SchemaError, listing

PandasColumn: TypeAlias = "pd.Series[Any]"
Dtype: TypeAlias = "np.dtype[np.generic] | pd.api.extensions.ExtensionDtype"
_BLOCK_ROWS = 125_000


def to_polars(column: PandasColumn, *, keep_order: bool = False) -> pl.Series:
    """Convert a column. With `keep_order`, any ordered categorical becomes an Enum."""
    if _spans(column.dtype):
        column = column.astype("category")
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _from_categorical(column, keep_order)
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.astype(column.dtype.subtype)
    if column.dtype == "float64":
        # No copy. NaN is read as missing later, as it is in any polars column.
        return pl.Series(column.to_numpy())
    try:
        # In blocks, which polars converts on all cores.
        whole = pa.table({"values": pa.array(column, from_pandas=True)})
        blocks = pa.Table.from_batches(whole.to_batches(_BLOCK_ROWS), whole.schema)
        return pl.DataFrame(pl.from_arrow(blocks, rechunk=False)).to_series()
    except (pa.ArrowException, pl.exceptions.PolarsError, TypeError, OverflowError) as error:
        if isinstance(column.dtype, pd.DatetimeTZDtype):
            raise SchemaError(
                f"Column {column.name!r} is in {column.dtype.tz}, which is an offset and not a "
                "zone. Name its zone, as in .dt.tz_convert('Asia/Kolkata')."
            ) from error
        present = column.dropna()
        one_of_each_type = present[~present.map(type).duplicated()]
        raise SchemaError(
            f"Column {column.name!r} ({column.dtype}) does not hold one plain type: it has "
            f"{listing(one_of_each_type)}. Convert it first, with pd.to_numeric, "
            "pd.to_datetime(..., utc=True) or .astype('string')."
        ) from error


def to_pandas_like(column: pl.Series, original: Dtype) -> PandasColumn:
    """A key of the result in the pandas type that it came in, or that type's nullable twin."""
    if _spans(original) or _spans(getattr(getattr(original, "categories", None), "dtype", None)):
        return column.to_pandas()
    if isinstance(original, pd.SparseDtype):
        original = original.subtype
    if isinstance(original, pd.CategoricalDtype):
        values = column.to_list()
        if isinstance(column.dtype, pl.Enum):
            codes = pd.Index(original.categories.map(str)).get_indexer(pd.Index(values))
        else:
            codes = original.categories.get_indexer(pd.Index(values, dtype=object))
        return pd.Series(pd.Categorical.from_codes(codes, dtype=original))
    if pd.api.types.is_object_dtype(original):
        return pd.Series(column.to_list(), dtype=object)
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
            values = values.cast(
                pl.Enum(values) if ordered else pl.Categorical(pl.Categories.random())
            )
    codes = pl.Series(column.cat.codes.to_numpy())
    return values.gather(codes.replace(-1, None))
