"""Which of the label values that occur are positive, or which classes they make.

The positive class is never guessed. These functions see only the distinct values.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import polars as pl

from clframe._spec.label_variants import WORDS_FOR_MISSING, label_as_number, normalise_label
from clframe._spec.options import is_number
from clframe._spec.plan import Field, Labelling, Plan
from clframe._spec.size_limits import MAX_CLASSES
from clframe._spec.types import Label
from clframe.errors import DataError, SchemaError, did_you_mean, listing

_TAGS_AS_TEXT = r"""\[(['"][^'"\\]*['"](, ?(?=['"])|(?=\])))*\]"""


@dataclass(frozen=True)
class ObservedLabels:
    """The distinct values of the actual label, then of each prediction that is spelt like it."""

    columns: Sequence[tuple[Field, list[Label]]]
    known_classes: Collection[Label]
    """The classes, as far as anything but a prediction tells them."""

    @property
    def values(self) -> list[Label]:
        distinct = dict.fromkeys(value for _, values in self.columns for value in values)
        return sorted(
            distinct, key=lambda value: ("" if _numeric(value) else str(type(value)), value)
        )

    def without_blanks(self) -> str:
        """The line that makes every word for missing null."""
        lines = {
            "y_pred" if i else "y_true": (
                f"pl.col({column.name!r}).cast(pl.String).str.strip_chars().replace({words}, None)"
            )
            for i, (column, values) in enumerate(self.columns[:2])
            if (words := _spellings_of_blanks(values))
        }
        return f"`{', '.join(f'{role}={line}' for role, line in lines.items())}`"

    def error(self, problem: str) -> DataError:
        names = " and ".join(dict.fromkeys(repr(column.name) for column, _ in self.columns))
        return DataError(f"The labels in {names} are {listing(self.values)}. {problem}")


def positive_labels(labelling: Labelling, seen: ObservedLabels) -> set[Label]:
    """The values that count as positive, once the binary rules are known to hold."""
    _refuse_scores(labelling, seen, skip_actual=True)
    _refuse_tags_as_text(labelling, seen)
    _refuse_words_for_missing(labelling, seen, positives := labelling.positives)
    _refuse_answers_of_no_class(seen)
    _refuse_mixed_types(labelling, seen)
    _refuse_undeclared(labelling, seen)
    if not positives:
        _require_default_coding(seen)
        return {value for value in seen.values if label_as_number(value) == 1}
    if isinstance(labelling.pos_label, tuple):
        _require_each_known(labelling, seen)
    else:
        _require_one_other(labelling, seen)
    return set(positives)


def ordered_classes(labelling: Labelling, seen: ObservedLabels) -> list[Label]:
    """The classes in order: as declared, or those seen."""
    _refuse_scores(labelling, seen, skip_actual=False)
    _refuse_mixed_types(labelling, seen)
    _refuse_undeclared(labelling, seen)
    if labelling.declared_classes is not None:
        return list(labelling.declared_classes)
    found = seen.values
    _refuse_tags_as_text(labelling, seen)
    _refuse_words_for_missing(labelling, seen, ())
    if not _enum_categories(labelling):
        _refuse_two_vocabularies(seen)
    if enum_order := _enum_categories(labelling):
        place = {label: i for i, label in enumerate(enum_order)}
        for label in set(found) - place.keys():
            raise seen.error(
                f"{label!r} is not a category of {labelling.actual.name!r}. Correct it, or cast "
                "that column to text."
            )
        found.sort(key=place.__getitem__)
    return found


def unknown_class_message(label: Label, classes: Sequence[Label], where: str = "classes=") -> str:
    return (
        f"{where} has {label!r}, which is not a class.{did_you_mean(label, classes)} "
        f"They are: {listing(classes)}."
    )


def too_many_labels_error(column: Field, values: Iterable[Label]) -> DataError:
    return DataError(
        f"Column {column.name!r} has more than {MAX_CLASSES:,} distinct labels, which is the "
        f"limit: {listing(values, limit=3)}. Merge rare classes. If these are scores, they belong "
        "in y_score=."
    )


def refuse_swapped_label_and_score(seen: ObservedLabels, plan: Plan) -> None:
    (actual, values), score = seen.columns[0], plan.model.score
    fractions = [value for value in values if is_number(value) and value % 1]
    if score and plan.labelling.pos_label is None and 2 * len(fractions) > len(values):
        # Only whole numbers can be the labels that were meant.
        swapped = f"they are swapped, pass `y_true={score.name!r}, y_score={actual.name!r}`"
        raise DataError(
            f"y_true column {actual.name!r} should hold labels, and has values such as "
            f"{listing(sorted(fractions), limit=3)}. "
            + ("Are the two swapped? " if score.dtype.is_float() else f"If {swapped}. ")
            + "If these are shares of raters, say from which share on a row is positive, with a "
            "comparison as y_true=. If they are classes, name the positive one in pos_label=."
        )


def _spellings_of_blanks(values: list[Label]) -> list[str]:
    return sorted(
        {value.strip() for value in values if normalise_label(value) in WORDS_FOR_MISSING}
    )


def _numeric(value: object) -> bool:
    return is_number(value) or isinstance(value, bool)


def _enum_categories(labelling: Labelling) -> list[str]:
    dtype = labelling.actual.dtype
    return dtype.categories.to_list() if isinstance(dtype, pl.Enum) else []


def _refuse_scores(labelling: Labelling, seen: ObservedLabels, *, skip_actual: bool) -> None:
    legitimate = set(labelling.declared_classes or ()) | set(
        seen.columns[0][1] if skip_actual else ()
    )
    for column, values in seen.columns[skip_actual:]:
        fractions = [v for v in values if is_number(v) and v % 1 and v not in legitimate]
        if fractions:
            fix = f"`y_score={column.name!r}, y_pred=None`"
            raise DataError(
                f"Column {column.name!r} should hold class labels, but has values such as "
                f"{listing(sorted(fractions), limit=3)}. If they are scores, pass "
                f"{'y_score= as a dict from class to column' if labelling.multiclass else fix}; if "
                "they are classes, list them in labels=."
            )
    for column, values in seen.columns:
        if len(values) > MAX_CLASSES:
            raise too_many_labels_error(column, values)


def _refuse_two_vocabularies(seen: ObservedLabels) -> None:
    (actual, labels), *predictions = seen.columns
    for column, values in predictions:
        if labels and values and not set(labels) & set(values):
            raise DataError(
                f"No predicted label is among the true ones: {actual.name!r} has "
                f"{listing(sorted(labels))} and {column.name!r} has {listing(sorted(values))}. "
                "Spell them alike, or list them all in labels= if the model is really never right."
            )


def _refuse_mixed_types(labelling: Labelling, seen: ObservedLabels) -> None:
    kinds = {float if _numeric(value) else type(value) for value in seen.values}
    has_boolean = any(column.dtype == pl.Boolean for column, _ in seen.columns)
    if len(kinds) > 1 or (labelling.multiclass and has_boolean and len(seen.values) > 2):
        raise seen.error(
            "They mix values of different types. Spell predictions as the actual labels are spelt"
            + ("." if labelling.multiclass else ", or pass a Boolean y_pred.")
        )


def _refuse_undeclared(labelling: Labelling, seen: ObservedLabels) -> None:
    if labelling.declared_classes is None:
        return
    declared = set(labelling.declared_classes)
    if strays := [value for value in seen.values if value not in declared]:
        raise seen.error(
            f"Not among the classes given ({listing(labelling.declared_classes)}): "
            f"{listing(strays)}."
            f"{did_you_mean(strays[0], labelling.declared_classes)} Correct those rows, or give "
            "each class "
            "a place in labels= and, with class probabilities, a column in y_score=."
            + ("" if set(strays) & set(seen.columns[0][1]) else " For no answer, see abstain=.")
        )


def _require_default_coding(seen: ObservedLabels) -> None:
    values = seen.values
    if (numbers := set(map(label_as_number, values))) <= {0, 1} or numbers <= {-1, 1}:
        return
    if len(values) > 2:
        raise seen.error(_too_many(values))
    choices = [f"`pos_label={value!r}`" for value in values]
    choices += ["the label of the class that is absent"] if len(values) == 1 else []
    raise seen.error(
        "Only True and False, 0 and 1, or -1 and 1 say which class is positive. Name it: "
        f"{' or '.join(choices)}."
    )


def _require_one_other(labelling: Labelling, seen: ObservedLabels) -> None:
    values, pos_label, categories = seen.values, labelling.pos_label, _enum_categories(labelling)
    others = [value for value in values if value != pos_label]
    wrong_type = any(isinstance(value, str) != isinstance(pos_label, str) for value in others)
    not_a_category = bool(categories) and pos_label not in categories
    if pos_label not in values and (len(others) > 1 or wrong_type or not_a_category):
        raise seen.error(
            f"pos_label={pos_label!r} is not one of them."
            f"{did_you_mean(pos_label, categories or values, 'pos_label')} Pass it as the column "
            f"spells it."
        )
    if len(others) > 1:
        raise seen.error(_too_many(values, pos_label))


def _too_many(values: list[Label], pos_label: Label = None) -> str:
    example = pos_label if pos_label is not None else values[-1]
    return (
        "A binary evaluation takes two. Make a label null if it means 'not known yet'. Correct or "
        "filter out a stray one. To set some labels against all the rest, list them, as in "
        f"`pos_label=[{example!r}]`. For several classes, pass average='per_class', 'macro', "
        "'weighted' or 'micro', or for confusion_matrix and decide list them in labels=."
    )


def _require_each_known(labelling: Labelling, seen: ObservedLabels) -> None:
    known = {*seen.values, *(labelling.declared_classes or ()), *_enum_categories(labelling)}
    for label in labelling.pos_label:
        if seen.values and label not in known:
            raise seen.error(
                f"pos_label {label!r} does not occur.{did_you_mean(label, seen.values)} If it is "
                "a real class that is absent here, declare all the classes in labels=."
            )


def _refuse_answers_of_no_class(seen: ObservedLabels) -> None:
    """With two classes, 'ERROR 429' would pass as the negative one."""
    for column, values in seen.columns[1:] if seen.columns[0][1] else ():
        strays = [value for value in values if value not in seen.known_classes]
        # Beside 0 and 1, the predictions -1 and 1 are another coding.
        needed = 2 if all(map(_numeric, strays)) else 1
        if 0 < len(strays) <= len(values) - needed and len({*seen.known_classes, *values}) > 2:
            raise DataError(
                f"Column {column.name!r} predicts {listing(strays, 3)}, which is no class "
                f"({listing(sorted(seen.known_classes, key=str))}). If that means no answer, "
                + ("pass `abstain=True`" if len(seen.known_classes) > 1 else "list it in abstain=")
                + ". If it is a class, list all of them in labels=, and the positive ones in "
                "pos_label=."
            )


def _refuse_tags_as_text(labelling: Labelling, seen: ObservedLabels) -> None:
    """As a CSV file leaves lists. Each set of tags would pass as a class."""
    roles = {
        "y_pred" if i else "y_true": column.name
        for i, (column, values) in enumerate(seen.columns)
        if values and all(isinstance(v, str) and re.fullmatch(_TAGS_AS_TEXT, v) for v in values)
    }
    if roles and labelling.declared_classes is None:
        read = r""".cast(pl.String).str.replace_all("'", '"').str.json_decode(pl.List(pl.String))"""
        lines = [f"{role}=pl.col({name!r}){read}" for role, name in roles.items()]
        lines += [] if labelling.multiclass else ["average='per_class'"]
        raise seen.error(f"These are lists of tags as text. Read them: `{', '.join(lines)}`.")


def _refuse_words_for_missing(
    labelling: Labelling, seen: ObservedLabels, named: Sequence[Label]
) -> None:
    """A CSV reader may leave 'NA' as text, which would count every unlabelled row as a negative."""
    for value in seen.values if labelling.declared_classes is None else ():
        if normalise_label(value) in WORDS_FOR_MISSING and value not in named:
            raise seen.error(
                f"{value!r} looks like a missing label. Make it null, as with "
                f"{seen.without_blanks()}, or list all the classes in "
                "labels= if it is one."
            )


def class_label_series(name: str, classes: list[Label], plan: Plan) -> pl.Series:
    """The classes in the actual label's own type, which is known before any row is read."""
    label, declared = plan.labelling.actual, plan.labelling.declared_classes
    prediction = plan.model.prediction
    given = pl.Series(name, classes, strict=False)
    dtype = label.dtype
    if plan.labelling.indicators:
        return given
    if declared and (dtype in (pl.Null, pl.Enum) and not _holds(given, dtype)):
        dtype = given.dtype
    elif dtype == pl.Null and prediction:
        dtype = prediction.dtype
    if not _holds(given, dtype):
        raise (SchemaError if declared else DataError)(
            f"The classes {listing(classes)} do not fit {label.name!r}, which is {dtype}. Spell "
            "them as that column does, or cast it to a type that holds them all."
        )
    return given.cast(dtype)


def _holds(classes: pl.Series, dtype: pl.DataType) -> bool:
    try:
        return bool(classes.cast(dtype).to_list() == classes.to_list())
    except pl.exceptions.PolarsError:
        return False
