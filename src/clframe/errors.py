"""The exceptions that clframe raises, and helpers for the phrases that their messages share.

Whatever a message puts in backticks can be pasted into the call, and makes it succeed. A test runs
each of these suggestions.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from itertools import islice

_ADVISES_PANDAS = ContextVar("advises_pandas", default=False)


class ClframeError(ValueError):
    """The base class of errors about input that clframe cannot evaluate."""


class SchemaError(ClframeError):
    """An argument, a column or a type is wrong. This is raised at the call."""


class DataError(ClframeError):
    """A value in the data is wrong. This is raised when the query is evaluated."""


class CheckFailed(AssertionError):
    """The table given to `assert_passed` is empty, or has a row that did not pass."""


def listing(values: Iterable[object], limit: int = 10) -> str:
    """Return the first `limit` values joined by commas, followed by "..." if there are more.

    Text is put in quotes, so that stray spaces show.
    """
    # One value beyond the limit is read, to find out whether any are left out.
    first_values = islice(values, limit + 1)
    texts = [repr(value) if isinstance(value, str) else str(value) for value in first_values]
    ending = ", ..." if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + ending


def closest_match(name: object, known: Iterable[object], min_similarity: float = 0.6) -> object:
    """Return the known name that is most like `name`, or None if none is similar enough.

    Case and outer spaces are ignored. Similarity is difflib's ratio, which runs from 0 to 1.
    """
    option_by_text = {str(option).strip().casefold(): option for option in known}
    text = str(name).strip().casefold()
    matches = get_close_matches(text, option_by_text, n=1, cutoff=min_similarity)
    return option_by_text[matches[0]] if matches else None


def did_you_mean(name: object, known: Iterable[object], argument: str = "") -> str:
    """Return a sentence that suggests the closest known name, or "" if none is close.

    The sentence begins with a space, so that it can be appended to a message. If `argument` is the
    name of a keyword, a second sentence shows how to pass the suggestion.
    """
    suggestion = closest_match(name, known)
    if suggestion is None:
        return ""
    how_to_pass = f" Pass `{argument}={suggestion!r}`." if argument.isidentifier() else ""
    return f" Did you mean {suggestion!r}?{how_to_pass}"


@contextmanager
def advising_pandas(uses_pandas: bool) -> Iterator[None]:
    """Write the code in messages for pandas while the block runs, if the user's frame is in it."""
    token = _ADVISES_PANDAS.set(uses_pandas or _ADVISES_PANDAS.get())
    try:
        yield
    finally:
        _ADVISES_PANDAS.reset(token)


def code(*, polars: str, pandas: str) -> str:
    """Return the one of two lines of code that suits the user's frame."""
    return pandas if _ADVISES_PANDAS.get() else polars


def column_code(name: str) -> str:
    """Return the code for a column of the user's frame, to which arithmetic can be added."""
    return code(polars=f"pl.col({name!r})", pandas=f"df[{name!r}]")
