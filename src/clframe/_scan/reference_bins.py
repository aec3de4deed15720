"""Put each row's score into a bin that is taken from the reference rows of its segment.

Metrics such as PSI compare these bins' shares with those in the reference, which is the set of rows
that the others are judged against. A segment is a combination of the `by` keys. Finding the bins
takes a first pass over the reference, whose small result is joined to the rows.

Numbers are cut at the reference's weighted quantiles. A score above k of these edges is in bin 2k.
If ties are kept apart, a score that equals the next edge is in bin 2k + 1. Text categories have a
bin each, and the rare or new ones share bin 0.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from operator import add, or_
from types import ModuleType

import polars as pl

from clframe._spec.plan import Model, is_text
from clframe._spec.types import AnyFrame
from clframe._stats.records import indicator, key_columns
from clframe._stats.request import ReferenceBins, Request

# A category needs this share of the reference to have a bin of its own.
_MIN_CATEGORY_SHARE = 0.005
# The quantile that the second, third... edge moves to if a tie makes it equal the edge before.
_TAIL_LEVELS = (0.99, 0.01, 0.97, 0.03, 0.95, 0.05, 0.93, 0.07)
# This keeps rounding error from deciding which row reaches a share.
_TOLERANCE = 1e-9
# A constant column that stands in for the keys where there are none, as `over` needs one.
_CONSTANT_KEY = "whole"


def with_reference_bins(
    rows: AnyFrame,
    unbinned: AnyFrame,
    request: Request,
    prefix: str,
    model: Model,
    ns: ModuleType,
    join: Callable[..., AnyFrame],
) -> AnyFrame:
    """Return the rows with the bin of one model's score in `<prefix>reference_bin`.

    Parameters
    ----------
    rows : lazy frame
        The prepared rows, which may already have the bins of other models.
    unbinned : lazy frame
        The same rows without any bins. The first pass reads these.
    prefix : str
        What the names of this model's columns begin with.
    ns : module
        polars or narwhals, whichever builds expressions for these frames.
    join : callable
        The dialect's `join_derived_table`, which runs the first pass and joins its result.
    """
    bins = request.reference_bins
    plan = request.plan
    assert bins is not None
    assert model.score is not None
    keys = key_columns(plan.slicing)
    if plan.is_long_form:
        keys = [*keys, "class"]
    label_columns = ["label"] if bins.by_label else []
    category_columns = [f"{prefix}category"] if is_text(model.score.dtype) else []

    weight = ns.col("weight") if plan.weight else ns.lit(1.0)
    reference = (
        unbinned.filter(ns.col("reference") & (weight > 0))
        .drop_nulls([f"{prefix}score", *label_columns])
        .with_columns(edge=ns.col(f"{prefix}score"), weight=weight, **{_CONSTANT_KEY: ns.lit(0)})
        .select(*keys, *label_columns, *category_columns, "edge", "weight", _CONSTANT_KEY)
    )
    if category_columns:
        return _with_category_bins(rows, reference, keys, prefix, ns, join)
    return _with_quantile_bins(rows, reference, keys, prefix, bins, ns, join)


def with_bins_of_whole(
    rows: AnyFrame,
    unbinned: AnyFrame,
    request: Request,
    prefix: str,
    model: Model,
    ns: ModuleType,
    join: Callable[..., AnyFrame],
) -> AnyFrame:
    """Return the rows with `<prefix>whole_reference_bin`, their bin in all segments' reference.

    A total needs these, as each segment has bins of its own. The arguments are as above.
    """
    assert model.score is not None
    names = ["score", "category"] if is_text(model.score.dtype) else ["score"]
    copies = {f"{prefix}whole_{name}": ns.col(f"{prefix}{name}") for name in names}
    plan = replace(request.plan, slicing=replace(request.plan.slicing, keys=()))
    rows = with_reference_bins(
        rows.with_columns(**copies),
        unbinned.with_columns(**copies),
        request.with_plan(plan),
        f"{prefix}whole_",
        model,
        ns,
        join,
    )
    return rows.drop([f"{prefix}whole_score"])


def _with_category_bins(
    rows: AnyFrame,
    reference: AnyFrame,
    keys: list[str],
    prefix: str,
    ns: ModuleType,
    join: Callable[..., AnyFrame],
) -> AnyFrame:
    """Return the rows with their category replaced by its bin, which is 0 unless it is common."""
    category = f"{prefix}category"
    bin_name = f"{prefix}reference_bin"
    segment = keys or [_CONSTANT_KEY]
    weight = ns.col("weight")

    category_weights = reference.group_by(*segment, category).agg(weight.sum())
    is_common = weight >= (_MIN_CATEGORY_SHARE - _TOLERANCE) * weight.sum().over(segment)
    number_categories = partial(_number_categories, keys=keys, category=category, bin_name=bin_name)
    rows = join(rows, category_weights.filter(is_common), number_categories, [*keys, category])
    return rows.with_columns(ns.col(bin_name).fill_null(0).cast(ns.Int16)).drop([category])


def _number_categories(
    common_categories: pl.DataFrame, keys: list[str], category: str, bin_name: str
) -> pl.DataFrame:
    """Return the categories of each segment with their bins, from 1 in alphabetical order."""
    number = pl.col(category).rank("dense").over(keys or pl.lit(0)).cast(pl.Int32)
    return common_categories.select(*keys, category, number.alias(bin_name))


def _with_quantile_bins(
    rows: AnyFrame,
    reference: AnyFrame,
    keys: list[str],
    prefix: str,
    bins: ReferenceBins,
    ns: ModuleType,
    join: Callable[..., AnyFrame],
) -> AnyFrame:
    """Return the rows with the bin of their score among the quantiles of the reference.

    A row without a score, or in a segment without reference rows, is in bin 0.
    """
    candidates = _edge_candidates(reference, keys or [_CONSTANT_KEY], bins, ns)
    edge_names = [f"edge_{i}" for i in range(1, bins.count)]
    find_edges = partial(
        _quantile_edges, keys=keys, edge_names=edge_names, moves_repeated_edges=bins.separates_ties
    )
    rows = join(rows, candidates, find_edges, keys)

    score = ns.col(f"{prefix}score")
    edges = [ns.col(name) for name in edge_names]
    # Plain additions keep to one byte a row, where `sum_horizontal` would widen every term.
    n_edges_below = reduce(add, (indicator(score > edge, ns) for edge in edges))
    score_bin = 2 * n_edges_below.cast(ns.Int16)
    if bins.separates_ties:
        is_on_edge = reduce(or_, (score == edge for edge in edges))
        score_bin = score_bin + indicator(is_on_edge, ns)
    score_bin = score_bin.fill_null(0).cast(ns.Int16)
    return rows.with_columns(score_bin.alias(f"{prefix}reference_bin")).drop(*edge_names)


def _edge_candidates(
    reference: AnyFrame, segment: list[str], bins: ReferenceBins, ns: ModuleType
) -> AnyFrame:
    """Return the few reference rows at which a segment's cumulative weight crosses a quantile.

    `edge` has the row's score, and `share` the share of the segment's weight up to and including
    the row. Only these rows need to leave the engine.
    """
    weight = ns.col("weight")
    if bins.by_label:
        # Each label counts alike, however many rows it has.
        reference = reference.with_columns(weight / weight.sum().over([*segment, "label"]))
    reference = reference.with_columns(weight / weight.sum().over(segment))
    cumulative_share = weight.cum_sum().over(segment, order_by="edge") + _TOLERANCE
    reference = reference.with_columns(share=cumulative_share)

    # An edge that ties repeat moves to a percentile in the tails, so then all of those are needed.
    n_quantiles = 100 if bins.separates_ties else bins.count
    share = ns.col("share")
    quantiles_after_row = (share * n_quantiles).floor()
    quantiles_before_row = ((share - weight) * n_quantiles).floor()
    return reference.filter(quantiles_after_row > quantiles_before_row)


def _quantile_edges(
    candidates: pl.DataFrame, keys: list[str], edge_names: list[str], moves_repeated_edges: bool
) -> pl.DataFrame:
    """Return one row for each segment, with its evenly spaced quantiles in `edge_names`.

    With `moves_repeated_edges`, an edge that equals the one before, and so would divide nothing,
    is replaced by a quantile in the tails. The edges are then no longer in order.
    """

    def quantile(level: float) -> pl.Expr:
        return pl.col("edge").cast(pl.Float64).filter(pl.col("share") >= level).min()

    n_bins = len(edge_names) + 1
    even_edges = [quantile(i / n_bins) for i in range(1, n_bins)]
    edges = dict(zip(edge_names, even_edges, strict=True))
    if moves_repeated_edges:
        for i, tail_level in zip(range(1, len(even_edges)), _TAIL_LEVELS, strict=False):
            is_repeated = even_edges[i] == even_edges[i - 1]
            tail_edge = quantile(tail_level)
            edges[edge_names[i]] = pl.when(is_repeated).then(tail_edge).otherwise(even_edges[i])
    return candidates.group_by(keys).agg(**edges) if keys else candidates.select(**edges)
