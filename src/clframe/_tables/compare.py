"""`compare`: is the challenger better than the champion, in each slice?"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from clframe._backends import batches as query
from clframe._backends.batches import Batch
from clframe._metrics import paired
from clframe._metrics.uncertainty import proportions
from clframe._metrics.uncertainty.significance import q_values
from clframe._spec import options
from clframe._spec.plan import EveryScore, Model, Slicing
from clframe._spec.roles import Columns
from clframe._spec.slices import Slices
from clframe._spec.thresholds import Threshold
from clframe._stats import confusion as outcomes
from clframe._stats.influence import Pulls
from clframe._tables import metric_columns
from clframe._tables.assembly import assemble, floats
from clframe._tables.bounds import RELATIVE_TOLERANCE
from clframe._tables.metric_spec import Measures, Values, model_for, request_for
from clframe._tables.report import counts_of
from clframe.errors import SchemaError

_DEFAULTS = ("recall", "precision", "mcc")
_FIGURES = ("champion", "challenger", "difference", "difference_low", "difference_high", "p_value")


@dataclass(frozen=True)
class Challenger:
    """The second model and how it decides, as the user passed them."""

    column: Any
    threshold: Any = None
    match: Any = None

    def model(self, champion: Model, columns: Columns, slicing: Slicing, cut: Threshold) -> Model:
        if self.match is not None:
            options.choice(self.match, "match", ("alerts",))
        sets_threshold = [given for given in (self.threshold, self.match) if given is not None]
        if len(sets_threshold) > 1:
            raise SchemaError(
                "match= finds the challenger's threshold. Drop challenger_threshold=."
            )
        if sets_threshold and champion.cut is None:
            raise SchemaError(
                "challenger_threshold= and match= need a champion whose score meets a threshold. "
                "Pass y_score= and threshold=, and ask for a count metric."
            )
        if champion.prediction is not None:
            if champion.score is not None:
                raise SchemaError(
                    "y_pred decides, so the challenger is a prediction and has no scores to rank. "
                    "Pass threshold= to compare the two as scores."
                )
            return Model(prediction=columns.label(self.column, "challenger"))
        assert champion.score is not None
        dtype = columns.label(self.column, "challenger").dtype
        if (
            dtype in (pl.Boolean, pl.String, pl.Enum, pl.Categorical)
            and dtype != champion.score.dtype
        ):
            raise SchemaError(
                f"The champion is a score, so the challenger must be one, and {self.column!r} is "
                f"{dtype}. Pass its score as numbers, or the champion's labels as y_pred=."
            )
        score = columns.numeric(self.column, "challenger")
        if self.match is not None:
            return Model(score, cut=EveryScore(and_infinity=True))
        if self.threshold is None:
            why = champion.why_probabilities
            why = why and f"{why} The challenger can have its own: challenger_threshold=."
            return replace(champion, score=score, why_probabilities=why)
        default = None if options.is_number(self.threshold) else cut.default
        own = Threshold(self.threshold, default).cut(columns, slicing, "challenger_threshold")
        return Model(score, cut=own)


def compare(
    columns: Columns, challenger: Challenger, slices: Slices, cut: Threshold, metrics: Any, ci: Any
) -> Any:
    columns.source.require_polars("compare")
    slicing, measures = slices.resolve(columns), Values(metrics).resolve(columns, _DEFAULTS)
    level = options.fraction(ci, "ci")
    if not measures.asked:
        raise SchemaError("compare needs a metric, as in metrics=['recall'].")
    champion = model_for(columns, slicing, cut, measures)
    models = [champion, challenger.model(champion, columns, slicing, cut)]
    request = replace(request_for(columns, slicing, models, measures), keeps_rows=True)
    directions = {
        each.column: {"higher": 1, "lower": -1, None: 0}[each.metric.better]
        for each in measures.asked
    }

    def build(batches: Iterable[Batch]) -> pl.DataFrame:
        table = pl.concat(_table(batch, measures, (1 - level) / 2) for batch in batches)
        gain = pl.col("difference") * pl.col("metric").replace_strict(directions)
        verdict = pl.when((pl.col("q_value") <= 1 - level) & (gain != 0)).then(
            pl.when(gain > 0).then(pl.lit("better")).otherwise(pl.lit("worse"))
        )
        table = table.with_columns(q_value=q_values(pl.col("p_value")).over("metric"))
        return table.with_columns(verdict=verdict.otherwise(pl.lit("inconclusive")))

    return query.run(columns.source, request, build)


@np.errstate(all="ignore")
def _table(batch: Batch, measures: Measures, tail: float) -> pl.DataFrame:
    counts = [counts_of(batch, 0)]
    if isinstance(batch.request.models[1].cut, EveryScore):
        batch, matched = _at_matching_alerts(batch, counts[0])
        counts.append(matched)
    else:
        counts.append(counts_of(batch, 1))
    measured = [metric_columns.of_batch(batch, counts[j], measures, j) for j in (0, 1)]
    pulls, figures = Pulls(batch), []
    for each in measures.asked:
        first, second = (m[each.column][0].cast(pl.Float64).to_numpy() for m in measured)
        difference = second - first
        variance, units = paired.variance_and_units(pulls, each.metric, counts, difference)
        # Less spread than this is rounding, and would give an interval that is a point.
        error = np.where(variance > (1e-9 * first) ** 2, np.sqrt(variance), np.nan)
        reach, widest = proportions.critical_value(tail, units) * error, np.ptp(each.metric.range)
        low, high = np.clip([difference - reach, difference + reach], -widest, widest)
        statistic = np.where((difference == 0) & (variance >= 0), 0, np.abs(difference) / error)
        p_value = 2 * proportions.tail_beyond(statistic, units)
        figures.append([first, second, difference, low, high, p_value])

    at, which = np.divmod(np.arange(len(batch.slices) * len(figures)), len(figures))
    names = ("threshold", "challenger_threshold") if measures.needs_decision else ()
    columns = [
        pl.Series("metric", [each.column for each in measures.asked]).gather(which),
        batch.slices["n"].gather(at),
        batch.slices["n_unscored"].gather(at).alias("n_unpaired"),
        *(
            _threshold_per_slice(batch, counts[j], j).gather(at).alias(name)
            for j, name in enumerate(names)
        ),
        *(floats(name, np.array(figures)[:, i].T.ravel()) for i, name in enumerate(_FIGURES)),
        # Filled in once the p-values of all batches are known.
        *(pl.Series(name).clear(len(at)) for name in ("q_value", "verdict")),
    ]
    return assemble(batch.request.slicing, batch.slices, at, columns)


def _threshold_per_slice(batch: Batch, counts: pl.DataFrame, j: int) -> pl.Series:
    """A policy's or a column's threshold is shown where all rows of the slice share it."""
    if f"threshold_{j}" not in batch.rows.columns:
        return counts["threshold"]
    own = pl.col(f"threshold_{j}")
    shared = batch.rows.group_by("slice").agg(
        shared=pl.when(own.min() == own.max()).then(own.min())
    )
    return counts.join(shared, on="slice", how="left", maintain_order="left")["shared"]


def _at_matching_alerts(batch: Batch, champion: pl.DataFrame) -> tuple[Batch, pl.DataFrame]:
    """The challenger at its lowest threshold that raises no more alerts than the champion."""
    allowance = (champion["tp"] + champion["fp"]) * (1 + RELATIVE_TOLERANCE)
    ladder = outcomes.count(batch, 1)
    affordable = ladder.filter(pl.col("tp") + pl.col("fp") <= allowance.gather(ladder["slice"]))
    matched = affordable.filter(pl.col("slice").is_first_distinct())
    threshold = pl.lit(matched["threshold"].gather(batch.rows["slice"]))
    alerts = (pl.col("score_1") >= threshold) & threshold.lt(np.inf)
    return replace(batch, kept_rows=batch.rows.with_columns(level_1=alerts.cast(pl.Int8))), matched
