"""Faults in the values, found from the sums and so at no cost of a second pass."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from clframe._scan.rows import NO_THRESHOLD, ROUNDING, policy_keys, quantities
from clframe._scan.sums import may_lose_digits
from clframe._spec.plan import Model, Plan, Policy, ThresholdColumn, Windows
from clframe._spec.slices import describe_slices
from clframe._stats.records import paired_models_by_prefix
from clframe._stats.request import Request
from clframe._stats.summary import Summary
from clframe.errors import DataError, listing

_LONGEST_DAYS_IN_MINUTES = 60
_DEMANDS: dict[str, tuple[str, str, Callable[[float], bool]]] = {
    "weight": ("sample_weight", "finite and not negative", lambda value: value >= 0),
    "amount": ("amount", "finite and not negative", lambda value: value >= 0),
    "prevalence": ("assume_prevalence", "strictly between 0 and 1", lambda value: 0 < value < 1),
}


def check_scores(sums: pl.DataFrame, request: Request) -> None:
    plan = request.plan
    for prefix, model in (paired_models_by_prefix(plan) | {"": plan.model}).items():
        _check_thresholds(sums, model, prefix)
        if model.score is None or (span := _span(sums, "score", prefix)) is None:
            continue
        (low, high), name = sorted(map(model.negate_if_low_alerts, span)), model.score.name
        found = f"Score column {name!r} runs from {low!r} to {high!r}."
        least, most = model.round_to_score_dtype(request.bin_edges or (0, 1))[[0, -1]]
        if model.non_probability_message and (low < -ROUNDING or high > 1 + ROUNDING):
            points = np.linspace(max(low, -1e9), min(high, 1e9), 3)
            scale = {n: f"{p:g}" for n, p in zip(("low", "middle", "high"), points, strict=True)}
            why = model.non_probability_message.format(
                **scale, fix=_to_probabilities(model, low, high)
            )
            raise DataError(f"{found} {why}")
        if request.bin_edges and (max(low, 0) < least or min(high, 1) > most):
            raise DataError(
                f"{found} bins= leaves some out. Start the edges at 0 and end at 1, as `bins=10` "
                f"does."
            )
        if model.threshold_may_be_percent and low >= 0 and 0 < high < 1:
            (threshold,) = model.negate_if_low_alerts(model.grid_edges)
            raise DataError(
                f"{found} A threshold of {threshold:g} alerts on none. If it is in percent, pass "
                f"{threshold / 100:g}: `threshold={threshold / 100:g}`. If it is meant, pass "
                f"`threshold=pl.lit({threshold:g})`."
            )
        if may_lose_digits(model) and max(-low, high) >= 2**53:
            raise DataError(
                f"{found} Whole numbers that large cannot be told apart as floats. Subtract an "
                f"offset, or use their order: `y_score=pl.col({name!r}).rank('dense')`."
            )
        if model.must_be_score and model.score.dtype.is_integer() and low >= -1 and high <= 1:
            raise DataError(
                f"{found} It looks like predicted labels, and the champion is a score. Pass the "
                "challenger's score, or the champion's labels as y_pred=; if it is a score, "
                f"say so with `challenger=pl.col({name!r}).cast(pl.Float64)`."
            )


def _to_probabilities(model: Model, low: float, high: float) -> str:
    """A line is offered only for a range that leaves little doubt."""
    assert model.score is not None
    column = f"pl.col({model.score.name!r})"
    if model.class_scores or not model.score.is_plain_column:
        return "Turn logits into them with a softmax, or a sigmoid where a row has several labels."
    if -50 < low < 0 < high < 50 and high - low > 2:
        return f"If they are logits, pass `y_score=1 / (1 + (-{column}).exp())`."
    if low >= 0 and 10 < high <= 100:
        return f"If they are in percent, pass `y_score={column} / 100`."
    return "Points must first be mapped to them. Ranking metrics such as roc_auc take any scale."


def check_minutes(sums: pl.DataFrame, windows: Windows | None) -> None:
    """To pandas and to most people, 1m is a month."""
    if windows is None or windows.every not in ("1m", "2m", "3m", "4m", "6m", "12m"):
        return
    span = sums.select((pl.max("step") - pl.min("step")).dt.total_days()).item()
    if span is not None and span > _LONGEST_DAYS_IN_MINUTES:
        count = windows.every[:-1]
        raise DataError(
            f"every={windows.every!r} means minutes, and the rows span {span:,} days. For months, "
            f"pass `every='{count}mo'`. If minutes are meant, `every=timedelta(minutes={count})`."
        )


def check_reference(sums: pl.DataFrame, request: Request, is_labelled: pl.Series) -> None:
    if sums.is_empty():
        return
    inside = sums["reference"]
    if not inside.any():
        raise DataError(
            "The reference is empty: no row lies in it. Check its dates or its flag against the "
            "frame."
        )
    reference = request.plan.slicing.reference
    if inside.all() and not (reference and reference.until):
        raise DataError(
            "The reference covers every row that is used, so none is left to set against it. End "
            "it earlier; rows before its start are not used."
        )
    if request.needs_labels and not (inside & is_labelled).any():
        raise DataError(
            "No row of the reference has a label, and these metrics need some. Choose an older "
            "period, or metrics that need no labels."
        )


def check_one_scale(of_each_model: Sequence[pl.DataFrame], plan: Plan) -> None:
    """A threshold means nothing to scores on another scale, and they would seem just worse."""
    if not plan.shares_threshold:
        return
    sums = [(found, "", model) for found, model in zip(of_each_model, plan.models, strict=True)]
    sums += [(of_each_model[0], *each) for each in paired_models_by_prefix(plan).items()]
    within, outside = [], []
    for found, prefix, model in sums:
        if model.score and f"{prefix}outside_0_to_1" in found:
            scored = found.drop_nulls(f"{prefix}decision")
            rows, beyond = (int(scored[name].sum()) for name in ("n", f"{prefix}outside_0_to_1"))
            within += [model.score.name] if rows and not beyond else []
            outside += [model.score.name] if 2 * beyond > rows else []
    if within and outside:
        raise DataError(
            f"The scores in {within[0]!r} lie within 0..1 and most of those in {outside[0]!r} do "
            f"not, so one threshold cannot suit both. {plan.fix_for_scales}"
        )


def check_counted(sums: pl.DataFrame, request: Request) -> None:
    """Weights, costs and clusters matter only on the rows that the metrics use."""
    plan = request.plan
    if not (quantities(plan) or plan.cluster or plan.unit or request.sums_to_one):
        return
    counted = sums.filter("counts")
    sampled = sums.filter("scored") if request.counts_unlabelled else counted
    sampled = sums if request.counts_unscored else sampled
    if plan.unit and sampled["missing_unit"].sum():
        raise DataError(
            f"unit column {listing(each.name for each in plan.unit)} is missing on rows that "
            "count, which would all make one case. Filter them out, or give each an id."
        )
    uneven = " or uneven within a unit" * bool(plan.unit)
    for name, column in quantities(plan).items():
        low, high = _span(sampled if name == "weight" else counted, name) or (0.5, 0.5)
        role, demand, is_allowed = _DEMANDS.get(name, (f"costs[{name[-2:]!r}]", "finite", None))
        faults = [v for v in (low, high) if math.isinf(v) or (is_allowed and not is_allowed(v))]
        missing = counted.get_column(f"missing_{name}").sum()
        if faults or missing:
            found = [listing(dict.fromkeys(faults))] if faults else []
            found += [f"{missing:,} missing{uneven}"] if missing else []
            value = f"pl.col({column.name!r})"
            fix = "Correct those rows, or filter them out."
            if not (faults or uneven) and name != "prevalence":
                filled = f"{value}.fill_nan(None).fill_null(0)"
                line = f"{role}={filled}" if name in _DEMANDS else f"df = df.with_columns({filled})"
                fix = f"Filter those rows out, or give them a value, as in `{line}`."
            raise DataError(
                f"{role} column {column.name!r} must be {demand} on every row that counts, but "
                f"has {' and '.join(found)}. {fix}"
            )
    heaviest = (_span(counted, "weight") or (0, 0))[1] if plan.weight else 0
    if plan.weight and heaviest and not 1e-60 < heaviest < 1e60:
        weight = f"pl.col({plan.weight.name!r})"
        raise DataError(
            f"sample_weight column {plan.weight.name!r} reaches {heaviest!r}, and products of "
            "such weights do not fit a float. Divide the column by its mean: "
            f"`sample_weight={weight} / {weight}.mean()`."
        )
    if plan.weight:
        sampled = sampled.filter(pl.col("counts") | (pl.col("weight") > 0))
    if plan.cluster and plan.unit and sampled["missing_cluster"].sum():
        raise DataError(f"cluster column {plan.cluster.name!r} is missing{uneven}. Correct it.")
    if plan.cluster and (missing := sampled.get_column("missing_cluster").sum()):
        raise DataError(
            f"cluster column {plan.cluster.name!r} is missing on {missing:,} of the rows that "
            "count. Filter them out or, if each is independent, give it an id of its own: "
            f"`cluster=pl.col({plan.cluster.name!r}).rank('dense').cast(pl.Int64)"
            ".fill_null(-pl.int_range(pl.len()))`."
        )
    if request.sums_to_one and (off := counted.get_column("off_one").sum()):
        names = listing(dict.fromkeys(score.name for score in plan.model.class_scores))
        raise DataError(
            f"These metrics need class probabilities that add up to 1, and {names} do not on "
            f"{off // len(plan.model.class_scores):,} "
            "rows. Divide each by their sum, or pass `average='per_class'`."
        )


def check_clusters_within_folds(summary: Summary) -> None:
    """No figure shows that the model had seen its test clusters."""
    plan, folds = summary.plan, summary.keys.folds
    if not (folds and plan.cluster and summary.kept_rows):
        return
    at = summary.rows.slice
    rows = summary.rows.frame.select("cluster", repeat=folds.repeat[at], fold=folds.fold[at])
    if rows.n_unique() > rows.n_unique(["cluster", "repeat"]):
        raise DataError(
            f"Some clusters of {plan.cluster.name!r} lie in several folds, so a model was tested "
            "on clusters that it was fitted on. Split by them, as GroupKFold does. If it will "
            "score the same ones in use, pass `cluster=None`."
        )


def _span(sums: pl.DataFrame, name: str, prefix: str = "") -> tuple[float, float] | None:
    if f"{prefix}lowest_{name}" not in sums:
        return None
    low, high = sums[f"{prefix}lowest_{name}"].min(), sums[f"{prefix}highest_{name}"].max()
    return (low, high) if isinstance(low, float) and isinstance(high, float) else None


def _check_thresholds(sums: pl.DataFrame, model: Model, prefix: str) -> None:
    if not isinstance(model.rule, Policy | ThresholdColumn):
        return
    lacking = sums.filter(pl.col(f"{prefix}decision") == NO_THRESHOLD)
    if lacking.is_empty():
        return
    rows = f"{lacking.get_column('n').sum():,} rows"
    fix = "Filter them out, or give them one: `default_threshold=float('inf')` alerts on none."
    if isinstance(model.rule, ThresholdColumn):
        raise DataError(f"threshold column {model.rule.column.name!r} is missing on {rows}. {fix}")
    where = "the frame"
    if keys := policy_keys(model, prefix):
        where = describe_slices(lacking.select(keys).unique().sort(keys), model.rule.keys)
    raise DataError(f"The policy has no threshold for {where} ({rows}). {fix}")
