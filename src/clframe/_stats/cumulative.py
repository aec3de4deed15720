"""Thresholds as the rungs of a ladder: a sum per rung gives what is above and below each.

A ladder has one entry per slice and threshold, in the order of the result.
"""

from typing import Protocol

import numpy as np
import polars as pl

from clframe._spec.plan import Array, Grid, Model
from clframe._stats.ordering import group_of_each, sort_by_score, split_sums, sum_runs


class Ladder(Protocol):
    slice: Array
    threshold: Array
    """NaN where there is no number to show."""
    height: Array
    """For each row of the frame, a number that orders it among the thresholds."""

    def split(self, values: Array) -> tuple[Array, Array]:
        """Per entry, the sum of a value over the rows that alert, and over those that do not."""


class GridLadder:
    """A grid of thresholds, or one decision of any kind, which is a grid of one."""

    def __init__(self, frame: pl.DataFrame, slices: int, model: Model, j: int) -> None:
        if isinstance(model.cut, Grid):
            thresholds, edges = np.array(model.cut.thresholds), model.edges
            reached = np.searchsorted(edges, model.as_compared(thresholds))
            self._rungs = np.where(thresholds < np.inf, reached, len(edges)) + 1
        else:
            shown = frame.get_column(f"highest_threshold_{j}", default=pl.Series([None])).max()
            thresholds, self._rungs = np.array([shown], float), np.array([1])
        self._shape = (slices, int(self._rungs.max()) + 1)
        self.height = frame.get_column(f"level_{j}").to_numpy()
        self._at = (
            frame.get_column("slice").to_numpy().astype(np.int64) * self._shape[1] + self.height
        )
        self.slice = group_of_each(np.full(slices, len(thresholds)))
        self.threshold = np.tile(thresholds, slices)

    def split(self, values: Array) -> tuple[Array, Array]:
        dtype = np.float64 if values.dtype.kind == "f" else np.int64
        flat = np.bincount(self._at, values, self._shape[0] * self._shape[1])
        per_rung = flat.astype(dtype, copy=False).reshape(self._shape)
        above = per_rung[:, ::-1].cumsum(axis=1)[:, ::-1][:, self._rungs]
        return above.ravel(), per_rung.cumsum(axis=1)[:, self._rungs - 1].ravel()


class ScoreLadder:
    """Every distinct score of each slice."""

    def __init__(self, rows: pl.DataFrame, slices: int, j: int, and_infinity: bool) -> None:
        # An infinite threshold alerts on nothing, so an infinite score offers the largest float.
        self.height = np.minimum(rows.get_column(f"score_{j}").to_numpy(), np.finfo(float).max)
        order = sort_by_score(rows.get_column("slice").to_numpy(), slices, self.height)
        self._order, self._starts = order, np.flatnonzero(order.is_new)
        ends = np.searchsorted(self._starts, order.group_starts)
        # A slice without scores still gets a row.
        gets_empty_rung = and_infinity | (np.diff(ends) == 0)
        self._empty_rungs = ends[1:][gets_empty_rung]
        self._sizes = np.diff(ends) + gets_empty_rung
        self.slice = group_of_each(self._sizes)
        scores = order.in_this_order(self.height)[order.is_new]
        self.threshold = np.insert(scores, self._empty_rungs, np.inf if and_infinity else np.nan)

    def split(self, values: Array) -> tuple[Array, Array]:
        per_rung = sum_runs(self._order.in_this_order(values), self._starts)
        return split_sums(np.insert(per_rung, self._empty_rungs, 0), self._sizes)
