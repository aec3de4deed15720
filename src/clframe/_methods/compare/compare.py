"""`compare`: is the challenger better than the champion, in each slice?"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import polars as pl

from clframe._call import over_folds
from clframe._call.assembly import assemble, by_metric, interleaved
from clframe._call.call import Call
from clframe._call.metric_spec import MetricArguments, MetricSpec
from clframe._inference import evidence, notes
from clframe._inference.allowances import Allowances
from clframe._inference.evidence import Evidence
from clframe._inference.significance import q_values
from clframe._methods.compare import paired
from clframe._methods.compare.challenger import ChallengerArguments
from clframe._methods.compare.verdicts import Pair
from clframe._metrics import registry, values
from clframe._metrics.definitions.counts import ALERTS
from clframe._metrics.definitions.label_free import TOTAL_ALERTS
from clframe._spec import options
from clframe._spec.schema import GROUPED_BY, Schema
from clframe._spec.slices import SlicingArguments
from clframe._spec.thresholds import ThresholdArguments
from clframe._spec.types import Array, Table
from clframe._stats.classes import as_asked
from clframe._stats.confusion import CONFUSION
from clframe._stats.operating_points import at_operating_point
from clframe._stats.summary import Summary
from clframe.errors import SchemaError

SCHEMA = Schema(
    "compare",
    (
        *("metric", "n", "n_unpaired", "threshold", "challenger_threshold", "champion"),
        *("challenger", "difference", "difference_low", "difference_high", "p_value", "q_value"),
        *("verdict", "margin", "notes"),
    ),
    known_by=("metric", "champion", "challenger"),
)


_IF_UNDECIDED = ("(verdict if undecided)", "(notes if undecided)")


def compare(
    call: Call,
    given: ChallengerArguments,
    slices: SlicingArguments,
    threshold: ThresholdArguments,
    wanted: MetricArguments,
    margin: object = None,
) -> Table:
    """`Evaluation.compare`, whose help ends with these sections.

    Parameters
    ----------
    challenger : column, list of columns or dict
        The other model's score if the champion is a score, and else its prediction. A list
        has several models, and a dict a score for each class.
    challenger_threshold : float, column, frame or dict, optional
        The challenger's own threshold. By default it takes the champion's.
    match : {"alerts"}, optional
        Give the challenger no more alerts than the champion raises in each slice.
    metrics : str, expression or list of them, optional
        As in `report`. By default recall, precision and MCC.
    ci : float
        The confidence level of the interval and of the verdict.
    margin : dict, optional
        For some metrics, the greatest loss that can be borne, as in `{"recall": 0.02}`. They
        are then the default `metrics`, and `clframe.assert_passed` takes the table.

    Returns
    -------
    frame
        $keys
        Then `metric`, `n`, `n_unpaired`, `threshold`, `challenger_threshold`,
        `champion`, `challenger`, `difference`, `difference_low`, `difference_high`,
        `p_value`, `q_value`, `verdict`, any `margin`, and `notes`. The verdict is "better",
        "no_worse", "worse", "inconclusive" or "unlabelled".

    $raises

    References
    ----------
    Fagerland, Lydersen and Laake (2014), Statistics in Medicine 33, 2850.
    DeLong, DeLong and Clarke-Pearson (1988), Biometrics 44, 837.

    Examples
    --------
    >>> df = pl.DataFrame({"y_true": 1, "y_pred": [0, 1] * 20, "new": 1})
    >>> df.clf.compare("new", metrics="recall").select("champion", "challenger", "verdict")
    shape: (1, 3)
    ┌──────────┬────────────┬─────────┐
    │ champion ┆ challenger ┆ verdict │
    │ ---      ┆ ---        ┆ ---     │
    │ f64      ┆ f64        ┆ str     │
    ╞══════════╪════════════╪═════════╡
    │ 0.5      ┆ 1.0        ┆ better  │
    └──────────┴────────────┴─────────┘
    """
    margins = _read_margins(margin)
    with_margins = registry.choose([*cast(Mapping[object, float], margin or {})])
    listed = with_margins if wanted.metrics is None and margins else wanted.metrics
    call = call.suited_to(listed)
    slicing, spec = call.slicing(slices), MetricArguments(listed).resolve(call.metrics)
    unlisted = [each for each in with_margins if each.column not in spec.columns]
    spec, level = replace(spec, asked=[*spec.asked, *unlisted]), options.fraction(wanted.ci, "ci")
    for each in spec.asked:
        if each.metric.is_own and not each.metric.direction:
            raise SchemaError(
                f"compare must know which way {each.column} is better. Declare it, as in "
                f"clframe.metric({each.column!r}, formula, better='lower')."
            )
    (champion,) = call.deciding(spec, slicing, threshold)
    models = given.models(champion, call, slicing, threshold)
    also = [statistic for each in spec.asked for statistic in paired.statistics(each.metric)]
    request = call.request(
        slicing, models, spec, paired_with=[champion], also=also, with_variance=True
    )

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
    for key, value in given.items():
        asked = registry.find(key)
        name, metric = asked.column, asked.metric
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
        pair = Pair(old, new, seen)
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
    left_out = [paired.folds_left_out([champion, challenger], each.metric) for each in spec.asked]
    table = table.with_columns(verdict, notes.spelt(bits).alias(bits.name))
    return over_folds.merged(table, champion, interleaved(left_out))


def _matching_alerts(both: Summary) -> Array | None:
    point = both.plan.model.operating_point
    if point is None or both.champion.plan.model.operating_point:
        return None
    alerts = ALERTS if point.constraint.needs_labels else TOTAL_ALERTS
    return values.as_floats(both.champion, alerts)[:, None]
