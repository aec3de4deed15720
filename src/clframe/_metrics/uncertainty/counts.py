"""Limits for any function of the four counts, under weights and clusters.

Each count is treated as a number of rows times the weight of one row. Its uncertainty then needs
only that weight, which clusters raise by the metric's design effect. A count of zero keeps its
uncertainty, because the weight of the row that was not seen can be told from the other counts.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import TypeAlias

import numpy as np

from clframe._metrics.uncertainty import proportions
from clframe._spec.schema import CELLS
from clframe._spec.types import Array

Formula: TypeAlias = Callable[[Iterable[Array]], Iterator[Array]]
"""From arrays of tp, fp, fn and tn to the metric at each of them."""

_SAME_CLASS, _SAME_DECISION, _OPPOSITE = [2, 3, 0, 1], [1, 0, 3, 2], [3, 2, 1, 0]
_POSITIVES, _NEGATIVES = np.array([1, 0, 1, 0]), np.array([0, 1, 0, 1])


@dataclass(frozen=True)
class Proportion:
    """A metric that is the proportion of some cells among others."""

    part: tuple[str, ...]
    whole: tuple[str, ...]

    @property
    def within_class(self) -> bool:
        return set(self.whole) in ({"tp", "fn"}, {"fp", "tn"})

    @property
    def masks(self) -> tuple[Array, Array]:
        """The cells of the part, and those of the rest of the whole, as columns of 0 and 1."""
        part, whole = (np.isin(CELLS, cells)[:, None] * 1.0 for cells in (self.part, self.whole))
        return part, whole - part


@dataclass(frozen=True)
class Sample:
    """The first axis of each array is tp, fp, fn, tn; the last is the rows of a table."""

    cells: Array
    squares: Array
    """Sums of squared weights."""
    products: Array | None = None
    """Sums over clusters of the products of two of a cluster's own counts."""
    absent_class_weight: Array | None = None
    """For each cell, the weight of a row if its class has none here. By default, any row's."""

    @cached_property
    def row_weight(self) -> Array:
        """What one more sampled row in each cell would weigh."""
        own = self.squares / self.cells
        of_class = (self.squares + self.squares[_SAME_CLASS]) / (
            self.cells + self.cells[_SAME_CLASS]
        )
        # Few rows seldom include the heavy ones, so one typical row of the class is added.
        seen = np.maximum(own, (self.squares + of_class**2) / (self.cells + of_class))
        # If sampling went by decision as well as by class, the other three cells show it.
        by_analogy = own[_SAME_CLASS] * own[_SAME_DECISION] / own[_OPPOSITE]
        unseen = np.fmax(of_class, by_analogy)
        for guess in (self.absent_class_weight, self.squares.sum(0) / self.cells.sum(0)):
            unseen = unseen if guess is None else np.where(np.isnan(unseen), guess, unseen)
        return np.asarray(np.where(self.cells > 0, seen, unseen))

    def unit_weight(self, gradient: Array, units: Array | None, of_all_rows: bool = False) -> Array:
        """`row_weight`, raised by what clustering costs a metric with this gradient."""
        if self.products is None or units is None:
            return self.row_weight
        gradient, size = np.where(self.cells > 0, gradient, 0), self._cluster_size
        by_row = (gradient**2 * self.squares).sum(0)
        by_cluster = (
            np.einsum("an,abn,bn->n", gradient, self.products, gradient) * units / (units - 1)
        )
        # Few errors seldom include a long burst, so one of twice the usual length is added.
        burst = np.fmin(size, 2 * np.fmax(by_cluster / by_row, 1))
        if of_all_rows:
            # Among all rows, a burst can also be a cluster that turns positive as a whole.
            whole = self._second_moment(np.ones(4)) / self.squares.sum(0)
            burst = np.fmax(burst, proportions.unseen_burst(whole))
        added = (gradient * self.row_weight) ** 2 * burst
        effect = np.fmax((by_cluster + (added * burst).sum(0)) / (by_row + added.sum(0)), 1)
        effect = np.where(np.isfinite(effect), effect, 1)
        # Nothing shows whether unseen errors would come alone, so they come a cluster at a time.
        return np.asarray(self.row_weight * np.where(self.cells > 0, effect, np.fmax(effect, size)))

    @cached_property
    def _cluster_size(self) -> Array:
        """For each cell, the rows of its class in a typical cluster."""
        positives, negatives = (
            self._second_moment(mask) / (mask @ self.squares) for mask in (_POSITIVES, _NEGATIVES)
        )
        size = np.array([positives, negatives, positives, negatives])
        return np.where(np.isnan(size), size[_SAME_DECISION], size)

    def units(self, mask: Array) -> Array | None:
        """The effective number of clusters that hold rows in these cells."""
        if self.products is None:
            return None
        together = (mask @ self.cells) ** 2 / self._second_moment(mask)
        apart = np.where(self.cells > 0, self.cells**2 / np.einsum("aan->an", self.products), 0)
        return np.asarray(np.maximum(together, (apart * mask[:, None]).max(0)))

    def units_of_rarer_class(self) -> Array | None:
        positives, negatives = self.units(_POSITIVES), self.units(_NEGATIVES)
        return None if positives is None or negatives is None else np.fmin(positives, negatives)

    def _second_moment(self, mask: Array) -> Array:
        assert self.products is not None
        return np.asarray(np.einsum("a,abn,b->n", mask, self.products, mask))


def effective_size(sample: Sample, proportion: Proportion, alpha: Array | float) -> Array:
    """The number of independent, unweighted rows that would know the proportion as well."""
    part, rest = proportion.masks
    hits, misses = (sample.cells * part).sum(0), (sample.cells * rest).sum(0)
    units = sample.units((part + rest)[:, 0])
    weight = sample.unit_weight(part * misses - rest * hits, units, len(proportion.whole) == 4)

    def typical_weight(mask: Array) -> Array:
        with_one_more = (sample.cells + weight) * mask
        return np.asarray((with_one_more * weight).sum(0) / with_one_more.sum(0))

    size = (hits + misses) ** 2 / (misses * typical_weight(part) + hits * typical_weight(rest))
    shortfall = proportions.critical_value(alpha) / proportions.critical_value(alpha, units)
    return np.asarray(size * shortfall**2)


def mover(
    sample: Sample, formula: Formula, alpha: Array | float, of_all_rows: bool
) -> tuple[Array, Array]:
    """Move each count to its score limits in turn, and add the effects in quadrature (MOVER)."""
    units = sample.units_of_rarer_class()
    weight = sample.row_weight
    if units is not None:
        weight = sample.unit_weight(gradient_of(formula, sample.cells, weight), units, of_all_rows)
    z = proportions.critical_value(alpha, units)
    centre = sample.cells + z**2 * weight / 2
    margin = z * np.sqrt(weight * sample.cells + (z * weight / 2) ** 2)
    limits = (sample.cells**2 / (centre + margin), centre + margin)
    moved = (_moved(sample.cells, cell, to[cell]) for cell in range(4) for to in limits)
    found = formula(chain([sample.cells], moved))
    value = next(found)
    falls, rises = np.zeros_like(value), np.zeros_like(value)
    for _ in CELLS:
        first, second = next(found) - value, next(found) - value
        falls += np.fmin(np.fmin(first, second), 0) ** 2
        rises += np.fmax(np.fmax(first, second), 0) ** 2
    return value - np.sqrt(falls), value + np.sqrt(rises)


def gradient_of(formula: Formula, cells: Array, row_weight: Array) -> Array:
    """The derivative in each count. In an empty cell, where it may jump, over a whole row."""
    steps = np.where(cells > 0, cells * 1e-6, row_weight)
    moved = (_moved(cells, cell, cells[cell] + steps[cell]) for cell in range(4))
    value, *after_a_step = formula(chain([cells], moved))
    change = np.array(after_a_step) - value
    # Where the formula is flat, rounding must not pass for a derivative.
    return np.asarray(change * (np.abs(change) > 1e-13 * np.abs(value)) / steps)


def _moved(cells: Array, cell: int, to: Array) -> Array:
    """The counts with one changed and their total kept, as the size of a sample is given."""
    moved = cells.copy()
    moved[cell] = to
    return np.asarray(moved * (cells.sum(0) / moved.sum(0)))
