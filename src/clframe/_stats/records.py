"""Rows, and sums of rows, under our own column names. Backends write them; statistics read them.

| column | in rows | in sums |
| --- | --- | --- |
| `key_<i>`, `step` | the keys and the window's step, until `slice` replaces them | the same |
| `label`, then `actual` | True for a positive | the same |
| `weight` | the sample weight, if there is one | its sum, beside `n` and `squared_weight` |
| `reference` | whether the row is in the reference, if there is one | the same |
| `is_later` | if the slices track traffic: False in a reference that has no windows | the same |
| `time` | if the slices track traffic: in microseconds | its extremes |
| `unripe` | whether it is from `labelled_until` on, if that is given | the same |
| `cluster`, `cost_<cell>` | as given | |
| `total_<term>` | | the weighted sum of a statistic's term |
| `lowest_<term>`, `highest_<term>` | | its extremes |

Each model adds `score`, `threshold`, `score_bin`, `reference_bin` and `decision`: how many
thresholds the score reaches, or 1 for a positive prediction, and null if the row is
unscored. While several models share a frame, each one's columns carry a prefix. With several
classes each is a slice of its own, and a model that predicts one class adds `predicted_class` to
the positives.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Literal, TypeAlias, cast

import numpy as np
import polars as pl

from clframe._spec.plan import Model, Plan, Slicing
from clframe._spec.types import AnyExpr, Array

CHAMPION = "champion__"
REFERENCE_SIDE_PREFIXES = {True: "reference__", False: "other__"}
"""The prefixes of a slice's row counts within the reference and outside it."""


def model_prefix(position: int) -> str:
    return f"model_{position}__"


def paired_models_by_prefix(plan: Plan) -> dict[str, Model]:
    """The models that each of the plan's own is paired with, by the prefix of their columns."""
    rivals = {f"rival_{i}__": model for i, model in enumerate(plan.rivals)}
    return {CHAMPION: plan.champion, **rivals} if plan.champion else {}


def without_prefix(frame: pl.DataFrame, prefix: str) -> pl.DataFrame:
    """The frame as one model sees it: its own columns under their plain names."""
    # Not `drop` and `rename`, which each run a query: that shows on small frames.
    columns = sorted(frame.get_columns(), key=lambda column: column.name.startswith(prefix))
    return pl.DataFrame({column.name.removeprefix(prefix): column for column in columns})


def key_columns(slicing: Slicing) -> list[str]:
    """Keys travel under these names, so that no name of the user's can clash with ours."""
    return [f"key_{i}" for i in range(len(slicing.keys))]


def finest_group_columns(slicing: Slicing) -> list[str]:
    """The columns that tell the finest groups of rows apart."""
    more = {
        "is_later": slicing.tracks_traffic,
        "step": slicing.windows,
        "grouping": slicing.has_records_per_grouping,
    }
    return key_columns(slicing) + [name for name, is_there in more.items() if is_there]


@dataclass(frozen=True)
class SumColumn:
    """A column of sums: how two merge, and the power of the weight that it scales with."""

    merge: Literal["sum", "min", "max"] = "sum"
    weight_power: int = 0

    def merge_expression(self, name: str) -> pl.Expr:
        return cast(pl.Expr, getattr(pl.col(name), self.merge)())


SumColumns: TypeAlias = Mapping[str, SumColumn]
"""The sums of a frame by name. Its other columns say which rows they are the sums of."""
COUNT_COLUMNS = {
    "n": SumColumn(),
    "weight": SumColumn(weight_power=1),
    "squared_weight": SumColumn(weight_power=2),
}


@dataclass(frozen=True, eq=False)
class Records:
    """Single rows, or sums of rows that agree in all that a statistic reads, placed in slices."""

    frame: pl.DataFrame

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, name: str) -> Array:
        return self.frame.get_column(name).to_numpy()

    @property
    def are_rows(self) -> bool:
        return "n" not in self.frame

    @property
    def is_weighted(self) -> bool:
        """False where every record stands for exactly one case."""
        return "weight" in self.frame

    @cached_property
    def slice(self) -> Array:
        return self["slice"].astype(np.int64)

    @cached_property
    def positive(self) -> Array:
        return self["actual"]

    @property
    def score(self) -> Array:
        return self["score"]

    @property
    def weight(self) -> Array:
        return self["weight"] if self.is_weighted else np.ones(len(self), np.int8)

    @property
    def squared_weight(self) -> Array:
        return self.weight**2 if self.are_rows else self["squared_weight"]

    @cached_property
    def cell(self) -> Array:
        """The place of each record among tp, fp, fn and tn, given one decision for each."""
        return np.asarray((~self.positive).view("u1") + 2 * (self["decision"] == 0).view("u1"))

    def weighted_total(self, term: str) -> Array:
        """The weighted sum of a term over each record's rows."""
        return self[term] * self.weight if self.are_rows else self[f"total_{term}"]

    @property
    def weight_range(self) -> tuple[Array, Array]:
        """The lightest and the heaviest of each record's rows. NaN if none weighs anything."""
        if self.are_rows:
            weight = np.where(self.weight > 0, self.weight, np.nan)
            return weight, weight
        return self["lowest_row_weight"], self["highest_row_weight"]

    def as_sums(self) -> "Records":
        """Rows as sums of one row each."""
        if not self.are_rows:
            return self
        weight = pl.Series(self.weight, dtype=pl.Float64 if self.is_weighted else pl.Int64)
        ends = dict.fromkeys(("lowest_row_weight", "highest_row_weight"), weight)
        return self.with_columns(
            n=pl.lit(1, pl.Int64), weight=weight, squared_weight=weight**2, **ends
        )

    def concat(self, others: "Records") -> "Records":
        return Records(pl.concat([self.frame, others.frame])) if len(others) else self

    def where(self, **equal: object) -> "Records":
        return Records(self.frame.filter(**equal))

    def unprefixed(self, prefix: str) -> "Records":
        return Records(without_prefix(self.frame, prefix))

    def with_columns(self, **columns: pl.Expr | pl.Series) -> "Records":
        return Records(self.frame.with_columns(**columns))


def indicator(holds: AnyExpr, ns: ModuleType) -> AnyExpr:
    """1 where it holds, and 0 where not. Postgres makes no smaller number of a Boolean."""
    return holds.cast(pl.Int8 if ns is pl else ns.Int32)
