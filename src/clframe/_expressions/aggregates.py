"""A metric as an aggregation: polars' own sums, and then the registry's formula on them.

A function here gives a struct of what a group adds up. `_finished` then turns the structs of all
groups into values with one call of Python.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from clframe._expressions import columns
from clframe._expressions.columns import Classes, Sides
from clframe._metrics import values
from clframe._metrics.metric import Metric
from clframe._spec.schema import CELLS
from clframe._stats.curve import Curve, CurveSums
from clframe._stats.ordering import group_ids_from_sizes
from clframe._stats.probabilities import Losses
from clframe._stats.records import Records

_MARKS = "marks"


@dataclass(frozen=True, eq=False)
class Decisions:
    """Each row's class and whether the model alerts on it."""

    classes: Classes
    alerts: Sides
    weight: pl.Expr | None

    @property
    def count_dtype(self) -> pl.DataType:
        return pl.Int64() if self.weight is None else pl.Float64()

    def sums(self, cells: set[str]) -> dict[str, pl.Expr]:
        """Return the aggregations of these of the four counts."""
        actual = self.classes.actual
        sides_by_cell = {
            "tp": (actual.positive, self.alerts.positive),
            "fp": (actual.negative, self.alerts.positive),
            "fn": (actual.positive, self.alerts.negative),
            "tn": (actual.negative, self.alerts.negative),
        }
        wanted = {
            cell: label & alert for cell, (label, alert) in sides_by_cell.items() if cell in cells
        }
        if self.weight is None:
            return {cell: condition.sum().cast(pl.Int64) for cell, condition in wanted.items()}
        weight = columns.weights(self.weight, actual.is_known & self.alerts.is_known)
        return {cell: (weight * condition).sum() for cell, condition in wanted.items()}


def counts(decisions: Decisions) -> pl.Expr:
    """Return a struct of the four counts."""
    dtype = pl.Struct(dict.fromkeys(CELLS, decisions.count_dtype))
    return _finished(decisions.classes, decisions.sums(set(CELLS)), pl.DataFrame.to_struct, dtype)


def count_metric(metric: Metric, decisions: Decisions) -> pl.Expr:
    """Return a metric of the four counts. Only those that its formula reads are added up."""
    dtype = decisions.count_dtype if metric.is_count else pl.Float64()
    sums = decisions.sums(metric.cells_read)
    return _finished(decisions.classes, sums, partial(_apply_formula, metric), dtype)


def loss_metric(
    metric: Metric, classes: Classes, score: pl.Expr, weight: pl.Expr | None
) -> pl.Expr:
    """Return a metric of the probabilities, from the sums that `Losses` gives a report."""
    assert isinstance(metric.statistic, Losses)
    positive = classes.actual.positive
    if_positive, if_negative = metric.statistic.loss(columns.probabilities(score, metric.name))
    loss = pl.when(positive).then(if_positive).when(~positive).then(if_negative)
    is_counted = loss.is_not_null()
    weight = is_counted.cast(pl.Float64) if weight is None else columns.weights(weight, is_counted)
    terms = {"weight": weight, "positives": weight * positive, "loss": weight * loss}
    names = metric.formula.meta.root_names()
    sums = {name: term.sum() for name, term in terms.items() if name in names}
    return _finished(classes, sums, partial(_apply_formula, metric), pl.Float64())


def ranking_metric(
    metric: Metric, classes: Classes, score: pl.Expr, weight: pl.Expr | None
) -> pl.Expr:
    """Return a metric of the order of the scores. It needs each group's rows, as lists."""
    rows = {"actual": classes.actual.positive, "score": columns.ranked_scores(score)}
    if weight is not None:
        is_counted = rows["actual"].is_not_null() & rows["score"].is_not_nan().fill_null(False)
        rows["weight"] = columns.weights(weight, is_counted)
    lists = {name: column.implode() for name, column in rows.items()}
    return _finished(classes, lists, partial(_rank_all_groups, metric), pl.Float64())


def _finished(
    classes: Classes,
    aggregations: dict[str, pl.Expr],
    finish: Callable[[pl.DataFrame], pl.Series],
    dtype: pl.DataType,
) -> pl.Expr:
    """Return the expression for what `finish` makes of a table with a row for each group."""
    named = aggregations | {_MARKS: classes.marks}
    groups = pl.struct([column.alias(name) for name, column in named.items()])
    check_and_finish = partial(_check_and_finish, classes.names, finish)
    return groups.map_batches(check_and_finish, dtype, is_elementwise=True)


def _check_and_finish(
    names: tuple[str, ...], finish: Callable[[pl.DataFrame], pl.Series], groups: pl.Series
) -> pl.Series:
    table = groups.struct.unnest()
    columns.check_marks(table.drop_in_place(_MARKS), names)
    return finish(table)


def _apply_formula(metric: Metric, sums: pl.DataFrame) -> pl.Series:
    (column,) = values.evaluate(sums, [metric])
    return column


def _rank_all_groups(metric: Metric, lists: pl.DataFrame) -> pl.Series:
    """Return a ranking metric for each group, from one sort of all their rows."""
    assert isinstance(metric.statistic, CurveSums)
    sizes = lists["score"].list.len().fill_null(0).to_numpy().astype(np.int64)
    rows = pl.DataFrame(column.explode(empty_as_null=False, keep_nulls=False) for column in lists)
    rows = rows.with_columns(slice=pl.Series(group_ids_from_sizes(sizes)))
    is_counted = rows["actual"].is_not_null() & rows["score"].is_not_nan().fill_null(False)
    if "weight" in rows:
        is_counted &= rows["weight"] > 0
    if not is_counted.all():
        rows = rows.filter(is_counted)
    curve = Curve(Records(rows), len(lists))
    return _apply_formula(metric, curve.slice_totals(metric.statistic.aggregations))
