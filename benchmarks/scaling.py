"""`python -m benchmarks.scaling [word ...]`: what ten times the rows, segments or classes costs.

Without words, also how fast the size limits refuse.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

import clframe
from benchmarks.markdown import show
from benchmarks.memory import alone, peak_megabytes
from benchmarks.rows import ROWS, make_classes, make_rows

BY = {"by": "segment"}
BEFORE = (None, "2025-03-17")
FLOOR, ALERTS = {"recall": 0.5}, {"at": {"total_alerts": 200}}
ONE_CLASS = {"y_true": pl.col("y_true") == 0, "y_score": "p_0"}
# Each is given the model, a rival's scores, and the average that suits the classes.
METHODS = {
    "report": lambda m, _, **o: m.report(**BY, **o),
    "report, trailing windows and totals": lambda m, _, **o: m.report(
        **BY, **o, every="1w", period="4w", totals=True
    ),
    "report, ROC AUC": lambda m, _, **o: m.report(**BY, **o, metrics="roc_auc"),
    "report, clustered intervals": lambda m, _, **o: m.report(
        **BY, **o, ci=0.95, cluster="customer"
    ),
    "report at 1% false positives": lambda m, _, **o: m.report(**BY, **o, at={"fpr": 0.01}),
    "report over folds": lambda m, _, **o: m.report(**BY, **o, fold=pl.col("roaming") % 5),
    "sweep": lambda m, _, **o: m.sweep(**BY, **o),
    "sweep of all scores": lambda m, _, **o: m.sweep("all", **BY, **o, metrics="recall"),
    "ROC AUC by way of a sweep": lambda m, _, **o: m.sweep(
        "logit", **BY, **o, metrics=[]
    ).clf.report(**BY, **o, metrics="roc_auc"),
    "rollup": lambda m, _, **o: m.rollup(**BY, **o),
    "confusion_matrix": lambda m, _, **o: m.confusion_matrix(**BY, **o),
    "calibration": lambda m, _, **o: m.calibration(**BY, **o),
    "bands": lambda m, _, **o: m.bands(**BY, **o),
    "pick_threshold": lambda m, _, **o: m.pick_threshold(**BY, **o),
    "check": lambda m, _, **o: m.check(**BY, **o, at_least=FLOOR),
    "compare": lambda m, rival, **o: m.compare(rival, **BY, **o),
    "leaderboard": lambda m, _, **o: m.leaderboard(**BY, **o, y_pred=["guess", "second_guess"]),
    "weak_slices": lambda m, _, **o: m.weak_slices(["segment", pl.col("customer") % 7], **o),
    "decide at 200 alerts, or by class": lambda m, _, **o: m.decide(**BY, **({} if o else ALERTS)),
    "disparity": lambda m, _, **o: m.disparity("segment", **o),
    "monitor": lambda m, _, **o: m.monitor(BEFORE, **BY, **o, every="1w"),
    "estimate": lambda m, _, **o: m.estimate(BEFORE, **BY, **o, every="1w"),
    "explain_change": lambda m, _, **o: m.explain_change(BEFORE, **BY, **o),
    "labels_needed": lambda m, _, **o: m.labels_needed(0.02, **BY, **o),
    "audit_sample": lambda m, _, **o: m.audit_sample(50_000, **BY, **(ONE_CLASS if o else {})),
    "to_html": lambda m, _, **o: _page(m, o),
}
# The larger size of each, and the sizes that stay as they are.
GROWN = {
    "rows": (ROWS, {"segments": 100}),
    "segments": (5000, {"rows": 1_000_000}),
    "classes": (100, {"rows": 50_000, "segments": 10}),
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
    "ROC AUC of a billion lazy rows": lambda _: (
        _a_billion_rows().report(metrics="roc_auc").collect()
    ),
    "a million slices x 100 classes": lambda m: m.report(
        by="customer", y_true="segment", y_pred="segment", average="per_class"
    ),
}


def _page(model, options):
    with tempfile.TemporaryDirectory() as folder:
        model.to_html(Path(folder, "review.html"), **BY, **options)


def _a_billion_rows():
    return pl.concat([make_rows().lazy()] * 100).clf


def _call(method, rows, segments, classes=None):
    frame = make_rows(rows, segments, with_time=True, with_clusters=True)
    roles, rival, options = {}, pl.col("y_score") ** 2, {}
    guesses = {"guess": pl.col("y_score") > 0.5, "second_guess": pl.col("y_score") > 0.3}
    if classes:
        frame = frame.select("customer", "roaming").hstack(
            make_classes(rows, segments, classes, with_scores=True)
        )
        roles = {"y_score": {k: f"p_{k}" for k in range(classes)}}
        options = {"average": "per_class"}
        rival = {k: f"p_{(k + 1) % classes}" for k in range(classes)}
        guesses = {"guess": pl.col("y_true").shift(), "second_guess": pl.col("y_true").reverse()}
    if method == "leaderboard":
        frame, roles = frame.with_columns(**guesses), {}
    if method == "rollup":
        frame = frame.select("segment", id=pl.int_range(rows))
        if classes:
            frame = frame.join(pl.DataFrame({"class_label": range(classes)}), how="cross")
        frame = frame.with_columns(tp=1, fp=2, fn=3, tn=4)
        roles = {}
    model = clframe.evaluate(frame, time="time", **roles)
    return lambda: METHODS[method](model, rival, **options)


def _growth(method, grown):
    """Seconds and MB at the larger size, and each as a multiple of those at a tenth of it."""
    largest, fixed = GROWN[grown]
    before, measurements = peak_megabytes(), []
    for size in (largest // 10, largest):
        call, times = _call(method, **fixed, **{grown: size}), []
        while len(times) < 3 and sum(times) < 3:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        measurements.append((min(times), peak_megabytes() - before))
    (few_s, few_mb), (many_s, many_mb) = measurements
    return f"{many_s:.2f} s (x{many_s / few_s:.1f}), {many_mb:.0f} MB (x{many_mb / few_mb:.1f})"


def _refusal(case):
    resource.setrlimit(resource.RLIMIT_DATA, (4 * 10**9,) * 2)
    model = make_rows(with_time=True, with_clusters=True).clf(time="time")
    start = time.perf_counter()
    try:
        OVER_THE_LIMIT[case](model)
    except clframe.ClframeError:
        return time.perf_counter() - start, round(peak_megabytes())
    raise AssertionError(f"{case} was not refused")


def main(words):
    growth = [
        (method, *(alone(_growth, method, grown) for grown in GROWN))
        for method in METHODS
        if all(word in method for word in words)
    ]
    columns = [f"{largest:,} {grown}" for grown, (largest, _) in GROWN.items()]
    show(pl.DataFrame(growth, ["call", *columns], orient="row"))
    if not words:
        refusals = [(case, *alone(_refusal, case)) for case in OVER_THE_LIMIT]
        columns = ["refused under a 4 GB cap", "seconds", "peak MB"]
        show(pl.DataFrame(refusals, columns, orient="row"))


if __name__ == "__main__":
    main(sys.argv[1:])
