"""Each shortcut that saves time, against the long way."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import clframe
from clframe import DataError
from clframe._metrics import registry
from clframe._scan import batches, layout
from clframe._scan.dialect import count_edges_reached
from clframe._spec import size_limits
from tests.helpers import assert_same

GRIDS = {
    "count": np.arange(101) / 100,
    "narrow": (np.arange(11) / 10).astype("f4").astype(float),
    "off zero": np.linspace(-7.3, 1e6, 1000),
    "nearly even": np.arange(9) + np.tile([0, 0.24, -0.24], 3),
    "not quite even": np.array([0, 1.7, 1.8, 3, 4]),
    "uneven": np.geomspace(1e-9, 1, 50),
    "endless": np.array([-np.inf, 0, 1]),
    "tiny": np.array([0, 5e-324]),
    "huge": np.array([-1.7e308, 0, 1.7e308]),
}


@pytest.mark.parametrize("name", GRIDS)
def test_bins_at_and_beside_every_edge(name):
    edges = GRIDS[name]
    beside = [np.nextafter(edges, end) for end in (-np.inf, np.inf)]
    scores = np.concatenate(
        [edges, *beside, edges[1:] / 2 + edges[:-1] / 2, [-np.inf, -0.0, np.inf]]
    )
    reached = pl.DataFrame({"s": [*scores, None]}).select(count_edges_reached(pl.col("s"), edges))
    assert reached.to_series().to_list() == [*np.searchsorted(edges, scores, "right"), None]


@pytest.mark.parametrize("period", ["1h", "37h", "64h", "30d"])
@pytest.mark.parametrize(
    "options",
    [
        {"by": "channel", "totals": True, "sample_weight": "amount", "ci": 0.9},
        {
            "metrics": ["brier", "ece", "total_alerts", "amount_recall"],
            "amount": "amount",
            "ci": None,
        },
        {"y_true": "channel", "y_pred": "channel", "average": "per_class"},
        {"y_score": {0: "challenger", 1: "y_score"}, "average": "macro", "metrics": "brier"},
    ],
)
def test_merged_windows_equal_repeated_sums(period, options, monkeypatch):
    rows = clframe.datasets.make_alerts(20_000, label_delay=timedelta(days=9)).gather_every(40)
    monkeypatch.setattr(layout, "_BATCH_ROWS", 30_000)

    def table(most_repeats):
        monkeypatch.setattr(batches, "_MOST_REPEATS", most_repeats)
        return rows.clf.report(time="time", every="1h", period=period, **options)

    assert_same(table(0), table(10**9))


def test_a_window_that_empties_has_no_rounding_error():
    times = [datetime(2025, 1, 1) + timedelta(minutes=m) for m in (0, 1, 500, 2000)]
    rows = pl.DataFrame({"t": times, "y_true": [1, 1, 0, 0], "y_pred": 1, "w": [1e9, 0.1, 1, 1]})
    table = rows.clf.report(time="t", every="1m", period="1000m", sample_weight="w")
    assert table["tp"].unique(maintain_order=True).to_list() == [1e9, 1e9 + 0.1, 0.1, 0]


def test_endless_work_is_refused_and_counts_are_not(alerts, monkeypatch):
    monkeypatch.setattr(size_limits, "MAX_REPEATED_ROWS", 1000)
    options = {"time": "time", "every": "1h", "period": "30d"}
    with pytest.raises(DataError, match=r"each row in every window.*a shorter period="):
        alerts.clf.report(metrics="roc_auc", **options)
    assert alerts.clf.report(**options)["n"].max() > len(alerts) / 4


WISHES = [
    (metric.name, way)
    for metric in registry.METRICS
    for way in (1, -1)
    if metric.favours_fewer_false_alerts(way)
]


@pytest.mark.parametrize(("name", "way"), WISHES)
def test_the_positives_scores_are_enough_to_pick_from(name, way):
    random, scores = np.random.default_rng(0), np.arange(8) / 8
    columns = {"g": random.integers(400, size=2000), "y_true": random.random(2000) < 0.3}
    frame = pl.DataFrame(columns | {"y_score": random.choice(scores, 2000)})
    model = frame.clf(amount=pl.int_range(pl.len()) % 3)
    as_goal = {"maximize" if way > 0 else "minimize": name}
    as_bound = {"at_least" if way > 0 else "at_most": {name: 0.6}, "maximize": "precision"}
    for options in (as_goal, as_bound):
        on_a_grid = model.pick_threshold(by="g", **options, thresholds=scores).drop("threshold")
        assert_same(model.pick_threshold(by="g", **options).drop("threshold"), on_a_grid)
