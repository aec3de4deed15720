"""What names the slices of a summary, and which of them belong together."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from clframe._spec.plan import Slicing
from clframe._spec.schema import CLASS, GROUPED_BY, WINDOW
from clframe._spec.types import Array
from clframe._stats.folds import Folds
from clframe._stats.records import key_columns


@dataclass(frozen=True)
class SliceKeys:
    table: pl.DataFrame
    slicing: Slicing

    def sharing_a_threshold(self) -> Array | None:
        """If slices are linked: for each, the first of those that it is linked to."""
        slicing = self.slicing
        if not slicing.are_linked:
            return None
        return self.first_of_each_series(by_window=slicing.reference is None)

    def first_of_each_series(self, *, by_window: bool = False) -> Array:
        """For each slice, the first that differs from it only in its group or in its window."""
        slicing = self.slicing
        outer = [n for n in (GROUPED_BY, CLASS, *WINDOW[:by_window]) if n in self.table]
        outer += key_columns(slicing)[: len(slicing.keys) - slicing.groups]
        first = pl.col("index").min().over(outer or pl.lit(0))
        return self.table.with_row_index().select(first).to_series().to_numpy()

    def class_of_each_slice(self) -> tuple[Array, Array]:
        """A number for each slice's class, or 0 without classes; and each number's first slice."""
        first = pl.col("index").min().over(CLASS if CLASS in self.table else pl.lit(0))
        firsts, numbers = np.unique(
            self.table.with_row_index().select(first).to_series(), return_inverse=True
        )
        return numbers, firsts.astype(np.int64)

    @cached_property
    def folds(self) -> Folds | None:
        slicing = self.slicing
        if not slicing.folds:
            return None
        keys = key_columns(slicing)
        outer = [n for n in (GROUPED_BY,) if n in self.table] + keys[: -slicing.folds]
        first = pl.col("index").min().over(outer or pl.lit(0))
        order: list[Any] = [
            first,
            *["window_start"] * bool(slicing.windows),
            pl.Series(self.class_of_each_slice()[0]),
        ]
        named = self.table.with_row_index().select(**dict(zip("abc", order, strict=False)))
        ordered = named.with_row_index().sort(named.columns, nulls_last=True)
        owner = np.zeros(len(named), np.int64)
        owner[ordered["index"]] = ordered.select(pl.struct(named.columns).rle_id()).to_series()
        return Folds.checked(owner, self.table.select(keys[-slicing.folds :]))

    def of_groups(self) -> pl.DataFrame:
        """The keys that divide slices into groups."""
        slicing = self.slicing
        return self.table.select(key_columns(slicing)[len(slicing.keys) - slicing.groups :])

    def in_order_of_slices(self) -> Array:
        """The positions of the groups, sorted by their slice, its window included."""
        slicing = self.slicing
        outer = [n for n in (GROUPED_BY,) if n in self.table] + key_columns(slicing)[
            : -slicing.groups
        ]
        first = pl.col("index").min().over(outer or pl.lit(0))
        order = pl.arg_sort_by(
            first,
            *(["window_start"] if slicing.windows else []),
            pl.Series(self.class_of_each_slice()[0]),
            "index",
            nulls_last=True,
        )
        return self.table.with_row_index().select(order).to_series().to_numpy()

    def shown(self) -> list[pl.Series]:
        """What names each slice in a result: the grouping, keys, window, class and group."""
        slicing = self.slicing
        names = {GROUPED_BY: GROUPED_BY} if slicing.totals else {}
        keys = list(zip(key_columns(slicing), (key.name for key in slicing.keys), strict=True))
        keys = keys[: len(keys) - slicing.folds]
        outer = len(keys) - slicing.groups
        names |= dict(keys[:outer]) | {
            name: name for name in (*WINDOW, CLASS) if name in self.table
        }
        names |= dict(keys[outer:])
        return [self.table.get_column(column).alias(name) for column, name in names.items()]

    @property
    def is_partial(self) -> Array:
        """Whether the slice is a trailing window that reaches before the frame's first step."""
        return self._flag("partial")

    @property
    def has_similar_key(self) -> Array:
        return self._flag("similar")

    @property
    def is_coarse(self) -> Array:
        """Whether it is from a saved sweep whose thresholds are too far apart to rank by."""
        return self._flag("coarse")

    def _flag(self, name: str) -> Array:
        if name not in self.table:
            return np.zeros(len(self.table), bool)
        return self.table[name].fill_null(False).to_numpy()

    @property
    def knows_alerts(self) -> Array:
        """Whether it is known which unlabelled rows alert. A saved table may not say."""
        return self._flag("knows_alerts") | ("knows_alerts" not in self.table)
