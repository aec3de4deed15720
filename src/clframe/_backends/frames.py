"""Recognising the user's frame, and choosing the backend (the adapter) for its library."""

import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING, TypeGuard

import polars as pl

from clframe._backends.backend import Backend
from clframe._backends.in_polars import EagerBackend, LazyBackend
from clframe.errors import SchemaError

if TYPE_CHECKING:
    import pandas as pd

_ENGINES = {
    ("pyspark.sql", "DataFrame"): "Spark",
    ("ibis.expr", "Table"): "Ibis",
    ("duckdb", "DuckDBPyRelation"): "DuckDB",
}
"""The name of each engine, by the package and the class of its frames.

That is also the name of the engine's subclass of `Native`, and in lower case of its file under
`engines`.
"""


def _engine_name(frame: object) -> str | None:
    """Return "Spark", "Ibis" or "DuckDB" for a frame of that engine, and otherwise None.

    Classes are compared by name, so that no engine has to be installed.
    """
    for frame_class in type(frame).__mro__:
        for (package, class_name), engine in _ENGINES.items():
            if frame_class.__name__ == class_name and package in frame_class.__module__:
                return engine
    return None


def is_pandas_frame(value: object) -> "TypeGuard[pd.DataFrame]":
    """Return whether this is a pandas frame, without loading pandas for those who have none."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame)


def is_frame(value: object) -> bool:
    """Return whether the value is a frame of any library that clframe supports, or its backend."""
    if isinstance(value, pl.DataFrame | pl.LazyFrame | Backend) or is_pandas_frame(value):
        return True
    return _engine_name(value) is not None


def open_backend(frame: object) -> Backend:
    """Return a new backend for the frame, or refuse it. A backend is returned as it is."""
    if isinstance(frame, Backend):
        return frame
    if isinstance(frame, pl.DataFrame):
        return EagerBackend(frame.lazy())
    if isinstance(frame, pl.LazyFrame):
        return LazyBackend(frame)
    if is_pandas_frame(frame):
        from clframe._backends.in_pandas import PandasBackend

        return PandasBackend(frame)

    engine = _engine_name(frame)
    if engine is None:
        raise SchemaError(
            "clframe takes a polars, pandas or Spark frame, a DuckDB relation or an Ibis table, "
            f"not a {type(frame).__name__}. For arrays, call evaluate(y, scores), or pass it a "
            "dict of them."
        )
    if find_spec("narwhals") is None:
        raise ImportError(
            f"{engine} needs narwhals, which comes with the extra clframe[{engine.lower()}]. "
            f"In a clone of clframe, run: pip install '.[{engine.lower()}]'"
        )
    # This imports narwhals, which is optional.
    from clframe._backends.engines.frame import EngineBackend

    return EngineBackend(frame, engine)


def table_to_polars(table: object) -> pl.DataFrame:
    """Return a result that the user hands back, of any library, in polars with NaN as null."""
    if is_pandas_frame(table):
        # Keys that were moved to the index are still keys.
        levels = [name for name in table.index.names if name is not None and name not in table]
        table = table.reset_index(levels) if levels else table
    backend = open_backend(table).in_memory()
    fields = [backend.key_field(name, "table") for name in backend.names]
    columns = backend.lazy().select(field.expr.alias(field.name) for field in fields)
    return columns.fill_nan(None).collect()
