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

_SYMMETRIC = (
    *("accuracy", "balanced_accuracy", "mcc", "kappa", "youden_j", "g_mean", "hamming_loss"),
    *("roc_auc", "gini", "ks", "eer", "brier", "log_loss"),
)
"""The same whichever class is positive."""


@dataclass(frozen=True, eq=False)
class Scorer:
    metric: str | RequestedMetric
    options: dict[str, Any]

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:  # noqa: N803
        asked, options = registry.resolve_metric(self.metric), dict(self.options)
        if np.ndim(y) > 1 and np.shape(y)[1] > 1:
            raise SchemaError("A scorer takes one class on each row. For tags, call report.")
        classes, metric = np.asarray(estimator.classes_).tolist(), asked.metric
        columns = {"y_true": np.asarray(y)}
        if sample_weight is not None:
            columns["weight"], options["sample_weight"] = np.asarray(sample_weight), "weight"
        if is_binary := len(classes) == 2 and options.get("average", "binary") == "binary":
            if "pos_label" not in options and _needs_positive_class(metric, options, classes):
                raise SchemaError(
                    f"{asked.column} depends on which of {listing(classes)} is positive. Pass "
                    "that to scorer as pos_label=."
                )
            options["pos_label"] = _one_of(classes, options.get("pos_label", classes[1]))
        if (
            metric.name.startswith("kappa_")
            and "labels" not in options
            and isinstance(classes[0], str)
        ):
            raise SchemaError(f"{metric.name} needs the order of the classes. Pass it as labels=.")
        # A fold's training rows may lack a rare class.
        options.setdefault("labels", classes if is_binary else np.union1d(classes, y).tolist())
        has_probabilities = hasattr(estimator, "predict_proba")
        ranks = not (
            metric.statistic.needs_probabilities or ("threshold" in options and has_probabilities)
        )
        if not (metric.statistic.needs_score or {"threshold", "at"} & options.keys()):
            columns["y_pred"] = estimator.predict(X)
        elif ranks and is_binary and hasattr(estimator, "decision_function"):
            sign = 1 if options["pos_label"] == classes[1] else -1
            columns["y_score"] = sign * estimator.decision_function(X)
        elif not has_probabilities:
            raise SchemaError(f"{asked.column} needs predict_proba here, and there is none.")
        else:
            # A class that the estimator never saw gets the last column, of zeros.
            scores = np.pad(estimator.predict_proba(X), [(0, 0), (0, 1)])
            places = {normalise_label(each): place for place, each in enumerate(classes)}
            columns["y_score"] = scores[
                :, [places.get(normalise_label(c), -1) for c in options["labels"]]
            ]
        if metric.at_threshold and metric.direction > 0 and metric.range[0] <= 0:
            # As in scikit-learn, so that a candidate which never alerts loses and is no failure.
            options.setdefault("zero_division", 0)
        table = evaluate(columns).report(metrics=[asked], **options)
        value = table[asked.column].item()
        # A candidate must not win by declining the hard rows.
        is_void = value is None or table["n_unscored"].item()
        return nan if is_void else metric.direction * float(value)

    def get_metadata_routing(self) -> Any:
        """Without this request, scikit-learn's routing would keep a search's weights from it."""
        request = import_module("sklearn.utils.metadata_routing").MetadataRequest(owner="scorer")
        request.score.add_request(param="sample_weight", alias=True)
        return request

    def _accept_sample_weight(self) -> bool:
        """A search with several scorers asks each."""
        return True


def _one_of(classes: list[Label], given: Any) -> Label:
    """As the estimator spells it, since the sign of its decision function hangs on that."""
    names = {normalise_label(each) for each in np.atleast_1d(given).tolist()}
    meant = [each for each in classes if normalise_label(each) in names]
    if len(meant) != 1 or len(names) != 1:
        raise SchemaError(f"pos_label={given!r} must be one of the estimator's {listing(classes)}.")
    return meant[0]


def _needs_positive_class(metric: Metric, options: dict[str, Any], classes: list[Label]) -> bool:
    if label_as_number(classes[1]) == 1 and label_as_number(classes[0]) in (0, -1):
        return False
    return metric.name not in _SYMMETRIC or bool({"threshold", "at"} & options.keys())


def scorer(metric: str | RequestedMetric, **options: Any) -> Scorer:
    """A metric for the `scoring` argument of scikit-learn's searches. Greater is better.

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
    # A search would turn a misspelt option into a warning and a score of NaN.
    known = Evaluation.report.__annotations__
    evaluate({"y_true": [0]}, **{k: v for k, v in options.items() if k not in known})
    return Scorer(metric, options)
