"""How many rows came in each monitored window and when, and how much of it the frame covers.

This takes all slices at once, so it is worked out before they are cut into batches.
"""

import numpy as np
import polars as pl

from clframe._spec.plan import Slicing

HOUR_US = 3600 * 10**6
"""Times are in microseconds here."""
LONG_WEEKEND_US = 4 * 24 * HOUR_US
_ANY_WINDOW = 10**17

_START, _END = (pl.col(name).dt.epoch("us") for name in ("window_start", "window_end"))
_INSIDE, _ROWS = pl.col("reference"), pl.col("rows")


def with_traffic(slices: pl.DataFrame, records: pl.DataFrame, slicing: Slicing) -> pl.DataFrame:
    """`records` have `group`, `reference`, `rows`, `scored_rows` and `pending_rows`.

    With windows they have `lowest_time` and `highest_time` too, and a saved table its `saved_end`.
    The slices gain those counts and:

    | column | is |
    | --- | --- |
    | `is_reference`, `is_due` | whether it is a window of the reference, or of the time after it |
    | `covered_from`, `covered_to` | the part of the window that the frame spans |
    | `first_scored`, `last_scored` | the stretch that its scored rows span |
    | `relative_traffic` | the frame's usual rows in so long a time, per row of the reference |
    """
    counts = pl.col("rows", "scored_rows", "pending_rows").sum()
    own = {"reference_rows": _ROWS.filter(_INSIDE).sum()}
    if slicing.windows:
        start, end = slices.select(start=_START, end=_END)[records["group"]]
        step = _resolution(records, start)
        first, last = (
            (pl.col(name) - start) // step * step + start
            for name in ("lowest_time", "highest_time")
        )
        last = pl.col("saved_end") if "saved_end" in records else last + step
        records = records.with_columns(lowest_time=first, highest_time=pl.min_horizontal(last, end))
        own["last_row"] = pl.max("highest_time")
        is_scored = pl.col("scored_rows") > 0
        own["first_scored"] = pl.col("lowest_time").filter(is_scored).min()
        own["last_scored"] = pl.col("highest_time").filter(is_scored).max()
    summed = records.group_by("group").agg(counts, **own)
    found = slices.join(summed, "group", "left", maintain_order="left")
    found = found.with_columns(pl.col("^.*rows$").fill_null(0))
    later = _ROWS - pl.col("reference_rows")
    if slicing.windows is None:
        return found.with_columns(
            is_reference=~pl.col("is_later"),
            is_due="is_later",
            relative_traffic=later.sum() / pl.sum("reference_rows"),
        )
    found = _with_cover(found, records, slicing, step)
    length = (pl.col("covered_to") - pl.col("covered_from")).cast(pl.Float64)
    rate = later.sum().over("window_start") / length
    usual = rate.filter(rate > 0, pl.col("window_start").is_first_distinct()).median()
    return found.with_columns(relative_traffic=usual * length / pl.sum("reference_rows"))


def _resolution(records: pl.DataFrame, starts: pl.Series) -> int:
    """The time that a row stands for, as one that is stamped with its day does for all of that."""
    if (records["lowest_time"] == starts).all() and (records["highest_time"] == starts).all():
        return _ANY_WINDOW
    times = np.unique(pl.concat([records["lowest_time"], records["highest_time"]]).drop_nulls())

    def is_step(hours: int) -> bool:
        # The clocks may change by an hour in between.
        slack = [0, HOUR_US, (hours - 1) * HOUR_US] if hours > 1 else [0]
        return bool(np.isin((times - times[0]) % (hours * HOUR_US), slack).all())

    return next((hours * HOUR_US for hours in (168, 24, 1) if is_step(hours)), 1)


def _with_cover(
    found: pl.DataFrame, records: pl.DataFrame, slicing: Slicing, step: int
) -> pl.DataFrame:
    reference = slicing.reference
    assert reference is not None
    (first, last), (start, stop) = (
        records.filter(reference=side).select(pl.min("lowest_time"), pl.max("highest_time")).row(0)
        for side in (True, False)
    )
    if reference.end:
        start = last = reference.end.microseconds
    if reference.until:
        start, stop = start or last, reference.until.microseconds
    first, last, start, stop = (pl.lit(each, pl.Int64) for each in (first, last, start, stop))
    in_first, in_second = (
        ((a < _END) & (b > _START)).fill_null(False) for a, b in ((first, last), (start, stop))
    )
    opens = pl.min_horizontal(pl.when(in_first).then(first), pl.when(in_second).then(start))
    closes = pl.max_horizontal(pl.when(in_first).then(last), pl.when(in_second).then(stop))
    if reference.until:
        # Today's daily counts are not late before the day is over.
        whole_steps = _START + (closes - _START) // step * step
        seen = pl.min_horizontal(
            pl.col("last_row").max().over("window_start").fill_null(_START), closes
        )
        closes = pl.when(closes < _END).then(pl.max_horizontal(whole_steps, seen)).otherwise(closes)
    later = _ROWS - pl.col("reference_rows")

    # A long stretch without any row was left out of the reference, and a weekend was not.
    steps = found.group_by("window_start", "window_end").agg(_ROWS.sum(), later=later.sum())
    gap = pl.when(_ROWS > 0).then(_START).backward_fill() - (
        pl.when(_ROWS > 0).then(_END).forward_fill()
    )
    is_quiet = (in_first & (pl.col("later") == 0) & (gap <= LONG_WEEKEND_US)).fill_null(False)
    steps = steps.sort("window_start").select("window_start", is_quiet=is_quiet)
    found = found.join(steps, "window_start", "left", nulls_equal=True, maintain_order="left")
    is_reference = (later == 0) & ((_ROWS > 0) | pl.col("is_quiet"))
    return found.with_columns(
        is_reference=is_reference,
        is_due=~is_reference
        & in_second
        & ((_ROWS > 0) | ((~in_first | (last < _END)) & (closes > _START))),
        covered_from=pl.max_horizontal(_START, opens),
        covered_to=pl.min_horizontal(_END, closes),
    )
