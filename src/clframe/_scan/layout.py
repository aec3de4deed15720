"""Which slices the result has, in what order, and which sums or rows go into each.

There is a finest group for each combination of all keys and a step. A total or a trailing window
pools several. Slices are numbered in their final order, in which a finest group always
belongs to one unbroken range of them per grouping.
"""

from itertools import pairwise
from typing import cast

import numpy as np
import polars as pl

from clframe._scan import calendar, pooling
from clframe._spec import unstable
from clframe._spec.plan import Slicing, is_text
from clframe._spec.schema import ALL_KEYS_POOLED
from clframe._spec.size_limits import refuse_huge_result
from clframe._spec.types import Array
from clframe._stats.records import SumColumns, finest_group_columns, key_columns
from clframe._stats.request import BatchScope

# The rows handled at once. Overlapping slices repeat rows, and must not do it all at one time.
_BATCH_ROWS = 4_000_000
# A row of the result is several times as wide as one of sums.
_BATCH_RESULT_ROWS = 250_000


class SliceLayout:
    """`slices` has the key columns, then `grouped_by`, the window and flags if they apply."""

    def __init__(self, sums: pl.DataFrame, slicing: Slicing) -> None:
        self._slicing = slicing
        finest = finest_group_columns(slicing)
        groups = (
            _distinct_in_order(sums.select(finest)) if finest else unstable.frame_with_height(1)
        )
        if slicing.includes_empty_windows:
            groups = _with_every_step(groups, slicing)
        self.groups = groups.with_row_index("group")
        self.slices = self.groups
        self._ranges: pl.DataFrame | None = None
        if slicing.windows:
            occupied = self.groups.get_column("step").drop_nulls().unique().sort()
            self._steps = calendar.steps_around(occupied, slicing.windows)
            place = self._steps.search_sorted(self.groups.get_column("step")).cast(pl.Int64)
            self.slices = self.groups.with_columns(
                end=pl.when(pl.col("step").is_not_null()).then(place)
            )
        if slicing.has_overlapping_slices:
            self._pool()
        if slicing.windows:
            self._name_windows(slicing.windows.n_steps)
        keys = zip(key_columns(slicing), slicing.keys, strict=True)
        if text := [column for column, key in keys if key.dtype == pl.String]:
            self.slices = self.slices.with_columns(pl.col(text).cast(pl.String))
        for key in key_columns(slicing):
            if is_text(self.groups.schema[key]) and len(alike := _spelt_alike(self.groups[key])):
                earlier = pl.col("similar") if "similar" in self.slices else False
                is_alike = pl.col(key).cast(pl.String).is_in(alike.implode())
                self.slices = self.slices.with_columns(similar=is_alike | earlier)

    def assign_groups(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Replace the keys of sums or rows by the number of their group."""
        if not (finest := finest_group_columns(self._slicing)):
            return frame.with_columns(group=pl.lit(0, pl.UInt32))
        # The keys alone are looked up, so that no other column is copied.
        keys = frame.lazy().select(finest)
        if len(finest) == 1 and isinstance(self.groups.dtypes[1], pl.Categorical | pl.Enum):
            # Codes can index a table directly, which beats a join.
            code = (pl.col(finest[0]).to_physical().cast(pl.UInt32) + 1).fill_null(0)
            codes = self.groups.select(code).to_series().to_numpy()
            group_of_code = np.zeros(int(codes.max(initial=0)) + 1, np.uint32)
            group_of_code[codes] = np.arange(len(codes))
            look_up = pl.Series(group_of_code).gather
            keys = keys.select(group=code.map_batches(look_up, pl.UInt32, is_elementwise=True))
        else:
            groups = self.groups.lazy()
            keys = keys.join(groups, finest, "left", nulls_equal=True, maintain_order="left")
        group = unstable.collect_by_size(keys.select("group"), len(frame)).to_series()
        return _in_place_of(frame, finest, group)

    def count_records_per_slice(self, frame: pl.DataFrame, size: Array | None = None) -> Array:
        """How many records of a tagged frame go into each slice, or how much of their size."""
        sizes = np.bincount(frame["group"].to_numpy(), size, len(self.groups)).astype(np.int64)
        if self._ranges is None:
            return sizes
        group, first, last = (self._ranges[name].to_numpy() for name in ("group", "first", "last"))
        length = len(self.slices) + 1
        change = np.bincount(first, sizes[group], length) - np.bincount(
            last + 1, sizes[group], length
        )
        return np.cumsum(change[:-1]).astype(np.int64)

    def group_slice_pairs(self, span: range) -> pl.DataFrame:
        """Each pair of `group` and `slice` in a range of slices, which are numbered from 0."""
        ranges, start, stop = self._ranges, span.start, span.stop
        if ranges is None:
            ranges = self.groups.select("group", first=pl.col("group"), last=pl.col("group"))
        first, last = pl.col("first").cast(pl.Int64), pl.col("last").cast(pl.Int64)
        within = pl.int_ranges(first.clip(start) - start, (last + 1).clip(None, stop) - start)
        return (
            ranges.filter(first < stop, last >= start)
            .select("group", slice=within)
            .explode("slice", empty_as_null=False)
            .cast({"slice": pl.UInt32})
        )

    def split_into_batches(
        self, load: Array, held: int, rows_per_slice: int, together: BatchScope, *, are_sums: bool
    ) -> list[range]:
        """Ranges of slices whose load is about `held` records, or the usual number if more."""
        count = len(self.slices)
        ends = np.cumsum(load + rows_per_slice) - 1
        if together == "all" or count == 0:
            return [range(count)]
        # A series is judged against itself, which takes many times the memory of its counts.
        most = _BATCH_RESULT_ROWS if are_sums and together == "series" else _BATCH_ROWS
        if self._ranges is None and count * rows_per_slice <= most and load.sum() <= held:
            return [range(count)]
        batch = ends // max(held, _BATCH_ROWS)
        if are_sums:
            batch += np.arange(count) * rows_per_slice // _BATCH_RESULT_ROWS
        if together == "series":
            series = pl.struct("^grouped_by$", *key_columns(self._slicing), pl.repeat(0, count))
            opens = self.slices.select(series.is_first_distinct()).to_series().to_numpy()
            batch = batch[opens][np.cumsum(opens) - 1]
        starts = [0, *(np.flatnonzero(np.diff(batch)) + 1).tolist()]
        return [range(*ends) for ends in pairwise([*starts, count])]

    def assign_slices(self, frame: pl.DataFrame, span: range) -> pl.DataFrame:
        """The records of a tagged frame, once for each `slice` of the range that they go into."""
        group = pl.col("group")
        if self._ranges is None:
            if len(span) < len(self.slices):
                frame = _groups_within(frame, span)
            return _in_place_of(frame, ["group"], (frame["group"] - span.start).alias("slice"))
        members = self.group_slice_pairs(span)
        near = group.is_between(pl.lit(members["group"]).min(), pl.lit(members["group"]).max())
        return frame.filter(near).join(members, "group", maintain_order="left_right").drop("group")

    def merged(self, sums: pl.DataFrame, declared: SumColumns, span: range) -> pl.DataFrame:
        """The same with like sums merged, which is faster for long trailing windows."""
        assert self._ranges is not None
        ranges = self._ranges.filter(pl.col("first") < span.stop, pl.col("last") >= span.start)
        placed = sums.join(ranges, on="group")
        ends = (
            np.clip(end.to_numpy(), span.start, span.stop) - span.start
            for end in (placed["first"], placed["last"] + 1)
        )
        return pooling.pooled(placed.drop("group", "first", "last"), declared, *ends)

    def _pool(self) -> None:
        slicing, keys = self._slicing, key_columns(self._slicing)
        groupings = {name: [keys[i] for i in kept] for name, kept in slicing.groupings.items()}
        groups = (
            self.slices if slicing.windows else self.slices.with_columns(end=pl.lit(0, pl.Int64))
        )
        members, occupied = [], []
        for place, in_force in enumerate(groupings.values()):
            pooled = [pl.when(False).then(key).alias(key) for key in keys if key not in in_force]
            pooling_these = (
                groups.filter(grouping=place) if slicing.has_records_per_grouping else groups
            )
            members.append(pooling_these.with_columns(*pooled, grouping=pl.lit(place, pl.Int32)))
            own = members[-1].select("grouping", *keys, "end")
            occupied.append(_distinct_in_order(own) if pooled else own)
        series = ["grouping", *keys]
        entries = self._with_ranges(pl.concat(occupied), series)
        joined = pl.concat(members).join(entries, on=[*series, "end"], nulls_equal=True)
        self._ranges = joined.select("group", "first", "last")
        grouped_by = pl.Series("grouped_by", list(groupings))
        self.slices = (
            entries.with_columns(
                grouped_by.gather(entries["grouping"]), ahead=pl.int_ranges("opened")
            )
            .explode("ahead", empty_as_null=False)
            .select(*keys, "grouped_by", end=pl.col("end") + pl.col("ahead"))
        )
        if self.slices.is_empty() and not (
            slicing.windows or slicing.n_group_keys or slicing.n_fold_keys
        ):
            self.slices = self.slices.clear(1).with_columns(grouped_by=pl.lit(ALL_KEYS_POOLED))

    def _with_ranges(self, entries: pl.DataFrame, series: list[str]) -> pl.DataFrame:
        """Number the windows that each occupied step of a series falls in, `first` to `last`."""
        windows, end = self._slicing.windows, pl.col("end")
        steps = windows.n_steps if windows else 1
        spanned = (end.max() - end + 1).clip(None, steps).fill_null(1)
        continues = pl.all_horizontal(pl.col(c).eq_missing(pl.col(c).shift(-1)) for c in series)
        # A step opens the windows that end before the series' next occupied step.
        opened = pl.min_horizontal(spanned, pl.when(continues).then(end.shift(-1) - end))
        entries = entries.lazy().with_columns(spanned=spanned, opened=opened).collect()
        refuse_huge_result(slices_and_windows=int(entries.get_column("opened").sum()))
        first = pl.col("opened").cum_sum() - pl.col("opened")
        return entries.with_columns(first=first, last=first + pl.col("spanned") - 1)

    def _name_windows(self, steps: int) -> None:
        end = self.slices.get_column("end")
        start = end - (steps - 1)
        self.slices = self.slices.with_columns(
            window_start=self._steps.gather(start),
            window_end=self._steps.gather(end + 1),
            partial=pl.lit(start) < pl.col("end").min(),
        )


def _in_place_of(frame: pl.DataFrame, names: list[str], new: pl.Series) -> pl.DataFrame:
    """Not `with_columns`, which copies every column to give all the same chunks."""
    return pl.DataFrame([*(column for column in frame if column.name not in names), new])


def _groups_within(frame: pl.DataFrame, span: range) -> pl.DataFrame:
    if (groups := frame["group"]).is_sorted():
        # As a saved table mostly is, which then need not be copied.
        return frame[
            groups.search_sorted(span.start, "left") : groups.search_sorted(span.stop, "left")
        ]
    within = frame.lazy().filter(pl.col("group").is_between(span.start, span.stop, "left"))
    return unstable.collect_by_size(within, len(frame))


def fewest_slices(sums: pl.DataFrame, slicing: Slicing) -> int:
    """A lower bound on the slices of a `Layout`, found without the memory that one takes."""

    def distinct(*columns: str | pl.Expr) -> int:
        return sums.select(columns).hash_rows().n_unique() if columns else 1

    groups = distinct(*finest_group_columns(slicing))
    keys = key_columns(slicing)
    windows = slicing.windows
    if windows is None or windows.n_steps == 1:
        return groups
    # Steps in every other stretch of one window's length share no window. A series loses at most
    # two stretches: its last, whose windows may be cut short, and that of the missing times.
    stretch = pl.col("step").to_physical().cast(pl.Int64) // calendar.window_ticks(windows)
    return max(groups, windows.n_steps * (distinct(*keys, stretch) // 2 - 2 * distinct(*keys)))


def _with_every_step(groups: pl.DataFrame, slicing: Slicing) -> pl.DataFrame:
    filled = groups.with_columns(is_later=True) if slicing.tracks_traffic else groups
    if (windows := slicing.windows) is not None:
        steps = groups["step"].drop_nulls()
        if len(groups) and slicing.reference and (until := slicing.reference.until):
            steps = pl.concat([steps, calendar.step_before(cast(int, until.microseconds), windows)])
        if steps.is_empty():
            return groups
        ends, segments = steps.sort().gather([0, -1]), filled.with_columns(step=0).unique()
        count = calendar.estimate_step_count(ends, windows)
        refuse_huge_result(slices=len(segments), windows=count)
        every = calendar.steps_between(ends, windows).alias("every").to_frame()
        every = every.filter(pl.col("every") <= pl.lit(ends[1:]).first())
        filled = segments.join(every, how="cross").with_columns(step="every").drop("every")
    return _distinct_in_order(pl.concat([groups, filled])) if groups.width else groups


def _spelt_alike(keys: pl.Series) -> pl.Series:
    """The values that differ from another only in case, outer spaces or Unicode form."""
    key = pl.first().unique().cast(pl.String)
    plain = pl.first().str.normalize("NFKC").str.strip_chars().str.to_lowercase()
    alike = keys.to_frame().lazy().select(key).filter(plain.is_duplicated())
    return alike.collect(engine="in-memory").to_series()


def _distinct_in_order(frame: pl.DataFrame) -> pl.DataFrame:
    distinct = unstable.collect_by_size(frame.lazy().unique(), len(frame))
    order = [pl.col(name) for name in frame.columns]
    for i, column in enumerate(distinct):
        # Beside other columns, text sorts several times more slowly than its place in a list.
        if frame.width > 1 and isinstance(column.dtype, pl.String | pl.Categorical):
            order[i] = order[i].cast(pl.Enum(column.unique().drop_nulls().cast(pl.String).sort()))
    return distinct.sort(order, nulls_last=True)
