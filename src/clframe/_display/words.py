"""Formatting of column names, numbers, dates and keys for a human reader.

A key is a column that the rows were grouped by, such as the country. Charts, styled tables, the
review page and the command's output all format through this module, so that they agree.
"""

import math
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta

import polars as pl

from clframe._metrics.registry import lookup
from clframe._spec.bins import without_idle_decimals
from clframe._spec.schema import CELLS

UNDEFINED = "undefined"
_MAX_KEY_LENGTH = 300
_MAX_PERCENT_DECIMALS = 6
_NAMES = ("Brier", "Cohen", "Gini", "Hand ", "Kolmogorov", "Matthews", "Youden")

# Unicode has a picture for each control character, from U+2400 on. The two non-characters, which
# XML does not allow either, become the replacement character.
_VISIBLE_SYMBOLS = {chr(code): chr(0x2400 + code) for code in range(32)}
_VISIBLE_SYMBOLS |= dict.fromkeys("\ufffe\uffff", "\ufffd")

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
    "n_fixed": "Fixed",
    "n_broken": "Broken",
    "ci": "Level",
    "p_value": "p-value",
    "q_value": "q-value",
}


def heading(column: str) -> str:
    """Return the heading for a result's column or a metric, such as "Positives" or "ROC AUC"."""
    if column in _HEADINGS:
        return _HEADINGS[column]
    metric = lookup(column)
    if metric and metric.title:
        return metric.title
    return visible_text(column[:1].upper() + column[1:].replace("_", " "))


def name_in_sentence(column: str) -> str:
    """Return a column's heading for the middle of a sentence: "recall", but "MCC" and "F1"."""
    return in_sentence(heading(column))


def in_sentence(text: str) -> str:
    """Return the text with a small first letter, unless it begins with a name or an acronym."""
    is_acronym = not text[1:2].islower()
    if is_acronym or text.startswith(_NAMES):
        return text
    return text[:1].lower() + text[1:]


def capitalise(text: str) -> str:
    """Return the text with a capital first letter. Unlike `str.capitalize`, it keeps the rest."""
    return text[:1].upper() + text[1:]


def join_with_and(parts: Sequence[str]) -> str:
    """Return the parts as "a, b and c", or an empty string if there are none."""
    all_but_last = ", ".join(parts[:-1])
    return " and ".join(part for part in [all_but_last, *parts[-1:]] if part)


def count_with_noun(number: int, noun: str) -> str:
    """Return a number with its noun, as in "1 check" and "1,200 checks"."""
    plural = "" if number == 1 else "s"
    return f"{number:,} {noun}{plural}"


def is_percentage(column: str) -> bool:
    """Return whether the values of this metric or column are shown as percentages."""
    metric = lookup(column)
    if metric is None:
        return column in ("predicted", "observed", "share") or column.startswith("cumulative_")
    return metric.proportion is not None or metric.as_percentage


def format_percent(value: float | None) -> str:
    """Return a proportion as a percentage with one decimal.

    Within a point of 0% or 100%, it shows two significant digits of the distance from that end,
    as in "0.034%" and "99.966%".
    """
    if value is None:
        return UNDEFINED
    distance_from_end = round(min(abs(value), abs(1 - value)), 12)
    decimals = 1
    if 0 < distance_from_end < 0.01:
        decimals = min(-math.floor(math.log10(distance_from_end)) - 1, _MAX_PERCENT_DECIMALS)
    return f"{value:.{decimals}%}"


def format_count(value: float) -> str:
    """Return a count with thousands separators. A small weighted count keeps its fraction."""
    if value == round(value) or abs(value) >= 1000:
        return f"{value:,.0f}"
    if abs(value) >= 1:
        return f"{value:.1f}"
    return f"{value:.2g}"


def format_number(value: float | None) -> str:
    """Return a number with fewer decimals the larger it is, and a tiny one with an exponent."""
    if value is None:
        return UNDEFINED
    if 0 < abs(value) < 0.001:
        return f"{value:.1e}"
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    if abs(value) >= 100:
        return f"{value:,.1f}"
    return f"{value:,.3f}"


def format_score(value: float) -> str:
    """Return a score or a threshold to seven significant digits."""
    return f"{value:.7g}"


def key_text(values: pl.Series) -> pl.Series:
    """Return key values or window edges as visible text of a bounded length. Null stays null."""
    if values.dtype == pl.Datetime:
        text = values.dt.to_string(_shortest_time_format(values))
    elif values.dtype == pl.Duration:
        text = values.dt.to_string("polars")
    elif values.dtype == pl.Binary:
        text = values.bin.encode("hex")
    else:
        text = without_idle_decimals(values.cast(pl.String))
    text = visible_series(text).replace("", "(empty)")
    return shorten(text, _MAX_KEY_LENGTH)


def visible_text(text: str) -> str:
    """Return the text with symbols for its control characters, as some abort the chart renderer."""
    return text.translate(str.maketrans(_VISIBLE_SYMBOLS))


def visible_series(text: pl.Series) -> pl.Series:
    """Return `visible_text` of each string in a series."""
    return text.str.replace_many(_VISIBLE_SYMBOLS)


def shorten(text: pl.Series, max_length: int) -> pl.Series:
    """Return each string in at most `max_length` characters.

    The cut is in the middle, because long names tend to differ at their ends.
    """
    cut = text.str.head(max_length // 2) + "…" + text.str.tail(max_length // 2 - 1)
    is_too_long = text.str.len_chars().fill_null(0) > max_length
    return cut.zip_with(is_too_long, text)


def format_period(first: date, last: date) -> str:
    """Return a range of days that includes both ends, as in "6 January to 2 March 2025"."""
    end = f"{last.day} {last:%B} {last.year}"
    if first == last:
        return end
    start = f"{first.day} {first:%B}"
    if first.year != last.year:
        start += f" {first.year}"
    return f"{start} to {end}"


def format_window_span(start: date, end: date) -> str:
    """Return the time from `start` up to `end`, which is excluded, as the end of a window is.

    Whole days are given as a range of days, and anything else with the time of day.
    """
    if isinstance(start, datetime) and isinstance(end, datetime):
        if start.time() != time() or end.time() != time():
            return f"{_format_moment(start)} to {_format_moment(end)}"
        start = start.date()
        end = end.date()
    return format_period(start, end - timedelta(days=1))


def fits_python_date(times: pl.Series) -> pl.Series:
    """Return whether each time is safely within the years that Python's `date` can hold.

    polars can hold others, which cannot be formatted. A null gives False.
    """
    return times.dt.year().is_between(2, 9997).fill_null(False)


def _format_moment(moment: datetime) -> str:
    """Return a date with its time of day, as in "6 January 2025 14:30"."""
    day = moment.date()
    return f"{format_period(day, day)} {moment:%H:%M}"


def _shortest_time_format(times: pl.Series) -> str:
    """Return the shortest strftime format that loses nothing of these times."""
    local_times = times.dt.replace_time_zone(None)
    if (local_times == local_times.dt.truncate("1d")).all():
        return "%Y-%m-%d"
    are_whole_minutes = (local_times == local_times.dt.truncate("1m")).all()
    seconds = "" if are_whole_minutes else ":%S%.f"
    # The zone's name tells apart the two passes through an hour when clocks go back.
    zone = " %Z" if getattr(times.dtype, "time_zone", None) else ""
    return f"%Y-%m-%d %H:%M{seconds}{zone}"
