"""The few things that narwhals cannot say, which each engine says in its own way.

Values always travel as constants or Arrow data. The only SQL text is made of our own names.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol

import polars as pl
import pyarrow as pa

from clframe._spec.types import AnyExpr, AnyFrame, Array

# No engine reads an offset that comes straight after the minutes.
NO_SECONDS = "([T ][0-9]{2}:[0-9]{2})([Z+-])"


class Native(Protocol):
    def renamed(self, frame: AnyFrame, names: Sequence[str]) -> AnyFrame:
        """By position, so that no dot or quote in a name needs escaping."""

    def with_expression(
        self, frame: AnyFrame, name: str, expression: AnyExpr
    ) -> tuple[AnyFrame, str]:
        """Add one of the engine's own expressions. Also gives the engine's name for it."""

    def with_readable(self, frame: AnyFrame, name: str, column: str) -> AnyFrame:
        """Add a copy of the column, in a type that narwhals knows."""

    def to_arrow(self, frame: AnyFrame) -> pa.Table: ...

    def with_exact_text(self, frame: AnyFrame, column: str) -> AnyFrame:
        """As text without a collation, under which 'a' and 'A' would be one value."""

    def with_nan_as_null(self, frame: AnyFrame, column: str) -> AnyFrame: ...

    def with_parsed_time(self, frame: AnyFrame, name: str, column: str, zoned: bool) -> AnyFrame:
        """Add ISO 8601 text as a time, or null if it is none."""

    def with_microseconds(self, frame: AnyFrame, column: str, dtype: pl.DataType) -> AnyFrame:
        """Replace a date or time by its distance from 1970, whatever the engine's zone setting."""

    def with_edges_reached(self, frame: AnyFrame, name: str, column: str, edges: Array) -> AnyFrame:
        """Add how many of the ascending, finite, distinct edges are at or below the column."""

    def join_small(self, frame: AnyFrame, table: pl.DataFrame, on: list[str]) -> AnyFrame:
        """A left join with some rows from this machine, in which null keys match.

        The table has each key as `<key>_here`.
        """

    def stacked(self, frame: AnyFrame, wide: Mapping[str, list[str]]) -> AnyFrame:
        """Number the rows as `row`, and repeat each for every position in the lists, as `class`,
        with those columns under each name."""
