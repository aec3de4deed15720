"""The least and the most that a metric of all classes can be, whatever its missing rows hold."""

from dataclasses import astuple, replace
from itertools import product
from typing import cast

import numpy as np
import polars as pl

from clframe._inference import worst_case
from clframe._metrics import averages, values
from clframe._metrics.definitions.counts import RECALL
from clframe._metrics.metric import AsBinary, Interval, Metric, OverClasses
from clframe._spec.types import Array
from clframe._stats.classes import AveragedSummary
from clframe._stats.confusion import CONFUSION
from clframe._stats.missing_rows import MISSING_ROWS, MissingWeights, NonRandomShare


@np.errstate(all="ignore")
def bounds(
    summary: AveragedSummary, metric: Metric, value: Array, doubted: NonRandomShare
) -> Interval:
    """NaN where nothing is known."""
    sample, plan = cast(AveragedSummary, metric.population_summary(summary)), summary.plan
    per_class, owner = sample.per_class, summary.parent_slice
    missing = per_class.get(MISSING_ROWS).not_at_random(
        NonRandomShare(*(each[owner] for each in doubted))
    )
    rows, nothing = np.zeros(len(summary)), np.zeros(len(summary))
    np.maximum.at(rows, owner, missing.total)
    form, low, high = (
        averages.applicable_multiclass_form(metric, plan),
        nothing + np.nan,
        nothing + np.nan,
    )
    if isinstance(form, AsBinary):
        unanswered = MissingWeights(nothing, nothing, rows, nothing, nothing)
        low, high = worst_case.bounds(
            form.problem(summary), form.metric or metric, value, unanswered
        )
    elif metric.is_count and not metric.at_threshold:
        low = high = value
    elif isinstance(form, OverClasses) and form.growth_bounds:
        low, high = _of_margins(sample, metric, form, rows)
    elif metric.name == "balanced_accuracy" and form:
        low, high = _of_mean(sample, RECALL, missing, rows, "macro")
    elif form is None and plan.labelling.average == "micro":
        # A class that does not occur is left out, until a missing row brings it in.
        occurs = sample.per_class.get(CONFUSION).cells[:3].sum(0) > 0
        lows, highs = zip(
            *(
                _of_pooled(sample, metric, value, missing, rows, sample.is_chosen & counts)
                for counts in (True, occurs)[: 1 + metric.at_threshold]
            ),
            strict=True,
        )
        low, high = np.min(lows, axis=0), np.max(highs, axis=0)
    elif form is None:
        low, high = _of_mean(sample, metric, missing, rows, plan.labelling.average)
    return np.where(rows == 0, value, low), np.where(rows == 0, value, high)


def _of_margins(
    summary: AveragedSummary, metric: Metric, form: OverClasses, rows: Array
) -> Interval:
    """The formula moves one way in each of its sums, so its extremes are at their corners."""
    assert form.growth_bounds is not None
    sums = averages.sums_over_classes(summary, metric, form)
    ends = form.growth_bounds(sums["rows"].to_numpy(), rows)
    found = [
        sums.with_columns(pl.col(name) + more for name, more in zip(ends, corner, strict=True))
        .select(form.formula)
        .to_series()
        for corner in product(*ends.values())
    ]
    low, high = np.clip([np.min(found, axis=0), np.max(found, axis=0)], *metric.range)
    return low, high


def _of_pooled(
    summary: AveragedSummary,
    metric: Metric,
    value: Array,
    missing: MissingWeights,
    rows: Array,
    pools: Array,
) -> Interval:
    sums = (
        np.bincount(summary.parent_slice, each * pools, len(summary)) for each in astuple(missing)
    )
    pooled, plan = MissingWeights(*sums), summary.plan
    if (counts := worst_case.counts_if_sufficient(summary.per_class, metric)) is None:
        return worst_case.bounds(summary.pool_classes(), metric, value, pooled)
    cells = np.array(
        [np.bincount(summary.parent_slice, c * pools, len(summary)) for c in counts.cells]
    )
    # A row has one label, and may have one prediction. For the other classes it is a sure negative.
    capped = pooled
    if not plan.labelling.indicators:
        capped = replace(capped, non_alerts=np.minimum(pooled.non_alerts, rows))
    if plan.predicts_one_class:
        anywhere = np.minimum(pooled.anywhere, 2 * rows)
        capped = replace(capped, negatives=np.minimum(pooled.negatives, rows), anywhere=anywhere)
    cells[3] += pooled.total - capped.total
    whole = counts.take(np.unique(summary.parent_slice, return_index=True)[1]).with_cells([cells])
    whole = whole.with_fixed_costs(counts.fixed_costs)
    low, high = (worst_case.extreme(whole, metric, capped, side)[0] for side in (-1, 1))
    return np.minimum(low, value), np.maximum(high, value)


def _of_mean(
    summary: AveragedSummary, metric: Metric, missing: MissingWeights, rows: Array, average: str
) -> Interval:
    """Each class at its own extreme, and any weight that is not known yet at the range's end."""
    per_class, owner, own = (
        summary.per_class,
        summary.parent_slice,
        replace(metric, population=None),
    )
    value = values.as_floats(per_class, own)
    ends = worst_case.bounds(per_class, own, value, missing)
    tp, _, fn, _ = per_class.get(CONFUSION).cells
    counts = summary.is_chosen & ~np.isnan(value) & (tp + fn > 0)
    weight = counts * (tp + fn if average == "weighted" else 1)
    # A class that is in doubt may or may not count, and may have any value.
    in_doubt = summary.is_chosen & ~counts
    most_classes = np.bincount(owner, summary.is_chosen, len(summary))
    if average == "weighted":
        more = rows * (most_classes if summary.plan.labelling.indicators else 1)
        more += np.bincount(owner, in_doubt * (tp + fn), len(summary))
    else:
        more = np.bincount(owner, in_doubt, len(summary)).astype(float)
    known, found = np.bincount(owner, weight, len(summary)), []
    for end, side, limit in zip(ends, (-1, 1), metric.range, strict=True):
        furthest, each = np.full(len(summary), -np.inf), side * np.where(counts, end, limit)
        np.maximum.at(furthest, owner[summary.is_chosen], each[summary.is_chosen])
        total = np.bincount(owner, np.where(counts, weight * end, 0), len(summary))
        found.append((total + np.where(more > 0, more * side * furthest, 0)) / (known + more))
    return found[0], found[1]
