"""Finds the columns that a call's roles name, and checks that their types suit.

A *role* is an argument that says what a column means, such as `y_true`, `y_score` or
`sample_weight`, or how to read one, such as `pos_label`. A column that has been found is a `Field`:
a name, a type and the expression that reads it. A parameter `needed_for` names the argument or
metric that needs a column, for the error message if there is none.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Literal

import polars as pl

from clframe._spec import options
from clframe._spec.class_columns import ClassColumns, read_label_list, representative_field
from clframe._spec.label_variants import normalise_label
from clframe._spec.labels import unknown_class_message
from clframe._spec.number_formats import parse_numbers
from clframe._spec.plan import NO_LABELS, Calendar, Field, Instant, Labelling, is_text
from clframe._spec.roles import Roles
from clframe._spec.schema import CELLS
from clframe._spec.source import AddedLabel, Source, example_values_phrase, list_once_advice
from clframe._spec.times import read_calendar, read_labelled_until
from clframe._spec.types import Label
from clframe.errors import SchemaError, did_you_mean, listing

_OUTPUT_ROLES = ("y_score", "y_pred")


class Columns:
    """The roles of one call, looked up in its frame as they are needed.

    Parameters
    ----------
    source
        The user's frame.
    roles
        The value of each role that was passed. `y_true` defaults to the column of that name, and
        so do `y_score` and `y_pred` if neither is passed.
    name
        The model's name, if it is one of a list of models.
    average
        "binary", "per_class", or the way in which the classes are averaged.
    takes_classes
        Whether the method can evaluate several classes. It only decides the advice in an error.
    """

    def __init__(
        self,
        source: Source,
        roles: Mapping[str, object],
        name: str | None = None,
        average: str = "binary",
        takes_classes: bool = True,
    ) -> None:
        self.source = source
        self.model_name = name
        self.average = average
        self.takes_classes = takes_classes
        self.roles = dict(roles)
        if "y_score" not in roles and "y_pred" not in roles:
            self.roles |= {role: role for role in _OUTPUT_ROLES if role in source.names}
        default_label = {"y_true": "y_true"} if "y_true" in source.names else {}
        self._class_columns = ClassColumns(source, default_label | self.roles)

    # Several models

    def per_model(self) -> list["Columns"]:
        """Return one `Columns` for each model that `y_score` or `y_pred` lists.

        If neither is a list, there is one model, and the result is `[self]`.
        """
        list_by_role = {
            role: self.source.as_column_list(self.roles[role])
            for role in _OUTPUT_ROLES
            if role in self.roles
        }
        lists = {role: listed for role, listed in list_by_role.items() if listed is not None}
        if not lists:
            return [self]
        lengths = {len(listed) for listed in lists.values()}
        if len(lists) < len(list_by_role) or len(lengths) > 1:
            raise SchemaError(
                "y_score= and y_pred= must list the same models, in the same order. Or take one "
                "of the two away, as in `y_pred=None`."
            )

        naming_role = next(iter(lists))
        models = []
        for position, name in enumerate(self.model_names(lists[naming_role], naming_role)):
            outputs = {role: listed[position] for role, listed in lists.items()}
            models.append(Columns(self.source, self.roles | outputs, name, self.average))
        return models

    def model_names(self, listed: Sequence[object], role: str) -> list[str]:
        """Return the name of each listed model, which is that of its column and must be unique."""
        if not listed or any(isinstance(column, Mapping) for column in listed):
            raise SchemaError(
                f"As a list, {role}= takes one column for each model, as in {role}=['v1', 'v2']. "
                "For several classes, give each model one column of arrays, and name labels=."
            )
        names = [self.source.field(column, role).name for column in listed]
        repeated = [name for name in dict.fromkeys(names) if names.count(name) > 1]
        if repeated:
            raise SchemaError(
                f"{role}= has the model {listing(repeated)} twice. {list_once_advice(listed, role)}"
            )
        return names

    # Labels and classes

    @property
    def has_labels(self) -> bool:
        """Return whether there is a column of true labels."""
        return "y_true" in self.roles or "y_true" in self.source.names

    @property
    def is_multilabel(self) -> bool:
        """Return whether the true or the predicted labels have a value for each class."""
        return any(map(self._class_columns.has_value_per_class, ("y_true", "y_pred")))

    @property
    def declares_multiclass(self) -> bool:
        """Return whether the roles alone show a dict of class scores, or over two classes."""
        has_dict_of_scores = isinstance(self.roles.get("y_score"), Mapping)
        return has_dict_of_scores or len(self.declared_classes() or ()) > 2

    def declared_classes(self) -> tuple[Label, ...] | None:
        """Return the classes in order, if `labels`, a dict's keys or a nested column tell them."""
        return self._class_columns.declared_classes()

    def require_labels(self) -> None:
        """Refuse a call that has no column of true labels."""
        if not self.has_labels:
            raise self._missing_default_error(
                "the actual label with y_true=",
                "y_true",
                " Without labels, ask for `metrics=['total_alerts', 'total_alert_rate']`.",
            )

    def any_label_field(self) -> Field:
        """Return a field that is missing on unlabelled rows: the label, or one tag's indicator."""
        if self._class_columns.has_value_per_class("y_true"):
            return self.class_fields("y_true")[0]
        return self.scalar_field(self.roles.get("y_true", "y_true"), "y_true")

    def labelling(self, classes: object = None) -> Labelling:
        """Return the true label's field, with all that the roles say about its values.

        `classes` is the argument that chooses which classes to show or to average over.
        """
        labelling = self._labelling_of_classes(classes)
        if "unscored" in self.roles:
            options.choice(self.roles["unscored"], "unscored", ("wrong",))
            labelling = replace(labelling, unscored_are_wrong=True)
        abstain = self.roles.get("abstain", False)
        if abstain is False:
            return labelling
        return replace(labelling, abstain=self._read_abstain(abstain, labelling))

    def _labelling_of_classes(self, classes: object) -> Labelling:
        """Return the labelling, but for the roles `unscored` and `abstain`."""
        declared = self.declared_classes()
        actual, indicators = self._true_label_fields()
        chosen = _read_chosen_classes(classes, declared)
        pos_label = self.roles.get("pos_label")
        if self.average == "binary" and pos_label is not None:
            return Labelling(
                actual,
                pos_label=_read_pos_label(pos_label, declared),
                declared_classes=declared,
                labelled_until=self._labelled_until(),
            )
        return Labelling(
            actual,
            declared_classes=declared,
            average=self.average,
            labelled_until=self._labelled_until(),
            chosen_classes=chosen,
            indicators=indicators,
        )

    def _true_label_fields(self) -> tuple[Field, tuple[Field, ...]]:
        """Return the true label's field and, in a multilabel problem, each class's indicator.

        `NO_LABELS` takes the place of any that the frame does not have.
        """
        if not self.is_multilabel:
            if not self.has_labels:
                return NO_LABELS, ()
            return self.scalar_field(self.roles.get("y_true", "y_true"), "y_true"), ()
        if self.average == "binary":
            raise SchemaError(
                "A row can have several labels here, so say how to sum them up: "
                "`average='per_class'`, or 'macro', 'weighted' or 'micro'."
            )
        if not self.has_labels:
            return NO_LABELS, (NO_LABELS,) * len(self.class_fields("y_pred"))
        indicators = self.class_fields("y_true")
        return representative_field(indicators), indicators

    def _read_abstain(
        self, abstain: object, labelling: Labelling
    ) -> tuple[Label, ...] | Literal[True]:
        """Return the predictions that mean "no answer", or True for all that are not a class."""
        if "y_pred" not in self.roles:
            raise SchemaError(
                "abstain= is for predicted labels, and there is no y_pred=. Make the score null "
                "where the model gave no answer, and leave abstain= out."
            )
        if labelling.indicators:
            raise SchemaError(
                "abstain= is for one predicted label on each row. With tags, make the list null "
                "where the model gave no answer."
            )
        if abstain is True:
            return True
        abstentions = _read_one_or_more_labels(abstain, "abstain")
        named_classes = (*(labelling.declared_classes or ()), *labelling.positives)
        classes = set(map(normalise_label, named_classes))
        conflicts = [label for label in abstentions if normalise_label(label) in classes]
        if conflicts:
            raise SchemaError(f"abstain= has {listing(conflicts)}, which is named as a class too.")
        return abstentions

    def _labelled_until(self) -> Instant | None:
        """Return the time from which labels are still pending, if `labelled_until` gives one."""
        argument = self.roles.get("labelled_until")
        if argument is None or (isinstance(argument, str) and argument == "all"):
            return None
        calendar = self.calendar("labelled_until=")
        return Instant(calendar.time, read_labelled_until(argument, self.source, calendar))

    # The model's output

    @property
    def has_class_scores(self) -> bool:
        """Return whether `y_score` has a score for each class, as a dict or a column of arrays."""
        return self._class_columns.has_value_per_class("y_score")

    @property
    def low_scores_alert(self) -> bool:
        """Return whether `direction` says that this model's low scores mean the positive class."""
        direction = self.roles.get("direction", "higher")
        if isinstance(direction, Mapping):
            direction = self._direction_of_this_model(direction)
        return options.choice(direction, "direction", ("higher", "lower")) == "lower"

    def _direction_of_this_model(self, direction_by_column: Mapping[object, object]) -> object:
        """Return the entry for this model's score column, or "higher" if there is none."""
        unknown_names = direction_by_column.keys() - {
            *self.source.names,
            *map(str, self.source.names),
            self.model_name,
        }
        if unknown_names:
            name = next(iter(unknown_names))
            raise SchemaError(
                f"direction= has {name!r}, which is no column."
                f"{did_you_mean(name, self.source.names)}"
            )
        score = self.roles.get("y_score")
        if isinstance(score, Mapping):
            raise SchemaError("The scores of all classes have one direction. Pass it as text.")
        if options.is_expression(score) or isinstance(score, AddedLabel):
            score = self.source.field(score, "y_score").name
        return direction_by_column.get(score, "higher")

    def require_model_output(self) -> None:
        """Refuse a call that has neither scores nor predicted labels."""
        if "y_score" not in self.roles and "y_pred" not in self.roles:
            raise self._missing_default_error(
                "the model's output with y_score= or y_pred=", "y_score"
            )

    def score(self, needed_for: str, *, ranks_only: bool = False) -> Field:
        """Return the numeric score of a binary problem.

        Of an array of scores, that is the positive class's. Ordered categories, such as grades,
        are accepted only with `ranks_only`, which says that the order is all that will be used.
        """
        self.require_model_output()
        if "y_score" not in self.roles:
            raise SchemaError(
                f"{needed_for} needs scores, and only y_pred is in force. Name the column of "
                "scores with y_score=."
            )
        column = self.roles["y_score"]
        self._check_multilabel_roles()
        if isinstance(column, Mapping):
            raise SchemaError(
                "y_score= has a column per class, and this call is for two classes. Pass one "
                "class's column with pos_label=[that class], or pass average='per_class', "
                "'macro', 'weighted' or 'micro'."
            )
        if self.has_class_scores:
            return self._class_columns.positive_class_score(self.roles.get("pos_label"))

        grades = self.source.ordinal_codes(column, "y_score")
        if grades is None:
            return self.numeric_field(column, "y_score")
        if not ranks_only:
            raise SchemaError(
                f"y_score column {grades.name!r} holds ordered grades, which ranking metrics alone "
                "take, as in `metrics='roc_auc'`. To alert from some grade up, pass a Boolean as "
                "y_pred=."
            )
        return grades

    def prediction(self) -> Field | None:
        """Return the column with one predicted label on each row, or None without `y_pred`."""
        self._check_multilabel_roles()
        if "y_pred" not in self.roles:
            return None
        return self.scalar_field(self.roles["y_pred"], "y_pred")

    def prediction_beside(self, score: Field | None) -> Field | None:
        """Return `y_pred`, if this score of two classes could be the confidence in that label."""
        if score is None or not (score.dtype.is_float() or score.dtype.is_decimal()):
            return None
        # A case's score and its prediction may come from different rows.
        if self.average != "binary" or "y_pred" not in self.roles or "unit" in self.roles:
            return None
        try:
            return self.scalar_field(self.roles["y_pred"], "y_pred")
        except SchemaError:
            # A call that decides by this column has refused it already, and others do not need it.
            return None

    def class_fields(self, role: str) -> tuple[Field, ...]:
        """Return the role's field for each declared class, in their order."""
        if not self._class_columns.has_value_per_class(role):
            raise SchemaError(
                f"{role}= needs a value for each class here: a dict from class to column, as in "
                f"{role}={{'cat': 'is_cat', 'dog': 'is_dog'}}, or a column of lists."
            )
        return self._class_columns.fields(role, self.numeric_field)

    def _check_multilabel_roles(self) -> None:
        """Raise any error about multilabel roles now, as it says more than one about the output."""
        if self.is_multilabel:
            self.labelling()

    # The other roles

    def calendar(self, needed_for: str, column: object = None) -> Calendar:
        """Return the time column with its time zone. It is `column`, or else the role `time`."""
        if column is None:
            column = self.roles.get("time")
        if column is None:
            candidates = self.source.time_column_names()
            example = f", as in `time={candidates[0]!r}`" if candidates else ""
            raise SchemaError(
                f"{needed_for} needs to know when each row happened. Add time=, naming that column"
                + example
                + "."
            )
        return read_calendar(
            self.source, column, self.roles.get("time_zone"), self.roles.get("time_format")
        )

    def weight(self) -> Field | None:
        """Return the column that `sample_weight` names, if any."""
        column = self.roles.get("sample_weight")
        return None if column is None else self.numeric_field(column, "sample_weight")

    def amount(self) -> Field | None:
        """Return the column that `amount` names, if any."""
        column = self.roles.get("amount")
        return None if column is None else self.numeric_field(column, "amount")

    def cluster(self) -> Field | None:
        """Return one field that identifies a row's cluster, however many columns `cluster` has."""
        parts = self.key_fields("cluster")
        if not parts:
            return None
        return parts[0] if len(parts) == 1 else self.source.combine_fields(parts)

    def key_fields(self, role: str) -> tuple[Field, ...]:
        """Return the fields of a role that names one column or several, or none if it is unset."""
        argument = self.roles.get(role)
        if argument is None:
            return ()
        listed = self.source.as_column_list(argument)
        if listed is None:
            return (self.scalar_field(argument, role),)
        if not listed:
            raise SchemaError(f"{role}= lists no column. Name one, or leave it out.")
        return tuple(self.scalar_field(column, role) for column in listed)

    def prevalence(self, argument: object) -> float | Field | None:
        """Return the base rate that `assume_prevalence` gives the positive class, if any.

        The argument is a number, a column, or a dict from class to either.
        """
        if argument is None:
            return None
        if isinstance(argument, Mapping):
            positive = self.roles.get("pos_label", 1)
            if not isinstance(positive, Hashable) or positive not in argument:
                raise SchemaError(
                    "assume_prevalence= as a dict needs the positive class among its keys, or an "
                    "average=."
                )
            argument = argument[positive]
        # A Boolean is refused as a wrong number, and not looked up as a column.
        if options.is_number(argument) or isinstance(argument, bool):
            return options.fraction(argument, "assume_prevalence", example=0.01)
        return self.numeric_field(argument, "assume_prevalence")

    def costs(self) -> dict[str, float | Field]:
        """Return the cost of each of tp, fp, fn and tn, as a number or a column.

        An outcome that `costs` leaves out costs 0. Without that role, the dict is empty.
        """
        argument = self.roles.get("costs")
        if argument is None:
            return {}
        if not isinstance(argument, Mapping) or not argument:
            raise SchemaError(
                f"costs={argument!r} must be a dict from outcome to a number or a column, as in "
                "`costs={'fp': 5, 'fn': 100}`."
            )
        for cell in argument:
            options.choice(cell, "costs key", CELLS)
        cost_by_cell = dict.fromkeys(CELLS, 0) | dict(argument)
        return {cell: self._cost(cell, cost) for cell, cost in cost_by_cell.items()}

    def _cost(self, cell: str, cost: object) -> float | Field:
        name = f"costs[{cell!r}]"
        if options.is_number(cost):
            return options.number(cost, name, finite=True)
        return self.numeric_field(cost, name)

    # Single columns

    def scalar_field(self, column: object, role: str) -> Field:
        """Return the field for a column, which must hold one plain value on each row."""
        return require_scalar_values(self.source.field(column, role), role)

    def numeric_field(self, column: object, role: str) -> Field:
        """Return the field for a column, which must hold numbers or Booleans.

        In a frame that is in memory, text such as '0,91' or '91%' is read as numbers.
        """
        field = self.source.field(column, role)
        if field.dtype.is_numeric() or field.dtype in (pl.Boolean, pl.Null):
            return field

        values = self.source.values_in_memory(field)
        has_values = len(values) > 0
        if has_values and values.count() == 0:
            # A column that is empty in a CSV file is read as text.
            return Field(field.name, pl.Float64(), field.expr.cast(pl.Float64))
        if has_values and is_text(field.dtype):
            texts, numbers = parse_numbers(values, field.name, role)
            as_text = field.expr.cast(pl.String)
            parsed = as_text.replace_strict(texts, numbers, default=None, return_dtype=pl.Float64)
            return Field(field.name, pl.Float64(), parsed)

        if is_text(field.dtype):
            fix = "Text is read as numbers only in a frame in memory. Collect it, or convert it."
        else:
            fix = "Convert it first."
        if role == "y_score":
            fix += " Labels go in y_true=, and predicted ones in y_pred=."
        raise SchemaError(
            f"{role} column {field.name!r} must hold numbers, but is {field.dtype}"
            f"{example_values_phrase(values)}. {fix}"
        )

    def _missing_default_error(self, what_to_name: str, role: str, advice: str = "") -> SchemaError:
        """Return the error for a role that was not passed, and has no column of its own name."""
        candidates = [name for name in self.source.names if name not in Roles.__annotations__]
        return SchemaError(
            f"The frame has no column {role!r}, so name {what_to_name}."
            f"{did_you_mean(role, candidates, role)} "
            f"It has: {listing(self.source.names, limit=20)}.{advice}"
        )


def require_scalar_values(column: Field, role: str) -> Field:
    """Return the field, and refuse one that holds lists, structs or Python objects."""
    if column.dtype.is_nested() or column.dtype == pl.Object:
        raise SchemaError(
            f"{role} column {column.name!r} is {column.dtype}, and must hold one plain value per "
            "row. Pick one part of it with an expression, or explode the frame first."
        )
    return column


def _read_one_or_more_labels(argument: object, name: str) -> tuple[Label, ...]:
    return read_label_list(argument if options.is_list(argument) else [argument], name)


def _read_chosen_classes(
    classes: object, declared: tuple[Label, ...] | None
) -> tuple[Label, ...] | None:
    """Return the labels in the argument `classes`, which must be among any declared classes."""
    if classes is None:
        return None
    chosen = _read_one_or_more_labels(classes, "classes")
    for label in chosen:
        if declared and label not in declared:
            raise SchemaError(unknown_class_message(label, declared))
    return chosen


def _read_pos_label(pos_label: object, declared: tuple[Label, ...] | None) -> Label:
    """Return the positive label, or a tuple for a list. Each must be among any declared classes."""
    positives = _read_one_or_more_labels(pos_label, "pos_label")
    for label in positives:
        if declared is not None and label not in declared:
            raise SchemaError(
                f"pos_label {label!r} is not in labels=.{did_you_mean(label, declared)} "
                f"Use one of: {listing(declared)}."
            )
    return positives if options.is_list(pos_label) else positives[0]
