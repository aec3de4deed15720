"""Calendar windows. `_truncate` alone decides where one starts; all else is derived from it."""

from dataclasses import replace
from functools import lru_cache, partial
from math import gcd
from typing import TypeVar

import numpy as np
import polars as pl

from clframe._spec.plan import Field, Windows
from clframe._spec.size_limits import refuse_huge_result
from clframe._spec.slices import (
    NANOSECONDS_PER_DAY,
    NANOSECONDS_PER_TICK,
    max_nanoseconds,
    with_times_as_text,
)
from clframe._spec.types import Array
from clframe.errors import DataError

# Every zone's offset has been a multiple of this for decades.
_QUARTER_HOUR = 15 * 60 * 10**9
# Spans are rounded out to whole blocks, so that batches share one cached table.
_BLOCK, _MOST_BLOCKS = 2048, 256
_ANY_COLUMN = Field("", pl.Null(), pl.lit(None))
_Times = TypeVar("_Times", pl.Series, pl.Expr)


def step_start(time: pl.Expr, windows: Windows) -> pl.Expr:
    """The start of the step that each time falls in."""
    if zone := _zone(windows):
        time = time.dt.convert_time_zone(zone)
    slow_per_row = zone not in (None, "UTC") or windows.step.unit == "mo"
    if windows.dtype == pl.Date or not slow_per_row:
        return _truncate(time, windows)
    look_up = partial(_truncate_by_table, windows=replace(windows, time=_ANY_COLUMN))
    return time.map_batches(look_up, return_dtype=windows.dtype, is_elementwise=True)


def steps_around(starts: pl.Series, windows: Windows) -> pl.Series:
    """All step starts within a window's length of the given ascending ones, and one beyond."""
    if starts.is_empty():
        return starts
    length = max_nanoseconds(windows.step) // _tick(windows)
    slack = 0 if _zone(windows) is None else 2
    ahead = (windows.n_steps + slack) * length + _probe_spacing(windows)
    behind = ahead if windows.n_steps > 1 else 0
    ticks = _as_ticks(starts)
    if max(int(ticks[-1]) + ahead, behind - int(ticks[0])) >= 2**63:
        first, last = with_times_as_text(starts.gather([0, -1]).to_frame()).to_series()
        raise DataError(
            f"Time column {windows.time.name!r} runs from {first} to {last}, too near "
            "the end of what its type holds. If that date stands for 'unknown', make it null."
        )
    apart = np.diff(ticks) > ahead + behind
    first, last = ticks[np.r_[True, apart]] - behind, ticks[np.r_[apart, True]] + ahead
    if windows.n_steps > 1:
        refuse_huge_result(steps_of_every=int((last - first).sum() // length))
    return _steps_within(first, last, windows)


def steps_between(ends: pl.Series, windows: Windows) -> pl.Series:
    """The start of every step from that of the first time to that of the last, at least."""
    ticks = _as_ticks(ends)
    return _steps_within(ticks[:1], ticks[-1:] + _probe_spacing(windows), windows)


def step_before(microseconds: int, windows: Windows) -> pl.Series:
    """The start of the step that holds the last moment before this one."""
    time = pl.Series("step", [microseconds - 1]).cast(pl.Datetime("us", _zone(windows)))
    return _truncate(time.cast(windows.dtype), windows)


def estimate_step_count(ends: pl.Series, windows: Windows) -> int:
    return int(np.ptp(_as_ticks(ends))) * _tick(windows) // max_nanoseconds(windows.step)


def window_ticks(windows: Windows) -> int:
    """The longest that a window can be, in the time column's own unit."""
    return min(windows.n_steps * max_nanoseconds(windows.step) // _tick(windows), 2**63 - 1)


def _tick(windows: Windows) -> int:
    return (
        NANOSECONDS_PER_TICK[windows.dtype.time_unit]
        if isinstance(windows.dtype, pl.Datetime)
        else NANOSECONDS_PER_DAY
    )


def _as_ticks(times: pl.Series) -> Array:
    return times.to_physical().to_numpy().astype(np.int64)


def _probe_spacing(windows: Windows) -> int:
    """So few ticks that no step can fit between two probes."""
    length = max_nanoseconds(windows.step)
    if windows.step.unit != "ns":
        return max(length // 2 // _tick(windows), 1)
    spacing = length if _zone(windows) in (None, "UTC") else gcd(length, _QUARTER_HOUR)
    return spacing // _tick(windows)


def _steps_within(first: Array, last: Array, windows: Windows) -> pl.Series:
    """The steps that these spans of ticks touch.

    They are found by truncating probe times. Adding a duration would go wrong wherever a
    change of the clock skips or repeats the time that it lands on.
    """
    spacing = _probe_spacing(windows)
    ranges = pl.int_ranges(pl.Series(first), pl.Series(last + 1), spacing, eager=True)
    probes = ranges.explode(empty_as_null=False)
    times = probes.cast(pl.Int32 if windows.dtype == pl.Date else pl.Int64).cast(windows.dtype)
    steps = _truncate(times, windows)
    if not steps.is_sorted() or (steps > times).any():
        raise DataError(
            f"Windows of every={windows.every!r} overlap where the clocks change in "
            f"{_zone(windows)}. Use a step that divides an hour or a day, or `time_zone='UTC'`."
        )
    return steps.set_sorted().unique(maintain_order=True)


def _zone(windows: Windows) -> str | None:
    return windows.dtype.time_zone if isinstance(windows.dtype, pl.Datetime) else None


def _truncate(times: _Times, windows: Windows) -> _Times:
    if windows.utc_offset:
        seconds = int(windows.utc_offset.total_seconds())
        local = times.dt.offset_by(f"{seconds}s")
        return local.dt.truncate(windows.every).dt.offset_by(f"{-seconds}s")
    starts, zone = times.dt.truncate(windows.every), _zone(windows)
    if zone in (None, "UTC") or windows.step.unit == "ns":
        return starts
    # Where the clocks repeat midnight, the day starts at the first one.
    return starts.dt.replace_time_zone(None).dt.replace_time_zone(zone, ambiguous="earliest")


def _truncate_by_table(times: pl.Series, windows: Windows) -> pl.Series:
    """`_truncate`, worked out once per quarter of an hour in place of once per row."""
    assert isinstance(times.dtype, pl.Datetime)
    width = _QUARTER_HOUR // NANOSECONDS_PER_TICK[times.dtype.time_unit]
    if len(times) > _BLOCK and times.count():
        ticks = times.to_physical()
        quarter = (
            ticks.fill_null(strategy="min") if ticks.has_nulls() else ticks
        ).to_numpy() // width
        first, last = int(quarter.min()) // _BLOCK, int(quarter.max()) // _BLOCK
        if last - first < _MOST_BLOCKS:
            table = _quarter_hour_steps(first, last, width, windows)
            if table is not None:
                quarter -= first * _BLOCK
                steps = pl.Series(table.take(quarter)).cast(times.dtype)
                return steps.zip_with(times.is_not_null(), times) if ticks.has_nulls() else steps
    return _truncate(times, windows)


@lru_cache(maxsize=8)
def _quarter_hour_steps(first: int, last: int, width: int, windows: Windows) -> Array | None:
    """The step of each quarter of an hour in these blocks, or None if a step splits one."""
    opening = pl.int_range(first * _BLOCK, (last + 1) * _BLOCK, eager=True) * width
    steps = _truncate(opening.cast(windows.dtype), windows)
    closing_steps = _truncate((opening + (width - 1)).cast(windows.dtype), windows)
    return _as_ticks(steps) if steps.equals(closing_steps) else None
