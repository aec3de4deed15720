"""`monitor`: which slices, windows and metrics are out of the ordinary?"""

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
_TAIL_OF_LUCK = 0.00135
"""`BEYOND_LUCK` as a chance."""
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
    allowed = Allowances.from_arguments(allow_unlabelled, allow_unscored)
    call = self._start_call("monitor", roles, average=average, classes=classes, allowances=allowed)
    thresholding = self._thresholding(roles, threshold, default_threshold, at)
    call, slicing = call.with_implied_average(metrics).with_reference(reference, by, every)
    slicing = replace(with_until(slicing, until), tracks_traffic=True, includes_empty_windows=True)
    level = options.fraction(ci, "ci", 0.99)
    alpha = 1 - level
    asked = list(call.metric_spec(metrics).requested)
    if (
        metrics is None
        and call.is_averaged
        and (thresholding.is_given or call.columns.per_model()[0].is_multilabel)
    ):
        # Each class then has answers of its own, and their average has no limits.
        asked = [each for each in asked if not _is_coverage(each.metric)]
    spec = MetricSpec(asked, drift.ERROR_FROM)
    return cast(
        FrameT,
        call.run_and_finalize(
            _request(call, slicing, spec, thresholding),
            lambda summary: _table(summary, spec, alpha, allowed),
            partial(_with_verdicts, level=level, has_windows=slicing.windows is not None),
        ),
    )


def _is_coverage(metric: Metric) -> bool:
    """By name, as a lazy result that was pickled holds a copy."""
    return metric.name == COVERAGE.name


def _is_of_a_feature(spec: MetricSpec) -> bool:
    """Whether only the distribution of a column is asked about, so that it need be no score."""
    others = [each.metric for each in spec.requested if not _is_coverage(each.metric)]
    return bool(others) and all(isinstance(each, Psi) for each in others)


def _request(call: Call, slicing: Slicing, spec: MetricSpec, threshold: Thresholding) -> Request:
    for each in spec.requested if slicing.windows is None else ():
        if each.metric.is_total:
            raise SchemaError(
                f"{each.column} grows with the rows, so it is judged only in windows. Name their "
                "length, as in `every='1d'`, or ask for a rate."
            )
    if _is_of_a_feature(spec) and call.has_rows and call.average == "binary":
        return call.request(slicing, call.models(feature_as_model), spec)
    return call.request(slicing, call.deciding_models(spec, slicing, threshold), spec)


@np.errstate(all="ignore")
def _table(summary: Summary, spec: MetricSpec, alpha: float, allowed: Allowances) -> Provisional:
    """Return the rows as if each change were significant, and what else settles their status."""
    windows = MonitoredWindows(summary.keys)
    absent, is_due = outages.of_windows(windows, alpha), windows["is_due"]
    is_shown = (windows["rows"] > 0) | (is_due & absent.is_regular)
    is_unanswered = is_due & (windows["rows"] > 0) & (windows["scored_rows"] == 0)
    is_unanswered &= ~absent.could_be_luck & (allowed.unscored < 1)
    usual = replace(
        spec, requested=[each for each in spec.requested if not isinstance(each.metric, Psi)]
    )
    measured, found = metric_columns.measure(summary, usual), []
    pending = []
    is_feature = _is_of_a_feature(spec)
    remarks = (
        notes.bits_where(
            similar_key=summary.keys.has_similar_key, coarse_grid=summary.keys.is_coarse
        )
        if is_feature
        else notes.bits_per_slice_and_threshold(summary)
    )
    for each in spec.requested:
        metric, of = each.metric, Evidence(summary, each.metric, allowed)
        baseline = Baseline(
            windows.series, windows.in_baseline & ~of.has_too_few_labels, windows.seasons
        )
        exposure = windows.exposure(of_labels=metric.needs_labels)
        if isinstance(metric, Psi):
            outlook = drift.of_psi(
                metric.population_summary(summary).get(ScoreShares()), baseline, alpha
            )
            outlook = replace(
                outlook, value=np.where(of.rests_on_coarse_grid, np.nan, outlook.value)
            )
        else:
            own = metric_columns.estimate_with_interval(measured, usual.requested.index(each))
            baseline = baseline.where(~np.isnan(own.value))
            outlook = drift.of_metric(summary, metric, own, exposure, baseline, alpha)
        baseline = baseline.where(~np.isnan(outlook.value))
        has_vanished = (
            np.isnan(outlook.value)
            & _lacks_a_margin(of, baseline)
            & ~(of.has_too_few_labels | of.has_only_pending_labels)
        )
        # A few rows share a bin by luck.
        is_blurred = of.rests_on_coarse_grid & np.isnan(outlook.value)
        has_vanished |= is_blurred & (
            summary.class_totals.min(0) >= _MANY_ROWS if metric.needs_labels else True
        )
        allows_anything = (outlook.expected_low <= metric.range[0]) & (
            outlook.expected_high >= metric.range[1]
        )
        unjudged = {
            "reference": windows["is_reference"],
            "inconclusive": (is_unanswered & (not _is_coverage(metric))) | (has_vanished & is_due),
            "unlabelled": (of.has_too_few_labels & ~_is_worse_at_best(of, outlook))
            | of.has_only_pending_labels,
            "no_evidence": ~(is_due & is_shown) | np.isnan(outlook.p_value) | allows_anything,
        }
        is_judged = ~np.any(list(unjudged.values()), axis=0)
        gain = (outlook.value - outlook.expected) * metric.direction
        if_steady, if_better = _doubts(of, outlook, baseline.where(windows["rows"] > 0))
        if_better = np.where(is_judged & (gain > 0), if_better, WithholdReason.NONE)
        otherwise = np.where(
            gain > 0, evidence.status_unless_withheld(if_better, "better"), "changed"
        )
        n = metric.population_summary(summary).row_counts["n"].to_numpy()
        own_notes = remarks & ~notes.bits_where(no_data=n > 0) | notes.bits_where(
            few_reference_windows=baseline.n_windows < _FEW_WINDOWS,
            unscored=is_unanswered,
            partial_window=exposure.is_partial,
            outlier=outlook.is_outlier,
        )
        is_placed = is_due | windows["is_reference"]
        found.append(
            {name: np.where(is_placed, getattr(outlook, name), np.nan) for name in _LEVELS}
            | {
                "n": n,
                "value": outlook.value,
                "p_value": np.where(is_judged, outlook.p_value, np.nan),
                "status": first_matching_status(otherwise, **unjudged, worse=gain < 0),
                "notes": own_notes | evidence.reasons_as_note_bits(if_better),
            }
        )
        pending.append(
            {
                # These two are for a window that turns out to be steady.
                "status": evidence.status_unless_withheld(if_steady, "steady"),
                "notes": own_notes | evidence.reasons_as_note_bits(if_steady),
                "outage_p_value": absent.p_value,
                "is_shown": is_shown,
            }
        )

    at, stacked = stack_metrics(len(summary), spec.requested, found)
    twice = dict.fromkeys(("q_value", "ci"), stacked["p_value"])
    table = assemble(SCHEMA, summary.keys.result_columns(), at, (), **stacked, **twice)
    return Provisional(table, pl.DataFrame(stack_metrics(len(summary), spec.requested, pending)[1]))


def _with_verdicts(rows: Provisional, level: float, has_windows: bool) -> pl.DataFrame:
    """Return the table with its q-values, and each status as those and the outages decide."""
    alpha = 1 - level
    family = ["metric", "window_start"] if has_windows else ["metric"]
    outage_tests = rows.table.select(*family, p_value=rows.pending["outage_p_value"])
    outage_q_values = outage_tests.select(q_values(pl.col("p_value")).over(family)).to_series()
    is_outage = (outage_q_values <= alpha).fill_null(False)

    is_kept = is_outage | rows.pending["is_shown"]
    table = rows.table.filter(is_kept)
    if_steady = rows.pending.filter(is_kept)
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


def _lacks_a_margin(of: Evidence, baseline: Baseline) -> Array:
    """Whether a window has no positive, negative or alert, where it should have many."""
    sample = of.metric.population_summary(of.summary)
    if isinstance(sample, AveragedSummary):
        return np.zeros(len(sample), bool)
    margins = list(sample.class_totals) if of.metric.needs_labels else []
    margins += [sample.get(CONFUSION).cells[:2].sum(0)] if sample.has_counts else []
    rows, whole = sample.row_counts["n"].to_numpy(), baseline.total(sample.class_totals.sum(0))
    lacking = [(m == 0) & (rows * baseline.total(m) / whole >= _MANY_ROWS) for m in margins]
    return np.asarray(np.any(lacking, axis=0))


def _is_worse_at_best(of: Evidence, outlook: PredictionInterval) -> Array:
    """Whether no labels that are still to come could bring it back into its band."""
    if not (of.has_too_few_labels.any() and (direction := of.metric.direction)):
        return np.zeros(len(outlook.value), bool)
    best = of.worst_case_bounds(outlook.value, of.non_random_share)[direction > 0]
    limit = outlook.expected_low if direction > 0 else outlook.expected_high
    return np.asarray((best - limit) * direction < 0)


def _doubts(of: Evidence, outlook: PredictionInterval, baseline: Baseline) -> tuple[Array, Array]:
    """Against "steady" and against "better", from what is missing beyond the reference's share."""
    rows, direction, value = of.summary.n_all_rows, of.metric.direction, outlook.value

    def excess(share: Array) -> Array:
        # An incident in the reference must not make another one usual.
        luck = np.fmax(middle := baseline.median(share), 1 / rows) * (1 - middle) / rows
        ordinary = baseline.where(~baseline.find_outliers(baseline, share, luck, 0 * luck))
        usual = np.nan_to_num(ordinary.mean(share, rows))
        # The luck of a share of the rows, or what the reference windows show, whichever is more.
        variance = np.fmax(usual * (1 - usual) / rows, ordinary.mean((share - usual) ** 2))
        is_usual = share - usual <= SIGNIFICANT_Z * np.sqrt(variance)
        # That is too strict for a row or two, and where a small reference happened to lack none.
        seen = ordinary.total(rows)
        chance = (usual * seen + 0.5) / (seen + 1)
        is_usual |= 1 - binomial_up_to(share * rows - 1, rows, chance) > _TAIL_OF_LUCK
        return np.where(is_usual, 0, np.nan_to_num((share - usual) / share / (1 - usual), nan=1))

    is_open = of.has_missing_rows and not isinstance(of.metric, Psi)
    beyond = [excess(share) if is_open else 0 * share for share in of.missing_share]

    def at_worst(doubted: NonRandomShare) -> tuple[Array, Array]:
        return of.worst_case_bounds(value, NonRandomShare(*np.multiply(doubted, beyond)))

    def stays_steady(doubted: NonRandomShare) -> Array:
        low, high = at_worst(doubted)
        holds_below = (low >= np.minimum(outlook.expected_low, value)) | (direction < 0)
        return np.asarray(
            holds_below & ((high <= np.maximum(outlook.expected_high, value)) | (direction > 0))
        )

    def stays_better(doubted: NonRandomShare) -> Array:
        return np.asarray((at_worst(doubted)[direction < 0] - outlook.expected) * direction > 0)

    # The fewer rows are scored, the wider the expected range, until any value would be steady.
    is_thinned = of.has_too_few_answers & (
        beyond[1] * of.missing_share.unscored > MAX_MISSING_SHARE
    )
    if_steady = np.where(is_thinned, WithholdReason.UNSCORED, of.withhold_reasons(stays_steady))
    return if_steady, of.withhold_reasons(stays_better)
