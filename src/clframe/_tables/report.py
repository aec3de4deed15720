"""`report` and `sweep`. A report is a sweep of one threshold."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from clframe._backends import batches as query
from clframe._backends.batches import Batch
from clframe._metrics.values import restate
from clframe._spec.plan import CELLS, TALLIES, Model, Request, Slicing
from clframe._spec.roles import Columns
from clframe._spec.slices import Slices
from clframe._spec.thresholds import Threshold, swept_model
from clframe._stats import confusion as outcomes
from clframe._tables import metric_columns
from clframe._tables.assembly import assemble
from clframe._tables.metric_spec import Measures, Values, model_for, request_for
from clframe._tables.notes import notes

DESIGNS = ("weighted", "clustered", "restated")


def report(columns: Columns, slices: Slices, cut: Threshold, values: Values) -> Any:
    slicing, measures = slices.resolve(columns), values.resolve(columns)
    return _table(columns, slicing, model_for(columns, slicing, cut, measures), measures)


def sweep(columns: Columns, thresholds: Any, slices: Slices, values: Values) -> Any:
    slicing, measures = slices.resolve(columns), values.resolve(columns)
    return _table(columns, slicing, swept_model(columns, thresholds), measures)


def _table(columns: Columns, slicing: Slicing, model: Model, measures: Measures) -> Any:
    def table(batch: Batch) -> pl.DataFrame:
        counts = counts_of(batch)
        restated = restate(counts, measures.method.prevalence)
        measured = metric_columns.of_batch(batch, restated, measures)
        return report_rows(batch, counts, measures, metric_columns.in_order(measured, measures))

    request = request_for(columns, slicing, [model], measures)
    return query.run(columns.source, request, lambda batches: pl.concat(map(table, batches)))


def counts_of(batch: Batch, j: int = 0) -> pl.DataFrame:
    """A model's counts, or just a row for each slice if it decides nothing."""
    if batch.request.models[j].decides:
        return outcomes.count(batch, j)
    return pl.DataFrame(height=len(batch.slices)).with_row_index("slice")


def report_rows(
    batch: Batch, counts: pl.DataFrame, measures: Measures, metrics: Sequence[pl.Series]
) -> pl.DataFrame:
    request, prevalence = batch.request, measures.method.prevalence
    threshold = [counts["threshold"]] if request.models[0].has_one_number else []
    body = count_columns(batch.slices, counts, design_of(request, prevalence), prevalence)
    return assemble(request.slicing, batch.slices, counts["slice"], [*threshold, *body, *metrics])


def design_of(request: Request, prevalence: float | None = None) -> str:
    in_force = (request.weight, request.cluster, prevalence)
    return ", ".join(word for word, role in zip(DESIGNS, in_force, strict=True) if role)


def count_columns(
    slices: pl.DataFrame, counts: pl.DataFrame, design: str | pl.Series, prevalence: float | None
) -> list[pl.Series]:
    """From `n` to `notes`. The counts come as sampled, which is what the notes describe."""
    columns = [slices.get_column(name).gather(counts["slice"]) for name in TALLIES]
    if "tp" in counts.columns:
        columns += restate(counts.select(CELLS), prevalence).get_columns()
    if isinstance(design, pl.Series):
        columns.append(design.alias("design"))
    elif design:
        columns.append(pl.repeat(design, len(counts), eager=True).alias("design"))
    return [*columns, notes(slices, counts)]
