"""The baseline: the reference windows that say what is ordinary for a segment, and how it varies.

Every array here has one value for each time window of each segment, in the reference or not. The
windows of one segment form a series. A method aggregates over the baseline windows of each series,
and repeats the result on all windows of that series, so that it lines up with its input.

A season is a finer series, such as the Mondays of a segment. Where a method takes `like`, that is
the baseline of the windows that are alike: those of one season, or else of the whole segment.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from clframe._spec.types import Array

_OUTLIER_DISTANCE = 4
"""In standard deviations, as the median absolute deviation gives them."""
_MOST_OUTLIERS = 0.25
"""If more than this share of a segment's windows are far from the rest, that is ordinary for it."""
_MAD_TO_SD = 1.4826
"""The standard deviation of a normal distribution, over its median absolute deviation."""


@dataclass(frozen=True)
class Baseline:
    """The series that each window belongs to, and which windows are in its baseline."""

    series: Array
    """For each window, an id that its series shares. Ids are less than the number of windows."""
    is_used: Array
    """Whether each window is in the baseline."""
    seasons: tuple[Array, ...] = ()
    """Ids for a segment's windows at one time of the week or of the day, the finest kind first."""

    def where(self, holds: Array) -> "Baseline":
        """Return the baseline of just those of its windows for which `holds` is True."""
        return replace(self, is_used=self.is_used & holds)

    def total(self, values: Array | float) -> Array:
        """Return, for each window, the sum of the values over the baseline of its series."""
        used_values = np.where(self.is_used, values, 0)
        totals = np.bincount(self.series, used_values, len(self.series))
        return np.asarray(totals[self.series], float)

    @property
    def n_windows(self) -> Array:
        """For each window, how many windows the baseline of its series has."""
        return self.total(1)

    def mean(self, values: Array, weights: Array | float = 1.0) -> Array:
        """Return the weighted mean over the baseline of each series, or NaN if that is empty."""
        return np.asarray(self.total(values * weights) / self.total(weights))

    def median(self, values: Array) -> Array:
        """Return the median over the baseline of each series, ignoring NaN."""
        return self._aggregate(pl.col("value").median(), values)

    def max(self, values: Array) -> Array:
        """Return the maximum over the baseline of each series, ignoring NaN."""
        return self._aggregate(pl.col("value").max(), values)

    def _aggregate(self, aggregation: pl.Expr, values: Array) -> Array:
        """Return an aggregation of the column `value`, or NaN for a series that has no values."""
        keep = self.is_used & ~np.isnan(values)
        used = pl.DataFrame({"series": self.series[keep], "value": values[keep].astype(float)})
        aggregated = used.group_by("series").agg(aggregation)
        by_series = np.full(len(self.series), np.nan)
        by_series[aggregated["series"].to_numpy()] = aggregated["value"].to_numpy()
        return by_series[self.series]

    def by_season(self) -> list["Baseline"]:
        """Return a baseline for each kind of season, the finest first, and last for the segment."""
        return [Baseline(series, self.is_used) for series in (*self.seasons, self.series)]

    def at_finest_season(self) -> "Baseline":
        """Return the baseline whose series are the finest seasons that each segment can support.

        A kind of season will do if the segment's median baseline window is one of at least two in
        its season. A segment for which none will do stays one series.
        """
        *seasonal, finest = self.by_season()
        for like in reversed(seasonal):
            has_enough_windows = self.median(like.n_windows) >= 2
            series = np.where(has_enough_windows, like.series, finest.series)
            finest = Baseline(series, self.is_used)
        return finest

    def find_outliers(
        self, like: "Baseline", values: Array, variances: Array, default_variance: Array
    ) -> Array:
        """Return whether each window is a baseline window that is far from the median of its like.

        `variances` are the sampling variances of `values`. `default_variance` is a between-window
        variance that any segment may have, and at least half of it is allowed for.
        """
        distance = np.abs(values - like.median(values))
        n_alike = like.n_windows
        # The middle one of an odd number is its own median, and says nothing of the spread.
        informative = self.where((distance > 0) | (n_alike % 2 == 0))
        robust_variance = (_MAD_TO_SD * informative.median(distance)) ** 2
        between_windows = np.nan_to_num(robust_variance - self.median(variances))
        variance = variances + np.fmax(between_windows, default_variance / 2)

        is_far = distance**2 > _OUTLIER_DISTANCE**2 * variance
        has_enough_windows = (n_alike >= 3) & (self.n_windows >= 4)
        is_far &= self.is_used & has_enough_windows
        are_few = self.total(is_far) <= np.fmax(_MOST_OUTLIERS * self.n_windows, 1)
        return np.asarray(is_far & are_few)

    def between_window_variance(
        self, like: "Baseline", residuals: Array, variances: Array
    ) -> tuple[Array, Array]:
        """Return the variance between like windows beyond sampling, and its degrees of freedom.

        It is DerSimonian and Laird's estimate, pooled over the seasons of a segment, and is 0 where
        there are no degrees of freedom. `variances` are the sampling variances of `residuals`.
        """
        precision = 1 / variances
        deviations = residuals - like.mean(residuals, precision)
        cochran_q = self.total(precision * deviations**2)
        # Each season of n windows gives n - 1 degrees of freedom.
        degrees_of_freedom = np.rint(self.total(1 - 1 / like.n_windows))
        scale = self.total(precision * (1 - precision / like.total(precision)))
        variance = np.maximum((cochran_q - degrees_of_freedom) / scale, 0)
        return np.where(degrees_of_freedom > 0, variance, 0), degrees_of_freedom
