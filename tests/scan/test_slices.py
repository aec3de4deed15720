"""Segments, totals, calendar windows and trailing windows."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import clframe
from clframe._scan import batches, layout
from tests.helpers import assert_same, counts, one


def at(times, **more):
    return pl.DataFrame({"t": times, **more}).with_columns(y_true=1, y_pred=1)


def test_a_missing_key_is_a_slice_and_sorts_last(clf):
    data = {"g": [None, "a", "a", None], "y_true": [1, 1, 1, 0], "y_pred": [1, 1, 0, 1]}
    table = clf(data).report(by="g")
    assert table["g"].to_list() == ["a", None]
    assert counts(table) == [(1, 0, 1, 0), (1, 1, 0, 0)]


def test_nan_and_null_keys_are_one_slice(clf):
    table = clf(at([float("nan"), None, 2.0, -0.0, 0.0])).report(by="t")
    assert table.select("t", "n").rows() == [(0, 2), (2, 1), (None, 2)]


def test_enum_keys_keep_their_order(clf):
    sizes = pl.Series(["high", "low", "mid"], dtype=pl.Enum(["low", "mid", "high", "unused"]))
    assert clf(at(sizes)).report(by="t")["t"].to_list() == ["low", "mid", "high"]


def test_totals(clf):
    table = clf(at(["x", None, "x"], h=[1, 1, 2])).report(by=["t", "h"], totals=True)
    assert table.select("grouped_by", "t", "h", "n").rows() == [
        ("t, h", "x", 1, 1),
        ("t, h", "x", 2, 1),
        ("t, h", None, 1, 1),
        ("t", "x", None, 2),
        ("t", None, None, 1),
        ("h", None, 1, 2),
        ("h", None, 2, 1),
        ("all", None, None, 3),
    ]
    assert clf(at(["x"])).report(by="t", totals=True)["grouped_by"].to_list() == ["t", "all"]
    assert one(clf(at(["x"])).report(totals=True))["grouped_by"] == "all"
    assert one(clf(at(["x"]).clear()).report(by="t", totals=True))["n"] == 0


def test_weeks_start_on_monday_and_a_missing_time_is_a_slice(clf):
    days = [date(2025, 3, 9), None, date(2025, 3, 2), date(2025, 3, 3)]
    table = clf(at(days), time="t").report(every="1w")
    assert table.select(pl.col("^window.*$").cast(pl.Date), "n").rows() == [
        (date(2025, 2, 24), date(2025, 3, 3), 1),
        (date(2025, 3, 3), date(2025, 3, 10), 2),
        (None, None, 1),
    ]


def test_the_repeated_hour_is_two_windows(clf):
    times = [datetime(2025, 10, 26, hour, 20, tzinfo=UTC) for hour in (0, 1)]
    table = clf(at(times), time="t", time_zone="Europe/Vienna").report(every="1h")
    assert table["window_start"].dt.hour().to_list() == [2, 2]
    assert table["window_end"].dt.hour().to_list() == [2, 3]


@pytest.mark.parametrize("every", ["1m", "15m", "1h", "2h", "6h", "1d", "3d", "1w", "1mo", "1q"])
@pytest.mark.parametrize(
    ("zone", "start"),
    [
        ("Europe/Berlin", datetime(2025, 3, 28)),
        ("Europe/Berlin", datetime(2025, 10, 24)),
        ("America/Sao_Paulo", datetime(2017, 10, 13)),
        ("America/Havana", datetime(2025, 10, 31)),
        ("Asia/Kathmandu", datetime(1969, 12, 30)),
    ],
)
def test_windows_tile_the_calendar_across_clock_changes(zone, start, every):
    times = pl.datetime_range(start, start + timedelta(days=5), "1m", time_zone="UTC", eager=True)
    times = times.dt.convert_time_zone(zone)
    table = at(times).clf.report(time="t", every=every)
    starts = times.dt.truncate(every)
    if not every.endswith(("m", "h")):
        # Havana repeats midnight, where polars alone would start the day twice.
        starts = starts.to_frame("t").select(pl.min("t").over(pl.col("t").dt.date()))["t"]
    expected = starts.value_counts().sort(pl.first())
    assert table.select("window_start", "n").rows() == expected.rows()
    assert table["window_end"][:-1].to_list() == table["window_start"][1:].to_list()
    assert table["window_end"][-1] > times[-1]


def test_a_step_that_overlaps_itself_at_a_clock_change_is_refused():
    times = [datetime(2025, 10, 26, 0, 50, tzinfo=UTC)]
    with pytest.raises(clframe.DataError, match="clocks change in Europe/Berlin"):
        at(times).clf.report(time="t", time_zone="Europe/Berlin", every="45m")


def test_trailing_months(clf):
    table = clf(at([date(2025, 1, 31), date(2025, 6, 1)]), time="t").report(
        every="1mo", period="1q"
    )
    months = table.select(pl.col("^window.*$").dt.month(), pl.col("notes").str.contains("partial"))
    assert months.rows() == [(11, 2, True), (12, 3, True), (1, 4, False), (4, 7, False)]


@given(
    rows=st.lists(st.tuples(st.sampled_from(["a", "b", None]), st.none() | st.integers(0, 12))),
    period=st.integers(1, 5),
)
def test_trailing_windows_against_a_direct_count(rows, period):
    frame = pl.DataFrame(rows, schema={"g": str, "day": pl.Int32}, orient="row")
    table = at(frame["day"].cast(pl.Date), g=frame["g"]).clf.report(
        by="g", time="t", every="1d", period=f"{period}d", totals=True
    )
    days = [day for _, day in rows if day is not None]
    expected = []
    for grouping, key in [("g", "a"), ("g", "b"), ("g", None), ("all", None)]:
        slice_days = [day for g, day in rows if grouping == "all" or g == key]
        for last in range(min(days, default=0), max(days, default=-1) + 1):
            n = sum(day is not None and last - period < day <= last for day in slice_days)
            expected.append((grouping, key, last - period + 1, last + 1, n))
        expected.append((grouping, key, None, None, slice_days.count(None)))
    actual = table.select("grouped_by", "g", pl.col("^window.*$").to_physical(), "n")
    assert actual.rows() == [row for row in expected if row[-1]]


@pytest.mark.parametrize(
    "call",
    [
        lambda m: m.sweep(5, by="country", every="1w", period="3w", totals=True, ci=0.9),
        lambda m: m.report(by="country", totals=True, metrics=["roc_auc", "ece"], ci=0.9),
        lambda m: m.compare("challenger", by="country", totals=True),
        lambda m: m.pick_threshold(by="country", maximize="recall", shared_alerts=200),
        lambda m: m.weak_slices(["country", "channel"], threshold=0.1),
    ],
)
def test_batching_changes_nothing(alerts, monkeypatch, call):
    model = alerts.clf(time="time", cluster="customer")
    whole = call(model)
    monkeypatch.setattr(layout, "_BATCH_ROWS", 3)
    assert_same(call(model), whole)


@pytest.mark.parametrize(
    ("every", "period", "hours"),
    [("1h", "5h", 3000), ("1d", None, 9000), ("1d", "3d", 9000), ("1mo", "2mo", 90_000)],
)
@pytest.mark.parametrize("rows", [0, 40, 4000])
def test_the_quick_bound_on_slices_never_refuses_a_result_that_fits(
    monkeypatch, every, period, hours, rows
):
    random, bounds = np.random.default_rng(rows), []
    times = pl.Series(random.integers(hours, size=rows) * 3600 * 10**6 + 1_735_689_600 * 10**6)
    frame = at(times.cast(pl.Datetime("us", "Europe/Berlin")), g=random.integers(3, size=rows))
    frame = frame.with_columns(t=pl.when(pl.int_range(pl.len()) % 9 > 0).then("t"))

    def recorded(*arguments):
        bounds.append(layout.fewest_slices(*arguments))
        return bounds[-1]

    monkeypatch.setattr(batches, "_MANY_SUMS", -1)
    monkeypatch.setattr(batches, "fewest_slices", recorded)
    table = frame.clf(time="t").report(by="g", every=every, period=period)
    assert len(table) / 5 <= bounds[0] <= len(table)


def test_a_huge_result_of_many_rows_is_refused_before_its_slices_are_laid_out():
    frame = at(pl.Series(np.arange(1_100_000) * 1_000_000).cast(pl.Datetime("ms")))
    with pytest.raises(clframe.DataError, match="or more slices and windows"):
        frame.clf(time="t").report(every="1s", period="1h")
