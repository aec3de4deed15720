"""What was asked: the columns in force, the slices, and how each model decides."""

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


@dataclass(frozen=True, eq=False)
class Field:
    """A column that has been found in the user's frame."""

    name: str
    dtype: pl.DataType
    expr: pl.Expr
    utc_offset: timedelta | None = None
    """For times at an offset that polars has no zone for, and so holds in UTC."""

    @property
    def is_plain_column(self) -> bool:
        """Whether it is the column of that name as it stands, so that a message can spell it."""
        return self.expr.meta.is_column_selection()

    @property
    def values(self) -> pl.Expr:
        """The column with NaN as null."""
        return self.expr.fill_nan(None) if self.dtype.is_float() else self.expr


class StandIn(Field):
    """A field that no column backs. Those of one name are equal, so that pickling keeps them so."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StandIn) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)


NO_LABELS: Field = StandIn("y_true", pl.Null(), pl.lit(None))
"""The actual label of a frame that has none."""
HIGHEST_SCORE = StandIn("the highest score", pl.Int64(), pl.lit(None))
"""The prediction that class scores make: the position of a class."""
OWN_CLASS = StandIn(CLASS, pl.String(), pl.lit(None))
"""As a policy's key, the class that is being set against the rest."""
SAVED_SCORE = StandIn("threshold", pl.Float64(), pl.lit(None))
"""The score of a saved sweep's rows: the highest threshold that each reaches."""
UNIT_WEIGHT = StandIn("1", pl.Float64(), pl.lit(1.0))
"""The weight of rows that have none until their classes are reweighted."""


@dataclass(frozen=True, eq=False)
class Instant:
    """A point in time, to set against a time column."""

    time: Field
    microseconds: int | pl.Expr


@dataclass(frozen=True)
class Duration:
    """A length of time. Days and months follow the calendar; nanoseconds do not."""

    amount: int
    unit: Literal["ns", "d", "mo"]


@dataclass(frozen=True)
class Calendar:
    time: Field
    dtype: pl.DataType
    """The type of `window_start`: the time column's, in the zone whose calendar is used."""
    utc_offset: timedelta | None = None
    """Takes the place of that zone."""


@dataclass(frozen=True, kw_only=True)
class Windows(Calendar):
    every: str
    step: Duration
    n_steps: int
    """How many steps a window spans: more than one makes it trailing."""


@dataclass(frozen=True)
class Reference:
    """The rows that the others are set against: those that a column flags, or a span of time."""

    flag: Field | None = None
    start: Instant | None = None
    """Earlier rows are not used at all."""
    end: Instant | None = None
    until: Instant | None = None
    """Rows from then on are not used either, and windows go on up to it."""


@dataclass(frozen=True)
class Slicing:
    keys: tuple[Field, ...] = ()
    windows: Windows | None = None
    totals: bool = False
    n_group_keys: int = 0
    """How many of the last keys form groups within a slice.

    Totals never pool these, and one operating point serves all the groups of a slice.
    """

    n_fold_keys: int = 0
    """How many of the last keys number the repeats, and then the fold. Totals never pool them."""

    reference: Reference | None = None
    """If there is one, an operating point is met on its rows and serves all windows of a slice."""

    includes_empty_windows: bool = False
    """Whether each segment has every window from the frame's first to its last, rows or not."""

    tracks_traffic: bool = False
    """Whether each slice says how many rows came and when.

    Reference rows that have no window then form a slice of their own.
    """

    has_records_per_grouping: bool = False
    """Whether each grouping of the totals has records of its own, as units do not add up."""

    @property
    def groupings(self) -> dict[str, tuple[int, ...]]:
        """By the name that `grouped_by` shows, the positions of the keys that each keeps."""
        places = tuple(range(len(self.keys)))
        outer = places[: len(places) - self.n_group_keys - self.n_fold_keys]
        names, inner = [self.keys[i].name for i in outer], places[len(outer) :]
        found = {", ".join(names) or ALL_KEYS_POOLED: places}
        if self.totals:
            found |= {names[i]: (i, *inner) for i in outer} | {ALL_KEYS_POOLED: inner}
        return found

    @property
    def has_linked_slices(self) -> bool:
        """Whether a table's rows draw on other slices' rows, so that no batch can stand alone."""
        return self.n_group_keys > 0 or self.reference is not None

    @property
    def has_overlapping_slices(self) -> bool:
        """Whether one row can count in several slices."""
        return self.totals or (self.windows is not None and self.windows.n_steps > 1)


@dataclass(frozen=True)
class Grid:
    """The same ascending thresholds for every slice."""

    thresholds: tuple[float, ...]


@dataclass(frozen=True)
class EveryScore:
    """Each distinct score of a slice as a threshold."""

    and_infinity: bool = False
    only_positive_class_scores: bool = False
    """Whether a positive's scores, and the lowest and highest of all, are enough."""


@dataclass(frozen=True)
class ThresholdColumn:
    column: Field
    default: float | None


@dataclass(frozen=True, eq=False)
class Policy:
    """A threshold per slice. The table has a column for each key, and last the threshold."""

    table: pl.LazyFrame
    keys: tuple[Field, ...]
    """The evaluated frame's side of each key."""
    key_dtypes: tuple[pl.DataType, ...]
    """The type in which the two sides of each key are matched."""
    default: float | None
    of_one_model: bool = False
    """Whether these are one model's rows of a table that has `model_column`."""

    def table_with_names(self, *names: str) -> pl.LazyFrame:
        return self.table.select(pl.nth(i).alias(name) for i, name in enumerate(names))


@dataclass(frozen=True)
class Constraint:
    """How a metric moves with the threshold: as the alerts among some rows do."""

    among: Literal["positives", "negatives", "labelled", "scored"]
    is_complement: bool = False
    """Whether it is the proportion that does not alert."""
    is_count: bool = False

    @property
    def needs_labels(self) -> bool:
        return self.among != "scored"

    @property
    def is_floor(self) -> bool:
        """Alerts among positives are to be reached, and any others to be kept within."""
        return self.among == "positives"


@dataclass(frozen=True)
class OperatingPoint:
    """Thresholds that each slice takes from its own rows, one for each target."""

    constraint: Constraint
    targets: tuple[float, ...]
    """In the order of rising thresholds."""
    is_swept: bool = False


@dataclass(frozen=True)
class SavedThreshold:
    """The one at which a saved table counted each slice."""


DecisionRule: TypeAlias = (
    Grid | EveryScore | ThresholdColumn | Policy | OperatingPoint | SavedThreshold
)


@dataclass(frozen=True, eq=False)
class Model:
    """One model's output. With a rule the score decides; without one, the prediction if any.

    With several classes, `score` and `prediction` stand for those of whichever class is meant.
    """

    score: Field | None = None
    prediction: Field | None = None
    rule: DecisionRule | None = None
    class_scores: tuple[Field, ...] = ()
    class_predictions: tuple[Field, ...] = ()
    """With several labels on a row, whether each class is predicted."""
    non_probability_message: str | None = None
    """If scores must lie in 0..1, the reason and the fix to show when one does not.

    It is a template for the scores' `low`, `middle` and `high`, and their `column`.
    """
    name: str | None = None
    """What `model_column` shows, if the model was named in a list."""
    has_own_rule: bool = False
    """Whether its threshold was given for it alone."""
    must_be_score: bool = False
    """Whether to refuse whole numbers from -1 to 1, as predicted labels passed by mistake."""
    low_scores_alert: bool = False
    """Whether low scores alert. The scan then negates scores and thresholds, and tables undo it."""

    def negate_if_low_alerts(self, values: Values) -> Values:
        """From the user's scale to the one on which high scores alert, or back."""
        return cast(Values, 0.0 - cast(Any, values)) if self.low_scores_alert else values

    def with_grid_on_internal_scale(self) -> "Model":
        """With a grid that the user gave moved to that scale."""
        if not (self.low_scores_alert and isinstance(self.rule, Grid)):
            return self
        return replace(
            self, rule=Grid(tuple(map(self.negate_if_low_alerts, self.rule.thresholds[::-1])))
        )

    @property
    def has_uniform_threshold(self) -> bool:
        """Whether every row of a slice meets the same threshold, so that a table can show it."""
        keyless = isinstance(self.rule, Policy) and not self.rule.keys
        return keyless or isinstance(self.rule, Grid | EveryScore | OperatingPoint | SavedThreshold)

    @property
    def threshold_may_be_percent(self) -> bool:
        """Whether its one threshold is a slip if the scores turn out to be probabilities."""
        if not (isinstance(self.rule, Grid) and self.score and self.score.dtype.is_float()):
            return False
        return (
            len(self.rule.thresholds) == 1
            and 2 < self.negate_if_low_alerts(self.rule.thresholds[0]) <= 100
        )

    @property
    def n_thresholds(self) -> int:
        """How many it has in each slice, if that is known before the rows are read."""
        if isinstance(self.rule, OperatingPoint):
            return len(self.rule.targets)
        return len(self.rule.thresholds) if isinstance(self.rule, Grid) else 1

    @property
    def operating_point(self) -> OperatingPoint | None:
        return self.rule if isinstance(self.rule, OperatingPoint) else None

    def round_to_score_dtype(self, thresholds: ArrayLike) -> Array:
        """Thresholds rounded to the score's own type, as `score >= 0.7` rounds them."""
        dtype = self.score.dtype if self.score else pl.Float64
        narrow = "f4" if dtype == pl.Float32 else "f2" if dtype == pl.Float16 else "f8"
        with np.errstate(over="ignore"):
            return np.asarray(thresholds, np.float64).astype(narrow).astype(np.float64)

    @property
    def grid_edges(self) -> Array:
        """The distinct values at which a grid divides the scores. Infinity divides nothing."""
        thresholds = np.array(self.rule.thresholds if isinstance(self.rule, Grid) else ())
        return np.unique(self.round_to_score_dtype(thresholds[thresholds < np.inf]))


@dataclass(frozen=True)
class Labelling:
    """The actual label, and what the user said about its values."""

    actual: Field
    pos_label: Label = None
    """None, one label, or a tuple of labels that stand against all the rest."""
    declared_classes: tuple[Label, ...] | None = None
    average: str = "binary"
    labelled_until: Instant | None = None
    """From when on labels are not to be believed yet."""
    chosen_classes: tuple[Label, ...] | None = None
    """The classes to show or to average over, if not all."""
    indicators: tuple[Field, ...] = ()
    """With several labels on a row, whether each class is among them."""
    abstain: tuple[Label, ...] | Literal[True] = ()
    """The predictions that mean no answer, or True for all that are no class."""
    unscored_are_wrong: bool = False

    @property
    def positives(self) -> tuple[Label, ...]:
        """Those that are named."""
        if self.pos_label is None:
            return ()
        return self.pos_label if isinstance(self.pos_label, tuple) else (self.pos_label,)

    def is_coded_like_labels(self, prediction: Field) -> bool:
        """Whether a prediction is spelt as the labels are. Otherwise a Boolean means "alert"."""
        is_alert = prediction.dtype == pl.Boolean and self.actual.dtype != pl.Boolean
        return prediction != HIGHEST_SCORE and (self.multiclass or not is_alert)

    @property
    def multiclass(self) -> bool:
        return self.average != "binary"

    @property
    def averaged(self) -> bool:
        return self.average not in ("binary", "per_class")


@dataclass(frozen=True, eq=False)
class Plan:
    labelling: Labelling
    models: tuple[Model, ...]
    """Each is evaluated as if it were alone, from the same pass over the rows."""
    slicing: Slicing
    champion: Model | None = None
    """In a comparison, the model that each of the others is paired with, row by row."""
    rivals: tuple[Model, ...] = ()
    """On a leaderboard, the models beyond those two, which are paired with them too."""
    weight: Field | None = None
    cluster: Field | None = None
    amount: Field | None = None
    costs: Mapping[str, float | Field] = field(default_factory=dict)
    prevalence: float | Field | None = None
    """The base rate that the classes are reweighted to. A slice takes the mean of a column."""
    with_variance: bool = False
    """Whether intervals or tests will follow, which need sums of squares."""
    class_rates: tuple[float, ...] = ()
    """The base rate that each declared class is reweighted to."""
    unit: tuple[Field, ...] = ()
    skips_empty_rows: bool = False
    """Whether to leave out rows with no key, label or answer, as a file's empty lines give."""
    fix_for_scales: str = ""
    """What to advise if models that share a threshold turn out to score on different scales."""
    has_lower_direction: bool = False
    """Whether any model of the call has that direction, so that all have a `design`."""

    @property
    def is_long_form(self) -> bool:
        """Whether each row is read once for each class, which predicted labels do not need."""
        return bool(
            self.labelling.indicators or (self.labelling.multiclass and self.models[0].score)
        )

    @property
    def predicts_one_class(self) -> bool:
        """Whether the classes make one confusion matrix, and not just a binary problem each."""
        return (
            self.labelling.multiclass
            and not self.labelling.indicators
            and self.models[0].rule is None
        )

    @property
    def model(self) -> Model:
        (only,) = self.models
        return only

    @property
    def shares_threshold(self) -> bool:
        """Whether several models' scores meet the same numbers, and so must be on one scale."""
        models = [model for model in (self.champion, *self.rivals, *self.models) if model]
        return len(models) > 1 and all(
            isinstance(model.rule, Grid | ThresholdColumn | Policy) and not model.has_own_rule
            for model in models
        )

    def for_model(self, model: Model) -> "Plan":
        return replace(self, models=(model,))

    def rows_per_slice(self, slices: int, classes: int, *, or_more: bool = False) -> int:
        """The rows that each slice has for a model, which must not pass the limit in all."""
        factors = {"classes": classes} if self.labelling.multiclass else {}
        if (thresholds := self.models[0].n_thresholds) > 1:
            factors |= {"thresholds": thresholds}
        name = "slices_and_windows" if self.slicing.windows else "slices"
        models = {"models": len(self.models)} if len(self.models) > 1 else {}
        refuse_huge_result(**{f"or_more_{name}" if or_more else name: slices}, **factors, **models)
        return prod(factors.values())

    @property
    def cost_columns(self) -> dict[str, Field]:
        return {cell: cost for cell, cost in self.costs.items() if isinstance(cost, Field)}

    @property
    def fixed_costs(self) -> dict[str, float]:
        return {cell: cost for cell, cost in self.costs.items() if not isinstance(cost, Field)}


def is_text(dtype: pl.DataType) -> bool:
    # Not `==`, by which a Categorical with categories of its own is no Categorical.
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)
