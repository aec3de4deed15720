"""The method `audit_sample`, which draws the rows that are most worth labelling.

Each row gets a probability of being drawn, and a systematic sample is taken with those. A drawn row
is weighted by the inverse of its probability (Horvitz-Thompson), so that the sample stands for all
rows. The probability follows the rank of the row's score within its slice (group of rows), and not
the score's value, so that an overconfident model hides no rows.

The public function's `self` is the evaluation: evaluation.py attaches it to that class as a method.
"""

from dataclasses import replace
from functools import partial
from typing import Unpack, cast

import numpy as np
import polars as pl

from clframe._call.argument_types import At, By, Decision
from clframe._call.metric_spec import MetricSpec
from clframe._call.start import FrameT, FrameWithRoles
from clframe._spec import options
from clframe._spec.models import deciding_model
from clframe._spec.roles import Roles
from clframe._spec.schema import AUDIT_WEIGHT
from clframe._spec.types import Array
from clframe._stats.records import model_prefix
from clframe.errors import DataError, SchemaError

_SCORE_COLUMN = f"{model_prefix(0)}score"

_MIN_ALERT_SHARE = 0.25
"""The least share of a slice's draws that is offered to its alerts."""

_EVEN_SHARE = 0.2
"""The share of the draws among predicted negatives that is spread evenly over them."""

_RANK_EXPONENT = 0.75
"""The other draws among them go by relative rank, raised to minus this power. Set by simulation."""

_DRAWS_PER_SHUFFLED_RUN = 10
"""Neighbouring rows are shuffled in runs that each give about this many rows to the sample."""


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
    """Which rows are worth labelling? Alerts and near misses are favoured, but any can be drawn.

    It needs no labels, and holds the frame in memory.

    Parameters
    ----------
    n : int
        How many rows to draw.
    by : column or list of columns, optional
        The keys to slice by. Each slice gets a share of the sample.
    threshold : float, column, frame or dict, optional
        A row alerts when its score is at or above this. A frame is a policy, as `pick_threshold`
        gives. A dict has one for each class or, with two classes, for each value of the one key in
        `by`. Without it `y_pred` decides, or else a threshold of 0.5.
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
        stands for. Every method takes that column as its `sample_weight` by default.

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
    # An earlier sample is refused below, so its weights are no default here.
    roles.setdefault("sample_weight", self._roles.get("sample_weight"))
    call = self._start_call("audit_sample", roles)
    thresholding = self._thresholding(roles, threshold, default_threshold, at)
    if not options.is_integer(n) or n < 1:
        raise SchemaError(f"n={n!r} must be how many rows to draw, such as 500.")
    if not options.is_integer(seed) or seed < 0:
        raise SchemaError(f"seed={seed!r} must be a whole number that is not negative: `seed=0`.")
    if AUDIT_WEIGHT in call.backend.names:
        raise SchemaError(
            f"audit_sample adds the column {AUDIT_WEIGHT!r}, and the frame has it already. Drop "
            "it. To draw from an earlier sample, rename it and pass that as sample_weight=."
        )
    # Whether a missing answer counts as an error depends on the label, which is not known yet.
    call = call.without_roles("unscored")
    slicing = call.slicing(by)

    # The rows are ranked by their score if they have one, even where `y_pred` decides.
    score_needed_for = "audit_sample" if call.has_scores else None
    models = call.models(
        lambda columns: deciding_model(columns, slicing, thresholding, score_needed_for)
    )
    request = call.request(slicing, models, MetricSpec(), labels_optional=True)
    request = replace(request, needs_labels=False)
    draw = partial(_draw_weights, n_draws=int(n), seed=int(seed))
    return cast(FrameT, call.backend.draw_weighted_rows(request, draw))


def _draw_weights(rows: pl.DataFrame, n_draws: int, seed: int) -> pl.Series:
    """Draw the sample, and return each row's audit weight, which is null if it is not drawn.

    `rows` has the slice keys `key_0`, `key_1` and so on, and `alert`, which is null where the model
    gave no answer. It also has the score and `weight`, if the call has them.
    """
    random = np.random.default_rng(seed)
    candidates = _sort_for_sampling(rows, random)
    if candidates["weight"].has_nulls():
        raise DataError("sample_weight is missing on rows that could be drawn. Give each a weight.")

    weights = np.full(len(rows), np.nan)
    if len(candidates):
        slice_of_row = candidates["slice"].rle_id().to_numpy().astype(np.int64)
        probabilities = _inclusion_probabilities(candidates, slice_of_row, n_draws)
        is_drawn = _systematic_sample(slice_of_row, probabilities, random)
        drawn_positions = candidates["position"].to_numpy()[is_drawn]
        weights[drawn_positions] = (candidates["weight"].to_numpy() / probabilities)[is_drawn]
    return pl.Series(AUDIT_WEIGHT, weights, nan_to_null=True)


def _sort_for_sampling(rows: pl.DataFrame, random: np.random.Generator) -> pl.DataFrame:
    """Return the rows sorted by slice, decision and score, with the columns that the draw needs.

    Those are `alert`, `score` and `weight`, the row's `position` before sorting, and a number that
    identifies its `slice`.
    """
    # Without a score, the decision is all that there is to rank by.
    score = pl.col(_SCORE_COLUMN) if _SCORE_COLUMN in rows else pl.col("alert").cast(pl.Int8)
    # Rows without an answer are a slice of their own, or the sample would hide them.
    slice_keys = pl.struct(pl.selectors.matches(r"^key_\d+$"), pl.col("alert").is_null())
    candidates = rows.with_row_index("position").select(
        pl.col("alert").fill_null(False),
        score=pl.when(pl.col("alert").is_not_null()).then(score).fill_null(0),
        weight=pl.col("weight") if "weight" in rows else 1.0,
        position="position",
        slice=pl.col("position").min().over(slice_keys),
        # Rows of equal score are shuffled, lest a pattern in their order match the sample's step.
        tie_breaker=pl.Series(random.random(len(rows))),
    )
    return candidates.sort("slice", "alert", "score", "tie_breaker")


@np.errstate(all="ignore")
def _inclusion_probabilities(candidates: pl.DataFrame, slice_of_row: Array, n_draws: int) -> Array:
    """Return each row's probability of being drawn. They add up to `n_draws`, or are all 1.

    A sample that is too small to have a row from every slice is refused.
    """
    slice_sizes = np.bincount(slice_of_row)
    n_slices = len(slice_sizes)
    if n_draws < n_slices:
        raise DataError(
            f"n={n_draws:,} cannot reach all {n_slices:,} slices. Draw at least {n_slices:,} rows, "
            "or pass fewer keys as by=."
        )
    if n_draws >= len(candidates):
        return np.ones(len(candidates))

    # Each slice gets one draw, and then a share of the rest that grows with the root of its size.
    draws_per_slice = 1 + _allocate(
        budgets=np.array([n_draws - n_slices]),
        group=np.zeros(n_slices, np.int64),
        priority=np.sqrt(slice_sizes),
        cap=slice_sizes - 1,
    )
    return _allocate(
        budgets=draws_per_slice,
        group=slice_of_row,
        priority=_priority_within_slice(candidates, slice_of_row, slice_sizes),
        cap=np.ones(len(candidates)),
    )


def _priority_within_slice(
    candidates: pl.DataFrame, slice_of_row: Array, slice_sizes: Array
) -> Array:
    """Return the share of its slice's draws that each row would get if it could be drawn often.

    The alerts share one part equally. The predicted negatives share the rest, mostly by their rank.
    """
    is_alert = candidates["alert"].to_numpy()
    n_alerts = np.bincount(slice_of_row, is_alert)
    alert_share = np.maximum(n_alerts / slice_sizes, _MIN_ALERT_SHARE)
    alert_priority = (alert_share / n_alerts)[slice_of_row]

    # The relative rank is near 0 for a slice's highest score, and 1 for its lowest.
    relative_rank = (pl.col("score").rank(descending=True) / pl.len()).over("slice")
    by_rank = ~is_alert * candidates.select(relative_rank).to_series().to_numpy() ** -_RANK_EXPONENT
    by_rank = by_rank / np.bincount(slice_of_row, by_rank)[slice_of_row]
    n_non_alerts = (slice_sizes - n_alerts)[slice_of_row]
    share_among_non_alerts = (1 - _EVEN_SHARE) * by_rank + _EVEN_SHARE / n_non_alerts
    non_alert_priority = (1 - alert_share[slice_of_row]) * share_among_non_alerts
    return np.where(is_alert, alert_priority, non_alert_priority)


def _allocate(budgets: Array, group: Array, priority: Array, cap: Array) -> Array:
    """Share each group's budget among its members, and return what each member gets.

    The shares are in proportion to `priority`. A member that would exceed its `cap` gets just that,
    and the rest is shared again among the others. `budgets` has a value for each group, and the
    other arrays have one for each member.
    """
    is_capped = np.zeros(len(group), bool)
    while True:
        remaining = budgets - np.bincount(group, cap * is_capped, len(budgets))
        scale = remaining / np.bincount(group, priority * ~is_capped, len(budgets))
        allocation = np.where(is_capped, cap, priority * scale[group])
        exceeds_cap = allocation > cap
        if not exceeds_cap.any():
            return allocation
        is_capped |= exceeds_cap


def _systematic_sample(
    slice_of_row: Array, probabilities: Array, random: np.random.Generator
) -> Array:
    """Return whether each row is drawn, in a systematic sample with these probabilities.

    A row is drawn where the running sum of the probabilities, from a random start, passes a whole
    number. So the sample has the exact size, and is spread evenly along the order of the rows.
    """
    # Neighbours are shuffled first, or there would be only as many samples as the step is long.
    run = np.cumsum(probabilities) // _DRAWS_PER_SHUFFLED_RUN
    order = np.lexsort([random.random(len(slice_of_row)), run, slice_of_row])

    draws_so_far = np.floor(np.cumsum(probabilities[order]) + random.random())
    is_drawn = np.zeros(len(slice_of_row), bool)
    is_drawn[order] = np.diff(draws_so_far, prepend=0) > 0
    return is_drawn
