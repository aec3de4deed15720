"""`monitor` on awkward references, and its nightly gate over a year. All counts are synthetic."""

from datetime import date, datetime, timedelta
from functools import partial

import numpy as np
import polars as pl

import clframe

MONDAY = date(2025, 1, 6)


def _monitored(recall, positives, reference, step, random):
    """From a true recall for each run and window."""
    windows = recall.shape[1]
    positives = np.broadcast_to(positives, recall.shape).ravel()
    tp = random.binomial(positives, np.clip(recall, 0, 1).ravel())
    run, window = np.divmod(np.arange(recall.size), windows)
    start = np.datetime64(MONDAY, "us") + window * np.timedelta64(step)
    saved = pl.DataFrame(
        {"run": run, "window_start": start, "tp": tp, "fp": 0, "fn": positives - tp, "tn": 1000}
    )
    end = datetime(2025, 1, 6) + reference * step
    options = {"by": "run", "totals": False, "metrics": "recall", "margin": 0}
    return saved.clf.monitor((None, end), every=step, **options)


def _p_values(recall, positives, reference, step, random):
    """Of the windows after the reference."""
    table = _monitored(recall, positives, reference, step, random)
    return table["p_value"].to_numpy().reshape(recall.shape)[:, reference:]


def alarms(runs, *, weeks=12, later=4, positives=200, fall=0.0, wobble=0.03, **more):
    """The share of later weeks with an alarm at 99%, or of runs with one `ever`. Recall is 0.8."""
    random = np.random.default_rng(0)
    noise, kept = random.normal(size=(runs, weeks + later)), more.get("autocorrelation", 0)
    for week in range(1, weeks + later):
        noise[:, week] = kept * noise[:, week - 1] + np.sqrt(1 - kept**2) * noise[:, week]
    is_later = np.arange(weeks + later) >= weeks
    recall = 0.8 + wobble * noise - fall * is_later
    if "bad_week" in more:
        recall[:, weeks // 2] = more["bad_week"]
    sizes = np.where(is_later, positives, more.get("pilot", positives))
    is_alarm = _p_values(recall, sizes, weeks, timedelta(weeks=1), random) <= 0.01
    return (is_alarm.any(1) if more.get("ever") else is_alarm).mean()


def seasonal(runs, fall=0.0, hours=24, wobble=0.03):
    """Weekends run 0.1 lower, and nights 0.05. The share of later weekday windows with an alarm."""
    random, per_week = np.random.default_rng(0), 168 // hours
    weeks, runs = (8, runs // 5) if hours == 24 else (3, runs // 50)
    hour = np.arange((weeks + 1) * per_week) * hours
    is_weekend, is_later = hour % 168 >= 120, hour >= 168 * weeks
    recall = 0.8 - 0.1 * is_weekend - 0.05 * (hours == 1) * (hour % 24 < 6)
    recall = recall - fall * (is_later & ~is_weekend) + random.normal(0, wobble, (runs, len(hour)))
    is_alarm = _p_values(recall, 500, weeks * per_week, timedelta(hours=hours), random) <= 0.01
    return is_alarm[:, ~is_weekend[is_later]].mean()


_LARGE = partial(alarms, positives=2000)
QUIET = {
    "200 positives a week": alarms,
    "2,000": _LARGE,
    "2,000, autocorrelation 0.5": partial(_LARGE, autocorrelation=0.5),
    "2,000, autocorrelation 0.8": partial(_LARGE, autocorrelation=0.8),
    "a pilot of 50 a week, then 2,000": partial(_LARGE, pilot=50),
    **{f"200, reference weeks: {k}": partial(alarms, weeks=k) for k in (1, 3, 4)},
    **{f"2,000, reference weeks: {k}": partial(_LARGE, weeks=k) for k in (1, 3, 4)},
    "500 a day for 8 weeks, with lower weekends": seasonal,
    "500 an hour for 3 weeks, with lower nights too": partial(seasonal, hours=1),
}
FALLS = {
    "to 0.65 on 2,000, one reference week at 0.5": partial(_LARGE, fall=0.15, bad_week=0.5),
    "by 0.08 on those weekdays": partial(seasonal, fall=0.08),
    "by 0.08 in those hours": partial(seasonal, fall=0.08, hours=1),
    **{
        f"to 0.6 on 200, reference weeks: {k}": partial(alarms, weeks=k, fall=0.2)
        for k in (1, 3, 4, 12)
    },
    "by 0.05 on 200, found within 26 weeks": partial(alarms, later=26, fall=0.05, ever=True),
}


def year(seed=0, *, growth=1.3, trend=1.0, holiday=1.0, turnover=False):
    """Daily counts of 50 segments, of 20 to 20,000 rows a day, as they are once all is labelled.

    Traffic grows by `growth` in the year and the base rate by `trend`. Weekends have less traffic,
    more positives and a lower recall. Each rate wobbles from day to day.
    """
    random = np.random.default_rng(seed)
    segment, day = np.divmod(np.arange(50 * 364), 364)
    is_weekend = day % 7 >= 5

    def wobbly(rate, deviation):
        return rate * np.exp(random.normal(0, deviation, len(day)))

    traffic = np.geomspace(20, 20_000, 50)[segment] * growth ** (day / 364)
    traffic *= np.where(is_weekend, 0.6, 1) * np.where(day % 91 == 88, holiday, 1)
    traffic *= ~(turnover & (segment % 10 == 0) & (day < 150))
    rows = random.poisson(wobbly(traffic, 0.08))
    positives = random.binomial(
        rows, wobbly((0.02 + 0.01 * is_weekend) * trend ** (day / 364), 0.05)
    )
    tp = random.binomial(positives, wobbly(0.8 - 0.1 * is_weekend, 0.02))
    fp = random.binomial(rows - positives, wobbly(0.01, 0.05))
    start = pl.Series(np.datetime64(MONDAY) + day)
    return pl.DataFrame(
        {"segment": segment, "window_start": start, "window_end": start + timedelta(days=1)}
        | {"tp": tp, "fp": fp, "fn": positives - tp, "tn": rows - positives - fp}
    ).filter(rows > 0)


def as_of(counts, night, delay=14):
    """The saved table on that night: the last days have alerts, and no labels yet."""
    cells = pl.col("tp", "fp", "fn", "tn")
    is_mature = pl.col("window_start") < night - timedelta(days=delay)
    rows = pl.sum_horizontal(cells)
    return counts.filter(pl.col("window_start") < night).with_columns(
        cells * is_mature,
        n=rows * is_mature,
        n_unlabelled=rows * ~is_mature,
        total_scored=rows,
        total_alerts=pl.col("tp") + pl.col("fp"),
    )


def _fails(table):
    try:
        clframe.assert_passed(table, latest="60d")
    except clframe.CheckFailed:
        return True
    return False


def stops(counts, night, every):
    """The guide's gate."""
    reference = (MONDAY, MONDAY + timedelta(weeks=12))
    table = as_of(counts, night).clf.monitor(reference, by="segment", every=every, until=night)
    return _fails(table)


def gate(every, years=1, apart=1, **design):
    """The share of healthy nights that it stops on, and of outages that it stops on at once."""
    healthy, outages = [], []
    for seed in range(years):
        counts = year(seed, **design)
        for day in range(16 * 7, 364, apart):
            night = MONDAY + timedelta(days=day)
            healthy.append(stops(counts, night, every))
            if len(healthy) % 5 == 0:
                # Not the segments that are new, which no reference holds.
                dead = pl.col("segment") == 1 + day % 9 + day % 5 * 10
                lost = dead & (pl.col("window_end") == night)
                outages.append(stops(counts.filter(~lost), night, every))
    return {
        "every": every,
        "nights": len(healthy),
        "stops": np.mean(healthy),
        "outages_found": np.mean(outages),
    }


YEARS = {
    "as described": {},
    "traffic doubles": {"growth": 2.0},
    "holidays with 70% of the traffic": {"holiday": 0.7},
    "holidays with 30% of the traffic": {"holiday": 0.3},
    "five new segments": {"turnover": True},
    "base rate up by half": {"trend": 1.5},
}
