"""The method `decide`, which returns the frame's own rows with the model's decision on each.

Unlike most methods it adds nothing up. It builds the usual request, so that thresholds mean what
they do in `report`, and has the backend (the adapter for the frame's library) add the columns.

The public function's `self` is the evaluation: evaluation.py attaches it to that class as a method.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack, cast

from clframe._call.argument_types import At, By, Decision, Length
from clframe._call.call import Call
from clframe._call.metric_spec import MetricSpec
from clframe._call.start import FrameT, FrameWithRoles
from clframe._metrics import registry
from clframe._metrics.registry import RequestedMetric
from clframe._spec.models import deciding_model
from clframe._spec.plan import OWN_CLASS, Grid, Model, Policy, Slicing
from clframe._spec.roles import Roles
from clframe._spec.schema import CLASS_DECISIONS, DECISIONS
from clframe._stats.populations import SCORED_ROWS
from clframe.errors import SchemaError, code, listing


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
        The windows within which `at` is met.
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
    metrics : {"log_loss", "brier"} or list, optional
        The losses to add as columns, with each row's own value.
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
        # At a given threshold, a row's decision does not depend on the other rows of its unit.
        call = call.without_roles("unit")
    predicts_classes = call.columns.is_multilabel or (
        call.columns.declares_multiclass and "pos_label" not in call.roles
    )
    if predicts_classes:
        call = replace(call, average="per_class")
    slicing = call.slicing(by, every)

    # A loss needs the score, and is named in the error if the model has none.
    score_needed_for = losses[0].column if losses else None
    models = call.models(
        lambda columns: deciding_model(columns, slicing, thresholding, score_needed_for)
    )
    if predicts_classes:
        _refuse_unsuited_rule(models[0], is_multilabel=call.columns.is_multilabel)
    new_columns = _new_columns(call, losses, predicts_classes=predicts_classes)
    _refuse_existing_columns(call, new_columns)

    if not thresholding.at:
        # Slices matter only where each finds its own threshold.
        slicing = Slicing()
    has_labels = call.columns.has_labels
    request = call.request(
        slicing,
        models,
        MetricSpec(losses),
        extra_statistics=[] if has_labels else [SCORED_ROWS],
        labels_optional=not losses,
    )
    request = replace(request, needs_labels=has_labels)
    return cast(FrameT, call.backend.rows_with_decisions(request, new_columns))


def _refuse_unsuited_rule(model: Model, *, is_multilabel: bool) -> None:
    """Refuse a decision rule that `decide` cannot apply to a model of several classes."""
    rule = model.rule
    if not rule:
        return
    if not is_multilabel:
        raise SchemaError(
            "With one class on each row, decide gives the predicted class and takes no threshold. "
            "To set one class against the rest, pass its column as y_score=, with pos_label=."
        )
    has_threshold_per_class = isinstance(rule, Policy) and rule.keys == (OWN_CLASS,)
    if not (isinstance(rule, Grid) or has_threshold_per_class):
        raise SchemaError(
            "For tags, decide takes one threshold, or a dict with one for each class."
        )


def _new_columns(
    call: Call, losses: Sequence[RequestedMetric], *, predicts_classes: bool
) -> list[str]:
    """Return the names of the columns that are added to the rows."""
    names = list(CLASS_DECISIONS if predicts_classes else DECISIONS)
    if not call.columns.has_labels:
        # The last one, `correct` or `outcome`, sets the decision against the label.
        names.pop()
    return names + [loss.metric.name for loss in losses]


def _refuse_existing_columns(call: Call, new_columns: list[str]) -> None:
    """Refuse a frame that already has a column with one of the new names."""
    # Most engines take "Alert" and "alert" for the same column.
    clashes = [
        name
        for name in call.backend.names
        if isinstance(name, str) and name.casefold() in new_columns
    ]
    if clashes:
        renames = {name: f"{name}_before" for name in clashes}
        arguments = code(polars=f"{renames}", pandas=f"columns={renames}")
        raise SchemaError(
            f"decide adds the columns {listing(new_columns)}, and the frame has {listing(clashes)} "
            f"already. Drop or rename what it has, as with `df = df.rename({arguments})`."
        )
