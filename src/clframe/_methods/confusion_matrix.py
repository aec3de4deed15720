"""`confusion_matrix`: rows are actual, columns predicted."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, TypeAlias, Unpack, cast

import numpy as np
import polars as pl

from clframe._call.argument_types import (
    At,
    Average,
    By,
    Classes,
    Decision,
    Length,
)
from clframe._call.assembly import assemble, expand_slices
from clframe._call.metric_spec import MetricSpec
from clframe._call.start import FrameT, FrameWithRoles
from clframe._spec import options
from clframe._spec.columns import Columns
from clframe._spec.label_variants import label_as_number
from clframe._spec.labels import class_label_series
from clframe._spec.plan import Labelling
from clframe._spec.roles import Roles
from clframe._spec.schema import VARYING_COLUMNS, Schema
from clframe._spec.size_limits import MAX_CLASSES
from clframe._spec.thresholds import Thresholding
from clframe._spec.types import Array, Label
from clframe._stats.classes import AveragedSummary
from clframe._stats.confusion import CONFUSION
from clframe._stats.summary import Summary
from clframe.errors import DataError, SchemaError

SCHEMA = Schema("confusion_matrix", ("actual", VARYING_COLUMNS))
_AXES = {"true": (2,), "pred": (1,), "all": (1, 2)}
_Matrix: TypeAlias = tuple[pl.Series, Sequence[Label], Array]
"""The actual classes, the names of the predicted ones, and the cells."""


def confusion_matrix(
    self: FrameWithRoles[FrameT],
    *,
    by: By = None,
    every: Length = None,
    period: Length = None,
    totals: bool = False,
    threshold: Decision = None,
    default_threshold: float | None = None,
    at: At = None,
    normalize: Literal["true", "pred", "all"] | None = None,
    average: Average = "binary",
    classes: Classes = None,
    **roles: Unpack[Roles],
) -> FrameT:
    """Which classes are taken for which?

    Parameters
    ----------
    by : column or list of columns, optional
        The keys to slice by. Each combination that occurs is a slice.
    every : str or timedelta, optional
        Calendar windows, such as "1d", "1w" or "1mo". It needs the role `time`.
    period : str or timedelta, optional
        Makes each window a trailing one of this length, such as "28d": a whole number of `every`.
    totals : bool
        Add pooled rows for each key alone and for the whole, named in `grouped_by`.
    threshold : float, column, frame or dict, optional
        A row alerts when its score is at or above this. A frame is a policy, as `pick_threshold`
        gives, and a dict has one for each class. Without it `y_pred` decides, or else a threshold
        of 0.5.
    default_threshold : float, optional
        For the rows to which a policy or a column gives none.
    at : dict, optional
        An operating point in place of `threshold`, met in each slice: one of "fpr", "specificity",
        "recall", "fnr", "total_alerts" and "total_alert_rate", with its value, as in `{"fpr":
        0.01}`.
    normalize : {"true", "pred", "all"}, optional
        Divide by the sum of each row, of each column or of the whole matrix.
    average : {"binary", "per_class", "macro", "weighted", "micro"}
        For more than two classes: a row for each class against the rest, or one for all of them.
    classes : list, optional
        The classes to show or to average over, if not all.
    **roles
        What the columns mean, for this call alone: `y_true`, `y_score`, `time` and the others that
        `Evaluation` describes.

    Returns
    -------
    frame
        The slice's `grouped_by`, `model_column`, keys, `window_start`, `window_end` and
        `class_label`, as far as they apply. Then `actual`, and `predicted_<class>` for each class.
        For more than two, pass `labels` or class scores.

    Raises
    ------
    SchemaError
        At the call, for a wrong argument, column or type.
    DataError
        When the query runs, for a wrong value.

    Examples
    --------
    >>> df = pl.DataFrame({"y_true": [1, 1, 0, 0], "y_pred": [1, 0, 0, 0]})
    >>> df.clf.confusion_matrix()
    shape: (2, 3)
    ┌──────────┬────────────────────┬────────────────────┐
    │ actual   ┆ predicted_negative ┆ predicted_positive │
    │ ---      ┆ ---                ┆ ---                │
    │ str      ┆ i64                ┆ i64                │
    ╞══════════╪════════════════════╪════════════════════╡
    │ negative ┆ 2                  ┆ 0                  │
    │ positive ┆ 1                  ┆ 1                  │
    └──────────┴────────────────────┴────────────────────┘
    """
    call = self._start_call("confusion_matrix", roles, average=average, classes=classes)
    thresholding = self._thresholding(roles, threshold, default_threshold, at)
    axis = None if normalize is None else _AXES[options.choice(normalize, "normalize", list(_AXES))]
    slicing, spec = call.slicing(by, every, period, totals), MetricSpec()
    is_of_rows = call.has_rows and call.average == "binary"
    wide = is_of_rows and _predicts_classes(call.columns.per_model()[0], thresholding)
    if wide:
        slicing = call.with_folds(slicing)
        # One matrix for all classes is one more way to take them together.
        call = replace(
            call, method=replace(call.method, takes_averages=True), average="micro"
        ).without_roles("fold")
    request = call.request(slicing, call.deciding_models(spec, slicing, thresholding), spec)
    matrix = _of_classes if wide else _of_alerts
    return cast(FrameT, call.run(request, lambda summary: _table(summary, *matrix(summary), axis)))


def _predicts_classes(columns: Columns, threshold: Thresholding) -> bool:
    """Whether the classes are named and the model's output is one of them, not just an alert."""
    if columns.is_multilabel:
        return False
    if columns.has_class_scores:
        is_dict = isinstance(columns.roles["y_score"], Mapping)
        is_wide = len(columns.declared_classes() or ()) > 2 and "pos_label" not in columns.roles
        return is_dict or (is_wide and not threshold.is_given)
    if "labels" not in columns.roles or threshold.is_given:
        return False
    prediction, actual = columns.prediction(), columns.labelling().actual
    return prediction is not None and (prediction.dtype != pl.Boolean or actual.dtype == pl.Boolean)


def _of_classes(summary: Summary) -> _Matrix:
    assert isinstance(summary, AveragedSummary)
    if not summary.plan.predicts_one_class:
        raise SchemaError(
            "With a threshold, each class has a matrix of its own. Pass `average='per_class'`."
        )
    slices, size = len(summary), len(summary.classes)
    if slices * size**2 > MAX_CLASSES**2:
        raise DataError(
            f"The matrix would have over {MAX_CLASSES**2:,} cells, which is the limit ({size:,} x "
            f"{size:,} classes x {slices:,} or more slices). Use fewer slices, or "
            "report(average='per_class')."
        )
    names, cells = list(summary.classes), summary.confusion_matrix()
    actual = class_label_series("actual", names, summary.plan)
    if size > 1 and names[-1] is None:
        return actual[:-1], [*names[:-1], "nothing"], cells.reshape(-1, size, size)[:, :-1]
    return actual, names, cells


def _of_alerts(summary: Summary) -> _Matrix:
    cells = summary.get(CONFUSION).table.select("tn", "fp", "fn", "tp").to_numpy().reshape(-1, 2, 2)
    labelling = summary.plan.labelling
    is_positive = [] if labelling.multiclass else _which_are_positive(labelling)
    if sorted(is_positive) != [False, True]:
        names = ["negative", "positive"]
        return pl.Series("actual", names), names, cells
    declared = list(labelling.declared_classes or ())
    cells = cells[:, ::-1, ::-1] if is_positive[0] else cells
    actual = class_label_series("actual", declared, summary.plan)
    return actual, declared, cells


def _which_are_positive(labelling: Labelling) -> list[bool]:
    positives = labelling.positives
    return [
        label in positives if positives else label_as_number(label) == 1
        for label in labelling.declared_classes or ()
    ]


@np.errstate(all="ignore")
def _table(
    summary: Summary,
    actual: pl.Series,
    names: Sequence[Label],
    cells: Array,
    axis: tuple[int, ...] | None,
) -> pl.DataFrame:
    size, dtype = len(names), pl.Float64 if axis or summary.plan.weight else pl.Int64
    cells = cells.reshape(-1, len(actual), size)
    cells = (cells / cells.sum(axis, keepdims=True) if axis else cells).reshape(-1, size)
    at, row = expand_slices(len(summary), len(actual))
    predicted = [
        pl.Series(f"predicted_{name}", cells[:, k], nan_to_null=True).cast(dtype)
        for k, name in enumerate(names)
    ]
    return assemble(SCHEMA, summary.keys.result_columns(), at, predicted, actual=actual.gather(row))
