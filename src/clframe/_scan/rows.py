"""The user's rows as `Records` name them, with every score placed among its thresholds."""

import re
from collections.abc import Callable
from dataclasses import replace
from math import inf
from types import ModuleType
from typing import TypeAlias

import polars as pl

from clframe._scan import long_form, reference_bins, units
from clframe._scan.dialect import Dialect
from clframe._spec.plan import (
    HIGHEST_SCORE,
    NO_LABELS,
    OWN_CLASS,
    UNIT_WEIGHT,
    Field,
    Model,
    Plan,
    Policy,
    Reference,
    Slicing,
    ThresholdColumn,
    is_text,
)
from clframe._spec.types import AnyExpr, AnyFrame, Array
from clframe._stats.records import indicator, key_columns, model_prefix, paired_models_by_prefix
from clframe._stats.request import Request

NO_THRESHOLD = -1
"""The decision of a row for which a policy or a column gives no threshold."""

ROUNDING = 1e-4
"""A probability may lie so far outside 0..1."""

Select: TypeAlias = Callable[[dict[str, AnyExpr]], AnyFrame]
"""Gives the user's rows with just these columns."""


def models_by_prefix(plan: Plan) -> dict[str, Model]:
    return paired_models_by_prefix(plan) | {
        model_prefix(i): model for i, model in enumerate(plan.models)
    }


def quantities(plan: Plan) -> dict[str, Field]:
    """The columns of numbers that must be finite on every row that counts."""
    given = {"weight": plan.weight, "amount": plan.amount, "prevalence": plan.prevalence}
    costs = {f"cost_{cell}": column for cell, column in plan.cost_columns.items()}
    return {name: column for name, column in given.items() if isinstance(column, Field)} | costs


def policy_keys(model: Model, prefix: str = "") -> list[str]:
    keys = model.rule.keys if isinstance(model.rule, Policy) else ()
    return [f"{prefix}policy_key_{i}" for i in range(len(keys))]


def lacking_keys(model: Model, prefix: str = "") -> list[str]:
    """Those that the sums are kept apart by, to name a slice that has no threshold."""
    has_default = isinstance(model.rule, Policy) and model.rule.default is not None
    return [] if has_default else policy_keys(model, prefix)


def column_selector(frame: AnyFrame) -> Select:
    # Added before they are selected, so that constants are as long as the frame.
    return lambda columns: frame.with_columns(**columns).select(*columns)


def own_columns(select: Select, plan: Plan, dialect: Dialect, **carried: AnyExpr) -> AnyFrame:
    """The user's columns under our names, with high scores alerting."""
    rows = select(columns := _columns(plan, dialect) | carried)
    if plan.skips_empty_rows and (plan.slicing.keys or plan.slicing.windows):
        telling = [n for n in columns if re.match(r"key_|step|label|.*__(score|prediction)", n)]
        rows = rows.filter(long_form.any_of(~dialect.ns.col(n).is_null() for n in telling))
    if plan.slicing.windows:
        rows = dialect.with_steps(rows, plan.slicing.windows)
    if lower := [
        prefix for prefix, model in models_by_prefix(plan).items() if model.low_scores_alert
    ]:
        scores = [name for name in columns if name.startswith(tuple(f"{p}score" for p in lower))]
        rows = rows.with_columns(**{name: 0.0 - dialect.ns.col(name) for name in scores})
    return rows


def prepare_rows(
    select: Select, request: Request, dialect: Dialect, **carried: AnyExpr
) -> AnyFrame:
    rows = own_columns(select, plan := request.plan, dialect, **carried)
    if plan.labelling.multiclass:
        rows = long_form.prepare(
            rows, request, models_by_prefix(plan), dialect.ns, dialect.one_row_per_class
        )
    for prefix, model in models_by_prefix(plan).items():
        score, decision = f"{prefix}score", f"{prefix}decision"
        if isinstance(model.rule, Policy):
            rows = _with_policy(rows, plan, model, prefix, dialect)
        if isinstance(model.rule, Policy | ThresholdColumn):
            if (default := model.rule.default) is not None:
                rows = rows.with_columns(dialect.ns.col(f"{prefix}threshold").fill_null(default))
            if model.low_scores_alert:
                rows = rows.with_columns(
                    (0.0 - dialect.ns.col(own := f"{prefix}threshold")).alias(own)
                )
            rows = rows.with_columns(_at_own_threshold(model, prefix, dialect).alias(decision))
        elif model.score:
            rows = _with_reached(rows, decision, score, model.grid_edges, dialect)
        if model.score and request.bin_edges:
            inner_edges = model.round_to_score_dtype(request.bin_edges[1:-1])
            rows = _with_reached(rows, f"{prefix}score_bin", score, inner_edges, dialect)
        if model.score and any(each.needs_probabilities for each in request.statistics):
            rows = rows.with_columns(_unrounded(dialect.ns.col(score), dialect.ns).alias(score))
    if plan.unit:
        rows = units.as_cases(rows, request, models_by_prefix(plan), dialect.ns)
    # Each model's first pass starts from these, and not from the first passes of the others.
    unbinned = rows
    for prefix, model in models_by_prefix(plan).items():
        if model.score and request.reference_bins:
            rows = reference_bins.with_reference_bins(
                rows, unbinned, request, prefix, model, dialect.ns, dialect.join_derived_table
            )
    return rows


def _unrounded(score: AnyExpr, ns: ModuleType) -> AnyExpr:
    """What lies further outside 0..1 is left for the checks to find."""
    is_near = (score - 0.5).abs() <= 0.5 + ROUNDING
    return (
        ns.when(is_near & (score > 1))
        .then(1.0)
        .when(is_near & (score < 0))
        .then(0.0)
        .otherwise(score)
    )


def _columns(plan: Plan, dialect: Dialect) -> dict[str, AnyExpr]:
    def as_float(column: Field) -> AnyExpr:
        if column in (NO_LABELS, UNIT_WEIGHT):
            return dialect.ns.lit(1.0 if column == UNIT_WEIGHT else None, dialect.ns.Float64)
        # NaN must become null before this: in every engine, NaN >= 0.5 is true.
        value = dialect.read_column(column)
        value = indicator(value, dialect.ns) if column.dtype == pl.Boolean else value
        return value.cast(dialect.ns.Float64)

    slicing = plan.slicing
    columns = dict(zip(key_columns(slicing), map(dialect.read_column, slicing.keys), strict=True))
    if slicing.windows:
        columns["step"] = dialect.read_step(slicing.windows)
    if plan.labelling.multiclass:
        for name, column in long_form.wide_columns(plan, models_by_prefix(plan)).items():
            value = as_float(column)
            columns[name] = _once_ripe(value, plan, dialect) if name.startswith("label") else value
    if plan.labelling.actual == NO_LABELS or plan.labelling.indicators:
        columns["label"] = dialect.ns.lit(None, dialect.ns.Boolean)
    else:
        columns["label"] = _once_ripe(dialect.read_column(plan.labelling.actual), plan, dialect)
    if until := plan.labelling.labelled_until:
        is_unripe = dialect.read_microseconds(until.time) >= until.microseconds
        columns["pending"] = is_unripe.fill_null(False)
    if slicing.reference:
        columns["reference"] = reference_membership(slicing.reference, dialect)
    if slicing.tracks_traffic:
        columns |= traffic_columns(slicing, columns["reference"], dialect)
    if plan.cluster:
        columns["cluster"] = dialect.read_column(plan.cluster)
    if plan.unit:
        columns |= zip(
            units.unit_columns(len(plan.unit)), map(dialect.read_column, plan.unit), strict=True
        )
    columns |= {name: as_float(column) for name, column in quantities(plan).items()}
    for prefix, model in models_by_prefix(plan).items():
        if model.score and is_text(model.score.dtype):
            text = columns[f"{prefix}category"] = dialect.read_column(model.score).cast(
                dialect.ns.String
            )
            columns[f"{prefix}score"] = dialect.ns.when(~text.is_null()).then(0.0)
        elif model.score and not model.class_scores:
            columns[f"{prefix}score"] = as_float(model.score)
        if model.prediction and model.prediction != HIGHEST_SCORE and not model.class_predictions:
            columns[f"{prefix}prediction"] = dialect.read_column(model.prediction)
        if isinstance(model.rule, ThresholdColumn):
            columns[f"{prefix}threshold"] = as_float(model.rule.column)
        if isinstance(model.rule, Policy):
            keys = zip(
                policy_keys(model, prefix), model.rule.keys, model.rule.key_dtypes, strict=True
            )
            columns |= {
                name: dialect.read_column(key, dtype)
                for name, key, dtype in keys
                if key != OWN_CLASS
            }
    return columns


def traffic_columns(slicing: Slicing, inside: AnyExpr, dialect: Dialect) -> dict[str, AnyExpr]:
    if slicing.windows is None:
        return {"is_later": ~inside}
    time = dialect.read_microseconds(slicing.windows.time)
    return {"is_later": ~(inside & time.is_null()), "time": time}


def reference_membership(reference: Reference, dialect: Dialect) -> AnyExpr:
    """Null for a row that is not used. One without a time or a flag is outside the reference."""
    if until := reference.until:
        is_used = (dialect.read_microseconds(until.time) < until.microseconds).fill_null(True)
        return dialect.ns.when(is_used).then(
            reference_membership(replace(reference, until=None), dialect)
        )
    if reference.flag:
        return dialect.read_column(reference.flag).fill_null(False)
    start, end = reference.start, reference.end
    edge = end or start
    assert edge is not None
    time = dialect.read_microseconds(edge.time)
    inside = (time < end.microseconds).fill_null(False) if end else ~time.is_null()
    return (
        dialect.ns.when((time >= start.microseconds).fill_null(True)).then(inside)
        if start
        else inside
    )


def _once_ripe(label: AnyExpr, plan: Plan, dialect: Dialect) -> AnyExpr:
    if (until := plan.labelling.labelled_until) is None:
        return label
    time, reference = dialect.read_microseconds(until.time), plan.slicing.reference
    is_ripe = time < until.microseconds
    if reference and reference.flag:
        # A test set has its labels, and may have no times.
        is_ripe |= time.is_null() & dialect.read_column(reference.flag)
    return dialect.ns.when(is_ripe).then(label)


def _with_policy(
    rows: AnyFrame, plan: Plan, model: Model, prefix: str, dialect: Dialect
) -> AnyFrame:
    policy, ns = model.rule, dialect.ns
    assert isinstance(policy, Policy)
    keys, threshold = policy_keys(model, prefix), f"{prefix}threshold"
    table = policy.table_with_names(*keys, threshold)
    if OWN_CLASS in policy.keys:
        names = pl.Series(plan.labelling.declared_classes, strict=False).cast(pl.String)
        own = names.alias(keys[policy.keys.index(OWN_CLASS)]).to_frame().with_row_index("class")
        rows = dialect.join(rows, own.lazy().cast({"class": pl.Int32}), ["class"])
    if not keys:
        return dialect.join_policy(rows, policy, table.max(), keys)
    # The keys go on only where they are needed to name a slice that the policy lacks.
    lacking = {key: ns.when(ns.col(threshold).is_null()).then(ns.col(key)) for key in keys}
    return dialect.join_policy(rows, policy, table, keys).with_columns(**lacking)


def _at_own_threshold(model: Model, prefix: str, dialect: Dialect) -> AnyExpr:
    assert model.score is not None
    ns, dtype = dialect.ns, model.score.dtype
    score, threshold = ns.col(f"{prefix}score"), ns.col(f"{prefix}threshold")
    compared = (
        dialect.round_to_dtype(threshold, dtype) if dtype in (pl.Float32, pl.Float16) else threshold
    )
    alerts = ns.when(~score.is_null()).then((score >= compared) & (threshold < inf))
    lacking = threshold.is_null()
    if isinstance(model.rule, ThresholdColumn):
        lacking &= ~score.is_null()
    return ns.when(lacking).then(ns.lit(NO_THRESHOLD, ns.Int8)).otherwise(indicator(alerts, ns))


def _with_reached(
    rows: AnyFrame, name: str, column: str, edges: Array, dialect: Dialect
) -> AnyFrame:
    if len(edges) > 1:
        return dialect.with_edges_reached(rows, name, column, edges)
    score = dialect.ns.col(column)
    reached = score >= float(edges[0]) if len(edges) else score > inf
    return rows.with_columns(indicator(reached, dialect.ns).alias(name))
