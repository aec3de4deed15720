"""Bins that are written as text, such as "(5, 20]", which must not be sorted as text."""

import re

import polars as pl

_NUMBER = r"[+-]?(?:inf|[\d.]+(?:e[+-]?\d+)?)"
BIN_PATTERN = rf"^[(\[]({_NUMBER}), ({_NUMBER})[)\]]$"
"""Matches a bin of numbers as pandas and polars write it. Its groups are the two edges."""


def are_bins(texts: pl.Series) -> bool:
    """Return whether a column of text has values, and all of them are bins."""
    first_values = texts.drop_nulls().head(1).to_list()
    # One value rules out most columns.
    if not (first_values and re.match(BIN_PATTERN, first_values[0])):
        return False
    return bool(texts.cast(pl.String).str.contains(BIN_PATTERN).all())


def distinct_in_order(texts: pl.Series) -> pl.Series:
    """Return the distinct values of a column of text: bins by their lower edge, others sorted."""
    distinct = texts.unique().drop_nulls().cast(pl.String).sort()
    if not are_bins(distinct):
        return distinct
    return distinct.gather(_edges(distinct)["low"].to_numpy().argsort(kind="stable"))


def overlap_in_part(first: pl.Series, second: pl.Series) -> bool:
    """Return whether both columns hold bins, and two that differ overlap."""
    if not (are_bins(first) and are_bins(second)):
        return False
    pairs = _edges(first).join(_edges(second), how="cross")
    overlaps = (pl.col("low") < pl.col("high_right")) & (pl.col("low_right") < pl.col("high"))
    differs = (pl.col("low") != pl.col("low_right")) | (pl.col("high") != pl.col("high_right"))
    return bool(pairs.select((overlaps & differs).any()).item())


def _edges(bins: pl.Series) -> pl.DataFrame:
    """Return the edges of the bins as the floats `low` and `high`."""
    edges = bins.str.extract_groups(BIN_PATTERN).struct.rename_fields(["low", "high"])
    return edges.struct.unnest().cast(pl.Float64, strict=False)


def without_idle_decimals(texts: pl.Series) -> pl.Series:
    """Return the texts with a bin such as "(0.0, 10.0]" as "(0, 10]", which is the same bin.

    pandas turns the second into the first in a column that also has a missing key.
    """
    return texts.str.replace(r"^([(\[]-?\d+)\.0, (-?\d+)\.0([)\]])$", "${1}, ${2}${3}")
