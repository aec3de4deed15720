"""The operations that narwhals cannot express, in Ibis. Every `frame` is an Ibis table.

Ibis compiles a query for one of many databases, which it calls backends. Much of this file works
round a fault or a limit of Postgres, SQLite or DataFusion, and each such place says which.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from uuid import uuid4

import ibis
import ibis.expr.operations as ops
import numpy as np
import polars as pl
import polars.selectors as cs
import pyarrow as pa
from ibis.common.exceptions import TranslationError

from clframe._backends.engines.native import Native, small_table_key
from clframe._spec.types import AnyExpr, AnyFrame, Array
from clframe.errors import SchemaError

_MICROSECONDS_PER_SECOND = 1_000_000
_MAX_INLINED_COLUMNS = 10
"""In Postgres and SQLite, a select with an expression that reads more columns is kept apart."""
_ALL_ROWS = 2**62
"""A LIMIT that cuts off no row."""
_POSTGRES_ROWS_PER_FETCH = 100_000
_SENT_TABLE_PREFIX = "clframe_table_"


class Ibis(Native):
    """The engine's own operations for an Ibis table."""

    def rename_columns(self, frame: AnyFrame, names: Sequence[str]) -> AnyFrame:
        """Rename all columns by position.

        The workarounds are applied too, as this may be the last step of a query for the user.
        """
        return _with_workarounds(frame).rename(dict(zip(names, frame.columns, strict=True)))

    def with_expression(
        self, frame: AnyFrame, name: str, expression: AnyExpr
    ) -> tuple[AnyFrame, str]:
        """Return the frame with an Ibis expression added as `name`, and Ibis's name for it."""
        (column,) = frame.bind(expression)
        return frame.mutate(**{name: column}), column.get_name()

    def with_readable_copy(self, frame: AnyFrame, name: str, column: str) -> AnyFrame:
        """Add a copy of `column` as `name`, in a form that every database reads alike."""
        value = frame[column]
        if value.type().is_array():
            # For Postgres, sqlglot adds one too many to an index into what it knows is an array.
            # The coalesce changes no value, and hides the type.
            value = ibis.coalesce(value, value)
        elif value.type().is_floating() and _database_name(frame) == "datafusion":
            # DataFusion orders -0.0 below 0.0, and adding zero turns the one into the other.
            value += 0
        return frame.mutate(**{name: value})

    def to_arrow(self, frame: AnyFrame) -> pa.Table:
        """Run the query and return its rows, or refuse one that Ibis cannot compile."""
        database = _database_name(frame)
        try:
            with _dropping_sent_tables(frame) as query:
                query = _with_workarounds(query)
                if database == "postgres":
                    return _fetch_from_postgres(query)
                if database == "sqlite":
                    return _fetch_from_sqlite(query)
                return query.to_pyarrow()
        except TranslationError as error:
            raise SchemaError(f"Ibis cannot run this call in {database}: {error}") from error

    def with_exact_text(self, frame: AnyFrame, column: str) -> AnyFrame:
        """Replace the column by its cast to plain text."""
        return frame.mutate(**{column: _force_cast(frame[column], "string")})

    def with_parsed_time(self, frame: AnyFrame, name: str, column: str, zoned: bool) -> AnyFrame:
        """Refuse to read times from text, for which the databases have no common way."""
        raise SchemaError(
            "Through Ibis, times cannot be read from text, as each database does that in its own "
            "way. Cast the column to a timestamp."
        )

    def with_microseconds(self, frame: AnyFrame, column: str, dtype: pl.DataType) -> AnyFrame:
        """Return the frame with a date or time replaced by its microseconds since 1970.

        No one operation of Ibis does that exactly on all databases.
        """
        time = frame[column]
        database = _database_name(frame)
        if database == "postgres":
            # Its seconds have a fraction, although Ibis takes them for an integer.
            elapsed = _force_cast(time.epoch_seconds() * _MICROSECONDS_PER_SECOND, "int64")
        elif database == "datafusion":
            elapsed = time.cast("timestamp(6)").cast("int64")
        elif database == "sqlite":
            elapsed = _sqlite_microseconds(time)
        else:
            if dtype == pl.Date:
                time = time.cast("timestamp")
            epoch = datetime(1970, 1, 1, tzinfo=UTC if time.type().timezone else None)
            elapsed = time.delta(ibis.literal(epoch), unit="microsecond")
        return frame.mutate(**{column: elapsed})

    def with_edges_reached(self, frame: AnyFrame, name: str, column: str, edges: Array) -> AnyFrame:
        """Return the frame with `name`: how many ascending edges are at or below `column`.

        Each row is joined with the interval between two edges that holds its value. To make that
        a join on equality, the range of the edges is cut into cells of equal width, and a row is
        compared only with the few intervals that reach its cell. A binary search will not do,
        since Postgres would expand its steps into one another.
        """
        value = frame[column]
        first_edge = float(edges[0])
        last_edge = float(edges[-1])
        # Dividing first avoids an overflow. A single edge spans nothing, and any width will do.
        cell_width = (last_edge / len(edges) - first_edge / len(edges)) or 1.0
        clipped = value.cast("float64").clip(first_edge, last_edge)
        cell = (clipped / cell_width - first_edge / cell_width).floor().cast("int64")

        intervals = _send_table(_intervals_by_cell(edges, cell_width), frame)
        is_in_interval = [
            cell == intervals.cell,
            intervals.low_edge.isnull() | (intervals.low_edge <= value),
            intervals.high_edge.isnull() | (value < intervals.high_edge),
        ]
        kept_columns = [kept for kept in frame.columns if kept != name]
        return frame.left_join(intervals, is_in_interval).select(*kept_columns, **{name: "reached"})

    def join_small(self, frame: AnyFrame, table: pl.DataFrame, on: list[str]) -> AnyFrame:
        """Return a left join with a polars table in which null keys match, or a cross join.

        Unless the conditions are equalities with plain columns, Postgres and SQLite try every pair
        of rows. So each key is matched by two equalities: of whether it is null, and of its value
        with nulls filled by the same placeholder on both sides.
        """
        if not on:
            return frame.cross_join(_send_table(table, frame))

        # For each column of the table to match, the expression on the frame that must equal it.
        frame_sides = {}
        for key in on:
            table_key = table[small_table_key(key)]
            frame_sides[f"{key}_is_null"] = frame[key].isnull()
            table = table.with_columns(table_key.is_null().alias(f"{key}_is_null"))
            # Any value of the key's type serves as the placeholder. If the table has only nulls,
            # the first equality is enough.
            placeholder = table_key.drop_nulls()[:1]
            if len(placeholder):
                frame_sides[table_key.name] = frame[key].fill_null(placeholder[0])
                table = table.with_columns(table_key.zip_with(table_key.is_not_null(), placeholder))

        small = _send_table(table, frame)
        equalities = [frame_side == small[name] for name, frame_side in frame_sides.items()]
        return frame.left_join(small, equalities).drop(*(f"{key}_is_null" for key in on))

    def one_row_per_class(
        self, frame: AnyFrame, class_columns: Mapping[str, list[str]]
    ) -> AnyFrame:
        """Number the rows as `row`, and repeat each for every `class` with that class's values."""
        n_classes = len(next(iter(class_columns.values())))
        classes = pl.DataFrame({"class": pl.int_range(n_classes, dtype=pl.Int32, eager=True)})
        frame = frame.mutate(row=ibis.row_number())
        frame = self.join_small(frame, classes, [])
        class_values = {}
        for name, columns in class_columns.items():
            branches = [(k, frame[column]) for k, column in enumerate(columns)]
            class_values[name] = frame["class"].cases(*branches)
        return frame.mutate(**class_values)


def _database_name(frame: AnyFrame) -> str:
    """Return Ibis's name for the database that holds the frame, such as "postgres"."""
    return str(frame.get_backend().name)


def _force_cast(value: AnyExpr, dtype: object) -> AnyExpr:
    """Return a cast that is kept even if Ibis believes that the value has that type already.

    Ibis can be wrong about that: it takes a Postgres enum for text, for example.
    """
    return ops.Cast(value, dtype).to_expr()


def _sqlite_microseconds(time: AnyExpr) -> AnyExpr:
    """Return a SQLite time as microseconds since 1970.

    SQLite holds times as text, and its own functions round them to the millisecond. So the
    fraction of a second is read from the text.
    """
    text = time.cast("string")
    seconds = text.re_replace(r"\.\d+", "").cast("timestamp").epoch_seconds().cast("int64")
    fraction_digits = text.re_extract(r"\.(\d+)", 1).fill_null("")
    six_digits = (fraction_digits + "000000")[:6]
    return seconds * _MICROSECONDS_PER_SECOND + six_digits.cast("int64")


def _intervals_by_cell(edges: Array, cell_width: float) -> pl.DataFrame:
    """Return each interval between ascending edges, once for every cell that it may reach.

    The cells have the width `cell_width`, and are numbered from 0 at the first edge. The columns
    are `reached` (the number of edges at or below the interval), `low_edge`, `high_edge` and
    `cell`. The first interval has a null `low_edge`, and the last a null `high_edge`.
    """
    edge_values = pl.Series(edges)
    no_edge = edge_values.clear(1)
    edge_cells = edge_values.cast(pl.Float64) / cell_width - float(edges[0]) / cell_width
    edge_cells = edge_cells.floor().cast(pl.Int64)
    # One more cell on each side allows for a database that rounds differently.
    first_cells = pl.concat([edge_cells[:1], edge_cells]) - 1
    last_cells = pl.concat([edge_cells, edge_cells[-1:]]) + 1
    intervals = pl.DataFrame(
        {
            "reached": np.arange(len(edges) + 1, dtype=np.int32),
            "low_edge": pl.concat([no_edge, edge_values]),
            "high_edge": pl.concat([edge_values, no_edge]),
            "cell": pl.int_ranges(first_cells, last_cells + 1, eager=True),
        }
    )
    return intervals.explode("cell", empty_as_null=False)


def _with_workarounds(frame: AnyFrame) -> AnyFrame:
    """Return the same query, rewritten to avoid the faults and limits of its database."""
    database = _database_name(frame)
    if database == "postgres":
        # Postgres reads a constant such as 1.0 as a decimal, which Ibis then takes for a float.
        floats = {
            name: _force_cast(frame[name], dtype)
            for name, dtype in frame.schema().items()
            if dtype.is_floating()
        }
        frame = frame.mutate(**floats)

    def rewrite(node: AnyExpr, rewritten_arguments: Mapping[str, object] | None) -> AnyExpr:
        # Ibis calls this on each operation, from the innermost outwards.
        if rewritten_arguments:
            node = node.copy(**rewritten_arguments)
        return _rewrite_operation(node, database)

    return frame.op().replace(rewrite).to_expr()


def _rewrite_operation(node: AnyExpr, database: str) -> AnyExpr:
    """Return an equivalent of one operation of a query that the database runs well."""
    if database == "datafusion" and isinstance(node, ops.Literal) and node.value == -np.inf:
        # Ibis would write this constant without its sign.
        return ops.Negate(node.copy(value=np.inf))
    if database == "sqlite" and isinstance(node, ops.JoinChain):
        # An alias makes a WITH clause. SQLite's parser takes only some fifteen nested queries.
        return node.to_expr().alias(ibis.util.gen_name("clframe")).op()
    if database in ("postgres", "sqlite") and isinstance(node, ops.Project):
        # Both copy a subquery's expression into each place that uses it, unless a LIMIT stands
        # between them. With many classes, Postgres would run out of memory.
        max_columns_read = max(
            len(expression.find(ops.Field, filter=ops.Value)) for expression in node.values.values()
        )
        if max_columns_read > _MAX_INLINED_COLUMNS:
            return ops.Limit(node, _ALL_ROWS, 0)
    return node


def _fetch_from_sqlite(frame: AnyFrame) -> pa.Table:
    """Run a query in SQLite and return its rows, with every digit of its 64-bit integers."""
    schema = frame.schema()
    # They are fetched as text, since Ibis would make floats of a column that has a null.
    integers_as_text = {
        name: _force_cast(frame[name], dtype).cast("string")
        for name, dtype in schema.items()
        if dtype.is_int64()
    }
    return frame.mutate(**integers_as_text).to_pyarrow().cast(schema.to_pyarrow())


def _fetch_from_postgres(frame: AnyFrame) -> pa.Table:
    """Run a query in Postgres and return its rows, whatever the session's settings.

    This uses a cursor of its own. Inside a transaction, Ibis's `to_pyarrow` hides an error of the
    query behind one about its cursor.
    """
    backend = frame.get_backend()
    schema = frame.schema()
    # Arrow's decimals have no NaN.
    decimals_without_nan = {
        name: frame[name].nullif(ibis.literal("NaN").cast(dtype))
        for name, dtype in schema.items()
        if dtype.is_decimal()
    }
    frame = frame.mutate(**decimals_without_nan)
    backend._run_pre_execute_hooks(frame)

    row_type = schema.as_struct().to_pyarrow()
    batches = []
    with backend.con.transaction(force_rollback=True), backend.con.cursor() as cursor:
        # Under other settings, Postgres rounds the floats that it sends, and reads a backslash as
        # an escape. The rollback restores the user's settings.
        cursor.execute(
            "set local extra_float_digits = 3; set local standard_conforming_strings = on"
        )
        cursor.execute(backend.compile(frame))
        while rows := cursor.fetchmany(_POSTGRES_ROWS_PER_FETCH):
            batches.append(pa.RecordBatch.from_struct_array(pa.array(rows, row_type)))
    return pa.Table.from_batches(batches, schema.to_pyarrow())


def _send_table(table: pl.DataFrame, frame: AnyFrame) -> AnyFrame:
    """Return a small polars table as an Ibis table that can be joined with `frame`."""
    arrow_table = table.to_arrow(compat_level=pl.CompatLevel.oldest())
    schema = ibis.Schema.from_pyarrow(arrow_table.schema)
    database = _database_name(frame)
    if database not in ("postgres", "datafusion", "sqlite"):
        return _named_as_ours(ibis.memtable(arrow_table).op()).to_expr()

    unsupported_types = cs.time() if database == "sqlite" else cs.binary() | cs.nested()
    unsupported = table.select(unsupported_types).dtypes
    if unsupported:
        raise SchemaError(
            f"A {unsupported[0]} key cannot be matched in {database}. Cast it to text."
        )
    if database == "sqlite":
        # Integers are sent as objects, or a column that has a null would become floats.
        memtable = ibis.memtable(arrow_table.to_pandas(integer_object_nulls=True), schema=schema)
        return _named_as_ours(memtable.op()).to_expr()
    return _table_from_text_constants(table, schema)


def _named_as_ours(memtable: AnyExpr) -> AnyExpr:
    """Return the operation of a memtable under a new name, which tells it from the user's own."""
    return memtable.copy(name=f"{_SENT_TABLE_PREFIX}{uuid4().hex}")


@contextmanager
def _dropping_sent_tables(frame: AnyFrame) -> Iterator[AnyFrame]:
    """Yield the same query, and afterwards drop the tables of `_send_table` that it made.

    Ibis keeps a memtable in the database until the connection closes. It also sends each only once,
    so every query gets copies of its own.
    """
    copies = {
        memtable: _named_as_ours(memtable)
        for memtable in frame.op().find(ops.InMemoryTable)
        if memtable.name.startswith(_SENT_TABLE_PREFIX)
    }
    backend = frame.get_backend()
    if not copies or backend.name not in ("sqlite", "duckdb"):
        yield frame
        return
    kind = "table" if backend.name == "sqlite" else "view"
    try:
        yield frame.op().replace(copies).to_expr()
    finally:
        for copy in copies.values():
            # With some versions of sqlglot, Ibis's own `drop_table` leaves out the name.
            backend.con.execute(f"drop {kind} if exists {copy.name}")


def _table_from_text_constants(table: pl.DataFrame, schema: ibis.Schema) -> AnyFrame:
    """Return a query that makes the table's distinct rows from one text constant per column.

    It is for Postgres and DataFusion, which run the unnests of one select side by side. A memtable
    would need the right to create tables, and Ibis is slow to compile an array.
    """
    table = table.with_columns(cs.time().dt.to_string())
    # Commas part the values, so those within a value are escaped, as is the escape character.
    escaped = pl.all().cast(pl.String).str.replace_many({",": "%c", "%": "%p"})
    # Each value starts with "=", so that no text, even an empty one, is mistaken for a null.
    encoded = escaped.str.replace("^", "=").fill_null("null")
    text_by_column = table.select(encoded.str.join(",")).row(0, named=True)

    one_row = ibis.literal(1).name("one").as_table()
    encoded_rows = one_row.select(
        **{name: ibis.literal(text).split(",").unnest() for name, text in text_by_column.items()}
    )
    decoded = {
        name: encoded_rows[name].nullif("null").substr(1).replace("%c", ",").replace("%p", "%")
        for name in text_by_column
    }
    # With `distinct`, the text is decoded before the join, and not for each row that it matches.
    return encoded_rows.select(**decoded).cast(schema).distinct()
