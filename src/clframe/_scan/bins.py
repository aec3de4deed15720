"""How many of some ascending edges each score reaches, in polars."""

import numpy as np
import polars as pl

from clframe._spec.types import Array


@np.errstate(all="ignore")
def edges_reached(score: pl.Expr, edges: Array) -> pl.Expr:
    listed, per_unit = pl.Series(edges), (len(edges) - 1) / (edges[-1] - edges[0])
    are_even = (np.abs((edges - edges[0]) * per_unit - np.arange(len(edges))) < 0.25).all()

    def counted(scores: pl.Series) -> pl.Series:
        found = (
            pl.Series(_of_even_edges(scores.to_numpy(), edges, per_unit))
            if are_even
            else listed.search_sorted(scores, "right")
        )
        return found.zip_with(scores.is_not_null(), found.clear(1)) if scores.has_nulls() else found

    return score.map_batches(counted, pl.UInt32, is_elementwise=True)


@np.errstate(all="ignore")
def _of_even_edges(scores: Array, edges: Array, per_unit: float) -> Array:
    """Rounding cannot mislead, as only the comparison with the nearest edge decides."""
    place = scores - edges[0]
    place *= per_unit
    place += 0.5
    nearest: Array = place.clip(0, len(edges) - 1, out=place).astype(np.uint32)
    nearest += scores >= edges.take(nearest, mode="clip")
    return nearest
