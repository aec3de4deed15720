"""The arguments of `compare` that say what the second model is, and how it decides."""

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
    threshold: object,
    match: object,
    champion: Model,
    call: Call,
    slicing: Slicing,
    shared: Thresholding,
) -> list[Model]:
    if match is not None:
        options.choice(match, "match", ("alerts",))
    sets_threshold = [given for given in (threshold, match) if given is not None]
    if len(sets_threshold) > 1:
        raise SchemaError(
            "match= finds the challenger's threshold. Drop the other: `challenger_threshold=None`."
        )
    if sets_threshold and shared.at:
        raise SchemaError(
            "at= finds each model's threshold. Pass `challenger_threshold=None, match=None`."
        )
    if sets_threshold and champion.rule is None:
        raise SchemaError(
            "challenger_threshold= and match= need a champion whose score meets a threshold. "
            "Pass y_score= and threshold=, and ask for a count metric."
        )
    role = "y_pred" if champion.prediction not in (None, HIGHEST_SCORE) else "y_score"
    listed = call.backend.as_column_list(challenger)
    names = [None] if listed is None else call.columns.model_names(listed, "challenger")
    return [
        replace(
            _model(
                threshold,
                match,
                champion,
                Columns(call.backend, {**call.roles, role: column}, name, call.average),
                slicing,
                shared,
            ),
            name=name,
            must_be_score=champion.score is not None and champion.score.dtype.is_float(),
        )
        for name, column in zip(names, listed or [challenger], strict=True)
    ]


def _model(
    threshold: object,
    match: object,
    champion: Model,
    own: Columns,
    slicing: Slicing,
    shared: Thresholding,
) -> Model:
    if champion.prediction not in (None, HIGHEST_SCORE):
        if champion.score is not None:
            raise SchemaError(
                "y_pred decides, so the challenger is a prediction and has no scores to rank. "
                + (
                    "To compare the two as scores, pass a threshold, as in `threshold=0.5`."
                    if own.average == "binary"
                    else "Drop y_pred=."
                )
            )
        if not own.is_multilabel:
            own.scalar_field(own.roles["y_pred"], "challenger")
        return deciding_model(own, slicing, Thresholding())
    scores = replace(_scores(champion, own), low_scores_alert=own.low_scores_alert)
    if match is not None:
        # The target is the champion's alerts in each slice, which are not known yet.
        among = Constraint("labelled" if own.weight() else "scored", is_count=True)
        return replace(scores, rule=OperatingPoint(among, (0,)))
    if threshold is not None:
        default = None if options.is_number(threshold) else shared.default
        rule = Thresholding(threshold, default).rule(own, slicing, "challenger_threshold")
        return replace(scores, rule=rule, has_own_rule=True)
    alike = replace(
        champion,
        score=champion.score and scores.score,
        class_scores=scores.class_scores,
        low_scores_alert=scores.low_scores_alert,
    )
    if champion.has_own_rule:
        return replace(alike, rule=shared.rule(own, slicing))
    why = champion.non_probability_message and (
        f"The default threshold of {DEFAULT_THRESHOLD} is for probabilities. Give the "
        "challenger its own, as in `challenger_threshold={middle}`, or pass `match='alerts'`."
    )
    return replace(alike, non_probability_message=why)


def _scores(champion: Model, own: Columns) -> Model:
    if own.average != "binary" or own.has_class_scores:
        return scoring_model(own, "A challenger to scores")
    assert champion.score is not None
    if champion.rule is None and (
        grades := own.source.ordinal_codes(own.roles["y_score"], "challenger")
    ):
        return Model(grades)
    given = own.scalar_field(own.roles["y_score"], "challenger")
    if (given.dtype == pl.Boolean or is_text(given.dtype)) and given.dtype != champion.score.dtype:
        raise SchemaError(
            f"The champion is a score, so the challenger must be one, and {given.name!r} is "
            f"{given.dtype}. Pass its score as numbers, or the champion's labels as y_pred=."
        )
    return Model(own.numeric_field(own.roles["y_score"], "challenger"))
