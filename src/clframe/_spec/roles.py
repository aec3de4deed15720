"""The roles: the keyword arguments that say which column means what, and how to read it.

Every method takes them. Roles that are set on an evaluation, as with `df.clf(y_true="fraud")`,
*stand* for all calls of its methods. The docstring of `Evaluation` describes each one.
"""

from collections.abc import Hashable, Mapping, Sequence
from datetime import date, timedelta, tzinfo
from typing import Literal, TypeAlias, TypedDict

from clframe._spec.types import Column, Label, Table

Direction: TypeAlias = Literal["higher", "lower"]


class Roles(TypedDict, total=False):
    """The roles that a method takes as `**roles`. A column is a name or a polars expression."""

    y_true: Column | Mapping[Label, Column]
    y_score: Column | Sequence[Column] | Mapping[Label, Column]
    y_pred: Column | Sequence[Column] | Mapping[Label, Column]
    pos_label: Label
    labels: Sequence[Label] | None
    abstain: bool | Label | Sequence[Label]
    unscored: Literal["wrong"] | None
    direction: Direction | Mapping[Hashable, Direction] | None
    # Since this names `int`, as a pandas column's label may be, the command reads "none" as None.
    sample_weight: Column | int | None
    cluster: Column | Sequence[Column]
    unit: Column | Sequence[Column]
    fold: Column | Sequence[Column]
    amount: Column
    time: Column
    time_format: str | None
    time_zone: str | tzinfo | None
    labelled_until: date | timedelta | str | None
    costs: Mapping[str, float | Column] | None


class StandingRoles(Roles, total=False):
    """The roles that can be set on an evaluation: also two that methods take as named arguments."""

    threshold: float | Column | Table | Mapping[Label, float]
    default_threshold: float | None
