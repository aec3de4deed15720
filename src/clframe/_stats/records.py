"""Records: single rows, or sums of rows, under clframe's own column names.

Backends write records, and statistics read them. Each record belongs to one slice, which is a
group of rows that the result reports on. A record of sums stands for all the rows that agree in
slice, label and decision, so most statistics read a few records in place of millions of rows.

| column | in rows | in sums |
| --- | --- | --- |
| `key_<i>`, `step` | the keys and the window's step, until `slice` replaces them | the same |
| `label`, then `actual` | True for a positive | the same |
| `weight` | the sample weight, if there is one | its sum, beside `n` and `squared_weight` |
| `reference` | whether the row is in the reference, if there is one | the same |
| `is_later` | if the slices track traffic: False in a reference that has no windows | the same |
| `time` | if the slices track traffic: in microseconds | its extremes |
| `pending` | whether it is from `labelled_until` on, if that is given | the same |
| `cluster`, `cost_<cell>` | as given | |
| `total_<term>` | | the weighted sum of a statistic's term |
| `lowest_<term>`, `highest_<term>` | | its extremes |

Each model adds `score`, `threshold`, `score_bin`, `reference_bin` and `decision`. The decision is
how many thresholds the score reaches, or 1 for a positive prediction, and it is null if the row is
unscored. While several models share a frame, each one's columns carry a prefix. With several
classes, each class is a slice of its own, and a model that predicts one class adds
`predicted_class` to the positives.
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
"""The prefix of the columns of the model that the others are compared with."""
REFERENCE_SIDE_PREFIXES = {True: "reference__", False: "other__"}
"""The prefixes of a slice's row counts within the reference (True) and outside it (False)."""


def model_prefix(position: int) -> str:
    """Return the prefix of the columns of the model at this position in the plan."""
    return f"model_{position}__"


def paired_models_by_prefix(plan: Plan) -> dict[str, Model]:
    """Return the models that the plan's own are compared with, by the prefix of their columns.

    They are the champion and, on a leaderboard, the rivals. Outside a comparison there are none.
    """
    if not plan.champion:
        return {}
    rivals = {f"rival_{position}__": model for position, model in enumerate(plan.rivals)}
    return {CHAMPION: plan.champion, **rivals}


def without_prefix(frame: pl.DataFrame, prefix: str) -> pl.DataFrame:
    """Return the frame with this prefix removed from its columns' names.

    A column that had the prefix replaces any that already has the plain name.
    """
    # `drop` and `rename` would each run a query, which shows on small frames. The prefixed columns
    # are sorted last, so that they win in the dict.
    columns = sorted(frame.get_columns(), key=lambda column: column.name.startswith(prefix))
    by_plain_name = {column.name.removeprefix(prefix): column for column in columns}
    return pl.DataFrame([column.alias(name) for name, column in by_plain_name.items()])


def replace_columns(frame: pl.DataFrame, names: list[str], *new_columns: pl.Series) -> pl.DataFrame:
    """Return the frame without the named columns, and with the new ones at its end."""
    # `with_columns` would run a query, and copy every column to give all of them the same chunks.
    kept_columns = [column for column in frame.get_columns() if column.name not in names]
    return pl.DataFrame([*kept_columns, *new_columns])


def key_columns(slicing: Slicing) -> list[str]:
    """Return the keys' internal names, which keep the user's names from clashing with ours."""
    return [f"key_{position}" for position in range(len(slicing.keys))]


def finest_group_columns(slicing: Slicing) -> list[str]:
    """Return the columns that tell apart the finest groups of rows, of which slices are made."""
    columns = key_columns(slicing)
    if slicing.tracks_traffic:
        columns.append("is_later")
    if slicing.windows:
        columns.append("step")
    if slicing.has_records_per_grouping:
        columns.append("grouping")
    return columns


@dataclass(frozen=True)
class SumColumn:
    """How one column of sums behaves when its records are merged or reweighted."""

    merge: Literal["sum", "min", "max"] = "sum"
    weight_power: int = 0
    """Multiplying each row's weight by c multiplies the column by c to this power."""

    def merge_expression(self, name: str) -> pl.Expr:
        """Return the aggregation that merges the column of this name over a group of records."""
        aggregate = getattr(pl.col(name), self.merge)
        return cast(pl.Expr, aggregate())


SumColumns: TypeAlias = Mapping[str, SumColumn]
"""The sums of a frame by name. Its other columns say which rows they are the sums of."""
COUNT_COLUMNS = {
    "n": SumColumn(),
    "weight": SumColumn(weight_power=1),
    "squared_weight": SumColumn(weight_power=2),
}


@dataclass(frozen=True, eq=False)
class Records:
    """Single rows, or sums of rows that agree in all that a statistic reads, placed in slices.

    Every array that it gives has one value for each record.
    """

    frame: pl.DataFrame

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, name: str) -> Array:
        return self.frame.get_column(name).to_numpy()

    @property
    def are_rows(self) -> bool:
        """Whether the records are single rows. Sums have a column `n`."""
        return "n" not in self.frame

    @property
    def is_weighted(self) -> bool:
        """Whether there are weights. Without them, every record stands for exactly one case."""
        return "weight" in self.frame

    @cached_property
    def slice(self) -> Array:
        """The number of each record's slice, as int64. `records["slice"]` avoids this copy."""
        return self["slice"].astype(np.int64)

    @cached_property
    def positive(self) -> Array:
        """Whether each record's label is the positive class."""
        return self["actual"]

    @property
    def score(self) -> Array:
        return self["score"]

    @property
    def weight(self) -> Array:
        """The weight of each record, which is 1 if there are no weights."""
        if self.is_weighted:
            return self["weight"]
        return np.ones(len(self), np.int8)

    @property
    def squared_weight(self) -> Array:
        """The sum of the squared weights of each record's rows."""
        if self.are_rows:
            return self.weight**2
        return self["squared_weight"]

    @cached_property
    def cell(self) -> Array:
        """0 for tp, 1 for fp, 2 for fn and 3 for tn, if the model has a single threshold."""
        is_negative = (~self.positive).view(np.uint8)
        is_predicted_negative = (self["decision"] == 0).view(np.uint8)
        return np.asarray(is_negative + 2 * is_predicted_negative)

    def weighted_total(self, term: str) -> Array:
        """Return the weighted sum of a term, such as "score", over each record's rows."""
        if self.are_rows:
            return self[term] * self.weight
        return self[f"total_{term}"]

    @property
    def weight_range(self) -> tuple[Array, Array]:
        """The lightest and the heaviest of each record's rows. NaN if none weighs anything."""
        if self.are_rows:
            weight = np.where(self.weight > 0, self.weight, np.nan)
            return weight, weight
        return self["lowest_row_weight"], self["highest_row_weight"]

    def as_sums(self) -> "Records":
        """Return rows as sums of one row each. Sums are returned as they are."""
        if not self.are_rows:
            return self
        weight = pl.Series(self.weight, dtype=pl.Float64 if self.is_weighted else pl.Int64)
        return self.with_columns(
            n=pl.lit(1, pl.Int64),
            weight=weight,
            squared_weight=weight**2,
            lowest_row_weight=weight,
            highest_row_weight=weight,
        )

    def concat(self, others: "Records") -> "Records":
        """Return these records followed by the others."""
        if len(others) == 0:
            return self
        return Records(pl.concat([self.frame, others.frame]))

    def where(self, **column_values: object) -> "Records":
        """Return the records in which each named column has the value that is passed for it."""
        return Records(self.frame.filter(**column_values))

    def cleared(self) -> "Records":
        """Return no records, with the same columns."""
        return Records(self.frame.clear())

    def unprefixed(self, prefix: str) -> "Records":
        """Return the records with one model's columns under their plain names."""
        return Records(without_prefix(self.frame, prefix))

    def with_columns(self, **columns: pl.Expr | pl.Series) -> "Records":
        return Records(self.frame.with_columns(**columns))


def indicator(holds: AnyExpr, ns: ModuleType) -> AnyExpr:
    """Return 1 where a condition holds, and 0 where not. `ns` is polars or narwhals."""
    # Postgres casts a Boolean to no integer type smaller than Int32.
    return holds.cast(pl.Int8 if ns is pl else ns.Int32)
