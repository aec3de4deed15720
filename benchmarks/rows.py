"""The synthetic rows that every speed benchmark runs on."""

import numpy as np
import polars as pl

ROWS = 10_000_000


def make_rows(
    rows=ROWS,
    segments=100,
    prevalence=0.02,
    seed=0,
    *,
    with_time=False,
    days=90,
    with_clusters=False,
):
    """Rows in random order, with string segments and Float64 probabilities."""
    random = np.random.default_rng(seed)
    customer = random.integers(max(rows // 10, segments), size=rows)
    positive = random.random(rows) < prevalence
    columns = {
        "segment": pl.Series([f"segment_{i}" for i in range(segments)]).gather(customer % segments),
        "y_true": positive.astype(np.int8),
        "y_score": 1 / (1 + np.exp(2 - 2 * positive - random.normal(size=rows))),
    }
    if with_time:
        # From 1 February 2025, so across the change to summer time.
        micros = (1_738_364_400 + random.integers(days * 86_400 - 3600, size=rows)) * 10**6
        columns["time"] = pl.Series(micros).cast(pl.Datetime("us", "Europe/Berlin"))
    if with_clusters:
        columns |= {"customer": customer, "roaming": random.permutation(customer)}
    return pl.DataFrame(columns)


def make_classes(rows, segments=1, classes=10, *, with_scores=False):
    """Classes of equal size, predicted rightly about 70% of the time."""
    random = np.random.default_rng(0)
    actual = random.integers(classes, size=rows)
    guess = np.where(random.random(rows) < 0.7, actual, random.integers(classes, size=rows))
    frame = make_rows(rows, segments, with_time=True).drop("y_score").with_columns(y_true=actual)
    if not with_scores:
        return frame.with_columns(y_pred=guess)
    odds = random.exponential(size=(classes, rows))
    odds[guess, np.arange(rows)] *= classes
    odds /= odds.sum(0)
    return frame.with_columns(**{f"p_{k}": scores for k, scores in enumerate(odds)})


def floor(rows):
    """The least that any report by segment must do: read the three columns and add."""
    return rows.lazy().group_by("segment").agg(pl.col("y_true", "y_score").sum()).collect()
