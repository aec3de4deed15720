"""A result as the rows and cells of a table on the page."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from clframe._display import column_formats, glossary, words
from clframe._display.result import ResultTable, read_result
from clframe._metrics.registry import lookup

_TONES = dict.fromkeys(("fail", "worse", "changed", "missing"), "worse") | dict.fromkeys(
    ("pass", "better", "best"), "better"
)
_MOST_ROWS, _MOST_POINTS = 1000, 60


@dataclass(frozen=True)
class Cell:
    text: str
    order: float | None = None
    """What a column of numbers is sorted by."""
    limits: str = ""
    tone: str = ""
    """Whether it is better or worse, if either."""


@dataclass(frozen=True)
class PageTable:
    headings: list[tuple[str, bool]]
    """Each with whether its column holds numbers."""
    rows: list[tuple[Cell, ...]]
    left_out: int
    legend: list[str]
    trends: list[str] | None = None
    """For each row, the outline of a small line chart."""


def page_table(
    table: pl.DataFrame,
    names: Sequence[str],
    most: int = _MOST_ROWS,
    against: Mapping[str, Any] | None = None,
) -> PageTable:
    """The keys, then these columns. A cell has a tone if its limits leave out `against`."""
    result = read_result(table.head(most))
    keys = (
        []
        if result.kind == "weak_slices"
        else [*result.keys, *(["window_start"] * result.has("window_start"))]
    )
    shown = [*keys, *(name for name in names if name in result.table and name not in keys)]
    shown = [name for name in shown if name != "notes" or result.notes().count() or name in keys]
    is_number = [name not in keys and result[name].dtype.is_numeric() for name in shown]
    columns = [
        _numbers(result, name, (against or {}).get(name)) if numeric else _texts(result, name)
        for name, numeric in zip(shown, is_number, strict=True)
    ]
    headings = [
        (column_formats.label(result, name), numeric)
        for name, numeric in zip(shown, is_number, strict=True)
    ]
    if result.has("value", "bound"):
        value, bound = (columns[shown.index(name)] for name in ("value", "bound"))
        for i, metric in enumerate(result["metric"]):
            if (seen := value[i].order) is not None:
                texts = column_formats.apart(metric, seen, result["bound"][i])
                value[i] = replace(value[i], text=texts[0])
                bound[i] = replace(bound[i], text=texts[1])
    metrics = result["metric"].unique(maintain_order=True) if "metric" in shown else shown
    notes = result.notes() if "notes" in shown else result.notes().clear()
    rows, legend = list(zip(*columns, strict=True)), glossary.legend(metrics, notes)
    return PageTable(headings, rows, len(table) - len(result.table), legend)


def _texts(result: ResultTable, name: str) -> list[Cell]:
    is_ours = name in ("status", "verdict", "notes", "metric") and name not in result.keys
    spell = words.heading if name == "metric" else lambda text: text.replace("_", " ")
    return [
        Cell(spell(text), tone=_TONES.get(text, "")) if is_ours else Cell(text)
        for text in column_formats.column_text(result, name)
    ]


def _numbers(result: ResultTable, name: str, overall: float | None) -> list[Cell]:
    spells: dict[int, Callable[[float], str]] = {}
    for spell, rows in column_formats.number_formats(result, name):
        spells |= dict.fromkeys(range(len(result.table)) if rows is None else rows, spell)
    metric, cells = lookup(name), []
    direction = metric.direction if metric else 0
    ends = [
        result[f"{name}_{end}"] if result.has(f"{name}_{end}") else [None] * len(spells)
        for end in ("low", "high")
    ]
    for i, (value, low, high) in enumerate(zip(result[name], *ends, strict=True)):
        limits, tone = "", ""
        if low is not None and high is not None:
            limits = f"{spells[i](low)} to {spells[i](high)}"
            # A total is no yardstick for its parts.
            if (
                overall is not None
                and metric
                and (metric.is_rate or metric.chance_level is not None)
            ):
                tone = ("", "better", "worse")[((low > overall) - (high < overall)) * direction]
        cells.append(
            Cell(words.UNDEFINED if value is None else spells[i](value), value, limits, tone)
        )
    return cells


def trends(
    windows: pl.DataFrame, segments: pl.DataFrame, keys: Sequence[str], metric: str
) -> list[str]:
    """For each segment, its latest windows as an SVG path in a box of 100 by 20, on one scale."""
    plain = [f"key_{i}" for i in range(len(keys))]
    named = [pl.nth(i).alias(name) for i, name in enumerate(plain)]
    rows = (
        windows.select(*named, start="window_start")
        .with_columns(value=windows[metric])
        .drop_nulls("start")
    )
    rows = rows.with_columns(place=pl.col("start").rank("dense").cast(pl.Int64))
    rows = rows.filter(pl.col("place") > pl.col("place").max() - _MOST_POINTS)

    def within(name: str) -> pl.Expr:
        column = pl.col(name)
        return ((column - column.min()) / (column.max() - column.min())).fill_nan(0.5)

    # A window without a value breaks the line.
    command = (
        pl.when(pl.col("place").diff().over(plain) == 1).then(pl.lit("L")).otherwise(pl.lit("M"))
    )
    points = rows.with_columns(
        x=(100 * within("place")).round(1), y=(20 - 20 * within("value")).round(1)
    ).drop_nulls("y")
    paths = (
        points.with_columns(step=pl.format("{}{} {}h0", command, "x", "y"))
        .group_by(plain)
        .agg(pl.col("step").str.join())
    )
    found = segments.select(named).join(
        paths, on=plain, how="left", nulls_equal=True, maintain_order="left"
    )
    return found["step"].fill_null("").to_list()


def bad_first(table: pl.DataFrame, column: str) -> pl.DataFrame:
    return table.sort(column_formats.urgency_rank(table[column]), maintain_order=True)
