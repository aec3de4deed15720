"""Bad input: the right kind of error, at the right time, saying what to type."""

from datetime import date, datetime
from math import inf

import numpy as np
import pandas as pd
import polars as pl
import pytest

from clframe import DataError, SchemaError

GOOD = pl.DataFrame(
    {
        "y_true": [1, 0, 1, 0],
        "y_score": [0.9, 0.4, 0.6, 0.1],
        "country": ["a", "a", "b", "b"],
        "text": ["0,9", "0,4", "high", "0,1"],
        "ts": [datetime(2025, 1, day) for day in (1, 2, 3, 4)],
        "flag": [True, False, True, True],
        "n": 1,
    }
)
FLOOR = {"at_least": {"recall": 0.5}}


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("report", {"by": "contry"}, "Did you mean 'country'"),
        ("report", {"by": pl.col("contry").str.slice(0, 1)}, "Did you mean 'country'"),
        ("report", {"by": pl.col("y_score").str.slice(0, 1).dt.year() + "x"}, "expression for by"),
        ("report", {"by": pl.col("country").unique()}, "a value for every row"),
        ("report", {"by": pl.concat_list("country")}, "one plain value"),
        ("report", {"by": ["country", "country"]}, "two keys named"),
        ("report", {"by": "n"}, r"named like a column.*(alias|rename)\('n_'\)"),
        ("report", {"by": pl.col("n").alias("recall")}, "named like a column"),
        ("report", {"y_true": {1, 0}}, "not a set"),
        ("report", {"y_scor": "y_score"}, "Did you mean 'y_score'"),
        ("report", {"treshold": 0.2}, "Did you mean 'threshold'"),
        ("report", {"y_score": "text"}, "'text' (must|should) hold numbers"),
        ("report", {"sample_weight": "text"}, "olumn 'text'"),
        ("report", {"metrics": ["recal"]}, "Did you mean 'recall'"),
        ("report", {"metrics": "rocauc"}, "Did you mean 'roc_auc'"),
        ("report", {"metrics": ["f1", "f1"]}, "twice"),
        ("report", {"metrics": [pl.col("tp") * 2]}, "a name of its own"),
        ("report", {"metrics": [pl.col("amount").alias("x")]}, "over tp, fp, fn and tn"),
        ("report", {"metrics": [pl.col("tp").sum().alias("x")]}, "each row's own counts"),
        ("report", {"metrics": [pl.col("tp").alias("notes")]}, "two columns named 'notes'"),
        ("report", {"metrics": "cost"}, "Add costs="),
        ("report", {"metrics": "roc_auc_ovo"}, "for several classes"),
        ("report", {"metrics": "roc_auc", "y_pred": "flag"}, "needs scores"),
        ("report", {"metrics": "net_benefit", "threshold": "y_score"}, "one number"),
        ("report", {"costs": {"FN": 1}}, "Did you mean 'fn'"),
        ("report", {"costs": {"fn": inf}}, "finite"),
        ("report", {"every": "1d"}, "Add time="),
        ("report", {"every": "1d", "time": "flag"}, "'flag' must hold dates or times"),
        ("report", {"every": "1d", "time": "n", "time_format": "DD/MM"}, "one of strptime's"),
        ("report", {"every": "1 fortnight", "time": "ts"}, "not a duration"),
        ("report", {"every": "0d", "time": "ts"}, "not a duration"),
        ("report", {"every": "1h", "time": pl.col("ts").dt.date()}, "finer than"),
        ("report", {"every": "1d", "time": "ts", "time_zone": "UTC"}, "replace_time_zone|utc=True"),
        ("report", {"every": "1w", "period": "10d", "time": "ts"}, "whole number of steps"),
        ("report", {"every": "1d", "period": "1mo", "time": "ts"}, "whole number of steps"),
        ("report", {"period": "7d", "time": "ts"}, "Add every="),
        ("report", {"totals": "yes"}, "True or False"),
        ("report", {"threshold": float("nan")}, "must be a number"),
        ("report", {"threshold": [0.1, 0.2]}, r"sweep\("),
        ("report", {"default_threshold": 0.5}, "gaps of a policy"),
        ("report", {"threshold": pl.DataFrame({"t": [1]})}, "needs a column 'threshold'"),
        ("report", {"threshold": pl.DataFrame({"country": [1], "threshold": 1})}, "no row would"),
        ("report", {"threshold": pl.DataFrame({"grouped_by": "all", "threshold": 1})}, "totals="),
        (
            "report",
            {"threshold": pl.DataFrame({"threshold": 1, "country": "a"})},
            "Move it in front",
        ),
        (
            "report",
            {
                "threshold": pl.DataFrame({"country": "a", "threshold": 1}),
                "by": pl.col("country") + "x",
            },
            "the column or the expression",
        ),
        ("report", {"threshold": True}, "must be a number"),
        ("report", {"threshold": 10**400}, "must be a number"),
        ("report", {"labels": [1, pd.NA]}, "none missing"),
        ("sweep", {"threshold": 0.5}, "Did you mean 'thresholds'"),
        ("report", {"ci": 95}, "ci=0.95"),
        ("report", {"ci": 0.95, "ci_method": "bootstrap"}, "'auto', 'exact', 'delong'"),
        ("report", {"assume_prevalence": 0}, "strictly between"),
        ("report", {"zero_division": "warn"}, "must be a number"),
        ("report", {"average": "marco"}, "Did you mean 'macro'"),
        ("report", {"average": "macro"}, "dict from class to column"),
        ("report", {"average": "macro", "threshold": 0.5}, "threshold= needs y_score= as"),
        ("report", {"y_score": {0: "n", 1: "n"}}, "average='per_class'"),
        ("report", {"y_score": {0: "n"}, "labels": [0, 1], "average": "macro"}, "differ in 1"),
        ("report", {"pos_label": "x", "labels": [0, 1]}, "not in labels="),
        ("report", {"labels": [0, 0]}, "each once"),
        ("report", {"labels": range(10_001)}, "limit is 10,000"),
        ("sweep", {"thresholds": 1}, "at least 2"),
        ("sweep", {"thresholds": 0.5}, "must be a list"),
        ("sweep", {"thresholds": []}, "must be a list"),
        ("sweep", {"thresholds": 10**12}, "limit is 100,000"),
        ("sweep", {"thresholds": range(100_001)}, "limit is 100,000"),
        ("calibration", {"bins": [0.5, 0.2]}, "rising edges"),
        ("rollup", {}, "lacks 'tp'"),
        ("pick_threshold", {"maximize": "f1", "minimize": "fpr"}, "not both"),
        ("pick_threshold", {"maximize": "presicion"}, "Did you mean 'precision'"),
        ("pick_threshold", {"minimize": "cost"}, "Add costs="),
        ("pick_threshold", {"maximize": "roc_auc"}, "same at every threshold"),
        ("pick_threshold", {"at_least": {"precision": 30}}, "30% is 0.3"),
        ("pick_threshold", {"at_least": {"mcc": 0.3}, "confidence": 0.95}, "proportions"),
        ("pick_threshold", {"confidence": 0.95}, "proportions"),
        ("pick_threshold", {"shared_alerts": 5}, "maximize='recall'"),
        ("pick_threshold", {"shared_alerts": 5, "maximize": "recall", **FLOOR}, "without at_least"),
        ("check", {}, "needs a criterion"),
        ("check", {"at_least": 0.5}, "dict from metric"),
        ("check", {"confidence": 0.05, **FLOOR}, "confidence=0.95"),
        ("check", {"at_least": {"ks": 0.1}, "confidence": 0.9}, "have confidence intervals"),
        ("compare", {"challenger": "flag"}, "challenger must be one"),
        ("compare", {"challenger": "n", "ci": 1}, "strictly between"),
        ("compare", {"challenger": "n", "match": "alerts", "challenger_threshold": 1}, "Drop"),
        ("compare", {"challenger": "n", "match": "alerts", "y_pred": "flag"}, "need a champion"),
        ("weak_slices", {"columns": []}, "columns to search"),
        ("weak_slices", {"columns": "country", "depth": 3}, "must be 1"),
        ("weak_slices", {"columns": "country", "metric": "mcc"}, "Use one of: 'accuracy'"),
    ],
)
def test_raised_at_the_call(clf, method, arguments, message):
    with pytest.raises(SchemaError, match=message):
        getattr(clf(GOOD).evaluation, method)(**arguments)


@pytest.mark.parametrize(
    ("columns", "method", "arguments", "message"),
    [
        ({"y_true": [1, 1, 2, 2]}, "report", {}, "'y_true' are 1, 2.*pos_label=2"),
        ({"y_true": [1, 0, 0.5, 0]}, "report", {}, "0.0, 0.5, 1.0.*filter.*per_class"),
        ({"y_true": ["yes", "no"] * 2}, "report", {}, "pos_label='yes'"),
        ({"y_true": ["yes"] * 4}, "report", {"pos_label": 1}, "pos_label=1 is not one of them"),
        ({"y_true": list("abab")}, "report", {"pos_label": "c"}, "'a', 'b'. pos_label='c'"),
        ({"y_true": list("abcb")}, "report", {"pos_label": "a"}, r"pos_label=\['a'\]"),
        ({"y_true": list("abcb")}, "report", {"pos_label": ["a", "z"]}, "'z' does not occur"),
        ({"y_pred": [-1, 1, -1, 1]}, "report", {}, "'y_true' and 'y_pred' are -1, 0, 1"),
        ({"y_pred": [0.9, 0.2, 0.4, 0.1]}, "report", {}, "'y_pred'.*0.1, 0.2.*y_score="),
        ({"y_pred": list("abab")}, "report", {"pos_label": [1]}, "different types"),
        ({"y_pred": [0.9, 0.2, 0.4, 0.1]}, "report", {"average": "macro"}, "y_score="),
        (
            {"y_true": [0, 1, 2, 2]},
            "report",
            {"y_score": {0: "n", 1: "n"}, "average": "macro"},
            ": 2",
        ),
        (
            {},
            "report",
            {"y_score": {0: "n", 1: "n"}, "average": "macro", "metrics": "log_loss"},
            "up to 1",
        ),
        ({"y_score": [300, 850, 500, 600]}, "report", {}, "300.0 to 850.0.*threshold="),
        ({"y_score": [0.1, 0.2, 0.3, inf]}, "sweep", {}, "thresholds='all'"),
        ({"y_score": [-2.0, 1, 0, 0]}, "report", {"metrics": "brier"}, "needs probabilities"),
        ({"y_score": [-2.0, 1, 0, 0]}, "calibration", {}, "needs probabilities"),
        ({"y_score": [2**60, 1, 0, 0]}, "report", {"threshold": 1}, "cannot be told apart"),
        ({}, "calibration", {"bins": [0, 0.5]}, "leaves some out"),
        ({"w": [2, 1, -1, 1]}, "report", {"sample_weight": "w"}, "column 'w'.*-1.0"),
        ({"w": [1e-90] * 4}, "report", {"sample_weight": "w"}, "by its mean"),
        (
            {"y_true": [0, 1, 2, 2]},
            "report",
            {"y_pred": "flag", "average": "macro"},
            "different types",
        ),
        ({"w": [2, 1, inf, 1]}, "report", {"sample_weight": "w"}, "column 'w'.*inf"),
        ({"w": [2, 1, np.nan, None]}, "sweep", {"sample_weight": "w"}, "column 'w'.*2 missing"),
        ({"c": [2, 1, None, 1]}, "report", {"costs": {"fn": "c"}}, r"costs\['fn'\] column 'c'"),
        ({"c": [2, 1, None, 1]}, "report", {"cluster": "c", "ci": 0.9}, "cluster column 'c'"),
        ({"c": [2, 1, None, 1]}, "report", {"threshold": "c"}, "'c'.*default_threshold="),
        ({"c": [1, 0, 0, 1]}, "compare", {"challenger": "c"}, "looks like predicted labels"),
        (
            {"y_pred": [1, 0, 0, 1]},
            "compare",
            {"challenger": "y_score"},
            "should hold class labels",
        ),
    ],
)
def test_raised_on_evaluation(clf, columns, method, arguments, message):
    model = clf(GOOD.with_columns(pl.Series(k, v, strict=False) for k, v in columns.items()))
    if model.kind == "lazy":
        getattr(model.evaluation, method)(**arguments)
    with pytest.raises(DataError, match=message):
        getattr(model, method)(**arguments)


def test_an_enum_shows_a_misspelt_positive_label():
    labels = pl.Series(["fraud"], dtype=pl.Enum(["ok", "fraud"]))
    with pytest.raises(DataError, match="Did you mean 'fraud'"):
        pl.DataFrame({"y_true": labels, "y_score": 0.9}).clf.report(pos_label="frad")


def test_a_time_at_the_end_of_its_type(clf):
    times = pl.Series([datetime(2262, 4, 11)], dtype=pl.Datetime("ns"))
    with pytest.raises(DataError, match="make it null"):
        clf({"t": times, "y_true": 1, "y_pred": 1}).report(time="t", every="1d")


def test_text_in_memory_is_quoted():
    with pytest.raises(SchemaError, match="the text 'high'"):
        pl.DataFrame({"y_true": 1, "y_score": ["0.5", "high"]}).clf.report()


def test_columns_that_are_not_there_by_default(clf):
    with pytest.raises(SchemaError, match=r"y_true=.*'fraud'"):
        clf({"fraud": [1], "y_score": [0.5]}).report()
    with pytest.raises(SchemaError, match="y_score= or y_pred="):
        clf({"y_true": [1], "p": [0.5]}).report()


def test_size_limits(clf):
    many = clf({"id": np.arange(20_000), "y_true": 1, "y_score": 0.5})
    with pytest.raises(DataError, match="20,000 slices x 10,001 thresholds"):
        many.sweep(10_001, by="id")
    with pytest.raises(DataError, match="more than 10,000 distinct labels"):
        many.report(y_true="id", y_pred="id", average="macro")
    days = [date(1990, 1, 1), date(2025, 1, 1)] * 10_000
    long = clf({"id": np.arange(20_000), "t": days, "y_true": 1, "y_score": 0.5}, time="t")
    with pytest.raises(DataError, match="slices and windows"):
        long.report(by="id", every="1d", period="9000d")
