"""`labels_needed`: how large a random sample must be to know each metric so well."""

import numpy as np
import polars as pl

from clframe._call import metric_columns
from clframe._call.assembly import assemble, by_metric
from clframe._call.call import Call
from clframe._call.metric_spec import MetricArguments, MetricSpec
from clframe._inference import intervals, notes, worst_case
from clframe._metrics.metric import Metric
from clframe._metrics.uncertainty import proportions
from clframe._spec import options
from clframe._spec.plan import Plan
from clframe._spec.schema import Schema
from clframe._spec.slices import SlicingArguments
from clframe._spec.thresholds import ThresholdArguments
from clframe._spec.types import Table
from clframe._stats.summary import Summary
from clframe.errors import SchemaError

_ROUNDS = 14
"""Each leaves a third of the error, or less."""
_NEEDED = ("rows_needed", "positives_needed")

SCHEMA = Schema(
    "labels_needed",
    ("metric", "value", "half_width", *_NEEDED, "notes"),
    known_by=("metric", "half_width", "rows_needed"),
)


def labels_needed(
    call: Call,
    within: object,
    slices: SlicingArguments,
    threshold: ThresholdArguments,
    wanted: MetricArguments,
) -> Table:
    """`Evaluation.labels_needed`, whose help ends with these sections.

    Parameters
    ----------
    within : float
        Half the width that the interval may have, such as 0.05.
    metrics : str or list of str, optional
        By default `recall` and `precision`.
    ci : float
        The interval's confidence level.

    Returns
    -------
    frame
        $keys
        Then `metric`, its `value` and `half_width` on these rows, `rows_needed`,
        `positives_needed` and `notes`.

    $raises

    Examples
    --------
    >>> counts = pl.DataFrame({"tp": 16, "fp": 20, "fn": 4, "tn": 960})
    >>> counts.clf.labels_needed(0.05, metrics="recall")["positives_needed"].item()
    245
    """
    margin = options.fraction(within, "within", 0.05)
    options.fraction(wanted.ci, "ci")
    call = call.suited_to(wanted.metrics)
    slicing, spec = call.slicing(slices), wanted.resolve(call.metrics)
    request = call.request(slicing, call.deciding(spec, slicing, threshold), spec)
    for each in spec.asked if request.plan.weight else ():
        if not _is_of_plain_counts(each.metric, request.plan):
            raise SchemaError(
                f"From weighted rows, labels_needed knows only the shares of the four counts. They "
                f"do not tell how sure {each.column} would be here: that takes a metric of the "
                "counts alone, at a threshold, without an average or clusters."
            )
    return call.run(request, lambda summary: _table(summary, spec, margin))


def _is_of_plain_counts(metric: Metric, plan: Plan) -> bool:
    is_plain = not (plan.cluster or plan.labelling.averaged or plan.models[0].operating_point)
    return is_plain and metric.at_threshold and not metric.population


@np.errstate(all="ignore")
def _table(summary: Summary, spec: MetricSpec, margin: float) -> pl.DataFrame:
    assert spec.alpha is not None
    measured, found = metric_columns.measure(summary, spec), []
    for i, each in enumerate(spec.asked):
        seen = metric_columns.with_limits(measured, i)
        half_width, rows = (seen.high - seen.low) / 2, summary.row_counts["n"].to_numpy()
        prevalence, jump = summary.class_totals[1] / summary.class_totals.sum(0), 0 * half_width
        if each.metric.chance is not None and not each.metric.at_threshold:
            # Its limits also allow for a row of the rarer class that is ranked by chance.
            jump = (
                proportions.critical_value(spec.alpha) ** 2 / 2 * (seen.value - each.metric.chance)
            )
            jump = np.nan_to_num(jump / np.minimum(prevalence, 1 - prevalence))
        spread = rows * np.maximum(half_width**2 - (jump / rows) ** 2, half_width**2 / 4)
        needed = (spread + np.hypot(spread, 2 * margin * jump)) / (2 * margin**2)
        counts = (
            worst_case.counts_of(summary, each.metric)
            if _is_of_plain_counts(each.metric, summary.plan)
            else None
        )
        if counts is not None:
            # On few rows, or near the end of its range, an interval does not shrink as the root.
            for _ in range(_ROUNDS):
                then = intervals.on_plain_rows(counts, each.metric, needed, spec.alpha)
                needed *= ((then.high - then.low) / 2 / margin) ** (4 / 3)
        positives = needed * prevalence
        columns = {
            "value": seen.value,
            "half_width": half_width,
            "notes": notes.of_entries(summary),
        }
        found.append(columns | dict(zip(_NEEDED, np.ceil([needed, positives]), strict=True)))
    at, stacked = by_metric(len(summary), spec.asked, found)
    stacked |= {name: stacked[name].cast(pl.Int64, strict=False) for name in _NEEDED}
    return assemble(SCHEMA, summary.keys.shown(), at, (), **stacked)
