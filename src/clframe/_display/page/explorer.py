"""What the page shows of a model's scores: curves, calibration and the explorer's counts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from clframe._call.call import Call
from clframe._display.page.overview import Overview, finest, grand_total
from clframe._display.page.public_tables import run_method
from clframe._display.page.score_grid import ScoreGrid, find_grid
from clframe._display.result import read_result
from clframe._methods.calibration import calibration
from clframe._methods.report import report
from clframe._methods.sweep import sweep
from clframe._spec.plan import DecisionRule, Model, Policy
from clframe._spec.schema import CELLS
from clframe.errors import DataError

MOST_ROWS_RANKED = 10_000_000
"""Exact areas sort the rows in memory, and the page must work for any number of rows."""
_MOST_SEGMENTS_SWEPT = 2000


@dataclass(frozen=True)
class Scores:
    curve: pl.DataFrame
    areas: dict[str, Any] | None
    calibration: pl.DataFrame | None
    explorer: dict[str, object]
    rows_without_score: int
    """Of those that the rest of the page counts, because they have a prediction."""


def explore(call: Call, found: Overview, rule: DecisionRule | None) -> Scores:
    """The grid and the explorer's stops are on the scale on which high scores alert."""
    segments, threshold = found.segments, found.overall.get("threshold")
    turned = Model(low_scores_alert=call.columns.low_scores_alert).negate_if_low_alerts
    threshold = None if threshold is None else turned(threshold)
    is_offered = segments is not None and 0 < len(segments) <= _MOST_SEGMENTS_SWEPT
    keys, figures = (
        found.keys if is_offered else [],
        [*CELLS, *(["cost"] if call.columns.costs() else [])],
    )
    table = pl.DataFrame()

    def swept(thresholds: Sequence[float]) -> pl.DataFrame:
        nonlocal table
        own = list(map(turned, thresholds))
        table = run_method(
            sweep,
            call,
            thresholds=own,
            by=found.by if keys else None,
            totals=bool(keys),
            metrics=figures[4:],
        )
        table = table.with_columns(threshold=turned(pl.col("threshold")))
        return grand_total(table, keys)

    grid = find_grid(swept, threshold)
    if not set(grid.stops) <= set(table["threshold"]):
        swept(grid.stops)
    table = table.filter(pl.col("threshold").is_in(grid.stops))

    def as_lists(rows: pl.DataFrame, in_force: pl.DataFrame, names: pl.Series) -> pl.DataFrame:
        """A row per slice, with each figure over the thresholds, and as it is in force."""
        # Every slice gets every threshold, and slices come in the report's order.
        short = [
            pl.col(n).round_sig_figs(11) if rows.schema[n].is_float() else pl.col(n)
            for n in figures
        ]
        lists = rows.select(each.reshape((-1, len(grid.stops))) for each in short)
        return lists.with_columns(
            name=names, in_force=in_force.select(pl.struct(short)).to_series()
        )

    whole = pl.DataFrame([found.overall]).select(figures)
    counts = as_lists(grand_total(table, keys), whole, pl.Series(["All rows"])).to_dicts()
    if segments is not None and is_offered:
        names = read_result(segments).segments(longest=None)
        own = as_lists(finest(table, keys), segments, names)
        if (thresholds := _own_thresholds(segments, rule)) is not None:
            as_text = turned(thresholds).cast(pl.String).str.replace("inf", "Infinity")
            own = own.with_columns(threshold=as_text)
        counts += own[found.listed].to_dicts()
    fixed = {cell: cost for cell, cost in call.columns.costs().items() if isinstance(cost, float)}
    explorer = {
        # As text, because JSON has no infinity.
        "stops": [repr(stop).replace("inf", "Infinity") for stop in grid.stops],
        "sign": turned(1),
        "edges": [grid.stops.index(edge) for edge in grid.edges],
        "start": None if threshold is None else grid.stops.index(threshold),
        "costs": fixed if len(fixed) == len(CELLS) else None,
        "segments": counts,
    }
    areas = None
    if found.rows <= MOST_ROWS_RANKED:
        ranking = ["roc_auc", "average_precision"]
        areas = run_method(report, call.without_roles("unscored"), metrics=ranking, ci=0.95).row(
            0, named=True
        )
    lacking = found.overall["n"] - grid.survey["n"][0]
    curve = grid.survey.with_columns(threshold=turned(pl.col("threshold")))
    return Scores(
        curve, areas, _calibration(call.without_roles("unscored"), grid), explorer, lacking
    )


def _own_thresholds(segments: pl.DataFrame, rule: DecisionRule | None) -> pl.Series | None:
    """If a policy's keys are among those of the segments."""
    keys = read_result(segments).keys
    if not (isinstance(rule, Policy) and rule.keys and all(k.name in keys for k in rule.keys)):
        return None
    on = [f"key_{i}" for i in range(len(rule.keys))]
    ours = pl.DataFrame(
        segments[key.name].cast(dtype).alias(name)
        for key, dtype, name in zip(rule.keys, rule.key_dtypes, on, strict=True)
    )
    theirs = rule.table_with_names(*on, "own")
    found = ours.join(theirs.collect(), on, "left", nulls_equal=True, maintain_order="left")["own"]
    return found if rule.default is None else found.fill_null(rule.default)


def _calibration(call: Call, grid: ScoreGrid) -> pl.DataFrame | None:
    if call.columns.low_scores_alert or grid.edges[0] != 0 or grid.edges[-1] > 1:
        return None
    try:
        return run_method(calibration, call, ci=0.95)
    except DataError:
        # Scores that stray outside 0..1 are no probabilities.
        return None
