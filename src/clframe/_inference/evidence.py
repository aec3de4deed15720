"""Whether the rows can bear a favourable verdict. Every verdict is put to this code.

It must survive the worst that the missing rows could hold. It is not given where labels are scarce,
for a model that is worse than chance, or where the frame lacks a class that the metric reads.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from enum import IntEnum

import numpy as np

from clframe._inference import chance, intervals, notes, worst_averages, worst_case
from clframe._inference.allowances import Allowances
from clframe._inference.notes import MAX_MISSING_SHARE, SIGNIFICANT_Z
from clframe._inference.ratios import EstimateWithInterval
from clframe._metrics import averages
from clframe._metrics.metric import Interval, Metric
from clframe._metrics.uncertainty import proportions
from clframe._spec.schema import ALERT_CELLS, POSITIVE_CELLS
from clframe._spec.types import Array
from clframe._stats.classes import AveragedSummary
from clframe._stats.confusion import CONFUSION
from clframe._stats.counts import Counts
from clframe._stats.missing_rows import MISSING_ROWS, NonRandomShare, has_missing_rows
from clframe._stats.summary import Summary
from clframe.errors import DataError


class WithholdReason(IntEnum):
    """What stands against a verdict."""

    NONE, UNLABELLED, UNSCORED, WORSE_THAN_CHANCE, ONE_CLASS, COARSE_GRID = range(6)


class TooManyMissingRows(DataError):
    """From a method whose table has no status to say so in."""


class Evidence:
    """For one metric, in each slice and at each threshold of a summary."""

    def __init__(self, summary: Summary, metric: Metric, allowed: Allowances) -> None:
        self.summary, self.metric = summary, metric
        self._sample = metric.population_summary(summary)
        self._of_classes = _per_class(self._sample)
        nothing = np.zeros(len(summary.get(CONFUSION)) if summary.has_counts else len(summary))
        self.has_too_few_labels, self.has_too_few_answers = nothing > 0, nothing > 0
        self.non_random_share = self.missing_share = NonRandomShare(nothing, nothing)
        self.has_missing_rows = has_missing_rows(self._of_classes)
        if summary.plan.labelling.unscored_are_wrong:
            # A row without an answer is then an error, and none is missing at random.
            allowed = replace(allowed, unscored=0)
        if self.has_missing_rows:
            # Rows are counted by their weight, and not by their money.
            counted = _per_class(summary) if metric.needs_labels else self._of_classes
            shares = np.array([self._of_worst_class(each) for each in _shares(counted, metric)])
            self.missing_share = NonRandomShare(*shares)
            # An unknown share, NaN, is over every allowance but the whole.
            unlabelled, unscored = np.nan_to_num(shares / (1 + 1e-12), nan=1)
            self.has_too_few_labels = unlabelled > max(allowed.unlabelled, MAX_MISSING_SHARE)
            self.has_too_few_answers = unscored > max(allowed.unscored, MAX_MISSING_SHARE)
            self.non_random_share = NonRandomShare(
                ((unlabelled > allowed.unlabelled) | (allowed.unlabelled == 0)) * 1.0,
                ((unscored > allowed.unscored) | (allowed.unscored == 0)) * 1.0,
            )
            if metric.needs_labels and counted.unscored_sums:
                skips = self._of_worst_class(_skips_a_class(counted) * 1.0)
                self.has_too_few_answers |= skips * self.non_random_share.unscored > 0

    def with_missing_labels_of(self, other: "Evidence") -> "Evidence":
        """For a verdict that favours this model over another, and so needs the labels of both."""
        found = copy(self)
        found.has_too_few_labels = self.has_too_few_labels | other.has_too_few_labels
        found.non_random_share = NonRandomShare(
            *np.maximum(self.non_random_share, other.non_random_share)
        )
        return found

    def withhold_reasons(
        self,
        survives: Callable[[NonRandomShare], Array],
        *,
        require_better_than_chance: bool = True,
    ) -> Array:
        """`survives` says where the verdict stands whatever those missing rows hold.

        A search leaves out `by_chance`, as one of many thresholds may look reversed by luck.
        """
        found = np.where(self.has_too_few_labels, WithholdReason.UNLABELLED, WithholdReason.NONE)
        if self.has_missing_rows and np.any(self.non_random_share):
            falls = ~survives(self.non_random_share)
            found[falls] = WithholdReason.UNLABELLED
            if falls.any() and self._of_classes.unscored_sums:
                only_unscored = NonRandomShare(
                    0 * self.non_random_share.unlabelled, self.non_random_share.unscored
                )
                found[falls & ~survives(only_unscored)] = WithholdReason.UNSCORED
        found[self.rests_on_coarse_grid] = WithholdReason.COARSE_GRID
        if require_better_than_chance and self.measures_model_quality:
            found[chance.is_worse_than_chance(self.summary)] = WithholdReason.WORSE_THAN_CHANCE
        # Where labels are missing, that is the likelier reason for a missing class.
        found = np.where(
            self.needs_absent_class & (found != WithholdReason.UNLABELLED),
            WithholdReason.ONE_CLASS,
            found,
        )
        return folds.reduce(np.maximum, found) if (folds := self.summary.keys.folds) else found

    @property
    def rests_on_coarse_grid(self) -> Array:
        """Whether it rests on the order of scores that a saved sweep does not tell apart."""
        summary = self.summary
        reads_order = self.metric.statistic.needs_score or bool(summary.plan.model.operating_point)
        found = summary.keys.is_coarse & reads_order
        return np.asarray(found[summary.get(CONFUSION).slice] if summary.has_counts else found)

    @property
    def measures_model_quality(self) -> bool:
        part = self.metric.proportion.numerator if self.metric.proportion else ()
        return self.metric.needs_labels and set(part) != set(POSITIVE_CELLS)

    @property
    def needs_absent_class(self) -> bool:
        sides = {cell in POSITIVE_CELLS for cell in self.metric.cells_read}
        return self.metric.needs_labels and len(sides) == 2 and self._of_classes.holds_one_class

    @property
    def has_only_pending_labels(self) -> Array:
        """For each slice: whether no row counts, as all labels are from `labelled_until` on."""
        counts = self.summary.row_counts
        is_waiting = (
            self.metric.needs_labels and self.summary.plan.labelling.labelled_until is not None
        )
        return ((counts["n"] == 0) & (counts["n_unlabelled"] > 0) & is_waiting).to_numpy()

    @property
    def counts(self) -> Counts | None:
        """If the metric follows from those of one class."""
        is_binary = not (isinstance(self.summary, AveragedSummary) or self.summary.keys.folds)
        return worst_case.counts_if_sufficient(self._sample, self.metric) if is_binary else None

    def worst_case_counts(self, doubted: NonRandomShare, side: int) -> Counts:
        """With the missing rows where they make the metric lowest (-1) or highest (1)."""
        assert self.counts is not None
        missing = self._sample.get(MISSING_ROWS).not_at_random(doubted)
        return self.counts.with_added_rows(
            worst_case.extreme(self.counts, self.metric, missing, side)[1]
        )

    def worst_case_bounds(self, value: Array, doubted: NonRandomShare) -> Interval:
        """The least and the most that the value can be. NaN is unknown, and meets no bound."""
        if (folds := self.summary.keys.folds) is None:
            return self._bounds(value, doubted)
        own = averages.as_floats(self.summary, self.metric)
        # A fold without a value stays out of the mean, unless missing rows are the reason.
        is_open = np.isnan(own) & (
            np.nan_to_num(np.multiply(doubted, self.missing_share), nan=1).sum(0) > 0
        )
        ends = (
            np.where(
                np.isnan(own) & ~is_open, np.nan, np.where(np.isnan(end) | is_open, furthest, end)
            )
            for end, furthest in zip(self._bounds(own, doubted), self.metric.range, strict=True)
        )
        low, high = (folds.mean_sd_and_count(end, is_total=self.metric.is_total)[0] for end in ends)
        return low, high

    def _bounds(self, value: Array, doubted: NonRandomShare) -> Interval:
        if isinstance(self.summary, AveragedSummary):
            return worst_averages.bounds(self.summary, self.metric, value, doubted)
        missing = self._sample.get(MISSING_ROWS).not_at_random(doubted)
        return worst_case.bounds(self._sample, self.metric, value, missing)

    @np.errstate(all="ignore")
    def worst_case_estimate(
        self,
        seen: EstimateWithInterval,
        doubted: NonRandomShare,
        side: int,
        alpha: float | None,
        method: str,
    ) -> EstimateWithInterval:
        """The lowest (-1) or highest (1) value, with the limits that it would have."""
        worst = self.worst_case_bounds(seen.value, doubted)[side > 0]
        margins = np.array([seen.value - seen.low, seen.high - seen.value])
        if alpha is not None and self.counts is not None:
            counts = self.worst_case_counts(doubted, side)
            low, high = intervals.interval_from_counts(counts, self.metric, worst, alpha, method)
            wider = np.maximum(margins, [worst - low, high - worst])
            margins = np.where(worst == seen.value, margins, wider)
        elif alpha is not None:
            margins = self.widen_margin(margins, worst - seen.value, alpha)
        low, high = np.clip([worst - margins[0], worst + margins[1]], *self.metric.range)
        return EstimateWithInterval(worst, low, high)

    def widen_margin(self, margin: Array, shift: Array, alpha: float) -> Array:
        """Missing rows that move a value so far would also add to its variance."""
        rows = np.maximum(self._of_worst_class(self._of_classes.get(MISSING_ROWS).rows), 1)
        return np.asarray(
            np.hypot(margin, proportions.critical_value(alpha) * shift / np.sqrt(rows))
        )

    def _of_worst_class(self, values: Array) -> Array:
        if not isinstance(summary := self.summary, AveragedSummary):
            return values
        found = np.zeros(len(summary))
        with np.errstate(invalid="ignore"):
            np.maximum.at(found, summary.parent_slice, np.where(summary.is_chosen, values, 0))
        return found


def _per_class(summary: Summary) -> Summary:
    return summary.per_class if isinstance(summary, AveragedSummary) else summary


@np.errstate(all="ignore")
def _shares(summary: Summary, metric: Metric) -> tuple[Array, Array]:
    """Of the rows that the metric reads, those without a label and those without an answer.

    The first is taken of the alerts and of the silent rows apart, and is the greater of the two.
    """
    gaps, (tp, fp, fn, tn) = summary.get(MISSING_ROWS), summary.get(CONFUSION).cells
    labelled = summary.class_totals.sum(0)[summary.get(CONFUSION).slice]
    sides = [(gaps.alerts + gaps.non_alerts, labelled)]
    if metric.at_threshold:
        read = {cell in ALERT_CELLS for cell in metric.cells_read}
        sides = [
            (gaps.alerts, tp + fp) if alerts else (gaps.non_alerts, fn + tn) for alerts in read
        ]

    def share(lacking: Array, having: Array) -> Array:
        return np.where(lacking == 0, 0, lacking / (lacking + having))

    unlabelled = np.max([share(own + gaps.undecided, having) for own, having in sides], axis=0)
    return unlabelled, share(gaps.unscored, labelled)


@np.errstate(all="ignore")
def _skips_a_class(summary: Summary) -> Array:
    """Whether a class lacks too many answers, beyond luck. It may be a rare one."""
    gaps = summary.get(MISSING_ROWS)
    lacking = np.array([gaps.negatives, gaps.positives])
    total = lacking + summary.class_totals[:, summary.get(CONFUSION).slice]
    row = (gaps.alerts + gaps.non_alerts + gaps.unscored + gaps.neither) / gaps.rows
    luck = SIGNIFICANT_Z * np.sqrt(MAX_MISSING_SHARE * (1 - MAX_MISSING_SHARE) * total * row)
    return np.asarray((lacking > (MAX_MISSING_SHARE * total + luck) * (1 + 1e-9)).any(0))


def status_unless_withheld(doubts: Array, unless_doubted: Array | str) -> Array:
    """The word for each doubt, and the verdict where there is none."""
    words = np.array(
        ["", "unlabelled", *["inconclusive"] * 2, "no_evidence", "inconclusive"], object
    )
    return np.where(doubts == WithholdReason.NONE, unless_doubted, words[doubts])


def reasons_as_note_bits(doubts: Array) -> Array:
    return notes.bits_where(
        unlabelled=doubts == WithholdReason.UNLABELLED,
        unscored=doubts == WithholdReason.UNSCORED,
        worse_than_chance=doubts == WithholdReason.WORSE_THAN_CHANCE,
        one_class=doubts == WithholdReason.ONE_CLASS,
    )


def require_labels_and_answers(
    summary: Summary, metric: Metric, allowed: Allowances, where: str
) -> "Evidence":
    """Refuse a metric short of labels or of answers in all of a summary's slices together."""
    per_class = _per_class(summary)
    whole = (
        per_class.merge_slices(per_class.keys.class_of_each_slice()[0])
        if has_missing_rows(per_class)
        else per_class
    )
    found = Evidence(whole, metric, allowed)
    if found.has_too_few_labels.any():
        raise TooManyMissingRows(
            f"{where}, over {max(allowed.unlabelled, MAX_MISSING_SHARE):.0%} of the alerts or of "
            "the other "
            f"rows that {metric.name} reads have no label, so it would describe which labels have "
            "come. If labels come late, say until when they are complete with labelled_until=, or "
            "filter the recent windows out of a saved table. If they are missing at random, pass "
            "`allow_unlabelled=True`."
        )
    if found.has_too_few_answers.any():
        raise TooManyMissingRows(
            f"{where}, the model gave no answer on many labelled rows, so {metric.name} would "
            "describe which it skips. If those are missing at random, pass `allow_unscored=True`."
        )
    return found
