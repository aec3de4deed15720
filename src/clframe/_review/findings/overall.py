"""The findings about all rows together, and about the user's requirements."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from clframe._display import column_formats, glossary, words
from clframe._inference.notes import MAX_MISSING_SHARE
from clframe._review.findings.finding import (
    HIGH_ACCURACY,
    Finding,
    Severity,
    false_alarms,
    figure,
    named_rows,
    notes_of,
    some_names,
    term,
    what_it_finds,
    with_names,
)
from clframe._review.material import Material
from clframe._review.public_tables import is_whole

_WEAK_MCC = 0.1
"""A model whose MCC is surely under this is of no use, however many rows it has."""
_SUSPECT_MCC = 0.98
_USEFUL_ROC_AUC = 0.7
_GRAVE_CALIBRATION_GAP = 0.3
_MISCALIBRATED_SHARE = 0.25
"""Scores get a warning if this share of the rows are in bins with a grave gap."""
_TOLERATED_RECALL_RATIO = 0.95


def nothing_to_judge(material: Material) -> Iterator[Finding]:
    """Yield a finding if the rows lack a class, or have too few of one."""
    notes = notes_of(material.answered)
    for note in ("no_data", "no_positives", "no_negatives"):
        if note in notes:
            message = f"The model cannot be judged: {glossary.NOTE_MEANINGS[note]}."
            yield Finding("warning", "unjudged", "report", message)
    for note, rows in (("few_positives", "positives"), ("few_negatives", "negatives")):
        if note in notes:
            message = f"There are fewer than ten {rows}, so these figures are rough."
            yield Finding("warning", "unjudged", "report", message)


def reversed_model(material: Material) -> Iterator[Finding]:
    """Yield a finding if the decisions, the ranking or some fold are worse than chance."""
    for table in (material.name_of_answered, "areas", "folds"):
        if table in material.tables and "worse_than_chance" in notes_of(material.whole_row(table)):
            subjects = {"folds": "In some fold the model", "areas": "The ranking by score"}
            subject = subjects.get(table, "The model")
            message = (
                f"{subject} does worse than chance. Its labels or scores are probably reversed."
            )
            yield Finding("fault", "reversed", table, message)
            return


def constant_guess(material: Material) -> Iterator[Finding]:
    """Yield a finding if the decisions say no more about the labels than a constant does."""
    row = material.answered
    table = material.name_of_answered
    if row["mcc"] is None:
        return
    for note, side in (("never_alerts", "negative"), ("always_alerts", "positive")):
        if note in notes_of(row) and material.setting.average is None:
            if row["n_unlabelled"] and side == "positive":
                message = "Only rows that the model calls positive have labels, so no miss is seen."
                yield Finding("warning", "unlabelled", table, message)
                return
            message = (
                f"The model calls every row {side}, so it is no better than a constant guess. It "
                f"{what_it_finds(row)}, with {false_alarms(row)}.{_blame_on_threshold(material)}"
            )
            yield Finding(
                "fault", "chance", table, message, metric="mcc", value=row["mcc"], expected=0
            )
            return
    # A constant prediction of one class among several has no interval.
    low, high = (row["mcc"] if row[end] is None else row[end] for end in ("mcc_low", "mcc_high"))
    if high >= 0 >= low or 0 < high < _WEAK_MCC:
        severity: Severity = "fault" if high < _WEAK_MCC else "warning"
        verdict = "little or no better" if severity == "fault" else "not clearly better"
        message = (
            f"The model is {verdict} than a constant guess: its MCC is "
            f"{figure('mcc', row['mcc'])}, "
            f"and could be {figure('mcc', low)} to {figure('mcc', high)}. A guess scores 0."
            f"{_blame_on_threshold(material)}"
        )
        yield Finding(
            severity, "chance", table, message, metric="mcc", value=row["mcc"], expected=0
        )


def _blame_on_threshold(material: Material) -> str:
    """Return a sentence to add if the scores rank well, though the decisions are of no use."""
    area = material.whole_row("areas")["roc_auc"] if "areas" in material.tables else None
    if area is None or area < _USEFUL_ROC_AUC:
        return ""
    return f" Yet its ROC AUC is {figure('roc_auc', area)}, so try another threshold."


def perfect_model(material: Material) -> Iterator[Finding]:
    """Yield a finding if there is no error on many rows, which is how a leaked label looks."""
    row = material.answered
    if (row["mcc_low"] or 0) > _SUSPECT_MCC and row["accuracy"] == 1:
        message = f"The model makes no error on {row['n']:,} rows. Check that it cannot see labels."
        yield Finding("warning", "perfect", material.name_of_answered, message)


def miscalibration(material: Material) -> Iterator[Finding]:
    """Yield a finding if many rows have scores that are far from their share of positives."""
    if "calibration" not in material.tables:
        return
    bins = material.tables["calibration"]
    predicted = pl.col("predicted")
    gap = pl.max_horizontal(predicted - pl.col("observed_high"), pl.col("observed_low") - predicted)
    far_bins = bins.filter(gap > _GRAVE_CALIBRATION_GAP).sort("n", descending=True)
    if float(far_bins["n"].sum()) > _MISCALIBRATED_SHARE * float(bins["n"].sum()):
        row = far_bins.row(0, named=True)
        message = (
            f"The scores are not probabilities: of the rows that score about "
            f"{row['predicted']:.2f}, {figure('prevalence', row['observed'])} are positive."
        )
        figures = {"value": row["observed"], "expected": row["predicted"]}
        yield Finding("warning", "calibration", "calibration", message, **figures)


def accuracy_trap(material: Material) -> Iterator[Finding]:
    """Yield a finding if accuracy is high while most positives, classes or tags are missed."""
    row = material.answered
    if row["recall"] is None or row["recall"] >= 0.5 or row["accuracy"] < HIGH_ACCURACY:
        return
    if material.setting.average is None:
        outcome = f"it {what_it_finds(row)}"
    else:
        noun = material.setting.plural_class_noun
        outcome = f"its recall over the {noun} is {figure('recall', row['recall'])}"
    message = (
        f"Accuracy flatters this model: it is {figure('accuracy', row['accuracy'])} accurate, yet "
        f"{outcome}."
    )
    is_clear = (row["recall_high"] or row["recall"]) < 0.5
    severity: Severity = "fault" if is_clear else "warning"
    yield Finding(
        severity, "accuracy_trap", "report", message, metric="recall", value=row["recall"]
    )


def missing_labels(material: Material) -> Iterator[Finding]:
    """Yield a finding if so many rows have no label that they could change the figures."""
    row = material.overall
    setting = material.setting
    could_hide_positives = row["n_unlabelled"] > (row["n_positive"] or row["n"])
    is_accounted_for = setting.allowances.unlabelled or setting.is_weighted
    if row["n"] and (
        "unlabelled" in notes_of(row) or (could_hide_positives and not is_accounted_for)
    ):
        message = (
            f"The model cannot be judged in full yet: {row['n_unlabelled']:,} rows have no label. "
            f"The figures are of the {row['n']:,} that have one, and may change."
        )
        yield Finding("warning", "unlabelled", "report", message, value=row["n_unlabelled"])


def missing_answers(material: Material) -> Iterator[Finding]:
    """Yield a finding for all rows, and for each segment, where many have no answer."""
    name = material.name_of_answered
    fate = "count as errors" if name == "answered" else "are left out of the figures"
    share = pl.col("n_unscored") / (pl.col("n") + pl.col("n_unscored"))
    table = material.tables[name]
    tables = [
        table.filter(is_whole(table)),
        material.segments(name).filter(pl.col("n_unscored") >= 10),
    ]
    for rows in tables:
        for row in named_rows(rows.sort(-share), share.fill_nan(0) > MAX_MISSING_SHARE):
            message = (
                f"In {row['where']} the model gave no answer on {row['n_unscored']:,} labelled "
                f"rows, which {fate}. It answered {row['n']:,}."
            )
            severity: Severity = "fault" if row["n_unscored"] > row["n"] else "warning"
            yield Finding(
                severity, "unanswered", name, message, row["slice"], value=row["n_unscored"]
            )


def unanswered_positives(material: Material) -> Iterator[Finding]:
    """Yield a finding if recall is clearly lower once the rows without an answer are misses."""
    if "unanswered_as_wrong" not in material.tables:
        return
    recall = material.overall["recall"]
    worst_recall = material.whole_row("unanswered_as_wrong")["recall"]
    if recall and worst_recall is not None and worst_recall < _TOLERATED_RECALL_RATIO * recall:
        lower, higher = column_formats.format_pair("recall", worst_recall, recall)
        message = (
            f"Many positives have no answer. With those as misses, recall is {lower} and not "
            f"{higher}."
        )
        yield Finding(
            "warning",
            "unanswered",
            "report",
            message,
            metric="recall",
            value=worst_recall,
            expected=recall,
        )


def costs(material: Material) -> Iterator[Finding]:
    """Yield what the decisions cost, which is a fault if that is more than with no model."""
    cost, baseline = (material.overall.get(name) for name in ("cost", "baseline_cost"))
    if cost is not None and baseline is not None:
        with_model, without = map(words.format_number, (cost, baseline))
        message = f"Its decisions cost {with_model}, against {without} with no model."
        severity: Severity = "fault" if cost > baseline else "note"
        yield Finding(
            severity, "cost", "report", message, metric="cost", value=cost, expected=baseline
        )


def checks_with_sides(material: Material) -> pl.DataFrame:
    """Return the table "check" with `must_be`: all rows first, and then the worst misses."""
    checks = material.tables["check"]
    # Each slice has a row for each requirement, in their order.
    directions = pl.Series(material.failing_directions)
    direction = directions.gather(np.arange(len(checks)) % len(directions))
    wording = {-1: "at least", 1: "at most"}
    checks = checks.with_columns(must_be=direction.replace_strict(wording, return_dtype=pl.String))
    relative_miss = (checks["value"] - checks["bound"]) * direction / checks["bound"].abs()
    urgency = column_formats.urgency_rank(checks["status"])
    return checks.sort(
        ~is_whole(checks), urgency, -relative_miss, nulls_last=True, maintain_order=True
    )


def requirements(material: Material) -> Iterator[Finding]:
    """Yield a finding for each requirement that fails, and one for those that are undecided."""
    if "check" not in material.tables:
        return
    checks = checks_with_sides(material)
    for row in named_rows(checks, pl.col("status") == "fail"):
        metric = row["metric"]
        value, target = column_formats.format_pair(metric, row["value"], row["bound"])
        message = (
            f"{words.capitalise(term(metric))} is {value} in {row['where']}, and must be "
            f"{row['must_be']} {target}."
        )
        yield Finding(
            "fault",
            "requirement",
            "check",
            message,
            row["slice"],
            metric,
            row["value"],
            row["bound"],
        )
    undecided = with_names(checks.filter(~pl.col("status").is_in(["pass", "fail"])))
    if len(undecided):
        message = (
            "There is too little evidence to check the requirements in "
            f"{some_names(undecided['where'])}."
        )
        yield Finding("warning", "unjudged", "check", message)
