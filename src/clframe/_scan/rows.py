"""The first step of the scan: a lazy query that prepares the user's rows for summing.

It gives the columns our own names, and works out each model's decision on each row. The
expressions are those that polars and narwhals share, so the same query runs in every engine.

A prepared row has its keys `key_<i>`, its calendar `step`, its `label` as the user wrote it, and
whichever of `weight`, `reference` and the like the plan calls for. Each model adds columns under a
prefix of its own, such as `model_0__score`. Its `decision` is the number of thresholds that the
score reaches, and null if the row has no score. If a model alerts on low scores, its scores and
thresholds are negated here, so that all later code can take high scores to alert.
"""

import re
from collections.abc import Callable, Mapping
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

PROBABILITY_TOLERANCE = 1e-4
"""How far outside 0..1 a probability may lie through rounding."""

SelectColumns: TypeAlias = Callable[[dict[str, AnyExpr]], AnyFrame]
"""A function that returns the user's rows, lazily, with just the columns that it is given."""

# A row is empty if all the columns whose names begin like this are null.
_CONTENT_COLUMN_PATTERN = r"key_|step|label|.*__(score|prediction)"


def models_by_prefix(plan: Plan) -> dict[str, Model]:
    """Return every model that the scan reads, by the prefix of its columns.

    These are the models that others are compared with, such as a champion, and then the plan's own.
    """
    evaluated_models = {model_prefix(i): model for i, model in enumerate(plan.models)}
    return paired_models_by_prefix(plan) | evaluated_models


def numeric_columns(plan: Plan) -> dict[str, Field]:
    """Return the columns of weights, amounts, prevalences and costs that are in use, by our names.

    These must be finite on every row that counts.
    """
    roles = {"weight": plan.weight, "amount": plan.amount, "prevalence": plan.prevalence}
    columns = {name: column for name, column in roles.items() if isinstance(column, Field)}
    for cell, column in plan.cost_columns.items():
        columns[f"cost_{cell}"] = column
    return columns


def policy_key_names(model: Model, prefix: str = "") -> list[str]:
    """Return our names for the keys of the model's policy, which is a table of thresholds."""
    if not isinstance(model.rule, Policy):
        return []
    return [f"{prefix}policy_key_{i}" for i in range(len(model.rule.keys))]


def column_selector(frame: AnyFrame) -> SelectColumns:
    """Return a function that selects named expressions from this frame."""
    # The columns are added before they are selected, so that constants are as long as the frame.
    return lambda columns: frame.with_columns(**columns).select(*columns)


def prepare_rows(
    select: SelectColumns, request: Request, dialect: Dialect, **carried: AnyExpr
) -> AnyFrame:
    """Return the query for the prepared rows, with all that the request needs of each model.

    With several classes there may be a row for each class, and with `unit` there is one row for
    each case. `carried` are further columns to select as they are.
    """
    plan = request.plan
    models = models_by_prefix(plan)
    rows = read_rows(select, plan, dialect, **carried)
    if plan.labelling.multiclass:
        rows = long_form.prepare_classes(rows, request, models, dialect)
    for prefix, model in models.items():
        rows = _with_decision(rows, plan, model, prefix, dialect)
        if model.score:
            rows = _with_score_columns(rows, request, model, prefix, dialect)
    if plan.unit:
        rows = units.merge_into_cases(rows, request, models, dialect.ns)
    if not request.reference_bins:
        return rows

    # Each model's pass over the reference starts from these rows, so that it does not include the
    # passes of the models before it.
    unbinned = rows
    for prefix, model in models.items():
        if not model.score:
            continue
        arguments = (unbinned, request, prefix, model, dialect.ns, dialect.join_derived_table)
        if plan.slicing.totals:
            rows = reference_bins.with_bins_of_whole(rows, *arguments)
        rows = reference_bins.with_reference_bins(rows, *arguments)
    return rows


def read_rows(select: SelectColumns, plan: Plan, dialect: Dialect, **carried: AnyExpr) -> AnyFrame:
    """Return the user's columns under our names, with scores negated where low ones alert.

    No decision is made yet. `carried` are further columns to select as they are.
    """
    ns = dialect.ns
    columns = _input_columns(plan, dialect) | carried
    rows = select(columns)
    if plan.skips_empty_rows and (plan.slicing.keys or plan.slicing.windows):
        # A file's empty lines would otherwise make a slice of their own, with null keys.
        content = [name for name in columns if re.match(_CONTENT_COLUMN_PATTERN, name)]
        rows = rows.filter(long_form.any_of(~ns.col(name).is_null() for name in content))
    if plan.slicing.windows:
        rows = dialect.with_steps(rows, plan.slicing.windows)

    # These match both a model's one score and its scores for each class.
    negated_prefixes = tuple(
        f"{prefix}score"
        for prefix, model in models_by_prefix(plan).items()
        if model.low_scores_alert
    )
    if negated_prefixes:
        score_names = [name for name in columns if name.startswith(negated_prefixes)]
        rows = rows.with_columns(**{name: _negate(ns.col(name)) for name in score_names})
    return rows


def presence_patterns(
    select: SelectColumns, columns: Mapping[str, Field], dialect: Dialect
) -> AnyFrame:
    """Return the query that counts, in `n`, each combination of columns having a value or not."""
    values = select({name: dialect.read_column(column) for name, column in columns.items()})
    has_value = {
        name: ~units.null_if_missing_word(name, column, (), dialect.ns).is_null()
        for name, column in columns.items()
    }
    return values.select(**has_value).group_by(*columns).agg(n=dialect.ns.len())


def _negate(value: AnyExpr) -> AnyExpr:
    # Unlike a minus sign, subtraction does not turn 0.0 into -0.0.
    return 0.0 - value


# Reading the user's columns


def _input_columns(plan: Plan, dialect: Dialect) -> dict[str, AnyExpr]:
    """Return an expression over the user's frame for each column that the plan uses."""
    slicing = plan.slicing
    columns = {}
    for name, key in zip(key_columns(slicing), slicing.keys, strict=True):
        columns[name] = dialect.read_column(key)
    if slicing.windows:
        columns["step"] = dialect.read_step(slicing.windows)
    if plan.labelling.multiclass:
        columns |= _per_class_columns(plan, dialect)
    columns |= _label_columns(plan, dialect)
    if slicing.reference:
        columns["reference"] = reference_membership(slicing.reference, dialect)
    if slicing.tracks_traffic:
        columns |= traffic_columns(slicing, columns["reference"], dialect)
    if plan.cluster:
        columns["cluster"] = dialect.read_column(plan.cluster)
    if plan.unit:
        for name, column in zip(units.unit_id_names(plan), plan.unit, strict=True):
            columns[name] = dialect.read_column(column)
    for name, column in numeric_columns(plan).items():
        columns[name] = _read_float(column, dialect)
    for prefix, model in models_by_prefix(plan).items():
        columns |= _model_columns(model, prefix, dialect)
    return columns


def _read_float(column: Field, dialect: Dialect) -> AnyExpr:
    """Return a column of numbers or Booleans as Float64, with NaN as null."""
    ns = dialect.ns
    # No real column backs these two.
    if column == NO_LABELS:
        return ns.lit(None, ns.Float64)
    if column == UNIT_WEIGHT:
        return ns.lit(1.0, ns.Float64)
    # `read_column` makes NaN null. That matters, because NaN >= 0.5 is true in every engine.
    value = dialect.read_column(column)
    if column.dtype == pl.Boolean:
        value = indicator(value, ns)
    return value.cast(ns.Float64)


def _per_class_columns(plan: Plan, dialect: Dialect) -> dict[str, AnyExpr]:
    """Return the labels, scores and predictions that have a column for each class, as floats."""
    columns = {}
    for name, column in long_form.wide_columns(plan, models_by_prefix(plan)).items():
        value = _read_float(column, dialect)
        is_label = name.startswith("label")
        columns[name] = _null_while_pending(value, plan, dialect) if is_label else value
    return columns


def _label_columns(plan: Plan, dialect: Dialect) -> dict[str, AnyExpr]:
    """Return `label` and, with `labelled_until`, whether it is too early for one in `pending`.

    `label` is all null if the frame has no labels, or has a column of them for each class.
    """
    labelling = plan.labelling
    if labelling.actual == NO_LABELS or labelling.indicators:
        label = dialect.ns.lit(None, dialect.ns.Boolean)
    else:
        label = _null_while_pending(dialect.read_column(labelling.actual), plan, dialect)
    cutoff = labelling.labelled_until
    if cutoff is None:
        return {"label": label}
    is_pending = dialect.read_microseconds(cutoff.time) >= cutoff.microseconds
    return {"label": label, "pending": is_pending.fill_null(False)}


def _null_while_pending(label: AnyExpr, plan: Plan, dialect: Dialect) -> AnyExpr:
    """Return the label, or null unless the row is known to be from before `labelled_until`."""
    cutoff = plan.labelling.labelled_until
    if cutoff is None:
        return label
    time = dialect.read_microseconds(cutoff.time)
    is_mature = time < cutoff.microseconds
    reference = plan.slicing.reference
    if reference and reference.flag:
        # A test set that serves as the reference has its labels, and may have no times.
        is_mature |= time.is_null() & dialect.read_column(reference.flag)
    return dialect.ns.when(is_mature).then(label)


def _model_columns(model: Model, prefix: str, dialect: Dialect) -> dict[str, AnyExpr]:
    """Return the model's score and prediction, and its threshold or the keys that look one up."""
    ns = dialect.ns
    columns = {}
    if model.score and is_text(model.score.dtype):
        # Text can only be binned by category. Its score just says whether the row has a value.
        category = dialect.read_column(model.score).cast(ns.String)
        columns[f"{prefix}category"] = category
        columns[f"{prefix}score"] = ns.when(~category.is_null()).then(0.0)
    elif model.score and not model.class_scores:
        columns[f"{prefix}score"] = _read_float(model.score, dialect)
    if model.prediction and model.prediction != HIGHEST_SCORE and not model.class_predictions:
        columns[f"{prefix}prediction"] = dialect.read_column(model.prediction)

    if model.score and model.prediction_beside_score:
        columns[f"{prefix}stated_label"] = dialect.read_column(model.prediction_beside_score)

    rule = model.rule
    if isinstance(rule, ThresholdColumn):
        columns[f"{prefix}threshold"] = _read_float(rule.column, dialect)
    if isinstance(rule, Policy):
        key_names = policy_key_names(model, prefix)
        for name, key, dtype in zip(key_names, rule.keys, rule.key_dtypes, strict=True):
            # The class is no column of the user's. `_with_policy_threshold` adds that key.
            if key != OWN_CLASS:
                columns[name] = dialect.read_column(key, dtype)
    return columns


def reference_membership(reference: Reference, dialect: Dialect) -> AnyExpr:
    """Return whether each row is in the reference, which the other rows are judged against.

    The result is null for a row that is not used at all, because it comes before the reference's
    `start` or from its `until` on. A row without a time or a flag is outside the reference.
    """
    ns = dialect.ns
    if reference.until:
        time = dialect.read_microseconds(reference.until.time)
        is_used = (time < reference.until.microseconds).fill_null(True)
        is_inside = reference_membership(replace(reference, until=None), dialect)
        return ns.when(is_used).then(is_inside)
    if reference.flag:
        return dialect.read_column(reference.flag).fill_null(False)

    boundary = reference.end or reference.start
    assert boundary is not None
    time = dialect.read_microseconds(boundary.time)
    if reference.end:
        is_inside = (time < reference.end.microseconds).fill_null(False)
    else:
        is_inside = ~time.is_null()
    if not reference.start:
        return is_inside
    is_used = (time >= reference.start.microseconds).fill_null(True)
    return ns.when(is_used).then(is_inside)


def traffic_columns(
    slicing: Slicing, in_reference: AnyExpr, dialect: Dialect
) -> dict[str, AnyExpr]:
    """Return the columns that monitoring needs in order to say how many rows came, and when.

    `in_reference` is True for the rows of the reference. `is_later` is False for the reference rows
    that belong to no window, so that they form a slice of their own. `time` is in microseconds,
    and is only there if there are windows.
    """
    if slicing.windows is None:
        return {"is_later": ~in_reference}
    time = dialect.read_microseconds(slicing.windows.time)
    return {"is_later": ~(in_reference & time.is_null()), "time": time}


# Decisions


def _with_decision(
    rows: AnyFrame, plan: Plan, model: Model, prefix: str, dialect: Dialect
) -> AnyFrame:
    """Return the rows with `<prefix>decision`, the number of thresholds that the score reaches.

    A model without a score gets none here, since its predictions are encoded after the scan.
    """
    rule = model.rule
    decision = f"{prefix}decision"
    if not isinstance(rule, Policy | ThresholdColumn):
        if not model.score:
            return rows
        return _with_edges_reached(rows, decision, f"{prefix}score", model.grid_edges, dialect)

    threshold_name = f"{prefix}threshold"
    threshold = dialect.ns.col(threshold_name)
    if isinstance(rule, Policy):
        rows = _with_policy_threshold(rows, plan, model, prefix, dialect)
    if rule.default is not None:
        rows = rows.with_columns(threshold.fill_null(rule.default))
    if model.low_scores_alert:
        rows = rows.with_columns(_negate(threshold).alias(threshold_name))
    return rows.with_columns(_decision_at_row_threshold(model, prefix, dialect).alias(decision))


def _with_policy_threshold(
    rows: AnyFrame, plan: Plan, model: Model, prefix: str, dialect: Dialect
) -> AnyFrame:
    """Return the rows with `<prefix>threshold` from the model's policy, or null if it has none."""
    ns = dialect.ns
    policy = model.rule
    assert isinstance(policy, Policy)
    keys = policy_key_names(model, prefix)
    threshold_name = f"{prefix}threshold"
    table = policy.table_with_names(*keys, threshold_name)
    if not keys:
        # The maximum makes exactly one row, even of an empty table.
        return dialect.join_policy(rows, policy, table.max(), keys)

    if OWN_CLASS in policy.keys:
        # The rows know their class by its position, and the policy knows it by its name.
        class_key = keys[policy.keys.index(OWN_CLASS)]
        class_names = pl.Series(plan.labelling.declared_classes, strict=False).cast(pl.String)
        classes = class_names.alias(class_key).to_frame().with_row_index("class")
        rows = dialect.join(rows, classes.lazy().cast({"class": pl.Int32}), ["class"])
    rows = dialect.join_policy(rows, policy, table, keys)

    # The keys are kept only where an error must name a slice that the policy does not cover.
    # Elsewhere they would split the sums for nothing.
    has_no_threshold = ns.col(threshold_name).is_null()
    return rows.with_columns(**{key: ns.when(has_no_threshold).then(ns.col(key)) for key in keys})


def _decision_at_row_threshold(model: Model, prefix: str, dialect: Dialect) -> AnyExpr:
    """Return 1 where the score reaches the row's own threshold, and 0 where it does not.

    The result is `NO_THRESHOLD` where the threshold is missing, and otherwise null without a score.
    """
    assert model.score is not None
    ns = dialect.ns
    score = ns.col(f"{prefix}score")
    threshold = ns.col(f"{prefix}threshold")
    rounded_threshold = threshold
    if model.score.dtype in (pl.Float32, pl.Float16):
        # A Float32 score of 0.7 must reach a threshold of 0.7, though as a Float64 it is lower.
        rounded_threshold = dialect.round_to_dtype(threshold, model.score.dtype)
    # An infinite threshold never alerts, not even on an infinite score.
    alerts = ns.when(~score.is_null()).then((score >= rounded_threshold) & (threshold < inf))

    has_no_threshold = threshold.is_null()
    if isinstance(model.rule, ThresholdColumn):
        # A row without a score needs no threshold in the column.
        has_no_threshold &= ~score.is_null()
    no_threshold = ns.lit(NO_THRESHOLD, ns.Int8)
    return ns.when(has_no_threshold).then(no_threshold).otherwise(indicator(alerts, ns))


def _with_score_columns(
    rows: AnyFrame, request: Request, model: Model, prefix: str, dialect: Dialect
) -> AnyFrame:
    """Return the rows with the score's bin, and the score clipped, if the statistics need those."""
    score_name = f"{prefix}score"
    if request.bin_edges:
        inner_edges = model.round_to_score_dtype(request.bin_edges[1:-1])
        rows = _with_edges_reached(rows, f"{prefix}score_bin", score_name, inner_edges, dialect)
    if any(statistic.needs_probabilities for statistic in request.statistics):
        probability = _clip_rounding_error(dialect.ns.col(score_name), dialect.ns)
        rows = rows.with_columns(probability.alias(score_name))
    return rows


def _clip_rounding_error(score: AnyExpr, ns: ModuleType) -> AnyExpr:
    """Return the score, moved to 0 or 1 if it lies just outside that range.

    A score that lies further outside is left as it is, for the checks after the scan to refuse.
    """
    is_within_tolerance = (score - 0.5).abs() <= 0.5 + PROBABILITY_TOLERANCE
    return (
        ns.when(is_within_tolerance & (score > 1))
        .then(1.0)
        .when(is_within_tolerance & (score < 0))
        .then(0.0)
        .otherwise(score)
    )


def _with_edges_reached(
    rows: AnyFrame, name: str, column: str, edges: Array, dialect: Dialect
) -> AnyFrame:
    """Add the column `name`, which counts the ascending edges that are at or below `column`."""
    if len(edges) > 1:
        return dialect.with_edges_reached(rows, name, column, edges)
    score = dialect.ns.col(column)
    # Without edges, a comparison that never holds gives 0 and still keeps a null score null.
    is_reached = score >= float(edges[0]) if len(edges) == 1 else score > inf
    return rows.with_columns(indicator(is_reached, dialect.ns).alias(name))
