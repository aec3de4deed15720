"""A proportion's right and wrong rows, summed over any grouping of the searched columns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
import polars as pl

from clframe._spec.plan import Plan
from clframe._spec.schema import ALERT_CELLS, POSITIVE_CELLS
from clframe._spec.types import Array
from clframe._stats.clusters import Clusters
from clframe._stats.confusion import CONFUSION
from clframe._stats.summary import Statistic, Summary

SUMS = ("n", "right", "wrong", "right_squares", "wrong_squares")


@dataclass(frozen=True)
class ErrorsByGroup(Statistic[pl.DataFrame]):
    """Offers `SUMS` per finest group, and per cluster within it if there are clusters."""

    asked_by = "weak_slices"
    right: tuple[str, ...]
    wrong: tuple[str, ...]

    def builds_on(self, plan: Plan) -> Iterable[Statistic[object]]:
        return [Clusters()] if plan.cluster else []

    def compute(self, summary: Summary) -> pl.DataFrame:
        if summary.plan.cluster is None:
            counts = summary.of(CONFUSION).table
            sums = {
                side + end: pl.sum_horizontal(prefix + cell for cell in cells).cast(pl.Float64)
                for end, prefix in (("", ""), ("_squares", "squares_"))
                for side, cells in (("right", self.right), ("wrong", self.wrong))
            }
            return counts.select("slice", n=summary.row_counts["n"], **sums)
        weight = pl.col("weight") if summary.plan.weight else pl.lit(1.0)
        rows = summary.rows.frame.filter(_is_in([*self.right, *self.wrong]))
        clustered = rows.select("slice", "cluster", **self._terms(weight, weight * weight))
        sizes = summary.slices.select("n").with_row_index("slice")
        return pl.concat([clustered.group_by("slice", "cluster").sum(), sizes], how="diagonal")

    def _terms(self, weight: pl.Expr, squared_weight: pl.Expr) -> dict[str, pl.Expr]:
        in_cells = {"right": _is_in(self.right), "wrong": _is_in(self.wrong)}
        sums = {name: weight * holds for name, holds in in_cells.items()}
        sums |= {f"{name}_squares": squared_weight * holds for name, holds in in_cells.items()}
        return {name: term.cast(pl.Float64) for name, term in sums.items()}


def add_up(finest: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    return finest.group_by(by).agg(pl.col(SUMS).sum())


def design_effects(finest: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """How many times more the gap between each group and the rest varies by cluster than by row.

    That is the larger of two estimates: from the clusters' residuals, each side about its own
    rate; and, for a group with too few clusters to show it, from how alike the rest's rows are.
    `clusters` is the effective number of them.
    """
    wrong, size = pl.col("wrong"), pl.col("right") + pl.col("wrong")
    finest = finest.drop_nulls("cluster").with_columns(size=size)
    wholes = finest.group_by("cluster").agg(all_wrong=wrong.sum(), all_size=pl.sum("size"))
    sides = {"a": wrong, "b": pl.col("size")}
    sides |= {"c": pl.col("all_wrong") - wrong, "d": pl.col("all_size") - pl.col("size")}
    pairs = list(combinations_with_replacement(sides, 2))
    whole = {"c": pl.col("all_wrong"), "d": pl.col("all_size")}

    def product(x: str, y: str) -> pl.Expr:
        """Over all clusters, of which those outside the group belong whole to the rest."""
        if x not in whole:
            return (sides[x] * sides[y]).sum()
        everywhere: float = wholes.select((whole[x] * whole[y]).sum()).item()
        return (sides[x] * sides[y] - whole[x] * whole[y]).sum() + everywhere

    groups = (
        finest.group_by(*by, "cluster")
        .agg(pl.col(*SUMS, "size").sum())
        .join(wholes, on="cluster")
        .group_by(by)
        .agg(pl.col(SUMS).sum(), **{x + y: product(x, y) for x, y in pairs})
    )
    own = groups.select(SUMS[1:]).to_numpy().T
    rest = np.maximum(finest.select(SUMS[1:]).sum().to_numpy().T - own, 0)
    moments = np.array([[groups["".join(sorted(x + y))] for y in sides] for x in sides]).reshape(
        4, 4, -1
    )
    effect, clusters = _design_effect(own, rest, moments)
    return groups.select(*by, design_effect=effect, clusters=clusters)


@np.errstate(all="ignore")
def _design_effect(own: Array, rest: Array, moments: Array) -> tuple[Array, Array]:
    """`moments` are of a cluster's wrong rows and size in the group, and the same in the rest."""

    def sum_of_squares(*coefficients: Array) -> Array:
        return np.asarray(np.einsum("an,abn,bn->n", coefficients, moments, coefficients))

    (n, m), nothing = (side[0] + side[1] for side in (own, rest)), np.zeros(own.shape[1])
    p, q = own[1] / n, rest[1] / m
    by_row = [(side[3] * (1 - r) ** 2 + side[2] * r**2) for side, r in ((own, p), (rest, q))]
    squares = [side[2] + side[3] for side in (own, rest)]
    clusters, of_rest = (
        (n + m) ** 2 / sum_of_squares(nothing, 1 + nothing, nothing, 1 + nothing),
        m**2 / moments[3, 3],
    )

    seen = sum_of_squares(1 / n, -p / n, -1 / m, q / m) / (by_row[0] / n**2 + by_row[1] / m**2)
    in_rest = (
        sum_of_squares(nothing, nothing, 1 + nothing, -q) / by_row[1] * of_rest / (of_rest - 1)
    )
    # Where the rest's clusters are single rows, those of the group may be as one.
    alike = (np.fmax(in_rest - 1, 0) + 0.1) / (moments[3, 3] / squares[1] - 0.9)
    alike = np.where(np.isfinite(in_rest), np.clip(alike, 0, 1), 1)
    together = sum_of_squares(nothing, 1 / n, nothing, -1 / m) / (
        squares[0] / n**2 + squares[1] / m**2
    )
    effect = np.fmax(seen * clusters / (clusters - 1), 1 + alike * (together - 1))
    return np.fmax(effect, 1), clusters


def _is_in(cells: Sequence[str]) -> pl.Expr:
    return pl.any_horizontal(
        (pl.col("actual") == (cell in POSITIVE_CELLS))
        & (pl.col("decision") == int(cell in ALERT_CELLS))
        for cell in cells
    )
