"""The few operations that narwhals cannot express, which each engine implements in its own API.

Every `frame` here is the engine's own object: a Spark DataFrame, a DuckDB relation or an Ibis
table. Values always travel as constants or as Arrow data. The only SQL text is made of our own
column names, so nothing of the user's needs escaping.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

import narwhals.stable.v2 as nw
import polars as pl
import pyarrow as pa

from clframe._backends.backend import BatchResult
from clframe._spec.types import AnyExpr, AnyFrame, Array

OFFSET_AFTER_MINUTES = "([T ][0-9]{2}:[0-9]{2})([Z+-])"
"""Matches an ISO 8601 time whose offset comes straight after the minutes, as in "T10:30+02:00".

No engine reads that, so ":00" is inserted between the two groups.
"""

ProcessBatch: TypeAlias = Callable[[int, pl.DataFrame], list[BatchResult]]
"""A function from a batch's number and its rows to the method's result for each model."""


def small_table_key(key: str) -> str:
    """Return the name that a key has in the small table of `Native.join_small`."""
    return f"{key}_here"


class Native(ABC):
    """The operations that one engine must supply. An instance holds no state."""

    def fetch(self, frame: AnyFrame) -> pl.DataFrame:
        """Run the query and return its rows. Every table that leaves an engine passes here."""
        return pl.DataFrame(self.to_arrow(frame))

    def map_batches(
        self, frame: AnyFrame, n_batches: int, process_batch: ProcessBatch[BatchResult]
    ) -> Iterable[list[BatchResult]]:
        """Yield the result of `process_batch` for each value of the column `batch`, from 0 up.

        By default, the rows of each batch are fetched to this machine by a query of their own.
        """
        for number in range(n_batches):
            rows = nw.from_native(frame).filter(batch=number).drop("batch")
            yield process_batch(number, self.fetch(rows.to_native()))

    @abstractmethod
    def rename_columns(self, frame: AnyFrame, names: Sequence[str]) -> AnyFrame:
        """Rename all columns by position, so that no dot or quote in a name needs escaping."""

    @abstractmethod
    def with_expression(
        self, frame: AnyFrame, name: str, expression: AnyExpr
    ) -> tuple[AnyFrame, str]:
        """Return the frame with an expression of this engine added, and the engine's name for it.

        The new column comes last and is called `name`. The returned name is what the engine would
        have called the expression, and is the one to show to the user.
        """

    @abstractmethod
    def with_readable_copy(self, frame: AnyFrame, name: str, column: str) -> AnyFrame:
        """Add a copy of `column` as `name`, in a form that narwhals and the engine read correctly.

        For example, a Spark ML vector becomes an array, and -0.0 becomes 0.0 on DataFusion.
        """

    @abstractmethod
    def to_arrow(self, frame: AnyFrame) -> pa.Table:
        """Run the query and return its rows as an Arrow table."""

    @abstractmethod
    def with_exact_text(self, frame: AnyFrame, column: str) -> AnyFrame:
        """Replace the column by its text without a collation, which could merge 'a' and 'A'."""

    @abstractmethod
    def with_parsed_time(self, frame: AnyFrame, name: str, column: str, zoned: bool) -> AnyFrame:
        """Add the ISO 8601 text of `column` as a timestamp `name`, which is null if unreadable.

        `zoned` says whether the text has UTC offsets.
        """

    @abstractmethod
    def with_microseconds(self, frame: AnyFrame, column: str, dtype: pl.DataType) -> AnyFrame:
        """Replace a date or time by its microseconds since 1970, whatever the session's zone."""

    @abstractmethod
    def with_edges_reached(self, frame: AnyFrame, name: str, column: str, edges: Array) -> AnyFrame:
        """Add as `name` how many of the edges are at or below the value of `column`.

        The edges are ascending, finite and distinct. `name` may replace a column of the frame.
        """

    @abstractmethod
    def join_small(self, frame: AnyFrame, table: pl.DataFrame, on: list[str]) -> AnyFrame:
        """Return a left join with a small table from this machine, in which null keys match.

        `on` names the keys in the frame, and without any this is a cross join. The table has each
        under the name `small_table_key(key)`, and the result has both.
        """

    @abstractmethod
    def one_row_per_class(
        self, frame: AnyFrame, class_columns: Mapping[str, list[str]]
    ) -> AnyFrame:
        """Return the frame with each row repeated for every class.

        `class_columns` maps the name of each new column to the columns that it is taken from, one
        for each class. The result also has `class`, the position in those lists, and `row`, a
        number that the repeats of one row share.
        """
