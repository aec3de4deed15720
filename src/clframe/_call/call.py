"""The steps that every method shares: from its arguments to a request, and on to a table.

A *role* says which column holds what, such as `y_true` or `sample_weight`. A *slice* is a group of
rows that is evaluated by itself, such as one country in one week. A `Plan` has the roles, slices
and models of a call, and a `Request` adds the statistics to gather. The backend scans the rows
once, and hands back a `Summary` of those statistics for each *batch* of slices. The method turns
each summary into rows of its result.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import isnan
from typing import ClassVar, NamedTuple, Self, cast

import polars as pl

from clframe._backends.backend import REFERENCE_FLAG, Backend, BatchResult, Combine, Tabulate
from clframe._backends.frames import is_frame, open_backend
from clframe._call.at import refuse_ambiguous_alert_count
from clframe._call.audit_weights import refuse_weights_on_one_side
from clframe._call.capabilities import Method
from clframe._call.metric_spec import MetricSpec
from clframe._call.unfit_roles import refuse_unfit_for_units, refuse_unfit_for_unscored_wrong
from clframe._inference.allowances import Allowances
from clframe._metrics import registry
from clframe._metrics.definitions.label_free import PSI
from clframe._metrics.metric import Metric
from clframe._metrics.registry import RequestedMetric
from clframe._spec import options
from clframe._spec.class_columns import read_class_rates
from clframe._spec.columns import Columns
from clframe._spec.models import scoring_model, swept_model
from clframe._spec.plan import UNIT_WEIGHT, Grid, Model, OperatingPoint, Plan, Slicing
from clframe._spec.reference import read_reference
from clframe._spec.schema import GROUPED_BY, MODEL
from clframe._spec.slices import read_slicing, reserved_key_name_error
from clframe._spec.thresholds import Thresholding
from clframe._spec.types import Table
from clframe._stats.classes import select_or_average_classes
from clframe._stats.operating_points import at_operating_point
from clframe._stats.populations import ALL_ROWS
from clframe._stats.request import Request, ScanRequirements
from clframe._stats.summary import Summary
from clframe.errors import SchemaError

AVERAGES = ("binary", "per_class", "macro", "weighted", "micro")


class Provisional(NamedTuple):
    """A batch's rows, whose verdicts wait for a correction over the tests of all batches."""

    table: pl.DataFrame
    alternatives: pl.DataFrame
    """What it takes to settle each row's verdict. It is as long as `table`."""


class RehearsalEnded(Exception):
    """Raised in place of reading the rows, by a call that was only to check its arguments."""

    def __init__(self, request: Request, backend: Backend) -> None:
        self.request = request
        self.backend = backend


def ready_to_tabulate(summary: Summary) -> Summary:
    """Return the summary with any operating point met, and its classes chosen or averaged."""
    if summary.plan.model.operating_point:
        summary = at_operating_point(summary)
    if summary.plan.labelling.multiclass:
        summary = select_or_average_classes(summary)
    return summary


@dataclass(eq=False)
class Call:
    """One call of a method, on the rows of a frame.

    A method asks it in turn for the slices, the metrics and the models, has it make a `Request` of
    those, and has it run the request.
    """

    has_rows: ClassVar[bool] = True
    """Whether the frame holds single rows, and not a saved table's counts."""

    method: Method
    backend: Backend
    roles: Mapping[str, object]
    average: str = "binary"
    classes: object = None
    assume_prevalence: object = None
    allowances: Allowances = field(default_factory=Allowances)
    is_rehearsal: bool = False
    columns: Columns = field(init=False)
    """The roles, as columns of the frame."""

    def __post_init__(self) -> None:
        """Find the roles' columns, and refuse an average or models that the method cannot take."""
        options.choice(self.average, "average", AVERAGES)
        self.columns = self._find_columns(self.roles)
        if self.classes is not None and self.average == "binary":
            raise SchemaError(
                "classes= chooses among several classes, so it needs an average, such as "
                "`average='per_class'`."
            )
        if self.is_averaged and not self.method.takes_averages:
            raise SchemaError(
                f"{self.method.name} is for one class at a time, and cannot be averaged. Pass "
                "`average='per_class'`."
            )
        if self.method.fix_for_many_models:
            roles = self._roles_of_only_model(self.method.fix_for_many_models)
            self.columns = self._find_columns(roles)
        # These now include the columns that are found by their default names.
        self.roles = self.columns.roles

    def _find_columns(self, roles: Mapping[str, object]) -> Columns:
        """Return the roles as columns of the frame."""
        takes_classes = not self.method.gives_rows
        return Columns(self.backend, roles, average=self.average, takes_classes=takes_classes)

    def _roles_of_only_model(self, fix: str) -> Mapping[str, object]:
        """Return the roles with a list of one model unpacked, and refuse a longer list."""
        first, *others = self.columns.per_model()
        if others:
            role = "y_score" if "y_score" in self.columns.roles else "y_pred"
            other_names = [model.model_name for model in others]
            fix = fix.format(role=role, first=repr(first.model_name), others=repr(other_names))
            raise SchemaError(f"{self.method.name} takes one model. {fix}")
        return first.roles

    def without_roles(self, *roles: str) -> Self:
        """Return the same call with these roles taken away."""
        return replace(
            self, roles={name: value for name, value in self.roles.items() if name not in roles}
        )

    @property
    def is_by_class(self) -> bool:
        """Whether each class has rows of its own in the result."""
        return self.average == "per_class"

    @property
    def is_averaged(self) -> bool:
        """Whether one row of the result stands for all classes."""
        return self.average not in ("binary", "per_class")

    @property
    def has_scores(self) -> bool:
        """Whether the model has a score, or with several classes a score for each."""
        if "y_score" not in self.roles:
            return False
        return self.average == "binary" or self.columns.per_model()[0].has_class_scores

    @property
    def _is_weighted(self) -> bool:
        return self.roles.get("sample_weight") is not None or self.assume_prevalence is not None

    def with_implied_average(self, metrics: object) -> Self:
        """Return the call with a macro average, if its metrics leave no choice of average.

        A metric such as accuracy is the same under every average, so the user need name none.
        """
        if self.average != "binary" or metrics is None or "pos_label" in self.roles:
            return self
        first_model = self.columns.per_model()[0]
        requested_metrics = registry.resolve_metrics(metrics, extra_metrics=[PSI])
        if first_model.is_multilabel or not requested_metrics:
            return self
        if not all(requested.metric.multiclass_form for requested in requested_metrics):
            return self
        if first_model.declares_multiclass and self.classes is None:
            return replace(self, average="macro")
        return self

    # Slices

    def slicing(
        self, by: object = None, every: object = None, period: object = None, totals: object = False
    ) -> Slicing:
        """Return the slices that these arguments ask for."""
        return read_slicing(self.columns, by, every, period, totals)

    def with_reference(
        self,
        reference: object,
        by: object = None,
        every: object = None,
        totals: object = False,
        *,
        needs_labels: bool = True,
    ) -> tuple[Self, Slicing]:
        """Return the call and its slices, for a method that sets rows against a reference.

        A frame that is passed as the reference is stacked under the call's own frame. If it alone
        has the label column, the other rows count as unlabelled. Without `needs_labels`, the call
        then goes without labels.
        """
        call = self
        if is_frame(reference):
            call = self._stacked_with(open_backend(reference), needs_labels)
            reference = REFERENCE_FLAG
        slicing = call.slicing(by, every, totals=totals)
        return call, replace(slicing, reference=read_reference(call.columns, reference))

    def _stacked_with(self, reference: Backend, needs_labels: bool) -> Self:
        """Return the call on its own rows followed by those of a reference."""
        label = self.roles.get("y_true", "y_true")
        rows = self.backend
        refuse_weights_on_one_side(rows, reference, self.roles)
        if not isinstance(label, str) or label in rows.names or label not in reference.names:
            return replace(self, backend=rows.stack_with_reference(reference))
        if needs_labels:
            rows = rows.with_null_column(label)
        call = replace(self, backend=rows.stack_with_reference(reference))
        return call if label in call.backend.names else call.without_roles("y_true")

    def with_folds(self, slicing: Slicing) -> Slicing:
        """Return the slices with the fold as one more key, unless the method pools the folds."""
        if "fold" not in self.roles or self.method.ignores_folds:
            return slicing
        keys = self.columns.key_fields("fold")
        if self.method.takes_folds:
            return replace(slicing, keys=(*slicing.keys, *keys), n_fold_keys=len(keys))
        if len(keys) > 1:
            raise SchemaError(
                f"{self.method.name} pools the folds, and with repeats each case would count "
                f"several times. Keep the rows of one repeat, and pass `fold={keys[-1].name!r}`."
            )
        return slicing

    # Metrics

    def metric_spec(
        self,
        metrics: object,
        ci: object = None,
        ci_method: object = "auto",
        zero_division: object = None,
    ) -> MetricSpec:
        """Return the metrics that these arguments ask for, with the level of their intervals."""
        is_nan = isinstance(zero_division, float) and isnan(zero_division)
        if zero_division is None or is_nan:
            fill = cast(float | None, zero_division)
        else:
            fill = options.number(zero_division, "zero_division")
        requested_metrics = self._choose_metrics(metrics)
        alpha = None if ci is None else (1 - options.fraction(ci, "ci")) / 2
        method = options.choice(ci_method, "ci_method", ("auto", "exact", "delong"))
        return MetricSpec(requested_metrics, alpha, ci_method=method, zero_division=fill)

    def _choose_metrics(self, metrics: object) -> list[RequestedMetric]:
        """Return the metrics that are named, or else those of the method's defaults that apply."""
        defaults = self.method.default_metrics
        extra_metrics = [PSI] if PSI.name in defaults else []
        chosen = registry.resolve_metrics(metrics, defaults, extra_metrics)
        if metrics is None and self.method.defaults_are_optional:
            chosen = [default for default in chosen if self.can_compute(default.metric)]
            if self.is_averaged:
                # Over all classes, only a model's errors can move.
                chosen = [default for default in chosen if default.metric.better]
        # A report is of use with its counts alone, and so is a method that has no defaults.
        needs_a_metric = defaults not in ((), registry.DEFAULTS)
        if needs_a_metric and not chosen:
            example = "recall" if self.columns.has_labels else "total_alert_rate"
            raise SchemaError(f"{self.method.name} needs a metric, as in `metrics=[{example!r}]`.")
        return chosen

    def can_compute(self, metric: Metric) -> bool:
        """Return whether the frame and its roles have all that this metric needs."""
        unscored_are_wrong = "unscored" in self.roles
        if metric.statistic.needs_score and (unscored_are_wrong or not self.has_scores):
            return False
        if metric.needs_labels:
            return self.columns.has_labels
        # Coverage is always possible. Other label-free metrics count the model's answers, which
        # mean something else once unscored rows are errors or labelled rows are merged into cases.
        has_labelled_units = "unit" in self.roles and self.columns.has_labels
        return metric.population == ALL_ROWS or not (unscored_are_wrong or has_labelled_units)

    def budget_metric(self, metric: Metric) -> Metric:
        """Return the metric that a requirement on this one is held to.

        A count of alerts includes those without a label, unless weights make the labelled rows
        stand for them.
        """
        if self._is_weighted or not metric.including_unlabelled:
            return metric
        return metric.including_unlabelled

    # Models

    def models(self, make: Callable[[Columns], Model]) -> list[Model]:
        """Return what `make` gives for the columns of each model, with that model's name."""
        models = []
        for columns in self.columns.per_model():
            model = make(columns)
            prediction = columns.prediction_beside(model.score)
            models.append(
                replace(model, name=columns.model_name, prediction_beside_score=prediction)
            )
        return models

    def deciding_models(
        self, spec: MetricSpec, slicing: Slicing, thresholding: Thresholding
    ) -> list[Model]:
        """Return each model with the decision rule that the metrics need, if they need one."""
        return self.models(lambda columns: spec.model(columns, slicing, thresholding))

    def scoring_models(self, rule: Grid | OperatingPoint, needed_for: str) -> list[Model]:
        """Return each model's score under this rule. An error says that `needed_for` needs it."""
        return self.models(lambda columns: replace(scoring_model(columns, needed_for), rule=rule))

    def swept_models(self, thresholds: object) -> list[Model]:
        """Return each model at all of these thresholds."""
        return self.models(lambda columns: swept_model(columns, thresholds))

    def candidate_models(self, thresholds: object) -> list[Model]:
        """Return each model at all of these thresholds, and at one that never alerts."""
        return self.models(lambda columns: swept_model(columns, thresholds, and_infinity=True))

    # The request

    def request(
        self,
        slicing: Slicing,
        models: Sequence[Model],
        spec: MetricSpec,
        *,
        paired_with: Sequence[Model] = (),
        extra_statistics: Iterable[ScanRequirements] = (),
        budgeted: Iterable[Metric] = (),
        with_variance: bool = False,
        labels_optional: bool = False,
    ) -> Request:
        """Return all that one scan of the rows must find out, or refuse what cannot work.

        Parameters
        ----------
        slicing, models, spec
            The slices, the models and the metrics, from this call's other methods.
        paired_with : sequence of Model
            Models to compare with, row by row. The first is the champion.
        extra_statistics : iterable
            Statistics that the method needs beyond those of the metrics.
        budgeted : iterable of Metric
            The metrics that the method has passed to `budget_metric`. Only a saved table uses them.
        with_variance : bool
            Whether to keep sums of squares for a test, even if no interval is asked for.
        labels_optional : bool
            Whether to accept a frame without labels, although the metrics need them.
        """
        points = [
            model.operating_point for model in (*models, *paired_with) if model.operating_point
        ]
        spans_windows = bool(slicing.windows and slicing.reference)
        for point in points:
            refuse_ambiguous_alert_count(
                point, spans_windows=spans_windows, weighted=self._is_weighted
            )
        points_need_labels = any(point.constraint.needs_labels for point in points)
        if points_need_labels or (spec.needs_labels and not labels_optional):
            self.columns.require_labels()

        models = [_as_scanned(model, spec) for model in models]
        paired = [_as_scanned(model, spec) for model in paired_with]
        with_variance = with_variance or spec.alpha is not None
        plan = replace(
            self._plan(self.with_folds(slicing), models, spec, with_variance),
            champion=paired[0] if paired else None,
            rivals=tuple(paired[1:]),
            has_lower_direction=any(model.low_scores_alert for model in models),
            fix_for_scales=self.method.fix_for_scales,
        )
        self._refuse_unsuited_metrics(spec, plan)

        request = spec.request(plan, extra_statistics)
        if plan.labelling.unscored_are_wrong:
            refuse_unfit_for_unscored_wrong(request, self.method, spec.metrics)
        if plan.unit:
            refuse_unfit_for_units(request, self.method)
        if self.is_rehearsal:
            raise RehearsalEnded(request, self.backend)
        return request

    def _plan(
        self, slicing: Slicing, models: Sequence[Model], spec: MetricSpec, with_variance: bool
    ) -> Plan:
        """Return the plan for these slices and models, with every other role looked up."""
        columns = self.columns
        labelling = columns.per_model()[0].labelling(self.classes)
        weight = columns.weight()
        prevalence = self.assume_prevalence
        class_rates: tuple[float, ...] = ()
        if labelling.multiclass and prevalence is not None:
            # Several classes are reweighted through the rows' weights.
            labelling, class_rates = read_class_rates(labelling, prevalence)
            weight = weight or UNIT_WEIGHT
            prevalence = None
        return Plan(
            labelling,
            tuple(models),
            replace(slicing, has_records_per_grouping=slicing.totals and "unit" in self.roles),
            unit=columns.key_fields("unit"),
            skips_empty_rows=self.method.gives_verdicts,
            weight=weight,
            cluster=columns.cluster(),
            amount=columns.amount(),
            costs=columns.costs(),
            prevalence=columns.prevalence(prevalence),
            with_variance=with_variance,
            class_rates=class_rates,
        )

    def _refuse_unsuited_metrics(self, spec: MetricSpec, plan: Plan) -> None:
        """Refuse a metric that does not meet this method's requirement, if it has one."""
        requirement = self.method.metric_requirement
        if requirement is None:
            return
        for requested in spec.requested:
            if not requirement.is_met(requested.metric, plan):
                raise SchemaError(
                    f"{self.method.name} takes {requirement.description}, and here "
                    f"{requested.column} is not one. {requirement.fix}"
                )

    # Running it

    def run(
        self,
        request: Request,
        tabulate: Tabulate[pl.DataFrame],
        prepare: Callable[[Summary], Summary] = ready_to_tabulate,
    ) -> Table:
        """Run the request, and return the rows that `tabulate` gives for each batch of slices.

        `tabulate` may be sent to another machine, so it must not hold this call or its frame.
        """

        def tabulate_model(batch: Summary) -> pl.DataFrame:
            return _with_model_column(tabulate(prepare(batch)), batch.plan.model.name)

        return self._execute(request, tabulate_model, pl.concat)

    def run_and_finalize(
        self,
        request: Request,
        tabulate: Tabulate[Provisional],
        finalize: Callable[[Provisional], pl.DataFrame],
        prepare: Callable[[Summary], Summary] = ready_to_tabulate,
    ) -> Table:
        """Run the request as `run` does, and return what `finalize` makes of all batches' rows."""

        def tabulate_model(batch: Summary) -> Provisional:
            table, alternatives = tabulate(prepare(batch))
            return Provisional(_with_model_column(table, batch.plan.model.name), alternatives)

        def combine(batches: Iterable[Provisional]) -> pl.DataFrame:
            tables, alternatives = zip(*batches, strict=True)
            return finalize(Provisional(pl.concat(tables), pl.concat(alternatives)))

        return self._execute(request, tabulate_model, combine)

    def _execute(
        self, request: Request, tabulate: Tabulate[BatchResult], combine: Combine[BatchResult]
    ) -> Table:
        """Return what `combine` makes of the results of `tabulate` for all batches."""
        return self.backend.run(request, tabulate, combine)


def _as_scanned(model: Model, spec: MetricSpec) -> Model:
    """Return the model as the scan needs it, checked for scores in 0..1 if a metric needs that.

    The scan negates scores where low ones alert, so the thresholds are put on that scale too.
    """
    for requested in spec.requested:
        if requested.metric.statistic.needs_probabilities:
            model = as_probabilities(model, requested.column)
            break
    return model.with_grid_on_internal_scale()


def as_probabilities(model: Model, needed_by: str) -> Model:
    """Return the model marked so that the scan refuses scores outside 0..1."""
    if model.low_scores_alert:
        raise SchemaError(
            f"{needed_by} needs the probability of the positive class, and with direction='lower' "
            "the scores are not that. Pass that probability as y_score=, without direction=."
        )
    return replace(model, non_probability_message=f"{needed_by} needs probabilities. {{fix}}")


def _with_model_column(table: pl.DataFrame, name: str | None) -> pl.DataFrame:
    """Return the table with `model_column` as its first key, if the model was named in a list."""
    if name is None:
        return table
    if MODEL in table:
        raise reserved_key_name_error(MODEL)
    # A column that says which grouping or slice a row belongs to stays in front.
    position = 1 if table.columns[0] in (GROUPED_BY, "slice") else 0
    names = pl.repeat(name, len(table), eager=True).alias(MODEL)
    return table.clone().insert_column(position, names)
