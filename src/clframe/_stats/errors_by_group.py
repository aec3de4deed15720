"""A proportion's right and wrong rows, summed over any grouping of the searched columns."""

from collections.abc import Sequence

import polars as pl

from clframe._backends.batches import Batch
from clframe._spec.plan import ALERT_CELLS, POSITIVE_CELLS

SUMS = ("n", "right", "wrong", "right_squares", "wrong_squares")


def atoms(batch: Batch, right: Sequence[str], wrong: Sequence[str]) -> pl.DataFrame:
    """`SUMS` per finest slice, and per cluster within it if there are clusters."""

    def terms(mass: pl.Expr, squares: pl.Expr) -> dict[str, pl.Expr]:
        in_cells = {"right": _is_in(right), "wrong": _is_in(wrong)}
        sums = {name: mass * holds for name, holds in in_cells.items()}
        sums |= {f"{name}_squares": squares * holds for name, holds in in_cells.items()}
        return {name: term.cast(pl.Float64) for name, term in sums.items()}

    if batch.request.cluster is None:
        summed = batch.sums.select("slice", "n", **terms(pl.col("mass"), pl.col("squares")))
        return summed.group_by("slice").sum()
    weight = pl.col("weight") if batch.request.weight else pl.lit(1.0)
    rows = batch.rows.filter(_is_in([*right, *wrong]))
    clustered = rows.select("slice", "cluster", **terms(weight, weight * weight))
    tallies = batch.slices.select("n").with_row_index("slice")
    return pl.concat([clustered.group_by("slice", "cluster").sum(), tallies], how="diagonal")


def add_up(atoms: pl.DataFrame, by: Sequence[str], overall_rate: float) -> pl.DataFrame:
    """`SUMS` per group, and `design_effect`: how much more clustered errors vary."""
    if "cluster" not in atoms.columns:
        return atoms.group_by(by).agg(pl.col(SUMS).sum(), design_effect=pl.lit(1.0))
    excess = pl.col("wrong") * (1 - overall_rate) - pl.col("right") * overall_rate
    if_independent = (
        pl.col("wrong_squares") * (1 - overall_rate) ** 2
        + pl.col("right_squares") * overall_rate**2
    )
    effect = ((excess**2).sum() / if_independent.sum()).fill_nan(1).clip(lower_bound=1)
    per_cluster = atoms.group_by(*by, "cluster").agg(pl.col(SUMS).sum())
    return per_cluster.group_by(by).agg(pl.col(SUMS).sum(), design_effect=effect)


def _is_in(cells: Sequence[str]) -> pl.Expr:
    return pl.any_horizontal(
        (pl.col("actual") == (cell in POSITIVE_CELLS))
        & (pl.col("level_0") == int(cell in ALERT_CELLS))
        for cell in cells
    )
