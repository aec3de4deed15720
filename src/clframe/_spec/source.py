"""Finding columns in the user's frame, whatever kind it is."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import TypeAlias, cast

import pandas as pd
import polars as pl

from clframe._spec import unstable
from clframe._spec.label_variants import normalise_label, one_spelling
from clframe._spec.options import is_engine_expression, is_expression
from clframe._spec.plan import Field, is_text
from clframe._spec.ranges import as_ranges
from clframe._spec.time_formats import TimeParser
from clframe._spec.types import Label
from clframe.errors import ClframeError, DataError, SchemaError, did_you_mean, listing

Change: TypeAlias = Callable[[pl.Series], pl.Series]

KEY_SEPARATOR = "\x1f"
SUM_TO_ONE_TOLERANCE = 0.011
"""Two probabilities that were rounded to two decimals may miss 1 by this."""


class Source(ABC):
    """The user's frame for the length of one call."""

    names: list[Hashable]
    index_names: Sequence[Hashable] = ()
    unusable_columns: Mapping[Hashable, str] = {}
    """Why a frame given as the reference cannot supply some columns."""
    not_in_reference: Sequence[Hashable] = ()
    """The columns that it lacks, which only the time may be."""
    window_offset: timedelta | None = None
    """The offset to show windows at, for a kind of frame that can."""
    _derived: Mapping[str, pl.Expr] = {}

    def field(self, column: object, role: str) -> Field:
        """Find a column given by name or as an expression."""
        if isinstance(column, pl.Expr):
            return self._expression_field(column, role)
        return self._field_at(self._column_position(column, role))

    def key_field(self, column: object, role: str) -> Field:
        """Find a column whose values will stand in the result."""
        return self.field(column, role)

    def as_column_list(self, given: object) -> list[object] | None:
        """The entries of a list of columns. A tuple may also be one pandas column's label."""
        plain = isinstance(given, tuple) and not any(map(is_expression, given))
        if isinstance(given, list | tuple) and not (plain and given in self.names):
            return list(given)
        return None

    def dtypes(self) -> dict[str, pl.DataType]:
        return {str(name): self.field(name, "table").dtype for name in self.names}

    def time_column_names(self) -> list[Hashable]:
        """The columns that could be `time`, for a message."""
        return []

    def values_in_memory(self, column: Field) -> pl.Series:
        """The column's values, for an error message, if they are in memory already."""
        return pl.Series()

    def such_as(self, column: Field) -> str:
        return such_as(self.values_in_memory(column))

    def parse_times(self, column: Field, reading: TimeParser) -> Field:
        reading = reading.chosen(self.values_in_memory(column))
        return self._derive(column, reading.parse, reading.dtype)

    def relative_to_last_time(
        self, time: Field, moved: Callable[[pl.Expr], pl.Expr]
    ) -> int | pl.Expr:
        """What follows from the last time in the frame."""
        return moved(time.expr.max())

    def combine_fields(self, parts: Sequence[Field]) -> Field:
        """One value for each combination, which is null if any part is."""
        texts = (part.values.cast(pl.String) for part in parts)
        name = ", ".join(part.name for part in parts)
        return Field(name, pl.String(), pl.concat_str(texts, separator=KEY_SEPARATOR))

    def second_of_two_probabilities(self, column: Field, first: Field, second: Field) -> Field:
        """Of two probabilities, which must add up to 1."""

        def checked(pairs: pl.Series) -> pl.Series:
            one, other = pairs.struct.unnest()
            if len(
                off := (one + other)
                .filter((one + other - 1).abs() > SUM_TO_ONE_TOLERANCE)
                .drop_nans()
            ):
                raise sum_not_one_error(column, off[0])
            return other

        pairs = pl.struct(first=first.expr, second=second.expr)
        return self._derive(replace(second, expr=pairs), checked, second.dtype)

    def element_fields(self, column: Field, count: int, places: Iterable[int]) -> tuple[Field, ...]:
        """Of an Array, or of a List that must have so many on every row."""
        assert isinstance(column.dtype, pl.Array | pl.List)
        inner = cast(pl.DataType, column.dtype.inner)
        if column.dtype == pl.Array:
            return tuple(Field(column.name, inner, column.expr.arr.get(i)) for i in places)

        def checked(lists: pl.Series) -> pl.Series:
            if len(others := lists.list.len().filter(lists.list.len() != count)):
                raise wrong_length_error(column, others[0], count)
            return lists

        lists = self._derive(column, checked, column.dtype).expr
        return tuple(Field(column.name, inner, lists.list.get(i, null_on_oob=True)) for i in places)

    def tag_indicators(self, column: Field, classes: Sequence[object]) -> tuple[Field, ...]:
        """For each class, whether a List of tags holds it."""

        def respelt(lists: pl.Series) -> pl.Series:
            repeats = (lists.list.n_unique() < lists.list.len()).any()
            tags = lists.explode(empty_as_null=False).drop_nulls().unique()
            meant = read_tags(column, tags, classes, repeats)
            lists = lists.cast(spelt, strict=False)
            changes = {tag: own for tag, own in meant.items() if tag != own}
            return lists.list.eval(pl.element().replace(changes)) if changes else lists

        spelt = pl.List(pl.Series(classes, strict=False).dtype)
        tags = self._derive(column, respelt, spelt).expr
        return tuple(
            Field(column.name, pl.Boolean(), tags.list.contains(pl.lit(label))) for label in classes
        )

    def _derive(self, column: Field, change: Change, dtype: pl.DataType) -> Field:
        name = f"__clframe_derived_{len(self._derived)}"
        self._derived = {**self._derived, name: made(column.expr, change, dtype)}
        return Field(column.name, dtype, pl.col(name))

    def ordinal_codes(self, column: object, role: str) -> Field | None:
        """The positions of an ordered column's values, or None for any other column."""
        found = self.field(column, role)
        return (
            Field(found.name, pl.UInt32(), found.expr.to_physical())
            if found.dtype == pl.Enum
            else None
        )

    def quantile_ranges(self, column: Field) -> tuple[Field, Field]:
        """Each row's lower and upper edge. With few distinct values: the value itself, and null."""
        return as_ranges(column)

    @abstractmethod
    def lazy(self) -> pl.LazyFrame:
        """The rows, with every field found so far but those that only `selected` has."""

    def select(self, columns: Mapping[str, pl.Expr]) -> pl.LazyFrame:
        """These expressions of its fields."""
        return selected(self.lazy(), self._derived, columns)

    @abstractmethod
    def _field_at(self, position: int) -> Field: ...

    def _column_position(self, name: object, role: str) -> int:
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
                f"The frame has: {listing(self.names, limit=20)}."
            )
        if name in self.not_in_reference and role != "time":
            raise SchemaError(
                f"The reference frame lacks the {role} column {name!r}. Add it there."
            )
        if name in self.unusable_columns:
            raise SchemaError(self.unusable_columns[name].replace("{role}", role, 1))
        if self.names.count(name) > 1:
            raise SchemaError(f"{role}={name!r} names several columns. Rename or drop all but one.")
        return self.names.index(name)

    def _expression_field(self, expression: pl.Expr, role: str) -> Field:
        for name in expression.meta.root_names():
            self._column_position(name, role)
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
        return (
            unstable.frame_with_height(101, nulls)
            .with_columns(expression)[declared.names()[0]]
            .dtype
        )
    except pl.exceptions.PolarsError as error:
        return None if "length" in str(error) else declared.dtypes()[0]


def sum_not_one_error(column: Field, total: float) -> DataError:
    get = f"pl.col({column.name!r}).{'arr' if column.dtype == pl.Array else 'list'}.get"
    return DataError(
        f"Column {column.name!r} has two scores on each row, and they add up to {total:g} and not "
        f"to 1, so the second alone does not rank the rows. If they are logits, pass "
        f"`y_score=1 / (1 + ({get}(0) - {get}(1)).exp())`. Or pass the one score that you mean."
    )


def wrong_length_error(column: Field, found: int, count: int) -> DataError:
    return DataError(
        f"Column {column.name!r} has a row of {found} values, and there are {count} classes. Give "
        "every row one value for each class, and list the classes in labels= in that order."
    )


def read_tags(
    column: Field, tags: pl.Series, classes: Sequence[object], repeats: bool
) -> dict[Label, Label]:
    """The class that each distinct tag spells, or None for an empty one."""
    if repeats and len(tags) and not is_text(tags.dtype) and set(tags) <= {0, 1}:
        raise DataError(
            f"Column {column.name!r} is read as lists of tags, and looks like rows of 0 and 1 for "
            "each class. Make it an Array, or pass a dict from class to column."
        )
    spelt = one_spelling(tags, classes)
    # As splitting an empty text leaves it.
    meant = {
        t: None if normalise_label(t) == "" and t not in classes else spelt.get(t, t) for t in tags
    }
    if strays := sorted({tag for tag in meant.values() if tag is not None} - {*classes}):
        raise DataError(
            f"Column {column.name!r} has the tags {listing(strays)}, which are not among the "
            f"classes ({listing(classes)}). Give each a place in labels= and in every dict."
        )
    return meant


def such_as(values: pl.Series) -> str:
    shown = values.drop_nulls().head(1000).to_list()
    distinct = dict.fromkeys(map(str, shown))
    return f", with values such as {listing(distinct, limit=3)}" if distinct else ""


def list_once_advice(listed: Sequence[object], role: str) -> str:
    if all(isinstance(each, str) for each in listed):
        return f"List each once: `{role}={list(dict.fromkeys(listed))!r}`."
    return "List each once, or give an expression a name of its own with .alias."


def made(column: pl.Expr, change: Change, dtype: pl.DataType) -> pl.Expr:
    """Return a column that Python makes from another, as a struct of its value and any error.

    polars adds its plan to an error from inside an expression. So the error travels in a column,
    and is raised once the columns have been selected.
    """

    def attempt(values: pl.Series) -> pl.Series:
        errors = pl.Series(dtype=pl.Binary).clear(len(values))
        try:
            found = change(values)
        except ClframeError as error:
            found = pl.Series(dtype=dtype).clear(len(values))
            errors = pl.Series([pickle.dumps(error)]).append(errors[1:])
        return pl.DataFrame({"value": found, "error": errors}).to_struct()

    both = pl.Struct({"value": dtype, "error": pl.Binary})
    return column.map_batches(attempt, both, is_elementwise=True)


def selected(
    frame: pl.LazyFrame, derived: Mapping[str, pl.Expr], columns: Mapping[str, pl.Expr]
) -> pl.LazyFrame:
    """Each derived column that these read is made once, however often it is read."""
    needed = {name for each in columns.values() if derived for name in each.meta.root_names()}
    for name in reversed([*derived]):
        needed |= set(derived[name].meta.root_names() if name in needed else ())
    errors = {f"{name}_error": name for name in derived if name in needed}
    for error, name in errors.items():
        both = pl.col(name).struct
        frame = frame.with_columns(derived[name].alias(name))
        frame = frame.with_columns(
            both.field("value").alias(name), both.field("error").alias(error)
        )
    # Added before they are selected, so that constants are as long as the frame.
    rows = frame.with_columns(**columns).select(*columns, *errors)
    return unstable.raising(rows, list(errors)) if errors else rows
