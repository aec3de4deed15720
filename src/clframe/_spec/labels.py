"""Decides which of the labels that occur are positive, or which classes they make.

These functions run after the rows have been scanned, and see only the distinct values. The positive
class is never guessed, and values that look like a mistake are refused with advice. The classes are
*declared* if an argument such as `labels` lists them. A `Labelling` holds those arguments.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import polars as pl

from clframe._spec.label_variants import (
    ABSTENTIONS_AS_ERRORS,
    WORDS_FOR_MISSING,
    label_as_number,
    normalise_as_text,
    normalise_label,
)
from clframe._spec.options import is_number
from clframe._spec.plan import Field, Labelling, Plan
from clframe._spec.size_limits import MAX_CLASSES
from clframe._spec.types import Label
from clframe.errors import DataError, SchemaError, code, column_code, did_you_mean, listing

_TAGS_AS_TEXT = r"""\[(['"][^'"\\]*['"](, ?(?=['"])|(?=\])))*\]"""
"""Matches a list of strings that was written out as text, such as "['cat', 'dog']"."""


@dataclass(frozen=True)
class ObservedLabels:
    """The distinct labels that occur in the columns of true and predicted labels."""

    columns: Sequence[tuple[Field, list[Label]]]
    """Each column with its labels: the true one, then each prediction that is coded like it."""
    known_classes: Collection[Label]
    """The classes, as far as the arguments and the true labels tell them."""

    @property
    def true_labels(self) -> list[Label]:
        """Return the distinct labels in the true label's column."""
        _, labels = self.columns[0]
        return labels

    @property
    def predictions(self) -> Sequence[tuple[Field, list[Label]]]:
        """Return each column of predictions with its distinct labels."""
        return self.columns[1:]

    @property
    def values(self) -> list[Label]:
        """Return the distinct labels of all columns, sorted: numbers first, then type by type."""
        distinct = dict.fromkeys(label for _, labels in self.columns for label in labels)
        return sorted(distinct, key=_label_sort_key)

    def error(self, problem: str) -> DataError:
        """Return an error that lists the labels and then states the problem."""
        names = " and ".join(dict.fromkeys(repr(column.name) for column, _ in self.columns))
        return DataError(f"The labels in {names} are {listing(self.values)}. {problem}")


def positive_labels(labelling: Labelling, observed: ObservedLabels) -> set[Label]:
    """Return the labels that count as positive, and refuse labels that make no binary problem.

    They are those in `pos_label`. Without it, the labels must be coded as Booleans, as 0 and 1 or
    as -1 and 1, and 1 is positive.
    """
    positives = labelling.positives
    _refuse_scores_as_labels(labelling, observed, trust_true_labels=True)
    _refuse_too_many_labels(observed)
    _refuse_tags_as_text(labelling, observed)
    _refuse_words_for_missing(labelling, observed, positives)
    _refuse_predictions_of_no_class(observed)
    _refuse_mixed_types(labelling, observed)
    _refuse_undeclared(labelling, observed)
    if not positives:
        _require_default_coding(observed)
        return {label for label in observed.values if label_as_number(label) == 1}
    if isinstance(labelling.pos_label, tuple):
        _require_known_positives(labelling, observed)
    else:
        _require_one_negative(labelling, observed)
    return set(positives)


def ordered_classes(labelling: Labelling, observed: ObservedLabels) -> list[Label]:
    """Return the classes of a multiclass problem, and refuse labels that look like a mistake.

    They are the declared classes, or else those that occur: in the order of the true label's Enum
    type if it has one, and otherwise sorted.
    """
    _refuse_scores_as_labels(labelling, observed, trust_true_labels=False)
    _refuse_too_many_labels(observed)
    _refuse_mixed_types(labelling, observed)
    _refuse_undeclared(labelling, observed)
    if labelling.declared_classes is not None:
        return list(labelling.declared_classes)

    classes = observed.values
    _refuse_tags_as_text(labelling, observed)
    _refuse_words_for_missing(labelling, observed, ())
    categories = _enum_categories(labelling)
    if not categories:
        _refuse_disjoint_labels(observed)
        return classes

    position_by_label = {label: position for position, label in enumerate(categories)}
    strays = set(classes) - position_by_label.keys()
    if strays:
        stray = next(iter(strays))
        raise observed.error(
            f"{stray!r} is not a category of {labelling.actual.name!r}. Correct it, or cast "
            "that column to text."
        )
    return sorted(classes, key=position_by_label.__getitem__)


def class_label_series(name: str, classes: list[Label], plan: Plan) -> pl.Series:
    """Return the classes as a series of the true label's type, and refuse those that do not fit.

    That type is known before any row is read, as the schema of a lazy result must be. Without true
    labels, and for declared classes outside an Enum, the declared classes or the prediction give
    the type. Multilabel classes keep their own.
    """
    labelling = plan.labelling
    prediction = plan.model.prediction
    series = pl.Series(name, classes, strict=False)
    if labelling.indicators:
        return series

    declared = labelling.declared_classes
    dtype = labelling.actual.dtype
    if declared and dtype in (pl.Null, pl.Enum) and not _casts_without_loss(series, dtype):
        dtype = series.dtype
    elif dtype == pl.Null and prediction:
        dtype = prediction.dtype
    if not _casts_without_loss(series, dtype):
        error_type = SchemaError if declared else DataError
        raise error_type(
            f"The classes {listing(classes)} do not fit {labelling.actual.name!r}, which is "
            f"{dtype}. Write them as that column does, or cast it to a type that holds them all."
        )
    return series.cast(dtype)


def unknown_class_message(label: Label, classes: Sequence[Label], where: str = "classes=") -> str:
    """Return the message for a label, in the argument `where`, that is not one of the classes."""
    return (
        f"{where} has {label!r}, which is not a class.{did_you_mean(label, classes)} "
        f"They are: {listing(classes)}."
    )


def too_many_labels_error(column: Field, values: Iterable[Label]) -> DataError:
    """Return the error for a column that has more than `MAX_CLASSES` distinct labels."""
    return DataError(
        f"Column {column.name!r} has more than {MAX_CLASSES:,} distinct labels, which is the "
        f"limit: {listing(values, limit=3)}. Merge rare classes. If these are scores, they belong "
        "in y_score=."
    )


def refuse_swapped_label_and_score(observed: ObservedLabels, plan: Plan) -> None:
    """Refuse true labels that are mostly fractions, as if the label and the score were swapped.

    They are accepted if the model has no score, or if `pos_label` names the positive class.
    """
    actual, labels = observed.columns[0]
    score = plan.model.score
    fractions = list(filter(_is_fractional, labels))
    are_mostly_fractions = 2 * len(fractions) > len(labels)
    if not (score and plan.labelling.pos_label is None and are_mostly_fractions):
        return
    # The swap is offered as code only if the score is no float, and so could be the label.
    swap = f"they are swapped, pass `y_true={score.name!r}, y_score={actual.name!r}`"
    advice = "Are the two swapped? " if score.dtype.is_float() else f"If {swap}. "
    raise DataError(
        f"y_true column {actual.name!r} should hold labels, and has values such as "
        f"{listing(sorted(fractions), limit=3)}. "
        + advice
        + "If these are shares of raters, say from which share on a row is positive, with a "
        "comparison as y_true=. If they are classes, name the positive one in pos_label=."
    )


# Checks for any number of classes


def _refuse_scores_as_labels(
    labelling: Labelling, observed: ObservedLabels, *, trust_true_labels: bool
) -> None:
    """Refuse labels with a fractional part, which are likely scores, unless they are declared.

    With `trust_true_labels`, any true label is accepted, also as a prediction.
    """
    accepted = set(labelling.declared_classes or ())
    if trust_true_labels:
        accepted.update(observed.true_labels)
    checked_columns = observed.predictions if trust_true_labels else observed.columns
    for column, labels in checked_columns:
        fractions = [label for label in labels if _is_fractional(label) and label not in accepted]
        if not fractions:
            continue
        if labelling.multiclass:
            fix = "y_score= as a dict from class to column"
        else:
            fix = f"`y_score={column.name!r}, y_pred=None`"
        raise DataError(
            f"Column {column.name!r} should hold class labels, but has values such as "
            f"{listing(sorted(fractions), limit=3)}. If they are scores, pass {fix}; if "
            "they are classes, list them in labels=."
        )


def _refuse_too_many_labels(observed: ObservedLabels) -> None:
    for column, labels in observed.columns:
        if len(labels) > MAX_CLASSES:
            raise too_many_labels_error(column, labels)


def _refuse_mixed_types(labelling: Labelling, observed: ObservedLabels) -> None:
    """Refuse labels of several types, and a Boolean column among more than two classes."""
    labels = observed.values
    types = {float if _is_numeric(label) else type(label) for label in labels}
    has_boolean_column = any(column.dtype == pl.Boolean for column, _ in observed.columns)
    if len(types) > 1 or (labelling.multiclass and has_boolean_column and len(labels) > 2):
        ending = ", or pass a Boolean y_pred."
        if labelling.multiclass:
            ending = f". If some mean no answer, list those in abstain=. {ABSTENTIONS_AS_ERRORS}"
        raise observed.error(
            "They mix values of different types. Write predictions as the actual labels are written"
            + ending
        )


def _refuse_undeclared(labelling: Labelling, observed: ObservedLabels) -> None:
    """Refuse labels that are not among the declared classes, if any are declared."""
    declared = labelling.declared_classes
    if declared is None:
        return
    allowed = set(declared)
    strays = [label for label in observed.values if label not in allowed]
    if not strays:
        return
    are_only_predicted = set(strays).isdisjoint(observed.true_labels)
    abstain_advice = ""
    if are_only_predicted:
        abstain_advice = f" For no answer, see abstain=. {ABSTENTIONS_AS_ERRORS}"
    raise observed.error(
        f"Not among the classes given ({listing(declared)}): {listing(strays)}."
        f"{did_you_mean(strays[0], declared)} Correct those rows, or give each class "
        "a place in labels= and, with class probabilities, a column in y_score=." + abstain_advice
    )


def _refuse_tags_as_text(labelling: Labelling, observed: ObservedLabels) -> None:
    """Refuse a column of lists written as text, as in a CSV file, unless classes are declared.

    Each combination of tags would otherwise pass as a class of its own.
    """
    name_by_role = {}
    for position, (column, labels) in enumerate(observed.columns):
        if labels and all(map(_is_list_as_text, labels)):
            role = "y_true" if position == 0 else "y_pred"
            name_by_role[role] = column.name
    if not name_by_role or labelling.declared_classes is not None:
        return
    parse = code(
        polars=(
            r""".cast(pl.String).str.replace_all("'", '"')"""
            ".str.json_decode(pl.List(pl.String))"
        ),
        pandas=r""".str.findall("['\"](.*?)['\"]")""",
    )
    arguments = [f"{role}={column_code(name)}{parse}" for role, name in name_by_role.items()]
    if not labelling.multiclass:
        arguments.append("average='per_class'")
    raise observed.error(f"These are lists of tags as text. Read them: `{', '.join(arguments)}`.")


def _refuse_words_for_missing(
    labelling: Labelling, observed: ObservedLabels, named: Sequence[Label]
) -> None:
    """Refuse a label such as 'NA', unless it is in `named` or the classes are declared.

    A CSV reader may leave 'NA' as text, which would count every unlabelled row as a negative.
    """
    if labelling.declared_classes is not None:
        return
    for label in observed.values:
        if normalise_label(label) in WORDS_FOR_MISSING and label not in named:
            raise observed.error(
                f"{label!r} looks like a missing label. Make it null, as with "
                f"{_code_to_null_missing_words(observed)}, or list all the classes in "
                "labels= if it is one."
            )


def _code_to_null_missing_words(observed: ObservedLabels) -> str:
    """Return the arguments, as code for a message, that make every word for missing null."""
    arguments = []
    for role, (column, labels) in zip(("y_true", "y_pred"), observed.columns, strict=False):
        words = sorted(
            {label.strip() for label in labels if normalise_label(label) in WORDS_FOR_MISSING}
        )
        if words:
            values = column_code(column.name)
            expression = code(
                polars=f"{values}.cast(pl.String).str.strip_chars().replace({words}, None)",
                pandas=f"{values}.mask({values}.str.strip().isin({words}))",
            )
            arguments.append(f"{role}={expression}")
    return f"`{', '.join(arguments)}`"


# Checks for several classes


def _refuse_disjoint_labels(observed: ObservedLabels) -> None:
    """Refuse predictions that share no label with the true ones, as when they are coded apart."""
    actual, true_labels = observed.columns[0]
    for column, predicted in observed.predictions:
        if true_labels and predicted and set(true_labels).isdisjoint(predicted):
            raise DataError(
                f"No predicted label is among the true ones: {actual.name!r} has "
                f"{listing(sorted(true_labels))} and {column.name!r} has "
                f"{listing(sorted(predicted))}. "
                "Write them alike, or list them all in labels= if the model is really never right."
            )


# Checks for two classes


def _refuse_predictions_of_no_class(observed: ObservedLabels) -> None:
    """Refuse a prediction such as 'ERROR 429', which would pass as the negative class.

    This applies to a column that predicts known classes too, where there would be over two labels.
    """
    if not observed.true_labels:
        return
    classes = observed.known_classes
    for column, predicted in observed.predictions:
        strays = [label for label in predicted if label not in classes]
        n_known = len(predicted) - len(strays)
        # Beside the true labels 0 and 1, the predictions -1 and 1 are another coding. So a number
        # is refused here only if two known classes are predicted as well.
        min_known = 2 if all(map(_is_numeric, strays)) else 1
        if strays and n_known >= min_known and len({*classes, *predicted}) > 2:
            fix = "pass `abstain=True`" if len(classes) > 1 else "list it in abstain="
            raise DataError(
                f"Column {column.name!r} predicts {listing(strays, 3)}, which is no class "
                f"({listing(sorted(classes, key=str))}). If that means no answer, "
                + fix
                + f". {ABSTENTIONS_AS_ERRORS} If it is a class, list all of them in labels=, and "
                "the positive ones in pos_label=."
            )


def _require_default_coding(observed: ObservedLabels) -> None:
    """Refuse labels whose coding does not say which class is positive."""
    labels = observed.values
    numbers = set(map(label_as_number, labels))
    if numbers <= {0, 1} or numbers <= {-1, 1}:
        return
    if len(labels) > 2:
        raise observed.error(_not_binary_message(labels))
    choices = [f"`pos_label={label!r}`" for label in labels]
    if len(labels) == 1:
        choices.append("the label of the class that is absent")
    raise observed.error(
        "Only True and False, 0 and 1, or -1 and 1 say which class is positive. Name it: "
        f"{' or '.join(choices)}."
    )


def _require_one_negative(labelling: Labelling, observed: ObservedLabels) -> None:
    """Refuse more than one label beside a single `pos_label`, and a `pos_label` that is a slip.

    The positive class may be absent from the rows, as long as it could be a value of the column.
    """
    labels = observed.values
    pos_label = labelling.pos_label
    categories = _enum_categories(labelling)
    negatives = [label for label in labels if label != pos_label]
    has_wrong_type = any(
        isinstance(label, str) != isinstance(pos_label, str) for label in negatives
    )
    is_outside_enum = bool(categories) and pos_label not in categories
    if pos_label not in labels and (len(negatives) > 1 or has_wrong_type or is_outside_enum):
        raise observed.error(
            f"pos_label={pos_label!r} is not one of them."
            f"{did_you_mean(pos_label, categories or labels, 'pos_label')} Pass it as the column "
            f"spells it."
        )
    if len(negatives) > 1:
        raise observed.error(_not_binary_message(labels, pos_label))


def _require_known_positives(labelling: Labelling, observed: ObservedLabels) -> None:
    """Refuse an entry of a `pos_label` list that neither occurs nor is declared or a category."""
    labels = observed.values
    if not labels:
        return
    known = {*labels, *(labelling.declared_classes or ()), *_enum_categories(labelling)}
    for positive in labelling.pos_label:
        if positive not in known:
            raise observed.error(
                f"pos_label {positive!r} does not occur.{did_you_mean(positive, labels)} If it is "
                "a real class that is absent here, declare all the classes in labels=."
            )


def _not_binary_message(labels: list[Label], pos_label: Label = None) -> str:
    """Return the advice for a binary evaluation that has more than two labels."""
    example = labels[-1] if pos_label is None else pos_label
    return (
        "A binary evaluation takes two. Make a label null if it means 'not known yet'. Correct or "
        "filter out a stray one. To set some labels against all the rest, list them, as in "
        f"`pos_label=[{example!r}]`. For several classes, pass average='per_class', 'macro', "
        "'weighted' or 'micro', or for confusion_matrix and decide list them in labels=."
    )


# Small helpers


def _is_numeric(label: Label) -> bool:
    return is_number(label) or isinstance(label, bool)


def _is_fractional(label: Label) -> bool:
    """Return whether the label is a number that is not whole."""
    return is_number(label) and label % 1 != 0


def _is_list_as_text(label: Label) -> bool:
    return isinstance(label, str) and re.fullmatch(_TAGS_AS_TEXT, label) is not None


def _label_sort_key(label: Label) -> tuple[str, Label]:
    """Return a key by which numbers of any type sort together, before the other types."""
    type_name = "" if _is_numeric(label) else str(type(label))
    return type_name, label


def _enum_categories(labelling: Labelling) -> list[str]:
    """Return the categories of the true label's type, or none if that is not an Enum."""
    dtype = labelling.actual.dtype
    return dtype.categories.to_list() if isinstance(dtype, pl.Enum) else []


def _casts_without_loss(classes: pl.Series, dtype: pl.DataType) -> bool:
    """Return whether each class is still the same in this type, as 1 and '1' are."""
    try:
        converted = classes.cast(dtype)
    except pl.exceptions.PolarsError:
        return False
    return all(
        before == after or normalise_as_text(before) == normalise_as_text(after)
        for before, after in zip(classes, converted, strict=True)
    )
