"""`python -m benchmarks.command`: the command on a file, beside the script that it replaces.

Both run as whole processes, so that their start-up counts. Peak memory is read as Linux gives it.
"""

import compileall
import gzip
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

import clframe
from benchmarks.markdown import show
from benchmarks.memory import alone
from benchmarks.racing import agree

SCRIPT = """
import sys
import pandas as pd
from sklearn import metrics

path, columns = sys.argv[1], ["country", "y_true", "y_score"]
if path.endswith(".jsonl"):
    df = pd.read_json(path, lines=True)[columns]
elif path.endswith(".xlsx"):
    df = pd.read_excel(path, usecols=columns)
else:
    df = pd.read_csv(path, usecols=columns)

def measure(rows):
    actual, predicted = rows.y_true, (rows.y_score >= 0.5).astype(int)
    return pd.Series({
        "n": len(rows),
        "prevalence": actual.mean(),
        "recall": metrics.recall_score(actual, predicted, zero_division=0),
        "precision": metrics.precision_score(actual, predicted, zero_division=0),
        "mcc": metrics.matthews_corrcoef(actual, predicted),
        "accuracy": metrics.accuracy_score(actual, predicted),
    })

print(df.groupby("country").apply(measure).to_csv())
"""
FILES = {
    "CSV of 3 million rows and 8 columns": "large.csv",
    "CSV of 5,000 rows": "small.csv",
    "CSV that is nearly all an unused column of text": "text.csv",
    "gzipped CSV of 3 million rows": "large.csv.gz",
    "JSON lines, a million rows": "large.jsonl",
    "xlsx of 100,000 rows": "book.xlsx",
}
TRIES = 3


def write_files(folder):
    """Write the synthetic files that are timed."""
    rows = clframe.datasets.make_alerts(3_000_000)
    rows = rows.with_columns(pl.col("time").dt.replace_time_zone(None))
    rows.write_csv(folder / "large.csv")
    rows.head(5000).write_csv(folder / "small.csv")
    prose = 'It was "fine", she said, and left. ' * 40 + "\n" + "A second paragraph. " * 70
    rows.head(100_000).with_columns(text=pl.lit(prose)).write_csv(folder / "text.csv")
    with (
        (folder / "large.csv").open("rb") as plain,
        gzip.open(folder / "large.csv.gz", "wb", 1) as zipped,
    ):
        shutil.copyfileobj(plain, zipped)
    rows.head(1_000_000).write_ndjson(folder / "large.jsonl")
    rows.head(100_000).write_excel(folder / "book.xlsx")


def run(command):
    """Return the seconds and the peak megabytes of a process, and what it printed."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        raise RuntimeError(f"{command[:2]} failed")
    return seconds, usage.ru_maxrss * 1024 / 1e6, printed


def measure(path):
    """Return the best time and the least peak memory of the command, and then of the script."""
    ours = [Path(sys.executable).with_name("clframe"), "report", path, "--by", "country"]
    theirs = [sys.executable, "-c", SCRIPT, path]
    runs = [(run(ours), run(theirs)) for _ in range(TRIES)]
    table = pl.read_csv(run([*ours, "--out", "/dev/stdout"])[2])
    scripted = pl.read_csv(runs[0][1][2].strip())
    agree(table.select("n", "accuracy"), scripted.select("n", "accuracy"))
    return [min(pair[side][figure] for pair in runs) for side in (0, 1) for figure in (0, 1)]


def main():
    # As pip does when it installs a package, and an editable one may never have been.
    compileall.compile_dir(Path(clframe.__file__).parent, quiet=1)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        # Elsewhere, since a child's peak memory starts from that of its parent.
        alone(write_files, Path(folder))
        for title, name in FILES.items():
            path = Path(folder, name)
            seconds, megabytes, script_seconds, script_megabytes = measure(path)
            size = round(path.stat().st_size / 1e6)
            ratio = f"{seconds / script_seconds:.2f}"
            rows.append(
                (
                    title,
                    size,
                    seconds,
                    script_seconds,
                    ratio,
                    round(megabytes),
                    round(script_megabytes),
                )
            )
    names = [
        "file",
        "MB on disk",
        "seconds",
        "script's seconds",
        "x script",
        "peak MB",
        "script's MB",
    ]
    show(pl.DataFrame(rows, names, orient="row"))


if __name__ == "__main__":
    main()
