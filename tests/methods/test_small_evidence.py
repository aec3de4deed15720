"""Thresholds and estimates that would rest on too little: small slices, few alerts, no labels."""

from datetime import date, timedelta

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.special import expit, logit

import clframe
from clframe._methods.pick_threshold import pick_threshold as method
from clframe._scan import layout

COSTS = {"fp": 1, "fn": 8}
CHEAPEST = {"minimize": "cost", "costs": COSTS}
FLOOR = {"maximize": "recall", "at_least": {"precision": 0.7}}


@pytest.fixture(scope="module")
def rows():
    """Synthetic rows in one large segment with low scores, and 30 small segments."""
    random = np.random.default_rng(0)
    segment = np.r_[np.zeros(1000, int), np.arange(1, 31).repeat(40)]
    y_true = random.random(len(segment)) < 0.06
    signal = random.normal(size=len(segment)) + 2 * y_true - (segment == 0)
    days = random.integers(0, 40, len(segment)).tolist()
    return pl.DataFrame(
        {
            "segment": segment,
            "y_true": y_true,
            "y_score": 1 / (1 + np.exp(2 - signal)),
            "time": [date(2025, 1, 1) + timedelta(day) for day in days],
            "weight": random.uniform(0.5, 3, len(segment)),
            "part": np.arange(len(segment)) % 3,
        }
    )


def cheapest_threshold(rows, weight=1):
    """Try every score, from the highest down."""
    y_true, y_score = rows["y_true"].to_numpy(), rows["y_score"].to_numpy()
    candidates = np.r_[np.inf, np.sort(y_score)[::-1]]
    alerts = y_score >= candidates[:, None]
    cost = COSTS["fp"] * (alerts & ~y_true) + COSTS["fn"] * (~alerts & y_true)
    return candidates[(cost * weight).sum(axis=1).argmin()]


def pooled_rows(policy):
    return policy.filter(pl.col("notes").str.contains("pooled"))


@pytest.mark.parametrize("weight", [None, "weight"])
def test_small_segments_are_pooled_and_a_large_one_keeps_its_own(rows, weight):
    policy = rows.clf.pick_threshold(by="segment", sample_weight=weight, **CHEAPEST)
    large = rows.filter(segment=0)
    own = cheapest_threshold(large, large[weight].to_numpy() if weight else 1)
    common = cheapest_threshold(rows, rows[weight].to_numpy() if weight else 1)
    assert own != common
    assert policy["threshold"].to_list() == [own] + [common] * 30
    assert pooled_rows(policy)["segment"].to_list() == list(range(1, 31))
    assert set(policy["status"]) == {"ok"}
    applied = rows.clf.report(by="segment", threshold=policy, sample_weight=weight)
    assert_frame_equal(policy["tp", "fp", "fn", "tn"], applied["tp", "fp", "fn", "tn"])


@pytest.mark.parametrize(("n_positive", "is_pooled"), [(9, True), (10, False)])
@pytest.mark.parametrize("rare_class", [True, False])
def test_ten_rows_of_each_class_are_enough(rows, n_positive, is_pooled, rare_class):
    is_rare = np.arange(50) < n_positive
    added = pl.DataFrame({"segment": 99, "y_true": is_rare == rare_class, "y_score": 0.5})
    frame = pl.concat([rows, added], how="diagonal_relaxed")
    policy = frame.clf.pick_threshold(by="segment", **CHEAPEST)
    assert (99 in pooled_rows(policy)["segment"]) == is_pooled


@pytest.mark.parametrize(
    "slicing",
    [
        {"by": "segment", "totals": True},
        {"every": "1d"},
        {"by": "segment", "every": "1d", "period": "7d", "totals": True},
        {"every": "1d", "period": "3d"},
    ],
)
def test_the_pool_counts_each_row_once_in_any_batches(rows, slicing, monkeypatch):
    monkeypatch.setattr(layout, "_BATCH_ROWS", 500)
    policy = rows.clf.pick_threshold(time="time", **slicing, **CHEAPEST)
    assert set(pooled_rows(policy)["threshold"]) == {cheapest_threshold(rows)}


@pytest.mark.parametrize("thresholds", ["all", 21])
def test_every_kind_of_frame_pools_alike(rows, thresholds, monkeypatch):
    options = {"by": "segment", "maximize": "f1", "thresholds": thresholds}
    columns = ["threshold", "tp", "fp", "status", "notes"]
    expected = rows.clf.pick_threshold(**options).select(columns)
    monkeypatch.setattr(layout, "_BATCH_ROWS", 100)
    monkeypatch.setattr(method, "_ENTRIES_AT_ONCE", 200)
    monkeypatch.setattr("clframe._backends.engines.queries._BATCH_ROWS", 500)
    saved = rows.clf.sweep(thresholds, by="segment")
    for frame in (rows.lazy(), duckdb.from_arrow(rows.to_arrow()), saved):
        policy = clframe.evaluate(frame).pick_threshold(**options).lazy().collect()
        assert_frame_equal(policy.select(columns), expected)


def test_each_class_and_model_has_its_own_pool(rows):
    frame = rows.with_columns(halved=pl.col("y_score") / 2)
    policy = frame.clf.pick_threshold(by="segment", y_score=["y_score", "halved"], **CHEAPEST)
    common = cheapest_threshold(rows)
    assert pooled_rows(policy)["threshold"].to_list() == [common] * 30 + [common / 2] * 30

    frame = rows.select(
        "segment",
        y_true=pl.when("y_true").then(pl.lit("a")).otherwise(pl.lit("b")),
        a="y_score",
        b=1 - pl.col("y_score"),
    )
    classes = frame.clf(y_score={"a": "a", "b": "b"})
    whole = classes.pick_threshold(average="per_class")
    policy = pooled_rows(classes.pick_threshold(by="segment", average="per_class"))
    columns = ["class_label", "threshold"]
    assert set(policy.select(columns).rows()) == set(whole.select(columns).rows())


def test_a_held_out_fold_is_counted_at_the_pool_of_the_other_folds(rows):
    policy = rows.clf.pick_threshold(by="segment", fold="part", **CHEAPEST)
    n_alerts = 0
    for part in range(3):
        threshold = cheapest_threshold(rows.filter(pl.col("part") != part))
        held_out = rows.filter(pl.col("segment") > 0, part=part)
        n_alerts += (held_out["y_score"] >= threshold).sum()
    pooled = pooled_rows(policy)
    assert (pooled["tp"] + pooled["fp"]).sum() == n_alerts
    assert set(pooled["threshold"]) == {cheapest_threshold(rows)}


def test_nothing_is_pooled_under_a_constraint_or_without_a_pool_to_trust(rows):
    saved_policy = rows.clf.report(by="segment", threshold=pl.col("segment") / 40)
    policies = [
        rows.clf.pick_threshold(by="segment", at_most={"alerts": 5}),
        rows.clf.pick_threshold(by="segment", maximize="recall", shared_alerts=50),
        rows.tail(80).clf.pick_threshold(by="segment"),
    ]
    own_thresholds = saved_policy.with_columns(threshold=pl.col("segment") / 40)
    policies.append(own_thresholds.clf.pick_threshold(by="segment"))
    assert all(pooled_rows(policy).is_empty() for policy in policies)


def ranked(**labels_by_segment):
    """Return segments whose labels are written from the highest score down."""
    records = [
        (segment, int(label), 1 - rank / 100)
        for segment, labels in labels_by_segment.items()
        for rank, label in enumerate(labels)
    ]
    return pl.DataFrame(records, ["segment", "y_true", "y_score"], orient="row")


@pytest.mark.parametrize("thresholds", ["all", 101])
@pytest.mark.parametrize("weight", [None, pl.lit(50.0), pl.lit(0.01)])
@pytest.mark.parametrize("floor", [{"at_least": {"precision": 0.7}}, {"at_most": {"fdr": 0.3}}])
def test_a_floor_on_precision_needs_ten_alerts(thresholds, weight, floor):
    frame = ranked(
        a="1000000000000",  # The top row alone.
        b="1111111110000",  # Nine alerts, and a tenth would only be padding.
        c="1110011101000",  # Seven of ten.
        d="0100000000000",
        e="10",
    )
    policy = frame.clf.pick_threshold(
        by="segment", maximize="recall", thresholds=thresholds, sample_weight=weight, **floor
    )
    statuses = ["inconclusive", "inconclusive", "ok", "infeasible", "inconclusive"]
    assert policy["status"].to_list() == statuses
    assert policy["threshold"].is_not_null().to_list() == [False, False, True, False, False]
    has_note = policy["notes"].str.contains("few_alerts").fill_null(False)
    assert has_note.equals(policy["status"] == "inconclusive")


@pytest.mark.parametrize("thresholds", ["all", [0.5]])
@pytest.mark.parametrize(
    "to_frame", [pl.DataFrame, lambda rows: duckdb.from_arrow(rows.to_arrow())]
)
def test_rows_without_weight_are_no_alerts(thresholds, to_frame):
    rows = ranked(a="1111111111110").with_columns(weight=pl.Series([1] * 9 + [0] * 3 + [1]))
    rows = rows.with_columns(pl.col("y_score") * pl.col("y_true"))
    model = clframe.evaluate(to_frame(rows), sample_weight="weight")
    assert model.pick_threshold(**FLOOR, thresholds=thresholds)["status"].item() == "inconclusive"


def test_the_search_moves_on_to_a_threshold_with_enough_alerts():
    frame = ranked(a="1110110111000000")
    policy = frame.clf.pick_threshold(maximize="precision", at_least={"precision": 0.7})
    assert policy["tp", "fp", "status"].row(0) == (8, 2, "ok")


def test_a_frame_of_under_ten_rows_can_meet_a_floor():
    assert ranked(a="100000000").clf.pick_threshold(**FLOOR)["status"].item() == "ok"


def test_recall_of_a_half_blind_model_is_not_taken_from_the_reference():
    alerts = clframe.datasets.make_alerts(100_000, seed=0)
    random = np.random.default_rng(0)
    y_true, y_score = alerts["y_true"].to_numpy() == 1, alerts["y_score"].to_numpy().copy()
    is_blind = y_true & (random.random(len(alerts)) < 0.5)
    y_score[is_blind] = random.choice(y_score[~y_true], is_blind.sum())
    truth = (y_score[y_true] >= 0.2).mean()
    live = alerts.with_columns(y_score=y_score)
    live = live.with_columns(pl.when(pl.col("y_score") >= 0.2).then("y_true"))

    rates = ["recall", "fpr", "fnr", "specificity", "balanced_accuracy"]
    table = live.clf.estimate(alerts, threshold=0.2, metrics=[*rates, "precision", "prevalence"])
    assert table.columns[-1] == "assumes"
    assert table["estimate"].is_null().to_list() == [True] * 5 + [False] * 2
    assert table["assumes"].to_list() == [None] * 6 + ["error_rates"]
    recall = table.row(0, named=True)
    assert recall["lowest"] == recall["estimate_low"] < truth < recall["estimate_high"]

    named = live.clf.estimate(alerts, threshold=0.2, metrics="recall", assume="error_rates")
    assert named["assumes"].item() == "error_rates"
    assert named["estimate"].item() > truth + 0.2

    healthy = alerts.with_columns(pl.when(pl.col("y_score") >= 0.2).then("y_true"))
    table = healthy.clf.estimate(alerts, threshold=0.2, metrics="recall")
    assert table["assumes"].item() == "calibration"


def test_a_surprise_among_fully_labelled_alerts_refutes_calibration():
    random = np.random.default_rng(1)

    def draw(size, separation):
        y_true = random.random(size) < 0.05
        signal = random.normal(size=size) + separation * y_true
        return pl.DataFrame({"y_true": y_true, "y_score": expit(3 * signal - 4.5 + logit(0.05))})

    reference = draw(100_000, 3)
    half_blind = pl.concat([draw(50_000, 3), draw(50_000, 0)])
    truth = half_blind.clf.report()["recall"].item()
    live = half_blind.with_columns(pl.when(pl.col("y_score") >= 0.5).then("y_true"))
    recall = live.clf.estimate(reference, metrics="recall").row(0, named=True)
    assert "refuted_calibration" in recall["notes"]
    assert recall["estimate"] is None
    assert recall["estimate_low"] < truth < recall["estimate_high"]
