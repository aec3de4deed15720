"""Logistic regressions of the label on the logit of the score, for all slices at once."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from clframe._spec.plan import Plan
from clframe._spec.types import Array
from clframe._stats.summary import Statistic, Summary

SUREST = float(np.finfo(np.float64).eps)
"""As in scikit-learn's log loss: one certain miss costs about 36, not infinity."""
_MOST_STEPS = 200


@dataclass(frozen=True)
class Fit:
    estimate: Array
    gradient: Array
    """For each row, the derivative of its slice's estimate in the row's weight."""
    predicted: Array
    leverage: Array
    """For each row, how far the estimate moves with its label."""


@dataclass(frozen=True)
class CalibrationFit(Statistic[Fit]):
    """The slope; or, with the slope held at 1, the intercept. NaN if there is no maximum."""

    needs_rows = needs_score = needs_probabilities = True
    asked_by, alternative = "A calibration slope or intercept", "Ask for observed_to_expected"
    of_slope: bool

    @np.errstate(all="ignore")
    def compute(self, summary: Summary) -> Fit:
        rows, slices = summary.rows, len(summary)
        at, y = rows.slice, rows.positive
        weight = rows.weight * summary.class_scales[y.astype(int), at]
        logit = np.log(np.clip(rows.score, SUREST, None) / np.clip(1 - rows.score, SUREST, None))
        lowest, highest = np.full((2, 2, slices), np.nan)
        np.fmin.at(lowest, (y.view(np.uint8), at), logit)
        np.fmax.at(highest, (y.view(np.uint8), at), logit)
        # A slope has a finite best value only if the classes' scores overlap.
        exists = (lowest < highest[::-1]).all(0) if self.of_slope else (lowest <= highest).all(0)
        total = np.bincount(at, weight, slices)
        mean, rate = (np.bincount(at, weight * values, slices) / total for values in (logit, y))
        start = np.array(
            [np.log(rate / (1 - rate)), np.full(slices, 0.0 if self.of_slope else 1.0)]
        )
        model = _Regression(at, logit - mean[at], y, weight, self.of_slope)
        best = model.fit(np.where(exists, start, np.nan))
        parts, (i_00, i_01, i_11) = model.residuals_and_information(best)
        residual = parts.sum(0)
        estimate, leverage = best[0] - mean, 1 / i_00[at]
        if self.of_slope:
            estimate, leverage = (
                best[1],
                (model.x - (i_01 / i_00)[at]) / (i_11 - i_01**2 / i_00)[at],
            )
        return Fit(estimate, residual / rows.weight * leverage, y - residual / weight, leverage)


@dataclass(frozen=True)
class _Regression:
    """Coefficients are an array of each slice's intercept, then its slope."""

    at: Array
    x: Array
    y: Array
    weight: Array
    fits_slope: bool

    def fit(self, start: Array) -> Array:
        """Newton's method. A step that lowers a slice's likelihood is halved and tried again."""
        best, model = start, self
        likelihood, step = self._log_likelihood(best), self._step(best)
        for _ in range(_MOST_STEPS):
            moving = np.abs(step).max(0) > 1e-10
            if not moving.any():
                return best
            if 2 * (kept := moving[model.at]).sum() < len(kept):
                parts = (model.at, model.x, model.y, model.weight)
                at, x, y, weight = (part[kept] for part in parts)
                model = _Regression(at, x, y, weight, self.fits_slope)
            tried = model._log_likelihood(best + step)
            gains = moving & (tried >= likelihood - 1e-12 * np.abs(likelihood))
            best, likelihood = (
                np.where(gains, best + step, best),
                np.where(gains, tried, likelihood),
            )
            step = np.where(gains, model._step(best), step / 2)
        return np.where(moving, np.nan, best)

    def residuals_and_information(self, coefficients: Array) -> tuple[Array, list[Array]]:
        predicted = self._predictor(coefficients)
        # Each tail from its own side, so that neither rounds to zero.
        up, down = 1 / (1 + np.exp(-predicted)), 1 / (1 + np.exp(predicted))
        variance = self.weight * up * down
        terms = (variance, variance * self.x, variance * self.x**2)
        information = [np.bincount(self.at, term, coefficients.shape[1]) for term in terms]
        # In two parts, so that the whole ones cancel exactly and leave the small ones their digits.
        is_high = predicted > 0
        parts = np.array([self.y * 1.0 - is_high, np.where(is_high, down, -up)])
        return self.weight * parts, information

    def _step(self, coefficients: Array) -> Array:
        residual, (i_00, i_01, i_11) = self.residuals_and_information(coefficients)
        g_0, g_1 = (
            np.add(*(np.bincount(self.at, part, len(i_00)) for part in parts))
            for parts in (residual, residual * self.x)
        )
        slope = (g_1 - g_0 * i_01 / i_00) / (i_11 - i_01**2 / i_00) if self.fits_slope else 0 * g_0
        return np.array([(g_0 - slope * i_01) / i_00, slope])

    def _log_likelihood(self, coefficients: Array) -> Array:
        against = np.where(self.y, -1, 1) * self._predictor(coefficients)
        return -np.bincount(self.at, self.weight * np.logaddexp(0, against), coefficients.shape[1])

    def _predictor(self, coefficients: Array) -> Array:
        return np.asarray(coefficients[0][self.at] + coefficients[1][self.at] * self.x)


@dataclass(frozen=True)
class Fitted(Statistic[pl.DataFrame]):
    """Offers a fit's `estimate`."""

    needs_score = needs_probabilities = True
    asked_by, alternative = CalibrationFit.asked_by, CalibrationFit.alternative
    fit: CalibrationFit

    def builds_on(self, plan: Plan) -> Iterable[Statistic[object]]:
        return [self.fit]

    def compute(self, summary: Summary) -> pl.DataFrame:
        return pl.DataFrame({"estimate": summary.of(self.fit).estimate}, {"estimate": pl.Float64})
