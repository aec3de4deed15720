"""How large a change in a metric must be for `monitor` to raise an alarm.

With enough rows any difference is significant. So a window is tested against the ends of a
*tolerated range* around the expected value, and the margin sets that range.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import exp

import numpy as np

from clframe._metrics import registry
from clframe._metrics.definitions.label_free import PSI, Psi
from clframe._metrics.metric import Interval, Metric
from clframe._metrics.registry import RequestedMetric
from clframe._spec import options
from clframe._spec.types import Array
from clframe.errors import SchemaError, listing

_DEFAULT_LOG_ODDS = 0.2
"""It takes a recall of 0.8 to 0.766."""
_DEFAULT_PSI = 0.1
_DEFAULT_TRAFFIC_FACTOR = 1.5


@dataclass(frozen=True)
class Margin:
    """The change that matters in one metric: an absolute difference, or a factor on its odds."""

    difference: float = 0
    odds_factor: float = 1

    def tolerated_range(self, expected: Array, metric: Metric) -> Interval:
        """Return the least and the greatest true value that are no alarm, in each window."""
        if isinstance(metric, Psi):
            # Without any change the true index is zero, whatever sampling adds to it.
            expected = 0 * expected
        low = with_odds_times(expected, 1 / self.odds_factor, metric) - self.difference
        high = with_odds_times(expected, self.odds_factor, metric) + self.difference
        return np.clip(low, *metric.range), np.clip(high, *metric.range)


@np.errstate(all="ignore")
def with_odds_times(value: Array, factor: float, metric: Metric) -> Array:
    """Return the value after its odds are multiplied by `factor`.

    The odds are its distance from the bottom of the metric's range, over that from the top. Without
    a top, the distance itself is multiplied. A metric that can be negative is measured from zero,
    and moves by as much as its absolute value would.
    """
    if factor == 1:
        return value
    bottom, top = max(metric.range[0], 0), metric.range[1]
    distance = np.abs(value) - bottom
    share_of_range = distance / (top - bottom)
    new_distance = distance * factor / (1 + share_of_range * (factor - 1))
    return np.asarray(value + new_distance - distance)


def read_margins(
    margin: object, metrics: Sequence[RequestedMetric], *, are_defaults: bool
) -> list[Margin]:
    """Return the margin of each monitored metric, from the argument `margin`.

    `are_defaults` says that the user did not name the metrics.
    """
    if options.is_number(margin) and margin == 0:
        return [Margin() for _ in metrics]
    named = {} if margin is None else _read_differences(margin, metrics)
    return [
        named.get(requested.column) or _default_margin(requested.metric, are_defaults)
        for requested in metrics
    ]


def _read_differences(margin: object, metrics: Sequence[RequestedMetric]) -> dict[str, Margin]:
    """Return the margins that a dict gives, by the name of the metric's column."""
    if not isinstance(margin, Mapping):
        raise SchemaError(
            f"margin={margin!r} must be a dict from metric to the change that matters, as in "
            "`margin={'recall': 0.02}`, or 0 to test for any change."
        )
    margins: dict[str, Margin] = {}
    for key, value in margin.items():
        (named,) = registry.resolve_metrics([key], extra_metrics=[PSI])
        matches = [requested for requested in metrics if requested.metric.name == named.metric.name]
        if not matches:
            raise SchemaError(
                f"margin= has {named.column}, which is not monitored. Add it to metrics=, which "
                f"now has {listing([requested.column for requested in metrics], 20)}."
            )
        difference = options.number(value, f"margin[{named.column!r}]", finite=True)
        if not 0 <= difference < np.ptp(named.metric.range):
            raise SchemaError(
                f"margin[{named.column!r}] is {difference:g}, and must be a change on the metric's "
                "own scale, zero or more and less than its range. Two points of recall are 0.02."
            )
        margins |= {requested.column: Margin(difference) for requested in matches}
    return margins


def _default_margin(metric: Metric, is_default_metric: bool) -> Margin:
    """Return the margin of a metric for which the user gave none."""
    if metric.is_total and is_default_metric:
        return Margin(odds_factor=_DEFAULT_TRAFFIC_FACTOR)
    # A total is named in order to find a small fault, such as one day that was loaded twice.
    if metric.is_total or metric.is_custom:
        return Margin()
    if isinstance(metric, Psi):
        return Margin(_DEFAULT_PSI)
    if metric.name == "calibration_intercept":
        # It is in log-odds already.
        return Margin(_DEFAULT_LOG_ODDS)
    return Margin(odds_factor=exp(_DEFAULT_LOG_ODDS))
