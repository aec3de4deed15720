"""An exact sort of rows by slice and score, and running sums that restart with each slice."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from clframe._spec.types import Array

# Few enough that the intermediate arrays of a block stay in the processor's cache.
_CACHED_ROWS = 32_768

_ONWARD = pl.col("value").cum_sum(reverse=True)
_BEFORE = pl.col("value").shift(1, fill_value=0.0).cum_sum()


@dataclass(frozen=True)
class Order:
    rows: Array
    """Row positions, ascending by group and then by score."""
    tags: Array
    """The rows' tags in that order."""
    is_new: Array
    """In that order, whether a row differs in group or score from the one before."""
    group_starts: Array
    """Where each group begins in that order, and last the number of rows."""

    def in_this_order(self, values: Array) -> Array:
        return values.take(self.rows)

    def in_row_order(self, values: Array) -> Array:
        unsorted = np.empty_like(values)
        unsorted[self.rows] = values
        return unsorted


def sort_by_score(
    groups: Array, group_count: int, scores: Array, tags: Array | None = None
) -> Order:
    """Sort as one array of integers, which is several times faster than an indirect sort.

    Each integer packs the group, the leading bits of the score, the row's position and its tag,
    a number below 4 that then need not be fetched from all over memory. The few neighbours whose
    leading bits agree are compared, and sorted, by their whole scores.
    """
    count = len(scores)
    tags = np.zeros(count, np.uint8) if tags is None else tags.view(np.uint8)
    row_bits, group_bits = count.bit_length() + 2, max(group_count.bit_length(), 1)
    score_bits = 64 - row_bits - group_bits
    keys, are_whole = _leading_bits(scores, score_bits)
    for block in _blocks(count):
        keys[block] |= groups[block].astype(np.uint64) << np.uint64(score_bits)
        keys[block] <<= np.uint64(row_bits)
        keys[block] |= np.arange(4 * block.start, 4 * block.stop, 4, dtype=np.uint64) | tags[block]
    keys = pl.Series(keys).sort().to_numpy()

    rows, is_new = np.empty(count, np.uint32), np.ones(count, bool)
    for block in _blocks(count):
        rows[block] = (keys[block] & np.uint64((1 << row_bits) - 1)) >> np.uint64(2)
    for block in _blocks(count - 1):
        is_new[1:][block] = (keys[1:][block] ^ keys[block]) >= np.uint64(1 << row_bits)
    sorted_tags = keys.astype(np.uint8) & 3
    if not are_whole:
        moved = _settle_near_ties(rows, is_new, scores)
        sorted_tags[moved] = tags[rows[moved]]
    lowest_keys = np.arange(group_count + 1, dtype=np.uint64) << np.uint64(64 - group_bits)
    return Order(rows, sorted_tags, is_new, np.searchsorted(keys, lowest_keys))


def score_bins(groups: Array, scores: Array, bits: int) -> Array:
    """Numbers that rise with the group and then with the score, `2**bits` for each group."""
    bins = _leading_bits(scores, bits)[0].view(np.int64)
    for block in _blocks(len(bins)):
        bins[block] |= groups[block].astype(np.int64) << bits
    return bins


def _blocks(count: int) -> Iterator[slice]:
    for start in range(0, count, _CACHED_ROWS):
        yield slice(start, min(start + _CACHED_ROWS, count))


def _leading_bits(scores: Array, bits: int) -> tuple[Array, bool]:
    """Numbers below 2**bits that never fall as the score rises, and whether no bit was dropped."""
    # Adding zero makes a copy, and turns -0.0 into the 0.0 that it equals.
    signed = np.add(scores, 0.0, dtype=np.float64).view(np.int64)
    if len(signed) == 0:
        return signed.view(np.uint64), True
    if signed.min() < 0:
        signed ^= (signed >> 63) & np.int64(2**63 - 1)
    lowest = signed.min()
    span = int(signed.max()) - int(lowest)
    signed -= lowest
    keys: Array = signed.view(np.uint64)
    keys >>= np.uint64(max(span.bit_length() - bits, 0))
    return keys, span.bit_length() <= bits


def _settle_near_ties(rows: Array, is_new: Array, scores: Array) -> Array:
    """Correct both arrays in place, and return the places whose rows may have changed."""
    close = ~is_new
    close[:-1] |= close[1:]
    at = np.flatnonzero(close)
    values, opens_run = scores.take(rows.take(at)), is_new[at]
    falls = (values[1:] < values[:-1]) & ~opens_run[1:]
    redo = at[:0]
    if falls.any():
        run = np.cumsum(opens_run)
        is_unsorted = np.zeros(run[-1] + 1, bool)
        is_unsorted[run[1:][falls]] = True
        redo = np.flatnonzero(is_unsorted[run])
        runs = pl.DataFrame({"run": run[redo], "score": values[redo]})
        settled = redo[runs.select(pl.arg_sort_by("run", "score")).to_series().to_numpy()]
        rows[at[redo]], values[redo] = rows[at[settled]], values[settled]
    is_new[at[1:]] |= values[1:] != values[:-1]
    return at[redo]


def split_sums(values: Array, group_sizes: Array) -> tuple[Array, Array]:
    """Within each group of consecutive values: the sum from each one on, and the sum before it."""
    if values.dtype.kind == "f":
        onward, before = _within_groups(values, group_sizes, _ONWARD, _BEFORE)
        return onward, before
    return sums_onward(values, group_sizes), sums_before(values, group_sizes)


def split_maxima(values: Array, group_sizes: Array) -> tuple[Array, Array]:
    """The same for the maximum, which passes over NaN."""
    value = pl.col("value").fill_nan(-np.inf)
    running = (value.cum_max(reverse=True), value.shift(1, fill_value=-np.inf).cum_max())
    onward, before = (
        np.where(np.isinf(x), np.nan, x) for x in _within_groups(values, group_sizes, *running)
    )
    return onward, before


def sums_onward(values: Array, group_sizes: Array) -> Array:
    if values.dtype.kind == "f":
        return _within_groups(values, group_sizes, _ONWARD)[0]
    # One running sum serves all groups, if it rises by a group's total where the group starts.
    starts, totals = _starts_and_totals(values, group_sizes)
    moves = np.zeros(len(values), np.int64)
    np.negative(values[:-1], out=moves[1:], dtype=np.int64)
    moves[starts] += totals
    return np.cumsum(moves, out=moves)


def sums_before(values: Array, group_sizes: Array) -> Array:
    if values.dtype.kind == "f":
        return _within_groups(values, group_sizes, _BEFORE)[0]
    starts, totals = _starts_and_totals(values, group_sizes)
    moves = np.zeros(len(values), np.int64)
    moves[1:] = values[:-1]
    moves[starts[1:]] -= totals[:-1]
    return np.cumsum(moves, out=moves)


def _within_groups(values: Array, group_sizes: Array, *running: pl.Expr) -> list[Array]:
    """For floats, where one running sum for all groups would leave rounding dust for a zero."""
    frame = pl.DataFrame({"value": values, "group": group_ids_from_sizes(group_sizes)})
    sums = frame.select(each.over("group").alias(str(i)) for i, each in enumerate(running))
    return [column.to_numpy() for column in sums]


def _starts_and_totals(values: Array, group_sizes: Array) -> tuple[Array, Array]:
    starts = (np.cumsum(group_sizes) - group_sizes)[group_sizes > 0]
    return starts, sum_runs(values, starts)


def group_ids_from_sizes(group_sizes: Array) -> Array:
    return np.repeat(np.arange(len(group_sizes), dtype=np.uint32), group_sizes)


def sum_runs(values: Array, starts: Array) -> Array:
    """The sum of each run of values, given where the runs start."""
    dtype = np.float64 if values.dtype.kind == "f" else np.int64
    if len(starts) == len(values):
        return values.astype(dtype, copy=False)
    return np.add.reduceat(values, starts, dtype=dtype)
