"""What every kind of frame does: compute statistics, and give a table back as its own kind."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeAlias, TypeVar

import polars as pl

from clframe._spec.plan import is_text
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
"""Gives a weight, or null, for each row with its decision."""

REFERENCE_FLAG = "(in the reference)"


class Backend(Source):
    """The adapter for one kind of frame. It finds columns as any `Source`, and runs requests."""

    library_name: str

    @abstractmethod
    def run(
        self, request: Request, tabulate: Tabulate[BatchResult], combine: Combine[BatchResult]
    ) -> Table:
        """Scan the rows, tabulate each batch of slices, and return the combined table.

        If `combine` is `pl.concat`, the batches are independent, and a backend may stream them.
        """

    @abstractmethod
    def rows_with_decisions(self, request: Request, added: Sequence[str]) -> Table:
        """The frame's own rows, with these of the `DECISIONS`."""

    def draw_weighted_rows(self, request: Request, weigh: Weigh) -> Table:
        """The frame's own rows that get a weight, with it as their last column."""
        raise SchemaError(
            f"audit_sample ranks all rows in memory, and does not run in {self.library_name}. "
            "Fetch an "
            "id, the score and any keys into polars or pandas, draw there, and join that back."
        )

    def in_memory(self) -> "Backend":
        """For a saved table or a policy, which polars reads."""
        return self

    def cache_columns(self, names: Sequence[Hashable], most: int) -> "Backend":
        """For many calls in a row: with only these columns, in memory if no longer than `most`."""
        return self

    def fingerprint(self, names: Sequence[Hashable]) -> str | None:
        """Of these columns' rows, in any order."""
        return None

    def stack_with_reference(self, other: "Backend") -> "Backend":
        """These rows and the other frame's, which the column `REFERENCE_FLAG` marks."""
        if self.library_name != other.library_name:
            raise SchemaError(
                f"The reference is in {other.library_name} and the frame to evaluate is in "
                f"{self.library_name}. Convert one of the two."
            )
        both = self._stacked(other)
        both.not_in_reference = [name for name in self.names if name not in other.names]
        return both

    @abstractmethod
    def _stacked(self, other: "Backend") -> "Backend": ...

    def _common_types(self, other: "Backend") -> tuple[dict[str, pl.DataType], dict[Hashable, str]]:
        """Of the columns whose types differ. A column without one matters only if it is used."""
        casts, unusable = {}, {}
        for name in (name for name in self.names if name in other.names):
            try:
                ours, theirs = (each.field(name, "reference").dtype for each in (self, other))
                if ours != theirs:
                    casts[str(name)] = common_type(name, ours, theirs)
            except SchemaError as error:
                unusable[name] = str(error)
        return casts, unusable


def common_type(name: object, ours: pl.DataType, theirs: pl.DataType) -> pl.DataType:
    if ours == theirs or pl.Null in (ours, theirs):
        return theirs if ours == pl.Null else ours
    if isinstance(ours, pl.Enum) and isinstance(theirs, pl.Enum):
        own, other = (each.categories.to_list() for each in (ours, theirs))
        return pl.Enum(other if set(own) < set(other) else dict.fromkeys([*own, *other]))
    if is_text(ours) and is_text(theirs):
        return pl.String()
    if all(each.is_numeric() or each == pl.Boolean for each in (ours, theirs)):
        if ours.is_float() and theirs.is_float():
            # Widened, a Float32 of 0.7 falls short of the threshold that it meets as it is.
            return pl.Float16() if pl.Float16 in (ours, theirs) else pl.Float32()
        floats = [each for each in (ours, theirs) if each.is_float() or each.is_decimal()]
        return next((f for f in floats if f.is_float()), pl.Float64() if floats else pl.Int64())
    if all(each in (pl.Date, pl.Datetime) for each in (ours, theirs)):
        zone, other_zone = (getattr(each, "time_zone", None) for each in (ours, theirs))
        if (zone is None) == (other_zone is None):
            return pl.Datetime("us", zone)
    if isinstance(ours, pl.List | pl.Array) and isinstance(theirs, pl.List | pl.Array):
        inner = common_type(name, *(pl.Series(dtype=each.inner).dtype for each in (ours, theirs)))
        return pl.Array(inner, ours.size) if isinstance(ours, pl.Array) else pl.List(inner)
    raise SchemaError(
        f"Column {name!r} is {ours} here and {theirs} in the reference frame. Give both one type."
    )
