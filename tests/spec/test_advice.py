"""Every line that an error message offers, pasted as a user would, makes the call succeed.

Where the input was only written another way, it must also give the clean input's table.
"""

import ast
import re
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import polars.selectors as cs
import pytest

import clframe
from tests.helpers import assert_same

ROWS = pl.DataFrame(
    {
        "y_true": [1, 0, 1, 0],
        "y_score": [0.9, 0.4, 0.6, 0.1],
        "other": [0.8, 0.1, 0.3, 0.2],
        "points": [850, 300, 600, 500],
        "guess": [1, 0, 0, 0],
        "country": ["a", "a", "b", "b"],
        "gaps": [2.0, 1.0, None, 1.0],
        "ts": [datetime(2025, 10, day, 0, 50) for day in (23, 24, 25, 26)],
        "n": 1,
    }
)
FLOOR = {"at_least": {"recall": 0.5}}
WEEKLY = {"every": "1w", "time": "ts"}
EARLY = (None, "2025-10-25")
TWO_CLASSES = {"y_score": {0: "other", 1: "y_score"}}
SAVED = ROWS.clf.report(by="country", sample_weight="points")
ZONED = ROWS.with_columns(pl.col("ts").dt.replace_time_zone("UTC"))


def changed(**columns):
    return ROWS.with_columns(pl.Series(name, values) for name, values in columns.items())


def case(method, frame=ROWS, /, **arguments):
    return frame, method, arguments


LOGITS = (pl.col("y_score") / (1 - pl.col("y_score"))).log()
MONEY = {"amount": "m", "metrics": ["amount_caught", "amount_missed"]}
TAGS = {"y_true": [["a", "b"], [], ["b"], ["a"]], "y_pred": [["a"], ["b"], ["b"], []]}
REGIONS = {"y_true": ["EU", "SA", "AS", None], "y_pred": ["EU", None, "SA", "AS"]}
MONTHS = changed(ts=[datetime(2025, month, 1) for month in (1, 2, 3, 4)])
# A slip, and for each line that it is offered the clean call.
RESPELT = [
    (
        case("report", changed(m=["1,250", "750", "$2,500", "1"]), **MONEY),
        case("report", changed(m=[1250, 750, 2500, 1]), **MONEY),
        case("report", changed(m=[1.25, 750, 2.5, 1]), **MONEY),
    ),
    (
        case(
            "report", changed(m=["1.250", "750", "2.500", "1"]), costs={"tp": "m"}, metrics="cost"
        ),
        case("report", changed(m=[1.25, 750, 2.5, 1]), costs={"tp": "m"}, metrics="cost"),
        case("report", changed(m=[1250, 750, 2500, 1]), costs={"tp": "m"}, metrics="cost"),
    ),
    (
        case("report", changed(ts=["03/02/2026"] * 4), **WEEKLY),
        case("report", changed(ts=[datetime(2026, 2, 3)] * 4), **WEEKLY),
        case("report", changed(ts=[datetime(2026, 3, 2)] * 4), **WEEKLY),
    ),
    (
        case("report", ROWS.with_columns(pl.col("ts").dt.epoch("ms")).lazy(), **WEEKLY),
        case("report", **WEEKLY),
    ),
    (
        case("report", MONTHS, every="1m", time="ts"),
        case("report", MONTHS, every="1mo", time="ts"),
        case("report", MONTHS, every="60s", time="ts"),
    ),
    (
        case("report", ROWS.with_columns(LOGITS), metrics="brier"),
        case("report", metrics="brier"),
    ),
    (
        case("calibration", ROWS.with_columns(pl.col("y_score") * 100), bins=2),
        case("calibration", bins=2),
    ),
    (
        case(
            "report",
            ROWS.with_columns(y_score=pl.concat_arr(pl.col("n").cast(pl.Float64), LOGITS + 1)),
            metrics="brier",
        ),
        case("report", metrics="brier"),
    ),
    (
        case("report", changed(**{k: list(map(str, v)) for k, v in TAGS.items()}), y_pred="y_pred"),
        case("report", changed(**TAGS), y_pred="y_pred", average="per_class"),
    ),
    (
        case("report", pl.DataFrame(REGIONS).fill_null("n/a "), average="macro"),
        case("report", pl.DataFrame(REGIONS), average="macro"),
    ),
    (
        case("report", changed(guess=["1", "0", "ERROR", "0"]), y_pred="guess"),
        case("report", changed(guess=[1, 0, None, 0]), y_pred="guess"),
    ),
]
CASES = [
    *(slip for slip, *_ in RESPELT),
    case("pick_threshold", unscored="wrong"),
    case("report", unscored="wrong", metrics="roc_auc"),
    case("report", unscored="wrong", metrics="total_alerts"),
    case("report", y_pred="guess", unscored="wrong", average="macro", metrics="kappa_linear"),
    case("report", direction="low"),
    case("report", treshold=0.2),
    case("report", weights="points"),
    case("report", ci=95),
    case("report", confidence=0.95),
    case("check", ci=0.95, **FLOOR),
    case("disparity", groups="country", reference="a"),
    case("monitor", reference="2025-10-25", **WEEKLY),
    case("report", at={"total_alerts": 0.25}),
    case("sweep", at={"total_alerts": [0.25, 0.5]}),
    case("monitor", reference=EARLY, at={"total_alerts": 1}, **WEEKLY),
    case("estimate", reference=EARLY, at={"total_alerts": 1}, **WEEKLY),
    case("to_html", path="review.html", at={"total_alerts": 1}, **WEEKLY),
    case("report", totals="yes"),
    case("report", ci=0.9, ci_method="exakt"),
    case("report", by=["country", "country"]),
    case("report", by="n"),
    case("report", y_score=["other", "other"]),
    case("report", y_score=["y_score", "other"], y_pred="guess"),
    case("report", metrics=["f1", "f1"]),
    case("report", metrics=pl.col("tp") * 2),
    case("report", metrics=pl.col("amount").alias("mine")),
    case("report", metrics="cost"),
    case("report", metrics="net_benefit", threshold="other"),
    case("report", metrics="total_alerts", assume_prevalence=0.1),
    case("report", metrics="roc_auc_ovo", average="per_class", **TWO_CLASSES),
    case("report", metrics="log_loss", average="macro", **TWO_CLASSES),
    case("report", costs=5),
    case("report", costs={"fn": "gaps"}),
    case("report", threshold=30),
    case("report", threshold="30%"),
    case("report", threshold=[0.1, 0.2]),
    case("report", threshold="gaps"),
    case("report", default_threshold=0.3),
    case("report", y_score="points"),
    case("report", y_score="y_true", y_true="y_score"),
    case("report", y_pred="other"),
    case("report", sample_weight="gaps"),
    case("report", cluster="gaps"),
    case("report", changed(w=[1e-90] * 4), sample_weight="w"),
    case("report", changed(y_score=[2**60, 1, 0, 0]), threshold=1),
    case("report", changed(y_true=[1, 1, 2, 2])),
    case("report", changed(y_true=list("abcb")), pos_label="a"),
    case("report", changed(y_true=["fraud", "ok"] * 2), pos_label="frad"),
    case("report", ROWS.drop("y_true")),
    case("report", ROWS.rename({"y_true": "ytrue"})),
    case("report", every="1w"),
    case("report", every="weekly", time="ts"),
    case("report", every="1h", time=pl.col("ts").dt.date()),
    case("report", period="7d", time="ts"),
    case("report", period="10d", **WEEKLY),
    case("report", time_zone="UTC", **WEEKLY),
    case("report", ZONED, time_zone="Berlin", **WEEKLY),
    case("report", ZONED, time_zone="Europe/Berlin", every="45m", time="ts"),
    case("report", changed(ts=["2026-03-02T10:00Z"] * 4), **WEEKLY),
    case("report", changed(ts=["2026-03-02"] * 4), time_zone="UTC", **WEEKLY),
    case("report", every="2W", time="ts"),
    case("report", ROWS.to_pandas().assign(country=["a", 1] * 2), by="country"),
    case("report", at={"fpr": 0.1}, threshold=0.5),
    case("report", at={"fpr": 0.1, "recall": 0.5}),
    case("report", at={"fpr": 5}),
    case("decide", y_score=["y_score", "other"]),
    case("decide", changed(alert=[True] * 4)),
    case("decide", changed(Outcome=["won"] * 4)),
    case("calibration", strategy="quantile", bins="logit"),
    case("compare", challenger="other", match="alerts", at={"fpr": 0.1}),
    case("compare", challenger="points", y_score=["y_score", "other"], match="alerts"),
    case("sweep", thresholds=0.5),
    case("sweep", thresholds=10**6),
    case("sweep", y_score="points"),
    case("calibration", bins=[0.5, 0.2]),
    case("calibration", bins=[0, 0.5]),
    case("check"),
    case("check", allow_unlabelled=10, **FLOOR),
    case("check", at_least={"recall": {1: 0.5}}, **TWO_CLASSES, average="macro"),
    case("report", ci=0.9, ci_method="exact", metrics="mcc"),
    case("compare", challenger="other", margin=0.02),
    case("monitor", reference=EARLY, time="ts", margin=0.02),
    case("decide", changed(y_score=[0.9] * 4), at={"total_alerts": 2}),
    case("weak_slices", changed(y_true=[1, 0, None, 0]), columns="country"),
    case("explain_change", changed(y_score=[0.9, None, 0.6, 0.1]), reference=EARLY, time="ts"),
    case("check", at_least=0.5),
    case("check", at_least={"recall": 50, "precision": 0.5}),
    case("check", confidence=0.05, **FLOOR),
    case("check", at_least={"ks": 0.1}, confidence=0.9),
    case("pick_threshold", maximize="f1", minimize="fpr"),
    case("pick_threshold", confidence=0.9),
    case("compare", challenger="guess"),
    case("compare", challenger="points"),
    case("compare", challenger="points", threshold=0.5),
    case("compare", challenger="other", metrics=[]),
    case("compare", challenger="other", match="alerts", challenger_threshold=0.3),
    case("compare", challenger="other", metrics=["f1", "ks"], y_score="y_score", y_pred="guess"),
    case("weak_slices", columns="country", depth=3),
    case("monitor", reference=["2025-10-25"], every="1d", time="ts"),
    case("monitor", reference=EARLY, time="ts", metrics="alerts"),
    case("monitor", reference=EARLY, time="ts", until="2025-10-28"),
    case("audit_sample", n=2, seed=-1),
    case("pick_threshold", fold="country", at_most={"alerts": 2}),
    case("report", fold="country", ci=0.9, ci_method="exact"),
    case("sweep", fold="country", thresholds="all"),
    case("calibration", fold=["n", "country"]),
    case("report", fold="n"),
    case("report", fold="country", cluster="n", ci=0.9),
    case("estimate", y_pred="guess", unscored="wrong"),
    case("estimate", assume="calibration"),
    case("bands", bands=1),
    case("leaderboard", y_score=["y_score", "other"], metric="prevalence"),
    case("decide", metrics="recall"),
    case("monitor", reference=EARLY, every="1d", time="ts", metrics=[]),
    case("estimate", metrics="roc_auc"),
    case("explain_change", reference=EARLY, time="ts", metric="alerts"),
    case("report", y_score=pl.concat_arr("other", "y_score", "other"), labels=[0, 1, 2]),
    case("report", y_true={"a": "y_true"}, y_score={"a": "y_score"}),
    case("report", y_score=pl.col("country").cast(pl.Enum(["a", "b"]))),
    case("report", y_pred="guess", classes=[1]),
    case("sweep", thresholds="all", average="macro", **TWO_CLASSES),
    case("sweep", ci=0.9, average="macro", **TWO_CLASSES),
    case("calibration", average="macro", **TWO_CLASSES),
    case("confusion_matrix", threshold=0.3, **TWO_CLASSES),
    case("rollup"),
    case("rollup", SAVED, ci=0.9),
    case("rollup", SAVED, cluster="country"),
    case("rollup", ROWS.clf.report(by="country", totals=True).drop("grouped_by")),
    case("to_html", path=None),
    case("to_html", path="page.html", title=3),
    case(lambda df: clframe.style(df[["y_true"]])),
    case(lambda df, **more: clframe.datasets.make_alerts(10, **more), label_delay=30),
]


def run(frame, method, arguments):
    if callable(method):
        return method(frame, **arguments)
    result = getattr(clframe.evaluate(frame), method)(**arguments)
    return result.collect() if isinstance(result, pl.LazyFrame) else result


def message_of(frame, method, arguments):
    with pytest.raises(clframe.ClframeError) as raised:
        run(frame, method, arguments)
    return str(raised.value)


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pasted(frame, method, arguments):
    """What each line of the message gives."""
    message = message_of(frame, method, arguments)
    assert not re.search("python_udf|__clframe|model_0|key_0", message)
    if misspelt := re.match(r"(\w+)= is neither", message):
        arguments = {name: value for name, value in arguments.items() if name != misspelt[1]}
    for line in re.findall("`(.*?)`", message):
        df = frame.copy() if isinstance(frame, pd.DataFrame) else frame
        names = {"df": df, "pl": pl, "pd": pd, "np": np, "clframe": clframe, "timedelta": timedelta}
        if line.startswith(("df.", "clframe.")):
            yield eval(line, names)
        elif line.startswith(("df =", "df[")):
            exec(line, names)
            yield run(names["df"], method, arguments)
        else:
            yield run(frame, method, arguments | eval(f"dict({line})", names))


@pytest.mark.parametrize("slip", CASES)
def test_each_line_works(slip):
    assert list(pasted(*slip))


@pytest.mark.parametrize("slip", CASES)
def test_each_line_works_in_pandas_and_is_written_for_it(slip):
    frame, method, arguments = slip
    if isinstance(frame, pl.DataFrame) and pl.Array not in frame.dtypes:
        frame = frame.to_pandas()
    assert list(pasted(frame, method, arguments))
    is_about_polars = "pl." in repr(arguments) or "Expr" in repr(arguments)
    if isinstance(frame, pd.DataFrame) and not is_about_polars:
        assert "pl." not in message_of(frame, method, arguments)


@pytest.mark.parametrize("calls", RESPELT)
def test_each_line_gives_what_the_clean_input_does(calls):
    slip, *clean = calls
    for actual, call in zip(pasted(*slip), clean, strict=True):
        assert_same(actual, run(*call))
    frame, method, arguments = slip
    if isinstance(frame, pl.DataFrame) and pl.Array not in frame.dtypes:
        for actual, call in zip(pasted(frame.to_pandas(), method, arguments), clean, strict=True):
            assert actual.select_dtypes("number").to_numpy(float) == pytest.approx(
                run(*call).select(cs.numeric()).to_numpy().astype(float), nan_ok=True
            )


@pytest.mark.parametrize(
    ("slip", "words"),
    [
        (case("calibration", SAVED), "takes report, sweep, rollup"),
        (case("calibration", y_score="points"), "Points must first be mapped"),
        (case("report", y_true="other"), "shares of raters"),
        (case("decide", threshold={1: 0.2}), "one class against the rest"),
        (
            case("report", y_score={0: "n", 1: "points"}, average="macro", metrics="brier"),
            "softmax",
        ),
        (case("estimate", SAVED), "takes report, sweep, rollup"),
        (case("report", threshold={"a": 0.2}), "one key in by="),
        (case("report", changed(y_true=["bad", "ok", "pending", "ok"]), pos_label="bad"), "null"),
        (case("pick_threshold", at={"fpr": 0.1}), "at_most="),
        (case("rollup", ROWS.clf.report(by="country", at={"recall": 1})), "drop that column"),
    ],
)
def test_a_slip_without_one_line_to_mend_it_is_told_the_way(slip, words):
    assert words in message_of(*slip)


def texts_with_a_line(node):
    """A pattern for each string in the source, docstrings aside, that has a backtick."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return
    parts = node.values if isinstance(node, ast.JoinedStr) else [node]
    pieces = [str(part.value) if isinstance(part, ast.Constant) else "{}" for part in parts]
    if "`" in (text := "".join(pieces)):
        yield ".*".join(map(re.escape, re.split(r"\{\w*\}", text)))
    else:
        for child in ast.iter_child_nodes(node):
            yield from texts_with_a_line(child)


def test_every_line_in_the_source_has_a_case():
    messages = [message_of(*bad_call) for bad_call in CASES]
    untried = [
        (path.name, pattern.replace("\\", ""))
        for path in Path(clframe.__file__).parent.rglob("*.py")
        for pattern in texts_with_a_line(ast.parse(path.read_text("utf-8")))
        if not any(re.search(pattern, message) for message in messages)
    ]
    assert untried == []
