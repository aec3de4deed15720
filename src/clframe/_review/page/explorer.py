"""The data of the page's threshold explorer, which `assets/explorer.js` runs in the browser.

It gets no rows, but only the counts tp, fp, fn and tn of each segment at each of the slider's
stops. The stops are on a scale on which high scores alert, so they are negated for a model whose
low scores alert.
"""

from functools import partial
from typing import Any

import polars as pl

from clframe._display import words
from clframe._display.result import read_result
from clframe._review.material import Material
from clframe._review.page.sections import thresholds_in_force
from clframe._review.public_tables import segment_rows, whole_rows
from clframe._spec.plan import negate_if_low_alerts
from clframe._spec.schema import CELLS, GROUPED_BY

# Weighted counts and costs are rounded to this many digits in the page's JSON.
_SIGNIFICANT_DIGITS = 11


def data(material: Material, listed_positions: pl.Series | None) -> dict[str, Any] | None:
    """Return what the script reads as JSON. Its picker offers the segments at these positions."""
    grid = material.grid
    if grid is None:
        return None
    flip_scale = partial(negate_if_low_alerts, low_scores_alert=material.setting.low_scores_alert)
    threshold = material.overall.get("threshold")
    sweep = material.tables["sweep"]
    counts = sweep.filter(flip_scale(pl.col("threshold")).is_in(grid.stops))
    figures = [*CELLS, "cost"] if read_result(sweep.head(1)).has("cost") else [*CELLS]

    in_force = whole_rows(material.tables["report"], material.keys)
    entries = _figures_by_stop(
        whole_rows(counts, material.keys), in_force, figures, len(grid.stops)
    )
    offered = entries.with_columns(name=pl.lit("All rows")).to_dicts()
    if listed_positions is not None and GROUPED_BY in sweep:
        in_force = material.segments()
        entries = _figures_by_stop(
            segment_rows(counts, material.keys), in_force, figures, len(grid.stops)
        )
        # Thresholds are text, because JSON has no infinity.
        own_thresholds = flip_scale(_segment_thresholds(material)).cast(pl.String)
        entries = entries.with_columns(
            name=read_result(in_force).slice_names(max_length=None),
            threshold=own_thresholds.str.replace("inf", "Infinity"),
        )
        offered += entries[listed_positions].to_dicts()
    return {
        "stops": [repr(stop).replace("inf", "Infinity") for stop in grid.stops],
        "sign": flip_scale(1),
        "edges": [grid.stops.index(edge) for edge in grid.edges],
        "start": None if threshold is None else grid.stops.index(flip_scale(threshold)),
        # Costs that differ from row to row cannot be recomputed for another base rate.
        "costs": material.setting.fixed_costs,
        "segments": offered,
    }


def _figures_by_stop(
    counts: pl.DataFrame, in_force: pl.DataFrame, figures: list[str], n_stops: int
) -> pl.DataFrame:
    """Return a row for each slice, with each figure as an array over the stops.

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
    return by_stop.with_columns(in_force=in_force.select(pl.struct(rounded)).to_series())


def _segment_thresholds(material: Material) -> pl.Series:
    """Return each segment's threshold under a policy that goes by its keys, and else nulls."""
    segments = material.segments()
    policy = thresholds_in_force(material)
    keys = [] if policy is None else policy.columns[:-1]
    if policy is None or not keys or not set(keys) <= set(material.keys):
        return pl.Series(dtype=pl.Float64).clear(len(segments))

    def keys_as_text(table: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame(
            {str(i): words.key_text(table[key].alias("key")) for i, key in enumerate(keys)}
        )

    rows = keys_as_text(segments)
    thresholds = keys_as_text(policy).with_columns(policy["threshold"]).unique(rows.columns)
    joined = rows.join(thresholds, rows.columns, "left", nulls_equal=True, maintain_order="left")
    return joined["threshold"].fill_null(pl.lit(material.setting.default_threshold, pl.Float64))
