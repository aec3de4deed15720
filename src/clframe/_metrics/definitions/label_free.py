"""The metrics that need no label, because they are taken of every row that the model scored.

An alert is a row that is predicted positive, and a slice is a group of rows that is evaluated by
itself. To add a metric, add an entry to `METRICS` with `population=SCORED_ROWS`. In that population
the labels are ignored, so of the four counts only the sums `tp + fp` and `fn + tn` mean anything.
For a metric of the scores, use `statistic=ScoreTotals()`, which gives each slice's `weight` and its
weighted sum `score`.
"""

from math import inf
from typing import cast

import numpy as np
import polars as pl

from clframe._metrics.metric import Estimate, Inference, Interval, Metric, OverClasses, RowCount
from clframe._metrics.uncertainty import scores
from clframe._metrics.uncertainty.counts import Proportion
from clframe._spec.plan import Constraint
from clframe._spec.schema import ALERT_CELLS, CELLS
from clframe._spec.types import Array
from clframe._stats.influence import INFLUENCE
from clframe._stats.populations import SCORED_ROWS, ScoreTotals, Totals
from clframe._stats.score_shares import ScoreShares
from clframe._stats.summary import Statistic, Summary


def _user_scores(summary: Summary) -> Array:
    """Return each row's score as the user gave it. The scan negates scores where low ones alert."""
    return summary.plan.model.negate_if_low_alerts(summary.rows.score)


def _mean_score_gradient(summary: Summary) -> Array:
    """Return, for each row, the derivative of its slice's mean score in the row's weight."""
    return summary.get(INFLUENCE).mean_gradient(_user_scores(summary))


def _mean_score_interval(estimate: Estimate) -> Interval:
    """Return the confidence interval of each slice's mean score.

    Scores are usually skewed: most lie near one end of their range, and a few far from it. So each
    row's distance from the end that is nearer to the mean is treated as a loss, and gets the
    interval of a mean loss.
    """
    mean = estimate.value
    row_slices = estimate.summary.rows.slice
    row_scores = _user_scores(estimate.summary)
    lowest = np.full(len(mean), np.nan)
    highest = np.full(len(mean), np.nan)
    np.fmin.at(lowest, row_slices, row_scores)
    np.fmax.at(highest, row_slices, row_scores)

    # This is the mean's distance to the highest score, less its distance to the lowest.
    skew = highest + lowest - 2 * mean
    near_end = np.where(skew < 0, highest, lowest)
    direction = np.where(skew < 0, -1, 1)
    mean_distance = direction * (mean - near_end)
    least_distance, most_distance = scores.mean_loss_interval(
        mean_distance, estimate.variance, estimate.sample, abs(skew), estimate.alpha
    )
    near_bound = near_end + direction * least_distance
    far_bound = near_end + direction * most_distance
    return np.minimum(near_bound, far_bound), np.maximum(near_bound, far_bound)


class Psi(Metric):
    """The type of `PSI`, which has no formula and is not among `METRICS`.

    It compares a window's scores with those of a reference, so only `monitor` computes it.
    """


PSI = Psi(
    name="psi",
    definition="Population stability index of the scores against the reference",
    formula=pl.lit(None),
    better=None,
    range=(0, inf),
    statistic=cast(Statistic[pl.DataFrame], ScoreShares()),
    population=SCORED_ROWS,
    title="PSI",
)

_alerts = pl.col("tp") + pl.col("fp")
_SHARE_OF_ALERTS = Proportion(ALERT_CELLS, CELLS)

TOTAL_ALERTS = Metric(
    name="total_alerts",
    definition="Alerts, with a label or without",
    formula=_alerts,
    better=None,
    range=(0, inf),
    population=SCORED_ROWS,
    interval_form=RowCount(_SHARE_OF_ALERTS),
    constraint=Constraint("scored", is_count=True),
    saved_columns=("total_alerts",),
    is_count=True,
)
TOTAL_ALERT_RATE = Metric(
    name="total_alert_rate",
    definition="total_alerts / total_scored",
    formula=_alerts / pl.sum_horizontal(CELLS, ignore_nulls=False),
    better=None,
    population=SCORED_ROWS,
    interval_form=_SHARE_OF_ALERTS,
    constraint=Constraint("scored"),
    saved_columns=("total_alerts", "total_scored"),
)

METRICS = (
    Metric(
        name="total_scored",
        definition="Rows that have a score or a prediction, with a label or without",
        formula=pl.col("weight"),
        better=None,
        range=(0, inf),
        statistic=Totals(),
        population=SCORED_ROWS,
        is_count=True,
        saved_columns=("total_scored",),
        # Every class counts the same rows, so their mean is taken under any average.
        multiclass_form=OverClasses(
            formula=pl.col("weight") / pl.col("classes"),
            terms={"weight": pl.col("weight"), "classes": pl.lit(1.0)},
        ),
    ),
    TOTAL_ALERTS,
    TOTAL_ALERT_RATE,
    Metric(
        name="mean_score",
        definition="Mean score of those rows",
        formula=pl.col("score") / pl.col("weight"),
        better=None,
        range=(-inf, inf),
        statistic=ScoreTotals(),
        population=SCORED_ROWS,
        saved_columns=("total_scored", "mean_score"),
        inference=Inference(gradient=_mean_score_gradient, interval=_mean_score_interval),
    ),
)
