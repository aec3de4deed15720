"""The method `disparity`, which sets each group's rates against those of a reference group.

The user's `by` and `every` divide the rows into slices, and `groups` divides each slice further.
The scan treats the groups as more keys, so each position in a summary (one model's statistics) is
one group of one slice, and the arrays here have a value for each such position.

A group passes if the whole confidence interval of its ratio to the reference lies within the
tolerance, and fails if the whole interval lies outside it. Two groups on either side of the
reference can both pass and yet be far apart, so unless the user names the reference, a group also
fails if its ratio to another group is clearly outside the tolerance.

The public function's `self` is the evaluation: evaluation.py attaches it to that class as a method.
"""

from dataclasses import dataclass, replace
from functools import partial
from math import comb
from typing import Unpack, cast

import numpy as np
import polars as pl

from clframe._call import metric_columns
from clframe._call.argument_types import At, Average, By, Classes, Decision, Length, Level, Metrics
from clframe._call.assembly import assemble, first_matching_status, stack_metrics
from clframe._call.metric_spec import MetricSpec
from clframe._call.start import FrameT, FrameWithRoles
from clframe._inference import intervals, notes, ratios
from clframe._inference.allowances import Allowances
from clframe._inference.evidence import (
    Evidence,
    WithholdReason,
    reasons_as_note_bits,
    status_unless_withheld,
)
from clframe._inference.ratios import EstimateWithInterval
from clframe._spec import options
from clframe._spec.bins import without_idle_decimals
from clframe._spec.plan import Field, Slicing
from clframe._spec.roles import Roles
from clframe._spec.schema import Schema
from clframe._spec.slices import describe_slices, find_keys, with_times_as_text
from clframe._spec.types import Array
from clframe._stats.confusion import CONFUSION
from clframe._stats.missing_rows import NonRandomShare
from clframe._stats.summary import Summary
from clframe.errors import DataError, SchemaError, listing

SCHEMA = Schema(
    "disparity",
    (
        "metric",
        "n",
        "value",
        "reference_value",
        "ratio",
        "ratio_low",
        "ratio_high",
        "difference",
        "difference_low",
        "difference_high",
        "status",
        "notes",
        "other_group",
        "other_value",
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
    ci: Level = 0.95,
    tolerance: float = 0.8,
    allow_unscored: bool | float = False,
    allow_unlabelled: bool | float = False,
    average: Average = "binary",
    classes: Classes = None,
    **roles: Unpack[Roles],
) -> FrameT:
    """Who bears the errors? Each group's rates are divided by those of a reference group.

    One decision rule serves all the groups of a slice. The frame may also be a saved report or
    sweep.

    Parameters
    ----------
    groups : column or list of columns
        The columns that divide the rows into groups. A list gives their intersections.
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
    metrics : str or list of str, optional
        Rates that are never negative. By default `total_alert_rate`, `fpr`, `fnr` and `precision`.
    against : value or tuple, optional
        The reference group. By default it is the largest, and a group then also fails if it is
        clearly too far from another group that does not itself fail against the largest.
    ci : float
        The confidence level of the intervals and of the status.
    tolerance : float
        A ratio passes if its interval lies between this and its inverse.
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
        `class_label`, as far as they apply. Then the groups, `metric`, `n`, `value`,
        `reference_value`, `ratio` and `difference` with their `_low` and `_high`, and `status`:
        "pass", "fail", "inconclusive", "unlabelled", "no_evidence" or "reference". Then `notes`.
        Where a group fails against another than the reference, `other_group` names that one as
        text, and `other_value` is its value.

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
    allowances = Allowances.from_arguments(allow_unlabelled, allow_unscored)
    call = self._start_call(
        "disparity", roles, average=average, classes=classes, allowances=allowances
    )
    thresholding = self._thresholding(roles, threshold, default_threshold, at)
    call = call.with_implied_average(metrics)
    slicing = call.slicing(by, every, period, totals)
    group_keys = find_keys(call.backend, groups, "groups")
    spec = call.metric_spec(metrics, ci)
    tolerance = options.fraction(tolerance, "tolerance", 0.8)
    # The spec accepts `ci=None`, but a status needs an interval.
    options.fraction(ci, "ci")
    slicing = _with_groups(slicing, group_keys)
    reference_group = _read_reference_group(against, group_keys)

    models = call.deciding_models(spec, slicing, thresholding)
    request = call.request(slicing, models, spec)
    tabulate = partial(
        _tabulate,
        spec=spec,
        reference_group=reference_group,
        tolerance=tolerance,
        allowances=allowances,
    )
    return cast(FrameT, call.run(request, tabulate))


def _with_groups(slicing: Slicing, group_keys: tuple[Field, ...]) -> Slicing:
    """Return the slicing with the groups as its last keys, which it must not have already."""
    if not group_keys:
        raise SchemaError("disparity needs a column of groups, such as an age band.")
    slice_key_names = [key.name for key in slicing.keys]
    repeated = [key.name for key in group_keys if key.name in slice_key_names]
    if repeated:
        raise SchemaError(
            f"{listing(repeated)} is both in groups= and in by=. Keep it in one of the two."
        )
    return replace(slicing, keys=(*slicing.keys, *group_keys), n_group_keys=len(group_keys))


def _read_reference_group(
    against: object, group_keys: tuple[Field, ...]
) -> tuple[object, ...] | None:
    """Return the user's reference group as one value for each group key, or None if not given."""
    if against is None:
        return None
    key_values = list(against) if options.is_list(against) else [against]
    if len(key_values) != len(group_keys):
        raise SchemaError(
            f"against={against!r} must have one value for each of "
            f"{listing(key.name for key in group_keys)}, as a tuple if there are several."
        )
    return tuple(options.to_python_scalar(value) for value in key_values)


def _reference_positions(
    summary: Summary, slice_of_group: Array, reference_group: tuple[object, ...] | None
) -> Array:
    """Return, for each group, the position of its slice's reference group, or -1 if it has none."""
    keys = summary.keys.group_keys()
    reference_keys = _choose_reference_keys(summary, keys, reference_group)

    matches = keys.with_row_index().join(reference_keys, on=keys.columns, nulls_equal=True)
    positions = matches["index"].to_numpy()
    reference_of_slice = np.full(len(summary), -1)
    reference_of_slice[slice_of_group[positions]] = positions
    return np.asarray(reference_of_slice[slice_of_group])


def _choose_reference_keys(
    summary: Summary, keys: pl.DataFrame, reference_group: tuple[object, ...] | None
) -> pl.DataFrame:
    """Return the keys of the reference group as a frame of one row, which all slices share.

    It is the group that the user names, or else the one with the most rows in all slices together.
    """
    sizes = keys.with_columns(rows=summary.n_all_rows).group_by(keys.columns).sum()
    # The keys break ties, so that the choice does not depend on the order of the rows.
    descending = [True] + [False] * keys.width
    largest_first = sizes.sort("rows", *keys.columns, descending=descending, nulls_last=True)
    largest_first = largest_first.drop("rows")

    if reference_group is None or largest_first.is_empty():
        # A missing value is a group of its own, but is the reference only if there is no other.
        return pl.concat([largest_first.drop_nulls(), largest_first]).head(1)

    groups = [tuple(map(_comparable, group)) for group in largest_first.rows()]
    reference_group = tuple(map(_comparable, reference_group))
    if reference_group not in groups:
        slicing = summary.plan.slicing
        group_keys = slicing.keys[-slicing.n_group_keys :]
        raise DataError(
            "against= names no group that occurs. The largest are: "
            f"{describe_slices(largest_first, group_keys)}."
        )
    return largest_first[groups.index(reference_group)]


def _comparable(key: object) -> object:
    """Return a key's value in the one form that a bin or a period has, however it was passed."""
    text = options.as_key(key)
    if isinstance(text, str) and text.endswith((".0]", ".0)")):
        return without_idle_decimals(pl.Series([text])).item()
    return text


def _estimates_at(estimate: EstimateWithInterval, positions: Array) -> EstimateWithInterval:
    """Return the estimates at these positions, with NaN where a position is -1."""
    return EstimateWithInterval(
        *(np.where(positions < 0, np.nan, figure[positions]) for figure in estimate)
    )


def _group_names(keys: pl.DataFrame) -> pl.Series:
    """Return each group's keys as text, such as "BR, app"."""
    parts = []
    for key in with_times_as_text(keys):
        if key.dtype == pl.Duration:
            text = key.dt.to_string("polars")
        elif key.dtype == pl.Binary:
            text = key.bin.encode("hex")
        else:
            text = key.cast(pl.String)
        parts.append(text.fill_null("(missing)"))
    return pl.DataFrame(parts).select(pl.concat_str(pl.all(), separator=", ")).to_series()


@dataclass(frozen=True)
class _RatioTest:
    """The test of the ratios between the groups of each slice against the tolerance."""

    slice_of_group: Array
    """For each group, a number under the count of groups that only those of its slice share."""
    reference: Array
    """For each group, the position of its reference group, or -1 if its slice has none."""
    tolerance: float
    """A ratio is tolerated between this and its inverse."""
    alpha: float
    """The probability that is allowed beyond each confidence bound."""
    n_comparisons: int
    """How many pairs of groups are compared in a slice, times the number of metrics."""
    compares_all_pairs: bool
    """Whether the groups are also compared with each other, and not only with the reference."""

    @property
    def is_reference(self) -> Array:
        """Whether each group is itself the reference of its slice."""
        return np.asarray(self.reference == np.arange(len(self.reference)))

    def reference_estimate(self, estimate: EstimateWithInterval) -> EstimateWithInterval:
        """Return, for each group, the estimate of its reference group, or NaN if it has none."""
        return _estimates_at(estimate, self.reference)

    def is_within(self, lowest: EstimateWithInterval, highest: EstimateWithInterval) -> Array:
        """Return whether each ratio's interval is tolerated for all values between these two."""
        low = ratios.ratio(lowest, self.reference_estimate(highest)).low
        high = ratios.ratio(highest, self.reference_estimate(lowest)).high
        return np.asarray((low >= self.tolerance) & (high <= 1 / self.tolerance))

    def is_outside(self, estimate: EstimateWithInterval, others: Array) -> Array:
        """Return whether the whole interval of each group's ratio lies beyond the tolerance.

        `others` has, for each group, the position of the group to divide by, or -1 for none.
        """
        ratio = ratios.ratio(estimate, _estimates_at(estimate, others))
        return np.asarray((ratio.high < self.tolerance) | (ratio.low > 1 / self.tolerance))

    def failed_against(self, observed: EstimateWithInterval, evidence: Evidence) -> Array:
        """Return, for each group, the position of a group that it fails against, or else -1.

        Each comparison is one more opportunity to fail by chance. So a failure must also hold with
        exact intervals at a level that is shared among them all (Bonferroni).
        """
        unadjusted = self._find_failures(observed, observed)
        may_fail = unadjusted >= 0
        if not may_fail.any() or self.n_comparisons == 1:
            return unadjusted
        shared_alpha = self.alpha / self.n_comparisons
        low, high = intervals.confidence_interval(
            evidence.summary, evidence.metric, observed.value, shared_alpha, "exact"
        )
        adjusted = self._find_failures(observed, EstimateWithInterval(observed.value, low, high))
        return np.where(may_fail, adjusted, -1)

    def _find_failures(
        self, observed: EstimateWithInterval, adjusted: EstimateWithInterval
    ) -> Array:
        """Return the position of a group that each is too far from by both intervals, or -1.

        It is the reference wherever that is such a group.
        """

        def fails_against(others: Array) -> Array:
            return np.asarray(self.is_outside(observed, others) & self.is_outside(adjusted, others))

        failed_against = np.where(fails_against(self.reference), self.reference, -1)
        if not self.compares_all_pairs:
            return failed_against
        # A group that fails against the reference stops the gate already. To fail all the ordinary
        # groups against it too would hide which one stands out.
        is_candidate = (failed_against < 0) & ~self.is_reference
        # Two groups of a slice stand in for all pairs, which keeps the work linear: the one that
        # is most surely high, and the one that is most surely low.
        for extremeness in (adjusted.low, -adjusted.high):
            extreme = self._position_of_greatest(np.where(is_candidate, extremeness, np.nan))
            fails = is_candidate & fails_against(extreme)
            failed_against = np.where(fails & (failed_against < 0), extreme, failed_against)
        return failed_against

    def _position_of_greatest(self, values: Array) -> Array:
        """Return, for each group, where its slice's greatest value is, or -1 if all are NaN."""
        n_groups = len(values)
        greatest = np.full(n_groups, np.nan)
        np.fmax.at(greatest, self.slice_of_group, values)
        positions = np.flatnonzero(values == greatest[self.slice_of_group])
        # Of several that tie, the last is taken.
        position_by_slice = np.full(n_groups, -1)
        np.maximum.at(position_by_slice, self.slice_of_group[positions], positions)
        return np.asarray(position_by_slice[self.slice_of_group])

    def withhold_reasons(self, observed: EstimateWithInterval, evidence: Evidence) -> Array:
        """Return, for each group, the `WithholdReason` that would stand against its passing."""

        def is_within_in_worst_case(share: NonRandomShare) -> Array:
            lowest = evidence.worst_case_estimate(observed, share, -1, self.alpha, "auto")
            highest = evidence.worst_case_estimate(observed, share, 1, self.alpha, "auto")
            return self.is_within(lowest, highest)

        def always_survives(share: NonRandomShare) -> Array:
            return np.ones(len(self.reference), bool)

        against_ratio = evidence.withhold_reasons(is_within_in_worst_case)
        # What stands against the reference's own value stands against every group's ratio.
        against_value = evidence.withhold_reasons(always_survives)
        return np.asarray(np.maximum(against_ratio, against_value[self.reference]))


@np.errstate(all="ignore")
def _tabulate(
    summary: Summary,
    spec: MetricSpec,
    reference_group: tuple[object, ...] | None,
    tolerance: float,
    allowances: Allowances,
) -> pl.DataFrame:
    """Return the result for one summary, with a row for each slice, group and metric."""
    assert spec.alpha is not None
    # The groups of one slice share a threshold, and the first of them stands for the slice.
    slice_of_group = summary.keys.threshold_groups()
    assert slice_of_group is not None
    group_keys = summary.keys.group_keys()
    n_groups = max(group_keys.n_unique(), 2)
    compares_all_pairs = reference_group is None
    n_pairs = comb(n_groups, 2) if compares_all_pairs else n_groups - 1
    test = _RatioTest(
        slice_of_group=slice_of_group,
        reference=_reference_positions(summary, slice_of_group, reference_group),
        tolerance=tolerance,
        alpha=spec.alpha,
        n_comparisons=n_pairs * len(spec.requested),
        compares_all_pairs=compares_all_pairs,
    )

    group_notes = notes.bits_per_slice_and_threshold(summary)
    columns_per_metric = []
    for requested in spec.requested:
        measured = metric_columns.measure(summary, replace(spec, requested=[requested]))
        observed = metric_columns.estimate_with_interval(measured, 0)
        evidence = Evidence(summary, requested.metric, allowances)
        columns = _judge(test, observed, evidence)
        columns["notes"] |= group_notes
        columns_per_metric.append(columns)

    order = summary.keys.groups_in_slice_order()
    stacked: dict[str, pl.Series] = {}
    # Each column is let go once it is stacked, so that the result is never in memory twice.
    for name in list(columns_per_metric[0]):
        parts = [{name: columns.pop(name)} for columns in columns_per_metric]
        group_of_row, column = stack_metrics(len(summary), spec.requested, parts, order)
        stacked |= column
    other_positions = stacked["other_group"].replace(-1, None)
    stacked["other_group"] = _group_names(group_keys).gather(other_positions)
    return assemble(SCHEMA, summary.keys.result_columns(), group_of_row, (), **stacked)


def _judge(
    test: _RatioTest, observed: EstimateWithInterval, evidence: Evidence
) -> dict[str, Array]:
    """Return the result's columns for one metric, each with a value for every group.

    The notes are bits, and say only why a pass was withheld. `other_group` holds positions, with -1
    for none.
    """
    is_reference = test.is_reference
    reference = test.reference_estimate(observed)
    ratio = ratios.ratio(observed, reference)
    difference = ratios.difference(observed, reference)

    failed_against = test.failed_against(observed, evidence)
    fails = failed_against >= 0
    other_group = np.where(failed_against == test.reference, -1, failed_against)
    is_tolerated = test.is_within(observed, observed) & ~is_reference & ~fails
    reasons = np.where(is_tolerated, test.withhold_reasons(observed, evidence), WithholdReason.NONE)
    status = first_matching_status(
        status_unless_withheld(reasons, "pass"),
        reference=is_reference,
        unlabelled=evidence.has_only_pending_labels,
        fail=fails,
        no_evidence=np.isnan(difference.value) | (is_tolerated & _never_alerts(test, evidence)),
        inconclusive=~is_tolerated,
    )

    population = evidence.metric.population_summary(evidence.summary)
    columns = {
        "n": population.row_counts["n"].to_numpy(),
        "value": observed.value,
        "reference_value": reference.value,
        "status": status,
        "notes": reasons_as_note_bits(reasons),
        "other_group": other_group,
        "other_value": _estimates_at(observed, other_group).value,
    }
    for name, estimate in (("ratio", ratio), ("difference", difference)):
        columns[name] = estimate.value
        # The reference equals itself exactly, so it has no interval.
        columns[f"{name}_low"] = np.where(is_reference, np.nan, estimate.low)
        columns[f"{name}_high"] = np.where(is_reference, np.nan, estimate.high)
    return columns


def _never_alerts(test: _RatioTest, evidence: Evidence) -> Array:
    """Return for each group whether the metric is of decisions, and no row of its slice alerts.

    All groups then have the same error rates, which says nothing about how the model treats them.
    """
    slice_of_group = test.slice_of_group
    if not evidence.metric.statistic.at_threshold:
        return np.zeros(len(slice_of_group), bool)
    counts = evidence.metric.population_summary(evidence.summary).get(CONFUSION)
    alerts_per_slice = np.bincount(slice_of_group, counts["tp"] + counts["fp"])
    return np.asarray(alerts_per_slice[slice_of_group] == 0)
