"""`at_least`, `at_most` and `confidence`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from clframe._metrics import registry
from clframe._metrics.metric import Metric
from clframe._metrics.registry import Asked
from clframe._spec import options
from clframe._spec.types import Array
from clframe.errors import SchemaError

RELATIVE_TOLERANCE = 1e-12
"""Values this close are one value, reached by different roundings."""


@dataclass(frozen=True)
class Bound:
    asked: Asked
    limit: float
    is_floor: bool

    def held_to(self, metric: Metric) -> "Bound":
        return replace(self, asked=Asked(self.asked.column, metric))

    def is_met(self, value: Array) -> Array:
        """An undefined value, NaN here, meets no bound."""
        slack = abs(self.limit) * RELATIVE_TOLERANCE
        return np.asarray(
            value >= self.limit - slack if self.is_floor else value <= self.limit + slack
        )


@dataclass(frozen=True)
class BoundArguments:
    """The bounding arguments, as the user passed them."""

    at_least: object = None
    at_most: object = None
    confidence: object = None

    def resolve(self) -> list[Bound]:
        return [*_read(self.at_least, "at_least"), *_read(self.at_most, "at_most")]

    def alpha(self) -> float | None:
        """The chance that is allowed beyond a one-sided limit."""
        if self.confidence is None:
            return None
        confidence = options.fraction(self.confidence, "confidence")
        if confidence <= 0.5:
            raise SchemaError(
                f"confidence={confidence} is no surer than a coin. Pass the chance of being right, "
                "as in `confidence=0.95`."
            )
        return 1 - confidence


def distinct(asked: list[Asked]) -> list[Asked]:
    """Each column once, where it first stands."""
    return list({each.column: each for each in asked}.values())


def _read(given: object, name: str) -> list[Bound]:
    if given is None:
        return []
    if not isinstance(given, Mapping):
        raise SchemaError(
            f"{name}={given!r} must be a dict from metric to number, as in "
            f"`{name}={{'recall': 0.6}}`."
        )
    bounds = []
    for metric, limit in given.items():
        asked = registry.find(metric)
        limit = options.number(limit, f"{name}[{asked.column!r}]", finite=True)
        low, high = asked.metric.range
        if not low <= limit <= high:
            in_percent = low <= limit / 100 <= high and isinstance(metric, str)
            raise SchemaError(
                f"{name}[{asked.column!r}] is {limit:g}, and that metric runs from {low:g} to "
                f"{high:g}. Pass a bound within that range"
                + (
                    f"; {limit:g}% is {limit / 100:g}: `{name}={ {**given, metric: limit / 100} }`."
                    if in_percent
                    else "."
                )
            )
        bounds.append(Bound(asked, limit, name == "at_least"))
    return bounds
