"""The score curve, from one sort of the rows, and the sums that ranking metrics take on it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from clframe._spec import unstable
from clframe._spec.types import Array
from clframe._stats.ordering import (
    Order,
    group_ids_from_sizes,
    sort_by_score,
    sum_runs,
    sums_onward,
)
from clframe._stats.request import ScanRequirements
from clframe._stats.summary import Statistic, Summary

_STEP_COLUMNS = ("positives_here", "negatives_here", "tp", "fp", "positives", "negatives")


class Step:
    """A step of a slice's curve: a group of tied scores, or a stretch with no positive in it.

    It has the weight of each class `here`, in it and above it (`tp`, `fp`), and in the slice.
    """

    positives_here, negatives_here, tp, fp, positives, negatives = (
        pl.col(name).cast(pl.Float64) for name in _STEP_COLUMNS
    )
    negative_scale = pl.col("negative_scale")
    """What an assumed prevalence multiplies negatives by, if positives stay as they are."""


Terms: TypeAlias = Callable[[], dict[str, pl.Expr]]
"""Named values for each step."""
Parts: TypeAlias = Sequence[tuple[Terms, Literal["sum", "max"]]]
Stages: TypeAlias = Callable[[], Iterable[dict[str, pl.Expr]]]
"""Several of those, of which each may read the earlier ones, and `place`, which rises with the
score. The last has `of_positive` and `of_negative`."""


def ratio_or_null(above: pl.Expr, below: pl.Expr) -> pl.Expr:
    """Null over a zero, so that a sum passes over it."""
    return above / pl.when(below != 0).then(below)


def placement_values() -> Iterator[dict[str, pl.Expr]]:
    """The proportion of negatives that rank below a positive, and of positives above a negative."""
    yield {
        "of_positive": 1 - ratio_or_null(Step.fp - Step.negatives_here / 2, Step.negatives),
        "of_negative": ratio_or_null(Step.tp - Step.positives_here / 2, Step.positives),
    }


class Curve:
    """The steps of all slices. `given` adds columns to them, from a value for each slice."""

    @np.errstate(all="ignore")
    def __init__(self, summary: Summary) -> None:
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
        columns = dict(zip(_STEP_COLUMNS, here + above + whole, strict=True))
        self._table = pl.DataFrame({"slice": group_ids_from_sizes(sizes), **columns})
        self._negative_scale = pl.lit(1.0)
        if summary.plan.prevalence is not None:
            scales = np.divide(*summary.class_scales).repeat(sizes)
            self._negative_scale = pl.lit(pl.Series(scales, nan_to_null=True))

    def totals(self, parts: Parts, **given: Array) -> pl.DataFrame:
        """For each slice, the sum or the maximum of each term over its steps."""
        named = {name: (term, how) for terms, how in parts for name, term in terms().items()}
        steps = self._steps(given).select("slice", **{n: term for n, (term, _) in named.items()})
        found = steps.group_by("slice").agg(getattr(pl, how)(n) for n, (_, how) in named.items())
        return one_row_per_slice(
            unstable.collect_by_size(found, len(self._table)), len(self._sizes)
        )

    def row_values(self, stages: Stages, **given: Array) -> Array:
        """What the last stage gives a row of its class in its step."""
        steps = self._steps(given).with_row_index("place")
        for stage in stages():
            steps = steps.with_columns(**stage)
        both = steps.select("of_negative", "of_positive").collect(engine="in-memory")
        sizes = np.diff(self._starts, append=len(self._order.rows))
        # Spread in the sorted order, where memory is read in sequence, and unsorted once.
        values = both["of_negative"].to_numpy().repeat(sizes)
        positives = np.flatnonzero(self._order.tags)
        own_steps = group_ids_from_sizes(sizes).take(positives)
        values[positives] = both["of_positive"].to_numpy().take(own_steps)
        return self._order.in_row_order(values)

    def _steps(self, given: dict[str, Array]) -> pl.LazyFrame:
        repeated = {name: values.repeat(self._sizes) for name, values in given.items()}
        return self._table.with_columns(negative_scale=self._negative_scale, **repeated).lazy()


@dataclass(frozen=True)
class ScoreCurve(Statistic[Curve]):
    needs_rows = needs_score = True

    def compute(self, summary: Summary) -> Curve:
        return Curve(summary)


CURVE = ScoreCurve()


@dataclass(frozen=True)
class CurveSums(Statistic[pl.DataFrame]):
    """Offers the sum, or the maximum, of each term over a slice's steps."""

    needs_rows = needs_score = True
    parts: Parts

    @classmethod
    def from_terms(cls, terms: Terms, how: Literal["sum", "max"] = "sum") -> "CurveSums":
        return cls(((terms, how),))

    def shared_with(self, others: Iterable[ScanRequirements]) -> "CurveSums":
        alike = (each for each in (*others, self) if isinstance(each, CurveSums))
        return CurveSums(tuple(dict.fromkeys(part for each in alike for part in each.parts)))

    def compute(self, summary: Summary) -> pl.DataFrame:
        found = summary.get(CURVE).totals(self.parts)
        if "coarse" not in summary.slices:
            return found
        return found.select(pl.when(~summary.slices["coarse"]).then(pl.all()))


def one_row_per_slice(found: pl.DataFrame, slices: int) -> pl.DataFrame:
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
