"""The score curve, from one sort of the rows, and the sums that ranking metrics take on it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from clframe._spec import unstable
from clframe._spec.types import AnyExpr, AnyFrame, Array
from clframe._stats.ordering import Order, group_of_each, sort_by_score, sum_runs, sums_onward
from clframe._stats.statistic import Statistic
from clframe._stats.summary import Summary

STEP_COLUMNS = ("positives_here", "negatives_here", "tp", "fp", "positives", "negatives")


@dataclass(frozen=True)
class Steps:
    """The steps of a slice's curve: groups of tied scores, or stretches with no positive in them.

    Each figure is an expression for a sum of weights.
    """

    positives_here: AnyExpr
    negatives_here: AnyExpr
    tp: AnyExpr
    """The positives in the step and above it."""
    fp: AnyExpr
    positives: AnyExpr
    """The positives in the whole slice."""
    negatives: AnyExpr
    negative_scale: AnyExpr
    """What an assumed prevalence multiplies negatives by, if positives stay as they are."""


Terms: TypeAlias = Callable[[Steps, ModuleType], dict[str, AnyExpr]]
"""From the steps, and polars or narwhals to build expressions with, to named values per step."""
Stages: TypeAlias = Callable[[Steps, ModuleType], Iterable[dict[str, AnyExpr]]]
"""Several of those, of which each may read the earlier ones, and `place`, which rises with the
score. SQL cannot put one window inside another. The last has `of_positive` and `of_negative`."""


def ratio(above: AnyExpr, below: AnyExpr, ns: ModuleType) -> AnyExpr:
    """Null over a zero, on which some engines raise."""
    return above / ns.when(below != 0).then(below)


def placements(steps: Steps, ns: ModuleType) -> Iterator[dict[str, AnyExpr]]:
    """The proportion of negatives that rank below a positive, and of positives above a negative."""
    yield {
        "of_positive": 1 - ratio(steps.fp - steps.negatives_here / 2, steps.negatives, ns),
        "of_negative": ratio(steps.tp - steps.positives_here / 2, steps.positives, ns),
    }


def step_expressions(ns: ModuleType, reweighted: bool) -> Steps:
    sums = [ns.col(name).cast(ns.Float64) for name in STEP_COLUMNS]
    *_, positives, negatives = sums
    # Here and in every term, a `when` keeps a denominator from zero, as some engines raise on it.
    odds = ns.when((positives > 0) & (negatives > 0)).then(positives / negatives)
    scale = odds * (1 / ns.col("assumed_prevalence") - 1) if reweighted else ns.lit(1.0)
    return Steps(*[*sums, scale])


class Curve(ABC):
    """The steps of all slices. `given` adds columns to them, from a value for each slice."""

    ns: ModuleType = pl

    def __init__(self, summary: Summary) -> None:
        # Not the summary itself, which holds this: a cycle would keep the rows in memory.
        self._slices, self._prevalence = len(summary), summary.assumed_prevalence

    def totals(self, parts: "Parts", **given: Array) -> pl.DataFrame:
        """For each slice, the sum or the maximum of each term over its steps."""
        steps, expressions = self._steps_with(given)
        named = {
            name: (term, how)
            for terms, how in parts
            for name, term in terms(expressions, self.ns).items()
        }
        rows = steps.select("slice", **{name: term for name, (term, _) in named.items()})
        found = rows.group_by("slice").agg(
            getattr(self.ns.col(name), how)() for name, (_, how) in named.items()
        )
        return for_every_slice(self._collected(found), self._slices)

    def of_each_row(self, stages: Stages, **given: Array) -> Array:
        """What the last stage gives a row of its class in its step."""
        steps, expressions = self._steps_with(given)
        for stage in stages(expressions, self.ns):
            steps = steps.with_columns(**stage)
        return self._of_each_row(steps)

    def _steps_with(self, given: dict[str, Array]) -> tuple[AnyFrame, Steps]:
        if self._prevalence is not None:
            given = given | {"assumed_prevalence": self._prevalence}
        return self._steps(given), step_expressions(self.ns, self._prevalence is not None)

    @abstractmethod
    def _steps(self, given: dict[str, Array]) -> AnyFrame: ...

    @abstractmethod
    def _collected(self, found: AnyFrame) -> pl.DataFrame: ...

    @abstractmethod
    def _of_each_row(self, steps: AnyFrame) -> Array: ...


class SortedCurve(Curve):
    def __init__(self, summary: Summary) -> None:
        super().__init__(summary)
        rows = self._rows = summary.rows
        order = self._order = sort_by_score(rows["slice"], len(summary), rows.score, rows.positive)
        positive = order.tags.view(bool)
        starts = self._starts = _step_starts(order, positive)
        if rows.is_weighted:
            weights = order.in_this_order(rows.weight)
            here = [sum_runs(weights * in_class, starts) for in_class in (positive, ~positive)]
        else:
            here = [sum_runs(positive, starts)]
            here.append(np.diff(starts, append=len(positive)) - here[0])
        bounds = np.searchsorted(starts, order.group_starts)
        sizes = self._sizes = np.diff(bounds)
        above = [sums_onward(in_step, sizes) for in_step in here]
        whole = [np.repeat(sums[bounds[:-1][sizes > 0]], sizes[sizes > 0]) for sums in above]
        columns = dict(zip(STEP_COLUMNS, here + above + whole, strict=True))
        self._table = pl.DataFrame({"slice": group_of_each(sizes), **columns})

    @cached_property
    def _step_of_each_row(self) -> Array:
        sizes = np.diff(self._starts, append=len(self._order.rows))
        return self._order.in_row_order(group_of_each(sizes))

    def _steps(self, given: dict[str, Array]) -> pl.LazyFrame:
        repeated = {name: values.repeat(self._sizes) for name, values in given.items()}
        return self._table.with_columns(**repeated).lazy().with_row_index("place")

    def _collected(self, found: pl.LazyFrame) -> pl.DataFrame:
        return unstable.collected(found, len(self._table))

    def _of_each_row(self, steps: pl.LazyFrame) -> Array:
        both = steps.select("of_negative", "of_positive").collect(engine="in-memory").to_numpy()
        return np.asarray(both[self._step_of_each_row, self._rows.positive.view(np.uint8)])


@dataclass(frozen=True)
class ScoreCurve(Statistic[Curve]):
    needs_rows = needs_score = True

    def compute(self, summary: Summary) -> Curve:
        return SortedCurve(summary)


Parts: TypeAlias = Sequence[tuple[Terms, Literal["sum", "max"]]]
CURVE = ScoreCurve()


@dataclass(frozen=True)
class CurveSums(Statistic[pl.DataFrame]):
    """Offers the sum, or the maximum, of each term over a slice's steps."""

    needs_rows = needs_score = True
    parts: Parts

    @classmethod
    def of(cls, terms: Terms, how: Literal["sum", "max"] = "sum") -> "CurveSums":
        return cls(((terms, how),))

    def shared_with(self, others: Iterable[Statistic[object]]) -> "CurveSums":
        alike = (each for each in (*others, self) if isinstance(each, CurveSums))
        return CurveSums(tuple(dict.fromkeys(part for each in alike for part in each.parts)))

    def compute(self, summary: Summary) -> pl.DataFrame:
        return summary.of(CURVE).totals(self.parts)


def for_every_slice(found: pl.DataFrame, slices: int) -> pl.DataFrame:
    """One row for each slice, in order, from a table that names some of them in `slice`."""
    every = pl.DataFrame({"slice": np.arange(slices, dtype=np.uint32)})
    return every.join(
        found.cast({"slice": pl.UInt32}), on="slice", how="left", maintain_order="left"
    ).drop("slice")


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
