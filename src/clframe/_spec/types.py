"""The type aliases that every layer uses."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, TypeAlias

import polars as pl
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pandas as pd

    Table: TypeAlias = pl.DataFrame | pl.LazyFrame | pd.DataFrame
else:
    # pandas is imported only by those who use it.
    Table = pl.DataFrame | pl.LazyFrame

Column: TypeAlias = Hashable | pl.Expr
"""A column as the user names it. A pandas column's label can be any hashable value."""
Array: TypeAlias = NDArray[Any]
Label: TypeAlias = Any
"""A class as the user writes it, which may be a value of any type."""

# narwhals mirrors the API of polars, so one piece of code builds the queries of both. They share
# no base class, and a user's Spark or DuckDB frame has no type that is sure to be installed.
AnyFrame: TypeAlias = Any
AnyExpr: TypeAlias = Any
