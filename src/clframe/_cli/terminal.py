"""A table as text: percentages, intervals beside their values, and failures first."""

import os
import shutil
import sys
import textwrap

import polars as pl

from clframe._display import column_formats, words
from clframe._display.result import ResultTable, read_result
from clframe._spec.schema import CELLS, GROUPED_BY, WINDOW

_MOST_ROWS, _LONGEST_CELL = 60, 32
_SPARED = (
    *("ci", "window_end", "design", "n_unpaired", "p_value", "challenger_threshold", *CELLS[::-1]),
    *("n_unscored", "n_unlabelled", "q_value", "n_positive", "threshold"),
)
"""The columns that make room first, if a table is too wide."""


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def unnested(table: pl.DataFrame) -> pl.DataFrame:
    def as_json(column: pl.Series) -> pl.Series:
        encoded = column.alias("v").to_frame().to_struct().struct.json_encode()
        return encoded.str.slice(len('{"v":')).str.strip_suffix("}").alias(column.name)

    return pl.DataFrame(as_json(column) if column.dtype.is_nested() else column for column in table)


def as_text(table: pl.DataFrame) -> dict[str, pl.Series]:
    """Each column for a reader, with its limits if it has any."""
    result = read_result(table := unnested(table))
    found = {name: _spelt(result, name) for name in table.columns if name != GROUPED_BY}
    for name in [name for name in found if {f"{name}_low", f"{name}_high"} <= found.keys()]:
        low, high = found.pop(f"{name}_low"), found.pop(f"{name}_high")
        both = found[name] + " (" + low + " to " + high + ")"
        found[name] = both.zip_with(result[f"{name}_low"].is_not_null(), found[name])
    return found


def _spelt(result: ResultTable, name: str) -> pl.Series:
    column = result[name]
    if column.dtype.is_numeric() and name not in result.keys:
        # Limits are spelt as their value is.
        like = name.removesuffix("_low").removesuffix("_high")
        text = pl.repeat("-", len(column), eager=True)
        for spell, rows in column_formats.number_formats(
            result, like if result.has(like) else name
        ):
            spelt = column.map_elements(spell, pl.String).fill_null("-")
            text = spelt if rows is None else text.scatter(rows, spelt.gather(rows))
        return text
    text = (
        column_formats.column_text(result, name)
        if column.dtype != pl.Duration
        else words.key_text(column)
    )
    distinct = text.unique()
    return text.replace_strict(distinct, list(map(printable, distinct)), return_dtype=pl.String)


def shown(table: pl.DataFrame) -> str:
    result, width = read_result(table), shutil.get_terminal_size().columns
    verdict = next((name for name in ("status", "verdict") if result.has(name)), None)
    if verdict and result.kind != "leaderboard":
        # To a monitor, a window that cannot be judged yet is no failure.
        rank = column_formats.urgency_rank(
            result[verdict], -2 if result.kind == "monitor" else None
        )
        is_history = result[verdict].cast(pl.String) == "reference"
        table = table.sort(rank, is_history, maintain_order=True)
    cells = {
        name: words.shorten(text, 2 * _LONGEST_CELL if name == "slice" else _LONGEST_CELL).to_list()
        if name != "notes"
        else text.to_list()
        for name, text in as_text(table.head(_MOST_ROWS)).items()
    }
    notes = cells.pop("notes", []) if result.kind else []
    widths = {name: max(map(len, [name, *text])) for name, text in cells.items()}

    def fits(names: list[str]) -> bool:
        return sum(widths[name] + 2 for name in names) - 2 <= width

    names = [
        name
        for name in cells
        if name in result.keys or set(cells[name]) - {"-", ""} or not len(table)
    ]
    for name in _SPARED if result.kind else ():
        names = names if fits(names) or name in result.keys else [n for n in names if n != name]
    leading = [
        n for n in names if n in (*result.keys, WINDOW[0], "metric", "band", "threshold", verdict)
    ]
    leading = [n for n in leading if result.kind != "weak_slices"] or names[:1]
    # What does not fit goes in further blocks, each with the keys again.
    blocks = [names] if fits(names) else [leading]
    for name in (name for name in names if name not in blocks[0]):
        is_full = not fits([*blocks[-1], name]) and blocks[-1] != leading
        blocks[-1:] = [blocks[-1], [*leading, name]] if is_full else [[*blocks[-1], name]]
    has_colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")

    def line(block: list[str], row: int | None) -> str:
        parts = []
        for name in block:
            text = printable(name) if row is None else cells[name][row]
            is_number = table.schema[name].is_numeric() and name not in result.keys
            padded = text.rjust(widths[name]) if is_number else text.ljust(widths[name])
            is_red = has_colour and name == verdict and text in column_formats.NEEDS_ATTENTION
            parts.append(f"\x1b[31m{padded}\x1b[0m" if is_red else padded)
        return "  ".join(parts).rstrip()

    lines = []
    for block in blocks:
        lines += ["", line(block, None)]
        for row in range(min(len(table), _MOST_ROWS)):
            lines.append(line(block, row))
            if notes and block is blocks[-1]:
                lines += textwrap.wrap(
                    notes[row], width, initial_indent="  ! ", subsequent_indent="    "
                )
    if len(table) > _MOST_ROWS:
        lines.append(f"and {len(table) - _MOST_ROWS:,} more rows, which --out writes")
    return "\n".join(lines[1:] + ["(no rows)"] * table.is_empty())
