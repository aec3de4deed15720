"""Finding columns in the user's frame, whatever kind it is."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import cast

import pandas as pd
import polars as pl

from clframe._spec import unstable
from clframe._spec.iso_text import IsoText
from clframe._spec.plan import Field
from clframe._spec.ranges import as_ranges
from clframe._spec.types import is_engine_expression, is_expression, is_text
from clframe.errors import DataError, SchemaError, did_you_mean, listing


class Source(ABC):
    """The user's frame for the length of one call."""

    names: list[Hashable]
    index_names: Sequence[Hashable] = ()
    unusable: Mapping[Hashable, str] = {}
    """Why a frame given as the reference cannot supply some columns."""
    window_offset: timedelta | None = None
    """The offset to show windows at, for a kind of frame that can."""

    def field(self, column: object, role: str) -> Field:
        """Find a column given by name or as an expression."""
        if isinstance(column, pl.Expr):
            return self._expression(column, role)
        return self._named(self._position(column, role))

    def key(self, column: object, role: str) -> Field:
        """Find a column whose values will stand in the result."""
        return self.field(column, role)

    def listed(self, given: object) -> list[object] | None:
        """The entries of a list of columns. A tuple may also be one pandas column's label."""
        plain = isinstance(given, tuple) and not any(map(is_expression, given))
        if isinstance(given, list | tuple) and not (plain and given in self.names):
            return list(given)
        return None

    def dtypes(self) -> dict[str, pl.DataType]:
        return {str(name): self.field(name, "table").dtype for name in self.names}

    def times(self) -> list[Hashable]:
        """The columns that could be `time`, for a message."""
        return []

    def examples(self, column: Field) -> pl.Series:
        """The column's values, for an error message, if they are in memory already."""
        return pl.Series()

    def such_as(self, column: Field) -> str:
        return such_as(self.examples(column))

    def parsed_times(self, text: Field, iso: IsoText) -> Field:
        times = text.read.map_batches(iso.parse, iso.dtype, is_elementwise=True)
        return Field(text.name, iso.dtype, times)

    def elements(self, column: Field, count: int, places: Iterable[int]) -> tuple[Field, ...]:
        """Of an Array, or of a List that must have so many on every row."""
        assert isinstance(column.dtype, pl.Array | pl.List)
        inner = cast(pl.DataType, column.dtype.inner)
        if column.dtype == pl.Array:
            return tuple(Field(column.name, inner, column.read.arr.get(i)) for i in places)

        def checked(lists: pl.Series) -> pl.Series:
            if len(others := lists.list.len().filter(lists.list.len() != count)):
                raise wrong_length(column, others[0], count)
            return lists

        first = column.read.map_batches(checked, column.dtype, is_elementwise=True)
        return tuple(
            Field(column.name, inner, (column.read if nth else first).list.get(i, null_on_oob=True))
            for nth, i in enumerate(places)
        )

    def membership(self, column: Field, classes: Sequence[object]) -> tuple[Field, ...]:
        """For each class, whether a List of tags holds it."""

        def checked(lists: pl.Series) -> pl.Series:
            repeats = (lists.list.n_unique() < lists.list.len()).any()
            check_tags(
                column, lists.explode(empty_as_null=False).drop_nulls().unique(), classes, repeats
            )
            return lists

        first = column.read.map_batches(checked, column.dtype, is_elementwise=True)
        spelt = pl.List(pl.Series(classes, strict=False).dtype)
        return tuple(
            Field(
                column.name,
                pl.Boolean(),
                (column.read if nth else first)
                .cast(spelt, strict=False)
                .list.contains(pl.lit(label)),
            )
            for nth, label in enumerate(classes)
        )

    def grades(self, column: object, role: str) -> Field | None:
        """The positions of an ordered column's values, or None for any other column."""
        found = self.field(column, role)
        return (
            Field(found.name, pl.UInt32(), found.read.to_physical())
            if found.dtype == pl.Enum
            else None
        )

    def ranges(self, column: Field) -> tuple[Field, Field]:
        """Each row's lower and upper edge. With few distinct values: the value itself, and null."""
        return as_ranges(column)

    @abstractmethod
    def lazy(self) -> pl.LazyFrame:
        """The rows, with every field found so far."""

    @abstractmethod
    def _named(self, position: int) -> Field: ...

    def _position(self, name: object, role: str) -> int:
        if (
            not isinstance(name, Hashable)
            or isinstance(name, pl.Series | pd.Series)
            or is_engine_expression(name)
        ):
            raise SchemaError(
                f"{role}= takes a column name or a polars expression, not a "
                f"{type(name).__name__}. Add the values to the frame and pass the column's name."
            )
        if name not in self.names and name in self.index_names:
            raise SchemaError(
                f"{role}={name!r} is in the index. First run `df = df.reset_index()`."
            )
        if name not in self.names:
            raise SchemaError(
                f"{role}={name!r} is not a column.{did_you_mean(name, self.names)} "
                f"The frame has: {listing(self.names, most=20)}."
            )
        if name in self.unusable:
            raise SchemaError(self.unusable[name].replace("{role}", role, 1))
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
        if (
            len(outputs) != 1
            or (dtype := _dtype_if_as_long(expression, self.lazy(), outputs)) is None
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
        return Field(name, dtype, expression)


def _dtype_if_as_long(
    expression: pl.Expr, frame: pl.LazyFrame, declared: pl.Schema
) -> pl.DataType | None:
    """Tried on rows of nulls, which a Python function is spared. polars 1 may declare no type."""
    if "python_udf" in str(expression):
        return declared.dtypes()[0]
    nulls = {
        name: pl.Series(dtype=dtype).clear(101) for name, dtype in frame.collect_schema().items()
    }
    try:
        return unstable.of_height(101, nulls).with_columns(expression)[declared.names()[0]].dtype
    except pl.exceptions.PolarsError as error:
        return None if "length" in str(error) else declared.dtypes()[0]


def wrong_length(column: Field, found: int, count: int) -> DataError:
    return DataError(
        f"Column {column.name!r} has a row of {found} values, and there are {count} classes. Give "
        "every row one value for each class, and list the classes in labels= in that order."
    )


def check_tags(column: Field, tags: pl.Series, classes: Sequence[object], repeats: bool) -> None:
    if repeats and len(tags) and not is_text(tags.dtype) and set(tags) <= {0, 1}:
        raise DataError(
            f"Column {column.name!r} is read as lists of tags, and looks like rows of 0 and 1 for "
            "each class. Make it an Array, or pass a dict from class to column."
        )
    if strays := sorted(set(tags) - set(classes)):
        raise DataError(
            f"Column {column.name!r} has the tags {listing(strays)}, which are not among the "
            f"classes ({listing(classes)}). Give each a place in labels= and in every dict."
        )


def such_as(values: pl.Series) -> str:
    shown = values.drop_nulls().head(1000).to_list()
    distinct = dict.fromkeys(map(str, shown))
    return f", with values such as {listing(distinct, most=3)}" if distinct else ""


def each_once(listed: Sequence[object], role: str) -> str:
    if all(isinstance(each, str) for each in listed):
        return f"List each once: `{role}={list(dict.fromkeys(listed))!r}`."
    return "List each once, or give an expression a name of its own with .alias."
