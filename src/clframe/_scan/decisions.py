"""Each row's threshold, alert and outcome, from the very pass that a report would count them in."""

from math import inf

import polars as pl

from clframe._scan.rows import Dialect
from clframe._spec.plan import Grid, Plan
from clframe._spec.schema import CELLS
from clframe._spec.types import AnyFrame
from clframe._stats.operating_points import at_operating_point, is_cut_short_by_ties
from clframe._stats.records import finest_columns, model_prefix
from clframe._stats.summary import Summary
from clframe.errors import DataError

_OWN = model_prefix(0)


def lookup(summary: Summary) -> pl.DataFrame:
    """What only the whole frame can tell: how labels are encoded, and each slice's threshold.

    Making it also runs every check on the values.
    """
    summary = at_operating_point(summary)
    _refuse_an_empty_queue(summary)
    scored = summary.sums.followed_by(summary.unlabelled_sums).frame
    coded: dict[str, str | pl.Expr] = {}
    if "prediction" in scored:
        is_answered = pl.col("answered") if "answered" in scored else True
        coded = {"prediction": "prediction", "predicted": pl.when(is_answered).then("decision")}
    parts = [scored.select("label", "actual", **coded, is_slice=False).unique()]
    if summary.thresholds is not None:
        found = pl.Series(summary.thresholds[:, 0], nan_to_null=True)
        keys = finest_columns(summary.plan.slicing)
        parts.append(summary.slices.select(*keys, found=found, is_slice=True))
    return pl.concat(parts, how="diagonal")


def _refuse_an_empty_queue(summary: Summary) -> None:
    point, score = summary.plan.model.operating_point, summary.plan.model.score
    if not (point and score) or point.constraint.needs_labels:
        return
    if empty := int(is_cut_short_by_ties(summary, to_nothing=True).sum()):
        column = f"pl.col({score.name!r})" + ".fill_nan(None)" * score.dtype.is_float()
        raise DataError(
            f"More rows share the highest score than at= allows to alert, so {empty:,} of the "
            "slices would get no alert at all. Allow more, or break the ties, here by the order "
            f"of the rows: `y_score={column}.rank('ordinal')`."
        )


def with_decisions(rows: AnyFrame, found: pl.LazyFrame, plan: Plan, dialect: Dialect) -> AnyFrame:
    """Prepared rows with the `DECISIONS`."""

    def joined(rows: AnyFrame, on: dict[str, str], *taken: str, is_slice: bool) -> AnyFrame:
        return dialect.join(rows, found.filter(is_slice=is_slice).select(*taken, **on), list(on))

    model, found, ns = plan.model, found.unique().cache(), dialect.ns
    on = {"label": "label"} | ({f"{_OWN}prediction": "prediction"} if model.prediction else {})
    rows = joined(rows, on, "actual", *(["predicted"] if model.prediction else []), is_slice=False)
    threshold, alert = ns.col(f"{_OWN}threshold"), ns.col(f"{_OWN}decision") > 0
    if model.prediction:
        threshold, alert = ns.lit(None, ns.Float64), ns.col("predicted") > 0
    elif isinstance(model.rule, Grid):
        threshold = ns.lit(model.rule.thresholds[0])
    elif model.operating_point:
        keys = finest_columns(plan.slicing)
        rows = joined(rows, dict(zip(keys, keys, strict=True)), "found", is_slice=True)
        threshold, score = ns.col("found"), ns.col(f"{_OWN}score")
        alert = ns.when(~score.is_null()).then((score >= threshold) & (threshold < inf))
    counted = ns.col("alert")
    if plan.labelling.unscored_are_wrong:
        counted = ns.coalesce(counted, ~ns.col("actual"))
    cell = (~ns.col("actual")).cast(ns.Int32) + (~counted).cast(ns.Int32) * 2
    # Not replace_strict, for which Ibis writes SQL that Postgres 15 refuses.
    outcome = ns.coalesce(*(ns.when(cell == i).then(ns.lit(name)) for i, name in enumerate(CELLS)))
    threshold = model.on_own_scale(threshold.cast(ns.Float64))
    return rows.with_columns(threshold=threshold, alert=alert).with_columns(outcome=outcome)
