"""Roles that have a value for each class: a dict of columns, an array, or a list of tags."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace

import polars as pl

from clframe._spec import options
from clframe._spec.label_variants import normalise_label, one_spelling
from clframe._spec.plan import Field, Labelling
from clframe._spec.size_limits import MAX_CLASSES
from clframe._spec.source import Source, wrong_length_error
from clframe._spec.types import Label
from clframe.errors import SchemaError, listing

_ROLES = ("y_true", "y_score", "y_pred")


def read_label_list(given: object, name: str) -> tuple[Label, ...]:
    labels = tuple(map(options.to_python_scalar, given)) if options.is_list(given) else ()
    if isinstance(given, set | frozenset):
        labels = tuple(sorted(labels, key=lambda label: (str(type(label)), label)))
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


class ClassColumns:
    def __init__(self, source: Source, roles: Mapping[str, object]) -> None:
        self._source, self._roles = source, roles

    def has(self, role: str) -> bool:
        return isinstance(self._roles.get(role), Mapping) or self._nested(role) is not None

    def declared(self) -> tuple[Label, ...] | None:
        """The classes in order, if `labels`, a dict or the columns themselves say."""
        named = {"labels": self._roles["labels"]} if "labels" in self._roles else {}
        named |= {
            role: list(given)
            for role in _ROLES
            if isinstance(given := self._roles.get(role), Mapping)
        }
        if isinstance(named.get("labels"), set | frozenset) and any(
            map(self._is_positional, _ROLES)
        ):
            raise SchemaError(
                "labels= is a set, which has no order, and it must say which place in the array "
                "is which class. Pass a list in that order, such as a fitted model's classes_."
            )
        lists = {role: read_label_list(given, role) for role, given in named.items()}
        if not lists:
            return self._of_the_labels() if self.has("y_true") else None
        (first, declared), *others = lists.items()
        for role, own in others:
            if differing := [c for c in (*declared, *own) if (c in declared) != (c in own)]:
                raise SchemaError(
                    f"{role}= needs exactly one column for each class in {first}=, and they differ "
                    f"in {listing(differing)}. Give both the same classes."
                )
        return declared

    def fields(self, role: str, numeric: Callable[[object, str], Field]) -> tuple[Field, ...]:
        """One for each class. `numeric` finds a column of numbers."""
        given, classes, column = self._roles[role], self.declared(), self._nested(role)
        if isinstance(given, Mapping):
            return tuple(numeric(given[label], role) for label in classes or ())
        assert column is not None
        if classes is None:
            raise _unknown_classes(column, role)
        if role != "y_score" and column.dtype == pl.List:
            return self._source.tag_indicators(column, classes)
        return self._elements(column, len(classes), role)

    def of_positive_class(self, pos_label: Label) -> Field:
        """Its score, out of an array. Without `labels`, that is the second of two."""
        column, classes = self._nested("y_score"), self.declared()
        assert column is not None
        listed = (
            list(pos_label)
            if options.is_list(pos_label)
            else [1 if pos_label is None else pos_label]
        )
        width = column.dtype.size if isinstance(column.dtype, pl.Array) else 2
        if classes is None and (listed != [1] or width != 2):
            raise _unknown_classes(column, "y_score")
        classes = classes or (0, 1)
        if len(listed) != 1 or listed[0] not in classes or (pos_label is None and len(classes) > 2):
            raise SchemaError(
                f"y_score column {column.name!r} has a score for each class. Set one against the "
                f"rest, as in `pos_label=[{classes[-1]!r}]`, or pass `average='per_class'`."
            )
        place = classes.index(listed[0])
        if len(classes) != 2:
            return self._elements(column, len(classes), "y_score", place)[0]
        both = self._elements(column, 2, "y_score")
        return self._source.second_of_two_probabilities(column, both[1 - place], both[place])

    def _elements(
        self, column: Field, count: int, role: str, only: int | None = None
    ) -> tuple[Field, ...]:
        inner = getattr(column.dtype, "inner", pl.Null)
        if not (inner.is_numeric() or inner in (pl.Boolean, pl.Null)):
            raise SchemaError(
                f"{role} column {column.name!r} must hold numbers, but is {column.dtype}."
            )
        if isinstance(column.dtype, pl.Array) and column.dtype.size != count:
            raise SchemaError(str(wrong_length_error(column, column.dtype.size, count)))
        return self._source.element_fields(column, count, range(count) if only is None else [only])

    def _is_positional(self, role: str) -> bool:
        column = self._nested(role)
        return column is not None and (role == "y_score" or column.dtype == pl.Array)

    def _nested(self, role: str) -> Field | None:
        given = self._roles.get(role)
        if (
            given is None
            or isinstance(given, Mapping)
            or self._source.as_column_list(given) is not None
        ):
            return None
        column = self._source.field(given, role)
        # Lists of records, as polars 1 makes of an Arrow map, hold neither tags nor scores.
        dtype = column.dtype
        is_flat = isinstance(dtype, pl.List | pl.Array) and not dtype.inner.is_nested()
        return column if is_flat else None

    def _of_the_labels(self) -> tuple[Label, ...] | None:
        actual, predicted = self._nested("y_true"), self._nested("y_pred")
        assert actual is not None
        if isinstance(actual.dtype, pl.Array):
            return tuple(range(actual.dtype.size))
        if isinstance(inner := getattr(actual.dtype, "inner", None), pl.Enum):
            return tuple(inner.categories)
        # The order of an array of scores cannot be told from tags.
        if self.has("y_score") or (predicted and predicted.dtype == pl.Array):
            return None
        columns = [
            self._source.values_in_memory(column) for column in (actual, predicted) if column
        ]
        tags = {
            tag
            for each in columns
            if len(each)
            for tag in each.explode(empty_as_null=False).drop_nulls().unique()
        }
        spelt = one_spelling(tags)
        tags = {spelt.get(tag, tag) for tag in tags if normalise_label(tag) != ""}
        return (
            read_label_list(sorted(tags, key=lambda tag: (str(type(tag)), tag)), "y_true")
            if tags
            else None
        )


def _unknown_classes(column: Field, role: str) -> SchemaError:
    return SchemaError(
        f"The classes of {role} column {column.name!r} cannot be known from it. List them in "
        "labels=, in the order of any array of scores, such as a fitted model's classes_."
    )


def standing_for(fields: tuple[Field, ...]) -> Field:
    """One field for messages and types, where there is one for each class."""
    names = list(dict.fromkeys(each.name for each in fields))
    dtypes = {each.dtype for each in fields}
    name = ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")
    return Field(name, dtypes.pop() if len(dtypes) == 1 else pl.Float64(), pl.lit(None))


def read_class_rates(labelling: Labelling, given: object) -> tuple[Labelling, tuple[float, ...]]:
    """`assume_prevalence` for several classes. Its keys declare them, if nothing else does."""
    if not isinstance(given, Mapping):
        raise SchemaError(
            "With several classes, assume_prevalence= is a dict from each class to its base rate."
        )
    declared = labelling.declared_classes or read_label_list(list(given), "assume_prevalence")
    if differing := set(declared) ^ set(given):
        raise SchemaError(
            "assume_prevalence= needs a base rate for each class, and differs from them in "
            f"{listing(differing)}."
        )
    rates = tuple(options.number(given[label], "Each base rate") for label in declared)
    if not all(0 < rate < 1 for rate in rates) or not (
        labelling.indicators or abs(sum(rates) - 1) < 1e-6
    ):
        raise SchemaError(
            "Base rates must lie strictly between 0 and 1, and add up to 1 if each row has one "
            "class."
        )
    return replace(labelling, declared_classes=declared), rates
