"""The variance of a metric of all classes at once, such as macro F1, by the delta method.

The *influence* of a row is the derivative of its slice's value in the row's weight. The sum of the
squared influences estimates the variance. The difference between two models' influences on the same
rows gives the variance of their difference.

The functions read an `AveragedSummary`, which has one value for each slice (group of rows). In its
`per_class` summary, each class of each slice is a *class slice*: a binary problem of that class
against the rest. `parent_slice` gives the slice that each class slice belongs to. A row of the data
appears there once for each class, as a *class row*.
"""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import polars as pl

from clframe._inference.moving_threshold import (
    influence_through_threshold,
    split_threshold_influence,
)
from clframe._metrics.averages import (
    average_column,
    averaging_form,
    follows_from_confusion_matrix,
    per_class_table,
    pools_classes,
    sum_terms,
)
from clframe._metrics.metric import Metric, OverClasses
from clframe._metrics.uncertainty.counts import CountSample
from clframe._spec.schema import CELLS, POSITIVE_CELLS
from clframe._spec.types import Array
from clframe._stats.classes import AveragedSummary
from clframe._stats.confusion import CONFUSION, Confusion
from clframe._stats.counts import Counts
from clframe._stats.influence import INFLUENCE, INFLUENCE_OF_CELLS, RowSample
from clframe._stats.summary import Summary

_UNSEEN_ERROR_SHARE = 1 / 4
"""How much is added of the variance of one more error of each kind in each class. The simulation
of averages guards this number."""

_RELATIVE_STEP = 1e-7
"""The step of the forward differences, as a share of the quantity that is varied."""


@dataclass(frozen=True)
class Influences:
    """The influence of each row on the value of its slice, and what else adds to its variance."""

    sample: RowSample
    """The rows with their weights and clusters. All are held as positives, the class at index 1."""
    gradient: Array
    """For each row of the sample, the derivative of its slice's value in the row's weight."""
    unseen_error_variance: Array
    """For each slice, the variance that a small class hides if it has no error of some kind."""
    threshold_gradient: Array | None = None
    """What each row adds to its gradient by moving thresholds that were found from the rows."""
    unlabelled_variance: Array | float = 0
    """For each slice, the variance that rows without a label add by moving those thresholds."""

    def variances(self, minus: "Influences | None" = None) -> list[Array]:
        """Return the variance of each slice's value, or of its difference from another model's.

        The first array takes the rows to be independent. If there are clusters, a second follows,
        which takes only the clusters to be independent.
        """
        estimates = [self]
        gradient = self.gradient
        if minus is not None:
            estimates.append(minus)
            gradient = gradient - minus.gradient
        variances = np.array(self.sample.variances(gradient, within_class=False))

        if self.threshold_gradient is not None:
            threshold_gradient = self.threshold_gradient
            if minus is not None and minus.threshold_gradient is not None:
                threshold_gradient = threshold_gradient - minus.threshold_gradient
            if_threshold_moves = np.array(
                self.sample.variances(gradient + threshold_gradient, within_class=False)
            )
            unlabelled_variance = sum(estimate.unlabelled_variance for estimate in estimates)
            # Ties can keep a threshold from moving, so the larger of the two variances is used.
            variances = np.maximum(variances, if_threshold_moves + unlabelled_variance)

        unseen = np.mean([estimate.unseen_error_variance for estimate in estimates], axis=0)
        # With clusters, an unseen error may come as a run of several.
        return list(variances + unseen * self.sample.run_length[1])


@np.errstate(all="ignore")
def influences_on_average(
    summary: AveragedSummary, metric: Metric, matched: AveragedSummary | None = None
) -> Influences:
    """Return the influence of each row on the metric of all classes in its slice.

    `matched` is the summary of another model, if this model's thresholds were found so as to give
    as many alerts as that one.
    """
    cell_gradient = None
    unseen_variance: Array = np.zeros(len(summary))
    if isinstance(metric.statistic, Confusion):
        cell_gradient = _gradient_in_cells(summary, metric)
        unseen_variance = _variance_of_unseen_errors(summary, cell_gradient)

    if follows_from_confusion_matrix(metric, summary.plan):
        return _influences_from_matrix(summary, metric, cell_gradient, unseen_variance)

    if not metric.at_threshold:
        return _sum_over_class_rows(
            summary, _gradient_from_scores(summary, metric), unseen_variance
        )

    assert cell_gradient is not None
    class_rows = summary.per_class.rows
    class_row_gradient = cell_gradient[class_rows.cell, class_rows.slice]
    influences = _sum_over_class_rows(summary, class_row_gradient, unseen_variance)
    # A threshold that many slices share is taken as given, as it is for two classes.
    if summary.per_class.thresholds is None or summary.plan.slicing.has_linked_slices:
        return influences
    return _with_moving_thresholds(influences, summary, metric, cell_gradient, matched)


def _variance_of_unseen_errors(summary: AveragedSummary, cell_gradient: Array) -> Array:
    """Return each slice's allowance for one more miss and one more false alert in each class."""
    counts = CountSample.from_counts(summary.per_class.get(CONFUSION))
    _, fp_weight, fn_weight, _ = counts.next_row_weight
    tp_slope, fp_slope, fn_slope, tn_slope = cell_gradient
    effect_of_miss = (tp_slope - fn_slope) * fn_weight
    effect_of_false_alert = (tn_slope - fp_slope) * fp_weight
    class_variance = np.nansum([effect_of_miss**2, effect_of_false_alert**2], axis=0)
    return np.bincount(summary.parent_slice, class_variance, len(summary)) * _UNSEEN_ERROR_SHARE


def _influences_from_matrix(
    summary: AveragedSummary, metric: Metric, cell_gradient: Array | None, unseen_variance: Array
) -> Influences:
    """Return the influences where a row's follows from its actual and its predicted class alone.

    Without clusters, one sum for each pair of classes then stands for all its rows.
    """
    per_class = summary.per_class
    sample = summary.right_or_wrong.get(INFLUENCE_OF_CELLS)
    records = per_class.rows if summary.plan.cluster else per_class.sums
    # Each row is a positive in just one class slice, that of its actual class.
    records = records.where(actual=True)
    actual = records.slice
    predicted = summary.slices_of_classes(actual, records["predicted_class"])

    form = metric.multiclass_form
    if isinstance(form, OverClasses) and form.gradient:
        gradient = form.gradient(summary, actual, predicted)
        # The worst error that was seen stands for one that was not.
        np.fmax.at(unseen_variance, sample.records.slice, gradient**2)
        return Influences(sample, gradient, unseen_variance * sample.typical_weight[1] ** 2)

    assert cell_gradient is not None
    # A row is a true negative for all other classes. That adds the same to every row, and so only
    # the slopes relative to a true negative matter.
    tp_slope, fp_slope, fn_slope = cell_gradient[:3] - cell_gradient[3]
    gradient = np.where(
        actual == predicted, tp_slope[actual], fn_slope[actual] + fp_slope[predicted]
    )
    return Influences(sample, gradient, unseen_variance)


def _sum_over_class_rows(
    summary: AveragedSummary, class_row_gradient: Array, unseen_variance: Array
) -> Influences:
    """Return the influences in which each row has the sum of its class rows' gradients."""
    whole_rows, gradient = summary.sum_over_classes_per_row(np.nan_to_num(class_row_gradient))
    return Influences(whole_rows.get(INFLUENCE), gradient, unseen_variance)


def _with_moving_thresholds(
    influences: Influences,
    summary: AveragedSummary,
    metric: Metric,
    cell_gradient: Array,
    matched: AveragedSummary | None,
) -> Influences:
    """Return the influences together with each row's effect on the thresholds of the classes."""
    per_class = summary.per_class
    matched_per_class = None if matched is None else matched.per_class
    gradient = influence_through_threshold(per_class, metric, cell_gradient, matched_per_class)
    gradient, class_variance = split_threshold_influence(per_class, metric, np.nan_to_num(gradient))
    _, gradient = summary.sum_over_classes_per_row(gradient)
    unlabelled_variance = np.bincount(summary.parent_slice, class_variance, len(summary))
    return replace(influences, threshold_gradient=gradient, unlabelled_variance=unlabelled_variance)


def _gradient_in_cells(summary: AveragedSummary, metric: Metric) -> Array:
    """Return the derivative of each slice's value in tp, fp, fn and tn of each of its classes.

    The result has the shape (4, n_class_slices). An average is a formula over the sums of some
    terms, and each class adds to those terms according to its own counts. The chain rule joins the
    two steps, each of which is taken by forward differences.
    """
    class_table = per_class_table(summary, metric)
    counts = summary.per_class.get(metric.statistic)
    assert isinstance(counts, Counts)
    form = averaging_form(class_table, metric, summary.plan, None)
    # This and the other arrays of terms have the shape (n_class_slices, n_terms).
    value_by_term = _gradient_in_sums(class_table, form, len(summary))[summary.parent_slice]

    terms = class_table.select(**form.terms).to_numpy()
    steps = _RELATIVE_STEP * np.where(counts.cells > 0, counts.cells, counts.cells.sum(0))
    tp, _, fn, _ = counts.cells
    has_positives = tp + fn > 0

    gradient = []
    for position, (cell, step) in enumerate(zip(CELLS, steps, strict=True)):
        is_this_cell = (np.arange(4) == position)[:, None]
        nudged_counts = counts.with_cells([counts.cells + step * is_this_cell])
        nudged_terms = class_table.with_columns(*nudged_counts.table).select(**form.terms)
        # The terms of a class may jump at its first positive, but no row is there to move them.
        is_smooth = has_positives | (cell not in POSITIVE_CELLS)
        term_by_cell = (nudged_terms.to_numpy() - terms) * (is_smooth / step)[:, None]
        gradient.append(np.nansum(term_by_cell * value_by_term, axis=1))
    return np.array(gradient)


def _gradient_in_sums(class_table: pl.DataFrame, form: OverClasses, n_slices: int) -> Array:
    """Return the derivative of the formula in each of its sums, with shape (n_slices, n_terms)."""
    sums = sum_terms(class_table, form, n_slices)
    # Terms of both signs can cancel, so the step follows the sum of their absolute values.
    absolute_terms = {name: term.abs() for name, term in form.terms.items()}
    magnitudes = sum_terms(class_table, replace(form, terms=absolute_terms), n_slices)
    value = sums.select(form.formula).to_series().to_numpy()

    slopes = []
    for name in form.terms:
        magnitude = magnitudes[name].to_numpy()
        step = _RELATIVE_STEP * np.where(magnitude == 0, 1, magnitude)
        nudged_sums = sums.with_columns(pl.col(name) + step)
        nudged_value = nudged_sums.select(form.formula).to_series().to_numpy()
        slopes.append((nudged_value - value) / step)
    return np.array(slopes).T


def _gradient_from_scores(summary: AveragedSummary, metric: Metric) -> Array:
    """Return the derivative of each slice's average in the weight of each of its class rows.

    This is for a metric of the scores, such as ROC AUC.
    """
    if pools_classes(metric, summary.plan):
        return _gradient_of_micro_average(summary, metric)

    class_rows = summary.per_class.rows
    class_table = per_class_table(summary, metric)
    form = averaging_form(class_table, metric, summary.plan, None)
    class_weight = class_table.select(form.terms["weight"]).to_series().to_numpy()
    total_weight = np.bincount(summary.parent_slice, class_weight)[summary.parent_slice]
    class_share = class_weight / total_weight
    gradient = _centred_gradient(summary.per_class, metric) * class_share[class_rows.slice]

    if summary.plan.labelling.average == "weighted":
        # A positive also adds to its class's weight, which pulls the average towards that class.
        class_value = class_table["class_value"].to_numpy()
        average = average_column(summary, metric).to_numpy()[summary.parent_slice]
        pull = np.nan_to_num((class_value - average) * (class_weight > 0) / total_weight)
        gradient = np.nan_to_num(gradient) + class_rows.positive * pull[class_rows.slice]
    return cast(Array, gradient)


def _gradient_of_micro_average(summary: AveragedSummary, metric: Metric) -> Array:
    """Return each class row's gradient when the chosen classes are pooled into one binary problem.

    It is zero for the rows of the other classes.
    """
    class_rows = summary.per_class.rows
    is_chosen = summary.is_chosen[class_rows.slice]
    if not is_chosen.any():
        return np.zeros(len(class_rows))
    pooled_gradient = _centred_gradient(summary.pool_classes(), metric)
    # The pooled problem has only the chosen rows, in their order.
    return np.where(is_chosen, pooled_gradient[np.cumsum(is_chosen) - 1], 0)


def _centred_gradient(summary: Summary, metric: Metric) -> Array:
    """Return each row's gradient for a metric of the scores in a binary problem, with mean zero."""
    inference = metric.inference
    assert inference is not None
    centred = summary.get(INFLUENCE).centre_gradient(
        inference.gradient(summary), within_class=inference.within_class
    )
    return centred * inference.scale
