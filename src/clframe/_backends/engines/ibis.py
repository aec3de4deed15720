"""What narwhals cannot say in Ibis."""

from collections.abc import Mapping, Sequence
from datetime import datetime

import ibis
import ibis.expr.operations as ops
import numpy as np
import polars as pl
import polars.selectors as cs
import pyarrow as pa
from ibis.common.exceptions import TranslationError

from clframe._backends.engines.native import Native
from clframe._spec.types import AnyExpr, AnyFrame, Array
from clframe.errors import SchemaError


class Ibis(Native):
    def renamed(self, frame: AnyFrame, names: Sequence[str]) -> AnyFrame:
        return _mended(frame).rename(dict(zip(names, frame.columns, strict=True)))

    def with_expression(
        self, frame: AnyFrame, name: str, expression: AnyExpr
    ) -> tuple[AnyFrame, str]:
        (column,) = frame.bind(expression)
        return frame.mutate(**{name: column}), column.get_name()

    def with_readable(self, frame: AnyFrame, name: str, column: str) -> AnyFrame:
        value = frame[column]
        if value.type().is_array():
            # For Postgres, sqlglot adds one too many to an index into what it knows is an array.
            value = ibis.coalesce(value, value)
        elif value.type().is_floating() and frame.get_backend().name == "datafusion":
            # It orders -0.0 below 0.0.
            value += 0
        return frame.mutate(**{name: value})

    def to_arrow(self, frame: AnyFrame) -> pa.Table:
        backend = frame.get_backend().name
        try:
            fetch = {"postgres": _from_postgres, "sqlite": _from_sqlite}.get(backend)
            return fetch(_mended(frame)) if fetch else _mended(frame).to_pyarrow()
        except TranslationError as error:
            raise SchemaError(f"Ibis cannot run this call in {backend}: {error}") from error

    def with_exact_text(self, frame: AnyFrame, column: str) -> AnyFrame:
        return frame.mutate(**{column: _cast(frame[column], "string")})

    def with_parsed_time(self, frame: AnyFrame, name: str, column: str, zoned: bool) -> AnyFrame:
        raise SchemaError(
            "Through Ibis, times cannot be read from text, as each database does that in its own "
            "way. Cast the column to a timestamp."
        )

    def with_microseconds(self, frame: AnyFrame, column: str, dtype: pl.DataType) -> AnyFrame:
        # No one operation of Ibis is exact on all backends.
        time, backend = frame[column], frame.get_backend().name
        if backend == "postgres":
            elapsed = _cast(time.epoch_seconds() * 1_000_000, "int64")
        elif backend == "datafusion":
            elapsed = time.cast("timestamp(6)").cast("int64")
        elif backend == "sqlite":
            # Its times are text, which its own functions round to the millisecond.
            text = time.cast("string")
            whole = text.re_replace(r"\.\d+", "").cast("timestamp").epoch_seconds().cast("int64")
            fraction = (text.re_extract(r"\.(\d+)", 1).fill_null("") + "000000")[:6]
            elapsed = whole * 1_000_000 + fraction.cast("int64")
        else:
            time = time.cast("timestamp") if dtype == pl.Date else time
            start = datetime.fromisoformat("1970-01-01T00:00" + "Z" * bool(time.type().timezone))
            elapsed = time.delta(ibis.literal(start), unit="microsecond")
        return frame.mutate(**{column: elapsed})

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
        small = _small(intervals.explode("cell", empty_as_null=False), frame)
        within = [
            cell == small.cell,
            small.low_edge.isnull() | (small.low_edge <= value),
            small.high_edge.isnull() | (value < small.high_edge),
        ]
        others = [other for other in frame.columns if other != name]
        return frame.left_join(small, within).select(*others, **{name: "reached"})

    def join_small(self, frame: AnyFrame, table: pl.DataFrame, on: list[str]) -> AnyFrame:
        if not on:
            return frame.cross_join(_small(table, frame))
        # As equalities with plain columns, or Postgres and SQLite would try every pair of rows.
        ours = {}
        for key in on:
            theirs = table[f"{key}_here"]
            ours[f"{key}_is_null"] = frame[key].isnull()
            table = table.with_columns(theirs.is_null().alias(f"{key}_is_null"))
            if len(known := theirs.drop_nulls()):
                ours[theirs.name] = frame[key].fill_null(known[0])
                table = table.with_columns(theirs.zip_with(theirs.is_not_null(), known[:1]))
        small = _small(table, frame)
        joined = frame.left_join(small, [value == small[name] for name, value in ours.items()])
        return joined.drop(*(f"{key}_is_null" for key in on))

    def stacked(self, frame: AnyFrame, wide: Mapping[str, list[str]]) -> AnyFrame:
        classes = pl.int_range(len(next(iter(wide.values()))), dtype=pl.Int32, eager=True)
        frame = frame.mutate(row=ibis.row_number())
        frame = self.join_small(frame, pl.DataFrame({"class": classes}), [])
        own = {name: enumerate(frame[c] for c in each) for name, each in wide.items()}
        return frame.mutate(**{name: frame["class"].cases(*each) for name, each in own.items()})


def _cast(value: AnyExpr, dtype: object) -> AnyExpr:
    """Even to the type that Ibis believes it has, which for a Postgres enum is text."""
    return ops.Cast(value, dtype).to_expr()


def _mended(frame: AnyFrame) -> AnyFrame:
    """The same query, clear of the backend's faults and limits."""
    backend, schema = frame.get_backend().name, frame.schema()
    if backend == "postgres":
        # It reads a constant such as 1.0 as a decimal, which Ibis then takes for a float.
        floats = {n: _cast(frame[n], t) for n, t in schema.items() if t.is_floating()}
        frame = frame.mutate(**floats)

    def mend(node: AnyExpr, changed: Mapping[str, object] | None) -> AnyExpr:
        node = node.copy(**changed) if changed else node
        if backend == "datafusion" and isinstance(node, ops.Literal) and node.value == -np.inf:
            # Ibis would write it without its sign.
            return ops.Negate(node.copy(value=np.inf))
        if backend == "sqlite" and isinstance(node, ops.JoinChain):
            # As a `with` clause, since its parser takes only some fifteen nested queries.
            return node.to_expr().alias(ibis.util.gen_name("clframe")).op()
        if backend in ("postgres", "sqlite") and isinstance(node, ops.Project):
            # They copy an expression into each use, unless a limit is between. With many classes
            # Postgres would run out of memory.
            read = (value.find(ops.Field, filter=ops.Value) for value in node.values.values())
            return ops.Limit(node, 2**62, 0) if max(map(len, read)) > 10 else node
        return node

    return frame.op().replace(mend).to_expr()


def _from_sqlite(frame: AnyFrame) -> pa.Table:
    # As text, since Ibis would make floats of whole numbers beside a null.
    schema = frame.schema()
    whole = {n: _cast(frame[n], t).cast("string") for n, t in schema.items() if t.is_int64()}
    return frame.mutate(**whole).to_pyarrow().cast(schema.to_pyarrow())


def _from_postgres(frame: AnyFrame) -> pa.Table:
    backend, schema, nan = frame.get_backend(), frame.schema(), ibis.literal("NaN")
    # Arrow's decimals have no NaN.
    decimals = {n: frame[n].nullif(nan.cast(t)) for n, t in schema.items() if t.is_decimal()}
    frame = frame.mutate(**decimals)
    backend._run_pre_execute_hooks(frame)
    # Under other settings it rounds the floats that it sends, and reads a backslash as an escape.
    # Not to_pyarrow, which inside a transaction hides an error behind one about its cursor.
    with backend.con.transaction(force_rollback=True), backend.con.cursor() as cursor:
        cursor.execute(
            "set local extra_float_digits = 3; set local standard_conforming_strings = on"
        )
        cursor.execute(backend.compile(frame))
        row = schema.as_struct().to_pyarrow()
        parts = [pa.array(rows, row) for rows in iter(lambda: cursor.fetchmany(100_000), [])]
    return pa.Table.from_batches(map(pa.RecordBatch.from_struct_array, parts), schema.to_pyarrow())


def _small(table: pl.DataFrame, beside: AnyFrame) -> AnyFrame:
    arrow = table.to_arrow(compat_level=pl.CompatLevel.oldest())
    schema, backend = ibis.Schema.from_pyarrow(arrow.schema), beside.get_backend().name
    if backend not in ("postgres", "datafusion", "sqlite"):
        return ibis.memtable(arrow)
    for key in table.select(cs.time() if backend == "sqlite" else cs.binary() | cs.nested()):
        raise SchemaError(f"A {key.dtype} key cannot be matched in {backend}. Cast it to text.")
    if backend == "sqlite":
        # As objects, or whole numbers beside a null would become floats.
        return ibis.memtable(arrow.to_pandas(integer_object_nulls=True), schema=schema)
    # A memtable takes the right to create tables, and Ibis is slow to compile an array. So each
    # column is one text constant, and these backends run the unnests of a select side by side.
    table = table.with_columns(cs.time().dt.to_string())
    # Each value starts with a mark, which tells an empty text from a null.
    marked = pl.all().cast(pl.String).str.replace_many({",": "%c", "%": "%p"}).str.replace("^", "=")
    texts = table.select(marked.fill_null("null").str.join(",")).row(0, named=True)
    rows = ibis.literal(1).name("one").as_table()
    rows = rows.select(**{n: ibis.literal(text).split(",").unnest() for n, text in texts.items()})
    values = {
        n: rows[n].nullif("null").substr(1).replace("%c", ",").replace("%p", "%") for n in texts
    }
    # Distinct, so that the text is read before the join and not for each row that it matches.
    return rows.select(**values).cast(schema).distinct()
