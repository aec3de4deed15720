"""Calendar arithmetic for time windows.

A step is one calendar period of the length `every`, such as a day or a month, and is identified by
its start. A window is one step, or several in a row if it is trailing. A tick is the unit that the
time column counts in: a day for a Date, and the time unit for a Datetime.

`_truncate` alone decides where a step starts. Everything else is derived from it, and never by
adding a duration, which would go wrong where a change of the clocks skips or repeats a time.
"""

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

# Every zone's offset from UTC has been a multiple of this for decades.
_QUARTER_HOUR_NS = 15 * 60 * 10**9
# A lookup table of quarter hours covers whole blocks, so that batches of rows share a cached one.
_QUARTERS_PER_BLOCK = 2048
_MAX_BLOCKS = 256
_MAX_TICKS = 2**63 - 1
# This replaces the time column in the key of that cache, since a real field equals only itself.
_ANY_COLUMN = Field("", pl.Null(), pl.lit(None))

_Times = TypeVar("_Times", pl.Series, pl.Expr)


def step_start(time: pl.Expr, windows: Windows) -> pl.Expr:
    """Return the start of the step that each time falls in."""
    zone = _time_zone(windows)
    if zone:
        time = time.dt.convert_time_zone(zone)
    is_slow_to_truncate = zone not in (None, "UTC") or windows.step.unit == "mo"
    if windows.dtype == pl.Date or not is_slow_to_truncate:
        return _truncate(time, windows)
    look_up = partial(_truncate_by_lookup, windows=replace(windows, time=_ANY_COLUMN))
    return time.map_batches(look_up, return_dtype=windows.dtype, is_elementwise=True)


def steps_around(starts: pl.Series, windows: Windows) -> pl.Series:
    """Return, in order, the step starts that are needed to name the windows around these ones.

    `starts` are ascending step starts. The result has all steps within a window's length of any of
    them, and one step beyond, whose start is the end of the last window. Long stretches without
    rows are skipped.
    """
    if starts.is_empty():
        return starts
    step_ticks = max_nanoseconds(windows.step) // _nanoseconds_per_tick(windows)
    # A change of the clocks can make steps longer than usual.
    spare_steps = 0 if _time_zone(windows) is None else 2
    ticks_ahead = (windows.n_steps + spare_steps) * step_ticks + _probe_spacing(windows)
    ticks_behind = ticks_ahead if windows.n_steps > 1 else 0

    ticks = _as_ticks(starts)
    if max(int(ticks[-1]) + ticks_ahead, ticks_behind - int(ticks[0])) > _MAX_TICKS:
        first, last = with_times_as_text(starts.gather([0, -1]).to_frame()).to_series()
        raise DataError(
            f"Time column {windows.time.name!r} runs from {first} to {last}, too near "
            "the end of what its type holds. If that date stands for 'unknown', make it null."
        )

    # Starts whose surroundings overlap are joined into one span.
    is_gap = np.diff(ticks) > ticks_ahead + ticks_behind
    span_starts = ticks[np.r_[True, is_gap]] - ticks_behind
    span_ends = ticks[np.r_[is_gap, True]] + ticks_ahead
    if windows.n_steps > 1:
        refuse_huge_result(steps_of_every=int((span_ends - span_starts).sum() // step_ticks))
    return _steps_in_spans(span_starts, span_ends, windows)


def steps_between(ends: pl.Series, windows: Windows) -> pl.Series:
    """Return the start of every step from that of the first time to at least that of the last."""
    ticks = _as_ticks(ends)
    return _steps_in_spans(ticks[:1], ticks[-1:] + _probe_spacing(windows), windows)


def step_before(microseconds: int, windows: Windows) -> pl.Series:
    """Return, as a series of one, the start of the step that holds the moment before this time."""
    moment = pl.Series("step", [microseconds - 1]).cast(pl.Datetime("us", _time_zone(windows)))
    return _truncate(moment.cast(windows.dtype), windows)


def estimate_step_count(ends: pl.Series, windows: Windows) -> int:
    """Return about how many steps lie between the earliest and the latest of these times."""
    nanoseconds = int(np.ptp(_as_ticks(ends))) * _nanoseconds_per_tick(windows)
    return nanoseconds // max_nanoseconds(windows.step)


def max_window_ticks(windows: Windows) -> int:
    """Return the longest that a window can be, in ticks."""
    nanoseconds = windows.n_steps * max_nanoseconds(windows.step)
    return min(nanoseconds // _nanoseconds_per_tick(windows), _MAX_TICKS)


def _time_zone(windows: Windows) -> str | None:
    return windows.dtype.time_zone if isinstance(windows.dtype, pl.Datetime) else None


def _nanoseconds_per_tick(windows: Windows) -> int:
    if isinstance(windows.dtype, pl.Datetime):
        return NANOSECONDS_PER_TICK[windows.dtype.time_unit]
    return NANOSECONDS_PER_DAY


def _as_ticks(times: pl.Series) -> Array:
    return times.to_physical().to_numpy().astype(np.int64)


def _probe_spacing(windows: Windows) -> int:
    """Return a number of ticks so small that every step holds one of the times spaced by it."""
    step_length = max_nanoseconds(windows.step)
    if windows.step.unit != "ns":
        # Days and months vary in length, but are never as short as half of their longest.
        return max(step_length // 2 // _nanoseconds_per_tick(windows), 1)
    if _time_zone(windows) in (None, "UTC"):
        return step_length // _nanoseconds_per_tick(windows)
    # A change of the clocks can cut a step short, by a multiple of a quarter of an hour.
    return gcd(step_length, _QUARTER_HOUR_NS) // _nanoseconds_per_tick(windows)


def _steps_in_spans(span_starts: Array, span_ends: Array, windows: Windows) -> pl.Series:
    """Return, in order, the starts of the steps that these ascending spans of ticks touch.

    They are found by truncating probe times that are spread evenly over each span, ends included.
    """
    spacing = _probe_spacing(windows)
    probes = pl.int_ranges(pl.Series(span_starts), pl.Series(span_ends + 1), spacing, eager=True)
    probes = probes.explode(empty_as_null=False)
    physical_dtype = pl.Int32 if windows.dtype == pl.Date else pl.Int64
    probe_times = probes.cast(physical_dtype).cast(windows.dtype)
    steps = _truncate(probe_times, windows)
    if not steps.is_sorted() or (steps > probe_times).any():
        raise DataError(
            f"Windows of every={windows.every!r} overlap where the clocks change in "
            f"{_time_zone(windows)}. Use a step that divides an hour or a day, or "
            "`time_zone='UTC'`."
        )
    return steps.set_sorted().unique(maintain_order=True)


def _truncate(times: _Times, windows: Windows) -> _Times:
    """Return the start of the step that each time falls in, by the calendar of the windows."""
    if windows.utc_offset:
        # polars has no zone for this offset, so the times are moved to local time and back.
        offset_seconds = int(windows.utc_offset.total_seconds())
        local_times = times.dt.offset_by(f"{offset_seconds}s")
        return local_times.dt.truncate(windows.every).dt.offset_by(f"{-offset_seconds}s")
    starts = times.dt.truncate(windows.every)
    zone = _time_zone(windows)
    if zone in (None, "UTC") or windows.step.unit == "ns":
        return starts
    # Where the clocks repeat midnight, the day starts at the first one.
    return starts.dt.replace_time_zone(None).dt.replace_time_zone(zone, ambiguous="earliest")


def _truncate_by_lookup(times: pl.Series, windows: Windows) -> pl.Series:
    """Return what `_truncate` does, but work it out for each quarter hour and not for each row.

    Truncating in a time zone or to months is slow. All times in one quarter of an hour nearly
    always share their step, so it can be read from a table. Where a table would be wrong or would
    not pay, the times are truncated directly.
    """
    assert isinstance(times.dtype, pl.Datetime)
    if len(times) <= _QUARTERS_PER_BLOCK or times.count() == 0:
        return _truncate(times, windows)

    ticks_per_quarter = _QUARTER_HOUR_NS // NANOSECONDS_PER_TICK[times.dtype.time_unit]
    ticks = times.to_physical()
    if times.has_nulls():
        ticks = ticks.fill_null(strategy="min")
    quarters = ticks.to_numpy() // ticks_per_quarter
    first_block = int(quarters.min()) // _QUARTERS_PER_BLOCK
    last_block = int(quarters.max()) // _QUARTERS_PER_BLOCK
    if last_block - first_block >= _MAX_BLOCKS:
        return _truncate(times, windows)
    step_by_quarter = _quarter_hour_steps(first_block, last_block, ticks_per_quarter, windows)
    if step_by_quarter is None:
        return _truncate(times, windows)

    quarters -= first_block * _QUARTERS_PER_BLOCK
    steps = pl.Series(step_by_quarter.take(quarters)).cast(times.dtype)
    return steps.zip_with(times.is_not_null(), times) if times.has_nulls() else steps


@lru_cache(maxsize=8)
def _quarter_hour_steps(
    first_block: int, last_block: int, ticks_per_quarter: int, windows: Windows
) -> Array | None:
    """Return the step start, in ticks, of each quarter hour from the first block to the last.

    Return None if a step starts in the middle of one of them.
    """
    first_quarter = first_block * _QUARTERS_PER_BLOCK
    stop_quarter = (last_block + 1) * _QUARTERS_PER_BLOCK
    first_ticks = pl.int_range(first_quarter, stop_quarter, eager=True) * ticks_per_quarter
    last_ticks = first_ticks + (ticks_per_quarter - 1)
    steps_at_first = _truncate(first_ticks.cast(windows.dtype), windows)
    steps_at_last = _truncate(last_ticks.cast(windows.dtype), windows)
    return _as_ticks(steps_at_first) if steps_at_first.equals(steps_at_last) else None
