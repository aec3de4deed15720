"""Each row's own threshold, alert and outcome, for `decide` and for drawing samples.

This takes two passes. The first is the ordinary scan, which runs every check and finds what only
the whole frame can tell: what each label means, and each slice's threshold under `at`. That goes
into a small lookup table. The second pass prepares the rows just as the first did and joins the
table to them, so every row gets the very decision that a report would count.

Only the lookup table is made in polars. The rest is expressions that run in any engine, which `ns`
builds. There is one model, and `carried` are the user's own columns, which are passed through.
"""

from functools import reduce
from math import inf
from operator import add
from types import ModuleType

import numpy as np
import polars as pl

from clframe._scan import long_form
from clframe._scan.dialect import Dialect
from clframe._scan.rows import SelectColumns, prepare_rows, read_rows
from clframe._spec import unstable
from clframe._spec.plan import Grid, Plan, Policy
from clframe._spec.schema import CELLS
from clframe._spec.types import AnyExpr, AnyFrame
from clframe._stats.operating_points import at_operating_point, is_cut_short_by_ties
from clframe._stats.probabilities import Losses
from clframe._stats.records import finest_group_columns, indicator, model_prefix
from clframe._stats.request import Request
from clframe._stats.summary import Summary
from clframe.errors import DataError, code, column_code

_PREFIX = model_prefix(0)


def build_lookup_table(summary: Summary) -> pl.DataFrame:
    """Return the part of the lookup table that one batch of slices gives.

    Rows where `is_slice` is False map each `label` to `actual`, and each `prediction` to
    `predicted`. Rows where it is True map a slice's keys to its `slice_threshold`. With several
    classes nothing needs to be looked up, and the table only shows that the checks have run.
    """
    if summary.plan.labelling.multiclass:
        return pl.DataFrame({"is_slice": [False]})
    summary = at_operating_point(summary)
    _refuse_ties_that_block_all_alerts(summary)

    scored = summary.sums.concat(summary.unlabelled_sums).frame
    prediction_columns: dict[str, str | pl.Expr] = {}
    if "prediction" in scored:
        # With unscored="wrong", a row without an answer has a decision that it did not make.
        is_answered = pl.col("answered") if "answered" in scored else True
        prediction_columns["prediction"] = "prediction"
        prediction_columns["predicted"] = pl.when(is_answered).then("decision")
    parts = [scored.select("label", "actual", **prediction_columns, is_slice=False).unique()]

    if summary.thresholds is not None:
        thresholds = pl.Series(summary.thresholds[:, 0], nan_to_null=True)
        keys = finest_group_columns(summary.plan.slicing)
        parts.append(summary.slices.select(*keys, slice_threshold=thresholds, is_slice=True))
    return pl.concat(parts, how="diagonal")


def _refuse_ties_that_block_all_alerts(summary: Summary) -> None:
    """Refuse a budget of alerts that is smaller than the number of rows tied at the top score."""
    point = summary.plan.model.operating_point
    score = summary.plan.model.score
    if not (point and score) or point.constraint.needs_labels:
        return
    n_blocked = int(is_cut_short_by_ties(summary, to_nothing=True).sum())
    if n_blocked == 0:
        return
    without_nan = ".fill_nan(None)" if score.dtype.is_float() else ""
    rank = code(polars=f"{without_nan}.rank('ordinal')", pandas=".rank(method='first')")
    raise DataError(
        f"More rows share the highest score than at= allows to alert, so {n_blocked:,} of the "
        "slices would get no alert at all. Allow more, or break the ties, here by the order "
        f"of the rows: `y_score={column_code(score.name)}{rank}`."
    )


def decide_rows(
    select: SelectColumns,
    lookup_table: pl.LazyFrame,
    request: Request,
    dialect: Dialect,
    **carried: AnyExpr,
) -> AnyFrame:
    """Return the query for each row's decision. `lookup_table` is the lookup table of all batches.

    A binary evaluation adds `threshold`, `alert` and `outcome`, and one with several classes adds
    `predicted_class` and `correct`. Each loss that the request has gets a column of its name.
    """
    if request.plan.labelling.multiclass:
        rows = read_rows(select, request.plan, dialect, **carried)
        return _with_class_decisions(rows, lookup_table, request, dialect)
    rows = prepare_rows(select, request, dialect, **carried)
    return _with_binary_decisions(rows, lookup_table, request, dialect)


def _with_binary_decisions(
    rows: AnyFrame, lookup: pl.LazyFrame, request: Request, dialect: Dialect
) -> AnyFrame:
    """Return the prepared rows with `threshold`, `alert`, `outcome` and any losses."""
    plan = request.plan
    model = plan.model
    ns = dialect.ns
    # Each batch lists the labels again.
    lookup = unstable.computed_once(lookup.unique())
    rows = _join_label_codes(rows, lookup, plan, dialect)
    score = ns.col(f"{_PREFIX}score")

    if model.prediction:
        threshold = ns.lit(None, ns.Float64)
        alert = ns.col("predicted") > 0
    elif isinstance(model.rule, Grid):
        threshold = ns.lit(model.rule.thresholds[0])
        alert = ns.col(f"{_PREFIX}decision") > 0
    elif model.operating_point:
        keys = finest_group_columns(plan.slicing)
        slice_thresholds = lookup.filter(is_slice=True).select("slice_threshold", *keys)
        rows = dialect.join(rows, slice_thresholds, keys)
        threshold = ns.col("slice_threshold")
        # An infinite threshold never alerts, not even on an infinite score.
        alert = ns.when(~score.is_null()).then((score >= threshold) & (threshold < inf))
    else:
        # A policy or a column has given each row its threshold.
        threshold = ns.col(f"{_PREFIX}threshold")
        alert = ns.col(f"{_PREFIX}decision") > 0

    # The scan negates thresholds if low scores alert, and this undoes that.
    threshold = model.negate_if_low_alerts(threshold.cast(ns.Float64))
    rows = rows.with_columns(threshold=threshold, alert=alert)
    losses = {
        loss.name: _row_loss(loss, ns.col("actual"), score, ns) for loss in _losses_in(request)
    }
    return rows.with_columns(outcome=_outcome(plan, ns), **losses)


def _join_label_codes(
    rows: AnyFrame, lookup: pl.LazyFrame, plan: Plan, dialect: Dialect
) -> AnyFrame:
    """Return the rows with the Boolean `actual` and, if the model predicts labels, `predicted`."""
    codes = ["actual"]
    # This maps each key's name in the rows to its name in the lookup table.
    keys = {"label": "label"}
    if plan.model.prediction:
        codes.append("predicted")
        keys[f"{_PREFIX}prediction"] = "prediction"
    label_codes = lookup.filter(is_slice=False).select(*codes, **keys)
    return dialect.join(rows, label_codes, list(keys))


def _outcome(plan: Plan, ns: ModuleType) -> AnyExpr:
    """Return "tp", "fp", "fn" or "tn" from `actual` and `alert`, or null if either is null."""
    is_positive = ns.col("actual")
    alerts = ns.col("alert")
    if plan.labelling.unscored_are_wrong:
        alerts = ns.coalesce(alerts, ~is_positive)
    cell_position = (~is_positive).cast(ns.Int32) + (~alerts).cast(ns.Int32) * 2
    # `replace_strict` will not do, because Ibis writes SQL for it that Postgres 15 refuses.
    return ns.coalesce(
        *(ns.when(cell_position == i).then(ns.lit(cell)) for i, cell in enumerate(CELLS))
    )


def _losses_in(request: Request) -> list[Losses]:
    return [statistic for statistic in request.statistics if isinstance(statistic, Losses)]


def _row_loss(loss: Losses, is_positive: AnyExpr, score: AnyExpr, ns: ModuleType) -> AnyExpr:
    """Return each row's binary loss, or null if it has no label or no score."""
    if_positive, if_negative = loss.loss(score)
    # A null score must be ruled out here, because some engines clip a null to a number.
    is_known = ~(is_positive.is_null() | score.is_null())
    return ns.when(is_known).then(ns.when(is_positive).then(if_positive).otherwise(if_negative))


def _with_class_decisions(
    rows: AnyFrame, lookup: pl.LazyFrame, request: Request, dialect: Dialect
) -> AnyFrame:
    """Return the rows of several classes with `predicted_class`, `correct` and any losses."""
    plan = request.plan
    ns = dialect.ns
    classes = plan.labelling.declared_classes or ()
    # This join adds nothing that is used, but it makes a lazy frame run the first pass's checks.
    rows = dialect.join(rows, lookup.select(checked=pl.len().cast(pl.Int32)), [])
    scores = [ns.col(f"{_PREFIX}score_{k}") for k in range(len(plan.model.class_scores))]

    if plan.labelling.indicators:
        has_class = [ns.col(f"label_{k}") == 1 for k in range(len(classes))]
        predicted, is_correct = _multilabel_prediction(has_class, scores, plan, ns)
    else:
        position = f"{_PREFIX}predicted_class"
        rows = long_form.with_class_positions(rows, request, _PREFIX, ns)
        class_names = pl.LazyFrame({position: range(len(classes)), "class_name": classes})
        rows = dialect.join(rows, class_names, [position])
        actual_class = ns.col("actual_class")
        has_class = [actual_class == k for k in range(len(classes))]
        predicted = ns.col("class_name")
        is_correct = ns.col(position) == actual_class
        if plan.labelling.unscored_are_wrong:
            is_correct = ns.when(~actual_class.is_null()).then(is_correct.fill_null(False))

    losses = {
        loss.name: _row_loss_over_classes(loss, has_class, scores, plan, ns)
        for loss in _losses_in(request)
    }
    return rows.with_columns(predicted_class=predicted, correct=is_correct, **losses)


def _multilabel_prediction(
    has_class: list[AnyExpr], scores: list[AnyExpr], plan: Plan, ns: ModuleType
) -> tuple[AnyExpr, AnyExpr]:
    """Return the list of classes that each row is predicted to have, and whether all are right.

    Both are null if the model has no answer for one of the classes. The list is built in polars.
    """
    classes = plan.labelling.declared_classes or ()
    n_predictions = len(plan.model.class_predictions)
    if n_predictions:
        alerts = [ns.col(f"{_PREFIX}prediction_{k}") == 1 for k in range(n_predictions)]
    else:
        thresholds = _class_thresholds(plan)
        alerts = [score >= threshold for score, threshold in zip(scores, thresholds, strict=True)]

    tags = pl.concat_list(
        pl.when(alert).then(pl.lit(label)) for alert, label in zip(alerts, classes, strict=True)
    )
    is_unscored = pl.any_horizontal(alert.is_null() for alert in alerts)
    predicted = pl.when(~is_unscored).then(tags.list.drop_nulls())
    errors = [
        (alert != actual).cast(pl.Int32) for alert, actual in zip(alerts, has_class, strict=True)
    ]
    return predicted, reduce(add, errors) == 0


def _class_thresholds(plan: Plan) -> list[float]:
    """Return each class's threshold, rounded and signed like the scores that it meets."""
    model = plan.model
    classes = plan.labelling.declared_classes or ()
    if isinstance(model.rule, Grid):
        # A grid has already been negated, if low scores alert.
        threshold = float(model.round_to_score_dtype(model.rule.thresholds)[0])
        return [threshold] * len(classes)
    assert isinstance(model.rule, Policy)
    by_class = {str(label): threshold for label, threshold in model.rule.table.collect().rows()}
    thresholds = np.array(
        [by_class.get(str(label), model.rule.default) for label in classes], float
    )
    return list(model.negate_if_low_alerts(model.round_to_score_dtype(thresholds)).tolist())


def _row_loss_over_classes(
    loss: Losses, has_class: list[AnyExpr], scores: list[AnyExpr], plan: Plan, ns: ModuleType
) -> AnyExpr:
    """Return each row's loss with several classes.

    A loss of the whole distribution, such as the log loss, is that of the actual class alone. Any
    other loss, and every loss of a row with several labels, is the mean of the classes' losses.
    """
    uses_only_actual_class = loss.is_of_distribution and not plan.labelling.indicators
    terms = []
    for is_positive, score in zip(has_class, scores, strict=True):
        class_loss = _row_loss(loss, is_positive, score, ns)
        if uses_only_actual_class:
            terms.append(class_loss * indicator(is_positive, ns))
        else:
            terms.append(class_loss / len(scores))
    return long_form.combine_as_tree(lambda *addends: reduce(add, addends), terms)
