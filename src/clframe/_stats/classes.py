"""Several classes, counted as each one against the rest."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import polars as pl

from clframe._spec.labels import class_labels
from clframe._spec.plan import Model, Plan
from clframe._spec.schema import CELLS, CLASS
from clframe._spec.types import Array
from clframe._stats.confusion import CONFUSION
from clframe._stats.counts import PRODUCTS, Counts
from clframe._stats.curve import CURVE, ScoreCurve
from clframe._stats.populations import Population
from clframe._stats.records import Records, class_prefix
from clframe._stats.summary import Statistic, Summary
from clframe.errors import SchemaError


@dataclass(frozen=True, eq=False, kw_only=True)
class PerClass(Summary):
    """Each class of each slice as a slice of its own, with that class as the positive one."""

    whole: Summary

    @classmethod
    def of_each(cls, whole: Summary) -> "PerClass":
        sums, size = whole.sums, len(whole.classes)
        at, classes = np.divmod(np.arange(len(whole) * size), size)
        own = sums.slice * size + sums["actual"]
        counts = _count(whole)
        slices = whole.slices[at].with_columns(
            class_labels(CLASS, list(whole.classes), whole.plan).gather(classes),
            n_positive=pl.Series(np.bincount(own, sums["n"], len(at))).cast(pl.Int64),
            positives=pl.Series(counts["tp"] + counts["fn"]),
            negatives=pl.Series(counts["fp"] + counts["tn"]),
        )
        per_class = cls(whole.request, slices, sums, whole.unlabelled_sums, whole=whole)
        return per_class.knowing(CONFUSION, counts)

    def _compute(self, statistic: Statistic[object]) -> object:
        if isinstance(statistic, Population):
            return PerClass.of_each(self.whole.of(statistic))
        if isinstance(statistic, ClassPairs):
            return self.whole.of(statistic)[np.arange(len(self)) // len(self.whole.classes)]
        return self.per_binary_problem(lambda one: cast(pl.DataFrame, one.of(statistic)))

    def per_binary_problem(self, find: Callable[[Summary], pl.DataFrame]) -> pl.DataFrame:
        size = len(self.whole.classes)
        by_class = pl.concat(find(against_rest(self.whole, k)) for k in range(size))
        return by_class[np.arange(len(self)).reshape(size, -1).T.ravel()]


@dataclass(frozen=True, eq=False, kw_only=True)
class Averaged(Summary):
    """All classes of each slice at once. No class is the positive one, so it has no counts."""

    per_class: PerClass

    @classmethod
    def of_all(cls, whole: Summary) -> "Averaged":
        slices = whole.slices.with_columns(
            n_positive=pl.lit(None, pl.Int64), positives=np.nan, negatives=np.nan
        )
        records = (whole.sums, whole.unlabelled_sums, None, None)
        return cls(
            whole.request, slices, *records, whole.classes, per_class=PerClass.of_each(whole)
        )

    def _compute(self, statistic: Statistic[object]) -> object:
        if isinstance(statistic, Population):
            return Averaged.of_all(self.per_class.whole.of(statistic))
        no_counts = self.per_class.of(CONFUSION).table.select(CELLS).clear(len(self))
        return Counts(no_counts.with_row_index("slice"))


def as_asked(summary: Summary) -> Summary:
    """The summary whose slices are those that the plan's `average` asks for."""
    labelling = summary.plan.labelling
    if not labelling.multiclass:
        return summary
    return Averaged.of_all(summary) if labelling.averaged else PerClass.of_each(summary)


def against_rest(summary: Summary, k: int) -> Summary:
    """One class as the positive one, scored by its own column."""

    def change(records: Records) -> Records:
        return records.of(class_prefix(k)).with_columns(actual=pl.col("actual") == k)

    return summary.changed(change).with_class_totals()


def as_right_or_wrong(summary: Summary) -> Summary:
    """Every row a positive that is caught if its class is right, so that accuracy is recall."""

    def change(records: Records) -> Records:
        right = (pl.col("actual") == pl.col("decision")).cast(pl.Int8)
        return records.with_columns(decision=right, actual=pl.col("actual").is_not_null())

    request = summary.request.with_plan(summary.plan.alone(Model()))
    return summary.changed(change, request).with_class_totals()


def as_one_column(summary: Summary) -> Summary:
    """Each row once per class, scored with that class's probability: what micro averages rank."""

    def stack(records: Records) -> Records:
        def of_class(k: int) -> pl.DataFrame:
            own = records.of(class_prefix(k)).frame.select(pl.exclude("^class_.*$"))
            return own.with_columns(actual=pl.col("actual") == k)

        return Records(pl.concat(map(of_class, range(len(summary.classes)))))

    return summary.changed(stack).with_class_totals()


def matrix(summary: Summary) -> Array:
    """The weight of each actual and predicted class: a row per slice and actual class."""
    size, sums = len(summary.classes), summary.sums
    places = (sums.slice * size + sums["actual"]) * size + sums["decision"]
    cells = np.bincount(places, sums.weight, len(summary) * size**2)
    return cells.astype(sums.weight.dtype).reshape(-1, size)


@dataclass(frozen=True)
class ClassPairs(Statistic[pl.DataFrame]):
    """Offers `pairwise_auc`: the mean ROC AUC over ordered pairs of the classes that occur."""

    needs_rows = needs_score = True
    asked_by, alternative = ScoreCurve.asked_by, ScoreCurve.alternative

    def require(self, plan: Plan, metric: str) -> None:
        if not plan.labelling.multiclass:
            raise SchemaError(
                f"{metric} is for several classes. Call report(average='macro') with y_score= as a "
                "dict from class to column, or ask for roc_auc."
            )
        if not plan.labelling.averaged:
            raise SchemaError(f"{metric} is one figure for all classes. Pass `average='macro'`.")

    @np.errstate(all="ignore")
    def compute(self, summary: Summary) -> pl.DataFrame:
        rows, shape = summary.rows, (len(summary), len(summary.classes))
        own = rows.slice * shape[1] + rows["actual"]
        sizes = np.bincount(own, rows.weight, shape[0] * shape[1]).reshape(shape)
        total, pairs = np.zeros(shape[0]), np.zeros(shape[0])
        for k in range(shape[1]):
            curve = against_rest(summary, k).of(CURVE)
            outranked = curve.placements()[1][curve.step_of_each_row]
            sums = np.bincount(own, rows.weight * outranked, sizes.size).reshape(shape)
            is_pair = (sizes > 0) & (sizes[:, [k]] > 0) & (np.arange(shape[1]) != k)
            total += np.where(is_pair, sums / sizes, 0).sum(axis=1)
            pairs += is_pair.sum(axis=1)
        return pl.DataFrame({"pairwise_auc": total / pairs})


def _count(summary: Summary) -> Counts:
    """The four counts for each slice and then each class."""
    plan, sums, shape = summary.plan, summary.sums, (len(summary), len(summary.classes))
    at, actual, predicted = sums.slice, sums["actual"], sums["decision"]
    right = actual == predicted

    def four(values: Array) -> dict[str, Array]:
        def per_class(classes: Array, where: Array) -> Array:
            return np.bincount(at * shape[1] + classes, values * where, shape[0] * shape[1])

        tp, fn = per_class(actual, right), per_class(actual, ~right)
        fp = per_class(predicted, ~right)
        tn = np.bincount(at, values, shape[0]).repeat(shape[1]) - tp - fp - fn
        return {"tp": tp, "fp": fp, "fn": fn, "tn": tn}

    # A difference of weights leaves rounding dust where there are no rows at all.
    has_tn = four((sums.weight > 0).astype(float))["tn"] > 0

    def exact(values: Array) -> dict[str, Array]:
        cells = four(values)
        cells["tn"] = np.maximum(cells["tn"], 0) * has_tn
        return {cell: total.astype(values.dtype) for cell, total in cells.items()}

    columns = exact(sums.weight)
    if plan.with_variance:
        columns |= {f"squares_{cell}": total for cell, total in exact(sums.squared_weight).items()}
    if plan.with_variance and plan.cluster:
        columns |= _cluster_products(summary)
    if plan.with_variance and plan.weight:
        columns |= _unseen_rows(summary)
    return Counts(pl.DataFrame(columns).with_row_index("slice"))


def _unseen_rows(summary: Summary) -> dict[str, Array]:
    def of_class(k: int) -> pl.DataFrame:
        sums = summary.sums.with_columns(
            actual=pl.col("actual") == k, decision=(pl.col("decision") == k).cast(pl.Int8)
        )
        request = summary.request.with_plan(replace(summary.plan.alone(Model()), cluster=None))
        counts = replace(summary, sums=sums, request=request).of(CONFUSION)
        return counts.table.select("slice", "^(lightest|next|first)_.*$")

    table = pl.concat(map(of_class, range(len(summary.classes)))).sort("slice", maintain_order=True)
    return {column.name: column.to_numpy() for column in table.drop("slice")}


def _cluster_products(summary: Summary) -> dict[str, Array]:
    slices, size = len(summary), len(summary.classes)
    rows = summary.rows.frame.with_columns(weight=pl.Series(summary.rows.weight, dtype=pl.Float64))
    weight, right = pl.col("weight"), pl.col("actual") == pl.col("decision")
    unit = ["slice", "cluster"]
    as_actual = rows.select(*unit, k="actual", tp=weight * right, fp=0.0, fn=weight * ~right)
    as_predicted = rows.select(
        *unit, k=pl.col("decision").cast(pl.Int64), tp=0.0, fp=weight * ~right, fn=0.0
    )
    whole = rows.group_by(unit).agg(whole=weight.sum())
    touched = pl.concat([as_actual, as_predicted]).group_by(*unit, "k").sum().join(whole, on=unit)
    touched = touched.with_columns(tn=pl.col("whole") - pl.sum_horizontal("tp", "fp", "fn"))
    at = touched["slice"].to_numpy().astype(np.int64) * size + touched["k"].to_numpy()
    found = {
        name: np.bincount(at, (touched[a] * touched[b]).to_numpy(), slices * size).astype(float)
        for name, (a, b) in PRODUCTS.items()
    }
    # A cluster that neither holds nor predicts a class is all true negatives for it.
    everyone = np.bincount(whole["slice"].to_numpy(), whole["whole"].to_numpy() ** 2, slices)
    counted = np.bincount(at, touched["whole"].to_numpy() ** 2, slices * size)
    found["tn_by_tn"] += np.maximum(everyone.repeat(size) - counted, 0)
    return found
