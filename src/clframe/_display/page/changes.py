"""The page's section on what has changed since the reference, and why."""

from dataclasses import dataclass
from typing import Any

import polars as pl
from markupsafe import Markup

from clframe._call.call import Call
from clframe._display.charts import change_charts
from clframe._display.page.alarms import Watch, can_choose_reference, watch
from clframe._display.page.options import PageOptions
from clframe._display.page.overview import Overview
from clframe._display.page.public_tables import run_method
from clframe._display.page.svg import svg
from clframe._display.page.tables import PageTable, bad_first, page_table
from clframe._inference.evidence import TooManyMissingRows
from clframe._methods.explain_change.explain_change import explain_change
from clframe._spec.thresholds import Thresholding
from clframe.errors import ClframeError

_ALARMS = ("missing", "worse", "changed", "inconclusive", "better")


@dataclass
class Changes:
    is_given: bool
    """Whether the user named the reference."""
    why_not: str | None = None
    watch: Watch | None = None
    pooled: Watch | None = None
    """Of all later rows together."""
    causes: Markup | None = None
    total: dict[str, Any] | None = None
    """The last row of `explain_change`."""
    lacks_rows: bool = False

    @property
    def alarms(self) -> list[PageTable]:
        """Of all rows and of the segments: the gravest first, and then the latest."""
        found = []
        for table in self.watch.tables if self.watch else ():
            order = "status" if self.watch is self.pooled else "window_start"
            table = table.filter(pl.col("status").is_in(_ALARMS))
            table = table.sort(order, descending=True, maintain_order=True)
            names = ["metric", "status", "value", "expected"]
            found.append(page_table(bad_first(table, "status"), names))
        return found


def changes(
    call: Call,
    rule: Thresholding,
    every: object,
    found: Overview,
    wanted: PageOptions,
    classes: int,
) -> Changes:
    given = wanted.reference
    section = Changes(given is not None)
    if given is None and not can_choose_reference(found, classes):
        return Changes(False, "there are too few or too many windows to choose one")
    try:
        section.pooled = watch(call, given, None, None, rule, found)
        section.watch = section.pooled
        if every:
            section.watch = watch(call, given, every, wanted.until, rule, found)
    except ClframeError as error:
        if given is not None:
            raise
        section.why_not = f"the first half of the windows cannot serve as one ({error})"
    if call.average == "binary" and given is not None:
        try:
            table = run_method(explain_change, call, rule, reference=given, by=found.by)
            section.causes, section.total = (
                svg(change_charts.change(table)),
                table.row(-1, named=True),
            )
        except TooManyMissingRows:
            section.lacks_rows = True
    return section
