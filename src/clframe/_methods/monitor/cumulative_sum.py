"""Page's (1954) cumulative sum, or CUSUM, by which evidence of a change adds up over the windows.

Each series has one sum for a fall and one for a rise. A window adds its z-score less a slack, the
sum never goes below zero, and it raises an alarm above a threshold.
"""

import numpy as np
import polars as pl

from clframe._spec.types import Array

_SLACK = 0.5
"""With this slack, each unit added to the threshold divides the false alarms by about e."""
_THRESHOLD, _AT_ALPHA = 3.5, 0.01
"""The threshold for one slice at the default level."""
_HEADROOM = 2
"""The sum stops this far above the threshold, so that an alarm ends soon after a repair."""


def step(least_z: Array, most_z: Array) -> Array:
    """Return what each window adds to the sum, given the range of its z-score over missing labels.

    Evidence for a change, and for a recovery, counts only as far as it holds over all that range.
    """
    nearest_to_zero: Array = np.clip(0, least_z - _SLACK, most_z - _SLACK)
    return np.nan_to_num(nearest_to_zero, nan=0)


def threshold(n_slices: Array, alpha: float) -> Array:
    """Return the sum above which there is an alarm, when so many slices share the error `alpha`."""
    return np.asarray(np.maximum(_THRESHOLD + np.log(n_slices * _AT_ALPHA / alpha), 1))


def accumulate(steps: Array, series: Array, thresholds: Array) -> Array:
    """Return the sum after each window. `steps` and the result have a row for each side.

    `series` is a whole number that the windows of one series share. They must be in order of time,
    but other series may lie between them.
    """
    windows = pl.DataFrame({"series": series}).with_row_index("row")
    place_in_series = pl.int_range(pl.len()).over("series").alias("place")
    rows_by_place = windows.group_by(place_in_series).agg("row").sort("place")["row"]

    sums = np.zeros_like(steps)
    latest_sums = np.zeros((len(steps), series.max(initial=0) + 1))
    # Each sum needs the one before, so this goes through time, with all series at once.
    for rows_at_place in rows_by_place:
        rows = rows_at_place.to_numpy()
        unbounded = latest_sums[:, series[rows]] + steps[:, rows]
        sums[:, rows] = np.clip(unbounded, 0, thresholds[rows] + _HEADROOM)
        latest_sums[:, series[rows]] = sums[:, rows]
    return sums
