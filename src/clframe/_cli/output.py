"""Writing a table whole or not at all, with the user's text kept as text."""

from pathlib import Path
from typing import TextIO

import polars as pl

from clframe._cli import terminal
from clframe._display.atomic_write import atomic_write
from clframe._spec.plan import is_text
from clframe.errors import SchemaError, listing

_KINDS = (".parquet", ".csv", ".jsonl", ".ndjson", ".md")


def say(text: str, to: TextIO) -> None:
    print("\n".join(map(terminal.printable, text.split("\n"))), file=to, flush=True)


def require_known_kind(path: Path) -> None:
    if path.suffix.lower() not in _KINDS:
        raise SchemaError(f"{path} must end in one of {listing(_KINDS)}.")


def write(table: pl.DataFrame, path: Path) -> None:
    require_known_kind(path)
    with atomic_write(path.resolve()) as draft:
        match path.suffix.lower():
            case ".parquet":
                table.write_parquet(draft)
            case ".csv":
                _without_formulas(terminal.unnested(table)).write_csv(draft)
            case ".md":
                draft.write_text(_markdown(table), "utf-8")
            case _:
                table.write_ndjson(draft)


def _without_formulas(table: pl.DataFrame) -> pl.DataFrame:
    """A spreadsheet shows what follows an apostrophe as text."""

    def quoted(text: pl.Series) -> pl.Series:
        return text.cast(pl.String).str.replace(r"^(\s*[=+@-]|[\t\r])", "'${1}")

    columns = (quoted(c.alias("c")) if is_text(c.dtype) else c for c in table)
    return pl.DataFrame(dict(zip(quoted(pl.Series(table.columns)), columns, strict=True)))


def _markdown(table: pl.DataFrame) -> str:
    def escaped(text: pl.Series) -> pl.Series:
        # An underscore within a word is no markup, and neither is a dot that starts no link.
        return text.str.replace_all(
            r"[\\\x60*\[\]<>|&~!#$@]|\b_|_\b|://|(?i)www\.", r"\${0}"
        ).str.replace_all(r"(?i)\\(www)\.", r"${1}\.")

    cells = terminal.as_text(table)
    names = escaped(pl.Series(list(map(terminal.printable, cells))))
    rows = pl.select(pl.concat_str([escaped(each) for each in cells.values()], separator=" | "))
    lines = [" | ".join(names), " | ".join(["---"] * len(names)), *rows.to_series()]
    return "".join(f"| {line} |\n" for line in lines)
