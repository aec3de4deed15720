"""Each row's threshold, alert and outcome, from the very pass that a report would count them in."""

from collections.abc import Iterable
from math import inf

import polars as pl

from clframe._spec.plan import Grid, Plan
from clframe._spec.schema import CELLS
from clframe._stats.operating_points import at_operating_point
from clframe._stats.records import finest_columns, model_prefix
from clframe._stats.summary import Summary

_OWN = model_prefix(0)


def lookup(models: Iterable[Iterable[Summary]]) -> pl.DataFrame:
    """What only the whole frame can tell: how labels are encoded, and each slice's threshold.

    Making it also runs every check on the values.
    """
    parts = []
    for summary in map(at_operating_point, next(iter(models))):
        scored = summary.sums.followed_by(summary.unlabelled_sums).frame
        coded = (
            {"prediction": "prediction", "predicted": "decision"} if "prediction" in scored else {}
        )
        parts.append(scored.select("label", "actual", **coded, is_slice=False))
        if summary.thresholds is not None:
            found = pl.Series(summary.thresholds[:, 0], nan_to_null=True)
            keys = finest_columns(summary.plan.slicing)
            parts.append(summary.slices.select(*keys, found=found, is_slice=True))
    return pl.concat(parts, how="diagonal").unique()


def with_decisions(rows: pl.LazyFrame, found: pl.LazyFrame, plan: Plan) -> pl.LazyFrame:
    """Prepared rows, in their order, with the `DECISIONS`."""

    def joined(rows: pl.LazyFrame, on: dict[str, str], *taken: str, is_slice: bool) -> pl.LazyFrame:
        table = found.filter(is_slice=is_slice).select(*taken, **on)
        if not on:
            return rows.join(table, how="cross", maintain_order="left")
        return rows.join(table, on=list(on), how="left", nulls_equal=True, maintain_order="left")

    model, found = plan.model, found.cache()
    on = {"label": "label"} | ({f"{_OWN}prediction": "prediction"} if model.prediction else {})
    rows = joined(rows, on, "actual", *(["predicted"] if model.prediction else []), is_slice=False)
    threshold, alert = pl.col(f"{_OWN}threshold"), pl.col(f"{_OWN}decision") > 0
    if model.prediction:
        threshold, alert = pl.lit(None), pl.col("predicted") > 0
    elif isinstance(model.rule, Grid):
        threshold = pl.lit(model.rule.thresholds[0])
    elif model.operating_point:
        keys = finest_columns(plan.slicing)
        rows = joined(rows, dict(zip(keys, keys, strict=True)), "found", is_slice=True)
        threshold, score = pl.col("found"), pl.col(f"{_OWN}score")
        alert = pl.when(score.is_not_null()).then((score >= threshold) & (threshold < inf))
    cell = (~pl.col("actual")).cast(pl.UInt32) + 2 * (~pl.col("alert")).cast(pl.UInt32)
    decided = rows.with_columns(threshold=threshold.cast(pl.Float64), alert=alert)
    return decided.with_columns(
        outcome=cell.replace_strict(dict(enumerate(CELLS)), return_dtype=pl.String)
    )
