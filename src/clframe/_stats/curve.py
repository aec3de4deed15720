"""The score curve, from one sort of the rows, and the sums that ranking metrics take along it.

The curve of a slice (a group of rows that the result reports on) is its rows in the order of their
scores, cut into steps. A step is either a tie, the rows of one score, with a positive among them,
or a whole stretch of rows with no positive. Such a stretch is a straight piece of the ROC curve, so
joining it loses nothing, and with rare positives there are far fewer steps than rows.

A ranking metric is written as polars expressions of the columns in `Step`. `Curve` then sums them
over each slice, or gives each row the value of its step.
"""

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
from clframe._stats.records import Records, replace_columns
from clframe._stats.request import ScanRequirements
from clframe._stats.summary import Statistic, Summary


class Step:
    """The columns that describe each step of a curve, as expressions of type Float64."""

    positives_here = pl.col("positives_here").cast(pl.Float64)
    """The weight of the positives in the step."""
    negatives_here = pl.col("negatives_here").cast(pl.Float64)
    """The weight of the negatives in the step."""
    tp = pl.col("tp").cast(pl.Float64)
    """The weight of the positives in the step and in those with higher scores."""
    fp = pl.col("fp").cast(pl.Float64)
    """The weight of the negatives in the step and in those with higher scores."""
    positives = pl.col("positives").cast(pl.Float64)
    """The weight of all positives of the slice."""
    negatives = pl.col("negatives").cast(pl.Float64)
    """The weight of all negatives of the slice."""
    negative_scale = pl.col("negative_scale")
    """What an assumed prevalence multiplies negatives by, if positives stay as they are."""


Terms: TypeAlias = Callable[[], dict[str, pl.Expr]]
"""A function that returns named expressions, each with a value for every step."""
Aggregations: TypeAlias = Sequence[tuple[Terms, Literal["sum", "max"]]]
"""Sets of terms, each with how to aggregate them over the steps of a slice."""
Stages: TypeAlias = Callable[[], Iterable[dict[str, pl.Expr]]]
"""A function that yields sets of named expressions, which are added to the steps in turn.

Each stage may read the earlier ones, and the column `place`, which rises with the score. The last
has `of_positive` and `of_negative`: the value for a row of each class in the step.
"""


def ratio_or_null(numerator: pl.Expr, denominator: pl.Expr) -> pl.Expr:
    """Return the ratio, or null where the denominator is zero, so that a sum skips it."""
    return numerator / pl.when(denominator != 0).then(denominator)


def placement_values() -> Iterator[dict[str, pl.Expr]]:
    """Yield the one stage that gives DeLong's placement values. Ties count as half.

    A positive's is the proportion of negatives that rank below it, and a negative's is the
    proportion of positives that rank above it. The mean of either is the ROC AUC.
    """
    negatives_above = Step.fp - Step.negatives_here / 2
    positives_above = Step.tp - Step.positives_here / 2
    yield {
        "of_positive": 1 - ratio_or_null(negatives_above, Step.negatives),
        "of_negative": ratio_or_null(positives_above, Step.positives),
    }


class Curve:
    """The steps of all slices of some labelled rows, by slice and then by rising score.

    Keyword arguments of its methods have a value for each slice. They become columns of the steps,
    which the expressions can read by those names.
    """

    @np.errstate(all="ignore")
    def __init__(self, rows: Records, n_slices: int, negative_scale: Array | None = None) -> None:
        """Sort the rows, and build the table of steps with the columns that `Step` names.

        `negative_scale` has a value for each slice, if a prevalence is assumed.
        """
        self._order = sort_by_score(rows["slice"], n_slices, rows.score, rows.positive)
        self._step_starts = _find_step_starts(self._order)
        positives_here, negatives_here = _class_weights(rows, self._order, self._step_starts)

        # The number of each slice's first step, and last the number of steps.
        first_steps = np.searchsorted(self._step_starts, self._order.group_starts)
        steps_per_slice = np.diff(first_steps)
        self._steps_per_slice = steps_per_slice
        tp = sums_onward(positives_here, steps_per_slice)
        fp = sums_onward(negatives_here, steps_per_slice)
        # At a slice's lowest step every row alerts, so tp and fp are the totals of the classes.
        has_steps = steps_per_slice > 0
        lowest_steps = first_steps[:-1][has_steps]
        self._table = pl.DataFrame(
            {
                "slice": group_ids_from_sizes(steps_per_slice),
                "positives_here": positives_here,
                "negatives_here": negatives_here,
                "tp": tp,
                "fp": fp,
                "positives": np.repeat(tp[lowest_steps], steps_per_slice[has_steps]),
                "negatives": np.repeat(fp[lowest_steps], steps_per_slice[has_steps]),
            }
        )

        self._negative_scale = pl.lit(1.0)
        if negative_scale is not None:
            scale_by_step = negative_scale.repeat(steps_per_slice)
            self._negative_scale = pl.lit(pl.Series(scale_by_step, nan_to_null=True))

    def slice_totals(self, aggregations: Aggregations, **slice_values: Array) -> pl.DataFrame:
        """Return a row for each slice, with the sum or the maximum of each term over its steps.

        A slice without rows has nulls.
        """
        terms: dict[str, pl.Expr] = {}
        aggregates: dict[str, pl.Expr] = {}
        for make_terms, how in aggregations:
            for name, term in make_terms().items():
                terms[name] = term
                aggregates[name] = pl.sum(name) if how == "sum" else pl.max(name)
        steps = self._lazy_steps(slice_values).select("slice", **terms)
        query = steps.group_by("slice").agg(aggregates.values())
        totals = unstable.collect_by_size(query, len(self._table))
        return one_row_per_slice(totals, len(self._steps_per_slice))

    def row_values(self, stages: Stages, **slice_values: Array) -> Array:
        """Return, for each row, the value that the last stage gives its class in its step.

        The result is in the order of the summary's rows, and has NaN where that value is null.
        """
        steps = self._lazy_steps(slice_values).with_row_index("place")
        for stage in stages():
            steps = steps.with_columns(**stage)
        step_values = steps.select("of_negative", "of_positive").collect(engine="in-memory")

        # The values are spread over the rows in sorted order, where memory is read in sequence,
        # and are unsorted once. Every row first gets a negative's value, as most rows are that.
        rows_per_step = np.diff(self._step_starts, append=len(self._order.rows))
        values = step_values["of_negative"].to_numpy().repeat(rows_per_step)
        positive_rows = np.flatnonzero(self._order.tags)
        steps_of_positives = group_ids_from_sizes(rows_per_step).take(positive_rows)
        values[positive_rows] = step_values["of_positive"].to_numpy().take(steps_of_positives)
        return self._order.in_row_order(values)

    def _lazy_steps(self, slice_values: dict[str, Array]) -> pl.LazyFrame:
        """Return the table of steps, with each slice's values repeated on all of its steps."""
        columns = {
            name: values.repeat(self._steps_per_slice) for name, values in slice_values.items()
        }
        return self._table.lazy().with_columns(negative_scale=self._negative_scale, **columns)


def _find_step_starts(order: Order) -> Array:
    """Return the position at which each step starts, among rows sorted with their labels as tags.

    A step starts with each tie that holds a positive, with the tie after that, and with each slice.
    """
    positive = order.tags.view(bool)
    if order.is_new.all():
        # No two scores are equal, so each tie is a single row.
        starts_step = positive.copy()
        starts_step[1:] |= positive[:-1]
    else:
        tie_starts = np.flatnonzero(order.is_new)
        tie_starts_step = np.logical_or.reduceat(positive, tie_starts)
        tie_starts_step[1:] |= tie_starts_step[:-1]
        starts_step = np.zeros(len(positive), bool)
        starts_step[tie_starts[tie_starts_step]] = True
    # Empty slices at the end start after the last row.
    slice_starts = order.group_starts[order.group_starts < len(starts_step)]
    starts_step[slice_starts] = True
    return np.flatnonzero(starts_step)


def _class_weights(rows: Records, order: Order, step_starts: Array) -> tuple[Array, Array]:
    """Return the weight of the positives in each step, and that of the negatives."""
    positive = order.tags.view(bool)
    if rows.is_weighted:
        weights = order.in_sorted_order(rows.weight)
        positives = sum_runs(weights * positive, step_starts)
        negatives = sum_runs(weights * ~positive, step_starts)
        return positives, negatives
    positives = sum_runs(positive, step_starts)
    negatives = np.diff(step_starts, append=len(positive)) - positives
    return positives, negatives


@dataclass(frozen=True)
class ScoreCurve(Statistic[Curve]):
    """The curve, which all ranking metrics of a summary share, so that its rows are sorted once."""

    needs_rows = True
    needs_score = True

    @np.errstate(all="ignore")
    def compute(self, summary: Summary) -> Curve:
        if summary.plan.prevalence is None:
            return Curve(summary.rows, len(summary))
        negative_scale, positive_scale = summary.class_scales
        return Curve(summary.rows, len(summary), negative_scale / positive_scale)


CURVE = ScoreCurve()


@dataclass(frozen=True)
class CurveSums(Statistic[pl.DataFrame]):
    """The sum, or the maximum, of some terms over the steps of each slice."""

    needs_rows = True
    needs_score = True

    aggregations: Aggregations

    @classmethod
    def from_terms(cls, terms: Terms, how: Literal["sum", "max"] = "sum") -> "CurveSums":
        """Return the statistic of a single set of terms."""
        aggregation = (terms, how)
        return cls((aggregation,))

    def shared_with(self, others: Iterable[ScanRequirements]) -> "CurveSums":
        """Return one statistic with the terms of all `CurveSums`, so that they take one query."""
        aggregations = [
            aggregation
            for statistic in (*others, self)
            if isinstance(statistic, CurveSums)
            for aggregation in statistic.aggregations
        ]
        return CurveSums(tuple(dict.fromkeys(aggregations)))

    def compute(self, summary: Summary) -> pl.DataFrame:
        """Return a row for each slice, and a column for each term."""
        totals = summary.get(CURVE).slice_totals(self.aggregations)
        if "coarse" not in summary.slices:
            return totals
        # A slice of a saved sweep gets nulls if its thresholds are too far apart to rank by.
        return totals.select(pl.when(~summary.slices["coarse"]).then(pl.all()))


def one_row_per_slice(table: pl.DataFrame, n_slices: int) -> pl.DataFrame:
    """Return a row for each slice, in order, from a table whose column `slice` names some of them.

    The other slices get nulls, and the column `slice` is dropped.
    """
    # Indexing by position is several times faster than a join. A null position gives a null row.
    row_of_slice = np.full(n_slices, np.nan)
    row_of_slice[table["slice"].to_numpy()] = np.arange(len(table))
    positions = pl.Series(row_of_slice, nan_to_null=True).cast(pl.UInt32)
    return replace_columns(table, ["slice"])[positions]
