"""Metrics that read scores as probabilities. A new one is one more entry in `METRICS`."""

from math import inf

import numpy as np
import polars as pl

from clframe._metrics.metric import AsBinary, Estimate, Inference, Interval, Metric
from clframe._metrics.uncertainty import proportions, scores
from clframe._spec.thresholds import bin_edges
from clframe._spec.types import AnyExpr, Array
from clframe._stats.calibration_fit import PROBABILITY_EPSILON, CalibrationEstimate, CalibrationFit
from clframe._stats.influence import INFLUENCE
from clframe._stats.missing_rows import MissingWeights, missing_weight
from clframe._stats.probabilities import Losses, ScoreBins
from clframe._stats.summary import Summary

_UNSEEN_JUMP_SHARE = 1 / 2
"""Of an unseen heavy positive's pull on the intercept. Simulated weighted designs guard it."""


def _squared_errors(score: AnyExpr) -> tuple[AnyExpr, AnyExpr]:
    return (1 - score) * (1 - score), score * score


def _log_losses(score: AnyExpr) -> tuple[AnyExpr, AnyExpr]:
    surest = (PROBABILITY_EPSILON, 1 - PROBABILITY_EPSILON)
    return score.clip(*surest).log() * -1, (1 - score).clip(*surest).log() * -1


def _of_mean_loss(losses: Losses, bad_miss: float, worst_miss: float) -> Inference:
    """What a confident miss costs, and the most that any can."""

    def gradient(summary: Summary) -> Array:
        return summary.get(INFLUENCE).mean_gradient(losses.row_losses(summary))

    def interval(of: Estimate) -> Interval:
        return scores.mean_loss(of.value, of.variance, of.sample, bad_miss, of.alpha)

    def bounds(summary: Summary, value: Array, missing: MissingWeights) -> Interval:
        # An unlabelled row's loss is one of two, and so at most their sum.
        rows, with_scores = summary.unlabelled_sums, missing.alerts + missing.non_alerts
        either = sum(
            rows.weighted_total(f"{losses.name}_if_{case}") for case in ("positive", "negative")
        )
        either = np.bincount(rows.slice, np.where(missing_weight(rows) > 0, either, 0), len(value))
        added = (
            np.fmin(either, with_scores * worst_miss) + (missing.total - with_scores) * worst_miss
        )
        known = summary.class_totals.sum(0)
        whole = known + missing.total
        return value * known / whole, (value * known + added) / whole

    return Inference(gradient, interval, worst_case_bounds=bounds)


def _gap_bounds(summary: Summary, value: Array, missing: MissingWeights) -> Interval:
    """A row changes the gap of its bin by at most its weight."""
    share = missing.total / (missing.total + summary.class_totals.sum(0))
    return value * (1 - share) - share, value * (1 - share) + share


def _ratio_bounds(summary: Summary, value: Array, missing: MissingWeights) -> Interval:
    positives = summary.class_totals[1]
    expected = _expected(summary) * summary.class_totals.sum(0)
    return positives / (expected + missing.total), (positives + missing.total) / expected


def _bin_gap_gradient(summary: Summary) -> Array:
    side, score = np.sign(_TEN_BINS.gap_of_each_row(summary)), summary.rows.score
    return summary.get(INFLUENCE).mean_gradient(side * (summary.rows.positive - score))


def _fitted(name: str, definition: str, fit: CalibrationFit) -> Metric:
    def interval(of: Estimate) -> Interval:
        """Wald's, with the sandwich variance or the fitted model's own, whichever is larger."""
        found, sample = of.summary.get(fit), of.sample
        modelled = sample.variance_if_calibrated(found.predicted, found.leverage)
        variance = np.maximum(of.variance, modelled)
        is_plain = not (of.summary.plan.weight or sample.is_clustered)
        z = proportions.critical_value(
            of.alpha, None if is_plain else np.fmin(*sample.effective_units)
        )
        margin = z * np.sqrt(variance)
        if fit.fits_slope:
            return of.value - margin, of.value + margin
        # Heavy positives that the sample lacks would raise the intercept.
        jump = sample.unseen_positive_excess * of.summary.class_scales[1]
        jump /= found.information
        return of.value - margin, of.value + proportions.score_margin(
            variance, jump * _UNSEEN_JUMP_SHARE, z
        )

    inference = Inference(lambda summary: summary.get(fit).gradient, interval)
    return Metric(
        name,
        definition,
        pl.col("estimate"),
        None,
        (-inf, inf),
        statistic=CalibrationEstimate(fit),
        inference=inference,
    )


def _expected(summary: Summary) -> Array:
    return summary.get(_SCORES).select(pl.col("loss") / pl.col("weight")).to_series().to_numpy()


def _ratio_gradient(summary: Summary) -> Array:
    rows, ratio = summary.rows, summary.get(_SCORES).select(_RATIO).to_series().to_numpy()
    excess = rows.positive - ratio[rows.slice] * summary.rows.score
    return summary.get(INFLUENCE).mean_gradient(excess / _expected(summary)[rows.slice])


def _ratio_interval(of: Estimate) -> Interval:
    """The ratio varies as a count of positives does, so it gets the score interval of one."""
    sample, rows = of.sample, of.summary.rows
    per_weight = sample.share_per_positive / _expected(of.summary)
    predicted = np.minimum(of.value[rows.slice] * of.summary.rows.score, 1)
    per_total = 1 / of.summary.class_totals.sum(0) / _expected(of.summary)
    variance = np.maximum(of.variance, sample.variance_if_calibrated(predicted, 1) * per_total**2)
    z = proportions.critical_value(of.alpha, sample.effective_clusters)
    jump = np.where(of.value > 0, variance / of.value, np.fmax(*sample.typical_weight) * per_weight)
    high = of.value + proportions.score_margin(variance, jump, z)
    unseen = proportions.score_margin(
        variance, jump + sample.unseen_positive_excess * per_weight, z
    )
    return of.value**2 / high, of.value + unseen


_SCORES = Losses("expected", lambda score: (score, score))
_RATIO = pl.col("positives") / pl.col("loss")
_BRIER = Losses("brier", _squared_errors)
_LOG_LOSS = Losses("log_loss", _log_losses, is_of_distribution=True)
_TEN_BINS = ScoreBins(bin_edges(10))

METRICS = (
    Metric(
        "brier",
        "Mean squared gap between probability and outcome",
        pl.col("loss") / pl.col("weight"),
        "lower",
        aliases=("brier_score", "brier_score_loss"),
        statistic=_BRIER,
        inference=_of_mean_loss(_BRIER, 1.0, 1.0),
    ),
    Metric(
        "log_loss",
        "Mean of minus the log of the probability given to the actual class",
        pl.col("loss") / pl.col("weight"),
        "lower",
        (0, inf),
        statistic=_LOG_LOSS,
        # A confident miss gives the actual class 1 in 100.
        inference=_of_mean_loss(_LOG_LOSS, 4.6, -np.log(PROBABILITY_EPSILON)),
        multiclass_form=AsBinary(lambda classes: classes.right_or_wrong),
    ),
    Metric(
        "ece",
        "Mean gap between observed and predicted over ten equal-width bins, by bin weight",
        pl.col("gap") / pl.col("weight"),
        "lower",
        aliases=("expected_calibration_error",),
        statistic=_TEN_BINS,
        inference=Inference(_bin_gap_gradient, worst_case_bounds=_gap_bounds),
        title="ECE",
    ),
    _fitted(
        "calibration_slope",
        "Of the label on the score's logit, by maximum likelihood; under 1 is overconfident",
        CalibrationFit(fits_slope=True),
    ),
    _fitted(
        "calibration_intercept",
        "The same with the slope held at 1; under 0, the scores are too high",
        CalibrationFit(fits_slope=False),
    ),
    Metric(
        "observed_to_expected",
        "Positives over the sum of the scores",
        _RATIO,
        None,
        (0, inf),
        statistic=_SCORES,
        inference=Inference(_ratio_gradient, _ratio_interval, worst_case_bounds=_ratio_bounds),
    ),
)
