"""The defaults of `disparity` and of `compare` with a margin. All rows are synthetic."""

import numpy as np
import polars as pl

import clframe  # noqa: F401
from benchmarks.markdown import show

_CLUSTER_SIZE = 10


def _grouped_rows(sizes, rates, runs, design):
    """Return positives that alert at their group's rate, with a slice for each run."""
    random = np.random.default_rng(0)
    group = np.tile(np.arange(len(sizes)).repeat(sizes), runs)
    rate = np.asarray(rates)[group]
    rows = pl.DataFrame({"run": np.arange(runs).repeat(sum(sizes)), "group": group, "y_true": True})
    roles = {}
    if design == "weighted":
        roles["sample_weight"] = "weight"
        rows = rows.with_columns(weight=random.lognormal(size=len(rows)))
    if design == "clustered":
        roles["cluster"] = "customer"
        rows = rows.with_columns(customer=pl.int_range(pl.len()) // _CLUSTER_SIZE)
        cluster_rate = rate[::_CLUSTER_SIZE]
        rate = random.beta(2 * cluster_rate, 2 * (1 - cluster_rate)).repeat(_CLUSTER_SIZE)
    return rows.with_columns(y_pred=random.random(len(rows)) < rate).clf(**roles)


def disparity_fails(name, sizes, rates, runs=1000, tolerance=0.8, design=None):
    """Return how often some group fails: by default, and against the largest group alone."""
    model = _grouped_rows(sizes, rates, runs, design)
    result = {"groups": name, "least_true_ratio": min(rates) / max(rates), "runs": runs}
    for column, against in (("some_fail", None), ("with_against", 0)):
        table = model.disparity(
            "group", by="run", metrics="total_alert_rate", tolerance=tolerance, against=against
        )
        result[column] = table.filter(status="fail")["run"].n_unique() / runs
    return result


def margin_passes(name, change, runs=500, rows=5000):
    """Return how often a challenger passes a margin on recall, with and without precision."""
    random = np.random.default_rng(0)
    y_true = random.random(runs * rows) < 0.2
    shared = 2 * y_true + 0.98 * random.normal(size=len(y_true))
    champion, challenger = shared + 0.2 * random.normal(size=(2, len(y_true)))
    frame = pl.DataFrame(
        {
            "run": np.arange(runs).repeat(rows),
            "y_true": y_true,
            "y_pred": champion > 1.2,
            "new": challenger + np.where(y_true, *change) > 1.2,
        }
    )
    result = {"challenger": name}
    for column, metrics in (("passes", None), ("on_recall_alone", "recall")):
        table = frame.clf.compare("new", by="run", margin={"recall": 0.04}, metrics=metrics)
        # Each run stands alone, so its own p-value decides, and not the q-value over all runs.
        is_worse = (pl.col("difference") < 0) & (pl.col("p_value") <= 0.05)
        is_within_margin = pl.col("verdict").is_in(["better", "no_worse"])
        passes = pl.when(pl.col("margin").is_null()).then(~is_worse).otherwise(is_within_margin)
        result[column] = table.group_by("run").agg(passes=passes.all())["passes"].mean()
    return result


def main():
    # In the first designs as many pairs as possible lie exactly on the tolerance.
    at_edge = [0.45] + [0.4, 0.5] * 10
    designs = [
        ("3, two on the edge", [3000, 2000, 2000], [0.45, 0.4, 0.5]),
        ("21, twenty on the edge", [400] + [200] * 20, at_edge),
        ("the same, weighted", [400] + [200] * 20, at_edge, 1000, 0.8, "weighted"),
        ("the same, clustered", [400] + [200] * 20, at_edge, 1000, 0.8, "clustered"),
        ("21 of 10 to 2,000 rows", [2000] + [10, 500, 500, 10] * 5, at_edge, 500),
        ("11 with rare alerts", [1000] + [500] * 10, [0.009] + [0.008, 0.01] * 5),
        ("3 alike, tolerance 0.999", [2000] * 3, [0.5] * 3, 1000, 0.999),
        ("200 alike, tolerance 0.999", [50] * 200, [0.3] * 200, 500, 0.999),
        ("40 alike, clustered, 0.999", [100] * 40, [0.3] * 40, 1000, 0.999, "clustered"),
        ("40 alike, weighted, 0.999", [100] * 40, [0.3] * 40, 1000, 0.999, "weighted"),
        ("3, either side", [3000, 2000, 2000], [0.5, 0.415, 0.605], 500),
        ("40, one outlier", [1000] + [100] * 39, [0.3, 0.6] + [0.3] * 38, 500),
    ]
    show(pl.DataFrame([disparity_fails(*design) for design in designs]))
    challengers = {"as good": (0, 0), "better": (0.2, 0), "alerts far more": (0.5, 0.5)}
    show(pl.DataFrame([margin_passes(*challenger) for challenger in challengers.items()]))
