"""`at=`, against a loop over every score. All rows are synthetic."""

from math import inf

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import false_discovery_control
from sklearn.metrics import roc_curve

from clframe import SchemaError
from tests.helpers import CELLS, assert_same, close, counts, one, rows_of, scored_rows

SHARES = st.sampled_from([0, 0.1, 0.25, 0.5, 0.9, 1])
POINTS = st.tuples(
    st.sampled_from(["fpr", "specificity", "recall", "fnr", "total_alert_rate"]), SHARES
) | st.tuples(st.just("total_alerts"), st.integers(0, 12))
SOME_LABELS = pl.when(pl.col("amount") % 5 > 0).then("y_true").alias("y_true")


def by_hand(rows, metric, target, weighted):
    rows = rows.with_columns(w=pl.col("w") if weighted else 1.0).filter(pl.col("w") > 0)
    label = {"fpr": 0, "specificity": 0, "recall": 1, "fnr": 1}.get(metric)
    among = rows if label is None else rows.filter(y_true=label)
    whole = 1 if metric == "total_alerts" else among["w"].sum()
    if not whole:
        return None
    target = 1 - target if metric in ("specificity", "fnr") else target
    rate = {
        t: among.filter(pl.col("y_score") >= t)["w"].sum() / whole for t in set(rows["y_score"])
    }
    if label == 1:
        return max(t for t in rate if rate[t] >= target - 1e-12)
    return min((t for t in rate if rate[t] <= target + 1e-12), default=inf)


@given(scored_rows(), POINTS, st.booleans())
def test_each_slice_takes_the_threshold_that_a_loop_finds(frame, point, weighted):
    frame = frame.with_columns(SOME_LABELS)
    roles = {"sample_weight": "w" if weighted else None}
    table = frame.clf(**roles).report(by=["g", "h"], totals=True, at=dict([point]))
    for row in table.iter_rows(named=True):
        slice_rows = rows_of(frame, row, ["g", "h"])
        assert row["threshold"] == by_hand(slice_rows, *point, weighted)
        expected = (None,) * 4
        if row["threshold"] is not None:
            (expected,) = counts(slice_rows.clf(**roles).report(threshold=row["threshold"]))
        assert [row[cell] for cell in CELLS] == list(map(close, expected))


def test_recall_at_a_false_positive_rate_is_on_scikit_learns_curve(clf, alerts):
    fpr, tpr, _ = roc_curve(alerts["y_true"], alerts["y_score"], drop_intermediate=False)
    row = one(clf(alerts).report(at={"false_positive_rate": 0.01}))
    assert row["recall"] == close(tpr[fpr <= 0.01].max())


def test_the_daily_top_is_a_full_queue_and_a_policy(clf, alerts):
    model = clf(alerts, time="time")
    assert set(model.report(every="1d", at={"total_alerts": 20}, metrics="alerts")["alerts"]) == {
        20
    }
    policy = model.report(by="country", at={"fpr": 0.02})
    assert counts(model.report(by="country", threshold=policy)) == counts(policy)


def test_the_gains_table(clf):
    data = {"y_true": [1, 1, 0, 1, 0, 0, 0, 0, 0, 0], "y_score": -np.arange(10.0)}
    table = clf(data).sweep(at={"total_alert_rate": [0.1, 0.4, 1]}, metrics=["recall", "lift"])
    assert table.columns[:2] == ["threshold", "target"]
    assert table.select("threshold", "target", "recall", "lift").rows() == [
        (-9, 1, 1, 1),
        (-3, 0.4, 1, 2.5),
        (0, 0.1, close(1 / 3), close(10 / 3)),
    ]


def test_a_sweep_is_a_report_at_each_target(alerts):
    options = {"by": "channel", "totals": True, "ci": 0.95, "metrics": ["recall", "precision"]}
    swept = alerts.clf.sweep(at={"fpr": [0.01, 0.1]}, **options)
    for target in (0.01, 0.1):
        alone = alerts.clf.report(at={"fpr": target}, **options)
        assert_same(swept.filter(target=target).drop("target"), alone)


def test_every_method_decides_as_report_does(clf, alerts):
    model, at = clf(alerts), {"specificity": 0.95}
    row = one(model.report(at=at))
    fixed = {"threshold": row["threshold"]}
    assert_same(model.confusion_matrix(at=at), model.confusion_matrix(**fixed))
    assert model.check(at=at, at_least={"recall": 0.5})["value"].item() == row["recall"]
    searched = ["country", "channel"]
    weak = model.weak_slices(searched, at=at)
    assert len(weak) > 0
    assert_same(weak, model.weak_slices(searched, **fixed))
    comparison = one(model.compare("challenger", at=at, metrics="recall"))
    other = one(model.report(at=at, y_score="challenger"))
    assert (comparison["champion"], comparison["threshold"]) == (row["recall"], row["threshold"])
    assert (comparison["challenger"], comparison["challenger_threshold"]) == (
        other["recall"],
        other["threshold"],
    )


def test_an_estimated_threshold_widens_the_interval(alerts):
    rows = alerts.filter((pl.col("y_true") == 1) | (pl.col("customer") % 40 == 0))
    row = one(rows.clf.report(at={"fpr": 0.02}, ci=0.95))
    fixed = one(rows.clf.report(threshold=row["threshold"], ci=0.95))
    assert row["recall"] == fixed["recall"]
    assert row["recall_low"] < fixed["recall_low"] - 0.01
    assert row["recall_high"] > fixed["recall_high"] + 0.01


def test_several_challengers_share_one_family_of_tests(clf, alerts):
    model = clf(alerts.with_columns(worse=(pl.col("y_score") + pl.col("amount") / 1e3).clip(0, 1)))
    options = {"by": "country", "at": {"fpr": 0.02}, "metrics": "recall"}
    both = model.compare(["worse", "challenger"], **options)
    separate = pl.concat(model.compare(name, **options) for name in ("worse", "challenger"))
    assert both["model_column"].to_list() == ["worse"] * 6 + ["challenger"] * 6
    assert_same(
        both.drop("model_column", "q_value", "verdict"), separate.drop("q_value", "verdict")
    )
    assert both["q_value"].to_numpy() == pytest.approx(false_discovery_control(separate["p_value"]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"at": {"fpr": 0.1}, "threshold": 0.5}, "cannot be given one too"),
        ({"at": {"fpr": 0.1, "recall": 0.5}}, "must name one metric"),
        ({"at": {"fpr": 1.5}}, "runs from 0 to 1"),
        ({"at": {"total_alerts": -1}}, "runs from 0 to inf"),
        ({"at": {"precision": 0.5}}, "'specificity', 'recall', 'fpr', 'fnr'.*pick_threshold"),
        ({"at": {"fpr": [0.1, 0.2]}}, "in sweep a list"),
        ({"at": {"fpr": 0.1}, "y_pred": "y_true"}, "at= needs scores"),
    ],
)
def test_bad_input(clf, alerts, arguments, message):
    with pytest.raises(SchemaError, match=message):
        clf(alerts).report(**arguments)


@pytest.mark.parametrize(
    "point", [("fpr", 0.03), ("recall", 0.7), ("total_alerts", 50), ("fpr", 1), ("recall", 0)]
)
@pytest.mark.parametrize("weighted", [False, True])
def test_many_rows_with_ties(alerts, point, weighted):
    rows = alerts.with_columns(pl.col("y_score").round(2), w=pl.col("customer") % 3 / 3)
    table = rows.clf.report(by="channel", at=dict([point]), sample_weight="w" if weighted else None)
    for channel, threshold in table.select("channel", "threshold").rows():
        assert threshold == by_hand(rows.filter(channel=channel), *point, weighted)
