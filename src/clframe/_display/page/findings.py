"""The first screen: what the sections' tables say, in sentences, the gravest first."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl
from markupsafe import Markup

from clframe._display import column_formats, glossary, words
from clframe._display.page.finding import (
    MOST_NAMED,
    Finding,
    Kind,
    listed,
    named,
    ranked,
    some,
    strong,
    terms,
)
from clframe._display.page.overview import Overview
from clframe._display.page.sections import Sections
from clframe._display.page.window_findings import of_windows
from clframe._display.result import read_result
from clframe._inference.notes import MAX_MISSING_SHARE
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


def headline(findings: Sequence[Finding], gate: Mapping[str, Any] | None) -> tuple[str, str]:
    """Its tone, and its text."""
    fault = next((_HEADLINES[each.kind] for each in findings if each.kind in _HEADLINES), None)
    is_open = any(each.kind == Kind.UNJUDGED for each in findings)
    if gate is None:
        if fault:
            return "worse", f"This needs attention: {fault}."
        if is_open:
            return "open", "Not everything can be judged from these rows."
        return "plain", "Nothing stands out. No bounds were set to hold the model to."
    failed, passed, count = gate["tally"].get("fail"), gate["tally"].get("pass", 0), gate["checks"]
    checks, also = words.many(count, "check"), f" Also, {fault}." if fault else ""
    if failed:
        verb = "fails" if failed == 1 else "fail"
        return "worse", f"The model does not meet its bounds: {failed} of {checks} {verb}.{also}"
    if not 0 < passed == count:
        text = (
            f"These rows cannot show that the model meets its bounds: {passed} of {checks} passed."
        )
        return "worse" if fault else "open", text + also
    if fault:
        return "worse", f"The model meets its bounds, but {fault}."
    if is_open:
        return "open", "The model meets its bounds, but not everything else can be judged."
    every = "its one check passes" if count == 1 else f"all {checks} pass"
    return "better", f"The model meets its bounds: {every}."


def findings(found: Overview, sections: Sections) -> list[Finding]:
    changes = sections.changes
    said = [
        *_of_the_whole(found, sections),
        *_of_gate(sections.gate),
        *(of_windows(changes.watch, changes.pooled) if changes and changes.watch else ()),
        *_of_unwatched(found, sections),
        *_of_outliers(sections.segments, "segments", "segment"),
        *_of_outliers(sections.classes, "classes", "class"),
        *_of_searches(sections),
        *_of_challengers(sections.challenger),
        *_of_leaderboard(sections.leaderboard),
    ]
    return ranked(said)


def _of_the_whole(found: Overview, sections: Sections) -> Iterator[Finding]:
    row, areas = found.overall, (sections.scores and sections.scores.areas) or {}
    notes = f"{row['notes']}, {areas.get('notes')}"
    if not row["n"] or "no_positives" in notes or "no_negatives" in notes:
        why = next(
            glossary.NOTES[n] for n in ("no_positives", "no_negatives", "no_data") if n in notes
        )
        yield Finding.of(Kind.UNJUDGED, "confusion", "The model cannot be judged: {}.", why)
    elif "worse_than_chance" in notes:
        text = "The model does worse than chance. Its labels or scores are probably reversed."
        yield Finding.of(Kind.REVERSED, "confusion", text)
    elif "never_alerts" in notes:
        text = "The model raised no alert at all, so it caught nothing."
        yield Finding.of(Kind.CHANCE, "confusion", text)
    elif "always_alerts" in notes:
        yield Finding.of(Kind.FLOOD, "confusion", "The model alerts on every row.")
    else:
        for table, name, chance, section in (
            (areas, "roc_auc", 0.5, "curves"),
            (row, "mcc", 0, "confusion"),
        ):
            if (low := table.get(f"{name}_low")) is not None and low <= chance:
                text = (
                    "The model is not clearly better than chance: {} is {}, and could be {} to {}."
                )
                ends = (words.number(table[name + end]) for end in ("", "_low", "_high"))
                yield Finding.of(Kind.CHANCE, section, text, terms([name]), *ends)
                break
    could_be_hidden = (
        row["n_unlabelled"] > (row["n_positive"] or row["n"])
        and not sections.call.allowances.unlabelled
    )
    if (
        "unlabelled" in notes or (could_be_hidden and "sample_weight" not in sections.call.roles)
    ) and row["n"]:
        text = (
            "The model cannot be judged in full yet: {} of the rows have no label. The figures "
            "here are of the others, and may change."
        )
        yield Finding.of(
            Kind.UNJUDGED, "confusion", text, words.percent(row["n_unlabelled"] / found.rows)
        )
    if (share := row["n_unscored"] / max(row["n"] + row["n_unscored"], 1)) > MAX_MISSING_SHARE:
        text = "The model gave no answer on {} of the labelled rows, which the figures leave out."
        yield Finding.of(Kind.UNJUDGED, "confusion", text, words.percent(share))
    elif (every := sections.recall_of_all) is not None and every < 0.95 * (row["recall"] or 0):
        text = "Many positives have no answer from the model. With those as misses, {} is {}."
        yield Finding.of(Kind.UNJUDGED, "confusion", text, terms(["recall"]), words.percent(every))
    if "worse_than_chance" not in notes and "worse_than_chance" in str(
        (sections.folds or {}).get("notes")
    ):
        text = "In some fold the model does worse than chance. Its scores may be reversed there."
        yield Finding.of(Kind.REVERSED, "folds", text)
    if "accuracy_trap" in notes and sections.call.average == "binary":
        text = "Accuracy flatters this model: positives are rare, and most of them are missed."
        yield Finding.of(Kind.CAUTION, "confusion", text)
    if "few_positives" in notes:
        text = "There are fewer than ten positives, so these figures are rough."
        yield Finding.of(Kind.UNJUDGED, "confusion", text)
    if row.get("cost") is not None and row.get("baseline_cost") is not None:
        text = "Its decisions cost <strong>{}</strong>, against {} with no model."
        kind = Kind.COST if row["cost"] > row["baseline_cost"] else Kind.FACT
        yield Finding.of(
            kind, "confusion", text, *map(words.number, (row["cost"], row["baseline_cost"]))
        )


def _of_gate(gate: Mapping[str, Any] | None) -> Iterator[Finding]:
    if gate is None:
        return
    result = read_result(gate["rows"])
    names = result.in_a_sentence()
    rows = result.table.select("metric", "status", "value", "must_be", "bound").with_columns(
        name=names
    )
    if len(failed := rows.filter(status="fail")):
        parts = []
        for metric, _, value, side, bound, name in failed.head(MOST_NAMED).rows():
            seen, wanted = column_formats.apart(metric, value, bound)
            part = Markup("{} is {} in {}, and must be {} {}")
            parts.append(part.format(terms([metric]), seen, strong(name), side, wanted))
        yield Finding.of(Kind.BOUND, "gate", "Bounds fail: {}.", some(parts, len(failed)))
    if len(undecided := rows.filter(~_STATUS.is_in(["pass", "fail"]))):
        text = "There is too little evidence for {}, in {}."
        where = named(undecided["name"].unique(maintain_order=True))
        yield Finding.of(Kind.UNJUDGED, "gate", text, words.many(len(undecided), "check"), where)


def _of_unwatched(found: Overview, sections: Sections) -> Iterator[Finding]:
    """The rows and windows that no alarm could tell of."""
    if (changes := sections.changes) and changes.why_not:
        text = "Nothing was checked for outages or changes. That needs a reference, and {}."
        yield Finding.of(Kind.UNJUDGED, "changes", text, changes.why_not)
    if not (changes and changes.watch and (trend := sections.trend) and len(found.starts)):
        return
    if trend["undated"] > MAX_MISSING_SHARE * found.overall["n"]:
        text = "{:,} rows have no time, and are in no window."
        yield Finding.of(Kind.UNJUDGED, "trend", text, trend["undated"])
    rows = changes.watch.rows
    if len(rows) and (found.starts[1:] < rows["window_start"].min()).any():
        text = "The rows from before the reference are in the totals, and are not held to it."
        yield Finding.of(Kind.CAUTION, "changes", text)
    if len(gaps := trend["gaps"]) and not rows["status"].eq("missing").any():
        text = "Some windows have no row at all, the first from {}."
        # Many gaps are a pattern, such as weekends.
        kind = Kind.UNJUDGED if len(gaps) <= 3 else Kind.CAUTION
        yield Finding.of(kind, "trend", text, words.key_text(gaps)[0])


def _of_outliers(section: Mapping[str, Any] | None, id: str, what: str) -> Iterator[Finding]:
    if section is None:
        return
    outliers = section["outliers"]
    for (floods, metric), rows in outliers.group_by("floods", "metric", maintain_order=True):
        parts = [
            Markup("{} ({}{})").format(
                strong(row["name"]),
                column_formats.apart(metric, row["value"], row["usual"])[0],
                ", with labels still missing" * ("unlabelled" in (row["notes"] or "")),
            )
            for row in rows.head(MOST_NAMED).to_dicts()
        ]
        usual = column_formats.apart(metric, rows["value"][0], rows["usual"][0])[1]
        text = "There is a flood of false alarms: the " * floods
        text += "{} is clearly worse than the whole in {}, against {} in a typical {}."
        kind = Kind.FLOOD if floods else Kind.WORST
        found = Finding.of(kind, id, text, terms([metric]), some(parts, len(rows)), usual, what)
        yield replace(found, about=set(rows["name"]) if floods else set())
    lead, unjudged = terms([section["metric"]]), section["unjudged"]
    if len(unjudged):
        text = (
            "{} cannot be judged in {:,} of {:,} {}, for want of labels, scores or positives: {}."
        )
        counts = len(unjudged), section["found"]
        yield Finding.of(Kind.UNJUDGED, id, text, lead, *counts, id, named(unjudged))
    if (
        outliers.is_empty()
        and section["is_tested"]
        and (others := section["found"] - len(unjudged)) > 1
    ):
        text = "Of {:,} {}, none is worse than the whole in {} by more than luck."
        yield Finding.of(Kind.FACT, id, text, others, id, lead)


def _of_searches(sections: Sections) -> Iterator[Finding]:
    if (weak := sections.weak) and (row := weak["first"]):
        text = "The weakest spot is {}: {} is {}, against {} elsewhere."
        rates = column_formats.apart("recall", row["value"], row["rest"])
        yield Finding.of(
            Kind.WORST,
            "weak",
            text,
            strong(words.visible_text(row["slice"])),
            terms(["recall"]),
            *rates,
        )
    elif weak and not weak["table"]:
        text = "Weak spots cannot be searched for yet: too many rows have no label or no score."
        yield Finding.of(Kind.UNJUDGED, "weak", text)
    if sections.groups is None:
        return
    result = read_result(sections.groups["rows"])
    rows = result.table.select("metric", "value", "reference_value", "status")
    rows = rows.with_columns(name=result.in_a_sentence())
    if len(failed := rows.filter(status="fail")):
        parts = [
            Markup("{0} is {2} in {1}, against {3}").format(
                terms([metric]), strong(name), *column_formats.apart(metric, value, other)
            )
            for metric, value, other, _, name in failed.head(2).rows()
        ]
        text = "Some groups are far from the largest: {}."
        yield Finding.of(Kind.GROUPS, "groups", text, some(parts, len(failed)))
    if len(undecided := rows.filter(~_STATUS.is_in(["pass", "fail", "reference"]))):
        text = "These rows cannot tell whether {} of the groups' rates are close to the largest's."
        yield Finding.of(Kind.UNJUDGED, "groups", text, len(undecided))


_VERDICTS = {
    "better": "better on {}",
    "no_worse": "no worse than the margin allows on {}",
    "worse": "worse on {}",
    "inconclusive": "not clearly different on {}",
    "unlabelled": "not to be judged yet on {}, as too many rows have no label",
    "no_evidence": "not to be judged on {}",
}


def _compared(row: Mapping[str, Any]) -> Markup:
    if row["verdict"] not in ("better", "worse"):
        return terms([row["metric"]])
    figures = column_formats.apart(row["metric"], row["challenger"], row["champion"])
    return Markup("{} at {} against {}").format(terms([row["metric"]]), *figures)


def _of_challengers(section: Mapping[str, Any] | None) -> Iterator[Finding]:
    for name, rows, worse_in in section["each"] if section else ():
        said = [
            Markup(phrase).format(listed(list(map(_compared, own.to_dicts()))))
            for verdict, phrase in _VERDICTS.items()
            if len(own := rows.filter(verdict=verdict))
        ]
        who = Markup(" ") + strong(name) if name else ""
        text = Markup("The challenger{} is {}.").format(who, some(said, 0))
        if len(worse_in):
            text += Markup(" It is clearly worse in {}.").format(named(worse_in))
        is_open = rows["verdict"].is_in(["unlabelled", "no_evidence"]).any()
        yield Finding(Kind.UNJUDGED if is_open else Kind.FACT, "challenger", text)


def _of_leaderboard(section: Mapping[str, Any] | None) -> Iterator[Finding]:
    if section is None:
        return
    rows = section["rows"]
    names, metric = words.visible(rows[MODEL]), rows["metric"][0]
    best, tied = (names.filter(rows["status"] == word) for word in ("best", "tied"))
    if best.is_empty():
        text = "These rows cannot show which of the {} models is best."
        yield Finding.of(Kind.UNJUDGED, "leaderboard", text, len(rows))
        return
    text = Markup("Of {} models, the best by {} is {}.").format(
        len(rows), terms([metric]), named(best)
    )
    if len(tied):
        text += Markup(" It is not clearly ahead of {}.").format(named(tied))
    yield Finding(Kind.FACT, "leaderboard", text)
