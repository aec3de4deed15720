"""Writing a table as parquet, CSV, JSON or xlsx, so that clframe reads it back unchanged."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl

from clframe._files.formulas import escape_formulas
from clframe._spec.plan import is_text
from clframe.errors import DataError

_EXCEL_ROWS, _EXCEL_COLUMNS, _EXCEL_CHARACTERS = 1_048_575, 16_384, 32_767
_LARGEST_EXACT_INTEGER = 2**53


def write_parquet(table: pl.DataFrame, path: Path) -> None:
    with path.open("wb") as file:
        table.write_parquet(file)


def write_csv(table: pl.DataFrame, path: Path) -> None:
    """Write the table with lists as JSON text, and with no text that a spreadsheet would run."""
    names = escape_formulas(pl.Series(table.columns))
    columns = [
        escape_formulas(column) if is_text(column.dtype) else column
        for column in nested_as_json(table)
    ]
    with path.open("wb") as file:
        pl.DataFrame(dict(zip(names, columns, strict=True))).write_csv(file)


def write_json_lines(table: pl.DataFrame, path: Path) -> None:
    with path.open("wb") as file:
        _json_records(table).to_frame().write_csv(file, include_header=False, quote_style="never")


def write_json(table: pl.DataFrame, path: Path) -> None:
    records = _json_records(table).str.join(",\n").item()
    path.write_text(f"[\n{records}\n]\n", "utf-8")


def _json_records(table: pl.DataFrame) -> pl.Series:
    """Return each row as a JSON object. JSON has no infinity, which is written as "inf"."""
    fields = []
    for column in table:
        values = _as_json(column)
        if column.dtype.is_float():
            numbers = column.alias("numbers")
            is_infinite = numbers.is_infinite().fill_null(False)
            values = ('"' + numbers.cast(pl.String) + '"').zip_with(is_infinite, values)
        name = _as_json(pl.Series([column.name])).item()
        fields.append(f"{name}:" + values)
    return "{" + pl.select(pl.concat_str(fields, separator=",")).to_series() + "}"


def _as_json(column: pl.Series) -> pl.Series:
    """Return each value as JSON text."""
    objects = column.alias("v").to_frame().to_struct().struct.json_encode()
    return objects.str.strip_prefix('{"v":').str.strip_suffix("}")


def nested_as_json(table: pl.DataFrame) -> pl.DataFrame:
    """Return the table with its lists and structs as JSON text."""
    return pl.DataFrame(
        _as_json(column).alias(column.name) if column.dtype.is_nested() else column
        for column in table
    )


class _EveryDigit(float):
    """A float that XlsxWriter writes in full, where it would round any other to 16 digits."""

    def __format__(self, _: str) -> str:
        return repr(float(self))


def write_excel(table: pl.DataFrame, path: Path) -> None:
    """Write the table as one sheet, on which text is never a formula or a link."""
    from xlsxwriter import Workbook

    columns = [_for_excel(column) for column in nested_as_json(table)]
    _refuse_beyond_excel(columns)
    with path.open("wb") as file, Workbook(file, {"constant_memory": True}) as book:
        sheet = book.add_worksheet()

        def write_float(sheet: Any, row: int, column: int, number: float, _: object) -> Any:
            if math.isfinite(number):
                return sheet.write_number(row, column, _EveryDigit(number))
            return sheet.write_string(row, column, str(number))

        sheet.add_write_handler(float, write_float)
        sheet.add_write_handler(str, type(sheet).write_string)
        sheet.freeze_panes(1, 0)
        sheet.write_row(0, 0, table.columns)
        # A sheet can only be written cell by cell.
        for number, row in enumerate(pl.DataFrame(columns).iter_rows(), start=1):
            sheet.write_row(number, 0, row)


def _for_excel(column: pl.Series) -> pl.Series:
    """Return a column as it is if a sheet's numbers hold it exactly, and otherwise as text."""
    values = column.alias("values")
    if column.dtype == pl.Float32:
        return values.cast(pl.String).cast(pl.Float64).alias(column.name)
    if column.dtype.is_float() or column.dtype == pl.Boolean:
        return column
    if column.dtype.is_integer() and (values.cast(pl.Float64).abs() < _LARGEST_EXACT_INTEGER).all():
        return column
    if column.dtype.is_temporal():
        return values.dt.to_string("iso").str.replace(r"\.0+\b", "").alias(column.name)
    return values.cast(pl.String).alias(column.name)


def _refuse_beyond_excel(columns: list[pl.Series]) -> None:
    """Refuse a table of which a sheet would lose some part."""
    fix = "Write it as .csv or .parquet."
    if len(columns[0]) > _EXCEL_ROWS or len(columns) > _EXCEL_COLUMNS:
        raise DataError(
            f"A sheet holds {_EXCEL_ROWS:,} rows of {_EXCEL_COLUMNS:,} columns, and the table has "
            f"{len(columns[0]):,} of {len(columns):,}. {fix}"
        )
    for column in columns:
        if column.dtype != pl.String:
            continue
        text = column.alias("text")
        if (text.str.len_chars() > _EXCEL_CHARACTERS).any():
            raise DataError(
                f"Column {column.name!r} has text of over {_EXCEL_CHARACTERS:,} characters, which "
                f"no cell holds. {fix}"
            )
        if (text.str.strip_chars() == "").any():
            raise DataError(
                f"Column {column.name!r} has blank text, which a sheet cannot tell from a missing "
                f"value. {fix}"
            )


WRITERS: dict[str, Callable[[pl.DataFrame, Path], None]] = {
    ".parquet": write_parquet,
    ".pq": write_parquet,
    ".csv": write_csv,
    ".jsonl": write_json_lines,
    ".ndjson": write_json_lines,
    ".json": write_json,
    ".xlsx": write_excel,
}
"""The function that writes each suffix."""
