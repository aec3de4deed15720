"""A count metric once the unlabelled rows are given labels.

Arrays of rows have the silent ones and then the alerts along their first axis.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from clframe._metrics.uncertainty.counts import Formula
from clframe._spec.types import Array

REFUTED = 0.003
"""The p-value under which the data refute an assumption."""
SLACK = 0.05
"""An assumption may be off by this share of a count, as a deviation, and still be of use."""


@dataclass(frozen=True)
class Completion:
    cells: Array
    """Of the labelled rows."""
    rows: Array
    """The weight of the others."""
    formula: Formula

    def at(self, positives: Iterable[Array]) -> Iterator[Array]:
        """The metric if so many of the unlabelled rows are positive."""

        def completed(found: Array) -> Array:
            hits = np.clip(found, 0, self.rows)
            others = self.rows - hits
            return np.asarray(self.cells + np.array([hits[1], others[1], hits[0], others[0]]))

        return self.formula(map(completed, positives))

    def with_limits(self, positives: Array, limits: list[tuple[Array, Array]]) -> Array:
        """The value and its limits, from those of independent sources of error (MOVER)."""
        value, *moved = self.at([positives, *(end for pair in limits for end in pair)])
        changes = np.reshape(moved, (len(limits), 2, len(value))) - value
        falls = np.fmin(np.fmin.reduce(changes, 1), 0)
        rises = np.fmax(np.fmax.reduce(changes, 1), 0)
        return np.array([value, value - np.hypot.reduce(falls), value + np.hypot.reduce(rises)])

    def extremes(self, lightest: float) -> Array:
        """For a metric that each label moves one way. It may be undefined at the very end."""
        step = np.minimum(self.rows, lightest or 1e-9 * self.rows)
        return self._span((0 * step, step, self.rows - step, self.rows))

    def on_a_grid(self) -> Array:
        return self._span([self.rows * share for share in np.linspace(0, 1, 9)])

    def _span(self, places: Iterable[Array]) -> Array:
        pairs = (np.array([silent[0], alerts[1]]) for silent, alerts in product(places, repeat=2))
        found = list(self.at(pairs))
        return np.array([np.fmin.reduce(found), np.fmax.reduce(found)])


def sides(cells: Array) -> Array:
    return np.array([cells[2] + cells[3], cells[0] + cells[1]])


def refutes(chi_square: Array, freedom: Array | int) -> Array:
    from scipy.special import chdtrc

    return np.asarray((np.asarray(freedom) > 0) & (chdtrc(freedom, chi_square) < REFUTED))


def is_out_of_reach(positives: Array, variance: Array, rows: Array) -> Array:
    """Whether the labels in hand leave no room for so many more positives, or so few."""
    beyond = np.maximum(-positives, positives - rows).clip(0)
    return refutes(np.fmax.reduce(beyond**2 / variance), 1)
