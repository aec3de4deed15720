"""Keeping text in a CSV file from being run as a formula when a spreadsheet opens it.

Such text is written with an apostrophe in front, which reading takes off again.
"""

import polars as pl

# Text that has apostrophes there already gets one more, so that reading restores it.
_FORMULA_START = r"'*(\s*[=+@-]|[\t\r])"
_SIGNED_NUMBER = r"^[+-]\d+(\.\d+)?([eE][+-]?\d+)?$"


def escape_formulas(text: pl.Series) -> pl.Series:
    """Return the text with an apostrophe before each formula. A key such as -18 is none."""
    # Renamed, because a Series method would read a name like "^a.*$" as a pattern.
    values = text.alias("text").cast(pl.String)
    escaped = values.str.replace(f"^({_FORMULA_START})", "'${1}")
    is_number = values.str.contains(_SIGNED_NUMBER).fill_null(False)
    return values.zip_with(is_number, escaped).alias(text.name)


def unescape_formulas(text: pl.Series) -> pl.Series:
    """Return the text without the apostrophes that `escape_formulas` adds."""
    values = text.alias("text")
    if values.dtype != pl.String or not values.str.starts_with("'").any():
        return text
    return values.str.replace(f"^'({_FORMULA_START})", "${1}").alias(text.name)
