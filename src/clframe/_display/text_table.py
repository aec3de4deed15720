"""Printing a result in a terminal: one block that fits, with its notes explained below it."""

import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TextIO

import polars as pl
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from clframe._display import column_formats, glossary, words
from clframe._display.result import ResultTable, read_result
from clframe._display.text_cells import UNDEFINED, TextColumn, plain_column, printable, text_columns
from clframe._spec.schema import CELLS, CLASS, MODEL
from clframe.errors import listing

MAIN_METRICS = ("prevalence", "recall", "precision", "mcc", "accuracy")
_IN_A_FILE = "which --out writes"
_MOST_ROWS = 60
_WIDTH_IN_A_PIPE = 100
_GAP = 2
_LONGEST_CELL = 64
_SHOWN_IF_ANY = ("n_unlabelled", "n_unscored", "n_unpaired")
"""Counts of rows that are left out, which matter only where they are not all zero."""
_SHOWN_BELOW_IF_CONSTANT = ("threshold", "challenger_threshold", "design")
_LEFT_TO_FILES = ("ci", "window_end", "p_value", "until", *CELLS)
_FIRST_TO_GO = (
    "q_value",
    "n_broken",
    "n_fixed",
    "half_width",
    "share",
    "score_high",
    "n_before",
    "n_after",
    "margin",
    "margin_high",
    "margin_low",
    *_SHOWN_IF_ANY,
)
_MAIN_COLUMNS = {
    "compare": "difference",
    "disparity": "ratio",
    "explain_change": "contribution",
    "estimate": "estimate",
}
_NEVER_DROPPED = (
    "status",
    "verdict",
    "metric",
    "notes",
    "slice",
    "window_start",
    "other_group",
    "other_value",
)


@dataclass(frozen=True)
class _Layout:
    """The columns to print, and how much room they are given."""

    columns: list[TextColumn]
    stacks_intervals: bool = False
    """Whether an interval stands under its value, and not beside it."""
    breaks_names: bool = False
    """Whether a name that is wider than its cells goes over two lines."""
    dropped: tuple[str, ...] = ()

    def cells(self, column: TextColumn) -> list[str]:
        """Return the text of a column's cells, with their intervals."""
        if column.bounds is None:
            return column.cells.to_list()
        if self.stacks_intervals:
            stacked = column.cells + "\n" + column.intervals(is_short=True)
            return stacked.fill_null(column.cells).to_list()
        # Intervals are padded, so that the values in front of them line up.
        intervals = column.intervals().fill_null("")
        width = max(map(len, intervals), default=0)
        return (column.cells + " " + intervals.str.pad_start(width)).to_list()

    def heading(self, column: TextColumn) -> str:
        """Return a column's name, broken at an underscore if that saves room which is needed."""
        name = printable(column.name)
        if not self.breaks_names or cell_len(name) <= _widest(self.cells(column)):
            return name
        breaks = [f"{name[: i + 1]}\n{name[i + 1 :]}" for i, char in enumerate(name) if char == "_"]
        return min([name, *breaks], key=lambda heading: _widest([heading]))

    @property
    def width(self) -> int:
        widths = [_widest([self.heading(column), *self.cells(column)]) for column in self.columns]
        return sum(widths) + _GAP * (len(widths) - 1)

    def without(self, name: str) -> "_Layout":
        columns = [column for column in self.columns if column.name != name]
        return replace(self, columns=columns, dropped=(name, *self.dropped))


def terminal_width() -> int:
    return shutil.get_terminal_size((_WIDTH_IN_A_PIPE, 24)).columns


def _widest(cells: Sequence[str]) -> int:
    return max((cell_len(line) for cell in cells for line in cell.split("\n")), default=0)


def print_result(
    table: pl.DataFrame,
    file: TextIO,
    metrics: Sequence[str] = MAIN_METRICS,
    remarks: Sequence[str] = (),
    elsewhere: str = _IN_A_FILE,
) -> None:
    """Print the first rows of a result, with failures first and these remarks below.

    Of a report's metrics, only `metrics` are shown. `elsewhere` says where the rest can be seen.
    """
    result = read_result(table)
    rows = _failures_first(result)
    if result.kind == "monitor":
        later = rows.filter(pl.col("status").cast(pl.String) != "reference")
        if 0 < len(later) < len(rows):
            remarks = [
                *remarks,
                f"The reference has {len(rows) - len(later):,} more rows, {elsewhere}.",
            ]
            rows = later
    if result.kind == "weak_slices" and rows.is_empty():
        remarks = [*remarks, "No slice is worse than the rest by more than chance."]
    columns = text_columns(rows.head(_MOST_ROWS))
    columns, constants = _columns_worth_showing(result, columns, metrics)
    columns, explanations = _with_numbered_notes(columns, result.keys)

    names = [column.name for column in columns]
    droppable = [name for name in _FIRST_TO_GO if name in names]
    droppable += [name for name in reversed(names[1:]) if name not in (*droppable, *_NEVER_DROPPED)]
    kept = [*result.keys, "value", _MAIN_COLUMNS.get(result.kind or "", "value")]
    droppable = [name for name in droppable if name not in kept]
    _print(columns, droppable, [*explanations, *constants, *remarks], len(rows), file, elsewhere)


def print_rows(
    table: pl.DataFrame, file: TextIO, named: Collection[str], elsewhere: str = _IN_A_FILE
) -> None:
    """Print the first of the user's own rows. The `named` columns are the last to give way."""
    columns = [plain_column(column) for column in table.head(_MOST_ROWS)]
    # The first column tends to name a row.
    droppable = sorted(table.columns[:0:-1], key=lambda name: name in named)
    _print(columns, droppable, [], len(table), file, elsewhere)


def _print(
    columns: list[TextColumn],
    droppable: list[str],
    remarks: list[str],
    n_rows: int,
    file: TextIO,
    elsewhere: str,
) -> None:
    """Print the columns as far as they fit, and below them the remarks and what was left out."""
    width = terminal_width()
    layout = _fit(columns, droppable, width)
    if not n_rows:
        remarks = [*remarks, "There are no rows."]
    if n_rows > _MOST_ROWS:
        remarks = [*remarks, f"There are {n_rows - _MOST_ROWS:,} more rows, {elsewhere}."]
    if layout.dropped:
        remarks = [*remarks, f"There is no room for {listing(layout.dropped)}, {elsewhere}."]

    console = Console(
        file=file, force_jupyter=False, width=max(width, layout.width), highlight=False
    )
    with console.capture() as capture:
        console.print(_as_rich_table(layout))
        if remarks:
            console.print(Text("\n" + "\n".join(map(printable, remarks)), style="dim"), width=width)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()), file=file, flush=True)


def _failures_first(result: ResultTable) -> pl.DataFrame:
    """Return the table with the rows that need attention at the top."""
    verdict = next((name for name in ("status", "verdict") if result.has(name)), None)
    if verdict is None or result.kind == "leaderboard":
        return result.table
    # To a monitor, a window that cannot be judged yet is no failure.
    urgency = column_formats.urgency_rank(result[verdict], -2 if result.kind == "monitor" else None)
    return result.table.sort(urgency, maintain_order=True)


def _columns_worth_showing(
    result: ResultTable, columns: list[TextColumn], metrics: Sequence[str]
) -> tuple[list[TextColumn], list[str]]:
    """Return the columns that say something, and a sentence for what is the same in every row."""
    # A policy is all about its thresholds.
    is_policy = result.has("status", "tp")
    shown, constants, design_sentences = [], [], []
    for column in columns:
        name = column.name
        may_be_constant = name in _SHOWN_BELOW_IF_CONSTANT and name not in result.keys
        if may_be_constant and not is_policy and result[name].n_unique() == 1:
            if name == "design":
                design_sentences = _explain_design(result[name][0])
            elif result[name].count():
                constants.append(f"the {name} is {column.cells[0]}")
        elif _says_something(result, column, metrics):
            shown.append(column)
    if result.kind == "report":
        shown = _in_order_of(shown, list(metrics))
    sentences = [f"In every row, {words.join_with_and(constants)}."] if constants else []
    return shown, sentences + design_sentences


def _explain_design(design: object) -> list[str]:
    """Return a sentence for each word in a cell of the column `design`."""
    design_words = str(design).split(", ")
    return [text for word, text in glossary.DESIGN_MEANINGS.items() if word in design_words]


def _says_something(result: ResultTable, column: TextColumn, metrics: Sequence[str]) -> bool:
    """Return whether a reader needs this column on the screen."""
    name = column.name
    if name in result.keys:
        # The column `slice` already spells out the searched columns of a weak slice.
        return result.kind != "weak_slices" or name in ("slice", MODEL, CLASS)
    if result.kind == "report" and name in result.metrics:
        return name.removesuffix("_sd") in metrics
    if name in _SHOWN_IF_ANY:
        return bool((result[name] != 0).any())
    if name in _LEFT_TO_FILES or (name == "n_positive" and result.kind == "report"):
        return False
    is_blank = column.cells.is_in(["", UNDEFINED]).all()
    return name == "value" or result.table.is_empty() or not is_blank


def _in_order_of(columns: list[TextColumn], names: list[str]) -> list[TextColumn]:
    """Return the columns with those that are named rearranged among their places, in that order."""
    named = [column for column in columns if column.name in names]
    in_order = iter(sorted(named, key=lambda column: names.index(column.name)))
    return [next(in_order) if column.name in names else column for column in columns]


def _with_numbered_notes(
    columns: list[TextColumn], keys: list[str]
) -> tuple[list[TextColumn], list[str]]:
    """Return the columns with the notes last and as numbers, and a line that explains each."""
    notes = next(
        (column for column in columns if column.name == "notes" and "notes" not in keys), None
    )
    if notes is None:
        return columns, []
    names = glossary.distinct_notes(notes.cells.replace("", None))
    numbers = {name: number for number, name in enumerate(names, start=1)}
    cells = [
        ",".join(map(str, sorted(numbers[name] for name in cell.split(", ") if name)))
        for cell in notes.cells
    ]
    others = [column for column in columns if column is not notes]
    lines = [f"{number} {name}: {glossary.note_meaning(name)}." for name, number in numbers.items()]
    return [*others, replace(notes, cells=pl.Series(cells, dtype=pl.String))], lines


def _fit(columns: list[TextColumn], droppable: list[str], width: int) -> _Layout:
    """Return a layout that is as narrow as it must be, by the mildest means first.

    If that is not enough, the `droppable` columns are left out in their order.
    """
    layout = _Layout(_shortened(columns, _LONGEST_CELL))
    if layout.width > width:
        layout = replace(layout, breaks_names=True)
    if layout.width > width:
        layout = replace(layout, stacks_intervals=True)
    if layout.width > width:
        layout = replace(layout, columns=_shortened(columns, _LONGEST_CELL // 2))
    for name in droppable:
        if layout.width > width:
            layout = layout.without(name)
    return layout


def _shortened(columns: list[TextColumn], max_length: int) -> list[TextColumn]:
    return [
        column
        if column.is_number
        else replace(column, cells=words.shorten(column.cells, max_length))
        for column in columns
    ]


def _as_rich_table(layout: _Layout) -> Table:
    """Return the table with a rule under its headings, and a bad status in red."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, _GAP - 1))
    cells_by_column = []
    for column in layout.columns:
        justify: Literal["left", "right"] = "right" if column.is_number else "left"
        table.add_column(Text(layout.heading(column)), justify=justify, no_wrap=True)
        is_verdict = column.name in ("status", "verdict")
        cells = []
        for cell in layout.cells(column):
            needs_attention = is_verdict and cell in column_formats.NEEDS_ATTENTION
            text = Text(cell, style="red" if needs_attention else "")
            if column.bounds is not None:
                text.highlight_regex(r"\(.*", "dim")
            cells.append(text)
        cells_by_column.append(cells)
    for row in zip(*cells_by_column, strict=True):
        table.add_row(*row)
    return table
