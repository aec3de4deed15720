"""`clframe.scorer` against scikit-learn's own scorers, on synthetic rows."""

import pickle

import numpy as np
import pytest
from sklearn import config_context
from sklearn.datasets import make_classification
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import fbeta_score, get_scorer, make_scorer
from sklearn.model_selection import TunedThresholdClassifierCV, cross_validate
from sklearn.svm import LinearSVC

import clframe
from clframe import SchemaError

X, Y = make_classification(300, n_features=5, weights=[0.8], flip_y=0.1, random_state=0)


@pytest.mark.parametrize(
    ("metric", "options"),
    [
        ("recall", {"at": {"precision": 0.8}}),
        ("recall", {"at": {"fpr": 5}}),
        ("recall", {"at": {"fpr": 0.1}, "threshold": 0.3}),
        ("recall", {"threshold": "cutoff"}),
        ("recall", {"average": "mcaro"}),
        ("recall", {"zero_division": "warn"}),
        ("recall", {"sample_weight": "weight"}),
        ("recall", {"labels": ["a", "b"], "pos_label": "c"}),
        ("cost", {}),
        ("amount_recall", {}),
    ],
)
def test_a_scorer_that_cannot_work_is_refused_when_it_is_made(metric, options):
    with pytest.raises(SchemaError):
        clframe.scorer(metric, **options)


@pytest.mark.parametrize(
    ("metric", "options"),
    [
        ("top_5_accuracy", {}),
        ("kappa_quadratic", {"labels": ["low", "mid", "high"]}),
        ("recall", {"pos_label": True}),
        ("recall", {"pos_label": 0, "at": {"fpr": 0.1}}),
        ("recall", {"pos_label": ["a", "b"]}),
        ("f1", {"average": "macro", "classes": ["a", "b"]}),
        ("precision", {"assume_prevalence": 0.01}),
        ("precision", {"average": "macro", "assume_prevalence": {"a": 0.5, "b": 0.3, "c": 0.2}}),
        ("cost", {"costs": {"fp": 1, "fn": 5}}),
    ],
)
def test_options_that_suit_some_estimator_are_accepted(metric, options):
    clframe.scorer(metric, **options)


@pytest.mark.parametrize(
    ("ours", "theirs"), [("accuracy", "accuracy"), ("mcc", "matthews_corrcoef")]
)
def test_a_third_class_that_only_the_test_rows_have(ours, theirs):
    fitted = LogisticRegression().fit(X, Y)
    y = np.where(np.arange(len(Y)) < 5, 2, Y)
    assert clframe.scorer(ours)(fitted, X, y) == pytest.approx(get_scorer(theirs)(fitted, X, y))


@pytest.mark.parametrize("name", ["f1", "accuracy", "roc_auc", "average_precision"])
def test_an_outlier_detector(name):
    fitted = IsolationForest(n_estimators=10, random_state=0).fit(X)
    y = 1 - 2 * Y
    assert clframe.scorer(name)(fitted, X, y) == pytest.approx(get_scorer(name)(fitted, X, y))


def test_a_macro_roc_auc_of_two_classes_without_probabilities():
    fitted = LinearSVC().fit(X, Y)
    value = clframe.scorer("roc_auc", average="macro")(fitted, X, Y)
    assert value == pytest.approx(get_scorer("roc_auc")(fitted, X, Y))


@pytest.mark.parametrize("positive", ["fraud", "good"])
def test_a_tuned_threshold_is_scikit_learns(positive):
    y = np.array(["good", "fraud"])[Y]

    def tune(scoring):
        search = TunedThresholdClassifierCV(
            LogisticRegression(), scoring=scoring, thresholds=10, cv=2
        ).fit(X, y)
        return search.best_threshold_, search.best_score_

    expected = tune(make_scorer(fbeta_score, beta=2, pos_label=positive))
    assert tune(clframe.scorer("f2", pos_label=positive)) == pytest.approx(expected)
    with pytest.raises(SchemaError, match="four counts"):
        tune(clframe.scorer("roc_auc"))


def test_weights_are_routed_under_another_name():
    with config_context(enable_metadata_routing=True):
        scoring = {
            "ours": clframe.scorer("accuracy").set_score_request(sample_weight="stakes"),
            "theirs": get_scorer("accuracy").set_score_request(sample_weight="stakes"),
            "plain": clframe.scorer("accuracy").set_score_request(sample_weight=False),
        }
        params = {"stakes": 1 + 9 * Y}
        scores = cross_validate(LogisticRegression(), X, Y, scoring=scoring, params=params, cv=2)
    assert scores["test_ours"] == pytest.approx(scores["test_theirs"])
    assert scores["test_plain"] != pytest.approx(scores["test_theirs"])


def test_a_scorer_can_be_pickled():
    fitted = LogisticRegression().fit(X, Y)
    restored = pickle.loads(pickle.dumps(clframe.scorer("log_loss")))
    assert restored(fitted, X, Y) == pytest.approx(get_scorer("neg_log_loss")(fitted, X, Y))
