"""The type aliases that every layer uses."""

from collections.abc import Hashable
from typing import Any, TypeAlias

import pandas as pd
import polars as pl
from numpy.typing import NDArray

Column: TypeAlias = Hashable | pl.Expr
"""A column as the user names it. A pandas column's label can be any hashable value."""
Table: TypeAlias = pl.DataFrame | pl.LazyFrame | pd.DataFrame
Array: TypeAlias = NDArray[Any]
Label: TypeAlias = Any
"""A class as the user writes it, which may be a value of any type."""

# narwhals mirrors the API of polars, so one piece of code builds the queries of both. They share
# no base class, and a user's Spark or DuckDB frame has no type that is sure to be installed.
AnyFrame: TypeAlias = Any
AnyExpr: TypeAlias = Any
