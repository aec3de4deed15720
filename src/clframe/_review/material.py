"""What a review is made from: its tables, and the words that say what was evaluated.

Nothing here refers to the user's frame, so a review keeps no rows alive.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from clframe._review.public_tables import segment_rows, whole_rows
from clframe._review.score_grid import ScoreGrid
from clframe._review.setting import Setting


@dataclass(frozen=True, eq=False)
class Material:
    """The tables of a review in polars, with what it takes to read them."""

    tables: dict[str, pl.DataFrame]
    skipped: dict[str, str]
    """For a table that was wanted and could not be made, a clause that says why."""
    setting: Setting
    keys: list[str]
    """The names of the keys in `by`."""
    metrics: list[str]
    """The metrics to show. The first says which segment is worst."""
    failing_directions: list[int]
    """For each requirement in its order, -1 if it is a floor and 1 if it is a ceiling."""
    grid: ScoreGrid | None
    """The thresholds of the table "sweep", if the model has one score."""

    @cached_property
    def overall(self) -> dict[str, Any]:
        """Return the report's row for all rows."""
        return self.whole_row("report")

    @property
    def name_of_answered(self) -> str:
        """Return the name of the report that leaves out the rows without an answer."""
        return "answered" if "answered" in self.tables else "report"

    @cached_property
    def answered(self) -> dict[str, Any]:
        """Return that report's row for all rows."""
        return self.whole_row(self.name_of_answered)

    @property
    def n_rows(self) -> int:
        """Return the number of rows, including those without a label or an answer."""
        return int(sum(self.overall[name] for name in ("n", "n_unlabelled", "n_unscored")))

    def whole_row(self, name: str) -> dict[str, Any]:
        """Return the first row of a table that is about all segments together."""
        return whole_rows(self.tables[name], self.keys).row(0, named=True)

    def segments(self, name: str = "report") -> pl.DataFrame:
        """Return the rows of a table that are about one segment each."""
        return segment_rows(self.tables[name], self.keys)
