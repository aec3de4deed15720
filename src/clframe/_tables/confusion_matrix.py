"""`confusion_matrix`: rows are actual, columns predicted."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from clframe._backends import batches as query
from clframe._backends.batches import Batch
from clframe._spec.plan import MAX_CLASSES, Array, Labelling
from clframe._spec.roles import Columns
from clframe._spec.slices import Slices
from clframe._spec.thresholds import Threshold
from clframe._stats import classes
from clframe._stats import confusion as outcomes
from clframe._tables.assembly import assemble, class_labels
from clframe._tables.metric_spec import counts_only, request_for
from clframe._tables.multiclass import class_models
from clframe.errors import DataError


def confusion_matrix(columns: Columns, slices: Slices, cut: Threshold) -> Any:
    slicing, wide = slices.resolve(columns), _predicts_classes(columns, cut)
    models = class_models(columns, cut) if wide else [cut.model(columns, slicing)]
    request = request_for(columns, slicing, models, counts_only(), multiclass=wide)
    table = _of_classes if wide else _of_alerts
    return query.run(columns.source, request, lambda batches: pl.concat(map(table, batches)))


def _predicts_classes(columns: Columns, cut: Threshold) -> bool:
    """Whether the classes are named and the model's output is one of them, not just an alert."""
    if columns.has_class_scores:
        return True
    if "labels" not in columns.roles or cut.threshold is not None:
        return False
    prediction, actual = columns.prediction(), columns.labelling().actual
    return prediction is not None and (prediction.dtype != pl.Boolean or actual.dtype == pl.Boolean)


def _of_classes(batch: Batch) -> pl.DataFrame:
    slices, size = len(batch.slices), len(batch.classes)
    if slices * size**2 > MAX_CLASSES**2:
        raise DataError(
            f"The matrix would have over {MAX_CLASSES**2:,} cells, which is the limit ({size:,} x "
            f"{size:,} classes x {slices:,} or more slices). Use fewer slices, or "
            "report(average='per_class')."
        )
    actual = class_labels("actual", batch.classes, batch.request)
    return _table(batch, actual, batch.classes, classes.matrix(batch))


def _of_alerts(batch: Batch) -> pl.DataFrame:
    cells = outcomes.count(batch).select("tn", "fp", "fn", "tp").to_numpy().reshape(-1, 2, 2)
    labelling = batch.request.labelling
    is_positive = _which_are_positive(labelling)
    if sorted(is_positive) != [False, True]:
        names = ["negative", "positive"]
        return _table(batch, pl.Series("actual", names), names, cells.reshape(-1, 2))
    declared = list(labelling.declared or ())
    cells = cells[:, ::-1, ::-1] if is_positive[0] else cells
    actual = class_labels("actual", declared, batch.request)
    return _table(batch, actual, declared, cells.reshape(-1, 2))


def _which_are_positive(labelling: Labelling) -> list[bool]:
    given = 1 if labelling.pos_label is None else labelling.pos_label
    positives = given if isinstance(given, tuple) else (given,)
    return [label in positives for label in labelling.declared or ()]


def _table(batch: Batch, actual: pl.Series, names: Sequence[Any], cells: Array) -> pl.DataFrame:
    at, row = np.divmod(np.arange(len(cells)), len(names))
    predicted = [pl.Series(f"predicted_{name}", cells[:, k]) for k, name in enumerate(names)]
    return assemble(batch.request.slicing, batch.slices, at, [actual.gather(row), *predicted])
