"""Reads the arguments that say where scores are cut: `threshold`, `thresholds` and `bins`.

The first two become a `DecisionRule`, which turns scores into alerts, that is, positive
predictions. `bins` becomes the edges of the bins of a calibration table.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise

from clframe._spec import options
from clframe._spec.columns import Columns
from clframe._spec.plan import (
    DecisionRule,
    EveryScore,
    Field,
    Grid,
    OperatingPoint,
    Policy,
    Slicing,
    ThresholdColumn,
)
from clframe._spec.policy import read_policy
from clframe._spec.schema import CLASS
from clframe._spec.size_limits import MAX_THRESHOLDS
from clframe._spec.slices import find_keys
from clframe._spec.source import Source
from clframe.errors import SchemaError, code

DEFAULT_THRESHOLD = 0.5


@dataclass(frozen=True)
class PolicyTable:
    """A table of thresholds by segment, passed as `threshold`, that has not been checked yet."""

    source: Source
    by: object = None
    """More expressions that its keys may name, for a call that is not sliced by them."""
    is_dict: bool = False
    """Whether it was a dict, whose keys are then in the column `class_label`."""
    is_standing: bool = False
    """Whether it was set on the evaluation, for all calls."""


@dataclass(frozen=True)
class Thresholding:
    """The arguments by which a call turns scores into alerts. `rule` reads them for one model."""

    threshold: object = None
    """A number, a column, a `PolicyTable` or None."""
    default: object = None
    """The argument `default_threshold`, for rows that a column or a policy gives no threshold."""
    at: OperatingPoint | None = None
    """A target, such as a recall of 0.9, for which each slice finds its own threshold."""

    @property
    def is_given(self) -> bool:
        """Return whether the call passed any of these arguments."""
        return any(argument is not None for argument in (self.threshold, self.default, self.at))

    def rule(
        self, columns: Columns, slicing: Slicing, name: str = "threshold"
    ) -> DecisionRule | None:
        """Return the decision rule for the model of `columns`, or None if the call gives none.

        `name` is what error messages call the argument that holds the threshold.
        """
        threshold = self.threshold
        if self.at:
            if threshold is not None or self.default is not None:
                raise SchemaError(
                    "at= finds each slice's threshold, so it cannot be given one too. Pass "
                    "`threshold=None, default_threshold=None`, or `at=None`."
                )
            return self.at

        default = None
        if self.default is not None:
            default = options.number(self.default, "default_threshold")
        if isinstance(threshold, PolicyTable):
            return _read_policy_table(threshold, columns, slicing, default)

        _refuse_list_of_thresholds(threshold, name)
        _refuse_number_as_text(threshold, name, columns.source)
        # A Boolean is refused as a wrong number, and not looked up as a column.
        is_number = options.is_number(threshold) or isinstance(threshold, bool)
        if threshold is not None and not is_number:
            return ThresholdColumn(columns.numeric_field(threshold, name), default)
        if default is not None:
            raise SchemaError(
                "default_threshold= fills the gaps of a policy or a column passed as threshold=. "
                f"For one threshold everywhere, pass `threshold={default!r}, "
                f"default_threshold=None`."
            )
        if threshold is None:
            return None
        return Grid((options.number(threshold, name),))


def _read_policy_table(
    table: PolicyTable, columns: Columns, slicing: Slicing, default: float | None
) -> Policy:
    """Return the policy, whose keys may name those of the table's `by` as well as the slicing's."""
    extra_keys = find_keys(columns.source, table.by, "by")
    if table.is_dict and columns.average == "binary" and CLASS not in columns.source.names:
        n_segment_keys = len(slicing.keys) - slicing.n_group_keys
        key = _key_of_dict(table, extra_keys or slicing.keys[:n_segment_keys])
        return read_policy(table.source, columns, slicing, default, key)
    key_by_name = {key.name: key for key in (*extra_keys, *slicing.keys)}
    slicing = replace(slicing, keys=tuple(key_by_name.values()))
    return read_policy(table.source, columns, slicing, default)


def _key_of_dict(table: PolicyTable, keys: Sequence[Field]) -> Field:
    """Return the key by which a dict of thresholds for two classes goes, or refuse the dict."""
    if len(keys) == 1 and not table.is_standing:
        return keys[0]
    # A standing dict would silently go by another key in each call.
    frame = code(polars="pl.DataFrame", pandas="pd.DataFrame")
    raise SchemaError(
        "For two classes, a dict of thresholds goes by the one key in by=, and both must be passed "
        "to the method. Or pass a table that names its key, such as "
        f"threshold={frame}({{'country': ['US'], 'threshold': [0.2]}}). Thresholds by class need "
        "an average=, or for one class against the rest its column as y_score= and pos_label=."
    )


def _refuse_list_of_thresholds(threshold: object, name: str) -> None:
    """Refuse several thresholds. A tuple passes, since it may be the label of a pandas column."""
    if options.is_list(threshold) and not isinstance(threshold, tuple):
        first_few = list(map(options.to_python_scalar, threshold))[:10]
        raise SchemaError(
            f"{name}= takes one number, a column or a policy. For several, call "
            f"`df.clf.sweep({first_few!r})`."
        )


def _refuse_number_as_text(threshold: object, name: str, source: Source) -> None:
    """Refuse text such as "0.2" or "20%", unless a column has that name."""
    if not isinstance(threshold, str):
        return
    match = re.fullmatch(r"(\d*\.?\d+) ?(%?)", threshold)
    if match is None or threshold in source.names:
        return
    digits, percent_sign = match.groups()
    number = float(digits) / 100 if percent_sign else float(digits)
    raise SchemaError(
        f"{name}={threshold!r} is text, which names a column. Pass a number: `{name}={number:g}`."
    )


def swept_rule(
    thresholds: object, no_alert_threshold: float | None = None
) -> tuple[Grid | EveryScore, str | None]:
    """Return the rule for the argument `thresholds`, and a message if it needs probabilities.

    The argument is "all", "logit", a count of evenly spaced thresholds, or a list. "logit" and a
    count spread thresholds over 0..1. For those, the message is the template of the error for
    scores outside that range; otherwise it is None. `no_alert_threshold` is an infinity to add.
    """
    if isinstance(thresholds, str) and thresholds == "all":
        return EveryScore(and_infinity=no_alert_threshold is not None), None

    if isinstance(thresholds, str) and thresholds == "logit":
        values = _logit_grid()
        message = _non_probability_message(thresholds)
    elif options.is_integer(thresholds) and thresholds >= 2:
        values = _evenly_spaced(int(thresholds), "thresholds")
        message = _non_probability_message(thresholds)
    else:
        values = _read_threshold_list(thresholds)
        message = None

    distinct = set(values)
    if no_alert_threshold is not None:
        distinct.add(no_alert_threshold)
    return Grid(tuple(sorted(distinct))), message


def _non_probability_message(thresholds: object) -> str:
    return (
        f"thresholds={thresholds!r} spreads a grid over 0..1. Pass a list on the score's own "
        "scale, as in `thresholds=[{low}, {middle}, {high}]`, or `thresholds='all'`."
    )


def _read_threshold_list(thresholds: object) -> list[float]:
    """Return the numbers in a list of thresholds, and refuse an empty list or any other value."""
    listed = list(thresholds) if options.is_list(thresholds) else []
    if not listed:
        raise SchemaError(
            f"thresholds={thresholds!r} must be a list, as in `thresholds=[0.2, 0.5]`; a count of "
            f"at least 2, as in `thresholds=101`; `thresholds='logit'`; or `thresholds='all'`. "
            "To slice by a column, name it in by=."
        )
    values = _read_numbers(listed, "thresholds")
    _refuse_long_grid(len(set(values)), "thresholds")
    return values


def bin_edges(bins: object) -> tuple[float, ...]:
    """Return the rising edges of calibration bins, both outer ones included.

    The argument is "logit", a count of bins of equal width, or a list of edges.
    """
    if isinstance(bins, str) and bins == "logit":
        # The inner edges are half-decades of the odds, from 1 in a million to a million to 1.
        inner_edges = [1 / (1 + 10 ** (-half_decades / 2)) for half_decades in range(-12, 13)]
        return (0.0, *inner_edges, 1.0)
    if options.is_integer(bins) and bins >= 1:
        return tuple(_evenly_spaced(int(bins) + 1, "bins"))

    edges = _read_numbers(list(bins), "bins") if options.is_list(bins) else []
    _refuse_long_grid(len(edges), "bins")
    are_rising = all(lower < upper for lower, upper in pairwise(edges))
    if len(edges) < 2 or edges[0] < 0 or edges[-1] > 1 or not are_rising:
        raise SchemaError(
            f"bins={bins!r} must be a count, as in `bins=10`; `bins='logit'`; or rising edges "
            "within 0..1, as in `bins=[0, 0.01, 0.1, 1]`."
        )
    return tuple(edges)


def _logit_grid() -> list[float]:
    """Return thresholds in no order, which lie closer together towards 0 and towards 1.

    They are 0, the numbers of two significant digits from 1e-6 to 0.5, and 1 minus each of those.
    """
    # Fractions are exact, so that each threshold is the float that a user would type.
    two_digits = [Fraction(digits, 10**power) for power in range(2, 8) for digits in range(10, 100)]
    lower_half = [Fraction(0), *(value for value in two_digits if value <= 0.5)]
    upper_half = [1 - value for value in lower_half]
    return [float(value) for value in lower_half + upper_half]


def _evenly_spaced(count: int, name: str) -> list[float]:
    """Return `count` numbers from 0 to 1, both included, for the argument called `name`."""
    _refuse_long_grid(count, name)
    # Each is one true division, so that 3 / 10 is the 0.3 that a user types.
    return [i / (count - 1) for i in range(count)]


def _read_numbers(values: list[object], name: str) -> list[float]:
    return [options.number(value, f"Each of {name}=") for value in values]


def _refuse_long_grid(count: int, name: str) -> None:
    """Refuse more than `MAX_THRESHOLDS` values in the argument called `name`."""
    if count <= MAX_THRESHOLDS:
        return
    ending = ", or `thresholds='all'` for every distinct score." if name == "thresholds" else "."
    raise SchemaError(
        f"{name}= asks for {count:,} values; the limit is {MAX_THRESHOLDS:,}. Use fewer" + ending
    )
