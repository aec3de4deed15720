"""The four confusion counts for each slice and threshold, with what their uncertainty depends on.

A slice is a group of rows that the result reports on, and an entry is one slice at one threshold.
A cell is one of tp, fp, fn and tn, and its count is the summed weight of its rows. An array of
shape `(4, n_entries)` has the cells in that order.
"""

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
"""The ten pairs of cells, by the name of the column that sums their product over clusters."""


def cell_cost(cell: str) -> pl.Expr:
    """Return, for use in a metric's formula, the total cost of the rows in this cell."""
    return pl.col(f"spent_{cell}")


def cost_if_whole_class(cell: str) -> pl.Expr:
    """Return, for a metric's formula, the cost if all rows of this cell's class were in it."""
    return pl.col(f"spent_if_all_{cell}")


@dataclass(frozen=True, eq=False)
class Counts:
    """A table with a row for each entry, whose columns the metrics' formulas read by name.

    It has `slice`, `threshold`, `tp`, `fp`, `fn` and `tn`. Depending on the call, it also has:

    | column | holds |
    | --- | --- |
    | `squares_<cell>` | the sum of the squared weights of the cell's rows |
    | `<cell>_by_<cell>` | the sum over clusters of the product of their two counts |
    | `lightest_<cell>`, `heaviest_<cell>` | the extreme weights of the cell's rows |
    | `next_<cell>` | the weight to allow for in one more row, which the sample missed |
    | `first_<cell>` | the weight to allow for in the cell's first row, were it empty |
    | `spent_<cell>` | the cost of the cell's rows |
    | `spent_if_all_<cell>` | the cost if all rows of the cell's class were in it |
    | `assumed_prevalence` | the base rate that `reweighted` scales the classes to |
    """

    table: pl.DataFrame
    fixed_costs: Mapping[str, float] = field(default_factory=dict)
    """By cell, the costs that are the same for every row."""

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, name: str) -> Array:
        return self.table.get_column(name).to_numpy()

    @property
    def slice(self) -> pl.Series:
        return self.table.get_column("slice")

    @property
    def threshold(self) -> pl.Series:
        return self.table.get_column("threshold")

    @cached_property
    def cells(self) -> Array:
        """The four counts as floats, of shape `(4, n_entries)`. A null count is NaN."""
        return self._stack_as_floats(CELLS)

    @cached_property
    def squared_weights(self) -> Array:
        """The sum of the squared weights of each cell's rows, of shape `(4, n_entries)`."""
        return self._stack_as_floats([f"squares_{cell}" for cell in CELLS])

    @np.errstate(all="ignore")
    def row_weights(self, which: Literal["lightest", "heaviest", "next", "first"]) -> Array:
        """Return the weight of one row in each cell, of shape `(4, n_entries)`.

        If the table has no such columns, it is the cell's typical weight, or 1 in an empty cell.
        """
        if f"{which}_tp" not in self.table:
            return np.nan_to_num(self.squared_weights / self.cells, nan=1)
        return self._stack_as_floats([f"{which}_{cell}" for cell in CELLS])

    def with_unseen_weights(self, one_more: Array, first: Array) -> "Counts":
        """Return the counts with these `(4, n_entries)` weights as `next_*` and `first_*`."""
        columns = [
            pl.Series(f"{kind}_{cell}", cell_weights)
            for kind, weights in (("next", one_more), ("first", first))
            for cell, cell_weights in zip(CELLS, weights, strict=True)
        ]
        return replace(self, table=self.table.with_columns(columns))

    @property
    def cluster_products(self) -> Array | None:
        """For each pair of cells, the sum over clusters of the product of their two counts.

        The shape is `(4, 4, n_entries)`. It is None without clusters.
        """
        if "tp_by_tp" not in self.table:
            return None
        # The matrix is symmetric, and the table has each pair only in the order of CELLS.
        names = ["_by_".join(sorted((a, b), key=CELLS.index)) for a in CELLS for b in CELLS]
        return self._stack_as_floats(names).reshape(4, 4, len(self))

    @property
    def is_reweighted(self) -> bool:
        """Whether a prevalence is assumed, so that metrics must read `reweighted`."""
        return "assumed_prevalence" in self.table

    @property
    def reweighted(self) -> "Counts":
        """The counts with each class scaled to the assumed prevalence, if there is one.

        An entry keeps its total weight. Its counts are null if either class is absent.
        """
        # To cache `self` would make a cycle, and each batch's counts would wait for the collector.
        return self._at_assumed_prevalence if self.is_reweighted else self

    @cached_property
    def _at_assumed_prevalence(self) -> "Counts":
        table = self.table
        if "squares_tp" in table and "next_tp" not in table:
            # An unseen row of an unweighted sample weighs 1, and must be scaled with its class.
            ones = np.ones((4, len(self)))
            table = self.with_unseen_weights(ones, ones).table
        return replace(self, table=table.with_columns(map(_reweighted_column, table.columns)))

    def take(self, entries: pl.Series | Array) -> "Counts":
        """Return the entries at these positions. A null position gives a row of nulls."""
        return replace(self, table=self.table.select(pl.all().gather(pl.Series(entries))))

    def with_cells(self, variants: Sequence[Array]) -> "Counts":
        """Return all entries once for each variant of their counts, one variant after another.

        A variant has the shape `(4, n_entries)`. Only the threshold, the fixed costs and the
        assumed prevalence carry over, and the result is reweighted to that prevalence.
        """
        columns: dict[str, Array | pl.Series] = dict(zip(CELLS, np.hstack(variants), strict=True))
        for name in ("threshold", "assumed_prevalence"):
            if name in self.table:
                columns[name] = pl.concat([self.table[name]] * len(variants))
        return Counts(pl.DataFrame(columns)).with_fixed_costs(self.fixed_costs).reweighted

    def as_plain_rows(self, rows: Array) -> "Counts":
        """Return the counts of `rows` independent rows of weight 1, with the same cell shares."""
        shares = self.cells / self.cells.sum(axis=0)
        scaled = self.with_cells([shares * rows])
        # Where each weight is 1, the sum of their squares is the count.
        squares = pl.col(CELLS).name.prefix("squares_")
        return replace(scaled, table=scaled.table.with_columns(squares))

    def with_added_rows(self, added: Array) -> "Counts":
        """Return the counts with the weight `added`, of shape `(4, n_entries)`, put in the cells.

        The new rows are taken to be independent, and each as heavy as its cell's `next` row.
        """
        row_weight = np.nan_to_num(self.row_weights("next"), nan=1)
        added_squares = added * row_weight
        columns: dict[str, Array] = {}
        for cell, weight, squares in zip(CELLS, added, added_squares, strict=True):
            # An independent row is a cluster of its own, and adds only to its own cell's product.
            increases = {cell: weight, f"squares_{cell}": squares, f"{cell}_by_{cell}": squares}
            for name, increase in increases.items():
                if name in self.table:
                    columns[name] = self[name] + increase
        return Counts(self.table.with_columns(**columns)).with_fixed_costs(self.fixed_costs)

    def with_fixed_costs(self, costs: Mapping[str, float]) -> "Counts":
        """Return the counts with the `spent_*` columns, given the cost of one row in some cells."""
        if not costs:
            return self
        columns = {}
        for cell, cost in costs.items():
            if cell in POSITIVE_CELLS:
                whole_class = pl.col("tp") + pl.col("fn")
            else:
                whole_class = pl.col("fp") + pl.col("tn")
            columns[f"spent_{cell}"] = pl.col(cell) * cost
            columns[f"spent_if_all_{cell}"] = whole_class * cost
        return Counts(self.table.with_columns(**columns), costs)

    def _stack_as_floats(self, names: Sequence[str]) -> Array:
        """Return these columns in an array of shape `(len(names), n_entries)`."""
        return np.array([self.table.get_column(name).cast(pl.Float64).to_numpy() for name in names])


def _reweighted_column(name: str) -> pl.Expr:
    """Return a column of `Counts.table` with each class scaled to the assumed prevalence.

    The column is scaled once for each cell in its name: `spent_fp` once, `tp_by_fn` twice, and
    `threshold` not at all. A sum of squares scales twice, though it names its cell once.
    """
    cells = [word for word in name.split("_") if word in CELLS]
    if name.startswith("squares"):
        cells = [*cells, *cells]
    column = pl.col(name)
    if not cells:
        return column

    positives = pl.col("tp") + pl.col("fn")
    negatives = pl.col("fp") + pl.col("tn")
    total = pl.when(positives > 0, negatives > 0).then(positives + negatives)
    prevalence = pl.col("assumed_prevalence")
    for cell in cells:
        if cell in POSITIVE_CELLS:
            column = column / positives * (total * prevalence)
        else:
            column = column / negatives * (total * (1 - prevalence))
    return column
