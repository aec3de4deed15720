"""The user's rows under our own column names, with every score placed among its thresholds.

Columns: `key_<i>`, `step`, `label`, `weight`, `cluster`, `cost_<cell>`, and for the model at
each position `score_<j>`, `prediction_<j>`, `level_<j>` (how many thresholds the score reaches;
null when it is missing) and `bin_<j>` (its calibration bin).
"""

import polars as pl

from clframe.counting import calendar
from clframe.inputs.policy import missing_as_null
from clframe.schema import Array, Field, Model, Policy, Request, ThresholdColumn

NO_THRESHOLD = -1
"""The level of a row for which a policy or a column gives no threshold."""


def prepare(frame: pl.LazyFrame, request: Request) -> pl.LazyFrame:
    rows = frame.select(**_columns(request))
    derived = {}
    for j, model in enumerate(request.models):
        if isinstance(model.cut, Policy):
            rows = _join_policy(rows, model.cut, j)
        if model.score is not None:
            derived[f"level_{j}"] = _level(model, j)
            if request.bin_edges:
                inner_edges = model.as_compared(request.bin_edges[1:-1])
                derived[f"bin_{j}"] = _count_reached(pl.col(f"score_{j}"), inner_edges)
    if request.highest_score_predicts:
        scores = [pl.col(f"score_{j}") for j in range(1, len(request.models))]
        derived["level_0"] = pl.concat_list(scores).list.arg_max()
    return rows.with_columns(**derived)


def _columns(request: Request) -> dict[str, pl.Expr]:
    slicing = request.slicing
    columns = dict(zip(slicing.key_columns, map(missing_as_null, slicing.keys), strict=True))
    if slicing.windows:
        columns["step"] = calendar.step_start(slicing.windows.time.read, slicing.windows)
    columns["label"] = missing_as_null(request.labelling.actual)
    if request.cluster:
        columns["cluster"] = missing_as_null(request.cluster)
    columns |= {name: _as_float(column) for name, column in request.amounts.items()}
    for j, model in enumerate(request.models):
        if model.score:
            columns[f"score_{j}"] = _as_float(model.score)
        if model.prediction:
            columns[f"prediction_{j}"] = missing_as_null(model.prediction)
        if isinstance(model.cut, ThresholdColumn):
            columns[f"threshold_{j}"] = _as_float(model.cut.column)
        if isinstance(model.cut, Policy):
            for name, key, dtype in zip(
                model.cut.key_columns(j), model.cut.keys, model.cut.key_dtypes, strict=True
            ):
                columns[name] = missing_as_null(key).cast(dtype)
    return columns


def _as_float(column: Field) -> pl.Expr:
    # NaN must become null: in polars, NaN >= 0.5 is true.
    return column.read.cast(pl.Float64).fill_nan(None)


def _join_policy(rows: pl.LazyFrame, policy: Policy, j: int) -> pl.LazyFrame:
    keys, threshold = policy.key_columns(j), f"threshold_{j}"
    table = policy.table.rename({f"key_{i}": key for i, key in enumerate(keys)})
    table = table.rename({"threshold": threshold})
    if not keys:
        return rows.join(table.max(), how="cross")
    joined = rows.join(table, on=keys, how="left", nulls_equal=True, build_side="force_right")
    # The keys go on only where they are needed to name a slice that the policy lacks.
    return joined.with_columns(pl.when(pl.col(threshold).is_null()).then(key) for key in keys)


def _level(model: Model, j: int) -> pl.Expr:
    score = pl.col(f"score_{j}")
    if not isinstance(model.cut, Policy | ThresholdColumn):
        return _count_reached(score, model.edges)
    assert model.score is not None
    threshold = pl.col(f"threshold_{j}").fill_null(pl.lit(model.cut.default, pl.Float64))
    compared = threshold.cast(model.score.dtype) if model.score.dtype.is_float() else threshold
    alerts = pl.when(score.is_not_null()).then((score >= compared) & (threshold < float("inf")))
    lacking = threshold.is_null()
    if isinstance(model.cut, ThresholdColumn):
        lacking &= score.is_not_null()
    return pl.when(lacking).then(NO_THRESHOLD).otherwise(alerts.cast(pl.Int8))


def _count_reached(score: pl.Expr, edges: Array) -> pl.Expr:
    """How many of the ascending edges are at or below the score."""
    if len(edges) == 0:
        return (score > float("inf")).cast(pl.Int8)
    if len(edges) == 1:
        return (score >= float(edges[0])).cast(pl.Int8)
    return score.bin_intervals(pl.Series(edges), labels=False)
