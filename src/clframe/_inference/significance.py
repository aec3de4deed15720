"""Exact tests on counts, and the control of false discoveries among many tests.

scipy is imported inside the functions, because it is slow to load and most calls make no test.
"""

import numpy as np
import polars as pl

from clframe._spec.types import Array


def q_values(p_value: pl.Expr) -> pl.Expr:
    """Return the p-values adjusted for the false discovery rate, after Benjamini and Hochberg.

    A null p-value does not count as a test.
    """
    scaled = p_value * p_value.count() / p_value.rank("max")
    # A q-value is the smallest scaled value among the tests whose p-value is at least as large.
    descending_order = p_value.arg_sort(descending=True, nulls_last=True)
    running_minimum = scaled.gather(descending_order).cum_min()
    in_original_order = running_minimum.gather(descending_order.arg_sort())
    return in_original_order.clip(upper_bound=1)


def mid_p_mcnemar(won: Array, lost: Array) -> Array:
    """Return the two-sided p-value of McNemar's mid-p test that two models are equally good.

    `won` counts the rows that only one model got right, and `lost` those that only the other did.
    """
    n_fewer = np.minimum(won, lost)
    n_discordant = won + lost
    at_most = _chance_of_at_most(n_fewer, n_discordant)
    below = _chance_of_at_most(n_fewer - 1, n_discordant)
    # At a tie the two tails share their middle term. Without discordant rows, the p-value is 1.
    p_value_at_tie = 1 - (at_most - below) / 2 * (n_discordant > 0)
    # Each of the two tails counts its last term by half.
    return np.where(won == lost, p_value_at_tie, at_most + below)


def _chance_of_at_most(n_heads: Array, n_tosses: Array) -> Array:
    """Return the probability that a fair coin gives at most this many heads."""
    # `scipy.stats.binom` gives the same, but takes several times as long to import.
    from scipy.special import betainc

    probability = betainc(n_tosses - n_heads, n_heads + 1, 0.5)
    # The beta function is defined only between these two certain cases.
    return np.select([n_heads < 0, n_heads >= n_tosses], [0.0, 1.0], probability)


def fisher_more_errors(rate: Array, size: Array, other_rate: Array, other_size: Array) -> Array:
    """Return the one-sided p-value of Fisher's exact test that a group errs more than another.

    Each group has an error rate and an effective number of rows, and the two are rounded to whole
    counts. A group that errs no more than the other, or has no rows to be compared with, gets 1.
    """
    from scipy.stats import hypergeom

    # A size of under a half would be rounded to no rows.
    is_tested = (rate > other_rate) & (size >= 0.5) & (other_size >= 0.5)
    n_rows = np.rint(size[is_tested])
    n_other_rows = np.rint(other_size[is_tested])
    n_errors = np.rint(rate[is_tested] * n_rows)
    n_other_errors = np.rint(other_rate[is_tested] * n_other_rows)

    p_values = np.ones(len(rate))
    p_values[is_tested] = hypergeom.sf(
        n_errors - 1, n_rows + n_other_rows, n_errors + n_other_errors, n_rows
    )
    return p_values
