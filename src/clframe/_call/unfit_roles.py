"""Refuse the requests that make no sense under the roles `unit` or `unscored="wrong"`.

With `unit`, the rows of one case are merged and evaluated as one. With `unscored="wrong"`, a row
for which the model gave no answer counts as an error, and is not left out. Each refusal says why.
"""

from collections.abc import Sequence

from clframe._call.capabilities import Method
from clframe._metrics.metric import Metric
from clframe._spec.plan import NO_LABELS, EveryScore
from clframe._stats.request import Request
from clframe.errors import SchemaError


def refuse_unfit_for_unscored_wrong(
    request: Request, method: Method, metrics: Sequence[Metric]
) -> None:
    """Refuse whatever needs a score or an alert from the rows that the model did not answer."""
    opening = "unscored='wrong' counts rows without an answer as errors, and"
    if any(isinstance(model.rule, EveryScore) for model in request.plan.models):
        raise SchemaError(
            f"{opening} they have no score to be a threshold. Pass a grid: `thresholds=101`."
        )
    if any(statistic.needs_score for statistic in request.statistics):
        raise SchemaError(
            f"{opening} they have no score for at= or for a metric of the scores. Ask for that in "
            "a call of its own, with `unscored=None`."
        )
    if method.why_no_unscored_wrong:
        raise SchemaError(f"{opening} {method.why_no_unscored_wrong}")
    counts_alerts = any(metric.including_unlabelled for metric in metrics)
    if counts_alerts or _has_label_free_statistic(request):
        raise SchemaError(
            f"{opening} no alert was raised for them. Count alerts in a call of its own, with "
            "`unscored=None`."
        )


def refuse_unfit_for_units(request: Request, method: Method) -> None:
    """Refuse a request whose rows cannot be merged into cases."""
    reason = _why_no_units(request, method)
    if reason:
        raise SchemaError(f"unit= cannot be used in this call: {reason}.")


def _why_no_units(request: Request, method: Method) -> str | None:
    """Return the first reason that this request cannot take `unit`, or None if it can."""
    labelling = request.plan.labelling
    windows = request.plan.slicing.windows
    if method.why_no_units:
        return method.why_no_units
    if labelling.multiclass:
        return "a case is positive if any row is, and that takes two classes"
    if windows and windows.n_steps > 1:
        return "a case would have to be made anew for each trailing window"
    if labelling.abstain:
        return "rows without an answer must be null before they are merged"
    uses_labels = labelling.actual != NO_LABELS and request.needs_labels
    if uses_labels and _has_label_free_statistic(request):
        return (
            "a case is caught only by an alert on a positive row, and label-free figures count any "
            "alert. Ask for each kind in a call of its own; a report at a budget of alerts serves "
            "the other as threshold="
        )
    return None


def _has_label_free_statistic(request: Request) -> bool:
    """Return whether the request counts the model's answers on all scored rows, labelled or not."""
    return any(
        statistic.counts_unlabelled and not statistic.counts_unscored
        for statistic in request.statistics
    )
