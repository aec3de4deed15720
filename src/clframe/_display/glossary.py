"""What the metrics and notes mean, for a reader who has not met them.

A note is a warning in a result's `notes` column, such as "few_positives".
"""

from collections.abc import Iterable

import polars as pl

from clframe._display import words
from clframe._metrics.registry import lookup

_METRIC_MEANINGS = {
    "recall": "the share of positives that are found",
    "precision": "the share of positive predictions that are right",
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
    "tp": "positives found",
    "fp": "false alarms",
    "fn": "positives missed",
}
PLAIN_NAMES = {
    "total_alert_rate": "the share of rows predicted positive",
    "prevalence": "the share of positives",
    "coverage": "the share of rows answered",
    "psi": "the distribution of scores",
    "total_scored": "the number of scored rows",
}
"""Metrics that a sentence calls by an everyday phrase, which then needs no explanation."""
NOTE_MEANINGS = {
    "no_data": "no row has both a label and the model's output",
    "no_positives": "there is no positive to find",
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
    "similar_key": "another segment is written almost the same",
    "few_reference_windows": "the reference has under eight windows, so only large changes show",
    "outlier": "a reference window that is left out, as it is far from the others",
    "rare_classes": "many classes have under five rows",
    "coarse_grid": "the saved thresholds are too far apart to rank by",
    "unlabelled_reference": "many rows of the reference have no label, so it tells too little",
    "refuted_calibration": "the rows show that scores no longer mean what they did in the "
    "reference",
    "refuted_error_rates": "the rows show that the classes no longer score as in the reference",
    "refuted_random_labels": "the labelled rows score unlike the others, so they are not a random "
    "sample",
    "surprising_labels": "the labels in hand are not what the reference would predict",
    "pooled": "the slice has too few rows of a class, so it has the threshold of all slices",
    "computed_key": "a key was computed from the column of its name, so apply it by the same key",
    "few_large_amounts": "a few amounts hold much of the total, so the interval is too narrow",
    "few_alerts": "the floor on precision is met only on under 10 alerts",
    "within_chance": "a calibrated model could show this error by chance on so few rows",
    "could_be_worse": "rows that are missing could make the challenger worse",
    "lasting": "the alarm rests on earlier windows too, and not on this one alone",
    "noisy_reference": "the reference windows differ too much to show even a large change",
    "no_reference": "the reference has no rows of this slice, or these rows have no time",
}
DESIGN_MEANINGS = {
    "weighted": "The rows are weighted.",
    "clustered": "Any intervals allow for the clusters.",
    "restated": "The rows are reweighted to the assumed prevalence.",
    "lower": "Low scores alert.",
    "units": "The rows of each unit count as one case.",
    "unscored_wrong": "A row without an answer counts as an error.",
    "folds": "The metrics are means over the folds.",
}
"""A sentence for each word in a result's `design` column."""


def note_meaning(note: str) -> str:
    """Return a phrase that explains a note. The one that has no entry counts folds."""
    return NOTE_MEANINGS.get(note, "the metric is undefined in those folds")


def metric_meaning(name: str) -> str | None:
    """Return a phrase that explains a metric or a count, or None if the name is unknown.

    A metric without a phrase of its own here is explained by its definition in the registry.
    """
    metric = lookup(name)
    if metric is None:
        return _METRIC_MEANINGS.get(name)
    if metric.name in _METRIC_MEANINGS:
        return _METRIC_MEANINGS[metric.name]
    return words.in_sentence(metric.definition)


def distinct_notes(notes: pl.Series) -> list[str]:
    """Return each note once, in order of appearance, from a column of comma-separated notes."""
    single_notes = notes.cast(pl.String).str.split(", ").explode(empty_as_null=False)
    return single_notes.drop_nulls().unique(maintain_order=True).to_list()


def legend(metrics: Iterable[str], notes: pl.Series) -> list[str]:
    """Return a line such as "Term: meaning." for each of these metrics and notes that is known."""
    meanings = {words.heading(name): metric_meaning(name) for name in metrics}
    for note in distinct_notes(notes):
        meanings[note.replace("_", " ").capitalize()] = NOTE_MEANINGS.get(note)
    return [f"{term}: {meaning}." for term, meaning in meanings.items() if meaning]
