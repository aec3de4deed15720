"""Labels as people and models write them: which spellings are one class, and which are none."""

import re
from collections.abc import Iterable, Sequence

import polars as pl

from clframe._spec.plan import Labelling
from clframe._spec.types import AnyExpr, Label
from clframe.errors import DataError, listing

WORDS_FOR_MISSING = ("", "na", "n/a", "#n/a", "nan", "null")
NUMERIC_LABELS = {"0": 0, "1": 1, "-1": -1, "0.0": 0, "1.0": 1, "-1.0": -1, "false": 0, "true": 1}


_AROUND = r"*_\x60\x22'" + "\u2018\u2019\u201c\u201d"
MARKUP_PATTERN = f"^[{_AROUND}]+|[{_AROUND}.!]+$"
"""What a language model puts around a class, as in **Unsafe**."""


def normalise_label(label: Label) -> Label:
    return label.strip().lower() if isinstance(label, str) else label


def normalise_text(text: AnyExpr) -> AnyExpr:
    """The same for a column."""
    if isinstance(text, pl.Expr | pl.Series):
        return text.str.strip_chars().str.to_lowercase()
    # Engines strip only blanks, and Ibis cannot be told otherwise.
    return text.str.replace_all("^[\\s\xa0]+|[\\s\xa0]+$", "").str.to_lowercase()


def label_as_number(label: Label) -> Label:
    return NUMERIC_LABELS.get(normalise_label(label), label) if isinstance(label, str) else label


def one_spelling(
    values: Iterable[Label], named: Sequence[Label] = (), categories: Sequence[str] = ()
) -> dict[Label, Label]:
    """Each text as it is named, or else trimmed and in lower case where its spellings differ."""
    seen, given, allowed = (_by_fold(each) for each in (values, named, categories))

    def spelt(text: str, fold: str) -> str:
        if fold in given:
            return given[fold][0] if len(given[fold]) == 1 else text
        # Each word for missing keeps its spelling, which a message may have to name.
        own = text if len(seen[fold]) == 1 or fold in WORDS_FOR_MISSING else fold
        return own if own in allowed.get(fold, [own]) else allowed[fold][0]

    return {text: spelt(text, fold) for fold, texts in seen.items() for text in texts}


def _by_fold(values: Iterable[Label]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for value in dict.fromkeys(values):
        if isinstance(value, str):
            found.setdefault(normalise_label(value), []).append(value)
    return found


class LabelEncoding:
    """What each value in the columns of labels stands for. None is no label, or no answer."""

    def __init__(self, labelling: Labelling, actual: list[Label], predicted: list[Label]) -> None:
        self._labelling, dtype = labelling, labelling.actual.dtype
        named = labelling.declared_classes or (
            *labelling.positives,
            *(labelling.chosen_classes or ()),
        )
        self._categories = dtype.categories.to_list() if isinstance(dtype, pl.Enum) else []
        self._spelt = one_spelling([*actual, *predicted], named, self._categories)
        if not labelling.multiclass:
            self._read_two_classes(actual, named)
        self.known_classes = {
            *(labelling.declared_classes or map(self.actual_class, [*actual, *self._categories]))
        }
        """The classes, as far as anything but a prediction tells them."""
        self.known_classes = (self.known_classes | set(labelling.positives)) - {None}
        if not (labelling.multiclass or labelling.positives or labelling.declared_classes):
            self.known_classes |= (
                {1, -1 if -1 in self.known_classes else 0}
                if self.known_classes <= {-1, 0, 1}
                else set()
            )

    def actual_class(self, value: Label) -> Label:
        return self._spelt.get(value, value)

    def predicted_class(self, value: Label) -> Label:
        label, abstain = self.actual_class(value), self._labelling.abstain
        if isinstance(abstain, tuple):
            is_listed = any(normalise_label(value) == normalise_label(each) for each in abstain)
            return None if is_listed else label
        if label is None or label in self.known_classes:
            return label
        if isinstance(value, str):
            bare = re.sub(MARKUP_PATTERN, "", normalise_label(value))
            spellings = (bare,) if self._labelling.multiclass else (bare, label_as_number(bare))
            if (
                len(
                    meant := [
                        each for each in self.known_classes if normalise_label(each) in spellings
                    ]
                )
                == 1
            ):
                return meant[0]
        if len(self.known_classes) < 2:
            raise DataError(
                f"abstain=True takes every prediction that is no class for no answer, and only "
                f"{listing(self.known_classes) or 'nothing'} is known to be a class, so {value!r} "
                "could be "
                "either. List the classes in labels=, or what means no answer in abstain=."
            )
        return None

    def _read_two_classes(self, actual: list[Label], named: Sequence[Label]) -> None:
        blank = {v for v, own in self._spelt.items() if own not in named}
        blank = {v for v in blank if normalise_label(v) in WORDS_FOR_MISSING}
        classes = {self.actual_class(value) for value in actual if value not in blank}
        if all(not isinstance(each, str) for each in (*named, *map(label_as_number, classes))):
            self._spelt = {value: label_as_number(own) for value, own in self._spelt.items()}
            classes = set(map(label_as_number, classes))
        # Among more classes, 'NA' may be North America.
        if len(classes) <= 2 or self._labelling.declared_classes:
            self._spelt |= dict.fromkeys(blank)
