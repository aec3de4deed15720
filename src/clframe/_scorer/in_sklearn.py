"""The scorer that scikit-learn's `make_scorer` gives, made to pass on the estimator's classes."""

from collections.abc import Callable, Mapping
from typing import Any

from sklearn import config_context  # type: ignore[import-untyped]
from sklearn.metrics import make_scorer  # type: ignore[import-untyped]

from clframe._metrics import registry
from clframe._metrics.registry import RequestedMetric
from clframe._scorer.scoring import needs_scores, score_estimator, score_predictions

# scikit-learn has no public name for the class of its scorers.
_SklearnScorer: Any = type(make_scorer(score_predictions))


class Scorer(_SklearnScorer):  # type: ignore[misc]
    """A copy of a scorer from `make_scorer`, whose metric also sees the estimator.

    scikit-learn gives a metric the estimator's output, but not the classes that it is about. Those
    cannot be told from the labels when a fold's training rows lack a class.
    """

    def __init__(self, scorer: object) -> None:
        self.__dict__.update(scorer.__dict__)

    def _score(
        self, method_caller: object, estimator: Any, features: Any, y_true: Any, **metadata: Any
    ) -> float:
        """Return the signed metric. scikit-learn calls this for one scorer, and for several."""
        value = score_estimator(estimator, features, y_true, **(self._kwargs | metadata))
        return float(self._sign * value)


def build_scorer(metric: str | RequestedMetric, options: Mapping[str, Any]) -> Callable[..., float]:
    """Return the scorer of a metric with these arguments of `report`."""
    definition = registry.resolve_metric(metric).metric
    response_method: str | tuple[str, str] = "predict"
    if needs_scores(definition, options):
        response_method = ("decision_function", "predict_proba")
    scorer = make_scorer(
        score_predictions,
        response_method=response_method,
        greater_is_better=definition.direction > 0,
        metric=metric,
        **options,
    )
    # Where metadata routing is on, a search passes its weights only to a scorer that asks for them.
    with config_context(enable_metadata_routing=True):
        scorer.set_score_request(sample_weight=True)
    return Scorer(scorer)
