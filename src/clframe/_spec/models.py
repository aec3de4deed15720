"""Builds a `Model`: the columns of one model's output, and the rule that makes decisions of them.

Each function takes the `Columns` of a single model, and serves two classes or several. Two classes
are the case `columns.average == "binary"`. With a column for each class, the model's `score` or
`prediction` is only a stand-in that names those columns in messages and gives their type.

A row *alerts* if it is predicted positive.
"""

from dataclasses import replace
from math import inf

from clframe._spec.class_columns import representative_field
from clframe._spec.columns import Columns
from clframe._spec.plan import HIGHEST_SCORE, Grid, Model, Policy, Slicing, is_text
from clframe._spec.thresholds import DEFAULT_THRESHOLD, Thresholding, swept_rule
from clframe.errors import SchemaError


def scoring_model(columns: Columns, needed_for: str) -> Model:
    """Return a model that has its score, or one for each class, and no decision rule.

    `needed_for` names what needs the scores, for the error if there are none.
    """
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
        representative_field(scores), class_scores=scores, low_scores_alert=columns.low_scores_alert
    )


def feature_as_model(columns: Columns) -> Model:
    """Return a model whose "score" is a column of which only the distribution matters, for PSI.

    Such a column may be a categorical feature, so text is kept and not read as numbers.
    """
    if "y_score" in columns.roles and not columns.has_class_scores:
        feature = columns.source.field(columns.roles["y_score"], "y_score")
        if is_text(feature.dtype):
            return Model(feature)
    return scoring_model(columns, "psi")


def deciding_model(
    columns: Columns, slicing: Slicing, threshold: Thresholding, score_for: str | None = None
) -> Model:
    """Return a model that makes a decision on each row.

    It decides by the first of these that applies:

    1. the threshold or the operating point that the call gives;
    2. the predicted labels in `y_pred`;
    3. the default threshold, in a binary or multilabel problem;
    4. the class with the highest score.

    `score_for` names what needs the scores too, if anything does. Without it, a model that decides
    by 2 or 4 has no `score`.
    """
    columns.require_model_output()
    # The rule is None unless the call gives `threshold=`, or an operating point in `at=`.
    rule = threshold.rule(columns, slicing)
    if rule is not None:
        model = scoring_model(columns, "at=" if threshold.at else "threshold=")
        has_own_rule = isinstance(rule, Policy) and rule.is_for_one_model
        return replace(model, rule=rule, has_model_specific_rule=has_own_rule)
    if "y_pred" in columns.roles:
        return _model_of_predicted_labels(columns, score_for)
    if columns.average == "binary" or columns.is_multilabel:
        return _model_at_default_threshold(columns)
    model = scoring_model(columns, score_for or "a prediction without y_pred=")
    return replace(model, score=model.score if score_for else None, prediction=HIGHEST_SCORE)


def _model_of_predicted_labels(columns: Columns, score_for: str | None) -> Model:
    """Return a model that decides by `y_pred`, and has scores only if `score_for` needs them."""
    model = scoring_model(columns, score_for) if score_for else Model()
    if columns.average == "binary" or not columns.is_multilabel:
        return replace(model, prediction=columns.prediction())
    predictions = columns.class_fields("y_pred")
    return replace(
        model, prediction=representative_field(predictions), class_predictions=predictions
    )


def _model_at_default_threshold(columns: Columns) -> Model:
    """Return a model that decides by the default threshold, and so needs probabilities."""
    # If the scan finds scores outside 0..1, it raises this message with `{middle}` filled in.
    message = (
        f"The default threshold of {DEFAULT_THRESHOLD} is for "
        "probabilities. Pass one on the score's own scale, as in `threshold={middle}`."
    )
    model = scoring_model(columns, "A threshold")
    return replace(model, rule=Grid((DEFAULT_THRESHOLD,)), non_probability_message=message)


def swept_model(columns: Columns, thresholds: object, *, and_infinity: bool = False) -> Model:
    """Return a model that is evaluated at all the thresholds in the argument `thresholds`.

    `and_infinity` adds an infinite threshold, at which no row alerts.
    """
    model = scoring_model(columns, "A search over thresholds")
    # If low scores alert, it is minus infinity that no row reaches.
    no_alert_threshold = model.negate_if_low_alerts(inf) if and_infinity else None
    rule, message = swept_rule(thresholds, no_alert_threshold)
    return replace(model, rule=rule, non_probability_message=message)
