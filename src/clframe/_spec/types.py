"""The type aliases that every layer uses."""

from collections.abc import Hashable
from types import ModuleType
from typing import Any, TypeAlias

import pandas as pd
import polars as pl
from numpy.typing import NDArray

Column: TypeAlias = Hashable | pl.Expr
Table: TypeAlias = pl.DataFrame | pl.LazyFrame | pd.DataFrame
Array: TypeAlias = NDArray[Any]
Label: TypeAlias = Any
"""A class as the user spells it, which may be a value of any type."""

# narwhals mirrors the API of polars, so one piece of code builds the queries of both. They share
# no base class, and a user's Spark or DuckDB frame has no type that is sure to be installed.
AnyFrame: TypeAlias = Any
AnyExpr: TypeAlias = Any


def is_text(dtype: pl.DataType) -> bool:
    # Not `==`, by which a Categorical with categories of its own is no Categorical.
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)


def is_engine_expression(value: object) -> bool:
    """Told from the type's name, so that no engine has to be installed."""
    kinds = {(kind.__module__.split(".")[0], kind.__name__) for kind in type(value).__mro__}
    return not kinds.isdisjoint(_EXPRESSIONS)


def is_expression(value: object) -> bool:
    return isinstance(value, pl.Expr) or is_engine_expression(value)


_EXPRESSIONS = {
    ("narwhals", "Expr"),
    ("pyspark", "Column"),
    ("_duckdb", "Expression"),
    ("duckdb", "Expression"),
    ("ibis", "Value"),
    ("ibis", "Deferred"),
}


def indicator(holds: AnyExpr, ns: ModuleType) -> AnyExpr:
    """1 where it holds, and 0 where not. Postgres makes no smaller number of a Boolean."""
    return holds.cast(pl.Int8 if ns is pl else ns.Int32)
