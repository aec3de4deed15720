import json
import re
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
import vl_convert

import clframe
from clframe import DataError, SchemaError, plot

AWKWARD = ["</script><b>", "a.b", "it's", "東京", 'say "x"\\', "constructor", None]
TABLES = {
    "trend": lambda ev, **more: ev.report(every="1mo", ci=0.95, **more),
    "slices": lambda ev, **more: ev.report(ci=0.95, **more),
    "sweep": lambda ev, **more: ev.sweep(11, ci=0.95, **more),
    "roc": lambda ev, **more: ev.sweep(11, metrics=["f1"], **more),
    "pr": lambda ev, **more: ev.sweep([-np.inf, 0.1, 0.5, np.inf], ci=0.95, **more),
    "scores": lambda ev, **more: ev.sweep([0.1, 0.5, np.inf], metrics=[], **more),
    "calibration": lambda ev, **more: ev.calibration(ci=0.95, **more),
    "confusion": lambda ev, **more: ev.confusion_matrix(**more),
    "gains": lambda ev, **more: ev.sweep(at={"total_alert_rate": [0.01, 0.1]}, **more),
    "compare": lambda ev, **more: ev.compare("challenger", metrics="recall", **more),
}
WINTER = (None, "2025-03-01")
OTHERS = {
    "disparity": lambda ev: ev.disparity("name"),
    "bands": lambda ev: ev.bands(3, by="name", ci=0.9),
    "leaderboard": lambda ev: ev.leaderboard(by="name", y_score=["y_score", "challenger"]),
    "monitor": lambda ev: ev.monitor(WINTER, by="name", every="1w"),
    "change": lambda ev: ev.explain_change(WINTER, by="name"),
}
each_plot = pytest.mark.parametrize("name", TABLES)


def points(chart):
    """The rows that a viewer receives, by way of Altair's row limit and strict JSON."""
    spec = json.loads(json.dumps(chart.to_dict(), allow_nan=False))
    return pl.DataFrame(spec["datasets"][spec["data"]["name"]], infer_schema_length=None)


def drawn(chart):
    return ElementTree.fromstring(vl_convert.vegalite_to_svg(chart.to_dict()))


def texts(chart):
    return set(drawn(chart).itertext())


def lines(chart):
    """The separate strokes of the chart's lines."""
    paths = drawn(chart).findall(".//*[@aria-roledescription='line mark']")
    return [stroke for path in paths for stroke in path.get("d", "").split("M") if "L" in stroke]


def test_every_plot_is_covered():
    assert sorted(TABLES | OTHERS) == plot.__all__


@each_plot
def test_every_kind_of_frame_gives_the_same_chart(name, alerts):
    charts = [
        getattr(plot, name)(TABLES[name](frame.clf(time="time"), by="channel", totals=True))
        for frame in (alerts, alerts.lazy(), alerts.to_pandas())
    ]
    assert points(charts[0])["segment"].unique(maintain_order=True).to_list() == [
        *("app", "store", "web", "(all)")
    ]
    for other in charts[1:]:
        assert points(other)["segment"].equals(points(charts[0])["segment"])
    assert "tooltip" in charts[0].to_json()
    assert charts[0].title.text in texts(charts[0])


@each_plot
def test_awkward_names_are_drawn_as_text(name, alerts):
    key = '^a.b[0] it\'s "x"\\$'
    values = pl.Series(AWKWARD).gather(np.arange(len(alerts)) % len(AWKWARD)).alias(key)
    table = TABLES[name](alerts.hstack([values]).clf(time="time"), by=key, totals=True)
    shown = {re.sub(r": (AUC|AP) [\d.]+$", "", text) for text in texts(getattr(plot, name)(table))}
    assert {*AWKWARD[:-1], "(missing)", "(all)"} <= shown


@each_plot
@pytest.mark.parametrize("by", [None, "country"])
def test_an_empty_frame_or_one_class_still_draws(name, by, alerts):
    for frame in (alerts.clear(), alerts.filter(y_true=0).to_pandas()):
        chart = getattr(plot, name)(TABLES[name](frame.clf(time="time"), by=by))
        assert chart.title.text in texts(chart)
    nothing = TABLES[name](alerts.clf(time="time"), by=by).clear()
    assert "The table has no rows to draw." in texts(getattr(plot, name)(nothing))


@each_plot
def test_a_hundred_segments_stay_legible_or_are_refused_with_advice(name, alerts):
    table = TABLES[name](alerts.clf(time="time"), by=pl.col("customer") % 100)
    if name in ("slices", "compare"):
        assert getattr(plot, name)(table).height >= 100 * 20
        return
    with pytest.raises(DataError, match=r"has 100\. Filter the table"):
        getattr(plot, name)(table)


@pytest.mark.parametrize(
    ("name", "wrong", "method"),
    [
        ("trend", "slices", "every="),
        ("slices", "sweep", "plot.sweep"),
        ("slices", "calibration", "report"),
        ("sweep", "slices", "sweep"),
        ("roc", "trend", "sweep"),
        ("pr", "confusion", "sweep"),
        ("scores", "calibration", "sweep"),
        ("calibration", "sweep", "calibration"),
        ("confusion", "slices", "confusion_matrix"),
    ],
)
def test_the_wrong_table_names_the_method_to_call(name, wrong, method, alerts):
    with pytest.raises(SchemaError, match=method):
        getattr(plot, name)(TABLES[wrong](alerts.clf(time="time")))
    with pytest.raises(SchemaError, match=r"df\.clf\."):
        getattr(plot, name)(alerts)


def test_a_metric_comes_from_its_column_an_alias_or_the_counts(alerts):
    custom_metric = (pl.col("fp") / pl.col("tp")).alias('fp.per "hit"')
    table = alerts.clf.report(by="channel", metrics=["roc_auc", "tpr", custom_metric], ci=0.9)
    assert points(plot.slices(table))["value"].equals(table["roc_auc"])
    assert points(plot.slices(table, "recall"))["low"].equals(table["tpr_low"])
    assert 'Fp.per "hit" by channel' in texts(plot.slices(table, 'fp.per "hit"'))
    precision = alerts.clf.report(by="channel")["precision"]
    assert points(plot.slices(table, "precision"))["value"].equals(precision)
    with pytest.raises(SchemaError, match="Did you mean 'roc_auc'"):
        plot.slices(table, "rocauc")


def test_slices_of_classes_added_keys_and_keys_that_read_alike():
    frame = pl.DataFrame({"y_true": [*"aabc"], "y_pred": [*"abba"]})
    per_class = frame.clf.report(average="per_class")
    assert points(plot.slices(per_class)).select("segment", "value").rows() == [
        *(("a", 0.5), ("b", 1), ("c", 0))
    ]
    assert "undefined" in texts(plot.slices(per_class, "precision"))
    both = pl.concat(per_class.head(1).with_columns(model=pl.lit(m)) for m in ("old", "new"))
    assert points(plot.slices(both))["segment"].to_list() == ["a, old", "a, new"]
    alike = pl.DataFrame({"k": ["(missing)", None], "recall": [0.1, 0.2]})
    assert points(plot.slices(alike))["segment"].n_unique() == 2


def test_a_trend_breaks_at_undefined_and_at_absent_windows():
    days = [date(2025, 1, day) for day in (1, 2, 3, 4, 5, 7, 8)]
    frame = pl.DataFrame({"t": [*days, None], "y_true": [1, 1, 0, 1, 1, 1, 1, 1], "y_pred": 1})
    chart = plot.trend(frame.clf.report(time="t", every="1d"))
    assert len(lines(chart)) == 3
    assert "Rows without a time are left out." in texts(chart)
    trailing = frame.filter(pl.col("t") != days[4]).clf.report(time="t", every="1d", period="2d")
    assert len(lines(plot.trend(trailing))) == 2


def test_a_trend_from_csv(alerts):
    saved = alerts.clf.report(time="time", every="1mo").write_csv().encode()
    with pytest.raises(SchemaError, match="try_parse_dates"):
        plot.trend(pl.read_csv(saved))
    assert len(points(plot.trend(pl.read_csv(saved, try_parse_dates=True)))) == 3


def test_zoned_windows_are_drawn_on_their_own_clock():
    times = [datetime(2025, 10, 26, hour, 20, tzinfo=UTC) for hour in (0, 1)]
    frame = pl.DataFrame({"t": times, "y_true": 1, "y_pred": 1})
    shown = points(plot.trend(frame.clf.report(time="t", time_zone="Europe/Vienna", every="1h")))
    assert shown["window"].to_list() == ["2025-10-26 02:00 CEST", "2025-10-26 02:00 CET"]
    assert shown["x"].str.starts_with("2025-10-26T02:00:00").all()


def test_a_long_trend_keeps_its_spike_and_its_gap():
    hours = [datetime(2024, 1, 1) + timedelta(hours=hour) for hour in range(20_001)]
    recall = 0.5 + 0.01 * np.random.default_rng(0).random(20_000)
    recall[[7_001, 13_003]] = [0.05, np.nan]
    table = pl.DataFrame({"window_start": hours[:-1], "window_end": hours[1:], "recall": recall})
    chart = plot.trend(table)
    assert points(chart)["value"].min() == 0.05
    assert len(lines(chart)) == 2


@pytest.mark.parametrize("by", [None, "country", ["country", "channel"]])
def test_long_curves_are_thinned_and_keep_their_shape(by, alerts):
    table = alerts.clf.sweep("all", by=by)
    for draw in (plot.sweep, plot.pr, plot.scores):
        assert 0 < len(points(draw(table))) <= 5000
    curves = points(plot.roc(table)).partition_by("segment")
    areas = [np.trapezoid(curve["value"], curve["x"]) for curve in curves if curve["value"].max()]
    exact = alerts.clf.report(by=by, metrics="roc_auc")["roc_auc"].drop_nulls()
    assert areas == pytest.approx(exact.to_list(), abs=0.003)


def test_curves_by_hand():
    frame = pl.DataFrame({"y_true": [1, 0, 1, 0, 0], "y_score": [np.inf, 0.6, 0.4, 0.2, 0.1]})
    table = frame.clf.sweep([0.3, 0.5], metrics=[])
    assert points(plot.roc(table)).select("x", "value").rows() == [
        *((0, 0), (1 / 3, 1 / 2), (1 / 3, 1), (1, 1))
    ]
    assert points(plot.pr(table)).select("x", "value", "chance").rows() == [
        *((0, 1 / 2, 2 / 5), (1 / 2, 1 / 2, 2 / 5), (1, 2 / 3, 2 / 5))
    ]
    assert points(plot.scores(table)).select("actual", "scores", "count").rows() == [
        ("negative", "-inf up to 0.3", 2),
        ("negative", "0.5 up to inf", 1),
        ("positive", "0.3 up to 0.5", 1),
        ("positive", "0.5 up to inf", 1),
    ]
    assert points(plot.sweep(frame.clf.sweep("all")))["x"].max() == 0.6


@pytest.mark.parametrize("thresholds", [101, "all"])
def test_scores_are_the_histogram_of_the_rows(thresholds, alerts):
    bars = points(plot.scores(alerts.clf.sweep(thresholds))).filter(actual="positive")
    scores = alerts.filter(y_true=1)["y_score"]
    inside = [scores.is_between(a - 1e-12, b + 1e-12).sum() for a, b in bars["x", "x2"].rows()]
    assert bars["count"].to_list() == inside
    assert bars["share"].sum() == pytest.approx(1)


def test_bands_come_with_intervals(alerts):
    def bands(**ci):
        chart = plot.trend(alerts.clf.report(time="time", every="1w", **ci))
        return [layer for layer in chart.to_dict()["layer"] if layer["mark"]["type"] == "area"]

    assert (len(bands()), len(bands(ci=0.95))) == (0, 1)


def test_confusion_of_named_classes():
    frame = pl.DataFrame({"y_true": ["a.b", "a.b", "*"], "y_pred": ["a.b", "*", "*"]})
    cells = points(plot.confusion(frame.clf.confusion_matrix(labels=["a.b", "*"])))
    assert cells.select("actual", "predicted", "count", "share").rows() == [
        *(("a.b", "a.b", 1, 0.5), ("*", "a.b", 0, 0), ("a.b", "*", 1, 0.5), ("*", "*", 1, 1))
    ]
    many = pl.DataFrame({"y_true": range(50), "y_pred": range(50)})
    with pytest.raises(DataError, match="Merge rare classes"):
        plot.confusion(many.clf.confusion_matrix(labels=list(range(50))))


def test_importing_clframe_loads_none_of_the_extra():
    code = "import sys, clframe; print({'altair', 'great_tables', 'vl_convert'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_without_the_extra_each_call_says_what_to_install(monkeypatch, alerts, tmp_path):
    for library in ("altair", "great_tables", "vl_convert"):
        monkeypatch.setitem(sys.modules, library, None)
    for module in [
        name
        for name in sys.modules
        if name.startswith(("clframe._display.", "clframe._review.page"))
    ]:
        monkeypatch.delitem(sys.modules, module)
        monkeypatch.delattr(module, raising=False)
    calls = [getattr(plot, name) for name in plot.__all__]
    for call in (*calls, clframe.style, lambda frame: frame.clf.to_html(tmp_path / "page.html")):
        with pytest.raises(ImportError, match=r"pip install '\.\[plot\]'"):
            call(alerts)


@pytest.mark.parametrize("name", [*TABLES, *OTHERS])
def test_control_characters_long_names_and_empty_ones(name, alerts):
    names = pl.Series("name", ["a\x0bb", "", "x" * 59 + "1", "x" * 59 + "2"])
    model = alerts.with_columns(names.gather(np.arange(len(alerts)) % 4)).clf(time="time")
    table = OTHERS[name](model) if name in OTHERS else TABLES[name](model, by="name")
    labels = {text.split(":")[0] for text in texts(getattr(plot, name)(table))}
    expected = {"a␋b", "(empty)", *("x" * 13 + "…" + "x" * 11 + end for end in "12")}
    if name == "leaderboard":
        # A label also names the model, and is cut elsewhere.
        labels = {re.sub("x+…x+", "x" * 13 + "…" + "x" * 11, text.split(",")[0]) for text in labels}
    assert len(expected & labels) >= (3 if name == "change" else 4)


@pytest.mark.parametrize("name", ["trend", "slices", "sweep", "roc", "pr", "gains", "calibration"])
def test_models_are_told_apart_by_colour(name, alerts):
    chart = getattr(plot, name)(
        TABLES[name](alerts.clf(time="time", y_score=["y_score", "challenger"]), by="channel")
    )
    assert set(points(chart)["line"]) == {"y_score", "challenger"}
    assert {"Model", "y_score", "challenger"} <= texts(chart)


def test_monthly_windows_have_monthly_ticks(alerts):
    assert {"Jan 2025", "Feb 2025", "Mar 2025"} <= texts(
        plot.trend(alerts.clf.report(time="time", every="1mo"))
    )


def test_data_that_ends_on_a_tuesday_is_marked(alerts):
    rows = alerts.filter(pl.col("time").dt.date().is_between(date(2025, 1, 6), date(2025, 2, 11)))
    assert points(plot.trend(rows.clf.report(time="time", every="1w")))["partial"].to_list() == [
        False
    ] * 5 + [True]


def test_the_precision_recall_curve_starts_at_no_recall():
    table = pl.DataFrame({"y_true": [1, 0, 1, 0], "y_score": [0.9, 0.9, 0.5, 0.1]}).clf.sweep("all")
    assert points(plot.pr(table)).select("x", "value").row(0) == (0, 0.5)


def test_the_waterfall_leads_from_before_to_after(alerts):
    table = alerts.clf(time="time").explain_change(WINTER, by="country")
    steps = points(plot.change(table))
    assert steps["start"][1] == table["before"][-1]
    assert steps["value"][-2] == pytest.approx(table["after"][-1])


def test_a_metric_of_money_is_never_drawn_from_the_counts(alerts):
    with pytest.raises(SchemaError, match="no metric 'amount_recall'"):
        plot.slices(alerts.clf.report(by="channel"), "amount_recall")
