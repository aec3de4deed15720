"""The variance of the difference between two models that were scored on the same rows."""

import numpy as np
import polars as pl

from clframe._metrics import intervals as limits
from clframe._metrics.metric import Metric
from clframe._metrics.uncertainty import scores
from clframe._metrics.uncertainty.counts import slopes_of
from clframe._spec.plan import CELLS, Array
from clframe._stats.influence import Pulls


def variance_and_units(
    pulls: Pulls, metric: Metric, counts: list[pl.DataFrame], difference: Array
) -> tuple[Array, Array | None]:
    """The variance, and the number of units that it rests on if they are few enough to matter."""
    if metric.at_threshold:
        return _of_counts(pulls, metric, counts)
    slopes = limits.slopes(pulls, 1, metric) - limits.slopes(pulls, 0, metric)
    spread = pulls.spread(slopes, within_class=limits.within_class(metric))
    variance = spread.variance
    one_more = (spread.class_rows**-2.0).sum(0)
    if metric.name == "ks":
        # Taking the widest gap hides some of the disagreement between the models.
        variance = variance + one_more
    if metric.name == "average_precision":
        # One heavy negative near the top moves it by far more than its slope says.
        negative, positive = pulls.class_weight
        lost = sum(pulls.precision_lost_to_unseen(j, 1) for j in (0, 1)) / 2
        variance = variance + np.fmax(1 - positive / negative, 0) * lost**2 / 8
    # A gain that is the same on every row has no spread. Then one row of each class is let differ,
    # or for a mean loss each unit's gain could as well have gone the other way.
    least = (
        one_more if metric.needs == "ranking" else difference**2 / np.nansum(spread.class_units, 0)
    )
    variance = np.where(variance < (1e-9 * difference) ** 2, least, variance)
    # DeLong's test is normal. The others hang on the rarer class, so they take Student's t.
    units = scores.units(spread) if metric.name == "roc_auc" else np.fmin(*spread.class_units)
    return variance, units


def _of_counts(
    pulls: Pulls, metric: Metric, counts: list[pl.DataFrame]
) -> tuple[Array, Array | None]:
    """The larger of the variances as estimated and if the models were interchangeable.

    For recall the second is McNemar's. One more disagreement in each class is added, so that a
    handful of rows, or none in dispute, does not give a confident answer.
    """
    if metric.needs == "costs":
        estimated = swapped = (
            pulls.cost(1) - pulls.cost(0) if metric.name == "cost" else 0.0 * pulls.slice
        )
        one_more = np.zeros(len(counts[0]))
    else:
        negative, positive = pulls.class_weight
        row = np.nan_to_num([positive, negative, positive, negative], nan=1)
        cells = [table.select(CELLS).to_numpy().T.astype(float) for table in counts]
        formulas = [limits.as_formula(table, metric, limits.Method()) for table in counts]
        own = [slopes_of(formula, c, row) for formula, c in zip(formulas, cells, strict=True)]
        midway = slopes_of(formulas[0], (cells[0] + cells[1]) / 2, row)
        first, second = ((pulls.cell(j), pulls.slice) for j in (0, 1))
        estimated, swapped = own[1][second] - own[0][first], midway[second] - midway[first]
        one_more = np.nansum(((midway[:2] - midway[2:]) * [positive, negative]) ** 2, axis=0)
    spread = pulls.spread(estimated, within_class=False)
    variance = np.maximum(spread.variance, pulls.sum_of_squares(swapped))
    return variance + one_more, scores.units(spread)
