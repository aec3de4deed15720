"""The `Plan`: a frozen description of what a call evaluates, made before the rows are scanned.

A plan has three main parts:

- a `Labelling`, which says where the true label is and what its values mean;
- a `Slicing`, which divides the rows into *slices*. A slice is one combination of the values of the
  *keys* in `by` (a *segment*), within one time window if there are windows;
- a `Model` for each model, with the columns of its output and its `DecisionRule`.

A row *alerts* if it is predicted positive. Other modules build these parts from the arguments.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from math import prod
from typing import Any, Literal, TypeAlias, TypeVar, cast

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from clframe._spec.schema import ALL_KEYS_POOLED, CLASS
from clframe._spec.size_limits import refuse_huge_result
from clframe._spec.types import Array, Label

Values = TypeVar("Values")


# Columns


@dataclass(frozen=True, eq=False)
class Field:
    """A column that has been found in the user's frame, with the expression that reads it."""

    name: str
    dtype: pl.DataType
    expr: pl.Expr
    utc_offset: timedelta | None = None
    """The offset of times that polars has no zone for, and so holds in UTC."""

    @property
    def is_plain_column(self) -> bool:
        """Return whether this is the named column unchanged, so that advice can refer to it."""
        return self.expr.meta.is_column_selection()

    @property
    def values(self) -> pl.Expr:
        """Return the column with NaN as null."""
        return self.expr.fill_nan(None) if self.dtype.is_float() else self.expr


class StandIn(Field):
    """A marker that takes the place of a field, with no column behind it.

    Markers are equal by name and not by identity, so that they stay equal after pickling.
    """

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StandIn) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)


NO_LABELS: Field = StandIn("y_true", pl.Null(), pl.lit(None))
"""The true label of a frame that has none."""
HIGHEST_SCORE = StandIn("the highest score", pl.Int64(), pl.lit(None))
"""The prediction that is made from class scores: the position of the class that scores highest."""
OWN_CLASS = StandIn(CLASS, pl.String(), pl.lit(None))
"""As a policy's key, the class that is being set against the rest."""
SAVED_SCORE = StandIn("threshold", pl.Float64(), pl.lit(None))
"""The score of the rows that a saved sweep counted: the highest threshold that each reaches."""
UNIT_WEIGHT = StandIn("1", pl.Float64(), pl.lit(1.0))
"""A weight of 1, for rows that have no weight until their classes are reweighted."""


def is_text(dtype: pl.DataType) -> bool:
    """Return whether the type is String, Categorical or Enum."""
    # With `==`, a Categorical that has categories of its own would not count as a Categorical.
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)


# Time


@dataclass(frozen=True, eq=False)
class Instant:
    """A point in time, together with the time column that it is compared with."""

    time: Field
    microseconds: int | pl.Expr
    """The time since 1970. It is an expression if it depends on the frame's last time."""


@dataclass(frozen=True)
class Duration:
    """A length of time. Days and months follow the calendar; nanoseconds do not."""

    amount: int
    unit: Literal["ns", "d", "mo"]


@dataclass(frozen=True)
class Calendar:
    """The time column, and the time zone in which its days, weeks and months begin."""

    time: Field
    dtype: pl.DataType
    """The type of `window_start`: that of the time column, in the calendar's zone."""
    utc_offset: timedelta | None = None
    """A fixed offset that takes the place of that zone, where polars has no zone for it."""


@dataclass(frozen=True, kw_only=True)
class Windows(Calendar):
    """Time windows in a calendar. A new one begins at every step."""

    every: str
    """The step as polars writes it, such as "1w"."""
    step: Duration
    n_steps: int
    """How many steps a window spans. With more than one, the windows trail and overlap."""


# Slices


@dataclass(frozen=True)
class Reference:
    """The rows that the others are compared with: those that a column flags, or a span of time."""

    flag: Field | None = None
    """A Boolean column that is true on the reference rows."""
    start: Instant | None = None
    """The start of the span. Earlier rows are not used at all."""
    end: Instant | None = None
    """The end of the span, which is not part of it."""
    until: Instant | None = None
    """The time up to which windows go on. Rows from then on are not used either."""


@dataclass(frozen=True)
class Slicing:
    """How the rows are divided into slices: by the values of keys, and by time windows."""

    keys: tuple[Field, ...] = ()
    windows: Windows | None = None
    totals: bool = False
    """Whether to add slices that pool the keys: by each key alone, and all rows together."""
    has_subtotals: bool = True
    """Whether the totals include those by each key alone."""

    n_group_keys: int = 0
    """How many of the last keys form groups that are compared within a slice, as in `disparity`.

    Totals never pool these, and one operating point serves all the groups of a slice.
    """

    n_fold_keys: int = 0
    """How many of the last keys number the repeats of a cross-validation, and then the fold.

    Totals never pool these.
    """

    reference: Reference | None = None
    """If there is one, an operating point is met on its rows and serves all windows of a slice."""

    includes_empty_windows: bool = False
    """Whether each segment has every window from the frame's first to its last, rows or not."""

    tracks_traffic: bool = False
    """Whether each slice says how many rows came and when.

    Reference rows that have no window then form a slice of their own.
    """

    has_records_per_grouping: bool = False
    """Whether the scan sums each grouping of the totals separately.

    The role `unit` needs this: one unit can have rows in several slices, so units do not add up.
    """

    @property
    def groupings(self) -> dict[str, tuple[int, ...]]:
        """Return the positions of the keys that each grouping keeps, by its name in `grouped_by`.

        The first grouping keeps all keys. With totals, there follows one for each single key, and
        one that pools them all. The keys of groups and folds are kept in every grouping.
        """
        positions = tuple(range(len(self.keys)))
        poolable = positions[: len(positions) - self.n_group_keys - self.n_fold_keys]
        always_kept = positions[len(poolable) :]
        names = [self.keys[position].name for position in poolable]
        finest_name = ", ".join(names) or ALL_KEYS_POOLED
        groupings = {finest_name: positions}
        if self.totals:
            for position in poolable if self.has_subtotals else ():
                groupings[names[position]] = (position, *always_kept)
            groupings[ALL_KEYS_POOLED] = always_kept
        return groupings

    @property
    def has_linked_slices(self) -> bool:
        """Return whether a slice's result draws on other slices, so they must be held together."""
        return self.n_group_keys > 0 or self.reference is not None

    @property
    def has_overlapping_slices(self) -> bool:
        """Return whether one row can count in several slices."""
        return self.totals or (self.windows is not None and self.windows.n_steps > 1)


# Decision rules


@dataclass(frozen=True)
class Grid:
    """The rule that evaluates every slice at the same ascending thresholds, or at just one."""

    thresholds: tuple[float, ...]


@dataclass(frozen=True)
class EveryScore:
    """The rule that takes each distinct score of a slice as a threshold."""

    and_infinity: bool = False
    """Whether to add a threshold at which no row alerts."""
    only_positive_class_scores: bool = False
    """Whether the scores of the positive rows, and the lowest and highest of all, are enough."""


@dataclass(frozen=True)
class ThresholdColumn:
    """The rule that takes each row's threshold from a column."""

    column: Field
    default: float | None
    """The threshold for rows on which the column is null."""


@dataclass(frozen=True, eq=False)
class Policy:
    """The rule that looks up each row's threshold in a table, by the values of some keys."""

    table: pl.LazyFrame
    """A column for each key, and last the threshold."""
    keys: tuple[Field, ...]
    """The field of the evaluated frame that each key is matched with."""
    key_dtypes: tuple[pl.DataType, ...]
    """The type in which the two sides of each key are matched."""
    default: float | None
    """The threshold for rows that the table has none for."""
    is_for_one_model: bool = False
    """Whether these are one model's rows of a table that has `model_column`."""

    def table_with_names(self, *names: str) -> pl.LazyFrame:
        """Return the table with these names for its columns, in order."""
        return self.table.select(
            pl.nth(position).alias(name) for position, name in enumerate(names)
        )


@dataclass(frozen=True)
class Constraint:
    """A metric that `at` can hold at a target, described as the alerts among some of the rows.

    Recall is the share of alerts among the positives. Specificity is the complement of their share
    among the negatives.
    """

    among: Literal["positives", "negatives", "labelled", "scored"]
    is_complement: bool = False
    """Whether the metric is the share of those rows that does not alert."""
    is_count: bool = False
    """Whether the metric is a number of alerts, and not a share."""

    @property
    def needs_labels(self) -> bool:
        """Return whether true labels are needed to tell which rows count."""
        return self.among != "scored"

    @property
    def is_floor(self) -> bool:
        """Return whether the alerts must reach the target, as among positives, or not exceed it."""
        return self.among == "positives"


@dataclass(frozen=True)
class OperatingPoint:
    """The rule by which each slice finds, on its own rows, a threshold that meets each target."""

    constraint: Constraint
    targets: tuple[float, ...]
    """The values of the constraint's metric, in the order of rising thresholds."""
    is_swept: bool = False
    """Whether the call sweeps over targets, so that its table shows them in a column."""


@dataclass(frozen=True)
class SavedThreshold:
    """The rule that keeps the threshold at which a saved table counted each slice."""


DecisionRule: TypeAlias = (
    Grid | EveryScore | ThresholdColumn | Policy | OperatingPoint | SavedThreshold
)


# Models and labels


def negate_if_low_alerts(values: Values, low_scores_alert: bool) -> Values:
    """Return scores or thresholds moved to the scale on which high scores alert, or back."""
    if not low_scores_alert:
        return values
    # Unlike a minus sign, subtracting from zero never gives -0.0.
    return cast(Values, 0.0 - cast(Any, values))


@dataclass(frozen=True, eq=False)
class Model:
    """One model's output. With a rule the score decides; without one, the prediction if any.

    With several classes, `score` and `prediction` stand for those of whichever class is meant.

    On the *internal scale*, high scores always alert. For a model whose low scores alert, the scan
    negates scores and thresholds, and the tables undo that.
    """

    score: Field | None = None
    prediction: Field | None = None
    rule: DecisionRule | None = None
    class_scores: tuple[Field, ...] = ()
    """With several classes, the score of each, in the order of the declared classes."""
    class_predictions: tuple[Field, ...] = ()
    """With several labels on a row, whether each class is predicted."""
    non_probability_message: str | None = None
    """If scores must lie in 0..1, the reason and the fix to show when one does not.

    It is a template for `str.format`. It may use `low`, `middle` and `high`, from the range of the
    scores, and `fix`, which is advice on how to make them probabilities.
    """
    name: str | None = None
    """What `model_column` shows, if the model was named in a list."""
    has_model_specific_rule: bool = False
    """Whether its threshold was given for it alone."""
    must_be_score: bool = False
    """Whether to refuse whole numbers from -1 to 1, as predicted labels passed by mistake."""
    low_scores_alert: bool = False
    prediction_beside_score: Field | None = None
    """`y_pred`, if it is in force, even where it decides nothing. A check of the score reads it."""

    def negate_if_low_alerts(self, values: Values) -> Values:
        """Return scores or thresholds moved from the user's scale to the internal one, or back."""
        return negate_if_low_alerts(values, self.low_scores_alert)

    def with_grid_on_internal_scale(self) -> "Model":
        """Return the model with any grid moved from the user's scale, and still ascending."""
        if not (self.low_scores_alert and isinstance(self.rule, Grid)):
            return self
        negated = map(self.negate_if_low_alerts, reversed(self.rule.thresholds))
        return replace(self, rule=Grid(tuple(negated)))

    @property
    def has_uniform_threshold(self) -> bool:
        """Return whether all rows of a slice meet the same threshold, so a table can show it."""
        if isinstance(self.rule, Policy):
            return not self.rule.keys
        return isinstance(self.rule, Grid | EveryScore | OperatingPoint | SavedThreshold)

    @property
    def threshold_may_be_percent(self) -> bool:
        """Return whether its single threshold is likely a percentage, if scores lie in 0..1."""
        if not (isinstance(self.rule, Grid) and self.score and self.score.dtype.is_float()):
            return False
        if len(self.rule.thresholds) != 1:
            return False
        return 2 < self.negate_if_low_alerts(self.rule.thresholds[0]) <= 100

    @property
    def n_thresholds(self) -> int:
        """Return how many thresholds each slice has, or 1 if only the rows can tell."""
        if isinstance(self.rule, OperatingPoint):
            return len(self.rule.targets)
        if isinstance(self.rule, Grid):
            return len(self.rule.thresholds)
        return 1

    @property
    def operating_point(self) -> OperatingPoint | None:
        """Return the rule if it is an operating point, and otherwise None."""
        return self.rule if isinstance(self.rule, OperatingPoint) else None

    def round_to_score_dtype(self, thresholds: ArrayLike) -> Array:
        """Return thresholds as float64, rounded to the score's type as in `score >= 0.7`."""
        dtype = self.score.dtype if self.score else pl.Float64
        if dtype == pl.Float32:
            numpy_dtype = "float32"
        elif dtype == pl.Float16:
            numpy_dtype = "float16"
        else:
            numpy_dtype = "float64"
        # A threshold beyond the range of the type becomes infinite.
        with np.errstate(over="ignore"):
            return np.asarray(thresholds, np.float64).astype(numpy_dtype).astype(np.float64)

    @property
    def grid_edges(self) -> Array:
        """Return the distinct values, ascending, at which a grid divides the scores.

        A threshold of infinity divides nothing. Without a grid, the array is empty.
        """
        thresholds = np.array(self.rule.thresholds if isinstance(self.rule, Grid) else ())
        return np.unique(self.round_to_score_dtype(thresholds[thresholds < np.inf]))


@dataclass(frozen=True)
class Labelling:
    """The true label, and what the user said about its values."""

    actual: Field
    pos_label: Label = None
    """None, one label, or a tuple of labels that stand against all the rest."""
    declared_classes: tuple[Label, ...] | None = None
    """All the classes in order, if they are known before the rows are scanned."""
    average: str = "binary"
    labelled_until: Instant | None = None
    """The time from which labels are still pending, and so are not used."""
    chosen_classes: tuple[Label, ...] | None = None
    """The classes to show or to average over, if not all."""
    indicators: tuple[Field, ...] = ()
    """With several labels on a row, whether each class is among them."""
    abstain: tuple[Label, ...] | Literal[True] = ()
    """The predictions that mean no answer, or True for all that are no class."""
    unscored_are_wrong: bool = False
    """Whether a row without the model's output counts as an error, in place of being left out."""

    @property
    def positives(self) -> tuple[Label, ...]:
        """Return the labels that `pos_label` names, which may be none."""
        if self.pos_label is None:
            return ()
        return self.pos_label if isinstance(self.pos_label, tuple) else (self.pos_label,)

    def is_coded_like_labels(self, prediction: Field) -> bool:
        """Return whether a prediction holds the same kind of values as the true label.

        Two kinds do not: the position of the highest score, and, in a binary problem whose labels
        are not Boolean, a Boolean that says whether the row alerts.
        """
        if prediction == HIGHEST_SCORE:
            return False
        is_alert_flag = prediction.dtype == pl.Boolean and self.actual.dtype != pl.Boolean
        return self.multiclass or not is_alert_flag

    @property
    def multiclass(self) -> bool:
        """Return whether several classes are evaluated, with one label on a row or with several."""
        return self.average != "binary"

    @property
    def averaged(self) -> bool:
        """Return whether one row of the result stands for all classes."""
        return self.average not in ("binary", "per_class")


@dataclass(frozen=True, eq=False)
class Plan:
    """All that a call says about its rows: the labels, the models, the slices and other roles."""

    labelling: Labelling
    models: tuple[Model, ...]
    """Each is evaluated as if it were alone, from the same pass over the rows."""
    slicing: Slicing
    champion: Model | None = None
    """In a comparison, the model that each of `models` is paired with, row by row."""
    rivals: tuple[Model, ...] = ()
    """On a leaderboard, the models beyond the champion that each is paired with too."""
    weight: Field | None = None
    cluster: Field | None = None
    """The identifier that rows share if they are not independent, such as a customer's."""
    amount: Field | None = None
    costs: Mapping[str, float | Field] = field(default_factory=dict)
    """The cost of each of the outcomes tp, fp, fn and tn, or nothing."""
    prevalence: float | Field | None = None
    """The base rate that the classes are reweighted to. A slice takes the mean of a column."""
    with_variance: bool = False
    """Whether intervals or tests will follow, which need sums of squares."""
    class_rates: tuple[float, ...] = ()
    """The base rate that each declared class is reweighted to."""
    unit: tuple[Field, ...] = ()
    """The identifiers of a case that has several rows, and is counted once."""
    skips_empty_rows: bool = False
    """Whether to leave out rows with no key, label or answer, as a file's empty lines give."""
    fix_for_scales: str = ""
    """What to advise if models that share a threshold turn out to score on different scales."""
    has_lower_direction: bool = False
    """Whether low scores alert for any model of the call, so that all get a column `design`."""

    @property
    def model(self) -> Model:
        """Return the model of a plan that has exactly one."""
        (model,) = self.models
        return model

    def for_model(self, model: Model) -> "Plan":
        """Return the same plan with this as its only model."""
        return replace(self, models=(model,))

    @property
    def is_long_form(self) -> bool:
        """Return whether the scan repeats each row once for each class.

        Multilabel problems and class scores need that. One predicted label on each row does not.
        """
        if self.labelling.indicators:
            return True
        return self.labelling.multiclass and self.models[0].score is not None

    @property
    def predicts_one_class(self) -> bool:
        """Return whether the classes make one confusion matrix, not just a binary problem each."""
        return (
            self.labelling.multiclass
            and not self.labelling.indicators
            and self.models[0].rule is None
        )

    @property
    def shares_threshold(self) -> bool:
        """Return whether several models meet the same thresholds, and so must be on one scale."""
        models = [model for model in (self.champion, *self.rivals, *self.models) if model]
        return len(models) > 1 and all(
            isinstance(model.rule, Grid | ThresholdColumn | Policy)
            and not model.has_model_specific_rule
            for model in models
        )

    def checked_rows_per_slice(self, slices: int, classes: int, *, or_more: bool = False) -> int:
        """Return how many result rows each slice has for one model, and refuse too large a result.

        `slices` and `classes` are counts. `or_more` says that there may be more slices than that,
        which only changes the error message.
        """
        factors = {}
        if self.labelling.multiclass:
            factors["classes"] = classes
        n_thresholds = self.models[0].n_thresholds
        if n_thresholds > 1:
            factors["thresholds"] = n_thresholds

        slices_name = "slices_and_windows" if self.slicing.windows else "slices"
        if or_more:
            slices_name = f"or_more_{slices_name}"
        all_factors = {slices_name: slices, **factors}
        if len(self.models) > 1:
            all_factors["models"] = len(self.models)
        refuse_huge_result(**all_factors)
        return prod(factors.values())

    @property
    def cost_columns(self) -> dict[str, Field]:
        """Return the costs that come from a column, by outcome."""
        return {cell: cost for cell, cost in self.costs.items() if isinstance(cost, Field)}

    @property
    def fixed_costs(self) -> dict[str, float]:
        """Return the costs that are one number for all rows, by outcome."""
        return {cell: cost for cell, cost in self.costs.items() if not isinstance(cost, Field)}
