"""How columns, numbers and keys are spelt for a reader."""

import math
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta

import polars as pl

from clframe._metrics.registry import lookup
from clframe._spec.schema import CELLS

UNDEFINED = "undefined"
_LONGEST_KEY = 300
_SYMBOLS = {chr(code): chr(0x2400 + code) for code in range(32)}
_SYMBOLS |= dict.fromkeys("\ufffe\uffff", "\ufffd")
_HEADINGS = {
    **{name: name.upper() for name in (*CELLS, "npv", "ppv", "tpr", "tnr", "fdr")},
    "fpr": "False positive rate",
    "fnr": "False negative rate",
    "psi": "Distribution shift (PSI)",
    "from_fpr": "From false positive rate",
    "model_column": "Model",
    "n_before": "Rows before",
    "n_after": "Rows after",
    "n": "Rows",
    "n_positive": "Positives",
    "n_unlabelled": "Unlabelled",
    "n_unscored": "Unscored",
    "n_unpaired": "Unpaired",
    "ci": "Level",
    "p_value": "p-value",
    "q_value": "q-value",
}


def heading(column: str) -> str:
    metric = lookup(column)
    title = _HEADINGS.get(column) or (metric.title if metric else None)
    return title or visible_text(column[:1].upper() + column[1:].replace("_", " "))


def in_sentence(column: str) -> str:
    text = heading(column)
    is_name = text[1:2].isupper() or text[1:2].isdigit() or text.startswith(("Gini", "Brier"))
    return text if is_name else text[:1].lower() + text[1:]


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def many(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'s' * (number != 1)}"


def is_percentage(column: str) -> bool:
    metric = lookup(column)
    if metric is None:
        return column in ("predicted", "observed", "share") or column.startswith("cumulative_")
    return metric.proportion is not None or metric.as_percentage


def percent(value: float | None) -> str:
    """With one decimal, or within a point of 0% or 100%, two digits of the distance."""
    if value is None:
        return UNDEFINED
    from_an_end = round(min(abs(value), abs(1 - value)), 12)
    decimals = -math.floor(math.log10(from_an_end)) - 1 if 0 < from_an_end < 0.01 else 1
    return f"{value:.{min(decimals, 6)}%}"


def count(value: float) -> str:
    """Weighted counts may be fractions."""
    if value == round(value) or abs(value) >= 1000:
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 1 else f"{value:.2g}"


def number(value: float | None) -> str:
    if value is None:
        return UNDEFINED
    if 0 < abs(value) < 0.001:
        return f"{value:.1e}"
    return f"{value:,.{0 if abs(value) >= 1000 else 1 if abs(value) >= 100 else 3}f}"


def score(value: float) -> str:
    return f"{value:.7g}"


def key_text(values: pl.Series) -> pl.Series:
    """Key values or window edges as text of a bounded length. Null stays null."""
    if values.dtype == pl.Datetime:
        text = values.dt.to_string(_shortest_format(values))
    elif values.dtype == pl.Duration:
        text = values.dt.to_string("polars")
    elif values.dtype == pl.Binary:
        text = values.bin.encode("hex")
    else:
        text = values.cast(pl.String)
    return shorten(visible(text).replace("", "(empty)"), _LONGEST_KEY)


def visible(text: pl.Series) -> pl.Series:
    """With control characters as their symbols. The renderer of charts aborts on some."""
    return text.str.replace_many(_SYMBOLS)


def visible_text(text: str) -> str:
    return text.translate(str.maketrans(_SYMBOLS))


def shorten(text: pl.Series, most: int) -> pl.Series:
    """Cut in the middle, as long names tend to differ at their ends."""
    cut = text.str.head(most // 2) + "…" + text.str.tail(most // 2 - 1)
    return cut.zip_with(text.str.len_chars().fill_null(0) > most, text)


def period(first: date, last: date) -> str:
    start = f"{first.day} {first:%B}" + (f" {first.year}" if first.year != last.year else "")
    return f"{start} to " * (first != last) + f"{last.day} {last:%B} {last.year}"


def span(start: date, end: date) -> str:
    """Of windows, whose end is the start of the next."""
    if isinstance(start, datetime) and isinstance(end, datetime):
        if start.time() != time() or end.time() != time():
            return " to ".join(f"{period(t.date(), t.date())} {t:%H:%M}" for t in (start, end))
        start, end = start.date(), end.date()
    return period(start, end - timedelta(1))


def is_spellable(times: pl.Series) -> pl.Series:
    """Python has no other dates."""
    return times.dt.year().is_between(2, 9997).fill_null(False)


def _shortest_format(times: pl.Series) -> str:
    clock = times.dt.replace_time_zone(None)
    if (clock == clock.dt.truncate("1d")).all():
        return "%Y-%m-%d"
    seconds = "" if (clock == clock.dt.truncate("1m")).all() else ":%S%.f"
    # The zone's name tells apart the two passes through an hour when clocks go back.
    zone = " %Z" if getattr(times.dtype, "time_zone", None) else ""
    return f"%Y-%m-%d %H:%M{seconds}{zone}"
