"""Arrow-backed pandas columns give the tables that plain ones do, or a SchemaError."""

from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import clframe

ROWS = pd.DataFrame(
    {
        "y_true": [1, 0, 0, 1] * 3,
        "y_score": np.linspace(0.1, 0.9, 12),
        "g": list("ab") * 6,
        "t": pd.date_range("2025-01-01", periods=12),
    }
)
TEXT, WHOLE = ["b", "a", None], [7, 3, None]
DECIMALS = [Decimal("1.00"), Decimal("0.25"), None]
DAYS = [date(2025, 2, 1), date(2025, 1, 31), None]
INDIA = timezone(timedelta(hours=5, minutes=30))


def arrow(values, kind=None):
    values = values if kind is None else pa.array(values * 4, kind)
    return pd.Series(pd.arrays.ArrowExtensionArray(values))


def both(values, kind, dtype=object):
    return arrow(values, kind), pd.Series(values * 4, dtype=dtype)


def times(zone, name):
    # In India these are in two months, and in UTC in one.
    values = [datetime(2025, 2, 1, 1, tzinfo=zone), datetime(2025, 1, 31, 9, tzinfo=zone), None]
    return both(values, pa.timestamp("s", name), None)


def coded(entries, codes=(0, 1, None), ordered=False):
    return pa.DictionaryArray.from_arrays(pa.array(codes * 4, pa.uint8()), entries, ordered=ordered)


def dictionary(values, kind, ordered=False):
    plain = pd.Series(pd.Categorical(values * 4, values[:2], ordered))
    return arrow(coded(pa.array(values[:2], kind), ordered=ordered)), plain


IDS = [UUID(int=2), UUID(int=1), None]
MONTHS = pd.Series(pd.PeriodIndex(["2025-02", "2024-12", None] * 4, freq="M"))
HALVES = np.array([0.75, 0.25, np.nan] * 4, "f2")
LABELS = {
    "large_string": both(TEXT, pa.large_string()),
    "string_view": both(TEXT, pa.string_view()),
    "binary_view": both([b"b", b"a", None], pa.binary_view()),
    "uuid": (
        arrow(pa.array([i and i.bytes for i in IDS] * 4, pa.binary(16)).cast(pa.uuid())),
        pd.Series(IDS * 4),
    ),
    "period": (arrow(pa.array(MONTHS)), MONTHS),
    "dictionary": dictionary(TEXT, pa.string()),
    "ordered": dictionary(TEXT, pa.string(), ordered=True),
    "ordered views": dictionary(TEXT, pa.string_view(), ordered=True),
    "dictionary of ints": dictionary(WHOLE, pa.int64()),
    "ordered ints": dictionary(WHOLE, pa.int64(), ordered=True),
    "run ends": (
        arrow(pa.RunEndEncodedArray.from_arrays([6, 12], [7, 3])),
        pd.Series([7] * 6 + [3] * 6),
    ),
}
SCORES = {
    "float16": (arrow(pa.array(HALVES, from_pandas=True)), pd.Series(HALVES.astype(float))),
    "decimal128": both(DECIMALS, pa.decimal128(5, 2)),
    "decimal256": both(DECIMALS, pa.decimal256(5, 2)),
    "76 digits": both(DECIMALS, pa.decimal256(76, 38)),
    "dictionary of floats": dictionary([0.75, 0.25, None], pa.float64()),
    "null": both([None] * 3, pa.null()),
}
TIMES = {
    "date32": both(DAYS, pa.date32()),
    "date64": both(DAYS, pa.date64()),
    "dictionary of dates": dictionary(DAYS, pa.date32()),
    "seconds": times(None, None),
    "UTC": times(timezone(timedelta()), "UTC"),
    "+05:30": times(INDIA, "+05:30"),
}
KEYS = LABELS | SCORES | TIMES
HUGE = [Decimal(10**45 + 1), Decimal(10**45), None]
PAIRS = [[Decimal("0.25"), Decimal("0.75")], [Decimal(1), Decimal(0)], None]
LISTS = {
    "list": arrow([[0.25, 0.75], [1.0, 0.0], None], pa.list_(pa.float64())),
    "list_view": arrow([[0.25, 0.75], [1.0, 0.0], None], pa.list_view(pa.float64())),
    "list of decimal256": arrow(PAIRS, pa.list_(pa.decimal256(50, 2))),
}
UNUSED = {name: pair[0] for name, pair in KEYS.items()} | LISTS
UNUSED["46 digits"] = arrow(HUGE, pa.decimal256(50, 0))
IMPOSSIBLE = {
    "interval": arrow([(1, 1, 1), (0, 0, 0), None], pa.month_day_nano_interval()),
    "union": arrow(
        pa.UnionArray.from_sparse(
            pa.array([0, 1] * 6, pa.int8()), [pa.array([1] * 12), pa.array(["a"] * 12)]
        )
    ),
    "struct": arrow([{"a": n} for n in HUGE], pa.struct({"a": pa.decimal256(50, 0)})),
    "map": arrow([[("a", 1)], [], None], pa.map_(pa.string(), pa.int8())),
}


def values(table):
    return table.astype(object).where(table.notna(), None).to_dict("list")


def assert_as_plain(pair, call):
    actual, expected = (values(call(ROWS.assign(x=column).clf)) for column in pair)
    assert actual == expected


@pytest.mark.parametrize("name", KEYS)
def test_as_a_key(name):
    assert_as_plain(KEYS[name], lambda clf: clf.report(by=["x", "g"], totals=True))


@pytest.mark.parametrize("name", LABELS)
def test_as_a_label(name):
    roles = {"y_true": "x", "y_pred": "x", "y_score": None}
    assert_as_plain(LABELS[name], lambda clf: clf.report(average="per_class", **roles))


@pytest.mark.parametrize("name", SCORES)
def test_as_a_score(name):
    assert_as_plain(SCORES[name], lambda clf: clf.report(y_score="x", metrics=["f1", "roc_auc"]))


@pytest.mark.parametrize("name", TIMES)
def test_as_the_time(name):
    shown = ["n", "tp", "fp"]
    # A date64 holds milliseconds, so its windows start at a time, and not on a date.
    if name != "date64":
        shown.append("window_start")
    assert_as_plain(TIMES[name], lambda clf: clf.report(time="x", every="1mo")[shown])


@pytest.mark.parametrize("name", LISTS)
def test_lists_hold_class_scores_and_are_no_keys(name):
    rows = ROWS.assign(x=LISTS[name])
    table = rows.clf.report(y_score="x", labels=[0, 1], average="per_class")
    assert table["tp"].tolist() == [2, 2]
    with pytest.raises(clframe.SchemaError, match=r"'x'.*explode"):
        rows.clf.report(by="x")


def test_an_ordered_categorical_from_parquet_keeps_its_order(tmp_path):
    grades = pd.Categorical(["hi", "lo", "mid"] * 4, ["lo", "mid", "hi"], ordered=True)
    plain = ROWS.assign(x=grades)
    plain.to_parquet(tmp_path / "rows.parquet", row_group_size=5)
    rows = pd.read_parquet(tmp_path / "rows.parquet", dtype_backend="pyarrow")
    assert rows.clf.report(by="x")["x"].tolist() == ["lo", "mid", "hi"]
    for options in ({"by": "x"}, {"y_score": "x", "metrics": "roc_auc"}):
        pd.testing.assert_frame_equal(rows.clf.report(**options), plain.clf.report(**options))
    assert rows.iloc[:0].clf.report(by="x").empty


def test_dictionaries_may_differ_by_chunk_and_hold_repeats_and_nulls():
    chunks = [coded(pa.array(e), (0, 1, 2), True)[:6] for e in (["c", None, "c"], ["b", "c", "a"])]
    table = ROWS.assign(x=arrow(pa.chunked_array(chunks))).clf.report(by="x")
    assert values(table[["x", "n"]]) == {"x": ["c", "b", "a", None], "n": [6, 2, 2, 2]}


def test_keys_keep_their_type_where_pandas_can_use_it():
    def dtype(name):
        return ROWS.assign(x=KEYS[name][0]).clf.report(by="x")["x"].dtype

    for name in ("large_string", "float16", "76 digits", "date64", "seconds", "UTC"):
        assert dtype(name) == KEYS[name][0].dtype
    assert dtype("string_view") == pd.ArrowDtype(pa.large_string())


@pytest.mark.parametrize("key", [UNUSED["46 digits"], pd.Series(HUGE * 4)], ids=["arrow", "object"])
def test_numbers_too_long_for_polars_stay_apart_as_keys_and_are_no_scores(key):
    rows = ROWS.assign(x=key)
    assert [str(n) for n in rows.clf.report(by="x")["x"][:2]] == [str(HUGE[1]), str(HUGE[0])]
    with pytest.raises(clframe.SchemaError, match=r"'x'.*Convert it"):
        rows.clf.report(y_score="x")


@pytest.mark.parametrize("name", UNUSED)
def test_a_column_that_the_call_does_not_use(name):
    def beside(table):
        return table.assign(x=UNUSED[name].array[: len(table)])

    rows, saved = beside(ROWS), ROWS.clf.report(by="g")
    policy = pd.DataFrame({"g": ["a", "b"], "threshold": [0.3, 0.6]})
    weekly = {"time": "t", "every": "2d"}
    watched = ROWS.clf.monitor(reference=ROWS, **weekly)
    for actual, expected in [
        (beside(saved).clf.rollup(by="g"), saved.clf.rollup(by="g")),
        (ROWS.clf.report(threshold=beside(policy)), ROWS.clf.report(threshold=policy)),
        (ROWS.clf.monitor(reference=rows, **weekly), watched),
        (rows.clf.monitor(reference=ROWS, **weekly), watched),
        (rows.clf.decide(threshold=0.5).drop(columns="x"), ROWS.clf.decide(threshold=0.5)),
        (rows.clf.report(by=pl.col("g") == "a"), ROWS.clf.report(by=pl.col("g") == "a")),
    ]:
        pd.testing.assert_frame_equal(actual, expected)
    clframe.assert_passed(beside(ROWS.clf.check(at_least={"recall": 0.1})))
    assert rows["x"].dtype == UNUSED[name].dtype


@pytest.mark.parametrize("role", ["by", "y_true", "y_score", "time"])
@pytest.mark.parametrize("name", IMPOSSIBLE)
def test_what_cannot_work_is_refused_by_name(name, role):
    with pytest.raises(clframe.SchemaError, match=r"'x'.*(Convert it|Pick one part)"):
        ROWS.assign(x=IMPOSSIBLE[name]).clf.report(every="1d", **{"time": "t", role: "x"})
