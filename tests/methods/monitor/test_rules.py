"""The five rules by which a monitor can be left on. All rows are synthetic."""

import re
from contextlib import nullcontext
from datetime import UTC, date, datetime, timedelta
from math import exp, log
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit

import clframe
from benchmarks.simulation import weekly_gate
from clframe import CheckFailed, SchemaError
from clframe._cli.main import main
from clframe._methods.monitor import cumulative_sum
from tests.helpers import assert_same, close

MONDAY, MARCH = date(2025, 1, 6), date(2025, 3, 3)
WINTER = (MONDAY, MARCH)
DAY = pl.col("time").dt.date()


def weeks(caught, positives=10_000, start=MONDAY, **columns):
    """A saved report with so many positives caught in each week. Its reference is eight weeks."""
    starts = [start + timedelta(weeks=week) for week in range(len(caught))]
    ends = [day + timedelta(weeks=1) for day in starts]
    counts = {"tp": caught, "fp": 100, "fn": np.subtract(positives, caught), "tn": 10**5}
    return pl.DataFrame({"window_start": starts, "window_end": ends} | counts | columns)


def watch(table, **options):
    defaults = {"every": "1w", "until": "last", "metrics": "recall"}
    return table.clf.monitor(WINTER, **defaults | options)


def later_statuses(table):
    return table.filter(pl.col("status") != "reference")["status"].to_list()


# The whole


@pytest.mark.parametrize("by", ["channel", ["channel", "country"]])
@pytest.mark.parametrize("options", [{"every": "1w"}, {}, {"metrics": "psi", "y_score": "country"}])
def test_the_whole_is_what_a_monitor_without_keys_gives(anywhere, alerts, by, options):
    model = anywhere(alerts, time="time")
    table = model.monitor(WINTER, by=by, **options)
    assert table.columns[-1] == "grouped_by"
    assert table["grouped_by"].n_unique() == 2
    whole = table.filter(grouped_by="all").drop(by).drop("grouped_by")
    assert_same(whole, model.monitor(WINTER, **options))
    slices = table.filter(pl.col("grouped_by") != "all").drop("grouped_by")
    assert_same(slices, model.monitor(WINTER, by=by, totals=False, **options))


def test_a_fall_that_no_small_segment_shows_is_seen_in_the_whole():
    shops = [weeks([8] * 8 + [6], 10, shop=shop) for shop in range(30)]
    table = watch(pl.concat(shops), by="shop")
    assert later_statuses(table) == ["steady"] * 30 + ["worse"]
    with pytest.raises(CheckFailed, match="grouped_by=all, window_start=2025-03-03, metric=recall"):
        clframe.assert_passed(table, latest="2w")


# The margin


@pytest.mark.parametrize(
    ("caught", "margin", "status"),
    [
        (7750, None, "steady"),
        (7450, None, "worse"),
        (7750, 0, "worse"),
        (7750, {"recall": 0.005}, "worse"),
        (7450, {"tpr": 0.06}, "steady"),
    ],
)
def test_only_a_change_beyond_the_margin_is_an_alarm(caught, margin, status):
    assert later_statuses(watch(weeks([8000] * 8 + [caught]), margin=margin)) == [status]


def test_the_default_margins(alerts):
    own = clframe.metric("own", pl.col("fn") / (pl.col("tp") + pl.col("fn")), better="lower")
    model = alerts.clf(time="time", threshold=0.2)
    named = ["recall", "roc_auc", "mcc", "log_loss", "calibration_intercept", "total_scored", own]
    rows = model.monitor(WINTER, every="1w", metrics=named).head(len(named)).to_dicts()
    upper_limits = [
        *[lambda expected: expit(logit(expected) + 0.2)] * 3,
        lambda expected: expected * exp(0.2),
        lambda expected: expected + 0.2,
        *[lambda expected: expected] * 2,
    ]
    for row, upper_limit in zip(rows, upper_limits, strict=True):
        assert row["margin_high"] == close(upper_limit(row["expected"]))
    defaults = model.monitor(WINTER, every="1w", margin={"recall": 0.02}).head(7)
    by_metric = {row["metric"]: row for row in defaults.to_dicts()}
    assert by_metric["psi"]["margin_high"] == 0.1
    assert by_metric["recall"]["margin_low"] == close(by_metric["recall"]["expected"] - 0.02)
    traffic = by_metric["total_scored"]
    assert traffic["margin_low"] == close(traffic["expected"] / 1.5)


@pytest.mark.parametrize(
    ("margin", "message"),
    [(0.02, "must be a dict"), ({"mcc": 0.1}, "not monitored"), ({"recall": 2}, "own scale")],
)
def test_a_bad_margin(margin, message):
    with pytest.raises(SchemaError, match=message):
        watch(weeks([8000] * 9), margin=margin)


@pytest.mark.parametrize(
    ("factors", "status"),
    [([0.55] * 3, "changed"), ([2], "changed"), (1.01 ** np.arange(1, 27), "steady")],
)
def test_rows_that_are_lost_or_doubled_are_an_alarm_and_growth_is_not(factors, status):
    scale = pl.Series(np.r_[np.ones(8), factors])
    table = weeks([8000] * len(scale)).with_columns(
        (pl.col("tp", "fp", "fn", "tn") * scale).cast(pl.Int64)
    )
    table = table.with_columns(total_scored=pl.sum_horizontal("tp", "fp", "fn", "tn"))
    assert set(later_statuses(watch(table, metrics=None).filter(metric="total_scored"))) == {status}


@pytest.mark.parametrize(("shift", "status"), [(0.25, "steady"), (0.5, "changed")])
def test_the_margin_of_psi(shift, status):
    # The index of a shift in a normal distribution is about its square.
    random = np.random.default_rng(0)
    week = np.repeat(np.arange(9), 5000)
    scores = random.normal(shift * (week == 8))
    rows = pl.DataFrame({"time": np.datetime64(MONDAY) + 7 * week, "y_score": scores})
    options = {"time": "time", "metrics": "psi"}
    assert later_statuses(watch(rows, **options)) == [status]
    assert later_statuses(watch(rows, **options, margin=0)) == ["changed"]


def test_without_windows_there_is_no_variation_to_allow_for():
    before, after = (weeks([caught], 50_000).drop("^window.*$") for caught in (40_000, 35_000))
    assert later_statuses(after.clf.monitor(before, metrics="recall")) == ["worse"]


# Evidence that adds up


def test_the_cumulative_sum_by_hand():
    # Two series take turns. The sum stays between 0 and two above the threshold of 3.
    steps = np.array([[2.0, -1, 2, 1, 2, 1, -1.5, -5]])
    sums = cumulative_sum.accumulate(steps, np.array([0, 1] * 4), np.full(8, 3.0))
    assert sums.tolist() == [[2, 0, 4, 1, 5, 2, 3.5, 0]]
    assert cumulative_sum.threshold(np.array([30]), 0.01) == close(3.5 + log(30))
    least_z, most_z = np.array([2, -3, -3, np.nan]), np.array([4, 4, -1, np.nan])
    assert cumulative_sum.step(least_z, most_z).tolist() == [1.5, 0, -1.5, 0]


def test_a_small_lasting_fall_is_found_and_its_alarm_ends():
    table = watch(weeks([160] * 8 + [140] * 8 + [160] * 3, 200))
    statuses = later_statuses(table)
    assert table["q_value"].min() > 0.01
    assert (statuses[0], statuses[7], statuses[-1]) == ("steady", "worse", "steady")
    assert table["notes"].is_not_null().tail(11).to_list() == [s == "worse" for s in statuses]
    since = MARCH + timedelta(weeks=statuses.index("worse"))
    message = rf"(?s)status=worse, since={since}, value=0.7, expected=0.8, notes=lasting.*explain_"
    with pytest.raises(CheckFailed, match=message):
        clframe.assert_passed(table.head(16), latest="2w")
    clframe.assert_passed(table, latest="2w")


# Missing labels


@pytest.mark.parametrize(("positives", "status"), [(300, "unlabelled"), (3000, "changed")])
def test_an_alarm_must_hold_whatever_the_missing_labels_are(positives, status):
    # Two thirds of the positives seem to have gone, and 500 rows have no label yet.
    fewer = weeks([0] * 9).with_columns(
        fp=0,
        fn=pl.Series([positives] * 8 + [positives // 3]),
        tn=10_000,
        n_unlabelled=pl.Series([0] * 8 + [500]),
        total_alerts=0,
    )
    assert later_statuses(watch(fewer, metrics="prevalence")) == [status]
    assert later_statuses(watch(fewer, metrics="prevalence", allow_unlabelled=True)) == ["changed"]


# What cannot be seen


@pytest.mark.parametrize("zone", [None, "Pacific/Kiritimati"])
@pytest.mark.parametrize(("weeks_ago", "has_stopped"), [(0, False), (4, True)])
def test_a_feed_that_has_stopped(weeks_ago, has_stopped, zone):
    today = datetime.now(UTC).date()
    start = today - timedelta(days=today.weekday(), weeks=9 + weeks_ago)
    saved = weeks([8000] * 10, start=start).with_columns(
        pl.col("^window.*$").cast(pl.Datetime).dt.replace_time_zone(zone)
    )
    options = {"reference": (None, start + timedelta(weeks=8)), "every": "1w", "metrics": "recall"}
    table = saved.clf.monitor(**options)
    assert table["until"].null_count() == len(table)
    if has_stopped:
        with pytest.raises(CheckFailed, match=r"(?s)feed_stopped.*until='last'"):
            clframe.assert_passed(table, latest="8w")
    else:
        clframe.assert_passed(table, latest="8w")
    clframe.assert_passed(table)
    clframe.assert_passed(table.drop("until"), latest="8w")
    as_of_its_end = saved.clf.monitor(**options, until="last")
    assert as_of_its_end["until"][0] == saved["window_end"].max()
    clframe.assert_passed(as_of_its_end, latest="8w")


NOISY = [500, 9500, 3000, 8000, 1000, 9000, 5000, 6000]


@pytest.mark.parametrize("latest", [None, "2w"])
def test_a_noisy_reference_stops_the_gate_only_for_the_whole(latest):
    table = watch(weeks([*NOISY, 3000]))
    assert later_statuses(table) == ["no_evidence"]
    with pytest.raises(CheckFailed, match="reference windows differ so much") as failure:
        clframe.assert_passed(table, latest=latest)
    assert "labels" not in str(failure.value)

    shops = [weeks([*NOISY, 3000], shop="a"), weeks([800_000] * 9, 10**6, shop="b")]
    table = watch(pl.concat(shops, how="vertical_relaxed"), by="shop")
    assert later_statuses(table) == ["no_evidence", "steady", "steady"]
    clframe.assert_passed(table, latest=latest)


def test_a_reference_whose_scores_swing_is_too_noisy_for_psi():
    random = np.random.default_rng(0)
    week = np.repeat(np.arange(9), 2000)
    scores = random.normal(np.array([-1.5, 1, -0.5, 1.5, 0, -1, 0.5, 0, 1.5])[week])
    rows = pl.DataFrame({"time": np.datetime64(MONDAY) + 7 * week, "y_score": scores})
    row = watch(rows, time="time", metrics="psi").row(-1, named=True)
    assert (row["status"], row["notes"]) == ("no_evidence", "noisy_reference")


@pytest.mark.parametrize(("share", "stops"), [(0.4, True), (0.05, False)])
def test_a_broken_join(alerts, share, stops):
    is_lost = (date(2025, 3, 10) <= DAY) & (pl.int_range(pl.len()) % 100 < 100 * share)
    rows = alerts.with_columns(pl.when(~is_lost).then("country"))
    options = {"by": "country", "time": "time", "metrics": "fpr"}
    if not stops:
        clframe.assert_passed(watch(rows, **options), latest="3w")
        return
    with pytest.raises(CheckFailed, match=r"(?s)country=None.*no_reference.*after a join"):
        clframe.assert_passed(watch(rows, **options), latest="3w")
    mended = pl.concat(
        [rows.filter(date(2025, 3, 17) > DAY), alerts.filter(date(2025, 3, 17) <= DAY)]
    )
    clframe.assert_passed(watch(mended, **options), latest="5w")


@pytest.mark.parametrize(("caught", "status"), [(80, "no_evidence"), (1, "inconclusive")])
def test_a_small_new_segment_stops_the_gate_if_it_is_reversed(caught, status):
    new = weeks([caught], 100, MARCH, shop="new", fp=300, tn=700)
    shops = pl.concat([new, weeks([8000] * 9, shop="old")], how="vertical_relaxed")
    assert later_statuses(watch(shops, by="shop"))[0] == status


@pytest.mark.parametrize(("share", "status"), [(0.3, "inconclusive"), (0.03, "no_evidence")])
def test_many_rows_without_a_time(alerts, share, status):
    is_lost = (DAY >= MARCH) & (pl.int_range(pl.len()) % 100 < 100 * share)
    table = watch(alerts.with_columns(pl.when(~is_lost).then("time")), time="time", metrics="fpr")
    assert table.filter(pl.col("window_start").is_null())["status"].item() == status
    with pytest.raises(CheckFailed, match="or a time") if share > 0.1 else nullcontext():
        clframe.assert_passed(table, latest="3w")


def test_a_window_that_is_too_small_does_not_look_like_stopped_labels():
    table = watch(weeks([16] * 9 + [1], [20] * 9 + [1]))
    assert later_statuses(table) == ["steady", "no_evidence"]
    clframe.assert_passed(table, latest="3w")


def test_the_latest_stretch_of_a_check():
    table = weeks([5000] + [8000] * 9).clf.check(every="1w", at_least={"recall": 0.7})
    clframe.assert_passed(table, latest="9w")
    for latest in (None, "10w"):
        with pytest.raises(CheckFailed, match="status=fail"):
            clframe.assert_passed(table, latest=latest)


# The command


@pytest.fixture
def command(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, rows):
        rows.write_parquet("rows.parquet")
        return main(line.split()), capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    ("more", "code"),
    [
        ("", 1),
        ("--latest 70d", 0),
        ("--labelled-until 50d", 0),
        ("--labelled-until 2025-02-10", 0),
        ("--labelled-until 10d", 1),
    ],
)
def test_the_command_stops_when_the_labels_do(command, alerts, more, code):
    rows = alerts.with_columns(pl.when(date(2025, 2, 17) > DAY).then("y_true"))
    line = "monitor rows.parquet --reference none 2025-02-03 --every 1w --time time --until last"
    found, message = command(f"{line} --metrics fpr {more}", rows)
    assert (found, "lengthen --latest" in message) == (code, bool(code))


def test_the_command_prints_the_margin_and_since_when(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    weeks([8000] * 8 + [5000] * 2).write_parquet("rows.parquet")
    main(
        [
            "monitor",
            "rows.parquet",
            "--reference",
            "none",
            "2025-03-03",
            "--every",
            "1w",
            "--metrics",
            "recall",
        ]
    )
    printed, message = capsys.readouterr()
    assert re.search(r"worse +76\.6% +83\.0%", printed)
    assert re.search(r"2025-03-10 +recall +worse +2025-03-03 +50\.0% +80\.0%", message)


def test_the_command_forgets_an_old_failure_of_a_check_only_if_told(command):
    line, saved = "check rows.parquet --at-least recall=0.7", weeks([5000] + [8000] * 9)
    codes = [
        command(f"{line} {more}", saved)[0]
        for more in ("--every 1w", "--every 1w --latest 4w", "--latest 4w")
    ]
    assert codes == [1, 0, 2]


@pytest.mark.parametrize(("own_margin", "code"), [("", 1), ("margin = { recall = 0.9 }", 0)])
def test_a_margin_at_the_top_of_a_job_is_the_challengers(command, alerts, own_margin, code):
    rows = alerts.with_columns(
        y_score=pl.col("y_score") / pl.when(DAY < MARCH).then(1).otherwise(20)
    )
    Path("job.toml").write_text(
        'data = "rows.parquet"\ntime = "time"\nthreshold = 0.2\nmargin = { recall = 0.9 }\n'
        '[compare]\nchallenger = "challenger"\nmetrics = "recall"\n'
        '[monitor]\nreference = ["none", 2025-03-03]\nevery = "1w"\nmetrics = "recall"\n'
        + own_margin
    )
    assert command("run job.toml --until last", rows)[0] == code


# The simulation


@pytest.mark.parametrize(
    ("design", "most"),
    list(zip(weekly_gate.HEALTHY, [0.01, 0.03, 0.02, 0.01, 0.05, 0.15, 0.1], strict=True)),
)
def test_healthy_models_seldom_stop_the_gate(design, most):
    assert weekly_gate.share_stopped(weekly_gate.HEALTHY[design], runs=25) <= most


@pytest.mark.parametrize(
    ("design", "least"), list(zip(weekly_gate.BROKEN, [0.95, 0.95, 0.8, 0.85, 0.65], strict=True))
)
def test_broken_models_stop_it(design, least):
    assert weekly_gate.share_stopped(weekly_gate.BROKEN[design], runs=25) >= least


def test_the_simulation_reads_a_table_as_the_gate_does():
    design = weekly_gate.Design(1000, 3, new_recall=0.6, fallen_segments=2, later=20)
    table = weekly_gate.monitor(design, np.random.default_rng(0))

    def stops(end):
        try:
            clframe.assert_passed(table.filter(pl.col("window_end") <= end), latest="2w")
        except CheckFailed:
            return True
        return False

    expected = [stops(end) for end in table["window_end"].unique().sort().tail(20)]
    assert weekly_gate.stops_by_window(table).tolist() == expected
    assert len(set(expected)) == 2
