"""`explain_change`: why a metric differs between the reference and the other rows."""

from dataclasses import replace
from functools import partial
from typing import Unpack, cast

import numpy as np
import polars as pl

from clframe._call.argument_types import (
    At,
    Average,
    By,
    Classes,
    Decision,
    OneMetric,
    ReferenceRows,
)
from clframe._call.assembly import assemble, nullable_floats
from clframe._call.metric_spec import MetricSpec
from clframe._call.start import FrameT, FrameWithRoles
from clframe._inference import chance, evidence, notes
from clframe._inference.allowances import Allowances
from clframe._methods.explain_change import decomposition
from clframe._metrics import registry, values
from clframe._metrics.metric import Metric
from clframe._metrics.uncertainty import proportions
from clframe._spec import options
from clframe._spec.roles import Roles
from clframe._spec.schema import ALL_KEYS_POOLED, GROUPED_BY, Schema
from clframe._spec.slices import reserved_key_name_error
from clframe._spec.types import Array
from clframe._stats.confusion import CONFUSION
from clframe._stats.summary import Summary
from clframe.errors import DataError

_PARTS = tuple(f"from_{cause}" for cause in decomposition.CAUSES)
_LIMITS = ("contribution_low", "contribution_high")

SCHEMA = Schema(
    "explain_change",
    ("n_before", "n_after", "before", "after", *_PARTS, "contribution", "notes", *_LIMITS),
    identifying_columns=("before", "after", "from_mix"),
)


def explain_change(
    self: FrameWithRoles[FrameT],
    reference: ReferenceRows,
    *,
    by: By = None,
    threshold: Decision = None,
    default_threshold: float | None = None,
    at: At = None,
    metric: OneMetric = "precision",
    ci: float = 0.95,
    allow_unscored: bool | float = False,
    allow_unlabelled: bool | float = False,
    average: Average = "binary",
    classes: Classes = None,
    **roles: Unpack[Roles],
) -> FrameT:
    """Why did a metric change since the reference? Four causes in each segment, which add up.

    It uses the labelled rows alone, so pass `labelled_until` while labels are still coming. The
    frame may also be a saved report or sweep.

    Parameters
    ----------
    reference : pair of dates, column or frame
        The rows that the others are set against: from a start up to an end, of which one may be
        None; those where a Boolean column is true; or another frame of the same kind.
    by : column or list of columns, optional
        The keys to slice by. Each combination that occurs is a slice.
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
    metric : str or expression
        A ratio of the four counts.
    ci : float
        The confidence level of the limits of `contribution`.
    allow_unscored : bool or float
        Take rows that the model gave no answer for as missing at random: all, or up to this share.
        Otherwise a favourable verdict must hold whatever those answers are.
    allow_unlabelled : bool or float
        The same for rows without a label. Otherwise no favourable verdict is given either where
        over a tenth of the labels are missing.
    average : {"binary", "per_class", "macro", "weighted", "micro"}
        For more than two classes: a row for each class against the rest, or one for all of them.
    classes : list, optional
        The classes to show or to average over, if not all.
    **roles
        What the columns mean, for this call alone: `y_true`, `y_score`, `time` and the others that
        `Evaluation` describes.

    Returns
    -------
    frame
        A row for each segment, and one whose `grouped_by` is "all": the keys, `n_before`,
        `n_after`, `before`, `after`, `from_mix`, `from_prevalence`, `from_recall`, `from_fpr` and
        their sum, `contribution`; `notes`; and `contribution_low` and `contribution_high`.

    Raises
    ------
    SchemaError
        At the call, for a wrong argument, column or type.
    DataError
        When the query runs, for a wrong value.

    References
    ----------
    Aumann and Shapley (1974), Values of Non-Atomic Games.

    Examples
    --------
    >>> then = pl.DataFrame({"y_true": [1, 1, 0, 0], "y_pred": [1, 1, 1, 0]})
    >>> now = then.with_columns(y_pred=pl.Series([1, 0, 1, 0]))
    >>> table = now.clf.explain_change(then)
    >>> table.select(pl.col("from_recall", "contribution").round(3)).row(-1)
    (-0.167, -0.167)
    """
    allowed = Allowances.from_arguments(allow_unlabelled, allow_unscored)
    call = self._start_call(
        "explain_change", roles, average=average, classes=classes, allowances=allowed
    )
    thresholding = self._thresholding(roles, threshold, default_threshold, at)
    call, slicing = call.with_reference(reference, by)
    asked = registry.resolve_metric(metric)
    if any(key.name == ALL_KEYS_POOLED for key in slicing.keys):
        raise reserved_key_name_error(ALL_KEYS_POOLED)
    spec = MetricSpec([asked])
    alpha, models = (
        (1 - options.fraction(ci, "ci")) / 2,
        call.deciding_models(spec, slicing, thresholding),
    )
    request = call.request(slicing, models, spec, with_variance=call.has_rows)
    table = partial(_table, metric=asked.metric, allowed=allowed, alpha=alpha)
    return cast(FrameT, call.run(replace(request, batch_scope="all"), table))


def _table(summary: Summary, metric: Metric, allowed: Allowances, alpha: float) -> pl.DataFrame:
    sides = [summary.select_rows(in_reference=side) for side in (True, False)]
    before, after = (side.get(CONFUSION).cells for side in sides)
    if np.isnan(before).any() and summary.n_all_rows.any():
        raise DataError(
            "at= is met on each slice's reference rows, and some slices have none to meet it on. "
            "Pass a policy from report(at=...) with default_threshold=, or one threshold."
        )
    for side, where in zip(sides, ("In the reference", "Outside the reference"), strict=True):
        evidence.require_labels_and_answers(side, metric, allowed, where)
    whole, first = summary.keys.class_of_each_slice()
    formula = partial(values.evaluate_at_cells, metric=metric)
    parts = decomposition.parts(before, after, whole, formula)
    covariance = np.array([_covariance(side) for side in sides])
    variance = decomposition.variances(np.array([before, after]), covariance, whole, formula)
    figures = np.nan_to_num(np.vstack([[side.row_counts["n"] for side in sides], before, after]))
    figures = np.vstack([figures, parts])
    totals = decomposition.pooled(figures, whole)
    segments = len(summary) if summary.plan.slicing.keys else 0
    n, before, after, parts = np.split(np.hstack([figures[:, :segments], totals]), [2, 6, 10])

    margin = proportions.critical_value(alpha) * np.sqrt(
        np.r_[variance[:segments], variance[len(summary) :]]
    )

    names = [key.name for key in summary.plan.slicing.keys]
    at, is_total = np.r_[np.arange(segments), first], np.arange(n.shape[1]) >= segments
    keys = [pl.Series(GROUPED_BY, [", ".join(names), ALL_KEYS_POOLED]).gather(is_total.astype(int))]
    pooled = pl.Series(at).scatter(np.flatnonzero(is_total), None)
    keys += [
        key.alias("key").gather(pooled if key.name in names else at).alias(key.name)
        for key in summary.keys.result_columns()
    ]
    remarks = [
        notes.bits_per_slice(side)
        | notes.bits_where(worse_than_chance=chance.is_worse_than_chance(side))
        for period in sides
        for side in (period, period.merge_slices(whole))
    ]
    remarks = [(remarks[0] | remarks[2])[:segments], remarks[1] | remarks[3]]
    return assemble(
        SCHEMA,
        keys,
        np.arange(len(at)),
        (),
        n_before=pl.Series(n[0]).cast(pl.Int64),
        n_after=pl.Series(n[1]).cast(pl.Int64),
        before=nullable_floats(values.evaluate_at_cells(before, metric)),
        after=nullable_floats(values.evaluate_at_cells(after, metric)),
        notes=notes.bits_to_text(np.concatenate(remarks)),
        contribution=nullable_floats(parts.sum(0)),
        contribution_low=nullable_floats(parts.sum(0) - margin),
        contribution_high=nullable_floats(parts.sum(0) + margin),
        **dict(zip(_PARTS, map(nullable_floats, parts), strict=True)),
    )


def _covariance(summary: Summary) -> Array:
    """Of the four counts. Saved counts tell it only if their rows were plain."""
    counts, design = summary.get(CONFUSION), summary.design
    if (products := counts.cluster_products) is not None:
        return products
    squares = counts.squared_weights if summary.plan.with_variance else counts.cells
    if not summary.plan.with_variance and design is not None:
        is_sampled = design.str.contains("weighted|clustered|restated").fill_null(False)
        squares = np.where(is_sampled, np.nan, squares)
    return np.asarray(np.eye(4)[:, :, None] * squares)
