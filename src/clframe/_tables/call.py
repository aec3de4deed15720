"""What every table does first and last: make the plan, and run it for each model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import ClassVar, Self

import polars as pl

from clframe._backends.backend import REFERENCE_FLAG, Backend, Finish, Frame
from clframe._backends.frames import is_table, open_source
from clframe._metrics import registry
from clframe._metrics.metric import Metric
from clframe._spec.plan import Model, Plan, Slicing
from clframe._spec.reference import read_reference
from clframe._spec.roles import Columns
from clframe._spec.slices import Slices
from clframe._spec.thresholds import Threshold, swept_model
from clframe._spec.types import Table
from clframe._stats.operating_points import at_operating_point
from clframe._stats.summary import Request, Statistic, Summary
from clframe._tables.assembly import with_model
from clframe._tables.metric_spec import MetricSpec


class Call(Columns):
    """One call of a method: its frame, and the roles in force."""

    time: ClassVar[str | None] = None
    """The column that stands in for the role."""

    def __init__(self, frame: Frame, roles: Mapping[str, object]) -> None:
        super().__init__(frame, roles)
        self.frame = frame
        self.backend: Backend = frame

    def models(self, make: Callable[[Columns], Model]) -> list[Model]:
        return [replace(make(own), name=own.model_name) for own in self.each_model()]

    def slicing(self, slices: Slices) -> Slicing:
        return slices.resolve(self, self.time)

    def against(self, reference: object, slices: Slices) -> tuple[Self, Slicing]:
        """The call and its slices, given a reference. A frame as that joins the call's own."""
        call = self
        if is_table(reference):
            call = type(self)(self.frame.with_reference(open_source(reference)), self.roles)
            reference = REFERENCE_FLAG
        return call, replace(
            call.slicing(slices), reference=read_reference(call, reference, self.time)
        )

    def deciding(self, spec: MetricSpec, slicing: Slicing, threshold: Threshold) -> list[Model]:
        return self.models(lambda own: spec.model(own, slicing, threshold))

    def candidates(self, thresholds: object) -> list[Model]:
        """Each model at all thresholds that could be picked."""
        return self.models(lambda own: swept_model(own, thresholds, and_infinity=True))

    def can_give(self, metric: Metric) -> bool:
        has_score = "y_score" in self.roles
        return (self.has_labels or not metric.needs_labels) and (
            has_score or not metric.statistic.needs_score
        )

    def available(self, defaults: Sequence[str]) -> tuple[str, ...]:
        return tuple(name for name in defaults if self.can_give(registry.find(name).metric))

    def request(
        self,
        slicing: Slicing,
        models: Sequence[Model],
        spec: MetricSpec,
        *,
        champion: Model | None = None,
        average: str = "binary",
        also: Iterable[Statistic[object]] = (),
        with_variance: bool = False,
        labels_optional: bool = False,
    ) -> Request:
        points = [model.operating_point for model in (*models, champion) if model]
        if (spec.needs_labels and not labels_optional) or any(
            p and p.constraint.needs_labels for p in points
        ):
            self.require_labels()
        if name := next(
            (a.column for a in spec.asked if a.metric.statistic.needs_probabilities), None
        ):
            models = [as_probabilities(model, name) for model in models]
            champion = champion and as_probabilities(champion, name)
        plan = Plan(
            self.each_model()[0].labelling(average),
            tuple(models),
            slicing,
            champion,
            self.weight(),
            self.cluster(),
            self.amount(),
            self.costs(),
            self.prevalence(spec.prevalence),
            with_variance or spec.alpha is not None,
        )
        return spec.request(plan, also)

    def as_budget(self, metric: Metric, spec: MetricSpec) -> Metric:
        """A count of alerts takes in those without a label, unless the others stand for them."""
        stand_for_all = "sample_weight" in self.roles or spec.prevalence is not None
        return metric if stand_for_all or not metric.of_every_row else metric.of_every_row

    def run(self, request: Request, table: Callable[[Summary], pl.DataFrame]) -> Table:
        """For a table whose slices do not depend on each other, so that it is built in batches."""
        return self.run_whole(request, lambda batches: pl.concat(map(table, batches)))

    def run_whole(
        self,
        request: Request,
        table: Callable[[Iterable[Summary]], pl.DataFrame],
        across_models: Finish = lambda result: result,
        decide: Callable[[Summary], Summary] = at_operating_point,
    ) -> Table:
        """For a table that needs all of a model's batches."""

        def of_model(batches: Iterable[Summary]) -> pl.DataFrame:
            first = next(rest := map(decide, batches))
            return with_model(table(chain([first], rest)), first.plan.model.name)

        return self.backend.run(
            request, lambda models: across_models(pl.concat(map(of_model, models)))
        )


def as_probabilities(model: Model, needed_by: str) -> Model:
    why = (
        f"{needed_by} needs probabilities. For a logit, pass `y_score=1 / (1 + "
        f"(-{{column}}).exp())`."
    )
    return replace(model, why_probabilities=why)
