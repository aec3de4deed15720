"""Reads the arguments `reference` and `until`.

The reference is the set of rows that the others are compared with, as in `monitor`. A frame that is
passed as the reference has by now been stacked under the call's own frame, and arrives here as the
Boolean column that flags its rows.
"""

import re
from dataclasses import replace
from datetime import date
from typing import cast

import polars as pl

from clframe._spec.columns import Columns
from clframe._spec.plan import Calendar, Instant, Reference, Slicing
from clframe._spec.source import Source
from clframe._spec.time_formats import ISO_PATTERN
from clframe._spec.times import to_microseconds
from clframe.errors import SchemaError


def read_reference(columns: Columns, reference: object) -> Reference:
    """Return the reference that a Boolean column, or a pair of a start and an end, describes.

    The span includes its start and leaves out its end. One of the pair may be None, which leaves
    the span open on that side. Rows earlier than the start are not used at all.
    """
    if reference is None:
        raise SchemaError(
            "reference= is needed: a pair of dates, a Boolean column or another frame."
        )
    # This gives the entries of any list or tuple, here dates, and None for any other argument.
    pair = columns.source.as_column_list(reference)
    # A single date is refused below as half a pair, and is not looked up as a column.
    if pair is None and not _is_single_date(reference, columns.source):
        return _flagged_reference(columns.source, reference)
    if pair is None or len(pair) != 2 or all(edge is None for edge in pair):
        raise SchemaError(
            f"reference={reference!r} must be a start and an end, of which one may be None, as in "
            "`reference=(None, '2025-10-25')`."
        )

    # The text opens the error message if there is no time column.
    calendar = columns.calendar("A reference of dates")
    start = _read_edge(pair[0], calendar)
    end = _read_edge(pair[1], calendar)
    if start and end and not _is_before(start, end):
        raise SchemaError(
            f"reference={reference!r} is empty: its end, which is left out, must come after its "
            "start."
        )
    return Reference(start=start, end=end)


def with_until(slicing: Slicing, until: object) -> Slicing:
    """Return the slicing with its windows going on up to `until`, if that is a time.

    The slicing must have a reference already.
    """
    if until is None or is_last_row(until):
        return slicing
    windows = slicing.windows
    if windows is None:
        raise SchemaError("until= says where the windows end. Name their length: `every='1d'`.")
    reference = slicing.reference
    assert reference is not None
    instant = Instant(windows.time, to_microseconds(until, "until=", windows))
    if reference.end and not _is_before(reference.end, instant):
        raise SchemaError(f"until={until!r} must come after the end of the reference.")
    return replace(slicing, reference=replace(reference, until=instant))


def is_last_row(until: object) -> bool:
    """Return whether `until` is the word that stands for the time of the frame's last row."""
    return isinstance(until, str) and until == "last"


def _is_single_date(reference: object, source: Source) -> bool:
    """Return whether the argument is a date, or ISO 8601 text that is not the name of a column."""
    if isinstance(reference, str):
        return re.match(ISO_PATTERN, reference) is not None and reference not in source.names
    return isinstance(reference, date)


def _flagged_reference(source: Source, column: object) -> Reference:
    """Return the reference of the rows on which a Boolean column is true."""
    flag = source.field(column, "reference")
    if flag.dtype != pl.Boolean:
        raise SchemaError(
            f"reference column {flag.name!r} must be Boolean, and is {flag.dtype}. Pass an "
            "expression that is true on the reference rows."
        )
    return Reference(flag)


def _read_edge(moment: object, calendar: Calendar) -> Instant | None:
    """Return the start or the end of the reference, or None if it is open on that side."""
    if moment is None:
        return None
    return Instant(calendar.time, to_microseconds(moment, "reference=", calendar))


def _is_before(first: Instant, second: Instant) -> bool:
    """Return whether the first instant is strictly earlier than the second."""
    # Every instant in this module is a fixed time, and never an expression.
    return cast(int, first.microseconds) < cast(int, second.microseconds)
