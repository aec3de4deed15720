"""Turns arrays, as models return them, into the columns of a frame.

`clframe.evaluate` takes a dict of arrays in place of a frame. They may be lists, numpy arrays,
tensors, series or whole tables. An array is *wide* if it has shape `(n_rows, n_classes)`, as the
output of `predict_proba` has. A *role* is an argument such as `y_true` that says what a column is.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from clframe._spec import options
from clframe._spec.label_variants import WORDS_FOR_MISSING, label_as_number, normalise_label
from clframe._spec.types import Label
from clframe.errors import SchemaError, listing

_ROLES_WITH_CLASSES = ("y_true", "y_score", "y_pred")
_CLASS_COLUMN_PREFIX = "(p|proba?|probability|score|pred|class)[_ ]?"
"""What may stand before the class in the name of its column, as in p_cat."""
_POLARS_TIME_UNITS = ("D", "ms", "us", "ns")
_SUM_TOLERANCE = 0.01
"""How far from 1 a row's scores may add up, and still count as class probabilities."""


def arrays_to_columns(
    arrays: Mapping[str, Any], roles: Mapping[str, object]
) -> tuple[dict[str, Any], dict[str, object]]:
    """Return the arrays in a form that `pl.DataFrame` takes, and the roles that they imply.

    They can imply `labels`, the list of classes, by the column names of a table or by the width of
    one-hot labels. A `sample_weight` is handed back as it is, because even None has a meaning.
    """
    _require_one_index(arrays)
    implied_roles: dict[str, object] = {}
    if "sample_weight" in roles:
        implied_roles["sample_weight"] = roles["sample_weight"]
    roles = {role: value for role, value in roles.items() if value is not None}
    columns = {name: as_column(array) for name, array in arrays.items()}
    name_by_role = _column_names_by_role(roles, columns)

    table_by_role = {
        role: arrays[name]
        for role, name in name_by_role.items()
        if _is_wide(columns[name]) and isinstance(arrays[name], pd.DataFrame | pl.DataFrame)
    }
    if table_by_role:
        actual = columns.get(name_by_role.get("y_true", ""))
        classes = _classes_of_tables(table_by_role, actual, roles.get("labels"))
        if classes:
            implied_roles["labels"] = classes
        for role, table in table_by_role.items():
            name = name_by_role[role]
            columns[name] = _in_class_order(columns[name], table, classes)

    if _is_one_hot_multiclass(columns, name_by_role):
        positions = range(columns[name_by_role["y_true"]].shape[1])
        labels = implied_roles.get("labels", roles.get("labels", positions))
        classes = list(map(options.to_python_scalar, labels)) if options.is_list(labels) else []
        implied_roles["labels"] = classes
        for role in ("y_true", "y_pred"):
            if role in name_by_role:
                name = name_by_role[role]
                columns[name] = _decode_one_hot(columns[name], classes)
    return columns, implied_roles


def _require_one_index(arrays: Mapping[str, Any]) -> None:
    """Refuse pandas objects whose indexes differ, since their rows are matched by position."""
    indexes = {
        name: array.index
        for name, array in arrays.items()
        if isinstance(array, pd.Series | pd.DataFrame)
    }
    if not indexes:
        return
    first_name = next(iter(indexes))
    for name, index in indexes.items():
        if not index.equals(indexes[first_name]):
            raise SchemaError(
                f"{first_name!r} and {name!r} have different indexes, so their rows may not belong "
                "together. If they go by index, join them into one frame. If they go by "
                "position, pass their .to_numpy()."
            )


def _column_names_by_role(
    roles: Mapping[str, object], columns: Mapping[str, Any]
) -> dict[str, str]:
    """Return the name of the column for each of `y_true`, `y_score` and `y_pred` that has one."""
    name_by_role = {}
    for role in _ROLES_WITH_CLASSES:
        name = roles.get(role, role)
        if isinstance(name, str) and name in columns:
            name_by_role[role] = name
    return name_by_role


# Tables with a column for each class


def _classes_of_tables(
    table_by_role: Mapping[str, Any], actual: Any, labels: object
) -> list[Label]:
    """Return the classes in order: as `labels` lists them, or as the first table names them.

    `actual` is the column of true labels, or None. The list is empty if the first table's columns
    are only numbered and the numbers are not the classes, which tells no more than an array does.
    A table whose column names leave out a class is refused.
    """
    if options.is_list(labels) and not isinstance(labels, set | frozenset):
        return list(map(options.to_python_scalar, labels))

    first_table = next(iter(table_by_role.values()))
    true_labels = _distinct_true_labels(actual)
    classes = _class_of_each_column(first_table, true_labels, keep_text_names=True)
    required = {*true_labels, *map(normalise_label, classes)}
    for role, table in table_by_role.items():
        table_classes = set(map(normalise_label, _class_of_each_column(table, classes)))
        if table_classes >= required:
            continue
        is_only_numbered = list(table.columns) == list(range(len(table.columns)))
        if is_only_numbered:
            return [] if table is first_table else classes
        raise SchemaError(
            f"The columns of {role}, {listing(table.columns)}, are not named like the classes. "
            "Give the class of each, in their order, as labels=."
        )
    return classes


def _distinct_true_labels(actual: Any) -> list[Label]:
    """Return the distinct labels, normalised and without words for missing. A wide array has none.

    Labels that all stand for 0 or 1 give both classes, even if only one occurs.
    """
    if actual is None or _is_wide(actual):
        return []
    labels = pl.Series(actual).drop_nulls().unique().to_list()
    if labels and set(map(label_as_number, labels)) <= {0, 1}:
        return [0, 1]
    normalised = dict.fromkeys(map(normalise_label, labels))
    return [label for label in normalised if label not in WORDS_FOR_MISSING]


def _class_of_each_column(
    table: Any, classes: list[Label], *, keep_text_names: bool = False
) -> list[Label]:
    """Return, for each column of the table, the class that its name stands for.

    A column that matches no class keeps its name, and all do if two would match the same class.
    With `keep_text_names`, a name that is a text class but for case or spaces is kept as written.
    """
    class_by_text = {_comparable_text(label): label for label in classes}
    names = list(map(options.to_python_scalar, table.columns))
    matches = [_class_of_column(name, class_by_text, keep_text_names) for name in names]
    are_distinct = len(set(matches)) == len(matches)
    return matches if are_distinct else names


def _class_of_column(
    name: Label, class_by_text: Mapping[str, Label], keep_text_names: bool
) -> Label:
    """Return the one class that a name equals or ends in, as in p_cat, or else the name itself."""
    name_text = _comparable_text(name)
    if name_text in class_by_text:
        label = class_by_text[name_text]
        return name if keep_text_names and isinstance(label, str) else label
    matches = [
        label
        for class_text, label in class_by_text.items()
        if re.fullmatch(_CLASS_COLUMN_PREFIX + re.escape(class_text), name_text)
    ]
    return matches[0] if len(matches) == 1 else name


def _comparable_text(value: Label) -> str:
    """Return text that is the same for all variants of a label, such as 1, '1.0' and 'True'."""
    return str(label_as_number(normalise_label(str(value))))


def _in_class_order(wide: Any, table: Any, classes: list[Label]) -> Any:
    """Return the table's values, `wide`, with the columns in the order of the classes.

    They stay as they are unless the table's column names stand for exactly these classes.
    """
    table_classes = _class_of_each_column(table, classes)
    if set(table_classes) != set(classes):
        return wide
    return wide[:, [table_classes.index(label) for label in classes]]


# One-hot labels


def _is_one_hot_multiclass(columns: Mapping[str, Any], name_by_role: Mapping[str, str]) -> bool:
    """Return whether wide labels encode one class for each row, and not a multilabel problem.

    That is so if the labels are one-hot, the scores add up to 1, and any wide predictions are
    one-hot too.
    """
    actual = columns.get(name_by_role.get("y_true", ""))
    scores = columns.get(name_by_role.get("y_score", ""))
    predicted = columns.get(name_by_role.get("y_pred", ""))
    if not (_is_one_hot(actual) and _rows_add_up_to_one(scores)):
        return False
    return not _is_wide(predicted) or _is_one_hot(predicted)


def _decode_one_hot(column: Any, classes: list[Label]) -> Any:
    """Return each row's class if the array has a column for each class, or else the array."""
    if _is_wide(column) and column.shape[1] == len(classes):
        return pl.Series(classes).gather(column.argmax(axis=1))
    return column


def _is_wide(column: object) -> bool:
    return isinstance(column, np.ndarray) and column.ndim == 2


def _is_one_hot(column: Any) -> bool:
    """Return whether this is a wide array of 0 and 1, with exactly one 1 in each row."""
    if not _is_wide(column):
        return False
    return bool(np.isin(column, (0, 1)).all() and (column.sum(axis=1) == 1).all())


def _rows_add_up_to_one(column: Any) -> bool:
    """Return whether this is a wide array, or a series of lists, whose rows each add up to 1."""
    if isinstance(column, pl.Series) and column.dtype == pl.List:
        if column.dtype != pl.List(pl.Float64):
            return False
        return bool((column.list.sum() - 1).abs().le(_SUM_TOLERANCE).all())
    if not (_is_wide(column) and column.dtype.kind in "fiu"):
        return False
    return bool(np.all(abs(column.sum(axis=1) - 1) <= _SUM_TOLERANCE))


# Single arrays


def as_column(array: Any) -> Any:
    """Return one array-like as a series, or as a numpy array that polars can take.

    Masked values become null, or NaN in a wide array. What is not recognised is returned as it is,
    for polars to read or refuse.
    """
    if isinstance(array, pd.DataFrame | pl.DataFrame):
        array = array.to_numpy()
    elif isinstance(array, np.ma.MaskedArray):
        if array.ndim == 1 or array.shape[1] == 1:
            return _series_from_list(array.ravel().tolist())
        array = np.ma.filled(array.astype(float), np.nan)
    elif isinstance(array, list | tuple) and len(array):
        if all(isinstance(item, np.ndarray) and item.shape[1:] == (2,) for item in array):
            # A multi-output model gives one `predict_proba` of shape (n_rows, 2) for each label.
            return np.column_stack([probabilities[:, 1] for probabilities in array])
        return _series_from_list(array)
    elif _needs_numpy_conversion(array):
        array = np.asarray(array)
    return _tidy_numpy_array(array) if isinstance(array, np.ndarray) else array


def _needs_numpy_conversion(array: Any) -> bool:
    """Return whether this is an array, such as a tensor, that is neither a series nor Arrow's."""
    if not hasattr(array, "__array__") or isinstance(array, pd.Series | pl.Series):
        return False
    return not hasattr(array, "__arrow_c_array__")


def _tidy_numpy_array(array: Any) -> Any:
    """Return the array with a single column flattened, and in a type that polars has."""
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.dtype.kind == "M" and np.datetime_data(array.dtype)[0] not in _POLARS_TIME_UNITS:
        return array.astype("datetime64[us]")
    if array.dtype == object and len(array):
        return _series_from_list(array.tolist())
    return array


def _series_from_list(values: Any) -> Any:
    """Return the values as a series, or as they are if they have no common type.

    Arrow converts them, since it infers the type from every value and polars from the first.
    """
    try:
        return pl.Series(pa.array(values, from_pandas=True))
    except (pa.ArrowException, OverflowError):
        return values
