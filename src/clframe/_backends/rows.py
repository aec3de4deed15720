"""The user's rows under our own column names, with every score placed among its thresholds.

Columns: `key_<i>`, `step`, `label`, `weight`, `cluster`, `cost_<cell>`, and for the model at
each position `score_<j>`, `prediction_<j>`, `level_<j>` (how many thresholds the score reaches;
null when it is missing) and `bin_<j>` (its calibration bin).
"""

from math import inf
from typing import Any, Protocol

import polars as pl

from clframe._spec.plan import Array, Field, Model, Policy, Request, ThresholdColumn, Windows
from clframe._spec.policy import missing_as_null
from clframe._stats import calendar

NO_THRESHOLD = -1
"""The level of a row for which a policy or a column gives no threshold."""


class Dialect(Protocol):
    """What differs between polars and other engines. `ns` builds the expressions."""

    ns: Any

    def value(self, column: Field, matched_as: pl.DataType | None = None) -> Any:
        """The column with NaN as null, in the type that a policy matches it in if that is given."""

    def step(self, windows: Windows) -> Any:
        """The column `step`, or what `with_steps` makes it from."""

    def with_steps(self, rows: Any, windows: Windows) -> Any: ...

    def with_edges_reached(self, rows: Any, name: str, column: str, edges: Array) -> Any:
        """Add how many of two or more ascending edges are at or below the column."""

    def with_policy(self, rows: Any, policy: Policy, table: pl.LazyFrame, on: list[str]) -> Any:
        """A left join in which null keys match."""

    def rounded_to(self, threshold: Any, dtype: pl.DataType) -> Any: ...


class Polars:
    ns: Any = pl

    def value(self, column: Field, matched_as: pl.DataType | None = None) -> pl.Expr:
        value = missing_as_null(column)
        return value if matched_as is None else value.cast(matched_as)

    def step(self, windows: Windows) -> pl.Expr:
        return calendar.step_start(windows.time.read, windows)

    def with_steps(self, rows: pl.LazyFrame, windows: Windows) -> pl.LazyFrame:
        return rows

    def with_edges_reached(
        self, rows: pl.LazyFrame, name: str, column: str, edges: Array
    ) -> pl.LazyFrame:
        reached = pl.col(column).bin_intervals(pl.Series(edges), labels=False)
        return rows.with_columns(reached.alias(name))

    def with_policy(
        self, rows: pl.LazyFrame, policy: Policy, table: pl.LazyFrame, on: list[str]
    ) -> pl.LazyFrame:
        if not on:
            return rows.join(table, how="cross")
        return rows.join(table, on=on, how="left", nulls_equal=True, build_side="force_right")

    def rounded_to(self, threshold: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        return threshold.cast(dtype)


def prepare(frame: Any, request: Request, dialect: Dialect) -> Any:
    columns = _columns(request, dialect)
    # Added before they are selected, so that constants are as long as the frame.
    rows = frame.with_columns(**columns).select(*columns)
    if request.slicing.windows:
        rows = dialect.with_steps(rows, request.slicing.windows)
    for j, model in enumerate(request.models):
        if isinstance(model.cut, Policy):
            rows = _with_policy(rows, model.cut, j, dialect)
        if isinstance(model.cut, Policy | ThresholdColumn):
            if model.cut.default is not None:
                rows = rows.with_columns(
                    dialect.ns.col(f"threshold_{j}").fill_null(model.cut.default)
                )
            rows = rows.with_columns(_level_at_own_threshold(model, j, dialect).alias(f"level_{j}"))
        elif model.score:
            rows = _with_reached(rows, f"level_{j}", f"score_{j}", model.edges, dialect)
        if model.score and request.bin_edges:
            inner_edges = model.as_compared(request.bin_edges[1:-1])
            rows = _with_reached(rows, f"bin_{j}", f"score_{j}", inner_edges, dialect)
    if request.highest_score_predicts:
        rows = _with_highest_class(rows, len(request.models) - 1, dialect.ns)
    return rows


def _columns(request: Request, dialect: Dialect) -> dict[str, Any]:
    def as_float(column: Field) -> Any:
        # NaN must become null before this: in every engine, NaN >= 0.5 is true.
        return dialect.value(column).cast(dialect.ns.Float64)

    slicing = request.slicing
    columns = dict(zip(slicing.key_columns, map(dialect.value, slicing.keys), strict=True))
    if slicing.windows:
        columns["step"] = dialect.step(slicing.windows)
    columns["label"] = dialect.value(request.labelling.actual)
    if request.cluster:
        columns["cluster"] = dialect.value(request.cluster)
    columns |= {name: as_float(column) for name, column in request.amounts.items()}
    for j, model in enumerate(request.models):
        if model.score:
            columns[f"score_{j}"] = as_float(model.score)
        if model.prediction:
            columns[f"prediction_{j}"] = dialect.value(model.prediction)
        if isinstance(model.cut, ThresholdColumn):
            columns[f"threshold_{j}"] = as_float(model.cut.column)
        if isinstance(model.cut, Policy):
            keys = map(dialect.value, model.cut.keys, model.cut.key_dtypes)
            columns |= dict(zip(model.cut.key_columns(j), keys, strict=True))
    return columns


def _with_policy(rows: Any, policy: Policy, j: int, dialect: Dialect) -> Any:
    ns, keys, threshold = dialect.ns, policy.key_columns(j), f"threshold_{j}"
    names = {f"key_{i}": key for i, key in enumerate(keys)} | {"threshold": threshold}
    table = policy.table.rename(names)
    if not keys:
        return dialect.with_policy(rows, policy, table.max(), keys)
    # The keys go on only where they are needed to name a slice that the policy lacks.
    lacking = {key: ns.when(ns.col(threshold).is_null()).then(ns.col(key)) for key in keys}
    return dialect.with_policy(rows, policy, table, keys).with_columns(**lacking)


def _level_at_own_threshold(model: Model, j: int, dialect: Dialect) -> Any:
    assert model.score is not None
    ns, dtype = dialect.ns, model.score.dtype
    score, threshold = ns.col(f"score_{j}"), ns.col(f"threshold_{j}")
    compared = (
        dialect.rounded_to(threshold, dtype) if dtype in (pl.Float32, pl.Float16) else threshold
    )
    alerts = ns.when(~score.is_null()).then((score >= compared) & (threshold < inf))
    lacking = threshold.is_null()
    if isinstance(model.cut, ThresholdColumn):
        lacking &= ~score.is_null()
    return ns.when(lacking).then(ns.lit(NO_THRESHOLD, ns.Int8)).otherwise(alerts.cast(ns.Int8))


def _with_reached(rows: Any, name: str, column: str, edges: Array, dialect: Dialect) -> Any:
    if len(edges) > 1:
        return dialect.with_edges_reached(rows, name, column, edges)
    score = dialect.ns.col(column)
    reached = score >= float(edges[0]) if len(edges) else score > inf
    return rows.with_columns(reached.cast(dialect.ns.Int8).alias(name))


def _with_highest_class(rows: Any, classes: int, ns: Any) -> Any:
    """Of classes that tie, the first."""
    scores = [ns.col(f"score_{k + 1}") for k in range(classes)]
    places = [ns.when(score == ns.col("level_0")).then(k) for k, score in enumerate(scores)]
    highest = rows.with_columns(level_0=ns.max_horizontal(*scores))
    return highest.with_columns(level_0=ns.min_horizontal(*places).cast(ns.Int64))
