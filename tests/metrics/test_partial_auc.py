"""`gini` and `partial_auc_<rate>`, against scikit-learn."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from clframe import SchemaError
from tests.helpers import close, one, rows_of, scored_rows


@given(scored_rows(), st.sampled_from([None, "w"]))
def test_values(frame, weight):
    rates = {"partial_auc_0.1": 0.1, "partial_auc_0.5": 0.5, "partial_auc_1": 1}
    table = frame.clf.report(by="h", metrics=["gini", *rates], sample_weight=weight)
    for row in table.to_dicts():
        rows = rows_of(frame, row, ["h"])
        rows = rows.filter(pl.col("w") > 0) if weight else rows
        if rows["y_true"].n_unique() < 2:
            assert [row[name] for name in ("gini", *rates)] == [None] * 4
            continue
        data = {"y_true": rows["y_true"], "y_score": rows["y_score"]}
        data["sample_weight"] = rows["w"] if weight else None
        assert row["gini"] == close(2 * roc_auc_score(**data) - 1)
        for name, rate in rates.items():
            assert row[name] == close(roc_auc_score(**data, max_fpr=rate))


def test_gini_is_as_uncertain_as_the_area_that_it_rescales(clf, alerts):
    model = clf(alerts)
    row = one(model.report(metrics=["gini", "roc_auc"], ci=0.9))
    assert row["gini_low"] == close(2 * row["roc_auc_low"] - 1)
    gini, auc, whole = model.compare(
        "challenger", metrics=["gini", "roc_auc", "partial_auc_1"]
    ).to_dicts()
    assert gini["difference_high"] == close(2 * auc["difference_high"])
    assert gini["p_value"] == close(auc["p_value"])
    assert whole["difference_high"] == close(auc["difference_high"], 1e-3)


def test_the_paired_interval_matches_a_bootstrap(alerts):
    comparison = one(alerts.clf.compare("challenger", metrics="partial_auc_0.1"))
    random = np.random.default_rng(0)
    draws = pl.concat(
        alerts[random.integers(len(alerts), size=len(alerts))].with_columns(draw=draw)
        for draw in range(100)
    )
    champion, challenger = (
        draws.clf.report(by="draw", y_score=score, metrics="partial_auc_0.1")["partial_auc_0.1"]
        for score in ("y_score", "challenger")
    )
    width = comparison["difference_high"] - comparison["difference_low"]
    assert width == pytest.approx(3.92 * (challenger - champion).std(), rel=0.2)


def test_both_can_gate_with_confidence(clf, alerts):
    table = clf(alerts).check(at_least={"gini": 0.8, "partial_auc_0.1": 0.95}, confidence=0.95)
    assert table["status"].to_list() == ["pass", "fail"]


def test_a_rate_in_percent(alerts):
    with pytest.raises(SchemaError, match=r"partial_auc_0\.1"):
        alerts.clf.report(metrics="partial_auc_10")
