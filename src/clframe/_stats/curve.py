"""The score curve, from one sort of the rows, and the sums that ranking metrics take on it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Generic, Literal, TypeAlias, TypeVar

import numpy as np
import polars as pl

from clframe._spec.plan import Plan
from clframe._spec.types import AnyExpr, AnyFrame, Array
from clframe._stats.ordering import Order, group_of_each, sort_by_score, sum_runs, sums_onward
from clframe._stats.summary import Statistic, Summary

Figure = TypeVar("Figure")
STEP_COLUMNS = ("positives_here", "negatives_here", "tp", "fp", "positives", "negatives")


@dataclass(frozen=True)
class Steps(Generic[Figure]):
    """The steps of a slice's curve: groups of tied scores, or stretches with no positive in them.

    Each figure is a sum of weights, as an expression or as an array.
    """

    positives_here: Figure
    negatives_here: Figure
    tp: Figure
    """The positives in the step and above it."""
    fp: Figure
    positives: Figure
    """The positives in the whole slice."""
    negatives: Figure
    negative_scale: Figure
    """What an assumed prevalence multiplies negatives by, if positives stay as they are."""


def step_expressions(ns: ModuleType, reweighted: bool) -> Steps[AnyExpr]:
    sums = [ns.col(name).cast(ns.Float64) for name in STEP_COLUMNS]
    *_, positives, negatives = sums
    # Here and in every term, a `when` keeps a denominator from zero, as some engines raise on it.
    odds = ns.when((positives > 0) & (negatives > 0)).then(positives / negatives)
    scale = odds * (1 / ns.col("assumed_prevalence") - 1) if reweighted else ns.lit(1.0)
    return Steps(*[*sums, scale])


@dataclass(frozen=True, eq=False)
class Curve:
    """The steps of all slices, by slice and then by rising score."""

    table: pl.DataFrame
    steps_per_slice: Array
    order: Order
    step_starts: Array

    @property
    def slice(self) -> Array:
        return self.table["slice"].to_numpy()

    @cached_property
    def steps(self) -> Steps[Array]:
        expressions = vars(step_expressions(pl, "assumed_prevalence" in self.table))
        table = self.table.with_columns(**expressions)
        return Steps(**{name: table[name].to_numpy() for name in expressions})

    @cached_property
    def step_of_each_row(self) -> Array:
        sizes = np.diff(self.step_starts, append=len(self.order.rows))
        return self.order.in_row_order(group_of_each(sizes))

    def per_slice(self, values: Array) -> Array:
        return np.bincount(self.slice, values, len(self.steps_per_slice))

    def placements(self) -> tuple[Array, Array]:
        """Per step: the proportion of negatives that rank below it, and of positives above."""
        steps = self.steps
        below = 1 - (steps.fp - steps.negatives_here / 2) / steps.negatives
        return below, (steps.tp - steps.positives_here / 2) / steps.positives


@dataclass(frozen=True)
class ScoreCurve(Statistic[Curve]):
    needs_rows = needs_score = True
    asked_by = "A ranking metric for several classes"
    alternative = "Take one class at a time, with pos_label=[...]"

    def compute(self, summary: Summary) -> Curve:
        rows = summary.rows
        order = sort_by_score(rows["slice"], len(summary), rows.score, rows.positive)
        positive = order.tags.view(bool)
        starts = _step_starts(order, positive)
        if rows.is_weighted:
            weights = order.in_this_order(rows.weight)
            here = [sum_runs(weights * in_class, starts) for in_class in (positive, ~positive)]
        else:
            here = [sum_runs(positive, starts)]
            here.append(np.diff(starts, append=len(positive)) - here[0])
        bounds = np.searchsorted(starts, order.group_starts)
        sizes = np.diff(bounds)
        above = [sums_onward(in_step, sizes) for in_step in here]
        whole = [np.repeat(sums[bounds[:-1][sizes > 0]], sizes[sizes > 0]) for sums in above]
        columns = dict(zip(STEP_COLUMNS, here + above + whole, strict=True))
        if (prevalence := summary.assumed_prevalence) is not None:
            columns["assumed_prevalence"] = prevalence.repeat(sizes)
        return Curve(pl.DataFrame({"slice": group_of_each(sizes), **columns}), sizes, order, starts)


CURVE = ScoreCurve()
Terms: TypeAlias = Callable[[Steps[AnyExpr], ModuleType], dict[str, AnyExpr]]
"""From the steps, and polars or narwhals to build expressions with, to named values per step."""


@dataclass(frozen=True)
class CurveSums(Statistic[pl.DataFrame]):
    """Offers the sum, or the maximum, of each term over a slice's steps."""

    needs_rows = needs_score = True
    parts: tuple[tuple[Terms, Literal["sum", "max"]], ...]

    @classmethod
    def of(cls, terms: Terms, how: Literal["sum", "max"] = "sum") -> "CurveSums":
        return cls(((terms, how),))

    def builds_on(self, plan: Plan) -> Iterable[Statistic[object]]:
        return [CURVE] if plan.labelling.multiclass else []

    def shared_with(self, others: Iterable[Statistic[object]]) -> "CurveSums":
        alike = (each for each in (*others, self) if isinstance(each, CurveSums))
        return CurveSums(tuple(dict.fromkeys(part for each in alike for part in each.parts)))

    def compute(self, summary: Summary) -> pl.DataFrame:
        found = self.summed(summary.of(CURVE).table.lazy(), summary.plan, pl).collect()
        return for_every_slice(found, len(summary))

    def summed(self, steps: AnyFrame, plan: Plan, ns: ModuleType) -> AnyFrame:
        """A row for each slice that has steps, from a lazy table of them in any library."""
        expressions = step_expressions(ns, plan.prevalence is not None)
        named = {
            name: (term, how)
            for terms, how in self.parts
            for name, term in terms(expressions, ns).items()
        }
        rows = steps.select("slice", **{name: term for name, (term, _) in named.items()})
        return rows.group_by("slice").agg(
            getattr(ns.col(n), how)() for n, (_, how) in named.items()
        )


def for_every_slice(found: pl.DataFrame, slices: int) -> pl.DataFrame:
    """One row for each slice, in order, from a table that names some of them in `slice`."""
    every = pl.DataFrame(height=slices).with_row_index("slice")
    return every.join(found, on="slice", how="left", maintain_order="left").drop("slice")


def _step_starts(order: Order, positive: Array) -> Array:
    if order.is_new.all():
        opens = positive.copy()
        opens[1:] |= positive[:-1]
    else:
        ties = np.flatnonzero(order.is_new)
        holds_positive = np.logical_or.reduceat(positive, ties)
        holds_positive[1:] |= holds_positive[:-1]
        opens = np.zeros(len(positive), bool)
        opens[ties[holds_positive]] = True
    opens[order.group_starts[order.group_starts < len(opens)]] = True
    return np.flatnonzero(opens)
