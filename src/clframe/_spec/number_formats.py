"""Numbers that are written as text, such as 0,91 or 91% or $1,250.00."""

import polars as pl

from clframe._spec.label_variants import WORDS_FOR_MISSING, normalise_text
from clframe.errors import SchemaError, listing

_CURRENCY, _SPACE = r"\p{Sc}", r"[\s']"
_THOUSANDS = {".": ",", ",": "."}
"""For each decimal mark."""


def parse_numbers(text: pl.Series, name: str, role: str) -> tuple[pl.Series, pl.Series]:
    """The distinct texts and their numbers, if one decimal mark fits them all."""
    text = text.cast(pl.String).drop_nulls().unique(maintain_order=True).alias("text")
    text = text.filter(~normalise_text(text).is_in(WORDS_FOR_MISSING))
    readings = {mark: _read(text, mark) for mark in _THOUSANDS}
    fitting = {mark: found for mark, found in readings.items() if not found.has_nulls()}
    column = f"Column {name!r} should hold numbers, and has the text"
    if not fitting:
        fewest = min((found.is_null() for found in readings.values()), key=pl.Series.sum)
        raise SchemaError(
            f"{column} {listing(text.filter(fewest), 3)}, which cannot be read as the others are. "
            "Correct it, or make it null."
            + (" Labels go in y_true=, and predicted ones in y_pred=." if role == "y_score" else "")
        )
    numbers, *others = fitting.values()
    if others and (differ := (numbers != others[0]).arg_true()).len():
        raise SchemaError(
            f"{column} {text[differ[0]]!r}, which is {numbers[differ[0]]:g} or "
            f"{others[0][differ[0]]:g}. Say which: for the first, {_line(name, '.')}; for "
            f"the second, {_line(name, ',')}."
        )
    if len(signs := text.str.extract(f"({_CURRENCY})").drop_nulls().unique().sort()) > 1:
        raise SchemaError(f"{column} of several currencies, {listing(signs)}. Convert them to one.")
    if (is_long := text.str.contains(r"^\s*[+-]?\d+\s*$") & (numbers.abs() >= 2**53)).any():
        raise SchemaError(
            f"{column} {text.filter(is_long)[0]!r}. Whole numbers that large cannot be told apart "
            "as floats. Convert it to ranks, or subtract an offset."
        )
    is_percent = text.str.contains("%", literal=True)
    if is_percent.any() and len(bare := text.filter(~is_percent & (numbers.abs() > 1))):
        raise SchemaError(f"{column} {bare[0]!r} among percentages. Give all a % sign, or none.")
    if is_percent.any():
        # Rounded, so that 7% is the 0.07 that a user types as a threshold.
        numbers = (numbers / 100).round(15).zip_with(is_percent, numbers)
    return text, numbers


def _read(text: pl.Series, mark: str) -> pl.Series:
    """Null for what is no number with this decimal mark."""
    bare = text.str.replace(_CURRENCY, "").str.strip_chars().str.strip_suffix("%").str.strip_chars()
    apart = f"([{_THOUSANDS[mark]}]|{_SPACE})"
    whole = rf"([1-9]\d{{0,2}}({apart}\d{{3}})+|\d*)"
    is_number = bare.str.contains(rf"(?i)^[+-]?({whole}([{mark}]\d*)?(e[+-]?\d+)?|inf)$")
    plain = bare.str.replace_all(apart, "").str.replace(mark, ".", literal=True)
    return pl.select(pl.when(is_number).then(plain).cast(pl.Float64, strict=False)).to_series()


def _line(name: str, mark: str) -> str:
    """Without its separators, or with a point that cannot be one, the column has one reading."""
    text = (
        f"pl.col({name!r}).cast(pl.String).str.replace_all({_THOUSANDS[mark]!r}, '', literal=True)"
    )
    text += f".str.replace(r'\\{mark}(\\d{{3}})\\b', '.${{1}}0')"
    return f"`df = df.with_columns({text})`"
