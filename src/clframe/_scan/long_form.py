"""Prepare rows that have several classes, in expressions that run in every engine.

The user's frame is wide: it may have a column `score_<k>` for each class k and, where a row can
have several labels, also `label_<k>` and `prediction_<k>`. From those this file finds the class
with the highest score and, if the statistics need scores, makes the long form.

In the long form each row becomes one entry for each class, with the class's position in `class`.
Every class is then a binary problem, in which `label` and `prediction` are 1 or 0. What concerns
the whole row is kept on one entry alone, so that it is counted once. The entry of the actual class
has the label as the user wrote it in `raw_label`, and each model's `predicted_class` and `rank`.
The entry of the predicted class has `raw_prediction`.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from operator import or_
from types import ModuleType

import polars as pl

from clframe._scan.dialect import Dialect
from clframe._spec.label_variants import (
    MARKUP_PATTERN,
    normalise_as_text,
    normalise_labels,
    spelled_number,
    text_variants,
)
from clframe._spec.plan import HIGHEST_SCORE, Field, Model, Plan, is_text
from clframe._spec.types import AnyExpr, AnyFrame
from clframe._stats.records import indicator
from clframe._stats.request import Request
from clframe.errors import SchemaError, listing

_MAX_TERMS_PER_CALL = 10
# Class probabilities may miss a sum of 1 by this much, beyond what rounding each of them explains.
_SUM_TOLERANCE = 0.005


def wide_columns(plan: Plan, models: Mapping[str, Model]) -> dict[str, Field]:
    """Return the user's columns that exist once for each class, under names like `label_<k>`.

    `models` are given by the prefix of their columns.
    """
    fields_by_name = {"label": plan.labelling.indicators}
    for prefix, model in models.items():
        fields_by_name[f"{prefix}score"] = model.class_scores
        fields_by_name[f"{prefix}prediction"] = model.class_predictions
    columns = {}
    for name, fields in fields_by_name.items():
        for k, field in enumerate(fields):
            columns[f"{name}_{k}"] = field
    return columns


def prepare_classes(
    rows: AnyFrame, request: Request, models: Mapping[str, Model], dialect: Dialect
) -> AnyFrame:
    """Return the rows without their wide columns, and in the long form if the plan calls for it.

    Otherwise the rows stay as they are, and class scores only serve to find each one's prediction.
    """
    plan = request.plan
    ns = dialect.ns
    wide_names = list(wide_columns(plan, models))
    has_one_label = not plan.labelling.indicators
    if plan.is_long_form and has_one_label:
        rows = _with_class_position(rows, "actual_class", "label", plan.labelling.actual, plan, ns)
    for prefix, model in models.items():
        if model.class_scores and has_one_label:
            rows = _with_results_of_all_scores(rows, request, model, prefix, ns)
    if not plan.is_long_form:
        return rows.drop(*wide_names)

    stacked_names = list(dict.fromkeys(name.rsplit("_", 1)[0] for name in wide_names))
    # A placeholder, such as the null `label` of rows with several labels, makes way for the stack.
    rows = rows.drop(*(name for name in stacked_names if name in rows.collect_schema()))
    n_classes = len(plan.labelling.declared_classes or ())
    rows = dialect.one_row_per_class(rows, stacked_names, n_classes, request.needs_rows)
    if not has_one_label:
        return rows
    return rows.with_columns(**_one_against_rest_columns(request, models, ns))


def _one_against_rest_columns(
    request: Request, models: Mapping[str, Model], ns: ModuleType
) -> dict[str, AnyExpr]:
    """Return the columns that make each entry of the long form a binary problem for its class."""
    is_actual_class = ns.col("actual_class") == ns.col("class")

    def on_one_entry(column: str, position_column: str) -> AnyExpr:
        # A value that is no class has no position. It goes on the first entry, to be refused later.
        is_its_entry = ns.col(position_column).fill_null(0) == ns.col("class")
        return ns.when(is_its_entry).then(ns.col(column))

    columns = {
        "raw_label": on_one_entry("label", "actual_class"),
        "label": indicator(is_actual_class, ns),
    }
    for prefix, model in models.items():
        score = f"{prefix}score"
        rank = f"{prefix}rank"
        prediction = f"{prefix}prediction"
        predicted_class = f"{prefix}predicted_class"
        columns[score] = ns.when(ns.col(f"{prefix}has_all_scores")).then(ns.col(score))
        if request.top_ranks:
            columns[rank] = ns.when(is_actual_class).then(ns.col(rank))
        if model.prediction:
            columns[f"{prefix}raw_prediction"] = on_one_entry(prediction, predicted_class)
            columns[prediction] = indicator(ns.col(predicted_class) == ns.col("class"), ns)
            columns[predicted_class] = ns.when(is_actual_class).then(ns.col(predicted_class))
    return columns


def with_class_positions(rows: AnyFrame, request: Request, prefix: str, ns: ModuleType) -> AnyFrame:
    """Return the wide rows with `actual_class` and `<prefix>predicted_class`, for one model.

    Both are positions among the declared classes.
    """
    plan = request.plan
    model = plan.model
    prediction = f"{prefix}prediction"
    predicted_class = f"{prefix}predicted_class"
    rows = _with_class_position(rows, "actual_class", "label", plan.labelling.actual, plan, ns)
    if model.class_scores:
        rows = _with_results_of_all_scores(rows, request, model, prefix, ns)
    if model.prediction == HIGHEST_SCORE:
        return rows.with_columns(ns.col(prediction).alias(predicted_class))
    assert model.prediction is not None
    return _with_class_position(rows, predicted_class, prediction, model.prediction, plan, ns)


def row_group_keys(plan: Plan) -> list[str]:
    """Return the columns of the long form that the sums are grouped by, whatever the model."""
    if plan.labelling.indicators:
        return ["class"]
    keys = ["class", "raw_label"]
    if plan.class_rates:
        # Reweighting needs every entry's actual class, and not just whether it is the entry's own.
        keys.append("actual_class")
    return keys


def model_group_keys(request: Request, prefix: str, model: Model) -> list[str]:
    """Return one model's columns of the long form that the sums are grouped by."""
    if request.plan.labelling.indicators:
        return []
    keys = []
    if model.prediction:
        keys += [f"{prefix}raw_prediction", f"{prefix}predicted_class"]
    if request.top_ranks:
        keys.append(f"{prefix}rank")
    return keys


def any_of(conditions: Iterable[AnyExpr]) -> AnyExpr:
    """Return whether any of the conditions holds, however many there are."""
    return combine_as_tree(lambda *terms: reduce(or_, terms), conditions)


def combine_as_tree(combine: Callable[..., AnyExpr], terms: Iterable[AnyExpr]) -> AnyExpr:
    """Return `combine(*terms)` for an associative function, built as a shallow tree of calls.

    Engines limit both the depth of an expression and the number of a function's arguments, and
    there can be a term for each of hundreds of classes.
    """
    level = list(terms)
    while len(level) > 1:
        starts = range(0, len(level), _MAX_TERMS_PER_CALL)
        level = [combine(*level[start : start + _MAX_TERMS_PER_CALL]) for start in starts]
    return level[0]


def _position_of_first(conditions: Sequence[AnyExpr], ns: ModuleType) -> AnyExpr:
    """Return the position of the first condition that holds, or null if none does."""
    positions = (ns.when(holds).then(ns.lit(k, ns.Int16)) for k, holds in enumerate(conditions))
    return combine_as_tree(ns.coalesce, positions)


def _with_class_position(
    rows: AnyFrame, name: str, source: str, field: Field, plan: Plan, ns: ModuleType
) -> AnyFrame:
    """Return the rows with the column `name`: the position of `source` among the declared classes.

    It is null for a value that is no class. `field` is the user's column behind `source`.
    """
    if field.dtype == pl.Null:
        return rows.with_columns(ns.lit(None, ns.Int16).alias(name))
    classes = plan.labelling.declared_classes or ()
    if is_text(field.dtype):
        return _with_text_class_position(rows, name, source, plan, ns)
    values = [spelled_number(label) for label in classes]
    if all(value is None for value in values):
        raise SchemaError(
            f"The classes {listing(classes)} do not fit {field.name!r}, which is {field.dtype}. "
            "Write them as that column does."
        )
    column = ns.col(source)
    if field.dtype == pl.Boolean:
        column = indicator(column, ns)
        values = [None if value is None else int(value) for value in values]
    matches = [ns.lit(False) if value is None else column == value for value in values]
    return rows.with_columns(_position_of_first(matches, ns).alias(name))


def _is_class(normalised_text: AnyExpr, label: object) -> AnyExpr:
    """Return whether each text is a variant of this class."""
    return reduce(or_, [normalised_text == variant for variant in text_variants(label)])


def _with_text_class_position(
    rows: AnyFrame, name: str, source: str, plan: Plan, ns: ModuleType
) -> AnyFrame:
    """Return the rows with the column `name`: the position of the text `source` among the classes.

    Case and outer spaces are ignored, except for classes that differ in nothing else.
    """
    classes = plan.labelling.declared_classes or ()
    normalised_classes = [normalise_as_text(label) for label in classes]
    n_variants = Counter(normalised_classes)
    text = ns.col(source).cast(ns.String)
    # The column holds the normalised text at first, so that this is not repeated for each class.
    rows = rows.with_columns(normalise_labels(text, classes).alias(name))
    normalised_text = ns.col(name)

    matches = []
    for label, normalised in zip(classes, normalised_classes, strict=True):
        is_unambiguous = n_variants[normalised] == 1
        matches.append(_is_class(normalised_text, label) if is_unambiguous else text == label)
    position = _position_of_first(matches, ns)

    is_prediction = source != "label"
    if plan.labelling.abstain is True and is_prediction:
        # Before an answer is taken as no class, it is tried without markup such as **Unsafe**.
        bare_text = normalised_text.str.replace_all(MARKUP_PATTERN, "")
        bare_matches = [
            _is_class(bare_text, label) & (n_variants[normalised] == 1)
            for label, normalised in zip(classes, normalised_classes, strict=True)
        ]
        position = ns.coalesce(position, _position_of_first(bare_matches, ns))
    return rows.with_columns(position.alias(name))


def _with_results_of_all_scores(
    rows: AnyFrame, request: Request, model: Model, prefix: str, ns: ModuleType
) -> AnyFrame:
    """Return the wide rows with the columns that take all of a row's class scores at once.

    Under the model's prefix, these are `has_all_scores`, without which the row is unscored, and as
    far as they are needed `prediction`, `predicted_class`, `rank` and `is_off_one`.
    """
    plan = request.plan
    scores = [ns.col(f"{prefix}score_{k}") for k in range(len(model.class_scores))]
    has_all_scores = f"{prefix}has_all_scores"
    prediction = f"{prefix}prediction"
    predicted_class = f"{prefix}predicted_class"
    # A score that all the others are compared with gets a column, so that it is computed once.
    scratch = f"{prefix}one_score"

    are_missing = (score.is_null().cast(ns.Int32) for score in scores)
    n_missing = combine_as_tree(ns.sum_horizontal, are_missing)
    rows = rows.with_columns((n_missing == 0).alias(has_all_scores))

    if model.prediction == HIGHEST_SCORE:
        rows = rows.with_columns(combine_as_tree(ns.max_horizontal, scores).alias(scratch))
        # Of classes that tie, the first is predicted.
        top_class = _position_of_first([score == ns.col(scratch) for score in scores], ns)
        rows = rows.with_columns(ns.when(ns.col(has_all_scores)).then(top_class).alias(prediction))
        if plan.is_long_form:
            rows = rows.with_columns(ns.col(prediction).alias(predicted_class))
    elif model.prediction and plan.is_long_form:
        rows = _with_class_position(rows, predicted_class, prediction, model.prediction, plan, ns)

    if request.top_ranks:
        rows = rows.with_columns(_score_of_actual_class(scores, ns).alias(scratch))
        rank = _count_classes_ahead(scores, ns.col(scratch), ns).clip(0, request.top_ranks)
        rows = rows.with_columns(rank.cast(ns.Int32).alias(f"{prefix}rank"))
    if request.needs_sum_of_one:
        rows = rows.with_columns(_is_sum_off_one(scores, ns).alias(f"{prefix}is_off_one"))
    return rows.drop(scratch, strict=False)


def _score_of_actual_class(scores: Sequence[AnyExpr], ns: ModuleType) -> AnyExpr:
    actual_class = ns.col("actual_class")
    candidates = (ns.when(actual_class == k).then(score) for k, score in enumerate(scores))
    return combine_as_tree(ns.coalesce, candidates)


def _count_classes_ahead(
    scores: Sequence[AnyExpr], actual_score: AnyExpr, ns: ModuleType
) -> AnyExpr:
    """Return how many classes rank ahead of the row's actual class, which has `actual_score`."""
    actual_class = ns.col("actual_class")
    are_ahead = []
    for k, score in enumerate(scores):
        # Of classes that tie, scikit-learn ranks the last one first.
        wins_tie = (score == actual_score) & (actual_class < k)
        are_ahead.append(((score > actual_score) | wins_tie).cast(ns.Int32))
    return combine_as_tree(ns.sum_horizontal, are_ahead)


def _is_sum_off_one(scores: Sequence[AnyExpr], ns: ModuleType) -> AnyExpr:
    """Return whether the sum of a row's probabilities is further from 1 than rounding explains."""

    def are_rounded_to(decimals: int) -> AnyExpr:
        scaled_scores = [score * 10.0**decimals for score in scores]
        distances_to_whole = ((scaled - (scaled + 0.5).floor()).abs() for scaled in scaled_scores)
        return combine_as_tree(ns.max_horizontal, distances_to_whole) < 1e-3

    # Each score can be off by half of its last decimal. At most four decimals are assumed.
    error_per_score = (
        ns.when(are_rounded_to(2))
        .then(0.005)
        .when(are_rounded_to(3))
        .then(0.0005)
        .otherwise(0.00005)
    )
    total = combine_as_tree(ns.sum_horizontal, scores)
    return (total - 1).abs() > _SUM_TOLERANCE + error_per_score * len(scores)
