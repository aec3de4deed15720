"""A result as the headings and cells of a table on the page, ready for the template.

A key is a column that the rows were grouped by, such as the country, and a segment is one
combination of the keys' values.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from clframe._display import column_formats, glossary, words
from clframe._display.result import ResultTable, read_result
from clframe._metrics.registry import lookup

_STATUS_TONES = {
    **dict.fromkeys(("fail", "worse", "changed", "missing"), "worse"),
    **dict.fromkeys(("pass", "better", "best"), "better"),
}
_MAX_ROWS = 1000
_MAX_SPARKLINE_WINDOWS = 60
_SPARKLINE_WIDTH = 100
_SPARKLINE_HEIGHT = 20


@dataclass(frozen=True)
class Cell:
    """One cell of a table on the page."""

    text: str
    number: float | None = None
    """The value behind the text, which the browser sorts by. It is None for text or undefined."""
    interval: str = ""
    """The confidence interval as text, if there is one."""
    tone: str = ""
    """Either "better" or "worse" to mark the cell so, or else empty."""


@dataclass(frozen=True)
class PageTable:
    """A table as the template's macro `table` takes it."""

    headings: list[tuple[str, bool]]
    """Each column's heading, and whether the column holds numbers."""
    rows: list[tuple[Cell, ...]]
    n_rows_left_out: int
    legend: list[str]
    """Sentences that explain the table's metrics and notes."""
    sparklines: list[str] | None = None
    """For each row, the SVG path of a small line chart."""


def page_table(
    table: pl.DataFrame,
    names: Sequence[str],
    max_rows: int = _MAX_ROWS,
    overall: Mapping[str, Any] | None = None,
) -> PageTable:
    """Return the first rows of a result, with its keys and then those of `names` that it has.

    `overall` gives each metric's value on all rows. A cell is marked as better or worse if its
    confidence interval excludes that value.
    """
    result = read_result(table.head(max_rows))
    keys = _key_columns(result)
    other_names = [name for name in names if name in result.table and name not in keys]
    if not result.notes().count():
        other_names = [name for name in other_names if name != "notes"]

    headings = []
    cells = {}
    for name in [*keys, *other_names]:
        is_numeric = name not in keys and result[name].dtype.is_numeric()
        headings.append((column_formats.column_heading(result, name), is_numeric))
        if is_numeric:
            cells[name] = _number_cells(result, name, overall.get(name) if overall else None)
        else:
            cells[name] = _text_cells(result, name)
    if result.has("value", "bound"):
        _add_digits_to_tell_apart(cells["value"], cells["bound"], result)

    metrics = result["metric"].unique(maintain_order=True) if "metric" in cells else list(cells)
    notes = result.notes() if "notes" in cells else result.notes().clear()
    return PageTable(
        headings=headings,
        rows=list(zip(*(cells[name] for name in [*keys, *other_names]), strict=True)),
        n_rows_left_out=len(table) - len(result.table),
        legend=glossary.legend(metrics, notes),
    )


def _key_columns(result: ResultTable) -> list[str]:
    """Return the columns that say what each row is about: the keys, and the window if any."""
    if result.kind == "weak_slices":
        # Its column `slice` says that in words.
        return []
    if result.has("window_start"):
        return [*result.keys, "window_start"]
    return result.keys


def _text_cells(result: ResultTable, name: str) -> list[Cell]:
    """Return the cells of a column of text. clframe's own words are reworded, and keys are not."""
    texts = column_formats.column_text(result, name)
    if name in result.keys or name not in ("status", "verdict", "notes", "metric"):
        return [Cell(text) for text in texts]
    return [
        Cell(
            words.heading(text) if name == "metric" else text.replace("_", " "),
            tone=_STATUS_TONES.get(text, ""),
        )
        for text in texts
    ]


def _number_cells(result: ResultTable, name: str, overall_value: float | None) -> list[Cell]:
    """Return the cells of a numeric column, marked where they clearly differ from the overall."""
    n_rows = len(result.table)
    formatters: dict[int, Callable[[float], str]] = {}
    for formatter, rows in column_formats.number_formats(result, name):
        formatters |= dict.fromkeys(range(n_rows) if rows is None else rows, formatter)
    lows = result[f"{name}_low"] if result.has(f"{name}_low") else [None] * n_rows
    highs = result[f"{name}_high"] if result.has(f"{name}_high") else [None] * n_rows
    direction = _direction_against_overall(name)

    cells = []
    for row, (value, low, high) in enumerate(zip(result[name], lows, highs, strict=True)):
        formatter = formatters[row]
        text = words.UNDEFINED if value is None else formatter(value)
        if low is None or high is None:
            cells.append(Cell(text, value))
            continue
        interval = f"{formatter(low)} to {formatter(high)}"
        cells.append(Cell(text, value, interval, _tone(low, high, overall_value, direction)))
    return cells


def _direction_against_overall(name: str) -> int:
    """Return 1 if it is good to be above the overall value, -1 if bad, and 0 if neither."""
    metric = lookup(name)
    # A total, such as a cost, is no yardstick for its parts.
    if metric and (metric.is_rate or metric.chance_level is not None):
        return metric.direction
    return 0


def _tone(low: float, high: float, overall_value: float | None, direction: int) -> str:
    """Return "better" or "worse" if an interval is wholly on one side of the overall value."""
    if overall_value is None or direction == 0:
        return ""
    if low > overall_value:
        return "better" if direction > 0 else "worse"
    if high < overall_value:
        return "worse" if direction > 0 else "better"
    return ""


def _add_digits_to_tell_apart(values: list[Cell], targets: list[Cell], checks: ResultTable) -> None:
    """Change the cells of a `check` table in place, so that a near miss is not shown as a tie."""
    for row, metric in enumerate(checks["metric"]):
        value = values[row].number
        if value is None:
            continue
        value_text, target_text = column_formats.format_pair(metric, value, checks["bound"][row])
        values[row] = replace(values[row], text=value_text)
        targets[row] = replace(targets[row], text=target_text)


def sparkline_paths(
    segment_windows: pl.DataFrame, segments: pl.DataFrame, keys: Sequence[str], metric: str
) -> list[str]:
    """Return an SVG path of a metric over the latest windows, for each row of `segments`.

    `segment_windows` has a row for each segment and time window. Both tables begin with the keys.
    All paths share one scale, and that of a segment without any value is empty.
    """
    # The keys are picked by position and renamed, as polars may read a user's name as a pattern.
    key_names = [f"key_{i}" for i in range(len(keys))]
    renamed_keys = [pl.nth(i).alias(name) for i, name in enumerate(key_names)]
    window = pl.col("window")
    points = (
        segment_windows.select(*renamed_keys, start="window_start")
        .with_columns(value=segment_windows[metric])
        .drop_nulls("start")
        .with_columns(window=pl.col("start").rank("dense").cast(pl.Int64))
        .filter(window > window.max() - _MAX_SPARKLINE_WINDOWS)
    )
    # In SVG, y runs downwards.
    points = points.with_columns(
        x=(_SPARKLINE_WIDTH * _scale_to_unit(window)).round(1),
        y=(_SPARKLINE_HEIGHT - _SPARKLINE_HEIGHT * _scale_to_unit(pl.col("value"))).round(1),
    ).drop_nulls("y")

    # A window without a value breaks the line: "L" draws to a point, and "M" moves there. "h0" is
    # a stroke of no length, which shows a point that has no neighbour.
    follows_previous = window.diff().over(key_names) == 1
    command = pl.when(follows_previous).then(pl.lit("L")).otherwise(pl.lit("M"))
    paths = (
        points.with_columns(path=pl.format("{}{} {}h0", command, "x", "y"))
        .group_by(key_names)
        .agg(pl.col("path").str.join())
    )
    paths = segments.select(renamed_keys).join(
        paths, on=key_names, how="left", nulls_equal=True, maintain_order="left"
    )
    return paths["path"].fill_null("").to_list()


def _scale_to_unit(values: pl.Expr) -> pl.Expr:
    """Return the values scaled to run from 0 to 1, or 0.5 if they are all the same."""
    return ((values - values.min()) / (values.max() - values.min())).fill_nan(0.5)


def sort_by_urgency(table: pl.DataFrame, status_column: str) -> pl.DataFrame:
    """Return the table with failures first, then undecided rows, and otherwise in its own order."""
    return table.sort(column_formats.urgency_rank(table[status_column]), maintain_order=True)
