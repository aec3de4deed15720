"""How the review gets its figures: by calling the public methods, and keeping their tables."""

import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import polars as pl

from clframe._backends.frames import table_to_polars
from clframe._call.call import Call
from clframe._call.start import FrameWithRoles
from clframe._spec.roles import Roles
from clframe._spec.schema import ALL_KEYS_POOLED, CLASS, GROUPED_BY
from clframe._spec.thresholds import PolicyTable, Thresholding

Method: TypeAlias = Callable[..., object]


class PublicTables:
    """The tables of a review, by name."""

    def __init__(self) -> None:
        self.in_polars: dict[str, pl.DataFrame] = {}
        self.as_given: dict[str, Any] = {}
        """The same tables as their methods gave them, which for a pandas frame is in pandas."""

    def run(
        self,
        name: str,
        method: Method,
        call: Call,
        thresholding: Thresholding | None = None,
        **arguments: object,
    ) -> pl.DataFrame:
        """Run a public method on the review's frame, keep its table, and return that in polars.

        The method gets the roles of `call` and the threshold of `thresholding`. As far as it takes
        them, it also gets the call's average, classes and allowances for missing rows.
        """
        shared: dict[str, object] = {
            "average": call.average,
            "classes": call.classes,
            "allow_unlabelled": call.allowances.unlabelled,
            "allow_unscored": call.allowances.unscored,
        }
        parameters = inspect.signature(method).parameters
        shared = {key: value for key, value in shared.items() if key in parameters}
        if thresholding is not None:
            shared |= {
                "threshold": thresholding.threshold,
                "default_threshold": thresholding.default,
            }
        roles = {key: value for key, value in call.roles.items() if key in Roles.__annotations__}
        table = method(FrameWithRoles(call.backend), **roles, **shared | arguments)
        self.as_given[name] = table.collect() if isinstance(table, pl.LazyFrame) else table
        self.in_polars[name] = table_to_polars(self.as_given[name])
        return self.in_polars[name]

    def keep_policy(self, policy: PolicyTable, keys: list[str]) -> None:
        """Keep the keys and thresholds of the user's policy. A dict goes by the one key."""
        source = policy.source
        names = source.names[: source.names.index("threshold") + 1]
        fields = [source.key_field(name, "policy") for name in names]
        table = source.lazy().select(field.expr.alias(field.name) for field in fields).collect()
        if policy.is_dict and len(keys) == 1:
            table = table.rename({CLASS: keys[0]})
        self.in_polars["policy"] = table


def is_whole(table: pl.DataFrame) -> pl.Expr:
    """Return whether each row is about all segments together, as all are without `grouped_by`."""
    if GROUPED_BY in table:
        return pl.col(GROUPED_BY) == ALL_KEYS_POOLED
    return pl.repeat(True, pl.len())


def whole_rows(table: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Return the rows of a table with totals that pool all keys, without the key columns."""
    dropped = {GROUPED_BY, *keys} if GROUPED_BY in table else set()
    return table.filter(is_whole(table))[:, [name for name in table.columns if name not in dropped]]


def segment_rows(table: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Return the rows of a table with totals that pool no key. Without keys there are none."""
    if not keys:
        return table.clear()
    return table.filter(pl.col(GROUPED_BY) == ", ".join(keys)).drop(GROUPED_BY)
