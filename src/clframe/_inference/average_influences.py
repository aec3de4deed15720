"""The influence of each row on a metric of all classes at once (the delta method)."""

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
from clframe._spec.types import Array
from clframe._stats.classes import AveragedSummary
from clframe._stats.confusion import CONFUSION, Confusion
from clframe._stats.counts import Counts
from clframe._stats.influence import INFLUENCE, INFLUENCE_OF_CELLS, RowSample
from clframe._stats.summary import Summary

_UNSEEN_ERROR_SHARE = 1 / 4
"""Of the variance of one more error of each kind in each class. The simulation of averages guards
it."""


@dataclass(frozen=True)
class Influences:
    sample: RowSample
    gradient: Array
    of_single_errors: Array
    """The variance that a small class hides when it happens to have no error of some kind."""
    moved: Array | None = None
    """What each row adds to its gradient by moving thresholds that were found from the rows."""
    of_unlabelled: Array | float = 0
    """The variance that rows without a label add in that way."""

    def variances(self, minus: "Influences | None" = None) -> list[Array]:
        """By row and then by cluster, of this estimate or of its gain over another."""
        both = [self] if minus is None else [self, minus]
        gradient = self.gradient if minus is None else self.gradient - minus.gradient
        found = np.array(self.sample.variances(gradient, within_class=False))
        if self.moved is not None:
            moved = self.moved if minus is None or minus.moved is None else self.moved - minus.moved
            # Ties can keep a threshold from moving, so the larger of the two is believed.
            if_moving = np.array(self.sample.variances(gradient + moved, within_class=False))
            found = np.maximum(found, if_moving + sum(each.of_unlabelled for each in both))
        unseen = np.mean([each.of_single_errors for each in both], axis=0)
        return list(found + unseen * self.sample.run_length[1])


@np.errstate(all="ignore")
def influences_on_average(
    summary: AveragedSummary, metric: Metric, matched: AveragedSummary | None = None
) -> Influences:
    """`matched` is the model whose alerts this one's thresholds were found to match."""
    per_class, plan = summary.per_class, summary.plan
    unseen: Array = np.zeros(len(summary))
    if isinstance(metric.statistic, Confusion):
        of_cells = _gradient_in_cells(summary, metric)
        weights = CountSample.from_counts(per_class.get(CONFUSION)).next_row_weight
        swings = np.array([of_cells[0] - of_cells[2], of_cells[3] - of_cells[1]]) * weights[[2, 1]]
        unseen = (
            np.bincount(summary.parent_slice, np.nansum(swings**2, axis=0), len(summary))
            * _UNSEEN_ERROR_SHARE
        )
    if follows_from_confusion_matrix(metric, plan):
        rows = summary.right_or_wrong.get(INFLUENCE_OF_CELLS)
        own = (per_class.rows if plan.cluster else per_class.sums).where(actual=True)
        actual, size = own.slice, len(summary.classes)
        predicted = actual - actual % size + own["predicted_class"]
        if isinstance(form := metric.multiclass_form, OverClasses) and form.gradient:
            gradient = form.gradient(summary, actual, predicted)
            # The worst error that was seen stands for one that was not.
            np.fmax.at(unseen, rows.records.slice, gradient**2)
            return Influences(rows, gradient, unseen * rows.typical_weight[1] ** 2)
        # A row is a true negative for all other classes, which adds the same to every row.
        tp, fp, fn = of_cells[:3] - of_cells[3]
        return Influences(
            rows, np.where(actual == predicted, tp[actual], fn[actual] + fp[predicted]), unseen
        )

    entries = per_class.rows
    by_entry = (
        of_cells[entries.cell, entries.slice]
        if metric.at_threshold
        else _of_scores(summary, metric)
    )
    whole_rows, gradient = summary.each_row_once(np.nan_to_num(by_entry))
    found = Influences(whole_rows.get(INFLUENCE), gradient, unseen)
    # A threshold that many slices share is taken as given, as it is for two classes.
    if per_class.thresholds is None or plan.slicing.has_linked_slices or not metric.at_threshold:
        return found
    moved = influence_through_threshold(
        per_class, metric, of_cells, None if matched is None else matched.per_class
    )
    moved, of_unlabelled = split_threshold_influence(per_class, metric, np.nan_to_num(moved))
    return replace(
        found,
        moved=summary.each_row_once(moved)[1],
        of_unlabelled=np.bincount(summary.parent_slice, of_unlabelled, len(summary)),
    )


def _gradient_in_cells(summary: AveragedSummary, metric: Metric) -> Array:
    """Of a slice's value in each of the four counts of each of its classes, by the chain rule."""
    rows, counts = per_class_table(summary, metric), summary.per_class.get(metric.statistic)
    assert isinstance(counts, Counts)
    form = averaging_form(rows, metric, summary.plan, None)
    sums = sum_terms(rows, form, len(summary))
    sizes = sum_terms(
        rows, replace(form, terms={n: term.abs() for n, term in form.terms.items()}), len(summary)
    )

    def at(changed: pl.DataFrame) -> Array:
        return changed.select(form.formula).to_series().to_numpy()

    outer = []
    for name in form.terms:
        step = 1e-7 * sizes[name].to_numpy() + 1e-7 * (sizes[name].to_numpy() == 0)
        outer.append((at(sums.with_columns(pl.col(name) + step)) - at(sums)) / step)
    here, found = rows.select(**form.terms).to_numpy(), []
    steps = 1e-7 * np.where(counts.cells > 0, counts.cells, counts.cells.sum(0))
    for cell, step in enumerate(steps):
        cells = counts.cells + step * (np.arange(4) == cell)[:, None]
        there = rows.with_columns(*counts.with_cells([cells]).table).select(**form.terms).to_numpy()
        # The terms of a class that no row has may jump, and no row is there to move them.
        is_smooth = (counts.cells[0] + counts.cells[2] > 0) | (cell % 2 == 1)
        inner = (there - here) * (is_smooth / step)[:, None]
        found.append(np.nansum(inner * np.array(outer).T[summary.parent_slice], axis=1))
    return np.array(found)


def _of_scores(summary: AveragedSummary, metric: Metric) -> Array:
    """For each entry of the rows, the derivative of its slice's average in its weight."""
    inference, per_class = metric.inference, summary.per_class
    assert inference is not None
    entries = per_class.rows

    def centred(of: Summary) -> Array:
        return (
            of.get(INFLUENCE).centre_gradient(
                inference.gradient(of), within_class=inference.within_class
            )
            * inference.scale
        )

    if pools_classes(metric, summary.plan):
        if not (is_chosen := summary.is_chosen[entries.slice]).any():
            return np.zeros(len(entries))
        return np.where(is_chosen, centred(summary.pool_classes())[np.cumsum(is_chosen) - 1], 0)
    rows = per_class_table(summary, metric)
    weight = (
        rows.select(averaging_form(rows, metric, summary.plan, None).terms["weight"])
        .to_series()
        .to_numpy()
    )
    total = np.bincount(summary.parent_slice, weight)[summary.parent_slice]
    gradient = centred(per_class) * (weight / total)[entries.slice]
    if summary.plan.labelling.average == "weighted":
        beyond = (
            rows["own"].to_numpy()
            - average_column(summary, metric).to_numpy()[summary.parent_slice]
        )
        gradient = (
            np.nan_to_num(gradient)
            + entries.positive * np.nan_to_num(beyond * (weight > 0) / total)[entries.slice]
        )
    return cast(Array, gradient)
