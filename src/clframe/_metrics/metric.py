"""What a metric declares about itself."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import polars as pl

from clframe._metrics.uncertainty.counts import Proportion
from clframe._metrics.uncertainty.rate_ratios import RateRatio
from clframe._spec.plan import Constraint, Plan
from clframe._spec.schema import CELLS
from clframe._spec.types import Array
from clframe._stats.classes import AveragedSummary
from clframe._stats.confusion import CONFUSION, Confusion
from clframe._stats.counts import Counts
from clframe._stats.influence import INFLUENCE, RowSample
from clframe._stats.missing_rows import MissingWeights
from clframe._stats.populations import Population
from clframe._stats.summary import Statistic, Summary
from clframe.errors import SchemaError

Interval: TypeAlias = tuple[Array, Array]


@dataclass(frozen=True)
class Estimate:
    """A metric of the scores in each slice, as an interval method is given it."""

    value: Array
    variance: Array
    summary: Summary
    alpha: float
    """The chance that is allowed beyond each of the two limits."""
    method: str
    """The user's `ci_method`."""

    @property
    def sample(self) -> RowSample:
        return self.summary.get(INFLUENCE)


@dataclass(frozen=True)
class Inference:
    """How uncertain a metric is that is not a function of the four counts alone."""

    gradient: Callable[[Summary], Array]
    """For each row, the derivative of its slice's value in the row's weight."""
    interval: Callable[[Estimate], Interval] | None = None
    within_class: bool = False
    """Whether the proportion of positives cannot move it."""
    hidden_variance: Callable[[Summary, Summary], Array] | None = None
    """What two models' gradients miss of the variance of their difference."""
    missed_positive_value: float | None = None
    """For a mean over the positives: about what one adds that is scored like a negative."""
    uses_normal_test: bool = False
    """Whether a paired test on independent rows is normal, and not Student's."""
    worst_case_bounds: Callable[[Summary, Array, MissingWeights], Interval] | None = None
    """From the value: the least and the most that it can be once the missing rows count."""
    scale: float = 1
    shift: float = 0
    """The metric is `scale` times what the functions above describe, plus `shift`."""


@dataclass(frozen=True)
class RowCount:
    """A number of rows, which has the limits of their proportion, scaled up."""

    share: Proportion


@dataclass(frozen=True)
class LargerShare:
    """A proportion or the rest, whichever is larger."""

    share: Proportion


OnlyFor: TypeAlias = Literal["one label", "one prediction", "labels"] | None
"""Set for a metric that exists only for all classes at once, with what that takes of each row."""


@dataclass(frozen=True, eq=False)
class AsBinary:
    """Another metric, or else the same, of one binary problem that the classes make."""

    problem: Callable[[AveragedSummary], Summary]
    metric: "Metric | None" = None
    only_for: OnlyFor = None


class _WithFormula:
    formula: pl.Expr

    def __post_init__(self) -> None:
        # polars 1 cannot unpickle what `then` returns, and a lazy result may be pickled.
        object.__setattr__(self, "formula", self.formula.alias("value"))


@dataclass(frozen=True, eq=False)
class OverClasses(_WithFormula):
    """A function of sums over the classes. In this form its gradient takes one pass over them."""

    formula: pl.Expr
    terms: Mapping[str, pl.Expr]
    """Over what the statistic offers for one class."""
    gradient: Callable[[AveragedSummary, Array, Array], Array] | None = None
    """Unless the terms are of the four counts: in a row's weight, from its two classes' slices."""
    only_for: OnlyFor = None
    growth_bounds: Callable[[Array, Array], Mapping[str, tuple[Array, ...]]] | None = None
    """From the sum `rows` and the weight of more rows: the least and most that each sum gains."""


@dataclass(frozen=True, eq=False)
class Metric(_WithFormula):
    name: str
    definition: str
    formula: pl.Expr
    """Over what the statistic offers. NaN or infinity is undefined, and is shown as null."""
    better: Literal["higher", "lower"] | None
    range: tuple[float, float] = (0, 1)
    aliases: tuple[str, ...] = ()
    statistic: Statistic[Counts] | Statistic[pl.DataFrame] = CONFUSION
    population: Population | None = None
    """What the statistic is taken of, unless that is the labelled rows."""
    interval_form: Proportion | RowCount | LargerShare | RateRatio | None = None
    """What kind of count metric it is, if that has limits of its own. The others get MOVER's."""
    is_monotone: bool = False
    """Whether one false alert less never makes it worse or undefined, as with any proportion."""
    is_count: bool = False
    """Whether it has the type of the counts."""
    is_sum: bool = False
    """Whether it grows with the rows, as a count does, and is not one."""
    including_unlabelled: "Metric | None" = None
    """What a bound on it is held to, as a review is spent on an alert with or without a label."""
    constraint: Constraint | None = None
    """Set if `at` can take it."""
    saved_columns: tuple[str, ...] = CELLS
    """The columns of a saved table that it can be had from."""
    inference: Inference | None = None
    multiclass_form: "OverClasses | AsBinary | None" = None
    """Its form for all classes at once, where each row has one label. Else they are averaged."""
    pooled_gain: pl.Expr | None = None
    """Over the counts: what to raise in every slice so as to improve it for all slices together."""
    family: tuple[str, Callable[[str], "Metric | None"]] | None = None
    """If its name holds a number: the name with {} for it, and the metric for another number."""
    chance_level: float | None = None
    """What a model that ignores its input scores on two classes, if that is one number."""
    chance_depends_on_classes: bool = False
    """Whether that number is another with more classes."""
    title: str | None = None
    """How to spell it for a reader, unless that is its name with spaces."""
    is_custom: bool = False
    """Whether a user declared it, so that nothing is known of its shape."""
    as_percentage: bool = False
    """Whether to show it as a percentage, as every proportion is."""

    @property
    def proportion(self) -> Proportion | None:
        form = (
            self.interval_form.share
            if isinstance(self.interval_form, LargerShare)
            else self.interval_form
        )
        return form if isinstance(form, Proportion) else None

    @property
    def multiclass_only(self) -> OnlyFor:
        return self.multiclass_form.only_for if self.multiclass_form else None

    @property
    def needs_labels(self) -> bool:
        return not (self.population and self.population.counts_unlabelled)

    @property
    def has_fixed_total(self) -> bool:
        return self.population is None or self.population.has_fixed_total

    def population_summary(self, summary: Summary) -> Summary:
        return summary.get(self.population) if self.population else summary

    @property
    def cells_read(self) -> set[str]:
        read = set(self.formula.meta.root_names()) & set(CELLS)
        return read if read and self.at_threshold else set(CELLS)

    @property
    def at_threshold(self) -> bool:
        return self.statistic.at_threshold

    @property
    def is_rate(self) -> bool:
        """Whether it is never negative, and does not grow with the number of rows."""
        return (
            self.range[0] >= 0
            and not self.is_count
            and self.has_fixed_total | bool(self.proportion)
        )

    @property
    def is_total(self) -> bool:
        return self.is_count or self.is_sum

    @property
    def direction(self) -> int:
        return {"higher": 1, "lower": -1, None: 0}[self.better]

    def favours_fewer_false_alerts(self, direction: int) -> bool:
        """Whether, for someone who wants it higher (1) or lower (-1), they can do no harm."""
        if self.constraint and not self.direction:
            return direction < 0
        # A proportion of money can lose its whole denominator, if the positives have none.
        is_monotone = self.is_monotone or (self.proportion is not None and self.has_fixed_total)
        return direction == self.direction and is_monotone

    @property
    def worst_value(self) -> float | None:
        if self.better is None:
            return None
        end = self.range[self.better == "lower"]
        return end if abs(end) < float("inf") else None

    def require(self, plan: Plan, name: str) -> None:
        labelling = plan.labelling
        if self.multiclass_only and not labelling.multiclass:
            raise SchemaError(
                f"{name} is for several classes, and needs an average such as average='macro'."
            )
        if self.multiclass_only and not labelling.averaged:
            raise SchemaError(f"{name} is one figure for all classes. Pass `average='macro'`.")
        fits = {
            "one label": not labelling.indicators,
            "one prediction": plan.predicts_one_class,
            "labels": plan.is_long_form and plan.models[0].n_thresholds == 1,
        }
        if self.multiclass_only and not fits[self.multiclass_only]:
            needs = {
                "one label": "one label on each row",
                "one prediction": "one label on each row and no threshold",
                "labels": "a decision for each class; for one predicted class it is accuracy",
            }
            raise SchemaError(f"{name} needs {needs[self.multiclass_only]}.")

    def has_interval(self, plan: Plan) -> bool:
        if isinstance(self.statistic, Confusion):
            return self.statistic.is_of_counts_alone(plan)
        return self.inference is not None and self.inference.interval is not None

    def statistics(self, plan: Plan) -> list[Statistic[object]]:
        """All that its value needs, and its interval if the plan asks for one."""
        from_rows = plan.with_variance and not self.at_threshold and self.has_interval(plan)
        wanted = (self.statistic, self.population, INFLUENCE if from_rows else None)
        return [statistic for statistic in wanted if statistic]

    def rescaled(self, name: str, definition: str, scale: float, shift: float) -> "Metric":
        """A metric of the scores that is this one times a positive number, plus another."""
        return Metric(
            name,
            definition,
            self.formula * scale + shift,
            self.better,
            (self.range[0] * scale + shift, self.range[1] * scale + shift),
            statistic=self.statistic,
            inference=self.inference and replace(self.inference, scale=scale, shift=shift),
            chance_level=None if self.chance_level is None else self.chance_level * scale + shift,
        )


def null_if_undefined(value: pl.Expr) -> pl.Expr:
    return pl.when(value.is_finite()).then(value)
