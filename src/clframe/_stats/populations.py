"""Other things to count than the labelled rows. Each is a summary of the same slices.

A metric names its population, and its value, interval and tests then come from that summary as any
other metric's do.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import polars as pl

from clframe._spec.plan import EveryScore, Plan
from clframe._spec.types import AnyExpr, Array
from clframe._stats import unseen_rows
from clframe._stats.confusion import CONFUSION
from clframe._stats.counts import Counts
from clframe._stats.cumulative import DistinctScores
from clframe._stats.records import Records
from clframe._stats.summary import Statistic, Summary
from clframe.errors import SchemaError

_HUGE = 1e200


class Population(Statistic[Summary]):
    has_fixed_total: ClassVar[bool] = True
    """Whether a slice's whole weight is given, as the size of a sample is."""

    def compute(self, summary: Summary) -> Summary:
        found: Summary = self._of(summary)
        if isinstance(summary.plan.model.rule, EveryScore):
            # So that the two have the same thresholds, entry for entry.
            found.set_cached(DistinctScores(), summary.get(DistinctScores()))
        return found

    @abstractmethod
    def _of(self, summary: Summary) -> Summary: ...


@dataclass(frozen=True)
class ScoredRows(Population):
    """Every row that has a score. Only `tp + fp` and `fn + tn` mean anything."""

    counts_unlabelled = True

    def check_plan(self, plan: Plan, metric: str) -> None:
        if plan.prevalence is not None or plan.class_rates:
            raise SchemaError(
                f"{metric} counts rows whose class is not known, so it cannot be restated for a "
                "base rate. Ask for it in a call of its own, with `assume_prevalence=None`."
            )

    def _of(self, summary: Summary) -> Summary:

        def with_a_class(records: Records) -> Records:
            # Known classes are kept, as sampling and clusters often go by class.
            return records.with_columns(actual=pl.col("actual").fill_null(False))

        sums = with_a_class(summary.sums.concat(summary.unlabelled_sums))
        rows = None if summary.kept_rows is None else with_a_class(summary.scored_rows)
        counts = (sums.weight > 0) | (summary.plan.weight is None)
        n = np.bincount(sums.slice, sums["n"] * counts, len(summary))
        slices = summary.slices.with_columns(n=pl.Series(n).cast(pl.Int64))
        # If no metric asks for these rows, they are only counted, to tell how many lack a label.
        with_variance = summary.plan.with_variance and summary.request.counts_unlabelled
        plan = replace(summary.plan, prevalence=None, with_variance=with_variance)
        request = summary.request.with_plan(plan)
        no_sums = Records(sums.frame.clear())
        no_rows = None if rows is None else Records(rows.frame.clear())
        any_label = {"actual": pl.lit(True), "labelled": pl.lit(True), "pending": pl.lit(False)}
        found = replace(
            summary,
            request=request,
            slices=slices,
            sums=sums,
            unlabelled_sums=no_sums,
            kept_rows=rows,
            unlabelled_rows=no_rows,
            unscored_sums=summary.unscored_sums and summary.unscored_sums.with_columns(**any_label),
        )
        return found.with_class_totals()


@dataclass(frozen=True)
class AllRows(ScoredRows):
    """Every row as a positive, which is caught if the model gave an answer for it."""

    counts_unscored = True

    def check_plan(self, plan: Plan, metric: str) -> None:
        super().check_plan(plan, metric)
        if plan.champion:
            raise SchemaError(
                f"A comparison is of rows that both models answered, so it has no {metric}. Call "
                "report with a list of the models."
            )

    def compute(self, summary: Summary) -> Summary:
        found, at = self._of(summary), summary.get(CONFUSION).slice
        if len(at) == len(summary):
            return found
        # The same at every threshold.
        swept = replace(found, request=summary.request)
        return swept.set_cached(CONFUSION, found.get(CONFUSION).take(at))

    def _of(self, summary: Summary) -> Summary:
        def together(*kinds: Records | None) -> Records:
            *scored, unscored = (each.frame if each is not None else None for each in kinds)
            assert scored[0] is not None
            is_answered = pl.col("answered") if "answered" in scored[0] else pl.lit(True)
            frames = [f.with_columns(decision=is_answered) for f in scored if f is not None]
            frames += [] if unscored is None else [unscored.with_columns(decision=False)]
            found = pl.concat(frames, how="diagonal_relaxed")
            return Records(found.with_columns(pl.col("decision").cast(pl.Int8), actual=True))

        sums = together(summary.sums, summary.unlabelled_sums, summary.unscored_sums)
        rows = None
        if summary.kept_rows is not None:
            rows = together(summary.kept_rows, summary.unlabelled_rows, summary.unscored_rows)
        slices = summary.slices.with_columns(n=summary.n_all_rows, n_unlabelled=0, n_unscored=0)
        return summary.with_decided_records(slices, sums, rows).with_class_totals()


@dataclass(frozen=True)
class Amounts(Population):
    """The money on the labelled rows: each weighs its amount times its weight."""

    has_fixed_total = False

    def check_plan(self, plan: Plan, metric: str) -> None:
        if plan.amount is None:
            raise SchemaError(
                f"{metric} needs to know what is at stake on each row. Name that column as amount=."
            )

    def row_terms(self, plan: Plan, col: Callable[[str], AnyExpr]) -> dict[str, AnyExpr]:
        return {"amount": col("amount")}

    def squared_row_terms(self, plan: Plan, col: Callable[[str], AnyExpr]) -> dict[str, AnyExpr]:
        return {"squared_amount": col("amount") * col("amount")} if plan.with_variance else {}

    def row_extremes(self, plan: Plan, col: Callable[[str], AnyExpr]) -> dict[str, AnyExpr]:
        money = col("amount") * col("weight") if plan.weight else col("amount")
        return {"row_amount": money} if plan.with_variance else {}

    def compute(self, summary: Summary) -> Summary:
        found = super().compute(summary)
        if not summary.plan.with_variance:
            return found
        counts = _with_unseen_amounts(found.get(CONFUSION), summary.get(CONFUSION))
        return found.set_cached(CONFUSION, counts)

    def _of(self, summary: Summary) -> Summary:
        plan = summary.plan

        def weighed(records: Records) -> Records:
            scale: Array | float = 1.0
            if plan.prevalence is not None:
                known = records.frame["actual"].cast(pl.Int8).fill_null(2).to_numpy()
                scales = np.vstack([summary.class_scales, summary.class_scales.max(0)])
                scale = scales[known, records.slice]
            weight = records.weighted_total("amount") * scale
            if "missing_amount" in records.frame:
                # Only rows that do not count can lack an amount.
                is_known = (records["missing_amount"] == 0) | (records.weight == 0)
                weight = np.where(is_known, weight, np.nan)
            columns = {"weight": pl.Series(weight)}
            if plan.with_variance and not records.are_rows:
                columns["squared_weight"] = pl.Series(
                    records.weighted_total("squared_amount") * scale**2
                )
                for end in ("lowest", "highest"):
                    columns[f"{end}_row_weight"] = pl.Series(records[f"{end}_row_amount"] * scale)
            return records.with_columns(**columns)

        request = summary.request.with_plan(replace(plan, weight=plan.amount, prevalence=None))
        return summary.map_records(weighed, request).with_class_totals()


@np.errstate(all="ignore")
def _with_unseen_amounts(money: Counts, rows: Counts) -> Counts:
    """A row that the sample lacks is as heavy as the sampling allows, times a large amount."""
    squares = np.nan_to_num(money.squared_weights * rows.cells / rows.squared_weights)
    weight, total, squared = (
        each + each[unseen_rows.SAME_CLASS] for each in (rows.cells, money.cells, squares)
    )
    mean, dispersion = total / weight, squared * weight / total**2
    # A few rows hide a long tail, so the other class's is taken if it is longer.
    amount = mean * np.fmax(dispersion, dispersion[unseen_rows.SAME_DECISION])
    amount = np.where(amount > 0, amount, amount[unseen_rows.SAME_DECISION])
    one_more = np.fmax(amount * rows.row_weights("next"), money.row_weights("heaviest"))
    return money.with_unseen_weights(one_more, amount * rows.row_weights("first"))


SCORED_ROWS, ALL_ROWS, AMOUNTS = ScoredRows(), AllRows(), Amounts()


@dataclass(frozen=True)
class Totals(Statistic[pl.DataFrame]):
    """Offers `weight`, summed over a slice."""

    def compute(self, summary: Summary) -> pl.DataFrame:
        sums = summary.sums
        total = np.bincount(sums.slice, sums.weight, len(summary))
        return pl.DataFrame({"weight": total.astype(sums.weight.dtype)})


@dataclass(frozen=True)
class ScoreTotals(Totals):
    """Also offers `score`."""

    needs_score = True

    def score_terms(self, score: AnyExpr) -> dict[str, AnyExpr]:
        # Infinities apart, as not every engine has a NaN for their sum or for one of no weight.
        return {"score": score.clip(-_HUGE, _HUGE), "infinite": (score.abs() - _HUGE).clip(0, 1)}

    def compute(self, summary: Summary) -> pl.DataFrame:
        sums = summary.sums
        weighed = np.where(sums.weight > 0, sums.weighted_total("score"), 0)
        if "total_infinite" in sums.frame:
            weighed = np.where(sums["total_infinite"] > 0, np.nan, weighed)
        total = np.bincount(sums.slice, weighed, len(summary)).astype(float)
        return (
            super()
            .compute(summary)
            .with_columns(score=summary.plan.model.negate_if_low_alerts(total))
        )
