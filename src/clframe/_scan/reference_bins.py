"""Bins of each slice's scores, from a first pass over its reference.

Numbers are cut at the reference's quantiles. A score over k of these edges is in the bin 2k, or in
the bin after it if it equals the next edge. Categories have a bin each, and the rare ones share 0.
"""

from collections.abc import Callable
from functools import partial, reduce
from operator import or_
from types import ModuleType

import polars as pl

from clframe._spec.plan import Model, is_text
from clframe._spec.types import AnyFrame
from clframe._stats.records import indicator, key_columns
from clframe._stats.request import Request

_RARE = 0.005
_TAILS = (0.99, 0.01, 0.97, 0.03, 0.95, 0.05, 0.93, 0.07)
_DUST = 1e-9
"""So that rounding does not decide which row reaches a quantile."""


def with_reference_bins(
    rows: AnyFrame,
    unbinned: AnyFrame,
    request: Request,
    prefix: str,
    model: Model,
    ns: ModuleType,
    join: Callable[..., AnyFrame],
) -> AnyFrame:
    bins, plan, score = request.reference_bins, request.plan, ns.col(f"{prefix}score")
    assert bins is not None
    assert model.score is not None
    keys, labels = (
        key_columns(plan.slicing) + ["class"] * plan.is_long_form,
        ["label"] * bins.by_label,
    )
    categories, name = [f"{prefix}category"] * is_text(model.score.dtype), f"{prefix}reference_bin"
    own = ns.col("weight") if plan.weight else ns.lit(1.0)
    terms = (
        unbinned.filter(ns.col("reference") & (own > 0))
        .drop_nulls([f"{prefix}score", *labels])
        .with_columns(edge=score, weight=own, whole=ns.lit(0))
        .select(*keys, *labels, *categories, "edge", "weight", "whole")
    )
    weight, share, within = ns.col("weight"), ns.col("share"), keys or ["whole"]
    if categories:
        terms = terms.group_by(*within, *categories).agg(weight.sum())
        common = terms.filter(weight >= (_RARE - _DUST) * weight.sum().over(within))
        numbered = partial(_numbered, keys=keys, category=categories[0], name=name)
        rows = join(rows, common, numbered, keys + categories)
        return rows.with_columns(ns.col(name).fill_null(0).cast(ns.Int16)).drop(categories)
    for among in [within + labels, within] if labels else [within]:
        terms = terms.with_columns(weight / weight.sum().over(among))
    terms = terms.with_columns(share=weight.cum_sum().over(within, order_by="edge") + _DUST)
    fine = 100 if bins.separates_ties else bins.count
    crossing = terms.filter((share * fine).floor() > ((share - weight) * fine).floor())
    names = [f"edge_{i}" for i in range(1, bins.count)]
    rows = join(
        rows, crossing, partial(_edges, keys=keys, names=names, spare=bins.separates_ties), keys
    )
    place = 2 * ns.sum_horizontal(*(indicator(score > ns.col(edge), ns) for edge in names))
    if bins.separates_ties:
        place += indicator(reduce(or_, (score == ns.col(edge) for edge in names)), ns)
    return rows.with_columns(place.fill_null(0).cast(ns.Int16).alias(name)).drop(*names)


def _edges(crossing: pl.DataFrame, keys: list[str], names: list[str], spare: bool) -> pl.DataFrame:
    """A row for each slice. With `spare`, an edge that a tie repeats goes to the tails instead."""

    def quantile(level: float) -> pl.Expr:
        return pl.col("edge").cast(pl.Float64).filter(pl.col("share") >= level).min()

    plain = [quantile(i / (len(names) + 1)) for i in range(1, len(names) + 1)]
    edges = dict(zip(names, plain, strict=True))
    for name, edge, before, level in zip(names[1:], plain[1:], plain, _TAILS * spare, strict=False):
        edges[name] = pl.when(edge == before).then(quantile(level)).otherwise(edge)
    return crossing.group_by(keys).agg(**edges) if keys else crossing.select(**edges)


def _numbered(common: pl.DataFrame, keys: list[str], category: str, name: str) -> pl.DataFrame:
    number = pl.col(category).rank("dense").over(keys or pl.lit(0)).cast(pl.Int32)
    return common.select(*keys, category, number.alias(name))
