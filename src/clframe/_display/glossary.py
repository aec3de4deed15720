"""What the metrics and notes mean, for a reader who has not met them."""

from collections.abc import Iterable

import polars as pl

from clframe._display import words
from clframe._metrics.registry import lookup

_METRICS = {
    "recall": "the share of positives that are caught",
    "precision": "the share of alerts that are right",
    "fpr": "the share of negatives that get a false alarm",
    "fnr": "the share of positives that are missed",
    "specificity": "the share of negatives that are left alone",
    "npv": "the share of rows without an alert that are negative",
    "accuracy": "the share of decisions that are right",
    "prevalence": "the share of rows that are positive",
    "total_alert_rate": "the share of scored rows that get an alert",
    "coverage": "the share of rows that the model answers",
    "mcc": "how well decisions agree with labels, from 0 by chance to 1 at best",
    "f1": "recall and precision in one number, at best 1",
    "roc_auc": "how often a positive scores above a negative, which is 0.5 by chance",
    "gini": "how well the scores rank, from 0 for chance to 1",
    "average_precision": "precision, averaged over the positives in order of score",
    "brier": "the mean squared error of the probabilities",
    "cost": "what the decisions cost in all",
    "baseline_cost": "the cost with no model",
    "lift": "how many times the base rate",
    "psi": "how far the scores have moved from the reference's",
    "tp": "positives caught",
    "fp": "false alarms",
    "fn": "positives missed",
}
PLAIN = {
    "total_alert_rate": "the share of rows that alert",
    "prevalence": "the share of positives",
    "coverage": "the share of rows answered",
    "psi": "the distribution of scores",
    "total_scored": "the number of scored rows",
}
"""In a sentence these need no term."""
NOTES = {
    "no_data": "no row has both a label and the model's output",
    "no_positives": "there was nothing to catch",
    "no_negatives": "every row is positive",
    "few_positives": "fewer than ten positives, so the figures are rough",
    "few_negatives": "fewer than ten negatives, so the figures are rough",
    "never_alerts": "the model raised no alert",
    "always_alerts": "the model alerted on every row",
    "accuracy_trap": "accuracy is 90% or more, yet most positives are missed",
    "worse_than_chance": "the labels or the scores are probably reversed",
    "one_class": "all labels are the same",
    "unlabelled": "many rows or alerts have no label",
    "unscored": "the model gave no output for some rows",
    "tied_scores": "equal scores keep the alerts well under those allowed",
    "partial_window": "the rows cover only part of the window",
    "similar_key": "another segment is spelt almost the same",
    "few_reference_windows": "the reference has under eight windows, so only large changes show",
    "outlier": "a reference window that is left out, as it is far from the others",
    "rare_classes": "many classes have under five rows",
    "coarse_grid": "the saved thresholds are too far apart to rank by",
}


def meaning(name: str) -> str | None:
    metric = lookup(name)
    if metric is None or metric.name in _METRICS:
        return _METRICS.get(metric.name if metric else name)
    return metric.definition[:1].lower() + metric.definition[1:]


def notes_in(notes: pl.Series) -> list[str]:
    found = notes.cast(pl.String).str.split(", ").explode(empty_as_null=False).drop_nulls()
    return found.unique(maintain_order=True).to_list()


def legend(metrics: Iterable[str], notes: pl.Series) -> list[str]:
    """A sentence for each of these that has a meaning."""
    terms = {words.heading(name): meaning(name) for name in metrics}
    terms |= {note.replace("_", " ").capitalize(): NOTES.get(note) for note in notes_in(notes)}
    return [f"{term}: {text}." for term, text in terms.items() if text]
