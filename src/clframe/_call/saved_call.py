"""A call whose frame is a saved report or sweep, so that counts stand in for the rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self, cast

from clframe._backends.backend import Frame
from clframe._call.call import Call
from clframe._call.capabilities import METHODS
from clframe._call.metric_spec import MetricSpec
from clframe._metrics import registry, values
from clframe._metrics.metric import Metric, OverClasses
from clframe._saved.source import Saved
from clframe._saved.thresholds import Candidates, OneThreshold, Ranked
from clframe._spec.class_columns import label_list
from clframe._spec.plan import (
    NO_LABELS,
    SAVED_SCORE,
    Calendar,
    EveryScore,
    Field,
    Grid,
    Labelling,
    Model,
    OperatingPoint,
    Plan,
    Policy,
    SavedThreshold,
    Slicing,
    ThresholdColumn,
)
from clframe._spec.schema import AMOUNT_SUMS, CELLS, CLASS, MODEL, SUMS
from clframe._spec.slices import SlicingArguments
from clframe._spec.thresholds import DEFAULT_THRESHOLD, ThresholdArguments, swept_rule
from clframe._stats.confusion import Confusion, ConfusionAndThreshold, Costs
from clframe._stats.curve import CurveSums
from clframe._stats.populations import ALL_ROWS, AMOUNTS, ScoreTotals, Totals
from clframe._stats.score_shares import ScoreShares
from clframe.errors import SchemaError, listing

_OF_ROWS = {
    *("sample_weight", "cluster", "labelled_until", "amount"),
    *("unit", "unscored", "abstain", "fold"),
}


def is_saved(frame: Frame, roles: Mapping[str, object]) -> bool:
    return set(CELLS) <= set(frame.names) and not {*roles, *frame.names} & {"y_score", "y_pred"}


class SavedCall(Call):
    has_rows = False

    def __init__(self, method: str, frame: Frame, *arguments: Any, **named: Any) -> None:
        if not METHODS[method].takes_saved:
            takes = ", ".join(name for name, each in METHODS.items() if each.takes_saved)
            raise SchemaError(
                f"This looks like a saved table, and {method} needs the rows. A saved table takes "
                f"{takes}. If these are rows, name y_score= or y_pred=."
            )
        super().__init__(method, frame := frame.in_memory(), *arguments, **named)
        self.backend = self._saved = Saved(frame, self.roles, registry.is_metric)
        self._found = self._saved.columns.found
        if CLASS not in self._found and self.average != "binary":
            raise SchemaError(
                "average= needs the column class_label, which this table lacks. Save it with "
                "average='per_class'."
            )

    @property
    def has_labels(self) -> bool:
        return True

    @property
    def is_by_class(self) -> bool:
        return CLASS in self._found and not self.is_averaged

    def suited_to(self, metrics: object) -> Self:
        return self

    def calendar(self, needed_for: str, column: object = None) -> Calendar:
        if "window_start" not in self._found:
            raise SchemaError(
                f"{needed_for} needs the column window_start, which this table lacks. Save it with "
                "every=, or rename its time column to window_start."
            )
        return super().calendar(needed_for, "window_start")

    def slicing(self, slices: SlicingArguments) -> Slicing:
        slicing = super().slicing(slices)
        return replace(slicing, keys=tuple(key for key in slicing.keys if key.name != MODEL))

    def deciding(
        self, spec: MetricSpec, slicing: Slicing, threshold: ThresholdArguments
    ) -> list[Model]:
        if not (threshold.at or any(_takes_ranks(each.metric) for each in spec.asked)):
            self._saved.choice = OneThreshold(threshold.rule(self, slicing))
            return [self.as_saved()]
        rule = threshold.rule(self, slicing)
        if isinstance(rule, Policy | ThresholdColumn):
            raise SchemaError(
                f"From a saved sweep, {spec.needs_score} goes only with one threshold for all. Ask "
                "for it in a call of its own."
            )
        rule = rule or (Grid((DEFAULT_THRESHOLD,)) if spec.needs_decision else None)
        return self.ranking(cast(Grid | OperatingPoint, rule), spec.needs_score or "at=")

    def ranking(self, rule: Grid | OperatingPoint | None, needed_for: str) -> list[Model]:
        self._saved.choice = Ranked(rule if isinstance(rule, Grid) else None)
        if isinstance(rule, OperatingPoint) and not rule.constraint.needs_labels:
            self._saved.counts_every_alert = True
        return [Model(SAVED_SCORE, rule=rule)]

    def as_saved(self) -> Model:
        return Model(rule=SavedThreshold() if "threshold" in self._found else None)

    def sweeping(self, thresholds: object) -> list[Model]:
        if not isinstance(grid := swept_rule(thresholds)[0], Grid):
            raise SchemaError("A saved table has no scores. rollup keeps all its thresholds.")
        return self.ranking(grid, "sweep")

    def candidates(self, thresholds: object) -> list[Model]:
        self._saved.choice = Candidates(swept_rule(thresholds)[0])
        return [Model(rule=EveryScore(and_infinity=True))]

    def can_give(self, metric: Metric) -> bool:
        if metric.population == ALL_ROWS and self._is_saved_with_weights:
            return False
        return not metric.statistic.needs_score and set(metric.saved_as) <= self._found.keys()

    @property
    def _is_saved_with_weights(self) -> bool:
        count = self._found.get("tp") or self._found["total_scored"]
        return count.dtype.is_float() and "design" in self._found

    def as_budget(self, metric: Metric) -> Metric:
        budget = metric if self._is_saved_with_weights else super().as_budget(metric)
        if budget is metric or self.can_give(budget):
            return budget
        self._saved.counts_every_alert = True
        return metric

    def plan(
        self, slicing: Slicing, models: Sequence[Model], spec: MetricSpec, with_variance: bool
    ) -> Plan:
        found, costs = self._found, self.costs()
        for role in self.roles.keys() & _OF_ROWS:
            raise SchemaError(
                f"{role}= describes raw rows, and a saved table has only their counts. Pass it to "
                f"the report or sweep that you save, and here pass `{role}=None`."
            )
        if CLASS in found and self.assumed is not None:
            raise SchemaError(
                "assume_prevalence= is for two classes. Keep one class, and drop class_label."
            )
        if any(isinstance(cost, Field) for cost in costs.values()):
            raise SchemaError(
                "rollup can take only numbers as costs=. For costs from a column, save the table "
                "with 'cost' among its metrics, and call rollup without costs=."
            )
        chosen = None if self.classes is None else label_list(self.classes, "classes")
        actual, declared = found.get(CLASS, NO_LABELS), self.declared_classes()
        plan = Plan(
            Labelling(actual, None, declared, self.average, chosen=chosen),
            tuple(models),
            slicing,
            amount=found.get("tp"),
            costs=costs,
            prevalence=self.prevalence(self.assumed),
            with_variance=with_variance,
        )
        if plan.labelling.averaged and with_variance:
            raise _not_from_counts("An interval for an average of classes")
        if (
            with_variance
            and models[0].operating_point
            and not slicing.are_linked
            and self.method.intervals_use_threshold
        ):
            raise _not_from_counts("An interval that allows for a threshold found by at=")
        for each in spec.asked:
            self._require(each.metric, each.column, plan)
        if costs or "cost" not in self._saved.read:
            return plan
        return replace(plan, costs=dict.fromkeys(CELLS, 0.0) | {"fn": found["cost"]})

    def _require(self, metric: Metric, name: str, plan: Plan) -> None:
        """Refuse a metric whose formula reads what the saved columns cannot give."""
        statistic, is_money = metric.statistic, metric.population == AMOUNTS
        if _takes_ranks(metric):
            if not isinstance(self._saved.choice, Ranked | Candidates):
                raise SchemaError(f"{name} does not add up from counts. Call report on a sweep.")
            self._saved.counts_every_alert |= not metric.needs_labels
            if isinstance(statistic, CurveSums):
                self._saved.measures.append(partial(values.as_floats, metric=metric))
            return
        if not isinstance(statistic, Confusion | Totals):
            raise _not_from_counts(name)
        if is_money and plan.prevalence is not None:
            raise _not_from_counts(f"{name} under assume_prevalence=")
        if plan.with_variance and (is_money or isinstance(statistic, ScoreTotals)):
            raise _not_from_counts(f"An interval for {name}")
        if metric.population == ALL_ROWS and self._is_saved_with_weights:
            raise _not_from_counts(f"{name} of weighted rows")
        self._saved.reads_every_prediction |= metric.of_every_row is not None
        if plan.labelling.averaged and isinstance(form := metric.of_classes, OverClasses):
            self._saved.reads_every_prediction |= "predictions" in form.formula.meta.root_names()
        if absent := [column for column in metric.saved_as if column not in self._found]:
            raise SchemaError(
                f"{name} is had from the saved {listing(metric.saved_as)}, and this table lacks "
                f"{listing(absent)}. Save it with those among its metrics"
                + (", and without unscored=." if metric.population == ALL_ROWS else ".")
            )
        self._saved.read |= set(metric.saved_as) & {*SUMS, *AMOUNT_SUMS}
        if isinstance(statistic, ConfusionAndThreshold) and "threshold" not in self._found:
            raise SchemaError(f"{name} needs a column 'threshold'. Add it, before the counts.")
        if isinstance(statistic, Costs) and not plan.costs:
            if metric.name != "cost" or "cost" not in self._found or plan.prevalence:
                raise SchemaError(
                    f"{name} cannot be had from these columns: only a saved 'cost' adds up, and "
                    "not under assume_prevalence=. Pass costs= as numbers, or call report on the "
                    "raw rows."
                )
            self._saved.read.add("cost")


def _takes_ranks(metric: Metric) -> bool:
    """Whether the scores' order is all that it needs of them."""
    return isinstance(metric.statistic, CurveSums | ScoreShares) and not metric.only_for


def _not_from_counts(what: str) -> SchemaError:
    return SchemaError(f"{what} cannot be had from counts. Call report on the raw rows.")
