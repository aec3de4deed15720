"""A random frame that is saved in any format gives the frame's own results. All are synthetic."""

import gzip
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import pytest
from hypothesis import example, given, reject
from hypothesis import strategies as st

import clframe
from clframe._cli.main import main
from clframe._files.writing import WRITERS
from tests.helpers import assert_same

AWKWARD = ["-18", "+441234", "3.10", "12E3", "007", "=1+1", "'=a", "@x", 'a"b', '"', "a,b", "a;b"]
AWKWARD += ["a\nb", "é", "NA", "1", "1.0", "a\\", "a|b", "a b"]
TEXT = st.sampled_from(AWKWARD) | st.text('ab1,;"\n\\é', min_size=1).map(str.strip).filter(bool)
SCORES = st.floats(0, 1) | st.sampled_from([1e-10, 0.9999999996, 0.30000000000000004])


@st.composite
def frames(draw, keys=TEXT):
    row = st.tuples(st.none() | keys, TEXT, st.integers(0, 1), SCORES)
    rows = draw(st.lists(row, min_size=1, max_size=12))
    return pl.DataFrame(rows, ["key", "note", "y_true", "y_score"], orient="row")


def write_gzipped(rows, path):
    path.write_bytes(gzip.compress(rows.write_csv().encode()))


SAVERS = {
    **{f"ours{suffix}": write for suffix, write in WRITERS.items()},
    "pandas.csv": lambda rows, path: rows.to_pandas().to_csv(path),
    "quoted.csv": lambda rows, path: rows.write_csv(path, quote_style="always"),
    "german.csv": lambda rows, path: rows.write_csv(path, separator=";", decimal_comma=True),
    "tabs.tsv": lambda rows, path: rows.write_csv(path, separator="\t"),
    "windows.csv": lambda rows, path: path.write_bytes(rows.write_csv().encode("cp1252")),
    "wide.txt": lambda rows, path: path.write_bytes(rows.write_csv().encode("utf-16")),
    "zipped.csv.gz": write_gzipped,
    "rows.feather": lambda rows, path: rows.write_ipc(path),
}


@pytest.mark.parametrize("name", SAVERS)
@given(rows=frames())
def test_no_row_or_digit_is_lost(name, rows):
    if not name.startswith("ours"):
        # Another program's apostrophe before a formula is read as a spreadsheet reads it.
        rows = rows.with_columns(pl.col("note").replace("'=a", "a"))
    with TemporaryDirectory() as folder:
        SAVERS[name](rows, Path(folder, name))
        decided = clframe.evaluate(Path(folder, name)).decide().lazy().collect()
    read = decided.select(pl.col("note").cast(pl.String), "y_true", pl.col("y_score").cast(float))
    assert read.rows() == rows.drop("key").rows()


KEYS = [TEXT, st.sampled_from(["", " a", "a "]), st.integers(-20, 20), st.booleans()]
KEYS += [st.dates(date(2025, 1, 1), date(2025, 1, 3)), st.sampled_from([0.1, 1e-7, 2.0])]


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".json", ".xlsx"])
@given(rows=st.sampled_from(KEYS).flatmap(frames))
@example(rows=pl.DataFrame({"key": ["-18", "-18", "a"], "y_true": [1, 0, 0], "y_score": 0.2}))
def test_a_policy_decides_as_it_does_through_parquet(suffix, rows):
    # Under this floor, a slice whose best row is a false alarm never alerts.
    pick = "pick_threshold rows.parquet --by key --minimize cost --costs fp=1 fn=2 --out"
    decide = "decide rows.parquet --default-threshold 0.5 --out decided.parquet --threshold"
    is_blank = rows["key"].dtype == pl.String and (rows["key"] == "").any()
    with TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        rows.write_parquet("rows.parquet")
        if suffix == ".xlsx" and is_blank:
            assert main([*pick.split(), "policy.xlsx"]) == 2
            return
        results = []
        for policy in ("policy.parquet", f"policy{suffix}"):
            assert main([*pick.split(), policy]) == 0
            assert main([*decide.split(), policy]) == 0
            results.append(pl.read_parquet("decided.parquet"))
    assert_same(*results, tolerance=0)


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".json", ".xlsx"])
@given(rows=frames())
def test_a_saved_sweep_rolls_up_as_it_does_in_memory(suffix, rows):
    sweep = rows.clf.sweep([0.1, 0.30000000000000004], by="key")
    try:
        in_memory = sweep.clf.rollup(by="key")
    except clframe.DataError:
        # A null key whose counts happen to be the sum of the others' is taken for a total.
        assert rows["key"].has_nulls()
        reject()
    with TemporaryDirectory() as folder:
        WRITERS[suffix](sweep, Path(folder, f"saved{suffix}"))
        rolled_up = clframe.evaluate(Path(folder, f"saved{suffix}")).rollup(by="key")
    tables = [
        table.with_columns(pl.col("key").cast(pl.String)).sort("key", "threshold")
        for table in (rolled_up, in_memory)
    ]
    assert_same(*tables, tolerance=0)
