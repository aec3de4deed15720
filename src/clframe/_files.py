"""From a path, or a glob of them, to a frame."""

import csv
import gzip
import io
import unicodedata
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from glob import glob
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import polars as pl
from charset_normalizer import from_bytes

from clframe._spec.label_variants import WORDS_FOR_MISSING, normalise_text
from clframe._spec.number_formats import parse_numbers
from clframe.errors import DataError, SchemaError, listing

Rows: TypeAlias = pl.DataFrame | pl.LazyFrame

SUFFIXES = (".parquet", ".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".xlsx")
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "cp1252"]
_FIRST_LINES = 50


def kind_of(path: str | PathLike[str]) -> str:
    return Path(str(path).lower().removesuffix(".gz")).suffix


def find(patterns: Iterable[str | PathLike[str]]) -> list[Path]:
    """Each file once, so that overlapping globs count no row twice."""
    found: dict[Path, Path] = {}
    for pattern in (Path(each).expanduser() for each in patterns):
        own = (
            [pattern]
            if pattern.is_file()
            else sorted(map(Path, glob(str(pattern), recursive=True)))
        )
        if not own or not all(path.is_file() for path in own):
            raise SchemaError(f"There is no file {str(pattern)!r}. Name one, or a glob of them.")
        found |= {path.resolve(): path for path in own}
    return list(found.values())


def names_in(arguments: Mapping[str, object]) -> list[object]:
    """All that could name a column."""
    values = [list(v.values()) if isinstance(v, Mapping) else v for v in arguments.values()]
    return [each for value in values for each in (value if isinstance(value, list) else [value])]


def read(paths: Sequence[Path], names: Iterable[object] = ()) -> Rows:
    """A header that differs from one of these names only in case or spaces is spelt as it."""
    kinds = {kind_of(path) for path in paths}
    if not kinds <= {*SUFFIXES}:
        raise SchemaError(
            f"clframe reads {listing(SUFFIXES)}, also gzipped, "
            f"and not {listing(sorted(kinds - {*SUFFIXES}))}."
        )
    wanted = [name for name in (*names, "y_true", "y_score", "y_pred") if isinstance(name, str)]
    if kinds == {".parquet"}:
        return _renamed(pl.scan_parquet(list(paths), glob=False), wanted)
    frames: list[pl.DataFrame] = []
    for path in paths:
        try:
            frames.append(
                _renamed(
                    _read_one(path).lazy(), [*wanted, *(frames[0].columns if frames else ())]
                ).collect()
            )
        except (pl.exceptions.PolarsError, EOFError, gzip.BadGzipFile, csv.Error) as error:
            raise DataError(f"{path} cannot be read: {str(error).splitlines()[0]}") from error
        if differing := sorted({*frames[0].columns} ^ {*frames[-1].columns}):
            raise DataError(f"{path} and {paths[0]} differ in the columns {listing(differing)}.")
    if (rows := pl.concat(frames, how="diagonal_relaxed")).is_empty():
        raise DataError(f"{paths[0]} has a header, and no rows.")
    return rows if kinds <= {".jsonl", ".ndjson"} else pl.DataFrame(map(_typed, rows))


def _renamed(rows: pl.LazyFrame, wanted: Sequence[str]) -> pl.LazyFrame:
    def plain(name: str) -> str:
        return unicodedata.normalize("NFC", name).strip().casefold()

    names = rows.collect_schema().names()
    alike, spelt = Counter(map(plain, names)), {plain(name): name for name in reversed(wanted)}
    return rows.rename({n: spelt.get(plain(n), n.strip()) for n in names if alike[plain(n)] == 1})


def _read_one(path: Path) -> pl.DataFrame:
    kind, content = kind_of(path), path.read_bytes()
    content = gzip.decompress(content) if path.suffix.lower() == ".gz" else content
    if kind == ".parquet":
        return pl.read_parquet(content)
    if kind == ".xlsx":
        return _from_excel(content, path)
    decoded = from_bytes(
        content, cp_isolation=_ENCODINGS, threshold=float("inf"), enable_fallback=False
    ).best()
    if decoded is None:
        raise DataError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    text = str(decoded).removeprefix("\ufeff")
    if kind in (".jsonl", ".ndjson"):
        return _flat(pl.read_ndjson(text.encode(), infer_schema_length=None))
    return _from_csv(text, path)


def _flat(rows: pl.DataFrame) -> pl.DataFrame:
    """With the field b of an object a as the column a.b."""
    nested = [name for name, dtype in rows.schema.items() if dtype == pl.Struct]
    return _flat(rows.unnest(nested, separator=".")) if nested else rows


def _from_excel(content: bytes, path: Path) -> pl.DataFrame:
    import fastexcel

    try:
        book = fastexcel.read_excel(content)
        sheets = (
            book.load_sheet(name, header_row=None, dtypes="string") for name in book.sheet_names
        )
        sheet = next(each for each in sheets if each.visible == "visible")
    except fastexcel.FastExcelError as error:
        raise DataError(f"{path} cannot be read: {str(error).splitlines()[0]}") from error
    return _under_header(sheet.to_polars(), path)


def _from_csv(text: str, path: Path) -> pl.DataFrame:
    import pyarrow
    from pyarrow import csv as arrow

    def first_lines(separator: str) -> list[list[str]]:
        return list(
            islice(csv.reader(io.StringIO(text, newline=None), delimiter=separator), _FIRST_LINES)
        )

    def usual_width(separator: str) -> tuple[int, int]:
        """How many of the first lines have it, and the width."""
        widths = Counter(len(line) for line in first_lines(separator) if len(line) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 1))

    separator = max("\t;|,", key=lambda each: usual_width(each)[0])
    width, lines = usual_width(separator)[1], first_lines(separator)
    # A title is narrower than a table by more than a slip.
    start = next((i for i, line in enumerate(lines) if 2 * len(line) > width), 0)
    faults: list[str] = []

    def skipped(row: arrow.InvalidRow) -> str:
        if row.text.strip(f" {separator}"):
            faults.append(
                f"row {row.number:,} has {row.actual_columns} fields, and the others {width}"
            )
        return "skip"

    names = list(map(str, range(width)))
    try:
        table = arrow.read_csv(
            io.BytesIO(text.encode() + b"\n"),
            arrow.ReadOptions(skip_rows=start, column_names=names, use_threads=False),
            arrow.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=skipped,
            ),
            arrow.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.string())),
        )
    except pyarrow.ArrowInvalid as error:
        raise DataError(f"{path} cannot be read: {str(error).splitlines()[0]}") from error
    if faults:
        raise DataError(
            f"In {path}, {faults[0]}. Correct it, or quote a field that holds {separator!r}."
        )
    cells = pl.DataFrame(table)
    if cells.select(pl.any_horizontal(pl.all().str.contains("\n").any())).item():
        # Arrow lets a quote that is never closed swallow the rest of the file.
        try:
            deque(csv.reader(io.StringIO(text), delimiter=separator, strict=True), maxlen=0)
        except csv.Error as error:
            row = cells.select(
                pl.any_horizontal(pl.all().str.contains("\n")).arg_true().last()
            ).item()
            raise DataError(
                f"In {path}, a quote is not closed, by row {start + row + 1:,}."
            ) from error
    return _under_header(cells, path)


def _under_header(cells: pl.DataFrame, path: Path) -> pl.DataFrame:
    """From cells of text, with any title, empty rows and empty columns."""
    cells = cells.select(pl.all().str.strip_chars().replace("", None))
    cells = pl.DataFrame(column for column in cells if column.count())
    if cells.is_empty():
        raise DataError(f"{path} is empty.")
    cells = cells.filter(pl.any_horizontal(pl.all().is_not_null()))
    filled = cells.head(_FIRST_LINES).select(pl.sum_horizontal(pl.all().is_not_null())).to_series()
    header = (2 * filled > filled.max()).arg_max() or 0
    names = [name or "" for name in cells.row(header)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(
            f"The header of {path} has {listing(repeated)} twice. Give each column its own name."
        )
    return pl.DataFrame(dict(zip(names, cells[header + 1 :], strict=True)))


def _typed(column: pl.Series) -> pl.Series:
    """As numbers or Booleans where that loses nothing. Other text is read by the role it has."""
    if column.dtype != pl.String:
        return column
    text = column.alias("text")
    values = text.drop_nulls().unique()
    values = values.filter(~normalise_text(values).is_in(WORDS_FOR_MISSING))
    if values.is_empty():
        return column
    if normalise_text(values).is_in(["true", "false"]).all():
        truths = normalise_text(values) == "true"
        return text.replace_strict(values, truths, default=None).alias(column.name)
    # A key keeps its leading zeros.
    if values.str.contains(r"^[+-]?(0|[1-9]\d*)?([.,]\d+)?([eE][+-]?\d+)?$").all():
        with suppress(SchemaError):
            spelt, numbers = parse_numbers(values, column.name, "")
            if numbers.n_unique() == len(numbers):
                is_whole = not values.str.contains("[.,eE]").any()
                numbers = numbers.cast(pl.Int64) if is_whole else numbers
                return text.replace_strict(spelt, numbers, default=None).alias(column.name)
    return column
