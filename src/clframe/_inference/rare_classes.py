"""What an average owes to classes with a few rows, or with none.

Their errors do not cancel: an undefined value counts as the worst, a ratio of a few rows is biased,
and a class that the sample lacks is not averaged at all. So each adds to the limits in full.
"""

import numpy as np

from clframe._metrics import values
from clframe._metrics.metric import Interval, Metric
from clframe._metrics.uncertainty.counts import CountSample
from clframe._spec.schema import CELLS
from clframe._spec.types import Array
from clframe._stats.classes import AveragedSummary
from clframe._stats.confusion import CONFUSION

_FEW_ROWS = 10
_BIAS = 0.25
"""The most that a ratio is biased, times its rows, as a share of its range; set by simulation."""
_WEIGHTED_BIAS = 0.25
"""The same of a weighted average, for each small class and times all rows."""


def are_many(summary: AveragedSummary) -> Array:
    """For each slice: whether over a fifth of five or more classes have under five rows."""
    rows = summary.per_class.slices["n_positive"].to_numpy()
    rare, seen = (
        np.bincount(
            summary.parent_slice, summary.is_chosen & (rows > 0) & (rows < most), len(summary)
        )
        for most in (5, np.inf)
    )
    return np.asarray((5 * rare > seen) & (seen >= 5) & (summary.plan.labelling.average != "micro"))


@np.errstate(all="ignore")
def widened(summary: AveragedSummary, metric: Metric, value: Array, limits: Interval) -> Interval:
    """For a metric of the counts with a range, whose average is a mean over classes."""
    per_class, (lowest, highest) = summary.per_class, metric.range
    sample = CountSample.from_counts(per_class.get(CONFUSION))
    rows = np.rint(np.nan_to_num(sample.cells**2 / sample.squared_weights))
    occurring = rows[:3].sum(0) * summary.is_chosen

    def added(terms: Array) -> Array:
        return np.bincount(summary.parent_slice, np.where(occurring > 0, terms, 0), len(summary))

    if summary.plan.labelling.average == "weighted":
        # A class that happens to have more rows weighs more, and has more hits among its alerts.
        is_recall = metric.proportion is not None and metric.proportion.within_class
        shift = _WEIGHTED_BIAS * added(occurring < 5 * _FEW_ROWS) / added(rows[0] + rows[2])
        shift *= (highest - lowest) * (not is_recall)
        return limits[0] - shift, limits[1] + shift
    classes = added(occurring > 0)
    undefined = added(np.isnan(values.as_floats(per_class, metric))) / classes
    read = rows[[CELLS.index(cell) for cell in sorted(metric.cells_read - {"tn"})]].sum(0)
    is_biased = (read > 0) & (read < 3 * _FEW_ROWS) & (metric.proportion is None)
    bias = added(np.where(is_biased, _BIAS / read, 0)) / classes
    # Chao's estimate of how many classes the sample lacks.
    once, twice = added(occurring == 1), added(occurring == 2)
    lacking = once * (once - 1) / (2 * twice + 2) * (summary.plan.labelling.chosen_classes is None)
    lacking /= lacking + classes
    down, up = (bias + undefined * (metric.direction != side) for side in (1, -1))
    return (
        limits[0] - down * (highest - lowest) - lacking * (value - lowest),
        limits[1] + up * (highest - lowest) + lacking * (highest - value),
    )
