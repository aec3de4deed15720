"""`clframe.metric` and `clframe.scorer`, on data that scikit-learn ships."""

import numpy as np
import polars as pl
import pytest
from sklearn import config_context
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import get_scorer, roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.naive_bayes import GaussianNB

import clframe
from clframe import SchemaError
from tests.helpers import assert_same

MISSES = clframe.metric(
    "misses", pl.col("fn") / (pl.col("tp") + pl.col("fn")), better="lower", range=(0, 1)
)


def test_it_goes_where_a_name_goes(clf, alerts):
    model = clf(alerts, threshold=0.2)
    for call in (
        lambda m: model.check(at_most={m: 0.5}).select("value", "status"),
        lambda m: model.compare("challenger", margin={m: 0.1}).select("difference", "verdict"),
        lambda m: model.leaderboard(y_score=["y_score", "challenger"], metric=m).select(
            "model_column", "status"
        ),
        lambda m: model.pick_threshold(minimize=m, at_least={"precision": 0.5}).select("tp"),
        lambda m: model.explain_change((None, "2025-03-01"), time="time", metric=m).select("after"),
        lambda m: model.monitor((None, "2025-03-03"), time="time", every="1w", metrics=m).select(
            "value"
        ),
    ):
        assert_same(call(MISSES), call("fnr"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "roc_auc"}, "is taken"),
        ({"name": "notes"}, "is taken"),
        ({"formula": "fp / tp"}, "polars expression"),
        ({"formula": pl.col("tp").sum()}, "own counts"),
        ({"better": "low"}, "better"),
        ({"range": (1, 0)}, "least and the most"),
    ],
)
def test_a_bad_declaration(arguments, message):
    with pytest.raises(SchemaError, match=message):
        clframe.metric(**{"name": "own", "formula": pl.col("tp")} | arguments)


def test_compare_needs_a_direction(alerts):
    with pytest.raises(SchemaError, match=r"clframe\.metric"):
        alerts.clf.compare("challenger", metrics=pl.col("fp").alias("own"))


TWO = {name: clframe.scorer(name) for name in ("f1", "roc_auc", "average_precision", "accuracy")}
TWO |= {"neg_log_loss": clframe.scorer("log_loss"), "neg_brier_score": clframe.scorer("brier")}
MANY = {
    "f1_macro": clframe.scorer("f1", average="macro"),
    "matthews_corrcoef": clframe.scorer("mcc"),
}
MANY |= {
    "roc_auc_ovr": clframe.scorer("roc_auc", average="macro"),
    "neg_log_loss": clframe.scorer("log_loss"),
}


@pytest.mark.parametrize(("load", "scorers"), [(load_breast_cancer, TWO), (load_wine, MANY)])
def test_a_search_gets_scikit_learns_own_scores(load, scorers):
    scoring = {name: name for name in scorers} | {f"our_{k}": v for k, v in scorers.items()}
    search = GridSearchCV(
        GaussianNB(),
        {"var_smoothing": [1e-6, 0.1]},
        scoring=scoring,
        refit=False,
        n_jobs=2,
        cv=3,
        error_score="raise",
    )
    cv_results = search.fit(*load(return_X_y=True)).cv_results_
    for name in scorers:
        assert cv_results[f"mean_test_our_{name}"] == pytest.approx(
            cv_results[f"mean_test_{name}"]
        ), name


def test_text_labels_and_a_decision_function():
    x, y = load_breast_cancer(return_X_y=True)
    words = np.array(["malignant", "benign"])[y]

    def scores(scoring, labels):
        return cross_val_score(RidgeClassifier(), x, labels, scoring=scoring, error_score="raise")

    assert scores(clframe.scorer("roc_auc"), words) == pytest.approx(scores("roc_auc", words))
    benign = clframe.scorer("average_precision", pos_label="benign")
    assert scores(benign, words) == pytest.approx(scores("average_precision", y))
    assert scores(clframe.scorer(MISSES), y) == pytest.approx(scores("recall", y) - 1)


@pytest.mark.parametrize(
    ("metric", "options"), [("prevalence", {}), ("f1", {"by": "x"}), ("f1", {"avrage": "macro"})]
)
def test_a_bad_scorer_is_refused_at_once(metric, options):
    with pytest.raises(SchemaError):
        clframe.scorer(metric, **options)


class Declining(GaussianNB):
    def predict_proba(self, x):
        return np.where(np.arange(len(x))[:, None] % 2, np.nan, super().predict_proba(x))


def test_an_estimator_that_declines_or_has_no_probabilities():
    x, y = load_breast_cancer(return_X_y=True)
    assert np.isnan(clframe.scorer("roc_auc")(Declining().fit(x, y), x, y))
    ridge = RidgeClassifier().fit(x, y)
    assert clframe.scorer("f1", threshold=0)(ridge, x, y) == clframe.scorer("f1")(ridge, x, y)
    with pytest.raises(SchemaError, match="predict_proba"):
        clframe.scorer("log_loss")(ridge, x, y)


@pytest.mark.parametrize("names", [("churn", "stay"), (1, 2)])
def test_a_scorer_does_not_guess_the_positive_class(names):
    x, y = load_breast_cancer(return_X_y=True)
    labels = np.array(names)[y]
    fitted = RidgeClassifier().fit(x, labels)
    with pytest.raises(SchemaError, match="is positive"):
        clframe.scorer("f1")(fitted, x, labels)
    either = [clframe.scorer("mcc", pos_label=name)(fitted, x, labels) for name in names]
    assert either == pytest.approx([clframe.scorer("mcc")(fitted, x, labels)] * 2)


def test_a_scorer_knows_the_positive_class_however_it_is_given():
    x, y = load_breast_cancer(return_X_y=True)
    labels = np.array(["churn", "stay"])[y]
    fitted = RidgeClassifier().fit(x, labels)
    expected = get_scorer("roc_auc")(fitted, x, labels)
    for given in (["stay"], "Stay", ("churn",)):
        assert clframe.scorer("roc_auc", pos_label=given)(fitted, x, labels) == pytest.approx(
            expected
        )
    for given in ("left", ["churn", "stay"]):
        with pytest.raises(SchemaError, match="one of the estimator's"):
            clframe.scorer("roc_auc", pos_label=given)(fitted, x, labels)


@pytest.mark.parametrize("positive", [0, 1, 2])
def test_a_scorer_of_one_class_against_two(positive):
    x, y = load_wine(return_X_y=True)
    fitted = LinearDiscriminantAnalysis().fit(x := x[:, :2], y)
    expected = roc_auc_score(y == positive, fitted.predict_proba(x)[:, positive])
    assert clframe.scorer("roc_auc", pos_label=[positive])(fitted, x, y) == pytest.approx(expected)


@pytest.mark.parametrize("routed", [False, True])
def test_a_scorer_gets_the_weights_of_a_search(routed):
    x, y = load_breast_cancer(return_X_y=True)
    with config_context(enable_metadata_routing=routed):
        learner, theirs = RidgeClassifier(), get_scorer("accuracy")
        if routed:
            learner.set_fit_request(sample_weight=True)
            theirs.set_score_request(sample_weight=True)
        scoring = {"ours": clframe.scorer("accuracy"), "theirs": theirs}
        search = GridSearchCV(learner, {"alpha": [1]}, scoring=scoring, refit=False)
        cv_results = search.fit(x, y, sample_weight=1 + 9 * y).cv_results_
    assert cv_results["mean_test_ours"] == pytest.approx(cv_results["mean_test_theirs"])


def test_a_scorer_of_classes_that_the_estimator_lacks_or_has_in_no_order():
    x, y = load_wine(return_X_y=True)
    grades, x = np.array(["low", "mid", "high"])[y], x[:, :2]
    fitted = GaussianNB().fit(x[y < 2], grades[y < 2])
    right = clframe.scorer("accuracy", average="micro")(fitted, x, grades)
    assert right == pytest.approx(fitted.score(x, grades))
    class_aucs = [roc_auc_score(y == k, fitted.predict_proba(x)[:, k]) for k in (0, 1)]
    area = clframe.scorer("roc_auc", average="macro")
    assert area(fitted, x, grades) == pytest.approx(np.mean([*class_aucs, 0.5]))
    with pytest.raises(SchemaError, match="order of the classes"):
        clframe.scorer("kappa_quadratic")(fitted.fit(x, grades), x, grades)
    with pytest.raises(SchemaError, match="one class on each row"):
        clframe.scorer("f1")(fitted, x, np.eye(3)[y])
