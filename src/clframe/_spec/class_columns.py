"""Reads the roles `y_true`, `y_score` and `y_pred` where they have a value for each class.

Such a role takes one of three forms:

- a dict from class to column;
- a column of arrays, in which the position says which class a value belongs to;
- a column of lists of *tags*, the classes that a row has in a multilabel problem. Lists of scores
  are read as arrays.

Each form becomes one `Field` for each class. The classes are *declared* if they are known before
the rows are scanned.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace

import polars as pl

from clframe._spec import options
from clframe._spec.label_variants import canonical_variants, normalise_label
from clframe._spec.plan import Field, Labelling
from clframe._spec.size_limits import MAX_CLASSES
from clframe._spec.source import Source, wrong_length_error
from clframe._spec.types import Label
from clframe.errors import SchemaError, listing

_ROLES_WITH_CLASSES = ("y_true", "y_score", "y_pred")
_RATE_SUM_TOLERANCE = 1e-6


def read_label_list(argument: object, name: str) -> tuple[Label, ...]:
    """Return the labels that the argument called `name` lists, in order. A set is sorted.

    The list is refused if it is empty or too long, or has a missing or repeated label.
    """
    labels = tuple(map(options.to_python_scalar, argument)) if options.is_list(argument) else ()
    if isinstance(argument, set | frozenset):
        labels = tuple(_sort_labels(labels))
    if len(labels) > MAX_CLASSES:
        raise SchemaError(
            f"{name}= has {len(labels):,} classes; the limit is {MAX_CLASSES:,}. Merge rare ones."
        )
    if not labels or not all(map(_can_be_label, labels)) or len(set(labels)) < len(labels):
        raise SchemaError(
            f"{name}={argument!r} must list label values, each once and none missing, "
            "as in ['ok', 'fraud']."
        )
    return labels


def _can_be_label(value: object) -> bool:
    # NaN is not equal to itself, and comparing pandas' NA gives NA in place of True.
    return isinstance(value, Hashable) and value is not None and (value == value) is True


def _sort_labels(labels: Iterable[Label]) -> list[Label]:
    """Return the labels sorted by type and then by value, so that mixed types can be sorted."""
    return sorted(labels, key=lambda label: (str(type(label)), label))


class ClassColumns:
    """Finds the classes, and a field for each, in the roles of one model."""

    def __init__(self, source: Source, roles: Mapping[str, object]) -> None:
        self._source = source
        self._roles = roles

    def has_value_per_class(self, role: str) -> bool:
        """Return whether the role is a dict of columns, or a column of arrays or lists."""
        return isinstance(self._roles.get(role), Mapping) or self._nested_field(role) is not None

    def declared_classes(self) -> tuple[Label, ...] | None:
        """Return the classes in order, or None if only a scan of the rows can tell them.

        They come from `labels` and from the keys of dicts, which must agree. Without either, they
        come from a `y_true` column of arrays or tags.
        """
        classes_by_role = self._classes_in_arguments()
        if not classes_by_role:
            return self._classes_in_label_column() if self.has_value_per_class("y_true") else None

        (first_role, declared), *later_roles = classes_by_role.items()
        for role, classes in later_roles:
            differing = [
                label
                for label in (*declared, *classes)
                if (label in declared) != (label in classes)
            ]
            if differing:
                raise SchemaError(
                    f"{role}= needs exactly one column for each class in {first_role}=, and they "
                    f"differ in {listing(differing)}. Give both the same classes."
                )
        return declared

    def fields(self, role: str, find_numeric: Callable[[object, str], Field]) -> tuple[Field, ...]:
        """Return the role's field for each declared class, in their order.

        `find_numeric(column, role)` looks up one of a dict's columns, as numbers.
        """
        argument = self._roles[role]
        classes = self.declared_classes()
        column = self._nested_field(role)
        if isinstance(argument, Mapping):
            return tuple(find_numeric(argument[label], role) for label in classes or ())
        assert column is not None
        if classes is None:
            raise _unknown_classes_error(column, role)
        holds_tags = role != "y_score" and column.dtype == pl.List
        if holds_tags:
            return self._source.tag_indicators(column, classes)
        return self._element_fields(column, len(classes), role)

    def positive_class_score(self, pos_label: Label) -> Field:
        """Return the positive class's score, out of a column with an array of scores on each row.

        Without declared classes, the array must hold two scores, for the classes 0 and 1.
        """
        column = self._nested_field("y_score")
        classes = self.declared_classes()
        assert column is not None
        if options.is_list(pos_label):
            positives = list(pos_label)
        else:
            positives = [1 if pos_label is None else pos_label]

        # The length of a List is not in its type, so it is checked when the rows are read.
        width = column.dtype.size if isinstance(column.dtype, pl.Array) else 2
        if classes is None and (positives != [1] or width != 2):
            raise _unknown_classes_error(column, "y_score")
        classes = classes or (0, 1)
        is_one_class = len(positives) == 1 and positives[0] in classes
        if not is_one_class or (pos_label is None and len(classes) > 2):
            raise SchemaError(
                f"y_score column {column.name!r} has a score for each class. Set one against the "
                f"rest, as in `pos_label=[{classes[-1]!r}]`, or pass `average='per_class'`."
            )

        position = classes.index(positives[0])
        if len(classes) != 2:
            return self._element_fields(column, len(classes), "y_score", position)[0]
        scores = self._element_fields(column, 2, "y_score")
        negative_score = scores[1 - position]
        return self._source.second_of_two_probabilities(column, negative_score, scores[position])

    def _classes_in_arguments(self) -> dict[str, tuple[Label, ...]]:
        """Return the classes that `labels` lists and that each dict has as keys, by role."""
        listed_by_role = {"labels": self._roles["labels"]} if "labels" in self._roles else {}
        for role in _ROLES_WITH_CLASSES:
            argument = self._roles.get(role)
            if isinstance(argument, Mapping):
                listed_by_role[role] = list(argument)

        is_unordered = isinstance(listed_by_role.get("labels"), set | frozenset)
        if is_unordered and any(map(self._is_positional, _ROLES_WITH_CLASSES)):
            raise SchemaError(
                "labels= is a set, which has no order, and it must say which place in the array "
                "is which class. Pass a list in that order, such as a fitted model's classes_."
            )
        return {role: read_label_list(listed, role) for role, listed in listed_by_role.items()}

    def _classes_in_label_column(self) -> tuple[Label, ...] | None:
        """Return the classes that a `y_true` column of arrays or tags implies, or None.

        The classes of arrays are their positions. Those of tags are the categories of an Enum, or
        else the sorted tags that occur, if the frame is in memory.
        """
        actual = self._nested_field("y_true")
        predicted = self._nested_field("y_pred")
        assert actual is not None
        if isinstance(actual.dtype, pl.Array):
            return tuple(range(actual.dtype.size))
        tag_dtype = getattr(actual.dtype, "inner", None)
        if isinstance(tag_dtype, pl.Enum):
            return tuple(tag_dtype.categories)
        # The order of an array of scores cannot be told from tags.
        if self.has_value_per_class("y_score") or (predicted and predicted.dtype == pl.Array):
            return None
        tags = self._distinct_tags([column for column in (actual, predicted) if column])
        return read_label_list(_sort_labels(tags), "y_true") if tags else None

    def _distinct_tags(self, columns: Iterable[Field]) -> set[Label]:
        """Return the non-blank tags in these columns, with the variants of one tag merged."""
        tags: set[Label] = set()
        for column in columns:
            lists = self._source.values_in_memory(column)
            if len(lists):
                tags.update(lists.explode(empty_as_null=False).drop_nulls().unique())
        canonical = canonical_variants(tags)
        return {canonical.get(tag, tag) for tag in tags if normalise_label(tag) != ""}

    def _element_fields(
        self, column: Field, n_classes: int, role: str, only_position: int | None = None
    ) -> tuple[Field, ...]:
        """Return a field for each position in a column of arrays, or for `only_position` alone."""
        element_dtype = getattr(column.dtype, "inner", pl.Null)
        if not (element_dtype.is_numeric() or element_dtype in (pl.Boolean, pl.Null)):
            raise SchemaError(
                f"{role} column {column.name!r} must hold numbers, but is {column.dtype}."
            )
        if isinstance(column.dtype, pl.Array) and column.dtype.size != n_classes:
            # The type alone shows the fault, so it is a SchemaError and not a DataError.
            raise SchemaError(str(wrong_length_error(column, column.dtype.size, n_classes)))
        positions = range(n_classes) if only_position is None else [only_position]
        return self._source.element_fields(column, n_classes, positions)

    def _is_positional(self, role: str) -> bool:
        """Return whether the role is a column in which a value's position tells its class."""
        column = self._nested_field(role)
        return column is not None and (role == "y_score" or column.dtype == pl.Array)

    def _nested_field(self, role: str) -> Field | None:
        """Return the role's field if it is one column of arrays or lists of plain values."""
        argument = self._roles.get(role)
        if argument is None or isinstance(argument, Mapping):
            return None
        if self._source.as_column_list(argument) is not None:
            return None
        column = self._source.field(argument, role)
        dtype = column.dtype
        # Lists of structs, as polars 1 makes of an Arrow map, hold neither tags nor scores.
        if isinstance(dtype, pl.List | pl.Array) and not dtype.inner.is_nested():
            return column
        return None


def _unknown_classes_error(column: Field, role: str) -> SchemaError:
    return SchemaError(
        f"The classes of {role} column {column.name!r} cannot be known from it. List them in "
        "labels=, in the order of any array of scores, such as a fitted model's classes_."
    )


def representative_field(class_fields: tuple[Field, ...]) -> Field:
    """Return one field that stands for those of all classes in messages and in checks of type.

    It has their first few names and their common type, or else Float64. It holds no values.
    """
    names = list(dict.fromkeys(column.name for column in class_fields))
    name = ", ".join(names[:3])
    if len(names) > 3:
        name += ", ..."
    dtypes = {column.dtype for column in class_fields}
    dtype = dtypes.pop() if len(dtypes) == 1 else pl.Float64()
    return Field(name, dtype, pl.lit(None))


def read_class_rates(
    labelling: Labelling, assume_prevalence: object
) -> tuple[Labelling, tuple[float, ...]]:
    """Return the labelling with its classes declared, and the base rate assumed for each class.

    `assume_prevalence` is a dict from class to base rate. Its keys declare the classes, if nothing
    else has.
    """
    if not isinstance(assume_prevalence, Mapping):
        raise SchemaError(
            "With several classes, assume_prevalence= is a dict from each class to its base rate."
        )
    classes = labelling.declared_classes or read_label_list(
        list(assume_prevalence), "assume_prevalence"
    )
    differing = set(classes) ^ set(assume_prevalence)
    if differing:
        raise SchemaError(
            "assume_prevalence= needs a base rate for each class, and differs from them in "
            f"{listing(differing)}."
        )

    rates = tuple(options.number(assume_prevalence[label], "Each base rate") for label in classes)
    are_in_range = all(0 < rate < 1 for rate in rates)
    is_multilabel = bool(labelling.indicators)
    has_valid_sum = is_multilabel or abs(sum(rates) - 1) < _RATE_SUM_TOLERANCE
    if not (are_in_range and has_valid_sum):
        raise SchemaError(
            "Base rates must lie strictly between 0 and 1, and add up to 1 if each row has one "
            "class."
        )
    return replace(labelling, declared_classes=classes), rates
