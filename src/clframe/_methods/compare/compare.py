"""The method `compare`: is the challenger better than the champion, in each slice?

`compare` is attached to `Evaluation` as a method, so its `self` is the evaluation.

A slice is the group of rows behind one row of the result. The slices are tested a batch at a time,
but whether a test is significant depends on the p-values of all batches, through Benjamini and
Hochberg's correction. So each batch gives its verdicts for both cases, and a last step chooses.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Unpack, cast

import numpy as np
import polars as pl

from clframe._call import over_folds
from clframe._call.argument_types import (
    At,
    Average,
    By,
    Classes,
    Decision,
    Length,
    Level,
    Metrics,
)
from clframe._call.assembly import assemble, interleave, stack_metrics
from clframe._call.call import Provisional
from clframe._call.metric_spec import MetricSpec
from clframe._call.start import FrameT, FrameWithRoles, open_threshold
from clframe._inference import evidence, notes
from clframe._inference.allowances import Allowances
from clframe._inference.evidence import Evidence
from clframe._inference.significance import q_values
from clframe._methods.compare import paired
from clframe._methods.compare.challenger import challenger_models
from clframe._methods.compare.disagreements import count_fixed_and_broken
from clframe._methods.compare.error_kinds import metrics_for_uncovered_errors
from clframe._methods.compare.verdicts import ModelPair, Verdicts
from clframe._metrics import registry, values
from clframe._metrics.definitions.counts import ALERTS
from clframe._metrics.definitions.label_free import TOTAL_ALERTS
from clframe._metrics.registry import RequestedMetric
from clframe._spec import options
from clframe._spec.roles import Roles
from clframe._spec.schema import GROUPED_BY, Schema
from clframe._spec.types import Array, Column, Label
from clframe._stats.classes import select_or_average_classes
from clframe._stats.confusion import CONFUSION
from clframe._stats.operating_points import at_operating_point
from clframe._stats.summary import Summary
from clframe.errors import SchemaError

SCHEMA = Schema(
    "compare",
    (
        "metric",
        "n",
        "n_unpaired",
        "threshold",
        "challenger_threshold",
        "champion",
        "challenger",
        "difference",
        "difference_low",
        "difference_high",
        "p_value",
        "q_value",
        "verdict",
        "margin",
        "notes",
        "n_fixed",
        "n_broken",
    ),
    identifying_columns=("metric", "champion", "challenger"),
)


def compare(
    self: FrameWithRoles[FrameT],
    challenger: Column | Sequence[Column] | Mapping[Label, Column],
    *,
    by: By = None,
    every: Length = None,
    period: Length = None,
    totals: bool = False,
    threshold: Decision = None,
    default_threshold: float | None = None,
    at: At = None,
    challenger_threshold: Decision = None,
    match: Literal["alerts"] | None = None,
    metrics: Metrics = None,
    ci: Level = 0.95,
    margin: Mapping[Any, float] | None = None,
    allow_unscored: bool | float = False,
    allow_unlabelled: bool | float = False,
    average: Average = "binary",
    classes: Classes = None,
    **roles: Unpack[Roles],
) -> FrameT:
    """Is the challenger better? This is a paired test, on the rows that both models scored.

    Parameters
    ----------
    challenger : column, list of columns or dict
        The new model's score, or its prediction if the champion has no score. A list names several
        challengers, and a dict gives a score for each class.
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
    challenger_threshold : float, column, frame or dict, optional
        The challenger's own threshold. By default it takes the champion's.
    match : {"alerts"}, optional
        Give the challenger no more alerts than the champion raises in each slice.
    metrics : str, expression or list of them, optional
        As in `report`. By default recall, precision and MCC.
    ci : float
        The confidence level of the interval and of the verdict.
    margin : dict, optional
        The largest loss that you can accept in some metrics, as in `{"recall": 0.02}`. Those are
        then the default `metrics`, and `clframe.assert_passed` takes the table. If they cover only
        misses, precision is added, and if they cover only false alarms, recall is. The added metric
        has no margin, and stops the gate when it is "worse".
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
        The slice's `grouped_by`, `model_column`, keys, `window_start`, `window_end` and
        `class_label`, as far as they apply. Then `metric`, `n`, `n_unpaired`, `threshold`,
        `challenger_threshold`, `champion`, `challenger`, `difference`, `difference_low`,
        `difference_high`, `p_value`, `q_value`, `verdict`, any `margin`, and `notes`. The verdict
        is "better", "no_worse", "worse", "inconclusive" or "unlabelled". Last come `n_fixed` and
        `n_broken`, the rows that only the challenger or only the champion decides correctly.

    Raises
    ------
    SchemaError
        At the call, for a wrong argument, column or type.
    DataError
        When the query runs, for a wrong value.

    References
    ----------
    Fagerland, Lydersen and Laake (2014), Statistics in Medicine 33, 2850.
    DeLong, DeLong and Clarke-Pearson (1988), Biometrics 44, 837.

    Examples
    --------
    >>> df = pl.DataFrame({"y_true": 1, "y_pred": [0, 1] * 20, "new": 1})
    >>> df.clf.compare("new", metrics="recall").select("champion", "challenger", "verdict")
    shape: (1, 3)
    ┌──────────┬────────────┬─────────┐
    │ champion ┆ challenger ┆ verdict │
    │ ---      ┆ ---        ┆ ---     │
    │ f64      ┆ f64        ┆ str     │
    ╞══════════╪════════════╪═════════╡
    │ 0.5      ┆ 1.0        ┆ better  │
    └──────────┴────────────┴─────────┘
    """
    allowances = Allowances.from_arguments(allow_unlabelled, allow_unscored)
    call = self._start_call(
        "compare", roles, average=average, classes=classes, allowances=allowances
    )
    thresholding = self._thresholding(roles, threshold, default_threshold, at)
    margins = _read_margins(margin)
    margin_metrics = registry.resolve_metrics([*cast(Mapping[object, float], margin or {})])
    named_metrics = margin_metrics if metrics is None and margins else metrics
    call = call.with_implied_average(named_metrics)
    slicing = call.slicing(by, every, period, totals)
    spec = _with_metrics(call.metric_spec(named_metrics), margin_metrics)
    if metrics is None and margins:
        other_kind = metrics_for_uncovered_errors(spec.metrics, call.columns.costs())
        spec = _with_metrics(spec, registry.resolve_metrics(other_kind))
    level = options.fraction(ci, "ci")
    _refuse_metrics_without_direction(spec)

    (champion,) = call.deciding_models(spec, slicing, thresholding)
    challengers = challenger_models(
        challenger,
        open_threshold(challenger_threshold),
        match,
        champion,
        call,
        slicing,
        thresholding,
    )
    influences = [paired.influence_statistic(requested.metric) for requested in spec.requested]
    request = call.request(
        slicing,
        challengers,
        spec,
        paired_with=[champion],
        extra_statistics=influences,
        with_variance=True,
    )

    alpha = (1 - level) / 2
    tabulate = partial(_tabulate, spec=spec, alpha=alpha, margins=margins, allowances=allowances)
    finalize = partial(_settle_verdicts, level=level, has_totals=slicing.totals)
    # The summary holds two models, which `_tabulate` separates before it prepares either.
    table = call.run_and_finalize(request, tabulate, finalize, prepare=lambda summary: summary)
    return cast(FrameT, table)


def _read_margins(margin: object) -> dict[str, float]:
    """Return the argument `margin` as a dict from a metric's column name to the bearable loss."""
    if margin is None:
        return {}
    if not isinstance(margin, Mapping) or not margin:
        raise SchemaError(
            f"margin={margin!r} must be a dict from metric to the loss that can be borne, as in "
            "`margin={'recall': 0.02}`."
        )
    margins = {}
    for key, value in margin.items():
        requested = registry.resolve_metric(key)
        name = requested.column
        loss = options.number(value, f"margin[{name!r}]", finite=True)
        if not requested.metric.direction:
            raise SchemaError(f"margin= has {name}, which is neither better high nor low. Drop it.")
        if not 0 <= loss < np.ptp(requested.metric.range):
            raise SchemaError(
                f"margin[{name!r}] is {value:g}, and must be a loss on the metric's own scale, "
                "zero or more and less than its range. Two points of recall are 0.02."
            )
        margins[name] = loss
    return margins


def _with_metrics(spec: MetricSpec, metrics: list[RequestedMetric]) -> MetricSpec:
    """Return the spec with those of these metrics that it does not have yet, at its end."""
    additions = [requested for requested in metrics if requested.column not in spec.columns]
    return replace(spec, requested=[*spec.requested, *additions])


def _refuse_metrics_without_direction(spec: MetricSpec) -> None:
    """Refuse a user's own metric that does not say whether higher or lower is better."""
    for requested in spec.requested:
        if requested.metric.is_custom and not requested.metric.direction:
            raise SchemaError(
                f"compare must know which way {requested.column} is better. Declare it, as in "
                f"clframe.metric({requested.column!r}, formula, better='lower')."
            )


@np.errstate(all="ignore")
def _tabulate(
    joint: Summary,
    spec: MetricSpec,
    alpha: float,
    margins: Mapping[str, float],
    allowances: Allowances,
) -> Provisional:
    """Return a batch's rows as if each test were significant, and the alternative if it is not.

    `joint` is the challenger's summary, which also holds the champion's outputs on the same rows.
    The table has a row for each slice and metric. The alternative has `verdict` and `notes`.
    """
    champion = select_or_average_classes(at_operating_point(joint.champion))
    challenger = select_or_average_classes(at_operating_point(joint, _alerts_to_match(joint)))
    n_slices = len(champion)
    champion_notes = notes.bits_per_slice_and_threshold(champion)
    slice_notes = champion_notes | notes.bits_per_slice_and_threshold(challenger)

    def verdict_columns(verdicts: Verdicts, could_be_worse: Array) -> dict[str, Array]:
        verdict_notes = evidence.reasons_as_note_bits(verdicts.withhold_reasons)
        is_noted = could_be_worse & (verdicts.statuses != "worse")
        verdict_notes |= notes.bits_where(could_be_worse=is_noted)
        return {"verdict": verdicts.statuses, "notes": slice_notes | verdict_notes}

    columns_by_metric = []
    alternatives_by_metric = []
    for requested in spec.requested:
        metric = requested.metric
        difference = paired.difference(champion, challenger, metric, alpha)
        champion_evidence = Evidence(champion, metric, allowances)
        challenger_evidence = Evidence(challenger, metric, allowances)
        pair = ModelPair(champion_evidence, challenger_evidence, difference)
        margin = margins.get(requested.column, np.nan)
        if_significant, if_not_significant = pair.verdicts(margin, alpha)
        # In a gate, a metric without a margin passes unless it is worse, so that must be ruled out.
        could_be_worse = np.zeros(n_slices, bool)
        if margins and requested.column not in margins:
            could_be_worse = pair.could_be_worse(alpha)

        # The fields of a `Difference` are named as their columns.
        columns = vars(difference) | verdict_columns(if_significant, could_be_worse)
        columns["n"] = metric.population_summary(champion).row_counts["n"].to_numpy()
        if margins:
            columns["margin"] = np.full(n_slices, margin)
        columns_by_metric.append(columns)
        alternatives_by_metric.append(verdict_columns(if_not_significant, could_be_worse))

    table = _assemble_table(champion, challenger, spec, columns_by_metric)
    _, alternatives = stack_metrics(n_slices, spec.requested, alternatives_by_metric)
    folds_left_out = interleave(
        [
            paired.count_folds_left_out([champion, challenger], requested.metric)
            for requested in spec.requested
        ]
    )
    return Provisional(
        over_folds.merge_folds(table, champion, folds_left_out),
        over_folds.merge_folds(pl.DataFrame(alternatives), champion, folds_left_out),
    )


def _alerts_to_match(joint: Summary) -> Array | None:
    """Return the champion's alerts, with shape `(n_slices, 1)`, under `match="alerts"`; else None.

    That is the only case in which the challenger has an operating point and the champion has none.
    """
    operating_point = joint.plan.model.operating_point
    if operating_point is None or joint.champion.plan.model.operating_point:
        return None
    alerts = ALERTS if operating_point.constraint.needs_labels else TOTAL_ALERTS
    return values.as_floats(joint.champion, alerts)[:, None]


def _assemble_table(
    champion: Summary,
    challenger: Summary,
    spec: MetricSpec,
    columns_by_metric: list[dict[str, Array]],
) -> pl.DataFrame:
    """Return a row for each slice and metric, with the slice's keys and both models' thresholds."""
    row_slices, columns = stack_metrics(len(champion), spec.requested, columns_by_metric)
    if spec.needs_decision:
        for name, summary in (("threshold", champion), ("challenger_threshold", challenger)):
            thresholds = summary.get(CONFUSION).threshold.gather(row_slices)
            columns[name] = summary.plan.model.negate_if_low_alerts(thresholds)
        n_fixed, n_broken = count_fixed_and_broken(champion, challenger)
        columns["n_fixed"] = n_fixed.gather(row_slices)
        columns["n_broken"] = n_broken.gather(row_slices)
    # The p-values hold the place of the q-values, which need the tests of all batches.
    columns["q_value"] = columns["p_value"]
    columns["n_unpaired"] = champion.row_counts["n_unscored"][row_slices]
    return assemble(SCHEMA, champion.keys.result_columns(), row_slices, (), **columns)


def _settle_verdicts(rows: Provisional, level: float, has_totals: bool) -> pl.DataFrame:
    """Return the table with its q-values, and each verdict as its q-value decides."""
    # Each grouping is a family of tests of its own, so that segments cannot move the verdict on
    # the total.
    family = ["metric", GROUPED_BY] if has_totals else ["metric"]
    table = rows.table.with_columns(q_value=q_values(pl.col("p_value")).over(family))
    is_significant = (pl.col("q_value") <= 1 - level).fill_null(False)
    return table.with_columns(
        pl.when(is_significant).then(name).otherwise(rows.alternatives[name]).alias(name)
        for name in ("verdict", "notes")
    )
