"""The difference between two models that were scored on the same rows: its interval and test."""

from dataclasses import dataclass

import numpy as np

from clframe._metrics import intervals, values
from clframe._metrics.metric import Metric
from clframe._metrics.of_ranks import one_row_of_each_class
from clframe._metrics.uncertainty import proportions
from clframe._metrics.uncertainty.counts import gradient_of
from clframe._spec.types import Array
from clframe._stats.confusion import Confusion
from clframe._stats.curve import CurveSums
from clframe._stats.influence import INFLUENCE
from clframe._stats.summary import Summary


@dataclass(frozen=True)
class Difference:
    champion: Array
    challenger: Array
    difference: Array
    difference_low: Array
    difference_high: Array
    p_value: Array


@np.errstate(all="ignore")
def difference(champion: Summary, challenger: Summary, metric: Metric, alpha: float) -> Difference:
    first, second = values.as_floats(champion, metric), values.as_floats(challenger, metric)
    gain = second - first
    champion, challenger = metric.sample(champion), metric.sample(challenger)
    if isinstance(metric.statistic, Confusion):
        variance, units = _of_counts(champion, challenger, metric, metric.statistic)
    else:
        variance, units = _of_scores(champion, challenger, metric, gain)
    # Less variance than this is rounding, and would give an interval that is a point.
    error = np.where(variance > (1e-9 * first) ** 2, np.sqrt(variance), np.nan)
    margin, widest = proportions.critical_value(alpha, units) * error, np.ptp(metric.range)
    low, high = np.clip([gain - margin, gain + margin], -widest, widest)
    statistic = np.where((gain == 0) & (variance >= 0), 0, np.abs(gain) / error)
    return Difference(first, second, gain, low, high, 2 * proportions.tail_beyond(statistic, units))


def _of_scores(
    first: Summary, second: Summary, metric: Metric, gain: Array
) -> tuple[Array, Array | None]:
    """The variance, and the number of units that it rests on if they are few enough to matter."""
    inference, sample = metric.inference, second.of(INFLUENCE)
    if inference is None:
        return np.zeros(len(gain)), None
    gradient = inference.gradient(second) - inference.gradient(first)
    variance = sample.variance(gradient, within_class=inference.within_class)
    if inference.hidden_variance:
        variance = variance + inference.hidden_variance(first, second)
    # A gain that is the same on every row has no variance. Then one row of each class is let
    # differ, or for a mean loss each unit's gain could as well have gone the other way.
    if isinstance(metric.statistic, CurveSums):
        least = one_row_of_each_class(first, second)
    else:
        least = gain**2 / np.nansum(sample.class_units, 0)
    variance = np.where(variance < (1e-9 * gain) ** 2, least, variance) * inference.scale**2
    return variance, sample.clusters if inference.is_normal else np.fmin(*sample.class_units)


def _of_counts(
    first: Summary, second: Summary, metric: Metric, statistic: Confusion
) -> tuple[Array, Array | None]:
    """The larger of the variances as estimated and if the models were interchangeable.

    For recall the second is McNemar's. One more disagreement in each class is added, so that a
    handful of rows, or none in dispute, does not give a confident answer.
    """
    sample, one_more = second.of(INFLUENCE), np.zeros(len(first))
    if metric.inference:
        estimated = swapped = metric.inference.gradient(second) - metric.inference.gradient(first)
    else:
        negative, positive = sample.row_weight
        row = np.nan_to_num([positive, negative, positive, negative], nan=1)
        counts = [each.of(statistic) for each in (first, second)]
        formulas = [intervals.as_formula(each, metric) for each in counts]
        own = [gradient_of(f, c.cells, row) for f, c in zip(formulas, counts, strict=True)]
        midway = gradient_of(formulas[0], (counts[0].cells + counts[1].cells) / 2, row)
        was, now = ((each.rows.cell, each.rows.slice) for each in (first, second))
        estimated, swapped = own[1][now] - own[0][was], midway[now] - midway[was]
        one_more = np.nansum(((midway[:2] - midway[2:]) * [positive, negative]) ** 2, axis=0)
    variance = sample.variance(estimated, within_class=False)
    return np.maximum(variance, sample.sum_of_squares(swapped)) + one_more, sample.clusters
