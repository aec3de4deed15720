"""Parses times that are written as text or as numbers.

A *format* is a strptime pattern, or a unit such as "s" for a number that counts time. Without one,
text is read as ISO 8601. Where the values are at hand, the usual formats are tried on them too, and
one is taken if it is the only reading that fits them all. An ambiguous date is never guessed.
"""

from dataclasses import dataclass, replace
from math import inf
from types import ModuleType

import numpy as np
import polars as pl

from clframe._spec.label_variants import WORDS_FOR_MISSING, normalise_text
from clframe._spec.plan import is_text
from clframe._spec.types import AnyExpr
from clframe.errors import DataError, listing

_ISO_DATE = r"\d{4}-\d\d-\d\d"
_ISO_CLOCK = r"[T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?"
_ISO_OFFSET = r"(Z|[+-]\d\d(:?\d\d)?)"
_ISO_WITHOUT_OFFSET = f"^{_ISO_DATE}({_ISO_CLOCK})?$"
_ISO_WITH_OFFSET = f"^{_ISO_DATE}{_ISO_CLOCK}{_ISO_OFFSET}$"
ISO_PATTERN = f"{_ISO_WITHOUT_OFFSET}|{_ISO_WITH_OFFSET}"
"""Matches a date or a time in ISO 8601, with or without an offset from UTC."""

MICROSECONDS_PER_UNIT = {"s": 10**6, "ms": 10**3, "us": 1, "ns": 1e-3, "excel": 86_400 * 10**6}
"""The formats of times that are a count of some unit. Excel counts days."""
MAX_MICROSECONDS = 2.5e17
"""A count must be nearer to 1970 than this, which keeps it before the year 10000."""
_EXCEL_DAYS_BEFORE_1970 = 25_569
_MILLISECONDS_PER_DAY = 86_400_000.0

_LENGTH_BY_DIGIT_FORMAT = {
    "%Y": 4,
    "%Y%m": 6,
    "%Y%m%d": 8,
    "%Y%m%d%H": 10,
    "%Y%m%d%H%M": 12,
    "%Y%m%d%H%M%S": 14,
}
"""The formats that consist of digits alone, with the number of digits in each."""
_NUMBER_FORMATS = (*_LENGTH_BY_DIGIT_FORMAT, *MICROSECONDS_PER_UNIT)

_DAY_AND_MONTH_FORMATS = ("%d/%m/", "%m/%d/", "%d.%m.", "%d-%m-", "%m-%d-", "%d-%B-", "%d %B ")
_DATE_FORMATS = (
    *(day_and_month + year for day_and_month in _DAY_AND_MONTH_FORMATS for year in ("%Y", "%y")),
    "%B %d %Y",
    "%B %d, %Y",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y-%m-%d",
    "%y/%m/%d",
    "%y.%m.%d",
    "%y-%m-%d",
)
_CLOCK_FORMATS = ("", " %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p")
_TEXT_FORMATS = (
    *(date + clock for date in _DATE_FORMATS for clock in _CLOCK_FORMATS),
    "%Y-%m",
    "%B %Y",
)

_DAY_DIRECTIVES = ("%d", "%e", "%-d", "%j", "%F", "%D", "%s", "%x", "%c")
_WEEK_DIRECTIVES = ("%V", "%U", "%W")
_WEEKDAY_DIRECTIVES = ("%u", "%w", "%a", "%A")
_MONTH_DIRECTIVES = ("%m", "%b", "%B")
_OFFSET_DIRECTIVES = ("%z", "%:z", "%#z")

_FIRST_YEAR = 1000
_PLAUSIBLE_YEARS_OF_TEXT = (_FIRST_YEAR, 9999)
_PLAUSIBLE_YEARS_OF_NUMBERS = (1971, 2200)
"""A count in too small a unit falls in 1970, and one in too large a unit far in the future."""


@dataclass(frozen=True)
class TimeParser:
    """Reads one column of text or numbers as times."""

    name: str
    """The column's name, for error messages."""
    zoned: bool
    """Whether the call names a time zone. ISO text must then have offsets, and otherwise none."""
    format: str | None = None
    """The format, or None for ISO 8601."""

    @property
    def iso_pattern(self) -> str:
        """Return the regular expression that ISO 8601 text must match in this column."""
        return _ISO_WITH_OFFSET if self.zoned else _ISO_WITHOUT_OFFSET

    @property
    def dtype(self) -> pl.Datetime:
        """Return the type of the parsed times: microseconds, either in UTC or in no zone."""
        # A count of seconds is in UTC, and a spreadsheet's day or a clock's time is in no zone.
        is_count_since_1970 = self.format in MICROSECONDS_PER_UNIT and self.format != "excel"
        can_have_zone = self.format is None or is_count_since_1970
        reads_offset = any(directive in (self.format or "") for directive in _OFFSET_DIRECTIVES)
        is_utc = (self.zoned and can_have_zone) or reads_offset
        return pl.Datetime("us", "UTC" if is_utc else None)

    def with_inferred_format(self, values: pl.Series) -> "TimeParser":
        """Return a parser whose format suits these values, and refuse them if that is unclear.

        That is this parser if it has a format, or if the first values are missing or ISO 8601.
        Otherwise it has the one usual format that fits all the values.
        """
        if self.format:
            return self
        first_values = _drop_missing(values.drop_nulls().head(100))
        if first_values.is_empty():
            return self
        if is_text(first_values.dtype) and first_values.str.contains(ISO_PATTERN)[0]:
            return self
        formats = self._fitting_formats(values)
        if len(formats) != 1:
            raise self.unreadable_error(values)
        return replace(self, format=formats[0])

    def parse(self, values: pl.Series) -> pl.Series:
        """Return the values as times, with null for missing ones, and refuse any others."""
        times = self._parse_or_null(values)
        unreadable = _drop_missing(values.filter(times.is_null()))
        if len(unreadable):
            raise self.unreadable_error(unreadable, other_values=values)
        return times

    def count_to_microseconds(self, count: AnyExpr, ns: ModuleType) -> AnyExpr:
        """Return a column that counts the format's unit as whole microseconds since 1970.

        The result is Float64. `ns` is the module of the expression: polars or narwhals.
        """
        count = count.cast(ns.Float64)
        if self.format == "excel":
            # This rounds to the millisecond, as a fraction of a day is not exact.
            milliseconds = (count - _EXCEL_DAYS_BEFORE_1970) * _MILLISECONDS_PER_DAY
            return (milliseconds + 0.5).floor() * 1000.0
        microseconds = count * float(MICROSECONDS_PER_UNIT[str(self.format)])
        return (microseconds + 0.5).floor()

    # Errors

    def unreadable_error(
        self, unreadable: pl.Series, other_values: pl.Series | None = None
    ) -> DataError:
        """Return the error for values that this parser cannot read, with any formats that can.

        `other_values` holds other values of the column, which a format must fit too if it is to be
        offered. Without it, `unreadable` is the whole column.
        """
        examples = _drop_missing(unreadable)
        distinct = examples.unique(maintain_order=True)
        problem = f"Time column {self.name!r} has {listing(distinct, 3)}"
        if self.format:
            return DataError(
                f"{problem}, which does not fit time_format={self.format!r}. Correct it."
            )
        if is_text(examples.dtype) and examples.str.contains(ISO_PATTERN).all():
            if not self.zoned and examples.str.contains(_ISO_WITH_OFFSET).all():
                return DataError(
                    f"{problem}, with an offset. Say whose days and weeks you want, as in "
                    "`time_zone='UTC'`."
                )
            if self.zoned and examples.str.contains(_ISO_WITHOUT_OFFSET).all():
                return DataError(
                    f"{problem}, without the offset that time_zone= needs. If all are local times, "
                    "pass `time_zone=None`."
                )

        values = (
            examples if other_values is None else pl.concat([examples, _drop_missing(other_values)])
        )
        formats = self._fitting_formats(values, is_whole_column=other_values is None)
        if formats:
            offers = [self._describe_format(format, examples[:1]) for format in formats]
            return DataError(f"{problem}. Say how it is written: {', and '.join(offers)}.")
        return DataError(
            f"{problem}, which no one usual format reads. Correct it, make it null, or give its "
            "format as time_format=: one of strptime's, 's', 'ms', 'us', 'ns' or 'excel'."
        )

    def _describe_format(self, format: str, example: pl.Series) -> str:
        """Return a phrase that says which date a format makes of a series of one value."""
        time = replace(self, format=format)._parse_or_null(example)
        date_in_words = time.dt.to_string("%-d %B %Y")[0]
        return f"`time_format={format!r}` reads {listing(example)} as {date_in_words}"

    # Finding the format

    def _fitting_formats(self, values: pl.Series, *, is_whole_column: bool = True) -> list[str]:
        """Return the usual formats that read all the values as plausible times.

        Of formats that give the same times, only the first is returned. If the values are the whole
        column, their span can also rule out a format that starts with a two-digit year.
        """
        values = _drop_missing(values.unique())
        if values.is_empty():
            return []
        are_numbers = not values.cast(pl.Float64, strict=False).has_nulls()
        candidates = _NUMBER_FORMATS if are_numbers else _TEXT_FORMATS
        years = _PLAUSIBLE_YEARS_OF_NUMBERS if are_numbers else _PLAUSIBLE_YEARS_OF_TEXT

        times_by_format: dict[str, pl.Series] = {}
        for format in candidates:
            parser = replace(self, format=format)
            # Most formats already fail on the first value, which is quick to try.
            if not _are_all_within(parser._parse_or_null(values[:1]), years):
                continue
            times = parser._parse_or_null(values)
            if _are_all_within(times, years) and not any(
                map(times.equals, times_by_format.values())
            ):
                times_by_format[format] = times
        if not is_whole_column:
            return list(times_by_format)
        return _without_unlikely_year_first(times_by_format)

    # Parsing

    def _parse_or_null(self, values: pl.Series) -> pl.Series:
        """Return the values as times, with null for each that does not fit the format."""
        if self.format in MICROSECONDS_PER_UNIT:
            return self._parse_counts(values)
        if values.dtype.is_float():
            # A date such as 20251231 may be held as a float. One with a fraction is no date.
            values = _null_unless(values % 1 == 0, values).cast(pl.Int64, strict=False)
        text = values.cast(pl.String)
        if self.format is None:
            return self._parse_iso(text)
        return self._parse_strptime(text, self.format)

    def _parse_counts(self, values: pl.Series) -> pl.Series:
        """Return counts of the format's unit as times, with null for those out of range."""
        count = pl.lit(values).cast(pl.Float64, strict=False)
        microseconds = self.count_to_microseconds(count, pl)
        in_range = pl.when(microseconds.abs() < MAX_MICROSECONDS).then(microseconds)
        return pl.select(in_range.cast(pl.Int64, strict=False).cast(self.dtype)).to_series()

    def _parse_iso(self, text: pl.Series) -> pl.Series:
        """Return ISO 8601 text as times, with null for any other text."""
        # Left to itself, polars would read 03/02/2026 as the 3rd of February.
        iso_text = _null_unless(text.str.contains(self.iso_pattern), text)
        # polars takes the kind of format from the first value, so a good one is put in front.
        template = "2000-01-01T00:00:00Z" if self.zoned else "2000-01-01T00:00:00"
        with_template = pl.Series([template]).append(iso_text)
        zone = self.dtype.time_zone
        return with_template.str.to_datetime(time_unit="us", time_zone=zone, strict=False)[1:]

    def _parse_strptime(self, text: pl.Series, format: str) -> pl.Series:
        """Return text as times by a strptime format, with null for text that does not fit."""
        text = text.str.strip_chars()
        if format in _LENGTH_BY_DIGIT_FORMAT:
            text = _null_unless(text.str.len_bytes() == _LENGTH_BY_DIGIT_FORMAT[format], text)
        # To Python, .%f is a fraction of a second. To polars it would be a count of nanoseconds.
        format = format.replace(".%f", "%.f")
        text, format = _fill_in_missing_parts(text, format)
        zone = self.dtype.time_zone
        times = text.str.to_datetime(format, time_unit="us", time_zone=zone, strict=False)
        # %Y takes the 25 of 31/12/25 for the year 25.
        return _null_unless(times.dt.year() >= _FIRST_YEAR, times)


def _fill_in_missing_parts(text: pl.Series, format: str) -> tuple[pl.Series, str]:
    """Return the text and its format, with any month, day or minute that polars needs appended.

    A week, a month or a year stands for its first day, and an hour for its first minute.
    """
    if any(directive in format for directive in _WEEK_DIRECTIVES):
        if not any(directive in format for directive in _WEEKDAY_DIRECTIVES):
            text = text + ("|7" if "%U" in format else "|1")
            format += "|%u"
    elif not any(directive in format for directive in _DAY_DIRECTIVES):
        if any(directive in format for directive in _MONTH_DIRECTIVES):
            text = text + "|1"
            format += "|%d"
        else:
            text = text + "|1|1"
            format += "|%m|%d"
    if "%H" in format and "%M" not in format:
        text = text + "|0"
        format += "|%M"
    return text, format


def _without_unlikely_year_first(times_by_format: dict[str, pl.Series]) -> list[str]:
    """Return the formats, without those that start with a two-digit year and are unlikely.

    Nearly every date such as 31/12/25 could be in 2031. So that reading is kept only where its
    times span less than those of every other kind of format.
    """
    span_by_format = {
        format: int(np.ptp(times.to_physical().to_numpy()))
        for format, times in times_by_format.items()
    }
    usual_spans = [span for format, span in span_by_format.items() if not format.startswith("%y")]
    shortest_usual_span = min(usual_spans, default=inf)
    return [
        format
        for format, span in span_by_format.items()
        if not format.startswith("%y") or span < shortest_usual_span
    ]


def _are_all_within(times: pl.Series, years: tuple[int, int]) -> bool:
    """Return whether no time is null, and all lie from the first of these years to the second."""
    return not times.has_nulls() and times.dt.year().is_between(*years).all()


def _null_unless(condition: pl.Series, values: pl.Series) -> pl.Series:
    return pl.select(pl.when(condition).then(values)).to_series()


def _drop_missing(values: pl.Series) -> pl.Series:
    """Return the values without nulls, NaN, and words for missing such as 'NA'."""
    if is_text(values.dtype):
        values = values.cast(pl.String)
        return values.filter(~normalise_text(values).is_in(WORDS_FOR_MISSING))
    if values.dtype.is_float():
        return values.drop_nulls().drop_nans()
    return values.drop_nulls()
