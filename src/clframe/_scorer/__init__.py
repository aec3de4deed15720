"""`scorer`: a metric as scikit-learn's searches call it.

`scoring.py` computes the metric from an estimator's output. `in_sklearn.py` wraps that in
scikit-learn's own scorer, and is the only module that imports scikit-learn.
"""

from collections.abc import Callable
from typing import Any

from clframe._metrics.registry import RequestedMetric
from clframe._scorer.scoring import check_options


def scorer(metric: str | RequestedMetric, **options: Any) -> Callable[..., float]:
    """Return a metric for the `scoring` argument of scikit-learn's searches. Greater is better.

    It is a scorer of scikit-learn's `make_scorer`, so it has `set_score_request` and serves
    `TunedThresholdClassifierCV`. A metric that is better low is negated. Rows without an answer
    make the score NaN. It uses the `sample_weight` that the search is fitted with.

    It calls the estimator's `predict`. For a metric of the scores, a `threshold` or `at`, it calls
    `predict_proba`, or for two classes `decision_function`. A `threshold` is a probability if the
    estimator gives any.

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
        For a metric without a direction, an option that would give several values, or one that
        `report` would refuse.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> x, y = [[0], [1], [2], [3]], [0, 0, 1, 1]
    >>> scorer("recall", at={"fpr": 0.1})(LogisticRegression().fit(x, y), x, y)
    1.0
    """
    # clframe does not depend on scikit-learn, which is also slow to import.
    from clframe._scorer.in_sklearn import build_scorer

    check_options(metric, options)
    return build_scorer(metric, options)
