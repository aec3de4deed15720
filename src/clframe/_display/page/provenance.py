"""What an auditor needs to make the page again: the arguments, and the columns that they name."""

from collections.abc import Hashable, Iterator, Mapping
from datetime import UTC, datetime
from importlib.metadata import version

import polars as pl

from clframe._backends.backend import Backend
from clframe._backends.frames import is_frame, open_backend
from clframe._display import words
from clframe._metrics.registry import RequestedMetric
from clframe._spec.options import is_expression

_DEFAULT_COLUMNS = ("y_true", "y_score", "y_pred")


def columns_named(frame: Backend, given: Mapping[str, object]) -> list[Hashable]:
    """Those that the arguments could mean. An expression with a pattern could mean any."""

    def names(value: object) -> Iterator[Hashable]:
        if isinstance(value, pl.Expr):
            yield from frame.names if value.meta.has_multiple_outputs() else value.meta.root_names()
        elif is_frame(value):
            yield from open_backend(value).names
        elif (
            parts := [*value.values()]
            if isinstance(value, Mapping)
            else frame.as_column_list(value)
        ):
            yield from (name for part in parts for name in names(part))
        elif isinstance(value, Hashable) and not is_expression(value):
            yield value

    # A reference has all the columns, whichever are read.
    own = [value for name, value in given.items() if not (name == "reference" and is_frame(value))]
    found = {*_DEFAULT_COLUMNS, *names(own)}
    return [name for name in frame.names if name in found]


def provenance(
    frame: Backend, columns: list[Hashable], given: Mapping[str, object]
) -> dict[str, str]:
    fingerprint = frame.fingerprint(columns)
    return {
        "Made": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "Versions": f"clframe {version('clframe')}, polars {version('polars')}",
        "Arguments": ", ".join(f"{name}={_spelt(value, columns)}" for name, value in given.items())
        or "none",
        "Columns": ", ".join(map(str, columns)),
        "Fingerprint of the rows": fingerprint or f"none, as they stay in {frame.library_name}",
    }


def _spelt(value: object, columns: list[Hashable]) -> str:
    """Never a table's rows."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_spelt(k, [])}: {_spelt(v, [])}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(_spelt(each, []) for each in value) + "]"
    if is_frame(value):
        table = open_backend(value)
        mark = table.fingerprint([name for name in table.names if name in (*columns, "threshold")])
        return f"a table with the fingerprint {mark}" if mark else "a table"
    if isinstance(value, RequestedMetric):
        return value.column
    return words.visible_text(repr(value) if isinstance(value, str) else str(value))
