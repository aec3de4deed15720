"""Reads the arguments that divide the rows into slices: `by`, `every`, `period` and `totals`.

The columns in `by` are the *keys*. A slice holds the rows that have the same values for all keys
and, with `every`, lie in the same time window. Windows move on by the step `every`, and each spans
`period`, which is a whole number of steps. Durations are written as in polars, such as "1w".
"""

import re
from collections.abc import Sequence
from datetime import timedelta

import polars as pl

from clframe._spec import options
from clframe._spec.columns import Columns, require_scalar_values
from clframe._spec.plan import Duration, Field, Slicing, Windows
from clframe._spec.schema import ALL_KEYS_POOLED, GROUPED_BY
from clframe._spec.source import Source, list_once_advice
from clframe.errors import SchemaError, code, column_code, did_you_mean, listing

NANOSECONDS_PER_DAY = 86_400 * 10**9
NANOSECONDS_PER_TICK = {"ns": 1, "us": 10**3, "ms": 10**6}
"""The length of a tick, the smallest step of a Datetime column, for each of its time units."""

_MAX_NANOSECONDS_PER_UNIT = {"ns": 1, "d": NANOSECONDS_PER_DAY, "mo": 31 * NANOSECONDS_PER_DAY}
_MAX_DURATION = Duration(100 * 12, "mo")
_DURATION_BY_UNIT = {
    **{unit: Duration(length, "ns") for unit, length in NANOSECONDS_PER_TICK.items()},
    "s": Duration(10**9, "ns"),
    "m": Duration(60 * 10**9, "ns"),
    "h": Duration(3600 * 10**9, "ns"),
    "d": Duration(1, "d"),
    "w": Duration(7, "d"),
    "mo": Duration(1, "mo"),
    "q": Duration(3, "mo"),
    "y": Duration(12, "mo"),
}
_DURATION_TERM = re.compile(r"(\d+)(ns|us|ms|mo|s|m|h|d|w|q|y)")
"""Matches one count with its unit. A duration such as "1h30m" has several such terms."""

_SUGGESTION_BY_WORD = {
    word: duration
    for duration, words in {
        "1h": "h hour hourly",
        "1d": "d day daily",
        "1w": "w week weekly",
        "1mo": "m 1m ms me month monthly",
        "1q": "q quarter quarterly",
        "1y": "y year yearly",
    }.items()
    for word in words.split()
}
"""What an error suggests for a word, or for a pandas alias such as "MS", in lower case."""


def read_slicing(
    columns: Columns, by: object, every: object, period: object, totals: object
) -> Slicing:
    """Return the slicing that these arguments ask for, with its keys and time column looked up."""
    keys = find_keys(columns.source, by, "by")
    totals = options.flag(totals, "totals")
    if totals and any(key.name == ALL_KEYS_POOLED for key in keys):
        raise SchemaError(
            "With totals=True, a key named 'all' could not be told from the grand total in "
            f"grouped_by. Rename it, as with {_renamed('all')}."
        )
    if any(key.name == GROUPED_BY for key in keys):
        raise reserved_key_name_error(GROUPED_BY)
    if every is None and period is not None:
        raise SchemaError("period= needs a step to move by. Add every=, as in `every='1d'`.")
    windows = None if every is None else _read_windows(columns, every, period)
    return Slicing(keys, windows, totals)


# Keys


def find_keys(source: Source, argument: object, role: str) -> tuple[Field, ...]:
    """Return the fields for an argument such as `by`: None, a column or a list of columns.

    Each must hold plain values, and have a name of its own.
    """
    if argument is None:
        return ()
    listed = source.as_column_list(argument)
    columns = [argument] if listed is None else listed
    keys = tuple(require_scalar_values(source.key_field(column, role), role) for column in columns)
    names = [key.name for key in keys]
    for name in names:
        if names.count(name) > 1:
            raise SchemaError(
                f"{role}= has two keys named {name!r}. {list_once_advice(columns, role)}"
            )
    return keys


def reserved_key_name_error(name: str) -> SchemaError:
    """Return the error for a key that has the name of one of the result's own columns."""
    return SchemaError(
        f"The key {name!r} is named like a column of the result. Rename it, as in "
        f"`by={_renamed(name)}`."
    )


def _renamed(name: str) -> str:
    """Return the code for a column under its name with an underscore added."""
    return f"{column_code(name)}.{code(polars='alias', pandas='rename')}({name + '_'!r})"


# Windows and durations


def _read_windows(columns: Columns, every: object, period: object) -> Windows:
    """Return the windows that `every` and `period` ask for, and tell the source their offset."""
    calendar = columns.calendar("every=")
    every = _timedelta_as_text(every)
    step = _parse_duration(every, "every")
    every = str(every)
    _require_whole_ticks(step, every, calendar.time)
    n_steps = 1 if period is None else _steps_in_period(period, every, step)
    columns.source.window_offset = calendar.utc_offset
    return Windows(**vars(calendar), every=every, step=step, n_steps=n_steps)


def _require_whole_ticks(step: Duration, every: str, time: Field) -> None:
    """Refuse a step that is not a multiple of the smallest step that the time column can show."""
    if isinstance(time.dtype, pl.Datetime):
        tick = NANOSECONDS_PER_TICK[time.dtype.time_unit]
        finest_step = f"1{time.dtype.time_unit}"
    else:
        tick = NANOSECONDS_PER_DAY
        finest_step = "1d"
    if step.unit == "ns" and step.amount % tick:
        raise SchemaError(
            f"every={every!r} is finer than time column {time.name!r} ({time.dtype}) can "
            f"tell. Use a multiple of its unit, as in `every={finest_step!r}`, or a finer column."
        )


def _steps_in_period(period: object, every: str, step: Duration) -> int:
    """Return how many steps make up the period, and refuse one that is not a whole number."""
    period = _timedelta_as_text(period)
    length = _parse_duration(period, "period")
    n_steps, remainder = divmod(max_nanoseconds(length), max_nanoseconds(step))
    # Months vary in length, so they divide only into months.
    mixes_months_with_others = (length.unit == "mo") != (step.unit == "mo")
    if remainder or mixes_months_with_others:
        factor = max(n_steps, 1)
        multiple = _DURATION_TERM.sub(lambda term: f"{int(term[1]) * factor}{term[2]}", every)
        raise SchemaError(
            f"period={period!r} is not a whole number of steps of every={every!r}. Use a multiple, "
            f"such as `period={multiple!r}`."
        )
    return n_steps


def checked_duration(argument: object, name: str) -> str:
    """Return the argument called `name` as text such as "30d", and refuse what is no duration."""
    text = _timedelta_as_text(argument)
    _parse_duration(text, name)
    return str(text)


def max_nanoseconds(duration: Duration) -> int:
    """Return the longest that a duration can take, changes of the clock aside."""
    return duration.amount * _MAX_NANOSECONDS_PER_UNIT[duration.unit]


def _timedelta_as_text(duration: object) -> object:
    """Return a timedelta as text, in days if they are whole, and any other value unchanged."""
    if not isinstance(duration, timedelta):
        return duration
    days, remainder = divmod(duration, timedelta(days=1))
    if remainder:
        return f"{duration // timedelta(microseconds=1)}us"
    return f"{days}d"


def _parse_duration(text: object, name: str) -> Duration:
    """Return the duration that text such as "1h30m" stands for, in the argument called `name`.

    It must be positive and at most 100 years. Its terms must all be clock time, all days and weeks,
    or all months, quarters and years. `every` cannot mix days with weeks either.
    """
    terms = []
    # Nothing may be left of the text once its terms are taken out.
    if isinstance(text, str) and not _DURATION_TERM.sub("", text):
        terms = _DURATION_TERM.findall(text)
    amount = sum(int(count) * _DURATION_BY_UNIT[unit].amount for count, unit in terms)
    written_units = {unit for _, unit in terms}
    base_units = {_DURATION_BY_UNIT[unit].unit for unit in written_units}
    mixes_weeks_and_days = name == "every" and {"w", "d"} <= written_units
    if amount == 0 or len(base_units) != 1 or mixes_weeks_and_days:
        suggestion = _SUGGESTION_BY_WORD.get(str(text).lower(), "")
        raise SchemaError(
            f"{name}={text!r} is not a duration in one kind of unit."
            f"{did_you_mean(suggestion, _SUGGESTION_BY_WORD.values(), name)} "
            "Use, for example, '15m' (minutes), '1h', '1d', '1w', '1mo', '1q' or '1y'."
        )
    duration = Duration(amount, base_units.pop())
    if max_nanoseconds(duration) > max_nanoseconds(_MAX_DURATION):
        raise SchemaError(f"{name}={text!r} is over 100 years. Use a shorter one.")
    return duration


# Slices in messages


def describe_slices(slices: pl.DataFrame, keys: Sequence[Field], limit: int = 5) -> str:
    """Return the first `limit` rows of a table of key values, as "country='BR', app='x'; ..."."""
    descriptions = []
    for row in with_times_as_text(slices.head(limit)).rows():
        pairs = [f"{key.name}={listing([value])}" for key, value in zip(keys, row, strict=True)]
        descriptions.append(", ".join(pairs))
    ellipsis = "; ..." if len(slices) > limit else ""
    return "; ".join(descriptions) + ellipsis


def with_times_as_text(table: pl.DataFrame) -> pl.DataFrame:
    """Return the table with its dates and times as text, for a message.

    They cannot go through Python's types, which have no year 10000 and their own rules for zones.
    """
    return pl.DataFrame(
        _times_as_text(column) if column.dtype in (pl.Date, pl.Datetime) else column
        for column in table
    )


def _times_as_text(times: pl.Series) -> pl.Series:
    """Return dates or times as text, without a fraction of a second that is zero."""
    # polars would read a name such as "^a$" as a pattern, so a plain one is used meanwhile.
    text = times.alias("time").dt.to_string()
    return text.str.replace(r"\.0+\b", "").alias(times.name)
