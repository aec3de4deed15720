"""The change in a ratio of the counts, split among segments and causes.

Each part is the integral of the metric's gradient along the straight line from one period to the
other (the Aumann-Shapley value), so that no order of the causes is favoured.
"""

from collections.abc import Callable

import numpy as np

from clframe._spec.types import Array

CAUSES = ("mix", "prevalence", "recall", "fpr")
_NODES = 48
_STEP = 1e-5


@np.errstate(all="ignore")
def parts(before: Array, after: Array, whole: Array, formula: Callable[[Array], Array]) -> Array:
    """For each cause and segment, from their four counts. `whole` numbers what they add up to."""
    start, stop = _rates(before, whole), _rates(after, whole)
    start, stop = (
        np.nan_to_num(np.where(np.isnan(a), b, a)) for a, b in ((start, stop), (stop, start))
    )
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    # The sine crowds the nodes towards the ends, where a ratio of few rows changes fastest.
    nodes, weights = (
        (1 + np.sin(nodes * np.pi / 2)) / 2,
        weights * np.cos(nodes * np.pi / 2) * np.pi / 4,
    )

    path = [pooled(_cells(start + node * (stop - start)), whole) for node in nodes]
    gradients = np.split(_gradient(np.hstack(path), formula), _NODES, axis=1)
    found = np.zeros(start.shape)
    for node, weight, gradient in zip(nodes, weights, gradients, strict=True):
        here = start + node * (stop - start)
        for cause in range(len(CAUSES)):
            # The counts are linear in each cause, so this difference is their derivative along the
            # line.
            ends = (np.where(np.arange(4)[:, None] == cause, end, here) for end in (stop, start))
            found[cause] += weight * (np.subtract(*map(_cells, ends)) * gradient[:, whole]).sum(0)

    # What rounding and the quadrature leave over is shared out by size.
    change = formula(pooled(after, whole)) - formula(pooled(before, whole))
    left, size = change - pooled(found, whole).sum(0), pooled(np.abs(found), whole).sum(0)
    return np.asarray(found + np.abs(found) * np.where(size > 0, left / size, 0 * left)[whole])


@np.errstate(all="ignore")
def variances(
    cells: Array, covariance: Array, whole: Array, formula: Callable[[Array], Array]
) -> Array:
    """Of each segment's contribution, and then of each whole's, by the delta method.

    The first axis of `cells` and of their 4 by 4 `covariance` is the period. A contribution
    follows from the segment's counts and those of the rest, in both.
    """

    def own_and_rest(values: Array) -> Array:
        flat = values.reshape(-1, len(whole))
        total = pooled(flat, whole)
        both = [np.hstack([flat, total]), np.hstack([total[:, whole] - flat, 0 * total])]
        return np.reshape(both, (2, *values.shape[:-1], both[0].shape[1]))

    def contribution(counts: Array) -> Array:
        rows = counts.sum((0, 2))[:, None]
        own, (start, stop) = counts[0] / rows, counts.sum(0) / rows
        ends = np.split(_gradient(np.hstack([start, (start + stop) / 2, stop]), formula), 3, 1)
        return np.asarray(((ends[0] + 4 * ends[1] + ends[2]) / 6 * (own[1] - own[0])).sum(0))

    if not len(whole):
        return np.zeros(0)
    # Half a row in each cell keeps a flawless record from being sure.
    counts, covariance = own_and_rest(cells), own_and_rest(covariance)
    row = np.einsum("speei->pi", covariance) / counts.sum((0, 2))
    more = (counts.sum((1, 2), keepdims=True) > 0) * row[:, None] / 2
    counts = counts + more
    covariance = covariance + np.eye(4)[:, :, None] * (more * row[:, None])[:, :, None]
    steps, here = 1e-3 * counts, contribution(counts)
    units = np.eye(16).reshape(16, 2, 2, 4, 1)
    rises = np.reshape([contribution(counts + unit * steps) - here for unit in units], counts.shape)
    slopes = np.where(steps > 0, rises / steps, 0)
    return np.asarray(np.einsum("spai,spabi,spbi->i", slopes, covariance, slopes))


def pooled(values: Array, whole: Array) -> Array:
    return np.array([np.bincount(whole, each, whole.max(initial=-1) + 1) for each in values], float)


def _rates(cells: Array, whole: Array) -> Array:
    tp, fp, fn, tn = cells
    rows = cells.sum(0)
    return np.array(
        [rows / np.bincount(whole, rows)[whole], (tp + fn) / rows, tp / (tp + fn), fp / (fp + tn)]
    )


def _cells(rates: Array) -> Array:
    share, prevalence, recall, fpr = rates
    positives, negatives = share * prevalence, share * (1 - prevalence)
    return np.array(
        [positives * recall, negatives * fpr, positives * (1 - recall), negatives * (1 - fpr)]
    )


def _gradient(cells: Array, formula: Callable[[Array], Array]) -> Array:
    """By central differences. A count that is zero on the whole line moves nothing."""
    steps = _STEP * np.eye(4)[:, :, None]
    moved = [cells * (1 + sign * step) for sign in (1, -1) for step in steps]
    rises = np.subtract(*formula(np.hstack(moved)).reshape(2, *cells.shape))
    return np.where(cells > 0, rises / (2 * _STEP * cells), 0)
