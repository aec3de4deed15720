"""Each row's threshold, alert and outcome, from the very pass that a report would count them in."""

from functools import reduce
from math import inf
from operator import add
from types import ModuleType

import numpy as np
import polars as pl

from clframe._scan import long_form
from clframe._scan.dialect import Dialect
from clframe._scan.rows import Select, own_columns, prepare_rows
from clframe._spec.plan import Grid, Plan, Policy
from clframe._spec.schema import CELLS
from clframe._spec.types import AnyExpr, AnyFrame
from clframe._stats.operating_points import at_operating_point, is_cut_short_by_ties
from clframe._stats.probabilities import Losses
from clframe._stats.records import finest_group_columns, indicator, model_prefix
from clframe._stats.request import Request
from clframe._stats.summary import Summary
from clframe.errors import DataError

_OWN = model_prefix(0)


def build_lookup_table(summary: Summary) -> pl.DataFrame:
    """What only the whole frame can tell: how labels are encoded, and each slice's threshold.

    Making it also runs every check on the values.
    """
    if summary.plan.labelling.multiclass:
        return pl.DataFrame({"is_slice": [False]})
    summary = at_operating_point(summary)
    _refuse_an_empty_queue(summary)
    scored = summary.sums.concat(summary.unlabelled_sums).frame
    coded: dict[str, str | pl.Expr] = {}
    if "prediction" in scored:
        is_answered = pl.col("answered") if "answered" in scored else True
        coded = {"prediction": "prediction", "predicted": pl.when(is_answered).then("decision")}
    parts = [scored.select("label", "actual", **coded, is_slice=False).unique()]
    if summary.thresholds is not None:
        found = pl.Series(summary.thresholds[:, 0], nan_to_null=True)
        keys = finest_group_columns(summary.plan.slicing)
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


def decide_rows(
    select: Select, found: pl.LazyFrame, request: Request, dialect: Dialect, **carried: AnyExpr
) -> AnyFrame:
    """`found` is what `lookup` gave."""
    if request.plan.labelling.multiclass:
        return _with_classes(
            own_columns(select, request.plan, dialect, **carried), found, request, dialect
        )
    return _with_decisions(
        prepare_rows(select, request, dialect, **carried), found, request, dialect
    )


def _with_decisions(
    rows: AnyFrame, found: pl.LazyFrame, request: Request, dialect: Dialect
) -> AnyFrame:
    """Prepared rows with the `DECISIONS`, and any losses."""
    plan = request.plan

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
        keys = finest_group_columns(plan.slicing)
        rows = joined(rows, dict(zip(keys, keys, strict=True)), "found", is_slice=True)
        threshold, score = ns.col("found"), ns.col(f"{_OWN}score")
        alert = ns.when(~score.is_null()).then((score >= threshold) & (threshold < inf))
    counted = ns.col("alert")
    if plan.labelling.unscored_are_wrong:
        counted = ns.coalesce(counted, ~ns.col("actual"))
    cell = (~ns.col("actual")).cast(ns.Int32) + (~counted).cast(ns.Int32) * 2
    # Not replace_strict, for which Ibis writes SQL that Postgres 15 refuses.
    outcome = ns.coalesce(*(ns.when(cell == i).then(ns.lit(name)) for i, name in enumerate(CELLS)))
    threshold = model.negate_if_low_alerts(threshold.cast(ns.Float64))
    losses = {
        each.name: _loss(each, ns.col("actual"), ns.col(f"{_OWN}score"), ns)
        for each in _losses(request)
    }
    rows = rows.with_columns(threshold=threshold, alert=alert)
    return rows.with_columns(outcome=outcome, **losses)


def _losses(request: Request) -> list[Losses]:
    return [each for each in request.statistics if isinstance(each, Losses)]


def _loss(losses: Losses, is_positive: AnyExpr, score: AnyExpr, ns: ModuleType) -> AnyExpr:
    if_positive, if_negative = losses.loss(score)
    # Some engines clip a null to a number.
    return ns.when(~(is_positive.is_null() | score.is_null())).then(
        ns.when(is_positive).then(if_positive).otherwise(if_negative)
    )


def _with_classes(
    rows: AnyFrame, found: pl.LazyFrame, request: Request, dialect: Dialect
) -> AnyFrame:
    """Rows that have a column for each class, with the `CLASS_DECISIONS`."""
    plan, ns = request.plan, dialect.ns
    model, classes = plan.model, plan.labelling.declared_classes or ()
    # The join adds nothing, and makes a lazy frame run the checks.
    rows = dialect.join(rows, found.select(checked=pl.len().cast(pl.Int32)), [])
    scores = [ns.col(f"{_OWN}score_{k}") for k in range(len(model.class_scores))]
    if plan.labelling.indicators:
        actual = [ns.col(f"label_{k}") == 1 for k in range(len(classes))]
        alerts = [ns.col(f"{_OWN}prediction_{k}") == 1 for k in range(len(model.class_predictions))]
        alerts = alerts or [s >= t for s, t in zip(scores, _class_thresholds(plan), strict=True)]
        tags = pl.concat_list(
            pl.when(a).then(pl.lit(c)) for a, c in zip(alerts, classes, strict=True)
        )
        is_unscored = pl.any_horizontal(a.is_null() for a in alerts)
        predicted = pl.when(~is_unscored).then(tags.list.drop_nulls())
        correct = (
            reduce(add, ((a != b).cast(pl.Int32) for a, b in zip(alerts, actual, strict=True))) == 0
        )
    else:
        rows = long_form.with_places(rows, request, _OWN, ns)
        place = ns.col(f"{_OWN}predicted_class")
        actual = [ns.col("actual_class") == k for k in range(len(classes))]
        names = pl.LazyFrame({f"{_OWN}predicted_class": range(len(classes)), "spelt": classes})
        rows = dialect.join(rows, names, [f"{_OWN}predicted_class"])
        predicted, correct = ns.col("spelt"), place == ns.col("actual_class")
        if plan.labelling.unscored_are_wrong:
            correct = ns.when(~ns.col("actual_class").is_null()).then(correct.fill_null(False))
    losses = {}
    for each in _losses(request):
        is_of_row = each.is_of_distribution and not plan.labelling.indicators
        terms = [_loss(each, a, s, ns) for a, s in zip(actual, scores, strict=True)]
        terms = [
            t * indicator(a, ns) if is_of_row else t / len(terms)
            for t, a in zip(terms, actual, strict=True)
        ]
        losses[each.name] = long_form.across(lambda *some: reduce(add, some), terms)
    return rows.with_columns(predicted_class=predicted, correct=correct, **losses)


def _class_thresholds(plan: Plan) -> list[float]:
    model, classes = plan.model, plan.labelling.declared_classes or ()
    if isinstance(model.rule, Grid):
        return [float(model.round_to_score_dtype(model.rule.thresholds)[0])] * len(classes)
    assert isinstance(model.rule, Policy)
    own = {str(label): threshold for label, threshold in model.rule.table.collect().rows()}
    listed = [own.get(str(label), model.rule.default) for label in classes]
    return [
        *model.negate_if_low_alerts(model.round_to_score_dtype(np.array(listed, float))).tolist()
    ]
