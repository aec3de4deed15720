"""The method `audit_sample`, which draws the rows that are most worth labelling.

The public function's `self` is the evaluation: evaluation.py attaches it to that class as a method.
"""

from dataclasses import replace
from functools import partial
from typing import Unpack, cast

from clframe._call.argument_types import At, By, Decision
from clframe._call.metric_spec import MetricSpec
from clframe._call.start import FrameT, FrameWithRoles
from clframe._methods.audit.drawing import draw_weights
from clframe._spec import options
from clframe._spec.models import deciding_model
from clframe._spec.roles import Roles
from clframe._spec.schema import AUDIT_WEIGHT
from clframe.errors import SchemaError


def audit_sample(
    self: FrameWithRoles[FrameT],
    n: int,
    *,
    by: By = None,
    threshold: Decision = None,
    default_threshold: float | None = None,
    at: At = None,
    seed: int = 0,
    **roles: Unpack[Roles],
) -> FrameT:
    """Which rows are worth labelling? Alerts and near misses are favoured, but any can be drawn.

    It needs no labels, and holds the frame in memory.

    Parameters
    ----------
    n : int
        How many rows to draw.
    by : column or list of columns, optional
        The keys to slice by. Each slice gets a share of the sample.
    threshold : float, column, frame or dict, optional
        A row alerts when its score is at or above this. It may also be a policy, which is a table
        of thresholds such as `pick_threshold` returns. A dict gives a threshold for each class or,
        with two classes, for each value of the one key in `by`. By default `y_pred` decides if
        there is one, and otherwise the threshold is 0.5.
    default_threshold : float, optional
        The threshold for rows that a policy or a column of thresholds does not cover.
    at : dict, optional
        A target from which each slice's threshold is found, as in `{"fpr": 0.01}`. The metric may
        be "fpr", "specificity", "recall", "fnr", "total_alerts" or "total_alert_rate".
    seed : int
        The same seed draws the same rows from the same frame.
    **roles
        What the columns mean, for this call alone: `y_true`, `y_score`, `time` and the others that
        `Evaluation` describes.

    Returns
    -------
    frame
        The drawn rows in their order, with all their columns and `audit_weight`: how many rows each
        stands for. Every method takes that column as its `sample_weight` by default.

    Raises
    ------
    SchemaError
        At the call, for a wrong argument, column or type.
    DataError
        When the query runs, for a wrong value.

    Examples
    --------
    >>> import clframe
    >>> clframe.datasets.make_alerts(10_000).clf.audit_sample(200).shape[0]
    200
    """
    # An earlier sample is refused below, so its weights are no default here.
    roles.setdefault("sample_weight", self._roles.get("sample_weight"))
    call = self._start_call("audit_sample", roles)
    thresholding = self._thresholding(roles, threshold, default_threshold, at)
    if not options.is_integer(n) or n < 1:
        raise SchemaError(f"n={n!r} must be how many rows to draw, such as 500.")
    if not options.is_integer(seed) or seed < 0:
        raise SchemaError(f"seed={seed!r} must be a whole number that is not negative: `seed=0`.")
    if AUDIT_WEIGHT in call.backend.names:
        raise SchemaError(
            f"audit_sample adds the column {AUDIT_WEIGHT!r}, and the frame has it already. Drop "
            "it. To draw from an earlier sample, rename it and pass that as sample_weight=."
        )
    # Whether a missing answer counts as an error depends on the label, which is not known yet.
    call = call.without_roles("unscored")
    slicing = call.slicing(by)

    # The rows are ranked by their score if they have one, even where `y_pred` decides.
    score_needed_for = "audit_sample" if call.has_scores else None
    models = call.models(
        lambda columns: deciding_model(columns, slicing, thresholding, score_needed_for)
    )
    request = call.request(slicing, models, MetricSpec(), labels_optional=True)
    request = replace(request, needs_labels=False)
    draw = partial(draw_weights, n_draws=int(n), seed=int(seed))
    return cast(FrameT, call.backend.draw_weighted_rows(request, draw))
