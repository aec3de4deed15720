"""Reads numbers that are written as text, such as 0,91 or 91% or $1,250.00.

A column is parsed twice, with a point and with a comma as the decimal mark. It is accepted if only
one mark fits all its values, or if both give the same numbers. Nothing is guessed.
"""

import polars as pl

from clframe._spec.label_variants import WORDS_FOR_MISSING, normalise_text
from clframe.errors import SchemaError, code, column_code, listing

_CURRENCY_SIGN = r"\p{Sc}"
_SPACE_OR_APOSTROPHE = r"[\s']"
_THOUSANDS_SEPARATOR = {".": ",", ",": "."}
"""The separator that goes with each decimal mark."""
_EXACT_INTEGER_LIMIT = 2**53
"""From here on, neighbouring integers can be the same Float64."""


def parse_numbers(text: pl.Series, name: str, role: str) -> tuple[pl.Series, pl.Series]:
    """Return a column's distinct texts and the Float64 that each stands for, as two series.

    Nulls and words for missing are left out, and percentages are divided by 100. Text that is
    unreadable or ambiguous is refused. The column's `name` and `role` are for the error message.
    """
    text = text.cast(pl.String).drop_nulls().unique(maintain_order=True).alias("text")
    text = text.filter(~normalise_text(text).is_in(WORDS_FOR_MISSING))
    numbers = _parse_with_fitting_mark(text, name, role)
    _refuse_several_currencies(text, name)
    _refuse_huge_integers(text, numbers, name)
    return text, _percentages_to_fractions(text, numbers, name)


def _parse_with_fitting_mark(text: pl.Series, name: str, role: str) -> pl.Series:
    """Return the numbers under the decimal mark that fits all the texts.

    The texts are refused if neither mark fits, or if both do and give different numbers.
    """
    attempts = [_parse_with_mark(text, mark) for mark in _THOUSANDS_SEPARATOR]
    complete = [numbers for numbers in attempts if not numbers.has_nulls()]
    if not complete:
        # The message shows what fails under the mark that fits the most texts.
        is_unreadable = min((numbers.is_null() for numbers in attempts), key=pl.Series.sum)
        advice = (
            " Labels go in y_true=, and predicted ones in y_pred=." if role == "y_score" else ""
        )
        raise SchemaError(
            f"{_message_start(name)} {listing(text.filter(is_unreadable), 3)}, which cannot be "
            "read as the others are. Correct it, or make it null." + advice
        )
    if len(complete) == 1:
        return complete[0]

    with_point, with_comma = complete
    differing_rows = (with_point != with_comma).arg_true()
    if len(differing_rows):
        row = differing_rows[0]
        raise SchemaError(
            f"{_message_start(name)} {text[row]!r}, which is {with_point[row]:g} or "
            f"{with_comma[row]:g}. Say which: for the first, {_code_to_fix_mark(name, '.')}; for "
            f"the second, {_code_to_fix_mark(name, ',')}."
        )
    return with_point


def _parse_with_mark(text: pl.Series, mark: str) -> pl.Series:
    """Return each text as a Float64, or null if it is no number with this decimal mark.

    A currency sign and a percent sign are dropped.
    """
    bare = text.str.replace(_CURRENCY_SIGN, "").str.strip_chars()
    bare = bare.str.strip_suffix("%").str.strip_chars()
    separator = f"([{_THOUSANDS_SEPARATOR[mark]}]|{_SPACE_OR_APOSTROPHE})"
    # The digits before the mark are in groups of three, or are not grouped at all.
    whole_part = rf"([1-9]\d{{0,2}}({separator}\d{{3}})+|\d*)"
    is_number = bare.str.contains(rf"(?i)^[+-]?({whole_part}([{mark}]\d*)?(e[+-]?\d+)?|inf)$")
    standard = bare.str.replace_all(separator, "").str.replace(mark, ".", literal=True)
    return pl.select(pl.when(is_number).then(standard).cast(pl.Float64, strict=False)).to_series()


def _refuse_several_currencies(text: pl.Series, name: str) -> None:
    signs = text.str.extract(f"({_CURRENCY_SIGN})").drop_nulls().unique().sort()
    if len(signs) > 1:
        raise SchemaError(
            f"{_message_start(name)} of several currencies, {listing(signs)}. Convert them to one."
        )


def _refuse_huge_integers(text: pl.Series, numbers: pl.Series, name: str) -> None:
    """Refuse whole numbers that would lose digits as floats."""
    is_integer = text.str.contains(r"^\s*[+-]?\d+\s*$")
    is_huge = is_integer & (numbers.abs() >= _EXACT_INTEGER_LIMIT)
    if is_huge.any():
        raise SchemaError(
            f"{_message_start(name)} {text.filter(is_huge)[0]!r}. Whole numbers that large cannot "
            "be told apart as floats. Convert it to ranks, or subtract an offset."
        )


def _percentages_to_fractions(text: pl.Series, numbers: pl.Series, name: str) -> pl.Series:
    """Return the numbers, with each that was written with a percent sign divided by 100.

    Among percentages, a number beyond 1 without the sign is refused, as it may be one too.
    """
    is_percent = text.str.contains("%", literal=True)
    if not is_percent.any():
        return numbers
    ambiguous = text.filter(~is_percent & (numbers.abs() > 1))
    if len(ambiguous):
        raise SchemaError(
            f"{_message_start(name)} {ambiguous[0]!r} among percentages. Give all a % sign, or "
            "none."
        )
    # They are rounded, so that 7% is the 0.07 that a user types as a threshold.
    return (numbers / 100).round(15).zip_with(is_percent, numbers)


def _message_start(name: str) -> str:
    return f"Column {name!r} should hold numbers, and has the text"


def _code_to_fix_mark(name: str, mark: str) -> str:
    """Return code for a message, after which the column can be read only with this decimal mark.

    It removes the thousands separators. It also turns a mark before three digits into a point
    before four, which cannot be a separator.
    """
    separator = _THOUSANDS_SEPARATOR[mark]
    column = column_code(name)
    before_three_digits = f"r'\\{mark}(\\d{{3}})\\b'"
    line = code(
        polars=(
            f"df = df.with_columns({column}.cast(pl.String)"
            f".str.replace_all({separator!r}, '', literal=True)"
            f".str.replace({before_three_digits}, '.${{1}}0'))"
        ),
        pandas=(
            f"{column} = {column}.str.replace({separator!r}, '')"
            f".str.replace({before_three_digits}, r'.\\g<1>0', regex=True)"
        ),
    )
    return f"`{line}`"
