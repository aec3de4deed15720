"""A call whose frame is a saved report or sweep, so that counts stand in for the rows.

A saved report has the four counts tp, fp, fn and tn for each slice (a group of rows), and these add
up to coarser slices. A saved sweep has them at many thresholds. That also gives the order of the
rows, since the rows between two thresholds can be treated as tied at one score. `SavedCall` takes
the same steps as `Call`, and refuses each metric, role or interval that only single rows can give.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from clframe._backends.backend import BatchResult, Combine, Tabulate
from clframe._backends.in_polars import PolarsBackend
from clframe._call.call import Call
from clframe._call.capabilities import METHODS
from clframe._call.metric_spec import MetricSpec
from clframe._metrics import registry, values
from clframe._metrics.metric import Metric, OverClasses
from clframe._saved.columns import find_saved_columns
from clframe._saved.source import SavedTable, SavedTableRequirements
from clframe._saved.thresholds import (
    CandidateThresholds,
    OneThreshold,
    ThresholdChoice,
    ThresholdsAsScores,
)
from clframe._spec.class_columns import read_label_list
from clframe._spec.columns import Columns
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
from clframe._spec.schema import ADDITIVE_METRICS, AMOUNT_SUMS, CELLS, CLASS, MODEL
from clframe._spec.thresholds import DEFAULT_THRESHOLD, Thresholding, swept_rule
from clframe._spec.types import Table
from clframe._stats.confusion import Confusion, ConfusionAndThreshold, Costs
from clframe._stats.curve import CurveSums
from clframe._stats.populations import ALL_ROWS, AMOUNTS, ScoreTotals, Totals
from clframe._stats.request import Request
from clframe._stats.score_shares import ScoreShares
from clframe.errors import SchemaError, listing

_ROLES_OF_ROWS = {
    "sample_weight",
    "cluster",
    "labelled_until",
    "amount",
    "unit",
    "unscored",
    "abstain",
    "fold",
}
"""The roles that describe single rows, and so mean nothing for counts."""


@dataclass(frozen=True, eq=False)
class _SavedModel(Model):
    """A model that is known only by its saved counts."""

    choice: ThresholdChoice | None = None
    """Which of the saved thresholds the call means, if not all."""


@dataclass(frozen=True, eq=False, kw_only=True)
class _SavedRequest(Request):
    """A request, with what it reads from the saved table."""

    table_requirements: SavedTableRequirements


class _ColumnsOfCounts(Columns):
    """The roles in a saved table, whose counts imply labels and whose time is `window_start`."""

    @property
    def has_labels(self) -> bool:
        return True

    def calendar(self, needed_for: str, column: object = None) -> Calendar:
        """Return the calendar of `window_start`, whichever column is asked for."""
        if "window_start" not in self.source.names:
            raise SchemaError(
                f"{needed_for} needs the column window_start, which this table lacks. Save it with "
                "every=, or rename its time column to window_start."
            )
        return super().calendar(needed_for, "window_start")


class SavedCall(Call):
    """One call of a method on a saved table. It refuses whatever the counts cannot give."""

    has_rows = False

    def __post_init__(self) -> None:
        """Load the table and find its saved columns, or refuse a method that needs the rows."""
        if not self.method.takes_saved:
            methods = ", ".join(name for name, method in METHODS.items() if method.takes_saved)
            raise SchemaError(
                f"This looks like a saved table, and {self.method.name} needs the rows. A saved "
                f"table takes {methods}. If these are rows, name y_score= or y_pred=."
            )
        self.backend = self.backend.in_memory()
        super().__post_init__()
        self._saved_columns = find_saved_columns(
            Columns(self.backend, self.roles), registry.is_metric
        )
        self._fields = self._saved_columns.fields
        # None means that the user did not say which way the scores run.
        self._low_scores_alert = (
            self.columns.low_scores_alert if "direction" in self.roles else None
        )
        if CLASS not in self._fields and self.average != "binary":
            raise SchemaError(
                "average= needs the column class_label, which this table lacks. Save it with "
                "average='per_class'."
            )

    def _find_columns(self, roles: Mapping[str, object]) -> Columns:
        return _ColumnsOfCounts(self.backend, roles, average=self.average)

    @property
    def is_by_class(self) -> bool:
        """Whether each class has rows of its own, as it does unless saved classes are averaged."""
        return CLASS in self._fields and not self.is_averaged

    @property
    def _is_saved_with_weights(self) -> bool:
        """Whether the counts are sums of weights: they are floats, and the table has a `design`."""
        count = self._fields.get("tp") or self._fields["total_scored"]
        return count.dtype.is_float() and "design" in self._fields

    def with_implied_average(self, metrics: object) -> Self:
        """Return the call as it is, since a saved table never implies an average."""
        return self

    def slicing(
        self, by: object = None, every: object = None, period: object = None, totals: object = False
    ) -> Slicing:
        """Return the slices, without `model_column` as a key, since models are always apart."""
        slicing = super().slicing(by, every, period, totals)
        return replace(slicing, keys=tuple(key for key in slicing.keys if key.name != MODEL))

    def can_compute(self, metric: Metric) -> bool:
        """Return whether the table has the columns from which this metric adds up."""
        if metric.population == ALL_ROWS and self._is_saved_with_weights:
            return False
        return not metric.statistic.needs_score and set(metric.saved_columns) <= self._fields.keys()

    def budget_metric(self, metric: Metric) -> Metric:
        """Return the metric that a requirement is held to: with unlabelled alerts, if saved."""
        if self._is_saved_with_weights or self._lacks_unlabelled_alerts(metric):
            return metric
        return super().budget_metric(metric)

    def _lacks_unlabelled_alerts(self, metric: Metric) -> bool:
        """Return whether a budget on this metric counts alerts that the table did not save.

        The labelled alerts then serve in their place, so every row must have a label.
        """
        budget = super().budget_metric(metric)
        if self._is_saved_with_weights or budget is metric:
            return False
        return not self.can_compute(budget)

    def deciding_models(
        self, spec: MetricSpec, slicing: Slicing, thresholding: Thresholding
    ) -> list[Model]:
        """Return the saved model at one threshold, or ranked if a metric or `at` needs that."""
        rule = thresholding.rule(self.columns, slicing)
        needs_ranks = thresholding.at or any(map(_needs_only_ranks, spec.metrics))
        if not needs_ranks:
            return [self.model_as_saved(OneThreshold(rule))]
        if isinstance(rule, Policy | ThresholdColumn):
            raise SchemaError(
                f"From a saved sweep, {spec.metric_needing_score} goes only with one threshold "
                "for all. Ask for it in a call of its own."
            )
        if rule is None and spec.needs_decision:
            rule = Grid((DEFAULT_THRESHOLD,))
        assert isinstance(rule, Grid | OperatingPoint | None)
        return self.scoring_models(rule, spec.metric_needing_score or "at=")

    def scoring_models(self, rule: Grid | OperatingPoint | None, needed_for: str) -> list[Model]:
        """Return the saved model under this rule, with its saved thresholds serving as scores."""
        choice = ThresholdsAsScores(rule if isinstance(rule, Grid) else None)
        return [_SavedModel(SAVED_SCORE, rule=rule, choice=choice)]

    def swept_models(self, thresholds: object) -> list[Model]:
        """Return the saved model at these thresholds, which must be a grid of numbers."""
        grid, _ = swept_rule(thresholds)
        if not isinstance(grid, Grid):
            raise SchemaError("A saved table has no scores. rollup keeps all its thresholds.")
        return self.scoring_models(grid, "sweep")

    def candidate_models(self, thresholds: object) -> list[Model]:
        """Return the saved model at the thresholds to pick from, and at one that never alerts."""
        rule, _ = swept_rule(thresholds)
        return [_SavedModel(rule=EveryScore(and_infinity=True), choice=CandidateThresholds(rule))]

    def model_as_saved(self, choice: OneThreshold | None = None) -> Model:
        """Return the model as it decided when the table was saved."""
        rule = SavedThreshold() if "threshold" in self._fields else None
        return _SavedModel(rule=rule, choice=choice)

    def request(
        self,
        slicing: Slicing,
        models: Sequence[Model],
        spec: MetricSpec,
        *,
        budgeted: Iterable[Metric] = (),
        **options: Any,
    ) -> Request:
        """Return the request, together with what it reads from the saved table."""
        request = super().request(slicing, models, spec, **options)
        ranking_metrics = [metric for metric in spec.metrics if _needs_only_ranks(metric)]
        count_metrics = [metric for metric in spec.metrics if not _needs_only_ranks(metric)]
        ranking_measures = tuple(
            partial(values.as_floats, metric=metric)
            for metric in ranking_metrics
            if isinstance(metric.statistic, CurveSums)
        )
        reads_every_prediction = any(
            _reads_every_prediction(metric, request.plan) for metric in count_metrics
        )
        point = models[0].operating_point
        counts_every_alert = (
            (point is not None and not point.constraint.needs_labels)
            or any(not metric.needs_labels for metric in ranking_metrics)
            or any(self._lacks_unlabelled_alerts(metric) for metric in budgeted)
        )
        table_requirements = SavedTableRequirements(
            threshold_choice=_threshold_choice(models),
            summed_columns=self._summed_columns(spec),
            ranking_measures=ranking_measures,
            reads_every_prediction=reads_every_prediction,
            counts_every_alert=counts_every_alert,
        )
        return _SavedRequest(**vars(request), table_requirements=table_requirements)

    def _summed_columns(self, spec: MetricSpec) -> frozenset[str]:
        """Return the saved columns, other than the four counts, that the metrics add up."""
        names = set()
        for metric in spec.metrics:
            if not _needs_only_ranks(metric):
                names |= set(metric.saved_columns) & {*ADDITIVE_METRICS, *AMOUNT_SUMS}
            if isinstance(metric.statistic, Costs) and not self.columns.costs():
                names.add("cost")
        return frozenset(names)

    def _plan(
        self, slicing: Slicing, models: Sequence[Model], spec: MetricSpec, with_variance: bool
    ) -> Plan:
        """Return the plan, in which saved columns stand for the labels, amounts and costs."""
        costs = self.columns.costs()
        self._refuse_roles_of_rows(costs)
        chosen = None if self.classes is None else read_label_list(self.classes, "classes")
        actual = self._fields.get(CLASS, NO_LABELS)
        declared = self.columns.declared_classes()
        plan = Plan(
            Labelling(actual, None, declared, self.average, chosen_classes=chosen),
            tuple(models),
            slicing,
            amount=self._fields.get("tp"),
            costs=costs,
            prevalence=self.columns.prevalence(self.assume_prevalence),
            with_variance=with_variance,
        )
        if with_variance and plan.labelling.averaged:
            raise _not_from_counts("An interval for an average of classes")
        threshold_varies = models[0].operating_point and not slicing.has_linked_slices
        if with_variance and threshold_varies and self.method.intervals_use_threshold:
            raise _not_from_counts("An interval that allows for a threshold found by at=")
        for requested in spec.requested:
            self._refuse_unless_saved(requested.metric, requested.column, plan)
        if "cost" not in self._summed_columns(spec):
            return plan
        # The whole saved cost is booked on one outcome, from which it adds up as any cost does.
        return replace(plan, costs=dict.fromkeys(CELLS, 0.0) | {"fn": self._fields["cost"]})

    def _refuse_roles_of_rows(self, costs: Mapping[str, float | Field]) -> None:
        """Refuse the roles and arguments that only single rows could honour."""
        row_roles = {role for role in _ROLES_OF_ROWS if self.roles.get(role) is not None}
        if row_roles:
            role = next(iter(row_roles))
            raise SchemaError(
                f"{role}= describes raw rows, and a saved table has only their counts. Pass it to "
                f"the report or sweep that you save, and here pass `{role}=None`."
            )
        if CLASS in self._fields and self.assume_prevalence is not None:
            raise SchemaError(
                "assume_prevalence= is for two classes. Keep one class, and drop class_label."
            )
        if any(isinstance(cost, Field) for cost in costs.values()):
            raise SchemaError(
                "rollup can take only numbers as costs=. For costs from a column, save the table "
                "with 'cost' among its metrics, and call rollup without costs=."
            )

    def _refuse_unless_saved(self, metric: Metric, name: str, plan: Plan) -> None:
        """Refuse a metric whose formula reads what the saved columns cannot give."""
        statistic = metric.statistic
        if _needs_only_ranks(metric):
            choice = _threshold_choice(plan.models)
            if not isinstance(choice, ThresholdsAsScores | CandidateThresholds):
                raise SchemaError(f"{name} does not add up from counts. Call report on a sweep.")
            return
        if not isinstance(statistic, Confusion | Totals):
            raise _not_from_counts(name)
        is_money = metric.population == AMOUNTS
        if is_money and plan.prevalence is not None:
            raise _not_from_counts(f"{name} under assume_prevalence=")
        if plan.with_variance and (is_money or isinstance(statistic, ScoreTotals)):
            raise _not_from_counts(f"An interval for {name}")
        if metric.population == ALL_ROWS and self._is_saved_with_weights:
            raise _not_from_counts(f"{name} of weighted rows")
        self._refuse_absent_columns(metric, name, plan)

    def _refuse_absent_columns(self, metric: Metric, name: str, plan: Plan) -> None:
        """Refuse a metric that counts could give, if this table was saved without its columns."""
        statistic = metric.statistic
        absent = [column for column in metric.saved_columns if column not in self._fields]
        if absent:
            ending = ", and without unscored=." if metric.population == ALL_ROWS else "."
            raise SchemaError(
                f"{name} is had from the saved {listing(metric.saved_columns)}, and this table "
                f"lacks {listing(absent)}. Save it with those among its metrics{ending}"
            )
        if isinstance(statistic, ConfusionAndThreshold) and "threshold" not in self._fields:
            raise SchemaError(f"{name} needs a column 'threshold'. Add it, before the counts.")
        has_saved_cost = metric.name == "cost" and "cost" in self._fields and not plan.prevalence
        if isinstance(statistic, Costs) and not (plan.costs or has_saved_cost):
            raise SchemaError(
                f"{name} cannot be had from these columns: only a saved 'cost' adds up, and "
                "not under assume_prevalence=. Pass costs= as numbers, or call report on the "
                "raw rows."
            )

    def _execute(
        self, request: Request, tabulate: Tabulate[BatchResult], combine: Combine[BatchResult]
    ) -> Table:
        """Return the combined results, from summaries of the saved counts in place of a scan."""
        assert isinstance(request, _SavedRequest)
        assert isinstance(self.backend, PolarsBackend)
        table = SavedTable(
            self.backend, self._saved_columns, self._low_scores_alert, request.table_requirements
        )
        return table.run(request, tabulate, combine)


def _threshold_choice(models: Sequence[Model]) -> ThresholdChoice | None:
    """Return which saved thresholds these models stand for."""
    (model,) = models
    assert isinstance(model, _SavedModel)
    return model.choice


def _needs_only_ranks(metric: Metric) -> bool:
    """Return whether the order of the scores is all that this metric needs of them."""
    return isinstance(metric.statistic, CurveSums | ScoreShares) and not metric.multiclass_only


def _reads_every_prediction(metric: Metric, plan: Plan) -> bool:
    """Return whether the metric counts alerts, or the rows that are predicted as each class."""
    if metric.including_unlabelled is not None:
        return True
    form = metric.multiclass_form
    if not (plan.labelling.averaged and isinstance(form, OverClasses)):
        return False
    return "predictions" in form.formula.meta.root_names()


def _not_from_counts(subject: str) -> SchemaError:
    """Return the error for something that only the raw rows can give."""
    return SchemaError(f"{subject} cannot be had from counts. Call report on the raw rows.")
