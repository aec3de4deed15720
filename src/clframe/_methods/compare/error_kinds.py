"""Which kinds of error the metrics of a `margin` cover: misses, false alarms or both.

A challenger can win on recall by alerting on every row, and hold its precision by alerting on
hardly any. So a gate on one kind of error needs a metric of the other kind beside it.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from clframe._metrics import values
from clframe._metrics.metric import Metric
from clframe._spec.schema import CELLS
from clframe._stats.confusion import Costs

_METRIC_FOR_KIND = {"misses": "recall", "false alarms": "precision"}

_PROBE_COUNTS = pl.DataFrame(
    [
        # A model that is almost perfect.
        (1e6, 1.0, 1.0, 1e6),
        # The same model with half of its alerts dropped at random.
        (5e5, 0.5, 5e5 + 1, 1e6 + 0.5),
        # The same model with an alert added at random to half of the other rows.
        (1e6 + 0.5, 5e5 + 1, 0.5, 5e5),
    ],
    schema=CELLS,
    orient="row",
    # Net benefit reads the threshold too.
).with_columns(threshold=0.5)


def metrics_for_uncovered_errors(
    metrics: Sequence[Metric], costs: Mapping[str, object]
) -> list[str]:
    """Return "precision" if the metrics cover only misses, and "recall" if only false alarms.

    The list is empty if they cover both kinds of error, or if none judges the model's decisions.
    `costs` has the cost of each of the four outcomes, or is empty.
    """
    covered = {kind for metric in metrics for kind in _kinds_covered(metric, costs)}
    if not covered:
        return []
    return [name for kind, name in _METRIC_FOR_KIND.items() if kind not in covered]


def _kinds_covered(metric: Metric, costs: Mapping[str, object]) -> list[str]:
    """Return the kinds of error that make the metric worse when a model adds them at random.

    The cells that a formula names would not tell: lift reads all four, yet ignores misses just as
    precision does.
    """
    if not metric.at_threshold:
        return []
    if metric.multiclass_only:
        return list(_METRIC_FOR_KIND)
    if isinstance(metric.statistic, Costs):
        is_covered = [costs.get("fn") != costs.get("tp"), costs.get("fp") != costs.get("tn")]
    else:
        (column,) = values.evaluate(_PROBE_COUNTS, [metric])
        # A formula that is a constant gives only one value.
        merit = np.broadcast_to(column.to_numpy() * metric.direction, len(_PROBE_COUNTS))
        original, with_errors = merit[0], merit[1:]
        is_unchanged = np.isclose(with_errors, original, rtol=1e-9, atol=0)
        is_covered = ((with_errors < original) & ~is_unchanged).tolist()
    return [kind for kind, covers in zip(_METRIC_FOR_KIND, is_covered, strict=True) if covers]
