"""Tests, and the control of false discoveries among many."""

import numpy as np
import polars as pl

from clframe._spec.types import Array


def q_values(p_value: pl.Expr) -> pl.Expr:
    """Benjamini and Hochberg's adjustment. A null p-value is not a test."""
    rank = p_value.rank("max")
    descending = p_value.arg_sort(descending=True, nulls_last=True)
    smallest_from_here = (p_value * p_value.count() / rank).gather(descending).cum_min()
    return smallest_from_here.gather(descending.arg_sort()).clip(upper_bound=1)


def mid_p_mcnemar(won: Array, lost: Array) -> Array:
    """Two-sided, from the rows that only one or only the other model got."""
    from scipy.stats import binom

    fewer, discordant = np.minimum(won, lost), won + lost
    middle = binom.pmf(fewer, discordant, 0.5)
    p_value = 2 * binom.cdf(fewer, discordant, 0.5) - middle
    # At a tie the two tails share their middle term.
    tied = 1 - middle / 2 * (discordant > 0)
    return np.where(won == lost, tied, p_value)


def fisher_more_errors(rate: Array, size: Array, other_rate: Array, other_size: Array) -> Array:
    """Fisher's exact one-sided p-value that the first group errs more, at effective sizes.

    A group that errs no more than the other, or has nothing to be set against, gets 1.
    """
    from scipy.stats import hypergeom

    p_values = np.ones(len(rate))
    worse = (rate > other_rate) & (size >= 0.5) & (other_size >= 0.5)
    rows, other_rows = np.rint(size[worse]), np.rint(other_size[worse])
    errors, other_errors = np.rint(rate[worse] * rows), np.rint(other_rate[worse] * other_rows)
    p_values[worse] = hypergeom.sf(errors - 1, rows + other_rows, errors + other_errors, rows)
    return p_values
