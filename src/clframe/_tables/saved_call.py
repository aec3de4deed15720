"""A call whose frame is a saved report or sweep, so that counts stand in for the rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from math import inf

from clframe._backends.backend import Frame
from clframe._metrics import registry
from clframe._metrics.metric import Metric
from clframe._saved.source import Saved
from clframe._saved.thresholds import Candidates, OneThreshold
from clframe._spec.class_columns import label_list
from clframe._spec.plan import Calendar, Grid, Model, Slicing
from clframe._spec.schema import CELLS, CLASS, MODEL
from clframe._spec.slices import Slices
from clframe._spec.thresholds import Threshold, swept_rule
from clframe._stats.confusion import CONFUSION
from clframe._stats.statistic import Request, Statistic
from clframe._tables.call import Call
from clframe._tables.metric_spec import MetricSpec
from clframe.errors import SchemaError


def is_saved(call: Call) -> bool:
    return set(CELLS) <= set(call.source.names) and not call.roles.keys() & {"y_score", "y_pred"}


class SavedCall(Call):
    time = "window_start"

    def __init__(
        self,
        frame: Frame,
        roles: Mapping[str, object],
        average: object = "binary",
        classes: object = None,
    ) -> None:
        super().__init__(frame := frame.in_memory(), roles, average, classes)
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

    def calendar(self, needed_for: str, column: object = None) -> Calendar:
        if "window_start" not in self._found:
            raise SchemaError(
                f"{needed_for} needs the column window_start, which this table lacks. Save it with "
                "every=, or rename its time column to window_start."
            )
        return super().calendar(needed_for, self.time)

    def slicing(self, slices: Slices) -> Slicing:
        slicing = super().slicing(slices)
        return replace(slicing, keys=tuple(key for key in slicing.keys if key.name != MODEL))

    def deciding(self, spec: MetricSpec, slicing: Slicing, threshold: Threshold) -> list[Model]:
        if threshold.at:
            raise SchemaError(
                "at= needs every score, and a saved table has only counts. Call pick_threshold on "
                "it, and pass that table as threshold=."
            )
        self._saved.choice = OneThreshold(threshold.rule(self, slicing))
        return [Model()]

    def candidates(self, thresholds: object) -> list[Model]:
        self._saved.choice = Candidates(swept_rule(thresholds)[0])
        return [Model(rule=Grid((inf,)))]

    def can_give(self, metric: Metric) -> bool:
        return not metric.statistic.needs_score and set(metric.saved_as) <= self._found.keys()

    def as_budget(self, metric: Metric, spec: MetricSpec) -> Metric:
        is_weighted = self._found["tp"].dtype.is_float() and "design" in self._found
        budget = metric if is_weighted else super().as_budget(metric, spec)
        if budget is metric or self.can_give(budget):
            return budget
        self._saved.counts_every_alert = True
        return metric

    def request(
        self,
        slicing: Slicing,
        models: Sequence[Model],
        spec: MetricSpec,
        *,
        champion: Model | None = None,
        also: Iterable[Statistic[object]] = (),
        with_variance: bool = False,
        labels_optional: bool = False,
    ) -> Request:
        plan = self._saved.plan(
            self,
            slicing,
            models[0],
            spec.prevalence,
            with_variance=with_variance or spec.alpha is not None,
        )
        chosen = None if self.classes is None else label_list(self.classes, "classes")
        plan = replace(plan, labelling=replace(plan.labelling, average=self.average, chosen=chosen))
        if plan.labelling.averaged and plan.with_variance:
            raise self._saved.refusal("An interval for an average of classes")
        wanted = [each.metric.statistics(replace(plan, with_variance=False)) for each in spec.asked]
        for each, statistics in zip(spec.asked, wanted, strict=True):
            self._saved.require(
                statistics, each.metric.formula, each.metric.saved_as, each.column, plan
            )
        counts = [CONFUSION] if "tp" in self._found else []
        return replace(
            Request.of(plan, chain(also, counts, *wanted)), needs_labels=spec.needs_labels
        )
