"""Read and check the argument `at`, which asks for an operating point in place of a threshold.

With `at={"fpr": 0.01}`, each slice of the data gets the threshold at which its own false positive
rate is 0.01. The value asked for is called the target.
"""

from collections.abc import Mapping

from clframe._metrics import registry
from clframe._metrics.metric import Metric
from clframe._spec import options
from clframe._spec.plan import OperatingPoint
from clframe._spec.size_limits import MAX_THRESHOLDS
from clframe.errors import SchemaError, listing


def read_operating_point(at: object, *, swept: bool = False) -> OperatingPoint:
    """Return the operating point that `at` asks for, or refuse the argument.

    `swept` says that the method is `sweep`, which takes a list of targets.
    """
    if not isinstance(at, Mapping) or len(at) != 1:
        example = {"total_alert_rate": [0.01, 0.1]} if swept else {"fpr": 0.01}
        raise SchemaError(
            f"at={at!r} must name one metric and its value, as in `at={example}`. To meet "
            "several bounds at once, call pick_threshold."
        )
    ((name, value),) = at.items()
    metric = registry.resolve_metric(name).metric
    if metric.constraint is None:
        usable = [candidate.name for candidate in registry.METRICS if candidate.constraint]
        raise SchemaError(
            f"at= needs a metric that moves one way with the threshold and counts every alert, and "
            f"{name} does not. Use one of: {listing(usable)}. For any other, call pick_threshold "
            "with at_least= or at_most=, and pass its table as threshold=."
        )
    targets = _read_targets(name, value, swept)
    _refuse_out_of_range(name, metric, targets, swept)
    # Targets go in the order of rising thresholds. A share that alerts falls as the threshold
    # rises, and its complement, such as specificity, rises.
    ordered_targets = sorted(set(targets), reverse=not metric.constraint.is_complement)
    return OperatingPoint(metric.constraint, tuple(ordered_targets), swept)


def _read_targets(name: object, value: object, swept: bool) -> list[float]:
    """Return `at[name]` as a list of numbers. Only a sweep may pass a list."""
    items = list(value) if options.is_list(value) else [value]
    if not 0 < len(items) <= MAX_THRESHOLDS or (options.is_list(value) and not swept):
        raise SchemaError(
            f"at[{name!r}] takes one number, or in sweep a list of 1 to {MAX_THRESHOLDS:,}."
        )
    return [options.number(item, f"at[{name!r}]", finite=True) for item in items]


def _refuse_out_of_range(name: object, metric: Metric, targets: list[float], swept: bool) -> None:
    """Refuse a target that the metric cannot reach, with a fix if it looks like a percentage."""
    low, high = metric.range
    out_of_range = [target for target in targets if not low <= target <= high]
    if not out_of_range:
        return
    fractions = [target / 100 for target in targets]
    fix = ""
    if all(low <= fraction <= high for fraction in fractions):
        corrected = {name: fractions if swept else fractions[0]}
        fix = f" If that is in percent, pass `at={corrected}`."
    raise SchemaError(
        f"at[{name!r}] has {out_of_range[0]:g}, and that metric runs from {low:g} to {high:g}."
        + fix
    )


def refuse_ambiguous_alert_count(
    point: OperatingPoint, *, spans_windows: bool, weighted: bool
) -> None:
    """Refuse a number of alerts in `at` where it would not mean what the user expects.

    `spans_windows` says that there are time windows, and that one threshold serves them all.
    `weighted` says that rows have weights, so that a count under 1 can make sense.
    """
    if not point.constraint.is_count:
        return
    if spans_windows:
        raise SchemaError(
            "Here one threshold serves all windows, so a number of alerts would be their sum and "
            "not each window's. Pass a share, as in `at={'total_alert_rate': 0.01}`. For a queue "
            "of fixed length, call decide with this at= and every=, and pass threshold='threshold' "
            "on its rows."
        )
    shares = [target for target in point.targets if 0 < target < 1]
    if shares and not weighted:
        corrected = {"total_alert_rate": shares if point.is_swept else shares[0]}
        raise SchemaError(
            f"at= allows {shares[0]:g} alerts, which is none. For a share of the rows, pass "
            f"`at={corrected}`."
        )
