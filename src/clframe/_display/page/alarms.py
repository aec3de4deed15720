"""What `monitor` says of the windows, as episodes: a status that one series had for a time."""

from dataclasses import dataclass, replace

import polars as pl

from clframe._backends.frames import read_table
from clframe._display import words
from clframe._display.page.overview import Overview
from clframe._display.result import read_result
from clframe._spec.slices import SlicingArguments
from clframe._spec.thresholds import ThresholdArguments
from clframe._tables.call import Call
from clframe._tables.monitor import monitor

ALARMS = ("missing", "worse", "changed", "inconclusive", "better")
_LEVEL = 0.99
_BY_LUCK = 0.01
"""The share of pages on which a single window's alarm may be named by luck."""
_FEWEST_WINDOWS, _MOST_FIGURES = 8, 200_000
_START, _END, _STATUS = pl.col("window_start"), pl.col("window_end"), pl.col("status")


@dataclass(frozen=True)
class Watch:
    tables: list[pl.DataFrame]
    """`monitor` of all rows, and then of each segment."""
    rows: pl.DataFrame
    """Both, with the segment's `name`, which is null for all rows, and whether it `is_sure`."""

    def span(self, *holds: pl.Expr) -> str | None:
        found = self.rows.filter(*holds).select(_START.min(), _END.max()).row(0)
        return None if found[0] is None else words.span(*found)

    def with_told(self, is_told: pl.Expr) -> "Watch":
        return replace(self, rows=self.rows.with_columns(is_told=is_told))

    def episodes(self, *holds: pl.Expr) -> pl.DataFrame:
        """Furthest from the expected first. Those of segments, if any has one."""
        rows, gap = self.rows.filter(*holds), (pl.col("value") - pl.col("expected")).abs()
        rows = rows.filter(pl.col("name").is_not_null() | pl.col("name").is_null().all())
        return (
            rows.group_by("name", maintain_order=True)
            .agg(
                _START.min(),
                _END.max(),
                pl.col("value", "expected").mean(),
                windows=_START.n_unique(),
                gap=gap.sum(),
            )
            .sort("gap", "windows", descending=True, maintain_order=True)
        )


def first_half(found: Overview, classes: int) -> tuple[None, object] | None:
    """As the reference when none is given, if there are windows enough and not too many."""
    if found.windows is None:
        return None
    starts = found.windows["window_start"].filter(words.is_spellable(found.windows["window_start"]))
    size = len(starts) * classes * (1 if found.segments is None else len(found.segments))
    fits = len(starts) >= _FEWEST_WINDOWS and size <= _MOST_FIGURES
    return (None, starts[(len(starts) + 1) // 2]) if fits else None


def watch(
    call: Call, reference: object, every: object, rule: ThresholdArguments, found: Overview
) -> Watch:
    own = call.changed(method="monitor")
    tables = [
        read_table(monitor(own, reference, SlicingArguments(by, every), rule, None, _LEVEL))
        for by in [None, *([found.by] if found.keys else [])]
    ]
    rows = pl.concat(map(_named, tables))
    rows = rows.filter(words.is_spellable(rows["window_start"]))
    if found.days is not None:
        # The first and the last window may reach beyond the rows.
        first, last = pl.lit(found.days[:, 0]).first(), pl.lit(found.days[:, 1]).last()
        rows = rows.with_columns(
            window_start=pl.when(first.is_between(_START, _END, "none"))
            .then(first)
            .otherwise(_START),
            window_end=pl.when(last.is_between(_START, _END, "none")).then(last).otherwise(_END),
        )
    # Each window and metric is one more chance. Three alarms in a row are no accident.
    looks = pl.struct("metric", _START).filter(pl.col("q_value").is_not_null()).n_unique()
    rows = rows.with_columns(
        is_rare=pl.col("q_value") * looks * len(tables) <= _BY_LUCK,
        run=_STATUS.rle_id().over("name", "metric", order_by=_START),
    )
    is_sure = (pl.col("is_rare").any() | (pl.len() > 2)).over("name", "metric", "run")
    return Watch(tables, rows.with_columns(is_sure=is_sure))


def _named(table: pl.DataFrame) -> pl.DataFrame:
    result = read_result(table)
    name = result.segments(with_windows=False, longest=None) if result.keys else None
    names = ("window_start", "window_end", "metric", "value", "expected", "q_value", "status")
    return pl.DataFrame({each: result[each] for each in (*names, "notes")}).with_columns(
        name=pl.lit(name, pl.String)
    )
