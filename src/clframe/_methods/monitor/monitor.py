"""The method `monitor`: which slices, windows and metrics are out of the ordinary?

`monitor` is attached to `Evaluation` as a method, so its `self` is the evaluation.

Each time window of a group of rows is tested against that group's windows in the reference.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Unpack, cast

from clframe._call.argument_types import (
    At,
    Average,
    By,
    Classes,
    Decision,
    Length,
    Level,
    Metrics,
    Moment,
    ReferenceRows,
)
from clframe._call.call import Call
from clframe._call.metric_spec import MetricSpec
from clframe._call.start import FrameT, FrameWithRoles
from clframe._inference.allowances import Allowances
from clframe._methods.monitor import alarms, drift, statuses
from clframe._methods.monitor.margins import read_margins
from clframe._metrics.metric import OverClasses
from clframe._spec import options
from clframe._spec.models import feature_as_model
from clframe._spec.plan import Plan, Slicing
from clframe._spec.reference import is_last_row, with_until
from clframe._spec.roles import Roles
from clframe._spec.thresholds import Thresholding
from clframe._stats.classes import WithoutAbsentClasses
from clframe._stats.request import Request
from clframe.errors import SchemaError


def monitor(
    self: FrameWithRoles[FrameT],
    reference: ReferenceRows,
    *,
    every: Length = None,
    until: Moment = None,
    by: By = None,
    totals: bool = True,
    threshold: Decision = None,
    default_threshold: float | None = None,
    at: At = None,
    metrics: Metrics = None,
    margin: Mapping[Any, float] | float | None = None,
    ci: Level = 0.99,
    allow_unscored: bool | float = False,
    allow_unlabelled: bool | float = False,
    average: Average = "binary",
    classes: Classes = None,
    **roles: Unpack[Roles],
) -> FrameT:
    """Which windows are out of the ordinary, given how much the reference's windows varied?

    The frame may also be a saved report or sweep.

    Parameters
    ----------
    reference : pair of dates, column or frame
        The rows that the others are compared with. A pair of dates runs from the first up to but
        not including the second, and one of them may be None. A Boolean column selects the rows
        where it is true. A frame must be of the same kind as this one.
    every : str or timedelta, optional
        Calendar windows, such as "1d" or "1w". It needs the role `time`. Without it, all rows
        outside the reference are one window.
    until : date, datetime or str, optional
        Today's date, so that rows which have stopped coming are noticed. Rows from then on are not
        used. "last" judges the frame as of its last row. By default the windows also end at the
        last row, but `assert_passed` with `latest` then stops if that was over a window ago.
    by : column or list of columns, optional
        The keys to slice by. Each combination that occurs is a slice.
    totals : bool
        With `by`, add rows for all slices together, which have "all" in `grouped_by`.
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
        The metrics to watch, which may be "psi" or any that has an interval. By default
        `total_alert_rate`, `psi`, `prevalence`, `recall`, `precision`, `coverage` and
        `total_scored`, as far as the frame can give them.
    margin : dict or 0, optional
        The least change that is an alarm, as an absolute difference such as `{"recall": 0.02}`.
        By default it is 0.2 in log-odds, 0.1 for `psi`, and a factor of 1.5 for the default
        `total_scored`. Other totals and your own metrics have none. 0 tests for any change.
    ci : float
        The confidence level of the tests. At 0.99, a window and metric whose true change is no
        larger than the margin raises a false alarm at most 1% of the time.
    allow_unscored : bool or float
        Whether rows that the model did not answer are missing at random, and so may be left out. A
        number is the largest share of rows that may be. Otherwise a favourable verdict must hold
        whatever those answers would have been.
    allow_unlabelled : bool or float
        The same for rows without a label. Without it, a favourable verdict is also withheld if over
        10% of the labels are missing.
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
        The slice's `model_column`, keys, `window_start`, `window_end` and `class_label`, as far as
        they apply. Then `metric`, `n`, `value`, `expected`, `expected_low`, `expected_high`,
        `p_value`, `q_value`, `status`, `notes`, `ci`, `margin_low`, `margin_high`, `until` and any
        `grouped_by`. The status is "reference", "steady", "worse", "better", "changed", "missing",
        "inconclusive", "unlabelled" or "no_evidence".

    Raises
    ------
    SchemaError
        At the call, for a wrong argument, column or type.
    DataError
        When the query runs, for a wrong value.

    References
    ----------
    DerSimonian and Laird (1986), Controlled Clinical Trials 7, 177.
    Page (1954), Biometrika 41, 100.
    Satterthwaite (1946), Biometrics Bulletin 2, 110.

    Examples
    --------
    >>> import clframe
    >>> model = clframe.datasets.make_alerts(50_000).clf(time="time")
    >>> table = model.monitor((None, "2025-03-03"), every="1w", metrics="recall")
    >>> table["status"].unique(maintain_order=True).to_list()
    ['reference', 'steady']
    """
    allowances = Allowances.from_arguments(allow_unlabelled, allow_unscored)
    call = self._start_call(
        "monitor", roles, average=average, classes=classes, allowances=allowances
    )
    thresholding = self._thresholding(roles, threshold, default_threshold, at)
    call = call.with_implied_average(metrics)
    # The default metrics are those that the rows can give, with labels or without.
    call, slicing = call.with_reference(
        reference, by, every, totals, needs_labels=metrics is not None
    )
    slicing = replace(
        with_until(slicing, until),
        totals=slicing.totals and bool(slicing.keys),
        has_subtotals=False,
        tracks_traffic=True,
        includes_empty_windows=True,
    )
    level = options.fraction(ci, "ci", 0.99)
    spec = _metric_spec(call, metrics, slicing, thresholding)
    margins = read_margins(margin, spec.requested, are_defaults=metrics is None)

    tabulate = partial(
        statuses.tabulate, spec=spec, margins=margins, alpha=1 - level, allowances=allowances
    )
    finalize = partial(
        alarms.settle, level=level, until=_present(slicing, until), are_defaults=metrics is None
    )
    request = _request(call, slicing, spec, thresholding)
    return cast(FrameT, call.run_and_finalize(request, tabulate, finalize))


def _metric_spec(
    call: Call, metrics: object, slicing: Slicing, thresholding: Thresholding
) -> MetricSpec:
    """Return the metrics that are named, or those of the defaults that this call can judge."""
    chosen = list(call.metric_spec(metrics).requested)
    if metrics is not None:
        return MetricSpec(chosen, drift.ERROR_FROM)
    if slicing.windows is None:
        chosen = [requested for requested in chosen if not requested.metric.is_total]
    if call.is_averaged and (thresholding.is_given or call.columns.per_model()[0].is_multilabel):
        # Each class then has answers of its own, and their average has no interval.
        chosen = [requested for requested in chosen if not statuses.is_coverage(requested.metric)]
    return MetricSpec(chosen, drift.ERROR_FROM)


def _present(slicing: Slicing, until: object) -> int | Literal["last"] | None:
    """Return the present that `until` gives, in microseconds since 1970 if it is a time."""
    assert slicing.reference is not None
    if slicing.reference.until:
        return cast(int, slicing.reference.until.microseconds)
    return "last" if is_last_row(until) else None


def _request(call: Call, slicing: Slicing, spec: MetricSpec, threshold: Thresholding) -> Request:
    """Return the request for the scan, or refuse a total where there are no windows."""
    for requested in spec.requested:
        if slicing.windows is None and requested.metric.is_total:
            raise SchemaError(
                f"{requested.column} grows with the rows, so it is judged only in windows. Name "
                "their length, as in `every='1d'`, or ask for a rate."
            )
    if statuses.is_of_a_feature(spec) and call.has_rows and call.average == "binary":
        return call.request(slicing, call.models(feature_as_model), spec)
    request = call.request(slicing, call.deciding_models(spec, slicing, threshold), spec)
    if _reads_absent_classes(request.plan, spec) or not call.has_rows:
        return request
    return replace(request, statistics=(*request.statistics, WithoutAbsentClasses()))


def _reads_absent_classes(plan: Plan, spec: MetricSpec) -> bool:
    """Return whether a class that no row of a window has or predicts can affect the result."""
    if plan.labelling.average not in ("macro", "weighted") or plan.labelling.chosen_classes:
        return True
    # The interval of a formula over all classes, such as MCC, allows for an error in each of them.
    return any(
        not metric.at_threshold or isinstance(metric.multiclass_form, OverClasses)
        for metric in spec.metrics
    )
