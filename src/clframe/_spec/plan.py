"""Result columns, size limits, and the typed request for sums."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from clframe.errors import DataError

Column: TypeAlias = Hashable | pl.Expr
Array: TypeAlias = NDArray[Any]

CELLS = ("tp", "fp", "fn", "tn")
POSITIVE_CELLS = ("tp", "fn")
ALERT_CELLS = ("tp", "fp")
TALLIES = ("n", "n_positive", "n_unlabelled", "n_unscored")
WINDOW = ("window_start", "window_end")
ALL_KEYS_POOLED = "all"

MAX_THRESHOLDS = 100_000
MAX_CLASSES = 10_000
MAX_RESULT_ROWS = 50_000_000


def refuse_huge_result(**factors: int) -> None:
    """Stop before building a table of `slices=..., thresholds=...` rows that is over the limit."""
    rows = prod(factors.values())
    if rows > MAX_RESULT_ROWS:
        product = " x ".join(f"{n:,} {name.replace('_', ' ')}" for name, n in factors.items())
        raise DataError(
            f"The result would have {rows:,} rows ({product}); the limit is {MAX_RESULT_ROWS:,}. "
            "Use fewer keys in by=, a longer every=, a shorter period= or fewer thresholds, "
            "or filter the frame first."
        )


@dataclass(frozen=True, eq=False)
class Field:
    """A column that has been found in the user's frame."""

    name: str
    dtype: pl.DataType
    read: pl.Expr


@dataclass(frozen=True)
class Duration:
    """A length of time. Days and months follow the calendar; nanoseconds do not."""

    amount: int
    unit: Literal["ns", "d", "mo"]


@dataclass(frozen=True)
class Windows:
    time: Field
    dtype: pl.DataType
    """The type of `window_start`: the time column's, in the zone whose calendar is used."""
    every: str
    step: Duration
    steps: int
    """How many steps a window spans: more than one makes it trailing."""


@dataclass(frozen=True)
class Slicing:
    keys: tuple[Field, ...] = ()
    windows: Windows | None = None
    totals: bool = False

    @property
    def key_columns(self) -> list[str]:
        """Keys travel under these names, so that no name of the user's can clash with ours."""
        return [f"key_{i}" for i in range(len(self.keys))]

    @property
    def text_keys(self) -> list[str]:
        return [
            c for c, key in zip(self.key_columns, self.keys, strict=True) if key.dtype == pl.String
        ]

    @property
    def finest(self) -> list[str]:
        """The columns that tell the smallest slices apart."""
        return self.key_columns + (["step"] if self.windows else [])

    @property
    def overlaps(self) -> bool:
        """Whether one row can count in several slices."""
        return self.totals or (self.windows is not None and self.windows.steps > 1)


@dataclass(frozen=True)
class Grid:
    """The same ascending thresholds for every slice."""

    thresholds: tuple[float, ...]


@dataclass(frozen=True)
class EveryScore:
    """Each distinct score of a slice as a threshold."""

    and_infinity: bool = False


@dataclass(frozen=True)
class ThresholdColumn:
    column: Field
    default: float | None


@dataclass(frozen=True, eq=False)
class Policy:
    """A threshold per slice. The table has `threshold` and `key_0`, `key_1`, ..."""

    table: pl.LazyFrame
    keys: tuple[Field, ...]
    """The evaluated frame's side of each key."""
    key_dtypes: tuple[pl.DataType, ...]
    """The type in which the two sides of each key are matched."""
    default: float | None

    def key_columns(self, model: int) -> list[str]:
        return [f"policy_{model}_key_{i}" for i in range(len(self.keys))]


Cut: TypeAlias = Grid | EveryScore | ThresholdColumn | Policy


@dataclass(frozen=True)
class Model:
    """One model's output. With a cut the score decides; without one, the prediction if any."""

    score: Field | None = None
    prediction: Field | None = None
    cut: Cut | None = None
    why_probabilities: str | None = None
    """If scores must lie in 0..1, the reason and the fix to show when one does not."""

    @property
    def decides(self) -> bool:
        return self.cut is not None or self.prediction is not None

    @property
    def integer_scores(self) -> bool:
        return self.score is not None and self.score.dtype.is_integer()

    @property
    def has_one_number(self) -> bool:
        """Whether every row of a slice meets the same threshold, so that a table can show it."""
        keyless = isinstance(self.cut, Policy) and not self.cut.keys
        return keyless or isinstance(self.cut, Grid | EveryScore)

    def as_compared(self, thresholds: Any) -> Array:
        """Thresholds rounded to the score's own type, as `score >= 0.7` rounds them."""
        narrow: dict[Any, Any] = {pl.Float32: np.float32, pl.Float16: np.float16}
        dtype = narrow.get(self.score.dtype.base_type(), np.float64) if self.score else np.float64
        with np.errstate(over="ignore"):
            return np.asarray(thresholds, np.float64).astype(dtype).astype(np.float64)

    @property
    def edges(self) -> Array:
        """The distinct values at which a grid cuts the scores. Infinity cuts nothing."""
        thresholds = np.array(self.cut.thresholds if isinstance(self.cut, Grid) else ())
        return np.unique(self.as_compared(thresholds[thresholds < np.inf]))


@dataclass(frozen=True)
class Labelling:
    """The actual label, and what the user said about its values."""

    actual: Field
    pos_label: Any = None
    """None, one label, or a tuple of labels that stand against all the rest."""
    declared: tuple[Any, ...] | None = None
    multiclass: bool = False


@dataclass(frozen=True)
class Request:
    """Everything that one pass over the rows must find out.

    With class probabilities, the first model predicts the class and the others each score one
    declared class, in order. If the first has no prediction, the highest score predicts.
    """

    labelling: Labelling
    models: tuple[Model, ...]
    slicing: Slicing
    weight: Field | None = None
    cluster: Field | None = None
    costs: Mapping[str, float | Field] = field(default_factory=dict)
    needs: frozenset[str] = frozenset()
    """The kinds of sum that the metrics asked for; see `Metric.needs`."""
    bin_edges: tuple[float, ...] = ()
    with_spread: bool = False
    """Whether intervals or tests will follow, which need sums of squares."""
    keeps_rows: bool = False
    """Whether sums are not enough, and the rows themselves are sorted or grouped again."""
    sums_to_one: bool = False
    """Whether the class probabilities of a row must add up to 1."""

    def rows_per_slice(self, slices: int, classes: int, *, or_more: bool = False) -> int:
        """The rows that each slice has in the result, which must not pass the limit in all."""
        cut = self.models[0].cut
        factors = {"classes": classes} if self.labelling.multiclass else {}
        if isinstance(cut, Grid) and len(cut.thresholds) > 1:
            factors = {"thresholds": len(cut.thresholds)}
        name = "slices_and_windows" if self.slicing.windows else "slices"
        refuse_huge_result(**{f"or_more_{name}" if or_more else name: slices}, **factors)
        return max(factors.values(), default=1)

    @property
    def highest_score_predicts(self) -> bool:
        return self.labelling.multiclass and self.models[0].prediction is None

    @property
    def amounts(self) -> dict[str, Field]:
        """The weight and cost columns, which must be finite on every row that counts."""
        costs = {f"cost_{cell}": column for cell, column in self.cost_columns.items()}
        return ({"weight": self.weight} if self.weight else {}) | costs

    @property
    def cost_columns(self) -> dict[str, Field]:
        return {cell: cost for cell, cost in self.costs.items() if isinstance(cost, Field)}

    @property
    def fixed_costs(self) -> dict[str, float]:
        return {cell: cost for cell, cost in self.costs.items() if not isinstance(cost, Field)}
