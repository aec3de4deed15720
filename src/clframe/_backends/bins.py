"""How many of some ascending edges each score reaches."""

import numpy as np
import polars as pl

from clframe._spec.types import Array


class Bins:
    @np.errstate(all="ignore")
    def __init__(self, edges: Array) -> None:
        self._edges, self._per_unit = edges, (len(edges) - 1) / (edges[-1] - edges[0])
        off_even = (edges - edges[0]) * self._per_unit - np.arange(len(edges))
        self._are_even = bool((np.abs(off_even) < 0.25).all())

    def __call__(self, scores: pl.Series) -> pl.Series:
        if scores.has_nulls():
            found = self(scores.fill_null(0.0))
            return found.zip_with(scores.is_not_null(), found.clear(1))
        if self._are_even:
            return pl.Series(self._by_arithmetic(scores.to_numpy()))
        return pl.Series(self._edges).search_sorted(scores, "right")

    @np.errstate(over="ignore")
    def _by_arithmetic(self, scores: Array) -> Array:
        """Rounding cannot mislead, as only the comparison with the nearest edge decides."""
        place = scores - self._edges[0] if self._edges[0] else scores
        place = place * self._per_unit
        place += 0.5
        nearest = np.clip(place, 0, len(self._edges) - 1, out=place).astype(np.uint32)
        nearest += scores >= self._edges.take(nearest)
        return np.asarray(nearest)
