"""Metrics that read scores as probabilities. A new one is one more entry in `METRICS`."""

from math import inf

import numpy as np
import polars as pl

from clframe._metrics.metric import Estimate, Inference, Interval, Metric
from clframe._metrics.uncertainty import scores
from clframe._spec.thresholds import bin_edges
from clframe._spec.types import AnyExpr, Array
from clframe._stats.influence import INFLUENCE
from clframe._stats.probabilities import Losses, ScoreBins
from clframe._stats.summary import Summary

# As in scikit-learn: one certain miss costs about 36, not infinity.
_SUREST = float(np.finfo(np.float64).eps)


def _squared_errors(score: AnyExpr) -> tuple[AnyExpr, AnyExpr]:
    return (1 - score) * (1 - score), score * score


def _log_losses(score: AnyExpr) -> tuple[AnyExpr, AnyExpr]:
    surest = (_SUREST, 1 - _SUREST)
    return score.clip(*surest).log() * -1, (1 - score).clip(*surest).log() * -1


def _of_mean_loss(losses: Losses, bad_miss: float) -> Inference:
    """`bad_miss` is what a confident miss costs."""

    def gradient(summary: Summary) -> Array:
        return summary.of(INFLUENCE).of_mean(losses.of_each_row(summary.rows))

    def interval(of: Estimate) -> Interval:
        return scores.mean_loss(of.value, of.variance, of.sample, bad_miss, of.alpha)

    return Inference(gradient, interval)


def _bin_gap_gradient(summary: Summary) -> Array:
    side, rows = np.sign(_TEN_BINS.gap_of_each_row(summary)), summary.rows
    return summary.of(INFLUENCE).of_mean(side * (rows.positive - rows.score))


_BRIER = Losses("brier", _squared_errors)
_LOG_LOSS = Losses("log_loss", _log_losses, of_distribution=True)
_TEN_BINS = ScoreBins(bin_edges(10))

METRICS = (
    Metric(
        "brier",
        "Mean squared gap between probability and outcome",
        pl.col("loss") / pl.col("weight"),
        "lower",
        statistic=_BRIER,
        inference=_of_mean_loss(_BRIER, 1.0),
    ),
    Metric(
        "log_loss",
        "Mean of minus the log of the probability given to the actual class",
        pl.col("loss") / pl.col("weight"),
        "lower",
        (0, inf),
        statistic=_LOG_LOSS,
        # A confident miss gives the actual class 1 in 100.
        inference=_of_mean_loss(_LOG_LOSS, 4.6),
        multiclass=pl.col("loss_of_positives").sum() / pl.col("weight").first(),
    ),
    Metric(
        "ece",
        "Mean gap between observed and predicted over ten equal-width bins, by bin weight",
        pl.col("gap") / pl.col("weight"),
        "lower",
        statistic=_TEN_BINS,
        inference=Inference(_bin_gap_gradient),
        title="ECE",
    ),
)
