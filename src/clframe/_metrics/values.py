"""The value of each metric, from what its statistic offers."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import cast

import numpy as np
import polars as pl

from clframe._metrics.metric import Metric, null_if_undefined
from clframe._metrics.uncertainty.counts import Formula
from clframe._spec import unstable
from clframe._spec.schema import CELLS
from clframe._spec.types import Array
from clframe._stats.counts import Counts
from clframe._stats.summary import Statistic, Summary

_ROWS_PER_QUERY = 100_000


def as_columns(summary: Summary, metrics: Sequence[Metric]) -> list[pl.Series]:
    """For each slice and threshold if the metric has a threshold, and else for each slice."""
    found: dict[Metric, pl.Series] = {}
    for (sample, statistic), alike in by_statistic(summary, metrics).items():
        found |= zip(alike, evaluate(formula_inputs(sample, statistic), alike), strict=True)
    return [found[metric] for metric in metrics]


def as_floats(summary: Summary, metric: Metric) -> Array:
    return as_columns(summary, [metric])[0].cast(pl.Float64).to_numpy()


def by_statistic(
    summary: Summary, metrics: Iterable[Metric]
) -> dict[tuple[Summary, Statistic[object]], list[Metric]]:
    """The metrics that read the same statistic of the same population."""
    grouped: dict[tuple[Summary, Statistic[object]], list[Metric]] = {}
    for metric in metrics:
        shared = metric.statistic.shared_with(summary.request.statistics)
        grouped.setdefault((metric.population_summary(summary), shared), []).append(metric)
    return grouped


def formula_inputs(summary: Summary, statistic: Statistic[object]) -> pl.DataFrame:
    """The table that formulas read."""
    found = summary.get(statistic)
    return found.reweighted.table if isinstance(found, Counts) else cast(pl.DataFrame, found)


def evaluate(sums: pl.DataFrame, metrics: Sequence[Metric]) -> list[pl.Series]:
    """One column for each metric, null where it is undefined."""
    if not metrics:
        return []
    floats = sums.lazy().cast({cell: pl.Float64 for cell in CELLS if cell in sums.columns})
    raw = floats.select(**{str(i): metric.formula for i, metric in enumerate(metrics)})
    values = raw.select(null_if_undefined(pl.all()))
    columns = unstable.collect_by_size(values, len(sums))
    return [
        column.cast(sums.schema[metric.formula.meta.root_names()[0]]) if metric.is_count else column
        for column, metric in zip(columns, metrics, strict=True)
    ]


def evaluate_at_cells(cells: Array, metric: Metric) -> Array:
    """For a metric of the four counts alone."""
    return evaluate(pl.DataFrame(dict(zip(CELLS, cells, strict=True))), [metric])[0].to_numpy()


def is_scale_invariant(metric: Metric) -> bool:
    once, scaled = evaluate_at_cells(np.outer([3.0, 5, 7, 11], [1, 1e-3]), metric)
    return bool(np.isclose(once, scaled))


def as_formula(counts: Counts, metric: Metric) -> Formula:
    """The metric at other counts than the table's, all else being as it is in each entry."""
    # A query takes longer to start than to run on a short table, so such tables share one.
    per_query = 1 + _ROWS_PER_QUERY // (1 + len(counts))

    def formula(variants: Iterable[Array]) -> Iterator[Array]:
        remaining = iter(variants)
        while stack := list(islice(remaining, per_query)):
            found = evaluate(counts.with_cells(stack).table, [metric])[0]
            yield from np.split(found.to_numpy(), len(stack))

    return formula
