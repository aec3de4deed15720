"""Fisher's exact test, for the tens of thousands of groups that a search may have.

scipy is imported inside the functions, because it is slow to load and most calls make no test.
"""

import numpy as np

from clframe._spec.types import Array

_TERMS_AT_ONCE = 500_000
"""About how many terms are computed in one step, over all the tails that are still being summed."""
_MOST_TERMS_OF_ONE_TAIL = 256
"""The most terms of one tail in one step. Few tails need more."""


def fisher_more_errors(rate: Array, size: Array, other_rate: Array, other_size: Array) -> Array:
    """Return the one-sided p-value of Fisher's exact test that a group errs more than another.

    Each group has an error rate and an effective number of rows, and the two are rounded to whole
    counts. A group that errs no more than the other, or has no rows to be compared with, gets 1.
    """
    # A size of under a half would be rounded to no rows.
    is_tested = (rate > other_rate) & (size >= 0.5) & (other_size >= 0.5)
    n_rows = np.rint(size[is_tested])
    n_other_rows = np.rint(other_size[is_tested])
    wrong = np.rint(rate[is_tested] * n_rows)
    other_wrong = np.rint(other_rate[is_tested] * n_other_rows)

    p_values = np.ones(len(rate))
    p_values[is_tested] = _upper_tail(
        wrong, n_rows - wrong, other_wrong, n_other_rows - other_wrong
    )
    return p_values


def _upper_tail(wrong: Array, right: Array, other_wrong: Array, other_right: Array) -> Array:
    """Return the chance of at least this many errors in the group, given each table's totals.

    This is `scipy.stats.hypergeom.sf`, which takes a fifth of a millisecond for a table of some
    thousand rows. Here each term of the sum follows from the one before by a simple ratio. The
    group errs more than expected, but for rounding, so the terms soon fall away.
    """
    last_term = _chance_of_table(wrong, right, other_wrong, other_right)
    tail = last_term.copy()
    unfinished = np.arange(len(tail))
    n_summed = 0
    while len(unfinished):
        n_terms = min(_TERMS_AT_ONCE // len(unfinished) + 1, _MOST_TERMS_OF_ONE_TAIL)
        # Each further term moves one more error into the group, and one right row out of it.
        moved = n_summed + np.arange(n_terms)[:, None]
        # Once a cell is empty the ratio is zero, and so are all later terms.
        ratios = (right[unfinished] - moved) * (other_wrong[unfinished] - moved)
        ratios /= (wrong[unfinished] + moved + 1) * (other_right[unfinished] + moved + 1)
        terms = last_term * np.cumprod(ratios.clip(min=0), axis=0)
        tail[unfinished] += terms.sum(axis=0)
        n_summed += n_terms

        still_counts = terms[-1] > np.finfo(float).eps * tail[unfinished]
        unfinished = unfinished[still_counts]
        last_term = terms[-1, still_counts]
    # Where no error could leave the group, the tail is the whole distribution.
    return np.where((wrong == 0) | (other_right == 0), 1.0, tail.clip(max=1))


def _chance_of_table(wrong: Array, right: Array, other_wrong: Array, other_right: Array) -> Array:
    """Return the hypergeometric probability of each table, given its totals.

    It is a ratio of binomial probabilities at any one error rate. Those stay accurate for large
    counts, as differences of log-factorials do not. The pooled rate keeps them from underflowing.
    """
    from scipy.stats import binom

    size = wrong + right
    other_size = other_wrong + other_right
    all_wrong = wrong + other_wrong
    rate = all_wrong / (size + other_size)
    of_both = binom.pmf(wrong, size, rate) * binom.pmf(other_wrong, other_size, rate)
    return np.asarray(of_both / binom.pmf(all_wrong, size + other_size, rate))
