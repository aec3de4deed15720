"""Rows whose label has not come: they cost a review, and they keep a gate from passing."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import t, ttest_1samp
from statsmodels.stats.proportion import proportion_confint

import clframe
from clframe import DataError, SchemaError
from tests.helpers import assert_same, close, counts, one, rows_of, scored_rows

TOTALS = ["total_scored", "total_alerts", "total_alert_rate", "mean_score"]
SIX = {"y_true": [1, None, 1, None, 1, 0], "y_score": [0.9, 0.8, 0.7, 0.6, 0.5, 0.4]}


def blocks(*parts):
    """Each part is a number of rows, their label and their score."""
    rows = [(label, score) for size, label, score in parts for _ in range(size)]
    return pl.DataFrame(rows, schema={"y_true": int, "y_score": float}, orient="row")


def partly_labelled(frame):
    return frame.with_columns(
        y_true=pl.when(pl.col("amount") % 3 > 0).then("y_true"),
        y_score=pl.when(pl.col("amount") != 7).then("y_score"),
    )


@pytest.fixture(scope="module")
def late():
    return clframe.datasets.make_alerts(20_000, seed=3, label_delay=timedelta(days=30))


def test_a_gate_on_a_tenth_of_the_rows(anywhere):
    model = anywhere(blocks((10, 1, 0.9), (20, None, 0.9), (69, None, 0.1), (1, 0, 0.1)))
    bounds = {"at_least": {"precision": 0.9}, "at_most": {"alerts": 20}}
    assert model.check(**bounds).select("value", "status").rows() == [
        (1, "unlabelled"),
        (30, "fail"),
    ]
    assert model.check(**bounds, allow_unlabelled=True)["status"].to_list() == ["pass", "fail"]


def test_a_gate_on_a_tenth_of_the_alerts(anywhere):
    model = anywhere(blocks((2, 1, 0.9), (18, None, 0.9), (980, 0, 0.1)))
    table = model.check(at_least={"precision": 0.9, "npv": 0.9, "recall": 0.9, "roc_auc": 0.9})
    assert table["status"].to_list() == ["unlabelled", "pass", "unlabelled", "unlabelled"]
    by_share = model.check(at_least={"precision": 0.9, "roc_auc": 0.9}, allow_unlabelled=0.1)
    assert by_share["status"].to_list() == ["unlabelled", "pass"]
    assert "unlabelled" in one(model.report())["notes"]
    assert "unlabelled" not in one(model.report(threshold=0.05))["notes"]
    with pytest.raises(clframe.CheckFailed, match="status=unlabelled"):
        clframe.assert_passed(table)


@pytest.mark.parametrize(("n_unlabelled", "status"), [(10, "pass"), (11, "unlabelled")])
def test_only_the_side_that_a_metric_uses_needs_labels(clf, n_unlabelled, status):
    model = clf(blocks((5, 1, 0.9), (90, 0, 0.1), (n_unlabelled, None, 0.1)))
    table = model.check(
        at_least={"precision": 0.9, "npv": 0.9, "mcc": 0.9},
        at_most={"recall": 0.5},
        allow_unlabelled=0.1,
    )
    assert table["status"].to_list() == ["pass", status, status, "fail"]


@pytest.mark.parametrize("budget", [{"shared_alerts": 3}, {"at_most": {"alerts": 3}}])
def test_a_budget_counts_every_alert(anywhere, budget):
    grid = {} if hasattr(anywhere(SIX), "kind") else {"thresholds": 11}
    assert (
        one(anywhere(SIX).pick_threshold(maximize="recall", **budget, **grid))["threshold"] == 0.7
    )


def test_with_weights_the_labelled_rows_stand_for_all(clf):
    model = clf(SIX | {"w": [1.0] * 6}, sample_weight="w")
    for bound, threshold in (("alerts", 0.5), ("total_alerts", 0.7)):
        assert (
            one(model.pick_threshold(maximize="recall", at_most={bound: 3}, allow_unlabelled=True))[
                "threshold"
            ]
            == threshold
        )


@given(
    frame=scored_rows().map(partly_labelled),
    budget=st.integers(0, 12),
    kind=st.sampled_from(["shared_alerts", "alerts", "alert_rate"]),
    thresholds=st.sampled_from(["all", 11]),
)
def test_no_policy_overspends(frame, budget, kind, thresholds):
    limit = budget / 12 if kind == "alert_rate" else budget
    goal = {kind: limit} if kind == "shared_alerts" else {"at_most": {kind: limit}}
    policy = frame.clf.pick_threshold(by="g", maximize="recall", thresholds=thresholds, **goal)
    joined = frame.drop_nulls("y_score").join(policy, on="g", nulls_equal=True)
    raised = (pl.col("y_score") >= pl.col("threshold")).fill_null(False)
    if kind == "shared_alerts":
        assert joined.select(raised.sum()).item() <= budget
    else:
        spent = joined.group_by("g").agg(raised.sum() if kind == "alerts" else raised.mean())
        assert (spent["y_score"] <= limit + 1e-9).all()


def test_matching_alerts_counts_every_alert(clf):
    other = [0.6, 0.9, 0.5, 0.8, 0.4, 0.1]
    table = clf(SIX | {"new": other}).compare(
        "new", threshold=0.75, match="alerts", metrics="recall"
    )
    assert table.select("challenger_threshold", "challenger").row(0) == (0.8, 0)


def test_no_labels_at_all(anywhere):
    model = anywhere({"y_score": [0.9, 0.6, 0.2]})
    row = one(model.report(metrics=TOTALS))
    assert [row[name] for name in TOTALS] == [3, 2, close(2 / 3), close(1.7 / 3)]
    assert (row["n"], row["n_unlabelled"]) == (0, 3)
    assert model.sweep([0.1, 0.7], metrics="total_alerts")["total_alerts"].to_list() == [3, 1]
    assert one(model.check(at_most={"alerts": 2}))["status"] == "pass"
    picked = model.pick_threshold(maximize="total_alerts", at_most={"alerts": 1}, thresholds=11)
    assert one(picked)["threshold"] == 0.9
    with pytest.raises(SchemaError, match="no column 'y_true'"):
        model.report(metrics=["total_alerts", "recall"])


def test_totals_need_no_threshold_or_no_score(clf):
    assert "tp" not in clf({"y_score": [300, 500]}).report(metrics=["total_scored", "mean_score"])
    predicted = clf({"y_pred": ["spam", "ok", None]}, pos_label="spam")
    assert predicted.report(metrics=TOTALS[:3]).select(TOTALS[:3]).row(0) == (2, 1, 0.5)
    assert one(predicted.report(metrics="total_scored"))["total_scored"] == 2


@given(
    frame=scored_rows().map(partly_labelled),
    weighted=st.booleans(),
    thresholds=st.sampled_from(["all", 3]),
)
def test_totals_against_a_direct_count(frame, weighted, thresholds):
    undrawn = pl.col("y_true").is_null() & (pl.col("h") == 0)
    frame = frame.with_columns(w=pl.when(~undrawn).then("w") if weighted else 1)
    model = frame.clf(sample_weight="w" if weighted else None)
    table = model.sweep(thresholds, by="g", totals=True, metrics=TOTALS)
    for row in table.drop_nulls("threshold").to_dicts():
        rows = rows_of(frame, row, ["g"]).drop_nulls(["y_score", "w"])
        weight, score = rows["w"].to_numpy(), rows["y_score"].to_numpy()
        alerts, whole = weight[score >= row["threshold"]].sum(), weight.sum() or np.nan
        expected = [weight.sum(), alerts, alerts / whole, weight @ score / whole]
        assert [row[name] for name in TOTALS] == list(map(close, expected))
        labelled = rows.drop_nulls("y_true").filter(pl.col("y_score") >= row["threshold"])
        assert row["tp"] + row["fp"] == close(labelled["w"].sum())


def test_a_sweep_offers_unlabelled_scores_only_beside_totals(clf):
    plain = clf(SIX).sweep("all")
    assert plain["threshold"].to_list() == [0.4, 0.5, 0.7, 0.9]
    assert counts(plain) == [(3, 1, 0, 0), (3, 0, 0, 1), (2, 0, 1, 1), (1, 0, 2, 1)]
    assert clf(SIX).sweep("all", metrics="total_alerts")["total_alerts"].to_list() == [
        6,
        5,
        4,
        3,
        2,
        1,
    ]


def test_rows_that_an_audit_did_not_draw_count_nowhere(anywhere):
    rows = blocks((10, 1, 0.9), (10, 0, 0.1), (490, None, 0.1))
    weight = pl.when(pl.col("y_true") == 1).then(1.0).when(pl.col("y_true") == 0).then(50.0)
    model = anywhere(rows.with_columns(w=weight), sample_weight="w")
    row = one(model.report(metrics=TOTALS))
    assert (row["total_scored"], row["n_unlabelled"], row["notes"]) == (510, 490, None)
    assert one(model.check(at_least={"recall": 0.9}))["status"] == "pass"


def test_a_bad_weight_on_an_unlabelled_row_matters_only_to_totals(clf):
    model = clf(SIX | {"w": [1, -1, 1, 1, 1, 1]}, sample_weight="w")
    assert one(model.report())["tp"] == 3
    with pytest.raises(DataError, match="not negative"):
        model.report(metrics="total_alerts")


def test_intervals_and_tests_of_totals(late):
    model, metrics = late.clf(), ["total_alert_rate", "mean_score"]
    row = one(model.report(metrics=metrics, ci=0.95))
    wilson = proportion_confint((late["y_score"] >= 0.5).sum(), len(late), method="wilson")
    assert (row["total_alert_rate_low"], row["total_alert_rate_high"]) == pytest.approx(wilson)
    student = ttest_1samp(late["y_score"], 0).confidence_interval()
    assert (row["mean_score_low"], row["mean_score_high"]) == pytest.approx(student, rel=0.005)
    paired = model.compare("challenger", metrics=[*metrics, "total_scored"]).row(1, named=True)
    statistic = ttest_1samp(late["challenger"] - late["y_score"], 0).statistic
    expected = 2 * t.sf(abs(statistic), late["y_true"].sum() - 1)
    assert (paired["n"], paired["p_value"]) == (len(late), pytest.approx(expected))


def test_totals_per_class(clf):
    model = clf({"y_true": ["a", None, "b", None], "y_pred": ["a", "a", "c", "b"]})
    table = model.report(average="per_class", metrics=TOTALS[:3])
    assert table.select(TOTALS[:3]).rows() == [(4, 2, 0.5), (4, 1, 0.25), (4, 1, 0.25)]
    assert one(model.report(average="micro", metrics="total_scored"))["total_scored"] == 4


@pytest.mark.parametrize("weight", [None, "amount"])
@pytest.mark.parametrize("metrics", [TOTALS, TOTALS[::3]])
def test_saved_totals_add_up(clf, late, weight, metrics):
    model = late.clf(time="time", sample_weight=weight)
    saved = model.report(by="country", every="1d", metrics=metrics)
    assert_same(
        clf(saved).rollup(every="1mo", metrics=metrics), model.report(every="1mo", metrics=metrics)
    )


def test_rollup_says_what_to_save(clf, late):
    saved = clf(late.clf.report(by="country", metrics=["total_alerts", "mean_score"]))
    assert (
        one(saved.rollup(metrics="total_alerts"))["total_alerts"] == (late["y_score"] >= 0.5).sum()
    )
    for metric in ("total_alert_rate", "mean_score"):
        with pytest.raises(SchemaError, match="lacks 'total_scored'"):
            saved.rollup(metrics=metric)


@pytest.mark.parametrize("until", [date(2026, 3, 3), datetime(2026, 3, 2, 0, 1), "2026-03-03"])
@pytest.mark.parametrize("dtype", [pl.Date, pl.Datetime("ns"), pl.String])
def test_labels_that_are_not_yet_mature(anywhere, until, dtype):
    days = pl.Series([date(2026, 3, day) for day in (1, 2, 3, 4)] + [None]).cast(dtype)
    model = anywhere({"t": days, "y_true": [1, 0, 0, 0, 0], "y_score": 0.9}, time="t")
    row = one(model.report(labelled_until=until))
    assert (row["n"], row["n_unlabelled"], row["precision"]) == (2, 3, 0.5)


@pytest.mark.parametrize(
    ("zone", "until", "first_unlabelled"),
    [
        ("Asia/Tokyo", date(2026, 3, 3), datetime(2026, 3, 2, 15)),
        ("+05:30", date(2026, 3, 3), datetime(2026, 3, 2, 18, 30)),
        ("Asia/Tokyo", datetime(2026, 3, 3, tzinfo=UTC), datetime(2026, 3, 3)),
        ("America/Sao_Paulo", date(2018, 11, 4), datetime(2018, 11, 4, 3)),
        ("Atlantic/Azores", date(2024, 10, 27), datetime(2024, 10, 27)),
    ],
)
def test_labelled_until_is_read_in_the_calendar_of_the_windows(
    anywhere, zone, until, first_unlabelled
):
    times = [first_unlabelled.replace(tzinfo=UTC) - timedelta(seconds=s) for s in (1, 0)]
    model = anywhere({"t": times, "y_true": 1, "y_pred": 1}, time="t", time_zone=zone)
    assert one(model.report(labelled_until=until))["n"] == 1


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"labelled_until": date(2026, 3, 3)}, "Add time="),
        ({"labelled_until": "March", "time": "t"}, "a date or a datetime"),
        ({"labelled_until": datetime(2026, 3, 3, tzinfo=UTC), "time": "t"}, "have none"),
    ],
)
def test_labelled_until_is_checked(clf, roles, message):
    with pytest.raises(SchemaError, match=message):
        clf({"t": [date(2026, 3, 1)], "y_true": 1, "y_pred": 1}).evaluation.report(**roles)


def test_engines_count_unlabelled_rows_alike(load, late):
    def calls(model):
        yield model.report(by="channel", every="1mo", metrics=[*TOTALS, "roc_auc"])
        yield model.check(every="1mo", at_least={"recall": 0.1}, at_most={"alerts": 70})
        yield model.pick_threshold(by="channel", maximize="recall", shared_alerts=99, thresholds=21)

    roles = {"time": "time", "labelled_until": date(2025, 3, 1)}
    engine = clframe.evaluate(load(late), **roles)
    for actual, expected in zip(calls(engine), calls(late.clf(**roles)), strict=True):
        assert_same(actual, expected)
    unlabelled = clframe.evaluate(load(late.drop("y_true"))).report(metrics=TOTALS)
    assert_same(unlabelled.select(TOTALS), late.clf.report(metrics=TOTALS).select(TOTALS))


def test_delayed_labels_change_nothing_else(late, alerts):
    assert late.drop("y_true").equals(alerts.drop("y_true"))
    assert (late["y_true"] == alerts["y_true"]).all()
    newest = late.filter(pl.col("time").dt.month() == 3, pl.col("time").dt.day() > 2)
    assert set(newest["y_true"]) == {None, 1}
    assert not late.filter(pl.col("time").dt.month() < 3)["y_true"].has_nulls()


def test_a_policy_promises_nothing_where_labels_are_short(anywhere):
    floor = {"maximize": "recall", "at_least": {"precision": 0.8}, "confidence": 0.95}
    known = [(200, 1, 0.9), (200, 0, 0.1)]
    # In the second, the bound survives, and only the objective has too few labels.
    for more, threshold in [((100, None, 0.9), None), ((100, None, 0.1), 0.9)]:
        policy = anywhere(blocks(*known, more)).pick_threshold(**floor)
        assert policy.select("threshold", "status").row(0) == (threshold, "unlabelled")
