"""Checks the arguments that need no frame: numbers, fractions, flags and choices.

A function that returns an argument's value raises `SchemaError` for a wrong one, with the
argument's `name` in the message.
"""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import TypeGuard

import numpy as np
import polars as pl

from clframe._spec.types import Label
from clframe.errors import SchemaError, did_you_mean, listing

_ENGINE_EXPRESSION_TYPES = {
    ("narwhals", "Expr"),
    ("pyspark", "Column"),
    ("_duckdb", "Expression"),
    ("duckdb", "Expression"),
    ("ibis", "Value"),
    ("ibis", "Deferred"),
}
"""The package and the class name of each type of expression other than polars'."""


def is_number(value: object) -> TypeGuard[float]:
    """Return whether the value is a real number of any type, other than a Boolean."""
    return isinstance(value, Real | Decimal) and not isinstance(value, bool)


def is_integer(value: object) -> TypeGuard[int]:
    """Return whether the value is an integer of any type, other than a Boolean."""
    return isinstance(value, Integral) and not isinstance(value, bool)


def is_list(value: object) -> TypeGuard[Iterable[object]]:
    """Return whether the value is an iterable other than text, a dict or an expression."""
    if not isinstance(value, Iterable) or isinstance(value, str | bytes | Mapping):
        return False
    return not is_expression(value)


def is_expression(value: object) -> bool:
    """Return whether the value is a column expression, of polars or of another library."""
    return isinstance(value, pl.Expr) or is_engine_expression(value)


def is_engine_expression(value: object) -> bool:
    """Return whether the value is an expression of narwhals, Spark, DuckDB or Ibis.

    This goes by the names of its classes, so that no engine has to be installed.
    """
    types = {(base.__module__.split(".")[0], base.__name__) for base in type(value).__mro__}
    return not types.isdisjoint(_ENGINE_EXPRESSION_TYPES)


def number(value: object, name: str, *, finite: bool = False) -> float:
    """Return the argument as a float. NaN is refused, and with `finite` so is infinity."""
    overflows = is_integer(value) and abs(value) > sys.float_info.max
    if not is_number(value) or overflows or math.isnan(value) or (finite and math.isinf(value)):
        kind = "a finite number" if finite else "a number"
        raise SchemaError(f"{name} must be {kind}, such as 0.5, not {value!r}.")
    return float(value)


def fraction(value: object, name: str, example: float = 0.95) -> float:
    """Return the argument as a float strictly between 0 and 1, such as a level or a rate.

    An error suggests `example`, unless the value looks like a percentage and can be converted.
    """
    if is_number(value) and 0 < value < 1:
        return float(value)
    if is_number(value) and 1 < value < 100:
        example = value / 100
    raise SchemaError(
        f"{name}={value!r} must be a number strictly between 0 and 1, as in `{name}={example:g}`."
    )


def flag(value: object, name: str) -> bool:
    """Return the argument, which must be True or False."""
    if not isinstance(value, bool | np.bool_):
        raise SchemaError(f"{name}={value!r} must be True or False, as in `{name}=True`.")
    return bool(value)


def choice(value: object, name: str, options: Sequence[str]) -> str:
    """Return the argument, which must be one of the options."""
    if not isinstance(value, str) or value not in options:
        raise SchemaError(
            f"{name}={value!r} is not known.{did_you_mean(value, options, name)} "
            f"Use one of: {listing(options)}."
        )
    return value


def to_python_scalar(value: object) -> Label:
    """Return a numpy scalar as the Python value that it stands for, and others unchanged."""
    return value.item() if isinstance(value, np.generic) else value


def as_key(value: object) -> object:
    """Return the value of a key as polars holds it, which for pandas' bins and periods is text."""
    if type(value).__name__ in ("Interval", "Period"):
        return str(value)
    # pandas writes a missing key as NaN, NaT or NA.
    if type(value).__name__ in ("NAType", "NaTType") or value != value:
        return None
    return to_python_scalar(value)
