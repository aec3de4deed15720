"""An exact sort of rows by group and score, and running sums that restart with each group.

A group is any numbered set of rows, usually a slice of the result. These functions run on tens of
millions of rows, so they avoid random access to memory, and large temporary arrays.

The packed sort
---------------
Sorting plain integers is several times faster than an indirect sort (argsort), which fetches its
keys from all over memory. So each row is packed into one unsigned 64-bit key:

    high bits | group | leading bits of the score | row's position | tag | low bits

Sorting the keys orders the rows by group and then by score, and the low bits of each sorted key
say which row it is. The tag is a number below 4 that the caller needs in sorted order, such as the
label. It travels in the key, so that it need not be fetched afterwards.

The score gets the bits that are left over, which are usually too few to hold it. So neighbours
whose leading bits agree, the near ties, are then compared and sorted by their whole scores. They
are few, and the result is exact.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from clframe._spec.types import Array

_BLOCK_ROWS = 32_768
"""Few enough rows that the intermediate arrays of a block stay in the processor's cache."""
_KEY_BITS = 64
_TAG_BITS = 2
_TAG_MASK = (1 << _TAG_BITS) - 1
_ALL_BUT_SIGN_BIT = np.int64(2**63 - 1)

_SUM_ONWARD = pl.col("value").cum_sum(reverse=True)
_SUM_BEFORE = pl.col("value").shift(1, fill_value=0.0).cum_sum()


@dataclass(frozen=True)
class Order:
    """Rows sorted by group and then by rising score."""

    rows: Array
    """The original position of each row, in sorted order."""
    tags: Array
    """The tag of each row, in sorted order, as uint8."""
    is_new: Array
    """In sorted order, whether a row differs in group or score from the one before it."""
    group_starts: Array
    """Where each group begins in sorted order, and last the number of rows: `(n_groups + 1,)`."""

    def in_sorted_order(self, values: Array) -> Array:
        """Return the rows' values, which are in the original order, in sorted order."""
        return values.take(self.rows)

    def in_row_order(self, values: Array) -> Array:
        """Return the rows' values, which are in sorted order, in the original order."""
        unsorted = np.empty_like(values)
        unsorted[self.rows] = values
        return unsorted


def sort_by_score(groups: Array, n_groups: int, scores: Array, tags: Array | None = None) -> Order:
    """Return the order of the rows by group and then by score, found by the packed sort.

    Parameters
    ----------
    groups : array of shape (n_rows,)
        The group of each row, from 0 to `n_groups - 1`.
    n_groups : int
        The number of groups. Some may be empty.
    scores : array of shape (n_rows,)
        The score of each row. None may be NaN.
    tags : array of shape (n_rows,), optional
        Booleans, or one-byte integers below 4, to be returned in sorted order.
    """
    n_rows = len(scores)
    tags = np.zeros(n_rows, np.uint8) if tags is None else tags.view(np.uint8)
    group_bits = max(n_groups.bit_length(), 1)
    # The low bits hold the row's position and its tag.
    low_bits = n_rows.bit_length() + _TAG_BITS
    score_bits = _KEY_BITS - low_bits - group_bits

    keys, has_whole_scores = _leading_bits(scores, score_bits)
    _pack_in_place(keys, groups, tags, score_bits, low_bits)
    # numpy sorts integers in place with vector instructions. That beats polars on two cores.
    keys.sort()

    rows = _unpack_positions(keys, low_bits)
    is_new = _differs_from_previous(keys, low_bits)
    sorted_tags = keys.astype(np.uint8) & _TAG_MASK
    if not has_whole_scores:
        moved = _settle_near_ties(rows, is_new, scores)
        sorted_tags[moved] = tags[rows[moved]]

    # A group starts where the lowest key that it could have would go.
    lowest_keys = np.arange(n_groups + 1, dtype=np.uint64) << np.uint64(_KEY_BITS - group_bits)
    return Order(rows, sorted_tags, is_new, np.searchsorted(keys, lowest_keys))


def score_bins(groups: Array, scores: Array, bits: int) -> Array:
    """Return a histogram bin for each row, where each group has `2**bits` consecutive bins.

    Within a group, a higher score never has a lower bin. `bin >> bits` is the row's group.
    """
    leading_bits, _ = _leading_bits(scores, bits)
    bins = leading_bits.view(np.int64)
    for block in _blocks(len(bins)):
        bins[block] |= groups[block].astype(np.int64) << bits
    return bins


def _blocks(n_rows: int) -> Iterator[slice]:
    """Yield ranges that cover the rows, each small enough for the processor's cache."""
    for start in range(0, n_rows, _BLOCK_ROWS):
        yield slice(start, min(start + _BLOCK_ROWS, n_rows))


def _leading_bits(scores: Array, bits: int) -> tuple[Array, bool]:
    """Return the scores as uint64 below `2**bits`, and whether no bit had to be dropped for that.

    The integers never fall as the score rises. If bits were dropped, different scores may get the
    same integer. The array is new, and all steps after the first change it in place.
    """
    # Adding zero makes a copy, and turns -0.0 into the 0.0 that it equals.
    signed = np.add(scores, 0.0, dtype=np.float64).view(np.int64)
    if len(signed) == 0:
        return signed.view(np.uint64), True
    # Read as integers, the bits of positive floats rise with their value, but those of negative
    # floats fall. Flipping all but the sign bit of the negative ones puts them in order too.
    # `signed >> 63` is all ones for a negative number, and zero otherwise.
    if signed.min() < 0:
        signed ^= (signed >> 63) & _ALL_BUT_SIGN_BIT
    # Counting from the lowest score spends no bits on what all scores have in common.
    lowest = signed.min()
    needed_bits = (int(signed.max()) - int(lowest)).bit_length()
    signed -= lowest
    unsigned: Array = signed.view(np.uint64)
    unsigned >>= np.uint64(max(needed_bits - bits, 0))
    return unsigned, needed_bits <= bits


def _pack_in_place(keys: Array, groups: Array, tags: Array, score_bits: int, low_bits: int) -> None:
    """Turn the scores' leading bits into keys: the group goes above, position and tag below."""
    # Counting in these steps gives positions that are already shifted past the tag.
    step = 1 << _TAG_BITS
    for block in _blocks(len(keys)):
        keys[block] |= groups[block].astype(np.uint64) << np.uint64(score_bits)
        keys[block] <<= np.uint64(low_bits)
        positions = np.arange(step * block.start, step * block.stop, step, dtype=np.uint64)
        keys[block] |= positions | tags[block]


def _unpack_positions(keys: Array, low_bits: int) -> Array:
    """Return the row position that each key holds, as uint32."""
    low_mask = np.uint64((1 << low_bits) - 1)
    positions = np.empty(len(keys), np.uint32)
    for block in _blocks(len(keys)):
        positions[block] = (keys[block] & low_mask) >> np.uint64(_TAG_BITS)
    return positions


def _differs_from_previous(keys: Array, low_bits: int) -> Array:
    """Return whether each key differs from the one before in its group or its score bits."""
    differs = np.ones(len(keys), bool)
    # The XOR of two keys reaches this value only if they differ above the low bits.
    lowest_score_bit = np.uint64(1 << low_bits)
    for block in _blocks(len(keys) - 1):
        differs[1:][block] = (keys[1:][block] ^ keys[block]) >= lowest_score_bit
    return differs


def tied_places(is_new: Array) -> Array:
    """Return the places of a sorted order that tie with a neighbour, given its `is_new`."""
    # A row is in a tie if it continues one, or if the next row does.
    is_tied = ~is_new
    is_tied[:-1] |= is_tied[1:]
    return np.flatnonzero(is_tied)


def _settle_near_ties(rows: Array, is_new: Array, scores: Array) -> Array:
    """Sort each run of near ties by its whole scores, and return the places that were sorted again.

    A run is a stretch of the sorted order whose keys agree in group and score bits. `rows` and
    `is_new` are those of an `Order`, and are corrected in place. `scores` is in the original order.
    """
    places = tied_places(is_new)

    # From here on, arrays have a value for each of `places`.
    whole_scores = scores.take(rows.take(places))
    starts_run = is_new[places]
    score_falls = (whole_scores[1:] < whole_scores[:-1]) & ~starts_run[1:]
    # Runs of exact ties are in order already. Only those in which a score falls need a sort.
    to_sort = places[:0]
    if score_falls.any():
        run = np.cumsum(starts_run)
        run_is_unsorted = np.zeros(run[-1] + 1, bool)
        run_is_unsorted[run[1:][score_falls]] = True
        to_sort = np.flatnonzero(run_is_unsorted[run])
        runs = pl.DataFrame({"run": run[to_sort], "score": whole_scores[to_sort]})
        in_order = to_sort[runs.select(pl.arg_sort_by("run", "score")).to_series().to_numpy()]
        rows[places[to_sort]] = rows[places[in_order]]
        whole_scores[to_sort] = whole_scores[in_order]
    is_new[places[1:]] |= whole_scores[1:] != whole_scores[:-1]
    return places[to_sort]


# Running sums. In all of these, `values` holds one group after another, and `group_sizes` says how
# many values each group has. A result is as long as `values`.


def split_sums(values: Array, group_sizes: Array) -> tuple[Array, Array]:
    """Return, within each group, the sum from each value onward and the sum of those before it."""
    if values.dtype.kind == "f":
        onward, before = _run_within_groups(values, group_sizes, _SUM_ONWARD, _SUM_BEFORE)
        return onward, before
    return sums_onward(values, group_sizes), sums_before(values, group_sizes)


def split_maxima(values: Array, group_sizes: Array) -> tuple[Array, Array]:
    """Return, within each group, the maximum from each value onward and that of those before it.

    NaN values are ignored. A maximum is NaN if there is no other value, or if it is infinite.
    """
    value = pl.col("value").fill_nan(-np.inf)
    max_onward = value.cum_max(reverse=True)
    max_before = value.shift(1, fill_value=-np.inf).cum_max()
    onward, before = _run_within_groups(values, group_sizes, max_onward, max_before)
    onward = np.where(np.isinf(onward), np.nan, onward)
    before = np.where(np.isinf(before), np.nan, before)
    return onward, before


def sums_onward(values: Array, group_sizes: Array) -> Array:
    """Return the sum of each value and all later ones in its group."""
    if values.dtype.kind == "f":
        return _run_within_groups(values, group_sizes, _SUM_ONWARD)[0]
    # Integers are exact, so one running sum serves all groups. It rises by a group's total where
    # the group starts, and falls by each value once it has passed it.
    starts, totals = _starts_and_totals(values, group_sizes)
    changes = np.zeros(len(values), np.int64)
    np.negative(values[:-1], out=changes[1:], dtype=np.int64)
    changes[starts] += totals
    return np.cumsum(changes, out=changes)


def sums_before(values: Array, group_sizes: Array) -> Array:
    """Return the sum of the values before each one in its group, which is 0 for the first."""
    if values.dtype.kind == "f":
        return _run_within_groups(values, group_sizes, _SUM_BEFORE)[0]
    # Integers are exact, so one running sum serves all groups. It rises by each value once it has
    # passed it, and falls by a group's total where the next group starts.
    starts, totals = _starts_and_totals(values, group_sizes)
    changes = np.zeros(len(values), np.int64)
    changes[1:] = values[:-1]
    changes[starts[1:]] -= totals[:-1]
    return np.cumsum(changes, out=changes)


def _run_within_groups(values: Array, group_sizes: Array, *running: pl.Expr) -> list[Array]:
    """Return each of these cumulative expressions of the column `value`, restarted in each group.

    Floats need this. One running sum for all groups would leave rounding error in place of a zero.
    """
    frame = pl.DataFrame({"value": values, "group": group_ids_from_sizes(group_sizes)})
    results = frame.select(
        expression.over("group").alias(str(position)) for position, expression in enumerate(running)
    )
    return [column.to_numpy() for column in results]


def _starts_and_totals(values: Array, group_sizes: Array) -> tuple[Array, Array]:
    """Return the first position and the sum of each group that is not empty."""
    starts = (np.cumsum(group_sizes) - group_sizes)[group_sizes > 0]
    return starts, sum_runs(values, starts)


def group_ids_from_sizes(group_sizes: Array) -> Array:
    """Return the group of each member, as uint32. The sizes [2, 0, 1] give [0, 0, 2]."""
    return np.repeat(np.arange(len(group_sizes), dtype=np.uint32), group_sizes)


def sum_runs(values: Array, starts: Array) -> Array:
    """Return the sum of each run of consecutive values, given the rising positions of their starts.

    The sums are float64 for floats, and otherwise int64.
    """
    dtype = np.float64 if values.dtype.kind == "f" else np.int64
    if len(starts) == len(values):
        # Each run is a single value.
        return values.astype(dtype, copy=False)
    return np.add.reduceat(values, starts, dtype=dtype)
