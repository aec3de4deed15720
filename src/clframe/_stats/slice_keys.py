"""What names the slices of a summary, and which of them belong together.

A slice is a group of rows that the result reports on. It is named by its keys (the columns of
`by`), and by its time window and its class if there are any. The last keys may have a special job:

- Group keys divide an outer slice into groups that are compared with each other, as in `disparity`.
- Fold keys number the repeats and folds of a cross-validation.

A series is all the slices that differ only in their window or their group.
"""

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
    """The names of some slices. Each array has a value for each slice, unless it says otherwise."""

    table: pl.DataFrame
    """A row for each slice, with its keys as `key_0`, `key_1` and so on."""
    slicing: Slicing

    def first_alike(self, *names: str) -> Array:
        """Return, for each slice, the position of the first that agrees with it in these columns.

        That position serves as an id for the slices that agree. Absent columns are ignored.
        """
        present = [name for name in names if name in self.table]
        first = pl.col("index").min().over(present or pl.lit(0))
        return self.table.with_row_index().select(first).to_series().to_numpy()

    def first_of_each_series(self, *, by_window: bool = False) -> Array:
        """Return, for each slice, the first that differs from it only in its group or its window.

        With `by_window`, the window must be the same too.
        """
        names = [*self._outer_columns(self.slicing.n_group_keys), CLASS]
        if by_window:
            names.append("window_start")
        return self.first_alike(*names)

    def first_of_all_classes(self) -> Array:
        """Return, for each slice, the first that differs from it only in its class."""
        return self.first_alike(*self._outer_columns(0), "window_start")

    def threshold_groups(self) -> Array | None:
        """Return, for each slice, the first of those that share an operating point with it.

        The groups of an outer slice share one, and with a reference so do all of its windows. The
        result is None if each slice has its own.
        """
        if not self.slicing.has_linked_slices:
            return None
        return self.first_of_each_series(by_window=self.slicing.reference is None)

    def class_of_each_slice(self) -> tuple[Array, Array]:
        """Return the number of each slice's class, and for each class its first slice.

        Without classes, every slice has the number 0.
        """
        first_slices, class_numbers = np.unique(self.first_alike(CLASS), return_inverse=True)
        return class_numbers, first_slices.astype(np.int64)

    @cached_property
    def folds(self) -> Folds | None:
        """Which slices are folds of the same slice of the result, or None without folds."""
        n_fold_keys = self.slicing.n_fold_keys
        if not n_fold_keys:
            return None
        sort_keys = self._sort_keys(n_fold_keys)
        in_order = sort_keys.with_row_index().sort(sort_keys.columns, nulls_last=True)
        # After the sort, each run of equal sort keys is the folds of one slice of the result.
        run_number = pl.struct(sort_keys.columns).rle_id()
        result_slice = np.zeros(len(sort_keys), np.int64)
        result_slice[in_order["index"]] = in_order.select(run_number).to_series()
        fold_keys = self.table.select(key_columns(self.slicing)[-n_fold_keys:])
        return Folds.from_keys(result_slice, fold_keys)

    def group_keys(self) -> pl.DataFrame:
        """Return the columns of the keys that divide outer slices into groups."""
        n_outer_keys = len(self.slicing.keys) - self.slicing.n_group_keys
        return self.table.select(key_columns(self.slicing)[n_outer_keys:])

    def groups_in_slice_order(self) -> Array:
        """Return the positions that sort the groups by their outer slice, window and class."""
        sort_keys = self._sort_keys(self.slicing.n_group_keys)
        in_order = sort_keys.with_row_index().sort(*sort_keys.columns, "index", nulls_last=True)
        return in_order["index"].to_numpy()

    def result_columns(self) -> list[pl.Series]:
        """Return the columns that name each slice in a result, under the user's names.

        They are `grouped_by`, the outer keys, the window, the class and the group keys, as far as
        there are any. Fold keys are left out, because a result merges the folds.
        """
        slicing = self.slicing
        user_names = [key.name for key in slicing.keys]
        keys = list(zip(key_columns(slicing), user_names, strict=True))
        keys = keys[: len(keys) - slicing.n_fold_keys]
        n_outer_keys = len(keys) - slicing.n_group_keys

        names = {GROUPED_BY: GROUPED_BY} if slicing.totals else {}
        names |= dict(keys[:n_outer_keys])
        names |= {name: name for name in (*WINDOW, CLASS) if name in self.table}
        names |= dict(keys[n_outer_keys:])
        return [self.table.get_column(column).alias(name) for column, name in names.items()]

    @property
    def is_partial(self) -> Array:
        """Whether the slice is a trailing window that reaches before the frame's first step."""
        return self._flag("partial")

    @property
    def has_similar_key(self) -> Array:
        """Whether one of the slice's text keys looks like a variant of another slice's."""
        return self._flag("similar")

    @property
    def is_coarse(self) -> Array:
        """Whether the slice is from a saved sweep whose thresholds are too far apart to rank by."""
        return self._flag("coarse")

    @property
    def knows_alerts(self) -> Array:
        """Whether it is known which unlabelled rows alert. Only a saved table may not say."""
        if "knows_alerts" not in self.table:
            return np.ones(len(self.table), bool)
        return self._flag("knows_alerts")

    def _flag(self, name: str) -> Array:
        """Return a Boolean column of the table, with False where it is null or absent."""
        if name not in self.table:
            return np.zeros(len(self.table), bool)
        return self.table[name].fill_null(False).to_numpy()

    def _outer_columns(self, n_inner_keys: int) -> list[str]:
        """Return `grouped_by`, and the columns of all keys but the last `n_inner_keys`."""
        n_outer_keys = len(self.slicing.keys) - n_inner_keys
        return [GROUPED_BY, *key_columns(self.slicing)[:n_outer_keys]]

    def _sort_keys(self, n_inner_keys: int) -> pl.DataFrame:
        """Return columns that sort the slices as a result would, without the last `n_inner_keys`.

        They are an id for the outer keys, the window's start if there is one, and the class.
        """
        outer_ids = self.first_alike(*self._outer_columns(n_inner_keys))
        windows = [self.table["window_start"]] if self.slicing.windows else []
        class_numbers, _ = self.class_of_each_slice()
        sort_keys = pl.DataFrame({"outer": outer_ids})
        return sort_keys.with_columns(*windows, pl.Series("class", class_numbers))
