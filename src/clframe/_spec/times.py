"""Reads the time column with its time zone, and the arguments that are points in time.

A `Calendar` is the time column together with the zone in which its days, weeks and months begin.
A point in time is held as microseconds since 1970.
"""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta

import polars as pl

from clframe._spec.plan import Calendar, Field, is_text
from clframe._spec.source import Source, example_values_phrase
from clframe._spec.time_formats import ISO_PATTERN, MICROSECONDS_PER_UNIT, TimeParser
from clframe.errors import SchemaError, code, column_code, did_you_mean, listing

_MICROSECOND = timedelta(microseconds=1)
_MICROSECONDS_PER_QUARTER_HOUR = 15 * 60 * 10**6
_QUARTER_HOURS_PER_DAY = 96
_OFFSET_WITH_MINUTES = r"[+-](0\d|1[0-4]):(?!00)[0-5]\d"
"""Matches an offset from UTC that is not a whole number of hours, such as +05:30."""
DURATION_PATTERN = r"(\d+(us|s|h|d|w|mo|q|y))+"


def read_calendar(source: Source, column: object, zone: object, format: object) -> Calendar:
    """Return the calendar for the roles `time`, `time_zone` and `time_format`.

    Without a zone, it is in that of the column. A zone is a name or an offset such as "+05:30",
    and needs times that have a zone themselves.
    """
    times = time_field(source, column, "time", format, zoned=zone is not None)
    if zone is None:
        return Calendar(times, times.dtype, times.utc_offset)
    if not isinstance(times.dtype, pl.Datetime) or times.dtype.time_zone is None:
        in_utc = code(
            polars=f"{column_code(times.name)}.cast(pl.Datetime).dt.replace_time_zone('UTC')",
            pandas=f"pd.to_datetime({column_code(times.name)}, utc=True)",
        )
        raise SchemaError(
            f"time_zone={zone!r} needs times with a zone, and {times.name!r} is {times.dtype}. If "
            "they are local already, pass `time_zone=None`. Or say which zone they are in: "
            f"`time={in_utc}`."
        )

    zone_name = str(zone).removeprefix("UTC") or "UTC"
    # polars has a zone for every whole hour, and for no other offset.
    if re.fullmatch(_OFFSET_WITH_MINUTES, zone_name):
        offset = datetime.strptime(zone_name, "%z").utcoffset()
        return Calendar(times, pl.Datetime(times.dtype.time_unit, "UTC"), offset)
    try:
        dtype_in_zone = pl.Series(dtype=times.dtype).dt.convert_time_zone(zone_name).dtype
    except pl.exceptions.PolarsError as error:
        from zoneinfo import available_timezones

        raise SchemaError(
            f"time_zone={zone!r} is not a zone.{did_you_mean(zone, available_timezones())} Use a "
            "name or an offset, such as `time_zone='Europe/Berlin'` or `time_zone='+05:30'`."
        ) from error
    return Calendar(times, dtype_in_zone)


def time_field(source: Source, column: object, role: str, format: object, *, zoned: bool) -> Field:
    """Return a column as a field of type Date or Datetime. Text and numbers are parsed.

    `format` is the role `time_format`. `zoned` says that the times are to have a zone, so that
    ISO 8601 text must have offsets.
    """
    field = source.field(column, role)
    format = _read_time_format(format)
    if is_text(field.dtype) or field.dtype.is_numeric():
        parser = TimeParser(field.name, zoned, format)
        try:
            # Parsing a null makes polars check the format now, and not when the query runs.
            parser.parse(pl.Series([None], dtype=pl.String))
        except pl.exceptions.PolarsError as error:
            raise SchemaError(f"time_format={format!r}: {str(error).splitlines()[0]}") from error
        return source.parse_times(field, parser)
    if field.dtype not in (pl.Date, pl.Datetime):
        examples = example_values_phrase(source.values_in_memory(field))
        raise SchemaError(
            f"{role} column {field.name!r} must hold dates or times, but is "
            f"{field.dtype.base_type()}{examples}. Convert it first."
        )
    return field


def _read_time_format(format: object) -> str | None:
    """Return the role `time_format`, which must be None, a strptime pattern or a unit."""
    if format is None:
        return None
    if isinstance(format, str) and "%Z" in format:
        raise SchemaError(
            f"time_format={format!r} has %Z, and a name such as CST stands for several offsets. "
            "Write the offsets as numbers and use %z. If all rows have one name, write that out."
        )
    if isinstance(format, str) and re.search(r"(?<!\.)%f", format):
        raise SchemaError(
            f"time_format={format!r} has %f without a point before it, so its unit is not known. "
            "Use %3f for milliseconds, %6f for microseconds or %9f for nanoseconds."
        )
    if isinstance(format, str) and ("%" in format or format in MICROSECONDS_PER_UNIT):
        return format
    raise SchemaError(
        f"time_format={format!r} must be one of strptime's, such as '%d/%m/%Y', or one of "
        f"{listing(MICROSECONDS_PER_UNIT)}."
    )


def read_labelled_until(argument: object, source: Source, calendar: Calendar) -> int | pl.Expr:
    """Return the time that `labelled_until` gives, in microseconds since 1970.

    The argument is a date or a time, or a duration that is counted back from the frame's last time.
    For a duration, the result may be an expression.
    """
    if isinstance(argument, timedelta) and argument >= timedelta():
        days, remainder = divmod(argument, timedelta(days=1))
        argument = f"{days}d{remainder // _MICROSECOND}us"
    is_duration = isinstance(argument, str) and re.fullmatch(DURATION_PATTERN, argument)
    if not is_duration:
        return to_microseconds(argument, "labelled_until=", calendar)
    zone = _zone_name(calendar)

    def go_back(last_time: pl.Expr) -> pl.Expr:
        # Days and months are counted in the calendar's zone, which need not be the column's.
        in_zone = last_time.dt.epoch("us").cast(pl.Datetime("us", zone))
        return in_zone.dt.offset_by(f"-{argument}").dt.epoch("us")

    return source.relative_to_last_time(calendar.time, go_back)


def to_microseconds(argument: object, name: str, calendar: Calendar) -> int:
    """Return a date or a time as microseconds since 1970. An error calls the argument `name`.

    One without a zone of its own is the first instant at which the calendar's clock reaches it.
    """
    moment = _read_datetime(argument, name)
    zone = _zone_name(calendar)
    if moment.tzinfo and zone is None:
        raise SchemaError(
            f"{name} has the zone {moment.tzinfo}, and the times in {calendar.time.name!r} have "
            f"none. Give it without one, as in {moment.replace(tzinfo=None).isoformat()!r}."
        )
    clock_time = (moment.replace(tzinfo=None) - datetime(1970, 1, 1)) // _MICROSECOND
    offset = moment.utcoffset() if moment.tzinfo else calendar.utc_offset
    if offset is not None:
        return clock_time - offset // _MICROSECOND
    if zone is None:
        return clock_time
    return _first_instant_at_clock_time(clock_time, zone)


def _read_datetime(argument: object, name: str) -> datetime:
    """Return a datetime, a date or ISO 8601 text as a datetime. A date stands for its midnight."""
    if isinstance(argument, str) and re.match(ISO_PATTERN, argument):
        with suppress(ValueError):
            argument = datetime.fromisoformat(argument)
    # pandas' NaT is a datetime that is not equal to itself.
    if not isinstance(argument, date) or argument != argument:
        message = f"{name} takes a date or a datetime, such as '2026-11-01', not {argument!r}."
        if name == "labelled_until=":
            message += " It also takes a duration, such as '30d' or '2mo', or 'all'."
        raise SchemaError(message)
    if isinstance(argument, datetime):
        return argument
    return datetime.combine(argument, time())


def _first_instant_at_clock_time(clock_time: int, zone: str) -> int:
    """Return the first instant at which a zone's clock reaches a time. Both are in microseconds.

    A change of the clock may skip a time or repeat it. So every quarter of an hour within a day
    either side is tried, against polars' own rules for the zone.
    """
    quarter_hours = pl.int_range(-_QUARTER_HOURS_PER_DAY, _QUARTER_HOURS_PER_DAY + 1, eager=True)
    instants = clock_time + quarter_hours * _MICROSECONDS_PER_QUARTER_HOUR
    clock_times = instants.cast(pl.Datetime("us", zone)).dt.replace_time_zone(None).to_physical()
    return int(instants.filter(clock_times >= clock_time)[0])


def _zone_name(calendar: Calendar) -> str | None:
    """Return the name of the calendar's time zone, or None for dates and times without one."""
    return calendar.dtype.time_zone if isinstance(calendar.dtype, pl.Datetime) else None
