"""The calibration slope and intercept: logistic regressions of the label on the score's logit.

The slope is `b` in `logit(P(positive)) = a + b * logit(score)`. The intercept is `a` with `b` held
at 1. A calibrated model has the slope 1 and the intercept 0. Each slice (a group of rows that the
result reports on) has its own regression, and Newton's method fits all of them at once.

In the formulas, `y` is the label and `x` is the logit of the score less its mean in the slice.
`i_00`, `i_01` and `i_11` are the entries of Fisher's information matrix, where 0 stands for the
intercept and 1 for the slope.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import polars as pl

from clframe._spec.plan import Plan
from clframe._spec.types import Array
from clframe._stats.request import ScanRequirements
from clframe._stats.summary import Statistic, Summary

PROBABILITY_EPSILON = float(np.finfo(np.float64).eps)
"""How close a probability may come to 0 or 1.

As in scikit-learn's log loss, one certain miss then costs about 36, and not infinity.
"""
_MOST_STEPS = 200
_STEP_TOLERANCE = 1e-10
"""A slice has converged once no coefficient would move by more than this."""
_LIKELIHOOD_TOLERANCE = 1e-12
"""A relative fall in the log-likelihood up to this is taken for rounding error."""


@dataclass(frozen=True)
class Fit:
    """One fitted coefficient, with what its confidence interval needs."""

    estimate: Array
    """For each slice, the slope or the intercept. It is NaN if the likelihood has no maximum."""
    gradient: Array
    """For each row, the derivative of its slice's estimate with respect to the row's weight."""
    predicted: Array
    """For each row, the probability that the regression gives it."""
    leverage: Array
    """For each row, how far the estimate moves with its label, per unit of its weight."""
    information: Array
    """For each slice, Fisher's information about the intercept."""


@dataclass(frozen=True)
class CalibrationFit(Statistic[Fit]):
    """The fit of the slope or, with the slope held at 1, of the intercept."""

    needs_rows = True
    needs_score = True
    needs_probabilities = True

    fits_slope: bool

    @np.errstate(all="ignore")
    def compute(self, summary: Summary) -> Fit:
        """Return the fit to the labelled rows, as reweighted to any assumed prevalence."""
        rows = summary.rows
        n_slices = len(summary)
        slice_ids = rows.slice
        y = rows.positive
        logit = _logit(rows.score)
        class_scale = summary.class_scales[y.astype(int), slice_ids]
        weight = rows.weight * class_scale

        total_weight = np.bincount(slice_ids, weight, n_slices)
        mean_logit = np.bincount(slice_ids, weight * logit, n_slices) / total_weight
        prevalence = np.bincount(slice_ids, weight * y, n_slices) / total_weight
        start_intercept = np.log(prevalence / (1 - prevalence))
        start_slope = np.full(n_slices, 0.0 if self.fits_slope else 1.0)
        has_maximum = self._has_maximum(slice_ids, y, logit, n_slices)
        start = np.where(has_maximum, np.array([start_intercept, start_slope]), np.nan)

        x = logit - mean_logit[slice_ids]
        regression = _Regression(n_slices, slice_ids, y, x, weight, self.fits_slope)
        intercept, slope = regression.fit(start)

        whole_part, small_part, variance = _residuals_and_variance(
            intercept[slice_ids] + slope[slice_ids] * x, y
        )
        i_00, i_01, i_11 = regression.information(variance)
        if self.fits_slope:
            estimate = slope
            # This is the slope's row of the inverse of the information matrix, times (1, x).
            leverage = (x - (i_01 / i_00)[slice_ids]) / (i_11 - i_01**2 / i_00)[slice_ids]
        else:
            # The regression's own intercept is that of the centred logits.
            estimate = intercept - mean_logit
            leverage = 1 / i_00[slice_ids]
        residual = whole_part + small_part
        return Fit(
            estimate,
            gradient=residual * class_scale * leverage,
            predicted=y - residual,
            leverage=leverage,
            information=i_00,
        )

    def _has_maximum(self, slice_ids: Array, y: Array, logit: Array, n_slices: int) -> Array:
        """Return whether the likelihood of each slice is greatest at finite coefficients."""
        # Each has the shape (2, n_slices), negatives first, and stays NaN for an absent class.
        lowest, highest = np.full((2, 2, n_slices), np.nan)
        class_and_slice = (y.view(np.uint8), slice_ids)
        np.fmin.at(lowest, class_and_slice, logit)
        np.fmax.at(highest, class_and_slice, logit)
        if self.fits_slope:
            classes_overlap = (lowest[0] < highest[1]) & (lowest[1] < highest[0])
            return np.asarray(classes_overlap)
        has_both_classes = (lowest <= highest).all(axis=0)
        return np.asarray(has_both_classes)


def _logit(score: Array) -> Array:
    """Return the log-odds, which are kept finite for a score of 0 or 1."""
    odds = np.maximum(score, PROBABILITY_EPSILON) / np.maximum(1 - score, PROBABILITY_EPSILON)
    return cast(Array, np.log(odds))


def _residuals_and_variance(log_odds: Array, y: Array) -> tuple[Array, Array, Array]:
    """Return each row's residual `y - p` in two parts, and `p * (1 - p)`, for these log-odds of p.

    The first part is the label less the nearer of 0 and 1 to p, a whole number. The second is the
    small remainder. Summed apart, the whole parts cancel exactly and the small ones keep their
    digits.
    """
    lesser_odds = np.exp(-np.abs(log_odds))
    is_above_half = log_odds > 0
    # The lesser of p and 1 - p, computed without subtracting from 1.
    lesser_probability = lesser_odds / (1 + lesser_odds)
    whole_part = y * 1.0 - is_above_half
    small_part = np.where(is_above_half, lesser_probability, -lesser_probability)
    return whole_part, small_part, lesser_probability * (1 - lesser_probability)


@dataclass(frozen=True)
class _Regression:
    """A weighted logistic regression of `y` on `x` in each slice. The arrays go by row.

    Coefficients and steps have the shape `(2, n_slices)`: the intercepts, and then the slopes.
    """

    n_slices: int
    slice_ids: Array
    y: Array
    x: Array
    weight: Array
    fits_slope: bool
    """If False, the slope stays at its starting value."""

    def fit(self, start: Array) -> Array:
        """Return the coefficients of greatest likelihood, by Newton's method with step halving.

        They are NaN for a slice that starts at NaN, or that does not converge.
        """
        coefficients = start
        active = self
        likelihood, step = self._log_likelihood_and_step(coefficients)
        for _ in range(_MOST_STEPS):
            is_moving = np.abs(step).max(axis=0) > _STEP_TOLERANCE
            if not is_moving.any():
                return coefficients
            active = active._without_converged_slices(is_moving)
            trial = coefficients + step
            trial_likelihood, next_step = active._log_likelihood_and_step(trial)
            least_accepted = likelihood - _LIKELIHOOD_TOLERANCE * np.abs(likelihood)
            is_accepted = is_moving & (trial_likelihood >= least_accepted)
            coefficients = np.where(is_accepted, trial, coefficients)
            likelihood = np.where(is_accepted, trial_likelihood, likelihood)
            # A step that lowers a slice's likelihood is halved and tried again.
            step = np.where(is_accepted, next_step, step / 2)
        return np.where(is_moving, np.nan, coefficients)

    def information(self, variance: Array) -> tuple[Array, Array, Array]:
        """Return `i_00`, `i_01` and `i_11` of each slice, given each row's `p * (1 - p)`."""
        i_00 = self._weighted_sum(variance)
        i_01 = self._weighted_sum(variance * self.x)
        i_11 = self._weighted_sum(variance * self.x**2)
        return i_00, i_01, i_11

    def _without_converged_slices(self, is_moving: Array) -> "_Regression":
        """Return the regression on the rows of the slices that still move, to save work on others.

        A copy pays only if it drops over half of the rows, so until then all are kept.
        """
        kept = np.flatnonzero(is_moving[self.slice_ids])
        if 2 * len(kept) >= len(self.slice_ids):
            return self
        return replace(
            self,
            slice_ids=self.slice_ids[kept],
            y=self.y[kept],
            x=self.x[kept],
            weight=self.weight[kept],
        )

    def _log_likelihood_and_step(self, coefficients: Array) -> tuple[Array, Array]:
        """Return each slice's log-likelihood at these coefficients, and Newton's step from them."""
        intercept, slope = coefficients
        log_odds = intercept[self.slice_ids] + slope[self.slice_ids] * self.x
        loss = self._weighted_sum(np.logaddexp(0, np.where(self.y, -1, 1) * log_odds))
        whole_part, small_part, variance = _residuals_and_variance(log_odds, self.y)
        intercept_gradient = self._weighted_sum(whole_part) + self._weighted_sum(small_part)
        i_00, i_01, i_11 = self.information(variance)

        # Solve `information @ step = gradient`, by eliminating the intercept.
        if self.fits_slope:
            slope_gradient = self._weighted_sum(whole_part * self.x)
            slope_gradient = slope_gradient + self._weighted_sum(small_part * self.x)
            slope_information = i_11 - i_01**2 / i_00
            slope_step = (slope_gradient - intercept_gradient * i_01 / i_00) / slope_information
        else:
            # This is zero, but stays NaN in a slice that has no fit.
            slope_step = 0 * intercept_gradient
        intercept_step = (intercept_gradient - slope_step * i_01) / i_00
        return -loss, np.array([intercept_step, slope_step])

    def _weighted_sum(self, values: Array) -> Array:
        """Return the weighted sum of the rows' values in each slice."""
        return np.bincount(self.slice_ids, self.weight * values, self.n_slices)


@dataclass(frozen=True)
class CalibrationEstimate(Statistic[pl.DataFrame]):
    """A fit's coefficient as the column `estimate`, which a metric's formula can read."""

    needs_score = True
    needs_probabilities = True

    fit: CalibrationFit

    def dependencies(self, plan: Plan) -> Iterable[ScanRequirements]:
        return [self.fit]

    def compute(self, summary: Summary) -> pl.DataFrame:
        estimate = summary.get(self.fit).estimate
        return pl.DataFrame({"estimate": estimate}, schema={"estimate": pl.Float64})
