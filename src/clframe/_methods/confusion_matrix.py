"""The method `confusion_matrix`, with a row for each actual class and a column for each predicted.

It has two layouts. A model that predicts one of several classes gets one matrix over all of them. A
model that alerts or not, also for one class against the rest, gets a matrix of 2 by 2. Each slice
(group of rows) has a matrix of its own, and these are stacked in one table.

The public function's `self` is the evaluation: evaluation.py attaches it to that class as a method.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple, Unpack, cast

import numpy as np
import polars as pl

from clframe._call.argument_types import At, Average, By, Classes, Decision, Length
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

_AXES_TO_SUM = {"true": (2,), "pred": (1,), "all": (1, 2)}
"""For each choice of `normalize`, the axes of `_Matrices.cells` whose sum is the divisor."""


class _Matrices(NamedTuple):
    """The confusion matrices of some slices."""

    actual_classes: pl.Series
    predicted_classes: Sequence[Label]
    cells: Array
    """The weight of the rows, with the shape (n_slices, n_actual_classes, n_predicted_classes)."""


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
        Calendar windows, such as "day", "week", "month" or "6h". It needs the role `time`.
    period : str or timedelta, optional
        The length of a trailing window that ends with each step of `every`, such as "28d". It must
        be a whole number of those steps.
    totals : bool
        Whether to add rows for each key alone and for the whole frame. The column `grouped_by` then
        says which is which.
    threshold : float, column, frame or dict, optional
        A row alerts when its score is at or above this. It may also be a policy, which is a table
        of thresholds such as `pick_threshold` returns. A dict gives a threshold for each class or,
        with two classes, for each value of the one key in `by`. By default `y_pred` decides if
        there is one, and otherwise the threshold is 0.5.
    default_threshold : float, optional
        The threshold for rows that a policy or a column of thresholds does not cover.
    at : dict, optional
        A target from which each slice's threshold is found, as in `{"fpr": 0.01}`. The metric may
        be "fpr", "specificity", "recall", "fnr", "total_alerts" or "total_alert_rate".
    normalize : {"true", "pred", "all"}, optional
        Divide by the sum of each row, of each column or of the whole matrix.
    average : {"binary", "per_class"}
        For more than two classes, "per_class" sets each class against the rest.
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
        For more than two classes, pass `labels` or class scores.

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
    axes_to_sum = None
    if normalize is not None:
        axes_to_sum = _AXES_TO_SUM[options.choice(normalize, "normalize", list(_AXES_TO_SUM))]
    slicing = call.slicing(by, every, period, totals)

    # A saved table has only the four counts, and `average="per_class"` asks for matrices of 2 by 2.
    has_all_classes = (
        call.has_rows
        and call.average == "binary"
        and _predicts_classes(call.columns.per_model()[0], thresholding)
    )
    if has_all_classes:
        # This method pools the folds, so this step only refuses repeated cross-validation.
        slicing = call.with_folds(slicing)
        # One matrix of all classes needs the same sums as a micro average. The user cannot ask this
        # method for an average, so it is allowed only here.
        method = replace(call.method, takes_averages=True)
        call = replace(call, method=method, average="micro").without_roles("fold")

    spec = MetricSpec()
    models = call.deciding_models(spec, slicing, thresholding)
    request = call.request(slicing, models, spec)
    tabulate = partial(_tabulate, has_all_classes=has_all_classes, axes_to_sum=axes_to_sum)
    return cast(FrameT, call.run(request, tabulate))


def _predicts_classes(columns: Columns, thresholding: Thresholding) -> bool:
    """Return whether the classes are named, and the model predicts one of them and not an alert."""
    if columns.is_multilabel:
        return False

    if columns.has_class_scores:
        has_score_per_name = isinstance(columns.roles["y_score"], Mapping)
        has_many_classes = len(columns.declared_classes() or ()) > 2
        asks_for_alerts = "pos_label" in columns.roles or thresholding.is_given
        return has_score_per_name or (has_many_classes and not asks_for_alerts)

    if "labels" not in columns.roles or thresholding.is_given:
        return False
    prediction = columns.prediction()
    actual = columns.labelling().actual
    if prediction is None:
        return False
    # A Boolean prediction is an alert, unless the labels are Boolean too.
    return prediction.dtype != pl.Boolean or actual.dtype == pl.Boolean


@np.errstate(all="ignore")
def _tabulate(
    summary: Summary, has_all_classes: bool, axes_to_sum: tuple[int, ...] | None
) -> pl.DataFrame:
    """Return the result for the slices of one summary, with a row for each slice and actual class.

    If there are `axes_to_sum`, the cells are divided by that sum, and are null where it is zero.
    """
    matrices = _matrices_of_all_classes(summary) if has_all_classes else _binary_matrices(summary)
    cells = matrices.cells
    if axes_to_sum:
        cells = cells / cells.sum(axes_to_sum, keepdims=True)
    cells = cells.reshape(-1, len(matrices.predicted_classes))

    are_row_counts = not (axes_to_sum or summary.plan.weight)
    dtype = pl.Int64 if are_row_counts else pl.Float64
    predicted_columns = [
        pl.Series(f"predicted_{label}", cells[:, position], nan_to_null=True).cast(dtype)
        for position, label in enumerate(matrices.predicted_classes)
    ]
    slice_of_row, class_of_row = expand_slices(len(summary), len(matrices.actual_classes))
    actual = matrices.actual_classes.gather(class_of_row)
    keys = summary.keys.result_columns()
    return assemble(SCHEMA, keys, slice_of_row, predicted_columns, actual=actual)


def _matrices_of_all_classes(summary: Summary) -> _Matrices:
    """Return each slice's matrix over all classes, or refuse one that is undefined or too large."""
    assert isinstance(summary, AveragedSummary)
    if not summary.plan.predicts_one_class:
        raise SchemaError(
            "With a threshold, each class has a matrix of its own. Pass `average='per_class'`."
        )
    n_slices = len(summary)
    n_classes = len(summary.classes)
    if n_slices * n_classes**2 > MAX_CLASSES**2:
        raise DataError(
            f"The matrix would have over {MAX_CLASSES**2:,} cells, which is the limit "
            f"({n_classes:,} x {n_classes:,} classes x {n_slices:,} or more slices). Use fewer "
            "slices, or report(average='per_class')."
        )

    labels = list(summary.classes)
    cells = summary.confusion_matrix().reshape(-1, n_classes, n_classes)
    actual_classes = class_label_series("actual", labels, summary.plan)
    if n_classes > 1 and labels[-1] is None:
        # A last class of None stands for no answer, which can be predicted but is never the label.
        return _Matrices(actual_classes[:-1], [*labels[:-1], "nothing"], cells[:, :-1])
    return _Matrices(actual_classes, labels, cells)


def _binary_matrices(summary: Summary) -> _Matrices:
    """Return each slice's matrix of 2 by 2.

    If the user has declared one positive and one negative label, it has their names and order.
    Otherwise its classes are "negative" and "positive".
    """
    counts = summary.get(CONFUSION).table.select("tn", "fp", "fn", "tp")
    cells = counts.to_numpy().reshape(-1, 2, 2)

    labelling = summary.plan.labelling
    labels = [] if labelling.multiclass else list(labelling.declared_classes or ())
    is_positive = [_is_positive(label, labelling) for label in labels]
    if sorted(is_positive) != [False, True]:
        names = ["negative", "positive"]
        return _Matrices(pl.Series("actual", names), names, cells)

    if is_positive[0]:
        cells = np.flip(cells, axis=(1, 2))
    return _Matrices(class_label_series("actual", labels, summary.plan), labels, cells)


def _is_positive(label: Label, labelling: Labelling) -> bool:
    """Return whether this label is one that the user calls positive, or by default equals 1."""
    if labelling.positives:
        return label in labelling.positives
    return bool(label_as_number(label) == 1)
