"""The difference between two models on the same rows, with its confidence interval and p-value.

The method depends on the metric and on how the rows were drawn:

- A proportion of plain rows that neither model chooses, such as recall or accuracy, gets the mid-p
  McNemar test and Bonett and Price's interval.
- With cross-validation folds, it is Nadeau and Bengio's corrected t test of the folds' differences.
- Anything else gets the delta method. A row's *influence* is the derivative of the metric in that
  row's weight, and the variance comes from the differences between its influences on the two
  models. For ROC AUC this is DeLong's test.

A summary holds one model's sums, and if need be its rows, for several slices of the frame. Arrays
have shape `(n_slices,)` unless said otherwise. A *cell* is one of tp, fp, fn and tn, in that order.
`alpha` is always the probability beyond each end of the interval.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clframe._inference import significance
from clframe._inference.average_influences import influences_on_average
from clframe._inference.moving_threshold import (
    influence_through_threshold,
    split_threshold_influence,
)
from clframe._metrics import averages, values
from clframe._metrics.definitions.ranking import variance_of_one_row_per_class
from clframe._metrics.metric import Inference, LargerShare, Metric
from clframe._metrics.uncertainty import proportions
from clframe._metrics.uncertainty.counts import Proportion, numeric_gradient
from clframe._spec.schema import CELLS, POSITIVE_CELLS
from clframe._spec.types import Array
from clframe._stats.classes import AveragedSummary
from clframe._stats.confusion import Confusion
from clframe._stats.curve import CurveSums
from clframe._stats.folds import Folds
from clframe._stats.influence import INFLUENCE, INFLUENCE_OF_CELLS, RowSample
from clframe._stats.summary import Statistic, Summary

_ROUNDING_ERROR = 1e-9
"""A standard error under this share of the value is taken to be rounding error."""


@dataclass(frozen=True)
class Difference:
    """Two models' values, and the challenger's less the champion's with its interval and test.

    The fields are named as the columns of `compare`. The p-value is two-sided. NaN means that the
    metric is undefined, or that there is no variance to base an interval or a test on.
    """

    champion: Array
    challenger: Array
    difference: Array
    difference_low: Array
    difference_high: Array
    p_value: Array


@dataclass(frozen=True)
class _Variance:
    """One estimate of the variance of a difference, such as that by row or that by cluster."""

    value: Array
    n_units: Array | None = None
    """How many rows, clusters or folds it rests on, for Student's t. None gives a normal test."""


class _CountGradients(NamedTuple):
    """The derivatives from which the variance of a difference in a count metric follows."""

    estimated: Array
    """For each record (a row, or a sum of like rows), that of the difference in its weight."""
    under_null: Array
    """The same, if the two models were interchangeable."""
    champion_by_cell: Array
    """That of the champion's value in each cell, with shape `(4, n_slices)`."""
    challenger_by_cell: Array
    """The same for the challenger."""
    extra_variance: Array
    """For each slice, a variance to add to the one that the records show."""


def influence_statistic(metric: Metric) -> Statistic[RowSample]:
    """Return the statistic that a comparison needs besides the metric's own."""
    return INFLUENCE if metric.inference else INFLUENCE_OF_CELLS


@np.errstate(all="ignore")
def difference(champion: Summary, challenger: Summary, metric: Metric, alpha: float) -> Difference:
    """Return the difference in the metric for each slice, by the method that suits it."""
    if folds := champion.keys.folds:
        return _difference_over_folds(champion, challenger, folds, metric, alpha)
    if isinstance(champion, AveragedSummary) and isinstance(challenger, AveragedSummary):
        return _difference_of_averages(champion, challenger, metric, alpha)

    champion_value = values.as_floats(champion, metric)
    challenger_value = values.as_floats(challenger, metric)
    change = challenger_value - champion_value
    proportion = _paired_proportion(champion, challenger, metric)
    if proportion is not None:
        low, high, p_value = _mcnemar(
            metric.population_summary(champion),
            metric.population_summary(challenger),
            proportion,
            change,
            alpha,
        )
        return Difference(champion_value, challenger_value, change, low, high, p_value)
    if isinstance(metric.statistic, Confusion):
        variances = _count_metric_variances(champion, challenger, metric, metric.statistic)
    else:
        variances = _score_metric_variances(champion, challenger, metric, change)
    return _wald_test(champion_value, challenger_value, variances, metric, alpha)


def count_folds_left_out(summaries: Sequence[Summary], metric: Metric) -> Array:
    """Return for each slice the number of folds in which some model has no value, or else 0."""
    folds = summaries[0].keys.folds
    if folds is None:
        return np.zeros(len(summaries[0]))
    # The sum is NaN wherever any model's value is.
    summed_values = np.sum([averages.as_floats(summary, metric) for summary in summaries], axis=0)
    return folds.count_left_out(summed_values)


def _difference_over_folds(
    champion: Summary, challenger: Summary, folds: Folds, metric: Metric, alpha: float
) -> Difference:
    """Return the mean difference over the folds in which both models have a value.

    Here each fold of a slice is a slice of the summaries, and all of them get the same result.
    """
    by_fold = np.array([averages.as_floats(summary, metric) for summary in (champion, challenger)])
    champion_by_fold, challenger_by_fold = np.where(np.isnan(by_fold).any(axis=0), np.nan, by_fold)
    champion_mean, _, _ = folds.mean_sd_and_count(champion_by_fold, is_total=metric.is_total)
    challenger_mean, _, _ = folds.mean_sd_and_count(challenger_by_fold, is_total=metric.is_total)
    _, deviation, n_folds = folds.mean_sd_and_count(
        challenger_by_fold - champion_by_fold, is_total=metric.is_total
    )
    variance = _Variance(folds.variance_of_mean(deviation, n_folds), n_folds)
    return _wald_test(champion_mean, challenger_mean, [variance], metric, alpha)


def _difference_of_averages(
    champion: AveragedSummary, challenger: AveragedSummary, metric: Metric, alpha: float
) -> Difference:
    """Return the difference in a metric that is averaged over several classes."""
    champion_value = averages.as_floats(champion, metric)
    challenger_value = averages.as_floats(challenger, metric)
    if not averages.has_interval(metric, challenger.plan):
        unknown_variance = _Variance(np.full(len(champion_value), np.nan))
        return _wald_test(champion_value, challenger_value, [unknown_variance], metric, alpha)

    # Some averages equal a metric of a two-class problem, as accuracy does of right and wrong.
    champion_equivalent = averages.binary_equivalent(champion, metric)
    challenger_equivalent = averages.binary_equivalent(challenger, metric)
    if champion_equivalent and challenger_equivalent:
        binary_champion, _ = champion_equivalent
        binary_challenger, binary_metric = challenger_equivalent
        return difference(binary_champion, binary_challenger, binary_metric, alpha)

    # If only the challenger's thresholds were estimated, they were set to match the champion's
    # alerts.
    matched = champion if champion.per_class.thresholds is None else None
    champion_influences = influences_on_average(champion, metric)
    challenger_influences = influences_on_average(challenger, metric, matched)
    by_row, *by_cluster = challenger_influences.variances(minus=champion_influences)
    sample = challenger_influences.sample
    variances = [_Variance(by_row, sample.effective_rows[1])]
    variances += [_Variance(variance, sample.effective_clusters) for variance in by_cluster]
    return _wald_test(champion_value, challenger_value, variances, metric, alpha)


def _wald_test(
    champion_value: Array,
    challenger_value: Array,
    variances: list[_Variance],
    metric: Metric,
    alpha: float,
) -> Difference:
    """Return the difference of two values, with a normal or Student's t interval and test.

    Of several estimates of its variance, the widest interval and the largest p-value are kept.
    """
    change = challenger_value - champion_value
    standard_errors = []
    half_widths = []
    tails = []
    for variance in variances:
        standard_error = np.sqrt(variance.value)
        standard_errors.append(standard_error)
        half_widths.append(proportions.critical_value(alpha, variance.n_units) * standard_error)
        tails.append(proportions.tail_probability(abs(change) / standard_error, variance.n_units))

    # A standard error that is only rounding error would give an interval that is a point.
    has_variance = np.max(standard_errors, axis=0) > _ROUNDING_ERROR * np.abs(champion_value)
    half_width = np.where(has_variance, np.max(half_widths, axis=0), np.nan)
    p_value = np.where(has_variance, 2 * np.max(tails, axis=0), np.nan)
    # Equal values have a p-value of 1 even if the variance is zero, as long as it is known.
    is_variance_known = ~np.isnan(np.sum(half_widths, axis=0))
    p_value = np.where((change == 0) & is_variance_known, 1, p_value)

    range_width = np.ptp(metric.range)
    low, high = np.clip([change - half_width, change + half_width], -range_width, range_width)
    return Difference(champion_value, challenger_value, change, low, high, p_value)


def _paired_proportion(champion: Summary, challenger: Summary, metric: Metric) -> Proportion | None:
    """Return the metric as a proportion if McNemar's test applies to it, and otherwise None.

    That takes unweighted, independent rows, a threshold that was not estimated from them, and a
    denominator that neither model's decisions choose: one class, or all rows.
    """
    plan = metric.population_summary(champion).plan
    proportion = metric.proportion
    if plan.weight or plan.cluster or challenger.thresholds is not None:
        return None
    if not proportion or isinstance(metric.interval_form, LargerShare):
        return None
    if set(proportion.numerator) == set(POSITIVE_CELLS):
        # This is the prevalence, on which two models cannot disagree.
        return None
    is_over_all_rows = len(proportion.denominator) == len(CELLS)
    if proportion.within_class or (is_over_all_rows and not plan.prevalence):
        return proportion
    return None


def _mcnemar(
    champion: Summary, challenger: Summary, proportion: Proportion, change: Array, alpha: float
) -> tuple[Array, Array, Array]:
    """Return the lower bound, upper bound and p-value of a change in a paired proportion.

    They are Bonett and Price's (2012) interval and the mid-p McNemar test, as Fagerland, Lydersen
    and Laake (2014) advise. The two summaries' sums are of the same rows, in the same order.
    """
    # For each of the four cells, these are 1 if it is in the numerator, or in the remainder of
    # the denominator.
    in_numerator, in_rest = (mask[:, 0] for mask in proportion.numerator_and_rest_masks)
    sums = challenger.sums
    champion_hits = in_numerator[champion.sums.cell]
    challenger_hits = in_numerator[sums.cell]

    def count_rows(is_counted: Array) -> Array:
        return np.bincount(sums.slice, sums.weight * is_counted, len(challenger))

    n_rows = count_rows((in_numerator + in_rest)[sums.cell])
    n_won = count_rows(challenger_hits > champion_hits)
    n_lost = count_rows(challenger_hits < champion_hits)

    # Bonett and Price add one row to each kind of disagreement.
    centre = (n_won - n_lost) / (n_rows + 2)
    discordant_share = (n_won + n_lost + 2) / (n_rows + 2)
    standard_error = np.sqrt((discordant_share - centre**2) / (n_rows + 2))
    half_width = proportions.critical_value(alpha) * standard_error
    # The centre is shrunk towards zero, so the interval is stretched to hold the observed change.
    low = np.clip(np.minimum(centre - half_width, change), -1, 1)
    high = np.clip(np.maximum(centre + half_width, change), -1, 1)
    p_value = np.where(np.isnan(change), np.nan, significance.mid_p_mcnemar(n_won, n_lost))
    return low, high, p_value


@dataclass(frozen=True)
class _RowGradient(Statistic[Array]):
    """A metric's derivative in each row's weight, cached as a leaderboard reuses each model."""

    gradient: Callable[[Summary], Array]

    def compute(self, summary: Summary) -> Array:
        return self.gradient(summary)


def _score_metric_variances(
    champion: Summary, challenger: Summary, metric: Metric, change: Array
) -> list[_Variance]:
    """Return the variance of the change in a metric of the scores: by row, then by any clusters."""
    champion = metric.population_summary(champion)
    challenger = metric.population_summary(challenger)
    inference = metric.inference
    if inference is None:
        return [_Variance(np.zeros(len(change)))]
    sample = challenger.get(INFLUENCE)
    row_gradient = _RowGradient(inference.gradient)
    gradient = challenger.get(row_gradient) - champion.get(row_gradient)
    by_row, *by_cluster = sample.variances(gradient, within_class=inference.within_class)
    # Some metrics have a part of their variance that the gradients miss.
    hidden = inference.hidden_variance(champion, challenger) if inference.hidden_variance else 0
    by_row = by_row + hidden

    # A change that is the same on every row has no variance. Then a ranking metric allows for one
    # row of each class that differs. For a mean loss, each row's or cluster's change could as well
    # have gone the other way.
    if isinstance(metric.statistic, CurveSums):
        fallback = variance_of_one_row_per_class(champion, challenger)
    else:
        fallback = change**2 / np.nansum(sample.effective_units, axis=0)
    by_row = np.where(by_row < (_ROUNDING_ERROR * change) ** 2, fallback, by_row)

    n_in_rarer_class = None if inference.uses_normal_test else np.fmin(*sample.effective_rows)
    variances = [_Variance(by_row * inference.scale**2, n_in_rarer_class)]
    for variance in by_cluster:
        scaled_variance = (variance + hidden) * inference.scale**2
        variances.append(_Variance(scaled_variance, sample.effective_clusters))
    return variances


def _count_metric_variances(
    champion: Summary, challenger: Summary, metric: Metric, statistic: Confusion
) -> list[_Variance]:
    """Return the variance of the change in a count metric: by row, then by any clusters.

    That by row is the larger of the variance as estimated and the variance if the models were
    interchangeable. For recall the second is McNemar's.
    """
    champion_population = metric.population_summary(champion)
    challenger_population = metric.population_summary(challenger)
    sample = challenger_population.get(influence_statistic(metric))
    if metric.inference:
        gradients = _gradients_from_rows(
            champion_population, challenger_population, metric.inference
        )
    else:
        gradients = _gradients_from_cells(
            champion_population, challenger_population, metric, statistic, sample
        )
    if challenger.thresholds is not None:
        gradients = _with_estimated_thresholds(gradients, champion, challenger, metric)

    by_row, *by_cluster = sample.variances(gradients.estimated, within_class=False)
    by_row = np.maximum(by_row, sample.sum_of_squares(gradients.under_null))
    variances = [_Variance(by_row + gradients.extra_variance)]
    variances += [_Variance(variance, sample.effective_clusters) for variance in by_cluster]
    return variances


def _gradients_from_rows(
    champion: Summary, challenger: Summary, inference: Inference
) -> _CountGradients:
    """Return the gradients of a count metric that has a derivative of its own for each row."""
    champion_gradient = champion.get(_RowGradient(inference.gradient))
    challenger_gradient = challenger.get(_RowGradient(inference.gradient))
    gradient = challenger_gradient - champion_gradient
    return _CountGradients(
        estimated=gradient,
        under_null=gradient,
        champion_by_cell=_mean_per_cell(champion_gradient, champion),
        challenger_by_cell=_mean_per_cell(challenger_gradient, challenger),
        extra_variance=np.zeros(len(champion)),
    )


def _gradients_from_cells(
    champion: Summary, challenger: Summary, metric: Metric, statistic: Confusion, sample: RowSample
) -> _CountGradients:
    """Return the gradients of a metric that is a formula in the four cells, by finite differences.

    The extra variance is that of one more disagreement in each class, so that a handful of rows,
    or none in dispute, does not give a confident answer.
    """
    negative_weight, positive_weight = sample.typical_weight
    row_weight = np.nan_to_num([positive_weight, negative_weight] * 2, nan=1)
    champion_counts = champion.get(statistic)
    challenger_counts = challenger.get(statistic)
    champion_formula = values.as_formula(champion_counts, metric)
    challenger_formula = values.as_formula(challenger_counts, metric)
    champion_by_cell = numeric_gradient(
        champion_formula, champion_counts.cells, row_weight, metric.has_fixed_total
    )
    challenger_by_cell = numeric_gradient(
        challenger_formula, challenger_counts.cells, row_weight, metric.has_fixed_total
    )
    # Interchangeable models would both have the mean of the two models' counts.
    mean_cells = (champion_counts.cells + challenger_counts.cells) / 2
    null_by_cell = numeric_gradient(
        champion_formula, mean_cells, row_weight, metric.has_fixed_total
    )

    # These index the arrays above with each record's cell and slice, under either model.
    has_single_rows = sample.records is challenger.kept_rows
    champion_records = champion.rows if has_single_rows else champion.sums
    challenger_records = challenger.rows if has_single_rows else challenger.sums
    champion_index = (champion_records.cell, sample.records.slice)
    challenger_index = (challenger_records.cell, sample.records.slice)

    # A disagreement moves a positive between tp and fn, or a negative between fp and tn.
    one_disagreement = (null_by_cell[:2] - null_by_cell[2:]) * [positive_weight, negative_weight]
    return _CountGradients(
        estimated=challenger_by_cell[challenger_index] - champion_by_cell[champion_index],
        under_null=null_by_cell[challenger_index] - null_by_cell[champion_index],
        champion_by_cell=champion_by_cell,
        challenger_by_cell=challenger_by_cell,
        extra_variance=np.nansum(one_disagreement**2, axis=0),
    )


def _with_estimated_thresholds(
    gradients: _CountGradients, champion: Summary, challenger: Summary, metric: Metric
) -> _CountGradients:
    """Return the gradients plus what each row does by moving a threshold found from the rows.

    Rows without a label can move such a threshold too, and their part joins the extra variance.
    """
    # If only the challenger's threshold was estimated, it was set to match the champion's alerts.
    matched = champion if champion.thresholds is None else None
    influence = influence_through_threshold(
        challenger, metric, gradients.challenger_by_cell, matched
    )
    influence -= influence_through_threshold(champion, metric, gradients.champion_by_cell)
    added_gradient, unlabelled_variance = split_threshold_influence(challenger, metric, influence)
    return gradients._replace(
        estimated=gradients.estimated + added_gradient,
        under_null=gradients.under_null + added_gradient,
        extra_variance=gradients.extra_variance + unlabelled_variance,
    )


def _mean_per_cell(gradient: Array, summary: Summary) -> Array:
    """Return the rows' weighted mean gradient, with shape `(4, n_slices)`. An empty cell has 0."""
    rows = summary.rows
    positions = rows.cell.astype(int) * len(summary) + rows.slice
    size = len(CELLS) * len(summary)
    total = np.bincount(positions, rows.weight * gradient, size)
    weight = np.bincount(positions, rows.weight, size)
    return np.nan_to_num(total / weight).reshape(len(CELLS), -1)
