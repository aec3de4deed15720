"""`labels_needed`: how large a random sample must be to know each metric so well."""

from typing import Unpack, cast

import numpy as np
import polars as pl

from clframe._call import metric_columns
from clframe._call.argument_types import (
    At,
    Average,
    By,
    Classes,
    Decision,
    Metrics,
)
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
from clframe._stats.summary import Summary
from clframe.errors import SchemaError

_ROUNDS = 14
"""Each leaves a third of the error, or less."""
_NEEDED = ("rows_needed", "positives_needed")

SCHEMA = Schema(
    "labels_needed",
    ("metric", "value", "half_width", *_NEEDED, "notes"),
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
    ci: float = 0.95,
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
        Half the width that the interval may have, such as 0.05.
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
    metrics : str or list of str, optional
        By default `recall` and `precision`.
    ci : float
        The interval's confidence level.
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
    margin = options.fraction(within, "within", 0.05)
    options.fraction(ci, "ci")
    call = call.with_implied_average(metrics)
    slicing, spec = call.slicing(by), call.metric_spec(metrics, ci)
    request = call.request(slicing, call.deciding_models(spec, slicing, thresholding), spec)
    for each in spec.requested if request.plan.weight else ():
        if not _is_of_plain_counts(each.metric, request.plan):
            raise SchemaError(
                f"From weighted rows, labels_needed knows only the shares of the four counts. They "
                f"do not tell how sure {each.column} would be here: that takes a metric of the "
                "counts alone, at a threshold, without an average or clusters."
            )
    return cast(FrameT, call.run(request, lambda summary: _table(summary, spec, margin)))


def _is_of_plain_counts(metric: Metric, plan: Plan) -> bool:
    is_plain = not (plan.cluster or plan.labelling.averaged or plan.models[0].operating_point)
    return is_plain and metric.at_threshold and not metric.population


@np.errstate(all="ignore")
def _table(summary: Summary, spec: MetricSpec, margin: float) -> pl.DataFrame:
    assert spec.alpha is not None
    measured, found = metric_columns.measure(summary, spec), []
    for i, each in enumerate(spec.requested):
        seen = metric_columns.estimate_with_interval(measured, i)
        half_width, rows = (seen.high - seen.low) / 2, summary.row_counts["n"].to_numpy()
        prevalence, jump = summary.class_totals[1] / summary.class_totals.sum(0), 0 * half_width
        if each.metric.chance_level is not None and not each.metric.at_threshold:
            # Its limits also allow for a row of the rarer class that is ranked by chance.
            jump = (
                proportions.critical_value(spec.alpha) ** 2
                / 2
                * (seen.value - each.metric.chance_level)
            )
            jump = np.nan_to_num(jump / np.minimum(prevalence, 1 - prevalence))
        spread = rows * np.maximum(half_width**2 - (jump / rows) ** 2, half_width**2 / 4)
        needed = (spread + np.hypot(spread, 2 * margin * jump)) / (2 * margin**2)
        counts = (
            worst_case.counts_if_sufficient(summary, each.metric)
            if _is_of_plain_counts(each.metric, summary.plan)
            else None
        )
        if counts is not None:
            # On few rows, or near the end of its range, an interval does not shrink as the root.
            for _ in range(_ROUNDS):
                then = intervals.estimate_at_sample_size(counts, each.metric, needed, spec.alpha)
                needed *= ((then.high - then.low) / 2 / margin) ** (4 / 3)
        positives = needed * prevalence
        columns = {
            "value": seen.value,
            "half_width": half_width,
            "notes": notes.bits_per_slice_and_threshold(summary),
        }
        found.append(columns | dict(zip(_NEEDED, np.ceil([needed, positives]), strict=True)))
    at, stacked = stack_metrics(len(summary), spec.requested, found)
    stacked |= {name: stacked[name].cast(pl.Int64, strict=False) for name in _NEEDED}
    return assemble(SCHEMA, summary.keys.result_columns(), at, (), **stacked)
