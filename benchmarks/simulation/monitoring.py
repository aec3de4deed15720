"""False alarms and power of `monitor`."""

from datetime import date, timedelta

import numpy as np
import polars as pl
from scipy.special import expit

import clframe  # noqa: F401

REFERENCE_WEEKS = 12
_MONDAY = date(2025, 1, 6)
_REFERENCE = (None, _MONDAY + timedelta(weeks=REFERENCE_WEEKS))


def _weeks(runs, later):
    """Each run and week, with the week's first day."""
    run, week = np.divmod(np.arange(runs * (REFERENCE_WEEKS + later)), REFERENCE_WEEKS + later)
    return pl.DataFrame({"run": run, "window_start": np.datetime64(_MONDAY) + 7 * week}), week


_ANY_CHANGE = {"by": "run", "totals": False, "every": "1w", "margin": 0}


def _alarms(table):
    """Each run is a slice that is monitored alone, so its q-value would be its p-value."""
    judged = table.filter(pl.col("status") != "reference")
    return dict(
        judged.group_by("metric", maintain_order=True)
        .agg((pl.col("p_value") <= 0.01).mean())
        .rows()
    )


def count_alarm_rates(positives, wobble, runs, recall=0.8, seed=0):
    """The share of later weeks with an alarm at 99%. Recall is 0.8 in the reference."""
    random, (weeks, week) = np.random.default_rng(seed), _weeks(runs, later=4)
    n_positive = random.binomial(20 * positives, 0.05, len(week))
    true = np.where(week < REFERENCE_WEEKS, 0.8, recall) + wobble * random.normal(size=len(week))
    tp, fp = random.binomial(n_positive, true), random.binomial(20 * positives - n_positive, 0.02)
    saved = weeks.with_columns(
        tp=tp, fp=fp, fn=n_positive - tp, tn=20 * positives - n_positive - fp
    )
    metrics = ["alert_rate", "prevalence", "recall", "precision", "mcc"]
    table = saved.clf.monitor(_REFERENCE, **_ANY_CHANGE, metrics=metrics)
    return {"positives": positives, "wobble": wobble, **_alarms(table)}


def _scored(rows, runs, later, move, random):
    """Calibrated scores, whose logits `move` shifts in each run and week."""
    weeks, week = _weeks(runs, later)
    score = expit(random.normal(move(week).repeat(rows) - 3.5, 1.7))
    frame = weeks[np.arange(len(week)).repeat(rows)].rename({"window_start": "time"})
    return frame.with_columns(y_score=score, y_true=random.random(len(score)) < score)


def score_alarm_rates(rows, wobble, runs, shift=0.0, seed=0):
    """The same for metrics of the scores, whose logits all wobble, and later `shift`."""
    random = np.random.default_rng(seed)

    def move(week):
        return wobble * random.normal(size=len(week)) + shift * (week >= REFERENCE_WEEKS)

    model = _scored(rows, runs, 8, move, random).clf(time="time")
    table = model.monitor(
        _REFERENCE, **_ANY_CHANGE, metrics=["psi", "mean_score", "roc_auc", "brier"]
    )
    return {"rows": rows, "wobble": wobble, "shift": shift, **_alarms(table)}
