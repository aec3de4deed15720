"""Roles: the arguments that say which column means what."""

from collections.abc import Hashable, Mapping, Sequence
from datetime import date, timedelta, tzinfo
from typing import Literal, TypeAlias, TypedDict

from clframe._spec.types import Column, Label, Table
from clframe.errors import SchemaError, listing, nearest

Direction: TypeAlias = Literal["higher", "lower"]


class Roles(TypedDict, total=False):
    """What the columns mean. A column is a name or a polars expression."""

    y_true: Column | Mapping[Label, Column]
    y_score: Column | Sequence[Column] | Mapping[Label, Column]
    y_pred: Column | Sequence[Column] | Mapping[Label, Column]
    pos_label: Label
    labels: Sequence[Label] | None
    abstain: bool | Label | Sequence[Label]
    unscored: Literal["wrong"] | None
    direction: Direction | Mapping[Hashable, Direction] | None
    sample_weight: Column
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
    """With those that a method takes as arguments of its own."""

    threshold: float | Column | Table | Mapping[Label, float]
    default_threshold: float | None


# What other libraries call them.
_SYNONYMS = {
    "sample_weight": ("weight", "weights"),
    "by": ("group_by", "groupby", "group", "segment"),
    "y_score": ("score", "y_prob", "y_proba"),
    "y_true": ("label", "target", "y"),
    "every": ("freq", "window"),
    "threshold": ("cutoff",),
    # And what our other methods call their nearest kin.
    "confidence": ("ci",),
    "ci": ("confidence",),
    "against": ("reference",),
}


def merge(
    earlier: Mapping[str, object], later: Mapping[str, object], arguments: Sequence[str] = ()
) -> dict[str, object]:
    """Later roles replace earlier ones, and None takes a role away."""
    roles = list((Roles if arguments else StandingRoles).__annotations__)
    for name in later.keys() - roles:
        known = [*arguments, *roles]
        meant = {each: k for k in known for each in (k, *_SYNONYMS.get(k, ()))}
        fix, value = "", later[name]
        if (found := nearest(name, meant, likeness=0.7)) is not None:
            fix = f" Did you mean {meant[str(found)]!r}?"
            if isinstance(value, str | float | int) and meant[str(found)] != f"{name}s":
                fix += f" In its place, pass `{meant[str(found)]}={value!r}`."
        raise SchemaError(
            f"{name}= is neither an argument of this method nor a role.{fix} It takes: "
            f"{listing(known, most=40)}."
        )
    return {name: value for name, value in {**earlier, **later}.items() if value is not None}
