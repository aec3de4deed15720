"""Find the thresholds that meet a floor on precision with too few alerts to show anything.

In a small slice, the top row alone often has a precision of 100%. A sweep's summary has an *entry*
for each slice and candidate threshold.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from clframe._call.requirements import Requirement
from clframe._methods.pick_threshold.small_slices import covers_each_row_once
from clframe._spec.plan import Plan
from clframe._spec.schema import ALERT_CELLS
from clframe._spec.types import AnyExpr, Array
from clframe._stats.confusion import CONFUSION
from clframe._stats.cumulative import DistinctScores, GridIndex, ThresholdIndex
from clframe._stats.request import ScanRequirements
from clframe._stats.summary import Summary

_MIN_ALERTS = 10
"""A floor on precision must be met on this many labelled alerts, if the frame has so many rows."""


@dataclass(frozen=True)
class RowsWithWeight(ScanRequirements):
    """Asks the scan for a count of rows that, unlike `n`, leaves out those of zero weight."""

    def row_terms(self, plan: Plan, col: Callable[[str], AnyExpr]) -> dict[str, AnyExpr]:
        """Return the inverse of the weight, which sums by weight to that count."""
        # Assumed rates of the classes rescale the sums after the scan, which would spoil the count.
        if not plan.weight or plan.class_rates:
            return {}
        return {"rows_with_weight": 1 / col("weight").clip(lower_bound=1e-300)}


def is_floor_on_precision(requirement: Requirement) -> bool:
    """Return whether the requirement asks that enough of the alerts be right.

    A ceiling on the false discovery rate does so too, and so does a floor on precision by amount.
    """
    proportion = requirement.requested.metric.proportion
    if proportion is None or set(proportion.denominator) != set(ALERT_CELLS):
        return False
    return requirement.is_floor == ("tp" in proportion.numerator)


def has_too_few_alerts(sweep: Summary) -> Array:
    """Return for each entry whether its true positives all lie within too few alerts.

    So a threshold cannot qualify by taking in false alerts just to make up the number.
    """
    slices = sweep.get(CONFUSION).slice.to_numpy()
    n_true_alerts, n_false_alerts = _count_alerting_rows(sweep)
    # The allowance is for rounding error in counts that were scaled.
    is_short = n_true_alerts + n_false_alerts < _MIN_ALERTS - 1e-9
    most_caught_when_short = np.zeros(len(sweep))
    np.maximum.at(most_caught_when_short, slices[is_short], n_true_alerts[is_short])
    catches_no_more = n_true_alerts <= most_caught_when_short[slices]

    class_of_slice, _ = sweep.keys.class_of_each_slice()
    n_rows = sweep.slices["n"].to_numpy() * covers_each_row_once(sweep)
    frame_has_enough = np.bincount(class_of_slice, n_rows)[class_of_slice] >= _MIN_ALERTS
    return np.asarray(catches_no_more & frame_has_enough[slices])


@np.errstate(all="ignore")
def _count_alerting_rows(sweep: Summary) -> tuple[Array, Array]:
    """Return each entry's numbers of true and of false alerts, in rows and not in weight."""
    counts = sweep.get(CONFUSION)
    slices = counts.slice.to_numpy()
    n_rows = sweep.slices["n"].to_numpy()
    is_saved = sweep.kept_rows is not None and "is_offered" in sweep.rows.frame
    if is_saved:
        # A saved table has only the weight of its alerts, so each row gets its class's mean weight.
        n_positive = sweep.slices["n_positive"].to_numpy()
        rows_per_weight = np.array([n_rows - n_positive, n_positive]) / sweep.class_totals
        per_negative, per_positive = np.nan_to_num(rows_per_weight, posinf=0)
        return counts["tp"] * per_positive[slices], counts["fp"] * per_negative[slices]

    cells = {cell: counts[cell] for cell in ALERT_CELLS}
    if sweep.plan.weight:
        cells = _unweighted_cells(sweep)
    # With cross-validation, the records may be those of several repeats or of only some folds.
    # They are scaled to the rows of the slice.
    n_recorded = np.bincount(sweep.sums.slice, sweep.sums["n"], len(sweep))
    scale = np.nan_to_num(n_rows / n_recorded, posinf=0)[slices]
    return cells["tp"] * scale, cells["fp"] * scale


def _unweighted_cells(sweep: Summary) -> dict[str, Array]:
    """Return the four counts of each entry by name, as if every row weighed 1."""
    index: ThresholdIndex
    if DistinctScores() in sweep.request.statistics:
        index = sweep.get(DistinctScores())
        return index.cells(sweep.rows.positive, None)
    sums = sweep.sums
    index = GridIndex(sums, sweep)
    count_column = "total_rows_with_weight" if "total_rows_with_weight" in sums.frame else "n"
    return index.cells(sums.positive, np.rint(sums[count_column]))
