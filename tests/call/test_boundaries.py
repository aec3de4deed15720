"""Edges at which a small slip gives a wrong table. All rows are synthetic."""

from datetime import date
from math import inf

import numpy as np
import polars as pl
import pytest
from scipy.stats import ttest_rel

import clframe
from tests.helpers import CELLS, assert_same, close, counts, from_counts, one


def two_models(rows=400):
    random = np.random.default_rng(0)
    y_true = random.random(rows) < 0.3
    return pl.DataFrame(
        {
            "y_true": y_true,
            "old": random.random(rows) < np.where(y_true, 0.5, 0.4),
            "new": random.random(rows) < np.where(y_true, 0.6, 0.05),
            "amount": random.uniform(1, 9, rows),
        }
    )


@pytest.mark.parametrize("metric", ["precision", "mcc", "f1", "lr_positive"])
def test_compare_is_the_same_test_from_either_side(metric):
    rows = two_models()
    forth = one(rows.clf.compare("new", y_pred="old", metrics=metric))
    back = one(rows.clf.compare("old", y_pred="new", metrics=metric))
    assert back["difference_low"] == close(-forth["difference_high"], 1e-6)
    assert back["difference_high"] == close(-forth["difference_low"], 1e-6)
    assert (forth["verdict"], back["verdict"]) == ("better", "worse")


def test_compare_of_costs_is_near_the_paired_t_interval():
    rows = two_models(2000)
    y_true, amount = rows["y_true"].to_numpy(), rows["amount"].to_numpy()
    old, new = (
        (rows[model].to_numpy() != y_true) * np.where(y_true, amount, 1) for model in ("old", "new")
    )
    low, high = ttest_rel(new, old).confidence_interval()
    costs = {"fp": 1, "fn": "amount"}
    row = one(rows.clf.compare("new", y_pred="old", metrics="cost", costs=costs))
    assert row["difference"] == close(new.sum() - old.sum())
    assert row["difference_high"] - row["difference_low"] == close((high - low) * len(rows), 0.05)


def test_a_champion_that_catches_nothing_can_be_beaten():
    rows = pl.DataFrame({"y_true": 1, "y_pred": 0, "new": [0, 1] * 20})
    row = one(rows.clf.compare("new", metrics="recall"))
    assert (row["champion"], row["verdict"]) == (0, "better")


def test_a_metric_of_your_own_gets_the_interval_of_its_built_in_twin():
    tp, fp, fn, _ = map(pl.col, CELLS)
    custom_f1 = (2 * tp / (2 * tp + fp + fn)).alias("own")
    row = one(
        pl.DataFrame(from_counts(30, 10, 20, 140)).clf.report(metrics=["f1", custom_f1], ci=0.95)
    )
    assert row["f1_low"] < row["f1"] < row["f1_high"]
    assert [row["own_low"], row["own_high"]] == pytest.approx([row["f1_low"], row["f1_high"]])


def test_net_benefit_is_null_where_the_threshold_is_no_probability():
    rows = pl.DataFrame({"y_true": [1, 0], "y_score": [1.0, 1.0]})
    table = rows.clf.sweep([-0.5, 0, 0.2, 1, 1.5], metrics="net_benefit")
    assert list(table["net_benefit"]) == [None, 0.5, close((1 - 0.25) / 2), None, None]


@pytest.mark.parametrize("label", [0, 1])
def test_one_class_cannot_be_reweighted(label):
    rows = pl.DataFrame({"y_true": label, "y_pred": [0, 1]})
    assert counts(rows.clf.report(assume_prevalence=0.1)) == [(None,) * 4]


def test_a_ceiling_of_zero_can_be_met():
    model = pl.DataFrame({"y_true": [1, 1, 0, 1], "y_score": [0.9, 0.8, 0.4, 0.3]}).clf
    assert one(model.check(at_most={"fpr": 0}))["status"] == "pass"
    assert one(model.pick_threshold(maximize="recall", at_most={"fpr": 0}))["threshold"] == 0.8


def test_no_rows_are_no_evidence_of_a_low_cost():
    rows = pl.DataFrame({"y_true": [1, 0], "y_score": [0.9, 0.1], "weight": 0.0})
    model = rows.clf(sample_weight="weight", costs={"fp": 1, "fn": 5})
    row = one(model.pick_threshold(minimize="cost"))
    assert (row["threshold"], row["status"]) == (None, "no_evidence")


def test_a_shared_budget_must_be_finite():
    model = pl.DataFrame({"y_true": [1, 0], "y_score": [0.9, 0.1]}).clf
    with pytest.raises(clframe.SchemaError, match="shared_alerts"):
        model.pick_threshold(maximize="recall", shared_alerts=inf)


@pytest.mark.parametrize(
    ("cells", "notes"),
    [
        ((1, 1, 0, 9), "few_positives"),
        ((9, 1, 0, 9), "few_positives"),
        ((10, 1, 0, 9), None),
        ((10, 1, 0, 8), "few_negatives"),
        ((10, 0, 0, 1), "few_negatives"),
        ((0, 20, 20, 0), "worse_than_chance"),
        ((42, 58, 58, 42), None),
        ((39, 61, 61, 39), "worse_than_chance"),
        ((10, 20, 0, 0), "always_alerts"),
        ((0, 0, 20, 10), "never_alerts"),
        ((4, 4, 6, 86), "accuracy_trap"),
        ((4, 5, 6, 85), None),
        ((5, 0, 5, 90), None),
    ],
)
def test_notes_turn_where_the_reference_says(cells, notes):
    assert one(pl.DataFrame(from_counts(*cells)).clf.report())["notes"] == notes


def test_a_class_that_is_half_missed_still_has_positives():
    rows = pl.DataFrame({"y_true": ["a", "a", "b", "b"], "y_pred": ["a", "b", "a", "b"]})
    assert (
        list(rows.clf.report(average="per_class")["notes"]) == ["few_positives, few_negatives"] * 2
    )


@pytest.mark.parametrize("dtype", [pl.Int8, pl.Float32])
def test_declared_classes_keep_the_type_of_the_label(dtype):
    rows = pl.DataFrame({"y_true": [0, 1, 2], "y_pred": [0, 2, 2]}).cast(dtype)
    assert rows.clf.report(average="per_class", labels=[2, 1, 0])["class_label"].dtype == dtype


def test_declared_classes_must_fit_the_type_of_the_label():
    rows = pl.DataFrame({"y_true": [0, 1, 2], "y_pred": [0, 2, 2]}).cast(pl.Int8)
    with pytest.raises(clframe.SchemaError, match="300"):
        rows.clf.report(average="per_class", labels=[0, 1, 2, 300])


@pytest.mark.parametrize(
    ("yes", "no", "pos_label"), [(1, 0, None), ("no_show", "show", "no_show"), ("a", "b", ["a"])]
)
def test_a_matrix_of_alerts_follows_the_declared_labels(yes, no, pos_label):
    rows = pl.DataFrame({"y_true": [yes, no, no, no], "y_score": [0.9, 0.8, 0.1, 0.1]})
    table = rows.clf.confusion_matrix(labels=[yes, no], pos_label=pos_label)
    assert table.columns == ["actual", f"predicted_{yes}", f"predicted_{no}"]
    assert table.rows() == [(yes, 1, 0), (no, 1, 2)]


def test_a_matrix_can_have_hundreds_of_classes():
    rows = pl.DataFrame({"y_true": range(200), "y_pred": range(200)})
    table = rows.clf.confusion_matrix(labels=list(range(200)))
    assert np.array_equal(table.drop("actual").to_numpy(), np.eye(200))


def test_a_rollup_of_nothing_says_no_data():
    row = one(pl.DataFrame(schema=dict.fromkeys(CELLS, pl.Int64)).clf.rollup())
    assert (row["n"], row["recall"], row["notes"]) == (0, None, "no_data")


def test_a_rollup_refuses_a_single_overlap():
    saved = pl.DataFrame(
        {
            "window_start": [date(2025, 1, 1), date(2025, 1, 2)],
            "window_end": [date(2025, 1, 3), date(2025, 1, 4)],
            **dict.fromkeys(CELLS, 1),
        }
    )
    with pytest.raises(clframe.DataError, match="2025-01-02"):
        saved.clf.rollup()


def test_equally_weak_slices_come_in_order_of_name():
    rows = pl.DataFrame({"shop": list("bacd") * 40, "y_true": 1, "y_pred": [0, 0, 1, 1] * 40})
    assert list(rows.clf.weak_slices("shop")["slice"]) == ["shop=a", "shop=b"]


def test_a_metric_without_a_direction_gets_no_verdict():
    row = one(two_models().clf.compare("new", y_pred="old", metrics="alert_rate"))
    assert row["q_value"] < 0.001
    assert row["verdict"] == "inconclusive"


def test_a_floor_of_one_can_be_met():
    model = pl.DataFrame({"y_true": [1, 0, 1, 0], "y_score": [0.9, 0.8, 0.6, 0.3]}).clf
    assert one(model.check(at_least={"recall": 1}))["status"] == "pass"
    assert one(model.pick_threshold(at_least={"recall": 1}))["threshold"] == 0.6


@pytest.mark.parametrize(("budget", "hits"), [(1, [0, 1]), (4, [0, 4]), (6, [1, 4]), (8, [2, 4])])
def test_a_shared_budget_is_spent_to_the_last_alert_where_it_catches_most(budget, hits):
    # Shop a has the higher scores, but only every second alert there is right.
    rows = pl.DataFrame(
        {
            "shop": ["a"] * 8 + ["b"] * 4,
            "y_true": [0, 1] * 4 + [1] * 4,
            "y_score": range(12, 0, -1),
        }
    )
    policy = rows.clf.pick_threshold(by="shop", maximize="recall", shared_alerts=budget)
    assert list(policy["tp"]) == hits


@pytest.mark.parametrize(("y_true", "expected"), [("aabb", (1 / 2 + 1) / 2), ("aaaa", None)])
def test_balanced_accuracy_is_over_the_classes_that_occur(y_true, expected):
    rows = pl.DataFrame({"y_true": list(y_true), "y_pred": list("acbb")})
    assert one(rows.clf.report(average="macro"))["balanced_accuracy"] == close(expected)


def test_a_long_failure_says_how_many_rows_it_leaves_out():
    rows = pl.DataFrame({"shop": range(23), "y_true": 1, "y_pred": 0})
    with pytest.raises(clframe.CheckFailed, match=r"and 3 more$"):
        clframe.assert_passed(rows.clf.check(by="shop", at_least={"recall": 0.5}))


def test_mcc_is_defined_for_weights_that_add_up_to_one():
    model = pl.DataFrame(from_counts(3, 1, 1, 5)).clf(sample_weight=pl.lit(0.1))
    assert one(model.report())["mcc"] == close((3 * 5 - 1 * 1) / (4 * 6))


def test_chance_for_several_classes():
    rows = pl.DataFrame({"y_true": list("aaabbc"), "y_pred": list("aabbcc")})
    row = one(rows.clf.report(average="macro", metrics=["kappa", "baseline_accuracy"]))
    assert row["kappa"] == close((4 / 6 - 1 / 3) / (1 - 1 / 3))
    assert row["baseline_accuracy"] == close(3 / 6)


def test_a_very_long_table_has_the_intervals_of_a_short_one():
    saved = pl.DataFrame({"shop": range(100_001), "tp": 30, "fp": 10, "fn": 20, "tn": 140})
    long, short = (s.clf.rollup(by="shop", metrics="f1", ci=0.95) for s in (saved, saved.tail(1)))
    assert_same(long.tail(1), short)
