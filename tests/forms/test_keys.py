"""Keys in every form that a frame's own group-by takes, held against that group-by."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import polars as pl
import polars.selectors as cs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import clframe
from clframe import SchemaError
from tests.helpers import assert_same

HAS_PD_COL = hasattr(pd, "col")


def rows(seed, n=60, *, missing=True, index="range"):
    rng = np.random.default_rng(seed)

    def with_gaps(values):
        values = pd.Series(values)
        return values.mask(rng.random(n) < 0.15) if missing else values

    times = pd.Timestamp("2025-01-20") + pd.to_timedelta(rng.integers(0, 2400, n), "h")
    frame = pd.DataFrame(
        {
            "y_true": rng.integers(0, 2, n),
            "y_score": rng.random(n),
            "amount": with_gaps(rng.lognormal(3, 1, n)),
            "text": with_gaps(rng.choice(["a", "b", "c"], n)),
            "whole": with_gaps(pd.array(rng.integers(0, 3, n), "Int64")),
            "grade": with_gaps(pd.Categorical(rng.choice(["lo", "hi"], n), ["lo", "hi"], True)),
            "time": with_gaps(times),
            "zoned": with_gaps(times.tz_localize("UTC").tz_convert("Europe/Berlin")),
        }
    )
    indexes = {
        "range": frame.index,
        "shuffled": pd.Index(rng.permutation(n)),
        "repeated": pd.Index(rng.integers(0, 3, n), name="shop"),
        "times": times.rename("day"),
        "levels": pd.MultiIndex.from_arrays(
            [rng.choice(["x", "y"], n), rng.integers(0, 2, n)], names=["shop", "till"]
        ),
    }
    return frame.set_axis(indexes[index])


KEYS = {
    "series": lambda df: df["text"],
    "computed": lambda df: df["amount"] > 20,
    "nullable": lambda df: df["whole"] * 2,
    "categories": lambda df: df["grade"].cat.rename_categories(str.upper),
    "qcut": lambda df: pd.qcut(df["amount"], 3),
    "cut": lambda df: pd.cut(df["amount"], [0, 5, 20, 100]),
    "cut_left": lambda df: pd.cut(df["amount"], [0, 20, np.inf], right=False),
    "cut_times": lambda df: pd.cut(df["time"], pd.date_range("2025", periods=6, freq="MS")),
    "intervals": lambda df: pd.cut(df["amount"], 3).astype("interval[float64, right]"),
    "months": lambda df: df["time"].dt.to_period("M"),
    "weeks": lambda df: df["time"].dt.to_period("W"),
    "dates": lambda df: df["time"].dt.floor("D"),
    "array": lambda df: df["y_score"].to_numpy() > 0.3,
    **{
        f"grouper_{column}_{freq}": lambda df, column=column, freq=freq: pd.Grouper(
            key=column, freq=freq
        )
        for column in ("time", "zoned")
        for freq in ("MS", "ME", "W", "W-MON", "10D")
    },
    "grouper": lambda df: pd.Grouper(key="text", sort=True),
}


def assert_joins(report, frame, keys):
    """Each group of pandas that has all its keys is a slice with the same counts, in its order."""
    hits = frame.assign(hit=(frame["y_true"] == 1) & (frame["y_score"] >= 0.5))
    own = hits.groupby(keys, observed=True)["hit"].agg(["size", "sum"])
    names = list(report.columns[: own.index.nlevels])
    own = own[own["size"] > 0].rename_axis(names).reset_index()
    merged = report.merge(own, on=names)
    assert len(merged) == len(own) == len(report.dropna(subset=names))
    assert merged[["n", "tp"]].to_numpy().tolist() == own[["size", "sum"]].to_numpy().tolist()
    assert report["n"].sum() == len(frame)


@pytest.mark.parametrize("form", KEYS)
@settings(max_examples=6)
@given(
    seed=st.integers(0, 999),
    missing=st.booleans(),
    index=st.sampled_from(["range", "shuffled", "repeated", "times", "levels"]),
)
def test_a_pandas_key_joins_with_the_frames_own_groups(form, seed, missing, index):
    frame = rows(seed, missing=missing, index=index)
    before = frame.copy()
    report = frame.clf.report(KEYS[form](frame))
    assert_joins(report, frame, KEYS[form](frame))
    pd.testing.assert_frame_equal(
        frame.groupby(KEYS[form](frame), observed=True).clf.report(), report
    )
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize("form", ["qcut", "cut", "months", "array", "computed"])
def test_several_keys_join_too(form):
    frame = rows(0, index="levels")
    keys = ["shop", KEYS[form](frame), "text"]
    assert_joins(frame.clf.report(keys), frame, keys)


def test_levels_of_the_index_are_keys():
    frame = rows(1, index="levels")
    expected = frame.reset_index().clf.report(["shop", "till"])
    pd.testing.assert_frame_equal(frame.clf.report(["shop", "till"]), expected)
    pd.testing.assert_frame_equal(frame.groupby(level=[0, "till"]).clf.report(), expected)
    pd.testing.assert_frame_equal(frame.groupby("shop").clf.report("till"), expected)
    by_day = rows(1, index="times")
    assert_joins(by_day.clf.report(pd.Grouper(freq="MS")), by_day, pd.Grouper(freq="MS"))
    assert_joins(by_day.clf.report(lambda day: day.month), by_day, lambda day: day.month)


def test_pd_col_is_what_it_evaluates_to():
    frame = rows(2)
    col = pd.col if HAS_PD_COL else frame.__getitem__
    report = frame.clf(y_score=1 - col("y_score")).report((col("amount") > 20).rename("large"))
    plain = frame.assign(large=frame["amount"] > 20, y_score=1 - frame["y_score"])
    pd.testing.assert_frame_equal(report, plain.clf.report("large"))


def test_bins_do_not_hide_the_column_that_they_are_named_after():
    frame = rows(3, missing=False)
    report = frame.clf(amount="amount").report(pd.qcut(frame["amount"], 2), metrics="amount_caught")
    caught = frame[(frame["y_true"] == 1) & (frame["y_score"] >= 0.5)]
    assert report["amount_caught"].sum() == pytest.approx(caught["amount"].sum())


@pytest.mark.parametrize("form", ["qcut", "cut", "months"])
@pytest.mark.parametrize("totals", [False, True])
def test_saved_bins_and_periods_keep_their_type_and_roll_up(form, totals, tmp_path):
    frame = rows(4)
    key = KEYS[form](frame)
    report = frame.clf.report([key, "text"], totals=totals)
    assert isinstance(report[key.name].dtype, pd.IntervalDtype | pd.PeriodDtype)
    report.to_parquet(tmp_path / "report.parquet")
    expected = frame.clf.report(key)
    rolled = pd.read_parquet(tmp_path / "report.parquet").clf.rollup(by=key.name)
    pd.testing.assert_frame_equal(rolled, expected)
    as_text = report.astype({key.name: "string"}).clf.rollup(by=key.name)
    assert as_text["n"].tolist() == expected["n"].tolist()

    with warnings.catch_warnings(record=True) as is_polars_1:
        warnings.simplefilter("always")
        in_polars = pl.read_parquet(tmp_path / "report.parquet")
    if not is_polars_1 and in_polars[key.name].dtype.base_type() not in (pl.Struct, pl.Int64):
        rolled = in_polars.clf.rollup(by=key.name)
        assert rolled["n"].to_list() == expected["n"].tolist()
        assert rolled[key.name][0] == str(expected[key.name][0])


@pytest.mark.parametrize("form", ["qcut", "cut", "months", "series", "computed"])
def test_a_policy_picked_by_a_series_applies_by_it(form):
    frame = rows(5, 600)
    key = KEYS[form](frame)
    policy = frame.clf.pick_threshold(by=key.rename("key"), maximize="f1")
    applied = frame.clf.report(key.rename("key"), threshold=policy, default_threshold=0.999)
    assert applied["tp"].tolist() == policy["tp"].tolist()


def test_a_dict_of_thresholds_goes_by_the_one_key(clf):
    data = {"y_true": 1, "y_score": 0.25, "country": ["DE", "US", "FR"], "other": 1}
    thresholds = {"DE": 0.3, "US": 0.2}
    report = clf(data).report("country", threshold=thresholds, default_threshold=0.1)
    assert dict(report["country", "tp"].rows()) == {"DE": 0, "FR": 1, "US": 1}
    with pytest.raises(clframe.DataError, match="'FR'"):
        clf(data).report("country", threshold=thresholds)
    for by in (None, ["country", "other"]):
        with pytest.raises(SchemaError, match="one key in by="):
            clf(data).report(by, threshold=thresholds)
    with pytest.raises(SchemaError, match="passed to the method"):
        clf(data, threshold=thresholds).report("country")


def test_thresholds_by_bin_as_a_dict_or_a_series():
    frame = pd.DataFrame({"y_true": 1, "y_score": 0.25, "amount": [1, 50], "shop": ["a", "b"]})
    bins = pd.cut(frame["amount"], [0, 10, 100])
    by_bin = dict(zip(bins.cat.categories, [0.2, 0.3], strict=True))
    assert frame.clf.report(bins, threshold=by_bin)["tp"].tolist() == [1, 0]
    by_shop = pd.Series([0.2, 0.3], pd.Index(["b", "a"], name="shop"))
    assert frame.clf.decide(threshold=by_shop)["alert"].tolist() == [False, True]


def test_roles_take_a_series_or_an_array():
    frame = rows(6, missing=False, index="shuffled")
    both = np.column_stack([1 - frame["y_score"], frame["y_score"]])
    expected = frame.clf.report(sample_weight="amount", metrics=["f1", "roc_auc"])
    bare = frame[["text"]]
    for scores in (
        frame["y_score"],
        frame["y_score"].to_numpy(),
        both,
        pl.Series(frame["y_score"]),
    ):
        roles = {"sample_weight": frame["amount"].to_numpy(), "metrics": ["f1", "roc_auc"]}
        pd.testing.assert_frame_equal(bare.clf(frame["y_true"], scores).report(**roles), expected)
        in_polars = pl.from_pandas(bare).clf(frame["y_true"], scores).report(**roles)
        assert_same(in_polars, pl.from_pandas(expected))


def test_a_direction_finds_a_series_by_its_name():
    frame = rows(6)
    points = (1 - frame["y_score"]).rename("points")
    turned = frame.clf.report(y_score=points, direction={"points": "lower"}, metrics="roc_auc")
    assert turned["roc_auc"][0] == pytest.approx(frame.clf.report(metrics="roc_auc")["roc_auc"][0])


@pytest.mark.parametrize("method", ["decide", "audit_sample"])
def test_rows_come_back_without_what_was_added(method):
    frame = rows(7, missing=False, index="levels")
    arguments = {"n": 20} if method == "audit_sample" else {"at": {"total_alerts": 3}}
    for table in (frame, pl.from_pandas(frame)):
        decided = getattr(table.clf, method)(by=table["amount"] > 20, **arguments)
        assert list(decided.columns[: frame.shape[1]]) == list(frame.columns)
        assert set(decided.columns[frame.shape[1] :]) <= {
            "threshold",
            "alert",
            "outcome",
            "audit_weight",
        }


def test_a_reference_frame_gives_its_own_index_and_keys():
    live, reference = rows(8, 300, index="times"), rows(9, 300, index="times")
    live.index += pd.Timedelta(days=105)
    plain = [frame.reset_index() for frame in (live, reference)]
    expected = plain[0].clf(time="day").monitor(plain[1], every="1w", by="text")
    watched = live.clf.monitor(reference, every="week", by=pd.Grouper(key="text"))
    pd.testing.assert_frame_equal(watched, expected)
    with pytest.raises(SchemaError, match="Add them to both frames"):
        live.clf.monitor(reference, by=live["amount"] > 20)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda df: df.clf.report(df["text"].sort_values()), r"another index.*\.reindex"),
        (lambda df: df.clf.report(y_score=np.zeros(3)), "3 values, and the frame has 60 rows"),
        (lambda df: df.clf.report(pd.Grouper(key="text", freq="MS")), "needs times"),
        (lambda df: df.clf.report(pd.Grouper(key="tme", freq="MS")), "Did you mean 'time'"),
        (lambda df: df.clf.report([df["amount"] > 1, df["amount"] > 5]), r"\.rename\("),
        (lambda df: df.resample("MS", on="time").clf.report(), "every="),
        (lambda df: df.groupby("text").clf.weak_slices("grade"), "no grouped frame"),
        (
            lambda df: df.groupby(pd.Grouper(key="time", freq="MS")).clf.report(
                y_score=np.zeros(60)
            ),
            "sorts the rows",
        ),
        (lambda df: pl.from_pandas(df).lazy().clf.report(df["text"]), "in memory"),
        (lambda df: pl.from_pandas(df).lazy().group_by("text").clf.report(), "by='country'"),
        (lambda df: pl.from_pandas(df).clf.report(pd.Grouper(key="time", freq="MS")), "every="),
        (
            lambda df: pl.from_pandas(df).group_by("text").having(pl.len() > 1).clf.report(),
            "having",
        ),
    ],
)
def test_a_form_that_cannot_work_is_told_the_one_that_does(call, words):
    with pytest.raises(SchemaError, match=words):
        call(rows(0))


def test_an_engine_refuses_a_series(anywhere):
    evaluation = anywhere({"y_true": [1, 0], "y_pred": [1, 1]})
    if isinstance(evaluation.frame, pl.DataFrame | pd.DataFrame):
        assert evaluation.report(np.array(["a", "b"]))["segment"].to_list() == ["a", "b"]
    else:
        with pytest.raises(SchemaError, match="name of a column"):
            evaluation.report(np.array(["a", "b"]))


POLARS_KEYS = [
    lambda df: (["text"], {}),
    lambda df: (["text", "whole"], {}),
    lambda df: ([["text", "grade"]], {}),
    lambda df: ([pl.col("text", "whole")], {}),
    lambda df: ([cs.string(), "whole"], {}),
    lambda df: ([df["amount"] > 20], {}),
    lambda df: (["text"], {"month": pl.col("time").dt.month(), "kind": "grade"}),
]


@pytest.mark.parametrize("keys", POLARS_KEYS)
@settings(max_examples=5)
@given(seed=st.integers(0, 999), missing=st.booleans())
def test_a_polars_key_joins_with_the_frames_own_groups(keys, seed, missing):
    frame = pl.from_pandas(rows(seed, missing=missing))
    positional, named = keys(frame)
    grouped = frame.group_by(*positional, **named)
    own = grouped.agg(rows=pl.len())
    joined = grouped.clf.report().join(own, on=own.columns[:-1], nulls_equal=True)
    assert len(joined) == len(own)
    assert joined["n"].to_list() == joined["rows"].to_list()


@pytest.mark.parametrize("totals", [False, True])
def test_bins_that_are_text_stay_in_their_order(clf, totals):
    bins = ["(-inf, 5]", "(5, 20]", "(20, 100]", "(100, inf]"]
    report = clf({"y_true": 1, "y_pred": 1, "bin": bins[::-1]}).report("bin", totals=totals)
    assert report["bin"].drop_nulls().to_list() == bins


def test_a_series_does_not_copy_the_frame():
    frame = pd.DataFrame(np.zeros((20_000, 200))).assign(y_true=1, y_score=0.7)
    key = frame[0] > 0
    frame.clf.report(key)
    tracemalloc.start()
    frame.clf.report(key)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < frame.memory_usage().sum() / 20


@pytest.mark.parametrize(
    "key", [lambda df: df["amount"] // 20 * 20, lambda df: pd.Grouper(key="time", freq="MS")]
)
def test_a_policy_by_a_computed_key_is_not_matched_with_its_column(key):
    frame = rows(10, 900)
    policy = frame.clf.pick_threshold(by=key(frame), maximize="f1")
    assert frame.clf.report(key(frame), threshold=policy)["tp"].tolist() == policy["tp"].tolist()
    with pytest.raises(clframe.DataError, match="same key in by="):
        frame.clf.decide(threshold=policy, default_threshold=0.5)


def test_a_policy_by_other_quantiles_is_told_how_to_cut_the_rows():
    training, df = rows(11, 600), rows(12, 600)
    policy = training.clf.pick_threshold(by=pd.qcut(training["amount"], 3))
    with pytest.raises(SchemaError, match="other edges") as raised:
        df.clf.report(pd.qcut(df["amount"], 3), threshold=policy, default_threshold=0.5)
    bins = eval(str(raised.value).split("by=")[1].rstrip("."))
    assert df.clf.report(bins, threshold=policy)["amount"].equals(policy["amount"])


def test_nan_in_a_dict_of_thresholds_is_the_missing_key():
    frame = pd.DataFrame({"y_true": 1, "y_score": 0.3, "shop": ["a", None]})
    report = frame.clf.report("shop", threshold={"a": 0.4, np.nan: 0.2}, default_threshold=0.9)
    assert report["tp"].tolist() == [0, 1]


def test_keys_in_the_index_of_a_result_are_still_keys():
    report = rows(0).clf.report("text")
    assert clframe.to_dict(report.set_index("text")).keys() == clframe.to_dict(report).keys()
