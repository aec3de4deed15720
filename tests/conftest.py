import os
import shutil
import subprocess
import sys
import tempfile
from glob import glob
from pathlib import Path

import duckdb
import ibis
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest

import clframe
from clframe._backends.pandas_columns import to_pandas

PUBLIC_DATA = Path(__file__).parents[2] / "shared" / "data"
# Neither UTC nor a zone that the tests use, and with clock changes in their data's span.
ENGINE_ZONE = "America/Los_Angeles"


class Runner:
    """Calls an evaluation on one kind of frame, and gives each result back as polars."""

    def __init__(self, kind, data, roles):
        self.kind = kind
        frame = pl.DataFrame(data)
        self.frame = (
            to_pandas(frame) if kind == "pandas" else frame.lazy() if kind == "lazy" else frame
        )
        self.evaluation = self.frame.clf(**roles)

    def __getattr__(self, method):
        def call(*args, **kwargs):
            result = getattr(self.evaluation, method)(*args, **kwargs)
            assert type(result) is type(self.frame)
            if isinstance(result, pd.DataFrame):
                assert isinstance(result.index, pd.RangeIndex) or method == "audit_sample"
                return pl.from_pandas(result)
            return result.lazy().collect()

        return call


@pytest.fixture(params=["polars", "lazy", "pandas"])
def clf(request):
    """`clf(data, **roles).report(...)` on each kind of frame."""
    return lambda data, **roles: Runner(request.param, data, roles)


@pytest.fixture(params=["polars", "lazy", "pandas", "duckdb"])
def anywhere(request):
    """The same as `clf`, and on DuckDB too."""
    if request.param != "duckdb":
        return lambda data, **roles: Runner(request.param, data, roles)
    connection = duckdb.connect()
    connection.execute(f"set timezone = '{ENGINE_ZONE}'")

    def in_duckdb(data, **roles):
        frame = connection.from_arrow(pl.DataFrame(data).to_arrow())
        evaluation = clframe.evaluate(frame, **roles)
        evaluation.frame = frame
        return evaluation

    return in_duckdb


@pytest.fixture(scope="session")
def public_data():
    if not PUBLIC_DATA.is_dir():
        pytest.skip("the public data sets are not in shared/data beside the checkout")
    return PUBLIC_DATA


@pytest.fixture(scope="session")
def alerts():
    return clframe.datasets.make_alerts(20_000, seed=3)


@pytest.fixture(scope="session")
def spark():
    pyspark = pytest.importorskip("pyspark.sql", reason="PySpark is not installed")
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    session = (
        pyspark.SparkSession.builder.master("local-cluster[2,1,1024]")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.driver.bindAddress", "127.0.0.1")
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .config("spark.sql.shuffle.partitions", "2")
        # These only make many small queries quicker to start.
        .config("spark.python.sql.dataFrameDebugging.enabled", "false")
        .config("spark.sql.adaptive.enabled", "false")
        .config("spark.sql.codegen.wholeStage", "false")
        .config("spark.driver.extraJavaOptions", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
        .config("spark.executor.extraJavaOptions", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
        .config("spark.sql.session.timeZone", ENGINE_ZONE)
        .getOrCreate()
    )
    yield session
    session.stop()


@pytest.fixture(scope="session")
def postgres():
    """A server of our own, which listens only on a socket in its folder."""
    candidates = [shutil.which("initdb"), *glob("/usr/lib/postgresql/*/bin/initdb")]
    if not any(candidates):
        pytest.skip("PostgreSQL is not installed")
    programs = Path(next(filter(None, candidates))).parent
    # It refuses to run as root.
    user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-A", "trust", "-U", "tests", "-E", "UTF8", "--no-locale", "--no-sync")
        settings = (
            f"-k {folder} -c listen_addresses= -c fsync=off -c jit=off -c statement_timeout=120s"
        )
        run("pg_ctl", "-l", f"{folder}/log", "-o", settings, "start")
        try:
            connection = ibis.postgres.connect(host=folder, user="tests", database="postgres")
            yield connection
            connection.disconnect()
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


@pytest.fixture(
    scope="session",
    params=[
        "duckdb",
        "ibis",
        "postgres",
        # PySpark leaves its sockets to the garbage collector.
        pytest.param(
            "spark",
            marks=[
                pytest.mark.filterwarnings("ignore::ResourceWarning"),
                pytest.mark.xdist_group("spark"),
            ],
        ),
    ],
)
def engine(request):
    return request.param


@pytest.fixture(scope="session")
def load(engine, request, tmp_path_factory):
    """Puts a polars frame into the engine, by way of a parquet file."""
    if engine == "spark":
        read = request.getfixturevalue("spark").read.parquet
    elif engine == "postgres":
        server = request.getfixturevalue("postgres")

        def read(path):
            table = server.create_table(Path(path).parent.name, pq.read_table(path))
            server.raw_sql("analyze").close()
            return table
    else:
        connection = duckdb.connect()
        read = (
            connection if engine == "duckdb" else ibis.duckdb.from_connection(connection)
        ).read_parquet
        connection.execute(f"set timezone = '{ENGINE_ZONE}'")

    def loaded(frame):
        path = tmp_path_factory.mktemp("engine") / "rows.parquet"
        frame.write_parquet(path)
        return read(str(path))

    return loaded
