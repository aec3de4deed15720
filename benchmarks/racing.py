"""Timing ways to the same answer side by side."""

import time

import numpy as np
import polars as pl

from benchmarks.markdown import show


def race(title, base, contenders, tries=7):
    """Time each contender against the one named `base`. Slow ones are tried fewer times."""
    best = dict.fromkeys(contenders, np.inf)
    for attempt in range(tries):
        for name, run in contenders.items():
            if best[name] < 2 or attempt < (2 if best[name] < 10 else 1):
                start = time.perf_counter()
                run()
                best[name] = min(best[name], time.perf_counter() - start)
    rows = [(name, seconds, f"{seconds / best[base]:.2f}") for name, seconds in best.items()]
    show(pl.DataFrame(rows, schema=[title, "seconds", f"x {base}"], orient="row"))


def agree(ours, *theirs, tolerance=1e-9):
    for other in theirs:
        np.testing.assert_allclose(
            np.asarray(other, float), np.asarray(ours, float), rtol=tolerance
        )
