"""Which backend a frame gets."""

from importlib.util import find_spec

import pandas as pd
import polars as pl

from clframe._backends.backend import Backend
from clframe._backends.in_pandas import Pandas
from clframe._backends.in_polars import Eager, Lazy
from clframe.errors import SchemaError

_ENGINES = {
    ("pyspark.sql", "DataFrame"): "Spark",
    ("ibis.expr", "Table"): "Ibis",
    ("duckdb", "DuckDBPyRelation"): "DuckDB",
}
"""From a frame's package and class to its `Native`, in the file of that name under `engines`."""


def _engine_of(frame: object) -> str | None:
    """Told from the type's name, so that no engine has to be installed."""
    found = (
        engine
        for kind in type(frame).__mro__
        for (package, name), engine in _ENGINES.items()
        if kind.__name__ == name and package in kind.__module__
    )
    return next(found, None)


def is_frame(value: object) -> bool:
    return isinstance(value, pl.DataFrame | pl.LazyFrame | pd.DataFrame) or bool(_engine_of(value))


def open_backend(frame: object) -> Backend:
    if isinstance(frame, Backend):
        return frame
    if isinstance(frame, pl.DataFrame):
        return Eager(frame.lazy())
    if isinstance(frame, pl.LazyFrame):
        return Lazy(frame)
    if isinstance(frame, pd.DataFrame):
        return Pandas(frame)
    if engine := _engine_of(frame):
        if find_spec("narwhals") is None:
            raise ImportError(
                f"{engine} needs narwhals, which comes with the extra clframe[{engine.lower()}]. "
                f"In a clone of clframe, run: pip install '.[{engine.lower()}]'"
            )
        from clframe._backends.engines.frame import Engine

        return Engine(frame, engine)
    raise SchemaError(
        f"clframe takes a polars, pandas or Spark frame, a DuckDB relation or an Ibis table, not a "
        f"{type(frame).__name__}. For arrays, call evaluate(y, scores), or pass it a dict of them."
    )


def table_to_polars(table: object) -> pl.DataFrame:
    """A result that the user hands back, of any kind, in memory as polars, with NaN as null."""
    source = open_backend(table).in_memory()
    columns = [source.key_field(name, "table") for name in source.names]
    named = source.lazy().select(column.expr.alias(column.name) for column in columns)
    return named.fill_nan(None).collect()
