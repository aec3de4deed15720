"""Giving a column of text the type that its role calls for, without changing any value."""

from collections.abc import Sequence
from contextlib import suppress

import polars as pl

from clframe._files.wanted_columns import Kind
from clframe._spec.label_variants import WORDS_FOR_MISSING, normalise_text
from clframe._spec.number_formats import parse_numbers
from clframe._spec.ranges import MAX_DISTINCT_VALUES
from clframe.errors import SchemaError

_SAMPLE_ROWS = 1000
"""So many values are tried first, which rules out most types at almost no cost."""
_POINT_OR_THOUSANDS = r"^[+-]?([1-9]\d{0,2}\.\d{3}|\d+)$"
"""Numbers that do not show whether a point is a decimal mark, such as 1.250 and 750."""
_LEADING_ZERO = r"^[+-]?0\d"
_LARGEST_EXACT_INTEGER = 2**53


def typed_column(column: pl.Series, kind: Kind) -> pl.Series:
    """Return a column of text as numbers or Booleans where its kind allows that, or as it is.

    Text that a role needs as numbers and that cannot be read so is left for the method to refuse.
    """
    # Renamed, because a Series method would read a name like "^a.*$" as a pattern.
    text = column.alias("text")
    if kind == Kind.PASSED_THROUGH:
        typed = _if_written_back_alike(text)
    elif kind == Kind.TEXT:
        typed = text
    else:
        typed = _by_role(text, kind)
    return (text if typed is None else typed).alias(column.name)


def compact(text: pl.Series, kind: Kind, has_decimal_point: bool) -> pl.Series:
    """Return one batch of a column as numbers if that loses nothing, as they take less memory.

    Other batches may hold other text, and `join_batches` then turns these numbers back into text.
    `has_decimal_point` says that a point cannot be a mark between thousands in this file.
    """
    if kind == Kind.TEXT or not text.count():
        return text
    integers = _cast_if_all_fit(text, pl.Int64())
    if integers is not None:
        return integers if (integers.cast(pl.String) == text).all() else text
    if kind != Kind.NUMBER:
        return text
    floats = _cast_if_all_fit(text, pl.Float64())
    if floats is None:
        floats = _cast_if_all_fit(_without_words_for_missing(text), pl.Float64())
    if floats is None or _has_huge_numbers(floats):
        return text
    return floats if has_decimal_point or _shows_decimal_point(text) else text


def join_batches(batches: Sequence[pl.Series]) -> pl.Series:
    """Return the batches of a column as one series, which is text unless all are numbers."""
    dtypes = {batch.dtype for batch in batches if batch.count()}
    if dtypes == {pl.Int64(), pl.Float64()} or len(dtypes) == 1:
        dtype = pl.Float64() if len(dtypes) > 1 else dtypes.pop()
        batches = [batch.cast(dtype) for batch in batches]
    else:
        batches = [batch.cast(pl.String) for batch in batches]
    return pl.concat(batches, rechunk=False)


def _by_role(text: pl.Series, kind: Kind) -> pl.Series | None:
    """Return the numbers or Booleans of a column that has a role, or None if it stays text."""
    if not text.count():
        return text.cast(pl.Float64) if kind == Kind.NUMBER else None
    # Most text shows at once that it is neither, and is spared a search for missing values.
    sample = _without_words_for_missing(text.drop_nulls().head(_SAMPLE_ROWS))
    if sample.count() and _parse(sample, kind) is None:
        return None
    typed = _parse(text, kind)
    if typed is None:
        # Among numbers, NA is a missing value. Among other text it may be Namibia.
        present = _without_words_for_missing(text)
        typed = _parse(present, kind) if 0 < present.count() < text.count() else None
    return typed


def _parse(text: pl.Series, kind: Kind) -> pl.Series | None:
    """Return the numbers or Booleans that all of this text stands for under a kind, or None."""
    if kind == Kind.NUMBER:
        typed = _as_numbers(text)
    elif kind == Kind.MEASUREMENT:
        typed = _as_measurements(text)
    else:
        typed = _if_written_back_alike(text)
    if typed is None and kind == Kind.LABEL:
        # pandas writes the label 1 as 1.0 wherever another label is missing.
        typed = _if_written_back_alike(text.str.strip_suffix(".0"))
    if typed is None and kind == Kind.LABEL and text.n_unique() > MAX_DISTINCT_VALUES:
        # These are scores, which a method can tell from classes only if they are numbers.
        typed = _as_measurements(text)
    return _as_booleans(text) if typed is None else typed


def _without_words_for_missing(text: pl.Series) -> pl.Series:
    is_missing = normalise_text(text).is_in(WORDS_FOR_MISSING)
    return text.set(is_missing.fill_null(False), None)


def _cast_if_all_fit(text: pl.Series, dtype: pl.DataType) -> pl.Series | None:
    """Return the text as this type, or None if any of it is no value of that type."""
    for values in (text.head(_SAMPLE_ROWS), text):
        typed = values.cast(dtype, strict=False)
        if typed.null_count() > values.null_count():
            return None
    return typed


def _if_written_back_alike(text: pl.Series) -> pl.Series | None:
    """Return the text as numbers only if those are written as the same text, so 3.10 is none."""
    if not text.count():
        return None
    for dtype in (pl.Int64(), pl.Float64()):
        numbers = _cast_if_all_fit(text, dtype)
        if numbers is not None and (numbers.cast(pl.String) == text).all():
            return numbers
    return text == "true" if text.is_in(["true", "false"]).all() else None


def _as_booleans(text: pl.Series) -> pl.Series | None:
    """Return true and false, in any case, as Booleans."""
    lower_case = text.str.to_lowercase()
    return lower_case == "true" if lower_case.is_in(["true", "false"]).all() else None


def _as_numbers(text: pl.Series) -> pl.Series | None:
    """Return the numbers, however they are written, or None if they have no one reading."""
    integers = _cast_if_all_fit(text, pl.Int64())
    if integers is not None:
        return integers
    floats = _cast_if_all_fit(text, pl.Float64())
    if floats is not None and _shows_decimal_point(text) and not _has_huge_numbers(floats):
        return floats
    with suppress(SchemaError):
        distinct, numbers = parse_numbers(text, "", "")
        return text.replace_strict(distinct, numbers, default=None, return_dtype=pl.Float64)
    return None


def _shows_decimal_point(text: pl.Series) -> bool:
    """Return whether some number, such as 0.5, shows that a point is no mark between thousands."""
    for values in (text.head(_SAMPLE_ROWS), text):
        if (values.str.contains(r"\d") & ~values.str.contains(_POINT_OR_THOUSANDS)).any():
            return True
    return False


def _has_huge_numbers(floats: pl.Series) -> bool:
    """Return whether some may have been integers with more digits than a float holds."""
    return bool((floats.is_finite() & (floats.abs() >= _LARGEST_EXACT_INTEGER)).any())


def _as_measurements(text: pl.Series) -> pl.Series | None:
    """Return the numbers, unless they look like codes such as 007, or 3.1 beside 3.10."""
    if text.str.contains(_LEADING_ZERO).any():
        return None
    numbers = _as_numbers(text)
    if numbers is None:
        return None
    n_values = text.n_unique()
    merges_codes = n_values <= MAX_DISTINCT_VALUES and numbers.n_unique() < n_values
    return None if merges_codes else numbers
