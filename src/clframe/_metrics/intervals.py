"""Confidence intervals: which method each metric gets, and the rules that all of them keep."""

import numpy as np

from clframe._metrics import values
from clframe._metrics.metric import Estimate, Interval, Metric
from clframe._metrics.moving_threshold import Movement
from clframe._metrics.uncertainty import counts as count_intervals
from clframe._metrics.uncertainty import rate_ratios, scores
from clframe._metrics.uncertainty.counts import Sample
from clframe._spec.types import Array
from clframe._stats.confusion import CONFUSION, Confusion
from clframe._stats.counts import Counts
from clframe._stats.influence import INFLUENCE
from clframe._stats.summary import Summary


@np.errstate(all="ignore")
def of(summary: Summary, metric: Metric, value: Array, alpha: float, method: str) -> Interval:
    """`alpha` is the chance that is allowed beyond each limit, and `method` is `ci_method`."""
    if not metric.has_interval(summary.plan):
        return none(len(value))
    if isinstance(metric.statistic, Confusion):
        counts = metric.sample(summary).of(metric.statistic)
        limits = of_counts(counts, metric, value, alpha, method)
        if summary.thresholds is None or summary.plan.slicing.are_linked:
            return limits
        low, high = summary.of(Movement(alpha)).widen(counts, metric, value, limits)
        return _tidy(low, high, value, metric)
    summary = metric.sample(summary)
    inference = metric.inference
    assert inference is not None
    assert inference.interval is not None
    gradient = inference.gradient(summary)
    variance = summary.of(INFLUENCE).variance(gradient, within_class=inference.within_class)
    unscaled = (value - inference.shift) / inference.scale
    limits = inference.interval(Estimate(unscaled, variance, summary, alpha, method))
    if inference.of_missed_positive is not None and method != "delong":
        limits = scores.with_missed_positives(
            limits, unscaled, variance, summary.of(INFLUENCE), inference.of_missed_positive, alpha
        )
    low, high = (limit * inference.scale + inference.shift for limit in limits)
    return _tidy(low, high, value, metric)


@np.errstate(all="ignore")
def of_counts(
    counts: Counts, metric: Metric, value: Array, alpha: Array | float, method: str
) -> Interval:
    sample, proportion = Sample.of(counts.reweighted), metric.proportion or metric.counted
    if proportion and (not counts.is_reweighted or proportion.within_class):
        low, high = count_intervals.of_proportion(sample, proportion, alpha, method == "exact")
        if metric.counted:
            low, high = low * sample.cells.sum(0), high * sample.cells.sum(0)
        if metric.is_folded:
            positives, negatives = ((sample.cells * mask).sum(0) for mask in proportion.masks)
            low, high = np.where(positives < negatives, (1 - high, 1 - low), (low, high))
        return _tidy(low, high, value, metric)
    if metric.rate_ratio:
        low, high = rate_ratios.limits(sample, metric.rate_ratio, alpha)
        return np.where(low < high, low, np.nan), np.where(
            (low < high) & (high < np.inf), high, np.nan
        )
    # Cost and net benefit add up over all rows; the other formulas set rates side by side.
    formula, of_all_rows = values.as_formula(counts, metric), metric.statistic != CONFUSION
    low, high = count_intervals.mover(sample, formula, alpha, of_all_rows, metric.has_fixed_total)
    return _tidy(low, high, value, metric)


def none(length: int) -> Interval:
    return np.full(length, np.nan), np.full(length, np.nan)


def _tidy(low: Array, high: Array, value: Array, metric: Metric) -> Interval:
    """Keep within the range and around the value, and give no interval that is a point."""
    low, high = np.clip(low, metric.range[0], value), np.clip(high, value, metric.range[1])
    usable = np.isfinite(high - low) & (high - low > 1e-13 * np.abs(value))
    return np.where(usable, low, np.nan), np.where(usable, high, np.nan)
