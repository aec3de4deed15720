"""A sentence of the first screen, and how grave it is."""

import re
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, replace
from enum import IntEnum

import polars as pl
from markupsafe import Markup, escape

from clframe._display import glossary, words

MOST_NAMED = 3
_TERM = re.compile(r'<span data-term="([^"]*)">(.*?)</span>')


class Kind(IntEnum):
    """In the order of the page. Those before `UNJUDGED` need attention."""

    OUTAGE, REVERSED, BOUND, CHANCE, FLOOD, FALL, WORST, COST, GROUPS, CHANGE = range(10)
    UNJUDGED, CAUTION, FACT = range(10, 13)


@dataclass(frozen=True)
class Finding:
    kind: Kind
    section: str
    text: Markup
    about: Set[str] = frozenset()
    """The segments, if another finding of its kind may say the same of them."""

    @classmethod
    def of(cls, kind: Kind, section: str, text: str, *values: object) -> "Finding":
        return cls(kind, section, Markup(text).format(*values))

    @property
    def tone(self) -> str:
        return "worse" if self.kind < Kind.UNJUDGED else "open" if self.kind < Kind.FACT else ""


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """The gravest first, each thing once, and each term explained where it first stands."""
    kept: list[Finding] = []
    explained: set[str] = set()

    def spelt(term: re.Match[str]) -> str:
        is_clear = term[1] in explained or term[1] in glossary.PLAIN
        meaning = None if is_clear else glossary.meaning(Markup(term[1]).unescape())
        explained.add(term[1])
        name = term[2] if term.start() else words.capitalised(term[2])
        return name + (f" ({escape(meaning)})" if meaning else "")

    for each in sorted(findings, key=lambda each: each.kind):
        if not (each.about and any(k.kind == each.kind and each.about <= k.about for k in kept)):
            kept.append(replace(each, text=Markup(_TERM.sub(spelt, str(each.text)))))
    return kept


def terms(metrics: Iterable[str]) -> Markup:
    term = Markup('<span data-term="{}">{}</span>')
    return listed(
        [term.format(name, glossary.PLAIN.get(name, words.in_sentence(name))) for name in metrics]
    )


def listed(parts: Sequence[Markup]) -> Markup:
    return Markup(words.listed(list(map(str, parts))))


def some(parts: Sequence[Markup], count: int) -> Markup:
    """Of `count` clauses."""
    return Markup("; ").join([*parts, *[f"and {count - len(parts):,} more"] * (count > len(parts))])


def strong(name: str | None) -> Markup:
    return Markup("<strong>{}</strong>").format("all rows" if name is None else name)


def named(names: pl.Series) -> Markup:
    most = MOST_NAMED + (len(names) == MOST_NAMED + 1)
    more = [Markup(f"{len(names) - most:,} more")] * (len(names) > most)
    return listed([*map(strong, names.head(most)), *more])
