"""Several classes, counted as each one against the rest."""

from dataclasses import replace

import numpy as np
import polars as pl

from clframe._backends.batches import Batch
from clframe._spec.plan import Array, Model
from clframe._stats import curve as ranking
from clframe._stats.clusters import PRODUCTS, row_weights


def count(batch: Batch) -> pl.DataFrame:
    """The four counts and their spread, for each slice and then each class."""
    request, shape = batch.request, (len(batch.slices), len(batch.classes))
    at, actual, predicted = (
        batch.sums[name].to_numpy().astype(np.int64) for name in ("slice", "actual", "level_0")
    )
    right = actual == predicted

    def four(values: Array) -> dict[str, Array]:
        def per_class(classes: Array, where: Array) -> Array:
            return np.bincount(at * shape[1] + classes, values * where, shape[0] * shape[1])

        tp, fp, fn = (
            per_class(actual, right),
            per_class(predicted, ~right),
            per_class(actual, ~right),
        )
        tn = np.bincount(at, values, shape[0]).repeat(shape[1]) - tp - fp - fn
        return {"tp": tp, "fp": fp, "fn": fn, "tn": tn}

    mass = batch.sums["mass"].to_numpy()
    # A difference of weights leaves rounding dust where there are no rows at all.
    has_tn = four((mass > 0).astype(float))["tn"] > 0

    def exact(name: str) -> dict[str, Array]:
        values = batch.sums[name].to_numpy()
        cells = four(values)
        cells["tn"] = np.maximum(cells["tn"], 0) * has_tn
        return {cell: sums.astype(values.dtype) for cell, sums in cells.items()}

    columns = exact("mass")
    if request.with_spread:
        columns |= {f"squares_{cell}": sums for cell, sums in exact("squares").items()}
    if request.with_spread and request.cluster:
        columns |= _cluster_products(batch)
    slices, classes = np.divmod(np.arange(shape[0] * shape[1]), max(shape[1], 1))
    return pl.DataFrame({"slice": slices, "class": classes, **columns})


def matrix(batch: Batch) -> Array:
    """The weight of each actual and predicted class: a row per slice and actual class."""
    size, sums = len(batch.classes), batch.sums
    at, actual, predicted = (
        sums[name].to_numpy().astype(np.int64) for name in ("slice", "actual", "level_0")
    )
    mass = sums["mass"].to_numpy()
    cells = np.bincount((at * size + actual) * size + predicted, mass, len(batch.slices) * size**2)
    return cells.astype(mass.dtype).reshape(-1, size)


def as_binary(batch: Batch, positive: pl.Expr) -> Batch:
    """The same rows, with those where `positive` holds as the positive class."""
    sums = batch.sums.with_columns(actual=positive)
    at, is_positive, mass = (sums[name].to_numpy() for name in ("slice", "actual", "mass"))
    slices = batch.slices.with_columns(
        pl.Series(name, np.bincount(at, mass * where, len(batch.slices)), pl.Float64)
        for name, where in (("positives", is_positive), ("negatives", ~is_positive))
    )
    rows = None if batch.kept_rows is None else batch.rows.with_columns(actual=positive)
    return replace(batch, slices=slices, sums=sums, kept_rows=rows)


def as_right_or_wrong(batch: Batch) -> Batch:
    """Every row a positive that is caught if its class is right, so that accuracy is recall."""
    right = (pl.col("actual") == pl.col("level_0")).cast(pl.Int8)
    rows = None if batch.kept_rows is None else batch.rows.with_columns(level_0=right)
    marked = replace(
        batch,
        request=replace(batch.request, models=(Model(),)),
        sums=batch.sums.with_columns(level_0=right),
        kept_rows=rows,
    )
    return as_binary(marked, pl.col("actual").is_not_null())


def as_one_column(batch: Batch) -> Batch:
    """Each row once per class, scored with that class's probability: what micro averages rank."""

    def stack(frame: pl.DataFrame) -> pl.DataFrame:
        def of_class(k: int) -> pl.DataFrame:
            ending = f"_{k + 1}"
            own = [name for name in frame.columns if name.endswith(ending)]
            return frame.select(
                *(name for name in ("slice", "mass", "weight") if name in frame),
                *(pl.col(name).alias(name.removesuffix(ending) + "_0") for name in own),
                actual=pl.col("actual") == k,
            )

        return pl.concat(of_class(k) for k in range(len(batch.classes)))

    rows = None if batch.kept_rows is None else stack(batch.rows)
    return as_binary(replace(batch, sums=stack(batch.sums), kept_rows=rows), pl.col("actual"))


def pairwise_auc(batch: Batch) -> Array:
    """Per slice, the mean ROC AUC over all ordered pairs of the classes that occur in it."""
    shape = (len(batch.slices), len(batch.classes))
    weights = row_weights(batch.rows)
    own = (
        batch.rows["slice"].to_numpy().astype(np.int64) * shape[1] + batch.rows["actual"].to_numpy()
    )
    mass = np.bincount(own, weights, shape[0] * shape[1]).reshape(shape)
    total, pairs = np.zeros(shape[0]), np.zeros(shape[0])
    for k in range(shape[1]):
        curve = ranking.curve(batch.rows.with_columns(pl.col("actual") == k), shape[0], k + 1)
        outranked = ranking.placements(curve)[1][curve.step_of_each_row()]
        sums = np.bincount(own, weights * outranked, mass.size).reshape(shape)
        is_pair = (mass > 0) & (mass[:, [k]] > 0) & (np.arange(shape[1]) != k)
        total += np.divide(sums, mass, out=np.zeros(shape), where=is_pair).sum(axis=1)
        pairs += is_pair.sum(axis=1)
    return np.asarray(total / np.where(pairs > 0, pairs, np.nan))


def _cluster_products(batch: Batch) -> dict[str, Array]:
    slices, size = len(batch.slices), len(batch.classes)
    rows = batch.rows.with_columns(weight=pl.Series(row_weights(batch.rows), dtype=pl.Float64))
    weight, right = pl.col("weight"), pl.col("actual") == pl.col("level_0")
    unit = ["slice", "cluster"]
    as_actual = rows.select(*unit, k="actual", tp=weight * right, fp=0.0, fn=weight * ~right)
    as_predicted = rows.select(
        *unit, k=pl.col("level_0").cast(pl.Int64), tp=0.0, fp=weight * ~right, fn=0.0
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


def sizes(batch: Batch) -> Array:
    """The unweighted rows of each class, in the order of `count`."""
    sums, size = batch.sums, len(batch.classes)
    own = sums["slice"].to_numpy().astype(np.int64) * size + sums["actual"].to_numpy()
    return np.bincount(own, sums["n"].to_numpy(), len(batch.slices) * size).astype(np.int64)
