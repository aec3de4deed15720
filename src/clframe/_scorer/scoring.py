"""Computes one metric from an estimator's output, by a call of `report`.

`options` are arguments of `report`. `classes` are those that the estimator was fitted on, in the
order of its output. The test rows may have others too.
"""

from collections.abc import Mapping
from contextlib import suppress
from math import nan
from typing import Any

import numpy as np

from clframe._accessors import evaluate
from clframe._metrics import registry
from clframe._metrics.metric import Metric
from clframe._metrics.registry import RequestedMetric
from clframe._spec.label_variants import label_as_number, normalise_label
from clframe._spec.options import is_list
from clframe._spec.types import Array, Label
from clframe.errors import SchemaError, listing

_SYMMETRIC_METRICS = (
    *("accuracy", "balanced_accuracy", "mcc", "kappa", "youden_j", "g_mean", "hamming_loss"),
    *("roc_auc", "gini", "ks", "eer", "brier", "log_loss"),
)
"""These metrics are the same whichever class is positive."""

_MANY_CLASSES = 200
"""Options are tried on this many classes, so that top-k accuracy has more than k."""


def needs_scores(metric: Metric, options: Mapping[str, Any]) -> bool:
    """Return whether the estimator must give scores, and not just predicted labels."""
    return metric.statistic.needs_score or _has_decision_rule(options)


def _has_decision_rule(options: Mapping[str, Any]) -> bool:
    return "threshold" in options or "at" in options


# Checking the options


def check_options(metric: str | RequestedMetric, options: Mapping[str, Any]) -> None:
    """Refuse a metric and options that could score no estimator.

    A search turns a scorer's error into a warning and a score of NaN, and then its first candidate
    wins. So `report` is tried now on no rows, with two classes and with many.
    """
    requested = registry.resolve_metric(metric)
    if not requested.metric.direction:
        raise SchemaError(
            f"{metric!r} is neither better high nor low, so it cannot rank models. Give a formula "
            "of your own a direction with clframe.metric."
        )
    is_per_class = options.get("average") == "per_class"
    if {"by", "every", "totals", "metrics"} & options.keys() or is_per_class:
        raise SchemaError("A scorer gives one number, so it takes no slices and no per_class.")
    pos_label = options.get("pos_label", 1)
    if needs_scores(requested.metric, options) and np.size(pos_label) > 1:
        raise SchemaError(
            f"pos_label={pos_label!r} must be one of the estimator's classes, as a score is for "
            "one class."
        )

    try:
        _try_without_rows(requested, options, n_classes=2)
    except SchemaError:
        with suppress(SchemaError):
            _try_without_rows(requested, options, n_classes=_MANY_CLASSES)
            return
        raise


def _try_without_rows(
    requested: RequestedMetric, options: Mapping[str, Any], n_classes: int
) -> None:
    """Call `report` on no rows of about this many classes, for the errors that it raises."""
    labels = options.get("labels")
    classes = list(labels) if is_list(labels) else _example_classes(options, n_classes)
    y_true = np.asarray(classes)[:0]
    if needs_scores(requested.metric, options):
        output = {"y_score": np.empty((0, len(classes)))}
    else:
        output = {"y_pred": y_true}
    options = {**options, "labels": classes if labels is None else labels}
    if len(classes) == 2 and options.get("average", "binary") == "binary":
        options.setdefault("pos_label", classes[1])
    evaluate({"y_true": y_true, **output}).report(metrics=[requested], **options)


def _example_classes(options: Mapping[str, Any], n_classes: int) -> list[Any]:
    """Return the classes that the options name, followed by made-up ones up to `n_classes`."""
    classes: list[Any] = []
    for name in ("threshold", "assume_prevalence"):
        if isinstance(options.get(name), Mapping):
            classes.extend(options[name])
    for name in ("pos_label", "classes"):
        if options.get(name) is not None:
            classes.extend(np.atleast_1d(options[name]).tolist())
    classes = list(dict.fromkeys(classes))

    label_type = type(classes[0]) if classes else int
    made_up = dict.fromkeys(label_type(number) for number in range(n_classes))
    unused = [label for label in made_up if label not in classes]
    n_missing = max(n_classes - len(classes), 0)
    return classes + unused[:n_missing]


# Scoring


def score_estimator(
    estimator: Any,
    features: Any,
    y_true: Any,
    *,
    metric: str | RequestedMetric,
    sample_weight: Any = None,
    **options: Any,
) -> float:
    """Return the estimator's metric on these rows, from whichever output the metric needs."""
    if np.ndim(y_true) > 1 and np.shape(y_true)[1] > 1:
        raise SchemaError("A scorer takes one class on each row. For tags, call report.")
    requested = registry.resolve_metric(metric)
    classes = _estimator_classes(estimator, y_true)
    options = _with_classes(requested, options, classes, y_true)
    if needs_scores(requested.metric, options):
        output = {"y_score": _class_scores(estimator, features, classes, requested, options)}
    else:
        output = {"y_pred": estimator.predict(features)}
    return _metric_value(requested, y_true, output, sample_weight, options)


def score_predictions(
    y_true: Any,
    y_pred: Any,
    *,
    metric: str | RequestedMetric,
    sample_weight: Any = None,
    **options: Any,
) -> float:
    """Return the metric of predicted labels. `TunedThresholdClassifierCV` calls this directly."""
    requested = registry.resolve_metric(metric)
    if needs_scores(requested.metric, options):
        raise SchemaError(
            "To tune a threshold, a scorer needs a metric of the four counts, such as f1 or cost, "
            "and neither threshold= nor at=."
        )
    options = _with_classes(requested, options, np.union1d(y_true, y_pred).tolist(), y_true)
    return _metric_value(requested, y_true, {"y_pred": y_pred}, sample_weight, options)


def _metric_value(
    requested: RequestedMetric,
    y_true: Any,
    output: Mapping[str, Any],
    sample_weight: Any,
    options: Mapping[str, Any],
) -> float:
    """Return the metric, or NaN if it is undefined or any row has no answer."""
    columns = {"y_true": np.asarray(y_true), **output}
    options = dict(options)
    if sample_weight is not None:
        columns["weight"] = np.asarray(sample_weight)
        options["sample_weight"] = "weight"
    metric = requested.metric
    if metric.at_threshold and metric.direction > 0 and metric.range[0] <= 0:
        # As in scikit-learn, so that a candidate which never alerts loses and is no failure.
        options.setdefault("zero_division", 0)

    table = evaluate(columns).report(metrics=[requested], **options)
    value = table[requested.column].item()
    # A candidate must not win by declining the hard rows.
    has_unscored_rows = table["n_unscored"].item() > 0
    return nan if value is None or has_unscored_rows else float(value)


def _class_scores(
    estimator: Any,
    features: Any,
    classes: list[Label],
    requested: RequestedMetric,
    options: Mapping[str, Any],
) -> Array:
    """Return a score for each of `options["labels"]`, with shape `(n_rows, n_labels)`.

    If two classes have a decision function, and one is positive, the shape is `(n_rows,)`.
    """
    has_probabilities = hasattr(estimator, "predict_proba")
    is_binary = _is_binary(options)
    can_use_decisions = (
        len(classes) == 2
        and hasattr(estimator, "decision_function")
        and not requested.metric.statistic.needs_probabilities
    )
    prefers_probabilities = has_probabilities and ("threshold" in options or not is_binary)

    if can_use_decisions and not prefers_probabilities:
        # A decision function is the score of the second class.
        decisions: Array = np.asarray(estimator.decision_function(features))
        if is_binary:
            return decisions if options["pos_label"] == classes[1] else -decisions
        scores = np.column_stack([-decisions, decisions])
        unseen_class_score = -np.abs(decisions).max() - 1
    elif has_probabilities:
        scores = estimator.predict_proba(features)
        unseen_class_score = 0
    else:
        raise SchemaError(f"{requested.column} needs predict_proba here, and there is none.")

    # A class that the estimator never saw takes one more column, which is the last.
    scores = np.pad(scores, [(0, 0), (0, 1)], constant_values=unseen_class_score)
    column_of_class = {normalise_label(label): column for column, label in enumerate(classes)}
    columns = [column_of_class.get(normalise_label(label), -1) for label in options["labels"]]
    return scores[:, columns]


# Classes


def _estimator_classes(estimator: Any, y_true: Any) -> list[Label]:
    """Return the classes that the estimator's output is about, in the order of that output."""
    if hasattr(estimator, "classes_"):
        return list(np.asarray(estimator.classes_).tolist())
    # An outlier detector has no classes. As in scikit-learn, its score is for the greater label.
    labels: list[Label] = np.unique(y_true).tolist()
    return labels if len(labels) > 1 else [-1, 1]


def _is_binary(options: Mapping[str, Any]) -> bool:
    """Return whether options that have `labels` are for one positive class against one other."""
    return len(options["labels"]) == 2 and options.get("average", "binary") == "binary"


def _with_classes(
    requested: RequestedMetric, options: Mapping[str, Any], classes: list[Label], y_true: Any
) -> dict[str, Any]:
    """Return the options with `labels`, and for two classes with `pos_label`."""
    options = dict(options)
    if options.get("labels") is None:
        name = requested.metric.name
        if name.startswith("kappa_") and isinstance(classes[0], str):
            raise SchemaError(f"{name} needs the order of the classes. Pass it as labels=.")
        # A fold's training rows may lack a rare class.
        options["labels"] = np.union1d(classes, y_true).tolist()
    if _is_binary(options):
        pair = classes if len(classes) == 2 else list(options["labels"])
        options["pos_label"] = _positive_class(requested, options, pair)
    return options


def _positive_class(
    requested: RequestedMetric, options: Mapping[str, Any], classes: list[Label]
) -> Label:
    """Return the positive one of two classes, as the estimator writes it. It is never guessed."""
    pos_label = options.get("pos_label")
    if pos_label is not None:
        return _match_class(pos_label, classes)
    negative, positive = classes
    follows_convention = label_as_number(positive) == 1 and label_as_number(negative) in (0, -1)
    is_symmetric = requested.metric.name in _SYMMETRIC_METRICS and not _has_decision_rule(options)
    if not (follows_convention or is_symmetric):
        raise SchemaError(
            f"{requested.column} depends on which of {listing(classes)} is positive. Pass that to "
            "scorer as pos_label=."
        )
    return positive


def _match_class(pos_label: Any, classes: list[Label]) -> Label:
    """Return the one class that `pos_label` is a variant of."""
    names = {normalise_label(label) for label in np.atleast_1d(pos_label).tolist()}
    matches = [label for label in classes if normalise_label(label) in names]
    if len(matches) != 1 or len(names) != 1:
        raise SchemaError(
            f"pos_label={pos_label!r} must be one of the estimator's {listing(classes)}."
        )
    return matches[0]
