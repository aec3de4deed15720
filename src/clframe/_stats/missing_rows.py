"""The rows that a metric would have counted if they had both a label and an answer.

A row is unlabelled if it has no label, and unscored if the model gave no answer for it. What it
does have still decides which of the cells tp, fp, fn and tn it could be in, and so how far it could
move a metric.

Rows outside a weighted sample, and pending rows (those from `labelled_until` on), do not count as
missing: they are outside the question.

An entry is one slice (a group of rows that the result reports on) at one threshold. A record is a
single row, or a sum of like rows.
"""

from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from clframe._spec.plan import EveryScore
from clframe._spec.types import Array
from clframe._stats.confusion import CONFUSION
from clframe._stats.cumulative import DistinctScores, GridIndex
from clframe._stats.records import Records
from clframe._stats.summary import Statistic, Summary

# The position of each cell in an array of the four counts.
_TP, _FP, _FN, _TN = range(4)
# What is known of the label of an unscored row.
_POSITIVE, _NEGATIVE, _LABEL_NOT_SAVED, _UNLABELLED = range(4)


class NonRandomShare(NamedTuple):
    """The share of each kind of missing row that is not taken to be missing at random."""

    unlabelled: Array
    unscored: Array


@dataclass(frozen=True)
class MissingWeights:
    """The weight of each entry's missing rows, by the cells they could be in. NaN is unknown."""

    alerts: Array
    """Unlabelled rows that alert, and so are tp or fp."""
    non_alerts: Array
    """Unlabelled rows that do not alert, and so are fn or tn."""
    positives: Array
    """Unscored positives, which would be tp or fn."""
    negatives: Array
    """Unscored negatives, which would be fp or tn."""
    anywhere: Array
    """Rows that could be in any cell."""

    @property
    def total(self) -> Array:
        """The weight of the missing rows of all five kinds."""
        return cast(Array, sum(weight for weight, _ in self.weights_and_cells))

    @property
    def weights_and_cells(self) -> list[tuple[Array, tuple[int, ...]]]:
        """Each kind's weight, with the positions among tp, fp, fn and tn that it could add to."""
        return [
            (self.alerts, (_TP, _FP)),
            (self.non_alerts, (_FN, _TN)),
            (self.positives, (_TP, _FN)),
            (self.negatives, (_FP, _TN)),
            (self.anywhere, (_TP, _FP, _FN, _TN)),
        ]


@dataclass(frozen=True)
class MissingByKind:
    """The weight of each entry's missing rows, by what is known of them. NaN is unknown."""

    alerts: Array
    """Unlabelled rows that alert."""
    non_alerts: Array
    """Unlabelled rows that do not alert."""
    undecided: Array
    """Unlabelled rows of which a saved table does not say whether they alert."""
    positives: Array
    """Unscored positives."""
    negatives: Array
    """Unscored negatives."""
    label_not_saved: Array
    """Unscored rows of which a saved table does not say what label they have."""
    neither: Array
    """Rows that have neither a label nor an answer."""
    n_rows: Array
    """The number, not the weight, of the missing rows of all kinds."""

    @property
    def unscored(self) -> Array:
        """The weight of the rows that have a label but no answer."""
        return np.asarray(self.positives + self.negatives + self.label_not_saved)

    def not_at_random(self, non_random_share: NonRandomShare) -> MissingWeights:
        """Return the part of these weights that is not taken to be missing at random."""
        unlabelled_share, unscored_share = non_random_share
        anywhere = (
            _share_of(self.undecided, unlabelled_share)
            + _share_of(self.label_not_saved, unscored_share)
            + _share_of(self.neither, np.minimum(unlabelled_share, unscored_share))
        )
        return MissingWeights(
            alerts=_share_of(self.alerts, unlabelled_share),
            non_alerts=_share_of(self.non_alerts, unlabelled_share),
            positives=_share_of(self.positives, unscored_share),
            negatives=_share_of(self.negatives, unscored_share),
            anywhere=anywhere,
        )


def _share_of(weight: Array, share: Array) -> Array:
    """Return `weight * share`, which is 0 for a share of 0 even if the weight is unknown."""
    return np.where(share > 0, weight * share, 0)


@dataclass(frozen=True)
class MissingRows(Statistic[MissingByKind]):
    """The missing rows, for the same entries as the confusion counts have."""

    def compute(self, summary: Summary) -> MissingByKind:
        slice_of_entry = summary.get(CONFUSION).slice.to_numpy()
        alerts, non_alerts, undecided = _unlabelled_weights(summary, slice_of_entry)
        positives, negatives, unclassed, neither = _unscored_weights(summary, slice_of_entry)
        n_rows = _count_missing_rows(summary)[slice_of_entry]
        return MissingByKind(
            alerts, non_alerts, undecided, positives, negatives, unclassed, neither, n_rows
        )


MISSING_ROWS = MissingRows()


def _unlabelled_weights(summary: Summary, slice_of_entry: Array) -> tuple[Array, Array, Array]:
    """Return the weight of the unlabelled rows that have a score, for each entry.

    The three arrays are of those that alert, those that do not, and those where that is unknown.
    """
    zeros = np.zeros(len(slice_of_entry))
    if len(summary.unlabelled_sums) == 0:
        return zeros, zeros, zeros

    if isinstance(summary.plan.model.rule, EveryScore):
        # The index of every score is built on all scored rows, of which the labelled come first.
        weight = missing_weight(summary.scored_rows)
        weight[: len(summary.rows)] = 0
        alerts, non_alerts = summary.get(DistinctScores()).split(weight)
    else:
        records = summary.unlabelled_with_decisions
        alerts, non_alerts = GridIndex(records, summary).split(missing_weight(records))

    knows_alerts = summary.keys.knows_alerts[slice_of_entry]
    if knows_alerts.all():
        return alerts, non_alerts, zeros
    undecided = np.where(knows_alerts, 0, alerts + non_alerts)
    return np.where(knows_alerts, alerts, 0), np.where(knows_alerts, non_alerts, 0), undecided


def _unscored_weights(summary: Summary, slice_of_entry: Array) -> list[Array]:
    """Return the weight of the unscored rows for each entry, in four arrays.

    They are of the positives, the negatives, those whose label was not saved, and the unlabelled.
    """
    kinds = (_POSITIVE, _NEGATIVE, _LABEL_NOT_SAVED, _UNLABELLED)
    unscored = summary.unscored_sums
    if unscored is None or len(unscored) == 0:
        zeros = np.zeros(len(slice_of_entry))
        return [zeros for _ in kinds]

    # A true flag counts as 1, and so turns a kind into the one that is numbered before it.
    kind_if_label_known = _NEGATIVE - pl.col("actual").cast(pl.Int8)
    kind_otherwise = _UNLABELLED - pl.col("labelled").cast(pl.Int8)
    kind_column = kind_if_label_known.fill_null(kind_otherwise)
    kind_of_record = unscored.frame.select(kind_column).to_series().to_numpy()
    weight = missing_weight(unscored)
    weights = []
    for kind in kinds:
        weight_of_kind = np.where(kind_of_record == kind, weight, 0)
        by_slice = np.bincount(unscored.slice, weight_of_kind, len(summary))
        weights.append(by_slice[slice_of_entry])
    return weights


def _count_missing_rows(summary: Summary) -> Array:
    """Return how many missing rows each slice has, as floats."""
    n_rows = np.zeros(len(summary))
    for records in _sums_of_missing_rows(summary):
        n_in_question = records["n"] * (missing_weight(records) != 0)
        n_rows = n_rows + np.bincount(records.slice, n_in_question, len(summary))
    return n_rows


def _sums_of_missing_rows(summary: Summary) -> list[Records]:
    """Return the summary's unlabelled sums and its unscored sums, leaving out an empty kind."""
    kinds = (summary.unlabelled_sums, summary.unscored_sums)
    return [records for records in kinds if records is not None and len(records) > 0]


def has_missing_rows(summary: Summary) -> bool:
    """Return whether any row has no label or no answer, even one that is outside the question."""
    return bool(_sums_of_missing_rows(summary))


def missing_weight(records: Records) -> Array:
    """Return the weight with which each unlabelled or unscored record counts as missing.

    It is 0 for a pending record, and NaN where a saved table did not keep the weight.
    """
    weight: Array = np.maximum(records.weight.astype(float), 0)
    if "is_guessed" in records.frame:
        weight = np.where(records["is_guessed"], np.nan, weight)
    if "pending" in records.frame:
        weight = np.where(records["pending"], 0, weight)
    return weight


def range_of_missing_costs(summary: Summary) -> Array:
    """Return the least and the most that a missing row could cost, of shape `(2, n_slices)`.

    The range always includes zero. It is NaN where a missing row's cost is unknown.
    """
    fixed_costs = [0, *summary.plan.fixed_costs.values()]
    cost_range = np.outer([min(fixed_costs), max(fixed_costs)], np.ones(len(summary)))
    # These are views, so `cost_range` is updated in place.
    least, most = cost_range
    for records in _sums_of_missing_rows(summary):
        missing = Records(records.frame.filter(missing_weight(records) != 0))
        for cell in summary.plan.cost_columns:
            np.minimum.at(least, missing.slice, _extreme_cost(missing, "lowest", cell))
            np.maximum.at(most, missing.slice, _extreme_cost(missing, "highest", cell))
    return cost_range


def _extreme_cost(sums: Records, end: str, cell: str) -> Array:
    """Return the "lowest" or "highest" cost of a cell in each record, or NaN if any is unknown."""
    name = f"{end}_cost_{cell}"
    if name not in sums.frame:
        return np.full(len(sums), np.nan)
    has_row_without_cost = sums[f"missing_cost_{cell}"] > 0
    return np.where(has_row_without_cost, np.nan, sums[name])
