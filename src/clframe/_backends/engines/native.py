"""The few things that narwhals cannot say, which each engine says in its own way.

Values always travel as constants or Arrow data. The only SQL text is made of our own names.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

import narwhals.stable.v2 as nw
import polars as pl
import pyarrow as pa

from clframe._backends.backend import BatchResult
from clframe._spec.types import AnyExpr, AnyFrame, Array

# No engine reads an offset that comes straight after the minutes.
NO_SECONDS = "([T ][0-9]{2}:[0-9]{2})([Z+-])"


Work: TypeAlias = Callable[[int, pl.DataFrame], list[BatchResult]]
"""From a batch's number and its rows to what is to be kept of them."""


class Native(ABC):
    def fetch(self, frame: AnyFrame) -> pl.DataFrame:
        """The one place where a table comes back from an engine."""
        return pl.DataFrame(self.to_arrow(frame))

    def map_batches(
        self, frame: AnyFrame, count: int, work: Work[BatchResult]
    ) -> Iterable[list[BatchResult]]:
        """For each value of `batch` in turn, the work on its rows."""
        for number in range(count):
            rows = nw.from_native(frame).filter(batch=number).drop("batch")
            yield work(number, self.fetch(rows.to_native()))

    @abstractmethod
    def renamed(self, frame: AnyFrame, names: Sequence[str]) -> AnyFrame:
        """By position, so that no dot or quote in a name needs escaping."""

    @abstractmethod
    def with_expression(
        self, frame: AnyFrame, name: str, expression: AnyExpr
    ) -> tuple[AnyFrame, str]:
        """Add one of the engine's own expressions. Also gives the engine's name for it."""

    @abstractmethod
    def with_readable(self, frame: AnyFrame, name: str, column: str) -> AnyFrame:
        """Add a copy of the column, in a type that narwhals knows."""

    @abstractmethod
    def to_arrow(self, frame: AnyFrame) -> pa.Table: ...

    @abstractmethod
    def with_exact_text(self, frame: AnyFrame, column: str) -> AnyFrame:
        """As text without a collation, under which 'a' and 'A' would be one value."""

    @abstractmethod
    def with_parsed_time(self, frame: AnyFrame, name: str, column: str, zoned: bool) -> AnyFrame:
        """Add ISO 8601 text as a time, or null if it is none."""

    @abstractmethod
    def with_microseconds(self, frame: AnyFrame, column: str, dtype: pl.DataType) -> AnyFrame:
        """Replace a date or time by its distance from 1970, whatever the engine's zone setting."""

    @abstractmethod
    def with_edges_reached(self, frame: AnyFrame, name: str, column: str, edges: Array) -> AnyFrame:
        """Add how many of the ascending, finite, distinct edges are at or below the column."""

    @abstractmethod
    def join_small(self, frame: AnyFrame, table: pl.DataFrame, on: list[str]) -> AnyFrame:
        """A left join with some rows from this machine, in which null keys match.

        The table has each key as `<key>_here`.
        """

    @abstractmethod
    def stacked(self, frame: AnyFrame, wide: Mapping[str, list[str]]) -> AnyFrame:
        """Number the rows as `row`, and repeat each for every position in the lists, as `class`,
        with those columns under each name."""
