"""The time column, the calendar that it is read in, and `labelled_until`."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta

import polars as pl

from clframe._spec.plan import Calendar, Field, is_text
from clframe._spec.source import Source
from clframe._spec.time_formats import ISO, MICROSECONDS_PER_UNIT, TimeParser
from clframe.errors import SchemaError, did_you_mean, listing

_MICROSECOND = timedelta(microseconds=1)


def read_calendar(source: Source, column: object, zone: object, format: object) -> Calendar:
    found = time_field(source, column, "time", format, zoned=zone is not None)
    if zone is None:
        return Calendar(found, found.dtype, found.utc_offset)
    if not isinstance(found.dtype, pl.Datetime) or found.dtype.time_zone is None:
        raise SchemaError(
            f"time_zone={zone!r} needs times with a zone, and {found.name!r} is {found.dtype}. If "
            "they are local already, pass `time_zone=None`. Or say which zone they are in: "
            f"`time=pl.col({found.name!r}).cast(pl.Datetime).dt.replace_time_zone('UTC')`."
        )
    name = str(zone).removeprefix("UTC") or "UTC"
    # polars has a zone for every whole hour, and for no other offset.
    if re.fullmatch(r"[+-](0\d|1[0-4]):(?!00)[0-5]\d", name):
        offset = datetime.strptime(name, "%z").utcoffset()
        return Calendar(found, pl.Datetime(found.dtype.time_unit, "UTC"), offset)
    try:
        return Calendar(found, pl.Series(dtype=found.dtype).dt.convert_time_zone(name).dtype)
    except pl.exceptions.PolarsError as error:
        from zoneinfo import available_timezones

        raise SchemaError(
            f"time_zone={zone!r} is not a zone.{did_you_mean(zone, available_timezones())} Use a "
            "name or an offset, such as `time_zone='Europe/Berlin'` or `time_zone='+05:30'`."
        ) from error


def time_field(source: Source, column: object, role: str, format: object, *, zoned: bool) -> Field:
    """A Date or Datetime column, or text or numbers as one. If `zoned`, text must have offsets."""
    found = source.field(column, role)
    if format is not None and not (
        isinstance(format, str) and ("%" in format or format in MICROSECONDS_PER_UNIT)
    ):
        raise SchemaError(
            f"time_format={format!r} must be one of strptime's, such as '%d/%m/%Y', or one of "
            f"{listing(MICROSECONDS_PER_UNIT)}."
        )
    if is_text(found.dtype) or found.dtype.is_numeric():
        reading = TimeParser(found.name, zoned, format)
        try:
            reading.parse(pl.Series([None], dtype=pl.String))
        except pl.exceptions.PolarsError as error:
            raise SchemaError(f"time_format={format!r}: {str(error).splitlines()[0]}") from error
        return source.parse_times(found, reading)
    if found.dtype not in (pl.Date, pl.Datetime):
        raise SchemaError(
            f"{role} column {found.name!r} must hold dates or times, but is "
            f"{found.dtype.base_type()}{source.such_as(found)}. Convert it first."
        )
    return found


def until(given: object, source: Source, calendar: Calendar) -> int | pl.Expr:
    """`labelled_until`, as a moment or as a duration before the frame's last time."""
    if isinstance(given, timedelta) and given >= timedelta():
        days, rest = divmod(given, timedelta(days=1))
        given = f"{days}d{rest // _MICROSECOND}us"
    if not (isinstance(given, str) and re.fullmatch(r"(\d+(us|s|h|d|w|mo|q|y))+", given)):
        return microseconds(given, "labelled_until=", calendar)
    zone = calendar.dtype.time_zone if isinstance(calendar.dtype, pl.Datetime) else None

    def moved(last: pl.Expr) -> pl.Expr:
        last = last.dt.epoch("us").cast(pl.Datetime("us", zone))
        return last.dt.offset_by(f"-{given}").dt.epoch("us")

    return source.relative_to_last_time(calendar.time, moved)


def microseconds(given: object, name: str, calendar: Calendar) -> int:
    """The first instant at which the calendar shows this date or time, counted from 1970."""
    if isinstance(given, str) and re.match(ISO, given):
        with suppress(ValueError):
            given = datetime.fromisoformat(given)
    if not isinstance(given, date) or given != given:
        raise SchemaError(
            f"{name} takes a date or a datetime, such as '2026-11-01', not {given!r}."
            + " It also takes a duration, such as '30d' or '2mo'." * (name == "labelled_until=")
        )
    moment = given if isinstance(given, datetime) else datetime.combine(given, time())
    zone = calendar.dtype.time_zone if isinstance(calendar.dtype, pl.Datetime) else None
    if moment.tzinfo and zone is None:
        raise SchemaError(
            f"{name} has the zone {moment.tzinfo}, and the times in {calendar.time.name!r} have "
            f"none. Give it without one, as in {moment.replace(tzinfo=None).isoformat()!r}."
        )
    offset = moment.utcoffset() if moment.tzinfo else calendar.utc_offset
    on_the_clock = (moment.replace(tzinfo=None) - datetime(1970, 1, 1)) // _MICROSECOND
    if offset is not None or zone is None:
        return on_the_clock - (offset or timedelta()) // _MICROSECOND
    # Tried against polars' own rules for the zone, where a clock time may be skipped or repeated.
    probes = on_the_clock + pl.int_range(-96, 97, eager=True) * 15 * 60 * 10**6
    shown = probes.cast(pl.Datetime("us", zone)).dt.replace_time_zone(None).to_physical()
    return int(probes.filter(shown >= on_the_clock)[0])
