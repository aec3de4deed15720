"""`monitor`: which slices, windows and metrics are out of the ordinary?"""

from dataclasses import replace

import numpy as np
import polars as pl

from clframe._metrics import drift
from clframe._metrics.drift import Baseline
from clframe._metrics.label_free import Psi
from clframe._metrics.uncertainty.ratios import WithLimits
from clframe._metrics.uncertainty.significance import q_values
from clframe._spec import options
from clframe._spec.schema import Schema
from clframe._spec.slices import SlicingArguments
from clframe._spec.thresholds import ThresholdArguments
from clframe._spec.types import Table
from clframe._stats.score_shares import ScoreShares
from clframe._stats.summary import Summary
from clframe._tables import metric_columns
from clframe._tables.assembly import assemble, by_metric, first_that_holds
from clframe._tables.call import Call
from clframe._tables.metric_spec import MetricSpec
from clframe._tables.notes import notes
from clframe.errors import SchemaError

_FEWEST_WINDOWS, _FEW_WINDOWS = 3, 8
_STATUSES = pl.Series(
    "status", ["reference", "unlabelled", "no_evidence", "worse", "better", "changed"]
)

SCHEMA = Schema(
    "monitor",
    (
        *("metric", "n", "value", "expected", "expected_low", "expected_high"),
        *("p_value", "q_value", "status", "notes"),
    ),
    known_by=("metric", "value", "expected"),
)


def monitor(
    call: Call,
    reference: object,
    slices: SlicingArguments,
    threshold: ThresholdArguments,
    metrics: object,
    ci: object,
) -> Table:
    call, slicing = call.against(reference, slices)
    alpha = 1 - options.fraction(ci, "ci", 0.99)
    if slicing.windows is None:
        raise SchemaError(
            "monitor judges one window at a time. Name their length, as in `every='1d'`."
        )
    spec = MetricSpec(call.metrics(metrics), drift.ERROR_FROM)
    request = call.request(slicing, call.deciding(spec, slicing, threshold), spec)

    def with_verdicts(table: pl.DataFrame) -> pl.DataFrame:
        table = table.with_columns(
            q_value=q_values(pl.col("p_value")).over("window_start", "metric")
        )
        return table.with_columns(
            status=pl.when(pl.col("q_value") > alpha).then(pl.lit("steady")).otherwise("status")
        )

    return call.run(request, lambda summary: _table(summary, spec, alpha), with_verdicts)


@np.errstate(all="ignore")
def _table(summary: Summary, spec: MetricSpec, alpha: float) -> pl.DataFrame:
    """With the status that each row has if it turns out not to be steady."""
    series, has_time = summary.keys.first_of_each_series(), summary.keys.has_time
    is_reference = summary.only(reference=False).all_rows == 0
    usual = replace(spec, asked=[each for each in spec.asked if not isinstance(each.metric, Psi)])
    measured, found = metric_columns.measure(summary, usual).cast(pl.Float64), []
    for each in spec.asked:
        metric, is_short = each.metric, each.metric.is_short_of_labels(summary)
        baseline = Baseline(series, is_reference & has_time & ~is_short)
        if isinstance(metric, Psi):
            shares = metric.sample(summary).of(ScoreShares())
            baseline = baseline.where(~np.isnan(drift.psi(shares)))
            outlook = drift.of_psi(shares, baseline, alpha)
        else:
            own = WithLimits(
                *(c.to_numpy() for c in metric_columns.of_metric(measured, usual.asked.index(each)))
            )
            baseline = baseline.where(~np.isnan(own.value))
            outlook = drift.of_metric(summary, metric, own, baseline, alpha)
        is_known = (baseline.windows >= _FEWEST_WINDOWS) & has_time
        gain = (outlook.value - outlook.expected) * metric.direction
        reasons = [
            is_reference,
            is_short,
            ~is_known | np.isnan(outlook.p_value),
            gain < 0,
            gain > 0,
        ]
        columns = {
            name: np.where(is_known, column, np.nan) for name, column in vars(outlook).items()
        }
        columns["p_value"][np.any(reasons[:3], axis=0)] = np.nan
        columns |= {"value": outlook.value, "status": first_that_holds(reasons)}
        columns["n"] = metric.sample(summary).row_counts["n"].to_numpy()
        found.append(columns | {"few": baseline.windows < _FEW_WINDOWS})

    at, stacked = by_metric(len(summary), spec.asked, found)
    remarks = notes(summary, pl.int_range(len(summary), eager=True)).gather(at)
    few = pl.when(stacked.pop("few")).then(pl.lit("few_reference_windows"))
    joined = pl.concat_str(remarks, few, separator=", ", ignore_nulls=True).replace("", None)
    stacked |= {
        "status": _STATUSES.gather(stacked["status"]),
        "notes": pl.select(joined).to_series(),
    }
    return assemble(SCHEMA, summary.keys.shown(), at, (), **stacked, q_value=stacked["p_value"])
