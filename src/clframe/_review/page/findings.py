"""The page's first screen: what the sections' tables say, in sentences, the gravest first.

A finding is one such sentence. The gate is the section that checks the user's requirements,
`at_least` and `at_most`, which the page's text calls bounds.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl
from markupsafe import Markup

from clframe._display import column_formats, glossary, words
from clframe._display.result import read_result
from clframe._inference.notes import MAX_MISSING_SHARE
from clframe._review.page.finding import (
    MAX_NAMED,
    Finding,
    Kind,
    join_clauses,
    join_markup,
    list_names,
    metric_terms,
    rank_findings,
    strong,
)
from clframe._review.page.overview import Overview
from clframe._review.page.section_types import (
    ChallengerSection,
    GateSection,
    RankedSection,
    TableSection,
)
from clframe._review.page.sections import Sections
from clframe._review.page.window_findings import window_findings
from clframe._spec.schema import MODEL

_STATUS = pl.col("status")


_HEADLINES = {
    Kind.OUTAGE: "there is an outage",
    Kind.REVERSED: "the model does worse than chance",
    Kind.CHANCE: "the model is not clearly better than chance",
    Kind.FLOOD: "there is a flood of alerts",
    Kind.FALL: "performance has fallen",
    Kind.WORST: "the model is clearly worse in places",
    Kind.COST: "the model costs more than none",
    Kind.GROUPS: "groups are treated differently",
    Kind.CHANGE: "the data has changed",
}


def headline(findings: Sequence[Finding], gate: GateSection | None) -> tuple[str, str]:
    """Return the tone, which is a CSS class, and the text of the sentence that opens the page.

    It says whether the requirements are met, if there are any, and names the gravest fault among
    `findings`, which are sorted with the gravest first.
    """
    fault = next(
        (_HEADLINES[finding.kind] for finding in findings if finding.kind in _HEADLINES), None
    )
    has_unjudged = any(finding.kind == Kind.UNJUDGED for finding in findings)
    if gate is None:
        if fault:
            return "worse", f"This needs attention: {fault}."
        if has_unjudged:
            return "open", "Not everything can be judged from these rows."
        return "plain", "Nothing stands out. No bounds were set to hold the model to."
    statuses = gate.result["status"].to_list()
    n_failed = statuses.count("fail")
    n_passed = statuses.count("pass")
    n_checks = len(statuses)
    checks, also = words.count_with_noun(n_checks, "check"), f" Also, {fault}." if fault else ""
    if n_failed:
        verb = "fails" if n_failed == 1 else "fail"
        return "worse", f"The model does not meet its bounds: {n_failed} of {checks} {verb}.{also}"
    if not 0 < n_passed == n_checks:
        text = (
            "These rows cannot show that the model meets its bounds: "
            f"{n_passed} of {checks} passed."
        )
        return "worse" if fault else "open", text + also
    if fault:
        return "worse", f"The model meets its bounds, but {fault}."
    if has_unjudged:
        return "open", "The model meets its bounds, but not everything else can be judged."
    every = "its one check passes" if n_checks == 1 else f"all {checks} pass"
    return "better", f"The model meets its bounds: {every}."


def collect_findings(overview: Overview, sections: Sections) -> list[Finding]:
    """Return the findings of all sections, the gravest first."""
    changes = sections.changes
    findings = [
        *_overall_findings(overview, sections),
        *_gate_findings(sections.gate),
        *(
            window_findings(changes.monitoring, changes.pooled_monitoring)
            if changes and changes.monitoring
            else ()
        ),
        *_unmonitored_findings(overview, sections),
        *_outlier_findings(sections.segments, "segments", "segment"),
        *_outlier_findings(sections.classes, "classes", "class"),
        *_weak_slice_and_group_findings(sections),
        *_challenger_findings(sections.challenger),
        *_leaderboard_findings(sections.leaderboard),
    ]
    return rank_findings(findings)


def _overall_findings(overview: Overview, sections: Sections) -> Iterator[Finding]:
    """Yield findings about all rows together.

    They say whether the model can be judged and beats chance, whether many labels or scores are
    missing, whether accuracy misleads, and what its decisions cost.
    """
    row, areas = overview.overall, (sections.scores and sections.scores.areas) or {}
    notes = f"{row['notes']}, {areas.get('notes')}"
    if not row["n"] or "no_positives" in notes or "no_negatives" in notes:
        why = next(
            glossary.NOTE_MEANINGS[n]
            for n in ("no_positives", "no_negatives", "no_data")
            if n in notes
        )
        yield Finding.from_template(
            Kind.UNJUDGED, "confusion", "The model cannot be judged: {}.", why
        )
    elif "worse_than_chance" in notes:
        text = "The model does worse than chance. Its labels or scores are probably reversed."
        yield Finding.from_template(Kind.REVERSED, "confusion", text)
    elif "never_alerts" in notes:
        text = "The model raised no alert at all, so it caught nothing."
        yield Finding.from_template(Kind.CHANCE, "confusion", text)
    elif "always_alerts" in notes:
        yield Finding.from_template(Kind.FLOOD, "confusion", "The model alerts on every row.")
    else:
        for table, name, chance, section in (
            (areas, "roc_auc", 0.5, "curves"),
            (row, "mcc", 0, "confusion"),
        ):
            if (low := table.get(f"{name}_low")) is not None and low <= chance:
                text = (
                    "The model is not clearly better than chance: {} is {}, and could be {} to {}."
                )
                ends = (words.format_number(table[name + end]) for end in ("", "_low", "_high"))
                yield Finding.from_template(Kind.CHANCE, section, text, metric_terms([name]), *ends)
                break
    could_be_hidden = (
        row["n_unlabelled"] > (row["n_positive"] or row["n"])
        and not sections.call.allowances.unlabelled
    )
    is_weighted = sections.call.roles.get("sample_weight") is not None
    if ("unlabelled" in notes or (could_be_hidden and not is_weighted)) and row["n"]:
        text = (
            "The model cannot be judged in full yet: {} of the rows have no label. The figures "
            "here are of the others, and may change."
        )
        yield Finding.from_template(
            Kind.UNJUDGED,
            "confusion",
            text,
            words.format_percent(row["n_unlabelled"] / overview.n_rows),
        )
    if (share := row["n_unscored"] / max(row["n"] + row["n_unscored"], 1)) > MAX_MISSING_SHARE:
        text = "The model gave no answer on {} of the labelled rows, which the figures leave out."
        yield Finding.from_template(Kind.UNJUDGED, "confusion", text, words.format_percent(share))
    elif (
        worst_recall := sections.recall_with_unscored_as_misses
    ) is not None and worst_recall < 0.95 * (row["recall"] or 0):
        text = "Many positives have no answer from the model. With those as misses, {} is {}."
        yield Finding.from_template(
            Kind.UNJUDGED,
            "confusion",
            text,
            metric_terms(["recall"]),
            words.format_percent(worst_recall),
        )
    fold_notes = sections.folds.result["notes"][0] if sections.folds else None
    if "worse_than_chance" not in notes and "worse_than_chance" in (fold_notes or ""):
        text = "In some fold the model does worse than chance. Its scores may be reversed there."
        yield Finding.from_template(Kind.REVERSED, "folds", text)
    if "accuracy_trap" in notes and sections.call.average == "binary":
        text = "Accuracy flatters this model: positives are rare, and most of them are missed."
        yield Finding.from_template(Kind.CAUTION, "confusion", text)
    if "few_positives" in notes:
        text = "There are fewer than ten positives, so these figures are rough."
        yield Finding.from_template(Kind.UNJUDGED, "confusion", text)
    if row.get("cost") is not None and row.get("baseline_cost") is not None:
        text = "Its decisions cost <strong>{}</strong>, against {} with no model."
        kind = Kind.COST if row["cost"] > row["baseline_cost"] else Kind.FACT
        yield Finding.from_template(
            kind, "confusion", text, *map(words.format_number, (row["cost"], row["baseline_cost"]))
        )


def _gate_findings(gate: GateSection | None) -> Iterator[Finding]:
    """Yield a finding for the checks that fail, and one for those that are undecided."""
    if gate is None:
        return
    result = read_result(gate.result)
    names = result.segment_phrases()
    rows = result.table.select("metric", "status", "value", "must_be", "bound").with_columns(
        name=names
    )
    if len(failed := rows.filter(status="fail")):
        parts = []
        for metric, _, value, side, target, name in failed.head(MAX_NAMED).rows():
            value_text, target_text = column_formats.format_pair(metric, value, target)
            part = Markup("{} is {} in {}, and must be {} {}")
            parts.append(
                part.format(metric_terms([metric]), value_text, strong(name), side, target_text)
            )
        yield Finding.from_template(
            Kind.REQUIREMENT, "gate", "Bounds fail: {}.", join_clauses(parts, len(failed))
        )
    if len(undecided := rows.filter(~_STATUS.is_in(["pass", "fail"]))):
        text = "There is too little evidence for {}, in {}."
        where = list_names(undecided["name"].unique(maintain_order=True))
        yield Finding.from_template(
            Kind.UNJUDGED, "gate", text, words.count_with_noun(len(undecided), "check"), where
        )


def _unmonitored_findings(overview: Overview, sections: Sections) -> Iterator[Finding]:
    """Yield findings for the rows and windows that monitoring could not cover."""
    if (changes := sections.changes) and changes.why_no_reference:
        text = "Nothing was checked for outages or changes. That needs a reference, and {}."
        yield Finding.from_template(Kind.UNJUDGED, "changes", text, changes.why_no_reference)
    if not (
        changes and changes.monitoring and (trend := sections.trend) and len(overview.window_starts)
    ):
        return
    if trend.n_undated_rows > MAX_MISSING_SHARE * overview.overall["n"]:
        text = "{:,} rows have no time, and are in no window."
        yield Finding.from_template(Kind.UNJUDGED, "trend", text, trend.n_undated_rows)
    rows = changes.monitoring.rows
    if len(rows) and (overview.window_starts[1:] < rows["window_start"].min()).any():
        text = "The rows from before the reference are in the totals, and are not held to it."
        yield Finding.from_template(Kind.CAUTION, "changes", text)
    if len(gaps := trend.gap_starts) and not rows["status"].eq("missing").any():
        text = "Some windows have no row at all, the first from {}."
        # Many gaps are a pattern, such as weekends.
        kind = Kind.UNJUDGED if len(gaps) <= 3 else Kind.CAUTION
        yield Finding.from_template(kind, "trend", text, words.key_text(gaps)[0])


def _outlier_findings(
    section: RankedSection | None, section_id: str, noun: str
) -> Iterator[Finding]:
    """Yield findings for the segments or classes that are significantly bad or cannot be judged.

    If none is significantly bad, a finding says so. `section_id` is also the plural of `noun`.
    """
    if section is None:
        return
    outliers = section.outliers
    for (floods, metric), rows in outliers.group_by("floods", "metric", maintain_order=True):
        parts = [
            Markup("{} ({}{})").format(
                strong(row["name"]),
                column_formats.format_pair(metric, row["value"], row["usual"])[0],
                ", with labels still missing" * ("unlabelled" in (row["notes"] or "")),
            )
            for row in rows.head(MAX_NAMED).to_dicts()
        ]
        usual = column_formats.format_pair(metric, rows["value"][0], rows["usual"][0])[1]
        text = "There is a flood of false alarms: the " * floods
        text += "{} is clearly worse than the whole in {}, against {} in a typical {}."
        kind = Kind.FLOOD if floods else Kind.WORST
        finding = Finding.from_template(
            kind,
            section_id,
            text,
            metric_terms([metric]),
            join_clauses(parts, len(rows)),
            usual,
            noun,
        )
        yield replace(finding, about=set(rows["name"]) if floods else set())
    metric_term, unjudged = metric_terms([section.metric]), section.unjudged
    if len(unjudged):
        text = (
            "{} cannot be judged in {:,} of {:,} {}, for want of labels, scores or positives: {}."
        )
        counts = len(unjudged), section.n_total
        yield Finding.from_template(
            Kind.UNJUDGED, section_id, text, metric_term, *counts, section_id, list_names(unjudged)
        )
    if (
        outliers.is_empty()
        and section.is_tested
        and (n_judged := section.n_total - len(unjudged)) > 1
    ):
        text = "Of {:,} {}, none is worse than the whole in {} by more than chance."
        yield Finding.from_template(Kind.FACT, section_id, text, n_judged, section_id, metric_term)


def _weak_slice_and_group_findings(sections: Sections) -> Iterator[Finding]:
    """Yield findings for the weakest slice that the search found, and for unequal groups."""
    if (weak := sections.weak_slices) and (row := weak.weakest):
        text = "The weakest spot is {}: {} is {}, against {} elsewhere."
        rates = column_formats.format_pair("recall", row["value"], row["rest"])
        yield Finding.from_template(
            Kind.WORST,
            "weak",
            text,
            strong(words.visible_text(row["slice"])),
            metric_terms(["recall"]),
            *rates,
        )
    elif weak and not weak.table:
        text = "Weak spots cannot be searched for yet: too many rows have no label or no score."
        yield Finding.from_template(Kind.UNJUDGED, "weak", text)
    if sections.groups is None:
        return
    result = read_result(sections.groups.result)
    rows = result.table.select(
        "metric", "value", "reference_value", "status", "other_group", "other_value"
    )
    rows = rows.with_columns(name=result.segment_phrases())
    if len(failed := rows.filter(status="fail")):
        parts = [_describe_disparity(row) for row in failed.head(2).to_dicts()]
        far_from = "each other" if failed["other_group"].count() else "the largest"
        text = f"Some groups are far from {far_from}: {{}}."
        yield Finding.from_template(Kind.GROUPS, "groups", text, join_clauses(parts, len(failed)))
    if len(undecided := rows.filter(~_STATUS.is_in(["pass", "fail", "reference"]))):
        text = "These rows cannot tell whether {} of the groups' rates are close to the largest's."
        yield Finding.from_template(Kind.UNJUDGED, "groups", text, len(undecided))


def _describe_disparity(row: Mapping[str, Any]) -> Markup:
    """Return a clause with a failing group's value, and that of the group that it fails against."""
    is_against_reference = row["other_group"] is None
    other_value = row["reference_value"] if is_against_reference else row["other_value"]
    clause = Markup("{0} is {2} in {1}, against {3}").format(
        metric_terms([row["metric"]]),
        strong(row["name"]),
        *column_formats.format_pair(row["metric"], row["value"], other_value),
    )
    if is_against_reference:
        return clause
    return clause + Markup(" in {}").format(strong(words.visible_text(row["other_group"])))


_VERDICTS = {
    "better": "better on {}",
    "no_worse": "no worse than the margin allows on {}",
    "worse": "worse on {}",
    "inconclusive": "not clearly different on {}",
    "unlabelled": "not to be judged yet on {}, as too many rows have no label",
    "no_evidence": "not to be judged on {}",
}


def _describe_comparison(row: Mapping[str, Any]) -> Markup:
    """Return the metric of a row of `compare`, with both models' values if they differ."""
    if row["verdict"] not in ("better", "worse"):
        return metric_terms([row["metric"]])
    figures = column_formats.format_pair(row["metric"], row["challenger"], row["champion"])
    return Markup("{} at {} against {}").format(metric_terms([row["metric"]]), *figures)


def _challenger_findings(section: ChallengerSection | None) -> Iterator[Finding]:
    """Yield a finding for each challenger, with its verdicts and where it is worse."""
    if section is None:
        return
    for challenger in section.challengers:
        name = challenger.name
        rows = challenger.overall
        clauses = [
            Markup(phrase).format(
                join_markup(list(map(_describe_comparison, verdict_rows.to_dicts())))
            )
            for verdict, phrase in _VERDICTS.items()
            if len(verdict_rows := rows.filter(verdict=verdict))
        ]
        who = Markup(" ") + strong(name) if name else ""
        text = Markup("The challenger{} is {}.").format(who, join_clauses(clauses, 0))
        if len(challenger.worse_segments):
            text += Markup(" It is clearly worse in {}.").format(
                list_names(challenger.worse_segments)
            )
        is_unjudged = rows["verdict"].is_in(["unlabelled", "no_evidence"]).any()
        yield Finding(Kind.UNJUDGED if is_unjudged else Kind.FACT, "challenger", text)


def _leaderboard_findings(section: TableSection | None) -> Iterator[Finding]:
    """Yield a finding that names the best model and those tied with it, or says that none is."""
    if section is None:
        return
    rows = section.result
    names, metric = words.visible_series(rows[MODEL]), rows["metric"][0]
    best, tied = (names.filter(rows["status"] == word) for word in ("best", "tied"))
    if best.is_empty():
        text = "These rows cannot show which of the {} models is best."
        yield Finding.from_template(Kind.UNJUDGED, "leaderboard", text, len(rows))
        return
    text = Markup("Of {} models, the best by {} is {}.").format(
        len(rows), metric_terms([metric]), list_names(best)
    )
    if len(tied):
        text += Markup(" It is not clearly ahead of {}.").format(list_names(tied))
    yield Finding(Kind.FACT, "leaderboard", text)
