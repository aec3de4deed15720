"""`disparity`: each group against one reference group, within each slice."""

from dataclasses import replace
from functools import partial
from typing import Unpack, cast

import numpy as np
import polars as pl

from clframe._call import metric_columns
from clframe._call.argument_types import At, Average, By, Classes, Decision, Length, Metrics
from clframe._call.assembly import assemble, first_matching_status, stack_metrics
from clframe._call.metric_spec import MetricSpec
from clframe._call.start import FrameT, FrameWithRoles
from clframe._inference import evidence, intervals, notes, ratios
from clframe._inference.allowances import Allowances
from clframe._inference.evidence import Evidence, WithholdReason
from clframe._inference.ratios import EstimateWithInterval
from clframe._spec import options
from clframe._spec.plan import Field
from clframe._spec.roles import Roles
from clframe._spec.schema import Schema
from clframe._spec.slices import describe_slices, find_keys
from clframe._spec.types import Array
from clframe._stats.missing_rows import NonRandomShare
from clframe._stats.summary import Summary
from clframe.errors import DataError, SchemaError, listing

SCHEMA = Schema(
    "disparity",
    (
        *("metric", "n", "value", "reference_value", "ratio", "ratio_low", "ratio_high"),
        *("difference", "difference_low", "difference_high", "status", "notes"),
    ),
    identifying_columns=("metric", "reference_value", "ratio"),
)


def disparity(
    self: FrameWithRoles[FrameT],
    groups: By,
    *,
    by: By = None,
    every: Length = None,
    period: Length = None,
    totals: bool = False,
    threshold: Decision = None,
    default_threshold: float | None = None,
    at: At = None,
    metrics: Metrics = None,
    against: object = None,
    ci: float = 0.95,
    tolerance: float = 0.8,
    allow_unscored: bool | float = False,
    allow_unlabelled: bool | float = False,
    average: Average = "binary",
    classes: Classes = None,
    **roles: Unpack[Roles],
) -> FrameT:
    """Who bears the errors? Each group's rates over those of a reference group.

    One decision rule serves all the groups of a slice. The frame may also be a saved report or
    sweep.

    Parameters
    ----------
    groups : column or list of columns
        What divides the rows into groups. A list gives intersections.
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
    metrics : str or list of str, optional
        Rates that are never negative. By default `total_alert_rate`, `fpr`, `fnr` and `precision`.
    against : value or tuple, optional
        The reference group. By default, the largest.
    ci : float
        The confidence level of the intervals and of the status.
    tolerance : float
        A ratio passes if its interval lies between this and its inverse.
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
        `class_label`, as far as they apply. Then the groups, `metric`, `n`, `value`,
        `reference_value`, `ratio` and `difference` with their `_low` and `_high`, and `status`:
        "pass", "fail", "inconclusive", "unlabelled", "no_evidence" or "reference". Then `notes`.

    Raises
    ------
    SchemaError
        At the call, for a wrong argument, column or type.
    DataError
        When the query runs, for a wrong value.

    References
    ----------
    Donner and Zou (2012), Statistical Methods in Medical Research 21, 347.

    Examples
    --------
    >>> df = pl.DataFrame({"y_score": [0.9, 0.1, 0.9, 0.9] * 50, "sex": list("ffmm") * 50})
    >>> df.clf.disparity("sex", against="m").select("sex", "value", "ratio", "status")
    shape: (2, 4)
    ┌─────┬───────┬───────┬───────────┐
    │ sex ┆ value ┆ ratio ┆ status    │
    │ --- ┆ ---   ┆ ---   ┆ ---       │
    │ str ┆ f64   ┆ f64   ┆ str       │
    ╞═════╪═══════╪═══════╪═══════════╡
    │ f   ┆ 0.5   ┆ 0.5   ┆ fail      │
    │ m   ┆ 1.0   ┆ 1.0   ┆ reference │
    └─────┴───────┴───────┴───────────┘
    """
    allowed = Allowances.from_arguments(allow_unlabelled, allow_unscored)
    call = self._start_call(
        "disparity", roles, average=average, classes=classes, allowances=allowed
    )
    thresholding = self._thresholding(roles, threshold, default_threshold, at)
    call = call.with_implied_average(metrics)
    slicing = call.slicing(by, every, period, totals)
    group_keys = find_keys(call.backend, groups, "groups")
    spec = call.metric_spec(metrics, ci)
    tolerance = options.fraction(tolerance, "tolerance", 0.8)
    options.fraction(ci, "ci")
    if not group_keys:
        raise SchemaError("disparity needs a column of groups, such as an age band.")
    if both := [key.name for key in group_keys if key.name in [k.name for k in slicing.keys]]:
        raise SchemaError(
            f"{listing(both)} is both in groups= and in by=. Keep it in one of the two."
        )
    reference_group = _as_values(against, group_keys)
    slicing = replace(slicing, keys=(*slicing.keys, *group_keys), n_group_keys=len(group_keys))
    request = call.request(slicing, call.deciding_models(spec, slicing, thresholding), spec)
    return cast(
        FrameT,
        call.run(
            request,
            lambda each: _table(each, spec, _references(each, reference_group), tolerance, allowed),
        ),
    )


def _as_values(against: object, groups: tuple[Field, ...]) -> list[object] | None:
    if against is None:
        return None
    listed = list(against) if options.is_list(against) else [against]
    if len(listed) != len(groups):
        raise SchemaError(
            f"against={against!r} must have one value for each of "
            f"{listing(key.name for key in groups)}, as a tuple if there are several."
        )
    return list(map(options.to_python_scalar, listed))


def _references(summary: Summary, against: list[object] | None) -> Array:
    """For each group of each slice, the position of that slice's reference group, or -1."""
    slicing, outer = summary.plan.slicing, summary.keys.threshold_groups()
    assert outer is not None
    keys = summary.keys.group_keys()
    sizes = keys.with_columns(rows=summary.n_all_rows).group_by(keys.columns).sum()
    sizes = sizes.sort(
        "rows", *keys.columns, descending=[True] + [False] * keys.width, nulls_last=True
    ).drop("rows")
    # A missing value is a group of its own, but no group to hold the others to.
    chosen = pl.concat([sizes.drop_nulls(), sizes]).head(1)
    if against is not None and len(sizes):
        known = sizes.rows()
        if tuple(against) not in known:
            raise DataError(
                "against= names no group that occurs. The largest are: "
                f"{describe_slices(sizes, slicing.keys[-slicing.n_group_keys :])}."
            )
        chosen = sizes[known.index(tuple(against))]
    places = (
        keys.with_row_index().join(chosen, on=keys.columns, nulls_equal=True)["index"].to_numpy()
    )
    of_slice = np.full(len(summary), -1)
    of_slice[outer[places]] = places
    return np.asarray(of_slice[outer])


@np.errstate(all="ignore")
def _table(
    summary: Summary, spec: MetricSpec, reference: Array, tolerance: float, allowed: Allowances
) -> pl.DataFrame:
    assert spec.alpha is not None
    is_reference = reference == np.arange(len(summary))

    def of_reference(own: EstimateWithInterval) -> EstimateWithInterval:
        return EstimateWithInterval(
            *(np.where(reference < 0, np.nan, part[reference]) for part in own)
        )

    def is_outside(own: EstimateWithInterval) -> Array:
        ratio = ratios.ratio(own, of_reference(own))
        return np.asarray((ratio.high < tolerance) | (ratio.low > 1 / tolerance))

    def is_within(lowest: EstimateWithInterval, highest: EstimateWithInterval) -> Array:
        low = ratios.ratio(lowest, of_reference(highest)).low
        high = ratios.ratio(highest, of_reference(lowest)).high
        return np.asarray((low >= tolerance) & (high <= 1 / tolerance))

    def survives(of: Evidence, own: EstimateWithInterval, doubted: NonRandomShare) -> Array:
        return is_within(
            *(of.worst_case_estimate(own, doubted, side, spec.alpha, "auto") for side in (-1, 1))
        )

    measured, remarks, found = (
        metric_columns.measure(summary, spec),
        notes.bits_per_slice_and_threshold(summary),
        [],
    )
    # Each group and metric is one more chance to fail by luck (Bonferroni).
    looks = max(summary.keys.group_keys().n_unique() - 1, 1) * len(spec.requested)
    for i, each in enumerate(spec.requested):
        own, of = (
            metric_columns.estimate_with_interval(measured, i),
            Evidence(summary, each.metric, allowed),
        )
        other, fails = of_reference(own), is_outside(own)
        ratio, difference = ratios.ratio(own, other), ratios.difference(own, other)
        if fails.any() and looks > 1:
            limits = intervals.confidence_interval(
                summary, each.metric, own.value, spec.alpha / looks, "exact"
            )
            fails &= is_outside(EstimateWithInterval(own.value, *limits))
        is_met = is_within(own, own) & ~is_reference
        doubts = of.withhold_reasons(partial(survives, of, own))
        # What stands against the reference's own value stands against every group's ratio.
        of_value = of.withhold_reasons(lambda _: np.ones(len(summary), bool))
        doubts = np.where(is_met, np.maximum(doubts, of_value[reference]), WithholdReason.NONE)
        status = first_matching_status(
            evidence.status_unless_withheld(doubts, "pass"),
            reference=is_reference,
            unlabelled=of.has_only_pending_labels,
            no_evidence=np.isnan(difference.value),
            fail=fails,
            inconclusive=~is_met,
        )
        columns = {
            "n": each.metric.population_summary(summary).row_counts["n"].to_numpy(),
            "status": status,
        }
        columns |= {"value": own.value, "reference_value": other.value}
        for name, (value, *ends) in (("ratio", ratio), ("difference", difference)):
            low, high = np.where(is_reference, np.nan, ends)
            columns |= {name: value, f"{name}_low": low, f"{name}_high": high}
        found.append(columns | {"notes": remarks | evidence.reasons_as_note_bits(doubts)})

    at, stacked = stack_metrics(
        len(summary), spec.requested, found, summary.keys.groups_in_slice_order()
    )
    return assemble(SCHEMA, summary.keys.result_columns(), at, (), **stacked)
