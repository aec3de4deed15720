"""The rules of evidence, which decide whether the rows can support a favourable verdict.

Every method that says "pass", "better" or "steady" asks this code first. Such a verdict is withheld
in these cases:

- It would not survive the worst that the *missing rows* could hold. Those are the rows without a
  label, and the rows without an answer from the model (unscored rows).
- Over a tenth of the labels are missing.
- The model is worse than chance.
- The whole frame lacks a class that the metric reads.
- It rests on a saved sweep whose thresholds are too far apart.
- It rests on the interval of a metric of money, and a few amounts hold much of the total.

The user can declare some share of the rows to be missing at random, with `Allowances`. The worst
case is then taken over only the *non-random share* of the missing rows.

A summary holds one model's statistics for some slices (groups of rows). An *entry* is one slice at
one threshold, or just a slice if the summary has no confusion counts.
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
from clframe._spec.schema import ALERT_CELLS, CELLS, POSITIVE_CELLS
from clframe._spec.types import Array
from clframe._stats.classes import AveragedSummary
from clframe._stats.confusion import CONFUSION
from clframe._stats.counts import Counts
from clframe._stats.folds import Folds
from clframe._stats.missing_rows import MISSING_ROWS, NonRandomShare, has_missing_rows
from clframe._stats.populations import AMOUNTS
from clframe._stats.summary import Summary
from clframe.errors import DataError

# An amount is too large for an interval if it is over both this share of the total and this
# multiple of the mean. The second spares small samples of like amounts. Simulation set both.
_LARGE_SHARE = 0.05
_LARGE_MULTIPLE = 10


class WithholdReason(IntEnum):
    """Why a favourable verdict is withheld. Where reasons are merged, the highest number wins."""

    NONE = 0
    UNLABELLED = 1
    """Too many labels are missing, or those that are could overturn the verdict."""
    UNSCORED = 2
    """The answers that the model did not give could overturn the verdict."""
    WORSE_THAN_CHANCE = 3
    ONE_CLASS = 4
    """The metric reads both classes, and the whole frame has only one."""
    COARSE_GRID = 5
    """The thresholds of a saved sweep are too far apart to rank the rows by."""
    FEW_LARGE_AMOUNTS = 6
    """A few amounts hold much of the total, so the confidence interval cannot be trusted."""
    FEW_ALERTS = 7
    """A search met a floor on precision only with too few alerts to show anything."""


_STATUS_OF_REASON = {
    WithholdReason.NONE: "",
    WithholdReason.UNLABELLED: "unlabelled",
    WithholdReason.UNSCORED: "inconclusive",
    WithholdReason.WORSE_THAN_CHANCE: "inconclusive",
    WithholdReason.ONE_CLASS: "no_evidence",
    WithholdReason.COARSE_GRID: "inconclusive",
    WithholdReason.FEW_LARGE_AMOUNTS: "inconclusive",
    WithholdReason.FEW_ALERTS: "inconclusive",
}


class TooManyMissingRows(DataError):
    """Too many rows are missing, for a method whose table has no status in which to say so."""


class Evidence:
    """What the rows of a summary can and cannot show about one metric, in each entry.

    Attributes
    ----------
    has_missing_rows : bool
        Whether any row that the metric would count has no label or no answer.
    missing_share : NonRandomShare
        The shares of each entry's rows that have no label, and no answer. NaN is unknown.
    non_random_share : NonRandomShare
        For each entry and each of those two kinds, 1 if the rows may hold anything, and 0 if the
        allowance covers them.
    has_too_few_labels, has_too_few_answers : Boolean arrays of shape (n_entries,)
        Whether the missing share is over both a tenth and the allowance. There are also too few
        answers if the model skips significantly over a tenth of one class.
    """

    def __init__(self, summary: Summary, metric: Metric, allowances: Allowances) -> None:
        self.summary = summary
        self.metric = metric
        # The population is the rows that the metric is taken over, with the weights that it uses.
        self._population = metric.population_summary(summary)
        self._population_per_class = _per_class(self._population)

        n_entries = len(summary.get(CONFUSION)) if summary.has_threshold_statistic else len(summary)
        zeros = np.zeros(n_entries)
        self.missing_share = NonRandomShare(zeros, zeros)
        self.non_random_share = NonRandomShare(zeros, zeros)
        self.has_too_few_labels: Array = np.zeros(n_entries, bool)
        self.has_too_few_answers: Array = np.zeros(n_entries, bool)

        self.has_missing_rows = has_missing_rows(self._population_per_class)
        if self.has_missing_rows:
            self._measure_missing_rows(allowances)

    def _measure_missing_rows(self, allowances: Allowances) -> None:
        """Set the attributes that say how many rows are missing, and whether that is allowed."""
        if self.summary.plan.labelling.unscored_are_wrong:
            # A row without an answer is then an error, and none is missing at random.
            allowances = replace(allowances, unscored=0, unscored_per_class=0)
        # The shares go by the rows' weights, even for a metric that weighs rows by their amounts.
        rows = _per_class(self.summary) if self.metric.needs_labels else self._population_per_class
        shares = np.array(
            [self._max_over_classes(share) for share in _missing_shares(rows, self.metric)]
        )
        self.missing_share = NonRandomShare(*shares)

        # Rounding error must not push a share over an allowance that it equals. An unknown share,
        # NaN, is over every allowance but that of all rows.
        unlabelled, unscored = np.nan_to_num(shares / (1 + 1e-12), nan=1)
        self.has_too_few_labels = unlabelled > max(allowances.unlabelled, MAX_MISSING_SHARE)
        non_random_unlabelled = _non_random_share(unlabelled, allowances.unlabelled)
        non_random_unscored = _non_random_share(unscored, allowances.unscored)
        if allowances.unscored_per_class:
            in_worst_class = self._unscored_share_of_worst_class(non_random_unlabelled)
            largest_share = np.maximum(unscored, in_worst_class / (1 + 1e-12))
            non_random_unscored[largest_share <= allowances.unscored_per_class] = 0
        self.non_random_share = NonRandomShare(non_random_unlabelled, non_random_unscored)

        skips_many = unscored > MAX_MISSING_SHARE
        if self.metric.needs_labels and rows.unscored_sums:
            skips_many |= self._max_over_classes(_skips_a_class(rows).astype(float)) > 0
        self.has_too_few_answers = skips_many & (non_random_unscored > 0)

    @np.errstate(all="ignore")
    def _unscored_share_of_worst_class(self, non_random_unlabelled: Array) -> Array:
        """Return, for each slice, the largest share of any true class that has no answer.

        A row that has no label either could be of any class, so it counts in each, unless its label
        is missing at random or the metric reads none. The summary must have one threshold.
        """
        rows = _per_class(self.summary)
        if isinstance(self.summary, AveragedSummary):
            non_random_unlabelled = non_random_unlabelled[self.summary.parent_slice]
        missing = rows.get(MISSING_ROWS)
        counts_unlabelled = (non_random_unlabelled > 0) & self.metric.needs_labels
        of_any_class = missing.label_not_saved + np.where(counts_unlabelled, missing.neither, 0)
        unscored = np.array([missing.negatives, missing.positives]) + of_any_class
        shares = _share_missing(unscored, rows.class_totals).max(axis=0)

        # A small class would be lost among the negatives of another, so all classes are looked at.
        first_class = rows.keys.first_of_all_classes()
        largest = np.zeros(len(rows))
        np.maximum.at(largest, first_class, shares)
        return self._max_over_classes(largest[first_class])

    def with_missing_labels_of(self, other: "Evidence") -> "Evidence":
        """Return the evidence for a verdict that favours this model over another.

        Such a verdict needs enough labels for both models, and can ignore only the missing rows
        that the allowances cover for both.
        """
        combined = copy(self)
        combined.has_too_few_labels = self.has_too_few_labels | other.has_too_few_labels
        larger_shares = np.maximum(self.non_random_share, other.non_random_share)
        combined.non_random_share = NonRandomShare(*larger_shares)
        return combined

    def withhold_reasons(
        self,
        survives: Callable[[NonRandomShare], Array],
        *,
        require_better_than_chance: bool = True,
    ) -> Array:
        """Return, for each entry, the `WithholdReason` that stands against a favourable verdict.

        Parameters
        ----------
        survives : callable
            Takes a share of the missing rows, and returns for each entry whether the verdict stands
            whatever those rows hold.
        require_better_than_chance : bool
            A search over thresholds turns this off, since one among many may look worse than chance
            by accident.
        """
        # Each later reason overwrites the earlier ones.
        reasons = self._reasons_from_missing_rows(survives)
        reasons[self.rests_on_few_large_amounts] = WithholdReason.FEW_LARGE_AMOUNTS
        reasons[self.rests_on_coarse_grid] = WithholdReason.COARSE_GRID
        if require_better_than_chance and self.measures_model_quality:
            reasons[chance.is_worse_than_chance(self.summary)] = WithholdReason.WORSE_THAN_CHANCE
        if self.needs_absent_class:
            # Where labels are missing, that is the likelier reason for the absent class.
            reasons[reasons != WithholdReason.UNLABELLED] = WithholdReason.ONE_CLASS

        folds = self.summary.keys.folds
        if folds:
            # What stands against one cross-validation fold stands against its whole slice.
            return folds.reduce(np.maximum, reasons)
        return reasons

    def _reasons_from_missing_rows(self, survives: Callable[[NonRandomShare], Array]) -> Array:
        """Return UNLABELLED, UNSCORED or NONE for each entry."""
        reasons = np.where(self.has_too_few_labels, WithholdReason.UNLABELLED, WithholdReason.NONE)
        share = self.non_random_share
        if not (self.has_missing_rows and np.any(share)):
            return reasons

        is_overturned = ~survives(share)
        reasons[is_overturned] = WithholdReason.UNLABELLED
        if is_overturned.any() and self._population_per_class.unscored_sums:
            # The missing answers are the reason if they alone can overturn the verdict.
            only_unscored = NonRandomShare(np.zeros_like(share.unlabelled), share.unscored)
            reasons[is_overturned & ~survives(only_unscored)] = WithholdReason.UNSCORED
        return reasons

    @property
    def rests_on_coarse_grid(self) -> Array:
        """Whether each entry needs an order of the scores that its saved sweep cannot give."""
        summary = self.summary
        needs_order = self.metric.statistic.needs_score or bool(summary.plan.model.operating_point)
        is_too_coarse = summary.keys.is_coarse & needs_order
        if summary.has_threshold_statistic:
            is_too_coarse = is_too_coarse[summary.get(CONFUSION).slice]
        return np.asarray(is_too_coarse)

    @property
    @np.errstate(all="ignore")
    def rests_on_few_large_amounts(self) -> Array:
        """Whether each entry needs the interval of a metric of money with a long tail of amounts.

        Much of such a tail's money is in amounts larger than any that a sample holds. Tests of a
        difference are exempt, since withholding their verdicts would also hide a change.
        """
        plan = self.summary.plan
        tests_a_difference = plan.champion is not None or plan.slicing.has_linked_slices
        if self.metric.population != AMOUNTS or not plan.with_variance or tests_a_difference:
            return np.zeros(len(self.has_too_few_labels), bool)

        money = self._population_per_class.get(CONFUSION)
        rows = _per_class(self.summary).get(CONFUSION).reweighted
        cells_read = self.metric.cells_read
        reads_negatives = not cells_read <= set(POSITIVE_CELLS)
        is_read = np.isin(CELLS, [*POSITIVE_CELLS, *(ALERT_CELLS if reads_negatives else ())])
        largest = np.fmax.reduce(money.row_weights("heaviest")[is_read])
        total = money.cells[is_read].sum(axis=0)
        # Heavy sample weights alone make no long tail, and the interval allows for them already.
        heaviest_row = np.fmax.reduce(rows.row_weights("heaviest")[is_read])
        mean = heaviest_row * total / rows.cells[is_read].sum(axis=0)
        has_long_tail = (largest > _LARGE_SHARE * total) & (largest > _LARGE_MULTIPLE * mean)
        return self._max_over_classes(has_long_tail.astype(float)) > 0

    @property
    def measures_model_quality(self) -> bool:
        """Whether the metric sets the model against labels. Alert rate and prevalence do not."""
        proportion = self.metric.proportion
        is_prevalence = proportion is not None and set(proportion.numerator) == set(POSITIVE_CELLS)
        return self.metric.needs_labels and not is_prevalence

    @property
    def needs_absent_class(self) -> bool:
        """Whether the metric reads both classes, while all labels in the frame are the same."""
        cells_read = self.metric.cells_read
        reads_positives = any(cell in POSITIVE_CELLS for cell in cells_read)
        reads_negatives = any(cell not in POSITIVE_CELLS for cell in cells_read)
        needs_both_classes = self.metric.needs_labels and reads_positives and reads_negatives
        return needs_both_classes and self._population_per_class.holds_one_class

    @property
    def has_only_pending_labels(self) -> Array:
        """Whether no row of each slice counts, as its labels are from `labelled_until` or later."""
        row_counts = self.summary.row_counts
        has_cutoff = self.summary.plan.labelling.labelled_until is not None
        waits_for_labels = self.metric.needs_labels and has_cutoff
        has_only_unlabelled_rows = (row_counts["n"] == 0) & (row_counts["n_unlabelled"] > 0)
        return (has_only_unlabelled_rows & waits_for_labels).to_numpy()

    @property
    def counts(self) -> Counts | None:
        """The confusion counts, if each value follows from those of one binary problem.

        It is None for a metric of the scores, an average over classes or a mean over folds.
        """
        if isinstance(self.summary, AveragedSummary) or self.summary.keys.folds:
            return None
        return worst_case.counts_if_sufficient(self._population, self.metric)

    def worst_case_counts(self, non_random_share: NonRandomShare, side: int) -> Counts:
        """Return `counts` with the missing rows where they make the metric most extreme.

        `side` is -1 for the lowest value, and 1 for the highest.
        """
        counts = self.counts
        assert counts is not None
        missing = self._population.get(MISSING_ROWS).not_at_random(non_random_share)
        _, added_cells = worst_case.extreme_corner(counts, self.metric, missing, side)
        return counts.with_added_rows(added_cells)

    def worst_case_bounds(self, value: Array, non_random_share: NonRandomShare) -> Interval:
        """Return the least and the most that each value could be with this share of missing rows.

        NaN means that nothing can be said, and so meets no requirement.
        """
        folds = self.summary.keys.folds
        if folds is None:
            return self._bounds_per_entry(value, non_random_share)
        return self._bounds_of_mean_over_folds(folds, non_random_share)

    def _bounds_per_entry(self, value: Array, non_random_share: NonRandomShare) -> Interval:
        """Return the worst-case bounds of each entry by itself, with any folds kept apart."""
        if isinstance(self.summary, AveragedSummary):
            return worst_averages.bounds(self.summary, self.metric, value, non_random_share)
        missing = self._population.get(MISSING_ROWS).not_at_random(non_random_share)
        return worst_case.bounds(self._population, self.metric, value, missing)

    def _bounds_of_mean_over_folds(
        self, folds: Folds, non_random_share: NonRandomShare
    ) -> Interval:
        """Return the worst-case bounds of a mean over folds, as the means of the folds' bounds.

        A fold without a value stays out of the mean, unless missing rows could give it one. Then,
        like any fold whose bound is unknown, it counts at the end of the metric's range.
        """
        fold_value = averages.as_floats(self.summary, self.metric)
        shares_in_question = np.nan_to_num(np.multiply(non_random_share, self.missing_share), nan=1)
        has_rows_in_question = shares_in_question.sum(0) > 0
        has_no_value = np.isnan(fold_value)
        is_left_out = has_no_value & ~has_rows_in_question

        mean_bounds = []
        fold_bounds = self._bounds_per_entry(fold_value, non_random_share)
        for bound, range_end in zip(fold_bounds, self.metric.range, strict=True):
            bound = np.where(np.isnan(bound) | has_no_value, range_end, bound)
            bound = np.where(is_left_out, np.nan, bound)
            mean, _, _ = folds.mean_sd_and_count(bound, is_total=self.metric.is_total)
            mean_bounds.append(mean)
        low, high = mean_bounds
        return low, high

    @np.errstate(all="ignore")
    def worst_case_estimate(
        self,
        observed: EstimateWithInterval,
        non_random_share: NonRandomShare,
        side: int,
        alpha: float | None,
        method: str,
    ) -> EstimateWithInterval:
        """Return the most extreme value that the missing rows allow, with its confidence interval.

        The margins of that interval are never smaller than those observed.

        Parameters
        ----------
        observed : EstimateWithInterval
            The metric on the rows that are not missing.
        non_random_share : NonRandomShare
            The share of the missing rows that may hold anything.
        side : {-1, 1}
            -1 for the lowest value, and 1 for the highest.
        alpha : float or None
            The probability allowed beyond each confidence bound, or None if there is no interval.
        method : str
            The `ci_method` of the interval.
        """
        lowest, highest = self.worst_case_bounds(observed.value, non_random_share)
        worst = highest if side > 0 else lowest

        margins = np.array([observed.value - observed.low, observed.high - observed.value])
        if alpha is not None and self.counts is not None:
            counts = self.worst_case_counts(non_random_share, side)
            low, high = intervals.interval_from_counts(counts, self.metric, worst, alpha, method)
            wider_margins = np.maximum(margins, [worst - low, high - worst])
            margins = np.where(worst == observed.value, margins, wider_margins)
        elif alpha is not None:
            margins = self.widen_half_width(margins, worst - observed.value, alpha)

        margin_below, margin_above = margins
        low, high = np.clip([worst - margin_below, worst + margin_above], *self.metric.range)
        return EstimateWithInterval(worst, low, high)

    def widen_half_width(self, margin: Array, shift: Array, alpha: float) -> Array:
        """Return a margin of error that also has the variance of the missing rows.

        They move the value by `shift` together. That is a sum over the rows, so its standard error
        is taken to be `shift` over the root of their number.
        """
        n_missing = self._max_over_classes(self._population_per_class.get(MISSING_ROWS).n_rows)
        added_margin = proportions.critical_value(alpha) * shift / np.sqrt(np.maximum(n_missing, 1))
        return np.asarray(np.hypot(margin, added_margin))

    def _max_over_classes(self, values: Array) -> Array:
        """Return each slice's greatest value among its classes, or the values if not averaged."""
        summary = self.summary
        if not isinstance(summary, AveragedSummary):
            return values
        greatest = np.zeros(len(summary))
        with np.errstate(invalid="ignore"):
            np.maximum.at(greatest, summary.parent_slice, np.where(summary.is_chosen, values, 0))
        return greatest


def _per_class(summary: Summary) -> Summary:
    """Return the binary problems behind an average over classes, or else the summary itself."""
    return summary.per_class if isinstance(summary, AveragedSummary) else summary


def _non_random_share(missing_share: Array, allowance: float) -> Array:
    """Return 0 where the allowance covers the missing rows, and 1 where they may hold anything."""
    is_uncovered = (missing_share > allowance) | (allowance == 0)
    return is_uncovered.astype(float)


@np.errstate(all="ignore")
def _missing_shares(summary: Summary, metric: Metric) -> tuple[Array, Array]:
    """Return each entry's shares of rows without a label, and of labelled rows without an answer.

    For a metric at a threshold, the first share is taken among the alerts and among the other rows
    separately, as far as the metric reads them, and the greater one is returned.
    """
    missing = summary.get(MISSING_ROWS)
    counts = summary.get(CONFUSION)
    labelled = summary.class_totals.sum(0)[counts.slice]

    # Each group is a pair of weights: that of its unlabelled rows, and that of its labelled ones.
    groups = []
    if metric.at_threshold:
        tp, fp, fn, tn = counts.cells
        cells_read = metric.cells_read
        if any(cell in ALERT_CELLS for cell in cells_read):
            groups.append((missing.alerts, tp + fp))
        if any(cell not in ALERT_CELLS for cell in cells_read):
            groups.append((missing.non_alerts, fn + tn))
    else:
        groups.append((missing.alerts + missing.non_alerts, labelled))

    # A saved table may not say whether its unlabelled rows alert. They then count in each group.
    unlabelled_shares = [
        _share_missing(unlabelled + missing.undecided, present) for unlabelled, present in groups
    ]
    return np.max(unlabelled_shares, axis=0), _share_missing(missing.unscored, labelled)


def _share_missing(missing: Array, present: Array) -> Array:
    """Return the missing weight as a share of all weight, which is 0 if there is none at all."""
    return np.where(missing == 0, 0, missing / (missing + present))


@np.errstate(all="ignore")
def _skips_a_class(summary: Summary) -> Array:
    """Return whether, in each entry, significantly over a tenth of either class has no answer.

    If that class is rare, the share among all rows would not show it.
    """
    missing = summary.get(MISSING_ROWS)
    # These have the shape (2, n_entries), with the negatives first.
    unscored = np.array([missing.negatives, missing.positives])
    total = unscored + summary.class_totals[:, summary.get(CONFUSION).slice]

    all_missing = missing.alerts + missing.non_alerts + missing.unscored + missing.neither
    row_weight = all_missing / missing.n_rows
    binomial_variance = MAX_MISSING_SHARE * (1 - MAX_MISSING_SHARE) * total * row_weight
    most_by_chance = MAX_MISSING_SHARE * total + SIGNIFICANT_Z * np.sqrt(binomial_variance)
    # The last factor keeps rounding error from deciding a case that is exactly on the line.
    return np.asarray((unscored > most_by_chance * (1 + 1e-9)).any(0))


def status_unless_withheld(reasons: Array, verdict: Array | str) -> Array:
    """Return the status that each `WithholdReason` gives, and the verdict where there is none."""
    statuses = np.array([_STATUS_OF_REASON[reason] for reason in WithholdReason], object)
    return np.where(reasons == WithholdReason.NONE, verdict, statuses[reasons])


def reasons_as_note_bits(reasons: Array) -> Array:
    """Return the bits for the `notes` column that explain each `WithholdReason`.

    A coarse grid needs none here, since its slice always has that note.
    """
    return notes.bits_where(
        unlabelled=reasons == WithholdReason.UNLABELLED,
        unscored=reasons == WithholdReason.UNSCORED,
        worse_than_chance=reasons == WithholdReason.WORSE_THAN_CHANCE,
        one_class=reasons == WithholdReason.ONE_CLASS,
        few_large_amounts=reasons == WithholdReason.FEW_LARGE_AMOUNTS,
        few_alerts=reasons == WithholdReason.FEW_ALERTS,
    )


def require_labels_and_answers(
    summary: Summary, metric: Metric, allowances: Allowances, where: str
) -> Evidence:
    """Refuse a metric that has too few labels or answers in all of a summary's slices together.

    `where` opens the error message, as in "In the reference". Otherwise, return the evidence. If
    any rows are missing, it is that of the pooled slices, with one entry for each class.
    """
    pooled = _per_class(summary)
    if has_missing_rows(pooled):
        class_of_slice, _ = pooled.keys.class_of_each_slice()
        pooled = pooled.merge_slices(class_of_slice)
    evidence = Evidence(pooled, metric, allowances)

    if evidence.has_too_few_labels.any():
        most_missing = max(allowances.unlabelled, MAX_MISSING_SHARE)
        raise TooManyMissingRows(
            f"{where}, over {most_missing:.0%} of the alerts or of the other "
            f"rows that {metric.name} reads have no label, so it would describe which labels have "
            "come. If labels come late, say until when they are complete with labelled_until=, or "
            "filter the recent windows out of a saved table. If they are missing at random, pass "
            "`allow_unlabelled=True`."
        )
    if evidence.has_too_few_answers.any():
        raise TooManyMissingRows(
            f"{where}, the model gave no answer on many labelled rows, so {metric.name} would "
            "describe which it skips. If those are missing at random, pass `allow_unscored=True`."
        )
    return evidence
