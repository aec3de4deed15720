"""The least and the most that a metric of two classes can be, whatever its missing rows hold.

A row is *missing* if it has no label, or no answer from the model. What is known of it limits the
*cells* of the confusion matrix that it could belong to: an alert without a label is a tp or an fp,
and a positive without an answer is a tp or an fn. `MissingWeights` has the weight of each such kind
of row. Moving rows from one cell to another moves each of our metrics in one direction, so the
extremes are at the *corners*, at which all rows of a kind are in the same cell.

A summary holds one model's statistics for some slices (groups of rows). An *entry* is one slice at
one threshold. Arrays of cells have the shape (4, n_entries), and hold tp, fp, fn and tn.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np

from clframe._metrics import values
from clframe._metrics.metric import Interval, LargerShare, Metric
from clframe._spec.types import Array
from clframe._stats.confusion import Confusion, Costs
from clframe._stats.counts import Counts
from clframe._stats.missing_rows import MissingWeights, NonRandomShare, missing_weight
from clframe._stats.summary import Summary

_TP, _FP, _FN, _TN = range(4)
_CORRECT_CELLS = (_TP, _TN)
_ERROR_CELLS = (_FP, _FN)


def counts_if_sufficient(summary: Summary, metric: Metric) -> Counts | None:
    """Return the confusion counts if the metric and its worst case follow from them, else None."""
    statistic = metric.statistic
    if not (isinstance(statistic, Confusion) and statistic.is_of_counts_alone(summary.plan)):
        return None
    if isinstance(statistic, Costs) and metric.better is None:
        # This is the cheaper of two costs. It is greatest where they cross, and so at no corner.
        return None
    return summary.get(statistic)


@np.errstate(all="ignore")
def bounds(population: Summary, metric: Metric, value: Array, missing: MissingWeights) -> Interval:
    """Return the least and the most that each value could be if the missing rows were counted.

    `population` is the summary of the rows that the metric is taken over. Both bounds are NaN where
    nothing can be said, and equal the value where no row is missing.
    """
    counts = counts_if_sufficient(population, metric)
    inference = metric.inference
    if counts is not None:
        low, high = bounds_from_counts(counts, metric, missing)
        if isinstance(metric.interval_form, LargerShare):
            # The share of the larger class is least if the classes are even, which is no corner.
            negatives, positives = population.class_totals
            could_be_even = np.abs(positives - negatives)[counts.slice] < missing.total
            low = np.where(could_be_even, 0.5, low)
    elif inference and inference.worst_case_bounds:
        # A metric such as Gini is another one rescaled, and the bounds are found for that other.
        unscaled_value = (value - inference.shift) / inference.scale
        unscaled_bounds = np.array(inference.worst_case_bounds(population, unscaled_value, missing))
        low, high = np.clip(unscaled_bounds * inference.scale + inference.shift, *metric.range)
    else:
        low = high = np.full(len(value), np.nan)

    # A count of rows that involves no decision is what it is, whatever the missing rows hold.
    is_plain_count = metric.is_count and not metric.at_threshold
    is_certain = (missing.total == 0) | is_plain_count
    return np.where(is_certain, value, low), np.where(is_certain, value, high)


def bounds_from_counts(counts: Counts, metric: Metric, missing: MissingWeights) -> Interval:
    """Return each entry's lowest and highest value over all corners."""
    low, _ = extreme_corner(counts, metric, missing, side=-1)
    high, _ = extreme_corner(counts, metric, missing, side=1)
    return low, high


def extreme_corner(
    counts: Counts, metric: Metric, missing: MissingWeights, side: int
) -> tuple[Array, Array]:
    """Find the corner at which the metric is lowest (`side` -1) or highest (`side` 1).

    Returns
    -------
    value : array of shape (n_entries,)
        The metric at that corner. It is NaN if the metric is undefined at any corner.
    added_cells : array of shape (4, n_entries)
        The weights that the corner adds to the counts.
    """
    extreme_value: Array = np.full(len(counts), -side * np.inf)
    added_cells: Array = np.zeros(counts.cells.shape)
    formula = values.as_formula(counts, metric)
    # The corners are generated twice, so that they need not all be in memory at once.
    corner_values = formula(counts.cells + corner for corner in _corners(metric, missing, side))
    for value, corner in zip(corner_values, _corners(metric, missing, side), strict=True):
        is_more_extreme = (side * value > side * extreme_value) | np.isnan(value)
        extreme_value = np.where(is_more_extreme, value, extreme_value)
        added_cells = np.where(is_more_extreme, corner, added_cells)
    return extreme_value, added_cells


def _corners(metric: Metric, missing: MissingWeights, side: int) -> Iterator[Array]:
    """Yield the cells to add for each corner that could make the metric extreme on this side."""
    candidate_cells: tuple[int, ...] = _CORRECT_CELLS + _ERROR_CELLS
    if metric.direction and (metric.is_monotone or metric.proportion):
        # An error never improves such a metric, so only half of the cells need to be tried.
        candidate_cells = _CORRECT_CELLS if side == metric.direction else _ERROR_CELLS

    weights = []
    placements_per_kind = []
    for weight, possible_cells in missing.weights_and_cells:
        if (weight != 0).any():
            weights.append(weight)
            placements_per_kind.append(_placements(metric, possible_cells, candidate_cells))

    for placements in product(*placements_per_kind):
        added_cells = np.zeros((4, len(missing.alerts)))
        for weight, cells in zip(weights, placements, strict=True):
            added_cells[list(cells)] += weight
        yield added_cells


def _placements(
    metric: Metric, possible_cells: tuple[int, ...], candidate_cells: tuple[int, ...]
) -> list[tuple[int, ...]]:
    """Return the ways to place one kind of missing row, each as the cells that get its weight."""
    placements: list[tuple[int, ...]] = [
        (cell,) for cell in possible_cells if cell in candidate_cells
    ]
    could_be_anywhere = len(possible_cells) == 4
    if could_be_anywhere and not metric.proportion:
        # A product of rates is extreme where the rows are split between two cells. Putting all of
        # them in both cells bounds every such split.
        for pair in (_CORRECT_CELLS, _ERROR_CELLS):
            if set(pair) <= set(candidate_cells):
                placements.append(pair)
    return placements


@np.errstate(all="ignore")
def least_possible_lead(
    ahead: Summary, behind: Summary, metric: Metric, non_random_share: NonRandomShare
) -> Array:
    """Return, for each slice, the least by which one model beats another in a metric of the counts.

    The two summaries are of the same rows, so a missing label is the same for both models. That
    makes this tighter than setting one model's worst case against the other's best. A missing
    answer is taken to be wrong for the model `ahead` and right for the model `behind`. Only the
    `non_random_share` of the missing rows is counted.
    """
    unlabelled = _unlabelled_weight_by_decisions(ahead, behind, non_random_share)
    # The two decisions divide the unlabelled rows into 2 by 2 groups. At each of the 16 corners,
    # a group is all positive or all negative.
    labels_per_corner = [np.reshape(labels, (2, 2, 1)) for labels in product((1, 0), repeat=4)]

    value_per_model = []
    for model, axis_of_other_model in ((ahead, 1), (behind, 0)):
        counts = counts_if_sufficient(model, metric)
        assert counts is not None
        cells = counts.cells + _unscored_cells(model, non_random_share, is_wrong=model is ahead)
        corners = []
        for is_positive in labels_per_corner:
            tp, fn = (unlabelled * is_positive).sum(axis_of_other_model)
            fp, tn = (unlabelled * (1 - is_positive)).sum(axis_of_other_model)
            corners.append(cells + np.array([tp, fp, fn, tn]))
        formula = values.as_formula(counts, metric)
        value_per_model.append(np.array(list(formula(corners))))

    value_ahead, value_behind = value_per_model
    lead_per_corner = (value_ahead - value_behind) * metric.direction
    return np.asarray(lead_per_corner.min(0))


def _unlabelled_weight_by_decisions(
    first: Summary, second: Summary, non_random_share: NonRandomShare
) -> Array:
    """Return the weight of the unlabelled rows that are not missing at random, by two decisions.

    The shape is (2, 2, n_slices). The first two axes are the decisions of the first and the second
    model, with 0 for an alert and 1 for none.
    """
    # If either threshold was found from the rows, only single rows have both models' decisions.
    if first.thresholds is not None or second.thresholds is not None:
        first_records, second_records = first.unlabelled_rows, second.unlabelled_rows
    else:
        first_records, second_records = first.unlabelled_sums, second.unlabelled_sums
    assert first_records is not None
    assert second_records is not None

    n_slices = len(first)
    group = (first_records["decision"] == 0) * 2 + (second_records["decision"] == 0)
    weight = np.bincount(
        group * n_slices + first_records.slice, missing_weight(first_records), 4 * n_slices
    )
    share = non_random_share.unlabelled
    # An unknown weight is NaN, which a share of zero must still remove.
    return np.where(share > 0, weight.reshape(2, 2, n_slices) * share, 0)


def _unscored_cells(model: Summary, non_random_share: NonRandomShare, *, is_wrong: bool) -> Array:
    """Return what the rows that either model left unanswered add to the cells of this model.

    The shape is (4, n_slices). Where this model's decision is not known, it is taken to be wrong if
    `is_wrong`, and otherwise right. A row that has no label either is added to both classes.
    """
    records = model.unscored_sums
    n_slices = len(model)
    if not records:
        return np.zeros((4, n_slices))

    is_labelled = records["labelled"]
    share_if_labelled = non_random_share.unscored[records.slice]
    share_if_unlabelled = np.minimum(*non_random_share)[records.slice]
    share = np.where(is_labelled, share_if_labelled, share_if_unlabelled)
    weight = np.where(share > 0, missing_weight(records) * share, 0)

    decision = records.frame["decision"].cast(float).to_numpy()
    # At an operating point, only the rows that both models scored have been decided.
    is_decided = is_labelled & ~np.isnan(decision) & (model.thresholds is None)

    cells = np.zeros(4 * n_slices)
    for label, alert_cell, non_alert_cell in ((True, _TP, _FN), (False, _FP, _TN)):
        # Not to alert is wrong for a positive, and right for a negative.
        assumes_no_alert = label == is_wrong
        is_non_alert = np.where(is_decided, decision == 0, assumes_no_alert)
        cell = np.where(is_non_alert, non_alert_cell, alert_cell)
        could_have_label = (records.frame["actual"] == label).fill_null(True).to_numpy()
        weight_with_label = np.where(could_have_label, weight, 0)
        cells += np.bincount(cell * n_slices + records.slice, weight_with_label, 4 * n_slices)
    return cells.reshape(4, n_slices)
