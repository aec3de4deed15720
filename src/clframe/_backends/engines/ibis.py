"""What narwhals cannot say in Ibis."""

from collections.abc import Mapping, Sequence

import ibis
import numpy as np
import polars as pl
import pyarrow as pa

from clframe._backends.engines.native import Native
from clframe._spec.types import AnyExpr, AnyFrame, Array
from clframe.errors import SchemaError

_DAY = 86_400_000_000


# Not epoch_seconds, which reads a zoned time on the clock of DuckDB's zone setting.
_date_part = ibis.udf.scalar.builtin(
    lambda part, time: None, name="date_part", signature=(("string", "timestamp"), "float64")
)


class Ibis(Native):
    def renamed(self, frame: AnyFrame, names: Sequence[str]) -> AnyFrame:
        return frame.rename(dict(zip(names, frame.columns, strict=True)))

    def with_expression(
        self, frame: AnyFrame, name: str, expression: AnyExpr
    ) -> tuple[AnyFrame, str]:
        (column,) = frame.bind(expression)
        return frame.mutate(**{name: column}), column.get_name()

    def with_readable(self, frame: AnyFrame, name: str, column: str) -> AnyFrame:
        return frame.mutate(**{name: frame[column]})

    def to_arrow(self, frame: AnyFrame) -> pa.Table:
        # Postgres reads a constant such as 1.0 as a decimal, which Ibis then takes for a float.
        floats = [name for name, dtype in frame.schema().items() if dtype.is_floating()]
        as_floats = {name: frame[name].cast("string").cast(frame[name].type()) for name in floats}
        return frame.mutate(**as_floats).to_pyarrow()

    def with_exact_text(self, frame: AnyFrame, column: str) -> AnyFrame:
        return frame.cast({column: "string"})

    def with_parsed_time(self, frame: AnyFrame, name: str, column: str, zoned: bool) -> AnyFrame:
        raise SchemaError(
            "Through Ibis, times cannot be read from text, as each database does that in its own "
            "way. Cast the column to a timestamp."
        )

    def with_microseconds(self, frame: AnyFrame, column: str, dtype: pl.DataType) -> AnyFrame:
        time = frame[column]
        if dtype == pl.Date:
            days = time.delta(ibis.date(1970, 1, 1), unit="day")
            return frame.mutate(**{column: days.cast("int64") * _DAY})
        fraction = time.microsecond().cast("int64")
        whole = _date_part("epoch", time - fraction.as_interval("us")).round().cast("int64")
        return frame.mutate(**{column: whole * 1_000_000 + fraction})

    def with_edges_reached(self, frame: AnyFrame, name: str, column: str, edges: Array) -> AnyFrame:
        # Each row meets the few intervals that reach its cell of an even grid. Postgres would
        # expand the steps of a binary search into one another.
        value, ends = frame[column], pl.Series(edges)
        first, last = float(edges[0]), float(edges[-1])
        width = last / len(edges) - first / len(edges) or 1.0
        cell = (
            (value.cast("float64").clip(first, last) / width - first / width).floor().cast("int64")
        )
        cells = (ends.cast(pl.Float64) / width - first / width).floor().cast(pl.Int64)
        intervals = pl.DataFrame(
            {
                "reached": np.arange(len(edges) + 1, dtype=np.int32),
                "low_edge": pl.concat([ends.clear(1), ends]),
                "high_edge": pl.concat([ends, ends.clear(1)]),
                "cell": pl.int_ranges(
                    pl.concat([cells[:1], cells]) - 1,
                    pl.concat([cells, cells[-1:]]) + 2,
                    eager=True,
                ),
            }
        )
        small = ibis.memtable(intervals.explode("cell", empty_as_null=False).to_arrow())
        within = [
            cell == small.cell,
            small.low_edge.isnull() | (small.low_edge <= value),
            small.high_edge.isnull() | (value < small.high_edge),
        ]
        others = [other for other in frame.columns if other != name]
        return frame.left_join(small, within).select(*others, **{name: "reached"})

    def join_small(self, frame: AnyFrame, table: pl.DataFrame, on: list[str]) -> AnyFrame:
        small = ibis.memtable(table.to_arrow(compat_level=pl.CompatLevel.oldest()))
        if not on:
            return frame.cross_join(small)
        # As equalities, since Postgres would try every pair of rows for `is not distinct from`.
        same = []
        for key in on:
            ours, theirs = frame[key], small[f"{key}_here"]
            same.append(ours.isnull() == theirs.isnull())
            if len(known := table[f"{key}_here"].drop_nulls()):
                same.append(ours.fill_null(known[0]) == theirs.fill_null(known[0]))
        return frame.left_join(small, same)

    def stacked(self, frame: AnyFrame, wide: Mapping[str, list[str]]) -> AnyFrame:
        classes = np.arange(len(next(iter(wide.values()))), dtype=np.int32)
        frame = frame.mutate(row=ibis.row_number())
        frame = frame.cross_join(ibis.memtable(pa.table({"class": classes})))
        own = {name: ibis.array([frame[c] for c in each]) for name, each in wide.items()}
        return frame.mutate(**{name: values[frame["class"]] for name, values in own.items()})
