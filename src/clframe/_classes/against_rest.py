"""Each class of each slice as a slice of its own, with that class as the positive one."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from clframe._spec.labels import class_labels
from clframe._spec.plan import Plan
from clframe._spec.schema import CLASS
from clframe._spec.types import Array, Label
from clframe._stats.counts import PRODUCTS
from clframe.errors import DataError

_MOST_ENTRIES = 200_000_000
_DECISIONS = pl.col("^.*decision$")


def slices_by_class(slices: pl.DataFrame, classes: tuple[Label, ...], plan: Plan) -> pl.DataFrame:
    at, k = np.divmod(np.arange(len(slices) * len(classes)), len(classes))
    return slices[at].with_columns(class_labels(CLASS, list(classes), plan).gather(k))


def renumbered(entries: pl.DataFrame, classes: int) -> pl.DataFrame:
    """For records that say which `class` they are about."""
    return entries.with_columns((pl.col("slice") * classes + pl.col("class")).cast(pl.UInt32))


def of_sums(sums: pl.DataFrame, classes: int) -> pl.DataFrame:
    """A record is a true negative for every class that it neither holds nor predicts.

    Those are found by subtraction, so that the work follows the records and not the classes
    squared.
    """
    alike = ["slice", *(["reference"] if "reference" in sums else []), "scored", "labelled"]
    added = [
        name
        for name in sums.columns
        if name in ("n", "weight", "squared_weight") or name.startswith("total_")
    ]
    touched = _touching(sums)
    whole = sums.group_by(alike).agg(pl.col(added).sum(), *_extremes_without(sums))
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
        *(_extreme(name, sums) for name in _extremes(sums)),
        *(
            pl.when("scored").then(pl.lit(0, pl.Int8)).alias(name)
            for name in sums.select(_DECISIONS).columns
        ),
        actual=pl.when("labelled").then(False),
    )
    return pl.concat([_as_binary(touched), rest.filter(pl.col("n") > 0)], how="diagonal_relaxed")


def of_rows(rows: pl.DataFrame, classes: int, *, every_class: bool) -> pl.DataFrame:
    """Each row for every class, or only for those that it holds or predicts."""
    if not every_class:
        return _as_binary(_touching(rows))
    if len(rows) * classes > _MOST_ENTRIES:
        raise DataError(
            f"With cluster=, this takes each row once for each class: {len(rows):,} x {classes:,}, "
            f"and the limit is {_MOST_ENTRIES:,}. Pass an average, or merge rare classes."
        )
    return _as_binary(rows.join(pl.DataFrame({"class": np.arange(classes)}), how="cross"))


def cluster_products(rows: pl.DataFrame, slices: int, classes: int) -> dict[str, Array]:
    """What `clusters.products` would find for every class, without repeating each row for each."""
    rows = rows.drop_nulls("actual").with_columns(
        weight=pl.col("weight") if "weight" in rows else 1.0
    )
    unit, weight, (positive, alert) = (
        ["slice", "cluster"],
        pl.col("weight"),
        (pl.col("actual"), pl.col("decision") > 0),
    )
    whole = rows.group_by(unit).agg(whole=weight.sum())
    cells = {"tp": positive & alert, "fp": ~positive & alert, "fn": positive & ~alert}
    touched = (
        of_rows(rows, classes, every_class=False)
        .group_by(*unit, "class")
        .agg(**{cell: (weight * holds).sum() for cell, holds in cells.items()})
        .join(whole, on=unit)
        .with_columns(tn=pl.col("whole") - pl.sum_horizontal(*cells))
    )
    at = renumbered(touched, classes)["slice"].to_numpy()
    found = {
        name: np.bincount(at, (touched[a] * touched[b]).to_numpy(), slices * classes).astype(float)
        for name, (a, b) in PRODUCTS.items()
    }
    # A cluster that neither holds nor predicts a class is all true negatives for it.
    everyone = np.bincount(whole["slice"].to_numpy(), whole["whole"].to_numpy() ** 2, slices)
    counted = np.bincount(at, touched["whole"].to_numpy() ** 2, slices * classes)
    found["tn_by_tn"] += np.maximum(everyone.repeat(classes) - counted, 0)
    return found


def restated(frames: Sequence[pl.DataFrame], plan: Plan) -> list[pl.DataFrame]:
    """Sums and rows with each class at its assumed base rate. NaN where a slice lacks one."""
    rates, weight = pl.lit(pl.Series(plan.class_rates)), pl.col("weight")
    problem = ["slice", "class"] if plan.is_long else ["slice"]
    own = "actual" if plan.labelling.indicators or not plan.is_long else "actual_class"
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

    return [
        rescaled(frame.join(scales, on=[*problem, own], how="left", maintain_order="left"))
        for frame in frames
    ]


def rescaled(records: pl.DataFrame) -> pl.DataFrame:
    factor = pl.col("scale").fill_null(1)
    return records.with_columns(
        pl.col("^(weight|(.*__)?total_.*|.*est_row_.*)$").exclude("^total_squared.*$") * factor,
        pl.col("^(total_)?squared_.*$") * factor**2,
    )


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


def _extremes(sums: pl.DataFrame) -> list[str]:
    return [name for name in sums.columns if name.startswith(("lowest_row_", "highest_row_"))]


def _extremes_without(sums: pl.DataFrame) -> Iterator[pl.Expr]:
    """Each extreme, and for each class of its record, that of the records without the class."""
    names = _class_columns(sums)
    for name in _extremes(sums):
        value = pl.col(name) * (-1 if name.startswith("lowest") else 1)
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
    return (found * (-1 if name.startswith("lowest") else 1)).alias(name)
