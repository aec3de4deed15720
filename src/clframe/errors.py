"""The exceptions, and the phrases that their messages share."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice


class ClframeError(ValueError):
    """Input that clframe cannot evaluate."""


class SchemaError(ClframeError):
    """A wrong argument, column or type. Raised at the call."""


class DataError(ClframeError):
    """A wrong value. Raised when the query is evaluated."""


class CheckFailed(AssertionError):
    """A table from `check` that is empty or has a row that did not pass."""


def listing(values: Iterable[object], most: int = 10) -> str:
    """Spell out the first few values, with text in quotes so that stray spaces show."""
    first = [repr(v) if isinstance(v, str) else str(v) for v in islice(values, most + 1)]
    return ", ".join(first[:most]) + (", ..." if len(first) > most else "")


def did_you_mean(name: object, known: Iterable[object]) -> str:
    """A sentence that suggests the nearest known name, or nothing if none is near."""
    by_spelling = {str(option).strip().casefold(): option for option in known}
    nearest = get_close_matches(str(name).strip().casefold(), by_spelling, n=1)
    return f" Did you mean {by_spelling[nearest[0]]!r}?" if nearest else ""
