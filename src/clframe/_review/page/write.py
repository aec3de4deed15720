"""The review as one HTML document, with its charts, styles and scripts inside it."""

from collections.abc import Sequence
from functools import cache

import jinja2

from clframe._display import glossary, words
from clframe._review import opening, score_tables
from clframe._review.findings.collecting import headline
from clframe._review.findings.finding import WHOLE, Finding
from clframe._review.gathering import headline_metrics
from clframe._review.material import Material
from clframe._review.page import explorer, sections

_SECTION_BY_TABLE = {
    "check": "gate",
    "segment_ratios": "segments",
    "weak_slices": "weak",
    "disparity": "groups",
    "windows": "trend",
    "monitor": "changes",
    "traffic": "changes",
    "class_monitor": "changes",
    "compare": "challenger",
    "areas": "curves",
    "classes": "classes",
    "segment_class_checks": "classes",
    "folds": "folds",
    "leaderboard": "leaderboard",
}


def render_page(material: Material, findings: Sequence[Finding], *, is_inline: bool) -> str:
    """Return the page. `is_inline` says that it is to stand in a frame of another page."""
    first_findings, further_findings = opening.first_and_further(findings)
    segments = sections.segments(material, findings)
    return _template().render(
        setting=material.setting,
        is_inline=is_inline,
        about=opening.about(material),
        headline=headline(findings, material),
        lead=opening.lead(material),
        findings=first_findings,
        further_findings=further_findings[: sections.MAX_FURTHER_FINDINGS],
        n_further_findings=len(further_findings),
        meanings=opening.meanings(first_findings),
        section_of=_section_of,
        overall=material.overall,
        answered=material.answered,
        tiles=_tiles(material),
        gate=sections.gate(material),
        leaderboard=sections.plain_table(material, "leaderboard"),
        folds=sections.plain_table(material, "folds"),
        bands=sections.plain_table(material, "bands"),
        weak_slices=sections.plain_table(material, "weak_slices"),
        policy=sections.policy(material),
        classes=sections.classes(material),
        segments=segments,
        groups=sections.groups(material),
        trend=sections.trend(material),
        changes=sections.changes(material),
        challenger=sections.challenger(material),
        curves=sections.curves(material),
        explorer=explorer.data(material, segments.listed_positions if segments else None),
        skipped=material.skipped,
        max_rows_ranked=score_tables.MAX_ROWS_RANKED,
    )


def _section_of(finding: Finding) -> str:
    """Return the id of the section that shows the figures of a finding."""
    is_about_segments = finding.slice != WHOLE or (finding.kind == "unjudged" and finding.metric)
    return _SECTION_BY_TABLE.get(finding.table, "segments" if is_about_segments else "confusion")


def _tiles(material: Material) -> list[tuple[str, str, str | None]]:
    """Return the name, the heading and the meaning of each metric that is shown as a tile."""
    setting = material.setting
    always = headline_metrics(
        setting.average is None, "baseline_cost" in material.overall and "cost" in material.overall
    )
    names = dict.fromkeys([*always, *material.metrics])
    return [(name, words.heading(name), glossary.metric_meaning(name)) for name in names]


@cache
def _template() -> jinja2.Template:
    """Return the page's template, which escapes all text and fails on an unknown name."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("clframe._review.page", "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters.update(
        percent=words.format_percent,
        amount=words.format_count,
        score=words.format_score,
        number=words.format_number,
        visible=words.visible_text,
        name_in_sentence=words.name_in_sentence,
    )
    environment.globals.update(
        is_percentage=words.is_percentage, count_with_noun=words.count_with_noun
    )
    return environment.get_template("page.html")
