"""The findings about segments, classes, searched slices and groups."""

from collections.abc import Iterator

import polars as pl

from clframe._display import column_formats, words
from clframe._inference.notes import MAX_MISSING_SHARE
from clframe._metrics.registry import lookup
from clframe._review.findings.finding import (
    HIGH_ACCURACY,
    Finding,
    Severity,
    false_alarms,
    figure,
    has_note,
    named_rows,
    notes_of,
    some_names,
    term,
    terms,
    what_it_finds,
    with_names,
)
from clframe._review.material import Material
from clframe._spec.schema import CLASS

_STATUS = pl.col("status")
_GRAVE_RATIO = 0.8
"""A segment under this share of the typical one's rate of success has a fault."""
_NOTABLE_ERROR_RATIO = 1.25
_GRAVE_ERROR_RATIO = 2
"""Error rates are small, and differ by more. A segment has a fault above this ratio."""
_MIN_ROWS_OF_EACH_CLASS = 30
_DEAD_SHARE_OF_MCC = 0.25
_SURE_Q_VALUE = 0.005


def is_dead_beside(attainable_mcc: pl.Expr, material: Material) -> pl.Expr:
    """Return whether a row of a report is large enough to judge, and surely far under that MCC."""
    n_rarer = pl.col("n")
    if material.setting.average is None:
        n_rarer = pl.min_horizontal("n_positive", pl.col("n") - pl.col("n_positive"))
    best_case = pl.col("mcc_high").fill_null(pl.col("mcc"))
    return (n_rarer >= _MIN_ROWS_OF_EACH_CLASS) & (best_case < _DEAD_SHARE_OF_MCC * attainable_mcc)


def dead_segments(material: Material) -> Iterator[Finding]:
    """Yield a finding for each segment in which a model that works elsewhere does not."""
    name = material.name_of_answered
    segments = material.segments(name)
    overall_mcc = material.answered["mcc"] or 0
    # If most segments are dead, the whole says little about what the model can do.
    attainable_mcc = pl.max_horizontal(pl.lit(overall_mcc), pl.col("mcc_low").max())
    is_binary = material.setting.average is None
    is_dead = is_dead_beside(attainable_mcc, material)
    for row in named_rows(segments.sort("mcc"), is_dead | has_note("worse_than_chance")):
        outcome = f"its MCC is {figure('mcc', row['mcc'] or 0)}"
        if is_binary:
            outcome = f"it {what_it_finds(row)}, with {false_alarms(row)}"
        is_reversed = "worse_than_chance" in notes_of(row)
        verdict = "does worse than chance" if is_reversed else "is little or no better than a guess"
        message = f"In {row['where']} the model {verdict}: {outcome}."
        kind = "reversed" if is_reversed else "dead_segment"
        yield Finding("fault", kind, name, message, row["slice"], "mcc", row["mcc"], overall_mcc)


def weak_segments(material: Material) -> Iterator[Finding]:
    """Yield a finding for each segment and rate that is clearly worse than in a typical segment."""
    if "segment_ratios" not in material.tables:
        return
    ratios = with_names(material.tables["segment_ratios"])
    typical = ratios.filter(_STATUS == "reference")["where"].first()
    distance = pl.col("ratio").fill_null(float("inf")).log().abs()
    n_found = 0
    for row in ratios.filter(_STATUS == "fail").sort(-distance, maintain_order=True).to_dicts():
        metric = row["metric"]
        severity = _severity_of_gap(metric, row["value"], row["reference_value"])
        if severity is None:
            continue
        value, usual = column_formats.format_pair(metric, row["value"], row["reference_value"])
        message = (
            f"{words.capitalise(term(metric))} is {value} in {row['where']}, against {usual} in a "
            f"typical segment ({typical!s})."
        )
        kind = "false_alarms" if metric == "fpr" else "weak_segment"
        n_found += 1
        yield Finding(
            severity,
            kind,
            "segment_ratios",
            message,
            row["slice"],
            metric,
            row["value"],
            row["reference_value"],
        )
    has_comparisons = ratios["ratio"].count() > ratios["metric"].n_unique()
    # The typical segment may itself be dead, and then it is no comfort to be like it.
    if has_comparisons and not n_found and not any(dead_segments(material)):
        message = (
            "No segment that can be judged is clearly worse than a typical one in "
            f"{terms(ratios['metric'])}."
        )
        yield Finding("note", "sound", "segment_ratios", message)


def _severity_of_gap(name: str, value: float, usual: float) -> Severity | None:
    """Return how grave a significant gap to the typical value is, or None if it is harmless."""
    metric = lookup(name)
    if metric is not None and metric.better == "lower":
        if value > _GRAVE_ERROR_RATIO * usual:
            return "fault"
        return "warning" if value > _NOTABLE_ERROR_RATIO * usual else None
    if metric is None:
        # Which way is better for a user's own metric is not in the table.
        return "warning"
    if value < _GRAVE_RATIO * usual:
        return "fault"
    return "warning" if value < usual else None


def unjudged_segments(material: Material) -> Iterator[Finding]:
    """Yield a finding that names the segments with too few labels, answers or positives."""
    segments = material.segments()
    # If every segment has too few labels, another finding says so of them all.
    if segments.select(has_note("unlabelled").all()).item() or not material.overall["n"]:
        return
    metric = material.metrics[0]
    lacks_answers = pl.col("n_unscored") > MAX_MISSING_SHARE * (pl.col("n") + pl.col("n_unscored"))
    is_undefined = pl.lit(segments[metric].is_null())
    lacks_positives = has_note("few_positives") | has_note("no_positives")
    unjudged = with_names(
        segments.filter(has_note("unlabelled") | lacks_answers | is_undefined | lacks_positives)
    )
    if len(unjudged):
        message = (
            f"{words.capitalise(term(metric))} cannot be judged in "
            f"{some_names(unjudged['where'])}, "
            "for want of labels, answers or positives."
        )
        yield Finding("warning", "unjudged", "report", message, metric=metric)


def weak_classes(material: Material) -> Iterator[Finding]:
    """Yield a finding for each class or tag that is found clearly less often than most are."""
    if "class_checks" not in material.tables:
        return
    classes = with_names(material.tables["classes"]).with_columns(
        status=material.tables["class_checks"]["status"]
    )
    median = classes["recall"].quantile(0.5, "higher")
    assert median is not None
    noun = material.setting.class_noun
    is_accurate = (material.overall["accuracy"] or 0) >= HIGH_ACCURACY
    for row in classes.filter(_STATUS == "fail").sort("recall").to_dicts():
        label = row["slice"].partition("=")[2]
        value, usual = column_formats.format_pair("recall", row["recall"], median)
        message = f"Recall is {value} for the {noun} {label}, against {usual} for a typical one."
        kind = "weak_class"
        if is_accurate and row["recall"] < 0.5:
            kind = "accuracy_trap"
            message += (
                f" The accuracy of {figure('accuracy', material.overall['accuracy'])} hides that."
            )
        severity: Severity = "fault" if row["recall"] < 0.5 else "warning"
        yield Finding(
            severity, kind, "classes", message, row["slice"], "recall", row["recall"], median
        )


def classes_lost_in_segments(material: Material) -> Iterator[Finding]:
    """Yield a finding for each class or tag that one segment finds far less often than usual."""
    noun = material.setting.class_noun
    if "segment_class_checks" in material.skipped:
        message = (
            f"The recall of each {noun} was not tested within each segment, as "
            f"{material.skipped['segment_class_checks']}."
        )
        yield Finding("warning", "unjudged", "classes", message)
    if "segment_class_checks" not in material.tables:
        return
    failed = material.tables["segment_class_checks"].filter(_STATUS == "fail").sort("value")
    overall_recall = material.tables["classes"].select(CLASS, expected="recall")
    expected = failed.select(CLASS).join(overall_recall, CLASS, "left", maintain_order="left")
    rows = with_names(failed).with_columns(
        expected=expected["expected"],
        segment=with_names(failed.drop(CLASS))["where"],
        label=words.key_text(failed[CLASS]),
    )
    for row in rows.to_dicts():
        value, usual = column_formats.format_pair("recall", row["value"], row["expected"])
        message = (
            f"Recall is {value} for the {noun} {row['label']} in {row['segment']}, against {usual} "
            "in all rows."
        )
        yield Finding(
            "fault",
            "weak_class",
            "segment_class_checks",
            message,
            row["slice"],
            "recall",
            row["value"],
            row["expected"],
        )


def missed_classes(material: Material) -> Iterator[Finding]:
    """Yield a finding if most classes are never found, so that no class stands out from them."""
    if "classes" not in material.tables or "class_checks" in material.tables:
        return
    missed = with_names(material.tables["classes"].filter(pl.col("recall") == 0))
    if len(missed):
        noun = material.setting.plural_class_noun
        labels = some_names(missed["slice"].str.splitn("=", 2).struct[1])
        message = f"The model never finds most {noun}: {labels}."
        yield Finding("fault", "weak_class", "classes", message, metric="recall", value=0)


def weak_slices(material: Material) -> Iterator[Finding]:
    """Yield a finding for each slice that the search found, or say why there was no search."""
    if "weak_slices" in material.skipped:
        message = f"Weak spots cannot be searched for yet: {material.skipped['weak_slices']}."
        yield Finding("warning", "unjudged", "weak_slices", message)
    for row in material.tables.get("weak_slices", pl.DataFrame()).to_dicts():
        name = words.visible_text(row["slice"])
        value, rest = column_formats.format_pair("recall", row["value"], row["rest"])
        message = f"A weak spot is {name}: recall is {value}, against {rest} elsewhere."
        is_grave = row["q_value"] < _SURE_Q_VALUE and row["value"] < _GRAVE_RATIO * row["rest"]
        yield Finding(
            "fault" if is_grave else "warning",
            "weak_slice",
            "weak_slices",
            message,
            name,
            "recall",
            row["value"],
            row["rest"],
        )


def unequal_groups(material: Material) -> Iterator[Finding]:
    """Yield a finding for each group and rate that fails in `disparity`, and one for the rest."""
    if "disparity" not in material.tables:
        return
    table = with_names(material.tables["disparity"])
    reference = table.filter(_STATUS == "reference")["where"].first()
    for row in table.filter(_STATUS == "fail").to_dicts():
        other, other_value = row["other_group"], row["other_value"]
        if other is None:
            other, other_value = reference, row["reference_value"]
        metric = row["metric"]
        value, against = column_formats.format_pair(metric, row["value"], other_value)
        message = (
            f"Two groups are far from each other: {term(metric)} is {value} in {row['where']}, "
            f"against {against} in {words.visible_text(str(other))}."
        )
        yield Finding(
            "fault",
            "disparity",
            "disparity",
            message,
            row["slice"],
            metric,
            row["value"],
            other_value,
        )
    undecided = table.filter(~_STATUS.is_in(["pass", "fail", "reference"]))
    if len(undecided):
        names = some_names(undecided["where"])
        message = f"These rows cannot tell whether the model treats {names} like the other groups."
        yield Finding("warning", "unjudged", "disparity", message)
