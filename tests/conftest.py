import os
import sys
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pytest

import clframe

PUBLIC_DATA = Path(__file__).parents[2] / "shared" / "data"
# Neither UTC nor a zone that the tests use, and with clock changes in their data's span.
ENGINE_ZONE = "America/Los_Angeles"


class Runner:
    """Calls an evaluation on one kind of frame, and gives each result back as polars."""

    def __init__(self, kind, data, roles):
        self.kind = kind
        frame = pl.DataFrame(data)
        self.frame = {"polars": frame.clone, "lazy": frame.lazy, "pandas": frame.to_pandas}[kind]()
        self.evaluation = self.frame.clf(**roles)

    def __getattr__(self, method):
        def call(*args, **kwargs):
            result = getattr(self.evaluation, method)(*args, **kwargs)
            assert type(result) is type(self.frame)
            if isinstance(result, pd.DataFrame):
                assert isinstance(result.index, pd.RangeIndex)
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
    return lambda data, **roles: clframe.evaluate(
        connection.from_arrow(pl.DataFrame(data).to_arrow()), **roles
    )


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
        .config("spark.sql.session.timeZone", ENGINE_ZONE)
        .getOrCreate()
    )
    yield session
    session.stop()


@pytest.fixture(
    scope="session",
    params=[
        "duckdb",
        # PySpark leaves its sockets to the garbage collector.
        pytest.param("spark", marks=pytest.mark.filterwarnings("ignore::ResourceWarning")),
    ],
)
def load(request, tmp_path_factory):
    """Puts a polars frame into the engine, by way of a parquet file."""
    if request.param == "spark":
        read = request.getfixturevalue("spark").read.parquet
    else:
        connection = duckdb.connect()
        connection.execute(f"set timezone = '{ENGINE_ZONE}'")
        read = connection.read_parquet

    def loaded(frame):
        path = tmp_path_factory.mktemp("engine") / "rows.parquet"
        frame.write_parquet(path)
        return read(str(path))

    return loaded
