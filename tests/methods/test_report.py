"""Counts, default metrics and notes, against hand-worked values."""

from decimal import Decimal
from math import inf, nan

import numpy as np
import polars as pl
import pytest

from tests.helpers import close, counts, from_counts, one


def test_columns_and_types():
    table = pl.DataFrame({"g": ["a"], "y_true": [1], "y_score": [0.9]}).clf.report(by="g")
    whole = ["n", "n_positive", "n_unlabelled", "n_unscored", "tp", "fp", "fn", "tn"]
    metrics = ["accuracy", "baseline_accuracy", "balanced_accuracy", "specificity", "npv", "f1"]
    metrics += ["prevalence", "recall", "precision", "mcc"]
    assert list(table.schema.items()) == [
        ("g", pl.String),
        ("threshold", pl.Float64),
        *((name, pl.Int64) for name in whole),
        ("notes", pl.String),
        *((name, pl.Float64) for name in metrics),
    ]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (
            (0, 0, 10, 990),
            {"accuracy": 0.99, "recall": 0, "precision": None, "balanced_accuracy": 0.5, "mcc": 0}
            | {"f1": 0, "baseline_accuracy": 0.99, "notes": "never_alerts, accuracy_trap"},
        ),
        ((6, 20, 4, 970), {"accuracy": 0.976, "recall": 0.6, "precision": 6 / 26, "notes": None}),
        ((0, 0, 50, 950), {"accuracy": 0.95, "balanced_accuracy": 0.5, "mcc": 0}),
        (
            (30, 50, 20, 900),
            {"accuracy": 0.93, "balanced_accuracy": close(0.774, 1e-3), "mcc": close(0.44, 5e-3)},
        ),
        ((90_000, 10_000, 10_000, 90_000), {"mcc": close(0.8)}),
        ((1, 2, 2, 1), {"mcc": close(-1 / 3), "notes": "few_positives, few_negatives"}),
        ((49, 0, 0, 49), {"recall": 1.0, "precision": 1.0, "mcc": 1.0, "f1": 1.0}),
        ((0, 0, 0, 3), {"recall": None, "precision": None, "mcc": None, "f1": None}),
        (
            (0, 1, 0, 3),
            {"balanced_accuracy": None, "f1": 0, "notes": "no_positives, few_negatives"},
        ),
        ((10, 0, 0, 0), {"mcc": None, "notes": "no_negatives, always_alerts"}),
        ((4, 4, 6, 86), {"notes": "accuracy_trap"}),
        ((5, 0, 5, 90), {"notes": None}),
    ],
)
def test_hand_worked(clf, cells, expected):
    table = clf(from_counts(*cells)).report()
    assert counts(table) == [cells]
    assert {name: one(table)[name] for name in expected} == expected


def test_the_other_count_metrics(clf):
    expected = {
        "fpr": 2 / 10,
        "fnr": 1 / 4,
        "fdr": 2 / 5,
        "false_omission_rate": 1 / 9,
        "alerts": 5,
        "alert_rate": 5 / 14,
        "lift": (3 / 5) / (4 / 14),
        "youden_j": 3 / 4 + 8 / 10 - 1,
        "markedness": 3 / 5 + 8 / 9 - 1,
        "kappa": (11 / 14 - 110 / 196) / (1 - 110 / 196),
        "jaccard": 3 / 6,
        "g_mean": 0.6**0.5,
        "lr_positive": 3.75,
        "lr_negative": 0.3125,
        "diagnostic_odds_ratio": 12,
        "d_prime": 0.6744897501960817 + 0.8416212335729143,
        "f2": 15 / 21,
        "f0.5": 3.75 / 6,
        "sensitivity": 3 / 4,
        "ppv": 3 / 5,
        "tnr": 8 / 10,
    }
    table = clf(from_counts(3, 2, 1, 8)).report(metrics=list(expected))
    assert one(table.select(expected.keys())) == pytest.approx(expected)
    assert table.columns[-len(expected) :] == list(expected)


def test_own_metric_is_float_and_null_where_undefined(clf):
    custom_metrics = [
        (pl.col("fp") / pl.col("tp")).alias("per_hit"),
        (pl.col("fp") - pl.col("fn")).alias("d"),
    ]
    assert clf(from_counts(0, 2, 5, 1)).report(metrics=custom_metrics).select("per_hit", "d").row(
        0
    ) == (
        None,
        -3,
    )


def test_zero_division_fills_only_undefined_metrics(clf):
    row = one(clf(from_counts(0, 0, 2, 2)).report(zero_division=0.25))
    assert (row["precision"], row["recall"], row["mcc"]) == (0.25, 0, 0)


def test_a_row_alerts_at_and_above_the_threshold(clf):
    table = clf({"y_true": [1, 1, 0, 0], "y_score": [0.8, 0.5, 0.5, 0.2]}).sweep([0.95, 0.5, 0.5])
    assert table["threshold"].to_list() == [0.5, 0.95]
    assert counts(table) == [(2, 1, 0, 1), (0, 0, 2, 2)]


def test_a_counted_grid_does_not_drift(clf):
    table = clf({"y_true": [1, 1, 1, 0], "y_score": [0.3, 0.6, 0.7, 0.1]}).sweep(11)
    assert table["threshold"].to_list() == [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1]
    assert table["tp"].to_list() == [3, 3, 3, 3, 2, 2, 2, 1, 0, 0, 0]


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float16])
def test_narrow_scores_meet_the_threshold_in_their_own_type(clf, dtype):
    scores = pl.Series([0.7, 0.1, 0.3, 0.9], dtype=dtype)
    model = clf({"y_true": 1, "y_score": scores, "t": 0.7})
    grid = [0.1, 0.3, 0.7, 0.7 + 1e-12, 0.9]
    assert model.sweep(grid).select("threshold", "tp").rows() == list(
        zip(grid, [4, 3, 2, 2, 1], strict=True)
    )
    for threshold in (0.7, "t", pl.DataFrame({"threshold": [0.7]})):
        assert one(model.report(threshold=threshold))["tp"] == 2


def test_infinite_scores_and_thresholds(clf):
    model = clf({"y_true": [1, 0, 1, 0], "y_score": [inf, -inf, -0.0, 1e308]})
    assert counts(model.sweep([-inf, 0, inf])) == [(2, 2, 0, 0), (2, 1, 0, 1), (0, 0, 2, 2)]
    every = model.sweep("all")
    assert every["threshold"].to_list() == [-inf, 0, 1e308, np.finfo(float).max]
    assert counts(every) == [(2, 2, 0, 0), (2, 1, 0, 1), (1, 1, 1, 1), (1, 0, 1, 2)]


@pytest.mark.parametrize("missing", [nan, None])
def test_no_row_vanishes(clf, missing):
    unscored = one(clf({"y_true": [1, 0, 0, 1], "y_score": [0.9, missing, 0.2, 0.4]}).report())
    unlabelled = one(
        clf({"y_true": [1.0, missing, 0, 1], "y_score": [0.9, 0.8, 0.2, 0.4]}).report()
    )
    names = ("tp", "fp", "fn", "tn", "n", "n_unlabelled", "n_unscored", "notes")
    assert [unscored[name] for name in names] == [
        1,
        0,
        1,
        1,
        3,
        0,
        1,
        "few_positives, few_negatives, unscored",
    ]
    assert [unlabelled[name] for name in names] == [
        1,
        0,
        1,
        1,
        3,
        1,
        0,
        "few_positives, few_negatives, unlabelled",
    ]


@pytest.mark.parametrize("rows", [0, 2])
def test_a_frame_without_data_has_one_row(clf, rows):
    model = clf({"y_true": [None] * rows, "y_score": [None] * rows})
    for table in (model.report(), model.sweep("all")):
        row = one(table)
        assert (row["n"], row["n_unlabelled"], row["accuracy"]) == (0, rows, None)
        assert row["notes"] == ("no_data, unlabelled" if rows else "no_data")


@pytest.mark.parametrize(
    ("labels", "pos_label"),
    [
        ([1, 1, -1, -1], None),
        ([True, True, False, False], None),
        ([1.0, 1.0, 0.0, 0.0], None),
        ([Decimal(1), Decimal(1), Decimal(0), Decimal(0)], None),
        (["fraud", "fraud", "ok", "ok"], "fraud"),
        (pl.Series(["fraud", "fraud", "ok", "ok"], dtype=pl.Categorical), "fraud"),
        (pl.Series(["a", "b", "c", "c"], dtype=pl.Enum(["c", "b", "a", "z"])), ["a", "b", "z"]),
        ([2, 2, 1, 1], np.int64(2)),
        ([False, False, True, True], False),
    ],
)
def test_label_formats(clf, labels, pos_label):
    model = clf({"y_true": labels, "y_score": [0.9, 0.4, 0.6, 0.1]}, pos_label=pos_label)
    assert counts(model.report()) == [(1, 1, 1, 1)]
    assert one(model.report(metrics="roc_auc"))["roc_auc"] == 3 / 4


def test_a_boolean_prediction_says_alert_unless_the_labels_are_boolean_too(clf):
    predicted = [True, False, False]
    assert counts(clf({"y_true": ["x", "x", "o"], "y_pred": predicted}).report(pos_label="x")) == [
        (1, 0, 1, 1)
    ]
    assert counts(clf({"y_true": predicted, "y_pred": predicted}).report(pos_label=False)) == [
        (2, 0, 0, 1)
    ]


def test_which_of_score_and_prediction_decides(clf):
    model = clf({"y_true": [1], "y_score": [0.9], "y_pred": [0], "other": [0.8]})
    assert "threshold" not in model.report().columns
    assert one(model.report())["tp"] == 0
    assert one(model.report(threshold=0.5))["tp"] == 1
    assert one(model.report(y_score="other"))["tp"] == 1


def test_weights_are_summed_in_float64(clf):
    weights = pl.Series([2**24, 1, 1, 1], dtype=pl.Float32)
    data = {"y_true": [1, 1, 1, 0], "y_score": [0.9, 0.8, 0.7, 0.1], "w": weights}
    row = one(clf(data).report(sample_weight="w"))
    assert (row["tp"], row["n"], row["n_positive"], row["design"]) == (16777218, 4, 3, "weighted")


def test_only_rows_that_count_need_a_weight_and_zero_offers_no_threshold(clf):
    data = {"y_true": [1, None, 0, 0], "y_score": [0.9, 0.8, None, 0.3], "w": [2, -1, None, 0]}
    assert counts(clf(data).report(sample_weight="w")) == [(2, 0, 0, 0)]
    assert clf(data).sweep("all", sample_weight="w")["threshold"].to_list() == [0.9]


def test_names_are_literal_and_columns_may_be_expressions(clf):
    data = {"^s$": [0.9, 0.1], "s": [0.0, 1.0], "*": [1, 0], "key_0": ["a", "a"], "label": [7, 7]}
    table = clf(data).report(y_true="*", y_score="^s$", by=["key_0", "label", "*"])
    assert [row[:3] for row in table.rows()] == [("a", 7, 0), ("a", 7, 1)]
    assert counts(table) == [(0, 0, 0, 1), (1, 0, 0, 0)]
    flipped = clf(data).report(y_true=pl.col("s") < 0.5, y_score=1 - pl.col("s"))
    assert counts(flipped) == [(1, 0, 0, 1)]


def test_confusion_matrix(clf):
    assert clf(from_counts(1, 2, 3, 4)).confusion_matrix().to_dict(as_series=False) == {
        "actual": ["negative", "positive"],
        "predicted_negative": [4, 3],
        "predicted_positive": [2, 1],
    }


def test_reweighting_for_another_base_rate(clf):
    row = one(clf(from_counts(95, 10, 5, 90)).report(assume_prevalence=0.008))
    assert (row["tp"], row["fp"]) == (close(200 * 0.008 * 0.95), close(200 * 0.992 * 0.1))
    assert row["precision"] == close(0.0076 / (0.0076 + 0.0992))
    assert (row["n"], row["n_positive"], row["design"], row["notes"]) == (
        200,
        100,
        "restated",
        None,
    )
    assert counts(clf(from_counts(3, 0, 1, 0)).report(assume_prevalence=0.1)) == [(None,) * 4]


def test_costs_from_numbers_and_columns(clf):
    data = {"y_true": [1, 1, 0, 0], "y_score": [0.9, 0.2, 0.6, 0.1], "amount": [50, 30, 9, 9]}
    model = clf(data | {"w": [1, 2, 10, 1]}, costs={"fn": "amount", "fp": 5, "tp": 1})
    money = ["cost", "baseline_cost"]
    assert model.report(metrics=money).select(money).row(0) == (1 + 30 + 5, 2 + 10)
    weighted = model.report(metrics=money, sample_weight="w")
    assert weighted.select(money).row(0) == (1 + 60 + 50, 3 + 55)
    reweighted = model.report(metrics="cost", assume_prevalence=0.25)
    assert one(reweighted)["cost"] == close(31 * 0.5 + 5 * 1.5)
