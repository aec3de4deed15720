"""The reports that most of the page is made from: of all rows, by segment, and over time.

A segment is one combination of the values of the keys in `by=`, and a window is a period of the
length `every=`. The page lists and draws only so many of either, so that its size does not grow
with the data.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from clframe._call.call import Call
from clframe._call.requirements import distinct_metrics
from clframe._display import words
from clframe._methods.report import report
from clframe._metrics import registry
from clframe._metrics.registry import RequestedMetric
from clframe._review.public_tables import run_method
from clframe._spec.schema import ALL_KEYS_POOLED, WINDOW
from clframe._spec.thresholds import Thresholding

MAX_SEGMENTS_LISTED = 300
MAX_SEGMENTS_DRAWN = 20
MAX_WINDOWS_DRAWN = 400
_MAX_SEGMENT_WINDOWS = 200_000


@dataclass(frozen=True)
class Overview:
    """The page's reports, with 95% intervals. A table is None if the call has no such slices."""

    overall: dict[str, Any]
    """The one row of the report on all rows."""
    metrics: list[RequestedMetric]
    """The metrics of the tables. The first two are also drawn, and the first says what is worst."""
    by: object
    """The user's `by=`, or None if it has no keys."""
    keys: list[str]
    """The names of the keys."""
    segments: pl.DataFrame | None
    """A row for every segment."""
    windows: pl.DataFrame | None
    """A row for every window, with the segments pooled."""
    segment_windows: pl.DataFrame | None
    """A row for every segment and window. It is also None if those are too many."""
    first_and_last_day: pl.DataFrame | None
    """Two rows of `window_start` and `window_end`, for the first and the last day with data."""

    @property
    def metric_names(self) -> list[str]:
        """Return the names of the columns that hold `metrics`."""
        return [metric.column for metric in self.metrics]

    @property
    def n_rows(self) -> int:
        """Return the number of rows, including those without a label or a score."""
        return int(sum(self.overall[name] for name in ("n", "n_unlabelled", "n_unscored")))

    @cached_property
    def window_starts(self) -> pl.Series:
        """Return the start of each window that has rows, as far as Python's dates can hold it."""
        if self.windows is None:
            return pl.Series(dtype=pl.Date)
        starts = self.windows["window_start"]
        return starts.filter(words.fits_python_date(starts))

    @property
    def period(self) -> str | None:
        """Return the days that the rows cover as text, or None if they have no time."""
        if self.first_and_last_day is None:
            return None
        first, last = self.first_and_last_day["window_start"].dt.date()
        return words.format_period(first, last)

    @cached_property
    def listed_positions(self) -> pl.Series:
        """Return the positions in `segments` of those that the page lists, worst first.

        They are the segments in either chart, and as many of the next worst as there is room for.
        """
        if self.segments is None:
            return pl.Series(dtype=pl.UInt32)
        rankings = [positions_worst_first(self.segments, name) for name in self.metric_names[:2]]
        main_ranking = rankings[0]
        drawn = [ranking.head(MAX_SEGMENTS_DRAWN) for ranking in rankings]
        by_priority = pl.concat([*drawn, main_ranking]).unique(maintain_order=True)
        listed = by_priority.head(MAX_SEGMENTS_LISTED)
        return main_ranking.filter(main_ranking.is_in(listed.implode()))


def positions_worst_first(table: pl.DataFrame, metric_name: str) -> pl.Series:
    """Return the positions of a report's rows from the worst to the best, and the undefined last.

    A row is ranked by the better end of its confidence interval, so that the first rows are surely
    bad and not just small.
    """
    metric = registry.lookup(metric_name)
    is_lower_better = metric is not None and metric.better == "lower"
    better_end = f"{metric_name}_low" if is_lower_better else f"{metric_name}_high"
    best_case = table[better_end].fill_null(table[metric_name])
    rows = best_case.alias("best_case").to_frame().with_row_index()
    rows = rows.sort("best_case", descending=is_lower_better, nulls_last=True, maintain_order=True)
    return rows["index"]


def compute_overview(
    call: Call, by: object, every: object, thresholding: Thresholding, metrics: object
) -> Overview:
    """Return the reports for the arguments `by`, `every` and `metrics` as the user passed them."""
    keys = [key.name for key in call.slicing(by, every).keys]
    if not keys:
        by = None
    table_metrics = _table_metrics(call, metrics)

    def run_report(requested: Sequence[RequestedMetric], **slicing: object) -> pl.DataFrame:
        # Recall brings the counts, which ranking metrics alone would leave out.
        with_recall = distinct_metrics([*requested, registry.resolve_metric("recall")])
        return run_method(report, call, thresholding, metrics=with_recall, ci=0.95, **slicing)

    # The tiles and the first screen need some metrics of all rows, whichever the tables show.
    summary_names = [*tile_metrics(call), "accuracy", "fpr" if call.average == "binary" else "mcc"]
    summary_metrics = registry.resolve_metrics(list(dict.fromkeys(summary_names)))
    overall = run_report([*table_metrics, *summary_metrics]).row(0, named=True)
    segments = run_report(table_metrics, by=by) if keys else None

    windows = None
    segment_windows = None
    if every is not None:
        over_time = run_report(table_metrics[:2], by=by, every=every, totals=bool(keys))
        windows = pooled_rows(over_time, keys)
        if keys and len(over_time) <= _MAX_SEGMENT_WINDOWS:
            segment_windows = segment_rows(over_time, keys)
    return Overview(
        overall=overall,
        metrics=table_metrics,
        by=by,
        keys=keys,
        segments=segments,
        windows=windows,
        segment_windows=segment_windows,
        first_and_last_day=_first_and_last_day(call),
    )


def _table_metrics(call: Call, metrics: object) -> list[RequestedMetric]:
    """Return the user's metrics or else the defaults, and also the cost if there are costs."""
    is_binary = call.average == "binary"
    defaults = ("recall", "precision", "mcc") if is_binary else ("f1", "recall", "precision")
    # An empty list gets the defaults too, since the page needs a metric to rank by.
    chosen = registry.resolve_metrics(metrics, defaults) or registry.resolve_metrics(None, defaults)
    if call.columns.costs():
        chosen = [*chosen, *registry.resolve_metrics(["cost"])]
    return distinct_metrics(chosen)


def tile_metrics(call: Call) -> list[str]:
    """Return the metrics that every page shows as large tiles near its top."""
    costs = ["cost", "baseline_cost"] if call.columns.costs() else []
    if call.average == "binary":
        return ["recall", "precision", "mcc", "prevalence", *costs]
    return ["accuracy", "f1", "recall", "precision", *costs]


def _first_and_last_day(call: Call) -> pl.DataFrame | None:
    """Return the edges of the first and the last day with rows, or None if no row has a time."""
    if "time" not in call.roles:
        return None
    plain_call = call.without_roles("unit", "unscored")
    days = run_method(report, plain_call, every="1d", metrics=["total_scored"])
    days = days.filter(words.fits_python_date(days["window_start"])).select(WINDOW)
    return days[[0, -1]] if len(days) else None


def pooled_rows(table: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Return the rows of a `totals=True` table that pool all keys, without the key columns."""
    if not keys:
        return table
    return table.filter(pl.col("grouped_by") == ALL_KEYS_POOLED)[:, 1 + len(keys) :]


def segment_rows(table: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Return the rows of a `totals=True` table that pool no key, without `grouped_by`."""
    return table.filter(pl.col("grouped_by") == ", ".join(keys))[:, 1:]
