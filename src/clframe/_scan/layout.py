"""Which slices a result has, in what order, and which records go into each.

A slice is the set of rows behind one line of the result, and a record is a single row or a row of
sums. A group is the finest division of the rows: one combination of all the `by` keys and a step,
which is one calendar period of the length `every`. Usually each group is one slice. But a total
pools the groups that differ in some keys, and a trailing window pools several steps.

A grouping is one choice of the keys that are kept, and a series is the sequence of windows that
share a grouping and its keys' values. Slices are numbered in their final order, by series and then
by time. So within each grouping, a group belongs to one unbroken range of slices.
"""

from itertools import pairwise
from typing import cast

import numpy as np
import polars as pl

from clframe._scan import calendar, pooling
from clframe._spec import unstable
from clframe._spec.bins import are_bins, distinct_in_order
from clframe._spec.plan import Slicing, is_text
from clframe._spec.schema import ALL_KEYS_POOLED
from clframe._spec.size_limits import refuse_huge_result
from clframe._spec.types import Array
from clframe._stats.records import SumColumns, finest_group_columns, key_columns, replace_columns
from clframe._stats.request import BatchScope

# About this many records are handled at once. Overlapping slices repeat records, and must not
# repeat all of them at one time.
_BATCH_ROWS = 4_000_000
# A batch has fewer rows of the result, since each is several times as wide as a row of sums.
_BATCH_RESULT_ROWS = 250_000


class SliceLayout:
    """The slices that a table of sums makes, and the way from its groups to those slices.

    Attributes
    ----------
    groups : DataFrame
        One row for each group, in order: its number in `group`, and then its keys and step.
    slices : DataFrame
        One row for each slice, in order. It has the key columns, which are null where a total pools
        them, and `grouped_by` if slices overlap. With windows it has `window_start`, `window_end`,
        `end`, which is the position of the window's last step, and `partial`, which says that the
        window starts before the data. `similar` is there if text keys look like variants of one.
    """

    def __init__(self, sums: pl.DataFrame, slicing: Slicing) -> None:
        self._slicing = slicing
        self.groups = _find_groups(sums, slicing).with_row_index("group")
        self.slices = self.groups
        # Only if slices overlap, this has the `first` and `last` slice of each `group` in each
        # grouping. Otherwise a group's number is also that of its slice.
        self._ranges: pl.DataFrame | None = None

        if slicing.windows:
            group_steps = self.groups.get_column("step")
            self._steps = calendar.steps_around(
                group_steps.drop_nulls().unique().sort(), slicing.windows
            )
            step_position = self._steps.search_sorted(group_steps).cast(pl.Int64)
            has_step = pl.col("step").is_not_null()
            self.slices = self.groups.with_columns(end=pl.when(has_step).then(step_position))
        if slicing.has_overlapping_slices:
            self._lay_out_overlapping_slices()
        if slicing.windows:
            self._add_window_bounds(slicing.windows.n_steps)
        self._restore_text_keys()
        self._flag_similar_keys()

    def assign_groups(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return the records with their keys and step replaced by the number of their `group`."""
        group_columns = finest_group_columns(self._slicing)
        if not group_columns:
            return replace_columns(frame, [], pl.Series("group", np.zeros(len(frame), np.uint32)))
        # Only the keys go through the query, so that no other column is copied.
        keys = frame.lazy().select(group_columns)
        first_key_dtype = self.groups.schema[group_columns[0]]
        if len(group_columns) == 1 and isinstance(first_key_dtype, pl.Categorical | pl.Enum):
            keys = keys.select(group=self._group_of_category(group_columns[0]))
        else:
            keys = keys.join(
                self.groups.lazy(), group_columns, "left", nulls_equal=True, maintain_order="left"
            )
        group = unstable.collect_by_size(keys.select("group"), len(frame)).to_series()
        return replace_columns(frame, group_columns, group)

    def _group_of_category(self, key: str) -> pl.Expr:
        """Return each record's group by indexing with its category's code, which beats a join."""
        # The codes are shifted by one, so that null can have code 0.
        code = (pl.col(key).to_physical().cast(pl.UInt32) + 1).fill_null(0)
        code_of_group = self.groups.select(code).to_series().to_numpy()
        group_of_code = np.zeros(int(code_of_group.max(initial=0)) + 1, np.uint32)
        group_of_code[code_of_group] = np.arange(len(code_of_group))
        return code.map_batches(pl.Series(group_of_code).gather, pl.UInt32, is_elementwise=True)

    def count_records_per_slice(self, frame: pl.DataFrame, size: Array | None = None) -> Array:
        """Return how many of the records go into each slice, with shape (n_slices,).

        `frame` has the column `group`. If `size` is given, each record counts as that many.
        """
        group_sizes = np.bincount(frame["group"].to_numpy(), size, len(self.groups))
        group_sizes = group_sizes.astype(np.int64)
        if self._ranges is None:
            return group_sizes
        # A group's size is added at its first slice and taken off after its last, so a running
        # total gives each slice's count.
        range_sizes = group_sizes[self._ranges["group"].to_numpy()]
        length = len(self.slices) + 1
        entering = np.bincount(self._ranges["first"].to_numpy(), range_sizes, length)
        leaving = np.bincount(self._ranges["last"].to_numpy() + 1, range_sizes, length)
        return np.cumsum((entering - leaving)[:-1]).astype(np.int64)

    def group_slice_pairs(self, span: range) -> pl.DataFrame:
        """Return a row for each `group` in each `slice` of the span, counting those from 0."""
        ranges = self._ranges
        if ranges is None:
            ranges = self.groups.select("group", first=pl.col("group"), last=pl.col("group"))
        first = pl.col("first").cast(pl.Int64)
        last = pl.col("last").cast(pl.Int64)
        start_in_span = first.clip(span.start) - span.start
        stop_in_span = (last + 1).clip(None, span.stop) - span.start
        return (
            ranges.filter(first < span.stop, last >= span.start)
            .select("group", slice=pl.int_ranges(start_in_span, stop_in_span))
            .explode("slice", empty_as_null=False)
            .cast({"slice": pl.UInt32})
        )

    def split_into_batches(
        self,
        records_per_slice: Array,
        records_per_batch: int,
        rows_per_slice: int,
        batch_scope: BatchScope,
        *,
        are_sums: bool,
    ) -> list[range]:
        """Return consecutive ranges of slices, each small enough to be handled at once.

        Parameters
        ----------
        load : array of shape (n_slices,)
            How many records go into each slice.
        held : int
            How many records the caller holds anyway, or is willing to. A batch takes about this
            many, or `_BATCH_ROWS` if that is more.
        rows_per_slice : int
            The memory that each slice takes beyond its records, in rows of the result.
        together : {"slice", "series", "all"}
            What must not be split between batches.
        are_sums : bool
            Whether the records are sums. A batch then also has few rows of the result.
        """
        n_slices = len(self.slices)
        if batch_scope == "all" or n_slices == 0:
            return [range(n_slices)]
        # A series is judged against itself, which takes many times the memory of its counts.
        max_result_rows = (
            _BATCH_RESULT_ROWS if are_sums and batch_scope == "series" else _BATCH_ROWS
        )
        is_small = (
            n_slices * rows_per_slice <= max_result_rows
            and records_per_slice.sum() <= records_per_batch
        )
        if self._ranges is None and is_small:
            return [range(n_slices)]

        # A new batch starts wherever this number changes.
        last_row_of_slice = np.cumsum(records_per_slice + rows_per_slice) - 1
        batch_number = last_row_of_slice // max(records_per_batch, _BATCH_ROWS)
        if are_sums:
            batch_number += np.arange(n_slices) * rows_per_slice // _BATCH_RESULT_ROWS
        if batch_scope == "series":
            batch_number = self._spread_over_series(batch_number)
        later_starts = (np.flatnonzero(np.diff(batch_number)) + 1).tolist()
        return [range(start, stop) for start, stop in pairwise([0, *later_starts, n_slices])]

    def _spread_over_series(self, values: Array) -> Array:
        """Return, for each slice, the value of the first slice in its series."""
        # The pattern matches nothing if there is no `grouped_by`, and the constant keeps the struct
        # from being empty.
        constant = pl.repeat(0, len(self.slices))
        series = pl.struct("^grouped_by$", *key_columns(self._slicing), constant)
        starts_series = self.slices.select(series.is_first_distinct()).to_series().to_numpy()
        series_of_slice = np.cumsum(starts_series) - 1
        return np.asarray(values[starts_series][series_of_slice])

    def assign_slices(self, frame: pl.DataFrame, span: range) -> pl.DataFrame:
        """Return the records once for each slice of the span that they go into.

        Their column `group` gives way to `slice`, which counts from the start of the span.
        """
        if self._ranges is None:
            if len(span) < len(self.slices):
                frame = _select_groups(frame, span)
            return replace_columns(frame, ["group"], (frame["group"] - span.start).alias("slice"))
        pairs = self.group_slice_pairs(span)
        # A cheap filter first leaves fewer records for the join.
        groups = pl.lit(pairs["group"])
        candidates = frame.filter(pl.col("group").is_between(groups.min(), groups.max()))
        return candidates.join(pairs, "group", maintain_order="left_right").drop("group")

    def merge_into_slices(
        self, sums: pl.DataFrame, sum_columns: SumColumns, span: range
    ) -> pl.DataFrame:
        """Return what `assign_slices` does, but with like sums of a slice merged into one row.

        This is faster for long trailing windows. `sum_columns` says how each column merges.
        """
        assert self._ranges is not None
        ranges = self._ranges.filter(pl.col("first") < span.stop, pl.col("last") >= span.start)
        sums = sums.join(ranges, on="group")
        start = np.clip(sums["first"].to_numpy(), span.start, span.stop) - span.start
        stop = np.clip((sums["last"] + 1).to_numpy(), span.start, span.stop) - span.start
        sums = sums.drop("group", "first", "last")
        return pooling.pool_over_ranges(sums, sum_columns, start, stop)

    @property
    def _columns_besides_step(self) -> list[str]:
        """The keys, and the flag that sets later rows apart from a reference without windows."""
        return [
            name for name in finest_group_columns(self._slicing) if name not in ("step", "grouping")
        ]

    def _lay_out_overlapping_slices(self) -> None:
        """Set `slices` to all totals and trailing windows, and `_ranges` to their groups."""
        slicing = self._slicing
        keys = self._columns_besides_step
        series_columns = ["grouping", *keys]
        members, occupied_steps = self._pool_keys()
        occupied_steps = self._number_windows(occupied_steps, series_columns)
        members = members.join(occupied_steps, on=[*series_columns, "end"], nulls_equal=True)
        self._ranges = members.select("group", "first", "last")

        # Each occupied step becomes the slices of the windows that it opens.
        grouping_names = pl.Series("grouped_by", list(slicing.groupings))
        self.slices = (
            occupied_steps.with_columns(
                grouping_names.gather(occupied_steps["grouping"]),
                steps_later=pl.int_ranges("n_opened"),
            )
            .explode("steps_later", empty_as_null=False)
            .select(*keys, "grouped_by", end=pl.col("end") + pl.col("steps_later"))
        )
        # A frame without rows still has its grand total, unless that is divided further.
        is_total_divided = slicing.windows or slicing.has_linked_slices or slicing.n_fold_keys
        if self.slices.is_empty() and not is_total_divided:
            self.slices = self.slices.clear(1).with_columns(grouped_by=pl.lit(ALL_KEYS_POOLED))

    def _pool_keys(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return the groups once for each grouping, and the steps of each series that have rows.

        Both have `grouping`, the keys with null for those that are pooled, and the position of the
        step in `end`. The second is distinct and sorted. Without windows, all is one step.
        """
        slicing = self._slicing
        keys = key_columns(slicing)
        groups = self.slices
        if not slicing.windows:
            groups = groups.with_columns(end=pl.lit(0, pl.Int64))

        all_members = []
        all_steps = []
        for grouping, kept_positions in enumerate(slicing.groupings.values()):
            # A condition that never holds makes a null of the key's own type.
            null_keys = [
                pl.when(False).then(key).alias(key)
                for position, key in enumerate(keys)
                if position not in kept_positions
            ]
            # With units, the scan has made separate groups for each grouping.
            members = groups
            if slicing.has_records_per_grouping:
                members = groups.filter(grouping=grouping)
            members = members.with_columns(*null_keys, grouping=pl.lit(grouping, pl.Int32))
            all_members.append(members)
            # If no key is pooled, the groups are distinct and sorted already.
            steps = members.select("grouping", *self._columns_besides_step, "end")
            all_steps.append(_distinct_sorted(steps) if null_keys else steps)
        return pl.concat(all_members), pl.concat(all_steps)

    def _number_windows(self, steps: pl.DataFrame, series_columns: list[str]) -> pl.DataFrame:
        """Return the occupied steps with the `first` and `last` slice that each falls in.

        `steps` is sorted by series and time. A step falls in the `n_spanned` windows that end on it
        or soon after. It opens the first `n_opened` of those, which end before the series' next
        occupied step. Every window with rows is opened once, so counting them numbers the slices.
        """
        windows = self._slicing.windows
        steps_per_window = windows.n_steps if windows else 1
        end = pl.col("end")
        # No window ends after the frame's last step, and rows without a time make one slice.
        n_spanned = (end.max() - end + 1).clip(None, steps_per_window).fill_null(1)
        series_continues = pl.all_horizontal(
            pl.col(name).eq_missing(pl.col(name).shift(-1)) for name in series_columns
        )
        steps_to_next = pl.when(series_continues).then(end.shift(-1) - end)
        n_opened = pl.min_horizontal(n_spanned, steps_to_next)
        steps = steps.lazy().with_columns(n_spanned=n_spanned, n_opened=n_opened).collect()
        refuse_huge_result(slices_and_windows=int(steps.get_column("n_opened").sum()))

        first = pl.col("n_opened").cum_sum() - pl.col("n_opened")
        return steps.with_columns(first=first, last=first + pl.col("n_spanned") - 1)

    def _add_window_bounds(self, steps_per_window: int) -> None:
        """Add `window_start`, `window_end` and `partial` to the slices."""
        last_step = self.slices.get_column("end")
        first_step = last_step - (steps_per_window - 1)
        self.slices = self.slices.with_columns(
            window_start=self._steps.gather(first_step),
            window_end=self._steps.gather(last_step + 1),
            partial=pl.lit(first_step) < pl.col("end").min(),
        )

    def _restore_text_keys(self) -> None:
        """Cast keys back to String, in case they were made categorical for speed."""
        names_and_keys = zip(key_columns(self._slicing), self._slicing.keys, strict=True)
        text_keys = [name for name, key in names_and_keys if key.dtype == pl.String]
        if text_keys:
            self.slices = self.slices.with_columns(pl.col(text_keys).cast(pl.String))

    def _flag_similar_keys(self) -> None:
        """Add `similar` to the slices if any has a text key that is a variant of another one."""
        for key in key_columns(self._slicing):
            if not is_text(self.groups.schema[key]):
                continue
            variants = _find_variants(self.groups[key])
            if variants.is_empty():
                continue
            is_variant = pl.col(key).cast(pl.String).is_in(variants.implode())
            is_flagged_already = pl.col("similar") if "similar" in self.slices else False
            self.slices = self.slices.with_columns(similar=is_variant | is_flagged_already)


def fewest_slices(sums: pl.DataFrame, slicing: Slicing) -> int:
    """Return a lower bound on the number of slices, without the memory that a layout takes."""

    def count_distinct(*columns: str | pl.Expr) -> int:
        return sums.select(columns).hash_rows().n_unique() if columns else 1

    n_groups = count_distinct(*finest_group_columns(slicing))
    windows = slicing.windows
    if windows is None or windows.n_steps == 1:
        return n_groups

    # Time is cut into stretches as long as a window. Steps in every other stretch share no window,
    # so half of the occupied stretches each make `n_steps` windows of their own. A series loses at
    # most two stretches: its last, whose windows may be cut short, and that of the missing times.
    keys = key_columns(slicing)
    stretch = pl.col("step").to_physical().cast(pl.Int64) // calendar.max_window_ticks(windows)
    n_stretches = count_distinct(*keys, stretch)
    n_series = count_distinct(*keys)
    return max(n_groups, windows.n_steps * (n_stretches // 2 - 2 * n_series))


def _find_groups(sums: pl.DataFrame, slicing: Slicing) -> pl.DataFrame:
    """Return the keys and step of each group, in order. Without either, there is one group."""
    columns = finest_group_columns(slicing)
    groups = _distinct_sorted(sums.select(columns)) if columns else unstable.frame_with_height(1)
    return _with_empty_groups(groups, slicing) if slicing.includes_empty_windows else groups


def _with_empty_groups(groups: pl.DataFrame, slicing: Slicing) -> pl.DataFrame:
    """Return the groups, with one for every step of every combination of keys, rows or not.

    The steps run from the frame's first to its last, or on to the reference's `until`.
    """
    # A combination of keys that only the reference has is still expected after it.
    expected = groups.with_columns(is_later=True) if slicing.tracks_traffic else groups
    windows = slicing.windows
    if windows is not None:
        steps = groups["step"].drop_nulls()
        until = slicing.reference.until if slicing.reference else None
        if until and len(groups):
            final_step = calendar.step_before(cast(int, until.microseconds), windows)
            steps = pl.concat([steps, final_step])
        if steps.is_empty():
            return groups

        first_and_last = steps.sort().gather([0, -1])
        # The step is made constant and not dropped, so that it keeps its place among the columns.
        segments = expected.with_columns(step=0).unique()
        n_steps = calendar.estimate_step_count(first_and_last, windows)
        refuse_huge_result(slices=len(segments), windows=n_steps)
        all_steps = calendar.steps_between(first_and_last, windows).alias("every").to_frame()
        all_steps = all_steps.filter(pl.col("every") <= pl.lit(first_and_last[1:]).first())
        expected = segments.join(all_steps, how="cross").with_columns(step="every").drop("every")
    if groups.width == 0:
        return groups
    return _distinct_sorted(pl.concat([groups, expected]))


def _distinct_sorted(frame: pl.DataFrame) -> pl.DataFrame:
    """Return the distinct rows, sorted by all columns with nulls last."""
    distinct = unstable.collect_by_size(frame.lazy().unique(), len(frame))
    sort_keys = []
    for column in distinct:
        sort_key = pl.col(column.name)
        is_unordered_text = isinstance(column.dtype, pl.String | pl.Categorical)
        # Beside other columns, text sorts several times more slowly than an Enum of it.
        if is_unordered_text and (frame.width > 1 or are_bins(column)):
            sort_key = sort_key.cast(pl.Enum(distinct_in_order(column)))
        sort_keys.append(sort_key)
    return unstable.collect_by_size(distinct.lazy().sort(sort_keys, nulls_last=True), len(distinct))


def _find_variants(values: pl.Series) -> pl.Series:
    """Return the values that differ from another only in case, outer spaces or Unicode form."""
    distinct = values.to_frame().lazy().select(pl.first().unique().cast(pl.String))
    normalised = pl.first().str.normalize("NFKC").str.strip_chars().str.to_lowercase()
    return distinct.filter(normalised.is_duplicated()).collect(engine="in-memory").to_series()


def _select_groups(frame: pl.DataFrame, span: range) -> pl.DataFrame:
    """Return the records whose `group` is in the span."""
    groups = frame["group"]
    if groups.is_sorted():
        # A saved table is usually sorted, and then need not be copied.
        start = groups.search_sorted(span.start, "left")
        stop = groups.search_sorted(span.stop, "left")
        return frame[start:stop]
    in_span = pl.col("group").is_between(span.start, span.stop, closed="left")
    return unstable.collect_by_size(frame.lazy().filter(in_span), len(frame))
