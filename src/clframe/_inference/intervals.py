"""Confidence intervals: which method each metric gets, and the rules that all of them keep."""

import numpy as np

from clframe._inference import rare_classes
from clframe._inference.average_influences import influences_on_average
from clframe._inference.moving_threshold import Movement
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
from clframe._stats.influence import INFLUENCE
from clframe._stats.summary import Summary


@np.errstate(all="ignore")
def confidence_interval(
    summary: Summary, metric: Metric, value: Array, alpha: float, method: str
) -> Interval:
    """`alpha` is the chance that is allowed beyond each limit, and `method` is `ci_method`."""
    if not has_interval(metric, summary.plan):
        return none(len(value))
    if isinstance(summary, AveragedSummary):
        return _of_average(summary, metric, value, alpha, method)
    if isinstance(metric.statistic, Confusion):
        counts = metric.population_summary(summary).get(metric.statistic)
        limits = interval_from_counts(counts, metric, value, alpha, method)
        if (
            metric.population_summary(summary).thresholds is None
            or summary.plan.slicing.has_linked_slices
        ):
            return limits
        low, high = summary.get(Movement(alpha)).widen(counts, metric, value, limits)
        return _tidy(low, high, value, metric)
    summary = metric.population_summary(summary)
    inference = metric.inference
    assert inference is not None
    assert inference.interval is not None
    gradient = inference.gradient(summary)
    variance = summary.get(INFLUENCE).variance(gradient, within_class=inference.within_class)
    unscaled = (value - inference.shift) / inference.scale
    limits = inference.interval(Estimate(unscaled, variance, summary, alpha, method))
    if inference.missed_positive_value is not None and method != "delong":
        limits = scores.widen_for_missed_positives(
            limits,
            unscaled,
            variance,
            summary.get(INFLUENCE),
            inference.missed_positive_value,
            alpha,
        )
    low, high = (limit * inference.scale + inference.shift for limit in limits)
    return _tidy(low, high, value, metric)


@np.errstate(all="ignore")
def interval_from_counts(
    counts: Counts, metric: Metric, value: Array, alpha: Array | float, method: str
) -> Interval:
    sample, form = CountSample.from_counts(counts.reweighted), metric.interval_form
    share = form.share if isinstance(form, RowCount | LargerShare) else form
    if isinstance(share, Proportion) and (not counts.is_reweighted or share.within_class):
        low, high = count_intervals.proportion_interval(sample, share, alpha, method == "exact")
        if isinstance(form, RowCount):
            low, high = low * sample.cells.sum(0), high * sample.cells.sum(0)
        if isinstance(form, LargerShare):
            positives, negatives = (
                (sample.cells * mask).sum(0) for mask in share.numerator_and_rest_masks
            )
            low, high = np.where(positives < negatives, (1 - high, 1 - low), (low, high))
        return _tidy(low, high, value, metric)
    if isinstance(form, RateRatio):
        low, high = rate_ratios.ratio_interval(sample, form, alpha)
        return np.where(low < high, low, np.nan), np.where(
            (low < high) & (high < np.inf), high, np.nan
        )
    # Cost and net benefit add up over all rows; the other formulas set rates side by side.
    formula, of_all_rows = values.as_formula(counts, metric), metric.statistic != CONFUSION
    low, high = count_intervals.mover_interval(
        sample, formula, alpha, of_all_rows, metric.has_fixed_total
    )
    return _tidy(low, high, value, metric)


def estimate_at_sample_size(
    counts: Counts, metric: Metric, rows: Array, alpha: float
) -> EstimateWithInterval:
    """Had so many independent rows of weight 1 the same shares in the four counts."""
    plain = counts.as_plain_rows(rows)
    value = values.evaluate(plain.table, [metric])[0].to_numpy()
    return EstimateWithInterval(value, *interval_from_counts(plain, metric, value, alpha, "auto"))


def has_interval(metric: Metric, plan: Plan) -> bool:
    if plan.slicing.n_fold_keys:
        return True
    return (
        averages.has_interval(metric, plan)
        if plan.labelling.averaged
        else metric.has_interval(plan)
    )


def supports_ci_method(metric: Metric, plan: Plan, method: str) -> bool:
    """Whether the metric has the limits that this `ci_method` names."""
    if plan.labelling.averaged:
        return method == "exact" and averages.is_one_proportion(metric, plan)
    if method == "delong":
        return metric.statistic == ROC_AUC.statistic
    share = (
        metric.interval_form.share
        if isinstance(metric.interval_form, RowCount)
        else metric.proportion
    )
    return share is not None and (plan.prevalence is None or share.within_class)


def _of_average(
    summary: AveragedSummary, metric: Metric, value: Array, alpha: float, method: str
) -> Interval:
    """The delta method (Takahashi et al., 2022), made a score interval where the range has ends."""
    if simpler := averages.binary_equivalent(summary, metric):
        return confidence_interval(*simpler, value, alpha, method)
    found, (lowest, highest) = influences_on_average(summary, metric), metric.range
    sample, span = found.sample, highest - lowest
    variance = np.max(found.variances(), axis=0)
    # Where nothing can vary, rounding leaves zero in one run and dust in the next.
    variance = np.where(variance < (1e-13 * value) ** 2, 0, variance)
    if span == np.inf:
        margin = proportions.critical_value(alpha, sample.effective_clusters) * np.sqrt(variance)
        return _tidy(value - margin, value + margin, value, metric)
    share = (value - lowest) / span
    size = np.where(
        share * (1 - share) > 0,
        share * (1 - share) * span**2 / variance,
        np.fmin(sample.effective_units[1], span / np.sqrt(4 * variance)),
    )
    low, high = proportions.wilson_on_clusters(share, size, sample.effective_clusters, alpha)
    limits = lowest + low * span, lowest + high * span
    plan = summary.plan
    is_mean = plan.labelling.average != "micro" and not averages.applicable_multiclass_form(
        metric, plan
    )
    if is_mean and metric.statistic == CONFUSION:
        limits = rare_classes.widened(summary, metric, value, limits)
    return _tidy(*limits, value, metric)


def none(length: int) -> Interval:
    return np.full(length, np.nan), np.full(length, np.nan)


def _tidy(low: Array, high: Array, value: Array, metric: Metric) -> Interval:
    """Keep within the range and around the value, and give no interval that is a point."""
    low, high = np.clip(low, metric.range[0], value), np.clip(high, value, metric.range[1])
    usable = np.isfinite(high - low) & (high - low > 1e-13 * np.abs(value))
    return np.where(usable, low, np.nan), np.where(usable, high, np.nan)
