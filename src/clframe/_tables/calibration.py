"""`calibration`: of the rows given about this probability, how many were positive?"""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from clframe._backends import batches as query
from clframe._backends.batches import Batch
from clframe._metrics import intervals as limits
from clframe._metrics import values
from clframe._spec.plan import Array, Model
from clframe._spec.roles import Columns
from clframe._spec.slices import Slices
from clframe._spec.thresholds import bin_edges
from clframe._stats import confusion as outcomes
from clframe._tables.assembly import assemble, floats
from clframe._tables.metric_spec import Measures, Values, request_for


def calibration(columns: Columns, slices: Slices, bins: Any, ci: Any) -> Any:
    slicing, measures = slices.resolve(columns), Values(["prevalence"], ci).resolve(columns)
    model = Model(
        columns.score("calibration"),
        why_probabilities="calibration needs probabilities. For a logit, pass "
        "1 / (1 + (-logit).exp()).",
    )
    request = replace(request_for(columns, slicing, [model], measures), bin_edges=bin_edges(bins))
    return query.run(
        columns.source, request, lambda batches: pl.concat(_table(b, measures) for b in batches)
    )


def _table(batch: Batch, measures: Measures) -> pl.DataFrame:
    bins = (
        batch.sums.group_by("slice", "bin_0")
        .agg(
            pl.col("n").sum(),
            n_positive=(pl.col("n") * pl.col("actual")).sum(),
            predicted=(pl.col("score_sum_0").sum() / pl.col("mass").sum()).fill_nan(None),
        )
        .sort("slice", "bin_0")
    )
    # The share observed in a bin is the prevalence of that bin, taken as a slice.
    counts = outcomes.count(_bins_as_slices(batch, bins))
    prevalence = measures.asked[0].metric
    observed = values.evaluate(counts, [prevalence])[0].alias("observed")
    edges = pl.Series(batch.request.bin_edges)
    columns = [
        edges.gather(bins["bin_0"]).alias("bin_low"),
        edges[1:].gather(bins["bin_0"]).alias("bin_high"),
        *bins.select("n", "n_positive", "predicted"),
        observed,
    ]
    if measures.tail is not None:
        weights = _class_weights(batch)[:, bins["slice"].to_numpy()]
        bounds = limits.of_counts(
            counts, prevalence, observed.to_numpy(), measures.tail, measures.method, weights
        )
        columns += map(floats, ("observed_low", "observed_high"), bounds)
    return assemble(batch.request.slicing, batch.slices, bins["slice"], columns)


def _bins_as_slices(batch: Batch, bins: pl.DataFrame) -> Batch:
    places = bins.select("slice", "bin_0").with_row_index("place")

    def renumbered(frame: pl.DataFrame) -> pl.DataFrame:
        placed = frame.join(places, on=["slice", "bin_0"], maintain_order="left")
        return placed.with_columns(slice="place")

    rows = None if batch.kept_rows is None else renumbered(batch.rows)
    return replace(batch, slices=bins, sums=renumbered(batch.sums), kept_rows=rows)


@np.errstate(all="ignore")
def _class_weights(batch: Batch) -> Array:
    """What a row of each class weighs in the whole slice, for a bin that holds only one class."""
    return limits.sample_of(outcomes.count(batch)).row_weight
