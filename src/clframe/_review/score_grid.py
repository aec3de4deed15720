"""Thresholds that suit scores on any scale, for the page's curves and its threshold explorer.

The scores themselves are never held in memory. A sweep, which counts the alerts at each of a list
of thresholds, shows where they lie. The first sweep covers every order of magnitude, and later ones
subdivide the gaps between thresholds that hold many scores. High scores alert throughout.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from clframe._spec.types import Array

# These are parsed from text so that they are exactly the floats that a user would type.
_MAGNITUDES = [
    *(float(f"{digit}e{power}") for power in range(-6, 7) for digit in range(1, 10)),
    *(float(f"1e{power}") for power in (*range(-20, -6), *range(7, 39))),
]
# The grid is so fine between 0 and 1 that most probabilities need no second sweep.
_PROBABILITIES = [float(f"{digits}e{power}") for power in (-4, -3, -2) for digits in range(10, 100)]
_JUST_OVER_ONE = 1.000001
_FIRST_GRID = [0.0, _JUST_OVER_ONE, *_PROBABILITIES, *_MAGNITUDES, *(-size for size in _MAGNITUDES)]

_MAX_SWEEPS = 3
# A gap that holds more than this share of a class is cut into this many parts.
_SUBDIVISIONS = ((0.1, 10), (0.3, 1000))
# This share of the scores at either end may lie outside the histogram's range.
_OUTLIER_SHARE = 0.002
_MAX_BARS = 100
_QUANTILES = np.linspace(0.02, 0.98, 49)


@dataclass(frozen=True)
class ScoreGrid:
    """The thresholds that were chosen for a model's scores, and the sweep that they came from."""

    sweep: pl.DataFrame
    """A sweep of all rows, which is finest where the scores are densest."""
    edges: list[float]
    """The edges of the histogram's bars: round, evenly spaced, and over the range of the scores."""
    stops: list[float]
    """Where the slider can stop: the edges, more where a class is dense, and the one in force."""


def find_score_grid(
    run_sweep: Callable[[Sequence[float]], pl.DataFrame], threshold_in_force: float | None
) -> ScoreGrid:
    """Return thresholds that cover the scores and include the one in force, if there is one.

    `run_sweep` takes thresholds, and returns `threshold`, `tp` and `fp` in ascending order of them.
    """
    required = [] if threshold_in_force is None else [threshold_in_force]
    sweep = run_sweep([*_FIRST_GRID, *required]).filter(pl.col("threshold").is_finite())
    for _ in range(_MAX_SWEEPS - 1):
        finer_thresholds = _subdivide_crowded_gaps(sweep)
        if not finer_thresholds:
            break
        sweep = run_sweep([*sweep["threshold"], *finer_thresholds])

    thresholds = sweep["threshold"].to_numpy()
    shares = _class_shares_by_gap(sweep)
    low, high = _score_range(thresholds, shares)
    if threshold_in_force is not None and abs(threshold_in_force) <= _MAGNITUDES[-1]:
        low = min(low, threshold_in_force)
        high = max(high, threshold_in_force)
    edges = _round_edges(low, high)

    quantiles = np.concatenate(
        [thresholds[np.searchsorted(class_shares.cumsum(), _QUANTILES)] for class_shares in shares]
    )
    quantiles = quantiles[(quantiles > edges[0]) & (quantiles < edges[-1])]
    stops = sorted({*edges, *quantiles.tolist(), *required})
    return ScoreGrid(sweep, edges, stops)


def _class_shares_by_gap(sweep: pl.DataFrame) -> Array:
    """Return the share of each class's finite scores between each threshold and the next.

    The shape is (2, n_thresholds - 1), with the positives first. An absent class has zeros.
    """
    alerts = sweep.select("tp", "fp").to_numpy().T.astype(float)
    rows_in_gap = -np.diff(alerts, axis=1)
    class_totals = rows_in_gap.sum(axis=1, keepdims=True)
    return np.asarray(rows_in_gap / np.where(class_totals > 0, class_totals, 1))


def _subdivide_crowded_gaps(sweep: pl.DataFrame) -> list[float]:
    """Return evenly spaced thresholds within each gap that holds much of either class."""
    thresholds = sweep["threshold"].to_numpy()
    larger_share = _class_shares_by_gap(sweep).max(axis=0)
    added = []
    for min_share, n_parts in _SUBDIVISIONS:
        is_crowded = larger_share > min_share
        starts = thresholds[:-1][is_crowded]
        ends = thresholds[1:][is_crowded]
        added.append(np.linspace(starts, ends, n_parts + 1).ravel())
    return [_drop_rounding_error(value) for value in np.concatenate(added)]


def _score_range(thresholds: Array, shares: Array) -> tuple[float, float]:
    """Return the lowest and the highest score to draw, from the shares of `_class_shares_by_gap`.

    It leaves out a few outliers, which would squeeze the other scores into one bar.
    """
    both_classes = shares.sum(axis=0)
    if not both_classes.any():
        return 0.0, 1.0
    cumulative = both_classes.cumsum() / both_classes.sum()
    first_gap, last_gap = np.searchsorted(cumulative, [_OUTLIER_SHARE, 1 - _OUTLIER_SHARE])
    low = float(thresholds[first_gap])
    high = float(thresholds[last_gap + 1])
    is_nearly_constant = first_gap == last_gap

    occupied_gaps = np.flatnonzero(both_classes)
    are_probabilities = thresholds[occupied_gaps[0]] >= 0 and thresholds[occupied_gaps[-1]] <= 1
    if are_probabilities:
        # They get the whole scale, unless they all lie in its lowest quarter.
        if high > 0.25 or is_nearly_constant:
            return 0.0, 1.0
        return 0.0, high
    margin = max(abs(low), 1) / 2 if is_nearly_constant else 0
    return low - margin, high + margin


def _round_edges(low: float, high: float) -> list[float]:
    """Return edges that cover a range, in equal steps of 1, 2 or 5 times a power of ten."""
    min_step = (high - low) / _MAX_BARS
    power_of_ten = 10.0 ** math.floor(math.log10(min_step))
    round_steps = [digit * power_of_ten for digit in (1, 2, 5, 10)]
    # The slack lets a step pass that is too small only by a rounding error.
    step = next(step for step in round_steps if step >= min_step * 0.999)
    first = math.floor(_drop_rounding_error(low / step))
    last = math.ceil(_drop_rounding_error(high / step))
    return [_drop_rounding_error(i * step) for i in range(first, last + 1)]


def _drop_rounding_error(value: float) -> float:
    """Return the value to 14 digits, which turns 3 * 0.1 into the 0.3 that a user would type."""
    return float(f"{value:.14g}")
