"""The four counts of a binary model per slice and threshold, with their costs and spread."""

from collections.abc import Mapping

import polars as pl

from clframe._backends.batches import Batch
from clframe._spec.plan import ALERT_CELLS, CELLS, POSITIVE_CELLS, Array, EveryScore
from clframe._stats import clusters
from clframe._stats.cumulative import GridLadder, Ladder, ScoreLadder


def count(batch: Batch, j: int = 0) -> pl.DataFrame:
    """`slice`, `threshold` and the four counts of model j.

    With costs, also `spent_<cell>`, and `spent_if_all_<cell>` had the whole class gone there.
    With spread, also `squares_<cell>` and, for clusters, `<cell>_by_<cell>`.
    """
    request, model, slices = batch.request, batch.request.models[j], len(batch.slices)
    ladder: Ladder
    if isinstance(model.cut, EveryScore):
        frame = _rows_as_sums(batch)
        ladder = ScoreLadder(frame, slices, j, model.cut.and_infinity)
    else:
        frame = batch.sums
        ladder = GridLadder(frame, slices, model, j)
    positive = frame.get_column("actual").to_numpy()

    def split(name: str, in_class: Array) -> tuple[Array, Array]:
        # A row without a weight stands for one case.
        return ladder.split(frame[name].to_numpy() * in_class if name in frame else in_class)

    def four(name: str) -> dict[str, Array]:
        (tp, fn), (fp, tn) = split(name, positive), split(name, ~positive)
        return {"tp": tp, "fp": fp, "fn": fn, "tn": tn}

    columns = four("mass")
    if request.with_spread:
        squares = four("squares") if request.weight else columns
        columns |= {f"squares_{cell}": squares[cell] for cell in CELLS}
    if request.with_spread and request.cluster:
        if isinstance(model.cut, EveryScore):
            columns |= clusters.products_along(ladder, batch.rows, slices)
        elif len(ladder.slice) == slices:
            columns |= clusters.products(batch.rows, slices, j)
        else:
            on_rows = GridLadder(batch.rows, slices, model, j)
            columns |= clusters.products_along(on_rows, batch.rows, slices)
    if "costs" in request.needs:
        for cell in request.cost_columns:
            above, below = split(f"spent_{cell}", positive == (cell in POSITIVE_CELLS))
            columns[f"spent_{cell}"] = above if cell in ALERT_CELLS else below
            columns[f"spent_if_all_{cell}"] = above + below
    table = pl.DataFrame({"slice": ladder.slice, **columns})
    table = table.with_columns(threshold=pl.Series(ladder.threshold, nan_to_null=True))
    return with_fixed_costs(table, request.fixed_costs) if "costs" in request.needs else table


def with_fixed_costs(counts: pl.DataFrame, costs: Mapping[str, float]) -> pl.DataFrame:
    """Costs that are the same for every row follow from the counts."""
    spent = {}
    for cell, cost in costs.items():
        own_class = [c for c in CELLS if (c in POSITIVE_CELLS) == (cell in POSITIVE_CELLS)]
        spent[f"spent_{cell}"] = pl.col(cell) * cost
        spent[f"spent_if_all_{cell}"] = (pl.col(own_class[0]) + pl.col(own_class[1])) * cost
    return counts.with_columns(**spent)


def _rows_as_sums(batch: Batch) -> pl.DataFrame:
    request = batch.request
    weight = pl.col("weight") if request.weight else pl.lit(1.0)
    terms = {f"spent_{cell}": weight * pl.col(f"cost_{cell}") for cell in request.cost_columns}
    if request.weight:
        terms |= {"mass": weight, "squares": weight * weight}
    return batch.rows.with_columns(**terms)
