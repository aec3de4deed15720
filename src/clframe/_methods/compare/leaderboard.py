"""`leaderboard`: which model is best in each slice, and which could be as good?"""

from dataclasses import replace
from typing import Unpack, cast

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
    OneMetric,
)
from clframe._call.assembly import assemble, first_matching_status, interleave, stack_metrics
from clframe._call.metric_spec import MetricSpec
from clframe._call.start import FrameT, FrameWithRoles
from clframe._inference import evidence, notes
from clframe._inference.allowances import Allowances
from clframe._inference.evidence import Evidence, WithholdReason
from clframe._methods.compare import paired
from clframe._methods.compare.verdicts import Pair
from clframe._metrics import averages, registry
from clframe._metrics.registry import RequestedMetric
from clframe._spec import options
from clframe._spec.roles import Roles
from clframe._spec.schema import MODEL, Schema
from clframe._spec.types import Array
from clframe._stats.classes import select_or_average_classes
from clframe._stats.operating_points import at_operating_point
from clframe._stats.records import paired_models_by_prefix
from clframe._stats.summary import Summary
from clframe.errors import SchemaError

_BEHIND = ("behind", "behind_low", "behind_high")
SCHEMA = Schema(
    "leaderboard",
    ("metric", "n", "rank", "value", *_BEHIND, "status", "notes"),
    identifying_columns=("metric", "rank", "behind"),
)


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
    metric: OneMetric = "mcc",
    ci: float = 0.95,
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
    metric : str or metric
        What to rank them by.
    ci : float
        The least chance that the truly best model is not called worse, however many there are.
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
        For each slice, the best model first: the keys, `model_column`, `metric`, `n`, `rank`,
        `value`, how far it is `behind` the best with `behind_low` and `behind_high`, `status` and
        `notes`. The status is "best", "tied", "worse", "inconclusive", "unlabelled" or
        "no_evidence".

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
    >>> models.leaderboard(metric="roc_auc").select("model_column", "status").rows()
    [('challenger', 'best'), ('y_score', 'worse')]
    """
    allowed = Allowances.from_arguments(allow_unlabelled, allow_unscored)
    call = self._start_call(
        "leaderboard", roles, average=average, classes=classes, allowances=allowed
    )
    thresholding = self._thresholding(roles, threshold, default_threshold, at)
    call = call.with_implied_average([metric])
    slicing, asked = call.slicing(by, every, period, totals), registry.resolve_metric(metric)
    spec, alpha = MetricSpec([asked]), 1 - options.fraction(ci, "ci")
    models = call.deciding_models(spec, slicing, thresholding)
    if len(models) < 2:
        raise SchemaError(
            "A leaderboard needs two models or more. List their columns, as in "
            "y_score=['logit', 'forest']. For one, call report."
        )
    names, (first, *others) = [m.name for m in models], (replace(m, name=None) for m in models)
    also = paired.statistics(asked.metric)
    request = call.request(
        slicing, [first], spec, paired_with=others, extra_statistics=also, with_variance=True
    )
    # The truly best is called worse only if one of the others beats it by luck (Bonferroni).
    alpha /= len(others)
    return cast(
        FrameT,
        call.run(
            request,
            lambda each: _table(each, names, asked, alpha, allowed),
            prepare=lambda each: each,
        ),
    )


@np.errstate(all="ignore")
def _table(
    joint: Summary,
    names: list[str | None],
    asked: RequestedMetric,
    alpha: float,
    allowed: Allowances,
) -> pl.DataFrame:
    each_model = [joint, *map(joint.select_paired_model, paired_models_by_prefix(joint.plan))]
    models, metric = (
        [select_or_average_classes(at_operating_point(each)) for each in each_model],
        asked.metric,
    )
    values = np.array([averages.as_floats(each, metric) for each in models])
    if folds := models[0].keys.folds:
        # A fold counts for all the models that have any value, or for none.
        has_any = np.array([folds.sum_over_folds(~np.isnan(own)) > 0 for own in values])
        values[:, (np.isnan(values) & has_any).any(0)] = np.nan
        left_out = [folds.count_left_out(own) for own in values]
        values = np.array(
            [folds.mean_sd_and_count(own, is_total=metric.is_total)[0] for own in values]
        )
    merit = np.nan_to_num(values * metric.direction, nan=-np.inf)
    ranks = (merit[None] > merit[:, None] + 1e-12 * abs(merit[:, None]).clip(0, 1e300)).sum(1) + 1
    best, judged, found = merit.argmax(0), [Evidence(each, metric, allowed) for each in models], []
    for place, own in enumerate(judged):
        behind = np.full((3, len(best)), np.nan)
        is_worse, doubts = np.zeros(len(best), bool), np.zeros(len(best), int)
        for leader in set(np.unique(best).tolist()) - {place}:
            seen = paired.difference(own.summary, models[leader], metric, alpha)
            leads = best == leader
            ends = np.array([seen.difference_low, seen.difference_high])[:: metric.direction]
            behind[1:, leads] = (ends * metric.direction)[:, leads]
            is_worse |= leads & (behind[1] > 0) & (seen.p_value <= 2 * alpha)
            if (leads & is_worse).any():
                doubts = np.where(
                    leads & is_worse, Pair(own, judged[leader], seen).against_lead(), doubts
                )
        behind[0] = merit.max(0) - values[place] * metric.direction
        doubts = np.where(is_worse, doubts, _against_its_place(own))
        word = first_matching_status("tied", worse=is_worse, best=ranks[place] == 1)
        word[np.isnan(behind[1]) & (ranks[place] > 1)] = "inconclusive"
        status = first_matching_status(
            evidence.status_unless_withheld(doubts, word),
            unlabelled=own.has_only_pending_labels & np.isnan(values[place]),
            no_evidence=np.isnan(values[place]),
        )
        columns = {
            "value": values[place],
            "status": status,
            "rank": np.where(np.isnan(values[place]), np.nan, ranks[place]),
        }
        columns["n"] = metric.population_summary(own.summary).row_counts["n"].to_numpy()
        columns["notes"] = notes.bits_per_slice_and_threshold(
            own.summary
        ) | evidence.reasons_as_note_bits(doubts)
        found.append(columns | dict(zip(_BEHIND, behind, strict=True)))

    at, stacked = stack_metrics(len(best), [asked] * len(names), found)
    stacked["rank"] = stacked["rank"].cast(pl.Int64)
    keys = [key.gather(at).alias(key.name) for key in models[0].keys.result_columns()]
    keys.append(pl.Series(MODEL, names * len(best), pl.String))
    table = assemble(SCHEMA, keys, np.arange(len(at)), (), **stacked)
    table = over_folds.merge_folds(table, models[0], interleave(left_out)) if folds else table
    slices = pl.int_range(len(table), eager=True) // len(names)
    return table.sort(slices, table["rank"], nulls_last=True, maintain_order=True)


def _against_its_place(own: Evidence) -> Array:
    """To be best or tied is favourable too, though neither claims a lead."""
    doubts = own.withhold_reasons(lambda _: np.ones(len(own.has_too_few_labels), bool))
    lacks = own.has_too_few_answers
    lacks = folds.sum_over_folds(lacks) > 0 if (folds := own.summary.keys.folds) else lacks
    return np.where(lacks & (doubts == WithholdReason.NONE), WithholdReason.UNSCORED, doubts)
