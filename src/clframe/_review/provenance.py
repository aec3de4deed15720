"""What an auditor needs to make a review again: the arguments, and the columns that they name."""

import re
from collections.abc import Hashable, Iterator, Mapping
from datetime import UTC, datetime
from hashlib import sha256
from importlib.metadata import version

import polars as pl

from clframe._backends.backend import Backend
from clframe._backends.frames import is_frame, open_backend
from clframe._call.call import Call
from clframe._display import words
from clframe._metrics.registry import RequestedMetric
from clframe._spec.options import is_expression
from clframe._spec.schema import AUDIT_WEIGHT
from clframe._spec.source import AddedLabel

_DEFAULT_COLUMNS = ("y_true", "y_score", "y_pred", AUDIT_WEIGHT)
_IS_CUT = re.compile(r"^(?!.*python_udf).*(…|Series)", re.DOTALL)


def columns_in_use(backend: Backend, arguments: Mapping[str, object]) -> list[Hashable]:
    """Return the frame's columns that the arguments or the default roles could refer to."""
    # A reference frame has all the columns, whichever of them are read, so it tells nothing.
    values = [
        value for name, value in arguments.items() if not (name == "reference" and is_frame(value))
    ]
    candidates = {*_DEFAULT_COLUMNS, *_possible_column_names(values, backend)}
    return [name for name in backend.names if name in candidates]


def _possible_column_names(value: object, backend: Backend) -> Iterator[Hashable]:
    """Yield everything in an argument's value that may be the name of a column."""
    if isinstance(value, pl.Expr):
        # An expression with a pattern could mean any column.
        yield from backend.names if value.meta.has_multiple_outputs() else value.meta.root_names()
        return
    if is_frame(value):
        yield from open_backend(value).names
        return
    items = list(value.values()) if isinstance(value, Mapping) else backend.as_column_list(value)
    if items:
        for item in items:
            yield from _possible_column_names(item, backend)
    elif isinstance(value, Hashable) and not is_expression(value):
        yield value


def describe_provenance(
    call: Call, columns: list[Hashable], arguments: Mapping[str, object]
) -> dict[str, str]:
    """Return the record of a review, as a text for each heading.

    The fingerprint is a hash of the rows of `columns` that does not depend on their order.
    """
    backend = call.backend
    fields = {name: backend.field(name, "fingerprint") for name in columns}
    time = call.roles.get("time")
    if not is_expression(time) and time in fields:
        # A CSV file holds times as text.
        fields[time] = call.columns.calendar("The fingerprint").time
    fingerprint = backend.fingerprint(list(fields.values()))
    keywords = [f"{name}={_format_argument(value, columns)}" for name, value in arguments.items()]
    return {
        "Made": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "Versions": f"clframe {version('clframe')}, polars {version('polars')}",
        **backend.origin,
        "Arguments": ", ".join(keywords) or "none",
        "Columns": ", ".join(map(str, columns)),
        "Fingerprint of the rows": fingerprint or f"none, as they stay in {backend.library_name}",
    }


def _format_argument(value: object, columns: list[Hashable]) -> str:
    """Return an argument's value as text.

    A table's rows are never shown. It is identified by a fingerprint of its thresholds and of
    those of `columns` that it has.
    """
    if isinstance(value, Mapping):
        items = [
            f"{_format_argument(key, [])}: {_format_argument(item, [])}"
            for key, item in value.items()
        ]
        return "{" + ", ".join(items) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(_format_argument(item, []) for item in value) + "]"
    if is_frame(value):
        table = open_backend(value)
        hashed_columns = [name for name in table.names if name in (*columns, "threshold")]
        fingerprint = table.fingerprint(
            [table.field(name, "fingerprint") for name in hashed_columns]
        )
        return f"a table with the fingerprint {fingerprint}" if fingerprint else "a table"
    if isinstance(value, AddedLabel):
        return f"the values named {value!r}"
    if isinstance(value, RequestedMetric):
        return value.column
    if isinstance(value, pl.Expr) and _IS_CUT.search(str(value)):
        # polars shortens long lists, so the text alone does not identify the expression.
        return f"{words.visible_text(str(value))} with the fingerprint {_fingerprint_of(value)}"
    return words.visible_text(repr(value) if isinstance(value, str) else str(value))


def _fingerprint_of(expression: pl.Expr) -> str:
    return sha256(expression.meta.serialize()).hexdigest()[:16]
