"""The stretch at the end of a monitor's table that decides the exit code, if none is given."""

import re
from datetime import date, timedelta
from math import ceil
from typing import cast

import polars as pl

from clframe._spec.times import DURATION_PATTERN

_DEFAULT_DELAY = timedelta(days=30)


def default_latest(table: pl.DataFrame, labelled_until: object) -> str:
    """Return two windows plus the time that labels take, in whole days.

    That is just long enough to hold one whole window with labels, so labels that stop are missed
    soon. `labelled_until` is the argument as the user gave it, or None.
    """
    windows = table.select(
        longest=(pl.col("window_end") - pl.col("window_start")).max(),
        last_day=pl.col("window_end").max().dt.date(),
    )
    longest, last_day = windows.row(0)
    if longest is None:
        return f"{_DEFAULT_DELAY.days}d"
    stretch = 2 * longest + _label_delay(labelled_until, last_day)
    return f"{ceil(stretch / timedelta(days=1))}d"


def _label_delay(labelled_until: object, last_day: date) -> timedelta:
    """Return the time from `labelled_until` to the end of the windows, or the default delay."""
    if labelled_until is None:
        return _DEFAULT_DELAY
    text = str(labelled_until)
    if text == "all":
        return timedelta()
    if re.fullmatch(DURATION_PATTERN, text):
        cutoff = cast(date, pl.Series([last_day]).dt.offset_by(f"-{text}").item())
    else:
        cutoff = date.fromisoformat(text[:10])
    return max(last_day - cutoff, timedelta())
