"""Turn labels and predictions, as the user wrote them, into the codes that statistics read.

The scan groups by the raw values, so its table of sums shows every value that occurs. This file
checks those values, and builds expressions for two kinds of column. `actual` is True for a
positive, or with several classes the position of the class. Each model's `decision` is coded
likewise where it comes from a prediction, with 1 and 0 for True and False. Null means that there is
no label, or no answer.

In the long form, where each row has an entry for every class, both say whether it is that class.
"""

import re
from collections.abc import Mapping, Sequence
from math import inf
from typing import TypeAlias

import polars as pl

from clframe._spec import labels
from clframe._spec.label_variants import LabelEncoding
from clframe._spec.plan import HIGHEST_SCORE, Field, Grid, Labelling, Model, Plan
from clframe._spec.size_limits import MAX_CLASSES
from clframe._spec.types import Label
from clframe._stats.records import paired_models_by_prefix
from clframe.errors import DataError, listing

Encoded: TypeAlias = tuple[dict[str, pl.Expr], tuple[Label, ...]]
"""The expressions for the coded columns by name, and the classes in order, or () if binary."""


DistinctValues: TypeAlias = Mapping[str, pl.Series]
"""The values that occur in each column of labels or predictions, without null, by its name."""


def find_distinct_values(sums: pl.DataFrame) -> DistinctValues:
    """Return the values in one model's labels and predictions, and in those it is paired with."""
    values_by_column = {}
    for name in sums.columns:
        if name.endswith(("label", "prediction")):
            values = sums[name].unique()
            # `drop_nulls` runs a query even if there is nothing to drop.
            values_by_column[name] = values.drop_nulls() if values.has_nulls() else values
    return values_by_column


def infer_encoding(values_by_model: Sequence[DistinctValues], plan: Plan) -> LabelEncoding:
    """Return which class each value among the labels and the predictions stands for.

    It takes the values of all models, so that every model names each class in the same way.
    """
    # All models share the labels.
    actual = _list_values(values_by_model[0], ".*label")
    predicted = [
        value for distinct in values_by_model for value in _list_values(distinct, ".*prediction")
    ]
    return LabelEncoding(plan.labelling, actual, predicted)


def encode_labels(distinct: DistinctValues, plan: Plan, encoding: LabelEncoding) -> Encoded:
    """Check the values in one model's sums, and return how to code them and which classes exist.

    The expressions give `actual`, and a `decision` for each model whose decision they change. With
    `unscored="wrong"` they also give `answered`, which tells the real answers from those filled in.
    """
    models = paired_models_by_prefix(plan) | {"": plan.model}
    if plan.is_long_form:
        columns, classes = _encode_long_form(distinct, plan, models, encoding)
    else:
        columns, classes = _encode_plain_rows(distinct, plan, models, encoding)
    if plan.labelling.unscored_are_wrong:
        return _with_unscored_as_wrong(columns, classes, plan, models)
    return columns, classes


def _encode_plain_rows(
    distinct: DistinctValues, plan: Plan, models: Mapping[str, Model], encoding: LabelEncoding
) -> Encoded:
    """Return the coded columns and the classes, for rows that are not repeated for each class."""
    labelling = plan.labelling
    fields = {"label": labelling.actual}
    for prefix, model in models.items():
        if model.prediction and labelling.is_coded_like_labels(model.prediction):
            fields[f"{prefix}prediction"] = model.prediction
    meanings = {name: _class_of_each_value(distinct, name, encoding) for name in fields}
    observed = _observed_labels(fields, meanings, encoding)
    labels.refuse_swapped_label_and_score(observed, plan)
    classes, code_by_class = _class_codes(labelling, observed)

    code_dtype = pl.Int64 if labelling.multiclass else pl.Boolean
    coded = {}
    for name, class_by_value in meanings.items():
        values = distinct[name]
        codes = [code_by_class.get(class_by_value[value]) for value in values]
        coded[name] = _replace_with_codes(values, pl.Series(codes, dtype=code_dtype))

    columns = {"actual": coded["label"]}
    for prefix, model in models.items():
        if not model.prediction:
            continue
        # A prediction that is not written like the labels is already a code: a Boolean that means
        # "alert", or the position of the class with the highest score.
        decision = coded.get(f"{prefix}prediction", pl.col(f"{prefix}prediction"))
        decision = decision.cast(pl.Int64 if labelling.multiclass else pl.Int8)
        if model.score:
            # A row without a score is unscored, even if it has a prediction.
            decision = pl.when(pl.col(f"{prefix}decision").is_not_null()).then(decision)
        columns[f"{prefix}decision"] = decision
    return columns, classes


def _class_codes(
    labelling: Labelling, observed: labels.ObservedLabels
) -> tuple[tuple[Label, ...], dict[Label, int]]:
    """Return the classes in order, and the position of each.

    In a binary evaluation there are no classes, and a label's code is whether it is positive.
    """
    if not labelling.multiclass:
        positives = labels.positive_labels(labelling, observed)
        return (), {label: label in positives for label in observed.values}

    classes = labels.ordered_classes(labelling, observed)
    if not classes:
        # With no label at all, one null class still gives each slice its row in the result.
        return (None,), {}
    for label in labelling.chosen_classes or ():
        if label not in classes:
            raise DataError(labels.unknown_class_message(label, classes))
    return tuple(classes), {label: i for i, label in enumerate(classes) if label is not None}


def _replace_with_codes(values: pl.Series, codes: pl.Series) -> pl.Expr:
    """Return the column that `values` is named after, with each of them replaced by its code."""
    column = pl.col(values.name)
    if values.is_empty():
        return pl.lit(None, codes.dtype)
    if codes.dtype != pl.Boolean or codes.has_nulls():
        return column.replace_strict(values, codes, return_dtype=codes.dtype)
    # For plain binary labels, a comparison is faster than a replacement.
    positives = values.filter(codes)
    if len(positives) == 1:
        return column == pl.lit(positives)
    return column.is_in(positives.implode())


def _encode_long_form(
    distinct: DistinctValues, plan: Plan, models: Mapping[str, Model], encoding: LabelEncoding
) -> Encoded:
    """Return the coded columns and the declared classes, for rows with an entry for each class.

    The scan has already made `label` and `prediction` 1 or 0, so the work here is mostly checking.
    """
    labelling = plan.labelling
    # With one label on a row, the values that the user wrote are kept in columns of their own.
    raw = "" if labelling.indicators else "raw_"
    fields = {f"{raw}label": labelling.actual}
    for prefix, model in models.items():
        if model.prediction and model.prediction != HIGHEST_SCORE:
            fields[f"{prefix}{raw}prediction"] = model.prediction
    if labelling.indicators:
        _check_indicators(distinct, fields)
    else:
        meanings = {name: _class_of_each_value(distinct, name, encoding) for name in fields}
        # This is called only for its checks, which refuse a value that is no declared class.
        labels.ordered_classes(labelling, _observed_labels(fields, meanings, encoding))

    columns = {"actual": pl.col("label") == 1}
    for prefix, model in models.items():
        if model.prediction:
            is_scored = pl.col(f"{prefix}decision").is_not_null() if model.score else True
            prediction = pl.col(f"{prefix}prediction").cast(pl.Int8)
            columns[f"{prefix}decision"] = pl.when(is_scored).then(prediction)
    return columns, labelling.declared_classes or ()


def _check_indicators(distinct: DistinctValues, fields: Mapping[str, Field]) -> None:
    """Refuse anything but 0 and 1 in the columns that say whether a row has a class."""
    for name, field in fields.items():
        stray_values = sorted(set(_list_values(distinct, name)) - {0, 1})
        if stray_values:
            raise DataError(
                f"Column {field.name!r} says whether a row has a class, so it must be Boolean or "
                f"0 and 1, and has {listing(stray_values, 3)}."
            )


def _with_unscored_as_wrong(
    columns: dict[str, pl.Expr], classes: tuple[Label, ...], plan: Plan, models: Mapping[str, Model]
) -> Encoded:
    """Return the columns and classes, with a wrong decision for each labelled row that has none."""
    actual = columns["actual"]
    is_answered = columns.get("decision", pl.col("decision")).is_not_null()
    columns = columns | {"answered": is_answered}
    for prefix, model in models.items():
        name = f"{prefix}decision"
        decision = columns.get(name, pl.col(name))
        wrong_decision: pl.Expr
        if plan.labelling.multiclass and not plan.labelling.indicators:
            # The row predicts none of the classes.
            no_class = 0 if plan.is_long_form else len(classes)
            wrong_decision = pl.when(actual.is_not_null()).then(no_class)
        else:
            # A positive never alerts, and a negative always does.
            wrong_decision = pl.when(actual).then(0).when(~actual).then(_highest_decision(model))
        columns[name] = pl.coalesce(decision, wrong_decision)

    has_classes = classes not in ((), (None,))
    if has_classes and not plan.is_long_form:
        # Having no answer is one more predicted class, which no row has and no table shows.
        classes = (*classes, None)
    return columns, classes


def _highest_decision(model: Model) -> int:
    """Return the decision that alerts at each of the model's thresholds, even an infinite one."""
    if not isinstance(model.rule, Grid):
        return 1
    n_finite = len(model.grid_edges)
    return n_finite + 1 if inf in model.rule.thresholds else n_finite


def _list_values(distinct: DistinctValues, pattern: str) -> list[Label]:
    """Return the values of the columns whose names match, and of each at most one too many."""
    columns = [values for name, values in distinct.items() if re.fullmatch(pattern, name)]
    return [value for values in columns for value in values.head(MAX_CLASSES + 1).to_list()]


def _class_of_each_value(
    distinct: DistinctValues, name: str, encoding: LabelEncoding
) -> dict[Label, Label]:
    """Return the class, or None, that each value in a column of labels or predictions stands for.

    With `unit`, this includes the values on a case's other rows, which are kept in the columns
    `least_<name>` and `most_<name>`.
    """
    class_of = encoding.actual_class if name.endswith("label") else encoding.predicted_class
    model_name, _, plain_name = name.rpartition("__")
    values = _list_values(distinct, rf"{model_name}_*((least|most)_)?{plain_name}")
    return {value: class_of(value) for value in values}


def _observed_labels(
    fields: Mapping[str, Field],
    meanings: Mapping[str, Mapping[Label, Label]],
    encoding: LabelEncoding,
) -> labels.ObservedLabels:
    """Return the classes that occur in each of the user's columns, or refuse too many.

    `meanings` maps each column's raw values to their classes.
    """
    classes_by_field = []
    for name, field in fields.items():
        class_by_value = meanings[name]
        # Floats are probably scores, for which a later check has a better message.
        if len(class_by_value) > MAX_CLASSES and not field.dtype.is_float():
            raise labels.too_many_labels_error(field, class_by_value)
        classes = [label for label in dict.fromkeys(class_by_value.values()) if label is not None]
        classes_by_field.append((field, classes))
    return labels.ObservedLabels(classes_by_field, encoding.known_classes)
