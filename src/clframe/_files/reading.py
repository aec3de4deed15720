"""Reading the files of one table as one frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import polars as pl

from clframe._backends.backend import Backend
from clframe._backends.frames import open_backend
from clframe._files.alignment import stack
from clframe._files.cell_types import typed_column
from clframe._files.paths import InputFile, naming_errors
from clframe._files.wanted_columns import Kind, WantedColumns
from clframe.errors import DataError, listing


@dataclass(frozen=True)
class Rows:
    """The rows of some files."""

    frame: pl.LazyFrame
    """The columns that were read."""
    names: Sequence[str]
    """All the columns of the files, in order."""
    is_lazy: bool
    """Whether the frame is a scan of parquet files, and not in memory."""
    origin: Mapping[str, str] = field(default_factory=dict)
    """Which files they came from, as a text for each heading."""

    def as_frame(self) -> pl.DataFrame | pl.LazyFrame:
        return self.frame if self.is_lazy else self.frame.collect()

    def as_backend(self) -> Backend:
        """Return the rows for an evaluation, whose messages can then name every column."""
        read = self.frame.collect_schema().names()
        unread = [name for name in self.names if name not in read]
        frame = self.frame.with_columns(pl.lit(None).alias(name) for name in unread)
        backend = open_backend(replace(self, frame=frame).as_frame())
        backend.unusable_columns = dict.fromkeys(
            unread, "{role}= reads a column that it does not name."
        )
        backend.origin = self.origin
        return backend


@dataclass(frozen=True)
class _Part:
    """The rows of one file, or of parquet files that are alike and in one folder."""

    file: InputFile
    frame: pl.LazyFrame
    names: Sequence[str]
    has_rows: bool

    @property
    def is_text(self) -> bool:
        """Whether its format has no types, so that those of its text are still to be found."""
        return self.file.format in ("csv", "xlsx")


def read_files(
    files: Sequence[InputFile], wanted: WantedColumns, column_names: Sequence[str] | None = None
) -> Rows:
    """Return the wanted columns of these files, with the keys that their folders spell out.

    `column_names` are those of CSV files and sheets that have no header.
    """
    parts = _read_parts(files, wanted, column_names)
    is_lazy = all(file.format == "parquet" for file in files)
    # Spark writes an empty part for a task that had no rows.
    filled = [part for part in parts if part.has_rows]
    if not filled:
        problem = "has a header, and no rows" if any(part.names for part in parts) else "is empty"
        raise DataError(f"{files[0].name} {problem}.")
    parts = _with_partition_keys(filled, wanted)
    names = list(dict.fromkeys(name for part in parts for name in part.names))
    kinds = wanted.kinds(names)
    _refuse_differing_columns(parts, kinds)

    file_names = [part.file.name for part in parts]
    if all(part.is_text for part in parts):
        # A column's type follows from all of its values, in whichever file they are.
        frame = _typed(stack([part.frame for part in parts], file_names), kinds)
    else:
        frames = [_typed(part.frame, kinds) if part.is_text else part.frame for part in parts]
        frame = stack(frames, file_names)
    if not is_lazy:
        # JSON has no infinity, so a threshold may be text there.
        frame = _typed(frame, {name: kind for name, kind in kinds.items() if kind == Kind.NUMBER})
    return Rows(frame, names, is_lazy, {"Files": listing((file.name for file in files), 20)})


def _read_parts(
    files: Sequence[InputFile], wanted: WantedColumns, column_names: Sequence[str] | None
) -> list[_Part]:
    """Return a part for each file, but one for each run of parquet files that one scan can read."""

    def scan_key(file: InputFile) -> object:
        if file.format != "parquet" or not file.is_plain or not file.read(1):
            return file
        with naming_errors(file.name):
            return file.partition, list(
                pl.scan_parquet(file.source, glob=False).collect_schema().items()
            )

    parts = []
    for _, alike in groupby(files, scan_key):
        first, *others = alike
        with naming_errors(first.name):
            parts.append(_read_part(first, others, wanted, column_names))
    return parts


def _read_part(
    file: InputFile,
    others: Sequence[InputFile],
    wanted: WantedColumns,
    column_names: Sequence[str] | None,
) -> _Part:
    """Return the wanted columns of one file, together with other parquet files like it."""
    # Each reader is imported when it is needed, since its library takes time to load.
    if not file.read(1):
        return _Part(file, pl.LazyFrame(), [], has_rows=False)
    if file.format == "json":
        from clframe._files.json_files import read_json

        rows, names = read_json(file, wanted)
        return _Part(file, rows.lazy(), names, has_rows=not rows.is_empty())
    if file.format in ("csv", "xlsx"):
        if file.format == "csv":
            from clframe._files.csv_files import read_csv as read_cells
        else:
            from clframe._files.excel_files import read_excel as read_cells
        rows, header = read_cells(file, wanted, column_names)
        named = set(header.named_columns if header else ()) | set(rows.columns)
        names = [name for name in header.names if name in named] if header else []
        return _Part(file, rows.lazy(), names, has_rows=not rows.is_empty())

    if file.format == "parquet":
        sources: Any = (
            [file.source, *(other.source for other in others)] if others else file.for_polars()
        )
        scan = pl.scan_parquet(sources, glob=False, hive_partitioning=False)
    elif file.read(len(b"ARROW1")) == b"ARROW1":
        scan = pl.scan_ipc(file.for_polars(), glob=False, hive_partitioning=False)
    else:
        scan = pl.read_ipc_stream(file.for_polars()).lazy()
    names = wanted.match_names(scan.collect_schema().names())
    kinds = wanted.kinds(names)
    read = [pl.nth(i).alias(name) for i, name in enumerate(names) if kinds[name] != Kind.UNREAD]
    return _Part(file, scan.select(read or pl.first().alias(names[0])), names, has_rows=True)


def _with_partition_keys(parts: list[_Part], wanted: WantedColumns) -> list[_Part]:
    """Return the parts with a column for each key in their folders' names that they lack."""
    for key in dict.fromkeys(key for part in parts for key in part.file.partition):
        (name,) = wanted.match_names([key])
        texts = pl.Series([part.file.partition.get(key) for part in parts], dtype=pl.String)
        values = typed_column(texts, max(wanted.kinds([name])[name], Kind.KEY))
        for i, part in enumerate(parts):
            if name not in part.names:
                value = pl.lit(
                    texts[i] if part.is_text else values[i],
                    pl.String if part.is_text else values.dtype,
                )
                parts[i] = replace(
                    part,
                    frame=part.frame.with_columns(value.alias(name)),
                    names=[*part.names, name],
                )
    return parts


def _refuse_differing_columns(parts: Sequence[_Part], kinds: dict[str, Kind]) -> None:
    """Refuse files of which only some have a column that is read. JSON may leave out its nulls."""
    first, *others = [part for part in parts if part.file.format != "json"] or parts[:1]
    for part in others:
        differing = sorted(
            name for name in {*first.names} ^ {*part.names} if kinds[name] != Kind.UNREAD
        )
        if differing:
            raise DataError(
                f"{part.file.name} and {first.file.name} differ in the columns "
                f"{listing(differing)}."
            )


def _typed(frame: pl.LazyFrame, kinds: dict[str, Kind]) -> pl.LazyFrame:
    """Return the frame in memory, with these of its columns of text in the types of their kinds."""
    columns = frame.collect(engine="in-memory").get_columns()
    for i, column in enumerate(columns):
        if column.dtype == pl.String and kinds.get(column.name, Kind.UNREAD) != Kind.UNREAD:
            columns[i] = typed_column(column, kinds[column.name])
    return pl.DataFrame(columns).lazy()
