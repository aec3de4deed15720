"""Finding the header of a CSV file or a sheet, and the rows below it that are no cases."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import polars as pl

from clframe._files.cell_types import compact, join_batches
from clframe._files.wanted_columns import Kind, WantedColumns, is_saved_table, normalise_name
from clframe.errors import DataError, listing

HEADER_SEARCH_ROWS = 50
_WORDS_FOR_TOTAL = ("total", "totals", "grand total", "subtotal", "sum", "gesamt", "summe")

Cells: TypeAlias = Callable[[Sequence[int]], pl.DataFrame]
"""A function that gives some columns of a batch of rows as text, by their positions."""


class HeaderMerit(NamedTuple):
    """The signs that a row is the header, the surest first.

    The header names the most wanted columns, and is as wide as the rows below it. Where no row
    names any, it is the first full row of the usual width, which a title is not.
    """

    n_named_if_rows_fit: int
    n_named: int
    n_rows_of_its_width: int
    has_text: bool


def header_merits(rows: Sequence[Sequence[str]], wanted: WantedColumns) -> list[HeaderMerit]:
    """Return how much each of a file's first rows looks like its header. The greatest is taken."""
    n_filled = [_count_filled(row) for row in rows]
    merits = []
    for index, row in enumerate(rows):
        widths_below = [len(rows[i]) for i in range(index + 1, len(rows)) if n_filled[i]]
        # R writes no name over its row names.
        n_as_wide = widths_below.count(len(row)) + widths_below.count(len(row) + 1)
        n_named = wanted.count_in(row)
        is_full = len(row) > 1 and 2 * n_filled[index] > max(n_filled)
        merit = HeaderMerit(
            n_named_if_rows_fit=n_named if 2 * n_as_wide >= len(widths_below) else 0,
            n_named=n_named,
            n_rows_of_its_width=widths_below.count(len(row)) + 1 if is_full else 0,
            has_text=n_filled[index] > 0,
        )
        merits.append(merit)
    return merits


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
    has_decimal_point: bool = False
    """Whether 1.250 is surely a fraction, as it is between commas and in a sheet's numbers."""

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
    """Return the columns that are read, from all the rows that are cases.

    They are text, unless every batch of a column was plainly numbers.

    Empty rows and repeats of the header are left out, and a last row of totals is refused. Cells
    are trimmed and empty ones are null, except in columns that are only passed through.
    """
    # Some column must be read, to keep the number of rows.
    positions = header.positions() or [0]
    names = [header.names[position] for position in positions]
    kinds = [header.kinds[name] for name in names]
    parts = []
    last_batch = None
    for cells in batches:
        rows, is_case = _read_batch(cells, positions, header)
        if len(rows):
            parts.append(
                [
                    compact(column, kind, header.has_decimal_point)
                    for column, kind in zip(rows, kinds, strict=True)
                ]
            )
            last_batch = cells, is_case
    if last_batch is None:
        return pl.DataFrame(schema=dict.fromkeys(names, pl.String))
    rows = pl.DataFrame([join_batches(column) for column in zip(*parts, strict=True)])
    rows.columns = names

    # The first column shows a row of totals, even if no call names it.
    cells, is_case = last_batch
    first_column = cells([0]) if is_case is None else cells([0]).filter(is_case)
    _refuse_totals(rows, first_column.item(-1, 0), header)
    # A sheet has many columns with neither a name nor a value.
    named = set(header.named_columns)
    return pl.DataFrame([column for column in rows if column.name in named or column.count()])


def _read_batch(
    cells: Cells, positions: list[int], header: Header
) -> tuple[pl.DataFrame, pl.Series | None]:
    """Return these columns of a batch's cases, and which of its rows are cases unless all are."""
    columns = []
    for i, position in enumerate(positions):
        column = pl.nth(i)
        if header.is_trimmed(position):
            trimmed = column.str.strip_chars()
            column = pl.when(trimmed != "").then(trimmed)
        columns.append(column.alias(str(i)))
    rows = cells(positions).lazy().select(columns).collect(engine="in-memory")

    # The other columns are looked at only if these could belong to an empty row or a header.
    suspects = rows
    for i in reversed(range(len(positions))):
        could_be_no_case = _bare(suspects.to_series(i)).is_in(["", *header.as_written])
        if not could_be_no_case.any():
            return rows, None
        suspects = suspects.filter(could_be_no_case)
    is_case = ~_is_empty_or_header(cells(range(len(header.names))), header)
    return rows.filter(is_case), is_case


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
    last_first_cell = (last_first_cell or "").strip()
    word = normalise_name(last_first_cell).removesuffix(":")
    if word not in _WORDS_FOR_TOTAL:
        return
    first_name = header.names[0]
    if first_name in rows and (rows[first_name].alias("key") == last_first_cell).sum() > 1:
        return
    raise DataError(
        f"The last row of {header.file_name} begins with {last_first_cell!r}, so it looks like a "
        "row of totals, which would count as one more case. Delete it, or if it is a case, move "
        "it up."
    )
