"""The draw behind `audit_sample`.

Each row gets a probability of being drawn, and a systematic sample is taken with those. A drawn row
is weighted by the inverse of its probability (Horvitz-Thompson), so that the sample stands for all
rows. The probability follows the rank of the row's score within its slice (group of rows), and not
the score's value, so that an overconfident model hides no rows.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from clframe._spec.schema import AUDIT_WEIGHT
from clframe._spec.types import Array
from clframe._spec.unstable import collect_by_size
from clframe._stats.ordering import (
    Order,
    group_ids_from_sizes,
    sort_by_score,
    sum_runs,
    tied_places,
)
from clframe._stats.records import model_prefix
from clframe.errors import DataError

_SCORE_COLUMN = f"{model_prefix(0)}score"

_MIN_ALERT_SHARE = 0.25
"""The least share of a slice's draws that is offered to its alerts."""

_EVEN_SHARE = 0.2
"""The share of the draws among predicted negatives that is spread evenly over them."""

_RANK_EXPONENT = 0.75
"""The other draws among them go by relative rank, raised to minus this power. Set by simulation."""

_DRAWS_PER_SHUFFLED_RUN = 10
"""Neighbouring rows are shuffled in runs that each give about this many rows to the sample."""


@dataclass(frozen=True)
class _Candidates:
    """The rows sorted by slice, decision and score. All arrays but the last are in that order."""

    position: Array
    """Where each row was before sorting."""
    is_alert: Array
    rank: Array
    """The rank of the row's score in its slice, from 1 for the highest. Ties share their mean."""
    slice_sizes: Array


@dataclass(frozen=True)
class _Ties:
    """The places in a sorted order whose slice and score a neighbour shares."""

    places: Array
    number: Array
    """Which tie each of those places is in, from 0."""


def draw_weights(rows: pl.DataFrame, n_draws: int, seed: int) -> pl.Series:
    """Draw the sample, and return each row's audit weight, which is null if it is not drawn.

    `rows` has the slice keys `key_0`, `key_1` and so on, and `alert`, which is null where the model
    gave no answer. It also has the score and `weight`, if the call has them.
    """
    if "weight" in rows and rows["weight"].has_nulls():
        raise DataError("sample_weight is missing on rows that could be drawn. Give each a weight.")

    weights = np.full(len(rows), np.nan)
    if len(rows):
        random = np.random.default_rng(seed)
        candidates = _sort_for_sampling(rows, random)
        probabilities = _inclusion_probabilities(candidates, n_draws)
        drawn = _systematic_sample(candidates.slice_sizes, probabilities, random)
        positions = candidates.position[drawn]
        own_weights = rows["weight"].gather(positions).to_numpy() if "weight" in rows else 1
        weights[positions] = own_weights / probabilities[drawn]
    return pl.Series(AUDIT_WEIGHT, weights, nan_to_null=True)


def _sort_for_sampling(rows: pl.DataFrame, random: np.random.Generator) -> _Candidates:
    """Return the rows sorted by slice, decision and score, with equal scores in random order."""
    # Without a score, the decision is all that there is to rank by.
    score = pl.col(_SCORE_COLUMN) if _SCORE_COLUMN in rows else pl.col("alert").cast(pl.Int8)
    scores = rows.select(pl.when(pl.col("alert").is_not_null()).then(score).fill_null(0))
    slice_of_row, n_slices = _number_slices(rows)
    order = sort_by_score(
        slice_of_row,
        n_slices,
        scores.to_series().to_numpy(),
        tags=rows["alert"].fill_null(False).to_numpy(),
    )
    ties = _find_ties(order)
    _shuffle_ties(order, ties, random)
    slice_sizes = np.diff(order.group_starts)

    # Alerts are nearly always the highest scores, and a stable sort is fast on sorted values.
    first_key_of_slice = np.arange(0, 2 * n_slices, 2, dtype=np.uint32)
    by_decision = np.argsort(np.repeat(first_key_of_slice, slice_sizes) + order.tags, kind="stable")
    return _Candidates(
        position=order.rows[by_decision],
        is_alert=order.tags[by_decision].view(bool),
        rank=_ranks_from_top(order, ties)[by_decision],
        slice_sizes=slice_sizes,
    )


def _number_slices(rows: pl.DataFrame) -> tuple[Array, int]:
    """Return each row's slice, numbered in the order of appearance, and how many there are."""
    # Rows without an answer are a slice of their own, or the sample would hide them.
    keys = rows.lazy().select(pl.selectors.matches(r"^key_\d+$"), pl.col("alert").is_null())
    names = keys.collect_schema().names()
    first_rows = keys.with_row_index("first").group_by(names).agg(pl.min("first")).sort("first")
    slices = collect_by_size(first_rows.with_row_index("slice"), len(rows))
    numbered = keys.join(slices.lazy(), names, "left", nulls_equal=True, maintain_order="left")
    return collect_by_size(numbered.select("slice"), len(rows))["slice"].to_numpy(), len(slices)


def _find_ties(order: Order) -> _Ties:
    places = tied_places(order.is_new)
    return _Ties(places, np.cumsum(order.is_new[places]) - 1)


def _shuffle_ties(order: Order, ties: _Ties, random: np.random.Generator) -> None:
    """Shuffle each tie in place, lest a pattern in the rows' order match the sample's step."""
    tie_breakers = random.random(len(order.rows))[order.rows[ties.places]]
    shuffled = ties.places[sort_by_score(ties.number, len(ties.places), tie_breakers).rows]
    order.rows[ties.places] = order.rows[shuffled]
    order.tags[ties.places] = order.tags[shuffled]


def _ranks_from_top(order: Order, ties: _Ties) -> Array:
    """Return, in sorted order, each row's mean rank among the falling scores of its slice."""
    ranks = np.repeat(order.group_starts[1:].astype(float), np.diff(order.group_starts))
    ranks -= np.arange(len(ranks), dtype=np.uint32)
    mean_ranks = np.bincount(ties.number, ranks[ties.places]) / np.bincount(ties.number)
    ranks[ties.places] = mean_ranks[ties.number]
    return ranks


@np.errstate(all="ignore")
def _inclusion_probabilities(candidates: _Candidates, n_draws: int) -> Array:
    """Return each row's probability of being drawn. They add up to `n_draws`, or are all 1.

    A sample that is too small to have a row from every slice is refused.
    """
    slice_sizes = candidates.slice_sizes
    n_slices = len(slice_sizes)
    if n_draws < n_slices:
        raise DataError(
            f"n={n_draws:,} cannot reach all {n_slices:,} slices. Draw at least {n_slices:,} rows, "
            "or pass fewer keys as by=."
        )
    if n_draws >= len(candidates.position):
        return np.ones(len(candidates.position))

    # Each slice gets one draw, and then a share of the rest that grows with the root of its size.
    draws_per_slice = 1 + _allocate(
        budgets=np.array([n_draws - n_slices]),
        group_sizes=np.array([n_slices]),
        priority=np.sqrt(slice_sizes),
        cap=slice_sizes - 1,
    )
    return _allocate(draws_per_slice, slice_sizes, _priority_within_slice(candidates), cap=1)


def _priority_within_slice(candidates: _Candidates) -> Array:
    """Return the share of its slice's draws that each row would get if it could be drawn often.

    The alerts share one part equally. The predicted negatives share the rest, mostly by their rank.
    """
    sizes = candidates.slice_sizes
    n_alerts = sum_runs(candidates.is_alert, np.cumsum(sizes) - sizes)
    alert_share = np.maximum(n_alerts / sizes, _MIN_ALERT_SHARE)

    # The relative rank is near 0 for a slice's highest score, and 1 for its lowest.
    priority: Array = candidates.rank / np.repeat(sizes, sizes)
    priority **= -_RANK_EXPONENT
    priority[candidates.is_alert] = 0
    priority /= np.repeat(_group_sums(priority, sizes), sizes)
    priority *= 1 - _EVEN_SHARE
    priority += np.repeat(_EVEN_SHARE / (sizes - n_alerts), sizes)
    priority *= np.repeat(1 - alert_share, sizes)
    priority[candidates.is_alert] = np.repeat(alert_share / n_alerts, n_alerts)
    return priority


def _group_sums(values: Array, group_sizes: Array) -> Array:
    """Return the sum of each group, where the values hold one group after another.

    The last digit of a sum can decide which rows a seed draws, so the order of adding is fixed.
    """
    return np.bincount(group_ids_from_sizes(group_sizes), values)


def _allocate(budgets: Array, group_sizes: Array, priority: Array, cap: Array | int) -> Array:
    """Share each group's budget among its members, and return what each member gets.

    The shares are in proportion to `priority`. A member that would exceed its `cap` gets just that,
    and the rest is shared again among the others. `priority` and `cap` are of the members, one
    group after another.
    """
    is_capped = np.zeros(len(priority), bool)
    remaining = budgets
    while True:
        allocation: Array = np.repeat(remaining / _group_sums(priority, group_sizes), group_sizes)
        allocation *= priority
        np.copyto(allocation, cap, where=is_capped)
        exceeds_cap = allocation > cap
        if not exceeds_cap.any():
            return allocation
        is_capped |= exceeds_cap
        priority = priority * ~is_capped
        remaining = budgets - _group_sums(cap * is_capped, group_sizes)


def _systematic_sample(
    slice_sizes: Array, probabilities: Array, random: np.random.Generator
) -> Array:
    """Return the positions of the rows that a systematic sample with these probabilities draws.

    A row is drawn where the running sum of the probabilities, from a random start, passes a whole
    number. So the sample has the exact size, and is spread evenly along the order of the rows.
    """
    # Neighbours are shuffled first, or there would be only as many samples as the step is long.
    run = np.cumsum(probabilities).astype(np.uint32) // _DRAWS_PER_SHUFFLED_RUN
    # This makes a new run begin with each slice too.
    run += group_ids_from_sizes(slice_sizes)
    order = sort_by_score(run, int(run[-1]) + 1, random.random(len(run))).rows

    draws_so_far = np.cumsum(probabilities[order]) + random.random()
    drawn = np.searchsorted(draws_so_far, np.arange(1, int(draws_so_far[-1]) + 1))
    return np.asarray(order[drawn])
