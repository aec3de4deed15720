"""Ranking, calibration and several classes, against hand-worked values."""

from itertools import permutations

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from tests.helpers import assert_same, close, counts, one

RANKING = ["roc_auc", "average_precision"]


@pytest.mark.parametrize(
    ("y", "score", "expected"),
    [
        ([1, 0, 1, 0, 0], [0.8, 0.8, 0.4, 0.4, 0.1], (2 / 3, 1 / 2)),
        ([1, 0, 0, 0, 0], [0.4] * 5, (1 / 2, 1 / 5)),
        ([0, 1, 0, 1], [0.5, np.nextafter(0.5, 1), 1e-20, 2e-20], (3 / 4, 5 / 6)),
        ([0, 1, 0, 1], [-np.inf, np.inf, np.inf, 0.0], (5 / 8, 7 / 12)),
        ([0, 0, 0], [0.1, 0.2, 0.3], (None, None)),
        ([1, 1], [0.1, 0.2], (None, 1)),
    ],
)
def test_ranking_in_any_order(clf, y, score, expected):
    orders = np.array(list(permutations(range(len(y)))))
    data = {"y_true": np.take(y, orders).ravel(), "y_score": np.take(score, orders).ravel()}
    table = clf(data | {"order": np.arange(len(orders)).repeat(len(y))}).report(
        by="order", metrics=RANKING
    )
    assert table.select(RANKING).rows() == [tuple(map(close, expected))] * len(orders)
    assert not {"threshold", "tp"} & set(table.columns)


def test_many_scores_a_few_bits_apart_beside_huge_ones():
    random = np.random.default_rng(0)
    steps = random.integers(3000, size=50_000)
    y = random.random(len(steps)) < steps / 3000
    score = np.r_[0.5 + steps[2:] * 2.0**-53, -1e300, 1e300]
    table = pl.DataFrame({"y_true": y, "y_score": score}).clf.report(metrics=RANKING)
    expected = (roc_auc_score(y, score), average_precision_score(y, score))
    assert table.select(RANKING).row(0) == pytest.approx(expected, rel=1e-12)


def test_a_light_slice_beside_a_heavy_one_keeps_its_digits():
    data = {"g": [0] * 3 + [1] * 3, "y_true": [0, 1, 0] * 2, "y_score": [1, 2, 3] * 2}
    frame = pl.DataFrame(data | {"w": [1e20] * 3 + [3e-9, 1e-9, 1e-9]})
    assert frame.clf.report(by="g", sample_weight="w", metrics="roc_auc")["roc_auc"].to_list() == [
        0.5,
        close(0.75),
    ]


def test_trailing_windows_pool_the_rows(alerts):
    table = alerts.clf.report(time="time", every="1w", period="4w", metrics=RANKING)
    for row in table.iter_rows(named=True):
        part = alerts.filter(
            pl.col("time").is_between(row["window_start"], row["window_end"], "left")
        )
        assert row["roc_auc"] == close(roc_auc_score(part["y_true"], part["y_score"]))


def test_calibration_bins_hold_their_lower_edge_and_the_last_its_upper(clf):
    data = {"y_true": [0, 1, 0, 1, 1], "y_score": [0.0, 0.3, 0.3, 0.9, 1.0], "w": [1, 3, 1, 1, 1]}
    assert clf(data).calibration(sample_weight="w").drop("notes").rows() == [
        (0.0, 0.1, 1, 0, 0.0, 0.0),
        (0.3, 0.4, 2, 1, close(0.3), 0.75),
        (0.9, 1.0, 2, 2, 0.95, 1.0),
    ]
    assert clf(data).calibration(bins=[0, 0.3, 1])["n"].to_list() == [1, 4]


def test_logit_bins_tell_rare_probabilities_apart(clf):
    table = clf({"y_true": 0, "y_score": [0.0, 2e-5, 2e-4, 2e-3, 1.0]}).calibration(bins="logit")
    assert table["n"].to_list() == [1] * 5
    assert table.select(pl.col("predicted").is_between("bin_low", "bin_high").all()).item()


ANIMALS = {"y_true": list("aabb"), "y_pred": list("abbb")}


def test_a_class_that_never_occurs_is_left_out_of_the_average(clf):
    row = one(clf(ANIMALS, labels=list("abc")).report(average="macro"))
    assert (row["f1"], row["accuracy"], row["tp"], row["n"]) == (close(11 / 15), 3 / 4, None, 4)


def test_a_class_that_is_never_predicted_counts_at_its_worst(clf):
    model = clf({"y_true": list("aabc"), "y_pred": list("aabb")})
    row = one(model.report(average="macro", metrics=["precision", "fdr", "lift", "lr_positive"]))
    assert (row["precision"], row["fdr"], row["lift"]) == (0.5, 0.5, close((2 + 2 + 0) / 3))
    assert one(model.report(average="macro", zero_division=1))["precision"] == close(2.5 / 3)
    unseen = clf({"y_true": list("aab"), "y_pred": list("acb")})
    assert one(unseen.report(average="macro", metrics="lr_negative"))["lr_negative"] is None


def test_per_class_rows_follow_the_declared_order(clf):
    table = clf(ANIMALS, labels=list("cba")).report(average="per_class")
    assert table.select("class_label", "n_positive").rows() == [("c", 0), ("b", 2), ("a", 2)]
    assert counts(table) == [(0, 0, 0, 4), (2, 1, 0, 1), (1, 0, 1, 2)]


def test_a_per_class_row_is_that_class_against_the_rest(alerts):
    frame = alerts.with_columns(
        guess=pl.when(pl.col("y_score") < 0.01).then("channel").otherwise(pl.lit("web")),
        p=pl.col("y_score").sqrt(),
    )
    model = frame.clf(y_true="channel", y_pred="guess", sample_weight="amount", cluster="customer")
    options = {"by": "country", "ci": 0.9, "metrics": ["recall", "npv", "mcc", "roc_auc", "brier"]}
    scores = {"web": "y_score", "app": "p", "store": "challenger"}
    per_class = model.report(average="per_class", y_score=scores, **options)
    for label, column in scores.items():
        binary = model.report(pos_label=[label], y_score=column, **options)
        class_table = per_class.filter(class_label=label).drop("class_label")
        pl.testing.assert_frame_equal(class_table, binary, rel_tol=1e-6)


def test_wide_confusion_matrix(clf):
    assert_same(
        clf(ANIMALS, labels=list("bac")).confusion_matrix(),
        pl.DataFrame(
            {"actual": list("bac"), "predicted_b": [2, 1, 0], "predicted_a": [0, 1, 0]}
            | {"predicted_c": [0, 0, 0]}
        ),
    )
    scored = clf(
        {"y_true": list("xxo"), "y_score": [0.9, 0.1, 0.2]}, pos_label="x", labels=["x", "o"]
    )
    assert scored.confusion_matrix().rows() == [("x", 1, 1), ("o", 0, 1)]


def test_a_row_that_lacks_one_class_probability_is_unscored(clf):
    data = {"y_true": ["a", "b", None], "pa": [0.9, None, 0.5], "pb": [0.1, 0.8, 0.5]}
    row = one(clf(data, y_score={"a": "pa", "b": "pb"}).report(average="micro"))
    assert (row["n"], row["n_unscored"], row["n_unlabelled"], row["accuracy"]) == (1, 1, 1, 1)
