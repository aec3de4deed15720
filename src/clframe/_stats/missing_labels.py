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
    if not summary.has_unlabelled:
        counts = summary.of(CONFUSION)
        return np.asarray(
            np.any([summary.may_lack_labels(counts[a] + counts[b]) for a, b in sides], axis=0)
        )
    return np.asarray(np.any([_of_side(summary, side) for side in sides], axis=0))


def _of_side(summary: Summary, cells: tuple[str, str]) -> Array:
    counts = summary.of(CONFUSION)
    if not summary.has_unlabelled:
        return np.zeros(len(counts), bool)
    scored = summary.of(SCORED).of(CONFUSION)
    return _over_a_tenth(*(each[cells[0]] + each[cells[1]] for each in (counts, scored)))


def _over_a_tenth(labelled: Array, whole: Array) -> Array:
    return np.asarray(10 * (whole - labelled) > whole * (1 + 1e-12))
