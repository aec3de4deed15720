"""Rows with several classes: the highest score, and where it takes that, one row for each class.

In that long form every class is a binary problem, and `class` says which. The entry of a row's own
class also keeps what the whole row needs: its `spelt_label`, and each model's `predicted_class`.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from operator import or_
from types import ModuleType

import polars as pl

from clframe._spec.label_variants import MARKUP_PATTERN, normalise_label, normalise_text
from clframe._spec.plan import HIGHEST_SCORE, Field, Model, Plan, is_text
from clframe._spec.types import AnyExpr, AnyFrame
from clframe._stats.records import indicator
from clframe._stats.request import Request
from clframe.errors import SchemaError, listing

_AT_ONCE = 10


def wide_columns(plan: Plan, models: Mapping[str, Model]) -> dict[str, Field]:
    """The user's columns of numbers that have a value for each class."""
    named = {"label": plan.labelling.indicators}
    for prefix, model in models.items():
        named |= {
            f"{prefix}score": model.class_scores,
            f"{prefix}prediction": model.class_predictions,
        }
    return {
        f"{name}_{k}": field for name, fields in named.items() for k, field in enumerate(fields)
    }


def prepare(
    rows: AnyFrame,
    request: Request,
    models: Mapping[str, Model],
    ns: ModuleType,
    stack: Callable[..., AnyFrame],
) -> AnyFrame:
    plan, classes = request.plan, range(len(request.plan.labelling.declared_classes or ()))
    wide, one_label = list(wide_columns(plan, models)), not plan.labelling.indicators
    if plan.is_long_form and one_label:
        rows = _with_place(rows, "actual_class", "label", plan.labelling.actual, plan, ns)
    for prefix, model in models.items():
        if model.class_scores and one_label:
            rows = _with_whole_row(rows, request, model, prefix, ns)
    if not plan.is_long_form:
        return rows.drop(*wide)

    names = dict.fromkeys(name.rsplit("_", 1)[0] for name in wide)
    rows = stack(
        rows.drop(*(name for name in names if name in rows.collect_schema())),
        list(names),
        len(classes),
        request.needs_rows,
    )
    if not one_label:
        return rows
    own = ns.col("actual_class") == ns.col("class")

    def once(column: str, place: str) -> AnyExpr:
        """On that class's entry, or on the first if it is no class, which is then refused."""
        return ns.when(ns.col(place).fill_null(0) == ns.col("class")).then(ns.col(column))

    changes = {"spelt_label": once("label", "actual_class"), "label": indicator(own, ns)}
    for prefix, model in models.items():
        place = f"{prefix}predicted_class"
        score = f"{prefix}score"
        changes[score] = ns.when(ns.col(f"{prefix}is_complete")).then(ns.col(score))
        if request.top_ranks:
            changes[f"{prefix}rank"] = ns.when(own).then(ns.col(f"{prefix}rank"))
        if model.prediction:
            changes[f"{prefix}spelt_prediction"] = once(f"{prefix}prediction", place)
            changes[f"{prefix}prediction"] = indicator(ns.col(place) == ns.col("class"), ns)
            changes[place] = ns.when(own).then(ns.col(place))
    return rows.with_columns(**changes)


def with_places(rows: AnyFrame, request: Request, prefix: str, ns: ModuleType) -> AnyFrame:
    """Each row as it is, with the positions of its class and of the one that is predicted."""
    plan, model, place = request.plan, request.plan.model, f"{prefix}predicted_class"
    rows = _with_place(rows, "actual_class", "label", plan.labelling.actual, plan, ns)
    if model.class_scores:
        rows = _with_whole_row(rows, request, model, prefix, ns)
    if model.prediction == HIGHEST_SCORE:
        return rows.with_columns(ns.col(f"{prefix}prediction").alias(place))
    assert model.prediction is not None
    return _with_place(rows, place, f"{prefix}prediction", model.prediction, plan, ns)


def group_keys(
    request: Request, prefix: str | None = None, model: Model | None = None
) -> list[str]:
    """What the long form adds to the keys of the sums: for the rows, or for one model."""
    plan = request.plan
    if plan.labelling.indicators:
        return ["class"] if model is None else []
    if model is None:
        return ["class", "spelt_label", *(["actual_class"] if plan.class_rates else [])]
    names = ["spelt_prediction", "predicted_class"] if model.prediction else []
    return [f"{prefix}{name}" for name in (*names, *(["rank"] if request.top_ranks else []))]


def _with_place(
    rows: AnyFrame, name: str, labels: str, column: Field, plan: Plan, ns: ModuleType
) -> AnyFrame:
    """Add the position of each label among the declared classes, or null."""
    declared, own = plan.labelling.declared_classes or (), ns.col(labels)
    if column.dtype == pl.Null:
        return rows.with_columns(ns.lit(None, ns.Int16).alias(name))
    if any(isinstance(label, str) != is_text(column.dtype) for label in declared):
        raise SchemaError(
            f"The classes {listing(declared)} do not fit {column.name!r}, which is {column.dtype}. "
            "Spell them as that column does."
        )
    if is_text(column.dtype):
        rows = rows.with_columns(normalise_text(own.cast(ns.String)).alias(name))
        folds = Counter(map(normalise_label, declared))
        matches = [
            ns.col(name) == normalise_label(c)
            if folds[normalise_label(c)] == 1
            else own.cast(ns.String) == c
            for c in declared
        ]
        if plan.labelling.abstain is True and labels != "label":
            bare = ns.col(name).str.replace_all(MARKUP_PATTERN, "")
            marked = [
                (bare == normalise_label(c)) & (folds[normalise_label(c)] == 1) for c in declared
            ]
            place = ns.coalesce(_first(matches, ns), _first(marked, ns))
            return rows.with_columns(place.alias(name))
    elif column.dtype == pl.Boolean:
        matches = [indicator(own, ns) == int(label) for label in declared]
    else:
        matches = [own == label for label in declared]
    return rows.with_columns(_first(matches, ns).alias(name))


def _first(conditions: Sequence[AnyExpr], ns: ModuleType) -> AnyExpr:
    places = (ns.when(holds).then(ns.lit(k, ns.Int16)) for k, holds in enumerate(conditions))
    return across(ns.coalesce, places)


def any_of(conditions: Iterable[AnyExpr]) -> AnyExpr:
    return across(lambda *some: reduce(or_, some), conditions)


def across(combine: Callable[..., AnyExpr], terms: Iterable[AnyExpr]) -> AnyExpr:
    """As a shallow tree, since engines limit an expression's depth and a function's arguments."""
    each = list(terms)
    while len(each) > 1:
        each = [combine(*each[i : i + _AT_ONCE]) for i in range(0, len(each), _AT_ONCE)]
    return each[0]


def _with_whole_row(
    rows: AnyFrame, request: Request, model: Model, prefix: str, ns: ModuleType
) -> AnyFrame:
    """What takes all of a row's scores at once. A row that lacks one is unscored."""
    plan = request.plan
    scores = [ns.col(f"{prefix}score_{k}") for k in range(len(model.class_scores))]
    complete = f"{prefix}is_complete"
    prediction = f"{prefix}prediction"
    helper = f"{prefix}one_score"
    missing = across(ns.sum_horizontal, (s.is_null().cast(ns.Int32) for s in scores))
    rows = rows.with_columns((missing == 0).alias(complete))
    if model.prediction == HIGHEST_SCORE:
        # Of classes that tie, the first.
        rows = rows.with_columns(across(ns.max_horizontal, scores).alias(helper))
        highest = _first([score == ns.col(helper) for score in scores], ns)
        rows = rows.with_columns(ns.when(ns.col(complete)).then(highest).alias(prediction))
    place = f"{prefix}predicted_class"
    if plan.is_long_form and model.prediction == HIGHEST_SCORE:
        rows = rows.with_columns(ns.col(prediction).alias(place))
    elif plan.is_long_form and model.prediction:
        rows = _with_place(rows, place, prediction, model.prediction, plan, ns)
    if request.top_ranks:
        # Of classes that tie, scikit-learn ranks the last first.
        actual, own = ns.col("actual_class"), ns.col(helper)
        if_actual = (ns.when(actual == k).then(s) for k, s in enumerate(scores))
        rows = rows.with_columns(across(ns.coalesce, if_actual).alias(helper))
        ahead = (
            ((s > own) | ((s == own) & (actual < k))).cast(ns.Int32) for k, s in enumerate(scores)
        )
        rank = across(ns.sum_horizontal, ahead).clip(0, request.top_ranks)
        rows = rows.with_columns(rank.cast(ns.Int32).alias(f"{prefix}rank"))
    if request.sums_to_one:
        rows = rows.with_columns(_is_off_one(scores, ns).alias(f"{prefix}is_off_one"))
    return rows.drop(helper, strict=False)


def _is_off_one(scores: Sequence[AnyExpr], ns: ModuleType) -> AnyExpr:
    """Whether a row's sum is further from 1 than the rounding of its probabilities explains."""

    def has_decimals(count: int) -> AnyExpr:
        scaled = [score * 10.0**count for score in scores]
        return across(ns.max_horizontal, ((s - (s + 0.5).floor()).abs() for s in scaled)) < 1e-3

    rounding = (
        ns.when(has_decimals(2)).then(0.005).when(has_decimals(3)).then(0.0005).otherwise(0.00005)
    )
    return (across(ns.sum_horizontal, scores) - 1).abs() > 0.005 + rounding * len(scores)
