"""The reports behind the page, cut to a size that does not follow the data's."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from clframe._call.call import Call
from clframe._call.requirements import distinct_metrics
from clframe._display import words
from clframe._display.page.public_tables import run_method
from clframe._methods.report import report
from clframe._metrics import registry
from clframe._metrics.registry import RequestedMetric
from clframe._spec.schema import ALL_KEYS_POOLED, WINDOW
from clframe._spec.thresholds import Thresholding

MOST_SEGMENTS = 300
MOST_DRAWN = 20
MOST_WINDOWS = 400
_MOST_SEGMENT_WINDOWS = 200_000


@dataclass(frozen=True)
class Overview:
    overall: dict[str, Any]
    asked: list[RequestedMetric]
    """Those of the tables. The first two are also drawn, and the first says what is worst."""
    by: object
    keys: list[str]
    segments: pl.DataFrame | None
    """Every segment."""
    windows: pl.DataFrame | None
    segment_windows: pl.DataFrame | None
    days: pl.DataFrame | None
    """The windows of the first and the last day."""

    @property
    def metrics(self) -> list[str]:
        return [each.column for each in self.asked]

    @property
    def rows(self) -> int:
        return int(sum(self.overall[name] for name in ("n", "n_unlabelled", "n_unscored")))

    @cached_property
    def starts(self) -> pl.Series:
        """Of the windows that have rows."""
        starts = pl.Series(dtype=pl.Date) if self.windows is None else self.windows["window_start"]
        return starts.filter(words.is_spellable(starts))

    @property
    def period(self) -> str | None:
        return None if self.days is None else words.period(*self.days["window_start"].dt.date())

    @cached_property
    def listed(self) -> pl.Series:
        """The positions of the segments that the page has room for, worst first."""
        if self.segments is None:
            return pl.Series(dtype=pl.UInt32)
        first, *others = (worst_first(self.segments, name) for name in self.metrics[:2])
        drawn = pl.concat(
            [first.head(MOST_DRAWN), *(each.head(MOST_DRAWN) for each in others), first]
        )
        return first.filter(
            first.is_in(drawn.unique(maintain_order=True).head(MOST_SEGMENTS).implode())
        )


def worst_first(table: pl.DataFrame, name: str) -> pl.Series:
    """By the better limit, so that the first are surely bad and not just small."""
    metric = registry.lookup(name)
    is_error = metric is not None and metric.better == "lower"
    limit = table[f"{name}_{'low' if is_error else 'high'}"].fill_null(table[name])
    ordered = limit.alias("limit").to_frame().with_row_index()
    return ordered.sort("limit", descending=is_error, nulls_last=True, maintain_order=True)["index"]


def overview(
    call: Call, by: object, every: object, rule: Thresholding, metrics: object
) -> Overview:
    keys, is_binary = [key.name for key in call.slicing(by, every).keys], call.average == "binary"
    by = by if keys else None
    defaults = ("recall", "precision", "mcc") if is_binary else ("f1", "recall", "precision")
    shown = registry.resolve_metrics(metrics, defaults) or registry.resolve_metrics(None, defaults)
    shown = distinct_metrics(
        [*shown, *registry.resolve_metrics(["cost"] if call.columns.costs() else [])]
    )
    headline = dict.fromkeys([*tiled(call), "accuracy", "fpr" if is_binary else "mcc"])

    def reported(asked: Sequence[RequestedMetric], **slices: object) -> pl.DataFrame:
        # Recall brings the counts, which ranking metrics alone would leave out.
        wanted = distinct_metrics([*asked, registry.resolve_metric("recall")])
        return run_method(report, call, rule, metrics=wanted, ci=0.95, **slices)

    whole = reported(distinct_metrics([*shown, *registry.resolve_metrics([*headline])]))
    segments = reported(shown, by=by) if keys else None
    overall, windows, segment_windows = whole.row(0, named=True), None, None
    if every is not None:
        over_time = reported(shown[:2], by=by, every=every, totals=bool(keys))
        windows = grand_total(over_time, keys)
        segment_windows = (
            finest(over_time, keys) if keys and len(over_time) <= _MOST_SEGMENT_WINDOWS else None
        )
    return Overview(overall, shown, by, keys, segments, windows, segment_windows, _days(call))


def tiled(call: Call) -> list[str]:
    """The metrics that head every page."""
    costs = ["cost", "baseline_cost"] if call.columns.costs() else []
    if call.average == "binary":
        return ["recall", "precision", "mcc", "prevalence", *costs]
    return ["accuracy", "f1", "recall", "precision", *costs]


def _days(call: Call) -> pl.DataFrame | None:
    if "time" not in call.roles:
        return None
    days = run_method(
        report, call.without_roles("unit", "unscored"), every="1d", metrics=["total_scored"]
    )
    days = days.filter(words.is_spellable(days["window_start"])).select(WINDOW)
    return days[[0, -1]] if len(days) else None


def grand_total(table: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    if not keys:
        return table
    return table.filter(pl.col("grouped_by") == ALL_KEYS_POOLED)[:, 1 + len(keys) :]


def finest(table: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    return table.filter(pl.col("grouped_by") == ", ".join(keys))[:, 1:]
