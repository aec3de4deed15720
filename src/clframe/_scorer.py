"""`scorer`: a metric as scikit-learn's searches call it."""

from dataclasses import dataclass
from importlib import import_module
from math import nan
from typing import Any

import numpy as np

from clframe._accessors import evaluate
from clframe._metrics import registry
from clframe._metrics.metric import Metric
from clframe._metrics.registry import RequestedMetric
from clframe._spec.label_variants import label_as_number, normalise_label
from clframe._spec.types import Label
from clframe.errors import SchemaError, listing
from clframe.evaluation import Evaluation

_SYMMETRIC_METRICS = (
    *("accuracy", "balanced_accuracy", "mcc", "kappa", "youden_j", "g_mean", "hamming_loss"),
    *("roc_auc", "gini", "ks", "eer", "brier", "log_loss"),
)
"""These metrics are the same whichever class is positive."""


@dataclass(frozen=True, eq=False)
class Scorer:
    """A metric with arguments of `report`, which scikit-learn can call on a fitted estimator."""

    metric: str | RequestedMetric
    options: dict[str, Any]

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:  # noqa: N803
        """Return the estimator's metric on these rows, negated if lower is better.

        It asks the estimator for predictions, decision values or probabilities, whichever the
        metric needs, and passes them to `report`. The result is NaN if the metric is undefined or
        any row has no answer.
        """
        requested, options = registry.resolve_metric(self.metric), dict(self.options)
        if np.ndim(y) > 1 and np.shape(y)[1] > 1:
            raise SchemaError("A scorer takes one class on each row. For tags, call report.")
        classes, metric = np.asarray(estimator.classes_).tolist(), requested.metric
        columns = {"y_true": np.asarray(y)}
        if sample_weight is not None:
            columns["weight"], options["sample_weight"] = np.asarray(sample_weight), "weight"
        if is_binary := len(classes) == 2 and options.get("average", "binary") == "binary":
            if "pos_label" not in options and _needs_positive_class(metric, options, classes):
                raise SchemaError(
                    f"{requested.column} depends on which of {listing(classes)} is positive. Pass "
                    "that to scorer as pos_label=."
                )
            options["pos_label"] = _match_class(classes, options.get("pos_label", classes[1]))
        if (
            metric.name.startswith("kappa_")
            and "labels" not in options
            and isinstance(classes[0], str)
        ):
            raise SchemaError(f"{metric.name} needs the order of the classes. Pass it as labels=.")
        # A fold's training rows may lack a rare class.
        options.setdefault("labels", classes if is_binary else np.union1d(classes, y).tolist())
        has_probabilities = hasattr(estimator, "predict_proba")
        needs_only_ranking = not (
            metric.statistic.needs_probabilities or ("threshold" in options and has_probabilities)
        )
        if not (metric.statistic.needs_score or {"threshold", "at"} & options.keys()):
            columns["y_pred"] = estimator.predict(X)
        elif needs_only_ranking and is_binary and hasattr(estimator, "decision_function"):
            sign = 1 if options["pos_label"] == classes[1] else -1
            columns["y_score"] = sign * estimator.decision_function(X)
        elif not has_probabilities:
            raise SchemaError(f"{requested.column} needs predict_proba here, and there is none.")
        else:
            # A class that the estimator never saw gets the last column, of zeros.
            scores = np.pad(estimator.predict_proba(X), [(0, 0), (0, 1)])
            positions = {normalise_label(label): position for position, label in enumerate(classes)}
            columns["y_score"] = scores[
                :, [positions.get(normalise_label(label), -1) for label in options["labels"]]
            ]
        if metric.at_threshold and metric.direction > 0 and metric.range[0] <= 0:
            # As in scikit-learn, so that a candidate which never alerts loses and is no failure.
            options.setdefault("zero_division", 0)
        table = evaluate(columns).report(metrics=[requested], **options)
        value = table[requested.column].item()
        # A candidate must not win by declining the hard rows.
        is_undefined = value is None or table["n_unscored"].item()
        return nan if is_undefined else metric.direction * float(value)

    def get_metadata_routing(self) -> Any:
        """Return a request for `sample_weight`, which scikit-learn would otherwise not pass on."""
        request = import_module("sklearn.utils.metadata_routing").MetadataRequest(owner="scorer")
        request.score.add_request(param="sample_weight", alias=True)
        return request

    def _accept_sample_weight(self) -> bool:
        """Return True. A search with several scorers asks each whether it takes weights."""
        return True


def _match_class(classes: list[Label], pos_label: Any) -> Label:
    """Return the estimator's own class that `pos_label` is a variant of.

    The sign of the estimator's decision function depends on which of its classes that is.
    """
    names = {normalise_label(label) for label in np.atleast_1d(pos_label).tolist()}
    matches = [label for label in classes if normalise_label(label) in names]
    if len(matches) != 1 or len(names) != 1:
        raise SchemaError(
            f"pos_label={pos_label!r} must be one of the estimator's {listing(classes)}."
        )
    return matches[0]


def _needs_positive_class(metric: Metric, options: dict[str, Any], classes: list[Label]) -> bool:
    """Return whether `pos_label` is needed: it matters, and the labels are not 0 or -1, and 1."""
    if label_as_number(classes[1]) == 1 and label_as_number(classes[0]) in (0, -1):
        return False
    return metric.name not in _SYMMETRIC_METRICS or bool({"threshold", "at"} & options.keys())


def scorer(metric: str | RequestedMetric, **options: Any) -> Scorer:
    """Return a metric for the `scoring` argument of scikit-learn's searches. Greater is better.

    A metric that is better low is negated. It calls the estimator's `predict`; or for a metric of
    the scores, a `threshold` or `at`, its `predict_proba`, or for two classes its
    `decision_function`. A `threshold` is a probability if the estimator gives any. Rows without an
    answer make the score NaN. It uses the `sample_weight` that the search is fitted with.

    Parameters
    ----------
    metric : str or metric
        One that is better high or better low.
    **options
        Arguments of `report`, such as `at`, `average` or `costs`. Unless the labels are 0 and 1,
        a metric such as recall needs `pos_label`.

    Returns
    -------
    callable
        It takes a fitted estimator, features and labels.

    Raises
    ------
    SchemaError
        For a metric without a direction, or an option that would give several values.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> x, y = [[0], [1], [2], [3]], [0, 0, 1, 1]
    >>> scorer("recall", at={"fpr": 0.1})(LogisticRegression().fit(x, y), x, y)
    1.0
    """
    if not registry.resolve_metric(metric).metric.direction:
        raise SchemaError(
            f"{metric!r} is neither better high nor low, so it cannot rank models. Give a formula "
            "of your own a direction with clframe.metric."
        )
    is_per_class = options.get("average") == "per_class"
    if {"by", "every", "totals", "metrics"} & options.keys() or is_per_class:
        raise SchemaError("A scorer gives one number, so it takes no slices and no per_class.")
    # A search would turn a mistyped option into a warning and a score of NaN.
    report_parameters = Evaluation.report.__annotations__
    evaluate(
        {"y_true": [0]},
        **{name: value for name, value in options.items() if name not in report_parameters},
    )
    return Scorer(metric, options)
