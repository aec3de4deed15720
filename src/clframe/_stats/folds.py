"""The folds of cross-validation, each of which is a slice until a table merges them.

Figures come in for each fold, and go out repeated for each, so that other code need not know.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from clframe._spec.types import Array
from clframe.errors import DataError, listing


@dataclass(frozen=True)
class Folds:
    result_slice: Array
    """For each fold of each slice, that slice's place in the result."""
    repeat: Array
    fold: Array
    """These two number the frame's repeats, and its folds across all repeats."""
    n_repeats: int
    folds_per_repeat: int

    @classmethod
    def checked(cls, owner: Array, keys: pl.DataFrame) -> "Folds":
        if any(column.has_nulls() for column in keys):
            raise DataError("fold= is missing on some rows. Filter them out, or give them a fold.")
        repeat, fold = (
            keys.select(pl.struct(*names, pl.repeat(0, len(keys)).alias("all")).rank("dense") - 1)
            .to_series()
            .to_numpy()
            .astype(np.int64)
            for names in (keys.columns[:-1], keys.columns)
        )
        sizes = np.unique(np.bincount(repeat[np.unique(fold, return_index=True)[1]]))
        if len(sizes) > 1:
            raise DataError(
                f"The repeats have unequal numbers of folds: {listing(sizes.tolist())}. In fold=, "
                "the last column is the fold, and the others number the repeats."
            )
        if len(sizes) and sizes[0] < 2:
            raise DataError(
                "fold= has a single fold, and a mean over folds needs two. In a list, the last "
                "column is the fold. For one test set, pass `fold=None`."
            )
        return cls(owner, repeat, fold, int(repeat.max(initial=0)) + 1, int(sizes.max(initial=2)))

    def result_positions(self, entries: int) -> Array:
        """The same as `owner`, for so many entries in all: each fold has equally many."""
        each = entries // len(self.result_slice) if len(self.result_slice) else 1
        return np.asarray(self.result_slice[:, None] * each + np.arange(each)).ravel()

    def sum_over_folds(self, values: Array) -> Array:
        places = self.result_positions(len(values))
        return np.asarray(np.bincount(places, values)[places], float)

    def sum_per_repeat(self, values: Array) -> Array:
        """Over the folds of a repeat, on average."""
        return self.sum_over_folds(values) / self.n_repeats

    @np.errstate(all="ignore")
    def reduce(self, merge: np.ufunc, values: Array) -> Array:
        """By a function for which a second look at a value changes nothing."""
        places = self.result_positions(len(values))
        found = np.zeros(len(values), values.dtype)
        found[places] = values
        merge.at(found, places, values)
        return found[places]

    def count_left_out(self, values: Array) -> Array:
        """How many folds have no value, or no rows of the slice."""
        return self.n_repeats * self.folds_per_repeat - self.sum_over_folds(~np.isnan(values))

    @np.errstate(all="ignore")
    def mean_sd_and_count(
        self, values: Array, *, is_total: bool = False
    ) -> tuple[Array, Array, Array]:
        """The mean over the folds with a value, their deviation, and how many they are.

        A total is summed instead, as the counts are, and its deviation is scaled alike.
        """
        is_known = ~np.isnan(values)
        count = self.sum_over_folds(is_known)
        mean = self.sum_over_folds(np.where(is_known, values, 0)) / count
        deviation = np.sqrt(
            self.sum_over_folds(np.where(is_known, values - mean, 0) ** 2) / (count - 1)
        )
        scale = count / self.n_repeats if is_total else 1
        return mean * scale, deviation * scale, count

    @np.errstate(all="ignore")
    def variance_of_mean(self, deviation: Array, count: Array) -> Array:
        """Of a mean, as Nadeau and Bengio correct it for training sets that overlap."""
        return np.asarray(deviation**2 * (1 / count + 1 / (self.folds_per_repeat - 1)))
