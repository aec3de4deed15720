"""Reading JSON: a record on each line, a list of records, or an object of columns."""

import glob
import io
import json
import re
from pathlib import Path

import polars as pl

from clframe._files.paths import InputFile, decode
from clframe._files.wanted_columns import Kind, WantedColumns
from clframe.errors import DataError

_UP_TO_NON_FINITE = re.compile(r'((?:[^"NI-]++|"(?:[^"\\]++|\\.)*+"|-(?!I))*+)(NaN|-?Infinity|.?)')
"""All text up to the next NaN or Infinity outside a string. Python writes those; JSON has none."""
_AS_JSON = {"NaN": "null", "Infinity": '"inf"', "-Infinity": '"-inf"'}


def read_json(file: InputFile, wanted: WantedColumns) -> tuple[pl.DataFrame, list[str]]:
    """Return the wanted columns in the types that JSON gives them, and the names of all columns.

    The field `b` of an object `a` is the column `a.b`.
    """
    start = file.read(1000).lstrip()
    if not start:
        return pl.DataFrame(), []
    try:
        rows, names = _select(_scan(file.for_polars(), is_list=start.startswith(b"[")), wanted)
    except pl.exceptions.ComputeError:
        # The file may be in another encoding, have NaN, or be one object over many lines.
        text = decode(file.read(), file).strip()
        text = _UP_TO_NON_FINITE.sub(
            lambda match: match[1] + _AS_JSON.get(match[2], match[2]), text
        )
        if text.startswith("{") and not text.partition("\n")[0].rstrip().endswith("}"):
            text = json.dumps(json.loads(text))
        try:
            rows, names = _select(_scan(text.encode(), is_list=text.startswith("[")), wanted)
        except pl.exceptions.ComputeError:
            _refuse_broken_line(text, file)
            raise
    return rows, names


def _refuse_broken_line(text: str, file: InputFile) -> None:
    """Refuse the first line that is no JSON, as polars does not say which it is."""
    documents = [text] if text.startswith("[") else text.split("\n")
    for lines_before, document in enumerate(documents):
        try:
            json.loads(document.strip() or "null")
        except json.JSONDecodeError as error:
            raise DataError(
                f"In {file.name}, line {lines_before + error.lineno:,} is no JSON: {error.msg}. "
                "Correct or delete it."
            ) from None


def _scan(source: Path | bytes, *, is_list: bool) -> pl.LazyFrame:
    """Return the records, with types that fit all of them."""
    if is_list:
        return pl.read_json(source, infer_schema_length=None).lazy()
    columns = _object_of_columns(source)
    if columns is not None:
        return pl.DataFrame(columns, strict=False).lazy()
    # The schema is passed on, or each step of the query would read the whole file for it again.
    schema = pl.scan_ndjson(_open(source), infer_schema_length=None).collect_schema()
    return pl.scan_ndjson(_open(source), schema=schema)


def _open(source: Path | bytes) -> str | bytes:
    """Return a path with the characters of a glob escaped, as polars would expand them."""
    return source if isinstance(source, bytes) else glob.escape(str(source))


def _object_of_columns(source: Path | bytes) -> dict[str, list[object]] | None:
    """Return the columns of a file that is one object of lists, or of objects as pandas writes."""
    with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as stream:
        first_line = stream.readline()
        if stream.read(1000).strip() or not first_line.rstrip().endswith((b"]}", b"}}")):
            return None
    values = json.loads(first_line)
    if not all(isinstance(column, list | dict) for column in values.values()):
        return None
    if {"columns", "data"} <= values.keys():
        # This is what pandas calls "split".
        return dict(
            zip(values["columns"], map(list, zip(*values["data"], strict=True)), strict=True)
        )
    # Objects are matched by their keys, which are those of pandas' index.
    index = dict.fromkeys(
        key for column in values.values() if isinstance(column, dict) for key in column
    )
    return {
        name: list(map(column.get, index)) if isinstance(column, dict) else column
        for name, column in values.items()
    }


def _select(rows: pl.LazyFrame, wanted: WantedColumns) -> tuple[pl.DataFrame, list[str]]:
    """Return the wanted columns, with nested objects flattened, and the names of all columns."""
    while nested := [name for name, dtype in rows.collect_schema().items() if dtype == pl.Struct]:
        rows = rows.unnest(pl.selectors.by_name(nested), separator=".")
    names = wanted.match_names(rows.collect_schema().names())
    kinds = wanted.kinds(names)
    read = [pl.nth(i).alias(name) for i, name in enumerate(names) if kinds[name] != Kind.UNREAD]
    return rows.select(read or pl.first().alias(names[0])).collect(), names
