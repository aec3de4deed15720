"""`disparity`: each group against one reference group, within each slice."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from clframe._call import metric_columns
from clframe._call.assembly import assemble, by_metric, first_that_holds
from clframe._call.call import Call
from clframe._call.metric_spec import MetricArguments, MetricSpec
from clframe._inference import evidence, intervals, notes, ratios
from clframe._inference.allowances import Allowances
from clframe._inference.evidence import Doubt, Evidence
from clframe._inference.ratios import WithLimits
from clframe._spec import options
from clframe._spec.plan import Field
from clframe._spec.schema import Schema
from clframe._spec.slices import SlicingArguments, find_keys, name_slices
from clframe._spec.thresholds import ThresholdArguments
from clframe._spec.types import Array, Table
from clframe._stats.missing_rows import Doubted
from clframe._stats.summary import Summary
from clframe.errors import DataError, SchemaError, listing

SCHEMA = Schema(
    "disparity",
    (
        *("metric", "n", "value", "reference_value", "ratio", "ratio_low", "ratio_high"),
        *("difference", "difference_low", "difference_high", "status", "notes"),
    ),
    known_by=("metric", "reference_value", "ratio"),
)


@dataclass(frozen=True)
class GroupArguments:
    """Who is compared with whom and how closely, as the user passed it."""

    columns: object
    against: object
    tolerance: object


def disparity(
    call: Call,
    given: GroupArguments,
    slices: SlicingArguments,
    threshold: ThresholdArguments,
    wanted: MetricArguments,
) -> Table:
    """`Evaluation.disparity`, whose help ends with these sections.

    Parameters
    ----------
    groups : column or list of columns
        What divides the rows into groups. A list gives intersections.
    metrics : str or list of str, optional
        Rates that are never negative. By default `total_alert_rate`, `fpr`, `fnr` and
        `precision`.
    against : value or tuple, optional
        The reference group. By default, the largest.
    ci : float
        The confidence level of the intervals and of the status.
    tolerance : float
        A ratio passes if its interval lies between this and its inverse.

    Returns
    -------
    frame
        $keys
        Then the groups, `metric`, `n`, `value`, `reference_value`, `ratio` and
        `difference` with their `_low` and `_high`, and `status`: "pass", "fail",
        "inconclusive", "unlabelled", "no_evidence" or "reference". Then `notes`.

    $raises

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
    call = call.suited_to(wanted.metrics)
    slicing, groups = call.slicing(slices), find_keys(call.source, given.columns, "groups")
    spec = wanted.resolve(call.metrics)
    tolerance = options.fraction(given.tolerance, "tolerance", 0.8)
    options.fraction(wanted.ci, "ci")
    if not groups:
        raise SchemaError("disparity needs a column of groups, such as an age band.")
    if both := [key.name for key in groups if key.name in [k.name for k in slicing.keys]]:
        raise SchemaError(
            f"{listing(both)} is both in groups= and in by=. Keep it in one of the two."
        )
    against = _as_values(given.against, groups)
    slicing = replace(slicing, keys=(*slicing.keys, *groups), groups=len(groups))
    request = call.request(slicing, call.deciding(spec, slicing, threshold), spec)
    allowed = call.allowed
    return call.run(
        request, lambda each: _table(each, spec, _references(each, against), tolerance, allowed)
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
    return list(map(options.plain, listed))


def _references(summary: Summary, against: list[object] | None) -> Array:
    """For each group of each slice, the position of that slice's reference group, or -1."""
    slicing, outer = summary.plan.slicing, summary.keys.sharing_a_threshold()
    assert outer is not None
    keys = summary.keys.of_groups()
    sizes = keys.with_columns(rows=summary.all_rows).group_by(keys.columns).sum()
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
                f"{name_slices(sizes, slicing.keys[-slicing.groups :])}."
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

    def of_reference(own: WithLimits) -> WithLimits:
        return WithLimits(*(np.where(reference < 0, np.nan, part[reference]) for part in own))

    def is_outside(own: WithLimits) -> Array:
        ratio = ratios.ratio(own, of_reference(own))
        return np.asarray((ratio.high < tolerance) | (ratio.low > 1 / tolerance))

    def is_within(lowest: WithLimits, highest: WithLimits) -> Array:
        low = ratios.ratio(lowest, of_reference(highest)).low
        high = ratios.ratio(highest, of_reference(lowest)).high
        return np.asarray((low >= tolerance) & (high <= 1 / tolerance))

    def survives(of: Evidence, own: WithLimits, doubted: Doubted) -> Array:
        return is_within(*(of.at_worst(own, doubted, side, spec.alpha, "auto") for side in (-1, 1)))

    measured, remarks, found = metric_columns.measure(summary, spec), notes.of_entries(summary), []
    # Each group and metric is one more chance to fail by luck (Bonferroni).
    looks = max(summary.keys.of_groups().n_unique() - 1, 1) * len(spec.asked)
    for i, each in enumerate(spec.asked):
        own, of = metric_columns.with_limits(measured, i), Evidence(summary, each.metric, allowed)
        other, fails = of_reference(own), is_outside(own)
        ratio, difference = ratios.ratio(own, other), ratios.difference(own, other)
        if fails.any() and looks > 1:
            limits = intervals.limits_of(
                summary, each.metric, own.value, spec.alpha / looks, "exact"
            )
            fails &= is_outside(WithLimits(own.value, *limits))
        is_met = is_within(own, own) & ~is_reference
        doubts = of.doubts(partial(survives, of, own))
        # What stands against the reference's own value stands against every group's ratio.
        of_value = of.doubts(lambda _: np.ones(len(summary), bool))
        doubts = np.where(is_met, np.maximum(doubts, of_value[reference]), Doubt.NONE)
        status = first_that_holds(
            evidence.statuses(doubts, "pass"),
            reference=is_reference,
            unlabelled=of.is_unripe,
            no_evidence=np.isnan(difference.value),
            fail=fails,
            inconclusive=~is_met,
        )
        columns = {"n": each.metric.sample(summary).row_counts["n"].to_numpy(), "status": status}
        columns |= {"value": own.value, "reference_value": other.value}
        for name, (value, *ends) in (("ratio", ratio), ("difference", difference)):
            low, high = np.where(is_reference, np.nan, ends)
            columns |= {name: value, f"{name}_low": low, f"{name}_high": high}
        found.append(columns | {"notes": remarks | evidence.as_notes(doubts)})

    at, stacked = by_metric(len(summary), spec.asked, found, summary.keys.in_order_of_slices())
    return assemble(SCHEMA, summary.keys.shown(), at, (), **stacked)
