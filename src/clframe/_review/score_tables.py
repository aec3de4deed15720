"""The review's tables about the scores of a binary model: a sweep, areas, bands and calibration."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from clframe._call.call import Call
from clframe._methods.bands import bands
from clframe._methods.calibration import calibration
from clframe._methods.report import report
from clframe._methods.sweep import sweep
from clframe._review.public_tables import PublicTables, whole_rows
from clframe._review.score_grid import ScoreGrid, find_score_grid
from clframe._spec.plan import negate_if_low_alerts
from clframe.errors import DataError

MAX_ROWS_RANKED = 10_000_000
"""Exact areas sort the rows in memory, and a review must work for any number of rows."""
_MAX_SEGMENTS_SWEPT = 2000


def make(
    tables: PublicTables,
    call: Call,
    by: object,
    keys: list[str],
    n_segments: int,
    overall: Mapping[str, Any],
) -> ScoreGrid:
    """Make the tables, and return the thresholds of the sweep. `overall` is the report's total."""
    is_by_segment = 0 < n_segments <= _MAX_SEGMENTS_SWEPT
    grid = _sweep(tables, call, by, keys if is_by_segment else [], overall.get("threshold"))

    scored = call.without_roles("unscored")
    if sum(overall[name] for name in ("n", "n_unlabelled", "n_unscored")) <= MAX_ROWS_RANKED:
        tables.run("areas", report, scored, metrics=["roc_auc", "average_precision"])
    tables.run("bands", bands, scored, bands=_edges_near_deciles(grid, call), ci=0.95)
    may_be_probabilities = grid.edges[0] == 0 and grid.edges[-1] <= 1
    if may_be_probabilities and not call.columns.low_scores_alert:
        # The edges leave out a few outliers, which may still lie outside 0 to 1.
        with suppress(DataError):
            tables.run("calibration", calibration, scored, ci=0.95)
    return grid


def _edges_near_deciles(grid: ScoreGrid, call: Call) -> list[float]:
    """Return the swept thresholds that come closest to cutting the rows into tenths.

    The exact deciles would take a sort of the rows.
    """
    alerts = (grid.sweep["tp"] + grid.sweep["fp"]).to_numpy()
    targets = np.linspace(0.1, 0.9, 9) * alerts.max()
    nearest = np.abs(alerts - targets[:, None]).argmin(axis=1)
    flip_scale = partial(negate_if_low_alerts, low_scores_alert=call.columns.low_scores_alert)
    return sorted(set(map(flip_scale, grid.sweep["threshold"].gather(nearest))))


def _sweep(
    tables: PublicTables, call: Call, by: object, keys: list[str], threshold: float | None
) -> ScoreGrid:
    """Make a sweep at thresholds that suit the scores, by segment if there are `keys`.

    Each sweep that searches for the thresholds is made in that way, so that the last can be kept if
    it covers all the stops of the page's slider.
    """
    # The grid is on a scale on which high scores alert.
    flip_scale = partial(negate_if_low_alerts, low_scores_alert=call.columns.low_scores_alert)
    swept: Sequence[float] = []

    def run_sweep(thresholds: Sequence[float]) -> pl.DataFrame:
        nonlocal swept
        swept = thresholds
        table = tables.run(
            "sweep",
            sweep,
            call,
            thresholds=list(map(flip_scale, thresholds)),
            by=by if keys else None,
            totals=bool(keys),
            metrics=["cost"] if call.columns.costs() else [],
        )
        return whole_rows(table, keys).with_columns(threshold=flip_scale(pl.col("threshold")))

    grid = find_score_grid(run_sweep, None if threshold is None else flip_scale(threshold))
    if not set(grid.stops) <= set(swept):
        run_sweep([*swept, *grid.stops])
    return grid
