"""What each section of the page holds.

`sections.py` fills these in. The templates in `assets/` read their fields by name, and so do the
findings of the first screen. A field called `result` is a public method's table as it came, and
`table` is what the page shows of it. A chart is an SVG element.
"""

from dataclasses import dataclass
from typing import Any

import polars as pl
from markupsafe import Markup

from clframe._review.page.tables import PageTable


@dataclass(frozen=True)
class GateSection:
    """Whether the model meets the requirements in `at_least` and `at_most`."""

    result: pl.DataFrame
    """A row for each check, with the added column `must_be`, which is "at least" or "at most"."""
    confidence: object
    table: PageTable
    """The checks on all rows, and those in a segment that do not pass."""
    passing_table: PageTable
    """The other checks."""


@dataclass(frozen=True)
class RankedSection:
    """The segments or the classes, worst first."""

    n_total: int
    n_drawn: int
    metric: str
    """The metric that they are ranked by."""
    outliers: pl.DataFrame
    """Those that are significantly worse than all rows together, from `find_outliers`."""
    is_tested: bool
    """Whether `metric` could be tested for such outliers."""
    unjudged: pl.Series
    """The names of those that have too few labels, scores or positives to be judged."""
    charts: list[Markup]
    table: PageTable
    confusion_chart: Markup | None = None
    """For classes, the confusion matrix if it can be drawn."""


@dataclass(frozen=True)
class WeakSlicesSection:
    """The result of the search for slices with a low recall."""

    weakest: dict[str, Any] | None
    """The first row of `weak_slices`, or None if it has none."""
    table: PageTable | None
    """This is None if too many labels or scores are missing to search at all."""


@dataclass(frozen=True)
class TrendSection:
    """The first two metrics over time, on all segments together."""

    n_windows: int
    n_drawn: int
    gap_starts: pl.Series
    """When each stretch of windows without any row begins."""
    n_undated_rows: float
    has_too_few_labels: bool
    """Whether a drawn window has the note "unlabelled"."""
    charts: list[Markup]


@dataclass(frozen=True)
class ChallengerResult:
    """How one challenger compares with the model under review."""

    name: Any
    """The challenger's name, or None if there is only one."""
    overall: pl.DataFrame
    """The rows of `compare` that are about all segments together, one for each metric."""
    worse_segments: pl.Series
    """The names of the segments in which it is significantly worse on some metric."""


@dataclass(frozen=True)
class ChallengerSection:
    """The comparison of the model under review with one or several challengers."""

    shares_threshold: bool
    """Whether the models' scores are cut at the same threshold, which can mislead."""
    challengers: list[ChallengerResult]
    table: PageTable


@dataclass(frozen=True)
class GroupsSection:
    """Each group's rates against those of the largest group."""

    result: pl.DataFrame
    charts: list[Markup]
    table: PageTable
    """The groups and metrics that fail or are undecided."""
    passing_table: PageTable


@dataclass(frozen=True)
class TableSection:
    """A section that is one table: the leaderboard, the folds, the policy or the bands."""

    result: pl.DataFrame
    table: PageTable
