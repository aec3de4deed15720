"""What each method takes. Refusals, default metrics and the manual's page all come from here."""

from collections.abc import Callable
from dataclasses import dataclass

from clframe._inference import intervals
from clframe._metrics import registry, values
from clframe._metrics.definitions.label_free import Psi
from clframe._metrics.metric import Metric
from clframe._spec.plan import Plan
from clframe._stats.confusion import CONFUSION
from clframe._stats.probabilities import Losses
from clframe.errors import listing


@dataclass(frozen=True)
class MetricRequirement:
    """What a method asks of each of its metrics."""

    is_met: Callable[[Metric, Plan], bool]
    description: str
    """Completes "It takes ...", in a message and in the manual."""
    fix: str


@dataclass(frozen=True)
class Method:
    name: str
    default_metrics: tuple[str, ...] = ()
    """The defaults."""
    defaults_are_optional: bool = False
    """Whether those that the frame or the average cannot give are left out, and not refused."""
    metric_requirement: MetricRequirement | None = None
    gives_verdicts: bool = False
    """Whether it gives verdicts."""
    gives_rows: bool = False
    """Whether it returns the frame's own rows."""
    takes_saved: bool = False
    needs_saved: bool = False
    """Whether its frame is always read as a saved table."""
    takes_averages: bool = True
    takes_folds: bool = False
    """Whether it treats them apart. Otherwise their rows are pooled, and repeats are refused."""
    fix_for_many_models: str | None = None
    """If it takes only one model, the fix. It is a template for `role`, `first` and `others`."""
    why_no_units: str | None = None
    """If it does not take `unit`, the reason."""
    why_no_unscored_wrong: str | None = None
    """If it does not take `unscored="wrong"`, the reason and the fix."""
    ignores_folds: bool = False
    """Whether its result is the same whichever fold a row is in, so that repeats do no harm."""
    intervals_use_threshold: bool = True
    """Whether its intervals must allow for a threshold that was found from the same rows."""
    fix_for_scales: str = "Evaluate them one at a time, each with its own threshold."
    """What to advise if models that share a threshold turn out to score on different scales."""


def _is_of_counts(metric: Metric, plan: Plan) -> bool:
    return metric.at_threshold and not metric.population and metric.has_interval(plan)


def _is_loss(metric: Metric) -> bool:
    return isinstance(metric.statistic, Losses) and metric.better == "lower"


def _is_ratio(metric: Metric, plan: Plan) -> bool:
    return (
        metric.statistic == CONFUSION
        and not metric.population
        and values.is_scale_invariant(metric)
    )


_AS_CHALLENGERS = "The others are challengers: `{role}={first}, challenger={others}`."
_ERROR_RATES = [m.name for m in registry.METRICS if m.proportion and m.better and m.needs_labels]

METHODS = {
    method.name: method
    for method in (
        Method("report", registry.DEFAULTS, takes_saved=True, takes_folds=True),
        Method("sweep", registry.DEFAULTS, takes_saved=True, takes_folds=True),
        Method(
            "rollup",
            registry.DEFAULTS,
            takes_saved=True,
            needs_saved=True,
            why_no_units="counts of cases do not add up",
        ),
        Method("confusion_matrix", takes_saved=True, takes_averages=False),
        Method("calibration", takes_averages=False),
        Method("bands", takes_saved=True, takes_averages=False, intervals_use_threshold=False),
        Method(
            "pick_threshold",
            registry.DEFAULTS,
            defaults_are_optional=True,
            takes_saved=True,
            takes_averages=False,
            takes_folds=True,
            gives_verdicts=True,
        ),
        Method(
            "check",
            metric_requirement=MetricRequirement(
                lambda metric, plan: not plan.with_variance or intervals.has_interval(metric, plan),
                "only metrics that have confidence limits, if it is to be sure",
                "Check it in a call of its own, with `confidence=None`.",
            ),
            takes_saved=True,
            takes_folds=True,
            gives_verdicts=True,
        ),
        Method(
            "compare",
            ("recall", "precision", "mcc"),
            fix_for_many_models=_AS_CHALLENGERS,
            fix_for_scales=(
                "Pass challenger_threshold= on the challenger's own scale, or `match='alerts'`."
            ),
            takes_folds=True,
            gives_verdicts=True,
        ),
        Method(
            "leaderboard",
            ("mcc",),
            metric_requirement=MetricRequirement(
                lambda metric, plan: (
                    bool(metric.direction and metric.needs_labels)
                    and intervals.has_interval(metric, plan)
                ),
                "a metric that needs labels, has limits, and is better high or low",
                "Use one such as `metric='roc_auc'`, or declare yours with clframe.metric.",
            ),
            fix_for_scales="Rank them by a metric without a threshold, or at one point, as in at=.",
            takes_folds=True,
            gives_verdicts=True,
        ),
        Method(
            "weak_slices",
            ("recall",),
            metric_requirement=MetricRequirement(
                lambda metric, plan: (
                    bool(metric.proportion and metric.better and metric.needs_labels)
                    or (_is_loss(metric) and not plan.labelling.averaged)
                ),
                "a proportion of rows that are right or wrong, or log_loss or brier for two "
                "classes or per class",
                f"Use one of: {listing(_ERROR_RATES)}.",
            ),
            why_no_units="a case may lie both in a slice and in the rest that it is set against",
            gives_verdicts=True,
        ),
        Method(
            "disparity",
            ("total_alert_rate", "fpr", "fnr", "precision"),
            defaults_are_optional=True,
            metric_requirement=MetricRequirement(
                lambda metric, plan: metric.is_rate and intervals.has_interval(metric, plan),
                "rates that have limits and are never negative",
                "Use such metrics as 'fpr', 'precision' or 'roc_auc'.",
            ),
            takes_saved=True,
            gives_verdicts=True,
        ),
        Method(
            "monitor",
            ("total_alert_rate", "psi", "prevalence", "recall", "precision", "coverage"),
            defaults_are_optional=True,
            metric_requirement=MetricRequirement(
                lambda metric, plan: (
                    not plan.labelling.averaged
                    if isinstance(metric, Psi)
                    else metric.is_count or intervals.has_interval(metric, plan)
                ),
                "counts, metrics that have an interval, and psi for one class at a time",
                "Follow it with report(every=...).",
            ),
            takes_saved=True,
            gives_verdicts=True,
        ),
        Method(
            "estimate",
            ("prevalence", "recall", "precision"),
            metric_requirement=MetricRequirement(
                _is_of_counts,
                "metrics that follow from the four counts alone",
                "Pass such as `metrics=['recall', 'precision']`.",
            ),
            takes_averages=False,
            why_no_units="which row of a case counts depends on the label that it lacks",
            why_no_unscored_wrong=(
                "estimate cannot, as it does not know their labels. Give them the prediction that "
                "they get in use, and pass `unscored=None`."
            ),
        ),
        Method(
            "explain_change",
            ("precision",),
            metric_requirement=MetricRequirement(
                _is_ratio,
                "a ratio of the four counts",
                "Use one such as `metric='precision'`, recall, alert_rate, f1 or mcc.",
            ),
            takes_saved=True,
            takes_averages=False,
        ),
        Method(
            "labels_needed",
            ("recall", "precision"),
            metric_requirement=MetricRequirement(
                lambda metric, plan: (
                    metric.needs_labels
                    and not metric.is_total
                    and intervals.has_interval(metric, plan)
                ),
                "metrics that need labels, have limits and do not grow with the rows",
                "Pass such as `metrics=['recall', 'precision']`.",
            ),
            takes_saved=True,
        ),
        Method(
            "audit_sample",
            gives_rows=True,
            takes_averages=False,
            fix_for_many_models="Name one: `{role}={first}`.",
            why_no_units="it draws rows. Group them into cases first",
        ),
        Method(
            "decide",
            metric_requirement=MetricRequirement(
                lambda metric, _: _is_loss(metric),
                "log_loss and brier, which each row has one of",
                "Pass `metrics='log_loss'`.",
            ),
            gives_rows=True,
            takes_averages=False,
            fix_for_many_models="Name one: `{role}={first}`.",
            why_no_units="it decides on rows. Pass a report of the cases at= as threshold=",
            ignores_folds=True,
        ),
        Method("to_html"),
    )
}
