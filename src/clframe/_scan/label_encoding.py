"""From labels as the user spelt them to positive or negative, or to a class's position."""

from collections.abc import Mapping
from math import inf

import polars as pl

from clframe._spec import labels
from clframe._spec.label_variants import LabelEncoding
from clframe._spec.plan import HIGHEST_SCORE, Field, Grid, Model, Plan
from clframe._spec.size_limits import MAX_CLASSES
from clframe._spec.types import Label
from clframe._stats.records import paired_models_by_prefix
from clframe.errors import DataError, listing

Encoded = tuple[dict[str, pl.Expr], tuple[Label, ...]]


def read_labels(found: pl.DataFrame, plan: Plan) -> LabelEncoding:
    """From the sums of all models, so that they spell each class alike."""
    actual, predicted = (
        [value for each in found.select(rf"^(.*_)?{name}$") for value in _distinct(each)]
        for name in ("label", "prediction")
    )
    return LabelEncoding(plan.labelling, actual, predicted)


def encode_labels(found: pl.DataFrame, plan: Plan, reading: LabelEncoding) -> Encoded:
    """Check the labels seen, and say how to get `actual` and each decision from them."""
    models = paired_models_by_prefix(plan) | {"": plan.model}
    encode = _of_long_form if plan.is_long_form else _of_one_label
    columns, classes = encode(found, plan, models, reading)
    if not plan.labelling.unscored_are_wrong:
        return columns, classes
    actual, own = columns["actual"], columns.get("decision", pl.col("decision"))
    for prefix, model in models.items():
        decision = columns.get(f"{prefix}decision", pl.col(f"{prefix}decision"))
        wrong: pl.Expr
        if plan.labelling.multiclass and not plan.labelling.indicators:
            wrong = pl.when(actual.is_not_null()).then(0 if plan.is_long_form else len(classes))
        else:
            wrong = pl.when(actual).then(0).when(~actual).then(_always_alerts(model))
        columns[f"{prefix}decision"] = pl.coalesce(decision, wrong)
    # No answer is one more predicted class, which no row has and no table shows.
    more = (None,) if classes not in ((), (None,)) and not plan.is_long_form else ()
    return columns | {"answered": own.is_not_null()}, (*classes, *more)


def _always_alerts(model: Model) -> int:
    if not isinstance(model.rule, Grid):
        return 1
    return len(model.grid_edges) + (inf in model.rule.thresholds)


def _distinct(column: pl.Series) -> list[Label]:
    return column.drop_nulls().unique().head(MAX_CLASSES + 1).to_list()


def _meanings(found: pl.DataFrame, name: str, reading: LabelEncoding) -> dict[Label, Label]:
    """Of the values in a column, and in those that keep what a unit's other rows held."""
    read = reading.actual_class if name.endswith("label") else reading.predicted_class
    prefix, _, plain = name.rpartition("__")
    columns = found.select(rf"^{prefix}_*((least|most)_)?{plain}$")
    return {value: read(value) for column in columns for value in _distinct(column)}


def _seen(
    columns: Mapping[str, Field],
    meanings: Mapping[str, Mapping[Label, Label]],
    reading: LabelEncoding,
) -> labels.ObservedLabels:
    for name, column in columns.items():
        if len(meanings[name]) > MAX_CLASSES and not column.dtype.is_float():
            raise labels.too_many_labels_error(column, meanings[name])
    return labels.ObservedLabels(
        [
            (
                column,
                [label for label in dict.fromkeys(meanings[name].values()) if label is not None],
            )
            for name, column in columns.items()
        ],
        reading.known_classes,
    )


def _of_one_label(
    found: pl.DataFrame, plan: Plan, models: Mapping[str, Model], reading: LabelEncoding
) -> Encoded:
    labelling = plan.labelling
    predictions = {f"{p}prediction": m.prediction for p, m in models.items() if m.prediction}
    spelt = {"label": labelling.actual} | {
        name: column
        for name, column in predictions.items()
        if labelling.is_coded_like_labels(column)
    }
    meanings = {name: _meanings(found, name, reading) for name in spelt}
    seen = _seen(spelt, meanings, reading)
    labels.refuse_swapped_label_and_score(seen, plan)

    # With no label at all, one null class still gives each slice its row.
    classes = (labels.ordered_classes(labelling, seen) or [None]) if labelling.multiclass else []
    for label in labelling.chosen_classes if labelling.chosen_classes and classes != [None] else ():
        if label not in classes:
            raise DataError(labels.unknown_class_message(label, classes))
    code_of: dict[Label, int] = {label: i for i, label in enumerate(classes) if label is not None}
    if not labelling.multiclass:
        positives = labels.positive_labels(labelling, seen)
        code_of = {label: label in positives for label in seen.values}
    codes = {name: pl.col(name) for name in predictions}
    for name, meaning in meanings.items():
        values = found[name].drop_nulls().unique()
        own = [code_of.get(meaning[value]) for value in values]
        codes[name] = _coded(values, pl.Series(own, dtype=pl.Int64 if classes else pl.Boolean))

    columns = {"actual": codes.pop("label")}
    for name, code in codes.items():
        prefix = name.removesuffix("prediction")
        code = code.cast(pl.Int64 if labelling.multiclass else pl.Int8)
        # A row that lacks the score is unscored even if it has a prediction.
        scored = pl.col(f"{prefix}decision").is_not_null()
        columns[f"{prefix}decision"] = pl.when(scored).then(code) if models[prefix].score else code
    return columns, tuple(classes)


def _coded(values: pl.Series, codes: pl.Series) -> pl.Expr:
    column = pl.col(values.name)
    if values.is_empty():
        return pl.lit(None, codes.dtype)
    if codes.dtype != pl.Boolean or codes.has_nulls():
        return column.replace_strict(values, codes, return_dtype=codes.dtype)
    positives = values.filter(codes)
    return column == pl.lit(positives) if len(positives) == 1 else column.is_in(positives.implode())


def _of_long_form(
    found: pl.DataFrame, plan: Plan, models: Mapping[str, Model], reading: LabelEncoding
) -> Encoded:
    labelling = plan.labelling
    spelt = "" if labelling.indicators else "spelt_"
    given = {f"{spelt}label": labelling.actual} | {
        f"{p}{spelt}prediction": m.prediction
        for p, m in models.items()
        if m.prediction and m.prediction != HIGHEST_SCORE
    }
    if spelt:
        meanings = {name: _meanings(found, name, reading) for name in given}
        labels.ordered_classes(labelling, _seen(given, meanings, reading))
    for name, column in given.items() if labelling.indicators else ():
        if strays := sorted(set(_distinct(found[name])) - {0, 1}):
            raise DataError(
                f"Column {column.name!r} says whether a row has a class, so it must be Boolean or "
                f"0 and 1, and has {listing(strays, 3)}."
            )
    columns = {"actual": pl.col("label") == 1}
    for prefix, model in models.items():
        if model.prediction:
            is_scored = pl.col(f"{prefix}decision").is_not_null() if model.score else True
            columns[f"{prefix}decision"] = pl.when(is_scored).then(
                pl.col(f"{prefix}prediction").cast(pl.Int8)
            )
    return columns, labelling.declared_classes or ()
