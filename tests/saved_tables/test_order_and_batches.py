"""A saved sweep gives the same answers and refusals in any order, and in any size of batch."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from clframe._scan import layout
from clframe.errors import DataError

ORDERS = {
    "as saved": lambda table: table,
    "by slice": lambda table: table.sort("shop", "threshold"),
    "by threshold": lambda table: table.sort("threshold", "shop"),
    "shuffled": lambda table: table.sample(fraction=1, shuffle=True, seed=0),
}
in_any_order = pytest.mark.parametrize("reorder", ORDERS.values(), ids=ORDERS)


@pytest.fixture(scope="module")
def saved():
    random = np.random.default_rng(0)
    scores = random.random(900)
    rows = {
        "shop": [None, "a", "b"] * 300,
        "y_true": random.random(900) < scores,
        "y_score": scores,
    }
    return pl.DataFrame(rows).clf.sweep(101, by="shop", metrics=[])


@in_any_order
def test_ranking_is_the_same_in_batches_of_one_slice(saved, reorder, monkeypatch):
    expected = saved.clf.report(by="shop", totals=True, metrics="roc_auc")
    monkeypatch.setattr(layout, "_BATCH_ROWS", 100)
    assert_frame_equal(
        reorder(saved).clf.report(by="shop", totals=True, metrics="roc_auc"), expected
    )


@in_any_order
@pytest.mark.parametrize("position", [0, 150, -1])
def test_a_repeated_row_is_refused(saved, reorder, position):
    with pytest.raises(DataError, match="twice"):
        reorder(pl.concat([saved, saved[position]])).clf.rollup()


@in_any_order
def test_a_missing_threshold_is_refused(saved, reorder):
    with pytest.raises(DataError, match="one grid"):
        reorder(saved[1:]).clf.rollup()
