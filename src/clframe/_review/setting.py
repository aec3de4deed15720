"""What was evaluated and how, in the words that open a review."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

import polars as pl

from clframe._call.call import Call
from clframe._display import words
from clframe._inference.allowances import Allowances
from clframe._review.options import ReviewOptions
from clframe._spec.plan import Field
from clframe._spec.thresholds import PolicyTable, Thresholding

_OUTCOMES = {"tp": "a find", "fp": "a false alarm", "fn": "a miss", "tn": "a true negative"}


@dataclass(frozen=True)
class Setting:
    """The arguments of a review, as far as its reader needs them."""

    title: str
    model: str | None
    """The name of the model under review, if there are several."""
    average: str | None
    """How the classes are averaged, or None for two classes."""
    has_tags: bool
    row_noun: str
    positive_class: str | None
    """The condition for a row to be positive, such as "fraud is 1"."""
    decided_by: str
    """What completes "decided by ...", such as "a threshold of 0.5"."""
    default_threshold: float | None
    low_scores_alert: bool
    costs: str
    """Text such as "a false alarm costs 2 and a miss costs its amount", or "" for none."""
    fixed_costs: dict[str, float] | None
    """The cost of each outcome, if none of them differs from row to row."""
    is_weighted: bool
    allowances: Allowances
    confidence: object
    is_reference_given: bool
    challenger_shares_threshold: bool
    record: Mapping[str, str]
    """What it takes to make the review again, as a text for each heading."""

    @property
    def class_noun(self) -> str:
        """What a sentence calls one class."""
        return "tag" if self.has_tags else "class"

    @property
    def plural_class_noun(self) -> str:
        """What a sentence calls several classes."""
        return "tags" if self.has_tags else "classes"


def describe_setting(
    call: Call,
    thresholding: Thresholding,
    options: ReviewOptions,
    *,
    model: str | None,
    threshold: float | None,
    record: Mapping[str, str],
) -> Setting:
    """Return the setting of a call for one model. `threshold` is the one for all rows, if any."""
    is_binary = call.average == "binary"
    costs = call.columns.costs()
    fixed_costs = {cell: cost for cell, cost in costs.items() if isinstance(cost, float)}
    uses_predictions = "y_pred" in call.roles and not thresholding.is_given
    has_own_rule = options.at or options.match or options.challenger_threshold is not None
    has_default = threshold is None and thresholding.default is not None
    return Setting(
        title=words.visible_text(str(options.title or "Classifier review")),
        model=model,
        average=None if is_binary else call.average,
        has_tags=call.columns.is_multilabel,
        row_noun="case" if "unit" in call.roles else "row",
        positive_class=_describe_positive_class(call) if is_binary else None,
        decided_by=_describe_decisions(call, thresholding, threshold),
        default_threshold=cast(float, thresholding.default) if has_default else None,
        low_scores_alert=call.columns.low_scores_alert,
        costs=_describe_costs(costs),
        fixed_costs=fixed_costs if costs and len(fixed_costs) == len(costs) else None,
        is_weighted=call.roles.get("sample_weight") is not None,
        allowances=call.allowances,
        confidence=options.confidence,
        is_reference_given=options.reference is not None,
        challenger_shares_threshold=is_binary and not (has_own_rule or uses_predictions),
        record=record,
    )


def _describe_decisions(call: Call, thresholding: Thresholding, threshold: float | None) -> str:
    if threshold is not None:
        text = f"a threshold of {words.format_score(threshold)}"
    elif thresholding.at or isinstance(thresholding.threshold, PolicyTable):
        text = "a policy's thresholds"
    elif thresholding.threshold is not None:
        text = "each row's own threshold"
    elif "y_pred" in call.roles:
        return "the predicted labels"
    else:
        text = "the highest score"
    return text + " (low scores alert)" if call.columns.low_scores_alert else text


def _describe_costs(costs: Mapping[str, float | Field]) -> str:
    clauses = []
    for cell, cost in costs.items():
        if isinstance(cost, Field):
            clauses.append(f"{_OUTCOMES[cell]} costs its {words.visible_text(cost.name)}")
        elif cost:
            clauses.append(f"{_OUTCOMES[cell]} costs {cost:,.7g}")
    return words.join_with_and(clauses)


def _describe_positive_class(call: Call) -> str:
    labelling = call.columns.labelling()
    pos_label = labelling.pos_label
    if pos_label is None:
        pos_label = True if labelling.actual.dtype == pl.Boolean else 1
    labels = pos_label if isinstance(pos_label, tuple) else [pos_label]
    return words.visible_text(f"{labelling.actual.name} is {' or '.join(map(str, labels))}")
