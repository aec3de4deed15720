"""`disparity`, against fairlearn and statsmodels. All rows are synthetic."""

import numpy as np
import polars as pl
import pytest
from fairlearn import metrics as fair
from sklearn.metrics import precision_score
from statsmodels.stats.proportion import confint_proportions_2indep

import clframe
from clframe import DataError, SchemaError
from tests.helpers import assert_same


def groups(**alerts_of_rows):
    return pl.concat(
        pl.DataFrame({"group": name, "y_pred": [1] * alerts + [0] * (rows - alerts)})
        for name, (alerts, rows) in alerts_of_rows.items()
    )


@pytest.mark.parametrize("weight", [None, "amount"])
def test_values_against_fairlearn(anywhere, alerts, weight):
    table = anywhere(alerts, sample_weight=weight).disparity("country", threshold=0.1)
    functions = {
        "total_alert_rate": fair.selection_rate,
        "fpr": fair.false_positive_rate,
        "fnr": fair.false_negative_rate,
        "precision": precision_score,
    }
    expected = fair.MetricFrame(
        metrics=functions,
        y_true=alerts["y_true"].to_numpy(),
        y_pred=(alerts["y_score"] >= 0.1).cast(int).to_numpy(),
        sensitive_features=alerts["country"].to_numpy(),
        sample_params={
            name: {"sample_weight": weight and alerts[weight].to_numpy()} for name in functions
        },
    ).by_group
    assert table["value"].to_numpy() == pytest.approx(expected.to_numpy().ravel())
    assert table["ratio"].to_numpy() == pytest.approx(
        (expected / expected.loc["US"]).to_numpy().ravel()
    )
    assert set(table.filter(status="reference")["country"]) == {"US"}


def test_intervals_against_statsmodels(clf):
    row = clf(groups(a=(56, 170), b=(48, 280))).disparity("group").row(0, named=True)
    newcombe = confint_proportions_2indep(56, 170, 48, 280, method="newcomb")
    assert (row["difference_low"], row["difference_high"]) == pytest.approx(newcombe)
    score = confint_proportions_2indep(
        56, 170, 48, 280, method="score", compare="ratio", correction=False
    )
    assert (row["ratio_low"], row["ratio_high"]) == pytest.approx(score, rel=0.005)


def test_each_status(clf):
    rows = groups(
        base=(4000, 10_000), close=(2000, 5000), far=(200, 1000), small=(4, 10), none=(0, 300)
    )
    table = clf(rows).disparity("group")
    assert dict(table.select("group", "status").rows()) == {
        "base": "reference",
        "close": "pass",
        "far": "fail",
        "none": "fail",
        "small": "inconclusive",
    }
    clframe.assert_passed(table.filter(pl.col("group").is_in(["base", "close"])))
    for failing in (table, table.filter(group="base")):
        with pytest.raises(clframe.CheckFailed):
            clframe.assert_passed(failing)
    assert clf(rows).disparity("group", tolerance=0.4)["status"][2] == "pass"


def test_a_reference_that_never_alerts_leaves_a_lower_bound(clf):
    row = clf(groups(a=(0, 500), b=(40, 100))).disparity("group").row(1, named=True)
    assert (row["ratio"], row["ratio_high"], row["status"]) == (None, None, "fail")
    assert 20 < row["ratio_low"] < 60


def test_a_pass_needs_labels_in_both_groups(clf):
    rows = groups(a=(3000, 6000), b=(2500, 5000)).with_columns(
        y_true=pl.when((pl.col("group") == "b") | (pl.int_range(pl.len()) % 2 == 0)).then(0)
    )
    table = (
        clf(rows)
        .disparity("group", metrics=["total_alert_rate", "fpr", "recall"])
        .filter(group="b")
    )
    assert table["status"].to_list() == ["pass", "unlabelled", "no_evidence"]


def test_intersections_within_slices_and_windows(clf, alerts):
    large = (pl.col("amount") > 50).alias("large")
    table = clf(alerts, time="time").disparity(
        ["channel", large],
        by="country",
        every="1mo",
        totals=True,
        against=("app", True),
        metrics="fpr",
        threshold=0.02,
    )
    keys = ["grouped_by", "country", "window_start", "window_end", "channel", "large"]
    assert table.columns[:7] == [*keys, "metric"]
    assert table.equals(table.sort(keys, nulls_last=True, descending=[True] + [False] * 5))
    reference_value = (
        pl.col("value").filter(pl.col("channel") == "app", "large").first().over(keys[:3])
    )
    assert table["reference_value"].equals(table.select(reference_value).to_series())
    pooled = alerts.clf(time="time").report(
        by=["channel", large], every="1mo", metrics="fpr", threshold=0.02
    )
    assert table.filter(grouped_by="all")["value"].equals(
        pooled.sort("window_start", maintain_order=True)["fpr"]
    )


def test_one_threshold_serves_all_groups_of_a_slice(clf, alerts):
    model = clf(alerts)
    policy = model.report(by="channel", at={"total_alert_rate": 0.05})
    tables = [
        model.disparity("country", by="channel", **rule)
        for rule in ({"threshold": policy}, {"at": {"total_alert_rate": 0.05}})
    ]
    assert_same(*tables)


def test_clusters_widen_the_intervals(alerts):
    copies = pl.concat([alerts.with_row_index()] * 4)
    once, clustered, naive = (
        rows.clf.disparity("channel", metrics="fpr", threshold=0.05, cluster=cluster)
        .select(pl.col("ratio_high") - pl.col("ratio_low"))
        .item(0, 0)
        for rows, cluster in ((alerts, None), (copies, "index"), (copies, None))
    )
    assert clustered == pytest.approx(once, rel=0.05)
    assert naive == pytest.approx(once / 2, rel=0.05)


def test_simulated_coverage_of_the_ratio():
    random, runs = np.random.default_rng(0), 2000
    group = np.tile(np.arange(260) < 60, runs)
    rows = pl.DataFrame(
        {
            "run": np.arange(runs).repeat(260),
            "group": group,
            "y_pred": random.random(len(group)) < np.where(group, 0.1, 0.2),
        }
    )
    table = rows.clf.disparity("group", by="run").filter("group")
    assert 0.935 < ((table["ratio_low"] <= 0.5) & (table["ratio_high"] >= 0.5)).mean() < 0.97


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"against": "FR"}, DataError, "no group that occurs.*country='US'"),
        ({"against": ("US", "web")}, SchemaError, "one value for each"),
        ({"by": "country"}, SchemaError, "both in groups= and in by="),
        ({"metrics": "mcc"}, SchemaError, "never negative"),
        ({"metrics": "alerts"}, SchemaError, "takes rates that have an interval"),
        ({"tolerance": 80}, SchemaError, "tolerance=0.8"),
    ],
)
def test_bad_input(clf, alerts, arguments, error, message):
    with pytest.raises(error, match=message):
        clf(alerts).disparity("country", **arguments)


def test_a_model_that_never_alerts_does_not_pass_for_treating_all_groups_alike():
    rows = clframe.datasets.make_alerts(50_000).with_columns(pl.col("y_score") / 10)
    table = rows.clf.disparity("channel", metrics="fnr")
    assert sorted(table["status"]) == ["no_evidence", "no_evidence", "reference"]
    with pytest.raises(clframe.CheckFailed):
        clframe.assert_passed(table)
    ranking = rows.clf.disparity("channel", metrics=["fnr", "roc_auc"]).filter(metric="roc_auc")
    assert sorted(ranking["status"]) == ["pass", "pass", "reference"]
