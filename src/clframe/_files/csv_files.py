"""Reading CSV and TSV files, one block at a time.

Arrow's reader parses them, as it refuses a row with too few fields where others fill it with nulls.
The separator and the header are found from the first rows.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Literal, TypeAlias

import polars as pl
import pyarrow
import pyarrow.csv

from clframe._files.formulas import unescape_formulas
from clframe._files.header import (
    HEADER_SEARCH_ROWS,
    Cells,
    Header,
    collect_rows,
    header_merits,
    refuse_missing_header,
)
from clframe._files.paths import InputFile, decode
from clframe._files.wanted_columns import Kind, WantedColumns
from clframe.errors import DataError, listing

Quoting: TypeAlias = Literal["doubled", "backslash", "none"]
"""How a quote is written inside a field: as the standard says, as Spark does, or as it is."""

_SEPARATORS = "\t;|,\x01 "
"""Hive writes the one before the space."""
_HEAD_BYTES = 2**20
_BLOCK_BYTES = 2 * 2**20
"""Arrow holds a few blocks at a time, and a row cannot be longer than one."""
_BACKSLASH_QUOTE = re.compile(r'[^\\]\\"[^"\t;|,\r\n]')
"""Under the standard, only a separator or a second quote can follow a quote inside a field."""


class _NotUtf8(Exception):
    """The file must be decoded before it can be read."""


class _BadRows(DataError):
    """The rows do not fit the header, at least under one way of quoting."""


class _SwallowedRows(_BadRows):
    """A quoted field holds lines that look like rows."""


@dataclass(frozen=True)
class _Layout:
    """What the first rows of a file show."""

    separator: str
    header: Header
    lines_before_rows: int
    quotings: tuple[Quoting, ...]
    """The ways of quoting to try, the likeliest first."""


def read_csv(
    file: InputFile, wanted: WantedColumns, column_names: Sequence[str] | None
) -> tuple[pl.DataFrame, Header | None]:
    """Return the wanted columns and the header, or no header if the file is empty.

    `column_names` are those of a file that has no header.
    """
    try:
        return _read_utf8(file, wanted, column_names, is_decoded=False)
    except _NotUtf8:
        decoded = replace(file, source=decode(file.read(), file).encode())
        return _read_utf8(decoded, wanted, column_names, is_decoded=True)


def _read_utf8(
    file: InputFile, wanted: WantedColumns, column_names: Sequence[str] | None, *, is_decoded: bool
) -> tuple[pl.DataFrame, Header | None]:
    """Return what `read_csv` does, under the first way of quoting that fits every row."""
    head = _read_head(file)
    if not head.strip():
        return pl.DataFrame(), None
    layout = _find_layout(head, wanted, column_names, file.name)
    if "\ufffd" in "".join(layout.header.as_written) and not is_decoded:
        raise _NotUtf8
    header = replace(layout.header, has_decimal_point=layout.separator == ",")
    faults: list[_BadRows] = []
    for quoting in layout.quotings:
        try:
            rows = collect_rows(_batches(file, layout, quoting), header)
        except _BadRows as fault:
            # Text does not hold whole rows between tabs. Between commas it can, so that is unclear.
            if isinstance(fault, _SwallowedRows) and layout.separator != "\t" and not faults:
                raise DataError(str(fault)) from None
            faults.append(fault)
        else:
            return pl.DataFrame(map(unescape_formulas, rows)), header
    raise DataError(str(faults[0]))


def _read_head(file: InputFile) -> str:
    """Return the first whole lines of the file."""
    content = file.read(_HEAD_BYTES)
    is_cut = len(content) == _HEAD_BYTES
    # A byte that is no UTF-8 matters only in the header or in a column that is read.
    text = content.decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise _NotUtf8
    if is_cut and "\n" in text:
        return text[: text.rindex("\n") + 1]
    return text


def _first_rows(head: str, separator: str, quoting: Quoting) -> tuple[list[list[str]], list[int]]:
    """Return the first rows under this separator, and the number of each row's last line."""
    escape = "\\" if quoting == "backslash" else None
    reader = csv.reader(io.StringIO(head, newline=None), delimiter=separator, escapechar=escape)
    rows, last_lines = [], []
    usual_limit = csv.field_size_limit(_HEAD_BYTES)
    try:
        for row in islice(reader, HEADER_SEARCH_ROWS):
            rows.append(row)
            last_lines.append(reader.line_num)
    finally:
        csv.field_size_limit(usual_limit)
    return rows, last_lines


def _find_layout(
    head: str, wanted: WantedColumns, column_names: Sequence[str] | None, file_name: str
) -> _Layout:
    """Return the separator and the header under which the wanted columns appear."""
    quotings: tuple[Quoting, ...] = ("doubled", "backslash", "none")
    if _BACKSLASH_QUOTE.search(head):
        quotings = ("backslash", "doubled", "none")
    rows_by_separator = {
        separator: _first_rows(head, separator, quotings[0]) for separator in _SEPARATORS
    }
    if column_names is not None:
        return _layout_without_header(rows_by_separator, column_names, wanted, quotings, file_name)

    merits = {}
    for separator, (rows, _) in rows_by_separator.items():
        for index, merit in enumerate(header_merits(rows, wanted)):
            # Any text has spaces, so they separate columns only where those are the wanted ones.
            if separator != " " or merit.n_named:
                merits[separator, index] = merit
    separator, index = max(merits, key=merits.__getitem__)
    rows, last_lines = rows_by_separator[separator]
    refuse_missing_header(rows[index], wanted, file_name)
    is_quoted = head.startswith('"') and '\n"' in head
    cells = _with_unnamed_column(rows[index], rows[index + 1 :], separator != "," or is_quoted)
    cells = unescape_formulas(pl.Series(cells)).to_list()
    return _Layout(
        separator, Header.from_cells(cells, wanted, file_name), last_lines[index], quotings
    )


def _layout_without_header(
    rows_by_separator: dict[str, tuple[list[list[str]], list[int]]],
    column_names: Sequence[str],
    wanted: WantedColumns,
    quotings: tuple[Quoting, ...],
    file_name: str,
) -> _Layout:
    """Return the layout under the separator that gives the most rows a field for each name."""
    n_fitting = {
        separator: sum(len(row) == len(column_names) for row in rows)
        for separator, (rows, _) in rows_by_separator.items()
    }
    separator = max(n_fitting, key=n_fitting.__getitem__)
    if not n_fitting[separator]:
        raise DataError(
            f"No row of {file_name} has a field for each of the {len(column_names)} columns that "
            "are named. Name every column, in order."
        )
    return _Layout(separator, Header.from_cells(column_names, wanted, file_name), 0, quotings)


def _with_unnamed_column(
    header: list[str], rows: list[list[str]], may_have_row_names: bool
) -> list[str]:
    """Return the header, with an empty name if every row has one more field for a known reason.

    Some programs end each row with a separator, and R begins each with a name that no other has.
    Among commas, a decimal comma adds a field too, so there only quoted row names are believed.
    """
    rows = [row for row in rows if any(row)]
    if not rows or any(len(row) != len(header) + 1 for row in rows):
        return header
    if not any(row[-1].strip() for row in rows):
        return [*header, ""]
    if may_have_row_names and len({row[0] for row in rows}) == len(rows):
        return ["", *header]
    return header


def _batches(file: InputFile, layout: _Layout, quoting: Quoting) -> Iterator[Cells]:
    """Yield the rows below the header in batches, and refuse any that do not fit it."""
    width = len(layout.header.names)
    misfits: list[pyarrow.csv.InvalidRow] = []

    def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f" \t{layout.separator}"):
            return "skip"
        misfits.append(row)
        return "error"

    positions = [str(position) for position in range(width)]
    read_options = pyarrow.csv.ReadOptions(
        skip_rows=layout.lines_before_rows,
        column_names=positions,
        block_size=_BLOCK_BYTES,
        # With threads, Arrow does not know the number of a row that does not fit.
        use_threads=False,
    )
    parse_options = pyarrow.csv.ParseOptions(
        delimiter=layout.separator,
        quote_char=False if quoting == "none" else '"',
        escape_char="\\" if quoting == "backslash" else False,
        newlines_in_values=True,
        ignore_empty_lines=False,
        invalid_row_handler=skip_if_blank,
    )
    # Bytes cost next to nothing, and only the wanted columns are ever decoded.
    convert_options = pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(positions, pyarrow.binary()),
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )
    rows_before = layout.lines_before_rows
    try:
        with file.open() as stream:
            for batch in pyarrow.csv.open_csv(stream, read_options, parse_options, convert_options):
                if _has_line_breaks(batch):
                    _refuse_swallowed_rows(batch, layout, rows_before)
                rows_before += len(batch)
                yield partial(_as_text, batch)
    except pyarrow.ArrowInvalid as error:
        if misfits:
            raise _BadRows(
                f"In {file.name}, row {misfits[0].number:,} has {misfits[0].actual_columns} "
                f"fields, and the header {width}: {listing([misfits[0].text[:60]])}. Correct or "
                f"delete it, or quote a field that holds {layout.separator!r}."
            ) from error
        if "straddl" in str(error):
            raise _BadRows(
                f"In {file.name}, a quote is not closed or a row is over "
                f"{_BLOCK_BYTES // 2**20} MB long, after row {rows_before:,}. Correct it, or save "
                "the rows as parquet."
            ) from error
        # Arrow takes a header with nothing after it for a fault.
        if not re.search("Empty CSV|Could not skip", str(error)):
            raise


def _as_text(batch: pyarrow.RecordBatch, positions: Sequence[int]) -> pl.DataFrame:
    """Return these columns of a batch, decoded."""
    columns = batch.select(list(positions))
    # As a stream, since polars would load more of pyarrow for a batch, which takes a while.
    stream = pyarrow.RecordBatchReader.from_batches(columns.schema, [columns])
    try:
        return pl.DataFrame([column.cast(pl.String) for column in pl.DataFrame(stream)])
    except pl.exceptions.ComputeError:
        raise _NotUtf8 from None


def _has_line_breaks(batch: pyarrow.RecordBatch) -> bool:
    """Return whether any cell of a batch has one, from the bytes of all its cells together."""
    for column in batch.columns:
        content = bytes(column.buffers()[-1] or b"")
        if b"\n" in content or b"\r" in content:
            return True
    return False


def _refuse_swallowed_rows(batch: pyarrow.RecordBatch, layout: _Layout, rows_before: int) -> None:
    """Refuse a quoted field that runs over lines which are rows themselves.

    A stray quote opens a field that lasts until the next one, and that is still valid CSV. It
    differs from text with line breaks in that two or more of its lines have a field for each
    column, and a likely value wherever a label or a number belongs.
    """
    header = layout.header
    cells = _as_text(batch, range(len(header.names))).with_row_index("row")
    text = pl.exclude("row")
    has_line_break = pl.any_horizontal(text.str.contains_any(["\n", "\r"])).fill_null(False)
    whole_row = pl.concat_str(text.fill_null(""), separator=layout.separator)
    lines = (
        cells.filter(has_line_break)
        .select("row", line=whole_row.str.replace_all("\r", "\n", literal=True).str.split("\n"))
        .explode("line", empty_as_null=False)
        .select("row", fields=pl.col("line").str.split(layout.separator))
        .filter(pl.col("fields").list.len() == len(header.names))
    )
    for position in header.positions(least=Kind.LABEL):
        field = pl.col("fields").list.get(position).str.strip_chars('"')
        is_number = field.str.strip_chars().cast(pl.Float64, strict=False).is_not_null()
        known_values = cells[str(position)].fill_null("").unique()
        lines = lines.filter(is_number | field.is_in(known_values.implode()))
    swallowing = lines.filter(pl.col("row").is_duplicated())
    if len(swallowing):
        row_number = rows_before + swallowing["row"][0] + 1
        raise _SwallowedRows(
            f"In {header.file_name}, a quote in row {row_number:,} is not closed in its line, and "
            "the lines after it look like rows. If they are, remove the quote. If they are part "
            "of the text, save the file as parquet or JSON lines."
        )
