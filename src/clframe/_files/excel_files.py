"""Reading the first visible sheet of an xlsx workbook."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import fastexcel
import polars as pl

from clframe._files.header import (
    HEADER_SEARCH_ROWS,
    Header,
    collect_rows,
    header_merits,
    refuse_missing_header,
)
from clframe._files.paths import InputFile
from clframe._files.wanted_columns import WantedColumns
from clframe.errors import DataError


def read_excel(
    file: InputFile, wanted: WantedColumns, column_names: Sequence[str] | None
) -> tuple[pl.DataFrame, Header | None]:
    """Return the wanted columns and the header, or no header if the workbook is empty.

    `column_names` are those of a sheet that has no header.
    """
    cells = _first_sheet(fastexcel.read_excel(file.read()))
    if cells.is_empty():
        return cells, None
    if column_names is None:
        rows = [[cell or "" for cell in row] for row in cells.head(HEADER_SEARCH_ROWS).rows()]
        merits = header_merits(rows, wanted)
        index = merits.index(max(merits))
        refuse_missing_header(rows[index], wanted, file.name)
        column_names = rows[index]
        cells = cells[index + 1 :]
    elif len(column_names) != cells.width:
        raise DataError(
            f"{file.name} has {cells.width} columns, and {len(column_names)} are named. Name every "
            "column, in order."
        )
    header = replace(Header.from_cells(column_names, wanted, file.name), has_decimal_point=True)
    return collect_rows([lambda positions: cells[:, list(positions)]], header), header


def _first_sheet(book: fastexcel.ExcelReader) -> pl.DataFrame:
    """Return the cells of the first visible sheet that has any, as text with every digit."""
    for name in book.sheet_names:
        # A sheet that is only a chart cannot be loaded.
        with suppress(fastexcel.CalamineError):
            sheet = book.load_sheet(name, header_row=None, dtypes="string")
            if sheet.visible == "visible" and sheet.height:
                numbers = book.load_sheet(name, header_row=None, dtypes="float").to_polars()
                return pl.DataFrame(list(map(_with_every_digit, sheet.to_polars(), numbers)))
    return pl.DataFrame()


def _with_every_digit(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """Return a column as text, with each number in full that fastexcel cut to nine places."""
    is_rounded = (text.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    if not is_rounded.any():
        return text
    return numbers.cast(pl.String).zip_with(is_rounded, text).alias(text.name)
