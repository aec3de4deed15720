"""The operations that narwhals cannot express, in Spark. Every `frame` is a Spark DataFrame."""

import pickle
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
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
from clframe._backends.engines.native import (
    OFFSET_AFTER_MINUTES,
    Native,
    ProcessBatch,
    small_table_key,
)
from clframe._spec.types import AnyExpr, AnyFrame, Array

_MICROSECONDS_PER_SECOND = 1_000_000
_MICROSECONDS_PER_MINUTE = 60_000_000
_MICROSECONDS_PER_DAY = 86_400_000_000


class Spark(Native):
    """The engine's own operations for a Spark DataFrame."""

    def rename_columns(self, frame: AnyFrame, names: Sequence[str]) -> AnyFrame:
        """Rename all columns by position."""
        return frame.toDF(*names)

    def with_expression(
        self, frame: AnyFrame, name: str, expression: AnyExpr
    ) -> tuple[AnyFrame, str]:
        """Return the frame with a Spark Column added as `name`, and Spark's name for it."""
        with_column = frame.select("*", expression.alias(name))
        display_name = frame.select(expression).columns[0]
        return with_column, display_name

    def with_readable_copy(self, frame: AnyFrame, name: str, column: str) -> AnyFrame:
        """Add a copy of `column` as `name`. A Spark ML vector becomes an array."""
        values = f.col(column)
        if frame.schema[column].dataType.simpleString() == "vector":
            values = vector_to_array(values)
        return frame.withColumn(name, values)

    def to_arrow(self, frame: AnyFrame) -> pa.Table:
        """Run the query and return its rows on the driver."""
        return frame.toArrow()

    def map_batches(
        self, frame: AnyFrame, n_batches: int, process_batch: ProcessBatch[BatchResult]
    ) -> Iterable[list[BatchResult]]:
        """Yield the result of `process_batch` for each value of the column `batch`, from 0 up.

        The batches are processed on the executors, so that no row reaches the driver.
        """
        version = import_module("clframe").__version__
        executor_function = _make_executor_function(cloudpickle.dumps(process_batch), version)
        batches = frame.dropna(subset="batch").groupBy("batch")
        # PySpark warns about pandas 3, which plays no part here.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            query = batches.applyInArrow(executor_function, "batch int, result binary")
        pickled_results = dict(self.fetch(query).iter_rows())

        for number in range(n_batches):
            if number not in pickled_results:
                # Spark makes no group of a batch without rows.
                yield process_batch(number, self.fetch(frame.limit(0)))
                continue
            result = pickle.loads(pickled_results[number])
            if result is None:
                raise ImportError(
                    "Ranking metrics, at=, cluster= and intervals of score metrics run on Spark's "
                    f"executors, which lack clframe {version} or what it needs. Install "
                    "clframe[spark] in their Python, or ship an environment that has it with "
                    "spark.archives."
                )
            if isinstance(result, Exception):
                raise result
            yield result

    def with_exact_text(self, frame: AnyFrame, column: str) -> AnyFrame:
        """Replace the column by text that is compared byte for byte."""
        return frame.withColumn(column, f.collate(f.col(column).cast("string"), "UTF8_BINARY"))

    def with_parsed_time(self, frame: AnyFrame, name: str, column: str, zoned: bool) -> AnyFrame:
        """Add the ISO 8601 text of `column` as a timestamp `name`, which is null if unreadable."""
        text = f.col(column).cast("string")
        with_seconds = f.regexp_replace(text, OFFSET_AFTER_MINUTES, "$1:00$2")
        time_type = "timestamp_ltz" if zoned else "timestamp_ntz"
        return frame.withColumn(name, with_seconds.try_cast(time_type))

    def with_microseconds(self, frame: AnyFrame, column: str, dtype: pl.DataType) -> AnyFrame:
        """Replace a date or time by its microseconds since 1970, whatever the session's zone."""
        time = f.col(column)
        if isinstance(dtype, pl.Datetime) and dtype.time_zone:
            return frame.withColumn(column, f.unix_micros(time))
        # A time without a zone is added up from its parts, since a difference of two times would
        # depend on the session's settings for zones and intervals.
        elapsed = f.unix_date(time.cast("date")).cast("long") * _MICROSECONDS_PER_DAY
        if dtype != pl.Date:
            minute_of_day = (f.hour(time) * 60 + f.minute(time)).cast("long")
            seconds = f.date_part(f.lit("second"), time)
            within_minute = (seconds * _MICROSECONDS_PER_SECOND).cast("long")
            elapsed += minute_of_day * _MICROSECONDS_PER_MINUTE + within_minute
        return frame.withColumn(column, elapsed)

    def with_edges_reached(self, frame: AnyFrame, name: str, column: str, edges: Array) -> AnyFrame:
        """Add as `name` how many ascending edges are at or below `column`: its bucket's number."""
        # Adding zero turns -0.0, which Java orders below 0.0, into 0.0.
        splits = [-np.inf, *(edges + 0.0).tolist(), np.inf]
        frame = frame.withColumn("unbinned", frame[column].cast("double") + 0.0)
        bucketizer = Bucketizer(splits=splits, inputCol="unbinned", outputCol="binned")
        frame = bucketizer.transform(frame)
        return frame.withColumn(name, frame["binned"].cast("int")).drop("unbinned", "binned")

    def join_small(self, frame: AnyFrame, table: pl.DataFrame, on: list[str]) -> AnyFrame:
        """Return a left join with a polars table, which is broadcast. Null keys match."""
        arrow_table = table.to_arrow(compat_level=pl.CompatLevel.oldest())
        small = frame.sparkSession.createDataFrame(arrow_table)
        keys_match = [f.col(key).eqNullSafe(f.col(small_table_key(key))) for key in on]
        condition = keys_match if on else f.lit(True)
        return frame.join(f.broadcast(small), condition, "left")

    def one_row_per_class(
        self, frame: AnyFrame, class_columns: Mapping[str, list[str]]
    ) -> AnyFrame:
        """Number the rows as `row`, and repeat each for every `class` with that class's values."""
        n_classes = len(next(iter(class_columns.values())))
        struct_per_class = []
        for k in range(n_classes):
            values = [f.col(columns[k]).alias(name) for name, columns in class_columns.items()]
            struct_per_class.append(f.struct(f.lit(k).alias("class"), *values))
        numbered = frame.withColumn("row", f.monotonically_increasing_id())
        # `inline` makes a row of each struct in the array.
        return numbered.select("*", f.inline(f.array(*struct_per_class)))


def _make_executor_function(
    pickled_process_batch: bytes, driver_version: str
) -> Callable[[tuple[pa.Scalar, ...], pa.Table], pa.Table]:
    """Return the function that Spark applies to the rows of each batch, on an executor.

    It gives one row: the number `batch`, and a pickled `result`. That is the batch's result, an
    error of clframe's to raise on the driver, or None if the executor lacks this version of
    clframe or a package that it needs.

    The function must stay nested and name nothing of clframe's. It is then pickled by value, and
    can run, and report what is missing, where clframe is not installed.
    """

    def on_executor(key: tuple[pa.Scalar, ...], rows: pa.Table) -> pa.Table:
        """Return the one row with this batch's pickled result."""
        result: object = None
        with suppress(ImportError):
            if import_module("clframe").__version__ == driver_version:
                errors = import_module("clframe.errors")
                polars = import_module("polars")
                try:
                    process_batch = pickle.loads(pickled_process_batch)
                    result = process_batch(key[0].as_py(), polars.DataFrame(rows))
                except errors.ClframeError as error:
                    result = error
        return pa.table({"batch": pa.array(key, pa.int32()), "result": [pickle.dumps(result)]})

    return on_executor
