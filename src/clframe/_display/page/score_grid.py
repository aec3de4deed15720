"""Thresholds that suit scores on any scale, found by sweeping and never by holding the scores."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from clframe._spec.types import Array

_JUST_OVER_ONE = 1.000001
_MAGNITUDES = [
    *(float(f"{digit}e{power}") for power in range(-6, 7) for digit in range(1, 10)),
    *(float(f"1e{power}") for power in (*range(-20, -6), *range(7, 39))),
]
# So fine between 0 and 1 that most probabilities need no second pass.
_PROBABILITIES = [float(f"{digits}e{power}") for power in (-4, -3, -2) for digits in range(10, 100)]
_FIRST_GRID = [0.0, _JUST_OVER_ONE, *_PROBABILITIES, *_MAGNITUDES, *(-size for size in _MAGNITUDES)]
_MOST_PASSES = 3
_CROWDED, _VERY_CROWDED = 0.1, 0.3
_OUTLIERS = 0.002
_STEPS = 100
_QUANTILES = np.linspace(0.02, 0.98, 49)


@dataclass(frozen=True)
class ScoreGrid:
    survey: pl.DataFrame
    """A sweep of all rows, finest where the scores are densest."""
    edges: list[float]
    """Round, evenly spaced thresholds over the range of the scores."""
    stops: list[float]
    """The edges, more thresholds where either class is dense, and the one asked for."""


def find_grid(sweep: Callable[[Sequence[float]], pl.DataFrame], asked: float | None) -> ScoreGrid:
    survey = sweep([*_FIRST_GRID, *([] if asked is None else [asked])]).filter(
        pl.col("threshold").is_finite()
    )
    for _ in range(_MOST_PASSES - 1):
        if not (finer := _finer(survey)):
            break
        survey = sweep([*survey["threshold"], *finer])
    cuts, shares = survey["threshold"].to_numpy(), _shares(survey)
    low, high = _extent(cuts, shares)
    if asked is not None and abs(asked) <= _MAGNITUDES[-1]:
        low, high = min(low, asked), max(high, asked)
    edges = _round_steps(low, high)
    dense = np.concatenate([cuts[np.searchsorted(row.cumsum(), _QUANTILES)] for row in shares])
    inside = dense[(dense > edges[0]) & (dense < edges[-1])].tolist()
    return ScoreGrid(survey, edges, sorted({*edges, *inside, *([] if asked is None else [asked])}))


def _shares(survey: pl.DataFrame) -> Array:
    """For each class, the share of its finite scores between each threshold and the next."""
    between = -np.diff(survey.select("tp", "fp").to_numpy().T.astype(float), axis=1)
    totals = between.sum(axis=1, keepdims=True)
    return np.asarray(between / np.where(totals > 0, totals, 1))


def _finer(survey: pl.DataFrame) -> list[float]:
    """More digits wherever much of a class lies between two thresholds."""
    cuts, share = survey["threshold"].to_numpy(), _shares(survey).max(axis=0)
    added = [
        np.linspace(cuts[:-1][share > least], cuts[1:][share > least], parts + 1).ravel()
        for least, parts in ((_CROWDED, 10), (_VERY_CROWDED, 1000))
    ]
    return [_tidy(value) for value in np.concatenate(added)]


def _extent(cuts: Array, shares: Array) -> tuple[float, float]:
    """Where the scores lie, but for a few outliers that would squeeze the rest into one bar."""
    pooled = shares.sum(axis=0)
    if not pooled.any():
        return 0.0, 1.0
    passed = pooled.cumsum() / pooled.sum()
    first, last = np.searchsorted(passed, [_OUTLIERS, 1 - _OUTLIERS])
    low, high = float(cuts[first]), float(cuts[last + 1])
    occupied = np.flatnonzero(pooled)
    if cuts[occupied[0]] >= 0 and cuts[occupied[-1]] <= 1:
        return 0.0, 1.0 if high > 0.25 or first == last else high
    margin = max(abs(low), 1) / 2 if first == last else 0
    return low - margin, high + margin


def _round_steps(low: float, high: float) -> list[float]:
    rough = (high - low) / _STEPS
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(digit * power for digit in (1, 2, 5, 10) if digit * power >= rough * 0.999)
    first, last = math.floor(_tidy(low / step)), math.ceil(_tidy(high / step))
    return [_tidy(i * step) for i in range(first, last + 1)]


def _tidy(value: float) -> float:
    """The 0.3 that a user would type, for 3 * 0.1."""
    return float(f"{value:.14g}")
