"""The metrics that a call asks for, and what they need of the model and of the scan of the rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from clframe._metrics import averages
from clframe._metrics.definitions.ranking import ROC_AUC
from clframe._metrics.metric import Metric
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


@dataclass(frozen=True)
class MetricSpec:
    """The requested metrics, with the arguments that say how to compute them.

    With no metrics, it asks for the four counts alone.
    """

    requested: Sequence[RequestedMetric] = ()
    alpha: float | None = None
    """The probability beyond each confidence bound, or None if no intervals are wanted."""
    ci_method: str = "auto"
    zero_division: float | None = None
    """What an undefined value is replaced by, if anything."""

    @property
    def metrics(self) -> list[Metric]:
        return [requested.metric for requested in self.requested]

    @property
    def columns(self) -> list[str]:
        """Return the names that the metrics were asked for by."""
        return [requested.column for requested in self.requested]

    @property
    def metric_needing_score(self) -> str | None:
        """Return the name of the first metric that predicted labels cannot give, or None."""
        for requested in self.requested:
            if requested.metric.statistic.needs_score:
                return requested.column
        return None

    @property
    def needs_decision(self) -> bool:
        """Whether each row needs a predicted class, from a threshold or from `y_pred`."""
        return not self.requested or any(metric.at_threshold for metric in self.metrics)

    @property
    def needs_labels(self) -> bool:
        return not self.requested or any(metric.needs_labels for metric in self.metrics)

    def model(self, columns: Columns, slicing: Slicing, thresholding: Thresholding) -> Model:
        """Return the model as these metrics need it: with a decision rule, or as a score alone.

        It has no threshold if the user passed none and no metric needs one.
        """
        predicts_one_of_many = columns.average != "binary" and not columns.is_multilabel
        predictions_suffice = not self.metric_needing_score and "y_pred" in columns.roles
        if (
            self.needs_decision
            or thresholding.is_given
            or predicts_one_of_many
            or predictions_suffice
        ):
            return models.deciding_model(columns, slicing, thresholding, self.metric_needing_score)

        # An error about the score names this metric as what needs it.
        needed_for = self.metric_needing_score or self.requested[0].column
        if columns.average == "binary" and all(map(_is_ranking_metric, self.metrics)):
            score = columns.score(needed_for, ranks_only=True)
            return Model(score, low_scores_alert=columns.low_scores_alert)
        return models.scoring_model(columns, needed_for)

    def request(self, plan: Plan, extra_statistics: Iterable[ScanRequirements] = ()) -> Request:
        """Return a request for all that the metrics need, or refuse a metric that the plan bars.

        `extra_statistics` are what the calling method needs for itself.
        """
        statistics = list(extra_statistics)
        if plan.labelling.averaged:
            statistics += averages.extra_statistics(self.metrics, plan)
        self._check_plan(plan)
        statistics += self._supporting_statistics(plan)
        for metric in self.metrics:
            statistics += metric.statistics(plan)
        request = Request.for_statistics(plan, statistics)
        return replace(request, needs_labels=self.needs_labels)

    def _check_plan(self, plan: Plan) -> None:
        """Refuse a metric that cannot be computed under this plan, or whose statistics cannot."""
        for requested in self.requested:
            requested.metric.check_plan(plan, requested.column)
            for statistic in requested.metric.statistics(plan):
                statistic.check_plan(plan, requested.column)

    def _supporting_statistics(self, plan: Plan) -> list[ScanRequirements]:
        """Return the statistics that the counts, `at` and the checks of the data need."""
        statistics: list[ScanRequirements] = []
        model = plan.models[0]
        if self.needs_decision or model.rule:
            statistics.append(CONFUSION)
        point = model.operating_point
        if point and not point.constraint.needs_labels:
            SCORED_ROWS.check_plan(plan, "That metric in at=")
            statistics.append(SCORED_ROWS)
        if any(map(_is_ranking_metric, self.metrics)):
            # The rows are ranked anyway, and only their ROC AUC shows a model that is reversed.
            statistics.append(ROC_AUC.statistic)
        if plan.cluster and plan.slicing.n_fold_keys:
            # Only the rows show a cluster that lies in several folds.
            statistics.append(Clusters())
        return statistics


def _is_ranking_metric(metric: Metric) -> bool:
    return isinstance(metric.statistic, CurveSums)
