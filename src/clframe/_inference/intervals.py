"""Confidence intervals: which method each metric gets, and the rules that every interval keeps.

There are three families, whose coverage is measured in docs/evidence/simulations.md:

- A metric of the confusion counts gets Wilson's interval if it is a proportion, the log method if
  it is a ratio of rates, and otherwise the method of variance estimates recovery (MOVER).
- A metric of the scores, such as ROC AUC, gets its variance from the influence of each row, and
  declares how that variance becomes an interval.
- An average over classes gets the delta method.

An interval is a pair of arrays, the lower and the upper bounds, in which NaN means that there is
none. `alpha` is the probability allowed beyond each bound, so it is 0.025 for a 95% interval.
`method` is the user's `ci_method`. A summary holds one model's statistics for some slices (groups
of rows).
"""

import numpy as np

from clframe._inference import rare_classes
from clframe._inference.average_influences import influences_on_average
from clframe._inference.moving_threshold import ThresholdIntervalStatistic
from clframe._inference.ratios import EstimateWithInterval
from clframe._metrics import averages, values
from clframe._metrics.definitions.ranking import ROC_AUC
from clframe._metrics.metric import Estimate, Interval, LargerShare, Metric, RowCount
from clframe._metrics.uncertainty import counts as count_intervals
from clframe._metrics.uncertainty import proportions, rate_ratios, scores
from clframe._metrics.uncertainty.counts import CountSample, Proportion
from clframe._metrics.uncertainty.rate_ratios import RateRatio
from clframe._spec.plan import Plan
from clframe._spec.types import Array
from clframe._stats.classes import AveragedSummary
from clframe._stats.confusion import CONFUSION, Confusion
from clframe._stats.counts import Counts
from clframe._stats.influence import INFLUENCE, RowSample
from clframe._stats.summary import Summary

_ROUNDING_ERROR = 1e-13
"""A width or a standard error under this share of the value is only rounding error."""


def has_interval(metric: Metric, plan: Plan) -> bool:
    """Return whether the metric can be given a confidence interval in a call with this plan."""
    if plan.slicing.n_fold_keys:
        # Under cross-validation, every metric gets one from its spread over the folds.
        return True
    if plan.labelling.averaged:
        return averages.has_interval(metric, plan)
    return metric.has_interval(plan)


def supports_ci_method(metric: Metric, plan: Plan, method: str) -> bool:
    """Return whether `ci_method="exact"` or `"delong"` applies to this metric."""
    if plan.labelling.averaged:
        return method == "exact" and averages.is_one_proportion(metric, plan)
    if method == "delong":
        return metric.statistic == ROC_AUC.statistic
    form = metric.interval_form
    proportion = form.share if isinstance(form, RowCount) else metric.proportion
    if proportion is None:
        return False
    # After reweighting to another prevalence, only a proportion within one class is binomial.
    return plan.prevalence is None or proportion.within_class


@np.errstate(all="ignore")
def confidence_interval(
    summary: Summary, metric: Metric, value: Array, alpha: float, method: str
) -> Interval:
    """Return the confidence interval around each of the metric's values in this summary.

    `value` has one number for each slice, or for each slice and threshold if the metric needs one.
    """
    if not has_interval(metric, summary.plan):
        return np.full(len(value), np.nan), np.full(len(value), np.nan)
    if isinstance(summary, AveragedSummary):
        return _interval_of_average(summary, metric, value, alpha, method)
    if isinstance(metric.statistic, Confusion):
        return _interval_of_count_metric(summary, metric, value, alpha, method)
    return _interval_of_score_metric(summary, metric, value, alpha, method)


def _interval_of_count_metric(
    summary: Summary, metric: Metric, value: Array, alpha: float, method: str
) -> Interval:
    """Return the interval for a metric of the counts, allowing for a threshold found by `at`."""
    assert isinstance(metric.statistic, Confusion)
    population = metric.population_summary(summary)
    counts = population.get(metric.statistic)
    interval = interval_from_counts(counts, metric, value, alpha, method)

    # A threshold that many slices share is taken as given, like one that the user has passed.
    is_threshold_given = population.thresholds is None or summary.plan.slicing.has_linked_slices
    if is_threshold_given:
        return interval
    threshold_interval = summary.get(ThresholdIntervalStatistic(alpha))
    low, high = threshold_interval.adjust_interval(counts, metric, value, interval)
    return _clip_or_drop(low, high, value, metric)


@np.errstate(all="ignore")
def interval_from_counts(
    counts: Counts, metric: Metric, value: Array, alpha: Array | float, method: str
) -> Interval:
    """Return the interval for a metric of these confusion counts, at a threshold that is given."""
    sample = CountSample.from_counts(counts.reweighted)
    form = metric.interval_form

    proportion = form.share if isinstance(form, RowCount | LargerShare) else form
    # After reweighting to another prevalence, only a proportion within one class is binomial.
    if isinstance(proportion, Proportion) and (proportion.within_class or not counts.is_reweighted):
        low, high = _interval_from_proportion(sample, metric, proportion, alpha, method)
        return _clip_or_drop(low, high, value, metric)

    if isinstance(form, RateRatio):
        low, high = rate_ratios.ratio_interval(sample, form, alpha)
        # A ratio can have a lower bound and no upper one.
        has_low = low < high
        has_high = has_low & (high < np.inf)
        return np.where(has_low, low, np.nan), np.where(has_high, high, np.nan)

    # Cost and net benefit add up over all rows; the other formulas set rates side by side.
    adds_up_all_rows = metric.statistic != CONFUSION
    formula = values.as_formula(counts, metric)
    low, high = count_intervals.mover_interval(
        sample, formula, alpha, adds_up_all_rows, metric.has_fixed_total
    )
    return _clip_or_drop(low, high, value, metric)


def _interval_from_proportion(
    sample: CountSample, metric: Metric, proportion: Proportion, alpha: Array | float, method: str
) -> Interval:
    """Return the interval for a metric that is this proportion, or follows directly from it."""
    low, high = count_intervals.proportion_interval(sample, proportion, alpha, method == "exact")
    if isinstance(metric.interval_form, RowCount):
        total = sample.cells.sum(0)
        return low * total, high * total
    if isinstance(metric.interval_form, LargerShare):
        # The metric is the larger of the proportion and its complement.
        numerator_mask, rest_mask = proportion.numerator_and_rest_masks
        numerator = (sample.cells * numerator_mask).sum(0)
        rest = (sample.cells * rest_mask).sum(0)
        low, high = np.where(numerator < rest, (1 - high, 1 - low), (low, high))
    return low, high


def estimate_at_sample_size(
    counts: Counts, metric: Metric, rows: Array, alpha: float
) -> EstimateWithInterval:
    """Return the value and the interval that the metric would have on a sample of another size.

    That sample has `rows` independent rows of weight 1, with the same shares in the four counts.
    """
    scaled_counts = counts.as_plain_rows(rows)
    value = values.evaluate(scaled_counts.table, [metric])[0].to_numpy()
    low, high = interval_from_counts(scaled_counts, metric, value, alpha, "auto")
    return EstimateWithInterval(value, low, high)


def _interval_of_score_metric(
    summary: Summary, metric: Metric, value: Array, alpha: float, method: str
) -> Interval:
    """Return the interval for a metric of the scores, from the variance of its rows' influences."""
    population = metric.population_summary(summary)
    inference = metric.inference
    assert inference is not None
    assert inference.interval is not None

    gradient = inference.gradient(population)
    sample = population.get(INFLUENCE)
    variance = sample.variance(gradient, within_class=inference.within_class)
    # A metric such as Gini is another one rescaled, and the interval is found for that other one.
    unscaled = (value - inference.shift) / inference.scale
    interval = inference.interval(Estimate(unscaled, variance, population, alpha, method))
    if inference.missed_positive_value is not None and method != "delong":
        interval = scores.widen_for_missed_positives(
            interval, unscaled, variance, sample, inference.missed_positive_value, alpha
        )
    low, high = (bound * inference.scale + inference.shift for bound in interval)
    return _clip_or_drop(low, high, value, metric)


def _interval_of_average(
    summary: AveragedSummary, metric: Metric, value: Array, alpha: float, method: str
) -> Interval:
    """Return the interval for a metric of all classes, by the delta method.

    See Takahashi et al. (2022). The interval is symmetric if the metric's range is infinite, and
    is otherwise a score interval.
    """
    equivalent = averages.binary_equivalent(summary, metric)
    if equivalent:
        binary_summary, binary_metric = equivalent
        return confidence_interval(binary_summary, binary_metric, value, alpha, method)

    influences = influences_on_average(summary, metric)
    sample = influences.sample
    # With clusters, this is the larger of the variances by row and by cluster.
    variance = np.max(influences.variances(), axis=0)
    # Where nothing can vary, the variance is zero in one run and rounding error in the next.
    variance = np.where(variance < (_ROUNDING_ERROR * value) ** 2, 0, variance)

    lowest, highest = metric.range
    if highest - lowest == np.inf:
        margin = proportions.critical_value(alpha, sample.effective_clusters) * np.sqrt(variance)
        return _clip_or_drop(value - margin, value + margin, value, metric)

    low, high = _score_interval_in_range(metric, value, variance, sample, alpha)
    is_micro = summary.plan.labelling.average == "micro"
    is_mean_of_classes = not (is_micro or averages.applicable_multiclass_form(metric, summary.plan))
    if is_mean_of_classes and metric.statistic == CONFUSION:
        low, high = rare_classes.widen_interval(summary, metric, value, (low, high))
    return _clip_or_drop(low, high, value, metric)


def _score_interval_in_range(
    metric: Metric, value: Array, variance: Array, sample: RowSample, alpha: float
) -> Interval:
    """Return Wilson's interval for the value, taken as a proportion of the metric's finite range.

    The sample size is the one at which a binomial proportion would have this variance.
    """
    lowest, highest = metric.range
    span = highest - lowest
    share = (value - lowest) / span
    variance_of_one_row = share * (1 - share)
    size_inside_range = variance_of_one_row * span**2 / variance
    # At an end of the range that size would be zero, so the sample's own is used, unless the
    # variance calls for less. The sample holds every row as a positive, hence the index.
    size_at_end = np.fmin(sample.effective_units[1], span / np.sqrt(4 * variance))
    size = np.where(variance_of_one_row > 0, size_inside_range, size_at_end)
    low, high = proportions.wilson_on_clusters(share, size, sample.effective_clusters, alpha)
    return lowest + low * span, lowest + high * span


def _clip_or_drop(low: Array, high: Array, value: Array, metric: Metric) -> Interval:
    """Return the interval clipped so that it holds the value and lies in the metric's range.

    An interval that is infinite or a single point is dropped, which leaves NaN for both bounds.
    """
    lowest, highest = metric.range
    low = np.clip(low, lowest, value)
    high = np.clip(high, value, highest)
    width = high - low
    is_usable = np.isfinite(width) & (width > _ROUNDING_ERROR * np.abs(value))
    return np.where(is_usable, low, np.nan), np.where(is_usable, high, np.nan)
