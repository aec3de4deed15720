"""`compare`: is the challenger better than the champion, in each slice?"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from clframe._metrics import paired, registry, values, worst_case
from clframe._metrics.label_free import TOTAL_ALERTS
from clframe._metrics.of_counts import ALERTS
from clframe._metrics.uncertainty.significance import q_values
from clframe._spec import options
from clframe._spec.schema import GROUPED_BY, Schema
from clframe._spec.slices import SlicingArguments
from clframe._spec.thresholds import ThresholdArguments
from clframe._spec.types import Array, Table
from clframe._stats.classes import as_asked
from clframe._stats.confusion import CONFUSION
from clframe._stats.missing_rows import Doubted
from clframe._stats.operating_points import at_operating_point
from clframe._stats.summary import Summary
from clframe._tables import evidence, notes
from clframe._tables.assembly import assemble, by_metric
from clframe._tables.call import Call
from clframe._tables.challenger import ChallengerArguments
from clframe._tables.evidence import Allowances, Doubt, Evidence
from clframe._tables.metric_spec import MetricArguments, MetricSpec
from clframe.errors import SchemaError

SCHEMA = Schema(
    "compare",
    (
        *(
            "metric",
            "n",
            "n_unpaired",
            "threshold",
            "challenger_threshold",
            "champion",
            "challenger",
        ),
        *("difference", "difference_low", "difference_high", "p_value", "q_value", "verdict"),
        *("margin", "notes"),
    ),
    known_by=("metric", "champion", "challenger"),
)


_UNSEEN_ROWS = 0.5
"""Of the rarer class, allowed for at a margin. Tuned on simulated ROC AUC with 30 positives."""
_IF_UNDECIDED = ("(verdict if undecided)", "(notes if undecided)")


def compare(
    call: Call,
    given: ChallengerArguments,
    slices: SlicingArguments,
    threshold: ThresholdArguments,
    wanted: MetricArguments,
    margin: object = None,
) -> Table:
    margins = _read_margins(margin)
    listed = wanted.metrics if wanted.metrics is not None or not margins else [*margins]
    call = call.suited_to(listed)
    slicing, spec = slices.resolve(call), MetricArguments(listed).resolve(call.metrics)
    unlisted = registry.choose([name for name in margins if name not in spec.columns])
    spec, level = replace(spec, asked=[*spec.asked, *unlisted]), options.fraction(wanted.ci, "ci")
    (champion,) = call.deciding(spec, slicing, threshold)
    models = given.models(champion, call, slicing, threshold)
    also = [statistic for each in spec.asked for statistic in paired.statistics(each.metric)]
    request = call.request(slicing, models, spec, champion=champion, also=also, with_variance=True)

    def with_verdicts(table: pl.DataFrame) -> pl.DataFrame:
        # Each grouping is a family of its own, so that segments cannot move the total's verdict.
        family = ["metric", *([GROUPED_BY] if slicing.totals else [])]
        is_decided = (pl.col("q_value") <= 1 - level).fill_null(False)
        return (
            table.with_columns(q_value=q_values(pl.col("p_value")).over(family))
            .with_columns(
                pl.when(is_decided).then(name).otherwise(other).alias(name)
                for name, other in zip(("verdict", "notes"), _IF_UNDECIDED, strict=True)
            )
            .drop(_IF_UNDECIDED)
        )

    tests = partial(_table, spec=spec, alpha=(1 - level) / 2, margins=margins, allowed=call.allowed)
    return call.run(request, tests, with_verdicts, prepare=lambda summary: summary)


def _read_margins(given: object) -> dict[str, float]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not given:
        raise SchemaError(
            f"margin={given!r} must be a dict from metric to the loss that can be borne, as in "
            "`margin={'recall': 0.02}`."
        )
    margins = {}
    for name, value in given.items():
        metric = registry.find(name).metric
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
) -> pl.DataFrame:
    """With the verdict that each row has if its test decides, and if not."""
    champion = as_asked(at_operating_point(both.champion))
    challenger = as_asked(at_operating_point(both, _matching_alerts(both)))
    remarks, found = notes.of_entries(champion) | notes.of_entries(challenger), []
    for each in spec.asked:
        seen = paired.difference(champion, challenger, each.metric, alpha)
        old, new = (Evidence(one, each.metric, allowed) for one in (champion, challenger))
        pair = _Pair(old, new, seen)
        margin = margins.get(each.column, np.nan)
        (decided, doubts), (undecided, other_doubts) = pair.verdicts(margin, alpha)
        found.append(
            vars(seen)
            | ({"margin": np.full(len(champion), margin)} if margins else {})
            | {
                "n": each.metric.sample(champion).row_counts["n"].to_numpy(),
                "verdict": decided,
                "notes": remarks | evidence.as_notes(doubts),
                _IF_UNDECIDED[0]: undecided,
                _IF_UNDECIDED[1]: remarks | evidence.as_notes(other_doubts),
            }
        )
    at, columns = by_metric(len(champion), spec.asked, found)
    if spec.needs_decision:
        for name, model in (("threshold", champion), ("challenger_threshold", challenger)):
            columns[name] = model.plan.model.on_own_scale(model.of(CONFUSION).threshold.gather(at))
    verdict, bits = (columns.pop(name).alias(name) for name in _IF_UNDECIDED)
    columns |= {"q_value": columns["p_value"], "n_unpaired": champion.row_counts["n_unscored"][at]}
    table = assemble(SCHEMA, champion.keys.shown(), at, (), **columns)
    return table.with_columns(verdict, notes.spelt(bits).alias(bits.name))


@dataclass(frozen=True)
class _Pair:
    champion: Evidence
    challenger: Evidence
    seen: paired.Difference

    def verdicts(self, margin: float, alpha: float) -> list[tuple[Array, Array]]:
        """With what stands against each: if the test decides, and if it does not."""
        seen, direction = self.seen, self.challenger.metric.direction
        gain = seen.difference * direction
        below = (seen.difference_low, seen.difference_high)[direction < 0] * direction
        if not np.isnan(margin):
            below = self._allowing_for_unseen_rows(gain, below, alpha)
        is_close = below >= -margin

        def stays_close(doubted: Doubted) -> Array:
            least = self._least_lead(doubted, of_challenger=True)
            return np.asarray(
                least - self.challenger.widened(gain - below, gain - least, alpha) >= -margin
            )

        of_margin = np.zeros(len(gain), int)
        if is_close.any():
            of_margin = np.where(
                is_close, self._doubts(stays_close, of_challenger=True), Doubt.NONE
            )
        undecided = np.where(is_close, _words(of_margin, "no_worse"), "inconclusive")

        of_sign = np.zeros(len(gain), int)
        for leads, is_challenger in ((gain > 0, True), (gain < 0, False)):
            if leads.any():
                stays_ahead = partial(self._stays_ahead, of_challenger=is_challenger)
                of_sign = np.where(leads, self._doubts(stays_ahead, is_challenger), of_sign)
        by_sign = _words(of_sign, np.where(gain > 0, "better", "worse").astype(object))
        stands = (by_sign == "better") | (~is_close & (np.abs(gain) > 0))
        decided = np.where(stands, by_sign, undecided), np.where(stands, of_sign, of_margin)
        return [decided, (undecided, of_margin)]

    def _doubts(self, survives: Callable[[Doubted], Array], of_challenger: bool) -> Array:
        ahead, behind = (self.champion, self.challenger)[:: -1 if of_challenger else 1]
        return ahead.beside(behind).doubts(survives)

    def _stays_ahead(self, doubted: Doubted, of_challenger: bool) -> Array:
        return self._least_lead(doubted, of_challenger) > 0

    def _least_lead(self, doubted: Doubted, of_challenger: bool) -> Array:
        models = [(self.champion, self.seen.champion), (self.challenger, self.seen.challenger)]
        (ahead, value), (behind, other) = models[:: -1 if of_challenger else 1]
        metric = ahead.metric
        if ahead.counts is not None:
            first, second = (metric.sample(each.summary) for each in (ahead, behind))
            return worst_case.least_lead(first, second, metric, doubted)
        worst = ahead.bounds(value, doubted)[metric.direction < 0]
        best = behind.bounds(other, doubted)[metric.direction > 0]
        return np.asarray((worst - best) * metric.direction)

    def _allowing_for_unseen_rows(self, gain: Array, below: Array, alpha: float) -> Array:
        """A sample may lack the few rows on which the challenger does far worse."""
        summary, metric = self.challenger.summary, self.challenger.metric
        n, positives = (summary.row_counts[name].to_numpy() for name in ("n", "n_positive"))
        width = np.ptp(metric.range)
        one_row = (width if width < np.inf else np.abs(self.seen.champion)) / np.fmin(
            np.fmin(positives, n - positives), n
        )
        if not metric.at_threshold:
            below = gain - np.hypot(gain - below, _UNSEEN_ROWS * one_row)
        # Models that agree on every row have no interval, and get the rule of three.
        return np.where(np.isnan(below) & (self.seen.p_value == 1), np.log(alpha) * one_row, below)


def _words(doubts: Array, unless_doubted: Array | str) -> Array:
    """A comparison has no word for a lack of evidence but "inconclusive"."""
    return evidence.statuses(np.minimum(doubts, Doubt.REVERSED), unless_doubted)


def _matching_alerts(both: Summary) -> Array | None:
    point = both.plan.model.operating_point
    if point is None or both.champion.plan.model.operating_point:
        return None
    alerts = ALERTS if point.constraint.needs_labels else TOTAL_ALERTS
    return values.as_floats(both.champion, alerts)[:, None]
