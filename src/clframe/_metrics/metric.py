"""The `Metric` class, in which a metric declares all that the library needs to know about it.

A metric is a polars expression over the table of a *statistic*, such as the four counts tp, fp, fn
and tn (the *cells*). That table has a row for each *slice*, a group of rows that is evaluated by
itself, and for each threshold if the statistic has one. Statistics are computed on demand from a
`Summary`, which holds what one scan of the data gathered for some slices.

The other classes here are the optional parts of a declaration. `Inference`, `RowCount` and
`LargerShare` say how to find an interval. `AsBinary` and `OverClasses` say what the metric is for
several classes at once.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import inf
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
"""The lower bounds and the upper bounds."""


# How to find an interval


@dataclass(frozen=True)
class Estimate:
    """A metric of the scores with its variance, as the function for its interval receives it."""

    value: Array
    """The metric in each slice, with shape `(n_slices,)`."""
    variance: Array
    """The variance of each value, from the influence that each row has on it."""
    summary: Summary
    alpha: float
    """The probability that is allowed beyond each of the two bounds."""
    method: str
    """The user's `ci_method`."""

    @property
    def sample(self) -> RowSample:
        """Return the rows as a sample, which knows their effective numbers and their weights."""
        return self.summary.get(INFLUENCE)


@dataclass(frozen=True)
class Inference:
    """How to find intervals and tests for a metric that needs more than the four counts."""

    gradient: Callable[[Summary], Array]
    """Returns, for each row of the data, the derivative of its slice's value in the row's weight.

    The variance of the metric, and of its difference between two models, follows from this.
    """
    interval: Callable[[Estimate], Interval] | None = None
    """Returns the confidence interval. If it is None, the metric has only a paired test."""
    within_class: bool = False
    """Whether the metric is unmoved by the proportion of positives, as ROC AUC is."""
    hidden_variance: Callable[[Summary, Summary], Array] | None = None
    """Returns the part of the variance of two models' difference that their gradients miss."""
    missed_positive_value: float | None = None
    """For a mean over the positives, about what one brings that is scored like a negative."""
    uses_normal_test: bool = False
    """Whether a paired test on independent rows uses the normal distribution, not Student's t."""
    worst_case_bounds: Callable[[Summary, Array, MissingWeights], Interval] | None = None
    """Returns the least and the most that a value can be once the missing rows are counted.

    Those are the rows without a label, or without an answer from the model.
    """
    scale: float = 1
    shift: float = 0
    """The metric is `scale` times what the functions above describe, plus `shift`."""


@dataclass(frozen=True)
class RowCount:
    """A metric that is a number of rows. Its interval is that of their share, scaled up."""

    share: Proportion


@dataclass(frozen=True)
class LargerShare:
    """A metric that is a proportion or its complement, whichever is larger."""

    share: Proportion


# What a metric is for several classes at once

OnlyFor: TypeAlias = Literal["one label", "one prediction", "labels"] | None
"""What each row must have, for a metric that exists only for all classes at once.

That is one label, or one label and one predicted class, or a decision for each class ("labels").
It is None for a metric that also exists for two classes.
"""


@dataclass(frozen=True, eq=False)
class AsBinary:
    """A multiclass metric that equals a binary metric of a problem made from the classes."""

    problem: Callable[[AveragedSummary], Summary]
    """Returns the binary problem, such as whether each row's class was predicted right."""
    metric: "Metric | None" = None
    """The binary metric to take of it. None means the metric that has this form."""
    only_for: OnlyFor = None


class _WithFormula:
    """A base for frozen dataclasses that keeps their formula picklable."""

    formula: pl.Expr

    def __post_init__(self) -> None:
        # polars 1 cannot unpickle what `then` returns, and a lazy result may be pickled.
        object.__setattr__(self, "formula", self.formula.alias("value"))


@dataclass(frozen=True, eq=False)
class OverClasses(_WithFormula):
    """A multiclass metric that is a function of sums over the classes.

    In this form, its gradient takes only one pass over the classes.
    """

    formula: pl.Expr
    """The metric, as an expression over the sums, which have the names of the terms."""
    terms: Mapping[str, pl.Expr]
    """What each class adds to each sum, as expressions over the statistic's row for that class."""
    gradient: Callable[[AveragedSummary, Array, Array], Array] | None = None
    """Returns the derivative in each row's weight. Terms of the four counts alone need none.

    It receives the positions of the rows' actual and predicted classes among the per-class slices.
    """
    only_for: OnlyFor = None
    growth_bounds: Callable[[Array, Array], Mapping[str, tuple[Array, ...]]] | None = None
    """Returns the least and the most that each sum can gain from more rows, for a worst case.

    It receives the sum named "rows", and the weight of the rows that are added.
    """


# The declaration


@dataclass(frozen=True, eq=False)
class Metric(_WithFormula):
    """The declaration of one metric. A metric of the four counts needs only the first four fields.

    The files in `definitions/` have examples of each kind.
    """

    name: str
    definition: str
    """The line that describes it in `list_metrics()` and in the manual."""
    formula: pl.Expr
    """An expression over the statistic's table. NaN or infinity is undefined, and shown as null."""
    better: Literal["higher", "lower"] | None
    """Which way is good, or None if neither is, as for prevalence."""
    range: tuple[float, float] = (0, 1)
    aliases: tuple[str, ...] = ()
    statistic: Statistic[Counts] | Statistic[pl.DataFrame] = CONFUSION
    """What computes the table that the formula reads. The default gives tp, fp, fn and tn."""
    population: Population | None = None
    """What the statistic is taken of, such as all scored rows. None means the labelled rows."""
    interval_form: Proportion | RowCount | LargerShare | RateRatio | None = None
    """The kind of count metric, if it has an interval of its own. Others get MOVER's."""
    is_monotone: bool = False
    """Whether one false alert less never makes it worse or undefined, as with any proportion."""
    is_count: bool = False
    """Whether it is a count of rows, and so has the dtype of the counts."""
    is_sum: bool = False
    """Whether it grows with the rows as a count does, without being one, like a cost."""
    including_unlabelled: "Metric | None" = None
    """For a metric of alerts, its twin that also counts the alerts without a label.

    A requirement is held to the twin, since an alert costs a review with or without a label.
    """
    constraint: Constraint | None = None
    """How it moves with the threshold, if the argument `at` can take it."""
    saved_columns: tuple[str, ...] = CELLS
    """The columns of a saved report from which it can be computed again."""
    inference: Inference | None = None
    """How to find its intervals and tests, if it needs more than the four counts."""
    multiclass_form: "OverClasses | AsBinary | None" = None
    """Its form for all classes at once, where each row has one label. Else classes are averaged."""
    pooled_gain: pl.Expr | None = None
    """An expression over the counts whose sum over slices improves it for all slices together."""
    family: tuple[str, Callable[[str], "Metric | None"]] | None = None
    """If its name holds a number, a pattern such as "f{}" and a function for any other number."""
    chance_level: float | None = None
    """What a model that ignores its input scores on two classes, if that is one number."""
    chance_depends_on_classes: bool = False
    """Whether that number is different with more classes."""
    title: str | None = None
    """Its name for a reader, unless that is `name` with spaces."""
    is_custom: bool = False
    """Whether a user declared it, so that nothing is known about its shape."""
    as_percentage: bool = False
    """Whether to show it as a percentage. Every proportion is shown so anyway."""

    @property
    def proportion(self) -> Proportion | None:
        """Return the proportion of cells that it equals or mirrors, if there is one."""
        form = self.interval_form
        if isinstance(form, LargerShare):
            return form.share
        return form if isinstance(form, Proportion) else None

    @property
    def multiclass_only(self) -> OnlyFor:
        """Return what it needs of each row if it exists only for all classes at once, else None."""
        return self.multiclass_form.only_for if self.multiclass_form else None

    @property
    def needs_labels(self) -> bool:
        return not (self.population and self.population.counts_unlabelled)

    @property
    def has_fixed_total(self) -> bool:
        """Whether a slice's total weight is given, as a sample's size is and its money is not."""
        return self.population is None or self.population.has_fixed_total

    @property
    def at_threshold(self) -> bool:
        """Whether it depends on the model's decisions, and so has a value for each threshold."""
        return self.statistic.at_threshold

    @property
    def cells_read(self) -> set[str]:
        """Return the cells that its formula names, or all four if it is not a metric of cells."""
        named_cells = set(self.formula.meta.root_names()) & set(CELLS)
        return named_cells if named_cells and self.at_threshold else set(CELLS)

    @property
    def is_rate(self) -> bool:
        """Whether it is never negative, and does not grow with the number of rows."""
        is_never_negative = self.range[0] >= 0
        is_sum_of_money = not self.has_fixed_total and self.proportion is None
        return is_never_negative and not self.is_count and not is_sum_of_money

    @property
    def is_total(self) -> bool:
        """Whether it grows with the number of rows."""
        return self.is_count or self.is_sum

    @property
    def direction(self) -> int:
        """Return 1 if higher is better, -1 if lower is better, and 0 if neither is."""
        return {"higher": 1, "lower": -1, None: 0}[self.better]

    @property
    def worst_value(self) -> float | None:
        """Return the bad end of its range, or None if that is infinite or there is none."""
        if self.better is None:
            return None
        lowest, highest = self.range
        worst = highest if self.better == "lower" else lowest
        return worst if abs(worst) < inf else None

    def population_summary(self, summary: Summary) -> Summary:
        """Return the summary of what this metric counts, which is usually the labelled rows."""
        return summary.get(self.population) if self.population else summary

    def favours_fewer_false_alerts(self, direction: int) -> bool:
        """Return whether fewer false alerts never hurt one who wants it high (1) or low (-1)."""
        counts_alerts = self.constraint and not self.direction
        if counts_alerts:
            return direction < 0
        # A proportion of money can lose its whole denominator, if the positives have none.
        is_monotone = self.is_monotone or (self.proportion is not None and self.has_fixed_total)
        return direction == self.direction and is_monotone

    def check_plan(self, plan: Plan, name: str) -> None:
        """Refuse a multiclass-only metric, asked for as `name`, if the classes do not suit it."""
        if not self.multiclass_only:
            return
        labelling = plan.labelling
        if not labelling.multiclass:
            raise SchemaError(
                f"{name} is for several classes, and needs an average such as average='macro'."
            )
        if not labelling.averaged:
            raise SchemaError(f"{name} is one figure for all classes. Pass `average='macro'`.")

        if self.multiclass_only == "one label":
            is_suited = not labelling.indicators
            needed = "one label on each row"
        elif self.multiclass_only == "one prediction":
            is_suited = plan.predicts_one_class
            needed = "one label on each row and no threshold"
        else:
            is_suited = plan.is_long_form and plan.models[0].n_thresholds == 1
            needed = "a decision for each class; for one predicted class it is accuracy"
        if not is_suited:
            raise SchemaError(f"{name} needs {needed}.")

    def has_interval(self, plan: Plan) -> bool:
        """Return whether it has a confidence interval for two classes, or for one class alone."""
        if isinstance(self.statistic, Confusion):
            return self.statistic.is_of_counts_alone(plan)
        return self.inference is not None and self.inference.interval is not None

    def statistics(self, plan: Plan) -> list[Statistic[object]]:
        """Return the statistics that its value needs, and its interval if the plan asks for one."""
        statistics: list[Statistic[object]] = [self.statistic]
        if self.population:
            statistics.append(self.population)
        if plan.with_variance and not self.at_threshold and self.has_interval(plan):
            statistics.append(INFLUENCE)
        return statistics

    def rescaled(self, name: str, definition: str, scale: float, shift: float) -> "Metric":
        """Return a new metric of the scores: this one times a positive `scale`, plus `shift`."""
        lowest, highest = self.range
        return Metric(
            name=name,
            definition=definition,
            formula=self.formula * scale + shift,
            better=self.better,
            range=(lowest * scale + shift, highest * scale + shift),
            statistic=self.statistic,
            inference=replace(self.inference, scale=scale, shift=shift) if self.inference else None,
            chance_level=None if self.chance_level is None else self.chance_level * scale + shift,
        )


def null_if_undefined(value: pl.Expr) -> pl.Expr:
    """Return the expression with null in place of NaN and infinity."""
    return pl.when(value.is_finite()).then(value)
