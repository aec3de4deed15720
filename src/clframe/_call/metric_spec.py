"""What a call wants measured, and the statistics that this takes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from clframe._metrics import averages
from clframe._metrics.definitions.ranking import ROC_AUC
from clframe._metrics.registry import RequestedMetric
from clframe._spec import models
from clframe._spec.columns import Columns
from clframe._spec.plan import Model, Plan, Slicing
from clframe._spec.thresholds import Thresholding
from clframe._stats.clusters import Clusters
from clframe._stats.confusion import CONFUSION
from clframe._stats.curve import CurveSums
from clframe._stats.populations import SCORED_ROWS
from clframe._stats.request import Request, ScanRequirements
from clframe._stats.summary import Statistic


@dataclass(frozen=True)
class MetricSpec:
    requested: Sequence[RequestedMetric] = ()
    alpha: float | None = None
    """The chance beyond each confidence limit, if limits are wanted."""
    ci_method: str = "auto"
    zero_division: float | None = None

    @property
    def columns(self) -> list[str]:
        return [each.column for each in self.requested]

    @property
    def metric_needing_score(self) -> str | None:
        """The first metric that predicted labels cannot give."""
        return next((a.column for a in self.requested if a.metric.statistic.needs_score), None)

    @property
    def needs_decision(self) -> bool:
        return not self.requested or any(each.metric.at_threshold for each in self.requested)

    @property
    def needs_labels(self) -> bool:
        return not self.requested or any(each.metric.needs_labels for each in self.requested)

    def model(self, columns: Columns, slicing: Slicing, threshold: Thresholding) -> Model:
        """The model as these metrics need it: with no threshold if none is passed or wanted."""
        has_one_class = columns.average != "binary" and not columns.is_multilabel
        if (
            self.needs_decision
            or threshold.is_given
            or has_one_class
            or (not self.metric_needing_score and "y_pred" in columns.roles)
        ):
            return models.deciding_model(columns, slicing, threshold, self.metric_needing_score)
        needed_for = self.metric_needing_score or self.requested[0].column
        if columns.average == "binary" and all(
            isinstance(a.metric.statistic, CurveSums) for a in self.requested
        ):
            return Model(
                columns.score(needed_for, ranks_only=True),
                low_scores_alert=columns.low_scores_alert,
            )
        return models.scoring_model(columns, needed_for)

    def request(self, plan: Plan, also: Iterable[ScanRequirements] = ()) -> Request:
        if plan.labelling.averaged:
            also = [
                *also,
                *averages.extra_statistics([each.metric for each in self.requested], plan),
            ]
        for each in self.requested:
            each.metric.check_plan(plan, each.column)
            for statistic in each.metric.statistics(plan):
                statistic.check_plan(plan, each.column)
        counts: list[Statistic[object]] = (
            [CONFUSION] if self.needs_decision or plan.models[0].rule else []
        )
        if (point := plan.models[0].operating_point) and not point.constraint.needs_labels:
            SCORED_ROWS.check_plan(plan, "That metric in at=")
            counts.append(SCORED_ROWS)
        # The rows are ranked anyway, and only their ROC AUC shows a model that is reversed.
        ranks = any(isinstance(each.metric.statistic, CurveSums) for each in self.requested)
        counts += [ROC_AUC.statistic] if ranks else []
        # Only the rows show a cluster that lies in several folds.
        counts += [Clusters()] if plan.cluster and plan.slicing.n_fold_keys else []
        of_metrics = (
            statistic for each in self.requested for statistic in each.metric.statistics(plan)
        )
        return replace(
            Request.for_statistics(plan, [*also, *counts, *of_metrics]),
            needs_labels=self.needs_labels,
        )
