"""Which thresholds surely meet a bound in the population, though all of them were tried.

One-sided limits at each threshold are enough for a proportion that moves one way as the
threshold does, such as recall: the true boundary is a single point. Precision and its kin may
move either way, so their thresholds are tested in an order fixed beforehand, from few alerts to
many, stopping at the first failure. One early failure would then end the search, so it restarts
each time the alerts double, and the allowed error is split evenly among the restarts. For the
rest (accuracy, Jaccard) it is split among all thresholds.
"""

import numpy as np
import polars as pl

from clframe._call.requirements import Requirement
from clframe._inference import intervals
from clframe._metrics.uncertainty.counts import Proportion
from clframe._spec.schema import CELLS
from clframe._spec.types import Array
from clframe._stats.counts import Counts


@np.errstate(all="ignore")
def certified(
    counts: Counts, bound: Requirement, limit: Array, value: Array, alpha: float
) -> Array:
    """For each entry of a sweep, with `alpha` as the chance of any wrong yes in its slice."""
    metric, at = bound.requested.metric, counts.slice.to_numpy()
    proportion = metric.proportion
    assert proportion is not None

    def holds(rows: Array, alphas: Array | float) -> Array:
        low, high = intervals.interval_from_counts(
            counts.take(rows), metric, value[rows], alphas, "exact"
        )
        sure = np.zeros(len(counts), bool)
        sure[rows] = bound.is_met(low if bound.is_floor else high, limit[rows])
        return sure

    hopeful = bound.is_met(value, limit)
    if proportion.within_class or (
        len(proportion.denominator) == 4 and set(proportion.numerator) != {"tp", "tn"}
    ):
        # Most thresholds differ from the one below only in the other class, which matters only
        # under weights.
        differs = (value[1:] != value[:-1]) | (at[1:] != at[:-1])
        differs |= np.diff(counts.row_weights("next")).any(axis=0)
        changes = np.r_[True, differs][: len(value)]
        sure = holds(np.flatnonzero(changes & hopeful), alpha)
        return np.asarray(sure[changes][np.cumsum(changes) - 1])
    if len(proportion.denominator) > 2:
        rows = np.flatnonzero(hopeful)
        return holds(rows, alpha / np.bincount(at)[at[rows]])

    restart, restarts = _restarts(counts.reweighted, proportion, bound, limit, alpha)
    rows = np.flatnonzero(hopeful & (restart >= 0))
    walk = pl.DataFrame(
        {"slice": at, "restart": restart, "sure": holds(rows, alpha / restarts[rows])}
    )
    unbroken = pl.col("sure").cast(pl.UInt8).cum_min(reverse="tp" in proportion.denominator) > 0
    return walk.select(unbroken.over("slice", "restart")).to_series().to_numpy()


def _restarts(
    counts: Counts, proportion: Proportion, bound: Requirement, limit: Array, alpha: float
) -> tuple[Array, Array]:
    """Each threshold's stretch of the walk (negative before the first), and its slice's number."""
    (part,), (rest,) = proportion.numerator, set(proportion.denominator) - set(proportion.numerator)
    good, bad = (part, rest) if bound.is_floor else (rest, part)
    target = np.clip(limit if bound.is_floor else 1 - limit, 1e-9, 1 - 1e-9)

    def of_class(cell: str, sums: Array = counts.cells) -> Array:
        return np.asarray(sums[CELLS.index(cell) % 2 :: 2].sum(axis=0))

    bad_row = of_class(bad, counts.squared_weights) / of_class(bad)
    bad_row = np.where(
        np.isnan(bad_row), of_class(good, counts.squared_weights) / of_class(good), bad_row
    )

    def least_to_certify(chance: Array | float) -> Array:
        """The weight of the shortest flawless record that is sure enough."""
        return np.asarray(np.ceil(np.log(chance) / np.log(target)) * bad_row)

    most_that_could_pass = np.minimum(of_class(good) / target, of_class(good) + of_class(bad))
    restarts = np.fmax(np.floor(np.log2(most_that_could_pass / least_to_certify(alpha / 4))) + 1, 1)
    size = counts[good] + counts[bad]
    restart = np.minimum(np.floor(np.log2(size / least_to_certify(alpha / restarts))), restarts - 1)
    return np.fmax(restart, -1), restarts
