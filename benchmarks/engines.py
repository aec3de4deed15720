"""`python -m benchmarks.engines`: Spark and DuckDB beside a hand-written query, and memory."""

import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
from polars.testing import assert_frame_equal
from pyspark.sql import SparkSession

import clframe
from benchmarks.markdown import show
from benchmarks.memory import alone, peak_megabytes
from benchmarks.racing import agree, race
from benchmarks.rows import make_rows

# It checks nothing, and a score on a threshold can land in the bin below.
HAND_WRITTEN = """
    select segment, bin,
           sum(positives) over (partition by segment order by bin desc) as tp,
           sum(negatives) over (partition by segment order by bin desc) as fp
    from (select segment, floor(y_score * 100) as bin,
                 sum(y_true) as positives, count(*) - sum(y_true) as negatives
          from scores group by 1, 2)
"""
LIMIT_MB = 1000
LARGE = {
    "compare": lambda m: m.compare("rival", by="segment"),
    "report at 1% false positives": lambda m: m.report(by="segment", at={"fpr": 0.01}),
    "compare of ROC AUC": lambda m: m.compare("rival", by="segment", metrics="roc_auc"),
}
OF_ROWS = {
    "ROC AUC": lambda m: m.report(by="segment", metrics="roc_auc"),
    "at with ci": lambda m: m.report(by="segment", at={"fpr": 0.01}, ci=0.95),
    "clustered intervals": lambda m: m.report(by="segment", cluster="customer", ci=0.95),
    "compare of ROC AUC": LARGE["compare of ROC AUC"],
}


def _connect(**settings):
    connection = duckdb.connect(config=settings)
    connection.execute("set enable_progress_bar = false")
    return connection


def _with_rival(seed):
    rows = make_rows(seed=seed, with_clusters=True).drop("roaming")
    return rows.with_columns(rival=pl.col("y_score").shuffle(seed))


def side_by_side(engine, frame, by_hand):
    def sweep():
        return clframe.evaluate(frame).sweep(by="segment")

    ours = sweep().with_columns(bin=(pl.col("threshold") * 100).round())
    theirs = pl.DataFrame(by_hand()).cast({"bin": pl.Float64})
    both = theirs.join(ours, on=["segment", "bin"], how="left")
    agree(both.select("tp", "fp").cast(pl.Float64), both.select("tp_right", "fp_right"))
    race(engine, "hand-written", {"hand-written": by_hand, "clframe sweep": sweep})


def _within_limit(call, folder):
    connection = _connect(memory_limit=f"{LIMIT_MB}MB", temp_directory=f"{folder}/spilled")
    relation = connection.read_parquet(f"{folder}/part_*.parquet")
    start = time.perf_counter()
    assert len(LARGE[call](clframe.evaluate(relation))) >= 100
    return time.perf_counter() - start, round(peak_megabytes())


def large(folder):
    # Each part has scores of its own, as copies of one file would be a tenth of the ranking.
    for seed in range(10):
        _with_rival(seed).write_parquet(f"{folder}/part_{seed}.parquet")
    measurements = [(call, *alone(_within_limit, call, folder)) for call in LARGE]
    title = f"100 million rows, DuckDB limited to {LIMIT_MB} MB"
    show(pl.DataFrame(measurements, [title, "seconds", "peak MB of the process"], orient="row"))


def race_calls_on_rows(path):
    in_polars = clframe.evaluate(pl.scan_parquet(path))
    in_duckdb = clframe.evaluate(_connect().read_parquet(path))
    for title, call in OF_ROWS.items():
        calls = {
            "polars": lambda call=call: call(in_polars).collect(),
            "DuckDB": partial(call, in_duckdb),
        }
        assert_frame_equal(*(run_call() for run_call in calls.values()), rel_tol=1e-7)
        race(title, "polars", calls, tries=3)


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "scores.parquet"))
        _with_rival(seed=0).write_parquet(path)
        connection = _connect()
        relation = connection.read_parquet(path)
        relation.create_view("scores")
        side_by_side("DuckDB", relation, lambda: connection.sql(HAND_WRITTEN).to_arrow_table())
        model, uneven = clframe.evaluate(relation), np.random.default_rng(0).random(10_000).tolist()
        sweeps = {"101 even": model.sweep, "10,000 uneven": lambda: model.sweep(uneven)}
        race("DuckDB, thresholds", "101 even", sweeps)
        race_calls_on_rows(path)
        large(folder)

        os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
        settings = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
        settings |= {"spark.driver.host": "127.0.0.1", "spark.sql.shuffle.partitions": "2"}
        builder = SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings)
        with builder.getOrCreate() as spark:
            frame = spark.read.parquet(path)
            frame.createTempView("scores")
            side_by_side("Spark", frame, lambda: spark.sql(HAND_WRITTEN).toArrow())


if __name__ == "__main__":
    main()
