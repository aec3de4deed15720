"""What the page shows of a model's scores: curves, calibration, and the threshold explorer.

The explorer is a slider in the browser, run by `assets/explorer.js`. It gets no rows, but only the
counts tp, fp, fn and tn of each segment at each of the slider's stops. The stops are on a scale on
which high scores alert, so they are negated for a model whose low scores alert.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from clframe._call.call import Call
from clframe._display.result import read_result
from clframe._methods.calibration import calibration
from clframe._methods.report import report
from clframe._methods.sweep import sweep
from clframe._review.page.overview import Overview, pooled_rows, segment_rows
from clframe._review.public_tables import run_method
from clframe._review.score_grid import ScoreGrid, find_score_grid
from clframe._spec.plan import DecisionRule, Model, Policy
from clframe._spec.schema import CELLS
from clframe.errors import DataError

MAX_ROWS_RANKED = 10_000_000
"""Exact areas sort the rows in memory, and the page must work for any number of rows."""
_MAX_SEGMENTS_SWEPT = 2000
# Weighted counts and costs are rounded to this many digits in the page's JSON.
_SIGNIFICANT_DIGITS = 11


@dataclass(frozen=True)
class ScoresSection:
    """The figures for the page's curves and for its explorer."""

    sweep: pl.DataFrame
    """A sweep of all rows on the user's scale, from which the curves are drawn."""
    areas: dict[str, Any] | None
    """The report's row with ROC AUC and average precision, or None if the rows are too many."""
    calibration: pl.DataFrame | None
    """The result of `calibration`, or None if the scores are not probabilities."""
    explorer: dict[str, object]
    """The data that the explorer's script reads as JSON."""
    n_rows_without_score: int
    """How many rows have a prediction but no score. The rest of the page counts them."""


def scores_section(call: Call, overview: Overview, rule: DecisionRule | None) -> ScoresSection:
    """Return the figures about the scores of a binary model, whose decisions follow `rule`."""
    flip_scale = _scale_flipper(call)
    threshold = overview.overall.get("threshold")
    if threshold is not None:
        threshold = flip_scale(threshold)
    n_segments = 0 if overview.segments is None else len(overview.segments)
    keys = overview.keys if 0 < n_segments <= _MAX_SEGMENTS_SWEPT else []
    grid, counts = _sweep_at_stops(call, overview.by, keys, threshold)

    costs = call.columns.costs()
    fixed_costs = {cell: cost for cell, cost in costs.items() if isinstance(cost, float)}
    explorer = {
        # The stops are text, because JSON has no infinity.
        "stops": [repr(stop).replace("inf", "Infinity") for stop in grid.stops],
        "sign": flip_scale(1),
        "edges": [grid.stops.index(edge) for edge in grid.edges],
        "start": None if threshold is None else grid.stops.index(threshold),
        # Costs that differ from row to row cannot be recomputed for another base rate.
        "costs": fixed_costs if len(fixed_costs) == len(CELLS) else None,
        "segments": _picker_entries(call, overview, rule, counts, keys, len(grid.stops)),
    }

    scored_call = call.without_roles("unscored")
    areas = None
    if overview.n_rows <= MAX_ROWS_RANKED:
        table = run_method(report, scored_call, metrics=["roc_auc", "average_precision"], ci=0.95)
        areas = table.row(0, named=True)
    return ScoresSection(
        sweep=grid.sweep.with_columns(threshold=flip_scale(pl.col("threshold"))),
        areas=areas,
        calibration=_calibration_table(scored_call, grid),
        explorer=explorer,
        n_rows_without_score=overview.overall["n"] - grid.sweep["n"][0],
    )


def _scale_flipper(call: Call) -> Callable[[Any], Any]:
    """Return a function that takes thresholds from the user's scale to the stops', or back."""
    return Model(low_scores_alert=call.columns.low_scores_alert).negate_if_low_alerts


def _cost_metrics(call: Call) -> list[str]:
    """Return the metrics that the explorer needs besides the counts: the cost, if there is one."""
    return ["cost"] if call.columns.costs() else []


def _sweep_at_stops(
    call: Call, by: object, keys: list[str], threshold: float | None
) -> tuple[ScoreGrid, pl.DataFrame]:
    """Return the thresholds that suit the scores, and a sweep at the slider's stops.

    If there are `keys`, the sweep is by segment and has totals. Each sweep that searches for the
    thresholds is made in that way, so that the last can be reused if it covers all the stops.
    """
    flip_scale = _scale_flipper(call)
    latest_sweep = pl.DataFrame()

    def run_sweep(thresholds: Sequence[float]) -> pl.DataFrame:
        nonlocal latest_sweep
        latest_sweep = run_method(
            sweep,
            call,
            thresholds=list(map(flip_scale, thresholds)),
            by=by if keys else None,
            totals=bool(keys),
            metrics=_cost_metrics(call),
        )
        latest_sweep = latest_sweep.with_columns(threshold=flip_scale(pl.col("threshold")))
        return pooled_rows(latest_sweep, keys)

    grid = find_score_grid(run_sweep, threshold)
    if not set(grid.stops) <= set(latest_sweep["threshold"]):
        run_sweep(grid.stops)
    return grid, latest_sweep.filter(pl.col("threshold").is_in(grid.stops))


def _picker_entries(
    call: Call,
    overview: Overview,
    rule: DecisionRule | None,
    counts: pl.DataFrame,
    keys: list[str],
    n_stops: int,
) -> list[dict[str, Any]]:
    """Return what the explorer's picker offers: all rows, and then each segment that is listed.

    `counts` is the sweep at the stops, by `keys`. An entry is a row of `_figures_by_stop`. A
    segment that a policy gives a single threshold also has that, as text.
    """
    figures = [*CELLS, *_cost_metrics(call)]
    overall = pl.DataFrame([overview.overall]).select(figures)
    pooled_counts = pooled_rows(counts, keys)
    all_rows = _figures_by_stop(pooled_counts, overall, pl.Series(["All rows"]), figures, n_stops)
    entries = all_rows.to_dicts()
    if overview.segments is None or not keys:
        return entries

    names = read_result(overview.segments).slice_names(max_length=None)
    segment_counts = segment_rows(counts, keys)
    segments = _figures_by_stop(segment_counts, overview.segments, names, figures, n_stops)
    thresholds = _policy_thresholds(overview.segments, rule)
    if thresholds is not None:
        thresholds = _scale_flipper(call)(thresholds)
        as_text = thresholds.cast(pl.String).str.replace("inf", "Infinity")
        segments = segments.with_columns(threshold=as_text)
    return entries + segments[overview.listed_positions].to_dicts()


def _figures_by_stop(
    counts: pl.DataFrame, in_force: pl.DataFrame, names: pl.Series, figures: list[str], n_stops: int
) -> pl.DataFrame:
    """Return a row for each slice, with its `name` and each figure as an array over the stops.

    `counts` has `n_stops` rows for each slice, in the same order of slices as the report
    `in_force`. That report's figures, under the decisions in force, become the struct `in_force`.
    """
    rounded = [
        pl.col(name).round_sig_figs(_SIGNIFICANT_DIGITS)
        if counts.schema[name].is_float()
        else pl.col(name)
        for name in figures
    ]
    by_stop = counts.select(figure.reshape((-1, n_stops)) for figure in rounded)
    return by_stop.with_columns(
        name=names, in_force=in_force.select(pl.struct(rounded)).to_series()
    )


def _policy_thresholds(segments: pl.DataFrame, rule: DecisionRule | None) -> pl.Series | None:
    """Return each segment's threshold under a policy, which is a table of thresholds by key.

    It is None unless the rule is a policy whose keys are all among those of the segments.
    """
    if not isinstance(rule, Policy) or not rule.keys:
        return None
    segment_keys = read_result(segments).keys
    if not all(key.name in segment_keys for key in rule.keys):
        return None
    join_names = [f"key_{i}" for i in range(len(rule.keys))]
    key_values = pl.DataFrame(
        segments[key.name].cast(dtype).alias(name)
        for key, dtype, name in zip(rule.keys, rule.key_dtypes, join_names, strict=True)
    )
    policy = rule.table_with_names(*join_names, "threshold").collect()
    joined = key_values.join(policy, join_names, "left", nulls_equal=True, maintain_order="left")
    thresholds = joined["threshold"]
    return thresholds if rule.default is None else thresholds.fill_null(rule.default)


def _calibration_table(call: Call, grid: ScoreGrid) -> pl.DataFrame | None:
    """Return the result of `calibration`, or None if the scores are not probabilities."""
    if call.columns.low_scores_alert or grid.edges[0] != 0 or grid.edges[-1] > 1:
        return None
    try:
        return run_method(calibration, call, ci=0.95)
    except DataError:
        # The edges leave out a few outliers, which may still lie outside 0 to 1.
        return None
