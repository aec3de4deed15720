"""The counts' metrics again, with each row weighing the money that is at stake on it."""

from dataclasses import replace
from math import inf
from typing import Literal

import polars as pl

from clframe._metrics.definitions.counts import alerts, fn, proportion, tp
from clframe._metrics.metric import Metric
from clframe._stats.populations import AMOUNTS


def _total(
    name: str, definition: str, formula: pl.Expr, better: Literal["higher", "lower"] | None
) -> Metric:
    gain = tp if better else None
    return Metric(
        name,
        definition,
        formula,
        better,
        (0, inf),
        population=AMOUNTS,
        saved_columns=(name,),
        pooled_gain=gain,
        is_sum=True,
    )


METRICS = (
    _total("amount_caught", "Amount of the positives that alert", tp, "higher"),
    _total("amount_missed", "Amount of the positives that do not", fn, "lower"),
    _total("amount_alerted", "Amount of the labelled rows that alert", alerts, None),
    replace(
        proportion("amount_recall", "tp", "tp + fn", "higher", ""),
        definition="amount_caught / (amount_caught + amount_missed)",
        population=AMOUNTS,
        saved_columns=("amount_caught", "amount_missed"),
        pooled_gain=tp,
    ),
    replace(
        proportion("amount_precision", "tp", "tp + fp", "higher", ""),
        definition="amount_caught / amount_alerted",
        population=AMOUNTS,
        saved_columns=("amount_caught", "amount_alerted"),
    ),
)
