"""Plain arguments: numbers, levels, flags and choices."""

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


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, Real | Decimal) and not isinstance(value, bool)


def is_integer(value: object) -> TypeGuard[int]:
    return isinstance(value, Integral) and not isinstance(value, bool)


def is_list(value: object) -> TypeGuard[Iterable[object]]:
    return isinstance(value, Iterable) and not (
        isinstance(value, str | bytes | Mapping) or is_expression(value)
    )


def number(value: object, name: str, *, finite: bool = False) -> float:
    too_large = is_integer(value) and abs(value) > sys.float_info.max
    if not is_number(value) or too_large or math.isnan(value) or (finite and math.isinf(value)):
        kind = "a finite number" if finite else "a number"
        raise SchemaError(f"{name} must be {kind}, such as 0.5, not {value!r}.")
    return float(value)


def fraction(value: object, name: str, example: float = 0.95) -> float:
    """A level or a rate, strictly between 0 and 1."""
    if not is_number(value) or not 0 < value < 1:
        example = value / 100 if is_number(value) and 1 < value < 100 else example
        raise SchemaError(
            f"{name}={value!r} must be a number strictly between 0 and 1, as in "
            f"`{name}={example:g}`."
        )
    return float(value)


def flag(value: object, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise SchemaError(f"{name}={value!r} must be True or False, as in `{name}=True`.")
    return bool(value)


def choice(value: object, name: str, options: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise SchemaError(
            f"{name}={value!r} is not known.{did_you_mean(value, options, name)} "
            f"Use one of: {listing(options)}."
        )
    return value


def to_python_scalar(value: object) -> Label:
    """A numpy scalar as the Python value that it stands for."""
    return value.item() if isinstance(value, np.generic) else value


def is_engine_expression(value: object) -> bool:
    """Told from the type's name, so that no engine has to be installed."""
    kinds = {(kind.__module__.split(".")[0], kind.__name__) for kind in type(value).__mro__}
    return not kinds.isdisjoint(_EXPRESSIONS)


def is_expression(value: object) -> bool:
    return isinstance(value, pl.Expr) or is_engine_expression(value)


_EXPRESSIONS = {
    ("narwhals", "Expr"),
    ("pyspark", "Column"),
    ("_duckdb", "Expression"),
    ("duckdb", "Expression"),
    ("ibis", "Value"),
    ("ibis", "Deferred"),
}
