"""Which reference windows say what is ordinary for a slice, and how much they vary."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from clframe._spec.types import Array

_OUTLIER = 4
"""In standard deviations, as the median deviation gives them."""
_MOST_OUTLIERS = 0.25
"""Beyond this share, windows that are far from the rest are the slice's habit."""


@dataclass(frozen=True)
class Baseline:
    series: Array
    """For each slice and window, a number that the slice's windows share."""
    is_used: Array
    seasons: tuple[Array, ...] = ()
    """The same for its windows at one time of the week or of the day, the finest first."""

    def where(self, holds: Array) -> "Baseline":
        return replace(self, is_used=self.is_used & holds)

    def total(self, values: Array | float) -> Array:
        """For each window, the sum over the baseline of its slice."""
        summed = np.bincount(self.series, np.where(self.is_used, values, 0), len(self.series))
        return np.asarray(summed[self.series], float)

    def mean(self, values: Array, weights: Array | float = 1.0) -> Array:
        return np.asarray(self.total(values * weights) / self.total(weights))

    def median(self, values: Array) -> Array:
        return self._each(pl.col("value").median(), values)

    def max(self, values: Array) -> Array:
        return self._each(pl.col("value").max(), values)

    def _each(self, summed: pl.Expr, values: Array) -> Array:
        keep = self.is_used & ~np.isnan(values)
        used = pl.DataFrame({"series": self.series[keep], "value": values[keep].astype(float)})
        series, value = used.group_by("series").agg(summed)
        found = np.full(len(self.series), np.nan)
        found[series.to_numpy()] = value.to_numpy()
        return found[self.series]

    @property
    def n_windows(self) -> Array:
        return self.total(1)

    def by_season(self) -> list["Baseline"]:
        """With like windows as a series of their own, from the finest kind to the whole slice."""
        return [Baseline(each, self.is_used) for each in (*self.seasons, self.series)]

    def at_finest_season(self) -> "Baseline":
        """At the finest kind in which a slice has two of most windows."""
        *finer, found = self.by_season()
        for like in reversed(finer):
            series = np.where(self.median(like.n_windows) >= 2, like.series, found.series)
            found = Baseline(series, self.is_used)
        return found

    def find_outliers(
        self, like: "Baseline", values: Array, variances: Array, least: Array
    ) -> Array:
        """Windows far from those like them. `least` is the variance that any slice may have."""
        distance, count = np.abs(values - like.median(values)), like.n_windows
        # The middle one of an odd number is its own median, and says nothing of the spread.
        telling = self.where((distance > 0) | (count % 2 == 0))
        spread = np.nan_to_num((1.4826 * telling.median(distance)) ** 2 - self.median(variances))
        is_far = distance**2 > _OUTLIER**2 * (variances + np.fmax(spread, least / 2))
        is_far &= self.is_used & (count >= 3) & (self.n_windows >= 4)
        return np.asarray(
            is_far & (self.total(is_far) <= np.fmax(_MOST_OUTLIERS * self.n_windows, 1))
        )

    def between_window_variance(
        self, like: "Baseline", residuals: Array, variances: Array
    ) -> tuple[Array, Array]:
        """The variance between like windows that sampling does not explain, and its freedom.

        It is DerSimonian and Laird's estimate, pooled over the seasons of a slice.
        """
        precision = 1 / variances
        spread = self.total(precision * (residuals - like.mean(residuals, precision)) ** 2)
        freedom = np.rint(self.total(1 - 1 / like.n_windows))
        scale = self.total(precision * (1 - precision / like.total(precision)))
        return np.where(freedom > 0, np.maximum((spread - freedom) / scale, 0), 0), freedom
