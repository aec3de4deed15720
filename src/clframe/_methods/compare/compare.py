"""`compare`: is the challenger better than the champion, in each slice?"""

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
from clframe._methods.compare.verdicts import Pair
from clframe._metrics import registry, values
from clframe._metrics.definitions.counts import ALERTS
from clframe._metrics.definitions.label_free import TOTAL_ALERTS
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
        *("metric", "n", "n_unpaired", "threshold", "challenger_threshold", "champion"),
        *("challenger", "difference", "difference_low", "difference_high", "p_value", "q_value"),
        *("verdict", "margin", "notes"),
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
    ci: float = 0.95,
    margin: Mapping[Any, float] | None = None,
    allow_unscored: bool | float = False,
    allow_unlabelled: bool | float = False,
    average: Average = "binary",
    classes: Classes = None,
    **roles: Unpack[Roles],
) -> FrameT:
    """Is the challenger better? A paired test, on the rows that both models scored.

    Parameters
    ----------
    challenger : column, list of columns or dict
        The other model's score if the champion is a score, and else its prediction. A list has
        several models, and a dict a score for each class.
    by : column or list of columns, optional
        The keys to slice by. Each combination that occurs is a slice.
    every : str or timedelta, optional
        Calendar windows, such as "1d", "1w" or "1mo". It needs the role `time`.
    period : str or timedelta, optional
        Makes each window a trailing one of this length, such as "28d": a whole number of `every`.
    totals : bool
        Add pooled rows for each key alone and for the whole, named in `grouped_by`.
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
    challenger_threshold : float, column, frame or dict, optional
        The challenger's own threshold. By default it takes the champion's.
    match : {"alerts"}, optional
        Give the challenger no more alerts than the champion raises in each slice.
    metrics : str, expression or list of them, optional
        As in `report`. By default recall, precision and MCC.
    ci : float
        The confidence level of the interval and of the verdict.
    margin : dict, optional
        For some metrics, the greatest loss that can be borne, as in `{"recall": 0.02}`. They are
        then the default `metrics`, and `clframe.assert_passed` takes the table.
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
        `class_label`, as far as they apply. Then `metric`, `n`, `n_unpaired`, `threshold`,
        `challenger_threshold`, `champion`, `challenger`, `difference`, `difference_low`,
        `difference_high`, `p_value`, `q_value`, `verdict`, any `margin`, and `notes`. The verdict
        is "better", "no_worse", "worse", "inconclusive" or "unlabelled".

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
    allowed = Allowances.from_arguments(allow_unlabelled, allow_unscored)
    call = self._start_call("compare", roles, average=average, classes=classes, allowances=allowed)
    thresholding = self._thresholding(roles, threshold, default_threshold, at)
    margins = _read_margins(margin)
    with_margins = registry.resolve_metrics([*cast(Mapping[object, float], margin or {})])
    listed = with_margins if metrics is None and margins else metrics
    call = call.with_implied_average(listed)
    slicing, spec = call.slicing(by, every, period, totals), call.metric_spec(listed)
    unlisted = [each for each in with_margins if each.column not in spec.columns]
    spec, level = replace(spec, requested=[*spec.requested, *unlisted]), options.fraction(ci, "ci")
    for each in spec.requested:
        if each.metric.is_custom and not each.metric.direction:
            raise SchemaError(
                f"compare must know which way {each.column} is better. Declare it, as in "
                f"clframe.metric({each.column!r}, formula, better='lower')."
            )
    (champion,) = call.deciding_models(spec, slicing, thresholding)
    models = challenger_models(
        challenger,
        open_threshold(challenger_threshold),
        match,
        champion,
        call,
        slicing,
        thresholding,
    )
    also = [statistic for each in spec.requested for statistic in paired.statistics(each.metric)]
    request = call.request(
        slicing, models, spec, paired_with=[champion], extra_statistics=also, with_variance=True
    )

    tests = partial(_table, spec=spec, alpha=(1 - level) / 2, margins=margins, allowed=allowed)
    finalize = partial(_with_verdicts, level=level, has_totals=slicing.totals)
    return cast(
        FrameT, call.run_and_finalize(request, tests, finalize, prepare=lambda summary: summary)
    )


def _read_margins(given: object) -> dict[str, float]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not given:
        raise SchemaError(
            f"margin={given!r} must be a dict from metric to the loss that can be borne, as in "
            "`margin={'recall': 0.02}`."
        )
    margins = {}
    for key, value in given.items():
        asked = registry.resolve_metric(key)
        name, metric = asked.column, asked.metric
        margins[name] = options.number(value, f"margin[{name!r}]", finite=True)
        if not metric.direction:
            raise SchemaError(f"margin= has {name}, which is neither better high nor low. Drop it.")
        if not 0 <= margins[name] < np.ptp(metric.range):
            raise SchemaError(
                f"margin[{name!r}] is {value:g}, and must be a loss on the metric's own scale, "
                "zero or more and less than its range. Two points of recall are 0.02."
            )
    return margins


@np.errstate(all="ignore")
def _table(
    both: Summary, spec: MetricSpec, alpha: float, margins: Mapping[str, float], allowed: Allowances
) -> Provisional:
    """Return the rows as if each test were significant, and the verdict and notes if it is not."""
    champion = select_or_average_classes(at_operating_point(both.champion))
    challenger = select_or_average_classes(at_operating_point(both, _matching_alerts(both)))
    remarks, found = (
        notes.bits_per_slice_and_threshold(champion)
        | notes.bits_per_slice_and_threshold(challenger),
        [],
    )
    if_not_significant = []
    for each in spec.requested:
        seen = paired.difference(champion, challenger, each.metric, alpha)
        old, new = (Evidence(one, each.metric, allowed) for one in (champion, challenger))
        pair = Pair(old, new, seen)
        margin = margins.get(each.column, np.nan)
        (decided, doubts), (undecided, other_doubts) = pair.verdicts(margin, alpha)
        found.append(
            vars(seen)
            | ({"margin": np.full(len(champion), margin)} if margins else {})
            | {
                "n": each.metric.population_summary(champion).row_counts["n"].to_numpy(),
                "verdict": decided,
                "notes": remarks | evidence.reasons_as_note_bits(doubts),
            }
        )
        if_not_significant.append(
            {"verdict": undecided, "notes": remarks | evidence.reasons_as_note_bits(other_doubts)}
        )
    at, columns = stack_metrics(len(champion), spec.requested, found)
    if spec.needs_decision:
        for name, model in (("threshold", champion), ("challenger_threshold", challenger)):
            columns[name] = model.plan.model.negate_if_low_alerts(
                model.get(CONFUSION).threshold.gather(at)
            )
    columns |= {"q_value": columns["p_value"], "n_unpaired": champion.row_counts["n_unscored"][at]}
    table = assemble(SCHEMA, champion.keys.result_columns(), at, (), **columns)
    left_out = [
        paired.folds_left_out([champion, challenger], each.metric) for each in spec.requested
    ]
    pending = pl.DataFrame(stack_metrics(len(champion), spec.requested, if_not_significant)[1])
    return Provisional(
        over_folds.merge_folds(table, champion, interleave(left_out)),
        over_folds.merge_folds(pending, champion, interleave(left_out)),
    )


def _with_verdicts(rows: Provisional, level: float, has_totals: bool) -> pl.DataFrame:
    """Return the table with its q-values, and each verdict as its q-value decides."""
    # Each grouping is a family of its own, so that segments cannot move the total's verdict.
    family = ["metric", GROUPED_BY] if has_totals else ["metric"]
    table = rows.table.with_columns(q_value=q_values(pl.col("p_value")).over(family))
    is_significant = (pl.col("q_value") <= 1 - level).fill_null(False)
    return table.with_columns(
        pl.when(is_significant).then(name).otherwise(rows.pending[name]).alias(name)
        for name in ("verdict", "notes")
    )


def _matching_alerts(both: Summary) -> Array | None:
    point = both.plan.model.operating_point
    if point is None or both.champion.plan.model.operating_point:
        return None
    alerts = ALERTS if point.constraint.needs_labels else TOTAL_ALERTS
    return values.as_floats(both.champion, alerts)[:, None]
