"""The verdict on two models, from their difference and from the evidence for each."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from clframe._inference import evidence, worst_case
from clframe._inference.evidence import Evidence, WithholdReason
from clframe._methods.compare import paired
from clframe._spec.types import Array
from clframe._stats.missing_rows import NonRandomShare

_UNSEEN_ROWS = 0.5
"""Of the rarer class, allowed for at a margin. Tuned on simulated ROC AUC with 30 positives."""


@dataclass(frozen=True)
class Pair:
    champion: Evidence
    challenger: Evidence
    seen: paired.Difference

    def verdicts(self, margin: float, alpha: float) -> list[tuple[Array, Array]]:
        """With what stands against each: if the test decides, and if it does not."""
        seen, direction = self.seen, self.challenger.metric.direction
        gain = seen.difference * direction
        below = (seen.difference_low, seen.difference_high)[direction < 0] * direction
        if not np.isnan(margin):
            below = self._allowing_for_unseen_rows(gain, below, alpha)
        is_close = below >= -margin

        def stays_close(doubted: NonRandomShare) -> Array:
            least = self._least_lead(doubted, of_challenger=True)
            return np.asarray(
                least - self.challenger.widen_margin(gain - below, gain - least, alpha) >= -margin
            )

        of_margin = np.zeros(len(gain), int)
        if is_close.any():
            of_margin = np.where(
                is_close, self._doubts(stays_close, of_challenger=True), WithholdReason.NONE
            )
        undecided = np.where(is_close, _words(of_margin, "no_worse"), "inconclusive")

        of_sign = np.zeros(len(gain), int)
        for leads, is_challenger in ((gain > 0, True), (gain < 0, False)):
            if leads.any():
                stays_ahead = partial(self._stays_ahead, of_challenger=is_challenger)
                of_sign = np.where(leads, self._doubts(stays_ahead, is_challenger), of_sign)
        by_sign = _words(of_sign, np.where(gain > 0, "better", "worse").astype(object))
        stands = (by_sign == "better") | (~is_close & (np.abs(gain) > 0))
        decided = np.where(stands, by_sign, undecided), np.where(stands, of_sign, of_margin)
        return [decided, (undecided, of_margin)]

    def against_lead(self) -> Array:
        """What stands against the challenger's being ahead."""
        return self._doubts(partial(self._stays_ahead, of_challenger=True), of_challenger=True)

    def _doubts(self, survives: Callable[[NonRandomShare], Array], of_challenger: bool) -> Array:
        ahead, behind = (self.champion, self.challenger)[:: -1 if of_challenger else 1]
        return ahead.with_missing_labels_of(behind).withhold_reasons(survives)

    def _stays_ahead(self, doubted: NonRandomShare, of_challenger: bool) -> Array:
        return self._least_lead(doubted, of_challenger) > 0

    def _least_lead(self, doubted: NonRandomShare, of_challenger: bool) -> Array:
        models = [(self.champion, self.seen.champion), (self.challenger, self.seen.challenger)]
        (ahead, value), (behind, other) = models[:: -1 if of_challenger else 1]
        metric = ahead.metric
        if ahead.counts is not None:
            first, second = (metric.population_summary(each.summary) for each in (ahead, behind))
            return worst_case.least_possible_lead(first, second, metric, doubted)
        worst = ahead.worst_case_bounds(value, doubted)[metric.direction < 0]
        best = behind.worst_case_bounds(other, doubted)[metric.direction > 0]
        return np.asarray((worst - best) * metric.direction)

    def _allowing_for_unseen_rows(self, gain: Array, below: Array, alpha: float) -> Array:
        """A sample may lack the few rows on which the challenger does far worse."""
        summary, metric = self.challenger.summary, self.challenger.metric
        n, positives = (summary.row_counts[name].to_numpy() for name in ("n", "n_positive"))
        if folds := summary.keys.folds:
            n, positives = folds.sum_per_repeat(n), folds.sum_per_repeat(positives)
        width = np.ptp(metric.range)
        one_row = (width if width < np.inf else np.abs(self.seen.champion)) / np.fmin(
            np.fmin(positives, n - positives), n
        )
        if not metric.at_threshold:
            below = gain - np.hypot(gain - below, _UNSEEN_ROWS * one_row)
        # Models that agree on every row have no interval, and get the rule of three.
        return np.where(np.isnan(below) & (self.seen.p_value == 1), np.log(alpha) * one_row, below)


def _words(doubts: Array, unless_doubted: Array | str) -> Array:
    """A comparison has no word for a lack of evidence but "inconclusive"."""
    return evidence.status_unless_withheld(
        np.minimum(doubts, WithholdReason.WORSE_THAN_CHANCE), unless_doubted
    )
