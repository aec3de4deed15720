"""Laziness, and what is particular to pandas."""

import pandas as pd
import polars as pl
import pytest
from polars.io.plugins import register_io_source

import clframe
from tests.helpers import assert_same

SLICES = {"by": ["country", "channel"], "every": "1w", "period": "2w", "totals": True}
CALLS = {
    "report": lambda m: m.report(**SLICES, ci=0.95, cluster="customer"),
    "ranking": lambda m: m.report(**SLICES, metrics=["recall", "roc_auc", "brier"]),
    "sweep": lambda m: m.sweep(**SLICES),
    "sweep_all": lambda m: m.sweep("all", by="channel"),
    "rollup": lambda m: m.sweep(3, by="country", every="1d").clf.rollup(every="1mo"),
    "confusion_matrix": lambda m: m.confusion_matrix(**SLICES),
    "calibration": lambda m: m.calibration(**SLICES, ci=0.95),
    "multiclass": lambda m: m.report(y_true="channel", y_pred="channel", average="per_class"),
    "pick_threshold": lambda m: m.pick_threshold(**SLICES),
    "check": lambda m: m.check(**SLICES, at_least={"recall": 0.5}),
    "compare": lambda m: m.compare("challenger", **SLICES),
    "weak_slices": lambda m: m.weak_slices(["country", "channel"]),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_lazy_frame_is_scanned_once_and_not_at_the_call(alerts, tmp_path, name):
    scans = []

    def source(columns, predicate, n_rows, batch_size):
        scans.append(columns)
        assert predicate is None
        yield from alerts.select(columns or pl.all()).iter_slices(7000)

    query = CALLS[name](register_io_source(source, schema=alerts.schema).clf(time="time"))
    expected = CALLS[name](alerts.clf(time="time"))
    assert query.collect_schema() == expected.schema
    assert scans == []
    assert_same(query.collect(), expected)
    assert len(scans) == 1
    assert "amount" not in scans[0]
    query.sink_parquet(tmp_path / "out.parquet")
    assert len(scans) == 2
    assert_same(pl.read_parquet(tmp_path / "out.parquet"), expected)


@pytest.mark.parametrize(
    "afterwards",
    [
        lambda q: q.filter(pl.col("g") == "fine"),
        lambda q: q.select("g"),
        lambda q: q.select(pl.len()),
        lambda q: q.head(1),
    ],
)
def test_a_bad_value_is_raised_whatever_follows(afterwards):
    query = pl.LazyFrame({"g": ["fine", "odd"], "y_true": [1, 7], "y_score": 0.5}).clf.report(
        by="g"
    )
    with pytest.raises(clframe.DataError, match="1, 7"):
        afterwards(query).collect()


def test_lazy_reports_can_be_collected_together(alerts):
    queries = [alerts.lazy().clf.report(threshold=t / 10, by="country") for t in range(8)]
    together = pl.concat(pl.collect_all(queries)).sort("country", "threshold")
    assert_same(together, alerts.clf.sweep([t / 10 for t in range(8)], by="country"))


def test_roles_are_named_once_and_the_original_is_untouched():
    frame = pl.DataFrame({"y": [1, 0], "p": [0.9, 0.8], "w": [2, 3]})
    plain = clframe.evaluate(frame, y_true="y", y_score="p")
    weighted = plain(sample_weight="w")
    assert [m.report()["fp"].item() for m in (weighted, plain, weighted(sample_weight=None))] == [
        3,
        1,
        1,
    ]
    long = repr(plain(y_score=pl.col("q"), labels=list(range(1000))))
    assert long.startswith("""Evaluation(DataFrame, y_true='y', y_score=col("q"), labels=[0, 1, """)
    assert len(long) < 130
    assert repr(plain) == "Evaluation(DataFrame, y_true='y', y_score='p')"


@pytest.mark.parametrize("dtype", ["Int64", "boolean", "category", "object", "int8[pyarrow]"])
def test_pandas_label_types(dtype):
    frame = pd.DataFrame({"y_true": [1, 1, 0, 0], "y_pred": [1, 0, 1, 0]}, index=[7, 7, 3, 3])
    frame = frame.astype({"y_true": dtype}).assign(unused=[1, "mixed", None, {}])
    before = frame.copy()
    assert frame.clf.report()[["tp", "fp", "fn", "tn"]].to_numpy().tolist() == [[1, 1, 1, 1]]
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        (pd.cut([150, 5, 20], [0, 9, 100, 200]), ["(0, 9]", "(9, 100]", "(100, 200]"]),
        (
            pd.PeriodIndex(["2025-10", "2024-12", "2025-02"], freq="M"),
            ["2024-12", "2025-02", "2025-10"],
        ),
        (
            pd.Categorical(["hi", "lo", "mid"], ["lo", "mid", "hi"], ordered=True),
            ["lo", "mid", "hi"],
        ),
        (pd.Categorical([1, 10, 2], [10, 2, 1], ordered=True), [10, 2, 1]),
    ],
)
def test_pandas_keys_are_readable_and_in_their_own_order(key, expected, tmp_path):
    table = pd.DataFrame({"k": key, "y_true": 1, "y_pred": 1}).clf.report(by="k")
    assert table["k"].astype(str).tolist() == list(map(str, expected))
    assert table["k"].is_monotonic_increasing
    assert set(table["k"]) == set(key)
    table.to_parquet(tmp_path / "t.parquet")
    assert pd.read_parquet(tmp_path / "t.parquet")["k"].tolist() == table["k"].tolist()


@pytest.mark.parametrize(
    "key",
    [
        pd.array([2**60 + 1, 3, None], "Int64"),
        pd.array([True, False, None], "boolean"),
        pd.array([2, 1, 3], "uint8"),
        pd.array([2, 1, None], "Float32"),
        pd.array(["b", "a", None], "string"),
        pd.Categorical(["b", "a", None], ["b", "a", "z"]),
        pd.Categorical([20, 3, None]),
        pd.to_datetime(["2025-02-01", "2025-01-01", None]).tz_localize("Asia/Tokyo"),
        pd.to_datetime(["2025-02-01", "2025-01-01", "2025-03-01"]).date,
    ],
)
def test_pandas_keys_keep_their_type(key):
    frame = pd.DataFrame({"k": key, "y_true": 1, "y_pred": 1})
    expected = frame["k"].iloc[[1, 0, 2]].reset_index(drop=True)
    pd.testing.assert_series_equal(frame.clf.report(by="k")["k"], expected)


def test_pandas_whole_keys_stay_whole_beside_a_total():
    table = pd.DataFrame({"k": [2**60 + 1], "y_true": 1, "y_pred": 1}).clf.report(
        by="k", totals=True
    )
    assert table["k"].tolist() == [2**60 + 1, pd.NA]


def test_pandas_columns_may_have_any_label():
    frame = pd.DataFrame({0: [1, 0], 1: [0.9, 0.1], ("a", "b"): [5, 5]})
    table = frame.clf.report(y_true=0, y_score=1, by=("a", "b"))
    assert table.columns[0] == ("a", "b")
    assert table["mcc"].tolist() == [1]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({"y_true": [1, "yes"], "y_pred": 1, "k": 1}), "'y_true'.*1, 'yes'"),
        (pd.DataFrame([[1, 1, 1, 1]], columns=["y_true", "y_pred", "k", "k"]), "several columns"),
    ],
)
def test_pandas_faults(frame, message):
    with pytest.raises(clframe.SchemaError, match=message):
        frame.clf.report(by="k")


def test_pandas_categories_of_two_columns_may_differ():
    frame = pd.DataFrame({"y_true": list("aab"), "y_pred": list("acb")}).astype("category")
    assert frame.clf.report(average="per_class")["class_label"].tolist() == list("abc")


def test_constants_stand_for_every_row(clf):
    assert clf({"x": [1, 2, 3]}).report(y_true=pl.lit(1), y_score=pl.lit(0.7))["tp"].item() == 3


def test_other_objects_are_refused():
    with pytest.raises(clframe.SchemaError, match="not a list"):
        clframe.evaluate([1])
