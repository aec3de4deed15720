"""`python -m benchmarks.simulation [intervals] [compare] [weak_slices] [policies]`."""

import sys

import polars as pl

from benchmarks.markdown import show
from benchmarks.simulation import decisions, intervals
from benchmarks.simulation.population import DESIGNS


def coverage():
    cells = pl.concat(intervals.cell(*cell, runs=2000) for cell in intervals.GRID)
    show(intervals.summarise(cells, "metric"))
    show(intervals.summarise(cells, ["design", "positives"]))
    print("Cells that cover under 90%, or count metrics wider than 1.4:")
    show(intervals.misses(cells))


def compare():
    show(pl.DataFrame(decisions.equal_models(d, n, runs=2000) for d in DESIGNS for n in (30, 300)))


def weak_slices():
    metrics = ("recall", "precision")
    show(pl.DataFrame(decisions.slice_search(d, m, runs=300) for m in metrics for d in DESIGNS))


def policies():
    settings = [("plain", None), *((design, 0.95) for design in DESIGNS)]
    show(
        pl.DataFrame(
            decisions.policies(design, bounded, confidence, runs=2000)
            for bounded in ("precision", "recall")
            for design, confidence in settings
        )
    )


PARTS = {
    "intervals": coverage,
    "compare": compare,
    "weak_slices": weak_slices,
    "policies": policies,
}

for part in sys.argv[1:] or PARTS:
    print(f"## {part}\n")
    PARTS[part]()
