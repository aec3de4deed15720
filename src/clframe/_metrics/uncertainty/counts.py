"""Limits for any function of the four counts, under weights and clusters.

Each count is a sum of weights, with the variance of such a sum. Its true value may be higher by
rows that the sample lacks, so its upper limit allows for the heaviest that the cell could hold, as
Fay and Feuer (1997) do. Clusters raise both by the metric's design effect.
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
from clframe._stats.counts import Counts
from clframe._stats.unseen_rows import SAME_DECISION

Formula: TypeAlias = Callable[[Iterable[Array]], Iterator[Array]]
"""From arrays of tp, fp, fn and tn to the metric at each of them."""

_POSITIVES, _NEGATIVES = np.array([1, 0, 1, 0]), np.array([0, 1, 0, 1])

_BURST_FACTOR = 2
"""The added burst of errors, in lengths of the usual one; came with the "large clusters" design."""
_MOST_RING_GROWTH = 4
"""The most rows that the next ring may have over those seen; the "rings" design guards it."""


@dataclass(frozen=True)
class Proportion:
    """A metric that is the proportion of some cells among others."""

    numerator: tuple[str, ...]
    denominator: tuple[str, ...]

    @property
    def within_class(self) -> bool:
        return set(self.denominator) in ({"tp", "fn"}, {"fp", "tn"})

    @property
    def numerator_and_rest_masks(self) -> tuple[Array, Array]:
        """The cells of the part, and those of the rest of the whole, as columns of 0 and 1."""
        part, whole = (
            np.isin(CELLS, cells)[:, None] * 1.0 for cells in (self.numerator, self.denominator)
        )
        return part, whole - part


@dataclass(frozen=True)
class CountSample:
    """The first axis of each array is tp, fp, fn, tn; the last is the rows of a table."""

    cells: Array
    squared_weights: Array
    """Sums of squared weights."""
    next_row_weight: Array
    """The weight to allow for in a row that the cell lacks."""
    first_row_weight: Array
    """The same, were the cell empty."""
    lightest_row_weight: Array
    """The weight of the lightest row of all."""
    cluster_products: Array | None = None
    """Sums over clusters of the products of two of a cluster's own counts."""

    @classmethod
    def from_counts(cls, counts: Counts) -> "CountSample":
        unseen = (counts.row_weights("next"), counts.row_weights("first"))
        return cls(
            counts.cells,
            counts.squared_weights,
            *unseen,
            np.fmin.reduce(counts.row_weights("lightest")),
            counts.cluster_products,
        )

    @cached_property
    def row_weight(self) -> Array:
        """What a typical row of each cell weighs."""
        return np.asarray(
            np.where(self.cells > 0, self.squared_weights / self.cells, self.next_row_weight)
        )

    def as_independent(
        self, gradient: Array, units: Array | None, of_all_rows: bool
    ) -> "CountSample":
        """Independent rows that know a metric with this gradient as well as the clusters do."""
        if self.cluster_products is None or units is None:
            return self
        gradient, size = np.where(self.cells > 0, gradient, 0), self._cluster_size
        by_row = (gradient**2 * self.squared_weights).sum(0)
        by_cluster = (
            np.einsum("an,abn,bn->n", gradient, self.cluster_products, gradient)
            * units
            / (units - 1)
        )
        # Few errors seldom include a long burst, so one longer than usual is added.
        burst = np.fmin(size, _BURST_FACTOR * np.fmax(by_cluster / by_row, 1))
        if of_all_rows:
            # Among all rows, a burst can also be a cluster that turns positive as a whole.
            whole = self._second_moment(np.ones(4)) / self.squared_weights.sum(0)
            burst = np.fmax(burst, proportions.unseen_burst(whole))
        added = (gradient * self.row_weight) ** 2 * burst
        effect = np.fmax((by_cluster + (added * burst).sum(0)) / (by_row + added.sum(0)), 1)
        effect = np.where(np.isfinite(effect), effect, 1)
        # Nothing shows whether unseen errors would come alone, so they come a cluster at a time.
        together = np.fmax(effect, np.where(self.cells > 0, burst, size))
        if of_all_rows:
            # Rings that were seen say little of how large the next one is.
            together = together + np.clip(size - 1, 0, _MOST_RING_GROWTH)
        return CountSample(
            self.cells,
            self.squared_weights * effect,
            self.next_row_weight * together,
            self.first_row_weight,
            self.lightest_row_weight * effect,
        )

    @cached_property
    def _cluster_size(self) -> Array:
        """For each cell, the rows of its class in a typical cluster."""
        positives, negatives = (
            self._second_moment(mask) / (mask @ self.squared_weights)
            for mask in (_POSITIVES, _NEGATIVES)
        )
        size = np.array([positives, negatives, positives, negatives])
        return np.where(np.isnan(size), size[SAME_DECISION], size)

    def effective_clusters(self, mask: Array) -> Array | None:
        """The effective number of clusters that hold rows in these cells."""
        if self.cluster_products is None:
            return None
        together = (mask @ self.cells) ** 2 / self._second_moment(mask)
        apart = np.where(
            self.cells > 0, self.cells**2 / np.einsum("aan->an", self.cluster_products), 0
        )
        return np.asarray(np.maximum(together, (apart * mask[:, None]).max(0)))

    def clusters_in_rarer_class(self) -> Array | None:
        positives, negatives = (
            self.effective_clusters(_POSITIVES),
            self.effective_clusters(_NEGATIVES),
        )
        return None if positives is None or negatives is None else np.fmin(positives, negatives)

    def _second_moment(self, mask: Array) -> Array:
        assert self.cluster_products is not None
        return np.asarray(np.einsum("a,abn,b->n", mask, self.cluster_products, mask))


def _for_proportion(
    sample: CountSample, proportion: Proportion, alpha: Array | float
) -> tuple[CountSample, Array]:
    """As independent rows, and by what factor Student's t raises the variance."""
    part, rest = proportion.numerator_and_rest_masks
    hits, misses = (sample.cells * part).sum(0), (sample.cells * rest).sum(0)
    units = sample.effective_clusters((part + rest)[:, 0])
    rows = sample.as_independent(
        part * misses - rest * hits, units, len(proportion.denominator) == 4
    )
    return rows, (proportions.critical_value(alpha, units) / proportions.critical_value(alpha)) ** 2


def effective_size(sample: CountSample, proportion: Proportion, alpha: Array | float) -> Array:
    """The number of independent, unweighted rows that would know the proportion as well."""
    rows, factor = _for_proportion(sample, proportion, alpha)
    hits, misses = ((rows.cells * mask).sum(0) for mask in proportion.numerator_and_rest_masks)
    of_hits, of_misses = (
        ((rows.squared_weights + rows.row_weight**2) * mask).sum(0)
        / ((rows.cells + rows.row_weight) * mask).sum(0)
        for mask in proportion.numerator_and_rest_masks
    )
    return np.asarray((hits + misses) ** 2 / (misses * of_hits + hits * of_misses) / factor)


def proportion_interval(
    sample: CountSample, proportion: Proportion, alpha: Array | float, exact: bool
) -> tuple[Array, Array]:
    """Wilson's or Clopper and Pearson's limits, extended to sums of weights."""
    rows, factor = _for_proportion(sample, proportion, alpha)
    part, rest = (
        proportions.Count(
            rows.cells[mask].sum(0),
            rows.squared_weights[mask].sum(0) * factor,
            rows.next_row_weight[mask].max(0) * factor,
            rows.first_row_weight[mask].max(0),
            rows.lightest_row_weight * factor,
        )
        for mask in (each[:, 0] > 0 for each in proportion.numerator_and_rest_masks)
    )
    low = proportions.lower_limit(part, rest, alpha, exact)
    return low, 1 - proportions.lower_limit(rest, part, alpha, exact)


def mover_interval(
    sample: CountSample,
    formula: Formula,
    alpha: Array | float,
    of_all_rows: bool,
    fixed_total: bool,
) -> tuple[Array, Array]:
    """Move each count to its score limits in turn, and add the effects in quadrature (MOVER)."""
    units, cells = sample.clusters_in_rarer_class(), sample.cells
    if units is not None:
        gradient = numeric_gradient(formula, cells, sample.row_weight, fixed_total)
        sample = sample.as_independent(gradient, units, of_all_rows)
    z = proportions.critical_value(alpha, units)
    cautious = (
        z
        * proportions.Count(
            cells,
            sample.squared_weights,
            sample.next_row_weight,
            sample.first_row_weight,
            sample.lightest_row_weight,
        ).caution
    )
    lower = cells**2 / (
        cells + proportions.score_margin(sample.squared_weights, sample.row_weight, cautious)
    )
    upper = cells + proportions.score_margin(sample.squared_weights, sample.next_row_weight, z)
    limits = (lower, np.fmax(upper, z**2 * sample.first_row_weight))

    moved = (_moved(cells, cell, to[cell], fixed_total) for cell in range(4) for to in limits)
    found = formula(chain([cells], moved))
    value = next(found)
    falls, rises = np.zeros_like(value), np.zeros_like(value)
    for _ in CELLS:
        first, second = next(found) - value, next(found) - value
        falls += np.fmin(np.fmin(first, second), 0) ** 2
        rises += np.fmax(np.fmax(first, second), 0) ** 2
    return value - np.sqrt(falls), value + np.sqrt(rises)


def numeric_gradient(formula: Formula, cells: Array, row_weight: Array, fixed_total: bool) -> Array:
    """The derivative in each count. In an empty cell, where it may jump, over a whole row."""
    steps = np.where(cells > 0, cells * 1e-6, row_weight)
    moved = (_moved(cells, cell, cells[cell] + steps[cell], fixed_total) for cell in range(4))
    value, *after_a_step = formula(chain([cells], moved))
    change = np.array(after_a_step) - value
    # Where the formula is flat, rounding must not pass for a derivative.
    return np.asarray(change * (np.abs(change) > 1e-13 * np.abs(value)) / steps)


def _moved(cells: Array, cell: int, to: Array, fixed_total: bool) -> Array:
    """The counts with one changed, and scaled back to their total if that is given."""
    moved = cells.copy()
    moved[cell] = to
    return np.asarray(moved * (cells.sum(0) / moved.sum(0))) if fixed_total else moved
