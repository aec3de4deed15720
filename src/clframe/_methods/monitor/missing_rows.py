"""What a window's value could be, given the labels and scores that it lacks beyond the usual.

The reference lacks some too, and its expected value allows for those. Every array has a value for
each slice and window.
"""

import numpy as np

from clframe._inference.evidence import Evidence, WithholdReason
from clframe._inference.notes import MAX_MISSING_SHARE, SIGNIFICANT_Z
from clframe._methods.monitor.scales import binomial_up_to
from clframe._metrics.definitions.label_free import Psi
from clframe._metrics.metric import Interval
from clframe._spec.types import Array
from clframe._stats.baseline import Baseline
from clframe._stats.missing_rows import NonRandomShare

_SIGNIFICANT_TAIL = 0.00135
"""The normal tail probability beyond `SIGNIFICANT_Z`."""


class UnusualGaps:
    """The rows without a label or a score that each window has beyond its reference's share."""

    def __init__(self, evidence: Evidence, value: Array, baseline: Baseline) -> None:
        self._evidence = evidence
        self._value = value
        self._unusual = NonRandomShare(np.zeros(len(value)), np.zeros(len(value)))
        if evidence.has_missing_rows and not isinstance(evidence.metric, Psi):
            n_rows = evidence.summary.n_all_rows
            parts = (_unusual_part(share, n_rows, baseline) for share in evidence.missing_share)
            self._unusual = NonRandomShare(*parts)

    def range_over_labels(self) -> Interval:
        """Return the least and the most that each value could be, once these labels come."""
        share = self._evidence.non_random_share.unlabelled
        is_open = share * self._unusual.unlabelled > 0
        if not is_open.any():
            return self._value, self._value
        low, high = self._bounds(NonRandomShare(share, 0 * share))
        bottom, top = self._evidence.metric.range
        return (
            np.where(is_open, np.where(np.isnan(low), bottom, low), self._value),
            np.where(is_open, np.where(np.isnan(high), top, high), self._value),
        )

    def reasons_against_steady(self, ordinary_range: Interval) -> Array:
        """Return the `WithholdReason` if the missing rows could take the value out of this range.

        Only the worse side counts, for a metric that has one.
        """
        evidence = self._evidence
        direction = evidence.metric.direction
        ordinary_low, ordinary_high = ordinary_range

        def stays_steady(non_random_share: NonRandomShare) -> Array:
            low, high = self._bounds(non_random_share)
            holds_below = (low >= np.minimum(ordinary_low, self._value)) | (direction < 0)
            holds_above = (high <= np.maximum(ordinary_high, self._value)) | (direction > 0)
            return np.asarray(holds_below & holds_above)

        # The fewer rows are scored, the wider the range, until any value would be steady.
        lost_share = self._unusual.unscored * evidence.missing_share.unscored
        is_thinned = evidence.has_too_few_answers & (lost_share > MAX_MISSING_SHARE)
        reasons = evidence.withhold_reasons(stays_steady)
        return np.where(is_thinned, WithholdReason.UNSCORED, reasons)

    def reasons_against_better(self, expected: Array) -> Array:
        """Return the `WithholdReason` if the missing rows could undo a gain on this value."""
        direction = self._evidence.metric.direction

        def stays_better(non_random_share: NonRandomShare) -> Array:
            low, high = self._bounds(non_random_share)
            worst = high if direction < 0 else low
            return np.asarray((worst - expected) * direction > 0)

        return self._evidence.withhold_reasons(stays_better)

    def _bounds(self, non_random_share: NonRandomShare) -> Interval:
        """Return each value's worst-case bounds over the unusual part of this share of the rows."""
        in_question = NonRandomShare(*np.multiply(non_random_share, self._unusual))
        return self._evidence.worst_case_bounds(self._value, in_question)


def _unusual_part(share: Array, n_rows: Array, baseline: Baseline) -> Array:
    """Return the part of the missing rows, from 0 to 1, that is beyond the reference's share.

    `share` is the share of each window's `n_rows` that is missing. The result is 0 unless that is
    significantly more than usual.
    """
    # An incident in the reference must not make another one usual.
    median = baseline.median(share)
    sampling_variance = np.fmax(median, 1 / n_rows) * (1 - median) / n_rows
    is_outlier = baseline.find_outliers(baseline, share, sampling_variance, 0 * sampling_variance)
    baseline = baseline.where(~is_outlier)
    usual = np.nan_to_num(baseline.mean(share, n_rows))

    # This is the sampling variance or that of the reference windows, whichever is more.
    variance = np.fmax(usual * (1 - usual) / n_rows, baseline.mean((share - usual) ** 2))
    is_usual = share - usual <= SIGNIFICANT_Z * np.sqrt(variance)
    # That is too strict for a row or two, and where a small reference happened to lack none.
    n_reference_rows = baseline.total(n_rows)
    chance = (usual * n_reference_rows + 0.5) / (n_reference_rows + 1)
    is_usual |= 1 - binomial_up_to(share * n_rows - 1, n_rows, chance) > _SIGNIFICANT_TAIL
    return np.where(is_usual, 0, np.nan_to_num((share - usual) / share / (1 - usual), nan=1))
