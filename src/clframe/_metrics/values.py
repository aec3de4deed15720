"""Compute the values of metrics for two classes, or for one class against the rest.

A metric's formula is a polars expression over the table of its statistic, such as the four counts
tp, fp, fn and tn (the cells). A `Summary` holds the sums for some slices, which are groups of rows
that are evaluated separately, and computes each statistic once. Averages over several classes are
in `averages.py`.
"""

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
"""About how many rows of counts to stack into one query."""


def as_columns(summary: Summary, metrics: Sequence[Metric]) -> list[pl.Series]:
    """Return a column for each metric, with null where it is undefined.

    A column has a row for each slice, and for each threshold if the metric depends on one.
    """
    columns: dict[Metric, pl.Series] = {}
    for (population, statistic), group in _group_by_input(summary, metrics).items():
        inputs = formula_inputs(population, statistic)
        columns.update(zip(group, evaluate(inputs, group), strict=True))
    return [columns[metric] for metric in metrics]


def as_floats(summary: Summary, metric: Metric) -> Array:
    """Return one metric for each slice, and threshold if it has one, with NaN where undefined."""
    (column,) = as_columns(summary, [metric])
    return column.cast(pl.Float64).to_numpy()


def _group_by_input(
    summary: Summary, metrics: Iterable[Metric]
) -> dict[tuple[Summary, Statistic[object]], list[Metric]]:
    """Return the metrics that read each statistic of each population, to share one query."""
    groups: dict[tuple[Summary, Statistic[object]], list[Metric]] = {}
    for metric in metrics:
        statistic = metric.statistic.shared_with(summary.request.statistics)
        population = metric.population_summary(summary)
        groups.setdefault((population, statistic), []).append(metric)
    return groups


def formula_inputs(summary: Summary, statistic: Statistic[object]) -> pl.DataFrame:
    """Return the table that formulas read. Counts are reweighted to any assumed prevalence."""
    result = summary.get(statistic)
    if isinstance(result, Counts):
        return result.reweighted.table
    return cast(pl.DataFrame, result)


def evaluate(inputs: pl.DataFrame, metrics: Sequence[Metric]) -> list[pl.Series]:
    """Return each metric's formula on a table, as a column with null where it is undefined."""
    if not metrics:
        return []
    # Products of integer counts could overflow.
    with_floats = inputs.lazy().cast({cell: pl.Float64 for cell in CELLS if cell in inputs.columns})
    formulas = {str(position): metric.formula for position, metric in enumerate(metrics)}
    # The columns are added before they are selected, so that a constant is as long as the table.
    query = with_floats.with_columns(**formulas).select(null_if_undefined(pl.col(*formulas)))
    table = unstable.collect_by_size(query, len(inputs))

    columns = table.get_columns()
    for position, metric in enumerate(metrics):
        if metric.is_count:
            # A count keeps the dtype of what it adds up, which is an integer without weights.
            first_input = metric.formula.meta.root_names()[0]
            columns[position] = columns[position].cast(inputs.schema[first_input])
    return columns


def evaluate_at_cells(cells: Array, metric: Metric) -> Array:
    """Return a metric of the four counts alone, for counts of shape `(4, n)`, as `(n,)`."""
    counts = pl.DataFrame(dict(zip(CELLS, cells, strict=True)))
    (column,) = evaluate(counts, [metric])
    return column.to_numpy()


def is_scale_invariant(metric: Metric) -> bool:
    """Return whether a metric of the counts stays the same when all four are scaled alike."""
    arbitrary_counts = [3.0, 5, 7, 11]
    original, scaled = evaluate_at_cells(np.outer(arbitrary_counts, [1, 1e-3]), metric)
    return bool(np.isclose(original, scaled))


def as_formula(counts: Counts, metric: Metric) -> Formula:
    """Return a function that evaluates the metric at other counts than those in the table.

    It takes arrays of shape `(4, len(counts))`, and yields the values for each. Every row of the
    table keeps its threshold, its costs and its assumed prevalence.
    """
    # A query takes longer to start than to run on a short table, so short variants share one.
    variants_per_query = 1 + _ROWS_PER_QUERY // (1 + len(counts))

    def formula(variants: Iterable[Array]) -> Iterator[Array]:
        remaining = iter(variants)
        while stack := list(islice(remaining, variants_per_query)):
            (column,) = evaluate(counts.with_cells(stack).table, [metric])
            yield from np.split(column.to_numpy(), len(stack))

    return formula
