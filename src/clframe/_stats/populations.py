"""Other things to count than the labelled rows. Each is a summary of the same slices.

A metric names its population, and its value, interval and tests then come from that summary as any
other metric's do.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from clframe._spec.plan import EveryScore, Plan
from clframe._spec.types import AnyExpr
from clframe._stats.cumulative import DistinctScores
from clframe._stats.records import Records
from clframe._stats.summary import Statistic, Summary
from clframe.errors import SchemaError


class Population(Statistic[Summary]):
    def compute(self, summary: Summary) -> Summary:
        found = self._of(summary)
        if isinstance(summary.plan.model.rule, EveryScore):
            # So that the two have the same thresholds, entry for entry.
            found.knowing(DistinctScores(), summary.of(DistinctScores()))
        return found

    @abstractmethod
    def _of(self, summary: Summary) -> Summary: ...


@dataclass(frozen=True)
class ScoredRows(Population):
    """Every row that has a score. Only `tp + fp` and `fn + tn` mean anything."""

    counts_unlabelled = True

    def require(self, plan: Plan, metric: str) -> None:
        if plan.prevalence is not None:
            raise SchemaError(
                f"{metric} counts rows whose class is not known, so it cannot be restated for a "
                "base rate. Ask for it in a call of its own, with `assume_prevalence=None`."
            )

    def _of(self, summary: Summary) -> Summary:
        is_binary = summary.sums.frame.schema["actual"] == pl.Boolean

        def with_a_class(records: Records) -> Records:
            # Known classes are kept, as sampling and clusters often go by class.
            stand_in = pl.lit(False) if is_binary else pl.col("decision")
            return records.with_columns(actual=pl.col("actual").fill_null(stand_in))

        sums = with_a_class(summary.sums.followed_by(summary.unlabelled_sums))
        rows = None if summary.kept_rows is None else with_a_class(summary.scored_rows)
        n = np.bincount(sums.slice, sums["n"] * (sums.weight > 0), len(summary))
        slices = summary.slices.with_columns(n=pl.Series(n).cast(pl.Int64))
        # If no metric asks for these rows, they are only counted, to tell how many lack a label.
        with_variance = summary.plan.with_variance and summary.request.counts_unlabelled
        plan = replace(summary.plan, prevalence=None, with_variance=with_variance)
        request = summary.request.with_plan(plan)
        no_sums, no_rows = (
            Records(sums.frame.clear()),
            None if rows is None else Records(rows.frame.clear()),
        )
        found = Summary(request, slices, sums, no_sums, rows, no_rows, summary.classes)
        return found.with_class_totals() if is_binary else found


SCORED = ScoredRows()


@dataclass(frozen=True)
class Totals(Statistic[pl.DataFrame]):
    """Offers `weight`, summed over a slice."""

    def compute(self, summary: Summary) -> pl.DataFrame:
        sums = summary.sums
        total = np.bincount(sums.slice, sums.weight, len(summary))
        return pl.DataFrame({"weight": total.astype(float if summary.plan.weight else np.int64)})


@dataclass(frozen=True)
class ScoreTotals(Totals):
    """Also offers `score`."""

    needs_score = True

    def score_terms(self, score: AnyExpr) -> dict[str, AnyExpr]:
        return {"score": score}

    def compute(self, summary: Summary) -> pl.DataFrame:
        sums = summary.sums
        # An infinite score of no weight would make the sum NaN.
        weighed = np.where(sums.weight > 0, sums.total("score"), 0)
        total = np.bincount(sums.slice, weighed, len(summary)).astype(float)
        return super().compute(summary).with_columns(score=total)
