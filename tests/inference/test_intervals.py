"""Confidence intervals, against statsmodels, direct calculation and a quick simulation."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.proportion import proportion_confint

from benchmarks.simulation import intervals
from clframe._stats import influence
from tests.helpers import COUNT_METRICS, assert_same, close, from_counts, one

WITH_INTERVALS = [*COUNT_METRICS, "roc_auc", "average_precision", "brier", "log_loss"]


def interval(row, metric):
    return row[f"{metric}_low"], row[f"{metric}_high"]


@given(st.lists(st.integers(0, 300), min_size=4, max_size=4), st.sampled_from([0.5, 0.95, 0.999]))
def test_proportions_against_statsmodels(cells, level):
    tp, fp, fn, tn = cells
    shares = {"recall": (tp, fn), "precision": (tp, fp), "accuracy": (tp + tn, fp + fn)}
    typed = pl.DataFrame({"tp": tp, "fp": fp, "fn": fn, "tn": tn})
    for ours, theirs in (("auto", "wilson"), ("exact", "beta")):
        row = one(typed.clf.rollup(ci=level, ci_method=ours))
        for metric, (hits, misses) in shares.items():
            expected = (None, None)
            if hits + misses:
                expected = proportion_confint(hits, hits + misses, 1 - level, theirs)
            assert interval(row, metric) == tuple(map(close, expected))


def test_the_ends_are_exact(clf):
    assert interval(one(clf(from_counts(0, 0, 10, 1)).report(ci=0.95)), "recall") == (
        0,
        close(0.277532799862889),
    )
    table = clf(from_counts(7, 0, 0, 1)).report(ci=0.95, metrics=["recall", "ppv"])
    assert table.columns[-6:] == [
        "recall",
        "recall_low",
        "recall_high",
        "ppv",
        "ppv_low",
        "ppv_high",
    ]
    assert one(table)["recall_high"] == 1.0


def test_down_sampled_negatives_that_never_alert_leave_precision_uncertain(clf):
    data = from_counts(200, 0, 0, 100) | {"w": [1] * 200 + [100] * 100}
    row = one(clf(data).report(sample_weight="w", ci=0.95))
    assert row["precision"] == 1
    assert row["precision_low"] < 0.67
    assert row["recall_low"] == close(proportion_confint(200, 200, method="wilson")[0])


def test_down_sampled_predicted_negatives_with_no_miss_leave_recall_uncertain(clf):
    data = from_counts(200, 300, 0, 100) | {"w": [1] * 500 + [100] * 100}
    assert one(clf(data).report(sample_weight="w", ci=0.95))["recall_low"] < 0.67


def test_a_calibration_bin_without_negatives_knows_that_they_were_down_sampled(clf):
    data = {"y_true": [1] * 200 + [0] * 100, "y_score": [0.95] * 200 + [0.05] * 100}
    plain = clf(data).calibration(ci=0.95)
    assert plain["observed_low"][1] == close(proportion_confint(200, 200, method="wilson")[0])
    weighted = clf(data | {"w": [1] * 200 + [100] * 100}).calibration(sample_weight="w", ci=0.95)
    assert weighted["observed_low"][1] < 0.67


@pytest.mark.parametrize("roles", [{}, {"cluster": "customer"}])
@pytest.mark.parametrize("prevalence", [None, 0.2])
def test_scaling_all_weights_changes_no_interval_of_a_ratio(alerts, roles, prevalence):
    names = [name for name in WITH_INTERVALS if name != "alerts"]
    options = {"by": "country", "ci": 0.95, "metrics": names, "assume_prevalence": prevalence}

    def table(weight):
        return alerts.clf(sample_weight=weight, **roles).report(**options).select("^.*_(low|high)$")

    for first, second in ((pl.col("amount"), pl.col("amount") * 1e6), (None, pl.lit(0.001))):
        pl.testing.assert_frame_equal(table(first), table(second), rel_tol=1e-5)


def test_copies_of_a_row_in_one_cluster_add_no_certainty(alerts):
    rows = alerts.with_row_index("id").with_columns(pl.col("id").cast(pl.String))
    options = {"ci": 0.95, "metrics": ["recall", "precision", "mcc", "roc_auc", "brier"]}
    once = one(rows.clf.report(**options))
    copied = one(pl.concat([rows] * 5).clf.report(cluster="id", **options))
    for metric in options["metrics"]:
        widths = [np.diff(interval(row, metric))[0] for row in (copied, once)]
        assert widths[0] == pytest.approx(widths[1], rel=0.05)


def test_one_cluster_or_one_positive_is_never_confident(alerts):
    single = one(alerts.clf.report(cluster=pl.lit(1), ci=0.95, metrics=WITH_INTERVALS))
    assert {interval(single, metric) for metric in WITH_INTERVALS} == {(None, None)}
    lone = pl.DataFrame({"y_true": [1] + [0] * 500, "y_score": [0.9] + [0.1] * 500})
    names = [
        "recall",
        "precision",
        "f1",
        "mcc",
        "balanced_accuracy",
        "roc_auc",
        "average_precision",
    ]
    row = one(lone.clf.report(ci=0.95, metrics=names))
    assert all(row[f"{name}_low"] is None or row[f"{name}_low"] < 0.65 for name in names)


def test_metrics_without_a_method_have_null_intervals(alerts):
    names = ["ks", "ece", "cost"]
    row = one(alerts.clf.report(ci=0.95, metrics=names, costs={"fn": "amount"}))
    assert {interval(row, name) for name in names} == {(None, None)}


def test_multiclass_accuracy_has_an_interval(clf):
    data = {"y_true": list("abc") * 10, "y_pred": list("abb") * 10}
    row = one(clf(data).report(average="macro", ci=0.95))
    assert interval(row, "accuracy") == pytest.approx(proportion_confint(20, 30, method="wilson"))
    assert interval(row, "baseline_accuracy") == (None, None)


def placements(y, score):
    pairs = np.sign(score[y == 1, None] - score[y == 0]) / 2 + 0.5
    return pairs.mean(axis=1), pairs.mean(axis=0)


def delong_error(of_positives, of_negatives):
    return np.sqrt(sum(v.var(ddof=1) / len(v) for v in (of_positives, of_negatives)))


def test_delong_against_all_pairs(clf, alerts):
    rows = alerts.head(2000).with_columns(pl.col("y_score", "challenger").round(2))
    first, second = (
        placements(rows["y_true"].to_numpy(), rows[s].to_numpy()) for s in ("y_score", "challenger")
    )
    row = one(clf(rows).report(metrics="roc_auc", ci=0.95, ci_method="delong"))
    assert row["roc_auc_low"] == close(first[0].mean() - 1.959963984540054 * delong_error(*first))
    paired = one(clf(rows).compare("challenger", metrics="roc_auc"))
    error = delong_error(second[0] - first[0], second[1] - first[1])
    assert paired["difference_high"] == close(
        second[0].mean() - first[0].mean() + 1.959963984540054 * error
    )
    assert "threshold" not in paired


@pytest.mark.parametrize("prevalence", [None, 0.1])
@pytest.mark.parametrize("metric", ["roc_auc", "average_precision", "brier", "log_loss"])
def test_the_variance_is_that_of_nudging_each_weight(monkeypatch, metric, prevalence):
    random = np.random.default_rng(1)
    y = random.random(200) < 0.5
    rows = pl.DataFrame(
        {
            "y_true": y,
            "y_score": ((random.random(200) + y / 2) / 1.6).round(2) + 0.01,
            "w": 1 + random.random(200),
        }
    )
    options = {"metrics": metric, "sample_weight": "w", "assume_prevalence": prevalence}
    variances, original = [], influence.RowSample.variance
    monkeypatch.setattr(
        influence.RowSample,
        "variance",
        lambda *a, **k: variances.append(original(*a, **k)) or variances[-1],
    )
    value = rows.clf.report(ci=0.95, **options)[metric].item()
    nudged = rows.with_row_index().join(pl.DataFrame({"nudge": range(200)}), how="cross")
    nudged = nudged.with_columns(w=pl.col("w") * (1 + 1e-6 * (pl.col("index") == pl.col("nudge"))))
    influences = (nudged.clf.report(by="nudge", **options)[metric] - value) / 1e-6
    assert variances[0][0] == pytest.approx((influences**2).sum(), rel=0.02)


def test_cluster_ids_of_any_type_give_the_same_intervals(alerts):
    customer = pl.col("customer")
    id_variants = [customer, customer.cast(pl.String), -customer * 2**45, customer / 7]
    tables = [alerts.clf.report(by="channel", cluster=ids, ci=0.9) for ids in id_variants]
    for table in tables[1:]:
        assert_same(table, tables[0])


@pytest.mark.parametrize("design", ["plain", "restated", "clustered, down-sampled"])
def test_simulated_coverage(design):
    cells = intervals.cell(design, positives=30, separation=2.5, runs=600)
    assert len(cells) > 25
    assert cells["coverage"].mean() >= 0.93
    assert intervals.misses(cells).is_empty()


@pytest.mark.parametrize("point", intervals.POINTS, ids=str)
def test_simulated_coverage_at_an_estimated_threshold(point):
    cells = intervals.at_point("plain", positives=100, point=point, runs=600)
    assert cells["coverage"].mean() >= 0.93
    assert cells["coverage"].min() >= 0.9
