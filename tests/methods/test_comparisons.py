"""`compare` and `weak_slices`."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import false_discovery_control, fisher_exact, norm, ttest_rel

import clframe
from benchmarks.simulation import decisions
from tests.helpers import BINARY_METRICS, close, one


def test_columns_and_rows_that_only_one_model_scored(clf):
    data = {"y_true": [1, 1, 0, 1, None], "y_score": [0.9, 0.1, 0.2, None, 0.5]}
    table = clf(data | {"b": [0.9, 0.7, None, 0.3, 0.5]}).compare("b", challenger_threshold=0.6)
    assert table.columns == [
        *("metric", "n", "n_unpaired", "threshold", "challenger_threshold", "champion"),
        *("challenger", "difference", "difference_low", "difference_high", "p_value", "q_value"),
        *("verdict", "notes", "n_fixed", "n_broken"),
    ]
    assert table["metric"].to_list() == ["recall", "precision", "mcc"]
    assert table.row(0)[:8] == ("recall", 2, 2, 0.5, 0.6, 0.5, 1, 0.5)
    assert set(table["verdict"]) == {"inconclusive"}


def test_recall_is_mcnemars_test_with_one_more_disagreement(clf):
    data = {
        "y_true": "x",
        "y_pred": ["x"] * 60 + ["o"] * 40,
        "b": ["o"] * 5 + ["x"] * 75 + ["o"] * 20,
    }
    table = clf(data, pos_label="x").compare("b", metrics=["recall", "fnr"])
    assert table["p_value"].to_list() == [close(2 * norm.sf(15 / 26**0.5), 1e-3)] * 2
    assert table.select("difference", "verdict").rows() == [
        (close(0.15), "better"),
        (close(-0.15), "better"),
    ]


def test_brier_is_a_paired_t_test(alerts):
    y, first, second = (alerts[c].to_numpy() for c in ("y_true", "y_score", "challenger"))
    expected = ttest_rel((second - y) ** 2, (first - y) ** 2).confidence_interval()
    row = one(alerts.clf.compare("challenger", metrics="brier"))
    assert (row["difference_low"], row["difference_high"]) == pytest.approx(expected, rel=0.01)
    assert row["verdict"] == "better"


def test_both_sides_are_what_report_gives_and_q_is_benjamini_hochberg(alerts):
    model = alerts.clf(sample_weight="amount", cluster="customer", costs={"fn": "amount", "fp": 4})
    options = {"by": ["country", "channel"], "metrics": BINARY_METRICS, "threshold": 0.2}
    table = model.compare("challenger", **options)
    for side, score in (("champion", "y_score"), ("challenger", "challenger")):
        report = model.report(y_score=score, **options).select(BINARY_METRICS).to_numpy().ravel()
        np.testing.assert_allclose(table[side].to_numpy(), report, rtol=1e-9, atol=1e-12)
    for (_,), rows in table.drop_nulls("p_value").group_by("metric"):
        np.testing.assert_allclose(rows["q_value"], false_discovery_control(rows["p_value"]))


def test_a_model_is_no_better_than_itself(alerts):
    table = alerts.clf.compare("y_score", metrics=["recall", "roc_auc", "brier"])
    assert table.select("difference", "p_value", "verdict").rows() == [(0, 1, "inconclusive")] * 3


def test_the_same_gain_on_every_row_is_a_verdict():
    frame = pl.DataFrame({"y_true": [1, 0] * 100, "y_score": 0.5, "b": [0.9, 0.1] * 100})
    assert set(frame.clf.compare("b", metrics=["brier", "roc_auc"])["verdict"]) == {"better"}


def test_one_cluster_gives_no_verdict(alerts):
    table = alerts.clf.compare(
        "challenger", cluster=pl.lit(0), metrics=["recall", "roc_auc", "brier"]
    )
    assert table.select("difference_low", "verdict").rows() == [(None, "inconclusive")] * 3


def test_matching_alerts_never_raises_more(clf):
    data = {"g": [0] * 4 + [1] * 2, "y_true": [1, 0, 1, 0, 1, 0]}
    data |= {"y_score": [0.9, 0.8, 0.1, 0.1, 0.1, 0.2], "b": [70.0, 50, 50, 10, 3, 2]}
    table = clf(data).compare("b", by="g", match="alerts", metrics="alerts")
    assert table.select("challenger_threshold", "champion", "challenger").rows() == [
        (70, 2, 1),
        (np.inf, 0, 0),
    ]


def test_a_policy_shows_its_threshold_where_a_slice_has_one(alerts):
    policy = pl.DataFrame({"channel": ["app"], "threshold": [0.1]})
    table = alerts.clf.compare(
        "challenger",
        by="channel",
        totals=True,
        threshold=policy,
        default_threshold=0.3,
        metrics="f1",
    )
    assert table["challenger_threshold"].to_list() == [0.1, 0.3, 0.3, None]


def test_equal_models_seldom_get_a_verdict():
    rates = decisions.equal_models("clustered, down-sampled", positives=30, runs=600)
    assert max(rates[metric] for metric in decisions.COMPARED) < 0.07


@pytest.mark.parametrize(
    "roles", [{}, {"cluster": "customer"}, {"sample_weight": pl.col("amount").log1p()}]
)
def test_the_planted_slice_is_found_without_its_parents_or_chance_findings(roles):
    columns = ["country", "channel", pl.col("time").dt.weekday().alias("weekday")]
    false_shares = []
    for seed in range(20):
        weak_slices = clframe.datasets.make_alerts(100_000, seed).clf(**roles).weak_slices(columns)
        assert weak_slices.row(0)[:4] == ("country=BR, channel=app", "BR", "app", None)
        assert not {"country=BR", "channel=app"} & set(weak_slices["slice"])
        false_shares.append(1 - 1 / len(weak_slices))
    assert np.mean(false_shares) <= 0.05


def test_a_weak_value_is_listed_without_its_pairs_by_fishers_test(clf):
    caught = {None: 10, "b": 40, "c": 38}
    rows = [(g, h, int(i < k)) for g, k in caught.items() for h in (True, False) for i in range(50)]
    frame = pl.DataFrame(
        rows, schema={"g": str, "h": bool, "y_pred": int}, orient="row"
    ).with_columns(y_true=1)
    row = one(clf(frame).weak_slices(["g", "h"]))
    expected = fisher_exact([[80, 20], [44, 156]], alternative="greater").pvalue
    assert row["p_value"] == pytest.approx(expected, rel=1e-9, abs=0)
    assert row["q_value"] == pytest.approx(expected * 11, rel=1e-9, abs=0)
    assert list(row.values())[:6] == ["g=null", None, None, 100, 0.2, 0.78]
    assert row["excess_errors"] == close(58)
    assert one(clf(frame).weak_slices("g", metric="fnr", depth=1))["value"] == 0.8


def test_one_customer_with_many_errors_is_not_a_weak_slice(clf):
    data = {"y_true": 1, "y_pred": [0] * 30 + [0, 1, 1, 1] * 50, "g": ["a"] * 30 + ["b"] * 200}
    model = clf(data | {"customer": [-1] * 30 + list(range(200))})
    assert model.weak_slices("g")["slice"].to_list() == ["g=a"]
    assert model.weak_slices("g", cluster="customer").is_empty()
