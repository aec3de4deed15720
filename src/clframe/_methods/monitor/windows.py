"""What the monitored windows of a summary are like, whatever the metric.

Every array has a value for each slice: one group of rows in one time window. A *series* is all the
windows of one group.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from clframe._spec.slices import NANOSECONDS_PER_DAY, max_nanoseconds
from clframe._spec.types import Array
from clframe._stats.baseline import Baseline
from clframe._stats.slice_keys import SliceKeys

_WHOLE = 0.95
"""A window of which the frame covers less is partial."""


@dataclass(frozen=True)
class Exposure:
    """The time that the rows of each window cover."""

    length: Array
    """The microseconds in which a total was gathered, or NaN if that is not known."""
    share: Array
    """How much of its window that is."""

    @property
    def is_partial(self) -> Array:
        return np.asarray(self.share < _WHOLE)

    @property
    @np.errstate(all="ignore")
    def relative_variance(self) -> Array:
        """What a partial window adds to that of a total, as rows do not come evenly within it."""
        return np.asarray((np.log(self.share) / 2) ** 2)


@dataclass(frozen=True)
class MonitoredWindows:
    """The windows of a summary. Indexing by name gives a column that `with_traffic` adds."""

    keys: SliceKeys

    def __getitem__(self, name: str) -> Array:
        table = self.keys.table
        if name not in table:
            return np.full(len(table), np.nan)
        column = table[name]
        return (column if column.dtype == pl.Boolean else column.cast(pl.Float64)).to_numpy()

    @cached_property
    def series(self) -> Array:
        return self.keys.first_of_each_series()

    @cached_property
    def length(self) -> Array:
        """The length of the whole window in microseconds, or NaN without windows."""
        if self.keys.slicing.windows is None:
            return np.full(len(self.series), np.nan)
        start, end = (
            self.keys.table[name].dt.epoch("us") for name in ("window_start", "window_end")
        )
        return (end - start).cast(pl.Float64).to_numpy()

    @np.errstate(all="ignore")
    def exposure(self, *, for_labels: bool = False) -> Exposure:
        """Return the time covered, less the share with pending labels if `for_labels`."""
        length = self["covered_to"] - self["covered_from"]
        if for_labels:
            length = length * (1 - np.nan_to_num(self["pending_rows"] / self["rows"]))
        length = np.where(length > 0, length, np.nan)
        return Exposure(length, length / self.length)

    @cached_property
    def in_baseline(self) -> Array:
        """A slice's reference windows from its first row on; or its reference without windows."""
        has_time, is_reference = ~np.isnan(self.length), self["is_reference"]
        holds = is_reference & has_time & (self["rows"] > 0)
        so_far = np.cumsum(holds)
        has_begun = so_far > (so_far - holds)[self.series]
        is_timed = np.bincount(self.series, holds, len(holds))[self.series] > 0
        return np.asarray(is_reference & np.where(is_timed, has_time & has_begun, ~has_time))

    @cached_property
    def lacks_reference(self) -> Array:
        """Whether later rows have nothing to be set against: their slice is new, or lacks times."""
        reference = Baseline(self.series, self.in_baseline)
        is_new = (reference.total(self["scored_rows"]) == 0) & self["is_due"]
        lacks_time = np.isnan(self.length) & (self.keys.slicing.windows is not None)
        has_later_rows = ~self["is_reference"] & (self["rows"] > 0)
        return np.asarray((is_new | lacks_time) & has_later_rows)

    @cached_property
    def seasons(self) -> tuple[Array, ...]:
        """Return groupings of like windows, the finest first, if windows are a day or less.

        Each has, for every window, the position of the first in its series at the same time of
        week, or at the same time of day.
        """
        windows = self.keys.slicing.windows
        if windows is None or (step := max_nanoseconds(windows.step)) > NANOSECONDS_PER_DAY:
            return ()
        start = (
            pl.col("window_start").cast(pl.Datetime("us"))
            if windows.dtype == pl.Date
            else pl.col("window_start")
        )
        start = start + windows.utc_offset if windows.utc_offset else start
        table = self.keys.table.select(
            series=pl.Series(self.series), day=start.dt.weekday(), hour=start.dt.hour()
        ).with_row_index()
        kinds = [["day"]] if step == NANOSECONDS_PER_DAY else [["day", "hour"], ["hour"]]
        first = pl.col("index").min()
        return tuple(table.select(first.over("series", *k)).to_series().to_numpy() for k in kinds)
