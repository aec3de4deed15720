"""Arrays as models return them, made the columns of a frame."""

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

_OF_CLASSES = ("y_true", "y_score", "y_pred")


def arrays_to_columns(
    arrays: Mapping[str, Any], roles: Mapping[str, object]
) -> tuple[dict[str, Any], dict[str, object]]:
    """Also the roles that the arrays themselves tell."""
    _require_one_index(arrays)
    roles = {role: given for role, given in roles.items() if given is not None}
    columns = {name: _as_column(given) for name, given in arrays.items()}
    told: dict[str, object] = {}
    names = {role: n for role in _OF_CLASSES if isinstance(n := roles.get(role, role), str)}
    names = {role: name for role, name in names.items() if name in columns}
    tables = {r: arrays[n] for r, n in names.items() if _is_wide(columns[n])}
    tables = {r: t for r, t in tables.items() if isinstance(t, pd.DataFrame | pl.DataFrame)}
    if tables:
        classes = _classes(tables, columns.get(names.get("y_true", "")), roles.get("labels"))
        told |= {"labels": classes} if classes else {}
        for role, table in tables.items():
            if set(own := _named_classes(table, classes)) == set(classes):
                columns[names[role]] = columns[names[role]][:, [own.index(c) for c in classes]]
    actual, scores, predicted = (columns.get(names.get(role, "")) for role in _OF_CLASSES)
    if (
        _is_one_hot(actual)
        and _adds_up_to_one(scores)
        and (not _is_wide(predicted) or _is_one_hot(predicted))
    ):
        given = told.get("labels", roles.get("labels", range(columns[names["y_true"]].shape[1])))
        told["labels"] = classes = (
            list(map(options.to_python_scalar, given)) if options.is_list(given) else []
        )
        for name in (names[role] for role in ("y_true", "y_pred") if role in names):
            if _is_wide(columns[name]) and columns[name].shape[1] == len(classes):
                columns[name] = pl.Series(classes).gather(columns[name].argmax(axis=1))
    return columns, told


def _require_one_index(arrays: Mapping[str, Any]) -> None:
    indexes = {n: a.index for n, a in arrays.items() if isinstance(a, pd.Series | pd.DataFrame)}
    for name, index in indexes.items():
        if not index.equals(indexes[first := next(iter(indexes))]):
            raise SchemaError(
                f"{first!r} and {name!r} have different indexes, so their rows may not belong "
                "together. If they go by index, join them into one frame. If they go by "
                "position, pass their .to_numpy()."
            )


def _classes(tables: Mapping[str, Any], actual: Any, labels: object) -> list[Label]:
    """Empty if the columns are only numbered, which tells no more than an array does."""
    if options.is_list(labels) and not isinstance(labels, set | frozenset):
        return list(map(options.to_python_scalar, labels))
    first = next(iter(tables.values()))
    seen = (
        []
        if actual is None or _is_wide(actual)
        else pl.Series(actual).drop_nulls().unique().to_list()
    )
    seen = [0, 1] if seen and set(map(label_as_number, seen)) <= {0, 1} else seen
    seen = [
        label
        for label in dict.fromkeys(map(normalise_label, seen))
        if label not in WORDS_FOR_MISSING
    ]
    classes = _named_classes(first, seen, as_named=True)
    for role, table in tables.items():
        own = set(map(normalise_label, _named_classes(table, classes)))
        if own >= {*seen, *map(normalise_label, classes)}:
            continue
        if list(table.columns) == list(range(len(table.columns))):
            return classes if table is not first else []
        raise SchemaError(
            f"The columns of {role}, {listing(table.columns)}, are not named like the classes. "
            "Give the class of each, in their order, as labels=."
        )
    return classes


def _named_classes(table: Any, classes: list[Label], *, as_named: bool = False) -> list[Label]:
    """For each column, the one class that its name spells or ends in, as in p_cat. Or its name."""

    def text(value: Label) -> str:
        return str(label_as_number(normalise_label(str(value))))

    spelt = {text(label): label for label in classes}

    def meant(name: Label) -> Label:
        if text(name) in spelt:
            return name if as_named and isinstance(spelt[text(name)], str) else spelt[text(name)]
        ends = [c for key, c in spelt.items() if re.fullmatch(_ending_in(key), text(name))]
        return ends[0] if len(ends) == 1 else name

    names = list(map(options.to_python_scalar, table.columns))
    found = list(map(meant, names))
    return found if len(set(found)) == len(found) else names


def _ending_in(label: str) -> str:
    return rf"(p|proba?|probability|score|pred|class)[_ ]?{re.escape(label)}"


def _as_column(given: Any) -> Any:
    if isinstance(given, pd.DataFrame | pl.DataFrame):
        given = given.to_numpy()
    elif isinstance(given, np.ma.MaskedArray):
        if given.ndim == 1 or given.shape[1] == 1:
            return _from_list(given.ravel().tolist())
        given = np.ma.filled(given.astype(float), np.nan)
    elif isinstance(given, list | tuple) and len(given):
        if all(isinstance(each, np.ndarray) and each.shape[1:] == (2,) for each in given):
            # One predict_proba for each label.
            return np.column_stack([each[:, 1] for each in given])
        return _from_list(given)
    elif hasattr(given, "__array__") and not isinstance(given, pd.Series | pl.Series):
        given = given if hasattr(given, "__arrow_c_array__") else np.asarray(given)
    if not isinstance(given, np.ndarray):
        return given
    if given.ndim == 2 and given.shape[1] == 1:
        given = given[:, 0]
    if given.dtype.kind == "M" and np.datetime_data(given.dtype)[0] not in ("D", "ms", "us", "ns"):
        return given.astype("datetime64[us]")
    return _from_list(given.tolist()) if given.dtype == object and len(given) else given


def _from_list(given: Any) -> Any:
    """By Arrow, which looks at every value for the type, where polars goes by the first."""
    try:
        return pl.Series(pa.array(given, from_pandas=True))
    except (pa.ArrowException, OverflowError):
        return given


def _is_wide(column: object) -> bool:
    return isinstance(column, np.ndarray) and column.ndim == 2


def _is_one_hot(column: Any) -> bool:
    return _is_wide(column) and bool(np.isin(column, (0, 1)).all() and (column.sum(1) == 1).all())


def _adds_up_to_one(column: Any) -> bool:
    if isinstance(column, pl.Series) and column.dtype == pl.List:
        return column.dtype == pl.List(pl.Float64) and bool(
            (column.list.sum() - 1).abs().le(0.01).all()
        )
    return (
        _is_wide(column)
        and column.dtype.kind in "fiu"
        and bool(np.all(abs(column.sum(1) - 1) <= 0.01))
    )
