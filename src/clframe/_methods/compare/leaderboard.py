"""The method `leaderboard`: which model is best in each slice, and which could be as good?

`leaderboard` is attached to `Evaluation` as a method, so its `self` is the evaluation.

A slice is a group of rows in which the models are ranked. Its *leader* is the model with the best
value. Every other model gets a one-sided paired test against the leader, and is "worse" if that is
significant and "tied" if it is not.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, Unpack, cast

import numpy as np
import polars as pl

from clframe._call import metric_columns, over_folds
from clframe._call.argument_types import (
    At,
    Average,
    By,
    Classes,
    Decision,
    Length,
    Level,
    OneMetric,
)
from clframe._call.assembly import assemble, first_matching_status, interleave, stack_metrics
from clframe._call.call import Call
from clframe._call.metric_spec import MetricSpec
from clframe._call.start import FrameT, FrameWithRoles
from clframe._inference import evidence, notes
from clframe._inference.allowances import Allowances
from clframe._inference.evidence import Evidence, WithholdReason
from clframe._methods.compare import paired
from clframe._methods.compare.verdicts import ModelPair
from clframe._metrics import averages, registry
from clframe._metrics.metric import Metric
from clframe._metrics.registry import RequestedMetric
from clframe._spec import options
from clframe._spec.roles import Roles
from clframe._spec.schema import MODEL, Schema
from clframe._spec.thresholds import Thresholding
from clframe._spec.types import Array
from clframe._stats.classes import select_or_average_classes
from clframe._stats.folds import Folds
from clframe._stats.operating_points import at_operating_point
from clframe._stats.records import paired_models_by_prefix
from clframe._stats.summary import Summary
from clframe.errors import SchemaError

SCHEMA = Schema(
    "leaderboard",
    (
        "metric",
        "n",
        "rank",
        "value",
        "behind",
        "behind_low",
        "behind_high",
        "status",
        "notes",
        "value_low",
        "value_high",
    ),
    identifying_columns=("metric", "rank", "behind"),
)

_TIE_TOLERANCE = 1e-12
"""Values that differ by less than this share differ only by rounding, and have the same rank."""


class _GapToLeader(NamedTuple):
    """How one model stands against the leader. Each array has shape `(n_slices,)`."""

    low: Array
    high: Array
    """These two bound how far it is behind. They are NaN where it leads, or has no interval."""
    is_worse: Array
    """Whether it is significantly behind."""
    withhold_reasons: Array
    """Where it is worse, any reason not to say so, such as missing rows that could undo it."""


def leaderboard(
    self: FrameWithRoles[FrameT],
    *,
    by: By = None,
    every: Length = None,
    period: Length = None,
    totals: bool = False,
    threshold: Decision = None,
    default_threshold: float | None = None,
    at: At = None,
    metric: OneMetric | None = None,
    ci: Level = 0.95,
    allow_unscored: bool | float = False,
    allow_unlabelled: bool | float = False,
    average: Average = "binary",
    classes: Classes = None,
    **roles: Unpack[Roles],
) -> FrameT:
    """Which of the models listed in `y_score` or `y_pred` is best, and which could be as good?

    They are ranked on the rows that all of them scored.

    Parameters
    ----------
    by : column or list of columns, optional
        The keys to slice by. Each combination that occurs is a slice.
    every : str or timedelta, optional
        Calendar windows, such as "day", "week", "month" or "6h". It needs the role `time`.
    period : str or timedelta, optional
        The length of a trailing window that ends with each step of `every`, such as "28d". It must
        be a whole number of those steps.
    totals : bool
        Whether to add rows for each key alone and for the whole frame. The column `grouped_by` then
        says which is which.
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
    metric : str or metric, optional
        What to rank them by. Scores for two classes are ranked by average precision unless there
        is a threshold or `at`, because 0.5 means something else for each model. All else is
        ranked by MCC.
    ci : float
        The confidence level. At 0.95, the model that is truly best is called worse in at most 5% of
        samples, however many models there are.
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
        For each slice, the best model first: the keys, `model_column`, `metric`, `n`, `rank`,
        `value`, how far it is `behind` the best with `behind_low` and `behind_high`, `status` and
        `notes`. The status is "best", "tied", "worse", "inconclusive", "unlabelled" or
        "no_evidence". Last come `value_low` and `value_high`, the interval of the value.

    Raises
    ------
    SchemaError
        At the call, for a wrong argument, column or type.
    DataError
        When the query runs, for a wrong value.

    Examples
    --------
    >>> import clframe
    >>> models = clframe.datasets.make_alerts(20_000).clf(y_score=["y_score", "challenger"])
    >>> models.leaderboard().select("model_column", "status").rows()
    [('challenger', 'best'), ('y_score', 'worse')]
    """
    allowances = Allowances.from_arguments(allow_unlabelled, allow_unscored)
    call = self._start_call(
        "leaderboard", roles, average=average, classes=classes, allowances=allowances
    )
    thresholding = self._thresholding(roles, threshold, default_threshold, at)
    if metric is None:
        metric = _default_metric(call, thresholding)
    call = call.with_implied_average([metric])
    slicing = call.slicing(by, every, period, totals)
    requested = registry.resolve_metric(metric)
    level = options.fraction(ci, "ci")
    spec = MetricSpec([requested], alpha=(1 - level) / 2)
    models = call.deciding_models(spec, slicing, thresholding)
    if len(models) < 2:
        raise SchemaError(
            "A leaderboard needs two models or more. List their columns, as in "
            "y_score=['logit', 'forest']. For one, call report."
        )

    # All models are scanned together, as the first with the others paired to it. Their names are
    # taken off, because `_tabulate` writes `model_column` itself.
    names = [model.name for model in models]
    first, *others = [replace(model, name=None) for model in models]
    request = call.request(
        slicing,
        [first],
        spec,
        paired_with=others,
        extra_statistics=[paired.influence_statistic(requested.metric)],
        with_variance=True,
    )
    # The truly best model is called worse only if one of the others beats it by chance, so the
    # error rate is split among those (Bonferroni).
    alpha = (1 - level) / len(others)
    tabulate = partial(_tabulate, names=names, spec=spec, alpha=alpha, allowances=allowances)
    # The summary holds all the models, which `_tabulate` separates before it prepares each.
    return cast(FrameT, call.run(request, tabulate, prepare=lambda summary: summary))


def _default_metric(call: Call, thresholding: Thresholding) -> str:
    """Return average precision for two-class scores that nothing turns into decisions, else MCC.

    At the default threshold, a model's scale would count for more than how well it ranks.
    """
    has_two_classes = call.with_implied_average(["mcc"]).average == "binary"
    has_decisions = thresholding.is_given or "y_pred" in call.roles
    can_rank = call.can_compute(registry.resolve_metric("average_precision").metric)
    return "average_precision" if has_two_classes and can_rank and not has_decisions else "mcc"


@np.errstate(all="ignore")
def _tabulate(
    joint: Summary,
    names: list[str | None],
    spec: MetricSpec,
    alpha: float,
    allowances: Allowances,
) -> pl.DataFrame:
    """Return a row for each slice and model, with each slice's models in order of rank.

    `joint` is the first model's summary, which also holds the others' outputs on the same rows.
    `alpha` is the one-sided error rate of each test against the leader.
    """
    (requested,) = spec.requested
    metric = requested.metric
    summaries = _separate_models(joint)
    values = np.array([averages.as_floats(summary, metric) for summary in summaries])
    folds_left_out = None
    if folds := summaries[0].keys.folds:
        values, folds_left_out = _average_over_folds(values, folds, metric)

    # A higher merit is better, and a model without a value comes last.
    merit = np.nan_to_num(values * metric.direction, nan=-np.inf)
    ranks = _rank(merit)
    leaders = merit.argmax(axis=0)
    best_merit = merit.max(axis=0)
    evidence_by_model = [Evidence(summary, metric, allowances) for summary in summaries]

    columns_by_model = []
    for position, model_evidence in enumerate(evidence_by_model):
        gap = _gap_to_leader(position, evidence_by_model, leaders, alpha)
        columns = _model_columns(model_evidence, values[position], ranks[position], gap)
        columns["behind"] = best_merit - values[position] * metric.direction
        columns |= _value_interval(model_evidence.summary, spec, values[position])
        columns_by_model.append(columns)

    table = _assemble_table(summaries[0], names, requested, columns_by_model)
    if folds_left_out is not None:
        table = over_folds.merge_folds(table, summaries[0], folds_left_out)
    row_slices = pl.int_range(len(table), eager=True) // len(names)
    return table.sort(row_slices, table["rank"], nulls_last=True, maintain_order=True)


def _separate_models(joint: Summary) -> list[Summary]:
    """Return a summary for each model, at any operating point and with its classes averaged."""
    others = [joint.select_paired_model(prefix) for prefix in paired_models_by_prefix(joint.plan)]
    return [select_or_average_classes(at_operating_point(summary)) for summary in (joint, *others)]


def _average_over_folds(values: Array, folds: Folds, metric: Metric) -> tuple[Array, Array]:
    """Return each model's mean over the folds, and for each table row how many were left out.

    `values` and the means have shape `(n_models, n_slices)`. Here each fold counts as a slice, and
    gets the mean of all folds that it belongs with.
    """
    # A fold counts for all the models that have a value in some fold, or for none of them.
    has_some_value = np.array([folds.sum_over_folds(~np.isnan(row)) > 0 for row in values])
    is_left_out = (np.isnan(values) & has_some_value).any(axis=0)
    values = np.where(is_left_out, np.nan, values)
    n_left_out = interleave([folds.count_left_out(row) for row in values])
    means = np.array([folds.mean_sd_and_count(row, is_total=metric.is_total)[0] for row in values])
    return means, n_left_out


def _rank(merit: Array) -> Array:
    """Return one more than the number of better models. Both have shape `(n_models, n_slices)`."""
    # The cap keeps the tolerance finite for an infinite merit.
    tolerance = _TIE_TOLERANCE * abs(merit).clip(0, 1e300)
    is_beaten_by = merit[None] > (merit + tolerance)[:, None]
    return np.asarray(is_beaten_by.sum(axis=1) + 1)


def _gap_to_leader(
    position: int, evidence_by_model: list[Evidence], leaders: Array, alpha: float
) -> _GapToLeader:
    """Return the test of the model at this position against the leader of each slice.

    `leaders` holds the position of each slice's leader.
    """
    model_evidence = evidence_by_model[position]
    metric = model_evidence.metric
    n_slices = len(leaders)
    low = np.full(n_slices, np.nan)
    high = np.full(n_slices, np.nan)
    is_worse = np.zeros(n_slices, bool)
    reasons = np.zeros(n_slices, int)
    for leader in set(np.unique(leaders).tolist()) - {position}:
        leader_evidence = evidence_by_model[leader]
        is_led = leaders == leader
        lead = paired.difference(model_evidence.summary, leader_evidence.summary, metric, alpha)
        if metric.direction > 0:
            low[is_led] = lead.difference_low[is_led]
            high[is_led] = lead.difference_high[is_led]
        else:
            low[is_led] = -lead.difference_high[is_led]
            high[is_led] = -lead.difference_low[is_led]
        # The p-value is two-sided, and `alpha` is for one side.
        is_beaten = is_led & (low > 0) & (lead.p_value <= 2 * alpha)
        is_worse |= is_beaten
        if is_beaten.any():
            # The leader takes the part of the challenger.
            pair = ModelPair(model_evidence, leader_evidence, lead)
            reasons = np.where(is_beaten, pair.reasons_against_lead(challenger_leads=True), reasons)
    return _GapToLeader(low, high, is_worse, reasons)


def _model_columns(
    model_evidence: Evidence, value: Array, rank: Array, gap: _GapToLeader
) -> dict[str, Array]:
    """Return one model's columns of the result, but for `behind`, with a value for each slice."""
    summary = model_evidence.summary
    reasons = np.where(
        gap.is_worse, gap.withhold_reasons, _reasons_against_best_or_tied(model_evidence)
    )
    verdict = first_matching_status("tied", worse=gap.is_worse, best=rank == 1)
    # Without an interval, there is no telling whether a model that is behind could be as good.
    verdict[np.isnan(gap.low) & (rank > 1)] = "inconclusive"
    is_undefined = np.isnan(value)
    status = first_matching_status(
        evidence.status_unless_withheld(reasons, verdict),
        unlabelled=model_evidence.has_only_pending_labels & is_undefined,
        no_evidence=is_undefined,
    )
    slice_notes = notes.bits_per_slice_and_threshold(summary)
    return {
        "n": model_evidence.metric.population_summary(summary).row_counts["n"].to_numpy(),
        "rank": np.where(is_undefined, np.nan, rank),
        "value": value,
        "behind_low": gap.low,
        "behind_high": gap.high,
        "status": status,
        "notes": slice_notes | evidence.reasons_as_note_bits(reasons),
    }


def _value_interval(summary: Summary, spec: MetricSpec, value: Array) -> dict[str, Array]:
    """Return the columns `value_low` and `value_high` of one model, as `report` gives them."""
    reported = metric_columns.estimate_with_interval(metric_columns.measure(summary, spec), 0)
    if not summary.keys.folds:
        return {"value_low": reported.low, "value_high": reported.high}
    # A fold that is left out for another model's sake makes this a different mean from a report's.
    is_same_mean = np.isclose(reported.value, value, rtol=_TIE_TOLERANCE, atol=0)
    return {
        "value_low": np.where(is_same_mean, reported.low, np.nan),
        "value_high": np.where(is_same_mean, reported.high, np.nan),
    }


def _reasons_against_best_or_tied(model_evidence: Evidence) -> Array:
    """Return for each slice any reason to withhold the status "best" or "tied" from a model.

    Those are favourable too. But neither claims a lead, so there is no worst case to survive.
    """
    n_slices = len(model_evidence.has_too_few_labels)
    reasons = model_evidence.withhold_reasons(lambda _: np.ones(n_slices, bool))
    has_too_few_answers = model_evidence.has_too_few_answers
    if folds := model_evidence.summary.keys.folds:
        has_too_few_answers = folds.sum_over_folds(has_too_few_answers) > 0
    has_no_other_reason = reasons == WithholdReason.NONE
    return np.where(has_too_few_answers & has_no_other_reason, WithholdReason.UNSCORED, reasons)


def _assemble_table(
    summary: Summary,
    names: list[str | None],
    requested: RequestedMetric,
    columns_by_model: list[dict[str, Array]],
) -> pl.DataFrame:
    """Return a row for each slice of the summary and each model, in the order of `names`."""
    n_slices = len(summary)
    # The models are stacked as other tables stack their metrics.
    row_slices, columns = stack_metrics(n_slices, [requested] * len(names), columns_by_model)
    columns["rank"] = columns["rank"].cast(pl.Int64)
    # polars would read a name such as "^a$" as a pattern, so a key is gathered under a plain one.
    keys_by_row = [
        key.alias("key").gather(row_slices).alias(key.name) for key in summary.keys.result_columns()
    ]
    model_names = pl.Series(MODEL, names * n_slices, pl.String)
    return assemble(SCHEMA, [*keys_by_row, model_names], np.arange(len(row_slices)), (), **columns)
