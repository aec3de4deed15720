"""The argument `reference`, unless it is a frame."""

import re
from dataclasses import replace
from datetime import date
from typing import cast

import polars as pl

from clframe._spec.columns import Columns
from clframe._spec.plan import Instant, Reference, Slicing
from clframe._spec.time_formats import ISO
from clframe._spec.times import microseconds
from clframe.errors import SchemaError


def read_reference(columns: Columns, given: object) -> Reference:
    if given is None:
        raise SchemaError(
            "reference= is needed: a pair of dates, a Boolean column or another frame."
        )
    is_text_date = (
        isinstance(given, str) and re.match(ISO, given) and given not in columns.source.names
    )
    if (pair := columns.source.as_column_list(given)) is None and not (
        isinstance(given, date) or is_text_date
    ):
        flag = columns.source.field(given, "reference")
        if flag.dtype != pl.Boolean:
            raise SchemaError(
                f"reference column {flag.name!r} must be Boolean, and is {flag.dtype}. Pass an "
                "expression that is true on the reference rows."
            )
        return Reference(flag)
    if pair is None or len(pair) != 2 or pair[0] is pair[1] is None:
        raise SchemaError(
            f"reference={given!r} must be a start and an end, of which one may be None, as in "
            "`reference=(None, '2025-10-25')`."
        )
    calendar = columns.calendar("A reference of dates")
    start, end = (
        None if each is None else Instant(calendar.time, microseconds(each, "reference=", calendar))
        for each in pair
    )
    if start and end and cast(int, start.microseconds) >= cast(int, end.microseconds):
        raise SchemaError(
            f"reference={given!r} is empty: its end, which is left out, must come after its start."
        )
    return Reference(None, start, end)


def with_until(slicing: Slicing, given: object) -> Slicing:
    if given is None:
        return slicing
    if (windows := slicing.windows) is None:
        raise SchemaError("until= says where the windows end. Name their length: `every='1d'`.")
    assert slicing.reference is not None
    until = Instant(windows.time, microseconds(given, "until=", windows))
    end = slicing.reference.end
    if end and cast(int, until.microseconds) <= cast(int, end.microseconds):
        raise SchemaError(f"until={given!r} must come after the end of the reference.")
    return replace(slicing, reference=replace(slicing.reference, until=until))
