"""`python -m benchmarks.interfaces [method ...]`: each method of rows through each interface.

The inputs are unlike those of the other benchmarks, which the code was tuned on.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import polars as pl

import clframe
from benchmarks.markdown import show
from benchmarks.rows import make_rows

BY, WEEKLY = {"by": "segment"}, {"by": "segment", "every": "1w", "time": "time"}
SINCE = {"reference": ["2025-01-01", "2025-03-17"], "time": "time"}
ARGUMENTS = {
    "report": BY,
    "sweep": BY,
    "confusion_matrix": BY,
    "calibration": BY,
    "bands": BY,
    "pick_threshold": BY,
    "check": BY | {"at_least": {"recall": 0.1}},
    "compare": BY | {"challenger": "rival"},
    "leaderboard": BY | {"y_score": ["y_score", "rival"]},
    "weak_slices": {"columns": ["segment"]},
    "decide": {"threshold": 0.5},
    "disparity": {"groups": "segment"},
    "monitor": WEEKLY | SINCE,
    "estimate": WEEKLY | SINCE,
    "explain_change": BY | SINCE,
    "labels_needed": BY | {"within": 0.05},
    "audit_sample": BY | {"n": 900},
    "review": BY,
}


def _rows(n_rows, n_segments, prevalence):
    rows = make_rows(n_rows, n_segments, prevalence, with_time=True)
    return rows.with_columns(
        pl.col("time").dt.replace_time_zone(None), rival=pl.col("y_score") ** 2
    )


def small():
    return _rows(2000, 5, 0.2)


def many_integer_segments():
    return _rows(1_000_000, 800, 0.5).with_columns(pl.col("segment").rank("dense").cast(pl.Int64))


def wide_with_categories():
    rows = _rows(300_000, 20, 0.1).cast({"segment": pl.Categorical})
    return rows.with_columns(
        **{f"feature_{i}": pl.int_range(pl.len()) % (i + 2) for i in range(200)}
    )


def _in_python(frame, method):
    arguments = {
        name: tuple(value) if name == "reference" else value
        for name, value in ARGUMENTS[method].items()
    }
    result = getattr(clframe.evaluate(frame), method)(**arguments)
    if isinstance(result, pl.LazyFrame):
        result.collect()
    elif isinstance(result, duckdb.DuckDBPyRelation):
        result.pl()


def _as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name} = {number}" for name, number in value.items()) + "}"
    return json.dumps(value)


def _as_command(path, method):
    options = ARGUMENTS[method] | {"out": "out.parquet"}
    lines = [f"{name} = {_as_toml(value)}" for name, value in options.items()]
    job = path.with_name("job.toml")
    job.write_text("\n".join([f'data = "{path.name}"', f"[{method}]", *lines]))
    done = subprocess.run([sys.executable, "-m", "clframe", "run", job], capture_output=True)
    # A gate that stops exits with 1.
    assert done.returncode in (0, 1), done.stderr


def _milliseconds(run, *arguments, tries=2):
    times = []
    for _ in range(tries):
        start = time.perf_counter()
        run(*arguments)
        times.append(time.perf_counter() - start)
    return round(1000 * min(times))


def main(methods):
    for design in (small, many_integer_segments, wide_with_categories):
        rows = design()
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "rows.parquet")
            rows.write_parquet(path)
            frames = {
                "polars": rows,
                "pandas": rows.to_pandas(),
                "lazy scan": pl.scan_parquet(path),
                "DuckDB": duckdb.read_parquet(str(path)),
            }
            table = [
                {design.__name__: method}
                | {
                    name: _milliseconds(_in_python, frame, method)
                    for name, frame in frames.items()
                    if (name, method) != ("DuckDB", "audit_sample")
                }
                | {"command": _milliseconds(_as_command, path, method, tries=1)}
                for method in methods or ARGUMENTS
            ]
            show(pl.DataFrame(table))


if __name__ == "__main__":
    main(sys.argv[1:])
