"""Sums of what each probability contributes: a loss, or its share of a bin."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from clframe._spec.types import AnyExpr, Array
from clframe._stats.records import Records
from clframe._stats.summary import Statistic, Summary


@dataclass(frozen=True)
class Losses(Statistic[pl.DataFrame]):
    """Offers `loss` and `weight` summed over a slice, and `loss_of_positives`."""

    needs_score = needs_probabilities = True
    name: str
    loss: Callable[[AnyExpr], tuple[AnyExpr, AnyExpr]]
    """From a row's score to its loss if it is positive, and if it is negative."""
    of_distribution: bool = False

    @property
    def needs_sum_of_one(self) -> bool:
        return self.of_distribution

    def score_terms(self, score: AnyExpr) -> dict[str, AnyExpr]:
        # Which labels are positive is not known until they have all been seen.
        if_positive, if_negative = self.loss(score)
        return {f"{self.name}_if_positive": if_positive, f"{self.name}_if_negative": if_negative}

    def compute(self, summary: Summary) -> pl.DataFrame:
        sums, scale = summary.sums, _scales(summary)
        cases = (sums.total(f"{self.name}_if_{case}") for case in ("positive", "negative"))
        loss = np.where(sums.positive, *cases)
        terms = {
            "weight": sums.weight * scale,
            "loss": loss * scale,
            "loss_of_positives": loss * sums.positive,
        }
        return pl.DataFrame(
            {name: np.bincount(sums.slice, term, len(summary)) for name, term in terms.items()}
        ).cast(pl.Float64)

    def of_each_row(self, rows: Records) -> Array:
        if_positive, if_negative = self.loss(pl.col("score"))
        loss = pl.when("actual").then(if_positive).otherwise(if_negative)
        return rows.frame.select(loss).to_series().to_numpy()


@dataclass(frozen=True)
class ScoreBins(Statistic[pl.DataFrame]):
    """Offers `weight`, and `gap`: observed less predicted positives, unsigned, summed over bins."""

    needs_score = needs_probabilities = True
    edges: tuple[float, ...]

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

    def as_slices(self, summary: Summary) -> tuple[pl.DataFrame, Array, Summary]:
        """The bins that hold rows, the slice of each, and a summary whose slices they are."""
        rows, weight = pl.col("n"), pl.col("weight")
        bins = (
            summary.sums.frame.group_by("slice", "score_bin")
            .agg(
                rows.sum(),
                n_positive=(rows * pl.col("actual")).sum(),
                predicted=(pl.col("total_score").sum() / weight.sum()).fill_nan(None),
            )
            .sort("slice", "score_bin")
        )
        places = bins.select("slice", "score_bin").with_row_index("place")

        def renumbered(records: Records) -> Records:
            placed = records.frame.join(places, on=["slice", "score_bin"], maintain_order="left")
            return Records(placed.with_columns(slice="place"))

        edges, at = pl.Series(self.edges), bins["score_bin"]
        described = bins.select(
            "n", "n_positive", "predicted", bin_low=edges.gather(at), bin_high=edges[1:].gather(at)
        )
        return (
            described,
            bins["slice"].to_numpy(),
            replace(summary.changed(renumbered), slices=bins),
        )

    def _gaps(self, summary: Summary) -> Array:
        sums, shape = summary.sums, (len(summary), len(self.edges) - 1)
        gaps = (sums.weight * sums.positive - sums.total("score")) * _scales(summary)
        in_bin = sums.slice * shape[1] + sums["score_bin"]
        return np.bincount(in_bin, gaps, shape[0] * shape[1]).reshape(shape)


def _scales(summary: Summary) -> Array:
    return np.asarray(summary.class_scales[summary.sums.positive.astype(int), summary.sums.slice])
