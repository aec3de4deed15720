"""`python -m benchmarks.scaling`: what ten times the rows costs, and how fast limits refuse."""

import resource
import tempfile
import time
from pathlib import Path

import polars as pl

import clframe
from benchmarks.markdown import show
from benchmarks.memory import alone, peak_megabytes
from benchmarks.rows import ROWS, make_rows

BY = {"by": "segment"}
BEFORE = (None, "2025-03-17")
METHODS = {
    "report": lambda m: m.report(**BY),
    "report, trailing windows and totals": lambda m: m.report(
        **BY, every="1d", period="7d", totals=True
    ),
    "report, ROC AUC": lambda m: m.report(**BY, metrics="roc_auc"),
    "report, clustered intervals": lambda m: m.report(**BY, ci=0.95, cluster="customer"),
    "report, per class": lambda m: m.report(
        y_true="segment", y_pred="segment", average="per_class"
    ),
    "report at 1% false positives": lambda m: m.report(**BY, at={"fpr": 0.01}),
    "sweep": lambda m: m.sweep(**BY),
    "sweep of all scores": lambda m: m.sweep("all", **BY, metrics="recall"),
    "rollup": lambda m: m.rollup(**BY),
    "confusion_matrix": lambda m: m.confusion_matrix(**BY),
    "calibration": lambda m: m.calibration(**BY),
    "pick_threshold": lambda m: m.pick_threshold(**BY),
    "check": lambda m: m.check(**BY, at_least={"recall": 0.5}),
    "compare": lambda m: m.compare(pl.col("y_score") ** 2, **BY),
    "weak_slices": lambda m: m.weak_slices(["segment", pl.col("customer") % 7]),
    "decide at 200 alerts": lambda m: m.decide(**BY, at={"total_alerts": 200}),
    "disparity": lambda m: m.disparity("segment"),
    "monitor": lambda m: m.monitor(BEFORE, **BY, every="1w"),
    "estimate": lambda m: m.estimate(BEFORE, **BY, every="1w"),
    "explain_change": lambda m: m.explain_change(BEFORE, **BY),
    "to_html": lambda m: _page(m),
}
OVER_THE_LIMIT = {
    "a billion thresholds": lambda m: m.sweep(10**9),
    "a million slices x 101 thresholds": lambda m: m.sweep(by="customer"),
    "ten million slices x 101 thresholds": lambda m: m.sweep(
        by=["customer", "roaming"], totals=True
    ),
    "slices x trailing windows": lambda m: m.report(**BY, every="1s", period="1d"),
    "a million classes": lambda m: m.report(y_true="customer", y_pred="roaming", average="macro"),
    "scores as labels": lambda m: m.report(y_true="y_score"),
    "a million slices x 100 classes": lambda m: m.report(
        by="customer", y_true="segment", y_pred="segment", average="per_class"
    ),
}


def _page(model):
    with tempfile.TemporaryDirectory() as folder:
        model.to_html(Path(folder, "review.html"), **BY)


def _model(rows, method=None):
    frame = make_rows(rows, with_time=True, with_clusters=True)
    if method == "rollup":
        frame = frame.select("segment", id=pl.int_range(pl.len()), tp=1, fp=2, fn=3, tn=4)
    return clframe.evaluate(frame, time="time")


def _cost(method, rows):
    METHODS[method](_model(1000, method))
    before, model, times = peak_megabytes(), _model(rows, method), []
    for _ in range(3):
        start = time.perf_counter()
        METHODS[method](model)
        times.append(time.perf_counter() - start)
    return min(times), peak_megabytes() - before


def _refusal(case):
    resource.setrlimit(resource.RLIMIT_DATA, (4 * 10**9,) * 2)
    model, start = _model(ROWS), time.perf_counter()
    try:
        OVER_THE_LIMIT[case](model)
    except clframe.ClframeError:
        return time.perf_counter() - start, round(peak_megabytes())
    raise AssertionError(f"{case} was not refused")


def main():
    growth = []
    for method in METHODS:
        (few_s, few_mb), (many_s, many_mb) = (alone(_cost, method, n) for n in (ROWS // 10, ROWS))
        growth.append(
            (method, many_s, f"{many_s / few_s:.1f}", round(many_mb), f"{many_mb / few_mb:.1f}")
        )
    columns = [
        "10 million rows",
        "seconds",
        "x the time of 1 million",
        "MB with the input",
        "x its MB",
    ]
    show(pl.DataFrame(growth, schema=columns, orient="row"))
    refusals = [(case, *alone(_refusal, case)) for case in OVER_THE_LIMIT]
    show(
        pl.DataFrame(
            refusals, schema=["refused under a 4 GB cap", "seconds", "peak MB"], orient="row"
        )
    )


if __name__ == "__main__":
    main()
