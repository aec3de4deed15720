"""`decide`: the rows themselves, with the decision on each."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack, cast

from clframe._call.argument_types import (
    At,
    By,
    Decision,
    Length,
)
from clframe._call.metric_spec import MetricSpec
from clframe._call.start import FrameT, FrameWithRoles
from clframe._metrics import registry
from clframe._spec.models import deciding_model
from clframe._spec.plan import OWN_CLASS, Grid, Model, Policy, Slicing
from clframe._spec.roles import Roles
from clframe._spec.schema import CLASS_DECISIONS, DECISIONS
from clframe._stats.populations import SCORED_ROWS
from clframe.errors import SchemaError, listing


def decide(
    self: FrameWithRoles[FrameT],
    *,
    by: By = None,
    every: Length = None,
    threshold: Decision = None,
    default_threshold: float | None = None,
    at: At = None,
    metrics: str | Sequence[str] | None = None,
    **roles: Unpack[Roles],
) -> FrameT:
    """Which rows alert, and which of them were right?

    Parameters
    ----------
    by : column or list of columns, optional
        The slices within which `at` is met.
    every : str or timedelta, optional
        The windows within which it is met.
    threshold : float, column, frame or dict, optional
        A row alerts when its score is at or above this. A frame is a policy, as `pick_threshold`
        gives, and a dict has one for each class. Without it `y_pred` decides, or else a threshold
        of 0.5.
    default_threshold : float, optional
        For the rows to which a policy or a column gives none.
    at : dict, optional
        An operating point in place of `threshold`, met in each slice: one of "fpr", "specificity",
        "recall", "fnr", "total_alerts" and "total_alert_rate", with its value, as in `{"fpr":
        0.01}`.
    metrics : {"log_loss", "brier"} or list, optional
        Adds each row's own loss.
    **roles
        What the columns mean, for this call alone: `y_true`, `y_score`, `time` and the others that
        `Evaluation` describes.

    Returns
    -------
    frame
        The rows, with `threshold`, `alert` and, given labels, `outcome`: "tp", "fp", "fn" or "tn".
        Given class scores, tags or over two `labels`, they have `predicted_class` and `correct`
        instead. They keep their order, except in another engine, which gives its own kind of frame.

    Raises
    ------
    SchemaError
        At the call, for a wrong argument, column or type.
    DataError
        When the query runs, for a wrong value.

    Examples
    --------
    >>> df = pl.DataFrame({"y_true": [1, 0, None], "y_score": [0.3, 0.7, 0.9]})
    >>> df.clf.decide(at={"total_alerts": 2})
    shape: (3, 5)
    ┌────────┬─────────┬───────────┬───────┬─────────┐
    │ y_true ┆ y_score ┆ threshold ┆ alert ┆ outcome │
    │ ---    ┆ ---     ┆ ---       ┆ ---   ┆ ---     │
    │ i64    ┆ f64     ┆ f64       ┆ bool  ┆ str     │
    ╞════════╪═════════╪═══════════╪═══════╪═════════╡
    │ 1      ┆ 0.3     ┆ 0.7       ┆ false ┆ fn      │
    │ 0      ┆ 0.7     ┆ 0.7       ┆ true  ┆ fp      │
    │ null   ┆ 0.9     ┆ 0.7       ┆ true  ┆ null    │
    └────────┴─────────┴───────────┴───────┴─────────┘
    """
    call = self._start_call("decide", roles)
    thresholding = self._thresholding(roles, threshold, default_threshold, at)
    losses = registry.resolve_metrics(metrics, ())
    if not thresholding.at:
        # A row's own decision does not depend on its unit.
        call = call.without_roles("unit")
    has_classes = call.columns.is_multilabel or (
        call.columns.declares_multiclass and "pos_label" not in call.roles
    )
    if has_classes:
        call = replace(call, average="per_class")
    slicing = call.slicing(by, every)
    score_for = losses[0].column if losses else None
    models = call.models(lambda own: deciding_model(own, slicing, thresholding, score_for))
    if has_classes:
        _require_rule_for_classes(models[0], call.columns.is_multilabel)
    added = [*(CLASS_DECISIONS if has_classes else DECISIONS)][
        : None if call.columns.has_labels else -1
    ]
    added += [each.metric.name for each in losses]
    # Most engines take "Alert" for "alert".
    if taken := [name for name in map(str, call.backend.names) if name.casefold() in added]:
        names = {name: f"{name}_before" for name in taken}
        raise SchemaError(
            f"decide adds the columns {listing(added)}, and the frame has {listing(taken)} "
            f"already. Drop or rename what it has, in polars with `df = df.rename({names})`."
        )
    slicing, also = (
        slicing if thresholding.at else Slicing(),
        [] if call.columns.has_labels else [SCORED_ROWS],
    )
    request = call.request(
        slicing, models, MetricSpec(losses), extra_statistics=also, labels_optional=not losses
    )
    return cast(
        FrameT,
        call.backend.rows_with_decisions(
            replace(request, needs_labels=call.columns.has_labels), added
        ),
    )


def _require_rule_for_classes(model: Model, has_tags: bool) -> None:
    if model.rule and not has_tags:
        raise SchemaError(
            "With one class on each row, decide gives the predicted class and takes no threshold. "
            "To set one class against the rest, pass its column as y_score=, with pos_label=."
        )
    is_by_class = isinstance(model.rule, Policy) and model.rule.keys == (OWN_CLASS,)
    if model.rule and not (isinstance(model.rule, Grid) or is_by_class):
        raise SchemaError(
            "For tags, decide takes one threshold, or a dict with one for each class."
        )
