"""Whether a window lacks the scored rows that its slice's reference says it should have."""

from dataclasses import dataclass

import numpy as np

from clframe._methods.monitor import drift
from clframe._methods.monitor.scales import DEFAULT_DEVIATION, binomial_up_to
from clframe._methods.monitor.windows import MonitoredWindows
from clframe._scan.traffic import HOUR_US, LONG_WEEKEND_US
from clframe._spec.types import Array
from clframe._stats.baseline import Baseline

_HABIT = 0.2
"""Where two or more like windows are empty, and over this share, another is no outage."""
_STRAY_ROWS = 2
"""So many rows without a score, in a slice that has no reference, are no outage."""
_NIGHT, _WEEK = 18 * HOUR_US, 169 * HOUR_US
_UNKNOWN_MIX = 0.5
"""The relative variance of a slice's share of the rows, between a test set and production."""


@dataclass(frozen=True)
class Outages:
    """The tests for an outage, with a value for each slice and window."""

    p_value: Array
    """The least of three tests: of the rows scored, of their share, and of the time since."""
    could_be_chance: Array
    """Whether chance could explain how few of the rows that came have a score."""
    is_regular: Array
    """Whether at least half of the slice's reference windows have rows."""


@np.errstate(all="ignore")
def find_outages(windows: MonitoredWindows, alpha: float) -> Outages:
    """Return the tests of each window's scored rows against its slice's reference.

    The p-value is NaN for a window that is not due, or whose reference has no scored rows.
    """
    baseline = Baseline(windows.series, windows.in_baseline, windows.seasons)
    rows, scored = windows["rows"], windows["scored_rows"]
    coverage = baseline.total(scored) / (baseline.total(rows) + 1)
    share_p_value = np.where(
        scored < rows * coverage / 2, binomial_up_to(scored, rows, coverage), 1
    )
    is_timed = baseline.total(~np.isnan(windows.length)) > 0
    with_times, without = _against_windows(windows, baseline), _against_share(windows, baseline)
    p_value = np.fmin(share_p_value, np.where(is_timed, with_times, without))
    return Outages(
        np.where(windows["is_due"] & (coverage > 0), p_value, np.nan),
        np.where(coverage > 0, share_p_value > alpha, rows <= _STRAY_ROWS),
        baseline.mean(rows > 0) >= 0.5,
    )


def _against_windows(windows: MonitoredWindows, baseline: Baseline) -> Array:
    """Return the p-value of so few scored rows, or so long a silence, given a reference with times.

    The count is tested only where it is under half of what the reference windows predict.
    """
    scored, exposure = windows["scored_rows"], windows.exposure()
    habit = _share_empty(baseline.at_finest_season(), scored)
    baseline = baseline.where((scored > 0) | (habit > 0))
    usual = drift.predict_total(scored, 1.0, exposure, baseline)
    spread = np.fmax(
        4 * usual.irreducible_variance * exposure.length / usual.expected, DEFAULT_DEVIATION**2
    )
    p_value = _count_up_to(scored, usual.expected, spread + exposure.relative_variance)
    # That takes the variance as known, which matters little when there are no rows at all.
    t_test_p_value = usual.p_value(scored, usual.expected, -1) / 2
    p_value = np.maximum(p_value, np.where(scored > 0, t_test_p_value, habit))
    # In an unfinished window, it may be too early for the first row.
    wait = baseline.at_finest_season().max(windows["first_scored"] - windows["covered_from"])
    is_early = exposure.is_partial & (exposure.length <= 1.1 * wait)
    p_value = np.where((scored < usual.expected / 2) & ~is_early, p_value, 1)
    return np.asarray(
        np.fmin(p_value, _silence_p_value(windows, baseline.where(~usual.is_outlier)))
    )


def _against_share(windows: MonitoredWindows, baseline: Baseline) -> Array:
    """Return the p-value of an empty window, or of a silence, given a reference without times.

    Such a reference tells only the slice's share of the rows, and the frame tells the rest.
    """
    scored, exposure = windows["scored_rows"], windows.exposure()
    expected = baseline.total(scored) * windows["relative_traffic"]
    p_value = _count_up_to(
        scored, expected, _UNKNOWN_MIX + np.nan_to_num(exposure.relative_variance)
    )
    due_windows = Baseline(windows.series, windows["is_due"], windows.seasons)
    place = np.arange(len(scored))
    due_windows = due_windows.where(place <= due_windows.where(scored > 0).max(place))
    p_value = np.where(
        scored > 0, 1, np.maximum(p_value, _share_empty(due_windows.at_finest_season(), scored))
    )
    # The windows before the last with rows stand in for the reference's.
    earlier = due_windows.where(place < due_windows.max(place))
    is_last = place >= due_windows.max(place)
    return np.asarray(np.fmin(p_value, np.where(is_last, _silence_p_value(windows, earlier), 1)))


def _share_empty(like: Baseline, scored: Array) -> Array:
    """Return the share of like windows without a scored row if that is a habit, and else 0."""
    share = like.mean(scored == 0)
    return np.where((like.total(scored == 0) >= 2) & (share > _HABIT), share, 0)


def _count_up_to(count: Array, mean: Array, relative_variance: Array) -> Array:
    """Return the negative binomial's distribution function."""
    from scipy.special import betainc

    return np.asarray(betainc(1 / relative_variance, count + 1, 1 / (1 + mean * relative_variance)))


def _silence_p_value(windows: MonitoredWindows, baseline: Baseline) -> Array:
    """Return the p-value of the time from a slice's last scored row to the end of each window.

    What it lasts beyond the reference's longest silence is taken to be exponential, of unknown
    mean. A silence so short that it could be a night or a weekend gets 1.
    """
    exposure, opens, closes = windows.exposure(), windows["covered_from"], windows["covered_to"]
    place = np.arange(len(opens))
    latest = np.maximum.accumulate(np.where(np.isnan(windows["last_scored"]), -1, place))
    last = np.where(latest >= windows.series, windows["last_scored"][latest], np.nan)
    follows = (place > windows.series) & np.roll(baseline.is_used, 1)
    before = np.where(follows, np.roll(last, 1), opens)
    silence = closes - last
    # A silence that began in a window which is left out says nothing of the ordinary.
    is_telling = (latest >= 0) & baseline.is_used[latest]
    gaps = np.fmax(np.where(is_telling, silence, 0), windows["first_scored"] - before)
    baseline = baseline.where(~np.isnan(gaps + exposure.length))
    between_rows = baseline.total(exposure.length) / baseline.total(windows["scored_rows"])
    mean = np.fmax(baseline.mean(gaps) + baseline.max(-gaps), between_rows)
    excess = np.maximum(silence - baseline.max(gaps), 0)
    # The reference shows its silences only where windows meet, so a night or a weekend may hide.
    unseen = np.where(windows.length > _WEEK, LONG_WEEKEND_US, np.fmin(_NIGHT, windows.length))
    is_long = silence >= np.where(exposure.is_partial, unseen, np.fmin(unseen, windows.length) / 4)
    count = baseline.n_windows
    return np.where(is_long, (1 + excess / (count * mean)) ** -count, 1)
