"""`python -m benchmarks.streaming`: peak memory from parquet to parquet, on a billion rows."""

import tempfile
import time
from pathlib import Path

import polars as pl

import clframe
from benchmarks.markdown import show
from benchmarks.memory import alone, peak_megabytes
from benchmarks.racing import agree
from benchmarks.rows import ROWS, make_rows

COPIES = 100
WEEKLY = {"reference": (None, "2025-03-31"), "by": "segment", "every": "1w"}
EXPRESSIONS = "recall, MCC and Brier as expressions"
CALLS = {
    "report": lambda m: m.report(by="segment"),
    "sweep": lambda m: m.sweep(by="segment"),
    "ROC AUC by way of a sweep": lambda m: m.sweep("logit", by="segment").clf.report(
        by="segment", metrics="roc_auc"
    ),
    "compare": lambda m: m.compare(pl.col("y_score") ** 2, by="segment"),
    "monitor, count metrics": lambda m: m.monitor(**WEEKLY, metrics=["recall", "precision"]),
}


def _sunk(call, path, copies):
    start = time.perf_counter()
    rows = pl.scan_parquet([path] * copies)
    if call == EXPRESSIONS:
        label = pl.col("y_true").clf
        metrics = [label.metric(name, "y_score", threshold=0.5) for name in ("recall", "mcc")]
        query = rows.group_by("segment").agg(*metrics, label.brier("y_score"))
    else:
        query = CALLS[call](clframe.evaluate(rows, time="time"))
    query.sink_parquet(f"{path}.out")
    measurement = time.perf_counter() - start, round(peak_megabytes())
    if call == "report":
        agree(copies * ROWS, pl.read_parquet(f"{path}.out")["n"].sum())
    return measurement


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.parquet")
        make_rows(segments=1000, with_time=True).write_parquet(path)
        measurements = [("sweep of 1,000 segments", 10 * ROWS, *alone(_sunk, "sweep", path, 10))]
        make_rows(with_time=True).write_parquet(path)
        measurements += [(call, COPIES * ROWS, *alone(_sunk, call, path, COPIES)) for call in CALLS]
        for copies in (1, 10, COPIES):
            measurements.append(
                (EXPRESSIONS, copies * ROWS, *alone(_sunk, EXPRESSIONS, path, copies))
            )
    show(
        pl.DataFrame(
            measurements, ["parquet to parquet", "rows", "seconds", "peak MB"], orient="row"
        )
    )


if __name__ == "__main__":
    main()
