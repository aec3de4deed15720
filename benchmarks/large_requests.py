"""`python -m benchmarks.large_requests`: peak memory where segments or classes are many."""

import sys
import tempfile
import time
from pathlib import Path

import polars as pl

import clframe
from benchmarks.markdown import show
from benchmarks.memory import alone, peak_megabytes
from benchmarks.rows import make_classes, make_rows

BEFORE = (None, "2025-03-17")
WEEKLY = {"by": "segment", "every": "1w"}


def _segments(_):
    return clframe.evaluate(make_rows(10**6, 10**5, with_time=True), time="time")


def _class_scores(_):
    rows = make_classes(10_000, classes=1000, with_scores=True)
    return clframe.evaluate(rows, y_score={k: f"p_{k}" for k in range(1000)}, time="time")


def _classes(_):
    return clframe.evaluate(make_classes(100_000, 1000, 1000), time="time")


def _file(path):
    return clframe.evaluate(pl.scan_parquet(path))


def _write_segments(path):
    make_rows(segments=300_000).write_parquet(path)


def _write_report(path):
    rows = make_rows(1_000_000, segments=1000, with_time=True)
    rows.clf.sweep(by="segment", every="1d", time="time").write_parquet(path)


def _write_sweep(path):
    rows = make_rows(2_000_000, segments=10_000)
    rows.lazy().clf.sweep("logit", by="segment", metrics=[]).sink_parquet(path)


ROTATED = {k: f"p_{(k + 1) % 1000}" for k in range(1000)}
REQUESTS = {
    "`estimate` by week, a million rows in 100,000 segments": (
        _segments,
        lambda m: m.estimate(BEFORE, **WEEKLY),
    ),
    "`estimate` per class, 10,000 rows with 1,000 class scores": (
        _class_scores,
        lambda m: m.estimate(BEFORE, average="per_class"),
    ),
    "macro `compare` of ROC AUC, the same rows": (
        _class_scores,
        lambda m: m.compare(ROTATED, metrics="roc_auc", average="macro"),
    ),
    "macro `monitor` by week, 100,000 rows, 1,000 segments, 1,000 classes": (
        _classes,
        lambda m: m.monitor(BEFORE, **WEEKLY, average="macro"),
    ),
    "`disparity` per class, the same rows": (
        _classes,
        lambda m: m.disparity("segment", average="per_class"),
    ),
    "`sweep` of 300,000 segments, parquet to parquet": (_file, lambda m: m.sweep(by="segment")),
    "`rollup` of 9 million saved rows, parquet to parquet": (
        _file,
        lambda m: m.rollup(by="segment"),
    ),
    "ROC AUC from a saved sweep of 10,000 segments": (
        _file,
        lambda m: m.report(by="segment", metrics="roc_auc"),
    ),
}
WRITERS = {"ROC": _write_sweep, "`sweep`": _write_segments, "`rollup`": _write_report}


def _cost(request, path):
    make, call = REQUESTS[request]
    model, start = make(path), time.perf_counter()
    if isinstance(table := call(model), pl.LazyFrame):
        table.sink_parquet(f"{path}.out")
    return time.perf_counter() - start, round(peak_megabytes())


def main(words):
    measurements = []
    for request in (
        candidate for candidate in REQUESTS if all(word in candidate for word in words)
    ):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "rows.parquet")
            if write := WRITERS.get(request.split()[0]):
                alone(write, path)
            measurements.append((request, *alone(_cost, request, path)))
    show(pl.DataFrame(measurements, ["request", "seconds", "peak MB"], orient="row"))


if __name__ == "__main__":
    main(sys.argv[1:])
