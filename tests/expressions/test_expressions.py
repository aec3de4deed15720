"""Metrics as polars expressions, held against `report` on the same rows."""

import inspect
import pickle
from datetime import date, timedelta
from math import inf, nan

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import clframe
from clframe import DataError, SchemaError
from clframe._metrics import values
from tests.helpers import CELLS, COUNT_METRICS, assert_same

OWN = clframe.metric("waste", pl.col("fp") / pl.col("tp"), better="lower")
OF_COUNTS = [*COUNT_METRICS, "f2", OWN]
OF_SCORES = ["roc_auc", "average_precision", "brier", "log_loss", "ks", "gini", "eer"]
OF_SCORES += ["partial_auc_0.2", "d2_brier", "d2_log_loss", "observed_to_expected"]
# The type, the ways to write each class and a missing label, and the pos_label.
CODINGS = [
    (pl.Int8, [0], [1], [None], None),
    (pl.Int64, [-1], [1], [None], None),
    (pl.Int64, [1], [0], [None], 0),
    (pl.Int32, [2], [7], [None], 7),
    (pl.Boolean, [False], [True], [None], None),
    (pl.Boolean, [True], [False], [None], False),
    (pl.Float64, [0.0], [1.0], [None, nan], None),
    (pl.String, ["0", "false"], ["1", "1.0", "True"], [None, "NA", ""], None),
    (pl.String, ["ok", "OK "], ["fraud", " Fraud"], [None, "n/a"], "fraud"),
    (pl.Categorical, ["ok"], ["fraud"], [None], "fraud"),
    (pl.Enum(["ok", "fraud"]), ["ok"], ["fraud"], [None], "fraud"),
]
DAY = date(2025, 1, 6)


@st.composite
def cases(draw):
    dtype, negative, positive, missing, pos_label = draw(st.sampled_from(CODINGS))
    label = st.sampled_from(negative * 3 + positive * 3 + missing)
    score = st.sampled_from([0.0, 0.2, 0.5, 0.7, 1.0, None, nan]) | st.floats(0, 1)
    row = st.tuples(
        st.sampled_from(["a", "b", None]),
        st.integers(0, 15).map(lambda days: DAY + timedelta(days)),
        label,
        label,
        score,
        st.sampled_from([0.2, 0.7, inf]),
        st.sampled_from([0.0, 0.5, 1.0, 7.0]),
    )
    score_dtype = draw(st.sampled_from([pl.Float64, pl.Float32]))
    schema = {"g": str, "day": pl.Date, "y": dtype, "guess": dtype, "s": score_dtype}
    schema |= {"cut": float, "w": float}
    rows = pl.DataFrame(draw(st.lists(row, min_size=1, max_size=30)), schema=schema, orient="row")
    roles = {"pos_label": pos_label, "sample_weight": draw(st.sampled_from([None, "w"]))}
    flag = pl.col("cut") > 0.5
    decisions = [("guess", None), (flag, None), ("s", 0.7), ("s", inf), ("s", "cut")]
    return rows.sort("day"), roles, draw(st.sampled_from(decisions))


def in_report(rows, roles, decision, **slicing):
    output, threshold = decision
    deciding = {"y_pred": output} if threshold is None else {"y_score": output}
    model = rows.clf(y_true="y", time="day", **roles)
    of_counts = model.report(**deciding, threshold=threshold, metrics=OF_COUNTS, **slicing)
    of_scores = model.report(y_score="s", metrics=OF_SCORES, **slicing).select(OF_SCORES)
    return of_counts.hstack(of_scores)


def expressions(roles, decision):
    output, threshold = decision
    label = pl.col("y").clf
    return [
        *(label.metric(name, output, threshold=threshold, **roles) for name in OF_COUNTS),
        *(label.metric(name, "s", **roles) for name in OF_SCORES),
        label.counts(output, threshold=threshold, **roles),
    ]


def by_group(frame, aggregations):
    return frame.group_by("g").agg(aggregations).sort("g", nulls_last=True)


def over_group(frame, aggregations):
    windowed = frame.select("g", *(aggregation.over("g") for aggregation in aggregations))
    return windowed.unique("g").sort("g", nulls_last=True)


def by_week(frame, aggregations):
    return frame.group_by_dynamic("day", every="1w").agg(aggregations).sort("day")


def trailing(frame, aggregations):
    windows = frame.rolling("day", period="3d").agg(aggregations).unique("day").sort("day")
    return windows.rename({"day": "last_day"})


CONTEXTS = {
    "select": (lambda frame, aggregations: frame.select(aggregations), {}),
    "agg": (by_group, {"by": "g"}),
    "over": (over_group, {"by": "g"}),
    "group_by_dynamic": (by_week, {"every": "1w"}),
    "rolling": (trailing, {"every": "1d", "period": "3d"}),
}


@pytest.mark.parametrize("context", CONTEXTS)
@given(case=cases(), engine=st.sampled_from([None, "in-memory", "streaming"]))
def test_an_expression_equals_the_report(context, case, engine):
    rows, roles, decision = case
    query, slicing = CONTEXTS[context]
    expected = in_report(rows, roles, decision, **slicing)
    aggregations = expressions(roles, decision)
    if engine:
        actual = query(rows.lazy(), aggregations).collect(engine=engine)
    else:
        actual = query(rows, aggregations)
    if context == "rolling":
        last_day = pl.col("window_end") - timedelta(1)
        expected = expected.filter(last_day.is_in(actual["last_day"].implode()))
    names = [*CELLS, *COUNT_METRICS, "f2", "waste", *OF_SCORES]
    assert_same(actual.unnest("counts").select(names), expected.select(names))


ROWS = pl.DataFrame({"y": [1, 1, 0, 0], "s": [0.9, 0.1, 0.4, nan], "guess": [1, 0, 0, 1]})
Y = pl.col("y").clf


def test_each_method_is_its_metric_and_shows_its_arguments():
    assert {*COUNT_METRICS, *OF_SCORES[:4], "counts", "metric"} == {
        name for name in dir(Y) if not name.startswith("_")
    }
    for name in (*COUNT_METRICS, *OF_SCORES[:4]):
        method = getattr(Y, name)
        output = "guess" if name in COUNT_METRICS else "s"
        assert_same(ROWS.select(method(output)), ROWS.select(Y.metric(name, output)))
        assert method.__name__ == name
        assert all(
            f"\n{argument} : " in method.__doc__
            for argument in inspect.signature(method).parameters
        )


def test_by_hand():
    both = ROWS.with_columns(
        Y.recall("s", threshold=0.3), Y.fpr("s", threshold=0.5), Y.roc_auc("s")
    )
    assert both.select("recall", "fpr", "roc_auc").rows() == [(0.5, 0, 0.5)] * 4
    nothing = ROWS.clear().select(
        Y.recall("guess"), Y.roc_auc("s"), Y.brier("s"), Y.alerts("guess")
    )
    assert nothing.row(0) == (None, None, None, 0)


@pytest.mark.parametrize(
    ("columns", "expression", "words"),
    [
        ({"y": [1, 0, 2, 0]}, Y.recall("guess"), "0, 1, 2"),
        ({"y": [1, 0, -1, 0]}, Y.roc_auc("s"), "-1, 0, 1"),
        ({"y": [1, 1, 2, 2]}, Y.brier("s"), "pos_label=1"),
        (
            {"y": ["bad", "ok", "pending", "ok"]},
            Y.recall("s", threshold=0.5, pos_label="bad"),
            "'pending'",
        ),
        (
            {"y": ["bad", "ok"] * 2},
            Y.recall("s", threshold=0.5, pos_label="bda"),
            "pos_label='bad'",
        ),
        ({"guess": ["1", "0", "ERROR", "0"]}, Y.recall("guess"), "ERROR"),
        ({"guess": [1, -1, 1, -1]}, Y.recall("guess"), "-1, 0, 1"),
        ({}, Y.recall("s"), "threshold=0.5"),
        ({"s": [300, 850, 600, 500]}, Y.precision("s"), "threshold=0.5"),
        ({"s": [-2.0, 3, 0, 1]}, Y.log_loss("s"), "needs probabilities"),
        ({"s": ["a"] * 4}, Y.roc_auc("s"), "must hold numbers"),
        ({"y": [["a"]] * 4}, Y.recall("guess"), "tags"),
        ({"w": [1, -1, 1, 1]}, Y.f1("guess", sample_weight="w"), "not negative"),
        ({"w": [1, None, 1, 1]}, Y.roc_auc("s", sample_weight="w"), "not negative"),
        ({"cut": [0.5, None, 1, 1]}, Y.f1("s", threshold="cut"), "missing"),
    ],
)
@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_a_bad_value_is_an_error_when_the_query_runs(columns, expression, words, engine):
    rows = ROWS.with_columns(
        pl.Series(name, column, strict=False) for name, column in columns.items()
    )
    # An error lists the values of one batch, and polars cuts a frame into one for each thread.
    rows = pl.concat([rows] * 500, rechunk=True)
    for query in (rows.lazy().select(expression), rows.lazy().group_by(pl.lit(0)).agg(expression)):
        with pytest.raises(DataError, match=words):
            query.collect(engine=engine)


@pytest.mark.parametrize(
    ("labels", "pos_label"), [([1, 0, -1], None), (["bad", "ok", "pending"], "bad")]
)
def test_a_stray_value_is_found_even_in_a_batch_of_its_own(labels, pos_label, tmp_path):
    positive, *negatives = labels
    for number, negative in enumerate(negatives):
        part = pl.DataFrame({"y": [positive, negative] * 100_000, "s": 0.4, "g": 1})
        part.write_parquet(tmp_path / f"{number}.parquet")
    query = (
        pl.scan_parquet(tmp_path).group_by("g").agg(Y.fpr("s", threshold=0.2, pos_label=pos_label))
    )
    with pytest.raises(DataError, match="two classes"):
        query.collect(engine="streaming")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: Y.metric("cost", "s"), "report"),
        (lambda: Y.metric("total_alerts", "s", threshold=0.5), "report"),
        (lambda: Y.metric("roc_auc", "s", threshold=0.5), "Leave out"),
        (lambda: Y.metric("recal", "s"), "Did you mean 'recall'"),
        (lambda: Y.recall("s", threshold=nan), "must be a number"),
        (lambda: Y.recall(["s", "guess"]), "one column"),
        (lambda: Y.recall("guess", pos_label=[1, 2]), "is_in"),
        (lambda: pl.col("y", "guess").clf.recall("guess"), "one column"),
    ],
)
def test_a_wrong_argument_is_an_error_at_the_call(call, words):
    with pytest.raises(SchemaError, match=words):
        call()


def test_filters_and_projections_are_pushed_down_to_the_scan(tmp_path):
    ROWS.with_columns(g=pl.col("y"), unused=1).write_parquet(tmp_path / "rows.parquet")
    query = pl.scan_parquet(tmp_path / "rows.parquet").filter(pl.col("s") > 0.2)
    plan = query.group_by("g").agg(Y.recall("s", threshold=0.5)).explain()
    assert "SELECTION" in plan
    assert "3/5 COLUMNS" in plan


@pytest.mark.parametrize("name", ["mcc", "brier", "roc_auc"])
def test_python_is_not_called_for_each_group(name, monkeypatch):
    calls = []
    evaluate = values.evaluate
    monkeypatch.setattr(values, "evaluate", lambda *args: calls.append(1) or evaluate(*args))
    rows = clframe.datasets.make_alerts(20_000).rename({"y_true": "y", "y_score": "s"})
    expression = Y.metric(name, "s", threshold=0.5 if name == "mcc" else None)
    assert len(rows.group_by("customer").agg(expression)) > 3000
    rows.lazy().group_by("customer").agg(expression).collect(engine="streaming")
    rows.select(expression.over("customer"))
    assert 3 <= len(calls) < 30


def test_a_query_with_expressions_can_be_pickled():
    query = ROWS.lazy().select(Y.mcc("guess"), Y.roc_auc("s"), Y.brier("s"))
    assert_same(pickle.loads(pickle.dumps(query)).collect(), query.collect())
