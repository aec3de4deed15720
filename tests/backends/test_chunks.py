"""The reference's histogram is summed a chunk of rows at a time."""

import os
import subprocess
import sys

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from clframe._scan import chunks


def test_chunks_give_the_sums_of_all_rows_and_hold_few(monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_ROWS", 1000)
    n = pl.int_range(2_000_000)
    key = pl.when(n % 7 > 0).then((n % 7).cast(pl.String))
    rows = pl.select(key=key, fine=n % 3, edge=n * 1.0, weight=n % 5 * 1.0)

    def summed(terms):
        return terms.group_by("key", "fine").agg(pl.max("edge"), pl.sum("weight"))

    found = chunks.merged_in_chunks(pl.concat(part.lazy() for part in rows.iter_slices(50_000)))
    assert_frame_equal(summed(found), summed(rows), check_row_order=False)
    assert len(found) < len(rows) / 4


@pytest.mark.parametrize(
    "by",
    [None, "channel", pl.col("channel").cast(pl.Categorical), [pl.col("amount") > 50, "country"]],
)
def test_psi_is_the_same_in_chunks(alerts, by, monkeypatch, tmp_path):
    alerts.write_parquet(tmp_path / "rows.parquet", row_group_size=500)
    model = pl.scan_parquet([tmp_path / "rows.parquet"] * 40).clf(time="time")
    table = model.monitor((None, "2025-03-01"), every="1mo", by=by, metrics="psi")
    whole = table.collect()
    monkeypatch.setattr(chunks, "_CHUNK_ROWS", 1000)
    assert_frame_equal(table.collect(), whole)
    assert whole["value"].max() > 0


def test_queries_inside_queries_end_on_a_single_thread(alerts, tmp_path):
    alerts.write_parquet(tmp_path / "rows.parquet")
    script = """
import polars as pl, clframe
clframe._scan.chunks._CHUNK_ROWS = 1000
model = pl.scan_parquet(["rows.parquet"] * 40).clf(time="time")
before = (None, "2025-03-01")
calls = [lambda: model.monitor(before, every="1mo"), lambda: model.sweep(by="channel")]
for engine in ("in-memory", "streaming"):
    for call in calls:
        assert len(pl.concat([call(), call()]).collect(engine=engine))
        assert all(map(len, pl.collect_all([call(), call()], engine=engine)))
"""
    (tmp_path / "script.py").write_text(script)
    environment = os.environ | {"POLARS_MAX_THREADS": "1"}
    subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, check=True, timeout=300
    )
