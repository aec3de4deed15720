"""Read the arguments `at_least`, `at_most` and `confidence`, in which a user sets requirements.

A requirement is a floor or a ceiling on one metric, such as `at_least={"recall": 0.6}`. Its target
is one number, or a dict with a number for each class.
"""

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
"""Values that are this close count as equal, since they differ only by rounding errors."""


@dataclass(frozen=True)
class Requirement:
    """A floor or a ceiling on one metric."""

    requested: RequestedMetric
    target: float | Mapping[Label, float]
    is_floor: bool

    @property
    def failing_direction(self) -> int:
        """Return -1 if a value breaks the requirement by being too low, and 1 if by too high."""
        return -1 if self.is_floor else 1

    def with_metric(self, metric: Metric) -> "Requirement":
        """Return the same requirement on another metric, under the name that the user gave."""
        return replace(self, requested=RequestedMetric(self.requested.column, metric))

    def slice_targets(self, summary: Summary) -> Array:
        """Return the target for each slice of the summary, with NaN for a class that has none.

        A target for a class that the data does not have is refused.
        """
        if not isinstance(self.target, Mapping):
            return np.full(len(summary), self.target)
        class_ids, first_slices = summary.keys.class_of_each_slice()
        labels = summary.slices[CLASS].gather(first_slices).to_list()
        known_labels = [label for label in summary.classes or labels if label is not None]
        # Data without any class, such as an empty frame, cannot show that a label is wrong.
        unknown_labels = [label for label in self.target if label not in known_labels]
        if known_labels and unknown_labels:
            subject = f"The bound on {self.requested.column}"
            raise DataError(unknown_class_message(unknown_labels[0], known_labels, subject))
        class_targets = np.array([self.target.get(label, np.nan) for label in labels], float)
        return class_targets[class_ids]

    def is_met(self, value: Array, target: Array) -> Array:
        """Return whether each value meets its target, up to rounding errors. NaN never does."""
        tolerance = np.abs(target) * RELATIVE_TOLERANCE
        if self.is_floor:
            return np.asarray(value >= target - tolerance)
        return np.asarray(value <= target + tolerance)


def read_requirements(at_least: object, at_most: object, *, by_class: bool) -> list[Requirement]:
    """Return the floors and then the ceilings. `by_class` says that each class has its own rows."""
    requirements = [*_read_argument(at_least, "at_least"), *_read_argument(at_most, "at_most")]
    has_class_targets = any(isinstance(requirement.target, Mapping) for requirement in requirements)
    if has_class_targets and not by_class:
        raise SchemaError(
            "A bound for each class needs a row for each class. Pass `average='per_class'`."
        )
    return requirements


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


def distinct_metrics(metrics: list[RequestedMetric]) -> list[RequestedMetric]:
    """Return one metric for each column name, in the order in which the names first appear."""
    return list({requested.column: requested for requested in metrics}.values())


def _read_argument(argument: object, name: str) -> list[Requirement]:
    """Return the requirements in `at_least` or `at_most`, whichever `name` says, or refuse them."""
    if argument is None:
        return []
    if not isinstance(argument, Mapping):
        raise SchemaError(
            f"{name}={argument!r} must be a dict from metric to number, as in "
            f"`{name}={{'recall': 0.6}}`."
        )
    requirements = []
    for key, value in argument.items():
        requested = registry.resolve_metric(key)
        target = _read_target(value, f"{name}[{requested.column!r}]")
        requirement = Requirement(requested, target, is_floor=name == "at_least")
        _refuse_out_of_range(requirement, name, argument, key)
        requirements.append(requirement)
    return requirements


def _read_target(value: object, description: str) -> float | dict[Label, float]:
    """Return a target as a finite number, or a dict of them by class, or refuse it."""
    if not (isinstance(value, Mapping) and value):
        return options.number(value, description, finite=True)
    by_label = {options.to_python_scalar(label): number for label, number in value.items()}
    return {
        label: options.number(number, description, finite=True)
        for label, number in by_label.items()
    }


def _refuse_out_of_range(
    requirement: Requirement, name: str, argument: Mapping[object, object], key: object
) -> None:
    """Refuse a target outside the metric's range, with a fix if it looks like a percentage.

    The requirement was read from `argument[key]`, and `name` is the name of that argument.
    """
    target = requirement.target
    numbers = list(target.values()) if isinstance(target, Mapping) else [target]
    low, high = requirement.requested.metric.range
    out_of_range = [number for number in numbers if not low <= number <= high]
    if not out_of_range:
        return
    number = out_of_range[0]
    fraction = number / 100
    looks_like_percent = abs(number) >= 2 and low <= fraction <= high
    can_show_fix = isinstance(key, str) and not isinstance(target, Mapping)
    ending = "."
    if looks_like_percent and can_show_fix:
        corrected = {**argument, key: fraction}
        ending = f"; {number:g}% is {fraction:g}: `{name}={corrected}`."
    raise SchemaError(
        f"{name}[{requirement.requested.column!r}] is {number:.12g}, and that metric runs from "
        f"{low:g} to {high:g}. Pass a bound within that range{ending}"
    )
