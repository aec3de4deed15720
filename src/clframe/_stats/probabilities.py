"""Sums of what each probability contributes: a loss, or its part in a bin."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np
import polars as pl

from clframe._spec.types import AnyExpr, Array
from clframe._stats.ordering import sort_by_score, sums_before
from clframe._stats.records import Records
from clframe._stats.summary import Statistic, Summary


@dataclass(frozen=True)
class Losses(Statistic[pl.DataFrame]):
    """Offers `loss` and `weight` summed over a slice, and the weight of its `positives`."""

    needs_score = needs_probabilities = True
    name: str
    loss: Callable[[AnyExpr], tuple[AnyExpr, AnyExpr]] = field(compare=False)
    """From a row's score to its loss if it is positive, and if it is negative."""
    is_of_distribution: bool = False

    @property
    def needs_sum_of_one(self) -> bool:
        return self.is_of_distribution

    def score_terms(self, score: AnyExpr) -> dict[str, AnyExpr]:
        # Which labels are positive is not known until they have all been seen.
        if_positive, if_negative = self.loss(score)
        return {f"{self.name}_if_positive": if_positive, f"{self.name}_if_negative": if_negative}

    def compute(self, summary: Summary) -> pl.DataFrame:
        sums, scale = summary.sums, _scales(summary)
        cases = (sums.weighted_total(f"{self.name}_if_{case}") for case in ("positive", "negative"))
        loss = np.where(sums.positive, *cases)
        terms = {
            "weight": sums.weight * scale,
            "positives": sums.weight * scale * sums.positive,
            "loss": loss * scale,
        }
        return pl.DataFrame(
            {name: np.bincount(sums.slice, term, len(summary)) for name, term in terms.items()}
        ).cast(pl.Float64)

    def row_losses(self, summary: Summary) -> Array:
        if_positive, if_negative = self.loss(pl.col("score"))
        loss = pl.when("actual").then(if_positive).otherwise(if_negative)
        return summary.rows.frame.select(loss).to_series().to_numpy()


@dataclass(frozen=True)
class ScoreBins(Statistic[pl.DataFrame]):
    """Offers `weight`, and `gap`: observed less predicted positives, unsigned, summed over bins."""

    needs_score = needs_probabilities = True
    edges: tuple[float, ...]
    is_of_distribution: bool = False

    @property
    def needs_sum_of_one(self) -> bool:
        return self.is_of_distribution

    @property
    def bin_edges(self) -> tuple[float, ...]:
        return self.edges

    def score_terms(self, score: AnyExpr) -> dict[str, AnyExpr]:
        return {"score": score}

    def compute(self, summary: Summary) -> pl.DataFrame:
        weight = (summary.class_totals * summary.class_scales).sum(axis=0)
        gap = np.abs(self._gaps(summary)).sum(axis=1)
        return pl.DataFrame({"weight": weight, "gap": gap}).cast(pl.Float64)

    def gap_of_each_row(self, summary: Summary) -> Array:
        """The gap, with its sign, of the bin that each row is in."""
        return np.asarray(self._gaps(summary)[summary.rows.slice, summary.rows["score_bin"]])

    def as_slices(self, summary: Summary) -> "Binned":
        at, edges = summary.sums["score_bin"], np.array(self.edges)
        ends = {"bin_low": pl.Series(edges[at]), "bin_high": pl.Series(edges[at + 1])}
        return _as_slices(summary, summary.sums.with_columns(**ends), summary.kept_rows)

    def _gaps(self, summary: Summary) -> Array:
        sums, shape = summary.sums, (len(summary), len(self.edges) - 1)
        gaps = (sums.weight * sums.positive - sums.weighted_total("score")) * _scales(summary)
        in_bin = sums.slice * shape[1] + sums["score_bin"]
        return np.bincount(in_bin, gaps, shape[0] * shape[1]).reshape(shape)


@dataclass(frozen=True)
class QuantileBins(Statistic[Records]):
    """Offers the rows, each in one of so many bins of about equal weight in its slice."""

    needs_rows = needs_score = needs_probabilities = True
    count: int

    def score_terms(self, score: AnyExpr) -> dict[str, AnyExpr]:
        return {"score": score}

    def compute(self, summary: Summary) -> Records:
        rows = summary.rows
        order = sort_by_score(rows["slice"], len(summary), rows.score)
        sizes, starts = np.diff(order.group_starts), np.flatnonzero(order.is_new)
        below = sums_before(order.in_this_order(rows.weight), sizes)
        share = below / summary.class_totals.sum(0).repeat(sizes)
        # Tied rows go where the first of them does.
        bins = (share[starts] * self.count + 1e-9).clip(0, self.count - 1).astype(np.int64)
        bins = bins.repeat(np.diff(starts, append=len(rows)))
        return rows.with_columns(score_bin=pl.Series(order.in_row_order(bins)))

    def as_slices(self, summary: Summary) -> "Binned":
        rows = summary.get(self)
        score, total = pl.col("score"), pl.Series(rows.weighted_total("score"))
        sums = rows.as_sums().with_columns(total_score=total, bin_low=score, bin_high=score)
        bins, at, as_slices = _as_slices(summary, sums, rows)
        following = pl.col("bin_low").shift(-1).over(pl.lit(pl.Series(at)))
        return bins.with_columns(bin_high=following.fill_null(pl.col("bin_high"))), at, as_slices


Binned: TypeAlias = tuple[pl.DataFrame, Array, Summary]
"""The bins that hold rows, the slice of each, and a summary whose slices they are."""


def _as_slices(summary: Summary, sums: Records, rows: Records | None) -> Binned:
    n, weight = pl.col("n"), pl.col("weight")
    bins = (
        sums.frame.group_by("slice", "score_bin")
        .agg(
            n.sum(),
            pl.col("bin_low").min(),
            pl.col("bin_high").max(),
            n_positive=(n * pl.col("actual")).sum(),
            predicted=(pl.col("total_score").sum() / weight.sum()).fill_nan(None),
        )
        .sort("slice", "score_bin")
    )
    places = bins.select("slice", "score_bin").with_row_index("place")

    def renumbered(records: Records) -> Records:
        placed = records.frame.join(places, on=["slice", "score_bin"], maintain_order="left")
        return Records(placed.with_columns(slice="place"))

    as_slices = replace(
        summary,
        slices=bins,
        sums=renumbered(sums),
        kept_rows=None if rows is None else renumbered(rows),
    )
    return bins.drop("slice", "score_bin"), bins["slice"].to_numpy(), as_slices


def _scales(summary: Summary) -> Array:
    return np.asarray(summary.class_scales[summary.sums.positive.astype(int), summary.sums.slice])
