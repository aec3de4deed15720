"""A lazy sweep by segment reaches its sink one batch of slices at a time."""

import gc

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from clframe import DataError
from clframe._scan import layout
from clframe._stats.counts import Counts


@pytest.fixture(autouse=True)
def _a_batch_for_each_slice(monkeypatch):
    monkeypatch.setattr(layout, "_BATCH_ROWS", 200)
    monkeypatch.setattr(layout, "_BATCH_RESULT_ROWS", 101)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"totals": True, "ci": 0.9, "sample_weight": "amount"},
        {"y_score": ["y_score", "challenger"], "time": "time", "every": "1mo"},
        {"metrics": ["recall", "roc_auc"]},
    ],
)
def test_the_file_holds_the_table(alerts, options, tmp_path, monkeypatch):
    alerts.lazy().clf.sweep(by="country", **options).sink_parquet(tmp_path / "sweep.parquet")
    monkeypatch.undo()
    expected = alerts.clf.sweep(by="country", **options)
    assert_frame_equal(pl.read_parquet(tmp_path / "sweep.parquet"), expected)


def test_no_part_holds_more_than_a_batch(alerts):
    heights = []

    def noted(part):
        heights.append(len(part))
        return part

    sweep = alerts.lazy().clf.sweep(by="country")
    table = sweep.map_batches(noted, streamable=True).collect(engine="streaming")
    assert max(heights) <= 101 < len(table) == sum(heights)


@pytest.mark.parametrize(
    "then",
    [
        lambda sweep: sweep.head(3),
        lambda sweep: sweep.filter(threshold=0.5).select("recall"),
        lambda sweep: sweep.select(pl.len()),
        lambda sweep: sweep.join(sweep, on=["country", "threshold"]).sort("country", "threshold"),
    ],
)
@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_what_follows_it_sees_the_table_or_the_error(alerts, then, engine):
    actual = then(alerts.lazy().clf.sweep(by="country")).collect(engine=engine)
    assert_frame_equal(actual, then(alerts.clf.sweep(by="country")))
    sweep = alerts.lazy().clf.sweep(by="country", sample_weight=-pl.col("amount"))
    with pytest.raises(DataError, match="negative"):
        then(sweep).collect(engine=engine)


def test_the_last_model_is_checked_before_the_first_rows_are_given(alerts):
    rows = alerts.with_columns(challenger=pl.col("challenger") * 100).lazy()
    sweep = rows.clf.sweep(by="country", y_score=["y_score", "challenger"], metrics="brier")
    with pytest.raises(DataError, match="challenger"):
        sweep.head(1).collect(engine="streaming")


def test_a_batch_is_freed_without_the_collector(alerts):
    gc.collect()
    gc.disable()
    try:
        alerts.clf.sweep(by="country")
        assert not [tracked for tracked in gc.get_objects() if type(tracked) is Counts]
    finally:
        gc.enable()


def test_two_sweeps_of_one_schema_stay_apart(alerts):
    def both(rows):
        return pl.concat(rows.clf.sweep(by="country", y_score=s) for s in ("y_score", "challenger"))

    assert_frame_equal(both(alerts.lazy()).collect(), both(alerts))
