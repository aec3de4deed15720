"""What cannot be asked under `unit` or `unscored="wrong"`, each with its reason."""

from clframe._call.capabilities import Method
from clframe._metrics.metric import Metric
from clframe._spec.plan import NO_LABELS, EveryScore
from clframe._stats.request import Request
from clframe.errors import SchemaError


def _counts_alerts(request: Request) -> bool:
    """Whether a label-free figure of the model's answers is asked for."""
    return any(each.counts_unlabelled and not each.counts_unscored for each in request.statistics)


def refuse_beside_wrong(request: Request, method: Method, metrics: list[Metric]) -> None:
    counted = "unscored='wrong' counts rows without an answer as errors, and"
    rules = [model.rule for model in request.plan.models]
    if any(isinstance(rule, EveryScore) for rule in rules):
        raise SchemaError(
            f"{counted} they have no score to be a threshold. Pass a grid: `thresholds=101`."
        )
    if any(each.needs_score for each in request.statistics):
        raise SchemaError(
            f"{counted} they have no score for at= or for a metric of the scores. Ask for that in "
            "a call of its own, with `unscored=None`."
        )
    if method.why_no_unscored_wrong:
        raise SchemaError(f"{counted} {method.why_no_unscored_wrong}")
    if _counts_alerts(request) or any(metric.including_unlabelled for metric in metrics):
        raise SchemaError(
            f"{counted} no alert was raised for them. Count alerts in a call of its own, with "
            "`unscored=None`."
        )


def refuse_beside_units(request: Request, method: Method) -> None:
    plan = request.plan
    windows, has_labels = plan.slicing.windows, plan.labelling.actual != NO_LABELS
    reasons = {
        str(method.why_no_units): method.why_no_units,
        "a case is positive if any row is, and that takes two classes": plan.labelling.multiclass,
        "a case would have to be made anew for each trailing window": windows
        and windows.n_steps > 1,
        "rows without an answer must be null before they are merged": plan.labelling.abstain,
        "a case is caught only by an alert on a positive row, and label-free figures count any "
        "alert. Ask for each kind in a call of its own; a report at a budget of alerts serves the "
        "other as threshold=": has_labels and request.needs_labels and _counts_alerts(request),
    }
    for reason, holds in reasons.items():
        if holds:
            raise SchemaError(f"unit= cannot be used in this call: {reason}.")
