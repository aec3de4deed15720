"""The same call gives the same table, or the same refusal, wherever the rows live.

`CLFRAME_DRAWS=5000` draws more, and `CLFRAME_FIRST_DRAW` others.
"""

import io
import os
import pickle
import subprocess
import sys

import duckdb
import ibis
import pandas as pd
import polars as pl
import pytest

import clframe
from clframe._backends.frames import table_to_polars
from tests.backends.draws import SCHEMA, draw
from tests.helpers import assert_same

FIRST = int(os.environ.get("CLFRAME_FIRST_DRAW", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("CLFRAME_DRAWS", "200")))
IN_PANDAS = {
    pl.Int64: "Int64",
    pl.Float64: "float64",
    pl.Float32: "float32",
    pl.Boolean: "boolean",
    pl.String: "string",
    pl.Datetime: "datetime64[us, UTC]",
}


def in_pandas(frame):
    """From plain values, and so without any converter of clframe's."""
    types = {name: IN_PANDAS[dtype.base_type()] for name, dtype in frame.schema.items()}
    for name, dtype in frame.schema.items():
        if zone := getattr(dtype, "time_zone", None):
            types[name] = f"datetime64[us, {zone}]"
    return pd.DataFrame({c.name: pd.Series(c.to_list(), dtype=types[c.name]) for c in frame})


def answer(drawn, frame, place, then=lambda result: result):
    arguments = drawn.arguments
    if drawn.saved_by:
        # An engine's times have no zone of their own.
        arguments = arguments | {"time_zone": drawn.saved_by.get("time_zone")}
    try:
        table = table_to_polars(
            then(getattr(clframe.evaluate(place(frame)), drawn.method)(**arguments))
        )
    except clframe.ClframeError as error:
        return error
    if drawn.method in ("decide", "audit_sample"):
        return table.sort("id").select("id", *table.columns[len(SCHEMA) :])
    return table


def frame_of(drawn):
    frame = pl.DataFrame(drawn.columns, SCHEMA)
    return frame.clf.sweep(**drawn.saved_by) if drawn.saved_by else frame


def assert_one_answer(seed, places):
    frame = frame_of(drawn := draw(seed))
    expected = answer(drawn, frame, pl.DataFrame.clone)
    for name, place in places.items():
        if drawn.method == "audit_sample" and name not in ("lazy", "pickled", "pandas"):
            # The engines refuse it, and say how to draw in memory.
            continue
        actual = answer(drawn, frame, *place)
        try:
            assert type(actual) is type(expected), (actual, expected)
            if isinstance(expected, Exception):
                assert str(actual) == str(expected)
            else:
                # Finite differences keep about seven digits of sums that were added in any order.
                assert_same(actual, expected, tolerance=1e-6, check_dtypes=name != "pandas")
        except AssertionError as error:
            error.add_note(f"In {name}: {drawn.method}({drawn.arguments})")
            raise


@pytest.mark.parametrize("seed", SEEDS)
def test_in_one_process(seed):
    places = {
        "lazy": [pl.DataFrame.lazy],
        "pickled": [pl.DataFrame.lazy, lambda result: pickle.loads(pickle.dumps(result))],
        "pandas": [in_pandas],
        "duckdb": [lambda frame: duckdb.from_arrow(frame.to_arrow())],
    }
    assert_one_answer(seed, places)


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 4])
def test_through_ibis(seed, tmp_path):
    def load(rows):
        rows.write_parquet(tmp_path / "rows.parquet")
        return ibis.duckdb.connect().read_parquet(tmp_path / "rows.parquet")

    assert_one_answer(seed, {"ibis": [load]})


@pytest.mark.parametrize("seed", SEEDS[::10])
def test_in_each_engine(seed, load):
    assert_one_answer(seed + 10**6, {"engine": [load]})


def test_most_draws_give_a_table():
    answers = [answer(item, frame_of(item), pl.DataFrame.clone) for item in map(draw, range(100))]
    assert sum(isinstance(item, pl.DataFrame) for item in answers) > 55


def test_a_serialized_query_runs_in_another_process(tmp_path):
    rows = pl.DataFrame({"y_true": [2, 1, 0], "p": [1, 0, 0], "q": [0, 1, 0], "r": [0, 0, 1]})
    model = rows.lazy().clf(y_score={2: "p", 1: "q", 0: "r"})
    alerts = clframe.datasets.make_alerts(3000).lazy().clf(time="time")
    queries = [model.report(average="macro"), alerts.monitor((None, "2025-03-03"), every="1w")]
    script = (
        "import sys, polars as pl; "
        "sys.stdout.buffer.write(pl.LazyFrame.deserialize(sys.argv[1]).collect().serialize())"
    )
    for query in queries:
        query.serialize(tmp_path / "query")
        command = [sys.executable, "-c", script, tmp_path / "query"]
        printed = subprocess.run(command, check=True, capture_output=True).stdout
        assert_same(pl.DataFrame.deserialize(io.BytesIO(printed)), query.collect())
    assert queries[0].collect()["accuracy"].item() == 1


def test_a_pickled_monitor_knows_coverage_from_other_metrics():
    rows = clframe.datasets.make_alerts(600, seed=0)
    is_lone = pl.int_range(pl.len()) == 599
    rows = rows.with_columns(pl.when(~is_lone).then("y_score"), is_lone=is_lone).lazy()
    table = rows.clf.monitor(
        (None, "2025-03-03"), by="is_lone", metrics=["psi", "coverage"], time="time"
    )
    assert pickle.loads(pickle.dumps(table)).collect().equals(table.collect())
