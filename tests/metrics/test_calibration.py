"""Calibration fits and bins, the equal error rate, and a normalised matrix."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given
from scipy.special import logit
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from tests.helpers import close, one, scored_rows

FITS = ["calibration_slope", "calibration_intercept", "observed_to_expected"]


def test_the_published_fit(clf, public_data):
    rows = pl.read_csv(public_data / "segment_logistic.csv")
    model = clf(rows, y_true="Class", pos_label="good", y_score=".pred_good")
    assert model.report(metrics=FITS).select(FITS).row(0) == pytest.approx(
        (0.77875, -0.27304, 0.91403), abs=1e-5
    )


@pytest.mark.parametrize("weight", [None, "amount"])
def test_each_slice_against_statsmodels(alerts, weight):
    table = alerts.clf.report(by="channel", metrics=FITS, sample_weight=weight, ci=0.95)
    for row in table.iter_rows(named=True):
        channel_rows = alerts.filter(channel=row["channel"])
        y, x = channel_rows["y_true"].to_numpy(), logit(channel_rows["y_score"].to_numpy())
        model = {
            "family": sm.families.Binomial(),
            "var_weights": weight and channel_rows[weight].to_numpy(),
        }
        fits = {
            "calibration_slope": sm.GLM(y, sm.add_constant(x), **model),
            "calibration_intercept": sm.GLM(y, np.ones(len(y)), offset=x, **model),
        }
        for name, fit in fits.items():
            robust = fit.fit(cov_type="HC0", tol=1e-12)
            error = robust.bse[-1] if weight else max(robust.bse[-1], fit.fit().bse[-1])
            assert row[name] == close(robust.params[-1], 1e-6)
            margin = (row[name] - row[f"{name}_low"]) / (1.96 * error)
            assert 0.998 < margin < (1.5 if weight else 1.002)


def test_a_fit_without_a_maximum_is_null(clf):
    data = {
        "g": list("aaaabb"),
        "y_true": [0, 0, 1, 1, 1, 1],
        "y_score": [0.1, 0.2, 0.8, 0.9, 0.5, 0.5],
    }
    assert clf(data).report(by="g", metrics=FITS).select(FITS).rows() == [
        (None, close(0), 1),
        (None, None, 2),
    ]


@given(scored_rows(min_size=2))
def test_the_equal_error_rate_is_where_the_curve_crosses(frame):
    eer = one(frame.clf.report(metrics="eer"))["eer"]
    if frame["y_true"].n_unique() < 2:
        assert eer is None
        return
    fpr, tpr, _ = sk.roc_curve(frame["y_true"], frame["y_score"])
    assert eer == close(np.interp(1, fpr + tpr, fpr))


def test_quantile_bins_against_scikit_learn(clf, alerts):
    rows = alerts.head(1000)
    table = clf(rows).calibration(strategy="quantile", bins=5)
    observed, predicted = calibration_curve(
        rows["y_true"], rows["y_score"], n_bins=5, strategy="quantile"
    )
    assert table["n"].to_list() == [200] * 5
    assert table["observed"].to_numpy() == pytest.approx(observed)
    assert table["predicted"].to_numpy() == pytest.approx(predicted)


def test_quantile_bins_are_each_slices_own_and_keep_ties_together(clf):
    data = {"g": list("aaaabbbb"), "y_true": 1, "y_score": [0.1, 0.1, 0.1, 0.9, 0.5, 0.6, 0.7, 0.8]}
    table = clf(data).calibration(by="g", strategy="quantile", bins=2)
    assert table.select("g", "bin_low", "bin_high", "n").rows() == [
        ("a", 0.1, 0.9, 3),
        ("a", 0.9, 0.9, 1),
        ("b", 0.5, 0.7, 2),
        ("b", 0.7, 0.8, 2),
    ]


@pytest.mark.parametrize("normalize", ["true", "pred", "all"])
def test_a_normalised_matrix(anywhere, alerts, normalize):
    expected = sk.confusion_matrix(alerts["y_true"], alerts["y_score"] >= 0.5, normalize=normalize)
    table = anywhere(alerts).confusion_matrix(normalize=normalize)
    assert table.drop("actual").to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("alias", "name"),
    [("false_positive_rate", "fpr"), ("pr_auc", "average_precision"), ("auc", "roc_auc")],
)
def test_long_names(alerts, alias, name):
    row = one(alerts.clf.report(metrics=[alias, name]))
    assert row[alias] == row[name]
