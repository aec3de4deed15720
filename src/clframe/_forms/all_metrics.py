"""`metrics="all"`: every metric that a call can give.

Whether it can give one depends on the method, the roles and the other arguments. The method's own
checks know that, so each metric is put to them in a rehearsal, which reads no rows.
"""

from collections.abc import Callable
from copy import copy
from typing import Any

from clframe._call.call import RehearsalEnded
from clframe._call.start import FrameWithRoles
from clframe._forms.keywords import Arguments
from clframe._metrics.definitions.label_free import PSI
from clframe._metrics.metric import Metric
from clframe._metrics.registry import METRICS
from clframe._scan.rows import PROBABILITY_TOLERANCE, models_by_prefix
from clframe._spec.plan import Field
from clframe._spec.source import Source
from clframe.errors import SchemaError


def allowed_metrics(
    method: Callable[..., object], evaluation: FrameWithRoles[Any], arguments: Arguments
) -> list[str] | None:
    """Return the names of all metrics that this call accepts together.

    If it accepts none, something else is wrong. The result is then None, which stands for the
    default metrics, so that the real call raises that error.
    """
    rehearsal = copy(evaluation)
    rehearsal._is_rehearsal = True
    names: list[str] = []
    for metric in (*METRICS, PSI):
        try:
            method(rehearsal, **arguments | {"metrics": [*names, metric.name]})
        except SchemaError:
            continue
        except RehearsalEnded as ended:
            if _suits_the_scores(metric, ended):
                names.append(metric.name)
    return names or None


def _suits_the_scores(metric: Metric, ended: RehearsalEnded) -> bool:
    """Return False for a metric of probabilities, if the scores are known to be something else."""
    if not metric.statistic.needs_probabilities:
        return True
    models = models_by_prefix(ended.request.plan).values()
    scores = [score for model in models for score in model.class_scores or [model.score] if score]
    return all(_may_be_probabilities(score, ended.backend) for score in scores)


def _may_be_probabilities(score: Field, source: Source) -> bool:
    """Return whether a score is fractional and, if the frame is in memory, lies from 0 to 1."""
    if score.dtype.is_integer():
        return False
    values = source.values_in_memory(score).cast(float).drop_nans()
    return not ((values - 0.5).abs() > 0.5 + PROBABILITY_TOLERANCE).any()
