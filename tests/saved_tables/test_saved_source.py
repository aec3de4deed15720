"""A saved report or sweep gives what its rows would. All rows are synthetic."""

from datetime import date, timedelta

import polars as pl
import pytest

import clframe
from clframe import DataError, SchemaError
from tests.helpers import assert_same

ROWS = clframe.datasets.make_alerts(30_000, seed=2, label_delay=timedelta(days=14))
TOTALS = ["total_scored", "total_alerts"]
DAILY = {"by": ["country", "channel"], "every": "1d", "time": "time"}
SWEEP = ROWS.clf.sweep(11, metrics=TOTALS, **DAILY)
WINTER = (date(2025, 1, 6), date(2025, 3, 3))
POLICY = pl.DataFrame({"channel": ["web", "app"], "threshold": [0.1, 0.3]})
FLOORS = {"at_least": {"recall": 0.3, "precision": 0.2}, "at_most": {"alerts": 30}}
WATCHED = ["total_alert_rate", "prevalence", "recall", "precision"]
CALLS = [
    ("check", {"by": "country", "every": "1w", "confidence": 0.9, **FLOORS}),
    (
        "monitor",
        {"reference": WINTER, "by": "channel", "every": "1w", "metrics": [*WATCHED, "mcc"]},
    ),
    ("explain_change", {"reference": WINTER, "by": "country", "allow_unlabelled": True}),
    ("disparity", {"groups": "country", "by": "channel", "totals": True}),
]


@pytest.mark.parametrize(
    "rule", [{}, {"threshold": 0.2}, {"threshold": POLICY, "default_threshold": float("inf")}]
)
@pytest.mark.parametrize(("method", "options"), CALLS)
def test_a_sweep(clf, method, options, rule):
    assert_same(
        getattr(clf(SWEEP), method)(**options, **rule),
        getattr(clf(ROWS, time="time"), method)(**options, **rule),
    )


@pytest.mark.parametrize(("method", "options"), CALLS)
def test_a_report_of_two_models(method, options):
    model = ROWS.clf(time="time", y_score=["y_score", "challenger"])
    saved = model.report(threshold=0.07, metrics=TOTALS, **DAILY)
    assert_same(
        getattr(saved.clf, method)(**options), getattr(model, method)(threshold=0.07, **options)
    )


@pytest.mark.parametrize(
    "goal",
    [
        {},
        {"maximize": "recall", "at_least": {"precision": 0.5}, "confidence": 0.9},
        {"maximize": "recall", "shared_alerts": 200},
        {"maximize": "recall", "at_most": {"alerts": 0}},
        {"minimize": "cost", "costs": {"fp": 1, "fn": 9}, "thresholds": [0.1, 0.4], "totals": True},
    ],
)
def test_picking_from_a_sweep(clf, goal):
    assert_same(
        clf(SWEEP).pick_threshold(by="country", **goal),
        clf(ROWS).pick_threshold(by="country", **{"thresholds": 11} | goal),
    )


def test_default_metrics_shrink_to_the_saved_columns():
    for saved, expected in (
        (SWEEP, [*WATCHED, "coverage", "total_scored"]),
        (SWEEP.drop(TOTALS), WATCHED[1:]),
    ):
        table = saved.clf.monitor(WINTER, every="1w")
        assert table["metric"].unique(maintain_order=True).to_list() == expected


def test_without_totals_a_gate_still_knows_of_missing_labels():
    rows = pl.DataFrame(
        {"y_true": [1] * 2 + [None] * 18 + [0] * 980, "y_pred": [1] * 20 + [0] * 980}
    )
    saved = rows.clf.report()
    assert saved.clf.check(at_least={"precision": 0.9})["status"].item() == "unlabelled"
    with pytest.raises(DataError, match="Save it with total_alerts"):
        saved.clf.check(at_most={"alerts": 5})


@pytest.mark.parametrize(
    ("saved", "options", "error", "message"),
    [
        (SWEEP, {"threshold": 0.25}, DataError, "not saved at 0.25"),
        (SWEEP, {"threshold": POLICY}, DataError, "no threshold was given"),
        (SWEEP, {"metrics": "brier"}, SchemaError, "brier cannot be had from counts"),
        (SWEEP, {"reference": (None, "2025-03-03T12:00")}, DataError, "partly in the reference"),
        (pl.concat([SWEEP, SWEEP.tail(1)]), {}, DataError, "twice"),
        (SWEEP.with_columns(design=pl.lit("weighted")), {}, DataError, "plain counts"),
        (ROWS.clf.report(), {}, SchemaError, "needs the column window_start"),
    ],
)
def test_refusals(saved, options, error, message):
    with pytest.raises(error, match=message):
        saved.clf.monitor(**{"reference": WINTER, "every": "1w"} | options)


def test_net_benefit_is_taken_at_the_threshold_that_was_asked_for():
    options = {"threshold": 0.2, "at_least": {"net_benefit": 0}, "allow_unlabelled": True}
    assert_same(SWEEP.clf.check(**options), ROWS.clf.check(**options))


def test_classes_saved_at_a_threshold_are_averaged_as_their_rows_are():
    model = ROWS.clf(y_score={0: "challenger", 1: "y_score"})
    saved = model.sweep([0.1, 0.3], by="country", average="per_class")
    options = {"average": "macro", "metrics": ["accuracy", "mcc"]}
    assert_same(saved.clf.rollup(**options), model.sweep([0.1, 0.3], **options))


def test_thresholds_of_different_rows_are_not_compared():
    saved = pl.DataFrame({"threshold": [0.1, 0.5], "tp": [9, 50], "fp": 5, "fn": 1, "tn": 90})
    with pytest.raises(DataError, match="thresholds cannot be compared"):
        saved.clf.pick_threshold()
