"""The one pass: rows that agree in slice, label and level collapse into one row of sums.

Labels are group keys as the user spelt them, so the same pass also finds out which occur.
Until then no row is known to be positive, and losses are summed for both cases.
"""

from typing import Any

import numpy as np
import polars as pl

from clframe._spec.plan import Model, Policy, Request

# As in scikit-learn: one certain miss costs about 36, not infinity.
_SUREST = float(np.finfo(np.float64).eps)


def aggregate(rows: Any, request: Request, ns: Any = pl) -> Any:
    """Group prepared rows. `ns` is the library that builds expressions for their kind of frame."""
    terms, extremes = _terms(request, ns), _watched(request)
    sums = [ns.col(name).sum() for name in terms]
    sums += [ns.col(name).min().alias(f"lowest_{name}") for name in extremes]
    sums += [ns.col(name).max().alias(f"highest_{name}") for name in extremes]
    prepared = rows.with_columns(**terms)
    return prepared.group_by(*group_keys(request)).agg(*sums)


def group_keys(request: Request) -> list[str]:
    keys = [*request.slicing.finest, "label"]
    for j, model in enumerate(request.models):
        if model.prediction:
            keys.append(f"prediction_{j}")
        if model.score or not model.prediction:
            keys.append(f"level_{j}")
        if model.score and request.bin_edges:
            keys.append(f"bin_{j}")
        if isinstance(model.cut, Policy):
            keys += model.cut.key_columns(j)
    return keys


def losses(kind: str, score: Any) -> tuple[Any, Any]:
    """A row's loss if it is positive, and if it is negative."""
    if kind == "brier":
        return (1 - score) * (1 - score), score * score
    surest = (_SUREST, 1 - _SUREST)
    return score.clip(*surest).log() * -1, (1 - score).clip(*surest).log() * -1


def may_lose_digits(model: Model) -> bool:
    """Whether the score is an integer type that Float64 cannot always hold."""
    wide = (pl.Int64, pl.UInt64, pl.Int128, pl.UInt128)
    return model.score is not None and model.score.dtype in wide


def _terms(request: Request, ns: Any) -> dict[str, Any]:
    def weighted(value: Any) -> Any:
        return value * ns.col("weight") if request.weight else value

    # A sum of ones, because polars counts rows in 32 bits.
    terms = {"n": ns.lit(1, ns.Int64)}
    if request.weight:
        terms["mass"] = ns.col("weight")
        if request.with_spread:
            terms["squares"] = weighted(ns.col("weight"))
    for cell in request.cost_columns:
        terms[f"spent_{cell}"] = weighted(ns.col(f"cost_{cell}"))
    for name in [*request.amounts, *(["cluster"] if request.cluster else [])]:
        terms[f"missing_{name}"] = ns.col(name).is_null().cast(ns.Int64)
    for j in (j for j, model in enumerate(request.models) if model.score):
        score = ns.col(f"score_{j}")
        for kind in sorted(request.needs & {"brier", "log_loss"}):
            if_positive, if_negative = losses(kind, score)
            terms[f"{kind}_if_positive_{j}"] = weighted(if_positive)
            terms[f"{kind}_if_negative_{j}"] = weighted(if_negative)
        if request.bin_edges:
            terms[f"score_sum_{j}"] = weighted(score)
    if request.sums_to_one:
        total = ns.sum_horizontal(*(ns.col(f"score_{j}") for j in range(1, len(request.models))))
        # With room for class probabilities that were saved with two decimals.
        terms["off_one"] = ((total - 1).abs() > 0.005 * len(request.models)).cast(ns.Int64)
    return terms


def _watched(request: Request) -> list[str]:
    """The columns whose lowest and highest values are wanted, mostly by the guards."""
    names = list(request.amounts)
    for j, model in enumerate(request.models):
        if model.why_probabilities or may_lose_digits(model) or (j and model.integer_scores):
            names.append(f"score_{j}")
        if isinstance(model.cut, Policy) and not model.cut.keys:
            names.append(f"threshold_{j}")
    return names
