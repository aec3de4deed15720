"""The method `monitor`: which slices, windows and metrics are out of the ordinary?

`monitor` is attached to `Evaluation` as a method, so its `self` is the evaluation.

Each time window of a group of rows is tested against that group's windows in the reference. Whether
a change is significant depends on the tests of all batches of slices. So each batch gives its
statuses for both cases, and a last step chooses.
"""

from dataclasses import replace
from functools import partial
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
    Length,
    Metrics,
    Moment,
    ReferenceRows,
)
from clframe._call.assembly import assemble, first_matching_status, stack_metrics
from clframe._call.call import Call, Provisional
from clframe._call.metric_spec import MetricSpec
from clframe._call.start import FrameT, FrameWithRoles
from clframe._inference import evidence, notes
from clframe._inference.allowances import Allowances
from clframe._inference.evidence import Evidence, WithholdReason
from clframe._inference.notes import MAX_MISSING_SHARE, SIGNIFICANT_Z
from clframe._inference.significance import q_values
from clframe._methods.monitor import drift, outages
from clframe._methods.monitor.drift import PredictionInterval
from clframe._methods.monitor.scales import binomial_up_to
from clframe._methods.monitor.windows import MonitoredWindows
from clframe._metrics.definitions.counts import COVERAGE
from clframe._metrics.definitions.label_free import Psi
from clframe._metrics.metric import Metric
from clframe._spec import options
from clframe._spec.models import feature_as_model
from clframe._spec.plan import Slicing
from clframe._spec.reference import with_until
from clframe._spec.roles import Roles
from clframe._spec.schema import Schema
from clframe._spec.thresholds import Thresholding
from clframe._spec.types import Array
from clframe._stats.baseline import Baseline
from clframe._stats.classes import AveragedSummary
from clframe._stats.confusion import CONFUSION
from clframe._stats.missing_rows import NonRandomShare
from clframe._stats.request import Request
from clframe._stats.score_shares import ScoreShares
from clframe._stats.summary import Summary
from clframe.errors import SchemaError

_FEW_WINDOWS, _MANY_ROWS = 8, 15
_SIGNIFICANT_TAIL = 0.00135
"""The normal tail probability beyond `SIGNIFICANT_Z`."""
_LEVELS = ("expected", "expected_low", "expected_high")

SCHEMA = Schema(
    "monitor",
    ("metric", "n", "value", *_LEVELS, "p_value", "q_value", "status", "notes", "ci"),
    identifying_columns=("metric", "value", "expected"),
)


def monitor(
    self: FrameWithRoles[FrameT],
    reference: ReferenceRows,
    *,
    every: Length = None,
    until: Moment = None,
    by: By = None,
    threshold: Decision = None,
    default_threshold: float | None = None,
    at: At = None,
    metrics: Metrics = None,
    ci: float = 0.99,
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
        The rows that the others are set against: from a start up to an end, of which one may be
        None; those where a Boolean column is true; or another frame of the same kind.
    every : str or timedelta, optional
        Calendar windows, such as "1d" or "1w". It needs the role `time`. Without it, all rows
        outside the reference are one window.
    until : date, datetime or str, optional
        Where the windows end, if not at the frame's last row. Pass the present, so that rows which
        have stopped coming are missed. Rows from then on are not used.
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
        Any with an interval, and "psi". By default `total_alert_rate`, `psi`, `prevalence`,
        `recall`, `precision` and `coverage`, as far as the frame can give them.
    ci : float
        One less the chance of a false alarm in each window and metric.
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
        The slice's `grouped_by`, `model_column`, keys, `window_start`, `window_end` and
        `class_label`, as far as they apply. Then `metric`, `n`, `value`, `expected`,
        `expected_low`, `expected_high`, `p_value`, `q_value`, `status`, `notes` and `ci`. The
        status is "reference", "steady", "worse", "better", "changed", "missing", "inconclusive",
        "unlabelled" or "no_evidence".

    Raises
    ------
    SchemaError
        At the call, for a wrong argument, column or type.
    DataError
        When the query runs, for a wrong value.

    References
    ----------
    DerSimonian and Laird (1986), Controlled Clinical Trials 7, 177.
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
    call, slicing = call.with_reference(reference, by, every, needs_labels=metrics is not None)
    slicing = replace(with_until(slicing, until), tracks_traffic=True, includes_empty_windows=True)
    level = options.fraction(ci, "ci", 0.99)
    alpha = 1 - level
    requested_metrics = list(call.metric_spec(metrics).requested)
    if (
        metrics is None
        and call.is_averaged
        and (thresholding.is_given or call.columns.per_model()[0].is_multilabel)
    ):
        # Each class then has answers of its own, and their average has no interval.
        requested_metrics = [
            requested for requested in requested_metrics if not _is_coverage(requested.metric)
        ]
    spec = MetricSpec(requested_metrics, drift.ERROR_FROM)
    return cast(
        FrameT,
        call.run_and_finalize(
            _request(call, slicing, spec, thresholding),
            lambda summary: _table(summary, spec, alpha, allowances),
            partial(_with_verdicts, level=level, has_windows=slicing.windows is not None),
        ),
    )


def _is_coverage(metric: Metric) -> bool:
    """Return whether this is `coverage`, by name, as a pickled lazy result holds a copy."""
    return metric.name == COVERAGE.name


def _is_of_a_feature(spec: MetricSpec) -> bool:
    """Return whether only a column's distribution is asked about, so that it need be no score."""
    metrics = [requested.metric for requested in spec.requested]
    others = [metric for metric in metrics if not _is_coverage(metric)]
    return bool(others) and all(isinstance(metric, Psi) for metric in others)


def _request(call: Call, slicing: Slicing, spec: MetricSpec, threshold: Thresholding) -> Request:
    """Return the request for the scan, or refuse a total where there are no windows."""
    for requested in spec.requested:
        if slicing.windows is None and requested.metric.is_total:
            raise SchemaError(
                f"{requested.column} grows with the rows, so it is judged only in windows. Name "
                "their length, as in `every='1d'`, or ask for a rate."
            )
    if _is_of_a_feature(spec) and call.has_rows and call.average == "binary":
        return call.request(slicing, call.models(feature_as_model), spec)
    return call.request(slicing, call.deciding_models(spec, slicing, threshold), spec)


@np.errstate(all="ignore")
def _table(summary: Summary, spec: MetricSpec, alpha: float, allowances: Allowances) -> Provisional:
    """Return the rows as if each change were significant, and what else settles their status."""
    windows = MonitoredWindows(summary.keys)
    absent, is_due = outages.find_outages(windows, alpha), windows["is_due"]
    is_shown = (windows["rows"] > 0) | (is_due & absent.is_regular)
    is_unanswered = is_due & (windows["rows"] > 0) & (windows["scored_rows"] == 0)
    is_unanswered &= ~absent.could_be_chance & (allowances.unscored < 1)
    usual = replace(
        spec,
        requested=[
            requested for requested in spec.requested if not isinstance(requested.metric, Psi)
        ],
    )
    measured = metric_columns.measure(summary, usual)
    columns_by_metric = []
    alternatives = []
    is_feature = _is_of_a_feature(spec)
    remarks = (
        notes.bits_where(
            similar_key=summary.keys.has_similar_key, coarse_grid=summary.keys.is_coarse
        )
        if is_feature
        else notes.bits_per_slice_and_threshold(summary)
    )
    for requested in spec.requested:
        metric = requested.metric
        metric_evidence = Evidence(summary, metric, allowances)
        baseline = Baseline(
            windows.series,
            windows.in_baseline & ~metric_evidence.has_too_few_labels,
            windows.seasons,
        )
        exposure = windows.exposure(for_labels=metric.needs_labels)
        if isinstance(metric, Psi):
            prediction = drift.predict_psi(
                metric.population_summary(summary).get(ScoreShares()), baseline, alpha
            )
            prediction = replace(
                prediction,
                value=np.where(metric_evidence.rests_on_coarse_grid, np.nan, prediction.value),
            )
        else:
            observed = metric_columns.estimate_with_interval(
                measured, usual.requested.index(requested)
            )
            baseline = baseline.where(~np.isnan(observed.value))
            prediction = drift.predict_metric(summary, metric, observed, exposure, baseline, alpha)
        baseline = baseline.where(~np.isnan(prediction.value))
        has_vanished = (
            np.isnan(prediction.value)
            & _has_empty_margin(metric_evidence, baseline)
            & ~(metric_evidence.has_too_few_labels | metric_evidence.has_only_pending_labels)
        )
        # A few rows share a bin by chance.
        is_blurred = metric_evidence.rests_on_coarse_grid & np.isnan(prediction.value)
        has_vanished |= is_blurred & (
            summary.class_totals.min(0) >= _MANY_ROWS if metric.needs_labels else True
        )
        allows_anything = (prediction.expected_low <= metric.range[0]) & (
            prediction.expected_high >= metric.range[1]
        )
        unjudged = {
            "reference": windows["is_reference"],
            "inconclusive": (is_unanswered & (not _is_coverage(metric))) | (has_vanished & is_due),
            "unlabelled": (
                metric_evidence.has_too_few_labels & ~_is_worse_at_best(metric_evidence, prediction)
            )
            | metric_evidence.has_only_pending_labels,
            "no_evidence": ~(is_due & is_shown) | np.isnan(prediction.p_value) | allows_anything,
        }
        is_judged = ~np.any(list(unjudged.values()), axis=0)
        gain = (prediction.value - prediction.expected) * metric.direction
        if_steady, if_better = _withhold_reasons(
            metric_evidence, prediction, baseline.where(windows["rows"] > 0)
        )
        if_better = np.where(is_judged & (gain > 0), if_better, WithholdReason.NONE)
        otherwise = np.where(
            gain > 0, evidence.status_unless_withheld(if_better, "better"), "changed"
        )
        n = metric.population_summary(summary).row_counts["n"].to_numpy()
        metric_notes = remarks & ~notes.bits_where(no_data=n > 0) | notes.bits_where(
            few_reference_windows=baseline.n_windows < _FEW_WINDOWS,
            unscored=is_unanswered,
            partial_window=exposure.is_partial,
            outlier=prediction.is_outlier,
        )
        is_placed = is_due | windows["is_reference"]
        columns_by_metric.append(
            {name: np.where(is_placed, getattr(prediction, name), np.nan) for name in _LEVELS}
            | {
                "n": n,
                "value": prediction.value,
                "p_value": np.where(is_judged, prediction.p_value, np.nan),
                "status": first_matching_status(otherwise, **unjudged, worse=gain < 0),
                "notes": metric_notes | evidence.reasons_as_note_bits(if_better),
            }
        )
        alternatives.append(
            {
                # These two are for a window that turns out to be steady.
                "status": evidence.status_unless_withheld(if_steady, "steady"),
                "notes": metric_notes | evidence.reasons_as_note_bits(if_steady),
                "outage_p_value": absent.p_value,
                "is_shown": is_shown,
            }
        )

    row_slices, stacked = stack_metrics(len(summary), spec.requested, columns_by_metric)
    twice = dict.fromkeys(("q_value", "ci"), stacked["p_value"])
    table = assemble(SCHEMA, summary.keys.result_columns(), row_slices, (), **stacked, **twice)
    return Provisional(
        table, pl.DataFrame(stack_metrics(len(summary), spec.requested, alternatives)[1])
    )


def _with_verdicts(rows: Provisional, level: float, has_windows: bool) -> pl.DataFrame:
    """Return the table with its q-values, and each status as those and the outages decide."""
    alpha = 1 - level
    family = ["metric", "window_start"] if has_windows else ["metric"]
    outage_tests = rows.table.select(*family, p_value=rows.alternatives["outage_p_value"])
    outage_q_values = outage_tests.select(q_values(pl.col("p_value")).over(family)).to_series()
    is_outage = (outage_q_values <= alpha).fill_null(False)

    is_kept = is_outage | rows.alternatives["is_shown"]
    table = rows.table.filter(is_kept)
    if_steady = rows.alternatives.filter(is_kept)
    is_outage = is_outage.filter(is_kept)

    table = table.with_columns(p_value=pl.when(~is_outage).then("p_value"))
    table = table.with_columns(q_value=q_values(pl.col("p_value")).over(family))
    is_steady = pl.col("q_value") > alpha
    status = pl.when(is_steady).then(if_steady["status"]).otherwise("status")
    return table.with_columns(
        status=pl.when(is_outage).then(pl.lit("missing")).otherwise(status),
        notes=pl.when(is_steady).then(if_steady["notes"]).otherwise("notes"),
        ci=pl.lit(level),
    )


def _has_empty_margin(metric_evidence: Evidence, baseline: Baseline) -> Array:
    """Return whether a window has no positive, negative or alert, where it should have many."""
    sample = metric_evidence.metric.population_summary(metric_evidence.summary)
    if isinstance(sample, AveragedSummary):
        return np.zeros(len(sample), bool)
    margins = list(sample.class_totals) if metric_evidence.metric.needs_labels else []
    margins += [sample.get(CONFUSION).cells[:2].sum(0)] if sample.has_threshold_statistic else []
    rows, whole = sample.row_counts["n"].to_numpy(), baseline.total(sample.class_totals.sum(0))
    is_empty = [(m == 0) & (rows * baseline.total(m) / whole >= _MANY_ROWS) for m in margins]
    return np.asarray(np.any(is_empty, axis=0))


def _is_worse_at_best(metric_evidence: Evidence, prediction: PredictionInterval) -> Array:
    """Return whether no labels still to come could bring a value back into its expected range."""
    if not (
        metric_evidence.has_too_few_labels.any() and (direction := metric_evidence.metric.direction)
    ):
        return np.zeros(len(prediction.value), bool)
    best = metric_evidence.worst_case_bounds(prediction.value, metric_evidence.non_random_share)[
        direction > 0
    ]
    limit = prediction.expected_low if direction > 0 else prediction.expected_high
    return np.asarray((best - limit) * direction < 0)


def _withhold_reasons(
    metric_evidence: Evidence, prediction: PredictionInterval, baseline: Baseline
) -> tuple[Array, Array]:
    """Return for each window the `WithholdReason` against "steady", and that against "better".

    Either must hold whatever the missing rows are, but only as far as more of them are missing
    than is usual in the reference.
    """
    rows, direction, value = (
        metric_evidence.summary.n_all_rows,
        metric_evidence.metric.direction,
        prediction.value,
    )

    def excess(share: Array) -> Array:
        """Return the part of the missing rows that is beyond the usual share, from 0 to 1."""
        # An incident in the reference must not make another one usual.
        median = baseline.median(share)
        sampling_variance = np.fmax(median, 1 / rows) * (1 - median) / rows
        no_variance = 0 * sampling_variance
        is_outlier = baseline.find_outliers(baseline, share, sampling_variance, no_variance)
        ordinary = baseline.where(~is_outlier)
        usual = np.nan_to_num(ordinary.mean(share, rows))
        # This is the sampling variance or that of the reference windows, whichever is more.
        variance = np.fmax(usual * (1 - usual) / rows, ordinary.mean((share - usual) ** 2))
        is_usual = share - usual <= SIGNIFICANT_Z * np.sqrt(variance)
        # That is too strict for a row or two, and where a small reference happened to lack none.
        reference_rows = ordinary.total(rows)
        chance = (usual * reference_rows + 0.5) / (reference_rows + 1)
        is_usual |= 1 - binomial_up_to(share * rows - 1, rows, chance) > _SIGNIFICANT_TAIL
        return np.where(is_usual, 0, np.nan_to_num((share - usual) / share / (1 - usual), nan=1))

    is_open = metric_evidence.has_missing_rows and not isinstance(metric_evidence.metric, Psi)
    beyond = [excess(share) if is_open else 0 * share for share in metric_evidence.missing_share]

    def at_worst(non_random_share: NonRandomShare) -> tuple[Array, Array]:
        return metric_evidence.worst_case_bounds(
            value, NonRandomShare(*np.multiply(non_random_share, beyond))
        )

    def stays_steady(non_random_share: NonRandomShare) -> Array:
        low, high = at_worst(non_random_share)
        holds_below = (low >= np.minimum(prediction.expected_low, value)) | (direction < 0)
        return np.asarray(
            holds_below & ((high <= np.maximum(prediction.expected_high, value)) | (direction > 0))
        )

    def stays_better(non_random_share: NonRandomShare) -> Array:
        return np.asarray(
            (at_worst(non_random_share)[direction < 0] - prediction.expected) * direction > 0
        )

    # The fewer rows are scored, the wider the expected range, until any value would be steady.
    is_thinned = metric_evidence.has_too_few_answers & (
        beyond[1] * metric_evidence.missing_share.unscored > MAX_MISSING_SHARE
    )
    if_steady = np.where(
        is_thinned, WithholdReason.UNSCORED, metric_evidence.withhold_reasons(stays_steady)
    )
    return if_steady, metric_evidence.withhold_reasons(stays_better)
