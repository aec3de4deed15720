"""Rows that should be there and are not, and the nightly gate. All rows are synthetic."""

from contextlib import nullcontext
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import clframe
from clframe import CheckFailed, SchemaError

START, MARCH, END = datetime(2025, 1, 6), datetime(2025, 3, 3), datetime(2025, 3, 31)
WINTER = (START, MARCH)
TIME, IS_B = pl.col("time"), pl.col("shop") == "b"


def traffic(per_day=100, days=84):
    """Evenly in time, in two shops, with a recall of 0.8."""
    place = np.arange(2 * per_day * days)
    seconds = (place // 2 * (86_400 / per_day)).astype("timedelta64[s]")
    turn = place // 2 % 20
    return pl.DataFrame(
        {
            "shop": np.array(["a", "b"])[place % 2],
            "time": np.datetime64(START, "us") + seconds,
            "y_true": turn < 5,
            "y_score": np.where((turn < 4) | (turn == 5), 0.9, 0.1),
        }
    )


ROWS = traffic()


def missing(table):
    return sorted(
        set(table.filter(status="missing").select("shop", pl.col("window_start").dt.date()).rows())
    )


def watched(model, **options):
    defaults = {"by": "shop", "totals": False, "every": "1w", "until": "last"}
    return model.monitor(WINTER, **defaults | options)


MID_MARCH = TIME.dt.date().is_between(date(2025, 3, 10), date(2025, 3, 16))
OUTAGES = {
    "no rows": ROWS.filter(~(MID_MARCH & IS_B)),
    "no scores": ROWS.with_columns(pl.when(~(MID_MARCH & IS_B)).then("y_score")),
    "a third": ROWS.filter(~(MID_MARCH & IS_B & (pl.int_range(pl.len()) % 3 > 0))),
    "dead from Saturday": ROWS.filter(~(MID_MARCH & IS_B & (TIME.dt.weekday() > 5))),
}


@pytest.mark.parametrize("rows", OUTAGES.values(), ids=OUTAGES)
def test_an_outage_is_missing(anywhere, rows):
    table = watched(anywhere(rows, time="time"))
    assert missing(table) == [("b", date(2025, 3, 10))]
    with pytest.raises(CheckFailed, match="Scored rows are missing"):
        clframe.assert_passed(table)
    clframe.assert_passed(table, latest="60d")


@pytest.mark.parametrize("rows", OUTAGES.values(), ids=OUTAGES)
def test_saved_days_tell_the_same(rows):
    totals = ["total_scored", "total_alerts"]
    saved = rows.clf.report(by="shop", every="1d", time="time", metrics=totals)
    assert missing(watched(saved.clf)) == [("b", date(2025, 3, 10))]


@pytest.mark.parametrize(
    "roles", [{"unit": "time"}, {"cluster": "time"}, {"sample_weight": pl.lit(0.01)}]
)
def test_an_outage_under_other_roles(roles):
    assert missing(watched(OUTAGES["no rows"].clf(time="time", **roles))) == [
        ("b", date(2025, 3, 10))
    ]


@pytest.mark.parametrize("average", ["macro", "per_class"])
@pytest.mark.parametrize(
    "output",
    [
        {"y_pred": pl.col("y_score") > 0.5},
        {"y_score": {True: "y_score", False: 1 - pl.col("y_score")}},
    ],
)
def test_an_outage_with_classes(average, output):
    table = watched(OUTAGES["no scores"].clf(time="time", **output), average=average)
    assert missing(table) == [("b", date(2025, 3, 10))]


def test_windows_go_on_until_the_present(anywhere):
    model = anywhere(ROWS, time="time")
    assert missing(watched(model, until=END)) == []
    assert missing(watched(model, until="2025-04-01")) == [(shop, END.date()) for shop in "ab"]
    assert watched(model, until="2025-03-17")["window_end"].max() == datetime(2025, 3, 17)
    assert len(missing(watched(anywhere(ROWS.filter(TIME < MARCH), time="time"), until=END))) == 8


def test_a_test_set_knows_of_outages_too():
    test_set = ROWS.head(2000).drop("time")
    model = OUTAGES["no rows"].clf(time="time")
    table = model.monitor(test_set, by="shop", totals=False, every="1w", until="2025-04-07")
    assert missing(table) == [("a", END.date()), ("b", date(2025, 3, 10)), ("b", END.date())]


def test_the_time_between_a_reference_frame_and_the_rows_is_no_outage():
    before = ROWS.filter(datetime(2025, 2, 5) > TIME)
    after = ROWS.filter(datetime(2025, 3, 8) <= TIME)
    table = after.clf.monitor(before, time="time", every="1w", metrics="total_scored")
    assert table["status"].to_list() == ["reference"] * 5 + ["steady"] * 4


QUIET = {
    "closed at weekends": ROWS.filter(TIME.dt.weekday() < 6),
    "office hours": ROWS.filter(TIME.dt.hour().is_between(9, 16)),
    "a batch each night": ROWS.with_columns(TIME.dt.truncate("1d") + timedelta(hours=3)),
    "dates": ROWS.with_columns(TIME.dt.date()),
    "a small shop": ROWS.filter(~IS_B | (pl.int_range(pl.len()).shuffle(0) % 200 == 0)),
    "a new shop": ROWS.filter(~IS_B | (datetime(2025, 3, 12) < TIME)),
    "a shop that closed long ago": ROWS.filter(~IS_B | (datetime(2025, 1, 20) > TIME)),
}


@pytest.mark.parametrize("every", ["1d", "1w"])
@pytest.mark.parametrize("until", [END, datetime(2025, 3, 25, 2), datetime(2025, 3, 23, 20)])
@pytest.mark.parametrize("rows", QUIET.values(), ids=QUIET)
def test_a_quiet_time_is_no_outage(rows, until, every):
    assert missing(watched(rows.clf(time="time"), every=every, until=until)) == []


def test_hourly_windows_learn_the_night():
    rows = QUIET["office hours"].filter(
        ~(IS_B & (TIME.dt.truncate("1h") == datetime(2025, 3, 4, 11)))
    )
    table = watched(pl.concat([rows] * 10).clf(time="time"), every="1h", metrics="coverage")
    assert table.filter(status="missing")["window_start"].to_list() == [datetime(2025, 3, 4, 11)]


def test_an_outage_in_the_reference_hides_no_other():
    rows = OUTAGES["no rows"].filter(~(IS_B & (TIME.dt.week() == 5)))
    assert missing(watched(rows.clf(time="time"))) == [("b", date(2025, 3, 10))]


@pytest.mark.parametrize("stamp", [TIME, TIME.dt.date(), TIME.dt.truncate("1d")])
@pytest.mark.parametrize("metric", ["total_alerts", "alerts", "amount_caught", "cost"])
def test_counts_allow_for_the_length_of_a_window(stamp, metric):
    rows = traffic(1000, 428).with_columns(stamp, amount=2.0)
    model = rows.clf(time="time", amount="amount", costs={"fp": 1, "fn": 3})
    for every in ("1w", "1mo"):
        table = model.monitor((None, "2025-12-01"), every=every, metrics=metric)
        assert set(table["status"]) == {"reference", "steady"}
        assert table["expected"].to_numpy() == pytest.approx(table["value"], rel=0.01)
        assert "partial_window" in table["notes"][-1]
    doubled = pl.concat([rows, rows.filter(TIME.dt.year() == 2026)])
    table = doubled.clf.monitor((None, "2025-12-01"), time="time", every="1mo", metrics="alerts")
    assert table["status"].to_list()[-4:-1] == ["steady", "changed", "changed"]


def falling(start, stop=END, rows=ROWS):
    score = (
        pl.when(TIME.is_between(start, stop), IS_B, "y_true", pl.int_range(pl.len()) % 3 == 0)
        .then(0.1)
        .otherwise("y_score")
    )
    return rows.with_columns(y_score=score).clf(time="time")


def test_the_gate_judges_the_latest_window_that_has_labels():
    late = {"labelled_until": "2025-03-17", "metrics": "recall"}
    clframe.assert_passed(watched(falling(MARCH, datetime(2025, 3, 10)), **late), latest="60d")
    with pytest.raises(CheckFailed, match=r"1 of 2 .*\n.*shop=b, window_start=2025-03-10"):
        clframe.assert_passed(watched(falling(datetime(2025, 3, 10)), **late), latest="60d")


def test_a_window_that_has_just_begun_clears_no_alarm():
    table = watched(falling(MARCH), until=datetime(2025, 3, 24, 1), metrics="recall")
    is_last = pl.col("window_start") == pl.max("window_start")
    status = pl.when(is_last).then(pl.lit("steady")).otherwise("status")
    with pytest.raises(CheckFailed, match="status=worse"):
        clframe.assert_passed(table.with_columns(status=status), latest=timedelta(days=60))


def test_the_gate_stops_when_the_labels_do():
    table = watched(ROWS.clf(time="time", labelled_until="2025-03-10"))
    clframe.assert_passed(table, latest="4w")
    with pytest.raises(CheckFailed, match=r"(?s)metric=recall.*judged nowhere"):
        clframe.assert_passed(table, latest="3w")


def test_the_gate_counts_an_outage_since_the_last_labels():
    table = watched(OUTAGES["no rows"].clf(time="time", labelled_until="2025-03-10"))
    with pytest.raises(CheckFailed, match="status=missing"):
        clframe.assert_passed(table, latest="60d")


def test_bad_arguments():
    model = ROWS.clf(time="time")
    with pytest.raises(SchemaError, match="after the end of the reference"):
        watched(model, until=START)
    with pytest.raises(SchemaError, match="Name their length"):
        model.monitor(WINTER, until=END)
    with pytest.raises(SchemaError, match="not a duration"):
        clframe.assert_passed(watched(model), latest="soon")
    with pytest.raises(SchemaError, match="table by windows"):
        clframe.assert_passed(model.check(at_least={"recall": 0.1}), latest="1w")


def test_labels_that_cannot_save_a_value_do_not_hide_it():
    rows = ROWS.with_columns(
        y_score=pl.when(TIME >= MARCH, "y_true").then(0.1).otherwise("y_score"),
        y_true=pl.when((TIME < MARCH) | (pl.int_range(pl.len()) % 7 > 0)).then("y_true"),
    )
    assert watched(rows.clf(time="time"), metrics="recall")["status"][-1] == "worse"


def test_the_gate_stops_when_one_slice_gets_no_labels():
    rows = ROWS.with_columns(pl.when(~IS_B | (TIME < MARCH)).then("y_true"))
    with pytest.raises(CheckFailed, match=r"shop=b.*status=not_judged"):
        clframe.assert_passed(watched(rows.clf(time="time")), latest="3w")


def test_an_incident_in_the_reference_makes_no_lost_scores_usual():
    is_lost = TIME.is_between(datetime(2025, 1, 13), datetime(2025, 1, 15))
    is_lost |= (TIME >= MARCH) & (pl.int_range(pl.len()) % 7 < 2)
    rows = ROWS.with_columns(pl.when(~is_lost).then("y_score"))
    assert watched(rows.clf(time="time"), metrics="recall")["status"][-1] == "inconclusive"


def test_two_bad_weeks_of_eight_blind_nothing():
    is_blind = TIME.dt.week().is_in([3, 4, 13]) & pl.col("y_true")
    rows = ROWS.with_columns(y_score=pl.when(is_blind).then(0.1).otherwise("y_score"))
    assert watched(rows.clf(time="time"), metrics="recall")["status"][-1] == "worse"


@pytest.mark.parametrize(("metric", "column"), [("precision", "y_score"), ("recall", "y_true")])
def test_a_value_that_vanishes_stops_the_gate(metric, column):
    rows = ROWS.with_columns(pl.col(column) * (TIME < MARCH).cast(pl.Int8))
    assert watched(rows.clf(time="time"), metrics=metric)["status"][-1] == "inconclusive"


@pytest.mark.parametrize("every", ["1d", "1w"])
@pytest.mark.parametrize(
    "rows",
    [
        traffic(2000).filter(TIME.dt.hour().is_between(9, 16)),
        traffic(2000).with_columns(TIME.dt.truncate("1d") + timedelta(hours=23)),
        traffic(2000).with_columns(TIME.dt.date()),
    ],
)
def test_rows_that_are_not_due_yet_are_not_missing(rows, every):
    saved = rows.clf.report(by="shop", every="1d", time="time")
    for model in (rows.clf(time="time"), saved.clf):
        assert missing(watched(model, every=every, until=END + timedelta(hours=8))) == []
        assert len(missing(watched(model, every=every, until=END + timedelta(days=1)))) == 2


def test_an_outage_is_over_for_a_slice_too_small_to_judge():
    rows = OUTAGES["no rows"].with_columns(y_true=pl.col("y_true") & ~IS_B)
    clframe.assert_passed(watched(rows.clf(time="time"), metrics="recall"), latest="60d")


def after_a_fall(*later):
    """Days of (caught, positives), after eight weeks at a recall of 0.8 and a day at 0.06."""
    caught, positives = np.array([(4, 5)] * 56 + [(6, 100), *later]).T
    days = [START + timedelta(days=i) for i in range(len(caught))]
    counts = {"tp": caught, "fp": 0, "fn": positives - caught, "tn": 100}
    saved = pl.DataFrame({"window_start": days, "shop": "b"} | counts)
    saved = pl.concat(
        [saved, saved.with_columns(shop=pl.lit("a"), tp=80, fn=20)], how="vertical_relaxed"
    )
    return saved.clf.monitor(
        WINTER, by="shop", totals=False, every="1d", until="last", metrics="recall"
    )


@pytest.mark.parametrize(
    ("later", "passes"),
    [
        ([(2, 4)], False),
        ([(4, 5)], False),
        ([(4, 5)] * 3, True),
        ([(80, 100)] * 2, True),
        ([(0, 0)] * 40, False),
        ([(11, 20)] * 8, False),
        ([(55, 100), (14, 20)], False),
        ([(55, 100), (0, 100), (14, 20)], False),
        ([(4, 5)] * 3 + [(0, 0)] * 40, True),
        ([(1, 4)] * 40 + [(4, 5)], False),
        ([(1, 4)] * 40 + [(4, 5)] * 3, True),
    ],
)
def test_an_alarm_stands_until_there_is_evidence_of_recovery(later, passes):
    with nullcontext() if passes else pytest.raises(CheckFailed, match=r"shop=b.*status=worse"):
        clframe.assert_passed(after_a_fall(*later), latest="30d")


def test_a_later_reference_ends_an_alarm():
    table = after_a_fall(*[(0, 0)] * 40)
    is_new = pl.col("window_start") == datetime(2025, 3, 5)
    status = pl.when(is_new).then(pl.lit("reference")).otherwise("status")
    clframe.assert_passed(table.with_columns(status=status), latest="30d")


def test_the_gate_stops_when_a_slices_reference_has_too_few_labels():
    is_lost = IS_B & (TIME < MARCH) & (pl.int_range(pl.len()) % 7 == 0)
    model = ROWS.with_columns(pl.when(~is_lost).then("y_true")).clf(time="time")
    with pytest.raises(CheckFailed, match=r"shop=b.*metric=recall.*status=not_judged"):
        clframe.assert_passed(watched(model), latest="3w")
    clframe.assert_passed(watched(model, allow_unlabelled=True), latest="3w")


def test_the_gate_reads_a_table_from_csv_in_which_nothing_was_expected():
    table = watched(ROWS.with_columns(y_true=False).clf(time="time"), metrics="recall")
    with pytest.raises(CheckFailed, match="not_judged"):
        clframe.assert_passed(
            pl.read_csv(table.write_csv().encode(), try_parse_dates=True), latest="3w"
        )


@pytest.mark.parametrize(("rows", "passes"), [(2, True), (3, False)])
def test_a_new_segment_without_scores(rows, passes):
    new = ROWS.tail(rows).with_columns(shop=pl.lit("new"), y_score=None)
    with nullcontext() if passes else pytest.raises(CheckFailed, match="shop=new"):
        clframe.assert_passed(watched(pl.concat([ROWS, new]).clf(time="time")), latest="3w")


@pytest.mark.parametrize(("lost", "status"), [(1, "steady"), (3, "inconclusive")])
def test_one_lost_score_of_a_small_segment_is_put_down_to_chance(lost, status):
    rows = traffic(1).filter(IS_B)
    rows = rows.with_columns(pl.when(pl.int_range(pl.len()) < pl.len() - lost).then("y_score"))
    assert watched(rows.clf(time="time"), metrics="fpr")["status"][-1] == status


def test_the_gate_says_that_alerts_have_vanished():
    rows = ROWS.with_columns(pl.col("y_score") * (TIME < MARCH))
    with pytest.raises(CheckFailed, match="no alerts at all"):
        clframe.assert_passed(watched(rows.clf(time="time"), metrics="precision"), latest="3w")
