"""The metrics of money: the four counts again, with each row weighing the amount at stake on it.

Under `population=AMOUNTS`, `tp` is the amount on the positives that alert (are predicted positive),
`fn` is the amount on those that do not, and so on. To add a metric, add an entry to `METRICS` with
that population. Its `saved_columns` are the metrics that a saved report must have, for this one to
be computed again from it.
"""

from math import inf

from clframe._metrics.definitions.counts import alerts, fn, tp
from clframe._metrics.metric import Metric
from clframe._metrics.uncertainty.counts import Proportion
from clframe._stats.populations import AMOUNTS

METRICS = (
    Metric(
        name="amount_caught",
        definition="Amount of the positives that alert",
        formula=tp,
        better="higher",
        range=(0, inf),
        population=AMOUNTS,
        is_sum=True,
        saved_columns=("amount_caught",),
        pooled_gain=tp,
    ),
    Metric(
        name="amount_missed",
        definition="Amount of the positives that do not",
        formula=fn,
        better="lower",
        range=(0, inf),
        population=AMOUNTS,
        is_sum=True,
        saved_columns=("amount_missed",),
        pooled_gain=tp,
    ),
    Metric(
        name="amount_alerted",
        definition="Amount of the labelled rows that alert",
        formula=alerts,
        better=None,
        range=(0, inf),
        population=AMOUNTS,
        is_sum=True,
        saved_columns=("amount_alerted",),
    ),
    Metric(
        name="amount_recall",
        definition="amount_caught / (amount_caught + amount_missed)",
        formula=tp / (tp + fn),
        better="higher",
        population=AMOUNTS,
        interval_form=Proportion(("tp",), ("tp", "fn")),
        saved_columns=("amount_caught", "amount_missed"),
        pooled_gain=tp,
    ),
    Metric(
        name="amount_precision",
        definition="amount_caught / amount_alerted",
        formula=tp / alerts,
        better="higher",
        population=AMOUNTS,
        interval_form=Proportion(("tp",), ("tp", "fp")),
        saved_columns=("amount_caught", "amount_alerted"),
    ),
)
