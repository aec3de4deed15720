"""`by`, `every`, `period` and `totals`."""

import re
from collections.abc import Sequence
from datetime import timedelta

import polars as pl

from clframe._spec import options
from clframe._spec.columns import Columns, single_valued
from clframe._spec.plan import Duration, Field, Slicing, Windows
from clframe._spec.schema import ALL_KEYS_POOLED, GROUPED_BY
from clframe._spec.source import Source, list_once_advice
from clframe.errors import SchemaError, did_you_mean, listing

NANOSECONDS_PER_DAY = 86_400 * 10**9
NANOSECONDS_PER_TICK = {"ns": 1, "us": 10**3, "ms": 10**6}
_NANOSECONDS = NANOSECONDS_PER_TICK | {"s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}
_UNITS = {
    **{name: Duration(length, "ns") for name, length in _NANOSECONDS.items()},
    **{"d": Duration(1, "d"), "w": Duration(7, "d")},
    **{"mo": Duration(1, "mo"), "q": Duration(3, "mo"), "y": Duration(12, "mo")},
}
_IN_WORDS = {
    word: spelt
    for spelt, words in {
        "1h": "h hour hourly",
        "1d": "d day daily",
        "1w": "w week weekly",
        "1mo": "m 1m ms me month monthly",
        "1q": "q quarter quarterly",
        "1y": "y year yearly",
    }.items()
    for word in words.split()
}
_PART = re.compile(r"(\d+)(ns|us|ms|mo|s|m|h|d|w|q|y)")


def read_slicing(
    columns: Columns, by: object, every: object, period: object, totals: object
) -> Slicing:
    keys = find_keys(columns.source, by, "by")
    totals = options.flag(totals, "totals")
    if totals and any(key.name == ALL_KEYS_POOLED for key in keys):
        raise SchemaError(
            "With totals=True, a key named 'all' could not be told from the grand total in "
            "grouped_by. Rename it, as with pl.col('all').alias('all_')."
        )
    if any(key.name == GROUPED_BY for key in keys):
        raise reserved_key_name_error(GROUPED_BY)
    if every is None:
        if period is not None:
            raise SchemaError("period= needs a step to move by. Add every=, as in `every='1d'`.")
        return Slicing(keys, None, totals)
    return Slicing(keys, _read_windows(columns, every, period), totals)


def _read_windows(columns: Columns, every: object, period: object) -> Windows:
    calendar = columns.calendar("every=")
    column = calendar.time
    every = _spell(every)
    step, every = _parse(every, "every"), str(every)
    if isinstance(column.dtype, pl.Datetime):
        tick, finest = NANOSECONDS_PER_TICK[column.dtype.time_unit], f"1{column.dtype.time_unit}"
    else:
        tick, finest = NANOSECONDS_PER_DAY, "1d"
    if step.unit == "ns" and step.amount % tick:
        raise SchemaError(
            f"every={every!r} is finer than time column {column.name!r} ({column.dtype}) can "
            f"tell. Use a multiple of its unit, as in `every={finest!r}`, or a finer column."
        )
    steps = 1 if period is None else _steps_in(_spell(period), every, step)
    columns.source.window_offset = calendar.utc_offset
    return Windows(**vars(calendar), every=every, step=step, n_steps=steps)


def reserved_key_name_error(name: str) -> SchemaError:
    return SchemaError(
        f"The key {name!r} is named like a column of the result. Rename it, as in "
        f"`by=pl.col({name!r}).alias({name + '_'!r})`."
    )


def find_keys(source: Source, given: object, role: str) -> tuple[Field, ...]:
    if given is None:
        return ()
    listed = source.as_column_list(given)
    columns = [given] if listed is None else listed
    keys = tuple(single_valued(source.key_field(column, role), role) for column in columns)
    names = [key.name for key in keys]
    for name in names:
        if names.count(name) > 1:
            raise SchemaError(
                f"{role}= has two keys named {name!r}. {list_once_advice(columns, role)}"
            )
    return keys


def checked_duration(given: object, name: str) -> str:
    _parse(text := _spell(given), name)
    return str(text)


def _spell(duration: object) -> object:
    if not isinstance(duration, timedelta):
        return duration
    days, rest = divmod(duration, timedelta(days=1))
    return f"{duration // timedelta(microseconds=1)}us" if rest else f"{days}d"


def _parse(text: object, name: str) -> Duration:
    parts = _PART.findall(text) if isinstance(text, str) and not _PART.sub("", text) else []
    total = sum(int(count) * _UNITS[unit].amount for count, unit in parts)
    units = {_UNITS[unit].unit for _, unit in parts}
    mixes_weeks_and_days = {"w", "d"} <= {unit for _, unit in parts} and name == "every"
    if total == 0 or len(units) != 1 or mixes_weeks_and_days:
        raise SchemaError(
            f"{name}={text!r} is not a duration in one kind of unit."
            f"{did_you_mean(_IN_WORDS.get(str(text).lower(), ''), _IN_WORDS.values(), name)} "
            "Use, for example, '15m' (minutes), '1h', '1d', '1w', '1mo', '1q' or '1y'."
        )
    duration = Duration(total, units.pop())
    if max_nanoseconds(duration) > 100 * 372 * NANOSECONDS_PER_DAY:
        raise SchemaError(f"{name}={text!r} is over 100 years. Use a shorter one.")
    return duration


def max_nanoseconds(duration: Duration) -> int:
    """The nanoseconds that a duration can take, changes of the clock aside."""
    return (
        duration.amount
        * {"ns": 1, "d": NANOSECONDS_PER_DAY, "mo": 31 * NANOSECONDS_PER_DAY}[duration.unit]
    )


def _steps_in(period: object, every: str, step: Duration) -> int:
    length = _parse(period, "period")
    steps, rest = divmod(max_nanoseconds(length), max_nanoseconds(step))
    if rest or (length.unit == "mo") != (step.unit == "mo"):
        multiple = _PART.sub(lambda part: f"{int(part[1]) * max(steps, 1)}{part[2]}", every)
        raise SchemaError(
            f"period={period!r} is not a whole number of steps of every={every!r}. Use a multiple, "
            f"such as `period={multiple!r}`."
        )
    return steps


def describe_slices(slices: pl.DataFrame, keys: Sequence[Field], most: int = 5) -> str:
    """The first rows of a table of key values, as `country='BR', channel='app'; ...`."""
    named = [
        ", ".join(f"{key.name}={listing([value])}" for key, value in zip(keys, row, strict=True))
        for row in with_times_as_text(slices.head(most)).rows()
    ]
    return "; ".join(named) + ("; ..." if len(slices) > most else "")


def with_times_as_text(table: pl.DataFrame) -> pl.DataFrame:
    """With dates and times as text, since Python has no year 10000 and its own rules for zones."""
    return pl.DataFrame(
        column.alias("time").dt.to_string().str.replace(r"\.0+\b", "").alias(column.name)
        if column.dtype in (pl.Date, pl.Datetime)
        else column
        for column in table
    )
