"""Times that are written as text or as numbers."""

from dataclasses import dataclass, replace
from math import inf
from types import ModuleType

import numpy as np
import polars as pl

from clframe._spec.label_variants import WORDS_FOR_MISSING, normalise_text
from clframe._spec.plan import is_text
from clframe._spec.types import AnyExpr
from clframe.errors import DataError, listing

_DAY, _CLOCK = r"\d{4}-\d\d-\d\d", r"[T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?"
_OFFSET = r"(Z|[+-]\d\d(:?\d\d)?)"
_WITHOUT_OFFSET, _WITH_OFFSET = f"^{_DAY}({_CLOCK})?$", f"^{_DAY}{_CLOCK}{_OFFSET}$"
ISO = f"{_WITHOUT_OFFSET}|{_WITH_OFFSET}"

MICROSECONDS_PER_UNIT = {"s": 10**6, "ms": 10**3, "us": 1, "ns": 1e-3, "excel": 86_400 * 10**6}
"""Times as a count of some unit, with the microseconds in one."""
_EXCEL_DAYS_BEFORE_1970 = 25_569
_OF_DIGITS = {"%Y": 4, "%Y%m": 6, "%Y%m%d": 8}
_OF_DIGITS |= {"%Y%m%d%H": 10, "%Y%m%d%H%M": 12, "%Y%m%d%H%M%S": 14}
_DAYS = (
    *(
        day + year
        for day in ("%d/%m/", "%m/%d/", "%d.%m.", "%d-%m-", "%m-%d-", "%d-%B-", "%d %B ")
        for year in ("%Y", "%y")
    ),
    *("%B %d %Y", "%B %d, %Y", "%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d"),
    *("%y/%m/%d", "%y.%m.%d", "%y-%m-%d"),
)
_OF_TEXT = (
    *(d + c for d in _DAYS for c in ("", " %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p")),
    *("%Y-%m", "%B %Y"),
)
_FIRST_YEAR = 1000
_YEARS_OF_NUMBERS, _YEARS_OF_TEXT = (1971, 2200), (_FIRST_YEAR, 9999)


@dataclass(frozen=True)
class TimeParser:
    """How a column is read as times. Without a format, that is as ISO 8601."""

    name: str
    zoned: bool
    format: str | None = None

    @property
    def iso_pattern(self) -> str:
        return _WITH_OFFSET if self.zoned else _WITHOUT_OFFSET

    @property
    def dtype(self) -> pl.Datetime:
        # A count of seconds is in UTC, and a spreadsheet's day or a clock's time is in no zone.
        has_zone = self.format in (None, *MICROSECONDS_PER_UNIT.keys() - {"excel"}) and self.zoned
        has_offset = any(each in (self.format or "") for each in ("%z", "%:z", "%#z"))
        return pl.Datetime("us", "UTC" if has_zone or has_offset else None)

    def chosen(self, values: pl.Series) -> "TimeParser":
        """ISO 8601, or else the one usual format that fits all these values."""
        if self.format or (first := _present(values.drop_nulls().head(100))).is_empty():
            return self
        if is_text(first.dtype) and first.str.contains(ISO)[0]:
            return self
        if len(fitting := self._fitting(values)) != 1:
            raise self.unreadable_error(values)
        return replace(self, format=fitting[0])

    def parse(self, values: pl.Series) -> pl.Series:
        times = self._times(values)
        if len(unreadable := _present(values.filter(times.is_null()))):
            raise self.unreadable_error(unreadable, beside=values)
        return times

    def count_to_microseconds(self, count: AnyExpr, ns: ModuleType) -> AnyExpr:
        """Microseconds since 1970, from a column of numbers."""
        count = count.cast(ns.Float64)
        if self.format == "excel":
            # To the millisecond, as a fraction of a day is not exact.
            return ((count - _EXCEL_DAYS_BEFORE_1970) * 86_400_000.0 + 0.5).floor() * 1000.0
        return (count * float(MICROSECONDS_PER_UNIT[str(self.format)]) + 0.5).floor()

    def unreadable_error(self, unreadable: pl.Series, beside: pl.Series | None = None) -> DataError:
        """A format is offered only if it fits the values `beside` these too."""
        examples = _present(unreadable)
        found = f"Time column {self.name!r} has {listing(examples.unique(maintain_order=True), 3)}"
        if self.format:
            return DataError(
                f"{found}, which does not fit time_format={self.format!r}. Correct it."
            )
        if is_text(examples.dtype) and examples.str.contains(ISO).all():
            if not self.zoned and examples.str.contains(_WITH_OFFSET).all():
                return DataError(
                    f"{found}, with an offset. Say whose days and weeks you want, as in "
                    "`time_zone='UTC'`."
                )
            if self.zoned and examples.str.contains(_WITHOUT_OFFSET).all():
                return DataError(
                    f"{found}, without the offset that time_zone= needs. If all are local times, "
                    "pass `time_zone=None`."
                )
        column = examples if beside is None else pl.concat([examples, _present(beside)])
        lines = [
            f"`time_format={each!r}` reads {listing(examples[:1])} as "
            f"{replace(self, format=each)._times(examples[:1]).dt.to_string('%-d %B %Y')[0]}"
            for each in self._fitting(column, are_all=beside is None)
        ]
        if lines:
            return DataError(f"{found}. Say how it is written: {', and '.join(lines)}.")
        return DataError(
            f"{found}, which no one usual format reads. Correct it, make it null, or give its "
            "format as time_format=: one of strptime's, 's', 'ms', 'us', 'ns' or 'excel'."
        )

    def _fitting(self, values: pl.Series, *, are_all: bool = True) -> list[str]:
        """One format for each different reading that fits all the values."""
        if (values := _present(values.unique())).is_empty():
            return []
        are_numbers = not values.cast(pl.Float64, strict=False).has_nulls()
        years = _YEARS_OF_NUMBERS if are_numbers else _YEARS_OF_TEXT
        readings: dict[str, pl.Series] = {}
        for each in (*_OF_DIGITS, *MICROSECONDS_PER_UNIT) if are_numbers else _OF_TEXT:
            for tried in (values[:1], values):
                times = replace(self, format=each)._times(tried)
                if times.has_nulls() or not times.dt.year().is_between(*years).all():
                    break
            else:
                readings |= {} if any(map(times.equals, readings.values())) else {each: times}
        if not are_all:
            return list(readings)
        # Nearly every 31/12/25 could be in 2031, so that is a rival only where it spans less.
        spans = {
            each: int(np.ptp(times.to_physical().to_numpy())) for each, times in readings.items()
        }
        usual = min((span for each, span in spans.items() if each[:2] != "%y"), default=inf)
        return [each for each, span in spans.items() if each[:2] != "%y" or span < usual]

    def _times(self, values: pl.Series) -> pl.Series:
        """Null for what does not fit."""
        if self.format in MICROSECONDS_PER_UNIT:
            count = self.count_to_microseconds(pl.lit(values).cast(pl.Float64, strict=False), pl)
            count = pl.when(count.abs() < MAX_MICROSECONDS).then(count).cast(pl.Int64, strict=False)
            return pl.select(count.cast(self.dtype)).to_series()
        if values.dtype.is_float():
            values = pl.select(pl.when(values % 1 == 0).then(values)).to_series()
            values = values.cast(pl.Int64, strict=False)
        text, zone = values.cast(pl.String), self.dtype.time_zone
        if self.format is None:
            # Left to itself, polars would read 03/02/2026 as the 3rd of February.
            iso = pl.select(pl.when(text.str.contains(self.iso_pattern)).then(text)).to_series()
            # A first value that is known to be good, from which polars takes the kind of format.
            known = pl.Series(["2000-01-01T00:00:00" + "Z" * self.zoned]).append(iso)
            return known.str.to_datetime(time_unit="us", time_zone=zone, strict=False)[1:]
        text, format = text.str.strip_chars(), self.format
        if format in _OF_DIGITS:
            is_whole = text.str.len_bytes() == _OF_DIGITS[format]
            text = pl.select(pl.when(is_whole).then(text)).to_series()
        # A month or a year stands for its first day.
        if not any(day in format for day in ("%d", "%e", "%-d", "%j", "%F", "%D", "%s")):
            has_month = any(month in format for month in ("%m", "%b", "%B"))
            text, format = text + "|1" * (2 - has_month), format + "|%m" * (not has_month) + "|%d"
        if "%H" in format and "%M" not in format:
            text, format = text + "|0", format + "|%M"
        times = text.str.to_datetime(format, time_unit="us", time_zone=zone, strict=False)
        # %Y takes the 25 of 31/12/25 for the year 25.
        return pl.select(pl.when(times.dt.year() >= _FIRST_YEAR).then(times)).to_series()


MAX_MICROSECONDS = 2.5e17
"""In microseconds since 1970: before the year 10000."""


def _present(values: pl.Series) -> pl.Series:
    if is_text(values.dtype):
        values = values.cast(pl.String)
        return values.filter(~normalise_text(values).is_in(WORDS_FOR_MISSING))
    return values.drop_nulls().drop_nans() if values.dtype.is_float() else values.drop_nulls()
