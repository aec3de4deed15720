"""The metrics of a table as columns, each followed by its limits if they are wanted."""

from collections.abc import Sequence

import polars as pl

from clframe._backends.batches import Batch
from clframe._metrics import intervals as limits
from clframe._metrics import values
from clframe._stats.influence import Pulls
from clframe._stats.probabilities import score_sums
from clframe._tables.assembly import floats
from clframe._tables.metric_spec import Measures

Measured = dict[str, list[pl.Series]]
"""From a metric's column to its values, and then its lower and upper limits if any."""


def of_counts(counts: pl.DataFrame, measures: Measures) -> Measured:
    """For each row of counts, which are restated already if they are to be."""
    asked = [each for each in measures.asked if each.metric.at_threshold]
    found = values.evaluate(counts, [each.metric for each in asked])
    measured = {each.column: [value] for each, value in zip(asked, found, strict=True)}
    if measures.tail is not None:
        for each, value in zip(asked, found, strict=True):
            point = value.cast(pl.Float64).to_numpy()
            bounds = limits.of_counts(counts, each.metric, point, measures.tail, measures.method)
            measured[each.column] += [floats("", bound) for bound in bounds]
    return measured


def of_scores(batch: Batch, measures: Measures, j: int = 0) -> Measured:
    """For each slice."""
    asked = [each for each in measures.asked if not each.metric.at_threshold]
    if not asked:
        return {}
    method = measures.method
    found = values.evaluate(score_sums(batch, j, method.prevalence), [a.metric for a in asked])
    measured = {each.column: [value] for each, value in zip(asked, found, strict=True)}
    if measures.tail is not None:
        pulls = Pulls(batch, method.prevalence)
        for each, value in zip(asked, found, strict=True):
            bounds = limits.of_scores(
                pulls, j, each.metric, value.to_numpy(), measures.tail, method
            )
            measured[each.column] += [floats("", bound) for bound in bounds]
    return measured


def of_batch(batch: Batch, counts: pl.DataFrame, measures: Measures, j: int = 0) -> Measured:
    """Metrics of both kinds, for each row of counts."""
    return of_counts(counts, measures) | gathered(of_scores(batch, measures, j), counts["slice"])


def gathered(measured: Measured, at: pl.Series) -> Measured:
    return {name: [part.gather(at) for part in parts] for name, parts in measured.items()}


def in_order(measured: Measured, measures: Measures) -> Sequence[pl.Series]:
    columns = []
    for each in measures.asked:
        value, *bounds = measured[each.column]
        if measures.zero_division is not None and not each.metric.is_count:
            value = value.fill_null(measures.zero_division)
        names = (f"{each.column}_low", f"{each.column}_high")
        columns += [value.alias(each.column), *map(pl.Series.alias, bounds, names)]
    return columns
