"""Picking thresholds, applying a policy, and gates."""

from fractions import Fraction
from math import inf

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta
from sklearn.metrics import roc_auc_score

import clframe
from benchmarks.simulation import decisions
from tests.helpers import CELLS, assert_same, close, counts, from_counts, one, scored_rows


def exact_metrics(rows, threshold):
    sums = dict.fromkeys((*CELLS, "cost"), Fraction(0))
    for y, score, weight, amount in rows:
        cell = {(1, 1): "tp", (0, 1): "fp", (1, 0): "fn", (0, 0): "tn"}[y, score >= threshold]
        sums[cell] += Fraction(weight)
        sums["cost"] += Fraction(weight) * {"fn": amount, "fp": 3}.get(cell, 0)
    tp, fp, fn, tn = (sums[cell] for cell in CELLS)
    return {
        "cost": sums["cost"],
        "alerts": tp + fp,
        "recall": tp / (tp + fn) if tp + fn else None,
        "precision": tp / (tp + fp) if tp + fp else None,
        "f1": 2 * tp / (2 * tp + fp + fn) if tp + fp + fn else None,
        "youden_j": tp / (tp + fn) - fp / (fp + tn) if tp + fn and fp + tn else None,
    }


@given(
    frame=scored_rows(),
    weighted=st.booleans(),
    objective=st.sampled_from(["cost", "recall", "precision", "f1", "youden_j"]),
    floor=st.sampled_from([{}, {"precision": 0.5}, {"recall": 0.75}, {"alerts": 3}]),
    ceiling=st.sampled_from([{}, {"alerts": 4}]),
    thresholds=st.sampled_from(["all", [0.2, 0.5, 0.7]]),
)
def test_against_brute_force(frame, weighted, objective, floor, ceiling, thresholds):
    policy = frame.clf.pick_threshold(
        by="g",
        sample_weight="w" if weighted else None,
        costs={"fn": "amount", "fp": 3},
        at_least=floor,
        at_most=ceiling,
        thresholds=thresholds,
        **{"minimize" if objective == "cost" else "maximize": objective},
    )
    assert len(policy) == frame["g"].n_unique()

    def is_small(part):
        with_weight = part.filter(pl.col("w") > 0 if weighted else True)
        return with_weight["y_true"].n_unique() < 2 or part["y_true"].unique_counts().min() < 10

    for row in policy.iter_rows(named=True):
        part = frame.filter(pl.col("g").eq_missing(row["g"]))
        has_weight = not weighted or part["w"].sum() > 0
        is_pooled = has_weight and is_small(part) and not (floor or ceiling or is_small(frame))
        part = frame if is_pooled else part
        rows = part.select("y_true", "y_score", "w" if weighted else 1, "amount").rows()
        rows = [r for r in rows if r[2]]
        offered = {inf, *([r[1] for r in rows] if thresholds == "all" else thresholds)}
        defined = {t: m for t in offered if (m := exact_metrics(rows, t))[objective] is not None}
        allowed = [
            (-m[objective] if objective == "cost" else m[objective], t)
            for t, m in defined.items()
            if all(m[name] is not None and m[name] >= bound for name, bound in floor.items())
            and all(m[name] <= bound for name, bound in ceiling.items())
        ]
        is_feasible = bool(allowed)
        if "precision" in floor and len(frame) >= 10:
            alerts = {t: [r[0] for r in rows if r[1] >= t] for t in offered}
            caught_by_few = max(sum(labels) for labels in alerts.values() if len(labels) < 10)
            allowed = [(merit, t) for merit, t in allowed if sum(alerts[t]) > caught_by_few]
        classes = frame.filter(pl.col("w") > 0 if weighted else True)["y_true"].n_unique()
        reads_both = {objective, *floor, *ceiling} != {"recall"}
        # Without weights, a bound on alerts counts every row and reads no label.
        reads_both &= weighted or bool({objective, *floor} - {"recall", "alerts"})
        if not rows or not defined or (classes == 1 and reads_both):
            assert (row["status"], row["threshold"]) == ("no_evidence", None)
        elif "worse_than_chance" in (row["notes"] or "") and row["status"] == "inconclusive":
            assert (
                roc_auc_score(*[*zip(*rows, strict=True)][:2], sample_weight=[r[2] for r in rows])
                < 0.2
            )
        elif not allowed:
            status = "inconclusive" if is_feasible else "infeasible"
            assert (row["status"], row["threshold"], row["tp"]) == (status, None, None)
        elif is_pooled:
            assert (row["status"], row["threshold"]) == ("ok", max(allowed)[1])
            assert "pooled" in row["notes"]
        else:
            assert (row["status"], row["threshold"]) == ("ok", max(allowed)[1])
            assert row[objective] == close(
                float(abs(max(allowed)[0]) if objective == "cost" else max(allowed)[0])
            )


def test_undefined_never_wins(clf):
    row = one(
        clf({"y_true": [0, 1, 1, 0], "y_score": [0.9, 0.7, 0.6, 0.2]}).pick_threshold(maximize="f1")
    )
    assert (row["threshold"], row["f1"]) == (0.6, 4 / 5)


def test_the_highest_of_tied_thresholds_wins(clf):
    data = {"y_true": [1, 0, 1, 0, 1, 0], "y_score": [0.9, 0.8, 0.7, 0.6, 0.5, 0.4]}
    policy = clf(data).pick_threshold(maximize="youden_j", at_most={"alerts": 6}, metrics="recall")
    assert one(policy)["threshold"] == 0.9
    assert policy.columns[-4:] == ["recall", "youden_j", "alerts", "status"]


def test_a_saved_policy_gives_its_own_rows_back(clf, alerts, tmp_path):
    rows = alerts.with_columns(
        pl.col("channel").replace("store", None), pl.col("y_score").cast(pl.Float32)
    )
    model = clf(rows, costs={"fn": "amount", "fp": 5})
    options = {"by": ["country", "channel"], "metrics": ["cost"]}
    model.pick_threshold(minimize="cost", **options).write_parquet(tmp_path / "policy.parquet")
    expected = pl.read_parquet(tmp_path / "policy.parquet").drop("threshold", "status")
    # Only a policy says how its thresholds were picked.
    expected = expected.with_columns(pl.col("notes").str.strip_suffix(", pooled"))
    for read in (pl.read_parquet, pl.scan_parquet, pd.read_parquet):
        assert_same(model.report(threshold=read(tmp_path / "policy.parquet"), **options), expected)


def test_a_policy_on_a_computed_key(clf, alerts):
    large = pl.col("amount") > 50
    policy = clf(alerts).pick_threshold(by=large)
    assert counts(clf(alerts).report(by=large, threshold=policy)) == counts(policy)


def test_a_policy_without_any_threshold_survives_csv(clf):
    policy = pl.read_csv(b"g,threshold,status\na,,infeasible\n")
    model = clf({"g": ["a"], "y_true": 1, "y_score": 0.4})
    assert one(model.report(threshold=policy, default_threshold=0.3))["tp"] == 1


def test_a_slice_that_the_policy_lacks(clf):
    model = clf({"g": ["a", "b", "c"], "y_true": 1, "y_score": [0.4, 0.4, inf]})
    policy = pl.DataFrame(
        {"g": pl.Series(["a", "b"], dtype=pl.Categorical), "threshold": [0.3, None]}
    )
    with pytest.raises(clframe.DataError, match=r"g='b'; g='c'.*default_threshold="):
        model.report(threshold=policy)
    assert model.report(by="g", threshold=policy, default_threshold=inf)["tp"].to_list() == [
        1,
        0,
        0,
    ]
    with pytest.raises(clframe.DataError, match="repeats g='a'"):
        model.report(threshold=pl.concat([policy, policy.head(1)]))


def test_a_sure_recall_floor_is_the_exact_order_statistic(clf):
    model = clf({"y_true": [1] * 100 + [0], "y_score": [*range(100), -1]})
    caught = min(k for k in range(1, 101) if beta.ppf(0.05, k, 101 - k) >= 0.8)
    row = one(model.pick_threshold(minimize="alerts", at_least={"recall": 0.8}, confidence=0.95))
    assert row["tp"] == caught == 87


def test_too_few_rows_can_certify_nothing(clf):
    model = clf({"y_true": [1] * 10 + [0] * 50, "y_score": [0.9] * 10 + [0.1] * 50})
    for bound in ({"precision": 0.8}, {"recall": 0.8}, {"accuracy": 0.99}):
        assert one(model.pick_threshold(at_least=bound))["status"] == "ok"
        assert one(model.pick_threshold(at_least=bound, confidence=0.95))["status"] == "infeasible"


def test_a_sure_precision_floor_holds_and_keeps_its_power():
    result = decisions.policies("plain", "precision", 0.95, runs=100)
    assert result["breaks_floor"] <= 0.05
    assert result["returns_threshold"] >= 0.9
    assert result["mean_recall"] >= 0.5


@pytest.mark.parametrize("goal", [{"maximize": "recall"}, {"minimize": "cost"}])
@pytest.mark.parametrize("budget", [0, 7, 300, 10**6])
def test_a_shared_budget_against_dynamic_programming(alerts, goal, budget):
    model = alerts.head(8000).clf(costs={"fn": "amount", "fp": 5})
    options = {"by": "country", "metrics": ["alerts", "cost"]}
    gain = pl.col("tp") if "maximize" in goal else -pl.col("cost")
    nothing = model.report(threshold=inf, **options).select("country", base=gain)
    sweep = model.sweep("all", **options).join(nothing, on="country")
    best = np.zeros(min(budget, 8000) + 1)
    for _, rows in sweep.select("country", "alerts", gain - pl.col("base")).group_by("country"):
        before = best.copy()
        for _, price, worth in rows.filter(pl.col("alerts") < len(best)).rows():
            best[price:] = np.maximum(best[price:], before[:-price] + worth)
    policy = model.pick_threshold(shared_alerts=budget, **goal, **options)
    assert policy["alerts"].sum() <= budget
    gained = policy.select(gain.sum()).item() - nothing["base"].sum()
    assert 0.95 * best[-1] - 1e-6 <= gained <= best[-1] + 1e-6


@given(scored_rows(), st.integers(0, 12))
def test_a_shared_budget_is_never_worse_than_a_common_threshold(frame, budget):
    model = frame.clf(sample_weight="w")
    policy = model.pick_threshold(by=["g", "h"], maximize="recall", shared_alerts=budget)
    common = model.pick_threshold(maximize="recall", at_most={"alerts": budget})
    assert policy["tp"].sum() + policy["fp"].sum() <= budget
    assert policy["tp"].sum() >= common["tp"].sum()


def test_check_statuses(clf):
    model = clf(from_counts(80, 20, 20, 80))
    bounds = {"at_least": {"recall": 0.8, "precision": 0.7, "f1": 0.9}, "at_most": {"fpr": 0.3}}
    assert model.check(**bounds).select("metric", "bound", "value", "status").rows() == [
        ("recall", 0.8, 0.8, "pass"),
        ("precision", 0.7, 0.8, "pass"),
        ("f1", 0.9, 0.8, "fail"),
        ("fpr", 0.3, 0.2, "pass"),
    ]
    sure = model.check(confidence=0.95, **bounds)
    assert sure["status"].to_list() == ["inconclusive", "pass", "fail", "pass"]


def test_unscored_rows_hold_back_a_pass(clf):
    model = clf({"y_true": [1, 1, 0], "y_score": [0.9, None, 0.8]})
    bounds = {"at_least": {"recall": 0.9, "precision": 0.9, "roc_auc": 0.9}}
    assert model.check(**bounds)["status"].to_list() == ["inconclusive", "fail", "inconclusive"]
    assert model.check(allow_unscored=True, **bounds)["status"].to_list() == [
        "pass",
        "fail",
        "pass",
    ]


@pytest.mark.parametrize(
    ("labels", "bounds"),
    [
        ([], {"at_most": {"alerts": 5}}),
        ([None, None], {"at_least": {"recall": 0.6}}),
        ([None, None], {"at_most": {"fpr": 0.5}}),
        ([0, 0], {"at_least": {"recall": 0.6}}),
    ],
)
def test_a_gate_cannot_pass_without_evidence(clf, labels, bounds):
    model = clf({"y_true": pl.Series(labels, dtype=pl.Float64), "y_score": [0.9] * len(labels)})
    assert one(model.check(**bounds))["status"] == "no_evidence"
    with pytest.raises(clframe.CheckFailed, match="no_evidence"):
        clframe.assert_passed(model.evaluation.check(**bounds))


def test_assert_passed(alerts):
    clframe.assert_passed(alerts.clf.check(by="channel", at_least={"recall": 0.1}))
    with pytest.raises(AssertionError, match=r"1 of 3 .*\n  channel=app, metric=recall"):
        clframe.assert_passed(alerts.clf.check(by="channel", at_least={"recall": 0.4}))
    with pytest.raises(clframe.CheckFailed, match="no rows"):
        clframe.assert_passed(alerts.clear().clf.check(by="channel", at_least={"recall": 0.1}))
    with pytest.raises(clframe.SchemaError, match="takes a table from"):
        clframe.assert_passed(alerts.clf.report())
