"""`compare`: is the challenger better than the champion, in each slice?"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from clframe._metrics import paired, values
from clframe._metrics.metric import Metric
from clframe._metrics.of_counts import ALERTS
from clframe._metrics.uncertainty.significance import q_values
from clframe._spec import options
from clframe._spec.plan import EveryScore, Model, Slicing
from clframe._spec.roles import Columns
from clframe._spec.schema import Schema
from clframe._spec.slices import Slices
from clframe._spec.thresholds import DEFAULT_THRESHOLD, Threshold
from clframe._spec.types import Table, is_text
from clframe._stats.confusion import CONFUSION
from clframe._stats.influence import PairedInfluence
from clframe._stats.selection import Selection
from clframe._stats.summary import Summary
from clframe._tables.assembly import assemble, floats, for_each, interleaved
from clframe._tables.bounds import RELATIVE_TOLERANCE
from clframe._tables.call import Call
from clframe._tables.metric_spec import MetricSpec, Values
from clframe.errors import SchemaError

_DEFAULTS = ("recall", "precision", "mcc")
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
    ),
    known_by=("metric", "champion", "challenger"),
)


@dataclass(frozen=True)
class Challenger:
    """The second model and how it decides, as the user passed them."""

    column: object
    threshold: object = None
    match: object = None

    def model(
        self, champion: Model, columns: Columns, slicing: Slicing, shared: Threshold
    ) -> Model:
        if self.match is not None:
            options.choice(self.match, "match", ("alerts",))
        sets_threshold = [given for given in (self.threshold, self.match) if given is not None]
        if len(sets_threshold) > 1:
            raise SchemaError(
                "match= finds the challenger's threshold. Drop the other: "
                "`challenger_threshold=None`."
            )
        if sets_threshold and champion.rule is None:
            raise SchemaError(
                "challenger_threshold= and match= need a champion whose score meets a threshold. "
                "Pass y_score= and threshold=, and ask for a count metric."
            )
        if champion.prediction is not None:
            if champion.score is not None:
                raise SchemaError(
                    "y_pred decides, so the challenger is a prediction and has no scores to rank. "
                    "To compare the two as scores, pass a threshold, as in `threshold=0.5`."
                )
            return Model(prediction=columns.label(self.column, "challenger"))
        assert champion.score is not None
        dtype = columns.label(self.column, "challenger").dtype
        if (dtype == pl.Boolean or is_text(dtype)) and dtype != champion.score.dtype:
            raise SchemaError(
                f"The champion is a score, so the challenger must be one, and {self.column!r} is "
                f"{dtype}. Pass its score as numbers, or the champion's labels as y_pred=."
            )
        score = columns.numeric(self.column, "challenger")
        if self.match is not None:
            return Model(score, rule=EveryScore(and_infinity=True))
        if self.threshold is None:
            why = champion.why_probabilities
            why = why and (
                f"The default threshold of {DEFAULT_THRESHOLD} is for probabilities. Give the "
                "challenger its own, as in `challenger_threshold={middle}`, or pass "
                "`match='alerts'`."
            )
            return replace(champion, score=score, why_probabilities=why)
        default = None if options.is_number(self.threshold) else shared.default
        own = Threshold(self.threshold, default).rule(columns, slicing, "challenger_threshold")
        return Model(score, rule=own, has_own_rule=True)


def compare(
    call: Call, given: Challenger, slices: Slices, threshold: Threshold, metrics: object, ci: object
) -> Table:
    slicing, spec = slices.resolve(call), Values(metrics).resolve(_DEFAULTS)
    level = options.fraction(ci, "ci")
    if not spec.asked:
        raise SchemaError("compare needs a metric, as in `metrics=['recall']`.")
    champion, *others = call.models(lambda own: spec.model(own, slicing, threshold))
    if others:
        raise SchemaError(
            "compare takes one champion. Name it as y_score= or y_pred=, and list the other models "
            "as challengers, as in compare(['v2', 'v3'], y_score='v1')."
        )
    models = [given.model(champion, call, slicing, threshold)]
    alerts = call.as_budget(ALERTS, spec)
    also = [PairedInfluence(), *([alerts.population] if given.match and alerts.population else [])]
    request = call.request(slicing, models, spec, champion=champion, also=also)
    directions = {each.column: each.metric.direction for each in spec.asked}

    def with_verdicts(table: pl.DataFrame) -> pl.DataFrame:
        gain = pl.col("difference") * pl.col("metric").replace_strict(directions)
        verdict = pl.when((pl.col("q_value") <= 1 - level) & (gain != 0)).then(
            pl.when(gain > 0).then(pl.lit("better")).otherwise(pl.lit("worse"))
        )
        table = table.with_columns(q_value=q_values(pl.col("p_value")).over("metric"))
        return table.with_columns(verdict=verdict.otherwise(pl.lit("inconclusive")))

    def tests(batches: Iterable[Summary]) -> pl.DataFrame:
        return pl.concat(_table(summary, spec, alerts, (1 - level) / 2) for summary in batches)

    return call.run_whole(request, tests, with_verdicts)


def _table(challenger: Summary, spec: MetricSpec, alerts: Metric, alpha: float) -> pl.DataFrame:
    champion = challenger.champion
    if isinstance(challenger.plan.model.rule, EveryScore):
        challenger = _at_matching_alerts(challenger, champion, alerts)
    found = [vars(paired.difference(champion, challenger, a.metric, alpha)) for a in spec.asked]
    at, which = for_each(len(champion), len(found))
    columns = {name: floats(interleaved([each[name] for each in found])) for name in found[0]}
    if spec.needs_decision:
        for name, model in (("threshold", champion), ("challenger_threshold", challenger)):
            columns[name] = model.of(CONFUSION).threshold.gather(at)
    # Filled in once the p-values of all batches are known.
    columns |= dict.fromkeys(("q_value", "verdict"), pl.Series().clear(len(at)))
    return assemble(
        SCHEMA,
        champion.keys(),
        at,
        (),
        metric=pl.Series([each.column for each in spec.asked]).gather(which),
        n=pl.Series(interleaved([a.metric.sample(champion).row_counts["n"] for a in spec.asked])),
        n_unpaired=champion.row_counts["n_unscored"].gather(at),
        **columns,
    )


def _at_matching_alerts(challenger: Summary, champion: Summary, alerts: Metric) -> Summary:
    """The challenger at its lowest threshold that raises no more alerts than the champion."""
    allowance = values.as_floats(champion, alerts) * (1 + RELATIVE_TOLERANCE)
    counts = challenger.of(CONFUSION)
    affordable = np.flatnonzero(values.as_floats(challenger, alerts) <= allowance[counts.slice])
    first = pl.Series(affordable).filter(counts.slice.gather(affordable).is_first_distinct())
    return Selection.of_entries(challenger, first).with_decisions()
