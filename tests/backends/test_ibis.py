"""What differs between the databases behind Ibis."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import count
from math import inf

import duckdb
import ibis
import numpy as np
import polars as pl
import psycopg
import pyarrow as pa
import pytest

import clframe
from clframe._backends.frames import table_to_polars
from tests.backends import test_engines
from tests.backends.test_engines import CASES, NEED_ROWS
from tests.call import test_what_works_where as what_works
from tests.conftest import ENGINE_ZONE
from tests.helpers import assert_same, counts

NAMES = (f"ibis_{number}" for number in count())
rows = test_engines.rows


def put(connection, frame):
    if connection.name == "sqlite":
        # It has one type of float and no decimals, and its times are text.
        schema = ibis.Schema.from_polars(frame.schema)
        table = connection.create_table(next(NAMES), schema=schema)
        plain = frame.with_columns(pl.selectors.temporal().dt.to_string())
        marks = ", ".join("?" * frame.width)
        connection.con.executemany(f"insert into {table.get_name()} values ({marks})", plain.rows())
        return table
    arrow = frame.to_arrow(compat_level=pl.CompatLevel.oldest())
    if connection.name == "datafusion":
        connection.con.from_arrow(arrow, name := next(NAMES))
        return connection.table(name)
    if connection.name == "duckdb":
        # Ibis does not know DuckDB's time of day in nanoseconds.
        fields = (
            f.with_type(pa.time64("us")) if f.type == "time64[ns]" else f for f in arrow.schema
        )
        connection.con.register(name := next(NAMES), arrow.cast(pa.schema(fields)))
        return connection.table(name)
    return connection.create_table(next(NAMES), arrow)


@pytest.fixture(scope="module", params=["sqlite", "datafusion"])
def other(request):
    """The backends that the `engine` fixture leaves out."""
    connection = getattr(ibis, request.param).connect()
    yield connection
    connection.disconnect()


@pytest.fixture(scope="module")
def both(other, rows):
    if other.name == "sqlite":
        rows = rows.cast({"narrow": pl.Float64, "w": pl.Float64})
    return put(other, rows), rows


@pytest.mark.parametrize("name", CASES)
def test_other_backends_equal_polars(both, name):
    assert_same(*(CASES[name](clframe.evaluate(source)) for source in both))


@pytest.mark.parametrize("name", NEED_ROWS)
def test_many_batches_in_other_backends(both, name, monkeypatch):
    test_engines.test_rows_in_many_batches_give_the_same_table(*both, name, monkeypatch)


@pytest.mark.parametrize("features", what_works.TOGETHER, ids="-".join)
@pytest.mark.parametrize("method", what_works.IN_ENGINES)
def test_every_method_in_other_backends(other, method, features, tmp_path):
    what_works.test_cells_in_an_engine(lambda frame: put(other, frame), method, features, tmp_path)


@pytest.fixture(params=["duckdb", "postgres", "sqlite", "datafusion"])
def database(request):
    if request.param == "postgres":
        yield request.getfixturevalue("session")
        return
    connection = getattr(ibis, request.param).connect()
    if request.param == "duckdb":
        connection.raw_sql(f"set timezone = '{ENGINE_ZONE}'")
    yield connection
    connection.disconnect()


@pytest.fixture
def session(postgres):
    """A connection that may write, with settings that must change nothing."""
    connection = ibis.postgres.connect(
        host=postgres.con.info.host, user="tests", database="postgres"
    )
    connection.con.execute(
        f"set extra_float_digits = 0; set standard_conforming_strings = off; "
        f"set timezone = '{ENGINE_ZONE}'"
    )
    yield connection
    connection.disconnect()


def scored(**columns):
    frame = pl.DataFrame(columns)
    row = pl.int_range(pl.len())
    return frame.with_columns(y_true=row % 2, y_score=(row * 7 % 10 + 0.5) / 11)


KEYS = {
    "text": ["", None, "null", "=", "a,b", "%", "%c", "%p", "%s", "it's", '"', "a\\", "\\n", "é\n"],
    "one empty text": [""],
    "only null": pl.Series([None], dtype=pl.String),
    "wide integers": [2**62 + 1, 2**62 + 2, -1, None],
    "floats": [0.1 + 0.2, 0.3, 1e-300, inf, -inf, None],
    "flags": [True, False, None],
    "dates": [date(1969, 12, 31), date(2040, 1, 1), None],
    "times": [datetime(1969, 12, 31, 23, 59, 59, 999_999), datetime(2040, 1, 1, 0, 0, 0, 1), None],
    "zoned": [datetime(2025, 11, 2, hour, 30, tzinfo=UTC) for hour in (8, 9)],
    "times of day": [time(1, 2, 3, 4), time(1, 2, 3, 5), None],
    "bytes": [b"\xff,", b"", b"\\", None],
}
REFUSED = [("sqlite", "times of day"), ("postgres", "bytes"), ("datafusion", "bytes")]


@pytest.mark.parametrize("kind", KEYS)
def test_keys_travel_unchanged_both_ways(database, kind):
    frame = scored(key=pl.concat([pl.Series(KEYS[kind])] * 3))
    policy = frame.select(pl.col("key").unique(maintain_order=True)).with_columns(
        threshold=pl.int_range(1, pl.len() + 1) / 17
    )
    options = {"by": "key", "threshold": policy, "metrics": ["recall", "roc_auc"]}
    model = clframe.evaluate(put(database, frame))
    if (database.name, kind) in REFUSED:
        with pytest.raises(clframe.SchemaError, match=f"cannot be matched in {database.name}"):
            model.report(**options)
    else:
        assert_same(model.report(**options), frame.clf.report(**options), tolerance=0)


def test_a_large_policy_and_many_windows(database):
    hours = [datetime(2025, 1, 1) + timedelta(hours=i // 5) for i in range(10_000)]
    frame = scored(key=[f"k{i}" for i in range(10_000)], time=hours)
    policy = frame.select("key", threshold=pl.col("y_score").shuffle(0))
    options = {"threshold": policy, "every": "1h", "time": "time"}
    report = clframe.evaluate(put(database, frame)).report(**options)
    assert_same(report, frame.clf.report(**options))


def test_a_threshold_of_minus_infinity(database):
    model = clframe.evaluate(put(database, scored(key=[1, 2])))
    assert counts(model.report(threshold=-inf)) == [(1, 1, 0, 0)]
    assert table_to_polars(model.decide(threshold=-inf))["alert"].to_list() == [True, True]


def test_ibis_itself_can_run_what_decide_gives(database):
    decided = clframe.evaluate(put(database, scored(key=[1, 2]))).decide().order_by("key")
    outcomes = pl.DataFrame(decided.to_pyarrow()).select("threshold", "outcome")
    assert outcomes.rows() == [(0.5, "tn"), (0.5, "tp")]


def test_datafusion_reads_arrays_and_refuses_tags_by_name():
    frame = pl.DataFrame(
        {"y_true": [1, 0], "y_score": [[0.2, 0.8], [0.6, 0.4]], "tags": [["a"], []]}
    )
    model = clframe.evaluate(put(ibis.datafusion.connect(), frame))
    assert counts(model.report()) == [(1, 0, 0, 1)]
    with pytest.raises(clframe.SchemaError, match=r"in datafusion: .*Unnest"):
        model.report(y_true="tags", y_pred="tags", labels=["a", "b"], average="macro")


def test_many_classes(database):
    scores = np.random.default_rng(0).dirichlet(np.ones(25), 20)
    frame = pl.DataFrame(scores).with_columns(y_true=pl.int_range(20) + 3)
    options = {"y_score": dict(enumerate(frame.columns[:-1])), "average": "macro"}
    options["metrics"] = ["f1", "top_5_accuracy", "log_loss"]
    report = clframe.evaluate(put(database, frame)).report(**options)
    assert_same(report, frame.clf.report(**options))


def test_an_array_of_hundreds_of_classes_in_duckdb():
    random = np.random.default_rng(0)
    frame = pl.DataFrame(
        {"y_true": random.integers(0, 400, 1000), "y_score": random.dirichlet(np.ones(400), 1000)}
    )
    options = {"average": "macro", "labels": range(400)}
    options["metrics"] = ["f1", "roc_auc", "log_loss", "top_5_accuracy"]
    report = clframe.evaluate(duckdb.from_arrow(frame.to_arrow())).report(**options)
    assert_same(report, frame.clf.report(**options))


def test_sqlite_refuses_lists_by_name():
    connection = ibis.sqlite.connect()
    table = put(connection, scored(key=[1, 2]))
    with pytest.raises(clframe.SchemaError, match=r"in sqlite: .*Array"):
        clframe.evaluate(table).report(y_score=ibis.array([1 - table.y_score, table.y_score]))
    connection.disconnect()


@pytest.fixture
def read_only(postgres, session):
    session.con.execute("set default_transaction_read_only = on")
    return lambda frame: session.table(put(postgres, frame).op().name)


@pytest.mark.parametrize("features", what_works.TOGETHER, ids="-".join)
@pytest.mark.parametrize("method", what_works.IN_ENGINES)
def test_every_method_in_read_only_postgres(read_only, method, features, tmp_path):
    what_works.test_cells_in_an_engine(read_only, method, features, tmp_path)


@pytest.mark.parametrize("name", [*NEED_ROWS, "float32 list", "swept models"])
def test_many_batches_in_read_only_postgres(read_only, rows, name, monkeypatch):
    test_engines.test_rows_in_many_batches_give_the_same_table(
        read_only(rows), rows, name, monkeypatch
    )


def test_postgres_gives_exact_floats_and_its_session_stays_as_it_was(postgres, session):
    frame = pl.DataFrame({"y_true": 1, "y_score": np.random.default_rng(0).random(50)})
    model = clframe.evaluate(session.table(put(postgres, frame).op().name))
    state = (
        "select current_setting('extra_float_digits'), "
        "current_setting('standard_conforming_strings'), pg_my_temp_schema()"
    )
    with session.con.transaction():
        report = model.report(at={"recall": 0.8})
        assert report.select("threshold", "recall").row(0) == (frame["y_score"].sort()[10], 0.8)
        model.sweep([0.1, 0.2, 0.7])
        with pytest.raises(psycopg.errors.DivisionByZero):
            model.report(sample_weight=ibis._.y_score / (ibis._.y_true - 1))
        assert session.con.execute(state).fetchone() == ("0", "off", 0)


def made(session, columns, values):
    name = next(NAMES)
    session.con.execute(f"create table {name} ({columns}); insert into {name} values {values}")
    return session.table(name)


@pytest.mark.parametrize("kind", ["numeric", "numeric(4, 2)"])
def test_nan_in_a_postgres_numeric_is_missing(session, kind):
    model = clframe.evaluate(
        made(session, f"y_true int, y_score {kind}", "(1, .9), (0, 'NaN'), (0, .1)")
    )
    table = model.report(metrics="roc_auc")
    assert table.select("n_unscored", "roc_auc").row(0) == (1, 1)
    assert counts(model.report()) == [(1, 0, 0, 1)]
    assert model.report(by="y_score")["y_score"].to_list() == [Decimal("0.1"), Decimal("0.9"), None]


def test_nan_in_a_numeric_of_a_policy_in_postgres(session):
    policy = made(session, "key numeric(2, 1), threshold numeric", "(1, 0), ('NaN', 1)")
    assert counts(scored(key=[1.0, None]).clf.report(threshold=policy)) == [(0, 1, 1, 0)]


def test_postgres_enum_keys(session):
    kind = next(NAMES)
    session.con.execute(f"create type {kind} as enum ('web', 'app')")
    values = "('web', 1, .9), ('web', 0, .2), ('app', 1, .3), ('app', 0, .4)"
    model = clframe.evaluate(made(session, f"g {kind}, y_true int, y_score float", values))
    table = model.report(by="g", metrics="roc_auc")
    assert table.select("g", "roc_auc").rows() == [("app", 0), ("web", 1)]
    policy = pl.DataFrame({"g": ["web", "app", "store"], "threshold": [0.5, 0.1, 0.5]})
    assert counts(model.report(threshold=policy)) == [(2, 1, 0, 1)]
    decided = table_to_polars(model.decide(by="g", at={"recall": 1})).filter("alert")
    assert sorted(decided.select("g", "y_score").rows()) == [
        ("app", 0.3),
        ("app", 0.4),
        ("web", 0.9),
    ]


@pytest.mark.parametrize("kind", ["numeric", "real", "float"])
def test_postgres_arrays_are_read_from_their_first_place(session, kind):
    values = "(1, '{.25, .75}'), (0, '{.75, .25}'), (0, '{NaN, NaN}')"
    table = made(session, f"y_true int, y_score {kind}[]", values)
    for scores in ("y_score", table.y_score.cast("array<float32>")):
        assert counts(clframe.evaluate(table).report(y_score=scores)) == [(1, 0, 0, 1)]
