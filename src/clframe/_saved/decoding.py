"""Turning saved counts back into the sums that a scan of their rows would have given.

A scan gives records: each holds the sums of all rows of one slice that agree in label and
decision. A saved row of tp, fp, fn and tn is four such records, and its other columns give those
of the rows without a label or a score. The metrics then need not know where the records came from.

A saved sweep is its rows with each score rounded down to a threshold. So each of its rows gives
the records of one bin, between its threshold and the next. The first row of a slice also gives the
records below all thresholds.
"""

from dataclasses import dataclass, replace
from math import inf, nan

import numpy as np
import polars as pl

from clframe._scan import reference_bins
from clframe._scan.dialect import PolarsDialect
from clframe._spec.plan import UNIT_WEIGHT, Grid, Slicing
from clframe._spec.schema import ADDITIVE_METRICS, AMOUNT_SUMS, CELLS, CLASS
from clframe._stats.request import Request
from clframe._stats.slice_keys import SliceKeys
from clframe.errors import DataError

_ROUNDING_ERROR = 1e-12
"""A difference of two sums of weights counts as zero below this share of the larger."""
_HAS_NEXT_THRESHOLD = ~pl.col("is_first").shift(-1)
"""Whether the next row is the same slice at a higher threshold. It is null on the last row."""


def counts_to_records(counts: pl.DataFrame, *, is_sweep: bool) -> pl.DataFrame:
    """Return the records that these counts stand for.

    Parameters
    ----------
    counts : pl.DataFrame
        Saved rows that have been added up, in the order of `slice`, any `reference`, and
        threshold. They have the Booleans `weighted` and `has_unlabelled_note`.
    is_sweep : bool
        Whether a slice has several rows, whose thresholds are to stand for scores.

    Returns
    -------
    pl.DataFrame
        Up to eight records for each row. Their columns are `slice`, any `reference`, and:

        - `actual`, `labelled`, `decision` and `scored`, which say what kind of rows it holds;
        - `n`, `weight`, `squared_weight` and columns `total_*`, which are its sums;
        - `score`, the lower threshold of its bin in a sweep, and otherwise minus infinity;
        - `is_offered`, whether that threshold was saved, and so may be picked;
        - `is_guessed`, whether its weight is only a guess.
    """
    count_dtype = counts.schema["tp"]
    slice_columns = [name for name in ("slice", "reference") if name in counts]
    unsaved_sums = {
        name: pl.lit(None, count_dtype)
        for name in (*ADDITIVE_METRICS, *AMOUNT_SUMS)
        if name not in counts
    }
    is_first = pl.lit(True)
    if is_sweep:
        is_first = pl.any_horizontal(
            pl.col(name).ne_missing(pl.col(name).shift()) for name in slice_columns
        )
    rows = counts.lazy().with_columns(**unsaved_sums, is_first=is_first)
    rows = rows.with_columns(_weights_of_uncounted_rows(count_dtype))

    # Only the total cost was saved, and the request reads it as the cost of the false negatives.
    cost = pl.col("cost").fill_null(nan) if "cost" in counts else pl.lit(0.0)
    decoder = _Decoder(rows, slice_columns, count_dtype, cost, is_sweep)
    records = pl.concat(
        [
            *decoder.alerting_records(),
            *decoder.predicted_negative_records(),
            *decoder.unscored_records(),
        ]
    )
    # Records of the four counts are kept even when empty, so that every threshold has some.
    is_scored = pl.col("decision").is_not_null()
    is_needed = (is_scored & pl.col("labelled")) | (pl.col("n") != 0) | (pl.col("weight") != 0)
    return records.with_columns(scored=is_scored).filter(is_needed).collect()


@dataclass(frozen=True)
class _Decoder:
    """Makes a query for each of the eight kinds of record that a saved row can give."""

    rows: pl.LazyFrame
    """The counts, with the weights of uncounted rows, and `is_first` on a slice's first row."""
    slice_columns: list[str]
    """`slice`, and `reference` if the rows have it."""
    count_dtype: pl.DataType
    cost: pl.Expr
    """The total cost at a row's threshold. NaN means unknown."""
    is_sweep: bool

    def alerting_records(self) -> list[pl.LazyFrame]:
        """Return the positive, negative and unlabelled rows that alert, by bin in a sweep."""
        amount_caught = pl.col("amount_caught")
        amount_of_false_alerts = pl.col("amount_alerted") - amount_caught.fill_null(0)
        # At the next threshold a bin's positives are misses, so they carry the change in cost.
        cost_change = self.cost.shift(-1) - self.cost
        positives = self._records(
            actual=True,
            decision=1,
            weight=self._in_bin(pl.col("tp"), pl.col("fn")),
            total_amount=self._in_bin(amount_caught, pl.col("amount_missed")),
            total_cost_fn=pl.when(_HAS_NEXT_THRESHOLD).then(cost_change).otherwise(0.0),
        )
        negatives = self._records(
            actual=False,
            decision=1,
            weight=self._in_bin(pl.col("fp"), pl.col("tn")),
            # The amount of the true negatives is never saved.
            total_amount=self._in_bin(amount_of_false_alerts, pl.lit(None, pl.Float64)),
        )
        unlabelled = self._records(
            is_labelled=False,
            decision=1,
            weight=self._in_bin(pl.col("unlabelled_alerts"), pl.col("unlabelled_non_alerts")),
        )
        return [positives, negatives, unlabelled]

    def predicted_negative_records(self) -> list[pl.LazyFrame]:
        """Return the positive, negative and unlabelled rows that are below every threshold.

        These records also carry `n` for the rows that alert. A weighted table tells how many rows
        each class has, but not how many of them alert.
        """
        positives = self._records(
            actual=True,
            decision=0,
            n=pl.col("n_positive"),
            weight=pl.col("fn"),
            total_amount=pl.col("amount_missed").fill_null(0),
            total_cost_fn=self.cost,
        )
        negatives = self._records(
            actual=False, decision=0, n=pl.col("n") - pl.col("n_positive"), weight=pl.col("tn")
        )
        unlabelled = self._records(
            is_labelled=False,
            decision=0,
            n=pl.col("n_unlabelled") - pl.col("n_unlabelled_unscored"),
            weight=pl.col("unlabelled_non_alerts"),
        )
        return [positives, negatives, unlabelled]

    def unscored_records(self) -> list[pl.LazyFrame]:
        """Return the labelled and the unlabelled rows without a score. No class was saved."""
        labelled = self._records(
            decision=None, n=pl.col("n_unscored"), weight=pl.col("labelled_unscored")
        )
        unlabelled = self._records(
            is_labelled=False,
            decision=None,
            n=pl.col("n_unlabelled_unscored"),
            weight=pl.col("unlabelled_unscored"),
        )
        return [labelled, unlabelled]

    def _in_bin(self, above: pl.Expr, below: pl.Expr) -> pl.Expr:
        """Return the part of a sum that lies between a row's threshold and the next.

        `above` is the sum over the rows that alert at a threshold, and `below` over the others. A
        slice's last bin, like the only one outside a sweep, holds all that is above. A sum that
        was not saved gives 0.
        """
        if not self.is_sweep:
            return above.fill_null(0)
        drop_above = above - above.shift(-1)
        rise_below = below.shift(-1) - below
        # The two are equal but for rounding. The smaller sums are subtracted, so that no rounding
        # error is left where their side is empty.
        difference = (
            pl.when(above > below.shift(-1))
            .then(rise_below)
            .otherwise(drop_above.fill_null(rise_below))
        )
        return pl.when(_HAS_NEXT_THRESHOLD).then(difference).otherwise(above).fill_null(0)

    def _records(
        self,
        *,
        decision: int | None,
        actual: bool | None = None,
        is_labelled: bool = True,
        **sums: pl.Expr,
    ) -> pl.LazyFrame:
        """Return the records of one kind.

        `decision` is 1 for rows that alert, 0 for those that do not, and None without a score.
        `actual` is their class, which is known only for rows with both a label and a score. `sums`
        has `weight`, and any of `n`, `total_amount` and `total_cost_fn`.
        """
        is_counted = actual is not None
        is_alert = decision == 1
        defaults = {"n": 0, "total_amount": 0.0 if is_counted else nan, "total_cost_fn": 0.0}
        rows = self.rows.with_columns(**(defaults | sums))

        score = pl.col("threshold") if self.is_sweep and is_alert else pl.lit(-inf)
        # No row reaches an infinite threshold. Rows below all thresholds are taken once per slice.
        rows = rows.filter(score < inf) if is_alert else rows.filter("is_first")

        weight = pl.col("weight")
        # Each record is given the slice's mean, of the score for example, so the means are kept.
        totals = (pl.col("^mean_.*$") * weight).name.map(lambda name: name.replace("mean", "total"))
        # Of the weights of uncounted rows, only that of the unlabelled can follow from a saved
        # column, `total_scored`.
        weight_is_unsaved = (pl.col("total_scored").is_null() | is_labelled) & (not is_counted)
        return rows.select(
            *self.slice_columns,
            pl.col("n").cast(pl.Int64),
            weight.cast(self.count_dtype),
            pl.col("total_amount", "total_cost_fn").cast(pl.Float64),
            totals,
            squared_weight=weight.cast(self.count_dtype),
            score=score,
            actual=pl.lit(actual, pl.Boolean),
            labelled=is_labelled,
            is_guessed=pl.col("weighted") & weight_is_unsaved,
            decision=pl.lit(decision, pl.Int8),
            is_offered=is_alert,
        )


def _weights_of_uncounted_rows(count_dtype: pl.DataType) -> list[pl.Expr]:
    """Return the weight of each kind of row outside the four counts, as far as the table tells.

    The columns are `unlabelled_alerts`, `unlabelled_non_alerts`, `labelled_unscored` and
    `unlabelled_unscored`, and the number of rows of the last kind, `n_unlabelled_unscored`.
    Without `total_scored`, every unlabelled row is taken to have a score, and without
    `total_alerts` none is taken to alert.
    """
    is_weighted = pl.col("weighted")
    n_unlabelled = pl.col("n_unlabelled")
    total_scored = pl.col("total_scored")
    counted_weight = pl.sum_horizontal(CELLS)
    mean_weight = pl.when(is_weighted).then((counted_weight / pl.col("n")).fill_nan(1)).otherwise(1)

    # Most unlabelled rows of a weighted sample weigh nothing, and only a note says if they do.
    unlabelled_have_weight = ~is_weighted | pl.col("has_unlabelled_note")
    guessed_weight = n_unlabelled * mean_weight * unlabelled_have_weight
    unlabelled_scored = _remainder(total_scored, counted_weight).fill_null(guessed_weight)
    labelled_alerts = pl.col("tp") + pl.col("fp")
    unlabelled_alerts = _remainder(pl.col("total_alerts"), labelled_alerts).fill_null(0)
    # A weight cannot be subtracted from a number of rows, so a weighted table has none of these.
    unlabelled_unscored = (
        pl.when(is_weighted).then(0).otherwise(_remainder(n_unlabelled, unlabelled_scored))
    )
    unscored_have_weight = ~(is_weighted & total_scored.is_not_null())

    weights = {
        "unlabelled_alerts": unlabelled_alerts,
        "unlabelled_non_alerts": _remainder(unlabelled_scored, unlabelled_alerts),
        "labelled_unscored": pl.col("n_unscored") * mean_weight * unscored_have_weight,
        "unlabelled_unscored": unlabelled_unscored,
    }
    return [
        *(weight.cast(count_dtype).alias(name) for name, weight in weights.items()),
        unlabelled_unscored.cast(pl.Int64).alias("n_unlabelled_unscored"),
    ]


def _remainder(whole: pl.Expr, part: pl.Expr) -> pl.Expr:
    """Return `whole - part`, or 0 where that is negative or only rounding error."""
    difference = whole - part
    return difference * (difference > _ROUNDING_ERROR * whole)


def counts_to_traffic(rows: pl.DataFrame) -> pl.DataFrame:
    """Return how many cases each saved row stands for, and when they came, for `monitor`.

    `rows` has one row for each saved slice. The result has `group`, `reference`, `rows`,
    `scored_rows` and `pending_rows`, which is zero. With windows it has their start as both
    `lowest_time` and `highest_time`, and any end as `saved_end`, all in microseconds.
    """
    # Each class has a saved row of its own, and all of those count the same cases.
    n_classes = pl.col(CLASS).n_unique() if CLASS in rows else 1
    # Without `total_scored`, a case that lacks its label is taken to have a score.
    n_scored = pl.col("n") + pl.col("n_unlabelled")
    if "total_scored" in rows:
        total_scored = pl.col("total_scored")
        is_weighted = pl.col("design").str.contains("weighted") if "design" in rows else False
        # A sum of weights tells only whether any case had a score.
        n_scored_if_weighted = n_scored * (total_scored > 0)
        n_scored_as_saved = pl.when(is_weighted).then(n_scored_if_weighted).otherwise(total_scored)
        n_scored = n_scored_as_saved.fill_null(n_scored)

    times = {}
    if "time" in rows:
        times = {"lowest_time": pl.col("time"), "highest_time": pl.col("time")}
        if "window_end" in rows:
            times["saved_end"] = pl.col("window_end").dt.epoch("us")
    return rows.select(
        "group",
        "reference",
        rows=pl.sum_horizontal("n", "n_unlabelled", "n_unscored") / n_classes,
        scored_rows=n_scored / n_classes,
        pending_rows=pl.col("n") * 0,
        **times,
    )


def treat_thresholds_as_scores(
    records: pl.DataFrame, slices: pl.DataFrame, request: Request
) -> pl.DataFrame:
    """Return a sweep's records as a scan would give them for rows with the rounded scores.

    `decision` becomes the number of the request's thresholds that a bin reaches. If the request
    needs them, `lowest_score`, `highest_score` and `reference_bin` are added. `slices` has a row
    for each slice, with its keys and any `design`.
    """
    score = pl.col("score")
    weight = pl.col("weight")
    is_weighted = "design" in slices and slices["design"].str.contains("weighted").any()
    if not is_weighted:
        # Without weights, the weight of a bin is its number of rows.
        n_rows = pl.when("scored").then(weight).otherwise("n")
        records = records.with_columns(n=n_rows.cast(pl.Int64))
    if any(statistic.needs_score_range for statistic in request.statistics):
        if is_weighted:
            raise DataError("A weighted sweep does not tell the rows in each band. Use the rows.")
        known_score = pl.when(score > -inf, weight > 0).then(score)
        records = records.with_columns(lowest_score=known_score, highest_score=known_score)

    rule = request.plan.model.rule
    thresholds = rule.thresholds if isinstance(rule, Grid) else ()
    edges = np.array([threshold for threshold in thresholds if threshold < inf])
    n_reached = pl.Series(
        np.searchsorted(edges, records["score"].to_numpy(), side="right"), dtype=pl.Int32
    )
    records = records.with_columns(decision=pl.when("scored").then(n_reached))
    if request.reference_bins is None:
        return records
    return _with_reference_bins(records, slices, request)


def _with_reference_bins(
    records: pl.DataFrame, slices: pl.DataFrame, request: Request
) -> pl.DataFrame:
    """Return the records with `reference_bin`: their bin among the reference's quantiles, for psi.

    Each series (the windows of one segment) has bins of its own. The code that bins raw rows is
    used, with the records posing as weighted rows of a binary problem, and the series as their key.
    """
    plan = request.plan
    series_of_slice = SliceKeys(slices, plan.slicing).first_of_each_series()
    rows = records.lazy().with_columns(
        key_0=pl.Series(series_of_slice[records["slice"].to_numpy()]),
        sweep_score=pl.when("scored").then(pl.col("score")),
    )
    # The binning reads the columns `weight` and `key_0` by name, and needs the plan only to say
    # that they exist. So one stand-in field serves as both.
    plan_of_rows = replace(
        plan,
        slicing=Slicing((UNIT_WEIGHT,)),
        weight=UNIT_WEIGHT,
        labelling=replace(plan.labelling, average="binary"),
    )
    join = PolarsDialect().join_derived_table
    binned: pl.LazyFrame = reference_bins.with_reference_bins(
        rows, rows, request.with_plan(plan_of_rows), "sweep_", plan.model, pl, join
    )
    binned = binned.drop("key_0", "sweep_score").rename({"sweep_reference_bin": "reference_bin"})
    return binned.collect()
