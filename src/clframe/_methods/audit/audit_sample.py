"""`audit_sample`: which rows to label, and what each will stand for.

A row's chance of being drawn follows the rank of its score and not its value, so that an
overconfident model hides no rows.
"""

from dataclasses import replace
from functools import partial
from typing import Unpack, cast

import numpy as np
import polars as pl

from clframe._call.argument_types import (
    At,
    By,
    Decision,
)
from clframe._call.metric_spec import MetricSpec
from clframe._call.start import FrameT, FrameWithRoles
from clframe._spec import options
from clframe._spec.models import deciding_model
from clframe._spec.roles import Roles
from clframe._spec.types import Array
from clframe._stats.records import model_prefix
from clframe.errors import DataError, SchemaError

WEIGHT = "audit_weight"
_SCORE = f"{model_prefix(0)}score"


def audit_sample(
    self: FrameWithRoles[FrameT],
    n: int,
    *,
    by: By = None,
    threshold: Decision = None,
    default_threshold: float | None = None,
    at: At = None,
    seed: int = 0,
    **roles: Unpack[Roles],
) -> FrameT:
    """Which rows are worth labelling? Alerts and near misses most, and any row at all.

    It needs no labels, and holds the frame in memory.

    Parameters
    ----------
    n : int
        How many rows to draw.
    by : column or list of columns, optional
        The slices that are each to have a share.
    threshold : float, column, frame or dict, optional
        A row alerts when its score is at or above this. A frame is a policy, as `pick_threshold`
        gives, and a dict has one for each class. Without it `y_pred` decides, or else a threshold
        of 0.5.
    default_threshold : float, optional
        For the rows to which a policy or a column gives none.
    at : dict, optional
        An operating point in place of `threshold`, met in each slice: one of "fpr", "specificity",
        "recall", "fnr", "total_alerts" and "total_alert_rate", with its value, as in `{"fpr":
        0.01}`.
    seed : int
        The same seed draws the same rows from the same frame.
    **roles
        What the columns mean, for this call alone: `y_true`, `y_score`, `time` and the others that
        `Evaluation` describes.

    Returns
    -------
    frame
        The drawn rows in their order, with all their columns and `audit_weight`: how many rows each
        stands for. Once they have labels, pass it as `sample_weight`.

    Raises
    ------
    SchemaError
        At the call, for a wrong argument, column or type.
    DataError
        When the query runs, for a wrong value.

    Examples
    --------
    >>> import clframe
    >>> clframe.datasets.make_alerts(10_000).clf.audit_sample(200).shape[0]
    200
    """
    call = self._start_call("audit_sample", roles)
    thresholding = self._thresholding(roles, threshold, default_threshold, at)
    if not options.is_integer(n) or n < 1:
        raise SchemaError(f"n={n!r} must be how many rows to draw, such as 500.")
    if not options.is_integer(seed) or seed < 0:
        raise SchemaError(f"seed={seed!r} must be a whole number that is not negative: `seed=0`.")
    if WEIGHT in call.backend.names:
        raise SchemaError(
            f"audit_sample adds the column {WEIGHT!r}, and the frame has it already. Drop it. To "
            "draw from an earlier sample, rename it and pass that as sample_weight=."
        )
    call = call.without_roles("unscored")
    slicing = call.slicing(by)
    score_for = "audit_sample" if call.has_scores else None
    models = call.models(lambda own: deciding_model(own, slicing, thresholding, score_for))
    request = call.request(slicing, models, MetricSpec(), labels_optional=True)
    weigh = partial(_weights, budget=int(n), seed=int(seed))
    return cast(
        FrameT, call.backend.draw_weighted_rows(replace(request, needs_labels=False), weigh)
    )


def _weights(rows: pl.DataFrame, budget: int, seed: int) -> pl.Series:
    """For each decided row. Null if it is not drawn."""
    random, keys = np.random.default_rng(seed), pl.selectors.matches(r"^key_\d+$")
    score = pl.col(_SCORE) if _SCORE in rows else pl.col("alert").cast(pl.Int8)
    # Rows without an answer are a slice of their own, or the sample would hide them.
    own = rows.with_row_index("place").select(
        pl.col("alert").fill_null(False),
        score=pl.when(pl.col("alert").is_not_null()).then(score).fill_null(0),
        weight=pl.col("weight") if "weight" in rows else 1.0,
        place="place",
        slice=pl.col("place").min().over(pl.struct(keys, pl.col("alert").is_null())),
        luck=pl.Series(random.random(len(rows))),
    )
    # Rows of equal score are shuffled, so that no pattern in their order meets the sample's step.
    own = own.sort("slice", "alert", "score", "luck")
    weights = np.full(len(rows), np.nan)
    if own["weight"].has_nulls():
        raise DataError("sample_weight is missing on rows that could be drawn. Give each a weight.")
    if len(own):
        higher = (pl.col("score").rank(descending=True) / pl.len()).over("slice")
        slices, above = own.select(pl.col("slice").rle_id(), above=higher)
        if budget < (least := slices.n_unique()):
            raise DataError(
                f"n={budget:,} cannot reach all {least:,} slices. Draw at least {least:,} rows, or "
                "pass fewer keys as by=."
            )
        chance, places = np.ones(len(own)), slices.to_numpy().astype(np.int64)
        if budget < len(own):
            chance = chances(places, own["alert"].to_numpy(), above.to_numpy(), budget)
        is_drawn = drawn(places, chance, random)
        weights[own["place"].to_numpy()[is_drawn]] = (own["weight"].to_numpy() / chance)[is_drawn]
    return pl.Series(WEIGHT, weights, nan_to_null=True)


_ALERTS_SHARE = 0.25
"""Of a slice's labels, the least that its alerts get."""
_EVEN_SHARE = 0.2
"""Of the labels of the silent rows, those that are spread evenly."""
_POWER = 0.75
"""The others go by the share of rows that score higher, to minus this; set by simulation."""
_SHUFFLED = 10
"""Rows are shuffled in runs that give about so many to the sample."""


@np.errstate(all="ignore")
def chances(slices: Array, alerts: Array, above: Array, budget: int) -> Array:
    """They add up to the budget. `above` is the share of the row's slice that scores higher."""
    sizes = np.bincount(slices)
    # Each slice has one row, and then a share that grows with the root of its size.
    budgets = 1 + _shared_out(np.array([budget - len(sizes)]), 0 * sizes, np.sqrt(sizes), sizes - 1)
    alerting = np.bincount(slices, alerts)
    to_alerts = np.maximum(alerting / sizes, _ALERTS_SHARE)
    nearness = ~alerts * above**-_POWER
    nearness = nearness / np.bincount(slices, nearness)[slices]
    of_silent = (1 - _EVEN_SHARE) * nearness + _EVEN_SHARE / (sizes - alerting)[slices]
    wanted = np.where(alerts, (to_alerts / alerting)[slices], (1 - to_alerts[slices]) * of_silent)
    return _shared_out(budgets, slices, wanted, np.ones(len(slices)))


def _shared_out(budgets: Array, groups: Array, wanted: Array, most: Array) -> Array:
    """Each group's budget in proportion to what is wanted, with none over its most."""
    is_full = np.zeros(len(groups), bool)
    while True:
        left = budgets - np.bincount(groups, most * is_full, len(budgets))
        scale = left / np.bincount(groups, wanted * ~is_full, len(budgets))
        found = np.where(is_full, most, wanted * scale[groups])
        if not (is_over := found > most).any():
            return found
        is_full |= is_over


def drawn(slices: Array, chances: Array, random: np.random.Generator) -> Array:
    """A systematic sample, which has the exact size and is spread evenly along the rows' order.

    Neighbours are shuffled first, or there would be only as many samples as the step is long.
    """
    order = np.lexsort([random.random(len(slices)), np.cumsum(chances) // _SHUFFLED, slices])
    found = np.zeros(len(slices), bool)
    found[order] = np.diff(np.floor(np.cumsum(chances[order]) + random.random()), prepend=0) > 0
    return found
