"""What the command writes: messages, and a table to a file that is whole or not there at all."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from clframe._display.atomic_write import atomic_write
from clframe._display.text_cells import printable, text_columns
from clframe._files.writing import WRITERS, nested_as_json, write_csv
from clframe.errors import SchemaError, listing

# An underscore within a word is no markup, and neither is a dot that starts no link.
_MARKDOWN_SYNTAX = r"[\\\x60*\[\]<>|&~!#$@]|\b_|_\b|://|(?i)www\."


def warn(text: str) -> None:
    """Print to standard error, with any control characters of the user's text made visible."""
    print("\n".join(map(printable, text.split("\n"))), file=sys.stderr, flush=True)


def _write_markdown(table: pl.DataFrame, path: Path) -> None:
    """Write the table as a reader would see it, with the user's text kept from being markup."""

    def escape(text: pl.Series) -> pl.Series:
        text = text.str.replace_all(_MARKDOWN_SYNTAX, r"\${0}")
        return text.str.replace_all(r"(?i)\\(www)\.", r"${1}\.")

    columns = text_columns(nested_as_json(table))
    names = escape(pl.Series([printable(column.name) for column in columns]))
    cells = [escape(column.with_intervals()) for column in columns]
    rows = pl.select(pl.concat_str(cells, separator=" | ")).to_series()
    lines = [" | ".join(names), " | ".join(["---"] * len(names)), *rows]
    path.write_text("".join(f"| {line} |\n" for line in lines), "utf-8")


_WRITERS = WRITERS | {".md": _write_markdown}


def is_stream(path: Path) -> bool:
    """Return whether this is a pipe or a device, which is written to and cannot be replaced."""
    return path.exists() and not (path.is_file() or path.is_dir())


def require_known_format(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS and not is_stream(path):
        raise SchemaError(f"{path} must end in one of {listing(_WRITERS)}.")


def write_table(table: pl.DataFrame, path: Path) -> None:
    """Write the table in the format that the path's suffix names. A pipe without one gets CSV."""
    require_known_format(path)
    write = _WRITERS.get(path.suffix.lower(), write_csv)
    if is_stream(path):
        write(table, path)
        return
    # Ctrl-C must raise here, so that the unfinished file is removed.
    with on_interrupt(signal.default_int_handler), atomic_write(path.resolve()) as draft:
        write(table, draft)


@contextmanager
def on_interrupt(handler: "signal._HANDLER") -> Iterator[None]:
    """Handle Ctrl-C in this way while the block runs."""
    previous = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
