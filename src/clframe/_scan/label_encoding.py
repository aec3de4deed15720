"""From labels as the user spelt them to positive or negative, or to a class's position."""

from collections.abc import Mapping

import polars as pl

from clframe._spec import labels
from clframe._spec.plan import HIGHEST_SCORE, Model, Plan
from clframe._spec.size_limits import MAX_CLASSES
from clframe._spec.types import Label
from clframe._stats.records import champion_outputs
from clframe.errors import DataError, listing


def encode_labels(found: pl.DataFrame, plan: Plan) -> tuple[dict[str, pl.Expr], tuple[Label, ...]]:
    """Check the labels seen, and say how to get `actual` and each decision from them."""
    labelling = plan.labelling
    models = champion_outputs(plan) | {"": plan.model}
    predictions = {f"{p}prediction": m.prediction for p, m in models.items() if m.prediction}
    if plan.is_long:
        return _of_long_form(found, plan, models)
    labels_are_boolean = labelling.actual.dtype == pl.Boolean
    spelt = {"label": labelling.actual} | {
        name: column
        for name, column in predictions.items()
        # Otherwise a Boolean prediction means "alert".
        if column.dtype != pl.Boolean or labels_are_boolean or labelling.multiclass
        if column != HIGHEST_SCORE
    }
    distinct = {name: found.get_column(name).drop_nulls().unique() for name in spelt}
    values = {name: series.head(MAX_CLASSES + 1).to_list() for name, series in distinct.items()}
    seen = labels.Seen([(column, values[name]) for name, column in spelt.items()])
    labels.refuse_swapped(seen, plan)

    # With no label at all, one null class still gives each slice its row.
    classes = (labels.classes(labelling, seen) or [None]) if labelling.multiclass else []
    for label in labelling.chosen if labelling.chosen and classes != [None] else ():
        if label not in classes:
            raise DataError(labels.no_such_class(label, classes))
    place = {label: i for i, label in enumerate(classes)}
    positives = set() if labelling.multiclass else labels.positive_labels(labelling, seen)
    codes = {name: pl.col(name) for name in predictions}
    for name, series in distinct.items():
        if series.is_empty():
            codes[name] = pl.lit(None, pl.Int64 if labelling.multiclass else pl.Boolean)
        elif labelling.multiclass:
            places = [place[value] for value in values[name]]
            codes[name] = pl.col(name).replace_strict(series, places, return_dtype=pl.Int64)
        else:
            codes[name] = _is_one_of(name, series.filter([v in positives for v in values[name]]))

    columns = {"actual": codes.pop("label")}
    for name, code in codes.items():
        prefix = name.removesuffix("prediction")
        code = code.cast(pl.Int64 if labelling.multiclass else pl.Int8)
        # A row that lacks the score is unscored even if it has a prediction.
        scored = pl.col(f"{prefix}decision").is_not_null()
        columns[f"{prefix}decision"] = pl.when(scored).then(code) if models[prefix].score else code
    return columns, tuple(classes)


def _of_long_form(
    found: pl.DataFrame, plan: Plan, models: Mapping[str, Model]
) -> tuple[dict[str, pl.Expr], tuple[Label, ...]]:
    labelling = plan.labelling
    given = {"label": labelling.actual} | {
        f"{p}prediction": m.prediction for p, m in models.items() if m.prediction
    }
    spelt = "" if labelling.indicators else "spelt_"
    seen = [
        (
            column,
            found[
                name.replace("label", f"{spelt}label").replace("prediction", f"{spelt}prediction")
            ]
            .drop_nulls()
            .unique()
            .to_list(),
        )
        for name, column in given.items()
        if column != HIGHEST_SCORE
    ]
    if spelt:
        labels.classes(labelling, labels.Seen(seen))
    for column, values in seen if labelling.indicators else ():
        if strays := sorted(set(values) - {0, 1}):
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
    return columns, labelling.declared or ()


def _is_one_of(name: str, values: pl.Series) -> pl.Expr:
    return (
        pl.col(name) == pl.lit(values) if len(values) == 1 else pl.col(name).is_in(values.implode())
    )
