"""Turn a problem with several classes into binary ones, each setting a class against the rest.

A slice is the set of rows behind one line of the result. Class k of slice s becomes the slice
`s * n_classes + k`, in which k is the positive class, so that every binary statistic applies. If
the request allows it, absent classes are then left out and the remaining slices are renumbered.

A record is a single row or a row of sums. With class scores, the scan has already made a record for
each class, which is called the long form. With predicted labels alone, a record has the positions
of its classes in `actual` and in each model's `decision`. It is said to involve those classes, and
is a true negative for all the others. This file avoids repeating it for every one of them.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from clframe._spec.labels import class_label_series
from clframe._spec.plan import Plan
from clframe._spec.schema import CLASS
from clframe._spec.types import Array, Label
from clframe._stats.classes import CLASS_POSITION, WithoutAbsentClasses
from clframe._stats.clusters import Clusters
from clframe._stats.confusion import Confusion
from clframe._stats.counts import CELL_PRODUCTS
from clframe._stats.records import SumColumns, replace_columns
from clframe._stats.request import Request
from clframe.errors import DataError

_MAX_ROWS_TIMES_CLASSES = 200_000_000
# A difference below this share of the total is rounding error.
_RELATIVE_TOLERANCE = 1e-13
# These are the decisions of the model, and of those that it is compared with.
_DECISIONS = pl.col("^.*decision$")
# Sums that differ in any of these columns are never added together.
_KEYS_OF_SUMS = ("slice", "reference", "pending", "scored", "labelled", "answered")


class BinarySlices(NamedTuple):
    """One slice for each class of each original slice, and the records in them."""

    slices: pl.DataFrame
    sums: pl.DataFrame
    rows: pl.DataFrame | None
    cluster_products: dict[str, Array] | None
    """The statistic `ClusterProducts`, if it was computed here so that rows need not repeat."""


def split_by_class(
    request: Request,
    sum_columns: SumColumns,
    slices: pl.DataFrame,
    sums: pl.DataFrame,
    rows: pl.DataFrame | None,
    classes: tuple[Label, ...],
) -> BinarySlices:
    """Return the slices, sums and any single rows of each class against the rest.

    `sum_columns` names the columns of `sums` that hold sums or extremes, and says how each merges.
    """
    plan = request.plan
    n_classes = len(classes)
    if plan.class_rates:
        scales = _class_scales(sums, plan)
        sums = _reweight(sums, scales, sum_columns)
        rows = None if rows is None else _reweight(rows, scales, sum_columns)

    is_kept = np.ones((len(slices), n_classes), bool)
    if WithoutAbsentClasses() in request.statistics and not plan.is_long_form and rows is None:
        is_kept = _may_occur(sums, len(slices), n_classes)
    original_slice, class_position = np.nonzero(is_kept)

    cluster_products = None
    if not plan.is_long_form:
        if rows is not None:
            if _needs_only_cluster_products(request):
                cluster_products = _cluster_products(rows, len(slices), n_classes)
            if cluster_products is None and _needs_true_negative_rows(request):
                rows = _as_binary(_repeat_for_every_class(rows, n_classes))
            else:
                rows = _as_binary(_repeat_for_involved_classes(rows))
        pairs = pl.DataFrame({"slice": original_slice, "class": class_position})
        sums = _binary_sums(sums, sum_columns, pairs.cast({"slice": sums["slice"].dtype}))

    class_labels = class_label_series(CLASS, list(classes), plan)
    slices = slices[original_slice].with_columns(class_labels.gather(class_position))
    sums = _with_class_slices(sums, n_classes)
    if not is_kept.all():
        slices = slices.with_columns(pl.Series(CLASS_POSITION, class_position))
        renumbered = np.flatnonzero(is_kept).searchsorted(sums["slice"].to_numpy())
        sums = sums.with_columns(pl.Series("slice", renumbered, pl.UInt32))
    rows = None if rows is None else _with_class_slices(rows, n_classes)
    return BinarySlices(slices, sums, rows, cluster_products)


def _may_occur(sums: pl.DataFrame, n_slices: int, n_classes: int) -> Array:
    """Return whether each class may occur in each slice, with shape `(n_slices, n_classes)`."""
    may_occur = np.zeros((n_slices, n_classes), bool)
    for name in _class_columns(sums):
        involved = sums.select("slice", name).drop_nulls()
        may_occur[involved["slice"].to_numpy(), involved[name].to_numpy()] = True
    # A missing label or answer could be any class.
    may_occur[sums["slice"].filter(~sums["counts"]).to_numpy()] = True
    # The first class is always kept, so that a slice without rows is not lost.
    may_occur[:, 0] = True
    return may_occur


def _needs_only_cluster_products(request: Request) -> bool:
    """Return whether rows were kept only to give the variance of each class's counts by cluster."""
    plan = request.plan
    needs_only_counts = all(type(stat) in (Confusion, Clusters) for stat in request.statistics)
    regroups_rows = (
        plan.labelling.averaged or plan.slicing.reference or plan.labelling.chosen_classes
    )
    return needs_only_counts and not regroups_rows


def _needs_true_negative_rows(request: Request) -> bool:
    """Return whether the statistics need each row also for the classes that it does not involve."""
    return (
        not request.plan.labelling.averaged
        or request.counts_unscored
        or any(statistic.needs_row_for_each_class for statistic in request.statistics)
    )


def _with_class_slices(records: pl.DataFrame, n_classes: int) -> pl.DataFrame:
    """Return the records with `slice` renumbered, so that each `class` has a slice of its own."""
    class_slices = records["slice"] * n_classes + records["class"].cast(pl.UInt32)
    return replace_columns(records, ["slice"], class_slices)


# Repeating records for their classes


def _class_columns(records: pl.DataFrame) -> list[str]:
    """Return the columns that hold the position of a class: `actual`, and then each decision."""
    return ["actual", *records.select(_DECISIONS).columns]


def _repeat_for_involved_classes(records: pl.DataFrame) -> pl.DataFrame:
    """Return each record once for each distinct class that it has or predicts, in `class`."""
    names = _class_columns(records)
    parts = []
    for i, name in enumerate(names):
        column = pl.col(name)
        differs_from_earlier = [column.ne_missing(pl.col(earlier)) for earlier in names[:i]]
        part = records.filter(column.is_not_null(), *differs_from_earlier)
        parts.append(part.with_columns(column.alias("class")))
    return pl.concat(parts)


def _repeat_for_every_class(rows: pl.DataFrame, n_classes: int) -> pl.DataFrame:
    """Return each row once for every class, in `class`, or refuse if that makes too many."""
    if len(rows) * n_classes > _MAX_ROWS_TIMES_CLASSES:
        raise DataError(
            f"With cluster=, this takes each row once for each class: {len(rows):,} x "
            f"{n_classes:,}, and the limit is {_MAX_ROWS_TIMES_CLASSES:,}. Pass an average, or "
            "merge rare classes."
        )
    return rows.join(pl.DataFrame({"class": np.arange(n_classes)}), how="cross")


def _as_binary(records: pl.DataFrame) -> pl.DataFrame:
    """Return the records with `actual` and each decision saying whether it is their `class`.

    The positives also keep which class was predicted, in each model's `predicted_class`.
    """
    is_positive = pl.col("actual") == pl.col("class")
    decision_names = _class_columns(records)[1:]
    predicted_classes = [
        pl.when(is_positive).then(name).alias(name.replace("decision", "predicted_class"))
        for name in decision_names
    ]
    alerts = _DECISIONS.eq(pl.col("class")).cast(pl.Int8)
    return records.with_columns(*predicted_classes, alerts, actual=is_positive)


def _binary_sums(sums: pl.DataFrame, sum_columns: SumColumns, pairs: pl.DataFrame) -> pl.DataFrame:
    """Return the sums of a class against the rest, for each `slice` and `class` in `pairs`.

    A class's true negatives are found by subtracting the sums that involve it from those of the
    whole slice, so that the work follows the number of sums and not that of classes squared.
    """
    keys = [name for name in _KEYS_OF_SUMS if name in sums]
    additive = [name for name, column in sum_columns.items() if column.merge == "sum"]
    # A minimum is found as the maximum of the negated values. Only extremes of weights are carried
    # on, since those of scores and thresholds were only there to be checked.
    extreme_signs = {
        name: -1 if column.merge == "min" else 1
        for name, column in sum_columns.items()
        if column.weight_power and column.merge != "sum"
    }

    involved = _repeat_for_involved_classes(sums)
    slice_totals = sums.group_by(keys).agg(
        pl.col(additive).sum(), *_extreme_candidates(sums, extreme_signs)
    )
    involved_totals = involved.group_by(*keys, "class").agg(
        pl.col(additive).sum().name.prefix("involved_")
    )
    totals = slice_totals.join(pairs, on="slice")
    totals = totals.join(involved_totals, on=[*keys, "class"], how="left")

    no_alert = pl.when("scored").then(pl.lit(0, pl.Int8))
    true_negatives = totals.select(
        *keys,
        "class",
        *(_total_not_involved(name) for name in additive),
        *(
            (_extreme_not_involved(name, sums) * sign).alias(name)
            for name, sign in extreme_signs.items()
        ),
        *(no_alert.alias(name) for name in sums.select(_DECISIONS).columns),
        actual=pl.when("labelled").then(False),
    )
    true_negatives = true_negatives.filter(pl.col("n") > 0)
    return pl.concat([_as_binary(involved), true_negatives], how="diagonal_relaxed")


def _total_not_involved(name: str) -> pl.Expr:
    """Return the slice's total of a column, less that of the sums which involve the class."""
    remainder = pl.col(name) - pl.col(f"involved_{name}").fill_null(0)
    # A difference of weights can leave rounding error where there are no rows at all.
    is_real = remainder.abs() > _RELATIVE_TOLERANCE * pl.col(name).abs()
    return remainder * is_real


def _extreme_candidates(sums: pl.DataFrame, signs: Mapping[str, int]) -> Iterator[pl.Expr]:
    """Yield the aggregations from which `_extreme_not_involved` picks each class's extreme.

    An extreme cannot be subtracted. But leaving out a class changes it only if the record that
    holds it involves that class. So beside the extreme itself, this gives each class of that record
    in `<name>_class_<i>`, and the extreme without that class in `<name>_without_<i>`. All values
    are multiplied by their sign, which makes every extreme a maximum.
    """
    class_columns = _class_columns(sums)
    for name, sign in signs.items():
        value = pl.col(name) * sign
        yield value.max().alias(name)
        for i, class_column in enumerate(class_columns):
            class_at_extreme = pl.col(class_column).get(value.arg_max())
            yield class_at_extreme.alias(f"{name}_class_{i}")
            avoids_class = [pl.col(column).ne_missing(class_at_extreme) for column in class_columns]
            yield value.filter(*avoids_class).max().alias(f"{name}_without_{i}")


def _extreme_not_involved(name: str, sums: pl.DataFrame) -> pl.Expr:
    """Return the signed extreme of a column over the sums that do not involve the `class`."""
    extreme = pl.col(name)
    for i in range(len(_class_columns(sums))):
        is_held_by_class = pl.col(f"{name}_class_{i}") == pl.col("class")
        extreme = pl.when(is_held_by_class).then(f"{name}_without_{i}").otherwise(extreme)
    return extreme


def _cluster_products(rows: pl.DataFrame, n_slices: int, n_classes: int) -> dict[str, Array]:
    """Return each class's sums over clusters of the products of a cluster's tp, fp, fn and tn.

    These give the variance of the counts when clusters are what was sampled. Each array has shape
    (n_slices * n_classes,). The result is that of the statistic `ClusterProducts`, but is found
    without repeating each row for every class.
    """
    weight = pl.col("weight")
    rows = rows.drop_nulls("actual").with_columns(weight=weight if "weight" in rows else 1.0)
    cluster_keys = ["slice", "cluster"]
    clusters = rows.group_by(cluster_keys).agg(cluster_weight=weight.sum())

    is_positive = pl.col("actual")
    alerts = pl.col("decision") > 0
    cells = {"tp": is_positive & alerts, "fp": ~is_positive & alerts, "fn": is_positive & ~alerts}
    # This has the four counts of each cluster, for each class that one of its rows involves.
    counts = (
        _as_binary(_repeat_for_involved_classes(rows))
        .group_by(*cluster_keys, "class")
        .agg(**{cell: (weight * in_cell).sum() for cell, in_cell in cells.items()})
        .join(clusters, on=cluster_keys)
        .with_columns(tn=pl.col("cluster_weight") - pl.sum_horizontal(*cells))
    )
    class_slice = _with_class_slices(counts, n_classes)["slice"].to_numpy()
    n_class_slices = n_slices * n_classes
    products = {}
    for name, (first_cell, second_cell) in CELL_PRODUCTS.items():
        product = (counts[first_cell] * counts[second_cell]).to_numpy()
        products[name] = np.bincount(class_slice, product, n_class_slices).astype(float)

    # A cluster that does not involve a class is all true negatives for it, and so adds the square
    # of its whole weight.
    all_squares = np.bincount(
        clusters["slice"].to_numpy(), clusters["cluster_weight"].to_numpy() ** 2, n_slices
    )
    involved_squares = np.bincount(
        class_slice, counts["cluster_weight"].to_numpy() ** 2, n_class_slices
    )
    products["tn_by_tn"] += np.maximum(all_squares.repeat(n_classes) - involved_squares, 0)
    return products


# Reweighting the classes to assumed base rates


def _class_scales(sums: pl.DataFrame, plan: Plan) -> pl.DataFrame:
    """Return, in `scale`, the factor that brings each actual class of a slice to its assumed rate.

    The other columns say which records the factor is for. A slice keeps its total weight, and its
    factors are NaN if one of its classes is absent.
    """
    rates = pl.lit(pl.Series(plan.class_rates))
    if plan.labelling.indicators:
        # With several labels on a row, each class is a binary problem with a rate of its own. Its
        # positives are brought to that rate, and its negatives to 1 minus it.
        label_column = "actual"
        n_labels = 2
        is_negative = (~pl.col("actual")).cast(pl.Float64)
        target_rate = (rates.gather("class") - is_negative).abs()
    else:
        label_column = "actual_class" if plan.is_long_form else "actual"
        n_labels = len(plan.class_rates)
        target_rate = rates.gather(pl.col(label_column).cast(pl.Int64))

    # In the long form, each class has its own copy of the slice's rows.
    problem = ["slice", "class"] if plan.is_long_form else ["slice"]
    weight = pl.col("weight")
    # `counts` marks the rows that have both a label and a score.
    label_weights = sums.filter("counts").group_by(*problem, label_column).agg(weight.sum())
    has_every_label = (weight > 0).sum().over(problem) == n_labels
    scale = target_rate * weight.sum().over(problem) / weight
    return label_weights.select(
        *problem, label_column, scale=pl.when(has_every_label).then(scale).otherwise(np.nan)
    )


def _reweight(records: pl.DataFrame, scales: pl.DataFrame, sum_columns: SumColumns) -> pl.DataFrame:
    """Return the records with each column that depends on the weight multiplied by their scale.

    A sum of squared weights takes the square of the scale. A record without a scale is unchanged.
    """
    keys = [name for name in scales.columns if name != "scale"]
    scale = pl.col("scale").fill_null(1)
    reweighted_columns = [
        pl.col(name) * scale**column.weight_power
        for name, column in sum_columns.items()
        if column.weight_power and name in records
    ]
    records = records.join(scales, on=keys, how="left", maintain_order="left")
    return records.with_columns(reweighted_columns)
