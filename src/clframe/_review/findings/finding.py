"""A finding, and the wording that the kinds of finding share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any, Literal, TypeAlias

import polars as pl

from clframe._display import column_formats, glossary, words
from clframe._display.result import POOLED, read_result
from clframe._spec.plan import is_text
from clframe._spec.schema import MODEL

Severity: TypeAlias = Literal["fault", "warning", "note"]
Row: TypeAlias = Mapping[str, Any]

WHOLE = "all"
"""The `slice` of a finding about all rows."""
HIGH_ACCURACY = 0.9
"""An accuracy of at least this hides a model that misses most of what it looks for."""
_MAX_NAMED = 3


@dataclass(frozen=True)
class Finding:
    """One sentence about a row, or a run of rows, of one of the review's tables."""

    severity: Severity
    kind: str
    table: str
    """The name of that table."""
    message: str
    slice: str = WHOLE
    metric: str | None = None
    value: float | None = None
    expected: float | None = None
    window_start: date | None = None
    window_end: date | None = None


def with_names(table: pl.DataFrame) -> pl.DataFrame:
    """Return a result with two columns in place of its keys, apart from that of the model.

    `slice` is as in "country=BR, channel=app". `where` is the same for a sentence, in which a lone
    key of text needs no name.
    """
    result = read_result(table).without_model_key()
    texts = {key: result.key_text(key) for key in result.keys}
    conditions = [
        pl.when(text != POOLED).then(words.visible_text(f"{key}=") + text)
        for key, text in texts.items()
    ]
    named = (
        pl.lit("")
        if not conditions
        else pl.concat_str(conditions, separator=", ", ignore_nulls=True)
    )
    where = named
    if len(texts) == 1 and is_text(result[result.keys[0]].dtype):
        where = pl.lit(texts[result.keys[0]].replace(POOLED, ""))
    figures = table[:, [name for name in table.columns if name not in result.keys or name == MODEL]]
    return figures.with_columns(slice=named.replace("", WHOLE), where=where.replace("", "all rows"))


def named_rows(table: pl.DataFrame, *conditions: pl.Expr) -> list[dict[str, Any]]:
    """Return the rows that meet the conditions, as `with_names` gives them."""
    return with_names(table.filter(pl.lit(True), *conditions)).to_dicts()


def has_note(note: str) -> pl.Expr:
    return pl.col("notes").cast(pl.String).str.split(", ").list.contains(note).fill_null(False)


def notes_of(row: Row) -> list[str]:
    return str(row["notes"] or "").split(", ")


def term(metric: str) -> str:
    """Return a metric's name for the middle of a sentence."""
    return glossary.PLAIN_NAMES.get(metric, words.name_in_sentence(metric))


def terms(metrics: pl.Series) -> str:
    """Return the distinct metrics as "a, b and c"."""
    return words.join_with_and(list(map(term, metrics.unique(maintain_order=True))))


def figure(metric: str, value: float) -> str:
    """Return one value of a metric as text."""
    return column_formats.format_pair(metric, value, value)[0]


def some_names(names: Sequence[str] | pl.Series) -> str:
    """Return the first few distinct names and a count of the rest, which is never "1 more"."""
    distinct = pl.Series(names, dtype=pl.String).unique(maintain_order=True)
    n_named = _MAX_NAMED + (len(distinct) == _MAX_NAMED + 1)
    more = [f"{len(distinct) - n_named:,} more"] if len(distinct) > n_named else []
    return words.join_with_and([*distinct.head(n_named), *more])


def what_it_finds(row: Row) -> str:
    """Return a clause such as "finds 3 of 10 positives", from a row of a two-class report."""
    found, missed = (words.format_count(row[cell]) for cell in ("tp", "fn"))
    # With weights, the count of positive rows is not what these add up to.
    if row["tp"] + row["fn"] == row["n_positive"]:
        return f"finds {found} of {row['n_positive']:,} positives"
    return f"finds {found} positives and misses {missed}"


def false_alarms(row: Row) -> str:
    plural = "" if row["fp"] == 1 else "s"
    return f"{words.format_count(row['fp'])} false alarm{plural}"
