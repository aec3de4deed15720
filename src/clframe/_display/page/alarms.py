"""What `monitor` says of the windows, as episodes: a status that one series had for a time."""

from dataclasses import dataclass, replace
from math import ceil

import polars as pl

from clframe._call.call import Call
from clframe._display import words
from clframe._display.page.overview import Overview
from clframe._display.page.public_tables import run_method
from clframe._display.result import read_result
from clframe._methods.monitor.monitor import monitor
from clframe._spec.schema import WINDOW
from clframe._spec.thresholds import Thresholding

_LEVEL = 0.99
_BY_LUCK = 0.01
"""The share of pages on which a single window's alarm may be named by luck."""
_SURGE = 3
"""How many times the expected rows are worth a finding."""
_FEWEST_WINDOWS, _MOST_FIGURES = 8, 200_000
_START, _END, _STATUS = pl.col("window_start"), pl.col("window_end"), pl.col("status")


@dataclass(frozen=True)
class Watch:
    tables: list[pl.DataFrame]
    """`monitor` of all rows, and then of each segment. Without windows, their edges are null."""
    rows: pl.DataFrame
    """Both, with the segment's `name`, which is null for all rows, and whether it `is_sure`."""

    def span(self, *holds: pl.Expr) -> str | None:
        found = self.rows.filter(*holds).select(_START.min(), _END.max()).row(0)
        return None if found[0] is None else words.span(*found)

    @property
    def reference(self) -> str | None:
        return self.span(_STATUS == "reference")

    @property
    def judged(self) -> int:
        return self.rows["q_value"].count()

    @property
    def unjudged(self) -> int:
        return len(self.rows.filter(_STATUS.is_in(["unlabelled", "no_evidence"])))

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
                is_unbroken=(_START.sort() <= _END.sort().shift()).all(),
            )
            .sort("gap", "windows", descending=True, maintain_order=True)
        )


def first_windows(found: Overview, share: float) -> tuple[None, object]:
    """As the reference when none is given."""
    return None, found.starts[ceil(len(found.starts) * share)]


def can_choose_reference(found: Overview, classes: int) -> bool:
    size = len(found.starts) * classes * (1 if found.segments is None else len(found.segments))
    return len(found.starts) >= _FEWEST_WINDOWS and size <= _MOST_FIGURES


def _monitored(
    call: Call,
    reference: object,
    every: object,
    until: object,
    rule: Thresholding,
    found: Overview,
    metrics: object = None,
    level: float = _LEVEL,
) -> list[pl.DataFrame]:
    return [
        run_method(
            monitor,
            call,
            rule,
            reference=reference,
            by=by,
            every=every,
            metrics=metrics,
            ci=level,
            until=until,
        )
        for by in [None, *([found.by] if found.keys else [])]
    ]


def _volumes(
    call: Call, reference: object, every: object, until: object, found: Overview
) -> pl.DataFrame:
    """The outages and surges. An outage has no p-value to adjust, so the level is raised."""
    level = 1 - _BY_LUCK / 2 / max(len(found.starts), 1)
    own, rule = call.without_roles("unit", "unscored"), Thresholding()
    rows = pl.concat(
        map(_named, _monitored(own, reference, every, until, rule, found, "total_scored", level))
    )
    surges = _STATUS.eq("changed") & (pl.col("value") > _SURGE * pl.col("expected"))
    return rows.filter(_STATUS.eq("missing") | surges)


def watch(
    call: Call,
    given: object,
    every: object,
    until: object,
    rule: Thresholding,
    found: Overview,
) -> Watch:
    """Without `every`, all later rows together."""
    tables = _monitored(
        call, first_windows(found, 0.5) if given is None else given, every, until, rule, found
    )
    rows = pl.concat(map(_named, tables))
    if every is not None:
        # Few windows show what is usual of volumes, which leaves more of them to be judged.
        volumes = _volumes(
            call, first_windows(found, 0.25) if given is None else given, every, until, found
        )
        rows = pl.concat([rows.with_columns(_STATUS.replace("missing", "no_evidence")), volumes])
        rows = _within_the_days(rows.filter(words.is_spellable(rows["window_start"])), found)
    # Each window and metric is one more chance. Three alarms in a row are no accident.
    looks = pl.struct("metric", _START).filter(pl.col("q_value").is_not_null()).n_unique()
    rows = rows.with_columns(
        is_rare=pl.col("q_value") * looks * len(tables) <= _BY_LUCK,
        run=_STATUS.rle_id().over("name", "metric", order_by=_START),
    )
    is_sure = (pl.col("is_rare").any() | (pl.len() > 2)).over("name", "metric", "run")
    return Watch(tables, rows.with_columns(is_sure=is_sure | pl.col("metric").eq("total_scored")))


def _within_the_days(rows: pl.DataFrame, found: Overview) -> pl.DataFrame:
    """The first and the last window may reach beyond the rows."""
    if found.days is None:
        return rows
    edges = pl.lit(found.days[:, 0]).first(), pl.lit(found.days[:, 1]).last()
    return rows.with_columns(
        pl.when(edge.is_between(_START, _END, "none")).then(edge).otherwise(name).alias(name)
        for name, edge in zip(WINDOW, edges, strict=True)
    )


def _named(table: pl.DataFrame) -> pl.DataFrame:
    result, never = read_result(table), pl.Series(dtype=pl.Date).clear(len(table))
    columns = {name: result[name] if result.has(name) else never for name in WINDOW}
    columns |= {name: result[name].cast(pl.Float64) for name in ("value", "expected", "q_value")}
    columns |= {name: result[name].cast(pl.String) for name in ("metric", "status", "notes")}
    name = result.in_a_sentence() if result.keys else None
    return pl.DataFrame(columns).with_columns(name=pl.lit(name, pl.String))
