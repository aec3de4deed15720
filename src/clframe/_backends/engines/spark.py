"""What narwhals cannot say in Spark."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
import pyarrow as pa
from pyspark.ml.feature import Bucketizer
from pyspark.ml.functions import vector_to_array
from pyspark.sql import functions as f

from clframe._backends.engines.native import NO_SECONDS
from clframe._spec.types import AnyExpr, AnyFrame, Array


class Spark:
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

    def with_exact_text(self, frame: AnyFrame, column: str) -> AnyFrame:
        return frame.withColumn(column, f.collate(f.col(column).cast("string"), "UTF8_BINARY"))

    def with_nan_as_null(self, frame: AnyFrame, column: str) -> AnyFrame:
        return frame.withColumn(column, f.when(~f.isnan(column), f.col(column)))

    def with_parsed_time(self, frame: AnyFrame, name: str, column: str, zoned: bool) -> AnyFrame:
        text = f.regexp_replace(f.col(column).cast("string"), NO_SECONDS, "$1:00$2")
        return frame.withColumn(name, text.try_cast("timestamp" if zoned else "timestamp_ntz"))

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
        binned = Bucketizer(splits=splits, inputCol="unbinned", outputCol="binned").transform(
            prepared
        )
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
