"""A model's columns and its decision rule, for two classes or for several."""

from dataclasses import replace
from math import inf

from clframe._spec.class_columns import standing_for
from clframe._spec.columns import Columns
from clframe._spec.plan import HIGHEST_SCORE, Grid, Model, Policy, Slicing, is_text
from clframe._spec.thresholds import DEFAULT_THRESHOLD, Thresholding, swept_rule
from clframe.errors import SchemaError


def scoring_model(columns: Columns, needed_for: str) -> Model:
    """Its score alone, or that of each class."""
    if columns.average == "binary":
        return Model(columns.score(needed_for), low_scores_alert=columns.low_scores_alert)
    columns.require_model_output()
    if not columns.has_class_scores:
        raise SchemaError(
            f"With several classes, {needed_for} needs y_score= as a column of arrays or as a dict "
            "from class to column, as in "
            "y_score={'cat': 'p_cat', 'dog': 'p_dog', 'bird': 'p_bird'}."
        )
    scores = columns.class_fields("y_score")
    return Model(
        standing_for(scores), class_scores=scores, low_scores_alert=columns.low_scores_alert
    )


def feature_as_model(columns: Columns) -> Model:
    """A column whose distribution alone is asked about, so that text is taken as it is."""
    if "y_score" in columns.roles and not columns.has_class_scores:
        found = columns.source.field(columns.roles["y_score"], "y_score")
        if is_text(found.dtype):
            return Model(found)
    return scoring_model(columns, "psi")


def deciding_model(
    columns: Columns, slicing: Slicing, threshold: Thresholding, score_for: str | None = None
) -> Model:
    """`score_for` names what needs scores even if a prediction decides."""
    columns.require_model_output()
    if (rule := threshold.rule(columns, slicing)) is not None:
        own = isinstance(rule, Policy) and rule.of_one_model
        return replace(
            scoring_model(columns, "at=" if threshold.at else "threshold="),
            rule=rule,
            has_own_rule=own,
        )
    if "y_pred" in columns.roles:
        model = scoring_model(columns, score_for) if score_for else Model()
        if columns.average == "binary" or not columns.is_multilabel:
            return replace(model, prediction=columns.prediction())
        predictions = columns.class_fields("y_pred")
        return replace(model, prediction=standing_for(predictions), class_predictions=predictions)
    if columns.average == "binary" or columns.is_multilabel:
        why = (
            f"The default threshold of {DEFAULT_THRESHOLD} is for "
            "probabilities. Pass one on the score's own scale, as in `threshold={middle}`."
        )
        return replace(
            scoring_model(columns, "A threshold"),
            rule=Grid((DEFAULT_THRESHOLD,)),
            non_probability_message=why,
        )
    model = scoring_model(columns, score_for or "a prediction without y_pred=")
    return replace(model, score=model.score if score_for else None, prediction=HIGHEST_SCORE)


def swept_model(columns: Columns, thresholds: object, *, and_infinity: bool = False) -> Model:
    model = scoring_model(columns, "A search over thresholds")
    rule, why = swept_rule(thresholds, model.negate_if_low_alerts(inf) if and_infinity else None)
    return replace(model, rule=rule, non_probability_message=why)
