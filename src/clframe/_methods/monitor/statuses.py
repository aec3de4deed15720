"""Judge each window of a batch of slices by itself, against the reference of its slice.

Whether a window has an alarm depends on the windows before it and on the slices of other batches.
So this file gives each row three statuses: for no alarm, for a fall and for a rise. `alarms.py`
chooses among them. Every array has a value for each slice and window.

A window is *due* if it is in the monitored time after the reference, and has rows or could have
had them. A *series* is all the windows of one slice.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import polars as pl

from clframe._call import metric_columns
from clframe._call.assembly import assemble, first_matching_status, stack_metrics
from clframe._call.call import Provisional
from clframe._call.metric_spec import MetricSpec
from clframe._inference import chance, notes
from clframe._inference.allowances import Allowances
from clframe._inference.evidence import (
    Evidence,
    WithholdReason,
    reasons_as_note_bits,
    status_unless_withheld,
)
from clframe._inference.ratios import EstimateWithInterval
from clframe._methods.monitor import cumulative_sum, drift, outages
from clframe._methods.monitor.margins import Margin
from clframe._methods.monitor.missing_rows import UnusualGaps
from clframe._methods.monitor.psi import PsiPrediction, predict_psi
from clframe._methods.monitor.windows import MonitoredWindows
from clframe._metrics.definitions.counts import COVERAGE
from clframe._metrics.definitions.label_free import Psi
from clframe._metrics.metric import Interval, Metric
from clframe._spec.schema import Schema
from clframe._spec.types import Array
from clframe._stats.baseline import Baseline
from clframe._stats.classes import AveragedSummary
from clframe._stats.confusion import CONFUSION
from clframe._stats.score_shares import ScoreShares
from clframe._stats.summary import Summary

SCHEMA = Schema(
    "monitor",
    (
        *("metric", "n", "value", "expected", "expected_low", "expected_high"),
        *("p_value", "q_value", "status", "notes", "ci", "margin_low", "margin_high", "until"),
    ),
    identifying_columns=("metric", "value", "expected"),
)

_FEW_WINDOWS = 8
"""A slice with fewer usable reference windows has the note `few_reference_windows`."""
_MANY_ROWS = 15
"""Where so many positives or alerts are to be expected, a window without any is no accident."""

AnyPrediction: TypeAlias = drift.Prediction | PsiPrediction
Columns: TypeAlias = dict[str, Array]


def is_coverage(metric: Metric) -> bool:
    """Return whether this is `coverage`, by name, as a pickled lazy result holds a copy."""
    return metric.name == COVERAGE.name


def is_of_a_feature(spec: MetricSpec) -> bool:
    """Return whether only a column's distribution is asked about, so that it need be no score."""
    others = [metric for metric in spec.metrics if not is_coverage(metric)]
    return bool(others) and all(isinstance(metric, Psi) for metric in others)


@dataclass(frozen=True)
class _Batch:
    """What all metrics share in a batch of slices."""

    summary: Summary
    windows: MonitoredWindows
    allowances: Allowances
    alpha: float
    note_bits: Array
    is_shown: Array
    """Whether the window has rows, or should have. Others are in the table only as an outage."""
    is_unanswered: Array
    """Whether rows came, and none has a score."""


@np.errstate(all="ignore")
def tabulate(
    summary: Summary,
    spec: MetricSpec,
    margins: Sequence[Margin],
    alpha: float,
    allowances: Allowances,
) -> Provisional:
    """Return a row for each window and metric, and the columns by which `alarms.py` settles it.

    The two tables have the same rows. `margins` has a margin for each metric of `spec`.
    """
    windows = MonitoredWindows(summary.keys)
    outage_tests = outages.find_outages(windows, alpha)
    has_rows = windows["rows"] > 0
    is_unscored = windows["is_due"] & has_rows & (windows["scored_rows"] == 0)
    batch = _Batch(
        summary,
        windows,
        allowances,
        alpha,
        _slice_note_bits(summary, spec),
        is_shown=has_rows | (windows["is_due"] & outage_tests.is_regular),
        is_unanswered=is_unscored & ~outage_tests.could_be_chance & (allowances.unscored < 1),
    )
    of_any_metric = {
        "outage_p_value": outage_tests.p_value,
        "is_shown": batch.is_shown,
        "later_rows": windows["rows"] - windows["reference_rows"],
        "lacks_reference": windows.lacks_reference,
        "covered_to": windows["covered_to"],
        # This counts rows of the result, back to the first window of the same slice and metric.
        # Unlike a position, it stays true when the batches are joined.
        "rows_since_series_began": (np.arange(len(summary)) - windows.series) * len(margins),
    }

    columns_by_metric = []
    alternatives_by_metric = []
    for metric, estimate, margin in zip(
        spec.metrics, _measure(summary, spec), margins, strict=True
    ):
        columns, alternatives = _judge_metric(batch, metric, estimate, margin)
        columns_by_metric.append(columns)
        alternatives_by_metric.append(alternatives | of_any_metric)

    row_slices, stacked = stack_metrics(len(summary), spec.requested, columns_by_metric)
    # These hold the places of columns that `alarms.py` fills, so that no key can take their names.
    to_fill = dict.fromkeys(("q_value", "status", "notes", "ci", "until"), stacked["p_value"])
    table = assemble(SCHEMA, summary.keys.result_columns(), row_slices, (), **stacked, **to_fill)
    _, stacked_alternatives = stack_metrics(len(summary), spec.requested, alternatives_by_metric)
    return Provisional(table, pl.DataFrame(stacked_alternatives).drop("metric"))


def _slice_note_bits(summary: Summary, spec: MetricSpec) -> Array:
    """Return the notes that hold for every metric. Those on classes mean nothing for a feature."""
    if not is_of_a_feature(spec):
        return notes.bits_per_slice_and_threshold(summary)
    keys = summary.keys
    return notes.bits_where(similar_key=keys.has_similar_key, coarse_grid=keys.is_coarse)


def _measure(summary: Summary, spec: MetricSpec) -> list[EstimateWithInterval | None]:
    """Return each metric's values and intervals, or None for PSI, which needs the reference."""
    plain = [requested for requested in spec.requested if not isinstance(requested.metric, Psi)]
    measured = metric_columns.measure(summary, replace(spec, requested=plain))
    return [
        metric_columns.estimate_with_interval(measured, plain.index(requested))
        if requested in plain
        else None
        for requested in spec.requested
    ]


def _judge_metric(
    batch: _Batch, metric: Metric, estimate: EstimateWithInterval | None, margin: Margin
) -> tuple[Columns, Columns]:
    """Return one metric's columns of the table, and what it takes to settle their statuses.

    The second result has `status_if_*` and `notes_if_*` for each of "none", "fall" and "rise". It
    also has `rises`, which says that a rise has the smaller p-value, and the steps of the
    cumulative sums. `estimate` is None for PSI.
    """
    windows = batch.windows
    evidence = Evidence(batch.summary, metric, batch.allowances)
    prediction, baseline = _predict(batch, evidence, estimate)
    margin_low, margin_high = margin.tolerated_range(prediction.expected, metric)
    ordinary_range = prediction.ordinary_range((margin_low, margin_high), batch.alpha)
    expected_low, expected_high = prediction.expected_range(batch.alpha)

    # Missing labels leave a range of possible values. A fall is tested at the highest of them and
    # a rise at the lowest, so that an alarm holds whatever those labels turn out to be.
    gaps = UnusualGaps(evidence, prediction.value, baseline.where(windows["rows"] > 0))
    lowest, highest = gaps.range_over_labels()
    fall_p_value = prediction.p_value(highest, margin_low, -1)
    rise_p_value = prediction.p_value(lowest, margin_high, 1)
    p_value = np.minimum(fall_p_value, rise_p_value)
    is_alarm_for_any_labels = (highest < ordinary_range[0]) | (lowest > ordinary_range[1])

    unjudged = _reasons_not_to_judge(batch, evidence, prediction, baseline)
    unjudged["unlabelled"] |= evidence.has_too_few_labels & ~is_alarm_for_any_labels
    unjudged["no_evidence"] |= np.isnan(p_value)
    is_judged = ~np.any(list(unjudged.values()), axis=0)
    allows_anything = (expected_low <= metric.range[0]) & (expected_high >= metric.range[1])
    # A metric of the traffic is never called too noisy, as the tests for an outage still cover it.
    is_about_traffic = metric.is_total or is_coverage(metric)
    is_too_noisy = prediction.is_too_noisy(metric) & (not is_about_traffic)

    n = metric.population_summary(batch.summary).row_counts["n"].to_numpy()
    note_bits = batch.note_bits & ~notes.bits_where(no_data=n > 0) | notes.bits_where(
        few_reference_windows=baseline.n_windows < _FEW_WINDOWS,
        unscored=batch.is_unanswered,
        partial_window=windows.exposure(for_labels=metric.needs_labels).is_partial,
        outlier=prediction.is_outlier,
        noisy_reference=is_too_noisy & windows["is_due"],
        no_reference=windows.lacks_reference,
    )

    against_steady = gaps.reasons_against_steady(ordinary_range) * ~allows_anything
    against_better = gaps.reasons_against_better(prediction.expected)
    if_no_alarm = np.where(is_too_noisy | allows_anything, "no_evidence", "steady")
    outcomes: dict[str, tuple[Array | str, Array]] = {
        "none": (if_no_alarm, against_steady),
        "fall": _alarm_outcome(metric.direction * -1, against_better),
        "rise": _alarm_outcome(metric.direction, against_better),
    }
    alternatives = {"rises": rise_p_value < fall_p_value}
    is_reversed = _is_reversed(evidence) & (windows["is_due"] | windows.lacks_reference)
    for alarm, (verdict, reasons) in outcomes.items():
        status = first_matching_status(status_unless_withheld(reasons, verdict), **unjudged)
        is_overruled = is_reversed & (status == "no_evidence")
        alternatives[f"status_if_{alarm}"] = np.where(is_overruled, "inconclusive", status)
        alternatives[f"notes_if_{alarm}"] = note_bits | reasons_as_note_bits(reasons * is_judged)
    alternatives |= _steps(prediction, (lowest, highest), (margin_low, margin_high), windows)

    predicted = {
        "expected": prediction.expected,
        "expected_low": expected_low,
        "expected_high": expected_high,
        "margin_low": margin_low,
        "margin_high": margin_high,
    }
    is_placed = windows["is_due"] | windows["is_reference"]
    columns = {name: np.where(is_placed, values, np.nan) for name, values in predicted.items()}
    columns["n"] = n
    columns["value"] = prediction.value
    columns["p_value"] = np.where(is_judged & ~allows_anything, p_value, np.nan)
    return columns, alternatives


def _predict(
    batch: _Batch, evidence: Evidence, estimate: EstimateWithInterval | None
) -> tuple[AnyPrediction, Baseline]:
    """Return the prediction for a metric, and the reference windows that it could use."""
    windows = batch.windows
    metric = evidence.metric
    is_usable = windows.in_baseline & ~evidence.has_too_few_labels
    baseline = Baseline(windows.series, is_usable, windows.seasons)
    prediction: AnyPrediction
    if estimate is None:
        shares = metric.population_summary(batch.summary).get(ScoreShares())
        prediction = predict_psi(shares, baseline, batch.summary.plan.slicing.windows is not None)
        value = np.where(evidence.rests_on_coarse_grid, np.nan, prediction.value)
        prediction = replace(prediction, value=value)
    else:
        exposure = windows.exposure(for_labels=metric.needs_labels)
        with_values = baseline.where(~np.isnan(estimate.value))
        prediction = drift.predict_metric(batch.summary, metric, estimate, exposure, with_values)
    return prediction, baseline.where(~np.isnan(prediction.value))


def _reasons_not_to_judge(
    batch: _Batch, evidence: Evidence, prediction: AnyPrediction, baseline: Baseline
) -> Columns:
    """Return where each status applies that needs no test, in order of precedence."""
    is_due = batch.windows["is_due"]
    is_unanswered = batch.is_unanswered & (not is_coverage(evidence.metric))
    has_vanished = np.isnan(prediction.value) & _should_have_a_value(evidence, baseline) & is_due
    return {
        "reference": batch.windows["is_reference"],
        "inconclusive": is_unanswered | has_vanished,
        "unlabelled": evidence.has_only_pending_labels.copy(),
        "no_evidence": ~(is_due & batch.is_shown),
    }


def _should_have_a_value(evidence: Evidence, baseline: Baseline) -> Array:
    """Return where an undefined value is a fault, and not the chance of a small window."""
    lacks_labels = evidence.has_too_few_labels | evidence.has_only_pending_labels
    # A value is undefined if too many scores share a bin of a saved sweep. That can happen to a few
    # rows by chance, so a metric that needs labels is at fault only with many of each class.
    is_blurred = evidence.rests_on_coarse_grid
    if evidence.metric.needs_labels:
        is_blurred = is_blurred & (evidence.summary.class_totals.min(axis=0) >= _MANY_ROWS)
    return np.asarray((_lacks_a_kind_of_row(evidence, baseline) & ~lacks_labels) | is_blurred)


def _lacks_a_kind_of_row(evidence: Evidence, baseline: Baseline) -> Array:
    """Return whether a window has no positive, negative or alert, where it should have many."""
    sample = evidence.metric.population_summary(evidence.summary)
    has_empty_kind = np.zeros(len(sample), bool)
    if isinstance(sample, AveragedSummary):
        return has_empty_kind
    weights_by_kind = list(sample.class_totals) if evidence.metric.needs_labels else []
    if sample.has_threshold_statistic:
        tp, fp, _, _ = sample.get(CONFUSION).cells
        weights_by_kind.append(tp + fp)

    n_rows = sample.row_counts["n"].to_numpy()
    reference_weight = baseline.total(sample.class_totals.sum(axis=0))
    for weight in weights_by_kind:
        n_expected = n_rows * baseline.total(weight) / reference_weight
        has_empty_kind |= (weight == 0) & (n_expected >= _MANY_ROWS)
    return has_empty_kind


def _alarm_outcome(gain: int, against_better: Array) -> tuple[str, Array]:
    """Return the status for an alarm, and each window's reason to withhold it, if any.

    `gain` is 1 if the change is for the better, -1 if it is for the worse, and 0 if the metric has
    no better side. Only "better" is ever withheld.
    """
    if gain > 0:
        return "better", against_better
    return "worse" if gain < 0 else "changed", np.full_like(against_better, WithholdReason.NONE)


def _is_reversed(evidence: Evidence) -> Array:
    """Return whether the model is worse than chance, for a metric that measures its quality."""
    if not evidence.measures_model_quality:
        return np.zeros(len(evidence.summary), bool)
    return chance.is_worse_than_chance(evidence.summary)


def _steps(
    prediction: AnyPrediction, values: Interval, limits: Interval, windows: MonitoredWindows
) -> Columns:
    """Return what each window adds to the cumulative sums for a fall and for a rise.

    `values` are the least and the most that its value could be, and `limits` the tolerated range.
    """
    lowest, highest = values
    low, high = limits
    fall = (prediction.z_score(highest, low, -1), prediction.z_score(lowest, low, -1))
    rise = (prediction.z_score(lowest, high, 1), prediction.z_score(highest, high, 1))
    return {
        "fall_step": cumulative_sum.step(*fall) * windows["is_due"],
        "rise_step": cumulative_sum.step(*rise) * windows["is_due"],
    }
