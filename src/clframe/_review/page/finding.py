"""A finding: one sentence of the page's first screen, and how grave it is.

A metric in a sentence is wrapped in a marker at first, so that it can be explained where it first
appears once the findings are in their final order.
"""

import re
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, replace
from enum import IntEnum

import polars as pl
from markupsafe import Markup, escape

from clframe._display import glossary, words

MAX_NAMED = 3
_TERM = re.compile(r'<span data-term="([^"]*)">(.*?)</span>')


class Kind(IntEnum):
    """The kinds of finding, in the order of the page. Those before `UNJUDGED` need attention."""

    OUTAGE, REVERSED, REQUIREMENT, CHANCE, FLOOD, FALL, WORST, COST, GROUPS, CHANGE = range(10)
    UNJUDGED, CAUTION, FACT = range(10, 13)


@dataclass(frozen=True)
class Finding:
    """A sentence as HTML, with the id of the section that it links to."""

    kind: Kind
    section: str
    text: Markup
    about: Set[str] = frozenset()
    """The segments that it names, if another finding of its kind may say the same of them."""

    @classmethod
    def from_template(cls, kind: Kind, section: str, text: str, *values: object) -> "Finding":
        """Return a finding whose text has its `{}` filled with the values, escaped for HTML."""
        return cls(kind, section, Markup(text).format(*values))

    @property
    def tone(self) -> str:
        """Return the CSS class: "worse" for a fault, "open" for a caveat, and "" for a fact."""
        return "worse" if self.kind < Kind.UNJUDGED else "open" if self.kind < Kind.FACT else ""


def rank_findings(findings: Iterable[Finding]) -> list[Finding]:
    """Return the findings with the gravest first, and each metric explained on first mention.

    A finding is dropped if an earlier one of its kind is about the same segments.
    """
    kept: list[Finding] = []
    explained: set[str] = set()

    def explain_term(term: re.Match[str]) -> str:
        """Return a marked metric's name, followed by its meaning unless that is known already."""
        is_clear = term[1] in explained or term[1] in glossary.PLAIN_NAMES
        meaning = None if is_clear else glossary.metric_meaning(Markup(term[1]).unescape())
        explained.add(term[1])
        name = term[2] if term.start() else words.capitalise(term[2])
        return name + (f" ({escape(meaning)})" if meaning else "")

    for finding in sorted(findings, key=lambda finding: finding.kind):
        if not (
            finding.about
            and any(
                earlier.kind == finding.kind and finding.about <= earlier.about for earlier in kept
            )
        ):
            kept.append(replace(finding, text=Markup(_TERM.sub(explain_term, str(finding.text)))))
    return kept


def metric_terms(metrics: Iterable[str]) -> Markup:
    """Return the metrics as "a, b and c", each marked for `rank_findings` to explain."""
    term = Markup('<span data-term="{}">{}</span>')
    return join_markup(
        [
            term.format(name, glossary.PLAIN_NAMES.get(name, words.name_in_sentence(name)))
            for name in metrics
        ]
    )


def join_markup(parts: Sequence[Markup]) -> Markup:
    """Return pieces of HTML as "a, b and c"."""
    return Markup(words.join_with_and(list(map(str, parts))))


def join_clauses(parts: Sequence[Markup], count: int) -> Markup:
    """Return the clauses joined by semicolons, saying how many more there are out of `count`."""
    return Markup("; ").join([*parts, *[f"and {count - len(parts):,} more"] * (count > len(parts))])


def strong(name: str | None) -> Markup:
    """Return a segment's name in bold. None stands for "all rows"."""
    return Markup("<strong>{}</strong>").format("all rows" if name is None else name)


def list_names(names: pl.Series) -> Markup:
    """Return the first few names in bold and a count of the rest, which is never "1 more"."""
    n_named = MAX_NAMED + (len(names) == MAX_NAMED + 1)
    more = [Markup(f"{len(names) - n_named:,} more")] * (len(names) > n_named)
    return join_markup([*map(strong, names.head(n_named)), *more])
