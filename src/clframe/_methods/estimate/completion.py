"""A count metric once the unlabelled rows are given labels, and tests that assumptions share.

The model's decision on an unlabelled row is known. So all that is open is how many of those rows
are positive on each *side* of the threshold. An array by side has shape `(2, n_slices)`, with the
predicted negatives first and the alerts second.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from clframe._metrics.uncertainty.counts import Formula
from clframe._spec.types import Array

REFUTING_P_VALUE = 0.003
"""The p-value under which the data refute an assumption."""
TOLERATED_ERROR = 0.05
"""An assumption may be off by this share of a count, as a standard deviation, and still serve."""
_GRID_POINTS = 9


@dataclass(frozen=True)
class Completion:
    """A metric as a function of the number of positives among the unlabelled rows."""

    labelled_cells: Array
    """The counts tp, fp, fn and tn of the labelled rows, with shape `(4, n_slices)`."""
    unlabelled: Array
    """The weight of the unlabelled rows, by side."""
    formula: Formula
    """It maps several arrays of four counts to the metric's value for each."""

    def evaluate(self, scenarios: Iterable[Array]) -> Iterator[Array]:
        """Yield the metric for each scenario: a weight of unlabelled positives, by side."""
        return self.formula(map(self._completed_cells, scenarios))

    def _completed_cells(self, positives: Array) -> Array:
        """Return the four counts if so many unlabelled rows are positive, and the rest negative."""
        positives = np.clip(positives, 0, self.unlabelled)
        fn, tp = positives
        tn, fp = self.unlabelled - positives
        return np.asarray(self.labelled_cells + np.array([tp, fp, fn, tn]))

    def value_and_interval(self, positives: Array, error_ends: list[tuple[Array, Array]]) -> Array:
        """Return the value, lower bound and upper bound, with shape `(3, n_slices)`.

        `error_ends` has, for each independent source of error, the positives at the two ends of
        its own interval. Their effects on the metric are added in quadrature (MOVER, the method of
        variance estimates recovery).
        """
        ends = [end for pair in error_ends for end in pair]
        value, *values_at_ends = self.evaluate([positives, *ends])
        changes = np.reshape(values_at_ends, (len(error_ends), 2, len(value))) - value
        falls = np.fmin(np.fmin.reduce(changes, axis=1), 0)
        rises = np.fmax(np.fmax.reduce(changes, axis=1), 0)
        return np.array([value, value - np.hypot.reduce(falls), value + np.hypot.reduce(rises)])

    def reads_only_error_rates(self) -> Array:
        """Return for each slice whether the metric follows from recall and specificity alone.

        Such a metric does not move with the base rate. It is tried on the counts of an ordinary
        model, and again with three times the positives.
        """
        ones = np.ones_like(self.labelled_cells)
        cells = np.array([[70], [110], [30], [890]]) * ones
        with_more_positives = cells * np.array([[3], [1], [3], [1]])
        value, value_with_more_positives = self.formula([cells, with_more_positives])
        return np.isclose(value, value_with_more_positives, rtol=1e-9, atol=0)

    def range_at_ends(self, *, is_weighted: bool) -> Array:
        """Return the lowest and highest value of a metric that each label moves one way.

        Those lie where none or all of a side's rows are positive. The metric may be undefined
        right there, so it is also tried one row further in, or a tiny step if rows have weights.
        """
        step = np.minimum(self.unlabelled, 1e-9 * self.unlabelled if is_weighted else 1)
        return self._range_over([0 * step, step, self.unlabelled - step, self.unlabelled])

    def range_on_grid(self) -> Array:
        """Return the lowest and highest value on an even grid of shares of positives."""
        shares = np.linspace(0, 1, _GRID_POINTS)
        return self._range_over([self.unlabelled * share for share in shares])

    def _range_over(self, candidates: Sequence[Array]) -> Array:
        """Return the lowest and highest value, as `(2, n_slices)`, if each side takes any one."""
        scenarios = (
            np.array([for_non_alerts[0], for_alerts[1]])
            for for_non_alerts, for_alerts in product(candidates, repeat=2)
        )
        values = list(self.evaluate(scenarios))
        return np.array([np.fmin.reduce(values), np.fmax.reduce(values)])


def weight_by_side(cells: Array) -> Array:
    """Return the predicted negatives and the alerts among the counts tp, fp, fn and tn."""
    tp, fp, fn, tn = cells
    return np.array([fn + tn, tp + fp])


def chi_square_refutes(chi_square: Array, degrees_of_freedom: Array | int) -> Array:
    """Return whether a chi-square is too large for an assumption to hold. NaN refutes nothing."""
    from scipy.special import chdtrc

    is_testable = np.asarray(degrees_of_freedom) > 0
    return np.asarray(is_testable & (chdtrc(degrees_of_freedom, chi_square) < REFUTING_P_VALUE))


def is_out_of_reach(positives: Array, variance: Array, unlabelled: Array) -> Array:
    """Return for each slice whether an estimate of the unlabelled positives is impossible.

    It is if, on either side, it lies significantly below zero or above the unlabelled rows. All
    three arguments are by side.
    """
    overshoot = np.maximum(-positives, positives - unlabelled).clip(0)
    return chi_square_refutes(np.fmax.reduce(overshoot**2 / variance), 1)
