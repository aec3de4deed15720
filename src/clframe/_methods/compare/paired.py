"""The difference between two models that were scored on the same rows: its interval and test."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from clframe._inference import significance
from clframe._inference.average_influences import influences_on_average
from clframe._inference.moving_threshold import (
    influence_through_threshold,
    split_threshold_influence,
)
from clframe._metrics import averages, values
from clframe._metrics.definitions.ranking import variance_of_one_row_per_class
from clframe._metrics.metric import LargerShare, Metric
from clframe._metrics.uncertainty import proportions
from clframe._metrics.uncertainty.counts import Proportion, numeric_gradient
from clframe._spec.schema import POSITIVE_CELLS
from clframe._spec.types import Array
from clframe._stats.classes import AveragedSummary
from clframe._stats.confusion import Confusion
from clframe._stats.curve import CurveSums
from clframe._stats.influence import INFLUENCE, INFLUENCE_OF_CELLS
from clframe._stats.summary import Statistic, Summary


@dataclass(frozen=True)
class Difference:
    champion: Array
    challenger: Array
    difference: Array
    difference_low: Array
    difference_high: Array
    p_value: Array


@dataclass(frozen=True)
class _Variance:
    """One estimate of it. Of several, the one that claims least is believed."""

    value: Array
    units: Array | None = None
    """How many units it rests on, if they are few enough to matter."""


def statistics(metric: Metric) -> list[Statistic[object]]:
    """What a comparison needs besides the metric's own statistics."""
    return [INFLUENCE if metric.inference else INFLUENCE_OF_CELLS]


@np.errstate(all="ignore")
def difference(champion: Summary, challenger: Summary, metric: Metric, alpha: float) -> Difference:
    if folds := champion.keys.folds:
        both = np.array([averages.as_floats(each, metric) for each in (champion, challenger)])
        both = np.where(np.isnan(both).any(0), np.nan, both)
        first, second = (
            folds.mean_sd_and_count(each, is_total=metric.is_total)[0] for each in both
        )
        _, deviation, count = folds.mean_sd_and_count(both[1] - both[0], is_total=metric.is_total)
        return _tested(
            first,
            second,
            [_Variance(folds.variance_of_mean(deviation, count), count)],
            metric,
            alpha,
        )
    if isinstance(champion, AveragedSummary) and isinstance(challenger, AveragedSummary):
        return _of_averages(champion, challenger, metric, alpha)
    first, second = values.as_floats(champion, metric), values.as_floats(challenger, metric)
    gain = second - first
    if (proportion := _of_the_same_rows(champion, challenger, metric)) is not None:
        return Difference(
            first,
            second,
            gain,
            *_mcnemar(
                metric.population_summary(champion),
                metric.population_summary(challenger),
                proportion,
                gain,
                alpha,
            ),
        )
    if isinstance(metric.statistic, Confusion):
        variances = _of_counts(champion, challenger, metric, metric.statistic)
    else:
        variances = _of_scores(
            metric.population_summary(champion), metric.population_summary(challenger), metric, gain
        )
    return _tested(first, second, variances, metric, alpha)


def folds_left_out(summaries: Sequence[Summary], metric: Metric) -> Array:
    """Those in which some model has no value."""
    if (folds := summaries[0].keys.folds) is None:
        return np.zeros(len(summaries[0]))
    return folds.count_left_out(
        np.sum([averages.as_floats(each, metric) for each in summaries], axis=0)
    )


def _of_averages(
    champion: AveragedSummary, challenger: AveragedSummary, metric: Metric, alpha: float
) -> Difference:
    first, second = (averages.as_floats(each, metric) for each in (champion, challenger))
    if not averages.has_interval(metric, challenger.plan):
        return _tested(first, second, [_Variance(np.full(len(first), np.nan))], metric, alpha)
    old, new = (averages.binary_equivalent(each, metric) for each in (champion, challenger))
    if old and new:
        return difference(old[0], *new, alpha)
    matched = champion if champion.per_class.thresholds is None else None
    was = influences_on_average(champion, metric)
    now = influences_on_average(challenger, metric, matched)
    by_row, *by_cluster = now.variances(minus=was)
    variances = [
        _Variance(by_row, now.sample.effective_rows[1]),
        *(_Variance(each, now.sample.effective_clusters) for each in by_cluster),
    ]
    return _tested(first, second, variances, metric, alpha)


def _tested(
    first: Array, second: Array, variances: list[_Variance], metric: Metric, alpha: float
) -> Difference:
    gain = second - first
    errors = [np.sqrt(variance.value) for variance in variances]
    units = [variance.units for variance in variances]
    margins = [proportions.critical_value(alpha, n) * e for n, e in zip(units, errors, strict=True)]
    tails = [
        proportions.tail_probability(abs(gain) / e, n) for n, e in zip(units, errors, strict=True)
    ]
    # Less of an error than this is rounding, and would give an interval that is a point.
    is_usable, widest = np.max(errors, axis=0) > 1e-9 * np.abs(first), np.ptp(metric.range)
    margin = np.where(is_usable, np.max(margins, axis=0), np.nan)
    p_value = np.where(is_usable, 2 * np.max(tails, axis=0), np.nan)
    p_value = np.where((gain == 0) & ~np.isnan(np.sum(margins, axis=0)), 1, p_value)
    low, high = np.clip([gain - margin, gain + margin], -widest, widest)
    return Difference(first, second, gain, low, high, p_value)


def _of_the_same_rows(champion: Summary, challenger: Summary, metric: Metric) -> Proportion | None:
    """The metric as a proportion of plain rows, if neither model's decisions choose those rows."""
    plan, proportion = metric.population_summary(champion).plan, metric.proportion
    is_plain = not (plan.weight or plan.cluster) and challenger.thresholds is None
    if not (is_plain and proportion) or isinstance(metric.interval_form, LargerShare):
        return None
    is_paired = proportion.within_class or (
        len(proportion.denominator) == 4 and not plan.prevalence
    )
    return proportion if is_paired and set(proportion.numerator) != set(POSITIVE_CELLS) else None


def _mcnemar(
    first: Summary, second: Summary, proportion: Proportion, gain: Array, alpha: float
) -> tuple[Array, Array, Array]:
    """Bonett and Price's interval and the mid-p McNemar test, as Fagerland et al. (2014) advise."""
    part, rest = (mask[:, 0] for mask in proportion.numerator_and_rest_masks)
    sums, was, now = second.sums, part[first.sums.cell], part[second.sums.cell]
    rows, won, lost = (
        np.bincount(sums.slice, sums.weight * where, len(second))
        for where in ((part + rest)[sums.cell], now > was, now < was)
    )
    centre, discordant = (won - lost) / (rows + 2), (won + lost + 2) / (rows + 2)
    margin = proportions.critical_value(alpha) * np.sqrt((discordant - centre**2) / (rows + 2))
    low, high = np.clip(
        [np.minimum(centre - margin, gain), np.maximum(centre + margin, gain)], -1, 1
    )
    return low, high, np.where(np.isnan(gain), np.nan, significance.mid_p_mcnemar(won, lost))


def _of_scores(first: Summary, second: Summary, metric: Metric, gain: Array) -> list[_Variance]:
    if (inference := metric.inference) is None:
        return [_Variance(np.zeros(len(gain)))]
    sample = second.get(INFLUENCE)
    gradient = inference.gradient(second) - inference.gradient(first)
    by_row, *by_cluster = sample.variances(gradient, within_class=inference.within_class)
    hidden = inference.hidden_variance(first, second) if inference.hidden_variance else 0
    # A gain that is the same on every row has no variance. Then one row of each class is let
    # differ, or for a mean loss each unit's gain could as well have gone the other way.
    if isinstance(metric.statistic, CurveSums):
        least = variance_of_one_row_per_class(first, second)
    else:
        least = gain**2 / np.nansum(sample.effective_units, 0)
    by_row = np.where(by_row + hidden < (1e-9 * gain) ** 2, least, by_row + hidden)
    rows = None if inference.uses_normal_test else np.fmin(*sample.effective_rows)
    return [
        _Variance(by_row * inference.scale**2, rows),
        *(
            _Variance((each + hidden) * inference.scale**2, sample.effective_clusters)
            for each in by_cluster
        ),
    ]


def _of_counts(
    champion: Summary, challenger: Summary, metric: Metric, statistic: Confusion
) -> list[_Variance]:
    """By row, the larger of the variances as estimated and if the models were interchangeable.

    For recall the second is McNemar's. One more disagreement in each class is added, so that a
    handful of rows, or none in dispute, does not give a confident answer.
    """
    first, second = metric.population_summary(champion), metric.population_summary(challenger)
    sample = second.get(INFLUENCE if metric.inference else INFLUENCE_OF_CELLS)
    negative, positive = sample.typical_weight
    row = np.nan_to_num([positive, negative, positive, negative], nan=1)
    counts = [each.get(statistic) for each in (first, second)]
    was, now = (
        (
            (each.rows if sample.records is second.kept_rows else each.sums).cell,
            sample.records.slice,
        )
        for each in (first, second)
    )
    if metric.inference:
        estimated = swapped = metric.inference.gradient(second) - metric.inference.gradient(first)
        own = [_mean_per_cell(metric.inference.gradient(each), each) for each in (first, second)]
        one_more = np.zeros(len(first))
    else:
        formulas = [values.as_formula(each, metric) for each in counts]
        fixed = metric.has_fixed_total
        own = [
            numeric_gradient(f, c.cells, row, fixed) for f, c in zip(formulas, counts, strict=True)
        ]
        midway = numeric_gradient(formulas[0], (counts[0].cells + counts[1].cells) / 2, row, fixed)
        estimated, swapped = own[1][now] - own[0][was], midway[now] - midway[was]
        one_more = np.nansum(((midway[:2] - midway[2:]) * [positive, negative]) ** 2, axis=0)
    if challenger.thresholds is not None:
        matched = champion if champion.thresholds is None else None
        moved = influence_through_threshold(challenger, metric, own[1], matched)
        moved -= influence_through_threshold(champion, metric, own[0])
        through_thresholds, of_unlabelled = split_threshold_influence(challenger, metric, moved)
        estimated, swapped = estimated + through_thresholds, swapped + through_thresholds
        one_more = one_more + of_unlabelled
    by_row, *by_cluster = sample.variances(estimated, within_class=False)
    return [
        _Variance(np.maximum(by_row, sample.sum_of_squares(swapped)) + one_more),
        *(_Variance(each, sample.effective_clusters) for each in by_cluster),
    ]


def _mean_per_cell(gradient: Array, summary: Summary) -> Array:
    rows = summary.rows
    places, size = rows.cell.astype(int) * len(summary) + rows.slice, 4 * len(summary)
    total, weight = (np.bincount(places, rows.weight * each, size) for each in (gradient, 1))
    return np.nan_to_num(total / weight).reshape(4, -1)
