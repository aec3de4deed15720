"""`python -m benchmarks.engines`: a sweep in Spark and DuckDB, beside a hand-written query."""

import os
import sys
import tempfile
from pathlib import Path

import duckdb
import polars as pl
from pyspark.sql import SparkSession

import clframe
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


def side_by_side(engine, frame, by_hand):
    def sweep():
        return clframe.evaluate(frame).sweep(by="segment")

    ours = sweep().with_columns(bin=(pl.col("threshold") * 100).round())
    theirs = pl.DataFrame(by_hand()).cast({"bin": pl.Float64})
    both = theirs.join(ours, on=["segment", "bin"], how="left")
    agree(both.select("tp", "fp").cast(pl.Float64), both.select("tp_right", "fp_right"))
    race(engine, "hand-written", {"hand-written": by_hand, "clframe sweep": sweep})


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "scores.parquet"))
        make_rows().write_parquet(path)
        connection = duckdb.connect()
        relation = connection.read_parquet(path)
        relation.create_view("scores")
        side_by_side("DuckDB", relation, lambda: connection.sql(HAND_WRITTEN).to_arrow_table())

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
