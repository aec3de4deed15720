"""Read the arguments of `compare` that say what the challenger is, and how it decides.

The champion is the model that the call's roles describe. The challenger is another column of the
same kind: a prediction if the champion's decisions are predictions, and otherwise a score. A
challenger's score meets the champion's threshold unless the call gives it another rule.
"""

from dataclasses import replace

import polars as pl

from clframe._call.call import Call
from clframe._spec import options
from clframe._spec.columns import Columns
from clframe._spec.models import deciding_model, scoring_model
from clframe._spec.plan import HIGHEST_SCORE, Constraint, Model, OperatingPoint, Slicing, is_text
from clframe._spec.thresholds import DEFAULT_THRESHOLD, Thresholding
from clframe.errors import SchemaError


def challenger_models(
    challenger: object,
    challenger_threshold: object,
    match: object,
    champion: Model,
    call: Call,
    slicing: Slicing,
    thresholding: Thresholding,
) -> list[Model]:
    """Return a model for each challenger, with the rule by which it decides.

    The first three arguments are those of `compare`. `thresholding` holds the call's `threshold`,
    `default_threshold` and `at`. The models have names only if the challengers came in a list.
    """
    _check_threshold_arguments(challenger_threshold, match, champion, thresholding)
    role = "y_pred" if _decides_by_prediction(champion) else "y_score"
    listed_columns = call.backend.as_column_list(challenger)
    names = (
        [None] if listed_columns is None else call.columns.model_names(listed_columns, "challenger")
    )
    # Beside a champion of floats, a challenger of only 0 and 1 was probably passed by mistake.
    must_be_score = champion.score is not None and champion.score.dtype.is_float()

    models = []
    for name, column in zip(names, listed_columns or [challenger], strict=True):
        columns = Columns(call.backend, {**call.roles, role: column}, name, call.average)
        if _decides_by_prediction(champion):
            model = _predicting_challenger(champion, columns, slicing)
        else:
            model = _scoring_challenger(
                challenger_threshold, match, champion, columns, slicing, thresholding
            )
        models.append(replace(model, name=name, must_be_score=must_be_score))
    return models


def _decides_by_prediction(model: Model) -> bool:
    """Return whether the model's decisions come from `y_pred`, and not from its scores."""
    return model.prediction not in (None, HIGHEST_SCORE)


def _check_threshold_arguments(
    challenger_threshold: object, match: object, champion: Model, thresholding: Thresholding
) -> None:
    """Refuse `challenger_threshold` and `match` together, beside `at`, or without a threshold."""
    if match is not None:
        options.choice(match, "match", ("alerts",))
    if challenger_threshold is None and match is None:
        return
    if challenger_threshold is not None and match is not None:
        raise SchemaError(
            "match= finds the challenger's threshold. Drop the other: `challenger_threshold=None`."
        )
    if thresholding.at:
        raise SchemaError(
            "at= finds each model's threshold. Pass `challenger_threshold=None, match=None`."
        )
    if champion.rule is None:
        raise SchemaError(
            "challenger_threshold= and match= need a champion whose score meets a threshold. "
            "Pass y_score= and threshold=, and ask for a count metric."
        )


def _predicting_challenger(champion: Model, columns: Columns, slicing: Slicing) -> Model:
    """Return a challenger that is a predicted label, or refuse if some metric needs its scores."""
    if champion.score is not None:
        if columns.average == "binary":
            fix = "To compare the two as scores, pass a threshold, as in `threshold=0.5`."
        else:
            fix = "Drop y_pred=."
        raise SchemaError(
            "y_pred decides, so the challenger is a prediction and has no scores to rank. " + fix
        )
    if not columns.is_multilabel:
        # The column is looked up here first, so that an error names `challenger`, not `y_pred`.
        columns.scalar_field(columns.roles["y_pred"], "challenger")
    return deciding_model(columns, slicing, Thresholding())


def _scoring_challenger(
    challenger_threshold: object,
    match: object,
    champion: Model,
    columns: Columns,
    slicing: Slicing,
    thresholding: Thresholding,
) -> Model:
    """Return a challenger that is a score, with the rule that turns it into alerts."""
    model = _read_scores(champion, columns)
    model = replace(model, low_scores_alert=columns.low_scores_alert)
    if match is not None:
        # The target is the champion's alerts in each slice. Those are not known until the rows
        # have been scanned, so zero stands in for them.
        constraint = Constraint("labelled" if columns.weight() else "scored", is_count=True)
        return replace(model, rule=OperatingPoint(constraint, (0,)))
    if challenger_threshold is not None:
        default = None if options.is_number(challenger_threshold) else thresholding.default
        challenger_thresholding = Thresholding(challenger_threshold, default)
        rule = challenger_thresholding.rule(columns, slicing, "challenger_threshold")
        return replace(model, rule=rule, has_model_specific_rule=True)

    like_champion = replace(
        champion,
        # The champion has no single score if its highest class score decides and none is ranked.
        score=champion.score and model.score,
        class_scores=model.class_scores,
        low_scores_alert=model.low_scores_alert,
    )
    if champion.has_model_specific_rule:
        # The policy has thresholds for each model by name, so the challenger's are looked up.
        return replace(like_champion, rule=thresholding.rule(columns, slicing))
    if not champion.non_probability_message:
        return like_champion
    # The scan fills in `{middle}` if it finds scores outside 0..1.
    message = (
        f"The default threshold of {DEFAULT_THRESHOLD} is for probabilities. Give the "
        "challenger its own, as in `challenger_threshold={middle}`, or pass `match='alerts'`."
    )
    return replace(like_champion, non_probability_message=message)


def _read_scores(champion: Model, columns: Columns) -> Model:
    """Return the challenger's score, or its score for each class, as a model without a rule."""
    if columns.average != "binary" or columns.has_class_scores:
        return scoring_model(columns, "A challenger to scores")
    assert champion.score is not None
    column = columns.roles["y_score"]
    if champion.rule is None:
        # Ordered categories can be ranked, though they cannot meet a threshold.
        ordinal_codes = columns.source.ordinal_codes(column, "challenger")
        if ordinal_codes:
            return Model(ordinal_codes)
    field = columns.scalar_field(column, "challenger")
    looks_like_labels = field.dtype == pl.Boolean or is_text(field.dtype)
    if looks_like_labels and field.dtype != champion.score.dtype:
        raise SchemaError(
            f"The champion is a score, so the challenger must be one, and {field.name!r} is "
            f"{field.dtype}. Pass its score as numbers, or the champion's labels as y_pred=."
        )
    return Model(columns.numeric_field(column, "challenger"))
