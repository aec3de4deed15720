"""Finding the columns that the roles name, and whether their types suit."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import polars as pl

from clframe._spec import options
from clframe._spec.class_columns import ClassColumns, read_label_list, standing_for
from clframe._spec.label_variants import normalise_label
from clframe._spec.labels import unknown_class_message
from clframe._spec.number_formats import parse_numbers
from clframe._spec.options import is_expression
from clframe._spec.plan import NO_LABELS, Calendar, Field, Instant, Labelling, is_text
from clframe._spec.roles import Roles
from clframe._spec.schema import CELLS
from clframe._spec.source import Source, list_once_advice, such_as
from clframe._spec.times import read_calendar, until
from clframe._spec.types import Label
from clframe.errors import SchemaError, did_you_mean, listing


class Columns:
    """The roles of one call, looked up in its frame as they are needed."""

    def __init__(
        self,
        source: Source,
        roles: Mapping[str, object],
        name: str | None = None,
        average: str = "binary",
        takes_classes: bool = True,
    ) -> None:
        self.takes_classes = takes_classes
        self.source, self.model_name, self.average = source, name, average
        self.roles = dict(roles)
        if "y_score" not in roles and "y_pred" not in roles:
            self.roles |= {name: name for name in ("y_score", "y_pred") if name in source.names}
        actual = {"y_true": "y_true"} if "y_true" in source.names else {}
        self._of_classes = ClassColumns(source, actual | self.roles)

    def per_model(self) -> list["Columns"]:
        """The roles as each model sees them, if `y_score` or `y_pred` lists several."""
        given = {role: self.roles[role] for role in ("y_score", "y_pred") if role in self.roles}
        lists = {role: self.source.as_column_list(value) for role, value in given.items()}
        if all(listed is None for listed in lists.values()):
            return [self]
        if len({None if listed is None else len(listed) for listed in lists.values()}) > 1:
            raise SchemaError(
                "y_score= and y_pred= must list the same models, in the same order. Or take one "
                "of the two away, as in `y_pred=None`."
            )
        role = next(iter(lists))
        return [
            Columns(
                self.source, self.roles | dict(zip(lists, own, strict=True)), name, self.average
            )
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
                "For several classes, give each model one column of arrays, and name labels=."
            )
        names = [self.source.field(each, role).name for each in listed]
        if repeated := [name for name in dict.fromkeys(names) if names.count(name) > 1]:
            raise SchemaError(
                f"{role}= has the model {listing(repeated)} twice. {list_once_advice(listed, role)}"
            )
        return names

    @property
    def low_scores_alert(self) -> bool:
        given = self.roles.get("direction", "higher")
        if isinstance(given, Mapping):
            for name in given.keys() - {*self.source.names, self.model_name}:
                raise SchemaError(
                    f"direction= has {name!r}, which is no column."
                    f"{did_you_mean(name, self.source.names)}"
                )
            score = self.roles.get("y_score")
            if isinstance(score, Mapping):
                raise SchemaError("The scores of all classes have one direction. Pass it as text.")
            if is_expression(score):
                score = self.source.field(score, "y_score").name
            given = given.get(score, "higher")
        return options.choice(given, "direction", ("higher", "lower")) == "lower"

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

    def labelling(self, classes: object = None) -> Labelling:
        found, given = self._classes(classes), self.roles.get("abstain", False)
        if "unscored" in self.roles:
            options.choice(self.roles["unscored"], "unscored", ("wrong",))
            found = replace(found, unscored_are_wrong=True)
        if given is False:
            return found
        if "y_pred" not in self.roles:
            raise SchemaError(
                "abstain= is for predicted labels, and there is no y_pred=. Make the score null "
                "where the model gave no answer, and leave abstain= out."
            )
        if found.indicators:
            raise SchemaError(
                "abstain= is for one predicted label on each row. With tags, make the list null "
                "where the model gave no answer."
            )
        if given is True:
            return replace(found, abstain=True)
        listed = read_label_list(given if options.is_list(given) else [given], "abstain")
        classes = {
            normalise_label(each) for each in (*(found.declared_classes or ()), *found.positives)
        }
        if both := [each for each in listed if normalise_label(each) in classes]:
            raise SchemaError(f"abstain= has {listing(both)}, which is named as a class too.")
        return replace(found, abstain=listed)

    def _classes(self, classes: object) -> Labelling:
        average = self.average
        actual = NO_LABELS
        declared = self.declared_classes()
        pos_label = self.roles.get("pos_label")
        indicators: tuple[Field, ...] = ()
        if self.is_multilabel and average == "binary":
            raise SchemaError(
                "A row can have several labels here, so say how to sum them up: "
                "`average='per_class'`, or 'macro', 'weighted' or 'micro'."
            )
        if self.is_multilabel and not self.has_labels:
            indicators = (NO_LABELS,) * len(self.class_fields("y_pred"))
        elif self.is_multilabel:
            actual = standing_for(indicators := self.class_fields("y_true"))
        elif self.has_labels:
            actual = self.scalar_field(self.roles.get("y_true", "y_true"), "y_true")
        chosen = (
            None
            if classes is None
            else read_label_list(classes if options.is_list(classes) else [classes], "classes")
        )
        for label in chosen if chosen and declared else ():
            if label not in (declared or ()):
                raise SchemaError(unknown_class_message(label, declared or ()))
        if average != "binary" or pos_label is None:
            return Labelling(
                actual, None, declared, average, self._labelled_until(), chosen, indicators
            )
        several = options.is_list(pos_label)
        positives = read_label_list(pos_label if several else [pos_label], "pos_label")
        for label in positives:
            if declared is not None and label not in declared:
                raise SchemaError(
                    f"pos_label {label!r} is not in labels=.{did_you_mean(label, declared)} "
                    f"Use one of: {listing(declared)}."
                )
        return Labelling(
            actual,
            positives if several else positives[0],
            declared,
            labelled_until=self._labelled_until(),
        )

    def _labelled_until(self) -> Instant | None:
        if (given := self.roles.get("labelled_until")) is None:
            return None
        calendar = self.calendar("labelled_until=")
        return Instant(calendar.time, until(given, self.source, calendar))

    @property
    def has_class_scores(self) -> bool:
        return self._of_classes.has("y_score")

    @property
    def is_multilabel(self) -> bool:
        return self._of_classes.has("y_true") or self._of_classes.has("y_pred")

    def require_model_output(self) -> None:
        if "y_score" not in self.roles and "y_pred" not in self.roles:
            raise self._unnamed("the model's output with y_score= or y_pred=", "y_score")

    def score(self, needed_for: str, *, ranks_only: bool = False) -> Field:
        self.require_model_output()
        if "y_score" not in self.roles:
            raise SchemaError(
                f"{needed_for} needs scores, and only y_pred is in force. Name the column of "
                "scores with y_score=."
            )
        given = self.roles["y_score"]
        if self.is_multilabel:
            self.labelling()
        if isinstance(given, Mapping):
            raise SchemaError(
                "y_score= has a column per class, and this call is for two classes. Pass one "
                "class's column with pos_label=[that class], or pass average='per_class', "
                "'macro', 'weighted' or 'micro'."
            )
        if self.has_class_scores:
            return self._of_classes.of_positive_class(self.roles.get("pos_label"))
        if (grades := self.source.ordinal_codes(given, "y_score")) and not ranks_only:
            raise SchemaError(
                f"y_score column {grades.name!r} holds ordered grades, which ranking metrics alone "
                "take, as in `metrics='roc_auc'`. To alert from some grade up, pass a Boolean as "
                "y_pred=."
            )
        return grades or self.numeric_field(given, "y_score")

    def class_fields(self, role: str) -> tuple[Field, ...]:
        if not self._of_classes.has(role):
            raise SchemaError(
                f"{role}= needs a value for each class here: a dict from class to column, as in "
                f"{role}={{'cat': 'is_cat', 'dog': 'is_dog'}}, or a column of lists."
            )
        return self._of_classes.fields(role, self.numeric_field)

    def prediction(self) -> Field | None:
        if self.is_multilabel:
            self.labelling()
        return self.scalar_field(self.roles["y_pred"], "y_pred") if "y_pred" in self.roles else None

    def calendar(self, needed_for: str, column: object = None) -> Calendar:
        column = self.roles.get("time") if column is None else column
        if column is None:
            raise SchemaError(
                f"{needed_for} needs to know when each row happened. Add time=, naming that column"
                + "".join(
                    f", as in `time={name!r}`" for name in self.source.time_column_names()[:1]
                )
                + "."
            )
        return read_calendar(
            self.source, column, self.roles.get("time_zone"), self.roles.get("time_format")
        )

    def weight(self) -> Field | None:
        column = self.roles.get("sample_weight")
        return None if column is None else self.numeric_field(column, "sample_weight")

    def amount(self) -> Field | None:
        column = self.roles.get("amount")
        return None if column is None else self.numeric_field(column, "amount")

    def cluster(self) -> Field | None:
        parts = self.key_fields("cluster")
        return self.source.combine_fields(parts) if len(parts) > 1 else next(iter(parts), None)

    def key_fields(self, role: str) -> tuple[Field, ...]:
        if (given := self.roles.get(role)) is None:
            return ()
        if (listed := self.source.as_column_list(given)) == []:
            raise SchemaError(f"{role}= lists no column. Name one, or leave it out.")
        return tuple(self.scalar_field(column, role) for column in listed or [given])

    def prevalence(self, given: object) -> float | Field | None:
        if given is None:
            return None
        if isinstance(given, Mapping):
            positive = self.roles.get("pos_label", 1)
            if not isinstance(positive, Hashable) or positive not in given:
                raise SchemaError(
                    "assume_prevalence= as a dict needs the positive class among its keys, or an "
                    "average=."
                )
            given = given[positive]
        if options.is_number(given) or isinstance(given, bool):
            return options.fraction(given, "assume_prevalence", 0.01)
        return self.numeric_field(given, "assume_prevalence")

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
            else self.numeric_field(cost, f"costs[{cell!r}]")
            for cell, cost in (dict.fromkeys(CELLS, 0) | dict(given)).items()
        }

    def scalar_field(self, column: object, role: str) -> Field:
        return single_valued(self.source.field(column, role), role)

    def numeric_field(self, column: object, role: str) -> Field:
        found = self.source.field(column, role)
        if found.dtype.is_numeric() or found.dtype in (pl.Boolean, pl.Null):
            return found
        values = self.source.values_in_memory(found)
        if len(values) and values.count() == 0:
            # A column that is empty in a CSV file is read as text.
            return Field(found.name, pl.Float64(), found.expr.cast(pl.Float64))
        if is_text(found.dtype) and len(values):
            numbers = parse_numbers(values, found.name, role)
            text = found.expr.cast(pl.String)
            read = text.replace_strict(*numbers, default=None, return_dtype=pl.Float64)
            return Field(found.name, pl.Float64(), read)
        fix = "Convert it first."
        if is_text(found.dtype) and not len(values):
            fix = "Text is read as numbers only in a frame in memory. Collect it, or convert it."
        raise SchemaError(
            f"{role} column {found.name!r} must hold numbers, but is {found.dtype}"
            f"{such_as(values)}. {fix}"
            + (" Labels go in y_true=, and predicted ones in y_pred=." if role == "y_score" else "")
        )

    def declared_classes(self) -> tuple[Label, ...] | None:
        return self._of_classes.declared()

    @property
    def declares_multiclass(self) -> bool:
        """Whether the roles alone tell of a score for each class, or of over two classes."""
        is_dict = isinstance(self.roles.get("y_score"), Mapping)
        return is_dict or len(self.declared_classes() or ()) > 2

    def _unnamed(self, what: str, default: str, more: str = "") -> SchemaError:
        others = [name for name in self.source.names if name not in Roles.__annotations__]
        return SchemaError(
            f"The frame has no column {default!r}, so name {what}."
            f"{did_you_mean(default, others, default)} "
            f"It has: {listing(self.source.names, limit=20)}.{more}"
        )


def single_valued(column: Field, role: str) -> Field:
    if column.dtype.is_nested() or column.dtype == pl.Object:
        raise SchemaError(
            f"{role} column {column.name!r} is {column.dtype}, and must hold one plain value per "
            "row. Pick one part of it with an expression, or explode the frame first."
        )
    return column
