"""Choose among the assumptions on which an estimate of a metric can rest.

Labels that are missing can be estimated only by assuming something about them:

- "calibration": a score means what it meant in the reference, the labelled rows to learn from.
- "error_rates": each class scores as it did in the reference.
- "random_labels": the rows that have a label are a random sample. This needs no reference.

Unless the user names one, the estimate is that of the first which the data do not refute, and the
interval spans all that they do not refute. This is decided for each slice of the result.

"error_rates" takes recall and the false positive rate to be the reference's. So where it alone is
left, there is no estimate of those, nor of a metric that follows from them.
"""

import numpy as np

from clframe._inference import notes
from clframe._methods.estimate.calibration import Calibration
from clframe._methods.estimate.completion import Completion
from clframe._methods.estimate.error_rates import ErrorRates
from clframe._methods.estimate.expected_labels import BinnedLabels, positives_per_cluster
from clframe._methods.estimate.random_labels import RandomLabels
from clframe._methods.estimate.score_moments import ScoreMoments
from clframe._spec.types import Array
from clframe._stats.summary import Summary

ASSUMPTIONS = ("calibration", "error_rates", "random_labels")
"""Their names, in order of preference."""

_MIN_RANDOM_LABELS = 30
"""Fewer labels would allow any value, so they count as a random sample only if the user says so."""


class Assumptions:
    """The assumptions that are in question, and in each slice which of them the data refute.

    Parameters
    ----------
    with_reference : Summary
        The sums of all rows, those of any reference included.
    summary : Summary
        The same slices, with only the rows outside the reference.
    assumed : str or None
        The assumption that the user named. Without one, there must be a reference.

    Attributes
    ----------
    note_bits : array of shape (n_slices,)
        The notes on the assumptions, such as `refuted_calibration`, with a bit for each.
    """

    def __init__(self, with_reference: Summary, summary: Summary, assumed: str | None) -> None:
        self._assumed = assumed
        self.note_bits = np.zeros(len(summary), np.uint32)
        # Each of these has an entry for each assumption in question, in order of preference.
        self._estimators: dict[str, Calibration | ErrorRates | RandomLabels] = {}
        self._is_refuted: dict[str, Array] = {}
        self._is_in_interval: dict[str, Array] = {}

        design_effect = positives_per_cluster(summary, np.arange(len(summary)))
        random_labels = RandomLabels(summary.get(ScoreMoments()), design_effect)
        self._could_be_random = (
            ~random_labels.is_refuted
            & (random_labels.n_labels >= _MIN_RANDOM_LABELS)
            # Labels for positives alone are reports, such as chargebacks, and no sample.
            & random_labels.has_negatives
        )
        is_random_in_interval = self._could_be_random
        if with_reference.plan.slicing.reference and assumed != "random_labels":
            is_surprised = self._learn_from_reference(with_reference, summary)
            # Labels for all alerts and for a sample of the rest also outrank a forecast that they
            # contradict, but only as far as the interval goes.
            is_sampled_by_side = is_surprised & random_labels.could_be_random_by_side
            is_random_in_interval = is_random_in_interval | is_sampled_by_side
        self._estimators["random_labels"] = random_labels
        self._is_refuted["random_labels"] = random_labels.is_refuted
        self._is_in_interval["random_labels"] = is_random_in_interval

        noted = ASSUMPTIONS if assumed is None else [assumed]
        refutations = {f"refuted_{name}": self._is_refuted[name] for name in noted}
        self.note_bits |= notes.bits_where(**refutations)

    def _learn_from_reference(self, with_reference: Summary, summary: Summary) -> Array:
        """Add the two assumptions that need a reference, and return where labels were a surprise.

        They are if they hold significantly more or fewer positives than calibration forecasts.
        """
        binned = with_reference.get(BinnedLabels())
        calibration = Calibration(binned, notes.slices_with_too_few_labels(summary))
        error_rates = ErrorRates(binned, could_be_random=self._could_be_random)

        # Labels in hand outrank a forecast. But a calibration that is only outranked may still
        # hold, if one class gets its labels first, so it stays in the interval.
        is_outranked = calibration.is_surprised & self._could_be_random
        self._estimators["calibration"] = calibration
        self._is_refuted["calibration"] = calibration.is_refuted | is_outranked
        self._is_in_interval["calibration"] = ~calibration.is_refuted

        self._estimators["error_rates"] = error_rates
        self._is_refuted["error_rates"] = error_rates.is_refuted
        self._is_in_interval["error_rates"] = ~error_rates.is_refuted

        self.note_bits |= notes.bits_where(
            unlabelled_reference=np.logical_or.reduce(binned.reference_lacks_labels),
            surprising_labels=calibration.is_surprised,
        )
        return np.asarray(calibration.is_surprised)

    def estimate(self, completion: Completion, alpha: float) -> tuple[Array, Array]:
        """Return a metric's estimate, and for each slice the name of the assumption behind it.

        The estimate is the value, lower bound and upper bound, with shape `(3, n_slices)`.
        `alpha` is the probability beyond each bound. An assumption that the user named is used
        even if it is refuted. Otherwise the value is NaN where no assumption is left.
        """
        if self._assumed:
            estimate = self._estimators[self._assumed].estimate(completion, alpha)
            return estimate, np.full(estimate.shape[1], self._assumed, object)
        estimates = [
            estimator.estimate(completion, alpha) for estimator in self._estimators.values()
        ]
        # Each of these has shape (n_assumptions, n_slices).
        values, lows, highs = np.stack(estimates, axis=1)

        is_ruled_out = self._is_refuted | {"random_labels": ~self._could_be_random}
        values = np.where(list(is_ruled_out.values()), np.nan, values)
        first_with_value = np.isnan(values).argmin(axis=0)
        value = np.take_along_axis(values, first_with_value[None], axis=0)[0]
        assumption = np.array(list(self._estimators), object)[first_with_value]

        # A model that has gone blind to some positives looks like one that meets fewer of them.
        # "error_rates" cannot tell the two apart, and would only repeat the reference's recall.
        is_only_one_left = (~np.isnan(values)).sum(axis=0) == 1
        rests_on_error_rates = is_only_one_left & (assumption == "error_rates")
        if rests_on_error_rates.any():
            value[rests_on_error_rates & completion.reads_only_error_rates()] = np.nan

        is_in_interval = list(self._is_in_interval.values())
        low = np.fmin.reduce(np.where(is_in_interval, lows, np.nan))
        high = np.fmax.reduce(np.where(is_in_interval, highs, np.nan))
        return np.array([value, low, high]), assumption
