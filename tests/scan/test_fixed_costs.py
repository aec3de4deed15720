"""What a call costs however few its rows: the polars queries it runs and the modules it loads."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from scipy.stats import binom

import clframe
from clframe._inference.significance import mid_p_mcnemar
from clframe._stats.curve import one_row_per_slice


@pytest.fixture
def queries(monkeypatch):
    """A list that gains an entry for each query, even one inside a method of a Series."""
    # Eager methods skip `LazyFrame.collect`, so queries are counted on the class that it wraps.
    native_frame = type(pl.LazyFrame()._ldf)
    collect = native_frame.collect
    started = []

    def counting_collect(query, *arguments, **options):
        started.append(query)
        return collect(query, *arguments, **options)

    monkeypatch.setattr(native_frame, "collect", counting_collect)
    return started


def test_the_queries_of_eager_methods_are_counted(queries):
    pl.DataFrame({"a": [1]}).select(pl.col("a") + 1)
    assert len(queries) == 1


@pytest.mark.parametrize(
    ("options", "ceiling"),
    [({"metrics": "f1"}, 5), ({"metrics": "roc_auc"}, 10), ({"by": "segment"}, 13)],
    ids=["f1", "roc_auc", "by"],
)
def test_a_report_runs_few_queries(queries, options, ceiling):
    random = np.random.default_rng(0)
    rows = pl.DataFrame(
        {
            "segment": random.choice(["a", "b", "c"], 1000),
            "y_true": random.integers(2, size=1000),
            "y_score": random.random(1000),
        }
    )
    # The first call may fill caches.
    clframe.evaluate(rows).report(**options)
    queries.clear()
    clframe.evaluate(rows).report(**options)
    assert 0 < len(queries) <= ceiling


def test_compare_does_not_load_scipy_stats():
    script = """
import sys, clframe, polars as pl
rows = pl.DataFrame({"y_true": [0, 1] * 6, "y_score": [0.2, 0.7, 0.6] * 4, "new": [0.1, 0.8] * 6})
assert rows.clf.compare("new", metrics=["recall", "mcc", "roc_auc"])["p_value"][0] < 1
assert "scipy.stats" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_mcnemars_test_agrees_with_scipy_stats():
    counts = np.array([0.0, 1, 2, 3, 10, 500, 10**6, 10**6 + 2000])
    won, lost = (grid.ravel() for grid in np.meshgrid(counts, counts))
    fewer, total = np.minimum(won, lost), won + lost
    middle = binom.pmf(fewer, total, 0.5)
    expected = np.where(
        won == lost, 1 - middle / 2 * (total > 0), 2 * binom.cdf(fewer, total, 0.5) - middle
    )
    np.testing.assert_allclose(mid_p_mcnemar(won, lost), expected, rtol=1e-9)


@pytest.mark.parametrize(("slices", "n_slices"), [([2, 0], 4), ([], 2), ([], 0)])
def test_indexing_by_slice_gives_what_a_join_does(slices, n_slices):
    table = pl.DataFrame({"slice": pl.Series(slices, dtype=pl.Int64)}).with_row_index("value")
    all_slices = pl.select(slice=pl.int_range(n_slices))
    joined = all_slices.join(table, "slice", "left", maintain_order="left").drop("slice")
    assert one_row_per_slice(table, n_slices).equals(joined)
