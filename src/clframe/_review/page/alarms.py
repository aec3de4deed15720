"""What `monitor` says about the time windows, in a form that the first screen can sum up.

An episode is the windows in which one segment, or all rows together, had some status.
"""

from dataclasses import dataclass, replace
from math import ceil

import polars as pl

from clframe._call.call import Call
from clframe._display import words
from clframe._display.result import read_result
from clframe._methods.monitor.monitor import monitor
from clframe._review.page.overview import Overview
from clframe._review.public_tables import run_method
from clframe._spec.schema import WINDOW
from clframe._spec.thresholds import Thresholding

_LEVEL = 0.99
_FALSE_ALARM_RATE = 0.01
"""The share of pages on which a single window's alarm may be named by chance."""
_SURGE_RATIO = 3
"""A window with more than this many times the expected rows is worth a finding."""
_MIN_WINDOWS, _MAX_FIGURES = 8, 200_000
_START, _END, _STATUS = pl.col("window_start"), pl.col("window_end"), pl.col("status")


@dataclass(frozen=True)
class Monitoring:
    """The results of `monitor` for the page."""

    tables: list[pl.DataFrame]
    """The result of `monitor` on all rows, and then by segment if there are keys."""
    rows: pl.DataFrame
    """Both tables in one, with the segment's `name` (null for all rows) and `is_significant`.

    Without windows, `window_start` and `window_end` are null.
    """

    def period(self, *conditions: pl.Expr) -> str | None:
        """Return as text the time that the matching rows cover, or None if they have no window."""
        edges = self.rows.filter(*conditions).select(_START.min(), _END.max()).row(0)
        return None if edges[0] is None else words.format_window_span(*edges)

    @property
    def reference_period(self) -> str | None:
        """Return the time that the reference windows cover, as text."""
        return self.period(_STATUS == "reference")

    @property
    def n_judged(self) -> int:
        """Return how many figures were tested against the reference."""
        return self.rows["q_value"].count()

    @property
    def n_unjudged(self) -> int:
        """Return how many figures had too few labels or rows to be tested."""
        return len(self.rows.filter(_STATUS.is_in(["unlabelled", "no_evidence"])))

    def mark_reported(self, is_reported: pl.Expr) -> "Monitoring":
        """Return a copy in which `rows` has the column `is_reported`."""
        return replace(self, rows=self.rows.with_columns(is_reported=is_reported))

    def episodes(self, *conditions: pl.Expr) -> pl.DataFrame:
        """Return a row for each segment with matching rows, the furthest from expected first.

        The row for all segments together is returned only if no segment matches. The columns are
        `name`, `window_start`, `window_end`, the mean `value` and `expected`, the number of
        `windows`, their summed distance `gap`, and `is_unbroken`, which says whether the windows
        are consecutive.
        """
        rows, gap = self.rows.filter(*conditions), (pl.col("value") - pl.col("expected")).abs()
        rows = rows.filter(pl.col("name").is_not_null() | pl.col("name").is_null().all())
        return (
            rows.group_by("name", maintain_order=True)
            .agg(
                _START.min(),
                _END.max(),
                pl.col("value", "expected").mean(),
                windows=_START.n_unique(),
                gap=gap.sum(),
                is_unbroken=(_START.sort() <= _END.sort().shift()).all(),
            )
            .sort("gap", "windows", descending=True, maintain_order=True)
        )


def _first_windows(overview: Overview, share: float) -> tuple[None, object]:
    """Return the first `share` of the windows as a pair of dates, to serve as a reference."""
    return None, overview.window_starts[ceil(len(overview.window_starts) * share)]


def can_choose_reference(overview: Overview, n_classes: int) -> bool:
    """Return whether there are enough windows to split, and not too many figures to monitor."""
    size = (
        len(overview.window_starts)
        * n_classes
        * (1 if overview.segments is None else len(overview.segments))
    )
    return len(overview.window_starts) >= _MIN_WINDOWS and size <= _MAX_FIGURES


def _monitor_tables(
    call: Call,
    reference: object,
    every: object,
    until: object,
    thresholding: Thresholding,
    overview: Overview,
    metrics: object = None,
    level: float = _LEVEL,
) -> list[pl.DataFrame]:
    """Return the result of `monitor` on all rows, and then by segment if there are keys."""
    tables = [
        run_method(
            monitor,
            call,
            thresholding,
            reference=reference,
            by=by,
            totals=False,
            every=every,
            metrics=metrics,
            ci=level,
            until=until,
        )
        for by in [None, *([overview.by] if overview.keys else [])]
    ]
    if metrics is None:
        # `_volume_alarms` judges the traffic, against a reference of its own.
        return [table.filter(pl.col("metric") != "total_scored") for table in tables]
    return tables


def _volume_alarms(
    call: Call, reference: object, every: object, until: object, overview: Overview
) -> pl.DataFrame:
    """Return the windows with an outage or a surge in the number of scored rows.

    An outage has no p-value to adjust for the number of windows, so the level is raised instead.
    """
    level = 1 - _FALSE_ALARM_RATE / 2 / max(len(overview.window_starts), 1)
    plain_call, thresholding = call.without_roles("unit", "unscored"), Thresholding()
    rows = pl.concat(
        map(
            _with_segment_names,
            _monitor_tables(
                plain_call, reference, every, until, thresholding, overview, "total_scored", level
            ),
        )
    )
    surges = _STATUS.eq("changed") & (pl.col("value") > _SURGE_RATIO * pl.col("expected"))
    return rows.filter(_STATUS.eq("missing") | surges)


def run_monitoring(
    call: Call,
    thresholding: Thresholding,
    overview: Overview,
    reference: object,
    every: object = None,
    until: object = None,
) -> Monitoring:
    """Return each window against the reference or, without `every`, all later rows together.

    If `reference` is None, the first half of the windows serves as one, and the first quarter for
    the volume of rows.
    """
    tables = _monitor_tables(
        call,
        _first_windows(overview, 0.5) if reference is None else reference,
        every,
        until,
        thresholding,
        overview,
    )
    rows = pl.concat(map(_with_segment_names, tables))
    if every is not None:
        # A few windows are enough to show the usual volume, which leaves more to be judged.
        volumes = _volume_alarms(
            call,
            _first_windows(overview, 0.25) if reference is None else reference,
            every,
            until,
            overview,
        )
        rows = pl.concat([rows.with_columns(_STATUS.replace("missing", "no_evidence")), volumes])
        rows = _clip_to_days_with_rows(
            rows.filter(words.fits_python_date(rows["window_start"])), overview
        )
    # Each window and metric is one more test, which Bonferroni's correction allows for. Three
    # alarms in a row count as significant in any case.
    n_tests = pl.struct("metric", _START).filter(pl.col("q_value").is_not_null()).n_unique()
    rows = rows.with_columns(
        is_significant_alone=pl.col("q_value") * n_tests * len(tables) <= _FALSE_ALARM_RATE,
        run=_STATUS.rle_id().over("name", "metric", order_by=_START),
    )
    is_significant = (pl.col("is_significant_alone").any() | (pl.len() > 2)).over(
        "name", "metric", "run"
    )
    return Monitoring(
        tables,
        rows.with_columns(is_significant=is_significant | pl.col("metric").eq("total_scored")),
    )


def _clip_to_days_with_rows(rows: pl.DataFrame, overview: Overview) -> pl.DataFrame:
    """Return the rows with the first and the last window cut to the days that have data."""
    if overview.first_and_last_day is None:
        return rows
    edges = (
        pl.lit(overview.first_and_last_day[:, 0]).first(),
        pl.lit(overview.first_and_last_day[:, 1]).last(),
    )
    return rows.with_columns(
        pl.when(edge.is_between(_START, _END, "none")).then(edge).otherwise(name).alias(name)
        for name, edge in zip(WINDOW, edges, strict=True)
    )


def _with_segment_names(table: pl.DataFrame) -> pl.DataFrame:
    """Return a result of `monitor` in fixed columns, with the segment as `name` for its keys."""
    result, no_dates = read_result(table), pl.Series(dtype=pl.Date).clear(len(table))
    columns = {name: result[name] if result.has(name) else no_dates for name in WINDOW}
    columns |= {name: result[name].cast(pl.Float64) for name in ("value", "expected", "q_value")}
    columns |= {name: result[name].cast(pl.String) for name in ("metric", "status", "notes")}
    # An alarm may outlast its cause by a window or two, which are no part of the episode.
    is_tolerated = result["value"].is_between(result["margin_low"], result["margin_high"])
    has_outlasted_cause = is_tolerated & result["notes"].str.contains("lasting")
    columns["status"] = columns["status"].set(has_outlasted_cause.fill_null(False), "steady")
    name = result.segment_phrases() if result.keys else None
    return pl.DataFrame(columns).with_columns(name=pl.lit(name, pl.String))
