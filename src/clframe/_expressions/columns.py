"""The user's columns as expressions that check their values, a batch of rows at a time.

The checks of the labels are those of `report`. But a batch may hold only one of two values that
both pass for the negative class, such as "ok" and "pending". So a row's *code* is 0 if it is
positive, and otherwise carries a *mark* of its class. Every mark has the same number of bits set,
so the bitwise or of a group's codes has more than that only if two marks differ.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import combinations, islice
from math import comb, inf
from typing import NamedTuple
from zlib import crc32

import numpy as np
import polars as pl

from clframe._scan.rows import PROBABILITY_TOLERANCE
from clframe._spec import labels
from clframe._spec.label_variants import LabelEncoding, label_as_number, normalise_as_text
from clframe._spec.plan import Field, Labelling
from clframe._spec.types import Label
from clframe.errors import DataError, listing

_MARK_BITS = 15
_BITS_SET_IN_MARK = 7
_NEGATIVE = 1 << _MARK_BITS
"""The bit above the mark, which every negative has. A False among alerts has no mark."""
_MOST_VALUES = 100
"""More distinct values than this cannot be two classes, however they are written."""


def column_name(column: pl.Expr) -> str:
    """Return what messages call a column: the first that it reads, or else its own name."""
    names = column.meta.root_names()
    return names[0] if names else column.meta.output_name()


# Labels and predictions


class _Coding(NamedTuple):
    """What the values in one batch mean."""

    positive_values: list[Label]
    missing_values: list[Label]
    negative_code: int


@dataclass(frozen=True, eq=False)
class Classes:
    """A column of labels, with any column of predictions, as whether each row is positive."""

    label: pl.Expr
    prediction: pl.Expr | None
    pos_label: Label

    @cached_property
    def names(self) -> tuple[str, ...]:
        columns = (self.label, self.prediction)
        return tuple(column_name(column) for column in columns if column is not None)

    @cached_property
    def _codes(self) -> list[pl.Expr]:
        """Return the codes of the labels, and then those of any predictions. Missing is null."""
        inputs = {self.names[:1]: self.label}
        if self.prediction is not None:
            inputs[self.names] = pl.struct(label=self.label, prediction=self.prediction)
        return [
            batch.map_batches(
                partial(_encode, names, self.pos_label), pl.UInt16, is_elementwise=True
            )
            for names, batch in inputs.items()
        ]

    @cached_property
    def actual(self) -> "Sides":
        return Sides.from_flag(self._codes[0] == 0)

    @cached_property
    def predicted(self) -> "Sides":
        return Sides.from_flag(self._codes[1] == 0)

    @cached_property
    def marks(self) -> pl.Expr:
        """Return the aggregation of a group's codes that `check_marks` takes."""
        first, *others = (codes.bitwise_or() for codes in self._codes)
        return first.fill_null(0) | others[0].fill_null(0) if others else first


class Sides(NamedTuple):
    """Which rows are positive and which negative. On a missing value, neither is true."""

    positive: pl.Expr
    negative: pl.Expr

    @classmethod
    def from_flag(cls, is_positive: pl.Expr) -> "Sides":
        return cls(is_positive, ~is_positive)

    @property
    def is_known(self) -> pl.Expr:
        return (self.positive | self.negative).fill_null(False)


def classes_of(label: pl.Expr, prediction: pl.Expr | None, pos_label: Label) -> Classes:
    """Return the classes of these columns, as one object for all metrics of the same plain ones.

    polars runs a Python function once for several aggregations only if it is the same object.
    """
    columns = [column for column in (label, prediction) if column is not None]
    if all(column.meta.is_column() for column in columns):
        return _classes_of_names(pos_label, *(column.meta.output_name() for column in columns))
    return Classes(label, prediction, pos_label)


@lru_cache(maxsize=256, typed=True)
def _classes_of_names(pos_label: Label, label: str, prediction: str | None = None) -> Classes:
    return Classes(pl.col(label), None if prediction is None else pl.col(prediction), pos_label)


def check_marks(marks: pl.Series, names: tuple[str, ...]) -> None:
    """Refuse a group whose batches took different values for the negative class."""
    combined = (marks.fill_null(0) if marks.has_nulls() else marks).to_numpy()
    if (np.bitwise_count(combined % _NEGATIVE) > _BITS_SET_IN_MARK).any():
        raise DataError(
            f"The values in {listing(names)} are of more than two classes. Make a value null if it "
            "means 'not known yet', and correct a stray one. df.clf.report() lists them."
        )


def _encode(names: tuple[str, ...], pos_label: Label, batch: pl.Series) -> pl.Series:
    """Return the codes of a batch's last column, or refuse a value that is no class."""
    columns = _unpack(names, batch)
    values = columns[-1]
    if len(columns) > 1 and _is_alert_flag(columns[0].dtype, values.dtype):
        return (~values).cast(pl.UInt16) * _NEGATIVE

    distinct = tuple((column.dtype, _distinct_values(column)) for column in columns)
    coding = _code_values(distinct, names, pos_label)
    is_negative: pl.Series
    if len(coding.positive_values) == 1:
        is_negative = values != coding.positive_values[0]
    else:
        is_negative = ~_is_among(values, coding.positive_values)
    if coding.missing_values:
        is_negative = is_negative.set(
            _is_among(values, coding.missing_values).fill_null(False), None
        )
    return is_negative.cast(pl.UInt16) * coding.negative_code


def _unpack(names: tuple[str, ...], batch: pl.Series) -> list[pl.Series]:
    """Return a batch's labels, and its predictions if it has any, with NaN as null."""
    columns = batch.struct.unnest().get_columns() if len(names) > 1 else [batch]
    for name, column in zip(names, columns, strict=True):
        if column.dtype.is_nested():
            raise DataError(
                f"Column {name!r} is {column.dtype}, and an expression takes two classes. For "
                "tags and several classes, call df.clf.report(average='macro')."
            )
    return [column.fill_nan(None) if column.dtype.is_float() else column for column in columns]


def _is_among(values: pl.Series, wanted: list[Label]) -> pl.Series:
    return values.is_in(pl.Series(wanted, dtype=values.dtype).implode())


def _is_alert_flag(label_dtype: pl.DataType, prediction_dtype: pl.DataType) -> bool:
    """Return whether a prediction says "alert", and is not written like the labels."""
    labelling = Labelling(Field("", label_dtype, pl.first()))
    return not labelling.is_coded_like_labels(Field("", prediction_dtype, pl.first()))


def _distinct_values(column: pl.Series) -> frozenset[Label]:
    """Return the values that are not null. The usual codes are found without hashing them."""
    if column.dtype.is_integer() or column.dtype == pl.Boolean:
        lowest: Label = column.min()
        highest: Label = column.max()
        if lowest is None or highest - lowest <= 1:
            return frozenset({lowest, highest} - {None})
    return frozenset(column.unique().drop_nulls().head(_MOST_VALUES).to_list())


@lru_cache(maxsize=256, typed=True)
def _code_values(
    distinct: tuple[tuple[pl.DataType, frozenset[Label]], ...],
    names: tuple[str, ...],
    pos_label: Label,
) -> _Coding:
    """Return the coding of the distinct labels, and of any predictions that follow them."""
    fields = [
        Field(name, dtype, pl.first()) for name, (dtype, _) in zip(names, distinct, strict=True)
    ]
    values = [sorted(column_values) for _, column_values in distinct]
    labelling = Labelling(fields[0], pos_label)
    encoding = LabelEncoding(labelling, values[0], values[1] if len(values) > 1 else [])
    class_by_value = [
        {value: encoding.actual_class(value) for value in column} for column in values
    ]
    observed = labels.ObservedLabels(
        [
            (field, [label for label in dict.fromkeys(classes.values()) if label is not None])
            for field, classes in zip(fields, class_by_value, strict=True)
        ],
        encoding.known_classes,
    )
    try:
        positives = labels.positive_labels(labelling, observed)
    except DataError as error:
        raise _no_class_error(observed, pos_label) from error

    negatives = [label for label in observed.values if label not in positives]
    last = class_by_value[-1]
    return _Coding(
        positive_values=[value for value, label in last.items() if label in positives],
        missing_values=[value for value, label in last.items() if label is None],
        negative_code=_NEGATIVE | (_mark_of(negatives[0]) if negatives else 0),
    )


def _mark_of(negative: Label) -> int:
    """Return the mark of a negative class, which is the same however the class is written."""
    number = label_as_number(negative)
    text = normalise_as_text(int(number) if number in (0, 1) else number)
    position = crc32(str(text).encode()) % comb(_MARK_BITS, _BITS_SET_IN_MARK)
    bits = next(islice(combinations(range(_MARK_BITS), _BITS_SET_IN_MARK), position, None))
    return sum(1 << bit for bit in bits)


def _no_class_error(observed: labels.ObservedLabels, pos_label: Label) -> DataError:
    """Return the error for values that are not two classes, in the terms of an expression."""
    values = observed.values
    has_numbers_as_predictions = any(field.dtype.is_numeric() for field, _ in observed.predictions)
    if has_numbers_as_predictions and len(observed.true_labels) <= 2 < len(values):
        fix = "If the second column is a score, say where it alerts, as in threshold=0.5."
    elif len(values) <= 2 and pos_label not in values:
        # A streaming query shows only one batch of the rows, so there may be other values.
        fix = f"If there are no others, name the positive class, as in pos_label={values[0]!r}."
    else:
        fix = "For more classes, or predictions that mean no answer, call df.clf.report()."
    return observed.error(
        "An expression takes two classes, and never counts another value as a negative. Make a "
        f"value null if it means 'not known yet', and correct a stray one. {fix}"
    )


# Scores, thresholds and weights


def alerts(score: pl.Expr, threshold: float | pl.Expr) -> Sides:
    """Return which scores reach their threshold, and which do not."""
    if isinstance(threshold, pl.Expr):
        check = partial(_alerts_at_own_threshold, column_name(threshold))
        both = pl.struct(score=score, threshold=threshold)
        return Sides.from_flag(both.map_batches(check, pl.Boolean, is_elementwise=True))
    # In polars, NaN reaches every threshold.
    has_score = score.cast(pl.Float64).is_not_nan()
    if threshold == inf:
        # That never alerts, not even on an infinite score.
        return Sides(score.is_null() & has_score, has_score)
    return Sides((score >= threshold) & has_score, score < threshold)


def _alerts_at_own_threshold(name: str, batch: pl.Series) -> pl.Series:
    score, threshold = batch.struct.unnest()
    threshold = threshold.cast(pl.Float64).fill_nan(None)
    has_score = score.cast(pl.Float64).is_not_nan().fill_null(False)
    if (has_score & threshold.is_null()).any():
        raise DataError(f"threshold column {name!r} is missing on rows with a score. Fill it in.")
    # A Float32 score of 0.7 must reach a threshold of 0.7, though as a Float64 it is lower.
    rounded = threshold.cast(score.dtype) if score.dtype.is_float() else threshold
    return ((score >= rounded) & (threshold < inf)).set(~has_score, None)


def ranked_scores(score: pl.Expr) -> pl.Expr:
    """Return the scores as floats in the same order. Ordered categories give their positions."""
    return score.map_batches(
        partial(_as_floats, column_name(score)), pl.Float64, is_elementwise=True
    )


def _as_floats(name: str, scores: pl.Series) -> pl.Series:
    if scores.dtype == pl.Enum:
        scores = scores.to_physical()
    if not (scores.dtype.is_numeric() or scores.dtype in (pl.Boolean, pl.Null)):
        raise DataError(f"Score column {name!r} must hold numbers, but is {scores.dtype}.")
    floats = scores.cast(pl.Float64)
    if scores.dtype.is_integer() and (floats.abs() >= 2**53).any():
        raise DataError(
            f"Score column {name!r} has whole numbers too large to tell apart. Rank it."
        )
    return floats


def probabilities(score: pl.Expr, metric: str) -> pl.Expr:
    """Return the scores, with NaN as null, and refuse any outside 0 to 1 for this metric."""
    check = partial(_as_probabilities, column_name(score), metric)
    return score.map_batches(check, pl.Float64, is_elementwise=True)


def _as_probabilities(name: str, metric: str, scores: pl.Series) -> pl.Series:
    floats = _as_floats(name, scores).fill_nan(None)
    outside = floats.filter((floats - 0.5).abs() > 0.5 + PROBABILITY_TOLERANCE)
    if len(outside) or scores.dtype == pl.Enum:
        raise DataError(
            f"{metric} needs probabilities, and {name!r} has "
            f"{listing(outside if len(outside) else scores, 3)}. "
            "Convert them first. Ranking metrics such as roc_auc take any scale."
        )
    return floats.clip(0, 1)


def weights(weight: pl.Expr, counts: pl.Expr) -> pl.Expr:
    """Return the weights as floats, and refuse a bad one on a row where `counts` is true."""
    both = pl.struct(weight=weight, counts=counts)
    check = partial(_as_weights, column_name(weight))
    return both.map_batches(check, pl.Float64, is_elementwise=True)


def _as_weights(name: str, batch: pl.Series) -> pl.Series:
    weight, counts = batch.struct.unnest()
    weight = weight.cast(pl.Float64)
    is_bad = counts & ~(weight.is_finite() & (weight >= 0)).fill_null(False)
    if is_bad.any():
        raise DataError(
            f"sample_weight column {name!r} must be finite and not negative on every row that "
            f"counts, but has {listing(weight.filter(is_bad).unique(), limit=3)}. Correct those "
            "rows, or filter them out."
        )
    return weight.set(~counts, 0)
