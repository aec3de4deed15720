"""Trends of several metrics and along keys, bins in order, areas in legends, marked thresholds."""

import re
from datetime import timedelta

import pandas as pd
import polars as pl
import pytest
import vl_convert
from sklearn import metrics as sk

import clframe
from clframe import SchemaError, plot

ROWS = clframe.datasets.make_alerts(6000, seed=5)
IN_PANDAS = ROWS.with_columns(pl.col("time").dt.replace_time_zone(None)).to_pandas()
BINS = pd.cut(IN_PANDAS["amount"], [0, 5, 20, 100, 10**6])
BIN_NAMES = list(map(str, BINS.cat.categories))


def drawn(chart):
    return vl_convert.vegalite_to_svg(chart.to_json())


def test_a_trend_has_a_line_for_each_metric():
    report = ROWS.clf.report(time="time", every="month", threshold=0.2)
    points = plot.trend(report, ["recall", "precision"]).data
    assert points.filter(line="Precision")["value"].to_list() == report["precision"].to_list()
    assert points.filter(line="Recall")["value"].to_list() == report["recall"].to_list()


@pytest.mark.parametrize(
    "key",
    [
        IN_PANDAS["time"].dt.to_period("M"),
        IN_PANDAS["time"].dt.month,
        IN_PANDAS["time"].dt.strftime("%Y-%m"),
        pd.Grouper(key="time", freq="MS"),
        BINS,
    ],
)
def test_a_trend_runs_along_an_ordered_key(key):
    report = IN_PANDAS.clf.report(["channel", key], threshold=0.2, totals=True)
    chart = plot.trend(report.iloc[::-1], "accuracy")
    web = report[(report["channel"] == "web") & report.iloc[:, 2].notna()]
    assert chart.data.filter(line="web")["value"].to_list() == web["accuracy"].tolist()
    assert "Accuracy by" in drawn(chart)


def test_a_trend_asks_which_key_if_that_is_not_plain():
    report = IN_PANDAS.clf.report([BINS, IN_PANDAS["time"].dt.month])
    with pytest.raises(SchemaError, match="x='time'"):
        plot.trend(report)
    assert plot.trend(report, x="amount").data["line"].n_unique() == 3
    with pytest.raises(SchemaError, match=r"plot\.slices"):
        plot.trend(ROWS.clf.report("country"), x="country")


@pytest.mark.parametrize("as_period", [False, True])
def test_a_month_without_rows_breaks_the_line(as_period):
    months = pd.Series(pd.to_datetime(["2025-01-09", "2025-02-09", "2025-06-09", "2025-07-09"]))
    frame = pd.DataFrame({"y_true": 1, "y_pred": 1, "time": months})
    key = (
        months.dt.to_period("M").rename("month") if as_period else pd.Grouper(key="time", freq="ME")
    )
    assert plot.trend(frame.clf.report(key)).data["run"].to_list() == [0, 0, 1, 1]


def test_slices_keep_the_order_of_bins():
    report = IN_PANDAS.clf.report(BINS, threshold=0.2)
    for table in (report, report.astype({"amount": str})):
        svg = drawn(plot.slices(table, "prevalence"))
        assert sorted(BIN_NAMES, key=lambda name: svg.index(f">{name}<")) == BIN_NAMES


@pytest.mark.parametrize(
    ("draw", "area", "short"),
    [(plot.roc, sk.roc_auc_score, "AUC"), (plot.pr, sk.average_precision_score, "AP")],
)
def test_a_legend_gives_the_area(draw, area, short):
    def expected(rows, score="y_score"):
        return f"{short} {area(rows['y_true'], rows[score]):.3f}<"

    web = ROWS.filter(channel="web")
    assert f">{expected(ROWS)}" in drawn(draw(ROWS.clf.sweep("all")))
    assert f">web: {expected(web)}" in drawn(draw(ROWS.clf.sweep("all", by="channel")))
    coarse = ROWS.clf.sweep(5, metrics=["roc_auc", "average_precision"])
    assert f">{expected(ROWS)}" in drawn(draw(coarse))
    assert "as drawn" in drawn(draw(ROWS.clf.sweep()))
    assert "may be far off" in drawn(draw(ROWS.clf.sweep(y_score=pl.col("y_score") / 50)))
    panels = drawn(draw(ROWS.clf.sweep("all", by="channel", y_score=["y_score", "challenger"])))
    assert f">{expected(web, 'challenger')}" in panels


def test_a_sweep_marks_a_threshold_or_a_policy():
    assert ">0.23<" in drawn(plot.sweep(ROWS.clf.sweep(), threshold=0.23))
    sweep = ROWS.clf.sweep(by="channel")
    policy = ROWS.clf.pick_threshold(by="channel", maximize="f1")
    chosen = dict(policy["channel", "threshold"].rows())
    for metric in ("f1", ["f1", "recall"]):
        for threshold in (policy, policy.to_pandas(), chosen):
            chart = plot.sweep(sweep, metric, threshold=threshold)
            assert dict(chart.data["segment", "mark"].unique().rows()) == chosen
        assert "stroke-dasharray" in drawn(chart)
    with pytest.raises(SchemaError, match="same by="):
        plot.sweep(ROWS.clf.sweep(), threshold=policy)


@pytest.mark.parametrize("name", plot.__all__)
def test_an_argument_of_matplotlib_is_told_the_way(name):
    with pytest.raises(SchemaError, match=r"no ax=.*properties\(width.*left \| right.*save\("):
        getattr(plot, name)(ROWS.clf.report(), ax=None)


def test_a_trend_marks_the_windows_that_lack_their_labels():
    rows = clframe.datasets.make_alerts(20_000, label_delay=timedelta(days=30))
    chart = plot.trend(rows.clf.report(time="time", every="month", threshold=0.2), "precision")
    assert chart.data["lacks_labels"].to_list() == [False, False, True]
    assert "A hollow point lacks many of its labels." in drawn(chart)
    assert "lacks many" not in drawn(plot.trend(ROWS.clf.report(time="time", every="month")))


def test_large_numbers_on_an_axis_are_written_out():
    costs = ROWS.clf.sweep(11, metrics="cost", costs={"fp": 500, "fn": 5000})
    ticks = re.findall(r">([\d,.e+]+)</text>", drawn(plot.sweep(costs, "cost")))
    assert [tick for tick in ticks if "e" in tick] == []
    assert any(tick.endswith(",000") for tick in ticks)
