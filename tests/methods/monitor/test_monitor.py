"""`monitor`. All rows are synthetic."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from scipy.stats import false_discovery_control, t
from statsmodels.stats.meta_analysis import combine_effects

import clframe
from benchmarks.rows import make_classes
from benchmarks.simulation import monitoring, nights
from clframe import DataError, SchemaError
from tests.helpers import assert_same, close

MARCH = date(2025, 3, 3)
WINTER = (date(2025, 1, 6), MARCH)
WEEKLY = {"every": "1w", "threshold": 0.1}


def weeks(caught, positives=200, **keys):
    return pl.concat(
        pl.DataFrame(
            {
                **keys,
                "time": WINTER[0] + timedelta(weeks=i),
                "y_true": 1,
                "y_pred": np.arange(positives) < tp,
            }
        )
        for i, tp in enumerate(caught)
    )


def test_the_prediction_interval_against_statsmodels(anywhere):
    caught = np.array([160, 140, 170, 150, 175, 145, 158, 166, 110])
    table = anywhere(weeks(caught), time="time").monitor(
        WINTER, every="1w", metrics="recall", margin=0
    )
    angles, variance = np.arcsin(np.sqrt((caught + 3 / 8) / 200.75)), 1 / 802
    between_variance = combine_effects(angles[:8], np.full(8, variance), method_re="dl").tau2
    centre = np.arcsin(np.sqrt((caught[:8].mean() + 3 / 8) / 200.75))
    error = np.sqrt((variance + between_variance) * (1 + 1 / 8))
    degrees_of_freedom = 7 * (error**2 / ((between_variance + variance / 4) * (1 + 1 / 8))) ** 2
    row = table.row(-1, named=True)
    assert row["expected"] == close(caught[:8].mean() / 200)
    assert row["p_value"] == close(2 * t.sf((centre - angles[8]) / error, degrees_of_freedom))
    assert row["expected_low"] == close(
        (np.sin(centre - t.ppf(0.995, degrees_of_freedom) * error) ** 2 * 200.75 - 3 / 8) / 200
    )
    assert table["status"].to_list() == ["reference"] * 8 + ["worse"]


def test_each_status(clf):
    rows = pl.concat(
        [
            weeks([160] * 8 + [158, 100, 199, 160], shop="old"),
            weeks([0] * 8 + [160], shop="new")[1600:],
        ]
    )
    model = clf(rows, time="time", labelled_until=MARCH + timedelta(weeks=3))
    table = model.monitor(
        WINTER, by="shop", totals=False, every="1w", metrics=["recall", "total_alert_rate"]
    )
    later = table.filter(pl.col("window_start") >= MARCH)
    assert later.group_by("shop", "metric", maintain_order=True).agg("status")[
        "status"
    ].to_list() == [
        ["inconclusive"],
        ["inconclusive"],
        ["steady", "worse", "better", "unlabelled"],
        ["steady", "changed", "changed", "changed"],
    ]
    assert (
        later["notes"].str.contains("few_reference_windows").to_list() == [True] * 2 + [False] * 8
    )

    clframe.assert_passed(
        table.filter(
            pl.col("window_start") != MARCH + timedelta(weeks=1), metric="recall", shop="old"
        )
    )
    for failing in (
        table.filter(metric="recall"),
        table.filter(metric="total_alert_rate"),
        table.filter(shop="new"),
    ):
        with pytest.raises(clframe.CheckFailed):
            clframe.assert_passed(failing)


def test_alarms_are_adjusted_across_the_slices_of_a_window(clf):
    rows = pl.concat(weeks([160] * 8 + [last], shop=i) for i, last in enumerate([141] + [158] * 9))
    table = (
        clf(rows, time="time")
        .monitor(WINTER, by="shop", totals=False, every="1w", metrics="recall", margin=0)
        .drop_nulls("p_value")
    )
    assert table["q_value"].to_numpy() == pytest.approx(false_discovery_control(table["p_value"]))
    assert table["p_value"][0] < 0.01 < table["q_value"][0]
    assert set(table["status"]) == {"steady"}


def test_reference_windows_that_lack_labels_are_left_out(clf):
    rows = weeks([160] * 7 + [200, 160])
    is_early = (pl.col("time") == MARCH - timedelta(weeks=1)) & (pl.int_range(pl.len()) % 2 == 0)
    table = clf(rows, time="time", y_true=pl.when(~is_early).then("y_true")).monitor(
        WINTER, every="1w", metrics="recall"
    )
    assert table["expected"][-1] == close(0.8)


def test_psi_by_hand(anywhere, alerts):
    rows = alerts.with_columns(y_score=(pl.col("y_score").rank() / pl.len() * 200).floor() / 200)
    table = anywhere(rows.drop("y_true"), time="time").monitor(WINTER, every="1w", by="channel")
    assert table["metric"].unique(maintain_order=True).to_list() == [
        "total_alert_rate",
        "psi",
        "coverage",
        "total_scored",
    ]
    day, app_rows = pl.col("time").dt.date(), rows.filter(channel="app")
    before, now = (
        app_rows.filter(day.is_between(*span, "left"))["y_score"]
        for span in (WINTER, (MARCH, date(2025, 3, 10)))
    )
    edges = np.quantile(before, np.arange(1, 10) / 10, method="inverted_cdf")
    p, q = (np.bincount(np.searchsorted(edges, scores)) + 0.5 for scores in (before, now))
    p, q = p / p.sum(), q / q.sum()
    assert table.filter(channel="app", metric="psi")["value"][8] == close(
        ((q - p) * np.log(q / p)).sum()
    )


@pytest.mark.parametrize(
    "roles",
    [
        {},
        {"sample_weight": "amount"},
        {"cluster": "customer"},
        {"y_score": ["y_score", "challenger"]},
    ],
)
def test_values_are_those_of_the_report(clf, alerts, roles):
    metrics = ["total_scored", "total_alerts", "mean_score", "recall", "mcc", "roc_auc", "brier"]
    options = {"by": "channel", "totals": True, "metrics": metrics, **WEEKLY}
    model = clf(alerts, time="time", **roles)
    table = model.monitor((None, MARCH), **options)
    assert table["value"].fill_null(np.nan).to_numpy() == pytest.approx(
        model.report(**options).select(metrics).to_numpy().ravel(), nan_ok=True
    )
    judged = table.filter(pl.col("window_start").dt.date() >= MARCH).drop_nulls("value")
    assert judged["status"].is_in(["steady", "no_evidence"]).mean() > 0.95
    assert (judged["status"] == "steady").mean() > 0.85
    assert set(model.monitor(WINTER, metrics="psi", **WEEKLY)["status"]) == {"reference", "steady"}


def test_every_kind_of_reference(clf, alerts):
    rows = alerts.filter(pl.col("time").dt.date() >= WINTER[0])
    is_old = pl.col("time").dt.date() < MARCH
    # A total is left out, as its expected value depends on when the last row of the reference came.
    options = WEEKLY | {
        "metrics": ["total_alert_rate", "psi", "prevalence", "recall", "precision", "coverage"]
    }
    expected = clf(alerts, time="time").monitor(WINTER, **options)
    model = clf(rows.with_columns(old=is_old), time="time")
    for reference in (
        "old",
        is_old,
        ("2025-01-06", datetime(2025, 3, 3, tzinfo=UTC)),
        (None, MARCH),
    ):
        assert_same(model.monitor(reference, **options), expected)
    assert_same(
        clf(rows.filter(~is_old), time="time").monitor(clf(rows.filter(is_old)).frame, **options),
        expected,
    )


def test_an_operating_point_is_met_once_on_the_reference(clf, alerts):
    reference = alerts.filter(pl.col("time").dt.date().is_between(*WINTER, "left"))
    policy = reference.clf.report(by="channel", at={"fpr": 0.02})
    model = clf(alerts, time="time")
    for method, options in (
        ("monitor", {"every": "1w", "totals": False}),
        ("estimate", {"every": "1w"}),
        ("explain_change", {}),
    ):
        tables = [
            getattr(model, method)(WINTER, by="channel", **options, **rule)
            for rule in ({"at": {"fpr": 0.02}}, {"threshold": policy})
        ]
        assert_same(*tables)


@pytest.mark.parametrize("method", ["monitor", "estimate", "explain_change"])
@pytest.mark.parametrize(
    ("reference", "roles", "error", "message"),
    [
        ((date(2020, 1, 1), date(2021, 1, 1)), {}, DataError, "reference is empty"),
        ((date(2030, 1, 1), None), {}, DataError, "reference is empty"),
        ((MARCH, MARCH), {}, SchemaError, "is empty"),
        ((MARCH, None), {}, DataError, "covers every row"),
        (WINTER, {"labelled_until": WINTER[0]}, DataError, "No row of the reference has a label"),
        (WINTER, {"time": None}, SchemaError, "needs to know when each row happened"),
        ("country", {}, SchemaError, "must be Boolean"),
        (MARCH, {}, SchemaError, "a start and an end"),
    ],
)
def test_a_bad_reference(clf, alerts, method, reference, roles, error, message):
    options = {"every": "1w"} if method == "monitor" else {}
    with pytest.raises(error, match=message):
        getattr(clf(alerts.head(18_000), time="time"), method)(reference, **options, **roles)


def test_other_bad_input(alerts):
    model = alerts.clf(time="time")
    with pytest.raises(SchemaError, match=r"have an interval.*ks is not one"):
        model.monitor(WINTER, every="1w", metrics="ks")
    with pytest.raises(SchemaError, match="only monitor gives it"):
        model.report(metrics="psi")
    with pytest.raises(SchemaError, match="lacks the y_score column"):
        model.monitor(alerts.drop("y_score"), every="1w")
    with pytest.raises(SchemaError, match="is in pandas"):
        model.monitor(alerts.to_pandas(), every="1w")


@pytest.mark.parametrize("positives", [20, 200, 20_000])
@pytest.mark.parametrize("wobble", [0, 0.03])
def test_simulated_false_alarms(positives, wobble):
    result = monitoring.count_alarm_rates(positives, wobble, runs=1500)
    assert (
        max(result[name] for name in ("alert_rate", "prevalence", "recall", "precision", "mcc"))
        <= 0.02
    )


def test_simulated_power():
    assert monitoring.count_alarm_rates(200, 0.03, runs=1000, recall=0.6)["recall"] >= 0.7


def test_simulated_alarms_on_the_scores():
    quiet = monitoring.score_alarm_rates(400, 0.15, runs=150)
    assert quiet["psi"] <= 0.03
    assert max(quiet[name] for name in ("mean_score", "roc_auc", "brier")) <= 0.02
    assert monitoring.score_alarm_rates(400, 0, runs=30, shift=0.7)["psi"] > 0.9


@pytest.mark.parametrize(
    ("design", "most"),
    [
        ("200 positives a week", 0.02),
        ("2,000", 0.02),
        ("2,000, autocorrelation 0.5", 0.04),
        ("a pilot of 50 a week, then 2,000", 0.03),
        *((name, 0.02) for name in list(nights.QUIET)[-2:]),
    ],
)
def test_simulated_false_alarms_on_awkward_references(design, most):
    assert nights.QUIET[design](5000) <= most


@pytest.mark.parametrize(
    ("design", "least"),
    list(zip(nights.FALLS, [0.95, 0.75, 0.7, 0.7, 0.7, 0.7, 0.7, 0.8], strict=True)),
)
def test_simulated_falls_are_found(design, least):
    assert nights.FALLS[design](1000, wobble=0) >= least


def test_the_simulated_nightly_gate():
    result = nights.gate("1w", apart=6)
    assert result["stops"] <= 0.05
    assert result["outages_found"] == 1


def test_an_outlier_is_named_and_left_out(clf):
    rows = weeks([160, 158, 163, 100, 161, 157, 162, 159, 135])
    table = clf(rows, time="time").monitor(WINTER, every="1w", metrics="recall")
    assert table["notes"].str.contains("outlier").arg_true().to_list() == [3]
    assert (table["expected"][-1], table["status"][-1]) == (close(0.8), "worse")


def test_a_test_set_without_times_is_a_reference(anywhere):
    test_set, model = weeks([160]).drop("time"), anywhere(weeks([158, 0, 160]), time="time")
    options = {"every": "1w", "metrics": "recall", "labelled_until": "2025-01-20"}
    table = model.monitor(anywhere(test_set).frame, **options)
    assert table["status"].to_list() == ["reference", "steady", "worse", "unlabelled"]
    assert table["window_start"][0] is None


def test_without_windows_all_other_rows_are_one(anywhere):
    before = pl.concat(weeks([160], shop=shop) for shop in "abc")
    after = pl.concat([weeks([155], shop="a"), weeks([90], shop="b")])
    table = anywhere(after).monitor(anywhere(before).frame, by="shop", metrics="recall")
    assert table["status"].to_list()[1::2] == ["steady", "worse", "missing", "worse"]
    assert table["value"].to_list() == [0.8, 0.775, 0.8, 0.45, 0.8, None, 0.8, 0.6125]
    with pytest.raises(SchemaError, match="only in windows"):
        after.clf.monitor(before, metrics="total_alerts")


def feature(before, after):
    return pl.DataFrame(
        {"y_score": [*before, *after], "old": np.arange(len(before) + len(after)) < len(before)}
    )


def index(before, after):
    p, q = ((np.array(counts) + 0.5) / (np.array(counts) + 0.5).sum() for counts in (before, after))
    return ((q - p) * np.log(q / p)).sum()


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([1] * 950 + [0] * 50, [1] * 500 + [0] * 500, index([950, 50], [500, 500])),
        ([0] * 950 + [1] * 50, [1] * 500 + [0] * 500, index([950, 50], [500, 500])),
        (
            list("a" * 70 + "b" * 30),
            list("a" * 20 + "b" * 30 + "c" * 50),
            index([70, 30, 0], [20, 30, 50]),
        ),
        (["007"] * 90 + ["7"] * 10, ["007"] * 10 + ["7"] * 90, index([90, 10], [10, 90])),
        ([f"id {i}" for i in range(500)], ["id 1"] * 500, None),
    ],
)
def test_psi_of_ties_and_of_text(anywhere, before, after, expected):
    row = anywhere(feature(before, after)).monitor("old", metrics="psi").row(-1, named=True)
    assert row["value"] == (expected and close(expected))
    assert row["status"] == ("changed" if expected else "no_evidence")


def test_psi_does_not_depend_on_the_scale(clf):
    before, after = np.random.default_rng(0).normal([[0], [-2]], 1, (2, 2000))
    centred, narrow = (
        clf(feature(level + before * unit, level + after * unit)).monitor("old", metrics="psi")[
            "value"
        ][-1]
        for level, unit in ((0, 1), (1013, 0.2))
    )
    assert narrow == close(centred)
    assert 2.5 < narrow < 4


def test_a_list_of_features_is_a_table_of_drift(anywhere, alerts):
    is_late = pl.col("time").dt.date() >= date(2025, 3, 17)
    rows = alerts.with_columns(
        pl.when(is_late).then(pl.lit("web")).otherwise("channel").alias("channel")
    )
    table = anywhere(rows, time="time", y_score=["amount", "channel"]).monitor(
        WINTER, every="1w", metrics=["psi", "coverage"]
    )
    alarms = table.filter(~pl.col("status").is_in(["reference", "steady"]))
    assert set(alarms.select("model_column", "metric").rows()) == {("channel", "psi")}
    assert alarms["window_start"].dt.date().min() == date(2025, 3, 17)


def test_psi_sees_the_tail_of_a_sparse_feature():
    before = np.r_[np.zeros(920), np.arange(1, 81)]
    assert feature(before, 100 * before).clf.monitor("old", metrics="psi")["value"][-1] > 0.3


def test_a_band_that_excludes_nothing_is_no_evidence():
    table = weeks([1, 0] * 5, positives=1).clf.monitor(
        WINTER, time="time", every="1w", metrics="recall"
    )
    assert table["status"][-1] == "no_evidence"


@pytest.mark.parametrize("metric", ["total_alerts", "alerts"])
def test_a_total_that_was_zero_all_through_the_reference(metric):
    days = pl.date_range(date(2025, 1, 6), date(2025, 1, 15), eager=True)
    rows = pl.DataFrame({"time": days.repeat_by(100).list.explode(empty_as_null=False)})
    rows = rows.with_columns(y_true=pl.int_range(1000) % 5 == 0, y_pred=pl.int_range(1000) >= 950)
    table = rows.clf(time="time").monitor((None, "2025-01-14"), every="1d", metrics=metric)
    assert table.select("expected", "status").rows()[-2:] == [(0, "steady"), (0, "changed")]


@pytest.mark.parametrize("average", ["macro", "weighted"])
def test_leaving_out_absent_classes_changes_nothing(average):
    rows = make_classes(1500, segments=4, classes=40)
    is_missing = pl.int_range(pl.len()) % 100 == 0
    model = clframe.evaluate(rows.with_columns(y_true=pl.when(~is_missing).then("y_true")))
    arguments = {"by": "segment", "every": "1w", "time": "time", "average": average}
    # MCC needs every class of every window, so asking for it keeps them all.
    alone, beside_mcc = (
        model.monitor((None, MARCH), metrics=metrics, **arguments)
        .filter(metric="f1")
        .select("segment", "window_start", "value", "expected_low", "expected_high")
        for metrics in (["f1"], ["f1", "mcc"])
    )
    assert_same(alone, beside_mcc)
