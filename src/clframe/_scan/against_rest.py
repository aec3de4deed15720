"""Each class of each slice as a slice of its own, with that class as the positive one."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from clframe._spec.labels import class_label_series
from clframe._spec.plan import Plan
from clframe._spec.schema import CLASS
from clframe._spec.types import Array, Label
from clframe._stats.clusters import Clusters
from clframe._stats.confusion import Confusion
from clframe._stats.counts import CELL_PRODUCTS
from clframe._stats.records import SumColumns
from clframe._stats.request import Request
from clframe.errors import DataError

_MOST_ENTRIES = 200_000_000
_DECISIONS = pl.col("^.*decision$")


def as_slices(
    request: Request,
    declared: SumColumns,
    slices: pl.DataFrame,
    frames: Sequence[pl.DataFrame],
    classes: tuple[Label, ...],
) -> tuple[pl.DataFrame, list[pl.DataFrame], dict[str, Array] | None]:
    """From slices, their sums and any rows, to those of each class; and any cluster products."""
    plan, count, products = request.plan, len(classes), None
    sums, *kept = _restated(frames, declared, plan) if plan.class_rates else frames
    if not plan.is_long_form:
        # Rows are kept only for their clusters, and counts alone need no more than the products.
        counts_alone = all(type(each) in (Confusion, Clusters) for each in request.statistics)
        is_plain = not (
            plan.labelling.averaged or plan.slicing.reference or plan.labelling.chosen_classes
        )
        if kept and counts_alone and is_plain:
            products = _cluster_products(kept[0], len(slices), count)
        every_class = products is None and (
            not plan.labelling.averaged
            or request.counts_unscored
            or any(each.needs_row_for_each_class for each in request.statistics)
        )
        kept = [_of_rows(rows, count, every_class=every_class) for rows in kept]
        sums = _of_sums(sums, declared, count)
    at, k = np.divmod(np.arange(len(slices) * count), count)
    slices = slices[at].with_columns(class_label_series(CLASS, list(classes), plan).gather(k))
    return slices, [_renumbered(each, count) for each in (sums, *kept)], products


def _renumbered(entries: pl.DataFrame, classes: int) -> pl.DataFrame:
    """For records that say which `class` they are about."""
    return entries.with_columns((pl.col("slice") * classes + pl.col("class")).cast(pl.UInt32))


def _of_sums(sums: pl.DataFrame, declared: SumColumns, classes: int) -> pl.DataFrame:
    """A record is a true negative for every class that it neither holds nor predicts.

    Those are found by subtraction, so that the work follows the records and not the classes
    squared.
    """
    alike = [
        n for n in ("slice", "reference", "pending", "scored", "labelled", "answered") if n in sums
    ]
    added = [name for name, how in declared.items() if how.merge == "sum"]
    # Those of the scores and thresholds are only there to be checked.
    signs = {
        n: {"min": -1, "max": 1}[how.merge]
        for n, how in declared.items()
        if how.weight_power and n not in added
    }
    touched = _touching(sums)
    whole = sums.group_by(alike).agg(pl.col(added).sum(), *_extremes_without(sums, signs))
    rest = whole.join(pl.DataFrame({"class": np.arange(classes)}), how="cross").join(
        touched.group_by(*alike, "class").agg(pl.col(added).sum().name.prefix("touched_")),
        on=[*alike, "class"],
        how="left",
    )

    def left(name: str) -> pl.Expr:
        remaining = pl.col(name) - pl.col(f"touched_{name}").fill_null(0)
        # A difference of weights leaves rounding dust where there are no rows at all.
        return remaining * (remaining.abs() > 1e-13 * pl.col(name).abs())

    rest = rest.select(
        *alike,
        "class",
        *map(left, added),
        *((_extreme(name, sums) * sign).alias(name) for name, sign in signs.items()),
        *(
            pl.when("scored").then(pl.lit(0, pl.Int8)).alias(name)
            for name in sums.select(_DECISIONS).columns
        ),
        actual=pl.when("labelled").then(False),
    )
    return pl.concat([_as_binary(touched), rest.filter(pl.col("n") > 0)], how="diagonal_relaxed")


def _of_rows(rows: pl.DataFrame, classes: int, *, every_class: bool) -> pl.DataFrame:
    """Each row for every class, or only for those that it holds or predicts."""
    if not every_class:
        return _as_binary(_touching(rows))
    if len(rows) * classes > _MOST_ENTRIES:
        raise DataError(
            f"With cluster=, this takes each row once for each class: {len(rows):,} x {classes:,}, "
            f"and the limit is {_MOST_ENTRIES:,}. Pass an average, or merge rare classes."
        )
    return _as_binary(rows.join(pl.DataFrame({"class": np.arange(classes)}), how="cross"))


def _cluster_products(rows: pl.DataFrame, slices: int, classes: int) -> dict[str, Array]:
    """What `clusters.products` would find for every class, without repeating each row for each."""
    rows = rows.drop_nulls("actual").with_columns(
        weight=pl.col("weight") if "weight" in rows else 1.0
    )
    unit = ["slice", "cluster"]
    weight = pl.col("weight")
    positive, alert = (pl.col("actual"), pl.col("decision") > 0)
    whole = rows.group_by(unit).agg(whole=weight.sum())
    cells = {"tp": positive & alert, "fp": ~positive & alert, "fn": positive & ~alert}
    touched = (
        _of_rows(rows, classes, every_class=False)
        .group_by(*unit, "class")
        .agg(**{cell: (weight * holds).sum() for cell, holds in cells.items()})
        .join(whole, on=unit)
        .with_columns(tn=pl.col("whole") - pl.sum_horizontal(*cells))
    )
    at = _renumbered(touched, classes)["slice"].to_numpy()
    found = {
        name: np.bincount(at, (touched[a] * touched[b]).to_numpy(), slices * classes).astype(float)
        for name, (a, b) in CELL_PRODUCTS.items()
    }
    # A cluster that neither holds nor predicts a class is all true negatives for it.
    everyone = np.bincount(whole["slice"].to_numpy(), whole["whole"].to_numpy() ** 2, slices)
    counted = np.bincount(at, touched["whole"].to_numpy() ** 2, slices * classes)
    found["tn_by_tn"] += np.maximum(everyone.repeat(classes) - counted, 0)
    return found


def _restated(
    frames: Sequence[pl.DataFrame], declared: SumColumns, plan: Plan
) -> list[pl.DataFrame]:
    """Sums and rows with each class at its assumed base rate. NaN where a slice lacks one."""
    rates, weight = pl.lit(pl.Series(plan.class_rates)), pl.col("weight")
    problem = ["slice", "class"] if plan.is_long_form else ["slice"]
    own = "actual" if plan.labelling.indicators or not plan.is_long_form else "actual_class"
    rate, needed = rates.gather(pl.col(own).cast(pl.Int64)), len(plan.class_rates)
    if plan.labelling.indicators:
        rate, needed = (rates.gather("class") - (~pl.col("actual")).cast(pl.Float64)).abs(), 2
    totals = frames[0].filter("counts").group_by(*problem, own).agg(weight.sum())
    scale = (
        pl.when((weight > 0).sum().over(problem) == needed)
        .then(rate * weight.sum().over(problem) / weight)
        .otherwise(np.nan)
    )
    scales = totals.select(*problem, own, scale=scale)
    factor = pl.col("scale").fill_null(1)
    return [
        frame.join(scales, on=[*problem, own], how="left", maintain_order="left").with_columns(
            pl.col(n) * factor**how.weight_power
            for n, how in declared.items()
            if how.weight_power and n in frame
        )
        for frame in frames
    ]


def _class_columns(records: pl.DataFrame) -> list[str]:
    return ["actual", *records.select(_DECISIONS).columns]


def _touching(records: pl.DataFrame) -> pl.DataFrame:
    names = _class_columns(records)
    return pl.concat(
        records.filter(
            pl.col(name).is_not_null(), *(pl.col(name).ne_missing(pl.col(n)) for n in names[:i])
        ).with_columns(pl.col(name).alias("class"))
        for i, name in enumerate(names)
    )


def _as_binary(entries: pl.DataFrame) -> pl.DataFrame:
    is_own = pl.col("actual") == pl.col("class")
    return entries.with_columns(
        *(
            pl.when(is_own).then(name).alias(name.replace("decision", "predicted_class"))
            for name in _class_columns(entries)[1:]
        ),
        _DECISIONS.eq(pl.col("class")).cast(pl.Int8),
        actual=is_own,
    )


def _extremes_without(sums: pl.DataFrame, signs: Mapping[str, int]) -> Iterator[pl.Expr]:
    """Each extreme, and for each class of its record, that of the records without the class."""
    names = _class_columns(sums)
    for name, sign in signs.items():
        value = pl.col(name) * sign
        yield value.max().alias(name)
        for i, column in enumerate(names):
            top = pl.col(column).get(value.arg_max())
            yield top.alias(f"{name}_class_{i}")
            yield (
                value.filter(*(pl.col(each).ne_missing(top) for each in names))
                .max()
                .alias(f"{name}_without_{i}")
            )


def _extreme(name: str, sums: pl.DataFrame) -> pl.Expr:
    found = pl.col(name)
    for i in range(len(_class_columns(sums))):
        found = (
            pl.when(pl.col(f"{name}_class_{i}") == pl.col("class"))
            .then(f"{name}_without_{i}")
            .otherwise(found)
        )
    return found
