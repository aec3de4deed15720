"""The rows that a metric would have counted, had they a label and an answer.

Rows outside a weighted sample, and those from `labelled_until` on, are not missing: they are
outside the question.
"""

from dataclasses import dataclass, fields
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from clframe._spec.plan import EveryScore
from clframe._spec.types import Array
from clframe._stats.confusion import CONFUSION
from clframe._stats.cumulative import DistinctScores, GridIndex
from clframe._stats.records import Records
from clframe._stats.summary import Statistic, Summary


class NonRandomShare(NamedTuple):
    """The share of each kind of missing row that is not taken to be missing at random."""

    unlabelled: Array
    unscored: Array


@dataclass(frozen=True)
class MissingWeights:
    """Weights for each slice and threshold, by the cells the rows could be in. NaN is unknown."""

    alerts: Array
    non_alerts: Array
    """These two lack a label."""
    positives: Array
    negatives: Array
    """These two lack an answer."""
    anywhere: Array

    @property
    def total(self) -> Array:
        return cast(Array, sum(getattr(self, each.name) for each in fields(self)))

    @property
    def weights_and_cells(self) -> list[tuple[Array, tuple[int, ...]]]:
        """Each weight with the places, among tp, fp, fn and tn, that it could add to."""
        cells = ((0, 1), (2, 3), (0, 2), (1, 3), (0, 1, 2, 3))
        return [
            (getattr(self, each.name), own) for each, own in zip(fields(self), cells, strict=True)
        ]


@dataclass(frozen=True)
class MissingByKind:
    """Weights for each slice and threshold, by what the rows lack."""

    alerts: Array
    non_alerts: Array
    undecided: Array
    """Unlabelled rows of which a saved table does not say whether they alert."""
    positives: Array
    negatives: Array
    unclassed: Array
    """Unscored rows of which a saved table does not say what label they have."""
    neither: Array
    rows: Array
    """How many they are in all."""

    @property
    def unscored(self) -> Array:
        return np.asarray(self.positives + self.negatives + self.unclassed)

    def not_at_random(self, non_random_share: NonRandomShare) -> MissingWeights:
        def part(weight: Array, share: Array) -> Array:
            return np.where(share > 0, weight * share, 0)

        unlabelled, unscored = non_random_share
        return MissingWeights(
            part(self.alerts, unlabelled),
            part(self.non_alerts, unlabelled),
            part(self.positives, unscored),
            part(self.negatives, unscored),
            part(self.undecided, unlabelled)
            + part(self.unclassed, unscored)
            + part(self.neither, np.minimum(unlabelled, unscored)),
        )


@dataclass(frozen=True)
class MissingRows(Statistic[MissingByKind]):
    def compute(self, summary: Summary) -> MissingByKind:
        at, unscored = summary.get(CONFUSION).slice.to_numpy(), summary.unscored_sums
        nothing, rows = np.zeros(len(at)), np.zeros(len(summary))

        def per_entry(records: Records, values: Array) -> Array:
            return np.asarray(np.bincount(records.slice, values, len(summary))[at])

        alerts = silent = undecided = nothing
        if len(summary.unlabelled_sums):
            if isinstance(summary.plan.model.rule, EveryScore):
                weight = missing_weight(summary.scored_rows)
                weight[: len(summary.rows)] = 0
                alerts, silent = summary.get(DistinctScores()).split(weight)
            else:
                records = summary.unlabelled_with_decisions
                alerts, silent = GridIndex(records, summary).split(missing_weight(records))
            if not (knows := summary.keys.knows_alerts[at]).all():
                undecided = np.where(knows, 0, alerts + silent)
                alerts, silent = np.where(knows, [alerts, silent], 0)
        by_label = [nothing] * 4
        if unscored is not None and len(unscored):
            label = pl.col("actual").cast(pl.Int8)
            kind = (1 - label).fill_null(3 - pl.col("labelled").cast(pl.Int8))
            kinds = unscored.frame.select(kind).to_series().to_numpy()
            weight = missing_weight(unscored)
            by_label = [per_entry(unscored, np.where(kinds == k, weight, 0)) for k in range(4)]
        for records in filter(None, (summary.unlabelled_sums, unscored)):
            counts = records["n"] * (missing_weight(records) != 0)
            rows = rows + np.bincount(records.slice, counts, len(summary))
        positives, negatives, unclassed, neither = by_label
        return MissingByKind(
            alerts, silent, undecided, positives, negatives, unclassed, neither, rows[at]
        )


MISSING_ROWS = MissingRows()


def has_missing_rows(summary: Summary) -> bool:
    return bool(len(summary.unlabelled_sums) or summary.unscored_sums)


def missing_weight(records: Records) -> Array:
    weight = np.maximum(records.weight.astype(float), 0)
    if "is_guessed" in records.frame:
        weight = np.where(records["is_guessed"], np.nan, weight)
    return np.where(records["pending"], 0, weight) if "pending" in records.frame else weight


def range_of_missing_costs(summary: Summary) -> Array:
    """For each slice, the least and the most that a missing row costs, or zero. NaN is unknown."""
    fixed = [0, *summary.plan.fixed_costs.values()]
    found = np.outer([min(fixed), max(fixed)], np.ones(len(summary)))
    for records in filter(None, (summary.unlabelled_sums, summary.unscored_sums)):
        own = Records(records.frame.filter(missing_weight(records) != 0))
        for cell in summary.plan.cost_columns:
            for ends, merge, end in zip(
                found, (np.minimum, np.maximum), ("lowest", "highest"), strict=True
            ):
                cost = np.full(len(own), np.nan)
                if f"{end}_cost_{cell}" in own.frame:
                    cost = np.where(
                        own[f"missing_cost_{cell}"] > 0, np.nan, own[f"{end}_cost_{cell}"]
                    )
                merge.at(ends, own.slice, cost)
    return found
