"""A proportion's right and wrong rows, summed over any grouping of the searched columns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import polars as pl

from clframe._spec.plan import Plan
from clframe._spec.schema import ALERT_CELLS, POSITIVE_CELLS
from clframe._stats.clusters import Clusters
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
            terms = self._terms(pl.col("weight"), pl.col("squared_weight"))
            return summary.sums.frame.select("slice", "n", **terms).group_by("slice").sum()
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


def add_up(finest: pl.DataFrame, by: Sequence[str], overall_rate: float) -> pl.DataFrame:
    """`SUMS` per group, and `design_effect`: how much more clustered errors vary."""
    if "cluster" not in finest.columns:
        return finest.group_by(by).agg(pl.col(SUMS).sum(), design_effect=pl.lit(1.0))
    excess = pl.col("wrong") * (1 - overall_rate) - pl.col("right") * overall_rate
    if_independent = (
        pl.col("wrong_squares") * (1 - overall_rate) ** 2
        + pl.col("right_squares") * overall_rate**2
    )
    effect = ((excess**2).sum() / if_independent.sum()).fill_nan(1).clip(lower_bound=1)
    per_cluster = finest.group_by(*by, "cluster").agg(pl.col(SUMS).sum())
    return per_cluster.group_by(by).agg(pl.col(SUMS).sum(), design_effect=effect)


def _is_in(cells: Sequence[str]) -> pl.Expr:
    return pl.any_horizontal(
        (pl.col("actual") == (cell in POSITIVE_CELLS))
        & (pl.col("decision") == int(cell in ALERT_CELLS))
        for cell in cells
    )
