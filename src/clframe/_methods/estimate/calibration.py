"""Estimate a metric on the assumption that a score means what it meant in the reference.

The reference is the set of labelled rows to learn from. It gives the rate of positives at each
score, and so a forecast of the positives among the unlabelled rows.

The rows that do have a label may hold more or fewer positives than their scores forecast. Then
either the assumption is wrong, or one class gets its labels first and the unlabelled rows make up
the difference. That second case is called *selection* here.

An array by side has shape `(2, n_slices)`, with the predicted negatives before the alerts.
"""

import numpy as np

from clframe._methods.estimate.completion import (
    TOLERATED_ERROR,
    Completion,
    chi_square_refutes,
    is_out_of_reach,
    weight_by_side,
)
from clframe._methods.estimate.expected_labels import (
    POSITIVES,
    BinnedSums,
    Forecast,
    forecast_by_calibration,
)
from clframe._metrics.uncertainty import proportions
from clframe._spec.types import Array
from clframe._stats.baseline import Baseline

_SURPRISE_TO_WIDEN = 1
"""If labels miss their forecast by this many standard errors, the interval covers selection."""
_SURPRISE_TO_MOVE = 3
"""If they miss it by this many, the estimate also moves towards selection."""
_MIN_WINDOWS = 3
"""With this many reference windows, the interval allows for how far their forecasts missed."""


class Calibration:
    """The estimate under the assumption "calibration", and the tests of that assumption.

    `has_too_few_labels` marks the slices with so many labels missing that selection could matter.

    Attributes
    ----------
    is_surprised : Boolean array of shape (n_slices,)
        Whether the labelled rows hold significantly more or fewer positives than forecast.
    is_refuted : Boolean array of shape (n_slices,)
        Whether they do, and selection cannot explain it.
    """

    def __init__(self, binned: BinnedSums, has_too_few_labels: Array) -> None:
        self._series = binned.series
        self._reference_cells = _confusion_cells(binned.reference)
        self._forecasts = forecast_by_calibration(binned)
        unlabelled = self._forecasts.unlabelled
        labelled = self._forecasts.labelled

        observed_positives = binned.labelled[POSITIVES].sum(axis=-1)
        surplus = np.nan_to_num(observed_positives - labelled.positives)
        surplus_in_errors = np.abs(surplus) / np.sqrt(labelled.variance)
        self._surprise = np.fmax.reduce(surplus_in_errors) * has_too_few_labels
        rarer_class = np.minimum(labelled.positives, labelled.weight - labelled.positives)
        tolerant_variance = labelled.variance + (TOLERATED_ERROR * rarer_class) ** 2
        is_side_surprised = chi_square_refutes(surplus**2 / tolerant_variance, 1)
        self.is_surprised = np.asarray(is_side_surprised.any(axis=0))

        # Both forecasts come from one calibration, so their standard errors are added.
        joint_variance = (np.sqrt(unlabelled.variance) + np.sqrt(labelled.variance)) ** 2
        self._under_selection = Forecast(
            unlabelled.weight, unlabelled.positives - surplus, joint_variance
        )
        # On a side where every row has a label, no selection can have taken place.
        is_plainly_wrong = (is_side_surprised & (unlabelled.weight == 0)).any(axis=0)
        could_be_selection = self._could_be_selection(observed_positives) & ~is_plainly_wrong
        self.is_refuted = self.is_surprised & ~could_be_selection

    def _could_be_selection(self, observed_positives: Array) -> Array:
        """Return for each slice whether labels that come by class would explain those observed."""
        unlabelled = self._forecasts.unlabelled
        labelled = self._forecasts.labelled
        all_positives = unlabelled.positives + labelled.positives
        all_negatives = unlabelled.weight + labelled.weight - all_positives
        observed_negatives = labelled.weight - observed_positives
        variance = self._under_selection.variance + (TOLERATED_ERROR * all_positives) ** 2

        # If labels come by class, each class has the same share of them on both sides.
        misfit = _label_share_chi_square(observed_positives, all_positives, variance)
        misfit = misfit + _label_share_chi_square(observed_negatives, all_negatives, variance)
        # Where one side has all its labels, they did not come by class alone, and the test is moot.
        both_sides_lack_labels = (unlabelled.weight > 0).all(axis=0)
        sides_disagree = chi_square_refutes(misfit, 2) & both_sides_lack_labels
        is_impossible = is_out_of_reach(
            self._under_selection.positives, variance, unlabelled.weight
        )
        return np.asarray(~sides_disagree & ~is_impossible)

    def estimate(self, completion: Completion, alpha: float) -> Array:
        """Return the metric's value, lower bound and upper bound, with shape `(3, n_slices)`.

        `alpha` is the probability beyond each bound.
        """
        between_window_variance, n_windows = self._between_window_variance(completion)
        has_history = n_windows >= _MIN_WINDOWS
        z = proportions.critical_value(alpha, np.where(has_history, n_windows, np.inf))

        def with_interval(forecast: Forecast, forecast_share: Array | float) -> Array:
            """Return the value and bounds, if this share of the rows depends on the forecast."""
            value, variance = _value_and_variance(completion, forecast)
            drift_variance = has_history * between_window_variance * forecast_share**2
            half_width = z * np.sqrt(variance + drift_variance)
            return np.array([value, value - half_width, value + half_width])

        unlabelled = completion.unlabelled
        all_rows = unlabelled + weight_by_side(completion.labelled_cells)
        plain = with_interval(self._forecasts.unlabelled, np.fmax(*(unlabelled / all_rows)))
        plain_value, plain_low, plain_high = plain
        selected_value, selected_low, selected_high = with_interval(self._under_selection, 1.0)

        # After a surprise the interval covers both cases. After a clear one the estimate leans
        # towards selection, the more so the fewer rows have a label.
        is_clear = self._surprise > _SURPRISE_TO_MOVE
        lean = is_clear * unlabelled.sum(axis=0) / all_rows.sum(axis=0)
        covering_both = [
            lean * selected_value + (1 - lean) * plain_value,
            np.fmin(plain_low, selected_low),
            np.fmax(plain_high, selected_high),
        ]
        return np.where(self._surprise > _SURPRISE_TO_WIDEN, covering_both, plain)

    def _between_window_variance(self, completion: Completion) -> tuple[Array, Array]:
        """Return how far the forecast misses beyond chance, and how many windows show that.

        Each reference window's metric is forecast from the other windows, and set against its true
        value. The result is the variance of those misses that sampling does not explain.
        """
        held_out = self._forecasts.held_out
        without_labels = Completion(
            0 * completion.labelled_cells, held_out.weight, completion.formula
        )
        forecast_value, sampling_variance = _value_and_variance(without_labels, held_out)
        miss = forecast_value - next(completion.formula([self._reference_cells]))
        baseline = Baseline(self._series, np.isfinite(miss) & (sampling_variance > 0))
        excess = miss**2 - sampling_variance
        # An unweighted mean comes first. It sets the weights, which favour the precise windows.
        first_guess = np.fmax(baseline.mean(excess), 0)
        variance = np.fmax(baseline.mean(excess, (sampling_variance + first_guess) ** -2), 0)
        return variance, baseline.n_windows


def _confusion_cells(labelled_sums: Array) -> Array:
    """Return tp, fp, fn and tn, with shape `(4, n_slices)`, from an array of `BinnedSums`."""
    weight, _, positives = labelled_sums.sum(axis=-1)
    fn, tp = positives
    tn, fp = weight - positives
    return np.array([tp, fp, fn, tn])


def _label_share_chi_square(n_labelled: Array, n_expected: Array, variance: Array) -> Array:
    """Return the chi-square of one class having the same share of labelled rows on both sides.

    The arguments are by side: the class's labelled rows, the forecast of all its rows, and the
    variance of that forecast. The result has one degree of freedom, and is 0 where undefined.
    """
    share = n_labelled / n_expected
    pooled = np.clip(n_labelled.sum(axis=0) / n_expected.sum(axis=0), 0, 1)
    binomial_variance = pooled * (1 - pooled) / n_expected
    forecast_variance = (pooled**2 * variance + 1) / n_expected**2
    variance_of_gap = (binomial_variance + forecast_variance).sum(axis=0)
    return np.asarray(np.nan_to_num((share[0] - share[1]) ** 2 / variance_of_gap))


def _value_and_variance(completion: Completion, forecast: Forecast) -> tuple[Array, Array]:
    """Return the metric at the forecast, and the variance that the forecast's error gives it.

    Each side is moved a standard error down and up, and the larger change counts. The value is NaN
    if the metric reads a side of the threshold for which the reference has no labels.
    """
    standard_error = np.nan_to_num(np.sqrt(forecast.variance))
    scenarios = [forecast.positives]
    for is_moved in np.eye(2):
        shift = standard_error * is_moved[:, None]
        scenarios += [forecast.positives - shift, forecast.positives + shift]
    value, *moved_values = completion.evaluate(scenarios)
    # The axes are the side that was moved, the direction of the move, and the slice.
    changes = np.abs(np.array(moved_values) - value).reshape(2, 2, len(value))
    return value, np.nansum(np.fmax.reduce(changes, axis=1) ** 2, axis=0)
