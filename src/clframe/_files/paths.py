"""Finding the files that a path, a glob or a folder names, and opening them."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from glob import glob
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias
from urllib.parse import unquote

import polars as pl

from clframe.errors import ClframeError, DataError, SchemaError, listing

if TYPE_CHECKING:
    import pyarrow

Format: TypeAlias = Literal["parquet", "arrow", "csv", "json", "xlsx"]

STANDARD_INPUT = "-"
_FORMATS: dict[str, Format] = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arrow": "arrow",
    ".feather": "arrow",
    ".ipc": "arrow",
    ".csv": "csv",
    ".tsv": "csv",
    ".txt": "csv",
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".xlsx": "xlsx",
}
# A pipe has no name to tell its format, so its first bytes do. Anything else is CSV.
_SIGNATURES: dict[bytes, Format] = {
    b"PAR1": "parquet",
    b"ARROW1": "arrow",
    b"PK\x03\x04": "xlsx",
    b"{": "json",
    b"[": "json",
}
_GZIP_SIGNATURE = b"\x1f\x8b"
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# These folders also keep the rows that were deleted or replaced, which only their log tells apart.
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


@dataclass(frozen=True)
class InputFile:
    """One file to read. Its name as the user typed it stands in messages."""

    name: str
    format: Format
    source: Path | bytes
    """Where it is, or the content of a pipe, which cannot be read twice."""

    @property
    def partition(self) -> dict[str, str | None]:
        """The keys that its folders spell out, as in `country=DE/part-0.parquet`."""
        pairs = [folder.split("=", 1) for folder in Path(self.name).parts[:-1] if "=" in folder]
        return {unquote(key): None if text == _HIVE_NULL else unquote(text) for key, text in pairs}

    @property
    def is_plain(self) -> bool:
        """Whether it lies on disk as it is to be read, and is neither a pipe nor gzipped."""
        return isinstance(self.source, Path) and not self._is_gzipped()

    def open(self) -> "pyarrow.NativeFile":
        """Return a stream of its bytes, which are unzipped if they are gzipped."""
        import pyarrow

        source = pyarrow.py_buffer(self.source) if isinstance(self.source, bytes) else self.source
        return pyarrow.input_stream(source, compression="gzip" if self._is_gzipped() else None)

    def read(self, size: int | None = None) -> bytes:
        """Return its first `size` bytes, or all of them."""
        with self.open() as stream:
            return bytes(stream.read(size))

    def for_polars(self) -> Path | bytes:
        """Return its path, so that polars reads only what it needs, or else its unzipped bytes."""
        return self.read() if self._is_gzipped() else self.source

    def _is_gzipped(self) -> bool:
        # The name cannot tell: pandas users call a parquet file with gzipped pages .parquet.gz.
        if isinstance(self.source, bytes):
            return self.source.startswith(_GZIP_SIGNATURE)
        with self.source.open("rb") as stream:
            return stream.read(len(_GZIP_SIGNATURE)) == _GZIP_SIGNATURE


def format_by_name(path: str | PathLike[str]) -> Format | None:
    """Return the format that a file's name tells, or None if it is none that clframe reads."""
    name = str(path).lower().removesuffix(".gz").removesuffix(".gzip")
    return _FORMATS.get(Path(name).suffix)


def find_files(patterns: Iterable[str | PathLike[str]], folder: Path = Path()) -> list[InputFile]:
    """Return the files that these paths, globs and folders name, relative to `folder`.

    Each file comes once, so that overlapping globs count no row twice.
    """
    files: dict[object, InputFile] = {}
    for pattern in patterns:
        if pattern == STANDARD_INPUT:
            files[pattern] = _by_content("standard input", sys.stdin.buffer.read())
            continue
        for path in _expand(folder / Path(pattern).expanduser()):
            files[path.resolve()] = _from_path(path)
    return list(files.values())


def _expand(pattern: Path) -> list[Path]:
    """Return the files of one path, glob or folder, in the order of their names."""
    if pattern.exists():
        matches = [pattern]
    else:
        matches = sorted(Path(match) for match in glob(str(pattern), recursive=True))
        # What a wildcard stands for is no bookkeeping, but a folder that is written out may be.
        matches = [
            match for match in matches if not _is_bookkeeping(set(match.parts) - set(pattern.parts))
        ]
    paths = []
    for match in matches:
        paths += _files_in_folder(match) if match.is_dir() else [match]
    if not paths:
        problem = "file in the folder" if pattern.is_dir() else "file"
        raise SchemaError(
            f"There is no {problem} {str(pattern)!r}. Name one, a glob of them, or their folder."
        )
    return paths


def _files_in_folder(folder: Path) -> list[Path]:
    """Return all files below a folder but the bookkeeping of Spark, Hive and the system."""
    for log, kind in _TABLE_LOGS.items():
        if any(folder.glob(log)):
            raise SchemaError(
                f"{folder} is a {kind} table, whose files also hold deleted rows. Open it with a "
                "reader of that format, and save the rows as parquet."
            )
    files = [path for path in folder.rglob("*") if path.is_file()]
    return sorted(path for path in files if not _is_bookkeeping(path.relative_to(folder).parts))


def _is_bookkeeping(names: Iterable[str]) -> bool:
    """Return whether any of these parts of a path is such as _SUCCESS, _temporary or .crc."""
    return any(name.startswith(("_", ".")) and "=" not in name for name in names)


def _from_path(path: Path) -> InputFile:
    """Return the file at this path, with the format that its name or else its content tells."""
    if not path.is_file():
        return _by_content(str(path), path.read_bytes())
    if format := format_by_name(path):
        return InputFile(str(path), format, path.absolute())
    if not path.suffix:
        # Hive and Athena give their parts no suffix.
        return _by_content(str(path), path.absolute())
    raise SchemaError(
        f"{path} has no suffix that clframe reads: {listing(_FORMATS, limit=20)}, also gzipped. "
        "Rename it, or name only the files that hold rows."
    )


def _by_content(name: str, source: Path | bytes) -> InputFile:
    """Return a pipe or a file without a suffix, with the format that its first bytes tell."""
    file = InputFile(name, "csv", source)
    with naming_errors(name):
        start = file.read(100).lstrip()
    for signature, format in _SIGNATURES.items():
        if start.startswith(signature):
            return InputFile(name, format, source)
    return file


def decode(content: bytes, file: InputFile) -> str:
    """Return the text by its byte order mark, or else as UTF-8, or else as Windows-1252."""
    from bs4 import UnicodeDammit

    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    text, encoding = decoded.unicode_markup, decoded.original_encoding or ""
    # Any other encoding would be a guess of whichever detector happens to be installed.
    if text is None or "\0" in text or not encoding.startswith(("utf-", "windows-1252")):
        raise DataError(
            f"{file.name} is not text in UTF-8, in Windows-1252, or in UTF-16 with a byte order "
            "mark. Save it as UTF-8."
        )
    if encoding == "windows-1252":
        _refuse_damaged_utf8(content, file)
    return text


def _refuse_damaged_utf8(content: bytes, file: InputFile) -> None:
    """Refuse a file that is mostly UTF-8, all of whose accents Windows-1252 would garble."""
    text = content.decode("utf-8", errors="replace")
    n_bad = text.count("\ufffd")
    n_good = len(text) - len(text.encode("ascii", errors="ignore")) - n_bad
    if n_good >= n_bad:
        line = text.count("\n", 0, text.index("\ufffd")) + 1
        raise DataError(
            f"{file.name} is UTF-8, but not in line {line:,}, which is cut short or in another "
            "encoding. Correct that line."
        )


@contextmanager
def naming_errors(name: str) -> Iterator[None]:
    """Turn whatever a library raises for a broken file into one line that names the file."""
    try:
        yield
    except (ClframeError, MemoryError):
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise DataError(f"{name} cannot be read: {cause}") from error
