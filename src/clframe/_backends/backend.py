"""The base class of the adapters for polars, pandas, DuckDB, Ibis and Spark frames.

A method hands its backend a `Request`, which says what one scan of the rows must find out. The
backend scans the rows and divides the slices (the segments and time windows of the result) into
batches, to bound the memory in use. For each batch it makes a `Summary`, which holds the sums and
any rows that the metrics need. The method's `Tabulate` function turns each summary into a part of
the result, and its `Combine` function makes one table of the parts.
"""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TypeAlias, TypeVar

import polars as pl

from clframe._spec.plan import Field, is_text
from clframe._spec.source import Source
from clframe._spec.types import Table
from clframe._stats.request import Request
from clframe._stats.summary import Summary
from clframe.errors import SchemaError

BatchResult = TypeVar("BatchResult")
Tabulate: TypeAlias = Callable[[Summary], BatchResult]
"""A function that gives a method's result for one batch of slices, usually rows of its table."""
Combine: TypeAlias = Callable[[Iterable[BatchResult]], pl.DataFrame]
"""A function that makes the whole table from the results of all batches."""
Finalize: TypeAlias = Callable[[pl.DataFrame], pl.DataFrame]
"""A function that makes the table from the collected result of a query."""
Weigh: TypeAlias = Callable[[pl.DataFrame], pl.Series]
"""A function from all rows, with their decisions, to a weight for each. Null means not drawn."""

REFERENCE_FLAG = "(in the reference)"
"""The Boolean column that marks the rows of a reference frame, once it is stacked on another."""


class Backend(Source):
    """The adapter for one kind of frame. It finds columns as any `Source`, and runs requests."""

    library_name: str
    """The library that holds the frame, as messages name it: "polars", "DuckDB" and so on."""
    origin: Mapping[str, str] = {}
    """For rows that were read from files, which those were, as a text for each heading."""

    @abstractmethod
    def run(
        self, request: Request, tabulate: Tabulate[BatchResult], combine: Combine[BatchResult]
    ) -> Table:
        """Scan the rows, tabulate each batch of slices, and return the combined table.

        If `combine` is `pl.concat`, the batches are independent, and a backend may stream them.
        """

    @abstractmethod
    def rows_with_decisions(self, request: Request, added: Sequence[str]) -> Table:
        """Return the user's rows followed by the columns named in `added`, such as `alert`."""

    @abstractmethod
    def presence_patterns(self, columns: Mapping[str, Field]) -> pl.DataFrame:
        """Read the rows now, and return each combination of these columns having a value or not.

        The result has a Boolean column under each of the given names, and the count of rows in `n`.
        """

    def draw_weighted_rows(self, request: Request, weigh: Weigh) -> Table:
        """Return the user's rows to which `weigh` gives a weight, with that as the last column.

        This needs all rows in memory, so only polars and pandas override the refusal here.
        """
        raise SchemaError(
            f"audit_sample ranks all rows in memory, and does not run in {self.library_name}. "
            "Fetch an id, the score and any keys into polars or pandas, draw there, and join that "
            "back."
        )

    def in_memory(self) -> "Backend":
        """Return a backend whose rows polars can read, as a saved table or a policy needs.

        That is this one, unless the rows must first be fetched from another engine.
        """
        return self

    def cache_columns(self, names: Sequence[Hashable], max_rows: int) -> "Backend":
        """Return a backend for many calls in a row that read only the named columns.

        A lazy polars frame of at most `max_rows` rows loads them once.
        """
        return self

    def fingerprint(self, columns: Sequence[Field]) -> str | None:
        """Return a hash of these columns that ignores row order, or None in another engine."""
        return None

    def with_null_column(self, name: str) -> "Backend":
        """Return a backend that also has this column, all null, where stacking would not add it."""
        return self

    def stack_with_reference(self, reference: "Backend") -> "Backend":
        """Return a backend of these rows and then the reference's, marked by `REFERENCE_FLAG`."""
        if self.library_name != reference.library_name:
            raise SchemaError(
                f"The reference is in {reference.library_name} and the frame to evaluate is in "
                f"{self.library_name}. Convert one of the two."
            )
        stacked = self._stack(reference)
        stacked.not_in_reference = [name for name in self.names if name not in reference.names]
        return stacked

    @abstractmethod
    def _stack(self, reference: "Backend") -> "Backend":
        """Return the stacked backend, given a reference that is held by the same library."""

    def _reconcile_dtypes(
        self, reference: "Backend"
    ) -> tuple[dict[str, pl.DataType], dict[Hashable, str]]:
        """Return how to stack the columns that have another type in the reference frame.

        Returns
        -------
        casts : dict
            The type to cast both sides to, by column name.
        unusable_columns : dict
            An error message for each column that cannot be stacked. It is not raised here, since
            it matters only if the call uses that column.
        """
        casts = {}
        unusable_columns = {}
        for name in self.names:
            if name not in reference.names:
                continue
            try:
                dtype = self.field(name, "reference").dtype
                reference_dtype = reference.field(name, "reference").dtype
                if dtype != reference_dtype:
                    casts[str(name)] = common_dtype(name, dtype, reference_dtype)
            except SchemaError as error:
                unusable_columns[name] = str(error)
        return casts, unusable_columns


def common_dtype(name: object, dtype: pl.DataType, reference_dtype: pl.DataType) -> pl.DataType:
    """Return the type in which a column and its namesake in the reference frame are stacked.

    Two types that have none in common are refused, in a message that names the column `name`.
    """
    if dtype == pl.Null:
        return reference_dtype
    if reference_dtype in (dtype, pl.Null):
        return dtype
    if isinstance(dtype, pl.Enum) and isinstance(reference_dtype, pl.Enum):
        return _common_enum(dtype, reference_dtype)
    if is_text(dtype) and is_text(reference_dtype):
        return pl.String()
    if _is_number_or_boolean(dtype) and _is_number_or_boolean(reference_dtype):
        return _common_number_dtype(dtype, reference_dtype)
    if dtype in (pl.Date, pl.Datetime) and reference_dtype in (pl.Date, pl.Datetime):
        zone = getattr(dtype, "time_zone", None)
        reference_zone = getattr(reference_dtype, "time_zone", None)
        # A time without a zone cannot be compared with one that has a zone.
        if (zone is None) == (reference_zone is None):
            return pl.Datetime("us", zone)
    if isinstance(dtype, pl.List | pl.Array) and isinstance(reference_dtype, pl.List | pl.Array):
        inner = common_dtype(name, _element_dtype(dtype), _element_dtype(reference_dtype))
        return pl.Array(inner, dtype.size) if isinstance(dtype, pl.Array) else pl.List(inner)
    raise SchemaError(
        f"Column {name!r} is {dtype} here and {reference_dtype} in the reference frame. Give both "
        "one type."
    )


def _common_enum(dtype: pl.Enum, reference_dtype: pl.Enum) -> pl.Enum:
    """Return an Enum with the categories of both. If one has them all, its order is kept."""
    categories = dtype.categories.to_list()
    reference_categories = reference_dtype.categories.to_list()
    if set(categories) < set(reference_categories):
        return pl.Enum(reference_categories)
    return pl.Enum(dict.fromkeys([*categories, *reference_categories]))


def _is_number_or_boolean(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype == pl.Boolean


def _common_number_dtype(first: pl.DataType, second: pl.DataType) -> pl.DataType:
    """Return the type in which to stack two different numeric or Boolean types."""
    if first.is_float() and second.is_float():
        # The narrower type wins: widened, a Float32 of 0.7 falls short of the threshold 0.7.
        return pl.Float16() if pl.Float16 in (first, second) else pl.Float32()
    if first.is_float():
        return first
    if second.is_float():
        return second
    if first.is_decimal() or second.is_decimal():
        return pl.Float64()
    return pl.Int64()


def _element_dtype(dtype: pl.List | pl.Array) -> pl.DataType:
    """Return the type of the elements as an instance, since `inner` may be a bare class."""
    return pl.Series(dtype=dtype.inner).dtype
