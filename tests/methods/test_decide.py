"""`decide` gives the rows that `report` counts. All rows are synthetic."""

import pandas as pd
import polars as pl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from clframe import DataError, SchemaError
from tests.helpers import CELLS, counts, scored_rows

RULES = [
    {},
    {"threshold": 0.3},
    {"threshold": float("inf")},
    {"threshold": pl.when(pl.col("h") == 1).then(0.7), "default_threshold": 0.2},
    {
        "threshold": pl.DataFrame({"g": ["a", None], "threshold": [0.2, 0.8]}),
        "default_threshold": 1,
    },
    {"y_pred": "h"},
    {"at": {"total_alerts": 2}},
    {"at": {"fpr": 0.3}, "sample_weight": "w"},
    {"at": {"recall": 0.5}},
]


@pytest.mark.parametrize("rule", RULES)
@given(frame=scored_rows(), lazy=st.booleans())
def test_outcomes_add_up_to_the_report(rule, frame, lazy):
    frame = frame.with_columns(
        y_true=pl.when(pl.col("amount") % 5 > 0).then("y_true"),
        y_score=pl.when(pl.col("amount") % 7 > 0).then("y_score"),
    )
    top = frame.group_by("g").agg(ties=(pl.col("y_score") == pl.max("y_score")).sum())
    assume(rule != {"at": {"total_alerts": 2}} or top["ties"].max() <= 2)
    decided = (frame.lazy() if lazy else frame).clf.decide(by="g", **rule).lazy().collect()
    assert decided.drop("threshold", "alert", "outcome").equals(frame)
    weight = pl.col("w") if "sample_weight" in rule else pl.lit(1)
    added = decided.group_by("g").agg(
        (weight * (pl.col("outcome") == c)).sum().alias(c) for c in CELLS
    )
    table = frame.clf.report(by="g", **rule).fill_null(0)
    assert counts(added.sort("g", nulls_last=True)) == counts(table)


def test_unscored_and_unlabelled_rows_stay(clf):
    data = {"y_true": [1, None, 0, 0], "y_score": [None, 0.8, 0.9, 0.1]}
    assert clf(data).decide().select("threshold", "alert", "outcome").rows() == [
        (0.5, None, None),
        (0.5, True, None),
        (0.5, True, "fp"),
        (0.5, False, "tn"),
    ]
    assert clf({"y_score": [0.8]}).decide().columns == ["y_score", "threshold", "alert"]


def test_the_queue_of_each_day(clf, alerts):
    decided = clf(alerts.drop("y_true"), time="time").decide(every="1d", at={"total_alerts": 5})
    daily = decided.group_by(pl.col("time").dt.date()).agg(pl.sum("alert"))
    assert set(daily["alert"]) == {5}


def test_a_pandas_index_is_kept_and_the_input_left_alone():
    frame = pd.DataFrame({"y_true": [1, 0], "y_score": [0.2, 0.9]}, index=["z", "z"])
    decided = frame.clf.decide()
    assert decided["outcome"].to_list() == ["fn", "fp"]
    assert list(decided.index) == ["z", "z"]
    assert list(frame) == ["y_true", "y_score"]


def test_a_lazy_frame_is_read_and_checked_only_when_collected():
    query = pl.LazyFrame({"y_true": [1, 2, 3], "y_score": 0.5}).clf.decide()
    with pytest.raises(DataError, match="binary evaluation takes two"):
        query.collect()


def test_no_column_is_overwritten(clf):
    with pytest.raises(SchemaError, match="has 'alert' already"):
        clf({"y_score": [0.1], "alert": [True]}).decide()
