"""`at_least`, `at_most` and `confidence`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from clframe._metrics import registry
from clframe._metrics.metric import Metric
from clframe._metrics.registry import RequestedMetric
from clframe._spec import options
from clframe._spec.labels import unknown_class_message
from clframe._spec.schema import CLASS
from clframe._spec.types import Array, Label
from clframe._stats.summary import Summary
from clframe.errors import DataError, SchemaError

RELATIVE_TOLERANCE = 1e-12
"""Values this close are one value, reached by different roundings."""


@dataclass(frozen=True)
class Requirement:
    requested: RequestedMetric
    target: float | Mapping[Label, float]
    is_floor: bool

    @property
    def failing_direction(self) -> int:
        """Which way a value must go to break it."""
        return -1 if self.is_floor else 1

    def with_metric(self, metric: Metric) -> "Requirement":
        return replace(self, requested=RequestedMetric(self.requested.column, metric))

    def slice_targets(self, summary: Summary) -> Array:
        """For each slice. NaN for a class that has none."""
        if not isinstance(self.target, Mapping):
            return np.full(len(summary), self.target)
        numbers, firsts = summary.keys.class_of_each_slice()
        classes = summary.slices[CLASS].gather(firsts).to_list()
        known = [each for each in summary.classes or classes if each is not None]
        for label in self.target if known else ():
            if label not in known:
                raise DataError(
                    unknown_class_message(label, known, f"The bound on {self.requested.column}")
                )
        return np.array([self.target.get(label, np.nan) for label in classes], float)[numbers]

    def is_met(self, value: Array, limit: Array) -> Array:
        """An undefined value, NaN here, meets no bound."""
        slack = np.abs(limit) * RELATIVE_TOLERANCE
        return np.asarray(value >= limit - slack if self.is_floor else value <= limit + slack)


def read_requirements(at_least: object, at_most: object, *, by_class: bool) -> list[Requirement]:
    """Return the floors and then the ceilings. `by_class` says that each class has its own rows."""
    bounds = [*_read(at_least, "at_least"), *_read(at_most, "at_most")]
    if not by_class and any(isinstance(bound.target, Mapping) for bound in bounds):
        raise SchemaError(
            "A bound for each class needs a row for each class. Pass `average='per_class'`."
        )
    return bounds


def one_sided_alpha(confidence: object) -> float | None:
    """Return the probability beyond a one-sided confidence bound, or None if none is wanted."""
    if confidence is None:
        return None
    level = options.fraction(confidence, "confidence")
    if level <= 0.5:
        raise SchemaError(
            f"confidence={level} is no surer than a coin. Pass the chance of being right, "
            "as in `confidence=0.95`."
        )
    return 1 - level


def distinct_metrics(asked: list[RequestedMetric]) -> list[RequestedMetric]:
    """Each column once, where it first stands."""
    return list({each.column: each for each in asked}.values())


def _read(given: object, name: str) -> list[Requirement]:
    if given is None:
        return []
    if not isinstance(given, Mapping):
        raise SchemaError(
            f"{name}={given!r} must be a dict from metric to number, as in "
            f"`{name}={{'recall': 0.6}}`."
        )
    bounds = []
    for metric, limit in given.items():
        asked = registry.resolve_metric(metric)
        low, high = asked.metric.range
        each = (
            {options.to_python_scalar(k): v for k, v in limit.items()}
            if isinstance(limit, Mapping) and limit
            else None
        )
        numbers = [
            options.number(v, f"{name}[{asked.column!r}]", finite=True)
            for v in (each.values() if each else [limit])
        ]
        if strays := [number for number in numbers if not low <= number <= high]:
            stray = strays[0]
            in_percent = (
                abs(stray) >= 2
                and low <= stray / 100 <= high
                and isinstance(metric, str)
                and not each
            )
            fix = f"; {stray:g}% is {stray / 100:g}: `{name}={ {**given, metric: stray / 100} }`."
            raise SchemaError(
                f"{name}[{asked.column!r}] is {stray:.12g}, and that metric runs from {low:g} to "
                f"{high:g}. Pass a bound within that range{fix if in_percent else '.'}"
            )
        own = dict(zip(each, numbers, strict=True)) if each else numbers[0]
        bounds.append(Requirement(asked, own, name == "at_least"))
    return bounds
