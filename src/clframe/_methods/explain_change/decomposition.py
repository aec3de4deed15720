"""The change in a ratio of the confusion counts between two periods, split by segment and cause.

A *segment* is a group of rows, such as a country. Segments add up to a *total*, of which there is
one for each class, and `total_of_segment` gives the number of each segment's total. Four rates
describe a segment: its share of the total's rows (the mix), its prevalence, its recall and its
false positive rate. These are the *causes*, since the total's metric can change only through them.

The part of each cause is the integral of the metric's gradient along the straight line from one
period's rates to the other's (the Aumann-Shapley value). So the parts add up to the change, and no
order of the causes is favoured.

Arrays of *cells* have tp, fp, fn and tn along their first axis, unless a docstring says otherwise.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from clframe._spec.types import Array

CAUSES = ("mix", "prevalence", "recall", "fpr")

Formula: TypeAlias = Callable[[Array], Array]
"""A metric as a function from cells of shape (4, n) to n values."""

_N_NODES = 48
"""The number of points on the line at which the gradient is evaluated."""

_GRADIENT_STEP = 1e-5
_VARIANCE_STEP = 1e-3
"""The steps of the finite differences, as shares of the count that is varied."""


def sum_per_total(values: Array, total_of_segment: Array) -> Array:
    """Return the sums over each total's segments, from shape (k, n_segments) to (k, n_totals)."""
    n_totals = total_of_segment.max(initial=-1) + 1
    return np.array([np.bincount(total_of_segment, row, n_totals) for row in values], float)


@np.errstate(all="ignore")
def split_change(before: Array, after: Array, total_of_segment: Array, formula: Formula) -> Array:
    """Return what each cause in each segment contributes to the change in its total's metric.

    `before` and `after` are the segments' cells in the two periods. The result has the shape
    (4, n_segments), in the order of `CAUSES`.
    """
    rates_before = _rates_from_cells(before, total_of_segment)
    rates_after = _rates_from_cells(after, total_of_segment)
    # A rate that is undefined in one period is taken not to have changed.
    start = np.nan_to_num(np.where(np.isnan(rates_before), rates_after, rates_before))
    stop = np.nan_to_num(np.where(np.isnan(rates_after), rates_before, rates_after))
    parts = _integrate_along_line(start, stop, total_of_segment, formula)

    # What rounding and the quadrature leave unexplained is shared among the parts by their size.
    value_before = formula(sum_per_total(before, total_of_segment))
    value_after = formula(sum_per_total(after, total_of_segment))
    residual = value_after - value_before - sum_per_total(parts, total_of_segment).sum(0)
    total_size = sum_per_total(np.abs(parts), total_of_segment).sum(0)
    # Multiplying by zero keeps the NaN of a metric that is undefined in either period.
    residual_per_size = np.where(total_size > 0, residual / total_size, 0 * residual)
    return np.asarray(parts + np.abs(parts) * residual_per_size[total_of_segment])


def _integrate_along_line(
    start: Array, stop: Array, total_of_segment: Array, formula: Formula
) -> Array:
    """Return the integral of the metric's derivative in each rate, as all go from start to stop.

    The rates and the result have the shape (4, n_segments), in the order of `CAUSES`.
    """
    nodes, weights = _quadrature()
    # The gradients at all nodes are found together, since each call of the formula is a query.
    total_cells = [
        sum_per_total(_cells_from_rates(start + node * (stop - start)), total_of_segment)
        for node in nodes
    ]
    gradients = np.split(_gradient(np.hstack(total_cells), formula), _N_NODES, axis=1)

    parts = np.zeros(start.shape)
    for node, weight, gradient in zip(nodes, weights, gradients, strict=True):
        rates = start + node * (stop - start)
        for cause in range(len(CAUSES)):
            # The cells are linear in each rate, so this difference is their derivative on the line.
            is_cause = np.arange(len(CAUSES))[:, None] == cause
            cells_at_stop = _cells_from_rates(np.where(is_cause, stop, rates))
            cells_at_start = _cells_from_rates(np.where(is_cause, start, rates))
            cell_slopes = cells_at_stop - cells_at_start
            parts[cause] += weight * (cell_slopes * gradient[:, total_of_segment]).sum(0)
    return parts


def _quadrature() -> tuple[Array, Array]:
    """Return the nodes and the weights of a Gauss-Legendre rule for an integral from 0 to 1.

    A sine substitution crowds the nodes at the ends, where a ratio of few rows changes fastest.
    """
    nodes, weights = np.polynomial.legendre.leggauss(_N_NODES)
    angles = nodes * np.pi / 2
    return (1 + np.sin(angles)) / 2, weights * np.cos(angles) * np.pi / 4


def _rates_from_cells(cells: Array, total_of_segment: Array) -> Array:
    """Return each segment's four rates, in the order of `CAUSES`. NaN is undefined."""
    tp, fp, fn, tn = cells
    rows = cells.sum(0)
    share = rows / np.bincount(total_of_segment, rows)[total_of_segment]
    prevalence = (tp + fn) / rows
    recall = tp / (tp + fn)
    fpr = fp / (fp + tn)
    return np.array([share, prevalence, recall, fpr])


def _cells_from_rates(rates: Array) -> Array:
    """Return each segment's cells from its four rates, as shares of its total's rows."""
    share, prevalence, recall, fpr = rates
    positives = share * prevalence
    negatives = share * (1 - prevalence)
    return np.array(
        [positives * recall, negatives * fpr, positives * (1 - recall), negatives * (1 - fpr)]
    )


def _gradient(cells: Array, formula: Formula) -> Array:
    """Return the formula's derivative in each cell, by central differences.

    A count that is zero inside the line is zero all along it, and moves nothing. It gets zero.
    """
    steps = _GRADIENT_STEP * np.eye(4)[:, :, None]
    raised = [cells * (1 + step) for step in steps]
    lowered = [cells * (1 - step) for step in steps]
    value_raised, value_lowered = formula(np.hstack(raised + lowered)).reshape(2, *cells.shape)
    return np.where(cells > 0, (value_raised - value_lowered) / (2 * _GRADIENT_STEP * cells), 0)


@np.errstate(all="ignore")
def contribution_variances(
    cells: Array, covariance: Array, total_of_segment: Array, formula: Formula
) -> Array:
    """Return the variance of each segment's whole contribution, and then of each total's change.

    This is the delta method, with the periods and the segments taken as independent. A segment's
    contribution depends on 16 counts: its own cells and those of the rest, in both periods.

    Parameters
    ----------
    cells : array of shape (2, 4, n_segments)
        The cells of each period.
    covariance : array of shape (2, 4, 4, n_segments)
        The covariance of those cells in each period.

    Returns
    -------
    array of shape (n_segments + n_totals,)
    """
    if not len(total_of_segment):
        return np.zeros(0)
    counts = _stack_with_rest(cells, total_of_segment)
    covariance = _stack_with_rest(covariance, total_of_segment)
    counts, covariance = _add_half_rows(counts, covariance)

    contribution = _approximate_contribution(counts, formula)
    steps = _VARIANCE_STEP * counts
    # Each mask picks one of the 16 counts.
    masks = np.eye(16).reshape(16, 2, 2, 4, 1)
    rises = [
        _approximate_contribution(counts + mask * steps, formula) - contribution for mask in masks
    ]
    slopes = np.where(steps > 0, np.reshape(rises, counts.shape) / steps, 0)
    # The axes are segment or rest (s), period (p), two cells (a, b) and the result's position (i).
    return np.asarray(np.einsum("spai,spabi,spbi->i", slopes, covariance, slopes))


def _stack_with_rest(values: Array, total_of_segment: Array) -> Array:
    """Return each segment's values, and the sum of those of the other segments in its total.

    The shape goes from (..., n_segments) to (2, ..., n_segments + n_totals). Each total is appended
    as one more segment, whose rest is empty.
    """
    segments = values.reshape(-1, len(total_of_segment))
    totals = sum_per_total(segments, total_of_segment)
    segments_and_totals = np.hstack([segments, totals])
    rest = np.hstack([totals[:, total_of_segment] - segments, 0 * totals])
    return np.reshape([segments_and_totals, rest], (2, *values.shape[:-1], rest.shape[1]))


def _add_half_rows(counts: Array, covariance: Array) -> tuple[Array, Array]:
    """Return the counts and their covariance with half a typical row added to each cell.

    Otherwise a segment without errors would have no variance. The axes of `counts` are segment or
    rest, period, cell and position, and `covariance` has the cell axis twice. A segment or a rest
    that has no rows in either period gets none.
    """
    # The variances of the cells add up to the sum of the squared weights.
    squared_weights = np.einsum("speei->pi", covariance)
    row_weight = (squared_weights / counts.sum((0, 2)))[:, None]
    has_rows = counts.sum((1, 2), keepdims=True) > 0
    half_row = has_rows * row_weight / 2
    added_covariance = np.eye(4)[:, :, None] * (half_row * row_weight)[:, :, None]
    return counts + half_row, covariance + added_covariance


def _approximate_contribution(counts: Array, formula: Formula) -> Array:
    """Return each segment's contribution, by Simpson's rule on a straight line through the cells.

    This is cheaper than `split_change`, and serves only for the variance. The axes of `counts` are
    segment or rest, period, cell and position.
    """
    rows_per_period = counts.sum((0, 2))[:, None]
    segment_before, segment_after = counts[0] / rows_per_period
    total_before, total_after = counts.sum(0) / rows_per_period

    line = np.hstack([total_before, (total_before + total_after) / 2, total_after])
    at_start, at_middle, at_stop = np.split(_gradient(line, formula), 3, axis=1)
    mean_gradient = (at_start + 4 * at_middle + at_stop) / 6
    return np.asarray((mean_gradient * (segment_after - segment_before)).sum(0))
