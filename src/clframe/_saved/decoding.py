"""Saved counts as the sums that their rows would have given.

A saved sweep is its rows with each score rounded down to a threshold. So each saved row gives the
rows between its threshold and the next, and the first of a slice also those below all thresholds.
"""

from dataclasses import replace
from math import inf, nan

import numpy as np
import polars as pl

from clframe._scan import reference_bins
from clframe._scan.dialect import PolarsDialect
from clframe._spec.plan import UNIT_WEIGHT, Slicing
from clframe._spec.schema import CELLS, CLASS
from clframe._stats.request import Request
from clframe._stats.slice_keys import SliceKeys
from clframe.errors import DataError

_OPTIONAL = ("total_scored", "total_alerts", "amount_caught", "amount_missed", "amount_alerted")


def as_sums(saved: pl.DataFrame, *, is_swept: bool) -> pl.DataFrame:
    """From rows in the order of their `slice`, side of the reference and threshold."""
    count = saved.schema["tp"]
    absent = {name: pl.lit(None, count) for name in _OPTIONAL if name not in saved}
    sides = [name for name in ("slice", "reference") if name in saved]
    opens = pl.any_horizontal(pl.col(c).ne_missing(pl.col(c).shift()) for c in sides)
    labelled, caught = pl.sum_horizontal(CELLS), pl.col("amount_caught").fill_null(0)
    rows = saved.lazy().with_columns(**absent, is_first=opens if is_swept else True)
    rows = rows.with_columns(_unlabelled(labelled, count))

    def between(above: pl.Expr, below: pl.Expr) -> pl.Expr:
        if not is_swept:
            return above.fill_null(0)
        # From the smaller side, so that no rounding dust stands where that side is empty.
        fall, rise = above - above.shift(-1), below.shift(-1) - below
        step = pl.when(above > below.shift(-1)).then(rise).otherwise(fall.fill_null(rise))
        return pl.when(~pl.col("is_first").shift(-1)).then(step).otherwise(above).fill_null(0)

    def kind(actual: bool | None, decision: int | None, **sums: pl.Expr | str) -> pl.LazyFrame:
        is_labelled, counts = actual is not None, actual is not None and decision is not None
        nothing_else = {"n": 0, "total_amount": 0.0 if counts else nan, "total_cost_fn": 0.0}
        own = rows.with_columns(**nothing_else | sums)
        threshold = pl.col("threshold") if is_swept and decision else pl.lit(-inf)
        weight = pl.col("weight")
        return own.filter((threshold < inf) if decision else "is_first").select(
            *sides,
            pl.col("n").cast(pl.Int64),
            weight.cast(count),
            pl.col("total_amount", "total_cost_fn").cast(pl.Float64),
            (pl.col("^mean_.*$") * weight).name.map(lambda name: name.replace("mean", "total")),
            squared_weight=weight.cast(count),
            score=threshold,
            # The class of an unscored row is not saved, nor its weight in a weighted table.
            actual=pl.lit(actual if counts else None, pl.Boolean),
            labelled=is_labelled,
            is_guessed=pl.col("weighted")
            & (pl.col("total_scored").is_null() | is_labelled)
            & (not counts),
            decision=pl.lit(decision, pl.Int8),
            is_offered=bool(decision),
        )

    tp, fp, fn, tn, nothing = *map(pl.col, CELLS), pl.lit(None, pl.Float64)
    # A saved cost is a total, so the misses carry it, and each step of a sweep its change.
    cost = pl.col("cost").fill_null(nan) if "cost" in saved else pl.lit(0.0)
    rise = pl.when(~pl.col("is_first").shift(-1)).then(cost.shift(-1) - cost).otherwise(0.0)
    alerts, silent = pl.col("unlabelled_alerts"), pl.col("unlabelled_silent")
    missed, n = pl.col("amount_missed"), pl.col("n")
    kinds = [
        kind(
            True,
            1,
            weight=between(tp, fn),
            total_amount=between(pl.col("amount_caught"), missed),
            total_cost_fn=rise,
        ),
        kind(
            False,
            1,
            weight=between(fp, tn),
            total_amount=between(pl.col("amount_alerted") - caught, nothing),
        ),
        kind(None, 1, weight=between(alerts, silent)),
        # Which cell a row is in was not saved where rows have weights.
        kind(
            True, 0, n="n_positive", weight=fn, total_amount=missed.fill_null(0), total_cost_fn=cost
        ),
        kind(False, 0, n=n - pl.col("n_positive"), weight=tn),
        kind(None, 0, n=pl.col("n_unlabelled") - pl.col("n_neither"), weight=silent),
        kind(False, None, n="n_unscored", weight="unscored"),
        kind(None, None, n="n_neither", weight="neither"),
    ]
    scored = pl.col("decision").is_not_null()
    holds = (scored & pl.col("labelled")) | (pl.col("n") != 0) | (pl.col("weight") != 0)
    return pl.concat(kinds).with_columns(scored=scored).filter(holds).collect()


def as_traffic(saved: pl.DataFrame) -> pl.DataFrame:
    """Without `total_scored`, a row that lacks its label is taken to have a score."""
    classes = pl.col(CLASS).n_unique() if CLASS in saved else 1
    scored = pl.col("n") + pl.col("n_unlabelled")
    if "total_scored" in saved:
        total = pl.col("total_scored")
        is_weighted = pl.col("design").str.contains("weighted") if "design" in saved else False
        scored = pl.when(is_weighted).then(scored * (total > 0)).otherwise(total).fill_null(scored)
    times = {}
    if "time" in saved:
        times = dict.fromkeys(("lowest_time", "highest_time"), pl.col("time"))
    if times and "window_end" in saved:
        times["saved_end"] = pl.col("window_end").dt.epoch("us")
    return saved.select(
        "group",
        "reference",
        rows=pl.sum_horizontal("n", "n_unlabelled", "n_unscored") / classes,
        scored_rows=scored / classes,
        pending_rows=pl.col("n") * 0,
        **times,
    )


def _unlabelled(labelled: pl.Expr, count: pl.DataType) -> list[pl.Expr]:
    """The weight of each kind of row that does not count, as far as the saved columns tell it."""
    rows, is_weighted = pl.col("n_unlabelled"), pl.col("weighted")
    typical = pl.when(is_weighted).then((labelled / pl.col("n")).fill_nan(1)).otherwise(1)
    # Most unlabelled rows of a weighted sample weigh nothing, and only a note says if they do.
    guessed = rows * typical * (~is_weighted | pl.col("noted"))
    scored = _less(pl.col("total_scored"), labelled).fill_null(guessed)
    alerts = _less(pl.col("total_alerts"), pl.col("tp") + pl.col("fp")).fill_null(0)
    neither = pl.when(is_weighted).then(0).otherwise(_less(rows, scored))
    weights = {
        "unlabelled_alerts": alerts,
        "unlabelled_silent": _less(scored, alerts),
        "unscored": pl.col("n_unscored")
        * typical
        * ~(is_weighted & pl.col("total_scored").is_not_null()),
        "neither": neither,
    }
    return [
        *(weight.cast(count).alias(name) for name, weight in weights.items()),
        neither.cast(pl.Int64).alias("n_neither"),
    ]


def _less(whole: pl.Expr, part: pl.Expr) -> pl.Expr:
    """Without the rounding dust that a difference of weights leaves."""
    return (whole - part) * (whole - part > 1e-12 * whole)


def as_rows(sums: pl.DataFrame, slices: pl.DataFrame, request: Request) -> pl.DataFrame:
    """With the decisions of the request's model, and what else a scan would have added."""
    model, score, weight = request.plan.model, pl.col("score"), pl.col("weight")
    is_weighted = "design" in slices and slices["design"].str.contains("weighted").any()
    if not is_weighted:
        sums = sums.with_columns(n=pl.when("scored").then(weight).otherwise("n").cast(pl.Int64))
    if any(each.needs_score_range for each in request.statistics):
        if is_weighted:
            raise DataError("A weighted sweep does not tell the rows in each band. Use the rows.")
        known = pl.when(score > -inf, weight > 0).then(score)
        sums = sums.with_columns(lowest_score=known, highest_score=known)
    edges = np.array([t for t in getattr(model.rule, "thresholds", ()) if t < inf])
    reached = pl.Series(np.searchsorted(edges, sums["score"].to_numpy(), "right"), dtype=pl.Int32)
    sums = sums.with_columns(decision=pl.when("scored").then(reached))
    if request.reference_bins is None:
        return sums
    # Each series has bins of its own, as if it were one segment of weighted rows.
    series = SliceKeys(slices, request.plan.slicing).first_of_each_series()
    rows = sums.lazy().with_columns(
        key_0=pl.Series(series[sums["slice"].to_numpy()]), own_score=pl.when("scored").then(score)
    )
    plan = replace(
        request.plan,
        slicing=Slicing((UNIT_WEIGHT,)),
        weight=UNIT_WEIGHT,
        labelling=replace(request.plan.labelling, average="binary"),
    )
    binned = reference_bins.with_reference_bins(
        rows, rows, request.with_plan(plan), "own_", model, pl, PolarsDialect().join_derived_table
    )
    found: pl.DataFrame = (
        binned.drop("key_0", "own_score").rename({"own_reference_bin": "reference_bin"}).collect()
    )
    return found
