"""The method `labels_needed`, which says how large a random sample each metric needs.

It extrapolates from the confidence interval that the labelled rows of each slice (group of rows)
give. The half-width of an interval shrinks about as the root of the sample size, which gives a
first answer. For a metric of the confusion counts, that is then refined with the interval that a
sample of that size would really have.

The public function's `self` is the evaluation: evaluation.py attaches it to that class as a method.
"""

from functools import partial
from typing import Unpack, cast

import numpy as np
import polars as pl

from clframe._call import metric_columns
from clframe._call.argument_types import At, Average, By, Classes, Decision, Level, Metrics
from clframe._call.assembly import assemble, stack_metrics
from clframe._call.metric_spec import MetricSpec
from clframe._call.start import FrameT, FrameWithRoles
from clframe._inference import intervals, notes, worst_case
from clframe._metrics.metric import Metric
from clframe._metrics.uncertainty import proportions
from clframe._spec import options
from clframe._spec.plan import Plan
from clframe._spec.roles import Roles
from clframe._spec.schema import Schema
from clframe._spec.types import Array
from clframe._stats.summary import Summary
from clframe.errors import SchemaError

_REFINEMENT_ROUNDS = 14
_REFINEMENT_EXPONENT = 4 / 3
"""A half-width shrinks somewhere between 1/sqrt(n) and 1/n, which call for the exponents 2 and 1.
With this one, each round leaves at most a third of the error in either case."""

SCHEMA = Schema(
    "labels_needed",
    ("metric", "value", "half_width", "rows_needed", "positives_needed", "notes"),
    identifying_columns=("metric", "half_width", "rows_needed"),
)


def labels_needed(
    self: FrameWithRoles[FrameT],
    within: float,
    *,
    by: By = None,
    threshold: Decision = None,
    default_threshold: float | None = None,
    at: At = None,
    metrics: Metrics = None,
    ci: Level = 0.95,
    average: Average = "binary",
    classes: Classes = None,
    **roles: Unpack[Roles],
) -> FrameT:
    """How many labels would it take to know each metric this well?

    The answer is for a random sample like the labelled rows. The frame may also be a saved
    report or sweep.

    Parameters
    ----------
    within : float
        Half the width that the confidence interval may have. 0.05 means plus or minus five
        percentage points.
    by : column or list of columns, optional
        The keys to slice by. Each combination that occurs is a slice.
    threshold : float, column, frame or dict, optional
        A row alerts when its score is at or above this. It may also be a policy, which is a table
        of thresholds such as `pick_threshold` returns. A dict gives a threshold for each class or,
        with two classes, for each value of the one key in `by`. By default `y_pred` decides if
        there is one, and otherwise the threshold is 0.5.
    default_threshold : float, optional
        The threshold for rows that a policy or a column of thresholds does not cover.
    at : dict, optional
        A target from which each slice's threshold is found, as in `{"fpr": 0.01}`. The metric may
        be "fpr", "specificity", "recall", "fnr", "total_alerts" or "total_alert_rate".
    metrics : str or list of str, optional
        By default `recall` and `precision`.
    ci : float
        The interval's confidence level.
    average : {"binary", "per_class", "macro", "weighted", "micro"}
        How to treat more than two classes. "per_class" gives a row for each class against the rest.
        "macro" is the mean over the classes, "weighted" weights that mean by their sizes, and
        "micro" adds up their counts first.
    classes : list, optional
        The classes to show or to average over, if not all.
    **roles
        What the columns mean, for this call alone: `y_true`, `y_score`, `time` and the others that
        `Evaluation` describes.

    Returns
    -------
    frame
        The slice's `grouped_by`, `model_column`, keys, `window_start`, `window_end` and
        `class_label`, as far as they apply. Then `metric`, its `value` and `half_width` on these
        rows, `rows_needed`, `positives_needed` and `notes`.

    Raises
    ------
    SchemaError
        At the call, for a wrong argument, column or type.
    DataError
        When the query runs, for a wrong value.

    Examples
    --------
    >>> counts = pl.DataFrame({"tp": 16, "fp": 20, "fn": 4, "tn": 960})
    >>> counts.clf.labels_needed(0.05, metrics="recall")["positives_needed"].item()
    245
    """
    call = self._start_call("labels_needed", roles, average=average, classes=classes)
    thresholding = self._thresholding(roles, threshold, default_threshold, at)
    target_half_width = options.fraction(within, "within", 0.05)
    # The spec accepts `ci=None`, but this method needs an interval.
    options.fraction(ci, "ci")
    call = call.with_implied_average(metrics)
    slicing = call.slicing(by)
    spec = call.metric_spec(metrics, ci)

    models = call.deciding_models(spec, slicing, thresholding)
    request = call.request(slicing, models, spec)
    if request.plan.weight:
        _refuse_metrics_unknown_from_weighted_rows(spec, request.plan)
    tabulate = partial(_tabulate, spec=spec, target_half_width=target_half_width)
    return cast(FrameT, call.run(request, tabulate))


def _refuse_metrics_unknown_from_weighted_rows(spec: MetricSpec, plan: Plan) -> None:
    """Refuse a metric whose interval on weighted rows says nothing about a random sample's."""
    for requested in spec.requested:
        if not _depends_only_on_count_shares(requested.metric, plan):
            raise SchemaError(
                "From weighted rows, labels_needed knows only the shares of the four counts. They "
                f"do not tell how sure {requested.column} would be here: that takes a metric of "
                "the counts alone, at a threshold, without an average or clusters."
            )


def _depends_only_on_count_shares(metric: Metric, plan: Plan) -> bool:
    """Return whether the shares of the four counts give the metric's interval for any sample."""
    if plan.cluster or plan.labelling.averaged or plan.models[0].operating_point:
        return False
    # A metric with a population of its own counts amounts, or rows without a label.
    return metric.at_threshold and not metric.population


@np.errstate(all="ignore")
def _tabulate(summary: Summary, spec: MetricSpec, target_half_width: float) -> pl.DataFrame:
    """Return the result for the slices of one summary, with a row for each slice and metric."""
    assert spec.alpha is not None
    measured = metric_columns.measure(summary, spec)
    slice_notes = notes.bits_per_slice_and_threshold(summary)
    n_rows = summary.row_counts["n"].to_numpy()
    negatives, positives = summary.class_totals
    prevalence = positives / (negatives + positives)

    columns_per_metric = []
    for position, requested in enumerate(spec.requested):
        metric = requested.metric
        observed = metric_columns.estimate_with_interval(measured, position)
        half_width = (observed.high - observed.low) / 2
        rare_row_term = _rare_row_term(metric, observed.value, prevalence, spec.alpha)
        rows_needed = _extrapolate(n_rows, half_width, rare_row_term, target_half_width)
        rows_needed = _refine(rows_needed, summary, metric, target_half_width, spec.alpha)
        columns_per_metric.append(
            {
                "value": observed.value,
                "half_width": half_width,
                "rows_needed": np.ceil(rows_needed),
                "positives_needed": np.ceil(rows_needed * prevalence),
                "notes": slice_notes,
            }
        )

    slice_of_row, columns = stack_metrics(len(summary), spec.requested, columns_per_metric)
    for name in ("rows_needed", "positives_needed"):
        # A number that is too large for the type becomes null.
        columns[name] = columns[name].cast(pl.Int64, strict=False)
    return assemble(SCHEMA, summary.keys.result_columns(), slice_of_row, (), **columns)


def _rare_row_term(metric: Metric, value: Array, prevalence: Array, alpha: float) -> Array:
    """Return, for each slice, the `c` in the part `c / n` of the half-width on `n` rows.

    The interval of a ranking metric also allows for a row of the rarer class that is ranked by
    chance, and that allowance shrinks faster than the rest. Other metrics get zero.
    """
    if metric.chance_level is None or metric.at_threshold:
        return np.zeros(len(value))
    effect = proportions.critical_value(alpha) ** 2 / 2 * (value - metric.chance_level)
    rarer_class_share = np.minimum(prevalence, 1 - prevalence)
    return np.asarray(np.nan_to_num(effect / rarer_class_share))


def _extrapolate(
    n_rows: Array, half_width: Array, rare_row_term: Array, target_half_width: float
) -> Array:
    """Return the sample size at which each half-width would shrink to the target.

    The squared half-width on `n` rows is taken to be `sampling_term / n + (rare_row_term / n)**2`.
    The rows at hand give `sampling_term`, and the target then gives a quadratic in `n`.
    """
    # Sampling variance is credited with at least a quarter of the squared half-width.
    sampling_part = np.maximum(half_width**2 - (rare_row_term / n_rows) ** 2, half_width**2 / 4)
    sampling_term = n_rows * sampling_part
    root = np.hypot(sampling_term, 2 * target_half_width * rare_row_term)
    return np.asarray((sampling_term + root) / (2 * target_half_width**2))


def _refine(
    rows_needed: Array, summary: Summary, metric: Metric, target_half_width: float, alpha: float
) -> Array:
    """Return the sample sizes corrected by the intervals that they would really give.

    On few rows, or near the end of the metric's range, an interval does not shrink as the root of
    the size. The sizes are returned unchanged if the metric needs more than the counts' shares.
    """
    if not _depends_only_on_count_shares(metric, summary.plan):
        return rows_needed
    counts = worst_case.counts_if_sufficient(summary, metric)
    if counts is None:
        return rows_needed
    for _ in range(_REFINEMENT_ROUNDS):
        estimate = intervals.estimate_at_sample_size(counts, metric, rows_needed, alpha)
        half_width = (estimate.high - estimate.low) / 2
        rows_needed = rows_needed * (half_width / target_half_width) ** _REFINEMENT_EXPONENT
    return rows_needed
