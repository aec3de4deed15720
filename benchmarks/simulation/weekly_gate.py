"""How often the monitor's gate stops, window by window. All counts are synthetic.

Unless a design says otherwise, there are 2% positives, recall is 0.8 and the false positive rate is
1%. The reference is 12 weeks, and the 40 weeks after it are judged.
"""

from dataclasses import dataclass, replace
from datetime import date, timedelta

import numpy as np
import polars as pl
from scipy.signal import lfilter
from scipy.special import expit, logit

import clframe
from benchmarks.markdown import show

MONDAY = date(2025, 1, 6)


@dataclass(frozen=True)
class Design:
    """The traffic of a model, and what happens to it."""

    rows: int
    """In each segment and window."""
    segments: int = 1
    new_recall: float = 0.8
    fallen_segments: int = 0
    repaired_after: int | None = None
    """The number of windows for which recall is down. Only the fourth after those is counted."""
    season: float = 0
    """The share by which the base rate swings over the year."""
    new_prevalence: float = 0.02
    drift: float = 0
    """The deviation of each rate's log-odds from window to window."""
    autocorrelation: float = 0.8
    has_heavy_tails: bool = False
    days: int = 7
    reference: int = 12
    later: int = 40
    late_share: float = 0
    """The share of the negatives that has no label yet, in every later window."""


def _noise(design, random, shape):
    """Return a stationary autoregressive series for each segment, with variance 1."""
    kept, warm_up = design.autocorrelation, 30
    shape = (shape[0], shape[1] + warm_up)
    shocks = (
        random.standard_t(3, shape) / np.sqrt(3)
        if design.has_heavy_tails
        else random.normal(size=shape)
    )
    return lfilter([np.sqrt(1 - kept**2)], [1, -kept], shocks)[:, warm_up:]


def draw_counts(design, random):
    """Return a saved report with a row for each segment and window."""
    shape = (design.segments, design.reference + design.later)
    segment, window = np.indices(shape)
    is_later = window >= design.reference
    is_down = is_later & (segment < design.fallen_segments)
    if design.repaired_after:
        is_down &= window < design.reference + design.repaired_after

    def drifting(rate):
        return expit(logit(rate) + design.drift * _noise(design, random, shape))

    swing = 1 + design.season * np.sin(2 * np.pi * window * design.days / 364)
    prevalence = drifting(np.where(is_later, design.new_prevalence, 0.02) * swing)
    positives = random.binomial(design.rows, prevalence)
    tp = random.binomial(positives, drifting(np.where(is_down, design.new_recall, 0.8)))
    fp = random.binomial(design.rows - positives, drifting(0.01))
    tn = design.rows - positives - fp
    late_fp, late_tn = (random.binomial(cell, design.late_share * is_later) for cell in (fp, tn))

    start = np.datetime64(MONDAY) + window * design.days
    columns = {"segment": segment, "window_start": start, "window_end": start + design.days}
    columns |= {"n": design.rows - late_fp - late_tn, "n_unlabelled": late_fp + late_tn}
    columns |= {"tp": tp, "fp": fp - late_fp, "fn": positives - tp, "tn": tn - late_tn}
    columns |= {"total_scored": np.full(shape, design.rows), "total_alerts": tp + fp}
    return pl.DataFrame({name: values.ravel() for name, values in columns.items()})


def monitor(design, random):
    """Return the monitor's table for one run, with all its defaults."""
    end_of_reference = MONDAY + timedelta(days=design.days * design.reference)
    return clframe.evaluate(draw_counts(design, random)).monitor(
        (None, end_of_reference),
        by="segment" if design.segments > 1 else None,
        every=f"{design.days}d" if design.days == 1 else "1w",
        until="last",
    )


def stops_by_window(table):
    """Return for each later window whether the gate stops, if that window is the latest.

    No status depends on a later window, so one table serves for them all.
    """
    status = pl.col("status")
    is_whole = pl.col("grouped_by") == "all" if "grouped_by" in table else pl.lit(True)
    is_noisy = pl.col("notes").str.contains("noisy_reference") & (status == "no_evidence")
    stops = status.is_in(["worse", "changed", "missing", "inconclusive"]) | (is_whole & is_noisy)
    windows = table.filter(status != "reference").group_by("window_start").agg(stops.any())
    return windows.sort("window_start")["status"].to_numpy()


def share_stopped(design, runs):
    """Return the share of later windows on which the gate stops."""
    random = np.random.default_rng(0)
    stops = np.array([stops_by_window(monitor(design, random)) for _ in range(runs)])
    if design.repaired_after:
        return stops[:, design.repaired_after + 3].mean()
    return stops.mean()


def _fall(rows, new_recall, segments=1, fallen_segments=1, **more):
    return Design(rows, segments, new_recall, fallen_segments, **more)


_DRIFTING = Design(100_000, drift=0.1)
_DAILY = Design(2000, days=1, reference=56, later=120)
HEALTHY = {
    "10,000 rows": Design(10_000),
    "30 segments of 500": Design(500, 30),
    "100,000, and the base rate swings by 10% over the year": Design(100_000, season=0.1),
    "a million, and the base rate moves from 2% to 2.06%": Design(10**6, new_prevalence=0.0206),
    "100,000, and every rate drifts": _DRIFTING,
    "10 segments of 100,000, which each drift": replace(_DRIFTING, segments=10),
    "10,000, four weeks after a fall to 0.6 was repaired": _fall(10_000, 0.6, repaired_after=8),
}
BROKEN = {
    "30 segments of 500, to 0.6 in all": _fall(500, 0.6, 30, 30),
    "10 segments of 10,000, to 0.6 in one": _fall(10_000, 0.6, 10),
    "30 segments of 500, to 0.3 in one": _fall(500, 0.3, 30),
    "10,000 rows, to 0.7": _fall(10_000, 0.7),
    "1,000 rows, to 0.6": _fall(1000, 0.6),
}
# Each of these is run as it is, and with recall down to 0.6 in one segment.
OTHERS = {
    "2,000 rows a day, after 8 weeks": _DAILY,
    "20,000 a day, which drift": replace(_DAILY, rows=20_000, drift=0.1),
    "100,000, with heavy tails": replace(_DRIFTING, autocorrelation=0, has_heavy_tails=True),
    "10,000, with 5% of the negatives unlabelled": Design(10_000, late_share=0.05),
    "10,000, after 3 weeks": Design(10_000, reference=3),
    "100,000 that drift, after 3 weeks": replace(_DRIFTING, reference=3),
    "1,000 segments of 2,000": Design(2000, 1000),
}


def main(runs=100):
    """Print the tables for healthy models, for falls in recall, and for other designs."""
    for name, designs in (("rows each week", HEALTHY), ("recall falls", BROKEN)):
        rows = [{name: key, "stops": share_stopped(designs[key], runs)} for key in designs]
        show(pl.DataFrame(rows))
    rows = []
    for name, design in OTHERS.items():
        n_runs = runs // 2 if design.segments == 1 else runs // 20
        fallen = replace(design, new_recall=0.6, fallen_segments=1)
        shares = {"healthy": share_stopped(design, n_runs), "fallen": share_stopped(fallen, n_runs)}
        rows.append({"design": name} | shares)
    show(pl.DataFrame(rows))
