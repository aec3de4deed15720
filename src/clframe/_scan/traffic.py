"""How many rows came in each monitored slice and when, and how much of its window the frame covers.

Monitoring judges each window against a reference, which is an earlier period or a set of flagged
rows. To tell an outage from a window that the data only partly covers, it needs the columns that
this file adds to the slices. They depend on all slices at once, so they are worked out before the
slices are cut into batches. All times are in microseconds since the Unix epoch.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from clframe._scan.layout import SliceLayout
from clframe._spec.plan import Reference, Slicing

HOUR_US = 3600 * 10**6
LONG_WEEKEND_US = 4 * 24 * HOUR_US
_LONGER_THAN_ANY_WINDOW = 10**17
# Times may be rounded to a week, a day or an hour.
_RESOLUTIONS_IN_HOURS = (168, 24, 1)

_WINDOW_START = pl.col("window_start").dt.epoch("us")
_WINDOW_END = pl.col("window_end").dt.epoch("us")
_ROWS = pl.col("rows")
_ROWS_OUTSIDE_REFERENCE = _ROWS - pl.col("reference_rows")


class _Period(NamedTuple):
    """A stretch of time, whose ends are null if it has no rows to tell them."""

    start: pl.Expr
    end: pl.Expr

    def overlaps_window(self) -> pl.Expr:
        return ((self.start < _WINDOW_END) & (self.end > _WINDOW_START)).fill_null(False)


def with_traffic(layout: SliceLayout, records: pl.DataFrame, slicing: Slicing) -> pl.DataFrame:
    """Return the slices with their numbers of rows, and with what monitoring needs of their times.

    `records` have their `group` in the layout, the flag `reference`, and the counts `rows`,
    `scored_rows` and `pending_rows`, for which labels are not due yet. With windows they also have
    `lowest_time` and `highest_time`, and those of a saved table have their window's `saved_end`.

    The slices gain the sums of those counts, `reference_rows`, and these columns:

    | column | is |
    | --- | --- |
    | `is_reference` | whether it is a window of the reference |
    | `is_due` | whether it is a window of the time after that, in which rows are expected |
    | `relative_traffic` | the frame's usual rows in so long a time, per row of the reference |
    | `covered_from`, `covered_to` | with windows, the part of the window that the frame spans |
    | `first_scored`, `last_scored` | with windows, the stretch that its scored rows span |
    """
    slices = layout.slices
    records = layout.assign_slices(records, range(len(slices)))
    if slicing.windows is None:
        return _with_row_counts(slices, records).with_columns(
            is_reference=~pl.col("is_later"),
            is_due="is_later",
            relative_traffic=_ROWS_OUTSIDE_REFERENCE.sum() / pl.sum("reference_rows"),
        )

    assert slicing.reference is not None
    window_bounds = slices.select(start=_WINDOW_START, end=_WINDOW_END)[records["slice"]]
    resolution = _time_resolution(records, window_bounds["start"])
    records = _widen_times(records, window_bounds, resolution)
    is_scored = pl.col("scored_rows") > 0
    slices = _with_row_counts(
        slices,
        records,
        last_row=pl.max("highest_time"),
        first_scored=pl.col("lowest_time").filter(is_scored).min(),
        last_scored=pl.col("highest_time").filter(is_scored).max(),
    )
    slices = _with_coverage(slices, records, slicing.reference, resolution)

    # The usual rate is the median, over windows with any rows outside the reference, of those rows
    # per microsecond in all of the window's slices together.
    covered_length = (pl.col("covered_to") - pl.col("covered_from")).cast(pl.Float64)
    rate = _ROWS_OUTSIDE_REFERENCE.sum().over("window_start") / covered_length
    usual_rate = rate.filter(rate > 0, pl.col("window_start").is_first_distinct()).median()
    relative_traffic = usual_rate * covered_length / pl.sum("reference_rows")
    return slices.with_columns(relative_traffic=relative_traffic)


def _with_row_counts(
    slices: pl.DataFrame, records: pl.DataFrame, **other_aggregations: pl.Expr
) -> pl.DataFrame:
    """Return the slices with their records' counts added up, which are 0 if they have none."""
    totals = records.group_by("slice").agg(
        pl.col("rows", "scored_rows", "pending_rows").sum(),
        reference_rows=_ROWS.filter(pl.col("reference")).sum(),
        **other_aggregations,
    )
    slices = slices.with_row_index("slice").join(totals, "slice", "left", maintain_order="left")
    return slices.drop("slice").with_columns(pl.col("^.*rows$").fill_null(0))


def _time_resolution(records: pl.DataFrame, window_starts: pl.Series) -> int:
    """Return the length of time that one timestamp stands for, in microseconds.

    A row that is stamped with its day stands for all of that day. If every row is stamped with the
    start of its window, it stands for the whole window.
    """
    lowest = records["lowest_time"]
    highest = records["highest_time"]
    if (lowest == window_starts).all() and (highest == window_starts).all():
        return _LONGER_THAN_ANY_WINDOW
    times = pl.concat([lowest, highest]).drop_nulls().to_numpy()
    since_first = times - times.min()
    for hours in _RESOLUTIONS_IN_HOURS:
        remainders = since_first % (hours * HOUR_US)
        # The clocks may have changed by an hour, either way, between two of the times.
        allowed_remainders = [0, HOUR_US, (hours - 1) * HOUR_US] if hours > 1 else [0]
        if np.isin(remainders, allowed_remainders).all():
            return hours * HOUR_US
    return 1


def _widen_times(
    records: pl.DataFrame, window_bounds: pl.DataFrame, resolution: int
) -> pl.DataFrame:
    """Return the records with their times widened to all that the timestamps stand for.

    `window_bounds` has the `start` and `end` of each record's window, which the times stay within.
    """
    window_start = window_bounds["start"]

    def round_down(name: str) -> pl.Expr:
        return (pl.col(name) - window_start) // resolution * resolution + window_start

    end = pl.col("saved_end") if "saved_end" in records else round_down("highest_time") + resolution
    return records.with_columns(
        lowest_time=round_down("lowest_time"),
        highest_time=pl.min_horizontal(end, window_bounds["end"]),
    )


def _with_coverage(
    slices: pl.DataFrame, records: pl.DataFrame, reference: Reference, resolution: int
) -> pl.DataFrame:
    """Return the slices with `is_reference`, `is_due`, `covered_from` and `covered_to`."""
    reference_period, monitored_period = _find_periods(records, reference)
    in_reference_period = reference_period.overlaps_window()
    in_monitored_period = monitored_period.overlaps_window()
    # These are the earliest start and the latest end of the periods that the window overlaps.
    data_start = pl.min_horizontal(
        pl.when(in_reference_period).then(reference_period.start),
        pl.when(in_monitored_period).then(monitored_period.start),
    )
    data_end = pl.max_horizontal(
        pl.when(in_reference_period).then(reference_period.end),
        pl.when(in_monitored_period).then(monitored_period.end),
    )
    if reference.until:
        data_end = _without_unfinished_time(data_end, resolution)

    slices = _with_quiet_windows(slices, in_reference_period)
    has_rows = _ROWS > 0
    is_reference = (_ROWS_OUTSIDE_REFERENCE == 0) & (has_rows | pl.col("is_quiet"))
    extends_past_reference = ~in_reference_period | (reference_period.end < _WINDOW_END)
    expects_rows = extends_past_reference & (data_end > _WINDOW_START)
    return slices.with_columns(
        is_reference=is_reference,
        is_due=~is_reference & in_monitored_period & (has_rows | expects_rows),
        covered_from=pl.max_horizontal(_WINDOW_START, data_start),
        covered_to=pl.min_horizontal(_WINDOW_END, data_end),
    )


def _find_periods(records: pl.DataFrame, reference: Reference) -> tuple[_Period, _Period]:
    """Return the period of the reference, and that of the rows which are judged against it.

    Each is the span of its rows, except where the user has named the reference's end or `until`.
    """
    extremes = (pl.min("lowest_time"), pl.max("highest_time"))
    reference_start, reference_end = records.filter(reference=True).select(extremes).row(0)
    monitored_start, monitored_end = records.filter(reference=False).select(extremes).row(0)
    if reference.end:
        reference_end = reference.end.microseconds
        monitored_start = reference_end
    if reference.until:
        monitored_start = monitored_start or reference_end
        monitored_end = reference.until.microseconds
    return (
        _Period(pl.lit(reference_start, pl.Int64), pl.lit(reference_end, pl.Int64)),
        _Period(pl.lit(monitored_start, pl.Int64), pl.lit(monitored_end, pl.Int64)),
    )


def _without_unfinished_time(data_end: pl.Expr, resolution: int) -> pl.Expr:
    """Return `data_end`, rounded down to the timestamps' resolution if it is inside the window.

    Today's daily counts are not late before the day is over. But if the window has rows for the
    unfinished time, it is covered as far as they go.
    """
    last_finished = _WINDOW_START + (data_end - _WINDOW_START) // resolution * resolution
    last_row_in_window = pl.col("last_row").max().over("window_start").fill_null(_WINDOW_START)
    last_seen = pl.min_horizontal(last_row_in_window, data_end)
    rounded_end = pl.max_horizontal(last_finished, last_seen)
    return pl.when(data_end < _WINDOW_END).then(rounded_end).otherwise(data_end)


def _with_quiet_windows(slices: pl.DataFrame, in_reference_period: pl.Expr) -> pl.DataFrame:
    """Return the slices with `is_quiet`: whether their window is in the reference even if empty.

    A weekend without any rows in the frame is part of the reference. A longer stretch without any
    is taken to have been left out of it.
    """
    windows = slices.group_by("window_start", "window_end").agg(
        _ROWS.sum(), rows_outside_reference=_ROWS_OUTSIDE_REFERENCE.sum()
    )
    next_start_with_rows = pl.when(_ROWS > 0).then(_WINDOW_START).backward_fill()
    previous_end_with_rows = pl.when(_ROWS > 0).then(_WINDOW_END).forward_fill()
    # For a window that has rows itself, this is negative.
    gap = next_start_with_rows - previous_end_with_rows
    has_only_reference_rows = pl.col("rows_outside_reference") == 0
    is_quiet = in_reference_period & has_only_reference_rows & (gap <= LONG_WEEKEND_US)
    windows = windows.sort("window_start").select(
        "window_start", is_quiet=is_quiet.fill_null(False)
    )
    return slices.join(windows, "window_start", "left", nulls_equal=True, maintain_order="left")
