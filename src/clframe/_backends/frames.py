"""Each kind of frame in, and the same kind out again."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from importlib.util import find_spec
from typing import Any, TypeAlias

import pandas as pd
import polars as pl

from clframe._backends import pandas_columns
from clframe._spec.plan import Column, Field
from clframe.errors import SchemaError, did_you_mean, listing

Table: TypeAlias = pl.DataFrame | pl.LazyFrame | pd.DataFrame
Finish: TypeAlias = Callable[[pl.DataFrame], pl.DataFrame]


class Source(ABC):
    """The user's frame for the length of one call."""

    names: list[Hashable]
    index_names: Sequence[Hashable] = ()

    def field(self, column: Column, role: str) -> Field:
        """Find a column given by name or as an expression."""
        if isinstance(column, pl.Expr):
            return self._expression(column, role)
        return self._named(self._position(column, role))

    def key(self, column: Column, role: str) -> Field:
        """Find a column whose values will stand in the result."""
        return self.field(column, role)

    def examples(self, column: Field) -> pl.Series:
        """The column's values, for an error message, if they are in memory already."""
        return pl.Series()

    def require_polars(self, what: str) -> None:  # noqa: B027
        """Refuse work that another engine could do only by handing over its rows."""

    @abstractmethod
    def lazy(self) -> pl.LazyFrame:
        """The rows, with every field found so far."""

    @abstractmethod
    def deliver(self, query: pl.LazyFrame, finish: Finish) -> Any:
        """`finish(query.collect())`, as the kind of frame that came in."""

    @abstractmethod
    def _named(self, position: int) -> Field: ...

    def _position(self, name: object, role: str) -> int:
        if not isinstance(name, Hashable) or isinstance(name, pl.Series | pd.Series):
            raise SchemaError(
                f"{role}= takes a column name or a polars expression, not a "
                f"{type(name).__name__}. Add the values to the frame and pass the column's name."
            )
        if name not in self.names and name in self.index_names:
            raise SchemaError(f"{role}={name!r} is in the index. Call .reset_index() first.")
        if name not in self.names:
            raise SchemaError(
                f"{role}={name!r} is not a column.{did_you_mean(name, self.names)} "
                f"The frame has: {listing(self.names, most=20)}."
            )
        if self.names.count(name) > 1:
            raise SchemaError(f"{role}={name!r} names several columns. Rename or drop all but one.")
        return self.names.index(name)

    def _expression(self, expression: pl.Expr, role: str) -> Field:
        for name in expression.meta.root_names():
            self._position(name, role)
        try:
            outputs = self.lazy().select(expression).collect_schema()
        except pl.exceptions.PolarsError as error:
            reason = str(error).splitlines()[0]
            raise SchemaError(f"The expression for {role}= does not run: {reason}") from error
        # polars cannot tell how long the result of a Python function is, so that is trusted.
        if len(outputs) != 1 or not (
            expression.meta.is_known_length(schema=self.lazy().collect_schema())
            or "python_udf" in str(expression)
        ):
            raise SchemaError(
                f"The expression for {role}= must give one column with a value for every row, "
                f"and {expression} does not. Filter the frame itself, and list columns one by one."
            )
        name = outputs.names()[0]
        # `1 - pl.col("p")` is named after its 1, which no message could be understood by.
        name = (
            next(iter(expression.meta.root_names()), name)
            if name == "literal" and role != "by"
            else name
        )
        return Field(name, outputs.dtypes()[0], expression)


class LazySource(Source):
    def __init__(self, frame: pl.LazyFrame) -> None:
        self._frame = frame
        self._schema = frame.collect_schema()
        self.names = list(self._schema)

    def lazy(self) -> pl.LazyFrame:
        return self._frame

    def deliver(self, query: pl.LazyFrame, finish: Finish) -> Any:
        # Nothing is pushed down past `finish`, so its checks run whatever the user does next.
        schema = finish(pl.DataFrame(schema=query.collect_schema())).schema
        return query.map_batches(finish, schema=schema)

    def _named(self, position: int) -> Field:
        # By position, because pl.col would read "^s$" and "*" as patterns.
        name = str(self.names[position])
        return Field(name, self._schema[name], pl.nth(position))


class EagerSource(LazySource):
    def examples(self, column: Field) -> pl.Series:
        return self.lazy().select(column.read).collect().to_series()

    def deliver(self, query: pl.LazyFrame, finish: Finish) -> Any:
        return finish(query.collect())


class PandasSource(Source):
    """Converts only the columns that are asked for."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame
        self._converted: dict[str, pl.Series] = {}
        self._key_positions: dict[str, int] = {}
        self.names = list(frame.columns)
        self.index_names = [name for name in frame.index.names if name is not None]

    def key(self, column: Column, role: str) -> Field:
        if isinstance(column, pl.Expr):
            return self.field(column, role)
        position = self._position(column, role)
        self._key_positions[str(column)] = position
        return self._named(position, keep_order=True)

    def examples(self, column: Field) -> pl.Series:
        return self.lazy().select(column.read).collect().to_series()

    def lazy(self) -> pl.LazyFrame:
        return pl.DataFrame(self._converted or None, height=len(self._frame)).lazy()

    def deliver(self, query: pl.LazyFrame, finish: Finish) -> Any:
        table = finish(query.collect())
        result = table.to_pandas()
        keys = {name: at for name, at in self._key_positions.items() if name in table.columns}
        for name, position in keys.items():
            original = self._frame.dtypes.iloc[position]
            result[name] = pandas_columns.to_pandas_like(table.get_column(name), original)
        return result.rename(columns={name: self.names[at] for name, at in keys.items()})

    def _named(self, position: int, keep_order: bool = False) -> Field:
        alias = f"__clframe_{position}_{keep_order}"
        if alias not in self._converted:
            column = self._frame.iloc[:, position]
            self._converted[alias] = pandas_columns.to_polars(column, keep_order=keep_order)
        return Field(str(self.names[position]), self._converted[alias].dtype, pl.col(alias))

    def _expression(self, expression: pl.Expr, role: str) -> Field:
        if expression.meta.has_multiple_outputs():
            raise SchemaError(
                f"On a pandas frame the expression for {role}= must name its columns, "
                "as in pl.col('name')."
            )
        for name in expression.meta.root_names():
            column = self._frame.iloc[:, self._position(name, role)]
            converted = pandas_columns.to_polars(column)
            # The user's expression must see what pandas calls missing as null.
            self._converted[name] = (
                converted.fill_nan(None) if converted.dtype.is_float() else converted
            )
        return super()._expression(expression, role)


class EngineSource(Source):
    """A Spark DataFrame or a DuckDB relation, whose rows never leave the engine.

    `native` has the columns under plain names, so that no dot or quote in one needs escaping.
    """

    def __init__(self, frame: Any, engine: str) -> None:
        if find_spec("narwhals") is None:
            raise ImportError(
                f"{engine} needs narwhals, which comes with the extra clframe[{engine.lower()}]. "
                f"In a clone of clframe, run: pip install '.[{engine.lower()}]'"
            )
        self.engine, self.names = engine, list(frame.columns)
        plain = [f"c{i}" for i in range(len(self.names))]
        renaming = ", ".join(f"#{i + 1} as {name}" for i, name in enumerate(plain))
        self.native = frame.toDF(*plain) if engine == "Spark" else frame.project(renaming)
        self.used: dict[str, pl.DataType] = {}

    def refusal(self, what: str, fix: str | None = None) -> SchemaError:
        fetch = "pl.DataFrame(frame.toArrow())" if self.engine == "Spark" else "frame.pl()"
        return SchemaError(
            f"{what} does not run in {self.engine}. {f'{fix}; or e' if fix else 'E'}valuate in "
            f"polars, from parquet files with pl.scan_parquet or, if it is small, from {fetch}."
        )

    def require_polars(self, what: str) -> None:
        raise self.refusal(what)

    def lazy(self) -> pl.LazyFrame:
        raise self.refusal("Reading a saved table or a policy")

    def deliver(self, query: pl.LazyFrame, finish: Finish) -> Any:
        raise self.refusal("A polars query")

    def _named(self, position: int) -> Field:
        import narwhals as nw

        name = f"c{position}"
        found = nw.from_native(self.native.select(name)).collect_schema()
        if found[name] == nw.Duration:
            raise self.refusal(f"The interval column {self.names[position]!r}", "Cast it to text")
        if found[name] == nw.Datetime:
            # A zoned column has no zone of its own there; the engine's setting must not lend one.
            zoned = found[name].time_zone is not None
            self.used[name] = pl.Datetime("us", "UTC" if zoned else None)
        else:
            # Such as a UUID, which is grouped by its text.
            self.used[name] = pl.String() if found[name] == nw.Unknown else found.to_polars()[name]
        return Field(str(self.names[position]), self.used[name], pl.col(name))

    def _expression(self, expression: pl.Expr, role: str) -> Field:
        raise self.refusal(
            f"The polars expression for {role}=",
            f"Add the column in {self.engine} and pass its name",
        )


def _engine_of(frame: object) -> str | None:
    """Told from the type's name, so that neither engine has to be installed."""
    kind = type(frame)
    if kind.__module__.startswith("pyspark.sql.") and kind.__name__ == "DataFrame":
        return "Spark"
    return "DuckDB" if kind.__name__ == "DuckDBPyRelation" else None


def is_table(value: object) -> bool:
    return isinstance(value, pl.DataFrame | pl.LazyFrame | pd.DataFrame) or bool(_engine_of(value))


def open_source(frame: object) -> Source:
    if isinstance(frame, pl.DataFrame):
        return EagerSource(frame.lazy())
    if isinstance(frame, pl.LazyFrame):
        return LazySource(frame)
    if isinstance(frame, pd.DataFrame):
        return PandasSource(frame)
    if engine := _engine_of(frame):
        return EngineSource(frame, engine)
    raise SchemaError(
        f"clframe takes a polars, pandas or Spark frame or a DuckDB relation, not a "
        f"{type(frame).__name__}. For arrays, use pl.DataFrame({{'y_true': y, 'y_score': p}})."
    )


def read_table(table: object) -> pl.DataFrame:
    """A result that the user hands back, of any kind, in memory as polars, with NaN as null."""
    source = open_source(table)
    columns = [source.key(name, "table") for name in source.names]
    named = source.lazy().select(column.read.alias(column.name) for column in columns)
    return named.fill_nan(None).collect()
