"""The sums per slice that ranking and probability metrics are made of."""

import numpy as np
import polars as pl

from clframe._backends.batches import Batch
from clframe._spec.plan import Array
from clframe._stats import curve as ranking


def score_sums(batch: Batch, j: int, prevalence: float | None = None) -> pl.DataFrame:
    """A row for each slice, with the sums that the request needs for model j's scores."""
    needs, slices, sums = batch.request.needs, len(batch.slices), batch.sums
    table = pl.DataFrame(height=slices).with_row_index("slice")
    if "ranking" in needs:
        if batch.rank_in_engine:
            found = batch.rank_in_engine(prevalence)
        else:
            steps = ranking.curve(batch.rows, slices, j).steps
            found = ranking.summarise(steps.lazy(), prevalence).collect()
        table = table.join(found, on="slice", how="left", maintain_order="left")
    if needs & {"brier", "log_loss", "ece"}:
        at, positive = sums["slice"].to_numpy(), sums["actual"].to_numpy()
        scale = class_scales(batch, prevalence)[positive.astype(int), at]
        columns = {"scored_mass": np.bincount(at, sums["mass"].to_numpy() * scale, slices)}
        for kind in needs & {"brier", "log_loss"}:
            if_positive, if_negative = (
                sums[f"{kind}_if_positive_{j}"],
                sums[f"{kind}_if_negative_{j}"],
            )
            loss = np.where(positive, if_positive.to_numpy(), if_negative.to_numpy())
            columns[f"{kind}_sum"] = np.bincount(at, loss * scale, slices)
            columns[f"{kind}_of_positives"] = np.bincount(at, loss * positive, slices)
        if "ece" in needs:
            columns["calibration_gap"] = np.abs(bin_gaps(batch, j, prevalence)).sum(axis=1)
        table = table.hstack(pl.DataFrame({k: v.astype(float) for k, v in columns.items()}))
    return table


def class_scales(batch: Batch, prevalence: float | None) -> Array:
    """What restating multiplies the weights by: negatives, then positives, for each slice."""
    masses = batch.slices.select("negatives", "positives").to_numpy().T
    if prevalence is None:
        return np.ones_like(masses)
    wanted = np.outer([1 - prevalence, prevalence], masses.sum(axis=0))
    return np.asarray(wanted / np.where(masses.all(axis=0), masses, np.nan))


def bin_gaps(batch: Batch, j: int, prevalence: float | None) -> Array:
    """Observed less predicted positives, for each slice and calibration bin."""
    sums, shape = batch.sums, (len(batch.slices), len(batch.request.bin_edges) - 1)
    at, positive = sums["slice"].to_numpy().astype(np.int64), sums["actual"].to_numpy()
    gaps = sums["mass"].to_numpy() * positive - sums[f"score_sum_{j}"].to_numpy()
    gaps *= class_scales(batch, prevalence)[positive.astype(int), at]
    in_bin = at * shape[1] + sums[f"bin_{j}"].to_numpy()
    return np.bincount(in_bin, gaps, shape[0] * shape[1]).reshape(shape)
