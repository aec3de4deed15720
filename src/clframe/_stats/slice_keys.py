"""What names the slices of a summary, and which of them belong together."""

from dataclasses import dataclass
from functools import cached_property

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

    def threshold_groups(self) -> Array | None:
        """If slices are linked: for each, the first of those that it is linked to."""
        slicing = self.slicing
        if not slicing.has_linked_slices:
            return None
        return self.first_of_each_series(by_window=slicing.reference is None)

    def first_of_each_series(self, *, by_window: bool = False) -> Array:
        """For each slice, the first that differs from it only in its group or in its window."""
        return self.first_alike(*self._outer(self.slicing.n_group_keys), CLASS, *WINDOW[:by_window])

    def first_alike(self, *names: str) -> Array:
        """For each slice, the first that agrees with it in those of these columns that it has."""
        first = pl.col("index").min().over([n for n in names if n in self.table] or pl.lit(0))
        return self.table.with_row_index().select(first).to_series().to_numpy()

    def _outer(self, inner_keys: int) -> list[str]:
        return [GROUPED_BY, *key_columns(self.slicing)[: len(self.slicing.keys) - inner_keys]]

    def _order(self, inner_keys: int) -> pl.DataFrame:
        """What sorts the slices as a result has them, were it not for the last so many keys."""
        order = pl.DataFrame({"outer": self.first_alike(*self._outer(inner_keys))})
        windows = [self.table["window_start"]] if self.slicing.windows else []
        return order.with_columns(*windows, pl.Series("class", self.class_of_each_slice()[0]))

    def class_of_each_slice(self) -> tuple[Array, Array]:
        """A number for each slice's class, or 0 without classes; and each number's first slice."""
        firsts, numbers = np.unique(self.first_alike(CLASS), return_inverse=True)
        return numbers, firsts.astype(np.int64)

    @cached_property
    def folds(self) -> Folds | None:
        if not (count := self.slicing.n_fold_keys):
            return None
        order = self._order(count)
        ordered = order.with_row_index().sort(order.columns, nulls_last=True)
        owner = np.zeros(len(order), np.int64)
        owner[ordered["index"]] = ordered.select(pl.struct(order.columns).rle_id()).to_series()
        return Folds.checked(owner, self.table.select(key_columns(self.slicing)[-count:]))

    def group_keys(self) -> pl.DataFrame:
        """The keys that divide slices into groups."""
        slicing = self.slicing
        return self.table.select(key_columns(slicing)[len(slicing.keys) - slicing.n_group_keys :])

    def groups_in_slice_order(self) -> Array:
        """The positions of the groups, sorted by their slice, its window included."""
        order = self._order(self.slicing.n_group_keys)
        return (
            order.with_row_index()
            .sort(*order.columns, "index", nulls_last=True)["index"]
            .to_numpy()
        )

    def result_columns(self) -> list[pl.Series]:
        """What names each slice in a result: the grouping, keys, window, class and group."""
        slicing = self.slicing
        names = {GROUPED_BY: GROUPED_BY} if slicing.totals else {}
        keys = list(zip(key_columns(slicing), (key.name for key in slicing.keys), strict=True))
        keys = keys[: len(keys) - slicing.n_fold_keys]
        outer = len(keys) - slicing.n_group_keys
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
