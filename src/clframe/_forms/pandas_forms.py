"""What pandas' own group-by takes as a column: a Series, an index level, a Grouper or `pd.col`."""

from collections.abc import Callable, Hashable
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from clframe._backends.in_pandas import ComputeColumn, PandasBackend
from clframe._backends.pandas_columns import PandasColumn, to_pandas
from clframe._forms import column_values
from clframe._forms.keywords import Arguments
from clframe._spec.source import AddedLabel
from clframe.errors import SchemaError, did_you_mean, listing


class PandasColumns:
    """The columns that a call adds to a pandas frame, and to a reference frame if there is one."""

    def __init__(self, frame: pd.DataFrame, reference: object, is_reordered: bool) -> None:
        self._frame = frame
        self._reference = reference
        self._is_reordered = is_reordered
        self._added: dict[Hashable, ComputeColumn] = {}

    def label(self, column: Any, argument: str) -> object:
        """Return the label of a column that is passed as values, and anything else as it is."""
        if column_values.is_pandas_expression(column):
            return self._add(partial(_evaluate_expression, column, argument), argument)
        if isinstance(column, pd.Grouper):
            return self._add(partial(_grouper_keys, column), argument)
        if callable(column) and argument in column_values.KEY_ARGUMENTS:
            return self._add(lambda frame: _as_column(frame.index.map(column), frame), argument)
        if not column_values.is_array(column):
            return column
        if isinstance(column, pd.Series) and not column.index.equals(self._frame.index):
            return self._with_other_index(column, argument)
        if len(column) != len(self._frame):
            return column_values.without_a_value_per_row(column, argument, self._frame)
        if isinstance(column, pd.Series) and _is_own_column(column, self._frame):
            return column.name
        if self._is_reordered and not isinstance(column, pd.Series):
            raise self._reordered_error(argument)
        column_values.refuse_values_beside(self._reference, argument)
        return self._add(partial(_as_column, column, argument=argument), argument)

    def _add(self, compute: ComputeColumn, argument: str) -> AddedLabel:
        """Return the label of a new column, which `compute` makes from a frame."""
        values = compute(self._frame)
        label = column_values.new_label(values.name, argument, self._added)
        self._added[label] = lambda frame: values if frame is self._frame else compute(frame)
        return label

    def _with_other_index(self, series: PandasColumn, argument: str) -> pd.DataFrame:
        """Return thresholds that are indexed by their keys as a policy, and refuse other Series."""
        has_keys_as_index = all(name in self._frame.columns for name in series.index.names)
        if argument in column_values.THRESHOLD_ARGUMENTS and has_keys_as_index:
            return series.rename("threshold").reset_index()
        if self._is_reordered:
            raise self._reordered_error(argument)
        if argument in column_values.THRESHOLD_ARGUMENTS and len(series) != len(self._frame):
            raise SchemaError(
                f"{argument}= has one column of a table. Pass the whole table that pick_threshold "
                "gives, as its keys say where each threshold applies."
            )
        raise SchemaError(
            f"The Series in {argument}= has another index than the frame, so their rows may not "
            "belong together. To match them by index, add .reindex(df.index) to it. To match them "
            "by position, add .to_numpy()."
        )

    @staticmethod
    def _reordered_error(argument: str) -> SchemaError:
        return SchemaError(
            f"pandas sorts the rows to group them by a pd.Grouper, so the values in {argument}= no "
            "longer match them. Pass the Grouper as by=, as in df.clf.report(by=pd.Grouper(...))."
        )

    def frame_and_arguments(self, arguments: Arguments, has_time: bool) -> tuple[object, Arguments]:
        """Return the frame's backend, and the arguments with any default time and reference."""
        index_as_time = {}
        if not has_time and isinstance(self._frame.index, pd.DatetimeIndex):
            label = AddedLabel(self._frame.index.name or "index")
            index_as_time = {label: partial(_index_level, 0)}
            arguments = arguments | {"time": label}

        def backend(frame: pd.DataFrame) -> PandasBackend:
            times = index_as_time if isinstance(frame.index, pd.DatetimeIndex) else {}
            return PandasBackend(frame, _index_levels(frame) | self._added | times)

        if isinstance(self._reference, pd.DataFrame):
            arguments = arguments | {"reference": backend(self._reference)}
        return backend(self._frame), arguments


def _index_levels(frame: pd.DataFrame) -> dict[Hashable, ComputeColumn]:
    """Return the named levels of the index. A column of the same name comes before a level."""
    return {
        name: partial(_index_level, position)
        for position, name in enumerate(frame.index.names)
        if name is not None and name not in frame.columns
    }


def _index_level(level: Any, frame: pd.DataFrame) -> PandasColumn:
    return _as_column(frame.index.get_level_values(level), frame)


def _as_column(values: Any, frame: pd.DataFrame, argument: str = "by") -> PandasColumn:
    """Return a Series or an array of any library as a Series with the frame's index."""
    if isinstance(values, pd.Series):
        return values
    is_flat_array = isinstance(values, np.ndarray) and values.ndim == 1
    is_of_pandas = isinstance(values, pd.Index | pd.api.extensions.ExtensionArray)
    if is_of_pandas or (is_flat_array and not np.ma.isMaskedArray(values)):
        return pd.Series(values, index=frame.index, copy=False)
    series = column_values.as_polars_series(values, argument)
    if isinstance(series.dtype, pl.Array):
        column = series.to_pandas(use_pyarrow_extension_array=True)
    else:
        column = to_pandas(series.to_frame()).iloc[:, 0]
    return column.set_axis(frame.index)


def _is_own_column(series: PandasColumn, frame: pd.DataFrame) -> bool:
    """Return whether a Series is the frame's column of its name. No values are compared."""
    column = frame.get(series.name)
    if not isinstance(column, pd.Series) or column.dtype != series.dtype:
        return False
    if isinstance(series.dtype, np.dtype):
        return column.to_numpy().__array_interface__ == series.to_numpy().__array_interface__
    return column.array is series.array


def _evaluate_expression(expression: Any, argument: str, frame: pd.DataFrame) -> PandasColumn:
    """Return the Series that a `pd.col` expression gives, under the name that pandas gives it."""
    # Only a frame's methods evaluate such an expression, and `assign` would rename the result.
    results: list[PandasColumn] = []
    keep: Callable[[PandasColumn], None] = results.append
    try:
        frame.assign(result=expression.pipe(keep))
    except (ValueError, TypeError, AttributeError) as error:
        reason = str(error).splitlines()[0]
        raise SchemaError(f"The expression for {argument}= does not run: {reason}") from error
    return results[0]


def _grouper_keys(grouper: Any, frame: pd.DataFrame) -> PandasColumn:
    """Return the key that the frame's own group-by gives each row under this Grouper."""
    name = grouper.key
    if name is None:
        level = grouper.level or 0
        if not isinstance(level, int) and level not in frame.index.names:
            raise SchemaError(f"The index has no level {level!r}: {listing(frame.index.names)}.")
        values = _index_level(level, frame)
        values.name = "index" if values.name is None else values.name
    elif name in frame.columns:
        values = frame[name]
    elif name in frame.index.names:
        values = _index_level(name, frame)
    else:
        raise SchemaError(
            f"The Grouper's key {name!r} is not a column.{did_you_mean(name, frame.columns)}"
        )
    return values if grouper.freq is None else _time_bins(grouper, values)


def _time_bins(grouper: Any, times: PandasColumn) -> PandasColumn:
    """Return the label of each time's bin, such as the last day of its month for "ME".

    pandas does not tell which bin a row is in. But it counts the rows of each bin, which among
    sorted times shows where each begins.
    """
    ordered = pd.Index(times).dropna().sort_values()
    if not isinstance(ordered, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
        raise SchemaError(
            f"A Grouper with freq= needs times, and {times.name!r} is {times.dtype}. Name their "
            "column as its key=, after converting it with pd.to_datetime if it is text."
        )
    if ordered.empty:
        return times
    of_index = copy(grouper)
    of_index.key = of_index.level = None
    sizes = pd.Series(np.int8(0), index=ordered).groupby(of_index).size()
    sizes = sizes[sizes > 0]
    first_times = ordered[(sizes.cumsum() - sizes).to_numpy()]
    bins = first_times.searchsorted(times.array, side="right") - 1
    labels = sizes.index.array.take(np.where(times.isna(), -1, bins), allow_fill=True)
    return pd.Series(labels, index=times.index, name=times.name)
