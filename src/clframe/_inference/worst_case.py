"""The least and the most that a metric of two classes can be, whatever its missing rows hold."""

from collections.abc import Iterator
from itertools import product
from typing import cast

import numpy as np

from clframe._metrics import values
from clframe._metrics.metric import Interval, LargerShare, Metric
from clframe._spec.types import Array
from clframe._stats.confusion import Confusion, Costs
from clframe._stats.counts import Counts
from clframe._stats.missing_rows import MissingWeights, NonRandomShare, missing_weight
from clframe._stats.summary import Summary

_RIGHT, _WRONG = (0, 3), (1, 2)


def counts_if_sufficient(sample: Summary, metric: Metric) -> Counts | None:
    """If the metric follows from them alone."""
    statistic = metric.statistic
    is_of_counts = isinstance(statistic, Confusion) and statistic.is_of_counts_alone(sample.plan)
    # The cheaper of two costs is greatest where they cross, and so at no corner.
    is_of_counts &= not (isinstance(statistic, Costs) and metric.better is None)
    return cast(Counts, sample.get(statistic)) if is_of_counts else None


@np.errstate(all="ignore")
def bounds(sample: Summary, metric: Metric, value: Array, missing: MissingWeights) -> Interval:
    """Of the metric's own population. NaN where nothing is known."""
    low = high = np.full(len(value), np.nan)
    if (counts := counts_if_sufficient(sample, metric)) is not None:
        low, high = (extreme(counts, metric, missing, side)[0] for side in (-1, 1))
        if isinstance(metric.interval_form, LargerShare):
            could_be_even = (
                np.abs(np.diff(sample.class_totals, axis=0)[0][counts.slice]) < missing.total
            )
            low = np.where(could_be_even, 0.5, low)
    elif (inference := metric.inference) and inference.worst_case_bounds:
        unscaled = inference.worst_case_bounds(
            sample, (value - inference.shift) / inference.scale, missing
        )
        low, high = np.clip(np.array(unscaled) * inference.scale + inference.shift, *metric.range)
    is_whole = (missing.total == 0) | (metric.is_count and not metric.at_threshold)
    return np.where(is_whole, value, low), np.where(is_whole, value, high)


def extreme(
    counts: Counts, metric: Metric, missing: MissingWeights, side: int
) -> tuple[Array, Array]:
    """The lowest (-1) or highest (1) value, and what must be added to the counts to give it.

    Moving rows between two cells moves each of our metrics one way, so the extremes are at corners.
    """
    best, added = np.full(len(counts), -side * np.inf), np.zeros(counts.cells.shape)
    formula = values.as_formula(counts, metric)
    found = formula(counts.cells + each for each in _corners(metric, missing, side))
    for value, corner in zip(found, _corners(metric, missing, side), strict=True):
        is_further = (side * value > side * best) | np.isnan(value)
        best, added = np.where(is_further, value, best), np.where(is_further, corner, added)
    return best, added


def _corners(metric: Metric, missing: MissingWeights, side: int) -> Iterator[Array]:
    wanted: tuple[int, ...] = _RIGHT + _WRONG
    if metric.direction and (metric.is_monotone or metric.proportion):
        wanted = _RIGHT if side == metric.direction else _WRONG
    choices = []
    for weight, cells in missing.weights_and_cells:
        options: list[tuple[int, ...]] = [(cell,) for cell in cells if cell in wanted]
        # A product of rates is least where rows are split between two cells: put them in both.
        if len(cells) == 4 and not metric.proportion:
            options += [both for both in (_RIGHT, _WRONG) if set(both) <= set(wanted)]
        choices += [[(weight, each) for each in options]] if (weight != 0).any() else []
    for chosen in product(*choices):
        added = np.zeros((4, len(missing.alerts)))
        for weight, places in chosen:
            added[list(places)] += weight
        yield added


@np.errstate(all="ignore")
def least_possible_lead(
    ahead: Summary, behind: Summary, metric: Metric, doubted: NonRandomShare
) -> Array:
    """By how much one model is surely better than another on the same rows, in a count metric.

    The two share each missing label. A missing answer is wrong for one, and right for the other.
    """
    both, size = (ahead, behind), len(ahead)
    # If either threshold was found from the rows, only rows pair the two models' decisions.
    by_row = any(each.thresholds is not None for each in both)
    first, second = (each.unlabelled_rows if by_row else each.unlabelled_sums for each in both)
    assert first is not None
    assert second is not None
    places = ((first["decision"] == 0) * 2 + (second["decision"] == 0)) * size + first.slice
    unlabelled = np.bincount(places, missing_weight(first), 4 * size).reshape(2, 2, size)
    unlabelled = np.where(doubted.unlabelled > 0, unlabelled * doubted.unlabelled, 0)
    found = []
    for position, model in enumerate(both):
        counts = counts_if_sufficient(model, metric)
        assert counts is not None
        cells = counts.cells + _unscored_cells(model, doubted, is_wrong=model is ahead)
        variants = []
        for labels in product((1, 0), repeat=4):
            positive = np.reshape(labels, (2, 2, 1))
            by_side = ((unlabelled * own).sum(1 - position) for own in (positive, 1 - positive))
            (tp, fn), (fp, tn) = by_side
            variants.append(cells + np.array([tp, fp, fn, tn]))
        found.append(np.array(list(values.as_formula(counts, metric)(variants))))
    return np.asarray(((found[0] - found[1]) * metric.direction).min(0))


def _unscored_cells(model: Summary, doubted: NonRandomShare, *, is_wrong: bool) -> Array:
    """The rows that either model gave no answer for, in the cells of this one."""
    rows, size = model.unscored_sums, len(model)
    if not rows:
        return np.zeros((4, size))
    actual, labelled = rows.frame["actual"], rows["labelled"]
    share = np.where(labelled, doubted.unscored[rows.slice], np.minimum(*doubted)[rows.slice])
    weight = np.where(share > 0, missing_weight(rows) * share, 0)
    # At an operating point, only the rows that both scored have been decided.
    decision = rows.frame["decision"].cast(float).to_numpy()
    is_known = labelled & ~np.isnan(decision) & (model.thresholds is None)
    cells = np.zeros(4 * size)
    for positive in (True, False):
        is_silent = np.where(is_known, decision == 0, positive == is_wrong)
        could_be = (actual == positive).fill_null(True).to_numpy()
        places = (is_silent * 2 + (not positive)) * size + rows.slice
        cells += np.bincount(places, np.where(could_be, weight, 0), 4 * size)
    return cells.reshape(4, size)
