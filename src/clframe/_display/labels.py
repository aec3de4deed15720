"""Short labels for long names, which a reader can still tell apart."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

import polars as pl

from clframe._display import words

_TOKENS = re.compile(r"\d+|[^\W\d_]+|.", re.DOTALL)


def told_apart(names: pl.Series, most: int) -> pl.Series:
    """Each name in `most` characters. Those that a cut would make alike keep where they differ."""
    distinct = names.unique(maintain_order=True)
    cuts = pl.DataFrame({"name": distinct, "cut": words.shortened(distinct, most)})
    alike = cuts.filter(pl.col("cut").is_duplicated()).group_by("cut").agg("name")["name"]
    labels = dict(cuts.rows())
    for group in alike.to_list():
        labels |= zip(group, words.shortened(pl.Series(_differences(group)), most), strict=True)
    return names.replace(labels)


def _differences(names: Sequence[str]) -> list[str]:
    """With an ellipsis for each run of words that all share, but the first word."""
    split = [_TOKENS.findall(name) for name in names]
    counts = [Counter(tokens) for tokens in split]
    shared = {token for token, n in counts[0].items() if all(own[token] == n for own in counts)}

    def kept(first: str, *others: str) -> str:
        runs = (
            (is_shared, "".join(run)) for is_shared, run in groupby(others, shared.__contains__)
        )
        return first + "".join(
            "…" if is_shared and len(run) > 1 else run for is_shared, run in runs
        )

    return [kept(*tokens) for tokens in split]
