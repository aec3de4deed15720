"""Logistic regressions of the label on the logit of the score, for all slices at once."""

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
    information: Array
    """Fisher's, about each slice's intercept."""


@dataclass(frozen=True)
class CalibrationFit(Statistic[Fit]):
    """The slope; or, with the slope held at 1, the intercept. NaN if there is no maximum."""

    needs_rows = needs_score = needs_probabilities = True
    fits_slope: bool

    @np.errstate(all="ignore")
    def compute(self, summary: Summary) -> Fit:
        rows, slices = summary.rows, len(summary)
        at, y, logit = rows.slice, rows.positive, _logit(rows.score)
        scale = summary.class_scales[y.astype(int), at]
        weight = rows.weight * scale
        lowest, highest = np.full((2, 2, slices), np.nan)
        np.fmin.at(lowest, (y.view(np.uint8), at), logit)
        np.fmax.at(highest, (y.view(np.uint8), at), logit)
        # A slope has a finite best value only if the classes' scores overlap.
        exists = (lowest < highest[::-1]).all(0) if self.fits_slope else (lowest <= highest).all(0)
        total = np.bincount(at, weight, slices)
        mean, rate = (np.bincount(at, weight * v, slices) / total for v in (logit, y))
        start = np.array(
            [np.log(rate / (1 - rate)), np.full(slices, 0.0 if self.fits_slope else 1.0)]
        )
        x = logit - mean[at]
        model = _Regression(slices, at, y, x, weight, self.fits_slope)
        best = model.fit(np.where(exists, start, np.nan))
        whole, small, variance = _errors(best[0][at] + best[1][at] * x, y)
        i_00, i_01, i_11 = model.sums(variance, variance * x, variance * x**2)
        estimate, leverage = best[0] - mean, 1 / i_00[at]
        if self.fits_slope:
            estimate, leverage = best[1], (x - (i_01 / i_00)[at]) / (i_11 - i_01**2 / i_00)[at]
        residual = whole + small
        return Fit(estimate, residual * scale * leverage, y - residual, leverage, i_00)


def _logit(score: Array) -> Array:
    return cast(
        Array,
        np.log(np.maximum(score, PROBABILITY_EPSILON) / np.maximum(1 - score, PROBABILITY_EPSILON)),
    )


def _errors(predictor: Array, y: Array) -> tuple[Array, Array, Array]:
    """The label less its probability, and its variance.

    The first is in two parts, so that whole ones cancel exactly and leave small ones their digits.
    """
    tail, is_high = np.exp(-np.abs(predictor)), predictor > 0
    nearer = tail / (1 + tail)
    return y * 1.0 - is_high, np.where(is_high, nearer, -nearer), nearer * (1 - nearer)


@dataclass(frozen=True)
class _Regression:
    """Coefficients are an array of each slice's intercept, then its slope."""

    slices: int
    at: Array
    y: Array
    x: Array
    weight: Array
    fits_slope: bool

    def fit(self, start: Array) -> Array:
        """Newton's method. A step that lowers a slice's likelihood is halved and tried again."""
        best, model = start, self
        likelihood, step = self._likelihood_and_step(best)
        for _ in range(_MOST_STEPS):
            moving = np.abs(step).max(0) > 1e-10
            if not moving.any():
                return best
            if 2 * len(kept := np.flatnonzero(moving[model.at])) < len(model.at):
                fewer = {n: getattr(model, n)[kept] for n in ("at", "y", "x", "weight")}
                model = replace(model, **fewer)
            tried, onward = model._likelihood_and_step(best + step)
            gains = moving & (tried >= likelihood - 1e-12 * np.abs(likelihood))
            best = np.where(gains, best + step, best)
            likelihood = np.where(gains, tried, likelihood)
            step = np.where(gains, onward, step / 2)
        return np.where(moving, np.nan, best)

    def sums(self, *values: Array) -> list[Array]:
        return [np.bincount(self.at, self.weight * each, self.slices) for each in values]

    def _likelihood_and_step(self, coefficients: Array) -> tuple[Array, Array]:
        at, y, x = self.at, self.y, self.x
        predictor = coefficients[0][at] + coefficients[1][at] * x
        whole, small, variance = _errors(predictor, y)
        loss, *parts, i_00, i_01, i_11 = self.sums(
            np.logaddexp(0, np.where(y, -1, 1) * predictor),
            *(whole, small, whole * x, small * x),
            *(variance, variance * x, variance * x**2),
        )
        g_0, g_1 = parts[0] + parts[1], parts[2] + parts[3]
        slope = (g_1 - g_0 * i_01 / i_00) / (i_11 - i_01**2 / i_00) if self.fits_slope else 0 * g_0
        return -loss, np.array([(g_0 - slope * i_01) / i_00, slope])


@dataclass(frozen=True)
class CalibrationEstimate(Statistic[pl.DataFrame]):
    """Offers a fit's `estimate`."""

    needs_score = needs_probabilities = True
    fit: CalibrationFit

    def dependencies(self, plan: Plan) -> Iterable[ScanRequirements]:
        return [self.fit]

    def compute(self, summary: Summary) -> pl.DataFrame:
        return pl.DataFrame({"estimate": summary.get(self.fit).estimate}, {"estimate": pl.Float64})
