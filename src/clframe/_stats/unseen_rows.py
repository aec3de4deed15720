"""How heavy a row could be that a weighted sample happens to have missed.

An audit that labels every high score and 2% of the rest often holds no low-scored positive. Its
false negatives then all weigh 1, yet one more could weigh 50, which only the true negatives show.
The upper bound of a weighted count allows for one such row, after Fay and Feuer.

Arrays have the shape `(4, n_entries)`: the cells tp, fp, fn and tn, for each slice and threshold.
"""

import numpy as np

from clframe._spec.types import Array

# Indexing an array by one of these gives, for each cell, the value of a neighbouring cell.
SAME_CLASS = [2, 3, 0, 1]
"""The cell of the same class on the other side of the threshold: fn for tp."""
SAME_DECISION = [1, 0, 3, 2]
"""The cell of the other class on the same side of the threshold: fp for tp."""
_OPPOSITE = [3, 2, 1, 0]
"""The cell of the other class on the other side of the threshold: tn for tp."""


def weights_are_disjoint(lightest: Array, heaviest: Array) -> Array:
    """Return whether the weights of two classes do not overlap, as when sampling went by class.

    Both arguments have the shape `(2, n)`, with a row for each class. The result is `(n,)`.
    """
    heaviest_of_other_class = np.flip(heaviest, axis=0)
    return np.asarray((lightest > heaviest_of_other_class).any(axis=0))


@np.errstate(all="ignore")
def unseen_row_weights(
    counts: Array, squares: Array, lightest: Array, heaviest: Array
) -> tuple[Array, Array]:
    """Return the weights to allow for in the rows that each cell may have missed.

    Once a class has a row, adding another lowers neither weight, so an error never improves a
    confidence bound. Its first row can, by showing that the class is lighter than the other.

    Parameters
    ----------
    counts, squares
        The sum of the weights of each cell's rows, and the sum of their squares.
    lightest, heaviest
        The extreme weights of each cell's rows, which are NaN in an empty cell.

    Returns
    -------
    one_more
        The weight of one more row in each cell. In an empty cell it equals `first`.
    first
        The weight of each cell's first row, were the cell empty.
    """
    # The weighted mean of the weights, which is NaN in an empty cell.
    typical = squares / counts
    same_decision = typical[SAME_DECISION]
    same_class = typical[SAME_CLASS]
    opposite = typical[_OPPOSITE]

    # A cell borrows the weight of the other class on its side of the threshold. If sampling went
    # by class and the cell's own class is the lighter, that weight is scaled down by their ratio.
    lightest_in_class = np.fmin(lightest[:2], lightest[2:])
    heaviest_in_class = np.fmax(heaviest[:2], heaviest[2:])
    is_sampled_by_class = weights_are_disjoint(lightest_in_class, heaviest_in_class)
    # The ratio is read on the other side of the threshold, where both were sampled alike.
    other_class = np.where(np.isnan(opposite), same_decision, opposite)
    class_ratio = np.nan_to_num(same_class, nan=0) / other_class
    class_has_rows = np.isfinite(same_class) | np.isfinite(typical)
    discount = np.where(is_sampled_by_class & class_has_rows, np.minimum(class_ratio, 1), 1)
    borrowed = same_decision * discount

    # If both neighbours have the same lightest weight, the class is known to have rows that light.
    # Otherwise take its weight on the other side, lowered if the other class is lighter on this.
    neighbours_agree = lightest[SAME_CLASS] == lightest[SAME_DECISION]
    from_other_side = same_class * np.fmin(same_decision / opposite, 1)
    first = np.where(neighbours_agree, lightest[SAME_CLASS], from_other_side)
    first = np.fmax(first, borrowed)
    # Where both neighbours are empty, only the opposite cell and the cell itself are left.
    first = np.where(np.isnan(first), np.fmin(opposite, typical), first)

    one_more = np.where(counts > 0, np.fmax(heaviest, borrowed), first)
    return one_more, first
