"""What narwhals cannot say in Spark."""

import pickle
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module

import cloudpickle
import numpy as np
import polars as pl
import pyarrow as pa
from pyspark.ml.feature import Bucketizer
from pyspark.ml.functions import vector_to_array
from pyspark.sql import functions as f

from clframe._backends.backend import BatchResult
from clframe._backends.engines.native import NO_SECONDS, Native, Work
from clframe._spec.types import AnyExpr, AnyFrame, Array


class Spark(Native):
    def renamed(self, frame: AnyFrame, names: Sequence[str]) -> AnyFrame:
        return frame.toDF(*names)

    def with_expression(
        self, frame: AnyFrame, name: str, expression: AnyExpr
    ) -> tuple[AnyFrame, str]:
        return frame.select("*", expression.alias(name)), frame.select(expression).columns[0]

    def with_readable(self, frame: AnyFrame, name: str, column: str) -> AnyFrame:
        is_vector = frame.schema[column].dataType.simpleString() == "vector"
        return frame.withColumn(
            name, vector_to_array(f.col(column)) if is_vector else f.col(column)
        )

    def to_arrow(self, frame: AnyFrame) -> pa.Table:
        return frame.toArrow()

    def map_batches(
        self, frame: AnyFrame, count: int, work: Work[BatchResult]
    ) -> Iterable[list[BatchResult]]:
        """On the executors, so that no row reaches the driver."""
        pickled, own = cloudpickle.dumps(work), import_module("clframe").__version__

        # It travels by value and names nothing of ours, so that it can say what an executor lacks.
        def on_executor(key: tuple[pa.Scalar, ...], rows: pa.Table) -> pa.Table:
            result: object = None
            with suppress(ImportError):
                if import_module("clframe").__version__ == own:
                    errors, polars = import_module("clframe.errors"), import_module("polars")
                    try:
                        result = pickle.loads(pickled)(key[0].as_py(), polars.DataFrame(rows))
                    except errors.ClframeError as error:
                        result = error
            return pa.table({"batch": pa.array(key, pa.int32()), "result": [pickle.dumps(result)]})

        batches = frame.dropna(subset="batch").groupBy("batch")
        # PySpark warns about pandas 3, which plays no part here.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            found = batches.applyInArrow(on_executor, "batch int, result binary")
        results = dict(self.fetch(found).iter_rows())
        for number in range(count):
            if number not in results:
                yield work(number, self.fetch(frame.limit(0)))
            elif (result := pickle.loads(results[number])) is None:
                raise ImportError(
                    "Ranking metrics, at=, cluster= and intervals of score metrics run on Spark's "
                    f"executors, which lack clframe {own} or what it needs. Install clframe[spark] "
                    "in their Python, or ship an environment that has it with spark.archives."
                )
            elif isinstance(result, Exception):
                raise result
            else:
                yield result

    def with_exact_text(self, frame: AnyFrame, column: str) -> AnyFrame:
        return frame.withColumn(column, f.collate(f.col(column).cast("string"), "UTF8_BINARY"))

    def with_parsed_time(self, frame: AnyFrame, name: str, column: str, zoned: bool) -> AnyFrame:
        text = f.regexp_replace(f.col(column).cast("string"), NO_SECONDS, "$1:00$2")
        return frame.withColumn(name, text.try_cast("timestamp_ltz" if zoned else "timestamp_ntz"))

    def with_microseconds(self, frame: AnyFrame, column: str, dtype: pl.DataType) -> AnyFrame:
        time = f.col(column)
        if isinstance(dtype, pl.Datetime) and dtype.time_zone:
            return frame.withColumn(column, f.unix_micros(time))
        # From its parts, as a difference of two times depends on the zone and interval settings.
        elapsed = f.unix_date(time.cast("date")).cast("long") * 86_400_000_000
        if dtype != pl.Date:
            seconds = (f.date_part(f.lit("second"), time) * 1_000_000).cast("long")
            elapsed += (f.hour(time) * 60 + f.minute(time)).cast("long") * 60_000_000 + seconds
        return frame.withColumn(column, elapsed)

    def with_edges_reached(self, frame: AnyFrame, name: str, column: str, edges: Array) -> AnyFrame:
        # Adding zero turns -0.0, which Java orders below 0.0, into 0.0.
        splits = [-np.inf, *(edges + 0.0).tolist(), np.inf]
        prepared = frame.withColumn("unbinned", frame[column].cast("double") + 0.0)
        bins = Bucketizer(splits=splits, inputCol="unbinned", outputCol="binned")
        binned = bins.transform(prepared)
        return binned.withColumn(name, binned["binned"].cast("int")).drop("unbinned", "binned")

    def join_small(self, frame: AnyFrame, table: pl.DataFrame, on: list[str]) -> AnyFrame:
        small = frame.sparkSession.createDataFrame(
            table.to_arrow(compat_level=pl.CompatLevel.oldest())
        )
        same = [f.col(key).eqNullSafe(f.col(f"{key}_here")) for key in on] or f.lit(True)
        return frame.join(f.broadcast(small), same, "left")

    def stacked(self, frame: AnyFrame, wide: Mapping[str, list[str]]) -> AnyFrame:
        entries = [
            f.struct(
                f.lit(k).alias("class"),
                *(f.col(c).alias(name) for name, c in zip(wide, own, strict=True)),
            )
            for k, own in enumerate(zip(*wide.values(), strict=True))
        ]
        return frame.withColumn("row", f.monotonically_increasing_id()).select(
            "*", f.inline(f.array(*entries))
        )
