"""Positional arguments, shorthands, and what is said about a keyword that does not exist."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import clframe
from clframe import SchemaError
from clframe._cli.main import main
from clframe._metrics.registry import METRICS
from tests.helpers import BINARY_METRICS, assert_same

ROWS = clframe.datasets.make_alerts(3000, seed=1).with_columns(
    pl.col("time").dt.replace_time_zone(None)
)
IN_PANDAS = ROWS.to_pandas()


def test_the_label_the_score_and_by_go_by_position(clf):
    renamed = clf(ROWS.rename({"y_true": "target", "y_score": "proba"}))
    renamed.evaluation = renamed.frame.clf("target", "proba")
    assert_same(renamed.report("country"), ROWS.clf.report(by="country"))


def test_true_is_the_usual_level(anywhere):
    rows = anywhere(ROWS)
    assert_same(rows.report(ci=True), rows.report(ci=0.95))
    assert_same(rows.report(ci=False), rows.report())
    floor = {"at_least": {"recall": 0.1}}
    assert_same(rows.check(confidence=True, **floor), rows.check(confidence=0.95, **floor))


@pytest.mark.parametrize(
    ("every", "frequency"),
    [
        ("day", "D"),
        ("week", "W"),
        ("month", "MS"),
        ("quarter", "QS"),
        ("year", "YS"),
        *(
            (alias, alias)
            for alias in ("D", "W", "W-SUN", "MS", "ME", "QE", "YE", "h", "6h", "90min")
        ),
        (pd.offsets.MonthBegin(), "MS"),
        (pd.offsets.Week(weekday=6), "W"),
    ],
)
def test_windows_hold_the_rows_that_pandas_puts_in_them(every, frequency):
    indexed = IN_PANDAS.sample(frac=1, random_state=0).set_index("time")
    sizes = indexed.resample(frequency).size()
    assert indexed.clf.report(every=every)["n"].tolist() == sizes[sizes > 0].tolist()


@pytest.mark.parametrize("alias", ["7D", "2W", "3MS", "W-MON", "B", "50min"])
def test_a_frequency_with_other_edges_is_refused(alias):
    with pytest.raises(SchemaError, match="every="):
        IN_PANDAS.clf.report(every=alias, time="time")


def test_a_named_time_comes_before_the_index():
    indexed = IN_PANDAS.set_index(pd.DatetimeIndex(["2020-01-01"] * len(ROWS)))
    assert len(indexed.clf.report(every="month")) == 1
    assert len(indexed.clf(time="time").report(every="month", period="2MS")) == 3


def metrics_of(table):
    names = table.get_column("metric", default=table.columns)
    return [metric.name for metric in METRICS if metric.name in list(names)]


def test_all_is_every_metric_that_the_roles_allow(anywhere):
    rows = anywhere(ROWS.with_columns(guess=pl.col("y_score") > 0.2, points=pl.col("customer")))
    plain = metrics_of(rows.report(metrics="all"))
    assert set(BINARY_METRICS) - set(plain) == {"cost", "baseline_cost"}
    assert "total_alerts" in plain
    more = metrics_of(rows.report(metrics="all", amount="amount", costs={"fn": 1}))
    assert {"cost", "amount_recall"} <= set(more) - set(plain)
    of_predictions = metrics_of(rows.report(metrics="all", y_pred="guess"))
    assert "mcc" in of_predictions
    assert "roc_auc" not in of_predictions
    of_points = metrics_of(rows.report(metrics="all", y_score="points", threshold=100))
    assert "roc_auc" in of_points
    assert "brier" not in of_points


@pytest.mark.parametrize(
    "call",
    [
        lambda clf: clf.sweep(3, metrics="all", ci=True),
        lambda clf: clf.report().clf.rollup(metrics="all"),
        lambda clf: clf.compare("challenger", metrics="all"),
        lambda clf: clf.disparity("channel", metrics="all"),
        lambda clf: clf.monitor((None, "2025-03-03"), time="time", every="week", metrics="all"),
        lambda clf: clf.estimate((None, "2025-03-03"), time="time", metrics="all"),
        lambda clf: clf.labels_needed(0.05, metrics="all"),
        lambda clf: clf.pick_threshold(maximize="f1", metrics="all"),
        lambda clf: clf.report(unit="customer", metrics="all"),
        lambda clf: clf.report(y_score=pl.col("y_score") * 5, threshold=1, metrics="all"),
        lambda clf: clf.report(y_true="country", y_pred="country", average="macro", metrics="all"),
    ],
)
def test_all_works_in_every_method(call):
    assert {"recall", "fpr", "jaccard"} <= set(metrics_of(call(ROWS.clf)))


def test_all_does_not_hide_another_mistake():
    with pytest.raises(SchemaError, match="Did you mean 'country'"):
        ROWS.clf.report("contry", metrics="all")


def test_the_command_takes_the_shorthands(tmp_path):
    ROWS.write_parquet(tmp_path / "rows.parquet")
    words = "--time time --every month --by channel --threshold web=0.2 app=0.3 store=0.1 "
    words += f"--default-threshold 0.5 --metrics all --out {tmp_path / 'out.parquet'} --ci"
    assert main(["report", str(tmp_path / "rows.parquet"), *words.split()]) == 0
    thresholds = pl.DataFrame({"channel": ["web", "app", "store"], "threshold": [0.2, 0.3, 0.1]})
    expected = ROWS.clf(time="time").report(
        "channel", every="1mo", threshold=thresholds, default_threshold=0.5, metrics="all", ci=0.95
    )
    assert_same(pl.read_parquet(tmp_path / "out.parquet"), expected)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda df: df.clf.report(margins=True), "`totals=True`"),
        (lambda df: df.clf.report(weights="amount"), "`sample_weight='amount'`"),
        (lambda df: df.clf.report(dropna=False), "missing key always"),
        (lambda df: df.clf.report(bins=4), "by=pd.qcut"),
        (lambda df: df.clf.report(xyzzy=4), r"See help\(df.clf.report\)"),
        (lambda df: df.clf.pick_threshold(min_precision=0.8), "at_least={'precision'"),
        (lambda df: df.clf(by="country"), "Pass it to the method"),
        (lambda df: df.clf("y_true", "y_score", "country"), "Name any other"),
        (lambda df: df.clf("y_true", y_true="y_true"), "each once"),
        (lambda df: df.clf.report("country", 0.2), "threshold=0.2"),
        (lambda df: df.clf.report("country", ["f1"]), r"metrics=\['f1'\]"),
        (lambda df: df.clf.report("country", "channel"), "list them"),
        (lambda df: df.clf.report("country", by="channel"), "once"),
        (lambda df: df.clf.calibration("country"), "by='country'"),
        (lambda df: df.clf.pick_threshold("f1"), "maximize='f1'"),
        (lambda df: df.clf.check({"recall": 0.5}), "at_least={'recall': 0.5}"),
        (lambda df: df.clf.pick_threshold(metric="f1"), "`maximize='f1'`"),
        (lambda df: df.clf.compare("y_score", "challenger"), r"df.clf\(y_score='old'\)"),
        (lambda df: df.clf.weak_slices(), "needs columns="),
        (lambda df: df.clf.report(threshold=df.clf.pick_threshold()["threshold"]), "whole table"),
        (lambda df: df.clf.sweep("country"), "name it in by="),
    ],
)
def test_a_slip_is_told_the_keyword_in_a_short_message(call, words):
    with pytest.raises(SchemaError, match=words) as raised:
        call(IN_PANDAS)
    assert len(str(raised.value)) < 300


@pytest.mark.parametrize(
    ("name", "words"),
    [("roc_auc_score", "metrics='roc_auc'"), ("roc_curve", "sweep"), ("plot", "clframe.plot")],
)
def test_a_method_that_does_not_exist_is_told_the_call(name, words):
    with pytest.raises(AttributeError, match=words):
        getattr(IN_PANDAS.clf, name)


@pytest.mark.parametrize("convert", [pl.DataFrame.to_pandas, pl.DataFrame.clone])
@pytest.mark.parametrize(
    "call",
    [
        lambda clf: clf.compare("v2"),
        lambda clf: clf.compare("model"),
        lambda clf: clf.leaderboard(by="model"),
    ],
)
def test_models_in_long_form_are_given_the_pivot(convert, call):
    wide = ROWS.select("y_true", v1="y_score", v2="challenger").with_row_index("id")
    df = convert(wide.unpivot(index=["id", "y_true"], variable_name="model", value_name="y_score"))
    with pytest.raises(SchemaError, match="pivot") as raised:
        call(df.clf)
    pivoted = eval(str(raised.value).split("df = ")[1].split(". The index")[0])
    differences = [frame.clf(y_score="v1").compare("v2")["difference"] for frame in (pivoted, wide)]
    assert np.allclose(*differences)


def test_an_offer_of_abstain_says_how_to_count_refusals_as_errors():
    answers = pl.DataFrame({"y_true": ["a", "b", "a"], "y_pred": ["a", "b", "refused"]})
    for options in ({"pos_label": "a"}, {"labels": ["a", "b"], "average": "macro"}):
        with pytest.raises(clframe.DataError, match=r"abstain=.*unscored='wrong'"):
            answers.clf.report(**options)
