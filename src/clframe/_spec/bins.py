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
    lower_edges = distinct.str.extract(BIN_PATTERN).cast(pl.Float64, strict=False)
    return distinct.gather(lower_edges.to_numpy().argsort(kind="stable"))
