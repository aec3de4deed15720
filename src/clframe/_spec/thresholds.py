"""How scores become alerts: one threshold, a grid, a column or a policy. And probability bins."""

import re
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise
from typing import cast

from clframe._spec import options
from clframe._spec.columns import Columns
from clframe._spec.plan import (
    DecisionRule,
    EveryScore,
    Grid,
    OperatingPoint,
    Slicing,
    ThresholdColumn,
)
from clframe._spec.policy import read_policy
from clframe._spec.size_limits import MAX_THRESHOLDS
from clframe._spec.slices import find_keys
from clframe._spec.source import Source
from clframe.errors import SchemaError

DEFAULT_THRESHOLD = 0.5


@dataclass(frozen=True)
class PolicyTable:
    """A table of thresholds that was passed as `threshold`, and has not been checked yet."""

    source: Source
    by: object = None
    """More expressions that its keys may name, for a call that is not sliced by them."""


@dataclass(frozen=True)
class Thresholding:
    """How a call wants scores turned into alerts. `rule` works that out for each model."""

    threshold: object = None
    """A number, a column, a `PolicyTable` or None."""
    default: object = None
    """The argument `default_threshold`."""
    at: OperatingPoint | None = None

    @property
    def is_given(self) -> bool:
        return any(given is not None for given in (self.threshold, self.default, self.at))

    def rule(
        self, columns: Columns, slicing: Slicing, name: str = "threshold"
    ) -> DecisionRule | None:
        given = self.threshold
        if self.at and (given is not None or self.default is not None):
            raise SchemaError(
                "at= finds each slice's threshold, so it cannot be given one too. Pass "
                "`threshold=None, default_threshold=None`, or `at=None`."
            )
        if self.at:
            return self.at
        default = (
            None if self.default is None else options.number(self.default, "default_threshold")
        )
        if isinstance(given, PolicyTable):
            named = (*find_keys(columns.source, given.by, "by"), *slicing.keys)
            keys = tuple({key.name: key for key in named}.values())
            return read_policy(given.source, columns, replace(slicing, keys=keys), default)
        if options.is_list(given) and not isinstance(given, tuple):
            raise SchemaError(
                f"{name}= takes one number, a column or a policy. For several, call "
                f"`df.clf.sweep({list(map(options.to_python_scalar, given))[:10]!r})`."
            )
        as_text = isinstance(given, str) and re.fullmatch(r"(\d*\.?\d+) ?(%?)", given)
        if as_text and given not in columns.source.names:
            raise SchemaError(
                f"{name}={given!r} is text, which names a column. Pass a number: "
                f"`{name}={float(as_text[1]) / (100 if as_text[2] else 1):g}`."
            )
        if given is not None and not (options.is_number(given) or isinstance(given, bool)):
            return ThresholdColumn(columns.numeric_field(given, name), default)
        if default is not None:
            raise SchemaError(
                "default_threshold= fills the gaps of a policy or a column passed as threshold=. "
                f"For one threshold everywhere, pass `threshold={default!r}, "
                f"default_threshold=None`."
            )
        return None if given is None else Grid((options.number(given, name),))


def swept_rule(
    thresholds: object, never: float | None = None
) -> tuple[Grid | EveryScore, str | None]:
    """Also why scores must be probabilities, if they must. `never` is an infinity to add."""
    if isinstance(thresholds, str) and thresholds == "all":
        return EveryScore(never is not None), None
    why_probabilities = None
    is_logit = isinstance(thresholds, str) and thresholds == "logit"
    if is_logit or (options.is_integer(thresholds) and thresholds >= 2):
        values = (
            _logit_grid() if is_logit else _evenly_spaced(int(cast(int, thresholds)), "thresholds")
        )
        why_probabilities = (
            f"thresholds={thresholds!r} spreads a grid over 0..1. Pass a list on the score's own "
            "scale, as in `thresholds=[{low}, {middle}, {high}]`, or `thresholds='all'`."
        )
    elif options.is_list(thresholds) and (listed := list(thresholds)):
        values = _numbers(listed, "thresholds")
        _refuse_long_grid(len(set(values)), "thresholds")
    else:
        raise SchemaError(
            f"thresholds={thresholds!r} must be a list, as in `thresholds=[0.2, 0.5]`; a count of "
            f"at least 2, as in `thresholds=101`; `thresholds='logit'`; or `thresholds='all'`."
        )
    grid = Grid(tuple(sorted({*values, *([] if never is None else [never])})))
    return grid, why_probabilities


def bin_edges(bins: object) -> tuple[float, ...]:
    """The edges of calibration bins, both outer ones included."""
    if isinstance(bins, str) and bins == "logit":
        # Half-decades of the odds, from 1 in a million to a million to 1.
        return (0.0, *(1 / (1 + 10 ** (-half / 2)) for half in range(-12, 13)), 1.0)
    if options.is_integer(bins) and bins >= 1:
        return tuple(_evenly_spaced(int(bins) + 1, "bins"))
    edges = _numbers(list(bins), "bins") if options.is_list(bins) else []
    _refuse_long_grid(len(edges), "bins")
    if len(edges) < 2 or edges[0] < 0 or edges[-1] > 1 or any(a >= b for a, b in pairwise(edges)):
        raise SchemaError(
            f"bins={bins!r} must be a count, as in `bins=10`; `bins='logit'`; or rising edges "
            "within 0..1, as in `bins=[0, 0.01, 0.1, 1]`."
        )
    return tuple(edges)


def _logit_grid() -> list[float]:
    """The numbers of two significant digits from 1e-6 to 0.5, one less each, and the ends."""
    low = [Fraction(digits, 10**power) for power in range(2, 8) for digits in range(10, 100)]
    return [float(each) for half in (Fraction(0), *low) if half <= 0.5 for each in (half, 1 - half)]


def _numbers(values: list[object], name: str) -> list[float]:
    return [options.number(value, f"Each of {name}=") for value in values]


def _evenly_spaced(count: int, name: str) -> list[float]:
    _refuse_long_grid(count, name)
    # True division in Python, so that 3 / 10 is the 0.3 that a user types.
    return [i / (count - 1) for i in range(count)]


def _refuse_long_grid(count: int, name: str) -> None:
    if count > MAX_THRESHOLDS:
        raise SchemaError(
            f"{name}= asks for {count:,} values; the limit is {MAX_THRESHOLDS:,}. Use fewer"
            + (", or `thresholds='all'` for every distinct score." if name == "thresholds" else ".")
        )
