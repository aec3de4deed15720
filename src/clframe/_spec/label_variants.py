"""Decides which variants of a label are one class, and which values are no label at all.

People and language models write one class in several ways, such as 'Fraud', ' fraud' and
'**Fraud**'. Texts that differ only in case, surrounding whitespace or Unicode form are *variants*
of each other, and so are 1, '1' and '1.0'.
A class is *named* if an argument such as `labels` or `pos_label` gives it.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import polars as pl

from clframe._spec.options import is_number
from clframe._spec.plan import Labelling
from clframe._spec.types import AnyExpr, Label
from clframe.errors import DataError, listing

ABSTENTIONS_AS_ERRORS = (
    "Such rows are then left out. To count them as errors, add unscored='wrong'."
)
"""Follows any advice to pass `abstain`, which alone flatters a model that refuses hard rows."""

WORDS_FOR_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "\\n")
"""The texts, once normalised, that files have in place of a missing value. Hive writes \\N."""

NUMERIC_LABELS = {"0": 0, "1": 1, "-1": -1, "false": 0, "true": 1}
"""The texts, once normalised, that stand for the usual codes of two classes."""

_INTEGER = re.compile(r"(0|-?[1-9][0-9]*)(\.0)?")
"""Matches a whole number without leading zeros, also as pandas writes it beside missing values."""

# These are Markdown's marks for emphasis and code, then straight and curly quotes.
_MARKUP_CHARACTERS = r"*_\x60\x22'" + "\u2018\u2019\u201c\u201d"
MARKUP_PATTERN = f"^[{_MARKUP_CHARACTERS}]+|[{_MARKUP_CHARACTERS}.!]+$"
"""Matches what a language model puts around a class, as in **Unsafe**."""


def normalise_label(label: Label) -> Label:
    """Return text in the one form that all its variants share, and other values unchanged."""
    if not isinstance(label, str):
        return label
    text = unicodedata.normalize("NFC", label.strip().lower())
    integer = _INTEGER.fullmatch(text)
    return integer[1] if integer else text


def normalise_as_text(label: Label) -> Label:
    """Return what `normalise_label` does, but for a number the text that spells it."""
    return normalise_label(str(label) if is_number(label) else label)


def spelled_number(label: Label) -> Label:
    """Return a number as it is, the integer that a text such as '2.0' spells, or else None."""
    if isinstance(label, str):
        integer = _INTEGER.fullmatch(label.strip())
        return int(integer[1]) if integer else None
    return label


def normalise_labels(text: AnyExpr, classes: Sequence[Label]) -> AnyExpr:
    """Return a column of text, ready to be looked up among the `text_variants` of these classes."""
    text = normalise_text(text)
    # Engines cannot compose characters, so `text_variants` has the decomposed form too.
    if isinstance(text, pl.Expr) and not all(str(label).isascii() for label in classes):
        return text.str.normalize("NFC")
    return text


def text_variants(label: Label) -> list[str]:
    """Return each text that stands for this class in a column from `normalise_labels`."""
    text = str(normalise_as_text(label))
    if _INTEGER.fullmatch(text):
        return [text, f"{text}.0"]
    return list(dict.fromkeys([text, unicodedata.normalize("NFD", text)]))


def normalise_text(text: AnyExpr) -> AnyExpr:
    """Return a polars or narwhals column of text in lower case, without surrounding whitespace."""
    if isinstance(text, pl.Expr | pl.Series):
        return text.str.strip_chars().str.to_lowercase()
    # SQL engines strip only spaces, and Ibis cannot be told to strip other whitespace.
    return text.str.replace_all("^[\\s\xa0]+|[\\s\xa0]+$", "").str.to_lowercase()


def label_as_number(label: Label) -> Label:
    """Return 0, 1 or -1 for text such as '1.0' or 'True', and any other label unchanged."""
    if not isinstance(label, str):
        return label
    return NUMERIC_LABELS.get(normalise_label(label), label)


def canonical_variants(
    values: Iterable[Label], named: Sequence[Label] = (), categories: Sequence[str] = ()
) -> dict[Label, Label]:
    """Return a dict from each text among the values to the variant that stands for its class.

    A class that is in `named` is written as it is there. Any other keeps its text if it has only
    one variant, and is otherwise normalised. `categories` are those of the label column's Enum
    type: where one of them is a variant of the class, the result is such a category.
    """
    named_variants = _group_variants(named)
    category_variants = _group_variants(categories)
    canonical: dict[Label, Label] = {}
    for normalised, variants in _group_variants(values).items():
        for text in variants:
            if normalised in named_variants:
                names = named_variants[normalised]
                # A user who names both 'a' and 'A' means two classes.
                canonical[text] = names[0] if len(names) == 1 else text
                continue
            # Each word for missing keeps its own text, which a message may have to name.
            keeps_text = len(variants) == 1 or normalised in WORDS_FOR_MISSING
            choice = text if keeps_text else normalised
            allowed = category_variants.get(normalised, [choice])
            canonical[text] = choice if choice in allowed else allowed[0]
    return canonical


def _group_variants(values: Iterable[Label]) -> dict[str, list[str]]:
    """Return the distinct texts among the values, grouped by their normalised form."""
    variants: dict[str, list[str]] = {}
    for value in dict.fromkeys(values):
        if isinstance(value, str):
            variants.setdefault(normalise_label(value), []).append(value)
    return variants


class LabelEncoding:
    """Maps each value in the columns of true and predicted labels to the class that it stands for.

    It is built from the distinct values of those columns, `actual` and `predicted`.
    """

    def __init__(self, labelling: Labelling, actual: list[Label], predicted: list[Label]) -> None:
        self._labelling = labelling
        chosen = labelling.chosen_classes or ()
        named = labelling.declared_classes or (*labelling.positives, *chosen)
        dtype = labelling.actual.dtype
        categories = dtype.categories.to_list() if isinstance(dtype, pl.Enum) else []
        self._class_by_value = canonical_variants([*actual, *predicted], named, categories)
        self._join_numbers_and_text(named or actual, [*actual, *predicted])
        if not labelling.multiclass:
            self._apply_binary_conventions(actual, named)
        self.known_classes = self._find_known_classes([*actual, *categories])
        """The classes, as far as the arguments and the true labels tell them."""

    def actual_class(self, value: Label) -> Label:
        """Return the class that a true label stands for, or None if it means a missing label."""
        return self._class_by_value.get(value, value)

    def predicted_class(self, value: Label) -> Label:
        """Return the class that a prediction stands for, or None if it means "no answer".

        The role `abstain` either lists the predictions that are no answer, or is True. Then every
        prediction is one unless it is a known class, with or without markup around it.
        """
        label = self.actual_class(value)
        abstain = self._labelling.abstain
        if isinstance(abstain, tuple):
            abstains = normalise_as_text(value) in map(normalise_as_text, abstain)
            return None if abstains else label

        if label is None or label in self.known_classes:
            return label
        if isinstance(value, str):
            matches = self._classes_inside_markup(value)
            if len(matches) == 1:
                return matches[0]
        if len(self.known_classes) < 2:
            raise DataError(
                f"abstain=True takes every prediction that is no class for no answer, and only "
                f"{listing(self.known_classes) or 'nothing'} is known to be a class, so {value!r} "
                "could be either. List the classes in labels=, or what means no answer in abstain=."
                f" {ABSTENTIONS_AS_ERRORS}"
            )
        return None

    def _classes_inside_markup(self, text: str) -> list[Label]:
        """Return the known classes that the text matches once its markup is removed."""
        bare = re.sub(MARKUP_PATTERN, "", normalise_label(text))
        forms = [normalise_label(bare)]
        if not self._labelling.multiclass:
            forms.append(normalise_as_text(label_as_number(bare)))
        return [
            label
            for label in self.known_classes
            if normalise_as_text(int(label) if label in (0, 1) else label) in forms
        ]

    def _join_numbers_and_text(self, classes: Sequence[Label], values: Sequence[Label]) -> None:
        """Map a number and the text that spells it to one class, of the type that `classes` have.

        `classes` are the named ones, or else the true labels. Numbers that share no class with the
        text are left as they are, to be refused as another coding.
        """
        if any(map(is_number, classes)):
            # The float 2.0 keeps its type, so that it stands for the class in a result.
            by_text = {normalise_as_text(number): number for number in classes if is_number(number)}
            for text, label in self._class_by_value.items():
                number = by_text.get(normalise_label(text), spelled_number(text))
                if number is not None and label not in classes:
                    self._class_by_value[text] = number
            return
        texts = [*self._class_by_value.values(), *classes]
        class_by_variant = {normalise_label(text): text for text in texts if isinstance(text, str)}
        numbers = {number: normalise_as_text(number) for number in values if is_number(number)}
        if any(text in class_by_variant for text in numbers.values()):
            for number, text in numbers.items():
                self._class_by_value[number] = class_by_variant.get(text, text)

    def _apply_binary_conventions(self, actual: list[Label], named: Sequence[Label]) -> None:
        """Map texts such as 'true' to numbers, and those such as 'NA' to None, where that is safe.

        Texts become numbers only if no class would be left as text.
        """
        missing_words = {
            text
            for text, label in self._class_by_value.items()
            if label not in named and normalise_label(text) in WORDS_FOR_MISSING
        }
        classes = {self.actual_class(value) for value in actual if value not in missing_words}
        numeric_classes = set(map(label_as_number, classes))
        if not any(isinstance(label, str) for label in (*named, *numeric_classes)):
            self._class_by_value = {
                text: label_as_number(label) for text, label in self._class_by_value.items()
            }
            classes = numeric_classes
        # Among more than two classes, 'NA' may be North America.
        if len(classes) <= 2 or self._labelling.declared_classes:
            self._class_by_value |= dict.fromkeys(missing_words, None)

    def _find_known_classes(self, true_values: list[Label]) -> set[Label]:
        """Return the declared classes or else those of the true values, and the positive ones."""
        labelling = self._labelling
        classes = set(labelling.declared_classes or map(self.actual_class, true_values))
        classes = (classes | set(labelling.positives)) - {None}
        uses_default_coding = not (
            labelling.multiclass or labelling.positives or labelling.declared_classes
        )
        if uses_default_coding and classes <= {-1, 0, 1}:
            # The coding implies both classes, even if only one of them occurs.
            negative = -1 if -1 in classes else 0
            classes |= {1, negative}
        return classes
