"""Finding the header of a CSV file or a sheet, and the rows below it that are no cases."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import polars as pl

from clframe._files.wanted_columns import Kind, WantedColumns, is_saved_table, normalise_name
from clframe.errors import DataError, listing

HEADER_SEARCH_ROWS = 50
_WORDS_FOR_TOTAL = ("total", "totals", "grand total", "subtotal", "sum", "gesamt", "summe")

Cells: TypeAlias = Callable[[Sequence[int]], pl.DataFrame]
"""A function that gives some columns of a batch of rows as text, by their positions."""


def header_merit(
    rows: Sequence[Sequence[str]], index: int, wanted: WantedColumns
) -> tuple[int, ...]:
    """Return how much one of a file's first rows looks like its header. The greatest is taken.

    The header names the most wanted columns, and is as wide as the rows below it. Where no row
    names any, it is the first full row of the usual width, which a title is not.
    """
    row = rows[index]
    widths_below = [len(below) for below in rows[index + 1 :] if any(below)]
    # R writes no name over its row names.
    n_as_wide = sum(width in (len(row), len(row) + 1) for width in widths_below)
    fits_rows_below = 2 * n_as_wide >= len(widths_below)
    n_named = wanted.count_in(row)
    most_filled = max(_count_filled(other) for other in rows)
    is_full = len(row) > 1 and 2 * _count_filled(row) > most_filled
    n_same_width = widths_below.count(len(row)) + 1 if is_full else 0
    return (n_named if fits_rows_below else 0, n_named, n_same_width, _count_filled(row) > 0)


def _count_filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


@dataclass(frozen=True)
class Header:
    """The names of a file's columns, and what each is to be read as."""

    file_name: str
    names: list[str]
    kinds: dict[str, Kind]
    as_written: list[str]
    """The cells of the header row, by which that row is known if it comes again."""

    @classmethod
    def from_cells(cls, cells: Sequence[str], wanted: WantedColumns, file_name: str) -> "Header":
        """Return the header of these cells, and refuse one name for two columns that are read."""
        names = wanted.match_names(cells)
        kinds = wanted.kinds(names)
        repeated = [name for name, count in Counter(names).items() if count > 1 and name.strip()]
        if repeated := [name for name in repeated if kinds[name] != Kind.UNREAD]:
            raise DataError(
                f"The header of {file_name} has {listing(repeated)} twice. Give each column its "
                "own name."
            )
        distinct: dict[str, Kind] = {}
        for position, name in enumerate(names, start=1):
            distinct[f"column_{position}" if name in distinct else name] = kinds[name]
        return cls(file_name, list(distinct), distinct, [cell.strip() for cell in cells])

    @property
    def named_columns(self) -> list[str]:
        """The columns that the header has a name for."""
        return [name for name, cell in zip(self.names, self.as_written, strict=True) if cell]

    def is_trimmed(self, position: int) -> bool:
        """Return whether spaces around a column's cells are slips, and no part of its values."""
        kind = self.kinds[self.names[position]]
        return kind > Kind.TEXT or (kind == Kind.TEXT and not is_saved_table(self.names))

    def positions(self, *, least: Kind = Kind.PASSED_THROUGH) -> list[int]:
        """Return the positions of the columns whose kind is at least this one."""
        return [i for i, name in enumerate(self.names) if self.kinds[name] >= least]


def refuse_missing_header(cells: Sequence[str], wanted: WantedColumns, file_name: str) -> None:
    """Refuse a first row of data. It has a fraction, or only numbers that do not count from 0."""
    numbers = pl.Series(cells, dtype=pl.String).str.strip_chars().cast(pl.Float64, strict=False)
    if numbers.to_list() == list(range(len(numbers))) and wanted.count_in(cells):
        # That is how pandas names columns that have no names.
        return
    texts = [cell for cell, number in zip(cells, numbers, strict=True) if number is None]
    has_fraction = (numbers.is_finite() & (numbers % 1 != 0)).any()
    if not texts or (has_fraction and not wanted.count_in(texts)):
        raise DataError(
            f"{file_name} has no header: its first row is {listing(cells, limit=5)}. Name its "
            "columns in order, as in --columns y_true y_score (in Python, columns=[...])."
        )


def collect_rows(batches: Iterable[Cells], header: Header) -> pl.DataFrame:
    """Return the columns that are read, as text, from all the rows that are cases.

    Empty rows and repeats of the header are left out, and a last row of totals is refused. Cells
    are trimmed and empty ones are null, except in columns that are only passed through.
    """
    read_positions = header.positions()
    # The first column shows a row of totals, even if no call names it.
    positions = sorted({0, *read_positions})
    read_names = [header.names[position] for position in read_positions]
    parts = []
    last_first_cell = None
    for cells in batches:
        rows = _cases(cells, positions, header)
        if len(rows):
            last_first_cell = rows.item(-1, 0)
        # Some column must stay, to keep the number of rows.
        parts.append(rows[[str(position) for position in read_positions or [0]]])
    if not parts:
        return pl.DataFrame(schema=dict.fromkeys(read_names, pl.String))
    rows = pl.concat(parts, rechunk=False)
    rows.columns = read_names or header.names[:1]
    _refuse_totals(rows, last_first_cell, header)
    # A sheet has many columns with neither a name nor a value.
    named = set(header.named_columns)
    return pl.DataFrame([column for column in rows if column.name in named or column.count()])


def _cases(cells: Cells, positions: list[int], header: Header) -> pl.DataFrame:
    """Return these columns of one batch, named by position, without rows that are no cases."""
    columns = []
    for position, column in zip(positions, cells(positions), strict=True):
        column = column.alias(str(position))
        columns.append(_trimmed(column) if header.is_trimmed(position) else column)
    rows = pl.DataFrame(columns)

    # The other columns are looked at only if these could belong to an empty row or a header.
    blank_or_name = ["", *header.as_written]
    suspects = rows
    for name in reversed(rows.columns):
        suspects = suspects.filter(_bare(suspects[name]).is_in(blank_or_name))
        if suspects.is_empty():
            return rows
    return rows.filter(~_is_empty_or_header(cells(range(len(header.names))), header))


def _trimmed(column: pl.Series) -> pl.Series:
    column = column.str.strip_chars()
    is_empty = (column.str.len_bytes() == 0).fill_null(False)
    return column.set(is_empty, None) if is_empty.any() else column


def _bare(column: pl.Series) -> pl.Series:
    """Return cells as they compare with a header, which a joined file may bring its mark with."""
    return column.str.strip_chars(" \t\ufeff\xa0").fill_null("")


def _is_empty_or_header(cells: pl.DataFrame, header: Header) -> pl.Series:
    """Return which rows are empty or repeat the header, and refuse one in another order."""
    rows = pl.DataFrame([_bare(column).alias(str(i)) for i, column in enumerate(cells)])
    is_empty = pl.all_horizontal(pl.all() == "")
    is_header = pl.all_horizontal(pl.nth(i) == name for i, name in enumerate(header.as_written))
    has_all_names = pl.concat_list(pl.all()).list.sort() == sorted(header.as_written)
    reordered = rows.filter(has_all_names & ~is_header)
    if len(reordered):
        raise DataError(
            f"{header.file_name} has its header again in another order, as "
            f"{listing(reordered.row(0))}. Pass the files that it was joined from."
        )
    return rows.select(is_empty | is_header).to_series()


def _refuse_totals(rows: pl.DataFrame, last_first_cell: str | None, header: Header) -> None:
    """Refuse a last row that begins with a word for total, unless that is a key of other rows."""
    word = normalise_name(last_first_cell or "").removesuffix(":")
    if word not in _WORDS_FOR_TOTAL:
        return
    first_name = header.names[0]
    if first_name in rows and rows.get_column(first_name).to_list().count(last_first_cell) > 1:
        return
    raise DataError(
        f"The last row of {header.file_name} begins with {last_first_cell!r}, so it looks like a "
        "row of totals, which would count as one more case. Delete it, or if it is a case, move "
        "it up."
    )
