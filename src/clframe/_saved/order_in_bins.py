"""The best and the worst order that the rows of a saved sweep could have.

A sweep tells how many positives and negatives lie in each bin, between one threshold and the next,
but not their order within it. A ranking metric is at its extremes where one class comes first in
every bin.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from clframe._spec.plan import SAVED_SCORE
from clframe._stats.classes import AveragedSummary
from clframe._stats.records import Records
from clframe._stats.summary import Summary


def has_unknown_order(summary: Summary) -> bool:
    """Return whether the summary's scores are only the thresholds of a saved sweep."""
    return summary.plan.model.score == SAVED_SCORE


def with_one_class_first(summary: Summary, *, positives_first: bool) -> Summary:
    """Return the summary in which this class ranks above the other within every bin.

    No row changes its decision.
    """
    if isinstance(summary, AveragedSummary):
        per_class = with_one_class_first(summary.per_class, positives_first=positives_first)
        return AveragedSummary.from_per_class(per_class)

    def reorder(records: Records) -> Records:
        comes_first = (records.frame["actual"] == positives_first).fill_null(False).to_numpy()
        # The next float is above the rest of the bin, and below the next threshold.
        score = np.where(comes_first, np.nextafter(records.score, np.inf), records.score)
        return records.with_columns(score=pl.Series(score))

    return replace(summary, kept_rows=reorder(summary.rows))
