"""Confidence intervals for any function of the four counts, under weights and clusters.

The four counts, or cells, are tp, fp, fn and tn. An array of them has shape `(4, n)`, where `n` is
the number of rows in the result: one for each slice of the data and threshold. `alpha` is the
probability that the truth lies beyond one bound of an interval.

Each count is a sum of weights, with the variance of such a sum. Its true value may be higher by
rows that the sample happens to miss, so its upper bound allows for the heaviest row that the cell
could hold, as Fay and Feuer (1997) do. Clusters raise both the variance and that allowance by the
metric's design effect, which is its variance by cluster over its variance for independent rows.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import TypeAlias

import numpy as np

from clframe._metrics.uncertainty import proportions
from clframe._metrics.uncertainty.proportions import WeightedCount
from clframe._spec.schema import CELLS
from clframe._spec.types import Array
from clframe._stats.counts import Counts
from clframe._stats.unseen_rows import SAME_DECISION

Formula: TypeAlias = Callable[[Iterable[Array]], Iterator[Array]]
"""A metric as a function. For each array of counts `(4, n)`, it yields the values `(n,)`."""

_POSITIVES_MASK = np.array([1, 0, 1, 0])
_NEGATIVES_MASK = np.array([0, 1, 0, 1])

_BURST_FACTOR = 2
"""The length of an added burst of errors, in usual bursts. Set on the "large clusters" design."""
_MAX_RING_GROWTH = 4
"""How many more rows the next ring, a cluster of positives, may have than those that were seen.

The "rings" design of the simulation guards it.
"""
_RELATIVE_STEP = 1e-6
"""The step of a numeric derivative, as a share of the count."""
_ROUNDING_ERROR = 1e-13
"""A relative change in a metric that is smaller than this is taken to be zero."""


@dataclass(frozen=True)
class Proportion:
    """A metric that is the share of some cells among others, as recall is tp among tp and fn."""

    numerator: tuple[str, ...]
    denominator: tuple[str, ...]
    """These cells include those of the numerator."""

    @property
    def within_class(self) -> bool:
        """Whether the denominator is all positives or all negatives."""
        return set(self.denominator) in ({"tp", "fn"}, {"fp", "tn"})

    @property
    def numerator_and_rest_masks(self) -> tuple[Array, Array]:
        """Return masks of the numerator's cells, and of the other cells of the denominator.

        Each has shape `(4, 1)` and holds 0.0 or 1.0, so that it can multiply an array of counts.
        """
        numerator = np.isin(CELLS, self.numerator)[:, None].astype(float)
        denominator = np.isin(CELLS, self.denominator)[:, None].astype(float)
        return numerator, denominator - numerator


@dataclass(frozen=True)
class CountSample:
    """The four counts, with all that their sampling variance depends on.

    Arrays have shape `(4, n)` unless stated. A `mask` has shape `(4,)`, with 1 for the cells meant.
    """

    cells: Array
    squared_weights: Array
    """The sum of the squared weights in each cell, which is its variance for independent rows."""
    next_row_weight: Array
    """The weight to allow for in one more row of the cell, which the sample happens to miss."""
    first_row_weight: Array
    """The same weight, if the cell were empty."""
    lightest_row_weight: Array
    """The weight of the lightest row in any cell, with shape `(n,)`."""
    cluster_products: Array | None = None
    """For each pair of cells, the sum over clusters of the product of the cluster's two counts.

    It has shape `(4, 4, n)`, and is None without clusters.
    """

    @classmethod
    def from_counts(cls, counts: Counts) -> "CountSample":
        """Return the arrays of a table of counts."""
        return cls(
            cells=counts.cells,
            squared_weights=counts.squared_weights,
            next_row_weight=counts.row_weights("next"),
            first_row_weight=counts.row_weights("first"),
            lightest_row_weight=np.fmin.reduce(counts.row_weights("lightest")),
            cluster_products=counts.cluster_products,
        )

    @cached_property
    def row_weight(self) -> Array:
        """Return what a typical row of each cell weighs, or for an empty cell its next row."""
        return np.asarray(
            np.where(self.cells > 0, self.squared_weights / self.cells, self.next_row_weight)
        )

    def as_independent(
        self, gradient: Array, n_clusters: Array | None, of_all_rows: bool
    ) -> "CountSample":
        """Return a sample of independent rows that pins a metric down as well as the clusters do.

        It has the same counts, with variances that are raised by the metric's design effect. A
        sample without clusters is returned as it is.

        Parameters
        ----------
        gradient : array of shape (4, n)
            The derivative of the metric in each count, up to a common factor.
        n_clusters : array of shape (n,), or None
            The effective number of clusters that the metric rests on.
        of_all_rows : bool
            Whether the metric adds up over all rows, as accuracy and cost do.
        """
        if self.cluster_products is None or n_clusters is None:
            return self
        design_effect, burst = self._design_effect_and_burst(gradient, n_clusters, of_all_rows)
        cluster_size = self._cluster_size
        # For an empty cell, nothing shows whether unseen errors would come alone, so they are
        # taken to come a whole cluster at a time.
        rows_at_once = np.fmax(design_effect, np.where(self.cells > 0, burst, cluster_size))
        if of_all_rows:
            # The rings that were seen say little about how large the next one is.
            rows_at_once = rows_at_once + np.clip(cluster_size - 1, 0, _MAX_RING_GROWTH)
        return CountSample(
            cells=self.cells,
            squared_weights=self.squared_weights * design_effect,
            next_row_weight=self.next_row_weight * rows_at_once,
            first_row_weight=self.first_row_weight,
            lightest_row_weight=self.lightest_row_weight * design_effect,
        )

    def _design_effect_and_burst(
        self, gradient: Array, n_clusters: Array, of_all_rows: bool
    ) -> tuple[Array, Array]:
        """Return the design effect `(n,)`, at least 1, and the length of a burst `(4, n)`.

        A burst is a run of rows from one cluster that fall in the same cell. A sample with few
        errors seldom includes a long one, so one that is longer than usual is added to each cell
        before the design effect is taken.
        """
        assert self.cluster_products is not None
        gradient = np.where(self.cells > 0, gradient, 0)
        variance_by_row = (gradient**2 * self.squared_weights).sum(0)
        variance_by_cluster = np.einsum("an,abn,bn->n", gradient, self.cluster_products, gradient)
        variance_by_cluster = variance_by_cluster * n_clusters / (n_clusters - 1)

        usual_burst = np.fmax(variance_by_cluster / variance_by_row, 1)
        burst = np.fmin(self._cluster_size, _BURST_FACTOR * usual_burst)
        if of_all_rows:
            # Among all rows, a burst can also be a cluster that turns positive as a whole.
            rows_per_cluster = self._cluster_squares(np.ones(4)) / self.squared_weights.sum(0)
            burst = np.fmax(burst, proportions.unseen_burst(rows_per_cluster))

        # A burst of k rows adds k squared influences if they are independent, and else k * k.
        burst_variance = (gradient * self.row_weight) ** 2 * burst
        variance_by_cluster = variance_by_cluster + (burst_variance * burst).sum(0)
        variance_by_row = variance_by_row + burst_variance.sum(0)
        design_effect = np.fmax(variance_by_cluster / variance_by_row, 1)
        return np.where(np.isfinite(design_effect), design_effect, 1), burst

    @cached_property
    def _cluster_size(self) -> Array:
        """Return, for each cell, how many rows of its class a typical cluster has."""
        positives = self._rows_per_cluster(_POSITIVES_MASK)
        negatives = self._rows_per_cluster(_NEGATIVES_MASK)
        size = np.array([positives, negatives, positives, negatives])
        # A class that has no rows borrows the size of the other class.
        return np.where(np.isnan(size), size[SAME_DECISION], size)

    def _rows_per_cluster(self, mask: Array) -> Array:
        """Return how many rows in these cells a typical cluster has, with shape `(n,)`."""
        return np.asarray(self._cluster_squares(mask) / (mask @ self.squared_weights))

    def effective_clusters(self, mask: Array) -> Array | None:
        """Return the effective number of clusters with rows in these cells, with shape `(n,)`.

        This is Kish's effective size of the clusters' totals, but no less than that of any one of
        the cells. It is None without clusters.
        """
        if self.cluster_products is None:
            return None
        in_all_cells = (mask @ self.cells) ** 2 / self._cluster_squares(mask)
        squares_by_cell = np.einsum("aan->an", self.cluster_products)
        in_each_cell = np.where(self.cells > 0, self.cells**2 / squares_by_cell, 0)
        return np.asarray(np.maximum(in_all_cells, (in_each_cell * mask[:, None]).max(0)))

    def clusters_in_rarer_class(self) -> Array | None:
        """Return the effective number of clusters in the class that has fewer, or None."""
        positives = self.effective_clusters(_POSITIVES_MASK)
        negatives = self.effective_clusters(_NEGATIVES_MASK)
        if positives is None or negatives is None:
            return None
        return np.asarray(np.fmin(positives, negatives))

    def _cluster_squares(self, mask: Array) -> Array:
        """Return the sum over clusters of the square of their total in these cells."""
        assert self.cluster_products is not None
        return np.asarray(np.einsum("a,abn,b->n", mask, self.cluster_products, mask))


# Proportions


def proportion_interval(
    sample: CountSample, proportion: Proportion, alpha: Array | float, exact: bool
) -> tuple[Array, Array]:
    """Return the lower and upper confidence bound of a proportion, each with shape `(n,)`.

    This is Wilson's interval, or Clopper and Pearson's if `exact` is set, extended to sums of
    weights and to clusters.
    """
    independent, inflation = _independent_sample(sample, proportion, alpha)
    numerator_mask, rest_mask = proportion.numerator_and_rest_masks
    successes = _merge_cells(independent, numerator_mask, inflation)
    failures = _merge_cells(independent, rest_mask, inflation)
    low = proportions.lower_bound(successes, failures, alpha, exact)
    high = 1 - proportions.lower_bound(failures, successes, alpha, exact)
    return low, high


def effective_size(sample: CountSample, proportion: Proportion, alpha: Array | float) -> Array:
    """Return how many independent, unweighted rows would pin the proportion down as well."""
    independent, inflation = _independent_sample(sample, proportion, alpha)
    numerator_mask, rest_mask = proportion.numerator_and_rest_masks
    successes = (independent.cells * numerator_mask).sum(0)
    failures = (independent.cells * rest_mask).sum(0)
    success_weight = _typical_weight(independent, numerator_mask)
    failure_weight = _typical_weight(independent, rest_mask)
    size = (successes + failures) ** 2 / (failures * success_weight + successes * failure_weight)
    return np.asarray(size / inflation)


def _independent_sample(
    sample: CountSample, proportion: Proportion, alpha: Array | float
) -> tuple[CountSample, Array]:
    """Return independent rows that stand for the sample, and a further factor for their variance.

    The factor lets a normal quantile do the work of Student's t on few clusters. It is 1 without
    clusters.
    """
    numerator_mask, rest_mask = proportion.numerator_and_rest_masks
    successes = (sample.cells * numerator_mask).sum(0)
    failures = (sample.cells * rest_mask).sum(0)
    gradient = numerator_mask * failures - rest_mask * successes
    n_clusters = sample.effective_clusters((numerator_mask + rest_mask)[:, 0])
    of_all_rows = len(proportion.denominator) == len(CELLS)
    independent = sample.as_independent(gradient, n_clusters, of_all_rows)
    t_over_z = proportions.critical_value(alpha, n_clusters) / proportions.critical_value(alpha)
    return independent, t_over_z**2


def _merge_cells(sample: CountSample, mask: Array, inflation: Array) -> WeightedCount:
    """Return the cells of a `(4, 1)` mask as one count, with its variance times `inflation`."""
    is_included = mask[:, 0] > 0
    return WeightedCount(
        total=sample.cells[is_included].sum(0),
        variance=sample.squared_weights[is_included].sum(0) * inflation,
        next_row_weight=sample.next_row_weight[is_included].max(0) * inflation,
        first_row_weight=sample.first_row_weight[is_included].max(0),
        lightest_row_weight=sample.lightest_row_weight * inflation,
    )


def _typical_weight(sample: CountSample, mask: Array) -> Array:
    """Return what a typical row weighs in the cells of a `(4, 1)` mask."""
    # One more row in each cell keeps this defined where the cells are empty.
    squares = ((sample.squared_weights + sample.row_weight**2) * mask).sum(0)
    total = ((sample.cells + sample.row_weight) * mask).sum(0)
    return np.asarray(squares / total)


# Any other function of the counts


def mover_interval(
    sample: CountSample,
    formula: Formula,
    alpha: Array | float,
    of_all_rows: bool,
    fixed_total: bool,
) -> tuple[Array, Array]:
    """Return the lower and upper confidence bound of any metric of the counts, each `(n,)`.

    This is the method of variance estimates recovery (MOVER). Each count in turn is moved to its
    own two confidence bounds, and the effects on the metric are added in quadrature.

    `of_all_rows` says that the metric adds up over all rows, as cost does. `fixed_total` says that
    the sum of the four counts is given, so that a rise in one takes from the others.
    """
    cells = sample.cells
    n_clusters = sample.clusters_in_rarer_class()
    if n_clusters is not None:
        gradient = numeric_gradient(formula, cells, sample.row_weight, fixed_total)
        sample = sample.as_independent(gradient, n_clusters, of_all_rows)
    count_bounds = _count_bounds(sample, proportions.critical_value(alpha, n_clusters))

    # These are generators, so that a long result never holds all eight variants at once.
    variants = (
        _with_count(cells, cell, bound[cell], fixed_total)
        for cell in range(len(CELLS))
        for bound in count_bounds
    )
    results = formula(chain([cells], variants))
    value = next(results)
    squared_falls = np.zeros_like(value)
    squared_rises = np.zeros_like(value)
    for _ in CELLS:
        change_at_lower = next(results) - value
        change_at_upper = next(results) - value
        squared_falls += np.fmin(np.fmin(change_at_lower, change_at_upper), 0) ** 2
        squared_rises += np.fmax(np.fmax(change_at_lower, change_at_upper), 0) ** 2
    return value - np.sqrt(squared_falls), value + np.sqrt(squared_rises)


def _count_bounds(sample: CountSample, z: Array) -> tuple[Array, Array]:
    """Return the lower and upper score bound of each count, each with shape `(4, n)`."""
    cells = sample.cells
    variance = sample.squared_weights
    counts = WeightedCount(
        cells, variance, sample.next_row_weight, sample.first_row_weight, sample.lightest_row_weight
    )
    corrected_z = z * counts.small_count_correction
    # The two score bounds of a count multiply to its square.
    lower = cells**2 / (cells + proportions.score_margin(variance, sample.row_weight, corrected_z))
    upper = cells + proportions.score_margin(variance, sample.next_row_weight, z)
    upper_if_empty = z**2 * sample.first_row_weight
    return lower, np.fmax(upper, upper_if_empty)


def numeric_gradient(formula: Formula, cells: Array, row_weight: Array, fixed_total: bool) -> Array:
    """Return the derivative of a metric in each count, by forward differences, as `(4, n)`.

    A metric may jump at an empty cell, so the step there is one whole row of `row_weight`. With
    `fixed_total`, the counts are scaled back to their sum after each step.
    """
    steps = np.where(cells > 0, cells * _RELATIVE_STEP, row_weight)
    variants = (
        _with_count(cells, cell, cells[cell] + steps[cell], fixed_total)
        for cell in range(len(CELLS))
    )
    value, *after_each_step = formula(chain([cells], variants))
    change = np.array(after_each_step) - value
    # Where the formula is flat, a rounding error must not pass for a derivative.
    is_real_change = np.abs(change) > _ROUNDING_ERROR * np.abs(value)
    return np.asarray(change * is_real_change / steps)


def _with_count(cells: Array, cell: int, new_count: Array, fixed_total: bool) -> Array:
    """Return the counts with one replaced, and scaled back to their sum if that is fixed."""
    changed = cells.copy()
    changed[cell] = new_count
    if not fixed_total:
        return changed
    return np.asarray(changed * (cells.sum(0) / changed.sum(0)))
