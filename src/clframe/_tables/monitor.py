"""`monitor`: which slices, windows and metrics are out of the ordinary?"""

from dataclasses import replace

import numpy as np
import polars as pl

from clframe._metrics import drift
from clframe._metrics.coverage import COVERAGE
from clframe._metrics.drift import Baseline, Outlook
from clframe._metrics.label_free import Psi
from clframe._metrics.uncertainty.significance import q_values
from clframe._spec import options
from clframe._spec.schema import Schema
from clframe._spec.slices import SlicingArguments
from clframe._spec.thresholds import ThresholdArguments
from clframe._spec.types import Array, Table
from clframe._stats.missing_rows import Doubted
from clframe._stats.score_shares import ScoreShares
from clframe._stats.summary import Summary
from clframe._tables import evidence, metric_columns, notes
from clframe._tables.assembly import assemble, by_metric, first_that_holds
from clframe._tables.call import Call
from clframe._tables.evidence import Allowances, Doubt, Evidence
from clframe._tables.metric_spec import MetricSpec
from clframe.errors import SchemaError

_FEWEST_WINDOWS, _FEW_WINDOWS = 3, 8
_BEYOND_LUCK = 3
"""In standard errors: how far over its usual share of missing rows a window must be."""
_IF_STEADY = ("(status if steady)", "(notes if steady)")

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
    call, slicing = call.suited_to(metrics).against(reference, slices)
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
        is_steady = pl.col("q_value") > alpha
        return table.with_columns(
            pl.when(is_steady).then(other).otherwise(name).alias(name)
            for name, other in zip(("status", "notes"), _IF_STEADY, strict=True)
        ).drop(_IF_STEADY)

    allowed = call.allowed
    return call.run(request, lambda summary: _table(summary, spec, alpha, allowed), with_verdicts)


@np.errstate(all="ignore")
def _table(summary: Summary, spec: MetricSpec, alpha: float, allowed: Allowances) -> pl.DataFrame:
    """With the status that each row has if it turns out to be steady, and if not."""
    series, has_time = summary.keys.first_of_each_series(), summary.keys.has_time
    is_reference = summary.only(reference=False).all_rows == 0
    is_unanswered = has_time & ~summary.in_any_class(_has_answers) & (allowed.unscored < 1)
    is_unanswered &= ~is_reference
    usual = replace(spec, asked=[each for each in spec.asked if not isinstance(each.metric, Psi)])
    measured, remarks, found = metric_columns.measure(summary, usual), notes.of_entries(summary), []
    for each in spec.asked:
        metric, of = each.metric, Evidence(summary, each.metric, allowed)
        baseline = Baseline(series, is_reference & has_time & ~of.is_short)
        if isinstance(metric, Psi):
            shares = metric.sample(summary).of(ScoreShares())
            baseline = baseline.where(~np.isnan(drift.psi(shares)))
            outlook = drift.of_psi(shares, baseline, alpha)
        else:
            own = metric_columns.with_limits(measured, usual.asked.index(each))
            baseline = baseline.where(~np.isnan(own.value))
            outlook = drift.of_metric(summary, metric, own, baseline, alpha)
        is_known = (baseline.windows >= _FEWEST_WINDOWS) & has_time
        unjudged = {
            "reference": is_reference,
            "inconclusive": is_unanswered & (metric is not COVERAGE),
            "unlabelled": of.is_short | of.is_unripe,
            "no_evidence": ~is_known | np.isnan(outlook.p_value),
        }
        is_judged = ~np.any(list(unjudged.values()), axis=0)
        gain = (outlook.value - outlook.expected) * metric.direction
        if_steady, if_better = _doubts(of, outlook, baseline)
        if_better = np.where(is_judged & (gain > 0), if_better, Doubt.NONE)
        otherwise = np.where(gain > 0, evidence.statuses(if_better, "better"), "changed")
        own_notes = remarks | notes.as_bits(
            few_reference_windows=baseline.windows < _FEW_WINDOWS, unscored=is_unanswered
        )
        columns = {
            name: np.where(is_known, column, np.nan) for name, column in vars(outlook).items()
        }
        columns["p_value"][~is_judged] = np.nan
        found.append(
            columns
            | {
                "n": metric.sample(summary).row_counts["n"].to_numpy(),
                "value": outlook.value,
                "status": first_that_holds(otherwise, **unjudged, worse=gain < 0),
                "notes": own_notes | evidence.as_notes(if_better),
                _IF_STEADY[0]: evidence.statuses(if_steady, "steady"),
                _IF_STEADY[1]: own_notes | evidence.as_notes(if_steady),
            }
        )

    at, stacked = by_metric(len(summary), spec.asked, found)
    status, bits = (stacked.pop(name).alias(name) for name in _IF_STEADY)
    table = assemble(SCHEMA, summary.keys.shown(), at, (), **stacked, q_value=stacked["p_value"])
    return table.with_columns(status, notes.spelt(bits).alias(bits.name))


def _has_answers(summary: Summary) -> Array:
    scored = summary.sums.followed_by(summary.unlabelled_sums)
    return np.bincount(scored.slice, scored["n"], len(summary)) > 0


def _doubts(of: Evidence, outlook: Outlook, baseline: Baseline) -> tuple[Array, Array]:
    """Against "steady" and against "better", from what is missing beyond the reference's share."""
    rows, direction, value = of.summary.all_rows, of.metric.direction, outlook.value

    def excess(share: Array) -> Array:
        usual = np.nan_to_num(baseline.mean(share, rows))
        # The luck of a share of the rows, or what the reference windows show, whichever is more.
        variance = np.fmax(usual * (1 - usual) / rows, baseline.mean((share - usual) ** 2))
        is_usual = share - usual <= _BEYOND_LUCK * np.sqrt(variance)
        return np.where(is_usual, 0, np.nan_to_num((share - usual) / share / (1 - usual), nan=1))

    beyond = [excess(share) * (not isinstance(of.metric, Psi)) for share in of.shares]

    def at_worst(doubted: Doubted) -> tuple[Array, Array]:
        return of.bounds(value, Doubted(*np.multiply(doubted, beyond)))

    def stays_steady(doubted: Doubted) -> Array:
        low, high = at_worst(doubted)
        holds_below = (low >= np.minimum(outlook.expected_low, value)) | (direction < 0)
        return np.asarray(
            holds_below & ((high <= np.maximum(outlook.expected_high, value)) | (direction > 0))
        )

    def stays_better(doubted: Doubted) -> Array:
        return np.asarray((at_worst(doubted)[direction < 0] - outlook.expected) * direction > 0)

    # The fewer rows are scored, the wider the expected range, until any value would be steady.
    is_thinned = of.lacks_answers & (beyond[1] * of.shares.unscored > evidence.SCARCE)
    if_steady = np.where(is_thinned, Doubt.UNSCORED, of.doubts(stays_steady))
    return if_steady, of.doubts(stays_better)
