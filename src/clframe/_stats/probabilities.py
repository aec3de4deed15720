"""Statistics of predicted probabilities: sums of a loss, and bins of the score for calibration.

Each is computed for all slices of a summary, which are the groups of rows that the result reports
on. Most read only the summary's sums: records that each stand for the rows that agree in slice,
label and score bin, and that hold the weighted totals of the statistic's `score_terms`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np
import polars as pl

from clframe._spec.plan import Plan
from clframe._spec.types import AnyExpr, Array
from clframe._stats.influence import INFLUENCE
from clframe._stats.ordering import sort_by_score, sums_before
from clframe._stats.records import Records
from clframe._stats.request import ScanRequirements
from clframe._stats.summary import Statistic, Summary

Binned: TypeAlias = tuple[pl.DataFrame, Array, Summary]
"""The score bins that hold rows, in the order of slice and score, described in three ways.

- A table with `n`, `bin_low`, `bin_high`, `n_positive`, and the mean score as `predicted`.
- The slice that each bin belongs to.
- A summary in which each bin is a slice, so that any metric can be computed for it.
"""

_CHANCE_QUANTILE = 0.975
"""It is above 0.95 so that the approximation is exceeded in at most 5% of small samples too."""
_ROUNDING_ERROR = 1e-9
"""Keeps a row that lies exactly on a quantile from falling into the bin below it."""


@dataclass(frozen=True)
class Losses(Statistic[pl.DataFrame]):
    """The sum of a loss, such as the squared error, over each slice."""

    needs_score = True
    needs_probabilities = True

    name: str
    """Names the columns of the sums. Two `Losses` are told apart by it, and not by `loss`."""
    loss: Callable[[AnyExpr], tuple[AnyExpr, AnyExpr]] = field(compare=False)
    """Takes a row's score, and returns its loss if it is positive and its loss if negative."""
    is_of_distribution: bool = False
    """Whether, with several classes, it reads a row's scores as one probability distribution."""

    @property
    def needs_sum_of_one(self) -> bool:
        return self.is_of_distribution

    def score_terms(self, score: AnyExpr) -> dict[str, AnyExpr]:
        # Which labels are positive is not known until they have all been seen, so both are summed.
        if_positive, if_negative = self.loss(score)
        return {f"{self.name}_if_positive": if_positive, f"{self.name}_if_negative": if_negative}

    def compute(self, summary: Summary) -> pl.DataFrame:
        """Return each slice's total `weight`, the weight of its `positives`, and its total `loss`.

        `positive_loss` is the part of the loss that the positives have. All are reweighted to any
        assumed prevalence.
        """
        sums = summary.sums
        scale = _prevalence_scale_of_sums(summary)
        loss = np.where(
            sums.positive,
            sums.weighted_total(f"{self.name}_if_positive"),
            sums.weighted_total(f"{self.name}_if_negative"),
        )
        terms = {
            "weight": sums.weight * scale,
            "positives": sums.weight * scale * sums.positive,
            "loss": loss * scale,
            "positive_loss": np.where(sums.positive, loss * scale, 0),
        }
        totals = {name: np.bincount(sums.slice, term, len(summary)) for name, term in terms.items()}
        return pl.DataFrame(totals).cast(pl.Float64)

    def row_losses(self, summary: Summary) -> Array:
        """Return the loss of each labelled row, not multiplied by its weight."""
        if_positive, if_negative = self.loss(pl.col("score"))
        loss = pl.when("actual").then(if_positive).otherwise(if_negative)
        return summary.rows.frame.select(loss).to_series().to_numpy()


@dataclass(frozen=True)
class ScoreBins(Statistic[pl.DataFrame]):
    """Bins of the score with fixed edges, as the expected calibration error (ECE) takes them.

    A bin's gap is the weight of its positives less the weighted sum of its scores.
    """

    needs_score = True
    needs_probabilities = True

    edges: tuple[float, ...]
    """In rising order, with both outer edges."""
    is_of_distribution: bool = False
    """Whether, with several classes, it reads a row's scores as one probability distribution."""

    @property
    def needs_sum_of_one(self) -> bool:
        return self.is_of_distribution

    @property
    def bin_edges(self) -> tuple[float, ...]:
        return self.edges

    def score_terms(self, score: AnyExpr) -> dict[str, AnyExpr]:
        return {"score": score}

    def compute(self, summary: Summary) -> pl.DataFrame:
        """Return each slice's total `weight`, and as `gap` the sum of its bins' absolute gaps."""
        weight = (summary.class_totals * summary.class_scales).sum(axis=0)
        gap = np.abs(self._gaps(summary)).sum(axis=1)
        return pl.DataFrame({"weight": weight, "gap": gap}).cast(pl.Float64)

    def gap_of_each_row(self, summary: Summary) -> Array:
        """Return the gap, with its sign, of the bin that each labelled row is in."""
        rows = summary.rows
        return np.asarray(self._gaps(summary)[rows.slice, rows["score_bin"]])

    def as_slices(self, summary: Summary) -> Binned:
        """Return the bins that hold rows, each as a slice of its own."""
        bin_ids = summary.sums["score_bin"]
        edges = np.array(self.edges)
        sums = summary.sums.with_columns(
            bin_low=pl.Series(edges[bin_ids]), bin_high=pl.Series(edges[bin_ids + 1])
        )
        return _bins_as_slices(summary, sums, summary.kept_rows)

    def _gaps(self, summary: Summary) -> Array:
        """Return the gaps at any assumed prevalence, of shape `(n_slices, n_bins)`."""
        sums = summary.sums
        observed = sums.weight * sums.positive
        predicted = sums.weighted_total("score")
        gaps = (observed - predicted) * _prevalence_scale_of_sums(summary)
        return self._sum_by_bin(summary, gaps)

    def _sum_by_bin(self, summary: Summary, values: Array) -> Array:
        """Return the totals of a value for each of the summary's sums, as `(n_slices, n_bins)`."""
        n_slices = len(summary)
        n_bins = len(self.edges) - 1
        flat_bin_ids = summary.sums.slice * n_bins + summary.sums["score_bin"]
        return np.bincount(flat_bin_ids, values, n_slices * n_bins).reshape(n_slices, n_bins)


@dataclass(frozen=True)
class GapsByChance(ScoreBins):
    """The same bins, with the gaps that calibrated scores could show on these rows by chance."""

    def dependencies(self, plan: Plan) -> Iterable[ScanRequirements]:
        return [INFLUENCE] if plan.cluster else []

    def squared_row_terms(self, plan: Plan, col: Callable[[str], AnyExpr]) -> dict[str, AnyExpr]:
        # The term is 1 on every row, so its sum is that of the squared weights.
        return {"squared_weight": col("weight") * 0 + 1} if plan.weight else {}

    @np.errstate(all="ignore")
    def compute(self, summary: Summary) -> pl.DataFrame:
        """Return each slice's total `weight`, and as `gap` a high quantile of its sum of gaps.

        Each bin's absolute gap is about half-normal. Their sum is taken to follow the gamma
        distribution that has the same mean and variance.
        """
        from scipy.special import gammaincinv

        variances = self._gap_variances(summary) * self._design_effect(summary)[:, None]
        mean = np.sqrt(2 / np.pi * variances).sum(axis=1)
        variance = (1 - 2 / np.pi) * variances.sum(axis=1)
        quantile = gammaincinv(mean**2 / variance, _CHANCE_QUANTILE) * variance / mean
        gap = np.where(variance > 0, quantile, 0)
        return super().compute(summary).with_columns(gap=pl.Series(gap, dtype=pl.Float64))

    def _gap_variances(self, summary: Summary) -> Array:
        """Return each gap's variance if the scores are calibrated, as `(n_slices, n_bins)`."""
        sums = summary.sums
        scale = _prevalence_scale_of_sums(summary)
        weights = sums.weight * scale
        squares_column = "total_squared_weight" if summary.plan.weight else "weight"
        squared_weights = sums[squares_column] * scale**2
        bin_weight = self._sum_by_bin(summary, weights)

        def row_weight(is_in_class: Array) -> Array:
            """Return what a typical row of the class weighs in each bin."""
            squares = self._sum_by_bin(summary, squared_weights * is_in_class)
            totals = self._sum_by_bin(summary, weights * is_in_class)
            # Sampling may have gone by class or by score, so an empty bin takes the heavier guess.
            by_class = squares.sum(axis=1, keepdims=True) / totals.sum(axis=1, keepdims=True)
            by_score = self._sum_by_bin(summary, squared_weights) / bin_weight
            return np.where(totals > 0, squares / totals, np.fmax(by_class, by_score))

        positive_weight = row_weight(sums.positive)
        negative_weight = row_weight(~sums.positive)
        p = self._sum_by_bin(summary, sums.weighted_total("score") * scale) / bin_weight
        # With the chance p a row is a positive, whose residual is 1 - p. Else its residual is p.
        squared_residual = p * (1 - p) * (positive_weight * (1 - p) + negative_weight * p)
        return np.asarray(np.fmax(bin_weight * squared_residual, 0))

    def _design_effect(self, summary: Summary) -> Array:
        """Return the factor, at least 1, by which clusters raise the variances in each slice."""
        if not summary.plan.cluster:
            return np.ones(len(summary))
        rows = summary.rows
        sample = summary.get(INFLUENCE)
        residuals = sample.mean_gradient(rows.positive - rows.score)
        by_row, by_cluster = sample.variances(residuals, within_class=False)
        design_effect = by_cluster / by_row
        return np.where(np.isfinite(design_effect), np.maximum(design_effect, 1), 1)


@dataclass(frozen=True)
class QuantileBins(Statistic[Records]):
    """`count` bins of the score in each slice, which each hold about the same weight."""

    needs_rows = True
    needs_score = True
    needs_probabilities = True

    count: int

    def score_terms(self, score: AnyExpr) -> dict[str, AnyExpr]:
        return {"score": score}

    def compute(self, summary: Summary) -> Records:
        """Return the labelled rows, with the number of each one's bin as `score_bin`."""
        rows = summary.rows
        order = sort_by_score(rows["slice"], len(summary), rows.score)
        rows_per_slice = np.diff(order.group_starts)
        weight_below = sums_before(order.in_sorted_order(rows.weight), rows_per_slice)
        share_below = weight_below / summary.class_totals.sum(axis=0).repeat(rows_per_slice)

        # Rows with the same score all go where the first of them does.
        tie_starts = np.flatnonzero(order.is_new)
        bin_ids = share_below[tie_starts] * self.count + _ROUNDING_ERROR
        bin_ids = bin_ids.clip(0, self.count - 1).astype(np.int64)
        bin_ids = bin_ids.repeat(np.diff(tie_starts, append=len(rows)))
        return rows.with_columns(score_bin=pl.Series(order.in_row_order(bin_ids)))

    def as_slices(self, summary: Summary) -> Binned:
        """Return the bins that hold rows, each as a slice of its own.

        A bin runs from its lowest score to that of the next bin. A slice's last bin ends at its
        highest score.
        """
        rows = summary.get(self)
        sums = rows.as_sums().with_columns(
            total_score=pl.Series(rows.weighted_total("score")),
            bin_low=pl.col("score"),
            bin_high=pl.col("score"),
        )
        bins, slice_of_bin, bins_summary = _bins_as_slices(summary, sums, rows)
        next_bin_low = pl.col("bin_low").shift(-1).over(pl.lit(pl.Series(slice_of_bin)))
        bins = bins.with_columns(bin_high=next_bin_low.fill_null(pl.col("bin_high")))
        return bins, slice_of_bin, bins_summary


def _bins_as_slices(summary: Summary, sums: Records, rows: Records | None) -> Binned:
    """Return the bins of these records as `Binned` describes them.

    Both kinds of record need `score_bin`. The sums also need `bin_low`, `bin_high` and
    `total_score`.
    """
    bins = (
        sums.frame.group_by("slice", "score_bin")
        .agg(
            pl.col("n").sum(),
            pl.col("bin_low").min(),
            pl.col("bin_high").max(),
            n_positive=(pl.col("n") * pl.col("actual")).sum(),
            predicted=(pl.col("total_score").sum() / pl.col("weight").sum()).fill_nan(None),
        )
        .sort("slice", "score_bin")
    )
    bin_positions = bins.select("slice", "score_bin").with_row_index("place")

    def with_bin_as_slice(records: Records) -> Records:
        joined = records.frame.join(bin_positions, on=["slice", "score_bin"], maintain_order="left")
        return Records(joined.with_columns(slice="place"))

    bins_summary = replace(
        summary,
        slices=bins,
        sums=with_bin_as_slice(sums),
        kept_rows=None if rows is None else with_bin_as_slice(rows),
    )
    return bins.drop("slice", "score_bin"), bins["slice"].to_numpy(), bins_summary


def _prevalence_scale_of_sums(summary: Summary) -> Array:
    """Return what an assumed prevalence multiplies each of the summary's sums by, or else 1."""
    sums = summary.sums
    return np.asarray(summary.class_scales[sums.positive.astype(int), sums.slice])
