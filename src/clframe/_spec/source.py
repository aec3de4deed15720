"""Finds columns in the user's frame, whatever kind of frame it is.

A column that has been found is a `Field`: a name, a type and the polars expression that reads it.
A parameter `role` is the argument that named the column, such as "y_score", for error messages.

Some fields are *derived*: a Python function makes them from another column when the query runs, as
when it parses times. Such a function may refuse the values. polars would add its query plan to an
error from inside an expression, so the error travels pickled in a column, and is raised once the
columns have been selected.
"""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import TypeAlias, cast

import polars as pl

from clframe._spec import unstable
from clframe._spec.label_variants import canonical_variants, normalise_label
from clframe._spec.options import is_engine_expression, is_expression
from clframe._spec.plan import Field, is_text
from clframe._spec.ranges import range_edge_fields
from clframe._spec.time_formats import TimeParser
from clframe._spec.types import Label
from clframe.errors import ClframeError, DataError, SchemaError, code, did_you_mean, listing

Transform: TypeAlias = Callable[[pl.Series], pl.Series]
"""A function that makes a derived column, value by value, and may raise a `ClframeError`."""

KEY_SEPARATOR = "\x1f"
"""Joins the values of several columns into one. It is ASCII's unit separator."""
SUM_TO_ONE_TOLERANCE = 0.011
"""Two probabilities that were rounded to two decimals may miss 1 by this."""
_N_TRIAL_ROWS = 101
"""An expression is tried on this many rows. It is unlikely to give that length by accident."""


@dataclass(frozen=True, eq=False)
class AddedLabel:
    """The label of a column that was passed as values, such as a Series.

    It reads as its name, but equals no other label. So bins that are named "amount" do not hide the
    frame's own column of that name.
    """

    name: Hashable

    def __str__(self) -> str:
        return str(self.name)

    def __repr__(self) -> str:
        return repr(self.name)


class Source(ABC):
    """The user's frame for the length of one call.

    The methods here serve a frame that polars can query. The backend of an engine, such as Spark,
    overrides those that compute something.
    """

    names: list[Hashable]
    """The names of the columns, in order."""
    index_names: Sequence[Hashable] = ()
    """The names of a pandas index's levels."""
    unusable_columns: Mapping[Hashable, str] = {}
    """The error message for each column that cannot be used, with "{role}" to be filled in.

    A frame that is given as the reference, for one, may have a column in a type that does not fit.
    """
    not_in_reference: Sequence[Hashable] = ()
    """The columns that a frame given as the reference lacks. Only the time may be among them."""
    window_offset: timedelta | None = None
    """The offset from UTC to show windows at, for a kind of frame that can."""
    _derived: Mapping[str, pl.Expr] = {}
    """The expression for each derived column, by its internal name, in the order of creation."""

    # The rows

    @abstractmethod
    def lazy(self) -> pl.LazyFrame:
        """Return the rows, with every field that was found so far, other than derived ones."""

    def select(self, columns: Mapping[str, pl.Expr]) -> pl.LazyFrame:
        """Return a query for these expressions of the fields, derived ones included, by name."""
        return _select_with_derived(self.lazy(), self._derived, columns)

    def values_in_memory(self, column: Field) -> pl.Series:
        """Return the column's values if the frame is in memory, and otherwise an empty series."""
        return pl.Series()

    # Finding columns

    def field(self, column: object, role: str) -> Field:
        """Return the field for a column that is given by name or as a polars expression."""
        if isinstance(column, pl.Expr):
            return self._expression_field(column, role)
        return self._field_at(self._column_position(column, role))

    def key_field(self, column: object, role: str) -> Field:
        """Return the field for a column whose values will stand in the result, as `by`'s do."""
        return self.field(column, role)

    def as_column_list(self, argument: object) -> list[object] | None:
        """Return the entries of a list or a tuple, or None for any other argument.

        A tuple that is the label of one pandas column is not a list.
        """
        if not isinstance(argument, list | tuple):
            return None
        may_be_label = isinstance(argument, tuple) and not any(map(is_expression, argument))
        if may_be_label and argument in self.names:
            return None
        return list(argument)

    def dtypes(self) -> dict[str, pl.DataType]:
        """Return the polars type of every column, by its name as text."""
        return {str(name): self.field(name, "table").dtype for name in self.names}

    def time_column_names(self) -> list[Hashable]:
        """Return the columns that an error message could suggest as `time`."""
        return []

    @abstractmethod
    def _field_at(self, position: int) -> Field:
        """Return the field for the column at this position in `names`."""

    def _column_position(self, name: object, role: str) -> int:
        """Return a column's position in `names`, and refuse a name that is no usable column."""
        if not isinstance(name, Hashable) or is_engine_expression(name):
            raise SchemaError(
                f"{role}= takes the name of a column, a polars expression, a Series or an array, "
                "and not "
                f"a {type(name).__name__}."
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
        """Return the field for an expression, which must give one value for every row."""
        input_names = expression.meta.root_names()
        for name in input_names:
            # This refuses an input that is not a usable column.
            self._column_position(name, role)
        try:
            outputs = self.lazy().select(expression).collect_schema()
        except pl.exceptions.PolarsError as error:
            reason = str(error).splitlines()[0]
            raise SchemaError(f"The expression for {role}= does not run: {reason}") from error

        dtype = (
            _dtype_if_full_length(expression, self.lazy(), outputs) if len(outputs) == 1 else None
        )
        if dtype is None:
            raise SchemaError(
                f"The expression for {role}= must give one column with a value for every row, "
                f"and {expression} does not. Filter the frame itself, and list columns one by one."
            )
        name = outputs.names()[0]
        # polars names `1 - pl.col("p")` after its 1, which would make no sense in a message.
        if name == "literal" and role != "by" and input_names:
            name = input_names[0]
        return Field(name, dtype, expression)

    # Fields that are computed from others

    def parse_times(self, column: Field, parser: TimeParser) -> Field:
        """Return text or numbers as times, in the format of `parser` or else one that fits."""
        parser = parser.with_inferred_format(self.values_in_memory(column))
        return self._derive(column, parser.parse, parser.dtype)

    def relative_to_last_time(
        self, time: Field, shift: Callable[[pl.Expr], pl.Expr]
    ) -> int | pl.Expr:
        """Return the microseconds since 1970 that `shift` computes from the frame's last time."""
        return shift(time.expr.max())

    def combine_fields(self, parts: Sequence[Field]) -> Field:
        """Return a text field with one value for each combination, which is null if any part is."""
        texts = (part.values.cast(pl.String) for part in parts)
        name = ", ".join(part.name for part in parts)
        return Field(name, pl.String(), pl.concat_str(texts, separator=KEY_SEPARATOR))

    def second_of_two_probabilities(self, column: Field, first: Field, second: Field) -> Field:
        """Return `second`, with a check that it and `first` add up to 1 on every row.

        Both are elements of the arrays in `column`.
        """
        pairs = replace(second, expr=pl.struct(first=first.expr, second=second.expr))
        return self._derive(pairs, partial(_second_if_sum_is_one, column), second.dtype)

    def element_fields(
        self, column: Field, count: int, positions: Iterable[int]
    ) -> tuple[Field, ...]:
        """Return a field for each position in `positions`, in a column of Arrays or of Lists.

        Lists are checked to have `count` elements on every row.
        """
        assert isinstance(column.dtype, pl.Array | pl.List)
        dtype = cast(pl.DataType, column.dtype.inner)
        if column.dtype == pl.Array:
            elements = [column.expr.arr.get(position) for position in positions]
        else:
            lists = self._derive(column, partial(_require_length, column, count), column.dtype).expr
            elements = [lists.list.get(position, null_on_oob=True) for position in positions]
        return tuple(Field(column.name, dtype, element) for element in elements)

    def tag_indicators(self, column: Field, classes: Sequence[object]) -> tuple[Field, ...]:
        """Return a Boolean field for each class: whether the row's list of tags holds it."""
        dtype = pl.List(pl.Series(classes, strict=False).dtype)
        tags = self._derive(column, partial(_tags_as_classes, column, classes, dtype), dtype).expr
        return tuple(
            Field(column.name, pl.Boolean(), tags.list.contains(pl.lit(label))) for label in classes
        )

    def ordinal_codes(self, column: object, role: str) -> Field | None:
        """Return each value's position among ordered categories, or None for any other column."""
        field = self.field(column, role)
        if field.dtype != pl.Enum:
            return None
        return Field(field.name, pl.UInt32(), field.expr.to_physical())

    def quantile_ranges(self, column: Field) -> tuple[Field, Field]:
        """Return the lower and upper edge of each row's range, of ranges with about equal rows.

        In a column with few distinct values, they are the value itself and null.
        """
        return range_edge_fields(column)

    def _derive(self, column: Field, transform: Transform, dtype: pl.DataType) -> Field:
        """Return a derived field of this type, which `select` will make from the column."""
        name = f"__clframe_derived_{len(self._derived)}"
        # The dict is replaced and not changed, since the empty default is shared by all instances.
        self._derived = {**self._derived, name: _value_or_error(column.expr, transform, dtype)}
        return Field(column.name, dtype, pl.col(name))


def _dtype_if_full_length(
    expression: pl.Expr, frame: pl.LazyFrame, outputs: pl.Schema
) -> pl.DataType | None:
    """Return the type of an expression, or None if it does not give a value for every row.

    `outputs` is the schema that polars infers for it, in which polars 1 may leave the type unknown.
    So the expression is tried on rows of nulls, unless it calls a Python function, which may not
    expect them.
    """
    inferred_dtype = outputs.dtypes()[0]
    if "python_udf" in str(expression):
        return inferred_dtype
    nulls = {
        name: pl.Series(dtype=dtype).clear(_N_TRIAL_ROWS)
        for name, dtype in frame.collect_schema().items()
    }
    try:
        trial = unstable.frame_with_height(_N_TRIAL_ROWS, nulls).with_columns(expression)
        return trial[outputs.names()[0]].dtype
    except pl.exceptions.PolarsError as error:
        return None if "length" in str(error) else inferred_dtype


# Derived columns


def _value_or_error(column: pl.Expr, transform: Transform, dtype: pl.DataType) -> pl.Expr:
    """Return an expression that transforms a column, into a struct of `value` and `error`.

    If the transform refuses a batch of rows, their values are null, and the first of them holds the
    pickled error.
    """

    def attempt(values: pl.Series) -> pl.Series:
        errors = pl.Series(dtype=pl.Binary).clear(len(values))
        try:
            transformed = transform(values)
        except ClframeError as error:
            transformed = pl.Series(dtype=dtype).clear(len(values))
            errors = pl.Series([pickle.dumps(error)]).append(errors[1:])
        return pl.DataFrame({"value": transformed, "error": errors}).to_struct()

    struct_dtype = pl.Struct({"value": dtype, "error": pl.Binary})
    return column.map_batches(attempt, struct_dtype, is_elementwise=True)


def _select_with_derived(
    frame: pl.LazyFrame, derived: Mapping[str, pl.Expr], columns: Mapping[str, pl.Expr]
) -> pl.LazyFrame:
    """Return a query for `columns`, which raises any error from the derived columns that they read.

    Each of those is made once, however often it is read.
    """
    error_columns = []
    for name in _needed_derived_names(derived, columns):
        error_column = f"{name}_error"
        error_columns.append(error_column)
        parts = pl.col(name).struct
        frame = frame.with_columns(derived[name].alias(name))
        frame = frame.with_columns(
            parts.field("value").alias(name), parts.field("error").alias(error_column)
        )
    # The columns are added before they are selected, so that constants are as long as the frame.
    rows = frame.with_columns(**columns).select(*columns, *error_columns)
    return unstable.raise_pickled_errors(rows, error_columns) if error_columns else rows


def _needed_derived_names(
    derived: Mapping[str, pl.Expr], columns: Mapping[str, pl.Expr]
) -> list[str]:
    """Return the derived columns that `columns` read, directly or not, in the order of creation."""
    if not derived:
        return []
    needed = {name for column in columns.values() for name in column.meta.root_names()}
    # A derived column can read only earlier ones, so one pass from last to first finds them all.
    for name in reversed(list(derived)):
        if name in needed:
            needed.update(derived[name].meta.root_names())
    return [name for name in derived if name in needed]


def _second_if_sum_is_one(column: Field, pairs: pl.Series) -> pl.Series:
    """Return the second of a struct's two probabilities, and refuse a pair whose sum is not 1."""
    first, second = pairs.struct.unnest()
    totals = first + second
    wrong_totals = totals.filter((totals - 1).abs() > SUM_TO_ONE_TOLERANCE).drop_nans()
    if len(wrong_totals):
        raise sum_not_one_error(column, wrong_totals[0])
    return second


def _require_length(column: Field, count: int, lists: pl.Series) -> pl.Series:
    """Return the lists, and refuse any that does not have `count` elements."""
    lengths = lists.list.len()
    wrong_lengths = lengths.filter(lengths != count)
    if len(wrong_lengths):
        raise wrong_length_error(column, wrong_lengths[0], count)
    return lists


def _tags_as_classes(
    column: Field, classes: Sequence[object], dtype: pl.DataType, lists: pl.Series
) -> pl.Series:
    """Return the lists of tags as `dtype`, with each tag replaced by the class that it means."""
    has_repeats = (lists.list.n_unique() < lists.list.len()).any()
    tags = lists.explode(empty_as_null=False).drop_nulls().unique()
    class_by_tag = read_tags(column, tags, classes, has_repeats)
    lists = lists.cast(dtype, strict=False)
    replacements = {tag: label for tag, label in class_by_tag.items() if tag != label}
    return lists.list.eval(pl.element().replace(replacements)) if replacements else lists


def read_tags(
    column: Field, tags: pl.Series, classes: Sequence[object], repeats: bool
) -> dict[Label, Label]:
    """Return the class that each of a column's distinct tags stands for, or None for a blank one.

    A tag that is no class is refused. `repeats` says whether any row has a tag twice, which for
    tags of 0 and 1 suggests that they are really an indicator for each class.
    """
    if repeats and len(tags) and not is_text(tags.dtype) and set(tags) <= {0, 1}:
        raise DataError(
            f"Column {column.name!r} is read as lists of tags, and looks like rows of 0 and 1 for "
            "each class. Make it an Array, or pass a dict from class to column."
        )
    canonical = canonical_variants(tags, classes)
    class_by_tag = {}
    for tag in tags:
        # Splitting an empty text leaves one blank tag.
        is_blank = normalise_label(tag) == "" and tag not in classes
        class_by_tag[tag] = None if is_blank else canonical.get(tag, tag)

    tagged_classes = {label for label in class_by_tag.values() if label is not None}
    strays = sorted(tagged_classes - set(classes))
    if strays:
        raise DataError(
            f"Column {column.name!r} has the tags {listing(strays)}, which are not among the "
            f"classes ({listing(classes)}). Give each a place in labels= and in every dict."
        )
    return class_by_tag


# Messages


def sum_not_one_error(column: Field, total: float) -> DataError:
    """Return the error for a column with two scores on a row that add up to `total`, not to 1."""
    namespace = "arr" if column.dtype == pl.Array else "list"
    get = f"pl.col({column.name!r}).{namespace}.get"
    return DataError(
        f"Column {column.name!r} has two scores on each row, and they add up to {total:g} and not "
        f"to 1, so the second alone does not rank the rows. If they are logits, pass "
        f"`y_score=1 / (1 + ({get}(0) - {get}(1)).exp())`. Or pass the one score that you mean."
    )


def wrong_length_error(column: Field, length: int, count: int) -> DataError:
    """Return the error for a row that has `length` values where there are `count` classes."""
    return DataError(
        f"Column {column.name!r} has a row of {length} values, and there are {count} classes. Give "
        "every row one value for each class, and list the classes in labels= in that order."
    )


def example_values_phrase(values: pl.Series) -> str:
    """Return a clause that shows a few of the values, or no text if all are null."""
    first_values = values.drop_nulls().head(1000).to_list()
    distinct = dict.fromkeys(map(str, first_values))
    return f", with values such as {listing(distinct, limit=3)}" if distinct else ""


def list_once_advice(listed: Sequence[object], role: str) -> str:
    """Return the advice for a list of columns that has one name twice."""
    if all(isinstance(column, str) for column in listed):
        return f"List each once: `{role}={list(dict.fromkeys(listed))!r}`."
    rename = code(polars=".alias('...')", pandas=".rename('...')")
    return f"List each once, or give it a name of its own with {rename}."
