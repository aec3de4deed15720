"""A value for each row in an engine, which numpy's arithmetic builds into an expression.

So a formula over rows is written once. An array in it has one value for each record of a summary.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Final, cast

import narwhals.stable.v2 as nw
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from clframe._spec.types import AnyExpr, AnyFrame, Array
from clframe._stats.curve import ratio

WITHOUT_LOOPS: Final = "full"
"""How to join two large tables. Postgres takes these for tiny, and for any other kind of join would
try every pair of rows. What matches no row has no weight and no slice, so it is in no sum."""


def _where(holds: AnyExpr, then: AnyExpr, otherwise: AnyExpr) -> AnyExpr:
    return nw.when(holds > 0).then(then).otherwise(otherwise)


def _exp(value: AnyExpr) -> AnyExpr:
    # Postgres raises where a product underflows.
    return nw.when(value < -300).then(-300.0).otherwise(value).exp()


# Truth is 1 and falsehood 0, as in numpy. A null stands for NaN.
_OPERATIONS: dict[object, Callable[..., AnyExpr]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: lambda above, below: ratio(above, below, nw),
    np.power: operator.pow,
    np.negative: lambda value: value * -1,
    np.absolute: lambda value: value.abs(),
    np.exp: _exp,
    np.log: lambda value: value.log(),
    np.logaddexp: lambda a, b: _where(a - b, a, b) + (1 + _exp((a - b).abs() * -1)).log(),
    np.greater: lambda a, b: (a > b).cast(nw.Int32).cast(nw.Float64),
    np.maximum: lambda a, b: nw.when(a < b).then(b).otherwise(a),
    np.minimum: lambda a, b: nw.when(a > b).then(b).otherwise(a),
    np.where: _where,
    np.nan_to_num: lambda value: value.fill_null(0.0),
}


class RowValues(NDArrayOperatorsMixin):
    def __init__(self, make: Callable[..., AnyExpr], *operands: Any) -> None:
        self.make, self.operands = make, operands

    @classmethod
    def of(cls, expression: AnyExpr) -> Array:
        return cast(Array, cls(lambda: expression))

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any
    ) -> "RowValues":
        return RowValues(_OPERATIONS[ufunc], *inputs)

    def __array_function__(
        self, function: object, types: object, inputs: Sequence[Any], options: object
    ) -> "RowValues":
        return RowValues(_OPERATIONS[function], *inputs)

    def __array__(self, *arguments: object, **options: object) -> Array:
        raise TypeError("These rows are in an engine. Reduce them with Summary.row_means.")

    def __getitem__(self, records: Array) -> "RowValues":
        own = (x[records] if isinstance(x, np.ndarray | RowValues) else x for x in self.operands)
        return RowValues(self.make, *own)


@dataclass(frozen=True, eq=False)
class Lookup:
    """A `make` for each record's slice and class, that reads a table of both classes' values."""

    table: AnyFrame
    score: str

    def __call__(self, name: str, positive: AnyExpr) -> AnyExpr:
        return _where(positive, nw.col(f"of_positive_{name}"), nw.col(f"of_negative_{name}"))


class Bindings:
    """What the expressions of one query need: columns for each record, and tables to look in."""

    def __init__(self) -> None:
        self.columns: dict[str, Array] = {}
        self._lookups: list[tuple[Lookup, str]] = []
        self._built: dict[int, tuple[object, AnyExpr]] = {}
        self._depths: dict[int, int] = {}
        self._steps: defaultdict[int, dict[str, AnyExpr]] = defaultdict(dict)

    def expression(self, values: Any) -> AnyExpr:
        if id(values) not in self._built:
            # The values are held, so that no other object can take their id.
            self._built[id(values)] = values, self._build(values)
        return self._built[id(values)][1]

    def applied(self, rows: AnyFrame) -> AnyFrame:
        for lookup, name in self._lookups:
            theirs = {
                f"{column}_{name}": column for column in ("score", "of_positive", "of_negative")
            }
            table = lookup.table.select(**theirs, **{f"slice_{name}": "slice"})
            rows = rows.join(
                table,
                left_on=[name, lookup.score],
                right_on=[f"slice_{name}", f"score_{name}"],
                how=WITHOUT_LOOPS,
            )
        for depth in sorted(self._steps):
            rows = rows.with_columns(**self._steps[depth])
        return rows

    def _build(self, values: Any) -> AnyExpr:
        if isinstance(values, np.ndarray):
            return nw.col(self._uploaded(values.astype(float)))
        if not isinstance(values, RowValues):
            return nw.lit(float(values), nw.Float64)
        if not isinstance(values.make, Lookup):
            return self._as_column(values, values.make(*map(self.expression, values.operands)))
        at, positive = values.operands
        self._lookups.append((values.make, name := self._uploaded(at)))
        return self._as_column(values, values.make(name, self.expression(positive)))

    def _as_column(self, values: RowValues, expression: AnyExpr) -> AnyExpr:
        """Written out at each use, the terms of a formula would double with every branch."""
        if not values.operands:
            return expression
        self._depths[id(values)] = depth = 1 + max(
            self._depths.get(id(x), 0) for x in values.operands
        )
        self._steps[depth][name := f"term_{len(self._depths)}"] = expression
        return nw.col(name)

    def _uploaded(self, values: Array) -> str:
        self.columns[name := f"given_{len(self.columns)}"] = values
        return name
