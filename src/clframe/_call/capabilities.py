"""The table of what each public method takes: which metrics, roles and kinds of frame.

`Call` reads a method's entry to choose its default metrics and to refuse what it cannot do.
`docs/tools/make_reference.py` writes the manual's page "What works with what" from the same table.
A new method needs an entry in `METHODS`.

The *four counts* are tp, fp, fn and tn. A metric has a `population` if it is not taken over the
labelled rows, but over all scored rows, say, or over amounts of money.
"""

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
    """A condition that every metric of a method must meet, with the words for refusing one."""

    is_met: Callable[[Metric, Plan], bool]
    description: str
    """Completes "It takes ...", in the error message and in the manual."""
    fix: str
    """The sentence that ends the error message."""


@dataclass(frozen=True)
class Method:
    """What one public method takes."""

    name: str
    default_metrics: tuple[str, ...] = ()
    defaults_are_optional: bool = False
    """Whether a default that the frame or the average cannot give is left out, and not refused."""
    metric_requirement: MetricRequirement | None = None
    gives_verdicts: bool = False
    """Whether its result judges the model, as a status of pass or fail does."""
    gives_rows: bool = False
    """Whether it returns the frame's own rows."""
    takes_saved: bool = False
    """Whether its frame may be a saved report or sweep, whose counts stand in for the rows."""
    needs_saved: bool = False
    """Whether its frame is always read as such a saved table."""
    takes_averages: bool = True
    """Whether it can give one figure for several classes, such as a macro average."""
    takes_folds: bool = False
    """Whether it keeps cross-validation folds apart. Else it pools them, and refuses repeats."""
    fix_for_many_models: str | None = None
    """If it takes only one model, the advice that ends the error for a list of several.

    It is a template. `role` is "y_score" or "y_pred", and `first` and `others` name the models.
    """
    why_no_units: str | None = None
    """If it does not take the role `unit`, which groups rows into cases, the reason."""
    why_no_unscored_wrong: str | None = None
    """If it cannot count rows without an answer as errors (`unscored="wrong"`), why and the fix."""
    ignores_folds: bool = False
    """Whether its result is the same whichever fold a row is in, so that repeats do no harm."""
    intervals_use_threshold: bool = True
    """Whether its intervals must allow for a threshold that was found from the same rows."""
    fix_for_scales: str = "Evaluate them one at a time, each with its own threshold."
    """What to advise if models that share a threshold turn out to score on different scales."""


# The conditions that methods set on their metrics


def _has_interval_if_needed(metric: Metric, plan: Plan) -> bool:
    """Return whether the metric has a confidence interval, or the call asks for none."""
    return not plan.with_variance or intervals.has_interval(metric, plan)


def _can_rank_models(metric: Metric, plan: Plan) -> bool:
    """Return whether the metric says which of two models is better, and how surely."""
    return bool(metric.direction) and metric.needs_labels and intervals.has_interval(metric, plan)


def _is_mean_loss(metric: Metric, plan: Plan) -> bool:
    """Return whether each row has a loss of its own, of which the metric is the mean."""
    return isinstance(metric.statistic, Losses) and metric.better == "lower"


def _is_error_rate(metric: Metric) -> bool:
    """Return whether the metric is a proportion of labelled rows that are right, or wrong."""
    return bool(metric.proportion and metric.better and metric.needs_labels)


def _is_error_rate_or_loss(metric: Metric, plan: Plan) -> bool:
    """Return whether the metric is an error rate, or a mean loss not averaged over classes."""
    return _is_error_rate(metric) or (_is_mean_loss(metric, plan) and not plan.labelling.averaged)


def _is_rate_with_interval(metric: Metric, plan: Plan) -> bool:
    """Return whether the metric is a rate, which is never negative, and has an interval."""
    return metric.is_rate and intervals.has_interval(metric, plan)


def _can_be_monitored(metric: Metric, plan: Plan) -> bool:
    """Return whether there is a way to tell a change in the metric from sampling variance."""
    if isinstance(metric, Psi):
        return not plan.labelling.averaged
    return metric.is_count or intervals.has_interval(metric, plan)


def _is_function_of_counts(metric: Metric, plan: Plan) -> bool:
    """Return whether the four counts of the labelled rows give the metric and its interval."""
    return metric.at_threshold and not metric.population and metric.has_interval(plan)


def _is_ratio_of_counts(metric: Metric, plan: Plan) -> bool:
    """Return whether the metric depends only on the shares of the four counts, not on their sum."""
    reads_only_counts = metric.statistic == CONFUSION and not metric.population
    return reads_only_counts and values.is_scale_invariant(metric)


def _narrows_with_more_labels(metric: Metric, plan: Plan) -> bool:
    """Return whether the metric has an interval that more labelled rows would narrow."""
    return metric.needs_labels and not metric.is_total and intervals.has_interval(metric, plan)


_ERROR_RATE_NAMES = [metric.name for metric in registry.METRICS if _is_error_rate(metric)]

METHODS = {
    method.name: method
    for method in (
        Method("report", default_metrics=registry.DEFAULTS, takes_saved=True, takes_folds=True),
        Method("sweep", default_metrics=registry.DEFAULTS, takes_saved=True, takes_folds=True),
        Method(
            "rollup",
            default_metrics=registry.DEFAULTS,
            takes_saved=True,
            needs_saved=True,
            why_no_units="counts of cases do not add up",
        ),
        Method("confusion_matrix", takes_saved=True, takes_averages=False),
        Method("calibration", takes_averages=False),
        Method("bands", takes_saved=True, takes_averages=False, intervals_use_threshold=False),
        Method(
            "pick_threshold",
            default_metrics=registry.DEFAULTS,
            defaults_are_optional=True,
            takes_saved=True,
            takes_averages=False,
            takes_folds=True,
            gives_verdicts=True,
        ),
        Method(
            "check",
            metric_requirement=MetricRequirement(
                is_met=_has_interval_if_needed,
                description="only metrics that have confidence intervals, if it is to be sure",
                fix="Check it in a call of its own, with `confidence=None`.",
            ),
            takes_saved=True,
            takes_folds=True,
            gives_verdicts=True,
        ),
        Method(
            "compare",
            default_metrics=("recall", "precision", "mcc"),
            fix_for_many_models=(
                "The others are challengers: `{role}={first}, challenger={others}`."
            ),
            fix_for_scales=(
                "Pass challenger_threshold= on the challenger's own scale, or `match='alerts'`."
            ),
            takes_folds=True,
            gives_verdicts=True,
        ),
        Method(
            "leaderboard",
            default_metrics=("average_precision", "mcc"),
            metric_requirement=MetricRequirement(
                is_met=_can_rank_models,
                description=(
                    "a metric that needs labels, has an interval, and is better high or low"
                ),
                fix="Use one such as `metric='roc_auc'`, or declare yours with clframe.metric.",
            ),
            fix_for_scales="Rank them by a metric without a threshold, or at one point, as in at=.",
            takes_folds=True,
            gives_verdicts=True,
        ),
        Method(
            "weak_slices",
            default_metrics=("recall",),
            metric_requirement=MetricRequirement(
                is_met=_is_error_rate_or_loss,
                description=(
                    "a proportion of rows that are right or wrong, or log_loss or brier for two "
                    "classes or per class"
                ),
                fix=f"Use one of: {listing(_ERROR_RATE_NAMES)}.",
            ),
            why_no_units="a case may lie both in a slice and in the rest that it is set against",
            gives_verdicts=True,
        ),
        Method(
            "disparity",
            default_metrics=("total_alert_rate", "fpr", "fnr", "precision"),
            defaults_are_optional=True,
            metric_requirement=MetricRequirement(
                is_met=_is_rate_with_interval,
                description="rates that have an interval and are never negative",
                fix="Use such metrics as 'fpr', 'precision' or 'roc_auc'.",
            ),
            takes_saved=True,
            gives_verdicts=True,
        ),
        Method(
            "monitor",
            default_metrics=(
                "total_alert_rate",
                "psi",
                "prevalence",
                "recall",
                "precision",
                "coverage",
                "total_scored",
            ),
            defaults_are_optional=True,
            metric_requirement=MetricRequirement(
                is_met=_can_be_monitored,
                description=(
                    "counts, metrics that have an interval, and psi for one class at a time"
                ),
                fix="Follow it with report(every=...).",
            ),
            takes_saved=True,
            gives_verdicts=True,
        ),
        Method(
            "estimate",
            default_metrics=("prevalence", "recall", "precision"),
            metric_requirement=MetricRequirement(
                is_met=_is_function_of_counts,
                description="metrics that follow from the four counts alone",
                fix="Pass such as `metrics=['recall', 'precision']`.",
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
            default_metrics=("precision",),
            metric_requirement=MetricRequirement(
                is_met=_is_ratio_of_counts,
                description="a ratio of the four counts",
                fix="Use one such as `metric='precision'`, recall, alert_rate, f1 or mcc.",
            ),
            takes_saved=True,
            takes_averages=False,
        ),
        Method(
            "labels_needed",
            default_metrics=("recall", "precision"),
            metric_requirement=MetricRequirement(
                is_met=_narrows_with_more_labels,
                description=(
                    "metrics that need labels, have intervals and do not grow with the rows"
                ),
                fix="Pass such as `metrics=['recall', 'precision']`.",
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
                is_met=_is_mean_loss,
                description="log_loss and brier, which each row has one of",
                fix="Pass `metrics='log_loss'`.",
            ),
            gives_rows=True,
            takes_averages=False,
            fix_for_many_models="Name one: `{role}={first}`.",
            why_no_units="it decides on rows. Pass a report of the cases at= as threshold=",
            ignores_folds=True,
        ),
        Method("review"),
        Method("to_html"),
    )
}
