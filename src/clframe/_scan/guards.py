"""Checks that refuse bad values in the data, each with a message that names a fix.

They read the scan's table of sums and not the rows, so they cost no second pass. For their sake the
scan keeps the extremes of a column in `lowest_<name>` and `highest_<name>`, and its number of nulls
in `missing_<name>`. `n` is the number of rows behind a row of sums. The columns of a model that is
only there to be compared with, such as a champion, have a prefix.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from clframe._scan.rows import (
    NO_THRESHOLD,
    PROBABILITY_TOLERANCE,
    numeric_columns,
    policy_key_names,
)
from clframe._scan.sums import may_lose_digits
from clframe._spec.plan import Field, Model, Plan, Policy, ThresholdColumn, Windows
from clframe._spec.slices import describe_slices
from clframe._stats.records import paired_models_by_prefix
from clframe._stats.request import Request
from clframe._stats.summary import Summary
from clframe.errors import DataError, code, column_code, listing

# To polars these are minutes. To pandas, and to most people, they are months.
_STEPS_LIKE_MONTHS = ("1m", "2m", "3m", "4m", "6m", "12m")
_MAX_DAYS_FOR_MINUTES = 60
# From here on, Float64 cannot tell neighbouring integers apart.
_FIRST_INEXACT_INTEGER = 2**53
_UNEVEN = " or uneven within a unit"


class _ValueRule(NamedTuple):
    """What a numeric column must satisfy, beyond being finite and not null."""

    role: str
    """The argument that names the column."""
    description: str
    allows: Callable[[float], bool]


_VALUE_RULES = {
    "weight": _ValueRule("sample_weight", "finite and not negative", lambda value: value >= 0),
    "amount": _ValueRule("amount", "finite and not negative", lambda value: value >= 0),
    "prevalence": _ValueRule(
        "assume_prevalence", "strictly between 0 and 1", lambda value: 0 < value < 1
    ),
}


def _value_range(sums: pl.DataFrame, name: str, prefix: str = "") -> tuple[float, float] | None:
    """Return a column's lowest and highest value, or None if they were not kept or are null."""
    if f"{prefix}lowest_{name}" not in sums:
        return None
    low = sums[f"{prefix}lowest_{name}"].min()
    high = sums[f"{prefix}highest_{name}"].max()
    return (low, high) if isinstance(low, float) and isinstance(high, float) else None


# Scores and thresholds


def check_scores(sums: pl.DataFrame, request: Request) -> None:
    """Refuse missing thresholds and unsuitable scores, in one model and those it is paired with."""
    plan = request.plan
    models = paired_models_by_prefix(plan) | {"": plan.model}
    for prefix, model in models.items():
        _check_thresholds_exist(sums, model, prefix)
        if model.score is None:
            continue
        score_range = _value_range(sums, "score", prefix)
        if score_range is not None:
            # Messages speak of the scores as the user gave them.
            low, high = sorted(map(model.negate_if_low_alerts, score_range))
            _check_score_range(low, high, model, request.bin_edges)


def _check_thresholds_exist(sums: pl.DataFrame, model: Model, prefix: str) -> None:
    """Refuse rows for which the model's policy or column of thresholds gives none."""
    if not isinstance(model.rule, Policy | ThresholdColumn):
        return
    without_threshold = sums.filter(pl.col(f"{prefix}decision") == NO_THRESHOLD)
    if without_threshold.is_empty():
        return
    rows = f"{without_threshold.get_column('n').sum():,} rows"
    fix = "Filter them out, or give them one: `default_threshold=float('inf')` alerts on none."
    if isinstance(model.rule, ThresholdColumn):
        raise DataError(f"threshold column {model.rule.column.name!r} is missing on {rows}. {fix}")
    where = "the frame"
    keys = policy_key_names(model, prefix)
    if keys:
        uncovered_slices = without_threshold.select(keys).unique().sort(keys)
        where = describe_slices(uncovered_slices, model.rule.keys)
    raise DataError(
        f"The policy has no threshold for {where} ({rows}). It lacks that slice, or its status "
        f"there says that none was found. {fix}"
    )


def _check_score_range(low: float, high: float, model: Model, bin_edges: tuple[float, ...]) -> None:
    """Refuse scores from `low` to `high` if the metrics, the bins or the threshold cannot fit."""
    assert model.score is not None
    name = model.score.name
    finding = f"Score column {name!r} runs from {low!r} to {high!r}."

    exceeds_0_to_1 = low < -PROBABILITY_TOLERANCE or high > 1 + PROBABILITY_TOLERANCE
    if model.non_probability_message and exceeds_0_to_1:
        raise DataError(f"{finding} {_explain_non_probabilities(low, high, model)}")

    if bin_edges:
        first_edge, last_edge = model.round_to_score_dtype(bin_edges)[[0, -1]]
        if max(low, 0) < first_edge or min(high, 1) > last_edge:
            raise DataError(
                f"{finding} bins= leaves some out. Start the edges at 0 and end at 1, as `bins=10` "
                f"does."
            )
    if model.threshold_may_be_percent and low >= 0 and 0 < high < 1:
        (threshold,) = model.negate_if_low_alerts(model.grid_edges)
        constant = code(polars=f"pl.lit({threshold:g})", pandas=f"np.full(len(df), {threshold:g})")
        raise DataError(
            f"{finding} A threshold of {threshold:g} alerts on none. If it is in percent, pass "
            f"{threshold / 100:g}: `threshold={threshold / 100:g}`. If it is meant, pass "
            f"`threshold={constant}`."
        )
    if may_lose_digits(model) and max(-low, high) >= _FIRST_INEXACT_INTEGER:
        raise DataError(
            f"{finding} Whole numbers that large cannot be told apart as floats. Subtract an "
            f"offset, or use their order: `y_score={column_code(name)}.rank(method='dense')`."
        )
    if model.must_be_score and model.score.dtype.is_integer() and low >= -1 and high <= 1:
        raise DataError(
            f"{finding} It looks like predicted labels, and the champion is a score. Pass the "
            "challenger's score, or the champion's labels as y_pred=; if it is a score, "
            f"say so with `challenger={column_code(name)} * 1.0`."
        )


def _explain_non_probabilities(low: float, high: float, model: Model) -> str:
    """Return the model's message on why it needs probabilities, filled in for this range."""
    assert model.non_probability_message is not None
    # The message may suggest these three numbers, so they must be finite.
    bottom, middle, top = np.linspace(max(low, -1e9), min(high, 1e9), 3)
    return model.non_probability_message.format(
        low=f"{bottom:g}",
        middle=f"{middle:g}",
        high=f"{top:g}",
        fix=_suggest_conversion(low, high, model),
    )


def _suggest_conversion(low: float, high: float, model: Model) -> str:
    """Return advice on making probabilities, with code only if the range shows the scale well."""
    assert model.score is not None
    column = column_code(model.score.name)
    if model.class_scores or not model.score.is_plain_column:
        return "Turn logits into them with a softmax, or a sigmoid where a row has several labels."
    if -50 < low < 0 < high < 50 and high - low > 2:
        odds_against = code(polars=f"(-{column}).exp()", pandas=f"np.exp(-{column})")
        return f"If they are logits, pass `y_score=1 / (1 + {odds_against})`."
    if low >= 0 and 10 < high <= 100:
        return f"If they are in percent, pass `y_score={column} / 100`."
    return "Points must first be mapped to them. Ranking metrics such as roc_auc take any scale."


def check_one_scale(sums_by_model: Sequence[pl.DataFrame], plan: Plan) -> None:
    """Refuse one threshold for several models if only some of them score from 0 to 1.

    The threshold would mean nothing on the other scale, and that model would just seem worse.
    """
    if not plan.shares_threshold:
        return
    models = [(sums, "", model) for sums, model in zip(sums_by_model, plan.models, strict=True)]
    for prefix, model in paired_models_by_prefix(plan).items():
        # The sums of any one model also have the columns of those that it is paired with.
        models.append((sums_by_model[0], prefix, model))

    all_within = []
    mostly_outside = []
    for sums, prefix, model in models:
        if not (model.score and f"{prefix}outside_0_to_1" in sums):
            continue
        scored = sums.drop_nulls(f"{prefix}decision")
        n_scored = int(scored["n"].sum())
        n_outside = int(scored[f"{prefix}outside_0_to_1"].sum())
        if n_scored > 0 and n_outside == 0:
            all_within.append(model.score.name)
        if 2 * n_outside > n_scored:
            mostly_outside.append(model.score.name)
    if all_within and mostly_outside:
        raise DataError(
            f"The scores in {all_within[0]!r} lie within 0..1 and most of those in "
            f"{mostly_outside[0]!r} do not, so one threshold cannot suit both. "
            f"{plan.fix_for_scales}"
        )


# Time


def check_minutes_are_meant(sums: pl.DataFrame, windows: Windows | None) -> None:
    """Refuse a step such as "1m", which is a minute, if the rows span so long that it is a slip."""
    if windows is None or windows.every not in _STEPS_LIKE_MONTHS:
        return
    n_days = sums.select((pl.max("step") - pl.min("step")).dt.total_days()).item()
    if n_days is not None and n_days > _MAX_DAYS_FOR_MINUTES:
        count = windows.every.removesuffix("m")
        raise DataError(
            f"every={windows.every!r} means minutes, and the rows span {n_days:,} days. For "
            f"months, pass `every='{count}mo'`. If minutes are meant, "
            f"`every=timedelta(minutes={count})`."
        )


def check_reference(sums: pl.DataFrame, request: Request, is_labelled: pl.Series) -> None:
    """Refuse a reference that has no rows, has all of them, or has no labels when some are needed.

    The reference is the set of rows that the others are judged against. `is_labelled` has one value
    for each row of `sums`.
    """
    if sums.is_empty():
        return
    in_reference = sums["reference"]
    if not in_reference.any():
        raise DataError(
            "The reference is empty: no row lies in it. Check its dates or its flag against the "
            "frame."
        )
    # With `until`, later windows exist even without rows, and their emptiness is the finding.
    reference = request.plan.slicing.reference
    if in_reference.all() and not (reference and reference.until):
        raise DataError(
            "The reference covers every row that is used, so none is left to set against it. End "
            "it earlier; rows before its start are not used."
        )
    if request.needs_labels and not (in_reference & is_labelled).any():
        raise DataError(
            "No row of the reference has a label, and these metrics need some. Choose an older "
            "period, or metrics that need no labels."
        )


# Weights, amounts, costs, units and clusters


def check_counted_rows(sums: pl.DataFrame, request: Request) -> None:
    """Refuse bad weights, amounts, costs, ids and class probabilities on rows that the metrics use.

    `sums` has the flags `scored`, and `counts` for rows with both a score and a label.
    """
    plan = request.plan
    if not (numeric_columns(plan) or plan.cluster or plan.unit or request.needs_sum_of_one):
        return
    counted = sums.filter("counts")
    # Some statistics also read rows without a label or a score, whose weights and ids then matter.
    if request.counts_unscored:
        used = sums
    elif request.counts_unlabelled:
        used = sums.filter("scored")
    else:
        used = counted

    if plan.unit and used["missing_unit"].sum():
        raise DataError(
            f"unit column {listing(column.name for column in plan.unit)} is missing on rows that "
            "count, which would all make one case. Filter them out, or give each an id."
        )
    if "in_several_folds" in used and used["in_several_folds"].sum():
        raise DataError(
            f"Some cases of {listing(column.name for column in plan.unit)} lie in several folds, "
            "so each would count several times, and a model was tested on cases that it was fitted "
            "on. Split by them, as GroupKFold does. To merge them across folds, leave fold= out."
        )
    for name, column in numeric_columns(plan).items():
        value_range = _value_range(used if name == "weight" else counted, name)
        n_missing = int(counted.get_column(f"missing_{name}").sum())
        _check_numeric_column(name, column, value_range, n_missing, has_units=bool(plan.unit))
    if plan.weight:
        _check_weight_scale(counted, plan.weight)
    if plan.cluster:
        _check_cluster_ids(used, plan)
    if request.needs_sum_of_one:
        _check_probabilities_sum_to_one(counted, plan.model)


def _check_numeric_column(
    name: str,
    column: Field,
    value_range: tuple[float, float] | None,
    n_missing: int,
    *,
    has_units: bool,
) -> None:
    """Refuse nulls, infinities and values out of range in the column that we call `name`.

    With units, a null can also mean that the rows of one unit disagree.
    """
    is_cost = name not in _VALUE_RULES
    if is_cost:
        cell = name.removeprefix("cost_")
        rule = _ValueRule(f"costs[{cell!r}]", "finite", lambda value: True)
    else:
        rule = _VALUE_RULES[name]
    bad_values = [
        value for value in value_range or () if math.isinf(value) or not rule.allows(value)
    ]
    if not (bad_values or n_missing):
        return

    problems = []
    if bad_values:
        problems.append(listing(dict.fromkeys(bad_values)))
    if n_missing:
        or_uneven = _UNEVEN if has_units else ""
        problems.append(f"{n_missing:,} missing{or_uneven}")

    fix = "Correct those rows, or filter them out."
    is_fixed_by_zero = not (bad_values or has_units) and name != "prevalence"
    if is_fixed_by_zero:
        values = column_code(column.name)
        filled = values + code(polars=".fill_nan(None).fill_null(0)", pandas=".fillna(0)")
        in_frame = code(polars=f"df = df.with_columns({filled})", pandas=f"{values} = {filled}")
        line = in_frame if is_cost else f"{rule.role}={filled}"
        fix = f"Filter those rows out, or give them a value, as in `{line}`."
    raise DataError(
        f"{rule.role} column {column.name!r} must be {rule.description} on every row that counts, "
        f"but has {' and '.join(problems)}. {fix}"
    )


def _check_weight_scale(counted: pl.DataFrame, weight: Field) -> None:
    """Refuse weights so large or so small that their products overflow or underflow."""
    _, heaviest = _value_range(counted, "weight") or (0, 0)
    if heaviest and not 1e-60 < heaviest < 1e60:
        expression = column_code(weight.name)
        raise DataError(
            f"sample_weight column {weight.name!r} reaches {heaviest!r}, and products of "
            "such weights do not fit a float. Divide the column by its mean: "
            f"`sample_weight={expression} / {expression}.mean()`."
        )


def _check_cluster_ids(used: pl.DataFrame, plan: Plan) -> None:
    """Refuse a missing cluster on the rows that the statistics use."""
    assert plan.cluster is not None
    if plan.weight:
        # A row that has no label or no score, and no weight either, affects nothing.
        used = used.filter(pl.col("counts") | (pl.col("weight") > 0))
    n_missing = used.get_column("missing_cluster").sum()
    if not n_missing:
        return
    name = plan.cluster.name
    if plan.unit:
        raise DataError(f"cluster column {name!r} is missing{_UNEVEN}. Correct it.")
    own_ids = code(
        polars=".cast(pl.Int64).fill_null(-pl.int_range(pl.len()))",
        pandas=".fillna(pd.Series(-np.arange(len(df)), index=df.index))",
    )
    raise DataError(
        f"cluster column {name!r} is missing on {n_missing:,} of the rows that count. Filter them "
        "out or, if each is independent, give it an id of its own: "
        f"`cluster={column_code(name)}.rank(method='dense'){own_ids}`."
    )


def _check_probabilities_sum_to_one(counted: pl.DataFrame, model: Model) -> None:
    """Refuse rows whose class probabilities do not add up to 1."""
    n_entries = counted.get_column("off_one").sum()
    if not n_entries:
        return
    # Each row was counted once for each class.
    n_rows = n_entries // len(model.class_scores)
    names = listing(dict.fromkeys(score.name for score in model.class_scores))
    raise DataError(
        f"These metrics need class probabilities that add up to 1, and {names} do not on "
        f"{n_rows:,} rows. Divide each by their sum, or pass `average='per_class'`."
    )


def check_clusters_within_folds(summary: Summary) -> None:
    """Refuse a cross-validation in which one cluster's rows lie in several folds of a repeat.

    The model was then tested on clusters that it had been fitted on, and no figure would show that.
    This is the one check that needs single rows, so it runs only if they were kept.
    """
    plan = summary.plan
    folds = summary.keys.folds
    if not (folds and plan.cluster and summary.kept_rows):
        return
    slice_of_row = summary.rows.slice
    rows = summary.rows.frame.select(
        "cluster", repeat=folds.repeat[slice_of_row], fold=folds.fold[slice_of_row]
    )
    if rows.n_unique() > rows.n_unique(["cluster", "repeat"]):
        raise DataError(
            f"Some clusters of {plan.cluster.name!r} lie in several folds, so a model was tested "
            "on clusters that it was fitted on. Split by them, as GroupKFold does. If it will "
            "score the same ones in use, pass `cluster=None`."
        )
