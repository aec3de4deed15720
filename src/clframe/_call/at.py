"""The argument `at`."""

from collections.abc import Mapping

from clframe._metrics import registry
from clframe._spec import options
from clframe._spec.plan import OperatingPoint
from clframe._spec.size_limits import MAX_THRESHOLDS
from clframe.errors import SchemaError, listing


def read_operating_point(given: object, *, swept: bool = False) -> OperatingPoint:
    if not isinstance(given, Mapping) or len(given) != 1:
        example = {"total_alert_rate": [0.01, 0.1]} if swept else {"fpr": 0.01}
        raise SchemaError(
            f"at={given!r} must name one metric and its value, as in `at={example}`. To meet "
            "several bounds at once, call pick_threshold."
        )
    ((name, value),) = given.items()
    metric = registry.resolve_metric(name).metric
    if metric.constraint is None:
        usable = (each.name for each in registry.METRICS if each.constraint)
        raise SchemaError(
            f"at= needs a metric that moves one way with the threshold and counts every alert, and "
            f"{name} does not. Use one of: {listing(usable)}. For any other, call pick_threshold "
            "with at_least= or at_most=, and pass its table as threshold=."
        )
    listed = list(value) if options.is_list(value) else [value]
    if not 0 < len(listed) <= MAX_THRESHOLDS or (options.is_list(value) and not swept):
        raise SchemaError(
            f"at[{name!r}] takes one number, or in sweep a list of 1 to {MAX_THRESHOLDS:,}."
        )
    targets = [options.number(each, f"at[{name!r}]", finite=True) for each in listed]
    low, high = metric.range
    if strays := [target for target in targets if not low <= target <= high]:
        scaled = [target / 100 for target in targets]
        fix = f" If that is in percent, pass `at={ {name: scaled if swept else scaled[0]} }`."
        raise SchemaError(
            f"at[{name!r}] has {strays[0]:g}, and that metric runs from {low:g} to {high:g}."
            + (fix if all(low <= each <= high for each in scaled) else "")
        )
    rising = sorted(set(targets), reverse=not metric.constraint.is_complement)
    return OperatingPoint(metric.constraint, tuple(rising), swept)


def refuse_ambiguous_alert_count(
    point: OperatingPoint, *, spans_windows: bool, weighted: bool
) -> None:
    """`spans_windows`: there are windows, and one threshold serves them all."""
    if not point.constraint.is_count:
        return
    if spans_windows:
        raise SchemaError(
            "Here one threshold serves all windows, so a number of alerts would be their sum and "
            "not each window's. Pass a share, as in `at={'total_alert_rate': 0.01}`. For a queue "
            "of fixed length, call decide with this at= and every=, and pass threshold='threshold' "
            "on its rows."
        )
    if not weighted and (shares := [target for target in point.targets if 0 < target < 1]):
        raise SchemaError(
            f"at= allows {shares[0]:g} alerts, which is none. For a share of the rows, pass "
            f"`at={ {'total_alert_rate': shares if point.is_swept else shares[0]} }`."
        )
