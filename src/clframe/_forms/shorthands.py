"""Short or familiar ways to write a value: `ci=True`, `every="month"` and pandas' frequencies."""

import re
from datetime import timedelta

import numpy as np

from clframe._forms.keywords import Arguments
from clframe.errors import SchemaError

USUAL_LEVEL = 0.95

_DURATION_BY_WORD = {
    "hour": "1h",
    "day": "1d",
    "week": "1w",
    "month": "1mo",
    "quarter": "1q",
    "year": "1y",
}
_UNIT_BY_ALIAS = {
    alias: unit
    for unit, aliases in {
        "m": "min T",
        "h": "h H",
        "d": "D",
        "w": "W W-SUN",
        "mo": "M MS ME",
        "q": "Q QS QE Q-DEC QS-JAN QE-DEC",
        "y": "Y YS YE Y-DEC YS-JAN YE-DEC",
    }.items()
    for alias in aliases.split()
}
"""The frequencies of pandas whose windows are ours. Its week that ends on Sunday is one."""
_UNITS_PER_DAY = {"m": 24 * 60, "h": 24}
_FREQUENCY = re.compile(r"(\d*)([A-Za-z-]+)")


def written_out(arguments: Arguments) -> Arguments:
    """Return the arguments, or the roles, with each shorthand replaced by what it stands for."""
    arguments = dict(arguments)
    for name in ("ci", "confidence"):
        if isinstance(arguments.get(name), bool | np.bool_):
            arguments[name] = USUAL_LEVEL if arguments[name] else None
    for name in ("every", "period", "labelled_until"):
        if name in arguments:
            arguments[name] = as_duration(arguments[name], name)
    return arguments


def as_duration(value: object, name: str) -> object:
    """Return a word or a frequency of pandas as a duration such as "1w", and others unchanged."""
    # An offset of pandas, such as MonthBegin(), knows its alias.
    text = value if isinstance(value, timedelta) else getattr(value, "freqstr", value)
    if not isinstance(text, str):
        return value
    if text in _DURATION_BY_WORD:
        return _DURATION_BY_WORD[text]
    match = _FREQUENCY.fullmatch(text)
    if match is None or match[2] not in _UNIT_BY_ALIAS:
        return value
    count = int(match[1] or 1)
    unit = _UNIT_BY_ALIAS[match[2]]
    duration = f"{count}{unit}"
    # pandas counts from the midnight before the first row, and we count from a fixed day. The two
    # agree for single units, and for steps that fit a whole number of times into a day.
    has_same_edges = count in (0, 1) or _UNITS_PER_DAY.get(unit, 1) % count == 0
    if name == "every" and not has_same_edges and duration != text:
        raise SchemaError(
            f"In pandas, windows of {text!r} start from the first row, and ours from a fixed day, "
            f"so that they agree between files. For ours, pass `every={duration!r}`. For those of "
            "pandas, pass a pd.Grouper as by=."
        )
    return duration
