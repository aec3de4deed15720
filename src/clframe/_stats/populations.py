"""Populations: other things to count than the labelled rows, such as all rows or their amounts.

A summary holds the records (single rows, or sums of like rows) of some slices, which are the groups
that the result reports on. A population is a statistic whose result is another summary of the same
slices, with the records relabelled or reweighted. A metric names its population, and its value,
interval and tests then come from that summary as any other metric's do. The share of the money that
is caught, for example, is the recall of `AMOUNTS`.

The file ends with two plain totals, which such metrics read.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import polars as pl

from clframe._spec.plan import EveryScore, Plan
from clframe._spec.schema import CELLS
from clframe._spec.types import AnyExpr, Array
from clframe._stats.confusion import CONFUSION
from clframe._stats.counts import Counts
from clframe._stats.cumulative import DistinctScores
from clframe._stats.records import Records
from clframe._stats.summary import Statistic, Summary
from clframe._stats.unseen_rows import SAME_CLASS, SAME_DECISION
from clframe.errors import SchemaError

_HUGE_SCORE = 1e200
"""A score beyond this counts as infinite. It is low enough that a sum cannot overflow."""


class Population(Statistic[Summary]):
    """A statistic whose result is a summary of the same slices, with other records."""

    has_fixed_total: ClassVar[bool] = True
    """Whether a slice's total weight is fixed, as the size of a sample is, and not random."""

    def compute(self, summary: Summary) -> Summary:
        population = self._derive(summary)
        if isinstance(summary.plan.model.rule, EveryScore):
            # With one index of the scores, both have the same thresholds in the same order.
            population.set_cached(DistinctScores(), summary.get(DistinctScores()))
        return population

    @abstractmethod
    def _derive(self, summary: Summary) -> Summary:
        """Return the summary of this population, from the one that the scan gave."""


@dataclass(frozen=True)
class ScoredRows(Population):
    """Every row that has a score, with a label or not.

    An unlabelled row counts as a negative, so only `tp + fp` and `fn + tn` mean anything.
    """

    counts_unlabelled = True

    def check_plan(self, plan: Plan, metric: str) -> None:
        """Refuse an assumed prevalence, since a row of unknown class cannot be reweighted."""
        if plan.prevalence is not None or plan.class_rates:
            raise SchemaError(
                f"{metric} counts rows whose class is not known, so it cannot be reweighted for a "
                "base rate. Ask for it in a call of its own, with `assume_prevalence=None`."
            )

    def _derive(self, summary: Summary) -> Summary:
        """Return the summary with its unlabelled records moved in among the labelled ones."""
        sums = _with_unlabelled_as_negative(summary.sums.concat(summary.unlabelled_sums))
        rows = None
        if summary.kept_rows is not None:
            rows = _with_unlabelled_as_negative(summary.scored_rows)
        unscored_sums = summary.unscored_sums
        if unscored_sums:
            # No label is needed here, so an unscored row is missing only its answer.
            unscored_sums = unscored_sums.with_columns(
                actual=pl.lit(True), labelled=pl.lit(True), pending=pl.lit(False)
            )

        # Rows without weight are outside a weighted sample.
        is_counted = (sums.weight > 0) | (summary.plan.weight is None)
        n_rows = np.bincount(sums.slice, sums["n"] * is_counted, len(summary))
        # If no metric asks for these rows, they are only counted, to tell how many have no label.
        with_variance = summary.plan.with_variance and summary.request.counts_unlabelled
        plan = replace(summary.plan, prevalence=None, with_variance=with_variance)
        population = replace(
            summary,
            request=summary.request.with_plan(plan),
            slices=summary.slices.with_columns(n=pl.Series(n_rows).cast(pl.Int64)),
            sums=sums,
            unlabelled_sums=sums.cleared(),
            kept_rows=rows,
            unlabelled_rows=None if rows is None else rows.cleared(),
            unscored_sums=unscored_sums,
        )
        return population.with_class_totals()


def _with_unlabelled_as_negative(records: Records) -> Records:
    """Return the records with False in place of each missing label."""
    # Known classes are kept, as sampling and clusters often go by class.
    return records.with_columns(actual=pl.col("actual").fill_null(False))


@dataclass(frozen=True)
class AllRows(ScoredRows):
    """Every row as a positive, which alerts if the model gave an answer for it.

    Its recall is the model's coverage.
    """

    counts_unscored = True

    def check_plan(self, plan: Plan, metric: str) -> None:
        """Refuse an assumed prevalence, and a comparison of models."""
        super().check_plan(plan, metric)
        if plan.champion:
            raise SchemaError(
                f"A comparison is of rows that both models answered, so it has no {metric}. Call "
                "report with a list of the models."
            )

    def compute(self, summary: Summary) -> Summary:
        """Return the population, with counts for the same slices and thresholds as `summary`."""
        population = self._derive(summary)
        slice_at_each_threshold = summary.get(CONFUSION).slice
        if len(slice_at_each_threshold) == len(summary):
            return population
        # No threshold changes whether a row is answered, so a sweep repeats each slice's counts.
        repeated_counts = population.get(CONFUSION).take(slice_at_each_threshold)
        swept = replace(population, request=summary.request)
        return swept.set_cached(CONFUSION, repeated_counts)

    def _derive(self, summary: Summary) -> Summary:
        """Return the summary of all records, in which no row is unlabelled or unscored."""
        sums = _as_answered_or_not(summary.sums, summary.unlabelled_sums, summary.unscored_sums)
        rows = None
        if summary.kept_rows is not None:
            rows = _as_answered_or_not(
                summary.kept_rows, summary.unlabelled_rows, summary.unscored_rows
            )
        slices = summary.slices.with_columns(n=summary.n_all_rows, n_unlabelled=0, n_unscored=0)
        return summary.with_decided_records(slices, sums, rows).with_class_totals()


def _as_answered_or_not(
    labelled: Records, unlabelled: Records | None, unscored: Records | None
) -> Records:
    """Return all these records as positives, with the decision 1 if the model answered them."""
    # With `unscored="wrong"`, rows without an answer are among the scored, and a column marks them.
    is_answered = pl.col("answered") if "answered" in labelled.frame else pl.lit(True)
    frames = [labelled.frame.with_columns(decision=is_answered)]
    if unlabelled is not None:
        frames.append(unlabelled.frame.with_columns(decision=is_answered))
    if unscored is not None:
        frames.append(unscored.frame.with_columns(decision=False))
    together = pl.concat(frames, how="diagonal_relaxed")
    return Records(together.with_columns(pl.col("decision").cast(pl.Int8), actual=True))


@dataclass(frozen=True)
class Amounts(Population):
    """The money on the labelled rows: each row weighs its amount times its sample weight."""

    has_fixed_total = False

    def check_plan(self, plan: Plan, metric: str) -> None:
        if plan.amount is None:
            raise SchemaError(
                f"{metric} needs to know what is at stake on each row. Name that column as amount=."
            )

    def row_terms(self, plan: Plan, col: Callable[[str], AnyExpr]) -> dict[str, AnyExpr]:
        return {"amount": col("amount")}

    def squared_row_terms(self, plan: Plan, col: Callable[[str], AnyExpr]) -> dict[str, AnyExpr]:
        if not plan.with_variance:
            return {}
        return {"squared_amount": col("amount") * col("amount")}

    def row_extremes(self, plan: Plan, col: Callable[[str], AnyExpr]) -> dict[str, AnyExpr]:
        if not plan.with_variance:
            return {}
        weighted_amount = col("amount") * col("weight") if plan.weight else col("amount")
        return {"row_amount": weighted_amount}

    def compute(self, summary: Summary) -> Summary:
        """Return the population, whose intervals allow for a large amount that was not sampled."""
        population = super().compute(summary)
        if not summary.plan.with_variance:
            return population
        counts = _with_unseen_amounts(population.get(CONFUSION), summary.get(CONFUSION))
        return population.set_cached(CONFUSION, counts)

    def _derive(self, summary: Summary) -> Summary:
        """Return the summary with amounts as its weights, already reweighted to any prevalence."""
        plan = replace(summary.plan, weight=summary.plan.amount, prevalence=None)
        population = summary.map_records(
            lambda records: _weighted_by_amount(records, summary), summary.request.with_plan(plan)
        )
        return population.with_class_totals()


def _weighted_by_amount(records: Records, summary: Summary) -> Records:
    """Return some of a summary's records, with each column of weights taken from the amounts."""
    scale = _prevalence_scale(records, summary)
    weight = records.weighted_total("amount") * scale
    if "missing_amount" in records.frame:
        # Only rows that a metric does not count can be without an amount. Their weight is unknown.
        is_known = (records["missing_amount"] == 0) | (records.weight == 0)
        weight = np.where(is_known, weight, np.nan)
    columns = {"weight": pl.Series(weight)}
    if summary.plan.with_variance and not records.are_rows:
        columns["squared_weight"] = pl.Series(records.weighted_total("squared_amount") * scale**2)
        columns["lowest_row_weight"] = pl.Series(records["lowest_row_amount"] * scale)
        columns["highest_row_weight"] = pl.Series(records["highest_row_amount"] * scale)
    return records.with_columns(**columns)


def _prevalence_scale(records: Records, summary: Summary) -> Array | float:
    """Return what an assumed prevalence multiplies each record's weight by, or 1 without one.

    A record without a label gets the larger of the two classes' factors.
    """
    if summary.plan.prevalence is None:
        return 1.0
    # The rows of `scales` are for negatives (0), positives (1) and unlabelled records (2).
    scales = np.vstack([summary.class_scales, summary.class_scales.max(axis=0)])
    label_kind = records.frame["actual"].cast(pl.Int8).fill_null(2).to_numpy()
    return np.asarray(scales[label_kind, records.slice])


@np.errstate(all="ignore")
def _with_unseen_amounts(money: Counts, rows: Counts) -> Counts:
    """Return the counts of money, with the weights to allow for in a row that was not sampled.

    Such a row is as heavy as the sampling allows, which the ordinary counts `rows` say, times a
    large amount for its class. Arrays have the cells tp, fp, fn and tn along their first axis.
    """
    # The money's squares hold squared sample weights. Dividing by the typical sample weight leaves
    # about the sum of weight times squared amount.
    squared_amounts = np.nan_to_num(money.squared_weights * rows.cells / rows.squared_weights)
    class_weight = _sum_over_class(rows.cells)
    class_amount = _sum_over_class(money.cells)
    mean_amount = class_amount / class_weight
    # The mean square over the squared mean. Times the mean, it gives the amount-weighted mean.
    dispersion = _sum_over_class(squared_amounts) * class_weight / class_amount**2

    # A few rows hide a long tail, so the other class's dispersion is taken if it is greater.
    large_amount = mean_amount * np.fmax(dispersion, dispersion[SAME_DECISION])
    # A class without any money borrows the other class's amount.
    large_amount = np.where(large_amount > 0, large_amount, large_amount[SAME_DECISION])
    one_more = np.fmax(large_amount * rows.row_weights("next"), money.row_weights("heaviest"))
    # The next miss could be as large as the largest positive, even if that one was caught.
    caught, missed = CELLS.index("tp"), CELLS.index("fn")
    one_more[missed] = np.fmax(one_more[missed], money.row_weights("heaviest")[caught])
    first = large_amount * rows.row_weights("first")
    return money.with_unseen_weights(one_more, first)


def _sum_over_class(cells: Array) -> Array:
    """Return, for each of the four cells, the sum over both cells of its class."""
    return np.asarray(cells + cells[SAME_CLASS])


SCORED_ROWS = ScoredRows()
ALL_ROWS = AllRows()
AMOUNTS = Amounts()


@dataclass(frozen=True)
class Totals(Statistic[pl.DataFrame]):
    """The column `weight`: the total weight of the rows that each slice counts."""

    def compute(self, summary: Summary) -> pl.DataFrame:
        sums = summary.sums
        total = np.bincount(sums.slice, sums.weight, len(summary))
        return pl.DataFrame({"weight": total.astype(sums.weight.dtype)})


@dataclass(frozen=True)
class ScoreTotals(Totals):
    """The total `weight`, and as `score` the weighted sum of the scores, on the user's scale.

    That sum is NaN in a slice with an infinite score.
    """

    needs_score = True

    def score_terms(self, score: AnyExpr) -> dict[str, AnyExpr]:
        # Infinite scores are clipped and counted apart. Not every engine has a NaN to give for
        # their sum, or for one of them times a weight of zero.
        return {
            "score": score.clip(-_HUGE_SCORE, _HUGE_SCORE),
            "infinite": (score.abs() - _HUGE_SCORE).clip(0, 1),
        }

    def compute(self, summary: Summary) -> pl.DataFrame:
        sums = summary.sums
        record_totals = np.where(sums.weight > 0, sums.weighted_total("score"), 0)
        if "total_infinite" in sums.frame:
            record_totals = np.where(sums["total_infinite"] > 0, np.nan, record_totals)
        total = np.bincount(sums.slice, record_totals, len(summary)).astype(float)
        total = summary.plan.model.negate_if_low_alerts(total)
        return super().compute(summary).with_columns(score=total)
