"""Score bins that hold about equal shares of each slice's reference, from a first pass over it.

That pass is a fine histogram and not a sort, so that it streams.
"""

from collections.abc import Callable
from functools import partial
from types import ModuleType

import polars as pl

from clframe._spec.types import AnyExpr, AnyFrame, indicator
from clframe._stats.records import key_columns
from clframe._stats.request import Request

_STEPS_PER_E = 512
"""The histogram tells scores apart to one part in this many."""


def with_bins(
    rows: AnyFrame, request: Request, prefix: str, ns: ModuleType, join: Callable[..., AnyFrame]
) -> AnyFrame:
    bins, plan, score = request.reference_bins, request.plan, ns.col(f"{prefix}score")
    assert bins is not None
    keys, labels = key_columns(plan.slicing) + ["class"] * plan.is_long, ["label"] * bins.by_label

    def step(distance: AnyExpr, steps: int) -> AnyExpr:
        return (distance.abs().clip(1e-300, 1e300).log() * steps).floor()

    # Probabilities also crowd just under 1. One number groups faster than its three parts.
    side = indicator(score > 1, ns) - indicator(score < 0, ns)
    fine = (step(score, _STEPS_PER_E) * 2.0**15 + step(1 - score, 16)) * 3 + side
    weight = ns.col("weight") if plan.weight else ns.lit(1.0)
    terms = (
        rows.filter(ns.col("reference") & (weight > 0))
        .drop_nulls([f"{prefix}score", *labels])
        .select(*keys, *labels, fine=fine, edge=score, weight=weight)
    )

    def histogram(terms: AnyFrame) -> AnyFrame:
        steps = terms.group_by(*keys, *labels, "fine")
        return steps.agg(ns.col("edge").max(), ns.col("weight").sum())

    names = [f"edge_{i}" for i in range(1, bins.count)]
    edges = partial(_edges, keys=keys, labels=labels, names=names)
    rows = join(rows, terms, histogram, edges, keys)
    reached = ns.sum_horizontal(*(indicator(score > ns.col(name), ns) for name in names))
    return rows.with_columns(
        reached.fill_null(0).cast(ns.Int8).alias(f"{prefix}reference_bin")
    ).drop(*names)


def _edges(
    histogram: pl.DataFrame, keys: list[str], labels: list[str], names: list[str]
) -> pl.DataFrame:
    """A row for each slice. A score goes into the next bin once it is over an edge."""
    weight, edge = pl.col("weight").cast(pl.Float64), pl.col("edge")
    if labels:
        histogram = histogram.with_columns(weight / weight.sum().over(*keys, *labels))
    share = (weight.cum_sum() / weight.sum()).over(keys or pl.lit(0))
    ordered = histogram.sort("edge").with_columns(share=share)
    edges = [
        edge.filter(pl.col("share") >= i / (len(names) + 1) - 1e-9)
        .min()
        .cast(pl.Float64)
        .alias(name)
        for i, name in enumerate(names, 1)
    ]
    return ordered.group_by(keys).agg(edges) if keys else ordered.select(edges)
