"""How far clustered rows inflate the variance of the gap between a group and the rest.

The gap is the difference between the error rate of a group of rows and that of all other rows. Its
*design effect* is its variance with clusters, over its variance if the rows were independent. The
larger of two estimates is used:

- One comes from the clusters' residuals, with each side taken about its own error rate.
- The other is for a group with too few clusters to show the effect. It assumes that rows of one
  cluster are as alike in the group as they are in the rest (the intraclass correlation).
"""

from itertools import combinations_with_replacement

import numpy as np
import polars as pl

from clframe._methods.weak_slices.errors_by_group import SUMS, ErrorsByGroup
from clframe._spec.types import Array
from clframe._stats.curve import one_row_per_slice
from clframe._stats.summary import Summary

_PRIOR_PEERS = 0.1
"""How many perfectly alike peers in its cluster each row of the rest is credited with.

The simulation of `weak_slices` on clustered rows exercises it.
"""

_PARTS = ("group_wrong", "group_size", "rest_wrong", "rest_size")
"""The weight of a cluster's wrong rows and of all its rows, inside a group and outside it."""


class DesignEffects:
    """The totals of each cluster, from which the design effects of any grouping follow.

    The summary's slices are the *finest groups*: combinations of values of all searched columns.
    """

    def __init__(self, summary: Summary, errors: ErrorsByGroup) -> None:
        rows = summary.rows
        self._finest_sums = summary.get(errors)
        wrong, right = errors.row_errors(summary)
        weighted_rows = rows.frame.select(
            "slice", "cluster", wrong=rows.weight * wrong, size=rows.weight * (wrong + right)
        )
        counted_rows = weighted_rows.filter(pl.col("size") != 0)
        self._cluster_totals = counted_rows.group_by("slice", "cluster").sum()

    def for_grouping(self, group_of_finest: Array) -> tuple[Array, Array]:
        """Return the design effect and the effective number of clusters, for each group.

        `group_of_finest` numbers the group to which each finest group belongs, from 0.
        """
        n_groups = int(group_of_finest.max()) + 1 if len(group_of_finest) else 0
        products = self._sum_products_over_clusters(group_of_finest, n_groups)
        group_sums = np.array(
            [np.bincount(group_of_finest, self._finest_sums[name], n_groups) for name in SUMS]
        )
        rest_sums = np.maximum(group_sums.sum(axis=1, keepdims=True) - group_sums, 0)
        return _design_effect(group_sums, rest_sums, products)

    def _sum_products_over_clusters(self, group_of_finest: Array, n_groups: int) -> Array:
        """Return the sum over clusters of each product of two `_PARTS`: `(4, 4, n_groups)`."""
        # This has a row for each group and each cluster that has rows in it.
        totals = (
            self._cluster_totals.with_columns(group=group_of_finest[self._cluster_totals["slice"]])
            .lazy()
            .group_by("group", "cluster")
            .agg(pl.col("wrong", "size").sum())
            .with_columns(
                cluster_wrong=pl.sum("wrong").over("cluster"),
                cluster_size=pl.sum("size").over("cluster"),
            )
        )
        parts = {
            "group_wrong": pl.col("wrong"),
            "group_size": pl.col("size"),
            "rest_wrong": pl.col("cluster_wrong") - pl.col("wrong"),
            "rest_size": pl.col("cluster_size") - pl.col("size"),
        }
        terms = {
            _product_name(first, second): parts[first] * parts[second]
            for first, second in combinations_with_replacement(_PARTS, 2)
        }
        # A cluster without rows in a group has no row in `totals`, yet belongs wholly to the rest.
        # So the products of the rest start from those of all whole clusters, and each cluster in
        # the group swaps its whole product for that of its remainder.
        rest_products = []
        for first, second in combinations_with_replacement(("wrong", "size"), 2):
            name = _product_name(f"rest_{first}", f"rest_{second}")
            rest_products.append(name)
            terms[name] -= pl.col(f"cluster_{first}") * pl.col(f"cluster_{second}")
            # Summed over all groups, this gives the product for all whole clusters.
            terms[f"whole_{name}"] = pl.col(first) * pl.col(f"cluster_{second}")

        query = totals.select(slice="group", **terms).group_by("slice").agg(pl.col(*terms).sum())
        sums = one_row_per_slice(query.collect(), n_groups).fill_null(0)
        sums = sums.with_columns(pl.col(name) + pl.sum(f"whole_{name}") for name in rest_products)
        products = [[sums[_product_name(first, second)] for second in _PARTS] for first in _PARTS]
        return np.array(products).reshape(len(_PARTS), len(_PARTS), -1)


def _product_name(first: str, second: str) -> str:
    """Return the name of the column for the product of two `_PARTS`, in whichever order."""
    return "_times_".join(sorted((first, second), key=_PARTS.index))


@np.errstate(all="ignore")
def _design_effect(group_sums: Array, rest_sums: Array, products: Array) -> tuple[Array, Array]:
    """Return each group's design effect, which is at least 1, and the effective clusters.

    `group_sums` and `rest_sums` have shape `(4, n_groups)`, in the order of `SUMS`. `products` has
    shape `(4, 4, n_groups)`, with the sum over clusters of each product of two `_PARTS`.
    """

    def sum_of_squares(*coefficients: Array) -> Array:
        """Return the sum over clusters of the square of a linear combination of `_PARTS`."""
        return np.asarray(np.einsum("an,abn,bn->n", coefficients, products, coefficients))

    group_size, group_rate, group_residuals, group_squares = _describe_side(group_sums)
    rest_size, rest_rate, rest_residuals, rest_squares = _describe_side(rest_sums)
    zero = np.zeros(len(group_size))
    one = np.ones(len(group_size))
    # An effective number of clusters is their total size squared, over their squared sizes (Kish).
    n_clusters = (group_size + rest_size) ** 2 / sum_of_squares(zero, one, zero, one)
    rest_cluster_squares = products[3, 3]
    n_rest_clusters = rest_size**2 / rest_cluster_squares

    # The first estimate is the gap's variance by cluster over its variance by row.
    variance_by_cluster = sum_of_squares(
        1 / group_size, -group_rate / group_size, -1 / rest_size, rest_rate / rest_size
    )
    variance_by_row = group_residuals / group_size**2 + rest_residuals / rest_size**2
    observed_effect = variance_by_cluster / variance_by_row * n_clusters / (n_clusters - 1)

    # The second starts from the rest's own design effect, which is 1 + correlation * peers.
    rest_effect = sum_of_squares(zero, zero, one, -rest_rate) / rest_residuals
    rest_effect = rest_effect * n_rest_clusters / (n_rest_clusters - 1)
    # Where the rest's clusters are single rows, they say nothing of the correlation, and the rows
    # of a cluster in the group may all be alike. The prior then makes the correlation 1.
    n_peers = rest_cluster_squares / rest_squares - (1 - _PRIOR_PEERS)
    correlation = (np.fmax(rest_effect - 1, 0) + _PRIOR_PEERS) / n_peers
    correlation = np.where(np.isfinite(rest_effect), np.clip(correlation, 0, 1), 1)
    effect_if_identical = sum_of_squares(zero, 1 / group_size, zero, -1 / rest_size) / (
        group_squares / group_size**2 + rest_squares / rest_size**2
    )
    modelled_effect = 1 + correlation * (effect_if_identical - 1)

    return np.fmax(np.fmax(observed_effect, modelled_effect), 1), n_clusters


def _describe_side(sums: Array) -> tuple[Array, Array, Array, Array]:
    """Return the weight, error rate, squared weighted residuals and squared weights of `SUMS`."""
    right, wrong, right_squares, wrong_squares = sums
    size = right + wrong
    error_rate = wrong / size
    squared_residuals = wrong_squares * (1 - error_rate) ** 2 + right_squares * error_rate**2
    return size, error_rate, squared_residuals, right_squares + wrong_squares
