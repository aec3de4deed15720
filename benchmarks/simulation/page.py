"""How often a review finds a fault in a sound model."""

from datetime import datetime

import numpy as np
import polars as pl
from scipy.special import expit

import clframe  # noqa: F401


def healthy(segments, rows, seed, prevalence=0.2):
    """Thirteen weeks of like segments."""
    random = np.random.default_rng(seed)
    y_true = random.random(rows) < prevalence
    seconds = pl.Series(random.integers(91 * 86_400, size=rows) * 10**6).cast(pl.Duration("us"))
    return pl.DataFrame(
        {
            "country": "country " + pl.Series(random.integers(segments, size=rows)).cast(pl.String),
            "y_true": y_true.astype(np.int8),
            "y_score": expit(random.normal(2.2 * y_true - 1.6)),
            "time": datetime(2025, 1, 6) + seconds,
        }
    )


def false_faults(segments, rows_each, runs, prevalence=0.2, **options):
    """The share of reviews with a fault, when all segments and weeks are alike."""
    frames = (healthy(segments, segments * rows_each, seed, prevalence) for seed in range(runs))
    reviews = (rows.clf.review(by="country", **options) for rows in frames)
    return np.mean([(review.findings["severity"] == "fault").any() for review in reviews])
