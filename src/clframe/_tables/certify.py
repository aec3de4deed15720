"""Which thresholds surely meet a bound in the population, though all of them were tried.

One-sided limits at each threshold are enough for a proportion that moves one way as the
threshold does, such as recall: the true boundary is a single point. Precision and its kin may
move either way, so their thresholds are tested in an order fixed beforehand, from few alerts to
many, stopping at the first failure. One early failure would then end the search, so it restarts
each time the alerts double, and the allowed error is split evenly among the restarts. For the
rest (accuracy, Jaccard) it is split among all thresholds.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from clframe._metrics import intervals as limits
from clframe._metrics.uncertainty.counts import Share
from clframe._spec.plan import POSITIVE_CELLS, Array
from clframe._tables.bounds import Bound


@np.errstate(all="ignore")
def certified(
    counts: pl.DataFrame, bound: Bound, value: Array, tail: float, method: limits.Method
) -> Array:
    """For each row of a sweep's counts, with `tail` as the chance of any wrong yes in its slice."""
    share, at = bound.asked.metric.share, counts["slice"].to_numpy()
    assert share is not None

    def holds(rows: Array, tails: Array | float) -> Array:
        exact = replace(method, name="exact")
        low, high = limits.of_counts(counts[rows], bound.asked.metric, value[rows], tails, exact)
        sure = np.zeros(len(counts), bool)
        sure[rows] = bound.is_met(low if bound.is_floor else high)
        return sure

    hopeful = bound.is_met(value)
    if share.within_class or (len(share.whole) == 4 and set(share.part) != {"tp", "tn"}):
        # Most thresholds differ from the one below only in the other class.
        changes = np.r_[True, (value[1:] != value[:-1]) | (at[1:] != at[:-1])][: len(value)]
        sure = holds(np.flatnonzero(changes & hopeful), tail)
        return np.asarray(sure[changes][np.cumsum(changes) - 1])
    if len(share.whole) > 2:
        rows = np.flatnonzero(hopeful)
        return holds(rows, tail / np.bincount(at)[at[rows]])

    restart, restarts = _restarts(counts, share, bound, tail)
    rows = np.flatnonzero(hopeful & (restart >= 0))
    walk = pl.DataFrame(
        {"slice": at, "restart": restart, "sure": holds(rows, tail / restarts[rows])}
    )
    unbroken = pl.col("sure").cast(pl.UInt8).cum_min(reverse="tp" in share.whole) > 0
    return walk.select(unbroken.over("slice", "restart")).to_series().to_numpy()


def _restarts(counts: pl.DataFrame, share: Share, bound: Bound, tail: float) -> tuple[Array, Array]:
    """Each threshold's stretch of the walk (negative before the first), and its slice's number."""
    (part,), (rest,) = share.part, set(share.whole) - set(share.part)
    good, bad = (part, rest) if bound.is_floor else (rest, part)
    target = np.clip(bound.limit if bound.is_floor else 1 - bound.limit, 1e-9, 1 - 1e-9)

    def of_class(cell: str, prefix: str = "") -> Array:
        cells = POSITIVE_CELLS if cell in POSITIVE_CELLS else ("fp", "tn")
        return (counts[prefix + cells[0]] + counts[prefix + cells[1]]).to_numpy()

    bad_row = of_class(bad, "squares_") / of_class(bad)
    bad_row = np.where(np.isnan(bad_row), of_class(good, "squares_") / of_class(good), bad_row)

    def least_to_certify(chance: Array | float) -> Array:
        """The weight of the shortest flawless record that is sure enough."""
        return np.asarray(np.ceil(np.log(chance) / np.log(target)) * bad_row)

    most_that_could_pass = np.minimum(of_class(good) / target, of_class(good) + of_class(bad))
    restarts = np.fmax(np.floor(np.log2(most_that_could_pass / least_to_certify(tail / 4))) + 1, 1)
    size = (counts[good] + counts[bad]).to_numpy()
    restart = np.minimum(np.floor(np.log2(size / least_to_certify(tail / restarts))), restarts - 1)
    return np.fmax(restart, -1), restarts
