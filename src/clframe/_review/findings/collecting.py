"""All findings of a review in their order, as a table, and in one headline."""

from collections.abc import Sequence

import polars as pl

from clframe._display import words
from clframe._review.findings import other_models, overall, segments, windows
from clframe._review.findings.finding import WHOLE, Finding
from clframe._review.material import Material
from clframe._spec.schema import WINDOW

SEVERITIES = ("fault", "warning", "note")

_FINDERS = (
    windows.outages,
    overall.reversed_model,
    overall.requirements,
    overall.constant_guess,
    overall.accuracy_trap,
    overall.missing_answers,
    overall.unanswered_positives,
    segments.dead_segments,
    windows.falls,
    windows.class_falls,
    windows.dead_windows,
    windows.changes,
    segments.weak_segments,
    segments.weak_classes,
    segments.missed_classes,
    segments.classes_lost_in_segments,
    segments.weak_slices,
    other_models.worse_challengers,
    overall.costs,
    segments.unequal_groups,
    windows.traffic_changes,
    windows.odd_reference_windows,
    overall.perfect_model,
    overall.miscalibration,
    overall.nothing_to_judge,
    overall.missing_labels,
    windows.unjudged_windows,
    windows.rows_outside_windows,
    segments.unjudged_segments,
    other_models.other_verdicts,
    other_models.best_model,
    windows.steady_metrics,
)
"""The function of each kind of finding. Within one severity, the findings keep this order."""

_PHRASES = {
    "outage": "there is an outage",
    "reversed": "the model does worse than chance",
    "chance": "the model is not clearly better than a constant guess",
    "accuracy_trap": "accuracy hides what the model misses",
    "unanswered": "many rows get no answer",
    "dead_segment": "the model does not work in some segments",
    "fall": "performance has fallen",
    "flood": "there is a flood of alerts",
    "weak_segment": "some segments are clearly worse",
    "false_alarms": "some segments get far more false alarms",
    "weak_class": "some classes are clearly worse",
    "weak_slice": "there are weak spots",
    "worse_challenger": "the challenger is worse",
    "cost": "the model costs more than none",
    "disparity": "groups are treated differently",
    "change": "the data has changed",
    "perfect": "the model may be too good to be true",
    "calibration": "the scores are not calibrated probabilities",
}
"""What the headline says of each kind. Those that it lacks say what could not be judged."""
_ALWAYS_IN_HEADLINE = ("chance", "accuracy_trap", "worse_challenger")


def collect_findings(material: Material) -> list[Finding]:
    """Return all findings, the most serious first."""
    findings = [finding for find in _FINDERS for finding in find(material)]
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))


def as_table(findings: Sequence[Finding], material: Material) -> pl.DataFrame:
    """Return the public table of findings. Its windows have the type of the review's."""
    windows_table = material.tables.get("windows")
    time_dtype = pl.Datetime("us") if windows_table is None else windows_table["window_start"].dtype
    schema = {
        "severity": pl.Enum(SEVERITIES),
        "kind": pl.String(),
        "slice": pl.String(),
        **dict.fromkeys(WINDOW, time_dtype),
        "metric": pl.String(),
        "value": pl.Float64(),
        "expected": pl.Float64(),
        "message": pl.String(),
    }
    return pl.DataFrame(
        pl.Series(name, [getattr(finding, name) for finding in findings], dtype, strict=False)
        for name, dtype in schema.items()
    )


def headline(findings: Sequence[Finding], material: Material) -> tuple[str, str]:
    """Return a tone ("worse", "open", "plain" or "better") and the sentence that opens a review.

    It says whether the requirements are met, if there are any, and names every kind of fault.
    """
    has_fault = any(finding.severity == "fault" for finding in findings)
    warnings = [finding for finding in findings if finding.severity == "warning"]
    named = [
        finding
        for finding in findings
        if finding.severity == "fault"
        or (
            finding.severity == "warning"
            and finding.slice == WHOLE
            and finding.kind in _ALWAYS_IN_HEADLINE
        )
    ]
    trouble = _phrases(named) or _phrases(warnings)
    tone = "worse" if has_fault else "open" if warnings else "plain"
    checks = material.tables.get("check")
    if checks is not None:
        return _headline_with_requirements(checks["status"].to_list(), tone, trouble)
    if trouble:
        return tone, f"This {'needs attention' if has_fault else 'is worth a look'}: {trouble}."
    if warnings:
        return tone, "Not everything can be judged from these rows."
    return tone, "Nothing stands out. No requirements were set to hold the model to."


def _phrases(findings: Sequence[Finding]) -> str:
    kinds = dict.fromkeys(finding.kind for finding in findings if finding.kind in _PHRASES)
    return words.join_with_and([_PHRASES[kind] for kind in kinds])


def _headline_with_requirements(statuses: list[str], tone: str, trouble: str) -> tuple[str, str]:
    n_failed = statuses.count("fail")
    n_passed = statuses.count("pass")
    checks = words.count_with_noun(len(statuses), "check")
    also = f" Also, {trouble}." if trouble else ""
    if n_failed:
        verb = "fails" if n_failed == 1 else "fail"
        return (
            tone,
            f"The model does not meet its requirements: {n_failed} of {checks} {verb}.{also}",
        )
    if not 0 < n_passed == len(statuses):
        text = (
            f"These rows cannot show that the model meets its requirements: {n_passed} of {checks} "
            "passed."
        )
        return "open" if tone == "plain" else tone, text + also
    if trouble:
        return tone, f"The model meets its requirements, but {trouble}."
    if tone == "open":
        return tone, "The model meets its requirements, but not everything else can be judged."
    every = "its one check passes" if len(statuses) == 1 else f"all {checks} pass"
    return "better", f"The model meets its requirements: {every}."
