"""If a score means what it meant in the reference."""

import numpy as np

from clframe._methods.estimate.completion import SLACK, Completion, is_out_of_reach, refutes, sides
from clframe._methods.estimate.expected_labels import Binned, Forecast, by_calibration
from clframe._metrics.uncertainty import proportions
from clframe._spec.types import Array
from clframe._stats.baseline import Baseline

_SUSPECT, _CLEAR = 1, 3
"""In standard errors: the surprise that widens the interval, and that moves the estimate."""


class Calibration:
    """Labelled rows may hold more or fewer positives than their scores foretell.

    Then either the assumption is wrong, or one class gets its labels first and the other rows make
    up the difference.
    """

    def __init__(self, binned: Binned, series: Array, is_short: Array) -> None:
        self._forecasts, self._series = by_calibration(binned), series
        to_come, came = self._forecasts.unlabelled, self._forecasts.labelled
        weight, _, positives = binned.reference.sum(-1)
        self._reference = np.array(
            [positives[1], (weight - positives)[1], positives[0], (weight - positives)[0]]
        )
        seen = binned.labelled[2].sum(-1)
        surplus = np.nan_to_num(seen - came.positives)
        self._surprise = np.fmax.reduce(np.abs(surplus) / np.sqrt(came.variance)) * is_short
        variance = (np.sqrt(to_come.variance) + np.sqrt(came.variance)) ** 2
        self._if_selected = Forecast(to_come.rows, to_come.positives - surplus, variance)

        slack = (SLACK * np.minimum(came.positives, came.rows - came.positives)) ** 2
        self.is_surprised = refutes(np.fmax.reduce(surplus**2 / (came.variance + slack)), 1)
        expected = to_come.positives + came.positives
        variance = variance + (SLACK * expected) ** 2
        misfit = _misfit(seen, expected, variance) + _misfit(
            came.rows - seen, to_come.rows + came.rows - expected, variance
        )
        # Where one side has all its labels, they did not come by class alone.
        is_by_class = ~(refutes(misfit, 2) & (to_come.rows > 0).all(0))
        could_be = is_by_class & ~is_out_of_reach(
            self._if_selected.positives, variance, to_come.rows
        )
        self.is_refuted = self.is_surprised & ~could_be

    def estimate(self, of: Completion, alpha: float) -> Array:
        # How far the same forecast missed in each reference window, beyond what luck explains.
        held_out = self._forecasts.held_out
        forecast, luck = _value_and_variance(
            Completion(0 * of.cells, held_out.rows, of.formula), held_out
        )
        miss = forecast - next(of.formula([self._reference]))
        baseline = Baseline(self._series, np.isfinite(miss) & (luck > 0))
        first_guess = np.fmax(baseline.mean(miss**2 - luck), 0)
        scatter = np.fmax(baseline.mean(miss**2 - luck, (luck + first_guess) ** -2), 0)
        has_history = baseline.n_windows >= 3
        z = proportions.critical_value(alpha, np.where(has_history, baseline.n_windows, np.inf))

        def with_limits(forecast: Forecast, open_share: Array | float) -> Array:
            value, variance = _value_and_variance(of, forecast)
            margin = z * np.sqrt(variance + has_history * scatter * open_share**2)
            return np.array([value, value - margin, value + margin])

        all_rows = of.rows + sides(of.cells)
        drifted = with_limits(self._forecasts.unlabelled, np.fmax(*(of.rows / all_rows)))
        selected = with_limits(self._if_selected, 1.0)
        # The interval covers both. The fewer the labels, the more the estimate leans to the second.
        share = (self._surprise > _CLEAR) * of.rows.sum(0) / all_rows.sum(0)
        either = [
            share * selected[0] + (1 - share) * drifted[0],
            np.fmin(drifted[1], selected[1]),
            np.fmax(drifted[2], selected[2]),
        ]
        return np.where(self._surprise > _SUSPECT, either, drifted)


def _misfit(labelled: Array, expected: Array, variance: Array) -> Array:
    """The chi-square of one class having the same share of labels on both sides."""
    share = labelled / expected
    pooled = np.clip(labelled.sum(0) / expected.sum(0), 0, 1)
    error = (pooled * (1 - pooled) / expected + (pooled**2 * variance + 1) / expected**2).sum(0)
    return np.asarray(np.nan_to_num((share[0] - share[1]) ** 2 / error))


def _value_and_variance(of: Completion, forecast: Forecast) -> tuple[Array, Array]:
    """Null if the metric reads a side of the threshold that the reference has no labels for."""
    error = np.nan_to_num(np.sqrt(forecast.variance))
    moves = [0.0, *(sign * error * side[:, None] for side in np.eye(2) for sign in (-1, 1))]
    value, *moved = of.at(forecast.positives + move for move in moves)
    changes = np.abs(np.array(moved) - value).reshape(2, 2, len(value))
    return value, np.nansum(np.fmax.reduce(changes, axis=1) ** 2, axis=0)
