"""From labels as the user spelt them to positive or negative, or to a class's position."""

from typing import Any

import polars as pl

from clframe._spec import labels
from clframe._spec.plan import MAX_CLASSES, Request


def interpret_labels(found: pl.DataFrame, request: Request) -> tuple[dict[str, pl.Expr], list[Any]]:
    """Check the labels seen, and say how to get `actual` and each predicted level from them."""
    labelling = request.labelling
    spelt = {"label": labelling.actual}
    meanings = {}
    for j, model in enumerate(request.models):
        if (prediction := model.prediction) is None:
            continue
        says_alert = prediction.dtype == pl.Boolean and labelling.actual.dtype != pl.Boolean
        if says_alert and not labelling.multiclass:
            meanings[f"prediction_{j}"] = pl.col(f"prediction_{j}")
        else:
            spelt[f"prediction_{j}"] = prediction
    distinct = {name: found.get_column(name).drop_nulls().unique() for name in spelt}
    values = {name: series.head(MAX_CLASSES + 1).to_list() for name, series in distinct.items()}
    seen = labels.Seen([(column, values[name]) for name, column in spelt.items()])

    # With no label at all, one null class still gives each slice its row.
    classes = (labels.classes(labelling, seen) or [None]) if labelling.multiclass else []
    place = {label: i for i, label in enumerate(classes)}
    positives = set() if labelling.multiclass else labels.positive_labels(labelling, seen)
    for name, series in distinct.items():
        if series.is_empty():
            meanings[name] = pl.lit(None, pl.Int64 if labelling.multiclass else pl.Boolean)
        elif labelling.multiclass:
            places = [place[value] for value in values[name]]
            meanings[name] = pl.col(name).replace_strict(series, places, return_dtype=pl.Int64)
        else:
            meanings[name] = _is_one_of(name, series.filter([v in positives for v in values[name]]))

    columns = {"actual": meanings.pop("label")}
    for name, meaning in meanings.items():
        j = int(name.removeprefix("prediction_"))
        level = meaning.cast(pl.Int64 if labelling.multiclass else pl.Int8)
        # A row that lacks the score is unscored even if it has a prediction.
        scored = pl.col(f"level_{j}").is_not_null()
        columns[f"level_{j}"] = pl.when(scored).then(level) if request.models[j].score else level
    return columns, classes


def _is_one_of(name: str, values: pl.Series) -> pl.Expr:
    return (
        pl.col(name) == pl.lit(values) if len(values) == 1 else pl.col(name).is_in(values.implode())
    )
