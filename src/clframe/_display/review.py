"""The tables behind the review page, cut to a size that does not follow the data's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf

import polars as pl

from clframe._backends.frames import open_source, read_table
from clframe._display.result import read_result
from clframe._display.score_grid import ScoreGrid, find_grid
from clframe._spec.schema import ALL_KEYS_POOLED, CELLS
from clframe._spec.slices import Slices
from clframe._spec.source import Source
from clframe._spec.thresholds import DEFAULT_THRESHOLD, Threshold
from clframe._tables.call import Call
from clframe._tables.metric_spec import Values
from clframe._tables.report import report, sweep

MOST_SEGMENTS = 100
MOST_WINDOWS = 400
MOST_ROWS_RANKED = 10_000_000
"""Exact areas sort the rows in memory, and the page must work for any number of rows."""
_MOST_SEGMENTS_SWEPT = 10_000
_VALUES = Values(["accuracy", "prevalence", "recall", "precision", "mcc"], ci=0.95)
_ONLY_COUNTS = Values([])


@dataclass(frozen=True)
class Scores:
    """What the page shows of a model that has scores."""

    curve: pl.DataFrame
    areas: dict[str, object] | None
    explorer: dict[str, object]


@dataclass(frozen=True)
class Review:
    overall: dict[str, float]
    segments: pl.DataFrame | None
    """Every segment. `largest` says which of them the page lists."""
    largest: pl.Series
    windows: pl.DataFrame | None
    scores: Scores | None

    @property
    def threshold(self) -> float | None:
        return self.overall.get("threshold")


def review(call: Call, slices: Slices, rule: Threshold) -> Review:
    # Refuse bad arguments before the first row is read.
    keys = [key.name for key in slices.resolve(call).keys]
    by = slices.by if keys else None
    if rule.at:
        # The page shows one rule, so the operating point is met on all rows together.
        found_at = read_table(report(call, Slices(), rule, _ONLY_COUNTS))["threshold"].item()
        rule = Threshold(
            open_source(pl.DataFrame({"threshold": [found_at]}, {"threshold": float})), inf
        )
    table = read_table(report(call, Slices(by, totals=bool(keys)), rule, _VALUES))
    overall = _grand_total(table, keys).row(0, named=True)
    segments = _finest(table, keys) if keys else None
    sizes = pl.Series(dtype=pl.Int64) if segments is None else segments["n"]
    largest = (sizes.rank("ordinal", descending=True) <= MOST_SEGMENTS).arg_true()
    windows = None
    if slices.every is not None:
        # A policy may be keyed by a column that only `by` computes.
        pooled = keys if isinstance(rule.threshold, Source) else []
        over_time = Slices(by if pooled else None, slices.every, totals=bool(pooled))
        windows = _grand_total(read_table(report(call, over_time, rule, _VALUES)), pooled)
    found = Review(overall, segments, largest, windows, None)
    if "y_score" not in call.roles or isinstance(call.roles["y_score"], Mapping):
        return found
    return replace(found, scores=_scores(call, by, found))


def _grand_total(table: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    if not keys:
        return table
    total = table.filter(pl.col("grouped_by") == ALL_KEYS_POOLED)
    return total[:, 1 + len(keys) :]


def _finest(table: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    return table.filter(pl.col("grouped_by") == ", ".join(keys))[:, 1:]


def _scores(call: Call, by: object, found: Review) -> Scores:
    def swept(thresholds: Sequence[float], by: object = None) -> pl.DataFrame:
        return read_table(sweep(call, thresholds, Slices(by), _ONLY_COUNTS))

    threshold = found.threshold
    grid = find_grid(swept, threshold)
    counts = [_as_lists(swept(grid.stops), len(grid.stops)).with_columns(name=pl.lit("All rows"))]
    if found.segments is not None and 0 < len(found.segments) <= _MOST_SEGMENTS_SWEPT:
        # Every slice gets every threshold, and slices come in the report's order.
        names = read_result(found.segments).segments()
        lists = _as_lists(swept(grid.stops, by), len(grid.stops))
        counts.append(lists.with_columns(name=names)[found.largest])
    areas = None
    if sum(found.overall[name] for name in ("n", "n_unlabelled", "n_unscored")) <= MOST_ROWS_RANKED:
        ranking = Values(["roc_auc", "average_precision"])
        areas = read_table(report(call, Slices(), Threshold(), ranking)).row(0, named=True)
    explorer = {
        # As text, because JSON has no infinity.
        "stops": [repr(stop).replace("inf", "Infinity") for stop in grid.stops],
        "edges": [grid.stops.index(edge) for edge in grid.edges],
        "start": _starting_stop(grid, threshold),
        "segments": pl.concat(counts, how="vertical_relaxed").to_dicts(),
    }
    return Scores(grid.survey, areas, explorer)


def _as_lists(table: pl.DataFrame, stops: int) -> pl.DataFrame:
    """A row per slice of a sweep, with each count as a list over the thresholds."""
    return table.select(pl.col(CELLS).reshape((-1, stops)))


def _starting_stop(grid: ScoreGrid, threshold: float | None) -> int:
    if threshold is None:
        middle = grid.edges[len(grid.edges) // 2]
        threshold = DEFAULT_THRESHOLD if DEFAULT_THRESHOLD in grid.edges else middle
    return grid.stops.index(threshold)
