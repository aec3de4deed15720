"""Times as files have them: text, fixed offsets, odd zones and placeholder dates."""

import gc
import uuid
import weakref
from datetime import UTC, date, datetime, timedelta, timezone

import pandas as pd
import polars as pl
import pytest

import clframe
from clframe import DataError, SchemaError

INDIA = timezone(timedelta(hours=5, minutes=30))
LOCAL = ["2026-03-02", "2026-03-09 10:15:00", "2026-03-09T10:15:00.5", "2026-03-09T23:59", None, ""]
WITH_OFFSETS = ["2026-03-01T23:30:00Z", "2026-03-02 00:30:00+02:00", "2026-03-01T20:00-0400"]


def at(times):
    return pl.DataFrame({"t": times}).with_columns(y_true=1, y_pred=1)


def days(table):
    return table.select(pl.col("window_start").dt.to_string("%m-%d %H:%M"), "n").rows()


def test_iso_text_gives_windows(anywhere):
    table = anywhere(at(LOCAL), time="t").report(every="1d")
    assert days(table) == [("03-02 00:00", 1), ("03-09 00:00", 3), (None, 2)]
    assert table.schema["window_start"] == pl.Datetime("us")


def test_text_with_offsets_needs_a_zone(anywhere):
    model = anywhere(at(WITH_OFFSETS), time="t")
    in_berlin = model.report(every="1d", time_zone="Europe/Berlin")
    assert days(in_berlin) == [("03-01 00:00", 1), ("03-02 00:00", 2)]
    with pytest.raises(DataError, match=r"with an offset.*time_zone="):
        model.report(every="1d")
    with pytest.raises(DataError, match="without the offset"):
        anywhere(at(LOCAL), time="t").report(every="1d", time_zone="UTC")


@pytest.mark.parametrize("text", ["03/02/2026", "2026-13-01", "2026-02-30", "soon"])
@pytest.mark.parametrize("others", [[], ["2026-03-02"]])
def test_other_formats_are_refused(anywhere, text, others):
    with pytest.raises(DataError, match=f"'t' has '{text}'.*time_format="):
        anywhere(at([text, *others]), time="t").report(every="1d")


def test_text_in_an_engine(engine, load):
    if engine in ("ibis", "postgres"):
        with pytest.raises(SchemaError, match="Cast the column to a timestamp"):
            clframe.evaluate(load(at(LOCAL))).report(time="t", every="1d")
        return
    for times, zone in ((LOCAL, None), (WITH_OFFSETS, "Asia/Tokyo")):
        arguments = {"time": "t", "every": "1h", "time_zone": zone}
        report = clframe.evaluate(load(at(times))).report(**arguments)
        assert report.equals(at(times).clf.report(**arguments))
    with pytest.raises(DataError, match="2026-02-30"):
        clframe.evaluate(load(at(["2026-02-30"]))).report(time="t", every="1d")


def test_a_table_saved_as_csv_rolls_up(alerts, tmp_path):
    model = alerts.clf(time="time", time_zone="Asia/Tokyo")
    model.report(every="1d").write_csv(tmp_path / "days.csv")
    rolled_up = pl.read_csv(tmp_path / "days.csv").clf.rollup(every="1mo", time_zone="Asia/Tokyo")
    assert rolled_up.equals(model.report(every="1mo"))


def test_pandas_times_at_a_fixed_offset_keep_it():
    times = [datetime(2026, 3, 1, 23, 45), datetime(2026, 3, 2, 0, 15), datetime(2026, 3, 2, 6)]
    frame = pd.DataFrame({"t": pd.Series(times).dt.tz_localize(INDIA), "y_true": 1, "y_pred": 1})
    table = frame.clf.report(time="t", every="1d")
    assert [start.isoformat() for start in table["window_start"]] == [
        "2026-03-01T00:00:00+05:30",
        "2026-03-02T00:00:00+05:30",
    ]
    assert table["n"].tolist() == [1, 2]
    assert table.clf.rollup(every="1mo").equals(frame.clf.report(time="t", every="1mo"))
    assert len(frame.merge(frame.clf.report(by="t"), on="t")) == 3
    with pytest.raises(SchemaError, match="by its name"):
        frame.clf.report(by=pl.col("t").dt.hour())


@pytest.mark.parametrize("every", ["1h", "1d", "1w", "1mo"])
def test_an_offset_as_the_zone_is_like_a_zone_at_that_offset(anywhere, alerts, every):
    model = anywhere(alerts, time="time")
    if getattr(model, "kind", None) == "pandas":
        model = alerts.clf(time="time")
    actual, expected = (
        model.report(every=every, time_zone=zone).select(pl.col("^window.*$").dt.epoch(), "n")
        for zone in ("+05:30", "Asia/Kolkata")
    )
    assert actual.equals(expected)


def test_a_repeated_midnight_starts_one_day(anywhere):
    times = [datetime(2024, 10, 27, *clock, tzinfo=UTC) for clock in ((0, 30), (1, 30), (12, 0))]
    table = anywhere(at(times), time="t", time_zone="Atlantic/Azores").report(every="1d")
    hours = (pl.col("window_end") - pl.col("window_start")).dt.total_hours()
    assert table.select("n", hours).rows() == [(3, 25)]


@pytest.mark.parametrize("zone", ["America/Vancouver", "America/Edmonton", "Africa/Casablanca"])
def test_days_follow_the_zone_rules_of_polars(anywhere, zone):
    times = pl.datetime_range(date(2026, 10, 25), date(2026, 12, 31), "20m", eager=True)
    times = times.dt.replace_time_zone("UTC")
    table = anywhere(at(times), time="t", time_zone=zone).report(every="1d")
    expected = times.dt.convert_time_zone(zone).dt.date().value_counts().sort(pl.first())
    assert table.select(pl.col("window_start").dt.date(), "n").rows() == expected.rows()


@pytest.mark.parametrize("day", [date(9999, 12, 31), datetime(9999, 12, 31)])
def test_a_placeholder_date_is_named_in_a_failed_check(anywhere, day):
    model = anywhere(at([day]).with_columns(y_pred=0), time="t")
    with pytest.raises(clframe.CheckFailed, match="window_start=9999-12-31"):
        clframe.assert_passed(model.check(every="1d", at_least={"recall": 0.5}))


@pytest.mark.parametrize("dtype", [object, "category"])
def test_pandas_ids_merge_back(dtype):
    ids = pd.Series([uuid.UUID(int=2), uuid.UUID(int=1), None, uuid.UUID(int=2)], dtype=dtype)
    frame = pd.DataFrame({"id": ids, "y_true": 1, "y_pred": 1})
    assert frame.merge(frame.clf.report(by="id"), on="id")["n"].tolist() == [2, 1, 1, 2]


@pytest.mark.parametrize("other", [date(2026, 3, 2), datetime(2026, 3, 2, tzinfo=UTC)])
@pytest.mark.parametrize("order", [1, -1])
def test_pandas_keys_of_mixed_kinds_are_refused(other, order):
    keys = pd.Series([other, datetime(2026, 3, 2, 9)][::order], dtype=object)
    with pytest.raises(SchemaError, match="one plain type"):
        pd.DataFrame({"k": keys, "y_true": 1, "y_pred": 1}).clf.report(by="k")


@pytest.mark.parametrize("kind", ["clone", "lazy", "to_pandas"])
def test_a_frame_is_freed_without_the_collector(kind):
    frame = getattr(at([1]), kind)()
    gc.disable()
    try:
        frame.clf.report()
        still_there = weakref.ref(frame)
        del frame
        assert still_there() is None
    finally:
        gc.enable()


def test_pandas_categories_are_text():
    frame = pd.DataFrame({"t": pd.Categorical(["2026-03-02"]), "y_true": 1, "y_score": 0.3})
    policy = pd.DataFrame({"t": ["2026-03-02"], "threshold": 0.2})
    assert frame.clf.report(time="t", every="1d", threshold=policy)["tp"].tolist() == [1]
