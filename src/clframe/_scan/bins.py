"""How many of some ascending edges each score reaches, in polars."""

import numpy as np
import polars as pl

from clframe._spec.types import Array


@np.errstate(all="ignore")
def edges_reached(score: pl.Expr, edges: Array) -> pl.Expr:
    listed, per_unit = pl.Series(edges), (len(edges) - 1) / (edges[-1] - edges[0])
    if (np.abs((edges - edges[0]) * per_unit - np.arange(len(edges))) < 0.25).all():
        # Rounding cannot mislead, as only the comparison with the nearest edge decides.
        place: pl.Expr = (score - edges[0] if edges[0] else score) * per_unit + 0.5
        nearest = place.clip(0, len(edges) - 1).cast(pl.UInt32, strict=False)
        # Not `gather`, which is faster but does not stream in polars 1.
        edge = pl.lit(edges.tolist()).list.get(nearest)
        return nearest + (score >= edge).cast(pl.UInt32)

    def searched(scores: pl.Series) -> pl.Series:
        found = listed.search_sorted(scores, "right")
        return found.zip_with(scores.is_not_null(), found.clear(1)) if scores.has_nulls() else found

    return score.map_batches(searched, pl.UInt32, is_elementwise=True)
