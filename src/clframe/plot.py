"""Altair charts of clframe's tables. They need the `plot` extra.

Each takes a polars, lazy or pandas table, and finds the segments, windows and intervals in its
columns. Up to 8 slices share a chart, and up to 24 get a panel each. A metric of the four counts
can be drawn even if the table lacks its column, though then without an interval.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from clframe._display.entry import plot_extra
from clframe._spec.types import Table

if TYPE_CHECKING:
    from clframe._display.drawing import Chart

__all__ = [
    "calibration",
    "change",
    "compare",
    "confusion",
    "disparity",
    "gains",
    "monitor",
    "pr",
    "roc",
    "scores",
    "slices",
    "sweep",
    "trend",
]


def trend(table: Table, metric: str | None = None) -> "Chart":
    """A metric over the windows of a `report(every=...)`: recall, or else the table's first."""
    with plot_extra():
        from clframe._display import of_reports
    return of_reports.trend(table, metric)


def slices(table: Table, metric: str | None = None) -> "Chart":
    """A metric for each of up to 200 rows of a `report`, lowest first. Default as in `trend`.

    >>> import clframe
    >>> report = clframe.datasets.make_alerts(1000).clf.report(by="country", ci=0.95)
    >>> slices(report, "precision").title.text
    'Precision by country'
    """
    with plot_extra():
        from clframe._display import of_reports
    return of_reports.slices(table, metric)


def sweep(table: Table, metric: str | Sequence[str] | None = None) -> "Chart":
    """One or more metrics of a `sweep` against the threshold: recall, precision and MCC."""
    with plot_extra():
        from clframe._display import of_sweeps
    return of_sweeps.sweep(table, metric)


def roc(table: Table) -> "Chart":
    """Recall against the false positive rate, from a `sweep`. `sweep("all")` gives every step."""
    with plot_extra():
        from clframe._display import of_sweeps
    return of_sweeps.roc(table)


def pr(table: Table) -> "Chart":
    """Precision against recall, from a `sweep`, with the base rate as the chance line."""
    with plot_extra():
        from clframe._display import of_sweeps
    return of_sweeps.pr(table)


def scores(table: Table) -> "Chart":
    """How the scores of the two classes are spread, from a `sweep`."""
    with plot_extra():
        from clframe._display import of_sweeps
    return of_sweeps.scores(table)


def calibration(table: Table) -> "Chart":
    """Observed against predicted, from a `calibration` table."""
    with plot_extra():
        from clframe._display import of_classes
    return of_classes.calibration(table)


def confusion(table: Table) -> "Chart":
    """A `confusion_matrix` of up to 40 classes, shaded by the share of each actual class."""
    with plot_extra():
        from clframe._display import of_classes
    return of_classes.confusion(table)


def disparity(table: Table, metric: str | None = None, *, tolerance: float = 0.8) -> "Chart":
    """Each group's ratio to the reference, from a `disparity` table, for one metric or all."""
    with plot_extra():
        from clframe._display import of_differences
    return of_differences.disparity(table, metric, tolerance)


def compare(table: Table, metric: str | None = None) -> "Chart":
    """The challenger's gain in each slice, from a `compare` table, for one metric or all."""
    with plot_extra():
        from clframe._display import of_differences
    return of_differences.compare(table, metric)


def monitor(table: Table, metric: str | None = None) -> "Chart":
    """A metric of a `monitor` table, with its expected band and alarms: recall, or the first."""
    with plot_extra():
        from clframe._display import of_changes
    return of_changes.monitor(table, metric)


def change(table: Table) -> "Chart":
    """A waterfall from before to after, from an `explain_change` table."""
    with plot_extra():
        from clframe._display import of_changes
    return of_changes.change(table)


def gains(table: Table) -> "Chart":
    """Recall against the share of rows that alert, from a `sweep`."""
    with plot_extra():
        from clframe._display import of_sweeps
    return of_sweeps.gains(table)
