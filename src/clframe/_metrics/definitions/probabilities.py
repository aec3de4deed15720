"""The metrics that read scores as probabilities: mean losses, and measures of calibration.

To add a mean loss, write a function from the score to the loss of a positive and of a negative, as
`_squared_errors` does. Wrap it in `Losses`, and add an entry like that of "brier" to `METRICS` at
the end of this file. Any other metric needs a statistic for its formula to read, and an
`Inference` with up to three functions:

- a *gradient*: for each row, the derivative of its slice's value in the row's weight. A slice is a
  group of rows that is evaluated by itself. The variance follows from the gradient.
- an *interval*: the lower and upper confidence bounds, from the value and that variance.
- a *worst case*: the least and the most that the value could be if the missing rows were counted,
  which are those without a label or without a score.

Values and bounds have shape `(n_slices,)`. Arrays of shape `(2, n_slices)`, such as
`summary.class_totals`, hold the negatives and then the positives.

Several intervals here are *score intervals*. They invert a score test, as Wilson's does, and the
name has nothing to do with the model's scores. Their *jump* is what one more row would add to the
value. The larger it is, the more the interval is skewed upwards.
"""

from dataclasses import replace
from functools import partial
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
from clframe._stats.probabilities import GapsByChance, Losses, ScoreBins
from clframe._stats.summary import Summary

_UNSEEN_JUMP_SHARE = 1 / 2
"""How much of the jump from an unsampled positive the intercept's upper bound allows for.

A weighted sample may miss a positive of large weight, which would raise the intercept. The
simulation of the intervals' coverage checks this share on weighted samples.
"""
BAD_MISS_LOG_LOSS = 4.6
"""The log loss of a confident miss, which gives the actual class a probability of 1 in 100."""


# Mean losses


def _squared_errors(score: AnyExpr) -> tuple[AnyExpr, AnyExpr]:
    """Return a row's Brier loss if it is positive, and if it is negative."""
    return (1 - score) * (1 - score), score * score


def _log_losses(score: AnyExpr) -> tuple[AnyExpr, AnyExpr]:
    """Return a row's log loss if it is positive, and if it is negative. Both are kept finite."""
    lowest = PROBABILITY_EPSILON
    highest = 1 - PROBABILITY_EPSILON
    if_positive = score.clip(lowest, highest).log() * -1
    if_negative = (1 - score).clip(lowest, highest).log() * -1
    return if_positive, if_negative


BRIER_LOSSES = Losses("brier", _squared_errors)
LOG_LOSSES = Losses("log_loss", _log_losses, is_of_distribution=True)
_mean_loss = pl.col("loss") / pl.col("weight")


def _mean_loss_inference(losses: Losses, *, bad_miss_loss: float, max_loss: float) -> Inference:
    """Return the gradient, the interval and the worst case of a mean loss.

    `bad_miss_loss` is the loss of a confident miss, and the interval leaves room for one more of
    those. `max_loss` is the most that any row can lose, which the worst case needs.
    """
    return Inference(
        gradient=partial(_mean_loss_gradient, losses),
        interval=partial(_mean_loss_interval, bad_miss_loss),
        worst_case_bounds=partial(_mean_loss_worst_case, losses, max_loss),
    )


def _mean_loss_gradient(losses: Losses, summary: Summary) -> Array:
    """Return for each row the derivative of its slice's mean loss in the row's weight."""
    return summary.get(INFLUENCE).mean_gradient(losses.row_losses(summary))


def _mean_loss_interval(bad_miss_loss: float, estimate: Estimate) -> Interval:
    """Return the score interval of a mean loss, with room for one more confident miss."""
    return scores.mean_loss_interval(
        estimate.value, estimate.variance, estimate.sample, bad_miss_loss, estimate.alpha
    )


def _mean_loss_worst_case(
    losses: Losses, max_loss: float, summary: Summary, value: Array, missing: MissingWeights
) -> Interval:
    """Return the mean loss if the missing rows lost nothing, and if they lost all that they can."""
    # An unlabelled row has a score, so its loss is one of two and at most their sum.
    unlabelled = summary.unlabelled_sums
    loss_if_positive = unlabelled.weighted_total(f"{losses.name}_if_positive")
    loss_if_negative = unlabelled.weighted_total(f"{losses.name}_if_negative")
    # A row whose label is not due yet does not count as missing.
    is_missing = missing_weight(unlabelled) > 0
    both_losses_by_record = np.where(is_missing, loss_if_positive + loss_if_negative, 0)
    both_losses = np.bincount(unlabelled.slice, both_losses_by_record, minlength=len(value))
    # `alerts` and `non_alerts` are the unlabelled rows with a positive and a negative decision.
    unlabelled_weight = missing.alerts + missing.non_alerts
    unlabelled_loss = np.fmin(both_losses, unlabelled_weight * max_loss)
    # Any other missing row could have any loss.
    other_loss = (missing.total - unlabelled_weight) * max_loss
    added_loss = unlabelled_loss + other_loss

    known_weight = summary.class_totals.sum(0)
    total_weight = known_weight + missing.total
    known_loss = value * known_weight
    return known_loss / total_weight, (known_loss + added_loss) / total_weight


# Expected calibration error

_TEN_BINS = ScoreBins(bin_edges(10))


def _ece_gradient(summary: Summary) -> Array:
    """Return the gradient of ECE.

    A bin's *gap* is its observed less its expected weight of positives. ECE is therefore the mean
    of each row's label less its score, times the sign of its bin's gap.
    """
    rows = summary.rows
    gap_sign = np.sign(_TEN_BINS.gap_of_each_row(summary))
    return summary.get(INFLUENCE).mean_gradient(gap_sign * (rows.positive - rows.score))


def _ece_worst_case(summary: Summary, value: Array, missing: MissingWeights) -> Interval:
    """Return the extremes of ECE, given that a row changes its bin's gap by at most its weight."""
    missing_share = missing.total / (missing.total + summary.class_totals.sum(0))
    known_part = value * (1 - missing_share)
    return known_part - missing_share, known_part + missing_share


def ceiling_by_chance(metric: Metric) -> Metric | None:
    """Return the most that a calibration error shows by chance, as a metric. Others have None.

    ECE adds up absolute gaps, so on a sample it is above zero even for a calibrated model.
    """
    bins = metric.statistic
    if not isinstance(bins, ScoreBins):
        return None
    form = metric.multiclass_form
    if isinstance(form, AsBinary) and form.metric:
        form = replace(form, metric=ceiling_by_chance(form.metric))
    statistic = GapsByChance(bins.edges, bins.is_of_distribution)
    return replace(metric, statistic=statistic, multiclass_form=form)


# Calibration slope and intercept


def _calibration_coefficient(*, name: str, definition: str, fit: CalibrationFit) -> Metric:
    """Return the metric for a coefficient of the label's logistic regression on `logit(score)`."""
    return Metric(
        name=name,
        definition=definition,
        formula=pl.col("estimate"),
        better=None,
        range=(-inf, inf),
        statistic=CalibrationEstimate(fit),
        inference=Inference(
            gradient=lambda summary: summary.get(fit).gradient,
            interval=partial(_coefficient_interval, fit),
        ),
    )


def _coefficient_interval(fit: CalibrationFit, estimate: Estimate) -> Interval:
    """Return Wald's interval, with the sandwich variance or the fitted model's own if that is more.

    The upper bound of the intercept also allows for a positive of large weight that the sample may
    have missed.
    """
    summary = estimate.summary
    fitted = summary.get(fit)
    sample = estimate.sample
    model_variance = sample.variance_if_calibrated(fitted.predicted, fitted.leverage)
    variance = np.maximum(estimate.variance, model_variance)
    uses_t_distribution = summary.plan.weight or sample.is_clustered
    # The degrees of freedom come from the class with fewer effective rows, or clusters.
    n_units = np.fmin(*sample.effective_units) if uses_t_distribution else None
    z = proportions.critical_value(estimate.alpha, n_units)
    margin = z * np.sqrt(variance)
    if fit.fits_slope:
        return estimate.value - margin, estimate.value + margin

    # A missed positive would raise the intercept by about its weight over Fisher's information.
    # Only its excess over the lightest sampled positive counts, scaled to any assumed prevalence.
    positive_scale = summary.class_scales[1]
    jump = sample.unseen_positive_excess * positive_scale / fitted.information
    upper_margin = proportions.score_margin(variance, jump * _UNSEEN_JUMP_SHARE, z)
    return estimate.value - margin, estimate.value + upper_margin


# The ratio of observed to expected positives

# With the score itself as the loss, the sum `loss` is the expected weight of positives.
_SCORE_SUMS = Losses("expected", lambda score: (score, score))
_observed_to_expected = pl.col("positives") / pl.col("loss")


def _mean_score(summary: Summary) -> Array:
    """Return the mean score of each slice's labelled rows, which is its expected prevalence."""
    return summary.get(_SCORE_SUMS).select(_mean_loss).to_series().to_numpy()


def _ratio_gradient(summary: Summary) -> Array:
    """Return the gradient of the ratio of observed to expected positives, by the quotient rule."""
    rows = summary.rows
    ratio = summary.get(_SCORE_SUMS).select(_observed_to_expected).to_series().to_numpy()
    residual = rows.positive - ratio[rows.slice] * rows.score
    return summary.get(INFLUENCE).mean_gradient(residual / _mean_score(summary)[rows.slice])


def _ratio_interval(estimate: Estimate) -> Interval:
    """Return the interval of observed over expected positives.

    The ratio varies as the count of positives does, so it gets the score interval of a count.
    """
    summary = estimate.summary
    sample = estimate.sample
    rows = summary.rows
    ratio = estimate.value
    mean_score = _mean_score(summary)

    # The variance is at least what it would be if the scores times the ratio were calibrated.
    rescaled_scores = np.minimum(ratio[rows.slice] * rows.score, 1)
    inverse_expected = 1 / summary.class_totals.sum(0) / mean_score
    variance_of_positives = sample.variance_if_calibrated(rescaled_scores, leverage=1)
    model_variance = variance_of_positives * inverse_expected**2
    variance = np.maximum(estimate.variance, model_variance)
    z = proportions.critical_value(estimate.alpha, sample.effective_clusters)

    # A jump is what one more positive adds to the ratio. For a count, that is the variance over the
    # value. With no positive to go by, one is taken to weigh as much as a typical row.
    jump_per_weight = sample.share_per_positive / mean_score
    jump_of_first_positive = np.fmax(*sample.typical_weight) * jump_per_weight
    jump = np.where(ratio > 0, variance / ratio, jump_of_first_positive)
    # The two score bounds of a count multiply to its square, so the upper one gives the lower.
    plain_high = ratio + proportions.score_margin(variance, jump, z)
    low = ratio**2 / plain_high
    # The upper bound also allows for a positive of large weight that the sample may have missed.
    jump_of_unseen_positive = jump + sample.unseen_positive_excess * jump_per_weight
    high = ratio + proportions.score_margin(variance, jump_of_unseen_positive, z)
    return low, high


def _ratio_worst_case(summary: Summary, value: Array, missing: MissingWeights) -> Interval:
    """Return the ratio if all missing rows were negatives scored 1, and positives scored 0."""
    observed = summary.class_totals[1]
    expected = _mean_score(summary) * summary.class_totals.sum(0)
    return observed / (expected + missing.total), (observed + missing.total) / expected


# The metrics

ECE = Metric(
    name="ece",
    definition="Mean gap between observed and predicted over ten equal-width bins, by bin weight",
    formula=pl.col("gap") / pl.col("weight"),
    better="lower",
    aliases=("expected_calibration_error",),
    statistic=_TEN_BINS,
    inference=Inference(gradient=_ece_gradient, worst_case_bounds=_ece_worst_case),
    title="ECE",
)

METRICS = (
    Metric(
        name="brier",
        definition="Mean squared gap between probability and outcome",
        formula=_mean_loss,
        better="lower",
        aliases=("brier_score", "brier_score_loss"),
        statistic=BRIER_LOSSES,
        inference=_mean_loss_inference(BRIER_LOSSES, bad_miss_loss=1.0, max_loss=1.0),
    ),
    Metric(
        name="log_loss",
        definition="Mean of minus the log of the probability given to the actual class",
        formula=_mean_loss,
        better="lower",
        range=(0, inf),
        statistic=LOG_LOSSES,
        inference=_mean_loss_inference(
            LOG_LOSSES, bad_miss_loss=BAD_MISS_LOG_LOSS, max_loss=-np.log(PROBABILITY_EPSILON)
        ),
        # With several classes, it is the binary log loss of a problem in which every row is a
        # positive, and has the score of its actual class.
        multiclass_form=AsBinary(problem=lambda classes: classes.right_or_wrong),
    ),
    ECE,
    _calibration_coefficient(
        name="calibration_slope",
        definition=(
            "Of the label on the score's logit, by maximum likelihood; under 1 is overconfident"
        ),
        fit=CalibrationFit(fits_slope=True),
    ),
    _calibration_coefficient(
        name="calibration_intercept",
        definition="The same with the slope held at 1; under 0, the scores are too high",
        fit=CalibrationFit(fits_slope=False),
    ),
    Metric(
        name="observed_to_expected",
        definition="Positives over the sum of the scores",
        formula=_observed_to_expected,
        better=None,
        range=(0, inf),
        statistic=_SCORE_SUMS,
        inference=Inference(
            gradient=_ratio_gradient, interval=_ratio_interval, worst_case_bounds=_ratio_worst_case
        ),
    ),
)
