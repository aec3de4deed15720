"""`decide`: the rows themselves, with the decision on each."""

from dataclasses import replace

from clframe._call.call import Call
from clframe._call.metric_spec import MetricSpec
from clframe._metrics import registry
from clframe._spec.models import deciding
from clframe._spec.plan import OWN_CLASS, Grid, Model, Policy, Slicing
from clframe._spec.schema import CLASS_DECISIONS, DECISIONS
from clframe._spec.slices import SlicingArguments
from clframe._spec.thresholds import ThresholdArguments
from clframe._spec.types import Table
from clframe._stats.populations import SCORED
from clframe.errors import SchemaError, listing


def decide(
    call: Call, slices: SlicingArguments, threshold: ThresholdArguments, metrics: object = None
) -> Table:
    """`Evaluation.decide`, whose help ends with these sections.

    Parameters
    ----------
    by : column or list of columns, optional
        The slices within which `at` is met.
    every : str or timedelta, optional
        The windows within which it is met.
    metrics : {"log_loss", "brier"} or list, optional
        Adds each row's own loss.

    Returns
    -------
    frame
        The rows, with `threshold`, `alert` and, given labels, `outcome`: "tp", "fp", "fn"
        or "tn". Given class scores, tags or over two `labels`, they have `predicted_class`
        and `correct` instead. They keep their order, except in another engine, which gives
        its own kind of frame.

    $raises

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
    losses = registry.choose(metrics, ())
    if not threshold.at:
        # A row's own decision does not depend on its unit.
        call = call.without("unit")
    has_classes = call.is_multilabel or (call.names_many_classes and "pos_label" not in call.roles)
    if has_classes:
        call = call.changed(average="per_class")
    slicing = call.slicing(slices)
    score_for = losses[0].column if losses else None
    models = call.models(lambda own: deciding(own, slicing, threshold, score_for))
    if has_classes:
        _require_rule_for_classes(models[0], call.is_multilabel)
    added = [*(CLASS_DECISIONS if has_classes else DECISIONS)][: None if call.has_labels else -1]
    added += [each.metric.name for each in losses]
    # Most engines take "Alert" for "alert".
    if taken := [name for name in map(str, call.source.names) if name.casefold() in added]:
        names = {name: f"{name}_before" for name in taken}
        raise SchemaError(
            f"decide adds the columns {listing(added)}, and the frame has {listing(taken)} "
            f"already. Drop or rename what it has, in polars with `df = df.rename({names})`."
        )
    slicing, also = slicing if threshold.at else Slicing(), [] if call.has_labels else [SCORED]
    request = call.request(
        slicing, models, MetricSpec(losses), also=also, labels_optional=not losses
    )
    return call.frame.decide(replace(request, needs_labels=call.has_labels), added)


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
