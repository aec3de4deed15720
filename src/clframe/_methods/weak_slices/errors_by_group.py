"""A proportion's right and wrong rows, summed over any grouping of the searched columns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
import polars as pl

from clframe._spec.plan import Plan
from clframe._spec.schema import CELLS
from clframe._spec.types import AnyExpr, Array
from clframe._stats.clusters import Clusters
from clframe._stats.curve import one_row_per_slice
from clframe._stats.probabilities import Losses
from clframe._stats.records import Records
from clframe._stats.request import ScanRequirements
from clframe._stats.summary import Statistic, Summary

SUMS = ("right", "wrong", "right_squares", "wrong_squares")

_PRIOR_PEERS = 0.1
"""Like rows credited to each row of the rest; the clustered `weak_slices` simulation runs it."""


@dataclass(frozen=True)
class ErrorsByGroup(Statistic[pl.DataFrame]):
    """Offers `SUMS` for each finest group."""

    needs_row_for_each_class = True

    right: tuple[str, ...]
    wrong: tuple[str, ...]
    worst: float = 1
    """What a row that is wholly wrong adds to the metric."""

    def dependencies(self, plan: Plan) -> Iterable[ScanRequirements]:
        return [Clusters()] if plan.cluster else []

    def of_each_row(self, summary: Summary) -> tuple[Array, Array]:
        """How far it is wrong, and how far right."""
        return _is_in(summary.rows, self.wrong) * 1.0, _is_in(summary.rows, self.right) * 1.0

    def compute(self, summary: Summary) -> pl.DataFrame:
        records, sums = summary.records_with_decisions, {}
        for side, cells in (("right", self.right), ("wrong", self.wrong)):
            among = np.flatnonzero(_is_in(records, cells))
            squares = records.squared_weight if summary.plan.weight else records.weight
            for name, values in ((side, records.weight), (f"{side}_squares", squares)):
                sums[name] = np.bincount(records.slice[among], values[among], len(summary)) * 1.0
        return pl.DataFrame(sums).select(SUMS)


@dataclass(frozen=True, kw_only=True)
class LossByGroup(ErrorsByGroup):
    """A row is wrong by its share of the worst loss, so that a few large losses count as few."""

    losses: Losses

    def score_terms(self, score: AnyExpr) -> dict[str, AnyExpr]:
        if_positive, if_negative = self.losses.loss(score)
        return {
            "squared_if_positive": if_positive * if_positive,
            "squared_if_negative": if_negative * if_negative,
        }

    def of_each_row(self, summary: Summary) -> tuple[Array, Array]:
        wrong = self.losses.row_losses(summary) / self.worst
        return wrong, 1 - wrong

    @np.errstate(all="ignore")
    def compute(self, summary: Summary) -> pl.DataFrame:
        sums = summary.sums
        wrong, squares = (
            np.where(
                sums.positive,
                sums.weighted_total(f"{name}_if_positive"),
                sums.weighted_total(f"{name}_if_negative"),
            )
            / self.worst**power
            for name, power in ((self.losses.name, 1), ("squared", 2))
        )
        row = np.nan_to_num(sums.squared_weight / sums.weight)
        terms = (
            sums.weight - wrong,
            wrong,
            row * (sums.weight - 2 * wrong + squares),
            row * squares,
        )
        found = (np.bincount(sums.slice, each, len(summary)) * 1.0 for each in terms)
        return pl.DataFrame(dict(zip(SUMS, found, strict=True)))


def add_up(finest: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    return finest.group_by(by).agg(pl.col(SUMS).sum())


class DesignEffects:
    """How many times more the gap between a group and the rest varies by cluster than by row.

    That is the larger of two estimates: from the clusters' residuals, each side about its own
    rate; and, for a group with too few clusters to show it, from how alike the rest's rows are.
    """

    def __init__(self, summary: Summary, errors: ErrorsByGroup) -> None:
        rows, self._finest = summary.rows, summary.get(errors)
        wrong, right = errors.of_each_row(summary)
        self._totals = (
            rows.frame.select(
                "slice", "cluster", a=rows.weight * wrong, b=rows.weight * (wrong + right)
            )
            .filter(pl.col("b") != 0)
            .group_by("slice", "cluster")
            .sum()
        )

    def with_clusters(self, group: Array) -> tuple[Array, Array]:
        """For each group that the finest ones are numbered into; and its effective clusters."""
        count = int(group.max()) + 1 if len(group) else 0
        # A cluster's wrong rows and size in the group are a and b, and in the rest c and d.
        own = {"a": pl.col("a"), "b": pl.col("b")}
        whole = {"c": pl.col("all_a"), "d": pl.col("all_b")}
        inside = dict(zip(whole, own.values(), strict=True))
        sides = own | {name: whole[name] - inside[name] for name in whole}
        terms = {x + y: sides[x] * sides[y] for x, y in combinations_with_replacement(sides, 2)}
        for x, y in combinations_with_replacement(whole, 2):
            # A cluster outside the group belongs whole to the rest, so all are counted as such.
            terms[x + y] -= whole[x] * whole[y]
            terms[f"all_{x}{y}"] = inside[x] * whole[y]
        totals = (
            self._totals.with_columns(group=group[self._totals["slice"]])
            .lazy()
            .group_by("group", "cluster")
            .agg(pl.col("a", "b").sum())
            .with_columns(all_a=pl.sum("a").over("cluster"), all_b=pl.sum("b").over("cluster"))
        )
        summed = totals.select(slice="group", **terms).group_by("slice").agg(pl.col(*terms).sum())
        found = one_row_per_slice(summed.collect(), count).fill_null(0)
        found = found.with_columns(pl.col(xy) + pl.sum(f"all_{xy}") for xy in ("cc", "cd", "dd"))
        moments = np.array([[found["".join(sorted(x + y))] for y in sides] for x in sides])
        sums = np.array([np.bincount(group, self._finest[name], count) for name in SUMS])
        rest = np.maximum(sums.sum(1, keepdims=True) - sums, 0)
        effect, clusters = _design_effect(sums, rest, moments.reshape(4, 4, -1))
        return effect, clusters


@np.errstate(all="ignore")
def _design_effect(own: Array, rest: Array, moments: Array) -> tuple[Array, Array]:
    """`moments` are of a cluster's wrong rows and size in the group, and the same in the rest."""

    def sum_of_squares(*coefficients: Array) -> Array:
        return np.asarray(np.einsum("an,abn,bn->n", coefficients, moments, coefficients))

    (n, m), nothing = (side[0] + side[1] for side in (own, rest)), np.zeros(own.shape[1])
    p, q = own[1] / n, rest[1] / m
    by_row = [(side[3] * (1 - r) ** 2 + side[2] * r**2) for side, r in ((own, p), (rest, q))]
    squares = [side[2] + side[3] for side in (own, rest)]
    clusters = (n + m) ** 2 / sum_of_squares(nothing, 1 + nothing, nothing, 1 + nothing)
    of_rest = m**2 / moments[3, 3]

    seen = sum_of_squares(1 / n, -p / n, -1 / m, q / m) / (by_row[0] / n**2 + by_row[1] / m**2)
    in_rest = (
        sum_of_squares(nothing, nothing, 1 + nothing, -q) / by_row[1] * of_rest / (of_rest - 1)
    )
    # Where the rest's clusters are single rows, those of the group may be as one.
    peers = moments[3, 3] / squares[1] - (1 - _PRIOR_PEERS)
    alike = (np.fmax(in_rest - 1, 0) + _PRIOR_PEERS) / peers
    alike = np.where(np.isfinite(in_rest), np.clip(alike, 0, 1), 1)
    together = sum_of_squares(nothing, 1 / n, nothing, -1 / m) / (
        squares[0] / n**2 + squares[1] / m**2
    )
    effect = np.fmax(seen * clusters / (clusters - 1), 1 + alike * (together - 1))
    return np.fmax(effect, 1), clusters


def _is_in(records: Records, cells: Sequence[str]) -> Array:
    return np.asarray(np.isin(CELLS, cells)[records.cell])
