"""The exceptions, and the phrases that their messages share.

Whatever a message puts in backticks can be pasted, and makes the call succeed: a test runs each.
"""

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
    """From `assert_passed`: the table is empty, or has a row that did not pass."""


def listing(values: Iterable[object], limit: int = 10) -> str:
    """Spell out the first few values, with text in quotes so that stray spaces show."""
    first = [repr(v) if isinstance(v, str) else str(v) for v in islice(values, limit + 1)]
    return ", ".join(first[:limit]) + (", ..." if len(first) > limit else "")


def closest_match(name: object, known: Iterable[object], min_similarity: float = 0.6) -> object:
    """The known name that is spelt most like this one, or None if none is near."""
    by_spelling = {str(option).strip().casefold(): option for option in known}
    found = get_close_matches(str(name).strip().casefold(), by_spelling, n=1, cutoff=min_similarity)
    return by_spelling[found[0]] if found else None


def did_you_mean(name: object, known: Iterable[object], argument: str = "") -> str:
    """A sentence that suggests the nearest known name, as the value of an argument if given."""
    if (found := closest_match(name, known)) is None:
        return ""
    line = f" Pass `{argument}={found!r}`." if argument.isidentifier() else ""
    return f" Did you mean {found!r}?{line}"
