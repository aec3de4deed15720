"""The four counts for each slice and threshold, with what their uncertainty depends on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Literal

import numpy as np
import polars as pl

from clframe._spec.schema import CELLS, POSITIVE_CELLS
from clframe._spec.types import Array

CELL_PRODUCTS = {f"{a}_by_{b}": (a, b) for a, b in combinations_with_replacement(CELLS, 2)}


def cell_cost(cell: str) -> pl.Expr:
    """For a metric's formula: what the rows in this cell cost."""
    return pl.col(f"spent_{cell}")


def cost_if_whole_class(cell: str) -> pl.Expr:
    """What they would cost had the cell's whole class gone there."""
    return pl.col(f"spent_if_all_{cell}")


@dataclass(frozen=True, eq=False)
class Counts:
    table: pl.DataFrame
    """An entry per row: `slice`, `threshold` and the four counts, which formulas read by name.

    It may also have `squares_<cell>`, `<cell>_by_<cell>`, the weights of single rows, costs and
    `assumed_prevalence`.
    """
    fixed_costs: Mapping[str, float] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def slice(self) -> pl.Series:
        return self.table.get_column("slice")

    @property
    def threshold(self) -> pl.Series:
        return self.table.get_column("threshold")

    def __getitem__(self, cell: str) -> Array:
        return self.table.get_column(cell).to_numpy()

    @cached_property
    def cells(self) -> Array:
        """tp, fp, fn and tn along the first axis, as floats."""
        return self._floats(CELLS)

    @cached_property
    def squared_weights(self) -> Array:
        return self._floats([f"squares_{cell}" for cell in CELLS])

    @np.errstate(all="ignore")
    def row_weights(self, which: Literal["lightest", "heaviest", "next", "first"]) -> Array:
        """In each cell: of its rows, or of one that `unseen_rows` allows for."""
        if f"{which}_tp" not in self.table:
            return np.nan_to_num(self.squared_weights / self.cells, nan=1)
        return self._floats([f"{which}_{cell}" for cell in CELLS])

    def with_unseen_weights(self, one_more: Array, first: Array) -> "Counts":
        names = [f"{kind}_{cell}" for kind in ("next", "first") for cell in CELLS]
        return replace(
            self, table=self.table.with_columns(map(pl.Series, names, [*one_more, *first]))
        )

    @property
    def cluster_products(self) -> Array | None:
        """For each pair of cells, the sum over clusters of the product of their counts."""
        if "tp_by_tp" not in self.table:
            return None
        pairs = ["_by_".join(sorted((a, b), key=CELLS.index)) for a in CELLS for b in CELLS]
        return self._floats(pairs).reshape(4, 4, len(self))

    @property
    def is_reweighted(self) -> bool:
        return "assumed_prevalence" in self.table

    @property
    def reweighted(self) -> "Counts":
        """Each class scaled to the assumed prevalence, keeping the total. Null if one is absent."""
        # To cache `self` would make a cycle, and each batch's counts would wait for the collector.
        return self._at_assumed_prevalence if self.is_reweighted else self

    @cached_property
    def _at_assumed_prevalence(self) -> "Counts":
        table = self.table
        if "squares_tp" in table and "next_tp" not in table:
            table = self.with_unseen_weights(*np.ones((2, 4, len(self)))).table
        positives, negatives = pl.col("tp") + pl.col("fn"), pl.col("fp") + pl.col("tn")
        total = pl.when(positives > 0, negatives > 0).then(positives + negatives)
        prevalence = pl.col("assumed_prevalence")

        def rescaled(name: str) -> pl.Expr:
            column = pl.col(name)
            # A sum of squares or products scales once for each of its two factors.
            for cell in name.split("_") * (2 if name.startswith("squares") else 1):
                if cell in POSITIVE_CELLS:
                    column = column / positives * (total * prevalence)
                elif cell in CELLS:
                    column = column / negatives * (total * (1 - prevalence))
            return column

        return replace(self, table=table.with_columns(map(rescaled, table.columns)))

    def take(self, entries: pl.Series | Array) -> "Counts":
        """Some entries, and nulls for a null position."""
        return replace(self, table=self.table.select(pl.all().gather(pl.Series(entries))))

    def with_cells(self, variants: Sequence[Array]) -> "Counts":
        """Each entry at other counts, once for each variant, all else being as it is."""
        kept = [name for name in ("threshold", "assumed_prevalence") if name in self.table]
        others = {name: pl.concat([self.table[name]] * len(variants)) for name in kept}
        table = pl.DataFrame(dict(zip(CELLS, np.hstack(variants), strict=True)) | others)
        return Counts(table).with_fixed_costs(self.fixed_costs).reweighted

    def as_plain_rows(self, rows: Array) -> "Counts":
        """So many independent rows of weight 1, with the same shares in the four counts."""
        scaled = self.with_cells([self.cells / self.cells.sum(0) * rows])
        return replace(
            scaled, table=scaled.table.with_columns(pl.col(CELLS).name.prefix("squares_"))
        )

    def with_added_rows(self, added: Array) -> "Counts":
        """With this weight of independent rows added to each count."""
        weight = np.nan_to_num(self.row_weights("next"), nan=1)
        columns: dict[str, Array] = {}
        for cell, more, squares in zip(CELLS, added, added * weight, strict=True):
            own = {cell: more, f"squares_{cell}": squares, f"{cell}_by_{cell}": squares}
            columns |= {name: self[name] + each for name, each in own.items() if name in self.table}
        return Counts(self.table.with_columns(**columns)).with_fixed_costs(self.fixed_costs)

    def with_fixed_costs(self, costs: Mapping[str, float]) -> "Counts":
        """With the costs that are the same for every row, and so follow from the counts."""
        columns = {}
        for cell, cost in costs.items():
            own_class = [c for c in CELLS if (c in POSITIVE_CELLS) == (cell in POSITIVE_CELLS)]
            columns[f"spent_{cell}"] = pl.col(cell) * cost
            columns[f"spent_if_all_{cell}"] = (pl.col(own_class[0]) + pl.col(own_class[1])) * cost
        return Counts(self.table.with_columns(**columns), costs) if costs else self

    def _floats(self, names: Sequence[str]) -> Array:
        return np.array([self.table.get_column(n).cast(pl.Float64).to_numpy() for n in names])
