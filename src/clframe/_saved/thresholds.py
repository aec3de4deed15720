"""Which of a saved table's thresholds a call means."""

from dataclasses import dataclass
from typing import TypeAlias

import polars as pl

from clframe._saved.checks import one_design
from clframe._saved.columns import SavedColumns
from clframe._scan.dialect import PolarsDialect
from clframe._spec.plan import DecisionRule, EveryScore, Grid, Policy, ThresholdColumn
from clframe._spec.schema import ALERT_CELLS
from clframe._spec.source import Source
from clframe._spec.thresholds import DEFAULT_THRESHOLD
from clframe.errors import DataError, SchemaError, listing


@dataclass(frozen=True)
class OneThreshold:
    """One row of each saved slice. Without a rule: the only one, or else the default's."""

    rule: DecisionRule | None

    def with_wanted(
        self, table: Source, saved: SavedColumns, selection: dict[str, pl.Expr]
    ) -> pl.LazyFrame:
        rule = self.rule
        if rule is None:
            return table.select(selection)
        _require_thresholds(saved)
        if isinstance(rule, Grid):
            return table.select(selection | {"wanted": pl.lit(rule.thresholds[0])})
        assert isinstance(rule, Policy | ThresholdColumn)
        if isinstance(rule, ThresholdColumn):
            rows = table.select(selection | {"wanted": rule.column.values.cast(pl.Float64)})
        else:
            keys = {
                f"policy_key_{i}": key.values.cast(rule.key_dtypes[i])
                for i, key in enumerate(rule.keys)
            }
            policy = rule.table_with_names(*keys, "wanted")
            rows = PolarsDialect().join_policy(
                table.select(selection | keys), rule, policy, list(keys)
            )
        return rows.with_columns(pl.col("wanted").fill_null(pl.lit(rule.default, pl.Float64)))

    def rows(self, rows: pl.DataFrame, saved: SavedColumns, never: float) -> pl.DataFrame:
        if "threshold" not in rows:
            return rows
        if "wanted" not in rows:
            if rows.select(saved.slice.is_unique().all()).item():
                return rows
            rows = rows.with_columns(wanted=DEFAULT_THRESHOLD)
        if "unscored_wrong" not in one_design(rows):
            rows = _with_infinity(rows, saved, never)
        is_wanted = pl.col("threshold") == pl.col("wanted")
        if len(lacking := rows.filter(~is_wanted.any().over(saved.slice))):
            raise _not_saved(lacking["wanted"][0], lacking)
        # Rows at their own thresholds add up, as those of the raw rows under a policy do.
        return rows.filter(is_wanted).with_columns(met="threshold", threshold=0.0)


class _ManyThresholds:
    def with_wanted(
        self, table: Source, saved: SavedColumns, selection: dict[str, pl.Expr]
    ) -> pl.LazyFrame:
        _require_thresholds(saved)
        return table.select(selection)


@dataclass(frozen=True)
class CandidateThresholds(_ManyThresholds):
    """Those of a grid or all that were saved, and the one that alerts on nothing."""

    rule: Grid | EveryScore

    def rows(self, rows: pl.DataFrame, saved: SavedColumns, never: float) -> pl.DataFrame:
        if "unscored_wrong" in one_design(rows):
            raise DataError(
                "With unscored='wrong', a saved table cannot tell what alerting on nothing gives. "
                "Pick the threshold from the rows."
            )
        rows = _with_infinity(rows, saved, never).drop_nulls("threshold")
        if not isinstance(self.rule, Grid) or rows.is_empty():
            return rows
        _require_saved(set(self.rule.thresholds), rows)
        return rows.filter(pl.col("threshold").is_in([*self.rule.thresholds, never]))


@dataclass(frozen=True)
class ThresholdsAsScores(_ManyThresholds):
    """All that were saved, as the scores of the rows. Those of a grid must be among them."""

    rule: Grid | None

    def rows(self, rows: pl.DataFrame, saved: SavedColumns, never: float) -> pl.DataFrame:
        rows = rows.drop_nulls("threshold")
        if "unscored_wrong" in one_design(rows):
            raise DataError(
                "With unscored='wrong', a saved table's rows have no order. Use the rows."
            )
        if len(rows) and rows.select(saved.slice.is_unique().all()).item():
            raise DataError(
                "Ranking metrics, at=, psi, sweep and bands need a saved sweep, and this table "
                "has one threshold for each slice. Save sweep('logit'), or use the rows."
            )
        if self.rule and len(rows):
            _require_saved(set(self.rule.thresholds) - {never}, rows)
        return rows


ThresholdChoice: TypeAlias = OneThreshold | CandidateThresholds | ThresholdsAsScores


def _with_infinity(rows: pl.DataFrame, saved: SavedColumns, never: float) -> pl.DataFrame:
    """The counts of never alerting follow from those at any threshold."""
    lacking = rows.filter(
        saved.slice.is_first_distinct() & ~(pl.col("threshold") == never).any().over(saved.slice)
    )
    zeros = [
        name
        for name in (*ALERT_CELLS, "total_alerts", "amount_caught", "amount_alerted")
        if name in rows
    ]
    moved = {"fn": "tp", "tn": "fp", "amount_missed": "amount_caught"}
    silent = lacking.with_columns(
        pl.col(zeros) * 0,
        *(
            pl.col(to) + (pl.col(origin) if origin in rows else None)
            for to, origin in moved.items()
            if to in rows
        ),
        pl.when(False).then(pl.col("^cost$")),
        threshold=never,
    )
    return pl.concat([rows, silent])


def _require_thresholds(saved: SavedColumns) -> None:
    if "threshold" not in saved.fields:
        raise SchemaError(
            "This saved table has no column 'threshold' to choose by. Save a sweep, or use the "
            "table as it is."
        )


def _require_saved(thresholds: set[float], rows: pl.DataFrame) -> None:
    if absent := thresholds - set(rows["threshold"].unique()):
        raise _not_saved(min(absent), rows)


def _not_saved(threshold: object, rows: pl.DataFrame) -> DataError:
    saved = rows["threshold"].drop_nulls().unique().sort()
    wanted = (
        "no threshold was given for some slices"
        if threshold is None
        else f"some slices were not saved at {threshold}"
    )
    return DataError(
        f"A saved table can answer only at its own thresholds, and {wanted}. It has: "
        f"{listing(saved)}."
    )
