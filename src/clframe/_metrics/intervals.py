"""Confidence intervals: which method each metric gets, and the rules that all of them keep."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from clframe._metrics import values
from clframe._metrics.metric import Estimate, Interval, Metric
from clframe._metrics.uncertainty import counts as count_intervals
from clframe._metrics.uncertainty import proportions
from clframe._metrics.uncertainty.counts import Formula, Sample
from clframe._spec.types import Array
from clframe._stats.confusion import CONFUSION, Confusion
from clframe._stats.counts import Counts
from clframe._stats.influence import INFLUENCE
from clframe._stats.summary import Summary

_ROWS_PER_QUERY = 100_000


@np.errstate(all="ignore")
def of(summary: Summary, metric: Metric, value: Array, alpha: float, method: str) -> Interval:
    """`alpha` is the chance that is allowed beyond each limit, and `method` is `ci_method`."""
    if not metric.has_interval(summary.plan):
        return none(len(value))
    summary = metric.sample(summary)
    if isinstance(metric.statistic, Confusion):
        return of_counts(summary.of(metric.statistic), metric, value, alpha, method)
    inference = metric.inference
    assert inference is not None
    assert inference.interval is not None
    gradient = inference.gradient(summary)
    variance = summary.of(INFLUENCE).variance(gradient, within_class=inference.within_class)
    unscaled = (value - inference.shift) / inference.scale
    limits = inference.interval(Estimate(unscaled, variance, summary, alpha, method))
    low, high = (limit * inference.scale + inference.shift for limit in limits)
    return _tidy(low, high, value, metric)


@np.errstate(all="ignore")
def of_counts(
    counts: Counts,
    metric: Metric,
    value: Array,
    alpha: Array | float,
    method: str,
    absent_class_weight: Array | None = None,
) -> Interval:
    sample = sample_of(counts, absent_class_weight)
    proportion = metric.proportion or metric.counted
    if proportion and (not counts.is_reweighted or proportion.within_class):
        interval = proportions.clopper_pearson if method == "exact" else proportions.wilson
        scale = sample.cells.sum(0) if metric.counted else 1
        size = count_intervals.effective_size(sample, proportion, alpha)
        low, high = (limit * scale for limit in interval(value / scale, size, alpha))
    else:
        # Cost and net benefit add up over all rows; the other formulas set rates side by side.
        formula, of_all_rows = as_formula(counts, metric), metric.statistic != CONFUSION
        low, high = count_intervals.mover(sample, formula, alpha, of_all_rows)
    return _tidy(low, high, value, metric)


def sample_of(counts: Counts, absent_class_weight: Array | None = None) -> Sample:
    counts = counts.reweighted
    return Sample(
        counts.cells, counts.squared_weights, counts.cluster_products, absent_class_weight
    )


def as_formula(counts: Counts, metric: Metric) -> Formula:
    """The metric at other counts than the table's, all else being as it is in each entry."""
    # A query takes longer to start than to run on a short table, so such tables share one.
    per_query = 1 + _ROWS_PER_QUERY // (1 + len(counts))

    def formula(variants: Iterable[Array]) -> Iterator[Array]:
        remaining = iter(variants)
        while stack := list(islice(remaining, per_query)):
            found = values.evaluate(counts.with_cells(stack).table, [metric])[0]
            yield from np.split(found.to_numpy(), len(stack))

    return formula


def none(length: int) -> Interval:
    return np.full(length, np.nan), np.full(length, np.nan)


def _tidy(low: Array, high: Array, value: Array, metric: Metric) -> Interval:
    """Keep within the range and around the value, and give no interval that is a point."""
    low, high = np.clip(low, metric.range[0], value), np.clip(high, value, metric.range[1])
    usable = np.isfinite(high - low) & (high - low > 1e-13 * np.abs(value))
    return np.where(usable, low, np.nan), np.where(usable, high, np.nan)
