"""Times that are written as text."""

import polars as pl

from clframe.errors import DataError, listing

_DAY, _CLOCK = r"\d{4}-\d\d-\d\d", r"[T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?"
_OFFSET = r"(Z|[+-]\d\d(:?\d\d)?)"
_WITHOUT_OFFSET, _WITH_OFFSET = f"^{_DAY}({_CLOCK})?$", f"^{_DAY}{_CLOCK}{_OFFSET}$"
ISO = f"{_WITHOUT_OFFSET}|{_WITH_OFFSET}"
# Only ever offered in a message: 03/02/2026 fits two of them.
_OTHER_FORMATS = [
    day + clock
    for day in ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%Y/%m/%d", "%Y%m%d")
    for clock in ("", " %H:%M", " %H:%M:%S")
]


class IsoText:
    """How a column of text is read as times."""

    def __init__(self, name: str, zoned: bool) -> None:
        self._name, self.zoned = name, zoned
        self.pattern = _WITH_OFFSET if zoned else _WITHOUT_OFFSET
        self.dtype = pl.Datetime("us", "UTC" if zoned else None)

    def parse(self, text: pl.Series) -> pl.Series:
        text = text.cast(pl.String)
        # Left to itself, polars would read 03/02/2026 as the 3rd of February.
        iso = pl.select(pl.when(text.str.contains(self.pattern)).then(text)).to_series()
        # A first value that is known to be good, from which polars takes the kind of format.
        known = pl.Series(["2000-01-01T00:00:00" + "Z" * self.zoned]).append(iso)
        times = known.str.to_datetime(time_unit="us", time_zone=self.dtype.time_zone, strict=False)
        if len(unreadable := text.filter(times[1:].is_null() & (text != ""))):
            raise self.refusal(unreadable)
        return times[1:]

    def refusal(self, unreadable: pl.Series) -> DataError:
        column, examples = f"pl.col({self._name!r})", unreadable.head(1000)
        found = f"Time column {self._name!r} has {listing(examples.unique(maintain_order=True), 3)}"
        if not self.zoned and examples.str.contains(_WITH_OFFSET).all():
            return DataError(
                f"{found}, with an offset. Say whose days and weeks you want, as in "
                "`time_zone='UTC'`."
            )
        if self.zoned and examples.str.contains(_WITHOUT_OFFSET).all():
            return DataError(
                f"{found}, without the offset that time_zone= needs. If all are local times, pass "
                "`time_zone=None`."
            )
        fitting = [
            f"`time={column}.str.to_datetime({each!r})`"
            for each in _OTHER_FORMATS
            if not examples.str.to_datetime(each, strict=False).has_nulls()
        ]
        fix = f"Say its format: {' or '.join(fitting)}."
        if not fitting:
            fix = (
                "Correct it, or name the format and let what does not fit be missing, as in "
                f"`time={column}.str.to_datetime('%Y-%m-%d', strict=False)`."
            )
        return DataError(f"{found}, which is not a time in ISO 8601, such as '2026-03-09'. {fix}")
