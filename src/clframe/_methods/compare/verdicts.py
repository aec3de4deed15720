"""The verdict on two models, from their difference and from the rows that are missing.

A verdict that favours one model must hold whatever the missing labels and answers turn out to be,
as far as they are not taken to be missing at random. Otherwise it is withheld, and a
`WithholdReason` says why.

Every array has one value for each slice, which is one group of rows in the result. The *gain* is
the challenger's value less the champion's, with its sign set so that a positive gain is good.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clframe._inference import evidence, worst_case
from clframe._inference.evidence import Evidence, WithholdReason
from clframe._methods.compare.paired import Difference
from clframe._spec.types import Array
from clframe._stats.missing_rows import NonRandomShare

_UNSEEN_ROWS = 0.5
"""How many unsampled rows of the rarer class a test against a margin allows for.

It was tuned on simulated ROC AUC with 30 positives.
"""
_ROUNDING_ERROR = 1e-12


class Verdicts(NamedTuple):
    """The verdict for each slice, and the reason why a favourable one was withheld, if it was."""

    statuses: Array
    withhold_reasons: Array


@dataclass(frozen=True)
class ModelPair:
    """The evidence for two models on the same rows, and their difference in one metric."""

    champion: Evidence
    challenger: Evidence
    observed: Difference

    def verdicts(self, margin: float, alpha: float) -> tuple[Verdicts, Verdicts]:
        """Return the verdicts if the difference is significant, and those if it is not.

        Both are needed because significance is settled later, over the tests of all slices.
        `margin` is the greatest loss that can be borne, or NaN if none was given. `alpha` is the
        probability beyond each end of the difference's confidence interval.
        """
        direction = self.challenger.metric.direction
        gain = self.observed.difference * direction
        worse_end = self.observed.difference_high if direction < 0 else self.observed.difference_low
        gain_low = worse_end * direction
        if not np.isnan(margin):
            gain_low = self._allow_for_unseen_rows(gain, gain_low, alpha)
        is_within_margin = gain_low >= -margin

        by_margin = self._verdicts_by_margin(gain, gain_low, is_within_margin, margin, alpha)
        by_sign = self._verdicts_by_sign(gain)
        # A significant loss that lies within the margin is still "no_worse".
        sign_decides = (by_sign.statuses == "better") | (~is_within_margin & (np.abs(gain) > 0))
        if_significant = Verdicts(
            np.where(sign_decides, by_sign.statuses, by_margin.statuses),
            np.where(sign_decides, by_sign.withhold_reasons, by_margin.withhold_reasons),
        )
        return if_significant, by_margin

    def could_be_worse(self, alpha: float) -> Array:
        """Return where rows that are missing could hide a significant loss by the challenger.

        They could in any slice, if the metric reads a class that the whole frame lacks.
        """
        direction = self.challenger.metric.direction
        gain = self.observed.difference * direction
        if self.challenger.needs_absent_class:
            return np.full(len(gain), direction != 0)
        share = self.challenger.with_missing_labels_of(self.champion).non_random_share
        if not (self.challenger.has_missing_rows and np.any(share) and direction):
            return np.zeros(len(gain), bool)

        best_end = self.observed.difference_low if direction < 0 else self.observed.difference_high
        # Models that agree on every labelled row have no interval.
        half_width = np.nan_to_num(best_end * direction - gain)
        least_gain = self._least_lead(share, challenger_leads=True)
        half_width = self.challenger.widen_half_width(half_width, gain - least_gain, alpha)
        depends_on_missing_rows = least_gain < gain - _ROUNDING_ERROR
        return np.asarray(depends_on_missing_rows & (least_gain + half_width < 0))

    def reasons_against_lead(self, *, challenger_leads: bool) -> Array:
        """Return the reasons to withhold the claim that the challenger, or the champion, leads."""

        def stays_ahead(non_random_share: NonRandomShare) -> Array:
            return self._least_lead(non_random_share, challenger_leads=challenger_leads) > 0

        return self._withhold_reasons(stays_ahead, challenger_leads=challenger_leads)

    def _verdicts_by_margin(
        self, gain: Array, gain_low: Array, is_within_margin: Array, margin: float, alpha: float
    ) -> Verdicts:
        """Return "no_worse" where the loss is surely within the margin, and else "inconclusive".

        This is a test of non-inferiority. `gain_low` is the lower confidence bound of the gain.
        """

        def stays_within_margin(non_random_share: NonRandomShare) -> Array:
            least_gain = self._least_lead(non_random_share, challenger_leads=True)
            half_width = self.challenger.widen_half_width(gain - gain_low, gain - least_gain, alpha)
            return np.asarray(least_gain - half_width >= -margin)

        reasons = np.zeros(len(gain), int)
        if is_within_margin.any():
            reasons = self._withhold_reasons(stays_within_margin, challenger_leads=True)
            reasons = np.where(is_within_margin, reasons, WithholdReason.NONE)
        no_worse = _verdict_unless_withheld(reasons, "no_worse")
        return Verdicts(np.where(is_within_margin, no_worse, "inconclusive"), reasons)

    def _verdicts_by_sign(self, gain: Array) -> Verdicts:
        """Return "better" for a positive gain and else "worse", unless that must be withheld."""
        reasons = np.zeros(len(gain), int)
        for is_ahead, challenger_leads in ((gain > 0, True), (gain < 0, False)):
            if is_ahead.any():
                against_lead = self.reasons_against_lead(challenger_leads=challenger_leads)
                reasons = np.where(is_ahead, against_lead, reasons)
        statuses = np.where(gain > 0, "better", "worse").astype(object)
        return Verdicts(_verdict_unless_withheld(reasons, statuses), reasons)

    def _leader_and_trailer(self, challenger_leads: bool) -> tuple[Evidence, Evidence]:
        """Return the evidence for the model that a verdict favours, and then for the other."""
        if challenger_leads:
            return self.challenger, self.champion
        return self.champion, self.challenger

    def _withhold_reasons(
        self, survives: Callable[[NonRandomShare], Array], *, challenger_leads: bool
    ) -> Array:
        """Return the reasons to withhold a verdict that favours one of the two models.

        `survives` says where the verdict holds in the worst case for a share of the missing rows.
        """
        leader, trailer = self._leader_and_trailer(challenger_leads)
        return leader.with_missing_labels_of(trailer).withhold_reasons(survives)

    def _least_lead(self, non_random_share: NonRandomShare, *, challenger_leads: bool) -> Array:
        """Return one model's lead over the other, if the missing rows all go against it."""
        leader, trailer = self._leader_and_trailer(challenger_leads)
        metric = leader.metric
        if leader.counts is not None:
            # With counts, the two models can share each missing label, which is a tighter bound.
            return worst_case.least_possible_lead(
                metric.population_summary(leader.summary),
                metric.population_summary(trailer.summary),
                metric,
                non_random_share,
            )
        leader_value = self.observed.challenger if challenger_leads else self.observed.champion
        trailer_value = self.observed.champion if challenger_leads else self.observed.challenger
        leader_low, leader_high = leader.worst_case_bounds(leader_value, non_random_share)
        trailer_low, trailer_high = trailer.worst_case_bounds(trailer_value, non_random_share)
        leader_at_worst = leader_high if metric.direction < 0 else leader_low
        trailer_at_best = trailer_high if metric.direction > 0 else trailer_low
        return np.asarray((leader_at_worst - trailer_at_best) * metric.direction)

    def _allow_for_unseen_rows(self, gain: Array, gain_low: Array, alpha: float) -> Array:
        """Return the gain's lower confidence bound, lowered for rows that were not sampled.

        A sample may lack the few rows on which the challenger does far worse.
        """
        summary = self.challenger.summary
        metric = self.challenger.metric
        n_rows = summary.row_counts["n"].to_numpy()
        n_positives = summary.row_counts["n_positive"].to_numpy()
        if folds := summary.keys.folds:
            n_rows = folds.sum_per_repeat(n_rows)
            n_positives = folds.sum_per_repeat(n_positives)
        n_in_rarer_class = np.fmin(np.fmin(n_positives, n_rows - n_positives), n_rows)

        # For a metric without a finite range, the champion's value sets the scale.
        range_width = np.ptp(metric.range)
        scale = range_width if range_width < np.inf else np.abs(self.observed.champion)
        effect_of_one_row = scale / n_in_rarer_class
        if not metric.at_threshold:
            gain_low = gain - np.hypot(gain - gain_low, _UNSEEN_ROWS * effect_of_one_row)
        # Models that agree on every row have no interval. They get the rule of three, by which up
        # to -log(alpha) disagreements could have gone unseen.
        always_agree = np.isnan(gain_low) & (self.observed.p_value == 1)
        return np.where(always_agree, np.log(alpha) * effect_of_one_row, gain_low)


def _verdict_unless_withheld(reasons: Array, verdict: Array | str) -> Array:
    """Return the verdict where nothing withholds it, and else "unlabelled" or "inconclusive"."""
    # A comparison has no status "no_evidence", so the reasons after WORSE_THAN_CHANCE are capped
    # to that one, whose status is "inconclusive".
    capped_reasons = np.minimum(reasons, WithholdReason.WORSE_THAN_CHANCE)
    return evidence.status_unless_withheld(capped_reasons, verdict)
