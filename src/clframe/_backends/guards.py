"""Faults in the values, found from the sums and so at no cost of a second pass."""

import math

import polars as pl

from clframe._backends.rows import NO_THRESHOLD, policy_keys, quantities
from clframe._backends.sums import may_lose_digits
from clframe._spec.plan import Model, Policy, ThresholdColumn
from clframe._spec.slices import name_slices
from clframe._stats.records import champion_outputs, outputs
from clframe._stats.summary import Request
from clframe.errors import DataError, listing


def check_scores(sums: pl.DataFrame, request: Request) -> None:
    plan = request.plan
    for prefix, model in (champion_outputs(plan) | outputs(plan.model)).items():
        _check_thresholds(sums, model, prefix)
        if model.score is None or (span := _span(sums, "score", prefix)) is None:
            continue
        (low, high), name = span, model.score.name
        found = f"Score column {name!r} runs from {low!r} to {high!r}."
        least, most = model.as_compared(request.bin_edges or (0, 1))[[0, -1]]
        if model.why_probabilities and (low < 0 or high > 1):
            raise DataError(f"{found} {model.why_probabilities}")
        if request.bin_edges and (low < least or high > most):
            raise DataError(f"{found} bins= leaves some out. Start the edges at 0 and end at 1.")
        if may_lose_digits(model) and max(-low, high) >= 2**53:
            raise DataError(
                f"{found} Whole numbers that large cannot be told apart as floats. Subtract an "
                f"offset, or use their order: pl.col({name!r}).rank('dense')."
            )
        champion = plan.champion.score if plan.champion else None
        beside_a_score = champion is not None and champion.dtype.is_float()
        if beside_a_score and model.score.dtype.is_integer() and low >= -1 and high <= 1:
            raise DataError(
                f"{found} It looks like predicted labels, and the champion is a score. Pass the "
                "challenger's score, or the champion's labels as y_pred=; if it is a score, "
                f"say so with pl.col({name!r}).cast(pl.Float64)."
            )


def check_counted(sums: pl.DataFrame, request: Request) -> None:
    """Weights, costs and clusters matter only on rows that have a label and a score."""
    plan = request.plan
    if not (quantities(plan) or plan.cluster or request.sums_to_one):
        return
    counted = sums.filter("counts")
    for name, column in quantities(plan).items():
        low, high = _span(counted, name) or (0.0, 0.0)
        negative = name == "weight" and low < 0
        faults = [v for v in (low, high) if math.isinf(v) or (negative and v < 0)]
        missing = counted.get_column(f"missing_{name}").sum()
        if faults or missing:
            role = "sample_weight" if name == "weight" else f"costs[{name[-2:]!r}]"
            found = [listing(dict.fromkeys(faults))] if faults else []
            found += [f"{missing:,} missing"] if missing else []
            raise DataError(
                f"{role} column {column.name!r} must be finite"
                f"{' and not negative' if name == 'weight' else ''} on every row that counts, "
                f"but has {' and '.join(found)}. Filter those rows out, or give them a value, as "
                f"in pl.col({column.name!r}).fill_nan(None).fill_null(0)."
            )
    heaviest = (_span(counted, "weight") or (0, 0))[1] if plan.weight else 0
    if plan.weight and heaviest and not 1e-60 < heaviest < 1e60:
        raise DataError(
            f"sample_weight column {plan.weight.name!r} reaches {heaviest!r}, and products of "
            "such weights do not fit a float. Divide the column by its mean."
        )
    if plan.cluster and (missing := counted.get_column("missing_cluster").sum()):
        raise DataError(
            f"cluster column {plan.cluster.name!r} is missing on {missing:,} of the rows that "
            "count. Give each such row an id of its own if it is independent, or filter them out."
        )
    if request.sums_to_one and (off := counted.get_column("off_one").sum()):
        names = listing(score.name for score in plan.model.class_scores)
        raise DataError(
            f"log_loss needs class probabilities that add up to 1, and {names} do not on {off:,} "
            "rows. Divide each by their sum, or use average='per_class'."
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
    fix = "Pass default_threshold= for them (float('inf') alerts on none), or filter them out."
    if isinstance(model.rule, ThresholdColumn):
        raise DataError(f"threshold column {model.rule.column.name!r} is missing on {rows}. {fix}")
    where = "the frame"
    if keys := policy_keys(model, prefix):
        where = name_slices(lacking.select(keys).unique().sort(keys), model.rule.keys)
    raise DataError(f"The policy has no threshold for {where} ({rows}). {fix}")
