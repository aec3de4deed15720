"""How heavy a row could be that a weighted sample happens to lack.

An audit that labels every high score and 2% of the rest often holds no low-scored positive. Its
misses then all weigh 1, yet one more could weigh 50, which only the silent negatives show.
Arrays have tp, fp, fn and tn along their first axis.
"""

import numpy as np

from clframe._spec.types import Array

SAME_CLASS, SAME_DECISION, _OPPOSITE = [2, 3, 0, 1], [1, 0, 3, 2], [3, 2, 1, 0]


def weights_are_disjoint(lightest: Array, heaviest: Array) -> Array:
    """Whether the weights of two classes do not overlap, as when sampling went by class."""
    return np.asarray((lightest > heaviest[::-1]).any(axis=0))


@np.errstate(all="ignore")
def weights(cells: Array, squares: Array, lightest: Array, heaviest: Array) -> tuple[Array, Array]:
    """For each cell: the weight to allow for in one more row, and in its first were it empty.

    A row that is added to a cell lowers neither, so that an error never improves a limit.
    """
    typical = squares / cells
    beside, across, opposite = typical[SAME_DECISION], typical[SAME_CLASS], typical[_OPPOSITE]
    by_class = weights_are_disjoint(
        np.fmin(lightest[:2], lightest[2:]), np.fmax(heaviest[:2], heaviest[2:])
    )
    # What a row of this class weighs beside one of the other, where both were sampled alike.
    ratio = np.nan_to_num(across, nan=0) / np.where(np.isnan(opposite), beside, opposite)
    is_known = np.isfinite(across) | np.isfinite(typical)
    borrowed = beside * np.where(by_class & is_known, np.minimum(ratio, 1), 1)
    # The class is known to have rows as light as these, if both sides have the same lightest.
    is_shared = lightest[SAME_CLASS] == lightest[SAME_DECISION]
    first = np.where(is_shared, lightest[SAME_CLASS], across * np.fmin(beside / opposite, 1))
    first = np.fmax(first, borrowed)
    first = np.where(np.isnan(first), np.fmin(opposite, typical), first)
    return np.where(cells > 0, np.fmax(heaviest, borrowed), first), first
