"""Metric values from a table of sums, and restating sums for another base rate."""

from collections.abc import Sequence

import polars as pl

from clframe._metrics.metric import Metric, defined
from clframe._spec.plan import CELLS, POSITIVE_CELLS

_SMALL = 100_000


def evaluate(sums: pl.DataFrame, metrics: Sequence[Metric]) -> list[pl.Series]:
    """One column for each metric, null where it is undefined."""
    if not metrics:
        return []
    floats = sums.lazy().cast({cell: pl.Float64 for cell in CELLS if cell in sums.columns})
    raw = floats.with_columns(m.formula.alias(f"value_{i}") for i, m in enumerate(metrics))
    values = raw.select(defined(pl.col(f"value_{i}")) for i in range(len(metrics)))
    # Streaming keeps a long table's intermediate columns in the cache, but takes time to start.
    columns = values.collect(engine="in-memory" if len(sums) < _SMALL else "streaming")
    return [
        column.cast(sums.schema["tp"]) if metric.is_count else column
        for column, metric in zip(columns, metrics, strict=True)
    ]


def restate(counts: pl.DataFrame, prevalence: float | None) -> pl.DataFrame:
    """Reweight each class to this prevalence, keeping the total. Null if a class is absent."""
    if prevalence is None or "tp" not in counts.columns:
        return counts
    positives, negatives = pl.col("tp") + pl.col("fn"), pl.col("fp") + pl.col("tn")
    total = pl.when(positives > 0, negatives > 0).then(positives + negatives)

    def rescaled(name: str) -> pl.Expr:
        column = pl.col(name)
        # A sum of squares or products scales once for each of its two factors.
        for cell in name.split("_") * (2 if name.startswith("squares") else 1):
            if cell in POSITIVE_CELLS:
                column = column / positives * (total * prevalence)
            elif cell in CELLS:
                column = column / negatives * (total * (1 - prevalence))
        return column

    return counts.with_columns(map(rescaled, counts.columns))
