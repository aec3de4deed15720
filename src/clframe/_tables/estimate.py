"""`estimate`: what can be known of a count metric before all labels have come."""

from itertools import product
from typing import cast

import numpy as np
import polars as pl

from clframe._metrics import values
from clframe._metrics.baseline import Baseline
from clframe._metrics.uncertainty import proportions
from clframe._metrics.uncertainty.counts import Formula
from clframe._spec import options
from clframe._spec.models import deciding
from clframe._spec.schema import Schema
from clframe._spec.slices import SlicingArguments
from clframe._spec.thresholds import ThresholdArguments
from clframe._spec.types import Array, Table
from clframe._stats import missing_labels
from clframe._stats.confusion import CONFUSION
from clframe._stats.counts import Counts
from clframe._stats.expected_labels import ExpectedLabels, Forecast
from clframe._stats.populations import SCORED
from clframe._stats.summary import Statistic, Summary
from clframe._tables import notes
from clframe._tables.assembly import assemble, by_metric
from clframe._tables.call import Call
from clframe._tables.metric_spec import MetricArguments, MetricSpec

_SUSPECT, _CLEAR = 2, 3
"""In standard errors: the surprise that widens the interval, and that moves the estimate."""

SCHEMA = Schema(
    "estimate",
    (
        *("metric", "n", "n_unlabelled", "observed", "lowest", "highest"),
        *("estimate", "estimate_low", "estimate_high", "notes"),
    ),
    known_by=("metric", "observed", "lowest"),
)


def estimate(
    call: Call,
    reference: object,
    slices: SlicingArguments,
    threshold: ThresholdArguments,
    wanted: MetricArguments,
) -> Table:
    call, slicing = (
        (call, call.slicing(slices)) if reference is None else call.against(reference, slices)
    )
    alpha, spec = (
        (1 - options.fraction(wanted.ci, "ci")) / 2,
        MetricArguments(wanted.metrics).resolve(call.metrics),
    )
    also: list[Statistic[object]] = [SCORED, *([ExpectedLabels()] if slicing.reference else [])]
    # A score tells more than the prediction made from it.
    score_for = "estimate" if slicing.reference and call.has_scores else None
    models = call.models(lambda own: deciding(own, slicing, threshold, score_for))
    request = call.request(
        slicing,
        models,
        spec,
        also=also,
        with_variance=bool(slicing.reference),
        labels_optional=not slicing.reference,
    )
    return call.run(request, lambda summary: _table(summary, spec, alpha))


@np.errstate(all="ignore")
def _table(whole: Summary, spec: MetricSpec, alpha: float) -> pl.DataFrame:
    has_reference = whole.plan.slicing.reference is not None
    summary = whole.only(reference=False) if has_reference else whole
    counts, scored = summary.of(CONFUSION), summary.of(SCORED).of(CONFUSION)
    unlabelled = np.maximum(_sides(scored.cells) - _sides(counts.cells), 0)
    found = []
    for each in spec.asked:
        formula = values.as_formula(cast(Counts, summary.of(each.metric.statistic)), each.metric)
        corners = (
            _with(counts.cells, unlabelled, unlabelled * np.array(ends)[:, None])
            for ends in product((0, 1), repeat=2)
        )
        extremes = list(formula(corners))
        lowest, highest = np.fmin.reduce(extremes), np.fmax.reduce(extremes)
        columns = {
            "observed": values.as_floats(summary, each.metric),
            "lowest": lowest,
            "highest": highest,
        }
        if has_reference:
            limits = np.clip(_estimate(whole, counts.cells, formula, alpha), lowest, highest)
            columns |= dict(zip(("estimate", "estimate_low", "estimate_high"), limits, strict=True))
        columns["notes"] = notes.of_slices(summary)
        found.append(
            columns | {name: summary.row_counts[name].to_numpy() for name in ("n", "n_unlabelled")}
        )
    at, stacked = by_metric(len(summary), spec.asked, found)
    table = assemble(SCHEMA, summary.keys.shown(), at, (), **stacked)
    return table.filter(summary.all_rows[at] > 0) if has_reference else table


def _estimate(summary: Summary, labelled: Array, formula: Formula, alpha: float) -> Array:
    forecasts, series = summary.of(ExpectedLabels()), summary.keys.first_of_each_series()

    # How far the same forecast missed in each reference window, beyond what luck explains.
    actual = summary.only(reference=True).of(CONFUSION).cells
    forecast, luck = _value_and_variance(0 * actual, forecasts.held_out, formula)
    miss = forecast - next(formula([actual]))
    baseline = Baseline(series, np.isfinite(miss) & (luck > 0))
    first_guess = np.fmax(baseline.mean(miss**2 - luck), 0)
    scatter = np.fmax(baseline.mean(miss**2 - luck, (luck + first_guess) ** -2), 0)
    has_history = baseline.windows >= 3
    rows = forecasts.unlabelled.rows
    open_share = np.fmax(*(rows / (rows + _sides(labelled))))

    z = np.where(
        has_history,
        proportions.critical_value(alpha, baseline.windows),
        proportions.critical_value(alpha),
    )

    def with_limits(forecast: Forecast, open_share: Array | float) -> Array:
        value, variance = _value_and_variance(labelled, forecast, formula)
        margin = z * np.sqrt(variance + has_history * scatter * open_share**2)
        return np.array([value, value - margin, value + margin])

    # Labelled rows that hold more or fewer positives than their scores foretell have two
    # explanations: the scores have drifted, or one class gets its labels first and the other
    # rows make up the difference. The interval covers both. The fewer the labels, the more the
    # estimate leans to the second.
    to_come, came = forecasts.unlabelled, forecasts.labelled
    surplus = np.nan_to_num(labelled[[2, 0]] - came.positives)
    surprise = np.fmax.reduce(np.abs(surplus) / np.sqrt(came.variance))
    surprise *= missing_labels.of_rows(summary.only(reference=False))
    variance = (np.sqrt(to_come.variance) + np.sqrt(came.variance)) ** 2
    drifted = with_limits(to_come, open_share)
    selected = with_limits(Forecast(rows, to_come.positives - surplus, variance), 1.0)
    share = (surprise > _CLEAR) * rows.sum(0) / (rows.sum(0) + labelled.sum(0))
    either = [
        share * selected[0] + (1 - share) * drifted[0],
        np.fmin(drifted[1], selected[1]),
        np.fmax(drifted[2], selected[2]),
    ]
    return np.where(surprise > _SUSPECT, either, drifted)


def _value_and_variance(
    labelled: Array, forecast: Forecast, formula: Formula
) -> tuple[Array, Array]:
    """Null if the metric reads a side of the threshold that the reference has no labels for."""
    error = np.nan_to_num(np.sqrt(forecast.variance))
    moves = [0.0, *(sign * error * side[:, None] for side in np.eye(2) for sign in (-1, 1))]
    value, *moved = formula(
        _with(labelled, forecast.rows, np.clip(forecast.positives + move, 0, forecast.rows))
        for move in moves
    )
    changes = np.abs(np.array(moved) - value).reshape(2, 2, len(value))
    return value, np.nansum(np.fmax.reduce(changes, axis=1) ** 2, axis=0)


def _sides(cells: Array) -> Array:
    """The silent rows and the alerts."""
    return np.array([cells[2] + cells[3], cells[0] + cells[1]])


def _with(cells: Array, rows: Array, positives: Array) -> Array:
    """The counts with more rows on each side, of which so many are positive."""
    negatives = rows - positives
    return np.asarray(cells + np.array([positives[1], negatives[1], positives[0], negatives[0]]))
