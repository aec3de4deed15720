"""The page's section on what has changed since a reference period, and why.

The alarms come from `monitor`, and the causes of a change in precision from `explain_change`.
"""

from dataclasses import dataclass
from typing import Any

import polars as pl
from markupsafe import Markup

from clframe._call.call import Call
from clframe._display.charts import change_charts
from clframe._inference.evidence import TooManyMissingRows
from clframe._methods.explain_change.explain_change import explain_change
from clframe._review.options import PageOptions
from clframe._review.page.alarms import Monitoring, can_choose_reference, run_monitoring
from clframe._review.page.overview import Overview
from clframe._review.page.svg import render_svg
from clframe._review.page.tables import PageTable, page_table, sort_by_urgency
from clframe._review.public_tables import run_method
from clframe._spec.thresholds import Thresholding
from clframe.errors import ClframeError

_ALARM_STATUSES = ("missing", "worse", "changed", "inconclusive", "better")


@dataclass
class ChangesSection:
    """What the template shows under "Changes". A part that could not be made is None."""

    is_reference_given: bool
    """Whether the user named the reference. If not, it is the first half of the windows."""
    why_no_reference: str | None = None
    """A clause that says why no reference could be chosen."""
    monitoring: Monitoring | None = None
    """Each window against the reference. Without windows, it is `pooled_monitoring`."""
    pooled_monitoring: Monitoring | None = None
    """All later rows together against the reference."""
    causes_chart: Markup | None = None
    total_change: dict[str, Any] | None = None
    """The last row of `explain_change`, which is about all segments together."""
    has_too_many_missing_rows: bool = False
    """Whether missing labels or scores kept the change from being explained."""

    @property
    def alarm_tables(self) -> list[PageTable]:
        """Return the alarms on all rows, and those in segments: the gravest, then latest, first."""
        if self.monitoring is None:
            return []
        has_windows = self.monitoring is not self.pooled_monitoring
        sort_column = "window_start" if has_windows else "status"
        alarm_tables = []
        for table in self.monitoring.tables:
            alarms = table.filter(pl.col("status").is_in(_ALARM_STATUSES))
            alarms = alarms.sort(sort_column, descending=True, maintain_order=True)
            alarms = sort_by_urgency(alarms, "status")
            alarm_tables.append(page_table(alarms, ["metric", "status", "value", "expected"]))
        return alarm_tables


def changes_section(
    call: Call, thresholding: Thresholding, overview: Overview, options: PageOptions, n_classes: int
) -> ChangesSection:
    """Return the alarms since the reference and, for a binary model, why its precision changed.

    If the user gave no reference, the first half of the windows is tried. The section then reports
    a failure instead of raising it, and explains no change. `n_classes` is 1 for a binary model.
    """
    reference = options.reference
    section = ChangesSection(is_reference_given=reference is not None)
    if reference is None and not can_choose_reference(overview, n_classes):
        section.why_no_reference = "there are too few or too many windows to choose one"
        return section

    try:
        section.pooled_monitoring = run_monitoring(call, thresholding, overview, reference)
        section.monitoring = section.pooled_monitoring
        if options.every:
            section.monitoring = run_monitoring(
                call, thresholding, overview, reference, options.every, options.until
            )
    except ClframeError as error:
        if reference is not None:
            raise
        section.why_no_reference = f"the first half of the windows cannot serve as one ({error})"

    if call.average == "binary" and reference is not None:
        try:
            causes = run_method(
                explain_change, call, thresholding, reference=reference, by=overview.by
            )
        except TooManyMissingRows:
            section.has_too_many_missing_rows = True
        else:
            section.causes_chart = render_svg(change_charts.change(causes))
            section.total_change = causes.row(-1, named=True)
    return section
