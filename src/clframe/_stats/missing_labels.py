"""Where so many labels are missing that a metric of the labelled rows cannot be trusted."""

from collections.abc import Collection

import numpy as np

from clframe._spec.schema import ALERT_CELLS
from clframe._spec.types import Array
from clframe._stats.confusion import CONFUSION
from clframe._stats.populations import SCORED
from clframe._stats.summary import Summary

_SILENT_CELLS = ("fn", "tn")


def of_rows(summary: Summary) -> Array:
    """For each slice, whether over a tenth of its rows lack a label."""
    labelled, unlabelled = (
        summary.slices[f"{which}_weight"].to_numpy() for which in ("labelled", "unlabelled")
    )
    return _over_a_tenth(labelled, labelled + unlabelled)


def of_alerts(summary: Summary) -> Array:
    """The same, of the alerts at each slice and threshold."""
    return _of_side(summary, ALERT_CELLS)


def of_cells(summary: Summary, cells: Collection[str]) -> Array:
    """The same, of the alerts or of the silent rows, whichever these cells are among."""
    sides = [side for side in (ALERT_CELLS, _SILENT_CELLS) if set(side) & set(cells)]
    return np.asarray(np.any([_of_side(summary, side, if_unknown=True) for side in sides], axis=0))


def _of_side(summary: Summary, cells: tuple[str, str], *, if_unknown: bool = False) -> Array:
    """`if_unknown` takes unlabelled rows that could be on either side to be on this one."""
    counts = summary.of(CONFUSION)
    labelled = whole = counts[cells[0]] + counts[cells[1]]
    if len(summary.unlabelled_sums):
        scored = summary.of(SCORED).of(CONFUSION)
        whole = scored[cells[0]] + scored[cells[1]]
    if not (knows := summary.keys.knows_alerts).all():
        at, unlabelled = counts.slice.to_numpy(), summary.slices["unlabelled_weight"].to_numpy()
        whole = np.where(knows[at], whole, labelled + unlabelled[at] * if_unknown)
    return _over_a_tenth(labelled, whole)


def _over_a_tenth(labelled: Array, whole: Array) -> Array:
    return np.asarray(10 * (whole - labelled) > whole * (1 + 1e-12))
