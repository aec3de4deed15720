"""Metrics of every scored row, which need no label. A new one is one more entry in `METRICS`."""

from math import inf
from typing import cast

import numpy as np
import polars as pl

from clframe._metrics.metric import (
    Estimate,
    Inference,
    Interval,
    Metric,
    OverClasses,
    RowCount,
)
from clframe._metrics.uncertainty import scores
from clframe._metrics.uncertainty.counts import Proportion
from clframe._spec.plan import Constraint
from clframe._spec.schema import ALERT_CELLS, CELLS
from clframe._spec.types import Array
from clframe._stats.influence import INFLUENCE
from clframe._stats.populations import SCORED_ROWS, ScoreTotals, Totals
from clframe._stats.score_shares import ScoreShares
from clframe._stats.summary import Statistic, Summary

_ALERTS = Proportion(ALERT_CELLS, CELLS)


def _score_gradient(summary: Summary) -> Array:
    return summary.get(INFLUENCE).mean_gradient(
        summary.plan.model.negate_if_low_alerts(summary.rows.score)
    )


def _mean_interval(of: Estimate) -> Interval:
    """As for a mean loss, with the distance from the nearer end of the scores as the loss."""
    rows, (lowest, highest) = of.summary.rows, np.full((2, len(of.value)), np.nan)
    score = of.summary.plan.model.negate_if_low_alerts(rows.score)
    np.fmin.at(lowest, rows.slice, score)
    np.fmax.at(highest, rows.slice, score)
    skew = highest + lowest - 2 * of.value
    end, side = np.where(skew < 0, highest, lowest), np.where(skew < 0, -1, 1)
    limits = scores.mean_loss(side * (of.value - end), of.variance, of.sample, abs(skew), of.alpha)
    near, far = (end + side * limit for limit in limits)
    return np.minimum(near, far), np.maximum(near, far)


TOTAL_ALERTS = Metric(
    "total_alerts",
    "Alerts, with a label or without",
    pl.col("tp") + pl.col("fp"),
    None,
    (0, inf),
    population=SCORED_ROWS,
    interval_form=RowCount(_ALERTS),
    constraint=Constraint("scored", is_count=True),
    saved_columns=("total_alerts",),
    is_count=True,
)
TOTAL_ALERT_RATE = Metric(
    "total_alert_rate",
    "total_alerts / total_scored",
    (pl.col("tp") + pl.col("fp")) / pl.sum_horizontal(CELLS, ignore_nulls=False),
    None,
    population=SCORED_ROWS,
    interval_form=_ALERTS,
    constraint=Constraint("scored"),
    saved_columns=("total_alerts", "total_scored"),
)


class Psi(Metric):
    """It needs a reference, and `drift` computes it, so it is not among `METRICS`."""


PSI = Psi(
    "psi",
    "Population stability index of the scores against the reference",
    pl.lit(None),
    None,
    (0, inf),
    statistic=cast(Statistic[pl.DataFrame], ScoreShares()),
    population=SCORED_ROWS,
    title="PSI",
)
METRICS = (
    Metric(
        "total_scored",
        "Rows that have a score or a prediction, with a label or without",
        pl.col("weight"),
        None,
        (0, inf),
        statistic=Totals(),
        population=SCORED_ROWS,
        is_count=True,
        saved_columns=("total_scored",),
        multiclass_form=OverClasses(
            pl.col("weight") / pl.col("classes"),
            {"weight": pl.col("weight"), "classes": pl.lit(1.0)},
        ),
    ),
    TOTAL_ALERTS,
    TOTAL_ALERT_RATE,
    Metric(
        "mean_score",
        "Mean score of those rows",
        pl.col("score") / pl.col("weight"),
        None,
        (-inf, inf),
        statistic=ScoreTotals(),
        population=SCORED_ROWS,
        saved_columns=("total_scored", "mean_score"),
        inference=Inference(_score_gradient, _mean_interval),
    ),
)
