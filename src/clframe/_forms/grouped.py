"""`df.groupby(keys).clf` and `df.group_by(keys).clf`: the frame, with those keys as `by`."""

import sys
from typing import Any

import polars as pl
from polars.dataframe.group_by import DynamicGroupBy, GroupBy, RollingGroupBy
from polars.lazyframe.group_by import LazyGroupBy

from clframe._forms.keywords import Arguments, Signature
from clframe.errors import SchemaError

POLARS_GROUPINGS = (GroupBy, LazyGroupBy, DynamicGroupBy, RollingGroupBy)
"""The classes that get `.clf`. All but the first get it only so that an error can show the way."""
PANDAS_GROUPINGS = ("DataFrameGroupBy", "Resampler")
"""The same for pandas, by their names in `pandas.api.typing`."""

_WINDOWS_ADVICE = (
    "clframe makes its own time windows. On the frame itself, pass the time column and their "
    "length, as in df.clf.report(time='time', every='1w'), with period='28d' for trailing ones."
)


def ungroup(frame: Any) -> tuple[object, list[object]]:
    """Return the frame behind a grouped one, and its keys. Any other frame has no keys."""
    if isinstance(frame, GroupBy):
        return frame.df, _polars_keys(frame)
    if isinstance(frame, LazyGroupBy):
        raise SchemaError(
            "A grouped LazyFrame does not tell its keys. Pass them to the method, as in "
            "df.clf.report(by='country')."
        )
    if isinstance(frame, POLARS_GROUPINGS) or _is_pandas(frame, "Resampler"):
        raise SchemaError(_WINDOWS_ADVICE)
    if _is_pandas(frame, "DataFrameGroupBy"):
        return frame.obj, _pandas_keys(frame)
    return frame, []


def has_reordered_rows(frame: Any) -> bool:
    """Return whether pandas may have sorted the rows to group them, as a lone Grouper makes it."""
    return _is_pandas(frame, "DataFrameGroupBy") and isinstance(
        frame.keys, sys.modules["pandas"].Grouper
    )


def with_keys_in_by(arguments: Arguments, keys: list[object], signature: Signature) -> Arguments:
    """Return the arguments with a grouped frame's keys in `by`, before any that are there."""
    if "by" not in signature.keywords:
        raise SchemaError(
            f"{signature.name} has no by=, so it takes no grouped frame. Call it on the frame "
            "itself, with the keys among its columns."
        )
    by = arguments.get("by")
    more_keys = [] if by is None else by if isinstance(by, list) else [by]
    return arguments | {"by": [*keys, *more_keys]}


def _is_pandas(frame: object, class_name: str) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(frame, getattr(pandas.api.typing, class_name))


def _pandas_keys(grouped: Any) -> list[object]:
    """Return the keys of a pandas group-by, with each `level=` as a Grouper."""
    if grouped.keys is not None:
        return list(grouped.keys) if isinstance(grouped.keys, list) else [grouped.keys]
    levels = grouped.level if isinstance(grouped.level, list | tuple) else [grouped.level]
    return [sys.modules["pandas"].Grouper(level=level) for level in levels]


def _polars_keys(grouped: GroupBy) -> list[object]:
    """Return the keys of a polars group-by, with each named one under its name."""
    if grouped.predicates:
        raise SchemaError("clframe cannot apply having(). Leave it out, and filter the result.")
    keys: list[object] = []
    for key in grouped.by:
        keys += key if isinstance(key, list | tuple) else [key]
    for name, named_key in grouped.named_by.items():
        column: Any = pl.col(named_key) if isinstance(named_key, str) else named_key
        keys.append(column.alias(name))
    return keys
