"""What opens a review, as text and as a page: what was evaluated, and the first findings."""

from collections import Counter
from collections.abc import Sequence

import polars as pl

from clframe._display import glossary, words
from clframe._metrics import registry
from clframe._review.findings.finding import Finding, false_alarms, figure, what_it_finds
from clframe._review.material import Material

_MOST_OF_A_KIND = 3


def about(material: Material) -> str:
    """Return the sentences that say which rows and which model the review is of."""
    setting = material.setting
    row = material.overall
    noun = setting.row_noun
    design = row.get("design") or ""
    sentences = [_period(material)]
    if setting.model:
        name = words.visible_text(setting.model)
        sentences.append(f"Apart from the leaderboard, this is about the first model, {name}.")
    sentences.append(f"{material.n_rows:,} {noun}s, decided by {setting.decided_by}.")
    if setting.positive_class:
        ending = " on any of its rows" if noun == "case" else ""
        sentences.append(f"A {noun} is positive when {setting.positive_class}{ending}.")
    if row["n_unlabelled"]:
        sentences.append(f"Not counted: {row['n_unlabelled']:,} without a label.")
    if row["n_unscored"]:
        sentences.append(
            f"Not counted: {row['n_unscored']:,} that the model did not score or answer."
        )
    if "unscored_wrong" in design:
        sentences.append("No answer counts as a wrong one.")
    elif 0 < row["n"] == material.n_rows:
        sentences.append("None is unlabelled or unscored.")
    if "weighted" in design:
        sentences.append("Counts are weighted.")
    clusters = " that allow for clusters" if "clustered" in design else ""
    sentences.append(f"Ranges are 95% confidence intervals{clusters}.")
    return " ".join(filter(None, sentences))


def _period(material: Material) -> str | None:
    """Return the days that the rows cover as a sentence, or None if they have no time."""
    if "days" not in material.tables:
        return None
    starts = material.tables["days"]["window_start"]
    days = starts.filter(words.fits_python_date(starts)).dt.date()
    return f"{words.format_period(days[0], days[-1])}." if len(days) else None


def lead(material: Material) -> list[str]:
    """Return a sentence on what the model does with all rows, and one on its accuracy."""
    row = material.answered
    if material.overall["accuracy"] is None or row["accuracy"] is None:
        return [
            "There is nothing to judge: no row has a label, the model's answer and some weight."
        ]
    accuracy = f"Its accuracy is {figure('accuracy', material.overall['accuracy'])}."
    if material.overall["baseline_accuracy"] is not None:
        baseline = figure("accuracy", material.overall["baseline_accuracy"])
        accuracy += f" A constant guess would score {baseline}."

    average = material.setting.average
    name = material.setting.model
    model = f"first model, {words.visible_text(name)}," if name else "model"
    if average:
        noun = material.setting.plural_class_noun
        kind = "weighted" if average == "weighted" else f"{average}-averaged"
        f1 = words.format_number(material.overall["f1"])
        outcome = f"Over {len(material.tables['classes']):,} {noun}, the model's {kind} F1 is {f1}."
    elif row["tp"] + row["fn"]:
        outcome = f"The {model} {what_it_finds(row)}, and raises {false_alarms(row)}."
    else:
        outcome = f"There are no positives in these rows. The model raises {false_alarms(row)}."
    if "answered" in material.tables and row["n_unscored"]:
        outcome += f" It gave no answer on {row['n_unscored']:,} rows, which count as errors too."
    return [outcome, accuracy]


def first_and_further(findings: Sequence[Finding]) -> tuple[list[Finding], list[Finding]]:
    """Return the findings to show at once, and the rest. Every kind is among the first."""
    first: list[Finding] = []
    further: list[Finding] = []
    n_shown: Counter[tuple[str, str, str | None]] = Counter()
    for finding in findings:
        kind = (finding.severity, finding.kind, finding.metric)
        n_shown[kind] += 1
        (first if n_shown[kind] <= _MOST_OF_A_KIND else further).append(finding)
    return first, further


def meanings(findings: Sequence[Finding]) -> list[str]:
    """Return a sentence that explains each metric which these findings call by a technical name."""
    names = dict.fromkeys(finding.metric for finding in findings)
    technical = [name for name in names if name and name not in glossary.PLAIN_NAMES]
    return glossary.legend(technical, pl.Series(dtype=pl.String))


def positions_worst_first(table: pl.DataFrame, metric_name: str) -> pl.Series:
    """Return the positions of a report's rows from the worst to the best, and the undefined last.

    A row is ranked by the better end of its confidence interval, so that the first rows are surely
    bad and not just small.
    """
    metric = registry.lookup(metric_name)
    is_lower_better = metric is not None and metric.better == "lower"
    better_end = f"{metric_name}_low" if is_lower_better else f"{metric_name}_high"
    best_case = table[better_end].fill_null(table[metric_name])
    rows = best_case.alias("best_case").to_frame().with_row_index()
    rows = rows.sort("best_case", descending=is_lower_better, nulls_last=True, maintain_order=True)
    return rows["index"]
