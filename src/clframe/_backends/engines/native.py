"""The few things that narwhals cannot say, for each engine.

Values always travel as constants or Arrow data. The only SQL text is made of our own names.
"""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
import polars as pl

from clframe._spec.types import AnyFrame, Array

# Neither engine reads an offset that comes straight after the minutes.
_NO_SECONDS = "([T ][0-9]{2}:[0-9]{2})([Z+-])"


class Native(Protocol):
    def with_exact_text(self, frame: AnyFrame, column: str) -> AnyFrame:
        """As text without a collation, under which 'a' and 'A' would be one value."""

    def with_nan_as_null(self, frame: AnyFrame, column: str) -> AnyFrame: ...

    def with_parsed_time(self, frame: AnyFrame, name: str, column: str, zoned: bool) -> AnyFrame:
        """Add ISO 8601 text as a time, or null if it is none."""

    def with_microseconds(self, frame: AnyFrame, column: str, dtype: pl.DataType) -> AnyFrame:
        """Replace a date or time by its distance from 1970, whatever the engine's zone setting."""

    def with_edges_reached(self, frame: AnyFrame, name: str, column: str, edges: Array) -> AnyFrame:
        """Add how many of the ascending, finite, distinct edges are at or below the column."""

    def join_small(self, frame: AnyFrame, table: pl.DataFrame, on: list[str]) -> AnyFrame:
        """A left join with a table from this machine, in which null keys match."""

    def stacked(self, frame: AnyFrame, wide: Mapping[str, list[str]]) -> AnyFrame:
        """A row for each position in the lists, as `class`, with those columns under each name."""


class Spark:
    def with_exact_text(self, frame: AnyFrame, column: str) -> AnyFrame:
        from pyspark.sql import functions as f

        return frame.withColumn(column, f.collate(f.col(column).cast("string"), "UTF8_BINARY"))

    def with_nan_as_null(self, frame: AnyFrame, column: str) -> AnyFrame:
        from pyspark.sql import functions as f

        return frame.withColumn(column, f.when(~f.isnan(column), f.col(column)))

    def with_parsed_time(self, frame: AnyFrame, name: str, column: str, zoned: bool) -> AnyFrame:
        from pyspark.sql import functions as f

        text = f.regexp_replace(f.col(column).cast("string"), _NO_SECONDS, "$1:00$2")
        return frame.withColumn(name, text.try_cast("timestamp" if zoned else "timestamp_ntz"))

    def with_microseconds(self, frame: AnyFrame, column: str, dtype: pl.DataType) -> AnyFrame:
        from pyspark.sql import functions as f

        if dtype == pl.Date:
            return frame.withColumn(column, f.unix_date(column).cast("long") * 86_400_000_000)
        if isinstance(dtype, pl.Datetime) and dtype.time_zone:
            return frame.withColumn(column, f.unix_micros(column))
        # Not timestamp_diff, which reads times without a zone in the engine's.
        elapsed = f.col(column) - f.expr("TIMESTAMP_NTZ '1970-01-01 00:00:00'")
        return frame.withColumn(column, (elapsed.cast("decimal(20, 6)") * 1_000_000).cast("long"))

    def with_edges_reached(self, frame: AnyFrame, name: str, column: str, edges: Array) -> AnyFrame:
        from pyspark.ml.feature import Bucketizer

        # Adding zero turns -0.0, which Java orders below 0.0, into 0.0.
        splits = [-np.inf, *(edges + 0.0).tolist(), np.inf]
        prepared = frame.withColumn("unbinned", frame[column].cast("double") + 0.0)
        binned = Bucketizer(splits=splits, inputCol="unbinned", outputCol="binned").transform(
            prepared
        )
        return binned.withColumn(name, binned["binned"].cast("int")).drop("unbinned", "binned")

    def join_small(self, frame: AnyFrame, table: pl.DataFrame, on: list[str]) -> AnyFrame:
        from pyspark.sql import functions as f

        theirs = table.rename({key: f"{key}_here" for key in on})
        small = frame.sparkSession.createDataFrame(
            theirs.to_arrow(compat_level=pl.CompatLevel.oldest())
        )
        same = [f.col(key).eqNullSafe(f.col(f"{key}_here")) for key in on] or f.lit(True)
        return frame.join(f.broadcast(small), same, "left").drop(*(f"{key}_here" for key in on))

    def stacked(self, frame: AnyFrame, wide: Mapping[str, list[str]]) -> AnyFrame:
        from pyspark.sql import functions as f

        entries = [
            f.struct(
                f.lit(k).alias("class"),
                *(f.col(c).alias(name) for name, c in zip(wide, own, strict=True)),
            )
            for k, own in enumerate(zip(*wide.values(), strict=True))
        ]
        return frame.select("*", f.inline(f.array(*entries)))


class DuckDB:
    def with_exact_text(self, frame: AnyFrame, column: str) -> AnyFrame:
        return frame.project(f'* replace (cast({column} as varchar) collate "binary" as {column})')

    def with_nan_as_null(self, frame: AnyFrame, column: str) -> AnyFrame:
        # Not isnan, which DuckDB 2.0 optimises to false from parquet statistics that omit NaN.
        is_number = f"isfinite({column}) or isinf({column})"
        return frame.project(f"* replace (case when {is_number} then {column} end as {column})")

    def with_parsed_time(self, frame: AnyFrame, name: str, column: str, zoned: bool) -> AnyFrame:
        text = rf"regexp_replace(cast({column} as varchar), '{_NO_SECONDS}', '\1:00\2')"
        return frame.project(f"*, try_cast({text} as timestamp{'tz' * zoned}) as {name}")

    def with_microseconds(self, frame: AnyFrame, column: str, dtype: pl.DataType) -> AnyFrame:
        return frame.project(f"* replace (epoch_us({column}) as {column})")

    def with_edges_reached(self, frame: AnyFrame, name: str, column: str, edges: Array) -> AnyFrame:
        from duckdb import ColumnExpression, ConstantExpression, FunctionExpression, StarExpression

        # A binary search of a constant list, one projection for each bit of the answer.
        value, found = ColumnExpression(column), ColumnExpression("found")
        listed = ConstantExpression(edges.tolist())
        frame = frame.project(f"*, case when {column} is not null then 0 end as found")
        for bit in reversed(range(len(edges).bit_length())):
            edge = FunctionExpression("list_extract", listed, found + 2**bit)
            reached = ((edge <= value) & edge.isnotnull()).cast("integer") * 2**bit
            frame = frame.project(
                StarExpression(exclude=["found"]), (found + reached).alias("found")
            )
        others = [other for other in frame.columns if other not in (name, "found")]
        return frame.project(*map(ColumnExpression, others), found.alias(name))

    def join_small(self, frame: AnyFrame, table: pl.DataFrame, on: list[str]) -> AnyFrame:
        from duckdb import ConstantExpression, FunctionExpression

        # A relation does not give up its connection, so the table is grown from one of its rows.
        columns = [
            FunctionExpression("unnest", ConstantExpression(column.to_list())).alias(column.name)
            for column in table.rename({key: f"{key}_here" for key in on})
        ]
        small = frame.limit(0).aggregate("count(*)").project(*columns).set_alias("small")
        same = " and ".join(f"{key} is not distinct from {key}_here" for key in on) or "true"
        joined = frame.set_alias("large").join(small, same, how="left")
        return joined.project(
            ", ".join([*frame.columns, *(c for c in table.columns if c not in on)])
        )

    def stacked(self, frame: AnyFrame, wide: Mapping[str, list[str]]) -> AnyFrame:
        lists = [f"unnest([{', '.join(columns)}]) as {name}" for name, columns in wide.items()]
        classes = len(next(iter(wide.values())))
        return frame.project(
            f'*, {", ".join(lists)}, cast(unnest(range({classes})) as integer) as "class"'
        )


NATIVE: dict[str, Native] = {"Spark": Spark(), "DuckDB": DuckDB()}
