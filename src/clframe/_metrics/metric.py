"""What a metric declares about itself."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import polars as pl

from clframe._metrics.uncertainty.counts import Share

Needs: TypeAlias = Literal[
    "counts", "costs", "threshold", "ranking", "brier", "log_loss", "ece", "class_pairs"
]


@dataclass(frozen=True, eq=False)
class Metric:
    name: str
    definition: str
    formula: pl.Expr
    """Over Float64 sums. A result that is NaN or infinite is undefined, and is shown as null."""
    better: Literal["higher", "lower"] | None
    range: tuple[float, float] = (0, 1)
    aliases: tuple[str, ...] = ()
    needs: Needs = "counts"
    """Which sums the formula reads. `costs` and `threshold` come on top of the four counts."""
    share: Share | None = None
    """Set for a proportion, which has Wilson and exact limits. Other count metrics get MOVER's."""
    multiclass: pl.Expr | None = None
    """Its form for all classes at once, aggregating per-class rows. Else the rows are averaged."""
    counted: Share | None = None
    """Set for a number of rows, which has the counts' type, and this share's limits scaled up."""

    @property
    def is_count(self) -> bool:
        return self.counted is not None

    @property
    def at_threshold(self) -> bool:
        return self.needs in ("counts", "costs", "threshold")

    @property
    def of_probabilities(self) -> bool:
        return self.needs in ("brier", "log_loss", "ece")

    @property
    def worst(self) -> float | None:
        if self.better is None:
            return None
        end = self.range[self.better == "lower"]
        return end if abs(end) < float("inf") else None


def defined(value: pl.Expr) -> pl.Expr:
    return pl.when(value.is_finite()).then(value)
