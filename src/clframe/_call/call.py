"""What every table does first and last: make the plan, and run it for each model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self, cast

import polars as pl

from clframe._backends.backend import REFERENCE_FLAG, Backend, Finish, Frame, Part
from clframe._backends.frames import is_table, open_source
from clframe._call.at import refuse_unclear_count
from clframe._call.capabilities import METHODS
from clframe._call.metric_spec import MetricSpec
from clframe._call.unfit_roles import refuse_unfit_roles
from clframe._inference.allowances import Allowances
from clframe._metrics import registry
from clframe._metrics.definitions.label_free import PSI
from clframe._metrics.metric import Metric
from clframe._metrics.registry import Asked
from clframe._spec import options
from clframe._spec.class_columns import with_class_rates
from clframe._spec.columns import Columns
from clframe._spec.models import scored, swept
from clframe._spec.plan import UNIT_WEIGHT, Grid, Model, OperatingPoint, Plan, Slicing
from clframe._spec.reference import read_reference
from clframe._spec.schema import GROUPED_BY, MODEL
from clframe._spec.slices import SlicingArguments, key_named_like_ours
from clframe._spec.thresholds import ThresholdArguments
from clframe._spec.types import Table
from clframe._stats.classes import as_asked
from clframe._stats.operating_points import at_operating_point
from clframe._stats.populations import ALL_ROWS
from clframe._stats.request import Needs, Request
from clframe._stats.summary import Summary
from clframe.errors import SchemaError

AVERAGES = ("binary", "per_class", "macro", "weighted", "micro")


def _as_shown(summary: Summary) -> Summary:
    return as_asked(at_operating_point(summary))


class Call(Columns):
    """One call of a method: its frame, and the roles in force."""

    has_rows: ClassVar[bool] = True

    def __init__(
        self,
        method: str,
        frame: Frame,
        roles: Mapping[str, object],
        average: object = "binary",
        classes: object = None,
        assumed: object = None,
        allowed: Allowances | None = None,
    ) -> None:
        """`assumed` is `assume_prevalence`, which may name a column."""
        super().__init__(frame, roles, None, options.choice(average, "average", AVERAGES))
        self.method, self.frame, self.classes = METHODS[method], frame, classes
        self.assumed, self.allowed = assumed, allowed or Allowances()
        self.backend: Backend = frame
        self.takes_classes = not self.method.gives_rows
        if classes is not None and average == "binary":
            raise SchemaError(
                "classes= chooses among several classes, so it needs an average, such as "
                "`average='per_class'`."
            )
        if self.is_averaged and not self.method.takes_averages:
            raise SchemaError(
                f"{method} is for one class at a time, and cannot be averaged. Pass "
                "`average='per_class'`."
            )
        if self.method.for_many_models:
            self._refuse_many_models(self.method.for_many_models)

    def _refuse_many_models(self, fix: str) -> None:
        first, *others = (own.model_name for own in self.each_model())
        if others:
            role = "y_score" if "y_score" in self.roles else "y_pred"
            fix = fix.format(role=role, first=repr(first), others=repr(others))
            raise SchemaError(f"{self.method.name} takes one model. {fix}")
        # A list of one is that one.
        self.roles = self.each_model()[0].roles

    def changed(self, **changes: object) -> Self:
        """The same call with other arguments of the constructor."""
        names = ("frame", "roles", "average", "classes", "assumed", "allowed")
        own = {"method": self.method.name} | {name: getattr(self, name) for name in names}
        return type(self)(**cast(Any, own | changes))

    def without(self, *roles: str) -> Self:
        return self.changed(roles={k: v for k, v in self.roles.items() if k not in roles})

    @property
    def is_by_class(self) -> bool:
        return self.average == "per_class"

    @property
    def is_averaged(self) -> bool:
        return self.average not in AVERAGES[:2]

    def suited_to(self, metrics: object) -> Self:
        """With an average, if the classes are known and these metrics are the same under all."""
        if self.average != "binary" or metrics is None or "pos_label" in self.roles:
            return self
        own, asked = self.each_model()[0], registry.choose(metrics, also=[PSI])
        if own.is_multilabel or not (asked and all(each.metric.of_classes for each in asked)):
            return self
        takes_average = own.names_many_classes and self.classes is None
        return self.changed(average="macro") if takes_average else self

    def metrics(self, given: object) -> list[Asked]:
        """The argument `metrics`, or the method's defaults."""
        own = [PSI] if PSI.name in self.method.metrics else []
        asked = registry.choose(given, self.method.metrics, also=own)
        if given is None and self.method.are_optional:
            asked = [each for each in asked if self.can_give(each.metric)]
            # Over all classes, only a model's errors can move.
            asked = [each for each in asked if each.metric.better or not self.is_averaged]
        if not asked and self.method.metrics not in ((), registry.DEFAULTS):
            example = "recall" if self.has_labels else "total_alert_rate"
            raise SchemaError(f"{self.method.name} needs a metric, as in `metrics=[{example!r}]`.")
        return asked

    def models(self, make: Callable[[Columns], Model]) -> list[Model]:
        return [replace(make(own), name=own.model_name) for own in self.each_model()]

    def slicing(self, slices: SlicingArguments) -> Slicing:
        return slices.resolve(self)

    def against(self, reference: object, slices: SlicingArguments) -> tuple[Self, Slicing]:
        """The call and its slices, given a reference. A frame as that joins the call's own."""
        call = self
        if is_table(reference):
            call = self.changed(frame=self.frame.with_reference(open_source(reference)))
            reference = REFERENCE_FLAG
        return call, replace(call.slicing(slices), reference=read_reference(call, reference))

    def deciding(
        self, spec: MetricSpec, slicing: Slicing, threshold: ThresholdArguments
    ) -> list[Model]:
        return self.models(lambda own: spec.model(own, slicing, threshold))

    def ranking(self, rule: Grid | OperatingPoint, needed_for: str) -> list[Model]:
        return self.models(lambda own: replace(scored(own, needed_for), rule=rule))

    def sweeping(self, thresholds: object) -> list[Model]:
        return self.models(lambda own: swept(own, thresholds))

    def candidates(self, thresholds: object) -> list[Model]:
        """Each model at all thresholds that could be picked."""
        return self.models(lambda own: swept(own, thresholds, and_infinity=True))

    @property
    def has_scores(self) -> bool:
        return "y_score" in self.roles and (
            self.average == "binary" or self.each_model()[0].has_class_scores
        )

    def can_give(self, metric: Metric) -> bool:
        is_wrong, of_units = "unscored" in self.roles, "unit" in self.roles and self.has_labels
        if metric.statistic.needs_score and (is_wrong or not self.has_scores):
            return False
        if metric.needs_labels:
            return self.has_labels
        return metric.population == ALL_ROWS or not (is_wrong or of_units)

    def request(
        self,
        slicing: Slicing,
        models: Sequence[Model],
        spec: MetricSpec,
        *,
        paired_with: Sequence[Model] = (),
        also: Iterable[Needs] = (),
        with_variance: bool = False,
        labels_optional: bool = False,
    ) -> Request:
        points = [m.operating_point for m in (*models, *paired_with) if m.operating_point]
        for point in points:
            spans_windows = bool(slicing.windows and slicing.reference)
            refuse_unclear_count(point, spans_windows=spans_windows, weighted=self._is_weighted)
        if (spec.needs_labels and not labels_optional) or any(
            point.constraint.needs_labels for point in points
        ):
            self.require_labels()
        if name := next(
            (a.column for a in spec.asked if a.metric.statistic.needs_probabilities), None
        ):
            models = [as_probabilities(model, name) for model in models]
            paired_with = [as_probabilities(model, name) for model in paired_with]
        models = [*map(Model.with_high_alerting, models)]
        paired = tuple(map(Model.with_high_alerting, paired_with))
        slicing = self.with_folds(slicing)
        plan = self.plan(slicing, models, spec, with_variance or spec.alpha is not None)
        plan = replace(plan, champion=next(iter(paired), None), rivals=paired[1:])
        plan = replace(
            plan,
            has_lower=any(m.is_lower for m in models),
            fix_for_scales=self.method.fix_for_scales,
        )
        demand = self.method.demand
        for each in spec.asked:
            if demand and not demand.is_met(each.metric, plan):
                raise SchemaError(
                    f"{self.method.name} takes {demand.what}, and here {each.column} is not one. "
                    f"{demand.fix}"
                )
        request = spec.request(plan, also)
        refuse_unfit_roles(request, self.method, [each.metric for each in spec.asked])
        return request

    def with_folds(self, slicing: Slicing) -> Slicing:
        """A fold is one more key. Methods that have no use for it pool the out-of-fold rows."""
        if "fold" not in self.roles or self.method.ignores_folds:
            return slicing
        keys = self.keys("fold")
        if self.method.takes_folds:
            return replace(slicing, keys=(*slicing.keys, *keys), folds=len(keys))
        if len(keys) > 1:
            raise SchemaError(
                f"{self.method.name} pools the folds, and with repeats each case would count "
                f"several times. Keep the rows of one repeat, and pass `fold={keys[-1].name!r}`."
            )
        return slicing

    def plan(
        self, slicing: Slicing, models: Sequence[Model], spec: MetricSpec, with_variance: bool
    ) -> Plan:
        labelling, weight = self.each_model()[0].labelling(self.classes), self.weight()
        prevalence = self.assumed
        rates: tuple[float, ...] = ()
        if labelling.multiclass and prevalence is not None:
            labelling, rates = with_class_rates(labelling, prevalence)
            weight, prevalence = weight or UNIT_WEIGHT, None
        return Plan(
            labelling,
            tuple(models),
            replace(slicing, regroups=slicing.totals and "unit" in self.roles),
            unit=self.keys("unit"),
            skips_empty_rows=self.method.judges,
            weight=weight,
            cluster=self.cluster(),
            amount=self.amount(),
            costs=self.costs(),
            prevalence=self.prevalence(prevalence),
            with_variance=with_variance,
            class_rates=rates,
        )

    @property
    def _is_weighted(self) -> bool:
        return "sample_weight" in self.roles or self.assumed is not None

    def as_budget(self, metric: Metric) -> Metric:
        """A count of alerts takes in those without a label, unless the others stand for them."""
        return metric if self._is_weighted or not metric.of_every_row else metric.of_every_row

    def run(
        self,
        request: Request,
        table: Part,
        finish: Finish | None = None,
        prepare: Callable[[Summary], Summary] = _as_shown,
    ) -> Table:
        """`table` gives the rows of one batch. It may be sent to another machine."""

        def part(batch: Summary) -> pl.DataFrame:
            return _with_model(table(prepare(batch)), batch.plan.model.name)

        return self.backend.run(request, part, finish)


def as_probabilities(model: Model, needed_by: str) -> Model:
    if model.is_lower:
        raise SchemaError(
            f"{needed_by} needs the probability of the positive class, and with direction='lower' "
            "the scores are not that. Pass that probability as y_score=, without direction=."
        )
    why = f"{needed_by} needs probabilities. {{fix}}"
    return replace(model, why_probabilities=why)


def _with_model(table: pl.DataFrame, name: str | None) -> pl.DataFrame:
    """With `model_column` first among the keys, if the model was named in a list."""
    if name is None:
        return table
    if MODEL in table:
        raise key_named_like_ours(MODEL)
    first = int(table.columns[0] in (GROUPED_BY, "slice"))
    return table.clone().insert_column(first, pl.repeat(name, len(table), eager=True).alias(MODEL))
