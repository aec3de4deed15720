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
