"""Means and sums over the folds of a cross-validation.

With `fold=`, each fold of each slice (a group of rows that the result reports on) is computed as a
slice of its own, until a table merges the folds at the very end.

The methods of `Folds` take a value for each fold of each slice, or equally many consecutive values
for each, such as one per threshold. They return an array of the same length, in which the merged
value is repeated for every fold. So other code need not know whether there are folds.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from clframe._spec.types import Array
from clframe.errors import DataError, listing


@dataclass(frozen=True)
class Folds:
    """Where each fold of each slice belongs. The arrays have one value for each of those."""

    result_slice: Array
    """The position of its slice in the result, where the folds are merged."""
    repeat: Array
    """The number of its repeat of the cross-validation, from 0."""
    fold: Array
    """The number of its fold, counted from 0 across all repeats."""
    n_repeats: int
    folds_per_repeat: int

    @classmethod
    def from_keys(cls, result_slice: Array, keys: pl.DataFrame) -> "Folds":
        """Return the folds that these keys name, or refuse keys that are no cross-validation.

        The last column of `keys` is the fold, and any before it number the repeats.
        """
        if any(column.has_nulls() for column in keys):
            raise DataError("fold= is missing on some rows. Filter them out, or give them a fold.")
        repeat = _number_distinct_rows(keys, keys.columns[:-1])
        fold = _number_distinct_rows(keys, keys.columns)
        _, first_of_each_fold = np.unique(fold, return_index=True)
        folds_in_each_repeat = np.bincount(repeat[first_of_each_fold])
        sizes = np.unique(folds_in_each_repeat)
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
        # A frame without rows counts as one repeat of two folds.
        n_repeats = int(repeat.max(initial=0)) + 1
        folds_per_repeat = int(sizes.max(initial=2))
        return cls(result_slice, repeat, fold, n_repeats, folds_per_repeat)

    def result_positions(self, n_values: int) -> Array:
        """Return, for each of `n_values` values, its position once the folds are merged."""
        n_fold_slices = len(self.result_slice)
        values_per_fold = n_values // n_fold_slices if n_fold_slices else 1
        positions = self.result_slice[:, None] * values_per_fold + np.arange(values_per_fold)
        return np.asarray(positions).ravel()

    def sum_over_folds(self, values: Array) -> Array:
        """Return the sum over all folds of all repeats."""
        positions = self.result_positions(len(values))
        return np.asarray(np.bincount(positions, values)[positions], float)

    def sum_per_repeat(self, values: Array) -> Array:
        """Return the sum over the folds of one repeat, averaged over the repeats."""
        return self.sum_over_folds(values) / self.n_repeats

    @np.errstate(all="ignore")
    def reduce(self, merge: np.ufunc, values: Array) -> Array:
        """Return the values merged over the folds by a function such as `np.maximum`.

        The function must be idempotent, because one fold's value is both the start and an operand.
        """
        positions = self.result_positions(len(values))
        merged = np.zeros(len(values), values.dtype)
        merged[positions] = values
        merge.at(merged, positions, values)
        return merged[positions]

    def count_left_out(self, values: Array) -> Array:
        """Return how many folds have the value NaN, or have no rows of the slice."""
        return self.n_repeats * self.folds_per_repeat - self.sum_over_folds(~np.isnan(values))

    @np.errstate(all="ignore")
    def mean_sd_and_count(
        self, values: Array, *, is_total: bool = False
    ) -> tuple[Array, Array, Array]:
        """Return the mean, the standard deviation and the number of the folds that are not NaN.

        With `is_total`, the values are summed over a repeat, as the counts are, and not averaged.
        The standard deviation is then scaled by the same factor.
        """
        is_known = ~np.isnan(values)
        count = self.sum_over_folds(is_known)
        mean = self.sum_over_folds(np.where(is_known, values, 0)) / count
        sum_of_squares = self.sum_over_folds(np.where(is_known, values - mean, 0) ** 2)
        standard_deviation = np.sqrt(sum_of_squares / (count - 1))
        scale = count / self.n_repeats if is_total else 1
        return mean * scale, standard_deviation * scale, count

    @np.errstate(all="ignore")
    def variance_of_mean(self, standard_deviation: Array, count: Array) -> Array:
        """Return the variance of a mean over `count` folds, with Nadeau and Bengio's correction.

        The folds' training sets overlap, so their values are not independent. The correction adds
        the ratio of test rows to training rows to the usual `1 / count`.
        """
        test_to_training_ratio = 1 / (self.folds_per_repeat - 1)
        return np.asarray(standard_deviation**2 * (1 / count + test_to_training_ratio))


def _number_distinct_rows(keys: pl.DataFrame, names: list[str]) -> Array:
    """Return a number from 0 for each row, which is the same where these columns agree."""
    # The constant keeps the struct from being empty, so that without names every row gets 0.
    constant = pl.repeat(0, len(keys)).alias("all")
    number = pl.struct(*names, constant).rank("dense") - 1
    return keys.select(number).to_series().to_numpy().astype(np.int64)
