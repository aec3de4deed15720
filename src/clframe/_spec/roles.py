"""Roles: which column means what, and whether its type can."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from datetime import date, tzinfo
from typing import TypedDict

import polars as pl

from clframe._spec import options
from clframe._spec.plan import NO_LABELS, Calendar, Field, Instant, Labelling
from clframe._spec.schema import CELLS
from clframe._spec.size_limits import MAX_CLASSES
from clframe._spec.source import Source, each_once, such_as
from clframe._spec.times import microseconds, read_calendar
from clframe._spec.types import Column, Label, is_text
from clframe.errors import SchemaError, did_you_mean, listing, nearest


class Roles(TypedDict, total=False):
    """What the columns mean. A column is a name or a polars expression."""

    y_true: Column
    y_score: Column | Sequence[Column] | Mapping[Label, Column]
    y_pred: Column | Sequence[Column]
    pos_label: Label
    labels: Sequence[Label] | None
    sample_weight: Column
    cluster: Column
    amount: Column
    time: Column
    time_zone: str | tzinfo | None
    labelled_until: date | str | None
    costs: Mapping[str, float | Column] | None


# What other libraries call them.
_SYNONYMS = {
    "sample_weight": ("weight", "weights"),
    "by": ("group_by", "groupby", "group", "segment"),
    "y_score": ("score", "y_prob", "y_proba"),
    "y_true": ("label", "target", "y"),
    "every": ("freq", "window"),
    "threshold": ("cutoff",),
}


def merge(
    earlier: Mapping[str, object], later: Mapping[str, object], arguments: Iterable[str] = ()
) -> dict[str, object]:
    """Later roles replace earlier ones, and None takes a role away."""
    roles = list(Roles.__annotations__)
    for name in later.keys() - roles:
        meant = {each: k for k in (*roles, *arguments) for each in (k, *_SYNONYMS.get(k, ()))}
        fix, value = f"The roles are: {listing(roles, most=20)}.", later[name]
        if (found := nearest(name, meant)) is not None:
            fix = f"Did you mean {meant[str(found)]!r}?"
            if isinstance(value, str | float | int) and meant[str(found)] != f"{name}s":
                fix += f" In its place, pass `{meant[str(found)]}={value!r}`."
        raise SchemaError(f"{name}= is neither an argument of this method nor a role. {fix}")
    return {name: value for name, value in {**earlier, **later}.items() if value is not None}


class Columns:
    """The roles of one call, looked up in its frame as they are needed."""

    def __init__(
        self, source: Source, roles: Mapping[str, object], name: str | None = None
    ) -> None:
        self.source, self.model_name = source, name
        self.roles = dict(roles)
        if "y_score" not in roles and "y_pred" not in roles:
            self.roles |= {name: name for name in ("y_score", "y_pred") if name in source.names}

    def each_model(self) -> list["Columns"]:
        """The roles as each model sees them, if `y_score` or `y_pred` lists several."""
        given = {role: self.roles[role] for role in ("y_score", "y_pred") if role in self.roles}
        lists = {role: self.source.listed(value) for role, value in given.items()}
        if all(listed is None for listed in lists.values()):
            return [self]
        if len({None if listed is None else len(listed) for listed in lists.values()}) > 1:
            raise SchemaError(
                "y_score= and y_pred= must list the same models, in the same order. Or take one "
                "of the two away, as in `y_pred=None`."
            )
        role = next(iter(lists))
        return [
            Columns(self.source, self.roles | dict(zip(lists, own, strict=True)), name)
            for name, *own in zip(
                self.model_names(lists[role] or [], role),
                *(listed or [] for listed in lists.values()),
                strict=True,
            )
        ]

    def model_names(self, listed: Sequence[object], role: str) -> list[str]:
        if not listed or any(isinstance(each, Mapping) for each in listed):
            raise SchemaError(
                f"As a list, {role}= takes one column for each model, as in {role}=['v1', 'v2']. "
                "Evaluate models that have a column per class one at a time."
            )
        names = [self.source.field(each, role).name for each in listed]
        if repeated := [name for name in dict.fromkeys(names) if names.count(name) > 1]:
            raise SchemaError(
                f"{role}= has the model {listing(repeated)} twice. {each_once(listed, role)}"
            )
        return names

    @property
    def has_labels(self) -> bool:
        return "y_true" in self.roles or "y_true" in self.source.names

    def require_labels(self) -> None:
        if not self.has_labels:
            raise self._unnamed(
                "the actual label with y_true=",
                "y_true",
                " Without labels, ask for `metrics=['total_alerts', 'total_alert_rate']`.",
            )

    def labelling(self, average: str = "binary") -> Labelling:
        actual = NO_LABELS
        if self.has_labels:
            actual = self.label(self.roles.get("y_true", "y_true"), "y_true")
        declared = self.declared_classes()
        pos_label = self.roles.get("pos_label")
        if average != "binary" or pos_label is None:
            return Labelling(actual, None, declared, average, self._labelled_until())
        several = options.is_list(pos_label)
        positives = _label_list(pos_label if several else [pos_label], "pos_label")
        for label in positives:
            if declared is not None and label not in declared:
                raise SchemaError(
                    f"pos_label {label!r} is not in labels=.{did_you_mean(label, declared)} "
                    f"Use one of: {listing(declared)}."
                )
        return Labelling(
            actual, positives if several else positives[0], declared, until=self._labelled_until()
        )

    def _labelled_until(self) -> Instant | None:
        if (given := self.roles.get("labelled_until")) is None:
            return None
        calendar = self.calendar("labelled_until=")
        return Instant(calendar.time, microseconds(given, "labelled_until=", calendar))

    @property
    def has_class_scores(self) -> bool:
        return isinstance(self.roles.get("y_score"), Mapping)

    def require_output(self) -> None:
        if "y_score" not in self.roles and "y_pred" not in self.roles:
            raise self._unnamed("the model's output with y_score= or y_pred=", "y_score")

    def score(self, needed_for: str) -> Field:
        self.require_output()
        if "y_score" not in self.roles:
            raise SchemaError(
                f"{needed_for} needs scores, and only y_pred is in force. Name the column of "
                "scores with y_score=."
            )
        if self.has_class_scores:
            raise SchemaError(
                "y_score= has a column per class, and this call is for two classes. Pass one "
                "class's column with pos_label=[that class], or call report(average='per_class'), "
                "'macro', 'weighted' or 'micro'."
            )
        return self.numeric(self.roles["y_score"], "y_score")

    def class_scores(self) -> tuple[Field, ...]:
        given, classes = self.roles["y_score"], self.declared_classes() or ()
        assert isinstance(given, Mapping)
        return tuple(self.numeric(given[label], "y_score") for label in classes)

    def prediction(self) -> Field | None:
        return self.label(self.roles["y_pred"], "y_pred") if "y_pred" in self.roles else None

    def calendar(self, needed_for: str, column: object = None) -> Calendar:
        column = self.roles.get("time") if column is None else column
        if column is None:
            raise SchemaError(
                f"{needed_for} needs to know when each row happened. Add time=, naming that column"
                + "".join(f", as in `time={name!r}`" for name in self.source.times()[:1])
                + "."
            )
        return read_calendar(self.source, column, self.roles.get("time_zone"))

    def weight(self) -> Field | None:
        column = self.roles.get("sample_weight")
        return None if column is None else self.numeric(column, "sample_weight")

    def amount(self) -> Field | None:
        column = self.roles.get("amount")
        return None if column is None else self.numeric(column, "amount")

    def cluster(self) -> Field | None:
        column = self.roles.get("cluster")
        return None if column is None else self.label(column, "cluster")

    def prevalence(self, given: object) -> float | Field | None:
        if given is None:
            return None
        if options.is_number(given) or isinstance(given, bool):
            return options.fraction(given, "assume_prevalence", 0.01)
        return self.numeric(given, "assume_prevalence")

    def costs(self) -> dict[str, float | Field]:
        given = self.roles.get("costs")
        if given is None:
            return {}
        if not isinstance(given, Mapping) or not given:
            raise SchemaError(
                f"costs={given!r} must be a dict from outcome to a number or a column, as in "
                "`costs={'fp': 5, 'fn': 100}`."
            )
        for cell in given:
            options.choice(cell, "costs key", CELLS)
        return {
            cell: options.number(cost, f"costs[{cell!r}]", finite=True)
            if options.is_number(cost)
            else self.numeric(cost, f"costs[{cell!r}]")
            for cell, cost in (dict.fromkeys(CELLS, 0) | dict(given)).items()
        }

    def label(self, column: object, role: str) -> Field:
        return single_valued(self.source.field(column, role), role)

    def numeric(self, column: object, role: str) -> Field:
        found = self.source.field(column, role)
        if found.dtype.is_numeric() or found.dtype in (pl.Boolean, pl.Null):
            return found
        values = self.source.examples(found)
        if len(values) and values.count() == 0:
            # A column that is empty in a CSV file is read as text.
            return Field(found.name, pl.Float64(), found.read.cast(pl.Float64))
        values = values.drop_nulls()
        if found.dtype == pl.String and len(values):
            unreadable = values.filter(values.cast(pl.Float64, strict=False).is_null())
            values = unreadable if len(unreadable) else values
        raise SchemaError(
            f"{role} column {found.name!r} must hold numbers, but is {found.dtype}"
            f"{such_as(values)}. {_to_numbers(found, values, role)}"
            + (" Labels go in y_true=, and predicted ones in y_pred=." if role == "y_score" else "")
        )

    def declared_classes(self) -> tuple[Label, ...] | None:
        declared = _label_list(self.roles["labels"], "labels") if "labels" in self.roles else None
        if not isinstance(given := self.roles.get("y_score"), Mapping):
            return declared
        scored = _label_list(list(given), "y_score")
        if declared is not None and set(declared) != set(scored):
            raise SchemaError(
                f"y_score= needs exactly one column for each class in labels=, and they differ in "
                f"{listing(c for c in (*declared, *scored) if (c in declared) != (c in scored))}. "
                "Give both the same classes."
            )
        return declared or scored

    def _unnamed(self, what: str, default: str, more: str = "") -> SchemaError:
        others = [name for name in self.source.names if name not in Roles.__annotations__]
        return SchemaError(
            f"The frame has no column {default!r}, so name {what}."
            f"{did_you_mean(default, others, default)} "
            f"It has: {listing(self.source.names, most=20)}.{more}"
        )


def single_valued(column: Field, role: str) -> Field:
    if column.dtype.is_nested() or column.dtype == pl.Object:
        raise SchemaError(
            f"{role} column {column.name!r} is {column.dtype}, and must hold one plain value per "
            "row. Pick one part of it with an expression, or explode the frame first."
        )
    return column


def _to_numbers(column: Field, unreadable: pl.Series, role: str) -> str:
    if not is_text(column.dtype):
        return "Convert it first."
    text = f"pl.col({column.name!r}).cast(pl.String).str.strip_chars()"
    number = f"{text}.cast(pl.Float64, strict=False)"
    if len(unreadable) and unreadable.cast(pl.String).str.ends_with("%").any():
        number = f"{text}.str.strip_suffix('%').cast(pl.Float64, strict=False) / 100"
    elif len(unreadable) and unreadable.cast(pl.String).str.contains(r"^-?\d+,\d+$").any():
        number = f"{text}.str.replace(',', '.').cast(pl.Float64, strict=False)"
    line = f"`{role}={number}`" if role in Roles.__annotations__ else number
    return (
        f"Convert it, with what is no number as missing: {line}. Or read the file again with its "
        "decimal mark and its word for missing."
    )


def _label_list(given: object, name: str) -> tuple[Label, ...]:
    labels = tuple(map(options.plain, given)) if options.is_list(given) else ()
    if len(labels) > MAX_CLASSES:
        raise SchemaError(
            f"{name}= has {len(labels):,} classes; the limit is {MAX_CLASSES:,}. Merge rare ones."
        )
    usable = all(isinstance(v, Hashable) and v is not None and (v == v) is True for v in labels)
    if not labels or not usable or len(set(labels)) < len(labels):
        raise SchemaError(
            f"{name}={given!r} must list label values, each once and none missing, "
            "as in ['ok', 'fraud']."
        )
    return labels
