"""Which of a saved table's thresholds a call uses.

A saved slice (one combination of keys, window and class) has a row for each threshold at which it
was counted. A call makes one of three choices among those rows:

- `OneThreshold` keeps one row of each slice, for metrics of the four counts.
- `CandidateThresholds` keeps the rows among which `pick_threshold` is to choose.
- `ThresholdsAsScores` keeps them all, for metrics that rank the rows.

Each choice acts twice. `select` makes the query that reads the table, and `keep_rows` filters the
collected rows. Its argument `never_alerts` is the threshold at which no row alerts: infinity, or
minus infinity if low scores alert.
"""

from dataclasses import dataclass
from typing import TypeAlias

import polars as pl

from clframe._saved.checks import shared_design
from clframe._saved.columns import SavedColumns
from clframe._saved.runs import distinct_rows
from clframe._scan.dialect import PolarsDialect
from clframe._spec.plan import DecisionRule, EveryScore, Grid, Policy, ThresholdColumn
from clframe._spec.schema import ALERT_CELLS
from clframe._spec.source import Source
from clframe._spec.thresholds import DEFAULT_THRESHOLD
from clframe.errors import DataError, SchemaError, listing

_ALERT_SUMS = (*ALERT_CELLS, "total_alerts", "amount_caught", "amount_alerted")
"""The saved columns that count only rows that alert."""
_BECOMES_WITHOUT_ALERTS = {"tp": "fn", "fp": "tn", "amount_caught": "amount_missed"}
"""The column to which each of these moves when its rows no longer alert."""


@dataclass(frozen=True)
class OneThreshold:
    """The choice of one row of each saved slice, at the threshold that `rule` gives the slice.

    Without a rule, a table with one row for each slice is used as it is, and any other is read at
    the default threshold.
    """

    rule: DecisionRule | None

    def select(
        self, table: Source, saved: SavedColumns, selection: dict[str, pl.Expr]
    ) -> pl.LazyFrame:
        """Return a query for the `selection`, with `requested_threshold` if there is a rule.

        That column is null where the rule gives a row no threshold and has no default.
        """
        rule = self.rule
        if rule is None:
            return table.select(selection)
        _require_threshold_column(saved)
        if isinstance(rule, Grid):
            return table.select(selection | {"requested_threshold": pl.lit(rule.thresholds[0])})
        if isinstance(rule, ThresholdColumn):
            threshold = rule.column.values.cast(pl.Float64)
            rows = table.select(selection | {"requested_threshold": threshold})
        else:
            assert isinstance(rule, Policy)
            rows = _select_with_policy(table, selection, rule)
        default = pl.lit(rule.default, pl.Float64)
        return rows.with_columns(pl.col("requested_threshold").fill_null(default))

    def keep_rows(
        self, rows: pl.DataFrame, saved: SavedColumns, never_alerts: float
    ) -> pl.DataFrame:
        """Return each slice's row at its requested threshold, or refuse a slice without one.

        Where a row was picked, its threshold moves to the column `applied_threshold`.
        """
        if "threshold" not in rows:
            return rows
        if "requested_threshold" not in rows:
            if _has_one_row_per_slice(rows, saved):
                return rows
            rows = rows.with_columns(requested_threshold=DEFAULT_THRESHOLD)
        # If unscored rows were counted as wrong, the counts of never alerting cannot be derived.
        if "unscored_wrong" not in shared_design(rows):
            rows = _with_never_alerting_rows(rows, saved, never_alerts)

        is_requested = pl.col("threshold") == pl.col("requested_threshold")
        unanswered = rows.filter(~is_requested.any().over(saved.slice_identity))
        if len(unanswered):
            raise _not_saved_error(unanswered["requested_threshold"][0], unanswered)
        # Slices at different thresholds add up here, as raw rows do under a policy. Rows that
        # differ in `threshold` are never added, so that column becomes a constant.
        return rows.filter(is_requested).with_columns(applied_threshold="threshold", threshold=0.0)


class _ManyThresholds:
    """A choice that keeps several thresholds of each saved slice."""

    def select(
        self, table: Source, saved: SavedColumns, selection: dict[str, pl.Expr]
    ) -> pl.LazyFrame:
        """Return a query for the `selection`, or refuse a table without thresholds."""
        _require_threshold_column(saved)
        return table.select(selection)


@dataclass(frozen=True)
class CandidateThresholds(_ManyThresholds):
    """The choice of a grid's thresholds or of all saved ones, and of the one that never alerts."""

    rule: Grid | EveryScore

    def keep_rows(
        self, rows: pl.DataFrame, saved: SavedColumns, never_alerts: float
    ) -> pl.DataFrame:
        """Return the rows at the candidate thresholds, or refuse a grid that was not saved."""
        if "unscored_wrong" in shared_design(rows):
            raise DataError(
                "With unscored='wrong', a saved table cannot tell what alerting on nothing gives. "
                "Pick the threshold from the rows."
            )
        rows = _with_never_alerting_rows(rows, saved, never_alerts).drop_nulls("threshold")
        if not isinstance(self.rule, Grid) or rows.is_empty():
            return rows
        _require_saved(set(self.rule.thresholds), rows)
        return rows.filter(pl.col("threshold").is_in([*self.rule.thresholds, never_alerts]))


@dataclass(frozen=True)
class ThresholdsAsScores(_ManyThresholds):
    """The choice of all saved thresholds, which then stand for the scores of the rows.

    If the call also decides at the thresholds of a grid, `rule`, those must be among them.
    """

    rule: Grid | None

    def keep_rows(
        self, rows: pl.DataFrame, saved: SavedColumns, never_alerts: float
    ) -> pl.DataFrame:
        """Return every row that has a threshold, or refuse a table that gives no ranking."""
        rows = rows.drop_nulls("threshold")
        if "unscored_wrong" in shared_design(rows):
            raise DataError(
                "With unscored='wrong', a saved table's rows have no order. Use the rows."
            )
        if rows.is_empty():
            return rows
        if _has_one_row_per_slice(rows, saved):
            raise DataError(
                "Ranking metrics, at=, psi, sweep and bands need a saved sweep, and this table "
                "has one threshold for each slice. Save sweep('logit'), or use the rows."
            )
        if self.rule:
            _require_saved(set(self.rule.thresholds) - {never_alerts}, rows)
        return rows


ThresholdChoice: TypeAlias = OneThreshold | CandidateThresholds | ThresholdsAsScores


def _select_with_policy(
    table: Source, selection: dict[str, pl.Expr], policy: Policy
) -> pl.LazyFrame:
    """Return a query for the `selection`, with the policy's threshold as `requested_threshold`."""
    keys = {
        f"policy_key_{position}": key.values.cast(policy.key_dtypes[position])
        for position, key in enumerate(policy.keys)
    }
    thresholds = policy.table_with_names(*keys, "requested_threshold")
    rows = table.select(selection | keys)
    return PolarsDialect().join_policy(rows, policy, thresholds, list(keys))


def _has_one_row_per_slice(rows: pl.DataFrame, saved: SavedColumns) -> bool:
    return len(distinct_rows(rows, saved.slice_columns)) == len(rows)


def _with_never_alerting_rows(
    rows: pl.DataFrame, saved: SavedColumns, never_alerts: float
) -> pl.DataFrame:
    """Return the rows, and one at the threshold `never_alerts` for each slice that lacks it.

    Its counts follow from those at any other threshold, by making every alert a predicted
    negative. Its `cost` does not follow, and is null.
    """
    is_saved_already = (pl.col("threshold") == never_alerts).any().over(saved.slice_identity)
    templates = rows.filter(saved.slice_identity.is_first_distinct() & ~is_saved_already)

    changes = [pl.col(name) * 0 for name in _ALERT_SUMS if name in rows]
    for alert_name, negative_name in _BECOMES_WITHOUT_ALERTS.items():
        if negative_name in rows:
            # If only one column of the pair was saved, the sum is unknown, and so null.
            moved = pl.col(alert_name) if alert_name in rows else None
            changes.append(pl.col(negative_name) + moved)
    if "cost" in rows:
        changes.append(pl.lit(None, rows.schema["cost"]).alias("cost"))
    return pl.concat([rows, templates.with_columns(changes, threshold=never_alerts)])


def _require_threshold_column(saved: SavedColumns) -> None:
    """Refuse a table that has no column `threshold`."""
    if "threshold" not in saved.fields:
        raise SchemaError(
            "This saved table has no column 'threshold' to choose by. Save a sweep, or use the "
            "table as it is."
        )


def _require_saved(thresholds: set[float], rows: pl.DataFrame) -> None:
    """Refuse any of these thresholds that no row has."""
    missing_thresholds = thresholds - set(rows["threshold"].unique())
    if missing_thresholds:
        raise _not_saved_error(min(missing_thresholds), rows)


def _not_saved_error(threshold: object, rows: pl.DataFrame) -> DataError:
    """Return the error for a threshold that these rows lack. None means that none was given."""
    saved_thresholds = rows["threshold"].drop_nulls().unique().sort()
    if threshold is None:
        problem = "no threshold was given for some slices"
    else:
        problem = f"some slices were not saved at {threshold}"
    return DataError(
        f"A saved table can answer only at its own thresholds, and {problem}. It has: "
        f"{listing(saved_thresholds)}."
    )
