"""Which thresholds surely meet a requirement in the population, though all of them were tried.

A requirement is a floor or a ceiling on a proportion. Each threshold is tested with an exact
one-sided confidence bound. How the allowed error is shared among those tests depends on the metric:

- A proportion such as recall moves one way as the threshold does. Its true boundary is a single
  point, so each threshold is tested with the whole error.
- Precision and its kin may move either way. Their thresholds are tested in an order fixed
  beforehand, from few rows to many, stopping at the first failure (a fixed-sequence test). One
  early failure would end the search, so it restarts each time the rows double, and the error is
  split evenly among those *runs*.
- For the rest, such as accuracy and Jaccard, it is split among all thresholds (Bonferroni).

An *entry* is one slice of the frame at one threshold. Entries are ordered by slice and then by
rising threshold, and every array here has one value for each.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
import polars as pl

from clframe._call.requirements import Requirement
from clframe._inference import intervals
from clframe._metrics.uncertainty.counts import Proportion
from clframe._spec.schema import CELLS
from clframe._spec.types import Array
from clframe._stats.counts import Counts

_Test: TypeAlias = Callable[[Array, Array | float], Array]
"""From the positions of some entries and their error rates, to whether each entry passes."""

_TYPICAL_RUNS = 4
"""The number of runs depends on the error of each, which is first taken as if for this many."""


@np.errstate(all="ignore")
def is_certified(
    counts: Counts, requirement: Requirement, target: Array, value: Array, alpha: float
) -> Array:
    """Return for each entry whether its metric surely meets the requirement.

    `value` is the metric at each entry, and `target` is its floor or ceiling there. `alpha` is the
    probability that any entry of a slice is certified wrongly.
    """
    proportion = requirement.requested.metric.proportion
    assert proportion is not None
    test = partial(_bound_meets_target, counts, requirement, target, value)
    slices = counts.slice.to_numpy()
    # A bound can meet the target only where the value does, so no other entry is tested.
    could_pass = requirement.is_met(value, target)

    if _is_monotone(proportion):
        return _test_each_distinct_value(test, counts, value, could_pass, alpha)
    if len(proportion.denominator) > 2:
        tested = np.flatnonzero(could_pass)
        n_thresholds = np.bincount(slices)[slices[tested]]
        return test(tested, alpha / n_thresholds)

    run, n_runs = _split_into_runs(counts.reweighted, proportion, requirement, target, alpha)
    tested = np.flatnonzero(could_pass & (run >= 0))
    results = pl.DataFrame(
        {"slice": slices, "run": run, "passes": test(tested, alpha / n_runs[tested])}
    )
    # A proportion of the alerts has the fewest rows at the highest threshold, and so starts there.
    is_of_alerts = "tp" in proportion.denominator
    all_passed_so_far = pl.col("passes").cast(pl.UInt8).cum_min(reverse=is_of_alerts) > 0
    return results.select(all_passed_so_far.over("slice", "run")).to_series().to_numpy()


def _is_monotone(proportion: Proportion) -> bool:
    """Return whether the proportion can move only one way as the threshold rises."""
    is_of_all_rows = len(proportion.denominator) == len(CELLS)
    is_accuracy = set(proportion.numerator) == {"tp", "tn"}
    return proportion.within_class or (is_of_all_rows and not is_accuracy)


def _bound_meets_target(
    counts: Counts,
    requirement: Requirement,
    target: Array,
    value: Array,
    tested: Array,
    alpha: Array | float,
) -> Array:
    """Return for every entry whether it is `tested`, and its exact bound meets the target."""
    low, high = intervals.interval_from_counts(
        counts.take(tested), requirement.requested.metric, value[tested], alpha, "exact"
    )
    passes = np.zeros(len(counts), bool)
    passes[tested] = requirement.is_met(low if requirement.is_floor else high, target[tested])
    return passes


def _test_each_distinct_value(
    test: _Test, counts: Counts, value: Array, could_pass: Array, alpha: float
) -> Array:
    """Return whether each entry passes, testing only the first of neighbours that are alike.

    Most thresholds differ from the one below only in the class that the metric does not read. That
    class matters only under sample weights, where it sets the weight of an unseen row.
    """
    slices = counts.slice.to_numpy()
    differs = (value[1:] != value[:-1]) | (slices[1:] != slices[:-1])
    differs |= np.diff(counts.row_weights("next")).any(axis=0)
    # The cut leaves nothing if there are no entries.
    is_first = np.r_[True, differs][: len(value)]
    passes = test(np.flatnonzero(is_first & could_pass), alpha)
    return np.asarray(passes[is_first][np.cumsum(is_first) - 1])


def _split_into_runs(
    counts: Counts, proportion: Proportion, requirement: Requirement, target: Array, alpha: float
) -> tuple[Array, Array]:
    """Return the run that each entry belongs to, from 0, and the number of runs in its slice.

    The proportion is of two cells, as precision is of tp and fp. The first run begins where those
    hold enough rows for a flawless record to pass, and entries before that get -1. Each later run
    begins at twice as many rows.
    """
    (numerator_cell,) = proportion.numerator
    (other_cell,) = set(proportion.denominator) - {numerator_cell}
    # A ceiling on one cell's share is a floor on the other's.
    if requirement.is_floor:
        good_cell, bad_cell, floor = numerator_cell, other_cell, target
    else:
        good_cell, bad_cell, floor = other_cell, numerator_cell, 1 - target
    floor = np.clip(floor, 1e-9, 1 - 1e-9)

    # A typical row of the bad cell's class sets the scale, or if it has none, one of the other.
    bad_row_weight = _typical_weight(counts, bad_cell)
    bad_row_weight = np.where(
        np.isnan(bad_row_weight), _typical_weight(counts, good_cell), bad_row_weight
    )

    def shortest_passing_record(error_rate: Array | float) -> Array:
        """Return the weight of the fewest rows that pass if all of them are good."""
        return np.asarray(np.ceil(np.log(error_rate) / np.log(floor)) * bad_row_weight)

    # Beyond this size, even all rows of the good class together would not reach the floor.
    good_total = _class_total(counts.cells, good_cell)
    largest_size = np.minimum(good_total / floor, good_total + _class_total(counts.cells, bad_cell))
    n_doublings = np.floor(np.log2(largest_size / shortest_passing_record(alpha / _TYPICAL_RUNS)))
    n_runs = np.fmax(n_doublings + 1, 1)

    size = counts[good_cell] + counts[bad_cell]
    run = np.floor(np.log2(size / shortest_passing_record(alpha / n_runs)))
    return np.fmax(np.minimum(run, n_runs - 1), -1), n_runs


def _class_total(sums: Array, cell: str) -> Array:
    """Return the total of a cell's true class, from an array of sums for tp, fp, fn and tn."""
    # The cells alternate between the positives and the negatives.
    first_cell = CELLS.index(cell) % 2
    return np.asarray(sums[first_cell::2].sum(axis=0))


def _typical_weight(counts: Counts, cell: str) -> Array:
    """Return what a typical row of a cell's true class weighs, or NaN if the class has no rows."""
    return np.asarray(_class_total(counts.squared_weights, cell) / _class_total(counts.cells, cell))
